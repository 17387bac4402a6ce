"""A problem in a unit of energy that suits it, so that no result depends on the unit in which it was written.

The solvers' starts and thresholds presume energies of the order of 1. Other Hamiltonians are divided by a power of
ten, together with T, and their solutions are converted back. A power of ten keeps every decimal that the user typed.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import sympy as sp

from replicatk.errors import ReplicatkError
from replicatk.language.symbols import T
from replicatk.replica.action import replicate
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.overlap_curve import OverlapCurve
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.solution import Solution

# Energies in this range are left as they are, which saves deriving the theory a second time.
_SMALLEST, _LARGEST = 1 / 16, 256
# The power of an energy that each quantity of a solution is. All others are pure numbers.
_DIMENSIONS = {"f": 1, "state_f": 1, "energy": 1, "margin": 1, "chi": -1, "beta_x": -1}


@dataclass(frozen=True)
class EnergyUnit:
    """The unit 10^`exponent` for a `problem` as the user posed it."""

    problem: EquilibriumProblem
    exponent: int

    @classmethod
    def of(cls, problem: EquilibriumProblem, values: Values) -> "EnergyUnit":
        """From the size of the terms. A term that is huge or tiny in only a part of its range must not mislead."""
        sizes, temperature = SiteEnergy(replicate(problem.hamiltonian).theory, values).term_sizes, values[T]
        if 0 < (largest := max(sizes.max(), temperature)) < _SMALLEST:
            return cls(problem, round(np.log10(largest)))
        typical = (np.median(sizes, axis=1).max() or temperature) if largest > _LARGEST else largest
        if typical > _LARGEST and not _SMALLEST <= temperature <= _LARGEST:
            return cls(problem, round(np.log10(typical)))
        return cls(problem, 0)

    @property
    def scaled(self) -> EquilibriumProblem:
        if not self.exponent:
            return self.problem
        warmer = {T: T * sp.Integer(10) ** self.exponent}
        breaks = self.problem.breaks and tuple(None if x is None else x.xreplace(warmer) for x in self.problem.breaks)
        return replace(self.problem, hamiltonian=_divided(self.problem.hamiltonian, self.exponent), breaks=breaks)

    def inside(self, symbol: sp.Symbol, value: float) -> float:
        """The value of a parameter in the scaled problem. Only T changes."""
        return _shifted(value, -self.exponent) if symbol == T else value

    def outside(self, symbol: sp.Symbol, value: float) -> float:
        return _shifted(value, self.exponent) if symbol == T else value

    def values(self, values: Values) -> dict[sp.Symbol, float]:
        return {symbol: self.inside(symbol, value) for symbol, value in values.items()}

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ReplicatkError as error:
            if self.exponent:
                error.args = (f"{error} (Here T and f are in units of 1e{self.exponent}.)", *error.args[1:])
            raise

    def restored(self, solution: Solution) -> Solution:
        """A solution of the scaled problem as one of the user's."""
        if not self.exponent:
            return solution
        averages = {average.name for average in self.problem.hamiltonian.averages}
        values, errors = dict(solution.values), dict(solution.errors)
        for name in values.keys() - averages:
            power = self.exponent * _DIMENSIONS.get(name, -1 if name.startswith("beta_r") else 0)
            for numbers in (values, errors) if power else ():
                # A whole number keeps all the digits of an mpmath value.
                factor = 10 ** abs(power) if hasattr(numbers[name], "context") else 10.0 ** abs(power)
                numbers[name] = numbers[name] * factor if power > 0 else numbers[name] / factor
        breaks = self.problem.breaks if solution.ansatz.breaks else ()
        return replace(
            solution,
            ansatz=replicate(self.problem.hamiltonian).ansatz(len(breaks or ()), breaks),
            parameters={**solution.parameters, "T": self.outside(T, solution.parameters["T"])},
            values=values,
            errors=errors,
            smoothing=solution.smoothing and functools.partial(self._restored_curve, solution.smoothing),
            coexisting=solution.coexisting and self.restored(solution.coexisting),
        )

    def _restored_curve(self, smoothing: Callable[[], OverlapCurve]) -> OverlapCurve:
        curve = smoothing()
        return curve._replace(tilts=curve.tilts / 10.0**self.exponent)


def _shifted(value: float, places: int) -> float:
    return float(Decimal(repr(float(value))).scaleb(places))


@functools.lru_cache(maxsize=64)
def _divided(hamiltonian: Hamiltonian, exponent: int) -> Hamiltonian:
    """H over the unit, as a function of T over the unit. Its spins, its disorder and its averages stay."""
    unit = sp.Integer(10) ** exponent

    def divided(energy: sp.Expr) -> sp.Expr:
        return energy.xreplace({T: unit * T}) / unit

    couplings = tuple(replace(x, strength=divided(x.strength)) for x in hamiltonian.couplings)
    patterns = tuple(
        replace(x, constant=divided(x.constant), summand=divided(x.summand), energy=divided(x.energy))
        for x in hamiltonian.patterns
    )
    return hamiltonian.changed(couplings=couplings, patterns=patterns, site_energy=divided(hamiltonian.site_energy))

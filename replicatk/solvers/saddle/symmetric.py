"""The replica-symmetric equations at T > 0 as a system, with the Jacobian that was derived."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.errors import UnsupportedModel
from replicatk.language.measures import Average, Discrete
from replicatk.replica.action import replicate
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.replica.theory import Theory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.potentials import PatternPotential
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.system import STANDARD, Points, System, evaluated, linearised


class SaddleSystem(System):
    """Replica symmetry at T > 0. The multiplier λ of spherical spins is no unknown: it is solved for at every point."""

    ansatz: ReplicaSymmetric

    def __init__(self, ansatz: ReplicaSymmetric) -> None:
        super().__init__(ansatz)
        h, self.is_spherical = ansatz.hamiltonian, ansatz.theory.multiplier is not None
        self.unknowns = [x for x in ansatz.unknowns if x != ansatz.theory.multiplier]
        self.q, self.q_diag = ([k for k, x in enumerate(self.unknowns) if x == symbol] for symbol in (h.q, h.q_diag))
        self.averages = [k for k in range(len(self.unknowns)) if k not in self.q + self.q_diag]

    @functools.cached_property
    def equations(self) -> Integrands:
        ansatz = self.ansatz
        return self.compiled([ansatz.free_energy, ansatz.replicon, *ansatz.residuals, *ansatz.longitudinal])

    @functools.cached_property
    def is_costly(self) -> bool:  # type: ignore[override]
        """Whether one quadrature stands inside another."""
        integrals = [x.measure for x in self.ansatz.free_energy.atoms(Average) if not isinstance(x.measure, Discrete)]
        return any(measure.psi.has(*(other for other in integrals if other != measure)) for measure in integrals)

    def compiled(self, outputs: Sequence[sp.Expr]) -> Integrands:
        ansatz = self.ansatz
        return Integrands([*ansatz.unknowns, *self.parameters], [sp.S(x).xreplace(ansatz.responses) for x in outputs])

    def run(self, code: Integrands, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> np.ndarray:
        """The outputs of `compiled` code, a row for each point."""
        return evaluated(code, np.column_stack([self.completed(x, p), p]), quadrature)

    def completed(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """With λ as a last column, where there is one."""
        return np.column_stack([x, self._multiplier(x, p)]) if x.shape[1] < len(self.ansatz.unknowns) else x

    @functools.cached_property
    def _constraint(self) -> tuple[Integrands, Integrands]:
        """Code for the averages without λ, and from them for λ's terms of f, its equation and that one's slope."""
        ansatz, given = self.ansatz, [*self.unknowns, *self.parameters]
        _, terms = ansatz.free_energy.as_independent(ansatz.theory.multiplier, as_Add=True)
        outputs = sp.Tuple(terms, ansatz.residuals[-1], ansatz.longitudinal[-1, -1]).xreplace(ansatz.responses)
        fixed = [x for x in sp.ordered(outputs.atoms(Average)) if x.free_symbols <= set(given)]
        names = {average: sp.Dummy(real=True) for average in fixed}
        arguments = [ansatz.theory.multiplier, *given, *names.values()]
        return Integrands(given, fixed), Integrands(arguments, outputs.xreplace(names))

    def _multiplier(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The λ at which s·s/N = 1. That falls as λ grows, from a pole that the root can lie very close to."""
        value, low, high = np.ones(len(x)), np.full(len(x), -np.inf), np.full(len(x), np.inf)
        rows, (averages, constraint) = np.arange(len(x)), self._constraint
        given = np.column_stack([x, p, evaluated(averages, np.column_stack([x, p]))])
        for _ in range(120):
            if not len(rows):
                break
            now = value[rows]
            f, shortfall, slope = evaluated(constraint, np.column_stack([now, given[rows]])).T
            is_above = np.isfinite(f) & (shortfall > 0)
            low[rows], high[rows] = np.where(is_above, low[rows], now), np.where(is_above, now, high[rows])
            with np.errstate(all="ignore"):
                newton = np.where(np.isfinite(f), now - shortfall * (1 - shortfall) / slope, np.nan)  # for N/s·s
                outwards = now + np.where(is_above, -2, 15) * np.maximum(np.abs(now), 1)
                middle = np.where(np.isfinite(low + high)[rows], (low + high)[rows] / 2, outwards)
            value[rows] = np.where((newton >= low[rows]) & (newton <= high[rows]), newton, middle)
            settled = np.abs(value[rows] - now) <= 1e-15 * np.maximum(np.abs(now), 1)
            settled |= np.isfinite(f) & (np.abs(shortfall) < 1e-9) & (value[rows] == newton)
            value[rows[settled & ~(np.abs(shortfall) < 1e-4)]] = np.nan
            rows = rows[~settled & (np.abs(now) < 1e17)]
        return value

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        size = len(self.ansatz.unknowns)
        values = self.run(self.equations, x, p, quadrature)
        residual, jacobian = values[:, 2 : 2 + size], values[:, 2 + size :].reshape(len(x), size, size)
        if self.is_spherical:  # λ follows the others. That also takes its rounding out of their residuals
            with np.errstate(all="ignore"):
                pull = jacobian[:, :-1, -1] / jacobian[:, -1:, -1]
                residual = residual[:, :-1] - pull * residual[:, -1:]
                jacobian = jacobian[:, :-1, :-1] - pull[:, :, None] * jacobian[:, -1:, :-1]
        return linearised(x, p, values[:, 0], values[:, 1], residual, jacobian)

    @functools.cached_property
    def _observables(self) -> Integrands:
        return self.compiled(self.observed)

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.run(self._observables, x, p)


@functools.lru_cache(maxsize=64)
def _systems(hamiltonian: Hamiltonian, absent: frozenset[PatternPotential]) -> SaddleSystem:
    if (kink := hamiltonian.kink()) is not None:
        raise UnsupportedModel(
            f"the energy `{kink}` has a jump or a corner in its order parameters, so its extrema need not be "
            "stationary points. Smooth it, as with sqrt(m**2 + 1e-8) for Abs(m)."
        )
    return SaddleSystem(ReplicaSymmetric(Theory(hamiltonian, absent)) if absent else replicate(hamiltonian).symmetric)


def system_for(hamiltonian: Hamiltonian, values: Mapping[sp.Symbol, float]) -> SaddleSystem:
    """Patterns whose number is 0 at these `values` are left out, and their domain with them."""
    absent = (p for p in hamiltonian.terms.potentials if sp.sympify(p.load.xreplace(values)).is_zero)
    return _systems(hamiltonian, frozenset(absent))

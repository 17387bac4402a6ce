"""What the user asks to solve, and the equations that apply to it at some parameters."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.errors import InvalidInput, TooLarge, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.replica.action import replicate
from replicatk.replica.broken.ansatz import Broken
from replicatk.replica.laplace.limit import Laplace, continuous_variables
from replicatk.replica.matrix.ansatz import MatrixAnsatz
from replicatk.replica.substitution import Ansatz, Substituted
from replicatk.replica.symmetric.ansatz import ReplicaSymmetric
from replicatk.replica.theory import Theory, check_overlap_count
from replicatk.semantics import parameters
from replicatk.semantics.channels import PatternChannel
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import check_weights
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.rotations import with_fewer_patterns
from replicatk.solvers.parisi.point import StepLandscape
from replicatk.solvers.saddle.coordinates import Breaks
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.saddle.system import ALL_BUT_COLD, LaplaceSystem, SaddleSystem, TreeSystem
from replicatk.solvers.saddle.target import Near, Target, read_target

Model: TypeAlias = Hamiltonian | Ansatz
Params: TypeAlias = Mapping[sp.Symbol | str, float] | None

# The time grows as the cube of the number of overlaps, and this many take some seconds.
MAX_UNKNOWN_OVERLAPS = 32
# Under a stronger tilt n/T, q_diag − q is either exponentially small or not small at all.
_MILD_TILT = 100


@dataclass(frozen=True)
class EquilibriumProblem:
    hamiltonian: Hamiltonian
    # Those of the ansatz, or None for as many steps as equilibrium needs.
    breaks: Breaks | None
    # What `near` asks for.
    target: Target | None = None
    # The values that `.subs` on the ansatz has given to some parameters.
    substituted: tuple[tuple[sp.Symbol, float], ...] = ()

    @property
    def parameters(self) -> list[sp.Symbol]:
        return replicate(self.hamiltonian).theory.parameters(*filter(None, self.breaks or ()))

    @property
    def for_any_phase(self) -> "EquilibriumProblem":
        return replace(self, target=None)

    @property
    def near_what(self) -> str:
        """For a message."""
        return "" if self.target is None else f" near {self.target.near}"

    def read(
        self,
        keywords: Mapping[str, object],
        params: Params,
        varied: tuple[sp.Symbol, ...] = (),
        defaults: Values | None = None,
    ) -> dict[sp.Symbol, float]:
        """A value for each parameter that is not varied. n is 0 unless it is given."""
        symbols = self.parameters
        given = parameters.match(symbols, keywords, params)
        for symbol, value in self.substituted:
            if symbol in given or symbol in varied:
                raise InvalidInput(f"`.subs` has set `{symbol}` to {value:g} in this ansatz. Solve the original one.")
            given[symbol] = value
        for symbol in given.keys() & set(varied):
            raise InvalidInput(f"`{symbol}` is varied, so it cannot also have a fixed value. Leave that out.")
        values = {x: value for x, value in {n: 0.0, **(defaults or {})}.items() if x not in varied}
        values |= {symbol: parameters.checked(symbol, value) for symbol, value in given.items()}
        parameters.require([x for x in symbols if x not in varied], values, symbols)
        check_weights([self.hamiltonian.expr], values)
        return values

    def theory(self, values: Values) -> Theory:
        """Patterns whose number is 0 at these values are left out, and their domain with them."""
        h = self.hamiltonian
        symbols, sizes = _sizes(h)
        numbers = sizes.at(np.array([values.get(x, np.nan) for x in symbols])) if h.patterns else ()
        return _theory(h, frozenset(channel for channel, size in zip(h.patterns, numbers, strict=True) if size == 0))

    def symmetric(self, values: Values) -> SaddleSystem:
        """The replica-symmetric equations. At T = 0 they depend on the sign of n."""
        theory = self.theory(values)
        if values.get(T) != 0:
            system = warm_system(theory)
            return _with_chi(system) if _is_all_but_cold(system, values) else system
        if n not in values:
            raise InvalidInput("at T = 0 the solution jumps at n = 0, and depends on n only through its sign. Fix n.")
        is_quiet = not (theory.patterns or self.hamiltonian.couplings or continuous_variables(theory))
        return _laplace(theory, np.sign(values[n])) if values[n] or is_quiet else _stepped(theory, (), True)

    def stepped(self, values: Values, breaks: Breaks) -> TreeSystem:
        if values.get(T) == 0 and (n not in values or values[n] > 0):
            raise UnsupportedModel(
                "at T = 0 the steps of Parisi's ansatz need one fixed n ≤ 0. For n > 0 use `steps=0`."
            )
        return _stepped(self.theory(values), breaks, values.get(T) == 0)

    def landscape(self, values: Values) -> StepLandscape:
        theory = self.theory(values)
        return StepLandscape(theory, np.array([values[symbol] for symbol in theory.parameters()]))

    def has_no_steps(self, values: Values) -> bool:
        """At T = 0 and n > 0 replica symmetry holds wherever f is finite."""
        return self.breaks == () or (values[T] == 0 and values[n] > 0)

    def system(self, values: Values) -> SaddleSystem:
        return self.stepped(values, self.breaks) if self.breaks else self.symmetric(values)

    def check(self, values: Values) -> None:
        """Refuse values at which f does not exist."""
        system = warm_system(self.theory(values))
        if reason := obstacle(system, system.row(values)):
            raise UnsupportedModel(reason)


def opened(model: Model) -> EquilibriumProblem:
    """The Hamiltonian of a model, with its breaks and what has been substituted in it."""
    if isinstance(model, Substituted):
        problem = opened(model.ansatz)
        for old, new in model.pairs:
            if old not in problem.parameters or not new.is_number:
                raise UnsupportedModel(
                    f"an ansatz is solved only after `.subs` of numbers for parameters, not of `{new}` for `{old}`. "
                    "Write that into the Hamiltonian, or pass `near=` for an order parameter."
                )
        return replace(problem, substituted=tuple((old, float(new)) for old, new in dict(model.pairs[::-1]).items()))
    if isinstance(model, Hamiltonian):
        return EquilibriumProblem(model, None)
    if isinstance(model, ReplicaSymmetric | Broken | Laplace | MatrixAnsatz):
        return EquilibriumProblem(model.hamiltonian, model.breaks)
    raise misplaced(model, "the replica solver", "an `rk.Hamiltonian` or an ansatz")


def pose(model: Model, near: Near | None = None) -> EquilibriumProblem:
    """For one vector. It may have fewer overlaps than the model, and `with_all_patterns` gives them back."""
    problem = opened(model)
    hamiltonian, breaks = problem.hamiltonian, problem.breaks
    check_overlap_count(hamiltonian)
    target = read_target(hamiltonian, near, len(breaks or ()))
    hamiltonian, target = with_fewer_patterns(hamiltonian, target)
    if (count := sum(average.position is not None for average in hamiltonian.averages)) > MAX_UNKNOWN_OVERLAPS:
        raise TooLarge(
            f"{count} overlaps are unknowns here, and the limit is {MAX_UNKNOWN_OVERLAPS}. Patterns that do not "
            "condense change nothing, so declare fewer, and let the model and `near` single out the first ones."
        )
    return EquilibriumProblem(hamiltonian, breaks, target, problem.substituted)


@functools.lru_cache(maxsize=64)
def _sizes(hamiltonian: Hamiltonian) -> tuple[list[sp.Symbol], RowFunction]:
    symbols = replicate(hamiltonian).theory.parameters()
    return symbols, RowFunction.of(symbols, [channel.size for channel in hamiltonian.patterns])


def check_smooth(hamiltonian: Hamiltonian) -> None:
    if (kink := hamiltonian.kink()) is not None:
        raise UnsupportedModel(
            f"the energy `{kink}` has a jump or a corner in its order parameters, so its extrema need not be "
            "stationary points. Smooth it, as with sqrt(m**2 + 1e-8) for Abs(m)."
        )


@functools.lru_cache(maxsize=64)
def _theory(hamiltonian: Hamiltonian, absent: frozenset[PatternChannel]) -> Theory:
    check_smooth(hamiltonian)
    return Theory(hamiltonian, absent) if absent else replicate(hamiltonian).theory


@functools.lru_cache(maxsize=64)
def warm_system(theory: Theory) -> TreeSystem:
    """Replica symmetry at T > 0."""
    action = replicate(theory.hamiltonian)
    ansatz = action.symmetric if action.theory is theory else ReplicaSymmetric(theory)
    return TreeSystem(ansatz, is_cold=False, uses_chi=False)


@functools.lru_cache(maxsize=64)
def _with_chi(warm: TreeSystem) -> TreeSystem:
    return TreeSystem(warm.ansatz, is_cold=False)


def _is_all_but_cold(warm: TreeSystem, values: Values) -> bool:
    """Whether q_diag − q can be as small as a T that is too low for the digits of q."""
    if not (warm.code.tree.has_noise and values.get(T, np.inf) < ALL_BUT_COLD and n in values):
        return False
    return abs(values[n]) < _MILD_TILT * values[T]


@functools.lru_cache(maxsize=256)
def _stepped(theory: Theory, breaks: Breaks, is_cold: bool) -> TreeSystem:
    return TreeSystem(Broken(theory, breaks), is_cold)


@functools.lru_cache(maxsize=64)
def _laplace(theory: Theory, sign: float) -> LaplaceSystem:
    return LaplaceSystem(Laplace(theory, sp.Integer(int(sign))))

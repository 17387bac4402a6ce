"""The series and the Lanczos closure, against the first steps of an explicit sample at N = ∞."""

import functools
import operator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.dynamics.hierarchy import hierarchy
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.short_time import ShortTime
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Position
from replicatk.language.nodes import Component, Inner, Member, family_of
from replicatk.language.symbols import GivenSymbol, Level, MatrixSymbol, N, RandomSymbol, StateSymbol, declared, t
from replicatk.language.vectors import RandomVector, VectorExpr, normalize, vector_of
from replicatk.semantics.arguments import Initial
from replicatk.semantics.limit import at_infinite_size
from replicatk.semantics.model import Dynamics
from replicatk.semantics.names import names_in
from replicatk.solvers.trajectory.evolve import evolve
from replicatk.verify.dynamics.infinite import InfiniteSample
from replicatk.verify.dynamics.motion import ExplicitMotion, for_each_neuron, solve_linear
from replicatk.verify.dynamics.quantities import longest_word, members
from replicatk.verify.evaluation.arithmetic import DECIMALS, HUGE, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.evaluation.fock import FreeMatrix, words_up_to
from replicatk.verify.subject import NotApplicable, Subject

# The order of a series, and that for a model of so many operations or more, whose next order can take minutes.
_ORDER, _ORDER_OF_A_LONG_MODEL, _LONG_MODEL = 3, 2, 40
# So can the order after one of more operations than these, above all where SymPy factors sums of exponentials.
_LONG_SERIES, _LONG_WITH_EXPONENTIALS = 150, 50
# The norm of a relaxed start is rounded to a fraction with this denominator, far within the tolerances below.
_DENOMINATOR = 10**14
# The coefficients come from differences over this step, and are off by the step times the next one.
_SERIES_STEP, _SERIES_TOLERANCE = Decimal("1e-14"), 1e-10
# A step of this share of the fastest time has an error below the first tolerance, with which the closure is run.
_STEP_SHARE, _RUN_TOLERANCE, _CLOSURE_TOLERANCE = 2e-3, 1e-12, 1e-11
# So many entries of a chain are filled. The others stay 0, so that no word reaches its end.
_FILLED = 6


class _ExplicitStart(NamedTuple):
    """A state that overlaps much, as explicit arrays and in the language, and what to observe."""

    point: InfiniteSample
    written: Initial
    observed: list[sp.Expr]


def _fixed_vectors(model: Dynamics) -> list[VectorExpr]:
    """Two members of each family, and the single random vectors. A model without any gets one."""
    symbols = declared(RandomSymbol, *model.written)
    bases = [base for s in symbols for base in ([s] if s.period == 0 else [Member(s, 0), Member(s, 1)])]
    if bases:
        return [vector_of(base) for base in dict.fromkeys(bases)]
    unused_name = max(names_in(*model.written), key=len) + "_e"
    return [RandomVector(unused_name)]


def _started(subject: Subject[Dynamics], count: int, is_rich: bool) -> _ExplicitStart:
    """A series takes a symbolic count to be large, so its start is not rich: it holds one member of such a family."""
    model, motion = subject.model, ExplicitMotion.realised(subject.model)
    if model.system.memories:
        raise NotApplicable("a kernel needs a history, which the first steps do not test")
    hidden = ExplicitMotion.written(model).hidden
    fixed, finite, matrices = _fixed_vectors(model), subject.example(3, count), declared(MatrixSymbol, *model.written)
    images = [VectorExpr(Component([(matrix, 1)], fixed[-1].component.base)) for matrix in matrices]
    parts = fixed + images if is_rich else [v for v in fixed if not v.component.has(Position)]
    added = {s: np.zeros(3) for s in declared(RandomSymbol, fixed[0].component) if s not in finite.values}
    sample = InfiniteSample(
        finite.changed(added | {t: Decimal(0)}),
        [*model.written, *(v.component for v in fixed)],
        HUGE,
        depth=2 * longest_word(*model.written) + 1 + is_rich,
        fresh=3 * len(motion.temperatures),
    )
    shapes = {
        s: normalize(functools.reduce(operator.add, (v * (3 + (j + k) % 2) / (4 + k) for k, v in enumerate(parts))))
        for j, s in enumerate(motion.states)
    }
    written = {
        _member(x, 0): sp.Rational(1, 3 + k)
        for k, x in enumerate(hidden)
        if is_rich or all(period.is_Integer for period in x.symbol.periods)
    }
    values: dict[sp.Symbol, np.ndarray] = {s: sample(shape) for s, shape in shapes.items()}
    for x, _ in model.system.hidden:
        first = sp.Mul(*(sp.KroneckerDelta(index, 0) for index in x.positions))
        values[x.symbol] = for_each_neuron(sample, x, written.get(_member(x, 0), sp.S.Zero) * first)
    point = motion.relaxed(sample.changed(values), motion.stiff(sample.changed(values)))
    for state, shape in shapes.items():
        square = Fraction(point(Inner(state, (), state) / N)).limit_denominator(_DENOMINATOR)
        written[vector_of(state)] = shape * sp.sqrt(sp.Rational(square))
    vectors = [vector_of(state) for state in motion.states]
    observed = [v @ w / N for v in vectors for w in [*fixed, *images, *vectors]]
    observed += [Inner(s, [(matrix, 1)], s) / N for s in motion.states for matrix in matrices]
    observed += [_member(x, k) for x in hidden for k in (0, 1)]
    return _ExplicitStart(point, written, [x for x in dict.fromkeys(observed) if x != 0])


def _member(variable: Neuron, position: int) -> sp.Expr:
    return Neuron(variable.symbol, *[position] * len(variable.positions))


def _affordable_series(model: Dynamics, start: Initial, observed: list[sp.Expr]) -> ShortTime:
    exact = hierarchy(model)
    highest = _ORDER if sp.count_ops(model.written) < _LONG_MODEL else _ORDER_OF_A_LONG_MODEL
    for order in range(1, highest + 1):
        short = exact.short_time(order, start)
        found: list[sp.Expr] = [short[scalar] for scalar in observed]
        length = max(map(sp.count_ops, found))
        if length > _LONG_SERIES and order > 1:
            break
        if length > _LONG_WITH_EXPONENTIALS and any(x.has(sp.exp) for x in found):
            break
    return short


def series(subject: Subject[Dynamics]) -> str:
    model, motion = subject.model, ExplicitMotion.realised(subject.model)
    if min(subject.fixed.values(), default=1) <= 0 and at_infinite_size(model.system).stiff:
        raise NotApplicable("a series takes the parameters of a confining potential to be positive")
    point, start, observed = _started(subject, 2 * _ORDER * subject.scope.reach + 5, is_rich=False)
    short = _affordable_series(model, start, observed)
    order = short.order
    # The polynomial through the values after 0, 1, 2, … tiny steps.
    ends = [k * _SERIES_STEP for k in range(order + 1)]
    powers = np.array([[end**k if k else Decimal(1) for k in range(order + 1)] for end in ends])
    for scalar, values in zip(observed, np.transpose([motion.after(point, x, observed) for x in ends]), strict=True):
        polynomial: sp.Expr = short[scalar]
        for k, expected in enumerate(solve_linear(powers, values)):
            derived = point(polynomial.coeff(t, k))
            subject.agree(f"the coefficient of t**{k} in {scalar}", derived, expected, _SERIES_TOLERANCE)
    return f"the series of {len(observed)} scalars up to t**{order} against tiny steps of an explicit sample at N = ∞"


def closure(subject: Subject[Dynamics]) -> str:
    model, motion, exact = subject.model, ExplicitMotion.realised(subject.model), hierarchy(subject.model)
    point, start, observed = _started(subject, 3, is_rich=True)
    closed = exact.lanczos(2 * longest_word(*model.written) + 2, start)
    if len(closed.matrices) == 1:
        _printed(subject, closed, point)
    # The second and third differences give the fastest rate.
    tiny = Decimal("1e-12")
    early = np.array([motion.after(point, k * tiny, observed) for k in range(4)])
    rates = (float(np.abs(np.diff(early, k, axis=0)[0]).max() / tiny**k) ** (1 / k) for k in (1, 2, 3))
    step = Decimal(f"{_STEP_SHARE / max(1, *rates):.1g}")
    names = {f"observed{k}": scalar for k, scalar in enumerate(observed)}
    params = subject.parameters(*model.written)
    result = evolve(
        closed, t=[float(step)], initial=start, observe=names, params=params, backend="numpy", tol=_RUN_TOLERANCE
    )
    for (name, scalar), value in zip(names.items(), motion.after(point, step, observed), strict=True):
        subject.agree(f"{scalar} at t = {step}", result[name].item(), float(value), _CLOSURE_TOLERANCE)
    return f"{len(observed)} scalars from `rk.evolve` against one step of an explicit sample at N = ∞"


class _Coordinates(Explicit):
    """c[mu, k] is the entry k of the chain c[mu]."""

    def other(self, node: sp.Basic) -> Evaluated:
        if not isinstance(node, sp.Indexed):
            return super().other(node)
        (chain,) = (x for x in self.values if isinstance(x, StateSymbol) and x.name == node.base.name)
        *member, level = map(self.integer, node.indices)
        return self[chain][*(k % len(self[chain]) for k in member), level] if level >= 0 else 0


def _printed(subject: Subject[Dynamics], closed: LanczosClosure, point: Explicit) -> None:
    """The equations in coordinates, against the chains' own rates with the matrix written out."""
    (matrix,), rng, system = closed.matrices, np.random.default_rng(subject.seed), closed.system
    length = _FILLED + 2 * longest_word(*subject.model.written)
    values: dict[sp.Basic, object] = {
        matrix: FreeMatrix(matrix, point(matrix.scale), words_up_to([matrix], length), 1),
        N: length + 2,
    }
    values |= {s: DECIMALS.number(np.eye(1, length + 2)[0]) for s in declared(GivenSymbol, *system.expressions)}
    for chain in (family_of(variable.base) for variable, _ in system.rates):
        shape = [point.count(chain.period)] if chain.period != 0 else []
        entries = rng.uniform(-1, 1, (*shape, length + 2))
        entries[..., _FILLED:] = 0
        values[chain] = DECIMALS.number(entries)
    chains = _Coordinates(point.values | values | {g: Decimal("0.7") for g, _ in system.multipliers}, DECIMALS)
    for (_, rate), (left, right) in zip(system.rates, closed.equations.items(), strict=False):
        for here, place in members(chains, left):
            expected = here.vector(rate)[here.integer(*declared(Level, left))]
            subject.agree(f"the printed rate of {left}{place}", here(right), expected, subject.rounding)

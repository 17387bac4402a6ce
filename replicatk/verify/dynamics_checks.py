"""The hierarchy of an equation of motion, and its closures, against the explicit drift."""

import functools
import operator
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import sympy as sp

from replicatk.dynamics.hierarchy import hierarchy
from replicatk.language import words
from replicatk.language.nodes import ONES, Component, Inner, Member, Pairing, unnamed
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, declared, t
from replicatk.language.vectors import RandomVector, VectorExpr, normalize, vector_of
from replicatk.semantics.names import names_in
from replicatk.solvers.trajectory.evolve import evolve
from replicatk.verify.arithmetic import DECIMALS
from replicatk.verify.checking import NotApplicable, Subject, members
from replicatk.verify.explicit import Explicit
from replicatk.verify.infinite import Infinite
from replicatk.verify.motion import STEP, Motion, layer, moved, solved

# Pairs of N and a number of patterns. Shifts coincide in the small ones.
SIZES = ((1, 2), (2, 1), (3, 2), (4, 3), (7, 5))
_HUGE, _ORDER = 10**80, 3


def _longest(*expressions: sp.Expr) -> int:
    lengths = (words.length(node.word) for expr in expressions for node in expr.atoms(Component, Pairing))
    return max((int(x) if x.is_Integer else 4 for x in lengths), default=0)


def _with_variables(subject: Subject, equations: Any) -> tuple[dict[Any, sp.Expr], dict[Any, sp.Expr]]:
    """The rates and the definitions, with a variable for each memory that they show."""
    system = subject.model.system
    shown = {system.recalled(x.variable): x.variable for x in system.memories}
    if any(expr.has(*(type(memory) for memory in shown)) for expr in equations.values()):
        rates, definitions = (
            dict(zip(part, subject.model.realised([unnamed(x) for x in part.values()])[1], strict=True))
            for part in (equations, equations.definitions)
        )
        return rates, definitions
    return dict(equations), equations.definitions


def _compare(subject: Subject, equations: Any, point: Explicit, noise: Any = None) -> None:
    """Each rate against the change of its quantity along the drift. `noise` is a sample at N = ∞ with the same N."""
    motion = Motion.realised(subject.model)
    rates, definitions = _with_variables(subject, equations)
    point = motion.held(point)
    drift = motion.drift(point)
    sides = [moved(point, drift, way * STEP) for way in (1, -1)]
    for g, value in definitions.items():
        subject.agree(f"the multiplier {g}", point(value), point[g], subject.rounding)
    for quantity, rate in rates.items():
        for (here, place), *others in zip(*(members(x, quantity) for x in (point, *sides)), strict=True):
            expected = (others[0][0](quantity) - others[1][0](quantity)) / (2 * STEP)
            if isinstance(quantity, Inner) and quantity.left == quantity.right and noise is not None:
                # Itô: σ·Wσ gains 2T z·Wz for a fresh z, which at N = ∞ is the trace of W.
                fresh = noise.changed({quantity.left: noise.fresh[0]}).at(here.indices)
                expected += fresh(2 * motion.temperatures.get(quantity.left, 0) * quantity)
            subject.agree(f"the rate of {quantity}{place}", here(rate), expected, subject.rounding)


def rates(subject: Subject) -> str:
    exact = hierarchy(subject.model)
    temperatures = Motion.written(subject.model).temperatures
    quantities = sp.Tuple(*exact.equations)
    for size, count in SIZES:
        point = subject.example(size, count)
        bare = [Component([(matrix, 1)], ONES) for matrix in declared(MatrixSymbol, quantities)]
        noise = Infinite(point, bare, size, _longest(quantities) // 2 + 1, 1) if temperatures else None
        _compare(subject, exact.equations, point, noise)
    terms = ", with Itô's terms," if temperatures else ""
    return f"{len(exact.equations)} rates{terms} against the explicit drift at N = 1 to 7"


class _Truncated(Explicit):
    order = 0

    def _pairing(self, node: Pairing) -> Any:
        return super()._pairing(node) * bool(words.length(node.word) <= self.order)


def truncation(subject: Subject) -> str:
    model, exact = subject.model, hierarchy(subject.model)
    if not declared(MatrixSymbol, *model.written):
        raise NotApplicable("there is no matrix, so the hierarchy ends by itself")
    order = max(2, _longest(*model.written))
    cut, point = exact.truncate(order), subject.example(5, 3)
    whole = type(cut.equations)(((q, exact.rate(q)) for q in cut.equations), exact.equations.definitions.items())
    bare = [Component([(matrix, 1)], ONES) for matrix in declared(MatrixSymbol, *model.written)]
    _compare(subject, whole, point, Infinite(point, bare, 5, order, 1) if model._temperatures else None)
    short = _Truncated(point.values, DECIMALS)
    short.order = order
    (derived, defined), (full, definitions) = (_with_variables(subject, x) for x in (cut.equations, whole))
    for g, value in definitions.items():
        subject.agree(f"the multiplier {g} at order {order}", point(defined[g]), short(value), subject.rounding)
    short, point = (x.changed({g: short(value) for g, value in definitions.items()}) for x in (short, point))
    for quantity, rate in derived.items():
        for here, place in members(point, quantity):
            expected = short.at(here.indices)(full[quantity])
            subject.agree(f"the rate of {quantity}{place} at order {order}", here(rate), expected, subject.rounding)
    return f"{len(derived)} rates at order {order} against the explicit drift without its longer words"


def averages(subject: Subject) -> str:
    model, exact = subject.model, hierarchy(subject.model)
    if not declared(RandomSymbol | MatrixSymbol, *model.written):
        raise NotApplicable("there is no disorder")
    equations, written = exact.thermodynamic_limit().equations, model.written
    depth = (
        _longest(*equations) + _longest(*written)
        if len(declared(MatrixSymbol, *written)) == 1
        else _longest(*equations.values())
    )
    for count in (2, 5):
        sample = Infinite(subject.example(7, count), written, 7, max(depth, 1), bool(model._temperatures))
        point = sample.generic(Motion.written(model).states, np.random.default_rng(subject.seed))
        _compare(subject, equations, point, sample if model._temperatures else None)
    return "the averaged rates against the drift in an explicit sample with the moments of N = ∞"


def _fixed_vectors(subject: Subject) -> list[VectorExpr]:
    """Two members of each family, and the single random vectors. A model without any gets one."""
    symbols = declared(RandomSymbol, *subject.model.written)
    bases = [base for s in symbols for base in ([s] if s.period == 0 else [Member(s, 0), Member(s, 1)])]
    name = "eta" + "_" * max(map(len, names_in(*subject.model.written)))
    return [*map(vector_of, dict.fromkeys(bases))] or [RandomVector(name)]


def _started(subject: Subject, count: int, with_matrices: bool) -> tuple[Any, dict[Any, Any], list[sp.Expr]]:
    """A sample at N = ∞ in a state that overlaps much, that start in the language, and what to observe."""
    model, motion = subject.model, Motion.realised(subject.model)
    if model.system.memories:
        raise NotApplicable("a kernel needs a history, which one step from t = 0 does not test")
    fixed, finite = _fixed_vectors(subject), subject.example(3, count)
    matrices = declared(MatrixSymbol, *model.written)
    images = [VectorExpr(Component([(matrix, 1)], fixed[-1].component.base)) for matrix in matrices]
    parts = fixed + images * with_matrices
    shapes = {
        s: functools.reduce(operator.add, (v * sp.Rational(3 + (j + k) % 2, 4 + k) for k, v in enumerate(parts)))
        for j, s in enumerate(motion.states)
    }
    added = {s: np.zeros(3) for s in declared(RandomSymbol, fixed[0].component) if s not in finite.values}
    depth = 2 * _longest(*model.written) + 1 + with_matrices
    everything = [*model.written, *(v.component for v in fixed)]
    sample = Infinite(finite.changed(added | {t: Decimal(0)}), everything, _HUGE, depth, 3 * len(motion.temperatures))
    start: dict[Any, Any] = {vector_of(s): normalize(shape) for s, shape in shapes.items()}
    hidden = {x: sp.Rational(1, 3 + k) for k, x in enumerate(model._hidden)}
    scalars = {x.symbol: layer(sample, x, hidden.get(x, sp.S.Zero)) for x, _ in model.system.hidden}
    # A symbolic count is taken to be large, so only the first member of such a family starts off 0.
    for x in (x for x in hidden if x.positions):
        scalars[x.symbol][1:] = Decimal(0)
    start |= {x.xreplace(dict.fromkeys(x.positions, sp.S.Zero)): value for x, value in hidden.items()}
    point = sample.changed(scalars | {s: sample(start[vector_of(s)]) for s in motion.states})
    rested = motion.relaxed(point, motion.stiff(point))
    for state in motion.states:
        radius = rested(Inner(state, (), state) / N)
        start[vector_of(state)] *= sp.sqrt(
            sp.nsimplify(sp.Float(str(radius), 60), rational=True, tolerance=1e-50).limit_denominator(10**18)
        )
    vectors = [vector_of(state) for state in motion.states]
    observed = [v @ w / N for v in vectors for w in [*fixed, *images, *vectors]]
    observed += [Inner(s, [(matrix, 1)], s) / N for s in motion.states for matrix in matrices]
    observed += [x.xreplace(dict.fromkeys(x.positions, sp.Integer(k))) for x in hidden for k in (0, 1)]
    return rested, start, [x for x in dict.fromkeys(observed) if x != 0]


def series(subject: Subject) -> str:
    count = 2 * _ORDER * subject.scope.reach + 5
    point, start, observed = _started(subject, count, with_matrices=False)
    motion = Motion.realised(subject.model)
    order = _ORDER if sp.count_ops(subject.model.written) < 40 else 2
    short, step = hierarchy(subject.model).short_time(order, start), Decimal("1e-12")
    # The polynomial through the values after 0, 1, 2, … tiny steps.
    ends = [k * step for k in range(order + 1)]
    powers = [[end**k if k else Decimal(1) for k in range(order + 1)] for end in ends]
    for scalar, values in zip(observed, np.transpose([motion.after(point, x, observed) for x in ends]), strict=True):
        for k, expected in enumerate(solved(powers, values)):
            derived = point(short[scalar].coeff(t, k))
            subject.agree(f"the coefficient of t**{k} in {scalar}", derived, expected, 1e-8)
    return f"{len(observed)} series up to t**{order} against tiny steps of an explicit sample at N = ∞"


def closure(subject: Subject) -> str:
    model, motion = subject.model, Motion.realised(subject.model)
    point, start, observed = _started(subject, 3, with_matrices=True)
    speeds = [
        abs(float(point.dot(x, x) / point[N])) ** 0.5 for key, x in motion.drift(point).items() if key in motion.states
    ]
    step = Decimal(f"{1e-3 / max([1, *speeds]):.1g}")
    expected = motion.after(point, step, observed)
    depth = 2 * _longest(*model.written) + 2
    names = {f"observed{k}": scalar for k, scalar in enumerate(observed)}
    result = evolve(
        hierarchy(model).lanczos(depth, start),
        t=[float(step)],
        initial=start,
        observe=names,
        backend="numpy",
        tol=1e-12,
        params=subject.parameters(*model.written),
    )
    for (name, scalar), value in zip(names.items(), expected, strict=True):
        subject.agree(f"{scalar} at t = {step}", result[name].item(), float(value), 1e-11)
    return f"{len(observed)} overlaps from `rk.evolve` against one step of an explicit sample at N = ∞"


CHECKS: Sequence[tuple[str, Any]] = (
    ("rates", rates),
    ("truncation", truncation),
    ("disorder averages", averages),
    ("short-time series", series),
    ("Lanczos closure", closure),
)

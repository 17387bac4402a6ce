"""The hierarchy of an equation of motion, truncated and averaged, against the explicit drift."""

from decimal import Decimal

import numpy as np
import sympy as sp

from replicatk.dynamics.hierarchy import hierarchy
from replicatk.language import words
from replicatk.language.nodes import ONES, Component, Inner, Member, Pairing, unnamed
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, declared, t
from replicatk.semantics.equations import Equations
from replicatk.semantics.model import Dynamics
from replicatk.verify.dynamics.infinite import InfiniteSample
from replicatk.verify.dynamics.motion import ExplicitMotion, moved
from replicatk.verify.dynamics.quantities import longest_word, members
from replicatk.verify.evaluation.arithmetic import DECIMALS, STEP, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.subject import NotApplicable, Subject

# Pairs of N and a number of patterns. Shifts coincide in the small ones.
SIZES = ((1, 2), (2, 1), (3, 2), (4, 3), (7, 5))
# The rates of a truncation are averaged for words up to this length.
_DEEP = 5


def _with_variables(
    subject: Subject[Dynamics], equations: Equations
) -> tuple[dict[sp.Expr, sp.Expr], dict[sp.Expr, sp.Expr]]:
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


def _compare(
    subject: Subject[Dynamics], equations: Equations, point: Explicit, noise: InfiniteSample | None = None
) -> None:
    """Each rate against the change of its quantity along the drift. `noise` is a sample at N = ∞ with the same N."""
    motion = ExplicitMotion.realised(subject.model)
    rates, definitions = _with_variables(subject, equations)
    point = motion.with_multipliers(point)
    drift = motion.drift(point)
    later, earlier = moved(point, drift, STEP), moved(point, drift, -STEP)
    for g, value in definitions.items():
        subject.agree(f"the multiplier {g}", point(value), point[g], subject.rounding)
    for quantity, rate in rates.items():
        for here, place in members(point, quantity):
            expected = (later.at(here.indices)(quantity) - earlier.at(here.indices)(quantity)) / (2 * STEP)
            if isinstance(quantity, Inner) and quantity.left == quantity.right and noise is not None:
                # Itô: σ·Wσ gains 2T z·Wz for a fresh z, which at N = ∞ is the trace of W.
                fresh = noise.changed({quantity.left: noise.fresh[0]}).at(here.indices)
                expected += fresh(2 * motion.temperatures.get(quantity.left, 0) * quantity)
            subject.agree(f"the rate of {quantity}{place}", here(rate), expected, subject.rounding)


def _probes(model: Dynamics) -> list[sp.Expr]:
    """Each matrix between a fixed vector and a state. With several matrices, the equations do not list those."""
    fixed = [s if s.period == 0 else Member(s, 0) for s in declared(RandomSymbol, *model.written)]
    matrices = declared(MatrixSymbol, *model.written)
    return [
        Inner(base, [(m, 1)], state)
        for base in fixed
        for m in matrices
        for state in ExplicitMotion.written(model).states
    ]


def _noise(model: Dynamics, point: Explicit, matrices: list[MatrixSymbol], depth: int) -> InfiniteSample | None:
    """The matrices at N = ∞ with one fresh vector, if the model has noise."""
    if not ExplicitMotion.written(model).temperatures:
        return None
    return InfiniteSample(point, [Component([(matrix, 1)], ONES) for matrix in matrices], point.sites, depth, fresh=1)


def rates(subject: Subject[Dynamics]) -> str:
    exact = hierarchy(subject.model)
    motion = ExplicitMotion.written(subject.model)
    probes = _probes(subject.model)
    if not motion.temperatures:
        probes += [t * Inner(s, (), s) ** 2 / N**2 for s in motion.states]
    rows = [*exact.equations.items(), *((probe, exact.rate(probe)) for probe in probes)]
    equations, quantities = Equations(rows, exact.equations.definitions.items()), sp.Tuple(*exact.equations)
    for size, count in SIZES:
        point = subject.example(size, count)
        noise = _noise(subject.model, point, declared(MatrixSymbol, quantities), longest_word(quantities) // 2 + 1)
        _compare(subject, equations, point, noise)
    terms = ", with Itô's terms," if motion.temperatures else ""
    return f"{len(equations)} rates{terms} against the explicit drift at N = 1 to 7"


class _Truncated(Explicit):
    """Products with a word longer than `order` are 0."""

    def __init__(self, point: Explicit, order: int) -> None:
        super().__init__(point.values, DECIMALS)
        self.order = order

    def _pairing(self, node: Pairing) -> Evaluated:
        return super()._pairing(node) if words.length(node.word) <= self.order else Decimal(0)


def truncation(subject: Subject[Dynamics]) -> str:
    model, exact = subject.model, hierarchy(subject.model)
    if not declared(MatrixSymbol, *model.written):
        raise NotApplicable("there is no matrix, so the hierarchy ends by itself")
    order = max(2, longest_word(*model.written))
    cut, point = exact.truncate(order), subject.example(5, 3)
    whole = Equations(((q, exact.rate(q)) for q in cut.equations), exact.equations.definitions.items())
    _compare(subject, whole, point, _noise(model, point, declared(MatrixSymbol, *model.written), order))
    short = _Truncated(point, order)
    (derived, defined), (full, definitions) = (_with_variables(subject, x) for x in (cut.equations, whole))
    for g, value in definitions.items():
        subject.agree(f"the multiplier {g} at order {order}", point(defined[g]), short(value), subject.rounding)
    multipliers = {g: short(value) for g, value in definitions.items()}
    short, point = short.changed(multipliers), point.changed(multipliers)
    for quantity, rate in derived.items():
        for here, place in members(point, quantity):
            expected = short.at(here.indices)(full[quantity])
            subject.agree(f"the rate of {quantity}{place} at order {order}", here(rate), expected, subject.rounding)
    return f"{len(derived)} rates at order {order} against the explicit drift without its longer words"


def averages(subject: Subject[Dynamics]) -> str:
    model, exact = subject.model, hierarchy(subject.model)
    if not declared(RandomSymbol | MatrixSymbol, *model.written):
        raise NotApplicable("there is no disorder")
    written, motion = model.written, ExplicitMotion.written(model)
    forms = [exact.thermodynamic_limit().equations]
    if len(declared(MatrixSymbol, *written)) == 1:
        # At a symbolic level the moments stay symbols. Deep in a truncation they are numbers, and nothing is cut.
        cut = exact.truncate(_DEEP + 2 * longest_word(*written)).thermodynamic_limit().equations
        forms.append(Equations(((q, x) for q, x in cut.items() if longest_word(q) <= _DEEP), cut.definitions.items()))
    elif declared(MatrixSymbol, *written):
        forms.append(Equations((probe, exact.thermodynamic_limit().rate(probe)) for probe in _probes(model)))
    for count, equations in zip((2, 5), [forms[0], forms[-1]], strict=True):
        depth = max(longest_word(*equations, *equations.values()), 1)
        sample = InfiniteSample(subject.example(7, count), written, 7, depth, fresh=1 if motion.temperatures else 0)
        point = sample.generic(motion.states, np.random.default_rng(subject.seed))
        _compare(subject, equations, point, sample if motion.temperatures else None)
    return "the averaged rates against the drift in an explicit sample with the moments of N = ∞"

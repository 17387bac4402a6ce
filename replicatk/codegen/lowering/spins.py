"""The heat-bath draw of discrete spins as statements, and their update at all sites at once."""

import sympy as sp

from replicatk.codegen.lowering.layout import Layout
from replicatk.codegen.lowering.program import (
    SITE,
    SITES,
    Array,
    Function,
    Load,
    axes_of,
    output,
)
from replicatk.codegen.lowering.statements import Lowering, Setup
from replicatk.language import algebra, words
from replicatk.language.nodes import Component
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import GivenSymbol, RandomSymbol, SpinSymbol, declared, t
from replicatk.semantics.overflow.nodes import once
from replicatk.semantics.overflow.ranges import is_exponential
from replicatk.semantics.system import System

# A field counts as zero below this share of its terms, so that rounding never decides a tie.
_TIE = sp.Rational(1, 10**12)
_TINY = sp.Float(1e-300)
# With this factor any mantissa that is no tie decides its spin. It is finite also in single precision.
_COLDEST = sp.Float(1e30)
# The code has infinity for it. SymPy takes it for granted that a real number is below `oo` itself.
_INFINITE = sp.Float("1e400")
# Only NaN is neither below its threshold nor above this.
_BELOW_ALL_THRESHOLDS = -100


def threshold_of(system: System, uniform: sp.Expr) -> sp.Expr:
    """What `drawn` needs of a uniform number u. With two values, u < 1/(1 + exp x) is x < ln(1/u − 1).

    That logarithm does not wait for the field, so it is taken for many updates at once.
    """
    (spins,) = system.states
    assert isinstance(spins, SpinSymbol)
    return sp.log(1 / uniform - 1) if len(spins.values) == 2 else uniform


def _field_and_coldness(body: Lowering, system: System) -> tuple[Load, Load]:
    """Two factors of field/T. The size of an exponential field goes into the second, so that the first keeps its sign.

    A field that is still infinite gives NaN. So does a spin that is NaN, which an update must not hide.
    """
    ((spins, written),) = system.states.items()
    temperature = body.stabiliser.stable(dict(system.temperatures).get(spins, sp.S.Zero))
    if is_exponential(written):
        has_zeros = any(0 in disorder.values for disorder in declared(RandomSymbol, written))
        is_sparse = has_zeros or bool(declared(GivenSymbol, written))
        mantissa, exponent, _ = (body.stabiliser.scaled_by_site if is_sparse else body.stabiliser.scaled)(written)
    else:
        mantissa, exponent = body.stabiliser.stable(written), sp.S.Zero
    field, size = body.value(mantissa, SITE), sp.S.Zero
    may_be_cold = temperature == 0 or temperature.has(t)
    if may_be_cold:
        size = body.value(sp.Add(*(PatternSum(abs(x.coefficient), *x.indices) for x in algebra.terms(mantissa))))
    is_finite = abs(field) + size + abs(body.value(Component(words.EMPTY, spins))) < _INFINITE
    untied = sp.Piecewise((0, abs(field) <= _TIE * size), (field, True)) if may_be_cold else field
    field = body.value(sp.Piecewise((body.value(untied, SITE), is_finite)), SITE)
    if exponent == 0:
        return field, body.value(1 / (sp.Max(temperature, _TINY) if may_be_cold else temperature))
    if temperature == 0:
        return field, body.value(_COLDEST)
    warm = sp.Min(sp.exp(once(exponent)) / temperature, _COLDEST, evaluate=False)
    return field, body.value(sp.Piecewise((_COLDEST, temperature <= 0), (warm, True)))


def drawn(body: Lowering, system: System, threshold: Load) -> sp.Expr:
    """The new spin. A field of NaN gives NaN."""
    (spins,) = system.states
    assert isinstance(spins, SpinSymbol)
    (field, coldness), values = _field_and_coldness(body, system), spins.values
    prior = spins.weights
    if len(values) == 2:
        gain = body.value(_with_prior((values[1] - values[0]) * field * coldness, *prior), SITE)
        # A choice between just two values compiles to no branch, which the processor would guess wrong half the time.
        picked = body.value(sp.Piecewise((values[0], gain < threshold), (values[1], True)), SITE)
        return picked + body.value(sp.Piecewise((0, (gain < threshold) | (gain > _BELOW_ALL_THRESHOLDS))), SITE)
    # A value of weight 0 must not set the scale, or at a low temperature all others would underflow.
    gains = [_if_possible(value * field, weight, -_INFINITE) for value, weight in zip(values, prior, strict=True)]
    top = body.value(sp.Max(*gains, evaluate=False), SITE)
    gaps = [body.value(gain - top, SITE) for gain in gains]
    factors = zip(prior, gaps, strict=True)
    weights = [body.value(_if_possible(w * sp.exp(gap * coldness), w, sp.S.Zero), SITE) for w, gap in factors]
    *bounds, last = [body.value(sp.Add(*weights[:k]) / sp.Add(*weights), SITE) for k in range(1, len(values))]
    pieces = [(value, threshold < bound) for value, bound in zip(values, [*bounds, last], strict=False)]
    return sp.Piecewise(*pieces, (values[-1], last >= 0))


def _if_possible(expr: sp.Expr, weight: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
    return sp.Piecewise((expr, weight > 0), (otherwise, True))


def _with_prior(gain: sp.Expr, first: sp.Expr, second: sp.Expr) -> sp.Expr:
    """The logarithm of the odds for the second of two values, which have these weights."""
    if first == second:
        return gain
    return _if_possible(_if_possible(gain + sp.log(second) - sp.log(first), first, _COLDEST), second, -_COLDEST)


def parallel_update(system: System, layout: Layout, setup: Setup) -> Function:
    body, chance, spins = Lowering(setup, layout.stored, {}), Array("chance", SITES), output(0, [SITE])
    body.write(spins, drawn(body, system, body.value(threshold_of(system, chance(SITE)), SITE)))
    hidden = list(enumerate(layout.rates.items()))[1 : 1 + len(system.hidden)]
    scalars = {output(k, axes_of(element)): rate for k, (element, rate) in hidden}
    for target, rate in scalars.items():
        body.write(target, rate)
    views = {"y": layout.arrays, "q": (chance,), "out": tuple(target.array for target in (spins, *scalars))}
    return Function(
        "updated",
        "The next spins and hidden variables. `q` holds a uniform for each site.",
        views,
        tuple(body.statements),
    )

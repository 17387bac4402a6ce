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
from replicatk.language import algebra
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import SpinSymbol, t
from replicatk.semantics.system import System

# A field counts as zero below this share of its terms, so that rounding never decides a tie.
_TIE = sp.Rational(1, 10**12)
_TINY = sp.Float(1e-300)
# Only NaN is neither below its threshold nor above this.
_BELOW_ALL_THRESHOLDS = -100


def threshold_of(system: System, uniform: sp.Expr) -> sp.Expr:
    """What `drawn` needs of a uniform number u. With two values, u < 1/(1 + exp x) is x < ln(1/u − 1).

    That logarithm does not wait for the field, so it is taken for many updates at once.
    """
    (spins,) = system.states
    assert isinstance(spins, SpinSymbol)
    return sp.log(1 / uniform - 1) if len(spins.values) == 2 else uniform


def drawn(body: Lowering, system: System, threshold: Load) -> sp.Expr:
    """The new spin. A field of NaN gives NaN."""
    ((spins, written),) = system.states.items()
    assert isinstance(spins, SpinSymbol)
    field, temperature = body.value(written, SITE), dict(system.temperatures).get(spins, sp.S.Zero)
    if temperature == 0 or temperature.has(t):
        size = body.value(sp.Add(*(PatternSum(abs(x.coefficient), *x.indices) for x in algebra.terms(written))))
        field = body.value(sp.Piecewise((0, abs(field) <= _TIE * size), (field, True)), SITE)
        temperature = sp.Max(temperature, _TINY)
    coldness, values = body.value(1 / temperature), spins.values
    if len(values) == 2:
        gain = body.value((values[1] - values[0]) * field * coldness, SITE)
        return sp.Piecewise((values[0], gain < threshold), (values[1], gain > _BELOW_ALL_THRESHOLDS))
    top = body.value(sp.Max(*(value * field for value in values), evaluate=False), SITE)
    gaps = [body.value(value * field - top, SITE) for value in values]
    weights = [body.value(sp.exp(gap * coldness), SITE) for gap in gaps]
    *bounds, last = [body.value(sp.Add(*weights[:k]) / sp.Add(*weights), SITE) for k in range(1, len(values))]
    pieces = [(value, threshold < bound) for value, bound in zip(values, [*bounds, last], strict=False)]
    return sp.Piecewise(*pieces, (values[-1], last >= 0))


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

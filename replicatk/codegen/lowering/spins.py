"""The update of discrete spins as statements: for all sites at once, or for one."""

from collections.abc import Callable, Sequence

import sympy as sp

from replicatk.codegen.lowering.layout import Layout
from replicatk.codegen.lowering.program import (
    ONE,
    SITE,
    SITES,
    SPOT,
    Apply,
    Array,
    Assign,
    Contract,
    Function,
    Load,
    Statement,
    axes_of,
    operands,
    output,
)
from replicatk.codegen.lowering.statements import Lowering, Setup
from replicatk.language import algebra, words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner, Member, Sitewise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, SpinSymbol, declared, is_dynamic, t
from replicatk.semantics.sources import generic_variable
from replicatk.semantics.system import System

# A field counts as zero below this share of its terms, so that rounding never decides a tie.
_TIE = sp.Rational(1, 10**12)
_TINY = sp.Float(1e-300)


def _drawn(body: Lowering, system: System, chance: Load) -> sp.Expr:
    """The new spin, from a uniform number. A field of NaN gives NaN."""
    ((spins, written),) = system.states.items()
    assert isinstance(spins, SpinSymbol)
    field, temperature = body.value(written, SITE), dict(system.temperatures).get(spins, sp.S.Zero)
    if temperature == 0 or temperature.has(t):
        size = body.value(sp.Add(*(PatternSum(abs(x.coefficient), *x.indices) for x in algebra.terms(written))))
        field = body.value(sp.Piecewise((0, abs(field) <= _TIE * size), (field, True)), SITE)
        temperature = sp.Max(temperature, _TINY)
    coldness, values = body.value(1 / temperature), spins.values
    if len(values) == 2:
        shares = [1 / (1 + sp.exp((values[1] - values[0]) * field * coldness)), sp.S.One]
    else:
        top = body.value(sp.Max(*(value * field for value in values), evaluate=False), SITE)
        gaps = [body.value(value * field - top, SITE) for value in values]
        weights = [body.value(sp.exp(gap * coldness), SITE) for gap in gaps]
        shares = [sp.Add(*weights[: k + 1]) / sp.Add(*weights) for k in range(len(values))]
    *bounds, last = [body.value(share, SITE) for share in shares[:-1]]
    pieces = [(value, chance < bound) for value, bound in zip(values, [*bounds, last], strict=False)]
    return sp.Piecewise(*pieces, (values[-1], last >= 0))


def _scalar_outputs(layout: Layout, system: System) -> dict[Load, sp.Expr]:
    """The rates of the hidden variables, which follow the spins in the state."""
    rates = list(enumerate(layout.rates.items()))[1 : 1 + len(system.hidden)]
    return {output(k, axes_of(element)): rate for k, (element, rate) in rates}


def parallel_update(system: System, layout: Layout, setup: Setup) -> Function:
    body, chance, spins = Lowering(setup, layout.stored, {}), Array("chance", SITES), output(0, [SITE])
    body.write(spins, _drawn(body, system, chance(SITE)))
    for target, rate in (scalars := _scalar_outputs(layout, system)).items():
        body.write(target, rate)
    views = {"y": layout.arrays, "q": (chance,), "out": tuple(target.array for target in (spins, *scalars))}
    return Function(
        "updated",
        "The next spins and hidden variables. `q` holds a uniform for each site.",
        views,
        tuple(body.statements),
    )


class _SiteLowering(Lowering):
    """Takes the terms of a vector one by one, so that a matrix meets a fixed vector in the set-up."""

    def _vector(self, component: sp.Expr) -> sp.Expr:
        if isinstance(component, Component):
            return self._applied(component.word, self._base(component.base))
        if isinstance(component, PatternSum):
            return self._summed(*component.opened())
        return self._piece_by_piece(component)


def single_update(system: System, layout: Layout, setup: Setup) -> dict[str, Function]:
    """One Glauber update. Sums over the sites are kept in `q`, and follow each flip at a cost that is free of N."""
    expressions = [*system.states.values(), *system.scalars]
    products = (product for expr in expressions for product in sorted(expr.atoms(Inner), key=sp.default_sort_key))
    tracked = dict.fromkeys(generic_variable(product)[0] for product in products if _is_trackable(product))
    axes = {product: declared(Index, product) for product in tracked}
    sums = {p: Array(f"sum{k}", *[i.period for i in axes[p]] or [ONE]) for k, p in enumerate(tracked)}

    def stored(leaf: sp.Basic) -> sp.Expr | None:
        if not isinstance(leaf, Inner) or not _is_trackable(leaf):
            return layout.stored(leaf)
        general, position = generic_variable(leaf)
        return sums[general](*position.values() or [0])

    def function(name: str, buffer: str, targets: Sequence[Array], fill: Callable[[Lowering], None]) -> Function:
        fill(body := _SiteLowering(setup, stored, {}, prefix=name))
        views = {"y": layout.arrays, "q": tuple(sums.values()), buffer: tuple(targets)}
        return Function(name, "", views, _at_one_site(body.statements, {chance, chosen}))

    chance, chosen, scalars = Array("chance", SITES), Array("chosen", SITES), _scalar_outputs(layout, system)
    signals = {
        Array(f"signal{k}", *x.array.extents)(*x.subscripts): s for k, (x, s) in enumerate(layout.signals.items())
    }

    def enter(body: Lowering) -> None:
        for product, array in sums.items():
            target = array(*axes[product] or [0])
            sides = (Component(product.word, product.left), Component(words.EMPTY, product.right))
            body.statements.append(Assign(target, target + Array("sign")() * sp.Mul(*map(body.lower, sides))))

    def update(body: Lowering) -> None:
        body.write(chosen(SITE), _drawn(body, system, chance(SITE)))
        for target, rate in scalars.items():
            body.write(target, rate)

    def remember(body: Lowering) -> None:
        for target, signal in signals.items():
            body.write(target, signal)

    return {
        "enter": function("enter", "spare", [], enter),
        "updated": function("updated", "slope", [output(0, [SITE]).array, *(x.array for x in scalars)], update),
        "signals": function("signals", "spare", [x.array for x in signals], remember),
    }


def _is_trackable(product: Inner) -> bool:
    """Whether one site's term changes only with the spin at that site."""
    if not is_dynamic(product) or (product.word and is_dynamic(product.left)) or len(declared(Index, product)) > 1:
        return False
    if declared(Index, product.right) or (declared(Index, product) and not isinstance(product.left, Member | Sitewise)):
        return False
    sides = [Component(words.EMPTY, base) for base in (product.left, product.right)]
    own = [
        c for side in sides for c in algebra.outermost(side, Component) if isinstance(c.base, SpinSymbol) and not c.word
    ]
    return not any(is_dynamic(side.xreplace(dict.fromkeys(own, sp.Dummy()))) for side in sides)


def _at_one_site(statements: Sequence[Statement], local: set[Array]) -> tuple[Statement, ...]:
    """The same statements at the site `SPOT`. Only what a matrix or a sum over the sites reads stays whole."""
    whole: set[Array] = set()
    for statement in reversed(statements):
        reads_all = isinstance(statement, Apply) or (isinstance(statement, Contract) and statement.summed == SITE)
        if reads_all or statement.target.array in whole:
            whole.update(*(operand.atoms(Array) for operand in operands(statement)))
    local = local | {s.target.array for s in statements if SITE in s.target.subscripts} - whole

    def restricted(expr: sp.Basic) -> sp.Basic:
        loads = (load for load in expr.atoms(Load) if load.array in local)
        shorter = {x: Array(x.array.name, *x.array.extents[:-1])(*x.subscripts[:-1]) for x in loads}
        return expr.xreplace(shorter | {SITE: SPOT})

    found: list[Statement] = []
    for statement in statements:
        target = restricted(statement.target)
        match statement:
            case _ if statement.target.array in whole or (isinstance(statement, Contract) and statement.summed == SITE):
                found.append(statement)
            case Assign(value=value):
                found.append(Assign(target, restricted(value)))
            case Contract(factors=factors, summed=summed):
                found.append(Contract(target, tuple(map(restricted, factors)), summed))
            case Apply(matrix=(matrix,), source=source):
                row = matrix(SITE, SPOT) if statement.is_transposed else matrix(SPOT, SITE)
                found += [Contract(target, (row, source), SITE), Assign(target, N * target)]
    return tuple(found)

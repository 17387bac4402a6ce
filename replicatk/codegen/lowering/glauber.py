"""The update of one spin as statements.

Sums over the sites, and each matrix times the spins, are kept in `q` and follow every flip. So an update that flips
nothing costs no more at a larger N, unless it reads the entries of a tensor that hold its site.
"""

from collections.abc import Sequence
from dataclasses import replace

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
    Gradient,
    Load,
    Statement,
    axes_of,
    operands,
    output,
)
from replicatk.codegen.lowering.spins import drawn, threshold_of
from replicatk.codegen.lowering.statements import Lowering, Setup
from replicatk.language import algebra, words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner, Member, Sitewise, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, N, SpinSymbol, declared, is_dynamic, t
from replicatk.semantics.sources import generic_variable
from replicatk.semantics.system import System

_Letter = MatrixSymbol | words.Transposed
# Runs over the sites where `SITE` would be taken for the one that is updated.
_OTHER = Index("other", SITES)
_THRESHOLD, _CHOSEN = Array("threshold", SITES), Array("chosen", SITES)
# One component of a gradient takes a nest of loops as deep as the tensor's order. A tensor of higher order fits into
# the memory only with so few sites that the whole gradient costs little more.
_DEEPEST_NEST = 8


class _Tracked:
    """The arrays in `q`. A local field is added when a statement first asks for it."""

    def __init__(self, system: System, layout: Layout) -> None:
        self.layout, self.spin = layout, layout.arrays[0](SITE)
        expressions = [*system.states.values(), *system.scalars]
        products = (product for expr in expressions for product in sorted(expr.atoms(Inner), key=sp.default_sort_key))
        general = dict.fromkeys(generic_variable(product)[0] for product in products if _is_trackable(product))
        self.sums = {
            product: Array(f"sum{k}", *[index.period for index in declared(Index, product)] or [ONE])
            for k, product in enumerate(general)
        }
        self.local_fields: dict[_Letter, Array] = {}

    def stored(self, leaf: sp.Basic) -> sp.Expr | None:
        if not isinstance(leaf, Inner) or not _is_trackable(leaf):
            return self.layout.stored(leaf)
        general, position = generic_variable(leaf)
        return self.sums[general](*position.values() or [0]) if general in self.sums else None


class _SiteLowering(Lowering):
    """Takes the terms of a vector one by one, so that a matrix meets a fixed vector in the set-up."""

    def __init__(self, setup: Setup, tracked: _Tracked, prefix: str) -> None:
        super().__init__(setup, tracked.stored, {}, prefix)
        self.tracked = tracked

    def lower(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, sp.Pow) and isinstance(expr.base, Inner):  # N^k m^k would overflow at a high power
            return (N * self._array(self.lower(expr.base) / N)) ** self.lower(expr.exp)
        return super().lower(expr)

    def _vector(self, component: sp.Expr) -> sp.Expr:
        if component.is_Add and len(hebbian := list(filter(_is_hebbian, component.args))) > 1:
            others = (term for term in component.args if term not in hebbian)
            return self._combination(list(algebra.terms(sp.Add(*hebbian)))) + self.lower(sp.Add(*others))
        if isinstance(component, Component):
            return self._applied(component.word, self._base(component.base))
        if isinstance(component, PatternSum):
            return self._summed(*component.opened())
        return self._piece_by_piece(component)

    def _multiplied(self, letter: _Letter, vector: sp.Expr) -> Load:
        if vector != self.tracked.spin:
            return super()._multiplied(letter, vector)
        fields = self.tracked.local_fields
        return fields.setdefault(letter, Array(f"local{len(fields)}", SITES))(SITE)


def _is_hebbian(term: sp.Expr) -> bool:
    """Whether it is a weighted sum of patterns. All those share one pass through the patterns of a site."""
    return on_site(term) and all(isinstance(x.base, Member) and x.indices and not x.word for x in algebra.terms(term))


def single_update(system: System, layout: Layout, setup: Setup) -> dict[str, Function]:
    """The pieces that `printers/glauber.py` puts together."""
    tracked = _Tracked(system, layout)
    update = _SiteLowering(setup, tracked, "updated")
    update.write(_CHOSEN(SITE), drawn(update, system, _THRESHOLD(SITE)))
    after_flips, always = _by_frequency(_at_one_site(update.statements, {_THRESHOLD, _CHOSEN}))

    drift = _SiteLowering(setup, tracked, "drift")
    scalars = {output(k, axes_of(element)): rate for k, (element, rate) in enumerate(list(layout.rates.items())[1:])}
    for target, rate in scalars.items():
        drift.write(target, rate)

    bodies = {
        "refreshed": after_flips,
        "updated": always,
        "drift": drift.statements,
        "enter": _followed(setup, tracked, "enter", {tracked.spin: 1}),
        "flip": _followed(setup, tracked, "flip", {_CHOSEN(SITE): 1, tracked.spin: -1}),
    }
    views = {"y": layout.arrays, "q": (*tracked.sums.values(), *tracked.local_fields.values())}
    functions = {name: Function(name, "", views, _site_first(body, setup)) for name, body in bodies.items()}
    functions["drift"] = replace(
        functions["drift"],
        purpose="The rates of the hidden variables, and the signals of the memories.",
        views=views | {"out": tuple(target.array for target in scalars)},
    )
    # Each update has two uniform numbers. The first picks its site.
    uniforms, thresholds = Array("pairs", 2 * SITES), Array("thresholds", SITES)
    statement = Assign(thresholds(SITE), threshold_of(system, uniforms(2 * SITE + 1)))
    return functions | {"thresholds": Function("thresholds", "", {"chances": (uniforms, thresholds)}, (statement,))}


def _followed(setup: Setup, tracked: _Tracked, name: str, signs: dict[Load, int]) -> list[Statement]:
    """Add to all that is tracked the share of one site, for each of some values of its spin with its sign."""
    body = _SiteLowering(setup, tracked, name)

    def share(product: Inner, spin: Load) -> sp.Expr:
        body.stored = lambda leaf: spin if (found := tracked.stored(leaf)) == tracked.spin else found
        sides = (Component(product.word, product.left), Component(words.EMPTY, product.right))
        return sp.Mul(*map(body.lower, sides))

    for product, array in tracked.sums.items():
        target = array(*declared(Index, product) or [0])
        change = sp.Add(*(sign * share(product, spin) for spin, sign in signs.items()))
        body.write(target, target + sp.factor_terms(change))
    statements = list(_at_one_site(body.statements, {_CHOSEN}))
    jump = Array(f"{name}_jump")()
    (jumped,) = _at_one_site([Assign(jump, sp.Add(*(sign * spin for spin, sign in signs.items())))], {_CHOSEN})
    for letter, field in tracked.local_fields.items():
        matrix = words.matrix_of(letter)
        (entries,) = setup.input(matrix)
        column = entries(_OTHER, SPOT) if letter == matrix else entries(SPOT, _OTHER)
        if letter == matrix and matrix.is_mirrored:  # a row lies together in memory
            column = sp.Mul(matrix.sign, entries(SPOT, _OTHER))
        statements += [jumped, Assign(field(_OTHER), field(_OTHER) + jump * column)]
    return statements


def _by_frequency(statements: Sequence[Statement]) -> tuple[list[Statement], list[Statement]]:
    """Those that only a flip or a hidden variable changes, such as tanh(m), and those that each update needs anew."""
    changing: set[sp.Basic] = {SPOT, t, Array(_THRESHOLD.name)}
    after_flips, always = [], []
    for statement in statements:
        if any(operand.free_symbols & changing for operand in operands(statement)):
            changing.add(statement.target.array)
            always.append(statement)
        else:
            after_flips.append(statement)
    return after_flips, always


def _site_first(statements: Sequence[Statement], setup: Setup) -> tuple[Statement, ...]:
    """Read ξ[μ, site] from a copy ξ[site, μ], in which the entries of one site lie together in memory."""

    def copied(load: Load) -> Load:
        *axes, _ = (Index(f"k{k}", extent) for k, extent in enumerate(load.array.extents))
        copy = Array(f"{load.array.name}_by_site", SITES, *load.array.extents[:-1])
        if copy not in setup.constant:
            setup.constant.add(copy)
            setup.statements.append(Assign(copy(_OTHER, *axes), load.array(*axes, _OTHER)))
        return copy(SPOT, *load.subscripts[:-1])

    def moved(expr: sp.Expr) -> sp.Expr:
        constants = (load for load in sorted(expr.atoms(Load), key=str) if load.array in setup.constant)
        return expr.xreplace({x: copied(x) for x in constants if x.subscripts[1:] and x.subscripts[-1] == SPOT})

    found: list[Statement] = []
    for statement in statements:
        match statement:
            case Assign(value=value):
                found.append(replace(statement, value=moved(value)))
            case Contract(factors=factors):
                found.append(replace(statement, factors=tuple(map(moved, factors))))
            case _:
                found.append(statement)
    return tuple(found)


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
    """The same statements at the site `SPOT`. Only what disorder or a sum over the sites reads stays whole."""
    whole = {s.target.array for s in statements if isinstance(s, Gradient) and s.order > _DEEPEST_NEST}
    for statement in reversed(statements):
        reads_all = isinstance(statement, Apply | Gradient) or getattr(statement, "summed", None) == SITE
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
            case Contract(factors=factors):
                found.append(replace(statement, target=target, factors=tuple(map(restricted, factors))))
            case Apply(matrix=(matrix,), source=source):
                row = matrix(SITE, SPOT) if statement.is_transposed else matrix(SPOT, SITE)
                found += [Contract(target, (row, source), SITE), Assign(target, N * target)]
            case Gradient():
                found.append(replace(statement, target=target, site=SPOT))
    return tuple(found)

"""Where the variables of a system lie in the state buffer, and their rates as one equation for each array."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import sympy as sp

from replicatk.codegen.lowering.program import ONE, SITE, SITES, Array, Extent, IntegerArray, Load
from replicatk.codegen.lowering.statements import identifier
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner, Member, family_of
from replicatk.language.symbols import N, declared, is_dynamic
from replicatk.semantics.overflow.ranges import is_exponential, order_of
from replicatk.semantics.sources import generic_variable
from replicatk.semantics.system import System


@dataclass
class Layout:
    variables: list[sp.Expr] = field(default_factory=list)
    # For each array of the state, its general element and the rate of that.
    rates: dict[Load, sp.Expr] = field(default_factory=dict)
    # The same for the memories alone, whose "rates" are their signals.
    signals: dict[Load, sp.Expr] = field(default_factory=dict)
    # The array of each vector and hidden family, and the array and row of each inner product.
    vectors: dict[sp.Basic, Array] = field(default_factory=dict)
    products: dict[Inner, tuple[Array, int]] = field(default_factory=dict)
    # The lengths of the stacks, and the constant tables that their rates read, row by row.
    rows: dict[Extent, int] = field(default_factory=dict)
    tables: dict[Load, list[sp.Expr]] = field(default_factory=dict)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(element.array for element in self.rates)

    def stored(self, leaf: sp.Basic) -> sp.Expr | None:
        if isinstance(leaf, Neuron):
            return self.vectors[leaf.symbol](*leaf.positions or [0])
        if isinstance(leaf, Component) and not leaf.word and family_of(leaf.base) in self.vectors:
            member = [leaf.base.position] if isinstance(leaf.base, Member) else []
            return self.vectors[family_of(leaf.base)](*member, SITE)
        if isinstance(leaf, Inner) and self.products and is_dynamic(leaf):
            array, row, positions = self.place(leaf)
            return N * array(row, *positions)
        return None

    def place(self, product: Inner) -> tuple[Array, int, list[sp.Expr]]:
        variable, position = generic_variable(product)
        if variable not in self.products:
            raise UnsupportedModel(f"`{product}` is no variable of this closed system. Truncate at a higher order.")
        return *self.products[variable], list(position.values())


def lay_out(system: System) -> Layout:
    layout = Layout()
    stacks: dict[tuple[Index, ...], dict[Inner, sp.Expr]] = defaultdict(dict)
    for variable, rate in system.rates:
        indices = tuple(declared(Index, variable))
        if isinstance(variable, Inner):
            stacks[indices][variable] = sp.Add(*(term / N for term in sp.Add.make_args(rate)))
            continue
        symbol = family_of(variable.base)
        array = Array(identifier(f"y{len(layout.rates)}", symbol.name), *(i.period for i in indices), SITES)
        layout.variables.append(variable)
        layout.vectors[symbol] = array
        layout.rates[array(*indices, SITE)] = rate

    # Inner products are stored divided by N, and those with the same axes as the rows of one array.
    elements = []
    for number, (indices, rates) in enumerate(stacks.items()):
        rows = Extent(f"rows{number}")
        array = Array(f"y{number}", rows, *(index.period for index in indices))
        layout.rows[rows] = len(rates)
        layout.variables += rates
        layout.products |= {variable: (array, row) for row, variable in enumerate(rates)}
        elements.append(array(Index("row", rows), *indices))
    for element, rates in zip(elements, stacks.values(), strict=True):
        layout.rates[element] = _rolled(layout, list(rates.values()), element)

    for neuron, rate in zip(system.scalar_variables, system.scalars, strict=True):
        name = identifier(f"y{len(layout.rates)}", neuron.symbol.name)
        array = layout.vectors[neuron.symbol] = Array(name, *neuron.symbol.periods or [ONE])
        layout.variables.append(neuron)
        layout.rates[array(*neuron.positions or [0])] = rate
    layout.signals = dict(list(layout.rates.items())[len(layout.rates) - len(system.memories) :])
    return layout


def _rolled(layout: Layout, rates: list[sp.Expr], element: Load) -> sp.Expr:
    """One rate for all the rows of a stack, so that the code does not grow with the order of a truncation.

    Terms that differ only in a constant factor and in their deepest inner product become one term, which reads
    those two from tables. A row that lacks the term has the factor 0.
    """
    if len(rates) == 1:
        return rates[0]
    row, *indices = element.subscripts
    columns: dict[tuple[sp.Expr, sp.Expr, int], dict[int, tuple[sp.Expr, sp.Expr]]] = defaultdict(dict)
    for number, rate in enumerate(rates):
        seen: Counter[sp.Expr] = Counter()
        for term in sp.Add.make_args(rate):
            weight, shape, hole, filling = _abstracted(layout, term, row, indices)
            seen[shape] += 1
            columns[shape, hole, seen[shape]][number] = (weight, filling)

    def table(kind: type[Array], axes: tuple[Index, ...], values: list[sp.Expr]) -> Array:
        array = kind(f"table{len(layout.tables)}", *(axis.period for axis in axes))
        layout.tables[array(*axes)] = values
        return array

    total = []
    for (shape, hole, _), column in sorted(columns.items(), key=lambda item: sp.default_sort_key(item[0])):
        weights, fillings = zip(
            *(column.get(number, (sp.S.Zero, sp.S.Zero)) for number in range(len(rates))), strict=True
        )
        if hole != 1:
            shape = shape.xreplace({hole.array: table(type(hole.array), hole.subscripts, list(fillings))})
        total.append(table(Array, (row,), list(weights))(row) * shape)
    return sp.Add(*total)


def _abstracted(layout: Layout, term: sp.Expr, row: Index, indices: list[Index]) -> tuple[sp.Expr, ...]:
    """A term's constant factor, the rest with a hole for its deepest inner product, the hole, and what fills it."""
    factors = sp.Mul.make_args(term)
    # Powers of N stay with the inner products that they cancel.
    varying = [f for f in factors if is_dynamic(f) or declared(Index, f) or f.as_base_exp()[0] == N]
    if any(map(is_exponential, varying)):  # a constant may be out of range without the exponential that it came from
        varying += [f for f in factors if f not in varying and (is_exponential(f) or (f.is_number and order_of(f)))]
    weight, shape = sp.Mul(*(factor for factor in factors if factor not in varying)), sp.Mul(*varying)
    products = algebra.outermost(shape, Inner)
    if not products:
        return weight, shape, sp.S.One, sp.S.Zero
    deepest = max(products, key=lambda product: (product.has(*indices), words.length(product.word)))
    if is_dynamic(deepest):
        array, number, positions = layout.place(deepest)
        hole = IntegerArray("hole", row.period)(row)
        return weight, shape.xreplace({deepest: N * array(hole, *positions)}), hole, sp.Integer(number)
    own = declared(Index, deepest)
    axes = [Index(f"k{k}", index.period) for k, index in enumerate(own)]
    gram = Array("hole", row.period, *(axis.period for axis in axes))
    filling = deepest.xreplace(dict(zip(own, axes, strict=True)))
    return weight, shape.xreplace({deepest: N * gram(row, *own)}), gram(row, *axes), filling / N

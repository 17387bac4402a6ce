"""The sites of a Hamiltonian, sorted into species, each with the order parameters that the terms call for."""

import itertools
from collections.abc import Iterator

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import unreduced
from replicatk.language.nodes import ONES, Component, Inner, Member, as_base, family_of
from replicatk.language.symbols import N, StateSymbol, declared, parameters_of
from replicatk.language.text import unused_name
from replicatk.semantics.channels import Entry, OrderSymbol, SiteAverage, SiteChannel, SiteVector, entries_in
from replicatk.semantics.couplings import fixed_square
from replicatk.semantics.names import Labels, names_in
from replicatk.semantics.terms import Terms, check_written_out, site_function


class Species:
    """`channels` has one for each size. `energy` is E, in the symbols of their order parameters."""

    def __init__(self, expr: sp.Expr, labels: Labels, terms: Terms) -> None:
        self._labels, self._names = labels, names_in(expr)
        self._states = declared(StateSymbol, expr)
        self._parameters = {symbol.name for symbol in parameters_of(expr)}
        # The names of the parameters, and of the order parameters so far.
        self.taken = set(self._parameters)

        fields = [field.vector for channel in terms.patterns for field in channel.fields]
        self._on_patterns = {vector for vector in fields if vector.is_fixed}
        met = {side for x in terms.couplings for side in x.sides} | (set(fields) - self._on_patterns)
        # Spins that meet nothing still have an overlap, if they are all that their species has.
        alone = {SiteVector(s, s.size) for s in self._states if all(s.size != vector.size for vector in met)}
        self.vectors = tuple(sorted(met | alone, key=lambda vector: (vector.name, str(vector.size))))

        magnetizations = [Inner(ONES, words.EMPTY, state) for state in self._states]
        products = list(dict.fromkeys([*self._named(), *magnetizations, *algebra.outermost(terms.energy, Inner)]))
        sizes = list(dict.fromkeys(vector.size for vector in self.vectors))
        for stray in (x for x in (*products, *self._on_patterns) if x.size not in sizes):
            raise UnsupportedModel(f"the species of size {stray.size} has disorder but no spins. Leave that term out.")
        self._is_simple = len(self._states) == 1 and not self._on_patterns
        self._symbols: dict[sp.Expr, sp.Expr] = {}
        self.channels = tuple(self._channel(size, [x for x in products if x.size == size]) for size in sizes)
        self.energy = terms.energy.xreplace(self._symbols).xreplace({N: sp.S.One})

    def symbol(self, name: str) -> OrderSymbol:
        """It gets a prime where the user has a parameter of that name."""
        return OrderSymbol(f"{name}'" if name in self._parameters else name)

    def _named(self) -> Iterator[Inner]:
        """The inner products with each named vector, and with each pattern that may condense."""
        for family, base in self._labels.values():
            if family.period == 0:
                yield Inner(family, words.EMPTY, base)
            elif family.period.has(N) or family.period.is_Integer:
                count = family.condensed if family.period.has(N) else family.period
                check_written_out(int(count), family)
                yield from (Inner(Member(family, k), words.EMPTY, base) for k in range(count))

    def _channel(self, size: sp.Expr, products: list[Inner]) -> SiteChannel:
        vectors = [vector for vector in self.vectors if vector.size == size]
        functions = {product: site_function(product) for product in products}
        teachers = self._teachers(size, vectors, list(functions.values()))
        # The overlap of each teacher with each vector, and its name.
        learnt = {}
        for (j, teacher), vector in itertools.product(enumerate(teachers, 1), vectors):
            function = teacher.function * vector.function
            learnt[function] = "M" + (f"{j}" if len(teachers) > 1 else "") + self._position(vector, "_{}")
            if function not in functions.values():
                functions[Inner(teacher.base, words.EMPTY, vector.base)] = function

        overlaps, self_overlaps = (self._matrix(stem, vectors) for stem in ("q", "q_diag"))
        known = {}
        for (k, first), (j, second) in itertools.product(enumerate(vectors), repeat=2):
            if k == j and (square := fixed_square(first.base)) is not None:
                self_overlaps[k, k] = square
            known[first.function * second.function] = self_overlaps[k, j]
        averages: list[SiteAverage] = []
        for product, function in functions.items():
            if function not in known or function in learnt or self._label_of(product) or isinstance(function, Entry):
                if all(average.function != function for average in averages):
                    averages.append(self._average(product, function, learnt.get(function)))
                known[function] = next(average.symbol for average in averages if average.function == function)
            self._symbols[product] = size * known[function]

        spins = tuple(Entry.of(state) for state in self._states if state.size == size)
        present = entries_in(*functions.values(), *(vector.function for vector in vectors))
        disorder = tuple(entry for entry in present if not entry.is_spin)
        matrices = map(sp.ImmutableMatrix, (overlaps, self_overlaps))
        return SiteChannel(size / N, spins, disorder, tuple(averages), tuple(vectors), tuple(teachers), *matrices)

    def _teachers(self, size: sp.Expr, vectors: list[SiteVector], functions: list[sp.Expr]) -> list[SiteVector]:
        """The fixed vectors on the patterns, and the frozen ones whose overlap with a vector is a site average."""
        found = {vector for vector in self._on_patterns if vector.size == size}
        for function, vector in itertools.product(functions, (x for x in vectors if not x.is_fixed)):
            entries = entries_in(factor := function / vector.function)
            if entries and all(entry.is_frozen for entry in entries):
                component = factor.xreplace({entry: Component(words.EMPTY, entry.vector) for entry in entries})
                found.add(SiteVector(as_base(component), size))
        return sorted(found, key=lambda teacher: teacher.name)

    def _position(self, vector: SiteVector, form: str) -> str:
        return form.format(self.vectors.index(vector)) if len(self.vectors) > 1 else ""

    def _matrix(self, stem: str, vectors: list[SiteVector]) -> sp.Matrix:
        """Its entries are named by the positions of the vectors among those of all species."""
        if len(self.vectors) == 1:
            return sp.Matrix([[self.symbol(stem)]])
        places, name = [self.vectors.index(vector) for vector in vectors], self.symbol(stem).name
        return sp.Matrix([[OrderSymbol(f"{name}[{min(k, j)},{max(k, j)}]") for k in places] for j in places])

    def _label_of(self, product: Inner) -> sp.Symbol | None:
        pair = family_of(product.left), product.right
        return next((label for label, own in self._labels.items() if own == pair), None)

    def _average(self, product: Inner, function: sp.Expr, with_teacher: str | None) -> SiteAverage:
        """`with_teacher` is its name if it is the overlap of a teacher with a vector."""
        if (label := self._label_of(product)) is not None:
            position = int(unreduced(product.left.position)) if isinstance(product.left, Member) else None
            symbol = self.symbol(label.name if position is None else f"{label.name}[{position}]")
            return SiteAverage(symbol, product, function, label.name, position)
        is_magnetization = isinstance(function, Entry) and function.is_spin
        suffix = f"_{function.name}" if is_magnetization and len(self._states) > 1 else ""
        if is_magnetization:
            choice = "M" if self._is_simple else "m" + suffix
        else:
            choice = with_teacher if with_teacher and not self._is_simple else "w"
        name = unused_name([choice], self.taken | self._names)
        self.taken.add(name)
        return SiteAverage(OrderSymbol(name), product, function, "magnetization" + suffix if is_magnetization else name)

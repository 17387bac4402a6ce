"""Expressions of the language to statements of the array program.

Sums become axes first, and only whole statements are shared, so nothing is ever lifted out of its sum. A
Hebbian term becomes a projection and a combination, and each matrix is applied once to all that it acts on.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import sympy as sp

from replicatk.codegen.lowering.program import (
    SITE,
    SITES,
    Apply,
    Array,
    Assign,
    Contract,
    Extent,
    Gradient,
    IntegerArray,
    Largest,
    Load,
    Statement,
    TableRow,
    axes_of,
    operands,
)
from replicatk.codegen.scalars import VECTORISED
from replicatk.language import algebra, words
from replicatk.language.algebra import VectorTerm
from replicatk.language.functions import Grouped
from replicatk.language.indices import CyclicDelta, Index, Position, reindex, rounded, unreduced
from replicatk.language.nodes import Component, Inner, Member, Sitewise, family_of, on_site
from replicatk.language.precise import Precise
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.sums import PatternSum, zero_of
from replicatk.language.symbols import MatrixSymbol, MultiplierSymbol, N, TensorSymbol, t
from replicatk.language.tables import SLOPE, START, VALUE, Tabulated
from replicatk.semantics.overflow.nodes import LogAddExp, Peak
from replicatk.semantics.overflow.rewriting import Stabiliser

# An identifier only hints at the user's name, so a long one is cut to keep the generated lines readable.
_LONGEST_IDENTIFIER = 24


def identifier(prefix: str, name: str) -> str:
    """A hint of the user's name that is safe in source. The numbered prefix alone keeps identifiers apart."""
    return "_".join([prefix, *re.findall(r"[A-Za-z0-9]+", name)])[:_LONGEST_IDENTIFIER]


class StatementBlock:
    """Statements in order, each computing a value that no earlier one did."""

    def __init__(self, prefix: str) -> None:
        self.statements: list[Statement] = []
        self.arrays: dict[Hashable, Array] = {}
        self.prefix = prefix


class Setup(StatementBlock):
    """What does not change along a trajectory: the inputs, and all that follows from them alone."""

    def __init__(self, linked: Iterable[MatrixSymbol]) -> None:
        super().__init__("fixed")
        self.linked = frozenset(linked)
        self.inputs: dict[sp.Expr, tuple[Array, ...]] = {}
        self.constant: set[Array] = set()

    def input(self, symbol: sp.Symbol) -> tuple[Array, ...]:
        if symbol not in self.inputs:
            name = identifier(f"in{len(self.inputs)}", symbol.name)
            if symbol in self.linked:
                self.inputs[symbol] = (Array(f"{name}_weights", 2, SITES), IntegerArray(f"{name}_targets", 2, SITES))
            elif isinstance(symbol, MatrixSymbol):
                self.inputs[symbol] = (Array(name, SITES, SITES),)
            elif isinstance(symbol, TensorSymbol):
                self.inputs[symbol] = (Array(name, _tuple_count(symbol.order)),)
            else:
                self.inputs[symbol] = (Array(name, *filter(None, [symbol.period, SITES])),)
            self.constant.update(self.inputs[symbol])
        return self.inputs[symbol]

    def table(self, function: type[Tabulated]) -> Array:
        """Neither its name nor its length shows in the code, so all tables share that."""
        if (key := function(t)) not in self.inputs:
            name = f"in{len(self.inputs)}_table"
            self.inputs[key] = (Array(name, Extent(name), function.rows.shape[1]),)
            self.constant.update(self.inputs[key])
        return self.inputs[key][0]

    def holds(self, expressions: Iterable[sp.Basic]) -> bool:
        symbols = set().union(*(expr.free_symbols for expr in expressions))
        return t not in symbols and all(s in self.constant for s in symbols if isinstance(s, Array))


class Lowering(StatementBlock):
    """Builds the body of one function. `stored` gives the lowered form of what the buffers hold, or None."""

    def __init__(
        self,
        setup: Setup,
        stored: Callable[[sp.Basic], sp.Expr | None],
        multipliers: Mapping[sp.Expr, sp.Expr],
        prefix: str = "v",
    ) -> None:
        super().__init__(prefix)
        self.setup = setup
        self.stored = stored
        self.multipliers = multipliers
        self.stabiliser = Stabiliser(lambda leaf: stored(leaf) is not None)

    def write(self, target: Load, expr: sp.Expr) -> None:
        value = self.lower(self.stabiliser.stable(expr))
        self.statements.append(Assign(target, self._hoisted(value, set(axes_of(target)))))

    def value(self, expr: sp.Expr, *axes: Index) -> Load:
        """An expression as an element of an array with at least these axes, so that it is computed once."""
        return self._array(self.lower(expr), *axes)

    def lower(self, expr: sp.Basic) -> sp.Basic:
        if (value := self.stored(expr)) is not None:
            return value
        if isinstance(expr, sp.Expr) and on_site(expr):
            return self._vector(expr)
        if isinstance(expr, Precise):  # which the set-up evaluates
            return self._emit(lambda target: Assign(target, expr), [])()
        if isinstance(expr, MultiplierSymbol):
            return self._array(self.lower(self.stabiliser.stable(self.multipliers[expr])))
        if isinstance(expr, Inner):
            sides = [self._applied(expr.word, self._base(expr.left)), self._base(expr.right)]
            return N * self._contracted([self._array(side, SITE) for side in sides if side != 1], SITE)
        if isinstance(expr, PatternSum):
            return self._summed(*expr.opened())
        if isinstance(expr, Contraction):  # Euler's theorem, K(s) = s·∇K/p, lets it share the gradient
            return self.lower(Inner(expr.args[1], words.EMPTY, TensorGradient(*expr.args))) / expr.tensor.order
        return self._piece_by_piece(expr)

    def _piece_by_piece(self, expr: sp.Basic) -> sp.Basic:
        if not expr.args or isinstance(expr, Load | Position | CyclicDelta):
            return expr
        if isinstance(expr, Peak):
            return self._peak(*expr.opened())
        if isinstance(expr, LogAddExp):
            return self.lower(expr.spelled_out())
        arguments = [self.lower(argument) for argument in expr.args]
        if isinstance(expr, Grouped):
            return self._array(*arguments)
        if isinstance(expr, Tabulated):
            return self._looked_up(self.setup.table(type(expr)), *arguments)
        return expr.func(*(map(_size_taken_out, arguments) if expr.is_Mul else arguments))

    def _looked_up(self, table: Array, argument: sp.Expr) -> Load:
        """The `floor` stands in a statement of its own, where step control finds the knots like any other switch."""
        x = self._array(argument)
        row = self._array(sp.floor(self._array(TableRow(x, table))))
        return self._array(table(row, VALUE) + table(row, SLOPE) * (x - table(row, START)))

    def _base(self, base: sp.Basic) -> sp.Expr:
        if isinstance(base, Sitewise):
            alone = list(algebra.terms(base.expr)) == [VectorTerm(1, words.EMPTY, base)]
            return self._piece_by_piece(base.expr) if alone else self.lower(base.expr)
        if isinstance(base, TensorGradient):
            return self._gradient(base.tensor, self._array(self._base(base.state), SITE))
        if (value := self.stored(Component(words.EMPTY, base))) is not None:
            return value
        (array,) = self.setup.input(family_of(base))
        return array(base.position, SITE) if isinstance(base, Member) else array(SITE)

    def _gradient(self, tensor: TensorSymbol, state: Load) -> Load:
        (entries,) = self.setup.input(tensor)
        length = 2 * _tuple_count(tensor.order - 1)
        room = Array(f"{self.prefix}_room{tensor.order}", length)(_axis(0, length))
        return self._emit(lambda target: Gradient(target, entries, tensor.order, state, room), [SITE])(SITE)

    def _vector(self, component: sp.Expr) -> sp.Expr:
        """Horner's rule over the matrices: v = v₀ + Σ_A A·v_A."""
        bare: list[VectorTerm] = []
        under: dict[MatrixSymbol, list[VectorTerm]] = defaultdict(list)
        for term in algebra.terms(component):
            (under[words.letters(term.word)[0]] if term.word else bare).append(term)
        applied = []
        for matrix, group in under.items():
            power = min(term.word[0][1] for term in group)
            inside = (term._replace(word=words.product([(matrix, -power)], term.word)) for term in group)
            argument = self._vector(sp.Add(*(term.component() for term in inside)))
            applied.append(self._applied(words.product([(matrix, power)]), argument))
        rest = self._combination(bare)
        return sp.Add(self._array(rest) if _standard(rest)[0] in self.arrays else rest, *applied)

    def _combination(self, terms: list[VectorTerm]) -> sp.Expr:
        """Terms without a matrix. All sums over one family share a single pass through its vectors."""
        weights: dict[Member, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        axes: dict[sp.Expr, Index] = {}
        others = []
        for term in terms:
            position = unreduced(term.base.position) if isinstance(term.base, Member) else sp.S.Zero
            index = next((i for i in term.indices if zero_of(position, i) is not None), None)
            if index is not None:
                axis = axes.setdefault(index.period, index.fresh())
                weight = reindex(term.coefficient, {index: zero_of(position - axis, index)})
                weights[Member(term.base.family, axis)] += PatternSum(weight, *(i for i in term.indices if i != index))
            elif term.indices:
                others.append(self._summed(term.coefficient * Component(term.word, term.base), term.indices))
            else:
                others.append(self.lower(term.coefficient) * self._base(term.base))
        for member, weight in weights.items():
            factors = [self._array(self.lower(weight), member.position), self._base(member)]
            others.append(self._contracted(factors, member.position))
        return sp.Add(*others)

    def _applied(self, word: words.Word, vector: sp.Expr) -> sp.Expr:
        for letter in reversed(words.letters(word)):
            vector = self._multiplied(letter, vector)
        return vector

    def _multiplied(self, letter: MatrixSymbol | words.Transposed, vector: sp.Expr) -> Load:
        source = self._array(vector, SITE)
        if not all(map(axes_of, source.subscripts)):  # one member of a family: do not multiply them all
            source = self._assigned(source)
        whole = source.array(*(_axis(k, extent) for k, extent in enumerate(source.array.extents)))
        matrix = words.matrix_of(letter)
        arrays = self.setup.input(matrix)
        sign = matrix.sign if matrix.is_mirrored else 0
        result = self._emit(lambda target: Apply(target, arrays, sign, whole, letter != matrix), whole.subscripts)
        return result(*source.subscripts)

    def _summed(self, body: sp.Expr, indices: Sequence[Index]) -> sp.Expr:
        """Sum over one index at a time, always the one that leaves the smallest array."""
        factors, remaining = list(sp.Mul.make_args(self.lower(body))), list(indices)
        while remaining:
            index = min(remaining, key=lambda i: len(axes_of(*(f for f in factors if f.has(i)))))
            remaining.remove(index)
            groups: dict[Load | frozenset[sp.Expr], sp.Expr] = defaultdict(lambda: sp.S.One)
            for factor in (f for f in factors if f.has(index)):
                groups[factor if isinstance(factor, Load) else frozenset(axes_of(factor))] *= factor
            total = self._contracted([self._array(group) for group in groups.values()], index)
            factors = [*(f for f in factors if not f.has(index)), total]
        return sp.Mul(*factors)

    def _peak(self, exponent: sp.Expr, indices: Sequence[Index]) -> Load:
        largest = self.lower(exponent)
        for index in indices or [SITE]:
            largest = self._contracted([self._array(largest, index)], index, Largest)
        return largest

    def _contracted(self, factors: list[Load], summed: Index, kind: type[Contract] = Contract) -> sp.Expr:
        if not factors:
            return rounded(summed.period)
        # ξ^(μ+1)·σ is an element of the array ξ^μ·σ.
        uses = Counter(index for factor in factors for s in factor.subscripts for index in axes_of(s))
        shifted = (s for factor in factors for s in factor.subscripts if isinstance(s, Position) and axes_of(s))
        general = {s: axes_of(s)[0].fresh() for s in shifted if all(uses[i] == 1 and i != summed for i in axes_of(s))}
        factors = [factor.xreplace(general) for factor in factors]
        factors = [factor if _is_direct(factor) else self._assigned(factor) for factor in factors]

        standard, renamed = _standard(sp.Tuple(*factors))
        kept = [index for index in renamed if index != summed]
        array = self._emit(lambda target: kind(target, standard.args, renamed[summed]), [renamed[i] for i in kept])
        return array(*kept).xreplace({axis: position for position, axis in general.items()})

    def _array(self, value: sp.Expr, *axes: Index) -> Load:
        """A lowered expression as an element of an array that has at least the given axes."""
        if isinstance(value, Load) and set(axes) <= set(axes_of(value)):
            return value
        return self._assigned(value, *axes)

    def _assigned(self, value: sp.Expr, *axes: Index) -> Load:
        standard, renamed = _standard(value, *axes)
        subscripts = list(renamed.values())
        # Under the new names SymPy may turn an odd function around, as from sin(a − b) to −sin(b − a).
        sign, function = standard.as_coeff_Mul() if _is_vectorised(value) else (1, standard)
        if _is_vectorised(function) and len(axes_of(function)) == len(subscripts):
            hoisted = sign * function.func(self._hoisted(function.args[0], set(subscripts)))
        else:
            hoisted = self._hoisted(standard, set(subscripts))
        array = self._emit(lambda target: Assign(target, hoisted), subscripts)
        if len(axes_of(value)) == len(subscripts) and array not in self.setup.constant:
            self.arrays[standard] = array
        return array(*renamed)

    def _hoisted(self, expr: sp.Basic, axes: set[Index]) -> sp.Basic:
        """Compute each part that does not vary along all the axes outside the loop over them.

        A costly function gets an array of its own, so it is computed once however often it appears.
        """
        if _is_vectorised(expr):
            return self._unshifted(expr)
        if expr.is_Atom or not expr.has(Load, t):
            return expr
        if isinstance(expr, sp.Expr) and set(axes_of(expr)) < axes:
            return self._array(expr)
        arguments = list(expr.args)
        if (expr.is_Add or expr.is_Mul) and axes:
            varying, constant = sp.sift(expr.args, lambda a: bool(axes_of(a)), binary=True)
            arguments = [*varying, expr.func(*constant)]
        return expr.func(*(self._hoisted(argument, axes) for argument in arguments))

    def _unshifted(self, value: sp.Expr) -> Load:
        """f(m[μ + 1]) as an element of the array f(m[μ])."""
        shifts = {s: axes_of(s)[0].fresh() for s in value.atoms(Position) if len(axes_of(s)) == 1}
        general = value.xreplace(shifts)
        if len(axes_of(general)) > len(axes_of(value)) or any(s.period != axis.period for s, axis in shifts.items()):
            return self._array(value)
        return self._array(general).xreplace({axis: position for position, axis in shifts.items()})

    def _emit(self, make: Callable[[Load], Statement], axes: Sequence[Index]) -> Array:
        """Add a statement, unless it is there already. One that reads only constants goes to the set-up."""
        extents = [axis.period for axis in axes]
        key = make(Array("new", *extents)(*axes))
        block = self.setup if self.setup.holds(operands(key)) else self
        if key not in block.arrays:
            array = block.arrays[key] = Array(f"{block.prefix}{len(block.statements)}", *extents)
            block.statements.append(make(array(*axes)))
            if block is self.setup:
                self.setup.constant.add(array)
        return block.arrays[key]


def _is_vectorised(expr: sp.Basic) -> bool:
    return isinstance(expr, VECTORISED) and bool(axes_of(expr))


def _tuple_count(order: int) -> sp.Expr:
    """How many i₁ < … < i_order there are. It is the length of an axis, so at least 1 even where N is too small."""
    return sp.Max(1, sp.binomial(N, order), evaluate=False)


def _size_taken_out(factor: sp.Expr) -> sp.Expr:
    """a/N³ + b/N³ as (a + b)/N³, so that the power cancels exactly against that of the other factors."""
    powers = {term.as_powers_dict()[N] for term in sp.Add.make_args(factor)}
    if not factor.is_Add or len(powers) > 1:
        return factor
    return sp.Mul(size := N ** powers.pop(), sp.Add(*(term / size for term in factor.args)))


def _axis(position: int, extent: sp.Expr) -> Index:
    return SITE if extent == SITES else Index(f"k{position}", extent, -1)


def _standard(expr: sp.Basic, *axes: Index) -> tuple[sp.Basic, dict[Index, Index]]:
    """The expression with standard names for its axes, and those names."""
    renamed = {index: _axis(k, index.period) for k, index in zip(itertools.count(), axes_of(expr, *axes))}
    return expr.xreplace(renamed), renamed


def _is_direct(factor: Load) -> bool:
    varying = [subscript for subscript in factor.subscripts if axes_of(subscript)]
    return all(isinstance(s, Index) for s in varying) and len(set(varying)) == len(varying)

"""Sums over patterns, in canonical form."""

import itertools
from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.indices import Bound, CyclicDelta, Index, Position, reindex, rounded
from replicatk.language.nodes import Leaf, Member
from replicatk.language.primes import with_primes
from replicatk.language.symbols import by_structure
from replicatk.language.text import unused_name

_INDEX_NAMES = ("nu", "rho", "kappa", "tau", "omega")
# Every order of summation is tried to find the canonical one. With more indices the written order is kept.
_MAX_PERMUTED = 4


class PatternSum(Leaf):
    """The sum of one product over one or more cyclic indices.

    The constructor distributes over addition, pulls out what does not depend on the indices, merges nested
    sums, contracts deltas, and then renames and unshifts the indices. So equal sums are equal as objects.
    """

    is_real = None

    def __new__(cls, body: sp.Expr | float, *indices: Index) -> sp.Expr:
        return _canonical(with_primes(sp.sympify(body)), indices)

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def indices(self) -> tuple[Bound, ...]:
        return self.args[1:]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        counts = (index.period.free_symbols for index in self.indices)
        return self.body.free_symbols.union(*counts) - set(self.indices)

    def opened(self) -> tuple[sp.Expr, tuple[Index, ...]]:
        """The body with fresh indices, which no other expression can capture."""
        fresh = tuple(index.fresh() for index in self.indices)
        return self.body.xreplace(dict(zip(self.indices, fresh, strict=True))), fresh

    def _xreplace(self, rule: dict[sp.Basic, sp.Basic]) -> tuple[sp.Expr, bool]:
        if any(index in rule for index in self.indices):
            rule = {old: new for old, new in rule.items() if old not in self.indices}
        return super()._xreplace(rule)

    def _eval_is_extended_real(self) -> bool | None:
        return self.body.is_extended_real or None

    def _eval_is_finite(self) -> bool | None:
        return self.body.is_finite or None

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        body, indices = self.opened()
        return PatternSum(body.diff(variable), *indices)

    def _eval_expand_basic(self, **hints: bool) -> sp.Expr:
        return PatternSum(self.body.expand(**hints), *self.indices)

    def displayed(self, *preferred: str) -> tuple[sp.Expr, list[Bound]]:
        """The body and the indices, under names that are free."""
        taken = {symbol.name for symbol in self.free_symbols}
        shown = []
        for index in self.indices:
            shown.append(Bound(unused_name([*preferred, *_INDEX_NAMES], taken), *index.details))
            taken.add(shown[-1].name)
        return self.body.xreplace(dict(zip(self.indices, shown, strict=True))), shown

    def _sympystr(self, printer: Printer) -> str:
        body, indices = self.displayed()
        return f"Sum({', '.join(map(printer._print, [body, *indices]))})"

    def _latex(self, printer: Printer) -> str:
        body, indices = self.displayed()
        return rf"\left[\sum_{{{','.join(map(printer._print, indices))}}} {printer._print(body)}\right]"


@sp.cacheit
def _canonical(body: sp.Expr, indices: tuple[Index, ...]) -> sp.Expr:
    if any(isinstance(index, Bound) for index in indices):  # SymPy is rebuilding a sum from its arguments
        fresh = tuple(index.fresh() for index in indices)
        body, indices = body.xreplace(dict(zip(indices, fresh, strict=True))), fresh
    return sp.Add(*(_sum_of_product(*product) for product in _products(body, indices)))


def _products(body: sp.Expr, indices: tuple[Index, ...]) -> Iterator[tuple[sp.Expr, tuple[Index, ...]]]:
    """Split a sum into sums of single products, free of nested sums and of deltas that can be contracted."""
    for term in sp.Add.make_args(body):
        factors = sp.Mul.make_args(term)
        rewritten = (_rewritten(f, factors, indices) for f in factors if not f.free_symbols.isdisjoint(indices))
        simpler = next(filter(None, rewritten), None)
        if simpler is None:
            yield term, indices
        else:
            yield from _products(*simpler)


def _rewritten(
    factor: sp.Expr, factors: Sequence[sp.Expr], indices: tuple[Index, ...]
) -> tuple[sp.Expr, tuple[Index, ...]] | None:
    if not isinstance(factor, sp.Add | PatternSum | CyclicDelta):
        return None
    rest = sp.Mul(*(other for other in factors if other is not factor))
    if factor.is_Add:
        return sp.Add(*(rest * term for term in factor.args)), indices
    if isinstance(factor, PatternSum):
        body, inner = factor.opened()
        return rest * body, indices + inner
    for index in reversed(indices):
        if (solution := zero_of(factor.difference, index)) is not None:
            return reindex(rest, {index: solution}), tuple(i for i in indices if i != index)
    return None


def zero_of(linear: sp.Expr, index: Index) -> sp.Expr | None:
    """The value of `index` at which ±index + offset vanishes."""
    offset, moving = linear.as_independent(index, as_Add=True)
    if moving == index:
        return -offset
    return offset if moving == -index else None


def _sum_of_product(product: sp.Expr, indices: tuple[Index, ...]) -> sp.Expr:
    product = reindex(product, {index: 0 for index in indices if index.period == 1})
    outside = [rounded(index.period) for index in indices if index not in product.free_symbols]
    groups: list[tuple[set[Index], list[sp.Expr]]] = []
    for factor in sp.Mul.make_args(product):
        own = factor.free_symbols.intersection(indices)
        if not own:
            outside.append(factor)
            continue
        linked = [group for group in groups if group[0] & own]
        groups = [group for group in groups if not group[0] & own]
        joint_indices = own.union(*(group_indices for group_indices, _ in linked))
        joint_factors = [factor, *(other for _, group_factors in linked for other in group_factors)]
        groups.append((joint_indices, joint_factors))
    sums = (_connected(sp.Mul(*factors), [i for i in indices if i in own]) for own, factors in groups)
    return sp.Mul(*outside, *sums)


def _connected(product: sp.Expr, indices: list[Index]) -> sp.Expr:
    """The canonical sum of a product that does not factorise."""
    inside = [bound.height for node in product.atoms(PatternSum) for bound in node.indices]
    free = {symbol.height for symbol in product.free_symbols if isinstance(symbol, Bound)}
    available = (height for height in itertools.count(max(inside, default=0) + 1) if height not in free)
    heights = list(itertools.islice(available, len(indices)))

    forms: dict[tuple[sp.Expr, ...], sp.Expr] = {}
    shifts = {index: _shifts(product, index, indices) for index in indices}
    for order in itertools.permutations(indices) if len(indices) <= _MAX_PERMUTED else [tuple(indices)]:
        bound = [Bound("nu", index.period, height) for index, height in zip(order, heights, strict=True)]
        for shift in itertools.product(*(shifts[index] for index in order)):
            moved = reindex(product, {i: b + s for i, b, s in zip(order, bound, shift, strict=True)})
            sign, body = moved.as_independent(*bound, as_Add=False)
            if forms.setdefault((body, *bound), sign) == -sign:  # renaming turns the sum into its negative
                return sp.S.Zero
    best = min(forms, key=lambda form: (_untidiness(form[0]), by_structure(sp.Tuple(*form))))
    return forms[best] * sp.Expr.__new__(PatternSum, *best)


def _shifts(product: sp.Expr, index: Index, summed: list[Index]) -> set[sp.Expr]:
    """The shifts of `index` that leave one of its occurrences without an offset."""
    found = set()
    traversal = sp.preorder_traversal(product)
    for node in traversal:
        if node == index:
            found.add(sp.S.Zero)
        elif isinstance(node, Position | CyclicDelta):
            traversal.skip()
            shift = zero_of(node.args[0], index)
            if shift is not None and not any(s in summed or isinstance(s, Bound) for s in shift.free_symbols):
                found.add(shift)
    return found or {sp.S.Zero}


def _untidiness(body: sp.Expr) -> tuple[int, int]:
    """Prefer forward shifts, and shifts in subscripts to shifts of an index that is used as a number."""
    shifted = [node for node in sp.preorder_traversal(body) if isinstance(node, Position)]
    subscripts = sum(isinstance(n, Member) and isinstance(n.position, Position) for n in sp.preorder_traversal(body))
    return len(shifted) - subscripts, sum(bool(node.value.as_coeff_Add()[0] < 0) for node in shifted)

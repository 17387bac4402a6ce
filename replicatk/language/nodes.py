"""The leaves that SymPy treats as scalars: components, inner products and named overlaps.

A vector is described by its component at one unnamed site, a scalar expression in `Component` leaves. A *base*
is what a word of matrices acts on: a `VectorSymbol`, a `Member` of a family, or a `Sitewise` function.
"""

import functools

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language import words
from replicatk.language.indices import Bound, CyclicDelta, Position, rounded, unreduced
from replicatk.language.symbols import (
    Declared,
    Label,
    LabelsSymbol,
    MatrixSymbol,
    N,
    VectorSymbol,
    as_scalar,
    declared,
    is_dynamic,
)
from replicatk.language.text import is_latex


class Leaf(sp.Expr):
    """A real scalar that SymPy's algebra does not look into."""

    is_real: bool | None = True
    is_commutative = True
    is_number = False
    # As with `sympy.Indexed`: `cse`, `factor` and `together` must not lift anything out of a leaf.
    is_Atom = True

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr | None:
        # SymPy probes an expression by putting numbers for its free symbols. A vector is no number.
        vectorial = isinstance(old, VectorSymbol | MatrixSymbol | Label | LabelsSymbol)
        return self if vectorial and not isinstance(new, Declared) else None


class Member(sp.Basic):
    """One vector of a family."""

    is_commutative = True

    def __new__(cls, family: VectorSymbol, position: sp.Expr | int) -> "Member":
        return sp.Basic.__new__(cls, family, Position(position, family.period))

    @property
    def family(self) -> VectorSymbol:
        return self.args[0]

    @property
    def position(self) -> sp.Expr:
        return self.args[1]

    def _sympystr(self, printer: Printer) -> str:
        return f"{printer._print(self.family)}[{printer._print(unreduced(self.position))}]"

    def _latex(self, printer: Printer) -> str:
        return f"{{{printer._print(self.family)}}}^{{{printer._print(unreduced(self.position))}}}"


class LabelOf(Leaf):
    """The label of one pattern."""

    def __new__(cls, symbol: LabelsSymbol, position: sp.Expr | int) -> "LabelOf":
        return sp.Expr.__new__(cls, symbol, Position(position, symbol.period))

    @property
    def symbol(self) -> LabelsSymbol:
        return self.args[0]

    @property
    def position(self) -> sp.Expr:
        return self.args[1]

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.Zero

    def _sympystr(self, printer: Printer) -> str:
        return f"{printer._print(self.symbol)}[{printer._print(unreduced(self.position))}]"

    def _latex(self, printer: Printer) -> str:
        return f"{{{printer._print(self.symbol)}}}_{{{printer._print(unreduced(self.position))}}}"


class Sitewise(sp.Basic):
    """The vector whose component is `expr`, which is not linear in components."""

    is_commutative = True

    @property
    def expr(self) -> sp.Expr:
        return self.args[0]

    def _sympystr(self, printer: Printer) -> str:
        return "ones" if self.expr == 1 else printer.parenthesize(self.expr, sp.printing.precedence.PRECEDENCE["Mul"])

    def _latex(self, printer: Printer) -> str:
        return r"\mathbf{1}" if self.expr == 1 else rf"\left[{printer._print(self.expr)}\right]"


ONES = Sitewise(sp.S.One)


def _applied_text(word: words.Word, base: sp.Basic, printer: Printer) -> str:
    separator = " " if is_latex(printer) else " @ "
    return separator.join(filter(None, [words.text(word, printer), printer._print(base)]))


def _varied(base: sp.Basic, symbol: sp.Expr) -> sp.Basic | None:
    """The derivative of a base by a scalar, or None where it vanishes."""
    change = base.expr.diff(symbol) if isinstance(base, Sitewise) else 0
    return None if change == 0 else Sitewise(change)


class Component(Leaf):
    """(W base)ᵢ at the unnamed site i."""

    def __new__(cls, word: words.Word, base: sp.Basic) -> sp.Expr:
        word = words.product(word)
        if isinstance(base, Sitewise) and (not word or base.expr == 0):
            return base.expr
        return sp.Expr.__new__(cls, word, base)

    @property
    def word(self) -> words.Word:
        return self.args[0]

    @property
    def base(self) -> sp.Basic:
        return self.args[1]

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        change = _varied(self.base, symbol)
        return sp.S.Zero if change is None else Component(self.word, change)

    def _sympystr(self, printer: Printer) -> str:
        text = _applied_text(self.word, self.base, printer)
        return f"({text})" if self.word else text

    def _latex(self, printer: Printer) -> str:
        text = _applied_text(self.word, self.base, printer)
        return rf"\left({text}\right)" if self.word else f"{{{text}}}"


def _order(left: sp.Basic, right: sp.Basic) -> int:
    """Fixed vectors stand left of moving ones, and free indices left of summed ones."""
    first, second = ((b != ONES, is_dynamic(b), bool(declared(Bound, b))) for b in (left, right))
    return (first > second) - (first < second) or left.compare(right)


class Pairing(Leaf):
    """(W left)·right, divided by `norm`."""

    # SymPy then leaves derivatives by it to `_eval_derivative`, and does not put a dummy in its place.
    is_symbol = True

    @property
    def left(self) -> sp.Basic:
        return self.args[0]

    @property
    def word(self) -> words.Word:
        return self.args[1]

    @property
    def right(self) -> sp.Basic:
        return self.args[2]

    @property
    def size(self) -> sp.Expr:
        """The size of the species that it sums over."""
        if self.word:
            return words.shape(self.word)[0]
        return size_of(self.left) or size_of(self.right) or N

    @property
    def norm(self) -> sp.Expr:
        return sp.S.One

    @property
    def _diff_wrt(self) -> bool:
        return True

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        total = sp.S.Zero
        if isinstance(variable, Pairing) and (variable.word, variable.right) == (self.word, self.right):
            total += coincidence(self.left, variable.left) * variable.norm
        if (change := _varied(self.left, variable)) is not None:
            total += Inner(change, self.word, self.right)
        if (change := _varied(self.right, variable)) is not None:
            total += Inner(self.left, self.word, change)
        return total / self.norm


def coincidence(first: sp.Basic, second: sp.Basic) -> sp.Expr:
    """1 if two bases are the same vector, and 0 otherwise. For members of one family that is a delta."""
    if isinstance(first, Member) and isinstance(second, Member) and first.family == second.family:
        return CyclicDelta(first.position - second.position, first.family.period)
    return sp.Integer(first == second)


class Inner(Pairing):
    """The inner product (W left)·right, in one of its two orientations."""

    def __new__(cls, left: sp.Basic, word: words.Word, right: sp.Basic) -> sp.Expr:
        word = words.product(word)
        if left == right == ONES and not word:
            return N
        sign, reverse = words.transpose(word)
        order = _order(left, right) or word.compare(reverse)
        if order > 0:
            return sign * sp.Expr.__new__(cls, right, reverse, left)
        if order == 0 and sign == -1:  # v·Wv = v·Wᵀv = −v·Wv
            return sp.S.Zero
        return sp.Expr.__new__(cls, left, word, right)

    def _xreplace(self, rule: dict[sp.Basic, sp.Basic]) -> tuple[sp.Expr, bool]:
        if self in rule or self.word or self.size == N:
            return super()._xreplace(rule)
        sides = self.left.xreplace(rule), self.right.xreplace(rule)
        return (self, False) if sides == (self.left, self.right) else (self._with_sides(*sides), True)

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr | None:
        if self.word or self.size == N or isinstance(old, Declared):
            return super()._eval_subs(old, new)
        return self._with_sides(self.left._subs(old, new), self.right._subs(old, new))

    def _with_sides(self, left: sp.Basic, right: sp.Basic) -> sp.Expr:
        """Two sides that have become constants no longer tell how many sites there are."""
        if all(isinstance(side, Sitewise) and not on_site(side.expr) for side in (left, right)):
            return left.expr * right.expr * rounded(self.size)
        return Inner(left, self.word, right)

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return True if self.left == self.right and not self.word else None

    def _sympystr(self, printer: Printer) -> str:
        left = _applied_text(self.word, self.left, printer)
        return f"({f'({left})' if self.word else left} @ {printer._print(self.right)})"

    def _latex(self, printer: Printer) -> str:
        return rf"\left({_applied_text(self.word, self.left, printer)} \cdot {printer._print(self.right)}\right)"


class Overlap(Pairing):
    """(W pattern)·vector, divided by their size, under a name. `.doit()` spells it out."""

    def __new__(cls, left: sp.Basic, word: words.Word, right: sp.Basic, label: Label) -> "Overlap":
        return sp.Expr.__new__(cls, left, words.product(word), right, label)

    @property
    def label(self) -> Label:
        return self.args[3]

    @property
    def norm(self) -> sp.Expr:
        return rounded(self.size)

    def doit(self, **hints: object) -> sp.Expr:
        if not isinstance(self.right, Sitewise):
            return Inner(self.left, self.word, self.right) / self.norm
        total = sp.S.Zero
        for term in sp.Add.make_args(self.right.expr):
            varying, uniform = sp.sift(sp.Mul.make_args(term), on_site, binary=True)
            total += sp.Mul(*uniform) * Inner(self.left, self.word, as_base(sp.Mul(*varying)))
        return total / self.norm

    def _sympystr(self, printer: Printer) -> str:
        level = f"_({words.text(self.word, printer)})" if self.word else ""
        member = f"[{printer._print(unreduced(self.left.position))}]" if isinstance(self.left, Member) else ""
        return f"{printer._print(self.label)}{level}{member}"

    def _latex(self, printer: Printer) -> str:
        level = f"^{{({words.text(self.word, printer)})}}" if self.word else ""
        member = f"_{{{printer._print(unreduced(self.left.position))}}}" if isinstance(self.left, Member) else ""
        text = f"{{{printer._print(self.label)}}}{level}{member}"
        return f"{{{text}}}" if level else text


def unnamed(expr: sp.Basic) -> sp.Basic:
    """Spell out every named overlap."""
    return expr.xreplace({node: node.doit() for node in expr.atoms(Overlap)})


def as_base(component: sp.Expr) -> sp.Basic:
    """The base that has this component."""
    return component.base if isinstance(component, Component) and not component.word else Sitewise(component)


@functools.lru_cache(maxsize=1 << 16)
def size_of(vector: sp.Basic) -> sp.Expr | None:
    """The size of a base, or of the vector with this component. None for a constant, which fits any species."""
    if isinstance(vector, Component):
        return words.shape(vector.word)[0] if vector.word else size_of(vector.base) or N
    if isinstance(family := family_of(vector), VectorSymbol):
        return family.size
    return next((size_of(part) for part in vector.args if on_site(part)), None) if on_site(vector) else None


def family_of(base: sp.Basic) -> sp.Basic:
    """The declaration behind a base: the family of a member, and otherwise the base itself."""
    return base.family if isinstance(base, Member) else base


@functools.lru_cache(maxsize=1 << 16)
def on_site(expr: sp.Basic) -> bool:
    """Whether the expression differs from site to site."""
    return isinstance(expr, Component) or (not isinstance(expr, Pairing) and any(map(on_site, expr.args)))


def as_uniform(value: object, role: str) -> sp.Expr:
    """A scalar that is the same at every site. There is only one unnamed site, so a second vector would capture it."""
    scalar = as_scalar(value, role)
    if on_site(scalar):
        raise UnsupportedModel(
            f"{role} holds the argument of an enclosing `map`, in `{scalar}`, so it differs from site to site. Keep "
            "that argument outside other vectors and memories, as in `v.map(lambda x: x * w.map(f).sum())`. "
            "`v.map(f, w)` is a function of two vectors at the same site."
        )
    return scalar

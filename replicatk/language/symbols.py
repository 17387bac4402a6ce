"""The reserved symbols, and the declarations that stand behind vectors, matrices and multipliers."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import ClassVar, SupportsFloat, SupportsIndex, TypeAlias

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, OverlapsDoNotClose, ShapeError
from replicatk.language.given import check_bare_numbers
from replicatk.language.text import latex_name

N = sp.Symbol("N", positive=True, integer=True)
T = sp.Symbol("T", nonnegative=True)
n = sp.Symbol("n", real=True)
t = sp.Symbol("t", real=True)

# A total order on expressions that, unlike SymPy's printing order, tells equal names apart.
by_structure = functools.cmp_to_key(sp.Basic.compare)


class Size(sp.Basic):
    """The detail that gives the length of a vector, or the rows and columns of a matrix, where those are not N."""


class Between(sp.Basic):
    """The detail that gives the range of real spins, where that is not the whole line."""


class Declared(sp.Symbol):
    """A name with its declared properties, which take part in equality.

    Being symbols, declarations show up in `free_symbols`, so SymPy knows what depends on what. They never
    equal a user's plain symbol of the same name.
    """

    __slots__ = ("details",)
    details: tuple[sp.Basic, ...]
    assumed: ClassVar[dict[str, bool]] = {"real": True}

    def __new__(cls, name: str, *details: object) -> "Declared":
        if not isinstance(name, str) or not name:
            raise InvalidInput(f"a name must be a non-empty string, such as 'sigma'; got {name!r}.")
        self = sp.Symbol.__xnew__(cls, name, **cls.assumed)
        self.details = tuple(sp.sympify(detail) for detail in details)
        return self

    def _hashable_content(self) -> tuple[object, ...]:
        return (*self.details, self.name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return Declared.__new__, (type(self), self.name, *self.details)

    def _latex(self, printer: Printer) -> str:
        return latex_name(self.name)

    def _optional(self, kind: type[sp.Basic], *default: sp.Expr) -> tuple[sp.Expr, ...]:
        """The entries of a detail that is left out where it has its default."""
        return next((detail.args for detail in self.details if isinstance(detail, kind)), default)


class VectorSymbol(Declared):
    """One vector, or a cyclic family of `period` vectors. The period of a single vector is 0."""

    @property
    def period(self) -> sp.Expr:
        return self.details[0]

    @property
    def size(self) -> sp.Expr:
        """The number of sites, such as γN. At finite N it is `rounded`. Vectors of one size are one species."""
        return self._optional(Size, N)[0]

    def _latex(self, printer: Printer) -> str:
        return rf"\boldsymbol{{{latex_name(self.name)}}}"


class StateSymbol(VectorSymbol):
    """A vector that evolves, or that a partition function sums over."""

    @property
    def between(self) -> tuple[sp.Expr, sp.Expr]:
        """The range of each entry of an `rk.Vector`."""
        low, high = self._optional(Between, -sp.oo, sp.oo)
        return low, high


class ListedSymbol(Declared):
    """Entries that take listed `values`, if there are any, each with one of the `weights`.

    Its second detail lists the values, or pairs of a value and its weight.
    """

    @property
    def is_weighted(self) -> bool:
        """Whether it was declared with weights other than the default."""
        return any(isinstance(entry, sp.Tuple) for entry in self.details[1][:1])

    @property
    def values(self) -> tuple[sp.Expr, ...]:
        return tuple(pair[0] for pair in self.details[1]) if self.is_weighted else tuple(self.details[1])

    @property
    def weights(self) -> tuple[sp.Expr, ...]:
        if self.is_weighted:
            return tuple(pair[1] for pair in self.details[1])
        return tuple(self._default_weight() for _ in self.values)

    @property
    def outcomes(self) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
        """Pairs of a value and its weight, without those whose weight is 0 at any parameters."""
        return tuple(pair for pair in zip(self.values, self.weights, strict=True) if pair[1] != 0)

    def _default_weight(self) -> sp.Expr:
        return sp.Rational(1, len(self.details[1]))


class SpinSymbol(StateSymbol, ListedSymbol):
    """Spins that take the listed `values`. Without any they are real, with s·s = size. `weights` are a prior."""

    def _default_weight(self) -> sp.Expr:
        return sp.S.One  # without a prior, Z is the plain sum


class GivenSymbol(VectorSymbol):
    """A fixed vector whose entries are supplied as an array."""


class DrawnSymbol(ListedSymbol):
    """Independent entries: unit Gaussians, or `values` with the probabilities `weights`."""

    def moment(self, order: int) -> sp.Expr:
        """The mean of a power of one entry."""
        if not self.values:
            return sp.S.Zero if order % 2 else sp.factorial2(order - 1)
        return sp.Add(*(weight * value**order for value, weight in self.outcomes))

    @property
    def is_frozen(self) -> bool:
        """Whether it stays quenched when Zⁿ tilts the other disorder."""
        return bool(self.details[2])


class RandomSymbol(VectorSymbol, DrawnSymbol):
    """A random vector, or a family of patterns."""

    @property
    def condensed(self) -> int:
        """How many of αN patterns may have overlaps of order 1."""
        return int(self.details[3])


class LabelsSymbol(DrawnSymbol):
    """One random number for each pattern of a `family`."""

    @property
    def family(self) -> RandomSymbol:
        return self.details[0]

    @property
    def period(self) -> sp.Expr:
        return self.family.period


class TensorSymbol(Declared):
    """Gaussian couplings between `order` different sites, with variance scale² order!/(2 N^(order − 1))."""

    @property
    def order(self) -> int:
        return int(self.details[0])

    @property
    def scale(self) -> sp.Expr:
        return self.details[1]


class MatrixSymbol(Declared):
    """A Gaussian matrix of variance scale²/N. A square one has a zero diagonal and ⟨M_ij M_ji⟩ = symmetry·scale²/N."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        """The sizes of the species of its rows and of its columns."""
        rows, columns = self._optional(Size, N, N)
        return rows, columns

    @property
    def is_square(self) -> bool:
        """Whether it stays within one species. Two species stay apart even where their sizes come out equal."""
        return bool(self.shape[0] == self.shape[1])

    @property
    def symmetry(self) -> sp.Expr:
        return self.details[0]

    @property
    def is_mirrored(self) -> bool:
        """Whether it is symmetric or antisymmetric, so that one triangle determines the other."""
        return self.symmetry in (1, -1)

    @property
    def sign(self) -> int:
        """The sign in Mᵀ = ±M. Whatever relies on one refuses the other matrices by asking for it."""
        self.require_mirrored()
        return int(self.symmetry)

    def require_mirrored(self) -> None:
        if not self.is_mirrored:
            raise OverlapsDoNotClose(
                f"the theory takes only symmetric and antisymmetric matrices, and `{self}` has symmetry="
                f"{self.symmetry}. Write it as sqrt((1 + eta)/2) * S + sqrt((1 - eta)/2) * A, with a symmetric S and "
                "an antisymmetric A, which has the same law. rk.simulate() takes it as it is."
            )

    @property
    def scale(self) -> sp.Expr:
        return self.details[1]

    def _latex(self, printer: Printer) -> str:
        return rf"\mathbf{{{latex_name(self.name)}}}"


class MultiplierSymbol(Declared):
    """The Lagrange multiplier that holds the norm of `state`."""

    @property
    def state(self) -> StateSymbol:
        return self.details[0]


class HiddenSymbol(Declared):
    """A family of hidden variables, with one index for each of `periods`."""

    @property
    def periods(self) -> tuple[sp.Expr, ...]:
        return tuple(self.details[0])

    @property
    def is_automatic(self) -> bool:
        """Whether it was derived, as from a memory kernel, and not written by the user."""
        return bool(self.details[1])


class Label(Declared):
    """The name of an overlap."""


class Level(Declared):
    """The symbolic power of a matrix in a hierarchy."""

    assumed: ClassVar[dict[str, bool]] = {"integer": True, "nonnegative": True}


# The declarations that are drawn once for each sample.
# One argument of `.subs`: an old or a new expression, or several pairs of those.
Substitution: TypeAlias = (
    sp.Basic | float | Mapping[sp.Basic, sp.Basic | float] | Sequence[tuple[sp.Basic, sp.Basic | float]]
)
Disorder = RandomSymbol | MatrixSymbol | TensorSymbol | LabelsSymbol
# The declarations whose values change during a trajectory.
Moving = StateSymbol | MultiplierSymbol | HiddenSymbol


@functools.lru_cache(maxsize=1 << 14)
def free_symbols(expr: sp.Basic) -> frozenset[sp.Symbol]:
    """SymPy's own property walks through the whole expression each time."""
    return frozenset(expr.free_symbols)


def substituted_pairs(arguments: tuple[Substitution, ...]) -> list[tuple[sp.Basic, sp.Basic]]:
    """The pairs (old, new) in the arguments of a `subs` that is called as SymPy's is."""
    if len(arguments) == 2:
        return [(arguments[0], arguments[1])]
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        return list(arguments[0].items())
    if len(arguments) == 1 and isinstance(arguments[0], Iterable) and not isinstance(arguments[0], str):
        return list(arguments[0])
    raise InvalidInput("write `.subs(old, new)` or `.subs({old: new, ...})`.")


def declared(kind: type | UnionType, *expressions: sp.Basic) -> list[sp.Symbol]:
    """The declarations of one kind that occur in the expressions, in the order of their names."""
    found = {symbol for e in expressions for symbol in free_symbols(e) if isinstance(symbol, kind)}
    return sorted(found, key=lambda symbol: (symbol.name, by_structure(symbol)))


def parameters_of(*expressions: sp.Basic) -> set[sp.Symbol]:
    """The user's own symbols, with those in the counts, values, weights and scales of declarations."""
    found: set[sp.Symbol] = set()
    for symbol in frozenset().union(*map(free_symbols, expressions)):
        found |= parameters_of(*symbol.details) if isinstance(symbol, Declared) else {symbol}
    return found


def is_dynamic(expr: sp.Basic) -> bool:
    """Whether the expression can change during a trajectory."""
    return any(s == t or isinstance(s, Moving) for s in free_symbols(expr))


def as_scalar(value: object, role: str) -> sp.Expr:
    """A number or SymPy expression as a SymPy scalar."""
    if not isinstance(value, sp.Basic):
        check_bare_numbers(value, role)
    try:
        scalar = sp.sympify(value, strict=True)
    except sp.SympifyError:
        scalar = None
    if not isinstance(scalar, sp.Expr) or scalar.is_Matrix or isinstance(scalar, sp.Lambda):
        cause = f"{role} must be a number or a scalar SymPy expression, but `{value}` is a {kind_of(value)}."
        raise ShapeError(f"{cause} {getattr(value, 'hint', '')}".strip())
    return scalar


def exact_decimal(number: SupportsFloat) -> sp.Rational:
    """A float as the decimal that the user typed, so that algebra on it cancels exactly."""
    return sp.Rational(repr(float(number)))


def with_exact_decimals(expr: sp.Basic) -> sp.Basic:
    """With the `exact_decimal` of each float."""
    return expr.xreplace({number: exact_decimal(number) for number in expr.atoms(sp.Float)})


def kind_of(value: object) -> str:
    """What to call an operand in an error message."""
    return "scalar" if isinstance(value, sp.Expr | int | float) else getattr(value, "kind", type(value).__name__)

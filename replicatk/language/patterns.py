"""Families with a cyclic subscript, as the user writes them: patterns, their overlaps, and sums over them."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar, overload

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language import algebra, spelling, words
from replicatk.language.indices import Index, position_in, with_cyclic_deltas
from replicatk.language.laws import Listed, listed_law
from replicatk.language.nodes import Component, LabelOf, Member, Overlap, Pairing, as_base
from replicatk.language.sizes import common_size, read_size, size_details
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    Label,
    LabelsSymbol,
    N,
    RandomSymbol,
    as_scalar,
    parameters_of,
    with_exact_decimals,
)
from replicatk.language.vectors import NonScalar, VectorExpr, as_vector, base_of, vector_of

Item = TypeVar("Item")


class Subscripted(NonScalar, Generic[Item]):
    """Things with a cyclic subscript."""

    kind = "family"
    hint = "Take one member with a subscript, or sum over an index with `rk.Sum`."
    symbol: RandomSymbol | LabelsSymbol

    @property
    def count(self) -> sp.Expr:
        return self.symbol.period

    def index(self, name: str = "mu") -> Index:
        """An index that runs over the family, and over any other of the same count.

        Parameters
        ----------
        name : str
            The name under which it prints.

        Returns
        -------
        sympy.Symbol
            A subscript for `rk.Sum` to run over. It is cyclic, so the last pattern is followed by the first.

        Examples
        --------
        >>> xi = Patterns("xi", count=3)
        >>> xi[xi.index("mu") + 4]
        xi[mu + 1]
        """
        return Index(name, self.count)

    def _is_no_operand(self, *operands: object) -> NoReturn:
        raise ShapeError(f"`{self}` is a whole family, so it takes part in no arithmetic. {self.hint}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _is_no_operand
    __pow__ = __neg__ = __matmul__ = __rmatmul__ = _is_no_operand

    def _at(self, position: sp.Expr) -> Item:
        raise NotImplementedError

    def __getitem__(self, subscript: int | sp.Expr) -> Item:
        return self._at(position_in(subscript, self.count, str(self)))

    def __iter__(self) -> Iterator[Item]:
        if not self.count.is_Integer:
            raise ShapeError(f"`{self}` has {self.count} members, which cannot be listed. Use `rk.Sum`.")
        return (self[position] for position in range(self.count))


@dataclass(init=False, repr=False, unsafe_hash=True)
class Patterns(Subscripted[VectorExpr]):
    """Independent random vectors `xi[0]`, `xi[1]`, …, with a cyclic subscript.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    count : int or sympy.Expr
        The number of patterns: a whole number, a symbol, or `alpha * rk.N`.
    values : sequence of numbers, optional
        The values that an entry can take. By default the entries are unit Gaussians.
    condensed : int
        With αN patterns, the theory lets only the first `condensed` ones have overlaps of order 1.
    frozen : bool
        Whether they stay quenched at every n. Otherwise the weight Zⁿ tilts the law in the statics.
    weights : sequence of numbers, optional
        The probability of each of the `values`. By default they are equal.
    size : sympy.Expr
        The number of components: `rk.N`, or a multiple of it for another species of sites.

    Examples
    --------
    >>> xi = Patterns("xi", count=3, values=(-1, 1))
    >>> list(xi), xi[-1]
    ([xi[0], xi[1], xi[2]], xi[2])
    """

    symbol: RandomSymbol

    def __init__(
        self,
        name: str,
        count: int | sp.Expr,
        values: Listed | None = None,
        condensed: int = 1,
        frozen: bool = False,
        weights: Listed | None = None,
        size: sp.Expr = N,
    ) -> None:
        period = as_scalar(count, f"the count of `{name}`")
        if period.is_number and not (period.is_real and period >= 1 and (period - int(period)).is_zero):
            raise InvalidInput(f"`{name}` cannot have {count} patterns. Give a whole number of at least 1.")
        if period.free_symbols != parameters_of(period):
            raise InvalidInput(f"the count of `{name}` may hold only parameters and `rk.N`, not `{count}`.")
        if not isinstance(condensed, numbers.Integral) or condensed < 0:
            raise InvalidInput(f"`condensed` must be a whole number of patterns, not {condensed!r}.")
        if frozen and period.has(N):
            raise InvalidInput(
                f"only finitely many patterns can be frozen, not {count}. To quench them all, set n = 0."
            )
        details = listed_law(values, weights, name), int(bool(frozen)), int(condensed)
        self.symbol = RandomSymbol(name, with_exact_decimals(period), *details, *size_details(read_size(size, name)))

    def _at(self, position: sp.Expr) -> VectorExpr:
        return vector_of(Member(self.symbol, position))

    def _text(self, printer: Printer) -> str:
        return printer._print(self.symbol)


@dataclass(init=False, repr=False, unsafe_hash=True)
class Labels(Subscripted[sp.Expr]):
    """One independent random number `eps[mu]` for each pattern, such as the noise on an example.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    patterns : Patterns
        The family that they belong to.
    values : sequence of numbers, optional
        The values that an entry can take. By default the entries are unit Gaussians.
    weights : sequence of numbers, optional
        The probability of each of the `values`. By default they are equal.
    frozen : bool
        Whether they stay quenched at every n. Otherwise the weight Zⁿ tilts the law in the statics.

    Examples
    --------
    >>> xi = Patterns("xi", count=sp.Symbol("alpha") * N, condensed=0)
    >>> flips = Labels("flips", xi, values=(1, -1), weights=(0.9, 0.1))
    >>> flips[xi.index("mu")]
    flips[mu]
    """

    symbol: LabelsSymbol

    def __init__(
        self,
        name: str,
        patterns: Patterns,
        values: Listed | None = None,
        weights: Listed | None = None,
        frozen: bool = True,
    ) -> None:
        if not isinstance(patterns, Patterns):
            raise ShapeError(
                f"the labels `{name}` belong to a whole family of `rk.Patterns`, not to `{patterns}`. "
                f"Write `rk.Labels('{name}', xi)`."
            )
        self.symbol = LabelsSymbol(name, patterns.symbol, listed_law(values, weights, name), int(bool(frozen)))

    def _at(self, position: sp.Expr) -> sp.Expr:
        return LabelOf(self.symbol, position)

    def _text(self, printer: Printer) -> str:
        return printer._print(self.symbol)


@dataclass(frozen=True, repr=False)
class Overlaps(Subscripted[sp.Expr]):
    """The overlaps of a vector with each pattern of a family."""

    label: Label
    symbol: RandomSymbol
    base: sp.Basic

    def _at(self, position: sp.Expr) -> sp.Expr:
        return Overlap(Member(self.symbol, position), words.EMPTY, self.base, self.label)

    def _text(self, printer: Printer) -> str:
        return printer._print(self.label)


@overload
def overlap(name: str, patterns: Patterns, state: VectorExpr) -> Overlaps: ...
@overload
def overlap(name: str, patterns: VectorExpr, state: VectorExpr) -> Overlap: ...


def overlap(name: str, patterns: Patterns | VectorExpr, state: VectorExpr) -> Overlaps | Overlap:
    """Give a name to the overlaps m[mu] = ξ^μ·σ/N, under which they print and are recorded.

    Parameters
    ----------
    name : str
        The name under which it prints and is recorded.
    patterns : Patterns or RandomVector
        The vectors ξ.
    state : vector
        σ is any function, site by site, of spins and random vectors: a student, a teacher, or a `map` of several. N is
        its size.

    Returns
    -------
    family of sympy.Expr, or sympy.Expr
        One overlap for each pattern, or a single scalar for a `RandomVector`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, xi = rk.Vector("s"), rk.Patterns("xi", count=3)
    >>> m = rk.overlap("m", xi, s)
    >>> rk.grad(rk.N * m[0] ** 2 / 2, s)
    xi[0]*m[0]
    """
    role = "the last argument of `rk.overlap(name, patterns, state)`"
    vector = as_vector(state, role)
    leaves = algebra.outermost(vector.component, Component, Pairing, PatternSum)
    if not leaves or not all(
        isinstance(x, Component) and not x.word and not isinstance(x.base, Member) for x in leaves
    ):
        raise ShapeError(
            f"{role} must be a vector of spins, a random vector, or a `map` of those, not `{state}`. "
            "Write any other overlap as `xi[mu] @ v / rk.N`."
        )
    fixed = patterns.symbol if isinstance(patterns, Patterns) else base_of(patterns)
    if not isinstance(fixed, RandomSymbol):
        raise ShapeError(
            f"`rk.overlap` names the overlap with `Patterns` or a `RandomVector`, not with `{patterns}`. "
            "Write any other as `v @ state / rk.N`."
        )
    common_size(fixed.size, vector.size, "rk.overlap({!r}, {}, {})", name, patterns, vector)
    if isinstance(patterns, Patterns):
        return Overlaps(Label(name), fixed, as_base(vector.component))
    return Overlap(fixed, words.EMPTY, as_base(vector.component), Label(name))


@overload
def Sum(expr: VectorExpr, *indices: Index) -> VectorExpr: ...
@overload
def Sum(expr: sp.Expr | float, *indices: Index) -> sp.Expr: ...


def Sum(expr: VectorExpr | sp.Expr | float, *indices: Index) -> VectorExpr | sp.Expr:
    """The sum of a scalar or a vector over one or more pattern indices.

    Parameters
    ----------
    expr : sympy.Expr or vector
        The summand.
    *indices : sympy.Symbol
        Indices from `Patterns.index`. Each runs over all the patterns.

    Returns
    -------
    sympy.Expr or vector
        The sum, of the same kind as the summand.

    Examples
    --------
    >>> import replicatk as rk
    >>> xi = rk.Patterns("xi", count=10)
    >>> m, mu = rk.overlap("m", xi, rk.Vector("sigma")), xi.index("mu")
    >>> rk.Sum(m[mu - 1] * m[mu] ** 3, mu)
    Sum(m[nu + 1]**3*m[nu], nu)
    """
    if not indices or not all(isinstance(index, Index) for index in indices):
        raise ShapeError(
            f"`rk.Sum` runs over indices made by the patterns' `.index('mu')`, without limits; got {indices}."
        )
    if len(set(indices)) < len(indices):
        raise ShapeError(f"`rk.Sum` got the same index twice in {indices}. Name each once.")
    if isinstance(expr, VectorExpr):
        written = spelling.operation(spelling.SUMMED, indices, expr.written)
        return VectorExpr(PatternSum(with_cyclic_deltas(expr.component), *indices), expr.size, written)
    return PatternSum(with_cyclic_deltas(as_scalar(expr, "a summand that is no vector")), *indices)

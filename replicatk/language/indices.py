"""Cyclic pattern indices, their arithmetic and the cyclic delta."""

import itertools
from collections.abc import Collection, Mapping
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import ShapeError
from replicatk.language.symbols import Declared, as_scalar, by_structure, declared

_serial = itertools.count()


class Index(Declared):
    """An index that runs over 0, …, period − 1. It serves every family with that many members."""

    # Not "nonnegative": SymPy would then decide KroneckerDelta(0, nu + 1) = 0, which is false on a cycle.
    assumed: ClassVar[dict[str, bool]] = {"integer": True}

    @property
    def period(self) -> sp.Expr:
        return self.details[0]

    def fresh(self) -> "Index":
        """An index over the same range that occurs nowhere else."""
        return Index("nu", self.period, next(_serial))


class Bound(Index):
    """The index of a sum. Its height exceeds that of the sums inside, so equal sums get equal indices."""

    @property
    def height(self) -> int:
        return int(self.details[1])


def rounded(count: sp.Expr) -> sp.Expr:
    """The number of patterns that `count` stands for: αN is rounded to the nearest whole number."""
    return count if count.is_Symbol or count.is_integer else sp.floor(count + sp.S.Half)


def _reduce(value: sp.Expr, count: sp.Expr) -> sp.Expr:
    """The representative of `value` modulo `count` whose integer offset is closest to 0."""
    value = sp.Add(*(_unwrap(term, count) for term in sp.Add.make_args(value)))
    offset, rest = value.as_coeff_Add()
    if count.is_Integer and offset.is_Integer:
        below = (count - 1) // 2
        offset = (offset + below) % count - below
    return rest + offset


def _unwrap(term: sp.Expr, count: sp.Expr) -> sp.Expr:
    multiple, rest = term.as_coeff_Mul()
    if isinstance(rest, Position) and rest.period == count:
        return multiple * rest.value
    return sp.S.Zero if not count.is_Integer and (term / count).is_Integer else term


class Position(sp.Expr):
    """An integer reduced modulo `count`: what a shifted index means, in a subscript or as a number."""

    is_integer = True
    is_commutative = True
    is_Atom = True  # see `Leaf`

    def __new__(cls, value: sp.Expr | int, count: sp.Expr | int) -> sp.Expr:
        count = sp.sympify(count)
        value = _reduce(sp.sympify(value), count)
        if value.is_Integer and (count.is_Integer or value == 0):
            return value % count
        if value == -1 and count.is_Symbol:
            return count - 1
        if isinstance(value, Index) and value.period == count:
            return value
        return sp.Expr.__new__(cls, value, count)

    @property
    def value(self) -> sp.Expr:
        return self.args[0]

    @property
    def period(self) -> sp.Expr:
        return self.args[1]

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.Zero

    def _sympystr(self, printer: Printer) -> str:
        return printer._print(sp.Mod(*self.args, evaluate=False))

    _latex = _sympystr


def unreduced(position: sp.Expr) -> sp.Expr:
    """`mu + 1` for the position (mu + 1) mod p."""
    return position.value if isinstance(position, Position) else position


def _precedence(symbol: sp.Symbol) -> tuple[object, ...]:
    return not isinstance(symbol, Index), isinstance(symbol, Bound), by_structure(symbol)


class CyclicDelta(sp.Expr):
    """1 if `difference` is a multiple of `count`, and 0 otherwise."""

    is_integer = True
    is_nonnegative = True
    is_commutative = True
    is_Atom = True  # see `Leaf`

    def __new__(cls, difference: sp.Expr | int, count: sp.Expr | int) -> sp.Expr:
        count = sp.sympify(count)
        difference = _reduce(sp.sympify(difference), count)
        if difference == 0 or count == 1:
            return sp.S.One
        if difference.is_Integer and count.is_Integer:
            return sp.S.Zero
        leader = min(difference.free_symbols, key=_precedence, default=None)
        if (difference if leader is None else difference.coeff(leader)).is_negative:
            difference = _reduce(-difference, count)
        return sp.Expr.__new__(cls, difference, count)

    @property
    def difference(self) -> sp.Expr:
        return self.args[0]

    @property
    def period(self) -> sp.Expr:
        return self.args[1]

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        return self if exponent.is_positive else None

    def _eval_derivative(self, symbol: sp.Expr) -> sp.Expr:
        return sp.S.Zero

    def _sides(self, printer: Printer) -> tuple[str, str]:
        terms = sp.Add.make_args(self.difference)
        left = sp.Add(*(x for x in terms if not x.is_number and not x.could_extract_minus_sign()))
        right = left - self.difference
        if not self.difference.free_symbols:
            return printer._print(sp.Mod(self.difference, self.period, evaluate=False)), "0"
        return printer._print(left), printer._print(right)

    def _sympystr(self, printer: Printer) -> str:
        return "delta({}, {})".format(*self._sides(printer))

    def _latex(self, printer: Printer) -> str:
        return r"\delta_{{{},\,{}}}".format(*self._sides(printer))


def position_in(subscript: sp.Expr | int, count: sp.Expr, family: str) -> sp.Expr:
    """Check a subscript as the user wrote it, and reduce it."""
    value = _reduce(as_scalar(subscript, f"the subscript of `{family}`"), count)
    if not value.is_integer:
        raise ShapeError(
            f"`{family}[{value}]` needs an integer subscript. Make an index with the patterns' "
            "`.index('mu')`, and declare a symbolic shift with `integer=True`."
        )
    for index in declared(Index, value):
        if index.period != count:
            raise ShapeError(
                f"`{index}` runs over {index.period} values but `{family}` has {count}. "
                "Use an index made by those patterns' `.index()`."
            )
    return Position(value, count)


def delta(first: sp.Expr | int, second: sp.Expr | int) -> sp.Expr:
    """The Kronecker delta of two pattern indices, which are compared around the cycle.

    Parameters
    ----------
    first, second : sympy.Expr or int
        Subscripts, at least one of which holds an index.

    Returns
    -------
    sympy.Expr
        1 where they name the same pattern, and otherwise 0.

    Examples
    --------
    >>> import replicatk as rk
    >>> xi = rk.Patterns("xi", count=3)
    >>> mu = xi.index("mu")
    >>> rk.Sum(rk.delta(mu, 4) * xi[mu], mu)
    xi[1]
    """
    difference = as_scalar(first, "an index") - as_scalar(second, "an index")
    indices = declared(Index, sp.Tuple(first, second))
    if not indices:
        raise ShapeError(f"`delta({first}, {second})` has no pattern index. Use `sympy.KroneckerDelta`.")
    count = indices[0].period
    return CyclicDelta(position_in(difference, count, "delta"), count)


def with_cyclic_deltas(expr: sp.Expr) -> sp.Expr:
    """Read SymPy's own delta of pattern indices as the cyclic one."""
    stock = [node for node in expr.atoms(sp.KroneckerDelta) if declared(Index, node)]
    return expr.xreplace({node: delta(*node.args) for node in stock})


def reindex(expr: sp.Basic, values: Mapping[Index, sp.Expr | int]) -> sp.Basic:
    """Substitute for free indices, around the cycle."""
    return expr.xreplace({index: Position(value, index.period) for index, value in values.items()})


def check_summed(expr: sp.Basic, role: str, allowed: Collection[Index] = ()) -> None:
    """Refuse a free index, other than the `allowed` ones."""
    if free := [index for index in declared(Index, expr) if index not in allowed]:
        raise ShapeError(f"{role} has the free index `{free[0]}`. Sum over it with `rk.Sum`.")

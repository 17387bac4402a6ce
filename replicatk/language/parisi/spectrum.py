"""Eigenvalues and functions of a Parisi matrix.

The eigenvalue λ(x) = ã − x a(x) − ∫_x^1 a has the multiplicity −n dx/x², which cannot be integrated through x = 0.
But dλ = −x da, so a function F of the matrix has the entries b(x) with db = F′(λ) da, and in that form nothing is
singular. a(x) counts as rising from 0 at x = n, which brings in the one eigenvalue that is left.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.functions import LogRatio
from replicatk.language.parisi.pieces import Pieces, integral
from replicatk.language.symbols import with_exact_decimals

Function = Callable[[sp.Expr], sp.Expr]


@dataclass(frozen=True)
class Eigenvalue:
    """Unpacks as (value, multiplicity). On the `interval` of a continuous piece, the multiplicity is per unit of x."""

    value: sp.Expr
    multiplicity: sp.Expr
    interval: tuple[sp.Expr, sp.Expr] | None = None

    def __iter__(self) -> Iterator[sp.Expr]:
        return iter((self.value, self.multiplicity))

    def __repr__(self) -> str:
        where = f", for x from {self.interval[0]} to {self.interval[1]}" if self.interval else ""
        return f"({self.value}, {self.multiplicity}{where})"


def _block_count(size: sp.Expr, block: sp.Expr) -> sp.Expr:
    """n/m. Up to the first break that is not n, it is 1 even at n = 0."""
    if (block - size).is_zero:
        return sp.S.One
    return sp.zoo if block.is_zero else size / block


def _levels(diagonal: sp.Expr, pieces: Pieces) -> Pieces:
    """λ(x)."""
    points = [pieces.x if pieces.varies(j) else end for j, end in enumerate(pieces.ends[1:])]
    values = (diagonal - point * pieces.values[j] - pieces.tail(j, point) for j, point in enumerate(points))
    return replace(pieces, values=tuple(values))


def eigenvalues(diagonal: sp.Expr, pieces: Pieces) -> list[Eigenvalue]:
    """The sum of a row, which occurs once, and then λ on each piece."""
    size, found = pieces.ends[0], [Eigenvalue(diagonal - pieces.total, sp.S.One)]
    blocks = [_block_count(size, end) for end in pieces.ends]
    for j, (value, start, end) in enumerate(_levels(diagonal, pieces).intervals):
        if pieces.varies(j):
            found.append(Eigenvalue(value, -size / pieces.x**2, (start, end)))
        else:
            found.append(Eigenvalue(value, sp.S.Zero if (end - start).is_zero else blocks[j + 1] - blocks[j]))
    return found


def _quotient(function: Function, level: sp.Expr, size: sp.Expr, jump: sp.Expr) -> sp.Expr:
    """[F(level + size · jump) − F(level)]/size, and its limit at size 0."""
    y = sp.Dummy()
    if jump.is_zero:
        return sp.S.Zero
    if size.is_zero:
        return jump * function(y).diff(y).subs(y, level)
    if function(y) == 1 / y:
        return -jump / (level * (level + size * jump))
    numbers = sp.Tuple(level, size, jump)
    if numbers.has(sp.Float) and not (numbers.free_symbols or numbers.has(sp.Integral)):
        # The difference cancels where the size is small, so it is taken exactly.
        level, size, jump = with_exact_decimals(numbers)
        return ((function(level + size * jump) - function(level)) / size).evalf(maxn=400)
    if function(y) == sp.log(y):
        return LogRatio(size, jump / (level + size * jump))
    return (function(level + size * jump) - function(level)) / size


def function_of(function: Function, diagonal: sp.Expr, pieces: Pieces) -> tuple[sp.Expr, Pieces]:
    """The diagonal and the other entries of F(A)."""
    pieces, y = pieces.merged(), sp.Dummy()
    levels, x, last = _levels(diagonal, pieces), pieces.x, len(pieces.values) - 1
    if function(sp.S.Zero).has(sp.zoo, sp.nan):
        _require_regular(diagonal - pieces.total, levels)
    values, reached = [], sp.S.Zero
    for j, (value, start, end) in enumerate(pieces.intervals):
        jump = pieces.at(j, start) - (pieces.at(j - 1, start) if j else 0)
        reached += _quotient(function, levels.at(j, start), start, jump)
        slope = value.diff(x) * function(y).diff(y).subs(y, levels.values[j]) if pieces.varies(j) else sp.S.Zero
        values.append(reached + integral(slope, x, start, x))
        reached += integral(slope, x, start, end)
    return reached + function(levels.at(last, sp.S.One)), replace(pieces, values=tuple(values))


def _require_regular(row_sum: sp.Expr, levels: Pieces) -> None:
    ends = [[levels.at(j, end) for end in levels.ends[j : j + 2]] for j in range(len(levels.values))]
    vanishes = any(sp.expand(value).is_zero for value in (row_sum, *itertools.chain(*ends)))
    if vanishes or any((first * last).is_negative for first, last in ends):
        raise InvalidInput("this matrix has the eigenvalue 0, so it has no inverse or logarithm. See `.eigenvalues()`.")

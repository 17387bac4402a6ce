"""A function on [n, 1] that is smooth between breaks: its integrals, and the order of its breaks.

Everything runs from n to 1. For n > 1 that is downwards, and the integrals take their sign from it.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import InvalidInput
from replicatk.language.given import check_bare_numbers
from replicatk.language.monomials import monomials
from replicatk.language.symbols import as_scalar
from replicatk.language.text import unused_name

# Names for the variable of a function, where x is a parameter. Those of integrals are y, z and w.
VARIABLES = ("x", "u", "v")


def entry(value: object, role: str) -> sp.Expr:
    """A finite scalar. Floats of any width become doubles."""
    check_bare_numbers(value, role)
    scalar = as_scalar(value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value, role)
    if scalar.has(sp.nan, sp.zoo) or scalar.is_infinite:
        raise InvalidInput(f"{role} must be finite, not {scalar}.")
    return scalar


def sign_of(expr: sp.Expr) -> int | None:
    """1, 0 or −1, or None where SymPy cannot tell. What is only known not to be negative counts as positive."""
    expr = expr if expr.is_number else sp.expand(expr)
    if expr.is_zero:
        return 0
    if expr.is_nonnegative:
        return 1
    return -1 if expr.is_nonpositive else None


def fresh_symbol(choices: Sequence[str], expressions: Iterable[sp.Basic]) -> sp.Symbol:
    """A real symbol whose name none of the expressions uses."""
    taken = {symbol.name for expr in expressions for symbol in expr.atoms(sp.Symbol)}
    return sp.Symbol(unused_name(choices, taken), real=True)


def substituted(expr: sp.Expr, x: sp.Symbol, point: sp.Expr) -> sp.Expr:
    """The expression at a point, without the integrals that are empty there."""
    value = expr.subs(x, point)
    return value.xreplace(
        {node: sp.S.Zero for node in value.atoms(sp.Integral) if node.limits[-1][1:] == (point, point)}
    )


def _is_elementary(monomial: sp.Expr, x: sp.Symbol) -> bool:
    """A low power of a function without poles, whose argument is linear in x."""
    base, power = monomial.args if monomial.is_Pow else (monomial, 1)
    if not isinstance(base, sp.exp | sp.sin | sp.cos | sp.sinh | sp.cosh | sp.tanh) or power not in (1, 2, 3):
        return False
    return bool((slope := base.args[0].diff(x)).is_Rational and slope != 0)


def integral(expr: sp.Expr, x: sp.Symbol, start: sp.Expr, end: sp.Expr) -> sp.Expr:
    """Elementary terms are integrated. The rest stays an `Integral`, because `sympy.integrate` may never return."""
    if x not in expr.free_symbols or (end - start).is_zero:
        return expr * (end - start)
    closed, rest = [], []
    for monomial, c in monomials(expr, [x]).items():
        factor, power = monomial.as_coeff_exponent(x)
        if factor == 1 and power.is_nonnegative:
            closed.append(c * (end ** (power + 1) - start ** (power + 1)) / (power + 1))
        elif _is_elementary(monomial, x):
            primitive = sp.integrate(monomial, x)
            closed.append(c * (primitive.subs(x, end) - primitive.subs(x, start)))
        else:
            rest.append((c, monomial))
    if rest and not expr.has(AppliedUndef):  # the terms may diverge one by one
        rest = [(sp.S.One, sp.Add(*(c * monomial for c, monomial in rest)))]
    y = fresh_symbol(["y", "z", "w"], [expr, start, end]) if start.has(x) or end.has(x) else x
    return sp.Add(*closed, *(c * sp.Integral(body.subs(x, y), (y, start, end)) for c, body in rest))


def redone(node: sp.Derivative | sp.Integral) -> sp.Expr:
    """A derivative or an integral, now that its function is known."""
    if isinstance(node, sp.Derivative):
        return node.doit(deep=False)
    return functools.reduce(lambda body, limit: integral(body, *limit), node.limits, node.function)


@functools.lru_cache(maxsize=256)
def _compiled(x: sp.Symbol, expr: sp.Expr) -> Callable[[np.ndarray], np.ndarray]:
    # SymPy prints a float with 15 digits, and a double has 17.
    return sp.lambdify(
        x, expr.xreplace({c: sp.Float(c, 18) for c in expr.atoms(sp.Float)}), ["scipy", "numpy"], dummify=True
    )


@dataclass(frozen=True)
class Pieces:
    """`values[j]`, an expression in `x`, holds from `ends[j]` to `ends[j + 1]`."""

    values: tuple[sp.Expr, ...]
    ends: tuple[sp.Expr, ...]
    x: sp.Symbol
    # The sign of 1 − n, where it is known or was assumed.
    direction: int | None = None
    # What was assumed of the places of symbolic corners. Nothing that follows from these pieces holds without it.
    conditions: tuple[sp.Rel, ...] = ()

    @property
    def intervals(self) -> list[tuple[sp.Expr, sp.Expr, sp.Expr]]:
        return list(zip(self.values, self.ends, self.ends[1:], strict=False))

    @property
    def parameters(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.values, *self.ends).free_symbols - {self.x}

    def varies(self, j: int) -> bool:
        """Whether piece j depends on x."""
        return self.x in self.values[j].free_symbols

    @functools.cached_property
    def is_continuous(self) -> bool:
        return any(map(self.varies, range(len(self.values))))

    def at(self, j: int, point: sp.Expr) -> sp.Expr:
        """The value of piece j, as a limit where the formula is 0/0 at the point."""
        value = substituted(self.values[j], self.x, point)
        return sp.limit(self.values[j], self.x, point) if value is sp.nan else value

    def floats(self, j: int, points: np.ndarray) -> np.ndarray:
        """Piece j at an array of points. Integrals and 0/0 go through SymPy, one point at a time."""
        if functions := self.values[j].atoms(AppliedUndef):
            raise InvalidInput(f"q(x) at a float needs a formula for `{functions.pop().func}`. Give one with `.subs`.")
        found = np.full(points.shape, np.nan)
        if not self.values[j].has(sp.Integral):
            with np.errstate(all="ignore"):
                found[:] = _compiled(self.x, self.values[j])(points)
        for k in np.flatnonzero(np.isnan(found)):
            found[k] = float(self.at(j, sp.Float(points[k])))
        return found

    def mapped(self, function: Callable[..., sp.Expr], *others: "Pieces") -> "Pieces":
        """The function of each value, and of those of `others`, which must have the same breaks."""
        return replace(self, values=tuple(map(function, self.values, *(other.values for other in others))))

    @functools.cached_property
    def _areas(self) -> list[sp.Expr]:
        return [integral(value, self.x, start, end) for value, start, end in self.intervals]

    @functools.cached_property
    def _before(self) -> list[sp.Expr]:
        return list(itertools.accumulate(self._areas, initial=sp.S.Zero))

    @functools.cached_property
    def _after(self) -> list[sp.Expr]:
        return list(itertools.accumulate(reversed(self._areas), initial=sp.S.Zero))[::-1]

    @property
    def total(self) -> sp.Expr:
        return self._before[-1]

    def head(self, j: int, point: sp.Expr) -> sp.Expr:
        """The integral from n to a point of piece j."""
        return self._before[j] + integral(self.values[j], self.x, self.ends[j], point)

    def tail(self, j: int, point: sp.Expr) -> sp.Expr:
        """The integral from a point of piece j to 1."""
        return self._after[j + 1] + integral(self.values[j], self.x, point, self.ends[j + 1])

    def merged(self) -> "Pieces":
        """Without empty intervals, and without breaks at which nothing changes."""
        values: list[sp.Expr] = []
        ends = [self.ends[0]]
        for value, start, end in self.intervals:
            if (end - start).is_zero:
                continue
            if values and (value - values[-1]).is_zero:
                ends[-1] = end
            else:
                values.append(value)
                ends.append(end)
        return replace(self, values=tuple(values) or (sp.S.Zero,), ends=(*(ends[:-1] or ends), sp.S.One))

    def checked(self) -> "Pieces":
        """With the direction that the ends show. Ends that are known to be out of order are refused."""
        numbers = [end for end in self.ends if end.is_number]
        pairs = [*itertools.pairwise(self.ends), *itertools.pairwise(numbers), *((end, sp.S.One) for end in self.ends)]
        signs = {sign_of(end - start) for start, end in pairs} - {0, None}
        if len(signs) > 1:
            raise InvalidInput(
                f"the breaks {list(self.ends[1:-1])} do not run in order from n = {self.ends[0]} to 1. List them "
                "upwards for n < 1 and downwards for n > 1, with the values in the same order."
            )
        if self.direction and signs == {-self.direction} and len(self.values) > 1:
            raise InvalidInput(
                f"this matrix was built for n {'<' if self.direction > 0 else '>'} 1, and does not hold at n = "
                f"{self.ends[0]} with the breaks {list(self.ends[1:-1])}. Build it anew with `n=`."
            )
        return replace(self, direction=next(iter(signs), self.direction))


def aligned(first: Pieces, second: Pieces) -> tuple[Pieces, Pieces]:
    """The two functions on the breaks of both."""
    if first.direction and second.direction == -first.direction:
        raise InvalidInput("one matrix has its breaks below 1 and the other above, so they cannot have the same n.")
    direction = first.direction or second.direction
    left, right = first.ends[1:-1], second.ends[1:-1]
    i = j = 0
    positions, ends = [(0, 0)], [first.ends[0]]
    while i < len(left) or j < len(right):
        if j == len(right):
            order = 1
        elif i == len(left):
            order = -1
        else:
            order = _order(left[i:], right[j:], direction)
        ends.append(left[i] if order >= 0 else right[j])
        i, j = i + (order >= 0), j + (order <= 0)
        positions.append((i, j))
    conditions = tuple(dict.fromkeys(first.conditions + second.conditions))
    one, other = (
        Pieces(tuple(pieces.values[at[k]] for at in positions), (*ends, sp.S.One), pieces.x, direction, conditions)
        for k, pieces in enumerate((first, second))
    )
    return one, other


def _order(left: Sequence[sp.Expr], right: Sequence[sp.Expr], direction: int | None) -> int:
    """1 if `left[0]` comes before `right[0]` on the way from n to 1, −1 if after, and 0 if they are equal."""
    if (sign := sign_of(right[0] - left[0])) == 0:
        return 0
    if sign and direction:
        return sign * direction
    # Each list is in order, so a later member of it can vouch for the first.
    before, after = (
        any(sign_of(other[0] - member) in {0, direction or 0} for member in own[1:])
        for own, other in ((left, right), (right, left))
    )
    if before == after:
        raise InvalidInput(
            f"cannot tell which of the breaks `{left[0]}` and `{right[0]}` comes first. Write both matrices with the "
            "same breaks, repeating a value where it does not change, or give the breaks numbers with `.subs`."
        )
    return 1 if before else -1

"""A claim, and its verdict at one example."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean
from sympy.printing.printer import Printer

from replicatk.language.parisi import ParisiMatrix
from replicatk.language.printing import Printable
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.arithmetic import EXACT
from replicatk.verify.evaluation.balls import Number, ball
from replicatk.verify.evaluation.explicit import Explicit, Undefined
from replicatk.verify.examples.scope import Expression, Scope

# An example whose rounding error is above this share of the values shows nothing.
_USEFUL = 1e-8
# Breaks that differ by less than this, the rounding of a float, are the same.
_SAME_BREAK = 1e-13
# Where a piece of a Parisi matrix is sampled, as shares of its length. One that is constant needs only the first.
_INSIDE = [Fraction(k, 41) for k in (20, 1, 9, 31, 40)]


class TwoSides(NamedTuple):
    """Two numbers that should be equal, or of which the first should not be the smaller."""

    place: str
    left: Number
    right: Number = 0


class Verdict(NamedTuple):
    # None where the claim is undefined.
    holds: bool | None
    failure: TwoSides | None = None
    # The error that rounding could have hidden.
    rounding: float = 0


@dataclass(frozen=True, repr=False)
class Claim(Printable):
    """`relation` is "==", ">=" or "<=". If `is_form`, the sides are matrices, ordered as quadratic forms."""

    left: Expression
    relation: str
    right: Expression
    is_form: bool = False
    where: Boolean = sp.true
    fixed: Mapping[str, Fraction] = field(default_factory=dict)

    def __reduce__(self) -> tuple[object, ...]:
        return Claim, (self.left, self.relation, self.right, self.is_form, self.where, self.fixed)

    @functools.cached_property
    def scope(self) -> Scope:
        return Scope([self.left, self.right], self.where, self.fixed)

    @property
    def sign(self) -> int:
        return -1 if self.relation == "<=" else 1

    def comparisons(self, values: Mapping[str, object]) -> Iterator[TwoSides]:
        explicit = self.scope.explicit(values)
        if isinstance(self.left, ParisiMatrix) and isinstance(self.right, ParisiMatrix):
            return _entries(self.left, self.right, explicit)
        if isinstance(self.left, ParisiMatrix):
            return _eigenvalues(self.left, explicit)
        if self.is_form:
            return _lowest_direction(explicit(self.left), self.sign)
        left, right = np.broadcast_arrays(*(np.asarray(explicit(x), dtype=object) for x in (self.left, self.right)))
        return (TwoSides(f"entry {list(k)}" if k else "", left.item(k), right.item(k)) for k in np.ndindex(left.shape))

    def verdict(self, values: Mapping[str, object]) -> Verdict:
        try:
            verdicts = [self._verdict(comparison) for comparison in self.comparisons(values)]
        except Undefined:
            return Verdict(None)
        unsettled = sorted((x for x in verdicts if not x.holds), key=lambda x: x.holds is None)
        return unsettled[0] if unsettled else Verdict(True, None, max((x.rounding for x in verdicts), default=0))

    def _verdict(self, comparison: TwoSides) -> Verdict:
        _, left, right = comparison
        gap, real = left - right, [balls.is_real(left), balls.is_real(right)]
        if self.relation == "==":
            # Where neither side is real, they may differ by a branch of a logarithm that nobody meant.
            is_meant, fails = any(real) or self._is_complex, balls.is_nonzero(gap)
        else:
            is_meant, fails = all(real), balls.sign(gap) == -self.sign
        if not is_meant or not balls.is_defined(gap):
            return Verdict(None)
        if fails or not isinstance(gap, balls.Ball):
            return Verdict(not fails, comparison if fails else None)
        rounding = float(gap.radius / max(1, abs(ball(left).middle), abs(ball(right).middle)))
        return Verdict(True, None, rounding) if rounding < _USEFUL else Verdict(None)

    @functools.cached_property
    def _is_complex(self) -> bool:
        return bool(self.scope.expressions.has(sp.I))

    def _text(self, printer: Printer) -> str:
        is_latex, left = printer.printmethod == "_latex", printer._print(self.left)
        if self.is_form and not is_latex:
            text = f"{left} is {'positive' if self.sign > 0 else 'negative'} semidefinite"
        elif is_latex:
            signs = {">=": r"\succeq", "<=": r"\preceq"} if self.is_form else {">=": r"\geq", "<=": r"\leq", "==": "="}
            text = f"{left} {signs[self.relation]} {printer._print(self.right)}"
        else:
            text = f"{left} {self.relation} {printer._print(self.right)}"
        conditions = [sp.Eq(sp.Symbol(name), sp.sympify(x)) for name, x in self.fixed.items()]
        if (where := sp.And(self.where, *conditions)) != sp.true:
            text += (r" \quad\text{where}\quad " if is_latex else " where ") + printer._print(where)
        return text


def _pieces(matrix: ParisiMatrix, explicit: Explicit) -> list[Fraction]:
    return [_fraction(explicit(end)) for end in (matrix.n, *matrix.breaks, 1)]


def _inside(ends: list[Fraction], is_continuous: bool) -> Iterator[Fraction]:
    shares = _INSIDE if is_continuous else _INSIDE[:1]
    for first, last in itertools.pairwise(sorted(ends)):
        if last - first > _SAME_BREAK:
            yield from (first + share * (last - first) for share in shares)


def _piece(ends: list[Fraction], x: Fraction) -> int:
    return next(j for j, pair in enumerate(itertools.pairwise(ends)) if min(pair) <= x <= max(pair))


def _entries(first: ParisiMatrix, second: ParisiMatrix, explicit: Explicit) -> Iterator[TwoSides]:
    yield TwoSides("the diagonal", explicit(first.diagonal), explicit(second.diagonal))
    sides = [(matrix, _pieces(matrix, explicit)) for matrix in (first, second)]
    for x in _inside(sides[0][1] + sides[1][1], any(v.has(m.x) for m in (first, second) for v in m.values)):
        yield TwoSides(f"x = {x}", *(explicit.changed({m.x: x})(m.values[_piece(ends, x)]) for m, ends in sides))


def _eigenvalues(matrix: ParisiMatrix, explicit: Explicit) -> Iterator[TwoSides]:
    """At real n, a Parisi matrix is semidefinite if its eigenvalues have one sign, whatever their multiplicities."""
    (row, *others), ends = matrix.eigenvalues(), _pieces(matrix, explicit)
    yield TwoSides("the eigenvalue of the uniform vector", explicit(row.value))
    for x in _inside(ends, any(other.interval for other in others)):
        yield TwoSides(f"the eigenvalue at x = {x}", explicit.changed({matrix.x: x})(others[_piece(ends, x)].value))


def _fraction(x: Number) -> Fraction:
    if not isinstance(x, balls.Ball):
        return Fraction(x)
    is_finite = balls.is_real(x) and balls.mp.isfinite(x.middle)
    if not is_finite or (x.middle and abs(balls.mp.mag(x.middle)) > balls.MAX_BITS):
        raise Undefined("an entry is no finite real number.")
    return Fraction(str(x.middle.real)) if balls.is_nonzero(x) else Fraction(0)


def _lowest_direction(matrix: np.ndarray, sign: int) -> Iterator[TwoSides]:
    """v·Mv for a v at which it has the wrong sign, if there is one. Exact symmetric elimination finds it."""
    form = sign * np.frompyfunc(_fraction, 1, 1)(matrix + matrix.T)
    basis, direction = EXACT.number(np.eye(len(form), dtype=int)), None
    while len(form) and direction is None:
        low, high = np.argmin(form.diagonal()), np.argmax(form.diagonal())
        if form[low, low] < 0:
            direction = basis[low]
        elif form[high, high] == 0:
            i, j = np.unravel_index(np.argmax(np.abs(form)), form.shape)
            direction = basis[i] - np.sign(form[i, j]) * basis[j]
        else:
            ratios, rest = form[:, high] / form[high, high], np.arange(len(form)) != high
            basis = (basis - np.outer(ratios, basis[high]))[rest]
            form = (form - np.outer(ratios, form[high]))[rest][:, rest]
            direction = None if len(form) else basis.sum(axis=0) + 1
    assert direction is not None
    yield TwoSides(f"the quadratic form at v = [{', '.join(map(str, direction))}]", direction @ matrix @ direction)

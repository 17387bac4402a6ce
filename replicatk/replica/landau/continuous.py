"""The stationary q(x) with two plateaus and a rising piece between them, as a series.

Call E(x) = δf/δq(x). Then dE/dx = q′ R and dR/dx = q′ R₂, where −R is the replicon. E is constant on a plateau.
Where q rises, R₂ = 0 gives x(q); R = 0 and E = 0 at one point each then fix the plateaus.

Every order is a power of ε: q and τ count as ε², as an edge does in `graphs`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import sympy as sp
from sympy.polys.ring_series import rs_integrate, rs_mul, rs_trunc
from sympy.polys.rings import PolyElement, PolyRing
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language.monomials import monomials
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.printing import Printable
from replicatk.language.symbols import n
from replicatk.replica.landau.factoring import factored
from replicatk.replica.landau.functional import Local, Path, slope
from replicatk.replica.landau.graphs import EDGE
from replicatk.semantics.equations import Relations, aligned

EPSILON = sp.Dummy("epsilon")
_ALONG = sp.Dummy("t")
_SMALL = EPSILON**EDGE
_LINEAR = Local((), 1, 0, ())
# What arithmetic with a series takes.
_Operand: TypeAlias = "_Series | PolyElement | sp.Expr | int"


@dataclass(frozen=True)
class _Series:
    """A polynomial whose first two variables are ε and t, without the powers of ε above `limit`."""

    poly: PolyElement
    limit: int

    def _like(self, other: _Operand) -> PolyElement:
        return other.poly if isinstance(other, _Series) else self.poly.ring(other)

    def __add__(self, other: _Operand) -> "_Series":
        return _Series(self.poly + self._like(other), self.limit)

    def __mul__(self, other: _Operand) -> "_Series":
        return _Series(rs_mul(self.poly, self._like(other), self.poly.ring.gens[0], self.limit + 1), self.limit)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: _Operand) -> "_Series":
        return self + other * -1

    def __pow__(self, power: int) -> "_Series":
        return math.prod([self] * power, start=self * 0 + 1)

    def at(self, point: _Operand) -> "_Series":
        """At t = point."""
        total = self * 0
        for power in range(max(self.poly.degree(1), 0), -1, -1):
            total = total * point + self.poly.coeff_wrt(1, power)
        return total


class _Segment(NamedTuple):
    x: _Series
    q: _Series
    start: _Operand
    end: _Operand

    def integral(self, function: _Series) -> tuple[_Series, _Series]:
        t = self.x.poly.ring.gens[1]
        primitive = _Series(rs_integrate((function * self.x.poly.diff(t)).poly, t), function.limit)
        running = primitive - primitive.at(self.start)
        return running, running.at(self.end)


class Rising:
    """x(q) and the two conditions for the plateaus, to the order to which an expansion of f determines them."""

    def __init__(self, variation: Mapping[Local, sp.Expr], order: int, q0: sp.Symbol, q1: sp.Symbol) -> None:
        self.q0, self.q1, self._limit = q0, q1, EDGE * (order - 1)
        pivot = factored(_order(slope(slope(variation)).get(_LINEAR, sp.S.Zero), 0))
        if pivot == 0:
            raise UnsupportedModel("f has no term Tr Q³, so there is no continuous transition. Use rk.solve().")
        # R₂ is scaled to start with −x. Each factor of a coefficient that is not a number becomes a variable.
        holes: dict[sp.Expr, sp.Expr] = {}
        hidden = {term: _hidden(-c / pivot, holes) for term, c in variation.items()}
        self._holes = {hole: factor for factor, hole in holes.items()}
        self._ring = PolyRing([EPSILON, _ALONG, q0, q1, n, *self._holes], sp.QQ)
        first = {term: self._ring(c) for term, c in hidden.items()}
        second = slope(first)

        x = self._ring.zero
        for _ in range(2 * order - 5):  # each pass gains a power of ε
            x += self._along(slope(second), x, self._limit - 2 * EDGE).poly
        equation, replicon = self._along(first, x, self._limit), self._along(second, x, self._limit)
        self.x = self._shown(x, self._limit)
        self.upper = self._shown(replicon.at(q1).poly, self._limit - EDGE)
        self.lower = self._shown(2 * (replicon * (_SMALL * _ALONG) - equation).at(q0).poly, self._limit)

    def _along(self, terms: Mapping[Local, PolyElement], rising: PolyElement, limit: int) -> _Series:
        """The terms on the rising piece, where q = t and x(q) is given."""
        x, t = _Series(rising, limit), _Series(self._ring(_ALONG), limit)
        q = t * _SMALL
        segments = [
            _Segment(t, q.at(self.q0), n, x.at(self.q0)),
            _Segment(x, q, self.q0, self.q1),
            _Segment(t, q.at(self.q1), x.at(self.q1), 1),
        ]
        return Path(segments).local({term: _Series(c, limit) for term, c in terms.items()}, 1)

    def _parts(self, expr: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        return monomials(expr, [EPSILON, _ALONG, self.q0, self.q1])

    def _shown(self, poly: PolyElement, limit: int) -> sp.Expr:
        parts = self._parts(rs_trunc(poly, self._ring.gens[0], limit + 1).as_expr()).items()
        return sp.Add(*(monomial * factored(c.xreplace(self._holes)) for monomial, c in parts))

    def matrix(self, diagonal: sp.Expr, x: sp.Symbol) -> ParisiMatrix:
        """With x(q) turned into q(x), to the same order."""
        onset = self.x.subs(EPSILON, 0)
        rate = sp.Add(*(c for m, c in self._parts(self.x).items() if m == _SMALL * _ALONG))
        if rate.is_nonpositive:
            raise UnsupportedModel(
                f"x(q) has the slope {rate}, so q(x) has no continuous piece and at most one step. Use `.solve` or "
                "rk.solve()."
            )
        rest, offset, q = (self.x - onset) / _SMALL - rate * _ALONG, sp.Dummy(), sp.S.Zero
        for _ in range(self._limit // EDGE - 1):
            parts = monomials((offset - rest.subs(_ALONG, q)) / rate, [EPSILON, offset, self.q0, self.q1]).items()
            q = sp.Add(*(m * factored(c) for m, c in parts if sp.degree(m, EPSILON) <= self._limit - 3 * EDGE))
        breaks = [self.x.subs({EPSILON: 1, _ALONG: plateau}) for plateau in (self.q0, self.q1)]
        return ParisiMatrix(diagonal, [self.q0, q.subs({EPSILON: 1, offset: x - onset}), self.q1], breaks, x=x)

    def leading(self) -> tuple[sp.Expr, sp.Expr]:
        """q₁, and the condition for q₀, where τ and n − x(0) are as small as q."""
        onset, distance = self.x.subs(EPSILON, 0), sp.Dummy()
        if onset.has(n):
            raise UnsupportedModel(f"x(0) = {onset} depends on n, so it marks no point to expand about. Use `.solve`.")
        upper = _order(self.upper, EDGE).subs(n, onset)
        q1 = factored(-upper.subs(self.q1, 0) / upper.diff(self.q1))
        lower = distance * _order(self.lower, 2 * EDGE).diff(n) + _order(self.lower, 3 * EDGE)
        return q1, lower.subs(n, onset).subs({self.q1: q1, distance: n - onset})


def _hidden(expr: sp.Expr, holes: dict[sp.Expr, sp.Expr]) -> sp.Expr:
    total = []
    for power, c in monomials(expr, [EPSILON]).items():
        number, rest = factored(c).as_coeff_Mul()
        pairs = ((b, k) if k.is_Integer else (b**k, sp.S.One) for b, k in rest.as_powers_dict().items() if b != 1)
        total.append(
            number * power * sp.Mul(*(holes.setdefault(b ** sp.sign(k), sp.Dummy()) ** abs(k) for b, k in pairs))
        )
    return sp.Add(*total)


def _order(expr: sp.Expr, power: int) -> sp.Expr:
    return monomials(expr, [EPSILON]).get(EPSILON**power, sp.S.Zero)


@dataclass(frozen=True, repr=False)
class ContinuousSolution(Printable):
    """q(x) in terms of its plateaus `q0` and `q1`, which solve the two `conditions`."""

    q: ParisiMatrix
    q0: sp.Symbol
    q1: sp.Symbol
    conditions: tuple[sp.Eq, sp.Eq]
    # The plateaus without a field, to leading order.
    leading: Relations

    def _text(self, printer: Printer) -> str:
        return aligned([("q(x)", self.q(self.q.x)), *(("0", condition.lhs) for condition in self.conditions)], printer)

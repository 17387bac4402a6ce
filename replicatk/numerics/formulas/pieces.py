"""Integrals over the real line in closed form, where the exponent is a concave parabola between its corners.

On each piece the weight is a Gaussian that is cut off at one end or at both. So the integral is a sum of normal
distribution functions, and the mean of a function that is a polynomial on each piece follows from its derivatives.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import sympy as sp

from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import (
    INFINITE,
    ONE,
    ZERO,
    Formula,
    exp,
    log,
    log1p,
    log_add_exp,
    log_normal_cdf,
    logistic,
    marked,
    maximum,
    minimum,
    sqrt,
    total,
    where,
)

# `function(x, inside)` is the polynomial that holds at the place `inside`, evaluated at x.
Piecewise = Callable[[Formula, Formula], Formula]


def pieces_between(corners: Sequence[Formula]) -> list[tuple[Formula | None, Formula | None]]:
    """The two ends of each piece of the line. None stands for no end."""
    return list(itertools.pairwise([None, *_in_order(corners), None]))


def inside_of(low: Formula | None, high: Formula | None) -> Formula:
    if low is None:
        return ZERO if high is None else high - 1 - abs(high)
    return low + 1 + abs(low) if high is None else (low + high) / 2


class _Piece:
    """The weight exp(ψ) between `low` and `high`, of which one may be None. All is counted from the `centre`."""

    def __init__(self, psi: Piecewise, centre: Formula, low: Formula | None, high: Formula | None) -> None:
        self.inside = inside_of(low, high)
        self.x = marked(centre, "expanded")
        value, slope, bend = [*_taylor(psi(self.x, self.inside), self.x), ZERO, ZERO][:3]
        self.is_allowed = where(value > -INFINITE, 1, 0)
        # A piece that is forbidden or empty gets a harmless weight, which is then left out.
        if low is not None and high is not None:
            self.is_allowed *= low < high
            high = where(low < high, high, low + 1)
        self.slope = marked(where(self.is_allowed, slope, 0), "slope")
        variance = where(self.is_allowed, -1 / (2 * bend), 1)
        peak, deviation = centre + self.slope * variance, sqrt(variance)
        above, below = ((end - peak) / deviation if end is not None else None for end in (high, low))
        whole = self.slope**2 * variance / 2 + log(variance * (2 * sp.pi)) / 2
        self.log_moments = whole + _log_share(below, above)
        self.log_weight = where(self.is_allowed, value + self.log_moments, -INFINITE)

    def mean(self, function: Piecewise) -> Formula:
        """The moments of x − centre follow from the derivatives of the weight by the slope."""
        moment, first, terms = ONE, derivative(self.log_moments, self.slope), []
        for coefficient in _taylor(function(self.x, self.inside), self.x):
            terms.append(coefficient * moment)
            moment = derivative(moment, self.slope) + first * moment
        return total(terms)


def _taylor(polynomial: Formula, x: Formula) -> list[Formula]:
    coefficients: list[Formula] = []
    while polynomial is not ZERO:
        coefficients.append(polynomial / math.factorial(len(coefficients)))
        polynomial = derivative(polynomial, x)
    return coefficients or [ZERO]


def _log_share(low: Formula | None, high: Formula | None) -> Formula:
    """ln(Φ(high) − Φ(low)). It is taken on the side of 0 where that does not cancel."""
    if low is None or high is None:
        return log_normal_cdf(high if low is None else -low)  # type: ignore[arg-type]
    is_right = low + high > 0
    near, far = log_normal_cdf(where(is_right, -low, high)), log_normal_cdf(where(is_right, -high, low))
    return near + log1p(-exp(far - near))


class GaussianPieces:
    """The measure exp(ψ) dx, for a ψ that has at least one corner, and whose weight lies around the `centre`."""

    def __init__(self, psi: Piecewise, centre: Formula, corners: Sequence[Formula]) -> None:
        self._pieces = [_Piece(psi, centre, low, high) for low, high in pieces_between(corners)]

    def log_mean(self) -> Formula:
        return functools.reduce(log_add_exp, (piece.log_weight for piece in self._pieces))

    def mean(self, function: Piecewise) -> Formula:
        first, *others = self._pieces
        found, log_weight = where(first.is_allowed, first.mean(function), 0), first.log_weight
        for piece in others:
            both = logistic(log_weight - piece.log_weight) * found
            both += logistic(piece.log_weight - log_weight) * piece.mean(function)
            found, log_weight = where(piece.is_allowed, both, found), log_add_exp(log_weight, piece.log_weight)
        return found


def _in_order(values: Sequence[Formula]) -> list[Formula]:
    """They may depend on parameters, so they are sorted as they are evaluated."""
    ordered = list(values)
    for first, second in itertools.combinations(range(len(ordered)), 2):
        pair = ordered[first], ordered[second]
        ordered[first], ordered[second] = minimum(*pair), maximum(*pair)
    return ordered

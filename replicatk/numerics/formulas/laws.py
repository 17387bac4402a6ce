"""The weight exp(ψ/T) of one variable. Its `value` is T times the logarithm of its sum or integral.

ψ is given as a function, which may itself hold the value of further variables. Where T is exactly 0, the value is the
largest ψ and a mean is taken there.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import sympy as sp

from replicatk.numerics.formulas import averages, maxima
from replicatk.numerics.formulas.graph import (
    NOT_A_NUMBER,
    ONE,
    ZERO,
    Formula,
    is_finite,
    log,
    log_add_exp,
    marked,
    sqrt,
    where,
)
from replicatk.numerics.formulas.pieces import GaussianPieces, Piecewise
from replicatk.numerics.formulas.polynomials import TiltedParabola, coefficients, gaussian_mean, parabola

# So few terms are added one by one. The second derivative of that keeps its digits where one term has all the weight.
_FEW_OUTCOMES = 3


class IntegrationLaw(Protocol):
    @property
    def value(self) -> Formula: ...

    def mean(self, function: Piecewise) -> Formula: ...


class Spread(NamedTuple):
    """In the place of the Lebesgue measure, a Gaussian around `centre` with the variance T · `gain`."""

    centre: Formula
    gain: Formula


class Real(NamedTuple):
    """A real variable, and what is known of ψ."""

    name: Hashable
    psi: Piecewise
    temperature: Formula
    spread: Spread | None
    corners: Sequence[Formula]
    # Whether the corners are all that it has; whether one may have a value of its own; and whether ψ is concave.
    has_known_corners: bool
    has_spikes: bool
    is_concave: bool

    def exponent(self, x: Formula, inside: Formula) -> Formula:
        """ψ with the Gaussian's own exponent."""
        if self.spread is None:
            return self.psi(x, inside)
        return self.psi(x, inside) - (x - self.spread.centre) ** 2 / (2 * self.spread.gain)

    @property
    def log_density(self) -> Formula:
        """What the Gaussian's normalisation adds to the value."""
        if self.spread is None:
            return ZERO
        return -self.temperature * log(self.temperature * self.spread.gain * (2 * sp.pi)) / 2

    def where_to_look(self) -> tuple[Formula, Formula]:
        """A centre and a width."""
        unit = self.temperature if self.temperature is not ZERO else ONE
        if self.spread is not None:
            return self.spread.centre, sqrt(unit * self.spread.gain)
        slope, bend = (where(is_finite(x), x, 0) for x in maxima.slope_and_bend(self.psi, ZERO, ZERO, self.name))
        # Newton's step from 0, unless ψ is so far from a parabola that it ends lower than it began.
        bold, cautious = slope / abs(bend), slope / (abs(bend) + abs(slope) + unit)
        centre = where(self.psi(bold, bold) > self.psi(ZERO, ZERO), bold, cautious)
        return centre, sqrt(unit / (abs(bend) + unit))


def listed(
    name: Hashable, psi: Piecewise, temperature: Formula, outcomes: Sequence[tuple[Formula, Formula]]
) -> IntegrationLaw:
    """`outcomes` are the values, each with its weight."""
    if temperature is not ZERO:
        return _Listed(name, psi, temperature, outcomes)
    return maxima.highest([maxima.Extremum(where(weight > 0, psi(x, x), -sp.oo), x, x) for x, weight in outcomes])


def pinned(variable: Real, place: Formula, slope: Formula) -> IntegrationLaw:
    """With the further weight δ(slope · (x − place))."""
    value = variable.exponent(place, place) + variable.log_density - variable.temperature * log(abs(slope))
    return maxima.Extremum(value, place, place)


def real(variable: Real) -> IntegrationLaw:
    x, inside = averages.variable((variable.name, "shape")), averages.variable((variable.name, "case"))
    origin = ZERO if variable.spread is None else variable.spread.centre
    if (quadratic := parabola(variable.psi(origin + x, origin + x), x)) is not None:
        return _Gaussian(variable, origin, quadratic)
    polynomial = coefficients(variable.psi(x, inside), x) if variable.has_known_corners else None
    degree = len(polynomial) - 1 if polynomial else None
    centre, width = variable.where_to_look()
    if variable.temperature is not ZERO:
        # The closed form needs a concave parabola on each piece.
        is_concave = variable.is_concave or (bool(variable.spread) and degree in (0, 1))
        is_gaussian = is_concave and degree in (0, 1, 2)
        return _Integral(variable, centre, width, is_gaussian and bool(variable.corners))
    if variable.has_known_corners and (variable.is_concave or degree in (0, 1, 2)):
        return maxima.over_pieces(variable.exponent, variable.corners, centre, variable.name, variable.has_spikes)
    return maxima.anywhere(variable.exponent, variable.corners, centre, width, variable.name)


def needs_quadrature(law: IntegrationLaw) -> bool:
    return isinstance(law, _Integral) and law.pieces is None


class _Listed:
    def __init__(
        self, name: Hashable, psi: Piecewise, temperature: Formula, outcomes: Sequence[tuple[Formula, Formula]]
    ) -> None:
        self._x = x = averages.variable(name)
        self._measure = averages.discrete([x], psi(x, x) / temperature, 1, [outcomes])
        if len(outcomes) > _FEW_OUTCOMES:
            self.value = temperature * self._measure.log_mean()
        else:
            terms = (psi(value, value) / temperature + log(weight) for value, weight in outcomes)
            self.value = temperature * functools.reduce(log_add_exp, terms)

    def mean(self, function: Piecewise) -> Formula:
        return self._measure.mean(function(self._x, self._x))


class _Gaussian:
    """ψ is a parabola in the distance from the origin."""

    def __init__(self, variable: Real, origin: Formula, psi: tuple[Formula, Formula, Formula]) -> None:
        self._name, temperature = variable.name, variable.temperature
        if variable.spread is not None:
            tilted = TiltedParabola(psi, temperature * variable.spread.gain, variable.spread.gain)
            self.value, self._centre, self._variance = tilted.log_mean, origin + tilted.centre, tilted.variance
        else:
            constant, slope, bend = psi
            stiffness = where(bend < 0, -bend, NOT_A_NUMBER)
            self._centre, self._variance = slope / stiffness, temperature / stiffness
            self.value = constant + self._centre * slope / 2 + temperature * log(self._variance * (2 * sp.pi)) / 2

    def mean(self, function: Piecewise) -> Formula:
        if self._variance is ZERO:
            return function(self._centre, self._centre)
        z = averages.variable((self._name, "noise"))
        integrand = function(self._centre + z, self._centre + z)
        if (polynomial := coefficients(integrand, z)) is not None:
            return gaussian_mean(polynomial, ZERO, self._variance)
        return averages.gaussian(z, 0, 0, self._variance, [], [(-self._centre, 0)]).mean(integrand)


class _Integral:
    """In closed form if the weight `is_gaussian` between its corners, and otherwise by quadrature."""

    def __init__(self, variable: Real, centre: Formula, width: Formula, is_gaussian: bool) -> None:
        def exponent(x: Formula, inside: Formula) -> Formula:
            if variable.spread is None:
                return variable.psi(x, inside) / variable.temperature
            # The mark keeps a derivative from multiplying out the square, which would cancel.
            distance = marked(x - variable.spread.centre)
            return (variable.psi(x, inside) - distance**2 / (2 * variable.spread.gain)) / variable.temperature

        self._x = x = averages.variable(variable.name)
        self._line = averages.line(x, exponent(x, x), centre, width, variable.corners)
        self.pieces = GaussianPieces(exponent, centre, variable.corners) if is_gaussian else None
        self.value = variable.temperature * (self.pieces or self._line).log_mean() + variable.log_density

    def mean(self, function: Piecewise) -> Formula:
        integrand = function(self._x, self._x)
        if self.pieces is not None and self._x in integrand.variables:
            inside = averages.variable((self._x.detail, "case"))
            if coefficients(function(self._x, inside), self._x) is not None:
                return self.pieces.mean(function)
        return self._line.mean(integrand)

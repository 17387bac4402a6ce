"""Formulas that are polynomials in a variable, and their Gaussian averages in closed form."""

import functools
import itertools
from collections.abc import Sequence

from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.graph import NOT_A_NUMBER, ONE, ZERO, Formula, log_ratio, total, where


def coefficients(value: Formula, x: Formula) -> list[Formula] | None:
    """Those of 1, x, x² and so on. None if it is no polynomial in the variable x."""

    @functools.cache
    def of(part: Formula) -> list[Formula] | None:
        if x not in part.variables:
            return [part]
        if part is x:
            return [ZERO, ONE]
        operation, operands = part.operation, part.operands
        if operation == "same" and len(operands) == 1:
            return of(operands[0])
        is_choice = operation == "where" and x not in operands[0].variables
        if not is_choice and operation not in ("add", "subtract", "multiply", "divide"):
            return None
        first, second = map(of, operands[-2:])
        if first is None or second is None:
            return None
        if operation == "multiply":
            return _product(first, second)
        if operation == "divide":
            return [c / second[0] for c in first] if len(second) == 1 else None
        pairs = itertools.zip_longest(first, second, fillvalue=ZERO)
        if is_choice:
            return [where(operands[0], a, b) for a, b in pairs]
        return [a + b if operation == "add" else a - b for a, b in pairs]

    return of(value)


def _product(first: Sequence[Formula], second: Sequence[Formula]) -> list[Formula]:
    return [
        total(a * second[power - k] for k, a in enumerate(first) if 0 <= power - k < len(second))
        for power in range(len(first) + len(second) - 1)
    ]


def parabola(value: Formula, x: Formula) -> tuple[Formula, Formula, Formula] | None:
    """(a, b, c) if it is a + b x + c x²/2."""
    if (found := coefficients(value, x)) is None or len(found) > 3:
        return None
    constant, linear, half = [*found, ZERO, ZERO][:3]
    return constant, linear, 2 * half


def gaussian_mean(polynomial: Sequence[Formula], centre: Formula, variance: Formula) -> Formula:
    moments = [ONE, centre]
    for k in range(2, len(polynomial)):
        moments.append(centre * moments[-1] + (k - 1) * variance * moments[-2])
    return total(c * moment for c, moment in zip(polynomial, moments, strict=False))


class TiltedParabola:
    """A Gaussian of mean 0 that is tilted by exp(tilt · ψ), for a parabola ψ. `gain` is tilt · variance.

    The gain can stay finite as the variance vanishes. Where the tilt outweighs the Gaussian, all is NaN.
    """

    def __init__(self, psi: tuple[Formula, Formula, Formula], variance: Formula, gain: Formula) -> None:
        constant, slope, bend = psi
        stiffness = 1 - gain * bend
        stiffness = stiffness if stiffness is ONE else where(stiffness > 0, stiffness, NOT_A_NUMBER)
        self.centre, self.variance = gain * slope / stiffness, variance / stiffness
        self.log_mean = constant + self.centre * slope / 2 + variance * log_ratio(gain, bend) / 2


class GaussianAverage:
    """Over one variable of mean 0, tilted by exp(tilt · ψ): in closed form where it can be, or else by quadrature."""

    def __init__(self, x: Formula, psi: Formula, tilt: Formula, variance: Formula, kinks: averages.Kinks) -> None:
        self._x, is_flat = x, x not in psi.variables
        self._measure = averages.gaussian(x, ZERO if is_flat else psi, tilt, variance, [], kinks)
        quadratic = parabola(psi, x)
        self._closed = None if quadratic is None else TiltedParabola(quadratic, variance, tilt * variance)
        self.needs_quadrature = quadratic is None

    def log_mean(self) -> Formula:
        return self._measure.log_mean() if self._closed is None else self._closed.log_mean

    def mean(self, integrand: Formula) -> Formula:
        if self._closed is None or (polynomial := coefficients(integrand, self._x)) is None:
            return self._measure.mean(integrand)
        return gaussian_mean(polynomial, self._closed.centre, self._closed.variance)


class NestedAverages:
    """What `averages.NestedGaussians` gives, as one average within another. Each level has a variable of its own.

    That is the faster way for a single level, and for any number if ψ is a parabola.
    """

    def __init__(self, psi: Formula, levels: Sequence[tuple[Formula, Formula, Formula]], kinks: averages.Kinks) -> None:
        """`levels` has the variable, the tilt and the variance of each, from the outermost in. They count from 1."""
        self._psis, self._averages, self._tilts = [psi], list[GaussianAverage](), [tilt for _, tilt, _ in levels]
        for x, tilt, variance in reversed(levels):
            self._averages.insert(0, GaussianAverage(x, self._psis[0], tilt, variance, kinks))
            self._psis.insert(0, self._averages[0].log_mean())

    def _over(self, function: Formula, outermost: int, innermost: int) -> Formula:
        for average in reversed(self._averages[outermost - 1 : innermost]):
            function = average.mean(function)
        return function

    def log_mean(self) -> Formula:
        return self._psis[0]

    def mean(self, function: Formula) -> Formula:
        return self._over(function, 1, len(self._averages))

    def square(self, function: Formula, level: int) -> Formula:
        """The function is averaged over the levels inside this one, squared, and averaged over the rest."""
        return self._over(self._over(function, level + 1, len(self._averages)) ** 2, 1, level)

    def squared_curvature(self, slope: Formula, curvature: Formula, level: int) -> Formula:
        """The same for ψ″ of this level. Each level within it adds its tilt times the variance of ψ′."""
        for average, tilt in reversed(list(zip(self._averages, self._tilts, strict=True))[level:]):
            curvature = average.mean(curvature) + tilt * (average.mean(slope**2) - average.mean(slope) ** 2)
            slope = average.mean(slope)
        return self._over(curvature**2, 1, level)

    def by_tilt(self, level: int) -> Formula:
        """The slope of the log-mean in the tilt of this level."""
        inner, outer = self._averages[level - 1].mean(self._psis[level]), self._psis[level - 1]
        return self._over((inner - outer) / self._tilts[level - 1], 1, level - 1)

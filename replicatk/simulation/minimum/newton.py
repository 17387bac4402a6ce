"""Newton's method for a smooth energy, with conjugate gradients while they serve and Cholesky's method after."""

import math

import numpy as np
import scipy.linalg
import scipy.optimize

from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.simulation.minimum.energy import EnergyAtPoint, SmoothEnergy

# No model has spins this large at a minimum, and their tenth power is still a double.
_FAR = 1e30
# Newton's method needs tens of steps. Ten times as many mean that it does not converge.
_MOST_STEPS = 300
# The smallest relative residual that products in single precision can reach.
_ROUGH = 1e-5
# What conjugate gradients need for that if the condition number is about 20.
_TYPICAL_ITERATIONS = 25
# Far from the minimum a step is solved only to this share, since the quadratic model is no better (Eisenstat, Walker).
_ROUGHEST = 0.1
# The last step is solved so well that it leaves this share of the error that is allowed.
_MARGIN = 0.3
# The model is trusted more if the line search takes the long share of a step, and less if not even the short one.
_LONG, _SHORT = 0.5, 0.1
# After each so many steps, the energy is tried at so many times the spins, where a slope without end would show.
_CHECKED, _AHEAD = 20, 1e6
# This share of the largest curvature lifts the rounding of a singular Hessian above 0.
_LIFT = 1e-14
# The rate of conjugate gradients is measured over so many iterations, once they have made twice as many.
_WINDOW = 10
# A line search can quadruple its length from 1 to `_FAR` in 50 trials, and then has as many to narrow its bracket.
_MOST_TRIALS = 120
# It ends at a bracket of this relative width, or at a length that moves no spin.
_BRACKET, _NO_LENGTH = 1e-3, 1e-20
# A trial keeps this share of the bracket away from both ends, so that the bracket shrinks.
_INSIDE = 0.1
# L-BFGS only has to reach a well. It stops where the energy falls by little more than its rounding.
_SLIDE = {"maxiter": 5000, "ftol": 1e-12, "gtol": 0}
# One factorisation takes about as long as an iteration for every so many unknowns. A small one still gets a few.
_UNKNOWNS_PER_ITERATION, _LEAST_PATIENCE = 10, 10


class Runaway(Exception):
    """The energy keeps falling as the spins grow. `x` is where that was seen."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x


def norm(x: np.ndarray) -> float:
    return math.sqrt(x @ x)


class Newton:
    """It remembers what it has learnt about the energy, since the corners call for one descent after another."""

    def __init__(self, energy: SmoothEnergy, start: np.ndarray, is_convex: bool) -> None:
        self.energy, self.is_convex = energy, is_convex
        # Errors are relative to this length, which does not shrink to nothing where the minimum is at 0.
        self.scale = norm(start)
        # What stands in for it while the spins are still 0.
        self.stride = math.sqrt(len(start))
        # Conjugate gradients get about the time of one factorisation, which solves a quadratic energy at once.
        self._patience = max(_LEAST_PATIENCE, len(start) // _UNKNOWNS_PER_ITERATION)
        self._is_quadratic = energy.program.is_quadratic and not energy.cornered
        self._is_direct = self._is_quadratic and self._patience < _TYPICAL_ITERATIONS
        # The Hessian gets damping·|gradient|/length on its diagonal, so a flat direction has a step of length/damping.
        self._damping = 0.0

    def descend(self, point: EnergyAtPoint, tolerance: float) -> tuple[EnergyAtPoint, bool]:
        """The minimum, and whether its relative error is within the tolerance."""
        first_slope, compliance = norm(point.gradient), 0.0
        for count in range(1, _MOST_STEPS):
            stop_if_cancelled()
            slope, allowed = norm(point.gradient), tolerance * max(self.scale, norm(point.x))
            if slope == 0 or 0 < slope * compliance <= allowed:
                return point, True
            if not math.isfinite(slope):
                break
            needed = _MARGIN * allowed / (slope * compliance) if compliance else 0
            accuracy = _ROUGH if self._is_quadratic else min(_ROUGHEST, math.sqrt(slope / first_slope))
            step = self._step(point, max(accuracy, needed, _ROUGH))
            # How far a unit of gradient moves x, which turns the next gradient into an error of x.
            compliance = max(compliance, norm(step) / slope)
            if norm(step) <= allowed:
                return self.energy.at(point.x + step), True
            reached, length = _line_search(point, step)
            if length >= _LONG:
                self._damping /= 4
            elif self._is_direct and length < _SHORT:
                self._damping = max(4 * self._damping, _SHORT)
            if point.value - reached.value <= point.rounding and norm(reached.gradient) >= slope:
                if self._is_direct:  # the gradient is nothing but rounding
                    return point, -point.gradient @ step <= point.rounding
                self._is_direct = True
            point = reached
            if count % _CHECKED == 0:
                self._is_direct |= self.is_convex
                if (far := self.energy.at(_AHEAD * point.x)).value < point.value - point.rounding:
                    raise Runaway(far.x)
        return point, False

    def _step(self, point: EnergyAtPoint, accuracy: float) -> np.ndarray:
        if not self._is_direct and (step := self._iterated(point, accuracy)) is not None:
            return step
        self._is_direct = True
        hessian = point.hessian()
        diagonal, unit = hessian.diagonal().copy(), norm(point.gradient) / (self.scale or self.stride)
        shift = self._damping * unit + _LIFT * abs(diagonal).max()
        while True:
            np.fill_diagonal(hessian, diagonal + shift)
            factor, failure = scipy.linalg.lapack.dpotrf(hessian.T, lower=True, clean=False)
            if not failure and shift > 0:
                return -scipy.linalg.lapack.dpotrs(factor, point.gradient, lower=True)[0]
            shift = max(10 * shift, unit)
            self._damping = shift / unit

    def _iterated(self, point: EnergyAtPoint, accuracy: float) -> np.ndarray | None:
        """Conjugate gradients. None if they do not get there in time, or would not at their recent rate."""
        slope = norm(point.gradient)
        step, residual = np.zeros(len(point.x)), -point.gradient / slope
        direction, square, lowest = residual, 1.0, [1.0]
        for count in range(self._patience):
            image = point.hessian_times(direction)
            if not (curvature := direction @ image) > 0:
                return None if self.is_convex else slope * (step if count else direction)
            step = step + square / curvature * direction
            residual = residual - square / curvature * image
            square, before = residual @ residual, square
            if square <= accuracy**2:
                return slope * step
            lowest.append(min(lowest[-1], square))
            if count >= 2 * _WINDOW:
                fall = lowest[-1] / lowest[-1 - _WINDOW]
                if lowest[-1] * fall ** (self._patience / _WINDOW) > accuracy**2:
                    break
            direction = residual + square / before * direction
        return None


def _line_search(start: EnergyAtPoint, step: np.ndarray) -> tuple[EnergyAtPoint, float]:
    """A lower point on the line at which the slope has fallen to a third, and its distance in steps.

    It goes by the slope, which stays accurate near a minimum, where the energy no longer tells two points apart.
    """
    first = start.gradient @ step
    best, low, low_slope, high, high_slope, length = start, 0.0, first, math.inf, math.nan, 1.0
    for _ in range(_MOST_TRIALS):
        point = start.energy.at(start.x + length * step)
        if point.value < start.value and (point.value == -math.inf or abs(point.x).max() > _FAR):
            raise Runaway(point.x)
        is_lower = point.value <= best.value + start.rounding
        slope = point.gradient @ step if math.isfinite(point.value) else math.nan
        if is_lower and abs(slope) <= -first / 3:
            return point, length
        if is_lower and slope < 0:
            best, low, low_slope = point, length, slope
        else:
            high, high_slope = length, slope
        if high == math.inf:
            length *= min(4, first / (first - slope)) if slope > first else 4
            continue
        if high - low <= _BRACKET * low or high < _NO_LENGTH:
            break
        share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.25
        length = low + min(max(share, _INSIDE), 1 - _INSIDE) * (high - low)
    return best, low


def slide(start: EnergyAtPoint, bounds: scipy.optimize.Bounds | None) -> EnergyAtPoint:
    """Into a well of an energy that is not convex, where Newton's method would take costly and arbitrary steps."""
    energy, first = start.energy, start.value
    # SciPy's test for the end takes the energy to be of order 1.
    if not (unit := norm(start.gradient) * norm(start.x)):
        return start

    def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        stop_if_cancelled()
        point = energy.at(x)
        if point.value < first and (point.value == -math.inf or abs(x).max() > _FAR):
            raise Runaway(x)
        return (point.value - first) / unit, point.gradient / unit

    found = scipy.optimize.minimize(
        value_and_gradient, start.x, jac=True, method="L-BFGS-B", bounds=bounds, options=dict(_SLIDE)
    )
    return energy.at(found.x) if found.fun <= 0 else start

"""Runge–Kutta steps of a motion. At N = ∞ each stage adds its operands to the memories, like any other product."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.schemes.weighting import Weighting
from replicatk.errors import IntegrationError, TooLarge
from replicatk.numerics.floats import TINY
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.semantics.limit import off_sphere
from replicatk.solvers.two_time.grid import StepLimits, TimeGrid
from replicatk.solvers.two_time.motion import ProcessMotion, Records, TwoTimeJob

# Changes below this share of the state are rounding, or dropped remainders. They say nothing about the step.
_AT_REST = 1e-2
# Steps this much shorter than the time at which they keep failing resolve anything but a singularity.
_MOST_STEPS_TO_A_FAILURE = 2000
# Failures stay in place if the times of the last few are all within this ratio.
_REPEATS, _SAME_TIME = 4, 0.95
# As a share of the run. A billion steps would never end.
_SHORTEST = 1e-9
# A start may miss the sphere by rounding, or in a population by about eight standard deviations of a Gaussian's norm.
_OFF_SPHERE, _FLUCTUATION = 1e-9, 12
# A step that fails is divided by its excess times a margin, and by a factor within these ends, so that few tries do.
_MARGIN, _LEAST_CUT, _LARGEST_CUT = 1.1, 1.25, 4


class StepTooLong(Exception):
    """The step of this `length` from `time` was too long by the factor `excess`. That is NaN after an overflow."""

    def __init__(self, time: float, length: float, excess: float) -> None:
        self.time, self.length, self.excess = time, length, excess


class Stepped(NamedTuple):
    records: Records
    # Each step, as a multiple of the longest that the tolerance allows there.
    excesses: np.ndarray


class History:
    """The past of a signal, for a kernel that no hidden variables reproduce."""

    def __init__(self, motion: ProcessMotion, kernel: Weighting, times: np.ndarray, like: BackendArray) -> None:
        self._motion, self._kernel, self._times, self._shape = motion, kernel, times, like.shape
        self._signals = motion.xp.zeros((len(times), like.size))

    def note(self, row: int, signal: BackendArray) -> None:
        self._signals[row] = (self._motion.xp.zeros(self._shape) + signal).ravel()

    def value(self, time: float, row: int, is_held: bool = False) -> BackendArray:
        """From the signals up to `row`, which are joined by lines or `held`. The last one lasts until `time`."""
        lags = np.append(0.0, time - self._times[row::-1])
        lags, weights, owners = self._kernel.rule(knots := lags)
        # The signal of a row is at the far end of its interval of lags, and that of the next row at the near end.
        far = (lags - knots[owners]) / np.maximum(knots[owners + 1] - knots[owners], TINY)
        far = np.where((owners == 0) | is_held, 1.0, far)
        total = np.bincount(row - owners, weights * far, row + 2)
        total += np.bincount(row + 1 - owners, weights * (1 - far), row + 2)
        self._motion.representation.budget.work += (row + 1) * (self._signals.shape[1] + 1000)
        return (self._motion.xp.asarray(total[: row + 1]) @ self._signals[: row + 1]).reshape(self._shape)


def order_of(job: TwoTimeJob) -> int:
    """Noise and histories allow Heun's method, and all else the classical one of Runge and Kutta."""
    return 2 if job.process.system.temperatures or job.knots.kernels else 4


def integrate(
    motion: ProcessMotion, grid: TimeGrid, tolerance: float, abort: float, advance: Callable[[float], None]
) -> Stepped:
    """Stops once a step is `abort` times as long as `tolerance` allows. `advance` is told the share that is done."""
    representation, times, outputs = motion.representation, grid.times.tolist(), set(grid.outputs.tolist())
    y = motion.start()
    radii = _radii(motion, y)
    histories = {k: History(motion, kernel, grid.times, y[k]) for k, kernel in motion.job.knots.kernels.items()}
    scheme = _Heun(motion, histories, grid) if order_of(motion.job) == 2 else _RungeKutta(motion, grid)
    excesses = []
    for row, time in enumerate(times):
        stop_if_cancelled()
        for number, radius in radii.items():
            y[number] = y[number] * np.sqrt(radius / np.float64(motion.mean_square(number, y[number])))
        if row in outputs:
            for kicked, readers in motion.readers.items():
                impulse, reader = representation.probe()
                y[motion.numbers[kicked]] = y[motion.numbers[kicked]] + impulse
                readers.append(reader)
        for number, history in histories.items():
            y[number] = history.value(time + grid.margin, row)
        first = motion.rates(time + grid.margin, y, is_watched=True, is_output=row in outputs)
        if row:
            last = scheme.excess(y, first, tolerance)
            if not last <= abort:
                raise StepTooLong(times[row - 1], time - times[row - 1], last)
            excesses.append(last)
        if row + 1 < len(times):
            y = scheme.step(row, y, first)
            representation.budget.review(row + 1, len(times) - 1, times[-1])
            advance((row + 1) / (len(times) - 1))
    return Stepped(motion.records(), np.array(excesses))


def _radii(motion: ProcessMotion, y: Sequence[BackendArray]) -> dict[int, float]:
    """The mean square of each state that a multiplier holds. A step keeps it only to its order, so it is put back."""
    process, radii = motion.job.process, {}
    for g, _ in process.system.multipliers:
        number = motion.numbers[g.state]
        radii[number] = found = motion.mean_square(number, y[number])
        if g not in process.stiff:
            # The norm of a random start fluctuates in a population.
            if abs(found - 1) > (
                _OFF_SPHERE if motion.representation.size == 1 else _FLUCTUATION / math.sqrt(motion.representation.size)
            ):
                raise off_sphere(g.state, found)
            radii[number] = 1.0
    return radii


def _moved(y: Sequence[BackendArray], step: float, rates: Sequence[BackendArray]) -> list[BackendArray]:
    return [part + step * rate for part, rate in zip(y, rates, strict=True)]


def _length(motion: ProcessMotion, parts: Sequence[BackendArray]) -> float:
    """Over all variables but the memories, whose "rates" are their signals."""
    kernels = motion.job.knots.kernels
    return math.sqrt(sum(motion.mean_square(k, part) for k, part in enumerate(parts) if k not in kernels))


class _RungeKutta:
    def __init__(self, motion: ProcessMotion, grid: TimeGrid) -> None:
        self.motion, self.grid, self._largest = motion, grid, 0.0

    def step(self, row: int, y: list[BackendArray], first: list[BackendArray]) -> list[BackendArray]:
        start, end = self.grid.times[row : row + 2].tolist()
        rates, self._step = self.motion.rates, end - start
        second = rates(start + self._step / 2, _moved(y, self._step / 2, first))
        third = rates(start + self._step / 2, _moved(y, self._step / 2, second))
        self._fourth = rates(end - self.grid.margin, _moved(y, self._step, third))
        stages = zip(first, second, third, self._fourth, strict=True)
        y = _moved(y, self._step / 6, [a + 2 * (b + c) + d for a, b, c, d in stages])
        # After a switch or an impulse the next first stage is no guide to this step, so it gets a stage of its own.
        may_jump = self.grid.margin or (self.motion.readers and row + 1 in self.grid.outputs)
        self._fifth = rates(end - self.grid.margin, y) if may_jump else None
        return y

    def excess(self, y: list[BackendArray], rates: list[BackendArray], tolerance: float) -> float:
        """With the rate at its end in the place of the last stage, the step is of order 3. The two differ by O(dt⁴)."""
        error = self._step / 6 * _length(self.motion, _moved(self._fourth, -1, self._fifth or rates))
        size = _length(self.motion, y)
        self._largest = max(self._largest, size)
        # The errors of a few steps add up before they relax.
        return (2 * error / (tolerance * max(size, _AT_REST * self._largest, TINY))) ** (1 / 4)


class _Heun:
    def __init__(self, motion: ProcessMotion, histories: dict[int, History], grid: TimeGrid) -> None:
        self.motion, self.histories, self.grid, self._largest = motion, histories, grid, 0.0
        middles = (grid.times[1:] + grid.times[:-1]) / 2
        variances = {
            k: 2 * temperature(middles) * np.diff(grid.times) for k, temperature in motion.temperatures.items()
        }
        self._kicks = {number: np.sqrt(np.maximum(x, 0)).tolist() for number, x in variances.items()}

    def step(self, row: int, y: list[BackendArray], first: list[BackendArray]) -> list[BackendArray]:
        motion, (start, end) = self.motion, self.grid.times[row : row + 2].tolist()
        predicted = _moved(y, end - start, first)
        for number, sizes in self._kicks.items():
            predicted[number] = predicted[number] + sizes[row] * motion.representation.noise()
        for number, history in self.histories.items():
            history.note(row, first[number])
            predicted[number] = history.value(end - self.grid.margin, row)
        second = motion.rates(end - self.grid.margin, predicted)
        for number, history in self.histories.items():
            history.note(row + 1, second[number])
        change = _moved(second, -1, first)
        self._bend, self._stride = (end - start) * _length(motion, change), _length(motion, _moved(predicted, -1, y))
        return _moved(predicted, (end - start) / 2, change)

    def excess(self, y: list[BackendArray], rates: list[BackendArray], tolerance: float) -> float:
        """A mode that relaxes at the rate λ gets a variance that is too small by the share (λ dt)²/4."""
        if not math.isfinite(size := _length(self.motion, y)):
            return math.nan
        self._largest = max(self._largest, size)
        # A state that starts from rest has no stride to measure the change of its rates by.
        stride = max(self._stride, math.sqrt(tolerance) * self._largest, TINY)
        return self._bend / stride / (2 * math.sqrt(tolerance))


def longest_steps(attempt: Callable[[StepLimits], Stepped], end: float, octaves: int = 0) -> tuple[StepLimits, Stepped]:
    """Steps that meet the tolerance, and the run with them. `attempt` raises `StepTooLong` for those that do not."""
    limits, failures, step = StepLimits.even(end / 2 or 1.0, end, octaves), list[float](), end
    while True:
        # An unstable step fails after a few of its kind, so sooner if it is shorter. A singularity stays in place.
        is_stuck = len(failures) > _REPEATS and min(failures[-_REPEATS:]) > _SAME_TIME * max(failures[-_REPEATS:])
        if (is_stuck and failures[-1] > _MOST_STEPS_TO_A_FAILURE * step) or step < _SHORTEST * end:
            raise _collapse(failures[-1])
        try:
            return limits, attempt(limits)
        except StepTooLong as failure:
            failures.append(failure.time)
            cut: float = _LARGEST_CUT
            if math.isfinite(failure.excess):
                cut = min(max(_MARGIN * failure.excess, _LEAST_CUT), _LARGEST_CUT)
            step = failure.length / cut
            limits = limits.shortened(failure.time, failure.length, step)
        except TooLarge:
            if is_stuck:
                raise _collapse(failures[-1]) from None
            raise


def _collapse(time: float) -> IntegrationError:
    return IntegrationError(
        f"the step collapsed at t = {time:.4g}: the solution blows up there, a rate turns NaN, or it jumps. Check the "
        "model's signs, and that something confines it.",
        time,
    )

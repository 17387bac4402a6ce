"""The routes without sampling: runs at shorter and shorter steps, extrapolated to the step 0."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replicatk.dynamics.mean_field.closure import LinearClosure
from replicatk.errors import ConvergenceError, TooLarge
from replicatk.numerics.floats import TINY
from replicatk.runtime.memory import free_memory
from replicatk.semantics.parameters import value_of
from replicatk.solvers.two_time.budget import MAX_HOURS, MAX_WORK, PER_SECOND, Budget
from replicatk.solvers.two_time.checks import check_guards
from replicatk.solvers.two_time.coefficients import Coefficients, Resolution
from replicatk.solvers.two_time.grid import StepLimits, TimeGrid
from replicatk.solvers.two_time.hermite import TooFewTerms
from replicatk.solvers.two_time.motion import ProcessMotion, Records, TwoTimeJob
from replicatk.solvers.two_time.spaces import Full
from replicatk.solvers.two_time.stepping import Stepped, StepTooLong, integrate, longest_steps, order_of

# The error of the first run, for a scheme of each order. It need only be within reach of the extrapolation.
_COARSE = {2: 0.2, 4: 2e-2}
# With more runs than this in one extrapolation, their weights magnify rounding beyond what the order gains.
_WINDOW = 8
# The work of all runs, in units of that of the first, if they end at a third of its step.
_LEAST_RUNS = 1 + 2**3 + 3**3
_MAX_TERMS = 2**14
# Of the rates, until the error of the first step is known: its four stages, a fifth after a jump, and the next first.
_FIRST_EVALUATIONS = 6
# At a smaller load a pattern's source is so weak that dropped remainders would hide the response to it.
_LEAST_COMPRESSED_LOAD = 1e-3
# An observable that stays below this is held to `tol` times this, since it may be 0 but for rounding.
_SMALL = 1e-3
# Cutting the chain of patterns short may use up this share of `tol`, which leaves nearly all of it to the step.
_CHAIN_SHARE = 1 / 30
# Two extrapolations may agree by chance. That is unlikely if the two before them were within the first multiple of
# `tol`, or if they agree within the second.
_CLOSE, _SURE = 1e3, 1 / 20
# If this many further runs do not halve the error, it is not that of the step.
_PATIENCE = 6
# After a run with less work than this, trying the next is cheaper than a wrong refusal.
_BRIEF = 5 * PER_SECOND
# The memory of a run goes as the square of its steps, and so grows by about this factor from one run to the next.
_MEMORY_GROWTH = 1.6
_CURE = "A larger `tol` and fewer output times help too."
# Each run has this many times the steps of the last, and so about twice its work.
_STEP_GROWTH = 1.25
# The extrapolation magnifies what series and dropped remainders miss, so they are this much finer than `tol`, down to
# rounding.
_RESOLUTION_MARGIN, _FINEST_RESOLUTION = 1e4, 1e-14
# The gain of further runs is forecast from so many errors. More runs than the second figure are hopeless at any cost.
_FORECAST_ERRORS, _HOPELESS_RUNS = 4, 100


class SolvedProcess(NamedTuple):
    """What every route returns."""

    records: Records
    method: str
    steps: int
    # Without sampling, the largest estimated error, in the units of `tol`.
    error: float = 0.0
    # With it, the standard errors of the records.
    errors: Records | None = None
    dt: float = 0.0


def error_of(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> float:
    """The largest difference: absolute for an observable whose peak lies between 1 and 10, and otherwise relative."""
    errors = [0.0]
    for name, values in first.items():
        peak = float(np.abs(values).max(initial=0))
        errors.append(np.abs(values - second[name]).max(initial=0) / max(min(peak, 1), peak / 10, _SMALL))
    return float(np.max(errors))


class _Runs:
    """Each run grows its room and its series as it needs, and the next starts from those."""

    def __init__(self, job: TwoTimeJob, closure: LinearClosure, tol: float, advance: Callable[[float], None]) -> None:
        self.job, self.closure, self.advance = replace(job, process=closure.process), closure, advance
        process = closure.process
        is_linear = not any(product.kind in ("tensor", "map") for product in process.products.values())
        is_loaded = all(value_of(load, job.values) >= _LEAST_COMPRESSED_LOAD for load in process.loads)
        # Under noise every step brings a new direction, so there is nothing to compress.
        is_compressed = is_linear and is_loaded and not (process.system.temperatures or job.pairs.responses)
        self.resolution = Resolution(max(tol / _RESOLUTION_MARGIN, _FINEST_RESOLUTION), is_compressed)
        self._last: tuple[int, list[int]] = (0, [])

    def run(self, grid: TimeGrid, abort: float = math.inf, runs: float = 1) -> Stepped:
        resolution, (steps, used) = self.resolution, self._last
        for number, count in enumerate(used):
            growth = len(grid.times) / steps
            if resolution.is_compressed:
                growth = min(growth, _STEP_GROWTH)
            resolution.capacities[number] = 32 + int(count * growth)
        while True:
            self.budget = Budget(runs, cure=_CURE)
            representation = Coefficients(self.closure, self.job.values, resolution, self.budget)
            motion = ProcessMotion(self.job, representation)
            try:
                result = integrate(motion, grid, _COARSE[order_of(self.job)], abort, self.advance)
            except Full as full:
                resolution.capacities[representation.spaces.index(full.space)] *= 2
            except TooFewTerms:
                resolution.terms *= 2
                if resolution.terms > _MAX_TERMS:
                    resolution.terms = _MAX_TERMS // 16
                    failure = StepTooLong(0.0, np.diff(grid.times).max(initial=TINY), math.nan)
                    # Within the first step, which nothing has checked yet, it may only be that this is far too long.
                    is_in_first_step = 1 < motion.evaluations <= _FIRST_EVALUATIONS
                    raise failure from None if is_in_first_step else _too_steep()
            else:
                self._last = len(grid.times) - 1 or 1, [space.used for space in representation.spaces]
                return result


def _too_steep() -> ConvergenceError:
    return ConvergenceError(
        f"a nonlinear function needs more than {_MAX_TERMS} Hermite polynomials: it is too steep for the spread of its "
        "argument, has a pole, or the state blows up. Raise `tol`, or use rk.simulate()."
    )


def _parts() -> Iterator[int]:
    """Each run takes about twice the work of the last."""
    parts = 1
    while True:
        yield parts
        parts = max(parts + 1, round(_STEP_GROWTH * parts))


def _extrapolated(runs: Sequence[Records], parts: Sequence[int], order: int) -> dict[str, np.ndarray]:
    """The error of a run has every power of the step from `order` on.

    Divided by stepᵒʳᵈᵉʳ it is a polynomial, which a divided difference over all the runs annihilates.
    """
    steps = 1 / np.array(parts, float)
    weights = 1 / (steps**order * (steps[:, None] - steps + np.eye(len(steps))).prod(axis=1))
    weights /= weights.sum()
    last = runs[-1].observed
    return {
        name: x + sum(w * (r.observed[name] - x) for w, r in zip(weights, runs, strict=True))
        for name, x in last.items()
    }


def solve_closed(
    job: TwoTimeJob, closure: LinearClosure, tol: float, advance: Callable[[float], None]
) -> SolvedProcess:
    runs, knots, order = _Runs(job, closure, tol, advance), job.knots, order_of(job)
    steep = itertools.count()

    def attempt(step: StepLimits) -> Stepped:
        try:
            return runs.run(knots.grid(step), abort=1, runs=_LEAST_RUNS)
        except StepTooLong as failure:
            if failure.__cause__ and next(steep) > 2:  # so no unstable step is to blame
                raise failure.__cause__ from None
            raise

    step, first = longest_steps(attempt, knots.end)
    check_guards(job, first.records, None, tol, slack=_COARSE[4])
    has_chain = any(product.kind == "shift" for product in closure.process.products.values())
    while has_chain:
        places = runs.resolution.places
        runs.resolution.places += places // 2
        shorter, first = first, runs.run(knots.grid(step), runs=_LEAST_RUNS)
        if error_of(first.records.observed, shorter.records.observed) < tol * _CHAIN_SHARE:
            runs.resolution.places, first, has_chain = places, shorter, False

    done, all_parts, errors, sequence = [first.records], [1], [math.inf], _parts()
    for parts in itertools.islice(sequence, 1, None):
        try:
            done.append(runs.run(grid := knots.grid(step, parts)).records)
        except StepTooLong as failure:
            raise failure.__cause__ or _stalled(tol, errors[-1]) from None
        all_parts.append(parts)
        # Each extrapolation is set against the one without the newest run, so the estimate is that one's error.
        candidates = []
        for count in range(2, min(len(done), _WINDOW) + 1):
            best = _extrapolated(done[-count:], all_parts[-count:], order)
            previous = _extrapolated(done[-count:-1], all_parts[-count:-1], order)
            candidates.append((error_of(best, previous), best))
        error, best = min(candidates, key=lambda candidate: candidate[0])
        errors.append(error)
        if error <= tol and (errors[-2] <= _CLOSE * tol or error <= _SURE * tol):
            method = f"two-time theory, {closure.route} route"
            return SolvedProcess(Records(best, done[-1].watched), method, len(grid.times) - 1, error)
        _check_within_reach(errors, tol, runs.budget)
    raise AssertionError("the sequence has no end")


def _stalled(tol: float, error: float) -> ConvergenceError:
    return ConvergenceError(
        f"shorter steps no longer help: the error stays at about {error:.0e}, above tol = {tol:g}. A rate may jump, or "
        "a kernel's corners may fall between the steps. Raise `tol`, or use rk.simulate()."
    )


def _check_within_reach(errors: Sequence[float], tol: float, last: Budget) -> None:
    """Each further run takes twice the work, and is taken to gain as much as the best of the last three."""
    if len(errors) > 2 * _PATIENCE and not min(errors[-_PATIENCE:]) < min(errors[:-_PATIENCE]) / 2:
        raise _stalled(tol, min(errors))
    if len(errors) < _FORECAST_ERRORS or last.work < _BRIEF:
        return
    gain = max(2, *(earlier / later for earlier, later in itertools.pairwise(errors[1:][-_FORECAST_ERRORS:])))
    further = min(max(math.ceil(math.log(errors[-1] / tol, gain)), 1), _HOPELESS_RUNS)
    if 2 ** (further + 1) * last.work > MAX_WORK or _MEMORY_GROWTH**further * last.bytes > free_memory():
        raise TooLarge(
            f"tol = {tol:g} would take about {2 ** (further + 1) * last.work / PER_SECOND / 3600:.2g} hours and "
            f"{_MEMORY_GROWTH**further * last.bytes / 1e9:.2g} GB, and the limits are {MAX_HOURS} hours and the free "
            f"memory. tol = {10 ** math.ceil(math.log10(errors[-1])):g} would fit, and so may a shorter run."
        )

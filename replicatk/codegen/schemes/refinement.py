"""Making `tol` hold for what is returned: a trajectory is run again, each time more carefully, until two runs agree.

The error of single steps says little of the observables. It adds up, an instability magnifies it, and an observable may
be a small part of a large state. The difference of two runs shows all of that. It is about the error of the coarser
one, and the finer one is returned.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replicatk.codegen.schemes.integration import Effort
from replicatk.codegen.schemes.launching import Task
from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.errors import Interrupted

# The steps of the first run are held to `tol`. Those of each further run are so much tighter that its error is well
# below this share of its difference from the last. With that, two runs mostly suffice.
_ERROR_OF_FINER = 0.5
# While a closure is deepened too, the steps start at this share of `tol`. In chaos they go back to it.
_MODEST_SHARE = 0.1
# Below this tolerance, and below this share of a method's stability limit, rounding takes over.
_TIGHTEST, _LEAST_REACH = 2e-14, 0.02
# Above this tolerance the error of a step is no longer in proportion to it.
_LOOSEST = 1e-3
# Each run divides the tolerance by a factor in this range, or by the smaller one while a closure is deepened too.
_LEAST_GAIN, _MOST_GAIN, _GAIN_WITH_DEPTH = 20.0, 1000.0, 4.0
_MOST_RUNS = 14
# Runs that differ by this much have parted, which says nothing of the care that they need. So the next two leap ahead
# by the factor _LEAP, and are the last if they part too. They are first tried up to a few times the time of parting.
_APART, _LEAP, _TRIAL_SPAN = 0.01, 1e4, 3.0
# If there are fewer output times than this, runs are also compared at these shares of the whole. A few outputs could
# agree by chance, and would not show how large an observable gets. No share is round, as the time of a jump may be.
_FEW_TIMES = 32
_CHECKPOINTS = np.concatenate([[0], 0.0382 * 0.5 ** np.arange(5, 0, -1), (np.arange(16) + 0.618) / 16])
# The most numbers that those may take.
_CHECKPOINT_ROOM = 4 * 10**6
# An observable is not expected to be more accurate than this many times what one rounding of the state does to it.
_ROUNDINGS = 1000
# If nothing better can be had, values below this share of an observable's largest one count as its zeros.
_ZERO_OF_LARGE = 1e-4
# Runs are compared in blocks of this many numbers, which stay in the processor's cache.
_BLOCK = 2**14
# The reach of the second run. It gives up little, since each step of a run at rest would cost as much more.
_SECOND_REACH = 0.8
# The least scale of an observable. Its square is still a double.
_LEAST_SCALE = 1e-140

# Makes the run of a level with some effort, and records at some times.
Attempt = Callable[[int, Effort, np.ndarray], Task[Trajectory]]


class Refined(NamedTuple):
    """The last run, at the times that were asked for."""

    trajectory: Trajectory
    # How many runs came before it.
    level: int
    # How many of its rows meet the tolerance, their largest difference, and the time up to which it holds.
    rows: int
    error: float
    horizon: float


def with_checkpoints(times: np.ndarray, row_size: int, are_whole: bool = False) -> np.ndarray:
    if len(times) >= _FEW_TIMES:
        return times
    extra = times[-1] * _CHECKPOINTS[:: max(1, len(_CHECKPOINTS) * row_size // _CHECKPOINT_ROOM)]
    return np.union1d(times, np.floor(extra) if are_whole else extra)


def refined(
    attempt: Attempt,
    grid: np.ndarray,
    times: np.ndarray,
    tol: float,
    depths: int = 1,
    is_last_exact: bool = True,
    trace: float = 0.0,
) -> Task[Refined]:
    """The runs record at the `grid`, which holds the `times`.

    With several `depths`, each level also takes the next of that many closures. Only if the last of them is exact can
    shorter steps alone settle the matter. Differences below `trace` do not count.
    """
    first, gain = (min(tol, _LOOSEST), _LEAST_GAIN) if depths == 1 else (_MODEST_SHARE * tol, _GAIN_WITH_DEPTH)
    effort = Effort(max(first, _LEAST_GAIN * _TIGHTEST), 1.0)
    previous = yield from attempt(0, effort, grid)
    if previous.is_hopeless:
        return _selected(previous, 0, grid, times, np.zeros(_rows(previous)), tol)

    history: list[np.ndarray] = []
    has_leapt = False
    for level in itertools.count(1):
        effort = _tightened(effort, gain, previous.peaks)
        if level == 1:
            effort = effort._replace(reach=_SECOND_REACH)
        current = yield from attempt(level, effort, grid)
        if current.is_hopeless and history:
            return _selected(previous, level - 1, grid, times, history[-1], tol, current.failure)
        errors = _differences(previous, current, tol, trace, is_relative=True)
        is_map = current.peaks is None
        if level >= depths and effort.tolerance > _TIGHTEST and not is_map:
            errors *= _ERROR_OF_FINER
        if (errors <= tol).all() and (current.is_hopeless or _rows(previous) == _rows(current)):
            return _selected(current, level, grid, times, errors, tol)

        # An observable that is 0 but for the error never settles relative to itself, so a last run need not.
        absolute = _differences(previous, current, tol, trace, is_relative=False)
        have_parted = level >= depths and not current.is_hopeless and _have_parted(absolute)
        if have_parted and not has_leapt:
            leap, is_last = _tightened(effort, _LEAP, current.peaks), False
            early = grid[grid <= _TRIAL_SPAN * grid[np.argmin(absolute < _APART)]]
            if len(early) < len(grid):
                chaotic, errors = yield from _trial_of_chaos(attempt, leap, level, early, grid, tol, trace)
                if not (errors <= tol).all():
                    return _selected(chaotic, level + 1, grid, times, errors, tol)
        elif level >= depths:
            is_finest = effort.tolerance == _TIGHTEST and effort.reach == _LEAST_REACH
            is_last = have_parted or is_finest or level + 1 == depths + _MOST_RUNS
        else:
            is_last = (level + 1 == depths and not is_last_exact) or _is_deepening_in_vain(errors, history, tol)
        if is_last or current.is_hopeless:
            return _selected(current, level, grid, times, absolute, tol)

        history.append(absolute)
        if have_parted:
            effort, gain, has_leapt = leap, _LEAST_GAIN, True
            current = yield from attempt(level, effort, grid)
        elif level + 1 >= depths:  # aim at a tenth of `tol`, in the run that the next one will be set against
            wanted = np.nan_to_num(errors.max(initial=0) / tol / gain * 10, nan=np.inf)
            gain = float(np.clip(wanted, _LEAST_GAIN, _MOST_GAIN))
        previous = current
    raise AssertionError


def _tightened(effort: Effort, gain: float, peaks: np.ndarray | None) -> Effort:
    """A mode too small to be seen grows with an error that falls as the fifth power of the reach."""
    return Effort(max(effort.tolerance / gain, _TIGHTEST), max(effort.reach / gain ** (1 / 5), _LEAST_REACH), peaks)


def _have_parted(errors: np.ndarray) -> bool:
    """Whether two runs end far apart, as in chaos or in different basins."""
    return not (errors[-max(1, len(errors) // 4) :] < _APART).all()


def _trial_of_chaos(
    attempt: Attempt, effort: Effort, level: int, early: np.ndarray, grid: np.ndarray, tol: float, trace: float
) -> Task[tuple[Trajectory, np.ndarray]]:
    """A run that is careful at the `early` times, and its differences from another such run there.

    In chaos each digit buys only the same time. So if these part too, the end is out of reach.
    """
    first = yield from attempt(level, effort, early)
    finer = _tightened(effort, _LEAST_GAIN, first.peaks)
    second = yield from attempt(
        level + 1, finer._replace(careful_until=early[-1], later_tolerance=_MODEST_SHARE * tol), grid
    )
    return second, _differences(first, second, tol, trace, is_relative=False)


def _rows(trajectory: Trajectory) -> int:
    return len(trajectory.records[0])


def _agreed(errors: np.ndarray, tol: float) -> int:
    """How many rows meet the tolerance before the first that does not."""
    return int(np.argmin(np.append(errors <= tol, False)))


def _differences(first: Trajectory, second: Trajectory, tol: float, trace: float, is_relative: bool) -> np.ndarray:
    """The largest difference at each time that both runs reached.

    It is relative for values above 1. With `is_relative`, that of an observable which always stays below 1 is relative
    to its largest value. Without it, that of a very large one need not vanish where the observable does.
    """
    count = min(_rows(first), _rows(second))
    errors = np.zeros(count)
    for one, other, blur in itertools.zip_longest(first.records, second.records, second.blurs):
        if not count or not other.size:
            continue
        one, other = one[:count].reshape(count, -1), other[:count].reshape(count, -1)
        peak = max(np.fmax.reduce(other, axis=None), -np.fmin.reduce(other, axis=None))
        scale = float(np.fmax(1.0, _ZERO_OF_LARGE * peak)) if np.isfinite(peak) else 1.0
        if is_relative:
            rounding = 0.0 if blur is None else _ROUNDINGS * np.fmax.reduce(np.abs(blur), axis=None)
            scale = float(np.fmin(1.0, np.fmax.reduce([peak, rounding / tol, trace / tol, _LEAST_SCALE])))
        block = max(1, _BLOCK // one.shape[1])
        for rows in (slice(start, start + block) for start in range(0, count, block)):
            errors[rows] = np.maximum(errors[rows], _largest_in_rows(one[rows], other[rows], scale, tol))
    return errors


def _largest_in_rows(one: np.ndarray, other: np.ndarray, scale: float, tol: float) -> np.ndarray:
    difference = np.abs(one - other)
    if (largest := difference.max() / scale) <= tol:  # neither the large values nor the single rows need a look
        return np.full(len(one), largest)
    is_same = (one == other) | (np.isnan(one) & np.isnan(other))
    return np.where(is_same, 0, difference / np.maximum(scale, np.abs(other))).max(axis=1)


def _is_deepening_in_vain(errors: np.ndarray, history: list[np.ndarray], tol: float) -> bool:
    """Whether several closures in a row have gained nothing, as where fluctuations decide the outcome."""
    agreed = _agreed(errors, tol)
    if not history or agreed == len(errors):
        return False
    before = _agreed(history[-1], tol)
    is_falling = any(agreed < len(old) and errors[agreed] < old[agreed] / 2 for old in history[-3:])
    return (len(history) > 3 and agreed <= before and not is_falling) or len(history) + 2 >= _MOST_RUNS


def _selected(
    trajectory: Trajectory,
    level: int,
    grid: np.ndarray,
    times: np.ndarray,
    errors: np.ndarray,
    tol: float,
    obstacle: Interrupted | None = None,
) -> Refined:
    """`obstacle` is what has stopped a more careful run. It ends this one where the tolerance is missed."""
    agreed, rows = _agreed(errors, tol), np.searchsorted(grid, times)
    if obstacle and agreed < len(errors):
        trajectory = trajectory._replace(records=[x[:agreed] for x in trajectory.records], failure=obstacle)
    if len(grid) > len(times):
        trajectory = trajectory._replace(records=[x[rows[rows < len(x)]] for x in trajectory.records])
    horizon = float(grid[agreed - 1]) if agreed else 0.0
    return Refined(
        trajectory, level, int(np.searchsorted(rows, agreed)), float(errors[:agreed].max(initial=0)), horizon
    )

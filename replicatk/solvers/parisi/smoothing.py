"""The smooth q(x) that a solution with k steps approximates.

Close to its maximum, f is a weighted square of the error in ∫x dq. So the steps are the best fit of that integral by
straight lines, whatever the model is, and the fit can be undone. Number the levels by t = 0, 1, … and the breaks by
t = 1/2, 3/2, …, and let Q(t) and X(t) be smooth functions through them. Then

    q = Q(t),  x = X(t) + X″(t)/24

is the true curve, up to the fourth power of the height of a step. At each level the straight lines miss the integral
by Q′X′/12, and that tells how far the plateaus lie beyond the first and the last level.
"""

import copy
import itertools

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import make_interp_spline

from replicatk.solvers.overlap_curve import OverlapCurve
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.sequence import StepSequence
from replicatk.solvers.parisi.splitting import are_splitting, ends, has_field

# The points of the curve for each step. The slope between two of them is the density to about a hundredth.
_POINTS = 64
# That of the splines. They reach a step beyond the last level, where a cubic errs more than the formula does.
_DEGREE = 5
# The error in q that is aimed at, as a share of the largest s², and the most steps that are added for it.
_GOAL, _EXTRA_STEPS = 5e-4, 8
# A jump has an error in x, so two curves are compared beside their points, by this share of x.
_SHIFT = 1e-4


def limit_curve(sequence: StepSequence) -> OverlapCurve:
    """q(x) converges more slowly than f does, so it gets further steps of its own."""
    sequence = copy.copy(sequence)
    sequence.points = list(sequence.points)
    curve = _with_error(sequence)
    for _ in range(_EXTRA_STEPS):
        if sequence.is_finished or curve.error <= _GOAL * sequence.last.landscape.units.square:
            break
        sequence.add_step()
        curve = _with_error(sequence)
    return curve


def _with_error(sequence: StepSequence) -> OverlapCurve:
    """An error that falls as k⁻⁴ is about k/4 times the change from the step before."""
    curve = smoothed(sequence.last)
    if len(sequence.points) < 2:
        return curve._replace(error=float(np.ptp(curve.overlaps)))
    before = smoothed(sequence.points[-2])
    tilts = np.union1d(curve.tilts, before.tilts)
    beside = np.outer(tilts, [1 - _SHIFT, 1 + _SHIFT])
    change = np.abs(curve.at(beside) - before.at(beside)).max()
    return curve._replace(error=float(change) * max(1, sequence.last.steps / 4))


def smoothed(point: StepPoint) -> OverlapCurve:
    """Steps that would go on splitting become continuous parts. All others stay jumps."""
    tilts, overlaps = point.tilts, point.overlaps
    # Each piece is a row of tilts over a row of overlaps.
    pieces, runs = [], _runs(are_splitting(point))
    for first, last in runs:
        if first == last:
            pieces.append(np.array([[tilts[first]] * 2, overlaps[first - 1 : first + 1]]))
        else:
            pieces.append(_continuous_part(point, first, last))
    # A plateau joins two pieces. A continuous part knows its height better than a jump does.
    for (first, last), (outer, inner) in zip(runs, itertools.pairwise(pieces), strict=False):
        outer[1, -1] = inner[1, 0] = inner[1, 0] if first == last else outer[1, -1]
    line = np.hstack(pieces) if pieces else np.array([[0.0], overlaps])
    return OverlapCurve(*np.maximum.accumulate(line, axis=1))


def _runs(splits: np.ndarray) -> list[tuple[int, int]]:
    """The first and the last break of each run of steps that split, counted from 1. Any other step stands alone."""
    runs: list[tuple[int, int]] = []
    for step in range(1, len(splits) + 1):
        if runs and splits[step - 2] and splits[step - 1]:
            runs[-1] = runs[-1][0], step
        else:
            runs.append((step, step))
    return runs


def _continuous_part(point: StepPoint, first: int, last: int) -> np.ndarray:
    count = last - first + 1
    level = make_interp_spline(np.arange(count + 1), point.overlaps[first - 1 : last + 1], min(count, _DEGREE))
    tilt = make_interp_spline(np.arange(count) + 0.5, point.tilts[first : last + 1], min(count - 1, _DEGREE))

    def curve(start: float, stop: float) -> np.ndarray:
        t = np.linspace(start, stop, round(abs(stop - start)) * _POINTS + 1)
        return np.array([tilt(t) + tilt(t, 2) / 24, level(t)])

    def misfit(t: float) -> float:
        return float(level(t, 1) * tilt(t, 1) / 12)

    outer, inner = point.tilts[first - 1], point.tilts[last + 1]
    lowest, highest = ends(point)[first - 1], ends(point)[last + 2]
    below, above = curve(0, -1), curve(count, count + 1)
    starts_at_zero = first == 1 and point.landscape.n <= 0 and not has_field(point)
    if starts_at_zero:
        below = _until(below, -below[1], 0)
    elif below[1, 0] > lowest:
        # The plateau can shift as a whole to make up for a part of the misfit, and a narrow one for most of it.
        weights = (below[1] - lowest) / (below[1, 0] - lowest)
        below = _until(below, _area(np.maximum(below[0] - outer, 0) * weights, below[1]), misfit(0))
    else:
        below = below[:, :1]
    if np.isfinite(inner):
        above = _until(above, _area(np.maximum(inner - above[0], 0), above[1]), misfit(count))
    else:
        above = above[:, :1]
    tilts, overlaps = np.hstack([below[:, :0:-1], curve(0, count), above[:, 1:]])
    if starts_at_zero:  # and q = 0 wherever x ≤ 0
        is_kept = (tilts > max(tilts[0], 0)) & (overlaps > 0)
        tilts, overlaps = np.append(max(tilts[0], 0), tilts[is_kept]), np.append(0, overlaps[is_kept])
    return np.array([np.clip(tilts, outer, inner), np.clip(overlaps, lowest, highest)])


def _area(heights: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    return np.abs(cumulative_trapezoid(heights, overlaps, initial=0))


def _until(curve: np.ndarray, rising: np.ndarray, goal: float) -> np.ndarray:
    """The curve up to where a quantity along it reaches the goal, or else stops rising."""
    size = 1 + int(np.append(np.diff(rising) <= 0, True).argmax())
    place = np.interp(goal, rising[:size], np.arange(size))
    end = [np.interp(place, np.arange(curve.shape[1]), row) for row in curve]
    return np.column_stack([curve[:, : max(int(np.ceil(place)), 1)], end])

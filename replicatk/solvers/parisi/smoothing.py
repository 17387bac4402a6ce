"""The smooth q(x) that a solution with k steps approximates.

Close to its maximum, f is a weighted square of the error in ∫x dq. So the steps are the best fit of that integral by
straight lines, whatever the model is, and the fit can be undone. Number the levels by t = 0, 1, … and the breaks by
t = 1/2, 3/2, …, and let Q(t) and X(t) be smooth functions through them. Then

    q = Q(t),  x = X(t) + X″(t)/24

is the true curve, up to the fourth power of the height of a step. At each level the straight lines miss the integral
by Q′X′/12, and that tells how far the plateaus lie beyond the first and the last level.

Several species share the breaks, and each has a Q(t) of its own. Their levels can also stray sideways from the true
path through the space of all overlaps, by the square of the height of a step. So their error falls as k⁻² at worst.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import make_interp_spline

from replicatk.solvers.overlap_curve import OverlapCurve
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.sequence import StepSequence
from replicatk.solvers.parisi.splitting import are_splitting, has_field

# The points of the curve for each step. The slope between two of them is the density to about a hundredth.
_POINTS = 64
# That of the splines. They reach a step beyond the last level, where a cubic errs more than the formula does.
_DEGREE = 5
# The error in q that is aimed at, as a share of the largest s², and the most steps that are added for it.
_GOAL, _EXTRA_STEPS = 5e-4, 8
# A jump has an error in x, so two curves are compared beside their points, by this share of x.
_SHIFT = 1e-4


class Staircase(NamedTuple):
    """A solution with steps. Each species has a row of `overlaps`, and their sum is the q of the formulas above."""

    # n/T, the breaks over T, and 1/T.
    tilts: np.ndarray
    overlaps: np.ndarray
    # For each species, the least and the greatest value that an overlap can have.
    lowest: np.ndarray
    highest: np.ndarray
    # For each step, whether it would go on splitting.
    splits: np.ndarray
    # Whether a continuous part that begins with the first step rises from the lowest overlap, as without a field.
    starts_at_lowest: bool


def limit_curve(sequence: StepSequence) -> OverlapCurve:
    """That of one vector of spins."""
    sequence = copy.copy(sequence)
    sequence.points = list(sequence.points)

    def refinements() -> Iterator[list[Staircase]]:
        yield [_staircase(point) for point in sequence.points[-2:]]
        while not sequence.is_finished:
            sequence.add_step()
            yield [_staircase(point) for point in sequence.points[-2:]]

    return converged_curve(refinements(), sequence.last.landscape.units.square)


def _staircase(point: StepPoint) -> Staircase:
    starts_at_zero = point.landscape.n <= 0 and not has_field(point)
    limits = np.zeros(1), np.array([point.q_diag])
    return Staircase(point.tilts, point.overlaps[None], *limits, are_splitting(point), starts_at_zero)


def converged_curve(refinements: Iterator[Sequence[Staircase]], largest_square: float) -> OverlapCurve:
    """q(x) converges more slowly than f does, so it gets further steps of its own.

    Each of the `refinements` has the last two solutions, or the only one. The next has a further step.
    """
    for staircases in itertools.islice(refinements, 1 + _EXTRA_STEPS):
        curve = _with_error(staircases)
        if curve.error <= _GOAL * largest_square:
            break
    return curve


def _with_error(staircases: Sequence[Staircase]) -> OverlapCurve:
    """An error that falls as k⁻ᵖ is about k/p times the change from the step before."""
    curve, steps = smoothed(staircases[-1]), len(staircases[-1].splits)
    if len(staircases) < 2:
        return curve._replace(error=float(np.ptp(curve.overlaps, axis=0).max()))
    before = smoothed(staircases[-2])
    tilts = np.union1d(curve.tilts, before.tilts)
    beside = np.outer(tilts, [1 - _SHIFT, 1 + _SHIFT])
    change = np.abs(curve.at(beside) - before.at(beside)).max()
    power = 4 if curve.overlaps.ndim == 1 else 2
    return curve._replace(error=float(change) * max(1, steps / power))


def smoothed(stairs: Staircase) -> OverlapCurve:
    """Steps that would go on splitting become continuous parts. All others stay jumps."""
    # Each piece is a row of tilts over a row of overlaps for each species.
    pieces, runs = [], _runs(stairs.splits)
    for first, last in runs:
        if first == last:
            pieces.append(np.vstack([[stairs.tilts[first]] * 2, stairs.overlaps[:, first - 1 : first + 1]]))
        else:
            pieces.append(_continuous_part(stairs, first, last))
    # A plateau joins two pieces. A continuous part knows its height better than a jump does.
    for (first, last), (outer, inner) in zip(runs, itertools.pairwise(pieces), strict=False):
        outer[1:, -1] = inner[1:, 0] = inner[1:, 0] if first == last else outer[1:, -1]
    line = np.hstack(pieces) if pieces else np.vstack([[0.0], stairs.overlaps])
    tilts, *overlaps = np.maximum.accumulate(line, axis=1)
    if len(overlaps) == 1:
        return OverlapCurve(tilts, overlaps[0])
    return OverlapCurve(tilts, np.transpose(overlaps)[:, :, None] * np.eye(len(overlaps)))


def _runs(splits: np.ndarray) -> list[tuple[int, int]]:
    """The first and the last break of each run of steps that split, counted from 1. Any other step stands alone."""
    runs: list[tuple[int, int]] = []
    for step in range(1, len(splits) + 1):
        if runs and splits[step - 2] and splits[step - 1]:
            runs[-1] = runs[-1][0], step
        else:
            runs.append((step, step))
    return runs


def _continuous_part(stairs: Staircase, first: int, last: int) -> np.ndarray:
    count, own = last - first + 1, stairs.overlaps[:, first - 1 : last + 1]
    level = make_interp_spline(np.arange(count + 1), own, min(count, _DEGREE), axis=1)
    tilt = make_interp_spline(np.arange(count) + 0.5, stairs.tilts[first : last + 1], min(count - 1, _DEGREE))

    def curve(start: float, stop: float) -> np.ndarray:
        t = np.linspace(start, stop, round(abs(stop - start)) * _POINTS + 1)
        return np.vstack([tilt(t) + tilt(t, 2) / 24, level(t)])

    def misfit(t: float) -> float:
        return float(level(t, 1).sum() * tilt(t, 1) / 12)

    outer, inner = stairs.tilts[first - 1], stairs.tilts[last + 1]
    limits = np.column_stack([stairs.lowest, stairs.overlaps, stairs.highest])
    lowest, highest = limits[:, [first - 1]], limits[:, [last + 2]]
    below, above = curve(0, -1), curve(count, count + 1)
    heights = (below[1:] - lowest).sum(axis=0)
    starts_at_lowest = first == 1 and stairs.starts_at_lowest
    if starts_at_lowest:
        below = _until(below, -heights, 0)
    elif heights[0] > 0:
        # The plateau can shift as a whole to make up for a part of the misfit, and a narrow one for most of it.
        below = _until(below, _area(np.maximum(below[0] - outer, 0) * heights / heights[0], heights), misfit(0))
    else:
        below = below[:, :1]
    if np.isfinite(inner):
        above = _until(above, _area(np.maximum(inner - above[0], 0), above[1:].sum(axis=0)), misfit(count))
    else:
        above = above[:, :1]
    line = np.hstack([below[:, :0:-1], curve(0, count), above[:, 1:]])
    if starts_at_lowest:  # and it stays there wherever x ≤ 0
        start = max(line[0, 0], 0)
        is_kept = (line[0] > start) & ((line[1:] - lowest).sum(axis=0) > 0)
        line = np.column_stack([np.append(start, lowest), line[:, is_kept]])
    return np.vstack([np.clip(line[0], outer, inner), np.clip(line[1:], lowest, highest)])


def _area(heights: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    return np.abs(cumulative_trapezoid(heights, overlaps, initial=0))


def _until(curve: np.ndarray, rising: np.ndarray, goal: float) -> np.ndarray:
    """The curve up to where a quantity along it reaches the goal, or else stops rising."""
    size = 1 + int(np.append(np.diff(rising) <= 0, True).argmax())
    place = np.interp(goal, rising[:size], np.arange(size))
    end = [np.interp(place, np.arange(curve.shape[1]), row) for row in curve]
    return np.column_stack([curve[:, : max(int(np.ceil(place)), 1)], end])

"""Following the roots of some equations as one parameter changes, many at a time.

A step holds either the parameter fixed, or the distance along the branch in the unknowns. The second takes it through a
fold, however sharp. Whenever a step fails, the other kind is tried. A step is also refused if something may have
happened within it that its ends do not show.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol

import numpy as np

from replicatk.numerics.axis import Axis
from replicatk.numerics.brackets import bracketed
from replicatk.numerics.equations import BranchEquations, Kind, concatenated, largest
from replicatk.numerics.floats import TINY

# In the coordinate s of the axis, and in the natural units of the unknowns.
_LONGEST_STEP, _SHORTEST_STEP = 1 / 24, 1e-11
_LONGEST_MOVE, _FIRST_STEP_BESIDE = 0.08, 1e-6
# A branch whose unknowns change more slowly with s is at rest. The sign of its slope may then be rounding.
_AT_REST = 1e-3
_MAX_STEPS = 1000
# How far ahead, in s, the edge of the domain is looked for.
_EDGE = 1e-4
# What rounding leaves of a test function that is zero.
_POSITIVE = 1e-11
# A test function within this many roundings of 0 may be 0 throughout, and a step this short may hold a jump in one.
_MARGINAL, _JUMP = 1e6, 1e-7
# A branch with a mode below this is about 0.01 from a bifurcation, where Newton's method still converges.
_ALL_BUT_JOINED = 1e-4
# An unknown that falls to this share of itself in one step has vanished, as it does where two branches join.
_VANISHED = 1e-6
# The step along a branch that shows a trend: at least the first, and this many roundings, since a mode that comes
# from differences is that much noisier than a residual.
_TREND_STEP, _TREND_ROUNDINGS = 1e-5, 3e9
# In s, how close to its stop a branch has arrived: after a step that succeeds, and after one that fails.
_ARRIVED, _ALL_BUT_ARRIVED = 1e-12, 1e-6
# To keep off a branch beside theirs, the unknowns move by only this share of the gap, but by no less than this.
_SHARE_OF_GAP, _SHORTEST_MOVE = 0.15, 1e-4
# The last step may be this much longer than the others, so that no sliver is left.
_LAST_STRETCH = 1.2
# A shorter move is lost in rounding. Over the second length, what Newton's method leaves hides any turn of a branch.
_NO_MOVE, _ROOT_ERROR = 1e-12, 1e-9
# A correction may have changed branches if it is above this share of the predicted move, plus this share of the step.
_SHARE_OF_MOVE, _SHARE_OF_STEP = 0.5, 0.1
# So may one that changes s by this many steps.
_MOST_STEPS_CORRECTED = 4
# Newton's method is fast from a good prediction, and slow at a bifurcation, where the equations are singular.
_STEP_ITERATIONS, _SINGULAR_ITERATIONS = 8, 50
# In roundings: the residual that has to do at a bifurcation, and the one that may leave the sign of an unknown open.
_SINGULAR_RESIDUAL, _NOISE = 1e4, 100
# A measure has reached 0 only if it has also fallen by this factor, so one that is small on both sides has not.
_FALL_TO_ZERO = 100
# Beside a measure that is clearly negative, this much counts as positive.
_BARELY_POSITIVE = _POSITIVE / 10
# A branch is stuck if it fails at a step well within `_EDGE`. Over a chord far below `_JUMP`, a trend is noise.
_STUCK, _SHORTEST_CHORD = _EDGE / 10, _JUMP / 100


class ContinuationProblem(Protocol[Kind]):
    """Some equations, and what is watched along their branches."""

    @property
    def equations(self) -> BranchEquations[Kind]: ...

    def is_stable(self, points: Kind) -> np.ndarray: ...

    def admits(self, roots: Kind) -> np.ndarray:
        """Which roots are solutions."""

    def watched(self, points: Kind) -> np.ndarray:
        """A column that bends wherever the solution changes, and then the test functions, whose zeros are sought."""

    def tolerated_bend(self, start: Kind, end: Kind) -> np.ndarray:
        """How far that first column may leave its tangent in a step."""


@dataclass(frozen=True)
class BranchSteps(Generic[Kind]):
    """Steps along numbered branches that lie on numbered lines.

    Each held x · `normal` fixed, with x in its natural units. Where the normal is 0 it held the parameter.
    """

    line: np.ndarray
    branch: np.ndarray
    start: Kind
    end: Kind
    normal: np.ndarray

    def at(self, rows: np.ndarray) -> "BranchSteps[Kind]":
        return BranchSteps(
            self.line[rows], self.branch[rows], self.start.at(rows), self.end.at(rows), self.normal[rows]
        )


def joined(batches: Sequence[BranchSteps[Kind]]) -> BranchSteps[Kind]:
    return BranchSteps(
        line=np.concatenate([steps.line for steps in batches]),
        branch=np.concatenate([steps.branch for steps in batches]),
        start=concatenated([steps.start for steps in batches]),
        end=concatenated([steps.end for steps in batches]),
        normal=np.concatenate([steps.normal for steps in batches]),
    )


@dataclass(frozen=True)
class BranchWalk(Generic[Kind]):
    """The steps along some branches, and the last point of each. One that has ended has not arrived, nor is it lost."""

    steps: BranchSteps[Kind]
    last: Kind
    has_arrived: np.ndarray
    # No step succeeds from there, although it is a stable solution.
    is_lost: np.ndarray


@dataclass(frozen=True)
class _Front(Generic[Kind]):
    """How far each branch has been followed, with a row for each. The arrays change as it goes on."""

    points: Kind
    # The derivatives of the unknowns by s, and those of what is watched by the length of the branch.
    slopes: np.ndarray
    trends: np.ndarray
    # Whether s rises (1) or falls (−1), and to where.
    direction: np.ndarray
    stops: np.ndarray
    # The length of the next step, and whether the first kind of step has just failed at that length.
    lengths: np.ndarray
    second_try: np.ndarray


class CrossingLost(Exception):
    """Its argument is a row of parameters close to a zero that could not be located."""


def _crosses_zero(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A measure that only touches 0 from below, or stays there, does not. Nor does one that is small on both sides."""
    low, high = np.minimum(before, after), np.maximum(before, after)
    reaches_zero = (high > _POSITIVE) & (low <= np.minimum(_POSITIVE, high / _FALL_TO_ZERO))
    return reaches_zero | ((high > _BARELY_POSITIVE) & (low < -_POSITIVE))


class Continuation(Generic[Kind]):
    def __init__(self, problem: ContinuationProblem[Kind], axis: Axis) -> None:
        self.problem, self.equations, self.axis = problem, problem.equations, axis

    def _slope(self, points: Kind) -> np.ndarray:
        """dx/ds."""
        spans = self.axis.spans(self.axis.coordinate(points))
        return self.equations.slopes(points, self.axis.column, spans) * np.sign(spans)[:, None]

    def _arc(self, start: Kind, end: Kind) -> np.ndarray:
        """The distance between two points, in s and in the natural units of the unknowns."""
        move = np.linalg.norm((end.x - start.x) / start.scales, axis=1)
        return np.hypot(move, self.axis.coordinate(end) - self.axis.coordinate(start))

    def _ahead(self, points: Kind, slope: np.ndarray, change: np.ndarray) -> Kind:
        """On the tangent, after this change of s."""
        p = self.axis.placed(points.p, self.axis.coordinate(points) + change)
        return self.equations.points(points.x + change[:, None] * slope, p, clipped=True)

    def _trends(self, points: Kind, slope: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The derivatives along the branch of what is watched."""
        step = max(_TREND_STEP, _TREND_ROUNDINGS * self.equations.rounding)
        ahead = self._ahead(points, slope, direction * step / np.maximum(1, largest(slope)))
        changes = self.problem.watched(ahead) - self.problem.watched(points)
        return np.nan_to_num(changes / self._arc(points, ahead)[:, None], posinf=0, neginf=0)

    def _corrected(
        self, x: np.ndarray, s: np.ndarray, p: np.ndarray, normal: np.ndarray, iterations: int
    ) -> tuple[Kind, np.ndarray]:
        """Newton's method from (x, s). Returns the points, and which have converged."""
        spans = np.where(normal.any(axis=1), self.axis.spans(s), 0)
        return self.equations.corrected(x, self.axis.placed(p, s), self.axis.column, spans, normal, iterations)

    def _may_hide_crossings(self, start: Kind, end: Kind, expected: np.ndarray) -> np.ndarray:
        """`expected` is how what is watched would have changed along its tangents.

        A test function that dips through 0 and returns has left its tangent by more than its size.
        """
        before, after = self.problem.watched(start), self.problem.watched(end)
        bends, size = after - before - expected, np.maximum(np.abs(before), np.abs(after))
        may_dip = (
            (before * after > 0) & (size > _MARGINAL * self.equations.rounding) & (np.sign(after) * bends > size / 2)
        )
        # Where a branch joins a more symmetric one, its mode does touch 0.
        has_vanished = (np.abs(end.x) < _VANISHED * np.abs(start.x)).any(axis=1)
        may_dip[has_vanished & (start.lowest_mode < _ALL_BUT_JOINED)] = False
        return (np.abs(bends[:, 0]) > self.problem.tolerated_bend(start, end)) | may_dip[:, 1:].any(axis=1)

    def followed(
        self, seeds: Kind, line: np.ndarray, stops: np.ndarray, beside: Kind | None = None
    ) -> BranchWalk[Kind]:
        """Follow each stable seed towards s = its stop, and one step past the point where it turns unstable.

        `beside` is a point on another branch close to each seed. Steps are then short compared with the gap to it.
        """
        rows, slopes = np.arange(len(line)), self._slope(seeds)
        direction = np.sign(stops - self.axis.coordinate(seeds))
        front = _Front(
            points=seeds.at(rows),
            slopes=slopes,
            trends=self._trends(seeds, slopes, direction),
            direction=direction,
            stops=stops,
            lengths=np.full(len(line), _LONGEST_STEP if beside is None else _FIRST_STEP_BESIDE),
            second_try=np.zeros(len(line), dtype=bool),
        )
        has_arrived, is_lost = np.zeros((2, len(line)), dtype=bool)
        steps = [BranchSteps(line, rows, seeds, seeds, seeds.x).at(rows[:0])]
        for _ in range(_MAX_STEPS):
            if not len(rows):
                break
            start, length = front.points.at(rows), self._next_length(front, rows, beside)
            end, normal, accepted = self._advance(front, rows, length)
            steps.append(BranchSteps(line[rows], rows, start, end, normal).at(accepted))

            exists = self._exists(front, rows, is_stuck=~accepted & (length < _STUCK))
            remaining = direction[rows] * (stops[rows] - self.axis.coordinate(front.points.at(rows)))
            # A branch can be singular at the end of the range, and is not chased all the way there.
            is_there = remaining <= np.where(accepted, _ARRIVED, _ALL_BUT_ARRIVED)
            # Until it arrives or ends, a branch counts as lost.
            has_arrived[rows], is_lost[rows] = exists & is_there, exists & ~is_there
            rows = rows[is_lost[rows] & (front.lengths[rows] > _SHORTEST_STEP)]
        return BranchWalk(joined(steps), front.points, has_arrived, is_lost)

    def _next_length(self, front: _Front[Kind], rows: np.ndarray, beside: Kind | None) -> np.ndarray:
        """In s. The unknowns may move only so far, and by a small share of the gap to the branch `beside`."""
        now = front.points.at(rows)
        gap = np.inf if beside is None else largest((now.x - beside.x[rows]) / now.scales)
        move = np.clip(_SHARE_OF_GAP * gap, _SHORTEST_MOVE, _LONGEST_MOVE)
        speed = largest(front.slopes[rows] / now.scales)
        length = np.minimum(front.lengths[rows], move / (speed + TINY))
        remaining = np.abs(front.stops[rows] - self.axis.coordinate(now))
        return np.where(remaining < _LAST_STRETCH * length, remaining, length)

    def _advance(
        self, front: _Front[Kind], rows: np.ndarray, length: np.ndarray
    ) -> tuple[Kind, np.ndarray, np.ndarray]:
        """Try a step from these rows of the front. Returns its end, its normal, and which rows have taken it."""
        now, slope, second_try = front.points.at(rows), front.slopes[rows], front.second_try[rows]
        new, new_slope, normal, accepted = self._step(now, slope, front.direction[rows], length, second_try)
        chord = self._arc(now, new)
        # A branch that turns back within the step is longer than the chord.
        arc = np.maximum(chord, length * np.hypot(1, np.linalg.norm(slope / now.scales, axis=1)))
        accepted &= ~self._may_hide_crossings(now, new, arc[:, None] * front.trends[rows]) | (arc < _JUMP)

        has_moved = accepted & (chord > _SHORTEST_CHORD)
        changes = self.problem.watched(new) - self.problem.watched(now)
        front.trends[rows[has_moved]] = changes[has_moved] / chord[has_moved, None]
        front.points.store(rows[accepted], new.at(accepted))
        front.slopes[rows[accepted]] = new_slope[accepted]
        # After a failure the other kind of step is tried at the same length, and then both at a shorter one.
        shorter = np.where(second_try, length / 3, length)
        front.lengths[rows] = np.where(accepted, np.minimum(2 * length, _LONGEST_STEP), shorter)
        front.second_try[rows] = ~accepted & ~second_try
        return new, normal, accepted

    def _exists(self, front: _Front[Kind], rows: np.ndarray, is_stuck: np.ndarray) -> np.ndarray:
        """Whether each branch is still a stable solution. One that `is_stuck` may be at the edge of the domain."""
        points = front.points.at(rows)
        exists = self.problem.is_stable(points) & self.problem.admits(points)
        if len(stuck := rows[is_stuck]):
            exists[is_stuck] &= ~self._leaves_the_domain(
                points.at(is_stuck), front.slopes[stuck], front.direction[stuck]
            )
        return exists

    def _step(
        self, now: Kind, slope: np.ndarray, direction: np.ndarray, length: np.ndarray, second_try: np.ndarray
    ) -> tuple[Kind, np.ndarray, np.ndarray, np.ndarray]:
        """The end of one step, the slope there, the normal that it held, and whether it stayed on its branch."""
        tangent, change = slope / now.scales, direction * length
        speed = largest(tangent)
        along = second_try & (speed > _AT_REST) & (speed * length > _NO_MOVE)
        normal = np.where(along[:, None], tangent / speed[:, None], 0)
        x, s = now.x + change[:, None] * slope, self.axis.coordinate(now) + change
        new, accepted = self._corrected(x, s, now.p, normal, iterations=_STEP_ITERATIONS)
        new_slope = self._slope(new)
        # A long correction may have changed branches. So may a step that turns the slope.
        accepted &= largest((new.x - x) / now.scales) < (_SHARE_OF_MOVE * speed + _SHARE_OF_STEP) * length + _ROOT_ERROR
        accepted &= np.abs(self.axis.coordinate(new) - s) < _MOST_STEPS_CORRECTED * length
        turned = (new_slope / now.scales * tangent).sum(axis=1) < 0
        is_stable = self.problem.is_stable(new)
        # It turns rightly through a fold, which ends unstable, or at a fixed s where it joins another stable branch.
        accepted &= ~turned | (along != is_stable) | (speed < _AT_REST) | (length < _ROOT_ERROR)
        # Only a fold leads back in s. A stable end there has been drawn to a bifurcation that was passed already.
        went_back = direction * (self.axis.coordinate(new) - self.axis.coordinate(now)) < -length / 2
        accepted &= ~(went_back & is_stable)
        ahead, behind = change[:, None] * slope, change[:, None] * new_slope
        accepted &= is_stable | (length < _JUMP) | ~self._has_hopped(now, new, ahead, behind, along)
        return new, new_slope, normal, accepted

    def _has_hopped(self, now: Kind, new: Kind, ahead: np.ndarray, behind: np.ndarray, along: np.ndarray) -> np.ndarray:
        """Beside a bifurcation a step can end on another branch that is unstable, which looks like a crossing.

        `ahead` and `behind` are the changes of the unknowns on the tangents at its start and at its end.
        """
        length = np.abs(self.axis.coordinate(new) - self.axis.coordinate(now))
        allowed = _SHARE_OF_MOVE * largest(ahead / now.scales) + _AT_REST * length + _ROOT_ERROR
        leads_back = largest((new.x - behind - now.x) / now.scales) < allowed
        # A weak field parts two branches where an unknown is 0. Only a step in s that is aimed there may cross that.
        noise = _NOISE * self.equations.rounding * now.scales / np.abs(new.lowest_mode[:, None])
        changes_sign = (now.x * new.x < 0) & (np.minimum(np.abs(now.x), np.abs(new.x)) > noise)
        is_aimed = (now.x * ahead < 0) & ~along[:, None]
        return (changes_sign & ~is_aimed).any(axis=1) | ~(leads_back | along)

    def _leaves_the_domain(self, points: Kind, slope: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Whether the equations end just ahead of a branch that is far from a fold. That end is no crossing."""
        return ~self._ahead(points, slope, direction * _EDGE).is_valid & (points.lowest_mode > 0.5)

    def zeros(self, steps: BranchSteps[Kind], measure: Callable[[Kind], np.ndarray]) -> tuple[Kind, np.ndarray]:
        """Where `measure` changes sign within a step, and the row of that step."""
        found, rows, is_located = self.located(steps, measure)
        for lost in rows[~is_located]:
            raise CrossingLost(steps.start.p[lost])
        return found, rows

    def located(
        self, steps: BranchSteps[Kind], measure: Callable[[Kind], np.ndarray]
    ) -> tuple[Kind, np.ndarray, np.ndarray]:
        """The same, and which of those zeros could be located."""
        rows = np.flatnonzero(_crosses_zero(measure(steps.start), measure(steps.end)))
        found, is_located = self._closed_in(steps.at(rows), measure)
        # Where two branches cross, a guess at a fixed s can fall onto the other one. One at a fixed x cannot.
        chords = (steps.end.x - steps.start.x)[rows] / steps.start.scales[rows]
        if len(again := np.flatnonzero(~is_located & chords.any(axis=1))):
            along = replace(steps.at(rows[again]), normal=chords[again] / largest(chords[again])[:, None])
            points, is_located[again] = self._closed_in(along, measure)
            found.store(again, points)
        return found, rows, is_located

    def _closed_in(self, steps: BranchSteps[Kind], measure: Callable[[Kind], np.ndarray]) -> tuple[Kind, np.ndarray]:
        """The zero within each of these steps, and whether it was located."""
        found = steps.start.at(np.arange(len(steps.line)))
        start, end = (np.column_stack([side.x, self.axis.coordinate(side)]) for side in (steps.start, steps.end))

        def at_fraction(fraction: np.ndarray, active: np.ndarray) -> np.ndarray:
            guess = start[active] + fraction[:, None] * (end - start)[active]
            # At a bifurcation the equations are singular: Newton's method is slow, and a small residual has to do.
            points, converged = self._corrected(
                guess[:, :-1],
                guess[:, -1],
                steps.start.p[active],
                steps.normal[active],
                iterations=_SINGULAR_ITERATIONS,
            )
            found.store(active, points)
            converged |= largest(points.residual) < _SINGULAR_RESIDUAL * self.equations.rounding
            return np.where(converged, measure(points), np.nan)

        return found, bracketed(at_fraction, measure(steps.start), measure(steps.end))

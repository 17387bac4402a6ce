"""Following the roots of some equations as one parameter changes, many at a time.

A step holds either the parameter fixed, or the distance along the branch in the unknowns. The second takes it through a
fold, however sharp. Whenever a step fails, the other kind is tried. A step is also refused if something may have
happened within it that its ends do not show.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol

import numpy as np

from replicatk.numerics.axis import Axis
from replicatk.numerics.brackets import bracketed
from replicatk.numerics.equations import Equations, Kind, concatenated, largest

# In the coordinate s of the axis, and in the natural units of the unknowns.
_LONGEST_STEP, _SHORTEST_STEP = 1 / 24, 1e-11
_LONGEST_MOVE = 0.08
_MAX_STEPS = 1000
# How far ahead, in s, the edge of the domain is looked for.
_EDGE = 1e-4
# What rounding leaves of a test function that is zero.
_POSITIVE = 1e-11
# A test function within this many roundings of 0 may be 0 throughout, and a step this short may hold a jump in one.
_MARGINAL, _JUMP = 1e6, 1e-7
# A branch with a mode below this is about 0.01 from a bifurcation, where Newton's method still converges.
_ALL_BUT_JOINED = 1e-4


class Problem(Protocol[Kind]):
    """Some equations, and what is watched along their branches."""

    @property
    def equations(self) -> Equations[Kind]: ...

    def is_stable(self, points: Kind) -> np.ndarray: ...

    def admits(self, roots: Kind) -> np.ndarray:
        """Which roots are solutions."""

    def watched(self, points: Kind) -> np.ndarray:
        """A column that bends wherever the solution changes, and then the test functions, whose zeros are sought."""

    def tolerated_bend(self, start: Kind, end: Kind) -> np.ndarray:
        """How far that first column may leave its tangent in a step."""


@dataclass(frozen=True)
class Steps(Generic[Kind]):
    """Steps along numbered branches that lie on numbered lines.

    Each held x · `normal` fixed, with x in its natural units. Where the normal is 0 it held the parameter.
    """

    line: np.ndarray
    branch: np.ndarray
    start: Kind
    end: Kind
    normal: np.ndarray

    def at(self, rows: np.ndarray) -> "Steps[Kind]":
        return Steps(self.line[rows], self.branch[rows], self.start.at(rows), self.end.at(rows), self.normal[rows])


def joined(batches: Sequence[Steps[Kind]]) -> Steps[Kind]:
    return Steps(
        line=np.concatenate([steps.line for steps in batches]),
        branch=np.concatenate([steps.branch for steps in batches]),
        start=concatenated([steps.start for steps in batches]),
        end=concatenated([steps.end for steps in batches]),
        normal=np.concatenate([steps.normal for steps in batches]),
    )


@dataclass(frozen=True)
class Walk(Generic[Kind]):
    """The steps along some branches, and the last point of each. One that has ended has not arrived, nor is it lost."""

    steps: Steps[Kind]
    last: Kind
    has_arrived: np.ndarray
    # No step succeeds from there, although it is a stable solution.
    is_lost: np.ndarray


class CrossingLost(Exception):
    """Its argument is a row of parameters close to a zero that could not be located."""


class Continuation(Generic[Kind]):
    def __init__(self, problem: Problem[Kind], axis: Axis) -> None:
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
        step = max(1e-5, 3e9 * self.equations.rounding)  # a mode from differences is that much noisier than a residual
        ahead, watched = (
            self._ahead(points, slope, direction * step / np.maximum(1, largest(slope))),
            self.problem.watched,
        )
        return np.nan_to_num((watched(ahead) - watched(points)) / self._arc(points, ahead)[:, None], posinf=0, neginf=0)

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
        may_dip[(np.abs(end.x) < 1e-6 * np.abs(start.x)).any(axis=1) & (start.lowest_mode < _ALL_BUT_JOINED)] = False
        return (np.abs(bends[:, 0]) > self.problem.tolerated_bend(start, end)) | may_dip[:, 1:].any(axis=1)

    def followed(self, seeds: Kind, line: np.ndarray, stops: np.ndarray, beside: Kind | None = None) -> Walk[Kind]:
        """Follow each stable seed towards s = its stop, and one step past the point where it turns unstable.

        `beside` is a point on another branch close to each seed. Steps are then short compared with the gap to it.
        """
        problem, axis, rows = self.problem, self.axis, np.arange(len(line))
        current, slopes = seeds.at(rows), self._slope(seeds)
        direction = np.sign(stops - axis.coordinate(seeds))
        lengths = np.full(len(line), _LONGEST_STEP if beside is None else 1e-6)
        trends = self._trends(seeds, slopes, direction)
        second_try, has_arrived, is_lost = np.zeros((3, len(line)), dtype=bool)
        steps = [Steps(line, rows, seeds, seeds, seeds.x).at(rows[:0])]
        for _ in range(_MAX_STEPS):
            if not len(rows):
                break
            now = current.at(rows)
            tangent, remaining = slopes[rows] / now.scales, np.abs(stops[rows] - axis.coordinate(now))
            gap = np.inf if beside is None else largest((now.x - beside.x[rows]) / now.scales)
            move = np.clip(0.15 * gap, 1e-4, _LONGEST_MOVE)
            length = np.minimum(lengths[rows], move / (largest(tangent) + 1e-300))
            # The last step may be a little longer, so that no sliver is left.
            length = np.where(remaining < 1.2 * length, remaining, length)
            new, new_slope, normal, accepted = self._step(now, slopes[rows], direction[rows], length, second_try[rows])
            arc = self._arc(now, new)
            # A branch that turns back within the step is longer than the chord.
            aimed = np.maximum(arc, length * np.hypot(1, np.linalg.norm(tangent, axis=1)))
            accepted &= ~self._may_hide_crossings(now, new, aimed[:, None] * trends[rows]) | (aimed < _JUMP)

            moved = accepted & (arc > _JUMP / 100)
            trends[rows[moved]] = (problem.watched(new) - problem.watched(now))[moved] / arc[moved, None]
            steps.append(Steps(line[rows], rows, now, new, normal).at(accepted))
            current.store(rows[accepted], new.at(accepted))
            slopes[rows[accepted]] = new_slope[accepted]
            shorter = np.where(second_try[rows], length / 3, length)
            lengths[rows] = np.where(accepted, np.minimum(2 * length, _LONGEST_STEP), shorter)
            second_try[rows] = ~accepted & ~second_try[rows]

            now = current.at(rows)
            exists, is_slow = problem.is_stable(now) & problem.admits(now), ~accepted & (length < _EDGE / 10)
            if is_slow.any():
                slow = rows[is_slow]
                exists[is_slow] &= ~self._leaves_the_domain(current.at(slow), slopes[slow], direction[slow])
            # A branch can be singular at the end of the range, and is not chased all the way there.
            is_there = direction[rows] * (stops[rows] - axis.coordinate(now)) <= np.where(accepted, 1e-12, 1e-6)
            has_arrived[rows], is_lost[rows] = exists & is_there, exists & ~is_there
            rows = rows[is_lost[rows] & (lengths[rows] > _SHORTEST_STEP)]
        return Walk(joined(steps), current, has_arrived, is_lost)

    def _step(
        self, now: Kind, slope: np.ndarray, direction: np.ndarray, length: np.ndarray, second_try: np.ndarray
    ) -> tuple[Kind, np.ndarray, np.ndarray, np.ndarray]:
        """The end of one step, the slope there, the normal that it held, and whether it stayed on its branch."""
        tangent, change = slope / now.scales, direction * length
        speed = largest(tangent)
        along = second_try & (speed * length > 1e-12)
        normal = np.where(along[:, None], tangent / speed[:, None], 0)
        x, s = now.x + change[:, None] * slope, self.axis.coordinate(now) + change
        new, accepted = self._corrected(x, s, now.p, normal, iterations=8)
        new_slope = self._slope(new)
        # A long correction may have changed branches. So may a step that turns the slope.
        accepted &= largest((new.x - x) / now.scales) < (0.5 * speed + 0.1) * length + 1e-9
        accepted &= np.abs(self.axis.coordinate(new) - s) < 4 * length
        turned = (new_slope / now.scales * tangent).sum(axis=1) < 0
        # It turns rightly through a fold, which ends unstable, or at a fixed s where it joins another stable branch.
        accepted &= ~turned | (along != self.problem.is_stable(new)) | (speed < 1e-3) | (length < 1e-9)
        return new, new_slope, normal, accepted

    def _leaves_the_domain(self, points: Kind, slope: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Whether the equations end just ahead of a branch that is far from a fold. That end is no crossing."""
        return ~self._ahead(points, slope, direction * _EDGE).is_valid & (points.lowest_mode > 0.5)

    def zeros(self, steps: Steps[Kind], measure: Callable[[Kind], np.ndarray]) -> tuple[Kind, np.ndarray]:
        """Where `measure` changes sign within a step, and the row of that step."""
        found, rows, is_located = self.located(steps, measure)
        for lost in rows[~is_located]:
            raise CrossingLost(steps.start.p[lost])
        return found, rows

    def located(self, steps: Steps[Kind], measure: Callable[[Kind], np.ndarray]) -> tuple[Kind, np.ndarray, np.ndarray]:
        """The same, and which of those zeros could be located."""
        before, after = measure(steps.start), measure(steps.end)
        # A measure that only touches zero from below, or stays there, has no crossing.
        rows = np.flatnonzero((before > _POSITIVE) != (after > _POSITIVE))
        steps, found = steps.at(rows), steps.start.at(rows)
        start, end = (np.column_stack([side.x, self.axis.coordinate(side)]) for side in (steps.start, steps.end))

        def at_fraction(fraction: np.ndarray, active: np.ndarray) -> np.ndarray:
            guess = start[active] + fraction[:, None] * (end - start)[active]
            # At a bifurcation the equations are singular: Newton's method is slow, and a small residual has to do.
            points, converged = self._corrected(
                guess[:, :-1], guess[:, -1], steps.start.p[active], steps.normal[active], iterations=50
            )
            found.store(active, points)
            converged |= largest(points.residual) < 1e4 * self.equations.rounding
            return np.where(converged, measure(points), np.nan)

        return found, rows, bracketed(at_fraction, before[rows], after[rows])

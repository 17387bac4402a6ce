"""Following solutions as one parameter changes, many at a time.

A step holds either the parameter fixed, or the distance along the branch in the unknowns. The second takes it
through a fold, however sharp. Whenever a step fails, the other kind is tried.

A step is also refused if something may have happened within it that its ends do not show. See `_may_hide_crossings`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.saddle.newton import largest, solve_linear
from replicatk.solvers.saddle.system import Points, System, concatenated
from replicatk.solvers.transitions.axis import Axis

_LONGEST_STEP, _SHORTEST_STEP = 1 / 24, 1e-11
_LONGEST_MOVE = 0.08
_MAX_STEPS = 1000
# How far ahead, in s, the edge of the domain of f is looked for.
_EDGE = 1e-4
# What rounding leaves of a residual that a symmetry makes zero, and of a measure that is zero.
_NOISE = 5e-16
_POSITIVE = 1e-11
_BRACKET = 2e-10
# The share of |f| + T by which f may leave its tangent in a step.
_BEND_OF_F = 0.03
# A mode within this many roundings of 0 may be marginal throughout, and a step this short may hold a jump in one.
_MARGINAL_MODE, _JUMP = 1e6, 1e-7
# An ordered branch with a mode below this is about 0.01 from its onset, where Newton's method still converges.
_ALL_BUT_JOINED = 1e-4


class Steps(NamedTuple):
    """Steps along numbered branches that lie on numbered lines. Each step held (x, s)·normal fixed."""

    line: np.ndarray
    branch: np.ndarray
    start: Points
    end: Points
    normal: np.ndarray

    def at(self, rows: np.ndarray) -> "Steps":
        return Steps(self.line[rows], self.branch[rows], self.start.at(rows), self.end.at(rows), self.normal[rows])


class Walk(NamedTuple):
    """The steps along some branches, and the last point of each. One that has ended has not arrived, nor is it lost."""

    steps: Steps
    last: Points
    has_arrived: np.ndarray
    # No step succeeds from there, although it is a stable solution.
    is_lost: np.ndarray


def joined(batches: Sequence[Steps]) -> Steps:
    line, branch, start, end, normal = zip(*batches, strict=True)
    return Steps(
        np.concatenate(line), np.concatenate(branch), concatenated(start), concatenated(end), np.concatenate(normal)
    )


def _watched(points: Points) -> np.ndarray:
    """f, and then the modes whose zeros are transitions."""
    return np.column_stack([points.f, points.replicon, points.longitudinal])


def _may_hide_crossings(start: Points, end: Points, expected: np.ndarray, rounding: float) -> np.ndarray:
    """`expected` is how `_watched` would have changed along its tangents.

    f is concave in a coupling, so whatever the spins do between the two ends shows as a bend in f, even if the unknowns
    come back to their values. And a mode that dips through 0 and returns has left its tangent by more than its size.
    """
    before, after = _watched(start), _watched(end)
    bends = after - before - expected
    energy = (np.abs(start.f) + np.abs(end.f)) / 2 + start.p[:, 0]
    size = np.maximum(np.abs(before), np.abs(after))
    may_dip = (before * after > 0) & (size > _MARGINAL_MODE * rounding) & (np.sign(after) * bends > size / 2)
    # Where a branch joins a more symmetric one, its mode does touch 0.
    joins = (np.abs(end.x) < 1e-6 * np.abs(start.x)).any(axis=1) & (start.longitudinal < _ALL_BUT_JOINED)
    may_dip[joins] = False
    return (np.abs(bends[:, 0]) > _BEND_OF_F * energy + 1e-300) | may_dip[:, 1:].any(axis=1)


class Continuation:
    def __init__(self, system: System, axis: Axis) -> None:
        self.system, self.axis = system, axis

    def _drift(self, points: Points) -> np.ndarray:
        """∂residual/∂s, by a difference towards the middle of the range."""
        s = self.axis.coordinate(points)
        step = np.where(s < 0.5, 1, -1) * self.system.rounding**0.5
        moved = self.system.residual(points.x, self.axis.placed(points.p, s + step))
        return np.nan_to_num((moved - points.residual) / step[:, None])

    def _slope(self, points: Points) -> np.ndarray:
        """dx/ds."""
        return -solve_linear(points.jacobian, self._drift(points))

    def _arc(self, start: Points, end: Points) -> np.ndarray:
        """The distance between two points, in s and in the natural units of the unknowns."""
        move = np.linalg.norm((end.x - start.x) / self.system.scales(start.x, start.p), axis=1)
        return np.hypot(move, self.axis.coordinate(end) - self.axis.coordinate(start))

    def _trends(self, points: Points, slope: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The derivatives along the branch of what `_watched` gives."""
        change = direction * 1e-5 / np.maximum(1, largest(slope))
        p = self.axis.placed(points.p, self.axis.coordinate(points) + change)
        ahead = self.system.points(self.system.clipped(points.x + change[:, None] * slope, p), p)
        return np.nan_to_num(
            (_watched(ahead) - _watched(points)) / self._arc(points, ahead)[:, None], posinf=0, neginf=0
        )

    def _corrected(
        self, guess: np.ndarray, p: np.ndarray, normal: np.ndarray, iterations: int
    ) -> tuple[Points, np.ndarray]:
        """Newton's method from (x, s), at right angles to `normal`. Returns the points, and which have converged."""
        system, x, s = self.system, guess[:, :-1], guess[:, -1].copy()
        p, size = self.axis.placed(p, s), x.shape[1]
        points, scales = system.points(system.clipped(x, p), p), np.column_stack([system.scales(x, p), np.ones(len(x))])
        converged, rows = np.zeros(len(x), dtype=bool), np.flatnonzero(points.is_valid)
        for _ in range(iterations):
            if not len(rows):
                break
            now, free = points.at(rows), normal[rows, -1] == 0
            matrix = np.zeros((len(rows), size + 1, size + 1))
            matrix[:, :size, :size], matrix[free, :size, size] = now.jacobian, self._drift(now.at(free))
            matrix[:, size] = normal[rows] / np.linalg.norm(normal[rows], axis=1, keepdims=True)
            step = -solve_linear(matrix, np.column_stack([now.residual, np.zeros(len(rows))]), _NOISE)
            step[(np.abs(now.residual) <= 1e-15 * np.abs(now.x)).all(axis=1)] = 0
            length = largest(step / scales[rows])
            s[rows] += np.where(length < 0.3, step[:, -1], 0)
            placed = self.axis.placed(now.p, s[rows])
            points.store(rows, new := system.points(system.clipped(now.x + step[:, :-1], placed), placed))
            # The error left is about the step squared, over the softest mode.
            softness = np.where(free, 1, np.abs(new.modes).min(axis=1, initial=1))
            allowed = 1e4 * system.rounding * np.maximum(1, largest(new.modes))
            is_small = largest(new.residual / scales[rows, :-1]) < allowed
            # In a weak field a root can lie just outside the domain. The edge beside it is no solution.
            is_outside = largest((new.x - now.x - step[:, :-1]) / scales[rows, :-1]) > 100 * system.rounding
            converged[rows] = new.is_valid & (length**2 <= system.rounding * softness) & is_small & ~is_outside
            rows = rows[new.is_valid & ~converged[rows] & (length < 0.3)]
        return points, converged

    def followed(self, seeds: Points, line: np.ndarray, stops: np.ndarray, beside: Points | None = None) -> Walk:
        """Follow each stable seed towards s = its stop, and one step past the point where it turns unstable.

        `beside` is a point on another branch close to each seed. Steps are then short compared with the gap to it.
        """
        system, rows = self.system, np.arange(len(line))
        current, slopes = seeds.at(rows), self._slope(seeds)
        direction = np.sign(stops - self.axis.coordinate(seeds))
        lengths = np.full(len(line), _LONGEST_STEP if beside is None else 1e-6)
        trends = self._trends(seeds, slopes, direction)
        second_try, has_arrived, is_lost = np.zeros((3, len(line)), dtype=bool)
        steps = [Steps(line, rows, seeds, seeds, np.column_stack([seeds.x, stops])).at(rows[:0])]
        for _ in range(_MAX_STEPS):
            if not len(rows):
                break
            now = current.at(rows)
            scales, remaining = system.scales(now.x, now.p), np.abs(stops[rows] - self.axis.coordinate(now))
            gap = np.inf if beside is None else largest((now.x - beside.x[rows]) / scales)
            move = np.clip(0.15 * gap, 1e-4, _LONGEST_MOVE)
            length = np.min([lengths[rows], remaining, move / (largest(slopes[rows] / scales) + 1e-300)], axis=0)
            new, new_slope, normal, accepted = self._step(now, slopes[rows], direction[rows], length, second_try[rows])
            arc = self._arc(now, new)
            # A branch that turns back within the step is longer than the chord.
            aimed = np.maximum(arc, length * np.hypot(1, np.linalg.norm(slopes[rows] / scales, axis=1)))
            accepted &= ~_may_hide_crossings(now, new, aimed[:, None] * trends[rows], system.rounding) | (aimed < _JUMP)

            moved = accepted & (arc > _JUMP / 100)
            trends[rows[moved]] = (_watched(new) - _watched(now))[moved] / arc[moved, None]
            steps.append(Steps(line[rows], rows, now, new, normal).at(accepted))
            current.store(rows[accepted], new.at(accepted))
            slopes[rows[accepted]] = new_slope[accepted]
            shorter = np.where(second_try[rows], length / 3, length)
            lengths[rows] = np.where(accepted, np.minimum(2 * length, _LONGEST_STEP), shorter)
            second_try[rows] = ~accepted & ~second_try[rows]

            exists = current.is_stable[rows] & system.admits(current.at(rows))
            is_slow = ~accepted & (length < _EDGE / 10)
            slow = rows[is_slow]
            exists[is_slow] &= ~self._leaves_the_domain(current.at(slow), slopes[slow], direction[slow])
            # A branch can be singular at the end of the range, as at α = 0, and is not chased all the way there.
            ahead = (direction * (stops - self.axis.coordinate(current)))[rows]
            is_there = ahead <= np.where(accepted, 1e-12, 1e-6)
            has_arrived[rows], is_lost[rows] = exists & is_there, exists & ~is_there
            rows = rows[is_lost[rows] & (lengths[rows] > _SHORTEST_STEP)]
        return Walk(joined(steps), current, has_arrived, is_lost)

    def _step(
        self, now: Points, slope: np.ndarray, direction: np.ndarray, length: np.ndarray, second_try: np.ndarray
    ) -> tuple[Points, np.ndarray, np.ndarray, np.ndarray]:
        """The end of one step, the slope there, the normal that it held, and whether it stayed on its branch."""
        scales = self.system.scales(now.x, now.p)
        speed, change = largest(slope / scales), direction * length
        along = second_try & (speed * length > 1e-12)
        normal = np.column_stack([along[:, None] * slope / scales**2, ~along])
        x, s = now.x + change[:, None] * slope, self.axis.coordinate(now) + change
        new, accepted = self._corrected(np.column_stack([x, s]), now.p, normal, iterations=8)
        new_slope = self._slope(new)
        # A long correction may have changed branches. So may a step that turns the slope.
        accepted &= largest((new.x - x) / scales) < (0.5 * speed + 0.1) * length + 1e-9
        accepted &= np.abs(self.axis.coordinate(new) - s) < 4 * length
        turned = (new_slope * slope / scales**2).sum(axis=1) < 0
        # It turns rightly through a fold, which ends unstable, or at a fixed s where it joins another stable branch.
        accepted &= ~turned | (along != new.is_stable) | (speed < 1e-3) | (length < 1e-9)
        return new, new_slope, normal, accepted

    def _leaves_the_domain(self, points: Points, slope: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Whether f ends just ahead of a branch that is far from any fold. That is an end, but no transition."""
        if not len(points.x):
            return np.zeros(0, dtype=bool)
        change = direction * _EDGE
        p = self.axis.placed(points.p, self.axis.coordinate(points) + change)
        ahead = self.system.points(self.system.clipped(points.x + change[:, None] * slope, p), p)
        return ~ahead.is_valid & (points.longitudinal > 0.5)

    def zeros(self, steps: Steps, measure: Callable[[Points], np.ndarray]) -> tuple[Points, np.ndarray]:
        """Where `measure` changes sign within a step, and the row of that step."""
        before, after = measure(steps.start), measure(steps.end)
        # A measure that only touches zero from below, or stays there, has no crossing.
        rows = np.flatnonzero((before > _POSITIVE) != (after > _POSITIVE))
        steps, found = steps.at(rows), steps.start.at(rows)
        start, end = (np.column_stack([side.x, self.axis.coordinate(side)]) for side in (steps.start, steps.end))

        def at_fraction(fraction: np.ndarray, active: np.ndarray) -> np.ndarray:
            guess = start[active] + fraction[:, None] * (end - start)[active]
            # At a bifurcation the equations are singular: Newton's method is slow, and a small residual has to do.
            points, converged = self._corrected(guess, steps.start.p[active], steps.normal[active], iterations=50)
            found.store(active, points)
            return np.where(
                converged | (largest(points.residual) < 1e4 * self.system.rounding), measure(points), np.nan
            )

        for lost in np.flatnonzero(~bracketed(at_fraction, before[rows], after[rows])):
            raise NoSolution(
                f"a crossing near {self.system.described(steps.start.p[lost])} could not be located on its branch. "
                "Use a narrower range in `between`."
            )
        return found, rows


def bracketed(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], at_zero: np.ndarray, at_one: np.ndarray
) -> np.ndarray:
    """Regula falsi on [0, 1] with the Anderson-Björck weights, for a batch. Returns which rows have converged.

    `function(fractions, rows)` is last called at each row's zero.
    """
    a, b, fa, fb = np.zeros(len(at_zero)), np.ones(len(at_zero)), at_zero.copy(), at_one.copy()
    converged, rows = np.zeros(len(a), dtype=bool), np.arange(len(a))
    for iteration in range(100):
        if not len(rows):
            break
        # Every other step bisects if the function is far from linear. No step is too short to close the bracket.
        share = np.full(len(a), 0.5) if iteration > 7 and iteration % 2 else np.nan_to_num(fb / (fb - fa))
        c = (b + np.clip(share, _BRACKET / 2 / np.abs(a - b), 1) * (a - b))[rows]
        fc = function(c, rows)
        crossed = fc * fb[rows] < 0
        weight = np.where(1 - fc / fb[rows] > 0, 1 - fc / fb[rows], 0.5)
        a[rows], fa[rows] = np.where(crossed, b[rows], a[rows]), np.where(crossed, fb[rows], fa[rows] * weight)
        b[rows], fb[rows] = c, fc
        converged[rows] = np.isfinite(fc) & ((np.abs(a - b)[rows] < _BRACKET) | (fa[rows] * fc >= 0))
        rows = rows[np.isfinite(fc) & ~converged[rows]]
    return converged

"""The transitions along some lines in parameter space, found on the stable branches that cross each line."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replicatk.errors import UnsupportedModel
from replicatk.solvers.saddle.continuation import Axis, Continuation, Steps, bracketed
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.saddle.newton import converge
from replicatk.solvers.saddle.search import MARGINAL, Near, find_roots, physical
from replicatk.solvers.saddle.system import Points, SaddleSystem, concatenated

KINDS = ("spinodal", "replicon", "continuous", "first_order", "zero_entropy")

# How far to either side of a crossing, in s, the phases are looked at.
_BESIDE = 1e-4


class Crossings(NamedTuple):
    line: np.ndarray
    points: Points
    # At a first-order transition, the other phase.
    others: Points

    def at(self, rows: np.ndarray) -> "Crossings":
        return Crossings(self.line[rows], self.points.at(rows), self.others.at(rows))


class Lines:
    """Each row of `p` is a line, along which `axis` varies. Branches are picked up at `samples` places on each."""

    def __init__(self, system: SaddleSystem, axis: Axis, p: np.ndarray, near: Near | None, samples: int) -> None:
        self.system, self.axis, self.p, self.near = system, axis, p, near
        self.continuation = Continuation(system, axis)
        # Irregular, so that no sample sits on a transition that lies at a round number.
        self._places = np.linspace(0, 1, samples) ** 1.0471
        self._steps = functools.cache(self._followed)

    def _followed(self, near: bool) -> tuple[Steps, np.ndarray]:
        """The steps along all stable branches, or along those that `near` asks for, and the line of each."""
        line, place = np.indices((len(self.p), len(self._places))).reshape(2, -1)
        p = self.axis.placed(self.p[line], self._places[place])
        reasons = [obstacle(self.system, row) for row in p]
        if all(reasons):
            raise UnsupportedModel(reasons[0])
        allowed = np.array([reason is None for reason in reasons])
        found = find_roots(self.system, p[allowed], False, self.near if near else None, only_stable=True)
        seeds, owner = concatenated(found), np.repeat(np.flatnonzero(allowed), [len(roots.x) for roots in found])
        usable = (seeds.longitudinal >= -MARGINAL) & (self._is_asked(seeds) if near else True)
        usable &= self._representatives(seeds, owner)
        rows, stops = [], []
        for side in (-1, 1):
            within = np.flatnonzero(usable & (place[owner] + side >= 0) & (place[owner] + side < len(self._places)))
            rows.append(within)
            stops.append(np.clip(self._places[place[owner[within]] + side] + side * _BESIDE, 0, 1))
        origin = np.concatenate(rows)
        steps = self.continuation.followed(seeds.at(origin), np.concatenate(stops))
        return steps, line[owner[origin]][steps.branch]

    def _representatives(self, seeds: Points, owner: np.ndarray) -> np.ndarray:
        """One of each set of seeds that a symmetry relates: one that is asked for, with positive overlaps."""
        order = np.lexsort([*-np.round(seeds.x, 6).T[::-1], ~self._is_asked(seeds)])
        keys = np.column_stack([owner, np.round(seeds.f, 11), np.round(self._unsigned(seeds.x), 6)])
        return np.isin(np.arange(len(owner)), order[np.unique(keys[order], axis=0, return_index=True)[1]])

    def _unsigned(self, x: np.ndarray) -> np.ndarray:
        """Without the signs and the order of the overlaps, in which equivalent solutions differ."""
        x = np.abs(x)
        x[:, self.system.averages] = np.sort(x[:, self.system.averages], axis=1)
        return x

    def _is_asked(self, points: Points) -> np.ndarray:
        return (
            np.ones(len(points.x), dtype=bool)
            if self.near is None
            else np.isfinite(self.near.distances(self.system, points))
        )

    def crossings(self, kind: str) -> Crossings:
        """In the order of the lines, and along each in the order of the parameter."""
        with np.errstate(all="ignore"):
            found = getattr(self, f"_{kind}")()
        s = self.axis.coordinate(found.points)
        exists = np.array([obstacle(self.system, p) is None for p in found.points.p], dtype=bool)
        found = found.at(np.flatnonzero(exists & (s > -1e-12) & (s < 1 + 1e-12)))
        # A crossing is met from both sides, and once more on each branch that a symmetry adds.
        kept: list[int] = []
        s = self.axis.coordinate(found.points)
        for row in np.lexsort([s, found.line]):
            if not kept or found.line[row] != found.line[kept[-1]] or s[row] - s[kept[-1]] > 1e-6:
                kept.append(row)
            elif np.round(found.points.x[row], 4).tolist() > np.round(found.points.x[kept[-1]], 4).tolist():
                kept[-1] = row
        return found.at(np.array(kept, dtype=int))

    def _zeros(self, measure: Callable[[Points], np.ndarray], near: bool) -> tuple[Crossings, Steps]:
        steps, line = self._steps(near and self.near is not None)
        points, rows = self.continuation.zeros(steps, measure)
        return Crossings(line[rows], points, points), steps.at(rows)

    def _replicon(self) -> Crossings:
        return self._on_the_solution(lambda points: points.replicon)

    def _zero_entropy(self) -> Crossings:
        system, column = self.system, self.system.names.index(("entropy", None))
        return self._on_the_solution(lambda at: system.run(system.observables, at.x, at.p)[:, column])

    def _on_the_solution(self, measure: Callable[[Points], np.ndarray]) -> Crossings:
        """The zeros on the branch that `near` names, or else where the physical solution changes the measure's sign."""
        found, _ = self._zeros(measure, near=True)
        found = found.at(np.flatnonzero((found.points.longitudinal > -1e-6) & self._is_asked(found.points)))
        if self.near is not None:
            return found
        (below, has_below), (above, has_above) = self._physical_beside(found.points)
        changes = (measure(below) >= -1e-13) != (measure(above) >= -1e-13)
        is_there = self._are_close(below, found.points) | self._are_close(above, found.points)
        return found.at(np.flatnonzero(has_below & has_above & changes & is_there))

    def _physical_beside(self, points: Points) -> list[tuple[Points, np.ndarray]]:
        """The physical solution just below and just above each point, and whether there is one."""
        sides = []
        for side in (-_BESIDE, _BESIDE):
            p = self.axis.placed(points.p, self.axis.coordinate(points) + side)
            found = find_roots(self.system, p, thorough=False) if len(p) else []
            best = [
                roots.at([physical(self.system, roots)]) if len(roots.x) else points.at([k])
                for k, roots in enumerate(found)
            ]
            sides.append(
                (concatenated([points.at(slice(0)), *best]), np.array([len(r.x) > 0 for r in found], dtype=bool))
            )
        return sides

    def _are_close(self, first: Points, second: Points, within: float = 0.05) -> np.ndarray:
        scales = self.system.scales(second.x, self.system.largest_square(second.p))
        return (
            np.abs(self._unsigned(first.x / scales) - self._unsigned(second.x / scales)).max(axis=1, initial=0) < within
        )

    def _instabilities(self, near: bool) -> tuple[Crossings, Points, np.ndarray]:
        """Where a stable branch ends, the stable solution just beyond, and whether that one grows out of it."""
        found, steps = self._zeros(lambda points: points.longitudinal, near)
        points, s = found.points, self.axis.coordinate(found.points)
        beyond = np.sign(s - self.axis.coordinate(steps.start))
        beyond = np.where(beyond == 0, np.sign(self.axis.coordinate(steps.end) - s), beyond)
        mode = np.linalg.svd(points.jacobian)[2][:, -1] if points.x.size else points.x
        square = self.system.largest_square(points.p)
        successors, grows = points.at(np.arange(len(s))), np.zeros(len(s), dtype=bool)
        for side in (-1, 1) if len(s) else ():
            # A branch that grows out of the point is much closer to it at a much smaller distance.
            distances = []
            for offset in (_BESIDE / 100, _BESIDE):
                start = self.system.clipped(
                    points.x + side * 0.02 * mode * self.system.scales(points.x, square), square
                )
                roots, rows = converge(
                    self.system, start, self.axis.placed(points.p, s + beyond * offset), np.ones(len(s), dtype=bool)
                )
                stable = roots.longitudinal >= -MARGINAL
                roots, rows = roots.at(stable), rows[stable]
                distances.append(np.full(len(s), np.nan))
                distances[-1][rows] = np.abs(roots.x - points.x[rows]).max(axis=1)
            wanted = (distances[0][rows] < 0.5 * distances[1][rows]) & (self._is_asked(roots) | ~grows[rows])
            successors.store(rows[wanted], roots.at(wanted))
            grows[rows[wanted]] = True
        return found, successors, grows

    def _spinodal(self) -> Crossings:
        found, _, grows = self._instabilities(near=True)
        return found.at(np.flatnonzero(~grows & self._is_asked(found.points)))

    def _continuous(self) -> Crossings:
        found, successors, grows = self._instabilities(near=False)
        if self.near is not None:
            return found.at(np.flatnonzero(grows & (self._is_asked(found.points) | self._is_asked(successors))))
        found = found.at(np.flatnonzero(grows))
        (below, _), (above, _) = self._physical_beside(found.points)
        return found.at(
            np.flatnonzero(self._are_close(below, found.points, 0.1) & self._are_close(above, found.points, 0.1))
        )

    def _first_order(self) -> Crossings:
        found = self._equal_free_energies()
        if self.near is not None:
            keep = self._is_asked(found.points) & ~self._is_asked(found.others)
            return found.at(
                np.flatnonzero(keep | (self._is_closer(found.points, found.others) & self._is_asked(found.others)))
            )
        (below, _), (above, _) = self._physical_beside(found.points)
        switches = self._are_close(below, found.points) & self._are_close(above, found.others)
        switches |= self._are_close(above, found.points) & self._are_close(below, found.others)
        return found.at(np.flatnonzero(switches))

    def _is_closer(self, first: Points, second: Points) -> np.ndarray:
        assert self.near is not None
        return self.near.distances(self.system, first) < self.near.distances(self.system, second)

    def _equal_free_energies(self) -> Crossings:
        """Each pair of different stable branches with the same f, in both orders."""
        curves = [curve for near in {False, self.near is not None} for curve in self._curves(near)]
        lines, brackets = [], []
        for (line, first), (_, second) in _pairs_by_line(curves):
            for bracket in _sign_changes(first, second):
                lines.append(line)
                brackets.append(bracket)
        size = len(self.system.unknowns)
        # The axes are (candidate, branch, end of the bracket, x and then s).
        ends, line = np.array(brackets).reshape(len(lines), 2, 2, size + 1), np.array(lines, dtype=int)
        phases = [self.system.points(ends[:, k, 0, :-1], self.p[line]) for k in (0, 1)]

        def difference(fraction: np.ndarray, rows: np.ndarray) -> np.ndarray:
            values = []
            for k, phase in enumerate(phases):
                guess = ends[rows, k, 0] + fraction[:, None] * (ends[rows, k, 1] - ends[rows, k, 0])
                roots, solved_rows = converge(
                    self.system,
                    guess[:, :-1],
                    self.axis.placed(self.p[line[rows]], guess[:, -1]),
                    np.ones(len(rows), dtype=bool),
                )
                values.append(np.full(len(rows), np.nan))
                values[-1][solved_rows] = roots.f
                phase.store(rows[solved_rows], roots)
            return values[0] - values[1]

        everything = np.arange(len(line))
        if not len(line):
            return Crossings(line, *phases)
        before, after = (difference(np.full(len(line), end), everything) for end in (0.0, 1.0))
        found = bracketed(difference, before, after) & (
            np.abs(phases[0].f - phases[1].f) < 1e-11 * np.maximum(1, np.abs(phases[0].f))
        )
        found &= np.abs(phases[0].x - phases[1].x).max(axis=1, initial=0) > 1e-3
        found &= (phases[0].longitudinal > 0) & (phases[1].longitudinal > 0) & (np.abs(before - after) > 1e-11)
        both = Crossings(np.tile(line, 2), concatenated(phases), concatenated(phases[::-1]))
        return both.at(np.flatnonzero(np.tile(found, 2)))

    def _curves(self, near: bool) -> list[tuple[int, np.ndarray]]:
        """Each branch as its line and an array of rows (x, s, f), up to its very end."""
        steps, line = self._steps(near)
        limits, rows = self.continuation.zeros(steps, lambda points: points.longitudinal)
        ends = steps.end.at(np.arange(len(line)))
        ends.store(rows, limits)
        table = np.concatenate([np.column_stack([p.x, self.axis.coordinate(p), p.f]) for p in (steps.start, ends)])
        branch = np.tile(steps.branch, 2)
        order = np.lexsort([table[:, -2], branch])
        starts = np.flatnonzero(np.diff(branch[order], prepend=-1))
        return list(zip(np.tile(line, 2)[order[starts]], np.split(table[order], starts[1:]), strict=False))


def _pairs_by_line(curves: list[tuple[int, np.ndarray]]) -> list[tuple[tuple[int, np.ndarray], ...]]:
    groups = itertools.groupby(sorted(curves, key=lambda curve: curve[0]), key=lambda curve: curve[0])
    return [pair for _, group in groups for pair in itertools.combinations(group, 2)]


def _sign_changes(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Brackets in which the f of two different solutions may cross."""
    low, high = max(first[0, -2], second[0, -2]), min(first[-1, -2], second[-1, -2])
    if high - low < 1e-9:
        return []
    s = np.union1d(first[:, -2], second[:, -2])
    s = np.union1d(s[(s > low) & (s < high)], low + (high - low) * np.array([1e-4, 1 - 1e-4]))
    s = s[(s >= low + 1e-4 * (high - low)) & (s <= low + (1 - 1e-4) * (high - low))]
    one, other = (
        np.column_stack([np.interp(s, curve[:, -2], column) for column in curve.T]) for curve in (first, second)
    )
    apart = np.abs(one[:, :-2] - other[:, :-2]).max(axis=1, initial=0) > 0.01
    sign = np.sign(np.round(one[:, -1] - other[:, -1], 12))
    changes = np.flatnonzero((sign[:-1] != sign[1:]) & apart[:-1] & apart[1:])
    # Interpolation can misplace a crossing by a step, or miss one where the two barely differ.
    brackets = [[max(k - 1, 0), min(k + 2, len(s) - 1)] for k in changes]
    if apart.sum() > 1:
        brackets.append(np.flatnonzero(apart)[[0, -1]])
    return [np.stack([one[rows, :-1], other[rows, :-1]]) for rows in brackets]

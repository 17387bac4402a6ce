"""The branches of fixed points along some lines in parameter space, stable or not, and their bifurcations.

Each line has a few stations. Every fixed point that is met at one is followed to the next on either side, or until the
number of its growing modes changes. That is a bifurcation, and the branches that leave it are followed in turn.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from replicatk.numerics.axis import Axis
from replicatk.numerics.continuation import BranchSteps, Continuation
from replicatk.numerics.equations import Points, concatenated, largest
from replicatk.numerics.symmetries import representatives
from replicatk.solvers.attractors import search
from replicatk.solvers.attractors.equations import RateEquations

# How far from a bifurcation, in the axis' coordinate s, the branches that leave it are picked up.
_BESIDE = 1e-4
# In natural units, how far along the critical mode they are looked for. At a fold they lie about √_BESIDE away.
_OFFSETS = np.array([0, 0.01, -0.01, 0.1, -0.1])
# Bifurcations are one if they are this close in s, and the lengths of their states are this close in natural units.
_SAME_PLACE, _SAME_LENGTH = 1e-6, 1e-2
# A mode counts as critical if it is this small beside its change over the step that crossed the bifurcation.
_CRITICAL = 1e-3
# More different fixed points than this on one line are not followed: those with the fewest growing modes come first.
_MOST_SEEDS = 400
# A diagram keeps all the copies that a symmetry makes of a point, so it needs room for more.
_MOST_DRAWN_SEEDS = 4400
# A rate of growth below the first is rounding. One below the second is what locating a bifurcation leaves of 0.
_ROUNDING, _AT_BIFURCATION = 1e-11, 1e-7
# Rounding splits a double eigenvalue by its square root, so only a larger share of the spectrum makes a complex pair.
_COMPLEX = 1e-6
# A point this close to a station in s lies on it.
_ON_STATION = 1e-9
# Symmetries are looked for at these places in s. None is a round number, at which the model may have more of them.
_GENERIC_PLACES = np.array([0.31, 0.87, 0.12, 0.55, 0.73])
# The step in s of the difference that gives the parameter's push on the rates.
_DIFFERENCE = 1e-6


class Bifurcation(NamedTuple):
    line: int
    kind: str
    place: float
    point: Points
    # Whether a stable fixed point ends or turns unstable there.
    ends_stability: bool


class _Watch:
    """A `continuation.Problem`. A branch lasts while as many modes grow as the last parameter of its points says."""

    def __init__(self, rates: RateEquations, symmetries: np.ndarray) -> None:
        self.rates, self.equations = rates, rates.solver(symmetries)

    def growth(self, points: Points) -> np.ndarray:
        """That of each mode, from the fastest down."""
        return -np.sort(-self.rates.growth(self.rates.eigenvalues(points)))

    def watched(self, points: Points) -> np.ndarray:
        """No test of bends; then the growth of the slowest growing mode, and the decay of the slowest decaying one."""
        padded = np.ones((len(points), points.size + 2))
        padded[:, 1:-1], padded[:, -1] = self.growth(points), -1
        rows, count = np.arange(len(points)), points.p[:, -1].astype(int)
        return np.column_stack([np.zeros(len(points)), padded[rows, count], -padded[rows, count + 1]])

    def margin(self, points: Points) -> np.ndarray:
        return self.watched(points)[:, 1:].min(axis=1)

    def is_stable(self, points: Points) -> np.ndarray:
        return self.margin(points) > _ROUNDING

    def admits(self, roots: Points) -> np.ndarray:
        return search.is_admitted(self.rates, roots)

    def tolerated_bend(self, start: Points, end: Points) -> np.ndarray:
        return np.ones(len(start))


class FixedPointBranches:
    """Each row of `p` is a line, along which `axis` varies. Fixed points are sought at the `stations` in s.

    With `near`, only the branch through the fixed point closest to that is followed. Of the copies that a symmetry
    makes of a branch only one is, unless it `keeps_copies`.
    """

    def __init__(
        self,
        equations: RateEquations,
        axis: Axis,
        p: np.ndarray,
        near: Mapping[int, float] | None,
        stations: np.ndarray,
        keeps_copies: bool = False,
    ) -> None:
        self.equations, self.axis, self.p, self.near, self._keeps_copies = equations, axis, p, near, keeps_copies
        self.stations = stations
        generic = axis.placed(p[np.linspace(0, len(p) - 1, len(_GENERIC_PLACES)).astype(int)], _GENERIC_PLACES)
        self._symmetries = equations.symmetries(generic)
        self._watch = _Watch(equations, self._symmetries)
        self._path, self._solver = Continuation(self._watch, axis), self._watch.equations
        self.bifurcations: list[Bifurcation] = []
        self.walks: list[BranchSteps[Points]] = []
        # The last point of each stable branch that could not be followed, with its line; and other reasons for doubt.
        self.lost: list[tuple[int, Points]] = []
        self.doubts: set[str] = set()
        # Steps of stable branches whose bifurcation could not be located, each with its line, its start and its range.
        self._unlocated: list[tuple[int, Points, np.ndarray]] = []
        self._met: list[set[Hashable]] = [set() for _ in p]
        with np.errstate(all="ignore"):
            if near is None:
                self._search()
            else:
                self._start_near(near)
        self.bifurcations.sort(key=lambda found: (found.line, found.place))
        # Such a step may have changed branches at a branch point, which other steps have located.
        for line, start, (low, high) in self._unlocated:
            if not any(x.line == line and low - _BESIDE < x.place < high + _BESIDE for x in self.bifurcations):
                self.lost.append((line, start))

    def lasts(self, points: Points) -> np.ndarray:
        """Which points of a walk lie before its end."""
        return self._watch.is_stable(points) & self._watch.admits(points)

    def _at_stations(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The line and the parameters of each station on these lines."""
        line = np.repeat(lines, len(self.stations))
        return line, self.axis.placed(self.p[line], np.tile(self.stations, len(lines)))

    def _search(self) -> None:
        """Double the starts on each line until they find no fixed point that the branches so far have not passed."""
        lines, rng, equations = np.arange(len(self.p)), np.random.default_rng(0), self.equations
        # The stations share the starts of two searches, and many lines the effort of a few, down to a floor.
        count = total = max(9 * search.first_count(equations) // (4 * len(self.stations) * min(len(lines), 4)), 2)
        is_first = True
        while len(lines):
            line, p = self._at_stations(lines)
            groups = np.repeat(np.arange(len(p)), count)
            x = search.starts(equations, len(groups), rng)
            x *= equations.units(equations.arguments(x, p[groups]))
            if is_first:
                x[::count] = search.most_symmetric(equations, x[::count])
            roots, rows = search.explored(equations, self._solver, x, p[groups], groups)
            seeds, line = self._new(roots, line[groups[rows]])
            self._follow(seeds, line)
            lines = lines if is_first else np.unique(line)
            if len(lines) and not is_first and total * len(self.stations) >= search.most_starts(equations):
                self.doubts.add(f"after {total * len(self.stations)} starts on a line, new fixed points still turn up")
                break
            count, total, is_first = total, 2 * total, False

    def _start_near(self, near: Mapping[int, float]) -> None:
        line, p = self._at_stations(np.arange(len(self.p)))
        roots, rows = search.roots_near(self.equations, self._solver, near, p)
        order = np.lexsort([search.distances(roots, near), self._is_critical(roots), line[rows]])
        closest = order[np.unique(line[rows][order], return_index=True)[1]]
        if len(closest) < len(self.p):
            self.doubts.add("on some lines Newton's method finds no fixed point from `near`")
        self._follow(*self._new(roots.at(closest), line[rows][closest]))

    def _is_critical(self, points: Points) -> np.ndarray:
        slowest, fastest = np.abs(self._watch.growth(points)).min(axis=1), np.abs(points.modes).max(axis=1)
        return slowest <= search.NEUTRAL * fastest + _ROUNDING

    def _marks(self, points: Points) -> np.ndarray:
        """Numbers that only those points share which count as one."""
        marks = search.invariants(self._symmetries, points.x)
        return marks if self._keeps_copies else np.linalg.norm(marks, axis=1, keepdims=True)

    def _new(self, roots: Points, line: np.ndarray) -> tuple[Points, np.ndarray]:
        """Those that have not been met, each with its count of growing modes."""
        growth = self._watch.growth(roots)
        roots.p[:, -1], frequencies = (growth > 0).sum(axis=1), np.sort(np.abs(roots.modes.imag))
        marks = np.column_stack([self.axis.coordinate(roots), self._marks(roots), growth, frequencies])
        is_critical, kept = self._is_critical(roots), []
        if is_critical.any():
            self.doubts.add("fixed points with a neutral mode that no symmetry explains are not followed")
        keys = list(map(tuple, marks.round(6).tolist()))
        for row in np.argsort(roots.p[:, -1], kind="stable").tolist():
            met = self._met[line[row]]
            if is_critical[row] or keys[row] in met:
                continue
            if len(met) < (_MOST_DRAWN_SEEDS if self._keeps_copies else _MOST_SEEDS) or roots.p[row, -1] == 0:
                met.add(keys[row])
                kept.append(row)
            else:
                self.doubts.add("there are too many unstable fixed points to follow all")
        roots = roots.at(kept)
        if self._keeps_copies and len(self._symmetries):  # the pieces of a drawn ring must meet
            roots = self._solver.points(representatives(self._symmetries, roots.x), roots.p)
        return roots, line[kept]

    def _follow(self, seeds: Points, line: np.ndarray) -> None:
        """From stations to both sides, and on from wherever that leads."""
        side = np.zeros(len(line), dtype=int)
        while len(line):
            s = self.axis.coordinate(seeds)
            up = np.flatnonzero((side >= 0) & (s < 1 - _ON_STATION))
            down = np.flatnonzero((side <= 0) & (s > _ON_STATION))
            above = np.searchsorted(self.stations, s[up] + _ON_STATION)
            below = np.searchsorted(self.stations, s[down] - _ON_STATION)
            rows = np.append(up, down)
            line = line[rows]
            walk = self._path.followed(seeds.at(rows), line, self.stations[np.append(above, below - 1)])
            self.walks.append(walk.steps)
            for row in np.flatnonzero(walk.is_lost & (walk.last.p[:, -1] == 0)):
                self.lost.append((line[row], walk.last.at([row])))
            arrived, their_line = self._new(walk.last.at(walk.has_arrived), line[walk.has_arrived])
            leaving, own_line, own_side = self._leaving(*self._add_bifurcations(walk.steps))
            seeds, line = concatenated([arrived, leaving]), np.append(their_line, own_line)
            side = np.append(np.zeros(len(arrived), dtype=int), own_side)

    def _add_bifurcations(self, steps: BranchSteps[Points]) -> tuple[list[Bifurcation], np.ndarray]:
        """Returns the new ones, and the side from which each was reached."""
        points, rows, is_located = self._path.located(steps, self._watch.margin)
        steps, place = steps.at(rows), self.axis.coordinate(points)
        before, after = (self.axis.coordinate(end) - place for end in (steps.start, steps.end))
        least = _CRITICAL * (self._watch.margin(steps.start) - self._watch.margin(steps.end)) + _AT_BIFURCATION
        # A mode that jumps through 0, as at a corner of the rates, has no zero.
        is_located &= np.abs(self._watch.margin(points)) <= least
        found, sides, is_physical = [], [], self.equations.is_physical(points)
        # A branch point is located best on the branch that runs through it most gently.
        slopes = largest(steps.end.x - steps.start.x) / np.abs(after - before)
        for row in np.lexsort([slopes, ~is_located]):
            point, line = points.at([row]), int(steps.line[row])
            if not is_located[row]:
                if point.p[0, -1] == 0:
                    self._unlocated.append(
                        (line, steps.start.at([row]), place[row] + np.sort([before[row], after[row]]))
                    )
            elif is_physical[row]:
                new = self._classified(line, place[row], point, before[row] * after[row] >= 0, least[row])
                if not any(self._are_one(new, known) for known in self.bifurcations if known.line == line):
                    self.bifurcations.append(new)
                    found.append(new)
                    sides.append(np.sign(before[row]))
        return found, np.array(sides, dtype=int)

    def _classified(self, line: int, place: float, point: Points, turns: bool, least: float) -> Bifurcation:
        (eigenvalues,) = self.equations.eigenvalues(point)
        growth, count = self.equations.growth(eigenvalues), int(point.p[0, -1])
        candidates = np.argsort(-growth)[max(count - 1, 0) : count + 1]
        critical = eigenvalues[min(candidates, key=lambda k: abs(growth[k]))]
        if abs(critical.imag) > _COMPLEX * np.abs(eigenvalues).max():
            kind = "hopf"
        elif self.equations.is_map and critical.real < 0:
            kind = "flip"
        else:
            kind = "fold" if turns and self._pushes_the_zero_mode(point, place) else "continuous"
        ends_stability = bool(growth.max() <= 2 * abs(self.equations.growth(critical)) + min(least, _AT_BIFURCATION))
        return Bifurcation(line, kind, float(place), point, ends_stability or count == 0)

    def _pushes_the_zero_mode(self, point: Points, place: float) -> bool:
        """At a fold, the parameter's push on the rates has a part that no move of the state can undo."""
        change = _DIFFERENCE if place < 0.5 else -_DIFFERENCE
        moved = self._solver.points(point.x, self.axis.placed(point.p, place + change))
        push = (moved.residual - point.residual)[0] / change
        left = np.linalg.svd(point.jacobian[0])[0][:, -1]
        return bool(abs(left @ push) > _CRITICAL * np.linalg.norm(push) + _AT_BIFURCATION)

    def _are_one(self, first: Bifurcation, second: Bifurcation) -> bool:
        is_alike = first.kind == second.kind or {first.kind, second.kind} == {"fold", "continuous"}
        if not is_alike or abs(first.place - second.place) > _SAME_PLACE:
            return False
        gap = np.abs(self._marks(first.point) - self._marks(second.point)).max()
        return bool(gap < _SAME_LENGTH * first.point.scales.max() and first.ends_stability == second.ends_stability)

    def _leaving(self, found: list[Bifurcation], came_from: np.ndarray) -> tuple[Points, np.ndarray, np.ndarray]:
        """A point on each further branch beside these bifurcations, with its line and its side."""
        if not found:
            return self._solver.points(np.empty((0, self.equations.size)), self.p[:0]), came_from, came_from
        points = concatenated([each.point for each in found])
        modes = np.linalg.svd(points.jacobian)[2][:, -1] * points.scales
        x, p, rows, sides = [], [], list[int](), list[int]()
        for row, each in enumerate(found):
            branches_off = each.kind in ("fold", "continuous") and self.near is None
            for side in (-1, 1):
                is_onward = side != came_from[row] and each.kind != "fold"
                if 0 < each.place + side * _BESIDE < 1 and (is_onward or branches_off):
                    offsets = _OFFSETS if branches_off else _OFFSETS[:1]
                    x += list(points.x[row] + offsets[:, None] * modes[row])
                    p += [self.axis.placed(each.point.p, each.place + side * _BESIDE)[0]] * len(offsets)
                    rows, sides = rows + [row] * len(offsets), sides + [side] * len(offsets)
        beside = np.reshape(x, (-1, points.size)), np.reshape(p, (-1, self.p.shape[1]))
        roots, kept = search.roots_from(self.equations, self._solver, *beside, np.arange(len(rows)))
        row, side = np.array(rows, dtype=int)[kept], np.array(sides, dtype=int)[kept]
        is_back = (side == came_from[row]) & ((self._watch.growth(roots) > 0).sum(axis=1) == points.p[row, -1])
        is_close = largest((roots.x - points.x[row]) / points.scales[row]) < 2 * _OFFSETS.max()
        lines, chosen = np.array([each.line for each in found])[row], []
        for own in (-1, 1):
            is_chosen = is_close & ~is_back & (side == own)
            seeds, line = self._new(roots.at(is_chosen), lines[is_chosen])
            chosen.append((seeds, line, np.full(len(line), own)))
        seeds_by_side, *others = zip(*chosen, strict=True)
        return concatenated(seeds_by_side), *map(np.concatenate, others)  # type: ignore[return-value]

"""The transitions along some lines in parameter space, found on the stable branches that cross each line."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.numerics.axis import Axis
from replicatk.numerics.continuation import BranchSteps, Continuation, CrossingLost, joined
from replicatk.numerics.equations import concatenated, largest
from replicatk.solvers.saddle.existence import obstacle, obstructed
from replicatk.solvers.saddle.search import by_row
from replicatk.solvers.saddle.system import LaplaceSystem, Saddles, SaddleSystem, positive_first
from replicatk.solvers.saddle.target import Target
from replicatk.solvers.transitions.coexistence import equal_free_energies
from replicatk.solvers.transitions.places import Places, flattened

# The roots for some rows of parameters, and the row of each.
RootSearch = Callable[[np.ndarray, Target | None], tuple[Saddles, np.ndarray]]
# Of all the roots for one row of parameters, the one that `rk.solve` returns.
Physical = Callable[[Saddles], Saddles]
# A walk goes beyond a place by this share of the distance to the next, so that it overlaps the walk that starts there.
_OVERLAP = 1e-3
# How far to either side of a crossing, in s, the phases are looked at. Close by, rounding may decide between them. Far
# off, they may have changed or met another crossing. So these are tried in turn.
_BESIDE = (1e-4, 1e-6, 1e-8)
# In natural units, how far a branch may move over that distance and still be recognised.
_SAME_BRANCH = 2e-3
# A stable solution that lies this close to the end of a branch, a little beyond it, has neither grown nor jumped.
_UNMOVED = 1e-9
# A mode that stays above this at the ends of all steps has not touched 0 within one, or that step would be refused.
_SOFT = 0.2
# Relative changes of a few units in the last place, and how much they may move a mode that is 1 at high temperature.
_NUDGES, _MOST_NOISE = 2.3e-16 * np.array([-7, -3, -1, 0, 2, 5]), 0.02
# In natural units: a solution this close to a crossing is the one that crosses, even where it grows as a square root.
_CLOSE = 0.1
# A jump below this is weak, and the phase beyond it is followed back over this stretch of s.
_WEAK_JUMP, _BACK = 0.3, 0.1
# In s, a crossing is located much better than this, so two that lie this close are one.
_SAME_PLACE = 1e-6
# As a share of |f| + T, more than a located crossing leaves between the f of two phases.
_SAME_F = 1e-7
# What rounding leaves of the distance in s between a point and the place at which it was found.
_AT_A_PLACE = 1e-12
# In natural units, a push along a soft mode that leaves an unstable root behind and stays short of the next phase.
_PUSH = 0.02
# What rounding leaves of an unknown that a symmetry makes 0, and of a replicon or an entropy that is 0 throughout.
_ZERO_UNKNOWN, _ZERO_MEASURE = 1e-12, 1e-13
# A crossing at a bifurcation is located with this much of a negative mode.
_ALL_BUT_STABLE = 1e-6
# Two distances in s beyond the end of a branch. A solution that grows out of it as a square root is ten times closer
# at the first, and one that is jumped to is as far away at both. The share below tells the two apart.
_BEYOND, _SHRUNK = (1e-8, 1e-6), 0.5
# Without noise, a residual is either rounding or a whole jump.
_NO_JUMP = 1e-9
# A walk that stalls where a mode is below this has met a singular point. At a fold that is within 1e-12 of it in s.
_SINGULAR = 1e-6


class Crossings(NamedTuple):
    line: np.ndarray
    points: Saddles
    # The other phase of a first-order transition, or the stable solution just beyond the end of a branch.
    others: Saddles

    def at(self, rows: np.ndarray) -> "Crossings":
        return Crossings(self.line[rows], self.points.at(rows), self.others.at(rows))


class Seeds(NamedTuple):
    """Stable roots, each with the row of its place among the `places` that were searched, and in the order of those."""

    points: Saddles
    place: np.ndarray
    places: Places

    @property
    def line(self) -> np.ndarray:
        return self.places.line[self.place]


class Ends(NamedTuple):
    """Where stable branches end, each with the stable solution just beyond it."""

    crossings: Crossings
    # Whether that solution grows out of the point, and whether it lies towards larger s (1) or smaller s (−1).
    grows: np.ndarray
    onwards: np.ndarray


def _together(batches: list[Ends]) -> Ends:
    crossings, grows, onwards = zip(*batches, strict=True)
    lines, points, others = zip(*crossings, strict=True)
    joint = Crossings(np.concatenate(lines), concatenated(points), concatenated(others))
    return Ends(joint, np.concatenate(grows), np.concatenate(onwards))


class SaddleBranches:
    """Each row of `p` is a line, along which `axis` varies.

    Branches are picked up at the `places`, at further ones where f bends, and wherever one ends and another takes over.
    """

    def __init__(
        self,
        system: SaddleSystem,
        axis: Axis,
        p: np.ndarray,
        places: Places,
        target: Target | None,
        search: RootSearch,
        physical: Physical,
    ) -> None:
        self.system, self.axis, self.p, self.target, self._search = system, axis, p, target, search
        self._places, self._physical = places, physical
        self.path = Continuation(system, axis)
        # The line and the row of parameters of each place where a stable branch could not be followed.
        self.lost: list[tuple[int, np.ndarray]] = []
        # The last point, the line and the side of the walks that have stalled since the last search for ends.
        self._stalled: list[tuple[Saddles, np.ndarray, np.ndarray]] = []
        self._traced = functools.cache(self._trace)

    def crossings(self, kind: str) -> Crossings:
        """In the order of the lines, and along each in the order of the parameter."""
        try:
            with np.errstate(all="ignore"):
                found = ON_BRANCHES[kind](self)
        except CrossingLost as lost:
            raise NoSolution(
                f"a crossing near {self.system.described(*lost.args)} could not be located on its branch. Use a "
                "narrower range in `between`."
            ) from None
        found = found.at(~obstructed(self.system, found.points.p))
        # A crossing is met from both sides, and once more on each branch that a symmetry adds.
        # Of two that are alike, that on the more symmetric branch is the better located.
        s = self.axis.coordinate(found.points)
        x = np.column_stack(
            [np.round(found.points.x, 4), (np.abs(found.points.x) < _ZERO_UNKNOWN).sum(axis=1)]
        ).tolist()
        kept: list[int] = []
        for row in np.lexsort([s, found.line]):
            if not kept or found.line[row] != found.line[kept[-1]] or s[row] - s[kept[-1]] > _SAME_PLACE:
                kept.append(row)
            elif x[row] > x[kept[-1]]:
                kept[-1] = row
        return found.at(np.array(kept, dtype=int))

    def _steps(self, target: Target | None) -> BranchSteps[Saddles]:
        """The steps along all stable branches, or along those that `near` asks for."""
        return self._traced(target)[0]

    def _ends(self, target: Target | None) -> tuple[Crossings, np.ndarray]:
        """Where those branches end, and whether another grows out of each end."""
        if isinstance(ends := self._traced(target)[1], Exception):
            raise ends
        return _together(ends)[:2]

    def _trace(self, target: Target | None) -> tuple[BranchSteps[Saddles], list[Ends] | Exception]:
        """An end that cannot be located fails only the kinds of transition that ask for the ends."""
        seeds = self._seeds(target)
        upwards, reached = self._walked(seeds.points, seeds.line, np.ones(len(seeds.line), dtype=int), seeds)
        rows = np.setdiff1d(np.arange(len(seeds.line)), reached)
        downwards, _ = self._walked(seeds.points.at(rows), seeds.line[rows], np.full(len(rows), -1), seeds)
        steps = newest = joined([upwards, replace(downwards, branch=downwards.branch + len(seeds.line))])
        found: list[Ends] = []
        while True:
            try:
                found.append(ends := _together([self._critical_points(), self._instabilities(newest)]))
            except (NoSolution, CrossingLost) as failure:
                return steps, failure
            is_new = self._is_new(ends, steps, found[:-1]) & (self._is_asked(ends.crossings.others) | (target is None))
            # One that is jumped to may go on in both directions.
            onwards, backwards = np.flatnonzero(is_new), np.flatnonzero(is_new & ~ends.grows)
            if not len(onwards):
                return steps, found
            rows, sides = np.append(onwards, backwards), np.append(ends.onwards[onwards], -ends.onwards[backwards])
            newest, _ = self._walked(
                ends.crossings.others.at(rows), ends.crossings.line[rows], sides.astype(int), seeds
            )
            steps = joined([steps, replace(newest, branch=newest.branch + steps.branch.max(initial=0) + 1)])

    def _is_new(self, ends: Ends, steps: BranchSteps[Saddles], earlier: list[Ends]) -> np.ndarray:
        """Whether the solution beyond each end lies on no branch that has been followed."""
        (line, points, beyond), unsigned = ends.crossings, self.system.unsigned
        s, shapes = self.axis.coordinate(beyond), unsigned(beyond)
        is_new = (beyond.p != points.p).any(axis=1) & (s > 0) & (s < 1)
        for known in (each.crossings for each in earlier):
            is_same = (known.line == line[:, None]) & (
                np.abs(self.axis.coordinate(known.others) - s[:, None]) < _SAME_PLACE
            )
            is_new &= ~is_same.any(axis=1)
        # A branch that ends within a step shows on the side that it came from, which is not where the other grows.
        first, last = self.axis.coordinate(steps.start), self.axis.coordinate(steps.end)
        low, high = np.sort([unsigned(steps.start), unsigned(steps.end)], axis=0)
        for k in np.flatnonzero(is_new):
            is_around = (steps.line == line[k]) & ((first - s[k]) * (last - s[k]) <= 0)
            is_around &= steps.end.is_stable | ((first - s[k]) * ends.onwards[k] > 0)
            is_inside = (low[is_around] - _SAME_BRANCH < shapes[k]) & (shapes[k] < high[is_around] + _SAME_BRANCH)
            is_new[k] = not is_inside.all(axis=1).any() and obstacle(self.system, beyond.p[k]) is None
        return is_new

    def _seeds(self, target: Target | None) -> Seeds:
        """The stable roots at the places of each line."""
        batches: list[tuple[Saddles, np.ndarray, np.ndarray]] = []

        def lowest_f(places: Places) -> np.ndarray:
            p, lowest = self.axis.placed(self.p[places.line], places.s), np.full(len(places.s), np.nan)
            if len(allowed := np.flatnonzero(~obstructed(self.system, p))):
                roots, rows = self._search(p[allowed], target)
                counts = roots.is_stable & (self._is_asked(roots) | (target is None))
                roots, rows = roots.at(counts), allowed[rows[counts]]
                batches.append((roots, places.line[rows], places.s[rows]))
                np.fmin.at(lowest, rows, roots.f)
            elif not batches:
                raise UnsupportedModel(obstacle(self.system, p[0]))
            return lowest

        places = flattened(self._places, self.axis, lowest_f)
        found, lines, s = zip(*batches, strict=True)
        seeds, owner = concatenated(found), places.following(np.concatenate(lines), np.concatenate(s))
        # Of the seeds that a symmetry relates, one is followed: one that is asked for, with positive overlaps.
        order = np.lexsort([*positive_first(seeds.x), ~self._is_asked(seeds)])
        keys = np.column_stack([owner, np.round(seeds.f, 11), np.round(self.system.unsigned(seeds), 6)])
        rows = order[np.unique(keys[order], axis=0, return_index=True)[1]]
        return Seeds(seeds.at(rows), owner[rows], places)

    def _walked(
        self, points: Saddles, line: np.ndarray, side: np.ndarray, seeds: Seeds
    ) -> tuple[BranchSteps[Saddles], np.ndarray]:
        """Follow each point to its side, until its branch ends or reaches a place where a seed takes it over.

        The search can miss a root, above all at low T, so a branch cannot count on a seed at the next place.
        Returns the steps, and the seeds from which nothing new would be seen on the way back. That is not so where a
        mode has come close to 0: a branch that joins another passes the end of that one without a sign.
        """
        places, overlaps = seeds.places, _OVERLAP * seeds.places.spacing()
        after = places.following(line, self.axis.coordinate(points) + side * _AT_A_PLACE)
        branches, goal = np.arange(len(line)), np.where(side > 0, after, after - 1)
        batches, reached = list[BranchSteps[Saddles]](), []
        while len(branches) or not batches:
            is_inside = (goal[branches] >= 0) & (goal[branches] < len(places.s))
            is_inside &= places.line.take(goal[branches], mode="clip") == line[branches]
            branches, points = branches[is_inside], points.at(is_inside)
            own_line, own_place = line[branches], goal[branches]
            stops = np.clip(places.s[own_place] + side[branches] * overlaps[own_place], 0, 1)
            walk = self.path.followed(points, own_line, stops)
            batches.append(replace(walk.steps, branch=branches[walk.steps.branch]))
            self._stalled.append((walk.last.at(walk.is_lost), own_line[walk.is_lost], side[branches][walk.is_lost]))

            seed = np.where(walk.has_arrived, self._seed_at(seeds, walk.last, own_place), -1)
            is_soft = np.minimum(walk.steps.start.longitudinal, walk.steps.end.longitudinal) < _SOFT
            reached.append(np.delete(seed, walk.steps.branch[is_soft]))
            goes_on = walk.has_arrived & (seed < 0)
            goes_on[goes_on] = ~obstructed(self.system, walk.last.p[goes_on])
            goal[branches] += side[branches]
            branches, points = branches[goes_on], walk.last.at(goes_on)
        return joined(batches), np.concatenate(reached)

    def _seed_at(self, seeds: Seeds, points: Saddles, place: np.ndarray) -> np.ndarray:
        """For each point, a seed at that place which lies on its branch, or else −1."""
        first, last = np.searchsorted(seeds.place, place), np.searchsorted(seeds.place, place, "right")
        shapes, own, found = self.system.unsigned(seeds.points), self.system.unsigned(points), np.full(len(place), -1)
        for number in range((last - first).max(initial=0)):
            seed = np.minimum(first + number, len(shapes) - 1)
            found = np.where((first + number < last) & (largest(shapes[seed] - own) < _SAME_BRANCH), seed, found)
        return found

    def _is_asked(self, points: Saddles) -> np.ndarray:
        return np.isfinite(self._distances(points))

    def _distances(self, points: Saddles) -> np.ndarray:
        return np.zeros(len(points.x)) if self.target is None else self.target.distances(self.system.observe(points))

    def _confirmed(self, found: Crossings, holds: Callable[[Crossings, Saddles, Saddles], np.ndarray]) -> np.ndarray:
        """Which crossings concern the physical solution. `holds` sees that solution below and above each."""
        is_confirmed = np.zeros(len(found.line), dtype=bool)
        for distance in _BESIDE:
            doubtful = found.at(~is_confirmed)
            below, above = (self._physical_beside(doubtful.points, side) for side in (-distance, distance))
            is_confirmed[~is_confirmed] = holds(doubtful, below, above)
        # A metastable mirror image has its crossing beside that of the physical solution, and looks the same.
        points = found.points.at(is_confirmed)
        excess = points.f - self._physical_beside(points, 0).f
        is_confirmed[is_confirmed] = ~(excess > _SAME_F * (np.abs(points.f) + points.p[:, 0]))
        return is_confirmed

    def _physical_beside(self, points: Saddles, offset: float) -> Saddles:
        """The physical solution at this offset in s from each point, or the point itself where there is none."""
        p = self.axis.placed(points.p, self.axis.coordinate(points) + offset)
        found = points.at(np.arange(len(p)))
        for row, roots in enumerate(by_row(*self._search(p, None), len(p)) if len(p) else []):
            if len(roots):
                found.table[row] = self._physical(roots).table[0]
        return found

    def _are_close(self, first: Saddles, second: Saddles, within: float = _CLOSE) -> np.ndarray:
        return largest(self.system.unsigned(first) - self.system.unsigned(second)) < within

    def _replicon(self) -> Crossings:
        return self._on_the_solution(lambda points: points.replicon)

    def _zero_entropy(self) -> Crossings:
        return self._on_the_solution(
            lambda points: self.system.observe(points).get(("entropy", None), np.nan * points.f)
        )

    def _on_the_solution(self, measure: Callable[[Saddles], np.ndarray]) -> Crossings:
        """The zeros on the branch that `near` names, or else where the physical solution changes the measure's sign."""
        points, rows = self.path.zeros(self._steps(self.target), measure)
        found = Crossings(self._steps(self.target).line[rows], points, points)
        found = found.at((points.longitudinal > -_ALL_BUT_STABLE) & self._is_asked(points))
        if self.target is not None:
            return found

        def changes_sign(found: Crossings, below: Saddles, above: Saddles) -> np.ndarray:
            is_there = self._are_close(below, found.points) | self._are_close(above, found.points)
            return is_there & ((measure(below) >= -_ZERO_MEASURE) != (measure(above) >= -_ZERO_MEASURE))

        return found.at(self._confirmed(found, changes_sign))

    def _critical_points(self) -> Ends:
        """A walk stalls where its line passes right through a critical point. The other stalled walks are lost."""
        stalled, lines, sides = zip(*self._stalled, strict=True)
        points, line, side = concatenated(stalled), np.concatenate(lines), np.concatenate(sides)
        self._stalled = []
        is_critical = np.abs(points.longitudinal) < _SINGULAR
        soft = points.at(is_critical)
        successors, grows, _ = self._beyond(soft, self.axis.coordinate(soft), side[is_critical])
        is_critical[is_critical] = grows
        self.lost += zip(line[~is_critical], points.p[~is_critical], strict=True)
        return Ends(Crossings(line[is_critical], soft.at(grows), successors.at(grows)), grows[grows], side[is_critical])

    def _instabilities(self, steps: BranchSteps[Saddles]) -> Ends:
        system = self.system
        points, rows = self.path.zeros(steps, lambda points: points.longitudinal)
        self._check_resolved(points)
        s, before, after = map(self.axis.coordinate, (points, steps.start.at(rows), steps.end.at(rows)))
        onwards = np.sign(np.where(np.abs(s - before) > _AT_A_PLACE, s - before, after - before))
        if isinstance(system, LaplaceSystem) and not system.ansatz.theory.patterns and len(s):
            points, s = self._at_jumps(system, points, s, onwards)
        successors, grows, goes_on = self._beyond(points, s, onwards)
        return Ends(Crossings(steps.line[rows], points, successors).at(~goes_on), grows[~goes_on], onwards[~goes_on])

    def _beyond(self, points: Saddles, s: np.ndarray, onwards: np.ndarray) -> tuple[Saddles, np.ndarray, np.ndarray]:
        """The stable solution beyond each point, whether it grows out of that, and whether the branch just goes on.

        It grows out of the point if it comes ever closer to it on the way there. The transition is then continuous.
        """
        successors, grows = points.at(np.arange(len(s))), np.zeros(len(s), dtype=bool)
        goes_on = np.zeros(len(s), dtype=bool)
        for side in (-1, 1):
            # A branch that grows out of the point is much closer to it at a much smaller distance.
            distances = np.full((2, len(s)), np.nan)
            for distance, offset in zip(distances, _BEYOND, strict=True):
                roots, origins = self._descended(points, self.axis.placed(points.p, s + onwards * offset), side)
                distance[origins] = largest(roots.x - points.x[origins])
            growing = (distances[0] < _SHRUNK * distances[1])[origins]
            better = np.where(grows[origins], growing & self._is_asked(roots), True)
            successors.store(origins[better], roots.at(better))
            grows[origins[growing]] = True
            # A branch that has run into a more symmetric one goes on as that, which finds the point from its own side.
            goes_on[origins] |= (distances[1, origins] < _UNMOVED) & (roots.longitudinal < _SOFT / 100)
        return successors, grows, goes_on & ~grows

    def _descended(self, points: Saddles, p: np.ndarray, side: int) -> tuple[Saddles, np.ndarray]:
        """The stable root at `p` that a push along its softest mode leads each point to, with the row of that point.

        Several modes may turn unstable at once. The first push then ends on a saddle, which gets a push of its own.
        """
        system, rows = self.system, np.arange(len(p))
        found, origins = [points.at(rows[:0])], [rows[:0]]
        for _ in system.unknowns:
            shifted = points.jacobian - points.longitudinal[:, None, None] * np.eye(len(system.unknowns))
            mode = np.linalg.svd(shifted)[2][:, -1] * points.scales
            mode *= np.where(mode.sum(axis=1, keepdims=True) < 0, -1, 1)
            roots, started = system.roots(points.x + side * _PUSH * mode, p[rows])
            is_found = roots.is_stable & system.resolves(roots)
            found.append(roots.at(is_found))
            origins.append(rows[started[is_found]])
            has_moved = largest(roots.x - points.x[started]) > 0
            points, rows = roots.at(~roots.is_stable & has_moved), rows[started[~roots.is_stable & has_moved]]
            if not len(rows):
                break
        return concatenated(found), np.concatenate(origins)

    def _at_jumps(
        self, system: LaplaceSystem, points: Saddles, s: np.ndarray, onwards: np.ndarray
    ) -> tuple[Saddles, np.ndarray]:
        """Without noise an average only jumps, and the Jacobian feels that one difference early. Bisect to the jump."""

        def holds(distance: np.ndarray) -> np.ndarray:
            p = self.axis.placed(points.p, s + onwards * distance)
            return largest(system.points(points.x, p).residual) < _NO_JUMP

        inside, outside = np.zeros(len(s)), np.full(len(s), 2.0**-40)
        for _ in range(40):
            outside[holds(outside)] *= 2
        outside[holds(outside)] = 0
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = np.where(holds(middle), [middle, outside], [inside, middle])
        p = self.axis.placed(points.p, s + onwards * inside)
        return system.points(points.x, p), s + onwards * inside

    def _check_resolved(self, points: Saddles) -> None:
        """A mode is a difference of terms that grow with 1/T, so at very low T rounding can change its sign."""
        if not len((points := points.at(points.p[:, 0] > 0)).x):
            return
        x, p = (np.concatenate([part * (1 + nudge) for nudge in _NUDGES]) for part in (points.x, points.p))
        p[:, 1:] = np.tile(points.p[:, 1:], (len(_NUDGES), 1))  # of the parameters, only T is nudged
        nudged = self.system.points(x, p, clipped=True)
        modes = np.ma.array(nudged.longitudinal, mask=~nudged.is_valid).reshape(len(_NUDGES), -1)
        for row in np.flatnonzero(modes.ptp(axis=0).filled(0) > _MOST_NOISE):
            raise NoSolution(
                f"near {self.system.described(points.p[row])} rounding decides whether a solution is stable, so its "
                "end cannot be located. Use a higher T, or the limit T = 0."
            )

    def _spinodal(self) -> Crossings:
        found, grows = self._ends(self.target)
        return found.at(~grows & self._is_asked(found.points))

    def _continuous(self) -> Crossings:
        found, grows = self._ends(None)
        found = found.at(grows)
        if self.target is not None:
            # Several solutions may grow out of one point, such as one for each pattern.
            is_asked = self._is_asked(found.points) | self._is_asked(found.others)
            rows = np.flatnonzero(~is_asked)
            for row, roots in zip(
                rows,
                by_row(*self._search(found.others.p[rows], self.target), len(rows)) if len(rows) else [],
                strict=True,
            ):
                is_grown = roots.is_stable & self._are_close(roots, found.others.at([row]), _SAME_BRANCH)
                is_asked[row] = (is_grown & self._is_asked(roots)).any()
            return found.at(is_asked)

        def passes_through(found: Crossings, below: Saddles, above: Saddles) -> np.ndarray:
            return self._are_close(below, found.points) & self._are_close(above, found.points)

        return found.at(self._confirmed(found, passes_through))

    def _first_order(self) -> Crossings:
        # Near a tricritical point two phases coexist on a stretch so short that ordinary steps pass over it.
        ends, grows = self._ends(None)
        weak = ends.at(
            ~grows
            & self._are_close(ends.points, ends.others, _WEAK_JUMP)
            & (ends.points.p != ends.others.p).any(axis=1)
        )
        s, beyond = self.axis.coordinate(weak.points), self.axis.coordinate(weak.others)
        back = self.path.followed(
            weak.others, weak.line, np.clip(s + _BACK * np.sign(s - beyond), 0, 1), beside=weak.points
        ).steps
        batches = [back, *(self._steps(target) for target in [None, *filter(None, [self.target])])]
        line, first, second = equal_free_energies(self.system, self.path, batches, self.p)

        found = Crossings(np.tile(line, 2), concatenated([first, second]), concatenated([second, first]))
        if self.target is not None:
            return found.at(self._distances(found.points) < self._distances(found.others))

        def switches(found: Crossings, below: Saddles, above: Saddles) -> np.ndarray:
            upwards = self._are_close(below, found.points) & self._are_close(above, found.others)
            return upwards | (self._are_close(above, found.points) & self._are_close(below, found.others))

        return found.at(np.tile(self._confirmed(Crossings(line, first, second), switches), 2))


ON_BRANCHES: dict[str, Callable[[SaddleBranches], Crossings]] = {
    "spinodal": SaddleBranches._spinodal,
    "replicon": SaddleBranches._replicon,
    "continuous": SaddleBranches._continuous,
    "first_order": SaddleBranches._first_order,
    "zero_entropy": SaddleBranches._zero_entropy,
}

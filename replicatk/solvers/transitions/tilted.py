"""The transitions of the equilibrium at n < 0, where it need not be the lowest root, or any root at all.

It is ranked at some places on a line, and each result is continued to the next place. Where the two differ, one of
three things lies between them, and each is the zero of a smooth function:

- A basin enters a mixture, and its share passes through 0. That is continuous.
- A single basin splits into a mixture, and its anomalous mode passes through 0. That is continuous too.
- The tilt jumps from one maximum to another with the same f. That is of first order.

A stretch that none of these explains is halved.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.numerics.axis import Axis
from replicatk.semantics.parameters import Values
from replicatk.solvers.coefficients import FIRST_PLACES
from replicatk.solvers.equilibrium.choice import choose, reported
from replicatk.solvers.equilibrium.mixtures import STANDARD, Mixture
from replicatk.solvers.equilibrium.phase import SymmetricPhase
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.equilibrium.ranking import Mixed, Ranking
from replicatk.solvers.solution import UNDERCUT, Solution
from replicatk.solvers.transitions.places import flattened_line

# Phases are told apart if a site average or q_diag differs by this much of its range.
DIFFERENT = 0.03
# In typical energies: values of f that are the same, to the accuracy of the search and of a sequence of steps.
_SAME_F, _ROUGH_F = 1e-6, 1e-5
# As shares of the line: the shortest stretch, the longest on which a basin is seen to split, and the distance at
# which the two sides of a jump are looked at.
_SHORTEST, _SPLITTING, _BESIDE = 1e-5, 0.02, 1e-7
# How far f may bend between two places, as a share of itself. That is more than for the roots, since a ranking costs as
# much as hundreds of those, and their branches show a new basin too.
_FLAT = 0.1
# What the equations of a mixture leave of a replicon or an entropy that is 0.
_NOISE = 1e-9
# Where n is varied, the search stops at this share of its lowest value.
_LAST_N = 1e-4


class Change(NamedTuple):
    kind: str
    place: float
    solution: Callable[[], Solution]


class _State(NamedTuple):
    """The replica-symmetric equilibrium at one place. It has no `mark` where there is no stable root."""

    f: float = np.nan
    mark: np.ndarray | None = None
    # Where the basins can be ranked and continued.
    found: Mixture | None = None
    is_known: bool = True

    @property
    def basin_count(self) -> int:
        return 1 if self.found is None else len(self.found.basins.weights)


_UNKNOWN = _State(is_known=False)


class _Lost(Exception):
    """A solution could not be continued."""


class TiltedLine:
    """`at` gives the parameters at each place, and `places` are those with n < 0 at which the search starts."""

    def __init__(
        self, problem: EquilibriumProblem, at: Callable[[float], Values], axis: Axis, places: np.ndarray
    ) -> None:
        self.problem, self.at, self.axis, self.places = problem, at, axis, places
        self._symmetric = replace(problem, breaks=())
        self._ranking = functools.cache(lambda place: Ranking(self._symmetric, at(place)))
        self._state = functools.cache(self._find_state)
        # The places of mixtures, of those among them that hold a glass, and where the equilibrium is not known.
        self._mixed: list[float] = []
        self._glassy: list[float] = []
        self._unknown: list[float] = []
        # The places of jumps between basins that cannot be continued.
        self._jumps: list[float] = []

    @functools.cached_property
    def changes(self) -> list[Change]:
        places = flattened_line(self.places, self.axis, lambda place: self._state(place).f, _FLAT)
        return [change for pair in itertools.pairwise(places) for change in self._between(*pair)]

    def doubts(self, kind: str, found: list[float]) -> list[float]:
        """The places near which a transition of this kind may be missing from those `found`."""
        places = list(self._unknown)
        if kind == "first_order":
            places += [x for x in self._jumps if all(abs(x - place) > 2 * _SHORTEST for place in found)]
        if kind in ("static", "dynamic", "gardner"):
            places += self._mixed
        elif kind != "replicon" and self.problem.breaks != ():
            places += self._glassy
        return places

    def confirms(self, place: float, solution: Solution) -> bool:
        """Whether a transition that was found among the roots is one of the equilibrium."""
        has_steps = solution.steps or (solution.coexisting is not None and solution.coexisting.steps)
        sides = [place] if solution.coexisting is None else [place - _BESIDE, place + _BESIDE]
        states = [self._unranked(self.problem, side) if has_steps else self._state(side) for side in sides]
        self._unknown += [side for side, state in zip(sides, states, strict=True) if not state.is_known]
        allowed = _ROUGH_F * self._ranking(sides[0]).energy.scale
        # Without a stable root there is nothing to compare with, and the f of the state is NaN.
        return all(x.is_known and x.basin_count == 1 and not abs(x.f - solution.f) > allowed for x in states)

    def _find_state(self, place: float) -> _State:
        ranking = self._ranking(place)
        try:
            self.problem.check(self.at(place))
            if not (ranking.applies and ranking.values[T] and (ranking.tilted_roots or not ranking.has_couplings)):
                return self._unranked(self._symmetric, place)
            phase = ranking.equilibrium
            if isinstance(phase, SymmetricPhase) and "anomalous" in phase.solution().instabilities:
                return _UNKNOWN  # it has split, but gains too little by that for the search to see
            start = (
                None
                if phase is None
                else ranking.basin(phase)
                if isinstance(phase, SymmetricPhase)
                else phase.found.basins
            )
            found = None if start is None else ranking.equations(STANDARD).solved(start)
        except UnsupportedModel:  # f does not exist on this part of the line
            return _State()
        except NoSolution:
            found = None
        if found is None:
            return _UNKNOWN
        averages, overlaps, weights = found.basins
        sizes = np.abs(ranking.equations(STANDARD).table.functions).max(axis=(0, 2)) + 1e-300
        mark = weights @ np.abs(averages) / sizes
        q = weights @ overlaps.diagonal() / sizes[-1]
        return _State(found.f, np.append(np.sort(mark[ranking.energy.curved]), [mark[-1], q]), found)

    def _unranked(self, problem: EquilibriumProblem, place: float) -> _State:
        """What `rk.solve` gives, if it vouches for that."""
        values = self.at(place)
        try:
            choice = choose(problem, values, _ROUGH_F / 10)
        except NoSolution:
            return _State() if problem.breaks == () else _UNKNOWN
        try:
            solution = reported(problem, values, choice)
        except NoSolution:
            return _UNKNOWN
        if {UNDERCUT, "anomalous"} & set(solution.instabilities):
            return _UNKNOWN
        if not (isinstance(root := choice.phase, SymmetricPhase) and root.points.is_stable[0]):
            return _State(solution.f if problem.breaks != () else np.nan)
        return _State(solution.f, root.system.unsigned(root.points)[0])

    def _between(self, low: float, high: float) -> Iterator[Change]:
        first, last = self._state(low), self._state(high)
        self._note(low, high)
        if first.mark is None or last.mark is None:
            return
        is_close = first.basin_count == last.basin_count and np.abs(first.mark - last.mark).max(initial=0) < DIFFERENT
        # The search can fail right beside a transition, so there are other places to cut at.
        cuts = [low + share * (high - low) for share in (0.5, 0.3, 0.7)]
        if first.found is not None and last.found is not None:
            arrivals = [self._arrives(first.found, high), self._arrives(last.found, low)]
            if all(arrivals):
                yield from self._within_a_mixture(first.found, low, high)
                return
            is_close &= any(arrivals)  # as where one root grows out of another, which its branch shows
            with contextlib.suppress(_Lost):
                change, f = self._explained(low, high)
                # At the point where a basin splits, the search cannot tell the two phases apart.
                is_short = change is not None and change.kind == "continuous" and high - low < _SPLITTING
                if change is not None and (is_short or abs(self._state(change.place).f - f) < self._tie(low)):
                    yield change
                    return
                if change is not None and low + _SHORTEST / 4 < change.place < high - _SHORTEST / 4:
                    cuts, is_close = [change.place, *cuts], False  # another phase lies there, however narrow it is
        elif first.found is not last.found:  # only one of the two has been ranked, and their marks differ in kind
            is_close = first.basin_count == last.basin_count
        if is_close:
            return
        if high - low < _SHORTEST:
            (self._jumps if first.basin_count == last.basin_count == 1 else self._unknown).append(low)
            return
        cut = next((place for place in cuts if self._state(place).is_known), cuts[0])
        yield from self._between(low, cut)
        yield from self._between(cut, high)

    def _note(self, *places: float) -> None:
        for place in places:
            state = self._state(place)
            if not state.is_known:
                self._unknown.append(place)
            elif state.found is not None and state.basin_count > 1:
                self._mixed.append(place)
                self._glassy += [place] if state.found.replicon < 0 else []

    def _tie(self, place: float) -> float:
        return _SAME_F * self._ranking(place).energy.scale

    def _tried(self, found: Mixture, place: float) -> Mixture | None:
        """None also if two basins merge on the way, since they then tie at any shares."""
        equations = self._ranking(place).equations(STANDARD)
        there = equations.tied(found.basins)
        return None if there is None or equations.repeated(there.basins) else there

    def _continued(self, found: Mixture, place: float) -> Mixture:
        if (there := self._tried(found, place)) is None:
            raise _Lost
        return there

    def _arrives(self, start: Mixture, place: float) -> bool:
        """Whether it is the equilibrium at that place, once it is continued there."""
        found, state = self._tried(start, place), self._state(place)
        if found is None or len(found.basins.weights) != state.basin_count or found.basins.weights.min() <= 0:
            return False
        return abs(found.f - state.f) < self._tie(place)

    def _explained(self, low: float, high: float) -> tuple[Change | None, float]:
        """The one transition that would lead from one end to the other, and the f there."""
        ends = [found for place in (low, high) if (found := self._state(place).found) is not None]
        fewer, more = sorted(ends, key=lambda found: len(found.basins.weights))
        has_more = len(more.basins.weights) > len(fewer.basins.weights)
        if has_more and (onset := self._onset(fewer, more, low, high)) is not None:
            there = self._continued(fewer, onset)
            return Change("continuous", onset, functools.partial(self._solution, there, onset)), there.f
        place = _zero(lambda x: self._continued(fewer, x).f - self._continued(more, x).f, low, high, self._tie(low))
        if place is None:
            return None, np.nan
        both = [self._continued(found, place) for found in ends]
        if min(found.basins.weights.min() for found in both) <= 0:
            return None, np.nan

        def solution() -> Solution:
            return replace(self._solution(both[0], place), coexisting=self._solution(both[1], place))

        return Change("first_order", place, solution), both[0].f

    def _onset(self, fewer: Mixture, more: Mixture, low: float, high: float) -> float | None:
        if len(fewer.basins.weights) == 1 and high - low < _SPLITTING:

            def anomalous(place: float) -> float:
                return self._solution(self._continued(fewer, place), place).values.get("anomalous", 1.0)

            if (place := _zero(anomalous, low, high)) is not None:
                return place
        place = _zero(lambda x: self._continued(more, x).basins.weights.min(), low, high)
        if place is None or abs(self._continued(more, place).f - self._continued(fewer, place).f) > self._tie(place):
            return None
        return place

    def _within_a_mixture(self, found: Mixture, low: float, high: float) -> Iterator[Change]:
        """Those of a single basin are found on the branches of its root."""
        measures: dict[str, Callable[[Mixture], float]] = {
            "replicon": lambda mixture: mixture.replicon,
            "zero_entropy": lambda mixture: mixture.energy - mixture.f,
        }
        for kind, measure in measures.items() if len(found.basins.weights) > 1 else ():
            try:
                place = _zero(lambda x, of=measure: of(self._continued(found, x)), low, high, _NOISE)  # type: ignore[misc]
                if place is not None:
                    yield Change(kind, place, functools.partial(self._solution, self._continued(found, place), place))
            except _Lost:
                self._unknown.append(low)

    def _solution(self, found: Mixture, place: float) -> Solution:
        phase: SymmetricPhase | Mixed | None = self._ranking(place).phase(found, may_turn=False)
        if phase is None:
            raise self._ranking(place).refusal()
        return phase.solution()


def _zero(function: Callable[[float], float], low: float, high: float, noise: float = 0.0) -> float | None:
    """Of a function that has opposite signs at the ends, beyond its noise."""
    function = functools.cache(function)
    if function(low) * function(high) >= 0 or min(abs(function(low)), abs(function(high))) < noise / 100:
        return None
    return float(brentq(function, low, high, xtol=1e-12))


def tilted_line(
    problem: EquilibriumProblem, at: Callable[[float], Values], axis: Axis, places: np.ndarray
) -> TiltedLine | None:
    """The part of a line with n < 0, or None if the lowest f wins on all of it."""
    first, last = at(places[0])[n], at(places[-1])[n]
    if problem.target is not None or min(first, last) >= 0:
        return None
    if last >= 0:  # n is varied. A mixture narrows with |n|, so the search stops short of 0.
        end = brentq(lambda place: at(place)[n] - _LAST_N * first, places[0], places[-1])
        places = np.union1d(end * FIRST_PLACES, np.setdiff1d(places[places < end], FIRST_PLACES))
    if not any(Ranking(problem, at(place)).is_needed for place in places):
        return None
    return TiltedLine(problem, at, axis, places)

"""First-order transitions between phases that need not have the same number of steps.

The lowest f wins here. At n < 0, `tilted.py` decides which of them concern the equilibrium.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import UnsupportedModel
from replicatk.numerics.axis import Axis
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.phase import Phase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.places import flattened_line
from replicatk.solvers.transitions.tilted import DIFFERENT

# The accuracy of f while a jump is sought, and while it is located.
_ROUGH, _FINE = 1e-4, 1e-8
# As a share of the range: a change within so short a stretch, without two phases on it, is continuous.
_SHORTEST = 1e-4
# As a share of f, what rounding leaves of the difference between two phases that tie.
_TIE = 1e-11
# Where two mirror images have the same f, the search lists only one. It lists both at one of these distances.
_NUDGES = (0, 1e-10, 1e-9, 1e-8)

Change = tuple[float, Callable[[], Solution]]


class _PhasesAt:
    """The phases at one point, from the lowest f up."""

    def __init__(self, problem: EquilibriumProblem, values: Values, tol: float) -> None:
        self.search = Phases(problem.for_any_phase, values, tol)
        try:
            problem.check(values)
            self.phases = sorted(self.search.all(), key=lambda phase: phase.f)
        except UnsupportedModel:  # f does not exist on this part of the line
            self.phases = []

    @property
    def lowest_f(self) -> float:
        return self.phases[0].f if self.phases else np.nan

    def lowest(self, signed: bool) -> np.ndarray:
        return self.search.mark(self.phases[0], signed)

    def closest(self, mark: np.ndarray, signed: bool) -> int:
        return int(np.argmin([_apart(mark, self.search.mark(phase, signed)) for phase in self.phases]))


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).max(initial=0))


class _Changes:
    """`signed` says whether phases count as different if only the signs or the order of their averages are."""

    def __init__(self, problem: EquilibriumProblem, at: Callable[[float], Values]) -> None:
        self.problem, self.at = problem, at
        self.rough = functools.cache(lambda place: _PhasesAt(problem, at(place), _ROUGH))
        self.fine = functools.cache(lambda place: _PhasesAt(problem, at(place), _FINE))

    def between(self, low: float, high: float) -> Change | None:
        """Signs come second, since the search may pick either of two phases that a symmetry relates."""
        for signed in (False, True):
            if (jump := self._jump(low, high, signed)) and (change := self._located(*jump, signed)):
                return change
        return None

    def _size(self, low: float, high: float, signed: bool) -> float:
        return _apart(self.rough(low).lowest(signed), self.rough(high).lowest(signed))

    def _jump(self, low: float, high: float, signed: bool) -> tuple[float, float] | None:
        """Halve a stretch until it is no more than continuous, or both phases exist at both its ends."""
        first, last = self.rough(low), self.rough(high)
        if not (first.phases and last.phases) or self._size(low, high, signed) < DIFFERENT:
            return None
        if first.closest(last.lowest(signed), signed) and last.closest(first.lowest(signed), signed):
            return low, high
        if high - low < _SHORTEST or not self.rough(middle := (low + high) / 2).phases:
            return None
        if self._size(low, middle, signed) >= self._size(middle, high, signed):
            return self._jump(low, middle, signed)
        return self._jump(middle, high, signed)

    def _located(self, low: float, high: float, signed: bool) -> Change | None:
        marks = [self.rough(end).lowest(signed) for end in (low, high)]

        def both(place: float) -> list[Phase]:
            return [self.fine(place).phases[self.fine(place).closest(mark, signed)] for mark in marks]

        def difference(place: float) -> float:
            first, second = both(place)
            return 0.0 if abs(first.f - second.f) < _TIE * abs(first.f) else first.f - second.f

        if difference(low) * difference(high) > 0:
            return None
        place = brentq(difference, low, high, xtol=1e-10 if self.problem.breaks else _FINE)
        for nudge in _NUDGES if signed else _NUDGES[:1]:
            asked = Phases(self.problem, self.at(place + nudge))
            first, second = sorted(both(place + nudge), key=asked.distance)
            if first is not second and np.isfinite(asked.distance(first)):
                return place, functools.partial(_coexisting, asked, first, second)
        return None


def changes_of_phase(
    problem: EquilibriumProblem, axis: Axis, at: Callable[[float], Values], places: np.ndarray
) -> Iterator[Change]:
    """Where the best phase gives way to another with the same f. One of the two must be what `near` asks for."""
    changes = _Changes(problem, at)
    places = flattened_line(places, axis, lambda place: changes.rough(place).lowest_f)
    return filter(None, itertools.starmap(changes.between, itertools.pairwise(places)))


def _coexisting(phases: Phases, first: Phase, second: Phase) -> Solution:
    return replace(phases.solution(first), coexisting=phases.solution(second))

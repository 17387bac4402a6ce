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
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.phase import Phase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.tilted import DIFFERENT


class _PhasesAt:
    """The phases at one point, from the lowest f up."""

    def __init__(self, problem: Problem, values: Values, tol: float) -> None:
        self.search = Phases(problem.for_any_phase, values, tol)
        try:
            problem.check(values)
            self.phases = sorted(self.search.all(), key=lambda phase: phase.f)
        except UnsupportedModel:  # f does not exist on this part of the line
            self.phases = []
        self.marks = [self.search.mark(phase) for phase in self.phases]

    def closest(self, mark: np.ndarray) -> int:
        return int(np.argmin([_apart(mark, other) for other in self.marks]))


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).max(initial=0))


def changes_of_phase(
    problem: Problem, at: Callable[[float], Values], places: np.ndarray
) -> Iterator[tuple[float, Callable[[], Solution]]]:
    """Where the best phase gives way to another with the same f. One of the two must be what `near` asks for."""
    rough, fine = (functools.cache(lambda place, tol=tol: _PhasesAt(problem, at(place), tol)) for tol in (1e-4, 1e-8))

    def jumps(low: float, high: float) -> Iterator[tuple[float, float]]:
        """Halve a stretch until it is no more than continuous, or both phases exist at both its ends."""
        ends = rough(low), rough(high)
        if not all(end.phases for end in ends) or _apart(ends[0].marks[0], ends[1].marks[0]) < DIFFERENT:
            return
        if ends[0].closest(ends[1].marks[0]) and ends[1].closest(ends[0].marks[0]):
            yield low, high
        elif high - low > 1e-4 and rough(middle := (low + high) / 2).phases:
            halves = [(low, middle), (middle, high)]
            yield from jumps(*max(halves, key=lambda half: _apart(*(rough(end).marks[0] for end in half))))

    def crossing(low: float, high: float) -> Iterator[tuple[float, Callable[[], Solution]]]:
        def both(place: float) -> list[Phase]:
            return [fine(place).phases[fine(place).closest(rough(end).marks[0])] for end in (low, high)]

        def difference(place: float) -> float:
            first, second = both(place)
            return 0.0 if abs(first.f - second.f) < 1e-11 * abs(first.f) else first.f - second.f

        if difference(low) * difference(high) <= 0:
            place = brentq(difference, low, high, xtol=1e-10 if problem.breaks else 1e-8)
            asked = Phases(problem, at(place))
            first, second = sorted(both(place), key=asked.distance)
            if first is not second and np.isfinite(asked.distance(first)):
                yield place, functools.partial(_coexisting, asked, first, second)

    return (found for pair in itertools.pairwise(places) for jump in jumps(*pair) for found in crossing(*jump))


def _coexisting(phases: Phases, first: Phase, second: Phase) -> Solution:
    return replace(phases.solution(first), coexisting=phases.solution(second))

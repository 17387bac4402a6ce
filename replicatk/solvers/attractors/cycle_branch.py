"""A stable cycle as one parameter changes, up to where it ends.

Steps in the parameter are halved wherever no stable cycle is found beside the last. An end counts only if the cycles
before it show its cause. Where that is a bifurcation of a fixed point, the end is located as that bifurcation.
"""

import functools
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution
from replicatk.numerics.axis import Axis
from replicatk.numerics.equations import Points
from replicatk.solvers.attractors.branches import FixedPointBranches
from replicatk.solvers.attractors.cycles import COARSE, Cycles, PeriodicSolution
from replicatk.solvers.attractors.equations import RateEquations
from replicatk.solvers.coefficients import spread_places

# In the axis' coordinate s.
_LONGEST_STEP, _SHORTEST_STEP = 1 / 24, 1e-9
# A bifurcation of fixed points is looked for once the cycles point to an end that is this close in s.
_CLOSE = 1e-3
# That bifurcation is the end if its distance is the foreseen one within this share, which leaves room for curvature,
# and if the cycle passes it this closely in natural units.
_FORESIGHT, _NEARBY = 0.2, 0.2
# A smaller relative change from one cycle to the next may come from the mesh, and points to no end.
_LEAST_TREND = 1e-6
# A step may change the period by this factor, and each state by this share of the swing. More may be another cycle.
_STRETCH, _MOVE = 1.6, 0.4
# At the last cycle before a loss of stability, a multiplier is this close to the unit circle.
_CRITICAL = 0.02
# As a share of its swing. A stable cycle passes a saddle within about the square root of its last step in s.
_TOUCHING = 1e-3
# How far in s beyond the last cycle the motion is run, if that shows no cause of its end.
_BEYOND = 1e-6
_MOST_STEPS = 1000
# In s, what rounding leaves between the last step and its stop.
_ARRIVED = 1e-12
# The points of a map's cycle have merged into a shorter cycle if their least gap falls by this factor in one step.
_MERGED = 4


class CycleStep(NamedTuple):
    place: float
    cycle: PeriodicSolution


class End(NamedTuple):
    """It has the fixed point at which the cycle ends, or else the last cycle."""

    place: float
    cause: str
    last: Points | PeriodicSolution


class CycleBranch:
    """The cycle of `first`, followed to both sides along the line `p`."""

    def __init__(
        self, equations: RateEquations, axis: Axis, p: np.ndarray, symmetries: np.ndarray, first: CycleStep
    ) -> None:
        self.equations, self.axis, self.p, self.symmetries = equations, axis, p, symmetries
        self.steps, self.ends = [first], list[End]()
        for stop in (0.0, 1.0):
            self.steps.reverse()
            if (end := self._follow(stop)) is not None:
                self.ends.append(end)

    def row(self, place: float) -> np.ndarray:
        return self.axis.placed(self.p[None], place)[0]

    def _next(self, place: float, last: PeriodicSolution) -> PeriodicSolution | None:
        """The cycle beside the last one, if it is stable."""
        cycles = Cycles(self.equations, self.row(place), self.symmetries)
        cycle = cycles.beside(last.orbit, COARSE / 10)
        return cycle if cycle is not None and cycle.largest_multiplier < 1 and _are_alike(last, cycle) else None

    def _follow(self, stop: float) -> End | None:
        own = [self.steps[-1]]
        direction, length, has_failed = np.sign(stop - own[0].place), _LONGEST_STEP / 4, False
        nearby = functools.cache(self._bifurcations_near)
        for _ in range(_MOST_STEPS):
            now = own[-1]
            if abs(stop - now.place) < _ARRIVED:
                return None
            if length < _SHORTEST_STEP:
                return self._end_at(own)
            for cause, ahead in _foreseen(own, direction).items():
                length = min(length, max(0.5 * ahead, _SHORTEST_STEP))
                if ahead < _CLOSE:
                    self._latest = now
                    for kind, place, point in nearby(cause):
                        is_as_foreseen = abs(direction * (place - now.place) - ahead) < _FORESIGHT * ahead
                        if is_as_foreseen and _passes(now.cycle, point):
                            return End(place, kind if cause == "shrinks" else "infinite period", point)
            place = now.place + direction * min(length, abs(stop - now.place))
            if (cycle := self._next(place, now.cycle)) is None:
                length, has_failed = length / 2, True
                continue
            own.append(CycleStep(place, cycle))
            self.steps.append(own[-1])
            length = length / 2 if has_failed else min(2 * length, _LONGEST_STEP)
            has_failed = False
        raise self._lost(own[-1])

    def _bifurcations_near(self, cause: str) -> list[tuple[str, float, Points]]:
        """On the branch at the centre of a shrinking cycle, or on that beside the slowest point of a slowing one."""
        place, cycle = self._latest
        x = self._slowest_state(self._latest) if cause == "slows" else cycle.orbit.points.mean(axis=0)
        ends = [float(self.axis.value(np.clip(place + side * 3 * _CLOSE, 0, 1))) for side in (-1, 1)]
        local = Axis(self.axis.column, *ends)
        found = FixedPointBranches(
            self.equations, local, self.p[None], dict(enumerate(x)), spread_places(3)
        ).bifurcations
        kinds = ("fold", "continuous") if cause == "slows" else ("hopf", "flip")
        return [(x.kind, float(self.axis.coordinate(x.point)[0]), x.point) for x in found if x.kind in kinds]

    def _end_at(self, own: list[CycleStep]) -> End:
        """No step succeeds from the last of these."""
        place, cycle = own[-1]
        if cycle.largest_multiplier > 1 - _CRITICAL:
            critical = cycle.multipliers[np.abs(cycle.multipliers).argmax()]
            real = "period doubling" if critical.real < 0 else "fold or branch point of cycles"
            return End(place, "torus" if abs(critical.imag) > _CRITICAL else real, cycle)
        if self._touches_a_saddle(own[-1]):
            return End(place, "infinite period", cycle)
        if len(own) > 1 and self._is_left_behind(cycle, place + np.sign(place - own[0].place) * _BEYOND):
            return End(place, "explosion", cycle)
        raise self._lost(own[-1])

    def _slowest_state(self, step: CycleStep) -> np.ndarray:
        points = step.cycle.orbit.points
        rates = self.equations.rates(self.equations.arguments(points, self.row(step.place)))
        return points[np.abs(rates).max(axis=1).argmin()]

    def _touches_a_saddle(self, step: CycleStep) -> bool:
        x, solver = self._slowest_state(step), self.equations.solver(self.symmetries)
        roots, _ = solver.roots(x[None], self.row(step.place), seeks_stable=False)
        return bool((np.abs(roots.x - x).max(axis=1) < _TOUCHING * step.cycle.swing).any())

    def _is_left_behind(self, cycle: PeriodicSolution, place: float) -> bool:
        """Whether the motion runs from this cycle to a fixed point, or to a cycle that is nothing like it.

        With fast and slow variables, a cycle changes altogether within a range that no step resolves: a canard.
        """
        found = Cycles(self.equations, self.row(place), self.symmetries).approached_from(cycle.orbit.starts[0])
        return not _are_alike(cycle, found) if isinstance(found, PeriodicSolution) else found is not None

    def _lost(self, last: CycleStep) -> NoSolution:
        return NoSolution(
            f"the cycle could not be followed beyond the value {self.axis.value(last.place):.8g} of the varied "
            f"parameter, where its period is {last.cycle.orbit.period:.6g} and it is still stable. Let `between` end "
            "before that."
        )


def _are_alike(last: PeriodicSolution, cycle: PeriodicSolution) -> bool:
    before, after = (np.array([x.orbit.points.min(axis=0), x.orbit.points.max(axis=0)]) for x in (last, cycle))
    is_as_long = 1 / _STRETCH < cycle.orbit.period / last.orbit.period < _STRETCH
    if cycle.orbit.is_map:
        is_as_long = _least_gap(cycle) > _least_gap(last) / _MERGED
    return bool(is_as_long and np.abs(after - before).max() < _MOVE * max(last.swing, cycle.swing))


def _least_gap(cycle: PeriodicSolution) -> float:
    points = cycle.orbit.points
    return float(np.abs(points[1:] - points[0]).max(axis=1).min())


def _foreseen(own: list[CycleStep], direction: float) -> dict[str, float]:
    """How far ahead the square of the swing or of the frequency would vanish, if it went on as in the last step.

    The first does so linearly at a Hopf point or a flip, and the second where a fold appears on the cycle.
    """
    if len(own) < 2:
        return {}
    (before, first), (now, second) = own[-2:]
    ratios = {"shrinks": (first.swing / second.swing) ** 2, "slows": (second.orbit.period / first.orbit.period) ** 2}
    return {
        cause: direction * (now - before) / (ratio - 1) for cause, ratio in ratios.items() if ratio > 1 + _LEAST_TREND
    }


def _passes(cycle: PeriodicSolution, point: Points) -> bool:
    """Whether the cycle is close to this fixed point, as it must be shortly before it ends there."""
    return bool(np.abs((cycle.orbit.points - point.x) / point.scales).max(axis=1).min() < _NEARBY)

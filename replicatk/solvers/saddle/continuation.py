"""Following solutions as one parameter changes, many at a time.

A step holds either the parameter fixed, or the distance along the branch in the unknowns. The second takes it
through a fold, however sharp. Whenever a step fails, the other kind is tried.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.saddle.newton import NOISE, solved
from replicatk.solvers.saddle.search import MARGINAL
from replicatk.solvers.saddle.system import Points, SaddleSystem, concatenated

_LONGEST_STEP = 1 / 24
_LONGEST_MOVE = 0.08
_MAX_STEPS = 1000
_POSITIVE = 1e-11
_BRACKET = 2e-10


@dataclass(frozen=True)
class Axis:
    """The varied parameter, as a coordinate s from 0 to 1. It is logarithmic if the range spans decades."""

    column: int
    low: float
    high: float

    @property
    def _is_logarithmic(self) -> bool:
        return 0 < 30 * self.low < self.high

    def placed(self, p: np.ndarray, s: np.ndarray | float) -> np.ndarray:
        p = p.copy()
        p[:, self.column] = (
            self.low * (self.high / self.low) ** s if self._is_logarithmic else self.low + (self.high - self.low) * s
        )
        return p

    def coordinate(self, points: Points) -> np.ndarray:
        value = points.p[:, self.column]
        if self._is_logarithmic:
            return np.log(value / self.low) / np.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


class Steps(NamedTuple):
    """Steps along branches, from `start` to `end`. `normal` is what each step held fixed: (x, s)·normal."""

    branch: np.ndarray
    start: Points
    end: Points
    normal: np.ndarray

    def at(self, rows: np.ndarray) -> "Steps":
        return Steps(self.branch[rows], self.start.at(rows), self.end.at(rows), self.normal[rows])


class Continuation:
    def __init__(self, system: SaddleSystem, axis: Axis) -> None:
        self.system, self.axis = system, axis

    def _drift(self, points: Points) -> np.ndarray:
        """∂residual/∂s, by a difference towards the middle of the range."""
        s = self.axis.coordinate(points)
        step = np.where(s < 0.5, 1e-8, -1e-8)
        moved = (
            self.system.run(self.system.residuals, points.x, self.axis.placed(points.p, s + step))
            if points.x.size
            else points.x
        )
        return np.nan_to_num((moved - points.residual) / step[:, None])

    def corrected(
        self, x: np.ndarray, s: np.ndarray, p: np.ndarray, normal: np.ndarray, iterations: int = 8
    ) -> tuple[Points, np.ndarray]:
        """Newton's method from (x, s), at right angles to `normal`. Returns the points, and which have converged."""
        system, size = self.system, x.shape[1]
        square, s = system.largest_square(p), s.copy()
        points = system.points(system.clipped(x, square), self.axis.placed(p, s))
        scales = np.column_stack([system.scales(x, square), np.ones(len(x))])
        unit = normal / np.linalg.norm(normal, axis=1, keepdims=True)
        converged, rows = np.zeros(len(x), dtype=bool), np.flatnonzero(points.is_valid)
        for _ in range(iterations):
            if not len(rows):
                break
            now = points.at(rows)
            matrix = np.zeros((len(rows), size + 1, size + 1))
            matrix[:, :size, :size], matrix[:, size] = now.jacobian, unit[rows]
            free = normal[rows, -1] == 0
            matrix[free, :size, size] = self._drift(now.at(free))
            step = -solved(matrix, np.column_stack([now.residual, np.zeros(len(rows))]), NOISE)
            step[(np.abs(now.residual) <= 1e-15 * np.abs(now.x)).all(axis=1)] = 0
            length = np.abs(step / scales[rows]).max(axis=1)
            s[rows] += np.where(length < 0.3, step[:, -1], 0)
            new = system.points(system.clipped(now.x + step[:, :-1], square[rows]), self.axis.placed(now.p, s[rows]))
            points.store(rows, new)
            misfit = np.abs(new.residual / scales[rows, :-1]).max(axis=1, initial=0)
            # The error left is about the step squared, over the softest mode.
            softness = np.where(free, 1, np.abs(new.modes).min(axis=1, initial=1))
            converged[rows] = new.is_valid & (length**2 <= 1e-15 * softness) & (misfit < 1e-11)
            rows = rows[new.is_valid & ~converged[rows] & (length < 0.3)]
        return points, converged

    def followed(self, seeds: Points, stops: np.ndarray) -> Steps:
        """Follow each stable seed towards s = its stop, and one step past the point where it turns unstable."""
        current, branch = seeds, np.arange(len(seeds.x))
        direction = np.sign(stops - self.axis.coordinate(seeds))
        length, failures = np.full(len(branch), _LONGEST_STEP), np.zeros(len(branch), dtype=int)
        slope = self._slope(current)
        none = branch[:0]
        steps = [Steps(none, seeds.at(none), seeds.at(none), np.empty((0, seeds.x.shape[1] + 1)))]
        for _ in range(_MAX_STEPS):
            if not len(branch):
                return Steps(
                    *(
                        concatenated(part) if isinstance(part[0], Points) else np.concatenate(part)
                        for part in zip(*steps, strict=True)
                    )
                )
            s, scales = (
                self.axis.coordinate(current),
                self.system.scales(current.x, self.system.largest_square(current.p)),
            )
            speed = np.abs(slope / scales).max(axis=1, initial=0)
            remaining = np.abs(stops[branch] - s)
            length = np.minimum(length, np.minimum(remaining, _LONGEST_MOVE / np.maximum(speed, 1e-300)))
            along = (failures % 2 == 1) & (speed * length > 1e-12)
            normal = np.column_stack([along[:, None] * slope / scales**2, ~along])
            move = direction[branch] * length
            guess = current.x + move[:, None] * slope
            new, accepted = self.corrected(guess, s + move, current.p, normal)
            # A long correction may have landed on another branch. So may a step in s that arrives on an unstable one.
            accepted &= (
                np.abs((new.x - guess) / scales).max(axis=1, initial=0) < 0.5 * speed * length + 0.1 * length + 1e-9
            )
            accepted &= np.abs(self.axis.coordinate(new) - s - move) < 4 * length
            new_slope = self._slope(new)
            turned = (new_slope * slope / scales**2).sum(axis=1) < 0
            accepted &= along | ~turned | (new.longitudinal >= -MARGINAL) | (speed < 1e-3) | (length < 1e-9)
            steps.append(Steps(branch, current, new, normal).at(np.flatnonzero(accepted)))

            current, slope = current.replaced(accepted, new), np.where(accepted[:, None], new_slope, slope)
            length = np.where(
                accepted, np.minimum(2 * length, _LONGEST_STEP), np.where(failures % 2, length / 3, length)
            )
            failures = np.where(accepted, 0, failures + 1)
            ahead = direction[branch] * (stops[branch] - self.axis.coordinate(current))
            # A branch can be singular at the end of the range, as at α = 0, and is not chased all the way there.
            alive = (ahead > np.where(accepted, 1e-12, 1e-6)) & (current.longitudinal >= -MARGINAL) & (length > 1e-11)
            current, branch, slope, length, failures = (
                current.at(alive),
                branch[alive],
                slope[alive],
                length[alive],
                failures[alive],
            )
        raise NoSolution(f"a branch could not be followed in {_MAX_STEPS} steps. Use a narrower range in `between`.")

    def _slope(self, points: Points) -> np.ndarray:
        """dx/ds."""
        return np.nan_to_num(-solved(points.jacobian, self._drift(points)))

    def zeros(self, steps: Steps, measure: Callable[[Points], np.ndarray]) -> tuple[Points, np.ndarray]:
        """Where `measure` changes sign within a step, and the row of that step."""
        before, after = measure(steps.start), measure(steps.end)
        # A measure that only touches zero from below, or stays there, has no crossing.
        rows = np.flatnonzero((before > _POSITIVE) != (after > _POSITIVE))
        steps = steps.at(rows)
        start, end = (np.column_stack([side.x, self.axis.coordinate(side)]) for side in (steps.start, steps.end))
        found = steps.start.at(np.arange(len(rows)))

        def at_fraction(fraction: np.ndarray, active: np.ndarray) -> np.ndarray:
            guess = start[active] + fraction[:, None] * (end - start)[active]
            points, converged = self.corrected(
                guess[:, :-1], guess[:, -1], steps.start.p[active], steps.normal[active], 50
            )
            found.store(active, points)
            # At a bifurcation the equations are singular: Newton's method is slow, and a small residual is all that can be had.
            return np.where(
                converged | (np.abs(points.residual).max(axis=1, initial=0) < 1e-11), measure(points), np.nan
            )

        if not bracketed(at_fraction, before[rows], after[rows]).all():
            raise NoSolution("a crossing could not be located on its branch. Use a narrower range in `between`.")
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
        share = np.clip(share, _BRACKET / 2 / np.abs(a - b), 1)
        c = (b + share * (a - b))[rows]
        fc = function(c, rows)
        crossed = fc * fb[rows] < 0
        weight = np.where(1 - fc / fb[rows] > 0, 1 - fc / fb[rows], 0.5)
        a[rows], fa[rows] = np.where(crossed, b[rows], a[rows]), np.where(crossed, fb[rows], fa[rows] * weight)
        b[rows], fb[rows] = c, fc
        converged[rows] = np.isfinite(fc) & ((np.abs(a - b)[rows] < _BRACKET) | (fa[rows] * fc >= 0))
        rows = rows[np.isfinite(fc) & ~converged[rows]]
    return converged

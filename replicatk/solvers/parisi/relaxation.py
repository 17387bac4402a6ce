"""From a start to a stable solution with the same number of steps, or with fewer if some of them merge.

The residuals define a flow that raises f in the overlaps and the breaks, and lowers it in the site averages. Each
step is one of implicit Euler along that flow, as long as it can be, so that the last ones are Newton's.
"""

from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from replicatk.numerics.floats import TINY

_MAX_ITERATIONS = 80
# A gap that has fallen to this share of its largest value counts as closed.
_CLOSED = 1e-3
# A mode that comes from differences is not known to be negative above minus this.
_MARGINAL = 1e-7
# Lengths of steps, in the units of `Movable.length`. Below the first the flow is linear, so a step that fails there is
# lost in rounding. The others end the search, as the error after one more step of Newton's is their square.
_SHORT, _ROUGH, _CONVERGED = 2e-3, 1e-3, 1e-9
# A step's bend is its first correction as a share of its length. Below these the next step may be much longer, and the
# Jacobian may be used again.
_STRAIGHT, _LINEAR = 0.4, 0.1
# The factors by which the radius of a step changes after a failure or a straight step, and after a bent one.
_FAST, _SLOW = 2.5, 1.2
# A correction below the first share of its step is not worth an evaluation. One that has not shrunk to the second
# share of the correction before does not converge.
_NEGLIGIBLE, _CONTRACTING = 0.02, 0.6
# After this many steps that leave f as it is, the breaks only wander in its rounding.
_MAX_LEVEL_STEPS = 12
# A mode below this share of the largest is rounding, and takes no part in a step.
_SINGULAR = 1e-15
# A step that is too long is shortened by a larger shift of the modes. That starts from a share of the lowest mode, or
# from just above rounding, and grows by this factor. So many tries span forty decades.
_FIRST_SHIFT, _LEAST_SHIFT, _SHIFT_GROWTH, _MOST_SHIFTS = 0.05, 1e-14, 1.6, 200
# In natural units: a step along an unstable mode that is only rounding, and a kick that is short enough to be linear.
_HELD_BY_SYMMETRY, _SMALL_KICK = 1e-8, 1e-3
# A kick has no correction to measure its bend by. It counts as bent, so that the next step gets a fresh Jacobian.
_BEND_OF_KICK = 0.5
# A correction that shrinks a gap by more than this factor has left the valley.
_MOST_SHRINKING = 4
# If even a step this short fails, the flow has reached the edge of the domain.
_LEAST_RADIUS = _SHORT / 20
# The rounding of f is a cautious bound, so a step leaves f as it is only if the change is this many times smaller.
_BELOW_ROUNDING = 10


class Residuals(Protocol):
    @property
    def residuals(self) -> np.ndarray: ...


class Movable(Protocol):
    """A point with steps. `parisi.point.Point` says what each member means."""

    @property
    def z(self) -> np.ndarray: ...
    @property
    def held(self) -> np.ndarray: ...
    @property
    def fixed(self) -> np.ndarray: ...
    @property
    def gaps(self) -> np.ndarray: ...
    @property
    def scales(self) -> np.ndarray: ...
    @property
    def values(self) -> Residuals: ...
    @property
    def f(self) -> float: ...
    @property
    def rounding(self) -> float: ...

    def jacobian(self, free: np.ndarray) -> np.ndarray: ...
    def length(self, step: np.ndarray) -> float: ...
    def slack(self, step: np.ndarray) -> float: ...
    def stepped(self, step: np.ndarray) -> Self: ...
    def merged(self, gap: int) -> Self: ...


Point = TypeVar("Point", bound=Movable)


class _Flow:
    """The flow, linearised at a point."""

    def __init__(self, point: Movable) -> None:
        self.free, self.scales = ~point.held, point.scales
        self.matrix = point.jacobian(self.free)
        modes, vectors = np.linalg.eig(self.matrix)
        self.lowest = modes.real.min(initial=1)
        self.softest = np.zeros(len(point.z))
        if len(modes):
            self.softest[self.free] = vectors[:, modes.real.argmin()].real * self.scales[self.free]

    def solved(self, residual: np.ndarray, shift: float) -> np.ndarray:
        step, scales = np.zeros(len(residual)), self.scales[self.free]
        matrix = self.matrix + shift * np.eye(len(scales))
        step[self.free] = -np.linalg.lstsq(matrix, residual[self.free] / scales, rcond=_SINGULAR)[0] * scales
        return step

    def step(self, point: Movable, radius: float) -> tuple[np.ndarray, float]:
        """The longest step within the radius, and the inverse of the time that it takes."""
        shift = -2 * self.lowest if self.lowest < -_MARGINAL else 0.0
        for _ in range(_MOST_SHIFTS):
            if point.length(step := self.solved(point.values.residuals, shift)) <= radius:
                break
            shift = max(_SHIFT_GROWTH * shift, _FIRST_SHIFT * abs(self.lowest), _LEAST_SHIFT)
        return step, shift

    def kick(self, point: Movable, step: np.ndarray, radius: float, direction: np.ndarray) -> np.ndarray | None:
        """A step in `direction` off an unstable solution, if a symmetry holds the flow on one."""
        column = np.abs(self.softest / self.scales).argmax()
        if self.lowest >= -_MARGINAL or abs(step[column]) > _HELD_BY_SYMMETRY * self.scales[column]:
            return None
        kick = _SMALL_KICK * self.softest * np.sign(direction[column] * self.softest[column])
        return kick * radius / 2 / point.length(kick)

    def advanced(self, point: Point, step: np.ndarray, shift: float) -> tuple[Point, float]:
        """The end of a step, corrected for a bend in the valley; and the first correction as a share of the step."""
        trial, lengths = point.stepped(step), [max(point.length(step), point.length(-step))]
        slack = point.slack(step)
        while np.isfinite(trial.f):
            correction = self.solved(trial.values.residuals + shift * (trial.z - point.z), shift)
            lengths.append(max(point.length(correction), point.length(-correction)))
            longest = lengths[0] if len(lengths) == 2 else _CONTRACTING * lengths[-2]
            is_useful = _NEGLIGIBLE * lengths[0] < lengths[-1] < longest
            corrected = trial.stepped(correction)
            if not (
                is_useful and (corrected.gaps >= trial.gaps / _MOST_SHRINKING).all() and corrected.f >= trial.f - slack
            ):
                if trial.f < point.f - slack:
                    return trial, np.inf
                bend = lengths[1] / max(lengths[0], TINY)
                return trial, bend if np.isinf(slack) else min(bend, 1)
            trial = corrected
        return trial, np.inf


@np.errstate(all="ignore")
def relaxed(point: Point, signs: ArrayLike = (), roughly: bool = False) -> Point | None:
    """None if the flow does not settle. `signs` are those that the site averages should take if they leave 0."""
    if not np.isfinite(point.f) or (point.gaps <= 0).any():
        return None
    direction, radius, widest = np.append(signs, np.ones(len(point.z) - np.size(signs))), 1.0, point.gaps
    flow: _Flow | None = None
    previous, level_steps = np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        is_fresh, flow = flow is None, flow or _Flow(point)
        step, shift = flow.step(point, radius)
        length = point.length(step)
        # Newton's steps shrink fast until all that is left of them is rounding.
        has_stalled = is_fresh and previous / 3 < length < _SHORT
        if shift == 0 and (has_stalled or length < (_ROUGH if roughly else _CONVERGED)):
            return point.stepped(step)
        kick = flow.kick(point, step, radius, direction)
        trial, bend = flow.advanced(point, step, shift) if kick is None else (point.stepped(step + kick), _BEND_OF_KICK)
        if not np.isfinite(trial.f) or (bend > 1 and length > _SHORT):
            radius = min(radius, length or radius) / _FAST
            if not is_fresh:
                flow = None
            if radius < _LEAST_RADIUS:
                return None
            continue
        if abs(trial.f - point.f) < point.rounding / _BELOW_ROUNDING and not point.fixed.all():
            level_steps += 1
        if level_steps > _MAX_LEVEL_STEPS:
            return None
        radius = min(1.0, radius * (_FAST if bend < _STRAIGHT else _SLOW))
        previous = length if shift == 0 else np.inf
        if not (shift == 0 and bend < _LINEAR):
            flow = None
        point, widest = trial, np.maximum(widest, trial.gaps)
        for gap in np.flatnonzero(point.gaps < _CLOSED * widest).tolist():
            return relaxed(point.merged(gap), signs, roughly)
    return None

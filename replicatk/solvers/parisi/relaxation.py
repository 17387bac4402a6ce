"""From a start to a stable solution with the same number of steps, or with fewer if some of them merge.

The residuals define a flow that raises f in the overlaps and the breaks, and lowers it in the site averages. Each
step is one of implicit Euler along that flow, as long as it can be, so that the last ones are Newton's.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from replicatk.solvers.parisi.landscape import Evaluation, Landscape
from replicatk.solvers.saddle.system import described

_MAX_ITERATIONS = 80
# In units of `scales`. A longer difference than usual, because the softest modes fall as a high power of the steps.
DIFFERENCE = 2e-5
# A gap that has fallen to this share of its largest value counts as closed.
_CLOSED = 1e-3
_MARGINAL = 1e-7
_SHORT = 2e-3


@dataclass(frozen=True, eq=False)
class Point:
    """A point of the landscape for one row of parameters. The unknowns in `held` have no equation."""

    landscape: Landscape
    z: np.ndarray
    p: np.ndarray
    held: np.ndarray

    @property
    def steps(self) -> int:
        return self.landscape.steps(self.z)

    @property
    def described(self) -> str:
        return described(self.landscape.parameters, self.p)

    @functools.cached_property
    def values(self) -> Evaluation:
        return self.landscape.evaluate(self.z[None], self.p)

    @property
    def f(self) -> float:
        return float(self.values.f[0])

    @property
    def rounding(self) -> float:
        """That of f."""
        return 2e-14 * float(self.values.magnitude[0])

    @functools.cached_property
    def overlaps(self) -> np.ndarray:
        return self.landscape.overlaps(self.z[None], self.p[None])[0]

    @functools.cached_property
    def tilts(self) -> np.ndarray:
        """n/T, the breaks over T, and 1/T."""
        return self.landscape.tilts(self.z[None], self.p[None])[0]

    @property
    def fixed(self) -> np.ndarray:
        """Which of the `tilts` cannot move."""
        return np.concatenate([[True], self.held[len(self.z) - self.steps :], [True]])

    @functools.cached_property
    def scales(self) -> np.ndarray:
        return self.landscape.scales(self.z[None], self.p[None])[0]

    @property
    def is_pinned(self) -> bool:
        """Whether the outermost overlap is held at 0."""
        return self.steps > 0 and bool(self.held[self.landscape.chi + 1])

    def holding(self, columns: int | list[int] | slice, held: bool, value: float | np.ndarray | None = None) -> "Point":
        z, mask = self.z.copy(), self.held.copy()
        z[columns], mask[columns] = z[columns] if value is None else value, held
        return Point(self.landscape, z, self.p, mask)

    def moved(self, z: np.ndarray) -> "Point":
        return Point(self.landscape, z, self.p, self.held)

    def with_levels(
        self, overlaps: np.ndarray, breaks: np.ndarray, fixed: np.ndarray, chi: float | None = None
    ) -> "Point":
        """Other levels. χ follows from the innermost overlap, unless that is unchanged or χ is given."""
        column, temperature = self.landscape.chi, self.p[0]
        if chi is None:
            chi = self.z[column] + ((self.overlaps[-1] - overlaps[-1]) / temperature if temperature else 0)
        is_empty = (self.is_pinned and overlaps[0] == 0) & (np.arange(len(breaks)) == 0)
        held = np.concatenate([self.held[: column + 1], is_empty, fixed]).astype(bool)
        return Point(self.landscape, np.concatenate([self.z[:column], [chi], overlaps[:-1], breaks]), self.p, held)

    def without(self, level: int, break_: int) -> "Point":
        """With a level and one of its two breaks removed."""
        breaks, fixed = (np.delete(x[1:-1], break_) for x in (self.tilts, self.fixed))
        return self.with_levels(np.delete(self.overlaps, level), breaks, fixed)

    @property
    def gaps(self) -> np.ndarray:
        """Between the overlaps, and then between the tilts."""
        widths = np.where(self.fixed[:-1] & self.fixed[1:], np.inf, np.diff(self.tilts))
        return np.concatenate([np.diff(self.overlaps), widths])

    def jacobian(self, free: np.ndarray) -> np.ndarray:
        """Of these residuals by these unknowns, each in its `scales`."""
        scales = self.scales[free]
        z = np.repeat(self.z[None], len(scales), axis=0)
        z[:, free] += np.diag(DIFFERENCE * scales)
        changes = (self.landscape.evaluate(z, self.p).residual - self.values.residual)[:, free] / scales
        # Where f ends right beside the point, as for a Gaussian entry under an infinite tilt, it holds the unknown.
        return np.where(np.isfinite(changes).all(axis=1), changes.T / DIFFERENCE, np.eye(len(scales)))


def _length(point: Point, step: np.ndarray) -> float:
    """1 for a step that triples a gap or cuts it to a quarter, or moves a site average by a sixth of its range."""
    landscape, gaps = point.landscape, point.gaps
    with np.errstate(invalid="ignore"):
        growth = np.nan_to_num(point.moved(point.z + step).gaps / gaps - 1)
    leading, breaks = step[: landscape.chi + 1], slice(len(step) - point.steps, None)
    square, energy = (x[0] for x in landscape.units(point.p[None]))
    chi = landscape.chi_scale(point.z[None], point.p[None])[0]
    growth = np.concatenate([growth, [leading[-1] / chi], step[breaks] / (np.abs(point.z[breaks]) + 1 / energy)])
    sizes = np.append(point.scales[: len(landscape.averages)], square)[: landscape.chi]
    return max(growth.max() / 2, -growth.min() / 0.75, 6 * np.abs(leading[:-1] / sizes).max(initial=0))


def _stepped(point: Point, step: np.ndarray) -> Point:
    """χ and the outermost overlap stop at 0, which the overlap takes exactly."""
    z, column = point.z + step, point.landscape.chi
    z[column] = max(z[column], point.z[column] / 1e3)
    if point.steps and z[column + 1] < 1e-12 * point.scales[column + 1]:
        z[column + 1] = 0
    return point.moved(z)


def _merged(point: Point, gap: int) -> Point:
    k = point.steps
    if gap < k:  # the innermost of the two stays, and with it χ
        return point.without(gap, gap)
    level = gap - k
    return point.without(level, level - 1 if level == k or (level > 0 and not point.fixed[level]) else level)


class _Flow:
    """The flow, linearised at a point."""

    def __init__(self, point: Point) -> None:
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
        step[self.free] = -np.linalg.lstsq(matrix, residual[self.free] / scales, rcond=1e-15)[0] * scales
        return step

    def step(self, point: Point, radius: float) -> tuple[np.ndarray, float]:
        """The longest step within the radius, and the inverse of the time that it takes."""
        shift = -2 * self.lowest if self.lowest < -_MARGINAL else 0.0
        for _ in range(200):
            if _length(point, step := self.solved(point.values.residual[0], shift)) <= radius:
                break
            shift = max(1.6 * shift, 0.05 * abs(self.lowest), 1e-14)
        return step, shift

    def kick(self, point: Point, step: np.ndarray, radius: float, direction: np.ndarray) -> np.ndarray | None:
        """A step in `direction` off an unstable solution, if a symmetry holds the flow on one."""
        column = np.abs(self.softest / self.scales).argmax()
        if self.lowest >= -_MARGINAL or abs(step[column]) > 1e-8 * self.scales[column]:
            return None
        kick = 1e-3 * self.softest * np.sign(direction[column] * self.softest[column])
        return kick * radius / 2 / _length(point, kick)

    def advanced(self, point: Point, step: np.ndarray, shift: float) -> tuple[Point, float]:
        """The end of a step, corrected for a bend in the valley; and the first correction as a share of the step."""
        trial, lengths = _stepped(point, step), [max(_length(point, step), _length(point, -step))]
        # f rises along the flow while nothing moves in which it is a minimum, unless patterns tie the levels together.
        is_resting = (np.abs(step) <= 1e-12 * self.scales)[: point.landscape.chi].all()
        slack = point.rounding if is_resting and not point.landscape.tree.families else np.inf
        while np.isfinite(trial.f):
            correction = self.solved(trial.values.residual[0] + shift * (trial.z - point.z), shift)
            lengths.append(max(_length(point, correction), _length(point, -correction)))
            is_useful = 0.02 * lengths[0] < lengths[-1] < lengths[-2] * (1 if len(lengths) == 2 else 0.6)
            corrected = _stepped(trial, correction)
            if not (is_useful and (corrected.gaps >= trial.gaps / 4).all() and corrected.f >= trial.f - slack):
                bend = lengths[1] / max(lengths[0], 1e-300)
                return trial, np.inf if trial.f < point.f - slack else bend if np.isinf(slack) else min(bend, 1)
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
        length = _length(point, step)
        # Newton's steps shrink fast until all that is left of them is rounding.
        if shift == 0 and (length < (1e-3 if roughly else 1e-9) or (is_fresh and previous / 3 < length < _SHORT)):
            return _stepped(point, step)
        kick = flow.kick(point, step, radius, direction)
        trial, bend = flow.advanced(point, step, shift) if kick is None else (_stepped(point, step + kick), 0.5)
        if not np.isfinite(trial.f) or (bend > 1 and length > _SHORT):
            radius, flow = min(radius, length or radius) / 2.5, flow if is_fresh else None
            if radius < _SHORT / 20:
                return None
            continue
        level_steps += abs(trial.f - point.f) < point.rounding / 10 and not point.fixed.all()
        if level_steps > 12:  # the breaks wander in the rounding of f
            return None
        radius = min(1.0, radius * (2.5 if bend < 0.4 else 1.2))
        previous, flow = length if shift == 0 else np.inf, flow if shift == 0 and bend < 0.1 else None
        point, widest = trial, np.maximum(widest, trial.gaps)
        for gap in np.flatnonzero(point.gaps < _CLOSED * widest).tolist():
            return relaxed(_merged(point, gap), signs, roughly)
    return None

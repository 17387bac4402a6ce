"""A search by subdivision: boxes are cut until each is ruled out, or is small enough to hold at most one root."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Fewer boxes than this take about as long as one, since the time goes into calling NumPy.
_BATCH, _FIRST_CUT = 192, 16
# Newton's method converges in a few steps within a box, but only linearly at a multiple root.
_MAX_ITERATIONS = 12
# In radii of a box: the step of a difference, and how far a root may lie from the centre.
_DIFFERENCE, _REACH = 1e-4, 2.0
# It stands in for a slope that is 0 or has no value, so that the step leads out of the box.
_FLAT = 1e-30


class Boxes(NamedTuple):
    """A row for each box. Several searches can run side by side, each under a `label` of its own."""

    label: np.ndarray
    centre: np.ndarray
    radius: np.ndarray

    def at(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(part[rows] for part in self))


def subdivided(boxes: Boxes, examine: Callable[[Boxes], tuple[np.ndarray, np.ndarray]], limit: int) -> Boxes | None:
    """The small boxes that cannot be ruled out, or None if that takes more than `limit` boxes in all.

    `examine` says which boxes stay, and by what factor each of their sides is too long.
    """
    # A first look at whole ranges would rule nothing out.
    finished, boxes = [], _cut(boxes, np.full(boxes.radius.shape, _FIRST_CUT))
    while len(boxes.label):
        if (limit := limit - len(boxes.label)) < 0:
            return None
        stays, excess = examine(boxes)
        is_small = (excess <= 1).all(axis=1)
        finished.append(boxes.at(stays & is_small))
        boxes = _cut(boxes.at(stays & ~is_small), excess[stays & ~is_small])
    return Boxes(*map(np.concatenate, zip(*finished, strict=True)))


def _cut(boxes: Boxes, excess: np.ndarray) -> Boxes:
    """Each box in equal parts, across the side that is most in need of it."""
    most = max(2, _BATCH // max(len(excess), 1))
    counts = np.clip(np.ceil(excess.max(axis=1)), 2, most).astype(int)
    parent = np.repeat(np.arange(len(counts)), counts)
    rows, side = np.arange(len(parent)), excess.argmax(axis=1)[parent]
    position = rows - (np.cumsum(counts) - counts)[parent]
    parts = boxes.at(parent)
    parts.radius[rows, side] /= counts[parent]
    parts.centre[rows, side] += (2 * position + 1 - counts[parent]) * parts.radius[rows, side]
    return parts


def roots_in(
    boxes: Boxes, residual: Callable[[np.ndarray, np.ndarray], np.ndarray], tolerance: float
) -> tuple[Boxes, np.ndarray]:
    """The boxes in or beside which `residual(label, x)` vanishes, each centred on its root; and the Jacobians there.

    The residual must be close to linear within a box. Boxes that are neighbours can lead to the same root. A step
    shorter than `tolerance`, in radii, is the last.
    """
    size = boxes.centre.shape[1]
    offsets = _DIFFERENCE * np.eye(size + 1, size, -1)
    x, jacobians = boxes.centre.copy(), np.zeros((len(boxes.label), size, size))
    has_root, rows = np.ones(len(x), dtype=bool), np.arange(len(x))
    for _ in range(_MAX_ITERATIONS):
        if not len(rows):
            break
        radius = boxes.radius[rows]
        around = x[rows, None] + offsets * radius[:, None]
        values = residual(np.repeat(boxes.label[rows], size + 1), around.reshape(-1, size)).reshape(around.shape)
        slopes = (values[:, 1:] - values[:, :1]).swapaxes(1, 2) / _DIFFERENCE
        slopes[~(np.abs(np.linalg.det(slopes)) > 0)] = _FLAT * np.eye(size)
        step = np.linalg.solve(slopes, values[:, 0, :, None])[:, :, 0]
        x[rows] -= step * radius
        jacobians[rows] = slopes / radius[:, None]
        has_root[rows] = (np.abs(x[rows] - boxes.centre[rows]) <= _REACH * radius).all(axis=1)
        rows = rows[has_root[rows] & (np.abs(step).max(axis=1) > tolerance)]
    return boxes._replace(centre=x).at(has_root), jacobians[has_root]

"""Labels of an axis that differ only by rounding, such as 0.3 and 0.1 + 0.2, as one label."""

from collections.abc import Sequence

import numpy as np

# How many times the precision of its type a label may be off after a few operations.
_OPERATIONS = 16
# Rounding is never taken to be more than this share of the distance to a label's neighbour on its own axis.
_SHARE_OF_GAP = 1e-3


def rounded_alike(axes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The axes, with one value for all labels that differ by rounding: the shortest of them in decimal.

    Two labels of one axis are never joined.
    """
    if not {"f"} <= {axis.dtype.kind for axis in axes} <= set("iuf") or any(map(_has_no_order, axes)):
        return list(axes)
    labels, places = np.unique(np.concatenate(axes), return_inverse=True)
    slacks, ceilings = np.zeros(len(labels)), np.full(len(labels), np.inf)
    np.maximum.at(slacks, places, np.concatenate([_rounding(axis) for axis in axes]))
    np.minimum.at(ceilings, places, np.concatenate([_SHARE_OF_GAP * _gaps(axis) for axis in axes]))
    allowed = np.minimum(np.maximum(slacks[1:], slacks[:-1]), np.minimum(ceilings[1:], ceilings[:-1]))
    is_joined = np.diff(labels) <= allowed
    if not is_joined.any():
        return list(axes)
    groups = np.append(0, np.cumsum(~is_joined))
    lengths = np.char.str_len(labels.astype(str))
    by_length = np.lexsort([lengths, groups])
    shortest = labels[by_length[np.searchsorted(groups, np.arange(groups[-1] + 1))]]
    joined = np.split(shortest[groups[places]], np.cumsum([len(axis) for axis in axes])[:-1])
    return joined if not any(map(_has_no_order, joined)) else list(axes)


def _has_no_order(axis: np.ndarray) -> bool:
    return not np.isfinite(axis).all() or len(np.unique(axis)) < len(axis)


def _rounding(axis: np.ndarray) -> np.ndarray:
    """How far each label may be from what was meant."""
    if axis.dtype.kind != "f":
        return np.zeros(len(axis))
    precision, sizes, steps = float(np.finfo(axis.dtype).eps), np.abs(axis).astype(float), np.diff(axis)
    if len(steps) > 1 and np.ptp(steps) <= _SHARE_OF_GAP * np.abs(steps).min():
        # Evenly spaced labels may be sums of the step, so each can carry the rounding of all before it.
        return np.full(len(axis), (_OPERATIONS + len(axis)) * precision * sizes.max())
    return _OPERATIONS * precision * sizes


def _gaps(axis: np.ndarray) -> np.ndarray:
    """The distance from each label to its nearest neighbour."""
    order = np.argsort(axis)
    steps = np.diff(axis[order].astype(float), prepend=-np.inf, append=np.inf)
    gaps = np.empty(len(axis))
    gaps[order] = np.minimum(steps[1:], steps[:-1])
    return gaps

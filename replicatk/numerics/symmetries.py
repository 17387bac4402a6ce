"""The continuous symmetries of a flow or a map that act linearly, apart from a shift."""

import numpy as np

# What rounding and quadratures leave of a singular value that is 0, as a share of the largest.
_NULL = 1e-12


def generators(x: np.ndarray, rates: np.ndarray, jacobians: np.ndarray, is_map: bool) -> np.ndarray:
    """All G for which moving x along G·(x, 1) commutes with the motion, at each of some generic points.

    With the Jacobian J, that is J G (x, 1) = G (f, 0) for a flow f, and J G (x, 1) = G (f, 1) for a map f.
    """
    count, size = x.shape
    here, there = np.ones((count, size + 1)), np.full((count, size + 1), float(is_map))
    here[:, :size], there[:, :size] = x, rates
    conditions = jacobians[..., None] * here[:, None, None] - np.eye(size)[:, :, None] * there[:, None, None]
    conditions = conditions.reshape(count * size, size * (size + 1))
    none = np.empty((0, size, size + 1))
    if not np.isfinite(conditions).all():
        return none
    # Each equation counts alike, however slow its variable is.
    conditions /= np.abs(conditions).max(axis=1, keepdims=True) + 1e-300
    singular = np.linalg.svd(conditions, compute_uv=False)
    if not (nullity := int((singular <= _NULL * singular[0]).sum())):
        return none
    found = np.linalg.svd(conditions)[2][-nullity:].reshape(nullity, size, size + 1)
    return np.where(np.abs(found) < _NULL, 0.0, found)

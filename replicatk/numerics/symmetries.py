"""The continuous symmetries of a flow or a map that act linearly, apart from a shift."""

import numpy as np
import scipy.linalg

from replicatk.numerics.floats import TINY

# What rounding and quadratures leave of a singular value that is 0, as a share of the largest.
_NULL = 1e-12
# Any member of a family is as right as another, so the turn towards the plainest one need not be finished.
_MOST_TURNS = 60
# A symmetry that moves a point by less than this leaves it in place, within the accuracy of a root with zero modes.
_UNMOVED = 1e-6
# In radians: the push for a point that faces straight away and so has no reason to turn, and a turn that is rounding.
_PUSH, _NO_TURN = 0.1, 1e-13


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
    conditions /= np.abs(conditions).max(axis=1, keepdims=True) + TINY
    singular = np.linalg.svd(conditions, compute_uv=False)
    if not (nullity := int((singular <= _NULL * singular[0]).sum())):
        return none
    found = np.linalg.svd(conditions)[2][-nullity:].reshape(nullity, size, size + 1)
    return np.where(np.abs(found) < _NULL, 0.0, found)


def moves(symmetries: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How each generator moves each row of x. The axes are row, generator and variable."""
    return np.einsum("gij,rj->rgi", symmetries[:, :, :-1], x) + symmetries[:, :, -1]


def representatives(symmetries: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each row, the member of its family that points most along the first variable that is turned."""
    turns = symmetries[:, :, :-1]
    if not turns.any() or not len(x):
        return x
    is_turned = turns.any(axis=(0, 2))
    heading = np.eye(x.shape[1])[is_turned.argmax()]
    for _ in range(_MOST_TURNS):
        # A step of Gauss and Newton's method, towards the point on that axis that is as far from 0.
        own = moves(symmetries, x)
        gaps = np.linalg.norm(x[:, is_turned], axis=1, keepdims=True) * heading - x * is_turned
        angles = (gaps[:, None] @ np.linalg.pinv(own, rcond=_UNMOVED))[:, 0]
        angles[x @ heading < 0] += _PUSH
        angles[np.abs(own).max(axis=(1, 2)) < _UNMOVED] = 0
        if np.abs(angles).max() < _NO_TURN:
            break
        exponents = np.pad(np.tensordot(angles, symmetries, axes=1), [(0, 0), (0, 1), (0, 0)])
        maps = scipy.linalg.expm(exponents)
        x = np.einsum("rij,rj->ri", maps[:, :-1, :-1], x) + maps[:, :-1, -1]
    return x

"""Bounds on the errors of quantities that are evaluated at a root of some equations.

An error has three parts: that of the quadrature, which a second and stricter one measures; rounding; and how far the
root itself can be off before its residuals show it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replicatk.numerics.floats import TINY

# A relative change of an input that stands for its rounding, with room for a few operations.
_INPUT_ROUNDING = 1e-15
# In natural units, the farthest that a root is sought along a mode that all but vanishes.
_FARTHEST = 1e-2


class EstimatedRoot(NamedTuple):
    """`evaluate` takes rows of the unknowns. It gives their residuals, a quantity that is stationary at the root and is
    NaN outside the domain, and then any others. `values` is its row at the root `x`.
    """

    evaluate: Callable[[np.ndarray], np.ndarray]
    x: np.ndarray
    values: np.ndarray
    # The natural size of each unknown, and the step of its differences.
    sizes: np.ndarray
    steps: np.ndarray


class Sensitivity:
    """How the residuals and the quantities change around a root. All slopes are by the unknowns in their natural sizes.

    With the `jacobian` known, one side of each unknown is enough.
    """

    def __init__(self, root: EstimatedRoot, jacobian: np.ndarray | None = None) -> None:
        self.root, size = root, len(root.x)
        above = self._slopes(1)
        is_missing = np.isnan(above[:, size])
        below = self._slopes(-1) if jacobian is None or is_missing.any() else above
        # Either side stands in for one that fails.
        above, below = np.where(is_missing[:, None], below, above), np.where(np.isnan(below[:, [size]]), above, below)
        self.slopes = (above + below) / 2
        self.slopes[~np.isfinite(self.slopes)] = 0
        self.bend = 0.0
        if jacobian is None:
            jacobian = self.slopes[:, :size].T / root.sizes[:, None]
            jacobian += np.diag(~jacobian.any(axis=0))
            # How much the slope of a residual changes over one step.
            self.bend = np.nanmax(np.abs(above - below)[:, :size] / root.sizes, initial=0)
        else:
            jacobian = jacobian * root.sizes / root.sizes[:, None]
        self.jacobian = jacobian

    def _slopes(self, side: int) -> np.ndarray:
        root = self.root
        changes = root.evaluate(root.x + side * np.diag(root.steps)) - root.values
        return changes * (side * root.sizes / root.steps)[:, None]

    def errors(self, misfit: np.ndarray, gain: float = 1.0) -> np.ndarray:
        """How much each quantity can change before the residuals exceed `misfit`.

        All is probed in doubles, and scaled down by `gain` for a higher precision.
        """
        root, size = self.root, len(self.root.x)
        slopes = self.slopes[:, size:]
        errors = gain * _INPUT_ROUNDING * np.abs(root.x / root.sizes) @ np.abs(slopes)
        if size == 0:
            return errors
        left, singular, right = np.linalg.svd(self.jacobian)
        allowed = 2 * (misfit / root.sizes / gain) @ np.abs(left)
        lengths = allowed / np.maximum(singular, TINY)
        # At a fold or a critical point the residual is not linear over that length.
        shortest = np.minimum(np.sqrt(allowed), 10 * (root.steps / root.sizes).max())
        is_linear = lengths <= shortest
        errors += gain * np.where(is_linear, lengths, 0) @ np.abs(right @ slopes)
        for k in np.flatnonzero(~is_linear):
            length, change = self._along_soft_mode(left[:, k], right[k], allowed[k], shortest[k], lengths[k])
            share = min(gain * lengths[k] / length, gain ** (1 / 3))
            change[0] *= min(share, 1)
            errors += share * change
        return errors

    def mode_error(self, misfit: np.ndarray) -> float:
        """That of the lowest eigenvalue of a Jacobian from differences. It is large where two eigenvalues meet."""
        root, size = self.root, len(self.root.x)
        if size == 0:
            return 0.0
        step = (root.steps / root.sizes).max()
        of_entries = step * self.bend + (misfit / root.sizes).max() / step
        changed = self.jacobian + of_entries * np.array([0, 1, -1])[:, None, None] * (1 - np.eye(size))
        lowest = np.linalg.eigvals(changed).real.min(axis=1)
        return float(of_entries + np.abs(lowest - lowest[0]).max())

    def _along_soft_mode(
        self, projection: np.ndarray, direction: np.ndarray, allowed: float, length: float, linear: float
    ) -> tuple[float, np.ndarray]:
        """From a first length on: that at which the residual exceeds what is allowed, and the changes up to there."""
        root, size = self.root, len(self.root.x)
        while True:
            changes = root.evaluate(root.x + np.outer([length, -length], direction * root.sizes)) - root.values
            is_exceeded = (np.abs(changes[:, :size] / root.sizes @ projection) > allowed).any()
            if is_exceeded or not 0 < length < min(linear, _FARTHEST):
                return length, np.nan_to_num(np.abs(changes[:, size:]), posinf=0).max(axis=0)
            length = min(3 * length, linear)

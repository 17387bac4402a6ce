"""Parisi's q(x) as a line through points, and the P(q) that it stands for."""

from typing import NamedTuple

import numpy as np


class OverlapCurve(NamedTuple):
    """Points (x/T, q) along which neither falls. q is constant before the first point and after the last.

    Two points with the same x are a jump of q(x), and two with the same q are a plateau. For several
    species each q is a diagonal matrix, and there is no P(q).
    """

    tilts: np.ndarray
    overlaps: np.ndarray
    # An estimate of how far q is off at any x that is not right at a jump.
    error: float = 0.0

    @property
    def error_in_tilts(self) -> float:
        """What the error in q means for the tilts, at the mean slope of the curve."""
        return self.error * float(np.ptp(self.tilts) / np.ptp(self.overlaps))

    def at(self, tilts: np.ndarray) -> np.ndarray:
        entries = [np.interp(tilts, self.tilts, entry) for entry in self.overlaps.reshape(len(self.tilts), -1).T]
        return np.stack(entries, axis=-1).reshape(np.shape(tilts) + self.overlaps.shape[1:])[()]

    def slope(self, overlaps: np.ndarray) -> np.ndarray:
        """That of the tilt in q. It is 0 where q(x) does not take these values."""
        rises = np.diff(self.overlaps)
        slopes = np.divide(np.diff(self.tilts), rises, out=np.zeros(len(rises)), where=rises > 0)
        return np.pad(slopes, 1)[np.searchsorted(self.overlaps, overlaps, side="right")]

    def plateaus(self, temperature: float, n: float) -> dict[float, float]:
        """The q of each, with its width in x."""
        x, q = np.array([n, *temperature * self.tilts, 1]), np.pad(self.overlaps, 1, mode="edge")
        widths: dict[float, float] = {}
        for k in np.flatnonzero(np.diff(q) == 0):
            widths[float(q[k])] = widths.get(float(q[k]), 0.0) + float(x[k + 1] - x[k])
        return widths

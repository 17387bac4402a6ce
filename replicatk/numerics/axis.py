"""The parameter that is varied along a line."""

from dataclasses import dataclass

import numpy as np

from replicatk.numerics.equations import Points

# A range is wide if its ends differ by this factor, or by this much.
_WIDE = 30
# The step of a central difference in s, near the cube root of rounding.
_DIFFERENCE = 1e-6


@dataclass(frozen=True)
class Axis:
    """The varied parameter, as a coordinate s from 0 to 1.

    It is logarithmic if the range spans decades. A wide range that holds 0 is so at both ends, and linear near 0.
    """

    column: int
    low: float
    high: float

    @property
    def _stretching(self) -> tuple[np.ufunc, np.ufunc]:
        """The function of the parameter in which s is linear, and its inverse."""
        if 0 < _WIDE * self.low < self.high:
            return np.log, np.exp
        return (np.arcsinh, np.sinh) if self.high - self.low > _WIDE else (np.positive, np.positive)

    def value(self, s: np.ndarray | float) -> np.ndarray | float:
        stretch, inverse = self._stretching
        return inverse(stretch(self.low) + (stretch(self.high) - stretch(self.low)) * s)

    def placed(self, p: np.ndarray, s: np.ndarray | float) -> np.ndarray:
        p = p.copy()
        p[:, self.column] = self.value(s)
        return p

    def place_of(self, value: np.ndarray) -> np.ndarray:
        stretch, _ = self._stretching
        return (stretch(value) - stretch(self.low)) / (stretch(self.high) - stretch(self.low))

    def coordinate(self, points: Points) -> np.ndarray:
        return self.place_of(points.p[:, self.column])

    def spans(self, s: np.ndarray) -> np.ndarray:
        """The slope of the parameter in s, with the sign that leads towards the middle of the range."""
        change = self.value(s + _DIFFERENCE) - self.value(s - _DIFFERENCE)
        return change / np.where(s < 0.5, 2 * _DIFFERENCE, -2 * _DIFFERENCE)

"""The parameter that is varied along a line."""

from dataclasses import dataclass

import numpy as np

from replicatk.solvers.saddle.system import Points


@dataclass(frozen=True)
class Axis:
    """The varied parameter, as a coordinate s from 0 to 1. It is logarithmic if the range spans decades."""

    column: int
    low: float
    high: float

    @property
    def _is_logarithmic(self) -> bool:
        return 0 < 30 * self.low < self.high

    def value(self, s: np.ndarray | float) -> np.ndarray | float:
        return self.low * (self.high / self.low) ** s if self._is_logarithmic else self.low + (self.high - self.low) * s

    def placed(self, p: np.ndarray, s: np.ndarray | float) -> np.ndarray:
        p = p.copy()
        p[:, self.column] = self.value(s)
        return p

    def coordinate(self, points: Points) -> np.ndarray:
        value = points.p[:, self.column]
        if self._is_logarithmic:
            return np.log(value / self.low) / np.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def sample_places(count: int) -> np.ndarray:
    """Values of s. They are irregular, so that none sits on a transition that lies at a round number."""
    return np.linspace(0, 1, count) ** 1.0471

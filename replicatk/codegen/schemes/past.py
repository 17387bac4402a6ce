"""The history of a memory under collocation. It is as long as the kernel, and coarse where that is smooth."""

import numpy as np
from numpy.polynomial import legendre

from replicatk.codegen.schemes.weighting import NODES, POINTS, WEIGHTS, Weighting

_VANDERMONDE = legendre.legvander(NODES, POINTS - 1)


class Past:
    """Signals as a Legendre series on each of some intervals of time."""

    def __init__(self, kernel: Weighting, size: int) -> None:
        self.kernel = kernel
        self.knots, self.series = np.zeros(1), np.empty((0, POINTS, size))

    def moments(self, time: float, knots: np.ndarray) -> np.ndarray:
        """∫ kernel(time − t′) P_d(t′) dt′ up to `time`, for each interval and each of its Legendre polynomials."""
        lags, weights, owners = self.kernel.rule(np.maximum(time - knots[::-1], 0))
        owners = len(knots) - 2 - owners
        places = 2 * ((time - knots[owners]) - lags) / np.diff(knots)[owners] - 1
        terms = legendre.legvander(places, POINTS - 1) * weights[:, None]
        cells = owners[:, None] * POINTS + np.arange(POINTS)
        return np.bincount(cells.ravel(), terms.ravel(), (len(knots) - 1) * POINTS).reshape(-1, POINTS)

    def ahead(self, time: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The memories at a time before `end`, from what is stored, and the moments of the interval that is not."""
        moments = self.moments(time, np.append(self.knots, end))
        return np.tensordot(moments[:-1], self.series, 2), moments[-1]

    def at(self, time: float) -> np.ndarray:
        return np.tensordot(self.moments(time, self.knots), self.series, 2)

    def append(self, end: float, series: np.ndarray) -> None:
        """Add an interval. What no time within it or after it can tell apart is forgotten or merged."""
        ages = self.knots[-1] - self.knots[1:]
        first = np.count_nonzero(ages > self.kernel.window * (1 + 1e-9))
        self.knots = np.append(self.knots[first:], end)
        self.series = np.concatenate([self.series[first:], np.pad(series, [(0, POINTS - len(series)), (0, 0)])[None]])
        lengths = self.knots[2:-1] - self.knots[:-3]
        for k in np.flatnonzero(lengths <= self.kernel.smooth_length(ages[first + 1 :]) / 2)[:-3:-1][:1]:
            self._merge(k)

    def _merge(self, k: int) -> None:
        """Two intervals become one with the same moments, which are all that a polynomial kernel sees."""
        knots = 2 * (self.knots[k : k + 3] - self.knots[k]) / (self.knots[k + 2] - self.knots[k]) - 1
        half = np.diff(knots)[:, None] / 2
        wide = legendre.legvander(knots[:-1, None] + half * (1 + NODES), POINTS - 1) * (half * WEIGHTS)[..., None]
        merged = np.einsum("sjd,sjm->dm", wide, _VANDERMONDE @ self.series[k : k + 2])
        self.series[k] = merged * (np.arange(POINTS)[:, None] + 0.5)
        self.knots, self.series = np.delete(self.knots, k + 1), np.delete(self.series, k + 1, axis=0)

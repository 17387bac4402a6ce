"""Averages over samples with the weights Zⁿ, and their errors."""

import numpy as np
from scipy.special import ndtr, stdtrit


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean along the first axis. Student's factor makes it cover the truth 68% of the time for few values too."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / np.sqrt(count) * stdtrit(count - 1, ndtr(1))


class Tilted:
    """Samples in groups that share their frozen disorder. Zⁿ weights them within a group, and all groups count alike.

    The logarithm and the ratios in a group are biased by the inverse of its effective size. That order is taken off.
    """

    def __init__(self, log_z: np.ndarray, n: float, groups: np.ndarray) -> None:
        self.n, self.groups = n, groups
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1))
        self.sizes = np.bincount(groups)
        peaks = np.maximum.reduceat(n * log_z, self.starts)
        self.peaks = np.where(np.isfinite(peaks), peaks, 0)
        # Centre before exponentiating: ln⟨Zⁿ⟩/n cancels as n → 0.
        self.excess = np.expm1(n * log_z - self.peaks[groups])
        weights = np.exp(n * log_z - self.peaks[groups])
        self.weights = weights / np.maximum(self._sums(weights), 1)[groups]
        squares = self._sums(self.weights**2)
        self.effective = np.divide(1, squares, out=np.zeros(len(squares)), where=squares > 0)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=0)

    def _pooled(self, estimates: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return estimates.mean(axis=0), np.sqrt(variances[0]) if len(estimates) == 1 else standard_error(estimates)

    def log_moment(self) -> tuple[np.ndarray, np.ndarray]:
        """ln⟨Zⁿ⟩/n."""
        mean = self._sums(self.excess) / self.sizes
        variance = self._sums((self.excess - mean[self.groups]) ** 2) / (
            self.sizes * (self.sizes - 1) * (1 + mean) ** 2
        )
        return self._pooled((self.peaks + np.log1p(mean) + variance / 2) / self.n, variance / self.n**2)

    def average(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self.weights.reshape(-1, *[1] * (values.ndim - 1))
        mean = self._sums(weights * values)
        residuals = weights * (values - mean[self.groups])
        return self._pooled(mean + self._sums(weights * residuals), self._sums(residuals**2))

"""Averages over samples with the weights Zⁿ, and their errors."""

import numpy as np
from scipy.special import ndtr, stdtrit

# The effective sample size below which error bars fail: in all, and within a group.
LEAST, _LEAST_IN_GROUP = 200, 20
# Above this index of the tail, the weights have at most three moments, and their spread is itself uncertain.
_HEAVY_TAIL = 0.3
# Weights count as nearly equal while the effective size is this share of the true one.
_NEARLY_EQUAL = 0.7


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean along the first axis. With Student's factor it covers the truth 68% of the time for few values."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / np.sqrt(count) * stdtrit(count - 1, ndtr(1))


def _tail(weights: np.ndarray) -> tuple[float, float]:
    """Hill's index k of the largest weights, P(w > x) ~ x^(−1/k), and the effective size if they followed that law.

    Unlike the plain effective size, this one does not jump with whether the rarest samples were drawn.
    """
    ordered, count = np.sort(weights), min(int(np.sqrt(len(weights))), int(np.count_nonzero(weights)) - 1)
    if count < 1:
        return 1.0, 1.0
    threshold = ordered[-count - 1]
    index = float(np.mean(np.log(ordered[-count:]) - np.log(threshold)))
    ordered[-count:] = threshold * (count / (np.arange(count, 0, -1) - 0.5)) ** min(index, 2)
    ordered /= ordered[-1]
    return index, float(ordered.sum() ** 2 / (ordered**2).sum())


class TiltedSamples:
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
        # In each group, relative to its largest weight.
        self.mean_weights = self._sums(weights) / self.sizes
        self.weights = weights / np.maximum(self._sums(weights), 1)[groups]
        squares = self._sums(self.weights**2)
        self.effective = np.divide(1, squares, out=np.zeros(len(squares)), where=squares > 0)
        self.tail, self.smoothed = _tail(self.weights)
        # A run that happens to miss the largest weights has both too low a mean and too small a spread.
        missed = (1 / self.smoothed - 1 / len(log_z)) / max(1 / max(self.size, 1) - 1 / len(log_z), 1e-300)
        self.heaviness = 1 / (2 * np.clip(1 - self.tail, 0.04, 0.5))
        self.inflation = self.heaviness * max(1, missed) if self.tail > _HEAVY_TAIL else 1

    @property
    def size(self) -> float:
        """The effective sample size, (Σw)²/Σw²."""
        return float(self.effective.sum())

    @property
    def is_collapsed(self) -> bool:
        """The heavier the tail, the more it takes. Few samples are no collapse while their weights are nearly equal."""
        typical = 1 / np.mean(1 / np.maximum(self.effective, 1e-9))
        if typical >= _NEARLY_EQUAL * self.sizes.mean():
            return False
        is_thin = self.smoothed < LEAST * max(1, 0.4 * self.heaviness) or self.size < LEAST / 4
        return bool(is_thin or (len(self.sizes) > 1 and typical < _LEAST_IN_GROUP * self.heaviness**2))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=0)

    def _pooled(self, estimates: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        error = np.sqrt(self.inflation * variances[0]) if len(estimates) == 1 else standard_error(estimates)
        return estimates.mean(axis=0), error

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
        mean, error = self._pooled(mean + self._sums(weights * residuals), self._sums(residuals**2))
        # Outliers that were drawn may all be light. One that is not, and was just missed, would shift the mean so far.
        return mean, np.maximum(error, np.ptp(values[self.weights > 0], axis=0) / len(values))

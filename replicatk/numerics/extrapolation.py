"""The limit of a rising sequence whose k-th member differs from it by powers of 1/(k + shift), for an unknown shift."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq

# A shift is sought from just above the pole of the oldest of three members, at 2 − k, up to this many times k.
_ABOVE_THE_POLE, _LARGEST_SHIFT = 2.01, 3.0
# Three shifts are compared, each from three members in a row.
_FEWEST_MEMBERS = 5
# The shift is fitted to the first column alone, so the bounds of the others get this margin.
_MARGIN = 4


def _shift(values: np.ndarray, k: int, power: int) -> float:
    """The shift with which the last three values lie on the leading power law, or NaN."""
    before, last = np.diff(values[-3:])

    def misfit(shift: float) -> float:
        newest, middle, oldest = ((k + shift - j) ** -power for j in range(3))
        return (middle - newest) / (oldest - middle) * before - last

    low, high = _ABOVE_THE_POLE - k, _LARGEST_SHIFT * k
    return brentq(misfit, low, high) if before > 0 and misfit(low) < 0 < misfit(high) else np.nan


def _fitted(values: np.ndarray, k: int, shift: float, powers: Sequence[int]) -> np.ndarray:
    places = k + shift - np.arange(min(1 + len(powers), len(values)))
    places = places[places > 0]
    matrix = (places[0] / places[:, None]) ** np.array([0, *powers])[: len(places)]
    return values[-1] + np.linalg.solve(matrix, values[::-1][: len(places)] - values[-1])[0]


def limit(values: np.ndarray, k: int, powers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The limit of each column and a bound on its error. The last row is member k.

    The first column fixes the shift. The bound is the smaller of two: what any power law leaves beyond the last value,
    and how much the fitted limit changes with the last two members and with the number of terms.
    """
    remainder = k * np.abs(values[-1] - values[-2]) if len(values) > 2 else np.full(values.shape[1], np.inf)
    if len(values) < _FEWEST_MEMBERS:
        return values[-1], remainder
    shifts = [_shift(values[: len(values) - j, 0], k - j, powers[0]) for j in range(3)]
    if np.isnan(shifts).any():
        return values[-1], remainder
    now, last, before = (_fitted(values[: len(values) - j], k - j, shift, powers) for j, shift in enumerate(shifts))
    simplest = _fitted(values, k, shifts[0], powers[:1])
    error = np.max(np.abs([k / 2 * (now - last), (last - before) / 2, now - simplest]), axis=0)
    error[1:] *= _MARGIN
    return np.where(error < remainder, now, values[-1]), np.minimum(error, remainder)

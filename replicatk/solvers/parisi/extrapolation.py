"""The limit of many steps.

k steps approximate a smooth q(x) as a midpoint rule does, and f is stationary, so f_k approaches its limit as k⁻⁴.
With k shifted by a constant the next power drops out. The derivatives of f follow the same law.
"""

import numpy as np
from scipy.optimize import brentq

_POWERS = np.array([0, 4, 6, 7, 8])


def _shift(f: np.ndarray, steps: int) -> float:
    """The constant with which the last three values lie on one power law, or NaN."""
    before, last = np.diff(f[-3:])

    def misfit(shift: float) -> float:
        changes = np.diff((steps + shift - np.arange(3.0)) ** -4)
        return changes[0] / changes[1] * before - last

    low, high = 2.01 - steps, 3.0 * steps
    return brentq(misfit, low, high) if before > 0 and misfit(low) < 0 < misfit(high) else np.nan


def _fitted(values: np.ndarray, steps: int, shift: float, terms: int) -> np.ndarray:
    places = steps + shift - np.arange(min(terms, len(values)))
    places = places[places > 0]
    matrix = (places[0] / places[:, None]) ** _POWERS[: len(places)]
    return values[-1] + np.linalg.solve(matrix, values[::-1][: len(places)] - values[-1])[0]


def limit(values: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The limit of each column and a bound on its error. The rows are for one step more each, and f comes first.

    The bound is the smaller of two: what any power law leaves beyond the last value, and how much the fitted limit
    changes with the last two steps and with the number of terms.
    """
    plain = values[-1], steps * np.abs(values[-1] - values[-2]) if len(values) > 2 else np.full(values.shape[1], np.inf)
    shifts = [_shift(values[: len(values) - j, 0], steps - j) for j in range(3) if len(values) > 4]
    if not shifts or np.isnan(shifts).any():
        return plain
    now, last, before = (_fitted(values[: len(values) - j], steps - j, x, len(_POWERS)) for j, x in enumerate(shifts))
    simplest = _fitted(values, steps, shifts[0], 2)
    error = np.max(np.abs([steps / 2 * (now - last), (last - before) / 2, now - simplest]), axis=0)
    error[1:] *= 4  # the shift is fitted to f alone
    return np.where(error < plain[1], now, plain[0]), np.minimum(error, plain[1])

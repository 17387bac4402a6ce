"""The zeros of many functions of one variable at once, each between two places at which its signs differ."""

from collections.abc import Callable

import numpy as np

# The width to which a bracket is closed, as a share of its first one.
_CLOSED = 2e-10
# After this many steps, every other one bisects. That closes any bracket within the most steps.
_FAST_STEPS, _MOST_STEPS = 8, 100


def bracketed(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], at_zero: np.ndarray, at_one: np.ndarray
) -> np.ndarray:
    """Regula falsi on [0, 1] with the Anderson-Björck weights. Returns which rows have converged.

    `function(fractions, rows)` is last called at each row's zero.
    """
    a, b, fa, fb = np.zeros(len(at_zero)), np.ones(len(at_zero)), at_zero.copy(), at_one.copy()
    converged, rows = np.zeros(len(a), dtype=bool), np.arange(len(a))
    for iteration in range(_MOST_STEPS):
        if not len(rows):
            break
        bisects = iteration >= _FAST_STEPS and iteration % 2
        share = np.full(len(a), 0.5) if bisects else np.nan_to_num(fb / (fb - fa))
        # No step is too short to close the bracket.
        c = (b + np.clip(share, _CLOSED / 2 / np.abs(a - b), 1) * (a - b))[rows]
        fc = function(c, rows)
        crossed = fc * fb[rows] < 0
        weight = np.where(1 - fc / fb[rows] > 0, 1 - fc / fb[rows], 0.5)
        a[rows], fa[rows] = np.where(crossed, b[rows], a[rows]), np.where(crossed, fb[rows], fa[rows] * weight)
        b[rows], fb[rows] = c, fc
        converged[rows] = np.isfinite(fc) & ((np.abs(a - b)[rows] < _CLOSED) | (fa[rows] * fc >= 0))
        rows = rows[np.isfinite(fc) & ~converged[rows]]
    return converged

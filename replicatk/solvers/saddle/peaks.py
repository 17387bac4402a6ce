"""The highest point of a function on the real line, for a batch of rows: an integral's limit at T = 0."""

from collections.abc import Callable
from typing import Any

import numpy as np

# In widths: a sixteenth apart near the centre, and out to a thousand.
_OFFSETS = np.sinh(np.linspace(-9, 9, 73)) / 4


def highest(
    function: Callable[[np.ndarray, np.ndarray], list[Any]], centre: np.ndarray, width: np.ndarray, corners: list[Any]
) -> np.ndarray:
    """`function(row, x)` gives the height first and its slope last. The result is NaN if it rises without end."""
    sides = [corner + side * 4e-16 * np.maximum(np.abs(corner), 1e-3) for corner in corners for side in (-1, 0, 1)]
    grid = np.sort(np.column_stack([centre[:, None] + width[:, None] * _OFFSETS, *sides]), axis=1)
    rows = np.arange(len(grid))
    height, *_, slope = (np.broadcast_to(x, grid.shape) for x in function(rows[:, None], grid))
    height = np.nan_to_num(height, nan=-np.inf, neginf=-np.inf)
    best = height.argmax(axis=1)
    is_end = (height[:, [0, -1]].max(axis=1) >= height[rows, best]) | ~np.isfinite(height[rows, best])
    place, top = np.where(is_end, np.nan, grid[rows, best]), height[rows, best]

    is_allowed = np.isfinite(height[:, :-1] + height[:, 1:])
    row, column = np.nonzero((slope[:, :-1] > 0) & (slope[:, 1:] <= 0) & is_allowed & ~is_end[:, None])
    low, high = grid[row, column], grid[row, column + 1]
    for _ in range(54 if len(row) else 0):
        middle = (low + high) / 2
        rises = function(row, middle)[-1] > 0
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    heights = np.broadcast_to(function(row, low)[0], low.shape)
    order = np.argsort(heights)
    order = order[heights[order] >= top[row[order]] - 1e-15 * np.abs(top[row[order]])]
    place[row[order]] = low[order]  # of several in one row, the last and highest stays
    return place

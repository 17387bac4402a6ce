"""Functions of a field as polynomials on adaptive panels, for a batch of rows at once.

The first function is ψ and the second ψ′, which decides where panels are split. Beyond its range a table goes on
with ψ linear and all else constant.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

_MAX_PANELS = 400
# In units of a row's range: a panel this narrow that is still rough holds a jump.
_NARROWEST = 1e-14


class Rule:
    """`degree` Gauss-Legendre nodes to a panel. Averages over a smooth weight square the `tolerance`."""

    def __init__(self, degree: int, tolerance: float, cutoff: float) -> None:
        self.degree, self.tolerance, self.cutoff = degree, tolerance, cutoff
        self.quadrature = np.array(legendre.leggauss(degree))
        self.nodes = self.quadrature[0]
        # Each takes the values at the nodes, as a row, to: the coefficients; the two ends; the slopes at the nodes.
        self.coefficients = np.linalg.inv(chebyshev.chebvander(self.nodes, degree - 1)).T
        self.ends = self.coefficients @ chebyshev.chebvander([-1.0, 1.0], degree - 1).T
        self.slopes = self.coefficients @ chebyshev.chebval(self.nodes, chebyshev.chebder(np.eye(degree)))

    @functools.cached_property
    def with_ends(self) -> np.ndarray:
        return np.append(self.nodes, [-1 + 1e-11, 1 - 1e-11])


class Table(NamedTuple):
    """`edges` has the axes (row, edge), and `values` (row, panel, node, function). Unused panels have no width."""

    edges: np.ndarray
    values: np.ndarray
    # The place of each panel that was computed, and what else the function returned for it.
    row: np.ndarray
    slot: np.ndarray
    extras: list[np.ndarray]


def tabulate(
    function: Callable[[np.ndarray, np.ndarray], list[np.ndarray]],
    edges: np.ndarray,
    allowance: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    least_slope: np.ndarray,
    rule: Rule,
    may_jump: bool,
) -> Table:
    """`function(row, fields)` gives values with the axes (panel, node, function), and any extras for each panel.

    `allowance(row, left, right)` is the error that ψ′ may have there, relative to its largest value or `least_slope`.
    If it `may_jump`, it is also probed at the ends of each panel, where the nodes would not see a jump.
    """
    row, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
    left, right, narrowest = edges[row, column], edges[row, column + 1], _NARROWEST * np.ptp(edges, axis=1)
    size, counts, batches = least_slope.copy(), np.bincount(row, minlength=len(edges)), []
    while len(row):
        middle, half = (left + right) / 2, (right - left) / 2
        values, *extras = function(row, middle[:, None] + half[:, None] * (rule.with_ends if may_jump else rule.nodes))
        slope = values[:, : rule.degree, 1]
        np.fmax.at(size, row, np.abs(slope).max(axis=1))
        error = np.abs(slope @ rule.coefficients[:, -2:]).sum(axis=1)
        if may_jump:
            error = np.maximum(error, np.abs(slope @ rule.ends - values[:, rule.degree :, 1]).max(axis=1) / 10)
        values, is_rough = values[:, : rule.degree], error > size[row] * allowance(row, left, right)
        is_jump, is_hopeless = is_rough & (half < narrowest[row]), is_rough & (counts[row] > _MAX_PANELS)
        values[is_jump], values[is_hopeless] = values[is_jump, :1], np.nan
        split = is_rough & ~is_jump & ~is_hopeless
        parts = [row, left, right, values, *extras]
        batches.append([part[~split] for part in parts] if split.any() else parts)
        counts += np.bincount(row[split], minlength=len(edges))
        row = np.tile(row[split], 2)
        left, right = np.append(left[split], middle[split]), np.append(middle[split], right[split])
    row, left, right, values, *extras = (
        batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
    )
    slot = np.empty_like(row)
    order = np.lexsort([left, row])
    slot[order] = 1 + np.arange(len(row)) - np.repeat(np.cumsum(counts) - counts, counts)
    return Table(*_padded(edges, counts, row, slot, left, values, rule), row, slot, extras)


def _padded(
    limits: np.ndarray,
    counts: np.ndarray,
    row: np.ndarray,
    slot: np.ndarray,
    left: np.ndarray,
    values: np.ndarray,
    rule: Rule,
) -> tuple[np.ndarray, np.ndarray]:
    """One array for all rows, with a further panel at each end."""
    table = np.zeros((len(counts), counts.max() + 2, *values.shape[1:]))
    edges, span = np.repeat(limits[:, -1:], counts.max() + 3, axis=1), limits[:, -1] - limits[:, 0]
    table[row, slot], edges[row, slot] = values, left
    edges[:, 0], edges[:, -1] = limits[:, 0] - 4 * span, limits[:, -1] + 4 * span
    for side, inner, outer, offsets in ((0, 1, 0, rule.nodes - 1), (1, counts, -1, rule.nodes + 1)):
        at_end = rule.ends[:, side] @ table[np.arange(len(counts)), inner]
        table[:, outer] = at_end[:, None]
        table[:, outer, :, 0] += at_end[:, 1:2] * 2 * span[:, None] * offsets
    return edges, table

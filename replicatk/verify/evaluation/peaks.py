"""Where an integrand may do something between two nodes that its values there do not show.

Two quadratures that both miss a narrow peak agree with each other, so comparing them proves nothing. But sums and
products of smooth things are smooth. A peak can only come from a function whose argument changes fast where that
function turns: within a few units of 0 for exp, tanh and their like, and at 0 itself for a pole or a corner. The
arguments are therefore watched, from the inside out.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from replicatk.language.measures import MeasureAverage
from replicatk.language.memory import Delayed
from replicatk.language.precise import Precise
from replicatk.language.sums import PatternSum

if TYPE_CHECKING:
    from replicatk.verify.evaluation.explicit import Explicit

# Near its smallest size, an argument may change from one node to the next by this much, and by this many times that
# size. Next to a parabola's vertex that lies between two nodes, it changes by at least eight times.
_STEP, _RATIO = 8.0, 3.0
# From its vertex, a parabola rises this many times as much over two gaps as over one.
_TWO_GAPS = 4
# A factor below this leaves nothing of any peak in the others.
_NEGLIGIBLE = 1e-40
# A higher power is an exponential of a logarithm, and as narrow.
_HIGH_POWER = 8
# As a share of its next value: what rounding leaves of the argument of a corner, at a node that lies on it.
_ON_THE_CORNER = 1e-11


class Gaps:
    """The gaps between the nodes along one axis of a `grid` with this shape. The nodes are in order.

    A corner is fine if a node lies on it. Other corners count only if `seeks_corners`.
    """

    def __init__(self, grid: Explicit, shape: tuple[int, ...], axis: int = 0, seeks_corners: bool = False) -> None:
        self._grid, self._shape, self._axis, self._seeks_corners = grid, shape, axis, seeks_corners
        self._variables = {x for x, value in grid.values.items() if isinstance(x, sp.Symbol) and np.ndim(value)}

    def doubtful(self, expr: sp.Basic) -> np.ndarray:
        """Whether each gap may hide something. The gaps lie along the first axis."""
        return self._doubtful(self._grid, expr) | np.zeros(self._along(0.0)[1:].shape, dtype=bool)

    def _along(self, values: np.ndarray | float) -> np.ndarray:
        return np.moveaxis(np.broadcast_to(values, self._shape), self._axis, 0)

    def _doubtful(self, grid: Explicit, node: sp.Basic) -> np.ndarray:
        # An integral looks after its own integrand.
        if (
            isinstance(node, sp.Atom | sp.Integral | MeasureAverage | Delayed)
            or not node.free_symbols & self._variables
        ):
            return np.zeros(1, dtype=bool)
        parts = list(_parts(grid, node))
        inner = [self._doubtful(*part) for part in parts]
        found = functools.reduce(np.logical_or, [*inner, *self._own(grid, node)], np.zeros(1, dtype=bool))
        if isinstance(node, sp.Mul) and found.any():
            for factor, is_doubtful in zip(node.args, inner, strict=True):
                is_small = np.abs(self._along(grid.of(factor))) < _NEGLIGIBLE
                found = found & ~(is_small[1:] & is_small[:-1] & ~is_doubtful)
        return found

    def _own(self, grid: Explicit, node: sp.Basic) -> Iterator[np.ndarray]:
        if isinstance(node, sp.Rel | sp.Max | sp.Min):
            for first, second in itertools.combinations(node.args, 2):
                yield self._corner(grid.of(first) - grid.of(second))
        elif isinstance(node, sp.Abs | sp.sign | sp.Heaviside):
            yield self._corner(grid.of(node.args[0]))
        elif isinstance(node, sp.Pow):
            base, exponent = grid.of(node.base), grid.of(node.exp)
            if np.max(np.abs(exponent)) > _HIGH_POWER:
                yield self._turn(exponent * np.log(np.abs(base)))
            if np.min(exponent) < 0 and node.base.is_Add:
                yield self._pole(base)
            elif self._seeks_corners and not node.exp.is_integer:
                yield self._corner(base)
        elif isinstance(node, sp.Function) and not isinstance(node, sp.Piecewise):
            yield from (self._turn(grid.of(argument)) for argument in node.args)

    def _steep(self, argument: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gaps in which it nears 0 too fast, those in which it changes sign, and its size over its change."""
        values = self._along(argument)
        sizes, change = np.abs(values), np.abs(np.diff(values, axis=0))
        crosses = np.sign(values[1:]) * np.sign(values[:-1]) < 0
        rises, falls = ~crosses & (sizes[1:] >= sizes[:-1]), ~crosses & (sizes[1:] <= sizes[:-1])
        end = np.ones_like(rises[:1])
        is_least = np.concatenate([end, falls]) & np.concatenate([rises, end])
        least = np.minimum(sizes[1:], sizes[:-1])
        is_steep = crosses | ((is_least[1:] | is_least[:-1]) & (change > step + _RATIO * least))
        # The nodes are unevenly spaced, so the gap next to the smallest value may be too short to show the change.
        beyond = np.pad(sizes, [(2, 2), *[(0, 0)] * (sizes.ndim - 1)], mode="edge")
        rise = np.nan_to_num(np.maximum(beyond[4:], beyond[:-4]) - sizes, posinf=0)
        is_narrow = is_least & (rise > _TWO_GAPS * (step + _RATIO * sizes))
        is_steep = (is_steep & (change > step)) | is_narrow[1:] | is_narrow[:-1]
        return is_steep & np.isfinite(change), crosses, least / change

    def _turn(self, argument: np.ndarray) -> np.ndarray:
        return self._steep(argument, _STEP)[0]

    def _pole(self, base: np.ndarray) -> np.ndarray:
        """A true zero is a singularity or cancels, and either shows. A narrow peak is where it only comes close."""
        is_steep, crosses, closeness = self._steep(base, 0.0)
        return is_steep & ~crosses & (closeness > 0)

    def _corner(self, argument: np.ndarray) -> np.ndarray:
        """It may also dip through 0 and come back between two nodes."""
        is_steep, crosses, closeness = self._steep(argument, 0.0)
        return is_steep if self._seeks_corners else is_steep & ~crosses & (closeness > _ON_THE_CORNER)


def _parts(grid: Explicit, node: sp.Basic) -> Iterator[tuple[Explicit, sp.Basic]]:
    """The expressions inside a node, each with the values of the indices that the node binds."""
    if isinstance(node, sp.Sum | sp.Product | PatternSum | sp.Subs | sp.Derivative | Precise):
        yield from grid.opened(node)
    else:
        yield from ((grid, part) for part in node.args)

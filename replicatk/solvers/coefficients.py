"""The places on a line in parameter space between which a model's coefficients change along a straight way.

A search that visits them cannot pass over a bump of a coefficient, however narrow. A place is the coordinate s of an
axis.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import sympy as sp

from replicatk.errors import NoSolution
from replicatk.language.symbols import Declared, N, t
from replicatk.numerics.axis import Axis
from replicatk.numerics.intervals import Interval, bounds
from replicatk.semantics.parameters import Values

# How far a coefficient may stray from a straight line, as a share of its size or of its range, whichever is less.
_STRAY = 0.01
# By how many such tolerances it may change between two points of the grid on which that is tested.
_CHANGE = 5
# The share of its way by which it may run ahead of the parameter. A square or a square root stays below this.
_AHEAD = 0.3
# The shortest stretch of s that is cut, which is close to the rounding. A branch cannot be followed through so narrow
# a bump, but it is then reported as lost.
_FINEST = 1e-11
# The boxes into which the site averages of one term are cut, and the most points of a grid. Both together take seconds.
_BOXES, _MOST_POINTS = 128, 50_000
# What rounding leaves of a coefficient that does not change.
_ROUNDING = 1e-12


def spread_places(count: int) -> np.ndarray:
    """They are a little irregular, so that none sits on a transition at a round number."""
    return np.linspace(0, 1, count) ** 1.0471


# Every line has these.
FIRST_PLACES = spread_places(9)


def coefficients_in(expr: sp.Basic, symbol: sp.Symbol) -> Iterator[sp.Expr]:
    """The largest parts that hold the symbol and only other parameters. Declarations hide some in their details."""
    if isinstance(expr, sp.Expr) and not expr.atoms(Declared) and not expr.has(t, N):
        if expr.has(symbol):
            yield expr
        return
    for part in expr.details if isinstance(expr, Declared) else expr.args:
        yield from coefficients_in(part, symbol)


class _Coefficient:
    """One coefficient along a line. If it holds site averages, it has a column for each box of those."""

    def __init__(self, expr: sp.Expr, symbol: sp.Symbol, axis: Axis, others: Values, reach: float) -> None:
        self._expr, self._symbol, self._axis = expr, symbol, axis
        self._known: dict[sp.Basic, Interval] = {x: Interval(value, value) for x, value in others.items()}
        averages = sorted(expr.atoms(Declared), key=str)
        count = int(_BOXES ** (1 / len(averages))) if averages else 1
        edges, self._box_count = np.linspace(-reach, reach, count + 1), count ** len(averages)
        for average, box in zip(averages, np.indices([count] * len(averages)), strict=True):
            self._known[average] = Interval(edges[box.ravel()], edges[box.ravel() + 1])

    def over(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """A row for each stretch of s, with the lower bounds and then the upper ones. They are 0 where it has none."""
        stretch = Interval(np.c_[self._axis.value(low)], np.c_[self._axis.value(high)])
        (found,) = bounds([self._expr], {**self._known, self._symbol: stretch})
        return np.nan_to_num(np.hstack([np.broadcast_to(end, (len(low), self._box_count)) for end in found]))

    def grid(self) -> np.ndarray:
        """Points so close that, by interval arithmetic, it does nothing between two of them that they do not show."""
        points, low, high = [FIRST_PLACES], FIRST_PLACES[:-1], FIRST_PLACES[1:]
        extremes = self.over(low[:1], low[:1])
        while len(low):
            first, last, whole = self.over(low, low), self.over(high, high), self.over(low, high)
            seen = np.vstack([extremes, first, last])
            extremes = np.array([seen.min(axis=0), seen.max(axis=0)])
            tolerance = _tolerance(np.minimum(np.abs(first), np.abs(last)), extremes)
            excursion = np.maximum(whole - np.maximum(first, last), np.minimum(first, last) - whole)
            is_open = (np.maximum(excursion, np.abs(last - first) / _CHANGE) > tolerance).any(axis=1)
            is_open &= high - low > _FINEST
            points.append(middle := (low + high)[is_open] / 2)
            low, high = np.append(low[is_open], middle), np.append(middle, high[is_open])
            if sum(map(len, points)) > _MOST_POINTS:
                raise NoSolution(
                    f"`{self._expr}` rises and falls too often in this range of {self._symbol} for all of it to be "
                    "searched. Narrow `between`."
                )
        return np.concatenate(points)


def _tolerance(values: np.ndarray, along_line: np.ndarray) -> np.ndarray:
    """A column for the rows of `values`. Energies are of order 1, so a smaller coefficient counts as 1."""
    size = np.abs(values).max(axis=1, keepdims=True)
    extent = np.ptp(along_line, axis=0).max()
    return _STRAY * np.minimum(np.maximum(size, 1), extent) + _ROUNDING * size + np.finfo(float).tiny


@functools.lru_cache(maxsize=256)
def straightened(
    expressions: tuple[sp.Expr, ...],
    symbol: sp.Symbol,
    axis: Axis,
    others: tuple[tuple[sp.Symbol, float], ...],
    reach: float,
) -> np.ndarray:
    """Each stretch is cut at the point of a fine grid that strays most, as in the method of Douglas and Peucker."""
    coefficients = [_Coefficient(expr, symbol, axis, dict(others), reach) for expr in expressions]
    s = np.unique(np.concatenate([coefficient.grid() for coefficient in coefficients]))
    tables = [coefficient.over(s, s) for coefficient in coefficients]
    tolerances = np.hstack([np.broadcast_to(_tolerance(table, table), table.shape) for table in tables])
    table, parameter = np.hstack(tables), np.asarray(axis.value(s))

    kept = np.searchsorted(s, FIRST_PLACES).tolist()
    stretches = list(itertools.pairwise(kept))
    while stretches:
        first, last = stretches.pop()
        rows = slice(first, last + 1)
        if cut := _worst_row(table[rows], tolerances[rows], parameter[rows]):
            kept.append(first + cut)
            stretches += [(first, first + cut), (first + cut, last)]
    return np.sort(s[kept])


def _worst_row(table: np.ndarray, tolerances: np.ndarray, parameter: np.ndarray) -> int:
    """The row that is furthest from the straight way from the first to the last. It is 0 if all are close enough."""
    moves, way = (table - table[0]) / tolerances, (table[-1] - table[0]) / tolerances
    progress = np.clip((moves * way).sum(axis=1) / np.maximum((way**2).sum(axis=1), _ROUNDING), 0, 1)
    strays = np.abs(moves - progress[:, None] * way).max(axis=1)[:-1]
    if strays.max() > 1:
        return int(strays.argmax())
    # A step along a branch could pass over the foot of a steep rise.
    ahead = np.abs(progress - (parameter - parameter[0]) / (parameter[-1] - parameter[0]))
    ahead = np.where(np.abs(way).max(axis=1) > _CHANGE, ahead, 0)[:-1]
    return int(ahead.argmax()) if ahead.max() > _AHEAD else 0

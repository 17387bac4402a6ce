"""The places on a line in parameter space at which phases are sought. A place is the coordinate s of an axis.

A phase that is the equilibrium between two places, and exists at neither, must not go unseen. Two facts bound what it
could gain there:

- A change of H moves f by no more than its own size. So places are added until the coefficients of H are close to a
  straight line between any two of them.
- Along a straight line of Hamiltonians f is concave. So between two places it lies above their chord, and below the
  extensions of the chords on either side. Places are added until that triangle is flat.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.errors import NoSolution
from replicatk.language.symbols import Declared, ListedSymbol, declared
from replicatk.numerics.axis import Axis
from replicatk.numerics.intervals import Interval, bounds
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import Values

# Every line has these. They are irregular, so that none sits on a transition at a round number.
FIRST_PLACES = np.linspace(0, 1, 9) ** 1.0471
# How far a coefficient may stray from a straight line, as a share of its size or of its range, whichever is less.
_STRAY = 0.01
# By how many such tolerances it may change between two points of the grid on which that is tested.
_CHANGE = 5
# The share of its way by which it may run ahead of the parameter. A square or a square root stays below this.
_AHEAD = 0.3
# The height of the triangle that holds f, as a share of |f|. Where f is smooth, that is four times what f can gain.
FLAT = 0.02
# Where |f| is below this share of a typical energy, it counts as that much.
_SMALL_F = 0.2
# As shares of a stretch: a cut lies beside the apex, where two phases may tie, and not so close to an end that the
# stretch would hardly shrink.
_BESIDE_APEX, _INNER = 0.003, (0.1, 0.9)
# The shortest stretch of s that is cut for a coefficient, which is close to the rounding. A branch cannot be followed
# through so narrow a bump, but it is then reported as lost. And the shortest that is cut for a bend of f.
_FINEST, _SHORTEST = 1e-11, 1e-7
# The boxes into which the site averages of one term are cut, and the most points of a grid. Both together take seconds.
_BOXES, _MOST_POINTS = 128, 50_000
# What rounding leaves of a coefficient that does not change.
_ROUNDING = 1e-12


class Places(NamedTuple):
    """Those of several lines, in the order of the lines and along each in the order of s."""

    line: np.ndarray
    s: np.ndarray

    @classmethod
    def of(cls, lines: Sequence[np.ndarray]) -> "Places":
        return cls(np.repeat(np.arange(len(lines)), [len(s) for s in lines]), np.concatenate(lines))

    def following(self, line: np.ndarray, s: np.ndarray) -> np.ndarray:
        """The row of the first place that is not before each point. NumPy orders complex numbers like words."""
        return np.searchsorted(self.line + 1j * self.s, line + 1j * s)

    def spacing(self) -> np.ndarray:
        """The distance from each place to its nearest neighbour."""
        gaps = np.where(np.diff(self.line) == 0, np.diff(self.s), 1)
        return np.minimum(np.append(gaps, 1), np.append(1, gaps))


def places_for(hamiltonian: Hamiltonian, symbol: sp.Symbol, axis: Axis, values: Values) -> np.ndarray:
    """Between two of these, H is close to a mix of what it is at both. `values` are those of the other parameters."""
    if not (coefficients := _coefficients(hamiltonian, symbol)):
        return FIRST_PLACES
    others = tuple((x, value) for x, value in values.items() if x != symbol and sp.Tuple(*coefficients).has(x))
    return _straightened(coefficients, symbol, axis, others, _reach(hamiltonian, values))


@functools.lru_cache(maxsize=64)
def _coefficients(h: Hamiltonian, symbol: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The functions through which the symbol enters H, or none if all are linear. Some may hold site averages."""
    found = _by_factor(h.site_energy, symbol)
    # What acts on one site or one pattern is averaged over its field, so only the coefficients in it can be abrupt.
    others = [part for channel in h.patterns for part in _by_factor(channel.energy, symbol)]
    others += [coupling.strength for coupling in h.couplings] + [channel.size for channel in h.channels]
    others += [average.function for average in h.averages] + declared(Declared, h.expr)
    found += [part for expr in others for part in _without_variables(expr, symbol)]
    if all(part.is_polynomial(symbol) and not part.diff(symbol).has(symbol) for part in found):
        return ()
    return tuple(dict.fromkeys(found))


def _by_factor(energy: sp.Expr, symbol: sp.Symbol) -> list[sp.Expr]:
    """The coefficient of each function of the variables, or the whole term where the symbol stands in that function."""
    collected: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for term in sp.Add.make_args(energy):
        if variables := term.atoms(Declared):
            coefficient, factor = term.as_independent(*variables, as_Add=False)
            collected[factor] += coefficient
    parts = [coefficient * factor if factor.has(symbol) else coefficient for factor, coefficient in collected.items()]
    return [part for part in parts if part.has(symbol)]


def _without_variables(expr: sp.Basic, symbol: sp.Symbol) -> Iterator[sp.Expr]:
    """The largest parts that hold the symbol and only other parameters. Declarations hide some in their details."""
    if isinstance(expr, sp.Expr) and not expr.atoms(Declared):
        if expr.has(symbol):
            yield expr
        return
    for part in expr.details if isinstance(expr, Declared) else expr.args:
        yield from _without_variables(part, symbol)


def _reach(hamiltonian: Hamiltonian, values: Values) -> float:
    """The size that a site average can have: the square of the largest listed value, or of 1."""
    listed = [x.xreplace(values) for own in declared(ListedSymbol, hamiltonian.expr) for x in own.values or ()]
    return max([1.0, *(float(x) ** 2 for x in listed if x.is_number)])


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
def _straightened(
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


def flattened(places: Places, axis: Axis, lowest_f: Callable[[Places], np.ndarray], flat: float = FLAT) -> Places:
    """With further places wherever an unseen phase could gain much. `lowest_f` is called once for each place.

    It gives NaN where there is no solution.
    """
    f = lowest_f(places)
    while len((added := _apexes(places, axis, f, flat)).s):
        rows = places.following(*added)
        places = Places(np.insert(places.line, rows, added.line), np.insert(places.s, rows, added.s))
        f = np.insert(f, rows, lowest_f(added))
    return places


def flattened_line(
    places: np.ndarray, axis: Axis, lowest_f: Callable[[float], float], flat: float = FLAT
) -> np.ndarray:
    """The same for one line, and one place at a time."""
    return flattened(Places.of([places]), axis, lambda new: np.array([lowest_f(s) for s in new.s.tolist()]), flat).s


@np.errstate(all="ignore")
def _apexes(places: Places, axis: Axis, f: np.ndarray, flat: float) -> Places:
    """A place under the apex of each triangle that is too high. At a first-order transition that is the kink of f."""
    line, s = places
    parameter = np.asarray(axis.value(s))
    lengths = np.diff(parameter)
    slopes = np.where(np.diff(line) == 0, np.diff(f) / lengths, np.nan)
    # By how much the slope falls at either end of each stretch. Where f has no neighbour there, it may be any amount.
    falls = -np.diff(slopes, prepend=np.nan, append=np.nan)
    before, after = falls[:-1], falls[1:]
    is_open_ended = np.isnan(before) | np.isnan(after)
    shares = np.where(is_open_ended, 0.5, after / (before + after))
    heights = lengths * np.abs(np.where(is_open_ended, np.fmax(before, after), before * shares))

    # f may pass through 0. A wide range may take it far above the typical energy, which is of order 1.
    largest = np.zeros(line[-1] + 1)
    np.fmax.at(largest, line, np.abs(f))
    sizes = np.maximum(np.minimum(np.abs(f[:-1]), np.abs(f[1:])), _SMALL_F * np.minimum(largest, 1)[line[:-1]])
    is_high = (heights > flat * sizes) & (is_open_ended | (before * after > 0)) & (np.diff(s) > _SHORTEST)
    apexes = (axis.place_of(parameter[:-1] + shares * lengths) - s[:-1]) / np.diff(s)
    cuts = s[:-1] + np.clip(apexes + _BESIDE_APEX, *_INNER) * np.diff(s)
    return Places(line[:-1][is_high], cuts[is_high])

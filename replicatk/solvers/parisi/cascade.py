"""Parisi's recursion on numbers, for a batch of rows, at a cost that is linear in the number of levels.

The backward pass tabulates ψ_j at each level, from the innermost out. The forward pass carries the distribution of
the field inwards through the same weights, and takes each level's averages with it.
"""

import functools
import math
from collections.abc import Callable
from importlib.resources import files
from types import ModuleType
from typing import NamedTuple

import numpy as np

from replicatk.codegen import cache
from replicatk.codegen.statics.arithmetic import Doubles
from replicatk.replica.broken.quadratic import QuadraticLevels
from replicatk.solvers.parisi.tables import Rule, Table, tabulate

# Stands for a variance of 0, so that a level without any spread needs no case of its own.
_NO_VARIANCE = 1e-60
# Rows go in groups of about this many levels, which bounds the memory.
_GROUP = 96
# The weight of the field that may lie beyond the tables, where ψ is extrapolated.
_ESCAPED = 1e-10


@functools.cache
def _convolution() -> ModuleType:
    """It is loaded like generated code, so that its machine code goes to our cache, and not into the package."""
    return cache.load(files(__package__).joinpath("convolution.py").read_text("utf-8"))


class Innermost(NamedTuple):
    """`function(row, fields)` gives ψ, ψ′, ψ″ and any further functions, along a last axis. The rest are by row."""

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    # Where ψ turns sharply, and how wide each turn is.
    kinks: np.ndarray
    widths: np.ndarray
    # A bound on |ψ′| if there is one, or else 0; and a size of ψ′ that is well above its rounding.
    largest_slope: np.ndarray
    least_slope: np.ndarray
    # At T = 0, ψ″ is taken from the table of ψ′, which can jump.
    is_cold: bool

    def at(self, rows: np.ndarray) -> "Innermost":
        parts = {name: getattr(self, name)[rows] for name in self._fields[1:-1]}
        return self._replace(function=lambda row, fields: self.function(rows[row], fields), **parts)


class Levels(NamedTuple):
    """The first axis is the row, and the last the function."""

    # At the innermost level the mean of each function, with Ψ in the place of ψ.
    means: np.ndarray
    # At each level, the mean square of each function's mean within a block, with ∂Ψ/∂y in the place of ψ.
    squares: np.ndarray
    # 1 if ψ′ jumps, so that the innermost mean of ψ″² is infinite.
    jumps: np.ndarray

    @property
    def value(self) -> np.ndarray:
        return self.means[:, 0]

    @property
    def curvature(self) -> np.ndarray:
        return self.means[:, 2]

    @property
    def functions(self) -> np.ndarray:
        return self.means[:, 3:]

    @property
    def by_tilt(self) -> np.ndarray:
        """Like the two below, it leaves out the first level, which holds all replicas."""
        return self.squares[:, 1:, 0]

    @property
    def overlaps(self) -> np.ndarray:
        return self.squares[:, 1:, 1]

    @property
    def curvature_squares(self) -> np.ndarray:
        squares = self.squares[:, 1:, 2].copy()
        squares[self.jumps > 0, -1] = np.inf
        return squares


def closed_form(innermost: Innermost, tilts: np.ndarray, variances: np.ndarray) -> Levels:
    """For a quadratic ψ, and other functions of at most that degree. Squares hold for the linear ones."""
    rows, xp = np.arange(len(tilts)), Doubles(0)
    a, b, c = innermost.function(rows, np.zeros((len(rows), 1)))[:, 0, :3].T
    quadratic = QuadraticLevels(b, c, 1, list(tilts.T), list(variances.T))
    spreads = np.column_stack([quadratic.spread(j) for j in range(tilts.shape[1])])
    deviation = np.sqrt(spreads[:, -1:])
    values = innermost.function(rows, quadratic.centre[:, None] + deviation * [-1, 1])
    means, change = values.mean(axis=1), np.nan_to_num((values[:, 1] - values[:, 0]) / (2 * deviation))
    squares = means[:, None] ** 2 + spreads[:, :, None] * change[:, None] ** 2
    squares[:, :, 2] = (c / np.array(quadratic.eigenvalues[1:])).T ** 2
    is_valid = (np.min(quadratic.eigenvalues, axis=0) > 0) & (variances >= 0).all(axis=1)
    means[:, 0] = np.where(is_valid, a + quadratic.value(xp.log_ratio), np.nan)
    squares[:, :, 0] = np.column_stack([quadratic.by_tilt(j, _log_ratio_slope) for j in range(tilts.shape[1])])
    return Levels(means, squares, np.zeros(len(rows)))


def _log_ratio_slope(y: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The slope in y of −ln(1 − y u)/y."""
    t = y * u
    series = np.polyval([(j + 1) / (j + 2) for j in reversed(range(14))], t)
    return u * u * np.where(np.abs(t) < 0.07, series, (t / (1 - t) + np.log1p(-t)) / (t * t))


def tabulated(innermost: Innermost, tilts: np.ndarray, variances: np.ndarray, rule: Rule, functions: int) -> Levels:
    """Rows whose field leaves the range of the tables are done again with a wider one."""
    count, levels = tilts.shape
    is_valid = np.isfinite(tilts.sum(axis=1)) & (variances >= 0).all(axis=1) & np.isfinite(variances.sum(axis=1))
    found = Levels(np.full((count, functions), np.nan), np.full((count, levels, functions), np.nan), np.zeros(count))
    pending, variances = np.flatnonzero(is_valid), np.maximum(variances, _NO_VARIANCE)
    for margin in (0, 1, 3, 9):
        groups = np.array_split(pending, math.ceil(len(pending) * levels / _GROUP)) if len(pending) else []
        failed = [pending[:0]]
        for rows in (rows for rows in groups if len(rows)):
            result, escaped = _Passes(innermost.at(rows), tilts[rows], variances[rows], rule, margin).run()
            for part, new in zip(found, result, strict=True):
                part[rows[~escaped]] = new[~escaped]
            failed.append(rows[escaped])
        pending = np.concatenate(failed)
    return found


class _Passes:
    def __init__(self, innermost: Innermost, tilts: np.ndarray, variances: np.ndarray, rule: Rule, margin: int) -> None:
        self.innermost, self.tilts, self.variances, self.rule = innermost, tilts, variances, rule
        self.spread = np.sqrt(np.cumsum(variances, axis=1))
        self.reach = math.sqrt(2 * rule.cutoff) * self.spread
        # How far the tilt carries the field. A negative one draws it to the lowest ψ, which is among the kinks.
        pull = tilts * variances * innermost.largest_slope[:, None]
        outermost = np.abs(np.nan_to_num(innermost.kinks, posinf=0, neginf=0)).max(axis=1, initial=0)[:, None]
        self.drift = np.cumsum(np.maximum(pull, 0), axis=1) + np.minimum(
            np.cumsum(np.maximum(-pull, 0), axis=1), outermost
        )
        is_unbounded = (innermost.largest_slope[:, None] == 0) & (np.cumsum(np.abs(tilts), axis=1) > 0)
        self.drift += (margin + 0.3 * is_unbounded) * self.reach

    def run(self) -> tuple[Levels, np.ndarray]:
        innermost, rule, (count, levels) = self.innermost, self.rule, self.tilts.shape
        tables = [self._table(lambda row, h: [innermost.function(row, h)], levels - 1, may_jump=True)]
        jumps = self._differentiated(tables[0]) if innermost.is_cold else None
        for level in reversed(range(1, levels)):
            step = self._step(tables[-1], level, jumps if level == levels - 1 else None)
            tables.append(self._table(step, level - 1, may_jump=False))
        rows = np.arange(count)
        values, *extras = self._step(tables[-1], 0, jumps if levels == 1 else None)(rows, np.zeros((count, 1)))
        tables.append(Table(np.empty(0), values[:, None], rows, 0 * rows, extras))

        weights, escaped, squares = np.ones((count, 1, 1)), np.zeros(count), []
        for outer, inner in zip(tables[:0:-1], tables[-2::-1], strict=True):
            own, (by_tilt, peaks, means) = weights[outer.row, outer.slot], outer.extras
            moments = np.zeros((count, means.shape[-1]))
            np.add.at(moments, outer.row, (own[:, None] @ means)[:, 0])
            weights = moments.reshape(count, -1, rule.degree) @ rule.coefficients.T
            escaped += np.abs(weights[:, [0, -1]].sum(axis=2)).sum(axis=1)
            squares.append(np.einsum("rwn,rwnf->rf", weights, inner.values**2))
            squares[-1][:, 0] = np.bincount(outer.row, (own * by_tilt).sum(axis=1), count)
        means = np.einsum("rwn,rwnf->rf", weights, inner.values)
        means[:, 0] = values[:, 0, 0]
        means[:, 2] += np.bincount(outer.row, (own * peaks).sum(axis=1), count)
        size = np.maximum(np.abs(inner.values[..., 1]).max(axis=(1, 2)), innermost.least_slope)
        has_jumps = np.zeros(count) if jumps is None else np.abs(jumps).max(axis=1) > 1e-5 * size
        return Levels(means, np.stack(squares, axis=1), has_jumps), escaped > _ESCAPED

    def _table(self, function: Callable[..., list[np.ndarray]], level: int, may_jump: bool) -> Table:
        drift, spread = self.drift[:, level], self.spread[:, level]
        # An error in ψ counts with the tilts that are still to come, and with the weight of the field there.
        gain = np.abs(self.tilts * self.spread)[:, : level + 1].max(axis=1) * self.innermost.largest_slope
        tolerance = self.rule.tolerance / np.clip(gain, 1, 1e3)

        def allowance(row: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
            beyond = np.maximum(np.maximum(left, -right) - drift[row], 0) / spread[row]
            return tolerance[row] * np.exp(beyond**2 / 4)

        return tabulate(function, self._edges(level), allowance, self.innermost.least_slope, self.rule, may_jump)

    def _edges(self, level: int) -> np.ndarray:
        """A lattice that resolves the weight of the field, graded towards each kink as the inner levels leave it."""
        limit = (self.drift + self.reach)[:, level, None]
        spacing = np.maximum(4.3 * self.spread[:, level, None], limit / 12)
        kinks = np.where(np.abs(self.innermost.kinks) < limit, self.innermost.kinks, 0)
        widths = np.sqrt((1.5 * self.innermost.widths) ** 2 + 9 * self.variances[:, level + 1 :].sum(axis=1)[:, None])
        widths = np.where(np.abs(self.innermost.kinks) < limit, widths, np.inf)
        ratio = (spacing / np.where(widths > 1e-12 * spacing, widths, np.inf)).max(initial=1)
        offsets = widths[:, :, None] * 2.5 ** np.arange(math.ceil(math.log(max(ratio, 1), 2.5)))
        offsets = np.where((offsets < 0.7 * spacing[:, :, None]) & (offsets > 1e-12 * spacing[:, :, None]), offsets, 0)
        graded = kinks[:, :, None] + np.concatenate([-offsets, offsets, np.zeros((*kinks.shape, 1))], axis=2)
        origin = kinks[:, :1] if kinks.size else 0 * limit
        low, high = (origin + spacing * side * np.ceil((limit - side * origin) / spacing - 0.05) for side in (-1, 1))
        lattice = low + spacing * np.arange(np.max((high - low) / spacing) + 0.5)
        lattice[np.arange(len(low)), np.round((origin - low) / spacing).astype(int)[:, 0]] = origin[:, 0]
        lattice = np.where(lattice > high - spacing / 2, high, lattice)
        return np.sort(np.clip(np.column_stack([lattice, graded.reshape(len(low), -1)]), low, high), axis=1)

    def _differentiated(self, table: Table) -> np.ndarray:
        """Fill in the smooth part of ψ″, and return the jump of ψ′ at the left edge of each panel."""
        slope, half = table.values[..., 1], np.diff(table.edges)[..., None] / 2
        table.values[..., 2] = (slope - slope[..., :1]) @ self.rule.slopes / np.where(half > 0, half, 1)
        ends, jumps = slope @ self.rule.ends, np.zeros(slope.shape[:2])
        jumps[table.row, table.slot] = ends[table.row, table.slot, 0] - ends[table.row, table.slot - 1, 1]
        return np.where(np.abs(jumps) > 1e-14 * np.abs(ends).max(axis=(1, 2))[:, None], jumps, 0)

    def _step(self, table: Table, level: int, jumps: np.ndarray | None) -> Callable[..., list[np.ndarray]]:
        """The functions of the next level out. All but ψ and ψ″ are just averaged."""
        convolve = _convolution().convolve
        rule, tilts, psi = self.rule, np.ascontiguousarray(self.tilts[:, level]), table.values[..., 0]
        with_square = np.concatenate([table.values, table.values[..., 1:2] ** 2], axis=-1)
        coefficients = rule.coefficients.T @ with_square
        own, half = np.ascontiguousarray(coefficients[..., 0]), np.diff(table.edges) / 2
        middle, slope, bend = np.moveaxis(tilts[:, None, None] * own[..., :3], -1, 0)
        bend, unit = np.minimum(bend, 0), np.where(half > 0, half, 1)
        parabola = (middle - bend)[..., None] + (slope[..., None] + 2 * bend[..., None] * rule.nodes) * rule.nodes
        excess, sharpest = tilts[:, None, None] * psi - parabola, np.abs(tilts[:, None, None] * table.values[..., 2])
        bounds = excess.min(axis=2), excess.max(axis=2), sharpest.max(axis=2)
        outline = np.stack([middle - bend, slope / unit, 4 * bend / unit**2, *bounds], axis=-1)
        given = (
            table.edges,
            own,
            outline,
            0 * half if jumps is None else jumps,
            tilts,
            np.sqrt(self.variances[:, level]),
        )
        flat = coefficients.reshape(len(psi), -1, coefficients.shape[-1])

        def step(row: np.ndarray, fields: np.ndarray) -> list[np.ndarray]:
            (value, by_tilt, peaks), means = convolve(*given, row, fields, rule.quadrature, rule.cutoff)
            means = means.reshape(*fields.shape, -1)
            values = means @ flat[row]
            values[..., 0] = value
            values[..., 2] += peaks + tilts[row, None] * (values[..., -1] - values[..., 1] ** 2)
            return [values[..., :-1], by_tilt, peaks, means]

        return step

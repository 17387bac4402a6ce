"""Where the search for roots starts: a grid over the range that the order parameters can take."""

import functools
import itertools

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.measures import Discrete
from replicatk.solvers.saddle.system import SaddleSystem
from replicatk.solvers.saddle.target import Target

# Starts for q/q_diag. A negative entry −c stands for q = q_diag − cT, where solutions lie at low temperature.
_OVERLAPS = (0, 0.3, 0.85, -0.5, -0.01)
_MORE_OVERLAPS = (0.002, 0.02, 0.08, 0.17, 0.45, 0.6, 0.72, 0.94, 0.985, -3, -0.97, -0.8, -0.2, -0.05)
# Close to its end, a solution with frozen spins draws only starts with c below about √T.
_COLD, _ALL_BUT_FROZEN = 1e-3, -1e-5
_DIAGONALS, _MORE_DIAGONALS = (1, 0.5, 0.03), (0.8, 0.25, 0.1)
# Starts for the site averages below their full size, by how many averages there are.
_SIZES = {1: [0.8, 0.6, 0.4, 0.2], 2: [0.65, 0.3], 3: [0.5]}
# Up to this many averages, every combination of signs is tried.
_MAX_SIGNED = 3


@functools.lru_cache(maxsize=64)
def average_ranges(system: SaddleSystem) -> RowFunction:
    """How far each site average can reach: the mean size of its function, at the s that makes it largest."""
    sites = system.ansatz.hamiltonian.sites
    functions, ranges = {average.symbol: average.function for average in sites.averages}, []
    for function in (functions[system.unknowns[k]] for k in system.columns.averages):
        spins = sites.variable.values_that_occur or (-1, 1)
        square = sp.Max(*(function.xreplace({sites.variable: s}) ** 2 for s in spins))
        entries = [entry for entry in sites.disorder if square.has(entry)]
        laws = [entry.outcomes or ((-1, sp.S.Half), (1, sp.S.Half)) for entry in entries]
        ranges.append(sp.sqrt(Discrete.of(entries, 0, sp.S.Zero, laws).whole_mean(square) if entries else square))
    return RowFunction.of(system.parameters, ranges)


def _mixture(signs: np.ndarray) -> np.ndarray:
    """Overlaps with several patterns at once are each smaller."""
    return signs / max(1, int(np.count_nonzero(signs))) ** 0.6


def _directions(count: int) -> list[np.ndarray]:
    """No average, each alone, and mixtures."""
    if count <= _MAX_SIGNED:
        return [_mixture(np.array(signs)) for signs in itertools.product((0, 1, -1), repeat=count)]
    alone, mixed = np.eye(count), np.tri(count)[1:]
    return [_mixture(signs) for signs in np.concatenate([np.zeros((1, count)), alone, -alone, mixed, -mixed])]


def wanted_averages(system: SaddleSystem, target: Target | None) -> np.ndarray:
    """What the target says of each site average that is an unknown, with NaN for nothing."""
    keys = {average.symbol: average.key for average in system.ansatz.hamiltonian.averages}
    return np.array([target.of(keys[system.unknowns[k]]) if target else np.nan for k in system.columns.averages])


@functools.lru_cache(maxsize=256)
def _grid(
    wanted: tuple[float | None, ...], overlaps: tuple[float, ...], diagonals: tuple[float, ...], thorough: bool
) -> np.ndarray:
    """A row for each start: a value for each site average, a share of its range to add to that, q/q_diag and q_diag."""
    count, is_free = len(wanted), np.array([value is None for value in wanted], dtype=bool)
    guess, zero = np.array([value or 0.0 for value in wanted]), np.zeros(len(wanted))
    if is_free.all():
        full, smaller = [np.append(zero, direction) for direction in _directions(count)], _SIZES.get(count, [])
    else:  # around what is wanted, and at the full size with its signs
        sides = [side * is_free for side in ((0, 1, -1) if is_free.any() else (0,))]
        full = [np.append(guess, side) for side in sides]
        full, smaller = full + [np.append(zero, _mixture(np.sign(guess)) + side) for side in sides], []
    if thorough:
        smaller = [0.93, *_SIZES.get(count, [0.6])]
    grid = [(averages, overlap) for averages in full for overlap in overlaps]
    for averages, size in itertools.product((averages for averages in full if averages.any()), smaller):
        own = overlaps if thorough or len(overlaps) == 1 else [size**2, -0.5]
        grid += [(size * averages, overlap) for overlap in own]
    return np.array([[*averages, overlap, diagonal] for averages, overlap in grid for diagonal in diagonals])


def starts(system: SaddleSystem, p: np.ndarray, thorough: bool, target: Target | None) -> np.ndarray:
    """An array with the axes (row of parameters, start, unknown)."""
    columns, square = system.columns, system.largest_square(p)
    overlaps: tuple[float, ...] = _OVERLAPS + _MORE_OVERLAPS if thorough else _OVERLAPS
    if p[:, 0].min() < _COLD and p[:, 0].any():
        overlaps += (_ALL_BUT_FROZEN,)
    if target is not None and ("q", None) in target.values:
        overlaps += (float(np.clip(target.values["q", None] / square.max(), 0, 0.999)),)
    diagonals = _DIAGONALS + _MORE_DIAGONALS if thorough else _DIAGONALS
    wanted = tuple(None if np.isnan(value) else value for value in wanted_averages(system, target).tolist())
    grid = _grid(wanted, overlaps if columns.innermost else (0,), diagonals if columns.q_diag else (1,), thorough)

    points, count, q_diag = np.empty((len(p), len(grid), len(system.unknowns))), len(wanted), square * grid[:, -1]
    if count:
        points[:, :, columns.averages] = grid[:, :count] + grid[:, count:-2] * average_ranges(system)(p)[:, None]
    for column in columns.q_diag:
        points[:, :, column] = q_diag
    for column in columns.innermost:
        points[:, :, column] = system.innermost_for(grid[:, -2], q_diag, p)
    different = {start.tobytes(): k for k, start in enumerate(points.swapaxes(0, 1))}
    return points[:, list(different.values())]

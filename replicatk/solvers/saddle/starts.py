"""Where the search for roots starts: a grid over the range that the order parameters can take."""

import functools
import itertools

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.language.measures import Discrete
from replicatk.solvers.saddle.near import Near
from replicatk.solvers.saddle.system import System, evaluated

# Starts for q/q_diag. A negative entry −c stands for q = q_diag − cT, where solutions lie at low temperature.
_OVERLAPS = [0, 0.3, 0.85, -0.5, -0.01]
_MORE_OVERLAPS = [0.002, 0.02, 0.08, 0.17, 0.45, 0.6, 0.72, 0.94, 0.985, -3, -0.97, -0.8, -0.2, -0.05]
# Close to its end, a solution with frozen spins draws only starts with c below about √T.
_COLD, _ALL_BUT_FROZEN = 1e-3, -1e-5
_DIAGONALS, _MORE_DIAGONALS = [1, 0.5, 0.03], [0.8, 0.25, 0.1]
# Starts for the site averages below their full size, by how many averages there are.
_SIZES = {1: [0.8, 0.6, 0.4, 0.2], 2: [0.65, 0.3], 3: [0.5]}
# Up to this many averages, every combination of signs is tried.
_MAX_SIGNED = 3


@functools.lru_cache(maxsize=64)
def average_ranges(system: System) -> Integrands:
    """How far each site average can reach: the root mean square of its function, at the s that makes it largest."""
    h = system.ansatz.hamiltonian
    functions = {average.symbol: average.function for average in h.averages}
    ranges = []
    for k in system.averages:
        square = sp.Max(*(functions[system.unknowns[k]].xreplace({h.spin: s}) ** 2 for s in h.spins.values or (-1, 1)))
        laws = {entry: family.values or (-1, 1) for entry, family in h.entries.items() if square.has(entry)}
        ranges.append(
            sp.sqrt(Discrete.of(list(laws), 0, sp.S.Zero, laws.values()).whole_mean(square) if laws else square)
        )
    return Integrands(system.parameters, ranges)


def _mixture(signs: np.ndarray) -> np.ndarray:
    """Overlaps with several patterns at once are each smaller."""
    return signs / max(1, int(np.count_nonzero(signs))) ** 0.6


def _directions(count: int) -> list[np.ndarray]:
    """No average, each alone, and mixtures."""
    if count <= _MAX_SIGNED:
        return [_mixture(np.array(signs)) for signs in itertools.product((0, 1, -1), repeat=count)]
    alone, mixed = np.eye(count), np.tri(count)[1:]
    return [_mixture(signs) for signs in np.concatenate([np.zeros((1, count)), alone, -alone, mixed, -mixed])]


def wanted_averages(system: System, near: Near) -> np.ndarray:
    """What `near` says of each site average that is an unknown, with NaN for nothing."""
    names = {average.symbol: (average.name, average.position) for average in system.ansatz.hamiltonian.averages}
    targets = dict.fromkeys(near.vanishing, 0.0) | dict(zip(near.columns, near.targets, strict=True))
    return np.array([targets.get(system.names.index(names[system.unknowns[k]]), np.nan) for k in system.averages])


def _aimed(system: System, near: Near, ranges: np.ndarray) -> list[np.ndarray]:
    """Starts for the site averages around what `near` says of them, if it says anything."""
    wanted = wanted_averages(system, near)
    free, guess = np.isnan(wanted), np.nan_to_num(wanted)
    if free.all():
        return []
    aimed = [np.broadcast_to(guess, ranges.shape), ranges * _mixture(np.sign(guess))]
    sides = (0, 1, -1) if free.any() else (0,)
    return [x + ranges * free * side for x in aimed for side in sides]


def starts(system: System, p: np.ndarray, thorough: bool, near: Near | None) -> np.ndarray:
    """An array with the axes (parameter set, start, unknown)."""
    square, ranges = system.largest_square(p)[:, None], evaluated(average_ranges(system), p)
    overlaps, diagonals = _OVERLAPS + _MORE_OVERLAPS * thorough, _DIAGONALS + _MORE_DIAGONALS * thorough
    if ((p[:, 0] > 0) & (p[:, 0] < _COLD)).any():
        overlaps.append(_ALL_BUT_FROZEN)
    if near is not None and (column := system.names.index(("q", None))) in near.columns:
        overlaps.append(float(np.clip(near.targets[near.columns.index(column)] / square.max(), 0, 0.999)))
    aimed = _aimed(system, near, ranges) if near else []
    full = aimed or [ranges * direction for direction in _directions(len(system.averages))]
    if thorough:
        smaller = [0.93, *_SIZES.get(len(system.averages), [0.6])]
    else:
        smaller = [] if aimed else _SIZES.get(len(system.averages), [])
    grid = [(average, overlap) for average in full for overlap in overlaps]
    for average, size in itertools.product((average for average in full if average.any()), smaller):
        grid += [(size * average, overlap) for overlap in (overlaps if thorough else [size**2, -0.5])]

    points = np.empty((len(p), len(grid) * len(diagonals), len(system.unknowns)))
    for x, ((average, overlap), diagonal) in zip(
        points.swapaxes(0, 1), itertools.product(grid, diagonals), strict=True
    ):
        size = square * (diagonal if system.q_diag else 1)
        x[:, system.averages], x[:, system.q], x[:, system.q_diag] = average, system.overlap(overlap, size, p), size
    return np.unique(points, axis=1) if points.size else points[:, :1]

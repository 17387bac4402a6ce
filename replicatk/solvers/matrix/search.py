"""Finding the roots with matrix overlaps: a few steps of state evolution from each start, and then Newton's method."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.interpolate import CubicSpline

from replicatk.numerics.equations import concatenated, largest
from replicatk.solvers.matrix.evolution import by_the_spread, settled
from replicatk.solvers.matrix.starts import Start, starts_of
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles
from replicatk.solvers.saddle.target import Target

# For some rows of parameters: roots, and the row of each.
Method: TypeAlias = Callable[[np.ndarray], tuple[Saddles, np.ndarray]]

# Of the points on a curve, one in so many is solved from scratch.
_ANCHOR_SPACING = 5
# In natural units, roots that count as one.
_SAME = 1e-6
# The shares of the way from one stable root to another at which an unstable one is looked for.
_BETWEEN = (0.2, 0.4, 0.6, 0.8)


def reached(system: MatrixSystem, p: np.ndarray, start: Start) -> tuple[Saddles, np.ndarray]:
    """For some rows of parameters, the fixed point that state evolution reaches from a start, and its row."""
    if system.regime.is_convex and not system.regime.is_tilted:
        return _only_root(system, p)
    made = getattr(starts_of(system), start)
    return _first_found(p, [lambda p: settled(system, made(p), p), lambda p: by_the_spread(system, made(p), p)])


def _only_root(system: MatrixSystem, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """A convex energy has one, so any start will do that leads to it."""
    starts = starts_of(system)
    methods: list[Method] = [
        lambda p: settled(system, starts.generic(p), p, steps=4),
        lambda p: by_the_spread(system, starts.generic(p), p),
        lambda p: _first_of_each(*_from_wells(system, p)),
    ]
    return _along_a_curve(system, p, functools.partial(_first_found, methods=methods))


def _from_wells(system: MatrixSystem, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """State evolution would leave a steep well, so Newton's method starts at once."""
    x, rows = starts_of(system).in_wells(p)
    roots, origins = system.equations.roots(x, p[rows])
    return roots, rows[origins]


def _first_of_each(roots: Saddles, rows: np.ndarray) -> tuple[Saddles, np.ndarray]:
    rows, firsts = np.unique(rows, return_index=True)
    return roots.at(firsts), rows


def _along_a_curve(system: MatrixSystem, p: np.ndarray, method: Method) -> tuple[Saddles, np.ndarray]:
    """Where one parameter takes many values, a few are solved and the others start from a spline through those."""
    varied = np.flatnonzero(np.ptp(p, axis=0))
    if len(varied) != 1 or len(order := np.unique(p[:, varied[0]], return_index=True)[1]) < 3 * _ANCHOR_SPACING:
        return method(p)
    anchors = order[np.linspace(0, len(order) - 1, len(order) // _ANCHOR_SPACING + 1).round().astype(int)]
    known, rows = method(p[anchors])
    variances = [*system.diagonal("spread"), *system.diagonal("chi")]
    if len(known) < len(anchors) or not (known.x[:, variances] > 0).all():
        return method(p)
    table = known.x.copy()
    table[:, variances] = np.log(table[:, variances])
    spline = CubicSpline(p[anchors, varied[0]], table)

    def from_the_spline(p: np.ndarray) -> tuple[Saddles, np.ndarray]:
        x = spline(p[:, varied[0]]).clip(table.min(axis=0) - 1, table.max(axis=0) + 1)
        x[:, variances] = np.exp(x[:, variances])
        return system.equations.roots(x, p)

    others = np.delete(np.arange(len(p)), anchors)
    roots, own = _first_found(p[others], [from_the_spline, method])
    origins = np.append(anchors[rows], others[own])
    return concatenated([known, roots]).at(np.argsort(origins)), np.sort(origins)


def _first_found(p: np.ndarray, methods: Sequence[Method]) -> tuple[Saddles, np.ndarray]:
    """Each method is given the rows for which those before it found no root."""
    rows, found, origins = np.arange(len(p)), [], []
    for method in methods:
        roots, own = method(p[rows])
        found.append(roots)
        origins.append(rows[own])
        if not len(rows := np.delete(rows, own)):
            break
    order = np.argsort(np.concatenate(origins))
    return concatenated(found).at(order), np.concatenate(origins)[order]


def find_roots(
    system: MatrixSystem, p: np.ndarray, target: Target | None = None, unstable: bool = False
) -> tuple[Saddles, np.ndarray]:
    """The distinct roots for some rows of parameters, in their order, and the row of each."""
    if system.regime.is_convex and not system.regime.is_tilted:
        return _only_root(system, p)
    starts = starts_of(system)
    grid = np.stack([*(starts.near(p, target) if target else []), *starts.everywhere(p)], axis=1)
    x, rows = grid.reshape(-1, grid.shape[2]), np.repeat(np.arange(len(p)), grid.shape[1])
    roots, origins = settled(system, x, p[rows])
    in_wells, their_rows = _from_wells(system, p)
    roots, owners = _distinct(concatenated([roots, in_wells]), np.append(rows[origins], their_rows))
    if unstable or target is not None:
        # An unstable root lies between two stable ones.
        pairs = [pair for pair in itertools.combinations(range(len(roots)), 2) if owners[pair[0]] == owners[pair[1]]]
        between = [(1 - t) * roots.x[a] + t * roots.x[b] for a, b in pairs for t in _BETWEEN]
        x, rows = np.vstack([x, *between]), np.append(rows, [owners[a] for a, _ in pairs for _ in _BETWEEN]).astype(int)
        others, origins = settled(system, x, p[rows], steps=1, seeks_stable=False)
        roots, owners = _distinct(concatenated([roots, others]), np.append(owners, rows[origins]))
    return roots, owners


def _distinct(roots: Saddles, rows: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """Of roots too close to tell apart, a stable one is kept."""
    kept: dict[int, list[int]] = {}
    for k in np.lexsort([largest(roots.residual / roots.scales), ~roots.is_stable, rows]).tolist():
        own = kept.setdefault(rows[k], [])
        if (largest((roots.x[own] - roots.x[k]) / np.maximum(roots.scales[own], roots.scales[k])) > _SAME).all():
            own.append(k)
    order = np.array([k for own in kept.values() for k in own], dtype=int)
    return roots.at(order), rows[order]

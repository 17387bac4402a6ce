"""Roots of the saddle-point equations from many starts at once."""

import numpy as np

from replicatk.solvers.saddle.system import Points, SaddleSystem, concatenated

_MAX_ITERATIONS = 150
_PATIENCE = 12
# A Newton step this small, in natural units, leaves an error of about its square.
_CONVERGED = 1e-9
# Roots closer than this are one.
SAME = 2e-7
# What rounding leaves of a residual that a symmetry makes zero.
NOISE = 5e-16


def solved(matrix: np.ndarray, vector: np.ndarray, noise: float = 0.0) -> np.ndarray:
    """A batch of linear systems. Along a mode that all but vanishes, as at a bifurcation, `noise` is not amplified."""
    left, singular, right = np.linalg.svd(np.nan_to_num(matrix))
    along = (vector[:, None, :] @ left)[:, 0]
    is_void = (singular == 0) | ((singular < 1e-9) & (np.abs(along) < noise))
    return (np.where(is_void, 0, along / np.where(is_void, 1, singular))[:, None, :] @ right)[:, 0]


def converge(
    system: SaddleSystem, x: np.ndarray, p: np.ndarray, seeks_stable: np.ndarray, groups: np.ndarray | None = None
) -> tuple[Points, np.ndarray]:
    """The roots that the starts lead to, and the row of the start that led to each.

    Newton's method is drawn to any root. Where `seeks_stable` is set, an unstable mode has its sign turned, so
    that the iteration runs away from unstable roots. Starts with the same entry in `groups` count as one once they meet.
    """
    groups = np.arange(len(x)) if groups is None else groups
    square = system.largest_square(p)
    current = _admissible(system, x, p)
    rows = np.flatnonzero(current.is_valid)
    current = current.at(rows)
    radius, previous = np.full(len(rows), 0.3), np.zeros_like(current.x)
    best, stalled = np.full(len(x), np.inf), np.zeros(len(x), dtype=int)
    found, origins = [current.at(slice(0))], [rows[:0]]
    for _ in range(_MAX_ITERATIONS):
        if not len(rows):
            break
        scales = system.scales(current.x, square[rows])
        jacobian = current.jacobian.copy()
        shift = np.where(seeks_stable[rows], -2 * np.minimum(current.longitudinal, 0), 0)
        jacobian[:, system.ordinary, system.ordinary] += shift[:, None]
        step = -solved(jacobian * scales[:, None, :], current.residual, NOISE)
        length = np.abs(step).max(axis=1, initial=0)
        misfit = np.abs(current.residual / scales).max(axis=1, initial=0)
        at_rounding = (np.abs(current.residual) <= 4e-16 * np.abs(current.x)).all(axis=1)
        done = at_rounding | ((length < _CONVERGED) & (misfit < 1e-6))

        bounces = ((step * previous).sum(axis=1) < 0) & (length > 0.5 * np.abs(previous).max(axis=1, initial=0))
        radius = np.where(bounces, 0.5 * np.abs(previous).max(axis=1, initial=0), np.minimum(2 * radius, 0.3))
        step *= np.where(at_rounding, 0, np.where(done, 1, np.minimum(1, radius / np.maximum(length, 1e-300))))[:, None]
        trial = system.points(system.clipped(current.x + step * scales, square[rows]), current.p)
        moved = trial.is_valid
        taken = np.abs((trial.x - current.x) / scales).max(axis=1, initial=0)
        radius = np.where(moved, radius, taken / 8)
        previous = np.where(moved[:, None], step, 0)
        current = current.replaced(moved, trial)

        found.append(current.at(done))
        origins.append(rows[done])
        stalled[rows] = np.where(misfit < 0.9 * best[rows], 0, stalled[rows] + 1)
        best[rows] = np.where(stalled[rows], best[rows], misfit)
        # Running away from an unstable root makes the misfit grow, and that is no stall.
        stalled[rows], best[rows] = (
            np.where(shift > 0, stalled[rows] - moved, stalled[rows]),
            np.where(shift > 0, misfit, best[rows]),
        )
        alive = (
            ~done
            & (stalled[rows] < _PATIENCE)
            & (taken > 1e-13)
            & ~_duplicates(current, groups[rows], seeks_stable[rows])
        )
        current, rows, radius, previous = current.at(alive), rows[alive], radius[alive], previous[alive]
    return concatenated(found), np.concatenate(origins)


def _duplicates(points: Points, groups: np.ndarray, seeks_stable: np.ndarray) -> np.ndarray:
    """Iterations that have all but merged with an earlier one."""
    width = 1e-2 * np.minimum(points.p[:, :1], 1)  # roots can be about T apart
    cells = np.where(
        seeks_stable[:, None], np.round(points.x / width), np.round(np.log(np.abs(points.x) + 1e-300) * 1e7)
    )
    keys = np.column_stack([groups, seeks_stable, cells, np.sign(points.x)])
    repeated = np.ones(len(groups), dtype=bool)
    repeated[np.unique(keys, axis=0, return_index=True)[1]] = False
    return repeated


def _admissible(system: SaddleSystem, x: np.ndarray, p: np.ndarray) -> Points:
    """Evaluate the starts. On the sphere, λ is raised until the integral over a spin exists."""
    points = system.points(x, p)
    for _ in range(12 if system.multiplier else 0):
        if not len(outside := np.flatnonzero(~points.is_valid)):
            break
        x = points.x[outside]
        x[:, system.multiplier] *= 6
        points.store(outside, system.points(x, p[outside]))
    return points


def distinct(system: SaddleSystem, roots: Points) -> Points:
    """One of each root, for one set of parameters. Of roots too close to tell apart, a stable one is kept."""
    scales = system.scales(roots.x, system.largest_square(roots.p))
    kept: list[int] = []
    for row in np.lexsort([np.abs(roots.residual).max(axis=1, initial=0), roots.longitudinal < 0]):
        if not (np.abs(roots.x[kept] - roots.x[row]) <= SAME * scales[row]).all(axis=1).any():
            kept.append(row)
    return roots.at(kept)

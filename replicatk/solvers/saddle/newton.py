"""Roots of the saddle-point equations from many starts at once."""

import numpy as np

from replicatk.solvers.saddle.system import ROUGH, STANDARD, Points, System, concatenated

_MAX_ITERATIONS = 200
# An iteration is given up after this many steps without progress.
_PATIENCE = 12
# In natural units: the longest step; a step that leaves an error of about its square; and roots that count as one.
_RADIUS = 0.15
_CONVERGED = 1e-9
_SAME = 2e-7


def solve_linear(matrix: np.ndarray, vector: np.ndarray, noise: float = 0.0) -> np.ndarray:
    """A batch of linear systems. Along a mode that all but vanishes, as at a bifurcation, `noise` is not amplified."""
    left, singular, right = np.linalg.svd(np.nan_to_num(matrix))
    along = (vector[:, None, :] @ left)[:, 0]
    is_void = (singular == 0) | ((singular < 1e-9) & (np.abs(along) < noise))
    return (np.where(is_void, 0, along / np.where(is_void, 1, singular))[:, None, :] @ right)[:, 0]


def largest(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows).max(axis=1, initial=0)


def converge(
    system: System,
    x: np.ndarray,
    p: np.ndarray,
    seeks_stable: np.ndarray | bool = True,
    groups: np.ndarray | None = None,
    held: list[int] | None = None,
    roughly: bool = False,
) -> tuple[Points, np.ndarray]:
    """The roots that the starts lead to, and the row of the start that led to each.

    Newton's method is drawn to any root. Where `seeks_stable` is set, an unstable mode has its sign turned, so that
    the iteration runs away from unstable roots. Starts with the same entry in `groups` count as one once they meet.
    The unknowns in the columns `held` keep their values, and their equations are left out.
    """
    seeks_stable = np.broadcast_to(seeks_stable, len(x))
    groups = np.arange(len(x)) if groups is None else groups
    free = [k for k in range(x.shape[1]) if k not in (held or [])]
    quadrature, tolerance = (ROUGH, 1e-4) if roughly else (STANDARD, _CONVERGED)
    current = system.points(system.clipped(x, p), p, quadrature)
    rows = np.flatnonzero(current.is_valid)
    current = current.at(rows)
    radius, previous = np.full(len(x), _RADIUS), np.zeros_like(x)
    best, stalled = np.full(len(x), np.inf), np.zeros(len(x), dtype=int)
    found, origins = [current.at(rows[:0])], [rows[:0]]
    for _ in range(_MAX_ITERATIONS):
        if not len(rows):
            break
        scales, residual = system.scales(current.x, current.p), current.residual[:, free]
        jacobian = current.jacobian[:, free][:, :, free]
        lowest = np.linalg.eigvals(jacobian).real.min(axis=1) if held else current.longitudinal
        shift = -2 * np.minimum(lowest, 0) * seeks_stable[rows]
        step = np.zeros_like(current.x)
        step[:, free] = -solve_linear(
            (jacobian + shift[:, None, None] * np.eye(len(free))) * scales[:, None, free], residual
        )
        step[(np.abs(residual) <= 4e-16 * np.abs(current.x[:, free])).all(axis=1)] = 0
        length, misfit, last = largest(step), largest(residual / scales[:, free]), largest(previous[rows])
        done = (length < tolerance) & (misfit < 1e3 * tolerance)

        # A step that turns back is halved, which amounts to bisection where a residual is all but a jump.
        bounces = ((step * previous[rows]).sum(axis=1) < 0) & (length > last / 2)
        radius[rows] = np.where(bounces, last / 2, np.minimum(1.5 * radius[rows], _RADIUS))
        step *= np.where(done, 1, np.minimum(1, radius[rows] / np.maximum(length, 1e-300)))[:, None]
        trial = system.points(system.clipped(current.x + step * scales, current.p), current.p, quadrature)
        moved, taken = trial.is_valid, largest((trial.x - current.x) / scales)
        radius[rows], previous[rows] = np.where(moved, radius[rows], taken / 6), np.where(moved[:, None], step, 0)
        current.store(moved, trial.at(moved))

        # Running away from an unstable root makes the misfit grow, and closing in on a stable one may not lower it.
        progresses = (misfit < 0.9 * best[rows]) | (moved & seeks_stable[rows] & ((shift > 0) | bounces))
        best[rows], stalled[rows] = np.where(progresses, misfit, best[rows]), np.where(progresses, 0, stalled[rows] + 1)
        found.append(current.at(done))
        origins.append(rows[done])
        alive = ~done & (stalled[rows] < _PATIENCE) & (taken > 1e-13)
        alive[alive] = _are_first(
            current.x[alive] / scales[alive], current.p[alive], groups[rows[alive]], seeks_stable[rows[alive]]
        )
        current, rows = current.at(alive), rows[alive]
    return concatenated(found), np.concatenate(origins)


def _are_first(x: np.ndarray, p: np.ndarray, groups: np.ndarray, seeks_stable: np.ndarray) -> np.ndarray:
    """Which iterations have not all but merged with an earlier one."""
    width = 1e-2 * np.where(p[:, :1] > 0, np.minimum(p[:, :1], 1), 0.1)  # roots can be about T apart
    cells = np.where(seeks_stable[:, None], np.round(x / width), np.round(np.log(np.abs(x) + 1e-300) * 1e7))
    keys = np.column_stack([groups, seeks_stable, cells, np.sign(x)])
    return np.isin(np.arange(len(x)), np.unique(keys, axis=0, return_index=True)[1])


def distinct(system: System, roots: Points) -> Points:
    """One of each root, for one set of parameters. Of roots too close to tell apart, a stable one is kept."""
    scales = system.scales(roots.x, roots.p)
    kept: list[int] = []
    for row in np.lexsort([largest(roots.x), largest(roots.residual), roots.longitudinal < -1e-15]):
        if not (np.abs(roots.x[kept] - roots.x[row]) <= _SAME * scales[row]).all(axis=1).any():
            kept.append(row)
    return roots.at(kept)

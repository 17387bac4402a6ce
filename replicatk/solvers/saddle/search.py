"""Finding the roots without a guess from the user, and choosing among them."""

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.saddle.near import Near
from replicatk.solvers.saddle.newton import converge, distinct
from replicatk.solvers.saddle.starts import starts
from replicatk.solvers.saddle.survey import surveyed
from replicatk.solvers.saddle.system import MARGINAL, Points, System, positive_first

# A root this close to what `near` asks for is taken without a wider search.
_CLOSE = 0.15


def find_roots(
    system: System,
    p: np.ndarray,
    near: Near | None = None,
    unstable: bool = False,
    thorough: bool = False,
    wells: np.ndarray | None = None,
) -> list[Points]:
    """The distinct roots for each row of parameters. `unstable` ones are sought on a finer grid if `thorough`.

    `wells` are further starts, where there is only one row. They come first, since starts that meet count as one.
    """
    first = [] if wells is None else [wells[None]]
    stable = np.concatenate([*first, starts(system, p, False, near)], axis=1)
    grid = np.concatenate([stable, *first, starts(system, p, thorough, near)], axis=1) if unstable else stable
    groups, number = np.indices(grid.shape[:2]).reshape(2, -1)
    x, seeks_stable = grid[groups, number], number < stable.shape[1]
    if system.is_costly:  # most starts end at the same few roots, so they get there on a coarse quadrature
        roots, rows = converge(system, x, p[groups], seeks_stable, groups, roughly=True)
        kept = np.unique(np.column_stack([groups[rows], np.round(roots.x, 4)]), axis=0, return_index=True)[1]
        x, groups, seeks_stable = roots.x[kept], groups[rows[kept]], seeks_stable[rows[kept]]
    roots, origins = converge(system, x, p[groups], seeks_stable, groups)
    return [distinct(system, roots.at((groups[origins] == row) & system.admits(roots))) for row in range(len(p))]


def enough_roots(system: System, p: np.ndarray, near: Near | None) -> Points:
    """The roots for one row of parameters. The search widens if it finds no stable one, or none close to `near`."""
    for thorough in (False, True):
        survey = surveyed(system, p, everywhere=thorough) if near is None or thorough else None
        wells = None if survey is None else survey.starts
        (roots,) = find_roots(system, p[None], near, thorough or near is not None, thorough, wells)
        if (roots.is_stable if near is None else near.distances(system, roots) < _CLOSE).any():
            break
    if near is None and survey is not None and roots.f.min(initial=np.inf) > survey.ceiling:
        cause = " At T = 0 that is so where a share of the sites feels no field. Use a small T." if p[0] == 0 else ""
        raise NoSolution(
            f"at {system.described(p)} the lowest well has f = {survey.ceiling:.3g}, but no root of the equations was "
            f"found in it.{cause} Pass `near=` for another phase."
        )
    return roots


def _extremal(system: System, roots: Points) -> tuple[np.ndarray, Points]:
    """The rows that are extremal in q at fixed site averages, and the roots with an f that ranks them."""
    rows = np.flatnonzero(roots.is_stable) if roots.is_stable.any() else np.arange(len(roots.x))
    if len(rows) > 1 and abs(roots.p[0, 1] - 1) < 1e-6:  # f is flat in q, and picks the same root from either side
        beyond = roots.p.copy()
        beyond[:, 1] = 1 + 1e-5
        roots = roots._replace(p=beyond, f=np.nan_to_num(system.points(roots.x, beyond).f, nan=np.inf))
    elif roots.p[0, 1] < 1 and len(np.unique(np.round(roots.x[rows][:, system.q], 6))) > 1:
        extremal = rows[_are_largest_in_q(system, roots.at(rows))]
        rows = extremal if len(extremal) else rows[[np.argmax(roots.f[rows])]]
    return rows, roots


def candidates(system: System, roots: Points) -> list[int]:
    """The rows of the stable roots that could describe equilibrium, without those that a symmetry relates to them."""
    if not roots.is_stable.any():
        return []
    rows, _ = _extremal(system, roots)
    rows = rows[np.lexsort(positive_first(roots.x[rows]))] if roots.x.size else rows
    keys = np.column_stack([np.round(roots.f, 10), np.round(system.unsigned(roots), 6)])
    return list(rows[np.unique(keys[rows], axis=0, return_index=True)[1]])


def physical(system: System, roots: Points) -> int:
    """The row of the root that describes equilibrium within the ansatz.

    At fixed site averages, f is largest in q for n < 1 and smallest for n > 1. Of the roots that are such an extremum
    the lowest f wins, and on a tie the one with positive overlaps.
    """
    rows, roots = _extremal(system, roots)
    lowest = roots.f[rows].min()
    tied = rows[roots.f[rows] <= lowest + 1e-13 * abs(lowest)]
    return int(max(tied, key=lambda row: np.round(roots.x[row], 6).tolist()))


@np.errstate(all="ignore")
def _are_largest_in_q(system: System, roots: Points) -> np.ndarray:
    """Whether no other root's q leads to a higher maximum of f, when a root's other unknowns are held."""
    overlaps = np.unique(np.round(roots.x[:, system.q] / (roots.x[:, system.q_diag] if system.q_diag else 1), 9))
    row, other = np.indices((len(roots.x), len(overlaps))).reshape(2, -1)
    x = roots.x[row]
    x[:, system.q] = overlaps[other, None] * (x[:, system.q_diag] if system.q_diag else 1)
    rivals, origins = converge(system, x, roots.p[row], groups=row, held=system.averages + system.q_diag)
    (q,), own = system.q, row[origins]
    is_higher = (rivals.jacobian[:, q, q] >= -MARGINAL) & (rivals.f > roots.f[own] + 1e-12 * np.abs(roots.f[own]))
    return ~np.isin(np.arange(len(roots.x)), own[is_higher & (np.abs(rivals.x - roots.x[own])[:, q] > 1e-6)])


def chosen(system: System, roots: Points, near: Near | None) -> int | None:
    """The row of the root that the user asks for, if there is one."""
    rows = np.arange(len(roots.x))
    if near is not None:
        distances = near.distances(system, roots)
        rows = rows[np.isfinite(distances) & (distances <= distances.min(initial=np.inf) + 1e-9)]
    return rows[physical(system, roots.at(rows))] if len(rows) else None

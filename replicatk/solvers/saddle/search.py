"""Finding the roots without a guess from the user, and choosing among them."""

import itertools

import numpy as np

from replicatk.errors import NoSolution
from replicatk.numerics.equations import largest
from replicatk.solvers.saddle.site_energy import energy_code
from replicatk.solvers.saddle.starts import starts
from replicatk.solvers.saddle.survey import may_have_narrow_wells, surveyed
from replicatk.solvers.saddle.system import MARGINAL, Saddles, SaddleSystem, positive_first
from replicatk.solvers.saddle.target import Target

# A root this close to the target is taken without a wider search.
_CLOSE = 0.15
# In natural units, roots that count as one.
_SAME = 2e-7
# This close to n = 1, f is too flat in q to tell its maximum from its minimum.
FLAT_IN_Q = 1e-6
# Within that distance, f is taken at this n to rank the roots.
_BEYOND_ONE = 1 + 1e-5
# As shares of f: what rounding leaves between mirror images, and between two solutions of the same equations.
_MIRRORED_F, _SAME_F = 1e-13, 1e-12
# Two values of q, and two distances from a target, that count as one.
_SAME_Q, _SAME_DISTANCE = 1e-6, 1e-9
# What rounding leaves of a mode that is 0.
_ZERO_MODE = 1e-15


def find_roots(
    system: SaddleSystem,
    p: np.ndarray,
    target: Target | None = None,
    unstable: bool = False,
    thorough: bool = False,
    wells: np.ndarray | None = None,
) -> tuple[Saddles, np.ndarray]:
    """The distinct roots for some rows of parameters, in their order, and the row of each.

    `unstable` ones are sought too, on a finer grid if `thorough`. `wells` are further starts, as many for each
    row. They come first, since starts that meet count as one.
    """
    first = [] if wells is None else [wells]
    grid = np.concatenate([*first, starts(system, p, False, target)], axis=1)
    stable_count = grid.shape[1]
    if unstable:
        grid = np.concatenate([grid, *first, starts(system, p, thorough, target)], axis=1)
    rows, number = np.divmod(np.arange(len(p) * grid.shape[1]), grid.shape[1])
    roots, origins = system.roots(grid[rows, number], p[rows], number < stable_count, rows)
    is_admitted = system.admits(roots) & system.resolves(roots)
    return _distinct(roots.at(is_admitted), rows[origins[is_admitted]])


def roots_in_all_wells(system: SaddleSystem, p: np.ndarray, target: Target | None) -> tuple[Saddles, np.ndarray]:
    """Like `find_roots`, with starts in the wells of each row too, if some may be too narrow for the grid."""
    if not len(narrow := np.flatnonzero(may_have_narrow_wells(system, p))):
        return find_roots(system, p, target)
    # Along one average it costs little to take the metastable wells too.
    everywhere = len(energy_code(system.ansatz.theory).curved) == 1
    wells = {row: surveyed(system, p[row], everywhere).starts for row in narrow}
    # Rows with fewer wells are filled up with a start that the grid has anyway.
    filled = starts(system, p, False, target)[:, :1].repeat(max(map(len, wells.values())), axis=1)
    for row, own in wells.items():
        filled[row, : len(own)] = own
    return find_roots(system, p, target, wells=filled)


def _distinct(roots: Saddles, rows: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """Of roots too close to tell apart, a stable one is kept."""
    if len(roots) < 2 or np.diff(rows).all():
        return roots, rows
    order = np.lexsort([largest(roots.x), largest(roots.residual), roots.longitudinal < -_ZERO_MODE, rows])
    x, widths, rows = roots.x[order], _SAME * roots.scales[order], rows[order]
    is_new = np.ones(len(x), dtype=bool)
    for gap in range(1, np.bincount(rows).max()):
        is_new[gap:] &= (rows[gap:] != rows[:-gap]) | (np.abs(x[gap:] - x[:-gap]) > widths[gap:]).any(axis=1)
    return roots.at(order[is_new]), rows[is_new]


def by_row(roots: Saddles, rows: np.ndarray, count: int) -> list[Saddles]:
    """What `find_roots` gives, apart for each of the rows of parameters."""
    ends = np.searchsorted(rows, np.arange(count + 1)).tolist()
    return [Saddles(roots.table[first:last], roots.size) for first, last in itertools.pairwise(ends)]


def enough_roots(system: SaddleSystem, p: np.ndarray, target: Target | None) -> Saddles:
    """The roots for one row of parameters. The search widens if it finds no stable one, or none close to the target."""
    for thorough in (False, True):
        survey = surveyed(system, p, everywhere=thorough) if target is None or thorough else None
        wells = None if survey is None else survey.starts[None]
        roots, _ = find_roots(system, p[None], target, thorough or target is not None, thorough, wells)
        if (roots.is_stable if target is None else target.distances(system.observe(roots)) < _CLOSE).any():
            break
    if target is None and survey is not None and roots.f.min(initial=np.inf) > survey.ceiling:
        cause = " At T = 0 that is so where a share of the sites feels no field. Use a small T." if p[0] == 0 else ""
        raise NoSolution(
            f"at {system.described(p)} the lowest well has f = {survey.ceiling:.3g}, but no root of the equations was "
            f"found in it.{cause} Pass `near=` for another phase."
        )
    return roots


def _extremal(system: SaddleSystem, roots: Saddles) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are extremal in q at fixed site averages, and for each root an f that ranks it."""
    (rows,), f, n = roots.is_stable.nonzero(), roots.f, roots.p[0, 1]
    if not len(rows):
        rows = np.arange(len(roots))
    if len(rows) == 1:
        return rows, f
    if abs(n - 1) < FLAT_IN_Q:  # f picks the same root from either side
        beyond = roots.p.copy()
        beyond[:, 1] = _BEYOND_ONE
        return rows, np.nan_to_num(system.points(roots.x, beyond).f, nan=np.inf)
    if n < 1 and len(np.unique(np.round(roots.x[rows][:, system.columns.innermost], 6))) > 1:
        extremal = rows[_are_largest_in_q(system, roots.at(rows))]
        rows = extremal if len(extremal) else rows[[np.argmax(f[rows])]]
    return rows, f


def candidates(system: SaddleSystem, roots: Saddles) -> list[int]:
    """The rows of the stable roots that could describe equilibrium, without those that a symmetry relates to them."""
    if not roots.is_stable.any():
        return []
    rows, _ = _extremal(system, roots)
    if len(rows) == 1:
        return list(rows)
    rows = rows[np.lexsort(positive_first(roots.x[rows]))]
    keys = np.column_stack([np.round(roots.f, 10), np.round(system.unsigned(roots), 6)])
    return list(rows[np.unique(keys[rows], axis=0, return_index=True)[1]])


def physical(system: SaddleSystem, roots: Saddles) -> int:
    """The row of the root that describes equilibrium within the ansatz.

    At fixed site averages, f is largest in q for n < 1 and smallest for n > 1. Of the roots that are such an extremum
    the lowest f wins, and on a tie the one with positive overlaps.
    """
    if len(roots) == 1:
        return 0
    rows, f = _extremal(system, roots)
    lowest = f[rows].min()
    tied = rows[f[rows] <= lowest + _MIRRORED_F * abs(lowest)]
    return int(max(tied, key=lambda row: np.round(roots.x[row], 6).tolist()))


@np.errstate(all="ignore")
def _are_largest_in_q(system: SaddleSystem, roots: Saddles) -> np.ndarray:
    """Whether no other root's q leads to a higher maximum of f, when a root's other unknowns are held."""
    columns = system.columns
    (q,), q_diag = columns.innermost, roots.x[:, columns.q_diag[0]] if columns.q_diag else np.ones(len(roots))
    shares = np.unique(np.round(roots.x[:, q] / q_diag, 9))
    row, other = np.divmod(np.arange(len(roots) * len(shares)), len(shares))
    x = roots.x[row]
    x[:, q] = shares[other] * q_diag[row]
    rivals, origins = system.roots(x, roots.p[row], groups=row, held=columns.averages + columns.q_diag)
    own = row[origins]
    is_higher = (rivals.jacobian[:, q, q] >= -MARGINAL) & (rivals.f > roots.f[own] + _SAME_F * np.abs(roots.f[own]))
    is_largest = np.ones(len(roots), dtype=bool)
    is_largest[own[is_higher & (np.abs(rivals.x - roots.x[own])[:, q] > _SAME_Q)]] = False
    return is_largest


def chosen(system: SaddleSystem, roots: Saddles, target: Target | None) -> int | None:
    """The row of the root that the user asks for, if there is one."""
    rows = np.arange(len(roots))
    if target is not None:
        distances = target.distances(system.observe(roots))
        rows = rows[np.isfinite(distances) & (distances <= distances.min(initial=np.inf) + _SAME_DISTANCE)]
    return int(rows[physical(system, roots.at(rows))]) if len(rows) else None

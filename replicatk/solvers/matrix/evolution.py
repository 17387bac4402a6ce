"""State evolution with matrix overlaps, and the root that it leads to."""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import NoSolution
from replicatk.numerics.equations import concatenated
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles

# The share of a step of state evolution that is taken. A whole one can oscillate.
_DAMPING = 0.7
# State evolution hands over to Newton's method once no unknown changes by more than this share, or after these steps.
_SLOW, _MOST_STEPS = 0.05, 30
# Newton's method gives up where a variance falls by decades, and is then given a few more turns.
_ROUNDS, _NEWTON_STEPS = 4, 20
# The factors by which a held spread moves. They span the decades between 1 and the floor.
_MOVES = (4, 4, 10, 30, 100, 100, 1000, 1000, 1000)
# A change below this share of the largest unknown is rounding.
_ROUNDING = 1e-14
# The root at a held spread is the result, so both it and the logarithm of that spread are found to nearly all digits.
_ROOT_TOLERANCE, _SPREAD_TOLERANCE = 1e-10, 1e-11
# A smaller change of that logarithm is too short to show the powers that the other variances follow.
_LEAST_CHANGE = 0.1


def evolved(system: MatrixSystem, x: np.ndarray, p: np.ndarray, steps: int, held: Sequence[int] = ()) -> np.ndarray:
    """Damped state evolution. A step that leaves the domain of the equations is halved."""
    x, before, rows = x.copy(), x.copy(), np.arange(len(x))
    for _ in range(steps):
        found = system.residuals(np.hstack([x[rows], p[rows]]))
        residuals, is_valid = found[:, :-1], np.isfinite(found[:, -1])
        residuals[:, held] = 0
        outside, rows, residuals = rows[~is_valid], rows[is_valid], residuals[is_valid]
        x[outside] = (x[outside] + before[outside]) / 2
        before[rows] = x[rows]
        x[rows] -= _DAMPING * residuals
        size = np.abs(before[rows])
        is_moving = (np.abs(residuals) > _SLOW * size + _ROUNDING * size.max(axis=1, keepdims=True)).any(axis=1)
        is_retreating = (x[outside] != before[outside]).any(axis=1)
        rows = np.concatenate([rows[is_moving], outside[is_retreating]])
        if not len(rows):
            break
    return before


def settled(
    system: MatrixSystem,
    x: np.ndarray,
    p: np.ndarray,
    steps: int = _MOST_STEPS,
    seeks_stable: bool = True,
) -> tuple[Saddles, np.ndarray]:
    """The root that each start leads to, and the row of that start."""
    rows, found, origins = np.arange(len(x)), [], []
    for _ in range(_ROUNDS if seeks_stable else 1):
        x = evolved(system, x, p[rows], steps)
        points, has_converged = system.equations.iterated(x, p[rows], seeks_stable, iterations=_NEWTON_STEPS)
        found.append(points.at(has_converged))
        origins.append(rows[has_converged])
        goes_on = ~has_converged & points.is_valid
        if not goes_on.any():
            break
        x, rows, steps = points.x[goes_on], rows[goes_on], _MOST_STEPS
    order = np.argsort(np.concatenate(origins))
    return concatenated(found).at(order), np.concatenate(origins)[order]


def by_the_spread(system: MatrixSystem, x: np.ndarray, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """Beside a recovery the spread drifts through many decades, too slowly for state evolution and too far for Newton.

    So it is held while the rest settles, and moved the way it drifts, until that turns or it is on
    its floor.
    """
    found = {row: _with_held_spread(system, x[[row]], p[[row]]) for row in range(len(x))}
    roots = {row: root for row, root in found.items() if root is not None}
    return concatenated([system.points(x[:0], p[:0]), *roots.values()]), np.array(list(roots), dtype=int)


@np.errstate(divide="ignore", invalid="ignore")
def _with_held_spread(system: MatrixSystem, x: np.ndarray, p: np.ndarray) -> Saddles | None:
    variances, point = [*system.diagonal("spread"), *system.diagonal("chi")], system.points(evolved(system, x, p, 4), p)
    # Each other variance goes as a power of the one that is held.
    column, powers = variances[0], np.eye(len(variances))[0]

    def drift(log_spread: float) -> float:
        """The share by which a step of state evolution would change it."""
        nonlocal point, powers
        guess, before = point.x.copy(), point.x[0, variances]
        guess[0, variances] *= np.exp(powers * (change := log_spread - np.log(guess[0, column])))
        point, has_converged = system.equations.iterated(
            guess, p, held=[column], tolerance=_ROOT_TOLERANCE, iterations=2 * _NEWTON_STEPS
        )
        if not has_converged[0]:
            raise NoSolution("the other unknowns have no root at this spread")
        if abs(change) > _LEAST_CHANGE:
            powers = np.nan_to_num(np.log(point.x[0, variances] / before) / change).clip(-1, 1)
            powers[0] = 1
        return -float(point.residual[0, column] / point.x[0, column])

    if not point.x[0, column] > 0:
        return None
    with contextlib.suppress(NoSolution):
        place = np.log(point.x[0, column])
        direction = np.sign(drift(place))
        for move in _MOVES:
            before, place = place, place + direction * np.log(move)
            goes_on = direction * drift(place) > 0
            if system.on_floor(point)[0, column] and direction <= 0:
                roots, _ = system.equations.roots(point.x, p)
                return roots if len(roots) else None
            if not goes_on:
                drift(brentq(drift, before, place, xtol=_SPREAD_TOLERANCE))
                return point
    return None

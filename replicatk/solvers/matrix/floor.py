"""The limit in which some variances vanish, as they do where a student recovers its teacher.

The conjugates are infinite there. So the variances are held at a few small values ε, the rungs of a ladder, and all
other unknowns are solved for. Each quantity is then a series in √ε, or else it diverges.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from replicatk.numerics.equations import concatenated
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles

# The lowest rung of each ladder, in units of the floor. Rounding grows on a low one, where the conjugates are large.
# A high one may not reach the limit, if the model has a small scale of its own.
_HEIGHTS = (1e5, 1e3, 10.0, 1e7)
RUNGS = 5
# From rung to rung √ε doubles, and so do the changes of a quantity that converges. Those of ln ε stay the same.
_CONVERGES = 0.75
# The limit of the changes counts if it is this many times its error, and no smaller a share of the first change.
_CLEAR = 10
# An error of f above this is a reason to try the next ladder.
_GOOD_ENOUGH = 3e-10
# The extrapolation magnifies the errors of the roots, so they are found more closely than others.
_TOLERANCE = 1e-10
# The conjugates make the rounding of f grow as 1/√ε, from the first share up to the second.
_ROUNDING, _LARGEST_ROUNDING = 1e-15, 1e-8

# Some values, and their errors.
Limit = tuple[np.ndarray, np.ndarray]


def ladder(
    system: MatrixSystem, root: Saddles, columns: list[int], height: float, held: Sequence[int] = ()
) -> Saddles | None:
    """The roots on the rungs, from the lowest up, for one root whose unknowns in these columns are on the floor."""
    x, p, rungs = root.x.copy(), root.p.copy(), []
    p[:, -1] = 0
    for rung in range(RUNGS):
        x[:, columns] = root.x[:, columns] * height * 4**rung
        found, _ = system.equations.roots(x, p, held=[*columns, *held], tolerance=_TOLERANCE)
        if not len(found):
            return None
        rungs.append(found)
        x = found.x.copy()
    return concatenated(rungs)


def _weights(count: int, rungs: int = RUNGS) -> np.ndarray:
    """Richardson's, for the lowest rungs."""
    powers = np.vander(2.0 ** np.arange(count), increasing=True)
    return np.pad(np.linalg.inv(powers)[0], (0, rungs - count))


@np.errstate(invalid="ignore")
def vanishing_floor(values: np.ndarray, errors: np.ndarray) -> Limit:
    """The limit of each column and its error, from a row for each rung."""
    limit = _weights(RUNGS) @ values
    error = np.abs(_weights(RUNGS)) @ errors + np.abs(limit - _weights(RUNGS - 1) @ values)
    # A quantity diverges if its changes do not shrink. As a multiple of ln ε they have a limit of their own, which can
    # be much smaller than the changes themselves.
    changes, noise = np.diff(values, axis=0), 10 * (errors[0] + errors[1])
    lower, upper = changes[:2], changes[1:3]
    grows = ((np.abs(lower) > _CONVERGES * np.abs(upper)) & (lower * upper > 0)).all(axis=0)
    last, rougher = (_weights(count, RUNGS - 1) @ changes for count in (RUNGS - 1, RUNGS - 2))
    is_logarithmic = np.abs(last) > np.maximum(_CLEAR * np.abs(last - rougher), noise)
    is_logarithmic &= np.abs(last) > np.abs(changes[0]) / _CLEAR
    diverges = is_logarithmic | (grows & (np.abs(changes[0]) > noise))
    limit = np.where(diverges, -np.inf * np.where(is_logarithmic, last, changes[0]), limit)
    limit = np.where(np.isinf(values).all(axis=0), values[0], limit)
    return limit, np.where(np.isinf(limit), 0, error)


def at_the_floor(
    system: MatrixSystem, root: Saddles, read: Callable[[Saddles], Limit], held: Sequence[int] = ()
) -> Limit | None:
    """The limit for one root on the floor. `read` gives a row of values and one of errors for each rung, with f first.

    Only a hard constraint can make f infinite, and the lowest ladder tells whether it does. Otherwise an f that seems
    to diverge changes at a scale that lies below its ladder.
    """
    columns = np.flatnonzero(system.on_floor(root)[0]).tolist()

    @functools.cache
    def attempt(height: float) -> Limit | None:
        rungs = ladder(system, root, columns, height, held)
        return None if rungs is None else vanishing_floor(*read(rungs))

    if system.hamiltonian.constraints is not None and (lowest := attempt(min(_HEIGHTS))) and np.isinf(lowest[0][0]):
        return lowest
    found = []
    for height in _HEIGHTS:
        if (limit := attempt(height)) and np.isfinite(limit[0][0] + limit[1][0]):
            found.append(limit)
            if limit[1][0] < _GOOD_ENOUGH * max(1, abs(limit[0][0])):
                break
    return min(found, key=lambda limit: limit[1][0], default=None)


def free_energies(system: MatrixSystem, roots: Saddles) -> np.ndarray:
    """f of each root. For one on the floor it is the limit, where that can be taken."""
    f, on_floor = roots.f.copy(), system.on_floor(roots)
    for row in np.flatnonzero(on_floor.any(axis=1)):

        def read(rungs: Saddles, columns: np.ndarray = on_floor[row]) -> Limit:
            noise = np.minimum(_ROUNDING / np.sqrt(rungs.x[:, columns].min(axis=1)), _LARGEST_ROUNDING)
            return rungs.f[:, None], (noise * (1 + np.abs(rungs.f)))[:, None]

        if limit := at_the_floor(system, roots.at([row]), read):
            f[row] = limit[0][0]
    return f

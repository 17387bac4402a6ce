"""The limit in which some variances vanish, as they do where a student recovers its teacher.

The conjugates are infinite there. So the variances are held at a few small values ε, the rungs of a ladder, and all
other unknowns are solved for. Each quantity is then a series in √ε, or else it diverges.
"""

from collections.abc import Sequence

import numpy as np

from replicatk.numerics.equations import concatenated
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles

# The lowest rung of each ladder, in units of the floor. Rounding grows on a low one, where the conjugates are large.
# A high one may not reach the limit, if the model has a small scale of its own.
HEIGHTS = (1e5, 1e3, 10.0)
_RUNGS = 5
# From rung to rung √ε doubles, and so do the changes of a quantity that converges. Those of ln ε stay the same.
_CONVERGES = 0.75


def ladder(
    system: MatrixSystem, root: Saddles, columns: list[int], height: float, held: Sequence[int] = ()
) -> Saddles | None:
    """The roots on the rungs, from the lowest up, for one root whose unknowns in these columns are on the floor."""
    x, p, rungs = root.x.copy(), root.p.copy(), []
    p[:, -1] = 0
    for rung in range(_RUNGS):
        x[:, columns] = root.x[:, columns] * height * 4**rung
        found, _ = system.equations.roots(x, p, held=[*columns, *held], tolerance=1e-10)
        if not len(found):
            return None
        rungs.append(found)
        x = found.x.copy()
    return concatenated(rungs)


def _weights(count: int) -> np.ndarray:
    """Richardson's, for the lowest rungs."""
    powers = np.vander(2.0 ** np.arange(count), increasing=True)
    return np.pad(np.linalg.inv(powers)[0], (0, _RUNGS - count))


def vanishing_floor(values: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The limit of each column and its error, from a row for each rung."""
    with np.errstate(invalid="ignore"):
        limit = _weights(_RUNGS) @ values
        error = np.abs(_weights(_RUNGS)) @ errors + np.abs(limit - _weights(_RUNGS - 1) @ values)
        changes = np.diff(values, axis=0)
        grows = (np.abs(changes[:-1]) > _CONVERGES * np.abs(changes[1:])) & (changes[:-1] * changes[1:] > 0)
        diverges = grows[:2].all(axis=0) & (np.abs(changes[0]) > 10 * (errors[0] + errors[1]))
        limit = np.where(np.isinf(values).all(axis=0), values[0], np.where(diverges, -np.inf * changes[0], limit))
    return limit, np.where(np.isinf(limit), 0, error)


def free_energies(system: MatrixSystem, roots: Saddles) -> np.ndarray:
    """f of each root. For one on the floor it is the limit, and NaN if that cannot be taken."""
    f, on_floor = roots.f.copy(), system.on_floor(roots)
    for row in np.flatnonzero(on_floor.any(axis=1)):
        rungs = ladder(system, roots.at([row]), np.flatnonzero(on_floor[row]).tolist(), HEIGHTS[0])
        if rungs is not None:
            noise = 1e-15 / np.sqrt(rungs.x[:, on_floor[row]].min(axis=1, keepdims=True))
            f[row] = vanishing_floor(rungs.f[:, None], np.minimum(noise, 1e-8) * (1 + np.abs(rungs.f[:, None])))[0][0]
        if np.isinf(f[row]) and system.hamiltonian.constraints is None:
            f[row] = roots.f[row]
    return f

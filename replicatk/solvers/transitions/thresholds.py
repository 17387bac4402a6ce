"""The value of a parameter at which a variance vanishes, as where a student recovers its teacher or constraints jam.

The conjugates are infinite there, so it is no root. The variance is held at ever smaller values ε, and the parameter
is solved for in its place. Like every other quantity, the parameter then has a limit as √ε → 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from replicatk.errors import NoSolution
from replicatk.numerics.axis import Axis
from replicatk.numerics.equations import concatenated
from replicatk.solvers.matrix.floor import RUNGS
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles

# From a variance of the order of 1, so many quarterings lead to where rounding has taken half of the digits of √ε.
_MOST_RUNGS = 28
# The other quantities have large conjugates in them, so their limits are taken no further down than this.
_CLEAN_RUNGS = 11
# As shares of the range: the descent ends at an error below the first, and is refused at one above the second.
_GOOD, _TOLERATED = 2e-11, 1e-6
# In natural units: the residual that counts as none, for it is noisy on the lowest rungs, and the step of a difference.
_SOLVED, _DIFFERENCE = 1e-6, 1e-6
# From rung to rung, each term of a series in √ε shrinks by its own ratio. A ratio that is repeated also removes that
# term times a power of ln ε, which a prior with both a continuous part and a delta peak brings.
_RATIOS = ((1 / 2, 1 / 4, 1 / 8, 1 / 16), (1 / 2, 1 / 2, 1 / 2, 1 / 4), (1 / 2, 1 / 2, 1 / 2, 1 / 2, 1 / 4, 1 / 4))


class Threshold(NamedTuple):
    value: float
    # The roots from which the limit is taken, from the lowest ε up, and the column of that variance.
    rungs: Saddles
    column: int


def threshold(system: MatrixSystem, axis: Axis, start: Saddles, column: int) -> Threshold:
    """From a point close to it, whose variance in this column is still well above the floor."""
    x, p = start.x.copy(), start.p.copy()
    p[:, -1] = 0
    rungs: list[Saddles] = []
    error, place, count = np.inf, np.nan, 0
    while len(rungs) < _MOST_RUNGS and error > _GOOD and (rung := _rung(system, axis, x, p, column)) is not None:
        rungs.append(rung)
        x, p = _next_guess(system, rungs, column)
        for ratios in _RATIOS:
            # The limits from the last three stretches of rungs. Two could agree by chance.
            weights = np.poly(ratios) / np.poly(ratios).sum()
            if len(rungs) >= len(weights) + 2:
                limits = np.convolve(axis.coordinate(concatenated(rungs)), weights, mode="valid")[-3:]
                error, place, count = min((error, place, count), (np.ptp(limits), limits[-1], len(rungs)))
    if not error < _TOLERATED:
        raise NoSolution(
            f"a variance vanishes near {system.described(start.p[0])}, but the point where it does cannot be located. "
            "`rk.solve(..., along=)` shows the approach to it."
        )
    return Threshold(
        float(axis.value(place)), concatenated(rungs[: min(count, _CLEAN_RUNGS)][: -RUNGS - 1 : -1]), column
    )


def _rung(system: MatrixSystem, axis: Axis, x: np.ndarray, p: np.ndarray, column: int) -> Saddles | None:
    """The root that has this guess's variance in `column`. The parameter takes its place as an unknown."""
    scales, place = system.fine_sizes(np.hstack([x, p]))[0], axis.place_of(p[0, axis.column])
    is_free = np.arange(len(scales)) != column
    variances = [k for k in _variances(system, x) if k != column]

    def moved(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unknowns = x + is_free * scales * changes
        unknowns[:, variances] = x[:, variances] * np.exp(changes[variances])
        return unknowns, axis.placed(p, place + changes[column])

    def misfits(changes: np.ndarray) -> np.ndarray:
        arguments = np.hstack(moved(changes))
        return system.residuals(arguments)[0, :-1] / system.fine_sizes(arguments)[0]

    def slopes(changes: np.ndarray) -> np.ndarray:
        return np.nan_to_num(approx_fprime(changes, misfits, _DIFFERENCE))

    if not np.isfinite(misfits(0 * scales)).all():
        return None
    found = least_squares(misfits, 0 * scales, jac=slopes, xtol=1e-14, ftol=None, gtol=None, max_nfev=25)
    return system.points(*moved(found.x)) if np.abs(found.fun).max() < _SOLVED else None


def _variances(system: MatrixSystem, x: np.ndarray) -> list[int]:
    """The columns of those that are not 0. They may change by decades."""
    return [k for k in (*system.diagonal("spread"), *system.diagonal("chi")) if x[0, k] > 0]


def _next_guess(system: MatrixSystem, rungs: list[Saddles], column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each variance goes as a power of ε. What converges is taken to change by half as much as before."""
    last, before = rungs[-1], rungs[max(len(rungs) - 2, 0)]
    x, p = last.x + (last.x - before.x) / 2, last.p + (last.p - before.p) / 4
    variances = _variances(system, before.x)
    x[:, variances] = last.x[:, variances] ** 2 / before.x[:, variances]
    x[:, column] = last.x[:, column] / 4
    return x, p

"""A convex energy whose only corners are in single spins, as the lasso's are.

Each step minimises the quadratic model of the smooth part, plus the exact corners, one spin after another. Spins that
sit on a corner drop out of most sweeps, so a sparse minimum comes far sooner than by the method of multipliers.
"""

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np

from replicatk.codegen.cache import load
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.simulation.minimum.energy import EnergyAtPoint, SmoothEnergy
from replicatk.simulation.minimum.multipliers import Minimum
from replicatk.simulation.minimum.newton import norm

# Steps converge quadratically, and so many halvings leave nothing of one. Beyond, the method of multipliers takes over.
_MOST_STEPS = _MOST_HALVINGS = 30
# The sweeps over the free spins between two sweeps over all.
_SWEEPS = 10
# Each step lowers the change in a sweep by this much, which products in single precision still resolve.
_REDUCTION = 1e-5
# Where the model is not exact, it is not worth solving better than this.
_ROUGH_REDUCTION = 1e-2
# A slower rate of convergence in a sweep cannot be told from the noise of single precision.
_SLOWEST = 1e-4
# Small problems get at least so many calls of the sweeps, which then take less time than the set-up of another method.
_FEWEST_CALLS = 200
# A spin that no term curves gets this share of the largest curvature, so that its step is finite.
_FLAT = 1e-12


def sweeps(
    columns: np.ndarray,
    curvatures: np.ndarray,
    diagonal: np.ndarray,
    gradient: np.ndarray,
    places: np.ndarray,
    slopes: np.ndarray,
    start: np.ndarray,
    x: np.ndarray,
    image: np.ndarray,
    count: int,
) -> float:
    """Lower g·d + ½|Bd|² + ½ d·diagonal·d + corners, where d = x − start and `image` = Bd, in place.

    The first sweep takes all spins, and its change is returned. The others skip those that then sat on a corner.
    """
    is_free, first_change = np.ones(len(x), np.bool_), 0.0
    for sweep in range(count):
        for i in range(len(x)):
            if not is_free[i]:
                continue
            column, product = columns[i], np.float32(0)
            for k in range(len(image)):
                product += column[k] * image[k]
            target = x[i] - (gradient[i] + product + diagonal[i] * (x[i] - start[i])) / curvatures[i]
            # The proximal map: slopes[k] holds to the left of places[k], and the last one beyond all of them.
            new = target - slopes[0, i] / curvatures[i]
            for k in range(len(places)):
                new = max(min(new, places[k, i]), target - slopes[k + 1, i] / curvatures[i])
            change = np.float32(new - x[i])
            if sweep == 0:
                first_change += (new - x[i]) ** 2
                for k in range(len(places)):
                    is_free[i] &= new != places[k, i]
            x[i] = new
            if change != 0:
                for k in range(len(image)):
                    image[k] += change * column[k]
    return np.sqrt(first_change)


@functools.cache
def _compiled_sweeps() -> Callable[..., float]:
    options = "cache=True, nogil=True, error_model='numpy', fastmath={'reassoc', 'contract'}"
    return load(f"import numba\nimport numpy as np\n\n@numba.njit({options})\n{inspect.getsource(sweeps)}").sweeps


def serves(energy: SmoothEnergy) -> bool:
    """Whether there is one vector of real spins, and all corners are in its single entries."""
    arguments = {cornered.term.z for cornered in energy.cornered if cornered.corners}
    return len(arguments) == 1 and arguments == set(energy.sample.ranges) and not energy.program.is_rounded_off


def minimum_of(point: EnergyAtPoint, tolerance: float) -> Minimum:
    """It gives up, unconverged, once it has spent about as long as the method of multipliers would."""
    energy = point.energy
    ((z, corners),) = ((cornered.term.z, cornered.corners) for cornered in energy.cornered if cornered.corners)
    places, lows, highs = (np.array(rows) for rows in zip(*corners, strict=True))
    order = np.argsort(places, axis=0)
    places, lows, highs = (np.take_along_axis(rows, order, axis=0) for rows in (places, lows, highs))
    slopes = np.array([highs[:k].sum(axis=0) + lows[k:].sum(axis=0) for k in range(len(places) + 1)])
    model, rate, calls_left = None, 0.0, max(_FEWEST_CALLS, len(point.x))
    is_quadratic = energy.program.is_quadratic and not any(x.term.pieces.curvatures for x in energy.cornered)
    for _ in range(_MOST_STEPS):
        if (model := model if model and is_quadratic else _quadratic_model(point)) is None:
            break
        target, image, changes = point.x.copy(), np.zeros(model[0].shape[1], np.float32), []
        while calls_left := calls_left - 1:
            stop_if_cancelled()
            changes.append(_compiled_sweeps()(*model, point.gradient, places, slopes, point.x, target, image, _SWEEPS))
            # The change in one sweep, times the number of sweeps that it takes to fall by a factor e, is the error.
            rate = math.log(changes[-2] / changes[-1]) / _SWEEPS if len(changes) > 1 and changes[-1] else rate
            is_solved = changes[-1] <= tolerance * norm(target) * min(max(rate, _SLOWEST), 1)
            if is_solved or not changes[-1] > (_REDUCTION if is_quadratic else _ROUGH_REDUCTION) * changes[0]:
                break
        if not calls_left or not np.isfinite(target).all():
            break
        step = norm(target - point.x)
        if (reached := _backtracked(point, target)) is None:
            break
        point = reached
        if is_solved and step * (_REDUCTION if is_quadratic else 1) <= tolerance * norm(target):
            return Minimum(point, True, held={z: np.where((point.x == places).any(axis=0), point.x, np.nan)})
    return Minimum(point, False)


def _quadratic_model(point: EnergyAtPoint) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """If the Hessian is BᵀB + D with a diagonal D: the columns of B, the Hessian's diagonal, and D."""
    size = len(point.x)
    diagonal, parts = np.zeros(size), [np.zeros((size, 0), np.float32)]
    for first, second, weights in point.blocks:
        if first != second or weights.min() < 0:
            return None
        (jacobian,) = point.jacobian(first).values()
        if jacobian.ndim == 1:
            diagonal += weights * jacobian**2
        else:
            rows = np.broadcast_to(jacobian, (len(weights), size))
            parts.append(np.multiply(rows.T, np.sqrt(weights), dtype=np.float32, order="C"))
    columns = parts[-1] if len(parts) <= 2 else np.hstack(parts)
    curvatures = diagonal + np.vecdot(columns, columns)
    return (columns, np.maximum(curvatures, _FLAT * curvatures.max()), diagonal) if curvatures.any() else None


def _backtracked(start: EnergyAtPoint, target: np.ndarray) -> EnergyAtPoint | None:
    for _ in range(_MOST_HALVINGS):
        if (point := start.energy.at(target)).exact_value <= start.exact_value + start.rounding:
            return point
        target = (start.x + target) / 2
    return None

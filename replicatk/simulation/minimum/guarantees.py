"""What can be said of a minimum: whether the energy is convex, flat at the minimum, or has no lower bound."""

import numpy as np
import scipy.linalg
import sympy as sp

from replicatk.simulation.minimum.corners import WIDTH
from replicatk.simulation.minimum.energy import EnergyAtPoint, SmoothEnergy
from replicatk.simulation.minimum.formulas import SlotFormula, SlotValues

# Each term is tested at so many values of its arguments, with sizes spread evenly over these powers of 10.
_TESTS, _POWERS = 4000, (-9, 9)
# Convexity does not depend on the width of rounded corners. This one lies well among the tested sizes.
_TESTED_WIDTH = 1e-3
# Slopes and curvatures may fall short by these shares of their size. A difference of slopes rounds more.
_SLOPE_ROUNDING, _CURVATURE_ROUNDING = 1e-10, 1e-12
# A curvature that all but vanishes is a difference of larger terms. Its rounding is taken from this quantile of sizes.
_TYPICAL = 0.75


def is_convex(energy: SmoothEnergy, x: np.ndarray) -> bool:
    """Whether each term is a convex function of linear functions of the spins, or else the quadratic ones in sum."""
    if not energy.program.has_linear_arguments or any((cornered.rises < 0).any() for cornered in energy.cornered):
        return False
    rng, fixed = np.random.default_rng(0), energy.sample.fixed
    for cornered in energy.cornered:
        if cornered.term.pieces.curvatures:
            count, z = cornered.places.shape[1], cornered.term.z
            for _ in range(-(-_TESTS // count)):
                if not _curves_upwards(cornered.term.pieces, cornered.on_piece({**fixed, z: _anywhere(rng, count)})[0]):
                    return False
    doubtful = [f for f in energy.program.smooth if f.curvatures and not _is_convex_formula(f, fixed, rng)]
    if not doubtful:
        return True
    if not energy.program.is_quadratic or any(cornered.term.pieces.curvatures for cornered in energy.cornered):
        return False
    return not scipy.linalg.lapack.dpotrf(energy.at(x).hessian())[1]


def _anywhere(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return np.copysign(10 ** rng.uniform(*_POWERS, shape), rng.uniform(-1, 1, shape))


def _is_convex_formula(formula: SlotFormula, fixed: SlotValues, rng: np.random.Generator) -> bool:
    if formula.is_quadratic:
        return _curves_upwards(formula, fixed)
    count = max((fixed[slot].size for slot in formula.expr.free_symbols if slot in fixed), default=1)
    anywhere = {slot: _anywhere(rng, (2 + _TESTS // count, count)) for slot in formula.moving}
    values = {**fixed, WIDTH: np.array(_TESTED_WIDTH), **anywhere}
    is_undefined = np.isnan(formula.value(values))
    values |= {x: np.where(is_undefined, np.nan, z) for x, z in anywhere.items()}
    # A pole can part two wells that each curve upwards. The slope then falls between two points.
    rise, size = np.zeros(1), np.zeros(1)
    for slot, slope in formula.slopes.items():
        slopes, step = slope(values) + 0 * values[slot], np.diff(values[slot], axis=0)
        rise, size = rise + np.diff(slopes, axis=0) * step, size + abs(slopes[1:] * step)
    return not (rise < -_SLOPE_ROUNDING * size).any() and _curves_upwards(formula, values)


def _curves_upwards(formula: SlotFormula, values: SlotValues) -> bool:
    """Where it is defined. Its matrices of second derivatives may have negative eigenvalues only by rounding."""
    entries = np.broadcast_arrays(*(curvature(values) for curvature in formula.curvatures.values()))
    matrices = np.zeros((entries[0].size, len(formula.moving), len(formula.moving)))
    for pair, entry in zip(formula.curvatures, entries, strict=True):
        first, second = map(formula.moving.index, pair)
        matrices[:, first, second] = matrices[:, second, first] = entry.ravel()
    matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]
    lowest = matrices[:, 0, 0] if len(formula.moving) == 1 else np.linalg.eigvalsh(matrices)[:, 0]
    if lowest.min(initial=0) >= 0:
        return True
    sizes = abs(matrices).max(axis=(1, 2))
    return bool((lowest >= -_CURVATURE_ROUNDING * np.maximum(sizes, np.quantile(sizes, _TYPICAL))).all())


def is_flat(point: EnergyAtPoint, held: dict[sp.Symbol, np.ndarray]) -> bool:
    """Whether fewer terms curve, or hold their argument on a corner, than there are spins to fix."""
    fixing = {z: ~np.isnan(places) for z, places in held.items()}
    for first, second, weights in point.blocks:
        for slot in {first, second}:
            fixing[slot] = fixing.get(slot, False) | weights.reshape(len(weights), -1).any(axis=1)
    return sum(min(entries.sum(), len(point.values[slot])) for slot, entries in fixing.items()) < len(point.x)

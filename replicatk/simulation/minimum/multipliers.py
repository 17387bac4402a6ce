"""Corners and constraints by the method of multipliers: a row of smooth problems, whose minima reach the true one."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import sympy as sp

from replicatk.simulation.minimum.energy import Energy, Point, Pull
from replicatk.simulation.minimum.newton import Newton, Runaway, norm, slide

_MOST_ROUNDS = 60
# The stiffness grows by this factor in each round in which the distance from the corners does not fall as much.
_GROWTH = 5
# A constraint that is still broken when its stiffness has grown this much cannot be met. Beyond, rounding takes over.
_STIFFEST = 1e12
# Where corners are rounded off, the last width. The spins are then right to about that much.
_NARROWEST = 1e-9


@dataclass(frozen=True)
class Minimum:
    point: Point
    is_converged: bool
    # The constraint that could not be met, if any.
    broken: sp.Expr | None = None
    # For each slot with corners, the entries that sit on one, and NaN for the others.
    held: dict[sp.Symbol, np.ndarray] | None = None


def minimum_of(start: Point, tolerance: float, is_convex: bool, bounds: scipy.optimize.Bounds | None) -> Minimum:
    """`bounds` are those of `between=`, which the energy has among its constraints too."""
    energy, x = start.energy, start.x
    newton = Newton(energy, x, is_convex)
    reach = _add_pulls(start, is_convex)
    if not energy.pulls and not energy.program.is_rounded_off:
        return Minimum(*newton.descend(start if is_convex else slide(start, bounds), tolerance))
    distance, growth = 1.0, 1.0
    for _ in range(_MOST_ROUNDS):
        is_sharp = not energy.program.is_rounded_off or energy.width <= _NARROWEST
        accuracy = max(tolerance, min(1e-3, 1e-2 * max(distance, 0 if is_sharp else energy.width)))
        try:
            is_rough = not is_convex and accuracy > 1e-4
            point, is_converged = newton.descend(slide(energy.at(x), bounds) if is_rough else energy.at(x), accuracy)
        except Runaway as runaway:
            if growth > _STIFFEST or not _breaks_a_wall(energy, runaway.x, reach):
                raise
            growth *= _stiffen(energy, 100)  # the walls were too soft to hold the spins
            continue
        x, newton.scale = point.x, max(newton.scale, norm(point.x))
        spin = newton.scale / math.sqrt(len(x)) or 1.0
        gaps = [
            abs(force - pull.multiplier).max() / (pull.stiffness * reach[pull.z] * spin)
            for pull, force in zip(energy.pulls, point.forces, strict=True)
        ]
        distance, before = max(gaps, default=0.0), distance
        if distance <= tolerance and accuracy <= tolerance and is_sharp:
            return Minimum(point, is_converged, held=_held(point, 10 * tolerance * spin, reach))
        if growth > _STIFFEST:
            break
        for pull, force in zip(energy.pulls, point.forces, strict=True):
            pull.multiplier = force
        if distance > max(tolerance, before / _GROWTH):
            growth *= _stiffen(energy, _GROWTH)
        energy.width = max(energy.width / _GROWTH, _NARROWEST)
    point = energy.at(x)
    return Minimum(point, False, _breaks_a_wall(energy, x, reach))


def _add_pulls(start: Point, is_convex: bool) -> dict[sp.Symbol, float]:
    """Returns how far each argument moves, typically, when each spin moves by 1."""
    energy, size = start.energy, len(start.x)
    if not any(cornered.corners for cornered in energy.cornered):
        return {}
    changes = start.changes(np.random.default_rng(0).standard_normal(size))
    reach = {x.term.z: math.sqrt(np.mean(changes[x.term.z] ** 2)) or 1.0 for x in energy.cornered}
    for cornered in energy.cornered:
        for corner in cornered.corners:
            # A wall has no force of its own, and gets the one that costs an energy of 1 for each spin.
            jump, moved = float((corner.high - corner.low).max()), reach[cornered.term.z]
            force = jump if math.isfinite(jump) else size / len(corner.place) / moved
            stiffness = force / moved * (1 if is_convex else 10)
            energy.pulls.append(Pull(cornered, corner, np.zeros(len(corner.place)), stiffness))
    return reach


def _stiffen(energy: Energy, factor: float) -> float:
    for pull in energy.pulls:
        pull.stiffness *= factor
    return factor


def _breaks_a_wall(energy: Energy, x: np.ndarray, reach: dict[sp.Symbol, float]) -> sp.Expr | None:
    """The term whose constraint is broken most, if one is by more than a millionth of the spins' size."""
    values, worst, culprit = energy.forward(x), 1e-6 * norm(x) / math.sqrt(len(x)), None
    for pull in energy.pulls:
        gap = (values[pull.z] - pull.corner.place) / reach[pull.z]
        beyond = np.where(np.isinf(np.where(gap > 0, pull.corner.high, pull.corner.low)), abs(gap), 0).max()
        if beyond > worst:
            worst, culprit = beyond, pull.cornered.term.written
    return culprit


def _held(point: Point, within: float, reach: dict[sp.Symbol, float]) -> dict[sp.Symbol, np.ndarray]:
    held: dict[sp.Symbol, np.ndarray] = {}
    for pull in point.energy.pulls:
        corner = pull.corner
        is_on = (abs(point.values[pull.z] - corner.place) <= within * reach[pull.z]) & (corner.low < corner.high)
        held[pull.z] = np.where(is_on, corner.place, held.get(pull.z, np.nan))
    return held

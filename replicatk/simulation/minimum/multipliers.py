"""Corners and constraints by the method of multipliers: a row of smooth problems, whose minima reach the true one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize
import sympy as sp

from replicatk.simulation.minimum.energy import EnergyAtPoint, Pull, SmoothEnergy
from replicatk.simulation.minimum.newton import Newton, Runaway, norm, slide

# Enough for the stiffness to reach its limit, and then for the distance to fall to the rounding.
_MOST_ROUNDS = 60
# The stiffness grows by this factor in each round in which the distance from the corners does not fall as much.
_GROWTH = 5
# A constraint that is still broken when its stiffness has grown this much cannot be met. Beyond, rounding takes over.
_STIFFEST = 1e12
# Where corners are rounded off, the last width. The spins are then right to about that much.
_NARROWEST = 1e-9
# Errors are relative to the spins, or to this share of their greatest length so far, since the minimum may be at 0.
_VANISHED = 1e-4
# The share of a typical force that may be left. Stiff corners magnify the rounding of the spins to nearly this.
_BALANCE = 1e-5
# They magnify a loose tolerance too. So until the forces cancel, rounds are solved more finely, down to this.
_FINEST = 1e-9
# A round is solved to this share of the distance from the corners, since the next one moves its minimum by that much.
_SHARE, _LOOSEST = 1e-2, 1e-3
# Rounds that are looser than this may still change wells, if the energy is not convex.
_IN_A_WELL = 1e-4
# Walls through which the spins have run away were far too soft, so they stiffen by much more than `_GROWTH`.
_AFTER_RUNAWAY = 100
# Walls must outweigh the negative curvature of an energy that is not convex, so they start so many times stiffer.
_NOT_CONVEX = 10
# A constraint counts as broken beyond this share of a typical spin, which is far above any tolerance.
_BROKEN = 1e-6


@dataclass(frozen=True)
class Minimum:
    point: EnergyAtPoint
    is_converged: bool
    # The constraint that could not be met, if any.
    broken: sp.Expr | None = None
    # For each slot with corners, the entries that sit on one, and NaN for the others.
    held: dict[sp.Symbol, np.ndarray] | None = None


class DescentUnits(NamedTuple):
    """Taken from the energy, so that no result depends on the units in which it was written."""

    # A typical spin, and a typical norm of the gradient.
    spin: float
    force: float
    # How far the argument of each corner moves, typically, when each spin moves by 1.
    reach: dict[sp.Symbol, float]


def minimum_of(
    start: EnergyAtPoint, tolerance: float, is_convex: bool, bounds: scipy.optimize.Bounds | None
) -> Minimum:
    """`bounds` are those of `between=`, which the energy has among its constraints too."""
    energy, x = start.energy, start.x
    newton = Newton(energy, x, is_convex)
    if not any(cornered.corners for cornered in energy.cornered) and not energy.program.is_rounded_off:
        return Minimum(*newton.descend(start if is_convex else slide(start, bounds), tolerance))
    units = _units(start)
    _add_pulls(energy, units, is_convex)
    distance, growth, longest, newton.stride = 1.0, 1.0, norm(x), units.spin * math.sqrt(len(x))
    finest = tolerance
    for _ in range(_MOST_ROUNDS):
        is_sharp = not energy.program.is_rounded_off or energy.width <= _NARROWEST
        accuracy = max(finest, min(_LOOSEST, _SHARE * max(distance, 0 if is_sharp else energy.width)))
        try:
            is_rough = not is_convex and accuracy > _IN_A_WELL
            point, is_converged = newton.descend(slide(energy.at(x), bounds) if is_rough else energy.at(x), accuracy)
        except Runaway as runaway:
            if growth > _STIFFEST or not _breaks_a_wall(energy, runaway.x, units.reach):
                raise
            growth *= _stiffen(energy, _AFTER_RUNAWAY)
            continue
        x, longest = point.x, max(longest, norm(point.x))
        newton.scale = max(norm(x), _VANISHED * longest)
        spin = newton.scale / math.sqrt(len(x)) or units.spin
        gaps = [
            abs(force - pull.multiplier).max() / (pull.stiffness * units.reach[pull.z] * spin)
            for pull, force in zip(energy.pulls, point.forces, strict=True)
        ]
        distance, before = max(gaps, default=0.0), distance
        if distance <= tolerance and accuracy <= tolerance and is_sharp:
            # Very stiff corners could hold the spins anywhere. At a minimum the forces cancel too.
            is_balanced = norm(point.gradient) <= max(tolerance, _BALANCE) * units.force or not units.force
            is_balanced |= energy.program.is_rounded_off
            if is_balanced or finest <= _FINEST:
                held = _held(point, 10 * tolerance * spin, units.reach)
                return Minimum(point, is_converged and is_balanced, held=held)
            finest *= _SHARE
        if growth > _STIFFEST:
            break
        for pull, force in zip(energy.pulls, point.forces, strict=True):
            pull.multiplier = force
        if distance > max(tolerance, before / _GROWTH):
            growth *= _stiffen(energy, _GROWTH)
        energy.width = max(energy.width / _GROWTH, _NARROWEST)
    return Minimum(energy.at(x), False, _breaks_a_wall(energy, x, units.reach))


def _units(start: EnergyAtPoint) -> DescentUnits:
    """Where the estimates differ, the largest spin is taken. That makes the corners too soft, which is soon mended."""
    energy, size = start.energy, len(start.x)
    direction = np.random.default_rng(0).standard_normal(size)
    changes = start.changes(direction)
    reach = {x.term.z: norm(changes[x.term.z]) / math.sqrt(len(changes[x.term.z])) or 1.0 for x in energy.cornered}
    corners = [(x.term.z, corner) for x in energy.cornered for corner in x.corners]
    lengths = [abs(start.values[z] - corner.place).mean() / reach[z] for z, corner in corners]
    if slope := norm(start.gradient):
        downhill = start.gradient / slope
        lengths.append(slope / math.sqrt(size) / (downhill @ start.hessian_times(downhill)))
    spin = max((length for length in lengths if 0 < length < math.inf), default=1.0)
    forces = [slope, norm(energy.at(start.x + spin * direction).gradient)]
    forces += [norm(corner.high - corner.low) * reach[z] for z, corner in corners]
    return DescentUnits(spin, max(force for force in [0.0, *forces] if force < math.inf), reach)


def _add_pulls(energy: SmoothEnergy, units: DescentUnits, is_convex: bool) -> None:
    """A kink reaches its full slope within a typical spin. A wall there pushes back with a typical force."""
    for cornered in energy.cornered:
        for corner in cornered.corners:
            jump, reach = float((corner.high - corner.low).max()), units.reach[cornered.term.z]
            force = jump if math.isfinite(jump) else (units.force or 1.0) / (reach * math.sqrt(len(corner.place)))
            stiffness = force / (reach * units.spin) * (1 if is_convex else _NOT_CONVEX)
            energy.pulls.append(Pull(cornered, corner, np.zeros(len(corner.place)), stiffness))


def _stiffen(energy: SmoothEnergy, factor: float) -> float:
    for pull in energy.pulls:
        pull.stiffness *= factor
    return factor


def _breaks_a_wall(energy: SmoothEnergy, x: np.ndarray, reach: dict[sp.Symbol, float]) -> sp.Expr | None:
    """The term whose constraint is broken most, if any is."""
    values, worst, culprit = energy.forward(x), _BROKEN * norm(x) / math.sqrt(len(x)), None
    for pull in energy.pulls:
        gap = (values[pull.z] - pull.corner.place) / reach[pull.z]
        beyond = np.where(np.isinf(np.where(gap > 0, pull.corner.high, pull.corner.low)), abs(gap), 0).max()
        if beyond > worst:
            worst, culprit = beyond, pull.cornered.term.written
    return culprit


def _held(point: EnergyAtPoint, within: float, reach: dict[sp.Symbol, float]) -> dict[sp.Symbol, np.ndarray]:
    held: dict[sp.Symbol, np.ndarray] = {}
    for pull in point.energy.pulls:
        corner = pull.corner
        is_on = (abs(point.values[pull.z] - corner.place) <= within * reach[pull.z]) & (corner.low < corner.high)
        held[pull.z] = np.where(is_on, corner.place, held.get(pull.z, np.nan))
    return held

"""A sample and its spins in a given phase, and the short runs that show where they go from there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replicatk.simulation.equilibrium.configurations import nearest
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.landscape import OrderLandscape, Well
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.planting import can_plant, planted, with_rows
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.sites import Sites
from replicatk.simulation.equilibrium.structures import Ladder, Pace
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# The number of the first trial run. Their random streams are apart from those of the measured runs.
_TRIALS = 2**30
# A trial run is recorded in stretches of so many sweeps, or of half a relaxation time of the disorder.
STRETCHES, _SWEEPS = 4, 8


class Start(NamedTuple):
    well: Well
    # Whether the couplings and patterns are built around one configuration in the well, which all replicas share.
    is_planted: bool = False
    # Whether that configuration takes only the values of the greatest length, around which couplings gain most.
    is_longest: bool = False


def planted_starts(order: OrderParameters, arrays: Arrays, moving: Moving | None) -> list[Start]:
    """One configuration with n times its energy is one replica at the temperature T/n, so it has the wells of that."""
    system = order.system
    if moving is None or not can_plant(system, moving.symbols):
        return []
    starts, beta = [], system.problem.n / system.problem.temperature
    has_lengths = system.is_discrete and np.ptp(order.values.lengths(), axis=0).any()
    for is_longest in (False, True) if has_lengths else (False,):
        wells = OrderLandscape(_shared_sites(order, system.rows(arrays), moving, is_longest), beta).wells()
        starts += [Start(well, True, is_longest) for well in wells[: 1 if is_longest else 2]]
    return starts


def _shared_sites(order: OrderParameters, rows: np.ndarray, moving: Moving, is_longest: bool) -> Sites:
    sites, lengths = Sites.of(order, rows, moving.laws, 1.0), order.values.lengths()[:, None]
    log_spin = sites.log_spin
    if order.system.is_discrete:  # each replica brings the weight of its prior
        log_prior = order.values.log_prior[:, None]
        log_spin = log_spin + (order.system.problem.n - 1) * np.where(np.isfinite(log_prior), log_prior, 0)
    return replace(sites, log_spin=np.where(is_longest & (lengths < lengths.max(axis=0)), -np.inf, log_spin))


def place(
    order: OrderParameters, arrays: Arrays, moving: Moving | None, start: Start, rng: np.random.Generator
) -> tuple[Arrays, np.ndarray]:
    """The sample with its evolving disorder at the start, and the spins of two replicas there."""
    system, rows, well = order.system, order.system.rows(arrays), start.well
    if moving is not None and start.is_planted:
        sites = _shared_sites(order, rows, moving, start.is_longest)
        spins, rows[:, sites.columns] = sites.steered(well.fields, well.point, rng)
        spins = nearest(system, spins)
        return planted(order, with_rows(system, arrays, rows), moving.symbols, spins, rng)[0], np.array([spins] * 2)
    if moving is not None:
        sites = Sites.of(order, rows, moving.laws, system.problem.n)
        rows[:, sites.columns] = sites.steered(well.fields, well.point, rng)[1]
    sites = Sites.of(order, rows, {}, 1.0)
    spins = np.array([sites.steered(well.fields, well.point, rng)[0] for _ in range(2)])
    return with_rows(system, arrays, rows), nearest(system, spins)


def trial_run(system: SampledSystem, moving: Moving | None, number: int, arrays: Arrays) -> SamplerRun:
    if moving is None:
        return SamplerRun(system, _TRIALS + number, 0, arrays)
    return EvolvingRun(moving, _TRIALS + number, 0, arrays)


def observed(run: SamplerRun, ladder: Ladder, stretches: int = STRETCHES) -> np.ndarray:
    """The records of a short run, after as long a time to settle."""
    if not isinstance(run, EvolvingRun):
        return run.records(ladder, 2 * stretches, _SWEEPS)[0][stretches:]
    pace = Pace(16, 8 * run.moving.drivers, 1)
    finished(run.annealing(ladder, pace, stretches / 2, _SWEEPS))
    return np.array([finished(run.annealing(ladder, pace, 0.5, _SWEEPS))[0].records for _ in range(stretches)])

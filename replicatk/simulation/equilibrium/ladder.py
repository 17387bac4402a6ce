"""Short pilot runs: how fast the spins forget, and which temperatures parallel tempering needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.runs import Run
from replicatk.simulation.equilibrium.structures import HARD, Ladder
from replicatk.simulation.equilibrium.system import System

_PILOTS, _SWEEPS = 8, 64
# What may be left of a replica's memory after some tens of sweeps: without tempering, and on the hottest rung.
_ALONE, _HOTTEST = 0.02, 0.005
# The effective share of one rung's states under the next one's weight. About half of the exchanges then succeed.
_OVERLAP = 0.4
_MAX_RUNGS = 200


class Plan(NamedTuple):
    ladder: Ladder
    # The sweeps between independent states.
    time: float


def ladder_at(system: System, levels: Sequence[float]) -> Ladder:
    """Level 0 is free spins, and level 1 the Hamiltonian. In between a violation has a finite price."""
    walls = [HARD if level == 1 else -np.log1p(-level) for level in levels]
    reflects = system.problem.start is None and system.problem.prior.is_symmetric
    return Ladder(np.array(levels) / system.problem.temperature, np.array(walls), reflects, system.moves_pairs)


def planned(system: System, runs: Sequence[Run], workers: Workers, tempering: bool | None) -> Plan:
    """Tempering is used where a single chain remembers its past, and where hard constraints can trap discrete spins."""
    pilots, ladder = [run.branch() for run in runs[:_PILOTS]], ladder_at(system, [1.0])
    is_forbidden, is_discrete = tempering is False or system.problem.start is not None, len(system.values) > 0
    if is_forbidden or not (tempering or (system.terms.is_hard and is_discrete)):
        # Spins on the sphere creep even where there is no barrier, so they get a second, longer look.
        for stride in (1,) if is_discrete else (1, 16):
            records = _piloted(pilots, ladder, workers, 4 * _SWEEPS if stride == 1 else 2 * _SWEEPS, stride)
            if _memory(records) < _ALONE and not records[..., at.ANY_VIOLATIONS].any():
                return Plan(ladder, stride * _time(records))
        if is_forbidden:
            return Plan(ladder, stride * _time(records))
    ladder = ladder_at(system, _levels(system, pilots, workers))
    return Plan(ladder, _time(_piloted(pilots, ladder, workers, 2 * _SWEEPS)))


def _piloted(pilots: Sequence[Run], ladder: Ladder, workers: Workers, count: int, stride: int = 1) -> np.ndarray:
    """`count` records of each run, each the mean over `stride` sweeps."""

    def one(run: Run) -> np.ndarray:
        run.records(ladder, 1, count * stride // 2)
        return run.records(ladder, count, stride)[0][:, : at.RECORD_SUMS]

    return np.array(workers.map(one, pilots, "pilot"))


def spread(records: np.ndarray) -> float:
    """The memory of a chain that does not move. Where the spins barely fluctuate there is little to forget."""
    return max(records[..., at.SPREAD].mean(), 0.01 * records[..., at.Q_DIAG].mean() ** 2, 1e-300)


def _memory(records: np.ndarray) -> float:
    return records[:, _SWEEPS // 4 : _SWEEPS, at.MEMORY].mean() / spread(records)


def _time(records: np.ndarray) -> float:
    """The longer of two integrated autocorrelation times: of the products sᵢsⱼ, and of the energy."""
    of_pairs = 1 + 2 * records[:, :_SWEEPS, at.MEMORY].mean(axis=0).sum() / spread(records)
    energies = records[..., at.ENERGY]
    blocks = energies.reshape(len(energies), -1, 32).mean(axis=2)
    variance = energies.var(axis=1).mean()
    of_energy = 32 * blocks.var(axis=1, ddof=1).mean() / variance if variance > 1e-20 * np.mean(energies**2) else 1
    return float(max(1, of_pairs, of_energy))


def _levels(system: System, pilots: Sequence[Run], workers: Workers) -> list[float]:
    """Cool from infinite temperature, and keep the rungs from the last one that mixes fast."""
    levels, hottest = [0.0], 0
    while levels[-1] < 1:
        for run in pilots:  # a rung must also melt the ordered start
            run.spins[1] = run.starts[1]
        records = _piloted(pilots, ladder_at(system, levels[-1:]), workers, _SWEEPS)
        if hottest >= len(levels) - 2 and _memory(records) < _HOTTEST and not system.terms.is_hard:
            hottest = len(levels) - 1
        levels.append(_next_level(system, records, levels[-1]) if len(levels) < _MAX_RUNGS else 1.0)
    return levels[hottest:][::-1]


def _next_level(system: System, records: np.ndarray, level: float) -> float:
    def surplus(trial: float) -> float:
        ladder = ladder_at(system, [level, trial])
        violations = records[..., at.OWN_VIOLATIONS]
        costs = np.diff(ladder.betas) * records[..., at.OWN_ENERGY]
        costs += np.diff(ladder.walls) * (violations - violations.min(axis=1, keepdims=True))
        weights = np.exp(costs.min(axis=1, keepdims=True) - costs)
        return np.mean(weights.mean(axis=1) ** 2 / (weights**2).mean(axis=1)) - _OVERLAP

    found = 1.0 if surplus(1.0) > 0 else brentq(surplus, level, 1.0, xtol=1e-13, rtol=1e-6, disp=False)
    # A pilot that is stuck has no fluctuations, and would allow any step.
    if system.terms.is_hard and level < 0.999 and records[..., at.OWN_VIOLATIONS].mean() > 1:
        found = min(found, 1 - (1 - level) / 3)
    return min(found, 3 * level) if level else found

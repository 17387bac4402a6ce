"""Short pilot runs: how fast the spins forget, and which temperatures parallel tempering needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import UnsupportedModel
from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.structures import HARD, Ladder
from replicatk.simulation.equilibrium.system import SampledSystem

_PILOTS, _SWEEPS = 8, 64
# What may be left of a replica's memory after some tens of sweeps: without tempering, and on the hottest rung.
_ALONE, _HOTTEST = 0.02, 0.005
# The effective share of one rung's states under the next one's weight. About half of the exchanges then succeed.
_OVERLAP = 0.4
_MAX_RUNGS = 200
# Spins without bounds are heated by these factors at most, and a record there takes so many sweeps.
_HEATING, _HEATED_STRIDE = (2, 4, 8, 16, 32, 64), 4


class SamplingPlan(NamedTuple):
    ladder: Ladder
    # The sweeps between independent states.
    time: float
    # Whether tempering may still help a single rung.
    may_temper: bool = True


def ladder_at(system: SampledSystem, levels: Sequence[float]) -> Ladder:
    """Level 0 is free spins, and level 1 the Hamiltonian. In between a violation has a finite price."""
    walls = [HARD if level == 1 else -np.log1p(-level) for level in levels]
    reflects = system.problem.start is None and any(prior.is_symmetric for prior in system.problem.priors.values())
    return Ladder(np.array(levels) / system.problem.temperature, np.array(walls), reflects, system.moves_pairs)


def planned(
    system: SampledSystem, runs: Sequence[SamplerRun], workers: Workers, tempering: bool | None, is_slow: bool = False
) -> SamplingPlan:
    """Tempering is used where a single chain remembers its past, and where hard constraints can trap discrete spins.

    A longer run may have shown already that a single chain `is_slow`.
    """
    pilots, ladder = [run.branch() for run in runs[:_PILOTS]], ladder_at(system, [1.0])
    is_forbidden, time = tempering is False or system.problem.start is not None, 1.0
    if is_forbidden or not (tempering or is_slow or (system.terms.is_hard and system.has_discrete_spins)):
        # Continuous spins creep even where there is no barrier, so they get longer looks.
        for stride in (1,) if system.is_discrete else (1, 4, 16) if system.has_real_spins else (1, 16):
            records = _piloted(pilots, ladder, workers, 4 * _SWEEPS if stride == 1 else 2 * _SWEEPS, stride)
            time = stride * _time(system, records)
            if _memory(system, records) < _ALONE and not records[..., at.ANY_VIOLATIONS].any():
                return SamplingPlan(ladder, time)
        if is_forbidden:
            return SamplingPlan(ladder, time)
    if (hottest := _hottest_level(system, pilots, workers)) is None and not tempering:
        return SamplingPlan(ladder, time, may_temper=False)
    ladder = ladder_at(system, _levels(system, pilots, workers, 1 / _HEATING[-1] if hottest is None else hottest))
    return SamplingPlan(ladder, _time(system, _piloted(pilots, ladder, workers, 2 * _SWEEPS)))


def _piloted(pilots: Sequence[SamplerRun], ladder: Ladder, workers: Workers, count: int, stride: int = 1) -> np.ndarray:
    """`count` records of each run, each the mean over `stride` sweeps."""

    def one(run: SamplerRun) -> np.ndarray:
        run.records(ladder, 1, count * stride // 2)
        return run.records(ladder, count, stride)[0][:, : run.system.layout.first_sum]

    return np.array(workers.map(one, pilots, "pilot"))


def spreads(system: SampledSystem, records: np.ndarray) -> np.ndarray:
    """For each vector, the memory of a chain that does not move. What barely fluctuates has little to forget."""
    flat = records.reshape(-1, records.shape[-1])
    spread, norm = (system.layout.own_blocks(flat, place).mean(axis=0) for place in (at.SPREAD, at.Q_DIAG))
    return np.maximum(np.maximum(spread, 0.01 * norm**2), 1e-300)


def _memories(system: SampledSystem, records: np.ndarray) -> np.ndarray:
    """By time and vector, as a share of the most that there can be."""
    return system.layout.own_blocks(records[:, :_SWEEPS], at.MEMORY).mean(axis=0) / spreads(system, records)


def _memory(system: SampledSystem, records: np.ndarray) -> float:
    return _memories(system, records)[_SWEEPS // 4 :].mean(axis=0).max()


def _time(system: SampledSystem, records: np.ndarray) -> float:
    """The longest of the integrated autocorrelation times: of the products sᵢsⱼ of each vector, and of the energy."""
    of_pairs = 1 + 2 * _memories(system, records).sum(axis=0).max()
    energies = records[..., at.ENERGY]
    blocks = energies.reshape(len(energies), -1, 32).mean(axis=2)
    variance = energies.var(axis=1).mean()
    of_energy = 32 * blocks.var(axis=1, ddof=1).mean() / variance if variance > 1e-20 * np.mean(energies**2) else 1
    return float(max(1, of_pairs, of_energy))


def _from_order(
    system: SampledSystem, pilots: Sequence[SamplerRun], workers: Workers, level: float, stride: int = 1
) -> np.ndarray:
    """Records on one rung, which must also melt the ordered start."""
    for run in pilots:
        run.spins[1] = run.starts[1]
    return _piloted(pilots, ladder_at(system, [level]), workers, _SWEEPS, stride)


def _hottest_level(system: SampledSystem, pilots: Sequence[SamplerRun], workers: Workers) -> float | None:
    """Spins without bounds have no law at infinite temperature, so they are heated until they mix fast.

    That may never happen: under a quadratic energy a chain is as slow at one temperature as at another.
    """
    if not any(prior.is_unbounded for prior in system.problem.priors.values()):
        return 0.0
    heated = [run.branch() for run in pilots]
    for factor in _HEATING:
        try:
            if _memory(system, _from_order(system, heated, workers, 1 / factor, _HEATED_STRIDE)) < _ALONE:
                return 1 / factor
        except UnsupportedModel:  # they are no longer confined
            break
    return None


def _levels(system: SampledSystem, pilots: Sequence[SamplerRun], workers: Workers, first: float) -> list[float]:
    """Cool from the `first` level, and keep the rungs from the last one that mixes fast."""
    levels, hottest = [first], 0
    while levels[-1] < 1:
        records = _from_order(system, pilots, workers, levels[-1])
        if hottest >= len(levels) - 2 and _memory(system, records) < _HOTTEST and not system.terms.is_hard:
            hottest = len(levels) - 1
        levels.append(_next_level(system, records, levels[-1]) if len(levels) < _MAX_RUNGS else 1.0)
    return levels[hottest:][::-1]


def _next_level(system: SampledSystem, records: np.ndarray, level: float) -> float:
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

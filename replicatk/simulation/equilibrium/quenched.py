"""Sampling at fixed disorder. The runs double in length until they pass the tests of equilibrium."""

import functools
from collections.abc import Sequence

import numpy as np

from replicatk.errors import NoSolution
from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import SamplingPlan, planned
from replicatk.simulation.equilibrium.runs import SamplerRun, Stage, stacked
from replicatk.simulation.equilibrium.system import SampledSystem
from replicatk.simulation.equilibrium.verdicts import Judge, SamplingOutcome

# Nanoseconds for the measurement of a default run, and for the longest that it grows to.
_BUDGET, _MAX_BUDGET = 2e9, 3e10
_SWEEPS, _MAX_SWEEPS = 512, 2**16


def _cost(system: SampledSystem, plan: SamplingPlan) -> float:
    """Of one sweep of a run."""
    return 2 * len(plan.ladder.betas) * system.sweep_cost + 100 + 3 * system.layout.block_count * system.size


def _shortest(plan: SamplingPlan) -> int:
    return int(max(_SWEEPS, 2 ** np.ceil(np.log2(32 * plan.time))))


def default_samples(system: SampledSystem, plan: SamplingPlan, sweeps: int | None) -> int:
    return int(np.clip(_BUDGET / (_cost(system, plan) * (sweeps or _shortest(plan)) + 1e6), 16, 512))


def sample_quenched(
    runs: Sequence[SamplerRun],
    plan: SamplingPlan,
    judge: Judge,
    workers: Workers,
    sweeps: int | None,
    tempering: bool | None,
) -> SamplingOutcome:
    system = judge.system

    def stage(length: int) -> Stage:
        return stacked(system.finish([run.stage(plan.ladder, length) for run in runs], workers, f"{length:,} sweeps"))

    affordable = 2 ** np.floor(np.log2(_BUDGET / (len(runs) * _cost(system, plan))))
    length = first = sweeps or int(max(_shortest(plan), min(affordable, _MAX_SWEEPS)))
    stage(max(1, length // 2))
    early = stage(max(1, length // 2))
    while True:
        late = stage(length)
        trapped = np.flatnonzero(late.records[:, at.ANY_VIOLATIONS])
        memory = judge.memory(late)
        doubts = memory + judge.drifts(early, late)
        is_last = length > 2 * first and 2 * length * len(runs) * _cost(system, plan) > _MAX_BUDGET
        if sweeps or is_last or (judge.has_left(late).any() and not len(trapped)) or not (doubts or len(trapped)):
            break
        may_temper = (
            plan.may_temper and tempering is None and len(plan.ladder.betas) == 1 and system.problem.start is None
        )
        if may_temper and (memory or len(trapped)):
            plan = planned(system, runs, workers, tempering, is_slow=True)
            stage(length // 2)
        else:
            length *= 2
        early = late
    if len(trapped):
        raise NoSolution(
            f"in {len(trapped)} of {len(runs)} runs, first for sample {runs[trapped[0]].sample}, {length:,} sweeps "
            "found no state that meets the hard constraints. There may be none, and then no thermal average exists. "
            "Lower the load, pass more `sweeps`, or use n > 0, where such samples have the weight 0."
        )

    has_loops = bool(observables.symmetric_matrices(system))

    @functools.cache
    def loops(sample: int) -> dict[str, np.ndarray]:
        return dict(observables.loops(system, system.draw(sample, sample + 1))) if has_loops else {}

    each = workers.map(loops, [run.sample if system.ensembles else 0 for run in runs], "loops")
    late = late._replace(extras=late.extras | {name: np.concatenate([one[name] for one in each]) for name in each[0]})
    return SamplingOutcome(late, plan.ladder, doubts, {"sweeps": length})

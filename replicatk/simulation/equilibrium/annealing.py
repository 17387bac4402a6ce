"""Sampling at n ≠ 0: how slowly the disorder must move, for how long, and the checks of both."""

import math
from collections.abc import Sequence

import numpy as np

from replicatk.errors import UnsupportedModel
from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving, case_count
from replicatk.simulation.equilibrium.ladder import SamplingPlan, planned
from replicatk.simulation.equilibrium.launching.calls import Task
from replicatk.simulation.equilibrium.runs import Stage, joined, stacked
from replicatk.simulation.equilibrium.structures import LOST, Pace
from replicatk.simulation.equilibrium.verdicts import Imbalance, Judge, SamplingOutcome

# Nanoseconds for the measurement of a default run, and for all that its repeats may add.
_BUDGET, _MAX_BUDGET = 5e9, 6e10
# In relaxation times of the disorder. A basin is metastable, so there runs stay short and become more.
_SHORTEST, _LONGEST, _LONGEST_IN_BASIN = 8, 500, 16
# Independent states in one relaxation time, for each unit of the drivers' noise and lag.
_STATES = 96
# The share of the pool that one step may forbid under hard constraints.
_LOST = 0.04
# The pool grows to this many states, where a flip depends on states that are rare in it. Each step must leave at
# most this share of the imbalance, or no pool that can be afforded will do.
_LARGEST_POOL, _MENDED = 2048, 0.8
# Up to this many states, slower disorder gets a larger pool. Beyond it, the states get more sweeps between them.
_AMPLE_POOL = 128
# In relaxation times: the first warm-up, the least that the second takes, and the longest to which that doubles.
_FIRST_WARM_UP, _SECOND_WARM_UP, _LONGEST_WARM_UP = 2, 4, 64
# The disorder follows the spins a little, so a replica keeps this share of the spread of q² as a memory.
_TOLERATED_MEMORY = 0.02
# Gaussian vectors may be running away if they exceed this size, and have grown by this factor in one stretch.
_LARGE, _GROWING = 3, 1.1
# The fewest and the most samples of a default run.
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 256


def _multiple(number: float, factor: int) -> int:
    return factor * math.ceil(number / factor)


def first_pace(moving: Moving, plan: SamplingPlan, separation: float | None) -> Pace:
    """k drivers of the weight n/k bias the couplings by n(n/k − 1) times the ratio of the two timescales.

    That vanishes at n = k, where they are the replicas themselves. Flips of entries have no such cancellation.
    """
    n, k, flips = moving.system.problem.n, moving.drivers, len(moving.entries.columns) > 0
    steps, pool = (32, _multiple(32, 4 * k)) if flips else (24, _multiple(12, 4 * k))
    if separation is None:
        needed = _STATES * plan.time * abs(n) * (abs(n) + k if flips else abs(n - k))
        return Pace(steps, pool, max(1, round(needed / (steps * pool)), round(plan.time / 2) * flips))
    pool = min(pool, _multiple(separation / steps, 4 * k))
    steps = min(steps, _multiple(separation / pool, 8 if flips else 4))
    return Pace(steps, pool, math.ceil(separation / (steps * pool)))


def _hasty(moving: Moving, pace: Pace) -> Pace:
    """An eighth of the separation, at which each kind of bias is at least four times as large.

    The Langevin scheme errs as dt² and as 1/pool, and the flips as dt and as 1/pool².
    """
    fewer = 4 if len(moving.entries.columns) else 2
    return Pace(pace.steps // fewer, pace.pool * fewer // 8, pace.gap)


def _window(plan: SamplingPlan, pace: Pace) -> int:
    return int(max(16, 4 * plan.time, math.prod(pace) / 32))


def _cost(moving: Moving, plan: SamplingPlan, pace: Pace) -> float:
    """Of one relaxation time of one run."""
    system, entries, rank = moving.system, moving.entries, moving.system.layout.rank
    sweep, cases = len(plan.ladder.betas) * system.sweep_cost, case_count(system)
    langevin = moving.unit.members.size * (6 + 0.1 * pace.pool)
    tries = np.where(entries.lengths, 1, np.where(entries.is_strong, pace.steps, 2))
    tried = tries @ np.array([own.rows.stop - own.rows.start for own in moving.columns])
    flips = pace.pool * cases * (25 * tried + min(tries.sum(), pace.steps) * system.sweep_cost)
    measurement = 6 * _window(plan, pace) * sweep + (0.1 * rank + 40) * rank**2
    return pace.steps * ((pace.pool * pace.gap + moving.drivers) * sweep + langevin) + flips + measurement


def default_samples(moving: Moving, plan: SamplingPlan, separation: float | None, duration: float | None) -> int:
    if not moving.has_fixed and moving.system.problem.start is None:
        return _FEWEST_SAMPLES
    cost = _cost(moving, plan, first_pace(moving, plan, separation))
    return int(np.clip(_BUDGET / (cost * (duration or _LONGEST_IN_BASIN)), _FEWEST_SAMPLES, _MOST_SAMPLES))


def sample_annealed(
    runs: Sequence[EvolvingRun],
    plan: SamplingPlan,
    judge: Judge,
    workers: Workers,
    tempering: bool | None,
    separation: float | None,
    duration: float | None,
) -> SamplingOutcome:
    moving, system = runs[0].moving, judge.system
    in_basin = system.problem.start is not None

    def stage(length: float, description: str) -> tuple[Stage, np.ndarray]:
        tasks = [run.annealing(plan.ladder, pace, length, _window(plan, pace)) for run in runs]
        done = system.finish(tasks, workers, description)
        return stacked([one for one, _ in done]), np.array([tally for _, tally in done])

    def in_halves(length: float, description: str) -> tuple[tuple[Stage, Stage], np.ndarray]:
        before = float(np.mean([run.largest_gaussian() for run in runs]))
        (first, first_tally), (second, second_tally) = (stage(length / 2, description) for _ in range(2))
        _check_growth(runs, before)
        return (first, second), first_tally + second_tally

    def warmed_up(earlier: Stage, length: float) -> Stage | None:
        """The tilt can slow the disorder by any factor, so this doubles whatever `duration` is.

        If it has to stop early, it returns its last stretch, with which the measurement must agree.
        """
        longest = min(_LONGEST_WARM_UP, _MAX_BUDGET / (2 * len(runs) * _cost(moving, plan, pace)))
        while True:
            halves, _ = in_halves(length, "warm-up")
            latest = joined(*halves)
            if judge.has_left(latest).any() or not judge.may_still_relax(earlier, *halves):
                return None
            if (length := 2 * length) > max(longest, 2 * _SECOND_WARM_UP):
                return halves[1]
            earlier = latest

    def hasty_stage(run: EvolvingRun) -> Task[Stage]:
        branch, hasty = run.branch(), _hasty(moving, pace)
        yield from branch.annealing(plan.ladder, hasty, max(2, length / 8), _window(plan, pace))
        return (yield from branch.annealing(plan.ladder, hasty, length, _window(plan, pace)))[0]

    if system.terms.is_hard:
        workers.map(lambda run: run.meet_constraints(plan.ladder), runs, "start")
    elif in_basin:
        workers.map(EvolvingRun.adapt_patterns_to_start, runs, "start")
        plan = planned(system, runs, workers, tempering)
    # The tilt changes how fast the spins are, so they are timed again once it has built up.
    pace = first_pace(moving, plan, separation)
    beginning, tally = stage(_FIRST_WARM_UP, "warm-up")
    lost = tally[:, LOST].mean() / pace.pool
    plan = planned(system, runs, workers, tempering)
    pace = first_pace(moving, plan, separation)
    if lost > _LOST and separation is None:
        factor = lost / _LOST
        pace = Pace(_multiple(pace.steps * factor, 8), pace.pool, math.ceil(pace.gap / min(factor, 4)))

    affordable = _BUDGET / (len(runs) * _cost(moving, plan, pace))
    length = duration or int(np.clip(affordable, _SHORTEST, _LONGEST_IN_BASIN if in_basin else _LONGEST))
    unfinished = warmed_up(beginning, max(_SECOND_WARM_UP, length / 4))
    allowance = max(_MAX_BUDGET, 4 * length * len(runs) * _cost(moving, plan, pace))
    mendable = np.inf
    while True:
        halves, tally = in_halves(length, "measure")
        whole = joined(*halves)
        if judge.has_left(whole).mean() > 0.5:
            return SamplingOutcome(whole, plan.ladder, [], _settings(pace, length))
        hasty = stacked(system.finish([hasty_stage(run) for run in runs], workers, "check"))
        biases, hurried = judge.biases(hasty, whole)
        hurried += judge.memory(whole, tolerated=_TOLERATED_MEMORY)
        unsettled = judge.drifts(*halves) or ([] if unfinished is None else judge.drifts(unfinished, whole))
        unsettled += judge.marks_of_starts(whole)
        unsettled += [] if moving.has_fixed else judge.disagreements(*halves)
        imbalance = Imbalance(tally * (system.problem.n < 0))
        next_pace, next_length = pace, length
        if hurried and separation is None:
            pool, gap = (2 * pace.pool, pace.gap) if pace.pool < _AMPLE_POOL else (pace.pool, 2 * pace.gap)
            next_pace, next_length = Pace(2 * pace.steps, pool, gap), duration or max(_SHORTEST, length // 2)
        elif imbalance.is_sure and separation is None and pace.pool < _LARGEST_POOL and imbalance.share < mendable:
            mendable = _MENDED * imbalance.share
            next_pace, next_length = pace._replace(pool=4 * pace.pool), duration or max(_SHORTEST, length // 2)
        if (unsettled or imbalance.is_open) and duration is None and not judge.has_left(whole).any():
            next_length = 2 * length
        allowance -= next_length * len(runs) * _cost(moving, plan, next_pace)
        if (next_pace, next_length) == (pace, length) or allowance < 0:
            return SamplingOutcome(
                whole, plan.ladder, imbalance.doubts() + unsettled + hurried, _settings(pace, length), biases
            )
        pace, length, unfinished = next_pace, next_length, None
        stage(max(2, length / 8), "warm-up")


def _check_growth(runs: Sequence[EvolvingRun], before: float) -> None:
    problem, after = runs[0].system.problem, np.mean([run.largest_gaussian() for run in runs])
    if problem.n > 0 and after > max(_LARGE, _GROWING * before) and any(run.gains_without_bound() for run in runs):
        raise UnsupportedModel(
            f"at n = {problem.n:g} the Gaussian vectors of `{problem.hamiltonian}` have grown to {after:.3g} times "
            "their size and go on growing, so ⟨⟨Zⁿ⟩⟩ appears to be infinite. Lower n, or use `frozen=True` or listed "
            "`values`."
        )


def _settings(pace: Pace, length: float) -> dict[str, float]:
    return {"separation": math.prod(pace), "duration": length, "steps": pace.steps}

"""The sampled route: independent populations, their mean and its standard error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.backends import Backend
from replicatk.codegen.schemes.fixed import Stream
from replicatk.dynamics.mean_field.tangent import partner, with_tangent
from replicatk.errors import IntegrationError, InvalidInput, SamplingWarning
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import warn
from replicatk.semantics.parameters import value_of, with_values
from replicatk.semantics.process import space_of
from replicatk.solvers.two_time.budget import Budget
from replicatk.solvers.two_time.closed import SolvedProcess
from replicatk.solvers.two_time.grid import Knots, StepLimits, TimeGrid
from replicatk.solvers.two_time.motion import ProcessMotion, Records, TwoTimeJob
from replicatk.solvers.two_time.population import Population
from replicatk.solvers.two_time.spins import update
from replicatk.solvers.two_time.stepping import Stepped, StepTooLong, integrate, longest_steps

DEFAULT_SAMPLES = 100_000
# Fewer populations give too rough an error, and smaller ones too large a bias.
_FEWEST_POPULATIONS, _FEWEST_SAMPLES = 10, 2000
# A mean over all samples errs by about 1/√samples of its size. The step and the dropped directions may add this share.
_BIAS = 0.3
# The size of the population on which the step is chosen.
_TRIAL_SIZE = 1000
# A step within this factor of the right one shows that by scaling, without another trial.
_NEAR = 2
# The steps may differ between so many halvings of the run, towards its start.
_OCTAVES = 10
# Fewer patterns than this in a population would let a sequence meet its own tail.
_SHORTEST_CHAIN = 50
# Under Glauber updates, one population in five takes steps that are this many times as long as those of the others.
_COARSER = 4
_CURE = "Fewer `samples` help too."
# That longer step at the default number of samples, as a share of the shortest time in which a variable decays.
_GLAUBER_STEP = 0.2


def _population_count(job: TwoTimeJob, samples: int) -> int:
    """It grows as √samples, so that the bias of a population keeps its ratio to the standard error.

    A system with a tensor has several times the bias of one with a matrix, so it gets larger populations.
    """
    has_tensor = any(product.kind == "tensor" for product in job.process.products.values())
    return max(_FEWEST_POPULATIONS, round(math.sqrt(samples) / (32 if has_tensor else 16)))


def solve_sampled(
    job: TwoTimeJob, samples: int, seed: int, dt: float | None, backend: Backend, advance: Callable[[float], None]
) -> SolvedProcess:
    count = _population_count(job, samples)
    size, bias, knots = samples // count, _BIAS / math.sqrt(samples), job.knots
    _check_size(job, samples, size)
    asked, job = job, _with_tangent(job)
    if knots.kernels and job is not asked:
        job = replace(job, knots=(knots := knots.of(job.process, job.values, knots.times[knots.outputs])))

    def motion(number: int, members: int = size) -> tuple[ProcessMotion, Population]:
        budget = Budget(count, size / members, _CURE)
        representation = Population(job, members, bias, Stream.of(seed, number), backend, budget)
        return ProcessMotion(job, representation), representation

    def share_of(number: int) -> Callable[[float], None]:
        return lambda share: advance((number + share) / count)

    def updated(numbers: range, grid: TimeGrid) -> list[Records]:
        return [update(*motion(number), grid, share_of(number)) for number in numbers]

    def attempt(step: StepLimits) -> Stepped:
        return integrate(motion(count, min(size, _TRIAL_SIZE))[0], knots.grid(step), bias, _NEAR, lambda share: None)

    if job.process.system.update == "parallel":
        if dt is not None:
            raise InvalidInput("parallel updates happen at whole times, so leave `dt` out.")
        mean, error = _mean_and_error(updated(range(count), grid := knots.grid(1)))
    elif job.process.system.update:
        coarse = _glauber_step(job, samples) if dt is None else _COARSER * dt
        slow = _mean_and_error(updated(range(count // 5), knots.grid(coarse)))
        fast = _mean_and_error(updated(range(count // 5, count), grid := knots.grid(coarse, _COARSER)))
        mean, error = _without_first_order(slow, fast)
    else:
        grid = _chosen_grid(attempt, knots) if dt is None else knots.grid(dt)
        try:
            runs = [integrate(motion(k)[0], grid, bias, math.inf, share_of(k)) for k in range(count)]
        except StepTooLong as failure:
            raise IntegrationError(
                f"the state turned NaN or infinite after t = {failure.time:.6g}. Use a smaller `dt`; if that fails "
                "too, the model itself blows up.",
                failure.time,
            ) from None
        if dt and (excess := float(np.median([run.excesses.max(initial=0) for run in runs]))) > 2:
            message = (
                f"dt = {dt:g} may bias the results by more than their errors. Leave it out, or take {dt / excess:.2g}."
            )
            warn(message, stacklevel=2, category=SamplingWarning)
        mean, error = _mean_and_error([run.records for run in runs])
        _finish(asked, mean, error, bias)
    step = float(np.diff(grid.times).max(initial=0))
    return SolvedProcess(
        mean, f"two-time theory, sampled route, {count} populations", len(grid.times) - 1, 0.0, error, step
    )


def _chosen_grid(attempt: Callable[[StepLimits], Stepped], knots: Knots) -> TimeGrid:
    """A random start has fast sites that soon settle, so the steps may grow. The lags of a kernel want them even."""
    limits, trial = longest_steps(attempt, knots.end, 0 if knots.kernels else _OCTAVES)
    grid = knots.grid(limits)
    if not (trial.excesses > 1).any():
        return grid
    steps = np.diff(grid.times) / np.maximum(trial.excesses, 1)
    return knots.grid(steps.min() if knots.kernels else StepLimits(grid.times, steps))


def _check_size(job: TwoTimeJob, samples: int, size: int) -> None:
    if samples < _FEWEST_SAMPLES:
        raise InvalidInput(
            f"`samples` counts the trajectories of single sites, and the theory needs at least {_FEWEST_SAMPLES:,}, "
            f"not {samples}. The default is {DEFAULT_SAMPLES:,}."
        )
    loads = [value_of(load, job.values) for load in job.process.loads]
    for local in (local for local, product in job.process.products.items() if product.kind == "shift"):
        if (load := loads[space_of(local) - 1]) * size < _SHORTEST_CHAIN:
            enough = (
                max(_FEWEST_POPULATIONS * _SHORTEST_CHAIN / load, (_SHORTEST_CHAIN / load / 15) ** 2) if load else 0
            )
            raise InvalidInput(
                f"at the load {load:g} a population has {load * size:.0f} patterns, too few for a sequence. "
                + (f"Pass samples={math.ceil(enough):,}, or use a finite count." if load else "Use a finite count.")
            )
    vectors = 40 * len(job.process.variables) + 4 * len(job.knots.outputs) * sum(map(len, job.pairs))
    require_memory(size * vectors * (1 + sum(loads)), "a population", "Ask for fewer `samples` or output times.")


def _with_tangent(job: TwoTimeJob) -> TwoTimeJob:
    """One tangent vector takes all the impulses. They are independent, so each reads only its own response."""
    if not job.pairs.responses or job.process.system.update:
        return job
    process = with_tangent(job.process, tuple(vector for vector, _ in job.pairs.responses.values()))
    responses = {name: (vector, partner(kicked)) for name, (vector, kicked) in job.pairs.responses.items()}
    return replace(job, process=process, pairs=job.pairs._replace(responses=responses))


def _finish(job: TwoTimeJob, mean: Records, error: Records, bias: float) -> None:
    """The errors include what the step may add, which counts where the samples agree. An impulse itself is known."""
    is_later = job.knots.times[job.knots.outputs] > 0
    for name, values in mean.observed.items():
        has_moved = is_later.reshape(-1, *[1] * (values.ndim - 1))
        if name in job.pairs.correlations:
            has_moved = has_moved | is_later
        error.observed[name] = np.hypot(error.observed[name], bias * values * has_moved)
    for name, (vector, kicked) in job.pairs.responses.items():
        np.fill_diagonal(mean.observed[name], float(job.process.observables[vector].expr.has(kicked)))
        np.fill_diagonal(error.observed[name], 0.0)


def _glauber_step(job: TwoTimeJob, samples: int) -> float:
    """The longer of the two. What the extrapolation leaves is of second order, so it falls as the error does."""
    decays = [1.0]
    for variable, rate in job.process.variables.items():
        if variable != job.process.system.rates[0][0]:  # the spins
            own = sp.Dummy()
            slope = with_values(rate.xreplace({variable: own}).diff(own), job.values)
            decays.append(abs(float(slope)) if slope.is_number else 0.0)
    return _GLAUBER_STEP * (DEFAULT_SAMPLES / max(samples, DEFAULT_SAMPLES / 4)) ** (1 / 4) / max(decays)


def _mean_and_error(runs: Sequence[Records]) -> tuple[Records, Records]:
    stacks = [np.array([run.observed[name] for run in runs]) for name in runs[0].observed]
    stacks.append(np.array([run.watched for run in runs]))
    means = [stack.mean(axis=0) for stack in stacks]
    errors = [stack.std(axis=0, ddof=1) / math.sqrt(len(runs)) for stack in stacks]
    first, second = (Records(dict(zip(runs[0].observed, x, strict=False)), x[-1]) for x in (means, errors))
    return first, second


def _without_first_order(slow: tuple[Records, Records], fast: tuple[Records, Records]) -> tuple[Records, Records]:
    """From the means and errors at two steps."""
    back = 1 / (_COARSER - 1)
    means = {name: x + back * (x - slow[0].observed[name]) for name, x in fast[0].observed.items()}
    errors = {name: np.hypot((1 + back) * x, back * slow[1].observed[name]) for name, x in fast[1].observed.items()}
    return Records(means, fast[0].watched), Records(errors, fast[1].watched)

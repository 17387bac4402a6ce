"""`rk.monte_carlo`: thermal averages over many samples, with the disorder fixed or slowly evolving."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.symbols import MatrixSymbol, RandomSymbol
from replicatk.semantics.arrays import require_memory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import positive_number, real_number, whole_number
from replicatk.simulation.equilibrium import annealing, observables, quenched
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.ladder import planned
from replicatk.simulation.equilibrium.observables import SamplingWarning
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.runs import Run
from replicatk.simulation.equilibrium.system import System
from replicatk.simulation.equilibrium.verdicts import Judge, Outcome
from replicatk.simulation.equilibrium.workers import thread_count, workers

# Errors come from the spread of independent runs, so a few samples are each run several times.
_FEWEST_RUNS = 8


def monte_carlo(
    hamiltonian: Hamiltonian,
    *,
    N: int | None = None,
    T: float | None = None,
    n: float | None = None,
    samples: int | None = None,
    rng: Any = None,
    disorder: Any = None,
    initial: Any = None,
    basin: float = 0.5,
    sweeps: int | None = None,
    tempering: bool | None = None,
    separation: float | None = None,
    duration: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> xr.Dataset:
    """The energy, the order parameters, P(q) and the frustration loops, each with its `..._error`.

    n is 0 unless given. At other n the disorder evolves slowly to the law that Zⁿ tilts, starting from `disorder` if
    that is given, and is returned under its own names. `initial={s: xi[0]}` starts in one basin and holds that
    pattern fixed. A run has left once its cosine to the start falls below `basin`.

    The lengths are chosen from pilot runs, and grow until the run has equilibrated. If it has not, or has left its
    basin, it warns. `sweeps` fixes the length at fixed disorder. At n ≠ 0, `separation` fixes the sweeps in one
    relaxation time of the disorder, and `duration` the number of those times. `tempering` forces or forbids
    parallel tempering.
    """
    given = {"size": N, "temperature": T, "n": n, "rng": rng, "disorder": disorder, "initial": initial}
    problem = read_problem(hamiltonian, **given, keywords=parameters, params=params, evolves=True)
    samples = None if samples is None else whole_number(samples, "`samples`")
    sweeps = None if sweeps is None else whole_number(sweeps, "`sweeps`")
    separation = None if separation is None else positive_number(separation, "`separation`")
    duration = None if duration is None else positive_number(duration, "`duration`")
    if tempering not in (None, True, False) or (tempering and initial is not None):
        raise InvalidInput("`tempering` is True, False or None. It would leave the basin that `initial` selects.")
    if problem.size < 2 and not len(problem.spin_values):
        raise InvalidInput("spins on a sphere need N ≥ 2. Use `rk.Spins` for N = 1.")
    basin, tempering = real_number(basin, "`basin`"), None if tempering is None else bool(tempering)
    system = System(problem, threads := thread_count(threads))
    moving = Moving(system) if problem.n else None
    if moving is not None and not moving.symbols:
        moving = None
    if moving is not None and problem.n < 0 and system.terms.is_hard:
        raise UnsupportedModel("at n < 0 a sample without states has infinite weight, so hard constraints need n ≥ 0.")
    if moving is not None and sweeps:
        raise InvalidInput("`sweeps` is for fixed disorder. At n ≠ 0 the length is `duration` times `separation`.")
    has_fixed = any(s in system.ensembles for s in system.disorder) if moving is None else moving.has_fixed

    def make_runs(count: int) -> list[Any]:
        total = count * math.ceil(_FEWEST_RUNS / count)
        kept = 4 * system.footprint if moving else min(system.footprint, 2**15)
        require_memory(
            total * (kept + 100 * system.size), f"{total:,} runs at N = {system.size:,}", "Use fewer `samples`."
        )
        return pool.map(
            lambda k: Run(system, k, k % count) if moving is None else EvolvingRun(moving, k, k % count),
            range(total),
            "start",
        )

    with workers(threads, progress, system.cancelled) as pool:
        plan = planned(system, make_runs(min(samples or _FEWEST_RUNS, _FEWEST_RUNS)), pool, tempering)
        if samples is None and moving is not None:
            samples = annealing.default_samples(moving, plan, separation, duration)
        elif samples is None:
            samples = quenched.default_samples(system, plan, sweeps) if has_fixed else 16
        runs = make_runs(samples)
        judge = Judge(system, samples if has_fixed else len(runs), basin)
        if moving is None:
            outcome = quenched.sample_quenched(runs, plan, judge, pool, sweeps, tempering)
        else:
            outcome = annealing.sample_annealed(runs, plan, judge, pool, tempering, separation, duration)
    return _result(judge, runs, samples, outcome)


def _result(judge: Judge, runs: Sequence[Run], samples: int, outcome: Outcome) -> xr.Dataset:
    system, stage = judge.system, outcome.stage
    quantities = stage.quantities(system)
    estimates = {
        name: (values.mean(axis=0), np.hypot(judge.error(values), outcome.biases.get(name, 0)))
        for name, values in quantities.items()
    }
    variables = observables.with_errors(system, estimates)
    variables += [("P_q", (("overlap",), stage.shares.mean(axis=0)))]
    variables += [("P_q_error", (("overlap",), judge.error(stage.shares)))]
    for name, values in quantities.items():
        by_sample = values.reshape(-1, samples, *values.shape[1:]).mean(axis=0)
        variables.append((f"{name}_samples", (("sample", *observables.axes_of(system, name)), by_sample)))

    left = judge.has_left(stage).reshape(-1, samples).any(axis=0)
    complaints = []
    if system.problem.start is not None:
        variables.append(("left_basin", ((), left.any())))
        variables.append(("left_basin_samples", (("sample",), left)))
    if left.any():
        complaints.append(
            f"{left.sum()} of {samples} samples left the basin of `initial`: their cosine to it fell below "
            f"{judge.basin:g}. The averages include them, and `left_basin_samples` says which they are. If the state "
            "lies that far from its start, lower `basin`."
        )
    elif outcome.doubts:
        options = "`sweeps`" if "sweeps" in outcome.settings else "`duration` or `separation`"
        used = ", ".join(f"{name} = {value:,g}" for name, value in outcome.settings.items() if name != "steps")
        complaints.append(
            f"the run has not equilibrated at {used}: {'; '.join(outcome.doubts)}. Its errors may be too small. "
            f"Raise {options}, or use a smaller N or a higher T."
        )
    variables.append(("equilibrated", ((), not complaints)))
    variables += _evolved(system, runs[:samples], {name for name, _ in variables})
    attributes = system.problem.attributes(
        method="Monte Carlo",
        samples=samples,
        runs=len(runs),
        rungs=len(outcome.ladder.betas),
        symmetric=int(outcome.ladder.reflects and _is_symmetric(system, runs[0])),
        status=" ".join(complaints) or "equilibrated",
        **outcome.settings,
    )
    result = observables.dataset(variables, attributes)
    for complaint in complaints:
        warnings.warn(complaint, SamplingWarning, stacklevel=3)
    return result.assign_coords(overlap=_centres(runs[0].histogram))


def _centres(histogram: at.Histogram) -> np.ndarray:
    return (histogram.lowest + histogram.width * (np.arange(len(histogram.counts)) + 0.5)).round(12)


def _evolved(system: System, runs: Sequence[Run], taken: set[str]) -> list[tuple[str, Any]]:
    """The last disorder of each sample, in the shapes that `disorder=` takes."""
    samples = [run.evolved() for run in runs if isinstance(run, EvolvingRun)]
    variables = []
    for symbol in samples[0] if samples else ():
        axes: tuple[str, ...] = ("site", "site_2") if isinstance(symbol, MatrixSymbol) else (f"{symbol.name}_entry",)
        if isinstance(symbol, RandomSymbol):
            axes = (*observables.pattern_axis(system, symbol), "site")
        is_taken = symbol.name in {*taken, "sample", "overlap", "pattern", "site", "site_2"}
        array = np.array([sample[symbol] for sample in samples])
        variables.append((symbol.name + "_disorder" * is_taken, (("sample", *axes), array)))
    return variables


def _is_symmetric(system: System, run: Run) -> bool:
    """Whether H(−s) = H(s), so that whatever is odd in the spins averages to 0."""
    spins = np.array([*run.starts, *run.spins[:, 0], *(run.random_spins() for _ in range(16))])
    states = system.states(run.model(), np.array([spins, -spins]))
    energies = states[..., at.COUPLING] + states[..., at.REST] + np.pi * states[..., at.VIOLATIONS]
    return bool(np.allclose(energies[0], energies[1], rtol=1e-12, atol=1e-12))

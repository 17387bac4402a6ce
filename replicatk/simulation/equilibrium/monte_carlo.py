"""`rk.monte_carlo`: thermal averages over many samples, with the disorder fixed or slowly evolving."""

import math
from collections.abc import Mapping
from typing import Any

import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.runtime.memory import require_memory
from replicatk.runtime.workers import blas_threads, cores, workers
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import positive_number, real_number, whole_number
from replicatk.semantics.plan import disorder_of
from replicatk.simulation.equilibrium import annealing, kernels, quenched
from replicatk.simulation.equilibrium.calibration import calibrate
from replicatk.simulation.equilibrium.evolving import Moving
from replicatk.simulation.equilibrium.ladder import planned
from replicatk.simulation.equilibrium.problem import check_backend, read_problem
from replicatk.simulation.equilibrium.report import check_names, reported
from replicatk.simulation.equilibrium.runs import MOST_KEPT
from replicatk.simulation.equilibrium.starts import Starts
from replicatk.simulation.equilibrium.system import System
from replicatk.simulation.equilibrium.verdicts import Judge

# Errors come from the spread of independent runs, so a few samples are each run several times. Each kind of start
# needs two runs, to tell its mark from their noise.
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
    observe: Mapping[str, sp.Expr] | None = None,
    basin: float = 0.5,
    sweeps: int | None = None,
    tempering: bool | None = None,
    separation: float | None = None,
    duration: float | None = None,
    backend: str = "numba",
    threads: int | None = None,
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> xr.Dataset:
    """The energy, the order parameters, P(q) and the frustration loops, each with its `..._error`.

    `observe={"name": scalar}` adds the thermal average of any scalar in one replica. With several vectors, q and
    q_diag are matrices over them.

    n is 0 unless given. At other n the disorder evolves slowly to the law that Zⁿ tilts, starting from `disorder` if
    that is given, and is returned under its own names. `initial={s: xi[0]}` starts in one basin and holds that
    pattern fixed. A run has left once its cosine to the start falls below `basin`.

    The lengths are chosen from pilot runs, and grow until the run has equilibrated. If it has not, or has left its
    basin, it warns. `sweeps` fixes the length at fixed disorder. At n ≠ 0, `separation` fixes the sweeps in one
    relaxation time of the disorder, and `duration` the number of those times. `tempering` forces or forbids
    parallel tempering.
    """
    check_backend(backend)
    given = {"size": N, "temperature": T, "n": n, "rng": rng, "disorder": disorder, "initial": initial}
    problem = read_problem(hamiltonian, **given, observe=observe, keywords=parameters, params=params, evolves=True)
    samples = None if samples is None else whole_number(samples, "`samples`")
    sweeps = None if sweeps is None else whole_number(sweeps, "`sweeps`")
    separation = None if separation is None else positive_number(separation, "`separation`")
    duration = None if duration is None else positive_number(duration, "`duration`")
    if tempering not in (None, True, False) or (tempering and initial is not None):
        raise InvalidInput("`tempering` is True, False or None. It would leave the basin that `initial` selects.")
    if any(prior.is_spherical and prior.size < 2 for prior in problem.priors.values()):
        raise InvalidInput("spins on a sphere need N ≥ 2. Use `rk.Spins` for N = 1.")
    basin, tempering = real_number(basin, "`basin`"), None if tempering is None else bool(tempering)
    threads = cores() if threads is None else whole_number(threads, "`threads`")
    system = System(problem, threads)
    check_names(system)
    moving = _moving(system, sweeps)
    measured = disorder_of([hamiltonian.expr, *problem.observed.values()])
    has_fixed = bool(system.ensembles.keys() & measured) if moving is None else moving.has_fixed

    def make_runs(count: int) -> list[Any]:
        total = count * math.ceil(max(_FEWEST_RUNS, 2 * len(starts.kinds)) / count)
        kept = 4 * system.footprint if moving else min(system.footprint, MOST_KEPT)
        require_memory(
            total * (kept + 100 * system.layout.spin_count),
            f"{total:,} runs at N = {system.size:,}",
            "Use fewer `samples`.",
        )
        return pool.map(lambda k: starts.run(k, k % count), range(total), "start")

    for kernel in [("moves", "refresh"), ("chains", "measure"), *[("slow", "anneal")] * (moving is not None)]:
        kernels.compiled(*kernel)
    with blas_threads(1), workers(threads, progress) as pool:  # BLAS sums in another order on several threads
        calibrate(system)
        starts = Starts(system, moving, samples, pool)
        plan = planned(system, make_runs(min(samples or _FEWEST_RUNS, _FEWEST_RUNS)), pool, tempering)
        if samples is None and moving is not None:
            samples = annealing.default_samples(moving, plan, separation, duration)
        elif samples is None:
            samples = quenched.default_samples(system, plan, sweeps) if has_fixed else 16
        runs = make_runs(samples)
        judge = Judge(system, samples if has_fixed else len(runs), basin, starts.labels(len(runs)))
        if moving is None:
            outcome = quenched.sample_quenched(runs, plan, judge, pool, sweeps, tempering)
        else:
            outcome = annealing.sample_annealed(runs, plan, judge, pool, tempering, separation, duration)
        return reported(judge, runs, samples, starts.checked(runs, outcome))


def _moving(system: System, sweeps: int | None) -> Moving | None:
    """None at n = 0, and where all disorder is frozen or held."""
    if not system.problem.n or not (moving := Moving(system)).symbols:
        return None
    system.check_tilt()
    if sweeps:
        raise InvalidInput("`sweeps` is for fixed disorder. At n ≠ 0 the length is `duration` times `separation`.")
    return moving

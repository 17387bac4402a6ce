"""`rk.monte_carlo`: thermal averages over many samples, with the disorder fixed or slowly evolving."""

import math
from collections.abc import Mapping
from typing import cast

import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.runtime.memory import require_memory
from replicatk.runtime.workers import blas_threads, cores, workers
from replicatk.semantics.arguments import Initial, Params, Seed, SuppliedDisorder
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import positive_number, real_number, whole_number
from replicatk.semantics.plan import disorder_of
from replicatk.simulation.equilibrium import annealing, quenched
from replicatk.simulation.equilibrium.calibration import calibrate
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.ladder import planned
from replicatk.simulation.equilibrium.launching.on_cpu import compile_kernels
from replicatk.simulation.equilibrium.problem import read_backend, read_problem
from replicatk.simulation.equilibrium.report import check_names, reported
from replicatk.simulation.equilibrium.runs import MOST_KEPT, SamplerRun
from replicatk.simulation.equilibrium.starts import SamplerStarts
from replicatk.simulation.equilibrium.system import SampledSystem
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
    rng: Seed = None,
    disorder: SuppliedDisorder | None = None,
    initial: Initial | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    basin: float = 0.5,
    sweeps: int | None = None,
    tempering: bool | None = None,
    separation: float | None = None,
    duration: float | None = None,
    backend: str = "numba",
    threads: int | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset:
    """Thermal averages at a finite size N by Markov chains, with the disorder fixed or, at n ≠ 0, slowly evolving.

    The lengths are chosen from short pilot runs, and grow until the tests of equilibrium pass. If they do not, or if
    a run has left its basin, there is a `SamplingWarning`.

    Parameters
    ----------
    hamiltonian : Hamiltonian
        The energy, of discrete, spherical or real spins.
    N : int
        The number of sites. Arrays in `disorder` can imply it.
    T : float
        The temperature, which must be positive.
    n : float, optional
        The disorder evolves to the law P(disorder) Zⁿ. The default is 0, at which it stays fixed.
    samples : int, optional
        The number of samples of the disorder. The default is 16 to 512, by their cost.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder and of the chains.
    disorder : dict, optional
        Your own arrays for patterns, vectors, matrices or tensors. At n ≠ 0 they are where the disorder starts.
    initial : dict, optional
        The start of the spins, as an array or as an expression such as `xi[0]`, whose patterns then stay fixed. It
        selects one basin, so there is no tempering.
    observe : dict of str to expression, optional
        Further scalars, each of which is averaged in one replica.
    basin : float
        A run has left its basin once its cosine to the start falls below this.
    sweeps : int, optional
        At fixed disorder, the length of the measurement. As many sweeps come before it.
    tempering : bool, optional
        Forces or forbids parallel tempering. By default the pilot runs decide.
    separation : float, optional
        At n ≠ 0, the number of sweeps in one relaxation time of the disorder.
    duration : float, optional
        At n ≠ 0, the length of the measurement in such relaxation times.
    backend : {"numba", "cupy"}
        Whether the long runs are on the CPU or on a GPU. Both give the same result up to rounding.
    threads : int, optional
        How many of the CPU's cores are used, by default all. The result does not depend on it.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float
        The value of each parameter of the Hamiltonian, by name.

    Returns
    -------
    xarray.Dataset
        The energy, the order parameters, P(q) and the frustration loops, each with its `..._error`, and
        `equilibrated`. With several vectors, q and q_diag are matrices over them. Disorder that has evolved is returned
        under its own names.

    Examples
    --------
    >>> import replicatk as rk
    >>> s = rk.Spins("s")
    >>> result = rk.monte_carlo(rk.Hamiltonian(-s.sum() / 2), N=50, T=1, sweeps=2048, rng=0)
    >>> round(float(result["magnetization"]), 2)  # tanh(1/2)
    0.46
    """
    chosen_backend = read_backend(backend)
    problem = read_problem(
        hamiltonian,
        size=N,
        temperature=T,
        n=n,
        rng=rng,
        disorder=disorder,
        initial=initial,
        observe=observe,
        keywords=parameters,
        params=params,
        evolves=True,
    )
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
    system = SampledSystem(problem, threads, chosen_backend)
    check_names(system)
    moving = _moving(system, sweeps)
    measured = disorder_of([hamiltonian.expr, *problem.observed.values()])
    has_fixed = bool(system.ensembles.keys() & measured) if moving is None else moving.has_fixed

    def make_runs(count: int) -> list[SamplerRun]:
        total = count * math.ceil(max(_FEWEST_RUNS, 2 * len(starts.kinds)) / count)
        kept = 4 * system.footprint if moving else min(system.footprint, MOST_KEPT)
        require_memory(
            total * (kept + 100 * system.layout.spin_count),
            f"{total:,} runs at N = {system.size:,}",
            "Use fewer `samples`.",
        )
        return pool.map(lambda k: starts.run(k, k % count), range(total), "start")

    compile_kernels("measure" if moving is None else "anneal", progress)
    with blas_threads(1), workers(threads, progress) as pool:  # BLAS sums in another order on several threads
        calibrate(system)
        starts = SamplerStarts(system, moving, samples, pool)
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
            evolving = cast("list[EvolvingRun]", runs)
            outcome = annealing.sample_annealed(evolving, plan, judge, pool, tempering, separation, duration)
        return reported(judge, runs, samples, starts.checked(runs, outcome))


def _moving(system: SampledSystem, sweeps: int | None) -> Moving | None:
    """None at n = 0, and where all disorder is frozen or held."""
    if not system.problem.n or not (moving := Moving(system)).symbols:
        return None
    system.check_tilt()
    if sweeps:
        raise InvalidInput("`sweeps` is for fixed disorder. At n ≠ 0 the length is `duration` times `separation`.")
    return moving

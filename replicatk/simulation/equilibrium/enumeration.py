"""`rk.enumerate_states`: exact sums over the states of small samples."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import NoSolution, TooLarge, UnsupportedModel
from replicatk.runtime.device import within_device_memory
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import warn
from replicatk.runtime.progress import progress_bar
from replicatk.runtime.workers import Workers, blas_threads, cores, workers
from replicatk.semantics.arguments import Params, Seed, SuppliedDisorder
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.parameters import whole_number
from replicatk.simulation.equilibrium import observables, traces
from replicatk.simulation.equilibrium.launching.on_cpu import compile_kernels
from replicatk.simulation.equilibrium.launching.on_gpu import CURE
from replicatk.simulation.equilibrium.listing import Listing
from replicatk.simulation.equilibrium.moments import measured
from replicatk.simulation.equilibrium.observables import Estimates
from replicatk.simulation.equilibrium.problem import SamplingProblem, read_backend, read_problem
from replicatk.simulation.equilibrium.rare_samples import Missed, RareSamples
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem
from replicatk.simulation.equilibrium.weights import LEAST, TiltedSamples, standard_error

MAX_STATES = 2**36
# The effective sample size that the default number of samples aims at.
_WANTED = 2000
# Nanoseconds for the default number of samples, and for the most that it grows to.
_BUDGET, _MAX_BUDGET = 2e9, 2e10
_MAX_DEFAULT_SAMPLES = 2**22
# Samples that were not drawn may add this much to ln⟨⟨Zⁿ⟩⟩. Their weight is known too roughly to allow for more.
_MOST_MISSED = 0.25

Batch = TypeVar("Batch")
# Each quantity, with a first axis over the samples.
Found = dict[str, np.ndarray]


def enumerate_states(
    hamiltonian: Hamiltonian,
    *,
    N: int | None = None,
    T: float | None = None,
    n: float | None = None,
    samples: int | None = None,
    rng: Seed = None,
    disorder: SuppliedDisorder | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    backend: str = "numba",
    threads: int | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset:
    """Exact sums over all states of small samples, and their averages under the weights Zⁿ.

    If the weights leave too few samples, or if a search finds that samples too rare to be drawn carry them, this
    raises `NoSolution`.

    Parameters
    ----------
    hamiltonian : Hamiltonian
        The energy, of discrete spins with up to 2³⁶ states.
    N : int
        The number of sites. Arrays in `disorder` can imply it.
    T : float
        The temperature, which must be positive.
    n : float, optional
        Each sample gets the weight Zⁿ. The default is 0.
    samples : int, optional
        The number of samples of the disorder. By default it grows until the weights leave enough of them.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder.
    disorder : dict, optional
        Your own arrays for patterns, vectors, matrices or tensors. All else is drawn for each sample.
    observe : dict of str to expression, optional
        Further scalars whose thermal averages are wanted.
    backend : {"numba", "cupy"}
        Whether the states are summed on the CPU or on a GPU. Both give the same result up to rounding.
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
        `log_z` for each sample. Also f = −T ln⟨⟨Zⁿ⟩⟩/(nN), the energy and the order parameters, each with its
        `..._error`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> result = rk.enumerate_states(rk.Hamiltonian(-(s @ J @ s) / 2), T=1, disorder={J: [[0, 1], [1, 0]]})
    >>> result["log_z"].values.round(4)  # ln(4 cosh 1)
    array([1.8201])
    """
    chosen_backend = read_backend(backend)
    problem = read_problem(
        hamiltonian,
        size=N,
        temperature=T,
        n=n,
        rng=rng,
        disorder=disorder,
        observe=observe,
        keywords=parameters,
        params=params,
    )
    _check_states(problem)
    threads = cores() if threads is None else whole_number(threads, "`threads`")
    system = SampledSystem(problem, threads, chosen_backend)
    listing = Listing(system)
    frozen = [system.is_frozen(symbol) for symbol in system.ensembles]
    is_tilted = problem.n != 0 and not all(frozen)
    if is_tilted:
        system.check_tilt()
    if samples is not None:
        count = limit = whole_number(samples, "`samples`", minimum=2 if is_tilted else 1)
        require_memory(32 * count, f"an enumeration of {count:,} samples", "Use fewer `samples`.")
    else:
        count = int(np.clip(_BUDGET / traces.cost(listing), 16, 2**14)) if system.ensembles else 1
        limit = int(min(_MAX_BUDGET / traces.cost(listing), _MAX_DEFAULT_SAMPLES))

    compile_kernels("walk", progress)
    with blas_threads(1), workers(threads, progress) as pool:  # BLAS sums in another order on several threads
        while True:
            groups = np.arange(count) * (max(2, math.isqrt(count) // 2) if any(frozen) else 1) // count
            found = _enumerated(listing, pool, count, groups if is_tilted else None)
            log_z = found.pop("log_z")
            tilted = TiltedSamples(log_z, problem.n, groups) if is_tilted else None
            size = count if tilted is None else tilted.size
            is_enough = tilted is None or (size >= min(_WANTED, 0.9 * count) and not tilted.is_collapsed)
            is_hopeless = tilted is not None and max(size, tilted.smoothed) * limit < 4 * LEAST * count
            if is_enough or is_hopeless or 2 * count > limit:
                break
            count = min(4 * count, limit)
        if tilted is not None and not tilted.is_collapsed:
            missed = RareSamples(system, tilted).missed(lambda samples: _measured_each(listing, pool, samples))

    if tilted is None:
        estimates = _plain_averages(system, log_z, found)
    elif tilted.is_collapsed:
        least = f", and {tilted.effective.min():.3g} for one draw of the frozen disorder" if any(frozen) else ""
        raise NoSolution(
            f"the weights Zⁿ leave an effective sample size of {size:.3g} among {count:,} samples{least}. "
            f"Error bars need {LEAST}, and more where the largest weights dominate. Use rk.monte_carlo(), which "
            "lets the disorder evolve to the tilted law, or more `samples`, a smaller N, a smaller |n| or a higher T."
        )
    else:
        estimates = {"f": tilted.log_moment()} | {name: tilted.average(values) for name, values in found.items()}
        estimates = _with_missed(problem, estimates, missed, count)
    scale = problem.temperature / problem.size
    estimates["f"] = -scale * estimates["f"][0], scale * estimates["f"][1]
    variables = observables.with_errors(system, estimates)
    variables += [("log_z", (("sample",), log_z)), ("effective_sample_size", ((), float(size)))]
    method = "enumeration by " + ("product tables" if traces.uses_tables(listing) else "Gray code")
    attributes = problem.attributes(method=method, samples=count, symmetric=int(_is_symmetric(found)))
    return observables.dataset(system, variables, attributes)


def _check_states(problem: SamplingProblem) -> None:
    for state, prior in problem.priors.items():
        if not prior.is_discrete:
            kind = "lies on a sphere" if prior.is_spherical else "has real spins"
            raise UnsupportedModel(f"`{state}` {kind}, whose states cannot be listed. Use rk.monte_carlo().")
    priors, most = problem.priors.values(), math.log2(MAX_STATES)
    if (bits := sum(prior.size * math.log2(len(prior.law.values)) for prior in priors)) > most:
        count = " × ".join(f"{len(prior.law.values)}^{prior.size}" for prior in priors)
        raise TooLarge(
            f"N = {problem.size:,} has {count} states, and the limit is 2^{most:.0f}, which is N = "
            f"{int(most * problem.size / bits + 1e-9)}. Use rk.monte_carlo()."
        )


def _is_symmetric(found: dict[str, np.ndarray]) -> bool:
    """Whether ⟨s⟩ vanishes in every sample, as it does if H(−s) = H(s)."""
    q, q_diag = (found[name].reshape(len(found[name]), -1).max(axis=1) for name in ("q", "q_diag"))
    return bool((q <= 1e-20 * q_diag).all())


def _enumerated(listing: Listing, pool: Workers, count: int, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    system, batch = listing.system, traces.batch_size(listing)
    numbers = 9 + 3 * len(system.terms.replicated) ** 2 + 2 * system.layout.projection_count
    require_memory(3 * count * numbers, f"the output of {count:,} samples", "Ask for fewer.")

    def one_batch(first: int) -> dict[str, np.ndarray]:
        last = min(first + batch, count)
        arrays = system.draw(first, last, None if groups is None else groups[first:last])
        return measured(listing, arrays, last - first)

    return _joined(_mapped(system, pool, one_batch, range(0, count, batch), "enumerate"))


def _measured_each(listing: Listing, pool: Workers, samples: Sequence[Arrays]) -> dict[str, np.ndarray]:
    def one(sample: Arrays) -> dict[str, np.ndarray]:
        return measured(listing, {symbol: array[None] for symbol, array in sample.items()}, 1)

    return _joined(_mapped(listing.system, pool, one, samples, "rare samples"))


def _mapped(
    system: SampledSystem, pool: Workers, function: Callable[[Batch], Found], batches: Sequence[Batch], description: str
) -> list[Found]:
    """A batch fills a GPU, so there they take turns. They stay in this thread, whose device is the chosen one."""
    if not system.is_on_gpu:
        return pool.map(function, batches, description)
    found = []
    what = f"an enumeration at N = {system.size}"
    with within_device_memory(what, CURE), progress_bar(len(batches), description, pool.progress) as bar:
        for batch in batches:
            found.append(function(batch))
            bar.update()
    return found


def _joined(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([one[name] for one in batches]) for name in batches[0]}


def _with_missed(problem: SamplingProblem, estimates: Estimates, missed: Missed, count: int) -> Estimates:
    """Add to each error the shift that the missed samples would cause. Raise if they are more than a correction."""
    shift = np.logaddexp(0, missed.log_share)
    log_moment, error = estimates["f"]
    if shift > max(_MOST_MISSED, 3 * abs(problem.n) * error):
        scale = -problem.temperature / problem.size
        raise NoSolution(
            f"samples that are too rare to be among the {count:,} drawn carry the weight Zⁿ. A search for them gives "
            f"f ≈ {scale * (log_moment + shift / problem.n):.4g}, where those drawn give {scale * log_moment:.4g}. Use "
            "rk.monte_carlo(), which starts the disorder among such samples too, or a smaller N or a smaller |n|."
        )
    widened = {"f": (log_moment, np.hypot(error, shift / problem.n))}
    for name, average in missed.averages.items():
        mean, error = estimates[name]
        widened[name] = mean, np.hypot(error, np.expm1(-shift) * (average - mean))
    return estimates | widened


def _plain_averages(system: SampledSystem, log_z: np.ndarray, found: dict[str, np.ndarray]) -> Estimates:
    """Supplied disorder has no error. The error of a single drawn sample is unknown."""

    def estimate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values.mean(axis=0), standard_error(values) if system.ensembles else np.zeros(values.shape[1:])

    if not (is_allowed := np.isfinite(log_z)).all():
        warn(
            f"{np.sum(~is_allowed)} of {len(log_z)} samples have no state that meets the hard constraints. So their "
            "ln Z is −∞, f is +∞, and thermal averages do not exist. At n > 0 such samples have the weight 0.",
            stacklevel=3,
        )
        return {"f": (-np.inf, np.nan)} | {name: estimate(values * np.nan) for name, values in found.items()}
    return {"f": estimate(log_z)} | {name: estimate(values) for name, values in found.items()}

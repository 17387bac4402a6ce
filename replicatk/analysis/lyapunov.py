"""`rk.lyapunov`: the exponents of the theory or of samples, with their errors."""

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.language import symbols
from replicatk.results.provenance import provenance, seed_attribute, with_versions
from replicatk.semantics.arguments import Initial, Params, Seed, SuppliedDisorder
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import MotionModel
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.semantics.run import prepare
from replicatk.semantics.seeds import seed_of
from replicatk.simulation.exponents import growth_of_samples
from replicatk.solvers.attractors.exponents import growth_of_theory
from replicatk.solvers.attractors.problem import AttractorProblem, Question
from replicatk.solvers.trajectory.evolve import Theory

# The run is cut into equal blocks. The first few let the state and the tangent vectors settle, and are left out.
_BLOCKS, _LEFT_OUT = 20, 4


def lyapunov(
    model: Theory,
    *,
    t: float | None = None,
    initial: Initial | None = None,
    count: int = 1,
    N: int | None = None,
    samples: int = 1,
    rng: Seed = None,
    disorder: SuppliedDisorder | None = None,
    backend: str = "numba",
    threads: int | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset:
    """Measure the largest Lyapunov exponents of the theory or of samples, from the derived tangent dynamics.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or closed system
        Samples need an `rk.Dynamics`, and the theory needs finitely many closed equations.
    t : float
        The duration of the run. The exponents are mean rates of growth over its last four fifths.
    initial : dict
        The start of each vector, as an expression such as `xi[0]` or as an array. A hidden variable starts at 0 unless
        it is named too.
    count : int
        The number of exponents.
    N : int, optional
        The size of the samples. Without `N` or `disorder` the exponents are those of the theory at N = ∞.
    samples : int
        The number of independent samples.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder and the noise.
    disorder : dict, optional
        Your own arrays for pieces of the disorder.
    backend : {"numba", "numpy", "cupy"}
        Where the generated code runs: compiled on the CPU, as plain NumPy, or on a GPU.
    threads : int, optional
        How many samples run at once, by default one on each core. The result does not depend on it.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float
        The value of each parameter of the model, by name.

    Returns
    -------
    xarray.Dataset
        `["exponent"]`, largest first and averaged over the samples, with its standard error `["exponent_error"]`, and
        each sample's own as `["sample_exponent"]`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, xi = rk.Spins("s"), rk.RandomVector("xi", values=(-1, 1))
    >>> paramagnet = rk.SpinDynamics(s, xi * rk.overlap("m", xi, s), temperature=2)
    >>> rk.lyapunov(paramagnet, t=100, initial={s: xi})["exponent"].values.round(4).tolist()
    [-0.5]
    """
    end, count = positive_number(t, "`t`, the duration of the run,"), whole_number(count, "`count`")
    samples, times = whole_number(samples, "`samples`"), np.linspace(0, end, _BLOCKS + 1)[_LEFT_OUT:]
    if N is None and disorder is None:
        question = Question(model, "`rk.lyapunov`", {} if initial is None else initial)
        if samples > 1:
            raise InvalidInput("the theory has no samples. Pass `N=` too, or leave `samples` out.")
        values = question.read(parameters, params)
        problem = AttractorProblem(question, [values])
        if problem.equations.is_map:
            whole_number(t, "for parallel updates `t`", minimum=_BLOCKS)
            times = times.round()
        growth = growth_of_theory(problem, values, times, count)[None]
        named = problem.named(values, problem.equations.row(values))
        attributes = {**problem.attributes, **with_versions(named), "N": np.inf}
    else:
        if not isinstance(model, MotionModel):
            raise misplaced(model, "`rk.lyapunov` with `N` or `disorder`", MOTION)
        if model.system.update:  # spins are refused below, whatever their times
            times = times[-1:].round()
        run = prepare(
            model,
            times=times,
            initial=initial,
            observe=None,
            disorder=disorder,
            size=N,
            keywords=parameters,
            params=params,
        )
        seed = seed_of(rng)
        if symbols.N not in run.values:
            raise InvalidInput("samples need the system size. Pass `N=`, or leave `disorder` out for the theory.")
        threads = None if threads is None else whole_number(threads, "`threads`")
        growth = growth_of_samples(run, count, samples, seed, backend, threads, progress)
        own = {symbol: value for symbol, value in run.values.items() if symbol != symbols.N}
        attributes = provenance(model, run.expressions, own)
        attributes |= {"N": run.values[symbols.N], "seed": seed_attribute(seed)}
    return _averaged(growth, times).assign_attrs(attributes, method="tangent dynamics", duration=end)


@np.errstate(invalid="ignore")
def _averaged(growth: np.ndarray, times: np.ndarray) -> xr.Dataset:
    """`growth` has the axes sample, time and direction. The error is the larger of two standard errors of the mean.

    One comes from the scatter of the blocks within each sample, and the other from that of the samples.
    """
    is_lost = np.isneginf(growth[:, -1])  # a map can flatten a direction altogether
    exponents = np.where(is_lost, -np.inf, (growth[:, -1] - growth[:, 0]) / (times[-1] - times[0]))
    blocks = np.diff(growth, axis=1) / np.diff(times)[:, None]
    variance = blocks.var(axis=1, ddof=1).mean(axis=0) / blocks.shape[1]
    if len(growth) > 1:
        variance = np.maximum(variance, exponents.var(axis=0, ddof=1))
    order = np.argsort(-exponents.mean(axis=0), kind="stable")
    variables = {
        "exponent": ("index", exponents.mean(axis=0)[order]),
        "exponent_error": ("index", np.where(is_lost.any(axis=0), 0, np.sqrt(variance / len(growth)))[order]),
        "sample_exponent": (("sample", "index"), exponents[:, order]),
    }
    return xr.Dataset(variables, {"index": np.arange(len(order)), "sample": np.arange(len(growth))})

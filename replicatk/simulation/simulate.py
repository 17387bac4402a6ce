"""`rk.simulate`: the microscopic equation of motion, sample by sample."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from replicatk.codegen.kernel import precision
from replicatk.codegen.schemes.trajectory import Trajectory, stacked
from replicatk.errors import InvalidInput
from replicatk.language import symbols
from replicatk.results.provenance import seed_attribute
from replicatk.runtime.memory import require_memory, within_memory
from replicatk.runtime.point import warn
from replicatk.semantics.arguments import Initial, Numeric, Params, Precision, Seed, SuppliedDisorder
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import MotionModel
from replicatk.semantics.parameters import whole_number
from replicatk.semantics.records import dataset, dimensions, record_size, with_two_times
from replicatk.semantics.run import prepare
from replicatk.semantics.seeds import seed_of
from replicatk.semantics.two_times import Observe, split, vector_names
from replicatk.simulation.disorder import check_drawable
from replicatk.simulation.samples import SimulatedSamples, drawn_on_device
from replicatk.simulation.stepping import Stepping
from replicatk.simulation.tridiagonal import is_tridiagonal
from replicatk.simulation.two_times import TwoTimes


def simulate(
    model: MotionModel,
    *,
    t: Numeric | None = None,
    initial: Initial | None = None,
    N: int | None = None,
    samples: int = 1,
    rng: Seed = None,
    disorder: SuppliedDisorder | None = None,
    observe: Observe | None = None,
    backend: str = "numba",
    matrix: str = "auto",
    tol: float | None = None,
    method: str = "adaptive",
    dt: float | None = None,
    dtype: Precision = "float64",
    threads: int | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> xr.Dataset:
    """Integrate the microscopic model at a finite size N, for one or more samples of the disorder and the noise.

    Parameters
    ----------
    model : Dynamics or SpinDynamics
        The equations of motion.
    t : array
        The output times, in increasing order. The motion starts at time 0.
    initial : dict
        The start of each vector, as an expression such as `xi[0]` or as an array. A hidden variable starts at 0 unless
        it is named too.
    N : int
        The number of sites. Arrays in `disorder` or `initial` can imply it.
    samples : int
        The number of independent samples.
    rng : int or numpy.random.Generator, optional
        The seed of the disorder and the noise.
    disorder : dict, optional
        Your own arrays for patterns, vectors, matrices or tensors. All else is drawn for each sample.
    observe : dict, optional
        What else to record, by name: scalars, vectors, `rk.correlation` and `rk.response`. Overlaps, multipliers and
        hidden variables are always recorded.
    backend : {"numba", "numpy", "cupy"}
        Where the generated code runs: compiled on the CPU, as plain NumPy, or on a GPU.
    matrix : {"auto", "dense", "tridiagonal"}
        By default a random matrix is tridiagonal where that gives the same law, which is far faster.
    tol : float, optional
        The error allowed in all that is recorded, 1e-4 by default. In chaos a warning says up to which time it holds.
        Under noise it is the relative bias of averages, 1e-3 by default.
    method : {"adaptive", "euler", "heun"}
        The last two take fixed steps `dt`, of first and of second order, with no control of the error.
    dt : float, optional
        The length of a fixed step.
    dtype : {"float64", "float32"}
        Single precision needs fixed steps.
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
        Each recorded quantity over `sample` and `t`. Its attributes hold the model, the parameters, the seed and the
        method.

    Examples
    --------
    >>> import replicatk as rk
    >>> x, u = rk.Vector("x"), rk.RandomVector("u", values=(-1, 1))
    >>> model = rk.Dynamics({x: -rk.overlap("m", u, x) * u})
    >>> result = rk.simulate(model, t=[0, 1], initial={x: u}, N=100, samples=2, rng=0, backend="numpy")
    >>> result["m"].values.round(3).tolist()
    [[1.0, 0.368], [1.0, 0.368]]
    """
    if not isinstance(model, MotionModel):
        raise misplaced(model, "`rk.simulate`", MOTION)
    observe, pairs = split(observe, model)
    run = prepare(
        model, times=t, initial=initial, observe=observe, disorder=disorder, size=N, keywords=parameters, params=params
    )
    if symbols.N not in run.values:
        raise InvalidInput("`rk.simulate` needs the system size. Pass `N=`, or use rk.evolve() for N = ∞.")
    samples, seed = whole_number(samples, "`samples`"), seed_of(rng)
    threads = None if threads is None else whole_number(threads, "`threads`")
    two_times, dtype = TwoTimes(run, pairs, samples), precision(dtype)
    stepping = Stepping(two_times.run, method, tol, dt, dtype)
    tridiagonal = is_tridiagonal(run, matrix, vector_names(pairs))
    elsewhere = {*run.arrays, *drawn_on_device(run, backend, tridiagonal)}
    drawn = [symbol for symbol in run.disorder if symbol not in elsewhere]
    # Single precision is a copy of what is drawn. The output is compared with that of a finer run.
    check_drawable(drawn, run.values, tridiagonal, copies=1 + (dtype == "float32"), states=len(run.system.states))
    kept = sum(math.prod(axes.values()) for name, axes in dimensions(run).items() if name not in two_times.hidden)
    output = 2 * len(run.times) * (samples * (kept + len(pairs) * len(run.times)) + record_size(run))
    require_memory(output, "the output", "Ask for fewer times, samples or observables.")

    matrices = frozenset(symbol for symbol in run.disorder if isinstance(symbol, symbols.MatrixSymbol))
    provenance = {"seed": seed_attribute(seed), "backend": backend, "dtype": dtype, **stepping.settings}
    if tridiagonal:
        provenance["matrix"] = "tridiagonal"
    else:
        provenance["matrix"] = "dense" if matrices else "none"

    def all_samples(
        stepping: Stepping, condensed: Callable[[Trajectory], Trajectory] = lambda x: x
    ) -> list[Trajectory]:
        system = replace(stepping.run.system, linked=matrices) if tridiagonal else stepping.run.system
        with within_memory("this simulation", "Use a smaller N, or fewer patterns, times or `threads`."):
            runs = SimulatedSamples(stepping, stepping.kernel(system, backend), seed, tridiagonal, condensed)
            return runs.run_all(samples, backend, threads, progress)

    tangent_runs = {kicked: two_times.tangent_runs(kicked, x, tridiagonal) for kicked, x in two_times.kicks().items()}
    done = all_samples(stepping, two_times.condensed)
    records = dict(zip(two_times.names, stacked(done), strict=False))
    for kicked, runs in {} if done[-1].failure else tangent_runs.items():
        columns = [all_samples(Stepping(each, method, tol, dt, dtype)) for each in runs]
        records |= two_times.responses_of(kicked, columns, samples)
    horizon = min(trajectory.horizon for trajectory in done)
    if stepping.loop is None:
        provenance["accurate_until"] = min(horizon, float(run.times[-1]))
    tables = {name: records.pop(name) for name in pairs if name in records}
    provenance |= {"steps": max(trajectory.steps for trajectory in done), **_usual_step(done)}
    result = dataset(run, records, {"sample": np.arange(len(done))}, **provenance)
    result = with_two_times(result, tables, pairs, ["sample"])
    if failure := done[-1].failure:
        failure.partial = result
        failure.args = (f"in sample {len(done) - 1}, {failure} The trajectory so far is in this error's `.partial`.",)
        raise failure
    if horizon < run.times[-1]:
        warn(
            f"tol = {stepping.settings['tol']:g} holds only up to t = {horizon:.4g}, which is the attribute "
            "`accurate_until`. After that the trajectory is chaotic, or rounding decides it: it is a typical one of "
            "the model, but not that of this very start.",
            stacklevel=2,
            category=UserWarning,
        )
    return result


def _usual_step(done: list[Trajectory]) -> dict[str, float]:
    """The step under which most time has passed, if it was chosen from the model."""
    total: Counter[float] = Counter()
    for trajectory in done:
        total.update(trajectory.durations)
    return {"dt": float(total.most_common(1)[0][0])} if total else {}

"""`rk.simulate`: the microscopic equation of motion, sample by sample."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from replicatk.codegen.kernel import precision
from replicatk.codegen.schemes.trajectory import Trajectory, stacked
from replicatk.errors import InvalidInput
from replicatk.language import symbols
from replicatk.runtime.memory import require_memory, within_memory
from replicatk.runtime.point import warn
from replicatk.semantics.misplaced import MOTION, misplaced
from replicatk.semantics.model import Model
from replicatk.semantics.parameters import whole_number
from replicatk.semantics.records import dataset, dimensions, record_size, with_two_times
from replicatk.semantics.run import prepare
from replicatk.semantics.seeds import seed_of
from replicatk.semantics.two_times import split, vector_names
from replicatk.simulation.disorder import check_drawable
from replicatk.simulation.samples import Samples, drawn_on_device
from replicatk.simulation.stepping import Stepping
from replicatk.simulation.tridiagonal import is_tridiagonal
from replicatk.simulation.two_times import TwoTimes


def simulate(
    model: Model,
    *,
    t: Any = None,
    initial: Any = None,
    N: int | None = None,
    samples: int = 1,
    rng: Any = None,
    disorder: Any = None,
    observe: Any = None,
    backend: str = "numba",
    matrix: str = "auto",
    tol: float | None = None,
    method: str = "adaptive",
    dt: float | None = None,
    dtype: Any = "float64",
    threads: int | None = None,
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> xr.Dataset:
    """Integrate the model from time 0, and record its overlaps, multipliers and `observe` at the times `t`.

    Each sample draws its own noise, and all disorder that `disorder` does not supply. The default method keeps the
    error of all that it records below `tol`, and in chaos says up to which time. That is 1e-4 unless given, or a bias
    of 1e-3 under noise. `method="euler"` takes fixed steps `dt`, and so does `"heun"`, which is of second order.
    `matrix="auto"` uses a tridiagonal matrix where that is exact in law; `"dense"` never does.
    Samples run on all cores, or on `threads`, with the same result. Fixed steps may take `dtype="float32"`.
    `rk.response` in `observe` takes one more run, of the tangent dynamics, for each output time.
    """
    if not isinstance(model, Model):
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
    provenance = {"seed": seed if seed < 2**63 else str(seed), "backend": backend, "dtype": dtype, **stepping.settings}
    provenance["matrix"] = "tridiagonal" if tridiagonal else "dense" if matrices else "none"

    def all_samples(
        stepping: Stepping, condensed: Callable[[Trajectory], Trajectory] = lambda x: x
    ) -> list[Trajectory]:
        system = replace(stepping.run.system, linked=matrices) if tridiagonal else stepping.run.system
        with within_memory("this simulation", "Use a smaller N, or fewer patterns, times or `threads`."):
            runs = Samples(stepping, stepping.kernel(system, backend), seed, tridiagonal, condensed)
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

"""`rk.simulate`: the microscopic equation of motion, sample by sample."""

from collections import Counter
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
from replicatk.semantics.records import dataset, record_size
from replicatk.semantics.run import Run, prepare
from replicatk.simulation.disorder import check_drawable, seed_of
from replicatk.simulation.samples import Samples
from replicatk.simulation.stepping import Stepping
from replicatk.simulation.tridiagonal import is_tridiagonal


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
    """
    if not isinstance(model, Model):
        raise misplaced(model, "`rk.simulate`", MOTION)
    run = prepare(
        model, times=t, initial=initial, observe=observe, disorder=disorder, size=N, keywords=parameters, params=params
    )
    if symbols.N not in run.values:
        raise InvalidInput("`rk.simulate` needs the system size. Pass `N=`, or use rk.evolve() for N = ∞.")
    samples, seed = whole_number(samples, "`samples`"), seed_of(rng)
    threads = None if threads is None else whole_number(threads, "`threads`")
    stepping = Stepping(run, method, tol, dt, dtype := precision(dtype))
    tridiagonal = is_tridiagonal(run, matrix)
    drawn = [symbol for symbol in run.disorder if symbol not in run.arrays]
    # Single precision is a copy of what is drawn. The output is compared with that of a finer run.
    check_drawable(drawn, run.values, tridiagonal, copies=1 + (dtype == "float32"), states=len(run.system.states))
    output = (2 * samples + 2) * len(run.times) * record_size(run)
    require_memory(output, "the output", "Ask for fewer times, samples or observables.")

    matrices = frozenset(symbol for symbol in run.disorder if isinstance(symbol, symbols.MatrixSymbol))
    system = replace(run.system, linked=matrices) if tridiagonal else run.system
    kernel = stepping.kernel(system, backend)
    provenance = {"seed": seed if seed < 2**63 else str(seed), "backend": backend, "dtype": dtype, **stepping.settings}
    provenance["matrix"] = "tridiagonal" if tridiagonal else "dense" if matrices else "none"

    with within_memory("this simulation", "Use a smaller N, or fewer patterns, times or `threads`."):
        done = Samples(stepping, kernel, seed, tridiagonal).run_all(samples, backend, threads, progress)
    horizon = min(trajectory.horizon for trajectory in done)
    if stepping.loop is None:
        provenance["accurate_until"] = min(horizon, float(run.times[-1]))
    result = _stacked(run, done, provenance | _usual_step(done))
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


def _stacked(run: Run, done: list[Trajectory], provenance: dict[str, Any]) -> xr.Dataset:
    records = dict(zip(run.observables, stacked(done), strict=False))
    steps = max(trajectory.steps for trajectory in done)
    return dataset(run, records, {"sample": np.arange(len(done))}, steps=steps, **provenance)

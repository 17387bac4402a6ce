"""`rk.simulate`: the microscopic equation of motion, sample by sample."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from replicatk.codegen.euler import Euler
from replicatk.codegen.kernel import Flow, kernel_for
from replicatk.codegen.start import starting_vectors
from replicatk.codegen.switches import switch_times
from replicatk.codegen.trajectory import Scheme, Trajectory, adaptive, follow, progress_bar
from replicatk.errors import InvalidInput
from replicatk.language import symbols
from replicatk.semantics.arrays import require_memory
from replicatk.semantics.model import Dynamics
from replicatk.semantics.parameters import positive_number, tolerance, whole_number
from replicatk.semantics.results import dataset, dimensions
from replicatk.semantics.run import Run, prepare
from replicatk.simulation.disorder import check_memory, draw, seed_of
from replicatk.simulation.invariance import obstacle_to_rotation

# Each step is held to this share of `tol`, which leaves room for errors to add up and to grow.
_STEP_SHARE = 0.01


def simulate(
    model: Dynamics,
    *,
    t: Any,
    initial: Any,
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
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> xr.Dataset:
    """Integrate the model from time 0, and record its overlaps, multipliers and `observe` at the times `t`.

    Each sample draws all disorder that `disorder` does not supply. The default method keeps the error of the
    overlaps near or below `tol`, 1e-4 unless given, except where chaos amplifies it. `method="euler"` takes fixed
    steps `dt` without any control.
    `matrix="auto"` uses a tridiagonal matrix where that is exact in law; `"dense"` never does.
    """
    if not isinstance(model, Dynamics):
        raise InvalidInput(
            f"`rk.simulate` takes an `rk.Dynamics`, not a {type(model).__name__}. rk.evolve() solves derived equations."
        )
    run = prepare(
        model, times=t, initial=initial, observe=observe, disorder=disorder, size=N, keywords=parameters, params=params
    )
    if symbols.N not in run.values:
        raise InvalidInput("`rk.simulate` needs the system size. Pass `N=`, or use rk.evolve() for N = ∞.")
    samples, seed = whole_number(samples, "`samples`"), seed_of(rng)
    settings = _settings(method, tol, dt)
    tridiagonal = _is_tridiagonal(run, matrix)
    check_memory([symbol for symbol in run.disorder if symbol not in run.arrays], run.values, tridiagonal)
    recorded = sum(math.prod(axes.values()) for axes in dimensions(run).values())
    require_memory(
        2 * samples * len(run.times) * recorded, "the output", "Ask for fewer times, samples or observables."
    )

    matrices = frozenset(symbol for symbol in run.disorder if isinstance(symbol, symbols.MatrixSymbol))
    system = replace(model.system, linked=matrices) if tridiagonal else model.system
    kernel = kernel_for(system, tuple(run.observables.values()), backend, "float64")
    provenance = {"seed": seed if seed < 2**63 else str(seed), "backend": backend, **settings}
    provenance["matrix"] = "tridiagonal" if tridiagonal else "dense" if matrices else "none"

    switches = switch_times(system.expressions if method == "adaptive" else [], run.values, run.times[-1])

    def one_sample(sample: int) -> Trajectory:
        arrays = draw(run.disorder, run.arrays, run.values, seed, sample, tridiagonal)
        vectors = starting_vectors(run, arrays)
        flow = Flow(kernel, run.values, arrays)
        y = flow.pack(list(vectors.values()))
        scheme: Scheme = (
            Euler(flow, y, settings["dt"])
            if method == "euler"
            else adaptive(flow, y, run.times, _STEP_SHARE * settings["tol"], switches)
        )
        return follow(scheme, run.times, bar)

    done: list[Trajectory] = []
    with progress_bar(samples, "simulate", progress) as bar, np.errstate(all="ignore"):
        for sample in range(samples):
            done.append(one_sample(sample))
            if failure := done[-1].failure:
                failure.partial = _stacked(run, done, provenance)
                failure.args = (f"in sample {sample}, {failure} The trajectory so far is in this error's `.partial`.",)
                raise failure
    return _stacked(run, done, provenance)


def _settings(method: str, tol: Any, dt: Any) -> dict[str, Any]:
    if method == "adaptive" and dt is None:
        return {"method": method, "tol": tolerance(1e-4 if tol is None else tol)}
    if method == "euler" and dt is not None and tol is None:
        return {"method": method, "dt": positive_number(dt, "`dt`")}
    raise InvalidInput(
        f"method={method!r} with tol={tol} and dt={dt} is no choice. Either leave `method` and `dt` out, "
        "so that the step follows `tol`, or pass method='euler' with `dt` and without `tol`."
    )


def _is_tridiagonal(run: Run, matrix: str) -> bool:
    if matrix not in ("auto", "dense", "tridiagonal"):
        raise InvalidInput(f"`matrix` must be 'auto', 'dense' or 'tridiagonal', not {matrix!r}.")
    obstacle = obstacle_to_rotation(run)
    if matrix == "tridiagonal" and obstacle:
        raise InvalidInput(f"a tridiagonal matrix would change this run, because {obstacle}. Use matrix='dense'.")
    return matrix != "dense" and not obstacle


def _stacked(run: Run, done: list[Trajectory], provenance: dict[str, Any]) -> xr.Dataset:
    """The samples side by side. One that failed before the others ended is filled up with NaN."""
    records = {}
    for number, name in enumerate(run.observables):
        records[name] = np.full((len(done), *done[0].records[number].shape), np.nan)
        for sample, trajectory in enumerate(done):
            records[name][sample, : len(trajectory.records[number])] = trajectory.records[number]
    return dataset(run, records, ("sample", "t"), steps=max(trajectory.steps for trajectory in done), **provenance)

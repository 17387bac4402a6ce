"""`rk.sweep`."""

import contextlib
import functools
import inspect
import random
import textwrap
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, as_completed
from typing import Any

import loky
import numpy as np
import xarray as xr

from replicatk.analysis.sweeps.cores import LocalCores
from replicatk.analysis.sweeps.fingerprint import fingerprint, fingerprints
from replicatk.analysis.sweeps.grid import Grid, Label, described, point_hash, read_grid
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import RESERVED, summary
from replicatk.analysis.sweeps.task import FAILURE, TRACEBACK, WARNING, Task, report
from replicatk.analysis.sweeps.user_code import Parcel, surroundings
from replicatk.errors import InvalidInput, SweepFailed, SweepWarning
from replicatk.results import netcdf
from replicatk.results.provenance import versions
from replicatk.runtime.progress import progress_bar
from replicatk.semantics.arrays import require_memory
from replicatk.semantics.parameters import whole_number
from replicatk.simulation.disorder import seed_of


def sweep(
    function: Callable[..., Any],
    grid: Mapping[Any, Any],
    *,
    executor: Executor | None = None,
    store: Any = None,
    extend: bool = False,
    rng: Any = 0,
    workers: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """`function(**point)` at every point of a grid of named values, as one dataset with a dimension for each name.

    The function may return numbers, arrays, results of replicatk or a dict of those. It runs in a process on each
    core, in as many as `workers`, or on any `concurrent.futures` executor. A point that fails is NaN, and `failed`,
    `failure` and `traceback` say where and why.

    Each point has a random stream that follows from `rng` and from its own values. A parameter `rng` of the function
    gets it as a generator, a parameter `seed` gets an integer, and simulations without a seed draw from it.

    `store` is a folder that keeps each finished point. The same call then runs only those that are missing or have
    failed. `extend=True` lets a store serve a grid with other values.
    """
    axes, values = read_grid(grid)
    seeded = _seeded_parameters(function, axes)
    workers = _worker_count(executor, workers)
    attributes = {"function": _source(function), "rng": str(seed_of(rng)), **versions()}
    parcel = Parcel(function)
    sent = {name: {x: value if value is x else Parcel(value) for x, value in values[name].items()} for name in values}
    if executor is None:
        _ = parcel.packed  # raises before there is a store

    with contextlib.ExitStack() as stack:
        kept, points = None, list[Any]([None] * axes.size)
        if store is not None:
            folder, identity = netcdf.as_path(store, "`store`"), functools.partial(_identity, function, values)
            kept = Store.for_sweep(folder, axes, attributes, identity(), rng is None, extend)
            attributes["rng"], points = kept.attributes["rng"], kept.points(axes)
            stack.callback(lambda: kept.accept(identity()))
        tasks = {
            place: Task(
                parcel,
                {name: sent[name][label] for name, label in point.items()},
                point_hash(attributes["rng"], point),
                seeded,
                kept.file(point) if kept else None,
            )
            for place, point in enumerate(axes)
            if points[place] is None or report(points[place], FAILURE)
        }
        if tasks:
            executor = executor or stack.enter_context(LocalCores(min(workers, len(tasks))))
            _run(executor, tasks, points, progress)
    _tell(axes, points)
    return summary(points, axes, attributes)


def _run(executor: Executor, tasks: Mapping[int, Task], points: list[Any], progress: bool | None) -> None:
    """Fill in `points`. If that ends early, what has not begun is cancelled."""
    futures, largest = {}, 0
    try:
        for place, task in tasks.items():
            futures[executor.submit(task)] = place
        with progress_bar(len(points), "sweep", progress, done=len(points) - len(tasks)) as bar:
            for future in as_completed(futures):
                place = futures.pop(future)
                points[place] = data = tasks[place].collected(future)
                if data.nbytes > 2 * largest:
                    largest = data.nbytes
                    needed = largest * (len(points) + len(futures)) / 8
                    require_memory(needed, "the result of this sweep", "Return less from each point.")
                bar.update()
    finally:
        for future in reversed(futures):
            future.cancel()


def _seeded_parameters(function: Any, grid: Grid) -> tuple[str, ...]:
    """Those of `rng` and `seed` that the function takes, and for which it has no value."""
    if not callable(function):
        raise InvalidInput(f"`rk.sweep` takes a function first and the grid second, not {repr(function)[:200]}.")
    for name in (name for name in grid.labels if name in RESERVED):
        raise InvalidInput(f"the result of a sweep has a variable `{name}` of its own. Give that axis another name.")
    for name, value in surroundings(function).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            raise InvalidInput(
                f"the function draws from the one generator `{name}`, so its points would share random numbers or "
                "depend on their order. Give it a parameter `rng` instead, and each point gets its own."
            )
    signature = inspect.signature(function)
    left = {name for name, x in signature.parameters.items() if x.default is x.empty or x.default is None}
    seeded = tuple(name for name in ("rng", "seed") if name in left and name not in grid.labels)
    try:
        signature.bind(**dict.fromkeys([*grid.labels, *seeded]))
    except TypeError as error:
        raise InvalidInput(
            f"the grid has {', '.join(grid.labels)}, but the function takes ({', '.join(signature.parameters)}): "
            f"{error}. Give them the same names."
        ) from error
    return seeded


def _worker_count(executor: Any, workers: Any) -> int:
    if executor is not None and (hasattr(executor, "get_executor") or not hasattr(executor, "submit")):
        raise InvalidInput(
            f"`executor` must be one of `concurrent.futures`, not {executor!r}. For Dask pass `client.get_executor()`."
        )
    if executor is not None and workers is not None:
        raise InvalidInput("an executor has its own number of workers. Pass either `executor` or `workers`.")
    return loky.cpu_count() if workers is None else whole_number(workers, "`workers`")


def _source(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except (OSError, TypeError):  # typed at a prompt, or no plain function
        return repr(function).partition(" at 0x")[0]


def _identity(function: Any, values: Mapping[str, Mapping[Label, Any]]) -> dict[str, str]:
    """Of the function, and of each value of the grid for which its label is only a name."""
    named = ((name, x, value) for name, axis in values.items() for x, value in axis.items() if value is not x)
    return fingerprints(function) | {f"the value {x} of `{name}`": fingerprint(value) for name, x, value in named}


def _tell(grid: Grid, points: list[xr.Dataset]) -> None:
    for kind, verb in ((FAILURE, "failed"), (WARNING, "warned")):
        found = [(point, data) for point, data in zip(grid, points, strict=True) if report(data, kind)]
        for point, data in found[:1]:
            if kind == FAILURE and len(found) == len(points):
                raise SweepFailed(f"every point failed. At {described(point)}:\n\n{report(data, TRACEBACK)}")
            warnings.warn(
                f"{len(found)} of {len(points)} points {verb}; see the variable `{kind}`. "
                f"At {described(point)}: {report(data, kind)}",
                SweepWarning,
                stacklevel=3,
            )

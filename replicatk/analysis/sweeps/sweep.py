"""`rk.sweep`."""

import contextlib
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from typing import Any

import loky
import numpy as np
import xarray as xr

from replicatk.analysis.sweeps.cores import LocalCores
from replicatk.analysis.sweeps.fingerprint import fingerprints
from replicatk.analysis.sweeps.grid import Grid, described, point_hash, read_grid
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import RESERVED, summary
from replicatk.analysis.sweeps.task import FAILURE, TRACEBACK, WARNING, Task, report, shared_generator
from replicatk.analysis.sweeps.user_code import GENERATORS, Parcel, surroundings
from replicatk.errors import InvalidInput, SweepFailed, SweepWarning
from replicatk.results import netcdf
from replicatk.results.provenance import versions
from replicatk.runtime.point import current_point, warn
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
    rng: Any = ...,
    workers: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """`function(**point)` at every point of a grid of named values, as one dataset with a dimension for each name.

    The function may return numbers, arrays, results of replicatk or a dict of those. It runs in a process on each
    core, in as many as `workers`, or on any `concurrent.futures` executor. A point that fails is NaN, and `failed`,
    `failure` and `traceback` say where and why.

    Each point has a random stream that follows from `rng` and from its own values. A parameter `rng` of the function
    gets it as a generator, a parameter `seed` gets an integer, and simulations without a seed draw from it. By default
    `rng` is 0, or within another sweep the stream of that point.

    `store` is a folder that keeps each finished point. The same call then runs only those that are missing or have
    failed. `extend=True` lets a store serve a grid with other values.
    """
    axes, values = read_grid(grid)
    seeded = _seeded_parameters(function, axes)
    is_inner, count = current_point.get() is not None, _worker_count(executor, workers)
    if rng is ...:
        rng = None if is_inner else 0
    attributes = {"function": _source(function), "rng": str(seed_of(rng)), **versions()}
    parcel = Parcel(function)
    sent = {name: {x: value if value is x else Parcel(value) for x, value in values[name].items()} for name in values}

    with contextlib.ExitStack() as stack:
        if executor is None and workers is None and is_inner:  # the outer sweep has taken the cores
            executor = stack.enter_context(ThreadPoolExecutor(1))
        if executor is None:
            _ = parcel.packed  # raises before there is a store
        kept, points = None, list[Any]([None] * axes.size)
        if store is not None:
            begun = Store.new(netcdf.as_path(store, "`store`"), axes, values, attributes, fingerprints(function))
            kept = begun.opened(takes_any_seed=rng is None and not is_inner, may_extend=extend)
            attributes["rng"], points = kept.attributes["rng"], kept.points(axes)
            stack.callback(lambda: kept.record({} if parcel.was_packed else fingerprints(function)))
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
            executor = executor or stack.enter_context(LocalCores(min(count, len(tasks))))
            _run(executor, tasks, points, progress)
    _tell(axes, points)
    return summary(points, axes, attributes)


def _run(executor: Executor, tasks: Mapping[int, Task], points: list[Any], progress: bool | None) -> None:
    """Fill in `points`. If that ends early, what has not begun is cancelled."""
    futures, largest, failures = {}, 0, 0
    try:
        for place, task in tasks.items():
            futures[executor.submit(task)] = place
        with progress_bar(len(points), "sweep", progress, done=len(points) - len(tasks)) as bar:
            for future in _ended(futures):
                place = futures.pop(future)
                points[place] = data = tasks[place].collected(future)
                if data.nbytes > 2 * largest:
                    largest = data.nbytes
                    needed = largest * (len(points) + len(futures)) / 8
                    require_memory(needed, "the result of this sweep", "Return less from each point.")
                if report(data, FAILURE):
                    failures += 1
                    bar.set_description(f"sweep ({failures} failed: {report(data, FAILURE)[:40]!r})", refresh=False)
                bar.update()
    finally:
        for future in reversed(futures):
            future.cancel()


def _ended(futures: Collection[Future[Any]]) -> Iterator[Future[Any]]:
    """The caller removes each. A cluster that closes cancels some, and Dask may leave others open for ever."""
    for future in as_completed(futures):
        yield future
        if future.cancelled():
            break
    for future in list(futures):
        future.cancel()
        yield future


def _seeded_parameters(function: Any, grid: Grid) -> tuple[str, ...]:
    """Those of `rng` and `seed` that the function takes, and for which it has no value."""
    if not callable(function):
        raise InvalidInput(f"`rk.sweep` takes a function first and the grid second, not {repr(function)[:200]}.")
    for name in (name for name in grid.labels if name in RESERVED):
        raise InvalidInput(f"the result of a sweep has a variable `{name}` of its own. Give that axis another name.")
    for name, value in surroundings(function).items():
        if isinstance(value, GENERATORS) and not isinstance(value, np.random.SeedSequence):
            raise shared_generator(f"`{name}`")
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
        return re.sub(r" at 0x\w+", "", repr(function))


def _tell(grid: Grid, points: list[xr.Dataset]) -> None:
    for kind, verb in ((FAILURE, "failed"), (WARNING, "warned")):
        found = [(point, data) for point, data in zip(grid, points, strict=True) if report(data, kind)]
        for point, data in found[:1]:
            if kind == FAILURE and len(found) == len(points):
                raise SweepFailed(f"every point failed. At {described(point)}:\n\n{report(data, TRACEBACK)}")
            warn(
                f"{len(found)} of {len(points)} points {verb}; see the variable `{kind}`. "
                f"At {described(point)}: {report(data, kind)}",
                stacklevel=3,
                category=SweepWarning,
            )

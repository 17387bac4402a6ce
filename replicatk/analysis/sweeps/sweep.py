"""`rk.sweep`."""

import contextlib
import inspect
import os
import re
import textwrap
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from types import EllipsisType

import loky
import numpy as np
import sympy as sp
import xarray as xr

from replicatk.analysis.sweeps.cores import LocalCores
from replicatk.analysis.sweeps.fingerprint import Inventory
from replicatk.analysis.sweeps.grid import Grid, described, point_hash, read_grid
from replicatk.analysis.sweeps.places import LocalFunction, shared_generator
from replicatk.analysis.sweeps.schedule import outcomes
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import RESERVED, summary
from replicatk.analysis.sweeps.task import FAILURE, TRACEBACK, WARNING, PointTask, report
from replicatk.errors import InvalidInput, SweepFailed, SweepWarning, quoted
from replicatk.results.disk import as_path
from replicatk.results.provenance import versions
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import current_point, warn
from replicatk.runtime.progress import progress_bar
from replicatk.semantics.parameters import whole_number
from replicatk.semantics.seeds import seed_of

# The bar shows so many characters of the last failure.
_SHOWN_OF_A_FAILURE = 40
# A shorter value from the environment would match the text of a function by accident.
_SHORTEST_SECRET = 6
# The memory for the result is checked again once a point is this many times as large as the one last checked.
_GROWTH = 2


def sweep(
    function: Callable[..., object],
    grid: Mapping[str, object] | Mapping[sp.Symbol | str, object],
    *,
    executor: Executor | None = None,
    store: str | os.PathLike[str] | None = None,
    extend: bool = False,
    trust: bool = False,
    rng: int | np.random.Generator | EllipsisType | None = ...,
    workers: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Call a function at every point of a grid, in parallel, and gather the results in one dataset.

    Parameters
    ----------
    function : callable
        It takes the names of the grid as keywords. It returns numbers, arrays, results or a dict of those.
        A parameter `rng` gets the point's random stream as a generator, and a parameter `seed` gets an integer.
    grid : dict
        The values of each parameter. If they are a dict, its keys label the result and its values go to the function.
    executor : concurrent.futures.Executor, optional
        Where the points run. The default is a process on each core.
    store : str or path, optional
        A folder that keeps each finished point. The same call then runs only those that are missing or have failed.
    extend : bool
        Let the store serve a grid with other values on the same axes.
    trust : bool
        Resume even if something that the stored points have used is different now.
    rng : int, numpy.random.Generator or None, optional
        With a point's own values it fixes that point's random stream, from which simulations without a seed draw too.
        The default is 0, or within another sweep the stream of that point. None draws a new seed.
    workers : int, optional
        The number of local processes, if there is no `executor`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears in a long run.

    Returns
    -------
    xarray.Dataset
        It has a dimension for each name of the grid. A point that fails is NaN, and the variables `failed`, `failure`
        and `traceback` say where and why.

    Examples
    --------
    >>> import replicatk as rk
    >>> rk.sweep(lambda T, h: h / T, {"T": [1, 2], "h": [1, 3]}, workers=1)["value"].values
    array([[1. , 3. ],
           [0.5, 1.5]])
    """
    axes, values = read_grid(grid)
    seeded = _seeded_parameters(function, axes)
    is_inner, count = current_point.get() is not None, _worker_count(executor, workers)
    if rng is ...:
        rng = None if is_inner else 0
    attributes = {"function": _source(function), "rng": str(seed_of(rng)), **versions()}
    folder = None if store is None else as_path(store, "`store`")
    inventory = Inventory(function, values, "files" if folder else "objects")
    _refuse_shared_generators(inventory)
    local, token = LocalFunction(inventory, has_store=folder is not None), uuid.uuid4()

    with contextlib.ExitStack() as stack:
        if executor is None and workers is None and is_inner:  # the outer sweep has taken the cores
            executor = stack.enter_context(ThreadPoolExecutor(1))
        if not isinstance(executor, ThreadPoolExecutor):
            _ = local.packed  # raises before there is a store
        opened = None
        points: list[xr.Dataset | None] = [None] * axes.size
        if folder:
            takes_any_seed = rng is None and not is_inner
            new = Store.new(folder, axes, inventory, attributes)
            opened = new.opened(inventory, token, takes_any_seed, extend, trust)
            attributes["rng"], points = opened.attributes["rng"], opened.points(axes)
            stack.callback(lambda: opened.record(Inventory(function, values).fingerprints() if local.was_used else {}))
        stack.callback(local.close)
        is_in_order = axes.size == 1 or (executor is None and count == 1 and not opened)
        tasks = {}
        for place, point in enumerate(axes):
            data = points[place]
            if data is None or report(data, FAILURE):
                seed, file = point_hash(attributes["rng"], point), opened.file(point) if opened else None
                tasks[place] = PointTask(local, point, seed, seeded, file, is_in_order, token)
        if tasks:
            executor = executor or stack.enter_context(LocalCores(min(count, len(tasks))))
            _run(executor, tasks, points, opened, progress)
    _warn_of_points(axes, points)
    return summary(points, axes, attributes)


def _run(
    executor: Executor,
    tasks: Mapping[int, PointTask],
    points: list[xr.Dataset | None],
    opened: Store | None,
    progress: bool | None,
) -> None:
    """Fill in `points`."""
    largest, failures = 0, 0
    with (
        progress_bar(len(points), "sweep", progress, done=len(points) - len(tasks)) as bar,
        contextlib.closing(outcomes(executor, tasks)) as ended,
    ):
        for done, (place, outcome) in enumerate(ended, 1):
            points[place] = data = tasks[place].collected(outcome)
            if opened and outcome.uses and not opened.manifest["is_watched"]:
                raise opened.refusal(opened.unaccounted(tasks[place].token))
            if data.nbytes > _GROWTH * largest:
                largest = data.nbytes
                needed = largest * (len(points) + len(tasks) - done) / 8
                require_memory(needed, "the result of this sweep", "Return less from each point.")
            if report(data, FAILURE):
                failures += 1
                shown = report(data, FAILURE)[:_SHOWN_OF_A_FAILURE]
                bar.set_description(f"sweep ({failures} failed: {shown!r})", refresh=False)
            bar.update()


def _refuse_shared_generators(inventory: Inventory) -> None:
    """One that the function names is there to be drawn from. One inside an object is watched while the points run."""
    shared = {id(x) for x in inventory.shared_generators() if not isinstance(x, np.random.SeedSequence)}
    named = [(f"`{name}`", x) for name, x in (inventory.globals_of_function() | inventory.arguments()).items()]
    named += [(f"on the axis `{axis}`", x) for axis, values in inventory.values.items() for x in values.values()]
    for name, value in named:
        if id(value) in shared:
            raise shared_generator(name)


def _seeded_parameters(function: object, grid: Grid) -> tuple[str, ...]:
    """Those of `rng` and `seed` that the function takes, and for which it has no value."""
    if not callable(function):
        raise InvalidInput(f"`rk.sweep` takes a function first and the grid second, not {quoted(function)}.")
    for name in grid.labels:
        if name in RESERVED:
            raise InvalidInput(
                f"the result of a sweep has a variable `{name}` of its own. Give that axis another name."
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


def _worker_count(executor: Executor | None, workers: int | None) -> int:
    if executor is not None and (hasattr(executor, "get_executor") or not hasattr(executor, "submit")):
        raise InvalidInput(
            f"`executor` must be one of `concurrent.futures`, not {executor!r}. For Dask pass `client.get_executor()`."
        )
    if executor is not None and workers is not None:
        raise InvalidInput("an executor has its own number of workers. Pass either `executor` or `workers`.")
    return loky.cpu_count() if workers is None else whole_number(workers, "`workers`")


def _source(function: Callable[..., object]) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except (OSError, TypeError):  # typed at a prompt, or no plain function
        text = re.sub(r" at 0x\w+", "", repr(function))
    # That of a `partial` shows its arguments, which may be secrets.
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(repr(value)[1:-1], f"${name}")
    return text


def _warn_of_points(grid: Grid, points: list[xr.Dataset | None]) -> None:
    finished = [(point, data) for point, data in zip(grid, points, strict=True) if data is not None]
    for kind, verb in ((FAILURE, "failed"), (WARNING, "warned")):
        found = [(point, data) for point, data in finished if report(data, kind)]
        if not found:
            continue
        point, data = found[0]
        if kind == FAILURE and len(found) == len(points):
            raise SweepFailed(f"every point failed. At {described(point)}:\n\n{report(data, TRACEBACK)}")
        warn(
            f"{len(found)} of {len(points)} points {verb}; see the variable `{kind}`. "
            f"At {described(point)}: {report(data, kind)}",
            stacklevel=3,
            category=SweepWarning,
        )

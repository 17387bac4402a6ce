"""Running a scheme through the output times."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from replicatk.codegen.collocation import Collocation
from replicatk.codegen.fixed import FixedStep
from replicatk.codegen.kernel import Flow
from replicatk.codegen.volterra import Volterra
from replicatk.errors import Interrupted

Check = Callable[[float, Any, Any], None]

_threads = functools.cache(ThreadpoolController)


class Scheme(Protocol):
    flow: Flow
    t: float
    steps: int

    def advance(self, target: float) -> None: ...

    def at(self, t: float) -> tuple[Any, Any]: ...


class Trajectory(NamedTuple):
    """One array for each observable. After a `failure` they end at the last output time before it."""

    records: list[np.ndarray]
    steps: int
    failure: Interrupted | None = None


def adaptive(
    flow: Flow, y: Any, times: np.ndarray, tolerance: float, switches: np.ndarray, longest: float = np.inf
) -> Collocation:
    # A quiet state gives no warning of a force to come, so with explicit time the steps resolve the output times.
    spacing = np.inf if flow.program.is_autonomous else np.median(np.diff(times, prepend=-times[-1]))
    scheme = Volterra if flow.memory_sizes else Collocation
    return scheme(flow, y, np.append(switches, times[-1]), tolerance, min(times[-1] / 10, spacing, longest))


def progress_bar(total: float, description: str, shown: bool | None) -> tqdm:
    """By default it appears after a second, and only on a terminal or in a notebook."""
    return tqdm(
        total=total,
        desc=description,
        disable=None if shown is None else not shown,
        delay=1 if shown is None else 0,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
    )


def blas_threads(limit: int | None) -> AbstractContextManager[Any]:
    return _threads().limit(limits=limit, user_api="blas")


def follow(scheme: Scheme, times: np.ndarray, bar: tqdm, check: Check | None = None) -> Trajectory:
    """Record the observables at each time. `check` sees the state after each step, and may raise `Interrupted`."""
    with blas_threads(scheme.flow.backend.blas_threads):
        return recorded(scheme, times, bar, check)


def recorded(scheme: Scheme, times: np.ndarray, bar: tqdm, check: Check | None = None) -> Trajectory:
    """The same, for a caller that sees to the threads of BLAS itself."""
    records, offset, row = scheme.flow.records(len(times)), bar.n, 0
    while row < len(times):
        time, rows = times[row], []
        try:
            if check is None and isinstance(scheme, FixedStep):
                rows = scheme.sweep(times[row:])
            if not rows and scheme.t < time:
                scheme.advance(time)
            elif not rows:
                state = scheme.at(time)
                if check:
                    check(time, *state)
                rows = [value[None] for value in scheme.flow.observe(time, *state)] or [np.empty(1)]
            if check and scheme.t < time:
                check(scheme.t, *scheme.at(scheme.t))
        except Interrupted as failure:
            return Trajectory([record[:row] for record in records], scheme.steps, failure)
        bar.update(offset + scheme.t / (times[-1] or 1) - bar.n)
        for record, values in zip(records, rows, strict=False):
            record[row : row + len(values)] = values
        row += len(rows[0]) if rows else 0
    return Trajectory(records, scheme.steps)

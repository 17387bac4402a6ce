"""Running a scheme through the output times."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from replicatk.codegen.collocation import Collocation
from replicatk.codegen.kernel import Flow
from replicatk.codegen.volterra import Volterra
from replicatk.errors import Interrupted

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


def follow(
    scheme: Scheme, times: np.ndarray, bar: tqdm, check: Callable[[float, Any, Any], None] = lambda t, y, q: None
) -> Trajectory:
    """Record the observables at each time. `check` sees the state after each step, and may raise `Interrupted`."""
    with _threads().limit(limits=scheme.flow.backend.blas_threads, user_api="blas"):
        return _recorded(scheme, times, bar, check)


def _recorded(scheme: Scheme, times: np.ndarray, bar: tqdm, check: Callable[[float, Any, Any], None]) -> Trajectory:
    records, offset = scheme.flow.records(len(times)), bar.n
    for row, time in enumerate(times):
        try:
            while scheme.t < time:
                scheme.advance(time)
                bar.update(offset + scheme.t / times[-1] - bar.n)
                if scheme.t < time:
                    check(scheme.t, *scheme.at(scheme.t))
            state = scheme.at(time)
            check(time, *state)
        except Interrupted as failure:
            return Trajectory([record[:row] for record in records], scheme.steps, failure)
        for record, value in zip(records, scheme.flow.observe(time, *state), strict=True):
            record[row] = value
    return Trajectory(records, scheme.steps)

"""Tasks on threads. Each has its own random stream, so the number of threads changes no result."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from replicatk.runtime.interrupts import cancellation
from replicatk.runtime.point import Point, current_point
from replicatk.runtime.progress import progress_bar

Result = TypeVar("Result")

_libraries = functools.cache(ThreadpoolController)


def cores() -> int:
    """As many as Numba would use. A sweep lowers that number in each of its processes."""
    import numba

    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def blas_threads(limit: int | None) -> contextlib.AbstractContextManager[Any]:
    return _libraries().limit(limits=limit, user_api="blas")


@dataclass(frozen=True)
class Workers:
    executor: ThreadPoolExecutor
    progress: bool | None

    def in_order(self, function: Callable[[Any], Result], tasks: Iterable[Any]) -> Iterator[Result]:
        """At a point of a sweep the warnings come in the order of the tasks too."""
        point = current_point.get()

        def run(task: Any) -> tuple[Result, list[str]]:
            warnings: list[str] = []
            current_point.set(point and Point(point.rng, warnings))
            return function(task), warnings

        for result, warnings in self.executor.map(run, tasks):
            if point:
                point.warnings.extend(warnings)
            yield result

    def map(self, function: Callable[[Any], Result], tasks: Sequence[Any], description: str) -> list[Result]:
        results = []
        with progress_bar(len(tasks), description, self.progress) as bar:
            for result in self.in_order(function, tasks):
                results.append(result)
                bar.update()
        return results


@contextlib.contextmanager
def workers(threads: int, progress: bool | None = None) -> Iterator[Workers]:
    """Whatever still runs at the end of the block, as after Ctrl-C or an error, is cancelled and waited for."""
    stop = np.zeros(1, np.int64)
    executor = ThreadPoolExecutor(threads, initializer=cancellation.set, initargs=(stop,))
    token = cancellation.set(stop)  # for what this thread prepares for the others
    try:
        yield Workers(executor, progress)
    finally:
        cancellation.reset(token)
        stop[0] = 1
        executor.shutdown(cancel_futures=True)

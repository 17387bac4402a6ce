"""Samples on all cores. Each task has its own random stream, so the number of threads changes no result."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from replicatk.runtime.progress import progress_bar
from replicatk.semantics.parameters import whole_number

Result = TypeVar("Result")


def thread_count(threads: Any) -> int:
    import numba

    return numba.config.NUMBA_NUM_THREADS if threads is None else whole_number(threads, "`threads`")  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Workers:
    executor: ThreadPoolExecutor
    progress: bool | None

    def map(self, function: Callable[[Any], Result], tasks: Sequence[Any], description: str) -> list[Result]:
        results = []
        with progress_bar(len(tasks), description, self.progress) as bar:
            for result in self.executor.map(function, tasks):
                results.append(result)
                bar.update()
        return results


@contextlib.contextmanager
def workers(threads: int, progress: bool | None, stop: np.ndarray) -> Iterator[Workers]:
    # BLAS sums in another order on several threads.
    with threadpool_limits(1), ThreadPoolExecutor(threads) as executor:
        try:
            yield Workers(executor, progress)
        except BaseException:
            stop[0] = 1
            raise

"""Tasks on threads. Each has its own random stream, so the number of threads changes no result."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from replicatk.runtime.interrupts import cancellation
from replicatk.runtime.point import SweepPoint, current_point
from replicatk.runtime.progress import progress_bar

Item = TypeVar("Item")
Returned = TypeVar("Returned")


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def cores() -> int:
    """As many as Numba would use. A sweep lowers that number in each of its processes."""
    import numba

    try:
        numba.threading_layer()
    except ValueError:  # so `numba.set_num_threads` was not called, and asking would start Numba's threads
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return numba.get_num_threads()


def allowed_blas_threads() -> list[int]:
    """For each BLAS that is loaded."""
    return [library.num_threads for library in _blas().lib_controllers]


class _BlasLimit:
    """Some builds of BLAS have a limit for each thread, which each block sets for itself. Others have one limit for the
    whole process. Of blocks that overlap, the first sets that one and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._blocks, self._at_the_end = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self, limit: int | None) -> Iterator[None]:
        if limit is None:
            yield
            return
        limited = functools.partial(_blas().limit, limits=limit)
        with self._lock:
            if not self._blocks and any(count > limit for count in allowed_blas_threads()):
                self._at_the_end.callback(_on_another_thread, _on_another_thread(limited).restore_original_limits)
            self._blocks += 1
        try:
            with limited():
                yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._at_the_end.close()


def _on_another_thread(call: Callable[[], Returned]) -> Returned:
    """On a thread that ends at once. While a thread lives that has set a limit, threadpoolctl lets no other lift it."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


blas_threads = _BlasLimit()


@dataclass(frozen=True)
class Workers:
    executor: ThreadPoolExecutor
    progress: bool | None

    def in_order(self, function: Callable[[Item], Returned], tasks: Iterable[Item]) -> Iterator[Returned]:
        """At a point of a sweep the warnings come in the order of the tasks too."""
        point = current_point.get()

        def run(task: Item) -> tuple[Returned, list[str]]:
            warnings: list[str] = []
            current_point.set(point and SweepPoint(point.rng, warnings))
            return function(task), warnings

        for result, warnings in self.executor.map(run, tasks):
            if point:
                point.warnings.extend(warnings)
            yield result

    def map(self, function: Callable[[Item], Returned], tasks: Sequence[Item], description: str) -> list[Returned]:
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

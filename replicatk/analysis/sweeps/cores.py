"""The default executor: a process on each local core."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

import loky
import psutil

from replicatk.runtime.device import visible_devices
from replicatk.runtime.workers import allowed_blas_threads, cores

THREAD_COUNTS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# How often a worker looks whether the sweep still lives, in seconds. It is seldom enough to cost nothing.
_POLLING = 0.2

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class LocalCores(ThreadPoolExecutor):
    """Each process is a pool of its own. A pool breaks when one process dies, and that must cost one point only."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._share = thread_counts(max(1, loky.cpu_count() // workers))
        self._devices = visible_devices() if workers > 1 else []
        self._pools = [self._new_pool(number) for number in range(workers)]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._changing, self._is_closed = threading.Lock(), False
        for number in range(workers):
            self._idle.put(number)

    def _new_pool(self, number: int) -> loky.ProcessPoolExecutor:
        environment = self._share | device_order(self._devices, number)
        return loky.ProcessPoolExecutor(1, initializer=_tie_to_parent, initargs=(os.getpid(),), env=environment)

    def submit(
        self, task: Callable[Arguments, Returned], /, *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Future[Returned]:
        return super().submit(self._in_a_process, task, *arguments, **keywords)

    def _in_a_process(
        self, task: Callable[Arguments, Returned], /, *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Returned:
        number = self._idle.get()
        try:
            with self._changing:
                future = self._pools[number].submit(task, *arguments, **keywords)
            return future.result()
        except BrokenExecutor:
            with self._changing:
                if not self._is_closed:
                    self._pools[number].shutdown(wait=False)
                    self._pools[number] = self._new_pool(number)
            raise
        finally:
            self._idle.put(number)

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._changing:
            self._is_closed = True
            for pool in self._pools:
                pool.shutdown(kill_workers=kind is not None)


def device_order(devices: list[str], worker: int) -> dict[str, str]:
    """A program takes the first GPU that it sees. The workers get another first one in turn, and still see all."""
    if len(devices) < 2:
        return {}
    first = worker % len(devices)
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices[first:] + devices[:first])}


def thread_counts(share: int) -> dict[str, str]:
    """The environment of a worker. Its libraries get its share of the cores, or less where the user has set a limit."""
    counts = {}
    for name in THREAD_COUNTS:
        # OpenMP's variable holds for all libraries without one of their own. It may be a list, for nested loops.
        text = (os.environ.get(name) or os.environ.get("OMP_NUM_THREADS", "")).partition(",")[0].strip()
        counts[name] = min(share, int(text)) if text.isdecimal() and int(text) else share
    if "numba" in sys.modules:
        counts["NUMBA_NUM_THREADS"] = min(counts["NUMBA_NUM_THREADS"], cores())
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        counts[name] = min([counts[name], *allowed_blas_threads()])
    return {name: str(count) for name, count in counts.items()}


def _tie_to_parent(parent: int) -> None:
    """A worker leaves Ctrl-C to the sweep, and ends with it even if that is killed."""

    def end_with_parent() -> None:
        process = psutil.Process(parent)
        while psutil.Process().ppid() == parent and process.is_running():
            threading.Event().wait(_POLLING)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()

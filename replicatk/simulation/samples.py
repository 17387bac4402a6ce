"""Running many samples: on threads, or in batches on a GPU. Each has its own streams, so neither changes a result."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from replicatk.codegen.kernel import Flow
from replicatk.codegen.langevin import Apart
from replicatk.codegen.trajectory import Trajectory
from replicatk.errors import TooLarge

# The flow and the start of a sample, by its number.
Start = Callable[[int], tuple[Flow, Any]]
# The trajectory from a flow, its start, the number of its first sample, and a progress bar.
Move = Callable[[Flow, Any, int, Any], Trajectory]

# More samples than this fill any GPU, and would only delay the first result.
_LARGEST_BATCH = 4096


class Share:
    """One task's part of a progress bar. Every scheme reports here often, so this is also where a task is stopped."""

    _lock = threading.Lock()

    def __init__(self, bar: tqdm, weight: int = 1, stop: threading.Event | None = None) -> None:
        self._bar, self._weight, self._stop = bar, weight, stop
        self.n = self._shown = 0.0

    def update(self, step: float) -> None:
        if self._stop is not None and self._stop.is_set():
            raise CancelledError
        self.n += step
        with self._lock:
            self._bar.update(min(self._weight * (self.n - self._shown), self._bar.total - self._bar.n))
        self._shown = self.n


def on_threads(start: Start, move: Move, samples: range, threads: int, bar: tqdm) -> list[Trajectory]:
    """The samples in order, up to the first that fails."""
    stop, done = threading.Event(), []

    def task(sample: int) -> Trajectory:
        with np.errstate(all="ignore"):
            return move(*start(sample), sample, Share(bar, stop=stop))

    executor = ThreadPoolExecutor(threads)
    try:
        for trajectory in executor.map(task, samples) if threads > 1 else map(task, samples):
            done.append(trajectory)
            if trajectory.failure:
                break
    finally:
        stop.set()
        executor.shutdown(cancel_futures=True)
    return done


def in_batches(start: Start, move: Move, samples: int, may_join: bool, bar: tqdm) -> list[Trajectory]:
    """A batch that does not fit the device is halved. One in which a sample fails or differs is run one by one."""
    done: list[Trajectory] = []
    size = _LARGEST_BATCH if may_join else 1
    while len(done) < samples and not (done and done[-1].failure):
        chosen, started = range(len(done), min(len(done) + size, samples)), []
        try:
            if len(chosen) == 1:
                done += on_threads(start, move, chosen, 1, bar)
                continue
            for sample in chosen:
                started.append(start(sample))
            done += (found := _joined(started, move, chosen, bar))
            size = size if found else 1
        except MemoryError as error:
            if len(chosen) == 1:
                raise TooLarge(
                    f"one sample does not fit the GPU's memory ({error}). Use a smaller N, dtype='float32' with a "
                    "fixed step, or backend='numba'."
                ) from error
            size = max(1, len(started) // 2)
    return done


def _joined(started: list[tuple[Flow, Any]], move: Move, chosen: range, bar: tqdm) -> list[Trajectory]:
    flows, states = zip(*started, strict=True)
    flow, share, found = Flow.together(flows), Share(bar, len(chosen)), []
    try:
        with contextlib.suppress(Apart), np.errstate(all="ignore"):
            batch = move(flow, flow.xp.stack(states), chosen.start, share)
            if not batch.failure:
                found = [Trajectory([x[:, k] for x in batch.records], batch.steps) for k in range(len(chosen))]
    finally:
        share.update(0 if found else -share.n)
    return found

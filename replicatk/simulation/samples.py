"""The samples of a simulation. Each has its own streams, so neither threads nor batches change a result."""

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from replicatk.codegen.kernel import Flow, Kernel
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.codegen.schemes.weighting import with_present_weights
from replicatk.codegen.start import starting_scalars, starting_vectors
from replicatk.runtime.progress import Bar, Share
from replicatk.runtime.workers import workers
from replicatk.simulation.disorder import draw
from replicatk.simulation.stepping import Stepping


class Samples:
    def __init__(self, stepping: Stepping, kernel: Kernel, seed: int, tridiagonal: bool) -> None:
        self.run, self.stepping, self.kernel = stepping.run, stepping, kernel
        self.seed, self.tridiagonal = seed, tridiagonal
        self._values = with_present_weights(self.run.system.memories, self.run.values)
        self._symbolic = threading.Lock()

    @functools.cached_property
    def _supplied(self) -> dict[Any, Any]:
        """All samples share one copy, also on a GPU."""
        xp = self.kernel.backend.xp
        return {symbol: xp.asarray(array, dtype=self.kernel.dtype) for symbol, array in self.run.arrays.items()}

    def start(self, number: int) -> tuple[Flow, Any]:
        run = self.run
        arrays = draw(run.disorder, run.arrays, run.values, self.seed, number, self.tridiagonal)
        with self._symbolic:
            vectors = starting_vectors(run, arrays)
            scalars = starting_scalars(run.system, run.hidden_start, run.values, arrays)
            flow = Flow(self.kernel, self._values, arrays | self._supplied)
        return flow, flow.pack([*vectors.values(), *scalars])

    def alone(self, flow: Flow, y: Any, number: int, share: Share) -> Trajectory:
        return self.stepping.follow(flow, y, Stream.of(self.seed, number), share)

    def together(self, flow: Flow, y: Any, numbers: list[int], share: Share) -> Sequence[Trajectory | None]:
        return self.stepping.follow_batch(flow, y, Stream.of(self.seed, numbers[0]), share)

    def on_threads(self, count: int, threads: int, bar: Bar) -> list[Trajectory]:
        def task(number: int) -> Trajectory:
            with np.errstate(all="ignore"):
                return self.alone(*self.start(number), number, Share(bar))

        if threads == 1:
            return up_to_failure(map(task, range(count)))
        with workers(threads) as pool:
            return up_to_failure(pool.in_order(task, range(count)))


def up_to_failure(trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    done = []
    for trajectory in trajectories:
        done.append(trajectory)
        if trajectory.failure:
            break
    return done

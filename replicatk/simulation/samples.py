"""The samples of a simulation. Each has its own streams, so neither threads nor batches change a result."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow
from replicatk.codegen.kernel import Kernel
from replicatk.codegen.printers.integrator.numba_entry import compiled_integrator
from replicatk.codegen.schemes.batches import SMALLER, bytes_of_sample, in_batches
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.launching import finished, finished_together
from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.codegen.schemes.weighting import with_present_weights
from replicatk.codegen.start import starting_scalars, starting_vectors
from replicatk.language.symbols import MatrixSymbol, N
from replicatk.runtime.device import require_device_memory, within_device_memory
from replicatk.runtime.memory import free_memory
from replicatk.runtime.progress import Bar, Share, progress_bar
from replicatk.runtime.workers import blas_threads, cores, workers
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import PreparedRun
from replicatk.simulation.disorder import draw, is_large, vector_count
from replicatk.simulation.stepping import Stepping


class SimulatedSamples:
    def __init__(
        self,
        stepping: Stepping,
        kernel: Kernel,
        seed: int,
        tridiagonal: bool,
        condensed: Callable[[Trajectory], Trajectory] = lambda x: x,
    ) -> None:
        """`condensed` turns the records of a sample into what is kept of them."""
        self._condensed = condensed
        self.run, self.stepping, self.kernel = stepping.run, stepping, kernel
        self.seed, self.tridiagonal = seed, tridiagonal
        self._values = with_present_weights(self.run.system.memories, self.run.values)
        self._symbolic = threading.Lock()
        self._is_random = bool(self.run.system.temperatures or self.run.system.update)
        self._on_device = dict.fromkeys(drawn_on_device(self.run, kernel.backend.name, tridiagonal), kernel.dtype)

    @functools.cached_property
    def _supplied(self) -> dict[sp.Symbol, BackendArray]:
        """All samples share one copy, also on a GPU."""
        xp = self.kernel.backend.xp
        return {symbol: xp.asarray(array, dtype=self.kernel.dtype) for symbol, array in self.run.arrays.items()}

    def start(self, number: int) -> tuple[Flow, BackendArray]:
        run = self.run
        arrays = draw(run.disorder, run.arrays, run.values, self.seed, number, self.tridiagonal, self._on_device)
        with self._symbolic:
            vectors = starting_vectors(run, arrays)
            scalars = starting_scalars(run.system, run.hidden_start, run.values, arrays)
            flow = Flow(self.kernel, self._values, arrays | self._supplied)
        return flow, flow.pack([*vectors.values(), *scalars])

    def alone(self, number: int, share: Share) -> Trajectory:
        stream = Stream.of(self.seed, number) if self._is_random else Stream()
        with np.errstate(all="ignore"):
            if self.run.system.update:
                return self.stepping.updated(*self.start(number), stream, share)
            return finished(self.stepping.integrated(*self.start(number), stream), share)

    def together(self, numbers: range, share: Share) -> Sequence[Trajectory]:
        """On a GPU."""
        started = [self.start(number) for number in numbers]
        streams = [Stream.of(self.seed, number) for number in numbers]
        if not self.run.system.update:
            tasks = [self.stepping.integrated(*pair, stream) for pair, stream in zip(started, streams, strict=True)]
            # Their last states would stay on the device through all later batches.
            return [trajectory._replace(final=None) for trajectory in finished_together(tasks, share)]
        flows, states = zip(*started, strict=True)
        batch = self.stepping.updated(Flow.together(flows), flows[0].xp.stack(states), streams[0], share)
        if batch.failure:  # only on their own do the samples show which one fails
            return [self.alone(number, share) for number in numbers]
        return [Trajectory([record[:, k] for record in batch.records], batch.steps) for k in range(len(numbers))]

    def run_all(self, count: int, backend: str, threads: int | None, progress: bool | None) -> list[Trajectory]:
        """In order, up to the first that fails."""

        def task(number: int) -> Trajectory:
            return self._condensed(self.alone(number, Share(bar)))

        # All is compiled here, where Ctrl-C reaches it. Spins need no integrator, but a machine is to wait only once.
        if backend == "numba":
            compiled_integrator(self.kernel.dtype.name, progress)
        _ = self.kernel.namespace
        with progress_bar(count, "simulate", progress) as bar, blas_threads(self.kernel.backend.blas_threads):
            if backend == "cupy":
                with np.errstate(all="ignore"):
                    return _up_to_failure(map(self._condensed, self._in_batches(count, bar)))
            threads = min(threads or (cores() if backend == "numba" else 1), count)
            if threads == 1 or (threads := min(threads, self._fitting_memory())) == 1:
                return _up_to_failure(map(task, range(count)))
            with workers(threads) as pool:
                return _up_to_failure(pool.in_order(task, range(count)))

    def _in_batches(self, count: int, bar: Bar) -> Iterator[Trajectory]:
        run = self.run
        shared = self.kernel.dtype.itemsize * sum(array.size for array in run.arrays.values())
        own = bytes_of_sample(self.kernel, self._values, run.times, run.arrays)
        require_device_memory(shared + own, "one sample", SMALLER)
        with within_device_memory("the supplied disorder", SMALLER):
            _ = self._supplied
        return in_batches(self.together, count, bar, own)

    def _vectors_in(self, disorder: Iterable[sp.Symbol]) -> int:
        """How many arrays of N numbers some of the disorder takes."""
        sizes = (
            4 if self.tridiagonal and isinstance(symbol, MatrixSymbol) else vector_count(symbol, self.run.values)
            for symbol in disorder
        )
        return sum(sizes)

    def _fitting_memory(self) -> int:
        """How many samples half of the free memory holds at once."""
        run = self.run
        vectors = 50 * len(run.system.states) + self._vectors_in(s for s in run.disorder if s not in run.arrays)
        return max(1, free_memory() // (16 * max(int(run.values[N]) * vectors, 1)))


def drawn_on_device(run: PreparedRun, backend: str, tridiagonal: bool) -> list[sp.Symbol]:
    """The large disorder that never has to be on the host. Starts are computed there, so theirs has."""
    if backend != "cupy":
        return []
    starts = [start for start in (*run.start.values(), *run.hidden_start.values()) if isinstance(start, sp.Basic)]
    on_host = {*run.arrays, *disorder_of(starts)}
    return [symbol for symbol in run.disorder if symbol not in on_host and is_large(symbol, run.values, tridiagonal)]


def _up_to_failure(trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    done = []
    for trajectory in trajectories:
        done.append(trajectory)
        if trajectory.failure:
            break
    return done

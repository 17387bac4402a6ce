"""The calls of many runs as one launch on a GPU, with a team of threads for each run.

The arrays of the calls are copied to the device before a launch, and those that may have changed are copied back.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from replicatk.codegen.printers.cuda import launch
from replicatk.runtime.device import require_device_memory, within_device_memory
from replicatk.runtime.interrupts import Allowance, stop_if_cancelled
from replicatk.runtime.memory import free_memory
from replicatk.runtime.progress import progress_bar
from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium.launching.calls import KernelCall, Result, Task, kernels, packed
from replicatk.simulation.equilibrium.launching.cuda_source import cuda_source

# The shares of the free memory that a batch may take. The host holds each run's arrays, and a copy for the transfer.
DEVICE_SHARE, _HOST_SHARE = 0.8, 0.25
# The device delivers memory in lines of so many words.
_LINE = 16
# An estimate of how much the barriers between several blocks slow a team.
_ACROSS_BLOCKS = 1.5
CURE = "Use a smaller N, or backend='numba'."


class _Transfer:
    """Arrays of the host, laid out in one buffer. Those that overlap on the host do so there too."""

    def __init__(self, calls: Iterable[KernelCall]) -> None:
        # By their first word on the host and their size.
        self.arrays: dict[tuple[int, int], np.ndarray] = {}
        for call in calls:
            packed(call, 0, self._note)
        groups: list[list[tuple[int, int]]] = []
        end = 0
        for start, size in sorted(self.arrays):
            if start >= end:
                groups.append([])
            groups[-1].append((start, size))
            end = max(end, start + size)
        # Each array's place in the buffer. What can be written to comes first, and only that is fetched back.
        self.places: dict[tuple[int, int], int] = {}
        self.size = self.changing = 0
        for group in sorted(groups, key=lambda group: not self._can_change(group)):
            self.places |= {(start, size): self.size + start - group[0][0] for start, size in group}
            self.size += _LINE * math.ceil((max(map(sum, group)) - group[0][0]) / _LINE)
            if self._can_change(group):
                self.changing = self.size

    def _note(self, array: np.ndarray) -> int:
        if isinstance(array, np.ndarray) and array.size:
            self.arrays[_extent(array)] = array
        return 0

    def _can_change(self, group: Iterable[tuple[int, int]]) -> bool:
        return any(self.arrays[extent].flags.writeable for extent in group)

    def upload(self) -> None:
        import cupy

        staged = np.zeros(self.size, np.int64)
        for extent, array in self.arrays.items():
            staged[self.places[extent] :][: array.size] = array.reshape(-1).view(np.int64)
        self._buffer = cupy.asarray(staged)

    def address(self, array: np.ndarray) -> int:
        """On the device. An array that is there already stays where it is."""
        if not array.size:
            return 0
        if isinstance(array, np.ndarray):
            return self._buffer.data.ptr + 8 * self.places[_extent(array)]
        return array.data.ptr

    def download(self) -> None:
        staged = self._buffer[: self.changing].get()
        for extent, array in self.arrays.items():
            if array.flags.writeable:
                array.reshape(-1).view(np.int64)[:] = staged[self.places[extent] :][: array.size]


def _extent(array: np.ndarray) -> tuple[int, int]:
    return array.ctypes.data // 8, array.size


def best_grid(count: int, threads: int, processors: int, resident: Callable[[int], int]) -> launch.LaunchGrid:
    """For `count` calls that can each keep so many threads busy: the fewest rounds, and then the smallest teams."""

    def rounds(grid: launch.LaunchGrid) -> tuple[float, int]:
        at_once = min(grid.blocks, resident(grid.threads)) * grid.threads // grid.team
        slowing = _ACROSS_BLOCKS if grid.is_cooperative else 1
        return math.ceil(count / at_once) * math.ceil(threads / grid.team) * slowing, grid.team

    return min(launch.grids(count, processors, resident), key=rounds)


def launch_together(calls: Sequence[KernelCall], description: str = "", progress: bool | None = False) -> None:
    """Calls of one kernel with the same number of turns, on the current device."""
    import cupy

    first, transfer, stride = calls[0], _Transfer(calls), kernels().most_words
    assert all((call.name, call.turns) == (first.name, first.turns) for call in calls)
    source = cuda_source(first.model_source, first.name)
    transfer.upload()
    words, on_device = np.zeros((len(calls), stride), np.int64), cupy.empty((len(calls), stride), np.int64)
    for number, call in enumerate(calls):
        filled = packed(call, on_device.data.ptr + 8 * stride * number, transfer.address)
        words[number, : len(filled)] = filled
    on_device[...] = cupy.asarray(words)

    grid = best_grid(len(calls), first.threads, *launch.capacity(source, "take_turns", cupy.cuda.Device().id))
    done, allowance = 0, Allowance(1)
    with progress_bar(first.turns, description, progress) as bar:
        while done < first.turns:
            turns = min(allowance.steps, first.turns - done)
            with allowance.timing(turns):
                span = map(np.int64, (stride, done, done + turns))
                launch.launch_on(grid, source, "take_turns", len(calls), on_device, *span)
                cupy.cuda.get_current_stream().synchronize()
            stop_if_cancelled()
            done += turns
            bar.update(turns)
    transfer.download()


def finished(task: Task[None]) -> None:
    """Each of its calls gets the whole device."""
    for call in task:
        launch_together([call])


def finished_together(tasks: Sequence[Task[Result]], workers: Workers, description: str) -> list[Result]:
    """In batches that fit the memory. The `workers` do what lies between two calls of a task."""
    results: dict[int, Result] = {}

    def next_call(number: int) -> KernelCall | None:
        try:
            return next(tasks[number])
        except StopIteration as end:
            results[number] = end.value
            return None

    def next_calls(numbers: Sequence[int]) -> dict[int, KernelCall]:
        return {k: call for k, call in zip(numbers, workers.in_order(next_call, numbers), strict=True) if call}

    begun = 0
    while begun < len(tasks):
        calls = next_calls([begun])
        end = begun + _batch_size(_Transfer(calls.values()).size, len(tasks) - begun)
        calls |= next_calls(range(begun + 1, end))
        while calls:
            with within_device_memory(f"a batch of {len(calls):,} runs", CURE):
                launch_together(list(calls.values()), description, workers.progress)
            calls = next_calls(list(calls))
        begun = end
    return [results[number] for number in range(len(tasks))]


def _batch_size(words: int, count: int) -> int:
    """Of equal batches, for `count` runs that take so many words each."""
    needed = 8 * (words + kernels().most_words)
    room = min(DEVICE_SHARE * require_device_memory(needed, "one run", CURE), _HOST_SHARE * free_memory())
    return math.ceil(count / math.ceil(count / max(1, room // needed)))

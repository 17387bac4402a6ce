"""Launching generated CUDA kernels. This file is also the head of every module that is generated for CuPy."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

WARP = 32
# The kernels are compiled for at most this many threads to a block, and two such blocks to a multiprocessor.
THREADS = 256
# That leaves a thread 128 registers.
OPTIONS = ("-std=c++17", "--maxrregcount=128")
# Loops count in 32 bits, and their last stride may carry them this far past the end of an array.
LONGEST = 2**31 - 2**24
# A grid holds no more teams than this. Each then takes several samples in turn.
MOST_TEAMS = 2**13


class Kernels(NamedTuple):
    source: str
    # The members of the source's `struct Data`. A pointer stands as the type of its elements, in a list.
    members: dict[str, Any]
    # The members that are tables. An evaluation reads only a few of their rows.
    tables: list[str]
    # For each function: the name, type and rank of what it takes before the data.
    arguments: dict[str, list[tuple[str, Any, int]]]


class LaunchGrid(NamedTuple):
    """So many blocks of so many threads, of which each `team` in a row works on one sample at a time."""

    blocks: int
    threads: int
    team: int

    @property
    def is_cooperative(self) -> bool:
        """Blocks can wait for one another only if the driver promises to run them all at once."""
        return self.team > self.threads


def grids(count: int, processors: int, resident: Callable[[int], int]) -> Iterator[LaunchGrid]:
    """The ways to run `count` samples. The device runs `resident(threads)` blocks of that size at once."""
    teams = min(count, MOST_TEAMS)
    # A multiprocessor holds few blocks, however small. So warps share one, as long as each multiprocessor gets two.
    packed = max(n for n in (1, 2, 4) if n == 1 or teams >= 2 * n * processors)
    yield LaunchGrid(math.ceil(teams / packed), packed * WARP, WARP)
    for threads in (2 * WARP, 4 * WARP, THREADS):
        yield LaunchGrid(teams, threads, threads)
    for blocks in range(2, resident(THREADS) + 1):
        yield LaunchGrid(blocks * min(teams, resident(THREADS) // blocks), THREADS, blocks * THREADS)


def waiting(team: int) -> int:
    """What the barriers of one evaluation cost, in the numbers that each thread could have read meanwhile.

    These are estimates. One unit is about 30 ns, an evaluation has some ten to twenty barriers, and one across blocks
    takes a microsecond. tests/benchmarks/test_gpu_speed.py sets the grid that they choose against the others.
    """
    if team == WARP:
        return 60
    if team <= THREADS:
        return 80 + 10 * team // WARP
    return 600 + team // THREADS


def fastest_grid(count: int, numbers: int, processors: int, resident: Callable[[int], int]) -> LaunchGrid:
    """For samples whose evaluation reads so many numbers. Those that do not fit at once come in further waves."""

    def time(grid: LaunchGrid) -> float:
        at_once = min(grid.blocks, resident(grid.threads)) * grid.threads // grid.team
        return math.ceil(count / at_once) * (numbers / grid.team + waiting(grid.team))

    return min(grids(count, processors, resident), key=time)


@functools.cache
def compiled(source: str, name: str, is_cooperative: bool = False) -> Any:
    """A kernel for any device. CuPy compiles a source once, for both kinds of launch, and keeps it on disk."""
    import cupy

    return cupy.RawKernel(source, name, OPTIONS, enable_cooperative_groups=is_cooperative)


def capacity(source: str, name: str, device: int) -> tuple[int, Callable[[int], int]]:
    """The multiprocessors of the current `device`, and how many blocks of so many threads it runs at once.

    Its driver knows that from the registers that the kernel takes.
    """
    import cupy

    # A new thread has no context to ask the driver in, until it uses the device.
    processors = cupy.cuda.Device(device).use().attributes["MultiProcessorCount"]
    function = compiled(source, name).kernel.ptr

    @functools.cache
    def resident(threads: int) -> int:
        return processors * cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0)

    return processors, resident


@functools.lru_cache(maxsize=1024)
def planned(source: str, name: str, count: int, numbers: int, device: int) -> LaunchGrid:
    return fastest_grid(count, numbers, *capacity(source, name, device))


def launch_teams(source: str, name: str, count: int, numbers: int, *arguments: Any) -> None:
    """On the current device, with the grid that suits samples of so many `numbers`."""
    import cupy

    launch_on(planned(source, name, count, numbers, cupy.cuda.Device().id), source, name, count, *arguments)


def launch_on(grid: LaunchGrid, source: str, name: str, count: int, *arguments: Any) -> None:
    """The kernel takes `count`, the size of a team and `meeting`, and then the `arguments`."""
    import cupy

    meeting = (cupy.zeros if grid.is_cooperative else cupy.empty)(grid.blocks * grid.threads, np.uint64)
    kernel = compiled(source, name, grid.is_cooperative)
    kernel((grid.blocks,), (grid.threads,), (np.int32(count), np.int32(grid.team), meeting, *arguments))


class Samples:
    """The data of one or more samples. `rows` holds the members of each one's `Data`.

    Their kernels run on the device that was current at their set-up, whichever is current later.
    """

    def __init__(self, kernels: Kernels, rows: Sequence[Sequence[Any]]) -> None:
        self.kernels, self.rows = kernels, rows
        self._first = dict(zip(kernels.members, rows[0], strict=True))
        self.device = self._first["scratch"].device

    @functools.cached_property
    def _table(self) -> Any:
        import cupy

        kinds = {name: np.uint64 if isinstance(kind, list) else kind for name, kind in self.kernels.members.items()}
        table = np.zeros(len(self.rows), np.dtype(list(kinds.items()), align=True))
        for column, (name, kind) in enumerate(self.kernels.members.items()):
            values = [row[column] for row in self.rows]
            if isinstance(kind, list):
                table[name] = [self._checked(name, array, kind[0]).data.ptr for array in values]
            else:
                table[name] = [float(value) for value in values]
        return cupy.asarray(table.view(np.uint8))

    @functools.cached_property
    def _numbers(self) -> int:
        """About how many one evaluation reads: all its data, and ten vectors of the scheme."""
        arrays = [name for name, kind in self.kernels.members.items() if isinstance(kind, list)]
        sizes = [self._first[name].size for name in arrays if name not in self.kernels.tables]
        return sum(sizes) + 10 * self._first["sites"]

    def launch(self, function: str, *values: Any) -> None:
        """An array has one more axis in front if each sample has its own. CuPy checks nothing, so this does."""
        count, passed = len(self.rows), []
        for (name, kind, rank), value in zip(self.kernels.arguments[function], values, strict=True):
            if not rank:
                passed.append(kind(value))
                continue
            shape = self._checked(name, value, kind).shape
            if len(shape) < rank or shape[:-rank] not in ((), (count,)):
                raise ValueError(f"`{name}` has the shape {shape}, but needs {rank} axes for each of {count} samples.")
            check_lengths(*shape)
            stride = value.size // count if len(shape) > rank else 0
            passed += [value, np.int64(stride), *map(np.int32, shape[-rank:])]
        with self.device:
            launch_teams(self.kernels.source, f"launch_{function}", count, self._numbers, self._table, *passed)

    def _checked(self, name: str, array: Any, kind: Any) -> Any:
        import cupy

        if not isinstance(array, cupy.ndarray) or array.dtype != kind or not array.flags.c_contiguous:
            raise TypeError(f"`{name}` must be a C-contiguous CuPy array of {np.dtype(kind)}.")
        if array.size and array.device.id != self.device.id:
            raise ValueError(
                f"`{name}` is on GPU {array.device.id}, but `setup` was called on GPU {self.device.id}. Make all "
                f"arrays, and call `setup`, inside `with cupy.cuda.Device({self.device.id}):`."
            )
        return array


def check_lengths(*lengths: int) -> None:
    if max(lengths) > LONGEST:
        raise MemoryError(f"an array of one sample has {max(lengths):,} entries, and a kernel's limit is {LONGEST:,}")


def together(datas: Sequence[tuple[Samples]]) -> tuple[Samples]:
    """Several results of `setup`, of the same sizes, as one batch. The samples take consecutive random streams."""
    return (Samples(datas[0][0].kernels, [row for (samples,) in datas for row in samples.rows]),)

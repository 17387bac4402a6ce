"""Launching generated CUDA kernels. This file is also the head of every module that is generated for CuPy."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# The kernels are compiled for at most this many threads to a block, and two such blocks to a multiprocessor.
THREADS = 256
# The barriers of one evaluation across the whole grid take about as long as a block needs to read so many numbers.
BARRIERS = 100_000
# That leaves a thread 128 registers. If CuPy links a module from parts, its functions must be told so too.
OPTIONS = ("-std=c++17", "--maxrregcount=128")


class Kernels(NamedTuple):
    source: str
    # The members of the source's `struct Data`. A pointer stands as the type of its elements, in a list.
    members: dict[str, Any]
    # For each function: the name, type and rank of what it takes before the data.
    arguments: dict[str, list[tuple[str, Any, int]]]


@functools.cache
def compiled(source: str, is_cooperative: bool, device: int) -> Any:
    """CuPy keeps the machine code on disk, so a second process compiles nothing."""
    import cupy

    return cupy.RawModule(code=source, options=OPTIONS, enable_cooperative_groups=is_cooperative)


class Samples:
    """The data of one or more samples on the device. `rows` holds the members of each one's `Data`."""

    def __init__(self, kernels: Kernels, rows: Sequence[Sequence[Any]]) -> None:
        self.kernels, self.rows = kernels, rows

    @functools.cached_property
    def _table(self) -> Any:
        import cupy

        kinds = {name: np.uint64 if isinstance(kind, list) else kind for name, kind in self.kernels.members.items()}
        table = np.zeros(len(self.rows), np.dtype(list(kinds.items()), align=True))
        for column, (name, kind) in enumerate(self.kernels.members.items()):
            values = [row[column] for row in self.rows]
            if isinstance(kind, list):
                table[name] = [_checked(name, array, kind[0]).data.ptr for array in values]
            else:
                table[name] = [float(value) for value in values]
        return cupy.asarray(table.view(np.uint8))

    @functools.cached_property
    def _plan(self) -> tuple[Any, int, int, bool, Any]:
        """The module, blocks, threads, whether they all share each sample, and room for the warps' partial sums."""
        import cupy

        members, device = dict(zip(self.kernels.members, self.rows[0], strict=True)), cupy.cuda.Device()
        processors, count = device.attributes["MultiProcessorCount"], len(self.rows)
        sizes = [members[name].size for name, kind in self.kernels.members.items() if isinstance(kind, list)]
        numbers = sum(sizes) + 10 * members["sites"]
        if is_whole := count * (numbers / processors + BARRIERS) < numbers:
            blocks, threads = 2 * processors, THREADS
        else:  # about four entries of the longest loop to a thread
            blocks, threads = count, min(THREADS, 32 * -(-max(members["sites"], members["room"] // 8) // 128))
        partial = cupy.empty(blocks * threads // 32, np.float64)
        return compiled(self.kernels.source, is_whole, device.id), blocks, threads, is_whole, partial

    def launch(self, function: str, *values: Any) -> None:
        """An array has one more axis in front if each sample has its own. CuPy checks nothing, so this does."""
        import cupy

        module, blocks, threads, is_whole, partial = self._plan
        count = len(self.rows)
        gate = cupy.zeros(1, np.uint64) if is_whole else cupy.empty(1, np.uint64)
        passed = [self._table, np.int32(count), np.int32(is_whole), partial, gate]
        for (name, kind, rank), value in zip(self.kernels.arguments[function], values, strict=True):
            if not rank:
                passed.append(kind(value))
                continue
            shape = _checked(name, value, kind).shape
            if len(shape) < rank or shape[:-rank] not in ((), (count,)) or max(shape) >= 2**31:
                raise ValueError(f"`{name}` has the shape {shape}, but needs {rank} axes for each of {count} samples.")
            stride = value.size // count if len(shape) > rank else 0
            passed += [value, np.int64(stride), *map(np.int32, shape[-rank:])]
        module.get_function(f"launch_{function}")((blocks,), (threads,), tuple(passed))


def _checked(name: str, array: Any, kind: Any) -> Any:
    if not hasattr(array, "__cuda_array_interface__") or array.dtype != kind or not array.flags.c_contiguous:
        raise TypeError(f"`{name}` must be a C-contiguous CuPy array of {np.dtype(kind)}.")
    return array


def together(datas: Sequence[tuple[Samples]]) -> tuple[Samples]:
    """Several results of `setup`, of the same sizes, as one batch. The samples take consecutive random streams."""
    return (Samples(datas[0][0].kernels, [row for (samples,) in datas for row in samples.rows]),)

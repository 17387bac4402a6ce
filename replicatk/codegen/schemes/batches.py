"""Many samples on a GPU, in batches that fit its memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Sizes
from replicatk.codegen.kernel import Kernel
from replicatk.codegen.printers.cuda.source import CudaPrinter
from replicatk.codegen.schemes.refinement import with_checkpoints
from replicatk.codegen.schemes.runs import numbers_of_run
from replicatk.runtime.device import (
    is_out_of_memory,
    release_idle_memory,
    require_device_memory,
    within_device_memory,
)
from replicatk.runtime.progress import Bar, Share
from replicatk.semantics.parameters import Values

# More samples than this fill any GPU, and would only delay the first result.
_LARGEST_BATCH = 4096
# The rest of the free memory is left for the kernels' code, for gaps in CuPy's pool, and for other processes.
_SHARE = 0.8
# A run has a few dozen small arrays, and CuPy gives each at least 512 bytes.
_SMALL_ARRAYS = 40 * 512
# Parallel updates keep so many copies of the state, with their work space and their random numbers.
_SPIN_VECTORS = 12
SMALLER = "Use a smaller N, fewer output times, dtype='float32' with a fixed step, or backend='numba'."

Result = TypeVar("Result")


def bytes_of_sample(kernel: Kernel, values: Values, times: np.ndarray, shared: Iterable[sp.Symbol]) -> int:
    """What one sample of a simulation takes on the device, but for its histories and the disorder that all share."""
    program, sizes = kernel.program, Sizes(kernel.program, values)
    inputs = {array for arrays in program.inputs.values() for array in arrays}
    own = (inputs | set(program.data)) - {array for symbol in shared for array in program.inputs.get(symbol, ())}
    scratch = max(sizes.numbers_in(CudaPrinter(program).temporaries(f)) for f in program.functions.values())
    if program.control is None:
        work = _SPIN_VECTORS * sizes.size
    else:  # with its start and its end
        rows = len(with_checkpoints(times, sizes.observed_size) if program.loop is None else times)
        work = numbers_of_run(sizes, rows) + 2 * sizes.size
    return kernel.dtype.itemsize * (sizes.numbers_in(own) + scratch + work) + _SMALL_ARRAYS


def in_batches(
    compute: Callable[[range, Share], Sequence[Result]], count: int, bar: Bar, sample_bytes: int, cure: str = SMALLER
) -> Iterator[Result]:
    """The results of `count` samples in order, each of which is known to take `sample_bytes` on the device.

    A batch that runs out of memory all the same, as when a history grows, is halved.
    """
    free = require_device_memory(sample_bytes, "one sample", cure)
    most = max(1, min(int(_SHARE * free / max(sample_bytes, 1)), _LARGEST_BATCH))
    # Equal batches, since a small last one would leave the device idle.
    size = math.ceil(count / math.ceil(count / most)) if count else 0
    done, has_run_out = 0, False
    while numbers := range(done, min(done + size, count)):
        if has_run_out:  # the driver loads kernels and their stacks outside CuPy's pool
            release_idle_memory()
        share = Share(bar, len(numbers))
        with within_device_memory("one sample", cure):
            try:
                results = compute(numbers, share)
            except Exception as error:
                if not is_out_of_memory(error) or (has_run_out and len(numbers) == 1):
                    raise
                share.reach(0)
                size, has_run_out = max(1, len(numbers) // 2), True
                continue
        done += len(numbers)
        yield from results

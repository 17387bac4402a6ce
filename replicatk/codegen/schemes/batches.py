"""Many trajectories on a GPU, in batches that fit its memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from replicatk.errors import TooLarge
from replicatk.runtime.progress import Bar, Share

# More samples than this fill any GPU, and would only delay the first result.
_LARGEST_BATCH = 4096

Result = TypeVar("Result")


def in_batches(compute: Callable[[range, Share], Sequence[Result]], count: int, bar: Bar) -> Iterator[Result]:
    """The results of `count` trajectories in order. A batch that does not fit the device is halved."""
    import cupy

    done, size, is_full = 0, _LARGEST_BATCH, False
    while numbers := range(done, min(done + size, count)):
        if is_full:  # the driver loads kernels and their stacks outside CuPy's pool
            cupy.get_default_memory_pool().free_all_blocks()
        share = Share(bar, len(numbers))
        try:
            results = compute(numbers, share)
        except MemoryError as error:
            if len(numbers) == 1:
                raise TooLarge(
                    f"one sample does not fit the GPU's memory ({error}). Use a smaller N, dtype='float32' with a "
                    "fixed step, or backend='numba'."
                ) from error
            share.reach(0)
            size, is_full = len(numbers) // 2, True
            continue
        done += len(numbers)
        yield from results

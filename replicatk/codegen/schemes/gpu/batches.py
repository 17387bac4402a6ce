"""Many trajectories on a GPU, in batches that fit its memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.errors import TooLarge
from replicatk.runtime.progress import Bar, Share

# More samples than this fill any GPU, and would only delay the first result.
_LARGEST_BATCH = 4096


class Tasks(Protocol):
    """Trajectories to compute, by their numbers."""

    def start(self, number: int) -> tuple[Flow, Any]: ...

    def alone(self, flow: Flow, y: Any, number: int, share: Share) -> Trajectory: ...

    def together(self, flow: Flow, y: Any, numbers: list[int], share: Share) -> Sequence[Trajectory | None]:
        """None for each that must be run alone."""
        ...


def in_batches(tasks: Tasks, numbers: Sequence[int], may_join: bool, bar: Bar) -> Iterator[Trajectory]:
    """The trajectories in order. A batch that does not fit the device is halved."""
    import cupy

    done, size, is_full = 0, _LARGEST_BATCH if may_join else 1, False
    while chosen := numbers[done : done + size]:
        started: dict[int, tuple[Flow, Any]] = {}
        if is_full:  # the driver loads kernels and their stacks outside CuPy's pool
            cupy.get_default_memory_pool().free_all_blocks()
        try:
            for number in chosen:
                started[number] = tasks.start(number)
            found = _joined(tasks, started, bar) if may_join else {}
            for number in chosen:
                yield found.get(number) or tasks.alone(*started[number], number, Share(bar))
                done += 1
        except MemoryError as error:
            if len(chosen) == 1:
                raise TooLarge(
                    f"one sample does not fit the GPU's memory ({error}). Use a smaller N, dtype='float32' with a "
                    "fixed step, or backend='numba'."
                ) from error
            size, is_full = max(1, len(started) // 2), True


def _joined(tasks: Tasks, started: dict[int, tuple[Flow, Any]], bar: Bar) -> dict[int, Trajectory | None]:
    groups = defaultdict(list)
    found: dict[int, Trajectory | None] = {}
    for number, (flow, _) in started.items():
        groups[flow.kind].append(number)
    for numbers in groups.values():
        flows, states = zip(*(started[number] for number in numbers), strict=True)
        flow, share, finished = Flow.together(flows), Share(bar, len(numbers)), 0.0
        try:
            trajectories = tasks.together(flow, flow.xp.stack(states), numbers, share)
            finished = float(np.mean([trajectory is not None for trajectory in trajectories]))
        finally:
            share.reach(finished)
        found.update(zip(numbers, trajectories, strict=True))
    return found

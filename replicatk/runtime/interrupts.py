"""Keeping long runs within reach of Ctrl-C, which Python sees only between two calls and only on the main thread."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar

import numpy as np

# The seconds that one compiled call may take, and the most steps of the first.
_CALL, _FIRST_STEPS = 0.2, 1000
# A short call is timed poorly, so the next one has at most this many times its steps.
_MOST_GROWTH = 16
# In seconds. A coarse clock may give a call no time at all.
_SHORTEST_CALL = 1e-6

# One integer, which turns 1 once a thread's result is no longer wanted. It is an array so that kernels can read it too.
cancellation = ContextVar("cancellation", default=np.zeros(1, np.int64))  # noqa: B039


def stop_if_cancelled() -> None:
    if cancellation.get()[0]:
        raise CancelledError


class Allowance:
    """How many steps the next compiled call may take. It follows the clock, so no result may depend on it."""

    def __init__(self, first: int) -> None:
        self.steps = max(1, min(first, _FIRST_STEPS))

    @contextlib.contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        begun = time.perf_counter()
        yield
        seconds = max(time.perf_counter() - begun, _SHORTEST_CALL)
        fitting = int(steps * _CALL / seconds)
        most = max(self.steps, _MOST_GROWTH * steps)
        self.steps = max(1, min(fitting, most))

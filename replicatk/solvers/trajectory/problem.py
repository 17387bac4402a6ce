"""What `evolve` integrates: a closed system that is ready to run, at each of a series of depths."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from replicatk.codegen.kernel import Flow

# Sees (t, y, q) after each step, and raises if the state has become meaningless.
Check = Callable[[float, Any, Any], None]


class Instance(NamedTuple):
    flow: Flow
    y: Any
    check: Check = lambda t, y, q: None


class Problem(NamedTuple):
    method: str
    # Increasing. There is only one if the equations are exact, or if the user chose the closure.
    depths: Sequence[int]
    at_depth: Callable[[int], Instance]


def growing(first: int, last: int) -> list[int]:
    """Depths that grow by half, so that two agree only if the first is already accurate."""
    depths = [last]
    while depths[-1] * 2 // 3 >= max(1, min(first, last // 2)):
        depths.append(depths[-1] * 2 // 3)
    return depths[::-1]

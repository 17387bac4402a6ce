"""What a run may cost, and its refusal as soon as its growth shows that it would cost more."""

import math

import numpy as np

from replicatk.errors import TooLarge
from replicatk.runtime.memory import free_memory

# The work is counted in numbers that are read, so that no clock decides a result. One core reads about this many in a
# second, and the Python around one evaluation of the rates takes as long as reading the second figure.
PER_SECOND, PER_EVALUATION = 3e9, 3e5
MAX_HOURS = 2
MAX_WORK = MAX_HOURS * 3600 * PER_SECOND
# Less work than this is over in a moment, and so few steps say little about how the rest grows.
_TRIFLE, _FEWEST_STEPS = PER_SECOND / 4, 8
# The work grows at most as the cube of the number of steps, and the memory as its square.
_STEEPEST = np.array([3, 2])


class Budget:
    """The work and the memory of one run, which stands for `runs` runs of `size` times its size."""

    def __init__(self, runs: float = 1, size: float = 1, cure: str = "") -> None:
        self.work, self.bytes = 0.0, 0.0
        self._runs, self._size, self._cure = runs, size, cure
        self._earlier = (0.0, 0.0)

    def review(self, step: int, steps: int, end: float) -> None:
        """At each power of 2, continue the growth since the last one to the end of the run."""
        if step & (step - 1):
            return
        (work, stored), self._earlier = self._earlier, (self.work, self.bytes)
        if step < _FEWEST_STEPS or self.work * self._runs * self._size < _TRIFLE:
            return
        spent = np.array([self.work * self._runs * self._size, self.bytes * self._size])
        powers = np.clip([_power(self.work, work), _power(self.bytes, stored)], 1, _STEEPEST)
        needs, limits = spent * (steps / step) ** powers, np.array([MAX_WORK, max(free_memory(), 1)])
        if (needs <= limits).all():
            return
        # The first steps show a slower growth than the later ones, so the advice assumes the steepest.
        reach = end * step / steps * ((limits / np.maximum(spent, 1)) ** (1 / _STEEPEST)).min()
        raise TooLarge(
            f"this theory would take at least {needs[0] / PER_SECOND / 3600:.2g} hours and {needs[1] / 1e9:.2g} GB "
            f"to reach t = {end:g}, and the limits are {MAX_HOURS} hours and the {limits[1] / 1e9:.2g} GB that are "
            f"free. A run to t = {reach / 2:.2g} would fit. {self._cure}"
        )


def _power(now: float, before: float) -> float:
    """Of the number of steps, which has doubled since `before`."""
    return math.log2(now / before) if before else 1

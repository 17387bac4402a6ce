"""What a run may cost, and its refusal as soon as its growth shows that it would cost more."""

import math

from replicatk.errors import TooLarge
from replicatk.runtime.memory import free_memory

# The work is counted in numbers that are read, so that no clock decides a result. One core reads about this many in a
# second, and the Python around one evaluation of the rates takes as long as reading the second figure.
PER_SECOND, PER_EVALUATION = 3e9, 3e5
MAX_HOURS = 2
MAX_WORK = MAX_HOURS * 3600 * PER_SECOND
# Less work than this is over in a moment, and says little about how the rest grows.
_TRIFLE = PER_SECOND / 4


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
        if step < 8 or self.work * self._runs * self._size < _TRIFLE:
            return
        powers = [_power(self.work, work, 3), _power(self.bytes, stored, 2)]
        needs = [self.work * self._runs * self._size, self.bytes * self._size]
        needs = [need * (steps / step) ** power for need, power in zip(needs, powers, strict=True)]
        check_affordable(needs, powers, end, self._cure)


def _power(now: float, before: float, most: int) -> float:
    return min(max(math.log2(now / before), 1), most) if before else 1


def check_affordable(needs: list[float], powers: list[float], end: float, cure: str) -> None:
    """`needs` are the work and the bytes, which grow with these powers of the last time."""
    limits = [MAX_WORK, max(free_memory(), 1)]
    shares = [(limit / need) ** (1 / power) for need, power, limit in zip(needs, powers, limits, strict=True) if need]
    if min(shares, default=1) >= 1:
        return
    raise TooLarge(
        f"this theory would take about {needs[0] / PER_SECOND / 3600:.2g} hours and {needs[1] / 1e9:.2g} GB "
        f"to reach t = {end:g}, and the limits are {MAX_HOURS} hours and the {limits[1] / 1e9:.2g} GB that are free. "
        f"A run to t = {end * min(shares) / 2:.2g} would fit. {cure}"
    )

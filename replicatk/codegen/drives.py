"""Where the explicit time dependence of a model bends away from the straight line that a step assumes."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from replicatk.language.symbols import Declared, t
from replicatk.semantics.parameters import Values, exact, function_of_time

# A prime number of probes in each step, which no period divides.
_SHARES = np.linspace(0, 1, 18)


def _drives(expr: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that hold only time and parameters."""
    if not expr.has(t):
        return
    if isinstance(expr, sp.Expr) and not expr.atoms(Declared):
        yield expr
    else:
        for argument in expr.args:
            yield from _drives(argument)


class Drives:
    """They cost nothing beside a rate, so every step is probed, also between two reviews."""

    def __init__(self, rates: Sequence[sp.Expr], values: Values) -> None:
        found = dict.fromkeys(drive.xreplace(exact(values)) for rate in rates for drive in _drives(rate))
        self._functions = [function_of_time(drive, "the drive") for drive in found if drive.free_symbols == {t}]
        # The largest bend of each drive that a review has let pass at the present step.
        self._dt, self._passed = 0.0, np.zeros(len(self._functions))

    def _bends(self, starts: np.ndarray, dt: float) -> np.ndarray:
        """The distance from the chord, as (drive, step, probe). Rounding does not count."""
        times = starts[:, None] + dt * _SHARES
        values = np.nan_to_num([function(times) for function in self._functions], posinf=0, neginf=0)
        bends = np.abs(values - (1 - _SHARES) * values[..., :1] - _SHARES * values[..., -1:])
        return np.where(bends > 1e-12 * np.abs(values).max(axis=2, keepdims=True), bends, 0)

    def worst(self, time: float, dt: float) -> np.ndarray:
        """The time within a step at which each drive bends most."""
        if not self._functions:
            return np.empty(0)
        return time + dt * _SHARES[self._bends(np.array([time]), dt)[:, 0].argmax(axis=1)]

    def covered(self, time: float, dt: float, count: int) -> int:
        """How many of `count` steps the review of the first one vouches for."""
        if not self._functions:
            return count
        bends = self._bends(time + dt * np.arange(count), dt).max(axis=2)
        self._dt, self._passed = dt, np.maximum(self._passed * (dt == self._dt), bends[:, 0])
        return int(np.append((bends > 2 * self._passed[:, None]).any(axis=0), True).argmax())

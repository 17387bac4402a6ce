"""Where the explicit time dependence of a model bends away from the straight line that a step assumes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sympy as sp

from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import Declared, declared, t
from replicatk.semantics.parameters import Values, exact, function_of_time, pattern_count

# A prime number of probes in each step, which no period divides.
SHARES = np.linspace(0, 1, 18)


def drives_in(rates: Sequence[sp.Expr]) -> list[sp.Expr]:
    return list(dict.fromkeys(drive for rate in rates for drive in _drives(rate)))


def _drives(expr: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that hold only time, parameters and indices."""
    if not expr.has(t):
        return
    if (
        isinstance(expr, sp.Expr)
        and not expr.has(Leaf, CyclicDelta)
        and all(isinstance(x, Index) for x in expr.atoms(Declared))
    ):
        yield expr
    else:
        for argument in expr.args:
            yield from _drives(argument)


def _members(drive: sp.Expr, values: Values) -> Callable[[np.ndarray], np.ndarray]:
    """The drive at an array of times, with a first axis for the values of its indices."""
    indices = declared(Index, drive)
    if not indices:
        single = function_of_time(drive, "the drive")
        return lambda times: single(times)[None]
    places = np.indices([pattern_count(index.period, values) for index in indices]).reshape(len(indices), -1, 1, 1)
    plain = {index: sp.Dummy(integer=True) for index in indices}
    written = drive.replace(Position, sp.Mod).xreplace(plain)
    function = sp.lambdify([t, *plain.values()], written, ["scipy", "numpy"])
    return np.errstate(all="ignore")(
        lambda times: np.real(function(times, *places.astype(float))) + 0 * places[0] * times
    )


class Drives:
    """They cost nothing beside a rate, so every step is probed, also between two reviews."""

    def __init__(self, rates: Sequence[sp.Expr], values: Values) -> None:
        found = dict.fromkeys(drive.xreplace(exact(values)) for drive in drives_in(rates))
        known = (x for x in found if x.has(t) and all(y == t or isinstance(y, Index) for y in x.free_symbols))
        self._functions = [_members(drive, values) for drive in known]
        # The largest bend of each drive that a review has let pass at the present step.
        self._dt, self._passed = 0.0, np.zeros(len(self._functions))

    def _bends(self, starts: np.ndarray, dt: float) -> np.ndarray:
        """The distance from the chord, as (drive, step, probe). Rounding does not count."""
        times = starts[:, None] + dt * SHARES
        found = []
        for values in (np.nan_to_num(function(times), posinf=0, neginf=0) for function in self._functions):
            bends = np.abs(values - (1 - SHARES) * values[..., :1] - SHARES * values[..., -1:])
            found.append(np.where(bends > 1e-12 * np.abs(values).max(axis=2, keepdims=True), bends, 0).max(axis=0))
        return np.array(found)

    def worst(self, time: float, dt: float) -> np.ndarray:
        """The time within a step at which each drive bends most."""
        if not self._functions:
            return np.empty(0)
        return time + dt * SHARES[self._bends(np.array([time]), dt)[:, 0].argmax(axis=1)]

    def covered(self, time: float, dt: float, count: int) -> int:
        """How many of `count` steps the review of the first one vouches for."""
        if not self._functions:
            return count
        bends = self._bends(time + dt * np.arange(count), dt).max(axis=2)
        self._dt, self._passed = dt, np.maximum(self._passed * (dt == self._dt), bends[:, 0])
        return int(np.append((bends > 2 * self._passed[:, None]).any(axis=0), True).argmax())

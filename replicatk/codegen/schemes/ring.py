"""The history of a memory at a fixed step: a ring of recent values, and decaying modes for all that is older."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replicatk.codegen.schemes.weighting import Weighting
from replicatk.numerics.integrator.remembering import WHOLE
from replicatk.runtime.memory import require_memory

# The share of a kernel's mass that the modes of a ring may misplace.
_MISFIT = 1e-11
_SHORTEST_RING = 128
# The slowest mode decays by this share over all ages, and the fastest has fallen by e to this power, which is below
# rounding, at the end of the ring.
_SLOWEST_DECAY, _FASTEST_DECAY = 0.02, 40
# The number of modes for each factor e between those two rates.
_MODE_DENSITY = 3.5
# The modes are fitted at so many ages. Neighbouring modes are all but dependent, so directions below rounding are cut.
_FITTED_AGES, _SINGULAR = 600, 1e-14
# The misfit is summed over so many ages at a time, which bounds the memory that it takes.
_BLOCK = 8192


class Ring(NamedTuple):
    """What the generated function `remember` takes: `length` weights by age, then those of the decaying modes."""

    length: int
    weights: np.ndarray


def ring(kernels: Sequence[Weighting], sizes: Sequence[int], dt: float, rule: str) -> Ring:
    """The weights for each of the `sizes[k]` signals under the k-th kernel, by one of four rules.

    "held" keeps a signal constant over its step. "before" does too, but leaves out the newest step's weight and
    shifts the others by one. "linear" interpolates it, and extrapolates over the step ahead. "centred" takes each
    value for the middle of its step, and interpolates between those.
    """
    parts = [_ring(kernel, dt, rule, 0) for kernel in kernels]
    length = max(part.length for part in parts)
    parts = [_ring(kernel, dt, rule, length) for kernel in kernels]
    width = max(part.weights.shape[1] for part in parts)
    require_memory(5 * sum(sizes) * width, "the history of the memories", "Use a longer step or a shorter kernel.")
    padded = [np.pad(part.weights, [(0, 0), (0, width - part.weights.shape[1])]) for part in parts]
    return Ring(length, np.ascontiguousarray(np.repeat(np.stack(padded, axis=1), sizes, axis=1)))


@functools.lru_cache(maxsize=16)
def _ring(kernel: Weighting, dt: float, rule: str, length: int) -> Ring:
    """With the given length, or the shortest after which a few exponentials follow the weights."""
    table = _by_age(kernel, dt, rule)
    count = table.shape[1]
    doublings = (_SHORTEST_RING * 2**k for k in itertools.count())
    for tried in [length] if length else doublings:
        if tried >= count / (1 if length else 2):
            size = length or count
            return Ring(size, np.pad(table, [(0, 1), (0, size - count)]))
        modes, misfit = _modes(table[:, tried:], tried)
        if length or misfit <= _MISFIT * kernel.mass:
            break
    return Ring(tried, np.hstack([np.pad(table[:, :tried], [(0, 1), (0, 0)]), modes]))


def _by_age(kernel: Weighting, dt: float, rule: str) -> np.ndarray:
    # A kernel that outlasts the run is known only up to its end, and modes could not follow a drop there.
    count = max(3, min(math.ceil(kernel.window / dt) + 3, math.floor(kernel.end / dt)))
    require_memory(100 * count, "the weights of a memory kernel", "Use a longer step or a shorter run.")
    lags, weights, bins = kernel.rule(dt * np.arange(count + 1))
    if rule == "centred":
        ages, beyond = np.divmod(np.maximum(lags / dt - 0.5, 0), 1)
        shares = np.bincount(
            np.append(ages, ages + 1).astype(int), np.append(1 - beyond, beyond) * np.tile(weights, 2), count
        )
        return np.stack([shares[: count - 1], np.zeros(count - 1)])
    if rule != "before":
        # A delay of whole steps has arrived when the next step begins.
        bins = bins - ((lags / dt - bins <= WHOLE) & (bins > 0))
    masses = np.bincount(bins, weights, count)
    if rule != "linear":
        return np.stack([masses[int(rule == "before") :][: count - 1], np.zeros(count - 1)])
    # Each bin's mass is shared between the values at its older and its newer end.
    older = np.bincount(bins, weights * (lags / dt - bins), count)
    newer = masses - older
    table = np.stack([older[:-1] + newer[1:], -newer[1:]])
    table[0, :2] += newer[0] * np.array([2, -1])
    table[1, 0] -= newer[0]
    return table


def _modes(tail: np.ndarray, start: int) -> tuple[np.ndarray, float]:
    """Least squares with fixed decay rates, spread evenly in their logarithm. The misfit is summed over all ages."""
    count = tail.shape[1]
    spread = _FASTEST_DECAY / _SLOWEST_DECAY * (count + start) / start
    rates = np.geomspace(
        _SLOWEST_DECAY / (count + start), _FASTEST_DECAY / start, int(_MODE_DENSITY * math.log(spread))
    )

    def sampled(points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ages = np.unique(np.geomspace(start, start + count - 1, points).round().astype(int)) - start
        shares = np.diff(ages, append=ages[-1] + 1)[:, None]
        return ages, np.exp(-ages[:, None] * rates) * shares, tail.T[ages] * shares

    _, basis, wanted = sampled(_FITTED_AGES)
    scales = np.linalg.norm(basis, axis=0)
    amplitudes = np.linalg.lstsq(basis / scales, wanted, rcond=_SINGULAR)[0] / scales[:, None]
    misfit = 0.0
    for first in range(0, count, _BLOCK):
        ages = np.arange(first, min(first + _BLOCK, count))
        misfit += np.abs(np.exp(-ages[:, None] * rates) @ amplitudes - tail.T[ages]).sum()
    return np.vstack([amplitudes.T, np.exp(-rates)]), misfit

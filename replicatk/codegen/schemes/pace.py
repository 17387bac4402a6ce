"""How fast a noisy model changes near its present state, from a few evaluations of its rates."""

import math
from typing import Any

import numpy as np

from replicatk.codegen.flow import Flow, nonzero
from replicatk.codegen.printers.time_loops import INSIDE
from replicatk.codegen.schemes.drives import Drives

ITERATIONS = 4
# The relative size of a probe in double precision.
PROBE = 1e-6


def probes(flow: Flow) -> tuple[np.ndarray, np.ndarray]:
    """Fixed random signs, and weights under which each vector and hidden family counts alike, whatever its length."""
    sizes = [math.prod(shape) for shape in flow.shapes]
    return np.random.default_rng(0).choice([-1.0, 1.0], flow.size), np.repeat(np.array(sizes, float) ** -0.5, sizes)


class Pace:
    """The probes are the same on every backend and for every seed, and take nothing from the run's noise.

    Each sample of a batch is probed on its own, and the worst one counts.
    """

    def __init__(self, flow: Flow, buffers: dict[str, Any], reading: float, drives: Drives) -> None:
        self.flow, self.drives, xp = flow, drives, flow.xp
        sizes = [math.prod(shape) for shape in flow.shapes]
        signs, weights = probes(flow)
        self._nudge = PROBE if flow.dtype == np.float64 else 1e-3
        self._signs = flow.zeros(flow.size) + xp.asarray(signs, dtype=flow.dtype)
        self._directions: dict[bytes, Any] = {}
        self._weights = xp.asarray(weights)
        self._noisy = [slice(sum(sizes[:k]), sum(sizes[: k + 1])) for k in flow.program.noisy]
        # A memory moves at most as fast as its signal times the height of its kernel.
        self._gains = xp.ones(flow.size, dtype=flow.dtype)
        if count := sum(flow.memory_sizes):
            self._gains[-count:] = xp.max(abs(buffers["weights"][0, :, : buffers["length"]]), axis=1) / reading

    def _rates(self, time: float, y: Any, held: np.ndarray, fixed: Any = None) -> tuple[Any, Any]:
        q = self.flow.collect(time, y)
        if fixed is not None and held.any():
            q = self.flow.xp.where(self.flow.xp.asarray(held), fixed, q)
        return self.flow.rates(time, y, q) * self._gains, q

    def _length(self, vector: Any, place: slice = slice(None)) -> Any:
        return self.flow.norms(vector * self._weights[place])

    def _stretched(self, vector: Any, length: Any) -> Any:
        return self.flow.scaled(length / nonzero(self._length(vector)), vector)

    def fastest(self, time: float, y: Any, held: np.ndarray) -> float:
        """The spectral radius of the Jacobian, by a power iteration that goes on from one review to the next."""
        rate, q = self._rates(time, y, held)
        last = self._directions.get(held.tobytes())
        # Stiff directions are often few and lie along the state, where a random vector has almost no weight.
        direction = self._stretched(self._signs, 0.03) + self._stretched(y, 0.1)
        direction = direction if last is None else direction + last
        reach, growths = self._nudge * nonzero(self._length(y)), []
        for _ in range(ITERATIONS * (3 if last is None else 1)):
            direction = self._rates(time, y + self._stretched(direction, reach), held, q)[0] - rate
            growths.append(self._length(direction) / reach)
            if not 0 < (worst := _worst(growths[-1])) < math.inf:
                return worst
        self._directions[held.tobytes()] = self._stretched(direction, 1.0)
        return math.sqrt(_worst(growths[-1] * growths[-2]))  # two steps, because modes may come in rotating pairs

    def thermal(self, time: float, y: Any, dt: float) -> Any:
        """A move of the size that the noise of one step has."""
        move, amplitudes = self.flow.xp.zeros_like(y), self.flow.amplitudes(time + dt / 2, y)
        for k, place in enumerate(self._noisy):
            move[..., place] = self._signs[..., place] * amplitudes[..., k, None] * math.sqrt(dt)
        return move

    def typical(self, time: float, y: Any, dt: float, held: np.ndarray) -> float:
        """The rate that the noise of one step meets. It sees the jumps and bends that a Jacobian misses."""
        (rate, q), move = self._rates(time, y, held), self.thermal(time, y, dt)
        change, size = self._rates(time, y + move, held, q)[0] - rate, nonzero(self._length(move))
        return max(_worst(self._length(change[..., place], place) / size) for place in self._noisy)

    def ahead(self, time: float, y: Any, dt: float, held: np.ndarray) -> float:
        """The rate that the drift of the next few steps meets. A start may be calm only just where it lies."""
        rate, q = self._rates(time, y, held)
        change = self._rates(time, y + 4 * dt * rate, held, q)[0] - rate
        return _worst(self._length(change) / nonzero(4 * dt * self._length(rate)))

    def slip(self, time: float, y: Any, dt: float, switches: np.ndarray) -> float:
        """The relative error of one step from forces and temperatures that are not linear in time over it."""
        if self.flow.program.is_autonomous:
            return 0.0
        switches = np.concatenate([self.drives.worst(time, dt), switches])
        inside = (switches[(switches > time + 1e-6 * dt) & (switches < time + (1 - 1e-6) * dt)] - time) / dt
        shares = np.array([INSIDE, 1 - INSIDE, 0.382, *inside[:8]])  # no round share, which a period could divide
        none, size = np.zeros(0, bool), self._length(y) + self._length(self.thermal(time, y, dt))
        rates = [self._rates(time + share * dt, y, none)[0] for share in shares]
        heat = [self._length(self.thermal(time + (share - 0.5) * dt, y, dt)) ** 2 for share in shares]
        size = nonzero(size + dt * np.max([self._length(rate) for rate in rates], axis=0))
        errors = []
        for share, rate, heating in list(zip(shares, rates, heat, strict=True))[2:]:
            errors.append(dt * self._length(rate - float(1 - share) * rates[0] - float(share) * rates[1]) / size)
            errors.append(abs(heating - (1 - share) * heat[0] - share * heat[1]) / np.maximum(size**2, heating))
        # A step from a state of 0 has nothing to be measured against, so it need only be short.
        return float(np.fmax.reduce(errors * np.where(self._length(y), 1.0, min(1.0, dt)), axis=None, initial=0))


def _worst(rates: Any) -> float:
    return rates if isinstance(rates, float) else float(rates.max())

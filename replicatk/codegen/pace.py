"""How fast a noisy model changes near its present state, from a few evaluations of its rates."""

import math
from typing import Any

import numpy as np

from replicatk.codegen.drives import Drives
from replicatk.codegen.kernel import Flow
from replicatk.codegen.loops import INSIDE

_ITERATIONS = 4


class Pace:
    """The probes are the same on every backend and for every seed, and take nothing from the run's noise.

    A batch counts as one large system, whose fastest rate is that of its fastest sample.
    """

    def __init__(self, flow: Flow, buffers: dict[str, Any], reading: float, drives: Drives) -> None:
        self.flow, self.drives, xp = flow, drives, flow.xp
        sizes = [math.prod(shape) for shape in flow.shapes]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], flow.size)
        self._nudge = 1e-6 if flow.dtype == np.float64 else 1e-3
        self._signs = flow.zeros(flow.size) + xp.asarray(signs, dtype=flow.dtype)
        self._directions: dict[bytes, Any] = {}
        # Each vector and each family of hidden variables counts alike, whatever its length.
        self._weights = xp.asarray(np.repeat(np.array(sizes, float) ** -0.5, sizes))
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

    def _length(self, vector: Any, place: slice = slice(None)) -> float:
        vector = (vector * self._weights[place]).ravel()
        return math.sqrt(float(vector @ vector))

    def fastest(self, time: float, y: Any, held: np.ndarray) -> float:
        """The spectral radius of the Jacobian, by a power iteration that goes on from one review to the next."""
        rate, q = self._rates(time, y, held)
        last = self._directions.get(held.tobytes())
        # Stiff directions are often few and lie along the state, where a random vector has almost no weight.
        direction = 0.03 * self._signs / self._length(self._signs) + 0.1 * y / (self._length(y) or 1.0)
        direction = direction if last is None else direction + last
        reach, growths = self._nudge * (self._length(y) or 1.0), []
        for _ in range(_ITERATIONS * (3 if last is None else 1)):
            moved = self._rates(time, y + reach / self._length(direction) * direction, held, q)[0] - rate
            growths.append(self._length(moved) / reach)
            if not 0 < growths[-1] < math.inf:
                return growths[-1]
            direction = moved
        self._directions[held.tobytes()] = direction / self._length(direction)
        return math.sqrt(growths[-1] * growths[-2])  # two steps, because modes may come in rotating pairs

    def thermal(self, time: float, y: Any, dt: float) -> Any:
        """A move of the size that the noise of one step has."""
        move, amplitudes = self.flow.xp.zeros_like(y), self.flow.amplitudes(time + dt / 2, y)
        for k, place in enumerate(self._noisy):
            move[..., place] = self._signs[..., place] * amplitudes[..., k, None] * math.sqrt(dt)
        return move

    def typical(self, time: float, y: Any, dt: float, held: np.ndarray) -> float:
        """The rate that the noise of one step meets. It sees the jumps and bends that a Jacobian misses."""
        (rate, q), move = self._rates(time, y, held), self.thermal(time, y, dt)
        if not (size := self._length(move)):
            return 0.0
        change = self._rates(time, y + move, held, q)[0] - rate
        return max(self._length(change[..., place], place) for place in self._noisy) / size

    def ahead(self, time: float, y: Any, dt: float, held: np.ndarray) -> float:
        """The rate that the drift of the next few steps meets. A start may be calm only just where it lies."""
        rate, q = self._rates(time, y, held)
        size = 4 * dt * self._length(rate)
        return self._length(self._rates(time, y + 4 * dt * rate, held, q)[0] - rate) / size if size else 0.0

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
        size += dt * max(map(self._length, rates))
        errors = [0.0]
        for share, rate, heating in list(zip(shares, rates, heat, strict=True))[2:] if size else []:
            errors.append(dt * self._length(rate - float(1 - share) * rates[0] - float(share) * rates[1]) / size)
            errors.append(abs(heating - (1 - share) * heat[0] - share * heat[1]) / max(size**2, heating))
        # A step from a state of 0 has nothing to be measured against, so it need only be short.
        return max(errors) if self._length(y) else max(errors) * min(1.0, dt)

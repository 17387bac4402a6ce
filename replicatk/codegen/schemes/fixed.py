"""Driving the generated time loops: steps of a fixed length."""

import math
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Flow
from replicatk.codegen.lowering.program import operands
from replicatk.codegen.printers.time_loops import MARGINS, WORK
from replicatk.codegen.schemes.collocation import response
from replicatk.codegen.schemes.ring import arrival, ring
from replicatk.codegen.schemes.weighting import Weighting, weightings
from replicatk.errors import IntegrationError, InvalidInput
from replicatk.language import symbols
from replicatk.runtime.interrupts import Allowance
from replicatk.runtime.point import warn

# The most rows and numbers that one chunk records.
_ROWS, _RECORDED = 1024, 10**7
# The draws from here on give the noise between grid points.
BRIDGE = 2**47


class Stream(NamedTuple):
    """Which random numbers a trajectory gets."""

    key: int = 0
    sample: int = 0

    @classmethod
    def of(cls, seed: int, sample: int) -> "Stream":
        return cls(int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 1, sample)


def holding(held: np.ndarray) -> np.ndarray:
    """The argument `held` of a step: a row with 1 for each free scalar, and one for the values of the others."""
    return np.stack([1.0 - held, np.zeros(len(held))])


def _check_clock(flow: Flow, steps: float) -> None:
    """A rate that switches in time needs a t whose rounding stays well within one step."""
    most = 0.5 / MARGINS[flow.dtype.name][1]
    if steps <= most:
        return
    parts = (x for function in flow.program.functions.values() for s in function.body for x in operands(s))
    jumps = (x for part in parts for x in part.atoms(sp.Piecewise, sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.Mod))
    if any(jump.has(symbols.t) for jump in jumps):
        raise InvalidInput(
            f"the model switches in time, and after {most:.2g} steps {flow.dtype.name} rounds t too coarsely to place "
            "a switch. Leave `dtype` out, or take fewer steps."
        )


class FixedStep:
    """Steps on the grid k·dt, whatever the output times. A time between grid points is reached on the side."""

    advice = "Use a smaller `dt` or the default method; if that fails too, the model itself blows up."

    def __init__(self, flow: Flow, y: Any, dt: float, end: float, stream: Stream, rule: str, block: int = 1) -> None:
        _check_clock(flow, end / dt)
        self.flow, self.dt, self.end = flow, dt, end
        # The place on the grid, and the number of steps taken. They differ once the step has changed.
        self.t, self.index, self.steps = 0.0, 0, 0
        xp = flow.xp
        self.buffers: dict[str, Any] = {
            "y": flow.zeros(flow.size),
            "q": flow.zeros(flow.scalar_count),
            "held": xp.asarray(holding(np.zeros(flow.scalar_count, bool)), dtype=flow.dtype),
            "kick": flow.zeros(flow.size),
            "work": flow.zeros(len(WORK), -(-flow.size // 8) * 8),
            "block": block,
            **stream._asdict(),
        }
        self.y[...] = y
        self._may_record = "record" in flow.signatures
        self._allowance = Allowance(flow.backend.chunk // (flow.work * math.prod(flow.batch)))
        # For some steps, the shares of them after which the memories jump, each with that jump.
        self._arrivals: dict[int, list[tuple[float, Any]]] = {}
        if flow.memory_sizes:
            kernels = weightings(flow.program.memories, flow.values, end + 4 * block * dt)
            block, rule = self._readings(kernels, block, rule)
            length, weights = ring(kernels, flow.memory_sizes, block * dt, rule)
            self.buffers |= {"block": block, "length": length, "weights": xp.asarray(weights, dtype=flow.dtype)}
            self.buffers["history"] = flow.zeros(*weights.shape[1:])
            if flow.program.loop == "heun":
                self._find_arrivals(kernels)

    def _readings(self, kernels: list[Weighting], block: int, rule: str) -> tuple[int, str]:
        """After how many steps the history is read, which is at most `block`, and by which rule of `ring`."""
        return block, rule

    def _find_arrivals(self, kernels: list[Weighting]) -> None:
        """A signal starts with a jump, which a pure delay passes on. A step across that would be of first order."""
        flow, side = self.flow, self._copied()
        flow.run("kicks", side, index=0, draw=0, dt=self.dt)
        first_signals, row = side["history"][..., 0], 0
        moving = flow.size - sum(flow.memory_sizes)
        for kernel, size in zip(kernels, flow.memory_sizes, strict=True):
            for lag, mass in kernel.atoms.tolist():
                jump = flow.zeros(flow.size)
                jump[..., moving + row : moving + row + size] = mass * first_signals[..., row : row + size]
                step, share = arrival(lag, self.dt)
                self._arrivals.setdefault(step, []).append((share, jump))
            row += size

    @property
    def y(self) -> Any:
        return self.buffers["y"]

    def _place(self, times: Any) -> Any:
        """In steps. A grid point does not fall short of its number by rounding."""
        return times / self.dt * (1 + 1e-15) + 1e-9

    def _remaining(self, target: float) -> int:
        return math.floor(self._place(target)) - self.index

    def advance(self, target: float) -> None:
        """Take a chunk of steps, up to the last grid point that is not after `target`."""
        self._take(min(self._remaining(target), self._chunk()))
        self.t = self.index * self.dt if self._remaining(target) else target

    def record(self, times: np.ndarray) -> list[np.ndarray]:
        """Observe inside the generated loop, at the first few of `times`. Gives nothing if that does not pay."""
        flow, xp = self.flow, self.flow.xp
        if not self._may_record or len(times) < 2 or self._remaining(times[1]) >= (reach := self._reach()):
            return []
        if not all(self._is_on_grid(time, self.index + self._remaining(time)) for time in times[:2]):
            return []
        room = max(2, _RECORDED // flow.observed_size // math.prod(flow.batch))
        times = times[: min(_ROWS, self._allowance.steps, room)]
        stops = np.floor(self._place(times)).astype(np.int64)
        fits = (stops < self.index + reach) & (stops >= self.index) & self._is_on_grid(times, stops)
        if (count := len(fits) if fits.all() else int(fits.argmin())) < 2:
            return []
        before, records = self._copied(), flow.empty(count, flow.observed_size)
        arrays = {"stops": xp.asarray(stops[:count]), "times": xp.asarray(times[:count]), "records": records}
        with self._allowance.timing(int(stops[count - 1]) - self.index + count):
            flow.run("record", self.buffers, first=self.index, draw=self.steps, dt=self.dt, **arrays)
            is_finite = bool(xp.isfinite(self.y).all())
        if not is_finite:  # the ordinary way finds the step that failed
            self.buffers, self._may_record = before, False
            return []
        self._passed(int(stops[count - 1]) - self.index)
        self.t = float(times[count - 1])
        return [np.moveaxis(part, len(flow.batch), 0) for part in flow.observables(records)]

    def _is_on_grid(self, times: Any, indices: Any) -> Any:
        return times / self.dt - indices <= 1e-9 + 1e-15 * indices

    def _chunk(self) -> int:
        """A step in which a memory jumps is taken alone."""
        ahead = (max(1, step - self.index) for step in self._arrivals if step >= self.index)
        return min([self._allowance.steps, *ahead])

    def _reach(self) -> int:
        """One call of `record` takes fewer steps than this."""
        return self._chunk()

    def _passed(self, count: int) -> None:
        self.index, self.steps = self.index + count, self.steps + count

    def _copied(self) -> dict[str, Any]:
        changing = ("y", "q", "kick", "history", "chances", "substep", "tally", "matrices")
        return {name: value.copy() if name in changing else value for name, value in self.buffers.items()}

    def _take(self, count: int) -> None:
        """A step that fails is found by bisection."""
        size = count
        while size := min(size, count):
            before = self._copied()
            if self._stepped(size):
                count -= size
            elif size == 1:
                raise self._failure(self.index * self.dt)
            else:
                self.buffers, size = before, size // 2

    def _failure(self, time: float) -> Exception:
        return IntegrationError(f"the state turned NaN or infinite after t = {time:.6g}. {self.advice}", time)

    def _stepped(self, count: int) -> bool:
        with self._allowance.timing(count):
            if self.index in self._arrivals:
                self.flow.run("kicks", self.buffers, index=self.index, draw=self.steps, dt=self.dt)
                self._part_of_step(self.buffers, 1.0)
            else:
                self._run(count)
            is_finite = bool(self.flow.xp.isfinite(self.y).all())  # which also waits for a GPU
        self._passed(count * is_finite)
        return is_finite

    def _run(self, count: int) -> None:
        self.flow.run("advance", self.buffers, first=self.index, draw=self.steps, steps=count, dt=self.dt)

    def _step(self, buffers: dict[str, Any], start: float, dt: float) -> None:
        self.flow.run("step", buffers, start=start, dt=dt)

    def at(self, t: float) -> tuple[Any, Any]:
        y, share = self.y, float(t / self.dt - self.index)
        if not self._is_on_grid(t, self.index):
            side = self._copied()
            if "kicks" in self.flow.signatures:
                side["kick"] = self._part_of_kick(side, share)
            self._part_of_step(side, share)
            y = side["y"]
        return y, self.flow.collect(t, y)

    def _part_of_step(self, buffers: dict[str, Any], share: float) -> None:
        """A share of the coming step, whose kick is in the buffers, in pieces that end where a memory jumps."""
        arrivals = sorted(self._arrivals.get(self.index, []), key=lambda pair: pair[0])
        steady, reached = buffers["kick"] / share - sum(jump for _, jump in arrivals), 0.0
        for place, jump in [*(pair for pair in arrivals if pair[0] <= share), (share, 0)]:
            if place > reached:
                buffers["kick"][...] = (place - reached) * steady
                self._step(buffers, (self.index + reached) * self.dt, (place - reached) * self.dt)
            buffers["y"] += jump
            reached = place

    def _part_of_kick(self, side: dict[str, Any], share: float) -> Any:
        """The Brownian bridge through the coming step. The memories move in a straight line."""
        self.flow.run("kicks", side, index=self.index, draw=self.steps, dt=self.dt)
        kick = share * side["kick"]
        if self.flow.program.noisy:
            self.flow.run("kicks", side, index=self.index, draw=self.steps + BRIDGE, dt=self.dt)
            moving = self.flow.size - sum(self.flow.memory_sizes)
            kick[..., :moving] += math.sqrt(share * (1 - share)) * side["kick"][..., :moving]
        return kick


class Deterministic(FixedStep):
    """Euler's or Heun's method without noise."""

    def __init__(self, flow: Flow, y: Any, dt: float, end: float) -> None:
        super().__init__(flow, y, dt, end, Stream(), "held" if flow.program.loop == "euler" else "linear")
        fastest = 0.0
        if flow.scalar_count:
            fastest = -np.linalg.eigvals(response(flow, 0.0, y, flow.collect(0.0, y)).feedback).real.min()
        if fastest * dt > 2 * (1 + 1e-4):
            warn(
                f"this fixed step is unstable here: the model relaxes at the rate {fastest:.4g}, so dt must be below "
                f"{2 / fastest:.4g}. The result can be wrong without blowing up. The default method has no such limit.",
                stacklevel=2,
                category=UserWarning,
            )

"""Driving the generated time loops of discrete updates: those of spins, and maps."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow
from replicatk.codegen.lowering.program import operands
from replicatk.codegen.printers.time_loops import MARGINS, WORK
from replicatk.codegen.schemes.ring import ring
from replicatk.codegen.schemes.weighting import Weighting, weightings
from replicatk.errors import IntegrationError, InvalidInput
from replicatk.language import symbols
from replicatk.runtime.interrupts import Allowance

# The most rows and numbers that one chunk records.
_ROWS, _RECORDED = 1024, 10**7
# What rounding can take from a time that is counted in steps: a share of it, and a part of one step.
_RELATIVE_ROUNDING, _STEP_ROUNDING = 1e-15, 1e-9


class Stream(NamedTuple):
    """Which random numbers a trajectory gets."""

    key: int = 0
    sample: int = 0

    @classmethod
    def of(cls, seed: int, sample: int) -> "Stream":
        return cls(key_of(np.random.SeedSequence(seed)), sample)


def key_of(sequence: np.random.SeedSequence) -> int:
    """Of 63 bits, so that it is a signed integer on every backend."""
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def check_clock(flow: Flow, steps: float) -> None:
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


Times = TypeVar("Times", float, np.ndarray)


class FixedStep:
    """Updates at the times k·dt, whatever the output times. The state does not move between them."""

    advice = "Check the model and its parameters there."

    def __init__(
        self, flow: Flow, y: BackendArray, dt: float, end: float, stream: Stream, rule: str, block: int = 1
    ) -> None:
        check_clock(flow, end / dt)
        self.flow, self.dt, self.end = flow, dt, end
        self.t, self.index = 0.0, 0
        xp = flow.xp
        # The arguments of the generated time loop by name, which are arrays and numbers.
        self.buffers: dict[str, Any] = {
            "y": flow.zeros(flow.size),
            "q": flow.zeros(flow.scalar_count),
            "kick": flow.zeros(flow.size),
            "work": flow.zeros(len(WORK), -(-flow.size // 8) * 8),
            "block": block,
            **stream._asdict(),
        }
        self.y[...] = y
        self._may_record = "record" in flow.signatures
        self._allowance = Allowance(flow.backend.chunk // (flow.work * math.prod(flow.batch)))
        if flow.memory_sizes:
            kernels = weightings(flow.program.memories, flow.values, end + 4 * block * dt)
            block, rule = self._history_sampling(kernels, block, rule)
            length, weights = ring(kernels, flow.memory_sizes, block * dt, rule)
            self.buffers |= {"block": block, "length": length, "weights": xp.asarray(weights, dtype=flow.dtype)}
            self.buffers["history"] = flow.zeros(*weights.shape[1:])

    def _history_sampling(self, kernels: list[Weighting], block: int, rule: str) -> tuple[int, str]:
        """After how many steps the history is read, which is at most `block`, and by which rule of `ring`."""
        return block, rule

    @property
    def y(self) -> BackendArray:
        return self.buffers["y"]

    def _place(self, times: Times) -> Times:
        """In steps. A grid point does not fall short of its number by rounding."""
        return times / self.dt * (1 + _RELATIVE_ROUNDING) + _STEP_ROUNDING

    def _remaining(self, target: float) -> int:
        return math.floor(self._place(target)) - self.index

    def advance(self, target: float) -> None:
        """Take a chunk of steps, up to the last grid point that is not after `target`."""
        self._take(min(self._remaining(target), self._chunk()))
        self.t = self.index * self.dt if self._remaining(target) else target

    def record(self, times: np.ndarray) -> list[np.ndarray]:
        """Observe inside the generated loop, at the first few of `times`. Gives nothing if that does not pay."""
        flow, xp = self.flow, self.flow.xp
        if not self._may_record or len(times) < 2 or self._remaining(times[1]) >= (reach := self._chunk()):
            return []
        room = max(2, _RECORDED // flow.observed_size // math.prod(flow.batch))
        times = times[: min(_ROWS, self._allowance.steps, room)]
        stops = np.floor(self._place(times)).astype(np.int64)
        fits = (stops < self.index + reach) & (stops >= self.index)
        if (count := len(fits) if fits.all() else int(fits.argmin())) < 2:
            return []
        before, records = self._copied(), flow.empty(count, flow.observed_size)
        arrays = {"stops": xp.asarray(stops[:count]), "times": xp.asarray(times[:count]), "records": records}
        with self._allowance.timing(int(stops[count - 1]) - self.index + count):
            flow.run("record", self.buffers, first=self.index, **arrays)
            is_finite = bool(xp.isfinite(self.y).all())
        if not is_finite:  # the ordinary way finds the step that failed
            self.buffers, self._may_record = before, False
            return []
        self.index = int(stops[count - 1])
        self.t = float(times[count - 1])
        return [np.moveaxis(part, len(flow.batch), 0) for part in flow.observables(records)]

    def _chunk(self) -> int:
        """The most steps that one call takes."""
        return self._allowance.steps

    def _copied(self) -> dict[str, object]:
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
            self._run(count)
            is_finite = bool(self.flow.xp.isfinite(self.y).all())  # which also waits for a GPU
        self.index += count * is_finite
        return is_finite

    def _run(self, count: int) -> None:
        self.flow.run("advance", self.buffers, first=self.index, draw=self.index, steps=count, dt=self.dt)

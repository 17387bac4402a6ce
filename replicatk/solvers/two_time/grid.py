"""The times that the steps of a run must meet, and the steps between them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from replicatk.codegen.schemes.switches import resolving_times
from replicatk.codegen.schemes.weighting import Weighting, weightings
from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import t
from replicatk.runtime.memory import require_memory
from replicatk.semantics.parameters import Values
from replicatk.semantics.process import Process
from replicatk.semantics.system import Memory

# Two times are the same if they differ by less than this share of the run. Far above rounding, far below any step.
_SAME = 1e-11
# A switch closer to a knot than this many times that is left out, since the step between them would be all margin.
_LEAST_GAP = 100
# It keeps a whole number of steps from being rounded up to the next.
_COUNT_ROUNDING = 1e-9


class TimeGrid(NamedTuple):
    times: np.ndarray
    # The row of each output time.
    outputs: np.ndarray
    # How far inside a step its first and last rates are taken, so that a switch at its end belongs to the next.
    margin: float


class StepLimits(NamedTuple):
    """The longest step between each two edges."""

    edges: np.ndarray
    steps: np.ndarray

    @classmethod
    def even(cls, step: float, end: float, octaves: int = 0) -> "StepLimits":
        """With `octaves`, the start may get shorter steps than the rest: each half of what is left has its own."""
        edges = np.append(0, (end or 1.0) * 0.5 ** np.arange(octaves, -1, -1))
        return cls(edges, np.full(octaves + 1, float(step)))

    def shortened(self, time: float, length: float, step: float) -> "StepLimits":
        """With at most `step` for this stretch of time, and at most twice as much from each part to the next."""
        is_met = (self.edges[1:] > time) & (self.edges[:-1] < time + length)
        steps = np.where(is_met, np.minimum(self.steps, step), self.steps)
        growth = 2.0 ** np.arange(len(steps))
        return StepLimits(self.edges, np.minimum.accumulate(steps / growth) * growth)


@dataclass(frozen=True)
class Knots:
    """The output times, and those that resolve the drives and the corners of the kernels."""

    times: np.ndarray
    outputs: np.ndarray
    margin: float
    # For each variable that is a memory, by its number.
    kernels: dict[int, Weighting]

    @classmethod
    def of(cls, process: Process, values: Values, outputs: np.ndarray) -> "Knots":
        end, kernels = float(outputs[-1]), _kernels(process, values, float(outputs[-1]))
        if process.system.update == "parallel":
            return cls(np.arange(round(end) + 1.0), outputs.round().astype(int), 0.0, kernels)
        driven = [x for x in (*process.system.expressions, *(p.operand for p in process.products.values())) if x.has(t)]
        driven += [x for x in process.means.values() if x.has(t)]
        times = np.union1d(0.0, outputs)
        others = np.concatenate([resolving_times(driven, values, end), *(kernel.breaks for kernel in kernels.values())])
        for time in np.sort(others[(others > 0) & (others < end)]):
            place = np.searchsorted(times, time)
            if min(times[place] - time, time - times[place - 1]) > _LEAST_GAP * _SAME * end:
                times = np.insert(times, place, time)
        return cls(times, np.searchsorted(times, outputs), _SAME * end if driven or kernels else 0.0, kernels)

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def grid(self, longest: float | StepLimits, parts: int = 1) -> TimeGrid:
        """Steps of about `longest` or less, each cut into equal `parts`."""
        edges, steps = longest if isinstance(longest, StepLimits) else StepLimits.even(longest, self.end)
        passed = np.append(0, np.cumsum(np.diff(edges) / steps))  # the number of steps up to each edge
        at_knots = np.interp(self.times, edges, passed)
        counts = np.maximum(np.ceil(np.diff(at_knots) * (1 - _COUNT_ROUNDING)), 1)
        require_memory(100 * parts * counts.sum(), "keeping the steps", "Shorten the run, or take longer steps.")
        rows = np.append(0, np.cumsum(counts)).astype(int)
        times = np.interp(np.interp(np.arange(rows[-1] + 1), rows, at_knots), passed, edges)
        times[rows] = self.times
        cut = np.interp(np.arange(rows[-1] * parts + 1) / parts, np.arange(len(times)), times)
        return TimeGrid(cut, rows[self.outputs] * parts, self.margin)


def _kernels(process: Process, values: Values, end: float) -> dict[int, Weighting]:
    memories = {memory.variable: memory for memory in process.system.memories}
    memories |= {x.component: Memory(x, x, kernel, x) for x, kernel in process.kernels.items()}
    numbers = [number for number, variable in enumerate(process.variables) if variable in memories]
    found = weightings([memories[x] for x in process.variables if x in memories], values, end + 1)
    for kernel in found:
        if (kernel.atoms[:, 0] == 0).any() and process.system.update != "parallel":
            raise UnsupportedModel(
                f"the kernel `{kernel.kernel}` has a Dirac delta at the lag 0. Write that part without `rk.delayed`."
            )
    return dict(zip(numbers, found, strict=True))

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


class Grid(NamedTuple):
    times: np.ndarray
    # The row of each output time.
    outputs: np.ndarray
    # How far inside a step its first and last rates are taken, so that a switch at its end belongs to the next.
    margin: float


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
            if min(times[place] - time, time - times[place - 1]) > 100 * _SAME * end:
                times = np.insert(times, place, time)
        return cls(times, np.searchsorted(times, outputs), _SAME * end if driven or kernels else 0.0, kernels)

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def grid(self, longest: float, parts: int = 1) -> Grid:
        """Steps of at most `longest`, each cut into equal `parts`."""
        counts = np.ceil(np.diff(self.times) / longest * (1 - 1e-9)) * parts
        require_memory(100 * counts.sum(), "keeping the steps", "Shorten the run, or take longer steps.")
        rows = np.append(0, np.cumsum(counts)).astype(int)
        return Grid(np.interp(np.arange(rows[-1] + 1), rows, self.times), rows[self.outputs], self.margin)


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

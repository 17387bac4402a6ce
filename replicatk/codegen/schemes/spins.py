"""Driving the generated updates of discrete spins."""

import math

import numpy as np

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow
from replicatk.codegen.printers.glauber import MATRICES, SUBSTEP, TALLY
from replicatk.codegen.schemes.fixed import FixedStep, Stream
from replicatk.codegen.schemes.weighting import Weighting

# A history is read at least this often in a unit of time.
_HISTORY_SAMPLING_RATE = 64
# And as often as it takes no more than this many weights for each update, which cost about as much as the update.
_WEIGHTS_PER_UPDATE = 4
# Hidden variables see the spins anew after √(N/32) updates, and at most 16. Only a fast one is delayed by that, and
# by far less than the fluctuations of order 1/√N show.
_STRIDE_SCALE, _LONGEST_STRIDE = 32, 16
# With more hidden variables than this, their Jacobian costs more than the short explicit steps that it would spare.
_LARGEST_JACOBIAN = 512
# Errors count against at least this size. Otherwise the far tail of a pulse would be followed through 300 decades.
_NEGLIGIBLE = 1e-18


class _SpinUpdates(FixedStep):
    advice = "The field is NaN there, or a memory has blown up. Check the model and its parameters."


class ParallelUpdates(_SpinUpdates):
    """A step updates all spins."""

    def __init__(self, flow: Flow, y: BackendArray, end: float, stream: Stream) -> None:
        super().__init__(flow, y, 1.0, end, stream, "before")
        (sites,) = flow.shapes[0]
        self.buffers["chances"] = flow.xp.zeros((*flow.batch, -(-sites // 4) * 4))


class GlauberUpdates(_SpinUpdates):
    """A step updates one spin. `switches` are the times that no step of the hidden variables may pass over."""

    advice = (
        "The field is NaN there, a memory has blown up, or one changes too fast to be followed. Check the model and "
        "its parameters."
    )

    def __init__(self, flow: Flow, y: BackendArray, end: float, stream: Stream, switches: np.ndarray) -> None:
        (self._sites,) = flow.shapes[0]
        self._stride = max(1, min(math.isqrt(self._sites // _STRIDE_SCALE), _LONGEST_STRIDE))
        super().__init__(flow, y, 1 / self._sites, end, stream, "held", max(1, self._sites // _HISTORY_SAMPLING_RATE))
        self._may_record = flow.observed_size > 0
        scalars = flow.size - self._sites
        hidden = scalars - sum(flow.memory_sizes)
        size = hidden if hidden <= _LARGEST_JACOBIAN else 0
        self.buffers |= {
            "q": flow.zeros(flow.sum_count),
            # Two uniform numbers for each update of a sweep, and then its thresholds.
            "chances": flow.zeros(3 * self._sites + 2),
            "stride": self._stride,
            "breaks": np.append(switches, np.inf),
            "substep": np.zeros(len(SUBSTEP)),
            "tally": flow.zeros(len(TALLY), scalars),
            "matrices": flow.zeros(MATRICES, size, size),
        }
        self.buffers["tally"][TALLY.index("largest")] = _NEGLIGIBLE

    def _run(self, count: int) -> None:
        unobserved = {"times": np.empty(0), "records": np.empty((0, 0))}
        self.flow.run("record", self.buffers, first=self.index, stops=np.array([self.index + count]), **unobserved)

    def _history_sampling(self, kernels: list[Weighting], block: int, rule: str) -> tuple[int, str]:
        """A short kernel is read after every update, which is exact. A longer one errs by less than 1/√N."""
        updates = max(kernel.window for kernel in kernels) * self._sites
        block = max(1, min(block, math.isqrt(int(updates / _WEIGHTS_PER_UPDATE))))
        self._stride = min(self._stride, block)
        return block - block % self._stride, "held" if block == 1 else "centred"

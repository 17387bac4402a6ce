"""Collocation with memories.

An ordinary variable is the integral of its rate. A memory is the integral of its signal against a kernel, and the
program gives that signal in the place of a rate. So only the weights change that turn slopes into stages.
"""

import itertools
from typing import Any

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.collocation import LAGRANGE, NODES, STAGES, Collocation, Response, Step
from replicatk.codegen.schemes.past import Past
from replicatk.codegen.schemes.weighting import weightings

# A corner comes back after each delay, one derivative smoother. Steps end on this many of its returns.
_ECHOES = 4
_MAX_ECHOES = 2000


class Volterra(Collocation):
    def __init__(self, flow: Flow, y: Any, stops: np.ndarray, tolerance: float, max_step: float) -> None:
        kernels = weightings(flow.program.memories, flow.values, stops[-1] or 1.0)
        breaks = np.unique(np.concatenate([kernel.breaks for kernel in kernels]))
        super().__init__(flow, y, _with_echoes(stops, breaks[breaks > 1e-9 * stops[-1]]), tolerance, max_step)
        self._pasts = [Past(kernel, size) for kernel, size in zip(kernels, flow.memory_sizes, strict=True)]
        ends = flow.size - sum(flow.memory_sizes) + np.cumsum([0, *flow.memory_sizes])
        self._places = [slice(*pair) for pair in itertools.pairwise(map(int, ends))]
        self._largest = [0.0] * len(kernels)
        # For the step in hand: each memory at the nodes without that step, and the weights of the step's slopes.
        self._ahead: list[tuple[Any, Any]] = []

    def at(self, t: float) -> tuple[Any, Any]:
        y, q = super().at(t)
        if y is not self.y:
            for past, place in zip(self._pasts, self._places, strict=True):
                y[place] = self.flow.xp.asarray(past.at(t))
        return y, q

    def advance(self, target: float) -> None:
        super().advance(target)
        assert self._last is not None
        for past, place in zip(self._pasts, self._places, strict=True):
            past.append(self.t, LAGRANGE @ self.flow.backend.to_host(self._last.slopes[:, place]))

    def _solve(self, h: float, linear: Response) -> tuple[Step | None, float]:
        self._ahead = []
        for k, (past, place) in enumerate(zip(self._pasts, self._places, strict=True)):
            known, moments = zip(*(past.ahead(self.t + h * node, self.t + h) for node in NODES), strict=True)
            weights = np.array(moments)[:, :STAGES] @ LAGRANGE
            self._ahead.append((self.flow.xp.asarray(np.array(known)), self.flow.xp.asarray(weights)))
            self._largest[k] = max(self._largest[k], float(abs(linear.rate[place]).max()))
        return super()._solve(h, linear)

    def _stages(self, weights: Any, slopes: Any) -> Any:
        stages = super()._stages(weights, slopes)
        for (known, own), place in zip(self._ahead, self._places, strict=True):
            stages[:, place] = known + own @ slopes[:, place]
        return stages

    def _end(self, step: Step) -> Any:
        y = super()._end(step)
        for (known, own), place in zip(self._ahead, self._places, strict=True):
            y[place] = known[-1] + own[-1] @ step.slopes[:, place]
        return y

    def _scale(self, ahead: Any, h: float) -> Any:
        """A slip of the signal counts against all that the kernel would gather of it, as a memory may well be 0."""
        scale = super()._scale(ahead, h)
        for k, (past, place) in enumerate(zip(self._pasts, self._places, strict=True)):
            gathered = max(self._largest[k], self._floor) * max(h, min(past.kernel.duration, 1.0), 1e-2)
            if self._is_vectorial:
                scale[k - len(self._pasts)] = (place.stop - place.start, gathered)
            else:
                scale[place] = gathered
        return scale


def _with_echoes(stops: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    end = stops[-1]
    found, newest = stops, np.append(0.0, stops[:-1])
    for _ in range(_ECHOES):
        if len(newest) * len(breaks) > _MAX_ECHOES:
            break
        newest = np.unique(newest[:, None] + breaks)
        found = np.union1d(found, newest[newest < end])
    return found[np.diff(found, append=np.inf) > 1e-12 * end]

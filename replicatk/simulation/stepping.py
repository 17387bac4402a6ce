"""Which scheme moves a sample, from the model and the options `method`, `tol` and `dt`."""

import functools
from typing import NotRequired, TypedDict

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Flow
from replicatk.codegen.kernel import Kernel, kernel_for
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.integration import Effort, at_fixed_step, with_noise, without_noise
from replicatk.codegen.schemes.launching import Task
from replicatk.codegen.schemes.refinement import refined, with_checkpoints
from replicatk.codegen.schemes.spins import GlauberUpdates, ParallelUpdates
from replicatk.codegen.schemes.switches import resolving_times
from replicatk.codegen.schemes.trajectory import Trajectory, recorded
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.nodes import Inner
from replicatk.language.powers import finite_limit
from replicatk.runtime.progress import Share
from replicatk.semantics.parameters import positive_number, tolerance
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.system import System

# The default `tol` with and without noise. The error of a noisy run falls more slowly with the step.
_NOISY_TOLERANCE, _SMOOTH_TOLERANCE = 1e-3, 1e-4


class StepSettings(TypedDict):
    """The method, with its tolerance or its fixed step. The result has them as attributes."""

    method: str
    tol: NotRequired[float]
    dt: NotRequired[float]


class Stepping:
    def __init__(self, run: PreparedRun, method: str, tol: float | None, dt: float | None, dtype: str) -> None:
        self.run, self._end, self._dtype = run, float(run.times[-1]), dtype
        self._is_noisy = bool(run.system.temperatures) and not run.system.update
        self.settings = _spin_settings(run, method, tol, dt) if run.system.update else self._read(method, tol, dt)
        if dtype != "float64" and "dt" not in self.settings:
            raise InvalidInput(
                "single precision is too coarse to choose a step or to find ties between spins. Leave `dtype` out, "
                "or, for an `rk.Dynamics`, pass method='heun' or 'euler' with `dt`."
            )
        # The time loop that the generated code needs.
        self.loop: str | None = None if self.settings["method"] == "adaptive" else self.settings["method"]
        self._found_switches: np.ndarray | None = None

    def _read(self, method: str, tol: float | None, dt: float | None) -> StepSettings:
        # One call must serve a sweep through T = 0, so the model decides, not the value of its temperature.
        is_heun = method == "heun" or (method == "adaptive" and self.run.model.system.temperatures)
        if dt is None and (method == "adaptive" or (is_heun and self._is_noisy)):
            default = _NOISY_TOLERANCE if self._is_noisy else _SMOOTH_TOLERANCE
            return {"method": "heun" if self._is_noisy else method, "tol": tolerance(default if tol is None else tol)}
        if (is_heun or method == "euler") and dt is not None and tol is None:
            return {"method": "heun" if is_heun else method, "dt": positive_number(dt, "`dt`")}
        raise InvalidInput(
            f"method={method!r} with tol={tol} and dt={dt} is no choice. Either leave `method` and `dt` out, "
            "so that the step follows `tol`, or pass method='euler' or 'heun' with `dt` and without `tol`."
        )

    def kernel(self, system: System, backend: str) -> Kernel:
        observables = tuple(self.run.observables.values())
        control = None
        if not system.update:
            control = "adaptive" if "tol" in self.settings else "fixed"
        return kernel_for(system, observables, backend, self._dtype, self.loop, control)

    @property
    def _may_hold(self) -> bool:
        """An observable such as u(σ·σ − N) shows the fast fluctuations that holding a scalar averages out."""
        return all(
            _is_intensive(o.expr) for o in self.run.observables.values() if not o.is_vector and o.expr.has(Inner)
        )

    def integrated(self, flow: Flow, y: np.ndarray, stream: Stream) -> Task[Trajectory]:
        """For continuous states."""
        times = self.run.times
        if "dt" in self.settings:
            return at_fixed_step(flow, y, times, stream, self.settings["dt"], self._is_noisy and self._may_hold)
        if self._is_noisy:
            return with_noise(flow, y, times, stream, self.settings["tol"], self._may_hold)
        return self._within_tolerance(flow, y)

    def _within_tolerance(self, flow: Flow, y: np.ndarray) -> Task[Trajectory]:
        times = self.run.times
        grid = with_checkpoints(times, flow.observed_size)

        def attempt(level: int, effort: Effort, times: np.ndarray) -> Task[Trajectory]:
            return without_noise(flow, y, times, effort)

        trajectory, _, rows, _, horizon = yield from refined(attempt, grid, times, self.settings["tol"])
        return trajectory._replace(horizon=horizon) if rows < len(trajectory.records[0]) else trajectory

    def updated(self, flow: Flow, y: np.ndarray, stream: Stream, share: Share) -> Trajectory:
        """For discrete spins. Under parallel updates the flow may be a batch."""
        if self.run.system.update == "parallel":
            return recorded(ParallelUpdates(flow, y, self._end, stream), self.run.times, share)
        switches = self._switches(flow.backend.name)
        return recorded(GlauberUpdates(flow, y, self._end, stream, switches), self.run.times, share)

    def _switches(self, backend: str) -> np.ndarray:
        if self._found_switches is None:
            self._found_switches = resolving_times(self.run.system.scalars, self.run.values, self._end, backend)
        return self._found_switches


@functools.lru_cache
def _is_intensive(expr: sp.Expr) -> bool:
    try:
        return finite_limit(expr) is not None
    except UnsupportedModel:
        return False


def _spin_settings(run: PreparedRun, method: str, tol: float | None, dt: float | None) -> StepSettings:
    assert run.system.update is not None
    if method != "adaptive" or tol is not None or dt is not None:
        raise InvalidInput("spins are updated exactly as their model says, so leave `method`, `tol` and `dt` out.")
    return {"method": run.system.update}

"""Which scheme moves a sample, from the model and the options `method`, `tol` and `dt`."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.kernel import Kernel, kernel_for
from replicatk.codegen.schemes.drives import Drives
from replicatk.codegen.schemes.fixed import Deterministic, Stream
from replicatk.codegen.schemes.gpu.pilot import piloted
from replicatk.codegen.schemes.gpu.pilot_source import controlled_kernel
from replicatk.codegen.schemes.langevin import Apart, Controlled, Langevin, Restart, on_grid
from replicatk.codegen.schemes.spins import GlauberUpdates, ParallelUpdates
from replicatk.codegen.schemes.switches import switch_times
from replicatk.codegen.schemes.trajectory import Trajectory, adaptive, recorded, step_limit
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.nodes import Inner
from replicatk.language.powers import finite_limit
from replicatk.runtime.progress import Share
from replicatk.semantics.parameters import positive_number, tolerance
from replicatk.semantics.run import Run
from replicatk.semantics.system import System

# Each step is held to this share of `tol`, which leaves room for errors to add up and to grow.
_STEP_SHARE = 0.01


class Stepping:
    def __init__(self, run: Run, method: str, tol: Any, dt: Any, dtype: str) -> None:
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
        is_watched = self._is_noisy or self.loop is None
        watched = run.system.expressions if is_watched else run.system.scalars if self.loop == "glauber" else []
        self._switches = switch_times(watched, run.values, self._end)

    def _read(self, method: str, tol: Any, dt: Any) -> dict[str, Any]:
        # One call must serve a sweep through T = 0, so the model decides, not the value of its temperature.
        is_heun = method == "heun" or (method == "adaptive" and self.run.model.system.temperatures)
        if dt is None and (method == "adaptive" or (is_heun and self._is_noisy)):
            default = 1e-3 if self._is_noisy else 1e-4
            return {"method": "heun" if self._is_noisy else method, "tol": tolerance(default if tol is None else tol)}
        if (is_heun or method == "euler") and dt is not None and tol is None:
            return {"method": "heun" if is_heun else method, "dt": positive_number(dt, "`dt`")}
        raise InvalidInput(
            f"method={method!r} with tol={tol} and dt={dt} is no choice. Either leave `method` and `dt` out, "
            "so that the step follows `tol`, or pass method='euler' or 'heun' with `dt` and without `tol`."
        )

    def kernel(self, system: System, backend: str) -> Kernel:
        observables = tuple(self.run.observables.values())
        if "tol" in self.settings:
            return controlled_kernel(system, observables, backend, self.loop)
        return kernel_for(system, observables, backend, self._dtype, self.loop)

    def may_join(self, kernel: Kernel) -> bool:
        """Whether a GPU can take samples together: they all take the same steps, or the kernel chooses them."""
        return "tol" not in self.settings or "pilot" in kernel.signatures

    @property
    def _may_hold(self) -> bool:
        """An observable such as u(σ·σ − N) shows the fast fluctuations that holding a scalar averages out."""
        return all(
            _is_intensive(o.expr) for o in self.run.observables.values() if not o.is_vector and o.expr.has(Inner)
        )

    @property
    def _longest_noisy_step(self) -> float:
        """Within one step only a single output time has the right joint law with the others."""
        return on_grid(min(self._end / 16, np.median(np.diff(self.run.times, prepend=-self._end))) or 1.0)

    def follow_batch(self, flow: Flow, y: Any, stream: Stream, share: Share) -> Sequence[Trajectory | None]:
        """None for each sample that must be run alone."""
        times, (count,) = self.run.times, flow.batch
        if "tol" in self.settings:
            settings = {"tolerance": _STEP_SHARE * self.settings["tol"], "limit": step_limit(flow, times)}
            if self._is_noisy:
                settings = {"tolerance": self.settings["tol"], "limit": self._longest_noisy_step}
                settings["may_hold"] = self._may_hold
            return piloted(flow, y, times, self._switches, share, (), stream, **settings)
        with contextlib.suppress(Apart):
            if not (batch := self.follow(flow, y, stream, share)).failure:
                return [Trajectory([x[:, k] for x in batch.records], batch.steps) for k in range(count)]
        return [None] * count

    def follow(self, flow: Flow, y: Any, stream: Stream, share: Share) -> Trajectory:
        times = self.run.times
        if self.run.system.update == "glauber":
            return recorded(GlauberUpdates(flow, y, self._end, stream, self._switches), times, share)
        if self.run.system.update:
            return recorded(ParallelUpdates(flow, y, self._end, stream), times, share)
        if self.loop is None:
            return recorded(adaptive(flow, y, times, _STEP_SHARE * self.settings["tol"], self._switches), times, share)
        if not self._is_noisy:
            return recorded(Deterministic(flow, y, self.settings["dt"], self._end), times, share)
        drives = Drives(self.run.system.expressions, self.run.values)
        arguments = (self._end, stream, self._switches, self._may_hold, drives)
        if "dt" in self.settings:
            return recorded(Langevin(flow, y, self.settings["dt"], *arguments), times, share)
        longest = self._longest_noisy_step
        for restarts in itertools.count():  # the scheme itself gives up after a few
            scheme = Controlled(flow, y, longest, *arguments, self.settings["tol"], restarts)
            try:
                trajectory = recorded(scheme, times, share)
                break
            except Restart as restart:
                longest = restart.longest
        return trajectory._replace(durations=scheme.durations)


@functools.lru_cache
def _is_intensive(expr: Any) -> bool:
    try:
        return finite_limit(expr) is not None
    except UnsupportedModel:
        return False


def _spin_settings(run: Run, method: str, tol: Any, dt: Any) -> dict[str, Any]:
    if method != "adaptive" or tol is not None or dt is not None:
        raise InvalidInput("spins are updated exactly as their model says, so leave `method`, `tol` and `dt` out.")
    return {"method": run.system.update}

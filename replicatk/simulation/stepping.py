"""Which scheme moves a sample, from the model and the options `method`, `tol` and `dt`."""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from replicatk.codegen.drives import Drives
from replicatk.codegen.fixed import Deterministic, SpinUpdates, Stream
from replicatk.codegen.kernel import Flow
from replicatk.codegen.langevin import Controlled, Langevin, Restart, on_grid
from replicatk.codegen.switches import switch_times
from replicatk.codegen.trajectory import Trajectory, adaptive, recorded
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.nodes import Inner
from replicatk.language.powers import finite_limit
from replicatk.semantics.parameters import positive_number, tolerance
from replicatk.semantics.run import Run

# Each step is held to this share of `tol`, which leaves room for errors to add up and to grow.
_STEP_SHARE = 0.01


class Stepping:
    def __init__(self, run: Run, method: str, tol: Any, dt: Any, dtype: str) -> None:
        self.run, self._end = run, float(run.times[-1])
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
        self._switches = switch_times(run.system.expressions if is_watched else [], run.values, self._end)
        self._durations: dict[int, dict[float, float]] = {}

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

    @property
    def is_in_step(self) -> bool:
        """Whether all samples take the same steps."""
        return "tol" not in self.settings

    def found(self, samples: int) -> dict[str, float]:
        """The step under which most time has passed in the first samples, if it was chosen from the model."""
        total: Counter[float] = Counter()
        for sample in range(samples):
            total.update(self._durations.get(sample, {}))
        return {"dt": total.most_common(1)[0][0]} if total else {}

    def follow(self, flow: Flow, y: Any, stream: Stream, bar: tqdm) -> Trajectory:
        times = self.run.times
        if self.run.system.update:
            return recorded(SpinUpdates(flow, y, self._end, stream), times, bar)
        if self.loop is None:
            return recorded(adaptive(flow, y, times, _STEP_SHARE * self.settings["tol"], self._switches), times, bar)
        if not self._is_noisy:
            return recorded(Deterministic(flow, y, self.settings["dt"], self._end), times, bar)
        # An observable such as u(σ·σ − N) shows the fast fluctuations that holding a scalar averages out.
        scalars = (o.expr for o in self.run.observables.values() if not o.is_vector and o.expr.has(Inner))
        drives = Drives(self.run.system.expressions, self.run.values)
        arguments = (self._end, stream, self._switches, all(_is_intensive(expr) for expr in scalars), drives)
        if "dt" in self.settings:
            return recorded(Langevin(flow, y, self.settings["dt"], *arguments), times, bar)
        # Within one step only a single output time has the right joint law with the others.
        longest, offset = on_grid(min(self._end / 16, np.median(np.diff(times, prepend=-self._end))) or 1.0), bar.n
        for restarts in itertools.count():  # the scheme itself gives up after a few
            scheme = Controlled(flow, y, longest, *arguments, self.settings["tol"], restarts)
            try:
                trajectory = recorded(scheme, times, bar)
                break
            except Restart as restart:
                longest, bar.n = restart.longest, offset
        self._durations[stream.sample] = scheme.durations
        return trajectory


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

"""Euler's method at a fixed step. Its time loop is part of the generated code."""

import math
import warnings
from typing import Any

import numpy as np

from replicatk.codegen.collocation import response
from replicatk.codegen.kernel import Flow
from replicatk.errors import IntegrationError

# Between chunks of about this many updates of a component, Python checks the state and can be interrupted.
_CHUNK = 10**6


class Euler:
    """Steps on the grid k·dt, whatever the output times. Between grid points the state moves in a straight line."""

    def __init__(self, flow: Flow, y: Any, dt: float) -> None:
        self.flow, self.y, self.dt = flow, y.copy(), dt
        self.t, self.steps = 0.0, 0
        feedback = response(flow, 0.0, y, flow.collect(0.0, y)).feedback
        fastest = -min(np.linalg.eigvals(feedback).real, default=0.0)
        if fastest * dt > 2 * (1 + 1e-4):
            warnings.warn(
                f"Euler's method is unstable here: the model relaxes at the rate {fastest:.4g}, so dt must be below "
                f"{2 / fastest:.4g}. The result can be wrong without blowing up. The default method has no such limit.",
                stacklevel=2,
            )

    def advance(self, target: float) -> None:
        """Take a chunk of steps, up to the last grid point that is not after `target`."""
        remaining = math.floor(target / self.dt + 1e-9) - self.steps
        count = min(remaining, max(1, _CHUNK // self.flow.size))
        before = self.y.copy()
        if not self._stepped(count):
            self.y = before
            while self._stepped(1):
                pass
            time = self.steps * self.dt
            raise IntegrationError(
                f"the state turned NaN or infinite after t = {time:.6g}. Use a smaller `dt` or the default "
                "method; if that fails too, the model itself blows up.",
                time,
            )
        self.t = target if count == remaining else self.steps * self.dt

    def _stepped(self, count: int) -> bool:
        self.flow.euler(self.steps * self.dt, self.dt, count, self.y)
        is_finite = bool(self.flow.xp.isfinite(self.y).all())
        self.steps += count * is_finite
        return is_finite

    def at(self, t: float) -> tuple[Any, Any]:
        y, rest = self.y, t - self.steps * self.dt
        if rest > 1e-9 * self.dt:
            y = y.copy()
            self.flow.euler(t - rest, rest, 1, y)
        return y, self.flow.collect(t, y)

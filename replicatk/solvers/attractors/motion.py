"""The theory in time from any state, as a search for an attractor needs it."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.integrate import ODEintWarning, OdeSolution, odeint, solve_ivp

from replicatk.errors import IntegrationError
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.solvers.attractors.equations import RateEquations

_BLOWS_UP = "the solution blows up, or a rate turns NaN. Check the model's signs, and that something confines it."
# A run only has to find the attractor, which is then solved for. A path must also place the jumps of a lap.
_RUN_TOLERANCE, _PATH_TOLERANCE = 1e-6, 1e-8
# A small overlap may grow, so the tolerance is relative down to this size in natural units.
_SMALL_STATE = 1e-3


def integrated(
    rate: Callable[[np.ndarray, float], np.ndarray],
    y: np.ndarray,
    times: np.ndarray,
    tolerance: float,
    **options: object,
) -> np.ndarray:
    """The state at each time, from `y` at the first. `options` are those of SciPy's LSODA."""
    stop_if_cancelled()
    with warnings.catch_warnings(action="ignore", category=ODEintWarning):
        states, report = odeint(rate, y, times, rtol=tolerance, mxstep=20_000, full_output=True, **options)
    if "successful" not in report["message"] or not np.isfinite(states).all():
        raise IntegrationError(f"before t = {times[-1]:.4g} {_BLOWS_UP}", float(times[0]))
    return states


class FlowOrMap:
    """The flow or the map at one row of parameters."""

    def __init__(self, equations: RateEquations, p: np.ndarray) -> None:
        self.equations, self.p = equations, p
        self._row = equations.arguments(np.zeros((1, equations.size)), p)
        self.units = equations.units(self._row)[0]
        self.evaluations = 0

    def rate(self, x: np.ndarray, time: float = 0.0) -> np.ndarray:
        self._row[0, : len(x)] = x
        self.evaluations += 1
        return self.equations.rates(self._row)[0]

    def linearised(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.equations.linearised(x, self.p)

    def path(self, x: np.ndarray, duration: float, tolerance: float = _PATH_TOLERANCE) -> OdeSolution:
        """The flow from x as a function of time. Its `ts` are the steps, which crowd where the motion is fast."""
        solution = solve_ivp(
            lambda time, x: self.rate(x),
            (0, duration),
            x,
            "LSODA",
            dense_output=True,
            rtol=tolerance,
            atol=_SMALL_STATE * tolerance * self.units,
            jac=lambda time, x: self.linearised(x[None])[1][0],
        )
        if not solution.success:
            raise IntegrationError(_BLOWS_UP, 0.0)
        return solution.sol

    def states(self, x: np.ndarray, times: np.ndarray, tolerance: float = _RUN_TOLERANCE) -> np.ndarray:
        """From x at the first of the times, which for a map follow each other."""
        if not self.equations.is_map:

            def jacobian(x: np.ndarray, time: float) -> np.ndarray:
                return self.linearised(x[None])[1][0]

            return integrated(self.rate, x, times, tolerance, atol=_SMALL_STATE * tolerance * self.units, Dfun=jacobian)
        stop_if_cancelled()
        states = np.tile(x, (len(times), 1))
        for k in range(1, len(times)):
            states[k] = self.rate(states[k - 1])
        if not np.isfinite(states).all():
            raise IntegrationError(f"before t = {times[-1]:g} {_BLOWS_UP}", float(times[0]))
        return states

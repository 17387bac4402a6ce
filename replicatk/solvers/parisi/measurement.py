"""The values at a root of the landscape, each with a bound on its numerical error."""

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.parisi.landscape import Evaluation
from replicatk.solvers.parisi.point import DIFFERENCE, Point
from replicatk.solvers.parisi.traces import STRICT

ROUNDING = 2e-14


class Measurement:
    """The error has three parts: that of the recursion, rounding, and how far the root itself can be off."""

    @np.errstate(all="ignore")
    def __init__(self, point: Point) -> None:
        landscape = point.landscape
        # A site average that was held at 0 counts for the stability.
        self.point = point = point.holding(slice(len(landscape.averages)), False)
        self._free, scales = ~point.held, point.scales[~point.held]
        z = np.repeat(point.z[None], 2 * len(scales) + 1, axis=0)
        z[1:, self._free] += np.concatenate([np.diag(scales), -np.diag(scales)]) * DIFFERENCE
        self._strict, self._around = landscape.evaluate(z[:1], point.p, STRICT), landscape.evaluate(z, point.p)
        if not np.isfinite(self._strict.f[0] + self._around.f[0]):
            raise NoSolution(f"an average does not converge at {point.described}. Move away from there.")

        exact, around = (x.residual[:, self._free] / scales for x in (self._strict, self._around))
        above, below = self._differences(around)
        jacobian = (above + below).T / 2
        jacobian += np.diag(~jacobian.any(axis=0))
        rounding = ROUNDING * np.maximum(np.abs(point.z[self._free]) / scales, 1)
        misfit = np.abs(exact[0]) + 2 * np.abs(exact[0] - around[0]) + rounding
        left, singular, right = np.linalg.svd(jacobian)
        allowed = 2 * np.abs(left.T) @ misfit
        # How far the root can be off along each singular vector. At a fold the residual is quadratic in that.
        self._shifts = right * np.fmin(allowed / singular, 10 * np.sqrt(allowed))[:, None]
        self.modes = np.sort_complex(np.linalg.eigvals(jacobian))
        self._mode_error = DIFFERENCE * np.abs(above - below).max(initial=0) + misfit.max(initial=0) / DIFFERENCE + 1e-8

    def _differences(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes by each unknown in its scale, from above and from below. Either stands in for one that fails."""
        values = np.where(np.isfinite(self._around.f), values.T, np.nan).T
        above, below = np.split((values[1:] - values[0]) / DIFFERENCE, 2)
        above, below = np.where(np.isfinite(above), above, -below), np.where(np.isfinite(below), -below, above)
        return np.nan_to_num(above, posinf=0, neginf=0), np.nan_to_num(below, posinf=0, neginf=0)

    def _quantities(self, found: Evaluation) -> dict[str, np.ndarray]:
        observables, breaks = found.observables, self.point.p[0] * found.observables["beta_x"]
        modes = {"replicons": found.replicons, "replicon": found.replicons[:, -1]}
        quantities = {"f": found.f, "q": observables["q"], "x": breaks, **observables, **modes}
        # The energy is the slope of βf at fixed x = T y. At T = 0 that is f only if f is stationary in every y.
        fixed = 1 + np.flatnonzero(self.point.fixed[1:-1] & (self.point.tilts[1:-1] != 0))
        if self.point.landscape.is_cold and len(fixed):
            quantities["energy"] = found.f + (found.y * found.by_tilt)[:, fixed].sum(axis=1)
            quantities.pop("entropy", None)  # (energy − f)/T diverges
        return quantities

    @np.errstate(all="ignore")
    def results(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The values and the errors, by name."""
        point, landscape, size = self.point, self.point.landscape, self._strict.magnitude[0]
        sizes = {"f": size, "energy": size, "entropy": size / (point.p[0] or 1), "replicon": 1e3, "replicons": 1e3}
        around, values, errors = self._quantities(self._around), {}, {}
        for name, (value,) in self._quantities(self._strict).items():
            error = np.abs(self._shifts @ np.mean(self._differences(around[name]), axis=0)).sum(axis=0)
            error += 2 * np.nan_to_num(np.abs(value - around[name][0]))
            errors[name] = error + ROUNDING * (np.abs(np.nan_to_num(value, neginf=0)) + sizes.get(name, 1))
            values[name] = np.where(np.abs(value) < errors[name] / 10, 0, value)
        if landscape.is_unresolved(point.z, point.p):  # f can go as √χ, and the other values with it
            change = 4 * abs(self._differences(around["f"])[0][landscape.chi])
            for name, value in values.items():
                errors[name] += change * (
                    1 if name == "f" else 100 * (1 + np.abs(np.nan_to_num(value, neginf=0))) / size
                )
            errors["chi"] += point.z[landscape.chi]
        values["longitudinal"] = self.modes.real.min() if len(self.modes) else np.ones(())
        errors["longitudinal"] = self._mode_error
        # A negative n holds down the response of all replicas together, but not that of one block of them.
        zero = np.flatnonzero(np.abs(point.averages) < 1e-9)
        if len(zero) and point.p[1] < 0 < point.p[0]:
            values["anomalous"] = np.linalg.eigvals(self._strict.anomalous[0][np.ix_(zero, zero)]).real.min()
            errors["anomalous"] = np.array(1e-8)
        return values, errors

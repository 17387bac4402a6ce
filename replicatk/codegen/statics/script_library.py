"""The part of a stand-alone script that is the same for all models. Its text is copied from the first import on."""

import functools  # noqa: F401 (printed formulas use it)
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

Array = np.ndarray
Corners = Sequence[tuple[Array, Array]]


class PanelRule(NamedTuple):
    """Gauss-Legendre panels with `nodes` points each. A unit Gaussian is cut off at ±`reach`."""

    reach: float
    panels: int
    nodes: int


class AxisWeights(NamedTuple):
    """Each variable has an axis of its own, so an average is a weighted sum along that."""

    axis: int
    weights: Array


# From rough to fine. Two that agree bound the error.
RULES = [PanelRule(*rule) for rule in ((7, 6, 6), (8, 8, 8), (10, 12, 10), (14, 28, 12), (20, 80, 14))]
# Around a sharp turn the panels end at these multiples of its width.
GRADING = (-9, -3, -1, 0, 1, 3, 9)
# Where to look for a peak of unknown place and width: from 0.01 to 10⁵ on both sides.
SURVEY = 0.02 * np.sinh(np.linspace(-16, 16, 65))


def along(axis: int, values: Sequence[float] | Array) -> Array:
    return np.reshape(np.asarray(values, float), (-1,) + (1,) * (-1 - axis))


def listed(axis: int, values: Sequence[float], weights: Sequence[float]) -> tuple[Array, AxisWeights]:
    return along(axis, values), AxisWeights(axis, along(axis, weights))


def joined(axis: int, parts: Sequence[Array]) -> Array:
    """One after the other along the axis, and broadcast along the others."""
    shape = np.broadcast_shapes(*(np.shape(np.sum(x, axis, keepdims=True)) for x in parts))
    return np.concatenate([x + np.zeros(shape) for x in parts], axis)


def panels(rule: PanelRule, axis: int, low: Array, high: Array, corners: Corners) -> tuple[Array, Array]:
    """Nodes and weights between two ends."""
    parts = [low + (high - low) * along(axis, np.linspace(0, 1, rule.panels + 1))]
    for place, width in corners:
        edges = place + np.abs(width) * along(axis, GRADING if np.any(width) else [0])
        parts.append(np.clip(np.nan_to_num(edges), low, high))
    edges = np.moveaxis(np.sort(joined(axis, parts), axis), axis, -1)
    nodes, weights = np.polynomial.legendre.leggauss(rule.nodes)
    half = np.diff(edges)[..., None] / 2
    both = edges[..., :-1, None] + half * (1 + nodes), half * weights
    nodes, weights = (np.moveaxis(x.reshape(*edges.shape[:-1], -1), -1, axis) for x in both)
    return nodes, weights


def gaussian(rule: PanelRule, axis: int, corners: Corners = ()) -> tuple[Array, AxisWeights]:
    z, weights = panels(rule, axis, np.array(-rule.reach), np.array(rule.reach), corners)
    weights = weights * density(z)
    return z, AxisWeights(axis, weights / weights.sum(axis, keepdims=True))


def real_line(
    rule: PanelRule, axis: int, exponent: Callable[[Array], Array], corners: Corners = (), is_gaussian: bool = False
) -> tuple[Array, AxisWeights]:
    """The nodes go where exp(exponent) has its weight, which three ever finer grids find."""
    grid = _survey(axis, corners)
    for _ in range(3):
        values = np.nan_to_num(exponent(grid) - is_gaussian * grid**2 / 2, nan=-np.inf, neginf=-np.inf)
        counts = values >= values.max(axis, keepdims=True) - rule.reach**2 / 2
        low, high = _around(axis, grid, counts)
        parts = [low + (high - low) * along(axis, np.linspace(0, 1, 17)), _best(axis, grid, values)]
        grid = np.sort(joined(axis, parts), axis)
    u, weights = panels(rule, axis, low, high, corners)
    return u, AxisWeights(axis, weights * density(u) if is_gaussian else weights)


def lowest_place(
    axis: int, energy: Callable[[Array], Array], slope: Callable[[Array], Array], corners: Corners = ()
) -> Array:
    """The best point of a grid, and then the zero of the slope beside it, unless a corner is better."""
    grid = _survey(axis, corners)
    values = -np.nan_to_num(energy(grid), nan=np.inf, posinf=np.inf)
    best = _best(axis, grid, values)
    low, high = _around(axis, grid, grid == best)
    for _ in range(45):
        middle = (low + high) / 2
        # Beyond a wall there is no slope, and the way back is towards the best point.
        is_rising = np.where(np.isfinite(energy(middle)), slope(middle) > 0, middle > best)
        low, high = np.where(is_rising, low, middle), np.where(is_rising, middle, high)
    return np.where(energy(high) <= energy(best), high, best)


def _survey(axis: int, corners: Corners) -> Array:
    places = [np.nan_to_num(place) + along(axis, [0]) for place, _ in corners]
    return np.sort(joined(axis, [along(axis, SURVEY), *places]), axis)


def _best(axis: int, grid: Array, values: Array) -> Array:
    grid, values = np.broadcast_arrays(grid, values)
    return np.take_along_axis(grid, values.argmax(axis, keepdims=True), axis)


def _around(axis: int, grid: Array, chosen: Array) -> tuple[Array, Array]:
    """The nearest points of the grid outside those that are chosen."""
    first = np.where(chosen, grid, np.inf).min(axis, keepdims=True)
    last = np.where(chosen, grid, -np.inf).max(axis, keepdims=True)
    below = np.where(grid < first, grid, SURVEY[0]).max(axis, keepdims=True)
    return below, np.where(grid > last, grid, SURVEY[-1]).min(axis, keepdims=True)


def mean(integrand: Array, *variables: AxisWeights) -> Array:
    weights = math.prod(x.weights for x in variables)
    return np.where(weights == 0, 0, weights * integrand).sum(tuple(x.axis for x in variables), keepdims=True)


def _top(psi: Array, tilt: float, variables: Sequence[AxisWeights]) -> Array:
    """The value of ψ that has the most weight."""
    occurs, way = math.prod(x.weights for x in variables) != 0, np.sign(tilt)
    return way * np.where(occurs, way * psi, -np.inf).max(tuple(x.axis for x in variables), keepdims=True)


def log_mean(psi: Array, tilt: float, *variables: AxisWeights) -> Array:
    """ln E exp(tilt · ψ)/tilt, with its limits at 0 and at ±∞."""
    if tilt == 0:
        return mean(psi, *variables)
    top = _top(psi, tilt, variables)
    return top if np.isinf(tilt) else top + np.log(mean(np.exp(tilt * (psi - top)), *variables)) / tilt


def tilted_mean(integrand: Array, psi: Array, tilt: float, *variables: AxisWeights) -> Array:
    """The mean with the weight exp(tilt · ψ)."""
    if tilt == 0:
        return mean(integrand, *variables)
    gap = psi - _top(psi, tilt, variables)
    weight = np.abs(gap) < 1e-12 if np.isinf(tilt) else np.exp(tilt * gap)
    return mean(np.where(weight == 0, 0, weight * integrand), *variables) / mean(weight, *variables)


def root(variance: Array) -> Array:
    """A search may step to a variance of 0 or just below it."""
    return np.sqrt(np.maximum(variance, 1e-200))


def density(x: Array) -> Array:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def tail(x: Array) -> Array:
    return np.asarray(scipy.special.ndtr(-x))


def density_over_tail(x: Array) -> Array:
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(x / np.sqrt(2))


def log_ratio(x: Array, y: Array) -> Array:
    """−ln(1 − x y)/x."""
    return y if x == 0 else -np.log1p(-x * y) / x


class SaddlePointEquations(NamedTuple):
    """`sides(rule, *variables, *parameters)` returns f, and the two sides of each equation.

    `start` has a first guess for each variable, and `defaults` a value or None for each parameter. `updates` gives the
    position of the equation that has a variable as its left side. Finer `rules` than these would not fit in memory.
    """

    sides: Callable[..., tuple[Array, list[tuple[Array, Array]]]]
    start: dict[str, float]
    defaults: dict[str, float | None]
    updates: dict[str, int]
    rules: list[PanelRule]

    def residuals(self, y: Sequence[float], /, **parameters: float) -> Array:
        """Each left side less its right side, where the variables have the values `y`."""
        return self._evaluated(self.rules[2], y, self._values(parameters))[1]

    def free_energy(self, y: Sequence[float], /, **parameters: float) -> float:
        return self._evaluated(self.rules[2], y, self._values(parameters))[0]

    def solve(
        self,
        near: Mapping[str, float] | None = None,
        tol: float = 1e-6,
        params: Mapping[str, float] | None = None,
        **parameters: float,
    ) -> dict[str, float]:
        """The root that the start leads to, with "f" and an estimate of the "error". It does not compare phases.

        `near` gives first guesses for some variables, by name.
        """
        values, near = self._values({**(params or {}), **parameters}), dict(near or {})
        if unknown := set(near) - set(self.start):
            raise ValueError(f"`near` names {sorted(unknown)}, but the variables are {list(self.start)}.")
        y, jacobian = self._rough_root(near, values)
        f = self._evaluated(self.rules[0], y, values)[0]
        for rule in self.rules[1:]:
            before = np.append(y, f)
            # The rough Jacobian serves for all rules.
            for _ in range(30):
                f, residuals = self._evaluated(rule, y, values)
                step = np.linalg.lstsq(jacobian, np.nan_to_num(residuals), rcond=1e-9)[0]
                if _relative(step, y) < tol / 1000:
                    break
                y = y - step
            error = max(_relative(np.append(y, f) - before, before), np.abs(residuals).max(initial=0))
            if error < tol:
                return {"f": f, **dict(zip(self.start, map(float, y), strict=True)), "error": float(error)}
        raise RuntimeError(f"the solution is good only to {error:.1e}. Raise `tol`, or add to RULES.")

    def _values(self, parameters: Mapping[str, float]) -> list[float]:
        values = self.defaults | dict(parameters)
        if len(values) > len(self.defaults) or None in values.values():
            raise ValueError(f"give the parameters {list(self.defaults)}, and not {list(parameters)}.")
        if values.get("T") is not None and not np.float64(values["T"]) > 0:
            raise ValueError("these equations need T > 0. Generate those of `.zero_temperature()` for T = 0.")
        return [np.float64(value) for value in values.values()]

    def _evaluated(self, rule: PanelRule, y: Sequence[float] | Array, values: list[float]) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            f, sides = self.sides(rule, *np.asarray(y, float), *values)
            return np.asarray(f, float).item(), np.array([np.asarray(a - b, float).item() for a, b in sides])

    def _rough_root(self, near: dict[str, float], values: list[float]) -> tuple[Array, Array]:
        """Damped iteration first, with the guesses of the user held, and then Levenberg and Marquardt's method."""
        if not self.start:
            return np.zeros(0), np.zeros((0, 0))

        def residuals(y: Array) -> Array:
            f, found = self._evaluated(self.rules[0], y, values)
            return found if np.isfinite([f, *found]).all() else np.full_like(found, 1e10)

        first, names = np.array(list((self.start | near).values()), float), list(self.start)
        moved = [names.index(name) for name in self.updates if name not in near]
        rows = [self.updates[names[k]] for k in moved]
        is_guessed, rng = np.isin(names, list(near)), np.random.default_rng(0)
        for attempt in range(30):
            y = first * np.where(is_guessed, 1, rng.lognormal(0, min(attempt, 10) / 7, len(first)))
            change = residuals(y)[rows]
            for _ in range(40):
                trial = y.copy()
                trial[moved] -= change / 2
                change = residuals(trial)[rows]
                if not 1e-3 < np.abs(change).max(initial=0) < 1e10:
                    break
                y = trial
            found = scipy.optimize.least_squares(residuals, y, method="lm", xtol=1e-10, ftol=1e-10, diff_step=1e-6)
            if np.abs(found.fun).max() < 1e-7:
                return found.x, scipy.optimize.approx_fprime(found.x, residuals, 1e-6).reshape(-1, len(first))
        raise RuntimeError("found no solution. Pass first guesses in `near`.")

    def main(self) -> None:
        """Each argument is `name=value`, for a parameter or as the first guess of a variable."""
        given = {name: float(value) for name, _, value in (argument.rpartition("=") for argument in sys.argv[1:])}
        near = {name: given.pop(name) for name in self.start if name in given}
        for name, value in self.solve(near, params=given).items():
            print(f"{name} = {value:.10g}")


def _relative(change: Array, size: Array) -> float:
    return float(np.max(np.abs(change) / (1 + np.abs(size)), initial=0))

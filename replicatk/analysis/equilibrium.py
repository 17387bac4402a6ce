"""Saddle points against simulations at one or several sizes."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.plotting.equilibrium import Panel, plot_against_parameter, plot_against_size
from replicatk.solvers.saddle.solution import Solution

# Finite for each sample and not divided by N, so they are far noisier than the rest.
_LOOP = "loop"
# Stands in for an error of 0.
_EXACT = 1e-15


@dataclass(frozen=True, repr=False)
class EquilibriumComparison:
    """Each dataset has one number for each quantity, along the varied parameter if there is one.

    `mean` is extrapolated to N = ∞ where there are several sizes. It is NaN where a quantity cannot be compared.
    """

    theory: xr.Dataset
    mean: xr.Dataset
    error: xr.Dataset
    # The simulations, with a dimension N.
    by_size: xr.Dataset
    error_by_size: xr.Dataset
    # The theory at every point that was given, simulated or not.
    curve: xr.Dataset
    # What the reader should know.
    notes: tuple[str, ...]
    # The quantities of `max_error`.
    counted: tuple[str, ...]

    @property
    def difference(self) -> xr.Dataset:
        """The simulation minus the theory."""
        return self.mean - self.theory

    @property
    def max_error(self) -> float:
        """The largest absolute difference. Frustration loops count only if they were asked for by name."""
        return float(np.nanmax([abs(self.difference[name]).max() for name in self.counted]))

    @property
    def _axis(self) -> str | None:
        return next((str(axis) for axis in self.theory.dims if not str(axis).startswith("pattern")), None)

    def _members(self, names: Iterable[str]) -> Iterable[tuple[str, str, dict[str, int]]]:
        for name in names:
            patterns = [str(axis) for axis in self.theory[name].dims if axis != self._axis]
            for k in range(self.theory.sizes[patterns[0]]) if patterns else [0]:
                yield f"{name}[{k}]" if patterns else name, name, dict.fromkeys(patterns, k)

    def plot(self, ax: Any = None, names: Sequence[str] | str | None = None, legend: bool = True) -> Any:
        """The theory over the simulations' error bars, along the varied parameter or else 1/N. Returns the axes."""
        parts = self.curve, self.by_size, self.error_by_size, self.mean, self.error
        panels = [
            Panel(label, *(part[name].isel(position).values for part in parts))
            for label, name, position in self._members(_chosen(names, list(map(str, self.theory))))
        ]
        sizes = self.by_size["N"].values
        if self._axis is None:
            return plot_against_size(panels, sizes, ax, legend)
        points = self.curve[self._axis].values, self.mean[self._axis].values
        return plot_against_parameter(panels, sizes, self._axis, *points, ax, legend)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{size:,}" for size in self.by_size["N"].values)
        source = f"extrapolated in 1/N from N = {sizes}" if self.by_size.sizes["N"] > 1 else f"at N = {sizes}"
        lines = [f"Simulation {source} minus theory{', where they differ most' * bool(self._axis)}:"]
        for label, name, position in self._members(map(str, self.theory)):
            difference, error = (np.ravel(d[name].isel(position)) for d in (self.difference, self.error))
            worst = int(np.nan_to_num(np.abs(difference), nan=-1).argmax())
            place = f" at {self._axis} = {self.mean[self._axis].values[worst]:g}" if self._axis else ""
            lines.append(f"  {label}: {difference[worst]:+.3g} ± {error[worst]:.2g}{place}")
        return "\n".join([*lines, *self.notes])


def compare_equilibrium(theory: Any, simulation: Any, names: Sequence[str] | str | None) -> EquilibriumComparison:
    solutions, results = _flattened(theory), _flattened(simulation)
    are_results = all(isinstance(r, xr.Dataset) and "q2_error" in r and "parameters" in r.attrs for r in results)
    if not solutions or not results or not are_results or not all(isinstance(s, Solution) for s in solutions):
        raise InvalidInput(
            "`rk.compare` takes the theory first and the simulation second: what rk.evolve() and rk.simulate() "
            "return, or solutions of rk.solve() and results of rk.monte_carlo() or rk.enumerate_states()."
        )
    axis, solutions = _line(solutions)
    places = [_place(result, solutions) for result in results]
    points, sizes = sorted(set(places)), sorted({int(result.attrs["N"]) for result in results})
    available = [name for name in _names(solutions[0], results[0]) if all(name in result for result in results)]
    by_default = [name for name in available if not name.startswith(("loop2", "loop4"))]
    chosen = _chosen(by_default if names is None else names, available)

    grid = {"N": sizes} | ({axis: [solutions[k].parameters[axis] for k in points]} if axis else {})
    whole = {axis: [solution.parameters[axis] for solution in solutions]} if axis else {}
    notes, curve, measured = _doubts([solutions[k] for k in points], results), xr.Dataset(coords=whole), {}
    for name in chosen:
        predicted = np.array([_predicted(solution, name) for solution in solutions], dtype=float)
        table = np.full((2, len(sizes), len(points), *predicted.shape[1:]), np.nan)
        for result, place in zip(results, places, strict=True):
            if (
                result.attrs.get("symmetric")
                and _vanishes_by_symmetry(result, name)
                and np.abs(predicted[place]).max() > 1e-8
            ):
                notes.append(f"`{name}` is left out where H(−s) = H(s), a symmetry that the solution breaks.")
                continue
            cell = table[:, sizes.index(int(result.attrs["N"])), points.index(place)]
            values = np.array([result[name + suffix].values for suffix in ("", "_error")])
            cell[...] = _pooled(cell, values[:, : predicted.shape[1]] if predicted.ndim > 1 else values)
        if not np.isnan(table[0]).all():
            axes = [*whole, *_pattern_axes(curve, name, predicted.shape[1:])]
            curve[name] = axes, predicted if axis else predicted[0]
            measured[name] = ["part", "N", *axes], table if axis else table[:, :, 0]
    if not measured:
        raise InvalidInput(f"nothing is left to compare. {' '.join(dict.fromkeys(notes))}")

    by_size, error_by_size = (xr.Dataset(measured, grid).isel(part=k) for k in range(2))
    counted = tuple(name for name in measured if names is not None or not name.startswith(_LOOP))
    at_points = curve.isel(dict.fromkeys(whole, points))
    fit = _extrapolated(by_size, error_by_size)
    return EquilibriumComparison(at_points, *fit, by_size, error_by_size, curve, tuple(dict.fromkeys(notes)), counted)


def _flattened(given: Any) -> list[Any]:
    if isinstance(given, xr.Dataset | xr.DataArray | Solution | str) or not isinstance(given, Iterable):
        return [given]
    return [item for part in (given.values() if isinstance(given, Mapping) else given) for item in _flattened(part)]


def _chosen(names: Sequence[str] | str | None, available: list[str]) -> list[str]:
    chosen = available if names is None else [names] if isinstance(names, str) else list(names)
    if not chosen or not set(chosen) <= set(available):
        raise InvalidInput(f"{chosen} cannot be compared. Choose among: {', '.join(available)}.")
    return chosen


def _line(solutions: list[Solution]) -> tuple[str | None, list[Solution]]:
    """The parameter that varies, and the solutions in its order. If several vary together it is the first of them."""
    if any(solution.parameters.keys() != solutions[0].parameters.keys() for solution in solutions):
        raise InvalidInput("the solutions have different parameters. Compare one model at a time.")
    if len(solutions) == 1:
        return None, solutions
    for name in solutions[0].parameters:
        if len({solution.parameters[name] for solution in solutions}) == len(solutions):
            return name, sorted(solutions, key=lambda solution: solution.parameters[name])
    raise InvalidInput(
        "the solutions lie on no line, since no parameter tells them all apart. Pass one branch at a time."
    )


def _place(result: xr.Dataset, solutions: list[Solution]) -> int:
    point = json.loads(result.attrs["parameters"])
    for place, solution in enumerate(solutions):
        shared = point.keys() & solution.parameters.keys()
        if all(math.isclose(point[name], solution.parameters[name], rel_tol=1e-9, abs_tol=1e-12) for name in shared):
            return place
    raise InvalidInput(
        f"a simulation was run at {', '.join(f'{name} = {value:g}' for name, value in point.items())}, but no solution "
        "is at that point. Solve there too; nothing is interpolated."
    )


def _names(solution: Solution, result: xr.Dataset) -> list[str]:
    loops = [str(name) for name in result if _loop(str(name)) and f"{name}_error" in result]
    skipped = {"q"} if solution.ansatz.hamiltonian.q_diag.is_Symbol else {"q", "q_diag"}
    own = [name for name in solution.values if f"{name}_error" in result and name not in skipped]
    return ["q", "q2", *own, *loops]


def _loop(name: str) -> re.Match[str] | None:
    return re.fullmatch(rf"{_LOOP}(\d)(?:_(.+))?", name, re.S)


def _predicted(solution: Solution, name: str) -> Any:
    if name in ("q", "q2"):
        return solution.moment(2 if name == "q2" else 1)
    loop = _loop(name)
    return solution.loop(int(loop[1]), loop[2]) if loop else solution[name]


def _vanishes_by_symmetry(result: xr.Dataset, name: str) -> bool:
    """Overlaps and the magnetisation are odd in the spins, and q and r are products of such means."""
    return name == "q" or name == "r" or name.startswith("r_") or f"{name}_squared" in result


def _pattern_axes(curve: xr.Dataset, name: str, shape: tuple[int, ...]) -> list[str]:
    return ["pattern" if curve.sizes.get("pattern", size) == size else f"pattern_{name}" for size in shape]


def _pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean and the error of two results at one point and size, weighted by their precision."""
    if np.isnan(first[0]).all():
        return second
    weights = 1 / np.maximum([first[1], second[1]], _EXACT) ** 2
    return np.array([(weights * [first[0], second[0]]).sum(axis=0) / weights.sum(axis=0), weights.sum(axis=0) ** -0.5])


def _extrapolated(values: xr.Dataset, errors: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """The intercept of a weighted fit of a + b/N. Its error grows with χ² where the fit is poor."""
    if values.sizes["N"] == 1:
        return values.isel(N=0, drop=True), errors.isel(N=0, drop=True)
    weights, x = (1 / errors.clip(min=_EXACT) ** 2).where(values.notnull()), 1 / values["N"]
    weights = weights.clip(max=1e8 * weights.min("N"))
    count, total = weights.count("N"), weights.sum("N", min_count=1)
    centre, mean = ((weights * part).sum("N") / total for part in (x, values))
    # Where a point has one size only, that is taken as it is.
    leverage = (weights * (x - centre) ** 2).sum("N").where(count > 1, np.inf)
    slope = (weights * (x - centre) * values).sum("N") / leverage
    misfit = (weights * (values - mean - slope * (x - centre)) ** 2).sum("N") / (count - 2).clip(min=1)
    return mean - slope * centre, ((1 / total + centre**2 / leverage) * misfit.clip(min=1)) ** 0.5


def _doubts(solutions: list[Solution], results: list[xr.Dataset]) -> list[str]:
    unstable = sum(not solution.stable for solution in solutions)
    doubtful = sum(not result.get("equilibrated", True) for result in results)
    return [f"The theory is unstable at {unstable} of {len(solutions)} points."] * bool(unstable) + [
        f"{doubtful} of {len(results)} simulations have not equilibrated, or have left their basin."
    ] * bool(doubtful)

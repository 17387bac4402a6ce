"""Saddle points against simulations at one or several sizes."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import xarray as xr

from replicatk.analysis.curves import SAME_PARAMETER, is_curve, solutions_along
from replicatk.analysis.extrapolation import INDICATORS, extrapolated, least_error
from replicatk.analysis.message_passing import is_message_passing
from replicatk.analysis.names import Names, chosen
from replicatk.analysis.predictions import (
    breaks_symmetry,
    caveats,
    free_slope,
    loop_length,
    moment,
    prediction,
    shared_names,
)
from replicatk.analysis.sweeps.summary import finished_points, is_sweep
from replicatk.errors import InvalidInput
from replicatk.plotting.equilibrium import Panel, Style, plot_against_parameter, plot_against_size
from replicatk.results.conversion import BRANCH
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined, part
from replicatk.results.provenance import inherited
from replicatk.simulation.draws import VECTOR_AXES
from replicatk.solvers.solution import CONTINUOUS, Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# One side of a comparison: a result, or lists and dicts of results.
Side = Solution | xr.Dataset | xr.DataArray | Iterable["Side"] | Mapping[object, "Side"]

# A pure number below this is 0.
_ROUNDING = 1e-13
# Near 0, two values of a parameter are the same within this share of T, which has their unit.
_SAME_AS_ZERO = 1e-12
# After the name of a parameter that a quantity or an axis has too, as in the dataset of a solution.
_PARAMETER = "_parameter"
# The lengths of the loops that are compared only if they are named.
_EVEN_LOOPS = (2, 4)
_PARTS = ("theory", "mean", "error", "by_size", "error_by_size", "curve")


@dataclass(frozen=True, repr=False)
class EquilibriumComparison(Result):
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
    # The model, and under `simulations` the attributes of each.
    attrs: Mapping[str, object]

    tag = "equilibrium comparison"

    def _dataset(self) -> xr.Dataset:
        data = joined({name: getattr(self, name) for name in _PARTS})
        return data.assign_attrs(self.attrs, notes=json.dumps(self.notes), counted=json.dumps(self.counted))

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "EquilibriumComparison":
        theory, mean, error, by_size, error_by_size, curve = (part(data, name) for name in _PARTS)
        notes, counted = (tuple(json.loads(data.attrs[name])) for name in ("notes", "counted"))
        return cls(theory, mean, error, by_size, error_by_size, curve, notes, counted, data.attrs)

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
        return next((str(axis) for axis in self.theory.indexes if axis not in VECTOR_AXES), None)

    def _members(self, names: Iterable[str]) -> Iterable[tuple[str, str, dict[str, int]]]:
        """The label, the name and the position of each entry. Of a symmetric matrix it is the upper half."""
        for name in names:
            axes = [str(axis) for axis in self.theory[name].dims if axis != self._axis]
            for position in np.ndindex(*(self.theory.sizes[axis] for axis in axes)):
                if list(position) == sorted(position):
                    place = dict(zip(axes, position, strict=True))
                    subscripts = ", ".join(str(self.theory[axis].values[k]) for axis, k in place.items())
                    yield f"{name}[{subscripts}]" if axes else name, name, place

    def _vanishes(self, name: str, position: Mapping[str, int]) -> bool:
        rounding = 0 if name in ("f", "energy") else _ROUNDING  # an energy may be small only by its unit
        return all(abs(data[name].isel(position)).max() <= rounding for data in (self.curve, self.by_size))

    def plot(
        self,
        ax: "Axes | None" = None,
        names: Names = None,
        legend: bool = True,
        color: str | None = None,
        label: str | None = None,
    ) -> "Axes":
        """Draw the theory over the simulations' error bars, along the varied parameter or else 1/N.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw all quantities. By default a new figure, with a panel for each.
        names : str or list of str, optional
            The quantities to draw. By default all but those that are 0 on both sides.
        legend : bool
            Whether to add the key.
        color, label : str, optional
            They tell this comparison from others in the same `ax`.

        Returns
        -------
        matplotlib.axes.Axes
            Those of the first panel.

        Examples
        --------
        >>> import replicatk as rk
        >>> import sympy as sp
        >>> w, t, lam = rk.Vector("w"), rk.RandomVector("t"), sp.Symbol("lam", positive=True)
        >>> H = rk.Hamiltonian((w - t) @ (w - t) / 2 + lam * w.map(sp.Abs).sum())
        >>> curve = rk.solve(H, T=0, along={lam: np.linspace(0.25, 2, 8)})
        >>> comparison = rk.compare(curve, [rk.minimize(H, N=1000, rng=0, lam=x) for x in (0.5, 1)], names="energy")
        >>> comparison.plot().get_ylabel()
        'energy'
        """
        parts = self.curve, self.by_size, self.error_by_size, self.mean, self.error
        held = list(map(str, self.theory))
        members = list(self._members(chosen(names, held)))
        if names is None:
            members = [x for x in members if not self._vanishes(*x[1:])] or members
        panels = [
            Panel(title, *(one[name].isel(position).values for one in parts)) for title, name, position in members
        ]
        sizes, style = self.by_size["N"].values, Style(color, label, legend)
        if self._axis is None:
            return plot_against_size(panels, sizes, ax, style)
        points = self.curve[self._axis].values, self.mean[self._axis].values
        return plot_against_parameter(panels, sizes, self._axis.removesuffix(_PARAMETER), *points, ax, style)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{size:,}" for size in self.by_size["N"].values)
        source = f"extrapolated in 1/N from N = {sizes}" if self.by_size.sizes["N"] > 1 else f"at N = {sizes}"
        lines = [f"Simulation {source} minus theory{', where they differ most' if self._axis else ''}:"]
        for label, name, position in self._members(map(str, self.theory)):
            difference, error = (np.ravel(d[name].isel(position)) for d in (self.difference, self.error))
            worst = int(np.nan_to_num(np.abs(difference), nan=-1).argmax())
            place = f" at {self._axis} = {self.mean[self._axis].values[worst]:g}" if self._axis else ""
            found = f"{difference[worst]:+.3g} ± {error[worst]:.2g}{place}"
            lines.append(f"  {label}: {'0 on both sides' if self._vanishes(name, position) else found}")
        if self.by_size.sizes["N"] == 1:
            lines.append("The errors leave out the effect of finite N. Pass several sizes to extrapolate it away.")
        return "\n".join([*lines, *self.notes])


def _is_measurement(result: object) -> TypeGuard[xr.Dataset]:
    """Whether it is a simulation at one point and one size."""
    if not isinstance(result, xr.Dataset) or not result.attrs.keys() >= {"parameters", "N"}:
        return False
    return is_message_passing(result) or ("energy_error" in result and not result["energy_error"].ndim)


def _read_sides(theory: Side, simulation: Side | None) -> tuple[list[Solution], list[xr.Dataset], set[float]]:
    """The solutions, the simulations, and the values of a parameter at which the solutions were interpolated."""
    simulated = [_averaged(x) if is_message_passing(x) else x for x in _flattened(simulation)]
    results = list(filter(_is_measurement, simulated))
    given = _flattened(theory)
    solutions = [x for x in given if isinstance(x, Solution)]
    if results and len(results) == len(simulated):
        if solutions and len(solutions) == len(given):
            return solutions, results, set()
        if len(given) == 1 and is_curve(given[0]):
            points = [json.loads(result.attrs["parameters"]) for result in results]
            solutions, interpolated = solutions_along(given[0], points)
            if solutions:
                return solutions, results, interpolated
    raise InvalidInput(
        "`rk.compare` takes the theory first and the simulation second: what rk.evolve() and rk.simulate() "
        "return, or what rk.solve() returns and results of rk.minimize(), rk.monte_carlo(), "
        "rk.enumerate_states() or rk.amp()."
    )


def compare_equilibrium(theory: Side, simulation: Side | None, names: Names) -> EquilibriumComparison:
    solutions, results, interpolated = _read_sides(theory, simulation)
    varied, solutions = _ordered_by_parameter(solutions)
    places = [_place(result, solutions) for result in results]
    points = sorted(set(places))
    sizes = sorted({int(result.attrs["N"]) for result in results})
    available = shared_names(solutions, results)
    left_out = [name for r in results for name in json.loads(r.attrs.get("not_thermal", "[]"))]
    by_default = [name for name in available if loop_length(name, solutions[0]) not in _EVEN_LOOPS]
    wanted = chosen(by_default if names is None else names, available)
    if "N" in wanted:
        raise InvalidInput("a comparison uses the name `N` for the sizes. Rename that overlap.")

    is_taken = varied in (*available, "pattern", *(f"pattern_{name}" for name in available))
    axis = f"{varied}{_PARAMETER}" if is_taken else varied
    theory_axis = {axis: [solution.parameters[varied] for solution in solutions]} if varied and axis else {}
    grid = {"N": sizes} | {name: [values[k] for k in points] for name, values in theory_axis.items()}
    simulated = [solutions[k] for k in points]
    pairs = [(solutions[k], result) for k, result in zip(places, results, strict=True)]
    notes = caveats(simulated, pairs)
    notes += [
        f"`{name}` is left out: message passing has it on the thermal mean, and the solution in a thermal sample."
        for name in left_out
    ]

    curve, measured = xr.Dataset(coords=theory_axis), {}
    # The error of the extrapolation draws on the indicators, whichever names were asked for.
    for name in dict.fromkeys([*wanted, *(name for name in INDICATORS if name in available)]):
        predicted = np.array([prediction(solution, name) for solution in solutions], dtype=float)
        table = np.full((2, len(sizes), len(points), *predicted.shape[1:]), np.nan)
        for result, place in zip(results, places, strict=True):
            if result.attrs.get("symmetric") and breaks_symmetry(solutions[place], name):
                if name in wanted:
                    notes.append(f"`{name}` is left out where H(−s) = H(s), a symmetry that the solution breaks.")
                continue
            mean_with_error = np.array([result[name].values, result[f"{name}_error"].values])
            if predicted.ndim > 1:  # the theory has only the condensed patterns
                mean_with_error = mean_with_error[:, : predicted.shape[1]]
            cell = table[:, sizes.index(int(result.attrs["N"])), points.index(place)]
            cell[...] = _pooled(cell, mean_with_error)
        if not np.isnan(table[0]).all():
            axes = [*theory_axis, *_own_axes(curve, name, predicted.shape[1:])]
            curve[name] = axes, predicted if axis else predicted[0]
            measured[name] = ["N", *axes], table if axis else table[:, :, 0]
    compared = [name for name in wanted if name in measured]
    if not compared:
        raise InvalidInput(f"nothing is left to compare. {' '.join(dict.fromkeys(notes))}")

    by_size, error_by_size = (
        xr.Dataset({name: (axes, table[k]) for name, (axes, table) in measured.items()}, grid) for k in range(2)
    )
    # Loops are finite for each sample and not divided by N, so they are far noisier than the rest.
    counted = tuple(name for name in compared if names is not None or not loop_length(name, solutions[0]))

    def along_line(values: Sequence[float | np.ndarray]) -> xr.DataArray:
        return xr.DataArray(values if axis else values[0], dims=[*theory_axis, *VECTOR_AXES[: np.ndim(values[0])]])

    mean, error = extrapolated(
        by_size,
        error_by_size,
        compared,
        # At T = 0 the energy of one spin stands in.
        temperature=along_line([s.parameters["T"] or abs(s["energy"]) or 1 for s in simulated]),
        q_diag=along_line([np.max(solution["q_diag"]) or 1 for solution in simulated]),
        q_variance=along_line([np.max(moment(solution, 2) - moment(solution, 1) ** 2) for solution in simulated]),
        is_marginal=along_line([s.kind == CONTINUOUS or "replicon" in s.instabilities for s in simulated]),
        free_slope=along_line([free_slope(solution) for solution in simulated]),
    )

    if interpolated and varied:
        notes.append(
            f"The theory was interpolated at {len(interpolated)} of {len(points)} points. The errors include that."
        )
        for name in (name for name in compared if name in simulated[0].errors):
            bounds = [np.max(x.errors[name]) if x.parameters[varied] in interpolated else 0 for x in simulated]
            error[name] = np.hypot(error[name], along_line(bounds))
    curve, by_size, error_by_size = curve[compared], by_size[compared], error_by_size[compared]
    vectors = {name: list(map(str, solutions[0].vectors)) for name in VECTOR_AXES if name in curve.dims}
    curve, by_size, error_by_size, mean, error = (
        x.assign_coords(vectors) for x in (curve, by_size, error_by_size, mean, error)
    )
    at_points = curve.isel(dict.fromkeys(theory_axis, points))
    distinct_notes, attributes = tuple(dict.fromkeys(notes)), _attributes(results)
    return EquilibriumComparison(
        at_points, mean, error, by_size, error_by_size, curve, distinct_notes, counted, attributes
    )


def _attributes(results: Sequence[xr.Dataset]) -> dict[str, object]:
    """Those that all simulations share, and under `simulations` the others of each."""
    shared = {name: x for name, x in results[0].attrs.items() if all(r.attrs.get(name) == x for r in results)}
    own = [{name: x for name, x in result.attrs.items() if name not in shared} for result in results]
    return shared | inherited(shared, "theory against simulation") | {"simulations": json.dumps(own, default=str)}


def _flattened(given: object) -> list[object]:
    """Whatever the lists, dicts and sweeps hold. The caller checks its kind."""
    if isinstance(given, xr.Dataset) and is_sweep(given):
        if BRANCH in given.dims and BRANCH not in json.loads(given.attrs["grid"]):
            raise InvalidInput(f"this sweep has several solutions at a point. Select one, as with `.isel({BRANCH}=0)`.")
        return [
            Solution.from_dataset(x) if x.attrs.get("result") == Solution.tag else x for x in finished_points(given)
        ]
    if isinstance(given, xr.Dataset | xr.DataArray | Solution | str) or not isinstance(given, Iterable):
        return [given]
    return [item for one in (given.values() if isinstance(given, Mapping) else given) for item in _flattened(one)]


def mean_and_error(samples: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """The standard error of one sample is NaN."""
    count, mean = samples.sizes["sample"], samples.mean("sample", skipna=False, keep_attrs=True)
    if count == 1:
        return mean, xr.full_like(mean, np.nan)
    return mean, samples.std("sample", ddof=1, skipna=False) / math.sqrt(count)


def _averaged(result: xr.Dataset) -> xr.Dataset:
    """The last iteration of message passing, as means with their errors. Samples that diverged are left out."""
    skipped = json.loads(result.attrs["not_thermal"])
    names = [name for name in map(str, result) if f"{name}_theory" in result and name not in skipped]
    # A sweep fills its shorter runs up with NaN.
    last = result[names].dropna("iteration", how="all").isel(iteration=-1, drop=True).dropna("sample", how="all")
    mean, error = mean_and_error(last)
    parts = [mean, error.rename({name: f"{name}_error" for name in names})]
    return xr.merge(parts).assign(converged_samples=result["converged_samples"].all()).assign_attrs(result.attrs)


def _ordered_by_parameter(solutions: list[Solution]) -> tuple[str | None, list[Solution]]:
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
    zero = _SAME_AS_ZERO * min(1, point["T"])
    for place, solution in enumerate(solutions):
        shared = point.keys() & solution.parameters.keys()
        pairs = ((point[name], solution.parameters[name]) for name in shared)
        if all(math.isclose(*pair, rel_tol=SAME_PARAMETER, abs_tol=zero) for pair in pairs):
            return place
    raise InvalidInput(
        f"a simulation was run at {', '.join(f'{name} = {value:g}' for name, value in point.items())}, but no solution "
        "is at that point. Solve there too; nothing is interpolated."
    )


def _own_axes(curve: xr.Dataset, name: str, shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2:
        return list(VECTOR_AXES)
    return ["pattern" if curve.sizes.get("pattern", size) == size else f"pattern_{name}" for size in shape]


def _pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean and the error of two results at one point and size, weighted by their precision if it is known."""
    if np.isnan(first[0]).all():
        return second
    means, errors = np.stack([first, second], axis=1)
    weights = 1 / np.maximum(errors, least_error(np.abs(means).max(axis=0))) ** 2
    total = weights.sum(axis=0)
    return np.array([np.where(np.isnan(total), means.mean(axis=0), (weights * means).sum(axis=0) / total), total**-0.5])

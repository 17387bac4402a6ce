"""The dataset of `rk.solve(..., along=)` as solutions again, at its own points and at those of some simulations."""

import json
from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np
import xarray as xr
from scipy.interpolate import BarycentricInterpolator

from replicatk.errors import InvalidInput
from replicatk.solvers.records import ERROR
from replicatk.solvers.solution import Solution

# Two values of the parameter are the same within this share, which allows for the rounding of a grid.
SAME_PARAMETER = 1e-9
# A cubic goes through this many points.
_NEAREST = 4


def is_curve(theory: object) -> TypeGuard[xr.Dataset]:
    return isinstance(theory, xr.Dataset) and theory.attrs.get("along") in theory.coords


def solutions_along(curve: xr.Dataset, points: Sequence[Mapping[str, float]]) -> tuple[list[Solution], set[float]]:
    """Also the values of the parameter at which they were interpolated. Their errors there are the interpolation's."""
    axis = curve.attrs["along"]
    curve = (curve if axis in curve.dims else curve.expand_dims(axis)).drop_duplicates(axis).sortby(axis)
    grid, is_solved = curve[axis].values, curve["f"].notnull().values
    wanted = {point[axis] for point in points if axis in point}
    between = {x for x in wanted if not np.isclose(grid[is_solved], x, rtol=SAME_PARAMETER, atol=0).any()}
    found = [curve.isel({axis: row}) for row in np.flatnonzero(is_solved)]
    found += [_interpolated(curve, axis, value, is_solved) for value in between]
    others = json.loads(curve.attrs["parameters"])
    modes = dict.fromkeys(("modes", "modes_imaginary"), ("mode", np.zeros(0)))
    solutions = []
    for point in found:
        parameters = json.dumps({axis: float(point[axis])} | others)
        solutions.append(Solution.from_dataset(point.assign(modes).assign_attrs(parameters=parameters)))
    return solutions, between


def _interpolated(curve: xr.Dataset, axis: str, value: float, is_solved: np.ndarray) -> xr.Dataset:
    """By a cubic through the nearest points. Its error is how far the parabolas through three of them lie from it."""
    grid = curve[axis].values
    above = int(np.searchsorted(grid, value))
    first = max(min(above - _NEAREST // 2, len(grid) - _NEAREST), 0)
    rows = [row for row in range(len(grid))[first : first + _NEAREST] if is_solved[row]]
    if not {above - 1, above} <= set(rows) or len(set(curve["steps"].values[rows])) > 1:
        raise InvalidInput(
            f"a simulation was run at {axis} = {value:g}, but the curve has no solutions of one kind on both sides of "
            "that. Add this value to `along`."
        )
    point = curve.isel({axis: above}).assign_coords({axis: value})
    for name in (name for name in map(str, curve) if name + ERROR in curve):
        numbers = curve[name].transpose(axis, ...).values
        with np.errstate(invalid="ignore"):
            best, *rougher = (BarycentricInterpolator(grid[x], numbers[x])(value) for x in (rows, rows[1:], rows[:-1]))
            # What is infinite on a side, as a replicon can be, keeps the value of the next point.
            is_finite = np.isfinite(best)
            point[name] = point[name].dims, np.where(is_finite, best, point[name])
            point[name + ERROR] = point[name].dims, np.where(is_finite, np.abs(best - rougher).max(axis=0), 0)
    return point

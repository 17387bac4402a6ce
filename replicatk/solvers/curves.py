"""The solutions along one parameter, as a dataset."""

import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr

from replicatk.errors import InvalidInput, ReplicatkError, SearchWarning
from replicatk.solvers.records import ERROR, OF_A_MATRIX, attributes_of, axes_of
from replicatk.solvers.solution import Solution


def curve(name: str, grid: Sequence[float], outcomes: Sequence[Solution | ReplicatkError], is_held: bool) -> xr.Dataset:
    """A point without a solution has NaN, and its reason in `refusal`. Levels that a point lacks have NaN too."""
    solved = {row: x for row, x in enumerate(outcomes) if isinstance(x, Solution)}
    refused = {row: x for row, x in enumerate(outcomes) if not isinstance(x, Solution)}
    if not solved:
        raise refused[0]
    # One solution with each set of quantities gives their axes. That with the most steps has the last word.
    examples = sorted({tuple(x.values): x for x in solved.values()}.values(), key=lambda x: x.steps)
    axes = {key: dims for example in examples for key, dims in axes_of(example).items()}
    variables: dict[str, tuple[tuple[str, ...], object]] = {}
    for key, dims in axes.items():
        for suffix, part in (("", "values"), (ERROR, "errors")):
            entries = [getattr(x, part).get(key, np.nan) if row in solved else np.nan for row, x in enumerate(outcomes)]
            variables[key + suffix] = (name, *dims), _stacked(entries, len(dims))
    rows = range(len(outcomes))
    variables["stable"] = (name,), [row in solved and solved[row].stable for row in rows]
    variables["kind"] = (name,), [solved[row].kind if row in solved else "" for row in rows]
    variables["steps"] = (name,), [solved[row].steps if row in solved else 0 for row in rows]
    if refused:
        variables["refusal"] = (name,), [str(refused.get(row, "")) for row in rows]
        warnings.warn(
            f"{len(refused)} of {len(outcomes)} points have no solution and hold NaN; `refusal` says why. At "
            f"{name} = {grid[min(refused)]:g}: {refused[min(refused)]}",
            SearchWarning,
            stacklevel=3,
        )
    if is_held:  # the average is the axis itself
        variables = {key: x for key, x in variables.items() if key not in (name, name + ERROR) or len(x[0]) > 1}
    if name in variables:
        raise InvalidInput(f"the dataset uses the name `{name}` for a quantity. Rename that parameter or observable.")
    first = examples[-1]
    others = {key: value for key, value in first.parameters.items() if key != name}
    coordinates: dict[str, object] = {name: list(grid)}
    if len(vectors := first.vectors) > 1:
        coordinates |= {axis: [str(vector) for vector in vectors] for axis in OF_A_MATRIX}
    return xr.Dataset(variables, coordinates, attributes_of(first, others) | {"along": name})


def _stacked(entries: Sequence[np.ndarray | float], axes: int) -> np.ndarray:
    if not axes:
        return np.array(entries, dtype=float)
    arrays = [np.array(entry, dtype=float, ndmin=axes) for entry in entries]
    table = np.full((len(arrays), *np.max([x.shape for x in arrays], axis=0)), np.nan)
    for row, array in enumerate(arrays):
        table[row][tuple(slice(size) for size in array.shape)] = array
    return table

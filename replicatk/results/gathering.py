"""The datasets at the points of a grid as one, and back. Whatever their shapes, nothing is dropped."""

import functools
import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from replicatk.language.text import unused_name
from replicatk.results.parts import on_the_same_axes

# The variable that stands for each attribute that differs between the points.
_VARYING = "varying"
# For a name of the points that the grid has too.
_SUFFIX = "_result"
# The values at the points that have any, by their place in the grid.
Column = dict[int, xr.Variable]


class _Axis(NamedTuple):
    """An axis that the points have of their own."""

    name: str
    size: int
    labels: Any = None
    # Where the entries of each point go, if not from the start.
    places: Mapping[int, np.ndarray] = {}


def gathered(
    points: Sequence[xr.Dataset | None], grid: Mapping[str, np.ndarray], reserved: Collection[str] = ()
) -> xr.Dataset:
    """`points` run through the grid with its last axis fastest. What a point lacks is NaN, or empty text.

    An attribute that differs between them becomes a variable. A name that the grid has, or a `reserved` one, gets the
    suffix `_result`, unless it only repeats the grid.
    """
    present = on_the_same_axes({place: x for place, x in enumerate(points) if x is not None and x.variables})
    columns: dict[Any, Column] = {}
    for place, data in present.items():
        for name, variable in data.variables.items():
            columns.setdefault(name, {})[place] = variable
    dimensions: dict[Any, None] = dict.fromkeys(dimension for data in present.values() for dimension in data.dims)
    taken = {*grid, *reserved, *columns, *dimensions}

    def fresh(name: str) -> str:
        taken.add(found := unused_name([name], taken))
        return found

    names = {x: fresh(f"{x}{_SUFFIX}") if x in grid or x in reserved else x for x in columns | dimensions}
    axes = {x: _axis(names[x], x, present) for x in dimensions}
    axes |= {x: a._replace(name=fresh(f"{a.name}_index")) for x, a in axes.items() if a.labels is None and x in columns}
    result = xr.Dataset(coords={**grid, **{a.name: a.labels for a in axes.values() if a.labels is not None}})
    coordinates = {name for data in present.values() for name in data.coords}
    for name, column in columns.items():
        first = next(iter(column.values()))
        if (name in axes and axes[name].labels is not None) or _repeats(grid, name, column):
            continue
        if name not in coordinates:
            result[names[name]] = _stacked(column, grid, axes)
        elif len(column) == len(present) and all(not x.ndim and x.values == first.values for x in column.values()):
            result.coords[names[name]] = first
        else:
            result.coords[names[name]] = _stacked(column, grid, axes)

    inner = dict.fromkeys(data.attrs.get(_VARYING, "{}") for data in present.values())
    varying = {name: names.get(x, x) for text in inner for name, x in json.loads(text).items()}
    for name in dict.fromkeys(name for data in present.values() for name in data.attrs if name != _VARYING):
        values = {place: data.attrs[name] for place, data in present.items() if name in data.attrs}
        if len(values) == len(present) and len(set(map(repr, values.values()))) == 1:
            result.attrs[name] = next(iter(values.values()))
            continue
        column = {place: xr.Variable((), value) for place, value in values.items()}
        if _repeats(grid, name, column):
            varying[name] = name
        else:
            varying[name] = fresh(f"{name}_attribute" if name in taken else name)
            result[varying[name]] = _stacked(column, grid, axes)
    return result.assign_attrs({_VARYING: json.dumps(varying)})


def scattered(data: xr.Dataset, grid: Sequence[str]) -> Iterator[xr.Dataset]:
    """Each point with its own attributes and names. It keeps the NaN with which it was filled up."""
    renamed = {name + _SUFFIX: name for name in grid if name + _SUFFIX in [*data.variables, *data.dims]}
    grid = [name for name in grid if name in data.dims]
    attributes = dict(data.attrs)
    varying = {name: x for name, x in json.loads(attributes.pop(_VARYING, "{}")).items() if x in data.variables}
    for position in itertools.product(*(range(data.sizes[name]) for name in grid)):
        point = data.isel(dict(zip(grid, position, strict=True)))
        own = {name: point[variable].item() for name, variable in varying.items() if not point[variable].ndim}
        point = point.drop_vars([varying[name] for name in own if varying[name] in point.data_vars])
        point = point.drop_vars(list(renamed.values()), errors="ignore").rename(renamed)
        point.attrs = attributes | {name: value for name, value in own.items() if value == value and value != ""}
        yield point


def _axis(name: str, dimension: Any, present: Mapping[int, xr.Dataset]) -> _Axis:
    """Labels are merged while that at most doubles the axis. Beyond that each point keeps its own."""
    owners = {place: data for place, data in present.items() if dimension in data.dims}
    longest = max(data.sizes[dimension] for data in owners.values())
    if not any(dimension in data.coords for data in owners.values()):
        return _Axis(name, longest)
    indices = {place: data.get_index(dimension) for place, data in owners.items()}
    first, *others = indices.values()
    if all(first.equals(other) for other in others):
        return _Axis(name, longest, first.to_numpy())
    labels = first.append(others).unique()
    if len(labels) > 2 * longest or not all(index.is_unique for index in indices.values()):
        return _Axis(name, longest)
    labels = labels if labels.dtype == object else labels.sort_values()
    return _Axis(name, len(labels), labels.to_numpy(), {k: labels.get_indexer(index) for k, index in indices.items()})


def _repeats(grid: Mapping[str, np.ndarray], name: Any, column: Column) -> bool:
    if name not in grid:
        return False
    shape, axis = [len(labels) for labels in grid.values()], list(grid).index(name)
    labels = grid[name][np.unravel_index(list(column), shape)[axis]].tolist()
    return all(not x.ndim and x.values.item() == label for x, label in zip(column.values(), labels, strict=True))


def _stacked(column: Column, grid: Mapping[str, np.ndarray], axes: Mapping[Any, _Axis]) -> xr.Variable:
    """A value without one of the axes is the same at all its labels. If that has none, it is the first entry."""
    own = list(dict.fromkeys(dimension for variable in column.values() for dimension in variable.dims))
    outer, inner = [len(labels) for labels in grid.values()], tuple(axes[x].size for x in own)
    is_whole = len(column) == np.prod(outer) and all(x.shape == inner for x in column.values())
    kind = _common_type(list(column.values()), is_whole)
    is_text = kind.kind == "O"
    table = np.full((np.prod(outer, dtype=int), *inner), "" if is_text else 0 if is_whole else None, dtype=kind)
    for place, variable in column.items():
        sizes = {x: variable.sizes.get(x, 1 if axes[x].labels is None else axes[x].size) for x in own}
        entries = [axes[x].places.get(place) if x in variable.dims else None for x in own]
        entries = [np.arange(sizes[x]) if found is None else found for x, found in zip(own, entries, strict=True)]
        values = variable.values if list(variable.dims) == own else variable.set_dims(sizes).values
        table[(place, *np.ix_(*entries))] = values.astype(str).tolist() if is_text else values
    dimensions = [*grid, *(axes[x].name for x in own)]
    first = next(iter(column.values())).attrs
    shared = {
        key: x for key, x in first.items() if all(np.array_equal(x, y.attrs.get(key, ())) for y in column.values())
    }
    return xr.Variable(dimensions, table.reshape(*outer, *inner), shared)


def _common_type(variables: Sequence[xr.Variable], is_whole: bool) -> np.dtype:
    """Whole numbers need floats to be filled up with NaN, and text if a float would round them."""
    types = {variable.dtype for variable in variables}
    if any(kind.kind in "OUST" for kind in types):
        return np.dtype(object)
    kind = functools.reduce(np.promote_types, types)
    if is_whole or kind.kind not in "biu":
        return kind
    return np.dtype(object if any((np.abs(x.values.astype(float)) >= 2**53).any() for x in variables) else float)

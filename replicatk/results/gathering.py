"""The datasets at the points of a grid as one, and back. Whatever their shapes, nothing is dropped."""

import itertools
import json
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from replicatk.language.text import unused_name
from replicatk.results import literals
from replicatk.results.parts import on_the_same_axes
from replicatk.results.rounding import rounded_alike
from replicatk.results.values import Attributes, common_type, converted, missing, only_entry
from replicatk.runtime.memory import require_memory

# The variable that stands for each attribute that differs between the points.
_VARYING = "varying"
# For a name of the points that the grid has too.
_SUFFIX = "_result"
# Merged labels may make an axis this many times as long as that of any point. Beyond that, most would be gaps.
_MOST_GROWTH = 2
# The values at the points that have any, by their place in the grid.
Column = dict[int, xr.Variable]


class _InnerAxis(NamedTuple):
    """An axis that the points have of their own."""

    name: Hashable
    size: int
    labels: np.ndarray | None = None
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
    columns: dict[Hashable, Column] = {}
    for place, data in present.items():
        for name, variable in data.variables.items():
            columns.setdefault(name, {})[place] = variable
    dimensions = dict.fromkeys(dimension for data in present.values() for dimension in data.dims)
    taken = {*grid, *reserved, *columns, *dimensions}

    def fresh(name: str) -> str:
        found = unused_name([name], {x for x in taken if isinstance(x, str)})
        taken.add(found)
        return found

    names = {x: fresh(f"{x}{_SUFFIX}") if x in grid or x in reserved else x for x in columns | dimensions}
    axes = {x: _axis(names[x], x, present) for x in dimensions}
    for dimension, axis in axes.items():
        if axis.labels is None and dimension in columns:  # each point keeps its labels, in a variable of that name
            axes[dimension] = axis._replace(name=fresh(f"{axis.name}_index"))
    labelled = {
        axis.name: (axis.name, axis.labels, _shared_attributes(columns[x]))
        for x, axis in axes.items()
        if axis.labels is not None
    }
    result = xr.Dataset(coords={**grid, **labelled})
    coordinates = {name for data in present.values() for name in data.coords}
    for name, column in columns.items():
        if (name in axes and axes[name].labels is not None) or _repeats(grid, name, column):
            continue
        if name not in coordinates:
            result[names[name]] = _stacked(column, grid, axes)
        elif len(column) == len(present) and _is_one_scalar(column):
            result.coords[names[name]] = next(iter(column.values()))
        else:
            result.coords[names[name]] = _stacked(column, grid, axes)

    inner = dict.fromkeys(data.attrs.get(_VARYING, "{}") for data in present.values())
    varying = {name: names.get(x, x) for text in inner for name, x in json.loads(text).items()}
    for name in dict.fromkeys(name for data in present.values() for name in data.attrs if name != _VARYING):
        values = {place: data.attrs[name] for place, data in present.items() if name in data.attrs}
        if len(values) == len(present) and _are_all_same(values.values()):
            result.attrs[name] = next(iter(values.values()))
            continue
        column = {place: xr.Variable((), _as_entry(value)) for place, value in values.items()}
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
        own = {
            name: only_entry(point[variable].values) for name, variable in varying.items() if not point[variable].ndim
        }
        point = point.drop_vars([varying[name] for name in own if varying[name] in point.data_vars])
        point = point.drop_vars(list(renamed.values()), errors="ignore").rename(renamed)
        point.attrs = attributes | {name: value for name, value in own.items() if not is_gap(value)}
        yield point


def is_gap(value: object) -> bool:
    """Whether an attribute looks like one that a point lacks."""
    return (isinstance(value, str) and not value) or (isinstance(value, float) and np.isnan(value))


def _are_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Compared in a type that rounds neither."""
    kind = common_type([first, second])
    return bool(converted(first, kind) == converted(second, kind))


def _is_one_scalar(column: Column) -> bool:
    first = next(iter(column.values()))
    return all(not x.ndim and _are_same(x.values, first.values) for x in column.values())


def _are_all_same(attributes: Iterable[object]) -> bool:
    return len({value if type(value) is str else (literals.as_json(value),) for value in attributes}) == 1


def _as_entry(attribute: object) -> np.ndarray:
    """An array without axes, also of a list."""
    is_plain = isinstance(attribute, str | int | float | np.number)
    return np.asarray(attribute) if is_plain else np.fromiter([attribute], object).reshape(())


def _axis(name: Hashable, dimension: Hashable, present: Mapping[int, xr.Dataset]) -> _InnerAxis:
    """Labels are merged while that at most doubles the axis. Beyond that each point keeps its own.

    Those that differ only by rounding count as one.
    """
    owners = {place: data for place, data in present.items() if dimension in data.dims}
    longest = max(data.sizes[dimension] for data in owners.values())
    if not any(dimension in data.coords for data in owners.values()):
        return _InnerAxis(name, longest)
    indices = _comparable({place: data.get_index(dimension) for place, data in owners.items()})
    first, *others = indices.values()
    if all(first.equals(other) for other in others):
        return _InnerAxis(name, longest, first.to_numpy())
    labels = pd.Index(np.concatenate(list(indices.values())), dtype=first.dtype).unique()
    if len(labels) > _MOST_GROWTH * longest or not all(index.is_unique for index in indices.values()):
        return _InnerAxis(name, longest)
    labels = labels if labels.dtype == object else labels.sort_values()
    places = {place: labels.get_indexer(index) for place, index in indices.items()}
    return _InnerAxis(name, len(labels), labels.to_numpy(), places)


def _comparable(indices: dict[int, pd.Index]) -> dict[int, pd.Index]:
    """The labels in one type, so that they are equal just where they mean the same."""
    first = next(iter(indices.values()))
    if all(index.dtype == first.dtype and index.equals(first) for index in indices.values()):
        return indices
    arrays = [index.to_numpy() for index in indices.values()]
    if (kind := common_type(arrays)).kind != "O":
        arrays = rounded_alike(arrays)
    return {place: pd.Index(converted(x, kind), dtype=kind) for place, x in zip(indices, arrays, strict=True)}


def _repeats(grid: Mapping[str, np.ndarray], name: Hashable, column: Column) -> bool:
    if not isinstance(name, str) or name not in grid:
        return False
    shape, axis = [len(labels) for labels in grid.values()], list(grid).index(name)
    labels = grid[name][np.unravel_index(list(column), shape)[axis]]
    return all(not x.ndim and _are_same(x.values, labels[k, ...]) for k, x in enumerate(column.values()))


def _stacked(column: Column, grid: Mapping[str, np.ndarray], axes: Mapping[Hashable, _InnerAxis]) -> xr.Variable:
    """A value without one of the axes is the same at all its labels. If that has none, it is the first entry."""
    own = list(dict.fromkeys(dimension for variable in column.values() for dimension in variable.dims))
    outer, inner = [len(labels) for labels in grid.values()], tuple(axes[x].size for x in own)
    is_whole = len(column) == np.prod(outer) and all(x.shape == inner for x in column.values())
    arrays = [variable.values for variable in column.values()]
    kind = common_type(arrays, has_gaps=not is_whole)
    kind = np.dtype(object) if kind.kind in "UT" else kind
    require_memory(
        math.prod([*outer, *inner]) * kind.itemsize / 8, "one table of all results", "Return less at a time."
    )
    table = np.empty((np.prod(outer, dtype=int), *inner), dtype=kind)
    if not is_whole:
        table[...] = missing(arrays, kind)
    for place, variable in column.items():
        sizes = {x: variable.sizes.get(x, 1 if axes[x].labels is None else axes[x].size) for x in own}
        entries = [axes[x].places.get(place) if x in variable.dims else None for x in own]
        entries = [np.arange(sizes[x]) if found is None else found for x, found in zip(own, entries, strict=True)]
        values = variable.values if list(variable.dims) == own else variable.set_dims(sizes).values
        table[(place, *np.ix_(*entries), ...)] = converted(values, kind)
    dimensions = [*grid, *(axes[x].name for x in own)]
    return xr.Variable(dimensions, table.reshape(*outer, *inner), _shared_attributes(column))


def _shared_attributes(column: Column) -> Attributes:
    everyones = [variable.attrs for variable in column.values()]
    return {
        key: value
        for key, value in everyones[0].items()
        if all(key in attributes for attributes in everyones) and _are_all_same(x[key] for x in everyones)
    }

"""Several datasets side by side in one. The variable `m` of the part `theory` is called `theory.m`."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import xarray as xr


def joined(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """They share each axis on which they agree. The part named "" keeps its names."""
    axes: dict[Hashable, xr.DataArray] = {}
    variables: dict[Hashable, xr.Variable] = {}
    coordinates: dict[Hashable, xr.Variable] = {}
    attributes: dict[str, object] = {}
    for title, data in parts.items():
        prefix = f"{title}." if title else ""
        # An axis with a dot is already that of an inner part.
        own_axes = {name: data[name].reset_coords(drop=True) for name in data.dims if "." not in str(name)}
        shared = [name for name, axis in own_axes.items() if axes.setdefault(name, axis).identical(axis)]
        data = data.rename({name: f"{prefix}{name}" for name in [*data.variables, *data.dims] if name not in shared})
        variables |= {name: data.variables[name] for name in data.data_vars}
        coordinates |= {name: data.variables[name] for name in data.coords}
        attributes |= {f"{prefix}{name}": value for name, value in data.attrs.items()}
    return xr.Dataset(variables, coordinates, attributes)


def part(data: xr.Dataset, title: str) -> xr.Dataset:
    def own(names: Iterable[Hashable]) -> dict[str, str]:
        return {name: name.removeprefix(f"{title}.") for name in map(str, names) if name.startswith(f"{title}.")}

    found = data[list(own(data.variables))]
    found = found.drop_vars([name for name in found.coords if name not in {*found.dims, *own(found.coords)}])
    found.attrs = {short: data.attrs[name] for name, short in own(data.attrs).items()}
    return found.rename(own([*found.variables, *found.dims]))


def on_the_same_axes(points: Mapping[int, xr.Dataset]) -> dict[int, xr.Dataset]:
    """A part that needs an axis of its own at one point gets it at all, also where it could share one."""
    own: dict[tuple[Hashable, str], str] = {}
    for data in points.values():
        for axis in (str(axis) for axis in data.dims if "." in str(axis)):
            title, _, short = axis.rpartition(".")
            for name, variable in data.variables.items():
                if axis in variable.dims and str(name).startswith(f"{title}."):
                    own[name, short] = max(own.get((name, short), ""), axis, key=len)

    def moved(data: xr.Dataset) -> xr.Dataset:
        changed: dict[Hashable, xr.Variable] = {}
        labels: dict[Hashable, np.ndarray] = {}
        for name, variable in data.variables.items():
            axes = {axis: own.get((name, str(axis).rpartition(".")[2]), axis) for axis in variable.dims}
            if name not in data.dims and tuple(axes.values()) != variable.dims:
                changed[name] = xr.Variable(list(axes.values()), variable.values, variable.attrs)
                labels |= {new: data[old].values for old, new in axes.items() if old != new and old in data.coords}
        coordinates = [name for name in changed if name in data.coords]
        return data.assign(changed).set_coords(coordinates).assign_coords(labels) if changed else data

    return {place: moved(data) if own else data for place, data in points.items()}

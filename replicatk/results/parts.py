"""Several datasets side by side in one. The variable `m` of the part `theory` is called `theory.m`."""

from collections.abc import Mapping
from typing import Any

import xarray as xr


def joined(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """They share each axis on which they agree. The part named "" keeps its names."""
    axes: dict[Any, Any] = {}
    variables, coordinates, attributes = (dict[Any, Any]() for _ in range(3))
    for title, data in parts.items():
        prefix = f"{title}." if title else ""
        own = {
            name: f"{prefix}{name}"
            for name in [*data.variables, *data.dims]
            if name not in data.dims or not axes.setdefault(name, data.get_index(name)).equals(data.get_index(name))
        }
        data = data.rename(own)
        variables |= {name: data.variables[name] for name in data.data_vars}
        coordinates |= {name: data.variables[name] for name in data.coords}
        attributes |= {f"{prefix}{name}": value for name, value in data.attrs.items()}
    return xr.Dataset(variables, coordinates, attributes)


def part(data: xr.Dataset, title: str) -> xr.Dataset:
    def own(names: Any) -> dict[str, str]:
        return {name: name.removeprefix(f"{title}.") for name in map(str, names) if name.startswith(f"{title}.")}

    found = data[list(own(data.data_vars))]
    found = found.drop_vars([name for name in found.coords if name not in {*found.dims, *own(found.coords)}])
    found.attrs = {short: data.attrs[name] for name, short in own(data.attrs).items()}
    return found.rename(own([*found.variables, *found.dims]))

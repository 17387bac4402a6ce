"""Whatever a user's function returns, as a dataset."""

import dataclasses
import numbers
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.results.gathering import gathered
from replicatk.results.netcdf import Result, storable
from replicatk.results.parts import joined

# The dimension of a list of results, such as `rk.branches` returns.
BRANCH = "branch"


def as_dataset(value: Any, name: str = "value") -> xr.Dataset:
    """Numbers, text and arrays become the variable `name`. A dict, a named tuple or a dataclass names its own."""
    if isinstance(value, Result):
        return value.to_dataset()
    if hasattr(value, "to_xarray"):  # pandas
        value = value.to_xarray()
    if isinstance(value, xr.DataArray):
        value = value.to_dataset(name=name if value.name in (None, *value.coords) else value.name)
    if isinstance(value, xr.Dataset):
        return storable(value.compute().copy(deep=True))
    if value is None or (isinstance(value, list | tuple) and not value):
        return xr.Dataset()
    if isinstance(value, Mapping):
        return _named({str(key): item for key, item in value.items()})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _named({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if hasattr(value, "_asdict"):
        return _named(value._asdict())
    if isinstance(value, list | tuple) and all(isinstance(item, Result | xr.Dataset) for item in value):
        return gathered(list(map(as_dataset, value)), {BRANCH: np.arange(len(value))})
    if isinstance(value, tuple) and not all(isinstance(item, numbers.Number) for item in value):
        return _named({f"{name}_{position}": item for position, item in enumerate(value)})
    array = _array(value)
    return xr.Dataset({name: ([f"{name}_dim_{axis}" for axis in range(array.ndim)], array)})


def _named(items: Mapping[str, Any]) -> xr.Dataset:
    """One variable takes the name of its entry. Several get that name in front of theirs."""
    parts = {name: as_dataset(x.rename(name) if _is_free(x, name) else x, name) for name, x in items.items()}
    full = [name if list(one) == [name] else f"{name}.{x}" for name, one in parts.items() for x in one]
    for name in [name for name, count in Counter(full).items() if count > 1 or not name]:
        raise InvalidInput(f"an entry of this dict cannot have the name `{name}`, which is empty or taken. Rename it.")
    data = joined(parts)
    single = {f"{name}.{name}": name for name, one in parts.items() if list(one) == [name] and name not in data.dims}
    return data.rename(single)


def _is_free(value: Any, name: str) -> bool:
    return isinstance(value, xr.DataArray) and name not in {*value.coords, *value.dims}


def _array(value: Any) -> np.ndarray:
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(on_host(value))
        if array.dtype != object or all(isinstance(item, str) for item in array.flat):
            return array.copy()
        if not all(isinstance(item, numbers.Number | sp.Expr) for item in array.flat):
            raise TypeError("it holds other things than numbers")
        array = array.astype(complex)
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"`{repr(value)[:200]}` cannot go into a dataset ({error}). Use numbers, text, arrays, results of "
            "replicatk or a dict of those."
        ) from error
    return array if array.imag.any() else array.real


def on_host(value: Any) -> Any:
    """CuPy's arrays do not convert to NumPy's by themselves."""
    return value.get() if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get") else value

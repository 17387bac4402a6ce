"""Whatever a user's function returns, as a dataset."""

import dataclasses
import numbers
from collections import Counter
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from replicatk.errors import InvalidInput, quoted
from replicatk.language.given import check_no_unit
from replicatk.results import literals
from replicatk.results.gathering import gathered
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined
from replicatk.results.values import Attributes, common_type, exact_array, on_host
from replicatk.runtime.memory import require_memory

# The dimension of a list of results, such as `rk.branches` returns.
BRANCH = "branch"


def as_dataset(value: object, name: str = "value") -> xr.Dataset:
    """Numbers, text and arrays become the variable `name`. A dict, a named tuple or a dataclass names its own."""
    if isinstance(value, Result):
        return value.to_dataset()
    value = on_host(value)
    if isinstance(value, pd.Series):
        value = _exact_column(value)
    if isinstance(value, pd.DataFrame):
        value = value.apply(_exact_column)
    if hasattr(value, "to_xarray"):
        value = value.to_xarray()
    if isinstance(value, xr.DataArray):
        value = value.to_dataset(name=name if value.name in (None, *value.coords) else value.name)
    if isinstance(value, xr.Dataset):
        return _copied(value)
    if value is None or (isinstance(value, list | tuple) and not value):
        return xr.Dataset()
    if isinstance(value, Mapping):
        return _named(_by_text(value))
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


def _exact_column(column: pd.Series) -> pd.Series:
    """xarray fills the gaps of a column of integers through floats, which would round large ones."""
    if column.dtype.kind not in "iu":
        return column
    known = column.dropna().to_numpy()
    if common_type([known], has_gaps=True).kind != "O" or not (column.hasnans or column.index.nlevels > 1):
        return column
    return column.astype(object).where(column.notna(), np.nan)


def _copied(data: xr.Dataset) -> xr.Dataset:
    """A copy whose attributes are as they come back from a file, and which recalls no earlier file."""
    for name, variable in data.variables.items():
        check_no_unit(variable.data, f"the variable `{name}`")
    require_memory(data.nbytes / 8, "a copy of this dataset", "Keep less of it.")
    copy = data.compute().drop_encoding()
    for part in list[xr.Dataset | xr.Variable]([copy, *copy.variables.values()]):
        part.attrs = _plain_attributes(part.attrs)
    return copy.copy(deep=True)


def _plain_attributes(attributes: Mapping[Hashable, object]) -> Attributes:
    def plain(value: object) -> object:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        return value if type(value) in (str, float, int) else literals.from_json(literals.as_json(value))

    return {name: plain(value) for name, value in attributes.items()}


def _by_text(items: Mapping[Hashable, object]) -> dict[str, object]:
    """The names of variables are text."""
    keys: dict[str, Hashable] = {}
    for key in items:
        if str(key) in keys:
            raise InvalidInput(f"the keys {keys[str(key)]!r} and {key!r} would name the same variable. Rename one.")
        keys[str(key)] = key
    return {name: items[key] for name, key in keys.items()}


def _named(items: Mapping[str, object]) -> xr.Dataset:
    """One variable takes the name of its entry. Several get that name in front of theirs."""
    parts = {name: as_dataset(_renamed(value, name), name) for name, value in items.items()}
    full_names = [name if list(one) == [name] else f"{name}.{x}" for name, one in parts.items() for x in one]
    for name, count in Counter(full_names).items():
        if count > 1 or not name:
            raise InvalidInput(
                f"an entry of this dict cannot have the name `{name}`, which is empty or taken. Rename it."
            )
    data = joined(parts)
    single = {f"{name}.{name}": name for name, one in parts.items() if list(one) == [name] and name not in data.dims}
    return data.rename(single)


def _renamed(value: object, name: str) -> object:
    """A labelled array takes the name, unless one of its axes or coordinates has it."""
    if isinstance(value, xr.DataArray) and name not in {*value.coords, *value.dims}:
        return value.rename(name)
    return value


def _array(value: object) -> np.ndarray:
    try:
        return exact_array(value)
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"`{quoted(value)}` cannot go into a dataset ({error}). Use numbers, text, arrays, results of "
            "replicatk or a dict of those."
        ) from error

"""`rk.save` and `rk.load`."""

import json
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from replicatk.analysis.comparison import Comparison
from replicatk.analysis.cycles import Cycle
from replicatk.analysis.equilibrium import EquilibriumComparison
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import summary
from replicatk.errors import InvalidInput
from replicatk.language.text import unused_name
from replicatk.replica.landau.solution import LandauSolution
from replicatk.results import netcdf
from replicatk.results.conversion import BRANCH, as_dataset
from replicatk.results.disk import as_path
from replicatk.results.gathering import gathered, scattered
from replicatk.results.parts import joined, part
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.diagram import PhaseDiagram

_RESULTS = (Solution, LandauSolution, PhaseDiagram, Comparison, EquilibriumComparison, Cycle)
_KINDS: dict[Any, type[netcdf.Result]] = {kind.tag: kind for kind in _RESULTS}


def save(result: Any, path: Any) -> None:
    """Write any numeric result, or a list or a dict of them, as a netCDF file.

    An older file is replaced only once the new one is whole.
    """
    if isinstance(result, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"`rk.save` takes the result first and the path second, but the first is {result!r}.")
    netcdf.write(_recorded(result), path)


def load(path: Any) -> Any:
    """What `rk.save` wrote, as the kind of result that it was. The store of a sweep gives its dataset so far."""
    path = as_path(path, "what `rk.load` reads")
    if path.is_dir():
        store = Store.at(path)
        return summary(store.points(store.grid), store.grid, store.attributes)
    data = netcdf.read(path)
    try:
        return _restored(data)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"{path} is not a whole {data.attrs.get('result', 'list')} ({error!r}). xarray.load_dataset() reads what "
            "it holds."
        ) from error


def _recorded(value: Any) -> xr.Dataset:
    """A list or a dict of results is laid out so that each of them comes back as it was."""
    is_empty = isinstance(value, list) and not value
    if isinstance(value, netcdf.Result | xr.Dataset) or not (is_empty or _holds_results(value)):
        return as_dataset(value)
    if isinstance(value, Mapping):
        keys: dict[str, Any] = {}
        for key in value:
            title = unused_name([str(key).replace(".", "_") or "_"], keys)
            keys[title] = key.item() if isinstance(key, np.generic) else key
        members = joined(dict(zip(keys, map(_member, value.values()), strict=True)))
        return members.assign_attrs(result="dict", keys=json.dumps(keys, default=str))
    items = list(map(_member, value))
    if _are_alike(items):
        return gathered(items, {BRANCH: np.arange(len(items))}).assign_attrs(listed=BRANCH)
    return joined({str(k): item for k, item in enumerate(items)}).assign_attrs(result="list", length=len(items))


def _holds_results(value: Any) -> bool:
    if isinstance(value, netcdf.Result | xr.Dataset):
        return True
    if isinstance(value, Mapping):
        return any(map(_holds_results, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_results, value))


def _member(value: Any) -> xr.Dataset:
    data = _recorded(value)
    is_array = isinstance(value, numbers.Number | str | np.ndarray | np.generic | list) and not data.attrs
    return data.assign_attrs(result="array") if is_array else data


def _are_alike(items: Sequence[xr.Dataset]) -> bool:
    """Whether one table holds them. Solutions of one model may differ in their steps, which they record."""

    def layout(data: xr.Dataset) -> Any:
        if data.attrs.get("result") == Solution.tag:
            return data.attrs["definition"]
        variables = {name: (x.dims, x.shape, x.dtype.kind, x.attrs) for name, x in data.variables.items()}
        attributes = {name: (type(x), x == "") for name, x in data.attrs.items()}
        return variables, attributes, set(data.coords), {name: x.tolist() for name, x in data.indexes.items()}

    is_gathered = any("grid" in x.attrs or BRANCH in [*x.dims, *x.variables] for x in items)
    return bool(items) and not is_gathered and all(layout(x) == layout(items[0]) for x in items)


def _restored(data: xr.Dataset) -> Any:
    if "grid" in data.attrs:  # a sweep, or a selection from one
        return data
    if data.attrs.pop("listed", None):
        return [_restored(item.drop_vars(BRANCH)) for item in scattered(data, [BRANCH])]
    match data.attrs.get("result"):
        case "dict":
            keys = json.loads(data.attrs["keys"]).items()
            return {tuple(key) if isinstance(key, list) else key: _restored(part(data, x)) for x, key in keys}
        case "list":
            return [_restored(part(data, str(k))) for k in range(data.attrs["length"])]
        case "array":
            return data["value"].values if data["value"].ndim else data["value"].item()
        case tag:
            return _KINDS[tag].from_dataset(data) if tag in _KINDS else data

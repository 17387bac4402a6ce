"""`rk.save` and `rk.load`."""

import json
import numbers
import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.analysis.comparison import Comparison
from replicatk.analysis.cycles import Cycle
from replicatk.analysis.equilibrium import EquilibriumComparison
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import summary
from replicatk.errors import InvalidInput, ReplicatkError
from replicatk.language.text import unused_name
from replicatk.replica.landau.solution import LandauSolution
from replicatk.results import literals, netcdf
from replicatk.results.conversion import BRANCH, as_dataset
from replicatk.results.disk import as_path
from replicatk.results.gathering import gathered, is_gap, scattered
from replicatk.results.parts import joined, part
from replicatk.results.trees import Json
from replicatk.results.values import Scalar, only_entry
from replicatk.solvers.attractors.results import BifurcationDiagram, FixedPoint, LimitCycle
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.diagram import PhaseDiagram

_RESULTS = (Solution, LandauSolution, PhaseDiagram, Comparison, EquilibriumComparison, Cycle)
_ATTRACTORS = (FixedPoint, LimitCycle, BifurcationDiagram)
_KINDS: dict[str, type[netcdf.Result]] = {kind.tag: kind for kind in (*_RESULTS, *_ATTRACTORS)}
# Marks a dataset whose own attributes would be taken for those of another kind of result.
_AS_IT_IS = "is_dataset"

# What a file gives back. Arrays, single values and None come only as members of a list or a dict.
Loaded: TypeAlias = netcdf.Result | xr.Dataset | list["Loaded"] | dict[Hashable, "Loaded"] | np.ndarray | Scalar | None


def save(result: netcdf.Result | xr.Dataset | ArrayLike | Collection[object], path: str | os.PathLike[str]) -> None:
    """Write a result, or a list or a dict of results, to a netCDF file.

    Parameters
    ----------
    result : result, array, list or dict
        Anything numeric that replicatk returns, such as a solution, a dataset or a sample of the disorder.
    path : str or path
        The file to write. An older one is replaced only once the new one is complete.

    Examples
    --------
    >>> import tempfile
    >>> import xarray as xr
    >>> import replicatk as rk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rk.save({"energy": [-0.5, -0.7]}, f"{folder}/run.nc")
    ...     xr.load_dataset(f"{folder}/run.nc")["energy"].values
    array([-0.5, -0.7])
    """
    if isinstance(result, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"`rk.save` takes the result first and the path second, but the first is {result!r}.")
    netcdf.write(_recorded(result), path)


def load(path: str | os.PathLike[str]) -> Loaded:
    """Read what `rk.save` wrote, or the store of a sweep. No code from the file is run.

    Parameters
    ----------
    path : str or path
        The file, or the folder of a sweep's store.

    Returns
    -------
    result
        The same kind of result that was saved. A store gives the dataset of the points that are finished so far.

    Examples
    --------
    >>> import tempfile
    >>> import replicatk as rk
    >>> solution = rk.solve(rk.models.sherrington_kirkpatrick(), T=1.5, h=0.5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rk.save(solution, f"{folder}/sk.nc")
    ...     round(rk.load(f"{folder}/sk.nc").q, 4)
    0.1396
    """
    path = as_path(path, "what `rk.load` reads")
    if path.is_dir():
        store = Store.at(path)
        return summary(store.points(store.grid), store.grid, store.attributes)
    data = netcdf.read(path)
    try:
        return _restored(data)
    except (ReplicatkError, *netcdf.MALFORMED) as error:
        kind, cause = data.attrs.get("result", "list"), f"{type(error).__name__}: {error}"
        raise InvalidInput(
            f"{path} is not a whole {kind} ({cause}). xarray.load_dataset() reads what it holds."
        ) from error


def _recorded(value: object) -> xr.Dataset:
    """A list or a dict of results is laid out so that each of them comes back as it was."""
    if isinstance(value, xr.Dataset) and ("result" in value.attrs or "listed" in value.attrs):
        return as_dataset(value).assign_attrs({_AS_IT_IS: 1})
    if isinstance(value, netcdf.Result | xr.Dataset) or not isinstance(value, Mapping | list | tuple):
        return as_dataset(value)
    if not _needs_members(value):
        return as_dataset(value)
    if isinstance(value, Mapping):
        keys: dict[str, Json] = {}
        for key in value:
            title = unused_name([str(key).replace(".", "_") or "_"], keys)
            plain = only_entry(np.asarray(key)) if isinstance(key, np.generic) else key
            keys[title] = json.loads(literals.as_json(plain))
        if len(set(map(_key, keys.values()))) < len(keys):
            raise InvalidInput(f"a file could not tell the keys {list(value)} apart. Use numbers, text or tuples.")
        members = joined(dict(zip(keys, map(_member, value.values()), strict=True)))
        return members.assign_attrs(result="dict", keys=json.dumps(keys))
    items = list(map(_member, value))
    if _are_alike(items):
        return gathered(items, {BRANCH: np.arange(len(items))}).assign_attrs(listed=BRANCH)
    return joined({str(k): item for k, item in enumerate(items)}).assign_attrs(result="list", length=len(items))


def _needs_members(value: object) -> bool:
    """Whether a list or a dict is more than an array, or than arrays with names."""
    if isinstance(value, list) and not value:
        return True
    return _holds_results(value) or (isinstance(value, Mapping) and len(set(map(str, value))) < len(value))


def _holds_results(value: object) -> bool:
    if isinstance(value, netcdf.Result | xr.Dataset):
        return True
    if isinstance(value, Mapping):
        return any(map(_holds_results, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_results, value))


def _member(value: object) -> xr.Dataset:
    if value is None:
        return xr.Dataset(attrs={"result": "none"})
    data = _recorded(value)
    is_array = isinstance(value, numbers.Number | sp.Expr | str | np.ndarray | np.generic | list) and not data.attrs
    return data.assign_attrs(result="array") if is_array else data


def _key(stored: Json) -> Hashable:
    """Release 0.3.0 wrote a tuple as a list."""
    return tuple(map(_key, stored)) if isinstance(stored, list) else literals.from_json(json.dumps(stored))


def _are_alike(items: Sequence[xr.Dataset]) -> bool:
    """Whether one table holds them. Solutions of one model may differ in their steps, which they record."""

    def layout(data: xr.Dataset) -> object:
        if data.attrs.get("result") == Solution.tag:
            return data.attrs["definition"]
        variables = {
            name: (x.dims, x.shape, "text" if x.dtype.kind == "U" else x.dtype, literals.as_json(x.attrs))
            for name, x in data.variables.items()
        }
        attributes = {name: (type(x), is_gap(x)) for name, x in data.attrs.items()}
        return variables, attributes, set(data.coords), {name: x.tolist() for name, x in data.indexes.items()}

    is_gathered = any({"grid", "varying"} & x.attrs.keys() or BRANCH in [*x.dims, *x.variables] for x in items)
    if is_gathered or not all(x.variables and _AS_IT_IS not in x.attrs for x in items):
        return False
    return bool(items) and all(layout(x) == layout(items[0]) for x in items)


def _restored(data: xr.Dataset) -> Loaded:
    if data.attrs.pop(_AS_IT_IS, None) or "grid" in data.attrs:  # the latter is a sweep, or a selection from one
        return data
    if data.attrs.pop("listed", None):
        return [_restored(item.drop_vars(BRANCH)) for item in scattered(data, [BRANCH])]
    match data.attrs.get("result"):
        case "dict":
            keys = json.loads(data.attrs["keys"]).items()
            return {_key(key): _restored(part(data, x)) for x, key in keys}
        case "list":
            return [_restored(part(data, str(k))) for k in range(data.attrs["length"])]
        case "array":
            return data["value"].values if data["value"].ndim else only_entry(data["value"].values)
        case "none":
            return None
        case tag:
            return _whole(_KINDS[tag].from_dataset(data), data) if tag in _KINDS else data


def _whole(result: netcdf.Result, data: xr.Dataset) -> netcdf.Result:
    """A result that lacks a part would fail only when that is used. So it is printed, and laid out once more."""
    repr(result)
    for name, variable in result.to_dataset().data_vars.items():
        if not set(variable.dims) <= set(data[name].dims):
            raise InvalidInput(f"`{name}` should have the dimensions {variable.dims}")
        if variable.dtype == bool and not variable.ndim and variable != data[name]:  # such as `stable`
            raise InvalidInput(f"`{name}` does not follow from the rest")
    return result

"""`rk.save` and `rk.load`."""

from typing import Any

import xarray as xr

from replicatk.analysis.comparison import Comparison
from replicatk.analysis.cycles import Cycle
from replicatk.analysis.equilibrium import EquilibriumComparison
from replicatk.analysis.sweeps.store import Store
from replicatk.analysis.sweeps.summary import summary
from replicatk.errors import InvalidInput
from replicatk.replica.landau.numerics import LandauSolution
from replicatk.results import netcdf
from replicatk.results.conversion import BRANCH, as_dataset
from replicatk.results.gathering import scattered
from replicatk.solvers.saddle.solution import Solution
from replicatk.solvers.transitions import PhaseDiagram

_KINDS: tuple[type[netcdf.Result], ...] = (
    Solution,
    LandauSolution,
    PhaseDiagram,
    Comparison,
    EquilibriumComparison,
    Cycle,
)


def save(result: Any, path: Any) -> None:
    """Write any numeric result as a netCDF file. An older file is replaced only once the new one is whole."""
    netcdf.write(as_dataset(result), path)


def load(path: Any) -> Any:
    """What `rk.save` wrote, as the kind of result that it was. The store of a sweep gives its dataset so far."""
    path = netcdf.as_path(path, "what `rk.load` reads")
    if path.is_dir():
        store = Store.at(path)
        return summary(store.points(store.grid), store.grid, store.attributes)
    data = netcdf.read(path)
    try:
        return _restored(data)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"{path} is not a whole {data.attrs['result']} ({error!r}). xarray.load_dataset() reads what it holds."
        ) from error


def _restored(data: xr.Dataset) -> Any:
    kind = next((kind for kind in _KINDS if kind.tag == data.attrs.get("result")), None)
    if kind is None or "grid" in data.attrs:
        return data
    if "listed" in data.attrs and BRANCH in data.dims:
        return [kind.from_dataset(one) for one in scattered(data, [BRANCH])]
    return kind.from_dataset(data)

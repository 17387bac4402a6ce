"""`rk.plot_two_times`, and what a comparison needs for results of the theory of two times."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from replicatk.analysis.names import chosen
from replicatk.errors import InvalidInput
from replicatk.plotting import two_times as plots
from replicatk.semantics.arguments import Numeric
from replicatk.semantics.arrays import as_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def functions_of_two_times(data: xr.Dataset) -> list[str]:
    errors = {f"{name}_error" for name in data}
    return [str(name) for name, x in data.items() if "t0" in x.dims and name not in errors]


def as_in_theory(simulation: xr.Dataset, theory: xr.Dataset) -> xr.Dataset:
    """Of αN patterns, only the condensed ones, and r = (1/α) Σ m² over the others."""
    ends = {}
    for r, (name, condensed) in json.loads(theory.attrs.get("uncondensed", "{}")).items():
        if name in simulation and "N" in simulation.attrs:
            axis = simulation[name].dims[-1]
            squares = simulation[name].isel({axis: slice(condensed, None)}) ** 2
            if r not in simulation:
                simulation = simulation.assign({r: simulation.attrs["N"] * squares.mean(axis, skipna=False)})
            ends[axis] = slice(condensed)
    return simulation.isel(ends)


def plot_two_times(
    result: xr.Dataset,
    names: str | Sequence[str] | None = None,
    t0: Numeric | None = None,
    ax: "Axes | Sequence[Axes] | None" = None,
    legend: bool = True,
) -> Any:
    """Draw each correlation and response against the lag t − t0.

    If the result has both for one state, a last panel shows the integrated response against the correlation.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `rk.evolve` or `rk.simulate` with `rk.correlation` or `rk.response`. Samples are averaged.
    names : str or list of str, optional
        The functions to draw, by default all.
    t0 : float or list of float, optional
        The waiting times, which must be output times. By default a few are picked.
    ax : matplotlib Axes, or a list of them, optional
        Where to draw the panels.
    legend : bool
        Whether to add a key to the waiting times.

    Returns
    -------
    array of matplotlib Axes
        The panels.

    Examples
    --------
    >>> import replicatk as rk
    >>> x = rk.Vector("x")
    >>> run = {"t": [0, 1], "initial": {x: rk.RandomVector("u")}}
    >>> result = rk.evolve(rk.Dynamics({x: -x}), observe={"C": rk.correlation(x)}, **run)
    >>> (panel,) = rk.plot_two_times(result)
    >>> panel.get_xlabel()
    '$t - t_0$'
    """
    if not isinstance(result, xr.Dataset) or not functions_of_two_times(result):
        raise InvalidInput(
            "`rk.plot_two_times` takes a result of rk.evolve() or rk.simulate() with `rk.correlation` or `rk.response`."
        )
    mean = result.mean("sample", keep_attrs=True) if "sample" in result.dims else result
    return draw(mean, None, None, chosen(names, functions_of_two_times(result)), t0, None, ax, legend)


def draw(
    theory: xr.Dataset,
    mean: xr.Dataset | None,
    error: xr.Dataset | None,
    names: list[str],
    t0: Any,
    source: str | None,
    ax: Any,
    legend: bool,
) -> Any:
    times = theory["t"].values
    for name in names:
        if theory[name].dims != ("t", "t0") or not np.array_equal(theory["t0"], times):
            raise InvalidInput(
                f"'{name}' must have just the dimensions t and t0, over the same times. Take one point of a grid with "
                "`.sel`, and choose the waiting times with `t0=`."
            )
    waits = plots.default_waits(times)
    if t0 is not None:
        waits = np.abs(times - np.atleast_1d(as_array(t0, "`t0`"))[:, None]).argmin(axis=1).tolist()
    tables = {n: plots.Table(theory[n].values, *(d[n].values for d in (mean, error) if d is not None)) for n in names}
    kinds = {theory[name].attrs.get("two_time", ""): name for name in names}
    pairs = ((name, kinds.get(kind.replace("correlation", "response", 1), name)) for kind, name in kinds.items())
    conjugate = next((pair for pair in pairs if pair[0] != pair[1]), None)
    is_discrete = "update = parallel" in theory.attrs.get("model", "")
    axes = None if ax is None else np.ravel(ax)
    return plots.plot_two_times(times, tables, conjugate, waits, is_discrete, source, axes, legend)

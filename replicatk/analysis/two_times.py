"""`rk.plot_two_times`, and what a comparison needs for results of the theory of two times."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from replicatk.analysis.names import Names, chosen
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
    names: Names = None,
    t0: Numeric | None = None,
    ax: "Axes | Sequence[Axes] | None" = None,
    legend: bool = True,
) -> np.ndarray:
    """Draw each correlation and response against the lag, for a few waiting times.

    If the result has both for one state, a last panel has the integrated response against the correlation. Samples are
    averaged. A comparison has a `.plot` of its own, which draws the same.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `rk.evolve` or `rk.simulate` that observes `rk.correlation` or `rk.response`.
    names : str or list of str, optional
        The functions to draw. By default all.
    t0 : array_like, optional
        The waiting times, each rounded to the nearest output time. By default five.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        Where to draw, one for each panel. By default a new figure.
    legend : bool
        Whether to name the curves.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        One for each panel.

    Examples
    --------
    >>> import replicatk as rk
    >>> times = np.linspace(0, 4, 9)
    >>> decay = np.exp(-abs(times[:, None] - times))
    >>> (ax,) = rk.plot_two_times(xr.Dataset({"C": (("t", "t0"), decay)}, {"t": times, "t0": times}), t0=[0, 2])
    >>> [line.get_label() for line in ax.lines]
    ['$t_0 = 0$', '$t_0 = 2$']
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
    t0: Numeric | None,
    source: str | None,
    ax: "Axes | Sequence[Axes] | None",
    legend: bool,
) -> np.ndarray:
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
    conjugate = None  # the first correlation whose response is there too
    for kind, name in kinds.items():
        response = kinds.get(kind.replace("correlation", "response", 1), name)
        if response != name:
            conjugate = name, response
            break
    is_discrete = "update = parallel" in theory.attrs.get("model", "")
    axes = None if ax is None else np.array(ax, dtype=object).ravel()
    return plots.plot_two_times(times, tables, conjugate, waits, is_discrete, source, axes, legend)

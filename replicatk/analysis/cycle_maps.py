"""`rk.plot_cycles`: where in a grid of runs the patterns are recalled in a cycle."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from replicatk.analysis.cycles import MEASURES, Cycle, cycle
from replicatk.analysis.laps import TOO_SHORT
from replicatk.analysis.names import Name
from replicatk.analysis.sweeps.summary import is_sweep
from replicatk.errors import InvalidInput
from replicatk.plotting.diagrams import plot_grid
from replicatk.results.gathering import scattered

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_cycles(runs: xr.Dataset, name: Name | None = None, measure: str = "period", ax: Axes | None = None) -> Axes:
    """Colour each point of a grid of two parameters by its cycle, and leave it grey if it has none.

    A point is undecided if it failed, or if its run is too short to repeat a lap.

    Parameters
    ----------
    runs : xarray.Dataset
        A result of `rk.evolve` with lists for two parameters, or a sweep over two parameters whose function returns a
        trajectory or its `rk.cycle`. The first parameter goes on the horizontal axis.
    name : str or overlap, optional
        The overlap to follow, if there are several.
    measure : {"period", "time_per_pattern", "peak", "sharpness"}
        What the colour shows.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, on which the lines of `rk.phase_diagram` can follow.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, _ = rk.models.nonreciprocal_hopfield()
    >>> runs = rk.evolve(model, t=np.linspace(0, 80, 401), initial=initial, j=1, k=[0.1, 0.8], T=[0.3, 0.6])
    >>> rk.plot_cycles(runs).figure.axes[1].get_ylabel()
    'period'
    """
    if measure not in MEASURES:
        raise InvalidInput(f"`measure` must be one of {', '.join(MEASURES)}, not {measure!r}.")
    axes = _grid_of(runs)
    found = [_cycle_at(point, name) for point in scattered(runs, axes)]
    shape, order = [runs.sizes[axis] for axis in axes], np.ix_(*(np.argsort(runs[axis].values) for axis in axes))
    values = np.reshape([getattr(x, measure) for x in found], shape)[order]
    is_undecided = np.reshape([TOO_SHORT in x.reason for x in found], shape)[order]
    gaps = {"no cycle": np.isnan(values) & ~is_undecided, "undecided": is_undecided}
    return plot_grid({axis: np.sort(runs[axis].values) for axis in axes}, values, measure.replace("_", " "), gaps, ax)


def _grid_of(runs: xr.Dataset) -> list[str]:
    """The dimensions of the parameters. In a trajectory they come before that of time."""
    axes = []
    if is_sweep(runs):
        axes = [axis for axis in json.loads(runs.attrs["grid"]) if axis in runs.dims]
    elif isinstance(runs, xr.Dataset):
        dims = next((x.dims for x in runs.values() if "t" in x.dims), ("t",))
        axes = [str(axis) for axis in dims[: dims.index("t")] if axis != "sample"]
    if len(axes) != 2 or any(runs.sizes[axis] < 2 or runs[axis].dtype.kind not in "iuf" for axis in axes):
        raise InvalidInput(
            f"`rk.plot_cycles` takes runs over two parameters with several numbers each, but these vary {axes}. Pass "
            "two lists to rk.evolve() or rk.sweep(), or select the others with `.sel`."
        )
    return axes


def _cycle_at(point: xr.Dataset, name: Name | None) -> Cycle:
    if point.get("failed", False):
        return Cycle(False, TOO_SHORT)
    return Cycle.from_dataset(point) if "cycles" in point else cycle(point, name)

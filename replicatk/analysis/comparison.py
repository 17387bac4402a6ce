"""`rk.compare`: a theory against a simulation."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import xarray as xr

from replicatk.analysis import two_times
from replicatk.analysis.equilibrium import EquilibriumComparison, Side, compare_equilibrium, mean_and_error
from replicatk.analysis.message_passing import is_message_passing
from replicatk.analysis.names import Names, chosen
from replicatk.analysis.sweeps.summary import is_sweep
from replicatk.errors import InvalidInput
from replicatk.plotting.curves import Curve, plot_panels
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined, part
from replicatk.results.provenance import inherited
from replicatk.semantics.arguments import Numeric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PARTS = ("theory", "mean", "error")
# Times that differ by less than this share of the last one differ by rounding.
_SAME_TIME = 1e-9


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Datasets with the same quantities and times, or iterations.

    `error` is the standard error of `mean`, and NaN for one sample. Where the theory is sampled too, it includes that
    one's standard error, so it is always that of the difference.
    """

    theory: xr.Dataset
    mean: xr.Dataset
    error: xr.Dataset
    samples: int

    tag = "comparison"

    def _dataset(self) -> xr.Dataset:
        data = joined({name: getattr(self, name) for name in _PARTS})
        return data.assign_attrs(inherited(self.theory.attrs, "theory against simulation"), samples=self.samples)

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Comparison":
        theory, mean, error = (part(data, name) for name in _PARTS)
        if not set(theory) == set(mean) == set(error):
            raise InvalidInput("the theory, the mean and the error do not hold the same quantities")
        return cls(theory, mean, error, int(data.attrs["samples"]))

    @property
    def _axis(self) -> str:
        return "t" if "t" in self.theory.dims else "iteration"

    @property
    def difference(self) -> xr.Dataset:
        """The simulation's mean minus the theory."""
        return self.mean - self.theory

    @property
    def max_error(self) -> float:
        """The largest absolute difference, over all quantities, times and patterns."""
        return float(np.max([abs(values).max(skipna=False) for values in self.difference.values()]))

    def plot(
        self, ax: "Axes | None" = None, names: Names = None, legend: bool = True, t0: Numeric | None = None
    ) -> "Axes":
        """Draw the theory as lines over the simulation's means and standard errors.

        Functions of two times get a figure of their own, as in `rk.plot_two_times`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw all quantities. By default a new figure, with a panel for each.
        names : str or list of str, optional
            The quantities to draw. By default all.
        legend : bool
            Whether to add the keys.
        t0 : array_like, optional
            The waiting times, for functions of two times.

        Returns
        -------
        matplotlib.axes.Axes
            Those of the first panel.

        Examples
        --------
        >>> import replicatk as rk
        >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
        >>> passed = rk.amp(rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum()), N=200, T=1, rng=0)
        >>> rk.compare(passed).plot(names="q").get_xlabel()
        'iteration'
        """
        names = chosen(names, list(map(str, self.theory)))
        tables = [name for name in names if "t0" in self.theory[name].dims]
        panels = {name: list(self._curves(name)) for name in names if name not in tables}
        source = "simulation"
        if size := self.mean.attrs.get("N"):
            source += f", N = {size:,.0f}"
        if self.samples > 1:
            source += f", {self.samples} samples"
        if ax is not None and tables and panels:
            raise InvalidInput(f"{tables} and {list(panels)} cannot share `ax`. Choose one kind with `names=`.")
        if panels:
            first = plot_panels(self._axis, self.theory[self._axis].values, panels, source, ax, legend)
        if tables:
            first = two_times.draw(self.theory, self.mean, self.error, tables, t0, source, ax, legend)[0]
        return first

    def _curves(self, name: str) -> Iterator[Curve]:
        axes = [axis for axis in self.theory[name].dims if axis != self._axis]
        for position in np.ndindex(*(self.theory.sizes[axis] for axis in axes)):
            theory, mean, error = (
                d[name].isel(dict(zip(axes, position, strict=True))) for d in (self.theory, self.mean, self.error)
            )
            subscripts = ", ".join(str(self.theory[axis].values[k]) for axis, k in zip(axes, position, strict=True))
            yield Curve(f"{name}[{subscripts}]" if axes else name, theory.values, mean.values, error.values)

    def __repr__(self) -> str:
        count = f"{self.samples} samples" if self.samples > 1 else "1 sample"
        lines = [f"Simulation ({count}) minus theory, where they differ most:"]
        for name, values in self.difference.items():
            worst = abs(values).fillna(np.inf).argmax(...)
            at = values.isel(worst)
            bar = f" ± {float(self.error[name].isel(worst)):.2g}" if self.samples > 1 else ""
            lines.append(
                f"  {name}: {float(at):+.3g}{bar} at "
                + ", ".join(f"{axis} = {float(values[axis][worst[axis]]):g}" for axis in values.dims)
            )
        ours, theirs = _point(self.theory), _point(self.mean)
        lines += [
            f"The theory is at {name} = {value:g}, but the simulation at {theirs[name]:g}."
            for name, value in ours.items()
            if not math.isclose(value, theirs.get(name, value))
        ]
        return "\n".join(lines)


def _point(data: xr.Dataset) -> dict[str, float]:
    """The parameters of a run. Those that were selected from a grid are its scalar coordinates."""
    selected = {str(name): float(x) for name, x in data.coords.items() if not x.ndim and x.dtype.kind in "if"}
    return selected | json.loads(data.attrs.get("parameters", "{}"))


def compare(theory: Side, simulation: Side | None = None, names: Names = None) -> Comparison | EquilibriumComparison:
    """Set a theory against a simulation, with error bars.

    Two trajectories are compared at the times that both have. Equilibria at several N are extrapolated in 1/N. One
    result of `rk.amp` alone is compared with its own state evolution, iteration by iteration.

    Parameters
    ----------
    theory : xarray.Dataset, Solution or a list of solutions
        A result of `rk.evolve`, a solution, solutions along one parameter, or the curve of `rk.solve(..., along=)`.
    simulation : xarray.Dataset or a list of them, optional
        A result of `rk.simulate`, or results of `rk.minimize`, `rk.monte_carlo`, `rk.enumerate_states` or `rk.amp`.
        For equilibria either side may be a sweep.
    names : str or list of str, optional
        The quantities to compare. By default all that both sides hold.

    Returns
    -------
    Comparison or EquilibriumComparison
        With the datasets `.theory`, `.mean`, `.error` and `.difference`, and with `.max_error` and `.plot()`.

    Examples
    --------
    >>> import replicatk as rk
    >>> import sympy as sp
    >>> w, t, lam = rk.Vector("w"), rk.RandomVector("t"), sp.Symbol("lam", positive=True)
    >>> H = rk.Hamiltonian((w - t) @ (w - t) / 2 + lam * w.map(sp.Abs).sum())
    >>> curve = rk.solve(H, T=0, along={lam: np.linspace(0.25, 2, 8)})
    >>> comparison = rk.compare(curve, [rk.minimize(H, N=1000, rng=0, lam=x) for x in (0.5, 1)], names="energy")
    >>> comparison.theory["energy"].values.round(3), comparison.mean["energy"].values.round(2)
    (array([0.29 , 0.425]), array([0.29, 0.43]))
    """
    is_alone = simulation is None or simulation is theory
    if isinstance(theory, xr.Dataset) and is_message_passing(theory) and not is_sweep(theory) and is_alone:
        return _with_state_evolution(theory, names)
    first, second = (x.to_dataset() if isinstance(x, xr.DataArray) and x.name else x for x in (theory, simulation))
    if _is_trajectory(first) and _is_trajectory(second):
        return _compare_trajectories(first, second, names)
    return compare_equilibrium(theory, simulation, names)


def _is_trajectory(side: object) -> TypeGuard[xr.Dataset]:
    return isinstance(side, xr.Dataset) and "t" in side.dims


def _compare_trajectories(theory: xr.Dataset, simulation: xr.Dataset, names: Names) -> Comparison:
    if "sample" in theory.dims:
        raise InvalidInput(
            "the first argument of `rk.compare` has samples. Pass the theory first and the simulation second."
        )
    simulation = two_times.as_in_theory(simulation, theory)
    held = [str(name) for name, x in theory.items() if "t" in x.dims and name in simulation]
    shared = chosen(names, held, "Pass the same `observe=` to rk.evolve() and rk.simulate().")
    if "sample" not in simulation.dims:
        simulation = simulation.expand_dims("sample")
    errors = {f"{name}_error": name for name in shared if f"{name}_error" in theory and "samples" in theory.attrs}
    theory, simulation = _at_shared_times(theory[[*shared, *errors]], simulation[shared])
    theory, own_errors = theory[shared], theory[list(errors)].rename(errors)
    for name in shared:
        if {**theory[name].sizes, "sample": simulation.sizes["sample"]} != dict(simulation[name].sizes):
            raise InvalidInput(
                f"'{name}' has the sizes {dict(theory[name].sizes)} in the theory but {dict(simulation[name].sizes)} "
                "in the simulation. Run both with the same patterns, and take one point of a grid with `.sel`."
            )
    for axis in theory.dims:
        if not theory.get_index(axis).equals(simulation.get_index(axis)):
            raise InvalidInput(
                f"the two results have different values of `{axis}`. Run both with the same, or select them."
            )
    mean, error = mean_and_error(simulation)
    error = error.assign({name: np.hypot(error[name], own) for name, own in own_errors.items()})
    return Comparison(theory, mean, error, simulation.sizes["sample"])


def _with_state_evolution(result: xr.Dataset, names: Names) -> Comparison:
    """What the theory knows only at the fixed point is compared if it is asked for, and then only there."""
    held = [name for name in map(str, result) if f"{name}_theory" in result]
    whole = [name for name in held if result[f"{name}_theory"].notnull().all()]
    wanted = chosen(whole if names is None else names, held)
    theory = xr.Dataset({name: result[f"{name}_theory"] for name in wanted}, attrs=result.attrs).dropna("iteration")
    if not theory.sizes["iteration"]:
        raise InvalidInput(f"the state evolution of {wanted} has reached no fixed point. Pass more `iterations`.")
    return Comparison(
        theory, *mean_and_error(result[wanted].sel(iteration=theory["iteration"])), result.sizes["sample"]
    )


def _at_shared_times(theory: xr.Dataset, simulation: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """One result may have more times than the other. Nothing is interpolated."""
    fewer = min(theory["t"], simulation["t"], key=len)
    shared = {axis: fewer.values for axis in ("t", "t0") if axis in theory.dims and axis in simulation.dims}
    if "t0" in shared:  # which the user may have selected from
        shared["t0"] = min(theory["t0"].values, simulation["t0"].values, key=len)
    try:
        first, second = (
            d.sel(shared, method="nearest", tolerance=_SAME_TIME * float(fewer.max())) for d in (theory, simulation)
        )
    except KeyError as error:
        raise InvalidInput("the two results were recorded at different times. Pass the same `t=` to both.") from error
    return first.assign_coords(shared), second.assign_coords(shared)

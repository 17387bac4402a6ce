"""Fixed points, cycles and bifurcation diagrams, as users get them and as files hold them."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput
from replicatk.language.vectors import NonScalar
from replicatk.plotting.attractors import plot_branches, plot_lap
from replicatk.results.netcdf import Result
from replicatk.results.provenance import with_versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Value = TypeVar("Value")
# An overlap, a multiplier or a hidden variable, or its name.
QuantityName: TypeAlias = NonScalar | sp.Expr | str

_DESCRIPTION = ("model", "declarations", "closure")


def as_variables(
    values: Mapping[str, ArrayLike], leading: Sequence[str], taken: Sequence[str]
) -> dict[str, tuple[list[str], ArrayLike]]:
    """Each quantity with the names of its axes, of which `leading` come first. The names `taken` are the result's."""
    lengths = {length for value in values.values() for length in np.shape(value)[len(leading) :]}
    found = {}
    for name, value in values.items():
        axes = list(leading)
        for length in np.shape(value)[len(leading) :]:
            stem = "pattern" if len(lengths) == 1 else f"pattern_{length}"
            axes.append(f"{stem}_{len(axes) - len(leading) + 1}" if stem in axes else stem)
        found[name] = (axes, value)
    for name in found.keys() & {*taken, *(axis for axes, _ in found.values() for axis in axes)}:
        raise InvalidInput(f"the dataset of this result uses the name `{name}` itself. Rename that variable.")
    return found


def _numbers(value: np.ndarray | float) -> str:
    """Rounding is no digit of a quantity that a symmetry makes 0."""
    array = np.real_if_close(np.round(value, 12) + 0.0)
    return np.array2string(array, separator=", ", threshold=12, formatter={"all": "{:.6g}".format}, max_line_width=999)


def _at(parameters: Mapping[str, float]) -> str:
    listed = ", ".join(f"{name} = {value:.8g}" for name, value in parameters.items())
    return f" at {listed}" if listed else ""


def _chosen(values: Mapping[str, Value] | Mapping[Hashable, Value], name: object, owner: str) -> Value:
    if str(name) not in values:
        raise InvalidInput(f"this {owner} has no `{name}`. It has: {', '.join(map(str, values))}.")
    return values[str(name)]


def _complex(data: xr.Dataset, name: str) -> np.ndarray:
    return data[name].values + 1j * data[f"{name}_imaginary"].values


@dataclass(frozen=True, repr=False, eq=False)
class FixedPoint(Result):
    """`point["m"]` is an overlap, a multiplier or a hidden variable.

    The `eigenvalues` are the Jacobian's, with the fastest growth first. It is `stable` if no mode grows, and `neutral`
    modes neither grow nor decay. A point that `rk.transition` found has its kind as `bifurcation`.
    """

    values: Mapping[str, np.ndarray | float]
    eigenvalues: np.ndarray
    stable: bool
    neutral: int
    parameters: dict[str, float]
    description: Mapping[str, str]
    bifurcation: str = ""

    tag = "fixed point"
    _OWN = ("eigenvalues", "eigenvalues_imaginary", "stable", "neutral", "mode")

    def __getitem__(self, name: QuantityName) -> np.ndarray | float:
        return _chosen(self.values, name, "fixed point")

    def summary(self) -> str:
        values = ", ".join(f"{name} = {_numbers(value)}" for name, value in self.values.items())
        return f"{self.bifurcation or ('stable' if self.stable else 'unstable'):8}  {values}"

    def __repr__(self) -> str:
        return f"Fixed point{_at(self.parameters)}\n{self.summary()}\neigenvalues: {_numbers(self.eigenvalues)}"

    def _dataset(self) -> xr.Dataset:
        own = [("mode", self.eigenvalues.real), ("mode", self.eigenvalues.imag), self.stable, self.neutral]
        variables = as_variables(self.values, [], self._OWN) | dict(zip(self._OWN, own, strict=False))
        attributes = {**self.description, **with_versions(self.parameters), "bifurcation": self.bifurcation}
        return xr.Dataset(variables, attrs=attributes)

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "FixedPoint":
        return cls(
            values={str(name): x.values if x.ndim else float(x) for name, x in data.items() if name not in cls._OWN},
            eigenvalues=_complex(data, "eigenvalues"),
            stable=bool(data["stable"]),
            neutral=int(data["neutral"]),
            parameters=json.loads(data.attrs["parameters"]),
            description={name: data.attrs[name] for name in _DESCRIPTION},
            bifurcation=data.attrs.get("bifurcation", ""),
        )


class FixedPoints(list[FixedPoint]):
    """A list that prints one line for each point, and how they were searched for."""

    def __init__(self, points: Sequence[FixedPoint], search: str) -> None:
        super().__init__(points)
        self.search = search

    def __repr__(self) -> str:
        return "\n".join([*(point.summary() for point in self), self.search])


@dataclass(frozen=True, repr=False, eq=False)
class LimitCycle(Result):
    """A periodic orbit. `trajectory` is one lap, and `period_error` is the change in the last refinement of its mesh.

    The Floquet `multipliers` come by size. For a flow one of them is 1, and belongs to a shift along the orbit. A cycle
    that `rk.transition` found says in `bifurcation` how it ends.
    """

    trajectory: xr.Dataset
    period: float
    period_error: float
    multipliers: np.ndarray
    stable: bool
    parameters: dict[str, float]
    bifurcation: str = ""

    tag = "limit cycle"
    OWN = ("period", "period_error", "multipliers", "multipliers_imaginary", "stable", "mode")

    def __getitem__(self, name: QuantityName) -> xr.DataArray:
        return _chosen(self.trajectory, name, "cycle")

    def __repr__(self) -> str:
        state = "stable" if self.stable else "unstable"
        if self.bifurcation:
            state = f"its end, by {self.bifurcation}"
        head = f"Limit cycle{_at(self.parameters)}: {state}"
        return f"{head}\nperiod: {self.period:.10g}\nmultipliers: {_numbers(np.round(self.multipliers, 9))}"

    def plot(self, ax: "Axes | None" = None, name: str | None = None, **style: object) -> "Axes":
        """Draw one lap of the first overlap, or of the quantity `name`, against time. Returns the axes."""
        lap = self[name or next(iter(self.trajectory))]
        return plot_lap(lap["t"].values, lap.values, str(lap.name), isinstance(self.period, int), ax, **style)

    def _dataset(self) -> xr.Dataset:
        parts = ("mode", self.multipliers.real), ("mode", self.multipliers.imag)
        own = dict(zip(self.OWN, [self.period, self.period_error, *parts, self.stable], strict=False))
        return self.trajectory.assign(own).assign_attrs(with_versions(self.parameters), bifurcation=self.bifurcation)

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "LimitCycle":
        lap = data.drop_vars(cls.OWN[:-1])
        lap.attrs = {name: value for name, value in data.attrs.items() if name not in ("result", "bifurcation")}
        return cls(
            trajectory=lap,
            period=data["period"].item(),
            period_error=float(data["period_error"]),
            multipliers=_complex(data, "multipliers"),
            stable=bool(data["stable"]),
            parameters=json.loads(data.attrs["parameters"]),
            bifurcation=data.attrs.get("bifurcation", ""),
        )


@dataclass(frozen=True, repr=False, eq=False)
class BifurcationDiagram(Result):
    """`data` has a row for each `point` of each `piece` of a branch, with the varied parameter and each quantity.

    `kind` is "stable" or "unstable" on a branch of fixed points, and "cycle" for the least and the greatest values on
    a stable cycle. A bifurcation is a piece of one point, under its own kind.
    """

    data: xr.Dataset

    tag = "bifurcation diagram"
    BRANCHES = ("stable", "unstable", "cycle")

    @property
    def vary(self) -> str:
        return str(self.data.attrs["vary"])

    @property
    def bifurcations(self) -> xr.Dataset:
        """The rows of `data` at which a branch changes, in the order of the parameter."""
        return self.data.isel(point=~np.isin(self.data["kind"], self.BRANCHES)).sortby(self.vary)

    def __repr__(self) -> str:
        found = self.bifurcations
        pairs = zip(found["kind"].values, found[self.vary].values, strict=True)
        lines = dict.fromkeys(f"{kind} at {self.vary} = {_numbers(value)}" for kind, value in pairs)
        return "\n".join([f"Bifurcation diagram in {self.vary}", *lines])

    def plot(self, ax: "Axes | None" = None, name: str | None = None, member: int = 0, **style: object) -> "Axes":
        """Draw one `member` of the first overlap, or of the quantity `name`. Unstable branches are dashed."""
        name, data = name or str(next(iter(self.data))), self.data
        values = _chosen(data, name, "diagram").values
        table = values.reshape(len(values), int(np.prod(values.shape[1:])))
        if member not in range(table.shape[1]):
            raise InvalidInput(f"`{name}` has {table.shape[1]} members, so `member` cannot be {member!r}.")
        rows, pieces = np.column_stack([data[self.vary].values, table[:, member]]), data["piece"].values
        curves = [(str(data["kind"].values[pieces == k][0]), rows[pieces == k]) for k in np.unique(pieces)]
        return plot_branches(curves, (self.vary, f"{name}[{member}]" if values.ndim > 1 else name), ax, **style)

    def _dataset(self) -> xr.Dataset:
        return self.data

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "BifurcationDiagram":
        return cls(data)

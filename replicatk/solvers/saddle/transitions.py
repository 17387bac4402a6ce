"""`rk.transition` and `rk.phase_diagram`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.trajectory import progress_bar
from replicatk.errors import InvalidInput, NoSolution, UnsupportedModel
from replicatk.plotting.phases import plot_lines
from replicatk.replica.symmetric import ReplicaSymmetric
from replicatk.semantics.arrays import as_array
from replicatk.semantics.parameters import match
from replicatk.solvers.saddle.continuation import Axis
from replicatk.solvers.saddle.crossings import KINDS, Crossings, Lines
from replicatk.solvers.saddle.existence import checked, read_parameters
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.solution import Solution
from replicatk.solvers.saddle.solve import checked_solution
from replicatk.solvers.saddle.system import SaddleSystem, system_for

_NEEDS_BREAKING = ("static", "dynamic", "gardner", "capacity")


def transition(
    ansatz: ReplicaSymmetric,
    kind: str,
    *,
    vary: Any,
    between: Sequence[float],
    near: Any = None,
    params: Any = None,
    **parameters: Any,
) -> Solution:
    """The solution at the one transition of this kind as `vary` runs over `between`. See its `.parameters`.

    A "spinodal" is where a solution ends or turns unstable with nothing growing out of it, and "continuous" is where
    a new one does. At "first_order" two solutions have the same f, and the other is `.coexisting`. "replicon" and
    "zero_entropy" are where those vanish. Without `near`, all but a spinodal concern the physical solution.
    """
    system = system_for(ansatz)
    symbol, asked = _axis(system, vary, between)
    axis = _widened(system, asked)
    values = read_parameters(system, parameters, params, (symbol,))
    system = system_for(ansatz, values)
    p = np.array([[values.get(x, axis.low) for x in system.parameters]])
    found = _within(Lines(system, axis, p, read_near(system, near), samples=9).crossings(_kind(kind)), asked)
    places = [f"{value:.8g}" for value in found.points.p[:, axis.column]]
    if len(places) != 1:
        where = f"{symbol} between {asked.low:.10g} and {asked.high:.10g}"
        raise NoSolution(
            f"there are {len(places)} {kind} points for {where}, at {', '.join(places)}. Narrow `between`."
            if places
            else f"there is no {kind} point for {where}{f' near {near}' * (near is not None)}. Widen `between`."
        )
    solution = checked_solution(system, found.points)
    return replace(solution, coexisting=checked_solution(system, found.others)) if kind == "first_order" else solution


@dataclass(frozen=True, repr=False)
class PhaseDiagram:
    """`data` has, for each kind, the varied parameter at each crossing of each line. NaN stands for no crossing."""

    data: xr.Dataset
    vary: str
    along: str

    def __getitem__(self, kind: str) -> xr.DataArray:
        if kind not in self.data:
            raise InvalidInput(f"this diagram has no '{kind}' line. It has: {', '.join(map(str, self.data))}.")
        return self.data[kind]

    def __repr__(self) -> str:
        return f"Phase diagram: {self.vary} against {self.along}\n{self.data}"

    def plot(self, ax: Any = None, transpose: bool = False, **style: Any) -> Any:
        """Draw the lines, with the varied parameter on the horizontal axis unless `transpose`. Returns the axes."""
        order = slice(None, None, -1 if transpose else 1)
        labels = (self.along, self.vary) if transpose else (self.vary, self.along)
        lines = {str(kind): [piece[:, order] for piece in _pieces(values)] for kind, values in self.data.items()}
        return plot_lines(lines, labels, ax, **style)


def phase_diagram(
    ansatz: ReplicaSymmetric,
    kinds: Sequence[str] | str = KINDS[:4],
    *,
    vary: Any,
    between: Sequence[float],
    along: Mapping[Any, Any],
    near: Any = None,
    progress: bool | None = None,
    params: Any = None,
    **parameters: Any,
) -> PhaseDiagram:
    """Every transition of these kinds as `vary` runs over `between`, for each value in `along={"T": values}`."""
    system, kinds = system_for(ansatz), [_kind(kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    symbol, asked = _axis(system, vary, between)
    axis = _widened(system, asked)
    second, grid = _second_axis(system, along, symbol)
    values = read_parameters(system, parameters, params, (symbol, second))
    system = system_for(ansatz, values)
    p = np.array([[(values | {second: value}).get(x, axis.low) for x in system.parameters] for value in grid])
    lines = Lines(system, axis, p, read_near(system, near), samples=3 if len(grid) > 8 else 9)
    found = {}
    with progress_bar(len(kinds), "phase diagram", progress) as bar:
        for kind in kinds:
            found[kind] = _within(lines.crossings(kind), asked)
            bar.update()
    width = max(np.bincount(crossings.line).max(initial=1) for crossings in found.values())
    data = xr.Dataset(
        {
            kind: ((second.name, "crossing"), _table(crossings, axis, len(grid), width))
            for kind, crossings in found.items()
        },
        {second.name: grid},
        {
            "model": str(ansatz.hamiltonian),
            "parameters": json.dumps({x.name: value for x, value in values.items() if x not in (symbol, second)}),
            "vary": symbol.name,
            "method": "continuation of the replica-symmetric solutions",
            "version": version("replicatk"),
        },
    )
    return PhaseDiagram(data, symbol.name, second.name)


def _kind(kind: str) -> str:
    if kind in _NEEDS_BREAKING:
        raise UnsupportedModel(f"a '{kind}' point needs broken replica symmetry or T = 0, which are not supported.")
    if kind not in KINDS:
        raise InvalidInput(f"there is no transition of the kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    return kind


def _axis(system: SaddleSystem, vary: Any, between: Any) -> tuple[sp.Symbol, Axis]:
    (symbol,) = match(system.parameters, {}, {vary: None})
    ends = as_array(between, "`between`")
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise InvalidInput(f"`between` must be two different values of `{symbol}`, not {between!r}.")
    return symbol, Axis(system.parameters.index(symbol), *sorted(checked(symbol, end) for end in ends))


def _widened(system: SaddleSystem, asked: Axis) -> Axis:
    """A little more than the range, so that a transition at either end is crossed and differences stay accurate."""
    symbol, size = system.parameters[asked.column], max(abs(asked.low), abs(asked.high))
    margin = max(1e-3, 1e-3 * size / (asked.high - asked.low))
    low, high = float(asked.value(-margin)), float(asked.value(1 + margin))
    stays = symbol.is_nonnegative or any(p.load.has(symbol) for p in system.ansatz.theory.potentials)
    return Axis(
        asked.column,
        max(low, asked.low / 2) if stays else low,
        min(high, asked.high / 2) if symbol.is_nonpositive else high,
    )


def _within(found: Crossings, asked: Axis) -> Crossings:
    values, slack = found.points.p[:, asked.column], 1e-9 * max(abs(asked.low), abs(asked.high))
    return found.at((values >= asked.low - slack) & (values <= asked.high + slack))


def _second_axis(system: SaddleSystem, along: Any, varied: sp.Symbol) -> tuple[sp.Symbol, list[float]]:
    if not isinstance(along, Mapping) or len(along) != 1:
        raise InvalidInput("`along` must give the values of one parameter, such as {'T': np.linspace(0.05, 1, 40)}.")
    ((symbol, values),) = match(system.parameters, {}, along).items()
    grid = np.atleast_1d(as_array(values, "the values in `along`"))
    if symbol == varied or grid.ndim != 1 or not grid.size:
        raise InvalidInput(f"`along` must give a list of values for a parameter other than `{varied}`.")
    return symbol, [checked(symbol, value) for value in grid]


def _table(crossings: Crossings, axis: Axis, lines: int, width: int) -> np.ndarray:
    table = np.full((lines, width), np.nan)
    table[crossings.line, np.arange(len(crossings.line)) - np.searchsorted(crossings.line, crossings.line)] = (
        crossings.points.p[:, axis.column]
    )
    return table


def _pieces(table: xr.DataArray) -> list[np.ndarray]:
    """Join the crossings of neighbouring lines, closest first, into curves of rows (varied, along)."""
    table = table.sortby(table.dims[0])
    finished: list[list[tuple[float, float]]] = []
    growing: list[list[tuple[float, float]]] = []
    for height, row in zip(table[table.dims[0]].values, table.values, strict=True):
        values, continued = list(row[np.isfinite(row)]), []
        while values and growing:
            _, piece, value = min((abs(p[-1][0] - v), k, v) for k, p in enumerate(growing) for v in values)
            continued.append([*growing.pop(piece), (value, height)])
            values.remove(value)
        finished, growing = finished + growing, continued + [[(value, height)] for value in values]
    return [np.array(piece) for piece in finished + growing]

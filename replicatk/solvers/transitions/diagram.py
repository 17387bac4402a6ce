"""`rk.phase_diagram`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput
from replicatk.plotting.phases import plot_lines
from replicatk.results.netcdf import Result
from replicatk.results.provenance import provenance, with_versions
from replicatk.runtime.progress import progress_bar
from replicatk.semantics import parameters as arguments
from replicatk.semantics.arrays import as_array
from replicatk.solvers.attractors import bifurcations
from replicatk.solvers.attractors.problem import MOTIONS, Initial, Question
from replicatk.solvers.equilibrium.problem import Model, Params
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.trajectory.evolve import Theory
from replicatk.solvers.transitions.lines import KINDS, Crossing, read_kind
from replicatk.solvers.transitions.transition import lines_of, of_a_motion, refuse_start

Crossings = Sequence[Crossing] | Sequence[bifurcations.Crossing]


@dataclass(frozen=True, repr=False)
class PhaseDiagram(Result):
    """`data` has, for each kind, the varied parameter at each crossing of each line. NaN stands for no crossing."""

    data: xr.Dataset
    vary: str
    along: str

    tag = "phase diagram"

    def _dataset(self) -> xr.Dataset:
        return self.data

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "PhaseDiagram":
        return cls(data, data.attrs["vary"], data.attrs["along"])

    def __getitem__(self, kind: str) -> xr.DataArray:
        if kind not in self.data:
            raise InvalidInput(f"this diagram has no '{kind}' line. It has: {', '.join(map(str, self.data))}.")
        return self.data[kind]

    def __repr__(self) -> str:
        return f"Phase diagram: {self.vary} against {self.along}\n{self.data}"

    def plot(self, ax: Any = None, transpose: bool = False, **style: Any) -> Any:
        """Draw the lines, with the varied parameter on the horizontal axis unless `transpose`. Returns the axes."""
        order, labels = ([1, 0], (self.along, self.vary)) if transpose else ([0, 1], (self.vary, self.along))
        lines = {str(kind): [piece[:, order] for piece in _pieces(values)] for kind, values in self.data.items()}
        return plot_lines(lines, labels, ax, **style)


def phase_diagram(
    ansatz: Model | Theory,
    kinds: Sequence[str] | str | None = None,
    *,
    vary: sp.Symbol | str,
    between: Sequence[float],
    along: Mapping[sp.Symbol | str, ArrayLike],
    near: Near | str | None = None,
    initial: Initial | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> PhaseDiagram:
    """Every transition of these kinds as `vary` runs over `between`, for each value in `along={"T": values}`.

    The kinds are those of `rk.transition`. For a motion the default is all that apply to it.
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds
    found: dict[str, Crossings] = {}
    if isinstance(ansatz, MOTIONS):
        question = Question(ansatz, "`rk.phase_diagram`", initial)
        symbol = arguments.varied(question.parameters, vary, between)[0]
        second, grid = _second_axis(question.parameters, along, symbol, kinds or bifurcations.KINDS)
        motion = bifurcations.MotionLines(
            question, vary, between, {second: grid}, of_a_motion(near), parameters, params
        )
        kinds = motion.default_kinds() if kinds is None else kinds
        for kind in kinds:
            motion.check_kind(kind)
        with progress_bar(len(kinds), "phase diagram", progress) as bar:
            for kind in kinds:
                found[kind] = motion.crossings(kind)
                bar.update()
        attributes = {**motion.problem.attributes, **with_versions(motion.values), "method": "attractors at N = ∞"}
        return _diagram(found, symbol, second, grid, near, attributes)

    refuse_start(initial)
    kinds = [read_kind(kind) for kind in (KINDS[:4] if kinds is None else kinds)]
    lines = lines_of(ansatz, kinds, near, vary, between)
    problem = lines.problem
    second, grid = _second_axis(problem.parameters, along, lines.symbol, kinds)
    values = lines.read(parameters, params, kinds, second)
    crossings = lines.finder([values | {second: value} for value in grid])
    with progress_bar(len(kinds), "phase diagram", progress) as bar:
        for kind in kinds:
            found[kind] = crossings(kind)
            bar.update()
    attributes = provenance(problem.hamiltonian, [problem.hamiltonian.expr], values)
    attributes["method"] = f"solutions with {len(problem.breaks or ())} steps of replica symmetry breaking"
    return _diagram(found, lines.symbol, second, grid, near, attributes)


def _diagram(
    found: Mapping[str, Crossings],
    varied: sp.Symbol,
    second: sp.Symbol,
    grid: Sequence[float],
    near: Near | str | None,
    attributes: Mapping[str, Any],
) -> PhaseDiagram:
    width = max(Counter((kind, x.line) for kind, own in found.items() for x in own).values(), default=1)
    data = xr.Dataset(
        {kind: ((second.name, "crossing"), _table(own, len(grid), width)) for kind, own in found.items()},
        {second.name: grid},
        {**attributes, "vary": varied.name, "along": second.name, "near": str(near or ""), "result": PhaseDiagram.tag},
    )
    return PhaseDiagram(data, varied.name, second.name)


def _second_axis(
    known: Collection[sp.Symbol], along: Mapping[sp.Symbol | str, ArrayLike], varied: sp.Symbol, kinds: Sequence[str]
) -> tuple[sp.Symbol, list[float]]:
    if not isinstance(along, Mapping) or len(along) != 1:
        raise InvalidInput("`along` must give the values of one parameter, such as {'T': np.linspace(0.05, 1, 40)}.")
    ((symbol, values),) = arguments.match(known, {}, along).items()
    grid = np.atleast_1d(as_array(values, "the values in `along`"))
    if symbol == varied or grid.ndim != 1 or not grid.size:
        raise InvalidInput(f"`along` must give a list of values for a parameter other than `{varied}`.")
    if symbol.name in (*kinds, "crossing"):
        raise InvalidInput(f"the data of a phase diagram uses the name `{symbol}` itself. Rename that parameter.")
    return symbol, [arguments.checked(symbol, value) for value in grid]


def _table(found: Crossings, lines: int, width: int) -> np.ndarray:
    table = np.full((lines, width), np.nan)
    for crossing in found:
        table[crossing.line, np.isnan(table[crossing.line]).argmax()] = crossing.value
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

"""`rk.transition` and `rk.phase_diagram`."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.codegen.trajectory import progress_bar
from replicatk.errors import InvalidInput, NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.plotting.phases import plot_lines
from replicatk.semantics import parameters as arguments
from replicatk.semantics.arrays import as_array
from replicatk.solvers.glass import READINGS, zeros
from replicatk.solvers.parisi.systems import ParisiSystem
from replicatk.solvers.phases import Climb, Phases, root_solution
from replicatk.solvers.problem import Problem, Values, posed
from replicatk.solvers.saddle.continuation import Axis
from replicatk.solvers.saddle.crossings import ON_BRANCHES, Lines
from replicatk.solvers.saddle.near import Near, read_near
from replicatk.solvers.saddle.search import find_roots
from replicatk.solvers.saddle.solution import Solution
from replicatk.solvers.saddle.system import Points, System, described
from replicatk.solvers.solve import checked, cooled, has_no_energy

KINDS = tuple(dict.fromkeys([*ON_BRANCHES, *READINGS]))


class Crossing(NamedTuple):
    line: int
    value: float
    solution: Callable[[], Solution]


class _Search:
    """Lines along which `symbol` runs between two values. Each has its own values of the other parameters."""

    def __init__(self, problem: Problem, vary: Any, between: Any, near: Any) -> None:
        (self.symbol,) = arguments.match(problem.parameters, {}, {vary: None})
        ends = as_array(between, "`between`")
        if ends.shape != (2,) or ends[0] == ends[1]:
            raise InvalidInput(f"`between` must be two different values of `{self.symbol}`, not {between!r}.")
        self.problem, self.near = problem, near
        self.low, self.high = sorted(arguments.checked(self.symbol, end) for end in ends)
        if self.symbol == T and self.low == 0:
            raise InvalidInput("T = 0 is a limit of its own, and no end of a range. Start `between` at a small T.")
        self._followed = functools.cache(self._follow)

    def _axis(self, column: int) -> Axis:
        """A little more than the range, so that a transition at either end is crossed and differences stay accurate."""
        asked, symbol = Axis(column, self.low, self.high), self.symbol
        margin = max(1e-3, 1e-3 * max(abs(self.low), abs(self.high)) / (self.high - self.low))
        low, high = float(asked.value(-margin)), float(asked.value(1 + margin))
        stays = symbol.is_nonnegative or any(p.load.has(symbol) for p in self.problem.hamiltonian.terms.potentials)
        return Axis(
            column,
            max(low, self.low / 2) if stays else low,
            min(high, self.high / 2) if symbol.is_nonpositive else high,
        )

    def crossings(self, kind: str, lines: Sequence[Values]) -> list[Crossing]:
        """In the order of the lines, and along each in the order of the parameter."""
        problem, samples, found = self.problem, 3 if len(lines) > 8 else 9, list[Crossing]()
        if kind == "capacity":
            problem, kind = _as_capacity(problem, lines, self.symbol)
        is_athermal = [kind != "capacity" and has_no_energy(problem, x) for x in lines]
        warmed = [{**x, T: 1.0} if flag else x for x, flag in zip(lines, is_athermal, strict=True)]
        if kind in READINGS and (problem.breaks or kind not in ON_BRANCHES):
            found = [
                x
                for line, values in enumerate(warmed)
                for x in self._read(problem, kind, line, values, max(samples, 5))
            ]
        else:
            # Lines with the same equations are followed together. A load of 0 on some of them changes nothing.
            shared = {x: value for x, value in warmed[0].items() if all(values[x] == value for values in warmed)}
            systems = [problem.system(shared | (dict(values) if values.get(T) == 0 else {})) for values in warmed]
            for system in dict.fromkeys(systems):
                rows = [line for line, own in enumerate(systems) if own is system]
                p = tuple(tuple(warmed[line].get(x, self.low) for x in system.parameters) for line in rows)
                found += [x._replace(line=rows[x.line]) for x in self._on_branches(problem, system, kind, p, samples)]
        slack = 1e-9 * max(abs(self.low), abs(self.high))
        found = sorted((x for x in found if self.low - slack <= x.value <= self.high + slack), key=lambda x: x[:2])
        for crossing in (
            found if problem.breaks is None and kind not in ("replicon", "static", "dynamic", "gardner") else []
        ):
            _check_symmetric(problem, kind, crossing.solution())
        return [
            x._replace(solution=functools.partial(_cooled, x.solution))
            if is_athermal[x.line] and lines[x.line][T] == 0
            else x
            for x in found
        ]

    def _read(self, problem: Problem, kind: str, line: int, values: Values, samples: int) -> list[Crossing]:
        axis = self._axis(0)
        found = zeros(
            problem, kind, lambda place: {**values, self.symbol: float(axis.value(place))}, self.near, samples
        )
        return [Crossing(line, float(axis.value(place)), solution) for place, solution in found]

    def _follow(self, problem: Problem, system: System, p: tuple[tuple[float, ...], ...], samples: int) -> Lines:
        def search(p: np.ndarray, near: Near | None) -> list[Points]:
            if not problem.breaks:
                return find_roots(system, p, near)
            return [_with_all_steps(problem, system, row, near and self.near) for row in p]  # type: ignore[arg-type]

        axis = self._axis(system.parameters.index(self.symbol))
        return Lines(system, axis, np.array(p), read_near(system, self.near), samples, search)

    def _on_branches(self, problem: Problem, system: System, kind: str, p: Any, samples: int) -> list[Crossing]:
        found, column = (
            self._followed(problem, system, p, samples).crossings(kind),
            system.parameters.index(self.symbol),
        )

        def solution(row: int) -> Solution:
            other = checked(root_solution(system, found.others.at([row]))) if kind == "first_order" else None
            return replace(root_solution(system, found.points.at([row])), coexisting=other)

        return [
            Crossing(line, found.points.p[k, column], functools.partial(solution, k))
            for k, line in enumerate(found.line)
        ]


def _cooled(solution: Callable[[], Solution]) -> Solution:
    return cooled(solution())


def _with_all_steps(problem: Problem, system: ParisiSystem, p: np.ndarray, near: Any) -> Points:
    """The phases whose steps do not merge."""
    phases = Phases(problem, dict(zip(system.parameters, p, strict=True)), near)
    tops = [x.ladder.top for x in phases.all() if isinstance(x, Climb) and x.ladder.top.steps == system.ansatz.steps]
    x = np.reshape([system.unknowns_of(top) for top in tops], (len(tops), len(system.unknowns)))
    return system.points(x, np.tile(p, (len(x), 1)))


def _as_capacity(problem: Problem, lines: Sequence[Values], varied: sp.Symbol) -> tuple[Problem, str]:
    """Hard constraints run out of states, whatever else H holds. A memory's capacity is where its retrieval ends."""
    if (constraints := problem.hamiltonian.constraints) is None:
        return problem, "spinodal"
    if varied in (T, n) or any(values[n] for values in lines):
        raise UnsupportedModel(
            "the capacity of hard constraints does not depend on T, and needs n = 0. Vary their count."
        )
    return Problem(constraints, problem.breaks), "zero_entropy" if constraints.spins.values else "capacity"


def _check_symmetric(problem: Problem, kind: str, solution: Solution) -> None:
    """A Hamiltonian stands for its equilibrium, so a line of the symmetric solution holds only where that is stable."""
    if any(x and "replicon" in x.instabilities for x in (solution, solution.coexisting)):
        where = described(solution.parameters, solution.parameters.values())
        raise UnsupportedModel(
            f"replica symmetry is broken at this {kind} point, {where}, so its place depends on the number of steps. "
            "Pass `rk.replicate(H).ansatz(steps=k)`, and compare a few k."
        )


def transition(
    ansatz: Any,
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
    "zero_entropy" are where those vanish. At "static" a glass takes over from the symmetric solution, at "dynamic"
    its states first exist, and at "gardner" one step stops being enough. "capacity" is where hard constraints can no
    longer be met, or else a spinodal. Without `near`, all but a spinodal concern the physical solution.
    """
    lines = _Search(posed(ansatz), vary, between, near)
    values = lines.problem.read(parameters, params, (lines.symbol,), _defaults(lines.problem, [kind]))
    found = lines.crossings(_kind(kind), [values])
    if len(found) != 1:
        where = f"{lines.symbol} between {lines.low:.10g} and {lines.high:.10g}"
        places = ", ".join(f"{crossing.value:.8g}" for crossing in found)
        raise NoSolution(
            f"there are {len(found)} {kind} points for {where}, at {places}. Narrow `between`."
            if found
            else f"there is no {kind} point for {where}{f' near {near}' * (near is not None)}. Widen `between`."
        )
    return checked(found[0].solution())


def _defaults(problem: Problem, kinds: Sequence[str]) -> Values:
    """The capacity of hard constraints needs no temperature."""
    return {T: 0.0} if set(kinds) == {"capacity"} and problem.hamiltonian.constraints is not None else {}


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
    ansatz: Any,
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
    lines = _Search(problem := posed(ansatz), vary, between, near)
    kinds = [_kind(kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    second, grid = _second_axis(problem, along, lines.symbol)
    values = problem.read(parameters, params, (lines.symbol, second), _defaults(problem, kinds))
    found = {}
    with progress_bar(len(kinds), "phase diagram", progress) as bar:
        for kind in kinds:
            found[kind] = lines.crossings(kind, [values | {second: value} for value in grid])
            bar.update()
    width = (
        max(np.bincount([x.line for x in own]).max(initial=1) for own in found.values() if own)
        if any(found.values())
        else 1
    )
    data = xr.Dataset(
        {kind: ((second.name, "crossing"), _table(own, len(grid), width)) for kind, own in found.items()},
        {second.name: grid},
        {
            "model": str(problem.hamiltonian),
            "parameters": json.dumps({x.name: value for x, value in values.items()}),
            "vary": lines.symbol.name,
            "method": f"solutions with {len(problem.breaks or ())} steps of replica symmetry breaking",
            "version": version("replicatk"),
        },
    )
    return PhaseDiagram(data, lines.symbol.name, second.name)


def _kind(kind: str) -> str:
    if kind not in KINDS:
        raise InvalidInput(f"there is no transition of the kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    return kind


def _second_axis(problem: Problem, along: Any, varied: sp.Symbol) -> tuple[sp.Symbol, list[float]]:
    if not isinstance(along, Mapping) or len(along) != 1:
        raise InvalidInput("`along` must give the values of one parameter, such as {'T': np.linspace(0.05, 1, 40)}.")
    ((symbol, values),) = arguments.match(problem.parameters, {}, along).items()
    grid = np.atleast_1d(as_array(values, "the values in `along`"))
    if symbol == varied or grid.ndim != 1 or not grid.size:
        raise InvalidInput(f"`along` must give a list of values for a parameter other than `{varied}`.")
    return symbol, [arguments.checked(symbol, value) for value in grid]


def _table(found: list[Crossing], lines: int, width: int) -> np.ndarray:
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

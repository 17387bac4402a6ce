"""`rk.phase_diagram`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy as sp
import xarray as xr
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput
from replicatk.plotting.diagrams import plot_lines
from replicatk.plotting.regions import Place, Regions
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
from replicatk.solvers.transitions.naming import region_names
from replicatk.solvers.transitions.tracing import CrossingsByHeight, joined, traced
from replicatk.solvers.transitions.transition import lines_of, of_a_motion, refuse_start

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Crossings = Sequence[Crossing] | Sequence[bifurcations.BifurcationPoint]


class DiagramQuestion(NamedTuple):
    """What `rk.phase_diagram` was asked, so that a plot can ask for more."""

    model: Model | Theory
    near: Near | str | None
    initial: Initial | None
    fixed: Mapping[sp.Symbol | str, float]
    between: tuple[float, float]


@dataclass(frozen=True, repr=False)
class PhaseDiagram(Result):
    """`data` has, for each kind, the varied parameter at each crossing of each line. NaN stands for no crossing."""

    data: xr.Dataset
    vary: str
    along: str
    question: DiagramQuestion | None = field(default=None, compare=False)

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

    def plot(
        self,
        ax: "Axes | None" = None,
        transpose: bool = False,
        regions: Mapping[str, Place] | None = None,
        trace: bool = True,
        **style: object,
    ) -> "Axes":
        """Draw the lines, and name the regions between them.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.
        transpose : bool
            Whether the varied parameter goes on the vertical axis.
        regions : mapping from str to (float, float), optional
            Names, each with a point (x, y) of its region, which is then tinted. The lines of all diagrams in `ax`
            bound it. In a new figure with traced lines, the default is to name each region by what the solver finds
            at several points in it.
        trace : bool
            Whether to search further values of the parameter in `along`, where a line bends or ends. A diagram that
            was loaded from a file has no model to search, and joins the points of its grid.
        **style
            Options of `matplotlib.axes.Axes.plot` for the lines.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.

        Examples
        --------
        >>> import replicatk as rk
        >>> import sympy as sp
        >>> s, h = rk.Spins("s"), sp.Symbol("h")
        >>> H = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - h * s.sum())
        >>> diagram = rk.phase_diagram(H, "spinodal", vary=h, between=(0.01, 1), along={"T": [0.2, 0.5, 0.8]})
        >>> diagram.plot(regions={"two wells": (0.1, 0.3), "one well": (0.7, 0.6)}, trace=False).get_xlabel()
        '$h$'
        """
        order = slice(None, None, -1 if transpose else 1)
        x_name, y_name = [self.vary, self.along][order]
        lines = {str(kind): [x[:, order] for x in self._curves(str(kind), trace)] for kind in self.data}
        is_new, is_alone = ax is None, ax is None or not ax.lines
        ax = plot_lines(lines, (x_name, y_name), ax, **style)
        window = ax.get_xlim(), ax.get_ylim()
        if self.question and is_alone and self.data.sizes[self.along] > 1:
            heights = self.data[self.along].values
            ranges = {self.vary: self.question.between, self.along: (heights.min(), heights.max())}
            window = ranges[x_name], ranges[y_name]
            if regions is None and is_new and trace:
                parts, (model, near, initial, fixed, _) = Regions(ax, window), self.question
                places = parts.probes(along=0 if transpose else 1)
                points = [{**fixed, x_name: x, y_name: y} for x, y in places]
                names = region_names(model, list(lines), near, initial, points)
                parts.describe([(name, place) for name, place in zip(names, places, strict=True) if name])
        if regions:
            Regions(ax, window).name(list(regions.items()))
        return ax

    def _curves(self, kind: str, trace: bool) -> list[np.ndarray]:
        if self.question is None or not trace:
            return joined(_by_height(self[kind]))
        model, near, initial, fixed, between = self.question

        def search(heights: list[float]) -> CrossingsByHeight:
            found = phase_diagram(
                model,
                kind,
                vary=self.vary,
                between=between,
                along={self.along: heights},
                near=near,
                initial=initial,
                progress=False,
                params=fixed,
            )
            return _by_height(found[kind])

        return traced(_by_height(self[kind]), search, between[1] - between[0])


def phase_diagram(
    ansatz: Model | Theory,
    kinds: Sequence[str] | str | None = None,
    *,
    vary: sp.Symbol | str,
    between: Sequence[float],
    along: Mapping[sp.Symbol | str, Sequence[float] | np.ndarray],
    near: Near | str | None = None,
    initial: Initial | None = None,
    progress: bool | None = None,
    params: Params = None,
    **parameters: float,
) -> PhaseDiagram:
    """Every transition of some kinds along one parameter, for each value of a second one.

    Parameters
    ----------
    ansatz : Hamiltonian, ansatz or model of a motion
        A Hamiltonian stands for its equilibrium.
    kinds : str or list of str, optional
        Kinds of `rk.transition`. The default is "spinodal", "replicon", "continuous" and "first_order", and for a
        motion all that apply to it.
    vary : symbol or str
        The parameter along which transitions are sought.
    between : pair of float
        The ends of its range.
    along : dict of one parameter to an array
        The values of the second parameter.
    near : dict or {"informed", "uninformed"}, optional
        The solution that is meant, as in `rk.solve`.
    initial : dict, optional
        For the kind "cycle", the start that reaches the cycle.
    progress : bool, optional
        Whether to show a progress bar. By default it appears for a long call.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        `T`, `n` and the other parameters of the model.

    Returns
    -------
    PhaseDiagram
        `diagram[kind]` has the varied parameter at each crossing, with NaN where there is none. `.plot()` draws it.

    Examples
    --------
    >>> import replicatk as rk
    >>> sk = rk.replicate(rk.models.sherrington_kirkpatrick()).ansatz(steps=0)
    >>> diagram = rk.phase_diagram(sk, "replicon", vary="T", between=(0.1, 1), along={"h": [0.5, 1]})
    >>> diagram["replicon"].values.round(4).tolist()
    [[0.5351], [0.3212]]
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds
    found: dict[str, Crossings] = {}

    def asked() -> DiagramQuestion:
        low, high = sorted(map(float, between))
        return DiagramQuestion(ansatz, near, initial, {**(params or {}), **parameters}, (low, high))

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
        return _diagram(found, symbol, second, grid, asked(), attributes)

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
    return _diagram(found, lines.symbol, second, grid, asked(), attributes)


def _diagram(
    found: Mapping[str, Crossings],
    varied: sp.Symbol,
    second: sp.Symbol,
    grid: Sequence[float],
    question: DiagramQuestion,
    attributes: Mapping[str, object],
) -> PhaseDiagram:
    near = question.near
    width = max(Counter((kind, x.line) for kind, own in found.items() for x in own).values(), default=1)
    data = xr.Dataset(
        {kind: ((second.name, "crossing"), _table(own, len(grid), width)) for kind, own in found.items()},
        {second.name: grid},
        {**attributes, "vary": varied.name, "along": second.name, "near": str(near or ""), "result": PhaseDiagram.tag},
    )
    return PhaseDiagram(data, varied.name, second.name, question)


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


def _by_height(table: xr.DataArray) -> CrossingsByHeight:
    heights = table[table.dims[0]].values.tolist()
    return {height: row[np.isfinite(row)].tolist() for height, row in zip(heights, table.values, strict=True)}

"""`rk.bifurcation_diagram`."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.numerics.equations import Points, concatenated
from replicatk.results.provenance import with_versions
from replicatk.semantics.arguments import Initial, Params
from replicatk.solvers.attractors.bifurcations import MotionLines
from replicatk.solvers.attractors.branches import FixedPointBranches
from replicatk.solvers.attractors.cycle_branch import CycleBranch
from replicatk.solvers.attractors.problem import Near, Question
from replicatk.solvers.attractors.results import BifurcationDiagram, as_variables
from replicatk.solvers.trajectory.evolve import Theory

# Enough for a smooth curve.
_STATIONS = 41
# In s and in natural units, a step this close to a curve that is drawn already adds nothing to the picture.
_DRAWN = 5e-3

# A kind, the values of the varied parameter, and each quantity there.
Piece = tuple[str, np.ndarray, dict[str, np.ndarray]]


def bifurcation_diagram(
    model: Theory,
    *,
    vary: sp.Symbol | str,
    between: Sequence[float],
    near: Near | None = None,
    initial: Initial | None = None,
    params: Params = None,
    **parameters: float,
) -> BifurcationDiagram:
    """Follow the fixed points of the theory, stable or not, as one parameter changes.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or closed system
        A model whose overlaps obey finitely many equations, or such equations from `rk.hierarchy`.
    vary : sympy.Symbol or str
        The parameter that changes.
    between : pair of float
        Its range.
    near : dict or FixedPoint, optional
        A guess such as `{"m": 1}`, for overlaps and hidden variables. Only that branch is then followed.
    initial : dict, optional
        A start. The stable cycle that it reaches is then followed too.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float
        The value of each other parameter, by name.

    Returns
    -------
    BifurcationDiagram
        It has the branches in `.data`, their `.bifurcations`, and `.plot()`.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> s, xi, x = rk.Vector("s"), rk.RandomVector("xi"), rk.Hidden("x")
    >>> m, gain = rk.overlap("m", xi, s), sp.Symbol("gain")
    >>> model = rk.Dynamics({s: (sp.tanh(gain * m) - x) * xi - s, x: m})
    >>> print(rk.bifurcation_diagram(model, vary="gain", between=(0.5, 2)))
    Bifurcation diagram in gain
    hopf at gain = 1
    """
    lines = MotionLines(
        Question(model, "`rk.bifurcation_diagram`", initial), vary, between, {}, near, parameters, params
    )
    branches, equations = lines.branches(_STATIONS, keeps_copies=True), lines.equations

    def piece(kind: str, points: Points) -> Piece:
        return kind, points.p[:, lines.axis.column], equations.quantities(points.x, points.p)

    pieces = [piece("unstable" if curve.p[0, -1] else "stable", curve) for curve in _curves(branches)]
    pieces += [piece(x.kind, x.point) for x in branches.bifurcations if lines.is_asked(x.point.p[0, lines.axis.column])]
    for branch in [] if initial is None else lines.cycles(0):
        pieces += _envelopes(branch)
    pieces = pieces or [
        piece("stable", equations.solver(np.empty(0)).points(np.empty((0, equations.size)), lines.p[0]))
    ]
    kinds, values, quantities = zip(*pieces, strict=True)
    lengths, name = list(map(len, values)), lines.symbol.name
    columns = {key: np.concatenate([each[key] for each in quantities]) for key in quantities[0]}
    own = {"kind": np.repeat(kinds, lengths), "piece": np.repeat(np.arange(len(kinds)), lengths)}
    variables = as_variables(columns, ["point"], [name, *own]) | as_variables(
        {name: np.concatenate(values)}, ["point"], [*own]
    )
    attributes = {**lines.problem.attributes, **with_versions(lines.values), "vary": name}
    return BifurcationDiagram(xr.Dataset(variables | {key: ("point", x) for key, x in own.items()}, attrs=attributes))


def _curves(branches: FixedPointBranches) -> list[Points]:
    """The steps, each once, joined into curves. Each curve has one count of growing modes, up to its bifurcation."""
    axis = branches.axis

    def places(points: Points) -> np.ndarray:
        return np.column_stack([axis.coordinate(points), points.x / points.scales.max(axis=1, keepdims=True)])

    walks = []
    for steps in branches.walks:
        for number in np.unique(steps.branch):
            chosen = steps.at(steps.branch == number)
            walk = concatenated([chosen.start.at([0]), chosen.end])
            is_inside = branches.lasts(walk)
            if not is_inside[-1] and branches.bifurcations:  # its last step has crossed a bifurcation
                crossed = concatenated([x.point for x in branches.bifurcations])
                before, after = places(walk)[-2:]
                gaps = np.linalg.norm(places(crossed) - (before + after) / 2, axis=1)
                if gaps.min() <= np.linalg.norm(after - before):
                    walk.table[-1], is_inside[-1] = crossed.table[gaps.argmin()], True
            walk.p[:, -1] = walk.p[0, -1]
            walk = walk.at(is_inside)
            walks.append(walk.at(np.argsort(axis.coordinate(walk))))

    curves: list[Points] = []
    for walk in sorted((x for x in walks if len(x) > 1), key=lambda x: tuple(axis.coordinate(x)[[0, -1]] * [1, -1])):
        own = places(walk)
        for k in [k for k, curve in enumerate(curves) if curve.p[0, -1] == walk.p[0, -1]]:
            drawn = places(curves[k])
            is_within = own[:, 0] <= drawn[-1, 0] + 1e-9
            if is_within.any() and _gap(own[is_within], drawn) < (_DRAWN if is_within.sum() > 1 else 1e-7):
                curves[k] = concatenated([curves[k], walk.at(~is_within)])
                break
        else:
            curves.append(walk)
    return curves


def _gap(points: np.ndarray, curve: np.ndarray) -> float:
    """How far the furthest of some points is from the straight pieces between those of a curve."""
    chords, offsets = np.diff(curve, axis=0), points[:, None] - curve[:-1]
    shares = np.clip(np.vecdot(offsets, chords) / (np.vecdot(chords, chords) + 1e-300), 0, 1)
    return float(np.linalg.norm(offsets - shares[..., None] * chords, axis=2).min(axis=1).max())


def _envelopes(branch: CycleBranch) -> Iterator[Piece]:
    """The least and the greatest value of each quantity on the cycle, and both at each of its ends."""
    equations, laps = branch.equations, {}
    for place, cycle in branch.steps:
        laps[place] = equations.quantities(cycle.orbit.points, branch.row(place))
    for end in branch.ends:
        if isinstance(end.last, Points) and end.cause != "infinite period":
            laps[end.place] = equations.quantities(end.last.x, end.last.p)
    places = np.array(sorted(laps))
    for extreme in (np.min, np.max):
        quantities = {name: np.array([extreme(laps[s][name], axis=0) for s in places]) for name in laps[places[0]]}
        yield "cycle", np.asarray(branch.axis.value(places)), quantities
        for end in branch.ends:
            row = [int(np.abs(places - end.place).argmin())]
            yield "end of cycle", np.array([branch.axis.value(end.place)]), {x: y[row] for x, y in quantities.items()}

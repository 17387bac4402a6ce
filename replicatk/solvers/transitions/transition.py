"""`rk.transition`."""

from collections.abc import Sequence

import sympy as sp

from replicatk.errors import InvalidInput, NoSolution
from replicatk.solvers.attractors.bifurcations import motion_transition
from replicatk.solvers.attractors.problem import MOTIONS, Initial
from replicatk.solvers.attractors.results import FixedPoint, LimitCycle
from replicatk.solvers.equilibrium.problem import Model, Params, pose
from replicatk.solvers.equilibrium.rotations import with_all_patterns
from replicatk.solvers.matrix.request import needs_matrices, read_request
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.solution import Solution
from replicatk.solvers.trajectory.evolve import Theory
from replicatk.solvers.transitions.lines import Lines, read_kind
from replicatk.solvers.transitions.matrix_lines import MatrixLines


def transition(
    ansatz: Model | Theory,
    kind: str,
    *,
    vary: sp.Symbol | str,
    between: Sequence[float],
    near: Near | str | None = None,
    initial: Initial | None = None,
    params: Params = None,
    **parameters: float,
) -> Solution | FixedPoint | LimitCycle:
    """The solution at the one transition of this kind, as one parameter runs over a range.

    A "spinodal" is where a solution ends or turns unstable with nothing growing out of it, and "continuous" is where
    a new one does. At "first_order" two solutions have the same f, and the other is `.coexisting`. "replicon" and
    "zero_entropy" are where those vanish. At "static" a glass takes over from the symmetric solution, at "dynamic"
    its states first exist, and at "gardner" one step stops being enough. "capacity" is where hard constraints can no
    longer be met, or else a spinodal. At "recovery" the solution becomes its teacher. Without `near`, all but a
    spinodal concern the physical solution.

    A motion has the kinds "fold", "hopf", "continuous" (a branch point) and, for a map, "flip". Each is where a stable
    fixed point ends or turns unstable, on any branch or on that of `near`. If that has no such point, those of
    its unstable part count. "cycle" is where the stable cycle that `initial` reaches ends, and
    the result's `.bifurcation` says how.

    Parameters
    ----------
    ansatz : Hamiltonian, ansatz or model of a motion
        A Hamiltonian stands for its equilibrium.
    kind : str
        One of the kinds above.
    vary : symbol or str
        The parameter that changes.
    between : pair of float
        The ends of its range.
    near : dict or {"informed", "uninformed"}, optional
        The solution that is meant, as in `rk.solve`.
    initial : dict, optional
        For the kind "cycle", the start that reaches the cycle.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **parameters : float
        `T`, `n` and the other parameters of the model.

    Returns
    -------
    Solution, FixedPoint or LimitCycle
        Its `.parameters` has the place of the transition.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    >>> H = rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum() / 2)
    >>> round(rk.transition(H, "replicon", vary="T", between=(0.2, 1)).parameters["T"], 4)
    0.5351
    """
    if isinstance(ansatz, MOTIONS):
        return motion_transition(ansatz, kind, vary, between, of_a_motion(near), initial, parameters, params)
    refuse_start(initial)
    lines = lines_of(ansatz, [read_kind(kind)], near, vary, between)
    found = lines.finder([lines.read(parameters, params, [kind])])(kind)
    where = f"{lines.symbol} between {lines.low:.10g} and {lines.high:.10g}"
    if not found:
        raise NoSolution(
            f"there is no {kind} point for {where}{lines.problem.near_what}. Widen `between`, or "
            "narrow it for a finer search."
        )
    if len(found) > 1:
        places = ", ".join(f"{crossing.value:.8g}" for crossing in found)
        raise NoSolution(f"there are {len(found)} {kind} points for {where}, at {places}. Narrow `between`.")
    return with_all_patterns(found[0].solution(), ansatz)


def lines_of(
    model: Model, kinds: Sequence[str], near: Near | str | None, vary: sp.Symbol | str, between: Sequence[float]
) -> Lines:
    if needs_matrices(model, near) or "recovery" in kinds:
        return MatrixLines(read_request(model, near), vary, between)
    assert not isinstance(near, str)
    return Lines(pose(model, near), vary, between)


def of_a_motion(near: Near | str | None) -> Near | None:
    if isinstance(near, str):
        raise InvalidInput(f"`near={near!r}` is for a Hamiltonian. For a motion pass values, as in {{m[0]: 1}}.")
    return near


def refuse_start(initial: Initial | None) -> None:
    if initial is not None:
        raise InvalidInput("`initial` is the start of a motion. For a Hamiltonian, `near=` picks a solution.")

"""`rk.transition`."""

from collections.abc import Sequence

import sympy as sp

from replicatk.errors import InvalidInput, NoSolution
from replicatk.solvers.attractors.bifurcations import motion_transition
from replicatk.solvers.attractors.problem import MOTIONS, Initial
from replicatk.solvers.attractors.results import FixedPoint, LimitCycle
from replicatk.solvers.equilibrium.accuracy import accurate
from replicatk.solvers.equilibrium.problem import Model, Params, pose
from replicatk.solvers.equilibrium.rotations import with_all_patterns
from replicatk.solvers.equilibrium.units import EnergyUnit
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.solution import Solution
from replicatk.solvers.trajectory.evolve import Theory
from replicatk.solvers.transitions.lines import Lines, read_kind


def transition(
    ansatz: Model | Theory,
    kind: str,
    *,
    vary: sp.Symbol | str,
    between: Sequence[float],
    near: Near | None = None,
    initial: Initial | None = None,
    params: Params = None,
    **parameters: float,
) -> Solution | FixedPoint | LimitCycle:
    """The solution at the one transition of this kind as `vary` runs over `between`. See its `.parameters`.

    A "spinodal" is where a solution ends or turns unstable with nothing growing out of it, and "continuous" is where
    a new one does. At "first_order" two solutions have the same f, and the other is `.coexisting`. "replicon" and
    "zero_entropy" are where those vanish. At "static" a glass takes over from the symmetric solution, at "dynamic"
    its states first exist, and at "gardner" one step stops being enough. "capacity" is where hard constraints can no
    longer be met, or else a spinodal. Without `near`, all but a spinodal concern the physical solution.

    A motion has the kinds "fold", "hopf", "continuous" (a branch point) and, for a map, "flip". Each is where a stable
    fixed point ends or turns unstable, on any branch or on that of `near`. If that has no such point, those of
    its unstable part count. "cycle" is where the stable cycle that `initial` reaches ends, and
    the result's `.bifurcation` says how.
    """
    if isinstance(ansatz, MOTIONS):
        return motion_transition(ansatz, kind, vary, between, near, initial, parameters, params)
    refuse_start(initial)
    lines = Lines(problem := pose(ansatz, near), vary, between)
    values = lines.read(parameters, params, [kind])
    unit = EnergyUnit.of(problem, {**values, lines.symbol: max(lines.low, lines.high, key=abs)})
    scaled = Lines(unit.scaled, vary, [unit.inside(lines.symbol, end) for end in (lines.low, lines.high)])
    with unit.named_in_errors():
        found = scaled.crossings(read_kind(kind), [unit.values(values)])
    where = f"{lines.symbol} between {lines.low:.10g} and {lines.high:.10g}"
    if not found:
        raise NoSolution(
            f"there is no {kind} point for {where}{problem.near_what}. Widen `between`, or "
            "narrow it for a finer search."
        )
    if len(found) > 1:
        places = ", ".join(f"{unit.outside(lines.symbol, crossing.value):.8g}" for crossing in found)
        raise NoSolution(f"there are {len(found)} {kind} points for {where}, at {places}. Narrow `between`.")
    return with_all_patterns(unit.restored(accurate(found[0].solution())), ansatz)


def refuse_start(initial: Initial | None) -> None:
    if initial is not None:
        raise InvalidInput("`initial` is the start of a motion. For a Hamiltonian, `near=` picks a solution.")

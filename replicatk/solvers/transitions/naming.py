"""Names for the regions of a phase diagram, from what the solvers find at some points in each."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from replicatk.errors import NoSolution, ReplicatkError
from replicatk.plotting.labels import label
from replicatk.solvers.attractors.cycles import limit_cycle
from replicatk.solvers.attractors.fixed_points import fixed_points
from replicatk.solvers.attractors.problem import MOTIONS, Initial
from replicatk.solvers.equilibrium.problem import Model
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.solution import Solution
from replicatk.solvers.solve import branches, solve
from replicatk.solvers.trajectory.evolve import Theory

# An order parameter counts as 0 below this, which is far above the solvers' error away from a transition.
_VANISHING = 1e-6
# The kinds of line across which an order parameter can appear.
_ORDERING = {"continuous", "first_order", "spinodal", "recovery"}
_EXISTENCE = "existence"


def region_names(
    model: Model | Theory,
    kinds: Collection[str],
    near: Near | str | None,
    initial: Initial | None,
    points: Sequence[Mapping[str, float]],
) -> list[str]:
    """Each says only what sets its point apart from the others. It is empty where the solver refuses."""
    found = []
    for point in points:
        try:
            if isinstance(model, MOTIONS):
                found.append(_of_motion(model, initial if "cycle" in kinds else None, point))
            else:
                found.append(_traits(model, kinds, near, point))
        except NoSolution:
            found.append({_EXISTENCE: "no solution\nfound"})
        except ReplicatkError:
            found.append({})
    solved = [traits for traits in found if traits and _EXISTENCE not in traits]
    shared = {key for traits in solved for key in traits if all(x.get(key) == traits[key] for x in solved)}
    if any(_EXISTENCE in traits for traits in found) and all(traits == solved[0] for traits in solved):
        shared = set()
    names = [";\n".join(text for key, text in traits.items() if key not in shared) for traits in found]
    if any("metastable" in traits for traits in found) and any(names):
        return [name or ("nothing\nmetastable" if traits else "") for name, traits in zip(names, found, strict=True)]
    return names


def _of_motion(model: Theory, initial: Initial | None, point: Mapping[str, float]) -> dict[str, str]:
    """With a start, it also says whether that reaches a cycle."""
    count = sum(x.stable for x in fixed_points(model, params=point))
    traits = {"count": f"{count or 'no'} stable\nfixed point{'s' if count > 1 else ''}"}
    if initial is not None:
        try:
            limit_cycle(model, initial=initial, params=point)
            traits["cycle"] = "start reaches\na cycle"
        except NoSolution:
            pass
    return traits


def _traits(
    model: Model, kinds: Collection[str], near: Near | str | None, point: Mapping[str, float]
) -> dict[str, str]:
    solution = solve(model, near=near, params=point)
    traits = {"kind": solution.kind}
    if not _ORDERING.isdisjoint(kinds):
        traits["order"] = _order(solution)
    if "replicon" in kinds or "gardner" in kinds:
        traits["replicon"] = "replicon < 0" if "replicon" in solution.instabilities else "replicon ≥ 0"
    if "zero_entropy" in kinds and "entropy" in solution.values:
        traits["entropy"] = "entropy < 0" if solution["entropy"] < 0 else "entropy ≥ 0"
    if "spinodal" in kinds and near is None:
        lasting = [x for x in branches(model, params=point) if "longitudinal" not in x.instabilities]
        others = dict.fromkeys(_order(x) for x in lasting if x.f > solution.f + x.error + solution.error)
        if others:
            traits["metastable"] = "metastable:\n" + "\nand ".join(others)
    return traits


def _order(solution: Solution) -> str:
    """The site averages that do not vanish, or else whether the spins freeze."""
    names = dict.fromkeys(x.name for x in solution.ansatz.hamiltonian.averages if x.name in solution.values)
    ordered = [f"{label(name)} ≠ 0" for name in names if np.max(np.abs(solution[name])) > _VANISHING]
    return ", ".join(ordered) or ("$q$ > 0" if np.max(np.abs(solution["q"])) > _VANISHING else "$q$ = 0")

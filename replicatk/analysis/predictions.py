"""What a solution predicts for the quantities that a sampler measures, and where the two may not match."""

import math
import re
from collections.abc import Mapping

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.solvers.solution import Solution

# An order parameter of the theory below this is 0.
_VANISHING = 1e-8
# A frustration loop has its length in its name, and its matrix if there are several.
_LOOP = re.compile(r"loop(\d)(?:_.+)?", re.S)


def shared_names(solutions: list[Solution], results: list[xr.Dataset]) -> list[str]:
    """What every solution predicts and every simulation has measured. A norm that is fixed says nothing."""
    is_fixed = not any(species.self_overlaps.free_symbols for species in solutions[0].ansatz.hamiltonian.species)
    skipped = {"q", "q_diag"} if is_fixed else {"q"}
    own = [name for name in solutions[0].values if name not in skipped and all(name in s.values for s in solutions)]
    loops = [str(name) for name in results[0] if loop_length(str(name), solutions[0])]
    loops = loops if solutions[0].ansatz.hamiltonian.is_plain else []
    return [name for name in ("q", "q2", *own, *loops) if all(f"{name}_error" in result for result in results)]


def loop_length(name: str, solution: Solution) -> int:
    """0 for all but a frustration loop."""
    loop = _LOOP.fullmatch(name)
    return int(loop[1]) if loop and name.partition("_")[0] not in solution.values else 0


def moment(solution: Solution, power: int) -> np.ndarray | float:
    """That of the overlap between two replicas, for each pair of vectors. At T = 0 a minimum meets only itself."""
    if solution.parameters["T"] == 0:
        return solution["q_diag"] ** power
    if len(solution.ansatz.hamiltonian.vectors) == 1:
        return solution.moment(power)
    return np.tensordot(solution.weights, solution.q**power, 1) if solution.steps else solution.q**power


def free_slope(solution: Solution) -> np.ndarray:
    """N times what the terms i = j add to q², for each pair of vectors. Two species share no site."""
    h = solution.ansatz.hamiltonian
    norms, shares = np.atleast_2d(solution["q_diag"]).diagonal(), np.zeros((len(h.vectors),) * 2)
    for species in h.species:
        rows = [k for k, vector in enumerate(h.vectors) if vector in species.vectors]
        shares[np.ix_(rows, rows)] = 1 / _number(species.size, solution.parameters)
    return np.squeeze(shares * (np.outer(norms, norms) - moment(solution, 2)))


def _number(expr: sp.Expr, values: Mapping[str, float]) -> float:
    return float(expr.subs({x: values[x.name] for x in expr.free_symbols}))


def prediction(solution: Solution, name: str) -> np.ndarray | float:
    if name in ("q", "q2"):
        return moment(solution, 2 if name == "q2" else 1)
    if length := loop_length(name, solution):
        return solution.loop(length, name.partition("_")[2] or None)
    # Like q, r belongs to a pair of replicas, and has a value for each level at which they may meet.
    return solution.weights @ np.atleast_1d(solution[name]) if _is_r(solution, name) else solution[name]


def _is_r(solution: Solution, name: str) -> bool:
    h = solution.ansatz.hamiltonian
    return h.is_plain and name in ("r", *(f"r_{potential.family.name}" for potential in h.patterns))


def breaks_symmetry(solution: Solution, name: str) -> bool:
    """Whether s → −s would make it vanish, and it does not: an uneven site average, or a product such as q and r."""
    h = solution.ansatz.hamiltonian
    mirrored = {spin: -spin for species in h.species for spin in species.variables}
    uneven = [x.name for x in h.averages if x.function.xreplace(mirrored) != x.function]
    is_odd = name == "q" or _is_r(solution, name) or name in uneven
    return is_odd and bool(np.max(np.abs(prediction(solution, name))) > _VANISHING)


def caveats(solutions: list[Solution], pairs: list[tuple[Solution, xr.Dataset]]) -> list[str]:
    unstable = sum(not solution.stable for solution in solutions)
    doubtful = sum(not result.get("equilibrated", True) for _, result in pairs)
    local = sum(not result.get("is_global", True) for _, result in pairs)
    unfinished = sum(not np.all(result.get("converged_samples", True)) for _, result in pairs)
    unguided = sum(_recalls(solution) and "q2" in x and not x.attrs.get("initial") for solution, x in pairs)
    uneven = sum(_is_rounded(solution, int(result.attrs["N"])) for solution, result in pairs)
    counts = {
        f"The theory is unstable at {unstable} of {len(solutions)} points.": unstable,
        f"{doubtful} of {len(pairs)} simulations have not equilibrated, or have left their basin.": doubtful,
        f"{local} of {len(pairs)} minimisations may have found only local minima.": local,
        f"In {unfinished} of {len(pairs)} simulations some samples have not converged.": unfinished,
        f"The theory recalls one of several patterns, but {unguided} of {len(pairs)} simulations average over all "
        "basins. Select that one with `initial=` in rk.monte_carlo().": unguided,
        f"In {uneven} of {len(pairs)} simulations the number of patterns was rounded, so their load is not the "
        "theory's. Choose sizes that make it whole.": uneven,
    }
    return [note for note, count in counts.items() if count]


def _is_rounded(solution: Solution, size: int) -> bool:
    values = {**solution.parameters, "N": size}
    counts = (potential.family.period for potential in solution.ansatz.hamiltonian.patterns)
    numbers = (_number(count, values) for count in counts)
    return any(not math.isclose(number, round(number)) for number in numbers)


def _recalls(solution: Solution) -> bool:
    names = [label.name for label, (xi, _) in solution.ansatz.hamiltonian.labels.items() if xi.period not in (0, 1)]
    return any(np.any(np.abs(solution.values.get(name, 0)) > _VANISHING) for name in names)

"""`rk.solve` and `rk.branches`."""

from typing import Any

import numpy as np

from replicatk.codegen.integrands import MAX_DIGITS
from replicatk.errors import NoSolution, TooLarge, UnsupportedModel
from replicatk.replica.symmetric import ReplicaSymmetric
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.solvers.saddle.existence import obstacle, read_parameters
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.search import chosen, find_roots
from replicatk.solvers.saddle.solution import Solution, solution_at
from replicatk.solvers.saddle.system import Points, SaddleSystem, system_for

# A root this close to what `near` asks for is taken without a wider search.
_CLOSE = 0.15


def solve(
    ansatz: ReplicaSymmetric,
    *,
    near: Any = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Any = None,
    **parameters: Any,
) -> Solution:
    """The solution of an ansatz at `T=`, `n=` (0 unless given) and the Hamiltonian's parameters.

    Without `near` it is the physical extremum in q at each m, and of those the one with the lowest f.
    `near={m[0]: 1}` takes the closest solution in which what is named is non-zero with that sign, and the other
    overlaps vanish. It raises unless f is good to `tol`, 1e-9 by default and relative where |f| > 1.
    `digits=30` evaluates the same expressions with mpmath.
    """
    system, p = _point(ansatz, parameters, params)
    target = read_near(system, near)
    for thorough in (False, True):
        (roots,) = find_roots(system, p, target, unstable=thorough or target is not None, thorough=thorough)
        found = roots.is_stable if target is None else target.distances(system, roots) < _CLOSE
        if found.any():
            break
    if (row := chosen(system, roots, target)) is None:
        raise NoSolution(
            f"there is no solution{f' near {near}' * (near is not None)} at {system.described(p[0])}. "
            "rk.branches() lists those that exist, and rk.transition() finds where one ends."
        )
    return checked_solution(system, roots.at([row]), tol, digits)


def branches(
    ansatz: ReplicaSymmetric,
    *,
    tol: float | None = None,
    digits: int | None = None,
    params: Any = None,
    **parameters: Any,
) -> list[Solution]:
    """Every solution that a wide search finds, stable or not, from the lowest f up."""
    system, p = _point(ansatz, parameters, params)
    (roots,) = find_roots(system, p, unstable=True, thorough=True)
    if not len(roots.x):
        raise NoSolution(f"no solution was found at {system.described(p[0])}. The free energy may not exist there.")
    order = np.lexsort([*-np.round(roots.x, 6).T[::-1], np.round(roots.f, 11)])
    return [checked_solution(system, roots.at([row]), tol, digits) for row in order]


def _point(ansatz: ReplicaSymmetric, keywords: dict[str, Any], params: Any) -> tuple[SaddleSystem, np.ndarray]:
    values = read_parameters(system_for(ansatz), keywords, params)
    system = system_for(ansatz, values)
    p = np.array([values[symbol] for symbol in system.parameters])
    if reason := obstacle(system, p):
        raise UnsupportedModel(reason)
    return system, p[None]


def checked_solution(
    system: SaddleSystem, point: Points, tol: float | None = None, digits: int | None = None
) -> Solution:
    if digits is not None and whole_number(digits, "`digits`") > MAX_DIGITS:
        raise TooLarge(f"{digits} digits are over the limit of {MAX_DIGITS}. Ask for fewer.")
    tol = positive_number(tol, "`tol`") if tol is not None else 1e-9 if digits is None else 10.0**-digits
    solution = solution_at(system, point, None if digits is None else int(digits))
    if not solution.error <= tol * max(1, abs(solution.f)):
        raise NoSolution(
            f"f is good only to {solution.error:.1e} at {system.described(point.p[0])}, which misses tol = {tol:g}. "
            "Raise `tol`, or ask for more `digits`."
        )
    return solution

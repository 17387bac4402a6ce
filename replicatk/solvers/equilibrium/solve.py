"""`rk.solve` and `rk.branches`."""

from typing import Any

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL, accurate, read_accuracy
from replicatk.solvers.equilibrium.athermal import cooled, is_athermal
from replicatk.solvers.equilibrium.basins import check_equilibrium
from replicatk.solvers.equilibrium.phase import Root
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem, posed
from replicatk.solvers.equilibrium.rotations import with_all_patterns
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.search import chosen, enough_roots, find_roots
from replicatk.solvers.saddle.system import described, positive_first
from replicatk.solvers.solution import Solution


def solve(
    ansatz: Any,
    *,
    near: Any = None,
    tol: float | None = None,
    digits: int | None = None,
    params: Any = None,
    **parameters: Any,
) -> Solution:
    """The solution of a Hamiltonian or of an ansatz at `T=`, `n=` (0 unless given) and the model's parameters.

    For a Hamiltonian it is the equilibrium, with replica symmetry broken as far as needed. `.kind` says how far.
    Without `near` it is the physical extremum in q at each m, and of those the one with the lowest f.
    `near={m[0]: 1}` takes the closest solution in which what is named is non-zero with that sign, and the other
    overlaps vanish. It raises unless f is good to `tol`, which is relative where |f| > 1. That is 1e-9 by default,
    and 1e-8 for a continuous solution. `digits=30` evaluates a replica-symmetric one with mpmath.
    """
    problem, (tol, digits) = posed(ansatz, near), read_accuracy(tol, digits)
    values = problem.read(parameters, params)
    problem.check(values)
    if is_athermal(problem, values):
        solution = cooled(_solution(problem, {**values, T: 1.0}, near, tol, digits))
    else:
        solution = _solution(problem, values, near, tol, digits)
    return with_all_patterns(solution, ansatz)


def _solution(problem: Problem, values: Values, near: Any, tol: float | None, digits: int | None) -> Solution:
    if problem.has_no_steps(values):
        system = problem.symmetric(values)
        roots = enough_roots(system, system.row(values), target := read_near(system, near))
        if (found := chosen(system, roots, target)) is None:
            raise _no_solution(problem, values, near)
        solution = Root(system, roots.at([found])).solution(digits)
    else:
        phases = Phases(problem, values, near, tol or LIMIT_TOL)
        if (phase := phases.best()) is None:
            raise _no_solution(problem, values, near)
        solution = phases.solution(phase, digits)
    if problem.breaks is None:
        check_equilibrium(problem, values, near, solution)
    return accurate(solution, tol)


def _no_solution(problem: Problem, values: Values, near: Any) -> Exception:
    where = described(values)
    if values[T] == 0 and values[n] < 0 and problem.hamiltonian.terms.couplings:
        return UnsupportedModel(
            f"at {where} a field acts on the spins, or they order. The tilt n/T then has no such limit. Use a small T."
        )
    cold = " At T = 0 it needs a finite (q_diag − q)/T, no share of sites without a field, and at n < 0 spins that "
    cold += "the noise cannot turn."
    return NoSolution(
        f"there is no solution{f' near {near}' * (near is not None)} at {where}.{cold * (values[T] == 0)} "
        "rk.branches() lists those that exist, and rk.transition() finds where one ends."
    )


def branches(
    ansatz: Any,
    *,
    tol: float | None = None,
    digits: int | None = None,
    params: Any = None,
    **parameters: Any,
) -> list[Solution]:
    """Every solution that a wide search finds, from the lowest f up.

    Under replica symmetry that includes the unstable ones. Otherwise it is the best solution of each phase.
    """
    problem, (tol, digits) = posed(ansatz), read_accuracy(tol, digits)
    values = problem.read(parameters, params)
    problem.check(values)
    if is_warmed := is_athermal(problem, values):
        values[T] = 1.0
    if problem.has_no_steps(values):
        system = problem.symmetric(values)
        (roots,) = find_roots(system, system.row(values)[None], unstable=True, thorough=True)
        order = np.lexsort([*positive_first(roots.x), np.round(roots.f, 11)])
        found = [Root(system, roots.at([k])).solution(digits) for k in order]
    else:
        phases = Phases(problem, values, None, tol or LIMIT_TOL)
        found = sorted((phases.solution(phase, digits) for phase in phases.all()), key=lambda solution: solution.f)
    if not found:
        raise _no_solution(problem, values, None)
    found = [cooled(accurate(x, tol)) if is_warmed else accurate(x, tol) for x in found]
    return [with_all_patterns(solution, ansatz) for solution in found]

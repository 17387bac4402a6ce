"""`rk.solve` and `rk.branches`."""

from dataclasses import replace
from typing import Any

import numpy as np

from replicatk.codegen.statics.integrands import MAX_DIGITS
from replicatk.errors import InvalidInput, NoSolution, TooLarge, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.solvers.equilibrium.basins import check_equilibrium
from replicatk.solvers.equilibrium.phases import Phases, root_solution
from replicatk.solvers.equilibrium.problem import Problem, Values, posed, row
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.search import chosen, enough_roots, find_roots
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import CONTINUOUS, WEAK, Solution

# The default tolerances: at a root, and for the limit of many steps.
_TOL, _LIMIT_TOL = 1e-9, 1e-8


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
    problem, (tol, digits) = posed(ansatz), _accuracy(tol, digits)
    values = problem.read(parameters, params)
    problem.check(values)
    if has_no_energy(problem, values):
        return cooled(checked(solved(problem, {**values, T: 1.0}, near, tol, digits), tol))
    return checked(solved(problem, values, near, tol, digits), tol)


def solved(
    problem: Problem, values: Values, near: Any, tol: float | None = None, digits: int | None = None
) -> Solution:
    if problem.breaks == () or (values[T] == 0 and values[n] > 0):
        system = problem.symmetric(values)
        roots = enough_roots(system, row(system, values), target := read_near(system, near))
        if (found := chosen(system, roots, target)) is None:
            raise _none(problem, values, near)
        solution = root_solution(system, roots.at([found]), digits)
    else:
        phases = Phases(problem, values, near, tol or _LIMIT_TOL)
        if (phase := phases.best()) is None:
            raise _none(problem, values, near)
        solution = phases.solution(phase, digits)
    if problem.breaks is None:
        check_equilibrium(problem, values, near, solution)
    return solution


def _none(problem: Problem, values: Values, near: Any) -> Exception:
    where = described(values, values.values())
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
    problem, (tol, digits) = posed(ansatz), _accuracy(tol, digits)
    values = problem.read(parameters, params)
    problem.check(values)
    if is_athermal := has_no_energy(problem, values):
        values[T] = 1.0
    if problem.breaks == () or (values[T] == 0 and values[n] > 0):
        system = problem.symmetric(values)
        (roots,) = find_roots(system, row(system, values)[None], unstable=True, thorough=True)
        order = np.lexsort([*-np.round(roots.x, 6).T[::-1], np.round(roots.f, 11)])
        found = [root_solution(system, roots.at([k]), digits) for k in order]
    else:
        phases = Phases(problem, values, None, tol or _LIMIT_TOL)
        found = sorted((phases.solution(phase, digits) for phase in phases.all()), key=lambda solution: solution.f)
    if not found:
        raise _none(problem, values, None)
    return [cooled(checked(x, tol)) if is_athermal else checked(x, tol) for x in found]


def _accuracy(tol: Any, digits: Any) -> tuple[float | None, int | None]:
    if digits is not None and (digits := whole_number(digits, "`digits`")) > MAX_DIGITS:
        raise TooLarge(f"{digits} digits are over the limit of {MAX_DIGITS}. Ask for fewer.")
    return positive_number(tol, "`tol`") if tol is not None else digits and 10.0**-digits, digits


def has_no_energy(problem: Problem, values: Values) -> bool:
    """Whether T = 0 is asked of hard constraints alone, which give the same states at every T."""
    return values.get(T) == 0 and problem.hamiltonian.constraints is problem.hamiltonian


def cooled(solution: Solution) -> Solution:
    """A solution of hard constraints alone, at T = 0. There f = −T · entropy vanishes."""
    if solution.steps:
        raise InvalidInput("hard constraints alone have the same states at every T. With steps, solve them at T = 1.")
    values, errors = {**solution.values, "f": 0.0}, {**solution.errors, "f": 0.0}
    return replace(solution, parameters={**solution.parameters, "T": 0.0}, values=values, errors=errors)


def checked(solution: Solution, tol: float | None = None) -> Solution:
    tol = tol or (_LIMIT_TOL if solution.kind in (CONTINUOUS, WEAK) else _TOL)
    if not solution.error <= tol * max(1, abs(solution.f)):
        where = described(solution.parameters, solution.parameters.values())
        raise NoSolution(
            f"f is good only to {solution.error:.1e} at {where}, which misses tol = {tol:g}. Raise `tol`"
            + (", or ask for more `digits`." if not solution.steps and solution.parameters["T"] else ".")
        )
    return solution

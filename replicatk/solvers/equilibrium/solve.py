"""`rk.solve` and `rk.branches`."""

from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL, accurate, read_accuracy
from replicatk.solvers.equilibrium.athermal import cooled, is_athermal
from replicatk.solvers.equilibrium.checks import check_equilibrium, check_single_basin
from replicatk.solvers.equilibrium.levels import closest_in_levels, split_levels
from replicatk.solvers.equilibrium.phase import Root
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem, posed
from replicatk.solvers.equilibrium.ranking import Mixed, Ranking
from replicatk.solvers.equilibrium.rotations import with_all_patterns
from replicatk.solvers.equilibrium.units import EnergyUnit
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.search import candidates, chosen, enough_roots, find_roots
from replicatk.solvers.saddle.survey import surveyed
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
    Without `near` it is the physical extremum in q at each m, and of those the one with the lowest f. At n < 0 it is
    the highest of those that are the lowest basin under their own tilt, or else a mixture of basins that tie.
    `near={m[0]: 1}` takes the closest solution in which what is named is non-zero with that sign, and the other
    overlaps vanish. With steps it can name a level, as "q[0]".

    It raises unless f is good to `tol`, which is relative where |f| > 1. That is 1e-9 by default,
    and 1e-8 for a continuous solution. `digits=30` evaluates a replica-symmetric one with mpmath.
    """
    problem, (tol, digits) = posed(ansatz, near), read_accuracy(tol, digits)
    values = problem.read(parameters, params)
    unit = EnergyUnit.of(problem, values)
    problem, values = unit.scaled, unit.values(values)
    with unit.named_in_errors():
        problem.check(values)
        if is_athermal(problem, values):
            solution = cooled(_solution(problem, {**values, T: 1.0}, near, tol, digits))
        else:
            solution = _solution(problem, values, near, tol, digits)
    return with_all_patterns(unit.restored(solution), ansatz)


def _solution(problem: Problem, values: Values, near: Any, tol: float | None, digits: int | None) -> Solution:
    ranking = Ranking(problem, values) if near is None and values[n] < 0 and not problem.breaks else None
    if ranking is not None and ranking.applies and not ranking.has_couplings:
        found = ranking.without_couplings()
        if found is None and problem.breaks is None:
            raise ranking.refusal()
        # A mixture lies outside an ansatz, which then gives its lowest root.
        if found is not None and (isinstance(found, Root) or problem.breaks is None):
            return accurate(found.solution(digits), tol)
    levels, others = split_levels(problem, near)
    if problem.has_no_steps(values):
        solution = _root(problem, values, others, ranking).solution(digits)
    elif levels:
        phases = Phases(problem, values, others, tol or LIMIT_TOL)
        if (phase := closest_in_levels(phases, levels)) is None:
            raise _no_solution(problem, values, near)
        solution = phases.solution(phase, digits)
    else:
        solution = _with_steps(Phases(problem, values, near, tol or LIMIT_TOL), ranking, digits)
    if problem.breaks is None:
        check_equilibrium(problem, values, near, solution)
    return accurate(solution, tol)


def _root(problem: Problem, values: Values, near: Any, ranking: Ranking | None) -> Root:
    system = problem.symmetric(values)
    roots = enough_roots(system, system.row(values), target := read_near(system, near))
    if (row := chosen(system, roots, target)) is None:
        raise _no_solution(problem, values, near)
    lowest = Root(system, roots.at([row]))
    if ranking is None or not (ranking.applies and ranking.has_couplings):
        return lowest
    return ranking.best_root([Root(system, roots.at([k])) for k in candidates(system, roots)]) or lowest


def _with_steps(phases: Phases, ranking: Ranking | None, digits: int | None) -> Solution:
    lowest = phases.best()
    if ranking is not None and ranking.applies and (ranked := ranking.with_couplings(phases, lowest)) is not None:
        return ranked.solution(digits) if isinstance(ranked, Mixed) else phases.solution(ranked, digits)
    if lowest is None:
        raise _no_solution(phases.problem, phases.values, phases.near)
    solution = phases.solution(lowest, digits)
    if ranking is not None and ranking.is_needed and solution.stable:
        check_single_basin(phases, lowest, solution)
    return solution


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
    unit = EnergyUnit.of(problem, values)
    with unit.named_in_errors():
        found = _branches(unit.scaled, unit.values(values), tol, digits)
    return [with_all_patterns(unit.restored(solution), ansatz) for solution in found]


def _branches(
    problem: Problem, values: dict[sp.Symbol, float], tol: float | None, digits: int | None
) -> list[Solution]:
    problem.check(values)
    if is_warmed := is_athermal(problem, values):
        values[T] = 1.0
    if problem.has_no_steps(values):
        system = problem.symmetric(values)
        wells = surveyed(system, system.row(values), everywhere=True).starts
        (roots,) = find_roots(system, system.row(values)[None], unstable=True, thorough=True, wells=wells)
        order = np.lexsort([*positive_first(roots.x), np.round(roots.f, 11)])
        found = [Root(system, roots.at([k])).solution(digits) for k in order]
    else:
        phases = Phases(problem, values, None, tol or LIMIT_TOL)
        found = sorted((phases.solution(phase, digits) for phase in phases.all()), key=lambda solution: solution.f)
    if not found:
        raise _no_solution(problem, values, None)
    return [cooled(accurate(x, tol)) if is_warmed else accurate(x, tol) for x in found]

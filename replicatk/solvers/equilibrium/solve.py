"""`rk.solve` and `rk.branches` for one vector of spins."""

from collections.abc import Mapping

import numpy as np

from replicatk.language.symbols import T
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL, accurate
from replicatk.solvers.equilibrium.athermal import at_zero_temperature, is_athermal
from replicatk.solvers.equilibrium.choice import choose, no_solution, reported
from replicatk.solvers.equilibrium.phase import SymmetricPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem, Model, Params, pose
from replicatk.solvers.equilibrium.rotations import with_all_patterns
from replicatk.solvers.equilibrium.units import EnergyUnit
from replicatk.solvers.saddle.search import find_roots
from replicatk.solvers.saddle.survey import surveyed
from replicatk.solvers.saddle.system import positive_first
from replicatk.solvers.saddle.target import Near
from replicatk.solvers.solution import Solution


def solve(
    ansatz: Model,
    near: Near | None,
    tol: float | None,
    digits: int | None,
    parameters: Mapping[str, float],
    params: Params,
) -> Solution:
    point = _Point(pose(ansatz, near), parameters, params)
    with point.unit.named_in_errors():
        choice = choose(point.problem, point.values, tol or LIMIT_TOL)
        solution = accurate(reported(point.problem, point.values, choice, digits), tol)
    return point.as_asked(solution, ansatz)


def branches(
    ansatz: Model, tol: float | None, digits: int | None, parameters: Mapping[str, float], params: Params
) -> list[Solution]:
    point = _Point(pose(ansatz), parameters, params)
    with point.unit.named_in_errors():
        found = [accurate(solution, tol) for solution in _all_solutions(point.problem, point.values, tol, digits)]
        if not found:
            raise no_solution(point.problem, point.values)
    return [point.as_asked(solution, ansatz) for solution in found]


class _Point:
    """A `problem` and its `values` as the solvers take them: in a suitable unit, and at T = 1 if T does not matter."""

    def __init__(self, problem: EquilibriumProblem, keywords: Mapping[str, float], params: Params) -> None:
        values = problem.read(keywords, params)
        self.unit = EnergyUnit.of(problem, values)
        self.problem, self.values = self.unit.scaled, self.unit.values(values)
        with self.unit.named_in_errors():
            self.problem.check(self.values)
        self._is_athermal = is_athermal(self.problem, self.values)
        if self._is_athermal:
            self.values[T] = 1.0

    def as_asked(self, solution: Solution, ansatz: Model) -> Solution:
        solution = at_zero_temperature(solution) if self._is_athermal else solution
        return with_all_patterns(self.unit.restored(solution), ansatz)


def _all_solutions(
    problem: EquilibriumProblem, values: Values, tol: float | None, digits: int | None
) -> list[Solution]:
    if not problem.has_no_steps(values):
        phases = Phases(problem, values, tol or LIMIT_TOL)
        return sorted((phases.solution(phase, digits) for phase in phases.all()), key=lambda solution: solution.f)
    system = problem.symmetric(values)
    wells = surveyed(system, system.row(values), everywhere=True).starts[None]
    roots, _ = find_roots(system, system.row(values)[None], unstable=True, thorough=True, wells=wells)
    order = np.lexsort([*positive_first(roots.x), np.round(roots.f, 11)])
    return [SymmetricPhase(system, roots.at([k])).solution(digits) for k in order]

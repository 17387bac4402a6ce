"""The stages of a solve with matrix overlaps, for many points at once: find the roots, choose, break, and report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from replicatk.errors import NoSolution, ReplicatkError, UnsupportedModel
from replicatk.language.symbols import T
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.athermal import at_zero_temperature, is_athermal
from replicatk.solvers.matrix.choice import candidates, check_single_basin, in_order, no_solution
from replicatk.solvers.matrix.glass import broken, is_symmetric
from replicatk.solvers.matrix.phase import symmetric_solutions
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.search import find_roots
from replicatk.solvers.matrix.system import MatrixSystem, matrix_system
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.saddle.system import Saddles
from replicatk.solvers.solution import Solution

Outcome = Solution | ReplicatkError


def solutions(request: Request, points: Sequence[Values], tol: float) -> list[Outcome]:
    """For each point its solution, or why there is none. `tol` says how far to go in the number of steps."""
    are_athermal = [is_athermal(request, values) for values in points]
    p = request.setting.rows([{**x, T: 1.0} if warmed else x for x, warmed in zip(points, are_athermal, strict=True)])
    found: dict[int, Outcome] = {}
    for system, rows in by_system(request, p):
        reasons = {row: reason for row in rows if (reason := obstacle(system, p[row]))}
        found |= {row: UnsupportedModel(reason) for row, reason in reasons.items()}
        if rows := [row for row in rows if row not in reasons]:
            found |= zip(rows, _solutions(request, system, p[rows], tol), strict=True)
    return [
        at_zero_temperature(x) if warmed and isinstance(x := found[row], Solution) else found[row]
        for row, warmed in enumerate(are_athermal)
    ]


def by_system(request: Request, p: np.ndarray) -> Iterator[tuple[MatrixSystem, list[int]]]:
    """The replica-symmetric equations that apply, each with its rows."""
    rows = defaultdict(list)
    for row, regime in enumerate(request.setting.regimes(p)):
        rows[regime._replace(is_tilted=regime.is_tilted and not regime.is_cold)].append(row)
    return ((matrix_system(request.setting, regime, 0), own) for regime, own in rows.items())


def _solutions(request: Request, system: MatrixSystem, p: np.ndarray, tol: float) -> list[Outcome]:
    roots = candidates(request, system, p)
    lowest = Saddles(np.concatenate([own.table[:1] for own in roots]), len(system.unknowns))
    reports = iter(symmetric_solutions(request, system, lowest))
    found: list[Outcome] = []
    for row, own in enumerate(roots):
        outcome = next(reports) if len(own) else no_solution(request, system, p[row])
        if isinstance(outcome, Solution):
            try:
                check_single_basin(request, system, own)
                outcome = _equilibrium(request, system, own, outcome, tol)
            except (NoSolution, UnsupportedModel) as refusal:
                outcome = refusal
        found.append(outcome)
    return found


def _equilibrium(request: Request, system: MatrixSystem, roots: Saddles, lowest: Solution, tol: float) -> Solution:
    """Steps only raise f. So a phase need not be broken if its symmetric f already lies above the best so far."""
    if request.breaks == () or (request.breaks is None and is_symmetric(system, lowest)):
        return lowest
    # A start asks where state evolution ends. That stays there while it is stable, whatever glass lies elsewhere.
    has_teachers = any(species.teachers for species in system.hamiltonian.species)
    if request.breaks is None and request.start and has_teachers and lowest.stable:
        return lowest
    best = broken(request, system, roots.at([0]), lowest, tol)
    for row in range(1, len(roots) if roots.p[0, 1] >= 0 else 1):
        (competitor,) = symmetric_solutions(request, system, roots.at([row]))
        if (
            isinstance(competitor, Solution)
            and lowest.f + lowest.error < competitor.f - competitor.error < best.f - best.error
        ):
            best = min(best, broken(request, system, roots.at([row]), competitor, tol), key=lambda solution: solution.f)
    return best


def all_solutions(request: Request, values: Values, tol: float) -> list[Solution]:
    """From the lowest f up. With steps, it is the best solution of each stable phase."""
    if is_athermal(request, values):
        return [at_zero_temperature(x) for x in all_solutions(request, {**values, T: 1.0}, tol)]
    p = request.setting.rows([values])
    ((system, _),) = by_system(request, p)
    if reason := obstacle(system, p[0]):
        raise UnsupportedModel(reason)
    roots, _ = find_roots(system, p, unstable=request.breaks == ())
    roots = in_order(system, roots.at(~system.is_jammed(roots) & (roots.is_stable | (request.breaks == ()))))
    found = []
    for row, solution in enumerate(symmetric_solutions(request, system, roots)):
        if isinstance(solution, Solution):
            try:
                found.append(_equilibrium(request, system, roots.at([row]), solution, tol))
            except (NoSolution, UnsupportedModel):  # a phase that cannot be broken is listed as it is, and unstable
                found.append(solution)
    if not found:
        raise no_solution(request, system, p[0])
    return sorted(found, key=lambda solution: round(solution.f, 10))

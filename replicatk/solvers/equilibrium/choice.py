"""The phase that a call asks for: the one that `near` names, or else the equilibrium."""

from typing import NamedTuple

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.levels import closest_in_levels
from replicatk.solvers.equilibrium.phase import Phase, Root
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.equilibrium.ranking import Mixed, Ranking
from replicatk.solvers.saddle.search import candidates, chosen, enough_roots
from replicatk.solvers.saddle.system import described


class Choice(NamedTuple):
    phase: Phase | Mixed
    # All the phases, where steps were allowed.
    among: Phases | None = None
    # At n < 0: whether it is only the lowest phase, of several basins that could not be ranked.
    is_unranked: bool = False


def choose(problem: Problem, values: Values, tol: float) -> Choice:
    """`tol` says how far to go in the number of steps."""
    is_ranked = values[n] < 0 and problem.target is None and not problem.breaks
    ranking = Ranking(problem, values) if is_ranked else None
    if ranking is not None and not ranking.has_couplings and ranking.applies:
        found = ranking.without_couplings()
        if found is None and problem.breaks is None:
            raise ranking.refusal()
        # A mixture lies outside an ansatz, which then gives its lowest root.
        if found is not None and (isinstance(found, Root) or problem.breaks is None):
            return Choice(found)
    if problem.has_no_steps(values):
        return Choice(_root(problem, values, ranking))

    phases = Phases(problem, values, tol)
    lowest = closest_in_levels(phases) if problem.target and problem.target.levels else phases.best()
    if ranking is not None and ranking.applies and (ranked := ranking.with_couplings(phases, lowest)) is not None:
        return Choice(ranked, phases)
    if lowest is None:
        raise no_solution(problem, values)
    return Choice(lowest, phases, is_unranked=ranking is not None and ranking.is_needed)


def _root(problem: Problem, values: Values, ranking: Ranking | None) -> Root:
    system = problem.symmetric(values)
    roots = enough_roots(system, system.row(values), problem.target)
    if (row := chosen(system, roots, problem.target)) is None:
        raise no_solution(problem, values)
    lowest = Root(system, roots.at([row]))
    if ranking is None or not (len(roots) > 1 and ranking.has_couplings and ranking.applies):
        return lowest
    return ranking.best_root([Root(system, roots.at([k])) for k in candidates(system, roots)]) or lowest


def no_solution(problem: Problem, values: Values) -> Exception:
    where = described(values)
    if values[T] == 0 and values[n] < 0 and problem.hamiltonian.couplings:
        return UnsupportedModel(
            f"at {where} a field acts on the spins, or they order. The tilt n/T then has no such limit. Use a small T."
        )
    message = f"there is no solution{problem.near_what} at {where}."
    if values[T] == 0:
        message += (
            " At T = 0 it needs a finite (q_diag − q)/T, no share of sites without a field, and at n < 0 spins that "
            "the noise cannot turn."
        )
    return NoSolution(f"{message} rk.branches() lists those that exist, and rk.transition() finds where one ends.")

"""The phase that a call asks for: the one that `near` names, or else the equilibrium."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.checks import check_equilibrium, doubt_of_single_basin
from replicatk.solvers.equilibrium.levels import closest_in_levels
from replicatk.solvers.equilibrium.phase import Phase, SteppedPhase, SymmetricPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.equilibrium.ranking import Mixed, Ranking
from replicatk.solvers.saddle.search import chosen, enough_roots
from replicatk.solvers.saddle.system import at_low_temperature, described
from replicatk.solvers.solution import UNDERCUT, Solution

# Phases at n = 0 that are this close to the lowest, in typical energies, are tested for being a glass.
_COMPETING = 0.03


class Choice(NamedTuple):
    phase: Phase | Mixed
    # All the phases, where steps were allowed.
    among: Phases | None = None
    # At n < 0: whether it is only the lowest phase, of several basins that could not be ranked.
    is_unranked: bool = False
    # At n < 0: whether it is the lowest root of an ansatz, while the equilibrium is no single basin.
    is_undercut: bool = False


def choose(problem: EquilibriumProblem, values: Values, tol: float) -> Choice:
    """`tol` says how far to go in the number of steps."""
    phases = None if problem.has_no_steps(values) else Phases(problem, values, tol)
    ranking = Ranking(problem, values) if values[n] < 0 and problem.target is None else None
    if ranking is None or not ranking.is_needed:
        return Choice(_lowest(problem, values, phases), phases)
    if not ranking.applies or (phases is not None and ranking.has_couplings and _has_glass(ranking, phases)):
        return Choice(_lowest(problem, values, phases), phases, is_unranked=True)

    found = ranking.equilibrium if problem.breaks is None else ranking.root
    if isinstance(found, SymmetricPhase):
        if phases is None or not (ranking.has_couplings or problem.breaks):
            return Choice(found)
        phase = phases.finished(found)
        return Choice(phase, phases, is_unranked=_has_steps(phase))
    if problem.breaks is not None:  # a mixture lies outside an ansatz
        return Choice(_lowest(problem, values, phases), phases, is_undercut=True)
    if found is None or found.found.replicon < 0 or (phases is not None and _mixes_a_glass(found, phases)):
        raise ranking.refusal(is_glass=found is not None)
    return Choice(found)


def reported(problem: EquilibriumProblem, values: Values, choice: Choice, digits: int | None = None) -> Solution:
    """A Hamiltonian stands for its equilibrium, so its solution must prove to be that. That of an ansatz is marked."""
    phase, among, is_unranked, is_undercut = choice
    if isinstance(phase, Mixed):
        return phase.solution(digits)
    solution = phase.solution(digits) if among is None else among.solution(phase, digits)
    if is_unranked and solution.stable:
        doubt = doubt_of_single_basin(among or Phases(problem, values), phase, solution)
        if doubt is not None and problem.breaks is None:
            raise NoSolution(f"at {described(values)} {doubt} Pass `near=` for the solution in one basin.")
        is_undercut = doubt is not None
    if is_undercut and "anomalous" not in solution.instabilities:  # that says the same of a basin close by
        return replace(solution, values={**solution.values, UNDERCUT: 1.0}, errors={**solution.errors, UNDERCUT: 0.0})
    if problem.breaks is None and (among is not None or problem.has_no_steps(values)):
        check_equilibrium(problem, values, solution)
    return solution


def _lowest(problem: EquilibriumProblem, values: Values, phases: Phases | None) -> Phase:
    if phases is not None:
        lowest = closest_in_levels(phases) if problem.target and problem.target.levels else phases.best()
    else:
        system = problem.symmetric(values)
        roots = enough_roots(system, system.row(values), problem.target)
        row = chosen(system, roots, problem.target)
        lowest = None if row is None else SymmetricPhase(system, roots.at([row]))
    if lowest is None:
        raise no_solution(problem, values)
    return lowest


def _has_steps(phase: Phase) -> bool:
    if not isinstance(phase, SteppedPhase):
        return False
    if not phase.sequence.last.steps and not phase.is_done:
        phase.sequence.add_step()
    return phase.sequence.last.steps > 0 or phase.sequence.splits


def _is_glass_at_zero(root: SymmetricPhase, phases: Phases) -> bool:
    return _has_steps(phases.quenched(phases.tol).stepped(root))


def _has_glass(ranking: Ranking, phases: Phases) -> bool:
    """Whether a phase that competes at n = 0 breaks replica symmetry, unless a symmetric one wins anyway."""
    if not ranking.tilted_roots:
        return True
    ceiling = min((root.f for root in ranking.quenched_roots), default=0) + _COMPETING * ranking.energy.scale
    if not any(_is_glass_at_zero(root, phases) for root in ranking.quenched_roots if root.f < ceiling):
        return False
    # Steps only raise the f of a rival, so a symmetric basin that holds against symmetric rivals holds against all.
    return ranking.root is None or _has_steps(phases.stepped(ranking.root))


def _mixes_a_glass(mixed: Mixed, phases: Phases) -> bool:
    """Beyond pair couplings a glass can set in with a jump, which no replicon shows. The basins at n = 0 tell."""
    ranking = mixed.ranking
    if not (ranking.energy.covariance[3:].any() and ranking.quenched_roots):
        return False
    places = np.concatenate([ranking.basin(root).averages for root in ranking.quenched_roots])
    closest = {int(np.abs(np.abs(places) - np.abs(x)).max(axis=1).argmin()) for x in mixed.found.basins.averages}
    return any(_is_glass_at_zero(ranking.quenched_roots[k], phases) for k in closest)


def no_solution(problem: EquilibriumProblem, values: Values) -> Exception:
    where = described(values)
    if values[T] == 0 and values[n] < 0 and problem.hamiltonian.couplings:
        return UnsupportedModel(
            f"at {where} a field acts on the spins, or they order. The tilt n/T then has no such limit. Use a small T."
        )
    if hint := at_low_temperature(values[T]):
        return NoSolution(f"no solution{problem.near_what} was found at {where}.{hint}")
    message = f"there is no solution{problem.near_what} at {where}."
    if problem.hamiltonian.constraints is not None:
        message += " The constraints may be beyond their capacity."
    if values[T] == 0:
        message += (
            " At T = 0 it needs a finite (q_diag − q)/T, no share of sites without a field, and at n < 0 spins that "
            "the noise cannot turn."
        )
    return NoSolution(f"{message} rk.branches() lists those that exist, and rk.transition() finds where one ends.")

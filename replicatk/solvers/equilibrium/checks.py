"""Whether the best solution within Parisi's ansatz is the equilibrium.

At n < 0 the tilt picks the disorder that is worst for one basin. Another basin may then be lower on that very
disorder, and the true Z lies with both. Where `ranking.py` cannot compute that, the quenched phases estimate it.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from replicatk.errors import NoSolution
from replicatk.language.nodes import family_of
from replicatk.language.symbols import N, n
from replicatk.replica.action import replicate
from replicatk.replica.theory import Theory
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.phase import Phase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import Solution

# The accuracy to which the quenched phases are needed.
_QUENCHED_TOL = 1e-5
# A phase and its mirror image in a weak field differ by less than this share of the range, apart from their signs.
_MIRRORED = 0.15
# The share of f by which two phases that tie can differ.
_ROUNDING = 1e-9
# An average above this share of its range is order, and not the response to a weak field. The tilt has undone that
# order if it leaves less than the second share of it.
_ORDERED, _UNDONE = 0.3, 0.25


def check_equilibrium(problem: EquilibriumProblem, values: Values, solution: Solution) -> None:
    if not solution.stable:
        raise NoSolution(
            f"the best solution{problem.near_what} within Parisi's ansatz is not an equilibrium:\n"
            f"{solution}\nSolve an ansatz, such as `rk.replicate(H).ansatz(steps=0)`, to study it all the same."
        )
    is_counted = values[n] == 0 and problem.hamiltonian.spins.values and "entropy" in solution.values
    # A prior adds the mean logarithm of its weights to the entropy of the states.
    of_states = [solution.values.get("entropy", 0), -solution.values.get("log_prior", 0)]
    if is_counted and sum(of_states) < -solution.errors["entropy"] - solution.errors.get("log_prior", 0) - 1e-9:
        raise NoSolution(
            f"at {described(values)} the best solution that was found has a negative entropy, so the "
            "equilibrium is frozen. Move further from the point where that sets in."
        )


def doubt_of_single_basin(phases: Phases, phase: Phase, solution: Solution) -> str | None:
    """At n < 0, why another basin may be lower on the disorder that this one has tilted. None if none can be."""
    problem, values = phases.problem, phases.values
    if _retrieves_one_of_many(problem, values, solution):
        return (
            "the lowest phase retrieves a pattern. No tilt can be set against all αN of them, so the equilibrium "
            "spreads over the others and has the f of n = 0."
        )
    quenched = phases.quenched(_QUENCHED_TOL)
    if (
        _mirror_is_lower(problem, values, solution)
        or _hides_order(quenched, solution)
        or _has_close_rival(phases, phase, quenched)
    ):
        return (
            "the tilted disorder is set against one basin, and may leave another one lower. The equilibrium then "
            "mixes them, which is not computed for this model."
        )
    return None


def _within_the_ansatz(quenched: Phases) -> Sequence[Phase]:
    return quenched.roots(quenched.values) if quenched.problem.breaks == () else quenched.all()


def has_tilted_sites(problem: EquilibriumProblem, values: Values) -> bool:
    """Whether the energy holds site disorder that the tilt can move, other than the entries of αN patterns."""
    h = problem.hamiltonian
    tilted = [entry for entry in h.sites.disorder if not entry.is_frozen and not entry.declaration.period.has(N)]
    if not tilted:
        return False
    acts = SiteEnergy(replicate(h).theory, values).acts
    return any(acts[k] and not x.function.free_symbols.isdisjoint(tilted) for k, x in enumerate(h.averages))


def _retrieves_one_of_many(problem: EquilibriumProblem, values: Values, solution: Solution) -> bool:
    """Whether it overlaps with one of αN patterns that no field singles out."""
    h, theory = problem.hamiltonian, solution.ansatz.theory
    assert isinstance(theory, Theory)
    families = [term.channel.family for term in theory.patterns]
    origin = {**values, **dict.fromkeys((x.symbol for x in h.averages), 0)}
    overlaps = (x.symbol for x in h.averages if x.position is not None and family_of(x.product.left) in families)
    return any(abs(solution[m]) > 1e-6 and h.site_energy.diff(m).subs(origin).is_zero for m in overlaps)


def _has_close_rival(phases: Phases, phase: Phase, quenched: Phases) -> bool:
    """Whether the tilt raises a phase by as much as separates it from another at n = 0.

    If the tilt raises f by some shift, it raises the basin's own free energy by twice that, since f pays for the
    tilt. Tilted site disorder can lower a rival by as much again. Tilted couplings do not favour one.
    """
    is_tilted = has_tilted_sites(phases.problem, phases.values)
    if len(quenched.roots(quenched.values)) < 2:
        # Two phases that only the tilt tells apart are not ranked by the lowest f.
        return is_tilted and len(phases.roots(phases.values)) > 1
    mark = phases.mark(phase)
    own, *rivals = sorted(
        _within_the_ansatz(quenched), key=lambda x: np.abs(quenched.mark(x) - mark).max() + 1e-3 * x.f
    )
    if not is_tilted and _has_even_couplings(phases.problem):  # `_mirror_is_lower` has judged the mirror image
        mirrors = [x for x in (own, *rivals) if np.abs(quenched.mark(x) - quenched.mark(own)).max() < _MIRRORED]
        own, rivals = min(mirrors, key=lambda x: x.f), [x for x in rivals if x not in mirrors]
    shift = max(phase.f - own.f, 0)
    return any(rival.f < phase.f - _ROUNDING * abs(phase.f) + (3 if is_tilted else 1) * shift for rival in rivals)


def _hides_order(quenched: Phases, solution: Solution) -> bool:
    """Whether it lacks order that the quenched model has, which tilted fields can undo only in one direction."""
    averages = quenched.landscape.tree.unknown_averages
    if not (averages and has_tilted_sites(quenched.problem, quenched.values)):
        return False
    if quenched.problem.breaks == ():
        phase = min(_within_the_ansatz(quenched), key=lambda x: x.f, default=None)
    else:
        phase = quenched.best()
    if phase is None:
        return False
    size, order = quenched.landscape.units.square**0.5, quenched.mark(phase)[: len(averages)]
    own = np.sort([abs(solution[average]) for average in averages]) / size
    return bool(((order > _ORDERED) & (own < _UNDONE * order)).any())


def _has_even_couplings(problem: EquilibriumProblem) -> bool:
    """Whether s → −s is a change of state that leaves the prior, the couplings and the αN patterns as they are."""
    h = problem.hamiltonian
    pieces = [(x.covariance(h.q), h.q) for x in h.couplings]
    pieces += [(x.energy, x.variable) for x in h.patterns]
    prior = dict(h.sites.variable.outcomes)
    return prior == {-value: weight for value, weight in prior.items()} and all(_parity(*x) == 1 for x in pieces)


def _mirror_is_lower(problem: EquilibriumProblem, values: Values, solution: Solution) -> bool:
    """Whether s → −s lowers the energy, where it changes only the signs of some site averages."""
    h = problem.hamiltonian
    parities = [_parity(average.function, h.sites.variable) for average in h.averages]
    if 0 in parities or not _has_even_couplings(problem):
        return False
    energy, numbers = h.site_energy.xreplace({h.q_diag: solution.q_diag} if h.q_diag.is_Symbol else {}), dict(values)
    own, mirrored = (
        energy.subs(numbers | {x.symbol: sign * solution[x.symbol] for x, sign in zip(h.averages, signs, strict=True)})
        for signs in ([1] * len(parities), parities)
    )
    return bool(own - mirrored > 1e-6 * max(abs(own), abs(solution.f)))


def _parity(function: sp.Expr, x: sp.Symbol) -> int:
    return next((sign for sign in (1, -1) if (function.xreplace({x: -x}) - sign * function).expand() == 0), 0)

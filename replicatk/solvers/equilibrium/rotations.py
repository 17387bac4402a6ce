"""Many Gaussian patterns as a few, where no rotation among them changes the Hamiltonian.

Rotated Gaussian patterns have the law of the original ones. If the energy holds some overlaps only through the sum of
their squares, any solution can be turned so that the first of them has all of that sum. A second one stays, for the
modes across that direction. The rest are 0, and would only repeat its modes, at a cost that grows as their cube.
"""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.language.measures import derivative
from replicatk.replica.action import replicate
from replicatk.replica.substitution import Ansatz
from replicatk.semantics.channels import SiteAverage
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.saddle.target import Target
from replicatk.solvers.solution import Solution

# A family up to this size is solved in seconds as it stands.
_FEW = 12


def with_fewer_patterns(hamiltonian: Hamiltonian, target: Target | None) -> tuple[Hamiltonian, Target | None]:
    """Both without the overlaps that can be turned to 0. Those up to the last that the target names stay."""
    positions = [position for _, position in (target.values if target else ()) if position is not None]
    fewer = _with_fewer_patterns(hamiltonian, max(positions, default=-1) + 1)
    if target is None or fewer is hamiltonian:
        return fewer, target
    return fewer, replace(target, vanishing=tuple(key for key in target.vanishing if key in fewer.keys))


@functools.lru_cache(maxsize=64)
def _with_fewer_patterns(hamiltonian: Hamiltonian, named: int) -> Hamiltonian:
    spare: list[SiteAverage] = []
    for name, count in _family_sizes(hamiltonian).items():
        if count > _FEW:
            family = [average for average in hamiltonian.averages if average.name == name]
            spare += _rotating(hamiltonian, family[named:])[2:]
    if not spare:
        return hamiltonian
    kept = tuple(average for average in hamiltonian.averages if average not in spare)
    energy = hamiltonian.site_energy.xreplace({average.symbol: sp.S.Zero for average in spare})
    return hamiltonian.changed(species=(replace(hamiltonian.sites, averages=kept),), site_energy=energy)


@functools.lru_cache(maxsize=64)
def tilted_rotating(hamiltonian: Hamiltonian) -> list[SiteAverage]:
    """The overlaps with patterns that the tilt can move, and that a rotation turns into one another."""
    families = ([x for x in hamiltonian.averages if x.name == name] for name in _family_sizes(hamiltonian))
    frozen = [entry for entry in hamiltonian.sites.disorder if entry.is_frozen]
    rings = (_rotating(hamiltonian, family) for family in families if len(family) > 1)
    return [x for ring in rings if len(ring) > 1 for x in ring if not x.function.has(*frozen)]


def _family_sizes(hamiltonian: Hamiltonian) -> Counter[str]:
    return Counter(average.name for average in hamiltonian.averages if average.position is not None)


def _rotating(hamiltonian: Hamiltonian, family: list[SiteAverage]) -> list[SiteAverage]:
    """The last overlaps of a family, as far back as rotations with the very last one change nothing."""
    uses = Counter(entry for x in hamiltonian.averages for entry in x.function.free_symbols)
    energy, found = hamiltonian.site_energy, list[SiteAverage]()
    for average in reversed(family):
        (entry,) = average.function.free_symbols - {hamiltonian.sites.variable}
        if entry.values or uses[entry] > 1:  # it is not Gaussian, or stands in a site term too
            break
        m, last = average.symbol, family[-1].symbol
        if _times(m, derivative(energy, last)) != _times(last, derivative(energy, m)):
            break
        found.insert(0, average)
    return found


def _times(factor: sp.Expr, terms: sp.Expr) -> sp.Expr:
    """Term by term, with nothing else multiplied out."""
    return sp.Add(*(factor * term for term in sp.Add.make_args(terms)))


def with_all_patterns(solution: Solution, model: Hamiltonian | Ansatz) -> Solution:
    """A solution of `with_fewer_patterns` as one of the Hamiltonian, or the ansatz, that the user passed."""
    hamiltonian = model if isinstance(model, Hamiltonian) else model.hamiltonian
    if len(solution.ansatz.hamiltonian.averages) == len(hamiltonian.averages):
        return solution
    values, errors = dict(solution.values), dict(solution.errors)
    for name, count in _family_sizes(hamiltonian).items():
        for numbers in (values, errors):
            numbers[name] = np.append(numbers[name], [0 * abs(numbers[name][0])] * (count - len(numbers[name])))
    breaks = solution.ansatz.breaks
    return replace(
        solution,
        ansatz=replicate(hamiltonian).ansatz(len(breaks), breaks),
        values=values,
        errors=errors,
        coexisting=solution.coexisting and with_all_patterns(solution.coexisting, model),
    )

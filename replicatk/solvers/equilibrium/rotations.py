"""Many Gaussian patterns as a few, where no rotation among them changes the Hamiltonian.

Rotated Gaussian patterns have the law of the original ones. If the energy holds some overlaps only through the sum of
their squares, any solution can be turned so that the first of them has all of that sum. A second one stays, for the
modes across that direction. The rest are 0, and would only repeat its modes, at a cost that grows as their cube.
"""

import copy
import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from replicatk.language.measures import derivative
from replicatk.language.nodes import Member
from replicatk.replica.action import replicate
from replicatk.semantics.hamiltonian import Hamiltonian, SiteAverage
from replicatk.solvers.solution import Solution

# A family up to this size is solved in seconds as it stands.
_FEW = 12


def with_fewer_patterns(hamiltonian: Hamiltonian, near: object) -> Hamiltonian:
    """The same Hamiltonian without the overlaps that can be turned to 0. Those that `near` names stay."""
    return _with_fewer_patterns(hamiltonian, _patterns_named(near))


@functools.lru_cache(maxsize=64)
def _with_fewer_patterns(hamiltonian: Hamiltonian, named: int) -> Hamiltonian:
    spare: list[SiteAverage] = []
    for name, count in _family_sizes(hamiltonian).items():
        if count > _FEW:
            family = [average for average in hamiltonian.averages if average.name == name]
            spare += _rotating(hamiltonian, family[named:])[2:]
    if not spare:
        return hamiltonian
    fewer = copy.copy(hamiltonian)
    vars(fewer).pop("constraints", None)  # it is remembered, and holds all the overlaps
    fewer.averages = tuple(average for average in hamiltonian.averages if average not in spare)
    fewer.site_energy = hamiltonian.site_energy.xreplace({average.symbol: sp.S.Zero for average in spare})
    return fewer


def _family_sizes(hamiltonian: Hamiltonian) -> Counter[str]:
    return Counter(average.name for average in hamiltonian.averages if average.position is not None)


def _patterns_named(near: object) -> int:
    """One more than the last position that it names, as `m[3]`, `"m[3]"`, `xi[3] @ s / N` or in a list."""
    counts = [0]
    for key, value in near.items() if isinstance(near, Mapping) else ():
        members = key.atoms(Member) if isinstance(key, sp.Basic) else ()
        counts += [int(position) + 1 for position in re.findall(r"\[(\d+)\]", " ".join(map(str, [key, *members])))]
        counts.append(np.size(value))
    return max(counts)


def _rotating(hamiltonian: Hamiltonian, family: list[SiteAverage]) -> list[SiteAverage]:
    """The last overlaps of a family, as far back as rotations with the very last one change nothing."""
    uses = Counter(entry for x in hamiltonian.averages for entry in x.function.free_symbols)
    energy, found = hamiltonian.site_energy, list[SiteAverage]()
    for average in reversed(family):
        (entry,) = average.function.free_symbols - {hamiltonian.spin}
        if hamiltonian.entries[entry].values or uses[entry] > 1:  # it is not Gaussian, or stands in a site term too
            break
        m, last = average.symbol, family[-1].symbol
        if _times(m, derivative(energy, last)) != _times(last, derivative(energy, m)):
            break
        found.insert(0, average)
    return found


def _times(factor: sp.Expr, terms: sp.Expr) -> sp.Expr:
    """Term by term, with nothing else multiplied out."""
    return sp.Add(*(factor * term for term in sp.Add.make_args(terms)))


def with_all_patterns(solution: Solution, model: Any) -> Solution:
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

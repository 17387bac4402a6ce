"""Starts for the roots in every well that could be the lowest, so that no phase is found by luck.

Without couplings the wells are the roots themselves. With them, the other spins act on a site as a Gaussian noise.
Its strength is not known beforehand, so the wells are sought at several, and all that it could make the lowest count.
"""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.errors import SearchWarning
from replicatk.replica.theory import Theory
from replicatk.semantics.channels import Entry, OrderSymbol
from replicatk.solvers.saddle.site_energy import SiteEnergy, energy_code
from replicatk.solvers.saddle.sites import ListedSites, SiteTable, SphericalSites, site_table
from replicatk.solvers.saddle.starts import average_ranges
from replicatk.solvers.saddle.system import SaddleSystem
from replicatk.solvers.saddle.tree_code import tree_for
from replicatk.solvers.saddle.wells import WellSearch

# The variance of the noise, as shares of what it is when the spins are frozen.
_NOISE_SHARES = np.array([0, 0.4, 1])
# The nodes of a Gaussian entry and their reach, and the share of a typical energy by which they may misplace φ.
_NODES, _REACH, _COARSENESS = 48, 5.0, 0.03
# The wells at T = 0 are sought at this share of a typical energy.
COLDEST = 1e-4
# In typical energies: more than rounding leaves of φ in the narrowest well.
_ROUNDING = 1e-7
# By Descartes's rule, a polynomial with so few powers beyond the first has few wells, and those are wide.
_FEW_POWERS = 3
# Wells are wide too if, within each of so many cells, E″ changes by less than this share of its largest size.
_CELLS, _SLOW = 32, 0.25


class WellSurvey(NamedTuple):
    """A row for each start. Where the wells are the roots themselves, the equilibrium has no f above `ceiling`."""

    starts: np.ndarray
    ceiling: float = np.inf


def _entropy_at_coldest(energy: SiteEnergy, table: SiteTable) -> float:
    """The most that the spins and the tilted disorder add to φ at the T that stands for 0."""
    return COLDEST * energy.scale * float(np.log(len(table.spins) / table.tilted.min() / table.prior.min()))


def noisy_wells(
    energy: SiteEnergy, table: SiteTable, law: np.ndarray, margin: float = 0.0, added: float = 0.0
) -> WellSearch:
    """The wells for this law of the site disorder that lie within `margin` of the lowest, or that noise could lower.

    The variance `added` is that of Gaussian fields which the table has left out.
    """
    theory, (temperature, n) = energy.theory, energy.p[:2]
    square = np.max(table.spins**2)
    potentials = energy.term_sizes[len(energy.term_sizes) - len(theory.patterns) :].max(axis=1)
    loads = energy.code.pattern_counts.at(energy.p)
    # A hard constraint has no energy of its own, and pushes with a force of the order of T.
    variance = energy.noise_variance(square) + loads @ np.maximum(potentials, temperature) ** 2 / square
    noise = np.sqrt(added + variance * _NOISE_SHARES) if variance else np.sqrt([added])

    cold = COLDEST * energy.scale if temperature == 0 else 0.0
    # Noise lowers φ by no more than its own size, and a tilt moves φ by about n/T times its variance.
    margin += np.sqrt(variance * square) + abs(n) * variance * square / (temperature + cold)
    margin += _entropy_at_coldest(energy, table) if cold else 0
    margin += 0 if table.is_exact else _COARSENESS * energy.scale
    kind = ListedSites if theory.hamiltonian.spins.values else SphericalSites
    tilt = max(np.sign(n) if cold else n, 0)
    return WellSearch(energy, kind(table, np.array([law] * len(noise)), noise, temperature + cold, tilt), margin)


@functools.lru_cache(maxsize=64)
def _gaussian_fields(theory: Theory) -> tuple[list[Entry], RowFunction]:
    """The tilted Gaussian fields of a fixed strength, if there is a noise to add them to; and their variance."""
    tree = tree_for(theory, False)
    strengths = {entry: strength.xreplace(tree.sources) for entry, strength in tree.site.in_tilted.items()}
    fixed = {entry: x for entry, x in strengths.items() if tree.has_noise and not x.has(OrderSymbol)}
    return list(fixed), RowFunction.of(theory.parameters(), [sp.Add(*(x**2 for x in fixed.values()))])


def surveyed(system: SaddleSystem, p: np.ndarray, everywhere: bool = False) -> WellSurvey:
    """For one row of parameters. `everywhere` takes all stationary points, however high."""
    energy = SiteEnergy(system.ansatz.theory, dict(zip(system.parameters, p, strict=True)))
    none = WellSurvey(np.empty((0, len(system.unknowns))))
    if not energy.curved or _is_plain_memory(energy):
        return none
    fields, variance = _gaussian_fields(energy.theory)
    if (table := site_table(energy, _NODES, _REACH, fields)) is None:
        if not everywhere:
            warn_of_missed_phases(energy)
        return none
    # The wells hold no tilt at n < 0 or on the sphere. Site disorder can then put any of them first.
    is_tilted = len(table.tilted) > 1 or bool(fields)
    lacks_tilt = is_tilted and (p[1] < 0 or (p[1] > 0 and energy.theory.hamiltonian.sites.is_spherical))
    search = noisy_wells(
        energy, table, table.law, np.inf if everywhere or lacks_tilt else 0.0, variance.at(energy.p)[0]
    )
    if not (search.is_exhaustive or everywhere):
        warn_of_missed_phases(energy)
    wells = search.wells if everywhere else search.wells.at(search.wells.is_minimum)
    starts, h = as_starts(system, energy, wells.averages, wells.overlap, p), energy.theory.hamiltonian
    if lacks_tilt or not (table.is_exact and h.spins.values) or h.couplings or energy.theory.patterns:
        return WellSurvey(starts)
    allowance = _ROUNDING * energy.scale + (_entropy_at_coldest(energy, table) if p[0] == 0 else 0)
    return WellSurvey(starts, wells.free_energy.min(initial=np.inf) + allowance)


def as_starts(
    system: SaddleSystem, energy: SiteEnergy, averages: np.ndarray, overlaps: np.ndarray, p: np.ndarray
) -> np.ndarray:
    """The unknowns of a system, for some rows of all the site averages and their overlaps q."""
    x, square = np.empty((len(averages), len(system.unknowns))), averages[:, -1:]
    columns = system.columns
    x[:, columns.averages] = averages[:, [energy.code.symbols.index(system.unknowns[k]) for k in columns.averages]]
    x[:, columns.q_diag] = square
    shares = np.minimum(overlaps / np.where(square[:, 0] > 0, square[:, 0], np.inf), 1)
    x[:, columns.innermost] = system.innermost_for(shares, square.T, p[None]).T
    return x


def may_have_narrow_wells(system: SaddleSystem, p: np.ndarray) -> np.ndarray:
    """For each row of parameters, whether a grid of starts could miss a well. This costs far less than a survey."""
    code = energy_code(system.ansatz.theory)
    if _has_few_powers(system.ansatz.theory):
        return np.zeros(len(p), dtype=bool)
    averages = [system.unknowns[k] for k in system.columns.averages]
    if len(code.variables) > 1 or code.variables[0] not in averages:
        return np.ones(len(p), dtype=bool)
    edges = np.outer(average_ranges(system)(p)[:, averages.index(code.variables[0])], np.linspace(-1, 1, _CELLS + 1))
    low, high = code.curvatures(edges, p[:, [system.parameters.index(x) for x in code.parameters]])
    return ~((high - low).max(axis=1) <= _SLOW * np.maximum(-low, high).max(axis=1))


@functools.lru_cache(maxsize=64)
def _has_few_powers(theory: Theory) -> bool:
    code = energy_code(theory)
    if code.curved and not code.is_polynomial:
        return False
    powers = ({power for (power,) in sp.Poly(theory.site_energy, x).monoms() if power > 1} for x in code.variables)
    return all(len(own) <= _FEW_POWERS for own in powers)


def _is_memory(energy: SiteEnergy) -> bool:
    """Whether E is a polynomial in the overlaps with one family of patterns. Its wells are wide."""
    return energy.code.is_polynomial and energy.code.has_one_family


def _is_plain_memory(energy: SiteEnergy) -> bool:
    """Several patterns, each with a term of its own. Every pattern and their even mixtures are starts anyway."""
    return _is_memory(energy) and energy.code.is_separable and len(energy.curved) > 1


def warn_of_missed_phases(energy: SiteEnergy) -> None:
    if not _is_memory(energy):
        names = ", ".join(map(str, energy.code.variables))
        warnings.warn(
            f"the wells of the free energy over {names} are too many to go through, so the search started from a "
            "sample of them and may have missed a lower phase. Pass `near=` for a phase that you know of.",
            SearchWarning,
            stacklevel=2,
        )

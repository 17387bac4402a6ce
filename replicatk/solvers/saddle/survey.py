"""Starts for the roots in every well that could be the lowest, so that no phase is found by luck.

Without couplings the wells are the roots themselves. With them, the other spins act on a site as a Gaussian noise.
Its strength is not known beforehand, so the wells are sought at several, and all that it could make the lowest count.
"""

import warnings
from typing import NamedTuple

import numpy as np

from replicatk.errors import SearchWarning
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import ListedSites, SiteTable, SphericalSites, site_table
from replicatk.solvers.saddle.system import System
from replicatk.solvers.saddle.wells import WellSearch

# The variance of the noise, as shares of what it is when the spins are frozen.
_NOISE_SHARES = np.array([0, 0.4, 1])
# The nodes of a Gaussian entry and their reach, and the share of a typical energy by which they may misplace φ.
_NODES, _REACH, _COARSENESS = 48, 5.0, 0.03
# The wells at T = 0 are sought at this share of a typical energy.
COLDEST = 1e-4
# In typical energies: more than rounding leaves of φ in the narrowest well.
_ROUNDING = 1e-7


class Survey(NamedTuple):
    """A row for each start. Where the wells are the roots themselves, the equilibrium has no f above `ceiling`."""

    starts: np.ndarray
    ceiling: float = np.inf


def _entropy_at_coldest(energy: SiteEnergy, table: SiteTable) -> float:
    """The most that the spins and the tilted disorder add to φ at the T that stands for 0."""
    return COLDEST * energy.scale * float(np.log(len(table.spins) / table.tilted.min()))


def noisy_wells(energy: SiteEnergy, table: SiteTable, law: np.ndarray, margin: float = 0.0) -> WellSearch:
    """The wells for this law of the site disorder that lie within `margin` of the lowest, or that noise could lower."""
    theory, (temperature, n) = energy.theory, energy.p[:2]
    square = np.max(table.spins**2)
    potentials = energy.term_sizes[len(energy.term_sizes) - len(theory.potentials) :].max(axis=1)
    loads = [
        float(x.load.xreplace(dict(zip(energy.code.parameters, energy.p, strict=True)))) for x in theory.potentials
    ]
    # A hard constraint has no energy of its own, and pushes with a force of the order of T.
    variance = energy.covariance.deriv()(square) + loads @ np.maximum(potentials, temperature) ** 2 / square
    noise = np.sqrt(variance * _NOISE_SHARES) if variance else np.zeros(1)

    cold = COLDEST * energy.scale if temperature == 0 else 0.0
    # Noise lowers φ by no more than its own size, and a tilt moves φ by about n/T times its variance.
    margin += np.sqrt(variance * square) + abs(n) * variance * square / (temperature + cold)
    margin += _entropy_at_coldest(energy, table) if cold else 0
    margin += 0 if table.is_exact else _COARSENESS * energy.scale
    kind = ListedSites if theory.hamiltonian.spins.values else SphericalSites
    tilt = max(np.sign(n) if cold else n, 0)
    return WellSearch(energy, kind(table, np.array([law] * len(noise)), noise, temperature + cold, tilt), margin)


def surveyed(system: System, p: np.ndarray, everywhere: bool = False) -> Survey:
    """For one row of parameters. `everywhere` takes all stationary points, however high."""
    energy = SiteEnergy(system.ansatz.theory, dict(zip(system.parameters, p, strict=True)))
    none = Survey(np.empty((0, len(system.unknowns))))
    if not energy.curved or _is_plain_memory(energy):
        return none
    if (table := site_table(energy, _NODES, _REACH)) is None:
        if not everywhere:
            warn_of_missed_phases(energy)
        return none
    # The wells hold no tilt at n < 0 or on the sphere. Site disorder can then put any of them first.
    lacks_tilt = len(table.tilted) > 1 and (p[1] < 0 or (p[1] > 0 and not energy.theory.hamiltonian.spins.values))
    search = noisy_wells(energy, table, table.law, np.inf if everywhere or lacks_tilt else 0.0)
    if not (search.is_exhaustive or everywhere):
        warn_of_missed_phases(energy)
    wells = search.wells if everywhere else search.wells.at(search.wells.is_minimum)
    starts, h = as_starts(system, energy, wells.averages, wells.overlap, p), energy.theory.hamiltonian
    if lacks_tilt or not (table.is_exact and h.spins.values) or h.terms.couplings or energy.theory.patterns:
        return Survey(starts)
    allowance = _ROUNDING * energy.scale + (_entropy_at_coldest(energy, table) if p[0] == 0 else 0)
    return Survey(starts, wells.free_energy.min(initial=np.inf) + allowance)


def as_starts(
    system: System, energy: SiteEnergy, averages: np.ndarray, overlaps: np.ndarray, p: np.ndarray
) -> np.ndarray:
    """The unknowns of a system, for some rows of all the site averages and their overlaps q."""
    x, square = np.empty((len(averages), len(system.unknowns))), averages[:, -1:]
    x[:, system.averages] = averages[:, [energy.code.symbols.index(system.unknowns[k]) for k in system.averages]]
    x[:, system.q_diag] = square
    for row, overlap in enumerate(overlaps if system.q else []):
        share = min(overlap / square[row, 0], 1) if square[row, 0] > 0 else 0
        x[row, system.q] = system.overlap(share, square[row, None], p[None])
    return x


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

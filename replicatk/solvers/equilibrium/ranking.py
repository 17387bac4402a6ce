"""The equilibrium at n < 0, where the lowest f does not win.

The tilt picks the disorder that is worst for the spins, and they answer with their lowest basin. So a phase counts
only if it is the lowest under its own tilt, and of those the highest f wins. Where none is, several basins tie.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.checks import has_tilted_sites
from replicatk.solvers.equilibrium.competing_basins import CompetingBasins
from replicatk.solvers.equilibrium.mixtures import Basins, Mixture, MixtureEquations
from replicatk.solvers.equilibrium.phase import Phase, Root, SteppedPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.equilibrium.worst_law import WorstLaw
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import site_table
from replicatk.solvers.saddle.survey import COLDEST, as_starts
from replicatk.solvers.saddle.system import described, named, positive_first
from replicatk.solvers.solution import BASIN, MIXTURE, Solution

# Evenly spaced nodes miss a Gaussian average by exp(−π² T/(field · spacing)). These spacings, in units of T over the
# field, and these reaches make that about 1e-7 for the search, and less than 1e-11 and 1e-14 for a mixture's values.
_SEARCH, _STANDARD, _STRICT = (0.6, 6.0), (0.38, 8.0), (0.3, 9.0)
# The most nodes of a Gaussian entry, and of a field from the couplings, of which two are nested.
_MAX_ENTRY_NODES, _MAX_FIELD_NODES = 1200, 160
# A root of the derived equations is a basin of the table if its f is this close, in typical energies.
_SAME_F = 1e-4
# Phases at n = 0 that are this close to the lowest, in typical energies, are tested for being a glass.
_COMPETING = 0.03
# The signs of this many averages are tried. That only chooses among equivalent solutions.
_MAX_SIGNS = 3


class Ranking:
    """For one point at n < 0. It `applies` to listed spins without αN patterns, and with couplings not at low T."""

    def __init__(self, problem: Problem, values: Values) -> None:
        self.problem, self.values = problem, values
        self.system = problem.symmetric({**values, T: values[T] or 1.0})
        self.energy = energy = SiteEnergy(self.system.ansatz.theory, values)
        h = problem.hamiltonian
        self.has_couplings = bool(h.couplings)
        self._has_tilted_sites = has_tilted_sites(problem, values)
        is_random = self.has_couplings or bool(energy.theory.patterns) or self._has_tilted_sites
        # Whether there can be several basins, and a tilt that tells them apart.
        self.is_needed = is_random and bool(energy.curved or (h.q_diag.is_Symbol and self.system.unknowns))

    @functools.cached_property
    def applies(self) -> bool:
        if not self.is_needed or self.problem.hamiltonian.sites.is_spherical or self.energy.theory.patterns:
            return False
        is_resolved = not self.has_couplings or (self.values[T] > 0 and self._field_nodes(*_SEARCH) <= _MAX_FIELD_NODES)
        return is_resolved and site_table(self.energy, 2, 1.0) is not None

    def _nodes(self, field: float, spacing: float, reach: float) -> int:
        """The Gaussian itself needs a spacing below 1. The count is even, so that no node lies on a corner at 0."""
        temperature = self.values[T] or COLDEST * self.energy.scale
        return 2 * int(np.ceil(reach / spacing * max(1, field / temperature)))

    def _field_nodes(self, spacing: float, reach: float) -> int:
        square = self.system.largest_square(self.system.row(self.values)[None])[0, 0]
        return self._nodes(np.sqrt(square * self.energy.covariance.deriv()(square)), spacing, reach)

    def equations(self, spacing: float, reach: float, with_couplings: bool = True) -> MixtureEquations:
        """T = 0 gets a small T, at which only the sign of n counts."""
        nodes = min(self._nodes(self.energy.scale, spacing, reach), int(_MAX_ENTRY_NODES * _STRICT[0] / spacing))
        table = site_table(self.energy, nodes, reach)
        assert table is not None
        temperature, tilt = (self.values[T], self.values[n]) if self.values[T] else (COLDEST * self.energy.scale, -1.0)
        if self.has_couplings and with_couplings:
            return MixtureEquations(self.energy, table, temperature, tilt, self._field_nodes(spacing, reach), reach)
        return MixtureEquations(self.energy, table, temperature, tilt)

    def without_couplings(self) -> "Root | Mixed | None":
        found = WorstLaw(self.equations(*_SEARCH)).maximum()
        return None if found is None else self._phase(found)

    def with_couplings(self, phases: Phases, lowest: Phase | None) -> "Phase | Mixed | None":
        """`lowest` has the lowest f of all `phases`. None means that a glass takes part, which is not ranked here."""
        roots, quenched = phases.roots(self.values), phases.quenched(phases.tol)
        seeds = [self._basin(root) for root in (*roots, *quenched.roots(quenched.values))]
        rivals = CompetingBasins(self.equations(*_SEARCH), seeds[:1] if self._are_one(seeds, len(roots)) else seeds)
        uncoupled = None
        if self.energy.curved and self._has_tilted_sites:
            uncoupled = WorstLaw(self.equations(*_SEARCH, with_couplings=False))
        has_one_maximum = uncoupled is None or uncoupled.is_concave

        symmetric = lowest.origin if isinstance(lowest, SteppedPhase) and not _has_steps(lowest) else None
        if symmetric is not None and has_one_maximum and self._holds(rivals, symmetric):
            return lowest
        candidates = [phase for phase in quenched.symmetric() if isinstance(phase, SteppedPhase)]
        ceiling = min((phase.f for phase in candidates), default=0) + _COMPETING * self.energy.scale
        if any(_has_steps(phase) for phase in candidates if phase.f < ceiling):
            return None
        # A mixture is sought from the maxima without couplings, and from the lowest root with the tilt and without.
        maxima = [] if uncoupled is None else sorted(uncoupled.local_maxima(), key=lambda found: -found.f)
        starts = [found.basins for found in maxima if len(found.basins.weights) <= 2]
        starts += [
            self._basin(min(some, key=lambda x: x.f)) for some in (quenched.roots(quenched.values), roots) if some
        ]
        best = None
        for k, start in enumerate(starts + seeds[: len(roots)]):
            best = rivals.settled(start, -np.inf if best is None else best.f, may_mix=k < len(starts)) or best
            if best is not None and has_one_maximum:
                break
        if best is not None and symmetric is not None and self._is_root(best, symmetric):
            return lowest
        if best is None or (phase := self._phase(best)) is None:
            raise self.refusal()
        return phase if isinstance(phase, Mixed) else phases.finished(phase)

    def best_root(self, roots: list[Root]) -> Root | None:
        """Of several roots with couplings, the highest that is the lowest basin under its own tilt."""
        if len(roots) < 2 or not self._has_tilted_sites:
            return None
        rivals = CompetingBasins(self.equations(*_SEARCH), [self._basin(root) for root in roots])
        return next((root for root in sorted(roots, key=lambda root: -root.f) if self._holds(rivals, root)), None)

    def _holds(self, rivals: CompetingBasins, root: Root) -> bool:
        """Whether a root is the lowest basin under its own tilt."""
        alone = rivals.equations.solved(self._basin(root))
        return alone is not None and rivals.lower_rival(alone) is None

    @staticmethod
    def _are_one(seeds: list[Basins], tilted: int) -> bool:
        """Whether there is one root with the tilt and one without, which is then the same phase."""
        return tilted == 1 and len(seeds) == 2

    def _is_root(self, found: Mixture, root: Root) -> bool:
        is_single = len(found.basins.weights) == 1
        same = is_single and np.allclose(np.abs(found.basins.averages), np.abs(self._basin(root).averages), atol=1e-3)
        return same and abs(found.f - root.f) < _SAME_F * self.energy.scale

    def refusal(self) -> NoSolution:
        cure = "Use a small T, or pass" if self.values[T] == 0 else "Pass"
        return NoSolution(
            f"at {described(self.values)} the tilted disorder is set against one basin, and leaves another one lower. "
            f"The equilibrium mixes them, but that mixture was not found. {cure} `near=` for the solution in one basin."
        )

    def _basin(self, root: Root) -> Basins:
        seen = {key: value for key, (value,) in root.system.observe(root.points).items()}
        averages = [*(seen[x.key] for x in self.problem.hamiltonian.averages), seen["q_diag", None]]
        return Basins(np.array([averages]), np.array([[seen["q", None]]]), np.ones(1))

    def _phase(self, found: Mixture) -> "Root | Mixed | None":
        """A single basin becomes a root of the derived equations. Of its images under a symmetry, the positive one."""
        if len(found.basins.weights) > 1:
            return Mixed(self, found.basins) if self.values[T] else None
        system = self.problem.symmetric(self.values)
        p = system.row(self.values)
        (x,) = as_starts(system, self.energy, found.basins.averages, np.diag(found.basins.overlaps), p)
        ordered = [k for k in system.columns.averages if abs(x[k]) > 1e-9][:_MAX_SIGNS]
        images = np.tile(x, (2 ** len(ordered), 1))
        images[:, ordered] *= np.reshape(list(itertools.product((1, -1), repeat=len(ordered))), (len(images), -1))
        roots, origins = system.roots(images, np.tile(p, (len(images), 1)), seeks_stable=False)
        own = roots.f[origins == 0]
        # At T = 0 the small T of the table adds its entropy.
        allowed = (_SAME_F + 10 * COLDEST * (self.values[T] == 0)) * self.energy.scale
        if not len(own) or (abs(own[0] - found.f) > allowed and not _has_one_table(self)):
            return None
        roots = roots.at(np.abs(roots.f - own[0]) <= 1e-13 * self.energy.scale)
        return Root(system, roots.at(np.lexsort(positive_first(roots.x))[:1]))


def _has_steps(phase: SteppedPhase) -> bool:
    if not phase.sequence.last.steps and not phase.is_done:
        phase.sequence.add_step()
    return phase.sequence.last.steps > 0 or phase.sequence.splits


@dataclass(frozen=True)
class Mixed:
    """A phase in which several basins tie."""

    ranking: Ranking
    basins: Basins

    def solution(self, digits: int | None = None) -> Solution:
        """Its errors are the difference between two solutions, each with a quadrature and a start of its own."""
        ranking, basins = self.ranking, self.basins.at(list(np.argsort(-np.round(self.basins.weights, 9), stable=True)))
        if digits is not None:
            raise UnsupportedModel("`digits` needs a single basin, but this equilibrium mixes several. Leave it out.")
        nudged = basins._replace(averages=basins.averages * (1 + 1e-7), weights=basins.weights * (1 - 1e-7))
        nudged.weights[-1] += 1e-7
        rough, fine = ranking.equations(*_STANDARD).solved(nudged), ranking.equations(*_STRICT).solved(basins)
        if rough is None or fine is None or _has_one_table(ranking):
            raise ranking.refusal()
        values, others = self._values(fine), self._values(rough)
        # f is stationary, so only rounding limits it. The rest is as good as the equations are solved.
        floors = dict.fromkeys(values, 1e-11) | {"f": 1e-13 * ranking.energy.scale}
        floors |= {"energy": 1e-11 * ranking.energy.scale, "entropy": 1e-11 * ranking.energy.scale / ranking.values[T]}
        errors = {name: 4 * np.abs(value - others[name]) + floors[name] for name, value in values.items()}
        values = {name: np.where(np.abs(x) < errors[name] / 10, 0.0, x)[()] for name, x in values.items()}
        parameters = named(ranking.system.parameters, ranking.system.row(ranking.values))
        return Solution(ranking.system.ansatz, parameters, values, errors, np.empty(0), MIXTURE)

    def _values(self, found: Mixture) -> dict[str, np.ndarray]:
        """Averages over the samples. In each, the basins share Z by a Dirichlet law with the parameters |n| w."""
        (averages, overlaps, weights), size = found.basins, -self.ranking.values[n]
        theory, symbols = self.ranking.energy.theory, self.ranking.energy.code.symbols
        pairs = (size * np.outer(weights, weights) + np.diag(weights)) / (size + 1)
        means = dict(zip(symbols, weights @ averages, strict=True))
        values = {"f": found.f, "q": (pairs * overlaps).sum(), "q_diag": means[symbols[-1]]}
        values |= theory.averages_by_name(means.__getitem__)
        values |= {"energy": found.energy, "entropy": (found.energy - found.f) / self.ranking.values[T]}
        if self.ranking.problem.hamiltonian.spins.is_weighted:
            values["log_prior"] = found.log_prior
        values |= {"replicon": found.replicon, BASIN + "weights": weights, BASIN + "q": np.diag(overlaps)}
        for average, column in zip(theory.hamiltonian.averages, averages.T, strict=False):
            values[BASIN + (average.name if average.position is None else f"{average.name}[{average.position}]")] = (
                column
            )
        return {name: np.array(value) for name, value in values.items()}


def _has_one_table(ranking: Ranking) -> bool:
    """Whether there are so many Gaussian entries that both quadratures have the same few nodes."""
    rough, fine = (ranking.equations(*rule).table for rule in (_STANDARD, _STRICT))
    return not fine.is_exact and np.array_equal(rough.functions, fine.functions)

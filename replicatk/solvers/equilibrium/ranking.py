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
from replicatk.solvers.equilibrium.competing_basins import TIE, CompetingBasins
from replicatk.solvers.equilibrium.mixtures import (
    SEARCH,
    STANDARD,
    STRICT,
    Basins,
    GaussianRule,
    Mixture,
    MixtureEquations,
)
from replicatk.solvers.equilibrium.phase import SymmetricPhase
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.equilibrium.rotations import tilted_rotating
from replicatk.solvers.equilibrium.worst_law import WorstLaw
from replicatk.solvers.saddle.search import candidates, enough_roots
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import site_table
from replicatk.solvers.saddle.survey import COLDEST, as_starts
from replicatk.solvers.saddle.system import described, named, positive_first
from replicatk.solvers.solution import BASIN, MIXTURE, Solution

# The most nodes of a Gaussian entry.
_MAX_ENTRY_NODES = 1200
# The strongest field from the couplings, in units of T. Its nodes are nested, once for each basin.
_STRONGEST_FIELD = 8
# A root of the derived equations is a basin of the table if its f is this close, in typical energies.
_SAME_F = 1e-4
# The signs of this many averages are tried. That only chooses among equivalent solutions.
_MAX_SIGNS = 3
# What a search leaves of an average that is 0: beside a ring of wells, where it converges slowly, and elsewhere.
_ZERO_ON_RING, _ZERO = 1e-6, 1e-9
# In natural units: what rounding leaves of f, and what the equations of a mixture leave of its other quantities.
_ROUNDING, _SOLVED = 1e-13, 1e-11
# The second solution of a mixture starts this far from the first, so that it does not repeat its error.
_NUDGE = 1e-7


class Ranking:
    """For one point at n < 0. It `applies` to listed spins without αN patterns, and with couplings not at low T."""

    def __init__(self, problem: EquilibriumProblem, values: Values) -> None:
        self.problem, self.values = problem, values
        self.system = problem.symmetric({**values, T: values[T] or 1.0})
        self.energy = energy = SiteEnergy(self.system.ansatz.theory, values)
        h = problem.hamiltonian
        self.has_couplings = bool(h.couplings) and bool(energy.covariance.any())
        self._has_tilted_sites = has_tilted_sites(problem, values)
        is_random = bool(h.couplings) or bool(energy.theory.patterns) or self._has_tilted_sites
        # Whether there can be several basins, and a tilt that tells them apart.
        self.is_needed = is_random and bool(energy.curved or (h.q_diag.is_Symbol and self.system.unknowns))
        # Couplings of the strength 0 leave nothing to rank but the wells of E.
        self.is_needed &= bool(energy.curved or self.has_couplings or energy.theory.patterns)

    @functools.cached_property
    def applies(self) -> bool:
        if not self.is_needed or self.problem.hamiltonian.sites.is_spherical or self.energy.theory.patterns:
            return False
        if (table := site_table(self.energy, 2, 1.0)) is None:
            return False
        square = np.max(table.spins**2)
        field = np.sqrt(square * self.energy.noise_variance(square))
        return not self.has_couplings or 0 <= field < _STRONGEST_FIELD * self.values[T]

    def equations(self, rule: GaussianRule, with_couplings: bool = True) -> MixtureEquations:
        """T = 0 gets a small T, at which only the sign of n counts."""
        temperature, tilt = (self.values[T], self.values[n]) if self.values[T] else (COLDEST * self.energy.scale, -1.0)
        # The Gaussian itself needs a spacing below 1. The count is even, so that no node lies on a corner at 0.
        nodes = 2 * int(np.ceil(rule.reach / rule.spacing * max(1, self.energy.scale / temperature)))
        table = site_table(self.energy, min(nodes, int(_MAX_ENTRY_NODES * STRICT.spacing / rule.spacing)), rule.reach)
        assert table is not None
        has_noise = self.has_couplings and with_couplings
        return MixtureEquations(self.energy, table, temperature, tilt, rule if has_noise else None)

    def roots(self, tilt: float) -> list[SymmetricPhase]:
        """The stable replica-symmetric roots at this n, from the lowest f up."""
        system = self.problem.symmetric(values := {**self.values, n: tilt})
        roots = enough_roots(system, system.row(values), None)
        return sorted(
            (SymmetricPhase(system, roots.at([k])) for k in candidates(system, roots)), key=lambda root: root.f
        )

    @functools.cached_property
    def tilted_roots(self) -> list[SymmetricPhase]:
        return self.roots(self.values[n])

    @functools.cached_property
    def quenched_roots(self) -> list[SymmetricPhase]:
        return self.roots(0.0)

    @functools.cached_property
    def equilibrium(self) -> "SymmetricPhase | Mixed | None":
        """With replica symmetry in each basin, whatever the replicon says. None if it is not found."""
        if self._lies_on_a_ring():
            return None
        if self.has_couplings and self._has_one_well():
            return self.tilted_roots[0]
        found = self._with_couplings() if self.has_couplings else WorstLaw(self.equations(SEARCH)).maximum()
        return None if found is None else self.phase(found)

    def _lies_on_a_ring(self) -> bool:
        """Rotations turn every root into a ring of wells. No tilt is set against all of them, or any finite number."""
        ring = tilted_rotating(self.problem.hamiltonian)
        solutions = (root.solution() for root in self.tilted_roots) if ring else ()
        return bool(ring) and all(
            "anomalous" in each.instabilities or any(abs(each[x.symbol]) > _ZERO_ON_RING for x in ring)
            for each in solutions
        )

    def _has_one_well(self) -> bool:
        """Only the couplings bend f in q_diag, and neither with the tilt nor without it do they make a second well."""
        return not self.energy.curved and len(self.tilted_roots) == len(self.quenched_roots) == 1

    @functools.cached_property
    def root(self) -> SymmetricPhase | None:
        """The equilibrium if it is a single basin. Where f has one maximum, no mixture need be found to tell."""
        if not self.has_couplings or self._has_one_well() or self._lies_on_a_ring() or self._uncoupled is not None:
            return self.equilibrium if isinstance(self.equilibrium, SymmetricPhase) else None
        return next((root for root in self.tilted_roots if self._rivals.holding(self.basin(root))), None)

    @functools.cached_property
    def _rivals(self) -> CompetingBasins:
        return CompetingBasins(self.equations(SEARCH), list(map(self.basin, self.tilted_roots + self.quenched_roots)))

    @functools.cached_property
    def _uncoupled(self) -> WorstLaw | None:
        """The search without the couplings, if f can have several maxima. Over the couplings alone it has one."""
        if not (self.energy.curved and self._has_tilted_sites):
            return None
        search = WorstLaw(self.equations(SEARCH, with_couplings=False))
        return None if search.is_concave else search

    def _with_couplings(self) -> Mixture | None:
        rivals, starts = self._rivals, list(map(self.basin, self.tilted_roots[:1] + self.quenched_roots[:1]))
        if self._uncoupled is None:
            best, lower_bound = next(filter(None, map(rivals.settled, starts)), None), -np.inf
        else:
            best, lower_bound = self._from_maxima(self._uncoupled)
            best = functools.reduce(_higher, map(rivals.settled, starts), best)
            for root in self.tilted_roots[1:]:  # the couplings can make a maximum of their own
                if best is None or root.f > best.f:
                    best = _higher(best, rivals.holding(self.basin(root)))
        if (best is None or best.f < lower_bound) and self.quenched_roots:
            best = rivals.followed_from_zero(self.basin(self.quenched_roots[0]))
        return best if best is not None and best.f >= lower_bound else None

    def _from_maxima(self, uncoupled: WorstLaw) -> tuple[Mixture | None, float]:
        """The highest solution that the maxima without couplings lead to, and a lower bound on f."""
        rivals, equations = self._rivals, self._rivals.equations
        # The couplings can lower f by the annealed C/2T, and their tilt can raise it by |n| times that.
        annealed = np.polynomial.polynomial.polyval(np.max(equations.table.spins**2), self.energy.covariance)
        annealed /= 2 * self.values[T]
        maxima = sorted(uncoupled.local_maxima((1 - self.values[n]) * annealed), key=lambda top: -top.f)
        best, lower_bound = None, -np.inf
        for top in maxima:
            if best is not None and top.f - self.values[n] * annealed < best.f:
                break
            # Any one law of the site disorder gives a lower bound on f.
            at_this_law = CompetingBasins(equations.with_frozen(top.law), rivals.seeds)
            frozen = at_this_law.settled(top.basins.at([0]).with_shares([1]))
            lower_bound = max(lower_bound, top.f - annealed if frozen is None else frozen.f - uncoupled.cost(top.law))
            best = _higher(best, rivals.settled(top.basins) or (frozen and rivals.settled(frozen.basins)))
        return best, lower_bound - TIE * self.energy.scale

    def refusal(self, is_glass: bool = False) -> NoSolution:
        reason = "one of them is a glass, for which that is not computed" if is_glass else "that mixture was not found"
        cure = "Use a small T, or pass" if self.values[T] == 0 else "Pass"
        return NoSolution(
            f"at {described(self.values)} the tilted disorder is set against one basin, and leaves another one lower. "
            f"The equilibrium mixes them, but {reason}. {cure} `near=` for the solution in one basin."
        )

    def basin(self, root: SymmetricPhase) -> Basins:
        seen = {key: value for key, (value,) in root.system.observe(root.points).items()}
        averages = [*(seen[x.key] for x in self.problem.hamiltonian.averages), seen["q_diag", None]]
        return Basins(np.array([averages]), np.array([[seen["q", None]]]), np.ones(1))

    def phase(self, found: Mixture, may_turn: bool = True) -> "SymmetricPhase | Mixed | None":
        """A single basin becomes a root of the derived equations. It `may_turn` into its positive mirror image."""
        if len(found.basins.weights) > 1:
            return Mixed(self, found) if self.values[T] else None
        system = self.problem.symmetric(self.values)
        p = system.row(self.values)
        (x,) = as_starts(system, self.energy, found.basins.averages, np.diag(found.basins.overlaps), p)
        ordered = [k for k in system.columns.averages if may_turn and abs(x[k]) > _ZERO][:_MAX_SIGNS]
        images = np.tile(x, (2 ** len(ordered), 1))
        images[:, ordered] *= np.reshape(list(itertools.product((1, -1), repeat=len(ordered))), (len(images), -1))
        roots, origins = system.roots(images, np.tile(p, (len(images), 1)), seeks_stable=False)
        own = roots.f[origins == 0]
        # At T = 0 the small T of the table adds its entropy.
        allowed = (_SAME_F + 10 * COLDEST * (self.values[T] == 0)) * self.energy.scale
        if not len(own) or (abs(own[0] - found.f) > allowed and not _has_one_table(self)):
            return None
        roots = roots.at(np.abs(roots.f - own[0]) <= _ROUNDING * self.energy.scale)
        return SymmetricPhase(system, roots.at(np.lexsort(positive_first(roots.x))[:1]))


def ranked_root(problem: EquilibriumProblem, values: Values) -> SymmetricPhase | None:
    """The root that is the equilibrium at n < 0, where the basins can be ranked and a single one wins."""
    if values[n] >= 0 or problem.target is not None or not (ranking := Ranking(problem, values)).applies:
        return None
    return ranking.root


def _higher(first: Mixture | None, second: Mixture | None) -> Mixture | None:
    return max(filter(None, (first, second)), key=lambda found: found.f, default=None)


@dataclass(frozen=True)
class Mixed:
    """A phase in which several basins tie."""

    ranking: Ranking
    found: Mixture

    @property
    def f(self) -> float:
        return self.found.f

    def solution(self, digits: int | None = None) -> Solution:
        """Its errors are the difference between two solutions, each with a quadrature and a start of its own."""
        ranking, basins = self.ranking, self.found.basins
        basins = basins.at(list(np.argsort(-np.round(basins.weights, 9), stable=True)))
        if digits is not None:
            raise UnsupportedModel("`digits` needs a single basin, but this equilibrium mixes several. Leave it out.")
        nudged = basins._replace(averages=basins.averages * (1 + _NUDGE), weights=basins.weights * (1 - _NUDGE))
        nudged.weights[-1] += _NUDGE
        rough, fine = ranking.equations(STANDARD).solved(nudged), ranking.equations(STRICT).solved(basins)
        if rough is None or fine is None or _has_one_table(ranking):
            raise ranking.refusal()
        values, others = self._values(fine), self._values(rough)
        # f is stationary, so only rounding limits it. The rest is as good as the equations are solved.
        floors = dict.fromkeys(values, _SOLVED) | {"f": _ROUNDING * ranking.energy.scale}
        floors |= {
            "energy": _SOLVED * ranking.energy.scale,
            "entropy": _SOLVED * ranking.energy.scale / ranking.values[T],
        }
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
    rough, fine = (ranking.equations(rule).table for rule in (STANDARD, STRICT))
    return not fine.is_exact and np.array_equal(rough.functions, fine.functions)

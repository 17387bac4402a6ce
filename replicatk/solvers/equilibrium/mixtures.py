"""Replicas that are spread over several basins, with a share w of them in each and replica symmetry within it.

At n < 0, (Σ Z_b)ⁿ is the least of Π Z_b^(n w_b) over the shares, so a mixture of basins is a replica calculation with
n w_b replicas in basin b. Gaussian couplings give the basins fields z_b with the covariance C′(Q), where Q holds the
overlaps within and between them. With θ(q) = q C′(q) − C(q), λ = −∇E and ψ_b for one replica,

    f   = Σ w_b c_b + (n/2T) Σ w_b w_c θ(Q_bc) − (T/n) ln E exp((n/T) Σ w_b ψ_b),
    c_b = E(m_b) + λ_b·m_b + [θ(q_diag,b) − θ(Q_bb)]/2T.

The free energy that basin b has on the tilted disorder is φ_b = ∂(nf)/∂(n w_b). Those of a mixture tie. A basin with
the share 0 feels the tilt without adding to it, so it tests whether the others are the lowest.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import root

from replicatk.errors import NoSolution
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import FEW_NODES, SiteTable, gaussian_nodes, thermal, tilted_by

# The largest residual of a solution, in natural units.
_SOLVED = 1e-8
# The terms of one evaluation, which then takes about half a second and a gigabyte.
_MAX_TERMS = 2e7
# The tilt moves the Gaussian fields until they cancel the mean field, which is rarely more deviations than this.
_MAX_SHIFT = 6.0
# Solved basins that are less than this share of the range apart are one.
_SAME_BASIN = 1e-3
# A share that no finer quadrature would make positive.
_CLEARLY_NEGATIVE = -0.05


class GaussianRule(NamedTuple):
    """Evenly spaced nodes miss a Gaussian average by exp(−π²/spacing), where the spacing is in units of T/field."""

    spacing: float
    reach: float


# They miss it by about 1e-4, 1e-7, 1e-11 and 1e-14.
ROUGH, SEARCH, STANDARD, STRICT = (
    GaussianRule(1.0, 4.5),
    GaussianRule(0.6, 6.0),
    GaussianRule(0.38, 8.0),
    GaussianRule(0.3, 9.0),
)
# The count and the reach of the nodes, for each independent Gaussian.
Nodes = tuple[tuple[int, float], ...]


class Basins(NamedTuple):
    """A row for each basin: its site averages with q_diag last, its overlaps with all basins, and its share."""

    averages: np.ndarray
    overlaps: np.ndarray
    weights: np.ndarray

    def at(self, rows: list[int]) -> "Basins":
        return Basins(self.averages[rows], self.overlaps[np.ix_(rows, rows)], self.weights[rows])

    def with_shares(self, weights: ArrayLike) -> "Basins":
        """In proportion to these."""
        return self._replace(weights=np.divide(weights, np.sum(weights)))


class Mixture(NamedTuple):
    """The `basins` that the sites give back for some others, and all else that follows from those."""

    basins: Basins
    f: float
    energy: float
    log_prior: float
    free_energies: np.ndarray
    # The lowest mode that breaks the symmetry within a basin or between two.
    replicon: float
    # The tilted law of the site disorder.
    law: np.ndarray


class MixtureEquations:
    """For listed spins without αN patterns, at T > 0 and n < 0. Without a `rule` the couplings are left out."""

    def __init__(
        self, energy: SiteEnergy, table: SiteTable, temperature: float, n: float, rule: GaussianRule | None = None
    ) -> None:
        self.energy, self.table, self.temperature, self.n, self.rule = energy, table, temperature, n, rule
        self.has_couplings = rule is not None
        self._coefficients = _with_derivatives(energy.covariance if self.has_couplings else np.zeros(1))
        # The averages on which the fields depend.
        self._unknown = np.isin(np.arange(energy.size), energy.curved)
        self._unknown[-1] |= self.has_couplings
        self._sizes = np.abs(table.functions).max(axis=0) @ table.law.ravel() + 1e-300

    def changed(self, n: float | None = None, rule: GaussianRule | None = None) -> "MixtureEquations":
        return MixtureEquations(self.energy, self.table, self.temperature, n or self.n, rule or self.rule)

    def with_frozen(self, law: np.ndarray) -> "MixtureEquations":
        """The site disorder has this law, and only the couplings are tilted."""
        table = self.table._replace(frozen=law.ravel(), tilted=np.ones(1))
        return MixtureEquations(self.energy, table, self.temperature, self.n, self.rule)

    def _covariances(self, q: np.ndarray) -> np.ndarray:
        """C, C′, C″ and θ along a new first axis."""
        powers = q.reshape(1, -1) ** np.arange(self._coefficients.shape[1])[:, None]
        return (self._coefficients @ powers).reshape(4, *q.shape)

    def _nodes(self, basins: Basins) -> Nodes:
        """Each basin adds the part of its field that the earlier ones leave open. A weak part needs few nodes."""
        if self.rule is None:
            return ((1, 0.0),) * len(basins.weights)
        factor = _cholesky(self._covariances(basins.overlaps)[1]) * np.abs(self.table.spins).max() / self.temperature
        fields, tilts = np.abs(factor).max(axis=0), np.abs(self.n * basins.weights) @ np.abs(factor)
        return tuple(_nodes_for(self.rule, field, tilt) for field, tilt in zip(fields, tilts, strict=True))

    @np.errstate(all="ignore")
    def __call__(self, basins: Basins, nodes: Nodes | None = None) -> Mixture:
        (averages, overlaps, weights), table, temperature = basins, self.table, self.temperature
        count, tilt = len(weights), self.n / temperature
        covariance, slope, bend, theta = self._covariances(overlaps)
        own_covariance, own_slope, _, own_theta = self._covariances(averages[:, -1])
        energies, fields = self.energy(averages)
        constants = energies + (fields * averages).sum(axis=1) + (own_theta - theta.diagonal()) / (2 * temperature)
        fields[:, -1] += (own_slope - slope.diagonal()) / (2 * temperature)

        # The axes are (value of the spin, basin, column of the table, node of the Gaussian fields).
        gaussians, node_weights = _grid(nodes or self._nodes(basins), int(_MAX_TERMS / (count * table.size)))
        noise = _cholesky(slope) @ gaussians
        exponents = (fields @ table.functions)[..., None] + table.spins[:, None, None, None] * noise[:, None]
        psi, probabilities = thermal(exponents, temperature, table.prior)
        psi, prior = psi.reshape(count, -1), (table.law[..., None] * node_weights).reshape(len(table.frozen), -1)
        log_mean, law = tilted_by(prior, (weights @ psi).reshape(prior.shape), tilt)
        law, flat = law.reshape(exponents.shape[2:]), law.ravel()

        by_value = probabilities.reshape(len(table.spins), -1)
        spin, square = ((table.spins**k @ by_value).reshape(count, -1) for k in (1, 2))
        response, occupations = (square - spin**2) / temperature, np.einsum("sbcz,cz->sbc", probabilities, law)
        found = Basins(np.einsum("sbc,sac->ba", occupations, table.functions), (spin * flat) @ spin.T, weights)
        found_energies = self.energy(found.averages)[0] - (own_covariance - covariance.diagonal()) / temperature
        return Mixture(
            basins=found,
            f=weights @ constants + tilt * weights @ theta @ weights / 2 - log_mean,
            energy=weights @ found_energies - tilt * weights @ covariance @ weights,
            log_prior=np.log(table.prior) @ occupations.sum(axis=2) @ weights,
            free_energies=constants + tilt * theta @ weights - psi @ flat,
            replicon=(1 - bend * ((response * flat) @ response.T)).min(),
            law=law.sum(axis=1).reshape(table.law.shape),
        )

    def repeated(self, basins: Basins) -> list[int]:
        """The rows of the basins that are the same as an earlier one."""
        places = basins.averages / self._sizes
        return [k for k, x in enumerate(places) if (np.abs(places[:k] - x).max(axis=1) < _SAME_BASIN).any()]

    def solved(self, start: Basins) -> Mixture | None:
        """The solution close to a start, with positive shares that make its basins tie, or None if none is found."""
        found = self.tied(start)
        return found if found is not None and (found.basins.weights > 0).all() else None

    def tied(self, start: Basins) -> Mixture | None:
        """The same with shares of any sign, so that it goes on beyond the point where a basin drops out."""
        return self._converged(start, np.ones(len(start.weights), dtype=bool), len(start.weights) - 1)

    def tested(self, start: Basins) -> Mixture | None:
        """Only the last basin moves, and all shares stay."""
        return self._converged(start, np.arange(len(start.weights)) == len(start.weights) - 1, 0)

    def _converged(self, start: Basins, moves: np.ndarray, shares: int) -> Mixture | None:
        """The nodes stay fixed while it iterates, so it goes on if the solution needs more than the start."""
        nodes = self._nodes(start)
        while (found := self._on_nodes(nodes, start, moves, shares)) is not None:
            enough = tuple(map(max, nodes, self._nodes(found.basins)))
            is_resolved = [count for count, _ in enough] == [count for count, _ in nodes]
            if is_resolved or found.basins.weights.min() < _CLEARLY_NEGATIVE:
                break
            nodes, start = enough, found.basins
        return found

    def _on_nodes(self, nodes: Nodes, start: Basins, moves: np.ndarray, shares: int) -> Mixture | None:
        in_averages = np.outer(moves, self._unknown)
        in_overlaps = np.tri(len(moves), dtype=bool) & moves[:, None] & self.has_couplings
        first, second = in_averages.sum(), in_averages.sum() + in_overlaps.sum()
        sizes = np.broadcast_to(self._sizes, in_averages.shape)[in_averages]

        def moved(x: np.ndarray) -> Basins:
            # The solver's differences are relative, so it counts from 1.
            change, (averages, overlaps, weights) = x - 1, map(np.copy, start)
            averages[in_averages] += change[:first] * sizes
            overlaps[in_overlaps] += change[first:second] * self._sizes[-1]
            overlaps.T[in_overlaps] = overlaps[in_overlaps]
            weights[:shares] += change[second:]
            weights[-1] -= change[second:].sum()
            return Basins(averages, overlaps, weights)

        def residual(x: np.ndarray) -> np.ndarray:
            found = self(given := moved(x), nodes)
            averages = (given.averages - found.basins.averages)[in_averages] / sizes
            overlaps = (given.overlaps - found.basins.overlaps)[in_overlaps] / self._sizes[-1]
            ties = (found.free_energies[1 : shares + 1] - found.free_energies[:shares]) / self.energy.scale
            misfit = np.concatenate([averages, overlaps, ties])
            return np.where(np.isfinite(misfit), misfit, 1e3)

        size = second + shares
        options = {"xtol": 1e-13, "ftol": 1e-6, "factor": 0.1, "maxiter": 25 * (size + 1)}
        answer = root(residual, np.ones(size), method="lm", options=options)
        if np.abs(answer.fun).max() > _SOLVED:
            return None
        found = self(basins := moved(answer.x), nodes)
        # In a narrow well the fields magnify any change of the averages, so the solver's own values stay.
        found.basins.averages[:, self._unknown] = basins.averages[:, self._unknown]
        return found


def _with_derivatives(covariance: np.ndarray) -> np.ndarray:
    """The coefficients of C, C′, C″ and θ = q C′ − C, from the lowest power up."""
    powers = np.arange(len(covariance))
    slope = np.roll(powers * covariance, -1)
    return np.array([covariance, slope, np.roll(powers * slope, -1), (powers - 1) * covariance])


def _nodes_for(rule: GaussianRule, field: float, tilt: float) -> tuple[int, float]:
    """For a Gaussian field of this strength, in units of T. The count is even where the nodes are evenly spaced."""
    # A spin has its nearest pole at z = iπ/2·field, and the tilt varies as exp(tilt·z).
    rate = max(2 * field, tilt) / np.pi
    for count in range(2, FEW_NODES):  # Gauss and Hermite's rule then misses by about count!·rate^(2·count)
        if math.factorial(count) * rate ** (2 * count) < np.exp(-(np.pi**2) / rule.spacing):
            return count, 0.0
    reach = rule.reach + min(tilt, _MAX_SHIFT)
    return max(2 * math.ceil(reach / rule.spacing * max(field, tilt / 2, 0.7)), FEW_NODES), reach


@functools.lru_cache(maxsize=8)
def _grid(nodes: Nodes, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Independent standard Gaussians, with a row for each; and the probability of each column."""
    if math.prod(count for count, _ in nodes) > 2 * most:
        raise NoSolution(
            f"the fields of {len(nodes)} basins that compete at n < 0 need too many nodes. Use a higher T, or pass "
            "`near=` for the solution in one basin."
        )
    values, probabilities = zip(*(gaussian_nodes(*each) for each in nodes), strict=True)
    grid = np.reshape(np.meshgrid(*values, indexing="ij"), (len(nodes), -1))
    # The corners beyond the reach carry no weight.
    is_inside = sum(row**2 / (reach or np.inf) ** 2 for row, (_, reach) in zip(grid, nodes, strict=True)) <= 1
    return grid[:, is_inside], functools.reduce(np.multiply.outer, probabilities).ravel()[is_inside]


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor of a covariance that may be singular, as it is for a basin and its mirror image."""
    factor, rest = np.zeros_like(matrix), matrix.copy()
    for k in range(len(matrix)):
        if rest[k, k] > 1e-14 * np.abs(matrix).max():
            factor[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
            rest -= factor[:, k, None] * factor[:, k]
    return factor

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
from typing import NamedTuple

import numpy as np
from scipy.optimize import root

from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import SiteTable, gaussian_nodes, thermal, tilted_by

# The largest residual of a solution, in natural units.
_SOLVED = 1e-8
# A third basin only ever tests a mixture, and its own part of the field gets this many nodes.
_TEST_NODES = 10


class Basins(NamedTuple):
    """A row for each basin: its site averages with q_diag last, its overlaps with all basins, and its share."""

    averages: np.ndarray
    overlaps: np.ndarray
    weights: np.ndarray

    def at(self, rows: list[int]) -> "Basins":
        return Basins(self.averages[rows], self.overlaps[np.ix_(rows, rows)], self.weights[rows])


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
    """For listed spins without αN patterns, at T > 0 and n < 0. A Gaussian field has `nodes` values within `reach`."""

    def __init__(
        self, energy: SiteEnergy, table: SiteTable, temperature: float, n: float, nodes: int = 1, reach: float = 0
    ) -> None:
        self.energy, self.table, self.temperature, self.n = energy, table, temperature, n
        self.has_couplings, self._rule = nodes > 1, gaussian_nodes(nodes, reach)
        self._slope, self._bend = energy.covariance.deriv(), energy.covariance.deriv(2)
        # The averages on which the fields depend.
        self._unknown = np.isin(np.arange(energy.size), energy.curved)
        self._unknown[-1] |= self.has_couplings
        self._sizes = np.abs(table.functions).max(axis=0) @ table.law.ravel() + 1e-300
        self._grid = functools.cache(self._gaussians)

    def _gaussians(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Independent standard Gaussians, with a row for each of some basins; and the probability of each column."""
        rules = [
            self._rule if k < 2 or not self.has_couplings else gaussian_nodes(_TEST_NODES, 0) for k in range(count)
        ]
        nodes = np.reshape(np.meshgrid(*(nodes for nodes, _ in rules), indexing="ij"), (count, -1))
        return nodes, functools.reduce(np.kron, [weights for _, weights in rules])

    @np.errstate(all="ignore")
    def __call__(self, basins: Basins) -> Mixture:
        (averages, overlaps, weights), table, temperature = basins, self.table, self.temperature
        count, tilt, covariance = len(weights), self.n / temperature, self.energy.covariance
        q_diag, q = averages[:, -1], np.diag(overlaps)
        energies, fields = self.energy(averages)
        constants = (
            energies + (fields * averages).sum(axis=1) + (self._theta(q_diag) - self._theta(q)) / (2 * temperature)
        )
        fields[:, -1] += (self._slope(q_diag) - self._slope(q)) / (2 * temperature)

        # The axes are (value of the spin, basin, column of the table, node of the Gaussian fields).
        nodes, node_weights = self._grid(count)
        noise = _cholesky(self._slope(overlaps)) @ nodes
        exponents = (fields @ table.functions)[..., None] + table.spins[:, None, None, None] * noise[:, None]
        psi, probabilities = thermal(exponents, temperature, table.prior)
        prior = np.outer(table.frozen, np.kron(table.tilted, node_weights))
        log_mean, law = tilted_by(prior, np.tensordot(weights, psi, 1).reshape(prior.shape), tilt)
        law = law.reshape(psi.shape[1:])

        spin, square = (np.tensordot(table.spins**k, probabilities, 1).reshape(count, -1) for k in (1, 2))
        response, flat = (square - spin**2) / temperature, law.ravel()
        found = Basins(
            averages=((probabilities * law).sum(axis=3) @ table.functions.swapaxes(1, 2)).sum(axis=0),
            overlaps=(spin * flat) @ spin.T,
            weights=weights,
        )
        found_energies = self.energy(found.averages)[0] - (covariance(q_diag) - covariance(q)) / temperature
        return Mixture(
            basins=found,
            f=weights @ constants + tilt * weights @ self._theta(overlaps) @ weights / 2 - log_mean,
            energy=weights @ found_energies - tilt * weights @ covariance(overlaps) @ weights,
            log_prior=weights @ np.tensordot(np.log(table.prior), probabilities, 1).reshape(count, -1) @ flat,
            free_energies=constants + tilt * self._theta(overlaps) @ weights - psi.reshape(count, -1) @ flat,
            replicon=(1 - self._bend(overlaps) * ((response * flat) @ response.T)).min(),
            law=law.sum(axis=1).reshape(table.law.shape),
        )

    def _theta(self, q: np.ndarray) -> np.ndarray:
        return q * self._slope(q) - self.energy.covariance(q)

    def solved(self, start: Basins, is_test: bool = False) -> Mixture | None:
        """The solution close to a start, with positive shares that make its basins tie, or None if none is found.

        If `is_test`, only the last basin moves, and all shares stay.
        """
        count = len(start.weights)
        moves = np.arange(count) == count - 1 if is_test else np.ones(count, dtype=bool)
        in_averages = np.outer(moves, self._unknown)
        in_overlaps = np.tri(count, dtype=bool) & moves[:, None] & self.has_couplings
        shares = 0 if is_test else count - 1

        def moved(x: np.ndarray) -> Basins:
            # The solver's differences are relative, so it counts from 1.
            averages, overlaps, weights = np.split(x - 1, np.cumsum([in_averages.sum(), in_overlaps.sum()]))
            change = Basins(*map(np.zeros_like, start))
            change.averages[in_averages], change.overlaps[in_overlaps] = averages, overlaps
            change.weights[:shares], change.weights[-1] = weights, -weights.sum()
            return Basins(
                start.averages + change.averages * self._sizes,
                start.overlaps + (change.overlaps + np.tril(change.overlaps, -1).T) * self._sizes[-1],
                start.weights + change.weights,
            )

        def residual(x: np.ndarray) -> np.ndarray:
            found = self(given := moved(x))
            averages = (given.averages - found.basins.averages) / self._sizes
            overlaps = (given.overlaps - found.basins.overlaps) / self._sizes[-1]
            ties = np.diff(found.free_energies)[:shares] / self.energy.scale
            misfit = np.concatenate([averages[in_averages], overlaps[in_overlaps], ties])
            return np.where(np.isfinite(misfit), misfit, 1e3)

        size = in_averages.sum() + in_overlaps.sum() + shares
        options = {"xtol": 1e-14, "ftol": 1e-6, "factor": 0.1, "maxiter": 25 * (size + 1)}
        answer = root(residual, np.ones(size), method="lm", options=options)
        basins = moved(answer.x)
        if np.abs(answer.fun).max() > _SOLVED or not (is_test or (basins.weights > 0).all()):
            return None
        found = self(basins)
        # In a narrow well the fields magnify any change of the averages, so the solver's own values stay.
        found.basins.averages[:, self._unknown] = basins.averages[:, self._unknown]
        return found


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor of a covariance that may be singular, as it is for a basin and its mirror image."""
    factor, rest = np.zeros_like(matrix), matrix.copy()
    for k in range(len(matrix)):
        if rest[k, k] > 1e-14 * np.abs(matrix).max():
            factor[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
            rest -= np.outer(factor[:, k], factor[:, k])
    return factor

"""Random mean-field magnets without disorder: exact sums at any N, and their limit. It uses nothing of the package."""

import itertools
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.polynomial import Polynomial
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp, softmax

from replicatk.analysis.extrapolation import extrapolated

NAMES = ("f", "energy", "magnetization", "q", "q2", "q_diag")
TWO_SIZES = [(8, 12), (8, 16), (10, 20), (12, 16), (16, 24), (20, 40), (32, 64), (50, 100)]
THREE_SIZES = [(8, 12, 16), (8, 10, 12), (10, 15, 20), (12, 16, 20), (16, 24, 32), (16, 32, 64), (25, 50, 100)]


@dataclass
class Magnet:
    """H = N energy(M) + crystal Σs²."""

    values: np.ndarray
    energy: Polynomial
    crystal: float
    T: float

    @classmethod
    def random(cls, rng):
        values = [(-1, 1), (-1, 1), (0, 1), (-1, 0, 1), (-1, 0.5, 2)][rng.integers(5)]
        higher = rng.normal(0, 0.25, 2) * (rng.random(2) < 0.5)
        energy = Polynomial([0, -rng.uniform(0.05, 1), -rng.uniform(-0.5, 0.75), *higher])
        return cls(np.array(values, float), energy, rng.uniform(-0.5, 0.5) * (len(values) > 2), 3 ** rng.uniform(-1, 1))

    def at_size(self, size):
        """A sum over how many spins take each value."""
        counts = np.array(list(itertools.product(range(size + 1), repeat=len(self.values) - 1)))
        counts = np.column_stack([counts, size - counts.sum(axis=1)])[counts.sum(axis=1) <= size]
        M, square = counts @ self.values / size, counts @ self.values**2 / size
        energies = self.energy(M) + self.crystal * square
        logs = gammaln(size + 1) - gammaln(counts + 1).sum(axis=1) - size * energies / self.T
        law = softmax(logs)
        pair = law @ (size * M**2 - square) / (size - 1)
        q2 = (law @ square) ** 2 / size + (1 - 1 / size) * pair**2
        return -self.T * logsumexp(logs) / size, law @ energies, law @ M, (law @ M) ** 2, q2, law @ square

    def _in_field(self, field):
        exponents = (np.multiply.outer(field, self.values) - self.crystal * self.values**2) / self.T
        law = softmax(exponents, axis=-1)
        M = law @ self.values
        return self.energy(M) + field * M - self.T * logsumexp(exponents, axis=-1), M, law @ self.values**2

    def limit(self):
        def misfit(field):
            return field + self.energy.deriv()(self._in_field(field)[1])

        grid = np.linspace(-40, 40, 4001)
        roots = [brentq(misfit, grid[k], grid[k + 1]) for k in np.flatnonzero(np.diff(np.sign(misfit(grid))))]
        f, M, square = min(map(self._in_field, roots))
        return f, self.energy(M) + self.crystal * square, M, M**2, M**4, square


def campaign(count, choices, seed=0):
    """For each choice of sizes: the sums by magnet, size and quantity. Also the limits and the temperatures."""
    rng = np.random.default_rng(seed)
    magnets = [Magnet.random(rng) for _ in range(count)]
    sums = {size: [x.at_size(size) for x in magnets] for size in set(itertools.chain(*choices))}
    by_choice = {sizes: np.stack([sums[size] for size in sizes], axis=1) for sizes in choices}
    return by_choice, np.array([x.limit() for x in magnets]), np.array([x.T for x in magnets])


def scores(sizes, sums, limits, temperatures):
    """By how many errors the extrapolation misses, and the errors, by magnet and quantity."""
    values = xr.Dataset({name: (("T", "N"), sums[..., k]) for k, name in enumerate(NAMES)}, {"N": list(sizes)})
    gauges = {
        "temperature": temperatures,
        "q_diag": limits[:, -1],
        "q_variance": 0 * temperatures,
        "is_marginal": temperatures < 0,
        "free_slope": limits[:, -1] ** 2 - limits[:, NAMES.index("q2")],
    }
    fit = extrapolated(values, 0 * values, NAMES, **{name: xr.DataArray(x, dims="T") for name, x in gauges.items()})
    mean, error = (part.to_dataarray().transpose("T", ...).values for part in fit)
    return np.abs(mean - limits) / (error + 1e-12), error

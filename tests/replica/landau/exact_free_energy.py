"""f[Q] for a few replicas and any symmetric Q, by summing over all their spins. It uses nothing of the package."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# Quadrature for a unit Gaussian entry, and a grid on which the trapezoid rule integrates a smooth weight.
_nodes, _weights = np.polynomial.hermite_e.hermegauss(12)
GAUSSIAN = list(zip(_nodes, _weights / _weights.sum(), strict=True))
GRID = np.arange(-19, 20) * 0.4


def equally(*values):
    return [(value, 1 / len(values)) for value in values]


def gradient(function, point):
    """By complex steps, which lose no digits."""
    return np.array([function(point + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(point))])


@dataclass
class Model:
    """H = Gaussian couplings of covariance N·C(q) + Σ V(u) over αN patterns + N·energy(q_diag, *means)."""

    covariance: Callable = lambda q: q**2 / 2
    values: Sequence | None = (-1, 1)  # None on the sphere
    energy: Callable = lambda q_diag: 0 * q_diag
    # Each is a function of a spin, the tilted entry and the frozen entry.
    functions: Sequence = ()
    tilted: Sequence = ((0, 1),)
    frozen: Sequence = ((0, 1),)
    load: float = 0
    potential: Callable | None = None
    grid: np.ndarray | None = None
    # The weight of a spin in Z.
    prior: Callable = np.ones_like

    def _patterns(self, matrix, beta):
        if self.potential is None:  # V = −u²/2
            return -np.log(np.linalg.det(np.eye(len(matrix)) - beta * matrix)) / 2
        u = np.array(np.meshgrid(*[GRID] * len(matrix))).reshape(len(matrix), -1)
        exponent = -(u * (np.linalg.inv(matrix) @ u)).sum(0) / 2 - beta * self.potential(u).sum(0)
        return np.log(np.exp(exponent).sum() * 0.4 ** len(matrix) / np.sqrt(np.linalg.det(2 * np.pi * matrix)))

    def _site(self, pair, sources, spins, functions):
        """E ln E Tr, and the mean of each function in each replica."""
        total, means = 0, 0
        base = (spins * (pair @ spins)).sum(0) / 2 + np.log(self.prior(spins)).sum(0)
        for outer, share in self.frozen:
            g = np.array([[g(spins, inner, outer) + 0 * spins for g in functions] for inner, _ in self.tilted])
            exponent = base + np.einsum("ka,tkas->ts", sources, g) + np.log([[p] for _, p in self.tilted])
            log_z = special.logsumexp(exponent)
            total += share * log_z
            means += share * np.einsum("ts,tkas->ka", np.exp(exponent - log_z), g)
        return total, means

    def free_energy(self, overlaps, T):
        size, beta, is_sphere = len(overlaps), 1 / T, self.values is None
        values = (GRID if self.grid is None else self.grid) if is_sphere else self.values
        spins = np.array(list(itertools.product(values, repeat=size)), dtype=float).T
        functions, upper = [lambda s, *_: s**2, *self.functions], np.triu_indices(size, 1)
        count = len(functions) * size

        def energy(point):
            own, matrix = point[:count].reshape(-1, size), np.zeros((size, size), dtype=complex)
            matrix[upper] = point[count:]
            matrix += matrix.T + np.diag(own[0])
            total = beta**2 * self.covariance(matrix).sum() / 2 - beta * np.sum(self.energy(*own))
            return total + self.load * self._patterns(matrix, beta) if self.load else total

        def state(unknowns):
            """On the sphere, the first unknowns are the multipliers."""
            own = np.concatenate([np.ones(size), unknowns[size:]]) if is_sphere else unknowns
            point = np.concatenate([own, overlaps[upper]])
            slopes, pair = gradient(energy, point), np.zeros((size, size))
            if is_sphere:
                slopes[:size] = -unknowns[:size] / 2
            pair[upper] = slopes[count:]
            site, means = self._site(pair + pair.T, slopes[:count].reshape(-1, size), spins, functions)
            if is_sphere:
                site += size * (np.log(values[1] - values[0]) - (np.log(2 * np.pi) + 1) / 2)
            return means.ravel() - own, -T * (energy(point).real - slopes @ point + site) / size

        start = np.concatenate([np.full(size, 1 if is_sphere else np.mean(np.square(values))), np.zeros(count - size)])
        found = optimize.root(lambda shifted: state(shifted - 1)[0], start + 1, tol=1e-15)
        assert abs(found.fun).max() < 1e-13
        return state(found.x - 1)[1]

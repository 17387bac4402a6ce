"""Models from outside the two papers, each in the language and as rates for NumPy or JAX."""

from typing import NamedTuple

import numpy as np
import sympy as sp

import replicatk as rk

x = rk.Vector("x")


class Case(NamedTuple):
    """`rates(xp, t, y, data)` moves the flat state, which begins with x. The data begin with the patterns."""

    model: rk.Dynamics
    keywords: dict
    end: float
    start: np.ndarray
    rates: object
    data: tuple
    is_stiff: bool = False

    @staticmethod
    def overlaps(y, data):
        size = data[0].shape[1]
        return data[0] @ y[:size] / size


def with_patterns(model, xi, patterns, start, end, rates, *data, disorder=None, **options):
    keywords = {"initial": {x: start}, "disorder": {xi: patterns, **(disorder or {})}}
    return Case(model, keywords, end, start, rates, (patterns, *data), **options)


def symmetric(rng, size):
    upper = np.triu(rng.standard_normal((size, size)), 1) / np.sqrt(size)
    return upper + upper.T


def attention(rng, size):
    xi = rk.Patterns("xi", count=32)
    m, mu = rk.overlap("m", xi, x), xi.index("mu")
    model = rk.Dynamics({x: rk.Sum(xi[mu + 1] * sp.exp(8 * m[mu]), mu) / rk.Sum(sp.exp(8 * m[mu]), mu) - x})
    patterns = rng.choice([-1.0, 1.0], (32, size))

    def rates(xp, t, y, data):
        weights = xp.exp(8 / size * (data[0] @ y))
        return weights / weights.sum() @ data[1] - y

    return with_patterns(model, xi, patterns, patterns[0], 20, rates, np.roll(patterns, -1, 0))


def rank_one_network(rng, size):
    xi = rk.Patterns("xi", count=2)
    model = rk.Dynamics({x: xi[0] * ((2 * xi[0] + xi[1]) @ x.map(sp.tanh)) / rk.N - x})
    patterns = rng.standard_normal((2, size))

    def rates(xp, t, y, data):
        return data[0][0] * (data[1] @ xp.tanh(y)) - y

    right = (2 * patterns[0] + patterns[1]) / size
    return with_patterns(model, xi, patterns, 0.1 * patterns[0] + patterns[1], 30, rates, right)


def phase_oscillators(rng, size):
    xi, cos, sin = rk.Patterns("xi", count=1), x.map(sp.cos), x.map(sp.sin)
    model = rk.Dynamics({x: xi[0] + 3 * (sin.sum() * cos - cos.sum() * sin) / rk.N})

    def rates(xp, t, y, data):
        c, s = xp.cos(y), xp.sin(y)
        return data[0][0] + 3 * (s.mean() * c - c.mean() * s)

    return with_patterns(model, xi, rng.standard_normal((1, size)), rng.uniform(0, 6, size), 20, rates)


def tanh_network(rng, size, temperature=0):
    xi, J = rk.Patterns("xi", count=1), rk.RandomMatrix("J", "symmetric")
    model = rk.Dynamics({x: 0.9 * (J @ x.map(sp.tanh)) + 0.1 * xi[0] - x}, temperature=temperature)
    patterns, matrix = rng.standard_normal((1, size)), symmetric(rng, size)

    def rates(xp, t, y, data):
        return 0.9 * (data[1] @ xp.tanh(y)) + 0.1 * data[0][0] - y

    return with_patterns(model, xi, patterns, rng.standard_normal(size), 30, rates, matrix, disorder={J: matrix})


def lotka_volterra(rng, size):
    xi, J = rk.Patterns("xi", count=1), rk.RandomMatrix("J", symmetry=0)
    model = rk.Dynamics({x: x.map(lambda n, field: n * (1 - n + 0.7 * field) + 0.001, J @ x)})
    patterns, matrix = rng.choice([-1.0, 1.0], (1, size)), rng.standard_normal((size, size)) / np.sqrt(size)
    np.fill_diagonal(matrix, 0)

    def rates(xp, t, y, data):
        return y * (1 - y + 0.7 * (data[1] @ y)) + 0.001

    return with_patterns(model, xi, patterns, rng.uniform(0.1, 1, size), 50, rates, matrix, disorder={J: matrix})


def driven_soft_spins(rng, size, temperature=0):
    xi = rk.Patterns("xi", count=4)
    m, mu = rk.overlap("m", xi, x), xi.index("mu")
    model = rk.Dynamics(
        {x: x.map(lambda s: s - s**3) + rk.Sum(xi[mu] * m[mu], mu) + 1.5 * sp.sin(rk.t) * xi[1]},
        temperature=temperature,
    )
    patterns = rng.choice([-1.0, 1.0], (4, size))

    def rates(xp, t, y, data):
        return y - y * y * y + (data[0] @ y / size) @ data[0] + 1.5 * xp.sin(t) * data[0][1]

    return with_patterns(model, xi, patterns, patterns[0] + 0.3 * rng.standard_normal(size), 40, rates)


def adapting_neurons(rng, size):
    xi, fatigue = rk.Patterns("xi", count=3), rk.Vector("a")
    mu, output = xi.index("mu"), x.map(sp.tanh)
    field = rk.Sum((2 * xi[mu] + 0.5 * xi[mu + 1]) * (xi[mu] @ output) / rk.N, mu)
    model = rk.Dynamics({x: field - x - fatigue, fatigue: (1.5 * output - fatigue) / 8})
    patterns = rng.choice([-1.0, 1.0], (3, size))

    def rates(xp, t, y, data):
        output = xp.tanh(y[:size])
        field = (data[0] @ output / size) @ data[1]
        return xp.concatenate([field - y[:size] - y[size:], (1.5 * output - y[size:]) / 8])

    case = with_patterns(model, xi, patterns, patterns[0], 100, rates, 2 * patterns + 0.5 * np.roll(patterns, -1, 0))
    case.keywords["initial"][fatigue] = np.zeros(size)
    return case._replace(start=np.append(patterns[0], np.zeros(size)))


def fast_inhibition(rng, size):
    """Stiff: an inhibitory pool follows the mean activity 5,000 times faster than the neurons move."""
    xi, pool = rk.Patterns("xi", count=3), rk.Hidden("h")
    mu, activity = xi.index("mu"), x.map(lambda u: 1 / (1 + sp.exp(-4 * u)))
    field = rk.Sum((2 * xi[mu] + 1.5 * xi[mu + 1]) * (xi[mu] @ activity) / rk.N, mu)
    inhibition = x.map(lambda _: 1) * pool
    model = rk.Dynamics({x: field - inhibition - x, pool: 5000 * (activity.sum() / rk.N - pool)})
    patterns = rng.choice([-1.0, 1.0], (3, size))

    def rates(xp, t, y, data):
        activity = 1 / (1 + xp.exp(-4 * y[:size]))
        field = (data[0] @ activity / size) @ data[1]
        return xp.append(field - y[size] - y[:size], 5000 * (activity.mean() - y[size]))

    weights = 2 * patterns + 1.5 * np.roll(patterns, -1, 0)
    case = with_patterns(model, xi, patterns, patterns[0], 20, rates, weights, is_stiff=True)
    case.keywords["initial"][pool] = 0
    return case._replace(start=np.append(patterns[0], 0))


SIZES = {
    attention: (256, 4096),
    rank_one_network: (1000, 100_000),
    phase_oscillators: (1000, 20_000),
    tanh_network: (500, 2000),
    lotka_volterra: (50, 1000),
    driven_soft_spins: (100, 20_000),
    adapting_neurons: (100, 10_000),
    fast_inhibition: (50, 1000),
}

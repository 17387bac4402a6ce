"""Seeded random Hamiltonians without couplings, and their free energy from large deviations, by grids alone.

    H = N U(M) + Σ (D s² − h s − a η s + b η s²),    with η = ±1.

With a share p of η = +1, φ(M, p) = U(M) + λM − T Σ_η p_η ln Tr exp(…), where the field λ fixes M. Then f is the
minimum over p of min φ + (T/n) KL(p ‖ ½) for n > 0, and its maximum for n < 0.
"""

from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize import minimize_scalar
from scipy.special import entr

import replicatk as rk

SPINS = [(-1, 1), (-1, 0, 1), (0, 1), (-1, 0.5, 1)]
NAMES = ("c2", "c3", "c4", "A", "k", "shift", "D", "h", "a", "b")


def shape(m, cos, c2, c3, c4, A, k, shift, **_):
    return c2 * m**2 + c3 * m**3 + c4 * m**4 + A * cos(k * m + shift)


def site_terms(s):
    eta = rk.RandomVector("eta", values=(-1, 1))
    x, square = dict(zip(NAMES, sp.symbols(NAMES, real=True), strict=True)), s.map(lambda v: v**2)
    sites = x["D"] * (s @ s) - x["h"] * s.sum() - x["a"] * (eta @ s) + x["b"] * (eta @ square)
    return rk.N * shape(s.sum() / rk.N, sp.cos, **x) + sites


# One for each kind of spin, so that each is derived once.
HAMILTONIANS = {values: rk.Hamiltonian(site_terms(rk.Spins("s", values))) for values in SPINS}


class Drawn(NamedTuple):
    spins: tuple
    parameters: dict


def draw(seed):
    rng = np.random.default_rng(seed)

    def sometimes(low, high):
        return float(rng.uniform(low, high)) * (rng.uniform() < 0.6)

    parameters = {
        "T": float(10 ** rng.uniform(-1.2, 0.1)),
        "n": float(rng.choice([-3, -1, -0.3, 0, 0.5, 3], p=[0.15, 0.3, 0.15, 0.15, 0.1, 0.15])),
        "c2": float(rng.uniform(-1, 0.5)),
        "c3": sometimes(-1, 1),
        "c4": sometimes(-1, 1),
        "A": sometimes(0, 0.1),
        "k": float(rng.uniform(5, 40)),
        "shift": float(rng.uniform(0, 6)),
        "D": sometimes(-0.3, 0.8),
        "h": sometimes(-0.3, 0.3),
        "a": sometimes(0, 1.2),
        "b": sometimes(0, 0.3),
    }
    return Drawn(SPINS[rng.integers(len(SPINS))], parameters)


def _lowest(function, grid, values):
    """The least of a function, refined around the three lowest dips of its values on a grid."""
    padded = np.pad(values, 1, constant_values=np.inf)
    dips = np.flatnonzero((values <= padded[:-2]) & (values <= padded[2:]))
    best = np.inf
    # Where the spins are saturated, rounding makes many dips of one height.
    for k in dips[np.unique(values[dips].round(9), return_index=True)[1][:4]]:
        if values[k] < values.min() + 0.01:
            # From the lower end, since SciPy's tolerance is relative to x.
            low, width = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)] - grid[max(k - 1, 0)]
            best = min(best, function(grid[k]))
            options = {"xatol": 1e-8 * width}
            best = min(
                best, minimize_scalar(lambda x, low=low: function(low + x), bounds=(0, width), options=options).fun
            )
    return best


def roughly_lowest(values):
    """By a parabola through each dip."""
    left, middle, right = values[:-2], values[1:-1], values[2:]
    dips = (middle < left) & (middle < right)
    bottoms = middle[dips] - (right - left)[dips] ** 2 / (8 * (left + right - 2 * middle)[dips])
    return bottoms.min(initial=values.min())


def large_deviations(drawn):
    x, s = drawn.parameters, np.array(drawn.spins, dtype=float)[:, None, None]
    T, n, eta = x["T"], x["n"], np.array([1, -1])[:, None]

    def sites(field):
        exponents = ((field + x["h"] + x["a"] * eta) * s - (x["D"] + x["b"] * eta) * s**2) / T
        traces = np.logaddexp.reduce(exponents, axis=0)
        return T * traces, (s * np.exp(exponents - traces)).sum(axis=0)

    def phi(p, field, traces, means):
        m = p * means[0] + (1 - p) * means[1]
        return shape(m, np.cos, **x) + field * m - p * traces[0] - (1 - p) * traces[1]

    reach = 4 + 25 * T
    fields = np.arange(-reach, reach, T / 200)
    table = sites(fields)

    def cost(p):
        return T / n * (np.log(2) - entr(p) - entr(1 - p)) if n else 0

    def f(p):
        return _lowest(lambda field: phi(p, field, *sites(field))[0], fields, phi(p, fields, *table)) + cost(p)

    if n == 0:
        return f(0.5)
    shares, sign = (1 - np.cos(np.linspace(0, np.pi, 101))) / 2, np.sign(n)
    rough = np.array([roughly_lowest(phi(p, fields, *table)) + cost(p) for p in shares])
    return sign * _lowest(lambda p: sign * f(p), shares, sign * rough)

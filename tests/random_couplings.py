"""Seeded random Hamiltonians with Gaussian couplings, and their replica-symmetric free energy by grids alone.

They are those of `random_statics`, with pair couplings of the strength g and three-spin couplings of the strength g3,
so C(q) = (g² q² + g3² q³)/2. A site feels λ s + μ s² + z √r s, and those fields fix m, q_diag and q. Then

    f = U(m) + λm + μ q_diag + [r q_diag − C(q_diag) + (1 − n)(C(q) − r q)]/2T − (T/n) ln E (Tr exp(…))ⁿ.

With r = C′(q), it is minimised over λ and μ. For a whole n that is the exact large deviation of n replicas.
"""

import functools

import numpy as np
import sympy as sp
from scipy.optimize import minimize, minimize_scalar
from scipy.special import entr

import replicatk as rk
from tests.random_statics import Drawn, draw, roughly_lowest, shape, site_terms

# The weights of the values, for one kind of spin.
PRIORS = {(-1, 0.5, 1): (0.5, 0.3, 0.2)}


@functools.cache
def hamiltonian(values):
    s, (g, g3) = rk.Spins("s", values, weights=PRIORS.get(values)), sp.symbols("g g3", real=True)
    pairs, triples = s @ rk.RandomMatrix("J", "symmetric") @ s / 2, rk.RandomTensor("K", 3)(s)
    return rk.Hamiltonian(site_terms(s) - g * pairs - g3 * triples)


def draw_coupled(seed):
    """The couplings run from a tenth of T to twice T."""
    (spins, parameters), rng = draw(seed), np.random.default_rng([seed, 1])
    g = parameters["T"] * 10 ** rng.uniform(-1, 0.3)
    return Drawn(spins, parameters | {"g": g, "g3": g * rng.uniform() * (rng.uniform() < 0.4)})


class Sites:
    """Each method takes arrays of the fields λ, μ and r that broadcast, and the share p of η = +1."""

    def __init__(self, drawn, n, nodes):
        self.x, self.n, self.T = drawn.parameters, n, drawn.parameters["T"]
        self.s = np.array(drawn.spins, dtype=float)
        self.prior = np.array(PRIORS.get(drawn.spins, np.ones(len(self.s))))
        self.z, weights = np.polynomial.hermite_e.hermegauss(nodes)
        self.weights = weights / weights.sum()

    def covariance(self, q):
        return (self.x["g"] ** 2 * q**2 + self.x["g3"] ** 2 * q**3) / 2

    def slope(self, q):
        return self.x["g"] ** 2 * q + 1.5 * self.x["g3"] ** 2 * q**2

    def f_and_q(self, lam, mu, r, p):
        x, n, T, eta = self.x, self.n, self.T, np.array([[1], [-1]])
        linear = lam[..., None, None] + x["h"] + x["a"] * eta + np.sqrt(r)[..., None, None] * self.z
        square = mu[..., None, None] - x["D"] - x["b"] * eta
        exponents = np.array(
            [(linear * s + square * s**2) / T + np.log(w) for s, w in zip(self.s, self.prior, strict=True)]
        )
        top = exponents.max(axis=0)
        terms = np.exp(exponents - top)
        total = terms.sum(axis=0)
        trace, law = top + np.log(total), np.outer([p, 1 - p], self.weights)
        if n:
            largest = (n * trace).max(axis=(-2, -1), keepdims=True)
            law = law * np.exp(n * trace - largest)
            norm = law.sum(axis=(-2, -1), keepdims=True)
            psi, law = T / n * (largest + np.log(norm))[..., 0, 0], law / norm
        else:
            psi = T * (law * trace).sum(axis=(-2, -1))
        spin, spin_square = (np.tensordot(self.s**k, terms, 1) / total for k in (1, 2))
        m, q_diag, q = ((law * each).sum(axis=(-2, -1)) for each in (spin, spin_square, spin**2))
        couplings = r * q_diag - self.covariance(q_diag) + (1 - n) * (self.covariance(q) - r * q)
        return shape(m, np.cos, **x) + lam * m + mu * q_diag + couplings / (2 * T) - psi, q

    def f(self, lam, mu, p, iterations):
        """With r = C′(q), by Steffensen's iteration from frozen spins downwards."""
        r = np.full(np.shape(lam), self.slope(1.0))
        for _ in range(iterations):
            first = self.slope(self.f_and_q(lam, mu, r, p)[1])
            second = self.slope(self.f_and_q(lam, mu, first, p)[1])
            bend = second - 2 * first + r
            is_slowing = np.abs(second - first) < np.abs(first - r)
            r, before = np.where(is_slowing, r - (first - r) ** 2 / np.where(is_slowing, bend, 1), second), r
            r = np.where((r >= 0) & (r <= self.slope(1.0)), r, second)
            if np.abs(r - before).max() < 1e-9 * self.slope(1.0):
                break
        return self.f_and_q(lam, mu, r, p)[0]


def _grid(drawn):
    """Of λ and μ. With two values of the spin, μ does nothing that λ does not."""
    T, most = drawn.parameters["T"], Sites(drawn, 0, 1).slope(1.0) / (2 * drawn.parameters["T"])
    fields = np.arange(-3.5 - 6 * T, 3.5 + 6 * T, T / 16)
    return np.meshgrid(fields, np.linspace(0, most, 6) if len(drawn.spins) > 2 else [0.0])


def symmetric_f(drawn, n, p=0.5):
    """The lowest replica-symmetric f: each of the lowest dips on a grid is refined by the simplex method."""
    (lam, mu), T = _grid(drawn), drawn.parameters["T"]
    rough, fine = Sites(drawn, n, 10).f(lam, mu, p, 2), Sites(drawn, n, 120)
    column = rough.argmin(axis=0)
    values = rough.min(axis=0)
    padded = np.pad(values, 1, constant_values=np.inf)
    dips = np.flatnonzero((values <= padded[:-2]) & (values <= padded[2:]) & (values < values.min() + 0.01))
    best, size = np.inf, 1 + (len(lam) > 1)
    for k in dips[np.unique(values[dips].round(9), return_index=True)[1][:4]]:
        start = np.array([lam[0, k], mu[column[k], 0]])[:size]
        options = {"initial_simplex": start + T / 16 * np.eye(size + 1, size, -1), "xatol": 1e-4 * T, "fatol": 1e-10}
        found = minimize(
            lambda x: fine.f(x[:1], x[1:] if size > 1 else 0 * x, p, 12)[0],
            start,
            method="Nelder-Mead",
            options=options,
        )
        best = min(best, found.fun)
    return best


def bounds_at_negative_n(drawn, n):
    """The fields alone can be tilted, which gives a lower bound on f, as replica symmetry gives one at n = 0.

    As ln Z is Lipschitz in the couplings, their tilt adds at most |n| C(1)/2T. The upper bound needs replica symmetry.
    """
    (lam, mu), T, sites = _grid(drawn), drawn.parameters["T"], Sites(drawn, 0, 6)

    def cost(p):
        return T / n * (np.log(2) - entr(p) - entr(1 - p))

    def roughly(p):
        return roughly_lowest(sites.f(lam, mu, p, 1).min(axis=0)) + cost(p)

    share = 0.5
    if drawn.parameters["a"] or drawn.parameters["b"]:
        share = max(np.linspace(0.02, 0.98, 17), key=roughly)
        ends = max(share - 0.06, 0), min(share + 0.06, 1)
        share = minimize_scalar(lambda p: -roughly(p), bounds=ends, options={"xatol": 1e-4}).x
    lower = symmetric_f(drawn, 0, share) + cost(share)
    return lower, lower - n * sites.covariance(1.0) / (2 * T)

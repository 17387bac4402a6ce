"""Hamiltonians drawn by Hypothesis. Each is written twice: in the language, and on explicit arrays at finite N."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import sympy as sp
from hypothesis import strategies as st
from scipy.special import softmax

import replicatk as rk

J, FIELD = rk.RandomMatrix("J", "symmetric", scale=0.8), sp.Symbol("h", real=True)
eta, few = rk.RandomVector("eta"), rk.Patterns("few", 3, values=(-1, 0, 2))
many, free = rk.Patterns("many", rk.N / 2, values=(-1, 1)), rk.Patterns("free", rk.N / 2, condensed=0)
tensors = {order: rk.RandomTensor(f"K{order}", order, scale=0.6) for order in (1, 2, 3, 4)}


def contraction(entries, order, s):
    sites = np.array(list(itertools.combinations(range(s.shape[1]), order)))
    return s[:, sites].prod(axis=2) @ entries


def over(family, function, s):
    mu = family.index("mu")
    return rk.Sum(function(family[mu] @ s), mu)


def sequence(s):
    m, mu = rk.overlap("m", few, s), few.index("mu")
    return -rk.N * rk.Sum(m[mu] * m[mu + 1] / (2 + mu), mu) / 3


def by_hand_sequence(s, d, N):
    m = s @ d["few"].T / N
    return -N * (m * np.roll(m, -1, axis=1) / (2 + np.arange(3))).sum(axis=1) / 3


# Each term as a function of the spins in the language, and of (configurations, disorder, N).
TERMS = {
    "matrix": (lambda s: -(s @ J @ s) / 2, lambda s, d, N: -((s @ d["J"]) * s).sum(axis=1) / 2),
    **{
        f"tensor {order}": (lambda s, K=K: -K(s), lambda s, d, N, p=order: -contraction(d[f"K{p}"], p, s))
        for order, K in tensors.items()
    },
    "fields": (lambda s: -FIELD * s.sum() - eta @ s / 2, lambda s, d, N: -0.3 * s.sum(axis=1) - s @ d["eta"] / 2),
    "site term": (
        lambda s: (s + eta / 2).map(lambda x: sp.log(sp.cosh(x))).sum() / 2,
        lambda s, d, N: np.log(np.cosh(s + d["eta"] / 2)).sum(axis=1) / 2,
    ),
    # The theory drops the 1 in N + 1, and the constant.
    "lower order": (
        lambda s: -(s.sum() ** 2) / (2 * (rk.N + 1)) + s.sum() ** 4 / (9 * rk.N**3) + sp.sqrt(rk.N),
        lambda s, d, N: -(s.sum(axis=1) ** 2) / (2 * (N + 1)) + s.sum(axis=1) ** 4 / (9 * N**3) + np.sqrt(N),
    ),
    "sequence": (sequence, by_hand_sequence),
    "Hebb": (
        lambda s: over(many, lambda u: -(u**2) / (4 * rk.N) + sp.S.Half, s),
        lambda s, d, N: (0.5 - (s @ d["many"].T) ** 2 / (4 * N)).sum(axis=1),
    ),
    "quartic": (
        lambda s: over(many, lambda u: -(u**2) / (8 * rk.N) + u**4 / (16 * rk.N**3), s),
        lambda s, d, N: (-((s @ d["many"].T) ** 2) / (8 * N) + (s @ d["many"].T) ** 4 / (16 * N**3)).sum(axis=1),
    ),
    "hinge": (
        lambda s: over(free, lambda u: sp.Max(0, 1 - u / sp.sqrt(rk.N)), s),
        lambda s, d, N: np.maximum(0, 1 - s @ d["free"].T / np.sqrt(N)).sum(axis=1),
    ),
    "wall": (
        lambda s: over(free, lambda u: sp.Piecewise((0, u / sp.sqrt(rk.N) >= -0.6), (sp.oo, True)), s),
        lambda s, d, N: np.where((s @ d["free"].T / np.sqrt(N) >= -0.6).all(axis=1), 0, np.inf),
    ),
}


@dataclass(frozen=True)
class Drawn:
    # None on the sphere.
    values: tuple | None
    terms: tuple

    @functools.cached_property
    def hamiltonian(self):
        s = rk.SphericalSpins("s") if self.values is None else rk.Spins("s", self.values)
        return rk.Hamiltonian(sum(TERMS[term][0](s) for term in self.terms))

    @property
    def parameters(self):
        return {"h": 0.3} if "fields" in self.terms else {}

    def energies(self, spins, disorder):
        return sum(TERMS[term][1](spins, disorder, spins.shape[1]) for term in self.terms)

    def states(self, size):
        return np.array(list(itertools.product(self.values, repeat=size)), dtype=float)

    def boltzmann(self, size, temperature, disorder):
        """All states, their energies and their probabilities."""
        spins = self.states(size)
        energies = self.energies(spins, disorder)
        return spins, energies, softmax(-energies / temperature)


def hamiltonians(values=((-1, 1), (0, 1), (-1, 0, 1), (-1, 0.5, 2)), terms=tuple(TERMS)):
    chosen = st.lists(st.sampled_from(terms), min_size=2, max_size=4, unique=True).map(tuple)
    return st.builds(Drawn, st.sampled_from(values), chosen)


def deviations(result, expected):
    """How many error bars each quantity lies from its value, or from that of another result with errors."""
    found = {}
    for name in expected if isinstance(expected, dict) else ("energy", "q", "q2", "q_diag", "magnetization"):
        error = np.hypot(result[f"{name}_error"].values, np.asarray(expected.get(f"{name}_error", 0)))
        found[name] = float(np.max(np.abs(result[name].values - np.asarray(expected[name])) / (error + 1e-12)))
    return found


# SK, −s·Js/2 − h Σs, exact at finite N, from ⟨⟨Zⁿ⟩⟩ = Σ exp(β²N/2 Σ_(a<b) q_ab² + β²n(N − n)/4 + βh Σs).
# The columns are N, T, h, n, f = −T ln⟨⟨Zⁿ⟩⟩/(nN), ⟨q₁₂²⟩ and ⟨Tr′J³⟩.
EXACT_SK = [
    (4, 0.8, 0, 2, -0.8569099522, 0.7230864722, 4.2368347983),
    (12, 0.8, 0, 2, -0.9036218466, 0.6840392501, 8.8502096903),
    (32, 0.8, 0, 2, -0.9149146417, 0.7333937554, 11.2616501453),
    (4, 1.5, 0.5, 2, -1.2562276246, 0.3647780896, 0.3242471908),
    (12, 1.5, 0.5, 2, -1.2805763306, 0.1577432212, 0.5629117681),
    (32, 1.5, 0.5, 2, -1.2874606286, 0.082222915, 0.6231493028),
    (4, 1.05, 0, 3, -0.9776959417, 0.6304709755, None),
    (12, 1.05, 0, 3, -0.996724142, 0.5114201751, None),
    (32, 1.05, 0, 3, -0.9931646682, 0.5422700106, None),
    (4, 1.5, 0.3, 3, -1.2130898321, 0.3763091726, None),
    (12, 1.5, 0.3, 3, -1.2311725346, 0.1474648694, None),
    (32, 1.5, 0.3, 3, -1.2351634715, 0.0611351721, None),
]

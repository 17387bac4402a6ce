"""Hamiltonians that are written twice: in the language, and on explicit arrays at finite N."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp
from scipy.special import softmax

from replicatk.language.matrices import RandomMatrix
from replicatk.language.patterns import Patterns, Sum, overlap
from replicatk.language.spins import RandomTensor, SphericalSpins, Spins
from replicatk.language.symbols import N
from replicatk.language.vectors import RandomVector, VectorExpr
from replicatk.semantics.hamiltonian import Hamiltonian

Arrays = Mapping[str, np.ndarray]

J, FIELD = RandomMatrix("J", "symmetric", scale=0.8), sp.Symbol("h", real=True)
eta, few = RandomVector("eta"), Patterns("few", 3, values=(-1, 0, 2))
many, free = Patterns("many", N / 2, values=(-1, 1)), Patterns("free", N / 2, condensed=0)
cold, still = RandomVector("cold", (-1, 1), frozen=True), RandomVector("still", frozen=True)
coin = RandomVector("coin", (0, 1, 2))
tensors = {order: RandomTensor(f"K{order}", order, scale=0.6) for order in (1, 2, 3, 4)}


def contraction(entries: np.ndarray, order: int, s: np.ndarray) -> np.ndarray:
    sites = np.array(list(itertools.combinations(range(s.shape[1]), order)))
    return s[:, sites].prod(axis=2) @ entries


def over(family: Patterns, function: Callable[[sp.Expr], sp.Expr], s: VectorExpr) -> sp.Expr:
    mu = family.index("mu")
    return Sum(function(family[mu] @ s), mu)


def sequence(s: VectorExpr) -> sp.Expr:
    m, mu = overlap("m", few, s), few.index("mu")
    return -N * Sum(m[mu] * m[mu + 1] / (2 + mu), mu) / 3


def by_hand_sequence(s: np.ndarray, d: Arrays, N: int) -> np.ndarray:
    m = s @ d["few"].T / N
    return -N * (m * np.roll(m, -1, axis=1) / (2 + np.arange(3))).sum(axis=1) / 3


# Each term as a function of the spins in the language, and of (configurations, disorder, N).
TERMS: dict[str, tuple[Callable[..., sp.Expr], Callable[..., np.ndarray]]] = {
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
        lambda s: -(s.sum() ** 2) / (2 * (N + 1)) + s.sum() ** 4 / (9 * N**3) + sp.sqrt(N),
        lambda s, d, N: -(s.sum(axis=1) ** 2) / (2 * (N + 1)) + s.sum(axis=1) ** 4 / (9 * N**3) + np.sqrt(N),
    ),
    "sequence": (sequence, by_hand_sequence),
    "Hebb": (
        lambda s: over(many, lambda u: -(u**2) / (4 * N) + sp.S.Half, s),
        lambda s, d, N: (0.5 - (s @ d["many"].T) ** 2 / (4 * N)).sum(axis=1),
    ),
    "quartic": (
        lambda s: over(many, lambda u: -(u**2) / (8 * N) + u**4 / (16 * N**3), s),
        lambda s, d, N: (-((s @ d["many"].T) ** 2) / (8 * N) + (s @ d["many"].T) ** 4 / (16 * N**3)).sum(axis=1),
    ),
    "hinge": (
        lambda s: over(free, lambda u: sp.Max(0, 1 - u / sp.sqrt(N)), s),
        lambda s, d, N: np.maximum(0, 1 - s @ d["free"].T / np.sqrt(N)).sum(axis=1),
    ),
    "wall": (
        lambda s: over(free, lambda u: sp.Piecewise((0, u / sp.sqrt(N) >= -0.6), (sp.oo, True)), s),
        lambda s, d, N: np.where((s @ d["free"].T / np.sqrt(N) >= -0.6).all(axis=1), 0, np.inf),
    ),
    "frozen field": (lambda s: -(cold @ s) / 3, lambda s, d, N: -(s @ d["cold"]) / 3),
    "frozen Gaussian field": (lambda s: -(still @ s) / 3, lambda s, d, N: -(s @ d["still"]) / 3),
    "listed overlap": (
        lambda s: N * sp.sin(coin @ s / (2 * N)) + s @ s / 5,
        lambda s, d, N: N * np.sin(s @ d["coin"] / (2 * N)) + (s**2).sum(axis=1) / 5,
    ),
    "Gaussian overlap": (lambda s: -((eta @ s) ** 2) / (4 * N), lambda s, d, N: -((s @ d["eta"]) ** 2) / (4 * N)),
    "shifted square": (
        lambda s: over(free, lambda u: (u / sp.sqrt(N) - 1) ** 2 / 8, s),
        lambda s, d, N: ((s @ d["free"].T / np.sqrt(N) - 1) ** 2 / 8).sum(axis=1),
    ),
    "cosine": (
        lambda s: over(free, lambda u: sp.cos(u / sp.sqrt(N)) / 4, s),
        lambda s, d, N: (np.cos(s @ d["free"].T / np.sqrt(N)) / 4).sum(axis=1),
    ),
}


@dataclass(frozen=True)
class RandomHamiltonian:
    # None on the sphere.
    values: Sequence[float] | None
    terms: tuple[str, ...]
    # The prior of the spins, if they have one.
    weights: tuple[float, ...] | None = None

    @functools.cached_property
    def hamiltonian(self) -> Hamiltonian:
        s = SphericalSpins("s") if self.values is None else Spins("s", self.values, self.weights)
        return Hamiltonian(sum(TERMS[term][0](s) for term in self.terms))

    @property
    def parameters(self) -> dict[str, float]:
        return {"h": 0.3} if "fields" in self.terms else {}

    def energies(self, spins: np.ndarray, disorder: Arrays) -> np.ndarray:
        terms = (TERMS[term][1](spins, disorder, spins.shape[1]) for term in self.terms)
        return sum(terms, np.zeros(len(spins)))

    def states(self, size: int) -> np.ndarray:
        return np.array(list(itertools.product(self.values or (), repeat=size)), dtype=float)

    def boltzmann(self, size: int, temperature: float, disorder: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All states, their energies and their probabilities."""
        spins = self.states(size)
        energies = self.energies(spins, disorder)
        return spins, energies, softmax(self.log_prior(size) - energies / temperature)

    def log_prior(self, size: int) -> np.ndarray:
        """The logarithm of the weight that each of the `states` has in Z."""
        logs = np.log(self.weights or np.ones(len(self.values or ())))
        return np.array(list(map(sum, itertools.product(logs, repeat=size))))

"""Several vectors, species, maps, teachers and labels, against energies that are written directly in NumPy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
from scipy.special import logsumexp, softmax

import replicatk as rk
from replicatk import N
from tests import learning_models as lm
from tests.finite_models import deviations
from tests.learning_models import J, W, c, d, eps, h, hidden, mu, s, s0, u, xi, y

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")
slow = pytest.mark.slow


class Case(NamedTuple):
    expr: sp.Expr
    point: dict
    # For each vector of spins: its values, its size, and its weights.
    spins: list
    # From the disorder and an array of configurations for each vector of spins: the energies, and the vectors of q.
    by_hand: Callable


def form(x, matrix, z):
    return np.einsum("ki,ij,kj->k", x, matrix, z)


def bipartite(x, s, b):
    return -form(s, x["W"], b) - 0.4 * (s.sum(1) + b.sum(1)), {"hidden": b, "s": s}


def potts(x, k):
    cos, sin = np.cos(2 * np.pi * k / 3), np.sin(2 * np.pi * k / 3)
    return -(form(cos, x["J"], cos) + form(sin, x["J"], sin)) / 2 - 0.5 * cos.sum(1), {str(c): cos, str(d): sin}


def student(x, s):
    fields = (x["s0"] - s) @ x["xi"].T / np.sqrt(s.shape[1])
    return ((fields + np.sqrt(0.5) * x["eps"]) ** 2).sum(1) / 2, {"s": s}


def perceptron(x, s):
    return np.where((np.sign(x["xi"] @ x["s0"]) * (s @ x["xi"].T) >= 0).all(1), 0, np.inf), {"s": s}


def dense(x, s):
    return -((s @ x["memories"].T) ** 3).sum(1) / s.shape[1] ** 2, {"s": s}


gate = rk.Spins("gate", values=(0, 1, 2), weights=(0.5, 0.3, 0.2))
gated, field = s.map(lambda a, b: a * b, gate), rk.RandomVector("field", size=lm.gamma * N)
masked = s.map(lambda a, b: a * b, lm.mask)
A, K = rk.RandomMatrix("A", symmetry=0.4), rk.RandomTensor("K", 3)
MIXED = (
    gated @ A @ s
    + s @ A @ s / 3
    + masked @ J @ s0
    + gate @ W @ hidden
    + K(s)
    + rk.Sum(sp.log(1 + sp.exp(eps[mu] * y(lm.sparse) - u(gated))) + u(s) * u(gated) / 4, mu)
    - (field @ hidden) * gate.sum() / N
)


def mixed(x, s, gate, b):
    size, gated, masked = s.shape[1], s * gate, s * x["mask"]
    u, v, teacher = (z @ x["xi"].T / np.sqrt(size) for z in (gated, s, x["t"] * x["mask"]))
    energy = form(gated, x["A"], s) + form(s, x["A"], s) / 3 + masked @ x["J"] @ x["s0"] + form(gate, x["W"], b)
    energy += s[:, list(itertools.combinations(range(size), 3))].prod(axis=2) @ x["K"]
    energy += (np.logaddexp(0, x["eps"] * teacher - u) + v * u / 4).sum(1) - (b @ x["field"]) * gate.sum(1) / size
    return energy, {"gate": gate, "hidden": b, "s": s, "mask*s": masked, "gate*s": gated}


memories = rk.Patterns("memories", lm.alpha * N**2, values=(-1, 1))
overlap, nu = rk.overlap("m", memories, s), memories.index("nu")
SIGNS = (-1, 1)
CASES = {
    "bipartite": Case(lm.bipartite, {"N": 8, "h": 0.4, "gamma": 0.5}, [(SIGNS, 8, 1), (SIGNS, 4, 1)], bipartite),
    "potts": Case(lm.potts, {"N": 7, "h": 0.5}, [((0, 1, 2), 7, 1)], potts),
    "student": Case(lm.squares(s0, s), {"N": 10, "alpha": 1.2, "delta": 0.5}, [(SIGNS, 10, 1)], student),
    "perceptron": Case(lm.binary_perceptron, {"N": 11, "alpha": 0.55}, [(SIGNS, 11, 1)], perceptron),
    "mixed": Case(
        MIXED,
        {"N": 4, "alpha": 1.25, "gamma": 0.75, "rho": 0.7},
        [(SIGNS, 4, 1), ((0, 1, 2), 4, (0.5, 0.3, 0.2)), (SIGNS, 3, 1)],
        mixed,
    ),
}


def brute_force(case, disorder, temperature):
    """ln Z, the energy, the overlaps, and the probability and the vectors of each state."""
    sites = [(values, np.broadcast_to(w, len(values))) for values, size, w in case.spins for _ in range(size)]
    states = np.array(list(itertools.product(*(values for values, _ in sites))), dtype=float)
    log_prior = np.log(list(itertools.product(*(weights for _, weights in sites)))).sum(axis=1)
    ends = np.cumsum([size for _, size, _ in case.spins])
    energies, vectors = case.by_hand(disorder, *np.split(states, ends[:-1], axis=1))
    p, vectors = softmax(log_prior - energies / temperature), [vectors[name] for name in sorted(vectors)]

    def matrix(value):
        return np.squeeze([[value(x, z) if x.shape == z.shape else 0 for z in vectors] for x in vectors])

    found = {
        "energy": p[p > 0] @ energies[p > 0] / case.point["N"],
        "q": matrix(lambda x, z: np.mean((p @ x) * (p @ z))),
        "q_diag": matrix(lambda x, z: np.mean(p @ (x * z))),
        "q2": matrix(lambda x, z: np.mean((x.T * p @ x) * (z.T * p @ z))),
        "magnetization": np.squeeze([np.mean(p @ x) for x in vectors]),
    }
    return logsumexp(log_prior - energies / temperature), found, p, vectors


def sample_of(case, rng=3):
    hamiltonian = rk.Hamiltonian(case.expr)
    return hamiltonian, rk.draw_disorder(hamiltonian, rng=rng, **case.point)


@pytest.mark.parametrize("name", CASES)
def test_enumeration_equals_brute_force(name):
    hamiltonian, disorder = sample_of(case := CASES[name])
    log_z, expected, _, _ = brute_force(case, disorder, 0.9)
    result = rk.enumerate_states(hamiltonian, T=0.9, samples=1, rng=3, **case.point)
    assert ("tables" in result.attrs["method"]) == (name in ("bipartite", "potts", "student"))
    np.testing.assert_allclose(result["log_z"], log_z, rtol=1e-12)
    for quantity, value in expected.items():
        np.testing.assert_allclose(result[quantity], value, atol=1e-11, err_msg=quantity)


@pytest.mark.parametrize("name", CASES)
def test_monte_carlo_equals_brute_force(name):
    hamiltonian, disorder = sample_of(case := CASES[name])
    result = rk.monte_carlo(hamiltonian, T=1.3, disorder=disorder, samples=16, sweeps=2048, rng=0, **case.point)
    assert max(deviations(result, brute_force(case, disorder, 1.3)[1]).values()) < 5
    assert result["q_error"].max() < 0.02
    np.testing.assert_allclose(result["P_q"].sum("overlap"), 1)

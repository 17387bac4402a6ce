"""`rk.amp` against message passing that is written in NumPy for one model, on the same arrays."""

import numpy as np
import pytest
from scipy import special

import replicatk as rk
from tests import learning_models as m
from tests.benchmarks.peers import race, table

pytestmark = pytest.mark.benchmark

ITERATIONS = 30


def lasso(examples, teacher, drawn):
    labels = examples @ (teacher * drawn["mask"]) + 0.1 * drawn["eps"]
    weights, forces, chi = np.zeros(len(teacher)), np.zeros(len(labels)), 1.0
    for _ in range(ITERATIONS):
        forces = (labels - examples @ weights + chi * forces) / (1 + chi)
        stiffness = len(labels) / len(weights) / (1 + chi)
        fields = forces @ examples + stiffness * weights
        weights = np.sign(fields) * np.maximum(abs(fields) - 0.1, 0) / stiffness
        chi = np.mean(weights != 0) / stiffness
    return weights


def binary_perceptron(examples, teacher, drawn):
    labels = np.sign(examples @ teacher)
    means, forces, chi = np.zeros(len(teacher)), np.zeros(len(labels)), 1.0
    for _ in range(ITERATIONS):
        centres = examples @ means - chi * forces
        forces = labels * np.sqrt(2 / np.pi / chi) / special.erfcx(-labels * centres / np.sqrt(2 * chi))
        stiffness = forces @ (forces + centres / chi) / len(means)
        means = np.tanh(forces @ examples + stiffness * means)
        chi = 1 - np.mean(means**2)
    return means


@pytest.mark.parametrize("size", [500, 4000])
@pytest.mark.parametrize(
    ("by_hand", "student", "teacher", "point"),
    [
        (lasso, "w", "t", {"T": 0, "alpha": 0.6, "lam": 0.1, "delta": 0.01, "rho": 0.2}),
        (binary_perceptron, "s", "s0", {"T": 1, "alpha": 1}),
    ],
)
def test_against_numpy(by_hand, student, teacher, point, size, rounds, report):
    H = rk.Hamiltonian(m.MODELS[by_hand.__name__])
    drawn = rk.draw_disorder(H, N=size, rng=0, **{name: x for name, x in point.items() if name != "T"})
    examples = drawn["xi"] / np.sqrt(size)
    runs = {
        "replicatk": lambda: rk.amp(H, N=size, disorder=drawn, iterations=ITERATIONS, **point)[student].values[0],
        "NumPy by hand": lambda: by_hand(examples, drawn[teacher], drawn),
    }
    answers, times = race(runs, rounds)
    np.testing.assert_allclose(*answers.values(), atol=0.02)
    report(table(f"{ITERATIONS} iterations of {by_hand.__name__} at N = {size}", times, "ms", 1e3))

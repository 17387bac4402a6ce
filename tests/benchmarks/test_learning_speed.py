"""Learning curves of 50 points, against the fixed-point iteration that a physicist writes in NumPy for one model.

Each iteration starts a point from the one before, and has as few nodes as give the same answer to 1e-8.
"""

import numpy as np
import pytest
import sympy as sp
from scipy import special

import replicatk as rk
from tests import learning_models as m
from tests.benchmarks.peers import race, table

pytestmark = pytest.mark.benchmark

ALPHAS = np.linspace(0.2, 5, 50)
LAM, RHO, DELTA = 0.1, 0.2, 0.01
# The trapezoidal rule converges faster than Gauss-Hermite where a proximal map turns sharply.
Z = np.linspace(-7.5, 7.5, 241)
WEIGHTS = np.exp(-(Z**2) / 2) / np.exp(-(Z**2) / 2).sum()


def iterated(step, start, alphas=ALPHAS):
    """The second entry of the state, at each α."""
    state, found = np.array(start), []
    for alpha in alphas:
        while True:
            before, state = state, (state + np.array(step(alpha, *state))) / 2
            if np.abs(state - before).max() < 1e-10:
                break
        found.append(state[1])
    return np.array(found)


def ridge_penalty(m_hat, q_hat, chi_hat):
    return m_hat / (LAM + chi_hat), (m_hat**2 + q_hat) / (LAM + chi_hat) ** 2, 1 / (LAM + chi_hat)


def proximal(slope, bend, centre, chi):
    """The force and its slope. Newton's steps are cut short, since the loss is flat far out."""
    u = centre.copy()
    while True:
        step = (u - centre + chi * slope(u)) / (1 + chi * bend(u))
        u -= np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-7:
            return -slope(u), bend(u) / (1 + chi * bend(u))


def logistic():
    def step(alpha, overlap, q, chi):
        centre, rest = np.sqrt(q) * Z, np.sqrt(1 - overlap**2 / q)
        force, stiffness = proximal(lambda u: -special.expit(-u), lambda u: 0.25 / np.cosh(u / 2) ** 2, centre, chi)
        mean = overlap / np.sqrt(q) * Z / rest
        agrees, edge = 2 * special.ndtr(mean) * WEIGHTS, np.sqrt(2 / np.pi) * np.exp(-(mean**2) / 2) / rest * WEIGHTS
        return ridge_penalty(alpha * edge @ force, alpha * agrees @ force**2, alpha * agrees @ stiffness)

    return iterated(step, (0.3, 1.0, 1.0))


def log_cosh():
    def step(alpha, overlap, q, chi):
        centre = np.sqrt(1 - 2 * overlap + q + 0.25) * Z
        force, stiffness = proximal(np.tanh, lambda u: 1 / np.cosh(u) ** 2, centre, chi)
        return ridge_penalty(alpha * WEIGHTS @ stiffness, alpha * WEIGHTS @ force**2, alpha * WEIGHTS @ stiffness)

    return iterated(step, (0.3, 1.0, 1.0))


def huber():
    shares, noises = np.array([0.9, 0.1]), np.array([0.25, 9])

    def step(alpha, overlap, q, chi):
        variance = 1 - 2 * overlap + q + noises
        edge = (1 + chi) / np.sqrt(variance)
        inside = special.erf(edge / np.sqrt(2))
        square = (inside - np.sqrt(2 / np.pi) * edge * np.exp(-(edge**2) / 2)) / edge**2 + 1 - inside
        stiffness = alpha * shares @ inside / (1 + chi)
        return ridge_penalty(stiffness, alpha * shares @ square, stiffness)

    return iterated(step, (0.3, 1.0, 1.0))


def bayes_sensing():
    # The posterior switches within a small share of a field's spread, so the nodes are spaced in its logarithm.
    logs = np.linspace(-9, 2.2, 225)
    z, weights = np.exp(logs), np.exp(logs - np.exp(2 * logs) / 2) * np.sqrt(2 / np.pi) * (logs[1] - logs[0])

    def step(alpha, _, q):
        signal = alpha / (DELTA + RHO - q)
        odds = np.log(RHO / (1 - RHO) / np.sqrt(1 + signal)) + signal * z**2 / 2
        return [RHO * signal / (1 + signal) * weights @ (z**2 * special.expit(odds))] * 2

    return iterated(step, (0.0, 0.0), ALPHAS / 5)


RESIDUAL = m.y(m.t) + m.eps[m.mu] / 2 - m.u(m.w)
CURVES = {
    logistic: (m.logistic, ALPHAS, {"T": 0, "lam": LAM}),
    huber: (m.huber, ALPHAS, {"T": 0, "lam": LAM}),
    log_cosh: (rk.Sum(sp.log(sp.cosh(RESIDUAL)), m.mu) + m.lam * (m.w @ m.w) / 2, ALPHAS, {"T": 0, "lam": LAM}),
    bayes_sensing: (m.bayes_sensing, ALPHAS / 5, {"T": 1, "rho": RHO, "delta": DELTA, "near": "uninformed"}),
}


@pytest.mark.parametrize("by_hand", CURVES)
def test_a_curve_against_numpy(by_hand, rounds, report):
    energy, alphas, point = CURVES[by_hand]
    H = rk.Hamiltonian(energy)
    runs = {"replicatk": lambda: rk.solve(H, along={"alpha": alphas}, **point).q.values, "NumPy by hand": by_hand}
    answers, times = race(runs, rounds)
    np.testing.assert_allclose(*answers.values(), rtol=2e-8)
    report(table(f"A curve of {len(alphas)} points: {by_hand.__name__}", times, "ms", 1e3))

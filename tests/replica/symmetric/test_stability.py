"""All three kinds of mode against the full Jacobian of the equations for four explicit replicas."""

import itertools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from tests.statics import symmetric

T, REPLICAS = 1.1, 4
UPPER = np.triu_indices(REPLICAS)


def test_the_modes_of_a_solution_are_those_of_explicit_replicas():
    s, eta, xi = rk.Spins("s", (-1, 0, 1)), rk.RandomVector("eta"), rk.Patterns("xi", N / 2, condensed=0)
    m, mu = rk.overlap("m", eta, s), xi.index()
    patterns = rk.Sum((xi[mu] @ s / sp.sqrt(N)) ** 2 / 4, mu)
    ansatz = symmetric(-rk.RandomTensor("K", 3)(s) + patterns - N * sp.sin(m) / 2 - s.sum() / 3)
    solution = rk.solve(ansatz, T=T, n=REPLICAS)
    states = np.array(list(itertools.product((-1, 0, 1), repeat=REPLICAS)), dtype=complex)

    def averages(vector):
        """The overlaps that the conjugates of these overlaps give. The Gaussian η is integrated by hand."""
        overlaps, Q = vector[:REPLICAS], np.zeros((REPLICAS, REPLICAS), dtype=complex)
        Q[UPPER] = Q.T[UPPER] = vector[REPLICAS:]
        Q_hat = 1.5 * Q**2 / T**2 - np.linalg.inv(2 * T * np.eye(REPLICAS) + Q) / 2
        field = states @ np.cos(overlaps) / (2 * T)
        weights = np.exp(((states @ Q_hat) * states).sum(axis=1) / 2 + field**2 / 2 + states.sum(axis=1) / (3 * T))
        return np.concatenate([weights * field @ states, ((weights * states.T) @ states)[UPPER]]) / weights.sum()

    point = np.concatenate(
        [np.full(REPLICAS, solution.m), np.where(np.eye(REPLICAS), solution.q_diag, solution.q)[UPPER]]
    )
    np.testing.assert_allclose(averages(point).real, point, atol=1e-12)
    modes = np.linalg.eigvals(
        [np.eye(len(point))[k] - averages(point + 1e-30j * e).imag * 1e30 for k, e in enumerate(np.eye(len(point)))]
    ).real

    def multiplicity(value):
        return np.isclose(modes, value, rtol=0, atol=1e-9).sum()

    assert [multiplicity(mode) for mode in solution.modes] == [1, 1, 1]
    assert multiplicity(solution.anomalous) == REPLICAS - 1
    assert multiplicity(solution.replicon) == REPLICAS * (REPLICAS - 3) // 2
    assert min(solution.anomalous, solution.longitudinal, solution.replicon) == pytest.approx(modes.min())


@pytest.mark.parametrize("model", [rk.models.spherical_hopfield(), rk.models.p_spin(3, spherical=True)])
def test_on_the_sphere_too_the_two_kinds_agree_at_no_replicas(model):
    point = {"alpha": 0.02, "u": 3, "near": {"m": 1}} if model.patterns else {"h": 0.6}
    solution = rk.solve(symmetric(model), T=0.4, **point)
    assert solution.anomalous == pytest.approx(solution.longitudinal, abs=1e-10)

"""The replica calculation and its symmetric ansatz, against plain formulas for Hamiltonians that Hypothesis draws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replicatk.solvers.saddle.system import system_for
from tests.random_hamiltonians import T, hamiltonians


@settings(max_examples=40)
@given(hamiltonians, st.integers(1, 3), st.integers(0, 100))
def test_the_free_energy_on_explicit_matrices(drawn, replicas, seed):
    rng = np.random.default_rng(seed)
    Q, responses = (x + x.T for x in rng.uniform(0, 0.1, (2, replicas, replicas)))
    np.fill_diagonal(Q, 1 if drawn.square == 1 else rng.uniform(0.5, 0.9, replicas))
    arguments = Q, rng.uniform(-0.8, 0.8, replicas), responses * bool(drawn.potential)
    assert drawn.derived(*arguments) == pytest.approx(drawn.by_formula(*arguments), abs=1e-11)


def evaluated(drawn, outputs, point, replicas, moves=((0,),)):
    system = system_for(drawn.action.hamiltonian, {})
    x = np.array([[point[unknown.name] for unknown in system.unknowns]]) + moves
    return system.run(system.compiled(outputs), x, np.tile([T, replicas], (len(x), 1)))


@settings(max_examples=30)
@given(hamiltonians, st.integers(1, 3))
def test_the_ansatz_is_the_free_energy_on_its_matrix(drawn, replicas):
    ansatz, point = drawn.action.ansatz(), {"m": 0.4, "q": 0.25, "q_diag": drawn.square}
    ((f, *values),) = evaluated(drawn, [ansatz.free_energy, *ansatz.responses], point, replicas)
    response, diagonal = [*values, 0, 0][:2]
    if drawn.potential == "quadratic":
        response, diagonal = response / (4 * T) ** 2, diagonal / (4 * T) ** 2 + 1 / (4 * T)
    Q, responses = (np.where(np.eye(replicas), *pair) for pair in ((drawn.square, 0.25), (diagonal, response)))
    assert f == pytest.approx(drawn.derived(Q, np.full(replicas, 0.4), responses), abs=1e-9)


@settings(max_examples=20)
@given(hamiltonians, st.sampled_from([-1.5, 0, 0.5, 2]))
def test_the_equations_are_the_gradient_of_f(drawn, replicas):
    """∂f/∂x = T Σ weight · ∂(conjugate)/∂x · residual, and the Jacobian is that of the residuals."""
    ansatz, point = drawn.action.ansatz(), {"m": 0.4, "q": 0.25, "q_diag": drawn.square}
    size = len(ansatz.unknowns)
    conjugates = [next(c for c in ansatz.theory.conjugates if c.order == x) for x in ansatz.unknowns]
    outputs = [
        ansatz.free_energy,
        *ansatz.residuals,
        *(c.weight * ansatz._hats[c.hat] for c in conjugates),
        *ansatz.longitudinal,
    ]
    here, *moved = evaluated(
        drawn, outputs, point, replicas, 1e-5 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    )
    for column, (above, below) in enumerate(zip(moved[:size], moved[size:], strict=True)):
        f, residuals, hats = np.split((above - below)[: 1 + 2 * size] / 2e-5, [1, 1 + size])
        assert f[0] == pytest.approx(T * hats @ here[1 : 1 + size], abs=1e-8)
        np.testing.assert_allclose(here[1 + 2 * size :].reshape(size, size)[:, column], residuals, atol=1e-7)


@settings(max_examples=15)
@given(hamiltonians)
def test_without_replicas_the_anomalous_modes_are_the_longitudinal_ones(drawn):
    ansatz, point = drawn.action.ansatz(), {"m": 0.4, "q": 0.25, "q_diag": drawn.square}
    polynomials = []
    for matrix in (ansatz.anomalous, ansatz.longitudinal):
        values = evaluated(drawn, list(matrix), point, 0).reshape(matrix.shape)
        # The modes of order parameters that are no unknowns are 1, and leave this unchanged.
        polynomials.append([np.linalg.det(np.eye(matrix.rows) * (1 - x) + values * x) for x in (0.5, 1, 2)])
    np.testing.assert_allclose(*polynomials, atol=1e-8)

"""The replica calculation and its symmetric ansatz, against brute force for Hamiltonians that Hypothesis draws."""

import numpy as np
import pytest
from hypothesis import given, settings

import replicatk as rk
from replicatk.codegen.statics.functions import RowFunction
from tests.statics import smooth_hamiltonians


@pytest.mark.slow
@settings(max_examples=40)
@given(smooth_hamiltonians)
def test_the_free_energy_its_ansatz_and_its_modes_on_explicit_matrices(drawn):
    checks = ["disorder averages", "free energy", "symmetric ansatz", "replicon", "anomalous modes"]
    assert rk.verify.model(drawn.hamiltonian, checks=checks).passed == checks


@pytest.mark.slow
@settings(max_examples=20)
@given(smooth_hamiltonians)
def test_the_equations_are_the_gradient_of_f(drawn):
    checks = ["gradients", "solver's code"]
    assert rk.verify.model(drawn.hamiltonian, checks=checks).passed == checks


@pytest.mark.slow
@settings(max_examples=8)
@given(smooth_hamiltonians)
def test_without_replicas_the_anomalous_modes_are_the_longitudinal_ones(drawn):
    ansatz = rk.replicate(drawn.hamiltonian).ansatz()
    point = [*({"q": 0.25, "q_diag": 0.6}.get(unknown.name, 0.4) for unknown in ansatz.unknowns), 1.3, 0]
    polynomials = []
    for matrix in (ansatz.anomalous, ansatz.longitudinal):
        entries = RowFunction.of([*ansatz.unknowns, *ansatz.parameters], list(matrix.xreplace(ansatz.responses)))
        values = entries([point]).reshape(matrix.shape)
        # The modes of order parameters that are no unknowns are 1, and leave this unchanged.
        polynomials.append([np.linalg.det(np.eye(matrix.rows) * (1 - x) + values * x) for x in (0.5, 1, 2)])
    np.testing.assert_allclose(*polynomials, atol=1e-8)

"""`rk.verify.model` on several vectors, real spins and teachers: right theories pass, and planted faults do not."""

import pytest
import sympy as sp

import replicatk as rk
from replicatk.solvers.matrix import equations, system
from tests import learning_models as m

other = rk.Spins("other")
MODELS = m.MODELS | {
    "bayes_sensing": m.bayes_sensing,
    "spherical_student": m.squares(m.t, m.sphere),
    "partly_symmetric": -(m.s @ rk.RandomMatrix("A", symmetry=0.4) @ other) - m.s.sum() - m.h * (m.s @ other),
}
QUICK = ("ridge", "bipartite")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=() if x in QUICK else pytest.mark.slow)
        for x in MODELS
        if x not in ("basis_pursuit", "lasso")
    ],
)
def test_two_replicas(name):
    assert rk.verify.model(rk.Hamiltonian(MODELS[name]), checks="two replicas").passed == ["two replicas"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "passed"),
    [("hinge", ["two replicas", "minimisation", "Monte Carlo"]), ("binary_perceptron", ["two replicas"])],
)
def test_whole_reports(name, passed):
    assert rk.verify.model(rk.Hamiltonian(MODELS[name])).passed == passed


@pytest.mark.parametrize("check", ["two replicas", "minimisation", pytest.param("Monte Carlo", marks=pytest.mark.slow)])
def test_a_wrong_pull_of_the_teacher_is_found(check, monkeypatch):
    pull = equations.PlacedPatternTrace.pull
    monkeypatch.setattr(equations.PlacedPatternTrace, "pull", lambda self, state: pull(self, state) * sp.Rational(3, 4))
    # The equations are remembered, so the model is one of its own.
    H = rk.Hamiltonian(m.squares(m.t) + m.w @ m.w / 7)
    try:
        with pytest.raises(rk.verify.Counterexample):
            rk.verify.model(H, checks=check, alpha=2)
    finally:
        system.matrix_system.cache_clear()

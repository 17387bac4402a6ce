import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.verify.strategies.random_dynamics import Ingredients

w = Ingredients(count=4)
sigma, eta, xi, m, mu, A, J = w.sigma, w.eta, w.xi, w.m, w.mu, w.A, w.J


@pytest.mark.parametrize("differentiate", [rk.grad, sp.diff])
def test_the_derivative_by_an_overlap_does_not_capture_its_index(differentiate):
    assert differentiate(rk.Sum(m[mu] ** 2, mu), m[mu]) == 2 * m[mu]
    assert differentiate(rk.Sum(m[mu] * m[mu + 1], mu), m[0]) == m[1] + m[3]


def test_the_gradient_through_a_symbolic_power_is_a_transpose():
    k = sp.Symbol("k", integer=True, nonnegative=True)
    gradient = rk.grad(eta @ A**k @ sigma, sigma)
    assert gradient == A.T**k @ eta
    np.testing.assert_allclose(w.value(gradient, k=3), np.linalg.matrix_power(w.arrays["A"].T, 3) @ w.arrays["eta"])


def test_an_undefined_function_can_be_filled_in_afterwards():
    U, x = sp.Function("U"), sp.Symbol("x")
    general = rk.grad(U(sigma @ sigma - rk.N) + rk.Sum(U(m[mu]), mu), sigma) @ eta
    definite = rk.grad(sp.sin(sigma @ sigma - rk.N) + rk.Sum(sp.sin(m[mu]), mu), sigma) @ eta
    assert w.value(general.subs(U, sp.Lambda(x, sp.sin(x))).doit()) == pytest.approx(w.value(definite))


def test_kinks_and_branches():
    assert rk.grad(sp.Abs(sp.Symbol("c") * m[0]), m[0]) == sp.Symbol("c") * sp.sign(sp.Symbol("c") * m[0])
    assert rk.grad(sp.Heaviside(m[0]) * m[0] ** 2, m[0]) == 2 * m[0] * sp.Heaviside(m[0])
    branched = rk.grad(rk.Sum(sp.Piecewise((m[mu] ** 3, m[mu] > 0), (0, True)), mu), m[1])
    assert [branched.subs(m[1], x) for x in (2, -2)] == [12, 0]


def test_a_symbolic_exponent_has_a_slope_at_zero():
    n = sp.Symbol("r", positive=True)
    assert rk.grad(m[0] ** n, m[0]).subs(m[0], 0).subs(n, 3) == 0


def test_a_function_has_a_slope_in_each_of_many_arguments():
    many = rk.overlap("m", rk.Patterns("xi", 20), sigma)
    F, slots = sp.Function("F"), sp.symbols("y:20")
    slope = rk.grad(F(*many), many[19]).subs(F, sp.Lambda(slots, slots[0] * slots[19] ** 2)).doit()
    assert slope == 2 * many[0].doit() * many[19].doit()


def test_the_derivative_by_any_inner_product_is_right_or_refused():
    ones, nu = sigma.map(lambda _: 1), w.nu
    assert rk.grad((ones @ J @ ones) ** 2, ones @ J @ ones) == 2 * (ones @ J @ ones)
    assert rk.grad(rk.Sum((eta @ xi[mu]) ** 2, mu), eta @ xi[nu]) == 2 * (eta @ xi[nu])
    with pytest.raises(rk.ShapeError, match="one overlap"):
        rk.grad(rk.Sum((xi[0] @ xi[mu]) ** 2, mu), xi[0] @ xi[nu])

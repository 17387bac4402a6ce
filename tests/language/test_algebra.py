import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given

import replicatk as rk
from replicatk.verify.strategies.random_dynamics import Ingredients

w = Ingredients(count=4)
sigma, eta, xi, m, mu, nu, A, B, J = w.sigma, w.eta, w.xi, w.m, w.mu, w.nu, w.A, w.B, w.J
k = sp.Symbol("k", integer=True, nonnegative=True)

polynomials = rk.verify.strategies.matrices(A, B, J, degree=2)


@given(polynomials, polynomials)
def test_products_and_transposes_match_arrays(M, K):
    M_array, K_array = w.value(M), w.value(K)
    s, e = w.arrays["sigma"], w.arrays["eta"]
    assert w.value(sigma @ M.T @ K**2 @ (eta - sigma)) == pytest.approx(
        s @ M_array.T @ K_array @ K_array @ (e - s), abs=1e-9
    )


@given(polynomials)
def test_the_square_of_an_antisymmetric_matrix_is_negative_semidefinite(M):
    array = w.value(M)
    antisymmetric = M - M.T
    assert (antisymmetric @ antisymmetric).is_negative_semidefinite
    assert np.linalg.eigvalsh((array - array.T) @ (array - array.T)).max() < 1e-9
    assert sp.expand(sigma @ antisymmetric @ sigma) == 0


@given(polynomials, polynomials)
def test_a_claim_of_semidefiniteness_holds_on_arrays(M, K):
    M_array, K_array = w.value(M), w.value(K)
    array = M_array.T @ M_array + K_array
    lowest = np.linalg.eigvalsh(array + array.T).min()
    assert not (M.T @ M + K).is_positive_semidefinite or lowest > -1e-9


def test_definiteness_of_simple_matrices():
    c = sp.Symbol("c", real=True)
    assert (A @ A).is_negative_semidefinite is True
    assert (A @ A).is_positive_semidefinite is False
    assert (J @ J).is_negative_semidefinite is False
    assert J.is_positive_semidefinite is False
    assert ((rk.Identity + c * J) ** 2).is_positive_semidefinite is True
    assert (c * J @ J).is_positive_semidefinite is None


def test_a_vector_is_orthogonal_to_its_antisymmetric_image():
    for v in (
        sigma,
        xi[mu],
        sigma.map(sp.tanh) + eta,
        rk.Sum(xi[mu + 1] * (m[mu] + m[mu - 1] ** 3), mu) - m[0] * sigma,
    ):
        assert v @ A @ v == 0
        assert v @ A**3 @ v == 0
        assert v @ J @ v != 0


def test_spellings_of_one_thing_are_equal():
    assert sigma @ A @ eta == -(eta @ A @ sigma)
    assert sigma.map(lambda x: x**2).sum() == sigma @ sigma
    assert sigma @ sigma.map(lambda x: x**3) == sigma.map(lambda x: x**4).sum()
    assert sigma.map(lambda x: 2 * x) == 2 * sigma
    assert rk.Sum(xi[mu] * m[mu], mu) == rk.Sum(xi[nu - 1] * (xi[nu - 1] @ sigma), nu) / rk.N
    assert sp.simplify(m[mu] - xi[mu] @ sigma / rk.N) == 0
    assert A**k @ A == A ** (k + 1)
    assert sigma - sigma == 0
    assert xi[-1] == xi[3] == xi[7]


@pytest.mark.parametrize(
    "write",
    [
        lambda: sigma + 1,
        lambda: sp.Symbol("h") + sigma,
        lambda: sigma * sigma,
        lambda: sigma**2,
        lambda: 1 / sigma,
        lambda: A * sigma,
        lambda: A + sigma,
        lambda: 1 + A,
        lambda: A @ 2,
        lambda: m[0] @ sigma,
        lambda: A**-1,
        lambda: (A + J) ** k,
        lambda: A @ xi,
        lambda: m**3,
        lambda: m * sigma,
        lambda: xi + sigma,
        lambda: sp.tanh(sigma),
        lambda: sigma.map(np.tanh),
        lambda: sigma.map(lambda x: max(x, 0)),
        lambda: xi[0.5],
        lambda: xi[sp.Symbol("mu")],
        lambda: xi[rk.Patterns("zeta", 7).index("rho")],
        lambda: rk.Sum(m[mu], (mu, 0, 3)),
        lambda: rk.Sum(A, mu),
        lambda: rk.grad(sigma, sigma),
        lambda: rk.grad(m[0], xi[0]),
        lambda: rk.overlap("m", sigma, xi),
        lambda: rk.Patterns("xi", 0),
        lambda: rk.Patterns("xi", 2.5),
        lambda: rk.Patterns("xi", 2, values=()),
        lambda: rk.RandomMatrix("A", "skew"),
        lambda: rk.Vector(""),
    ],
)
def test_what_is_ill_formed_raises_as_it_is_written(write):
    with pytest.raises(rk.ReplicatkError):
        write()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sigma.map(lambda y: sp.sin(y - x)).sum(),
        lambda x: (x * eta).sum(),
        lambda x: (eta / x) @ eta,
        lambda x: eta @ (x * J) @ eta,
        lambda x: rk.delayed(x, sp.exp(-rk.t)),
    ],
)
def test_a_second_vector_does_not_capture_the_site_of_a_map(function):
    with pytest.raises(rk.UnsupportedModel, match="enclosing `map`"):
        sigma.map(function)


def test_a_map_may_use_sums_over_other_sites():
    coupled = sigma.map(lambda x: sp.cos(x) * sigma.map(sp.sin).sum() - sp.sin(x) * sigma.map(sp.cos).sum())
    angles = w.arrays["sigma"]
    np.testing.assert_allclose(w.value(coupled), np.sin(angles - angles[:, None]).sum(axis=1))


def test_cyclic_families_do_not_iterate_for_ever():
    assert list(xi) == [xi[0], xi[1], xi[2], xi[3]]
    assert sum(m) == m[0] + m[1] + m[2] + m[3]
    with pytest.raises(rk.ShapeError, match="subscript"):
        sp.sympify(m)
    with pytest.raises(rk.ShapeError, match=r"rk\.Sum"):
        list(rk.Patterns("xi", sp.Symbol("p")))


def test_expressions_survive_pickling():
    for thing in (
        xi,
        m,
        A,
        A @ J + rk.Identity,
        sigma,
        rk.Sum(A @ xi[mu + 1] * sp.Function("phi")(m[mu]), mu),
        m[mu + 1],
    ):
        assert pickle.loads(pickle.dumps(thing)) == thing

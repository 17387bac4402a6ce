import itertools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit

a, b = sp.symbols("a b", nonnegative=True)
xi, eta, sigma = rk.RandomVector("xi"), rk.RandomVector("eta"), rk.Vector("sigma")
A, J = rk.RandomMatrix("A", "antisymmetric", scale=a), rk.RandomMatrix("J", "symmetric", scale=b)


# The right-hand sides were checked by enumerating monomials at N = 2, 3 and 4.
@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((xi @ xi / N) ** 2, 1 + 2 / N),
        ((xi @ eta / N) ** 2, 1 / N),
        ((xi @ A @ xi / N) ** 2, 0),
        ((xi @ A @ eta / N) ** 2, a**2 * (N - 1) / N**2),
        ((xi @ A**2 @ xi / N) ** 2, a**4 * (N - 1) * (N + 1) * (N + 2) / N**3),
        ((xi @ A**2 @ eta / N) ** 2, a**4 * (N - 1) * (2 * N - 1) / N**3),
        (xi @ A**2 @ xi / N, -(a**2) * (N - 1) / N),
        (xi @ A**4 @ xi / N, a**4 * (N - 1) * (2 * N - 1) / N**2),
    ],
)
def test_wick_moments(expr, expected):
    assert sp.cancel(rk.average(expr) - expected) == 0
    assert rk.average(expr, planar=True) == sp.limit(expected, N, sp.oo)


def test_symbolic_indices_give_deltas():
    patterns = rk.Patterns("xi", sp.Symbol("p"))
    mu, nu = patterns.index("mu"), patterns.index("nu")
    square = (patterns[mu] @ patterns[nu] / N) ** 2
    assert sp.expand(rk.average(square) - 1 / N - (1 + 1 / N) * rk.delta(mu, nu)) == 0
    assert sp.expand(rk.average(rk.Sum(square, mu)) - (patterns.count + N + 1) / N) == 0


def by_quadrature(expr, size):
    """The average by three-point Gauss-Hermite rules, exact up to degree 5 in each entry, and by enumeration."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    upper, present = np.triu_indices(size, 1), {symbol.name for symbol in expr.free_symbols}
    gaussian = list(zip(nodes, weights / weights.sum(), strict=True))
    laws = {"A": (gaussian, len(upper[0])), "J": (gaussian, len(upper[0])), "xi": (gaussian, size)}
    laws["s"] = ([(0, 1 / 3), (1, 1 / 3), (3, 1 / 3)], size)
    draws = [
        [(name, *zip(*entries, strict=True)) for entries in itertools.product(law, repeat=count)]
        for name, (law, count) in laws.items()
        if name in present
    ]
    total = 0
    for choice in itertools.product(*draws):
        arrays = {"sigma": np.arange(1.0, size + 1)}
        for name, entries, _ in choice:
            arrays[name] = np.array(entries, dtype=float)
            if name in "AJ":
                matrix = np.zeros((size, size))
                matrix[upper] = arrays[name] / np.sqrt(size)
                arrays[name] = matrix + (matrix.T if name == "J" else -matrix.T)
        total += np.prod([np.prod(weight) for *_, weight in choice]) * Explicit({"N": size, **arrays}, FLOATS)(expr)
    return total


s = rk.RandomVector("s", values=(0, 1, 3))


@pytest.mark.parametrize(
    "expr",
    [
        (sigma @ J @ sigma) ** 4,
        (sigma @ J**2 @ sigma) * (J @ sigma).sum() ** 2,
        sigma @ A @ J @ A @ J @ sigma,
        (xi @ J @ xi) ** 2,
        (s @ J @ s) ** 2 * s.sum(),
        (s @ A @ sigma) ** 2 * (s @ s) ** 2,
        (J @ xi).map(lambda x: x**4).sum(),
        s.map(sp.tanh) @ J**2 @ s,
    ],
)
def test_exact_averages_match_quadrature(expr):
    averaged = float(rk.verify.Example({"N": 3, "sigma": [1, 2, 3], "a": 1, "b": 1}).value(rk.average(expr)))
    assert averaged == pytest.approx(by_quadrature(expr, 3), rel=1e-11)


@pytest.mark.parametrize("word", [A**6, J**6, A @ J @ A @ J, A @ J**2 @ A @ J**2, A**2 @ J**3, A @ J @ A**2 @ J @ A])
@pytest.mark.parametrize("vectors", [(xi, xi), (s, s), (s, sigma.map(lambda _: 1)), (xi, eta)])
def test_planar_contraction_is_the_limit_of_the_exact_one(word, vectors):
    expr = vectors[0] @ word @ vectors[1] / N
    assert rk.average(expr, planar=True) == sp.limit(rk.average(expr), N, sp.oo)


def test_what_cannot_be_averaged_is_refused():
    with pytest.raises(rk.TooLarge, match=r"degree 42.*24.*planar=True"):
        rk.average(xi @ A**40 @ xi)
    assert rk.average(xi @ A**40 @ xi / N, planar=True) == sp.catalan(20) * a**40
    with pytest.raises(rk.UnsupportedModel, match="no polynomial"):
        rk.average(sp.exp(xi @ eta))
    with pytest.raises(rk.UnsupportedModel, match="fluctuations"):
        rk.average((xi @ eta) ** 2 / N, planar=True)
    with pytest.raises(rk.UnsupportedModel, match="fluctuations"):
        rk.average((xi @ eta) ** 2 / ((xi @ eta) ** 2 + N), planar=True)


def test_float_exponents():
    assert rk.average((xi @ xi) ** 2.0) == N * (N + 2)
    assert rk.average((xi @ xi) ** 0.5 + sp.sqrt(N), planar=True) == 2 * sp.sqrt(N)


def test_a_function_must_be_defined_at_every_listed_value():
    b = rk.RandomVector("b", values=(0, 2))
    with pytest.raises(rk.UnsupportedModel, match="undefined where"):
        rk.average(b.map(lambda x: x * sp.log(x)).sum())
    assert rk.average(b.map(lambda x: sp.Piecewise((x * sp.log(x), x > 0), (0, True))).sum()) == rk.N * sp.log(2)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_tensors_against_the_sum_over_their_couplings(order):
    K, other, size = rk.RandomTensor("K", order, scale=2), rk.RandomTensor("L", order), 5
    x, y = np.array([1.0, -2, 0.5, 3, 1]), np.array([2.0, 1, -1, 0.25, 4])
    u, v = rk.Vector("u"), rk.Vector("v")
    variance = 4 * np.prod(range(1, order + 1)) / (2 * size ** (order - 1))

    def covariance(first, second):
        return variance * sum(np.prod(group) for group in itertools.combinations(first * second, order))

    found = rk.average((K(u) * K(v) + other(u)) ** 2 * (xi @ u) ** 2 + K(u) ** 3)
    fourth = covariance(x, x) * covariance(y, y) + 2 * covariance(x, y) ** 2
    example = rk.verify.Example({"N": size, "u": x.tolist(), "v": y.tolist()})
    assert float(example.value(found)) == pytest.approx((fourth + covariance(x, x) / 4) * (x @ x), rel=1e-12)
    with pytest.raises(rk.UnsupportedModel, match="no polynomial"):
        rk.average(sp.exp(K(u)))

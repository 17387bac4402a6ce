"""The equations of Du et al., appendices A to D, typed in from the paper."""

import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from tests import du
from tests.du import A, a, sigma

phi, U = sp.symbols("phi U", cls=sp.Function)
norm = sp.sqrt(sigma @ sigma)


@pytest.fixture(params=[10, sp.Symbol("p"), 2, 1], ids=str)
def paper(request):
    return Paper(request.param)


class Paper:
    def __init__(self, count):
        self.xi = rk.Patterns("xi", count)
        self.m, self.mu, self.nu = rk.overlap("m", self.xi, sigma), self.xi.index("mu"), self.xi.index("nu")
        confining = rk.grad(U(du.excess), sigma)
        self.force = rk.Sum(self.xi[self.mu + 1] * phi(self.m[self.mu]), self.mu) - confining
        self.g = confining @ sigma / (sigma @ sigma)  # ∂U/∂‖σ‖ over ‖σ‖
        self.exact = rk.hierarchy(du.with_force(self.force))

    def tilde(self, n, index=None):
        return (A**n @ self.xi[self.mu if index is None else index]) @ sigma / N

    def drive(self, n, matrix):
        return rk.Sum((A**n @ self.xi[self.mu]) @ matrix @ self.xi[self.nu + 1] * phi(self.m[self.nu]), self.nu) / N

    def norm_rate(self, levels):
        reached = sum(self.tilde(n, self.nu + 1) for n in levels)
        return -self.g * norm + N / norm * rk.Sum(reached * phi(self.m[self.nu]), self.nu)


def same(first, second):
    only_pattern = {rk.Patterns("xi", 1).index("mu"): 0}
    return sp.expand((first - second).doit().subs(only_pattern)) == 0


def test_without_a_matrix_the_hierarchy_closes(paper):
    hierarchy = rk.hierarchy(rk.Dynamics({sigma: paper.force}))
    assert hierarchy.is_closed
    assert list(hierarchy.equations) == [paper.m[paper.mu], sigma @ sigma]
    assert same(hierarchy.equations[paper.m[paper.mu]], -paper.g * paper.tilde(0) + paper.drive(0, rk.Identity))  # 12
    assert same(hierarchy.rate(norm), paper.norm_rate([0]))  # 13


def test_with_a_matrix_the_level_is_symbolic(paper):
    exact, k = paper.exact, paper.exact.level
    assert not exact.is_closed
    overlap, _, tower = exact.equations
    for quantity, n in ((overlap, 0), (tower, k)):  # 14 and 16
        assert same(quantity, paper.tilde(n))
        expected = -paper.g * (paper.tilde(n) - paper.tilde(n + 1)) + paper.drive(n, rk.Identity + A)
        assert same(exact.equations[quantity], expected)
    assert same(exact.rate(norm), paper.norm_rate([0, 1]))  # 15


@pytest.mark.parametrize("order", [1, 2, 7])
def test_truncation(paper, order):
    truncation = paper.exact.truncate(order)
    rates = [rate for quantity, rate in truncation.equations.items() if quantity != sigma @ sigma]
    assert len(rates) == order + 1
    for n, rate in enumerate(rates[:-1]):  # 18 and 20
        assert same(rate, -paper.g * (paper.tilde(n) - paper.tilde(n + 1)) + paper.drive(n, rk.Identity + A))
    assert same(rates[-1], -paper.g * paper.tilde(order) + paper.drive(order, rk.Identity))  # 17 and 21
    assert same(truncation.rate(norm), paper.norm_rate([0, 1]))  # 19


def test_thermodynamic_limit(paper):
    weak = paper.exact.truncate(2).thermodynamic_limit()
    f, g, tilde = phi(paper.m[paper.mu - 1]), paper.g, paper.tilde
    expected = [
        -g * (tilde(0) - tilde(1)) + f,  # 28
        2 * norm * paper.norm_rate([0, 1]),  # 29, with φ(m^ν) for the misprinted φ(m^(μ−1))
        -g * (tilde(1) - tilde(2)) + a**2 * f,  # 30
        -g * tilde(2) - a**2 * f,  # 31
    ]
    assert all(same(*pair) for pair in zip(weak.equations.values(), expected, strict=True))
    assert weak.equations == paper.exact.thermodynamic_limit().truncate(2).equations


def test_a_symmetric_matrix_brings_in_quadratic_forms():
    J = rk.RandomMatrix("J", "symmetric")
    hierarchy = rk.hierarchy(rk.Dynamics({sigma: J @ sigma + du.cycling}))
    k = hierarchy.level
    driven = rk.Sum(sigma @ J**k @ du.xi[du.mu + 1] * du.m[du.mu] ** 3, du.mu)
    assert same(hierarchy.equations[sigma @ J**k @ sigma], 2 * sigma @ J ** (k + 1) @ sigma + 2 * driven)


def test_a_matrix_that_acts_only_on_patterns_closes():
    assert rk.hierarchy(rk.Dynamics({sigma: A @ du.cycling - sigma})).is_closed


def test_several_matrices_double_the_equations_at_each_level():
    B = rk.RandomMatrix("B", "antisymmetric")
    hierarchy = rk.hierarchy(rk.Dynamics({sigma: (A + B) @ sigma + du.cycling}))
    assert [len(hierarchy.truncate(order).equations) for order in (1, 2, 3)] == [4, 8, 16]
    with pytest.raises(rk.TooLarge, match="Lanczos"):
        hierarchy.truncate(20)


def test_the_level_keeps_apart_from_a_parameter_of_its_name():
    k = sp.Symbol("k", integer=True, nonnegative=True)
    assert rk.hierarchy(rk.Dynamics({sigma: k * A @ sigma + du.cycling})).level.name != "k"


def test_refusals():
    with pytest.raises(rk.TooLarge, match=r"limit is 1024.*rk\.evolve"):
        rk.hierarchy(du.model).truncate(10**6)
    with pytest.raises(rk.UnsupportedModel, match=r"tanh.*rk\.simulate"):
        rk.hierarchy(rk.Dynamics({sigma: A @ sigma.map(sp.tanh)}))
    many = rk.Patterns("xi", sp.Symbol("alpha") * N)
    with pytest.raises(rk.UnsupportedModel, match="grows with N"):
        rk.hierarchy(rk.Dynamics({sigma: rk.Sum(many[many.index()] * (many[many.index()] @ sigma), many.index()) / N}))
    with pytest.raises(rk.UnsupportedModel, match="open"):
        rk.generate(rk.hierarchy(du.model))
    with pytest.raises(rk.UnsupportedModel, match="no limit"):
        rk.hierarchy(rk.Dynamics({sigma: du.xi[0] @ du.xi[1] / sp.sqrt(N) * sigma})).thermodynamic_limit()

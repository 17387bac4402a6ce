import pytest
import sympy as sp

import replicatk as rk
from replicatk import N, t
from replicatk.dynamics.series import Integrated
from tests import du
from tests.du import A, a, m, sigma, u, xi

b, g = 1 + a**2, u * du.excess
exact = rk.hierarchy(du.model)


def tilde(n, index):
    return (A**n @ xi[index]) @ sigma / N


def same(first, second):
    return sp.expand((first - second).doit()) == 0


@pytest.mark.parametrize("count", [10, pytest.param(1000, marks=pytest.mark.slow), sp.Symbol("p")], ids=str)
def test_the_true_series(count):
    model, initial, _ = rk.models.transverse_force(count)
    short, patterns = rk.hierarchy(model).short_time(4, initial), rk.Patterns("xi", count)
    overlaps = rk.overlap("m", patterns, sigma)
    assert same(short[g], b * t - 7 * b**2 * t**3 / 3)
    assert same(short[overlaps[0]], 1 - b * t**2 / 2 + b**2 * (17 - 3 * a**2) * t**4 / 24)
    assert same(short[overlaps[1]], t + b * (2 * a**2 - 5) * t**3 / 6)
    assert same(short["m"][2], t**4 / 4)
    assert short[overlaps[3]] == short[overlaps[-1]] == 0
    assert same(short[(A @ patterns[0]) @ sigma / N].coeff(t, 2), -(a**2) * b / 2)
    assert same(short[(A @ patterns[1]) @ sigma / N], a**2 * t - 7 * a**2 * b * t**3 / 6)


def test_a_high_order_matches_a_closed_form():
    model, initial, observe = rk.models.spherical_quench()
    x = sp.Symbol("x")
    first, second = (
        sum((2 * x) ** (2 * k + n) / (sp.factorial(k) * sp.factorial(k + n)) for k in range(9)) for n in (1, 2)
    )
    expected = sp.series(-sp.cancel(second / first), x, 0, 16).removeO().subs(x, t)  # −I₂(4t)/I₁(4t)
    assert same(rk.hierarchy(model).short_time(15, initial)[observe["energy"]], expected)


def test_the_short_time_equations_of_the_paper():
    short = exact.truncate(2).thermodynamic_limit().short_time(1, du.initial)
    f = m[0] ** 3
    expected = {
        m[0]: -g * (m[0] - tilde(1, 0)),  # 32
        m[1]: -g * (m[1] - tilde(1, 1)) + f,  # 33
        sigma @ sigma: -2 * g * (sigma @ sigma) + 2 * N * f * (m[1] + tilde(1, 1)),  # 34
        tilde(1, 0): -g * (tilde(1, 0) - tilde(2, 0)),  # 35
        tilde(2, 0): -g * tilde(2, 0),  # 36
        tilde(1, 1): -g * (tilde(1, 1) - tilde(2, 1)) + a**2 * f,  # 37
        tilde(2, 1): -g * tilde(2, 1) - a**2 * f,  # 38
    }
    derived = {quantity.doit(): rate for quantity, rate in short.equations.items()}
    assert len(derived) == len(expected)
    assert all(same(derived[quantity.doit()], rate) for quantity, rate in expected.items())

    reduced, G, F = short.reduced, u * Integrated(du.excess), Integrated(f)
    assert same(reduced[m[0]], -g * (m[0] + G * a**2))  # 39, with G = ∫g dt for the misprinted kt
    assert same(reduced[m[1]], -g * (m[1] - a**2 * F) + f)  # 40
    assert same(reduced[sigma @ sigma], -2 * g * (sigma @ sigma) + 2 * N * f * (m[1] + a**2 * F))  # 41


def test_undefined_functions_stay_symbolic():
    phi, U = sp.symbols("phi U", cls=sp.Function)
    model = du.with_force(rk.Sum(xi[du.mu + 1] * phi(m[du.mu]), du.mu) - rk.grad(U(du.excess), sigma))
    general = rk.hierarchy(model).short_time(3, du.initial)[m[1]]
    assert same(general.coeff(t, 1), phi(1))
    assert same(general.subs(phi, sp.Lambda(t, t**3)), t + b * (2 * a**2 - 5) * t**3 / 6)


def test_a_kink_gives_the_series_after_it_and_a_jump_is_refused():
    def series(function):
        return rk.hierarchy(rk.Dynamics({sigma: rk.Sum(xi[du.mu + 1] * function(m[du.mu]), du.mu)})).short_time(
            2, du.initial
        )

    assert series(lambda x: sp.Max(x, 0))[m[2]] == t**2 / 2
    assert series(lambda x: -sp.Abs(x))[m[2]] == -(t**2) / 2
    with pytest.raises(rk.UnsupportedModel, match="no Taylor series"):
        series(sp.sign)


def test_a_symbolic_count_says_from_where_on_it_holds():
    def series(count):
        model, initial, _ = rk.models.transverse_force(count)
        return rk.hierarchy(model).short_time(2, initial)

    p = sp.Symbol("p")
    general = series(p)
    least = general.conditions.rhs
    assert str(general).endswith(f"for p >= {least}")
    assert general["m"][:2] == series(int(least))["m"][:2] != series(1)["m"] * 2

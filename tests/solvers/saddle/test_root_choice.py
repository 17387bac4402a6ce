"""The search must find the physical root on models with many roots, sharp residuals or poles."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import minimize_scalar

import replicatk as rk
from replicatk import N
from tests.statics import sk, symmetric

s, sphere = rk.Spins("s"), rk.SphericalSpins("s")
J, K, m = rk.RandomMatrix("J", "symmetric"), rk.RandomTensor("K", 3), s.sum() / N
a, b, c, h = sp.symbols("a b c h")


def lowest(function, grid):
    k = np.argmin(function(grid))
    bounds = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    return min(minimize_scalar(function, bounds=bounds, options={"xatol": 1e-12}).fun, function(grid[k]))


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("n", [1.5, 3, 10])
def test_spherical_spins_at_many_replicas(order, n):
    ansatz = symmetric(rk.models.p_spin(order, spherical=True))
    for T in np.geomspace(0.001, 0.6, 8):

        def f(x, T=T):
            q = 1 - np.exp(x)
            return -(1 + (n - 1) * q**order) / (4 * T) - T * ((n - 1) * x + np.log(1 + (n - 1) * q)) / (2 * n)

        assert rk.solve(ansatz, T=T, n=n, h=0).f == pytest.approx(lowest(f, np.linspace(-25, 0, 2001)), rel=1e-10)


@pytest.mark.parametrize("T", [0.002, 0.03])
def test_spherical_spins_at_one_replica(T):
    assert rk.solve(symmetric(-(sphere @ J @ sphere) / 2), T=T, n=1).f == pytest.approx(-1 / (4 * T), rel=1e-12)


def test_polynomials_in_the_magnetisation_against_direct_minimisation():
    ansatz, rng = symmetric(-N * (a * m**2 / 2 + b * m**4 / 4 + c * m**6 / 6 + h * m)), np.random.default_rng(0)
    points = [(2.2, -6.5, 1.8, -0.14, 0.1), (-1, 0, 0, 0.37, 0.01), (-1, 0, 0, 0.37, 0.001)]
    points += [(*rng.uniform(-7, 7, 3), rng.uniform(-0.5, 0.5), 10 ** rng.uniform(-3, 0.5)) for _ in range(80)]
    for *p, T in points:

        def f(x, p=p, T=T):
            y = np.tanh(x)
            return -(p[0] * y**2 / 2 + p[1] * y**4 / 4 + p[2] * y**6 / 6 + p[3] * y) + T * (x * y - np.logaddexp(x, -x))

        solution = rk.solve(ansatz, T=T, **dict(zip("abch", p, strict=True)))
        assert solution.f == pytest.approx(lowest(f, np.linspace(-18, 18, 20001)), abs=1e-9)


def test_a_spherical_ferromagnet_with_a_quartic_energy():
    expected = lowest(lambda x: -(x**4) - 0.01 * np.log(1 - x * x), np.linspace(0, 0.9999, 1001))
    assert rk.solve(symmetric(-N * (sphere.sum() / N) ** 4), T=0.02).f == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("T", "n"), [(0.4, 0.5), (0.56, 0.5), (0.4, 0)])
def test_a_term_with_no_weight_does_not_change_the_choice(T, n):
    base = -K(s) - s.sum() / 50
    assert rk.solve(symmetric(base - a * N * m**2), T=T, n=n, a=0).f == pytest.approx(
        rk.solve(symmetric(base), T=T, n=n).f, abs=1e-12
    )


def test_the_units_do_not_matter():
    large = rk.Spins("s", (-100, 100))
    assert rk.solve(symmetric(-(large @ J @ large) / 20_000), T=0.05).f == pytest.approx(
        rk.solve(sk, T=0.05, h=0).f, abs=1e-11
    )
    small = rk.solve(symmetric(-(s @ J @ s / 2 + s.sum() / 2) / 10**6), T=1.5e-6, n=-1)
    assert small.f == pytest.approx(-1.283828910029e-6, rel=1e-11)


def test_a_critical_point_has_one_root_at_any_precision():
    ansatz = symmetric(-N * m**2 / 2)
    assert len(rk.branches(ansatz, T=1)) == 1
    assert abs(sp.Float(str(rk.solve(ansatz, T=1, digits=30).f), 40) + sp.log(2)) < 1e-30


def test_a_maximum_of_the_spins_own_free_energy_is_unstable():
    """The tilt makes the longitudinal mode positive, but at fixed disorder the spins would magnetise."""
    solution = rk.solve(symmetric(-N * m**2 / 2 - 0.3 * rk.RandomVector("eta", (-1, 1)) @ s), T=0.5, n=-2)
    assert (solution.magnetization, solution.instabilities) == (0, ["anomalous"])
    assert solution.anomalous == pytest.approx(1 - 2 * (1 - np.tanh(0.6) ** 2))


def test_corners_and_bottomless_energies_are_refused():
    with pytest.raises(rk.UnsupportedModel, match="corner"):
        rk.solve(symmetric(-N * sp.Abs(m)), T=1)
    assert rk.solve(symmetric(-N * sp.Max(m, 0) ** 3), T=0.1).magnetization > 0.99
    with pytest.raises(rk.UnsupportedModel, match="no lower bound"):
        rk.solve(symmetric(-(sphere @ J @ sphere) / 2 - sphere.map(lambda x: x**4).sum() / 4), T=2)

"""Energies that are steep in a site average, or have a well that is narrow or far out."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special

import replicatk as rk
from replicatk import N
from tests import learning_models as m

RIDGE = rk.Sum((m.y(m.t) + m.eps[m.mu] / 2 - m.u(m.w)) ** 2 / 2, m.mu) + m.w @ m.w / 10
x = sp.Symbol("x", real=True)


@pytest.mark.parametrize(
    "well",
    [
        -2 * sp.exp(-100 * (x - 1.5) ** 2),
        pytest.param(-40 * sp.exp(-((x - 6) ** 2)), marks=pytest.mark.slow),
        pytest.param((x**2 - 4) ** 2 + x / 5, marks=pytest.mark.slow),
        x**4 / 4 - 2 * x**3,
        pytest.param(x**6 - 5 * x**4 + 4 * x**2, marks=pytest.mark.slow),
        1000 * (x - 1) ** 2,
    ],
    ids=str,
)
def test_ridge_regression_with_an_energy_in_the_mean_weight(well):
    """The ridge is a parabola in the mean, with the curvature 1/χ."""
    free = rk.solve(rk.Hamiltonian(RIDGE), T=0, alpha=2)
    landscape = sp.lambdify(x, free.f + x**2 / (2 * free.chi) + well)
    grid = np.linspace(-12, 12, 24001)
    lowest = grid[landscape(grid).argmin()]
    expected = optimize.minimize_scalar(landscape, bracket=(lowest - 1e-3, lowest + 1e-3)).fun
    solution = rk.solve(rk.Hamiltonian(RIDGE + N * well.subs(x, m.w.sum() / N)), T=0, alpha=2)
    assert solution.f == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("stiffness", [1, 100])
def test_a_soft_sphere_is_the_best_of_the_hard_ones(stiffness):
    norm, point = m.w @ m.w / N, {"T": 0, "alpha": 2, "delta": 0.25}
    soft = rk.solve(rk.Hamiltonian(m.squares(m.t) + m.lam * N * (norm - 2) ** 2), lam=stiffness, **point)

    def held(value):
        return rk.solve(rk.Hamiltonian(m.squares(m.t)), fix={norm: value}, **point).f + stiffness * (value - 2) ** 2

    assert soft.f == pytest.approx(optimize.minimize_scalar(held, bracket=(1.9, 2)).fun, abs=1e-9)


@pytest.mark.slow
def test_two_magnets_in_a_narrow_valley():
    def energy(a, b):
        return 50 * (a**2 - 0.25) ** 2 + a / 10 + 20 * (a - b) ** 2

    def landscape(means):
        return energy(*means) - (special.entr((1 + means) / 2) + special.entr((1 - means) / 2)).sum()

    expected = optimize.minimize(landscape, [-0.5, -0.5], method="Nelder-Mead", tol=1e-13).fun
    H = rk.Hamiltonian(N * energy(rk.Spins("a").sum() / N, rk.Spins("b").sum() / N))
    assert rk.solve(H, T=1).f == pytest.approx(expected, abs=1e-9)

"""The smooth q(x) of a continuous solution, and its P(q)."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq

import replicatk as rk

sphere, (a, b, h) = rk.SphericalSpins("s"), sp.symbols("a b h", real=True)
MIXED = -rk.RandomTensor("J", 2)(sphere) - a * rk.RandomTensor("K", 4)(sphere) - h * sphere.sum()
SK = rk.models.sherrington_kirkpatrick()


def exact(T, field=0.0, n=0.0, cubic=0.0, quartic=0.25):
    """With C″^(−1/2) concave, a spherical model has x(q) = T C‴/(2 C″^(3/2)) between two overlaps."""
    C = np.polynomial.Polynomial([0, 0, 1 / 2, cubic**2 / 2, quartic**2 / 2])
    slope, bend = C.deriv(), C.deriv(2)

    def x(q):
        return T * C.deriv(3)(q) / (2 * bend(q) ** 1.5)

    def outer_equation(q):
        return q * bend(q) / (1 + n * q * bend(q) ** 0.5 / T) - slope(q) - field**2

    high = brentq(lambda q: (1 - q) ** 2 * bend(q) - T**2, 0.01, 1)
    q = np.linspace(brentq(outer_equation, 1e-4, high) if field or n > 0 else 0, high, 2001)
    return x(q), q


@pytest.mark.parametrize(
    ("T", "field", "n"),
    [
        (0.3, 0, 0),
        (0.3, 0, -1),
        (0.8, 0, 0),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(0.1, 0.01, 0), (0.3, 0.03, -0.05), (0.3, 0, 0.02)]),
    ],
)
def test_the_spherical_model_with_two_and_four_spins(T, field, n):
    x, q = exact(T, field, n)
    solution, places = rk.solve(rk.Hamiltonian(MIXED), T=T, a=0.25, h=field, n=n), np.linspace(n, 1, 5001)
    assert np.abs(solution.q_at(places) - np.interp(places, x, q)).max() < min(1e-3, 2 * solution.q_at_error)

    peaks = {q[0]: (x[0] - n) / (1 - n), q[-1]: (1 - x[-1]) / (1 - n)}
    expected = [pair for pair in peaks.items() if pair[1] > 0]
    np.testing.assert_allclose(list(solution.peaks().items()), expected, atol=5e-4)
    density = np.gradient(x, q) / (1 - n)
    np.testing.assert_allclose(solution.density(q[50:-50]), density[50:-50], atol=0.02 * density.max())
    assert solution.density([-0.1, 1]).tolist() == [0, 0]


@pytest.mark.slow
def test_three_spin_couplings_leave_a_plateau_at_zero():
    x, q = exact(0.4, cubic=0.1, quartic=0.2)
    solution = rk.solve(rk.Hamiltonian(MIXED - b * rk.RandomTensor("L", 3)(sphere)), T=0.4, a=0.2, b=0.1, h=0)
    places = np.linspace(0, 1, 5001)
    np.testing.assert_allclose(solution.q_at(places), np.interp(places, x, q), atol=1e-3)
    assert solution.peaks()[0] == pytest.approx(x[0], abs=1e-4)


@pytest.mark.slow
def test_the_sum_rules_of_the_sk_model():
    """Without a field ∫q dx = 1 − T, and the energy is −(1 − ∫q² dx)/2T."""
    solution, x = rk.solve(SK, T=0.5, h=0), (np.arange(20000) + 0.5) / 20000
    q = solution.q_at(x)
    assert (q.mean(), (q**2).mean()) == pytest.approx((0.5, 1 + solution.energy), abs=2e-5)
    assert solution.q_at_error < 1e-3


@pytest.mark.slow
def test_below_the_gardner_point_a_jump_leads_to_the_continuous_part():
    solution = rk.solve(rk.models.p_spin(3), T=0.15, h=0)
    outer, middle, inner = solution.peaks()
    assert (outer, solution.density(middle / 2)) == (0, 0)
    assert 0.8 < middle < inner
    q = solution.q_at((np.arange(10**6) + 0.5) / 10**6)
    assert -(1 - (q**3).mean()) / (2 * 0.15) == pytest.approx(solution.energy, abs=2e-5)


@pytest.mark.slow
def test_real_spins_that_are_held_on_the_sphere():
    w, (x, q) = rk.Vector("w"), exact(0.5)
    norm = w @ w / rk.N
    real = -rk.RandomTensor("J", 2)(w) - rk.RandomTensor("K", 4)(w) / 4 + rk.N * (norm - 1) ** 4
    solution = rk.solve(rk.Hamiltonian(real), T=0.5, fix={norm: 1})
    np.testing.assert_allclose(solution.q_at(x), q, atol=1e-3)
    np.testing.assert_allclose(list(solution.peaks().items()), [(q[-1], 1 - x[-1])], atol=1e-3)


@pytest.mark.slow
def test_the_sum_rule_of_two_unequal_species(tmp_path):
    """The couplings have the covariance N q q′/2, so the energy is −(1 − ∫q q′ dx)/2T."""
    s, half = rk.Spins("s"), rk.Spins("half", size=rk.N / 2)
    solution = rk.solve(rk.Hamiltonian(-(s @ rk.RandomMatrix("W", 0, size=(rk.N, rk.N / 2)) @ half)), T=0.5)
    x = (np.arange(20000) + 0.5) / 20000
    q = solution.q_at(x)
    assert (q[:, 0, 0] * q[:, 1, 1]).mean() == pytest.approx(1 + solution.energy, abs=2e-5)
    assert np.abs(np.diff(q, axis=0)).max() < 1e-3
    rk.save(solution, tmp_path / "machine.nc")
    np.testing.assert_array_equal(rk.load(tmp_path / "machine.nc").q_at(x), q)
    for k, line in enumerate(solution.plot().lines):
        np.testing.assert_allclose(np.interp(x, *line.get_data()), q[:, k, k], atol=1e-12)
    plt.close("all")
    rough = replace(solution, smoothing=lambda: solution.smoothing()._replace(error=2e-3))
    with pytest.raises(rk.NoSolution, match="converges too slowly"):
        rough.q_at(0.3)


def test_the_curve_is_kept_in_files_and_in_any_unit(tmp_path):
    x, q = exact(0.8)
    solution = rk.solve(rk.Hamiltonian(MIXED / 10**21), T=0.8e-21, a=0.25, h=0)
    rk.save(solution, tmp_path / "glass.nc")
    for copy in (solution, rk.load(tmp_path / "glass.nc"), pickle.loads(pickle.dumps(solution))):
        np.testing.assert_allclose(copy.q_at(x), q, atol=1e-3)


def test_the_plots_show_the_curve_and_a_total_probability_of_one():
    x, q = exact(0.8)
    solution = rk.solve(rk.Hamiltonian(MIXED), T=0.8, a=0.25, h=0)
    np.testing.assert_allclose(np.interp(x, *solution.plot().lines[0].get_data()), q, atol=1e-3)
    ax = solution.plot_distribution()
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) + ax.lines[0].get_ydata().sum() == pytest.approx(1, abs=1e-3)
    plt.close("all")

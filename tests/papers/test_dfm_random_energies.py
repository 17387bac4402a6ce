"""Dotsenko, Franz and Mézard, after eq. 37: 2^N independent energies of variance N/2, as a tensor of high order."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import gammaln, log_ndtr, logsumexp

import replicatk as rk

REM, GROUND = rk.models.p_spin(60), -np.sqrt(np.log(2))


def without_replicas(T, n, size=4000):
    """f at finite N, for 0 ≠ n < 1 or n = 2. ⟨Zⁿ⟩ is an integral of G(y) = ⟨exp(−Z e^(−y))⟩ = exp(−2^N ε(y))."""
    variance, levels = size / (2 * T**2), size * np.log(2)
    if n == 2:
        return -T * np.logaddexp(levels + 2 * variance, 2 * levels + variance) / (2 * size)
    top = 1.5 * (variance + levels)
    x, coarse, y = np.arange(-top, 10 * variance**0.5, 0.5), np.linspace(0, top, 60), np.arange(0, top, 0.2)
    # ε is the mean of 1 − exp(−eˣ) over one level, with x = −E/T − y.
    shares = np.where(x < -30, x, np.log(-np.expm1(-np.exp(np.clip(x, -30, 30)))))
    epsilon = logsumexp(shares - (x + coarse[:, None]) ** 2 / (2 * variance), axis=1, b=0.5)
    count = levels + CubicSpline(coarse, epsilon)(y) - np.log(2 * np.pi * variance) / 2
    if n < 0:
        moment = logsumexp(n * y - np.exp(np.minimum(count, 30)), b=0.2) - gammaln(-n)
    else:
        rest = np.where(count < -30, count, np.log(-np.expm1(-np.exp(np.clip(count, -30, 30)))))
        moment = logsumexp(n * y + rest, b=0.2 * n) - gammaln(1 - n)
    return -T * moment / (n * size)


@pytest.mark.parametrize(("T", "n"), [(0.4, -3), (0.4, -0.5), (0.4, 0.5), (0.4, 0.9), (0.4, 2), (0.8, -1), (0.8, 2)])
def test_a_tensor_of_high_order_has_the_moments_of_independent_levels(T, n):
    """They differ by about ln N/N."""
    assert rk.solve(REM, T=T, n=n, h=0).f == pytest.approx(without_replicas(T, n), abs=1.5e-3)


@pytest.mark.slow
def test_the_limit_is_reached_as_two_to_the_minus_order():
    gaps = np.array([rk.solve(rk.models.p_spin(order), T=0.4, n=-1, h=0).f - GROUND for order in (12, 20, 28)])
    assert (gaps > 0).all()
    np.testing.assert_allclose(np.log2(gaps[:-1] / gaps[1:]), 8, atol=0.5)


@pytest.mark.parametrize("n", [-10, -0.1, 0])
def test_a_negative_n_cannot_raise_f(n):
    solution = rk.solve(REM, T=0.4, n=n, h=0)
    assert (solution.f, solution.entropy) == pytest.approx((GROUND, 0), abs=1e-11)
    x = -2 * 0.4 * GROUND
    assert solution.weights == pytest.approx([(x - n) / (1 - n), (1 - x) / (1 - n)])  # 38


@pytest.mark.slow
def test_a_positive_n_lowers_f_only_beyond_t_over_t_c():
    threshold = rk.transition(REM, "static", vary="n", between=(0.1, 0.95), T=0.4, h=0).parameters["n"]
    assert threshold == pytest.approx(0.4 * 2 * np.sqrt(np.log(2)), abs=1e-10)
    assert rk.solve(REM, T=0.4, n=0.6, h=0).f == pytest.approx(GROUND, abs=1e-11)
    assert without_replicas(0.4, 0.9) + 0.03 < GROUND < without_replicas(0.4, 0.6)


@pytest.mark.parametrize(("order", "n"), [(40, 0), (18, -1), (56, -1)])
def test_the_lowest_level(order, n):
    assert rk.solve(rk.models.p_spin(order), T=0, n=n, h=0).f == pytest.approx(GROUND, abs=2.0**-order + 1e-13)


def test_samples_with_a_higher_ground_state_are_rarer_than_any_exponential():
    def rate(size, lowest):
        """−ln P/N for all levels to lie above N × lowest."""
        return -(2.0**size) * log_ndtr(-lowest * np.sqrt(2 * size)) / size

    ground, delta = rk.solve(REM, T=0, h=0).f, 0.05
    assert 1 < rate(200, ground + delta) < 1e-6 * rate(400, ground + delta)
    assert rate(400, ground - 400 * delta) <= rate(400, ground - delta) < 1e-12  # as printed, nearly every sample

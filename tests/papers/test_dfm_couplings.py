"""Dotsenko, Franz and Mézard, eqs. 1-18 and 35: the tilted couplings, against brute force without replicas."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import gammaln, softmax
from scipy.stats import differential_entropy

import replicatk as rk
from tests.replica_reference import SK_FINITE_SIZE
from tests.statics import sk

SK, T, h = sk.hamiltonian, 1.5, 0.5
SPINS = np.array(list(itertools.product((-1, 1), repeat=3)))
BONDS = SPINS * np.roll(SPINS, 1, axis=1)


def thermal(J):
    """Z and ⟨s_i s_j⟩ of three spins, for each row of three couplings."""
    weights = np.exp((J @ BONDS.T + h * SPINS.sum(axis=1)) / T)
    return weights.sum(axis=1), weights @ BONDS / weights.sum(axis=1, keepdims=True)


class Triangle(NamedTuple):
    """Three spins, with their couplings on the nodes of a quadrature."""

    J: np.ndarray
    prior: np.ndarray
    Z: np.ndarray
    correlations: np.ndarray

    def total_free_energy(self, n):
        """Eq. 4, and its limit."""
        return -T / n * np.log(self.prior @ self.Z**n) if n else -T * self.prior @ np.log(self.Z)

    def mean(self, values, n):
        return np.average(values, axis=0, weights=self.prior * self.Z**n)


@functools.cache
def triangle():
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    places = np.indices((24,) * 3).reshape(3, -1).T
    J = nodes[places] / np.sqrt(3)
    return Triangle(J, (weights / weights.sum())[places].prod(axis=1), *thermal(J))


@pytest.mark.slow
@pytest.mark.parametrize("n", [-2, 0, 1])
def test_the_total_free_energy_of_eq_4_is_the_size_times_f(n):
    result = rk.enumerate_states(SK, N=3, T=T, h=h, n=n, samples=20_000, rng=0)
    assert abs(result["f"] - triangle().total_free_energy(n) / 3) < 3 * result["f_error"] < 0.004


def test_one_replica_is_the_annealed_average():
    assert rk.solve(SK, T=0.5, h=h, n=1).f == pytest.approx(-0.5 * np.log(2 * np.cosh(h / 0.5)) - 0.5, abs=1e-10)


def test_the_total_free_energy_is_not_proportional_to_n():
    """So the left side of eq. 11 has the power n once, and eq. 4 gives F₀ where −T ln⟨⟨Zⁿ⟩⟩ is n F₀."""
    f, exact = rk.solve(sk, T=T, h=h, n=-2).f, triangle()
    assert exact.total_free_energy(-2) / 3 == pytest.approx(f, rel=0.07)  # the effect of N = 3
    assert exact.total_free_energy(-2) == pytest.approx(exact.total_free_energy(0), rel=0.02)
    twice = T / 2 * np.log(exact.prior @ (exact.Z**-2) ** -2) / 3
    assert twice * f < 0


@pytest.mark.slow
def test_eq_6_needs_its_time_rescaled_at_negative_n():
    n, dt, rng = -4, 0.01, np.random.default_rng(0)
    rescaled = printed = rng.normal(size=(10_000, 3)) / np.sqrt(3)
    for _ in range(200):
        rescaled = rescaled + dt * (-3 * rescaled + n * thermal(rescaled)[1] / T)
        rescaled += rng.normal(0, np.sqrt(2 * dt), rescaled.shape)
        printed = printed + dt * (-3 * T / n * printed + thermal(printed)[1])  # the variance 2T/n of its noise is < 0
    exact, result = triangle(), rk.monte_carlo(SK, N=3, T=T, h=h, n=n, rng=0)
    loop = exact.mean(6 * exact.J.prod(axis=1), n)
    assert abs(result["loop3"] - loop) < 3 * result["loop3_error"] < -loop / 2
    moments = [exact.mean(exact.J[:, 0] ** k, n) for k in (1, 2)]
    assert [np.mean(rescaled**k) for k in (1, 2)] == pytest.approx(moments, abs=0.007)
    assert np.mean(printed**2) > 100 * moments[1]


def test_the_entropy_of_the_couplings():
    size = 400
    couplings = rk.draw_disorder(SK, N=size, rng=0)["J"][np.triu_indices(size, 1)]
    assert (couplings.mean(), size * couplings.var()) == pytest.approx((0, 1), abs=0.015)  # 8
    logarithm = np.log(np.sqrt(size / (2 * np.pi)))
    assert differential_entropy(couplings) == pytest.approx(1 / 2 - logarithm, abs=0.01)  # 10, for one coupling
    assert differential_entropy(couplings) < 0 < logarithm / 2


def test_eq_16_is_exact_at_finite_size():
    states = list(itertools.product(SPINS, repeat=2))
    bonds = np.array([(first * np.roll(first, 1) + second * np.roll(second, 1)) for first, second in states])
    weights = softmax((bonds**2).sum(axis=1) / (6 * T**2) + h / T * np.sum(states, axis=(1, 2)))  # eq. 9, integrated
    assert weights @ np.prod(bonds / (3 * T), axis=1) == pytest.approx(triangle().mean(triangle().J.prod(axis=1), 2))


def trace_of_the_square(size, n, q2):
    """Eq. 18 at any N, where q2 is the mean square overlap of two replicas."""
    return size - 1 + (n + n * (n - 1) * q2) / T**2 - n**2 / (size * T**2)


def test_eq_18_counts_one_site_too_many():
    exact = triangle()
    q2 = (3 + 2 * (exact.correlations**2).sum(axis=1)) / 9
    for n in (-1.5, 0, 2):
        truth = exact.mean(2 * (exact.J**2).sum(axis=1), n)
        assert truth == pytest.approx(trace_of_the_square(3, n, exact.mean(q2, n)))

    # Two replicas at large N: they agree on `same` sites, where each feels the field.
    size = 100_000
    same = np.arange(size + 1)
    q = 2 * same / size - 1
    count = -gammaln(same + 1) - gammaln(size - same + 1)
    weights = softmax(count + same * np.log(np.cosh(2 * h / T)) + size * q**2 / (2 * T**2))
    excess = rk.solve(sk, T=T, h=h, n=2).loop(2)
    assert trace_of_the_square(size, 2, weights @ q**2) - (size + excess) == pytest.approx(-1, abs=1e-4)


def test_eq_35_lacks_the_largest_eigenvalue():
    for small, large in zip(SK_FINITE_SIZE[::2], SK_FINITE_SIZE[1::2], strict=True):
        temperature, field, n = small[:3]
        solution, exact = rk.solve(sk, T=temperature, h=field, n=n), 2 * large[5] - small[5]
        q = solution.q
        corrected = ((1 + (n - 1) * q) ** 3 + (n - 1) * (1 - q) ** 3) / temperature**3
        assert solution.loop(3) == pytest.approx(corrected) == pytest.approx(exact, rel=1e-5)
        for printed in (n * (1 - q) ** 3, n * (1 - q) ** 3 / temperature**3):
            assert printed != pytest.approx(exact, rel=0.3)


@pytest.mark.parametrize("n", [-1, -0.1, 0.5, 2])
def test_without_a_field_the_loops_have_the_sign_of_n(n):
    assert [np.sign(rk.solve(sk, T=1.2, h=0, n=n).loop(k)) for k in (3, 4, 5)] == [np.sign(n)] * 3
    assert np.sign(triangle().mean(triangle().J.prod(axis=1), n)) == np.sign(n)


@pytest.mark.slow
def test_a_field_gives_the_couplings_a_mean_and_even_loops_a_positive_sign():
    point, size = {"T": 1.0, "h": 5, "n": -2}, 48
    theory, result = rk.solve(SK, **point), rk.monte_carlo(SK, N=size, rng=0, **point)
    assert theory.kind == "replica symmetric"
    means = result["J"].values.sum(axis=(1, 2)) / (size - 1)  # N times the mean coupling, for each sample
    assert abs(means.mean() + 2 * theory.magnetization**2) < 3 * means.std() / np.sqrt(len(means)) < 0.2
    different = (1 - 1 / size) * (1 - 2 / size) * (1 - 3 / size)
    assert float(result["loop4"]) == pytest.approx(different * theory.loop(4), rel=0.1)
    assert result["loop4"] > 10 * result["loop4_error"]

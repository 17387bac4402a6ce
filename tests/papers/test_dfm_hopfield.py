"""Dotsenko, Franz and Mézard, section 4: the Hopfield model at n < 0."""

import itertools
import warnings

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import erf, logsumexp, softmax
from scipy.stats import binom, norm

import replicatk as rk
from tests.statics import RETRIEVAL, hopfield

H, alpha = hopfield.hamiltonian, hopfield.parameters[2]
Z = np.linspace(-60, 60, 240_001)


def log_average(power, m, r, load, T):
    """ln⟨⟨(2cosh β(m + √(αr) z))^power⟩⟩, and the z that has the most weight."""
    field = (m + np.sqrt(load * r) * Z) / T
    exponent = power * np.logaddexp(field, -field) - Z**2 / 2
    return logsumexp(exponent) - logsumexp(-(Z**2) / 2), Z[exponent.argmax()]


@pytest.mark.slow
def test_eq_41_needs_the_size_and_includes_the_self_coupling():
    T, replicas, size, spins = 0.7, 2, 6, np.array(list(itertools.product((-1, 1), repeat=6)))
    patterns = rk.draw_disorder(H, N=size, alpha=0.5, rng=0)["xi"]
    couplings = patterns.T @ patterns / size * (1 - np.eye(size))  # 39, 40
    exact = logsumexp(((spins @ couplings) * spins).sum(axis=1) / (2 * T))
    assert rk.enumerate_states(H, T=T, alpha=0.5, disorder={"xi": patterns})["log_z"].item() == pytest.approx(exact)
    squares = ((spins @ patterns.T / size) ** 2).sum(axis=1)
    corrected, printed = (logsumexp(factor * squares / (2 * T)) - 3 / (2 * T) for factor in (size, replicas))
    assert corrected == pytest.approx(exact) and printed < exact - 1


def test_the_papers_free_energy_lies_lower_by_half_of_alpha():
    """At n = 1 the average over the patterns of eq. 39 is a binomial sum."""
    T, load, size = 2.0, 0.3, 20_000
    agreeing = np.arange(size + 1)
    one = logsumexp(binom.logpmf(agreeing, size, 0.5) + ((2 * agreeing - size) ** 2 / size - 1) / (2 * T))
    exact, printed = -T * (np.log(2) + load * one), load * T / 2 * np.log(1 - 1 / T) - T * np.log(2)
    assert rk.solve(H, T=T, alpha=load, n=1).f == pytest.approx(exact, abs=1e-5)
    assert exact - printed == pytest.approx(load / 2, abs=1e-5)


def test_eq_48_needs_the_logarithm_outside_the_average():
    T, n, load = 0.5, -1, 0.05
    z, weights = np.polynomial.hermite_e.hermegauss(100)
    weights = weights / weights.sum()

    def F(m, q, r, is_printed):
        cosh, C = 2 * np.cosh((m + np.sqrt(load * r) * z) / T), (1 - q) / T
        last = weights @ np.log(cosh) if is_printed else np.log(weights @ cosh**n)
        logarithms = np.log(1 - C) + np.log(1 - n * q / T / (1 - C)) / n
        return m**2 / 2 + load * r * (1 - q + n * q) / (2 * T) + load * T * logarithms / 2 - T * last / n

    solution = rk.solve(hopfield, T=T, n=n, alpha=load, near=RETRIEVAL)
    m, q, r = point = np.array([solution.m[0], solution.q, solution.r])
    field, C = (m + np.sqrt(load * r) * z) / T, (1 - q) / T
    tilted = softmax(np.log(weights) + n * np.log(np.cosh(field)))
    assert (tilted @ np.tanh(field), tilted @ np.cosh(field) ** -2 / T) == pytest.approx((m, C))  # 50, 51
    assert r == pytest.approx(q / ((1 - C) * (1 - C - n * q / T)))  # 52
    corrected, printed = (
        max(abs(F(*point + step, kind) - F(*point - step, kind)) / 2e-5 for step in 1e-5 * np.eye(3))
        for kind in (False, True)
    )
    assert corrected < 1e-8 and printed > 1
    assert F(*point, False) + load / 2 == pytest.approx(solution.f, abs=1e-12)


@pytest.mark.parametrize("load", [0.4, 1.5])
def test_the_two_cases_of_the_gaussian_average(load):
    """Eqs. 53-56 at m = 1 and r′ = 1/|n|, where the derived margin tells the cases apart."""
    T, size = 0.002, 2
    logarithm, peak = log_average(-size, 1, T / size, load, T)
    saddle, kink = -size * np.sqrt(load / (size * T)), -np.sqrt(size / (load * T))
    if load < 1:
        cold = rk.solve(hopfield, T=0, n=-size, alpha=load, near=RETRIEVAL)
        assert (cold["margin"], cold.beta_r) == pytest.approx((2 * (1 - load), 1 / size))
        assert (peak, -T * logarithm) == pytest.approx((saddle, size * (1 - load / 2)), rel=1e-4)
        assert abs(kink) > abs(peak)  # the reverse of what stands before eq. 60
        field = (1 + np.sqrt(load * T / size) * Z) / T
        tilted = softmax(-size * np.abs(field) - Z**2 / 2)
        assert (tilted @ np.sign(Z - kink), tilted @ np.sign(Z + kink)) == pytest.approx((cold.m[0], -1))  # 60
    else:
        assert (peak, -T * logarithm) == pytest.approx((kink, size / (2 * load)), rel=0.02)
        with pytest.raises(rk.NoSolution):
            rk.solve(hopfield, T=0, n=-size, alpha=load, near=RETRIEVAL)


@pytest.mark.parametrize(("load", "n"), [(0.2, -1), (0.5, -1), (0.45, -2), (0.55, -2), (0.1, -0.1)])
def test_the_exponents_of_eqs_57_and_58(load, n):
    size = -n
    r = 1 / size  # 59
    paper = (1 - size * load * r) ** 2 / (2 * load * r) if (size + 2) * load * r > 1 else 2 - 2 * (size + 1) * load * r
    found = hopfield.zero_temperature(n=-1).activation({"m[0]": 1}).subs({alpha: load, rk.n: n})
    assert float(found) == pytest.approx(paper)


@pytest.mark.parametrize(("load", "T", "power"), [(0.15, 0.025, 1), (0.6, 0.004, 0.5)])
def test_c_falls_with_those_exponents_but_in_eq_57_as_the_root_of_beta(load, T, power):
    activation = float(hopfield.zero_temperature(n=-1).activation({"m[0]": 1}, n=-1, alpha=load))
    prefactors = []
    for cold in (T, T / 2):
        solution = rk.solve(hopfield, T=cold, n=-1, alpha=load, near=RETRIEVAL)
        above, below = (log_average(k, solution.m[0], solution.r, load, cold)[0] for k in (-3, -1))
        prefactors.append(np.log(4 / cold) + above - below + activation / cold)  # 51, far below the rounding of q
    assert (prefactors[1] - prefactors[0]) / np.log(2) == pytest.approx(power, abs=0.05)


@pytest.mark.parametrize(("T", "n"), [(0.02, -1), (0.01, -0.5)])
def test_the_correction_to_r_is_linear_in_t(T, n):
    solution = rk.solve(hopfield, T=T, n=n, alpha=0.2, near=RETRIEVAL)
    assert (solution.m[0], solution.q) == pytest.approx((1, 1), abs=1e-14)
    assert solution.r / T == pytest.approx(1 / (T - n), abs=1e-10)  # eq. 52 at C = 0 and q = 1
    assert abs(solution.r / T + 1 / n) > T / 2


def capacity(T, n, between=(0.05, 1)):
    return rk.transition(hopfield, "spinodal", vary=alpha, between=between, near=RETRIEVAL, T=T, n=n).parameters[
        "alpha"
    ]


@pytest.mark.slow
def test_the_quenched_capacity_is_0_138():
    def load(y):
        """The equations of Amit, Gutfreund and Sompolinsky at T = 0, in y = m/√(2αr)."""
        return (erf(y) / y - 2 * np.exp(-(y**2)) / np.sqrt(np.pi)) ** 2 / 2

    largest = -minimize_scalar(lambda y: -load(y), (1, 2), tol=1e-12).fun
    assert capacity(0, 0, (0.1, 0.2)) == pytest.approx(largest, abs=1e-9)
    with pytest.raises(rk.NoSolution):
        rk.solve(hopfield, T=0, alpha=0.14, near=RETRIEVAL)


@pytest.mark.slow
@pytest.mark.parametrize("n", [-1, -3])
def test_the_capacity_approaches_one_as_the_root_of_t_ln_t(n):
    """Close to α = 1, eq. 51 gives C = 2β φ(u)/((|n| + 1) √(β/|n|)), where u √(T/|n|) = 1 − α − C.

    The solution ends where 1 − α is least: at u φ(u) = (|n| + 1) T/2|n|, with 1 − α = (u + 1/u) √(T/|n|).
    """
    for T in (1e-4, 1e-6):
        u = brentq(lambda x, T=T: x * norm.pdf(x) - (1 - n) * T / (-2 * n), 1, 10)
        gap = 1 - capacity(T, n, (0.5, 1))
        assert gap == pytest.approx((u + 1 / u) * np.sqrt(T / -n), rel=gap)
        assert 1 < gap / np.sqrt(2 * T * np.log(1 / T) / -n) < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("T", [1e-7, 5e-8, 1e-9])
def test_a_capacity_close_to_the_rounding_is_right_or_refused(T):
    u = brentq(lambda x: x * norm.pdf(x) - T, 1, 10)
    try:
        gap = 1 - capacity(T, -1, (0.9, 1))
    except rk.NoSolution as refusal:
        assert "rounding decides" in str(refusal) or "could not be located" in str(refusal)
    else:
        assert T > 1e-8 and gap == pytest.approx((u + 1 / u) * np.sqrt(T), rel=gap)


@pytest.mark.slow
def test_the_limits_of_t_and_n_do_not_commute():
    assert capacity(0, -1e-5, (0.5, 2)) == pytest.approx(1)
    assert capacity(0.01, -1e-5) == pytest.approx(capacity(0.01, 0), abs=1e-3) == pytest.approx(0.138, abs=1e-3)


@pytest.mark.parametrize("n", [-1, -3])
def test_the_symmetric_spin_glass_does_not_exist_at_low_temperature(n):
    """At m = 0, C tends to β|n|/(|n| + 1), and eq. 48 has the logarithm of 1 − C."""
    T = 0.001
    above, below = (log_average(power, 0, -T / n, 1.5, T)[0] for power in (n - 2, n))
    assert 4 * np.exp(above - below) == pytest.approx(-n / (1 - n), rel=0.01)  # 61
    with pytest.raises(rk.NoSolution):
        rk.solve(hopfield, T=0.05, n=n, alpha=1.5)


@pytest.mark.slow
def test_the_spin_glass_of_eq_63_is_unstable():
    point = {"T": 0, "alpha": 1.5}
    paper = rk.solve(rk.replicate(H).ansatz(steps=1, breaks=[0]), n=-1, **point)
    assert paper.f == pytest.approx(-1 / np.pi - np.sqrt(2 * 1.5 / np.pi))
    assert not paper.stable and paper.entropy < 0
    tilted, quenched = (rk.solve(H, n=n, tol=1e-5, **point) for n in (-1, 0))
    assert tilted.kind == "continuous"
    assert tilted.f == pytest.approx(quenched.f, abs=3e-5) == pytest.approx(-1.25282, abs=3e-5)


@pytest.mark.slow
def test_the_patterns_become_orthogonal_to_the_retrieved_one_only():
    size, point = 200, {"T": 0.05, "alpha": 0.3}
    s, xi = rk.Spins("s"), rk.Patterns("xi", alpha * rk.N, values=(-1, 1))
    result = rk.monte_carlo(H, N=size, n=-1, initial={s: xi[0]}, samples=8, rng=0, **point)
    assert result["m"][0] > 0.99
    patterns = result["xi"].values
    squares = (patterns @ patterns.mT) ** 2 / size  # 1 for independent patterns
    first, second = np.triu_indices(patterns.shape[1], 1)
    theory = rk.solve(hopfield, n=-1, near=RETRIEVAL, **point)
    assert squares[:, 0, 1:].mean() == pytest.approx(theory.r, rel=0.25)
    assert squares[:, first, second][:, first > 0].mean() == pytest.approx(1, abs=0.05)
    with warnings.catch_warnings(action="ignore", category=rk.SamplingWarning):
        recalled = [
            rk.monte_carlo(H, initial={s: xi[k]}, disorder={xi: patterns[0]}, samples=1, sweeps=128, rng=k, **point)
            for k in range(1, 9)
        ]
    assert np.mean([result["m"][k] for k, result in enumerate(recalled, 1)]) < 0.6

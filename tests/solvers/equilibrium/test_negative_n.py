"""At n < 0 the tilt chooses first, and the spins answer with their lowest basin."""

import numpy as np
import pytest
import sympy as sp
from scipy.special import gammaln, logsumexp, softmax

import replicatk as rk
from replicatk import N
from tests.random_couplings import bounds_at_negative_n, draw_coupled, hamiltonian, symmetric_f
from tests.random_statics import HAMILTONIANS, NAMES, Drawn, large_deviations
from tests.statics import symmetric

ISING, THREE = (-1, 1), (-1, 0, 1)
s, eta, J = rk.Spins("s"), rk.RandomVector("eta", values=ISING), rk.RandomMatrix("J", "symmetric")


def model(spins, **parameters):
    return Drawn(spins, dict.fromkeys(NAMES, 0.0) | parameters)


CUBIC = model(ISING, c3=-1, a=1.1, T=0.5, n=-1)
CRYSTAL = model(THREE, c2=-0.5, D=0.45, b=0.1, T=0.1, n=-1)
FERROMAGNET = model(ISING, c2=-0.5, a=0.4, h=0.05, T=0.3, n=-1)


def solved(drawn, **more):
    if "g" in more:
        return rk.solve(hamiltonian(drawn.spins), g3=0, **drawn.parameters | more)
    return rk.solve(HAMILTONIANS[drawn.spins], **drawn.parameters | more)


def test_the_highest_root_that_is_lowest_under_its_own_tilt():
    for solution in (solved(CUBIC), rk.solve(symmetric(HAMILTONIANS[ISING]), **CUBIC.parameters)):
        assert solution.f == pytest.approx(large_deviations(CUBIC), abs=1e-9)
        assert (solution.f, solution.magnetization) == pytest.approx((-1.026647, -0.5028), abs=5e-5)


def test_two_basins_that_tie():
    solution = solved(CRYSTAL)
    assert (solution.kind, solution.f) == ("mixture", pytest.approx(large_deviations(CRYSTAL), abs=1e-9))
    assert sorted(solution.basin_magnetization) == pytest.approx([0, 0.99], abs=0.01)
    assert solution.weights @ solution.basin_magnetization == pytest.approx(solution.magnetization)


def test_a_mixture_against_exact_sums():
    """Over the number of sites with η = +1, and the number of up spins among those and among the rest."""
    x = FERROMAGNET.parameters | {"T": 0.5, "a": 0.25}  # any colder, and the weights oscillate with N

    def log_binomial(n, k):
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    def exact(size):
        logs, means = [], []
        for k in range(size + 1):
            up, other = np.meshgrid(np.arange(k + 1), np.arange(size - k + 1))
            plus, minus = (2 * up - k) / size, (2 * other - size + k) / size
            energy = x["c2"] * (plus + minus) ** 2 - x["h"] * (plus + minus) - x["a"] * (plus - minus)
            terms = log_binomial(k, up) + log_binomial(size - k, other) - size * energy / x["T"]
            logs.append(log_binomial(size, k) + x["n"] * logsumexp(terms))
            p = softmax(terms)
            q = (k and size / k * (p * plus).sum() ** 2) + (size - k and size / (size - k) * (p * minus).sum() ** 2)
            means.append([(p * energy).sum(), (p * (plus + minus)).sum(), q])
        return softmax(logs) @ means

    solution = solved(FERROMAGNET, **x)
    assert solution.kind == "mixture"
    assert [solution.energy, solution.magnetization, solution.q] == pytest.approx(2 * exact(240) - exact(120), abs=4e-3)


def test_a_mixture_is_saved_and_refuses_what_it_lacks(tmp_path):
    solution = solved(FERROMAGNET)
    rk.save(solution, tmp_path / "mixture.nc")
    loaded = rk.load(tmp_path / "mixture.nc")
    assert (loaded.kind, loaded.f, list(loaded.weights)) == ("mixture", solution.f, list(solution.weights))
    with pytest.raises(rk.UnsupportedModel, match="mixture"):
        solution.distribution()


def test_gaussian_fields_that_both_directions_feel_alike():
    """No law of the fields is bad for both M and −M, unless it narrows them. That is all that the tilt can do."""
    H = rk.Hamiltonian(-(s.sum() ** 2) / (2 * N) - 0.3 * rk.RandomVector("eta") @ s)
    solution, z = rk.solve(H, T=0.4, n=-1), np.linspace(-10, 10, 2001)
    x = solution.basin_magnetization[0]
    psi = sum(np.logaddexp(field, -field) for field in ((x + 0.3 * z) / 0.4, (0.3 * z - x) / 0.4)) / 2
    law = softmax(-(z**2) / 2 - psi)
    assert list(solution.weights) == pytest.approx([0.5, 0.5])
    assert x == pytest.approx(law @ np.tanh((x + 0.3 * z) / 0.4), abs=1e-10)
    assert solution.f == pytest.approx(x**2 / 2 + 0.4 * np.log(softmax(-(z**2) / 2) @ np.exp(-psi)), abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("drawn", [CUBIC, CRYSTAL, FERROMAGNET])
def test_weak_couplings_change_little(drawn):
    weak, without = solved(drawn, g=0.01), solved(drawn)
    assert (weak.kind, weak.f) == (without.kind, pytest.approx(without.f, abs=1e-3))


@pytest.mark.slow
def test_a_mixture_with_couplings_against_enumeration():
    """The shift of f with n, in which most of the finite size cancels. A single basin would give far more."""
    H, point = (
        hamiltonian(ISING),
        FERROMAGNET.parameters | {"c2": -0.75, "g": 0.5, "g3": 0, "h": 0, "T": 0.6, "n": -0.5},
    )
    mixture, single = rk.solve(H, **point), rk.solve(symmetric(H), near={"magnetization": 1}, **point)
    quenched = rk.solve(H, **point | {"n": 0})
    tilted, plain = (rk.enumerate_states(H, N=14, samples=3000, rng=1, **point | {"n": n})["f"] for n in (-0.5, 0))
    shift = float(tilted - plain)
    assert mixture.kind == "mixture"
    assert abs(mixture.f - quenched.f - shift) < abs(single.f - quenched.f - shift) / 3


@pytest.mark.slow
def test_the_energy_of_a_mixture_with_couplings_is_the_slope_of_its_free_energy():
    below, middle, above = (solved(FERROMAGNET, g=0.25, T=T) for T in (0.399, 0.4, 0.401))
    assert middle.kind == "mixture"
    assert middle.entropy == pytest.approx((below.f - above.f) / 0.002, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [8, 23, 35, 36, 38, 56])
def test_a_sample_of_the_campaign_with_couplings(seed):
    """In 36 and 38 a single basin holds under its own tilt, but a mixture is higher. In 35 the tilt is strong."""
    drawn, f = draw_coupled(seed), []
    for n in (-2, -0.5, 0, 1, 2):
        f.append(rk.solve(hamiltonian(drawn.spins), **drawn.parameters | {"n": n}).f)
        lower, upper = bounds_at_negative_n(drawn, n) if n < 0 else [symmetric_f(drawn, n)] * 2
        assert lower - 1e-7 < f[-1] < upper + 1e-7
    assert (np.diff(f) < 1e-9).all()


@pytest.mark.parametrize("steps", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_an_ansatz_marks_its_root_where_the_equilibrium_is_a_mixture(steps, tmp_path):
    ansatz = rk.replicate(HAMILTONIANS[ISING]).ansatz(steps)
    single = rk.solve(ansatz, **FERROMAGNET.parameters)
    assert single.f > large_deviations(FERROMAGNET) + 0.01
    assert (single.stable, single.instabilities) == (False, ["undercut"])
    rk.save(single, tmp_path / "single.nc")
    assert not rk.load(tmp_path / "single.nc").stable
    assert rk.solve(ansatz, near={"magnetization": 1}, **FERROMAGNET.parameters).stable
    assert rk.solve(ansatz, **CUBIC.parameters).f == pytest.approx(large_deviations(CUBIC), abs=1e-9)


def test_one_of_many_patterns_is_no_equilibrium():
    with pytest.raises(rk.NoSolution, match="retrieves a pattern"):
        rk.solve(rk.models.hopfield(), T=0.4, alpha=0.01, n=-1)
    assert not rk.solve(symmetric(rk.models.hopfield()), T=0.4, alpha=0.01, n=-1).stable


def test_a_mixture_at_zero_temperature_is_refused():
    """The spins can follow the fields or their own mean, and no sample is bad for both."""
    with pytest.raises(rk.NoSolution, match="small T"):
        rk.solve(rk.Hamiltonian(-(s.sum() ** 2) / (2 * N) - sp.Rational(7, 10) * eta @ s - s.sum() / 10), T=0, n=-1)

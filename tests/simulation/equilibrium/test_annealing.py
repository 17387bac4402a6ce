"""Disorder that evolves."""

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.verify.strategies.random_hamiltonians import RandomHamiltonian
from tests.finite_models import EXACT_SK, deviations

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")

sk, hopfield = rk.models.sherrington_kirkpatrick(), rk.models.hopfield()
s, xi = rk.Spins("s"), rk.Patterns("xi", sp.Symbol("alpha", nonnegative=True) * rk.N, values=(-1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("row", EXACT_SK, ids=lambda row: str(row[:4]))
def test_exact_moments_at_integer_n(row):
    size, temperature, h, n, _, q2, loop3 = row
    result = rk.monte_carlo(sk, N=size, T=temperature, h=h, n=n, rng=0)
    assert max(deviations(result, {"q2": q2} | ({"loop3": loop3} if loop3 else {})).values()) < 3.5
    assert result["q2_error"] < 0.015 and result["loop3_error"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drawn", "size", "n"),
    [
        (RandomHamiltonian((-1, 1), ("matrix", "fields")), 4, -1),
        (RandomHamiltonian((-1, 1), ("Hebb",)), 6, -2),
        (RandomHamiltonian((-1, 0, 1), ("matrix", "tensor 1", "tensor 3", "tensor 4")), 5, -1.5),
        (RandomHamiltonian((0, 1), ("site term", "sequence", "hinge")), 6, -1),
        (RandomHamiltonian((-1, 1), ("wall", "hinge", "fields")), 4, 0.6),
        (RandomHamiltonian((-1, 1), ("wall",)), 6, 3),
    ],
    ids=str,
)
def test_the_two_methods_agree(drawn, size, n):
    point = {"N": size, "T": 0.9, "n": n, "rng": 0, **drawn.parameters}
    result = rk.monte_carlo(drawn.hamiltonian, duration=150, **point)
    exact = rk.enumerate_states(drawn.hamiltonian, samples=60_000, **point)
    assert max(deviations(result, exact).values()) < 4
    assert result["q2_error"] < 0.01
    with np.errstate(all="ignore"):  # the test can tell the tilt from none
        untilted = rk.enumerate_states(drawn.hamiltonian, samples=60_000, **point | {"n": 1e-9})
    assert max(deviations(result, untilted).values()) > 6


@pytest.mark.slow
def test_frozen_disorder_stays_and_the_rest_is_returned():
    frozen, tilted = rk.RandomVector("a", frozen=True), rk.RandomVector("b")
    J, K = rk.RandomMatrix("J", "symmetric"), rk.RandomTensor("K", 3)
    hamiltonian = rk.Hamiltonian(-(frozen + tilted) @ s - s @ J @ s / 4 - K(s) / 2)
    disorder = rk.draw_disorder(hamiltonian, N=5, rng=0)
    untouched = {name: array.copy() for name, array in disorder.items()}
    point = {"T": 1.2, "n": -1, "rng": 0}
    result = rk.monte_carlo(hamiltonian, disorder=disorder, samples=3, duration=100, **point)
    np.testing.assert_equal(disorder, untouched)
    exact = rk.enumerate_states(hamiltonian, disorder={"a": disorder["a"]}, samples=50_000, **point)
    assert max(deviations(result, exact).values()) < 4

    assert "a" not in result and result["J"].shape == (3, 5, 5)
    evolved = {name: result[name][0] for name in ("J", "K", "b")}
    assert all(abs(evolved[name] - disorder[name]).max() > 0.1 for name in evolved)
    assert np.isfinite(rk.enumerate_states(hamiltonian, T=1, disorder=evolved | {"a": disorder["a"]})["f"])


def test_a_separation_that_is_too_small_is_caught():
    with pytest.warns(rk.SamplingWarning, match="separation of timescales"):
        result = rk.monte_carlo(sk, N=16, T=0.8, h=0.3, n=-2, rng=0, separation=32, duration=100, tempering=False)
    assert not result["equilibrated"]


@pytest.mark.slow
def test_a_short_duration_waits_for_patterns_that_the_tilt_slows():
    """At n = 1 each u = ξ·s/√N is Gaussian with the variance 1/(1 − β), and it relaxes at the rate 1 − β.

    The faint frozen field makes the runs differ for good, so that their slowness does not show as a disagreement.
    """
    patterns, eta = rk.Patterns("xi", rk.N), rk.RandomVector("eta", frozen=True)
    m, mu = rk.overlap("m", patterns, s), patterns.index("mu")
    hamiltonian = rk.Hamiltonian(-rk.N * rk.Sum(m[mu] ** 2, mu) / 2 - eta @ s / 1000)
    result = rk.monte_carlo(hamiltonian, N=12, T=1.1, n=1, rng=0, duration=2, samples=24)
    assert abs(result["energy"] + 0.5 / (1 - 1 / 1.1)) < 3 * result["energy_error"] < 2


def count_of_errors():
    """At a low T, a flip that mends an error opens states which no chain has seen."""
    xi = rk.Patterns("xi", rk.N / 2, values=(-1, 1), condensed=0)
    mu = xi.index("mu")
    return rk.Hamiltonian(rk.Sum(sp.Piecewise((0, xi[mu] @ s > 0.5), (1, True)), mu))


def moving_well():
    """Each flip of an entry moves a well that is narrower than the flip of a spin."""
    eta = rk.RandomVector("eta", values=(-1, 1))
    return rk.Hamiltonian(-(eta @ s) / 2 - 0.6 * rk.N * sp.exp(-900 * ((s + eta).sum() / rk.N - 0.4) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "size", "T", "n"), [(count_of_errors, 10, 0.15, -0.5), (moving_well, 20, 1, -1)])
def test_flips_that_the_pool_misjudges_are_caught(model, size, T, n):
    """The energies are off by 5 and by 18 errors, and the same at any separation that can be afforded."""
    with pytest.warns(rk.SamplingWarning, match="too rare to be seen"):
        rk.monte_carlo(model(), N=size, T=T, n=n, rng=0, duration=8, separation=2048)


@pytest.mark.slow
def test_a_larger_pool_mends_flips_that_depend_on_rare_states():
    point = {"N": 8, "T": 0.27, "n": -1, "rng": 0}
    result = rk.monte_carlo(count_of_errors(), duration=40, **point)
    assert result.attrs["separation"] >= 8192  # the first is 2048, at which the energy is 2.4 errors off
    assert max(deviations(result, rk.enumerate_states(count_of_errors(), samples=100_000, **point)).values()) < 3.5


def test_the_start_holds_its_pattern_and_threads_change_nothing():
    point = {"N": 60, "T": 0.1, "n": -1, "alpha": 0.1, "initial": {s: xi[0]}, "rng": 1, "samples": 8}
    one, three = (rk.monte_carlo(hopfield, threads=k, duration=4, separation=256, **point) for k in (1, 3))
    assert one.identical(three)
    drawn = rk.draw_disorder(hopfield, N=60, alpha=0.1, rng=1, sample=5)["xi"]
    changed = (one["xi"][5] != drawn).mean("site")
    assert changed[0] == 0 and changed[1:].min() > 0.25 and set(np.unique(one["xi"])) == {-1, 1}


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.5, 0.2])
def test_a_gaussian_field_that_the_tilt_splits_into_two_wells(temperature):
    """At n = 2 the field is a mixture of three Gaussians, about 0 and ±2/T. It grows large, but Zⁿ stays finite."""
    x = np.linspace(-20, 20, 4001)
    weights, means = np.exp(-(x**2) / 2) * np.cosh((x + 0.1) / temperature) ** 2, np.tanh((x + 0.1) / temperature)
    exact = {"magnetization": means, "energy": -(x + 0.1) * means}
    hamiltonian = rk.Hamiltonian(-rk.RandomVector("eta") @ s - 0.1 * s.sum())
    result = rk.monte_carlo(hamiltonian, N=4, T=temperature, n=2, rng=0, duration=200)
    assert max(deviations(result, {k: np.average(v, weights=weights) for k, v in exact.items()}).values()) < 3.5
    assert result["magnetization_error"] < 0.02


@pytest.mark.slow
def test_a_field_on_its_way_to_a_distant_well_is_not_called_infinite():
    hamiltonian = rk.Hamiltonian(-rk.RandomVector("eta") @ s)
    with pytest.warns(rk.SamplingWarning, match="drifts"):
        rk.monte_carlo(hamiltonian, N=20, T=0.05, n=2, rng=0, duration=4, separation=1024)


@pytest.mark.slow
def test_patterns_that_run_away_are_refused():
    with pytest.raises(rk.UnsupportedModel, match="infinite"):
        rk.monte_carlo(rk.Hamiltonian(-((rk.RandomVector("g") @ s) ** 2) / rk.N), N=6, T=1, n=2, rng=0, duration=20)


def test_refusals():
    with pytest.raises(rk.UnsupportedModel, match="n ≥ 0"):
        rk.monte_carlo(rk.models.perceptron(), N=6, T=1, n=-1, alpha=0.5, kappa=0)
    with pytest.raises(rk.InvalidInput, match="other values"):
        rk.monte_carlo(hopfield, T=1, n=-1, alpha=0.5, disorder={xi: [[0, 1, -1, 0], [1, 1, 0, 0]]})


@pytest.mark.slow
def test_the_sphere_against_the_exact_sum_at_n_2():
    """Two replicas on the sphere have the weight (1 − q²)^((N − 3)/2) exp(β² Var(H + H′)/2), here for a field."""
    t, size, q = rk.SphericalSpins("t"), 6, np.linspace(-1, 1, 4001)
    result = rk.monte_carlo(rk.Hamiltonian(-rk.RandomVector("eta") @ t / 2), N=size, T=1, n=2, rng=0, duration=200)
    weights = (1 - q**2) ** ((size - 3) / 2) * np.exp(size * q / 4)
    assert (
        max(deviations(result, {"q": np.average(q, weights=weights), "q2": np.average(q**2, weights=weights)}).values())
        < 3.5
    )


@pytest.mark.slow
def test_sk_at_negative_n_meets_the_theory():
    point = {"T": 1.5, "n": -1, "h": 0.5}
    theory, result = rk.solve(rk.replicate(sk).ansatz(steps=0), **point), rk.monte_carlo(sk, N=100, rng=0, **point)
    assert (
        abs(result["q"] - theory.q) < 0.005 and abs(result["loop3"] - theory.loop(3)) < 3 * result["loop3_error"] < 0.3
    )


@pytest.mark.slow
def test_hopfield_retrieval_at_negative_n_meets_the_theory():
    """The quenched values are m = 0.904 and r = 1.87. r sums 39 of the 40 patterns."""
    result = rk.monte_carlo(hopfield, N=800, T=0.5, alpha=0.05, n=-1, initial={s: xi[0]}, rng=0)
    assert abs(result["m"][0] - 0.93526) < 0.002
    assert abs(result["r"] - 0.4647 * 39 / 40) < 3 * result["r_error"] < 0.03


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::replicatk.SamplingWarning")
def test_error_bars_cover_the_truth():
    point = {"N": 5, "T": 1, "h": 0.3, "n": -1}
    exact = rk.enumerate_states(sk, rng=999, samples=400_000, **point)
    results = [rk.monte_carlo(sk, rng=seed, duration=12, **point) for seed in range(200)]
    names = ("energy", "q", "q2", "loop3")
    scores = np.array([list(deviations(result, {x: exact[x] for x in names}).values()) for result in results])
    assert (abs((scores < 1).mean(axis=0) - 0.7) < 0.14).all() and ((scores < 2).mean(axis=0) > 0.89).all()

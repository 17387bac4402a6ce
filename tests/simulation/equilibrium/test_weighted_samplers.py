"""Priors on spins and weighted disorder in both samplers, against sums that are written out here."""

import itertools

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from scipy.special import logsumexp, softmax
from scipy.stats import binom

import replicatk as rk
from replicatk.verify.strategies import hamiltonians
from tests.finite_models import deviations

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")
slow = pytest.mark.slow

rho, J = sp.Symbol("rho"), rk.RandomMatrix("J", "symmetric")
VALUES = (-1, 0, 2)


def prior(rho):
    return rho / 4, 1 - rho, 3 * rho / 4


s = rk.Spins("s", VALUES, weights=prior(rho))


def listed(values, weights, size):
    """All strings of these values that can occur, and the logarithms of their weights."""
    pairs = [pair for pair in zip(values, weights, strict=True) if pair[1]]
    strings = np.array(list(itertools.product(pairs, repeat=size)), dtype=float)
    return strings[..., 0], np.log(strings[..., 1]).sum(axis=1)


def thermal(states, log_weights, energies, T):
    law, size = softmax(log_weights - energies / T), states.shape[1]
    averages = {"energy": law @ energies, "magnetization": law @ states.sum(axis=1), "q": (law @ states) ** 2}
    return logsumexp(log_weights - energies / T), {name: np.sum(x) / size for name, x in averages.items()}


def one_sample(cubic, share, size):
    """A Hamiltonian, the arguments for one sample of it, and its ln Z and averages."""
    model = rk.Hamiltonian(-(s @ J @ s) / 2 - cubic * s.sum() ** 3 / rk.N**2)
    matrix = rk.draw_disorder(model, N=size, rng=0)["J"]
    states, log_weights = listed(VALUES, prior(share), size)
    energies = -np.einsum("ki,ij,kj->k", states, matrix, states) / 2 - cubic * states.sum(axis=1) ** 3 / size**2
    return model, {"T": 1.5, "rho": share, "disorder": {J: matrix}}, *thermal(states, log_weights, energies, 1.5)


@pytest.mark.parametrize("share", [0.3, 1, 0])
@pytest.mark.parametrize("cubic", [0, pytest.param(0.2, marks=slow)], ids=["tables", "Gray code"])
def test_enumeration_multiplies_each_term_by_its_prior(cubic, share):
    model, point, log_z, averages = one_sample(cubic, share, size=11 if cubic else 7)
    result = rk.enumerate_states(model, **point)
    assert result["log_z"].item() == pytest.approx(log_z, abs=1e-11)
    assert {name: result[name].item() for name in averages} == pytest.approx(averages, abs=1e-11)


@slow
@pytest.mark.parametrize(("share", "tempering"), [(0.3, False), (0.3, True), (1, False), (0, None)])
def test_monte_carlo_samples_the_weighted_sum(share, tempering):
    model, point, _, averages = one_sample(0.2, share, size=7)
    result = rk.monte_carlo(model, **point, rng=0, sweeps=8192, tempering=tempering)
    for name, value in averages.items():
        assert abs(result[name] - value) <= 4 * result[f"{name}_error"] < 0.1


@slow
def test_a_saved_result_tells_the_weights(tmp_path):
    model, point, *_ = one_sample(0, 0.3, size=3)
    rk.save(rk.enumerate_states(model, **point), tmp_path / "result.nc")
    assert "weights=(rho/4, 1 - rho, 3*rho/4)" in rk.load(tmp_path / "result.nc").attrs["declarations"]


@slow
def test_a_lopsided_prior_on_mirrored_values_is_no_symmetry():
    biased = rk.Spins("s", weights=(0.2, 0.8))
    result = rk.monte_carlo(rk.Hamiltonian(-(biased @ J @ biased) / 1000), N=20, T=1, rng=0, sweeps=512, samples=8)
    assert abs(result["magnetization"] - 0.6) < 4 * result["magnetization_error"] < 0.02
    assert not result.attrs["symmetric"]


@slow
def test_the_prior_decides_between_a_narrow_well_and_a_broad_one():
    """The well at M = −0.4 is narrower than one flip. Without the prior it would be the heavier one."""
    up = np.arange(101)
    magnetizations = up / 50 - 1
    for weight, depth in [(0.8, 0.4), (0.8, 0.8)]:
        biased = rk.Spins("s", weights=(1 - weight, weight))
        model = rk.Hamiltonian(-rk.N * depth * sp.exp(-2500 * (biased.sum() / rk.N + 0.4) ** 2))
        logs = [float(sp.log(sp.binomial(100, k))) for k in up] + up * np.log(weight) + (100 - up) * np.log(1 - weight)
        law = softmax(logs + 100 * depth * np.exp(-2500 * (magnetizations + 0.4) ** 2))
        result = rk.monte_carlo(model, N=100, T=1, rng=0, sweeps=512, samples=8)
        assert abs(result["magnetization"] - law @ magnetizations) < 4 * result["magnetization_error"] + 1e-6


@slow
@pytest.mark.parametrize("n", [-1.5, 2])
def test_tilted_disorder_with_weights_against_the_sum_over_all_samples(n):
    size, law = 4, {"values": (-1, 0, 1.5), "weights": (0.15, 0.6, 0.25)}
    eta = rk.RandomVector("eta", **law)
    model = rk.Hamiltonian(-(eta @ s) - (eta @ s) * s.sum() / (4 * rk.N))
    states, log_weights = listed(VALUES, prior(0.5), size)
    samples, log_law = listed(*law.values(), size)
    each = [thermal(states, log_weights, -(states @ x) * (1 + states.sum(axis=1) / (4 * size)), 3) for x in samples]
    logs = log_law + n * np.array([log_z for log_z, _ in each])
    exact = {name: softmax(logs) @ [averages[name] for _, averages in each] for name in each[0][1]}

    point = {"N": size, "T": 3, "n": n, "rho": 0.5, "rng": 0}
    assert max(deviations(rk.monte_carlo(model, duration=200, **point), exact).values()) < 3.5
    exact["f"] = -3 * logsumexp(logs) / (n * size)
    assert max(deviations(rk.enumerate_states(model, samples=100_000, **point), exact).values()) < 3.5


@slow
@pytest.mark.parametrize(("n", "field"), [(2, 2.5), (-2, -2.5), (0.001, 2.5)])
def test_a_rare_value_that_the_tilt_makes_common(n, field):
    """The sites are independent, so the tilt acts on each by itself."""
    cell, eta = rk.Spins("cell", (1, 2)), rk.RandomVector("eta", (0, 1), weights=(0.998, 0.002))
    result = rk.monte_carlo(rk.Hamiltonian(-field * (eta @ cell)), N=40, T=1, n=n, rng=0, duration=80)
    traces = np.exp(field * np.array([1, 2]))
    share = softmax(np.log([0.998, 0.002]) + n * np.log([2, traces.sum()]))[1]
    energy = -field * share * (traces @ [1, 2]) / traces.sum()
    assert abs(result["energy"] - energy) < 3.5 * result["energy_error"] < 0.1


@slow
def test_a_rare_sample_of_ordinary_weight_that_was_not_drawn_is_in_the_error():
    """One rare entry makes a sample light. Two, which one sample in 4000 has, change the energy but not the weight."""
    size, eta, spins = 12, rk.RandomVector("eta", (0, 1), weights=(0.998, 0.002)), rk.Spins("s")
    fields = np.array([0, 1, *[0.125] * 11])
    field = sp.Piecewise((0.125, eta.sum() / rk.N > 0.1), (1, eta.sum() / rk.N > 0.05), (0, True))
    counts = np.arange(size + 1)
    law = softmax(binom.logpmf(counts, size, 0.002) - 2 * size * np.log(np.cosh(fields)))
    for seed in range(8):
        result = rk.enumerate_states(rk.Hamiltonian(-field * spins.sum()), N=size, T=1, n=-2, rng=seed, samples=2000)
        assert abs(result["magnetization"] - law @ np.tanh(fields)) < 3 * result["magnetization_error"] < 0.002


@slow
@settings(max_examples=6, deadline=None)
@given(hamiltonians(terms=("matrix", "tensor 3", "fields", "Hebb", "hinge", "listed overlap"), priors=True))
def test_random_hamiltonians_with_priors(drawn):
    disorder = rk.draw_disorder(drawn.hamiltonian, N=6, rng=0)
    _, energies, law = drawn.boltzmann(6, 0.8, disorder)
    result = rk.enumerate_states(drawn.hamiltonian, T=0.8, disorder=disorder, **drawn.parameters)
    assert result["log_z"].item() == pytest.approx(logsumexp(drawn.log_prior(6) - energies / 0.8), abs=1e-10)
    assert result["energy"].item() == pytest.approx(law @ energies / 6, abs=1e-10)


@slow
def test_brute_force_confirms_the_weighted_trace():
    rk.verify.model(rk.Hamiltonian(-(s @ J @ s) / 2 - s.sum() / 3), checks="enumeration")

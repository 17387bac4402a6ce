"""Real spins in Monte Carlo, against Gaussian integrals and quadrature."""

import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.special import logsumexp, softmax

import replicatk as rk
from replicatk import N
from tests import learning_models as lm
from tests.finite_models import deviations
from tests.learning_models import J, W, mu, t, u, w, y

pytestmark = pytest.mark.filterwarnings("error::replicatk.SamplingWarning")
slow = pytest.mark.slow

ridge, RIDGE = rk.Hamiltonian(lm.ridge), {"alpha": 2, "lam": 0.1, "delta": 0.25}
MSE = {"mse": (w - t) @ (w - t) / N}


def ridge_posterior(x, temperature):
    """For a batch of samples too: ln Z up to a constant, and the thermal averages."""
    size = x["xi"].shape[-1]
    design = x["xi"] / np.sqrt(size)
    targets = np.einsum("...pi,...i", design, x["t"]) + 0.5 * x["eps"]
    inverse, field = np.linalg.inv(design.mT @ design + 0.1 * np.eye(size)), np.einsum("...pi,...p", design, targets)
    mean, variance = np.einsum("...ij,...j", inverse, field), temperature * np.einsum("...ii", inverse) / size
    lowest, q = ((targets**2).sum(-1) - (field * mean).sum(-1)) / 2, (mean**2).mean(-1)
    return np.linalg.slogdet(inverse)[1] / 2 - lowest / temperature, {
        "energy": lowest / size + temperature / 2,
        "q": q,
        "q_diag": q + variance,
        "M": (mean * x["t"]).mean(-1),
        "mse": ((mean - x["t"]) ** 2).mean(-1) + variance,
    }


@pytest.mark.parametrize("temperature", [0.5, 1e-9, 1e9])
def test_ridge_regression_has_its_gaussian_posterior(temperature):
    disorder = rk.draw_disorder(ridge, N=12, rng=1, **RIDGE)
    result = rk.monte_carlo(ridge, T=temperature, disorder=disorder, observe=MSE, sweeps=2048, rng=0, N=12, **RIDGE)
    assert max(deviations(result, ridge_posterior(disorder, temperature)[1]).values()) < 4
    assert result["mse_error"] < 0.02 * result["mse"]


def test_spike_and_slab_has_its_sum_of_gaussians():
    slab, spike = rk.Vector("slab"), rk.Spins("spike", values=(0, 1), weights=(0.7, 0.3))
    hamiltonian = rk.Hamiltonian(4 * lm.squares(t, slab.map(lambda a, b: a * b, spike)) + slab @ slab / 2)
    x = rk.draw_disorder(hamiltonian, N=5, alpha=0.8, rng=2)
    targets, logs, means, squares = x["xi"] @ x["t"] / np.sqrt(5) + x["eps"] / 2, [], [], []
    for mask in map(np.array, itertools.product((0, 1), repeat=5)):
        design = x["xi"] * mask / np.sqrt(5)
        covariance, field = np.linalg.inv(4 * design.T @ design + np.eye(5)), 4 * targets @ design
        logs.append(np.linalg.slogdet(covariance)[1] / 2 + field @ covariance @ field / 2 + np.log(3 / 7) * mask.sum())
        means.append(mask * (covariance @ field))
        squares.append(np.mean(means[-1] ** 2 + mask * np.diag(covariance)))
    expected = {"q": np.mean((softmax(logs) @ means) ** 2), "q_diag": softmax(logs) @ squares}
    result = rk.monte_carlo(hamiltonian, T=1, disorder=x, delta=0.25, sweeps=4096, rng=0)
    assert max(deviations(result, expected).values()) < 4 and result["q_error"] < 0.03 * result["q"]


@pytest.mark.parametrize(("between", "reach"), [((-0.5, 1.5), (-0.5, 1.5)), ((0, None), (0, 4)), (None, (-4, 4))])
def test_two_soft_spins_against_quadrature(between, reach):
    """On the whole line each has two wells, with a barrier of 16 T between them."""
    v = rk.Vector("v", between=between)
    hamiltonian = rk.Hamiltonian(-(v @ J @ v) / 2 + v.map(lambda x: 8 * (x**2 - 1) ** 2 - x / 5).sum())
    nodes, weights = np.polynomial.legendre.leggauss(300)
    x = np.mean(reach) + np.ptp(reach) / 2 * nodes
    own = 8 * (x**2 - 1) ** 2 - x / 5
    energies = own[:, None] + own + 0.4 * np.outer(x, x)
    p = softmax(np.log(np.outer(weights, weights)) - energies / 0.5)
    mean = p.sum(0) @ x
    expected = {"energy": (p * energies).sum() / 2, "magnetization": mean, "q": mean**2, "q_diag": p.sum(0) @ x**2}
    result = rk.monte_carlo(hamiltonian, T=0.5, disorder={J: [[0, -0.4], [-0.4, 0]]}, samples=64, sweeps=8192, rng=0)
    assert max(deviations(result, expected).values()) < 4 and result["magnetization_error"] < 0.02


def margins(x, weights):
    return np.sign(x["xi"] @ x["t"]) * (weights @ x["xi"].T) / np.sqrt(2)


def sparse_errors(x, weights):
    return (x["t"] * x["mask"] - weights) @ x["xi"].T / np.sqrt(2) + x["eps"] / 2


# The energy of each row of weights at N = 2, and the parameters other than α and λ = 1.5.
LOSSES = {
    "logistic": (lambda x, v: np.logaddexp(0, -margins(x, v)).sum(1) + 0.75 * (v**2).sum(1), {}),
    "hinge": (lambda x, v: np.maximum(0, 1 - margins(x, v)).sum(1) + 0.75 * (v**2).sum(1), {}),
    "lasso": (lambda x, v: (sparse_errors(x, v) ** 2).sum(1) / 2 + 1.5 * abs(v).sum(1), {"delta": 0.25, "rho": 0.7}),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_penalties_against_quadrature(name):
    hamiltonian, point = rk.Hamiltonian(lm.MODELS[name]), {"N": 2, "alpha": 3, "lam": 1.5, **LOSSES[name][1]}
    x = rk.draw_disorder(hamiltonian, rng=1, **point)
    grid = np.array(np.meshgrid(*[np.linspace(-5, 5, 500)] * 2)).reshape(2, -1).T
    energies = LOSSES[name][0](x, grid)
    p, cosines = softmax(-energies / 0.7), grid @ x["t"] / np.linalg.norm(grid, axis=1) / np.linalg.norm(x["t"])
    expected = {"energy": p @ energies / 2, "q": np.mean((p @ grid) ** 2), "q_diag": np.mean(p @ grid**2)}
    expected["error"] = p @ np.arccos(cosines) / np.pi
    observe = {"error": sp.acos(t @ w / sp.sqrt((w @ w) * (t @ t))) / sp.pi}
    result = rk.monte_carlo(hamiltonian, T=0.7, disorder=x, observe=observe, sweeps=8192, rng=0, **point)
    assert max(deviations(result, expected).values()) < 4 and result["error_error"] < 0.005


def test_two_students_have_their_joint_gaussian_posterior():
    hamiltonian, size = rk.Hamiltonian(lm.two_students), 6
    x = rk.draw_disorder(hamiltonian, N=size, alpha=2, rng=0)
    design = x["xi"] / np.sqrt(size)
    hessian = np.kron([[2, -1], [-1, 1]], design.T @ design) + np.kron(np.diag([0.1, 2]), np.eye(size))
    field = np.append((design @ x["t"] + x["eps"] / 2) @ design, np.zeros(size))
    means, covariance = np.linalg.solve(hessian, field).reshape(2, size), 0.5 * np.linalg.inv(hessian)
    q = means @ means.T / size
    expected = {"q": q, "q_diag": q + np.einsum("aibi", covariance.reshape(2, size, 2, size)) / size}
    result = rk.monte_carlo(hamiltonian, T=0.5, disorder=x, N=size, alpha=2, sweeps=8192, rng=0)
    assert result["q"].dims == ("vector", "vector2") and list(result["vector"].values) == ["a", "b"]
    assert max(deviations(result, expected).values()) < 4 and (result["q_error"] < 0.03 * abs(q)).all()


@pytest.mark.slow
def test_the_energy_that_chains_add_up_is_that_of_the_hamiltonian():
    """Spheres, real and discrete spins together. The observable is evaluated afresh on each configuration."""
    ball, small = rk.SphericalSpins("ball"), rk.SphericalSpins("small", size=lm.gamma * N)
    bent, both = ball.map(sp.tanh), w.map(lambda a, b: a * b, lm.s)
    expr = bent @ J @ ball + both @ J @ bent + w @ W @ small + rk.RandomTensor("K", 3)(ball) + (w @ w) ** 2 / N
    expr += rk.Sum(sp.Max(0, 1 - y(t) * u(bent) + u(both)), mu) + w.map(lambda a, b: (a - b) ** 4, ball).sum()
    observe = {"afresh": expr / N, "norm": small @ small / 3}
    point = {"N": 6, "T": 3, "alpha": 0.5, "gamma": 0.5, "samples": 8, "tempering": False, "rng": 0}
    result = rk.monte_carlo(rk.Hamiltonian(expr), observe=observe, sweeps=512, **point)
    np.testing.assert_allclose(result["afresh_samples"], result["energy_samples"], rtol=1e-10)
    np.testing.assert_allclose(result["norm_samples"], 1)


@pytest.mark.parametrize(
    ("expr", "point", "reason"),
    [
        (lm.squares(t), {"alpha": 0.5, "delta": 0.1}, "only 10 of their 20 directions"),
        (0.7 * (w @ w) - (w @ J @ w) / 2, {}, "energy falls"),
        (rk.Sum(sp.log(1 + sp.exp(-sp.sign(y(t)) * u(w))), mu), {"alpha": 3}, "energy falls"),
        (w.map(lambda x: sp.log(1 + x**2) / 5).sum(), {}, "grows too slowly"),
        (lm.basis_pursuit, {"alpha": 0.5, "rho": 0.2}, "equalities"),
    ],
)
def test_what_has_no_law_to_sample_is_refused(expr, point, reason):
    with pytest.raises(rk.UnsupportedModel, match=reason):
        rk.monte_carlo(rk.Hamiltonian(expr), N=20, T=1, rng=0, **point)


def test_real_spins_cannot_be_enumerated_nor_start_outside_their_range():
    with pytest.raises(rk.UnsupportedModel, match="monte_carlo"):
        rk.enumerate_states(ridge, N=4, T=1, **RIDGE)
    v = rk.Vector("v", between=(0, 1))
    with pytest.raises(rk.InvalidInput, match="entry 2, but each spin is between 0 and 1"):
        rk.monte_carlo(rk.Hamiltonian(-v.sum()), T=1, initial={v: [0.5, 2, 0.5]})


@pytest.mark.slow
def test_a_far_and_narrow_well_is_not_passed_over():
    """It has all the weight, at five standard deviations of one spin. Its walls allow only short steps."""
    hamiltonian = rk.Hamiltonian(w @ w / 2 - 20 * N * sp.exp(-200 * (w.sum() / N - 5) ** 2))
    with pytest.warns(rk.SamplingWarning, match="not equilibrated"):
        assert not rk.monte_carlo(hamiltonian, N=20, T=1, sweeps=128, rng=0)["equilibrated"]
    chosen = rk.monte_carlo(hamiltonian, N=20, T=1, sweeps=16384, rng=0, initial={w: 5})
    assert chosen["equilibrated"] and chosen["magnetization"] == pytest.approx(5, abs=0.01)


@slow
def test_examples_that_evolve_reach_the_law_that_the_gaussian_integral_weighs():
    rng, fixed = np.random.default_rng(0), {"t": np.array([1.0, -0.5, 0.8]), "eps": np.linspace(-1.5, 1, 6)}
    log_z, exact = ridge_posterior(fixed | {"xi": rng.standard_normal((200_000, 6, 3))}, 0.5)
    point = {"N": 3, "T": 0.5, "disorder": fixed, "observe": MSE, "duration": 100, "rng": 0, **RIDGE}
    result = rk.monte_carlo(ridge, n=2, **point)
    assert max(deviations(result, {name: softmax(2 * log_z) @ x for name, x in exact.items()}).values()) < 4
    assert deviations(result, {"mse": exact["mse"].mean()})["mse"] > 5
    # With three spins one entry moves the whole posterior, so the pool lacks the states that a flip favours.
    with pytest.warns(rk.SamplingWarning, match="too rare"):
        rk.monte_carlo(ridge, n=-0.3, separation=2048, **point)


@slow
def test_the_coupling_of_two_soft_spins_evolves_to_the_law_that_quadrature_weighs():
    x, couplings = np.linspace(-2.5, 2.5, 101), np.linspace(-4, 4, 81)
    own = (x**2 - 1) ** 2 - x / 2
    energies = own[:, None] + own - couplings[:, None, None] * np.outer(x, x)
    # The variance of a coupling is 1/N, and n = −1.
    p, log_z = softmax(-energies, axis=(1, 2)), logsumexp(-energies, axis=(1, 2))
    thermal = {"energy": (p * energies).sum((1, 2)) / 2, "q": (p.sum(2) @ x) ** 2, "q_diag": p.sum(2) @ x**2}
    tilted, untilted = ({k: softmax(n * log_z - couplings**2) @ v for k, v in thermal.items()} for n in (-1, 0))
    result = rk.monte_carlo(rk.Hamiltonian(lm.soft_spins), N=2, T=1, h=0.5, n=-1, duration=100, rng=0)
    assert max(deviations(result, tilted).values()) < 4 and deviations(result, untilted)["energy"] > 6


@slow
def test_soft_spins_match_an_independent_metropolis_run():
    """That had two chains of 1500 sweeps on each of 40 samples."""
    expected = {"q": 0.34602, "q_diag": 1.08065, "magnetization": 0.38599}
    errors = {"q_error": 0.00901, "q_diag_error": 0.00165, "magnetization_error": 0.00407}
    result = rk.monte_carlo(rk.Hamiltonian(lm.soft_spins), N=300, T=1, h=0.5, samples=32, sweeps=512, rng=0)
    assert max(deviations(result, expected | errors, expected).values()) < 3.5 and result["q_diag_error"] < 0.003

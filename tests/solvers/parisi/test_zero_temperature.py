"""T = 0, as a limit of the derived equations."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm

import replicatk as rk
from replicatk import N
from tests.replica_reference import SK_COLD
from tests.statics import RETRIEVAL, hopfield, random_field, sk, symmetric, three_state

models = rk.models
s, three, sphere = rk.Spins("s"), rk.Spins("s", (-1, 0, 1)), rk.SphericalSpins("s")
alpha = sp.Symbol("alpha", nonnegative=True)


def with_steps(ansatz, steps, breaks=None):
    return rk.replicate(ansatz.hamiltonian).ansatz(steps, breaks)


def memory(spins, potential):
    xi = rk.Patterns("xi", alpha * N, values=(-1, 1))
    m, mu = rk.overlap("m", xi, spins), xi.index()
    return -N * rk.Sum(m[mu] ** 2 / 2, mu) + potential


def loss(spins, function):
    xi = rk.Patterns("zeta", alpha * N, condensed=0)
    return rk.Sum(function(xi[xi.index()] @ spins / sp.sqrt(N)), xi.index())


def test_sk():
    solution = rk.solve(sk, T=0, h=0)
    assert [solution.f, solution.entropy] == pytest.approx([-np.sqrt(2 / np.pi), -1 / (2 * np.pi)], abs=1e-13)
    assert (solution.q, solution.replicon, solution.stable) == (1, -np.inf, False)
    onset = rk.transition(random_field, "continuous", vary="J0", between=(1, 2), T=0, h=0, sigma=0)
    assert onset.parameters["J0"] == pytest.approx(np.sqrt(np.pi / 2), abs=1e-9)


@pytest.mark.parametrize(("q", "beta_x", "energy"), SK_COLD)
def test_sk_with_steps(q, beta_x, energy):
    solution = rk.solve(with_steps(sk, len(beta_x)), T=0, h=0)
    assert solution.f == pytest.approx(energy, abs=1e-11)
    assert [*solution.q, *solution.beta_x] == pytest.approx([*q, *beta_x], rel=1e-6)
    assert not solution.x.any()


def test_the_spherical_three_spin_model():
    assert rk.solve(models.p_spin(3, spherical=True), T=0, h=0).f == pytest.approx(-1.17167477927, abs=1e-10)


@pytest.mark.slow
def test_the_capacity_of_the_hopfield_model():
    end = rk.transition(hopfield, "spinodal", vary="alpha", between=(0.1, 0.2), near=RETRIEVAL, T=0)
    assert [end.parameters["alpha"], end.m[0], end.f] == pytest.approx(
        [0.137905566495, 0.967417115685, -0.501445396184], abs=1e-9
    )
    crossing = rk.transition(hopfield, "first_order", vary="alpha", between=(0.03, 0.08), T=0)
    assert crossing.parameters["alpha"] == pytest.approx(0.0518543309189, abs=1e-10)
    end = rk.transition(
        symmetric(models.spherical_hopfield()), "capacity", vary="alpha", between=(0.05, 0.3), near=RETRIEVAL, T=0, u=1
    )
    assert [end.parameters["alpha"], end.m[0]] == pytest.approx([4 / 27, np.sqrt(2 / 3)], abs=1e-9)


def test_one_step_retrieves_beyond_the_symmetric_capacity():
    with pytest.raises(rk.NoSolution):
        rk.solve(hopfield, T=0, alpha=0.1381, near=RETRIEVAL)
    assert rk.solve(with_steps(hopfield, 1), T=0, alpha=0.1381, near=RETRIEVAL).m[0] > 0.9667


@pytest.mark.slow
def test_the_capacity_with_one_step():
    end = rk.transition(with_steps(hopfield, 1), "spinodal", vary="alpha", between=(0.13, 0.14), near=RETRIEVAL, T=0)
    assert end.parameters["alpha"] == pytest.approx(0.138186489565, abs=1e-9)
    assert [end.m[0], end.beta_x[0]] == pytest.approx([0.96677801675, 36.7840449428], rel=1e-5)


def test_a_line_that_reaches_zero_temperature():
    line = rk.phase_diagram(
        hopfield, "spinodal", vary="alpha", between=(0.1, 0.2), along={"T": [0, 0.1]}, near=RETRIEVAL
    )
    np.testing.assert_allclose(line["spinodal"].values.ravel(), [0.1379055664949, 0.1350491897736], atol=1e-9)


@pytest.mark.parametrize(
    ("ansatz", "point"),
    [
        (three_state, {"D": 0.4, "h": 0.2}),
        (with_steps(three_state, 1), {"D": 0.4, "h": 0.2}),
        (symmetric(models.random_field_sk(True)), {"J0": 1.6, "h": 0, "sigma": 0.5}),
        (hopfield, {"alpha": 0.12, "near": RETRIEVAL}),
        (symmetric(memory(three, three @ three / 4)), {"alpha": 0.03, "near": RETRIEVAL}),
        pytest.param(
            symmetric(loss(s, lambda u: sp.sqrt(1 + (u - 1) ** 2)) - s.sum() / 3), {"alpha": 2}, marks=pytest.mark.slow
        ),
    ],
)
def test_low_temperatures_lead_to_the_limit(ansatz, point):
    cold, warm = rk.solve(ansatz, T=0, **point), rk.solve(ansatz, T=1e-4, tol=1e-7, **point)
    assert (cold.f - warm.f) / 1e-4 == pytest.approx(cold.entropy, abs=3e-4)
    assert [warm.magnetization, warm.q_diag] == pytest.approx([cold.magnetization, cold.q_diag], abs=3e-4)
    assert (warm.q_diag - np.max(warm.q)) / 1e-4 == pytest.approx(cold.chi, rel=3e-3)


def test_least_squares_on_the_sphere():
    """The least of |Xs|²/2 is N/2 times the lower edge of the Marchenko-Pastur law."""
    assert rk.solve(rk.Hamiltonian(loss(sphere, lambda u: u**2 / 2)), T=0, alpha=4).f == pytest.approx(0.5, abs=1e-12)


@pytest.mark.slow
def test_a_hinge_loss_beyond_the_capacity():
    """With I = E(κ − z)₊², the energy is (√(αI) − 1)²/2."""
    H = rk.Hamiltonian(loss(sphere, lambda u: sp.Piecewise(((u - 1) ** 2 / 2, u < 1), (0, True))))
    assert rk.solve(H, T=0, alpha=2).f == pytest.approx(
        (np.sqrt(2 * (2 * norm.cdf(1) + norm.pdf(1))) - 1) ** 2 / 2, abs=1e-12
    )
    with pytest.raises(rk.NoSolution, match="finite"):
        rk.solve(H, T=0, alpha=0.3)


@pytest.mark.parametrize(("kappa", "capacity"), [(0, 2), (0.5, 0.961205052802), (1, 0.519572229605)])
def test_gardners_capacity(kappa, capacity):
    for model, temperature in ((models.perceptron(), {}), (symmetric(models.perceptron()), {"T": 1})):
        found = rk.transition(model, "capacity", vary="alpha", between=(0.1, 3), kappa=kappa, **temperature)
        assert (found.parameters["alpha"], found.q) == pytest.approx((capacity, 1), abs=1e-10)


def test_the_capacity_does_not_depend_on_soft_terms():
    H = loss(sphere, lambda u: sp.Piecewise((u**2, u > 0), (sp.oo, True))) - sphere.sum()
    assert rk.transition(rk.Hamiltonian(H), "capacity", vary="alpha", between=(1, 3)).parameters[
        "alpha"
    ] == pytest.approx(2)


@pytest.mark.slow
def test_the_binary_perceptron():
    found = rk.transition(models.perceptron(spherical=False), "capacity", vary="alpha", between=(0.7, 0.9), kappa=0)
    assert (found.parameters["alpha"], found.q) == pytest.approx((0.83307859974, 0.563949080085), abs=1e-9)
    with pytest.raises(rk.NoSolution, match="capacity"):
        rk.solve(models.perceptron(spherical=False), T=1, alpha=0.9, kappa=0)


@pytest.mark.slow
def test_a_negative_margin_needs_steps():
    search, action = {"vary": "alpha", "between": (4.6, 4.8), "kappa": -0.5}, rk.replicate(models.perceptron())
    with pytest.raises(rk.UnsupportedModel, match="steps=k"):
        rk.transition(action.hamiltonian, "capacity", **search)
    capacities = [rk.transition(action.ansatz(k), "capacity", **search).parameters["alpha"] for k in range(3)]
    assert capacities[0] == pytest.approx(1 / (1.25 * norm.cdf(-0.5) - 0.5 * norm.pdf(0.5)), abs=1e-10)
    assert capacities[0] > capacities[1] + 0.05 > capacities[2] + 0.05 > 4.7


def test_hard_constraints_alone_have_the_same_states_at_every_temperature():
    cold, warm = (rk.solve(symmetric(models.perceptron()), T=T, alpha=1, kappa=0) for T in (0, 3))
    assert (cold.f, cold.q, cold.entropy) == pytest.approx((0, warm.q, warm.entropy), abs=1e-10)


@pytest.mark.parametrize("n", [-1, -0.01])
def test_perfect_retrieval_at_negative_n(n):
    """DFM eqs. 53-60."""
    solution = rk.solve(hopfield, T=0, n=n, alpha=0.6, near=RETRIEVAL)
    assert (solution.m[0], solution.q, solution.r, solution.stable) == (1, 1, 0, True)
    assert (solution.f, solution.beta_r) == pytest.approx((-0.5 + 0.6 / 2, -1 / n))
    end = rk.transition(hopfield, "spinodal", vary="alpha", between=(0.2, 3), near=RETRIEVAL, T=0, n=n)
    assert end.parameters["alpha"] == pytest.approx(1, abs=1e-9)
    with pytest.raises(rk.NoSolution):
        rk.solve(hopfield, T=0, n=n, alpha=1.01, near=RETRIEVAL)


@pytest.mark.slow
def test_laplaces_limit_on_another_model():
    """Three-state spins in a crystal field, with a frozen field of two values."""
    eta = rk.RandomVector("eta", values=(-1, 1), frozen=True)
    ansatz, point = symmetric(memory(three, three @ three / 2 - eta @ three / 10)), {"n": -2, "near": RETRIEVAL}
    cold, warm = (rk.solve(ansatz, T=T, alpha=0.4, **point) for T in (0, 1e-5))
    assert (warm.f, warm.m[0], warm.r / 1e-5) == pytest.approx((cold.f, cold.m[0], cold.beta_r), abs=1e-4)
    ends = [rk.transition(ansatz, "spinodal", vary="alpha", between=(0.3, 1), T=T, **point) for T in (0, 1e-4)]
    assert ends[0].parameters["alpha"] == pytest.approx(0.8, abs=1e-9)
    assert ends[1].parameters["alpha"] == pytest.approx(
        0.8, abs=2 * np.sqrt(1e-4 * np.log(1e4))
    )  # it is reached that slowly


def test_the_spin_glass_at_negative_n():
    """DFM eq. 63."""
    solution = rk.solve(with_steps(hopfield, 1, [0]), T=0, n=-1, alpha=0.5, near={"m[0]": 0})
    root = np.sqrt(2 / (np.pi * 0.5))
    assert [*solution.q, *solution.r, solution.chi] == pytest.approx(
        [0, 1, 0, (1 + root) ** 2, root / (1 + root)], abs=1e-10
    )


@pytest.mark.parametrize(("n", "f"), [(-1, -0.5), (0, -0.5), (1, -1.5)])
def test_finitely_many_patterns(n, f):
    """At n > 0 the patterns align with each other."""
    assert rk.solve(models.hopfield(3), T=0, n=n).f == pytest.approx(f, abs=1e-13)


@pytest.mark.parametrize(
    ("model", "point", "reason"),
    [
        (sk, {"n": -1, "h": 0}, "diverges as 1/T.*breaks=\\[0\\]"),
        (sk.hamiltonian, {"n": 2, "h": 0}, "diverges"),
        (sk.hamiltonian, {"n": -1, "h": 0.3}, "a field acts"),
        (hopfield, {"n": 0.1, "alpha": 0.1}, "grows as N²"),
        (models.spherical_hopfield(), {"n": -1, "alpha": 0.1, "u": 1}, "listed values"),
        (with_steps(sk, 1, [0.5]), {"h": 0}, "multiple of `rk.T`"),
        (sk, {"h": 0, "digits": 20}, "digits"),
    ],
)
def test_refusals(model, point, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.solve(model, T=0, **point)

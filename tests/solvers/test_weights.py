"""Priors on spins and laws of disorder, against the same law spelled in another way, and against exact formulas."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import fsolve, minimize_scalar
from scipy.special import entr
from scipy.stats import norm

import replicatk as rk
from replicatk import N
from tests.statics import symmetric

J = rk.RandomMatrix("J", "symmetric")
rho, h = sp.symbols("rho h", real=True)
SPARSE = rk.Spins("s", (-1, 0, 1), weights=(rho / 2, 1 - rho, rho / 2))
PLAIN = rk.Spins("s", (-1, 0, 1))


def glass(s):
    return -(s @ J @ s) / 2 - h * s.sum()


@pytest.mark.parametrize(("steps", "T", "n"), [(0, 0.9, 0), (0, 0.4, -1), (0, 0.5, 2), (1, 0.2, 0), (None, 0.3, 0)])
def test_a_prior_is_a_crystal_field_that_grows_with_the_temperature(steps, T, n):
    crystal = -T * np.log(0.3 / 0.4) * (PLAIN @ PLAIN)
    weighted, spelled = (rk.Hamiltonian(x) for x in (glass(SPARSE), glass(PLAIN) + crystal))
    weighted, spelled = (H if steps is None else rk.replicate(H).ansatz(steps) for H in (weighted, spelled))
    found, expected = rk.solve(weighted, T=T, n=n, h=0.1, rho=0.6), rk.solve(spelled, T=T, n=n, h=0.1)
    assert found.kind == expected.kind
    assert found.f == pytest.approx(expected.f - T * np.log(0.4), abs=1e-10 if steps is not None else 2e-8)
    assert found.q_diag == pytest.approx(expected.q_diag, abs=1e-6)
    assert found.entropy - found.log_prior == pytest.approx(expected.entropy, abs=1e-5)


def test_a_prior_leaves_the_ground_state_as_it_is():
    found = rk.solve(symmetric(glass(SPARSE)), T=0, h=0.3, rho=0.2)
    expected = rk.solve(symmetric(glass(PLAIN)), T=0, h=0.3)
    assert found.f == pytest.approx(expected.f, abs=1e-12)
    assert found.log_prior == pytest.approx(expected.q_diag * np.log(0.1) + (1 - expected.q_diag) * np.log(0.8))


@pytest.mark.parametrize("T", [0.6, 0])
def test_a_value_without_weight_does_not_occur(T):
    found = rk.solve(symmetric(glass(SPARSE) + 5 * (SPARSE @ SPARSE)), T=T, h=0.3, rho=1)
    ising = rk.solve(symmetric(glass(rk.Spins("s"))), T=T, h=0.3)
    assert (found.f, found.q) == pytest.approx((ising.f + 5 + T * np.log(2), ising.q), abs=1e-11)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("T", "n"), [(0.7, 0), (0.5, -1), (0.8, 1.5), (0, 0)])
def test_the_weights_of_disorder_are_repeated_values(frozen, T, n):
    s = rk.Spins("s")
    laws = {"values": (-1, 2), "weights": (1 - rho, rho)}, {"values": (-1, -1, 2)}
    found, expected = (
        rk.solve(symmetric(glass(s) - rk.RandomVector("eta", frozen=frozen, **law) @ s / 2), T=T, n=n, h=0.1, **more)
        for law, more in zip(laws, ({"rho": 1 / 3}, {}), strict=True)
    )
    assert (found.f, found.q, found.magnetization) == pytest.approx((expected.f, expected.q, expected.magnetization))


@pytest.mark.parametrize("n", [-1, 0, 2])
def test_a_tilted_law_and_a_prior_against_large_deviations(n):
    s, eta = rk.Spins("s", weights=(0.7, 0.3)), rk.RandomVector("eta", values=(-1, 1), weights=(0.2, 0.8))
    T, fields = 0.6, np.linspace(-4, 4, 400_001)[:, None]
    down, up = (prior * np.exp(sign * (fields + np.array([-0.4, 0.4])) / T) for sign, prior in ((-1, 0.7), (1, 0.3)))

    def f(share):
        m, psi = ((up - down) / (up + down)) @ [1 - share, share], T * np.log(up + down) @ [1 - share, share]
        divergence = -entr(share) - entr(1 - share) - share * np.log(0.8) - (1 - share) * np.log(0.2)
        return (-(m**2) / 4 + fields[:, 0] * m - psi).min() + (T / n * divergence if n else 0)

    best = minimize_scalar(lambda x: np.sign(n) * f(x), bounds=(0.01, 0.99)).x if n else 0.8
    solution = rk.solve(rk.Hamiltonian(-(s.sum() ** 2) / (4 * N) - 0.4 * eta @ s), T=T, n=n)
    assert solution.f == pytest.approx(f(best), abs=1e-9)


def test_the_capacity_of_sparse_patterns():
    """Tsodyks and Feigel'man's equations at T = 0, solved for the load at which their two roots meet."""
    a, theta, alpha = 0.1, 0.5, sp.Symbol("alpha", positive=True)
    cell, code = rk.Spins("cell", (0, 1)), rk.Patterns("code", alpha * N, values=(-a, 1 - a), weights=(1 - a, a))
    m, nu = rk.overlap("m", code, cell), code.index("nu")
    H = rk.Hamiltonian(-N * rk.Sum(m[nu] ** 2, nu) / (2 * a * (1 - a)) + (alpha / 2 + theta) * cell.sum())
    end = rk.transition(symmetric(H), "spinodal", vary=alpha, between=(0.1, 1), near={m[0]: 0.09}, T=0)

    def residuals(x):
        overlap, activity, chi, load = x
        noise = np.sqrt(load * activity) / (1 - chi)
        z = (np.array([-a, 1 - a]) * overlap - theta + load * chi / (2 * (1 - chi))) / noise
        firing = norm.cdf(z)
        return x[:3] - [firing[1] - firing[0], firing @ [1 - a, a], norm.pdf(z) @ [1 - a, a] / noise]

    def at_the_fold(x):
        jacobian = [(residuals(x + step) - residuals(x - step)) / 2e-6 for step in 1e-6 * np.eye(4)[:3]]
        return [*residuals(x), np.linalg.det(jacobian)]

    expected = fsolve(at_the_fold, [end.m[0] / (a * (1 - a)), end.q_diag, end.chi, end.parameters["alpha"]])
    assert end.parameters["alpha"] == pytest.approx(expected[3], abs=1e-7)


def test_a_transition_in_a_weight():
    """The paramagnet of a ferromagnet turns unstable where ⟨s²⟩ = T."""
    H = rk.Hamiltonian(-(SPARSE.sum() ** 2) / (2 * N))
    assert rk.transition(H, "continuous", vary=rho, between=(0, 1), T=0.6).parameters["rho"] == pytest.approx(0.6)
    with pytest.raises(rk.InvalidInput, match="weight"):
        rk.transition(H, "continuous", vary=rho, between=(0, 2), T=0.6)
    with pytest.raises(rk.InvalidInput, match="weight"):
        rk.solve(H, T=1, rho=-0.1)


def test_the_printed_equations_carry_the_weights():
    H = rk.Hamiltonian(glass(SPARSE))
    assert "weights" in str(symmetric(H))
    assert rk.verify.model(H, checks=["symmetric ansatz", "solver's code"], rho=0.3).passed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("T", [0, 0.5])
def test_a_value_without_weight_changes_neither_a_result_nor_its_error(T):
    def solved(values, weights, **parameters):
        s, eta = rk.Spins("s", values, weights=weights), rk.RandomVector("eta", values, weights=weights)
        return rk.solve(symmetric(-(s @ J @ s) / 2 - (eta @ s) ** 2 / N), T=T, **parameters)

    plain, padded = solved((-1, 1), (0.5, 0.5)), solved((-1, 1, 1000), ((1 - rho) / 2, (1 - rho) / 2, rho), rho=0)
    assert abs(padded.f - plain.f) < padded.error < 2 * plain.error


def test_explain_gives_the_prior(capsys):
    rk.Hamiltonian(glass(SPARSE)).explain()
    assert "with the weights (rho/2, 1 - rho, rho/2)" in capsys.readouterr().out


def test_the_sparse_network_of_tsodyks_and_feigelman():
    """The values are from its equations at T = 0, solved on their own."""
    a, alpha, theta = sp.symbols("a alpha theta", positive=True)
    cell, code = rk.Spins("cell", (0, 1)), rk.Patterns("code", alpha * N, values=(-a, 1 - a), weights=(1 - a, a))
    m, nu = rk.overlap("m", code, cell), code.index("nu")
    ansatz = symmetric(-N * rk.Sum(m[nu] ** 2, nu) / (2 * a * (1 - a)) + (alpha / 2 + theta) * cell.sum())
    point = {"T": 0, "a": 0.1, "theta": 0.35, "near": {m[0]: 0.09}}
    solution = rk.solve(ansatz, alpha=0.2, **point)
    right = [0.089901336462, 0.10091326112, 0.021513652833]
    assert [solution.m[0], solution.q, solution.chi] == pytest.approx(right, abs=1e-9)
    end = rk.transition(ansatz, "spinodal", vary=alpha, between=(0.1, 0.4), **point)
    assert end.parameters["alpha"] == pytest.approx(0.23963965196, abs=1e-9)


def spiked_wigner():
    lam, law = sp.Symbol("lam", positive=True), {"values": (-1, 0, 1), "weights": (rho / 2, 1 - rho, rho / 2)}
    x, planted = rk.Spins("x", **law), rk.RandomVector("x0", frozen=True, **law)
    m = rk.overlap("m", planted, x)
    return rk.Hamiltonian(-sp.sqrt(lam) * (x @ J @ x) / 2 - lam * ((N * m) ** 2 / 2 - (x @ x) ** 2 / 4) / N)


def test_the_sparse_spiked_wigner_model():
    """The values are from state evolution with m = q."""
    solution = rk.solve(spiked_wigner(), T=1, rho=0.05, lam=600)
    right = [-0.14669283282, 0.048633334447, 0.048633334447]
    assert [solution.f, solution.m, solution.q] == pytest.approx(right, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "near", "right"),
    [("spinodal", {"m": 0.05}, 288.56696195), ("first_order", None, 298.92372036), ("spinodal", {"m": 0}, 400)],
)
def test_the_thresholds_of_the_sparse_spiked_wigner_model(kind, near, right):
    between = (200, 350) if right < 400 else (350, 410)
    found = rk.transition(symmetric(spiked_wigner()), kind, vary="lam", between=between, near=near, T=1, rho=0.05)
    assert found.parameters["lam"] == pytest.approx(right, abs=1e-7)

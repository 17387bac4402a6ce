"""`observe`, `along`, `fix` and `near`, and what is refused."""

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from tests import learning_models as m

RIDGE = rk.Hamiltonian(m.ridge)
MODULI = rk.Sum(sp.Piecewise((0, sp.Eq(m.u(m.w) ** 2, m.y(m.t) ** 2)), (sp.oo, True)), m.mu) + m.w @ m.w / 2
NOISE = rk.Labels("noise", m.xi, frozen=False)
TILTED_NOISE = rk.Sum((m.y(m.t) + 2 * NOISE[m.mu] - m.u(m.w)) ** 2 / 2, m.mu) + m.w @ m.w / 10
SEPARABLE = m.logistic - m.lam * (m.w @ m.w) / 2


def test_each_point_of_a_curve_is_the_single_call():
    H, grid, observe = rk.Hamiltonian(m.hinge), [4, 0.1, 1.5], {"norm": m.w @ m.w / N}
    curve = rk.solve(H, T=0, lam=0.01, along={m.alpha: grid}, observe=observe)
    assert curve.alpha.values.tolist() == grid
    for k, alpha in enumerate(grid):
        single = rk.solve(H, T=0, lam=0.01, alpha=alpha, observe=observe)
        for name in ("f", "q", "chi", "M", "replicon", "norm"):
            assert curve[name].values[k] == pytest.approx(single[name], rel=1e-11)


@pytest.mark.parametrize("lam", [1e-8, 1e-3, 10, 1e5])
def test_ridge_from_the_law_of_marchenko_and_pastur(lam):
    alpha = np.array([0.01, 0.5, 0.99, 1, 1.01, 3, 1000])
    curve = rk.solve(RIDGE, T=0, lam=lam, delta=0.25, along={"alpha": alpha})
    b = lam + alpha - 1
    root = np.sqrt(b**2 + 4 * lam)
    chi = np.where(b > 0, 2 / (root + b), (root - b) / (2 * lam))
    np.testing.assert_allclose(curve.chi, chi, rtol=1e-8)
    np.testing.assert_allclose(curve.M, 1 - lam * chi, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_energy_changes_nothing(unit):
    scale = sp.Symbol("scale", positive=True)
    solution = rk.solve(rk.Hamiltonian(scale * m.logistic), T=0, alpha=3, lam=0.1, scale=unit)
    np.testing.assert_allclose(
        [solution.f / unit, solution.q, solution.chi * unit], [0.815965062, 5.7308144387, 2.9877632073], atol=2e-9
    )


def test_a_held_average_gives_the_entropy_of_free_spins():
    mean = np.array([-0.9, 0, 0.3])
    curve = rk.solve(rk.Hamiltonian(-(m.s.sum() ** 2) / (2 * N)), T=0.5, along={m.s.sum() / N: mean})
    up, down = (1 + mean) / 2, (1 - mean) / 2
    np.testing.assert_allclose(curve.f, -(mean**2) / 2 + 0.5 * (up * np.log(up) + down * np.log(down)), atol=1e-10)


def test_branches_and_near_list_the_phases_of_a_hard_problem():
    ansatz = rk.replicate(rk.Hamiltonian(m.binary_perceptron)).ansatz()
    teacher, poor, between = rk.branches(ansatz, T=1, alpha=1.35)
    assert (teacher.M, teacher.f) == pytest.approx((1, 0), abs=1e-9)
    assert poor.M < between.M < 1 and poor.longitudinal > 0 > between.longitudinal
    assert rk.solve(ansatz, T=1, alpha=1.35, near={"M": 0.7})["M"] == pytest.approx(poor.M, abs=1e-9)
    assert rk.solve(ansatz, T=1, alpha=1.35, near="uninformed")["M"] == pytest.approx(poor.M, abs=1e-9)


def test_all_but_noiseless_measurements():
    """The error is that of least squares on the true support, twice over for a sample of the posterior."""
    error = (m.switched - m.sparse) @ (m.switched - m.sparse) / N
    solution = rk.solve(rk.Hamiltonian(m.bayes_sensing), T=1, alpha=0.6, rho=0.1, delta=1e-9, observe={"mse": error})
    assert solution["mse"] == pytest.approx(2e-9 * 0.1 / (0.6 - 0.1), rel=0.01)


def test_an_observable_without_a_mean_is_nan():
    observe = {"wild": m.w.map(lambda x: sp.exp(x**2)).sum() / N, "tame": m.w.map(sp.exp).sum() / N}
    with pytest.warns(rk.SearchWarning, match="'wild' does not converge"):
        solution = rk.solve(RIDGE, T=0, alpha=2, lam=0.2, delta=0.25, observe=observe)
    assert np.isnan(solution["wild"])
    assert solution["tame"] == pytest.approx(np.exp(solution.q / 2), abs=1e-10)


def test_the_sign_of_a_product_is_a_label():
    H = rk.Hamiltonian(rk.Sum(sp.Piecewise((0, m.y(m.s0) * m.u(m.s) > 0), (sp.oo, True)), m.mu))
    angle = sp.acos(m.s @ m.s0 / N) / sp.pi
    curve = rk.solve(H, T=1, along={"alpha": [1, 1.5]}, observe={"angle": angle})
    np.testing.assert_allclose(curve.q, [0.56071473709, 1], atol=1e-9)
    np.testing.assert_allclose(curve.angle, [0.31052643891, 0], atol=1e-6)


@pytest.mark.slow
def test_a_narrow_window_is_not_taken_for_convex():
    """The window acts as a single point of the depth 1. State evolution by hand gives f to 1e-3."""
    residual = m.y(m.t) + m.eps[m.mu] / 2 - m.u(m.w)
    loss = residual**2 / 2 + sp.Piecewise((-1, abs(residual - 1) < 0.002), (0, True))
    solution = rk.solve(rk.replicate(rk.Hamiltonian(rk.Sum(loss, m.mu) + m.w @ m.w / 10)).ansatz(), T=0, alpha=2)
    assert solution.f == pytest.approx(-0.2703, abs=1e-3)
    assert not solution.stable


def test_a_point_without_a_solution_holds_nan():
    with pytest.warns(rk.SearchWarning, match="susceptibility"):
        curve = rk.solve(rk.Hamiltonian(m.squares(m.t)), T=0, delta=0.25, along={"alpha": [0.5, 2]})
    assert np.isnan(curve.f[0]) and curve.chi[1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("energy", "options", "error", "message"),
    [
        (m.squares(m.t), {"T": 0, "alpha": 0.5, "delta": 1}, rk.UnsupportedModel, "susceptibility χ is infinite"),
        pytest.param(SEPARABLE, {"T": 0, "alpha": 2}, rk.UnsupportedModel, "Add a penalty", marks=pytest.mark.slow),
        (TILTED_NOISE, {"T": 1, "n": -0.3, "alpha": 0.2}, rk.UnsupportedModel, "a large `noise`"),
        (MODULI, {"T": 1, "alpha": 0.8}, rk.UnsupportedModel, "must be linear"),
        (-(m.w @ m.J @ m.w) - m.w @ m.w, {"T": 1}, rk.UnsupportedModel, "confine"),
        (m.bipartite, {"T": 1, "h": 0, "gamma": 1, "near": "informed"}, rk.UnsupportedModel, "teacher"),
        (m.bipartite, {"T": 1, "h": 0, "gamma": 1, "near": "wise"}, rk.InvalidInput, "informed"),
        (m.bipartite, {"T": 0, "n": 1, "h": 0, "gamma": 1}, rk.UnsupportedModel, "needs n = 0"),
        (m.two_students, {"T": 0, "alpha": 1, "digits": 20}, rk.UnsupportedModel, "digits"),
        (m.two_students, {"T": 0, "along": {"alfa": [1]}}, rk.InvalidInput, "alfa"),
        (m.two_students, {"T": 0, "alpha": 1, "observe": {"q": m.a @ m.b / N}}, rk.InvalidInput, "Rename"),
        (m.two_students, {"T": 0, "alpha": 1, "observe": {"big": m.a @ m.b}}, rk.ReplicatkError, "N"),
    ],
)
def test_refusals(energy, options, error, message):
    with pytest.raises(error, match=message):
        rk.solve(rk.Hamiltonian(energy), **options)

"""Message passing against linear algebra, TAP equations and state evolutions that are written by hand."""

import numpy as np
import pytest
import sympy as sp
import xarray as xr
from scipy import integrate, special

import replicatk as rk
from replicatk import N
from tests import learning_models as m

w, t, s, J, h = m.w, m.t, m.s, m.J, m.h
gain, on = rk.Vector("gain"), rk.Spins("on", values=(0, 1), weights=(1 - m.rho, m.rho))
product = gain.map(lambda a, b: a * b, on)
law = {"values": (-1, 0, 1), "weights": (m.rho / 2, 1 - m.rho, m.rho / 2)}
x, x0 = rk.Spins("x", **law), rk.RandomVector("x0", frozen=True, **law)
spike = rk.overlap("spike", x0, x)
sphere, A = rk.SphericalSpins("sphere"), rk.RandomMatrix("A", symmetry=sp.Rational(-1, 3))
K = rk.RandomTensor("K", order=3)

MODELS = {name: rk.Hamiltonian(expr) for name, expr in m.MODELS.items()} | {
    "sensing": rk.Hamiltonian(m.squares(m.sparse, product) / m.delta + gain @ gain / 2),
    "spiked": rk.Hamiltonian(-sp.sqrt(m.lam) * (x @ J @ x) / 2 - m.lam * (N * spike**2 / 2 - (x @ x) ** 2 / (4 * N))),
    "sk": rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum()),
    "partly_symmetric": rk.Hamiltonian(-(sphere @ A @ sphere) - h * sphere.sum()),
    "three_spin": rk.Hamiltonian(-K(s) - h * s.sum()),
}
POINTS = {
    "ridge": {"T": 0, "alpha": 2, "lam": 0.1, "delta": 0.25},
    "logistic": {"T": 0, "alpha": 3, "lam": 0.1},
    "hinge": {"T": 0, "alpha": 2, "lam": 0.5},
    "lasso": {"T": 0, "alpha": 0.6, "lam": 0.1, "delta": 0.01, "rho": 0.2},
    "two_students": {"T": 0, "alpha": 1.5},
    "binary_perceptron": {"T": 1, "alpha": 1},
    "sensing": {"T": 1, "alpha": 0.5, "rho": 0.2, "delta": 0.01},
    "spiked": {"T": 1, "rho": 0.05, "lam": 600},
    "bipartite": {"T": 1, "h": 0.4, "gamma": 0.5},
    "potts": {"T": 0.8, "h": 0.5},
    "partly_symmetric": {"T": 0.5, "h": 1.5},
    "three_spin": {"T": 1.2, "h": 1},
}


def mse(student, teacher):
    return (student - teacher) @ (student - teacher) / N


def gaussian_mean(function):
    return integrate.quad(lambda z: function(z) * np.exp(-z * z / 2), -12, 12, epsabs=1e-13)[0] / np.sqrt(2 * np.pi)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_ridge_ends_at_the_solution_of_the_linear_equations(temperature):
    point = {"N": 150, "rng": 1, "alpha": 2, "lam": 0.1, "delta": 0.25}
    result = rk.amp(MODELS["ridge"], T=temperature, samples=2, tol=1e-11, **point)
    for k in range(2):
        drawn = rk.draw_disorder(MODELS["ridge"], sample=k, **point)
        examples = drawn["xi"] / np.sqrt(150)
        labels = examples @ drawn["t"] + drawn["eps"] / 2
        exact = np.linalg.solve(examples.T @ examples + 0.1 * np.eye(150), examples.T @ labels)
        np.testing.assert_allclose(result["w"][k], exact, atol=1e-9)


@pytest.mark.parametrize("name", ["logistic", "hinge", "lasso", "two_students"])
def test_a_convex_energy_ends_at_its_minimum(name):
    """At this size some samples of the lasso blow up without damping."""
    run = {"N": 300, "samples": 12 if name == "lasso" else 2, "rng": 0, **POINTS[name]}
    passed, lowest = rk.amp(MODELS[name], **run), rk.minimize(MODELS[name], **run)
    for state in MODELS[name].states:
        np.testing.assert_allclose(passed[state.name], lowest[state.name], atol=1e-5)
    np.testing.assert_allclose(passed["q"].isel(iteration=-1), lowest["q_samples"], atol=1e-6)


def test_the_spin_glass_ends_at_a_solution_of_the_tap_equations():
    result = rk.amp(MODELS["sk"], N=200, samples=1, rng=0, T=1.2, h=0.6, tol=1e-11)
    couplings, means = rk.draw_disorder(MODELS["sk"], N=200, rng=0, h=0.6)["J"], result["s"].values[0]
    fields = 0.6 + couplings @ means - (1 - np.mean(means**2)) / 1.2 * means
    np.testing.assert_allclose(means, np.tanh(fields / 1.2), atol=1e-9)


def test_the_state_evolution_of_the_binary_perceptron_is_that_of_the_textbook():
    def conjugate(q):
        def term(z):
            v = np.sqrt(q / (1 - q)) * z
            return np.exp(-v * v - special.log_ndtr(v)) / np.pi

        return 1.2 / (1 - q) * gaussian_mean(term)

    expected = [0.0]
    for _ in range(6):
        q_hat = conjugate(expected[-1])
        expected.append(gaussian_mean(lambda z, a=q_hat: np.tanh(a + np.sqrt(a) * z)))
    result = rk.amp(MODELS["binary_perceptron"], N=50, samples=1, rng=0, T=1, alpha=1.2, iterations=6)
    np.testing.assert_allclose(result["M_theory"], expected[1:], atol=1e-9)
    np.testing.assert_allclose(result["q_theory"], expected[1:], atol=1e-9)
    assert result["q"].dims == ("sample", "iteration")
    assert list(result["iteration"]) == [1, 2, 3, 4, 5, 6]


# Fixed points of the replica-symmetric equations, computed without replicatk.
LIMITS = {
    "ridge": [(mse(w, t), 0.19266454647), (m.ridge / N, 0.18133216578)],
    "logistic": [(sp.acos(t @ w / sp.sqrt((w @ w) * (t @ t))) / sp.pi, 0.13829799899), (m.logistic / N, 0.815965062)],
    "hinge": [(w @ w / N, 1.2816311071), (m.hinge / N, 0.62946789611)],
    "lasso": [(mse(w, m.sparse), 0.028467716531), (w.map(lambda v: sp.sign(v) ** 2).sum() / N, 0.29988698458)],
    "two_students": [(m.a @ m.b / N, 0.17150344937), (m.two_students / N, 0.37384550373)],
    "binary_perceptron": [(s @ s / N, 0.56071473709), (s @ m.s0 / N, 0.56071473709)],
    # The mean of the posterior has half the error of a sample.
    "sensing": [(mse(product, m.sparse), 0.049145013653 / 2), (product @ product / N, 0.17542749317)],
    "spiked": [(spike, 0.048633334447)],
    "bipartite": [(s @ s / N, 0.19699930196), (m.hidden @ m.hidden / (m.gamma * N), 0.22989057129)],
    "potts": [(m.c @ m.c / N, 0.20141812808), (m.c.sum() / N, 0.35855235269)],
}


@pytest.mark.filterwarnings("ignore::replicatk.SamplingWarning")
@pytest.mark.parametrize("name", LIMITS)
def test_the_state_evolution_ends_at_the_replica_solution(name):
    observe = {f"o{k}": scalar for k, (scalar, _) in enumerate(LIMITS[name])}
    result = rk.amp(MODELS[name], N=200, samples=2, rng=0, observe=observe, **POINTS[name])
    found = [result[f"{key}_theory"][-1] for key in observe]
    np.testing.assert_allclose(found, [value for _, value in LIMITS[name]], atol=1e-8, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in POINTS if name != "spiked"])
def test_samples_follow_the_state_evolution(name):
    """Each misses it by about 1/√N, and their mean by a part of order 1/N."""
    size = 120 if name == "three_spin" else 1000
    comparison = rk.compare(rk.amp(MODELS[name], N=size, samples=24, rng=0, iterations=8, **POINTS[name]))
    for key, difference in comparison.difference.items():
        assert (abs(difference) <= 4 * comparison.error[key] + 3 / size).all(), key
        assert comparison.error[key].max() < 0.03 * max(1, abs(comparison.theory[key]).max())


@pytest.mark.slow
def test_sums_over_couplings_and_patterns_are_predicted_at_the_fixed_point():
    cases = {"partly_symmetric": sphere @ A @ sphere / N, "sensing": m.squares(m.sparse, product) / (m.delta * N)}
    for name, scalar in cases.items():
        result = rk.amp(MODELS[name], N=1000, samples=12, rng=0, observe={"sum": scalar}, **POINTS[name])
        assert np.isnan(result["sum_theory"][0])
        last = result.isel(iteration=-1)
        assert abs(last["sum"].mean() - last["sum_theory"]) < 4 * last["sum"].std() / 12**0.5 < 0.1 * last["sum_theory"]


def test_the_binary_perceptron_finds_its_teacher_only_beyond_the_hard_phase():
    """The equilibrium is the teacher from α = 1.245 on, and message passing gets there from 1.493 on."""
    run = {"N": 1000, "samples": 3, "rng": 0, "T": 1, "iterations": 60}
    hard, easy = (rk.amp(MODELS["binary_perceptron"], alpha=x, **run).isel(iteration=-1) for x in (1.35, 1.8))
    assert hard["M"].max() < 0.85
    assert hard["M_theory"] == pytest.approx(0.755, abs=0.01)
    np.testing.assert_allclose([*easy["M"], easy["M_theory"]], 1, atol=1e-9)
    assert easy["converged_samples"].all()


def test_basis_pursuit_recovers_a_sparse_teacher():
    observe = {"mse": mse(w, m.sparse)}
    result = rk.amp(MODELS["basis_pursuit"], N=400, samples=2, rng=0, T=0, alpha=0.7, rho=0.2, observe=observe)
    assert max(*abs(result["mse"][:, -1]), abs(result["mse_theory"][-1])) < 1e-10


def test_a_spike_is_found_above_its_threshold_with_the_sign_of_the_theory():
    """The uninformed point turns unstable at λ = 1/ρ²."""
    run = {"N": 800, "samples": 6, "rng": 0, "T": 1, "rho": 0.5}
    below, above = (rk.amp(MODELS["spiked"], lam=lam, **run).isel(iteration=-1) for lam in (2, 12))
    assert max(*abs(below["spike"]), abs(below["spike_theory"])) < 1e-8
    assert above["spike_theory"] > 0.3
    np.testing.assert_allclose(above["spike"], above["spike_theory"].item(), atol=0.06)


def test_threads_supplied_arrays_and_files_change_nothing(tmp_path):
    point = {"N": 100, "rng": 2, "h": 0.5}
    one, two = (rk.amp(MODELS["potts"], samples=3, threads=k, T=1, **point) for k in (1, 2))
    xr.testing.assert_identical(one, two)
    rk.save(one, tmp_path / "potts.nc")
    xr.testing.assert_identical(rk.load(tmp_path / "potts.nc"), one)
    couplings = rk.draw_disorder(MODELS["potts"], **point)["J"].tolist()
    given = rk.amp(MODELS["potts"], disorder={J: couplings}, params={rk.T: 1, h: 0.5})
    np.testing.assert_allclose(given["q"][:, -1], one["q"][:1, -1], atol=1e-7)


def test_a_glass_does_not_converge_and_says_so():
    with pytest.warns(rk.SamplingWarning, match="2 of 2 samples have not reached `tol`"):
        result = rk.amp(MODELS["sk"], N=300, samples=2, rng=0, T=0.1, h=0.05)
    assert not result["converged_samples"].any()


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("sk", {"h": 1}, rk.InvalidInput, "needs a temperature"),
        ("sk", {"h": 1, "T": -1}, rk.InvalidInput, "needs a temperature"),
        ("sk", {"h": 1, "T": 1, "n": 2}, rk.InvalidInput, "at n = 0"),
        ("sk", {"h": 1, "T": 0}, rk.UnsupportedModel, "Use a small T"),
        ("sk", {"h": 1, "T": 1, "N": None}, rk.InvalidInput, "Pass `N=`"),
        ("sk", {"h": 1, "T": 1, "iterations": 0}, rk.InvalidInput, "`iterations`"),
        ("sk", {"h": 1, "T": 1, "observe": {"sum": s.sum()}}, rk.UnsupportedModel, "not intensive"),
        ("sk", {"h": 1, "T": 1, "observe": {"q_theory": s.sum() / N}}, rk.InvalidInput, "Rename"),
        ("sk", {"h": 1, "T": 1, "disorder": {J: 1 - np.eye(50)}}, rk.InvalidInput, "Rescale the array"),
        ("ridge", {"T": 0, "alpha": 2, "lam": 1}, rk.InvalidInput, "no value for `delta`"),
    ],
)
def test_bad_input(name, options, error, message):
    with pytest.raises(error, match=message):
        rk.amp(MODELS[name], **{"N": 50, **options})


def test_spins_that_nothing_confines_are_refused():
    with pytest.raises(rk.UnsupportedModel, match="nothing confines"):
        rk.amp(rk.Hamiltonian(-(w @ J @ w) / 2 + w.map(sp.Abs).sum()), N=50, T=1)

"""`rk.minimize` against linear algebra, linear programming, conditions of optimality and the theory's numbers."""

import itertools

import numpy as np
import pytest
import scipy.optimize
import sympy as sp

import replicatk as rk
from replicatk import N
from replicatk.codegen.statics.on_arrays import evaluate
from replicatk.language.symbols import Disorder, declared
from replicatk.simulation.minimum.energy import SampleArrays, SmoothEnergy
from replicatk.simulation.minimum.program import program_for
from tests import learning_models as m
from tests.learning_models import J, a, b, eps, mu, s, t, u, w, xi, y

sphere, box, positive = rk.SphericalSpins("sphere"), rk.Vector("box", (-0.5, 1)), rk.Vector("positive", (0, None))
residual = y(t) + eps[mu] - u(w)
label = sp.sign(y(t))


def wall(condition):
    return sp.Piecewise((0, condition), (sp.oo, True))


def nonzero(vector):
    return vector.map(lambda x: sp.sign(x) ** 2).sum() / N


class One:
    """One sample with its disorder, and the patterns over √N as `X`."""

    def __init__(self, expr, size=60, initial=None, **parameters):
        H = rk.Hamiltonian(expr)
        self.result = rk.minimize(H, N=size, samples=1, rng=3, initial=initial, **parameters)
        self.energy = size * float(self.result["energy"])
        vars(self).update(rk.draw_disorder(H, N=size, rng=3, **parameters))
        vars(self).update({state.name: self.result[state.name].values[0] for state in H.states})
        self.X = getattr(self, "xi", 0) / np.sqrt(size)


@pytest.mark.parametrize(("alpha", "lam", "size"), [(2, 0.1, 60), (1, 1e-7, 60), (0.5, 1e-6, 60), (3, 0.5, 400)])
def test_ridge_is_linear_algebra(alpha, lam, size):
    one = One(m.ridge, size, alpha=alpha, lam=lam, delta=0.25)
    labels = one.X @ one.t + one.eps / 2
    left, singular, right = np.linalg.svd(one.X, full_matrices=False)
    exact = right.T @ (singular / (singular**2 + lam) * (left.T @ labels))
    assert np.linalg.norm(one.w - exact) <= 1e-8 * np.linalg.norm(exact)
    assert one.energy == pytest.approx(((labels - one.X @ exact) ** 2).sum() / 2 + lam * exact @ exact / 2, rel=1e-10)
    assert one.result["is_global"]


def test_two_students_are_linear_algebra():
    one = One(m.two_students, alpha=1.5)
    gram, unit = one.X.T @ one.X, np.eye(60)
    matrix = np.block([[2 * gram + unit / 10, -gram], [-gram, gram + 2 * unit]])
    exact = np.linalg.solve(matrix, np.append(one.X.T @ (one.X @ one.t + one.eps / 2), np.zeros(60)))
    assert np.append(one.a, one.b) == pytest.approx(exact, abs=1e-8)


def test_logistic_and_huber_losses_have_no_gradient_left():
    one = One(m.logistic, alpha=3, lam=0.1)
    signed = np.sign(one.X @ one.t)[:, None] * one.X
    assert signed.T @ scipy.special.expit(-signed @ one.w) == pytest.approx(0.1 * one.w, abs=1e-8)
    huber = sp.Piecewise((residual**2 / 2, abs(residual) < 1), (abs(residual) - 0.5, True))
    one = One(rk.Sum(huber, mu) + w @ w / 4, alpha=3)
    assert one.X.T @ np.clip(one.X @ (one.t - one.w) + one.eps, -1, 1) == pytest.approx(one.w / 2, abs=1e-8)
    assert one.result["is_global"]


@pytest.mark.parametrize("lam", [0.1, 1e-4, 100])
def test_the_lasso_has_exact_zeros(lam):
    one = One(m.lasso, alpha=0.6, lam=lam, delta=0.01, rho=0.2)
    pull = one.X.T @ (one.X @ (one.t * one.mask - one.w) + one.eps / 10) / lam
    is_zero = one.w == 0
    assert is_zero.sum() >= 60 - 36
    assert abs(pull[is_zero]).max() < 1
    assert pull[~is_zero] == pytest.approx(np.sign(one.w[~is_zero]), abs=1e-5 if lam < 0.01 else 1e-7)


def test_logistic_loss_with_a_sparse_penalty():
    one = One(rk.Sum(sp.log(1 + sp.exp(-label * u(w))), mu) + w.map(sp.Abs).sum() / 5, alpha=2)
    signed = np.sign(one.X @ one.t)[:, None] * one.X
    pull, is_zero = 5 * signed.T @ scipy.special.expit(-signed @ one.w), one.w == 0
    assert abs(pull[is_zero]).max() < 1
    assert pull[~is_zero] == pytest.approx(np.sign(one.w[~is_zero]), abs=1e-7)


def test_the_hinge_loss_meets_its_dual():
    one = One(m.hinge, 30, alpha=2, lam=0.5)
    signed = np.sign(one.X @ one.t)[:, None] * one.X
    margins = signed @ one.w
    on_margin = abs(margins - 1) < 1e-7
    rest = 0.5 * one.w - signed[(margins < 1) & ~on_margin].sum(axis=0)
    duals, *_ = np.linalg.lstsq(signed[on_margin].T, rest)
    assert signed[on_margin].T @ duals == pytest.approx(rest, abs=1e-7)
    assert 0 < duals.min() < duals.max() < 1
    assert one.energy == pytest.approx(np.maximum(0, 1 - margins).sum() + one.w @ one.w / 4, rel=1e-12)


@pytest.mark.parametrize("alpha", [0.3, 0.8])
def test_basis_pursuit_is_the_linear_program(alpha):
    one = One(m.basis_pursuit, alpha=alpha, rho=0.2)
    exact = scipy.optimize.linprog(np.ones(120), A_eq=np.hstack([one.X, -one.X]), b_eq=one.X @ (one.t * one.mask))
    weights = exact.x[:60] - exact.x[60:]
    assert one.w == pytest.approx(weights, abs=1e-7)
    assert list(one.w != 0) == list(abs(weights) > 1e-9)
    assert one.energy == pytest.approx(exact.fun, rel=1e-8)


def test_a_loss_with_two_kinks_is_the_linear_program():
    one = One(rk.Sum(sp.Max(0, abs(residual) - 0.3), mu), 20, alpha=4)
    labels, slack = one.X @ one.t + one.eps, -np.eye(80)
    bounds = [(None, None)] * 20 + [(0, None)] * 80
    rows, limits = np.block([[one.X, slack], [-one.X, slack]]), np.append(labels, -labels) + 0.3
    exact = scipy.optimize.linprog(np.arange(100) >= 20, rows, limits, bounds=bounds)
    assert one.w == pytest.approx(exact.x[:20], abs=1e-7)


def test_a_scalar_may_have_a_corner_for_each_pattern():
    """This has no replica theory, so it is passed as a bare expression."""
    energy = rk.Sum(abs(eps[mu] - w.sum() / N), mu) + w @ w - w.sum() ** 2 / N
    labels = np.random.default_rng(0).normal(size=21)
    result = rk.minimize(energy, N=10, disorder={eps: labels}, rng=0)
    assert result["w"].values[0] == pytest.approx(np.full(10, np.median(labels)), abs=1e-7)


def test_the_hard_margin_is_the_shortest_solution():
    one = One(rk.Sum(wall(label * u(w) >= 1), mu) + w @ w / 2, 30, alpha=3)
    signed = np.sign(one.X @ one.t)[:, None] * one.X
    assert (signed @ one.w).min() == pytest.approx(1, abs=1e-7)
    assert scipy.optimize.nnls(signed[signed @ one.w < 1 + 1e-6].T, one.w)[1] < 1e-7


@pytest.mark.parametrize(("student", "bounds"), [(box, (-0.5, 1)), (positive, (0, np.inf))])
def test_bounds_are_met_exactly(student, bounds):
    one = One(m.squares(t, student), alpha=1.5, delta=0.25)
    exact = scipy.optimize.lsq_linear(one.X, one.X @ one.t + one.eps / 2, bounds, method="bvls", tol=1e-14)
    found = getattr(one, str(student))
    assert found == pytest.approx(exact.x, abs=1e-7)
    assert list(np.isin(found, bounds)) == list(exact.active_mask != 0)


def test_a_corner_in_two_vectors_at_once():
    fields = t, rk.RandomVector("r")
    squares = sum((v - field) @ (v - field) for v, field in zip((a, b), fields, strict=True)) / 2
    one = One(squares + a.map(lambda x, z: sp.sqrt(x**2 + z**2), b).sum())
    shrunk = np.maximum(0, 1 - 1 / np.hypot(one.t, one.r))
    assert one.a == pytest.approx(shrunk * one.t, abs=1e-7)
    assert list(one.b == 0) == list(shrunk == 0)
    one = One(squares + (a - b).map(sp.Abs).sum() / 2)
    assert one.a == pytest.approx(one.t - np.clip((one.t - one.r) / 2, -0.5, 0.5), abs=1e-7)


def test_the_sphere_finds_the_top_eigenvector_and_does_not_claim_it():
    one = One(-(sphere @ J @ sphere) / 2)
    assert one.energy == pytest.approx(-30 * np.linalg.eigvalsh(one.J)[-1], rel=1e-12)
    assert one.sphere @ one.sphere == pytest.approx(60)
    assert not one.result["is_global"]
    assert "local" in one.result.attrs["status"]


def test_couplings_under_a_strong_penalty_are_convex():
    one = One(-(w @ J @ w) / 2 + 1.5 * (w @ w) - w.sum())
    assert one.w == pytest.approx(np.linalg.solve(3 * np.eye(60) - one.J, np.ones(60)), abs=1e-8)
    assert one.result["is_global"]


def test_soft_spins_end_in_a_well():
    one = One(m.soft_spins, h=0.5)
    assert one.J @ one.w + 0.5 == pytest.approx(4 * one.w * (one.w**2 - 1), abs=1e-7)
    assert np.linalg.eigvalsh(np.diag(12 * one.w**2 - 4) - one.J)[0] > 0
    assert not one.result["is_global"]


def test_a_loss_that_is_not_convex_is_called_local():
    assert not One(rk.Sum(sp.log(1 + residual**2), mu) + w @ w / 4, alpha=2).result["is_global"]
    assert not One(rk.Sum((abs(y(t)) - abs(u(w))) ** 2, mu), alpha=4).result["is_global"]
    assert not One(w.map(lambda x: x**2 + 1 / x**2 + x).sum()).result["is_global"]


K, few = rk.RandomTensor("K", order=3), rk.Patterns("few", 3)
nu, kappa = few.index("nu"), few.index("kappa")
SMOOTH = {
    "normalised": rk.Sum(sp.tanh(eps[mu] * u(w) * sp.sqrt(N / (w @ w))), mu),
    "a product of students": rk.Sum((y(t) - u(a.map(lambda p, q: p * sp.sin(q), b)) * u(b)) ** 2, mu),
    "tensor": K(sphere) + sphere @ J @ w + (w @ w) ** 2 / N,
    "layers": (J @ (J @ w).map(sp.tanh)).map(lambda x, z: sp.cos(x) * z, w).sum(),
    "patterns in pairs": rk.Sum(sp.sin(few[nu] @ w / N - 2 * few[kappa] @ w / N), nu, kappa) * N,
    "a sum of patterns": rk.Sum(sp.tanh(u(w)) * xi[mu], mu).map(sp.cos).sum(),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_are_those_of_the_expression(name):
    expr, values, rng = SMOOTH[name], {N: 5, m.alpha: 1.4}, np.random.default_rng(0)
    states = tuple(declared(rk.language.symbols.StateSymbol, expr))
    arrays = {x: rng.standard_normal(rk.simulation.disorder.shape_of(x, values)) for x in declared(Disorder, expr)}
    x = rng.standard_normal((len(states), 5))
    x *= np.sqrt(5) / np.linalg.norm(x, axis=1, keepdims=True)
    program = program_for(expr, states)
    energy = SmoothEnergy(program, SampleArrays(program.graph, arrays, values))
    point = energy.at(x.ravel())
    assert point.value == pytest.approx(evaluate(expr, arrays | dict(zip(states, x, strict=True)), values))
    pairs = [(energy.at(point.x + step), energy.at(point.x - step)) for step in 1e-6 * np.eye(x.size)]
    assert point.gradient == pytest.approx([(p.value - q.value) / 2e-6 for p, q in pairs], rel=1e-5, abs=1e-6)
    hessian = np.array([(p.gradient - q.gradient) / 2e-6 for p, q in pairs])
    assert point.hessian() == pytest.approx(hessian, rel=1e-5, abs=1e-6)
    assert point.hessian_times(point.x) == pytest.approx(hessian @ point.x, rel=1e-4, abs=1e-4)


DISCRETE = {
    "bipartite": (m.bipartite, {"h": 0.4, "gamma": 0.5}),
    "potts": (m.potts, {"h": 0.5}),
    "tensor": (K(s) - s.sum() ** 2 / N / 4, {}),
    "student": (m.squares(t, s) + rk.Sum(wall(u(s) > -1.5), mu), {"alpha": 1, "delta": 0.1}),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_no_single_discrete_spin_can_gain(name):
    expr, parameters = DISCRETE[name]
    one, states = One(expr, 16, **parameters), rk.Hamiltonian(expr).states
    arrays = {x: getattr(one, x.name) for x in [*states, *declared(Disorder, expr)]}
    values = {N: 16} | {getattr(m, key): value for key, value in parameters.items()}
    assert evaluate(expr, arrays, values) == pytest.approx(one.energy)
    for state in states:
        changes = itertools.product(np.eye(len(arrays[state]), dtype=bool), state.values)
        neighbours = np.array([np.where(site, float(value), arrays[state]) for site, value in changes])
        assert evaluate(expr, arrays | {state: neighbours}, values).min() >= one.energy - 1e-10


def test_real_and_discrete_spins_together():
    gate = rk.Spins("gate", values=(0, 1))
    one = One(m.squares(t, w.map(lambda x, g: x * g, gate)) + (w @ w + gate.sum()) / 20, 30, alpha=2, delta=0.01)
    kept = one.X * one.gate
    exact = np.linalg.solve(kept.T @ kept + np.eye(30) / 10, kept.T @ (one.X @ one.t + one.eps / 10))
    assert one.w == pytest.approx(exact, abs=1e-7)


def test_descent_from_a_pattern_keeps_it():
    H = rk.models.hopfield()
    (patterns,) = declared(Disorder, H.expr)
    start = rk.draw_disorder(H, N=400, alpha=0.05, rng=1)[patterns.name][0]
    result = rk.minimize(H, N=400, alpha=0.05, rng=1, samples=1, initial={H.states[0].name: start})
    assert result["m"].values == pytest.approx([1], abs=0.01)


angle = sp.acos(t @ w / sp.sqrt((w @ w) * (t @ t))) / sp.pi
# The replica theory at N = ∞, from its proximal equations.
THEORY = {
    "ridge": (m.ridge, {"alpha": 2, "lam": 0.1, "delta": 0.25}, (w - t) @ (w - t) / N, 0.18133216578, 0.19266454647),
    "logistic": (m.logistic, {"alpha": 3, "lam": 0.1}, angle, 0.815965062, 0.13829799899),
    "hinge": (m.hinge, {"alpha": 2, "lam": 0.5}, angle, 0.62946789611, 0.1923791355),
    "lasso": (
        m.lasso,
        {"alpha": 0.6, "lam": 0.1, "delta": 0.01, "rho": 0.2},
        nonzero(w),
        0.015318523866,
        0.29988698458,
    ),
}


@pytest.mark.parametrize("name", THEORY)
def test_means_agree_with_the_replica_theory(name):
    expr, parameters, observable, energy, observed = THEORY[name]
    result = rk.minimize(rk.Hamiltonian(expr), N=200, samples=20, rng=0, observe={"x": observable}, **parameters)
    for key, expected in [("energy", energy), ("x", observed)]:
        assert abs(result[key] - expected) < 3.5 * result[f"{key}_error"] < 0.15 * expected
    assert result["x_error"] == pytest.approx(result["x_samples"].std(ddof=1) / np.sqrt(20))


def test_threads_and_supplied_disorder_change_nothing(tmp_path):
    H, parameters = rk.Hamiltonian(m.ridge), {"alpha": 2, "lam": 0.1, "delta": 0.25}
    first, second = (rk.minimize(H, N=30, samples=3, rng=5, threads=k, T=0, **parameters) for k in (1, 2))
    assert first.identical(second)
    arrays = {name: x.tolist() for name, x in rk.draw_disorder(H, N=30, rng=5, sample=2, **parameters).items()}
    supplied = rk.minimize(H, disorder=arrays, lam=0.1, delta=0.25)
    assert supplied["w"].values[0] == pytest.approx(first["w"].values[2], abs=1e-12)
    assert supplied["energy_error"] == 0
    rk.save(first, tmp_path / "minimum.nc")
    assert rk.load(tmp_path / "minimum.nc").identical(first)


@pytest.mark.parametrize(
    ("expr", "error", "message"),
    [
        (w @ w / 2 - w @ J @ w / 2, rk.NoSolution, r"`-\(\(J @ w\) @ w\)/2` keeps falling"),
        (w @ w - w.map(lambda x: x**4).sum() / 1000, rk.NoSolution, r"w\*\*4\)/1000` keeps falling"),
        (w.map(sp.Abs).sum() - 2 * w.sum(), rk.NoSolution, r"-2\*\(ones @ w\)` keeps falling"),
        (rk.Sum(sp.log(1 + sp.exp(-label * u(w))), mu), rk.NoSolution, "log.* keeps falling"),
        (rk.Sum(wall(eps[mu] * u(w) >= 1), mu) + w @ w, rk.NoSolution, "no spins exist that meet"),
        (rk.Sum(sp.Heaviside(-label * u(w)), mu) + w @ w, rk.UnsupportedModel, "Heaviside.* jumps"),
        (w.map(lambda x: sp.sqrt(abs(x)) + (x - 1) ** 2).sum(), rk.UnsupportedModel, "cusp"),
        (w.map(lambda x: wall(abs(x) > 1) + x**2).sum(), rk.UnsupportedModel, "separate ranges"),
        (w.map(lambda x: x - sp.log(x)).sum(), rk.InvalidInput, "between="),
    ],
    ids=range(9),
)
def test_an_energy_without_a_minimum_is_named(expr, error, message):
    parameters = {"alpha": 4} if expr.has(xi.symbol, eps.symbol) else {}
    with pytest.raises(error, match=message):
        rk.minimize(rk.Hamiltonian(expr), N=30, samples=1, rng=0, **parameters)


def test_a_flat_minimum_is_reported():
    with pytest.warns(rk.SamplingWarning, match="many configurations"):
        rk.minimize(rk.Hamiltonian(m.squares(t)), N=30, samples=1, rng=0, alpha=0.5, delta=1)


def test_samples_that_cannot_meet_a_constraint_are_left_out():
    H = rk.Hamiltonian(rk.Sum(wall(sp.sign(eps[mu]) * u(w) >= 1), mu) + w @ w)
    with pytest.warns(rk.SamplingWarning, match="no spins exist"):
        result = rk.minimize(H, N=10, samples=12, rng=0, alpha=2)
    for k, energy in enumerate(result["energy_samples"].values):
        arrays = rk.draw_disorder(H, N=10, rng=0, sample=k, alpha=2)
        rows = -np.sign(arrays["eps"])[:, None] * arrays["xi"]
        assert (
            np.isfinite(energy) == scipy.optimize.linprog(np.zeros(10), rows, -np.ones(20), bounds=(None, None)).success
        )
    assert np.isfinite(result["q"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"T": 1}, "monte_carlo"),
        ({"N": None}, "size is missing"),
        ({"observe": {"x": a @ a}}, "no part of this Hamiltonian"),
        ({"observe": {"energy": w @ w}}, "Rename"),
        ({"observe": {"x": w}}, "scalar"),
        ({"initial": {w: [1, 2]}}, "10 entries"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        rk.minimize(rk.Hamiltonian(m.logistic), **({"N": 10, "alpha": 1, "lam": 1, "samples": 1} | options))


def test_a_loose_tolerance_converges_as_a_tight_one_does():
    """Stiff corners magnify the error of the spins into a force, which must not pass for a failure."""
    H, run = rk.Hamiltonian(m.basis_pursuit), {"N": 200, "alpha": 0.6, "rho": 0.3, "samples": 3, "rng": 5}
    loose, tight = (rk.minimize(H, tol=tol, **run) for tol in (1e-6, 1e-9))
    assert loose["converged_samples"].all()
    np.testing.assert_allclose(loose["w"], tight["w"], atol=1e-5)

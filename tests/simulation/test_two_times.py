"""Correlations, responses and the tangent dynamics, against explicit arrays."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.special import softmax

import replicatk as rk
from replicatk.language.vectors import vector_of
from replicatk.semantics.tangent import Tangent
from tests.two_time_models import K3, K4, A, J, assert_agree, both, linear, s, spins, u, up, v, x, z


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_a_linear_sample_has_the_correlation_and_response_of_its_matrix(backend):
    times, values = np.array([0, 0.5, 1.25]), {"gain": 0.8, "eta": 0.5, "T": 0}
    disorder = rk.draw_disorder(linear, N=60, rng=0, **values)
    start = np.random.default_rng(0).normal(size=60)
    run = {"t": times, "initial": {x: start}, "observe": both(x), "disorder": disorder, "backend": backend}
    result = rk.simulate(linear, samples=6, rng=0, tol=1e-6, **run, **values)
    (matrix,) = disorder.values()
    generator = 0.8 * matrix - np.eye(60)
    path = np.array([expm(generator * time) @ start for time in times])
    assert result["C"].dims == ("sample", "t", "t0")
    assert_allclose(result["C"][0], path @ path.T / 60, atol=1e-6)
    expected = np.tril([[np.trace(expm(generator * abs(a - b))) / 60 for b in times] for a in times])
    assert_allclose(result["R"].mean("sample"), expected, atol=0.08)  # each probe errs by about 0.05


@pytest.mark.slow
def test_a_gpu_gives_the_same_functions_of_two_times(cupy):
    run = {"t": [0, 0.1, 0.2], "initial": {x: u}, "observe": both(x), "gain": 1, "eta": 0.5, "T": 0.1, "dt": 0.02}
    found, expected = (rk.simulate(linear, N=16, samples=2, rng=0, backend=b, **run) for b in ("cupy", "numpy"))
    assert_allclose(found.to_array(), expected.to_array(), atol=1e-10)


def test_one_state_responds_to_an_impulse_in_another():
    model = rk.Dynamics({x: s, s: -x})
    observe, times = {"R": rk.response(x, s), "own": rk.response(s)}, np.array([0.5, 1, 3])
    run = {"t": times, "initial": {x: u, s: v}, "observe": observe, "backend": "numpy", "tol": 1e-7}
    for result in rk.simulate(model, N=5, **run).isel(sample=0), rk.evolve(model, **run):
        assert_allclose(result["R"], np.tril(np.sin(times[:, None] - times)), atol=1e-6)
        assert_allclose(result["own"], np.tril(np.cos(times[:, None] - times)), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "heun", "dt": 0.01}])
def test_the_response_starts_at_its_time_also_under_noise(options):
    model, times = rk.Dynamics({x: -2 * rk.t * x}, temperature=1), np.array([0, 0.3, 1])
    result = rk.simulate(model, t=times, initial={x: u}, N=8, observe=both(x), rng=0, backend="numpy", **options)
    assert_allclose(result["R"][0], np.tril(np.exp(times**2 - times[:, None] ** 2)), atol=2e-3)


def test_asking_for_two_times_changes_nothing_else():
    model = rk.Dynamics({x: A @ x - x}, temperature=0.1)
    run = {"t": np.linspace(0, 1, 5), "initial": {x: u}, "N": 50, "rng": 0, "dt": 0.01, "backend": "numpy"}
    plain = rk.simulate(model, observe={"norm": x @ x / rk.N}, **run)
    result = rk.simulate(model, observe={"norm": x @ x / rk.N, **both(x)}, **run)
    assert result.attrs["matrix"] == plain.attrs["matrix"] == "tridiagonal"
    assert_allclose(result["norm"], plain["norm"])
    assert_allclose(np.diag(result["C"][0]), plain["norm"][0])


def test_the_tangent_is_the_difference_of_two_trajectories():
    few, size = rk.Patterns("few", 3), 7
    m, hidden, nu = rk.overlap("m", few, s), rk.Hidden("h", few), few.index("nu")
    memory = rk.Sum(few[nu + 1] * (hidden[nu] + rk.delayed(m[nu] ** 2, sp.exp(-rk.t))), nu)
    force = rk.grad(K3(s) + K4(s), s) + J @ s.map(lambda a: sp.Max(a, 0) * sp.tanh(a)) + memory * K3(s) / rk.N
    model = rk.Dynamics({s: force - z * (s + A @ s), hidden[nu]: sp.sin(m[nu]) - hidden[nu] ** 3})
    tangent = Tangent(model)
    partner = vector_of(tangent.partners[0][s.component.base])
    start, direction = np.linalg.qr(np.random.default_rng(0).normal(size=(size, 2)))[0].T * np.sqrt(size)
    run = {"t": [0.5], "N": size, "rng": 0, "eta": 0.3, "backend": "numpy", "method": "heun", "dt": 0.01}
    ends = [
        rk.simulate(model, initial={s: np.cos(angle) * start + np.sin(angle) * direction}, observe={"s": s}, **run)["s"]
        for angle in (1e-6, -1e-6)
    ]
    found = rk.simulate(tangent, initial={s: start, partner: direction}, observe={"change": partner}, **run)
    assert_allclose(found["change"], (ends[0] - ends[1]) / 2e-6, atol=5e-4)


@pytest.mark.parametrize(
    ("model", "initial", "message"),
    [
        (rk.Dynamics({x: J @ x.map(sp.sign)}), {x: u}, "may jump"),
        (rk.Dynamics({x: J @ x.map(lambda a: sp.Piecewise((a, a > 1), (0, True)))}), {x: u}, "may jump"),
        (rk.SpinDynamics(spins, J @ spins), {spins: up}, "only at T > 0"),
    ],
)
def test_a_response_that_has_no_tangent_is_refused(model, initial, message):
    with pytest.raises(rk.UnsupportedModel, match=message):
        rk.simulate(model, t=[0, 1], initial=initial, observe=both(*initial), N=10, eta=0)


@pytest.mark.parametrize("is_driven", [False, True])
def test_free_spins_respond_by_their_variance_under_glauber_updates(is_driven):
    """The impulse acts on the spins that have their turn, and each later turn forgets it. The drive switches at t0."""
    three, times, T = rk.Spins("three", values=(-1, 0, 2)), np.array([0, 0.5, 0.6, 1.5]), 0.8
    field = sp.Piecewise((0.3, rk.t < 0.5), (-0.4, True)) if is_driven else 0.3
    model, ones = rk.SpinDynamics(three, three.map(lambda _: field), T), three.map(lambda _: 1)
    run = {"t": times, "initial": {three: -ones}, "observe": {"R": rk.response(three)}, "backend": "numpy"}
    found = rk.simulate(model, N=2000, samples=12, rng=0, **run)["R"]
    values = np.array([-1, 0, 2])
    chances = softmax(np.outer(np.where(is_driven & (times >= 0.5), -0.4, 0.3), values) / T, axis=1)
    expected = np.tril(np.exp(times - times[:, None]) * (chances @ values**2 - (chances @ values) ** 2) / T)
    errors = found.std("sample", ddof=1) / np.sqrt(12)
    assert (abs(found.mean("sample") - expected) <= 4 * errors + 1e-9).all()
    assert errors.max() < 0.15


@pytest.mark.slow
def test_the_response_under_glauber_updates_is_that_of_the_theory():
    model = rk.SpinDynamics(spins, J @ spins + spins / 3 + up / 3, 0.6)
    run = {"t": [0, 0.3, 1, 1.5], "initial": {spins: u.map(sp.sign)}, "observe": both(spins), "eta": 1, "rng": 0}
    assert_agree(rk.evolve(model, samples=400_000, **run), rk.simulate(model, N=1000, samples=100, **run), 0.005)


def test_outputs_too_close_for_a_glauber_response_are_refused():
    with pytest.raises(rk.InvalidInput, match="space them by 2/N"):
        rk.simulate(
            rk.SpinDynamics(spins, J @ spins, 1), t=[0, 0.1], initial={spins: up}, observe=both(spins), N=10, eta=0
        )

"""Memory kernels, in the simulation and in the theory, against closed forms."""

import math

import numpy as np
import pytest
import scipy.special
import sympy as sp
from scipy.integrate import quad

import replicatk as rk
from replicatk import t
from replicatk.codegen.schemes import integration
from replicatk.codegen.schemes.ring import ring
from replicatk.codegen.schemes.weighting import Weighting
from replicatk.numerics.integrator.history import STORED
from tests.du import A, m, mu, sigma, xi

tau, x, g = sp.Symbol("tau", positive=True), rk.Hidden("x"), rk.Multiplier("g", sigma)
box = sp.Piecewise((1 / tau, t < tau), (0, True))
NUMPY = {"backend": "numpy"}


def feedback(kernel):
    """x′ = −(kernel ∗ x), from x = 1."""
    return rk.Dynamics({x: -rk.delayed(x, kernel)})


def delay_solution(time):
    return sum((k - time) ** k / math.factorial(k) for k in range(int(time) + 1))


def box_solution(time):
    """From the Laplace transform 1/(s + (1 − exp(−s))/s), expanded in powers of 1/s and exp(−s)."""
    terms = ((n, k) for n in range(40) for k in range(min(n, int(time)) + 1))
    return sum((-1) ** (n + k) * math.comb(n, k) * (time - k) ** (2 * n) / math.factorial(2 * n) for n, k in terms)


CLOSED_FORMS = {
    "delay": (sp.DiracDelta(t - 1), delay_solution),
    "box": (sp.Heaviside(1 - t), box_solution),
    # The Mittag-Leffler function of order 3/2.
    "singular": (1 / sp.sqrt(sp.pi * t), lambda s: sum((-(s**1.5)) ** k / math.gamma(1.5 * k + 1) for k in range(80))),
    # The return amplitude of a semi-infinite chain is its own memory kernel.
    "bessel": (sp.besselj(1, 2 * t) / t, lambda s: scipy.special.j1(2 * s) / s),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_feedback_through_a_kernel(name):
    kernel, solution = CLOSED_FORMS[name]
    times = [0.3, 1.7, 4.4]
    found = rk.evolve(feedback(kernel), t=times, initial={x: 1}, **NUMPY)["x"]
    np.testing.assert_allclose(found, [solution(time) for time in times], atol=1e-8)


@pytest.mark.parametrize(("method", "expected"), [("euler", 1), ("heun", 2)])
@pytest.mark.parametrize("name", ["box", "bessel"])
def test_the_order_of_fixed_steps_with_a_history(name, method, expected):
    (kernel, solution), steps, times = CLOSED_FORMS[name], [0.04, 0.02, 0.01], [1.2, 2.4, 3.6]
    run = {"t": times, "initial": {x: 1}, "N": 1, "method": method, **NUMPY}
    errors = [rk.simulate(feedback(kernel), dt=dt, **run)["x"][0] - [solution(s) for s in times] for dt in steps]
    assert np.polyfit(np.log(steps), np.log(np.abs(errors).max(axis=1)), 1)[0] == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    "kernel",
    [
        sp.exp(-(t**2)),
        (1 + t) ** -1.5,
        sp.exp(-sp.sqrt(t)),
        sp.Max(0, 1 - t / 3),
        sp.exp(-(((t - 5) * 300) ** 2)) * 100,
        sp.exp(-t) * (sp.Heaviside(t - 1) - sp.Heaviside(t - 2.5)),
        sp.exp(-t / 3) * (1 + t**2) * sp.cos(2 * t + 1) + t * sp.sin(t) ** 2 / 2**t,
    ],
    ids=str,
)
def test_a_recorded_memory_is_the_integral(kernel):
    times, weight = [0.37, 7.9, 40], sp.lambdify(t, kernel)
    observe = {"z": rk.delayed(sp.cos(x), kernel)}
    found = rk.simulate(rk.Dynamics({x: 1}), t=times, initial={}, N=1, observe=observe, tol=1e-8)["z"][0]
    for time, value in zip(times, found, strict=True):
        corners = [lag for lag in (1, 2.5, 3, 4.98, 5, 5.02) if lag < time]
        truth = quad(lambda lag: weight(lag) * np.cos(time - lag), 0, time, points=corners, limit=500, epsabs=1e-12)[0]  # noqa: B023
        assert value == pytest.approx(truth, abs=1e-8)


def sequence(memory, temperature=0, hidden=None):
    force = rk.Sum(xi[mu] * m[mu] ** 3 + xi[mu + 1] * memory, mu) - g * sigma
    return rk.Dynamics({sigma: force + A @ force, **(hidden or {})}, temperature)


def test_a_kernel_its_hidden_form_and_its_history_give_one_trajectory(backend):
    y, exponential = rk.Hidden("y", xi), sp.exp(-t / tau) / tau
    models = [
        sequence(rk.delayed(m[mu], exponential)),
        sequence(y[mu], hidden={y[mu]: (m[mu] - y[mu]) / tau}),
        sequence(rk.delayed(m[mu], sp.Piecewise((exponential, t < 1000), (0, True)))),
    ]
    assert [len(model.system.memories) for model in models] == [0, 0, 1]
    run = {"t": [1, 4], "initial": {sigma: xi[0]}, "N": 30, "rng": 0, "a": 0.5, "tau": 2, "backend": backend}
    first, *others = (rk.simulate(model, tol=1e-7, **run)["m"] for model in models[:: 2 if backend == "numba" else 1])
    assert np.abs(first[0, 1] - first[0, 0]).max() > 0.3
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-7)


@pytest.mark.slow
def test_the_theory_with_a_history():
    model = sequence(rk.delayed(m[mu], box))
    run = {"t": [1, 3], "initial": {sigma: xi[0]}, "a": 0.3, "tau": 0.7, **NUMPY}
    theory, sample = rk.evolve(model, tol=1e-6, **run), rk.draw_disorder(model, N=40, rng=0, a=0.3)
    assert rk.compare(theory, rk.simulate(model, N=20_000, rng=0, **run)).max_error < 0.04
    assert rk.compare(theory, rk.evolve(rk.hierarchy(model).truncate(14), tol=1e-6, **run)).max_error < 2e-6
    one = rk.evolve(model, disorder=sample, tol=1e-6, **run)
    assert rk.compare(one, rk.simulate(model, disorder=sample, **run)).max_error < 1e-5


@pytest.mark.slow
def test_noise_and_histories_agree_on_every_backend_and_with_the_hidden_form(backend):
    """The power law is long enough for its tail to go into modes, and the box is shorter than the ring."""
    slow = rk.delayed(m[0], 1 / (1 + t) ** 2) * rk.delayed(m[mu - 1], box) / 3
    run = {"t": [0.4321, 3], "initial": {sigma: xi[0]}, "N": 30, "rng": 0, "a": 0.5, "tau": 0.5, "dt": 0.005}
    hidden = rk.simulate(sequence(rk.delayed(m[mu], sp.exp(-t)) + slow, 0.01), **run, **NUMPY)
    stored = sequence(rk.delayed(m[mu], sp.exp(-t) * sp.Heaviside(99 - t)) + slow, 0.01)
    first, second = (
        rk.simulate(stored, backend=name, **run) for name in {"numpy": ["numpy"] * 2}.get(backend, ["numpy", backend])
    )
    np.testing.assert_allclose(first["m"], second["m"], atol=1e-10)
    np.testing.assert_allclose(first["m"], hidden["m"], atol=3e-4)


def test_the_default_noisy_step_resolves_a_fast_loop_through_a_history():
    eta = rk.RandomVector("eta", values=(-1, 1))
    model = rk.Dynamics({sigma: -400 * eta * rk.delayed(rk.overlap("m", eta, sigma), sp.Heaviside(0.05 - t))}, 1e-14)
    times = np.array([1.2, 2.4, 4.8])
    found = rk.simulate(model, t=times / 20, initial={sigma: eta}, N=4, rng=0, **NUMPY)["m"][0]
    np.testing.assert_allclose(found, [box_solution(time) for time in times], atol=3e-3)


@pytest.mark.parametrize("kernel", [sp.Heaviside(2 - t), (1 + t) ** -1.5, sp.exp(-(t**2))], ids=str)
def test_a_history_is_bounded(kernel, monkeypatch):
    """A drive keeps the steps near 0.1, so the run takes far more of them than it may store."""
    assert ring([Weighting(kernel, 1000.0)], [1], 0.02, "linear").weights.shape[-1] < 600
    runs, add_histories, w = [], integration.add_histories, rk.Hidden("w")
    monkeypatch.setattr(integration, "add_histories", lambda *args: runs.append(args[1]) or add_histories(*args))
    model, observe = rk.Dynamics({x: 0, w: sp.cos(15 * t) / 1000}), {"z": rk.delayed(x, kernel)}
    found = rk.simulate(model, t=[200], initial={x: 1, w: 1}, N=1, observe=observe, tol=1e-8)
    assert runs[-1].steps > 1500
    assert runs[-1].memories[0].counts[STORED] < 100
    assert found["z"].item() == pytest.approx(quad(sp.lambdify(t, kernel), 0, 200, points=[2, 10])[0], rel=1e-10)


def test_the_modes_of_a_ring_carry_a_long_tail():
    observe = {"z": rk.delayed(x, (1 + t) ** -1.5)}
    run = {"t": [5, 60], "initial": {x: 1}, "N": 1, "observe": observe, "method": "heun", "dt": 0.05, **NUMPY}
    found = rk.simulate(rk.Dynamics({x: 0}), **run)["z"][0]
    assert ring([Weighting((1 + t) ** -1.5, 60.2)], [1], 0.05, "linear").length < 300
    np.testing.assert_allclose(found, 2 - 2 / np.sqrt(1 + found["t"]), rtol=1e-10)


def test_memories_nest_and_carry_two_indices():
    nu, run = xi.index("nu"), {"t": [0.5, 2], "initial": {sigma: xi[0] + xi[1]}, **NUMPY}
    observe = {
        "nested": rk.delayed(rk.delayed(m[0], sp.Heaviside(1 - t)), sp.Heaviside(1 - t)),
        "triangle": rk.delayed(m[0], sp.Max(0, 1 - abs(t - 1))),
        "pairs": rk.delayed(m[mu] * m[nu + 1], 1),
    }
    result = rk.evolve(rk.Dynamics({sigma: -sigma}), observe=observe, **run)
    np.testing.assert_allclose(result["nested"], result["triangle"], atol=1e-8)
    expected = np.outer(np.arange(10) < 2, np.roll(np.arange(10) < 2, -1)) * (1 - np.exp(-4)) / 2
    np.testing.assert_allclose(result["pairs"][1], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (1 / t, "integrable"),
        (sp.sqrt(1 - t), "not finite"),
        (sp.Function("w")(t), "undefined"),
        (sp.DiracDelta(t), "no delay"),
    ],
    ids=str,
)
def test_a_kernel_without_a_value_is_refused(kernel, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.simulate(feedback(kernel), t=[2], initial={x: 1}, N=1, **NUMPY)

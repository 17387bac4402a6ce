"""The theory with noise and hidden variables."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from replicatk import N, T, t
from tests.du import A, a, m, mu, sigma, xi
from tests.fake_cupy import on_host

J, g, x = rk.RandomMatrix("J", "symmetric"), rk.Multiplier("g", sigma), rk.Hidden("x", xi)
NUMPY = {"backend": "numpy"}


def test_figure_1_follows_the_equations_written_by_hand(backend):
    def rate(time, y):
        overlaps, hidden = y.reshape(2, 10)
        force = overlaps + 2 * overlaps**3 + np.roll(hidden * (1 + hidden**2), 1)
        return np.hstack([force - (overlaps @ force + 0.1) * overlaps, (overlaps - (1 + hidden**2) * hidden) / 2])

    model, initial, _ = rk.models.hidden_neurons(f=lambda y: 1 + y**2)
    truth = solve_ivp(rate, (0, 6), np.eye(20)[0], "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]
    result = rk.evolve(model, t=[6], initial=initial, lam=1, tau=2, u0=2, T=0.1, backend=backend)
    np.testing.assert_allclose(np.hstack([result["m"][0], result["x"][0]]), truth, atol=1e-8)


def test_itos_terms():
    exact = rk.hierarchy(rk.Dynamics({sigma: J @ sigma - g * sigma}, temperature=T))
    assert sp.simplify(exact.equations.definitions[g] - (sigma @ J @ sigma + N * T) / (sigma @ sigma)) == 0
    free = rk.hierarchy(rk.Dynamics({sigma: 0}, temperature=T * t))
    assert free.rate(sigma @ A**2 @ sigma) == -2 * N * T * t * a**2
    assert sp.expand(free.rate((sigma @ sigma) ** 2) - 4 * T * t * (N + 2) * (sigma @ sigma)) == 0
    assert sp.simplify(free.rate(m[0] ** 2) - 2 * T * t * (xi[0] @ xi[0]) / N**2) == 0


def quench_energy(times, temperature):
    """Γ = exp(2∫z) solves Γ = f + 2T f∗Γ with f = I₁(4t)/2t. Then z = Γ′/2Γ, and the energy is (T − z)/2."""
    free = np.zeros(90)
    free[::2] = [float(sp.catalan(k)) * 4.0**k for k in range(45)]
    moments = []
    for n in range(90):
        moments.append(free[n] + 2 * temperature * sum(free[k] * moments[n - 1 - k] for k in range(n)))
    gamma = np.polynomial.Polynomial(moments / scipy.special.factorial(np.arange(90)))
    return (temperature - gamma.deriv()(times) / gamma(times) / 2) / 2


@pytest.mark.parametrize("temperature", [0.4, 1.5])
def test_the_spherical_quench(temperature):
    (model, initial, observe), times = rk.models.spherical_quench(T), np.array([0.5, 2, 4])
    run = {"t": times, "initial": initial, "observe": observe, "T": temperature, **NUMPY}
    np.testing.assert_allclose(rk.evolve(model, **run)["energy"], quench_energy(times, temperature), atol=1e-8)
    series = rk.hierarchy(model).short_time(6, initial)[observe["energy"]].subs({T: temperature, t: 0.02})
    assert float(series) == pytest.approx(quench_energy(0.02, temperature), abs=1e-9)
    truncated = rk.evolve(rk.hierarchy(model).truncate(20), **run | {"t": [0.5]})
    assert truncated["energy"].item() == pytest.approx(quench_energy(0.5, temperature), abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.4, 1.5])
def test_the_simulated_quench(temperature):
    model, initial, observe = rk.models.spherical_quench(temperature)
    run = {"t": [0.5, 2, 6], "initial": initial, "observe": observe}
    both = rk.compare(rk.evolve(model, **run), rk.simulate(model, N=800, samples=16, rng=0, **run))
    assert (abs(both.difference) < 3.5 * both.error).to_array().all()
    assert both.error["energy"].max() < 0.01


def test_two_noisy_vectors_under_two_matrices():
    """The closure against the truncation, which shares no basis with it, and against one large Lyapunov equation."""
    tau, size = rk.Vector("tau"), 200
    model = rk.Dynamics({sigma: J @ tau / 2 - sigma, tau: A @ tau + A @ J @ sigma / 2}, {sigma: 1, tau: 0.3})
    observe = {"a": sigma @ J @ tau / N, "b": tau @ tau / N, "c": tau @ A @ J @ sigma / N}
    run = {"initial": {sigma: 0, tau: 0}, "observe": observe, "a": 1, **NUMPY}
    closure = rk.evolve(model, t=[0.05, 0.6], tol=1e-6, **run).to_array().values
    series = rk.hierarchy(model).short_time(5, run["initial"])
    np.testing.assert_allclose(
        closure[:, 0], [float(series[o].subs({a: 1, t: 0.05})) for o in observe.values()], atol=1e-6
    )
    first, second = (rk.draw_disorder(model, N=size, rng=0, a=1)[name] for name in "JA")
    step = scipy.linalg.expm(0.01 * np.block([[-np.eye(size), first / 2], [second @ first / 2, second]]))
    spread, covariance = step * np.repeat([1, 0.3], size) ** 0.5, 0
    for _ in range(30):
        covariance, spread = covariance + 0.04 * spread @ spread.T, step @ step @ spread
    cross, own = covariance[:size, size:], covariance[size:, size:]
    traces = [np.trace(first @ cross), np.trace(own), np.trace(second @ first @ cross)]
    np.testing.assert_allclose(closure[:, 1], np.array(traces) / size, atol=0.015)


@pytest.mark.slow
def test_hidden_neurons_with_noise_and_a_transverse_force():
    force = rk.Sum(xi[mu] * (m[mu] + 2 * m[mu] ** 3) + xi[mu + 1] * x[mu] * (1 + x[mu] ** 2), mu) - g * sigma
    model = rk.Dynamics({sigma: force + A @ force, x[mu]: (m[mu] - x[mu]) / 2}, temperature=0.1 * (1 + sp.sin(t)))
    run = {"t": [1, 2.5], "initial": {sigma: xi[0], x: m}, "observe": {"w": sigma @ A**2 @ sigma / N}, "a": 0.7}
    theory = rk.evolve(model, **run)
    both = rk.compare(theory, rk.simulate(model, N=10_000, samples=20, rng=0, **run))
    assert (abs(both.difference) < 4 * both.error).to_array().all()
    assert both.error["m"].max() < 0.01
    assert rk.compare(theory, rk.evolve(rk.hierarchy(model).truncate(30), **run | {"t": [1]})).max_error < 1e-7


def test_one_sample_has_a_theory_with_hidden_variables_but_not_with_noise():
    clock = rk.Hidden("G")
    rates = {sigma: rk.Sum(xi[mu + 1] * x[mu], mu) + A @ sigma - g * sigma, x[mu]: m[mu] - x[mu - 1], clock: g}
    model = rk.Dynamics(rates, temperature=T)
    sample = rk.draw_disorder(model, N=25, rng=0, a=1)
    run = {"t": [2], "initial": {sigma: xi[0], x: m, clock: 1}, "disorder": sample, **NUMPY}
    assert rk.compare(rk.evolve(model, T=0, **run), rk.simulate(model, T=0, **run)).max_error < 1e-5
    with pytest.raises(rk.UnsupportedModel, match="noise leaves no closed equations"):
        rk.evolve(model, T=0.1, **run)


@pytest.mark.parametrize(
    "start",
    [{x: np.eye(10)[1]}, {"x": [0, 1] + [0] * 8}, {x[1]: 1}, {x[mu]: rk.delta(mu, 1)}, {x[mu + 1]: m[mu]}],
    ids=["array", "name", "member", "index", "overlap"],
)
def test_the_ways_to_start_a_hidden_layer(start):
    nu = xi.index("nu")
    model = pickle.loads(pickle.dumps(rk.Dynamics({sigma: 0, x[nu + 1]: -x[nu + 1] * nu})))
    result = rk.evolve(model, t=[1], initial={sigma: xi[0], **start}, **NUMPY)
    np.testing.assert_allclose(result["x"][0], np.eye(10)[1], atol=1e-12)


def test_generated_code_holds_the_hidden_variables(backend):
    model = rk.Dynamics({sigma: rk.Sum(xi[mu + 1] * x[mu], mu), x[mu]: m[mu] - x[mu]})
    patterns, hidden, state = np.arange(30.0).reshape(10, 3), np.arange(10.0), np.array([1.0, 0, 0])
    rates = rk.generate(model, backend)(0, {sigma: state, x: hidden}, disorder={xi: patterns})
    np.testing.assert_allclose(on_host(rates[x]), patterns[:, 0] / 3 - hidden)
    with pytest.raises(rk.UnsupportedModel, match="depend on the past"):
        rk.generate(rk.Dynamics({sigma: rk.delayed(m[0], 1 / (1 + t)) * xi[0]}), "numpy").bind(disorder={xi: patterns})

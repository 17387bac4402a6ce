import contextlib
import itertools
import warnings

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from numpy.polynomial import hermite_e, legendre
from scipy.integrate import quad, simpson, solve_ivp

import replicatk as rk
from replicatk import N, T
from replicatk.codegen.flow import Flow
from replicatk.codegen.kernel import adaptive_kernel, kernel_for
from replicatk.codegen.schemes import launching
from replicatk.codegen.schemes.fixed import FixedStep, Stream
from replicatk.codegen.schemes.runs import new_run
from replicatk.numerics.integrator.run import COLLOCATION, EXPLICIT, RUNNING, Tableau
from tests import du, stream
from tests.du import A, m, mu, sigma, xi

g, k = rk.Multiplier("g", sigma), sp.Symbol("k", real=True)
relaxation = rk.Dynamics({sigma: -k * sigma}, temperature=T)
SITES = {"initial": {sigma: 0}, "observe": {"s": sigma}, "rng": 0, "backend": "numpy"}


def order(steps, errors):
    return np.polyfit(np.log(steps), np.log(np.abs(errors)), 1)[0]


def test_the_reference_stream_is_philox():
    """The known answers that Random123 publishes."""
    assert stream.philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    found = stream.philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0])
    assert found == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_every_backend_takes_the_same_steps_with_the_defined_noise(backend):
    """Two vectors at two temperatures, a hidden layer and explicit time, against Heun's method by hand."""
    tau, x, size, dt = rk.Vector("tau"), rk.Hidden("x", xi), 101, 0.01
    rates = {sigma: rk.Sum(xi[mu + 1] * x[mu], mu) - tau, tau: sp.cos(rk.t) * sigma.map(sp.tanh), x[mu]: m[mu] - x[mu]}
    model = rk.Dynamics(rates, temperature={sigma: T, tau: 1 + rk.t})
    patterns = rk.draw_disorder(model, N=size, rng=1)["xi"]

    def rate(t, y):
        s, other, hidden = np.split(y, [size, 2 * size])
        return np.hstack([np.roll(hidden, 1) @ patterns - other, np.cos(t) * np.tanh(s), patterns @ s / size - hidden])

    y = np.hstack([patterns[0], np.zeros(size), np.arange(10)])
    for step in range(20):
        first, second = (stream.normals(7, 1, step, number, size) for number in (0, 1))
        kick = np.sqrt(2 * dt) * np.hstack([0.3**0.5 * first, (1 + (step + 0.5) * dt) ** 0.5 * second, np.zeros(10)])
        slope = rate(step * dt, y)
        y = y + kick + dt / 2 * (slope + rate((step + 1) * dt, y + kick + dt * slope))
    run = {
        "initial": {sigma: xi[0], tau: 0, x: range(10)},
        "disorder": {xi: patterns},
        "observe": {"a": sigma, "b": tau},
    }
    result = rk.simulate(model, t=[0.2], dt=dt, samples=2, rng=7, T=0.3, backend=backend, **run)
    np.testing.assert_allclose(np.hstack([result[name][1, 0] for name in "abx"]), y, atol=1e-11)


def test_the_default_step_gives_one_trajectory_on_every_backend_and_at_any_times(backend):
    model, initial, _ = rk.models.hidden_neurons()
    run = {"initial": initial, "N": 50, "rng": 3, "lam": 1, "tau": 2, "u0": 2, "T": 0.1}
    first = rk.simulate(model, t=[0.777, 2], backend="numpy", **run)
    second = rk.simulate(model, t=[0.3, 0.777, 1.41, 2], backend=backend, samples=2, **run)
    np.testing.assert_allclose(second["m"].sel(t=first["t"])[0], first["m"][0], atol=1e-11)
    assert np.abs(second["m"][0] - second["m"][1]).max() > 0.01


@pytest.mark.filterwarnings("ignore:dt = ")
@pytest.mark.parametrize(("method", "expected"), [("euler", 1), ("heun", 2)])
def test_the_weak_order(method, expected):
    """The end state is linear in the known noise, so a regression gives its variance without any sampling error."""
    steps, errors = [0.1, 0.05, 0.025], []
    for dt in steps:
        final = rk.simulate(relaxation, t=[1], N=48, method=method, dt=dt, k=1, T=0.5, **SITES)["s"].values.ravel()
        noise = np.array([stream.normals(0, 0, draw, 0, 48) for draw in range(round(1 / dt))])
        errors.append(np.sum(np.linalg.lstsq(noise.T, final)[0] ** 2) - (1 - np.exp(-2)) / 2)
    assert order(steps, errors) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("method", "expected"), [("euler", 1), ("heun", 2)])
def test_the_order_without_noise(method, expected):
    model = du.with_force(du.cycling * sp.cos(rk.t) - g * sigma)
    run = {"t": [2], "initial": du.initial, "N": 20, "rng": 0, "a": 1, "backend": "numpy"}
    truth, steps = rk.simulate(model, tol=1e-9, **run)["m"], [0.04, 0.02, 0.01]
    errors = [np.abs(rk.simulate(model, method=method, dt=dt, **run)["m"] - truth).max() for dt in steps]
    assert order(steps, errors) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    ("method", "name", "tolerance", "counts", "expected"),
    [
        (COLLOCATION, "radau", 1e-13, (8, 16), 9),
        (EXPLICIT, "pair", 1e-13, (8, 16), 8),
        (EXPLICIT, "pair", 1e-2, (32, 64), 5),
    ],
    ids=["Radau IIA", "the pair for tight tolerances", "the pair for loose ones"],
)
def test_the_order_of_the_default_methods_without_noise(method, name, tolerance, counts, expected):
    """Their error control is switched off here."""
    x = rk.Hidden("x")
    model, errors = rk.Dynamics({x: 6 * sp.cos(6 * rk.t) * (1 + x**2) / 2}), []
    flow = Flow(adaptive_kernel(model.system, (), "numpy"), {N: 1}, {})
    for count in counts:
        run = new_run(flow, np.zeros(1), np.ones(1), tolerance=tolerance, reach=np.inf)
        tableau = getattr(run, name)
        setattr(run, name, Tableau(**vars(tableau) | {"errors": 0 * tableau.errors}))
        launch = launching._with_numpy([launching.IntegrationJob(flow, run)])
        launch(0, contextlib.nullcontext())
        run.method = run.method_before = method
        while run.status == RUNNING:
            run.h = 1 / count
            launch(1, contextlib.nullcontext())
        assert run.steps == count
        errors.append(run.final[0] - np.tan(np.sin(6) / 2))
    assert order([2, 1], errors) > expected - 1


def change_of_the_boltzmann_mean(transverse, dt):
    """Of a test function over one step on the sphere with N = 3, by quadrature over the start and the noise."""
    eta, field = rk.RandomVector("eta"), np.array([0, 0, 0.6])
    force = eta - g * sigma
    model = rk.Dynamics({sigma: force + A @ force if transverse else force}, temperature=0.8)
    arrays = {eta.component.base: field, A.symbol: np.cross(np.eye(3), [0.9, 0.2, 0.4])}
    flow = Flow(kernel_for(model.system, (), "numpy", "float64", "heun"), {N: 3}, arrays)
    buffers = FixedStep(flow, np.zeros(3), dt, 1, Stream(), "linear").buffers
    nodes, weights = hermite_e.hermegauss(6)
    kicks = list(
        zip(itertools.product(nodes, repeat=3), map(np.prod, itertools.product(weights, repeat=3)), strict=True)
    )
    total = norm = 0
    for z, share in zip(*legendre.leggauss(10), strict=True):
        for angle in np.arange(8 if transverse else 1) * np.pi / 4:
            start = np.sqrt(3) * np.array([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
            boltzmann = share * np.exp(field @ start / 0.8)
            for noise, weight in kicks:
                buffers["y"][:], buffers["kick"][:] = start, np.sqrt(1.6 * dt) * np.array(noise)
                flow.run("step", buffers, start=0.0, dt=dt)
                move = buffers["y"] - start
                total, norm = total + boltzmann * weight * (move[2] + transverse * move[0]), norm + boltzmann * weight
    return total / norm


@pytest.mark.slow
@pytest.mark.parametrize(("transverse", "expected"), [(False, 3), (True, 2)])
def test_a_step_keeps_the_boltzmann_law_on_the_smallest_spheres(transverse, expected):
    """A wrong Itô term, or a wrong direction of the multiplier's own noise, would leave a change of order dt."""
    steps = [0.004, 0.002, 0.001]
    changes = [change_of_the_boltzmann_mean(transverse, dt) for dt in steps]
    assert order(steps, changes) == pytest.approx(expected, abs=0.2)


@pytest.mark.slow
def test_a_gradient_model_reaches_its_boltzmann_distribution():
    well = sigma.map(lambda x: x**4 / 4 - x**2 / 2 - x / 5).sum()
    model = rk.Dynamics({sigma: -rk.grad(well, sigma)}, temperature=T)
    final = rk.simulate(model, t=[40], N=50_000, T=0.5, **SITES | {"backend": "numba"})["s"].values.ravel()
    x = np.linspace(-4, 4, 8001)
    law = np.cumsum(np.exp(-(x**4 / 4 - x**2 / 2 - x / 5) / 0.5))
    assert scipy.stats.kstest(final, lambda y: np.interp(y, x + 0.0005, law / law[-1])).pvalue > 0.01


def test_between_grid_points_the_noise_has_its_full_variance():
    result = rk.simulate(relaxation, t=[0.03, 0.1, 0.15], N=40_000, dt=0.1, k=0, T=0.5, **SITES)["s"].values[0]
    np.testing.assert_allclose(np.cov(result), np.minimum.outer([0.03, 0.1, 0.15], [0.03, 0.1, 0.15]), atol=2e-3)


@pytest.mark.parametrize("rate", [1e-3, 1, 1e4])
def test_the_default_step_follows_the_time_scale(rate):
    result = rk.simulate(relaxation, t=[3 / rate], N=20_000, k=rate, T=rate, **SITES)
    assert 0.02 < result.attrs["dt"] * rate < 0.07
    assert result["s"].var() == pytest.approx(1 - np.exp(-6), abs=0.03)


def test_a_calm_start_does_not_set_the_step_of_a_long_run():
    model = rk.Dynamics({sigma: sigma.map(lambda x: 1 - x**4)}, temperature=1e-12)
    result = rk.simulate(model, t=[1, 60], N=2, **SITES)["s"].values[0, :, 0]
    assert [np.arctanh(result[0]) + np.arctan(result[0]), result[1]] == pytest.approx([2, 1], abs=3e-3)


def test_the_default_step_sees_one_fast_direction_among_many():
    model = rk.Dynamics({sigma: -sigma - 300 * rk.Sum(xi[mu] * m[mu], mu)}, temperature=1)
    result = rk.simulate(model, t=np.arange(1, 5) / 10, N=2000, initial={sigma: 0}, rng=0, backend="numpy")
    assert result.attrs["dt"] < 0.07 / 300


def test_the_step_grows_again_after_a_fast_start():
    model = rk.Dynamics({sigma: -sigma.map(lambda x: x**3)}, temperature=1e-12)
    result = rk.simulate(model, t=[2], N=4, **SITES | {"initial": {sigma: [1, 10, 100, 1000]}})
    np.testing.assert_allclose(result["s"][0, 0], (4 + np.array([1, 1e-2, 1e-4, 1e-6])) ** -0.5, atol=1e-3)
    assert result.attrs["steps"] < 2000


@pytest.mark.parametrize(
    "drive",
    [
        30 * sp.sin(60 * rk.t),
        sp.Piecewise((400, (rk.t > 0.7071) & (rk.t < 0.7093)), (0, True)),
        300 * sp.exp(-(((rk.t - 0.5) / 0.002) ** 2)),
        sp.Heaviside(rk.t - 0.5),
    ],
    ids=["fast", "pulse", "peak", "step"],
)
def test_the_default_step_resolves_a_drive(drive):
    model = rk.Dynamics({sigma: sigma.map(lambda _: drive) - sigma}, temperature=1e-14)
    force = sp.lambdify(rk.t, drive)
    truth = (
        np.exp(-1)
        + quad(lambda t: force(t) * np.exp(t - 1), 0, 1, points=[0.49, 0.5, 0.51, 0.7071, 0.7093], limit=200)[0]
    )
    result = rk.simulate(model, t=[1], N=1, **SITES | {"initial": {sigma: [1]}})
    assert result["s"].item() == pytest.approx(truth, abs=2e-3)


@pytest.mark.parametrize(
    "drive",
    [
        40 * sp.exp(-2000 * (rk.t - 3.03) ** 2),
        30 * sp.exp(1000 * (sp.cos(2 * rk.t + 1) - 1)),
        rk.Sum(sp.sin(rk.t + mu), mu) + sp.Max(0, 1 - rk.t),
    ],
    ids=["pulse", "pulses", "sum"],
)
def test_a_smooth_pulse_between_two_reviews_is_resolved(drive):
    model = rk.Dynamics({sigma: sigma.map(lambda _: drive) - sigma / 10}, temperature=1e-14)
    times = np.linspace(0, 6, 60_001)
    written = drive.xreplace({rk.Sum(sp.sin(rk.t + mu), mu): sum(sp.sin(rk.t + j) for j in range(mu.period))})
    truth = np.exp(-0.6) + simpson(sp.lambdify(rk.t, written)(times) * np.exp((times - 6) / 10), x=times)
    result = rk.simulate(model, t=[6], N=1, **SITES | {"initial": {sigma: [1]}})
    assert result["s"].item() == pytest.approx(truth, rel=2e-3, abs=2e-3)


def test_so_is_a_pulse_for_each_pattern():
    nu = rk.Patterns("zeta", 2).index("nu")
    drive = rk.Sum(40 * sp.exp(-2000 * (rk.t - 2.41 - nu) ** 2), nu)
    model = rk.Dynamics({sigma: sigma.map(lambda _: drive) - sigma / 10}, temperature=1e-14)
    truth = np.exp(-0.6) + 40 * np.sqrt(np.pi / 2000) * np.exp((2.41 + np.arange(2) - 6) / 10).sum()
    result = rk.simulate(model, t=[6], N=1, **SITES | {"initial": {sigma: [1]}})
    assert result["s"].item() == pytest.approx(truth, rel=2e-3)


def test_a_temperature_schedule():
    model = rk.Dynamics({sigma: -sigma}, temperature=sp.Max(0, 1 - rk.t))
    truth = solve_ivp(lambda t, v: 2 * max(0, 1 - t) - 2 * v, (0, 1.5), [0], t_eval=[0.5, 1.5], rtol=1e-9).y[0]
    np.testing.assert_allclose(
        rk.simulate(model, t=[0.5, 1.5], N=50_000, **SITES)["s"][0].var("site"), truth, rtol=0.02
    )
    with pytest.raises(rk.InvalidInput, match="at least 0"):
        rk.simulate(rk.Dynamics({sigma: -sigma}, temperature=1 - rk.t), t=[2], N=5, **SITES)


@pytest.mark.parametrize("method", [{}, {"method": "euler"}])
def test_a_step_that_is_too_large_is_caught(method):
    run = {"t": [3], "N": 100, "k": 10, "T": 1, **SITES, **method}
    with pytest.raises(rk.IntegrationError, match=r"dt = 0\.15 is too large"):
        rk.simulate(relaxation, dt=0.15, **run)
    with pytest.warns(UserWarning, match="too large for accurate results"):
        rk.simulate(relaxation, dt=0.06, **run)
    with warnings.catch_warnings(action="error"):
        rk.simulate(relaxation, dt=0.005, **run)


def test_a_step_that_becomes_too_large_is_caught_where_the_sphere_hides_it():
    J = rk.RandomMatrix("J", "symmetric")
    model = rk.Dynamics({sigma: rk.t**2 * J @ sigma - g * sigma}, temperature=1)
    with warnings.catch_warnings(action="ignore"), pytest.raises(rk.IntegrationError, match="too large") as caught:
        rk.simulate(model, t=np.arange(9), N=30, dt=0.05, **SITES | {"initial": {sigma: xi[0]}})
    assert 2 < caught.value.partial.sizes["t"] < 9


def test_a_blow_up_is_reported():
    model = rk.Dynamics({sigma: sigma.map(lambda x: x**3)}, temperature=1e-6)
    with pytest.raises(rk.IntegrationError, match="blows up") as caught:
        rk.simulate(model, t=[0.25, 1], N=3, **SITES | {"initial": {sigma: [1, 1, 1]}})
    assert caught.value.time == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(caught.value.partial["s"], np.sqrt(2), atol=0.01)


def test_temperature_zero_is_the_model_without_noise():
    run = {"t": [1], "N": 3, "k": 1, "T": 0, **SITES, "initial": {sigma: [1, 2, 3]}}
    quiet = rk.simulate(rk.Dynamics({sigma: -k * sigma}), **{name: run[name] for name in run.keys() - {"T"}})
    np.testing.assert_array_equal(rk.simulate(relaxation, **run)["s"], quiet["s"])
    np.testing.assert_allclose(rk.simulate(relaxation, tol=1e-8, **run)["s"][0, 0], np.arange(1, 4) / np.e, rtol=1e-8)
    np.testing.assert_allclose(rk.simulate(relaxation, dt=0.01, **run)["s"][0, 0], np.arange(1, 4) / np.e, rtol=1e-4)


@pytest.mark.parametrize("power", [1, 3])
def test_a_stiff_confinement_costs_no_short_steps_under_noise(power):
    force = du.cycling - du.u * du.excess**power * sigma
    model = rk.Dynamics({sigma: force + A @ force}, temperature=0.02)
    run = {"t": [0.777, 3], "initial": du.initial, "a": 1, "u": 2, "backend": "numpy"}
    result = rk.simulate(model, N=20_000, rng=0, **run)
    assert result.attrs["steps"] < 400
    assert rk.compare(rk.evolve(model, **run), result).max_error < 0.03


def test_held_steps_agree_on_every_backend(backend):
    model = rk.Dynamics({sigma: du.cycling - 100 * du.excess * sigma}, temperature=0.05)
    run = {"t": [0.333], "initial": du.initial, "N": 200, "rng": 0}
    first, second = (rk.simulate(model, backend=name, **run) for name in ("numpy", backend))
    assert first.attrs["steps"] < 100
    np.testing.assert_allclose(first["m"], second["m"], atol=1e-9)


@pytest.mark.slow
def test_a_stiff_coefficient_that_is_observed_keeps_its_fluctuations():
    """For U = u(σ·σ − N)²/4, the coefficient u(σ·σ − N) has the mean T and the variance 2uT at large N."""
    model = rk.Dynamics({sigma: -2 * du.excess * sigma}, temperature=0.5)
    run = {"t": np.arange(1, 4001) / 400, "initial": du.initial, "observe": {"g": 2 * du.excess}}
    found = rk.simulate(model, N=200, rng=0, **run)["g"]
    assert (found.mean(), found.var()) == pytest.approx((0.5, 2), abs=0.12)


@pytest.mark.slow
def test_a_noisy_start_off_the_sphere_passes_through_the_fast_layer():
    force = du.cycling - 2 * du.excess * sigma
    run = {"t": [0.5], "initial": {sigma: xi[0] / 2}, "N": 5000, "rng": 0, "a": 2}
    noisy, quiet = (rk.simulate(rk.Dynamics({sigma: force + A @ force}, x), **run) for x in (1e-9, 0))
    assert noisy.attrs["steps"] < 2000
    np.testing.assert_allclose(noisy["m"], quiet["m"], atol=3e-3)


@pytest.mark.parametrize("options", [{}, {"method": "heun", "dt": 0.05}])
def test_outputs_within_one_step_have_their_joint_law(options):
    """An Ornstein-Uhlenbeck process moves by 2(1 − exp(−lag)) in the mean square."""
    x, lags = rk.Vector("x"), np.logspace(-4, 0, 9)
    model, start = rk.Dynamics({x: -x}, temperature=1), {x: rk.RandomVector("g")}
    result = rk.simulate(
        model, t=1.01 + np.append(0, lags), initial=start, N=20_000, rng=0, observe={"x": x}, **options
    )
    moved = ((result["x"][0, 1:] - result["x"][0, 0]) ** 2).mean("site")
    np.testing.assert_allclose(moved, 2 * (1 - np.exp(-lags)), rtol=0.04)
    assert result.attrs["steps"] < 100


@pytest.mark.slow
def test_the_steps_do_not_heat_an_oscillator():
    """Without damping its energy rises at the rate T. Heun's steps of 0.05 would add 3% of it by the end."""
    x, v, temperature = rk.Vector("x"), rk.Vector("v"), 1e-14
    model = rk.Dynamics({x: v, v: -x}, temperature={x: 0, v: temperature})
    result = rk.simulate(model, t=[1000], initial={x: [1.0], v: [0.0]}, rng=0, observe={"e": x @ x + v @ v})
    assert result["e"].item() == pytest.approx(1, abs=3e-3)

"""`tol` holds for what is returned, and where it cannot hold the result says so."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from tests.simulation.random_models import RandomModel

x, xi = rk.Vector("x"), rk.Patterns("xi", count=1)
m = rk.overlap("m", xi, x)


def test_a_rotating_frame_does_not_change_the_coherence():
    """The phases grow to 3e5, and the observable needs them to 1e-4."""
    rng, times, frequency = np.random.default_rng(0), np.linspace(0, 30, 4), rk.RandomVector("omega")
    natural, start = rng.standard_normal(100), rng.uniform(0, 2 * np.pi, 100)
    cos, sin = x.map(sp.cos), x.map(sp.sin)
    real, imaginary = cos.sum() / rk.N, sin.sum() / rk.N
    model = rk.Dynamics({x: frequency + 3 * (imaginary * cos - real * sin)})
    observe = {"r2": real**2 + imaginary**2}
    result = rk.simulate(model, t=times, initial={x: start}, disorder={frequency: natural + 1e4}, observe=observe)

    def rate(_, phases):
        return natural + 3 * (np.exp(1j * phases).mean() * np.exp(-1j * phases)).imag

    phases = solve_ivp(rate, (0, 30), start, "DOP853", times, rtol=1e-11, atol=1e-11).y
    np.testing.assert_allclose(result["r2"][0], abs(np.exp(1j * phases).mean(axis=0)) ** 2, atol=1e-4)


@pytest.mark.parametrize("times", [[28], [28, 1000]])
def test_the_escape_from_a_saddle_does_not_depend_on_later_outputs(times):
    pattern, other = np.array([1.0, 1, 0, 0]) * 2**0.5, np.array([0.0, 0, 1, -1])
    model = rk.Dynamics({x: (m[0] - m[0] ** 3) * xi[0]})
    result = rk.simulate(model, t=times, initial={x: other + 1e-12 * pattern}, disorder={xi: pattern[None]})
    grown = 1e-12 * np.exp(28)
    assert result["m"][0, 0, 0] == pytest.approx(grown / np.hypot(1, grown), abs=1e-4)
    assert result.attrs["accurate_until"] == times[-1]


def test_a_tiny_pulse_that_seeds_an_instability():
    """Afterwards h′ = h − h³ from the pulse's area, weighted by exp(2 − t)."""
    h, seed = rk.Hidden("h"), 1e-12
    model = rk.Dynamics({x: -x, h: h - h**3 + 10 * seed * sp.exp(-100 * (rk.t - 2) ** 2)})
    result = rk.simulate(model, t=[2 - np.log(seed)], initial={x: [1.0]})
    grown = np.sqrt(np.pi) * np.exp(1 / 400)
    assert result["h"].item() == pytest.approx(grown / np.hypot(1, grown), abs=1e-4)


def test_in_chaos_the_result_says_how_long_the_tolerance_holds():
    """The Lorenz equations, whose errors grow tenfold in 2.5 units of time."""
    u, v, w = map(rk.Hidden, "uvw")
    model = rk.Dynamics({x: 0 * x, u: 10 * (v - u), v: u * (28 - w) - v, w: u * v - 8 * w / 3})
    times = np.linspace(0, 200, 801)
    with pytest.warns(UserWarning, match="holds only up to"):
        result = rk.simulate(model, t=times, initial={x: [1.0], u: -5, v: -7, w: 20})
    trusted = times[times <= result.attrs["accurate_until"]]

    def rates(_, y):
        return 10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 * y[2] / 3

    right = solve_ivp(rates, (0, 30), [-5, -7, 20], "DOP853", trusted, rtol=1e-13, atol=1e-13).y[2]
    assert trusted[-1] > 10
    np.testing.assert_allclose(result["w"][0, : len(trusted)], right, rtol=1e-4)
    assert 20 < result["w"][0, 400:].mean() < 27


@pytest.mark.parametrize("stiffness", [1e3, 1e8])
def test_long_implicit_steps_do_not_damp_an_unstable_focus(stiffness):
    """The stiff vector follows h, and does not act back on it."""
    h, v, k = rk.Hidden("h"), rk.Hidden("v"), sp.Symbol("k")
    model = rk.Dynamics({x: k * (h * xi[0] - x), h: h - 1 - 20 * (v - 1) - (h - 1) ** 3, v: v - 1 + 20 * (h - 1)})
    result = rk.simulate(model, t=[20], initial={x: xi[0], h: 1 + 1e-6, v: 1}, N=16, rng=0, k=stiffness)

    def rates(_, y):
        return y[0] - 20 * y[1] - y[0] ** 3, y[1] + 20 * y[0]

    right = 1 + solve_ivp(rates, (0, 20), [1e-6, 0], "DOP853", rtol=1e-10, atol=1e-16).y[0, -1]
    assert result["h"].item() == pytest.approx(right, rel=1e-4, abs=1e-4)


def test_a_stiff_spring_that_rings():
    h, v = rk.Hidden("h"), rk.Hidden("v")
    model = rk.Dynamics({x: -x, h: v, v: 1e8 * (sp.sin(rk.t) - h) - 2000 * v})
    result = rk.simulate(model, t=[50], initial={x: [1.0]})
    assert result["h"].item() == pytest.approx((np.exp(50j) / (1 - 1e-8 + 2e-5j)).imag, abs=1e-6)
    assert result.attrs["steps"] < 15_000  # a tenth of what an explicit method needs


def test_a_large_oscillation_may_be_recorded_at_its_zeros():
    y, times = rk.Vector("y"), np.linspace(0, 4 * np.pi, 9)
    start = {x: 1e7 * xi[0], y: 0 * xi[0]}
    result = rk.evolve(rk.Dynamics({x: y, y: -x}), t=times, initial=start, observe={"along": m[0]})
    np.testing.assert_allclose(result["along"], 1e7 * np.cos(times), rtol=1e-8, atol=1e-5)


def test_sites_with_time_constants_over_five_decades():
    """dx/dt = k(sin t − x) for each site. An explicit method would take 300,000 steps."""
    rates, rate = 10 ** np.random.default_rng(0).uniform(0, 5, 300), rk.RandomVector("k")
    model = rk.Dynamics({x: x.map(lambda u, k: k * (sp.sin(rk.t) - u), rate)})
    result = rk.simulate(model, t=[10], initial={x: np.zeros(300)}, disorder={rate: rates}, observe={"x": x})
    right = rates * (rates * np.sin(10) - np.cos(10) + np.exp(-10 * rates)) / (1 + rates**2)
    np.testing.assert_allclose(result["x"][0, 0], right, atol=1e-4)
    assert result.attrs["steps"] < 300


# After the first three, each of these seeds draws a model that is hard in a way of its own: units that differ between
# the parts (5, 19, 66), an overlap that rests at a switch (74, 82, 169), a strong kick against a constraint (259), or
# stiffness beside a history (221, 1156).
SEEDS = [1, 8, 11, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (5, 19, 66, 74, 82, 169, 221, 259, 1156))]
SEEDS += [pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 40)]


def assert_within(result, right, tol):
    allowed = tol * np.maximum(abs(right), min(1, abs(right).max()))
    assert (abs(result["m"].values.reshape(right.shape) - right) <= allowed).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(seed):
    drawn = RandomModel(seed)
    right, (model, keywords) = drawn.overlaps(), drawn.arguments()
    assert_within(rk.simulate(model, **keywords), right, 1e-4)
    if drawn.has_theory:
        assert_within(rk.evolve(model, **keywords, tol=1e-6), right, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 7, 9, 14, 19, 66, 169, 259])
def test_a_random_model_under_a_trace_of_noise(seed):
    drawn = RandomModel(seed)
    right, (model, keywords) = drawn.overlaps(), drawn.arguments(temperature=1e-20)
    result = rk.simulate(model, **keywords, rng=0)
    np.testing.assert_allclose(result["m"][0], right, atol=1e-3 * abs(right).max())

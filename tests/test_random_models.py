"""Derivation and code generation against explicit arrays, on models that nobody chose."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.integrate import solve_ivp

import replicatk as rk
from replicatk.verify.strategies import CLOSING, SITEWISE, dynamics

TIME = 0.3


def rate_of_product(world, quantity, drift, **symbols):
    """d/dt of a quantity that is at most quadratic in σ, for which a central difference is exact."""
    sigma, values = world.arrays["sigma"], []
    for side in (1, -1):
        world.arrays["sigma"] = sigma + side * drift
        values.append(world.value(quantity, **symbols))
    world.arrays["sigma"] = sigma
    return (values[0] - values[1]) / 2


@pytest.mark.slow
@settings(max_examples=60)
@given(dynamics())
def test_each_derived_rate_equals_the_explicit_drift(drawn):
    world, hierarchy = drawn.world, rk.hierarchy(drawn.model)
    drift, g = drawn.drift(world.arrays["sigma"], TIME)
    for definition in hierarchy.equations.definitions.values():
        assert world.value(definition, t=TIME) == pytest.approx(g, rel=1e-9, abs=1e-11)
    for (quantity, rate), mu, k in itertools.product(hierarchy.equations.items(), {0, drawn.count - 1}, (1, 2)):
        expected = rate_of_product(world, quantity, drift, mu=mu, k=k)
        assert world.value(rate, mu=mu, k=k, g=g, t=TIME) == pytest.approx(expected, rel=1e-8, abs=1e-9)


def check_generated_rate(drawn, backend):
    sigma = drawn.world.arrays["sigma"]
    rate = rk.generate(drawn.model, backend)(TIME, sigma, **drawn.arguments)
    np.testing.assert_allclose(rate, drawn.drift(sigma, TIME)[0], rtol=1e-9, atol=1e-10)
    return rate


@pytest.mark.slow
@settings(max_examples=150)
@given(dynamics(CLOSING + SITEWISE))
def test_array_code_equals_the_explicit_drift(drawn):
    check_generated_rate(drawn, "numpy")


@pytest.mark.slow
@settings(max_examples=12)
@given(dynamics(CLOSING + SITEWISE))
def test_the_backends_agree(drawn):
    np.testing.assert_allclose(*(check_generated_rate(drawn, b) for b in ("numba", "numpy")), rtol=1e-10, atol=1e-11)


@pytest.mark.slow
@settings(max_examples=25)
@given(dynamics())
def test_code_for_a_truncation_evaluates_its_printed_equations(drawn):
    world, truncation = drawn.world, rk.hierarchy(drawn.model).truncate(2)
    code = rk.generate(truncation, "numpy")
    entries = [(v, mu) for v in code.variables for mu in range(drawn.count if v.has(world.mu) else 1)]
    y = [world.value(variable, mu=mu) for variable, mu in entries]
    g = sum(world.value(value, t=TIME) for value in truncation.equations.definitions.values())
    printed = [world.value(truncation.rate(variable), mu=mu, g=g, t=TIME) for variable, mu in entries]
    np.testing.assert_allclose(code(TIME, y, N=drawn.size, **drawn.arguments), printed, rtol=1e-9, atol=1e-10)


@pytest.mark.slow
@settings(max_examples=20)
@given(dynamics())
def test_theory_and_simulation_of_one_sample_follow_the_explicit_trajectory(drawn):
    world = drawn.world
    start = world.arrays["sigma"] * np.sqrt(drawn.size) / np.linalg.norm(world.arrays["sigma"])
    end = 0.03 / max(1, np.abs(drawn.drift(start, 0)[0]).max())
    final = solve_ivp(lambda t, y: drawn.drift(y, t)[0], (0, end), start, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    observe = {"field": world.eta @ world.sigma / rk.N}
    run = {"t": [end], "initial": {world.sigma: start}, "observe": observe, "backend": "numpy", "tol": 1e-9}
    run |= drawn.arguments
    run["disorder"]["eta"] = world.arrays["eta"]
    for solve in (rk.evolve, rk.simulate):
        result = solve(drawn.model, **run)
        assert result["field"].item() == pytest.approx(world.arrays["eta"] @ final / drawn.size, abs=1e-9)


@pytest.mark.slow
@settings(max_examples=15)
@given(dynamics([kind for kind in CLOSING if kind != "ramp"]))
def test_series_and_closure_agree_at_infinite_size(drawn):
    """The series comes from the hierarchy of powers, and the trajectory from the Lanczos chains."""
    world, end = drawn.world, 1e-4
    initial = {world.sigma: rk.normalize(world.xi[0] + world.eta / 2)}
    quantity = world.m[0] + (world.eta + world.A @ world.xi[1]) @ world.sigma / rk.N
    count = {"p": 50} if drawn.symbolic else {}
    series = (
        rk.hierarchy(drawn.model).short_time(3, initial)[quantity].subs(world.xi.count, count.get("p", drawn.count))
    )
    end /= max(1, *(abs(float(series.coeff(rk.t, n))) ** (1 / n) for n in (1, 2, 3))) / 10
    closure = rk.hierarchy(drawn.model).lanczos(6)
    result = rk.evolve(closure, t=[end], initial=initial, observe={"x": quantity}, backend="numpy", tol=1e-12, **count)
    assert result["x"].item() == pytest.approx(float(series.subs(rk.t, end)), abs=3e-11)

"""Fixed steps across jumps: pulses on the grid, and the start of a signal that comes through a delay."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from replicatk import t

x, tau = rk.Hidden("x"), sp.Symbol("tau", positive=True)
PULSES = sp.Piecewise((1, sp.Mod(t, 0.1) < 0.01), (0, True))
ONE = {"N": 1, "backend": "numpy"}


@pytest.mark.parametrize("method", ["euler", "heun"])
@pytest.mark.parametrize("rate", [PULSES, rk.delayed(PULSES, sp.DiracDelta(t - 0.03))], ids=["direct", "delayed"])
def test_each_pulse_of_one_step_is_seen_once(method, rate):
    found = rk.simulate(rk.Dynamics({x: rate}), t=[9.95], initial={}, method=method, dt=0.01, **ONE)["x"]
    assert found.item() == pytest.approx(1, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["euler", "heun"])
@pytest.mark.parametrize(("dtype", "end"), [("float64", 10**6), ("float32", 10**4)])
def test_late_pulses(method, dtype, end):
    model = rk.Dynamics({x: sp.Heaviside(t - (end - 10)) * PULSES})
    found = rk.simulate(model, t=[end], initial={}, N=1, method=method, dt=0.01, dtype=dtype)["x"]
    assert found.item() == pytest.approx(1, abs=1e-5)


def test_single_precision_is_refused_where_it_cannot_place_a_switch():
    with pytest.raises(rk.InvalidInput, match="Leave `dtype` out"):
        rk.simulate(rk.Dynamics({x: PULSES}), t=[1e5], initial={}, method="euler", dt=0.01, dtype="float32", **ONE)


@pytest.mark.parametrize("delay", [0.3, 0.1 + 0.2, 0.7 - 0.4])
def test_euler_delays_by_whole_steps(delay):
    past = [1.0]
    for step in range(20):
        past.append(past[-1] - (0.1 * past[step - 3] if step >= 3 else 0))
    model = rk.Dynamics({x: -rk.delayed(x, sp.DiracDelta(t - tau))})
    found = rk.simulate(model, t=np.arange(21) / 10, initial={x: 1}, method="euler", dt=0.1, tau=delay, **ONE)["x"]
    np.testing.assert_allclose(found[0], past, atol=1e-12)


def by_intervals(delay, end):
    """x′ = −x/2 − tanh(2 x(t − delay)), solved over one delay after another."""
    earlier, start, value = lambda _: [0], 0, 1
    while start < end:

        def rate(time, y, earlier=earlier):
            return -y / 2 - np.tanh(2 * earlier(time - delay)[0])

        piece = solve_ivp(rate, (start, start + delay), [value], "DOP853", dense_output=True, rtol=1e-11, atol=1e-12)
        earlier, start, value = piece.sol, start + delay, piece.y[0, -1]
    return earlier(end)[0]


@pytest.mark.parametrize("delay", [1, 0.7377])
def test_heun_keeps_its_order_through_a_delay(delay):
    model = rk.Dynamics({x: -x / 2 - sp.tanh(2 * rk.delayed(x, sp.DiracDelta(t - tau)))})
    times = [delay + 0.001, 2.6]
    exact = [by_intervals(delay, time) for time in times]
    for dt in (0.04, 0.02, 0.005):
        found = rk.simulate(model, t=times, initial={x: 1}, method="heun", dt=dt, tau=delay, **ONE)["x"][0]
        np.testing.assert_allclose(found, exact, atol=0.5 * dt**2, rtol=0)


@pytest.mark.slow
def test_a_delay_under_noise_at_a_fixed_step(backend):
    """dm/dt = −m(t − 1) from an empty history gives m = 2 − t between t = 1 and 2."""
    v, eta = rk.Vector("v"), rk.RandomVector("eta", values=(-1, 1))
    rate = -eta * rk.delayed(rk.overlap("m", eta, v), sp.DiracDelta(t - 1)) * sp.Heaviside(9 - t)
    run = {"t": np.arange(21) / 10, "initial": {v: eta}, "N": 8, "samples": 2, "rng": 0, "backend": backend}
    found = rk.simulate(rk.Dynamics({v: rate}, temperature=1e-16), dt=0.025, **run)["m"]
    np.testing.assert_allclose(found[1], np.minimum(1, 2 - found["t"]), atol=1e-7)

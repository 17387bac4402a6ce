"""Memories under Glauber updates, against the same integrals over the recorded path of the spins."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import replicatk as rk
from replicatk import t
from tests import stream

s, xi = rk.Spins("s"), rk.Patterns("xi", count=1, values=(-1, 1))
m, tau = rk.overlap("m", xi, s)[0], sp.Symbol("tau", positive=True)
FREE = rk.SpinDynamics(s, xi[0] / 4, temperature=1)
FROZEN = rk.SpinDynamics(s, xi[0])
SHORT = {"exponential": sp.exp(-t / tau) / tau, "box": sp.Heaviside(tau - t) / tau, "delay": sp.DiracDelta(t - tau)}


def path(memory, size, end, backend="numpy", **values):
    """The overlap and the memory before and after each update."""
    run = {"t": np.arange(end * size + 1) / size, "initial": {s: xi[0]}, "N": size, "rng": 0, "backend": backend}
    result = rk.simulate(FREE, observe={"z": memory}, **run, **values)
    return result["m"].values[0, :, 0], result["z"].values[0]


@pytest.mark.parametrize("time", [1e-12, 1e-5, 0.005, 0.05, 3])
@pytest.mark.parametrize(
    ("kernel", "matrix"),
    [
        (sp.exp(-t / tau) / tau, [[-1, 1], [0, 0]]),
        (t * sp.exp(-t / tau) / tau**2, [[-1, 1, 0], [0, -1, 1], [0, 0, 0]]),
        (sp.exp(-t / tau) * sp.sin(5 * t / tau) / tau, [[-1, 5, 0], [-5, -1, 1], [0, 0, 0]]),
    ],
    ids=["exponential", "alpha", "ringing"],
)
def test_a_linear_filter_of_any_speed(kernel, matrix, time):
    overlaps, found = path(rk.delayed(m, kernel), 30, 1, tau=time)
    step, state = scipy.linalg.expm(np.array(matrix) * min(1 / (30 * time), 100)), np.zeros(len(matrix))
    for overlap, value in zip(overlaps, found[1:], strict=False):
        state = step @ np.append(state[:-1], overlap)
        assert value == pytest.approx(state[0], abs=1e-4 * np.abs(found).max())


@pytest.mark.parametrize("time", [1e-9, 0.01, 1])
def test_a_nonlinear_function_of_one_filter_in_another(time):
    inner = rk.delayed(m, sp.exp(-t / tau) / tau)
    overlaps, found = path(rk.delayed(sp.cos(5 * inner), sp.exp(-t / tau) / tau), 20, 1, tau=time)
    state = np.zeros(2)
    for overlap, value in zip(overlaps, found[1:], strict=False):

        def rates(_, y, overlap=overlap):
            return [overlap - y[0], np.cos(5 * y[0]) - y[1]]

        state = solve_ivp(rates, (0, min(1 / (20 * time), 50)), state, rtol=1e-8, atol=1e-10).y[:, -1]
        assert value == pytest.approx(state[1], abs=3e-4)


def test_a_short_box_is_the_exact_integral_of_the_path():
    overlaps, found = path(rk.delayed(m, SHORT["box"]), 500, 1, tau=0.005)
    np.testing.assert_allclose(found[1:], np.convolve(overlaps, [0.4, 0.4, 0.2])[:500], atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT)
@pytest.mark.parametrize("time", [0.003, 0.7])
def test_the_memories_of_many_spins(name, time):
    size = 20_000
    overlaps, found = path(rk.delayed(m, SHORT[name]), size, 2, "numba", tau=time)
    ages = np.arange(2 * size + 1) / size
    masses = {"exponential": 1 - np.exp(-ages / time), "box": np.minimum(ages / time, 1), "delay": 1.0 * (ages >= time)}
    exact = np.convolve(overlaps, np.diff(masses[name]))[: 2 * size]
    is_settled = np.abs(ages[1:] - time) > 0.01 * np.sqrt(time / 0.7)  # the start of a signal arrives over one reading
    assert np.abs(found[1:] - exact)[is_settled & (ages[1:] > 0.01)].max() < 0.2 / np.sqrt(size)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT)
@pytest.mark.parametrize("time", [0.005, 1e-9])
def test_a_short_memory_is_the_present(name, time):
    model = rk.SpinDynamics(s, xi[0] * (rk.delayed(m, SHORT[name]) + sp.Rational(1, 10)), temperature=0.5)
    result = rk.simulate(model, t=[5], N=100, samples=32, rng=0, initial={s: xi[0]}, tau=time)
    expected = brentq(lambda overlap: overlap - np.tanh((overlap + 0.1) / 0.5), 0.5, 1)
    assert result["m"].mean() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("size", [20, 1500])
@pytest.mark.parametrize("kernel", [sp.S.One, sp.Heaviside(2 - t)], ids=["hidden", "stored"])
@pytest.mark.parametrize(
    "pulse",
    [1e4 * (sp.Heaviside(t - 0.1234) - sp.Heaviside(t - 0.1235)), 1e4 * sp.exp(-sp.pi * (1e4 * (t - 0.1234)) ** 2)],
    ids=["square", "smooth"],
)
def test_a_pulse_between_two_updates_is_remembered(size, kernel, pulse):
    run = {"t": [0.4], "initial": {s: xi[0]}, "N": size, "backend": "numpy"}
    assert rk.simulate(FROZEN, observe={"z": rk.delayed(pulse * m, kernel)}, **run)["z"] == pytest.approx(1, abs=2e-3)


def test_output_times_do_not_change_a_run_with_memories():
    field = xi[0] * (rk.delayed(m, sp.exp(-t)) - rk.delayed(m, sp.Heaviside(0.3 - t)))
    run = {"initial": {s: xi[0]}, "N": 600, "rng": 0, "backend": "numpy", "observe": {"clock": rk.delayed(1, 1)}}
    few, many = (rk.simulate(rk.SpinDynamics(s, field, 1), t=np.linspace(0, 1, rows), **run) for rows in (2, 41))
    assert few["m"][0, -1] == many["m"][0, -1]
    np.testing.assert_allclose(many["clock"][0], many["t"], atol=1e-12)


def test_pulses_of_one_update_each():
    model = rk.SpinDynamics(s, xi[0] * sp.Piecewise((1, sp.Mod(t, 0.1) < 0.01), (-1, True)))
    run = {"t": np.arange(301) / 100, "initial": {s: xi[0]}, "disorder": {xi: np.ones((1, 100))}, "rng": 5}
    states = rk.simulate(model, observe={"s": s}, backend="numpy", **run)["s"].values[0]
    sites = np.concatenate([100 * stream.uniforms(5, 0, sweep, 0, 200)[::2] for sweep in range(3)]).astype(int)
    np.testing.assert_array_equal(states[np.arange(1, 301), sites], np.where(np.arange(300) % 10 == 0, 1, -1))


@pytest.mark.parametrize("symmetry", ["symmetric", "antisymmetric", 0.3])
def test_local_fields_follow_the_flips(symmetry):
    matrix = rk.RandomMatrix("J", symmetry=symmetry)
    model = rk.SpinDynamics(s, matrix @ s + matrix.T @ s / 3 + matrix @ (matrix.T @ s))
    arrays, spins = rk.draw_disorder(model, N=12, rng=0), np.ones(12)
    found = rk.simulate(model, t=[4], initial={s: spins}, disorder=arrays, observe={"s": s}, rng=5, backend="numpy")
    couplings = arrays["J"] + arrays["J"].T / 3 + arrays["J"] @ arrays["J"].T
    for site in np.concatenate([12 * stream.uniforms(5, 0, sweep, 0, 24)[::2] for sweep in range(4)]).astype(int):
        spins[site] = np.sign(couplings[site] @ spins)
    np.testing.assert_array_equal(found["s"][0, 0], spins)


def test_a_signal_in_step_with_the_updates_is_no_constant():
    run = {"t": [0.2], "initial": {s: xi[0]}, "N": 10, "backend": "numpy"}
    found = rk.simulate(FROZEN, observe={"z": rk.delayed(sp.cos(20 * sp.pi * t), 1)}, **run)["z"]
    assert found == pytest.approx(0, abs=1e-5)

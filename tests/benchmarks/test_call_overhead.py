"""What a warm call costs apart from its steps: whole calls that end after one, beside SciPy's own."""

import itertools
import time
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk

pytestmark = pytest.mark.benchmark

# So short that the first step of any scheme reaches it.
END = 1e-6
x = rk.Vector("x")


def milliseconds(call, rounds):
    """The median CPU time of warm calls. Each gets a number that no earlier one had, to use as a parameter."""
    call(1.0)
    times = []
    for number in range(1, 10 * max(rounds, 1) + 1):
        began = time.process_time()
        call(1 + number / 1000)
        times.append(time.process_time() - began)
    return 1e3 * np.median(times)


@pytest.mark.parametrize("size", [50, 500, 4000])
def test_one_step_with_supplied_arrays(size, rounds, report):
    J, gain = rk.RandomMatrix("J", "symmetric"), sp.Symbol("gain", real=True)
    model = rk.Dynamics({x: gain * (J @ x.map(sp.tanh)) - x})
    matrix = rk.draw_disorder(model, N=size, rng=0)["J"]
    start = np.random.default_rng(0).standard_normal(size)

    def ours(gain):
        return rk.simulate(model, t=[END], initial={x: start}, disorder={J: matrix}, observe={"x": x}, gain=gain)

    def scipy(gain):
        return solve_ivp(lambda _, y: gain * (matrix @ np.tanh(y)) - y, (0, END), start, t_eval=[END])

    np.testing.assert_allclose(ours(2).x.values[0, 0], scipy(2).y[:, 0], rtol=0, atol=1e-3 * END)
    own, peer = milliseconds(ours, rounds), milliseconds(scipy, rounds)
    report(f"\none step of a tanh network, N = {size}: {own:.2f} ms, and {peer:.2f} ms by solve_ivp")


CATALOGUE = {
    "transverse_force": lambda value: {"a": value, "u": value},
    "hidden_neurons": lambda value: {"lam": value, "tau": 2, "u0": 2, "T": 0},
    "spherical_quench": lambda value: {},
    "nonreciprocal_hopfield": lambda value: {"j": value, "k": 0.3, "T": 0.5},
}


@pytest.mark.parametrize("name, verb", list(itertools.product(CATALOGUE, ["simulate", "evolve"])))
def test_one_step_of_the_catalogue(name, verb, rounds, report):
    model, initial, observe = getattr(rk.models, name)()
    finite = {"N": 100, "rng": 0} if verb == "simulate" else {}

    def call(value):
        parameters = CATALOGUE[name](value)
        return getattr(rk, verb)(model, t=[0, END], initial=initial, observe=observe, **finite, **parameters)

    overlaps = call(1.0)["m" if "m" in call(1.0) else "energy"]
    np.testing.assert_allclose(overlaps.isel(t=1), overlaps.isel(t=0), atol=100 * END)
    report(f"\none step of rk.{verb}, {name}: {milliseconds(call, rounds):.2f} ms")


def test_reading_a_matrix(rounds, report):
    J = rk.RandomMatrix("J", "symmetric")
    model = rk.Dynamics({x: J @ x})
    matrix, start = rk.draw_disorder(model, N=4000, rng=0)["J"], np.ones(4000)

    def call(_):
        return rk.simulate(model, t=[0], initial={x: start}, disorder={J: matrix})

    own, one_pass = milliseconds(call, rounds), milliseconds(lambda _: matrix.sum(), rounds)
    tracemalloc.start()
    call(1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 10
    report(f"\na call without steps on a matrix of 4000 × 4000: {own / one_pass:.1f} times its sum")

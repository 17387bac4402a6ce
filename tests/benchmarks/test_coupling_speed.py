"""Whole runs with a matrix or a tensor, against NumPy's products alone. Answers are asserted, and times printed."""

import functools
import itertools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.simulation import disorder
from tests.benchmarks.peers import race, table

pytestmark = pytest.mark.benchmark

x, DT = rk.Vector("x"), 2.0**-12


def compare(model, disorder, product, start, steps, rounds):
    """The time of each for one Euler step of dx/dt = product(x). The peer is timed on its products alone."""
    run = {"t": [steps * DT], "initial": {x: start}, "observe": {"x": x}, "method": "euler", "dt": DT}
    runs = {
        "replicatk, the whole call": lambda: rk.simulate(model, disorder=disorder, **run)["x"].values[0, 0],
        "NumPy, the products alone": lambda: [product(start) for _ in range(steps)],
    }
    answers, times = race(runs, rounds)
    expected = functools.reduce(lambda state, _: state + DT * product(state), range(steps), start)
    np.testing.assert_allclose(answers["replicatk, the whole call"], expected, atol=1e-9)
    return {name: time / steps for name, time in times.items()}


@pytest.mark.parametrize("size", [200, 1000, 4000])
@pytest.mark.parametrize("name", ["J", "J.T"])
def test_a_matrix_without_symmetry(size, name, rounds, report):
    J, rng = rk.RandomMatrix("J", symmetry=sp.Symbol("eta")), np.random.default_rng(0)
    array = rng.normal(size=(size, size)) / np.sqrt(size)
    model = rk.Dynamics({x: (J if name == "J" else J.T) @ x})
    product = functools.partial(np.dot, array if name == "J" else array.T)
    times = compare(model, {J: array}, product, rng.normal(size=size), 400_000 // size * 2, rounds)
    report(table(f"A step with {name} at N = {size}. Target: 1× gemv", times, "µs", 1e6))


@pytest.mark.parametrize(("order", "size", "steps"), [(2, 2000, 300), (3, 50, 2000), (3, 200, 100), (4, 50, 100)])
def test_a_tensor(order, size, steps, rounds, report):
    K = rk.RandomTensor("K", order)
    model = rk.Dynamics({x: rk.grad(K(x), x)})
    disorder, dense = rk.draw_disorder(model, N=size, rng=0), np.zeros((size,) * order)
    orders = list(itertools.permutations(np.array(list(itertools.combinations(range(size), order))).T))
    for axes in orders:
        dense[axes] = disorder["K"] * order / len(orders)

    def product(state):
        return functools.reduce(lambda array, _: array.reshape(-1, size) @ state, range(order - 1), dense)

    times = compare(model, disorder, product, np.random.default_rng(0).normal(size=size), steps, rounds)
    report(table(f"A step with a tensor of order {order} at N = {size}. Target: 2× NumPy", times, "µs", 1e6))


@pytest.mark.parametrize("symmetry", ["symmetric", 0])
def test_drawing_a_large_matrix(symmetry, rounds, report, monkeypatch):
    """Against NumPy's generator, which draws the smaller ones."""
    size, x = 4096 if rounds else 2048, rk.Vector("x")
    model = rk.Dynamics({x: rk.RandomMatrix("J", symmetry=symmetry) @ x})

    def variance(large):
        monkeypatch.setattr(disorder, "_LARGE", large)
        return size * rk.draw_disorder(model, N=size, rng=0)["J"][::8].var()

    answers, seconds = race({"the stream": lambda: variance(1), "NumPy": lambda: variance(np.inf)}, rounds)
    np.testing.assert_allclose(list(answers.values()), 1, rtol=0.01)
    report(table(f"Drawing a matrix of the symmetry {symmetry}, N = {size}", seconds, "ms", 1e3))

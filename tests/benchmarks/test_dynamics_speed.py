"""Timings. Run with `uv run pytest -m benchmark`; each group puts replicatk beside its peer."""

import numpy as np
import pytest
import sympy as sp
from threadpoolctl import threadpool_limits

import replicatk as rk

STEPS, DT = 2000, 1e-3


@pytest.mark.benchmark(group="derivation")
def test_hierarchy_and_order_32(benchmark):
    def derive():
        exact = rk.hierarchy(rk.models.transverse_force().model)
        return exact.equations, exact.truncate(32).equations

    exact, truncated = benchmark.pedantic(derive, setup=sp.core.cache.clear_cache, rounds=5)
    assert (len(exact), len(truncated)) == (3, 34)


def by_hand(xi, matrix, u=2):
    size = len(matrix)
    following, s = np.roll(xi, -1, axis=0), xi[0] * np.sqrt(size) / np.linalg.norm(xi[0])
    for _ in range(STEPS):
        force = (xi @ s / size) ** 3 @ following - u * (s @ s - size) * s
        s += DT * (force + matrix @ force)
    return xi @ s / size


@pytest.mark.benchmark(group=f"Du Fig. 2, N = 400, dense, {STEPS} Euler steps")
@pytest.mark.parametrize("code", ["replicatk", "hand-written NumPy"])
def test_euler_steps(benchmark, code):
    model, initial, _ = rk.models.transverse_force()
    disorder = rk.draw_disorder(model, N=400, rng=0, a=2)
    run = {"t": [STEPS * DT], "initial": initial, "disorder": disorder, "method": "euler", "dt": DT, "u": 2}
    runs = {
        "replicatk": lambda: rk.simulate(model, **run)["m"].values[0, 0],
        "hand-written NumPy": lambda: by_hand(disorder["xi"], disorder["A"]),
    }
    with threadpool_limits(1):
        np.testing.assert_allclose(*(run() for run in runs.values()), atol=1e-10)
        benchmark(runs[code])

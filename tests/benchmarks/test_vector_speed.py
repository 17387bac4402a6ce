"""The vector functions beside NumPy's and XLA's, in CPU time on one thread."""

import time

import numpy as np
import pytest
import scipy.special

from replicatk.codegen import cache
from replicatk.codegen.printers.numba_library import library

pytestmark = pytest.mark.benchmark
# Large enough that no call's overhead counts, and small enough for the processor's cache.
SIZE = 30_000


def nanoseconds(action, rounds):
    action()
    times = []
    for _ in range(max(rounds, 1)):
        began = time.process_time()
        for _ in range(100):
            action()
        times.append(time.process_time() - began)
    return min(times) / 100 / SIZE * 1e9


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos"])
def test_a_function_of_an_array(name, dtype, jax, rounds, report):
    x = np.random.default_rng(0).uniform(0.01, 5, SIZE).astype(dtype)
    routines, found, right = cache.load(library(dtype)), np.empty_like(x), np.empty_like(x)
    own = getattr(routines, f"vector_{name}")
    routines.open_to_python(own)
    by_numpy = scipy.special.erf if name == "erf" else getattr(np, name)
    by_xla, on_device = jax.jit(getattr(jax.lax, name)), jax.device_put(x, jax.devices("cpu")[0])
    actions = [lambda: own(x, found), lambda: by_numpy(x, out=right), lambda: by_xla(on_device).block_until_ready()]
    ours, numpy, xla = (nanoseconds(action, rounds) for action in actions)
    np.testing.assert_allclose(found, right, rtol=6 * np.finfo(dtype).eps)
    report(f"{name} in {dtype}: {ours:.2f} ns, {numpy / ours:.1f}× NumPy, {xla / ours:.1f}× XLA")

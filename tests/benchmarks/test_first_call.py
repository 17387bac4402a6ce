"""The first call on a new model, in a fresh process whose cache has run only dx/dt = −x.

Times are CPU seconds from the start of the process, so they include all imports. The peer is the same script with
`backend="numpy"`, which compiles nothing.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.benchmark

SCRIPT = """
import json, sys, time
import sympy as sp
import replicatk as rk
imported = time.process_time()
x, run = rk.Vector("x"), dict(t=[0.5], backend=sys.argv[1])
{}
print(json.dumps([imported, time.process_time(), next(iter(result.values())).values.ravel().tolist()]))
"""
FIRST = "result = rk.simulate(rk.Dynamics({x: -x}), initial={x: [1.0]}, observe={'x': x}, **run)"
MODELS = {
    "hidden neurons with noise": """
model, initial, _ = rk.models.hidden_neurons()
result = rk.simulate(model, initial=initial, N=50, rng=0, lam=1, tau=2, u0=2, T=0.1, **run)""",
    "a tensor with noise": """
K = rk.RandomTensor("K", 3)
model = rk.Dynamics({x: rk.grad(K(x), x) - rk.Multiplier("z", x) * x}, temperature=0.3)
result = rk.simulate(model, initial={x: rk.normalize(rk.RandomVector("eta"))}, N=20, rng=0, **run)""",
    "Glauber spins with memory": """
model, initial, _ = rk.models.delayed_sequence(kernel="box", update="glauber", temperature=0.5)
result = rk.simulate(model, initial=initial, N=50, rng=0, lam=2, tau=0.2, **run)""",
    "the theory of the transverse force": """
model, initial, _ = rk.models.transverse_force()
result = rk.evolve(model, initial=initial, a=1, u=2, **run)""",
}
SECOND_PROCESS = """
import numba.core.event
compilations = numba.core.event.RecordingListener()
numba.core.event.register("numba:compile", compilations)
{}
assert not compilations.buffer"""


def fresh_process(lines, backend, cache):
    """The seconds up to the end of the imports and of the call, and the numbers of the result."""
    command = [sys.executable, "-c", SCRIPT.format(lines), backend]
    environment = os.environ | {"REPLICATK_CACHE": str(cache)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def test_the_first_call(tmp_path, report):
    report(f"\nthe first call on a machine: {fresh_process(FIRST, 'numba', tmp_path)[1]:.1f} s")
    for name, lines in MODELS.items():
        imported, seconds, found = fresh_process(lines, "numba", tmp_path)
        _, uncompiled, expected = fresh_process(lines, "numpy", tmp_path)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        report(f"{name}: {seconds:.1f} s, {imported:.1f} s of it imports; {seconds / uncompiled:.1f}× NumPy's time")
    _, seconds, _ = fresh_process(SECOND_PROCESS.format("".join(MODELS.values())), "numba", tmp_path)
    report(f"all of them in a second process, which compiles nothing: {seconds:.1f} s")

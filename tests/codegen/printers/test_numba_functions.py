"""What is compiled when, and that bare arrays and loops mean what they do in Python."""

import os
import subprocess
import sys

import numpy as np
import pytest

import replicatk as rk
from replicatk.codegen import cache
from replicatk.codegen.printers.numba_library import entry_of, library

pytestmark = pytest.mark.slow

LOOPS = """\
def fill(cube, start, stop, step, out):
    for i in range(start, stop, step):
        out[0] = 10 * out[0] + i
    for i in range(start, stop):
        out[1] += max(i, 2) * min(0.5, i)
    flat = cube.ravel()
    out[2], out[3], out[4] = cube[1, 2, 3], cube[1][2:][0, 1], flat[4:].reshape((4, 5))[2, 1]
    out[5], out[6], out[7] = flat[20:99].size, len(cube[0, 1][:3]), int(-2.5) + cube[1:].size
"""


@pytest.mark.parametrize("bounds", [(1, 6, 2), (7, 1, -3), (3, 3, 1), (5, 2, 1), (2, 5, -1)])
def test_loops_and_subscripts_are_those_of_python(bounds):
    declared = "@compiled(None, Cube, integer, integer, integer, Vector)\n" + LOOPS
    module = cache.load("\n".join([declared, *entry_of(["fill"]), "open_to_python(fill)"]), library("float64"))
    cube, found, expected, in_python = np.arange(24.0).reshape(2, 3, 4), np.zeros(8), np.zeros(8), {}
    exec(LOOPS, in_python)
    module.fill(cube, *bounds, found)
    in_python["fill"](cube, *bounds, expected)
    np.testing.assert_array_equal(found, expected)


SCRIPT = """
import numba.core.event, sympy as sp, replicatk as rk
x, s = rk.Vector("x"), rk.Spins("s")
with numba.core.event.install_recorder("numba:run_pass") as passes:
    {}
print(*{{event.data["qualname"] for _, event in passes.buffer}})
"""


def test_a_later_model_compiles_only_its_own_functions(tmp_path):
    def compiled_by(line):
        command, environment = [sys.executable, "-c", SCRIPT.format(line)], {"REPLICATK_CACHE": str(tmp_path)}
        return set(subprocess.check_output(command, env=os.environ | environment, text=True).split())

    spins = "rk.simulate(rk.SpinDynamics(s, s), t=[1], initial={s: [1, -1]}, observe={'s': s})"
    noisy = "rk.simulate(rk.Dynamics({x: x.map(sp.tanh)}, 1), t=[1], initial={x: [1, 2]}, observe={'x': x})"
    assert {"integrate", "normals", "vector_tanh"} <= compiled_by(spins)
    assert compiled_by(noisy) == {"addresses", "collect", "rates", "observe", "amplitudes", "noise", "step"}
    assert not compiled_by(noisy)


@pytest.mark.parametrize("update", ["glauber", "parallel"])
@pytest.mark.parametrize("kernel", ["exponential", "box"])
def test_the_loops_of_spins_compile_in_single_precision(update, kernel):
    """Their random numbers and times stay doubles, while each routine has one signature."""
    model = rk.models.delayed_sequence(3, kernel, update, temperature=0.5).model
    functions = rk.generate(model, dtype="float32")._kernel.namespace
    assert functions["record" if update == "glauber" else "advance"].address

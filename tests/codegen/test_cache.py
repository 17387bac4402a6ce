import json
import os
import subprocess
import sys

import numba.core.event
import numpy as np
import pytest
import sympy as sp

import replicatk as rk

SCRIPT = """
import json, numba.core.event, replicatk as rk
v = rk.Vector("v")
with numba.core.event.install_recorder("numba:compile") as compilations:
    rate = rk.generate(rk.Dynamics({v: -2 * v}))(0, [1.0])
print(json.dumps([rate[0], len(compilations.buffer) > 0]))
"""


def compiles(cache, processes=1):
    """Whether any of some simultaneous processes compiled. Each must get the right answer."""
    environment = os.environ | {"REPLICATK_CACHE": str(cache)}
    running = [
        subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, env=environment)
        for _ in range(processes)
    ]
    rates, compiled = zip(*(json.loads(process.communicate()[0]) for process in running), strict=True)
    assert set(rates) == {-2}
    return any(compiled)


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_damage_is_repaired(tmp_path):
    assert compiles(tmp_path, processes=2)
    assert not compiles(tmp_path)
    for pattern in ("*.nbc", "*.*"):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(path.read_bytes()[:100])
        assert compiles(tmp_path)
    assert not compiles(tmp_path)


def test_a_cache_that_cannot_be_written_is_bypassed(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this also stops root
    assert compiles(tmp_path / "file" / "cache")


@pytest.mark.parametrize("verb", [rk.simulate, rk.evolve])
def test_changing_a_parameter_or_a_size_compiles_nothing(verb):
    model, initial, _ = rk.models.transverse_force(sp.Symbol("p"))

    def run(size, **values):
        return verb(model, t=[1], initial=initial, **({"N": size, "rng": 0} if verb is rk.simulate else {}), **values)[
            "m"
        ]

    first = run(30, a=1, u=2, p=4)
    with numba.core.event.install_recorder("numba:compile") as compilations:
        second = run(50, a=0, u=0.5, p=7)
    assert not compilations.buffer
    assert not np.allclose(first[..., 0], second[..., 0])

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba.core.event
import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.codegen import cache
from tests.limits import full_disk

SCRIPT = """
import json, numba.core.event, replicatk as rk
v = rk.Vector("v")
with numba.core.event.install_recorder("numba:compile") as compilations:
    rate = rk.generate(rk.Dynamics({v: -2 * v}))(0, [1.0])
print(json.dumps([rate[0], len(compilations.buffer) > 0]))
"""


def compiles(cache, processes=1, **environment):
    """Whether any of some simultaneous processes compiled. Each must get the right answer."""
    environment = os.environ | {"REPLICATK_CACHE": str(cache)} | environment
    running = [
        subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, env=environment)
        for _ in range(processes)
    ]
    rates, compiled = zip(*(json.loads(process.communicate()[0]) for process in running), strict=True)
    assert set(rates) == {-2}
    return any(compiled)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_processes_and_processors_share_a_cache(tmp_path):
    assert compiles(tmp_path, processes=2)
    own = contents(tmp_path)
    assert compiles(tmp_path, NUMBA_CPU_NAME="generic")
    assert own.items() < contents(tmp_path).items()  # no file serves both, so neither can overwrite the other's
    assert not compiles(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "elsewhere"))


SOURCE = """
import numba

@numba.njit(cache=True)
def doubled(x):
    return 2 * x

@numba.cfunc("float64(float64)", cache=True)
def tripled(x):
    return 3 * x
"""


def loading_compiles():
    """Load the module as a new process would."""
    with numba.core.event.install_recorder("numba:compile") as compilations:
        module = cache.load(SOURCE)
        assert (module.doubled(1.5), module.tripled.ctypes(1.5)) == (3, 4.5)
    del sys.modules[module.__name__]
    return bool(compilations.buffer)


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:512] + bytes(512) + own[1024:],
        lambda own, other: own[:-99] + bytes([own[-99] ^ 1]) + own[-98:],
        lambda own, other: b"",
        lambda own, other: other,
    ],
    ids=["a sector of zeros", "one bit", "empty", "another function's"],
)
def test_damaged_machine_code_is_rebuilt(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICATK_CACHE", str(tmp_path))
    assert loading_compiles()
    (first, own), (second, other) = contents(tmp_path).items()
    first.write_bytes(damage(own, other))
    second.write_bytes(damage(other, own))
    assert loading_compiles()
    assert not loading_compiles()


def test_a_cache_that_cannot_be_written_is_bypassed(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # unlike permissions, this also stops root
    monkeypatch.setenv("REPLICATK_CACHE", str(tmp_path / "file" / "cache"))
    assert loading_compiles()
    assert loading_compiles()


def test_a_cache_on_a_full_disk_is_still_read(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICATK_CACHE", str(tmp_path))
    with full_disk(100):
        assert loading_compiles()
    assert contents(tmp_path) == {}
    assert loading_compiles()
    with full_disk(100):
        assert not loading_compiles()


def test_the_users_own_functions_keep_the_cache_of_numba(tmp_path, monkeypatch):
    cache.load(SOURCE + "# another module")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "own.py").write_text(SOURCE)
    runpy.run_path(tmp_path / "own.py")
    assert list(tmp_path.glob("__pycache__/own.tripled*.nbi"))


@pytest.mark.slow
def test_a_read_only_install_without_a_home_solves(tmp_path):
    """A plain file in the place of each folder stands for read-only, because permissions do not hold for root."""
    package = tmp_path / "replicatk"
    shutil.copytree(Path(rk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {file.parent for file in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "REPLICATK_CACHE"], str(tmp_path / "home" / "user"))
    environment = os.environ | nowhere | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": str(tmp_path)}
    program = "import replicatk as rk; print(rk.solve(rk.models.sherrington_kirkpatrick(), T=0.5, n=-1, h=0.5).f)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert float(printed) == pytest.approx(-0.8827187, abs=1e-6)  # as in the README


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

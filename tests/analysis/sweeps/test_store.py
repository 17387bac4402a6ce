import collections
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import xarray as xr

import replicatk as rk
from replicatk.analysis.sweeps import task
from replicatk.analysis.sweeps.fingerprint import fingerprints
from replicatk.analysis.sweeps.user_code import is_own
from tests.analysis.sweeps.test_sweep import on_threads
from tests.results.test_files import full_disk

GRID = {"x": [1, 2, 3]}


def defined(source, **names):
    """A function as a notebook makes it: without a file, and with globals of its own."""
    names |= {"__name__": "__main__", "rk": rk, "np": np}
    exec(compile(textwrap.dedent(source), "<cell>", "exec"), names)
    return names["f"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_only_what_is_missing_damaged_or_failed_runs_again(tmp_path):
    calls, store = [], tmp_path / "a store"

    def f(x, rng):
        calls.append(x)
        if x == 4 and calls.count(4) == 1:
            raise MemoryError("not \0 today")
        return {"E/N": rng.random(x), "z": 1j * x, "odd": x % 2 == 1, "word": "a" * x}

    with pytest.warns(rk.SweepWarning, match="MemoryError"):
        first = on_threads(f, {"x": [1, 2, 3, 4]}, store=store)
    xr.testing.assert_identical(rk.load(store), first)
    files = {len(str(rk.load(file).get("word", xr.DataArray("")).item())): file for file in store.glob("points/*.nc")}
    files[1].unlink()
    files[2].write_bytes(files[2].read_bytes()[:500])
    assert rk.load(store)["failed"].values.tolist() == [True, True, False, True]
    second = on_threads(f, {"x": [1, 2, 3, 4]}, store=store)
    assert calls == [1, 2, 3, 4, 1, 2, 4]
    xr.testing.assert_identical(second, on_threads(f, {"x": [1, 2, 3, 4]}))
    rk.save(second, tmp_path / "all.nc")
    xr.testing.assert_identical(rk.load(tmp_path / "all.nc"), second)


def test_workers_need_not_see_the_store(tmp_path, monkeypatch):
    call = task.PointTask.__call__
    monkeypatch.setattr(
        task.PointTask, "__call__", lambda x: call(task.PointTask(**vars(x) | {"file": tmp_path / "no" / "x"}))
    )
    found = on_threads(lambda x: x, GRID, store=tmp_path / "store")
    xr.testing.assert_identical(rk.load(tmp_path / "store"), found)


MODEL = """
    import dataclasses, functools
    s = rk.Spins("s", values=(-1, 1))
    H = rk.Hamiltonian(-(s @ rk.RandomMatrix("J", "symmetric", scale=1) @ s))
    table, settings = np.zeros(5000), {"N": 100, "kinds": {"a", "b"}}
    @dataclasses.dataclass
    class Scale:
        factor: float
        def of(self, x):
            return self.factor * x
    scale = Scale(2.0)
    @functools.cache
    def helper(x):
        return x + 1
    def f(x, tol=1e-3):
        return [helper(x) * 7 + table.sum() + settings["N"] + len(str(H)) + scale.of(x) for _ in range(1)]
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("* 7", "* 8", "its code"),
        ("x + 1", "x - 1", "`helper`"),
        ("tol=1e-3", "tol=1e-4", "`tol`"),
        ("100", "200", "`settings`"),
        ("np.zeros(5000)", "np.eye(1, 5000, 2500)[0]", "`table`"),
        ("(-1, 1)", "(0, 1)", "`H`"),
        ("scale=1", "scale=2", "`H`"),
        ("Scale(2.0)", "Scale(3.0)", "`scale`"),
        ("self.factor * x", "self.factor / x", "`scale`"),
    ],
)
def test_another_function_is_refused_and_the_store_is_left(old, new, named, tmp_path):
    first = on_threads(defined(MODEL), {"x": [1]}, store=tmp_path)
    with pytest.raises(rk.InvalidInput, match=f"What differs: {named}\\."):
        on_threads(defined(MODEL.replace(old, new)), {"x": [1]}, store=tmp_path)
    moved = defined("\n\n    # a comment\n" + MODEL)
    xr.testing.assert_identical(on_threads(moved, {"x": [1]}, store=tmp_path)["value"], first["value"])


@pytest.mark.parametrize(
    "source",
    [
        "class P(typing.NamedTuple):\n    a: int\n    def g(self): return K\np = P(1)",
        "class P(enum.IntEnum):\n    a = 1\n    def g(self): return K\np = P.a",
        "class G(sp.Function):\n    def fdiff(self, argindex=1): return K\np = G(rk.T)",
        "def p(): return 0\np.scale = K",
        "p = collections.defaultdict(lambda: K)",
        "p = {'a': K}.values()",
        "p = re.compile('K')",
        "p = [np.sin, np.tanh][K]",
    ],
)
def test_a_change_inside_any_object_shows(source):
    source = f"import collections, enum, re, typing, sympy as sp\n{source}\nf = lambda x: p"
    first, same, other = (fingerprints(defined(source.replace("K", k))) for k in "001")
    assert first == same != other


def test_a_distribution_of_scipy_is_the_same_whatever_has_been_drawn():
    f = defined("from scipy.stats import norm\nf = lambda x: norm.pdf(x)")
    before = fingerprints(f)
    np.random.random()
    assert fingerprints(f) == before


@pytest.mark.parametrize(
    "use",
    [
        "import mine.models\n    return mine.models.SIZE",
        "from mine.models import SIZE\n    return SIZE",
        "from mine import models\n    return models.SIZE",
    ],
)
def test_a_module_that_the_function_imports_itself_counts(use, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "models.py").write_text("SIZE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = defined(f"def f(x):\n    {use}")
    on_threads(f, {"x": [1]}, store=tmp_path / "store")
    del sys.modules["mine"], sys.modules["mine.models"]
    on_threads(f, {"x": [1]}, store=tmp_path / "store")
    (tmp_path / "mine" / "models.py").write_text("SIZE = 20\n")
    del sys.modules["mine"], sys.modules["mine.models"]
    with pytest.raises(rk.InvalidInput, match=r"`mine\.models\.SIZE`"):
        on_threads(f, {"x": [1]}, store=tmp_path / "store")
    del sys.modules["mine"], sys.modules["mine.models"]


def test_a_library_in_a_folder_of_its_own_is_not_the_users_code(tmp_path):
    (tmp_path / "library-1.0.dist-info").mkdir()
    assert not is_own(str(tmp_path / "library" / "core" / "arrays.py"))
    assert is_own(str(tmp_path / "mine" / "models.py"))


def test_a_label_that_stands_for_another_value_now_is_refused(tmp_path):
    for store, grids in enumerate([([1], {1: 5}), ({1: 5}, [1])]):
        on_threads(lambda x: x, {"x": grids[0]}, store=tmp_path / str(store))
        with pytest.raises(rk.InvalidInput, match="the value 1 of `x`"):
            on_threads(lambda x: x, {"x": grids[1]}, store=tmp_path / str(store))


@pytest.mark.parametrize(("old", "new"), [(1, "1"), (1, True), (0.5, "0.5"), (2**53 + 1, 0.5 + 2**53)])
def test_an_extension_does_not_give_two_values_one_coordinate(old, new, tmp_path):
    on_threads(lambda x: repr(x), {"x": [old]}, store=tmp_path)
    with pytest.raises(rk.InvalidInput, match="cannot tell apart"):
        on_threads(lambda x: repr(x), {"x": [new]}, store=tmp_path, extend=True)
    assert rk.load(tmp_path)["value"].sel(x=old) == repr(old)


def test_another_release_of_a_library_is_refused(tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "__init__.py").write_text("def double(x): return 2 * x")
    (tmp_path / "library-1.dist-info").mkdir()
    (metadata := tmp_path / "library-1.dist-info" / "METADATA").write_text("Name: library\nVersion: 1")
    monkeypatch.syspath_prepend(tmp_path)
    f = defined("from library import double\nf = lambda x: double(x)")
    on_threads(f, GRID, store=tmp_path / "store")
    metadata.write_text("Name: library\nVersion: 2")
    with pytest.raises(rk.InvalidInput, match="the library library"):
        on_threads(f, GRID, store=tmp_path / "store")
    del sys.modules["library"]


def test_jobs_that_begin_together_keep_each_others_points(tmp_path):
    together = threading.Barrier(6)

    def job(part):
        together.wait(60)
        on_threads(defined("f = lambda x: x * x"), {"x": [part]}, store=tmp_path, extend=True, rng=None)

    with ThreadPoolExecutor(6) as jobs:
        list(jobs.map(job, range(6)))
    assert rk.load(tmp_path)["value"].values.tolist() == [0, 1, 4, 9, 16, 25]


def test_a_store_of_nothing_but_failures_takes_the_mended_function(tmp_path):
    with pytest.raises(rk.SweepFailed):
        on_threads(lambda x: x / 0, GRID, store=tmp_path)
    on_threads(lambda x: x / 2, GRID, store=tmp_path)
    assert rk.load(tmp_path)["value"].values.tolist() == [0.5, 1, 1.5]
    assert len(list(tmp_path.glob("points/*"))) == 3


def test_jobs_that_share_a_store_lose_none_of_each_others_points(tmp_path):
    def job(x, **options):
        return rk.sweep(defined("f = lambda x: 2 * x"), {"x": x}, store=tmp_path, extend=True, **options)

    class Overtaken(ThreadPoolExecutor):
        """The other job has found the folder empty too, and runs whole before this one's points."""

        def submit(self, task):
            (tmp_path / "sweep.json").unlink()
            (tmp_path / "points").rmdir()
            job([2], executor=ThreadPoolExecutor(1))
            return super().submit(task)

    job([1], executor=Overtaken(1))
    assert rk.load(tmp_path)["value"].values.tolist() == [2, 4]


def test_a_full_disk_stops_the_sweep_and_keeps_what_is_stored(tmp_path):
    f, grid = defined("f = lambda x: np.ones(x)"), {"x": [1, 10**6]}
    with pytest.raises(OSError, match="too large"), full_disk(10**6):
        on_threads(f, grid, store=tmp_path)
    assert rk.load(tmp_path)["failed"].values.tolist() == [False, True]
    assert on_threads(f, grid, store=tmp_path)["value"].sum() == 10**6 + 1


def test_a_result_that_no_file_holds_costs_its_point_only(tmp_path):
    with pytest.warns(rk.SweepWarning, match="1 of 2 points failed.*netCDF cannot hold"):
        on_threads(lambda x: x or np.zeros(1, [("field", int)]), {"x": [0, 65]}, store=tmp_path)


def test_a_change_in_the_users_module_is_refused(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text("SIZE = 1\ndef run(x):\n    return SIZE * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = defined("import my_models\nf = lambda x: my_models.run(x)")
    on_threads(f, GRID, store=tmp_path / "store")
    sys.modules.pop("my_models").SIZE = 2
    with pytest.raises(rk.InvalidInput, match=r"my_models\.SIZE"):
        on_threads(f, GRID, store=tmp_path / "store")


def test_other_settings_are_refused(tmp_path):
    f = functools.partial(lambda x, y=0, z=0: x + y, y=1)
    on_threads(f, GRID, store=tmp_path)
    for function, grid, options, message in [
        (functools.partial(f, y=2), GRID, {}, "`y`"),
        (f, GRID, {"rng": 5}, "rng=0"),
        (f, GRID | {"z": [1]}, {"extend": True}, "has a grid of x"),
        (f, {"x": [1, 2]}, {}, "extend=True"),
    ]:
        with pytest.raises(rk.InvalidInput, match=message):
            on_threads(function, grid, store=tmp_path, **options)
    on_threads(f, {"x": {"first": 1}}, store=tmp_path / "named")
    with pytest.raises(rk.InvalidInput, match="the value first of `x`"):
        on_threads(f, {"x": {"first": 2}}, store=tmp_path / "named")


def test_a_folder_with_other_files_is_no_store(tmp_path):
    (tmp_path / "thesis.tex").write_text("text")
    for place in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(rk.InvalidInput, match="not the store"):
            on_threads(lambda x: x, GRID, store=place)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("thesis.tex", "text")]


def test_an_extended_grid_keeps_its_points_and_its_seed(tmp_path):
    calls = []

    def f(x, rng):
        calls.append(x)
        return rng.random()

    first = on_threads(f, GRID, store=tmp_path, rng=None)
    second = on_threads(f, {"x": [2.0, 2.5]}, store=tmp_path, rng=None, extend=True)
    assert calls == [1, 2, 3, 2.5]
    whole = on_threads(f, {"x": [1, 2, 2.5, 3]}, rng=int(first.attrs["rng"]))
    xr.testing.assert_identical(rk.load(tmp_path), whole)
    xr.testing.assert_equal(second, whole.sel(x=[2, 2.5]))


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_every_process_before_and_after_use(pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)  # the script imports from `tests`
    script = """
        import json, pickle, numba, numpy as np, sympy as sp, replicatk as rk
        from replicatk.analysis.sweeps.fingerprint import fingerprint
        from tests import du
        H = rk.models.hopfield()
        action, closed = rk.replicate(H), rk.hierarchy(du.model).truncate(2).thermodynamic_limit()
        compiled = numba.njit(lambda x: x + 1)
        things = [H, action, action.ansatz(0), action.ansatz(1), du.model, closed, rk.hierarchy(du.model), du.initial,
            du.xi, du.m, du.A, rk.models.hidden_neurons(), rk.models.delayed_sequence(), compiled,
            rk.ParisiMatrix(1, [0, 1], [0.5]), sp.lambdify(du.a, sp.sin(du.a)), rk.generate(du.model, backend="numpy"),
            rk.replicate(rk.models.sherrington_kirkpatrick()).landau(3), {"a", "b", "c"}]
        print(json.dumps(list(map(fingerprint, things))))
        solution = rk.solve(H, T=0.5, alpha=0.05, near={"m[0]": 1}, tol=1e-4)
        rk.evolve(closed, t=[0, 0.1], initial=du.initial, a=0.1, u=1, backend="numpy")
        compiled(1), list(map(str, things)), pickle.dumps(things[:10])
        print(json.dumps(list(map(fingerprint, things))))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    runs = [subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"]
    first, *others = (json.loads(line) for run in runs for line in run.splitlines())
    assert others == [first] * 3
    assert len(set(first)) == len(first)


SCRIPT = """
    import pathlib, signal, sys, time, replicatk as rk
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    folder = pathlib.Path(sys.argv[1])
    def f(x, rng):
        with open(folder / "calls", "a") as file:
            print(x, file=file)
        while x >= 6 and not (folder / "go").exists():
            time.sleep(0.05)
        return rng.random()
    rk.sweep(f, {"x": range(12)}, store=folder / "store", workers=2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl_c"])
def test_a_stopped_sweep_leaves_no_worker_and_resumes(stop, tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    command, calls = [sys.executable, tmp_path / "script.py", tmp_path], tmp_path / "calls"
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: calls.exists() and len(calls.read_text().split()) == 8)
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(stop)
            assert process.wait(60) != 0
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, family)))
    assert rk.load(tmp_path / "store")["failed"].values.tolist() == [False] * 6 + [True] * 6
    (tmp_path / "go").touch()
    subprocess.run(command, check=True)
    assert collections.Counter(map(int, calls.read_text().split())) == {x: 1 + (x in (6, 7)) for x in range(12)}
    xr.testing.assert_equal(rk.load(tmp_path / "store"), on_threads(lambda x, rng: rng.random(), {"x": range(12)}))


@pytest.mark.slow
def test_a_dask_cluster_survives_a_worker_that_is_killed_midway(tmp_path):
    from distributed import Client, LocalCluster

    H = rk.models.sherrington_kirkpatrick()

    def solved(T, rng):
        return {"solution": rk.solve(H, T=T, h=0.5), "noise": rng.random()}

    def f(T, rng):
        with (tmp_path / "calls").open("a") as file:
            print(T, os.getpid(), file=file)
        if T == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return solved(T, rng)

    grid = {"T": range(1, 11)}
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
    }
    with LocalCluster(**options, local_directory=str(tmp_path)) as cluster, Client(cluster) as client:
        found = rk.sweep(f, grid, executor=client.get_executor(), store=tmp_path / "store")
        with pytest.raises(rk.InvalidInput, match="get_executor"):
            rk.sweep(f, grid, executor=client)
    calls = np.loadtxt(tmp_path / "calls", dtype=int)
    assert collections.Counter(calls[:, 0].tolist()) == {T: 1 + (T == 5) for T in grid["T"]}
    assert len(set(calls[:, 1]) - {os.getpid()}) >= 2
    xr.testing.assert_equal(found, on_threads(solved, grid))


@pytest.mark.slow
def test_on_dask_a_point_that_kills_its_worker_costs_that_point_only_and_threads_share_no_seed(tmp_path):
    from distributed import Client, LocalCluster

    def draw(k):
        time.sleep(0.05)
        return np.random.normal()

    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_port=0, local_directory=str(tmp_path)) as cluster,
        Client(cluster) as client,
        pytest.warns(rk.SweepWarning, match="1 of 4 points failed.*died 2 times"),
    ):
        found = rk.sweep(lambda k: draw(k) if k else os._exit(1), {"k": range(4)}, executor=client.get_executor())
    xr.testing.assert_equal(found["value"][1:], on_threads(draw, {"k": [1, 2, 3]})["value"])

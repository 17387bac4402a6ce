"""Whole programs: a sweep gives what a plain loop gives, and a store notices each change that matters and no other."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import replicatk as rk
from tests.analysis.sweeps.programs import PROGRAMS, SLOW, plain_loop, started
from tests.analysis.sweeps.test_sweep import Travelling

NAMES = [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in PROGRAMS]


class Forbidden(ThreadPoolExecutor):
    def submit(self, task):
        raise AssertionError("a point was run again")


@pytest.fixture(scope="module")
def process():
    """It was started before any program, and serves them all, as the worker of a cluster does."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        executor.submit(abs, 0).result()
        yield executor


def swept(script, executor, **options):
    return rk.sweep(script.f, script.grid, executor=executor, **options)["value"].values.ravel().tolist()


def expected(name, folder, k=2):
    with started(name, folder, k) as script:
        return plain_loop(script)


@pytest.mark.parametrize("name", NAMES)
def test_a_copy_gives_what_a_plain_loop_gives(name, tmp_path):
    with started(name, tmp_path) as script, Travelling(1) as executor:
        assert swept(script, executor) == plain_loop(script)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["process", "thread"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_store_resumes_after_remarks_and_refuses_a_change(name, place, process, tmp_path):
    executor, right = process if place == "process" else ThreadPoolExecutor(1), expected(name, tmp_path)
    with started(name, tmp_path) as script:
        assert swept(script, executor, store="store") == right
    (tmp_path / "slurm-1.out").touch()
    with started(name, tmp_path, remarks=True) as script:
        assert swept(script, Forbidden(), store="store") == right
    assert expected(name, tmp_path, k=3) != right
    with started(name, tmp_path, k=3) as script, pytest.raises(rk.InvalidInput, match="What differs"):
        swept(script, executor, store="store")


HANDING_ON = {
    "count": "n = 0\ndef f(x):\n    global n\n    n += 1\n    return n",
    "last value": "last = 0\ndef f(x):\n    global last\n    step, last = x - last, x\n    return step",
    "array in place": "J = np.ones(2)\ndef f(x):\n    J[:] *= x\n    return J.sum()",
    "largest so far": "best = [0]\ndef f(x):\n    best[0] = max(best[0], 4 - x)\n    return best[0]",
    "restart": "def f(x):\n    global m\n    if x == 1: m = 1\n    m = m + x\n    return m",
    "read by a helper": "m = 1\ndef step(x): return m + x\ndef f(x):\n    global m\n    m = step(x)\n    return m",
    "setting that stays": "h = 0\ndef f(x):\n    global h\n    if x == 1: h = 1\n    return h",
    "name of an attribute": "m = [1]\ndef put(to): to.m = 0\ndef f(x):\n    m[0] += x\n    return put and m[0]",
    "iterator": "stream = iter([5, 6, 7])\nf = lambda x: next(stream)",
    "value of an axis": "grid = {'log': {'one': []}, 'x': [1, 2]}\nf = lambda log, x: log.append(x) or len(log)",
}


@pytest.mark.parametrize("program", HANDING_ON.values(), ids=HANDING_ON)
def test_a_function_that_hands_something_on_is_refused_or_runs_in_order(program, tmp_path):
    with started(program, tmp_path) as script:
        with pytest.raises(rk.InvalidInput, match="which points share a worker"):
            swept(script, Travelling(1))
        found = swept(script, ThreadPoolExecutor(1))
    assert found == expected(program, tmp_path)


def test_a_cache_is_not_blamed_for_numbers_without_a_seed(tmp_path):
    program = "memo = {}\nf = lambda x: memo.setdefault(x, x) + np.random.default_rng().random()"
    with started(program, tmp_path) as script:
        assert list(map(int, swept(script, Travelling(1)))) == [1, 2, 3]


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, Travelling])
@pytest.mark.parametrize("body", ["G = x", "table['x'] = x", "np.random.normal()"])
def test_threads_do_not_disturb_each_other(body, executor, tmp_path):
    result = {"G = x": "G", "table['x'] = x": "table['x']"}.get(body, "np.random.normal()")
    lines = ["global G", body, "time.sleep(0.01)", f"return {result}"]
    with started("import time\ntable = {}\ndef f(x):\n    " + "\n    ".join(lines), tmp_path) as script:
        alone = swept(script, Travelling(1))
        assert swept(script, executor(3)) == alone
    assert len(set(alone)) == 3


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, Travelling])
def test_a_file_counts_if_a_failed_point_has_left_it_in_a_cache(executor, tmp_path):
    program = """
        import functools
        np.save("field.npy", K)
        field = functools.cache(lambda: np.load("field.npy").item())
        f = lambda x: field() / (x - 1)
    """
    with started(program, tmp_path) as script, pytest.warns(rk.SweepWarning, match="1 of 3"):
        swept(script, executor(1), store="store")
    with started(program, tmp_path, k=3) as script, pytest.raises(rk.InvalidInput, match=r"the file field\.npy"):
        swept(script, executor(1), store="store")


def test_a_file_that_only_a_failed_point_has_read_may_be_mended(tmp_path):
    program = "f = lambda x: float(open(f'{x}.txt').read())\n--- 1.txt\n1\n--- 2.txt\n2\n--- 3.txt\nthree"
    with started(program, tmp_path) as script:
        with pytest.warns(rk.SweepWarning, match="1 of 3"):
            swept(script, Travelling(1), store="store")
        (tmp_path / "3.txt").write_text("3")
        assert swept(script, Travelling(1), store="store") == [1, 2, 3]


@pytest.mark.parametrize(
    ("program", "named"),
    [
        ("import subprocess\nf = lambda x: subprocess.call([sys.executable, '-ISc', '']) + x", "another program"),
        ("g = np.frompyfunc(lambda y: y, 1, 1)\nf = lambda x: g(x)", "`g`"),
    ],
)
def test_what_cannot_be_accounted_for_needs_the_users_word(program, named, tmp_path):
    with started(program, tmp_path) as script:
        swept(script, ThreadPoolExecutor(1), store="store")
        with pytest.raises(rk.InvalidInput, match=f"{named}.*trust=True"):
            swept(script, Forbidden(), store="store")
        with pytest.warns(rk.SweepWarning, match=f"is trusted.*{named}"):
            assert swept(script, Forbidden(), store="store", trust=True) == [1, 2, 3]


def test_a_trusted_change_is_not_asked_about_again(tmp_path):
    with started("file of NumPy", tmp_path) as script:
        first = swept(script, ThreadPoolExecutor(1), store="store")
    with started("file of NumPy", tmp_path, k=3) as script:
        with pytest.warns(rk.SweepWarning, match="is trusted"):
            swept(script, Forbidden(), store="store", trust=True)
        assert swept(script, Forbidden(), store="store") == first


def test_a_variable_that_stayed_at_home_does_not_pass_for_one_that_is_unset(tmp_path):
    program = "import config\nf = lambda x: len('{.h}'.format(config))\n--- config.py\nh = 1"
    with started(program, tmp_path) as script, pytest.raises(rk.SweepFailed, match=r"`config\.h` has not come"):
        swept(script, Travelling(1))


def test_neither_a_task_nor_a_store_holds_what_it_need_not(tmp_path):
    sent = []

    class Listening(Travelling):
        def submit(self, task):
            sent.append(pickle.dumps(task))
            return super().submit(task)

    program = """
        os.environ["TOKEN"], unrelated = "a secret", np.zeros(10**5)
        grid = {"x": {k: np.full(10**4, k) for k in range(5)}}
        f = lambda x: x[0] + len(os.environ["TOKEN"])
    """
    with started(program, tmp_path) as script:
        assert swept(script, Listening(1), store="store") == [8, 9, 10, 11, 12]
    assert max(map(len, sent)) < 2 * 8 * 10**4
    assert not any(os.environ["PATH"].encode() in task for task in sent)
    assert not any(b"a secret" in file.read_bytes() for file in tmp_path.glob("store/**/*.*"))


def test_the_text_of_a_partial_shows_no_value_from_the_environment(tmp_path):
    program = """
        import functools
        os.environ["TOKEN"] = "a secret"
        f = functools.partial(lambda x, T, key: x, T=2, key="key " + os.environ["TOKEN"])
    """
    with started(program, tmp_path) as script:
        result = rk.sweep(script.f, script.grid, executor=ThreadPoolExecutor(1), store="store")
    assert result.attrs["function"].endswith("T=2, key='key $TOKEN')")
    assert not any(b"a secret" in file.read_bytes() for file in tmp_path.glob("store/**/*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["np.random.random", "normal"])
def test_compiled_code_draws_from_the_stream_of_its_point(draw, process, tmp_path):
    program = f"import numba\nnormal = np.random.normal\nf = numba.njit(lambda x: {draw}())"
    with started(program, tmp_path) as script:
        found = swept(script, process)
        assert found == swept(script, ThreadPoolExecutor(2))
    assert len(set(found)) == 3


@pytest.mark.slow
def test_the_fingerprints_are_the_same_in_every_process(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)  # the program imports from `tests`
    program = """if True:
        import json, pathlib, sys
        from replicatk.analysis.sweeps.fingerprint import fingerprints
        from tests.analysis.sweeps.programs import PROGRAMS, started
        found = {}
        for name in sorted(PROGRAMS, reverse=sys.argv[2] == "2"):
            with started(name, pathlib.Path(sys.argv[1], name)) as script:
                found[name] = fingerprints(script.f)
        print(json.dumps(found))
    """
    command = [sys.executable, "-c", program, tmp_path]
    first, second = (subprocess.check_output([*command, x], env=os.environ | {"PYTHONHASHSEED": x}) for x in "12")
    assert json.loads(first) == json.loads(second)

import functools
import os
import pickle
import random
import sys
import threading
import time
import types
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pytest
import scipy.stats
import sympy as sp
import threadpoolctl
import xarray as xr

import replicatk as rk
from replicatk.analysis.sweeps import cores, schedule
from replicatk.runtime.progress import progress_bar
from tests import du, fake_cupy
from tests.results.test_files import assert_same
from tests.statics import sk


def on_threads(function, grid, count=1, **options):
    with ThreadPoolExecutor(count) as executor:
        return rk.sweep(function, grid, executor=executor, **options)


def test_each_value_stands_at_its_point():
    grid = {
        "a": np.array([3, 1], dtype=np.int8),
        sp.Symbol("λ"): (x / 2 for x in range(3)),
        "word": {"b", "aa"},
        "c": 5,
    }
    found = on_threads(lambda a, λ, word, c: 1000 * a + λ + len(word) * c, grid, 3)
    assert found["value"].dims == ("a", "λ", "word")
    assert (found["a"].values.tolist(), found["word"].values.tolist(), found["c"]) == ([3, 1], ["aa", "b"], 5)
    expected = 1000 * found["a"] + found["λ"] + found["word"].str.len() * 5
    np.testing.assert_array_equal(found["value"], expected)
    assert not found["failed"].any()


def test_an_axis_may_hold_any_objects():
    grid = {"f": [np.sin, np.cos], "g": [lambda x: x, lambda x: -x], "x": {"zero": 0.0, "one": 1.0}}
    found = on_threads(lambda f, g, x: g(f(x)), grid)
    assert found["value"].sel(f="cos", g=1, x="one") == -np.cos(1)


def test_a_failure_is_kept_and_spares_the_rest():
    with pytest.warns(rk.SweepWarning, match="1 of 3 points failed.*x = 0.*ZeroDivisionError"):
        found = on_threads(lambda x: 6 // x, {"x": [2, 0, 3]})
    np.testing.assert_array_equal(found["value"], [3, np.nan, 2])
    assert found["failed"].values.tolist() == [False, True, False]
    assert "6 // x" in found["traceback"].sel(x=0).item()
    with pytest.raises(rk.SweepFailed, match=r"(?s)every point.*ZeroDivisionError"):
        on_threads(lambda x: x / 0, {"x": [1, 2]})


def test_a_result_that_no_dataset_holds_costs_its_point_only():
    with pytest.warns(rk.SweepWarning, match="1 of 2 points failed.*cannot go into a dataset"):
        found = on_threads(lambda x: [[1], [1] * x], {"x": [2, 1]})
    assert found["failed"].values.tolist() == [True, False]


def test_a_result_is_copied_before_the_function_changes_it():
    buffer = xr.Dataset({"y": ("k", [0])})

    def f(x):
        buffer["y"].values[0] = x
        return buffer

    assert on_threads(f, {"x": [1, 2]})["y"].values.tolist() == [[1], [2]]


def test_a_sweep_within_a_sweep_has_its_own_streams_and_passes_on_its_failures():
    def inner(a):
        return rk.sweep(lambda b, rng: rng.random() / b, {"b": [0, 1]})

    with pytest.warns(rk.SweepWarning, match="2 of 2 points warned.*1 of 2 points failed"):
        first, second = (on_threads(inner, {"a": a})["value"].sel(b=1) for a in ([1, 2], [2, 1]))
    assert first[0] != first[1]
    xr.testing.assert_equal(first, second.sortby("a"))


class Travelling(ThreadPoolExecutor):
    """One worker that gets a pickled copy of each task, as a process does."""

    def submit(self, task):
        return super().submit(pickle.loads(pickle.dumps(task)))


def test_a_cluster_that_closes_ends_the_sweep():
    class Closing:
        """It runs the first point, cancels the second and forgets the third."""

        def submit(self, task):
            future = Future()
            if task.point["x"] == 1:
                future.set_result(task())
            if task.point["x"] == 2:
                future.cancel()
                future.set_running_or_notify_cancel()
            return future

    with pytest.warns(rk.SweepWarning, match="2 of 3 points failed.*Cancelled"):
        assert rk.sweep(lambda x: x, {"x": [1, 2, 3]}, executor=Closing())["value"][0] == 1


def test_no_copy_of_a_generator_is_drawn_from_twice():
    hidden = {"rng": np.random.default_rng(0)}
    with Travelling(1) as executor:
        with pytest.warns(rk.SweepWarning, match="2 of 3 points failed.*one generator"):
            found = rk.sweep(lambda x: x and hidden["rng"].random(), {"x": [1, 0, 2]}, executor=executor)
        assert found["failed"].values.tolist() == [True, False, True]
        with pytest.raises(rk.InvalidInput, match="one generator on the axis `g`"):
            rk.sweep(lambda x, g: g.random(), {"x": [1, 2], "g": hidden["rng"]}, executor=executor)
        found = rk.sweep(lambda g: g.random(), {"g": list(map(np.random.default_rng, [1, 2]))}, executor=executor)
        assert found["value"].values.tolist() == [np.random.default_rng(k).random() for k in (1, 2)]


@pytest.mark.parametrize("draw", [scipy.stats.norm().rvs, np.random.normal, random.random])
def test_repeats_differ_when_the_law_is_on_an_axis(draw):
    grid, before = {"law": {"one": draw}, "repeat": range(4)}, pickle.dumps(np.random.get_state())
    at_home = on_threads(lambda law, repeat: law(), grid)
    assert pickle.dumps(np.random.get_state()) == before
    xr.testing.assert_equal(rk.sweep(lambda law, repeat: law(), grid, executor=Travelling(1)), at_home)
    assert len(np.unique(at_home["value"])) == 4


@pytest.mark.parametrize("culprits", [{0}, {3}, {1, 2}])
def test_points_that_are_blamed_with_the_culprit_get_another_try(culprits):
    class Blaming:
        """As under Dask, all tasks that wait for a worker fail when one of them kills it."""

        def __init__(self):
            self.waiting = []

        def submit(self, task):
            self.waiting.append((task, future := Future()))
            return future

    def worked_off(futures):
        is_killed = any(task.point["x"] in culprits for task, _ in executor.waiting)
        while executor.waiting:
            task, future = executor.waiting.pop()
            future.set_exception(RuntimeError("killed")) if is_killed else future.set_result(task())
        return list(futures)

    executor = Blaming()
    with mock.patch.object(schedule, "as_completed", worked_off), pytest.warns(rk.SweepWarning, match="killed"):
        found = rk.sweep(lambda x: x, {"x": range(4)}, executor=executor)
    assert set(np.flatnonzero(found["failed"])) == culprits


@pytest.mark.parametrize(
    "values", [[2**53 + 1, 0.5], np.array([1, 2], "timedelta64[ns]"), np.array([1, 2], "datetime64[ns]"), [1, "1"]]
)
def test_the_values_of_an_axis_arrive_unchanged_and_keep_apart(values):
    found = rk.sweep(lambda x: repr(x), {"x": values}, executor=Travelling(1))
    assert found["value"].values.tolist() == list(map(repr, values))
    assert found["x"].dtype.kind != "f"
    assert len(set(found["x"].values.tolist())) == 2


@pytest.mark.parametrize(
    ("environment", "numba", "openmp"),
    [({}, 8, 8), ({"OMP_NUM_THREADS": "2,1"}, 2, 2), ({"OMP_NUM_THREADS": "64", "NUMBA_NUM_THREADS": "3"}, 3, 8)],
)
def test_a_worker_gets_no_more_threads_than_the_user_allows(environment, numba, openmp):
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(cores, "cores", lambda: 16),
        threadpoolctl.threadpool_limits(1, "blas"),
    ):
        counts = cores.thread_counts(8)
    assert [int(counts[f"{name}_NUM_THREADS"]) for name in ("NUMBA", "OMP", "OPENBLAS")] == [numba, openmp, 1]


@pytest.mark.parametrize(
    ("listed", "count", "orders"),
    [
        (None, 3, ["0,1,2", "1,2,0", "2,0,1", "0,1,2"]),
        ("5, GPU-f3", 2, ["5,GPU-f3", "GPU-f3,5"] * 2),
        ("3,1,-1,2", 2, ["3,1", "1,3"] * 2),
        ("2", 1, [None] * 4),
        ("", 0, [None] * 4),
    ],
)
def test_the_workers_take_the_gpus_in_turn(listed, count, orders, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    with fake_cupy.installed(monkeypatch, lambda: count):
        devices = cores.visible_devices()
    assert [cores.device_order(devices, worker).get("CUDA_VISIBLE_DEVICES") for worker in range(4)] == orders


@pytest.mark.slow
def test_a_worker_that_replaces_a_dead_one_keeps_its_gpu(monkeypatch):
    monkeypatch.setattr(cores, "visible_devices", lambda: ["4", "7"])
    with cores.LocalCores(2) as executor:

        def orders():
            return {executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() for _ in range(2)}

        assert orders() == {"4,7", "7,4"}
        assert executor.submit(os._exit, 1).exception()
        assert orders() == {"4,7", "7,4"}


def test_the_global_generators_of_a_worker_follow_the_point():
    with Travelling(1) as executor:
        first, second = (
            rk.sweep(lambda x: [np.random.random(), random.random()], {"x": x}, executor=executor)["value"]
            for x in ([1, 2], [2, 1])
        )
    xr.testing.assert_equal(first, second.sortby("x"))
    assert len(np.unique(first)) == 4


def test_a_notebook_shows_the_bar_and_the_failures(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    with progress_bar(1, "work", None) as bar:
        assert not bar.disable
    with pytest.warns(rk.SweepWarning):
        on_threads(lambda x: time.sleep(0.15) or 1 / x, {"x": [0, 1]}, progress=True)
    assert "1 failed" in capsys.readouterr().err


def draws(x, rng, seed):
    start = {"t": [0], "initial": du.initial, "N": 10, "a": 1, "u": 1, "backend": "numpy"}
    return {"own": rng.random(), "seeded": np.random.default_rng(seed).random(), "run": rk.simulate(du.model, **start)}


def test_seeds_belong_to_the_values_of_a_point():
    first, other = on_threads(draws, {"x": [1, 2, 3]}), on_threads(draws, {"x": [3.0, 9.0, 1.0]}, 2)
    xr.testing.assert_equal(first.sel(x=[1, 3]), other.sel(x=[1, 3]))
    again = on_threads(draws, {"x": [1, 2, 3]}, rng=1)
    numbers = [[data["own"], data["seeded"], data["run.m"][:, 0, 0, 1]] for data in (first, again)]
    assert len(np.unique(numbers)) == 18


def test_a_seed_of_the_users_is_left_alone():
    assert on_threads(lambda x, seed=7: seed, {"x": [1]})["value"].item() == 7
    assert on_threads(lambda seed: seed, {"seed": [2**62 + 1]})["value"].item() == 2**62 + 1


@pytest.mark.slow
def test_processes_give_what_threads_give():
    expected = on_threads(draws, {"x": [1, 2, 3]})
    xr.testing.assert_identical(rk.sweep(draws, {"x": [1, 2, 3]}), expected)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        found = rk.sweep(lambda x, rng, seed: draws(x, rng, seed), {"x": [1, 2, 3]}, executor=executor)
    xr.testing.assert_equal(found, expected)


@pytest.mark.slow
def test_a_process_that_dies_costs_one_point():
    with pytest.warns(rk.SweepWarning, match="1 of 5"):
        found = rk.sweep(lambda x: os.getpid() if x != 1 else os._exit(1), {"x": range(5)}, workers=2)
    assert found["failed"].values.tolist() == [False, True, False, False, False]
    assert os.getpid() not in found["value"]


@pytest.mark.slow
def test_solutions_of_every_kind_share_a_dataset_and_compare_with_simulations():
    H = sk.hamiltonian
    solve = functools.partial(rk.solve, H, h=0.3, tol=1e-6)
    theory = on_threads(solve, {"T": [1.5, 0.5, 2.0]})
    assert theory["kind"].values.tolist() == ["replica symmetric", "continuous", "replica symmetric"]
    assert theory["q"].max("level").sel(T=0.5) == solve(T=0.5).q[-1]
    exact = functools.partial(rk.enumerate_states, H, h=0.3, samples=50, rng=0)
    grid = {"T": [0.5, 1.5], "N": [6, 8]}
    by_hand = rk.compare([solve(T=T) for T in (1.5, 0.5, 2)], [exact(T=T, N=N) for T in grid["T"] for N in grid["N"]])
    assert_same(rk.compare(theory, on_threads(exact, grid)), by_hand)


@pytest.mark.slow
def test_a_sweep_of_trajectories_compares_and_cycles():
    run = {"t": np.linspace(0, 30, 121), "initial": du.initial, "u": 2, "backend": "numpy", "tol": 1e-2}
    theory = on_threads(functools.partial(rk.evolve, du.model, **run), {"a": [1, 2]})
    simulate = functools.partial(rk.simulate, du.model, N=500, samples=2, rng=0, **run)
    simulation, one = on_threads(simulate, {"a": [1, 2]}), rk.evolve(du.model, a=2, **run)
    difference = rk.compare(theory, simulation).difference.sel(a=2, drop=True)
    xr.testing.assert_equal(difference, rk.compare(one, simulate(a=2)).difference)
    assert rk.cycle(theory.sel(a=2)).visits[1:] == rk.cycle(one).visits[1:]
    with pytest.raises(rk.InvalidInput, match="different values of `a`"):
        rk.compare(theory, simulation.assign_coords(a=[1, 3]))


@pytest.mark.slow
def test_a_warning_travels_with_its_point():
    H = rk.models.perceptron(spherical=False)
    with pytest.warns(rk.SweepWarning, match="1 of 2 points warned.*hard constraints"):
        found = on_threads(
            lambda kappa: rk.enumerate_states(H, N=4, T=1, alpha=1, kappa=kappa, samples=4)["f"], {"kappa": [-9, 9]}
        )
    assert [bool(text) for text in found["warning"].values] == [False, True]


SHARED, LOCK = np.random.default_rng(0), threading.Lock()


@pytest.mark.parametrize(
    ("function", "grid", "options", "message"),
    [
        ({"x": [1]}, abs, {}, "must be a dict"),
        (lambda x: x, {"y": [1]}, {}, r"grid has y, but the function takes \(x\)"),
        (lambda x: x, {"x": []}, {}, "no values"),
        (lambda x: x, {"x": [1, 1.0]}, {}, "twice"),
        (lambda x: x, {"x": [np.nan]}, {}, "NaN"),
        (lambda x: x, {"x": np.ma.array([1.0, 2.0], mask=[0, 1])}, {}, "masked entry"),
        (lambda x: x, {"x": np.ma.masked}, {}, "masked entry"),
        (lambda x: 1, {"x": {"one": LOCK}}, {}, "the value one of `x` cannot be sent"),
        (lambda failed: 1, {"failed": [1]}, {}, "another name"),
        (lambda x, y: x, {"x": range(2000), "y": range(2000)}, {}, "limit is 1,000,000"),
        (lambda x: SHARED.random(), {"x": [1]}, {}, "one generator `SHARED`"),
        (lambda x: LOCK.locked(), {"x": [1]}, {}, "`LOCK` cannot be sent"),
        (lambda x: x, {"x": [1]}, {"executor": 4}, "concurrent.futures"),
        (lambda x: x, {"x": [1]}, {"workers": 0}, "at least 1"),
        (lambda x: du.model, {"x": [1]}, {"executor": ThreadPoolExecutor(1)}, "cannot go into a dataset"),
    ],
)
def test_bad_input_is_named(function, grid, options, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        rk.sweep(function, grid, **options)

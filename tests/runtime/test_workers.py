"""Threads at a point of a sweep, and their end."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import replicatk as rk
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.runtime.point import warn
from replicatk.runtime.workers import allowed_blas_threads, blas_threads, workers

sigma = rk.Vector("sigma")


def swept(function, **grid):
    with ThreadPoolExecutor(1) as executor, pytest.warns(rk.SweepWarning):
        return rk.sweep(function, grid, executor=executor)["warning"].values.tolist()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (rk.Dynamics({sigma: -sigma}, temperature=0.1), "too large for accurate results"),
        (rk.Dynamics({sigma: 5 * (1 - sigma @ sigma / rk.N) * sigma}), "unstable"),
    ],
    ids=["noisy", "stiff"],
)
def test_a_warning_about_the_step_reaches_its_point(model, complaint, threads):
    def run(dt):
        options = {"method": "euler", "dt": dt, "samples": 2, "threads": threads, "backend": "numpy", "rng": 0}
        return rk.simulate(model, t=[0.5], initial={sigma: np.ones(4)}, **options)

    fine, coarse = swept(run, dt=[0.02, 0.25])
    assert not fine
    assert complaint in coarse
    with pytest.warns(UserWarning, match=complaint):
        run(0.25)


def test_warnings_keep_the_order_of_the_tasks():
    has_warned = threading.Event()

    def task(name):
        assert name == "second" or has_warned.wait(60)
        warn(name, stacklevel=1)
        has_warned.set()

    def run(x):
        with workers(2) as pool:
            return len(pool.map(task, ["first", "second"], ""))

    assert swept(run, x=[0]) == ["first second"]


def test_the_end_of_the_block_cancels_its_own_threads_alone():
    def endless():
        has_begun.set()
        while True:
            stop_if_cancelled()

    has_begun = threading.Event()
    with workers(1) as pool:
        running = pool.executor.submit(endless)
        has_begun.wait()
    assert isinstance(running.exception(), CancelledError)
    stop_if_cancelled()


def test_blas_has_one_thread_until_the_last_of_two_blocks_ends_and_then_all_again():
    with threadpoolctl.threadpool_limits(limits=None), ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        with ThreadPoolExecutor(1) as setting:
            setting.submit(threadpoolctl.threadpool_limits, 2, "blas").result()
        before, first, second = allowed_blas_threads(), blas_threads(1), blas_threads(1)
        a.submit(first.__enter__).result()
        b.submit(second.__enter__).result()
        a.submit(first.__exit__, None, None, None).result()
        assert set(b.submit(allowed_blas_threads).result()) == {1}
        b.submit(second.__exit__, None, None, None).result()
        assert allowed_blas_threads() == before

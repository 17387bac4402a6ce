"""What a sweep costs apart from its function: 500 trivial points, beside the executor's own `map`."""

import time

import loky
import pytest

import replicatk as rk

pytestmark = pytest.mark.benchmark

POINTS = range(500)


def compared(sweep, peer, rounds):
    """The least seconds of each, taken in turns."""
    ours, theirs = [], []
    for _ in range(max(rounds, 1)):
        for call, seconds in ((sweep, ours), (peer, theirs)):
            began = time.perf_counter()
            assert list(call()) == [x * x for x in POINTS]
            seconds.append(time.perf_counter() - began)
    return f"{min(ours):.2f} s, which is {min(ours) / min(theirs):.2f} times as long as a bare map"


def test_local_cores(rounds, report):
    def bare():
        # Like those of a sweep, its workers are new and import replicatk.
        with loky.ProcessPoolExecutor(2) as executor:
            return list(executor.map(lambda x: rk.sweep and x * x, POINTS))

    report(compared(lambda: rk.sweep(lambda x: x * x, {"x": POINTS}, workers=2)["value"].values, bare, rounds))


def test_dask(rounds, report):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        executor = client.get_executor(pure=False)
        rk.sweep(lambda x: x, {"x": range(8)}, executor=executor)  # the workers import replicatk

        def sweep():
            return rk.sweep(lambda x: x * x, {"x": POINTS}, executor=executor)["value"].values

        report(compared(sweep, lambda: executor.map(lambda x: x * x, POINTS), rounds))

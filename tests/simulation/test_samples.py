"""Samples on several threads, and observations made inside the generated loop."""

import threading
import time
import tracemalloc

import numpy as np
import pytest
import xarray as xr

import replicatk as rk
from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes import launching
from replicatk.codegen.schemes.fixed import FixedStep
from tests import du, stream
from tests.du import sigma

FIGURE_1 = {"lam": 1, "tau": 2, "u0": 2, "T": 0.1, "N": 60, "rng": 0}


def figure_1(**run):
    model, initial, _ = rk.models.hidden_neurons()
    return rk.simulate(model, initial=initial, **FIGURE_1 | run)


@pytest.mark.parametrize("method", [{}, {"dt": 0.01}])
def test_the_number_of_threads_changes_no_bit(method):
    first, *others = (figure_1(t=np.linspace(0, 4, 9), samples=5, threads=k, **method) for k in (1, 3, None))
    for other in others:
        xr.testing.assert_identical(first, other)
    assert len(np.unique(first["m"][:, -1, 0])) == 5


def test_the_adaptive_scheme_too():
    run = {"t": [1], "initial": du.initial, "N": 40, "a": 2, "u": 2, "samples": 3, "rng": 0, "backend": "numpy"}
    xr.testing.assert_identical(*(rk.simulate(du.model, threads=k, **run) for k in (1, 3)))


def test_samples_do_run_side_by_side(monkeypatch):
    """Each waits for the other, which one thread alone could not do."""
    meeting, pack = threading.Barrier(2, timeout=60), Flow.pack
    monkeypatch.setattr(Flow, "pack", lambda *arguments: (meeting.wait(), pack(*arguments))[1])
    assert figure_1(t=[0.1], samples=2, threads=2).sizes["sample"] == 2


def test_the_first_failure_is_reported_whichever_comes_sooner():
    run = {"t": np.arange(9) / 2, "initial": {sigma: rk.RandomVector("eta")}, "N": 1, "samples": 8, "rng": 1}
    errors = []
    for threads in (1, 4):
        with pytest.raises(rk.IntegrationError) as caught:
            model = rk.Dynamics({sigma: sigma.map(lambda y: y**2)})
            rk.simulate(model, method="euler", dt=0.02, threads=threads, backend="numpy", **run)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    xr.testing.assert_identical(errors[0].partial, errors[1].partial)


def test_an_interruption_stops_the_other_threads(monkeypatch):
    run_to_end = launching._run_to_end

    def interrupted(jobs, share):
        if jobs[0].run.sample == 0:
            time.sleep(0.05)
            raise KeyboardInterrupt
        run_to_end(jobs, share)

    monkeypatch.setattr(launching, "_run_to_end", interrupted)
    before = {thread for thread in threading.enumerate() if not thread.daemon}
    with pytest.raises(KeyboardInterrupt):
        figure_1(t=[1e7], dt=0.01, samples=3, threads=2)  # would take half an hour
    assert {thread for thread in threading.enumerate() if not thread.daemon} == before


@pytest.mark.parametrize("method", [{}, {"dt": 0.01}])
def test_further_output_times_change_no_bit(method):
    """Of the outputs that end a step, or are the first within one."""
    times = np.union1d(np.arange(26) / 5, [0.777, 1.001])
    more = figure_1(t=np.union1d(times, [0.002, 1.234, 4.5678]), **method)
    xr.testing.assert_identical(more.sel(t=times), figure_1(t=times, **method))


def test_observing_spins_inside_their_loop_changes_no_bit(monkeypatch):
    model, initial, _ = rk.models.nonreciprocal_hopfield()
    run = {"t": np.linspace(0, 2, 77), "initial": initial, "N": 20, "j": 1, "k": 0.4, "T": 1, "rng": 0}
    inside = rk.simulate(model, backend="numpy", **run)
    monkeypatch.setattr(FixedStep, "record", lambda *_: [])
    xr.testing.assert_identical(inside, rk.simulate(model, backend="numpy", **run))


def test_the_noise_is_the_defined_one_across_its_passes(backend):
    run = {"t": [1], "initial": {sigma: 0}, "observe": {"s": sigma}, "method": "euler", "dt": 1, "rng": 4}
    for size in (1, 1043):
        found = rk.simulate(rk.Dynamics({sigma: 0}, 0.5), N=size, backend=backend, **run)["s"][0, 0]
        np.testing.assert_allclose(found, stream.normals(4, 0, 0, 0, size), rtol=0, atol=2e-14)


def test_a_step_that_turns_unstable_late_is_still_noticed():
    model = rk.Dynamics({sigma: -((rk.t / 150) ** 20) * sigma}, 0.1)
    with pytest.raises(rk.IntegrationError), pytest.warns(UserWarning, match="too large"):
        rk.simulate(model, t=[220], initial={sigma: 0}, N=4, method="euler", dt=0.02, rng=0, backend="numpy")


@pytest.mark.parametrize(
    ("options", "message"), [({"threads": 0}, "`threads`"), ({"dtype": "float32"}, "`dt`"), ({"dtype": int}, "`dtype`")]
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(rk.InvalidInput, match=message):
        figure_1(t=[1], **options)


@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_finished_sample_leaves_only_its_records(temperature):
    model, size = rk.Dynamics({sigma: -sigma}, temperature), 5000

    def peak(samples):
        tracemalloc.start()
        rk.simulate(model, t=[0.1], initial=du.initial, N=size, samples=samples, rng=0, backend="numpy")
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)
    assert peak(12) - peak(2) < 10 * 8 * size

"""Ctrl-C stops any run. Those here would take days, so one that ends at all has been interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.runtime import interrupts
from tests import du
from tests.du import sigma


def endless_runs():
    """Each is short, to compile its code, or else endless."""

    def call(verb, example, **run):
        model, initial = example[:2]
        return lambda is_short: verb(model, t=[0 if is_short else 10**6], initial=initial, **run)

    def many(example, **run):
        return call(rk.simulate, example, **{"samples": 8, "threads": 4, "rng": 0, **run})

    def sampler(verb, hamiltonian, option, short, endless, **run):
        return lambda is_short: verb(hamiltonian, h=0, rng=0, **run, **{option: short if is_short else endless})

    sk = rk.models.sherrington_kirkpatrick()
    s, J, models = rk.Spins("s"), rk.RandomMatrix("J", "symmetric"), rk.models
    figure_1, figure_2 = {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}, {"a": 2, "u": 2}
    # Their steps cost far more than their sizes suggest.
    dear_spins = rk.SpinDynamics(s, J @ (J @ s).map(sp.tanh), 1), {s: rk.RandomVector("eta", values=(-1, 1))}
    dear_rates = rk.Dynamics({sigma: du.A**40 @ sigma - sigma}), du.initial
    soft = rk.Dynamics({sigma: du.cycling - du.u * du.excess * sigma}, 0.1), du.initial
    return {
        "Euler": call(rk.simulate, models.hidden_neurons(), N=400, method="euler", dt=0.01, **figure_1),
        "Heun on threads": many(dear_rates, N=300, a=0.1, matrix="dense", method="heun", dt=1e-3),
        "noise on threads": many(models.hidden_neurons(), N=200_000, **figure_1),
        "held scalars on threads": many(soft, N=1000, u=2),
        "collocation on threads": many(models.transverse_force(), N=200_000, **figure_2),
        "Glauber on threads": many(dear_spins, N=500),
        "parallel updates on threads": many(models.delayed_sequence(kernel="box"), N=10_000, lam=1.5, tau=8),
        "NumPy": many(models.nonreciprocal_hopfield(), N=100, j=1, k=0.4, T=1, backend="numpy"),
        "evolve": call(rk.evolve, models.transverse_force(), a=[1, 2], u=2),
        "sweeps": sampler(rk.monte_carlo, sk, "sweeps", 16, 10**11, N=50, T=2),
        "couplings": sampler(rk.monte_carlo, sk, "separation", 20, 1e11, N=10, T=2, n=-1, duration=2),
        "Gray code": sampler(rk.enumerate_states, models.p_spin(), "N", 4, 36, T=1, samples=999),
        "tables": sampler(rk.enumerate_states, sk, "N", 3, 36, T=1, samples=99999),
    }


def interrupt_each():
    for name, run in endless_runs().items():
        run(is_short=True)
        (timer := threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT))).start()
        begun = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            run(is_short=False)
        timer.join()
        assert [thread for thread in threading.enumerate() if not thread.daemon] == [threading.main_thread()]
        print(f"{name}: stopped {time.perf_counter() - begun - 1.5:.2f} s after the signal", flush=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_real_signal_stops_every_kind_of_run():
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tests.runtime.test_interrupts import interrupt_each; interrupt_each()"
    )
    root = os.path.dirname(os.path.dirname(du.__file__))
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True, timeout=900)
    assert output.count("stopped") == len(endless_runs())


@pytest.mark.parametrize("cost", [1e-8, 1e-4, 0.05, 3])
def test_calls_settle_at_a_fraction_of_a_second_whatever_a_step_costs(cost, monkeypatch):
    clock, allowance, lengths = [0.0], interrupts.Allowance(1), []
    monkeypatch.setattr(interrupts.time, "perf_counter", lambda: clock[0])
    for _ in range(10):
        with allowance.timing(allowance.steps):
            lengths.append(1e-5 + allowance.steps * cost)
            clock[0] += lengths[-1]
    assert max(lengths) < max(0.25, 1.01 * cost)
    assert lengths[-1] > 0.1


def test_calls_that_end_early_do_not_lengthen_the_next(monkeypatch):
    """The history is full after 64 steps, and again after 256."""
    asked, timing = [], interrupts.Allowance.timing
    monkeypatch.setattr(interrupts.Allowance, "timing", lambda self, steps: asked.append(steps) or timing(self, steps))
    x = rk.Hidden("x")
    model = rk.Dynamics({x: sp.cos(100 * rk.t) - rk.delayed(x, sp.DiracDelta(rk.t - 30))})
    rk.simulate(model, t=[40], initial={x: 1}, N=1)
    assert len(asked) > 3
    assert max(asked[:3]) <= interrupts._FIRST_STEPS


@pytest.mark.slow
@pytest.mark.parametrize("method", [{}, {"dt": 0.01}])
def test_the_length_of_the_calls_changes_no_bit(method, monkeypatch):
    model, initial, _ = rk.models.hidden_neurons()
    run = {"t": [0.5, 0.777, 1, 2], "initial": initial, "N": 60, "rng": 0, "lam": 1, "tau": 2, "u0": 2, "T": 0.1}
    usual = rk.simulate(model, **run, **method)["m"]
    monkeypatch.setattr(interrupts, "_CALL", 0)
    np.testing.assert_array_equal(usual, rk.simulate(model, **run, **method)["m"])

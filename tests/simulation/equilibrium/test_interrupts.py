"""Ctrl-C ends runs that would take days."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

SCRIPT = """
import replicatk as rk
H = rk.models.{model}()
{call}, {short})
print(flush=True)
{call}, {long})
"""
RUNS = {
    "sweeps": ("sherrington_kirkpatrick", "rk.monte_carlo(H, N=50, T=2, h=0", "sweeps=16", "sweeps=10**11"),
    "couplings": (
        "sherrington_kirkpatrick",
        "rk.monte_carlo(H, N=10, T=2, n=-1, h=0, duration=2",
        "separation=20",
        "separation=1e11",
    ),
    "gray_code": ("p_spin", "rk.enumerate_states(H, T=1, h=0, samples=999", "N=4", "N=36"),
    "tables": ("sherrington_kirkpatrick", "rk.enumerate_states(H, T=1, h=0, samples=99999", "N=3", "N=36"),
}


def interrupted(model, call, short, long):
    """The short run compiles the kernels, so that the signal finds the long one inside them."""
    command = [sys.executable, "-c", SCRIPT.format(model=model, call=call, short=short, long=long)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            process = psutil.Process(child.pid)
            before = process.cpu_times().user
            while child.poll() is None and process.cpu_times().user < before + 3:
                time.sleep(0.05)
            child.send_signal(signal.SIGINT)
            return child.communicate(timeout=60)[1].splitlines()[-1]
        finally:
            child.kill()


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_ctrl_c_stops_a_sampler(run):
    assert interrupted(*RUNS[run]) == "KeyboardInterrupt"

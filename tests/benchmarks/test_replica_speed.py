"""Timings of the replica theory. Run with `uv run pytest -m benchmark`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.solvers.parisi.point import StepLandscape
from tests.benchmarks import by_hand
from tests.benchmarks.peers import race
from tests.statics import RETRIEVAL, hopfield, sk, symmetric, three_state

pytestmark = pytest.mark.benchmark

# Two points for each model.
POINTS = [
    ("sherrington_kirkpatrick", {"T": 0.8, "n": -1, "h": 0.5}),
    ("sherrington_kirkpatrick", {"T": 0.1, "n": 0, "h": 1.5}),
    ("p_spin", {"T": 0.5, "n": 0.5, "h": 0.6}),
    ("p_spin", {"T": 1.1, "n": -2, "h": 1.2}),
    ("random_field_sk", {"T": 0.9, "n": 1.5, "h": 0, "sigma": 0.4, "J0": 1.2}),
    ("random_field_sk", {"T": 0.5, "n": 0, "h": 0.1, "sigma": 0.7, "J0": 2}),
    ("ghatak_sherrington", {"T": 0.5, "n": -0.7, "h": 0, "D": 0.2}),
    ("ghatak_sherrington", {"T": 0.8, "n": 0.6, "h": 0.4, "D": -0.3}),
    ("hopfield", {"T": 0.2, "n": -1, "alpha": 0.2, "near": RETRIEVAL}),
    ("hopfield", {"T": 0.5, "n": 0.1, "alpha": 0.03, "near": RETRIEVAL}),
    ("perceptron", {"T": 1, "alpha": 0.5, "kappa": 0.5}),
    ("perceptron", {"T": 1, "alpha": 1.2, "kappa": 0}),
]


@pytest.mark.parametrize(("name", "point"), POINTS)
def test_a_symmetric_solve_against_scipy(name, point, rounds, report):
    ansatz, peer = symmetric(getattr(rk.models, name)()), getattr(by_hand, name)
    solution = rk.solve(ansatz, **point)
    assert (solution.f, solution.replicon) == pytest.approx(peer(**point), abs=1e-9)
    ours, theirs = race({"ours": lambda: rk.solve(ansatz, **point), "theirs": lambda: peer(**point)}, 4 * rounds)[
        1
    ].values()
    report(f"\n{name} {point}: {ours * 1e3:.2f} ms; fsolve and quad take {theirs / ours:.1f} times as long")


FIELDS, TEMPERATURES = np.linspace(0.1, 2, 100), np.linspace(0.9, 0.1, 100)
LINES = {
    "SK replicon": (
        lambda: rk.phase_diagram(sk, "replicon", vary="T", between=(0.05, 1), along={"h": FIELDS})["replicon"],
        lambda: by_hand.sk_replicon_line(FIELDS),
    ),
    "Hopfield spinodal": (
        lambda: rk.phase_diagram(
            hopfield, "spinodal", vary="alpha", between=(0, 1), along={"T": TEMPERATURES}, n=-1, near=RETRIEVAL
        )["spinodal"],
        lambda: by_hand.hopfield_spinodal_line(TEMPERATURES, -1),
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # fsolve's, once it is down to the noise of the differences
@pytest.mark.parametrize("name", LINES)
def test_a_line_of_100_points_against_scipy(name, rounds, report):
    line, peer = LINES[name]
    np.testing.assert_allclose(line().values.ravel(), peer(), atol=1e-8)
    ours, theirs = race({"ours": line, "theirs": peer}, rounds)[1].values()
    report(f"\n{name}: {ours:.3f} s; a continuation with fsolve and quad takes {theirs / ours:.1f} times as long")


@pytest.mark.parametrize("steps", [1, 2])
def test_an_evaluation_with_steps_against_nested_rules(steps, rounds, report):
    """The peer gives f alone, with one Gauss-Hermite rule inside the other. Its cost is exponential in the steps."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    places, landscape = np.arange(1, steps + 1) / (steps + 1), StepLandscape(sk.theory, np.array([0.5, 0, 0]))
    q, x = np.append(0.64 * places, 0.64), np.append(0, places / 2)

    def peer():
        psi = np.log(2 * np.cosh(2 * sum(np.ix_(*(np.sqrt(v) * nodes for v in np.diff(q, prepend=0))))))
        for tilt in x[:0:-1]:
            psi = np.log(np.exp(tilt * psi) @ weights / weights.sum()) / tilt
        return -(1 - 2 * q[-1] + np.diff([*x, 1]) @ q**2) / 2 - psi @ weights / weights.sum() / 2

    def evaluate():
        return landscape.evaluate(np.array([0.72, *q[:-1], *places])).f

    assert evaluate() == pytest.approx(peer(), abs=1e-8)
    ours, theirs = race({"ours": evaluate, "theirs": peer}, 4 * rounds)[1].values()
    report(f"\nSK with {steps} steps: {ours * 1e3:.2f} ms; nested rules take {theirs / ours:.1f} times as long")


def _crystal_field():
    s, J, eta = rk.Spins("s", (-1, 0, 1)), rk.RandomMatrix("J", "symmetric"), rk.RandomVector("eta")
    H = rk.Hamiltonian(-(s @ J @ s) / 2 + 0.4 * eta @ s.map(lambda x: x**2) - 0.1 * s.sum())
    return lambda: rk.solve(rk.replicate(H).ansatz(steps=1), T=0.3).kind == "one-step"


def _one_step_capacity():
    one = rk.replicate(hopfield.hamiltonian).ansatz(steps=1)
    arguments = {"vary": "alpha", "between": (0.1, 0.2), "near": RETRIEVAL, "T": 0}
    return lambda: abs(rk.transition(one, "capacity", **arguments).parameters["alpha"] - 0.138186) < 1e-6


def _ferromagnetic_three_spin():
    s, J0 = rk.Spins("s"), sp.Symbol("J0", real=True)
    H = rk.Hamiltonian(-rk.RandomTensor("K", 3)(s) - J0 * s.sum() ** 3 / rk.N**2)
    arguments = {"vary": J0, "between": (0.5, 1.1), "T": 0.4}
    return lambda: abs(rk.transition(H, "first_order", **arguments).parameters["J0"] - 0.768737) < 1e-6


GROUND_STATE = -0.763166726566547  # Oppermann and Schmidt (2008)
# Each builds its model, and gives a call that says whether the answer is right.
BROKEN = {
    "SK at T = 0.5": lambda: lambda: abs(rk.solve(sk.hamiltonian, T=0.5, h=0).f + 0.7911776) < 5e-8,
    "SK at T = 0": lambda: lambda: abs(rk.solve(sk.hamiltonian, T=0, h=0).f - GROUND_STATE) < 1e-8,
    "SK at T = 0, tol=1e-10": lambda: (
        lambda: abs(rk.solve(sk.hamiltonian, T=0, h=0, tol=1e-10).f - GROUND_STATE) < 1e-10
    ),
    "three states at T = 0, tol=1e-4": lambda: (
        lambda: rk.solve(three_state.hamiltonian, T=0, h=0, D=0.5, tol=1e-4).kind == "continuous"
    ),
    "a Gaussian crystal field, one step": _crystal_field,
    "the Hopfield capacity, one step": _one_step_capacity,
    "3-spin with a ferromagnetic term": _ferromagnetic_three_spin,
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_symmetry(name, rounds, report):
    call = BROKEN[name]()
    answers, times = race({name: call}, min(rounds, 1))
    assert answers[name]
    if rounds:
        report(f"\n{name}: {times[name]:.2f} s")


FIRST_SOLVE = """
import time
start = time.perf_counter()
import replicatk as rk
assert rk.solve(rk.models.sherrington_kirkpatrick(), T=1.5, h=0.5).stable
print(time.perf_counter() - start)
"""


def test_the_first_solve_on_a_machine(tmp_path, report):
    environment = os.environ | {"REPLICATK_CACHE": str(tmp_path)}
    first, second = (float(subprocess.check_output([sys.executable, "-c", FIRST_SOLVE], env=environment)) for _ in "12")
    assert any(tmp_path.iterdir())
    report(f"\nwith its imports, a first solve takes {first:.1f} s with an empty cache, and then {second:.1f} s")

"""Attractors against SciPy on equations written by hand. Answers are asserted, and times printed."""

import itertools

import numpy as np
import pytest
from scipy.optimize import brentq, fsolve

import replicatk as rk
from tests.attractor_models import (
    CHASE,
    CHASE_START,
    FEEDBACK,
    NEURONS,
    NEURONS_START,
    chase,
    jacobian,
    neurons,
    shooting,
)
from tests.benchmarks.peers import race, table

pytestmark = pytest.mark.benchmark


def roots_by_hand(rate, starts):
    """The different roots, each with its eigenvalues."""
    found = {}
    for start in starts:
        root, _, status, _ = fsolve(lambda y: rate(0, y), start, full_output=True, xtol=1e-12)
        if status == 1 and (key := tuple(root.round(7))) not in found:
            found[key] = np.linalg.eigvals(jacobian(rate, root))
    return found


def test_fixed_points(report, rounds):
    # Each call has new parameters, as in a scan, so that nothing is remembered from the call before.
    nudges = (1 + 1e-13 * k for k in itertools.count())
    grid = list(itertools.product(np.linspace(-1, 1, 7), repeat=2))
    answers, times = race(
        {
            "rk.fixed_points": lambda: rk.fixed_points(CHASE, j=next(nudges), k=0.1, T=0.5),
            "fsolve from 49 starts": lambda: roots_by_hand(lambda t, y: chase(t, y, 0.1), grid),
        },
        rounds,
    )
    assert {tuple(x["m"].round(7)) for x in answers["rk.fixed_points"]} == set(answers["fsolve from 49 starts"])
    report(table("All nine fixed points of two patterns", times, "ms", 1e3))
    start = np.eye(8)[0] + np.eye(8)[4]
    answers, times = race(
        {
            "rk.fixed_points": lambda: rk.fixed_points(
                NEURONS, near={"m": 1, "x": 1}, lam=0.2, tau=2 * next(nudges), u0=2, T=0.1
            ),
            "fsolve": lambda: roots_by_hand(lambda t, y: neurons(t, y, 0.2), [start]),
        },
        rounds,
    )
    assert answers["rk.fixed_points"][0]["m"] == pytest.approx(next(iter(answers["fsolve"]))[:4], abs=1e-7)
    report(table("One fixed point of four hidden neurons", times, "ms", 1e3))


def test_cycles(report, rounds):
    jobs = {
        "two patterns": (CHASE, CHASE_START, {"j": 1, "k": 0.8, "T": 0.5}, chase, [1, 0]),
        "four hidden neurons": (NEURONS, NEURONS_START, {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}, neurons, np.eye(8)[0]),
    }
    for name, (model, start, values, rate, state) in jobs.items():
        runs = {
            "rk.limit_cycle": lambda: rk.limit_cycle(model, initial=start, **values).period,  # noqa: B023
            "shooting with solve_ivp, without multipliers": lambda: shooting(rate, state, 40)[1],  # noqa: B023
        }
        answers, times = race(runs, rounds)
        assert max(answers.values()) == pytest.approx(min(answers.values()), rel=1e-9)
        report(table(f"The cycle of {name}", times, "ms", 1e3))


def test_a_line_of_hopf_points(report, rounds):
    taus = np.linspace(2, 10, 50)

    def growth(T, tau):
        def rate(t, y):
            return np.array([np.tanh((y[0] - 2 * y[1]) / T) - y[0], (y[0] - y[1]) / tau])

        root = fsolve(lambda y: rate(0, y), [0.1, 0.1], full_output=True)[0]
        return np.linalg.eigvals(jacobian(rate, root)).real.max()

    def own():
        return rk.phase_diagram(FEEDBACK, "hopf", vary="T", between=(0.3, 2), along={"tau": taus}, g=2)["hopf"].values[
            :, 0
        ]

    runs = {
        "rk.phase_diagram": own,
        "brentq over fsolve, on one known branch": lambda: [brentq(growth, 0.3, 2, (x,)) for x in taus],
    }
    answers, times = race(runs, rounds)
    for answer in answers.values():
        assert answer == pytest.approx(taus / (1 + taus), abs=1e-9)
    report(table("50 Hopf points", times, "ms", 1e3))

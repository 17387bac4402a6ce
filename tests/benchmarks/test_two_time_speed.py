"""The theory of two times through `rk.evolve`. Answers are asserted, and times printed."""

import numpy as np
import pytest

import replicatk as rk
from tests.benchmarks.peers import race, table
from tests.two_time_models import K3, K4, mixed, network, s, three_spin, transverse, u, x, xi

pytestmark = pytest.mark.benchmark


def quench(model, energy, end, T, tol):
    run = {"t": [end], "initial": {s: u}, "observe": {"e": energy / rk.N}, "T": T, "tol": tol}
    return lambda: rk.evolve(model, **run)["e"].item()


def test_the_routes_without_sampling(report, rounds):
    sequence = transverse(lambda y: y / 2 + y**3)
    jobs = {
        "3 + 4 glass at T = 0 to t = 100, 1e-5": (quench(mixed, -K3(s) - K4(s), 100, 0, 1e-5), -1.6707347, 1e-5),
        "The same to t = 1000": (quench(mixed, -K3(s) - K4(s), 1000, 0, 1e-5), -1.685707, 1e-5),
        "The same to t = 10,000": (quench(mixed, -K3(s) - K4(s), 1e4, 0, 1e-5), -1.6891845, 1e-5),
        "3-spin glass at T = 0.5 to t = 10, 1e-8": (quench(three_spin, -K3(s), 10, 0.5, 1e-8), -0.808116574, 1e-8),
        "Loaded transverse model to t = 8, 1e-4": (
            lambda: rk.evolve(sequence, t=[8], initial={s: xi[0]}, alpha=0.2, tol=1e-4)["r"].item(),
            2.09459,
            1e-4,
        ),
    }
    answers, times = race({name: run for name, (run, _, _) in jobs.items()}, min(rounds, 2))
    for name, (_, expected, tol) in jobs.items():
        assert answers[name] == pytest.approx(expected, abs=tol)
    report(table("Two times, without sampling", times, "s", 1))


def network_by_hand(size, rng, gain=2, eta=0.5, dt=0.1, steps=100, cut=1e-3):
    """C(10, 10) of one population, by Heun's method, with orthonormal operands q and white sources w."""
    q, w, rank = np.empty((2 * steps, size)), np.empty((2 * steps, size)), 0

    def velocity(state):
        nonlocal rank
        rates = np.tanh(state)
        shares = q[:rank] @ rates / size
        rest = rates - shares @ q[:rank]
        if rest @ rest > cut**2 * (rates @ rates):
            rest -= (q[:rank] @ rest / size) @ q[:rank]
            shares = np.append(shares, np.sqrt(rest @ rest / size))
            q[rank], w[rank], rank = rest / shares[-1], rng.standard_normal(size), rank + 1
        return gain * (shares @ w[:rank] + eta * (w[:rank] @ rates / size) @ q[:rank]) - state

    state = rng.standard_normal(size)
    for _ in range(steps):
        first = velocity(state)
        state = state + dt * (first + velocity(state + dt * first)) / 2
    return state @ state / size


@pytest.mark.parametrize("samples", [100_000, 400_000])
def test_the_sampled_route(samples, report, rounds):
    count = round(samples**0.5 / 16)

    def derived():
        result = rk.evolve(network, t=[10], initial={x: u}, gain=2, eta=0.5, samples=samples, rng=0)
        return result["x_norm"].item(), result["x_norm_error"].item()

    def by_hand():
        rng = np.random.default_rng(0)
        found = [network_by_hand(samples // count, rng) for _ in range(count)]
        return np.mean(found), np.std(found, ddof=1) / np.sqrt(count)

    answers, times = race({"rk.evolve": derived, "NumPy by hand, the same populations": by_hand}, min(rounds, 3))
    (ours, our_error), (theirs, their_error) = answers.values()
    assert abs(ours - theirs) < 4 * np.hypot(our_error, their_error)
    report(table(f"A rate network to t = 10 with {samples:,} samples", times, "s", 1))

"""The sampled route, against exact values, against the other routes and against simulation."""

import gc
import weakref

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.special import erf

import replicatk as rk
from replicatk.solvers.two_time import operators, solve
from tests.two_time_models import (
    K3,
    J,
    alpha,
    assert_agree,
    both,
    data,
    linear,
    mu,
    network,
    rate,
    s,
    scores,
    spins,
    three_spin,
    transverse,
    u,
    up,
    v,
    x,
    xi,
    z,
)

binary = rk.Patterns("xi", alpha * rk.N, values=(-1, 1))
hebbian = rk.Sum(binary[mu] * rk.overlap("m", binary, spins)[mu], mu)
cue = binary[0].map(lambda a, b: a * b, rk.RandomVector("flip", values=(-1, 1), weights=(0.35, 0.65)))


def test_a_partly_symmetric_network():
    """From 20 simulations at N = 50,000."""
    result = rk.evolve(network, t=[0, 2, 4], initial={x: u}, observe=both(x), gain=2, eta=0.5, rng=0).sel(t=4)
    assert np.abs(scores(result, "C", [0.3306, 2.563, 4.0506], [0.0017, 0.0052, 0.0072])).max() < 4
    assert result["C_error"].max() < 0.04 and result["R"][-1] == 1


def test_parallel_updates_of_the_sk_model():
    """m(2) = erf(η/√π). The later values are from simulations at N = 200,000."""
    model = rk.SpinDynamics(spins, J @ spins, update="parallel")
    result = rk.evolve(model, t=[1, 2, 4, 10], initial={spins: up}, eta=[1, 0.5], rng=0)
    expected = [[0, erf(1 / np.sqrt(np.pi)), 0.4692, 0.3667], [0, erf(0.5 / np.sqrt(np.pi)), 0.1702, 0.0565]]
    assert np.abs(scores(result, "magnetization", expected, 7e-4)).max() < 4
    assert result["magnetization_error"].max() < 0.006


def test_glauber_updates_of_the_sk_model():
    """From simulations at N = 2000."""
    result = rk.evolve(rk.SpinDynamics(spins, J @ spins, 0.5), t=[1, 2, 4], initial={spins: up}, eta=1, rng=0)
    assert np.abs(scores(result, "magnetization", [0.4676, 0.3045, 0.1945], 0.0016)).max() < 4


def test_two_parallel_updates_with_a_tensor():
    model = rk.SpinDynamics(spins, rk.grad(K3(spins), spins) + up / 2, update="parallel")
    first, response = erf(0.5 / np.sqrt(3)), np.sqrt(4 / (3 * np.pi)) * np.exp(-0.25 / 3)
    expected = [first, erf((0.5 + 3 * first * response) / np.sqrt(3))]
    assert np.abs(scores(rk.evolve(model, t=[1, 2], initial={spins: up}, rng=0), "magnetization", expected)).max() < 4


@pytest.mark.parametrize("spelling", ["load", "squares"])
def test_two_parallel_updates_of_the_hopfield_model(spelling):
    own = alpha * spins if spelling == "load" else rk.Sum(binary[mu].map(lambda a, b: a**2 * b, spins), mu) / rk.N
    model = rk.SpinDynamics(spins, hebbian - own, update="parallel")
    result = rk.evolve(model, t=[1, 2], initial={spins: cue}, alpha=0.1, rng=0)
    first, response = erf(0.3 / np.sqrt(0.2)), np.sqrt(20 / np.pi) * np.exp(-0.45)
    r = 1 + 0.6 * first * response + response**2
    second = sum((1 + 0.3 * sign) / 2 * erf((first + 0.1 * sign * response) / np.sqrt(0.2 * r)) for sign in (-1, 1))
    assert np.abs(scores(result, "m", [[first], [second]])).max() < 4
    assert abs(scores(result.isel(t=[0]), "r", r)) < 4


@pytest.mark.parametrize("update", ["parallel", "glauber"])
def test_free_spins_with_a_prior_respond_by_their_variance(update):
    three = rk.Spins("three", values=(-1, 0, 2), weights=(0.5, 0.3, 0.2))
    model = rk.SpinDynamics(three, three.map(lambda _: 0.2), temperature=0.5, update=update)
    observe = {"mean": three.sum() / rk.N, "R": rk.response(three)}
    result = rk.evolve(model, t=[0, 1, 2], initial={three: 0}, observe=observe, samples=40_000, rng=0)
    values = np.array([-1, 0, 2])
    chances = np.array([0.5, 0.3, 0.2]) * np.exp(0.4 * values)
    mean, square = chances @ values / chances.sum(), chances @ values**2 / chances.sum()
    lags = np.arange(3)[:, None] - np.arange(3)
    decay = lags == 1 if update == "parallel" else np.tril(np.exp(-lags))
    assert np.abs(scores(result, "R", 2 * (square - mean**2) * decay, 1e-6)).max() < 4.5
    updated = [0, 1, 1] if update == "parallel" else -np.expm1(-np.arange(3))
    assert np.abs(scores(result, "mean", mean * np.array(updated))).max() < 4


def test_a_seed_gives_the_same_samples_on_every_backend(backend):
    hidden = rk.Hidden("h", binary)
    force = J @ rate / 2 + rk.Sum(binary[mu] * hidden[mu], mu) + rk.grad(K3(x), x) / 4 - x
    model = rk.Dynamics({x: force, hidden[mu]: binary[mu] @ rate / rk.N - hidden[mu]}, temperature=0.1)
    run = {"t": [0, 0.06], "initial": {x: cue}, "observe": {"C": rk.correlation(x)}, "alpha": 0.3, "eta": 0.5}
    found, expected = (rk.evolve(model, samples=2000, rng=3, dt=0.02, backend=b, **run) for b in (backend, "numpy"))
    for name in "C", "C_error", "h", "r":
        assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-5)
    assert (rk.evolve(model, samples=2000, rng=4, dt=0.02, backend="numpy", **run)["C"] != expected["C"]).any()


CLOSED = {
    "chaos": (network, {"t": [0, 3, 6], "initial": {x: u}, "observe": both(x), "gain": 2, "eta": 0}),
    "noise": (linear, {"t": [0, 1, 3], "initial": {x: u}, "observe": both(x), "gain": 0.4, "eta": 1, "T": 0.5}),
    "chain": (transverse(lambda y: y / 2 + y**3), {"t": [1, 3], "initial": {s: xi[0]}, "alpha": 0.2}),
    "tensor": (three_spin, {"t": [0, 1, 3], "initial": {s: u}, "observe": both(s), "T": 0}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CLOSED)
def test_the_errors_are_honest_over_many_seeds(case, monkeypatch):
    """Ten populations make each score a Student's t with a spread of 1.13. Their mean over 24 seeds shows a bias."""
    model, run = CLOSED[case]
    exact = rk.evolve(model, tol=1e-5, **run)
    monkeypatch.setattr(solve, "closure_of", lambda *arguments: None)
    results = [rk.evolve(model, samples=10_000, rng=seed, **run) for seed in range(24)]
    for name in exact:
        found = np.array([scores(result, name, exact[name]) for result in results])
        assert 0.7 < np.sqrt(np.mean(found**2)) < 1.6, name
        assert np.abs(found.mean(axis=0)).max() < 1, name


def _logistic():
    field, label = (data[mu] @ vector / sp.sqrt(rk.N) for vector in (x, u))
    loss = rk.Sum(sp.log(1 + sp.exp(-field * sp.sign(label))), mu)
    observe = {"loss": loss / rk.N, "teacher": x @ u / rk.N}
    return rk.Dynamics({x: -rk.grad(loss, x) - x / 10}), {"initial": {x: v}, "observe": observe, "alpha": 2}


def _diagonal_network():
    w = rk.Vector("w")
    loss = rk.Sum((data[mu] @ (x.map(lambda a, b: a * b, w) - u)) ** 2, mu) / (2 * rk.N)
    run = {"initial": {x: 0, w: v.map(lambda _: 1)}, "observe": {"loss": loss / rk.N}, "alpha": 0.7}
    return rk.Dynamics({x: -rk.grad(loss, x), w: -rk.grad(loss, w)}), run


def _delayed_spins(update, kernel):
    patterns = rk.Patterns("xi", alpha * rk.N, values=(-1, 1), condensed=8)
    m = rk.overlap("m", patterns, spins)
    field = rk.Sum(patterns[mu] * m[mu] + 1.3 * patterns[mu + 1] * rk.delayed(m[mu], kernel), mu)
    observe = both(spins) if update == "parallel" else {"C": rk.correlation(spins)}
    run = {"initial": {spins: patterns[0]}, "observe": observe, "alpha": 0.1}
    return rk.SpinDynamics(spins, field, 0.4, update), run


def _two_hebbian_products():
    field = rk.Sum(binary[mu] * rk.overlap("m", binary, s)[mu], mu)
    model = rk.Dynamics({s: field - rk.Sum(binary[mu] * (binary[mu] @ field), mu) / (4 * rk.N) - z * s})
    return model, {"initial": {s: (binary[0] + u) / sp.sqrt(2)}, "observe": {"F": field @ field / rk.N}, "alpha": 0.3}


SIMULATED = {
    "network": lambda: (network, {"initial": {x: u}, "observe": both(x), "gain": 2, "eta": 0.5}),
    "gaussian": lambda: (network, {"initial": {x: u}, "observe": {"C": rk.correlation(rate, x)}, "gain": 2, "eta": 0}),
    "closed": _two_hebbian_products,
    "logistic": _logistic,
    "diagonal": _diagonal_network,
    "parallel": lambda: _delayed_spins("parallel", sp.Piecewise((1 / 3, rk.t < 3), (0, True))),
    "glauber": lambda: _delayed_spins("glauber", sp.exp(-rk.t)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SIMULATED)
def test_simulations_approach_the_theory_as_they_grow(case):
    model, run = SIMULATED[case]()
    theory, misfits = rk.evolve(model, t=[0, 1, 3], rng=0, **run), []
    for size in 100, 1000:
        simulation = rk.simulate(model, t=[0, 1, 3], N=size, samples=24, rng=0, **run)
        comparison = rk.compare(theory, simulation)
        # The root mean square distance of one sample from the theory.
        misfits.append(
            max(np.hypot(d, np.sqrt(24) * comparison.error[n]).max() for n, d in comparison.difference.items())
        )
    assert_agree(theory, simulation, bias=0.005)
    assert misfits[1] < 0.6 * misfits[0]


@pytest.mark.parametrize("case", ["chaos", "chain", "tensor"])
def test_a_population_frees_its_arrays_as_soon_as_it_is_done(case, monkeypatch):
    model, run = CLOSED[case]
    stacks, alive, append = weakref.WeakSet(), [], operators._Stack.append

    def counted(stack, vector):
        stacks.add(stack)
        alive.append(len(stacks))
        append(stack, vector)

    monkeypatch.setattr(solve, "closure_of", lambda *arguments: None)
    monkeypatch.setattr(operators._Stack, "append", counted)
    gc.disable()
    try:
        rk.evolve(model, samples=10_000, rng=0, **{**run, "t": [0.5]})
    finally:
        gc.enable()
    assert not stacks
    assert max(alive) <= 6  # directions and images of one population: for a matrix, and for patterns from either side

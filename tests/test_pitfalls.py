"""Inputs that break comparable tools, through every verb that can meet them."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk

s, v, J = rk.Spins("s"), rk.Vector("v"), rk.RandomMatrix("J", "symmetric")
xi = rk.Patterns("xi", 2, values=(-1, 1))
m, mu = rk.overlap("m", xi, v), xi.index("mu")
RUN = {"t": [0, 1], "initial": {v: xi[0]}, "backend": "numpy"}
h = sp.Symbol("h", real=True)


def motion(p=h):
    return rk.Dynamics({v: rk.Sum(xi[mu + 1] * m[mu], mu) + p * J @ v - v})


def glass(p=h):
    return rk.Hamiltonian(-(s @ J @ s) / 2 - p * s.sum())


def symmetric(p=h):
    return rk.replicate(glass(p)).ansatz(steps=0)


def solved(p, value=0.3):
    return rk.solve(symmetric(p), T=2, params={p: value})


def enumerated(p, value=0.3):
    return rk.enumerate_states(glass(p), N=4, T=2, samples=9, rng=0, params={p: value})


def swept(p):
    with ThreadPoolExecutor(1) as executor:
        return rk.sweep(lambda **point: solved(p, point[p.name]), {p.name: [0.3, 0.5]}, executor=executor)


# Each verb for a parameter p, and the numbers to read from its result.
VERBS = {
    "evolve": (lambda p: rk.evolve(motion(p), tol=1e-3, params={p: 0.3}, **RUN), lambda x: x["m"]),
    "simulate": (lambda p: rk.simulate(motion(p), N=6, rng=0, params={p: 0.3}, **RUN), lambda x: x["m"]),
    "solve": (solved, lambda x: [x.f, x.q]),
    "branches": (lambda p: rk.branches(symmetric(p), T=2, params={p: 0.3}), lambda x: x[0].f),
    "steps": (lambda p: rk.solve(rk.replicate(glass(p)).ansatz(steps=1), T=2, params={p: 0.3}), lambda x: x.f),
    "landau": (
        lambda p: rk.replicate(glass(p)).landau(4).near(T=1).truncated().solve(T=0.9, params={p: 0.01}),
        lambda x: x.f,
    ),
    "transition": (lambda p: rk.transition(symmetric(p), "replicon", vary=p, between=(0.1, 1), T=0.6), lambda x: x.f),
    "phase_diagram": (
        lambda p: rk.phase_diagram(symmetric(p), "replicon", vary="T", between=(0.5, 0.9), along={p: [0.3]}),
        lambda x: x["replicon"],
    ),
    "enumerate_states": (enumerated, lambda x: x["log_z"]),
    "monte_carlo": (lambda p: rk.monte_carlo(glass(p), N=4, T=2, rng=0, samples=8, params={p: 0.3}), lambda x: x["q2"]),
    "compare": (
        lambda p: rk.compare([solved(p), solved(p, 0.5)], [enumerated(p), enumerated(p, 0.5)]),
        lambda x: [x.difference["f"], x.difference["q"]],
    ),
    "sweep": (lambda p: rk.compare(swept(p), [enumerated(p), enumerated(p, 0.5)], "f"), lambda x: x.difference["f"]),
}
# Options, results, axes, and text that would escape from generated code or LaTeX.
NAMES = ["tol", "rng", "samples", "q", "x", "f", "sample", "pattern", "level", "part", "lambda", 'a"\n*/$_{']
QUICK = {("evolve", "tol"), ("simulate", "sample"), ("solve", "q")}


@functools.cache
def plainly_named(verb):
    return VERBS[verb][0](h)


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        pytest.param(verb, name, marks=[] if (verb, name) in QUICK else pytest.mark.slow)
        for verb in VERBS
        for name in NAMES
    ],
)
def test_any_name_gives_the_same_numbers_also_from_a_file(verb, name, tmp_path):
    run, read = VERBS[verb]
    rk.save(run(sp.Symbol(name, real=True)), tmp_path / "result.nc")
    result = rk.load(tmp_path / "result.nc")
    np.testing.assert_allclose(read(result), read(plainly_named(verb)), atol=1e-9)
    if verb in ("sweep", "phase_diagram"):
        result.plot().figure.canvas.draw()
        plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["part", "loop3", "loopy", "values", NAMES[-1]])
def test_an_overlap_of_any_name_is_compared(name):
    def compared(name):
        overlap = rk.overlap(name, xi, s)
        recall = rk.Hamiltonian(-rk.N * (rk.Sum(overlap[mu] ** 2, mu) + overlap[0]) / 2)
        found = rk.compare(rk.solve(recall, T=2), rk.enumerate_states(recall, N=4, T=2, samples=9, rng=0))
        return [*found.difference[name].values, found.max_error, name in found.counted]

    assert compared(name) == pytest.approx(compared("m"))


def test_a_phase_diagram_refuses_the_name_of_its_line():
    with pytest.raises(rk.InvalidInput, match="Rename that parameter"):
        VERBS["phase_diagram"][0](sp.Symbol("replicon", real=True))


@pytest.mark.slow
@pytest.mark.parametrize("verb", VERBS)
def test_every_result_pickles(verb):
    result, read = plainly_named(verb), VERBS[verb][1]
    np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(result))), read(result))


def recalling():
    return rk.SpinDynamics(s, rk.Sum(xi[mu] * rk.delayed(xi[mu] @ s / rk.N, sp.exp(-rk.t)), mu), temperature=rk.T)


def trajectories():
    return rk.compare(plainly_named("evolve"), plainly_named("simulate"))


def failure(call):
    with pytest.raises((rk.ReplicatkError, rk.verify.Counterexample)) as caught:
        call()
    return caught.value


OBJECTS = {
    "declarations": lambda: [s, v, J, xi, m, mu, rk.Hidden("x", xi), rk.Multiplier("g", v), rk.RandomTensor("K", 3)],
    "models": lambda: [motion(), glass(), recalling(), rk.models.spherical_quench()],
    "hierarchy": lambda: [exact := rk.hierarchy(motion()), exact.equations, exact.truncate(1), exact.lanczos(2)],
    "series": lambda: rk.hierarchy(motion()).short_time(1, {v: xi[0]}),
    "spin flow": lambda: rk.hierarchy(recalling()),
    "action": lambda: [action := rk.replicate(glass()), action.steps, action.ansatz(steps=1), action.landau(3)],
    "ansatz": lambda: [symmetric(), symmetric().equations, symmetric().zero_temperature()],
    "code": lambda: rk.generate(motion(), backend="numpy"),
    "comparison": trajectories,
    "cycle": lambda: rk.cycle(np.stack([np.cos(t := np.arange(0, 30, 0.1)), np.sin(t)], axis=1), t=t),
    "error": lambda: failure(lambda: sp.tanh(v)),
    "report": lambda: rk.verify.identity(v @ J @ v, v @ J.T @ v, examples=2),
    "counterexample": lambda: failure(lambda: rk.verify.identity(v @ v, 0, examples=2)),
}
SLOW_OBJECTS = ("report", "counterexample")


@pytest.mark.parametrize("kind", [pytest.param(k, marks=[pytest.mark.slow] * (k in SLOW_OBJECTS)) for k in OBJECTS])
def test_every_public_object_pickles(kind):
    original = OBJECTS[kind]()
    copy = pickle.loads(pickle.dumps(original))
    assert type(copy) is type(original) and str(copy) == str(original)


def test_a_failed_run_pickles_with_its_trajectory():
    blow_up = rk.Dynamics({v: (v @ v / rk.N) * v})
    error = failure(lambda: rk.simulate(blow_up, N=4, **RUN | {"t": [0.1, 1]}))
    copy = pickle.loads(pickle.dumps(error))
    assert copy.time == error.time == pytest.approx(0.5, abs=0.01)
    xr.testing.assert_identical(copy.partial, error.partial)


TOO_LARGE = {
    "draw_disorder": lambda: rk.draw_disorder(glass(), N=10**6),
    "simulate, samples": lambda: rk.simulate(motion(), N=4, samples=10**12, h=1, **RUN),
    "monte_carlo, matrix": lambda: rk.monte_carlo(glass(), N=10**6, T=1, h=0),
    "monte_carlo, patterns": lambda: rk.monte_carlo(rk.models.hopfield(), N=10**7, T=1, alpha=0.1),
    "monte_carlo, tensor": lambda: rk.monte_carlo(rk.models.p_spin(5), N=1000, T=1, h=0),
    "enumerate_states, samples": lambda: rk.enumerate_states(glass(), N=4, T=1, h=0, samples=10**12),
    "solve, patterns": lambda: rk.solve(rk.models.hopfield(count=130), T=1),
}


@pytest.mark.parametrize("job", TOO_LARGE)
def test_a_job_that_is_too_large_is_refused_with_its_limit(job):
    with pytest.raises(rk.TooLarge, match="limit"):
        TOO_LARGE[job]()

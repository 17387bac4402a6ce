"""The CUDA kernels beside their peers, by the wall clock. Under the host shim, tiny sizes check this code."""

import time

import numpy as np
import pytest

import replicatk as rk
from tests import fake_cupy, stream
from tests.benchmarks import peers
from tests.benchmarks.peers import FIGURE_1, race, table
from tests.fake_cupy import on_host

pytestmark = pytest.mark.benchmark
DT = 0.005


def is_real(cupy):
    return cupy.ndarray is not fake_cupy.DeviceArray


def figure_1(cupy):
    """The patterns of each sample, the number of steps, and replicatk's whole call, which also draws the patterns."""
    (samples, steps), (model, initial, _) = (1000, 50_000) if is_real(cupy) else (2, 10), rk.models.hidden_neurons()
    patterns = np.array([rk.draw_disorder(model, N=400, rng=0, sample=k)["xi"] for k in range(samples)])
    run = {"initial": initial, "N": 400, "samples": samples, "rng": 0, "method": "euler", "dt": DT, **FIGURE_1}

    def own(steps, dtype="float64"):
        found = rk.simulate(
            model, t=[steps * DT], observe={"s": next(iter(initial))}, backend="cupy", dtype=dtype, **run
        )
        return found["s"].values[:, 0]

    return patterns, steps, own


def first_noise():
    return np.array([[stream.normals(0, sample, draw, 0, 400) for sample in range(2)] for draw in range(10)])


def test_many_trajectories_against_a_cupy_loop(cupy, report):
    patterns, steps, own = figure_1(cupy)
    xi, noise, fewer = cupy.asarray(patterns), cupy.asarray(first_noise()), steps // 10
    np.testing.assert_allclose(
        own(10)[:2], on_host(peers.figure_1_loop(cupy, xi[:2], DT, 10, noise.__getitem__)), atol=1e-11
    )
    runs = {
        "replicatk": lambda: own(steps),
        "replicatk, float32": lambda: own(steps, "float32"),
        "CuPy loop": lambda: peers.figure_1_loop(
            cupy, xi, DT, fewer, lambda _: cupy.random.standard_normal((len(xi), 400))
        ).get(),
    }
    times = race(runs, 2, time.perf_counter)[1]
    times["CuPy loop"] *= steps / fewer
    if is_real(cupy):
        report(table("1,000 trajectories of Fig. 1. Target: 5× the CuPy loop", times, "µs/step", 1e6 / steps))


def test_many_trajectories_against_jax(cupy, jax, report):
    if is_real(cupy) and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU here. Add `--with 'jax[cuda13]'` to `uv run`.")
    (patterns, steps, own), key = figure_1(cupy), jax.random.key(0)
    xi, noise = jax.numpy.asarray(patterns), jax.numpy.asarray(first_noise())
    np.testing.assert_allclose(own(10)[:2], peers.figure_1_scan(jax, DT, 1, lambda _: noise)(xi[:2]), atol=1e-11)
    scan = peers.figure_1_scan(
        jax, DT, steps // 10, lambda k: jax.random.normal(jax.random.fold_in(key, k), (10, len(xi), 400))
    )
    times = race({"replicatk": lambda: own(steps), "JAX scan": lambda: np.asarray(scan(xi))}, 2, time.perf_counter)[1]
    if is_real(cupy):
        report(table("1,000 trajectories of Fig. 1. Target: 2× JAX", times, "µs/step", 1e6 / steps))


def test_one_large_dense_system(cupy, report):
    (size, steps), model = (30_000, 200) if is_real(cupy) else (523, 2), rk.models.transverse_force().model
    disorder = rk.draw_disorder(model, N=size, rng=0, a=2)
    f, start, dt = rk.generate(model, "cupy").bind(disorder=disorder, u=2), peers.figure_2_start(disorder["xi"]), 1e-6
    slope = peers.figure_2_rate(np, disorder["xi"], disorder["A"], start)
    expected = (slope + peers.figure_2_rate(np, disorder["xi"], disorder["A"], start + dt * slope)) / 2
    np.testing.assert_allclose((on_host(f.advance(start, t=dt, dt=dt)) - start) / dt, expected, atol=1e-7)
    source, target = cupy.ones(size**2 // 4), cupy.ones(size**2 // 4)

    def copies():
        for _ in range(steps):
            cupy.copyto(target, source)
        return float(target[0])

    runs = {"own": lambda: f.advance(start, t=steps * dt, dt=dt).get(), "copy": copies}
    times = race(runs, 3, time.perf_counter)[1]
    # Heun's method reads the matrix twice in a step, and a copy both reads and writes.
    own, copy = 2 * steps * 8 * size**2 / times["own"] / 1e9, 2 * steps * 8 * source.size / times["copy"] / 1e9
    if is_real(cupy):
        report(f"\nOne dense system, N = {size:,}: {own:.0f} GB/s, {own / copy:.0%} of a copy. Target: 70%")


def test_a_batch_of_derived_equations(cupy, report):
    count, closed = 4096 if is_real(cupy) else 2, rk.hierarchy(rk.models.transverse_force().model).truncate(8)
    closed = closed.thermodynamic_limit()
    bound = {name: rk.generate(closed, name).bind(a=np.linspace(0, 0.5, count), u=2, N=1) for name in ("cupy", "numba")}
    start, end = np.eye(bound["cupy"].size)[0], 1 if is_real(cupy) else 0.002
    runs = {name: lambda f=f: on_host(f.advance(start, t=end, dt=0.001)) for name, f in bound.items()}
    answers, times = race(runs, 1, time.perf_counter)
    np.testing.assert_allclose(*answers.values(), atol=1e-10)
    if is_real(cupy):
        report(table(f"Du's truncation at order 8 for {count} values of a, 1000 steps", times, "s", 1))


@pytest.mark.parametrize("job", ["Fig. 1", "Fig. 2", "theory"])
def test_the_default_methods(job, cupy, report):
    count, end = (1000, 50) if is_real(cupy) else (2, 0.02)
    verb, example, run = {
        "Fig. 1": (rk.simulate, rk.models.hidden_neurons, {"N": 400, "samples": count, "rng": 0, **FIGURE_1}),
        "Fig. 2": (rk.simulate, rk.models.transverse_force, {"N": 400, "samples": count, "rng": 0, "a": 2, "u": 2}),
        "theory": (rk.evolve, rk.models.transverse_force, {"a": np.linspace(0.1, 2, max(2, count // 10)), "u": 2}),
    }[job]
    model, run["initial"], _ = example()
    runs = {name: lambda name=name: verb(model, t=[end / 50, end], backend=name, **run) for name in ("cupy", "numba")}
    answers, times = race(runs, 2, time.perf_counter)
    np.testing.assert_allclose(*(answer["m"].isel(t=0) for answer in answers.values()), atol=1e-6)
    if is_real(cupy):
        report(table(f"{job} with error control to t = {end}: {dict(answers['cupy'].sizes)}", times, "s", 1))


def test_parallel_spin_updates(cupy, report):
    (samples, steps), (model, initial, _) = (500, 5000) if is_real(cupy) else (2, 5), rk.models.delayed_sequence()
    run = {"t": [steps], "initial": initial, "N": 1000, "samples": samples, "rng": 0, "lam": 1.2, "tau": 8}
    runs = {name: lambda name=name: rk.simulate(model, backend=name, **run)["m"].values for name in ("cupy", "numba")}
    answers, times = race(runs, 1, time.perf_counter)
    np.testing.assert_allclose(*answers.values(), atol=1e-12)
    if is_real(cupy):
        report(table(f"{samples} samples of 1000 spins under parallel updates", times, "µs/step", 1e6 / steps))

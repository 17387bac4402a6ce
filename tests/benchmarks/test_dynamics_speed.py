"""Whole calls of replicatk beside its peers, in CPU time on one thread. Answers are asserted, and times printed."""

import os
import time
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk
from tests import stream
from tests.benchmarks import peers
from tests.benchmarks.peers import FIGURE_1, race, table

pytestmark = pytest.mark.benchmark


@pytest.mark.benchmark(group="derivation")
def test_hierarchy_and_order_32(benchmark):
    def derive():
        exact = rk.hierarchy(rk.models.transverse_force().model)
        return exact.equations, exact.truncate(32).equations

    exact, truncated = benchmark.pedantic(derive, setup=sp.core.cache.clear_cache, rounds=5)
    assert (len(exact), len(truncated)) == (3, 34)


def figure_1(count=10, **run):
    model, initial, _ = rk.models.hidden_neurons(count)
    return rk.simulate(
        model, **{"initial": initial, "N": 400, "rng": 0, "method": "euler", "dt": 0.005, **FIGURE_1, **run}
    )


def test_figure_1(jax_cpu, rounds, report):
    jax, dt, steps, (model, initial, _) = jax_cpu, 0.005, 200_000, rk.models.hidden_neurons()
    xi, (sigma,) = rk.draw_disorder(model, N=400, rng=0)["xi"], initial

    def own(steps):
        return figure_1(t=[steps * dt], observe={"s": sigma})["s"].values[0, 0]

    noise = np.array([stream.normals(0, 0, draw, 0, 400) for draw in range(100)])
    on_device = jax.numpy.asarray(noise)
    np.testing.assert_allclose(own(100), peers.figure_1_loop(np, xi, dt, 100, noise.__getitem__), atol=1e-11)
    np.testing.assert_allclose(own(100), peers.figure_1_scan(jax, dt, 1, lambda _: on_device)(xi), atol=1e-11)

    def scan(dtype):
        key = jax.random.key(0)
        run = peers.figure_1_scan(
            jax, dt, steps // 400, lambda k: jax.random.normal(jax.random.fold_in(key, k), (100, 400), dtype)
        )
        return lambda: np.asarray(run(xi))

    rng = np.random.default_rng(0)
    runs = {
        "replicatk": (lambda: own(steps), steps),
        "replicatk, with 10,001 outputs": (lambda: figure_1(t=np.linspace(0, steps * dt, 10_001)), steps),
        "JAX scan, float32 noise": (scan(np.float32), steps // 4),
        "JAX scan": (scan(np.float64), steps // 4),
        "NumPy": (lambda: peers.figure_1_loop(np, xi, dt, 5000, lambda _: rng.standard_normal(400)), 5000),
    }
    _, times = race({name: run for name, (run, _) in runs.items()}, rounds)
    times = {name: times[name] / count for name, (_, count) in runs.items()}
    report(table("Du Fig. 1, N = 400, Euler-Maruyama. Target: 3× the faster JAX", times, "µs/step", 1e6))


def figure_2(size):
    model, initial, _ = rk.models.transverse_force()
    disorder = rk.draw_disorder(model, N=size, rng=0, a=2)

    def own(**run):
        return rk.simulate(model, initial=initial, disorder=disorder, u=2, **run)["m"].values[0]

    return own, disorder["xi"], disorder["A"], peers.figure_2_start(disorder["xi"])


def test_figure_2_by_euler(jax_cpu, diffrax, rounds, report):
    (own, xi, matrix, start), jax, dt, steps = figure_2(400), jax_cpu, 2e-4, 30_000

    @jax.jit
    def scan(xi, matrix, s):
        return jax.lax.scan(
            lambda s, _: (s + dt * peers.figure_2_rate(jax.numpy, xi, matrix, s), None), s, length=steps
        )[0]

    @jax.jit
    def solved(xi, matrix, s):
        term = diffrax.ODETerm(lambda t, s, _: peers.figure_2_rate(jax.numpy, xi, matrix, s))
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, steps * dt, dt, s, max_steps=steps + 1).ys[0]

    def by_hand(s=start):
        for _ in range(steps):
            s = s + dt * peers.figure_2_rate(np, xi, matrix, s)
        return s

    runs = {
        "replicatk": lambda: own(t=[steps * dt], method="euler", dt=dt)[0],
        "JAX scan": lambda: xi @ np.asarray(scan(xi, matrix, start)) / 400,
        "diffrax": lambda: xi @ np.asarray(solved(xi, matrix, start)) / 400,
        "NumPy": lambda: xi @ by_hand() / 400,
    }
    answers, times = race(runs, min(rounds, 3))
    for answer in answers.values():
        np.testing.assert_allclose(answer, answers["replicatk"], atol=1e-9)
    report(table("Du Fig. 2, N = 400, dense, Euler. Target: 1.7× JAX", times, "µs/step", 1e6 / steps))


def test_figure_2_to_an_error(jax_cpu, diffrax, rounds, report):
    """Each solver gets the loosest power of 10 as its tolerance that keeps the overlaps within 1e-3 up to t = 100."""
    (own, xi, matrix, start), jax, times = figure_2(400), jax_cpu, np.linspace(0, 100, 101)
    exact = own(t=times, tol=1e-9)

    def scipy(method):
        options = {} if method == "RK45" else {"jac": lambda t, s: peers.figure_2_jacobian(xi, matrix, s)}
        arguments = (lambda t, s: peers.figure_2_rate(np, xi, matrix, s), (0, 100), start, method, times)
        return lambda tol: (xi @ solve_ivp(*arguments, rtol=tol, atol=tol, **options).y).T / 400

    @jax.jit
    def tsit5(xi, matrix, s, tol):
        term = diffrax.ODETerm(lambda t, s, _: peers.figure_2_rate(jax.numpy, xi, matrix, s))
        options = {"stepsize_controller": diffrax.PIDController(tol, tol), "saveat": diffrax.SaveAt(ts=times)}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 100, 1e-4, s, max_steps=10**7, **options).ys @ xi.T / 400

    tsit5 = tsit5.lower(xi, matrix, start, 1e-3).compile()
    solvers = {
        "replicatk": (lambda tol: own(t=times, tol=tol), 2),
        "SciPy BDF with its Jacobian": (scipy("BDF"), 4),
        "SciPy LSODA with its Jacobian": (scipy("LSODA"), 4),
        "SciPy RK45": (scipy("RK45"), 4),
        "diffrax Tsit5": (lambda tol: np.asarray(tsit5(xi, matrix, start, tol)), 4),
    }
    if not rounds:  # these two are slow, and would only confirm what BDF does
        del solvers["SciPy LSODA with its Jacobian"], solvers["SciPy RK45"]
    found = {}
    for name, (solve, loosest) in solvers.items():
        for digits in range(loosest, 10):
            begun = time.process_time()
            if abs(solve(10.0**-digits) - exact).max() < 1e-3:
                found[f"{name}, tolerance 1e-{digits}"] = time.process_time() - begun
                break
    assert len(found) == len(solvers)
    report(table("Du Fig. 2 to t = 100, error under 1e-3. Target: 30× LSODA", found, "s", 1))


def test_one_step_of_a_large_dense_system(rounds, report):
    model, (_, xi, matrix, start) = rk.models.transverse_force().model, figure_2(4000)
    f = rk.generate(model).bind(disorder={"xi": xi, "A": matrix}, u=2)
    np.testing.assert_allclose(f(0, 1.001 * start), peers.figure_2_rate(np, xi, matrix, 1.001 * start), atol=1e-8)
    runs = {"replicatk": lambda: start + 1e-5 * f(0, start), "BLAS gemv alone": lambda: matrix @ start}
    report(table("One step at N = 4000, dense. Target: 1.5× gemv", race(runs, 10 * rounds)[1], "ms", 1e3))


def test_samples_on_all_cores(rounds, report):
    runs = {
        f"threads={threads}": lambda threads=threads: figure_1(t=[500], samples=8, threads=threads)["m"].values
        for threads in (None, 1)
    }
    answers, times = race(runs, min(rounds, 3), time.perf_counter)
    np.testing.assert_array_equal(*answers.values())
    report(table(f"8 samples of Fig. 1 on {os.cpu_count()} cores, by the wall clock", times, "s", 1))


def test_growth(rounds, report):
    base = {"N": 2000, "count": 10, "samples": 1, "end": 50}
    lines = ["\nFig. 1 at N = 2000 with 10,000 steps and 101 outputs, and with one size ten times larger"]
    for name in (None, *base):
        sizes = {key: value * (10 if key == name else 1) for key, value in base.items()}
        sizes |= {"t": np.linspace(0, sizes.pop("end"), 101), "threads": 1}
        answers, times = race({"": lambda sizes=sizes: figure_1(**sizes)}, min(rounds, 2))
        assert 0.5 < answers[""]["m"][:, 1:].max() < 1
        tracemalloc.start()
        figure_1(**sizes)
        lines.append(
            f"  {name or '':10}{times['']:8.3f} s{tracemalloc.get_traced_memory()[1] / 1e6:8.2f} MB at the peak"
        )
        tracemalloc.stop()
    report("\n".join(lines))

"""The CUDA kernels beside their peers, by the wall clock. Under the host shim, tiny sizes check this code.

replicatk is timed through its whole call, which also draws the disorder. Its peers find theirs on the device.
Each result is a row of a Markdown table, which `.ci/gpu` gathers.
"""

import itertools
import time
from dataclasses import dataclass

import numpy as np
import pytest

import replicatk as rk
from replicatk.codegen.printers.cuda.launch import grids
from replicatk.runtime.workers import cores
from replicatk.simulation import disorder as drawing
from tests import fake_cupy, stream
from tests.benchmarks import everyday_models, peers
from tests.benchmarks.peers import FIGURE_1, race
from tests.codegen.printers import test_cuda
from tests.fake_cupy import on_host

pytestmark = pytest.mark.benchmark
modules = test_cuda.modules  # its fixture
DT = 0.005


@dataclass
class Bench:
    """Under the host shim it takes the tiny sizes, times nothing twice, and shows no row."""

    is_real: bool
    report: object

    def sized(self, real, tiny):
        return real if self.is_real else tiny

    def race(self, runs, rounds=2):
        if self.is_real:
            return race(runs, rounds, time.perf_counter)
        return {name: run() for name, run in runs.items()}, dict.fromkeys(runs, 1.0)

    def row(self, work, own, peer, other, target=None):
        """`own` and `other` are in seconds. `target` is the least ratio that is aimed at."""
        verdict = "" if target is None else f"{target:g}×, {'met' if other / own >= target else 'missed'}"
        line = f"| {work} | {own:.3g} s | {peer} | {other / own:.2f} | {verdict} |"
        if self.is_real:
            self.report(f"\n{line}")


@pytest.fixture
def bench(cupy, report):
    return Bench(cupy.ndarray is not fake_cupy.DeviceArray, report)


@pytest.fixture
def jax_beside(jax, bench):
    if bench.is_real and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU here. Install `jax[cuda13]`.")
    return jax


def on_all_cores():
    return f"Numba on {cores()} cores"


class Figure1:
    """Trajectories of Du's Fig. 1 by Euler's method. Each side returns the last state of each sample."""

    def __init__(self, bench):
        self.count, self.steps = bench.sized((1000, 50_000), (4, 20))
        self.model, self.initial, _ = rk.models.hidden_neurons()
        samples = (rk.draw_disorder(self.model, N=400, rng=0, sample=k) for k in range(self.count))
        self.patterns = np.array([sample["xi"] for sample in samples])
        # What replicatk's first two samples get in their first ten steps.
        self.first_noise = np.array([[stream.normals(0, k, draw, 0, 400) for k in range(2)] for draw in range(10)])

    def own(self, steps, count=None):
        run = {"initial": self.initial, "N": 400, "samples": count or self.count, "rng": 0, "method": "euler", "dt": DT}
        observe = {"s": next(iter(self.initial))}
        found = rk.simulate(self.model, t=[steps * DT], observe=observe, backend="cupy", **run, **FIGURE_1)
        return found["s"].values[:, 0]

    def assert_same_law(self, one, other):
        """The timed runs have different noise. The squared overlaps show how well each sample recalls."""
        recalls = [((self.patterns @ states[..., None] / 400) ** 2).sum(axis=(1, 2)) for states in (one, other)]
        differences = recalls[0] - recalls[1]
        assert abs(differences.mean()) < 5 * differences.std(ddof=1) / np.sqrt(self.count)


def test_many_trajectories_against_a_cupy_loop(cupy, bench):
    """The loop's steps all cost the same, so it takes a tenth of them."""
    job = Figure1(bench)
    xi, noise, fewer = cupy.asarray(job.patterns), cupy.asarray(job.first_noise), job.steps // 10
    same_noise = peers.figure_1_loop(cupy, xi[:2], DT, 10, noise.__getitem__)
    np.testing.assert_allclose(job.own(10, 2), on_host(same_noise), atol=1e-11)

    def loop():
        cupy.random.seed(0)
        return peers.figure_1_loop(cupy, xi, DT, fewer, lambda _: cupy.random.standard_normal((job.count, 400))).get()

    answers, seconds = bench.race({"own": lambda: job.own(job.steps), "loop": loop}, 1)
    job.assert_same_law(job.own(fewer), answers["loop"])
    work = f"{job.count:,} trajectories of Du's Fig. 1, {job.steps:,} steps"
    bench.row(work, seconds["own"], "A plain CuPy loop", 10 * seconds["loop"], target=5)


def test_many_trajectories_against_jax(jax_beside, bench):
    """JAX draws its noise in single precision, which is faster. replicatk's has 32 random bits too."""
    jax, job = jax_beside, Figure1(bench)
    xi, noise, key = jax.numpy.asarray(job.patterns), jax.numpy.asarray(job.first_noise), jax.random.key(0)
    np.testing.assert_allclose(job.own(10, 2), peers.figure_1_scan(jax, DT, 1, lambda _: noise)(xi[:2]), atol=1e-11)

    def normals(block):
        return jax.random.normal(jax.random.fold_in(key, block), (10, job.count, 400), np.float32)

    scan = peers.figure_1_scan(jax, DT, job.steps // 10, normals)
    answers, seconds = bench.race({"own": lambda: job.own(job.steps), "JAX": lambda: np.asarray(scan(xi))}, 1)
    job.assert_same_law(*answers.values())
    work = f"{job.count:,} trajectories of Du's Fig. 1, {job.steps:,} steps"
    bench.row(work, seconds["own"], "A JAX scan", seconds["JAX"], target=2)


def test_adaptive_runs_against_diffrax(jax_beside, bench):
    """Each sample has its own patterns and steps. diffrax gets the loosest power of 10 that meets the error."""
    jax, diffrax = jax_beside, pytest.importorskip("diffrax", reason="diffrax is in the dependency group `peers`")
    count, size, end = bench.sized((500, 10_000, 100), (2, 30, 1))
    case, times = everyday_models.adapting_neurons(np.random.default_rng(0), size), np.linspace(0, end, 101)
    (xi,), (x, fatigue) = case.keywords["disorder"], case.keywords["initial"]
    run = {"t": times, "initial": {x: xi[0], fatigue: 0}, "observe": {"m": rk.overlap("m", xi, x)}, "N": size, "rng": 0}
    patterns = jax.device_put(
        np.array([rk.draw_disorder(case.model, N=size, rng=0, sample=k)["xi"] for k in range(count)])
    )
    term = diffrax.ODETerm(lambda t, y, data: case.rates(jax.numpy, t, y, data))
    outputs = diffrax.SaveAt(ts=times, fn=lambda t, y, data: case.overlaps(y, data))

    def one_sample(own, tol):
        start, data = jax.numpy.append(own[0], 0 * own[0]), (own, 2 * own + 0.5 * jax.numpy.roll(own, -1, 0))
        options = {"stepsize_controller": diffrax.PIDController(tol, tol), "saveat": outputs, "max_steps": 10**5}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, end, None, start, data, **options).ys

    solve = jax.jit(jax.vmap(one_sample, (0, None)))
    exact = np.asarray(solve(patterns, 1e-9))
    tol = next(x for x in 10.0 ** -np.arange(3, 9) if abs(np.asarray(solve(patterns, x)) - exact).max() < 1e-4)
    runs = {
        "own": lambda: rk.simulate(case.model, samples=count, backend="cupy", **run)["m"].values,
        "diffrax": lambda: np.asarray(solve(patterns, tol)),
    }
    answers, seconds = bench.race(runs, 1)
    for answer in answers.values():
        np.testing.assert_allclose(answer, exact, rtol=0, atol=1e-4)
    work = f"{count} adaptive runs of adapting neurons, N = {size:,}, within 1e-4"
    bench.row(work, seconds["own"], "diffrax's Tsit5 under `vmap`", seconds["diffrax"], target=2)


def test_one_large_dense_system(cupy, bench):
    """Heun's method reads the matrix twice in a step. A copy moves as many bytes if it reads half and writes half."""
    (size, steps), model, dt = bench.sized((30_000, 200), (523, 2)), rk.models.transverse_force().model, 1e-6
    disorder = rk.draw_disorder(model, N=size, rng=0, a=2)
    f, start = rk.generate(model, "cupy").bind(disorder=disorder, u=2), peers.figure_2_start(disorder["xi"])
    xi, matrix = cupy.asarray(disorder["xi"]), cupy.asarray(disorder["A"])
    target = cupy.empty_like(matrix)

    def by_hand():
        y = cupy.asarray(start)
        for _ in range(steps):
            slope = peers.figure_2_rate(cupy, xi, matrix, y)
            y = y + dt / 2 * (slope + peers.figure_2_rate(cupy, xi, matrix, y + dt * slope))
        return y.get()

    def copies():
        for _ in range(steps):
            cupy.copyto(target, matrix)
        return target[-1].get()

    runs = {"own": lambda: f.advance(start, t=steps * dt, dt=dt).get(), "CuPy": by_hand, "copy": copies}
    answers, seconds = bench.race(runs)
    own, expected = ((answers[name] - start) / (steps * dt) for name in ("own", "CuPy"))
    np.testing.assert_allclose(own, expected, atol=1e-6)
    np.testing.assert_array_equal(answers["copy"], disorder["A"][-1])
    work, speed = f"One dense step of Heun's method, N = {size:,}", 16 * steps * size**2 / seconds["copy"] / 1e9
    each = {name: total / steps for name, total in seconds.items()}
    bench.row(work, each["own"], f"A copy of as many bytes, at {speed:,.0f} GB/s", each["copy"], target=0.7)
    bench.row(work, each["own"], "A CuPy loop with cuBLAS", each["CuPy"])


@pytest.mark.filterwarnings("ignore::replicatk.SamplingWarning")
def test_many_sk_chains_against_jax(jax_beside, bench):
    """One matrix, and two chains in each run. replicatk also takes its pilot runs, and measures far more."""
    jax, (size, runs, sweeps), temperature = jax_beside, bench.sized((1024, 1024, 256), (6, 8, 64)), 1.5
    model, jnp = rk.models.sherrington_kirkpatrick(), jax_beside.numpy
    matrix = rk.draw_disorder(model, N=size, rng=0)["J"]
    options = {"T": temperature, "h": 0, "disorder": {"J": matrix}, "samples": runs, "sweeps": sweeps, "rng": 0}

    @jax.jit
    def mean_energies(couplings, key):
        """Of each chain, over the second half of its Metropolis sweeps."""

        def sweep(spins, key):
            limits = temperature * jax.random.exponential(key, spins.shape, np.float32)

            def flip(i, spins):
                cost = 2 * spins[i] * (couplings[i] @ spins)
                return spins.at[i].multiply(jnp.where(cost < limits[i], -1.0, 1.0))

            spins = jax.lax.fori_loop(0, size, flip, spins, unroll=4)
            return spins, -(spins * (couplings @ spins)).sum(axis=0) / (2 * size)

        keys = jax.random.split(key, 2 * sweeps + 1)
        start = jax.random.rademacher(keys[0], (size, 2 * runs), np.float32)
        return jax.lax.scan(sweep, start, keys[1:])[1][sweeps:].mean(axis=0)

    on_device = jnp.asarray(matrix, np.float32)  # as our chains read it, although they keep their fields as doubles
    codes = {
        "own": lambda: rk.monte_carlo(model, tempering=False, backend="cupy", **options),
        "JAX": lambda: np.asarray(mean_energies(on_device, jax.random.key(0))),
        "CPU": lambda: rk.monte_carlo(model, tempering=False, **options),
    }
    answers, seconds = bench.race(codes, 1)
    energy, error = (float(answers["own"][name]) for name in ("energy", "energy_error"))
    assert abs(energy - answers["JAX"].mean()) < 5 * np.hypot(error, answers["JAX"].std() / np.sqrt(2 * runs))
    assert abs(energy - answers["CPU"]["energy"]) < error
    work = f"{2 * runs:,} SK chains, N = {size:,}, {2 * sweeps} sweeps"
    bench.row(work, seconds["own"], "Metropolis in JAX", seconds["JAX"], target=2)
    bench.row(work, seconds["own"], on_all_cores(), seconds["CPU"])


def test_the_example_of_the_readme(bench):
    (size, end), (model, initial, _) = bench.sized((4000, 20), (40, 0.05)), rk.models.transverse_force()
    run = {"t": np.linspace(0, end, 201), "initial": initial, "a": 2, "u": 2, "N": size, "samples": 8, "rng": 0}
    runs = {name: lambda name=name: rk.simulate(model, backend=name, **run)["m"].values for name in ("cupy", "numba")}
    answers, seconds = bench.race(runs, 3)
    np.testing.assert_allclose(*answers.values(), rtol=0, atol=2e-4)  # each is within 1e-4
    bench.row("The simulation of the README", seconds["cupy"], on_all_cores(), seconds["numba"], target=1)


def test_drawing_a_dense_matrix(cupy, bench, monkeypatch):
    size, model = bench.sized(10_000, 40), rk.models.transverse_force().model
    monkeypatch.setattr(drawing, "_LARGE", size**2)
    (symbol,) = (symbol for symbol in drawing.disorder_of(model.written) if symbol.name == "A")
    arguments = [symbol], {}, {rk.N: size, symbol.scale: 2}, 0, 0, False
    runs = {
        "device": lambda: drawing.draw(*arguments, {symbol: np.dtype(float)})[symbol][size // 2].get(),
        "host": lambda: cupy.asarray(drawing.draw(*arguments)[symbol])[size // 2].get(),
    }
    answers, seconds = bench.race(runs, 1)
    np.testing.assert_allclose(*answers.values(), rtol=0, atol=1e-14)
    bench.row(f"Drawing a matrix, N = {size:,}", seconds["device"], "On the host, with the upload", seconds["host"])


@pytest.mark.parametrize(("count", "size"), [(8, 300), (8, 900), (1000, 100)])
def test_the_chosen_grid_against_the_others(count, size, bench, modules, monkeypatch):
    """A ratio well below 1 says that the estimates in `waiting` of printers/cuda/launch.py are off for this device."""
    (count, size, steps), model = bench.sized((count, size, 1000), (2, 20, 1)), rk.models.transverse_force().model
    disorder = rk.draw_disorder(model, N=size, rng=0, a=2)
    f = rk.generate(model, "cupy").bind(disorder=disorder, u=np.linspace(1, 2, count))
    start, offered = peers.figure_2_start(disorder["xi"]), []

    def advance():
        return f.advance(start, t=steps * 1e-5, dt=1e-5).get()

    advance()
    launch, choose = modules[0][-1], modules[0][-1]["fastest_grid"]

    def with_grid(grid):
        def chosen(count, numbers, processors, resident):
            offered[:] = grids(count, processors, resident)
            return grid or choose(count, numbers, processors, resident)

        monkeypatch.setitem(launch, "fastest_grid", chosen)
        launch["planned"].cache_clear()
        return advance()

    with_grid(None)
    # Teams of several blocks come in every size. Those of 2, 8 and 32 blocks stand for them, if they take one wave.
    sizes = [32, 64, 128, 256, 512, 2048, 8192]
    others = [x for x in offered if x.team in sizes and x.blocks * x.threads >= count * x.team]
    answers, seconds = bench.race({x: lambda x=x: with_grid(x) for x in [None, *others]}, 1)
    launch["planned"].cache_clear()
    for one, other in itertools.pairwise(answers.values()):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-10)
    best = min(others, key=seconds.get)
    work = f"{count:,} dense runs at N = {size}, on the chosen grid"
    bench.row(work, seconds[None], f"The best of {len(others)} grids, with teams of {best.team}", seconds[best])


def test_a_batch_of_derived_equations(bench):
    count, end = bench.sized((4096, 0.25), (2, 0.002))
    closed = rk.hierarchy(rk.models.transverse_force().model).truncate(8).thermodynamic_limit()
    bound = {name: rk.generate(closed, name).bind(a=np.linspace(0, 0.5, count), u=2, N=1) for name in ("cupy", "numba")}
    start = np.eye(bound["cupy"].size)[0]
    runs = {name: lambda f=f: on_host(f.advance(start, t=end, dt=0.001)) for name, f in bound.items()}
    answers, seconds = bench.race(runs, 1)
    np.testing.assert_allclose(*answers.values(), atol=1e-10)
    work = f"Du's truncation at order 8 for {count} values of a, 250 steps"
    bench.row(work, seconds["cupy"], "Numba on one core", seconds["numba"])


def test_parallel_spin_updates(bench):
    (samples, steps), (model, initial, _) = bench.sized((500, 5000), (2, 5)), rk.models.delayed_sequence()
    run = {"t": [steps], "initial": initial, "N": 1000, "samples": samples, "rng": 0, "lam": 1.2, "tau": 8}
    runs = {name: lambda name=name: rk.simulate(model, backend=name, **run)["m"].values for name in ("cupy", "numba")}
    answers, seconds = bench.race(runs, 1)
    np.testing.assert_allclose(*answers.values(), atol=1e-12)
    work = f"{samples} samples of 1000 spins, {steps} parallel updates"
    bench.row(work, seconds["cupy"], on_all_cores(), seconds["numba"])

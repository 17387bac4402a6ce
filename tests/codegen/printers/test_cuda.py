"""The CUDA kernels: compiled by NVRTC, and run through the real launch code under the host shim or on a GPU."""

import inspect
import re
import runpy
import sys

import hypothesis
import numpy as np
import pytest
import sympy as sp
from numpy.random import default_rng

import replicatk as rk
from replicatk.codegen.kernel import Kernel
from replicatk.codegen.printers.cuda import launch as cuda_launch
from replicatk.codegen.printers.cuda import source as cuda_source
from replicatk.codegen.schemes.fixed import Stream
from replicatk.runtime.device import STACK_BYTES
from replicatk.verify.strategies import CLOSING, SITEWISE, dynamics
from tests import du, fake_cupy, nvrtc
from tests.codegen.test_generate import FUNCTIONS
from tests.du import m, mu, sigma, xi
from tests.fake_cupy import Memory, on_host
from tests.host_shim import RawKernel
from tests.test_random_models import TIME

slow = pytest.mark.slow
TIMES = [0, 0.02, 0.04, 0.06, 0.075, 0.1]
FIGURE_1 = {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}
EULER, HEUN = {"t": TIMES, "method": "euler", "dt": 0.01}, {"t": TIMES, "method": "heun", "dt": 0.01}


def own_model():
    """Two vectors, a matrix on a multiplier, a stored history, explicit time and sums over two indices."""
    tau, g, nu = rk.Vector("tau"), rk.Multiplier("g", sigma), du.nu
    recalled = rk.delayed(m[mu], sp.exp(-(rk.t**2)))
    mixed = rk.Sum(xi[mu] * rk.Sum(sp.tanh(m[mu] - m[nu]) * (xi[nu] @ tau) / rk.N, nu), mu)
    force = rk.Sum(xi[mu + 1] * recalled, mu) + sp.cos(rk.t) * tau.map(sp.tanh) - g * sigma
    model = rk.Dynamics({sigma: force + du.A @ force, tau: mixed - tau}, temperature=0.2)
    return model, {sigma: rk.normalize(xi[0]), tau: xi[1]}, {"tau": tau, "gram": xi[mu] @ du.A @ xi[nu] / rk.N}


# Each entry of the catalogue, with every kind of time loop that it can take.
RUNS = {
    "hidden_neurons-euler": (rk.models.hidden_neurons, FIGURE_1 | EULER),
    "hidden_neurons-heun": (rk.models.hidden_neurons, FIGURE_1 | HEUN),
    "hidden_neurons-default": (rk.models.hidden_neurons, FIGURE_1 | {"t": TIMES}),
    "transverse_force-dense": (rk.models.transverse_force, {"a": 2, "u": 0.01, "matrix": "dense"} | EULER),
    "transverse_force-tridiagonal": (rk.models.transverse_force, {"a": 2, "u": 0.01} | HEUN),
    "transverse_force-default": (rk.models.transverse_force, {"a": 2, "u": 2, "t": [0.05]}),
    "spherical_quench-heun": (lambda: rk.models.spherical_quench(0.5), HEUN),
    "delayed_sequence-exponential": (rk.models.delayed_sequence, {"t": np.arange(15), "lam": 1.2, "tau": 3}),
    "delayed_sequence-box": (
        lambda: rk.models.delayed_sequence(kernel="box", temperature=0.3),
        {"t": np.arange(15), "lam": 1.5, "tau": 3},
    ),
    "own": (own_model, {"a": 0.5} | HEUN),
}
QUICK = ("hidden_neurons-euler", "transverse_force-dense", "delayed_sequence-box")
NAMES = [pytest.param(name, marks=[] if name in QUICK else [slow]) for name in RUNS]


def simulated(name, backend, **changes):
    example, run = RUNS[name]
    model, initial, observe = example()
    run = {"initial": initial, "observe": observe, "N": 45, "samples": 3, "rng": 3, **run, **changes}
    return rk.simulate(model, backend=backend, **run)


def assert_same(found, expected, tolerance=1e-11):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.fixture
def shim(monkeypatch):
    with fake_cupy.installed(monkeypatch) as cupy:
        yield cupy


@pytest.fixture
def modules(monkeypatch):
    """The names of each generated module that is used, before it is."""
    used, namespace, hooks = [], Kernel.namespace.func, []

    def watched(kernel):
        if "SOURCE" in (names := namespace(kernel)):
            used.append(names["Samples"].launch.__globals__)
            for hook in hooks:
                hook(used[-1])
        return names

    monkeypatch.setattr(Kernel, "namespace", property(watched))
    return used, hooks


# Each kind of team, as blocks, threads and team. None of these grids divides three samples evenly among its teams.
GRIDS = {
    "warps that share a block": (1, 64, 32),
    "a block each": (2, 128, 128),
    "two blocks each": (4, 64, 128),
    "the whole grid": (3, 256, 768),
}


@pytest.fixture
def use_grid(modules, monkeypatch):
    def use(name):
        grid = cuda_launch.LaunchGrid(*GRIDS[name])
        modules[1].append(lambda names: monkeypatch.setitem(names, "planned", lambda *_: grid))

    return use


def test_every_motion_of_the_catalogue_is_covered():
    entries = {n for n, f in vars(rk.models).items() if inspect.isfunction(f) and f.__module__.endswith("dynamics")}
    assert entries - {name.split("-")[0] for name in RUNS} == {"nonreciprocal_hopfield"}  # see below


@pytest.mark.parametrize("name", NAMES)
def test_the_chosen_grid_agrees_with_numpy(name, cupy):
    assert_same(simulated(name, "cupy", N=150), simulated(name, "numpy", N=150))


@pytest.mark.parametrize("grid", ["warps that share a block", "two blocks each"])
@pytest.mark.parametrize("name", NAMES)
def test_teams_that_take_turns_agree_with_numpy(name, grid, cupy, use_grid):
    use_grid(grid)
    assert_same(simulated(name, "cupy"), simulated(name, "numpy"))


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_grid_agrees_with_numpy(name, cupy, use_grid):
    """N is large enough for a sum to be split among warps."""
    use_grid("the whole grid")
    assert_same(simulated(name, "cupy", N=523, samples=2), simulated(name, "numpy", N=523, samples=2), 1e-10)


@pytest.mark.parametrize("grid", GRIDS)
def test_a_matrix_and_its_transpose_at_sizes_around_those_of_the_loops(grid, cupy, use_grid):
    use_grid(grid)
    matrix = rk.RandomMatrix("J", symmetry=0)
    code, rng = rk.generate(rk.Dynamics({sigma: matrix.T @ sigma.map(sp.sin) + matrix @ sigma}), "cupy"), default_rng(0)
    for size in (1, 5, 31, 33, 64, 129, 257):
        given, y = rng.normal(size=(size, size)), rng.normal(size=size)
        found = on_host(code(0, y, disorder={"J": given}))
        np.testing.assert_allclose(found, given.T @ np.sin(y) + given @ y, atol=1e-12)


@slow
@pytest.mark.parametrize("grid", ["warps that share a block", "the whole grid"])
def test_a_transposed_matrix_on_a_vector_for_each_pattern(grid, cupy, use_grid):
    use_grid(grid)
    matrix = rk.RandomMatrix("J", symmetry=0)
    products = matrix.T @ xi[mu].map(lambda entry, y: entry * y, sigma)
    model = rk.Dynamics({sigma: rk.Sum(m[mu] * products.map(sp.tanh), mu)})
    given = rk.draw_disorder(model, N=21, rng=0)
    y, code = given["xi"].sum(axis=0), rk.generate(model, "cupy")
    expected = given["xi"] @ y / 21 @ np.tanh((given["xi"] * y) @ given["J"])
    np.testing.assert_allclose(on_host(code(0, y, disorder=given)), expected, atol=1e-13)


@slow
@pytest.mark.parametrize("name", ["hidden_neurons-euler", "own"])
@pytest.mark.filterwarnings("error:dt = .* is too large")
def test_single_precision_follows_the_same_noise(name, backend):
    found, expected = simulated(name, backend, dtype="float32"), simulated(name, "numpy")
    assert_same(found, expected, 1e-4)
    assert abs(found["m"] - expected["m"]).max() > 1e-9


def compiled(modules):
    if sys.platform != "linux":
        pytest.skip("NVRTC is installed on Linux only")
    sources = {names["SOURCE"] for names in modules[0]}
    assert sources
    return {source: nvrtc.compiled_for_sm_90(source, *cuda_launch.OPTIONS) for source in sources}


def check_compiles(modules):
    for source, (log, _) in compiled(modules).items():
        assert log.count("Compiling entry function") == source.count("__global__")
        assert max(map(int, re.findall(r"Used (\d+) registers", log))) <= 128
        assert "warning" not in log
        assert max(map(int, re.findall(r"(\d+) bytes (?:cumulative stack size|stack frame)", log))) <= STACK_BYTES


class TestNvrtc:
    def test_a_time_loop_compiles(self, shim, modules):
        simulated("delayed_sequence-box", "cupy", t=[0], samples=1)
        check_compiles(modules)

    @slow
    def test_a_dense_product_starts_all_its_loads_before_it_waits_for_one(self, shim, modules):
        """Inside the integrator, where registers are scarce. Sixteen are of the matrix, and four of the vector."""
        simulated("transverse_force-default", "cupy", t=[0], samples=1, matrix="dense")
        check_compiles(modules)
        ((_, cubin),) = compiled(modules).values()
        loops = nvrtc.inner_loops(cubin, "launch_integrate$_Z5rates")
        products = [loop for loop in loops if loop.count("DFMA") == 16 and loop.count("LD") > 16]
        assert len(products) == 2  # with the patterns, and with the matrix
        for loop in products:
            assert loop[: loop.index("DFMA")].count("LD") == loop.count("LD") == 20
            assert "LDL" not in loop  # nothing is spilled

    @slow
    @pytest.mark.parametrize("name", RUNS)
    def test_each_run_compiles_in_each_precision(self, name, shim, modules):
        for dtype in ["float64", *["float32"] * ("dt" in RUNS[name][1])]:
            simulated(name, "cupy", dtype=dtype, samples=1)
        check_compiles(modules)

    @slow
    def test_the_theories_compile(self, shim, modules):
        values = {"nonreciprocal_hopfield": {"j": 1.3, "k": 0.3, "T": 1}, "hidden_neurons": FIGURE_1}
        values |= {"transverse_force": {"a": 1, "u": 2}, "spherical_quench": {}}
        values |= {"delayed_sequence": {"lam": 1.3, "tau": 3}}
        for name, parameters in values.items():
            model, initial, observe = getattr(rk.models, name)()
            run = {"t": [1], "tol": 1e-4, "initial": initial, "observe": observe, **parameters}
            assert_same(rk.evolve(model, backend="cupy", **run), rk.evolve(model, backend="numpy", **run), 1e-8)
        check_compiles(modules)

    @slow
    @pytest.mark.parametrize("dtype", ["float64", "float32"])
    def test_every_function_and_a_truncation_compile(self, dtype, shim, modules):
        rate = sigma.map(lambda y: sum(f(y) for f, _ in FUNCTIONS) + sp.acosh(y) + sp.asin(y) + y**y + sp.ceiling(y))
        for closed in (rk.Dynamics({sigma: rate}), rk.hierarchy(du.model).truncate(6)):
            _ = rk.generate(closed, "cupy", dtype)._kernel.namespace
        check_compiles(modules)


@slow
def test_random_models(cupy):
    @hypothesis.settings(max_examples=15)
    @hypothesis.given(dynamics(CLOSING + SITEWISE))
    def check(drawn):
        state = drawn.world.arrays["sigma"]
        rate = rk.generate(drawn.model, "cupy")(TIME, state, **drawn.arguments)
        np.testing.assert_allclose(on_host(rate), drawn.drift(state, TIME)[0], rtol=1e-9, atol=1e-10)

    check()


def test_glauber_spins_have_their_field_on_the_gpu(cupy):
    model = rk.models.nonreciprocal_hopfield().model
    disorder = rk.draw_disorder(model, N=40, rng=0)
    found, expected = (
        rk.generate(model, name)(0, disorder["xi"][0], disorder=disorder, j=1, k=0.4, T=1) for name in ("cupy", "numpy")
    )
    np.testing.assert_allclose(on_host(found), expected, atol=1e-14)


def test_inputs_may_be_device_arrays(cupy):
    disorder = rk.draw_disorder(du.model, N=45, rng=0, a=2)
    on_device = {name: cupy.asarray(array) for name, array in disorder.items()}
    run = {"u": 0.01, **EULER}
    found = rk.simulate(du.model, initial={sigma: on_device["xi"][0]}, disorder=on_device, backend="cupy", **run)
    assert_same(
        found, rk.simulate(du.model, initial={sigma: disorder["xi"][0]}, disorder=disorder, backend="numpy", **run)
    )
    rate = rk.generate(du.model, "cupy")(0, on_device["A"][:, 3], disorder=on_device, u=cupy.asarray([1, 2]))
    assert isinstance(rate, cupy.ndarray)
    expected = rk.generate(du.model, "numpy")(0, disorder["A"][:, 3], disorder=disorder, u=2)
    np.testing.assert_allclose(on_host(rate)[1], expected, atol=1e-12)


def test_an_exported_module_simulates_a_batch_on_its_own(cupy, tmp_path):
    model, initial, _ = rk.models.hidden_neurons()
    code = rk.generate(model, "cupy")
    assert "import replicatk" not in code.source
    assert "from replicatk" not in code.source
    module = runpy.run_path(str(code.export(tmp_path / "exported.py")))
    patterns = [rk.draw_disorder(model, N=45, rng=3, sample=k)["xi"] for k in range(2)]
    data = module["together"](
        [module["setup"](cupy, None, 45, 0.1, 1, 2, 2, 45, 10, cupy.asarray(x)) for x in patterns]
    )
    y = cupy.asarray(np.array([np.append(x[0], np.zeros(10)) for x in patterns]))
    buffers = [cupy.zeros(shape) for shape in [(2, 0), (2, 55), (2, 4, 55)]]
    module["advance"](0, 0, 10, 0.01, Stream.of(3, 0).key, 0, y, *buffers, *data)
    run = {"t": [0.1], "dt": 0.01, "N": 45, "samples": 2, "rng": 3, "observe": {"s": sigma}, "backend": "numpy"}
    expected = rk.simulate(model, initial=initial, **run, **FIGURE_1)["s"][:, 0]
    np.testing.assert_allclose(on_host(y)[:, :45], expected, atol=1e-12)
    for wrong, error in ((y[:, ::2], TypeError), (np.zeros((2, 55)), TypeError), (cupy.zeros((3, 55)), ValueError)):
        with pytest.raises(error, match="`y`"):
            module["rates"](0, wrong, buffers[0], buffers[1], *data)


def test_a_failing_sample_of_a_batch_is_reported_as_on_the_cpu(cupy):
    run = {"t": np.arange(9) / 2, "initial": {sigma: rk.RandomVector("eta")}, "N": 1, "samples": 6, "rng": 1}
    errors = []
    for backend in ("cupy", "numpy"):
        with pytest.raises(rk.IntegrationError) as caught:
            rk.simulate(
                rk.Dynamics({sigma: sigma.map(lambda y: y**2)}), method="euler", dt=0.02, backend=backend, **run
            )
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    np.testing.assert_allclose(*(error.partial["sigma_norm"] for error in errors), rtol=1e-9)


@slow
def test_a_batch_holds_its_stiff_scalars_at_a_fixed_step(cupy):
    model = rk.Dynamics({sigma: du.cycling - du.u * du.excess * sigma}, temperature=0.1)
    run = {"t": [0.05], "dt": 0.01, "initial": du.initial, "N": 40, "samples": 2, "rng": 0, "u": 50}
    assert_same(*(rk.simulate(model, backend=backend, **run) for backend in ("cupy", "numpy")), 1e-7)


class TestLaunches:
    """What only the stand-in can count."""

    def test_launches_and_transfers_do_not_grow_with_the_steps_outputs_or_samples(self, shim):
        counts = []
        for steps, samples in ((4, 2), (40, 5)):
            RawKernel.launches.clear()
            before = Memory.reads
            simulated("delayed_sequence-box", "cupy", t=np.arange(steps), samples=samples)
            assert RawKernel.launches == [("record", samples, False)]
            counts.append(Memory.reads - before)
        assert counts[0] == counts[1] <= 2

    def test_a_further_sample_uploads_only_its_disorder_and_its_start(self, shim):
        counts = []
        for samples in (1, 2, 7):  # the first run uploads what all share
            before = Memory.uploads
            simulated("hidden_neurons-euler", "cupy", t=[0.01], samples=samples)
            counts.append(Memory.uploads - before)
        assert counts[2] - counts[1] == 5 * 3  # the patterns, the vector and the hidden neurons

    def test_the_samples_of_a_large_system_share_the_blocks(self, shim):
        f = rk.generate(du.model, "cupy")
        disorder = rk.draw_disorder(du.model, N=700, rng=0, a=2)
        for u in (1, [1, 2], [1, 2, 3, 4]):
            f(0, np.ones(700), disorder=disorder, u=u)
        assert RawKernel.grids == [(4, 256, 1024), (4, 256, 512), (4, 256, 256)]

    def test_a_long_table_does_not_count_as_work(self, shim):
        drive = rk.interpolate(np.arange(10**5), np.arange(10**5) % 7)
        rk.generate(rk.Dynamics({sigma: drive * sigma}), "cupy")(0.5, np.ones(8))
        assert RawKernel.grids == [(1, 32, 32)]

    @slow
    def test_the_shim_notices_missing_barriers(self, shim, monkeypatch):
        monkeypatch.setattr(cuda_source, "_clash", lambda *_: False)
        with pytest.raises((AssertionError, rk.IntegrationError)):
            assert_same(*(simulated("hidden_neurons-euler", backend, N=150) for backend in ("cupy", "numpy")))

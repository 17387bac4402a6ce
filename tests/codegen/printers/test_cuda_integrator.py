"""The integrator as CUDA source: it must take the very steps that it takes as Python on the CPU."""

import ast
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N, t
from replicatk.codegen.printers.integrator import cuda_source, reading
from replicatk.codegen.printers.portable.package import Source
from replicatk.codegen.schemes import integration
from replicatk.numerics.integrator.run import COLLOCATION, EXPLICIT, NEWTON, STEP_TOO_LONG, Run
from replicatk.runtime import interrupts
from tests import du
from tests.codegen.printers import test_cuda
from tests.codegen.printers.test_cuda import assert_same, check_compiles, simulated
from tests.du import excess, m, mu, sigma, xi
from tests.host_shim import RawKernel

slow = pytest.mark.slow
modules, shim, use_grid = test_cuda.modules, test_cuda.shim, test_cuda.use_grid  # its fixtures

tau, z, g = rk.Vector("tau"), rk.Hidden("z"), rk.Multiplier("g", sigma)
J, A = rk.RandomMatrix("J", "symmetric"), rk.RandomMatrix("A", "antisymmetric")
# Two stiff scalars, and one that is not.
PAIR = {
    sigma: du.cycling + tau / 3 - 20 * excess * sigma,
    tau: J @ sigma - 40 * (tau @ tau - N) * tau - tau @ sigma / N * sigma,
}
BOTH = {sigma: rk.normalize(xi[0]), tau: rk.normalize(xi[1])}
DRIVEN = (
    rk.Sum(xi[mu] * (sp.cos(3 * t + mu) + sp.erf(m[mu])), mu)
    + sp.Piecewise((5, abs(t - 1.2) < 0.17), (0, True)) * xi[1]
)
PULSE = 40 * sp.exp(-400 * (t - 1) ** 2) * xi[2]
SUDDEN = {sigma: sigma.map(lambda y: 1 - 40 * sp.Max(0, y - 2))}
FAST_MODES = {sigma: -sigma - 3000 * rk.Sum(xi[mu] * (m[mu] - z), mu), z: -z / 2}
DELAYED = {sigma: rk.Sum(xi[mu + 1] * rk.delayed(m[mu], sp.DiracDelta(t - 0.4)), mu) - sigma}
LONG_MEMORY = {sigma: sp.cos(25 * t) * xi[1] - rk.delayed(m[0], (1 + t) ** -1.5) * xi[0] - sigma}


class Case(NamedTuple):
    rates: dict
    # What one of its runs must end with, to show that the case reaches the code that it is meant for.
    shows: Callable[[Run], bool]
    temperature: object = 0
    initial: dict = du.initial
    options: Mapping = {}
    # Where differences stand for the Jacobian or sites pass corners, one rounding changes the steps, also on a CPU.
    has_same_steps: bool = True


CASES = {
    "driven, on a sphere": Case(
        {sigma: DRIVEN + A @ sigma - g * sigma}, lambda run: run.method == EXPLICIT, options={"tol": 1e-5}
    ),
    "stiff scalars": Case(
        PAIR, lambda run: run.method == COLLOCATION and run.held_count, 0, BOTH | {sigma: xi[0] / 2}, {"tol": 1e-5}
    ),
    "stiff modes": Case(
        FAST_MODES,
        lambda run: run.method == NEWTON,
        0,
        {sigma: xi[0], z: 1},
        {"samples": 1, "tol": 1e-7},
        has_same_steps=False,
    ),
    "switched at each site": Case(
        {sigma: sigma.map(lambda y: sp.Max(0, y) - sp.Max(0, y - 1) + 1) - sigma},
        lambda run: len(run.drives.low) > 33,
        options={"tol": 1e-8, "samples": 1, "t": [0.333, 0.7]},
        has_same_steps=False,
    ),
    "delayed": Case(DELAYED, lambda run: run.memories, options={"tol": 1e-7}),
    "a history that outgrows its room": Case(LONG_MEMORY, lambda run: run.steps > 64, options={"t": [4], "samples": 1}),
    "noise, held": Case(PAIR, lambda run: run.held_count, {sigma: 0.1, tau: 0.3}, BOTH),
    "noise, driven and cooled": Case({sigma: DRIVEN - sigma}, lambda run: len(run.drives.kinds), sp.exp(-t) / 10),
    "noise, held through a pulse": Case(
        {sigma: du.cycling - 20 * excess * sigma + PULSE},
        lambda run: run.held_count,
        sp.Max(0, 1 - t),
        options={"samples": 1},
    ),
    "noise, switched by an overlap": Case(
        {sigma: sp.Heaviside(0.5 - m[0]) * xi[1] - sigma}, lambda run: run.drives.has_switch_of_state, 0.01
    ),
    "noise, restarted": Case(SUDDEN, lambda run: run.status == STEP_TOO_LONG, 0.1),
    "noise, delayed": Case(DELAYED, lambda run: len(run.memories[0].knots), 0.1),
    "fixed, delayed": Case(DELAYED, lambda run: run.ring_length, 0.1, options={"dt": 0.03}),
    "fixed, held": Case(PAIR, lambda run: run.held_count, 0.1, BOTH, {"dt": 0.01, "t": [0.105, 0.2]}),
}


@pytest.fixture
def runs(monkeypatch):
    """Each run that is made."""
    made, new_run = [], integration.new_run
    monkeypatch.setattr(integration, "new_run", lambda *args, **more: made.append(new_run(*args, **more)) or made[-1])
    return made


def agreeing(name, **changes):
    case = CASES[name]
    run = {"t": [0, 0.333, 0.334, 1.5], "initial": case.initial, "observe": {"s": sigma}, "N": 33, "samples": 2}
    model, run = rk.Dynamics(case.rates, case.temperature), {**run, **case.options, **changes}
    expected, found = (rk.simulate(model, backend=backend, rng=0, **run) for backend in ("numpy", "cupy"))
    assert_same(found, expected, 1e-8)
    if not case.has_same_steps:
        del found.attrs["steps"], expected.attrs["steps"]
    assert found.attrs == expected.attrs | {"backend": "cupy"}


@slow
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_takes_the_steps_of_the_cpu(name, cupy, runs):
    agreeing(name)
    assert any(CASES[name].shows(run) for run in runs if isinstance(run.y, cupy.ndarray))


@slow
@pytest.mark.parametrize("name", ["stiff modes", "delayed", "noise, held through a pulse"])
def test_so_it_does_with_many_warps(name, cupy, use_grid):
    """Their sums go through memory."""
    use_grid("a block each")
    agreeing(name, N=140, samples=1, t=[0.05, 0.5])


@slow
@pytest.mark.parametrize("name", ["stiff scalars", "delayed", "noise, held through a pulse"])
@pytest.mark.parametrize("grid", ["warps that share a block", "two blocks each"])
def test_so_it_does_in_each_kind_of_team_and_across_launches(name, grid, cupy, use_grid, monkeypatch):
    use_grid(grid)
    monkeypatch.setattr(interrupts, "_CALL", 0)
    monkeypatch.setattr(interrupts, "_FIRST_STEPS", 1)
    agreeing(name, t=[0.0003, 0.001], samples=3)


@slow
@pytest.mark.parametrize("name", ["stiff scalars", "noise, driven and cooled", "fixed, delayed"])
def test_all_samples_and_steps_of_a_run_are_one_launch_which_compiles(name, shim, modules, runs):
    agreeing(name, samples=5, t=[0.1, 0.2])
    on_device = [run for run in runs if isinstance(run.y, shim.ndarray)]
    assert [name for name, *_ in RawKernel.launches] == ["integrate"] * (len(on_device) // 5)
    check_compiles(modules)


def test_the_time_that_the_host_spends_on_a_batch_does_not_shorten_its_launches(shim, monkeypatch):
    clock, unpack = [0.0], reading.unpack

    def slowly(*arguments):
        clock[0] += 1
        unpack(*arguments)

    monkeypatch.setattr(interrupts.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(interrupts, "_FIRST_STEPS", 2)
    monkeypatch.setattr(reading, "unpack", slowly)
    assert_same(*(simulated("hidden_neurons-euler", backend) for backend in ("cupy", "numpy")))
    assert len(RawKernel.launches) == 2


@pytest.mark.parametrize("entry", reading.ENTRIES)
def test_the_integrator_keeps_a_team_together(entry):
    assert f"integrator::{entry}(" in cuda_source.cuda_source(entry, frozenset(reading.MODEL_FUNCTIONS))


@pytest.mark.parametrize(
    "source",
    [
        "def f(x: Vector) -> None:\n for i in each(len(x)):\n  x[i] = largest(x)",
        "def f(x: Vector, total: float) -> None:\n for i in each(len(x)):\n  total += x[i]",
        "def f(run: Run) -> None:\n for i in each(run.size):\n  run.h = run.y[i]",
        "@serial\ndef f(x: Vector) -> None:\n x[0] = dot(x, x, 1.0)",
    ],
)
def test_source_that_would_part_a_team_is_refused(source, monkeypatch):
    monkeypatch.setattr(cuda_source, "read", lambda _: Source({}, {"f": ast.parse(source).body[0]}))
    with pytest.raises(NotImplementedError, match="needs all threads"):
        cuda_source.cuda_source.__wrapped__("f", frozenset())


@slow
def test_the_shim_notices_a_missing_barrier_of_the_integrator(shim, monkeypatch):
    printed = cuda_source.cuda_source
    monkeypatch.setattr(
        "replicatk.codegen.printers.cuda.source.cuda_source",
        lambda *arguments: printed(*arguments).replace("value_; barrier(team);", "value_;"),
    )
    with pytest.raises((AssertionError, RuntimeError, rk.IntegrationError)):
        agreeing("fixed, held", t=[0.02])


@slow
@pytest.mark.parametrize("temperature", [0, 0.01])
def test_a_failing_sample_is_reported_as_on_the_cpu(temperature, cupy):
    model, errors = rk.Dynamics({sigma: sigma.map(lambda y: y**2), z: sp.sqrt(2 - sigma.sum())}, temperature), []
    run = {"t": np.arange(9) / 2, "initial": {sigma: rk.RandomVector("eta")}, "N": 1, "samples": 6, "rng": 1}
    for backend in ("cupy", "numpy"):
        with pytest.raises(rk.IntegrationError) as caught:
            rk.simulate(model, backend=backend, **run)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    np.testing.assert_allclose(*(error.partial["z"] for error in errors), rtol=1e-7)


@slow
def test_a_grid_of_parameters_is_one_launch_for_each_refinement(shim):
    rk.evolve(du.model, t=[1], initial=du.initial, tol=1e-4, backend="cupy", a=[0.2, 0.4, 0.6], u=[1, 2])
    assert [name for name, *_ in RawKernel.launches] == ["integrate"] * 2


@slow
def test_a_check_sees_each_step_of_the_kernel(cupy):
    """The potential repels for a moment, between two of the times at which runs are compared."""
    model = rk.Dynamics({sigma: du.cycling - ((200 * t - 205) ** 2 - 16) / (1 + t**2) * excess * sigma})
    for backend in ("numpy", "cupy"):
        with pytest.raises(rk.IntegrationError, match="repelling"):
            rk.evolve(model, t=[10], initial=du.initial, tol=1e-3, backend=backend)


@slow
def test_one_unstable_sample_among_many_is_noticed_at_a_fixed_step(cupy):
    eta, run = rk.RandomVector("eta", values=(1,) * 39 + (0,)), {"N": 1, "samples": 40, "rng": 0}
    model = rk.Dynamics({sigma: -(1 + 119 * (1 - eta.sum())) * sigma}, 0.1)
    assert sum(rk.draw_disorder(model, N=1, rng=0, sample=k)["eta"].item() == 0 for k in range(40)) == 1
    with pytest.raises(rk.IntegrationError, match="too large"):
        rk.simulate(model, t=[0.1], initial={sigma: 0}, dt=0.01, backend="cupy", **run)

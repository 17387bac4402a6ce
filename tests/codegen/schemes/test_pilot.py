"""Error control inside the CUDA kernels: it must take the very steps that Python takes on the CPU."""

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N, t
from replicatk.codegen.schemes.langevin import Controlled
from replicatk.runtime import interrupts
from replicatk.simulation.stepping import Stepping
from tests import du
from tests.codegen.printers.test_cuda import assert_same, check_compiles, modules, shim, whole_grid  # noqa: F401
from tests.du import excess, m, mu, sigma, xi
from tests.host_shim import RawModule

pytestmark = pytest.mark.slow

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
SUDDEN = {sigma: -sp.exp(8 * sp.tanh(20 * (z - 1.3))) / 40 * sigma, z: 1}

# The rates, the temperature and the start.
CASES = {
    "stiff, from off the sphere": (PAIR, 0, BOTH | {sigma: xi[0] / 2}),
    "driven, on a sphere": ({sigma: DRIVEN + A @ sigma - g * sigma}, 0, du.initial),
    "held": (PAIR, {sigma: 0.1, tau: 0.3}, BOTH),
    "driven and cooled": ({sigma: DRIVEN - sigma}, sp.exp(-t) / 10, du.initial),
    "held through a pulse": ({sigma: du.cycling - 20 * excess * sigma + PULSE}, sp.Max(0, 1 - t), du.initial),
    "restarted": (SUDDEN, 0.1, du.initial),
}


def agreeing(case, monkeypatch, **changes):
    rates, temperature, initial = CASES[case]
    run = {"t": [0, 0.333, 0.334, 1.5], "initial": initial, "observe": {"s": sigma}, "N": 33, "samples": 3, "rng": 0}
    model, run = rk.Dynamics(rates, temperature), run | changes
    expected = rk.simulate(model, backend="numpy", **run)
    monkeypatch.delattr(Stepping, "follow")  # Python steers nothing
    found = rk.simulate(model, backend="cupy", **run)
    assert_same(found, expected, 1e-8)
    assert found.attrs == expected.attrs | {"backend": "cupy"}


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_takes_the_steps_of_the_cpu(case, cupy, monkeypatch):
    restarts, restart = [], Controlled._restart
    monkeypatch.setattr(Controlled, "_restart", lambda scheme: restarts.append(1) or restart(scheme))
    agreeing(case, monkeypatch)
    assert restarts or case != "restarted"


@pytest.mark.parametrize("case", ["stiff, from off the sphere", "held through a pulse"])
def test_so_it_does_on_the_whole_grid_and_across_launches(case, cupy, whole_grid, monkeypatch):  # noqa: F811
    monkeypatch.setattr(interrupts, "_CALL", 0)
    monkeypatch.setattr(interrupts, "_FIRST_STEPS", 1)
    agreeing(case, monkeypatch, t=[0.0033, 0.01], samples=2, initial={state: BOTH[state] for state in CASES[case][0]})


@pytest.mark.parametrize("case", ["stiff, from off the sphere", "held", "driven and cooled"])
def test_all_samples_and_steps_are_one_launch_which_compiles(case, shim, modules, monkeypatch):  # noqa: F811
    agreeing(case, monkeypatch, samples=5, t=[0.1, 0.2])
    assert RawModule.launches == [("pilot", 5, False)]
    check_compiles(modules)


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


def test_a_stored_history_is_left_to_python(cupy):
    model = rk.Dynamics({sigma: rk.Sum(xi[mu + 1] * rk.delayed(m[mu], sp.exp(-(t**2))), mu) - sigma})
    run = {"t": [0.2], "initial": du.initial, "N": 7, "samples": 2, "rng": 0}
    assert_same(*(rk.simulate(model, backend=backend, **run) for backend in ("cupy", "numpy")), 1e-8)


def test_a_grid_of_parameters_is_one_launch_for_each_refinement(shim):  # noqa: F811
    rk.evolve(du.model, t=[1], initial=du.initial, tol=1e-4, backend="cupy", a=[0.2, 0.4, 0.6], u=[1, 2])
    assert RawModule.launches == [("pilot", 6, False)] * 2


def test_a_check_sees_each_step_of_the_kernel(cupy):
    """The potential repels for a moment, between two of the times at which runs are compared."""
    model = rk.Dynamics({sigma: du.cycling - ((200 * t - 205) ** 2 - 16) / (1 + t**2) * excess * sigma})
    for backend in ("numpy", "cupy"):
        with pytest.raises(rk.IntegrationError, match="repelling"):
            rk.evolve(model, t=[10], initial=du.initial, tol=1e-3, backend=backend)


def test_one_unstable_sample_among_many_is_noticed_at_a_fixed_step(cupy):
    eta, run = rk.RandomVector("eta", values=(1,) * 39 + (0,)), {"N": 1, "samples": 40, "rng": 0}
    model = rk.Dynamics({sigma: -(1 + 119 * (1 - eta.sum())) * sigma}, 0.1)
    assert sum(rk.draw_disorder(model, N=1, rng=0, sample=k)["eta"].item() == 0 for k in range(40)) == 1
    with pytest.raises(rk.IntegrationError, match="too large"):
        rk.simulate(model, t=[0.1], initial={sigma: 0}, dt=0.01, backend="cupy", **run)

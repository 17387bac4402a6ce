import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr
from numpy.testing import assert_allclose

import replicatk as rk
from replicatk.plotting.two_times import integrated
from tests.two_time_models import (
    J,
    alpha,
    both,
    linear,
    m,
    mu,
    network,
    s,
    spins,
    three_spin,
    transverse,
    u,
    up,
    x,
    xi,
    z,
)

biased = rk.Patterns("biased", alpha * rk.N, values=(0, 1))
sequence = transverse(lambda y: y / 2 + y**3)


@pytest.mark.parametrize(
    ("force", "message"),
    [
        (rk.Sum(xi[mu] * sp.exp(m[mu]), mu), "must vanish with the overlaps"),
        (rk.Sum(xi[mu] * sp.sign(m[mu]), mu), "must vanish with the overlaps"),
        (rk.Sum(xi[mu] * m[mu] * sp.cos(mu), mu), "used as a number"),
        (rk.Sum(xi[2 * mu] * m[mu], mu), "whole number"),
        (rk.Sum(biased[mu] * m[mu], mu), "have a mean"),
        (rk.Sum(xi[mu].map(sp.tanh) * m[mu], mu), "not linear in the entries"),
        (rk.Sum(sp.cosh(m[mu]) - sp.cos(m[mu]), mu) * xi[0], "no limit"),
        (rk.Sum(m[mu], mu) * xi[0], "no limit"),
        (J @ (z * s).map(sp.tanh), "stands in what it is computed from|not linear in"),
    ],
)
def test_what_has_no_limit_or_no_typical_pattern_is_refused(force, message):
    with pytest.raises(rk.UnsupportedModel, match=message):
        rk.mean_field(rk.Dynamics({s: force - z * s}))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"t": [30], "tol": 1e-3}, rk.InvalidInput, "Declare more with `condensed=`"),
        ({"initial": {s: xi[24]}}, rk.InvalidInput, "only the first 24"),
        ({"initial": {s: 2 * xi[0]}}, rk.InvalidInput, "rk.normalize"),
        ({"alpha": -1}, rk.InvalidInput, "negative"),
        ({"observe": {"t0": rk.correlation(s)}}, rk.InvalidInput, "names a dimension"),
        ({"observe": {"m": rk.correlation(s)}}, rk.InvalidInput, "already names"),
        ({"observe": {"R": rk.response(x)}}, rk.ShapeError, "no state of this model"),
        ({"observe": {"R": rk.response(s)}, "t": [1e5]}, rk.TooLarge, "A run to t = .* would fit"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(changes, error, message):
    with pytest.raises(error, match=message):
        rk.evolve(sequence, **{"t": [1], "initial": {s: xi[0]}, "alpha": 0.2} | changes)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"samples": 10}, rk.InvalidInput, "at least 2,000"),
        ({"t": [1e5]}, rk.TooLarge, "A run to t = .* would fit"),
        ({"eta": 2}, rk.InvalidInput, "between -1 and 1"),
        ({"initial": {x: np.ones(5)}, "observe": both(x)}, rk.UnsupportedModel, "no arrays"),
    ],
)
def test_a_sampled_request_that_cannot_be_met_says_why(changes, error, message):
    with pytest.raises(error, match=message):
        rk.evolve(network, **{"t": [1], "initial": {x: u}, "gain": 2, "eta": 0.5, "backend": "numpy"} | changes)


def test_a_tolerance_beyond_the_growing_grid_is_refused_with_one_that_fits():
    with pytest.raises(rk.TooLarge, match=r"tol = 1e-0\d would fit"):
        rk.evolve(three_spin, t=[1e6], initial={s: u}, T=0, tol=1e-12)


def test_a_step_that_is_too_long_warns():
    with pytest.warns(rk.SamplingWarning, match="dt = 1 may bias"):
        rk.evolve(network, t=[3], initial={x: u}, gain=3, eta=0.5, dt=1, samples=20_000, rng=0, backend="numpy")


def test_a_solution_that_blows_up_is_reported_where_it_does():
    """The norm obeys ρ′ = 2ρ² + 2⟨x Jx⟩, so it is infinite a little before t = 1/2."""
    with pytest.raises(rk.IntegrationError, match="blows up") as caught:
        rk.evolve(rk.Dynamics({x: J @ x / 100 + x * (x @ x / rk.N)}), t=[5], initial={x: u}, eta=0.5)
    assert caught.value.time == pytest.approx(0.5, abs=0.01)


def test_the_response_of_spins_needs_a_temperature():
    with pytest.raises(rk.UnsupportedModel, match="T > 0"):
        rk.evolve(rk.SpinDynamics(spins, J @ spins), t=[1], initial={spins: up}, observe=both(spins), eta=1)


@pytest.fixture(scope="module")
def results():
    run = {"t": np.linspace(0, 1, 5), "initial": {x: u}, "observe": both(x), "gain": 1, "eta": 0.5, "backend": "numpy"}
    return rk.evolve(network, samples=4000, rng=0, **run), rk.simulate(network, N=100, samples=3, rng=0, **run)


def test_results_and_their_comparison_come_back_from_a_file(results, tmp_path):
    comparison = rk.compare(*results)
    spread = results[1]["C"].std("sample", ddof=1) / np.sqrt(3)
    assert_allclose(comparison.error["C"], np.hypot(spread, results[0]["C_error"]))
    assert set(comparison.theory) == {"C", "R"} and "t0 =" in str(comparison)
    for number, result in enumerate([*results, comparison]):
        rk.save(result, tmp_path / f"{number}.nc")
    for number, result in enumerate(results):
        xr.testing.assert_identical(rk.load(tmp_path / f"{number}.nc"), result)
    xr.testing.assert_identical(rk.load(tmp_path / "2.nc").difference, comparison.difference)


def test_the_plots_show_each_function_against_the_lag_and_the_response_against_the_correlation(results):
    theory = results[0]
    lag, _, parametric = rk.plot_two_times(theory, t0=[0.25])
    assert_allclose(lag.lines[0].get_xydata().T, [[0, 0.25, 0.5, 0.75], theory["C"][1:, 1]])
    last = [theory["C"][-1], [np.trapezoid(theory["R"][-1, k:], dx=0.25) for k in range(5)]]
    assert_allclose(parametric.lines[-1].get_xydata().T, last)
    assert len(rk.compare(*results).plot().figure.axes) == 3
    plt.close("all")


def test_the_integrated_response_has_the_slope_of_the_fluctuation_dissipation_theorem():
    times = np.append(0, 12 + np.linspace(0, 1, 11))
    result = rk.evolve(linear, t=times, initial={x: 0}, observe=both(x), gain=0.3, eta=1, T=0.5, tol=1e-4)
    chi, C = integrated(times, result["R"].values, is_discrete=False)[-1, 1:], result["C"][-1, 1:]
    assert_allclose(0.5 * chi, C[-1] - C, atol=1e-3)

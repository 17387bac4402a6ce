import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import replicatk as rk
from tests import du

times = np.linspace(0, 1, 5)
theory = xr.Dataset({"m": (("t", "pattern"), np.outer(times, [1, 2])), "$\\oops$": ("t", times)}, {"t": times})
simulation = theory + xr.DataArray([0.1, 0.3], dims="sample") * theory["t"]


def test_differences_and_error_bars():
    comparison = rk.compare(theory, simulation)
    np.testing.assert_allclose(comparison.difference["m"], 0.2 * np.outer(times, [1, 1]))
    np.testing.assert_allclose(comparison.error["m"][:, 0], 0.1 * times)
    assert comparison.max_error == pytest.approx(0.2)
    assert "+0.2 ± 0.1 at t = 1" in repr(comparison)


def test_one_sample_has_no_error_bar_and_a_nan_is_not_hidden():
    assert rk.compare(theory, simulation.isel(sample=[0])).error["m"].isnull().all()
    assert np.isnan(rk.compare(theory, simulation.where(simulation["t"] < 1)).max_error)


def test_a_finer_theory_is_read_at_the_simulations_times():
    assert rk.compare(theory, simulation.isel(t=[0, 2])).max_error == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (simulation, theory, "theory first"),
        (theory, simulation.assign_coords(t=times + 0.01), "different times"),
        (theory, simulation.isel(pattern=[0]), "same patterns"),
        (theory[["m"]], simulation.drop_vars("m"), "no common quantity"),
    ],
)
def test_results_that_do_not_belong_together(first, second, reason):
    with pytest.raises(rk.InvalidInput, match=reason):
        rk.compare(first, second)


def test_the_plot_shows_the_theory_and_keeps_names_as_text():
    comparison = rk.compare(theory, simulation)
    figure = comparison.plot().figure
    figure.canvas.draw()
    assert len(figure.axes) == 2
    _, ax = plt.subplots()
    assert comparison.plot(ax, names="m") is ax
    assert any(np.array_equal(line.get_ydata(), 2 * times) for line in ax.lines)
    plt.close("all")


def test_the_first_example():
    run = {"t": np.linspace(0, 20, 201), "initial": du.initial, "a": 2, "u": 2}
    comparison = rk.compare(rk.evolve(du.model, **run), rk.simulate(du.model, N=4000, samples=8, rng=0, **run))
    assert abs(comparison.difference["m"].sel(t=slice(0, 5))).max() < 2 / np.sqrt(4000)
    assert comparison.max_error < 0.15

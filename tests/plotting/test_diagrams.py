"""Traced lines against closed forms, the regions between them, and grids of runs."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from replicatk.plotting.curves import Curve, plot_panels
from replicatk.plotting.diagrams import Regions, plot_lines
from replicatk.solvers.transitions.tracing import traced

s, h = rk.Spins("s"), sp.Symbol("h", real=True)
MAGNET = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - h * s.sum())


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_a_coarse_grid_is_traced_to_a_closed_circle():
    def search(heights):
        return {y: [-np.sqrt(1 - y * y), np.sqrt(1 - y * y)] if abs(y) < 1 else [] for y in heights}

    left, right = traced(search(np.linspace(-1.3, 1.2, 6)), search, 2.5)
    np.testing.assert_array_equal(left[[0, -1]], right[[0, -1]])
    for arm in (left, right):
        np.testing.assert_allclose(np.hypot(*((arm[1:] + arm[:-1]) / 2).T), 1, atol=2.5 / 400)
        assert len(arm) < 60


def test_a_straight_line_needs_no_search_and_a_refusal_loses_nothing():
    def refuse(heights):
        asked.append(heights)
        raise rk.NoSolution("no")

    asked = []
    (line,) = traced({y: [2 * y] for y in (0, 0.5, 1)}, refuse, 2)
    assert (line.tolist(), asked) == ([[0, 0], [1, 0.5], [2, 1]], [])
    (line,) = traced({0: [0], 0.5: [1], 1: []}, refuse, 2)
    assert (line.tolist(), asked) == ([[0, 0], [1, 0.5]], [[0.25, 0.625, 0.75, 0.875]])


@pytest.mark.slow
def test_the_lines_of_a_magnet_meet_at_its_critical_point(tmp_path):
    along = {"T": [0.3, 0.55, 0.8, 1.3]}
    diagram = rk.phase_diagram(MAGNET, "spinodal", vary=h, between=(-0.8, 0.9), along=along)
    ax = diagram.plot()
    assert len(ax.lines) == 2
    for line in ax.lines:
        field, T = line.get_xydata().T
        assert (field[-1], T[-1]) == pytest.approx((0, 1), abs=0.004)
        expected = np.sqrt(1 - T) - T * np.arctanh(np.sqrt(1 - T))
        np.testing.assert_allclose(abs(field), expected, atol=1e-8)
    places = {text.get_text(): text.get_position() for text in ax.texts}
    assert places.keys() == {"nothing\nmetastable", "metastable:\nmagnetization ≠ 0"}
    assert places["metastable:\nmagnetization ≠ 0"] == pytest.approx((0, 0.47), abs=0.05)

    rk.save(diagram, tmp_path / "diagram.nc")
    assert [len(line.get_xdata()) for line in rk.load(tmp_path / "diagram.nc").plot().lines] == [3, 3]
    xr.testing.assert_identical(pickle.loads(pickle.dumps(diagram)).data, diagram.data)


def test_regions_are_tinted_only_where_a_line_parts_them():
    lines = {"continuous": [np.array([[0, 0], [1, 1]])]}
    ax = plot_lines(lines, ("lam", "T"))
    regions = Regions(ax, ((0, 1), (0, 1)))
    inner = 1 - 0.5**0.5  # the centre of the circle within each triangle
    np.testing.assert_allclose(regions.middles(), [[inner, 1 - inner], [1 - inner, inner]], atol=0.05)
    regions.name([("hot", (0.2, 0.8)), ("cold", (0.8, 0.2))])
    hot, cold = (x.get_paths()[0].contains_points([(0.48, 0.52), (0.52, 0.48)]).tolist() for x in ax.collections)
    assert (hot, cold, ax.get_xlabel()) == ([True, False], [False, True], r"$\lambda$")

    ax = plot_lines(lines, ("lam", "T"))
    Regions(ax, ((0, 2), (0, 2))).name([("hot", (0.2, 0.8)), ("cold", (0.8, 0.2))])
    assert (len(ax.texts), len(ax.collections)) == (2, 0)


def test_a_grid_of_runs_shows_the_period_where_there_is_a_cycle():
    """A rotation that is too slow to repeat is undecided, and one that decays is no cycle."""
    times, speeds, decays = np.linspace(0, 60, 601), [2, 0.08, 1], [0, 0.2]
    angles = np.multiply.outer(speeds, times)[:, None, :, None] - [0, np.pi / 2]
    overlaps = np.cos(angles) * np.exp(-np.multiply.outer(decays, times))[..., None]
    coordinates = {"omega": speeds, "gamma": decays, "t": times}
    runs = xr.Dataset({"m": (("omega", "gamma", "t", "pattern"), overlaps)}, coordinates)
    ax = rk.plot_cycles(runs)
    periods, without, undecided = (mesh.get_array().filled(np.nan) for mesh in ax.collections)
    np.testing.assert_allclose(periods, [[np.nan, 2 * np.pi, np.pi], [np.nan] * 3], rtol=1e-5)
    assert (undecided[0, 0], *without[1, 1:]) == (1, 1, 1)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()) == (r"$\omega$", r"$\gamma$", "period")
    with pytest.raises(rk.InvalidInput, match="two parameters"):
        rk.plot_cycles(runs.sel(gamma=0))


@pytest.mark.slow
@pytest.mark.parametrize("summary", [rk.cycle, lambda run: run])
def test_a_sweep_is_a_grid_of_runs(summary):
    def run(omega, gamma):
        times = np.linspace(0, 60, 601)
        overlaps = np.cos(omega * times[:, None] - [0, np.pi / 2]) * np.exp(-gamma * times[:, None])
        return summary(xr.Dataset({"m": (("t", "pattern"), overlaps)}, {"t": times}))

    with ThreadPoolExecutor(1) as executor:
        ax = rk.plot_cycles(rk.sweep(run, {"omega": [1, 2], "gamma": [0, 0.2]}, executor=executor))
    np.testing.assert_allclose(ax.collections[0].get_array().filled(0), [[2 * np.pi, np.pi], [0, 0]], rtol=1e-5)


def test_many_curves_get_a_colour_bar_for_their_key():
    times = np.arange(3.0)
    curves = [Curve(f"m[{k}]", k * times, k * times, 0 * times) for k in range(21)]
    ax = plot_panels("t", times, {"m": curves}, "simulation", None, True)
    assert [x.get_text() for x in ax.figure.axes[1].get_yticklabels()] == [f"$m_{{{k}}}$" for k in (0, 5, 10, 15, 20)]

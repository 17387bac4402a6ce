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
from replicatk.plotting.diagrams import plot_lines
from replicatk.plotting.regions import Regions
from replicatk.solvers.transitions.tracing import joined, traced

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
    assert (line.tolist(), asked[0]) == ([[0, 0], [1, 0.5]], [0.25, 0.625, 0.75, 0.875])


def test_one_refused_height_does_not_stop_the_tracing():
    def search(heights):
        if 0.25 in heights:
            raise rk.NoSolution("a critical point")
        return {y: [2 * y] if y < 0.7 else [] for y in heights}

    (line,) = traced(search([0, 0.5, 1]), search, 2)
    assert line[-1] == pytest.approx([1.4, 0.7], abs=0.01)


def test_the_sides_of_a_slanted_wedge_do_not_cross():
    left, right = joined({0: [0.1, 0.15], 1: [0.2, 0.25]})
    assert (left[:, 0].tolist(), right[:, 0].tolist()) == ([0.1, 0.2], [0.15, 0.25])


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
    regions.name([("hot", (0.2, 0.8)), ("cold", (0.8, 0.2))])
    hot, cold = (x.get_paths()[0].contains_points([(0.48, 0.52), (0.52, 0.48)]).tolist() for x in ax.collections)
    assert (hot, cold, ax.get_xlabel()) == ([True, False], [False, True], r"$\lambda$")

    ax = plot_lines(lines, ("lam", "T"))
    Regions(ax, ((0, 2), (0, 2))).name([("hot", (0.2, 0.8)), ("cold", (0.8, 0.2))])
    assert (len(ax.texts), len(ax.collections)) == (2, 0)


def name_at(ax, place):
    """What a reader takes this point for: the name that is written on its tint, or else that tint's key."""

    def tint_at(point):
        tinted = [x for x in ax.collections if x.zorder == 0 and x.get_paths()[0].contains_point(point)]
        return tuple(tinted[0].get_facecolor()[0]) if tinted else None

    if tint_at(place) is None:
        return None
    names = {patch.get_facecolor(): patch.get_label() for patch in ax.patches}
    names |= {tint_at(text.get_position()): " ".join(text.get_text().split()) for text in ax.texts}
    return names[tint_at(place)]


def described(lines, truth, along=1):
    ax = plot_lines({"fold": [np.array(line, dtype=float)[:, :: 2 * along - 1] for line in lines]}, ("x", "y"))
    regions = Regions(ax, ((0, 1), (0, 1)))
    regions.describe([(truth(*place[:: 2 * along - 1]), place) for place in regions.probes(along)])
    return ax


def wedge(x, y):
    return "inside" if abs(x - 0.3) < 0.02 * (1 - y / 0.8) else "outside"


def test_a_wedge_too_narrow_for_its_name_has_its_own_tint_and_a_key():
    ax = described([[(0.28, 0), (0.3, 0.8)], [(0.32, 0), (0.3, 0.8)]], wedge)
    places = [(0.3, 0.05), (0.3, 0.6), (0.32, 0.6), (0.3, 0.9)]
    assert [name_at(ax, place) for place in places] == ["inside", "inside", "outside", "outside"]
    assert [text.get_text() for text in ax.get_legend().texts] == ["fold", "inside"]


@pytest.mark.parametrize("along", [0, 1])
def test_a_wedge_whose_lines_stop_short_is_not_taken_for_its_neighbour(along):
    ax = described([[(0.28, 0), (0.285, 0.2)], [(0.32, 0), (0.315, 0.2)]], wedge, along)
    assert name_at(ax, (0.3, 0.1)[:: 2 * along - 1]) is None
    (marks,) = ax.collections
    assert {wedge(*place[:: 2 * along - 1]) for place in marks.get_offsets()} == {marks.get_label()} == {"inside"}


def test_a_line_parallel_to_the_search_leaves_two_names_in_one_white_region():
    ax = described([[(0.6, 0), (0.6, 1)]], lambda x, y: "magnet" if x > 0.6 else "glass" if y < 0.2 else "hot")
    assert (name_at(ax, (0.3, 0.1)), name_at(ax, (0.8, 0.1))) == (None, "magnet")
    heights = {text.get_text(): text.get_position()[1] for text in ax.texts}
    assert heights["glass"] < 0.2 < heights["hot"]


@pytest.mark.slow
def test_the_narrow_bistable_wedge_of_a_cusp():
    """m = tanh(g m + h − 2g) has two stable roots where |h − 2g| < g r − artanh r, with r² = 1 − 1/g."""
    v, xi, g = rk.Vector("v"), rk.RandomVector("xi"), sp.Symbol("g")
    model = rk.Dynamics({v: sp.tanh(g * rk.overlap("m", xi, v) + h - 2 * g) * xi - v})
    ax = rk.phase_diagram(model, "fold", vary=h, between=(0, 16), along={g: np.linspace(0.5, 1.8, 6)}).plot()
    names = [name_at(ax, place) for place in [(3.4, 1.7), (2.7, 1.35), (3.1, 1.35), (1, 0.7)]]
    assert names == ["2 stable fixed points"] * 2 + ["1 stable fixed point"] * 2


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

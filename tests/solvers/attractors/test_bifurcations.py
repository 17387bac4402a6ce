import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from tests.attractor_models import (
    CHASE,
    CHASE_START,
    FEEDBACK,
    FERROMAGNET,
    LORENZ,
    PARALLEL,
    X,
    Y,
    Z,
    g,
    h,
    r,
    rotor,
    s,
    tau,
    xi,
)


def spinodal(T):
    return np.sqrt(1 - T) - T * np.arctanh(np.sqrt(1 - T))


def test_the_folds_of_a_ferromagnet_are_its_spinodals():
    temperatures = np.array([0.05, 0.5, 0.9, 0.99, 1.1])
    diagram = rk.phase_diagram(FERROMAGNET, vary="h", between=(-1, 1), along={"T": temperatures})
    assert diagram["fold"].values[:4] == pytest.approx(np.outer(spinodal(temperatures[:4]), [-1, 1]), abs=1e-9)
    assert diagram["fold"][4].isnull().all() and diagram["continuous"].isnull().all() and diagram["hopf"].isnull().all()
    point = rk.transition(FERROMAGNET, "fold", vary="h", between=(0, 1), T=0.5)
    assert point["m"] == pytest.approx(-np.sqrt(0.5), abs=1e-8)


@pytest.mark.parametrize("near", [None, {"m": 1}])
@pytest.mark.parametrize("between", [(0.3, 2), (0.5, 1), (1e-2, 1e3)])
def test_a_pitchfork_is_continuous_in_any_range(between, near):
    point = rk.transition(FERROMAGNET, "continuous", vary=rk.T, between=between, near=near, h=0)
    assert point.parameters["T"] == pytest.approx(1, abs=1e-9)
    with pytest.raises(rk.NoSolution, match="There is: 'continuous' at 1"):
        rk.transition(FERROMAGNET, "fold", vary=rk.T, between=between, near=near, h=0)


def test_an_exchange_of_stability_is_continuous():
    model = rk.Dynamics({X: (X - r) * (1 - r**2 - X)})
    point = rk.transition(model, "continuous", vary="r", between=(0, 2))
    assert point.parameters["r"] == pytest.approx((np.sqrt(5) - 1) / 2, abs=1e-7)


def test_slow_feedback_has_its_hopf_line():
    times = np.linspace(2, 10, 5)
    diagram = rk.phase_diagram(FEEDBACK, "hopf", vary="T", between=(0.3, 2), along={tau: times}, g=2)
    assert diagram["hopf"].values[:, 0] == pytest.approx(times / (1 + times), abs=1e-9)
    point = rk.transition(FEEDBACK, "hopf", vary="T", between=(0.3, 2), g=2, tau=4)
    assert point.eigenvalues == pytest.approx([0.75j, -0.75j], abs=1e-8)


def test_lorenz_has_his_hopf_point():
    assert rk.transition(LORENZ, "hopf", vary="r", between=(0.5, 40)).parameters["r"] == pytest.approx(
        470 / 19, abs=1e-8
    )


def test_a_bifurcation_of_an_unstable_branch_needs_near():
    model = rk.Dynamics({X: r * X - Y - X**3, Y: X + r * Y, Z: Z})
    with pytest.raises(rk.NoSolution, match="on an unstable branch"):
        rk.transition(model, "hopf", vary=r, between=(-1, 0.5))
    point = rk.transition(model, "hopf", vary=r, between=(-1, 0.5), near={"X": 0})
    assert (point.parameters["r"], point.stable) == (pytest.approx(0, abs=1e-9), False)


def test_a_narrow_window_of_stability_is_not_missed():
    growth = (r - 0.4) * (r - 0.41)
    diagram = rk.bifurcation_diagram(
        rk.Dynamics({X: growth * X - Y - X**3, Y: X + growth * Y}), vary=r, between=(0, 1), near={"X": 0}
    )
    assert diagram.bifurcations["r"].values == pytest.approx([0.4, 0.41], abs=1e-8)
    with pytest.raises(rk.NoSolution, match=r"at 0\.4, 0\.41"):
        rk.transition(rk.Dynamics({X: growth * X - Y, Y: X + growth * Y}), "hopf", vary=r, between=(0, 1))


def test_maps_flip_and_turn():
    assert rk.transition(PARALLEL, "flip", vary=g, between=(-2, 0), h=0, T=0.5).parameters["g"] == pytest.approx(-0.5)
    patterns = rk.Patterns("xi", 2, values=(-1, 1))
    own = rk.overlap("m", patterns, s)
    field = patterns[0] * (own[0] - g * own[1]) + patterns[1] * (g * own[0] + own[1])
    model = rk.SpinDynamics(s, field, rk.T, "parallel")
    assert rk.transition(model, "hopf", vary="T", between=(1, 2), g=0.75).parameters["T"] == pytest.approx(1.25)


def test_a_ring_of_fixed_points_is_followed_to_its_fold():
    growth = r + (X**2 + Y**2) - (X**2 + Y**2) ** 2
    point = rk.transition(rk.Dynamics({X: growth * X, Y: growth * Y}), "fold", vary=r, between=(-1, 1))
    assert (point.parameters["r"], np.hypot(point["X"], point["Y"])) == pytest.approx((-0.25, np.sqrt(0.5)))


def test_a_diagram_draws_each_branch_once_and_dashes_the_unstable_one():
    diagram = rk.bifurcation_diagram(FERROMAGNET, vary="h", between=(-0.5, 0.5), T=0.5)
    data = diagram.data
    assert data["m"].values == pytest.approx(np.tanh(2 * (data["m"] + data["h"])).values, abs=1e-10)
    assert diagram.bifurcations["h"].values == pytest.approx([-spinodal(0.5), spinodal(0.5)])
    curves = [line for line in diagram.plot().lines if len(line.get_xdata()) > 1]
    assert sorted(line.get_linestyle() for line in curves) == ["-", "-", "--"]
    (dashed,) = (line.get_ydata() for line in curves if line.get_linestyle() == "--")
    assert (dashed.min(), dashed.max()) == pytest.approx((-np.sqrt(0.5), np.sqrt(0.5)))
    plt.close("all")


def test_results_come_back_from_their_files(tmp_path):
    values = {"j": 1, "T": 0.5}
    results = [
        rk.fixed_points(CHASE, k=0.1, **values),
        rk.transition(CHASE, "fold", vary="k", between=(0.1, 1), **values),
        rk.limit_cycle(CHASE, initial=CHASE_START, k=0.8, **values),
        rk.limit_cycle(PARALLEL, initial={s: xi}, g=-1, h=0.1, T=0.5),
        rk.bifurcation_diagram(CHASE, vary="k", between=(0.1, 1), initial=CHASE_START, **values),
        rk.phase_diagram(CHASE, vary="k", between=(0.1, 1), along={"T": [0.4, 0.5]}, j=1),
    ]
    for result in results:
        rk.save(result, tmp_path / "result.nc")
        loaded = rk.load(tmp_path / "result.nc")
        for before, after in zip(result, loaded, strict=True) if isinstance(result, list) else [(result, loaded)]:
            assert type(before) is type(after)
            xr.testing.assert_identical(before.to_dataset(), after.to_dataset())
            assert not hasattr(after, "plot") or after.plot().lines
    plt.close("all")


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "words"),
    [
        ("spinodal", {}, rk.InvalidInput, "Choose one of: fold"),
        ("flip", {}, rk.InvalidInput, "only a map"),
        ("cycle", {}, rk.InvalidInput, "needs a start"),
        ("fold", {"h": 1}, rk.InvalidInput, "is varied"),
        ("fold", {"T": 0}, rk.UnsupportedModel, "may jump"),
        ("fold", {"between": (-1, 1)}, rk.NoSolution, "Narrow"),
    ],
)
def test_a_transition_that_cannot_be_had_is_refused(kind, arguments, error, words):
    with pytest.raises(error, match=words):
        rk.transition(FERROMAGNET, kind, **{"vary": "h", "between": (0, 1), "T": 0.5} | arguments)


def test_a_ring_of_fixed_points_is_drawn_by_its_member_on_the_first_axis():
    data = rk.bifurcation_diagram(rotor(h - X * X - Y * Y, 0), vary="h", between=(-1, 1)).data
    ring = data.isel(point=(data["kind"] == "stable") & (data["h"] > 1e-6))
    assert ring["h"].min() < 0.01 < 0.99 < ring["h"].max()
    assert ring["X"].values == pytest.approx(np.sqrt(ring["h"].values), abs=1e-6)


def test_a_branch_that_breaks_off_at_a_corner_is_named():
    model = rk.Dynamics({X: sp.tanh(sp.Max(0, 2 * X + h)) - X})
    with pytest.warns(rk.SearchWarning), pytest.raises(rk.NoSolution, match="corner"):
        rk.transition(model, "fold", vary="h", between=(-0.3, 1))


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_narrow_bump_of_the_gain(width):
    """At T = 1 the state m = 0 is unstable where the gain exceeds 1."""
    gain = sp.Rational(1, 2) + sp.exp(-(((g - 0.7) / tau) ** 2))
    model = rk.SpinDynamics(s, gain * xi * (xi @ s) / rk.N, temperature=1)
    found = rk.phase_diagram(model, "continuous", vary="g", between=(0.1, 2), along={"tau": [width]})["continuous"]
    np.testing.assert_allclose((found[0] - 0.7) / width, [-np.sqrt(np.log(2)), np.sqrt(np.log(2))], rtol=1e-4)

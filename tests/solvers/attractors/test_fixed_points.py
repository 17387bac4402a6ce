import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.optimize import brentq

import replicatk as rk
from tests.attractor_models import FERROMAGNET, NEURONS, PARALLEL, X, Y, g, h, jacobian, m, neurons, r, s, tau, xi


def hopfield(spins=s, **law):
    patterns = rk.Patterns("xi", **law)
    overlap, mu = rk.overlap("m", patterns, spins), patterns.index("mu")
    return rk.SpinDynamics(spins, rk.Sum(patterns[mu] * overlap[mu], mu), temperature=rk.T)


def test_a_ferromagnet_has_its_three_roots_with_their_slopes():
    points = rk.fixed_points(FERROMAGNET, T=0.5, h=0.1)
    roots = [brentq(lambda x: np.tanh(2 * x + 0.2) - x, *ends, xtol=1e-15) for ends in [(0, 1), (-1, -0.7), (-0.7, 0)]]
    assert [point["m"] for point in points] == pytest.approx(roots, abs=1e-12)
    assert [point.eigenvalues[0] for point in points] == pytest.approx([1 - 2 * x * x for x in roots], abs=1e-12)
    assert [point.stable for point in points] == [True, True, False]
    assert [point["m"] for point in rk.fixed_points(FERROMAGNET, near={"m": -0.2}, T=0.5, h=0.1)] == pytest.approx(
        roots[2:]
    )


def test_a_map_is_stable_inside_the_unit_circle():
    for coupling, is_stable in [(-0.4, True), (-0.6, False)]:
        (point,) = rk.fixed_points(PARALLEL, g=coupling, h=0, T=0.5)
        assert (point.eigenvalues[0], point.stable) == (pytest.approx(2 * coupling), is_stable)


def test_hidden_neurons_have_the_spectrum_of_their_flow_and_none_of_the_constraint():
    (point,) = rk.fixed_points(NEURONS, near={"m": 1}, lam=0.2, tau=2, u0=2, T=0.1)
    state = np.append(point["m"], point["x"])
    assert neurons(0, state, 0.2) == pytest.approx(np.zeros(8), abs=1e-12)
    expected = np.linalg.eigvals(jacobian(lambda t, y: neurons(t, y, 0.2), state))
    assert np.poly(point.eigenvalues) == pytest.approx(np.poly(expected), rel=1e-10)
    assert point.stable and point["m"][0] > 0.9


def test_all_mixtures_of_three_patterns_are_found():
    points = rk.fixed_points(hopfield(count=sp.Symbol("p"), values=(-1, 1)), p=3, T=0.7)
    assert (len(points), sum(point.stable for point in points)) == (27, 6)


def test_a_rotation_among_gaussian_patterns_is_neutral():
    def response(size):
        return quad(lambda z: z * np.tanh(size * z / 0.1) * np.exp(-z * z / 2), 0, 10)[0] * np.sqrt(2 / np.pi)

    ring, origin = rk.fixed_points(hopfield(count=3), T=0.1)
    assert np.linalg.norm(ring["m"]) == pytest.approx(brentq(lambda x: response(x) - x, 0.1, 1), abs=1e-9)
    assert (ring.stable, ring.neutral, origin.stable) == (True, 2, False)
    assert origin.eigenvalues == pytest.approx([9, 9, 9])


def test_three_valued_spins_do_not_overflow_in_the_cold():
    model = hopfield(rk.Spins("s", values=(-1, 0, 1)), count=1, values=(-1, 1))
    points = rk.fixed_points(model, T=1e-3)
    assert [point["m"][0] for point in points] == pytest.approx([1, -1, 0], abs=1e-12)
    assert points[2].eigenvalues == pytest.approx([2000 / 3 - 1])


def test_overlaps_that_no_vector_has_are_left_out():
    v = rk.Vector("v")
    overlap = rk.overlap("m", xi, v)
    # dm/dt = (m − 2)(1 − m²) on the sphere, and m = 2 is impossible.
    model = rk.Dynamics({v: xi * (overlap - 2) - rk.Multiplier("z", v) * v})
    assert [point["m"] for point in rk.fixed_points(model)] == pytest.approx([-1, 1])


def test_a_free_norm_is_a_variable_and_a_stiff_one_is_not():
    v = rk.Vector("v")
    trace = {X: rk.overlap("m", xi, v) - X}
    free = rk.Dynamics({v: xi * h - v * (v @ v) / rk.N} | trace, temperature=rk.T)
    (point,) = rk.fixed_points(free, h=2, T=3)
    norm = brentq(lambda x: 4 / x - x * x + 3, 1, 5)
    assert (point["v_norm"], point["m"]) == pytest.approx((norm, 2 / norm))
    (point,) = rk.fixed_points(rk.Dynamics({v: xi * h - v * (v @ v - 4 * rk.N)} | trace), near={"m": 1.5}, h=2)
    assert (point["m"], *point.eigenvalues) == pytest.approx((2, -1, -2))


def test_a_matrix_needs_a_depth_and_then_has_its_gauss_nodes():
    model, start, _ = rk.models.spherical_quench(rk.T)
    with pytest.raises(rk.UnsupportedModel, match=r"lanczos\(depth\)"):
        rk.fixed_points(model, T=0)
    points, nodes = rk.fixed_points(rk.hierarchy(model).lanczos(2, start), T=0), np.sqrt(2) * np.array([1, 0, -1])
    assert sorted(point["z"] for point in points) == pytest.approx(np.repeat(nodes[::-1], 2), abs=1e-9)
    assert points[0].stable and points[0].eigenvalues == pytest.approx(nodes[1:] - nodes[0])
    # With noise, Σ weight·T/(z − node) = 1 has roots between the nodes too, where a variance would be negative.
    (point,) = rk.fixed_points(rk.hierarchy(model).lanczos(2), T=0.5)
    assert np.array([0.25, 0.5, 0.25]) @ (0.5 / (point["z"] - nodes)) == pytest.approx(1)


def test_a_search_says_what_it_may_have_missed():
    with pytest.warns(rk.SearchWarning, match="line of fixed points"):
        rk.fixed_points(rk.Dynamics({X: (Y - X**3) * (1 + X**2), Y: X**3 - Y}))
    with pytest.warns(rk.SearchWarning, match="found new ones"):
        rk.fixed_points(rk.Dynamics({X: sp.sin(40 * X), Y: sp.sin(40 * Y)}))
    with pytest.warns(rk.SearchWarning, match="jump"):
        assert [point["m"] for point in rk.fixed_points(FERROMAGNET, T=0, h=0)] == [1, -1]
    with pytest.warns(rk.SearchWarning, match="no slope"):
        rk.fixed_points(hopfield(count=1), T=0)


def test_close_time_constants_lose_no_digits():
    memory = rk.delayed(m, rk.t * sp.exp(-rk.t / tau) / tau**2) + rk.delayed(m, sp.exp(-rk.t / r) / r)
    model = rk.SpinDynamics(s, xi * g * memory, temperature=1, update="parallel")
    found = rk.fixed_points(model, g=1, tau=2, r=2)[0]["m"]
    assert found == pytest.approx(np.tanh(2 * found), abs=1e-12) and found > 0.9


@pytest.mark.parametrize(
    ("model", "arguments", "error", "words"),
    [
        (rk.SpinDynamics(s, xi * (m + sp.sin(rk.t)), 1), {}, rk.UnsupportedModel, "depends on the time"),
        (rk.SpinDynamics(s, xi * rk.delayed(m, 1 / (1 + rk.t) ** 2), 1), {}, rk.UnsupportedModel, "whole history"),
        (hopfield(count=rk.N / 10, values=(-1, 1)), {"T": 1}, rk.UnsupportedModel, "do not close"),
        (hopfield(count=20, values=(-1, 1)), {"T": 1}, rk.TooLarge, "combinations"),
        (rk.models.sherrington_kirkpatrick(), {}, rk.InvalidInput, "Hamiltonian"),
        (FERROMAGNET, {"T": 1}, rk.InvalidInput, "no value for `h`"),
        (FERROMAGNET, {"T": 1, "h": 0, "near": {"q": 1}}, rk.InvalidInput, "none of them"),
    ],
)
def test_what_has_no_fixed_points_of_its_own_is_refused(model, arguments, error, words):
    with pytest.raises(error, match=words):
        rk.fixed_points(model, **arguments)


def test_every_root_of_a_variable_that_nothing_bounds_is_found():
    points = rk.fixed_points(rk.Dynamics({X: -(X - 1) * (X - 2) * (X - 3) * (X - 4) * (X - 50)}))
    assert [(round(x["X"], 9), x.stable) for x in points] == [(50, True), (3, True), (1, True), (4, False), (2, False)]


@pytest.mark.parametrize("capacity", [1e-7, 1e7])
def test_the_units_of_a_hidden_variable_hide_no_root(capacity):
    points = rk.fixed_points(rk.Dynamics({X: X * (1 - X / h)}), h=capacity)
    assert [x["X"] / capacity for x in points] == pytest.approx([1, 0], abs=1e-3)


def test_firing_rates_in_hertz_have_their_fixed_point():
    def rates(x, y, exp):
        return [100 / (1 + exp((28 - 1.2 * x + 0.4 * y) / 10)) - x, 100 / (1 + exp((40 - 1.3 * x + 1.1 * y) / 10)) - y]

    (point,) = rk.fixed_points(rk.Dynamics(dict(zip([X, Y], rates(X, Y, sp.exp), strict=True))))
    assert rates(point["X"], point["Y"], np.exp) == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize(("rate", "stable"), [(X**3, False), (-(X**3), True), (X * X, False), (X**3 - 2 * X * Y, True)])
def test_terms_of_higher_order_decide_along_a_zero_mode(rate, stable):
    # In the last case Y follows X², which makes the rate −X³ where it seems to be X³.
    (point,) = rk.fixed_points(rk.Dynamics({X: rate, Y: X * X - Y}), near={"X": 0, "Y": 0})
    assert (point.neutral, point.stable) == (1, stable)

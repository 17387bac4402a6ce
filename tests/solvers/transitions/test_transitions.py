import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from scipy.optimize import minimize_scalar

import replicatk as rk
from replicatk.numerics.continuation import Continuation
from replicatk.solvers.saddle import search
from replicatk.solvers.transitions import lines
from tests import replica_reference as reference
from tests.statics import RETRIEVAL, hopfield, random_field, sk, symmetric, three_state


def located(ansatz, kind, vary, between, **arguments):
    return rk.transition(ansatz, kind, vary=vary, between=between, **arguments).parameters[vary]


def close(expected, tolerance=1e-9):
    return pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("T", "n"), reference.SK_CRITICAL_N)
def test_the_critical_number_of_replicas(T, n):
    assert located(sk, "replicon", "n", (0, 1), T=T, h=0) == close(n)


def test_its_maximum():
    best = minimize_scalar(
        lambda T: -located(sk, "replicon", "n", (0.1, 0.5), T=T, h=0), bracket=(0.4, 0.46, 0.5), tol=1e-6
    )
    assert (best.x, -best.fun) == (close(0.45798, 1e-5), close(0.3026128391441))


@pytest.mark.parametrize(("h", "n", "temperatures"), reference.SK_STABILITY_LINE)
def test_the_stability_line(h, n, temperatures):
    line = rk.phase_diagram(sk, "replicon", vary="T", between=(0.003, 1), along={"h": [h]}, n=n)["replicon"]
    assert line.dropna("crossing").values[0].tolist() == close(temperatures)


def test_the_stability_line_in_a_field_and_with_a_ferromagnetic_coupling():
    solution = rk.transition(sk, "replicon", vary="h", between=(0, 2), T=0.5)
    assert (solution.parameters["h"], solution.q, solution.magnetization) == close(
        (0.56993383031, 0.641299572654, 0.4670190884)
    )
    assert located(random_field, "replicon", "J0", (0.5, 2), T=0.5, h=0, sigma=0) == close(1.22036517236)


@pytest.mark.parametrize("n", [-1, 0, 1, 2])
def test_the_spin_glass_transition(n):
    assert located(sk, "continuous", "T", (0.5, 1.5), h=0, n=n) == close(1)


def test_the_replicon_vanishes_once_at_that_transition():
    assert located(sk, "replicon", "T", (0.5, 1.5), h=0) == close(1, 1e-7)


def test_three_replicas_have_a_first_order_transition():
    solution = rk.transition(sk, "first_order", vary="T", between=(0.9, 1.3), h=0, n=3)
    assert (solution.parameters["T"], solution.q, solution.f) == close(
        (2 / np.sqrt(3 * np.log(3)), 2 / 3, -0.9905422493449)
    )
    assert (solution.coexisting.q, solution.coexisting.f) == close((0, solution.f))
    assert located(sk, "spinodal", "T", (0.9, 1.3), h=0, n=3, near={"q": 1}) == close(1.11477436609)
    with pytest.raises(rk.NoSolution, match=r"2 spinodal points .* at 1, 1\.11477"):
        located(sk, "spinodal", "T", (0.9, 1.3), h=0, n=3)
    with pytest.raises(rk.NoSolution, match="no continuous point"):
        located(sk, "continuous", "T", (0.9, 1.3), h=0, n=3)


@pytest.mark.parametrize(("T", "n", "capacity", "m", "replicon", "unstable_from"), reference.HOPFIELD_CAPACITY)
def test_the_hopfield_capacity(T, n, capacity, m, replicon, unstable_from):
    point = {"vary": "alpha", "between": (0, 1), "T": T, "n": n, "near": RETRIEVAL}
    solution = rk.transition(hopfield, "spinodal", **point)
    assert solution.parameters["alpha"] == close(capacity)
    assert (solution.m[0], solution.replicon) == (close(m, 1e-4), pytest.approx(replicon, rel=1e-4, abs=1e-4))
    if unstable_from:
        assert rk.transition(hopfield, "replicon", **point).parameters["alpha"] == close(unstable_from)
    else:
        with pytest.raises(rk.NoSolution, match="no replicon point"):
            rk.transition(hopfield, "replicon", **point)


def test_retrieval_becomes_the_equilibrium():
    solution = rk.transition(hopfield, "first_order", vary="alpha", between=(0.01, 0.2), T=0.001)
    assert solution.parameters["alpha"] == close(0.0518543309189, 4e-5)  # the value at T = 0
    assert (solution.m[0], solution.coexisting.m[0]) == close((1, 0), 1e-4)
    assert located(hopfield, "continuous", "T", (0.5, 2), alpha=0.04) == close(1 + 0.04**0.5)


@pytest.mark.parametrize(
    ("model", "load"), [(rk.models.hopfield(3), {}), (rk.models.hopfield(condensed=3), {"alpha": 0})]
)
def test_the_mixture_of_three_patterns(model, load):
    solution = rk.transition(symmetric(model), "spinodal", vary="T", between=(0.1, 0.9), near={"m": [0.5] * 3}, **load)
    assert [solution.parameters["T"], *solution.m] == close([0.459794239878, *[0.431971155512] * 3], 1e-7)


def test_a_ferromagnet_jumps_at_zero_field():
    assert located(random_field, "first_order", "h", (-0.2, 0.2), T=0.8, J0=1.5, sigma=0) == close(0)


@pytest.mark.slow
def test_the_tricritical_point_of_three_state_spins():
    assert located(three_state, "continuous", "T", (0.5, 1.5), D=0, h=0) == close(0.790165897741)
    # On the continuous line one mode vanishes. The tricritical point is where the other does too.
    line = [
        rk.transition(three_state, "continuous", vary="D", between=(0.7, 1), T=T, h=0)
        for T in np.linspace(0.345, 0.42, 9)
    ]
    modes = [solution.modes[1] for solution in line]
    T, D = (np.polynomial.Polynomial.fit(modes, [x.parameters[name] for x in line], 8)(0) for name in ("T", "D"))
    assert close((1 / 3, 0.962098120373), 1e-7) == (T, D)


@pytest.mark.slow
def test_the_binary_perceptron_runs_out_of_entropy():
    solution = rk.transition(
        symmetric(rk.models.perceptron(spherical=False)), "zero_entropy", vary="alpha", between=(0.1, 1), T=1, kappa=0
    )
    assert (solution.parameters["alpha"], solution.q) == close((0.83307859974, 0.563949080085))


@pytest.mark.slow
def test_a_diagram_holds_each_line_and_draws_it():
    diagram = rk.phase_diagram(hopfield, vary="alpha", between=(0, 0.2), along={"T": [0.02, 0.1, 1.1, 1.2]})
    np.testing.assert_allclose(diagram["spinodal"][:, 0], [0.1381840572901, 0.1350491897736, np.nan, np.nan], atol=1e-9)
    np.testing.assert_allclose(diagram["continuous"][:, 0], [np.nan, np.nan, 0.01, 0.04], atol=1e-9)
    ax = diagram.plot(regions={}, trace=False)
    (drawn,) = [line for line in ax.lines if line.get_label() == "continuous"]
    np.testing.assert_allclose(drawn.get_xydata(), [[0.01, 1.1], [0.04, 1.2]])
    plt.close("all")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"kind": "melting"}, "spinodal, replicon"),
        ({"between": (0, 1)}, "T = 0 is a limit"),
        ({"vary": "J"}, "The parameters are"),
        ({"between": (1, 1)}, "two different"),
        ({"between": (-1, 1)}, "nonnegative"),
        ({"T": 1}, "is varied"),
    ],
)
def test_bad_requests(arguments, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.transition(sk, **{"kind": "replicon", "vary": "T", "between": (0.1, 1), "h": 0.5, **arguments})


def test_no_line_is_lost_around_a_tricritical_point():
    """Without couplings these are Blume and Capel's spins, whose tricritical point is at T = 1/3, D = ln(4)/3."""
    s, D = rk.Spins("s", (-1, 0, 1)), sp.Symbol("D")
    fields = np.log(4) / 3 + np.array([-0.2, -0.01, -0.002, 0.002, 0.01, 0.03])
    ansatz = symmetric(-(s.sum() ** 2) / (2 * rk.N) + D * s @ s)
    diagram = rk.phase_diagram(ansatz, ["continuous", "first_order"], vary="T", between=(0.05, 1), along={D: fields})
    assert diagram["continuous"].count("crossing").values.tolist() == [1, 1, 1, 0, 0, 0]
    assert diagram["first_order"].count("crossing").values.tolist() == [0, 0, 0, 1, 1, 1]
    T = diagram["continuous"].values[:3, 0]
    np.testing.assert_allclose(T * np.log(2 * (1 - T) / T), fields[:3], atol=1e-9)


@pytest.mark.parametrize("n", [2.005, 2.02, 2.1])
def test_a_weakly_first_order_transition_is_found_on_a_wide_range(n):
    solution = rk.transition(sk, "first_order", vary="T", between=(0.5, 2), h=0, n=n)
    assert 1 < solution.parameters["T"] < 1 + (n - 2) ** 2
    assert solution.f == close(solution.coexisting.f, 1e-13)
    with pytest.raises(rk.NoSolution):
        located(sk, "continuous", "T", (0.5, 2), h=0, n=n)


def test_narrow_ranges_and_their_ends():
    assert located(sk, "first_order", "T", (1.10165, 1.10166), h=0, n=3) == close(1.101658886484)
    assert located(sk, "spinodal", "T", (1.11478, 1.11477), h=0, n=3) == close(1.11477436609)
    for between in ((0.999999, 1.000001), (0.5, 1), (1, 2), (0.001, 100)):
        assert located(sk, "continuous", "T", between, h=0) == close(1)
    assert located(random_field, "first_order", "h", (0, 1), T=0.8, J0=1.5, sigma=0) == close(0)


def test_spherical_spins_over_five_decades():
    solution = rk.transition(
        symmetric(rk.models.p_spin(3, True)), "first_order", vary="T", between=(0.001, 100), h=0, n=3
    )
    q, T = solution.q, solution.parameters["T"]
    assert q**3 / (2 * T**2) + (2 * np.log(1 - q) + np.log(1 + 2 * q)) / 6 == close(0)


COLD_RETRIEVAL = {"vary": "alpha", "T": 1e-6, "n": -1, "near": RETRIEVAL}
# From the expansion of DFM eq. 51 in tests/papers/test_dfm_hopfield.py.
COLD_CAPACITY = pytest.approx(0.99443, abs=3e-5)


@pytest.mark.slow
@pytest.mark.parametrize("low", [0.3, 0.5, 0.9, 0.97, 0.99])
def test_a_spinodal_at_very_low_temperature_is_found_in_any_range(low):
    assert rk.transition(hopfield, "spinodal", between=(low, 1), **COLD_RETRIEVAL).parameters["alpha"] == COLD_CAPACITY


@pytest.mark.slow
def test_a_branch_goes_on_where_the_search_misses_it(monkeypatch):
    def only_at_the_start(system, p, near):
        roots, rows = search.find_roots(system, p, near)
        return roots.at(roots.p[:, 2] < 0.9), rows[roots.p[:, 2] < 0.9]

    monkeypatch.setattr(lines, "roots_in_all_wells", only_at_the_start)
    assert rk.transition(hopfield, "spinodal", between=(0.9, 1), **COLD_RETRIEVAL).parameters["alpha"] == COLD_CAPACITY


def test_a_branch_that_cannot_be_followed_is_reported(monkeypatch):
    corrected = Continuation._corrected

    def failing(self, *arguments, **options):
        points, converged = corrected(self, *arguments, **options)
        return points, converged & (points.p[:, 2] < 0.09)

    monkeypatch.setattr(Continuation, "_corrected", failing)
    with pytest.raises(rk.NoSolution, match=r"lost at .* alpha = 0\.0"):
        rk.phase_diagram(hopfield, "spinodal", vary="alpha", between=(0.08, 0.2), along={"T": [0.3]}, near=RETRIEVAL)


@pytest.mark.slow
def test_a_branch_that_runs_into_the_edge_of_f_has_no_spinodal_there():
    """At n = −1 the symmetric spin glass reaches C = 1 at T = ½, and appears at T = 1 + √α."""
    loads = np.array([0.02, 0.5])
    with pytest.warns(rk.SearchWarning, match="mixture"):  # of the patterns, where one can be retrieved
        diagram = rk.phase_diagram(hopfield, vary="T", between=(0.005, 2), along={"alpha": loads}, n=-1)
    np.testing.assert_allclose(diagram["continuous"].values.ravel(), 1 + np.sqrt(loads), atol=1e-7)
    assert (abs(diagram["spinodal"] - 0.5) > 0.2).all()


@pytest.mark.slow
@pytest.mark.parametrize("h", [5e-7, 5e-9])
def test_the_replicon_vanishes_in_a_field_that_is_all_but_lost_in_rounding(h):
    """DFM eq. 33. Beyond the range, a branch with q of the order of h² passes very close to the unstable one."""
    edge = rk.transition(sk, "replicon", vary="T", between=(0.99, 0.999999), h=h)
    assert 1 - edge.parameters["T"] == pytest.approx((3 * h**2 / 4) ** (1 / 3), rel=2e-3)


def test_a_spinodal_without_noise_at_zero_temperature():
    s, h = rk.Spins("s"), sp.Symbol("h", real=True)
    magnet = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - h * s.sum())
    end = rk.transition(magnet, "spinodal", vary=h, between=(-2, 0), T=0, near={"magnetization": 1})
    assert end.parameters["h"] == pytest.approx(-1, abs=1e-12)
    assert (end.magnetization, end.f) == pytest.approx((1, 0.5), abs=1e-12)
    s = rk.Spins("s", values=(-1, 0, 1))
    quartic = symmetric(-(s.sum() ** 4) / (3 * rk.N**3) - h * s.sum() + s @ s / 7)
    end = rk.transition(quartic, "spinodal", vary=h, between=(-1.9, -0.95), T=0, n=-1, near={"magnetization": 1})
    assert end.parameters["h"] == pytest.approx(1 / 7 - 4 / 3, abs=1e-12)


def test_a_line_right_through_a_critical_point():
    """The spinodals of a ferromagnet are at ±h = m − T artanh m with m = √(1 − T), and meet at T = 1."""
    s, h = rk.Spins("s"), sp.Symbol("h", real=True)
    H = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - h * s.sum())
    diagram = rk.phase_diagram(
        H, ["spinodal", "continuous"], vary="h", between=(-0.3, 0.4), along={"T": [0.75, 1, 1.2]}
    )
    end = 0.5 - 0.75 * np.arctanh(0.5)
    np.testing.assert_allclose(diagram["spinodal"][:, :2], [[-end, end], [np.nan] * 2, [np.nan] * 2], atol=1e-9)
    np.testing.assert_allclose(diagram["continuous"][:, 0], [np.nan, 0, np.nan], atol=1e-9)

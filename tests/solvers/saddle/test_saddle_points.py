import itertools
import pickle

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq
from scipy.special import log_ndtr

import replicatk as rk
from replicatk import N
from tests import replica_reference as reference
from tests.statics import RETRIEVAL, hopfield, random_field, sk, symmetric, three_state

s, sphere = rk.Spins("s"), rk.SphericalSpins("s")
J, eta, alpha = rk.RandomMatrix("J", "symmetric"), rk.RandomVector("eta"), sp.Symbol("alpha", nonnegative=True)


def close(expected, digits=11):
    return pytest.approx(expected, rel=10**-digits, abs=10**-digits)


@pytest.mark.parametrize(("T", "h", "n", "q", "m", "f", "replicon", "loop"), reference.SK)
def test_sk(T, h, n, q, m, f, replicon, loop):
    solution = rk.solve(sk, T=T, h=h, n=n)
    assert (solution.f, solution.q, solution.magnetization) == close((f, q, m))
    assert (solution.replicon, solution.loop(3)) == close((replicon, loop), 9)
    assert solution.stable == (replicon > 0) == ("UNSTABLE" not in repr(solution))


@pytest.mark.parametrize(
    ("point", "roots"), [(k, list(v)) for k, v in itertools.groupby(reference.SK_ROOTS, lambda row: row[:2])]
)
def test_every_root_is_found(point, roots):
    found = sorted(rk.branches(sk, T=point[0], n=point[1], h=0), key=lambda solution: solution.q)
    assert [(x.q, x.f, x.replicon, x.loop(3)) for x in found] == [close(root[2:], 10) for root in roots]


def test_a_stable_replicon_is_not_enough():
    middle = rk.solve(sk, T=1.105, n=3, h=0, near={"q": 0.35})
    assert middle.replicon > 0
    assert middle.instabilities == ["longitudinal"]
    assert rk.solve(sk, T=1.105, n=3, h=0).q == 0


@pytest.mark.parametrize(("T", "n", "alpha", "m", "q", "r", "f", "replicon"), reference.HOPFIELD)
def test_hopfield(T, n, alpha, m, q, r, f, replicon):
    solution = rk.solve(hopfield, T=T, n=n, alpha=alpha, near=RETRIEVAL)
    assert (solution.m[0], solution.q, solution.r, solution.f, solution.replicon) == close((m, q, r, f, replicon))


def test_hopfield_beyond_its_quenched_capacity():
    roots = [x for x in rk.branches(hopfield, T=0.15, n=-0.5, alpha=0.2) if x.m[0] > 0.5]
    first, second = sorted(roots, key=lambda solution: -solution.m[0])
    assert (first.f, first.m[0], first.q, first.replicon) == close(
        (-0.444092422716, 0.998680516019, 0.997582584904, 0.995763206935)
    )
    assert (second.f, second.m[0], second.q) == close((-0.437352099, 0.93118942, 0.92103393), 8)
    assert second.replicon == close(-0.845897, 6)
    with pytest.raises(rk.NoSolution, match="no solution near"):
        rk.solve(hopfield, T=0.15, n=0, alpha=0.2, near=RETRIEVAL)


def test_three_state_spins():
    point = {"T": 0.5, "D": 0.2, "h": 0}
    solution = rk.solve(three_state, n=-0.7, **point)
    assert (solution.f, solution.q, solution.q_diag, solution.replicon) == close(
        (-0.679465683259, 0.257220397085, 0.848460897803, -0.570024331982)
    )
    assert rk.solve(three_state, n=0, **point).f == close(-0.676704122157)
    other = rk.branches(three_state, n=-0.7, **point)[0]
    assert (other.q, other.q_diag, other.f) == close((0, 0.88783528, -0.699767652), 8)


def test_a_random_field_is_tilted_unless_frozen():
    point = {"T": 0.9, "sigma": 0.4, "h": 0, "n": 1.5, "J0": 1.2}
    tilted, frozen = (
        rk.solve(random_field, **point),
        rk.solve(symmetric(rk.models.random_field_sk(frozen=True)), **point),
    )
    assert (tilted.f, tilted.magnetization, tilted.q, tilted.replicon) == close(
        (-1.17313672905, 0.930765097365, 0.936451347306, 0.962024292012)
    )
    assert (frozen.f, frozen.magnetization, frozen.q) == close((-1.06633998481, 0.833473601493, 0.877333134464))
    other = rk.branches(random_field, **point)[-1]
    assert (other.magnetization, other.q, other.f) == close((0, 0.65505226, -1.016482662), 8)


def test_the_exact_moments_extrapolate_to_the_saddle_point():
    for small, large in zip(reference.SK_FINITE_SIZE[::2], reference.SK_FINITE_SIZE[1::2], strict=True):
        solution = rk.solve(sk, T=small[0], h=small[1], n=small[2])
        assert solution.f == pytest.approx(2 * large[4] - small[4], abs=2e-7)
        assert solution.loop(3) == pytest.approx(2 * large[5] - small[5], rel=1e-5)


@pytest.mark.parametrize("n", [-10, -1, -1e-12, 0, 1e-12, 1e-5, 1, 10])
@pytest.mark.parametrize("T", [*(pytest.param(T, marks=pytest.mark.slow) for T in (0.001, 0.2)), 1, 300])
def test_the_error_bounds_hold(T, n):
    rough, precise = (rk.solve(sk, T=T, n=n, h=0.3, digits=digits) for digits in (None, 22))
    assert rough.error < 1e-9 * max(1, abs(rough.f))
    for name in ("f", "q", "magnetization", "energy", "entropy", "replicon"):
        assert abs(rough[name] - precise[name]) <= rough.errors[name]


def test_thirty_digits_against_mpmath_itself():
    solution = rk.solve(sk, T=0.7, n=-1.5, h=0.3, digits=30)
    with mpmath.workdps(40):
        T, n, h, q = mpmath.mpf("0.7"), mpmath.mpf("-1.5"), mpmath.mpf("0.3"), mpmath.mpf(solution.q)

        def average(function):
            def integrand(z):
                x = (h + mpmath.sqrt(q) * z) / T
                return mpmath.npdf(z) * (2 * mpmath.cosh(x)) ** n * function(x)

            return mpmath.quad(integrand, mpmath.linspace(-16, 16, 17))

        norm = average(lambda x: 1)
        assert abs(average(lambda x: mpmath.tanh(x) ** 2) / norm - q) < 1e-30
        assert abs(-((1 - q) ** 2 - n * q**2) / (4 * T) - T * mpmath.log(norm) / n - solution.f) < 1e-30


@pytest.mark.parametrize("n", [-1, 0, 1, 1.5])
@pytest.mark.parametrize("distance", [0, 1e-6, 1e-3])
def test_the_critical_point(n, distance):
    solution = rk.solve(sk, T=1 - distance, n=n, h=0)
    assert solution.q == pytest.approx(2 * distance / (2 - n), rel=20 * distance, abs=1e-9)
    assert solution.f == pytest.approx(
        -(1 - distance) * np.log(2) - 1 / (4 - 4 * distance), abs=1e-14 + 20 * distance**3
    )


@pytest.mark.parametrize("ansatz", [sk, symmetric(rk.models.p_spin(3))], ids=["sk", "3-spin"])
def test_one_replica_is_the_limit_from_both_sides(ansatz):
    below, at, above = (rk.solve(ansatz, T=0.5, h=0, n=n) for n in (1 - 1e-7, 1, 1 + 1e-7))
    assert at.f == close(-0.5 * np.log(2) - 0.5)
    assert below.q == close(at.q, 6) == above.q
    assert at.q > 0.8


@pytest.mark.parametrize(
    ("ansatz", "point"),
    [
        (three_state, {"D": 0.3, "h": 0.2, "n": -0.7}),
        (hopfield, {"alpha": 0.03, "n": -0.5, "near": RETRIEVAL}),
        (symmetric(rk.models.spherical_hopfield()), {"alpha": 0.02, "u": 3, "n": -0.03, "near": RETRIEVAL}),
    ],
)
def test_the_entropy_is_the_slope_of_the_free_energy(ansatz, point):
    colder, at, warmer = (rk.solve(ansatz, T=0.4 + step, **point) for step in (-1e-5, 0, 1e-5))
    assert at.entropy == pytest.approx((colder.f - warmer.f) / 2e-5, abs=1e-8)


def test_free_spins_have_no_unknowns():
    solution = rk.solve(symmetric(-s.sum()), T=2, n=-1)
    assert (solution.f, solution.q) == close((-2 * np.log(2 * np.cosh(0.5)), np.tanh(0.5) ** 2))


def test_the_spherical_spin_glass():
    solution = rk.solve(symmetric(-(sphere @ J @ sphere) / 2), T=0.3)
    assert (solution.q, solution.f, solution.replicon) == close((0.7, -1 + 0.3 * 0.75 - 0.15 * np.log(0.3), 0))
    assert solution.stable


def test_a_quartic_site_term_on_the_sphere():
    grid = np.linspace(-8, 8, 4001)

    def moments(multiplier):
        weight = np.exp(-multiplier * grid**2 / 2 - (grid**4 / 4 - grid / 2) / 0.7)
        return np.log(
            np.trapezoid(weight, grid) / np.sqrt(2 * np.pi * np.e)
        ) + multiplier / 2, weight @ grid**2 / weight.sum()

    expected = -0.7 * moments(brentq(lambda x: moments(x)[1] - 1, -5, 5, xtol=1e-14))[0]
    assert rk.solve(symmetric(sphere.map(lambda x: x**4 / 4 - x / 2).sum()), T=0.7, n=2).f == close(expected)


def test_a_gaussian_anisotropy_is_integrated_as_it_stands():
    spins = rk.Spins("s", (-1, 0, 1))
    z, weights = np.polynomial.hermite_e.hermegauss(150)
    expected = -np.log(weights @ (1 + 2 * np.exp(-z)) ** -0.5 / weights.sum()) / -0.5
    assert rk.solve(symmetric(eta @ spins.map(lambda x: x**2)), T=1, n=-0.5).f == close(expected)


def pattern_sum(function, spins=s, condensed=0):
    xi = rk.Patterns("xi", alpha * N, condensed=condensed)
    return rk.Sum(function(xi[xi.index()] @ spins / sp.sqrt(N)), xi.index())


@pytest.mark.parametrize(("T", "n"), [(0.5, -0.5), (0.01, 0), (0.3, 2)])
def test_a_potential_by_quadrature_equals_the_closed_form(T, n):
    """|u − 1|² is quadratic, but is not seen to be."""
    field = -0.3 * s.sum()
    closed, numeric = (
        rk.solve(symmetric(pattern_sum(v) + field), T=T, n=n, alpha=0.7)
        for v in (lambda u: (u - 1) ** 2 / 2, lambda u: sp.Max(u - 1, 0) ** 2 / 2 + sp.Min(u - 1, 0) ** 2 / 2)
    )
    for name in ("f", "q", "r", "energy", "replicon", "longitudinal"):
        assert numeric[name] == close(closed[name], 8)


def test_a_potential_with_irrational_corners():
    """At q = 0 each pattern is free, and lies within u² < 2 with the probability erf(1)."""
    xi = rk.Patterns("xi", 2 * N, condensed=0)
    mu = xi.index()
    window = symmetric(rk.Sum(sp.Piecewise((0, (xi[mu] @ s) ** 2 / N < 2), (1, True)), mu))
    inside = float(sp.erf(1))
    assert rk.solve(window, T=2).f == close(-2 * (np.log(2) + 2 * np.log(inside + (1 - inside) * np.exp(-1 / 2))))


def test_the_spherical_perceptron_has_gardners_entropy():
    z, weights = np.polynomial.hermite_e.hermegauss(200)

    def entropy(q):
        return (
            np.log(1 - q) / 2
            + q / (2 - 2 * q)
            + 0.5 * weights @ log_ndtr((np.sqrt(q) * z - 0.5) / np.sqrt(1 - q)) / weights.sum()
        )

    solution = rk.solve(symmetric(rk.models.perceptron()), T=1, alpha=0.5, kappa=0.5)
    assert (solution.entropy, solution.energy) == close((entropy(solution.q), 0), 9)
    assert (entropy(solution.q + 1e-5) - entropy(solution.q - 1e-5)) / 2e-5 == pytest.approx(0, abs=1e-7)


def test_near_names_a_sign_and_silences_the_other_overlaps():
    xi = rk.Patterns("xi", 3, values=(-1, 1))
    m = rk.overlap("m", xi, s)
    ansatz = symmetric(-N * sum(x**2 for x in m) / 2)
    magnet = brentq(lambda x: np.tanh(x / 0.3) - x, 0.5, 1, xtol=1e-14)
    assert rk.solve(ansatz, T=0.3).m == close([magnet, 0, 0])
    assert rk.solve(ansatz, T=0.3, near={m[1]: -1})[m[1]] == close(-magnet)
    pair = rk.solve(ansatz, T=0.3, near={m[0]: 1, m[2]: 1})
    assert (pair.m, pair.stable) == (close([magnet / 2, 0, magnet / 2]), False)
    assert len(rk.branches(ansatz, T=0.3)) >= 27


@pytest.mark.parametrize(
    ("ansatz", "arguments", "reason"),
    [
        (hopfield, {"T": 0.5, "n": 0.6, "alpha": 0.01}, "grows as N²"),
        (symmetric(rk.models.spherical_hopfield()), {"T": 2, "n": 0.1, "alpha": 0.01, "u": 1}, "grows as N²"),
        (symmetric(-((eta @ s) ** 4) / N**3), {"T": 2, "n": 0.1}, "infinite"),
        (symmetric(rk.models.perceptron()), {"T": 1, "n": -1, "alpha": 1, "kappa": 0}, "n < 0"),
        (sk, {"T": 0, "h": 0, "n": -1}, "diverges"),
        (sk, {"T": -1, "h": 0}, "nonnegative"),
        (sk, {"T": 1}, "no value for `h`.*T, h, n"),
        (sk, {"T": 1, "h": 0, "beta": 1}, "`beta` is neither"),
        (sk, {"T": 1, "h": 0, "near": {"m": 1}}, "no order parameter"),
        (sk, {"T": 0.5, "h": 0, "tol": 1e-20}, "digits"),
        (sk, {"T": 0.5, "h": 0, "digits": 10**6}, "limit"),
        (sk.hamiltonian.expr, {"T": 1, "h": 0}, "ansatz"),
        (symmetric(N * sp.Function("U")(s.sum() / N)), {"T": 1}, "undefined"),
    ],
)
def test_refusals(ansatz, arguments, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.solve(ansatz, **arguments)


def test_without_patterns_any_n_is_allowed():
    assert rk.solve(hopfield, T=0.5, n=2, alpha=0).m[0] == close(
        brentq(lambda m: np.tanh(2 * m) - m, 0.5, 1, xtol=1e-14)
    )


@pytest.mark.parametrize("name", ["q", "r", "x", "z", "M", "beta", "lambda", "E", "np", "real", r"\mu", 'a"\nb', "tol"])
def test_any_parameter_name_gives_the_same_numbers(name):
    field = sp.Symbol(name)
    solution = rk.solve(symmetric(-(s @ J @ s) / 2 - field * s.sum()), T=1.5, n=-1, params={field: 0.5})
    assert (solution.f, solution.q, solution.parameters[name]) == close((-1.283828910029, 0.1271186140425, 0.5))


def test_a_solution_can_be_pickled_and_plotted():
    solution = pickle.loads(pickle.dumps(rk.solve(hopfield, T=0.2, n=-1, alpha=0.2, near=RETRIEVAL)))
    assert solution.f == rk.solve(solution.ansatz, T=0.2, n=-1, alpha=0.2, near=RETRIEVAL).f
    assert solution.plot().lines[0].get_xydata().tolist() == [[-1, solution.q], [1, solution.q]]
    plt.close("all")

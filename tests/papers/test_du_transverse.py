"""Du et al., sections 3 and 4 and the appendices. Most equations there are typed out in tests/dynamics/."""

import functools

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag

import replicatk as rk
from replicatk import N, t
from tests import du
from tests.du import A, a, m, mu, sigma, xi
from tests.reference import SEQUENCE_CYCLE

EXACT, G = rk.hierarchy(du.model), du.u * du.excess
ON_THE_SPHERE = du.cycling - rk.Multiplier("g", sigma) * sigma
LAPS = {"t": np.linspace(0, 70, 701), "initial": du.initial}
WITHOUT = SEQUENCE_CYCLE[0][0]


@pytest.mark.slow
def test_figure_2_of_du():
    """The paper's step, at N = 400."""
    run = {**LAPS, "u": 2}
    theories = [rk.cycle(rk.evolve(du.model, a=scale, tol=1e-6, **run)) for scale in (0, 2)]
    euler = {"N": 400, "samples": 5, "rng": 0, "method": "euler", "dt": 1e-3, **run}
    samples = [[one for one in rk.cycle(rk.simulate(du.model, a=scale, **euler)).samples if one] for scale in (0, 2)]
    assert [(x.time_per_pattern, x.sharpness) for x in theories] == [
        pytest.approx(pair, abs=5e-3) for pair in [(2.58, 0.19), (1.85, 0.36)]
    ]
    assert min(map(len, samples)) >= 4
    for theory, cycling in zip(theories, samples, strict=True):
        assert np.median([one.time_per_pattern for one in cycling]) == pytest.approx(theory.time_per_pattern, rel=0.15)
        assert np.median([one.sharpness for one in cycling]) == pytest.approx(theory.sharpness, abs=0.05)


def test_minus_a_squared_turns_a_pattern_by_45_degrees():
    image = -(A**2) @ xi[1]
    along, square = (rk.average(v @ image / N, planar=True) for v in (xi[1], image))
    assert along**2 / square == sp.S.Half and along == a**2

    rng = np.random.default_rng(0)
    upper, pattern = np.triu(rng.normal(size=(1500, 1500)), 1), rng.normal(size=1500)
    turned = -(upper - upper.T) @ ((upper - upper.T) @ pattern)
    assert pattern @ turned / np.linalg.norm(pattern) / np.linalg.norm(turned) == pytest.approx(0.5**0.5, abs=0.03)


def test_eq_29_needs_the_summed_index():
    disorder, size = rk.draw_disorder(du.model, N=30, rng=0, a=2), 30
    patterns, matrix, state = disorder["xi"], disorder["A"], np.random.default_rng(0).normal(size=30)
    state *= np.sqrt(size) / np.linalg.norm(state)  # where the potential has no force
    force = np.roll((patterns @ state / size) ** 3, 1) @ patterns
    truth = state @ (force + matrix @ force) / np.sqrt(size)

    rate = EXACT.truncate(2).thermodynamic_limit().equations[sigma @ sigma] / (2 * sp.sqrt(sigma @ sigma))
    run = {"t": [0], "initial": {sigma: state}, "disorder": disorder, "u": 2, "backend": "numpy"}
    assert rk.simulate(du.model, observe={"rate": rate}, **run)["rate"].item() == pytest.approx(truth, abs=1e-10)
    reached = (patterns + patterns @ matrix.T) @ state / size
    printed = np.sqrt(size) * reached.sum() * (patterns @ state / size) ** 3  # for each value of its free index
    assert np.abs(printed - truth).min() > 0.02 * abs(truth)


def by_hand(scale, time, size=200):
    """m₁, m₂, g, ∫g dt and the first overlap with Aξ¹, on the sphere.

    Each of three patterns has its own sites and its own block of A, with ‖Aξ‖ = a‖ξ‖, so there is no crosstalk.
    """
    rng, blocks = np.random.default_rng(0), []
    for _ in range(3):
        upper = np.triu(rng.normal(size=(size, size)), 1)
        blocks.append(scale * (upper - upper.T) / np.linalg.norm(upper[0]))
    matrix, patterns = block_diag(*blocks), np.eye(3 * size)[::size]

    def rate(_, y):
        force = np.roll((patterns @ y[:-1]) ** 3, 1) @ patterns
        g = y[:-1] @ (force + matrix @ force)
        force -= g * y[:-1]
        return np.append(force + matrix @ force, g)

    y = solve_ivp(rate, (0, time), np.append(patterns[0], 0), "DOP853", rtol=1e-12, atol=1e-14).y[:, -1]
    return *patterns[:2] @ y[:-1], rate(time, y)[-1], y[-1], matrix @ patterns[0] @ y[:-1]


@functools.cache
def series():
    return EXACT.short_time(3, du.initial)


def test_eq_39_needs_the_integral_of_g():
    """The bracket holds the overlap with Aξ¹, which the paper gives as g t m̃₂(0), with m̃₂(0) = −a²."""
    _, _, g, integral, transformed = by_hand(0.5, 0.01)
    assert transformed == pytest.approx(float(series()[(A @ xi[0]) @ sigma / N].subs({a: 0.5, t: 0.01})), rel=1e-3)
    assert transformed == pytest.approx(-0.25 * integral, rel=1e-3)
    assert transformed == pytest.approx(-0.25 * g * 0.01 / 2, rel=1e-3)


@pytest.mark.parametrize("scale", [0.2, 1.1, 1.35])
def test_a_weak_force_makes_the_second_overlap_rise_more_slowly(scale):
    """It does make the first fall, and the norm grow, faster."""
    changes = np.subtract(by_hand(scale, 0.01), by_hand(0, 0.01))[:3]
    derived = [(series()[x] - series()[x].subs(a, 0)).subs({a: scale, t: 0.01}) for x in (m[0], m[1], G)]
    np.testing.assert_allclose(changes, np.array(derived, dtype=float), rtol=0.02)
    assert np.sign(changes).tolist() == [-1, np.sign(scale**2 - 1.5), 1]


@pytest.mark.slow
def test_the_order_of_a_truncation_must_grow_with_the_time_unless_the_force_is_weak():
    def errors(order, scale):
        run = {"t": np.linspace(0, 30, 301), "initial": du.initial, "a": scale, "u": 2}
        try:
            truncated = rk.evolve(EXACT.truncate(order), **run)
        except rk.TruncationError as error:
            truncated = error.partial
        return abs(truncated["m"] - rk.evolve(du.model, **run)["m"]).max("pattern")

    strong = [errors(order, 2) for order in (4, 8, 16)]
    assert [float(error["t"][error > 0.05][0]) for error in strong] == pytest.approx([2.7, 5.2, 9.7], abs=0.11)
    assert strong[-1].sel(t=slice(0, 2)).max() < 1e-6
    assert errors(16, 0.25).max() < 1e-6


def supplied(size=600):
    """Orthogonal patterns, so that only the matrix differs from N = ∞."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(size, 10)))[0].T * np.sqrt(size)


def with_array(matrix):
    model = rk.Dynamics({sigma: ON_THE_SPHERE + A @ ON_THE_SPHERE})
    return rk.cycle(rk.simulate(model, disorder={xi: supplied(), A: matrix - matrix.T}, **LAPS))


ARRAYS = {
    "ring": lambda rng: np.roll(np.eye(600), 1, axis=1) / np.sqrt(2),
    "pairs": lambda rng: np.kron(np.eye(300), [[0, 1], [0, 0]]),
    "sparse": lambda rng: rng.choice([-1, 0, 1], (600, 600), p=np.array([1, 298, 1]) / 300) / np.sqrt(8),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ARRAYS)
def test_other_arrays_speed_up_cycling(kind):
    """Each has Tr AᵀA/N = 1 before it is scaled."""
    matrix = ARRAYS[kind](np.random.default_rng(1))
    none, weak, strong = (with_array(scale * matrix) for scale in (0, 1, 2))
    assert none.time_per_pattern == pytest.approx(WITHOUT, abs=1e-3)
    assert strong.time_per_pattern < weak.time_per_pattern < 0.9 * WITHOUT
    assert strong.sharpness > weak.sharpness > none.sharpness


@pytest.mark.slow
def test_products_of_matrices_speed_up_cycling():
    B, (J, K) = rk.RandomMatrix("B", "antisymmetric"), (rk.RandomMatrix(name, "symmetric") for name in "JK")
    cube, commutator = (
        rk.Dynamics({sigma: ON_THE_SPHERE + M @ ON_THE_SPHERE})
        for M in (B**3 / sp.sqrt(5), (J @ K - K @ J) / sp.sqrt(2))
    )
    theory = rk.cycle(rk.evolve(cube, tol=1e-4, **LAPS))
    simulated = rk.cycle(rk.simulate(commutator, disorder={xi: supplied(300)}, rng=0, backend="numpy", **LAPS))
    assert np.max([theory.time_per_pattern, simulated.time_per_pattern]) < 0.95 * WITHOUT


@pytest.mark.slow
def test_a_strong_matrix_with_a_wide_spectrum_slows_cycling():
    """The eigenvalues of A³ crowd around 0, and reach far out."""
    model, run = rk.Dynamics({sigma: ON_THE_SPHERE + A**3 @ ON_THE_SPHERE}), {**LAPS, "t": np.linspace(0, 100, 1001)}
    theory = rk.cycle(rk.evolve(model, a=1.25, tol=1e-3, **run))
    simulated = rk.cycle(rk.simulate(model, N=20_000, rng=0, a=1.25, tol=1e-3, **run))
    assert np.min([theory.time_per_pattern, simulated.time_per_pattern]) > 1.05 * WITHOUT
    assert simulated.time_per_pattern == pytest.approx(theory.time_per_pattern, rel=0.1)
    gaussian = rk.cycle(rk.evolve(du.model, a=5**0.5 * 1.25**3, u=2, tol=1e-3, **LAPS))  # the same Tr AᵀA
    assert (theory.time_per_pattern, gaussian.time_per_pattern) == pytest.approx((3.0, 1.6), abs=0.02)


@pytest.mark.slow
def test_a_matrix_of_low_rank_does_nothing_unless_it_holds_the_patterns():
    first, second = np.random.default_rng(1).normal(size=(2, 600))
    assert with_array(2 * np.outer(first, second) / 600).time_per_pattern == pytest.approx(WITHOUT, rel=0.005)

    c, force = sp.Symbol("c", real=True), ON_THE_SPHERE
    turned = rk.Sum(xi[mu + 1] * (xi[mu] @ force) - xi[mu] * (xi[mu + 1] @ force), mu) / N
    model, forward = rk.Dynamics({sigma: force + c * turned}), np.roll(supplied(), -1, axis=0).T @ supplied() / 600
    times = [
        rk.cycle(rk.evolve(model, c=value, tol=1e-5, backend="numpy", **LAPS)).time_per_pattern for value in (-0.1, 0.1)
    ]
    assert times == pytest.approx([with_array(value * forward).time_per_pattern for value in (-0.1, 0.1)], rel=1e-3)
    assert min(times) < 0.98 * WITHOUT and max(times) > 1.02 * WITHOUT


RHO = sigma @ sigma / N


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "closes"),
    [(N * (RHO - 1) ** 2 / 4, True), (N * RHO**3 / 24, True), (sigma.map(lambda x: x**6).sum() / 240, False)],
    ids=["soft sphere", "power of the norm", "sixth powers"],
)
def test_other_regularisations_speed_up_cycling(penalty, closes):
    """None holds the norm fixed. The last acts site by site, and has no closed theory."""
    model = du.with_force(du.cycling - rk.grad(penalty, sigma))
    none, some = (
        rk.cycle(rk.simulate(model, disorder={xi: supplied(300)}, rng=0, a=scale, backend="numpy", **LAPS))
        for scale in (0, 1)
    )
    assert some.time_per_pattern < 0.9 * none.time_per_pattern
    assert some.sharpness > none.sharpness
    if closes:
        theory = rk.cycle(rk.evolve(model, a=1, tol=1e-4, backend="numpy", **LAPS))
        assert some.time_per_pattern == pytest.approx(theory.time_per_pattern, rel=0.04)


def test_weight_decay_does_not_hold_a_cubic_force():
    with pytest.raises(rk.IntegrationError, match="blows up"):
        rk.evolve(du.with_force(du.cycling - sigma / 4), a=0, tol=1e-3, backend="numpy", **LAPS)

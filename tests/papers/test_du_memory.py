"""Du et al., section 2: the delayed coupling, and the hidden neurons that replace it."""

import itertools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk

FIGURE_1 = {"lam": 1, "tau": 2, "u0": 2, "T": 0.1}
NUMPY = {"backend": "numpy"}
HIDDEN, START, _ = rk.models.hidden_neurons()
sigma, xi = rk.Vector("sigma"), rk.Patterns("xi", 10, values=(-1, 1))
# Every combination of signs, so that the patterns are exactly orthogonal.
SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=10))).T


def discrete(kernel, steps, **values):
    model, initial, _ = rk.models.delayed_sequence(5, kernel)
    return rk.cycle(rk.evolve(model, t=np.arange(steps), initial=initial, **values, **NUMPY))


def test_eqs_1_to_3_give_the_force_of_the_hebbian_energy():
    model, initial, _ = rk.models.delayed_sequence(kernel="box")
    found = rk.evolve(model, t=np.arange(20), initial=initial, lam=1.5, tau=4, **NUMPY)["m"]
    hebb, forward = SIGNS.T @ SIGNS / 1024, np.roll(SIGNS, -1, axis=0).T @ SIGNS / 1024
    states = [SIGNS[0]]
    for _ in range(19):
        states.append(np.sign(hebb @ states[-1] + 1.5 * forward @ sum(states[-4:]) / 4))
    np.testing.assert_allclose(found, states @ SIGNS.T / 1024, atol=1e-14)
    assert found[-1].argmax("pattern") > 2

    m, mu = rk.overlap("m", xi, sigma), xi.index("mu")
    slope, printed = rk.grad(-rk.N / 2 * rk.Sum(m[mu] ** 2, mu), sigma), rk.Sum(xi[mu] * m[mu], mu)
    assert slope == -printed != printed


@pytest.mark.parametrize("tau", [10, 30])
def test_a_pattern_is_held_for_a_time_of_the_order_of_tau(tau):
    """Under the box the next pattern wins once λ t/τ > 1 + λ (1 − t/τ)."""
    assert 0 < discrete("box", 12 * tau, lam=1.9, tau=tau).time_per_pattern - tau * (1 + 1 / 1.9) / 2 <= 1
    assert not discrete("box", 4 * tau, lam=0.95, tau=tau)


def test_a_kernel_need_not_decrease_or_have_unit_area():
    rising = sp.Piecewise((rk.t / 16, rk.t < 8), (0, True))
    assert discrete(rising, 100, lam=0.9).order == (0, 1, 2, 3, 4)


def by_hand(sign):
    """The overlaps of eqs. 4-6 at t = 0, 1, …, 6, with this sign of the right side of eq. 6 in eq. 4."""
    rng, dt, patterns = np.random.default_rng(0), 0.01, np.tile(SIGNS, 4)
    s, x, found = patterns[0], np.zeros(10), []
    for _ in range(601):
        found.append(m := patterns @ s / s.size)
        s = s + dt * (sign * (m + 2 * m**3) + np.roll(x * (1 + x**2), 1)) @ patterns
        s = s + rng.normal(0, np.sqrt(2 * 0.1 * dt), s.size)
        s, x = s / np.sqrt(np.mean(s**2)), x + dt * (m - x) / 2
    return np.array(found[::100])


def test_eq_4_retrieves_only_with_the_sign_of_eq_6_reversed():
    theory = rk.evolve(HIDDEN, t=np.arange(7), initial=START, tol=1e-5, **FIGURE_1, **NUMPY)["m"]
    np.testing.assert_allclose(theory, by_hand(+1), atol=0.04)
    assert theory.max("pattern").min() > 0.65
    assert np.abs(by_hand(-1)[-1]).max() < 0.15


def test_only_a_constant_f_gives_a_kernel():
    """A kernel would respond twice as much to twice the signal."""
    m, x, mu = rk.overlap("m", xi, sigma), rk.Hidden("x", xi), xi.index("mu")
    linear, cubic = (rk.Dynamics({sigma: 0, x[mu]: (m[mu] - f * x[mu]) / 2}) for f in (1, 1 + x[mu] ** 2))
    run = {"t": [1, 40], "initial": {sigma: xi[0] + 2 * xi[1]}, **NUMPY}
    assert linear.kernel(x) == sp.exp(-rk.t / 2) / 2
    np.testing.assert_allclose(rk.evolve(linear, **run)["x"][0, :2], -np.expm1(-0.5) * np.array([1, 2]), atol=1e-8)

    once, twice = rk.evolve(cubic, **run)["x"].values[1, :2]
    assert (once + once**3, twice + twice**3) == pytest.approx((1, 2))
    assert twice < 1.5 * once
    with pytest.raises(rk.UnsupportedModel, match="linear"):
        cubic.kernel(x)


def test_only_the_quartic_term_picks_one_pattern_from_a_mixture():
    run = {"t": [15], "initial": {sigma: (4 * xi[0] + 3 * xi[1]) / 5}, **FIGURE_1, "lam": 0, "tol": 1e-6, **NUMPY}
    quadratic, quartic = (rk.evolve(HIDDEN, **run | {"u0": u0})["m"].values[0] for u0 in (0, 2))
    assert quadratic[1] / quadratic[0] == pytest.approx(3 / 4)
    assert quartic[0] > 0.98 and abs(quartic[1]) < 1e-6


@pytest.mark.slow
def test_without_the_quartic_term_a_broad_wave_travels_on():
    theory = rk.evolve(HIDDEN, t=np.linspace(400, 500, 401), initial=START, tol=1e-6, **FIGURE_1 | {"u0": 0})
    assert rk.cycle(theory).order == tuple(range(10))
    assert (theory["m"].min(), theory["m"].max()) == pytest.approx((0.11, 0.53), abs=0.01)


@pytest.mark.slow
def test_figure_1_of_du():
    run = {"t": np.linspace(0, 200, 2001), "initial": START, **FIGURE_1}
    theory = rk.cycle(rk.evolve(HIDDEN, **run))
    paper = rk.cycle(rk.simulate(HIDDEN, N=400, samples=10, rng=0, method="euler", dt=1e-3, **run))
    assert theory.order == paper.order == tuple(range(10))
    assert (theory.time_per_pattern, theory.peak) == pytest.approx((2.9135, 0.9427), abs=1e-4)
    assert paper.time_per_pattern == pytest.approx(2.94, abs=0.02)
    assert abs(paper.time_per_pattern - theory.time_per_pattern) < 3 * paper.error < 0.08
    assert paper.peak == pytest.approx(0.94, abs=0.005)

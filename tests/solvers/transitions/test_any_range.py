"""Whether a transition is found depends neither on the grid nor on the width of the range."""

from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import bisect, fsolve
from scipy.special import entr

import replicatk as rk
from tests.statics import sk, symmetric

s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
h, J0 = sp.symbols("h J0", real=True)
M = s.sum() / rk.N
Z, WEIGHTS = np.polynomial.hermite_e.hermegauss(200)
WEIGHTS /= WEIGHTS.sum()
RANGES = [(-150, 150), *(pytest.param(ends, marks=pytest.mark.slow) for ends in [(-2, 2.1), (-1e3, 1e3), (-1e6, 3e5)])]


def sk_averages(temperature, field, q):
    """The magnetisation, the overlap and the replicon of the SK model."""
    spin = np.tanh((field + np.sqrt(q) * Z) / temperature)
    return WEIGHTS @ spin, WEIGHTS @ spin**2, 1 - WEIGHTS @ (1 - spin**2) ** 2 / temperature**2


@pytest.mark.parametrize("between", RANGES)
def test_both_crossings_of_the_de_almeida_thouless_line(between, kind="replicon"):
    def field(T, guess):
        return fsolve(lambda x: np.subtract(sk_averages(T, *x)[1:], (x[1], 0)), guess, xtol=1e-11)[0]

    right = np.outer([field(0.5, (0.6, 0.6)), field(0.95, (0.013, 0.05))], [-1, 1])
    ansatz = symmetric(-(s @ J @ s) / 2 - h * s.sum())
    diagram = rk.phase_diagram(ansatz, kind, vary=h, between=between, along={"T": [0.5, 0.95]})
    np.testing.assert_allclose(diagram[kind], right, atol=1e-7)


@pytest.mark.slow
def test_a_strong_field_makes_no_glass_transition():
    """There the entropy is 0 to rounding."""
    test_both_crossings_of_the_de_almeida_thouless_line((-150, 150), "static")


@pytest.mark.parametrize("between", RANGES)
def test_a_narrow_loop_of_hysteresis(between):
    """The spinodals of m = tanh((m + h)/T) have 1 − m² = T."""
    T = np.array([0.5, 0.95, 0.999])
    m, ansatz = np.sqrt(1 - T), symmetric(-rk.N * M**2 / 2 - h * s.sum())
    diagram = rk.phase_diagram(ansatz, ["spinodal", "first_order"], vary=h, between=between, along={"T": T})
    np.testing.assert_allclose(diagram["spinodal"], np.outer(m - T * np.arctanh(m), [-1, 1]), atol=1e-9)
    np.testing.assert_allclose(diagram["first_order"][:, 0], 0, atol=1e-8)


@pytest.mark.slow
def test_a_ferromagnet_that_exists_only_in_a_narrow_band():
    def temperature(coupling, guess):
        def misfit(x):
            m, q, T = x
            return np.subtract(sk_averages(T, coupling * m, q), (m, q, 0))

        return fsolve(misfit, guess, xtol=1e-11)[2]

    ansatz, couplings = symmetric(-(s @ J @ s) / 2 - J0 * rk.N * M**2 / 2), [1.01, *np.linspace(1.05, 1.5, 10)]
    diagram = rk.phase_diagram(ansatz, ["replicon", "continuous"], vary="T", between=(0.05, 1.6), along={J0: couplings})
    right = [temperature(1.01, (0.04, 0.1, 0.9)), temperature(1.05, (0.2, 0.26, 0.76))]
    np.testing.assert_allclose(diagram["replicon"][:2, 0], right, atol=1e-6)
    np.testing.assert_allclose(diagram["continuous"].max("crossing"), couplings, atol=1e-7)


def test_the_spiked_wigner_threshold_is_continuous():
    """On the Nishimori line m = q = λm − λ²m² + …, so two modes vanish at λ = 1, and m grows from 0 there."""
    lam, planted = sp.Symbol("lam", positive=True), rk.RandomVector("eta", values=(-1, 1), frozen=True)
    ansatz = symmetric(-sp.sqrt(lam) * (s @ J @ s) / 2 - lam * rk.N * rk.overlap("m", planted, s) ** 2 / 2)
    diagram = rk.phase_diagram(ansatz, ["continuous", "spinodal"], vary=lam, between=(0.5, 2), along={"T": [1]})
    assert diagram["continuous"].item() == pytest.approx(1, abs=1e-6)
    assert diagram["spinodal"].count() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("values", "number"), [(None, 0), ((-1, 1), 2)])
def test_each_pattern_condenses_at_the_same_onset(values, number):
    xi = rk.Patterns("xi", count=3, values=values)
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    ansatz = symmetric(-rk.N * rk.Sum(m[mu] ** 2, mu) / 2)
    onset = rk.transition(ansatz, "continuous", vary="T", between=(0.5, 1.5), near={m[number]: 1})
    assert onset.parameters["T"] == pytest.approx(1, abs=1e-7)


def ranges(count):
    return np.random.default_rng(0).uniform([0.2, 1.2], [0.6, 4], (count, 2))


def ferromagnet(power):
    return symmetric(-rk.N * (M**2 / 2 + h * M**power))


def test_no_step_hops_between_the_branches_that_a_weak_field_parts():
    """m = tanh((m + h)/T) has a fold where T = 1 − m² and h = T artanh(m) − m."""
    ansatz = ferromagnet(1)
    for between, m in zip(ranges(12), np.geomspace(0.002, 0.2, 12), strict=True):
        found = rk.transition(ansatz, "spinodal", vary="T", between=between, h=m - (1 - m**2) * np.arctanh(m))
        assert found.parameters["T"] == pytest.approx(1 - m**2, abs=1e-9)


def test_a_branch_that_joins_the_paramagnet_has_no_spinodal():
    for between, n in [((0.48859533607763267, 2.6709921029320323), 0.5894595635620157), ((0.5157, 2.759), 0.4227)]:
        with pytest.raises(rk.NoSolution, match="there is no spinodal"):
            rk.transition(sk, "spinodal", vary="T", between=between, h=0, n=n)


def test_a_weak_jump_beside_two_branches_that_cross():
    """f = (T − 1)m²/2 − h m³ + m⁴/12 + … has two equal wells at T = 1 + 6h²."""
    ansatz = ferromagnet(3)
    for between in [(0.20188774286400177, 2.345290200382816), *ranges(5)]:
        found = rk.transition(ansatz, "first_order", vary="T", between=between, h=0.007393547764466289)
        assert found.parameters["T"] - 1 == pytest.approx(6 * 0.007393547764466289**2, rel=2e-3)


@pytest.mark.parametrize("steps", [None, 1])
def test_a_hamiltonian_jumps_where_its_magnetisation_only_changes_sign(steps):
    spins, field = rk.Spins("s"), sp.Symbol("h", real=True)
    glass = spins @ rk.RandomMatrix("J", "symmetric") @ spins
    H = rk.Hamiltonian(-(spins.sum() ** 2) / rk.N - glass / 4 - (field - 0.1) * spins.sum())
    model = H if steps is None else rk.replicate(H).ansatz(steps)
    jump = rk.transition(model, "first_order", vary=field, between=(-0.8, 0.9), T=0.8)
    assert jump.parameters["h"] == pytest.approx(0.1, abs=1e-10)
    assert jump.magnetization == pytest.approx(-jump.coexisting.magnetization, abs=1e-9)
    assert jump.magnetization > 0.9


@pytest.mark.slow
def test_a_glass_jumps_where_its_magnetisation_only_changes_sign():
    one = rk.replicate(rk.models.random_field_sk()).ansatz(1)
    jump = rk.transition(one, "first_order", vary="h", between=(-0.1, 0.13), T=0.2, J0=1.4, sigma=0)
    assert (jump.kind, jump.parameters["h"]) == ("one-step", pytest.approx(0, abs=1e-8))
    assert jump.magnetization == pytest.approx(-jump.coexisting.magnetization, abs=1e-6)
    assert abs(jump.magnetization) > 0.5


def test_a_hamiltonian_has_a_small_jump_next_to_its_tricritical_point():
    """In the Blume-Capel model that point has T = 1/3 and D = (2/3) ln 2, and the line passes it smoothly."""
    spins, D = rk.Spins("s", (-1, 0, 1)), sp.Symbol("D", real=True)
    H = rk.Hamiltonian(-(spins.sum() ** 2) / (2 * rk.N) + D * (spins @ spins))
    T = 0.333
    jump = rk.transition(H, "first_order", vary=D, between=(-20, 30), T=T)
    assert jump.parameters["D"] == pytest.approx(T * np.log(2 * (1 - T) / T), abs=1e-5)
    assert 0 < abs(jump.magnetization - jump.coexisting.magnetization) < 0.1


@pytest.mark.slow
def test_a_static_point_is_found_although_a_sample_lies_just_below_one_replica():
    """The random energy model turns symmetric at n = T/T_c, where T_c = 1/(2√ln 2)."""
    found = rk.transition(rk.models.p_spin(60), "static", vary="n", between=(0.04, 0.999), T=0.58, h=0)
    assert found.parameters["n"] == pytest.approx(2 * 0.58 * np.sqrt(np.log(2)), abs=1e-8)


GRID = np.linspace(-1, 1, 100_001)
ENTROPY = entr((1 + GRID) / 2) + entr((1 - GRID) / 2)


def well(m, width=0.18, centre=0.7):
    return sp.exp(-(((m - centre) / width) ** 2))


# The energy per site, T, and one value of h in each phase.
HIDDEN = {
    "a bump": (lambda m: -0.6 * well(h, 1e-3, 0.3) * well(m), 1, (0.29, 0.3, 0.31)),
    "a bump in one exponent": (lambda m: -0.6 * sp.powsimp(well(h, 0.01, 0.3) * well(m)), 1, (0.2, 0.3, 0.4)),
    "a parabola": (lambda m: (300 * h**2 - 180 * h + 26.4) * well(m), 1, (0.2, 0.3, 0.4)),
    "a narrow well": (lambda m: -h * well(m, 0.006, 0.47), 1, (0.05, 0.2)),
    "a plateau in a field": (lambda m: (3.3 - h) * m + 0.2 * (m**2 - m**4), 0.05, (3.2, 3.3, 3.4)),
    "two mirror images": (lambda m: -1.5 * m**4 / (2 + 2e5 * (h - 1) ** 2) - 0.01 * m, 0.6, (0.9, 1, 1.1)),
    "a steep crossing": (lambda m: -(m**2) / 2 - (h - 0.3) * m - 0.42 * sp.exp(-2 * m**2), 0.05, (0.2, 0.4)),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_phase_in_a_narrow_window(name):
    """Without disorder f is the least of E − TS over m. Two phases are level where that m jumps."""
    energy, T, fields = HIDDEN[name]
    on_grid = sp.lambdify((m := sp.Symbol("m"), h), energy(m))

    def jump(low, high):
        def lowest(field):
            return GRID[np.argmin(on_grid(GRID, field) - T * ENTROPY)]

        between = (lowest(low) + lowest(high)) / 2
        return bisect(lambda field: lowest(field) - between, low, high, xtol=1e-8)

    diagram = rk.phase_diagram(
        symmetric(rk.N * energy(M)), "first_order", vary=h, between=(-150, 150), along={"T": [T]}
    )
    np.testing.assert_allclose(diagram["first_order"][0], [jump(*pair) for pair in pairwise(fields)], atol=1e-7)


def test_a_glass_in_a_narrow_window():
    """At T = 1 the SK model freezes where the strength of its couplings reaches 1."""
    H = rk.Hamiltonian(-(0.5 + well(h, 0.01, 0.3)) * (s @ J @ s) / 2)
    diagram = rk.phase_diagram(H, "static", vary=h, between=(-1, 4), along={"T": [1]})
    np.testing.assert_allclose(diagram["static"][0], 0.3 + 0.01 * np.sqrt(np.log(2)) * np.array([-1, 1]), atol=1e-7)


@pytest.mark.slow
def test_a_mixture_in_a_narrow_window():
    """At n = −1 the mixture is where the field is weak. A dip of the field leads into it and back out."""
    eta = rk.RandomVector("eta", values=(-1, 1))

    def onsets(field, between):
        H = rk.Hamiltonian(-rk.N * M**2 / 2 - 0.3 * eta @ s - field * s.sum())
        return rk.phase_diagram(H, "continuous", vary=h, between=between, along={"T": [0.3]}, n=-1)["continuous"][0]

    (onset,) = onsets(h, (0.1, 0.5)).values
    right = 0.3 + 0.01 * np.sqrt(np.log(0.4 / (0.5 - onset))) * np.array([-1, 1])
    np.testing.assert_allclose(onsets(0.5 - 0.4 * well(h, 0.01, 0.3), (-1, 4)), right, atol=1e-8)


def test_a_coefficient_that_oscillates_too_often_is_refused():
    with pytest.raises(rk.NoSolution, match="rises and falls too often"):
        rk.transition(symmetric(-rk.N * M**2 * sp.sin(1e4 * h)), "continuous", vary=h, between=(0, 9), T=1)

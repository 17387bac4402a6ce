"""The search finds the lowest of many wells, and phases that only the tilt makes."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import minimize, minimize_scalar
from scipy.special import entr

import replicatk as rk
from replicatk import N
from tests.random_statics import HAMILTONIANS, draw, large_deviations
from tests.statics import symmetric

s, eta = rk.Spins("s"), rk.RandomVector("eta", values=(-1, 1))
M, m, J = s.sum() / N, rk.overlap("m", eta, s), rk.RandomMatrix("J", "symmetric")
GRID = np.linspace(-1, 1, 400001)


def entropy(x):
    return entr((1 + x) / 2) + entr((1 - x) / 2)


def lowest(function, grid=GRID):
    x = grid[np.argmin(function(grid))]
    step = grid[1] - grid[0]
    return minimize_scalar(lambda y: function(x + y), bounds=(-step, step), options={"xatol": 1e-13}).fun


@pytest.mark.parametrize(
    ("energy", "T"),
    [
        (lambda x, f: f.cos(25 * x) / 20 - x / 10, 0.3),
        (lambda x, f: f.cos(2000 * x) / 10**4 - x / 10, 0.3),
        (lambda x, f: -x - 1.7 * f.exp(-(10**5) * (x + 0.4) ** 2), 1),
    ],
)
def test_the_lowest_of_many_or_narrow_wells(energy, T):
    right = lowest(lambda x: energy(x, np) - T * entropy(x))
    assert rk.solve(rk.Hamiltonian(N * energy(M, sp)), T=T).f == pytest.approx(right, abs=1e-10)


def test_wells_on_the_sphere():
    x = rk.SphericalSpins("s").sum() / N
    right = lowest(lambda x: np.cos(40 * x) / 20 - x - 0.15 * np.log(1 - x**2), GRID[1:-1])
    assert rk.solve(rk.Hamiltonian(N * (sp.cos(40 * x) / 20 - x)), T=0.3).f == pytest.approx(right, abs=1e-10)


def test_wells_in_two_averages():
    def f(x):
        """In the magnetisations of the sites with η = +1 and −1."""
        own, other = (x[0] + x[1]) / 2, (x[0] - x[1]) / 2
        return np.cos(19 * own) * np.sin(23 * other + 1) / 10 - own / 5 - other / 7 - 0.15 * entropy(x).sum(axis=0)

    grid = np.reshape(np.meshgrid(GRID[::800], GRID[::800]), (2, -1))
    right = minimize(f, grid[:, f(grid).argmin()], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}).fun
    H = rk.Hamiltonian(N * (sp.cos(19 * M) * sp.sin(23 * m + 1) / 10 - M / 5 - m / 7))
    assert rk.solve(H, T=0.3).f == pytest.approx(right, abs=1e-10)


def test_wells_with_couplings():
    """The SK model in a field h gives the free energy at the magnetisation M(h), by a Legendre transform."""
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    T, weights = 1.1, weights / weights.sum()

    def f(h):
        q = 0.5 + 0 * h
        for _ in range(80):
            field = (np.asarray(h)[..., None] + np.sqrt(q)[..., None] * z) / T
            q = np.tanh(field) ** 2 @ weights
        x = np.tanh(field) @ weights
        glass = -((1 - q) ** 2) / (4 * T) - T * np.logaddexp(field, -field) @ weights
        return glass + h * x + np.cos(45 * x) / 10 - 0.9 * x

    H = rk.Hamiltonian(-(s @ J @ s) / 2 + N * (sp.cos(45 * M) / 10 - 0.9 * M))
    assert rk.solve(symmetric(H), T=T).f == pytest.approx(lowest(f, np.linspace(0.2, 2, 400)), abs=1e-7)


def test_a_phase_that_only_the_tilt_makes():
    """At n = 3 the samples with η = s = 1 everywhere carry the weight, at the cost of (ln 2)/3."""
    assert rk.solve(rk.Hamiltonian(-1.2 * N * (M * m) ** 6), T=1, n=3).f == pytest.approx(
        -1.2 + np.log(2) / 3, abs=1e-4
    )


def test_a_ground_state_that_is_no_root_is_not_replaced_by_a_higher_one():
    """M = 1 is a root at T = 0, but the energy is lowest at M = 0.886, where the spins feel no field."""
    H = rk.Hamiltonian(N * (sp.cos(25 * M) / 20 - M**2 / 10 - M / 50))
    with pytest.raises(rk.NoSolution, match="Use a small T"):
        rk.solve(H, T=0)


def test_branches_lists_every_well():
    f = np.cos(25 * GRID) / 20 - GRID / 10 - 0.3 * entropy(GRID)
    dips = f[1:-1][(f[1:-1] < f[:-2]) & (f[1:-1] < f[2:])]
    found = rk.branches(symmetric(N * (sp.cos(25 * M) / 20 - M / 10)), T=0.3)
    assert [x.f for x in found if x.stable] == pytest.approx(np.sort(dips), abs=1e-7)


@pytest.mark.slow
def test_a_search_that_cannot_be_complete_says_so():
    overlaps = rk.overlap("m", rk.Patterns("xi", 5), s)
    H = rk.Hamiltonian(N * sp.Add(*(sp.cos(9 * overlaps[k] + k) / 20 for k in range(5))))
    with pytest.warns(rk.SearchWarning, match="may have missed"):
        rk.solve(H, T=0.5)


@pytest.mark.parametrize(
    "seed", [*range(8, 15), 950, *(pytest.param(k, marks=pytest.mark.slow) for k in range(15, 75))]
)
def test_random_hamiltonians_against_large_deviations(seed):
    drawn = draw(seed)
    solution = rk.solve(HAMILTONIANS[drawn.spins], **drawn.parameters)
    assert solution.f == pytest.approx(large_deviations(drawn), abs=1e-8)

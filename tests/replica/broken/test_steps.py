"""Parisi's ansatz: the printed equations, the fast recursion and explicit matrices all agree."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import replicatk as rk
from replicatk import N
from replicatk.codegen.statics.functions import RowFunction
from replicatk.solvers.parisi.point import StepLandscape, StepPoint
from replicatk.solvers.parisi.splitting import Cut, with_cuts
from replicatk.verify.strategies.random_hamiltonians import RandomHamiltonian
from tests.statics import RETRIEVAL, smooth_hamiltonians

models, T = rk.models, 1.3


def point_of(drawn, n, overlaps, breaks):
    landscape = StepLandscape(rk.replicate(drawn.hamiltonian).theory, np.array([T, n]))
    square = 1 if drawn.values == (-1, 1) else 0.6
    known = {"q_diag": square, "chi": (square - overlaps[-1]) / T}
    z = np.array([*(known.get(x.name, 0.4) for x in landscape.leading), *overlaps[:-1], *np.divide(breaks, T)])
    return StepPoint.at(landscape, z)


def check_on_four_replicas(drawn):
    assert rk.verify.model(drawn.hamiltonian, checks="Parisi's recursion").passed


@pytest.mark.slow
@settings(max_examples=12)
@given(smooth_hamiltonians)
def test_one_to_four_steps_are_the_free_energy_on_their_matrix(drawn):
    check_on_four_replicas(drawn)


@pytest.mark.slow
@pytest.mark.parametrize("values", [(-1, 1), (-1, 0.5, 1)])
@pytest.mark.parametrize("terms", [("matrix", "listed overlap"), ("cosine", "Gaussian overlap")])
def test_the_same_in_a_frozen_gaussian_field(values, terms):
    """Outside listed entries it takes a quadrature of its own."""
    check_on_four_replicas(RandomHamiltonian(values, (*terms, "frozen Gaussian field")))


@settings(max_examples=15)
@given(smooth_hamiltonians, st.sampled_from([-1.5, 0, 0.2]), st.integers(0, 3), st.floats(0.1, 0.9))
def test_merged_steps_equal_fewer_steps(drawn, n, plateau, share):
    point = point_of(drawn, n, [0.1, 0.25, 0.4], [0.3, 0.7])
    same_break = with_cuts(point, [Cut(plateau, share)])
    same_overlap = point_of(drawn, n, [0.1, 0.25, 0.25, 0.4], [0.3, 0.5 * share + 0.25, 0.7])
    assert same_break.f == pytest.approx(point.f, abs=1e-12)
    assert same_overlap.f == pytest.approx(point.f, abs=1e-12)


@settings(max_examples=15)
@given(smooth_hamiltonians, st.sampled_from([-1.5, 0, 0.2]), st.integers(0, 2))
def test_the_replicon_of_a_level_is_the_slope_of_its_equation_along_a_plateau(drawn, n, level):
    point = point_of(drawn, n, [0.1, 0.25, 0.4], [0.3, 0.7])
    column = point.outermost_column + level
    near = with_cuts(point, [Cut(level, 1 - 2e-5), Cut(level, 1 - 1e-5)])
    slope = np.diff(near.values.residuals[column : column + 2]) / np.diff(near.overlaps[level : level + 2])
    assert slope[0] == pytest.approx(point.values.replicons[level], abs=1e-5)


s, sphere, J = rk.Spins("s"), rk.SphericalSpins("s"), rk.RandomMatrix("J", "symmetric")
xi = rk.Patterns("xi", 5 * N, condensed=0)
u = xi[xi.index()] @ sphere / sp.sqrt(N) + sp.S.Half
hinge = rk.Hamiltonian(rk.Sum(sp.Piecewise((u**2 / 2, u < 0), (0, True)), xi.index()))
CASES = {
    "SK": (models.sherrington_kirkpatrick(), {"T": 0.5, "n": -0.5, "h": 0.3}),
    "SK at T = 0": (models.sherrington_kirkpatrick(), {"T": 0, "h": 0.3}),
    "three states": (models.ghatak_sherrington(), {"T": 0.3, "n": 0.1, "h": 0.1, "D": 0.3}),
    "three states at T = 0": (models.ghatak_sherrington(), {"T": 0, "h": 0.1, "D": 0.3}),
    "tilted field": (models.random_field_sk(), {"T": 0.3, "n": -1, "h": 0.1, "J0": 0.5, "sigma": 0.2}),
    "Hopfield": (models.hopfield(), {"T": 0.4, "n": -0.5, "alpha": 0.3}),
    "Hopfield at T = 0": (models.hopfield(), {"T": 0, "alpha": 0.137, "near": RETRIEVAL}),
    "sphere": (models.p_spin(3, spherical=True), {"T": 0.2, "n": -0.3, "h": 0.3}),
    "sphere at T = 0": (models.p_spin(3, spherical=True), {"T": 0, "h": 0.3}),
}
SLOW_CASES = {
    "frozen field": (models.random_field_sk(True), {"T": 0.4, "n": -1, "h": 0.1, "J0": 0.5, "sigma": 0.2}),
    "hinge at T = 0": (hinge, {"T": 0}),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)])
def test_a_solution_solves_the_printed_equations(case):
    """Those are evaluated by one quadrature inside the other, which shares nothing with the recursion."""
    hamiltonian, point = (CASES | SLOW_CASES)[case]
    ansatz = rk.replicate(hamiltonian).ansatz(steps=1)
    solution, printed = rk.solve(ansatz, **point), ansatz if point["T"] else ansatz.zero_temperature()
    assert solution.kind == "one-step"
    known = {
        f"{name}[{j}]": x for name in ("q", "x", "beta_x", "m") for j, x in enumerate(solution.values.get(name, ()))
    }
    known |= {**solution.parameters, "chi": solution.chi, "q_diag": solution.q_diag, "lambda": 1 / solution.chi}
    known["M"] = solution.magnetization

    def value(expr):
        symbols = list(sp.S(expr).free_symbols)
        return RowFunction.of(symbols, [expr])([[known[x.name] for x in symbols]])[0, 0]

    known |= {x.name: value(y) for x, y in printed.equations.items() if x.is_Symbol and x.name not in known}
    assert value(printed.free_energy) == pytest.approx(solution.f, abs=1e-10)
    for left, right in printed.equations.items():
        assert value(left) == pytest.approx(value(right), rel=2e-6, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("name", ["sherrington_kirkpatrick", "hopfield", "spherical_hopfield", "perceptron"])
def test_the_equations_cover_every_unknown_and_print(name, steps):
    ansatz = rk.replicate(getattr(models, name)()).ansatz(steps=steps)
    for printed in (ansatz, ansatz.zero_temperature()):
        used = sp.Tuple(printed.free_energy, *printed.equations, *printed.equations.values())
        unknowns = used.free_symbols - set(printed.parameters)
        assert len(printed.equations) == len(unknowns)
        assert len(str(printed).splitlines()) > len(unknowns)
    assert sp.latex(ansatz).count("&") == len(str(ansatz).replace("\nwhere", "").splitlines())


def test_a_break_at_zero_gives_the_quenched_spin_glass():
    """DFM eq. 62: with q = 0 on [n, 0], f is the symmetric one of n = 0."""
    action, point = rk.replicate(models.hopfield()), {"T": 0.4, "alpha": 0.3, "near": {"m[0]": 0}}
    broken, quenched = rk.solve(action.ansatz(steps=1, breaks=[0]), n=-1, **point), rk.solve(action.ansatz(), **point)
    assert broken.q.tolist() == [0, pytest.approx(quenched.q, abs=1e-10)]
    assert broken.f == pytest.approx(quenched.f, abs=1e-12)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"steps": 2, "breaks": [0.5]}, "None for each free one"),
        ({"steps": 0, "breaks": [0.5]}, "0 breaks"),
        ({"steps": 1, "breaks": ["half"]}, "a break must be a number"),
        ({"steps": 10**6}, "limit of 40"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": 1, "breaks": [sp.Symbol("T")]}, "rk.T"),
    ],
)
def test_bad_ansatz(arguments, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.replicate(models.hopfield()).ansatz(**arguments)

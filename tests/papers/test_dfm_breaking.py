"""Dotsenko, Franz and Mézard, eqs. 19-38. Most equations there are typed out in tests/language/ and tests/replica/."""

import functools
import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax

import replicatk as rk
from tests.statics import sk, symmetric

SK = sk.hamiltonian
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(200)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
FOUR = np.array(list(itertools.product((-1, 1), repeat=4)))


@functools.cache
def expansion():
    return rk.replicate(SK).landau(4)


def test_the_sum_and_the_eigenvalues_use_the_matrix_itself():
    """With a(x) = 2 q(x) + 1 and a diagonal, which the printed forms leave out."""
    A = rk.ParisiMatrix(9, [3, 5], [2], n=6)
    array, n, mean_q, mean_a = np.asarray(A).astype(int), 6, -(4 * 1 + 1 * 2), -(4 * 3 + 1 * 5)
    assert A.sum() == array.sum() == n * (9 - mean_a)
    assert array.sum() not in (-n * mean_q, -n * mean_a)
    spectrum = set(np.linalg.eigvalsh(array).round(9).tolist())
    assert spectrum == {float(value) for value, _ in A.eigenvalues()}
    # Eq. 23 at x = 4, where the integral runs down to 2 and then to 1.
    assert 9 - 4 * 3 + (2 * 3 + 1 * 5) in spectrum
    assert 9 - 4 * 3 + (2 * 1 + 1 * 2) not in spectrum


def test_eq_25_is_not_the_whole_fourth_order():
    shape = np.triu(np.random.default_rng(0).uniform(0.3, 1, (4, 4)), 1)

    def error(theory, scale):
        upper = scale * shape
        exact = (upper**2).sum() / 8 - logsumexp(((FOUR @ upper) * FOUR).sum(axis=1), b=1 / 16) / 4  # 12, at T = 1
        difference = theory(upper + upper.T) - theory(0 * shape)
        return float(difference.subs(dict.fromkeys(difference.free_symbols, 0))) - exact

    full = expansion().near(T=1)
    orders = [np.log2(error(theory, 0.002) / error(theory, 0.001)) for theory in (full, full.truncated())]
    assert orders == pytest.approx([5, 4], abs=0.1)


def test_near_the_transition_loops_are_n_up_to_a_length_of_one_over_tau():
    tau, n = 0.001, -0.5
    solution = rk.solve(rk.replicate(SK).ansatz(steps=1), T=1 - tau, n=n, h=0)
    lengths = np.array([3, 30, 100, 1000])
    np.testing.assert_allclose([solution.loop(k) for k in lengths], n * (1 + lengths * tau), rtol=0.03)


def test_the_asymptotes_of_the_lower_plateau():
    model, h = expansion().near(T=1).truncated(), sk.parameters[2]
    weak, strong = model.in_a_field
    assert (sp.simplify(weak**2), sp.simplify(strong**3)) == (-(h**2) / rk.n, 3 * h**2 / 4)
    # On the surface of eq. 33, q₀ is the overlap of the exact symmetric solution.
    for asymptote, n, field in ((weak, -0.1, 1e-5), (strong, 0, 1e-5)):
        edge = rk.transition(sk, "replicon", vary="T", between=(0.99, 0.999999), n=n, h=field)
        assert edge.q == pytest.approx(float(asymptote.subs({h: field, rk.n: n})), rel=2e-3)
    assert edge.q / field ** (2 / 3) == pytest.approx(0.909, abs=1e-3)
    # Well inside it, q₀ does not depend on τ.
    assert model.solve(tau=0.05, n=-0.5, h=1e-4).q0 == pytest.approx(1e-4 / np.sqrt(0.5), rel=1e-3)
    assert model.solve(tau=0.05, n=-1e-6, h=1e-4).q0 == pytest.approx(0.909 * 1e-4 ** (2 / 3), rel=1e-3)


def test_the_asymptotes_of_the_critical_number_of_replicas():
    def critical(T):
        return rk.transition(sk, "replicon", vary="n", between=(0, 0.1), T=T, h=0).parameters["n"]

    assert 3 * critical(0.999) / 4 == pytest.approx(0.001, rel=3e-3)
    line, ratios = sk.stability_line(T=0, h=0), []
    for T in (1e-3, 1e-5):
        excess = sp.lambdify(rk.n, sp.log(line.rhs / line.lhs).subs(rk.T, T))
        assert critical(T) == pytest.approx(brentq(excess, T, 10 * T), rel=3 * T)
        ratios.append(T * np.sqrt(2 * np.log(1 / T)) / critical(T))
    assert ratios == pytest.approx([1.11, 1.06], abs=0.005)
    cold, scaled = sp.symbols("cold scaled", positive=True)
    exponent = sp.log(line.rhs.subs(rk.n, scaled * rk.T).subs(rk.T, cold))
    assert sp.limit(exponent / scaled**2, scaled, sp.oo) == -sp.S.Half


def test_eq_34_needs_the_power_n_minus_4():
    T, h = 1.6, 0.6
    solution = rk.solve(sk, T=T, h=h, n=4)
    # A change of Q_ab between four explicit replicas, whose rows add up to 0.
    change = (FOUR[:, 0] - FOUR[:, 1]) * (FOUR[:, 2] - FOUR[:, 3]) / 2
    total = FOUR.sum(axis=1)
    explicit = 1 - softmax(solution.q * total**2 / (2 * T**2) + h * total / T) @ change**2 / T**2
    cosh = np.cosh((np.sqrt(solution.q) * NODES + h) / T)
    corrected, printed = (1 - (WEIGHTS @ cosh**power) / (WEIGHTS @ cosh**4) / T**2 for power in (0, 4))
    assert solution.replicon == pytest.approx(explicit) == pytest.approx(corrected)
    assert printed < explicit - 0.1


@pytest.mark.slow
def test_figure_1_of_dfm():
    """The full free energy, with four steps."""
    ansatz, tau = rk.replicate(SK).ansatz(steps=4), 0.02
    a, b, c = (rk.solve(ansatz, T=1 - tau, n=n, h=h) for n, h in ((0.015, 0), (-0.05, 0), (-0.05, 0.003)))
    assert [a.q[-1], b.q[-1], c.q[-1]] == pytest.approx([tau] * 3, rel=0.04)
    assert b.q[0] == 0
    for solution, plateau in ((a, 3 * 0.015 / 4), (c, np.roots([4 / 3, 0.05, 0, -(0.003**2)]).real.max())):
        assert abs(solution.q[0] - plateau) < (solution.q[1] - solution.q[0]) / 2  # the resolution of the steps
    for solution in (a, b, c):
        np.testing.assert_allclose((solution.q[1:] + solution.q[:-1]) / 2, solution.x / 2, rtol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hamiltonian", "point"),
    [
        (rk.models.p_spin(3), {"T": 0.2, "h": 0}),
        (rk.models.p_spin(4, spherical=True), {"T": 0.3, "h": 0}),
        (rk.models.ghatak_sherrington(), {"T": 0.5, "D": 0.2, "h": 0}),
        (rk.models.hopfield(), {"T": 0.8, "alpha": 0.5}),
    ],
    ids=["three spins", "sphere", "three states", "hopfield"],
)
def test_eq_36_holds_for_other_glasses(hamiltonian, point):
    quenched, tilted = (rk.solve(hamiltonian, n=n, tol=1e-6, **point) for n in (0, -1))
    assert quenched.steps and tilted.q_at([-1, 0]).tolist() == [0, 0]
    assert tilted.f == pytest.approx(quenched.f, abs=2e-6)
    assert tilted.moment(2) == pytest.approx(quenched.moment(2) / 2, abs=1e-3)  # 38


def test_with_few_steps_an_empty_plateau_is_stationary_but_no_maximum():
    T, n = 0.5, -0.5

    def f(q0, q1, x):
        fields = (np.sqrt(q0) * NODES[:, None] + np.sqrt(q1 - q0) * NODES) / T
        inner = (2 * np.cosh(fields)) ** x @ WEIGHTS
        return -(1 - 2 * q1 + (x - n) * q0**2 + (1 - x) * q1**2) / (4 * T) - T / n * np.log(WEIGHTS @ inner ** (n / x))

    held = rk.solve(rk.replicate(SK).ansatz(steps=1), T=T, n=n, h=0)
    rest = held.q[1], held.x[0]
    assert held.q[0] == 0 and held.f == pytest.approx(f(0, *rest), abs=1e-10)
    assert abs(f(1e-5, *rest) - f(0, *rest)) < 1e-10
    free = minimize(lambda x: -f(*x), [0.05, *rest], bounds=[(0, 0.3), (0.4, 0.8), (0.1, 0.5)], tol=1e-14)
    assert -free.fun - held.f == pytest.approx(4e-5, abs=5e-6)
    assert held.replicons[0] < 0


@pytest.mark.slow
def test_a_positive_n_lowers_f_and_in_a_field_a_negative_n_raises_it():
    quenched, positive, in_a_field, solution = (
        rk.solve(SK, T=0.5, n=n, h=h, tol=1e-6) for n, h in ((0, 0), (0.2, 0), (0, 0.3), (-0.5, 0.3))
    )
    assert positive.steps and positive.f < quenched.f - 1e-5
    assert solution.f > in_a_field.f + 1e-3
    plateau = solution.q_at([-0.5, 0, 0.1])
    assert np.ptp(plateau) == 0 and plateau[0] > 0.2
    assert abs(plateau[0] - solution.q[0]) < solution.errors["q"][0]


@pytest.mark.slow
@pytest.mark.parametrize("n", [0.3745, 0.365])
def test_the_asymptotes_of_the_lower_plateau_where_x_starts_above_zero(n):
    """x(0) is 3/8 here, and moves with τ. Between its two asymptotes, q₀ solves the cubic that they define."""
    s, h = rk.Spins("s"), sk.parameters[2]
    ansatz = symmetric(-(s @ rk.RandomMatrix("J", "symmetric") @ s) / 2 - rk.RandomTensor("K", 3)(s) / 2 - h * s.sum())
    theory = rk.replicate(ansatz.hamiltonian).landau(4).near()
    edge = rk.transition(ansatz, "replicon", vary="T", between=(0.999, 0.999999), n=n, h=1e-6, near={"q": 1e-5})
    weak, strong = (x.subs({h: 1e-6, rk.n: n, theory.tau: 1 - edge.parameters["T"]}) for x in theory.in_a_field)
    assert float((edge.q / weak) ** 2 + (edge.q / strong) ** 3) == pytest.approx(1, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("n", [-0.1, -0.001])
def test_the_asymptotes_of_the_lower_plateau_for_patterns_and_for_a_random_field(n):
    s, h, xi = rk.Spins("s"), sk.parameters[2], rk.Patterns("xi", rk.N / 4, values=(-1, 1), condensed=0)
    mu, J = xi.index("mu"), rk.RandomMatrix("J", "symmetric", scale=2)
    for energy in (
        -rk.Sum((xi[mu] @ s) ** 2, mu) / (2 * rk.N) - h * s.sum(),
        -(s @ J @ s) / 2 - h * (rk.RandomVector("eta", values=(-3, 3), frozen=True) @ s),
    ):
        theory = rk.replicate(rk.Hamiltonian(energy)).landau(4).near()
        between = float(theory.critical_temperature) * np.array([0.99, 0.999999])
        edge = rk.transition(symmetric(energy), "replicon", vary="T", between=between, n=n, h=1e-5)
        weak, strong = (float(x.subs({h: 1e-5, rk.n: n})) for x in theory.in_a_field)
        assert (edge.q / weak) ** 2 + (edge.q / strong) ** 3 == pytest.approx(1, rel=2e-3)


def test_without_a_field_there_are_no_such_asymptotes():
    s = rk.Spins("s")
    theory = rk.replicate(rk.Hamiltonian(-(s @ rk.RandomMatrix("J", "symmetric") @ s) / 2)).landau(4)
    with pytest.raises(rk.UnsupportedModel, match="no field"):
        _ = theory.in_a_field

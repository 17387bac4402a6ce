"""Replica symmetry where digits are scarce: at very low T, close to a capacity, and at a removable singularity."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.codegen.statics.functions import RowFunction
from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import argument, normal_hazard
from tests.statics import RETRIEVAL, hopfield, sk, symmetric, three_state

perceptron = symmetric(rk.models.perceptron())


@pytest.mark.parametrize("T", [1e-6, 1e-8])
@pytest.mark.parametrize(("ansatz", "point"), [(sk, {"h": 0.3}), (hopfield, {"alpha": 0.1, "near": RETRIEVAL})])
def test_a_very_low_temperature_continues_the_limit(ansatz, point, T):
    cold, warm = (rk.solve(ansatz, T=x, **point) for x in (0, T))
    assert warm.f == pytest.approx(cold.f - T * cold.entropy, abs=10 * T**2 + 1e-13)
    assert abs(warm.entropy - cold.entropy) < warm.errors["entropy"] + 10 * T < 1e-4
    assert warm.anomalous == pytest.approx(cold.longitudinal, abs=0.01)


def test_a_phase_that_does_not_freeze_is_found_at_a_very_low_temperature():
    assert rk.solve(three_state, T=1e-7, h=0, D=2).q == 0
    assert rk.solve(perceptron, T=1e-7, alpha=1, kappa=0).q == pytest.approx(
        rk.solve(perceptron, T=1, alpha=1, kappa=0).q
    )


def test_where_rounding_wins_the_error_says_so():
    with pytest.raises(rk.NoSolution, match="rounding can be the cause"):
        rk.solve(sk, T=1e-7, n=-1, h=0.3)


@pytest.mark.parametrize("alpha", [2.01, 2.5, 10])
def test_a_perceptron_beyond_its_capacity_has_no_root_beside_q_1(alpha):
    with pytest.raises(rk.NoSolution, match="beyond their capacity"):
        rk.solve(perceptron, T=1, alpha=alpha, kappa=0)


def test_a_perceptron_is_solved_close_to_its_capacity():
    """1 − q vanishes linearly there."""
    far, near = (rk.solve(perceptron, T=1, alpha=2 - step, kappa=0, tol=1e-4) for step in (1e-4, 1e-5))
    assert (1 - far.q) / (1 - near.q) == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("x", [2, -3, -24, -26, -(10**3), -(10**6)])
def test_the_slopes_of_the_normal_hazard_do_not_cancel(x):
    y, symbol = argument("y"), sp.Symbol("y")
    first = derivative(normal_hazard(y), y)
    exact = sp.exp(-(symbol**2) / 2) / sp.erfc(-symbol / sp.sqrt(2)) * sp.sqrt(2 / sp.pi)
    right = [float(exact.diff(symbol, k).subs(symbol, x).evalf(20, maxn=200)) for k in (1, 2)]
    assert RowFunction([y], [first, derivative(first, y)]).at(np.array([x])) == pytest.approx(right, abs=2e-10)


def test_a_function_with_a_removable_singularity_at_the_root():
    """sinc M = 1 − M²/6 + …, so the mode of the paramagnet is 1 − 1/3T."""
    solution = rk.solve(rk.Hamiltonian(rk.N * sp.sinc(rk.Spins("s").sum() / rk.N)), T=1.5)
    assert [solution.f, solution.longitudinal] == pytest.approx([1 - 1.5 * np.log(2), 7 / 9], abs=1e-13)


def test_a_mode_without_a_value_is_not_taken_for_stable():
    solution = rk.solve(sk, T=1.5, h=0.5)
    unknown = replace(solution, values={**solution.values, "replicon": np.nan})
    assert (solution.stable, unknown.instabilities) == (True, ["replicon"])
    assert "NOT KNOWN" in repr(unknown)


@pytest.mark.parametrize("value", [[], (), np.array([]), [1, [0]], np.ones((1, 1))])
def test_near_takes_only_numbers_and_lists_of_them(value):
    with pytest.raises(rk.InvalidInput, match="`m` in `near`"):
        rk.solve(hopfield, T=0.3, alpha=0.05, near={"m": value})

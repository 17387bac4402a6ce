"""A binary perceptron that counts its errors, against the free energy of blocks of equal replicas."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import minimize_scalar
from scipy.special import ndtr

import replicatk as rk

s, alpha = rk.Spins("s"), sp.Symbol("alpha", positive=True)
xi = rk.Patterns("xi", alpha * rk.N, condensed=0)
H = rk.Hamiltonian(rk.Sum(sp.Piecewise((1, xi[xi.index()] @ s / sp.sqrt(rk.N) < 0), (0, True)), xi.index()))
Z = np.linspace(-9, 9, 181)
WEIGHTS = np.exp(-(Z**2) / 2) / np.exp(-(Z**2) / 2).sum()


def least(function, low, high):
    return minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-7}).fun


def in_blocks(x, T, n, load=1.2):
    """That of n/x symmetric replicas at the temperature T/x, as Krauth and Mézard (1989) have it for n = 0."""
    T, n = T / x, n / x

    def tilted(traces):
        return np.log(WEIGHTS @ traces**n) / n if n else WEIGHTS @ np.log(traces)

    def phi(q):
        spins = least(lambda r: r * (1 + (n - 1) * q) / 2 - tilted(2 * np.cosh(np.sqrt(r) * Z)), 0, 20)
        return load * tilted(np.exp(-1 / T) - np.expm1(-1 / T) * ndtr(np.sqrt(q / (1 - q)) * Z)) - spins

    return -T * least(phi, 0.05, 0.8)


@pytest.mark.parametrize(("T", "n"), [(0.1, -0.3), (0.1, 0.3), (0.2397, 0), (0.249, -0.75)])
def test_the_frozen_step_is_exact(T, n):
    """The last two points lie just below the transition."""
    solution = rk.solve(H, T=T, n=n, alpha=1.2)
    assert (solution.kind, solution.chi, solution.q[1]) == ("one-step", 0, 1)
    assert solution.f == pytest.approx(-least(lambda x: -in_blocks(x, T, n), max(n, 0) + 0.1, 1), abs=1e-11)


def test_the_transition_under_a_tilt_is_where_the_break_reaches_1():
    edge = rk.transition(H, "static", vary="T", between=(0.1, 0.5), n=-0.75, alpha=1.2).parameters["T"]
    above, below = (in_blocks(1 + step, edge, -0.75) for step in (1e-4, -1e-4))
    assert (above - below) / 2e-4 == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("n", [0.8, 1, 2])
def test_all_replicas_can_share_one_configuration(n):
    """⟨⟨Zⁿ⟩⟩ is then ⟨⟨Z⟩⟩ at the temperature T/n, where each pattern is wrong in half of the samples."""
    solution = rk.solve(H, T=0.1, n=n, alpha=2)
    assert solution.q == 1
    assert solution.f == pytest.approx(-0.1 / n * (np.log(2) + 2 * np.log((1 + np.exp(-n / 0.1)) / 2)), abs=1e-12)


def test_the_complexity_of_configurations_is_their_entropy():
    solution = rk.solve(rk.replicate(H).ansatz(steps=1, breaks=[0.3]), T=0.1, alpha=1.2)
    slope = (in_blocks(0.3 + 1e-5, 0.1, 0) - in_blocks(0.3 - 1e-5, 0.1, 0)) / 2e-5
    assert solution.f == pytest.approx(in_blocks(0.3, 0.1, 0), abs=1e-11)
    assert [solution.state_f, solution.complexity] == pytest.approx([solution.f + 0.3 * slope, 0.9 * slope], abs=1e-7)

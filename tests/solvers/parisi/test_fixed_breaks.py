"""The spherical 3-spin model with a fixed break, against the free energy of Crisanti and Sommers."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq, minimize

import replicatk as rk

ACTION = rk.replicate(rk.models.p_spin(3, spherical=True))


def test_the_energy_at_zero_temperature_is_that_of_the_threshold():
    """It is d(y f)/dy = −2/√3 at y = 1/√3, and equals f only where f is stationary in y."""
    solution = rk.solve(ACTION.ansatz(steps=1, breaks=[rk.T / sp.sqrt(3)]), T=0, h=0)
    assert abs(solution.energy + 2 / np.sqrt(3)) <= solution.errors["energy"] < 1e-8


@pytest.mark.slow
def test_near_names_a_level():
    T, x = 0.4, 0.9
    q = brentq(lambda q: 1.5 * q * (1 - q) * (1 - q + x * q) - T**2, 0.6, 1)
    f = -(1 - (1 - x) * q**3) / (4 * T) - T / 2 * (np.log(1 - q) + np.log(1 + x * q / (1 - q)) / x)
    one = ACTION.ansatz(steps=1, breaks=[x])
    for near in ({"q[0]": 0}, {one.q[0]: 0, "q": 0.9}, {"q": [0, 0.8]}):
        solution = rk.solve(one, T=T, h=0, near=near)
        assert [*solution.q, solution.f] == pytest.approx([0, q, f], abs=1e-9)
    assert rk.solve(one, T=T, h=0, near={"q[0]": 0.5}).f == pytest.approx(rk.solve(one, T=T, h=0).f, abs=1e-12)
    with pytest.raises(rk.InvalidInput, match=r"q\[0\] to q\[1\]"):
        rk.solve(one, T=T, h=0, near={"q[2]": 0})


@pytest.mark.parametrize(
    ("T", "x", "right"),
    [
        (0.4, 0.45, {"f": -0.58237982243, "state_f": -0.57375177098, "complexity": 0.0097065578847}),
        (0, 0.8 * rk.T, {"f": -1.1721066723, "state_f": -1.1638181697, "complexity": 0.006630802093}),
    ],
)
def test_the_states_that_a_break_selects(T, x, right, tmp_path):
    """From the closed free energy and its slope in x. A Kac-Rice count of the minima gives the same complexity."""
    rk.save(rk.solve(ACTION.ansatz(steps=1, breaks=[x]), T=T, h=0), tmp_path / "states.nc")
    solution = rk.load(tmp_path / "states.nc")
    assert {name: solution[name] for name in right} == pytest.approx(right, abs=1e-9)
    assert max(solution.errors[name] for name in right) < 1e-9


def test_the_complexity_is_a_pure_number_and_a_paramagnet_has_none():
    heavy = rk.replicate(rk.Hamiltonian(1000 * ACTION.hamiltonian.expr)).ansatz(steps=1, breaks=[0.45])
    solution = rk.solve(heavy, T=400, h=0)
    assert [solution.state_f / 1000, solution.complexity] == pytest.approx([-0.57375177098, 0.0097065578847], abs=1e-9)
    paramagnet = rk.solve(ACTION.ansatz(steps=1, breaks=[0.45]), T=1, h=0)
    assert (paramagnet.state_f, paramagnet.complexity) == (pytest.approx(-1 / 4), 0)


@pytest.mark.parametrize("T", [0.03, 1e-5])
def test_the_equilibrium_at_a_low_temperature(T):
    """The multiplier of a probe lies far from its guess there."""

    def minus_f(variables):
        gap, x = T * np.exp(variables)
        q = 1 - gap
        return (1 - (1 - x) * q**3) / (4 * T) + T / 2 * (np.log(gap) + np.log1p(x * q / gap) / x)

    right = -minimize(minus_f, [-0.5, -0.5], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-11}).fun
    assert rk.solve(ACTION.hamiltonian, T=T, h=0).f == pytest.approx(right, abs=1e-9)

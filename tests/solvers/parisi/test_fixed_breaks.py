"""The spherical 3-spin model with a fixed break, against the free energy of Crisanti and Sommers."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq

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

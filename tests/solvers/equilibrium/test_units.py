"""Results do not depend on the unit of energy."""

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq

import replicatk as rk
from replicatk import N
from tests.statics import symmetric

s, J = rk.Spins("s"), sp.Symbol("J", positive=True)
CURIE_WEISS = rk.Hamiltonian(-J * s.sum() ** 2 / (2 * N))


@pytest.mark.parametrize("unit", [1e-21, 1e12])
def test_the_curie_weiss_model(unit):
    m = brentq(lambda m: m - np.tanh(2 * m), 0.1, 1, xtol=1e-15)
    solution = rk.solve(CURIE_WEISS, T=unit / 2, J=unit)
    right = m**2 / 2 - np.log(2 * np.cosh(2 * m)) / 2, -(m**2) / 2
    assert (solution.f / unit, solution.energy / unit) == pytest.approx(right, abs=1e-13)
    assert solution.error < 1e-12 * unit
    assert (solution.parameters["T"], solution.ansatz.hamiltonian) == (unit / 2, CURIE_WEISS)
    assert [x.f / unit for x in rk.branches(symmetric(CURIE_WEISS), T=unit / 2, J=unit)] == pytest.approx(
        [right[0], right[0], -np.log(2) / 2]
    )


@pytest.mark.slow
def test_transitions():
    search = {"vary": "T", "between": (0.5e-21, 3e-21)}
    found = rk.transition(CURIE_WEISS, "continuous", J=1.5e-21, **search)
    assert (found.parameters["T"] * 1e21, found.f * 1e21) == pytest.approx((1.5, -1.5 * np.log(2)))
    diagram = rk.phase_diagram(CURIE_WEISS, "continuous", along={"J": [1e-21, 2e-21]}, **search)
    assert diagram["continuous"].values.ravel() * 1e21 == pytest.approx([1, 2])


def test_digits_keep_the_decimals_that_were_typed():
    plain, small = (rk.solve(CURIE_WEISS, T=T, J=J, digits=25) for T, J in ((0.3, 1), (3e-22, 1e-21)))
    assert abs(small.f * 10**21 - plain.f) < 1e-24


@pytest.mark.slow
@pytest.mark.parametrize(
    ("energy", "breaks", "point"),
    [
        (rk.models.sherrington_kirkpatrick().expr, [None], {"T": 0.5, "h": 0.3, "n": -0.5}),
        (rk.models.p_spin(3, spherical=True).expr, [rk.T / 2], {"T": 0, "h": 0}),
        (rk.models.hopfield().expr, [], {"T": 0, "alpha": 0.1, "near": {"m[0]": 1}}),
        (rk.models.hopfield().expr, [], {"T": 0, "alpha": 0.3, "n": -1, "near": {"m[0]": 1}}),
    ],
)
def test_every_quantity_scales_by_its_dimension(energy, breaks, point):
    scaled_breaks = [None if x is None else x / J for x in breaks]
    ansatz, unit = rk.replicate(rk.Hamiltonian(J * energy)).ansatz(len(breaks), scaled_breaks), 3e-20
    plain, small = (rk.solve(ansatz, J=J, **point | {"T": point["T"] * J}) for J in (1, unit))
    powers = {"f": 1, "state_f": 1, "energy": 1, "margin": 1, "chi": -1, "beta_x": -1, "beta_r": -1}
    for name in plain.values.keys() - {"longitudinal"}:
        assert small[name] / unit ** powers.get(name, 0) == pytest.approx(plain[name], rel=1e-6, abs=1e-9), name

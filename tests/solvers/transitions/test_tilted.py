"""At n < 0 the transitions are those of the equilibrium, which need not be the lowest root or any root."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import replicatk as rk
from tests.random_couplings import hamiltonian
from tests.random_statics import HAMILTONIANS, NAMES, Drawn, large_deviations
from tests.statics import hopfield, symmetric

ISING = (-1, 1)
H = HAMILTONIANS[ISING]


def others(vary, **parameters):
    return {name: value for name, value in (dict.fromkeys(NAMES, 0.0) | parameters).items() if name != vary}


def onset_in_a_field(T, n, a):
    """The field at which the opposite well of a ferromagnet ties, on the disorder that its own well has tilted."""
    eta = np.array([1, -1])

    def well(m, h, p=None):
        for _ in range(500):
            psi = T * np.log(2 * np.cosh((m + h + a * eta) / T))
            share = expit(n * (psi[0] - psi[1]) / T) if p is None else p
            m = [share, 1 - share] @ np.tanh((m + h + a * eta) / T)
        return m**2 / 2 - [share, 1 - share] @ psi, share

    def gap(h):
        own, share = well(1, h)
        return well(-1, h, share)[0] - own

    return brentq(gap, 1e-5, 0.35 * -n, xtol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("n", [-1, -0.01])
@pytest.mark.parametrize("model", [H, symmetric(H)])
def test_a_mixture_takes_the_place_of_the_jump_of_a_ferromagnet(model, n):
    line = {"vary": "h", "between": (-0.5, 0.6), **others("h", c2=-0.5, a=0.3, n=n)}
    diagram = rk.phase_diagram(model, ["continuous", "first_order"], along={"T": [0.3]}, **line)
    onset = onset_in_a_field(0.3, n, 0.3)
    assert list(diagram["continuous"].values[0]) == pytest.approx([-onset, onset], abs=1e-9)
    assert diagram["first_order"].isnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("g", [0, 0.3])
def test_a_paramagnet_splits_where_it_would_without_the_tilt(g):
    """Both signs of η give it the same Z, so its fields are not tilted. Without couplings it orders at χ = 1."""
    found = rk.transition(
        hamiltonian(ISING), "continuous", vary="T", between=(0.6, 1.3), g=g, g3=0, **others("T", c2=-0.5, a=0.3, n=-1)
    )
    if g == 0:
        assert found.parameters["T"] == pytest.approx(brentq(lambda T: np.cosh(0.3 / T) ** -2 - T, 0.6, 1.3), abs=1e-8)
    assert found.parameters["T"] == pytest.approx(1 - found.q, abs=1e-8)
    below, above = (
        rk.solve(hamiltonian(ISING), **found.parameters | {"T": found.parameters["T"] + x}) for x in (-3e-3, 3e-3)
    )
    assert (below.kind, above.kind) == ("mixture", "replica symmetric")
    assert abs(below.basin_magnetization[0]) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("model", [H, symmetric(H)])
def test_the_tilt_jumps_between_two_maxima(model):
    """With the sign of every spin free to follow η, the tilt can be set for either of two laws."""
    fixed = others("h", c2=1.0, a=1.0, T=0.3, n=-3)
    jump = rk.transition(model, "first_order", vary="h", between=(-0.2, 0.3), **fixed)
    f = [large_deviations(Drawn(ISING, fixed | {"h": jump.parameters["h"] + x})) for x in (-1e-3, 0, 1e-3)]
    assert (jump.f, jump.coexisting.f) == pytest.approx((f[1], f[1]), abs=1e-8)
    assert np.diff(f) / 1e-3 == pytest.approx(sorted([-jump.magnetization, -jump.coexisting.magnetization]), abs=0.01)


@pytest.mark.slow
def test_what_cannot_be_ranked_is_refused_or_left_out():
    line = {"vary": "alpha", "between": (0.005, 0.3), "T": 0.4, "n": -1}
    with pytest.warns(rk.SearchWarning, match="mixture"), pytest.raises(rk.NoSolution, match="no first_order"):
        rk.transition(hopfield, "first_order", **line)
    s, eta = rk.SphericalSpins("s"), rk.RandomVector("eta")
    sphere = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - 0.3 * eta @ s)
    with pytest.raises(rk.NoSolution, match="mixture"):
        rk.transition(sphere, "continuous", vary="T", between=(0.2, 1.5), n=-1)


@pytest.mark.slow
def test_basins_that_merge_beyond_a_split_give_no_second_onset():
    """With Gaussian fields and couplings, one replica orders where J0 (1 − q)/T = 1."""
    found = rk.transition(
        rk.models.random_field_sk(), "continuous", vary="T", between=(0.9, 2.5), J0=2, h=0, sigma=0.4, n=-1
    )
    assert found.parameters["T"] == pytest.approx(2 * (1 - found.q), abs=1e-8)

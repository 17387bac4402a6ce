import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.numerics.formulas import calculus
from replicatk.semantics import tangent
from tests.attractor_models import CHASE, CHASE_START, FERROMAGNET, LORENZ, NEURONS, PARALLEL, X, Y, Z, s, xi

v, J, eta = rk.Vector("v"), rk.RandomMatrix("J", "symmetric"), rk.RandomVector("eta")
MATRIX = np.diag([2.0, 1.0, 0.3, -1.0, -2.0]) + 0.1
SPECTRUM = np.linalg.eigvalsh(MATRIX)[::-1]


def test_the_exponents_of_a_cycle_are_its_floquet_exponents():
    values = {"initial": CHASE_START, "j": 1, "k": 0.8, "T": 0.5}
    cycle = rk.limit_cycle(CHASE, **values)
    found = rk.lyapunov(CHASE, t=15 * cycle.period, count=2, **values)
    assert found["exponent"].values == pytest.approx(np.log(cycle.multipliers.real) / cycle.period, abs=1e-6)


def test_a_map_has_the_logarithm_of_its_slope():
    found = rk.lyapunov(PARALLEL, t=100, initial={s: xi}, g=-0.1, h=0, T=0.5)
    assert found["exponent"].item() == pytest.approx(np.log(0.2))


def test_the_constraint_of_a_closure_has_no_exponent():
    model, start, _ = rk.models.spherical_quench()
    found = rk.lyapunov(rk.hierarchy(model).lanczos(2, start), t=80, initial=start, count=2)
    assert found["exponent"].values == pytest.approx([-np.sqrt(2), -2 * np.sqrt(2)], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"N": 1, "rng": 0}])
def test_lorenz_has_his_spectrum(options):
    found = rk.lyapunov(LORENZ, t=200, initial={X: 1, Y: 1, Z: 20}, count=3, r=28, **options)
    assert found["exponent"].sum() == pytest.approx(-41 / 3, abs=1e-4)
    assert (np.abs(found["exponent"][:2] - [0.906, 0]) < 3 * found["exponent_error"][:2]).all()
    assert found["exponent_error"].max() < 0.1


@pytest.mark.slow
def test_a_sample_has_the_top_eigenvalues_of_its_matrix():
    run = {
        "t": 150,
        "initial": {v: rk.normalize(eta)},
        "disorder": {J: MATRIX, eta: np.arange(5.0)},
        "count": 2,
        "rng": 0,
    }
    noisy = rk.lyapunov(rk.Dynamics({v: J @ v - 3 * v}, temperature=0.5), samples=2, **run)
    assert noisy["exponent"].values == pytest.approx(SPECTRUM[:2] - 3, abs=2e-3)
    on_sphere = rk.lyapunov(rk.Dynamics({v: J @ v - rk.Multiplier("z", v) * v}), **run)
    assert on_sphere["exponent"].values == pytest.approx(SPECTRUM[1:3] - SPECTRUM[0], abs=1e-5)


@pytest.mark.slow
def test_a_memory_is_a_part_of_the_state():
    model = rk.Dynamics({X: -X - 2 * rk.delayed(X, sp.exp(-rk.t / 20) / 20)})
    found = rk.lyapunov(model, t=200, initial={X: 1}, N=1, count=2, rng=0)
    assert found["exponent"].values == pytest.approx(np.sort(np.roots([1, 1.05, 0.15]))[::-1], abs=1e-5)


def test_what_has_no_exponent_is_refused():
    run = {"t": 10, "initial": {s: xi}, "T": 1, "h": 0}
    with pytest.raises(rk.UnsupportedModel, match="cannot differ by little"):
        rk.lyapunov(FERROMAGNET, N=100, **run)
    with pytest.raises(rk.InvalidInput, match="1 free variables"):
        rk.lyapunov(FERROMAGNET, count=2, **run)
    with pytest.raises(rk.InvalidInput, match="duration"):
        rk.lyapunov(FERROMAGNET, **run | {"t": [0, 1]})


def test_verify_passes_the_linearised_motion_and_catches_a_wrong_slope(monkeypatch):
    checks = ["Jacobian", "tangent dynamics"]
    assert rk.verify.model(NEURONS, checks=checks).passed == checks
    model, slopes = rk.Dynamics({X: sp.sin(1.2345 * X)}), tangent.slopes
    monkeypatch.setitem(calculus._SLOPES, "sin", lambda value, x: (value,))
    monkeypatch.setattr(tangent, "slopes", lambda expr: [(x, 2 * slope) for x, slope in slopes(expr)])
    for check in checks:
        with pytest.raises(rk.verify.Counterexample):
            rk.verify.model(model, checks=[check])

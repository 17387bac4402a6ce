import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, stats

import replicatk as rk
from replicatk.solvers.equilibrium import rotations
from replicatk.solvers.equilibrium.problem import pose, warm_system

s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")


def declared(count, **options):
    xi = rk.Patterns("xi", count, **options)
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    return xi, m, mu, rk.Sum(m[mu] ** 2, mu)


def hebbian(count, **options):
    return rk.Hamiltonian(-rk.N * declared(count, **options)[-1] / 2)


@pytest.mark.slow
def test_a_hundred_gaussian_patterns_give_the_free_energy_of_one(tmp_path):
    def f(m):
        return m**2 / 2 - integrate.quad(lambda z: stats.norm.pdf(z) * np.log(2 * np.cosh(2 * m * z)), -9, 9)[0] / 2

    right = optimize.minimize_scalar(f, bounds=(0.1, 1), options={"xatol": 1e-9})
    solution = rk.solve(H := hebbian(100), T=0.5)
    assert solution.f == pytest.approx(right.fun, abs=1e-9)
    assert np.linalg.norm(solution.m) == pytest.approx(right.x, abs=1e-6)
    assert (solution.m.shape, solution[declared(100)[1][99]], solution.ansatz.hamiltonian) == ((100,), 0, H)
    rk.save(solution, tmp_path / "solution.nc")
    np.testing.assert_array_equal(rk.load(tmp_path / "solution.nc").m, solution.m)


@pytest.mark.slow
def test_fewer_patterns_solve_the_equations_of_all(monkeypatch):
    """With couplings, a tilt, a field on one pattern and a term that is not quadratic."""
    monkeypatch.setattr(rotations, "_FEW", 5)  # the equations of 13 patterns take half a minute to derive
    _, m, _, square = declared(6)
    H = rk.Hamiltonian(-(s @ J @ s) / 8 - rk.N * (square / 2 - square**2 / 10 + m[1] / 10))
    ansatz = rk.replicate(H).ansatz(0)
    solution = rk.solve(ansatz, T=0.5, n=-0.5)
    assert len(pose(H).hamiltonian.averages) == 4 + 1
    whole = warm_system(ansatz.theory)
    point = whole.points(np.array([[*solution.m, solution.q]]), np.array([[0.5, -0.5]]))
    np.testing.assert_allclose(point.residual, 0, atol=1e-10)
    assert (point.f[0], point.longitudinal[0]) == pytest.approx((solution.f, solution.longitudinal), abs=1e-10)


@pytest.mark.slow
def test_every_call_takes_many_gaussian_patterns():
    xi, m, _, _ = declared(40)
    H = hebbian(40)
    for key in (m[3], "m[3]", xi[3] @ s / rk.N):
        assert np.flatnonzero(rk.solve(H, T=0.5, near={key: 1}).m).tolist() == [3]
    assert {solution.m.shape for solution in rk.branches(H, T=0.5)} == {(40,)}
    glass = rk.replicate(rk.Hamiltonian(H.expr / 2 - s @ J @ s / 2)).ansatz(0)
    point = rk.transition(glass, "continuous", vary="T", between=(0.8, 1.5))
    assert (point.parameters["T"], len(point.m)) == (pytest.approx(1, abs=1e-8), 40)
    assert rk.solve(H, T=0, near={m[0]: 1}).f == pytest.approx(-1 / np.pi, abs=1e-9)
    assert rk.solve(rk.replicate(H).ansatz(0), T=2, digits=20).m.tolist() == [0] * 40


def test_overlaps_that_a_rotation_would_change_all_count():
    xi, m, mu, square = declared(40)
    others = [rk.Sum(m[mu] ** 4, mu), rk.Sum(m[mu] * m[mu + 1], mu), m[39], s @ xi[39].map(sp.tanh) / rk.N]
    for H in [hebbian(40, values=(-1, 1)), *(rk.Hamiltonian(-rk.N * (square + other)) for other in others)]:
        with pytest.raises(rk.TooLarge, match="40 overlaps"):
            rk.solve(H, T=0.5)


def test_too_many_patterns_are_refused_before_they_are_written_out():
    _, m, _, square = declared(10**6, values=(-1, 1))
    xi, few, mu, _ = declared(1000)
    nu = xi.index("nu")
    condensed = declared(sp.Symbol("alpha", positive=True) * rk.N, condensed=10**6)[-1]
    for energy in (square, m[0] ** 2, rk.Sum(rk.Sum(sp.cos(few[mu] * few[nu]), mu), nu), condensed):
        with pytest.raises(rk.TooLarge, match="1,000,000 terms or patterns"):
            rk.Hamiltonian(rk.N * energy)
    with pytest.raises(rk.TooLarge, match="129 overlaps"):
        rk.replicate(hebbian(129))

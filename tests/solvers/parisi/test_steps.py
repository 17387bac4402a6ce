"""Solutions with a given number of steps."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import replicatk as rk
from tests.replica_reference import SK_LEVELS, SK_STEPS

SK = rk.replicate(rk.models.sherrington_kirkpatrick())
sphere = rk.SphericalSpins("s")
a, h = sp.symbols("a h", real=True)
MIXED = rk.Hamiltonian(-rk.RandomTensor("J", 2)(sphere) - a * rk.RandomTensor("K", 4)(sphere) - h * sphere.sum())


@pytest.mark.parametrize(("h", "n", "q", "x", "f"), SK_LEVELS)
def test_sk_levels(h, n, q, x, f):
    solution = rk.solve(SK.ansatz(steps=len(x)), T=0.5, h=h, n=n)
    assert solution.f == pytest.approx(f, abs=1e-12)
    np.testing.assert_allclose([*solution.q, *solution.x], [*q, *x], atol=1e-7)
    assert (solution.q[0] == 0) == (q[0] == 0)
    assert solution.instabilities[0] == "replicon"


@pytest.mark.parametrize(("h", "n"), SK_STEPS)
def test_sk_with_up_to_five_steps(h, n):
    found = [rk.solve(SK.ansatz(steps=k), T=0.5, h=h, n=n).f for k in (3, 4, 5)]
    np.testing.assert_allclose(found, SK_STEPS[h, n][2:], rtol=0, atol=1e-10)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.booleans(), st.floats(0.15, 1.2), st.sampled_from([0, 0.05, 0.4]), st.sampled_from([-2, -0.3, 0, 0.1, 0.6]))
def test_f_does_not_fall_as_steps_are_added(is_spherical, T, h, n):
    action, point = (rk.replicate(MIXED), {"a": 0.6}) if is_spherical else (SK, {})
    f = [rk.solve(action.ansatz(steps=k), T=T, h=h, n=n, **point).f for k in range(4)]
    assert (np.diff(f) > -1e-12).all()


@pytest.mark.parametrize("n", [-1, 1, 3])
def test_steps_merge_where_replica_symmetry_holds(n):
    symmetric, merged = (rk.solve(SK.ansatz(steps=k), T=1.5, h=0.5, n=n) for k in (0, 2))
    assert (merged.f, merged.kind, merged.stable) == (symmetric.f, "replica symmetric", True)
    assert merged.q.tolist() == [symmetric.q] * 3
    assert ((min(n, 1) <= merged.x) & (merged.x <= max(n, 1))).all()
    assert merged.loop(3) == pytest.approx(symmetric.loop(3), rel=1e-12)


def test_a_spare_step_merges_beside_a_stable_one():
    action = rk.replicate(rk.models.p_spin(3))
    one, three = (rk.solve(action.ansatz(steps=k), T=0.5, h=0) for k in (1, 3))
    assert (three.f, three.stable, three.steps) == (one.f, True, 3)
    np.testing.assert_allclose(three.distribution(), one.distribution(), atol=1e-14)


def test_fixed_breaks():
    free, x = rk.solve(SK.ansatz(steps=2), T=0.5, h=0), sp.Symbol("y")
    for breaks in (free.x, [None, free.x[1]], [free.x[0], None]):
        assert rk.solve(SK.ansatz(steps=2, breaks=breaks), T=0.5, h=0).q == pytest.approx(free.q, abs=1e-7)
    f = [rk.solve(SK.ansatz(steps=1, breaks=x), T=0.5, h=0, y=y).f for y in (0.27, 0.28184264, 0.29)]
    assert f[0] < f[1] > f[2]
    assert f[1] == pytest.approx(SK_STEPS[0, 0][0], abs=1e-11)
    for breaks in ([0.5, 0.2], [-0.1, 0.5], [0.5, 1.1], [0.3, 0.3]):
        with pytest.raises(rk.InvalidInput, match="from n to 1"):
            rk.solve(SK.ansatz(steps=2, breaks=breaks), T=0.5, h=0)


def test_a_break_at_one_finds_the_states_of_a_glass_above_its_transition():
    """On the sphere they solve C′(q)(1 − q)/T² = q."""
    glass = rk.solve(rk.replicate(rk.models.p_spin(3, True)).ansatz(steps=1, breaks=[1]), T=0.6, h=0)
    assert glass.q == pytest.approx([0, 0.6], abs=1e-10)
    assert glass.f == pytest.approx(-1 / (4 * 0.6), abs=1e-13)


def test_what_a_solution_offers():
    n, T = -0.5, 0.5
    solution = rk.solve(SK.ansatz(steps=2), T=T, h=0.3, n=n)
    printed, solution = str(solution.ansatz), pickle.loads(pickle.dumps(solution))
    assert str(solution.ansatz) == printed
    (q0, q1, q2), (x1, x2) = solution.q, solution["x"]
    assert solution.q_at([n, (x1 + x2) / 2, 1]).tolist() == [q0, q1, q2]
    values, weights = solution.distribution()
    assert weights == pytest.approx(np.array([x1 - n, x2 - x1, 1 - x2]) / (1 - n))
    assert solution.moment(2) == pytest.approx(weights @ values**2)
    # DFM eq. 24, with an eigenvalue for each level.
    eigenvalues = 1 - q2 + np.cumsum([0, x2 * (q2 - q1), x1 * (q1 - q0), n * q0])
    multiplicities = [n * (1 - 1 / x2), n * (1 / x2 - 1 / x1), n / x1 - 1, 1]
    assert solution.loop(3) == pytest.approx(eigenvalues**3 @ multiplicities / T**3, rel=1e-12)
    assert solution.energy == pytest.approx(
        -(1 - (1 - n) * solution.moment(2)) / (2 * T) - 0.3 * solution.magnetization
    )
    assert solution.plot().lines[0].get_xydata().T.tolist() == [[n, x1, x1, x2, x2, 1], [q0, q0, q1, q1, q2, q2]]
    assert solution.plot_distribution().lines[0].get_ydata() == pytest.approx(weights)
    plt.close("all")
    with pytest.raises(rk.InvalidInput, match="between n"):
        solution.q_at(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hamiltonian", "point", "field"),
    [
        (rk.models.ghatak_sherrington(), {"T": 0.3, "n": -0.4, "D": 0.3, "h": 0.1}, "h"),
        (rk.models.random_field_sk(True), {"T": 0.3, "n": -1, "h": 0.1, "J0": 0.5, "sigma": 0.2}, "sigma"),
        (rk.models.random_field_sk(), {"T": 0.3, "n": -1, "h": 0.1, "J0": 0.5, "sigma": 0.2}, "sigma"),
        (rk.models.hopfield(), {"T": 0.4, "n": -0.5, "alpha": 0.3}, None),
    ],
)
def test_observables_are_the_slopes_of_f(hamiltonian, point, field):
    ansatz = rk.replicate(hamiltonian).ansatz(steps=1)
    solution = rk.solve(ansatz, **point)
    conjugates = {"T": "entropy", "h": "magnetization", "sigma": "w"}
    for name in filter(None, ["T", field]):
        above, below = (rk.solve(ansatz, **point | {name: point[name] + step}).f for step in (1e-5, -1e-5))
        assert (below - above) / 2e-5 == pytest.approx(solution[conjugates[name]], abs=2e-8)


def test_the_anomalous_mode_is_that_of_the_symmetric_ansatz_as_the_steps_merge():
    action, point = rk.replicate(rk.models.random_field_sk()), {"n": -1, "h": 0, "J0": 0.6, "sigma": 0.4}
    edge = rk.transition(action.ansatz(), "replicon", vary="T", between=(0.3, 1), **point)
    broken = rk.solve(action.ansatz(steps=1), T=edge.parameters["T"] - 0.01, **point)
    assert broken.kind == "one-step"
    # The magnetisation of one replica answers to a field by (1 − ∫q)/T, where the integral is over [0, 1].
    susceptibility = (1 - broken.q[1] + broken.x[0] * np.diff(broken.q)[0]) / broken.parameters["T"]
    assert broken.anomalous == pytest.approx(1 - 0.6 * susceptibility, abs=1e-10)
    assert broken.anomalous == pytest.approx(1 - 0.6 * (1 - edge.q) / edge.parameters["T"], abs=1e-3)


def test_branches_has_each_phase():
    found = rk.branches(rk.replicate(rk.models.hopfield()).ansatz(steps=1), T=0.2, alpha=0.09)
    assert [(solution.kind, round(solution.m[0])) for solution in found] == [("one-step", 0), ("replica symmetric", 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("n", "h"), [(0.01, 0), (-0.05, 0), (-0.05, 0.001)])
def test_the_steps_lie_on_the_landau_solution(n, h):
    steps, landau = rk.solve(SK.ansatz(steps=4), T=0.98, n=n, h=h), SK.landau(6).near(T=1).solve(T=0.98, n=n, h=h)
    np.testing.assert_allclose(landau.q(steps.x), (steps.q[1:] + steps.q[:-1]) / 2, rtol=2e-3)

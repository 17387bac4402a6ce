"""`rk.solve(H)`, and the transitions between its kinds of solution."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import brentq, minimize

import replicatk as rk
from replicatk import N
from tests.replica_reference import SK_GROUND_STATE
from tests.statics import RETRIEVAL, symmetric

models = rk.models
SK, ISING_3, SPHERE_3 = models.sherrington_kirkpatrick(), models.p_spin(3), models.p_spin(3, spherical=True)
s, sphere, (a, h) = rk.Spins("s"), rk.SphericalSpins("s"), sp.symbols("a h", real=True)
MIXED = rk.Hamiltonian(-rk.RandomTensor("J", 2)(sphere) - a * rk.RandomTensor("K", 4)(sphere) - h * sphere.sum())


def test_a_negative_n_leaves_the_free_energy_and_adds_a_peak_at_zero():
    """DFM eqs. 36 and 38."""
    quenched, tilted = (rk.solve(SK, T=0.5, h=0, n=n) for n in (0, -0.5))
    assert (quenched.kind, tilted.kind, tilted.stable) == ("continuous", "continuous", True)
    assert quenched.f == pytest.approx(-0.7911776, abs=5e-8)
    for name in ("f", "energy"):
        assert abs(quenched[name] - tilted[name]) <= quenched.errors[name] + tilted.errors[name] < 1e-6
    assert tilted.q_at([-0.5, -0.2, 0]).tolist() == [0, 0, 0]
    assert tilted.moment(2) == pytest.approx(quenched.moment(2) / 1.5, abs=1e-5)


def test_the_ground_state():
    solution = rk.solve(SK, T=0, h=0, tol=1e-7)
    assert abs(solution.f - SK_GROUND_STATE) <= solution.error <= 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("n", [0, -1])
def test_the_ground_state_to_all_published_digits(n):
    assert rk.solve(SK, T=0, h=0, n=n, tol=1e-9).f == pytest.approx(SK_GROUND_STATE, abs=3e-10)


@pytest.mark.parametrize("tol", [1e-5, 1e-7, 1e-10])
@pytest.mark.parametrize(("T", "field"), [(0, 0), (0, 0.02), (0.3, 0), (0.1, 0.01)])
def test_the_error_of_a_continuous_solution_holds(T, field, tol):
    """With C″^(−1/2) concave, a spherical model has x(q) = T C‴/(2 C″^(3/2)) between two overlaps."""
    C = np.polynomial.Polynomial([0, 0, 1 / 2, 0, 0.25**2 / 2])
    slope, bend = C.deriv(), C.deriv(2)
    low = brentq(lambda q: q * bend(q) - slope(q) - field**2, 0, 1, xtol=1e-15) if field else 0
    high = brentq(lambda q: (1 - q) ** 2 * bend(q) - T**2, 0.1, 1, xtol=1e-15)
    # The functional of Crisanti and Sommers, in which ∫ from q to 1 of x is T/√C″(q) on the continuous part.
    paramagnet = (C(1) - C(high) - slope(high) * (1 - high)) / T + T * np.log(1 - high) if T else 0
    middle = quad(lambda q: 2 * bend(q) ** 0.5, low, high, epsabs=1e-14)[0]
    f = -(paramagnet + middle + (slope(low) + field**2) / bend(low) ** 0.5 + low * bend(low) ** 0.5) / 2
    solution = rk.solve(MIXED, T=T, a=0.25, h=field, tol=tol)
    assert solution.kind == "continuous"
    assert abs(solution.f - f) <= solution.error <= tol * max(1, abs(f))
    assert abs(solution.magnetization - field / bend(low) ** 0.5) <= solution.errors["magnetization"]
    assert (np.abs(solution.q[[0, -1]] - [low, high]) <= solution.errors["q"][[0, -1]]).all()


def test_two_steps_and_no_more():
    """A 3 + 16 spherical model at T = 0, against a direct search in the functional of Crisanti and Sommers."""
    C = np.polynomial.Polynomial([0, 0, 0, 1 / 2, *[0] * 12, 0.42**2 / 2])

    def energy(point):
        chi, q, low, high = point
        inner = chi + high * (1 - q)
        outer = inner + low * q
        couplings = chi * C.deriv()(1) + high * (C(1) - C(q)) + low * C(q)
        return (couplings + np.log(inner / chi) / high + np.log(outer / inner) / low) / 2

    best = minimize(energy, [0.3, 0.8, 1.2, 1.8], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-15})
    solution = rk.solve(rk.Hamiltonian(-rk.RandomTensor("J", 3)(sphere) - 0.42 * rk.RandomTensor("K", 16)(sphere)), T=0)
    assert (solution.kind, solution.stable) == ("2-step", True)
    assert solution.f == pytest.approx(-best.fun, abs=1e-12)


@pytest.mark.parametrize(
    ("T", "kind"),
    [(0.7, "replica symmetric"), (0.65139, "replica symmetric"), (0.65138, "one-step"), (0.3, "one-step")],
)
def test_one_step_takes_over_from_a_stable_paramagnet(T, kind):
    solution, paramagnet = rk.solve(ISING_3, T=T, h=0), -1 / (4 * T) - T * np.log(2)
    assert (solution.kind, solution.stable) == (kind, True)
    assert solution.f > paramagnet + 1e-12 if solution.steps else solution.f == pytest.approx(paramagnet, abs=1e-13)


@pytest.mark.parametrize(
    ("n", "f"), [(-1, -0.832554611158), (0.5, -0.832554611158), (0.8, -0.84657359028), (2, -1.38862943611)]
)
def test_many_spins_in_a_coupling_give_the_random_energy_model(n, f):
    assert rk.solve(models.p_spin(40), T=0.4, h=0, n=n).f == pytest.approx(f, abs=1e-10)


def test_the_random_energy_model_freezes_where_its_entropy_vanishes():
    found = rk.transition(models.p_spin(40), "static", vary="T", between=(0.4, 0.9), h=0)
    assert (found.parameters["T"], found.f) == pytest.approx((0.600561204393, -0.832554611158), abs=1e-10)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.sampled_from([SK, SPHERE_3]),
    st.floats(0.35, 1.1),
    st.sampled_from([0, 0.1, 0.5]),
    st.floats(-2, 1.5),
    st.floats(0.01, 1),
)
def test_f_does_not_rise_with_n_and_is_never_an_unstable_symmetric_value(hamiltonian, T, h, n, step):
    first, second = (rk.solve(hamiltonian, T=T, h=h, n=x, tol=1e-6) for x in (n, n + step))
    assert second.f <= first.f + first.error + second.error
    assert first.stable
    assert rk.solve(symmetric(hamiltonian), T=T, h=h, n=n).stable or first.kind != "replica symmetric"


def test_a_symmetric_equilibrium_is_the_symmetric_solution():
    point = {"T": 1.5, "n": -1, "h": 0.5}
    assert rk.solve(SK, **point).values == rk.solve(symmetric(SK), **point).values


@pytest.mark.parametrize(("distance", "kind"), [(1e-2, "continuous"), (1e-4, "weakly broken")])
def test_just_below_the_critical_temperature(distance, kind):
    solution, symmetric_ = (rk.solve(x, T=1 - distance, h=0) for x in (SK, symmetric(SK)))
    assert solution.kind == kind
    assert solution.f == pytest.approx(symmetric_.f, abs=distance**5 + 1e-13)


@pytest.mark.slow
def test_order_that_only_the_broken_solution_has():
    """The susceptibility of the SK glass is 1, so it orders at J0 = 1. Replica symmetry puts that at 1.2."""
    point, H = {"T": 0.3, "h": 0, "sigma": 0, "J0": 1.1}, models.random_field_sk()
    assert rk.solve(symmetric(H), **point).magnetization == 0
    ordered, glass = rk.solve(H, tol=1e-6, **point), rk.solve(SK, T=0.3, h=0, tol=1e-6)
    assert ordered.magnetization > 0.2
    assert ordered.f < glass.f - 1e-3
    down = rk.solve(H, tol=1e-6, near={"magnetization": -1}, **point)
    assert abs(down.magnetization + ordered.magnetization) <= down.errors["magnetization"] < 1e-4
    with pytest.raises(rk.NoSolution, match="a longitudinal mode is negative"):
        rk.solve(H, tol=1e-6, near={"magnetization": 0}, **point)


@pytest.mark.slow
def test_a_ferromagnet_that_replica_symmetry_ranks_wrongly():
    H = rk.Hamiltonian(-rk.RandomTensor("K", 3)(s) - 0.78 * N * (s.sum() / N) ** 3)
    assert rk.solve(symmetric(H), T=0.3).magnetization == 0
    solution = rk.solve(H, T=0.3, tol=1e-6)
    assert solution.magnetization > 0.8
    assert solution.f < rk.solve(ISING_3, T=0.3, h=0).f - 1e-3


def test_replicas_that_would_order_in_different_directions_are_refused():
    with pytest.raises(rk.NoSolution, match="an anomalous mode is negative"):
        rk.solve(models.random_field_sk(), T=0.3, n=-1, J0=1.5, h=0, sigma=0.3, tol=1e-5)


@pytest.mark.parametrize(
    ("hamiltonian", "kind", "T", "q", "x"),
    [
        (ISING_3, "static", 0.651385226936, 0.813517576086, 1),
        (ISING_3, "dynamic", 0.681598040576, 0.643143605041, 1),
        (ISING_3, "gardner", 0.24026003638, 0.968693163088, 0.32855552559),
        (SPHERE_3, "static", 0.586053972417, 0.645007451335, 1),
        (SPHERE_3, "dynamic", 0.612372435696, 0.5, 1),
    ],
)
def test_glass_transitions(hamiltonian, kind, T, q, x):
    found = rk.transition(hamiltonian, kind, vary="T", between=(0.15, 0.9), h=0)
    assert found.parameters["T"] == pytest.approx(T, abs=1e-10)
    assert [*found.q, *found.x] == pytest.approx([0, q, x], abs=1e-8)


@pytest.mark.slow
def test_a_continuous_glass_transition_is_where_the_replicon_vanishes():
    for kind in ("static", "dynamic", "replicon"):
        assert rk.transition(SK, kind, vary="T", between=(0.3, 0.9), h=0.5).parameters["T"] == pytest.approx(
            0.535104943115
        )
    with pytest.raises(rk.NoSolution, match="no gardner"):
        rk.transition(SPHERE_3, "gardner", vary="T", between=(0.2, 0.9), h=0)


@pytest.mark.slow
def test_a_diagram_of_glass_transitions():
    """Equal couplings, scaled by a, scale each temperature by a."""
    H = rk.Hamiltonian(-a * rk.RandomTensor("K", 3)(sphere))
    diagram = rk.phase_diagram(H, ["static", "dynamic"], vary="T", between=(0.2, 1.5), along={"a": [0.5, 2]})
    np.testing.assert_allclose(diagram["static"].values.ravel(), np.array([0.5, 2]) * 0.586053972417, atol=1e-9)
    np.testing.assert_allclose(diagram["dynamic"].values.ravel(), np.array([0.5, 2]) * 0.612372435696, atol=1e-9)


@pytest.mark.slow
def test_a_line_of_a_hamiltonian_must_lie_where_replica_symmetry_holds():
    search = {"vary": "alpha", "between": (0.1, 0.2), "near": RETRIEVAL}
    warm = rk.transition(models.hopfield(), "spinodal", T=0.1, **search)
    assert warm.parameters["alpha"] == pytest.approx(0.1350491897736, abs=1e-9)
    with pytest.raises(rk.UnsupportedModel, match="steps=k"):
        rk.transition(models.hopfield(), "spinodal", T=0.01, **search)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hamiltonian", "point"),
    [
        (SK, {"T": 0.02, "h": 0}),
        (SK, {"T": 0.2, "h": 0.3, "n": -1}),
        (ISING_3, {"T": 0.1, "h": 0}),
        (models.ghatak_sherrington(), {"T": 0.3, "h": 0, "D": 0.5}),
        (models.hopfield(), {"T": 0.3, "alpha": 0.4}),
        (models.perceptron(), {"T": 1, "alpha": 4.4, "kappa": -0.5}),
    ],
)
def test_the_errors_hold_against_more_steps(hamiltonian, point):
    rough, fine = (rk.solve(hamiltonian, tol=tol, **point) for tol in (1e-6, 3e-9))
    assert rough.kind == fine.kind == "continuous"
    for name in ("f", "energy", "entropy", "magnetization", "q_diag", "chi"):
        assert abs(rough[name] - fine[name]) <= rough.errors[name] + 1e-12


def test_lines_of_symmetric_roots_that_are_not_the_equilibrium_do_not_count():
    for kind, n in (("first_order", 0.9), ("zero_entropy", 0)):
        search = {"vary": "T", "between": (0.5, 0.8), "h": 0, "n": n}
        with pytest.raises(rk.NoSolution, match=f"no {kind}"):
            rk.transition(ISING_3, kind, **search)


def test_a_glass_turns_symmetric_where_n_reaches_its_break():
    found = rk.transition(ISING_3, "static", vary="n", between=(0.2, 0.95), T=0.5, h=0)
    assert found.parameters["n"] == pytest.approx(rk.solve(ISING_3, T=0.5, h=0).x[0], abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, None])
def test_a_first_order_transition_between_a_symmetric_and_a_broken_phase(steps):
    model = models.hopfield() if steps is None else rk.replicate(models.hopfield()).ansatz(steps)
    found = rk.transition(model, "first_order", vary="alpha", between=(0.03, 0.06), T=0.3, near=RETRIEVAL)
    assert (found.kind, found.coexisting.kind) == ("replica symmetric", "one-step" if steps else "continuous")
    glass = rk.solve(model, T=0.3, alpha=found.parameters["alpha"], near={"m[0]": 0})
    assert found.f == pytest.approx(glass.f, abs=2e-8)


@pytest.mark.slow
def test_a_spinodal_at_which_the_steps_have_merged():
    ansatz = rk.replicate(models.hopfield()).ansatz(1)
    found = rk.transition(ansatz, "spinodal", vary="alpha", between=(0.1, 0.2), T=0.1, near=RETRIEVAL)
    assert found.parameters["alpha"] == pytest.approx(0.1350491897736, abs=1e-9)


def test_near_can_name_an_overlap_that_only_the_broken_solution_has():
    assert rk.solve(ISING_3, T=0.5, h=0, near={"q": 0.9}).kind == "one-step"


@pytest.mark.slow
def test_a_glass_whose_symmetric_root_is_of_no_use():
    H = models.hopfield(condensed=0)
    tilted, quenched = (rk.solve(H, T=0.5, n=n, alpha=0.5, tol=1e-6) for n in (-1, 0))
    assert abs(tilted.f - quenched.f) <= tilted.error + quenched.error


def test_a_glass_that_is_marginal_throughout_starts_where_it_turns_so():
    found = rk.transition(models.p_spin(2, spherical=True), "static", vary="T", between=(0.5, 2), h=0)
    assert found.parameters["T"] == pytest.approx(1, abs=1e-7)


def test_a_break_that_reaches_one_is_no_spinodal():
    with pytest.raises(rk.NoSolution, match="no spinodal"):
        rk.transition(rk.replicate(SPHERE_3).ansatz(1), "spinodal", vary="T", between=(0.5, 0.7), h=0)


@pytest.mark.slow
def test_a_glass_that_exists_only_between_two_samples():
    diagram = rk.phase_diagram(SPHERE_3, "static", vary="h", between=(0, 10), along={"T": [0.6]})
    for field in diagram["static"].values.ravel():
        kinds = {rk.solve(SPHERE_3, T=0.6, h=field + side).kind for side in (-3e-3, 3e-3)}
        assert kinds == {"replica symmetric", "one-step"}
    assert diagram["static"].size == 2


def test_near_keeps_an_unstable_average_at_zero():
    ansatz, point = rk.replicate(models.random_field_sk()).ansatz(1), {"T": 0.5, "h": 0, "sigma": 0, "J0": 1.5}
    solution = rk.solve(ansatz, near={"magnetization": 0}, **point)
    assert solution.f == pytest.approx(rk.solve(rk.replicate(SK).ansatz(1), T=0.5, h=0).f, abs=1e-12)
    assert (solution.magnetization, solution.longitudinal < -0.1) == (0, True)


def test_an_overlap_cannot_take_the_name_of_a_result():
    m = rk.overlap("beta_x", rk.RandomVector("eta", (-1, 1)), s)
    with pytest.raises(rk.InvalidInput, match="Rename that overlap"):
        rk.solve(rk.Hamiltonian(-rk.RandomTensor("K", 3)(s) - N * m**2), T=0.5)


@pytest.mark.slow
def test_a_binary_perceptron_that_counts_its_errors_freezes_where_its_entropy_vanishes():
    xi = rk.Patterns("xi", 6 * N / 5, condensed=0)
    H = rk.Hamiltonian(rk.Sum(sp.Piecewise((1, xi[xi.index()] @ s / sp.sqrt(N) < 0), (0, True)), xi.index()))
    edge = rk.transition(symmetric(H), "zero_entropy", vary="T", between=(0.1, 0.5))
    assert rk.transition(H, "static", vary="T", between=(0.1, 0.5)).f == pytest.approx(edge.f, abs=1e-11)
    solution = rk.solve(H, T=0.1)
    assert (solution.kind, solution.f) == ("one-step", pytest.approx(edge.f, abs=1e-11))
    assert [*solution.q, *solution.x] == pytest.approx([edge.q, 1, 0.1 / edge.parameters["T"]], abs=1e-8)
    with pytest.raises(rk.NoSolution, match="no dynamic"):  # such states exist at every T
        rk.transition(H, "dynamic", vary="T", between=(0.1, 0.5))
    with pytest.raises(rk.NoSolution, match="finite"):  # replica symmetry has no errors at this load
        rk.solve(H, T=0)

"""Perfect recovery, capacities and the other transitions with matrix overlaps."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

import replicatk as rk
from tests import learning_models as m


def place(energy, kind, vary, between, **options):
    model = energy if not hasattr(energy, "free_symbols") else rk.Hamiltonian(energy)
    return rk.transition(model, kind, vary=vary, between=between, **options).parameters[vary]


def donoho_tanner(rho, signs=2):
    """The statistical dimension of the descent cone of the 1-norm."""

    def dimension(k):
        tail = (1 + k**2) * stats.norm.sf(k) - k * stats.norm.pdf(k)
        return rho * (1 + k**2) + signs * (1 - rho) * tail

    return optimize.minimize_scalar(dimension, bracket=(0, 3), tol=1e-12).fun


def test_basis_pursuit_recovers_on_the_line_of_donoho_and_tanner():
    grid = [0.02, 0.2, 0.8]
    H = rk.Hamiltonian(m.basis_pursuit)
    diagram = rk.phase_diagram(
        H, ["recovery", "continuous"], vary="alpha", between=(0.05, 0.99), along={"rho": grid}, T=0
    )
    for kind in ("recovery", "continuous"):
        np.testing.assert_allclose(diagram[kind].values[:, 0], [donoho_tanner(rho) for rho in grid], atol=1e-9, rtol=0)


@pytest.mark.slow
def test_a_signal_that_is_known_to_be_positive():
    v = rk.Vector("v", between=(0, sp.oo))
    teacher = rk.RandomVector("signal", values=(0, 1), weights=(0.8, 0.2), frozen=True)
    energy = rk.Sum(sp.Piecewise((0, sp.Eq(m.u(v), m.y(teacher))), (sp.oo, True)), m.mu) + v.sum()
    assert place(energy, "recovery", "alpha", (0.1, 0.9), T=0) == pytest.approx(donoho_tanner(0.2, signs=1), abs=1e-9)


def test_a_recovered_student_has_the_zeros_of_its_teacher():
    """Before that, as many weights are free as there are equations."""
    nonzero = m.w.map(lambda x: sp.sign(x) ** 2).sum() / rk.N
    H = rk.Hamiltonian(m.basis_pursuit)
    curve = rk.solve(H, T=0, rho=0.2, along={"alpha": [0.4, 0.511, 0.52, 0.9]}, observe={"nonzero": nonzero})
    np.testing.assert_allclose(curve.nonzero, [0.4, 0.511, 0.2, 0.2], atol=1e-9)


def test_both_sides_of_a_recovery_are_solved():
    """The error vanishes as the square of the distance. Beyond it, f is the 1-norm of the teacher."""
    distances = np.array([-1e-3, -1e-4, 1e-4, 1e-2, 0.3])
    curve = rk.solve(rk.Hamiltonian(m.basis_pursuit), T=0, rho=0.2, along={"alpha": donoho_tanner(0.2) + distances})
    error = (curve.q - 2 * curve.M + 0.2).values
    assert error[0] / error[1] == pytest.approx(100, rel=0.01)
    np.testing.assert_allclose(error[2:], 0, atol=1e-10)
    np.testing.assert_allclose(curve.f[2:], 0.2 * np.sqrt(2 / np.pi), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "near", "expected"),
    [
        ("recovery", None, 1.2446839899),
        ("first_order", None, 1.2446839899),
        ("zero_entropy", None, 1.2446839899),
        ("recovery", "uninformed", 1.4926318182),
        ("spinodal", "uninformed", 1.4926318182),
    ],
)
def test_binary_perceptron(kind, near, expected):
    assert place(m.binary_perceptron, kind, "alpha", (0.5, 2), T=1, near=near) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_a_teacher_leaves_no_capacity():
    with pytest.raises(rk.NoSolution, match="no capacity point"):
        place(m.binary_perceptron, "capacity", "alpha", (0.5, 2))


@pytest.mark.slow
def test_noiseless_measurements_fix_the_teacher_once_they_outnumber_its_entries():
    assert place(m.noiseless_sensing, "recovery", "alpha", (0.1, 0.9), T=1, rho=0.2) == pytest.approx(0.2, abs=1e-8)
    curve = rk.solve(rk.Hamiltonian(m.noiseless_sensing), T=1, rho=0.2, along={"alpha": [0.195, 0.205, 0.3]})
    assert curve.q[0] < 0.07
    np.testing.assert_allclose(curve.q[1:], 0.2, atol=1e-9)
    assert (curve.f[1:] == -np.inf).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "near", "expected"),
    [
        ("spinodal", "informed", 288.56696195),
        ("first_order", "informed", 298.92372036),
        ("spinodal", "uninformed", 400),
    ],
)
def test_sparse_spike(kind, near, expected):
    found = place(m.spiked_wigner, kind, "lam", (200, 600), T=1, rho=0.05, near=near)
    assert found == pytest.approx(expected, rel=2e-9)


def test_a_dense_spike_appears_continuously():
    found = place(m.spiked_wigner, "continuous", "lam", (1, 10), T=1, rho=0.5, near="uninformed")
    assert found == pytest.approx(1 / 0.5**2, rel=2e-9)


@pytest.mark.parametrize("kappa", [0, 1])
def test_capacity_on_the_sphere(kappa):
    gardner = 1 / ((1 + kappa**2) * stats.norm.cdf(kappa) + kappa * stats.norm.pdf(kappa))
    assert place(m.storage(m.sphere), "capacity", "alpha", (0.2, 3), kappa=kappa) == pytest.approx(gardner, abs=1e-10)


def test_a_support_vector_machine_has_the_capacity_of_cover():
    end = rk.transition(
        rk.Hamiltonian(m.storage(m.w) + m.w @ m.w / 2), "capacity", vary="alpha", between=(0.5, 3), kappa=1
    )
    assert end.parameters["alpha"] == pytest.approx(2, abs=1e-10)
    assert end.q == np.inf


@pytest.mark.slow
def test_a_box_changes_no_capacity_without_a_margin():
    boxed = rk.Vector("boxed", between=(-1, 1))
    assert place(m.storage(boxed), "capacity", "alpha", (0.5, 3), kappa=0) == pytest.approx(2, abs=1e-8)


def test_binary_capacity_of_krauth_and_mezard():
    assert place(m.storage(m.s), "capacity", "alpha", (0.2, 1.1), kappa=0) == pytest.approx(0.8330785997, abs=1e-9)


def test_two_species_freeze_at_the_fourth_root_of_their_ratio():
    assert place(m.bipartite, "replicon", "T", (0.2, 2), h=0, gamma=0.5) == pytest.approx(0.5**0.25, abs=1e-9)


@pytest.mark.slow
def test_glass_transitions_are_those_of_the_solver_for_one_vector():
    """A start sends the same model through the equations with matrices."""
    ising = -m.p_spin_tensor(m.s)
    for energy, kind, between in [(m.p_spin, "static", (0.4, 0.8)), (ising, "gardner", (0.2, 0.3))]:
        expected = place(energy, kind, "T", between)
        assert place(energy, kind, "T", between, near="uninformed") == pytest.approx(expected, abs=1e-8)
    assert place(m.p_spin, "dynamic", "T", (0.4, 0.8), near="uninformed") == pytest.approx(np.sqrt(3 / 8), abs=1e-8)


def test_refusals():
    with pytest.raises(rk.UnsupportedModel, match="needs a teacher"):
        place(m.bipartite, "recovery", "T", (0.2, 2), h=0, gamma=0.5)
    with pytest.raises(rk.NoSolution, match="no recovery point"):
        place(m.ridge, "recovery", "alpha", (0.2, 2), T=0, lam=0.1, delta=0.1)
    with pytest.raises(rk.UnsupportedModel, match="replica symmetry is broken"):
        place(m.storage(m.sphere), "capacity", "alpha", (1, 8), kappa=-0.5)

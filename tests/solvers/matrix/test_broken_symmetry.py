"""Parisi's steps with matrix overlaps, on models that are equivalent to one vector of spins."""

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from tests import learning_models as m

SK = rk.Hamiltonian(-(m.s @ m.J @ m.s) / 2 - m.h * m.s.sum())


@pytest.mark.parametrize(
    ("steps", "breaks", "point"),
    [
        (1, None, {"T": 0.5}),
        pytest.param(2, None, {"T": 0.5}, marks=pytest.mark.slow),
        pytest.param(1, None, {"T": 0.5, "n": -0.5}, marks=pytest.mark.slow),
        pytest.param(1, None, {"T": 0}, marks=pytest.mark.slow),
        pytest.param(1, [0.3], {"T": 0.5}, marks=pytest.mark.slow),
        pytest.param(2, None, {"T": 1.5}, marks=pytest.mark.slow),
    ],
)
def test_two_equal_species_are_two_glasses(steps, breaks, point):
    single = rk.solve(rk.replicate(SK).ansatz(steps, breaks), h=0.2, **point)
    double = rk.solve(rk.replicate(rk.Hamiltonian(m.bipartite)).ansatz(steps, breaks), h=0.2, gamma=1, **point)
    assert double.f == pytest.approx(2 * single.f, abs=1e-10)
    np.testing.assert_allclose(double.q, single.q[:, None, None] * np.eye(2), atol=1e-7)
    np.testing.assert_allclose(double.overlap(m.s, m.s), single.q, atol=1e-7)
    np.testing.assert_allclose(double.beta_x, single.beta_x, atol=1e-6)


@pytest.mark.slow
def test_a_continuous_solution_of_two_species():
    single = rk.solve(SK, T=0.7, h=0.1)
    double = rk.solve(rk.Hamiltonian(m.bipartite), T=0.7, h=0.1, gamma=1)
    assert double.kind == single.kind == "continuous"
    assert abs(double.f - 2 * single.f) < double.error + 2 * single.error < 1e-7
    x = np.linspace(0, 1, 101)
    np.testing.assert_allclose(double.q_at(x), single.q_at(x)[:, None, None] * np.eye(2), atol=1e-3)


@pytest.mark.slow
def test_breaking_that_is_too_weak_to_resolve_has_the_range_of_its_curve_as_its_error():
    """Just below T = 1, q(x) rises from 0 to 1 − T."""
    weak = rk.solve(rk.Hamiltonian(m.bipartite), T=0.995, h=0, gamma=1)
    assert weak.kind == "weakly broken"
    assert 0.005 < weak.q_at_error < 0.01
    with pytest.raises(rk.NoSolution, match="may be off by"):
        weak.q_at(0)


@pytest.mark.slow
def test_real_spins_on_a_sphere_of_their_own():
    """Held at the norm 1, they have the spherical f. Their measure has ½ ln 2πe more entropy than the unit one."""
    spherical = rk.solve(rk.Hamiltonian(m.p_spin), T=0.4)
    norm = m.w @ m.w / rk.N
    real = rk.solve(rk.Hamiltonian(-m.p_spin_tensor(m.w) + rk.N * (norm - 1) ** 4), T=0.4, fix={norm: 1})
    free = rk.solve(rk.Hamiltonian(m.p_spin), T=5).entropy + 1 / (4 * 5**2)
    assert real.kind == "one-step"
    assert real.f == pytest.approx(spherical.f - 0.4 * (np.log(2 * np.pi * np.e) / 2 - free), abs=1e-9)
    np.testing.assert_allclose(real.q, spherical.q, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("n", [0, -0.02])
def test_random_labels_do_not_change_a_frozen_phase(n):
    def errors(stability):
        return rk.Hamiltonian(rk.Sum(sp.Piecewise((0, stability >= 0), (1, True)), m.mu))

    labelled, plain = (rk.solve(errors(x * m.u(m.s)), T=0.1, n=n, alpha=1.5) for x in (m.coin[m.mu], 1))
    assert labelled.f == pytest.approx(plain.f, abs=1e-9)
    np.testing.assert_allclose([*labelled.q, *labelled.x], [*plain.q, *plain.x], atol=1e-8)


@pytest.mark.slow
def test_a_solution_with_steps_is_saved_whole(tmp_path):
    ansatz = rk.replicate(rk.Hamiltonian(m.bipartite)).ansatz(1)
    solution = rk.solve(ansatz, T=0.5, h=0.2, gamma=0.5)
    rk.save(solution, tmp_path / "bipartite.nc")
    loaded = rk.load(tmp_path / "bipartite.nc")
    assert (loaded.f, loaded.steps) == (solution.f, 1)
    np.testing.assert_array_equal(loaded.overlap(m.hidden, m.hidden), solution.overlap(m.hidden, m.hidden))
    assert solution.f > rk.solve(rk.replicate(ansatz.hamiltonian).ansatz(), T=0.5, h=0.2, gamma=0.5).f


@pytest.mark.slow
def test_a_second_step_that_is_too_weak_to_resolve():
    hidden = rk.Vector("hidden", size=m.gamma * rk.N)
    H = rk.Hamiltonian(-(m.s @ m.W @ hidden) + hidden @ hidden / 2 - 0.3 * m.s.sum())
    one_step, whole = (rk.solve(x, T=1.5, gamma=0.5, n=-1) for x in (rk.replicate(H).ansatz(1), H))
    assert whole.f == pytest.approx(one_step.f, abs=1e-10)
    assert whole.error < 1e-9


def test_several_vectors_of_one_species_are_refused():
    with pytest.raises(rk.UnsupportedModel, match="share their sites"):
        rk.replicate(rk.Hamiltonian(m.potts)).ansatz(steps=1)

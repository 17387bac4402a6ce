"""Solutions with matrix overlaps, against values that were computed by hand-written programs, one for each model.

Those are good to 1e-9. They iterate the proximal equations or the state evolution of that model to a fixed point.
"""

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from tests import learning_models as m

ANGLE = sp.acos(m.t @ m.w / sp.sqrt((m.w @ m.w) * (m.t @ m.t))) / sp.pi


def squared_error(student, teacher):
    return (student @ student - 2 * (student @ teacher) + teacher @ teacher) / N


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def check(solution, **expected):
    for name, value in expected.items():
        np.testing.assert_allclose(solution[name], value, rtol=0, atol=1e-9, err_msg=name)


def test_ridge():
    observe = {"mse": squared_error(m.w, m.t), "loss": m.squares(m.t) / (m.alpha * N)}
    point = {"alpha": 2, "lam": 0.1, "delta": 0.25, "observe": observe}
    cold, warm = (rk.solve(rk.Hamiltonian(m.ridge), T=T, **point) for T in (0, 0.5))
    check(cold, f=0.18133216578, q=1.0238067924, chi=0.84428877022, replicon=0.58086475938)
    check(cold, mse=0.19266454647, loss=0.065070913078)
    check(warm, f=0.014618944481, q=1.0238067924, q_diag=1.4459511775, mse=0.61480893159)
    close([cold.overlap(m.t, m.w), warm.overlap(m.w, m.t)], 0.91557112298)


@pytest.mark.parametrize(
    ("energy", "point", "expected"),
    [
        (m.logistic, (3, 0.1), (0.815965062, 2.1714953799, 5.7308144387, 2.9877632073, 0.78942323068)),
        (m.hinge, (2, 0.5), (0.62946789611, 0.93154865381, 1.2816311071, 0.70174300254, 0.35087150127)),
        (m.huber, (3, 0.5), (0.97258170309, 0.79444540544, 0.76120814384, 0.41110918913, 0.76854816838)),
    ],
    ids=["logistic", "hinge", "huber"],
)
def test_convex_losses(energy, point, expected):
    solution = rk.solve(rk.Hamiltonian(energy), T=0, alpha=point[0], lam=point[1], observe={"angle": ANGLE})
    close([solution.f, solution.M, solution.q, solution.chi, solution.replicon], expected)
    close(solution["angle"], np.arccos(expected[1] / np.sqrt(expected[2])) / np.pi)
    assert solution.stable and solution.error < 1e-11


@pytest.mark.parametrize(
    ("loss", "same"),
    [
        (lambda r: sp.Max(0.8 * r, -0.2 * r), lambda r: abs(r) / 2 + 0.3 * r),
        (lambda r: -sp.log(sp.erfc(r) / 2), lambda r: sp.log(2) - sp.log(1 - sp.erf(r))),
    ],
    ids=["quantile", "probit"],
)
def test_a_loss_may_be_written_in_any_way(loss, same):
    residual = m.y(m.t) + m.eps[m.mu] / 2 - m.u(m.w)
    energies = (rk.Sum(own(residual), m.mu) + m.w @ m.w / 10 for own in (loss, same))
    close(*(rk.solve(rk.Hamiltonian(energy), T=0, alpha=2).f for energy in energies))


def test_the_overlap_with_a_teacher_that_has_a_mean():
    """Ridge regression is linear, so M is 1 − λχ times the teacher's norm."""
    teacher = m.t.map(lambda x: 2 * x + 1)
    solution = rk.solve(rk.Hamiltonian(m.squares(teacher) + m.w @ m.w / 2), T=0, alpha=2, delta=1)
    close(solution.overlap(teacher, m.w), 5 * (2 - np.sqrt(2)))


def test_lasso():
    nonzero = m.w.map(lambda x: sp.Piecewise((0, sp.Eq(x, 0)), (1, True))).sum() / N
    observe = {"mse": squared_error(m.w, m.sparse), "nonzero": nonzero}
    solution = rk.solve(rk.Hamiltonian(m.lasso), T=0, alpha=0.6, lam=0.1, delta=0.01, rho=0.2, observe=observe)
    check(solution, f=0.015318523866, q=0.12714157736, chi=0.99924684759, replicon=0.50018835903)
    check(solution, mse=0.028467716531, nonzero=0.29988698458)


def test_two_students():
    solution = rk.solve(rk.Hamiltonian(m.two_students), T=0, alpha=1.5)
    assert [str(vector) for vector in solution.vectors] == ["a", "b"]
    check(solution, f=0.37384550373, replicon=0.4340429548)
    close(solution.q, [[0.44037249827, 0.17150344937], [0.17150344937, 0.084561437431]])
    close(solution.chi, [[0.87274284661, 0.17088981376], [0.17088981376, 0.37687227915]])
    close([solution.overlap(m.t, m.a), solution.overlap(m.t, m.b)], [0.57094608783, 0.22916646032])


def test_matched_posteriors_lie_on_the_nishimori_line():
    perceptron = rk.solve(rk.Hamiltonian(m.binary_perceptron), T=1, alpha=1)
    check(perceptron, f=-0.10610826777, q=0.56071473709, M=0.56071473709)
    observe = {"mse": squared_error(m.switched, m.sparse)}
    for near in (None, "informed", "uninformed"):
        sensing = rk.solve(
            rk.Hamiltonian(m.bayes_sensing), T=1, alpha=0.5, rho=0.2, delta=0.01, observe=observe, near=near
        )
        check(sensing, q=0.17542749317, M=0.17542749317, q_diag=0.2, mse=0.049145013653)


def test_the_start_decides_in_a_hard_phase():
    H = rk.Hamiltonian(m.spiked_wigner)
    check(rk.solve(H, T=1, rho=0.05, lam=600, near="uninformed"), f=-0.14669283282, q=0.048633334447)
    informed, uninformed = (rk.solve(H, T=1, rho=0.05, lam=350, near=near) for near in ("informed", "uninformed"))
    close(uninformed.q, 0)
    close(informed.f, rk.solve(H, T=1, rho=0.05, lam=350).f)
    assert informed.q > 0.03


@pytest.mark.parametrize(
    ("n", "f", "q", "replicon"),
    [
        (0, -1.3988224086, (0.22989057129, 0.19699930196), 0.53482523726),
        (-1, -1.3937100841, (0.18948285426, 0.16970772654), 0.50302098769),
    ],
)
def test_two_species(n, f, q, replicon):
    check(rk.solve(rk.Hamiltonian(m.bipartite), T=1, h=0.4, gamma=0.5, n=n), f=f, q=np.diag(q), replicon=replicon)


@pytest.mark.parametrize(
    ("n", "f", "q_diag", "q", "replicon"),
    [
        (0, -1.1303646603, 0.67927617635, 0.20141812808, 0.62970386441),
        (-1, -1.1239862398, 0.6615583112, 0.16068750869, 0.59983911999),
    ],
)
@pytest.mark.slow
def test_a_singular_overlap(n, f, q_diag, q, replicon):
    solution = rk.solve(rk.Hamiltonian(m.potts), T=0.8, h=0.5, n=n)
    check(solution, f=f, q_diag=np.diag([q_diag, 1 - q_diag]), q=np.diag([q, 0]), replicon=replicon)


@pytest.mark.slow
def test_two_copies_of_one_glass():
    a, b = rk.Spins("a"), rk.Spins("b")
    H = rk.Hamiltonian(-(a @ m.J @ a + b @ m.J @ b) / 2 - (a + b).sum() / 2)
    q = 0.12711861404
    check(rk.solve(H, T=1.5, n=-0.5), f=-2.5676578201, q=np.full((2, 2), q), q_diag=[[1, q], [q, 1]])


@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (0, (-1.005193422, 1.0819710464, 0.34914845812, 0.39275126052, 0.4131072836)),
        (-1, (-0.99548584139, 1.0702980132, 0.26446351397, 0.34718816887, 0.31509333331)),
    ],
)
@pytest.mark.slow
def test_soft_spins(n, expected):
    solution = rk.solve(rk.Hamiltonian(m.soft_spins), T=1, h=0.5, n=n)
    close([solution.f, solution.q_diag, solution.q, solution.magnetization, solution.replicon], expected)


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [(True, (-0.54807186693, 0.34791593277, 0.21194118779)), (False, (-0.53758365984, 0.3489053258, 0.21708812698))],
)
@pytest.mark.slow
def test_tilted_examples(frozen, expected):
    noise = rk.Labels("noise", m.xi, frozen=frozen)
    H = rk.Hamiltonian(rk.Sum((m.y(m.s0) + noise[m.mu] / sp.sqrt(2) - m.u(m.s)) ** 2 / 2, m.mu))
    solution = rk.solve(H, T=2, n=-0.5, alpha=1)
    close([solution.f, solution.M, solution.q], expected)


def test_franz_parisi_potential():
    overlap = rk.overlap("m", m.t, m.sphere)
    ansatz = rk.replicate(rk.Hamiltonian(m.p_spin - N * overlap**3 / (2 * rk.T))).ansatz()
    check(rk.solve(ansatz, T=0.6, fix={overlap: 0.7}), f=-0.40773394266, q=0.68439636503, replicon=0.43191876824)
    curve = rk.solve(ansatz, T=0.6, along={overlap: [0.59, 0.6, 0.61]})
    close(curve.f[1], -0.4117794471)
    assert curve.f.values.argmin() == 1


@pytest.mark.slow
def test_sparse_patterns():
    a, theta = sp.Rational(1, 10), sp.Rational(35, 100)
    cell, code = (
        rk.Spins("cell", values=(0, 1)),
        rk.Patterns("code", m.alpha * N, values=(-a, 1 - a), weights=(1 - a, a)),
    )
    overlap, nu = rk.overlap("m", code, cell), code.index("nu")
    energy = -N * rk.Sum(overlap[nu] ** 2, nu) / (2 * a * (1 - a)) + (m.alpha / 2 + theta) * cell.sum()
    ansatz, near = rk.replicate(rk.Hamiltonian(energy)).ansatz(), {overlap[0]: 0.09}
    check(rk.solve(ansatz, T=0, alpha=0.2, near=near), m=[0.089901336462], q=0.10091326112, chi=0.021513652833)
    end = rk.transition(ansatz, "spinodal", vary=m.alpha, between=(0.1, 0.4), T=0, near=near)
    close(end.parameters["alpha"], 0.23963965196)


def test_dense_memory():
    xi = rk.Patterns("xi", m.alpha * N**2, values=(-1, 1))
    overlap, mu = rk.overlap("m", xi, m.s), xi.index("mu")
    ansatz, near = rk.replicate(rk.Hamiltonian(-N * rk.Sum(overlap[mu] ** 3, mu))).ansatz(), {overlap[0]: 1}
    check(rk.solve(ansatz, T=0, alpha=0.05, near=near), m=[0.98833430991])
    end = rk.transition(ansatz, "spinodal", vary=m.alpha, between=(0.02, 0.2), T=0, near=near)
    close(end.parameters["alpha"], 0.084063476924)


@pytest.mark.parametrize("near", [None, "uninformed"])
def test_complexity(near):
    action = rk.replicate(rk.Hamiltonian(m.p_spin))
    warm = rk.solve(action.ansatz(steps=1, breaks=[0.45]), T=0.4, near=near)
    check(warm, f=-0.58237982243, state_f=-0.57375177098, complexity=0.0097065578847, replicon=0.17189666691)
    cold = rk.solve(action.ansatz(steps=1, breaks=[0.8 * rk.T]), T=0, near=near)
    check(cold, f=-1.1721066723, chi=0.50921211313, state_f=-1.1638181697, complexity=0.006630802093)

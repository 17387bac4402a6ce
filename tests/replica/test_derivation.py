"""The equations of Dotsenko, Franz and Mézard, typed in from the paper with its misprints corrected."""

import pytest
import sympy as sp

import replicatk as rk
from replicatk import T, n
from replicatk.language.measures import Mean, MeasureAverage
from replicatk.replica.nodes import ReplicaSum, Replicated, SiteTrace, a, b
from replicatk.replica.symmetric.ansatz import per_replica
from tests.language.test_printing import typeset
from tests.statics import hopfield, sk, symmetric, three_state

h = sk.parameters[2]


def test_the_free_energy_of_sk_before_any_ansatz():
    f = rk.replicate(sk.hamiltonian).free_energy
    (trace,), Q = f.atoms(SiteTrace), Replicated(sk.hamiltonian.q, a, b)
    assert sp.expand(f - (-1 / (4 * T) + ReplicaSum(Q**2, a, b) / (4 * n * T) - T * trace / n)) == 0  # 12
    assert (trace.pair, trace.single) == (Q / T**2, h / T * Replicated(trace.spin, a))


@pytest.mark.parametrize("replicas", [-2, sp.Rational(1, 2), 3])
def test_a_sum_over_pairs_at_any_n(replicas):
    q = sk.hamiltonian.q
    total = n * per_replica(ReplicaSum(Replicated(q, a, b) ** 2, a, b))
    assert total.subs(n, replicas) == replicas * (replicas - 1) * q**2


def test_the_hopfield_equations():
    (m, magnet), (q, square), (r, response) = ((x, value.doit()) for x, value in hopfield.equations.items())
    alpha, C = hopfield.parameters[2], (1 - q) / T
    assert sp.cancel(response - q / ((1 - C) * (1 - C - n * q / T))) == 0  # 52
    (xi,), inner = magnet.measure.variables, square.integrand
    (z,) = inner.measure.variables
    assert inner.measure.variance == alpha * r / T**2
    assert inner.integrand == sp.tanh(m * xi / T + z) ** 2  # 51
    assert magnet.integrand == xi * Mean(sp.tanh(m * xi / T + z), inner.measure)  # 50

    algebraic = hopfield.free_energy.xreplace(dict.fromkeys(hopfield.free_energy.atoms(MeasureAverage), 0))
    logarithms = sp.log(1 - C) + sp.log(1 - n * q / T / (1 - C)) / n
    paper = m**2 / 2 + alpha * r * (1 - q + n * q) / (2 * T) + alpha * T * logarithms / 2  # 48
    point = {m: 0.9, q: 0.8, r: 1.3, alpha: 0.1, T: 0.5, n: -0.7}
    assert (algebraic - paper - alpha / 2).subs(point) == pytest.approx(0, abs=1e-14)


@pytest.mark.parametrize("ansatz", [sk, hopfield, three_state, symmetric(rk.models.spherical_hopfield())])
@pytest.mark.parametrize("replicas", [0, 1])
def test_no_and_one_replica_are_true_limits(ansatz, replicas):
    for expr in (ansatz.free_energy, ansatz.replicon, ansatz.energy, *ansatz.equations.values()):
        assert not expr.subs(n, replicas).has(sp.nan, sp.zoo, n)


def test_the_asymptotes_of_the_stability_line():
    tau = 1 - T
    assert sp.expand(sk.stability_line(T=1, h=0, n=0).lhs - (h**2 + n * tau**2 - 4 * tau**3 / 3)) == 0  # 33
    assert sp.expand(sk.stability_line(T=0, n=0).rhs - 4 * sp.exp(-(h**2) / 2) / (3 * sp.sqrt(2 * sp.pi))) == 0
    for cold in (0.01, 0.001):  # the next order is relatively of the size of n
        critical = rk.transition(sk, "replicon", vary="n", between=(0, 0.1), T=cold, h=0).parameters["n"]
        assert float(sk.stability_line(T=0, h=0).rhs.subs({T: cold, n: critical})) == pytest.approx(cold, rel=critical)
    with pytest.raises(rk.InvalidInput, match="not a solution"):
        sk.stability_line(T=2, h=0, n=0)


def test_an_asymptote_that_no_paper_gives():
    s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
    ansatz = symmetric(-(s @ J @ s) - rk.RandomTensor("K", 4, scale=0.5)(s) - h * s.sum())
    field = rk.transition(ansatz, "replicon", vary="h", between=(1e-6, 0.1), T=1.999, n=-0.001).parameters["h"]
    assert abs(sp.solve(ansatz.stability_line(T=2, h=0, n=0).subs({T: 1.999, n: -0.001}), h)[0]) == pytest.approx(
        field, rel=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        rk.models.hopfield(),
        rk.models.random_field_sk(frozen=True),
        rk.models.ghatak_sherrington(),
        rk.models.p_spin(3, True),
    ],
)
def test_every_step_has_latex(model):
    action = rk.replicate(model)
    for thing in (model, *action.steps, action, action.ansatz()):
        assert typeset(sp.latex(thing)) in thing._repr_latex_()

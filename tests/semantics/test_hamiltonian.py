import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from tests.statics import RETRIEVAL, hopfield, symmetric

alpha = sp.Symbol("alpha", nonnegative=True)
s, eta = rk.Spins("s"), rk.RandomVector("eta")
xi = rk.Patterns("xi", alpha * N, values=(-1, 1))
m, mu = rk.overlap("m", xi, s), xi.index("mu")
J, A, K = rk.RandomMatrix("J", "symmetric"), rk.RandomMatrix("A", "antisymmetric"), rk.RandomTensor("K", 3)


@pytest.mark.parametrize(
    "expr",
    [
        -N / 2 * rk.Sum(m[mu] ** 2, mu) + alpha * N / 2,
        (alpha * (s @ s) - rk.Sum((xi[mu + 3] @ s) ** 2, mu) / N) / 2,
        -(s @ rk.Sum(xi[mu] * m[mu], mu)) / 2 + rk.Sum(sp.Rational(1, 2), mu),
        -0.5 * rk.Sum((sp.sqrt(N) * m[mu] + 1) * (sp.sqrt(N) * m[mu] - 1), mu),
        -(N - 1) * rk.Sum(m[mu] ** 2.0, mu) / 2 + alpha * N / 2 + 7,
    ],
    ids=str,
)
def test_any_spelling_of_the_hopfield_model(expr):
    point = {"T": 0.3, "n": -0.5, "alpha": 0.05, "near": RETRIEVAL}
    assert rk.solve(symmetric(expr), **point).f == pytest.approx(rk.solve(hopfield, **point).f, abs=1e-12)


def test_a_function_of_all_overlaps_splits_into_condensed_and_gaussian_parts():
    H = rk.Hamiltonian(-N * rk.Sum(sp.cosh(m[mu]) - 1, mu))
    (potential,) = H.patterns
    assert potential.energy == -(potential.variable**2) / 2
    assert sp.simplify(H.site_energy - 1 + sp.cosh(H.averages[0].symbol)) == 0


def test_couplings_of_one_matrix_add_in_strength_and_of_different_ones_in_variance():
    def f(expr):
        return rk.solve(symmetric(expr), T=0.7, n=0.5).f

    other = rk.RandomMatrix("L", "symmetric", scale=2)
    assert f(s @ J @ s / 4 + s @ (J + A) @ s / 4) == pytest.approx(f(rk.RandomTensor("K", 2)(s)), abs=1e-12)
    assert f(0.3 * s @ J @ s - 0.2 * s @ other @ s) == pytest.approx(f(s @ J @ s / 2), abs=1e-12)


def test_explain_names_each_term(capsys):
    frozen = rk.RandomVector("eta", frozen=True)
    rk.Hamiltonian(-K(s) - N * rk.Sum(m[mu] ** 2, mu) - frozen @ s).explain()
    text = capsys.readouterr().out
    for part in ("C = q**3/2", "V(u) = -u**2", "Order parameters: m[0], q", "Tilted by Z**n: K, xi", "Frozen: eta"):
        assert part in text


biased = rk.Patterns("xi", alpha * N, values=(0, 1))
few = rk.Patterns("xi", sp.Symbol("p"))


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        (eta @ A @ J @ s, "not a Gaussian coupling"),
        (s @ J @ J @ s, "not a Gaussian coupling"),
        ((s @ J @ s) ** 2 / N, "not linear"),
        (K(s) * s.sum() / N, "not linear"),
        (N * K(s), "not extensive"),
        (s @ J @ s / sp.sqrt(N), "not extensive"),
        (s.sum() ** 2, r"not extensive.*N\*\*2"),
        (K(s) + m[0] ** 2, "not extensive"),
        (rk.Sum(m[mu] ** 2, mu), "vanishes"),
        (N * rk.Sum(m[mu], mu), "no finite limit"),
        (N**2 * rk.Sum(m[mu] ** 4, mu), "condensed=0"),
        (N * rk.Sum(m[mu] * m[mu + 1], mu), "different patterns"),
        (N * m[1] ** 2, "Raise `condensed=`"),
        (rk.Sum((biased[mu] @ s) ** 2, mu) / N, "non-zero mean"),
        (rk.Sum((few[few.index()] @ s) ** 2, few.index()) / N, "Give a number"),
        (eta.sum(), "has none"),
        (s.map(lambda x: sp.cos(x * m[0])).sum(), "Move that out"),
        (N * m[mu], "free index"),
        (sp.Symbol("n") * s.sum(), "number of replicas"),
        (s.sum() / sp.Symbol("T"), r"rk\.T"),
        (N * rk.overlap("q", eta, s), "Rename"),
        (s, "scalar"),
    ],
    ids=str,
)
def test_what_lies_outside_the_class_is_refused(expr, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.Hamiltonian(expr)

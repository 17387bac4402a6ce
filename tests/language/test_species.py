"""Sizes, bounds, rectangles, labels and the overlaps of teachers."""

import pickle

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from replicatk.language.nodes import size_of
from replicatk.results.provenance import described
from replicatk.results.trees import as_json, from_json
from tests import learning_models as m
from tests.learning_models import J, W, eps, gamma, h, hidden, mu, s, t, w, xi

SITES = sp.floor(gamma * N + sp.S.Half)
bounded = rk.Vector("bounded", between=(0, h), size=2 * N)


def test_defaults_are_the_plain_declarations():
    assert rk.Vector("w", between=(None, np.inf), size=1.0 * N) == w
    assert rk.RandomMatrix("J", "symmetric", size=(N, N)) == J
    assert rk.Spins("b", size=N / 2) == rk.Spins("b", size=0.5 * N) != rk.Spins("b")
    assert bounded.component.base.between == (0, h)
    assert [size_of(x.component) for x in (W @ hidden, s @ W, hidden.map(lambda _: h))] == [N, gamma * N, None]


def test_constants_are_summed_over_their_own_species():
    assert hidden.map(lambda x: x + 2).sum() == hidden.sum() + 2 * SITES
    assert (3 * hidden.map(lambda _: h)) @ hidden.map(lambda _: 1) == 3 * h * SITES
    assert rk.grad(bounded.sum(), bounded).sum() == 2 * N
    tilted = hidden.map(lambda x: sp.exp(h * x)).sum()
    assert tilted.subs(h, 0) == tilted.xreplace({h: sp.S.Zero}) == SITES
    assert (
        rk.overlap("m", rk.RandomVector("r", size=gamma * N), hidden).doit() * SITES
        == rk.RandomVector("r", size=gamma * N) @ hidden
    )


def test_an_overlap_is_linear_in_its_vector():
    assert sp.expand(rk.overlap("d", xi, 2 * w - h * t)[mu].doit() - xi[mu] @ (2 * w - h * t) / N) == 0
    assert sorted(map(str, rk.Hamiltonian(m.two_students).labels)) == ["u_a", "u_b", "y"]


@pytest.mark.parametrize("expr", [*m.MODELS.values(), bounded @ bounded], ids=[*m.MODELS, "bounded"])
def test_a_model_comes_back_from_a_file_and_a_pickle(expr):
    assert from_json(as_json(expr)) == pickle.loads(pickle.dumps(expr)) == expr
    calls = described("", [expr])["declarations"].splitlines()
    names = vars(rk) | vars(m) | {"oo": sp.oo}
    for declaration in (eval(call, names) for call in calls):
        symbol = declaration.symbol if hasattr(declaration, "symbol") else declaration.component.base
        assert symbol in expr.free_symbols


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: s + hidden, "do not match"),
        (lambda: s @ hidden.map(lambda _: 1), "do not match"),
        (lambda: s.map(sp.Max, hidden), "do not match"),
        (lambda: rk.overlap("m", xi, hidden), "do not match"),
        (lambda: W @ s, "Transpose"),
        (lambda: W @ J, "columns"),
        (lambda: W + W.T, "shapes"),
        (lambda: W + rk.Identity, "shapes"),
        (lambda: W**2, "only a square"),
        (lambda: rk.RandomMatrix("M", "symmetric", size=(N, 2 * N)), "symmetry=0"),
        (lambda: rk.RandomMatrix("M", 0, size=N), "rows, columns"),
        (lambda: rk.Vector("v", size=10), "multiple of"),
        (lambda: rk.Vector("v", size=-N), "multiple of"),
        (lambda: rk.Vector("v", between=(1, 0)), "lower and a higher"),
        (lambda: rk.Vector("v", between=1), "lower and a higher"),
        (lambda: rk.Labels("e", xi[0]), "whole family"),
        (lambda: rk.Labels("e", xi, values=(0, 1), weights=(0.5, 0.6)), "sum to"),
        (lambda: rk.overlap("m", xi, J @ w), "a `map` of those"),
        (lambda: rk.RandomTensor("K", 3)(hidden), "couples N sites"),
        (lambda: rk.Dynamics({bounded: -bounded}), "a motion does not take"),
        (lambda: rk.Dynamics({w: rk.Sum(eps[mu] * xi[mu], mu)}), "rk.Labels"),
        (lambda: rk.Dynamics({w: W @ W.T @ w}), "size="),
        (lambda: rk.Dynamics({w: rk.Sum(m.y(t) * xi[mu], mu)}), "plain state"),
        (lambda: rk.simulate(rk.Dynamics({w: -w}), t=1, N=4, initial={w: t}, observe={"e": eps[0]}), "rk.Labels"),
        (lambda: rk.average(s @ W @ W.T @ s), "size="),
    ],
    ids=range(25),
)
def test_what_does_not_fit_is_refused(write, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        write()


def test_drawn_disorder_has_its_shapes_and_laws():
    matrix = rk.draw_disorder(rk.Hamiltonian(m.bipartite), N=400, gamma=0.499, rng=0)["W"]
    assert matrix.shape == (400, 200)
    assert matrix.diagonal().all()
    assert 400 * matrix.var() == pytest.approx(1, abs=0.02)

    partly = rk.RandomMatrix("P", symmetry=0.5)
    matrix = rk.draw_disorder(rk.Hamiltonian(s @ partly @ rk.Spins("b")), N=300, rng=0)["P"]
    assert not matrix.diagonal().any()
    assert 300 * (matrix * matrix.T).mean() == pytest.approx(0.5, abs=0.02)

    flips = rk.Labels("flips", xi, values=(-1, 1), weights=(0.2, 0.8))
    plain, noisy = (rk.Hamiltonian(rk.Sum((m.y(t) * x - m.u(w)) ** 2, mu)) for x in (1, flips[mu]))
    without, drawn = (rk.draw_disorder(H, N=50, alpha=40, rng=0) for H in (plain, noisy))
    assert drawn["flips"].mean() == pytest.approx(0.6, abs=0.06)
    assert all((drawn[name] == array).all() for name, array in without.items())


def test_supplied_arrays_give_the_sizes():
    H, matrix = rk.Hamiltonian(m.bipartite), np.random.default_rng(0).normal(size=(6, 3))
    result = rk.minimize(H, disorder={W: matrix}, h=0, rng=0)
    assert 6 * result["energy"] == pytest.approx(-result["s"].values[0] @ matrix @ result["hidden"].values[0])
    with pytest.raises(rk.InvalidInput, match="Transpose"):
        rk.minimize(H, disorder={W: matrix.T}, N=6, gamma=0.5, h=0)

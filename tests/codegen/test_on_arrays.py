"""`evaluate` against the same quantities written by hand in NumPy."""

import itertools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from replicatk.codegen.statics.on_arrays import evaluate
from replicatk.language.symbols import Disorder, StateSymbol, declared
from replicatk.semantics.arrays import array_shape
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit
from tests import learning_models as m

VALUES = {N: 6, m.alpha: 1.5, m.gamma: 0.6, m.lam: 0.3, m.delta: 0.25, m.h: 0.4}
nu, K = m.xi.index("nu"), rk.RandomTensor("K", order=3)
field = rk.overlap("u", m.xi, m.w)
ROOT = np.sqrt(6)

CASES = {
    "ridge": (m.ridge, lambda w, t, xi, eps: ((xi @ (t - w) / ROOT + eps / 2) ** 2).sum() / 2 + 0.15 * w @ w),
    "logistic": (m.logistic, lambda w, t, xi: np.logaddexp(0, -np.sign(xi @ t) * (xi @ w) / ROOT).sum() + 0.15 * w @ w),
    "lasso": (
        m.lasso,
        lambda w, t, mask, xi, eps: ((xi @ (t * mask - w) / ROOT + eps / 2) ** 2).sum() / 2 + 0.3 * abs(w).sum(),
    ),
    "bipartite": (m.bipartite, lambda s, hidden, W: -s @ W @ hidden - 0.4 * (s.sum() + hidden.sum())),
    "constants": (
        (m.W @ m.hidden.map(lambda v: v + 1)).map(sp.tanh).sum() + m.hidden.map(lambda v: (v - 1) * 2).sum(),
        lambda hidden, W: np.tanh(W @ (hidden + 1)).sum() + 2 * (hidden - 1).sum(),
    ),
    "a small species": (
        rk.overlap("m", rk.RandomVector("t", size=m.gamma * N), m.hidden),
        lambda t, hidden: t @ hidden / 4,
    ),
    "shifted": (
        rk.Sum(m.mu * m.eps[m.mu + 1] * field[m.mu] * field[m.mu - 2], m.mu) + m.eps[2] * field[1],
        lambda eps, xi, w: (
            np.arange(9) * np.roll(eps, -1) @ (xi @ w * np.roll(xi @ w, 2)) / 36 + eps[2] * xi[1] @ w / 6
        ),
    ),
    "two indices": (
        rk.Sum((m.xi[m.mu] @ m.xi[nu]) * sp.cos(field[m.mu] * m.eps[nu]), m.mu, nu),
        lambda xi, w, eps: (xi @ xi.T * np.cos(np.outer(xi @ w / 6, eps))).sum(),
    ),
    "a sum of vectors": (
        rk.Sum(field[m.mu] * m.xi[m.mu], m.mu).map(sp.sin).sum(),
        lambda xi, w: np.sin(xi.T @ xi @ w / 6).sum(),
    ),
    "tensor": (K(m.w), lambda K, w: K @ [a * b * c for a, b, c in itertools.combinations(w, 3)]),
}


def random_arrays(expr, *batch):
    rng = np.random.default_rng(1)
    symbols = declared(StateSymbol | Disorder, expr)
    return {x: rng.standard_normal((*batch, *(array_shape(x, VALUES) or (20,)))) for x in symbols}


@pytest.mark.parametrize("name", CASES)
def test_a_scalar_has_its_value_by_hand(name):
    expr, by_hand = CASES[name]
    arrays = random_arrays(expr)
    expected = by_hand(**{symbol.name: array for symbol, array in arrays.items()})
    assert evaluate(expr, arrays, VALUES) == pytest.approx(expected, rel=1e-12)
    assert Explicit(arrays | VALUES, FLOATS)(expr) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("batched", [StateSymbol, StateSymbol | Disorder])
def test_leading_axes_broadcast(name, batched):
    expr, by_hand = CASES[name]
    arrays = {x: array if isinstance(x, batched) else array[0] for x, array in random_arrays(expr, 3).items()}
    each = [{x.name: array[k] if isinstance(x, batched) else array for x, array in arrays.items()} for k in range(3)]
    assert evaluate(expr, arrays, VALUES) == pytest.approx([by_hand(**one) for one in each], rel=1e-12)


def test_free_indices_and_sites_are_the_last_axes():
    arrays = random_arrays(field[m.mu])
    xi, w = arrays[m.xi.symbol], arrays[m.w.component.base]
    scaled = (field[m.mu] * m.xi[m.mu]).component
    assert evaluate(scaled, arrays, VALUES, [m.mu]) == pytest.approx((xi @ w / 6)[:, None] * xi)


def test_a_large_margin_does_not_overflow():
    arrays = random_arrays(m.logistic)
    arrays[m.w.component.base] *= 1e4
    expected = CASES["logistic"][1](**{symbol.name: array for symbol, array in arrays.items()})
    assert evaluate(m.logistic, arrays, VALUES) == pytest.approx(expected, rel=1e-12)

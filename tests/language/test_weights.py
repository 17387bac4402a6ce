"""`weights=` beside `values=`: how they are read, and the exact averages over them."""

import itertools
import math
import pickle

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.language.symbols import parameters_of
from replicatk.language.vectors import base_of
from replicatk.results.trees import as_json, from_json
from replicatk.semantics.laws import check_weights, law_of

a, b = sp.symbols("a b")
THIRD = sp.Rational(1, 3)


def test_weights_follow_their_values_into_order():
    symbol = base_of(rk.RandomVector("x", values=(2, -1, 0), weights=(a, 1 - a - b, b)))
    assert dict(zip(symbol.values, symbol.weights, strict=True)) == {2: a, -1: 1 - a - b, 0: b}
    assert symbol == base_of(rk.RandomVector("x", values=np.array([0, 2, -1]), weights=[b, a, 1 - a - b]))
    assert parameters_of(symbol) == {a, b}
    assert from_json(as_json(symbol)) == pickle.loads(pickle.dumps(symbol)) == symbol


def test_equal_weights_are_the_default_of_disorder_but_not_of_spins():
    plain = rk.Patterns("xi", 2, values=(-1, 0, 1))
    assert rk.Patterns("xi", 2, values=(-1, 0, 1), weights=np.full(3, 1 / 3, np.float32)) == plain
    assert plain.symbol.weights == (THIRD,) * 3
    assert base_of(rk.Spins("s")).weights == (1, 1)
    assert base_of(rk.Spins("s", weights=(0.5, 0.5))).is_weighted
    assert base_of(rk.SphericalSpins("s")).weights == base_of(rk.RandomVector("x")).weights == ()


def test_floats_stand_for_the_fractions_that_were_meant():
    assert base_of(rk.Spins("s", (-1, 0, 1), weights=(1 / 6, 2 / 3, 1 / 6))).weights == (
        THIRD / 2,
        2 * THIRD,
        THIRD / 2,
    )
    assert base_of(rk.Spins("s", weights=(1 - 1e-20, 1e-20))).weights[1] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": (0.5, 0.5)}, "Give `values=` too"),
        ({"values": (0, 1), "weights": (1,)}, "must list 2 probabilities"),
        ({"values": (0, 1), "weights": 0.3}, "must list 2 probabilities"),
        ({"values": (0, 1), "weights": {0: 0.3, 1: 0.7}}, "must list 2 probabilities"),
        ({"values": {0, 1}, "weights": (0.3, 0.7)}, "need an order"),
        ({"values": (0, 1), "weights": (1.5, -0.5)}, "weight -0.5"),
        ({"values": (0, 1), "weights": (math.nan, 1)}, "weight nan"),
        ({"values": (0, 1), "weights": (1, 2)}, "sum to 3"),
        ({"values": (0, 1), "weights": (a, 2 - a)}, "sum to 2"),
        ({"values": (0, 1), "weights": (1 - 1 / rk.N, 1 / rk.N)}, "only parameters"),
    ],
)
def test_bad_weights_are_refused(options, message):
    with pytest.raises(rk.InvalidInput, match=message):
        rk.RandomVector("x", **options)


def test_symbolic_weights_are_checked_once_they_have_numbers():
    symbol = base_of(rk.RandomVector("x", values=(0, 1), weights=(a, b)))
    with pytest.raises(rk.InvalidInput, match=r"at a = 0.2 and b = 0.7, the weights of `x` sum to 0.9"):
        check_weights([symbol], {a: 0.2, b: 0.7})
    with pytest.raises(rk.InvalidInput, match=r"weight -0.2"):
        check_weights([symbol], {a: 1.2, b: -0.2})
    check_weights([symbol], {a: 0.0, b: 1.0})
    assert law_of(symbol, {a: 0.0, b: 1.0}).values.tolist() == [1]


def test_the_exact_average_is_the_sum_over_all_entries():
    law = {-1: a, 0: b, 2: 1 - a - b}
    x = rk.RandomVector("x", values=list(law), weights=list(law.values()))
    found = rk.average(x.sum() ** 3 * (x @ x)).subs(rk.N, 3)
    terms = (sp.prod(map(law.get, v)) * sum(v) ** 3 * sum(e**2 for e in v) for v in itertools.product(law, repeat=3))
    assert sp.expand(found - sum(terms)) == 0

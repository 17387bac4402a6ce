import functools
import operator

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.dynamics import jacobi
from tests import du
from tests.du import a, mu


def test_the_chain_equation():
    equations = rk.hierarchy(du.model).lanczos(8).equations
    ((coordinate, rate),), ((g, value),) = equations.items(), equations.definitions.items()
    c, k = coordinate.base, coordinate.indices[1]
    drive = c[mu - 1, 0] ** 3 * (sp.KroneckerDelta(k, 0) + a * sp.KroneckerDelta(k, 1))
    assert sp.expand(rate + g * (c[mu, k] + a * c[mu, k - 1] - a * c[mu, k + 1]) - drive) == 0
    assert sp.expand(sp.numer(value) - rk.Sum(c[mu, 0] ** 3 * (c[mu + 1, 0] + a * c[mu + 1, 1]), mu)) == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_the_semicircle_has_constant_coefficients_at_any_depth(sign):
    assert set(jacobi.squared_coefficients(sign, 200)) == {1}


@pytest.mark.parametrize("word", ["AAJJ", "AJAJ", "AJJAAA", "JAAJJAAJ", "AAAAAAAA", "JJAAJJAA"])
def test_the_tree_reproduces_the_planar_moments(word):
    matrices = {"A": rk.RandomMatrix("A", "antisymmetric", 0.5), "J": rk.RandomMatrix("J", "symmetric", 2)}
    links = jacobi.operators([matrix.symbol for matrix in matrices.values()], 4, {})
    vector = np.eye(1, jacobi.basis_size(2, 4))[0]
    for letter in word:
        weights, targets = links[matrices[letter].symbol]
        vector = (weights * vector[targets]).sum(axis=0)
    moment = du.xi[0] @ functools.reduce(operator.matmul, map(matrices.get, word)) @ du.xi[0] / rk.N
    assert vector[0] == pytest.approx(float(rk.average(moment, planar=True)))


def test_generated_code_for_the_closure_conserves_the_norm():
    closure = rk.hierarchy(du.model).lanczos(5)
    c = np.random.default_rng(0).standard_normal(10 * closure.sites)
    rate = rk.generate(closure, "numpy")(0, c, a=2)
    assert np.linalg.norm(rate) > 1
    assert c @ rate == pytest.approx(0, abs=1e-11)

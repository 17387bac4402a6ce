"""A parameter of the law of some disorder plays no part once an array for that is supplied."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import sympy as sp

import replicatk as rk

a, c = sp.symbols("a c")
v, xi, A = rk.Vector("v"), rk.Patterns("xi", 1, values=(-c, c)), rk.RandomMatrix("A", "antisymmetric", scale=a)
MODEL = rk.Dynamics({v: A @ v})
RUN = {"t": [1], "initial": {v: xi[0]}, "backend": "numpy"}


def sample(a=2, c=1):
    return {"A": rk.draw_disorder(MODEL, N=30, rng=0, a=a)["A"], "xi": c * np.ones((1, 30))}


@pytest.mark.parametrize("name", ["a", "c"])
def test_a_list_of_its_values_is_refused(name):
    with pytest.raises(rk.InvalidInput, match=f"varying `{name}` changes nothing"):
        rk.evolve(MODEL, disorder=sample(), **RUN, **{name: [0, 1, 2]})


def test_a_batch_of_its_values_is_refused():
    with pytest.raises(rk.InvalidInput, match="varying `a` changes nothing"):
        rk.generate(MODEL, "numpy").bind(disorder={"A": sample()["A"]}, a=[1, 2])


def test_one_value_may_stand_beside_the_array():
    found = rk.evolve(MODEL, disorder=sample(), a=5, **RUN)["m"].item()
    assert found == pytest.approx(scipy.linalg.expm(sample()["A"]).sum() / 30, abs=1e-7)


@pytest.mark.parametrize("grid", [{"a": [1, 2], "c": [1]}, {"a": [2], "c": [3, 1]}])
def test_the_arrays_of_a_sweep_must_follow_it(grid):
    def drawn_anew(a, c):
        return rk.simulate(MODEL, disorder=sample(a, c), a=a, c=c, **RUN)

    def fixed(a, c):
        return rk.simulate(MODEL, disorder=sample(), a=a, c=c, **RUN)

    with ThreadPoolExecutor(1) as executor:
        assert not rk.sweep(drawn_anew, grid, executor=executor)["failed"].any()
        with pytest.warns(UserWarning, match="changes nothing"):
            assert rk.sweep(fixed, grid, executor=executor)["failed"].values.ravel().tolist() == [True, False]

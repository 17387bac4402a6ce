"""All models share one machine and one table of formulas."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy as sp

import replicatk as rk
from replicatk.codegen.statics.functions import RowFunction
from replicatk.numerics.formulas import graph
from replicatk.numerics.formulas.calculus import derivative
from tests.statics import symmetric

s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")


def test_threads_that_derive_and_solve_one_model_together_get_what_one_thread_gets():
    def solved(name, T):
        field = sp.Symbol(name, real=True)
        return rk.solve(symmetric(-(s @ J @ s) / 2 - field * s.sum() ** 3 / rk.N**2), T=T, params={field: 0.9}).f

    temperatures, interval = [0.5, 0.7, 0.9, 1.1] * 4, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(solved, ["together"] * 16, temperatures))
    finally:
        sys.setswitchinterval(interval)
    assert together == pytest.approx([solved("alone", T) for T in temperatures], abs=1e-13)


def test_formulas_and_their_derivatives_are_freed_with_their_function():
    """The unknown outlives them, as q does for all models."""
    x = graph.argument("kept")

    def count_after(constants):
        for constant in constants:
            value = graph.exp(x * constant) / (x + constant)
            assert RowFunction([x], [derivative(value, x)])([[0.0]])[0, 0] == pytest.approx(1 - 1 / constant**2)
        del value
        gc.collect()
        return len(graph._known)

    assert count_after(range(2, 5)) >= count_after(range(5, 200))

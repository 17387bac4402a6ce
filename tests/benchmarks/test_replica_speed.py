"""Timings of the replica theory. Run with `uv run pytest -m benchmark`."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.optimize import brentq

import replicatk as rk
from replicatk.language import measures
from replicatk.solvers.saddle.system import SaddleSystem
from tests.statics import RETRIEVAL, hopfield, sk, symmetric

CATALOGUE = {
    "sherrington_kirkpatrick": {"T": 0.8, "n": -1, "h": 0.5},
    "random_field_sk": {"T": 0.9, "n": 1.5, "h": 0, "sigma": 0.4, "J0": 1.2},
    "ghatak_sherrington": {"T": 0.5, "n": -0.7, "h": 0, "D": 0.2},
    "p_spin": {"T": 0.5, "n": 0.5, "h": 0.2},
    "hopfield": {"T": 0.2, "n": -1, "alpha": 0.2, "near": RETRIEVAL},
    "spherical_hopfield": {"T": 0.4, "n": 0, "alpha": 0.02, "u": 3, "near": RETRIEVAL},
    "perceptron": {"T": 1, "alpha": 0.5, "kappa": 0.5},
}


@pytest.mark.benchmark(group="from a Hamiltonian to generated code")
@pytest.mark.parametrize("name", CATALOGUE)
def test_derivation(benchmark, name):
    def forget():
        sp.core.cache.clear_cache()
        measures.derivative.cache_clear()

    def derive():
        return SaddleSystem(symmetric(getattr(rk.models, name)())).equations

    assert benchmark.pedantic(derive, setup=forget, rounds=3).size > 2


@pytest.mark.benchmark(group="warm solve")
@pytest.mark.parametrize("name", CATALOGUE)
def test_solve(benchmark, name):
    ansatz = symmetric(getattr(rk.models, name)())
    solution = benchmark.pedantic(lambda: rk.solve(ansatz, **CATALOGUE[name]), warmup_rounds=1, rounds=5)
    assert solution.error < 1e-9


@pytest.mark.benchmark(group="warm solve")
def test_solve_by_hand(benchmark):
    """SK's equation with SciPy: one root in a given bracket, with no f, stability or error."""

    def residual(q):
        def average(power):
            def integrand(z):
                x = (0.5 + np.sqrt(q) * z) / 0.8
                return np.exp(-z * z / 2) * np.tanh(x) ** power / np.cosh(x)

            return quad(integrand, -10, 10, epsabs=1e-12, epsrel=1e-12)[0]

        return average(2) / average(0) - q

    assert benchmark(brentq, residual, 0, 1) == pytest.approx(rk.solve(sk, T=0.8, n=-1, h=0.5).q, abs=1e-10)


@pytest.mark.benchmark(group="a phase line of 100 points")
@pytest.mark.parametrize("line", ["SK replicon", "Hopfield spinodal"])
def test_phase_line(benchmark, line):
    def trace():
        if line == "SK replicon":
            return rk.phase_diagram(sk, "replicon", vary="T", between=(0.05, 1), along={"h": np.linspace(0.01, 2, 100)})
        along = {"T": np.linspace(0.01, 0.9, 100)}
        return rk.phase_diagram(hopfield, "spinodal", vary="alpha", between=(0, 1), along=along, n=-1, near=RETRIEVAL)

    assert benchmark.pedantic(trace, rounds=2)[line.split()[1]].count() == 100

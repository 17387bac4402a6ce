"""Timings of the replica theory. Run with `uv run pytest -m benchmark`."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import quad
from scipy.optimize import brentq

import replicatk as rk
from replicatk.language import measures
from replicatk.solvers.parisi.landscape import landscape_for
from replicatk.solvers.saddle.symmetric import SaddleSystem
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


@pytest.mark.benchmark(group="SK at T = 0.5, one evaluation of f and its equations")
@pytest.mark.parametrize("steps", [1, 2, 5, 10, 20, 40])
def test_evaluation_against_steps(benchmark, steps):
    landscape, places = landscape_for(sk.theory, False), np.arange(1, steps + 1) / (steps + 1)
    z = np.concatenate([[0.72], 0.64 * places, places])[None]
    assert benchmark(lambda: landscape.evaluate(z, np.array([0.5, 0, 0])).f[0]) == pytest.approx(-0.7912, abs=5e-3)


@pytest.mark.benchmark(group="SK at T = 0.5, one evaluation of f and its equations")
@pytest.mark.parametrize("steps", [1, 2])
def test_evaluation_by_hand(benchmark, steps):
    """f alone, with one Gauss-Hermite rule inside the other. Its cost is exponential in the steps."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    places = np.arange(1, steps + 1) / (steps + 1)
    q, x = np.append(0.64 * places, 0.64), np.append(0, places / 2)

    def free_energy():
        psi = np.log(2 * np.cosh(2 * sum(np.ix_(*(np.sqrt(v) * nodes for v in np.diff(q, prepend=0))))))
        for tilt in x[:0:-1]:
            psi = np.log(np.exp(tilt * psi) @ weights / weights.sum()) / tilt
        return -(1 - 2 * q[-1] + np.diff([*x, 1]) @ q**2) / 2 - psi @ weights / weights.sum() / 2

    ours = landscape_for(sk.theory, False).evaluate(np.array([[0.72, *q[:-1], *places]]), np.array([0.5, 0, 0]))
    assert benchmark(free_energy) == pytest.approx(ours.f[0], abs=1e-8)


@pytest.mark.benchmark(group="SK at T = 0.5, a solution from no start")
@pytest.mark.parametrize("steps", [1, 2, 3, 5, 8, 12])
def test_solve_against_steps(benchmark, steps):
    ansatz = rk.replicate(sk.hamiltonian).ansatz(steps=steps)
    solution = benchmark.pedantic(lambda: rk.solve(ansatz, T=0.5, h=0), warmup_rounds=1, rounds=3)
    assert solution.f == pytest.approx(-0.791177575, abs=4e-5 / steps**3)


@pytest.mark.benchmark(group="SK, the limit of many steps")
@pytest.mark.parametrize(("T", "f"), [(0.5, -0.7911776), (0, -0.7631667265)])
def test_equilibrium(benchmark, T, f):
    assert benchmark.pedantic(lambda: rk.solve(sk.hamiltonian, T=T, h=0), rounds=2).f == pytest.approx(f, abs=5e-8)

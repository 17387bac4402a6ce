"""One small result of each kind."""

import functools

import numpy as np
import sympy as sp

import replicatk as rk
from tests import du
from tests.statics import RETRIEVAL, hopfield, sk, three_state

_RUN = {"t": np.linspace(0, 40, 161), "initial": du.initial, "a": 2, "u": 2}
_POINT = {"T": 1.5, "n": -1, "h": 0.5}


@functools.cache
def sample(name):
    return KINDS[name]()


KINDS = {
    "theory": lambda: rk.evolve(du.model, **_RUN, tol=1e-3, backend="numpy"),
    "simulation": lambda: rk.simulate(du.model, **_RUN, N=3000, samples=2, rng=2**70, tol=1e-2, backend="numpy"),
    "comparison": lambda: rk.compare(sample("theory"), sample("simulation")),
    "cycle": lambda: rk.cycle(sample("theory")),
    "cycles": lambda: rk.cycle(sample("simulation")),
    "no_cycle": lambda: rk.cycle(np.zeros((5, 2)), t=np.arange(5)),
    "solution": lambda: rk.solve(sk, **_POINT),
    "retrieval": lambda: rk.solve(hopfield, T=0.3, n=-1, alpha=0.05, near=RETRIEVAL),
    "branches": lambda: rk.branches(sk, T=0.5, n=3, h=0),
    "digits": lambda: rk.solve(sk, **_POINT, digits=25),
    "steps": lambda: rk.solve(rk.replicate(sk.hamiltonian).ansatz(2, [None, sp.Rational(2, 5)]), T=0.5, h=0.1),
    "continuous": lambda: rk.solve(sk.hamiltonian, T=0.7, n=-0.5, h=0.1, tol=1e-6),
    "cold": lambda: rk.solve(hopfield, T=0, alpha=0.1, near=RETRIEVAL),
    "coexistence": lambda: rk.transition(three_state, "first_order", vary="D", between=(0.7, 1.1), T=0.2, h=0),
    "landau": lambda: rk.replicate(sk.hamiltonian).landau(4).solve(T=0.95, h=0),
    "diagram": lambda: rk.phase_diagram(sk, "replicon", vary="T", between=(0.2, 0.99), along={"h": [0.1, 0.4, 9]}),
    "enumeration": lambda: rk.enumerate_states(sk.hamiltonian, N=4, T=1.5, h=0.5, samples=20, rng=0),
    "monte_carlo": lambda: rk.monte_carlo(sk.hamiltonian, N=8, **_POINT, samples=2, rng=0),
    "agreement": lambda: rk.compare([rk.solve(sk, T=T, n=-1, h=0.5) for T in (1.2, 1.5)], sample("monte_carlo")),
}

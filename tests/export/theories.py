"""Theories of every kind that prints, each with a point at which it has a solution."""

from typing import NamedTuple

import numpy as np
import sympy as sp

import replicatk as rk
from replicatk import N
from tests import learning_models as learning


class Theory(NamedTuple):
    hamiltonian: object
    point: dict
    steps: int = 0
    near: dict | None = None
    # The variables that a script needs a first guess for.
    guessed: tuple = ()


def of(expr):
    return lambda: rk.Hamiltonian(expr)


def with_potential(potential):
    s, xi = rk.SphericalSpins("s"), rk.Patterns("xi", learning.alpha * N, condensed=0)
    mu = xi.index("mu")
    return lambda: rk.Hamiltonian(rk.Sum(potential(xi[mu] @ s / sp.sqrt(N)), mu))


exact_fit = rk.Sum(
    sp.Piecewise((0, sp.Eq(2 * learning.u(learning.w), learning.y(learning.t))), (sp.oo, True)), learning.mu
)
exact_fit += learning.w @ learning.w
models, sk = rk.models, rk.models.sherrington_kirkpatrick
THEORIES = {
    "sk": Theory(sk, {"T": 0.6, "h": 0.4, "n": -0.5}),
    "sk at T = 0": Theory(sk, {"T": 0, "h": 0.7}),
    "sk with one step": Theory(sk, {"T": 0.4, "h": 0.2}, 1, guessed=("q[0]", "q[1]", "x[0]")),
    "random field": Theory(
        lambda: models.random_field_sk(True), {"T": 0.9, "h": 0.2, "J0": 0.5, "sigma": 0.6, "n": 0.5}
    ),
    "three states": Theory(models.ghatak_sherrington, {"T": 0.7, "h": 0.4, "D": 0.3, "n": 0.3}),
    "hopfield": Theory(models.hopfield, {"T": 0.4, "alpha": 0.05}, near={"m[0]": 1}, guessed=("m[0]", "q")),
    "hopfield at T = 0": Theory(models.hopfield, {"T": 0, "alpha": 0.1}, near={"m[0]": 1}, guessed=("m[0]",)),
    "perceptron": Theory(models.perceptron, {"T": 1, "alpha": 0.6, "kappa": 0.5, "n": 0.4}),
    "counted errors": Theory(with_potential(lambda u: sp.Heaviside(1 - u)), {"T": 0.5, "alpha": 0.7}),
    "squared hinge": Theory(with_potential(lambda u: sp.Max(0, 1 - u) ** 2), {"T": 0.5, "alpha": 0.7}),
    "squared hinge at T = 0": Theory(with_potential(lambda u: sp.Max(0, 1 - u) ** 2), {"T": 0, "alpha": 2}),
    "spherical p-spin": Theory(
        lambda: models.p_spin(3, True), {"T": 0.3, "h": 0.3}, 1, guessed=("q[0]", "q[1]", "x[0]")
    ),
    "ridge": Theory(of(learning.ridge), {"T": 0, "alpha": 1.5, "lam": 0.3, "delta": 0.2}),
    "thermal ridge": Theory(of(learning.ridge), {"T": 0.5, "alpha": 1.5, "lam": 0.3, "delta": 0.2, "n": 0.3}),
    "logistic": Theory(of(learning.logistic), {"T": 0, "alpha": 2, "lam": 0.3}),
    "thermal logistic": Theory(of(learning.logistic), {"T": 0.7, "alpha": 2, "lam": 0.5}),
    "hinge": Theory(of(learning.hinge), {"T": 0, "alpha": 2, "lam": 0.5}),
    "lasso": Theory(of(learning.lasso), {"T": 0, "alpha": 0.8, "lam": 0.2, "delta": 0.1, "rho": 0.3}),
    "basis pursuit": Theory(of(learning.basis_pursuit), {"T": 0, "alpha": 0.4, "rho": 0.3}),
    "exact fit": Theory(of(exact_fit), {"T": 0.7, "alpha": 0.5}),
    "binary student": Theory(of(learning.binary_perceptron), {"T": 1, "alpha": 0.7, "n": 0.5}),
    "two students": Theory(of(learning.two_students), {"T": 0, "alpha": 1.5}),
    "bipartite": Theory(of(learning.bipartite), {"T": 0.9, "gamma": 0.5, "h": 0.4, "n": 0.3}),
    "bipartite with one step": Theory(of(learning.bipartite), {"T": 0.4, "gamma": 0.5, "h": 0.1}, 1, guessed=("x[0]",)),
    "potts": Theory(of(learning.potts), {"T": 0.4, "h": 0.3}),
    "soft spins": Theory(of(learning.soft_spins), {"T": 0.8, "h": 0.4}),
}


def ansatz_of(name, is_limit=True):
    theory = THEORIES[name]
    ansatz = rk.replicate(theory.hamiltonian()).ansatz(theory.steps)
    return ansatz.zero_temperature() if is_limit and theory.point["T"] == 0 else ansatz


def values_of(solution):
    """By the names that the equations use. At T = 0 those with a teacher have q for q_diag too."""
    found = {}
    for name, value in solution.values.items():
        for place, entry in np.ndenumerate(value):
            found[name + (f"[{','.join(map(str, place))}]" if place else "")] = entry
    return found

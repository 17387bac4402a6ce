"""Equations of motion."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp

from replicatk.language.calculus import grad
from replicatk.language.matrices import RandomMatrix
from replicatk.language.symbols import N
from replicatk.language.vectors import Multiplier, Patterns, RandomVector, Sum, Vector, normalize, overlap
from replicatk.semantics.model import Dynamics


class Example(NamedTuple):
    """A model with its usual start, and the observables that go with it."""

    model: Dynamics
    initial: dict[Any, Any]
    observe: dict[str, sp.Expr]


def transverse_force(count: Any = 10, phi: Callable[[sp.Expr], sp.Expr] = lambda y: y**3) -> Example:
    """Sequence recall with a transverse force of scale `a` and a confining potential of strength `u`.

    Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval", eqs. 7-10.
    """
    a, u = sp.symbols("a u", nonnegative=True)
    sigma, xi = Vector("sigma"), Patterns("xi", count)
    A = RandomMatrix("A", "antisymmetric", scale=a)
    m, mu = overlap("m", xi, sigma), xi.index("mu")
    force = Sum(xi[mu + 1] * phi(m[mu]), mu) - grad(u / 4 * (sigma @ sigma - N) ** 2, sigma)
    return Example(Dynamics({sigma: force + A @ force}), {sigma: normalize(xi[0])}, {})


def spherical_quench() -> Example:
    """Gradient descent of the spherical spin glass with pair couplings, from a random start."""
    s, J = Vector("s"), RandomMatrix("J", "symmetric")
    energy = -(s @ J @ s) / 2
    model = Dynamics({s: -grad(energy, s) - Multiplier("z", s) * s})
    return Example(model, {s: normalize(RandomVector("eta"))}, {"energy": energy / N})

"""What a fixed-step scheme needs to keep states on their spheres, as expressions for each vector."""

import sympy as sp

from replicatk.language import algebra, words
from replicatk.language.nodes import Component
from replicatk.language.symbols import N, StateSymbol
from replicatk.semantics.system import System, norm_of


def _component(state: StateSymbol) -> sp.Expr:
    return Component(words.EMPTY, state)


def projected(state: StateSymbol, system: System) -> sp.Expr:
    return _component(state) * (sp.sqrt(N / norm_of(state)) if state in system.spheres else 1)


def _directions(system: System) -> dict[tuple[StateSymbol, StateSymbol], sp.Expr]:
    """How the multiplier of the second state moves the first."""
    pairs = ((state, rate, g) for state, rate in system.states.items() for g, _ in system.multipliers)
    return {(state, g.state): algebra.collected(rate.diff(g)) for state, rate, g in pairs}


def is_radial(system: System) -> bool:
    """Whether each multiplier acts on its own state alone, and along it."""
    allowed = {pair: {_component(pair[0])} if pair[0] == pair[1] else set() for pair in _directions(system)}
    return all(set(algebra.coefficients(x)) <= allowed[pair] for pair, x in _directions(system).items())


def stretched(state: StateSymbol, rate: sp.Expr, system: System) -> sp.Expr:
    """The drift at a point off the sphere, from the `rate` at its projection.

    The direction of a vector with free noise diffuses at T/ρ. The added term makes the mean of 1/ρ stationary, so a
    free step and a projection follow the motion on the sphere to second order, also at small N.
    """
    temperature = dict(system.temperatures).get(state, 0)
    return sp.sqrt(norm_of(state) / N) * rate + 4 * temperature / N * _component(state)


def slides(system: System) -> dict[StateSymbol, sp.Expr]:
    """The move along the multipliers that undoes each ln ρ, to first order. It is how their own noise acts."""
    directions, held = _directions(system), [g.state for g, _ in system.multipliers]
    matrix = sp.Matrix([[algebra.dot(_component(a), directions[a, b]) for b in held] for a in held])
    excess = sp.Matrix([norm_of(state) * sp.log(norm_of(state) / N) / 2 for state in held])
    amounts = -matrix.adjugate() * excess / matrix.det(method="berkowitz")
    return {
        state: algebra.collected(
            sp.Add(*(x * directions[state, other] for x, other in zip(amounts, held, strict=True)))
        )
        for state in system.states
    }

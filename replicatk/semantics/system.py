"""A closed system of ordinary differential equations: what every model and every closure comes down to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.calculus import gradient, partials
from replicatk.language.nodes import Component, Inner, family_of
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, MultiplierSymbol, StateSymbol, declared, t

Pairs = tuple[tuple[sp.Expr, sp.Expr], ...]


@dataclass(frozen=True)
class System:
    """d variable/dt = rate, with no named overlaps. The variables are all vectors, or all inner products."""

    rates: Pairs
    multipliers: Pairs = ()
    # The states that a fixed-step scheme must put back on the sphere σ·σ = N.
    spheres: tuple[StateSymbol, ...] = ()
    # The matrices that come as `Links`. The others are dense.
    linked: frozenset[MatrixSymbol] = frozenset()

    @property
    def expressions(self) -> list[sp.Expr]:
        return [side for pair in self.rates + self.multipliers for side in pair]

    @property
    def states(self) -> dict[StateSymbol, sp.Expr]:
        """The rate of each vector."""
        return {family_of(variable.base): rate for variable, rate in self.rates}

    def derivative(self, scalar: sp.Expr) -> sp.Expr:
        """The total time derivative of a scalar, by the chain rule."""
        scalar = scalar.xreplace(dict(self.multipliers))
        moved = (algebra.dot(gradient(scalar, state), rate) for state, rate in self.states.items())
        explicit = (PatternSum(p.slope * p.leaf.diff(t), *p.indices) for p in partials(scalar, t))
        return sp.Add(*moved, *explicit)

    def with_multipliers_solved(self) -> "System":
        """Find the multipliers from the conditions d(σ·σ)/dt = 0."""
        unknowns = declared(MultiplierSymbol, *self.states.values())
        conditions = [self.drift_of_norm(g.state) for g in unknowns]
        matrix = sp.Matrix(len(unknowns), len(unknowns), lambda i, j: conditions[i].diff(unknowns[j]))
        names = ", ".join(f"`{g}`" for g in unknowns)
        if matrix.has(*unknowns):
            raise UnsupportedModel(f"the norm's rate is not linear in {names}. Use a multiplier as a plain factor.")
        if (determinant := matrix.det(method="berkowitz")).expand() == 0:
            raise UnsupportedModel(
                f"no value of {names} holds the norm, because it multiplies nothing that lies along the state. "
                "Add a term such as `-g * sigma`, with one multiplier for each vector."
            )
        free = sp.Matrix([condition.xreplace(dict.fromkeys(unknowns, 0)) for condition in conditions])
        sign = -1 if determinant.could_extract_minus_sign() else 1
        solution = -sign * matrix.adjugate() * free / (sign * determinant) if unknowns else []
        return replace(self, multipliers=tuple(zip(unknowns, solution, strict=True)))

    def drift_of_norm(self, state: StateSymbol) -> sp.Expr:
        """σ·dσ/dt."""
        return algebra.dot(Component(words.EMPTY, state), self.states[state])


def norm_of(state: StateSymbol) -> sp.Expr:
    """σ·σ."""
    return Inner(state, words.EMPTY, state)


class Closed(Protocol):
    """Anything that code can be generated for."""

    @property
    def system(self) -> System: ...

    @property
    def written(self) -> list[sp.Expr]:
        """The model as the user wrote it, which says what parameters and disorder there are."""
        ...

    @property
    def sites(self) -> int | None:
        """The length of its vectors if that is not N, as in a basis at N = ∞."""
        ...

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> dict[sp.Symbol, Any]:
        """The arrays that it supplies itself. The user supplies the others."""
        ...

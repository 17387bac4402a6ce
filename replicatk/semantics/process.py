"""The motion of one typical site, and of one typical pattern, at N = ∞.

It is a `System` without large disorder. Each product with a matrix, a tensor or αN patterns has become a
`ProcessVariable`, and `products` says of which. A variable belongs to a *space*: number 0 holds the sites, and each
further one the uncondensed patterns of one count. In any space, v·w/N stands for the average of v w over its members.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sympy as sp

from replicatk.language import words
from replicatk.language.nodes import Component
from replicatk.language.symbols import HiddenSymbol, MultiplierSymbol, StateSymbol, free_symbols
from replicatk.semantics.observables import Observable
from replicatk.semantics.system import System

SITES = 0


class ProcessVariable(StateSymbol):
    """A random number that each member of a space has, and that the user did not declare."""

    @classmethod
    def of(cls, name: str, space: int) -> "ProcessVariable":
        return cls(name, 0, space)

    @property
    def component(self) -> sp.Expr:
        return Component(words.EMPTY, self)


class PatternMean(HiddenSymbol):
    """An average over the uncondensed patterns. It has a name so that no two of them cancel at leading order."""


def space_of(vector: sp.Basic) -> int:
    return int(vector.details[1]) if isinstance(vector, ProcessVariable) else SITES


Kind = Literal["matrix", "tensor", "projection", "combination", "shift", "ones", "weighted", "nodes", "map"]


class Product(NamedTuple):
    """What a `ProcessVariable` variable is, in terms of its `operand` v.

    | kind        | `by`      | value                                                                  |
    |-------------|-----------|------------------------------------------------------------------------|
    | matrix      | J         | J v                                                                    |
    | tensor      | K         | the gradient of K at v                                                 |
    | projection  | ξ         | ξ^μ·v/√N                                                               |
    | combination | ξ         | Σ ξ^μ v^μ/√N                                                           |
    | shift       | d         | v^(μ+d)                                                                |
    | ones        |           | 1. It has no operand.                                                  |
    | weighted    | w         | the vector whose plain product with w, over N, is the mean of v w      |
    | nodes       |           | the values of a Gaussian v at the nodes of a quadrature                |
    | map         | the nodes | the function of that v which has these values there                    |
    """

    kind: Kind
    by: sp.Basic
    operand: sp.Expr


@dataclass(frozen=True, eq=False)
class Process:
    """Its `system` has the rates of the vectors in all spaces, and those of finitely many scalars."""

    system: System
    # Each after those that its operand holds.
    products: Mapping[ProcessVariable, Product]
    # In terms of v·w/N.
    means: Mapping[PatternMean, sp.Expr]
    # The number of patterns for each site, in the spaces 1, 2, …
    loads: tuple[sp.Expr, ...]
    # How many of each are followed one by one instead.
    followed: tuple[int, ...]
    # The variables of the pattern spaces that are memories. In `system` their signals stand in the place of rates.
    kernels: Mapping[ProcessVariable, sp.Expr]
    # What has no entry starts at 0.
    start: Mapping[sp.Expr, sp.Expr]
    observables: Mapping[str, Observable]
    # What must be looked at after every step: the overlaps with the patterns beyond the condensed ones.
    guards: tuple[Observable, ...]
    # See `Limit.stiff` and `Limit.pushes`.
    stiff: Mapping[MultiplierSymbol, tuple[sp.Expr, sp.Expr]]

    @property
    def variables(self) -> dict[sp.Expr, sp.Expr]:
        """Each vector's component and each family's general member, with its rate."""
        system = self.system
        return dict(system.rates) | dict(zip(system.scalar_variables, system.scalars, strict=True))

    @property
    def held(self) -> list[StateSymbol]:
        """The states whose norm a multiplier keeps."""
        return [g.state for g, _ in self.system.multipliers]

    @property
    def expressions(self) -> list[sp.Expr]:
        observed = [o.expr for o in (*self.observables.values(), *self.guards)]
        operands = [product.operand for product in self.products.values()]
        return [*self.system.expressions, *operands, *self.means.values(), *self.start.values(), *observed]

    def definition(self, symbol: sp.Basic) -> sp.Expr | None:
        """What a product, a mean or a multiplier is computed from."""
        if symbol in self.products:
            return self.products[symbol].operand
        return self.means.get(symbol, dict(self.system.multipliers).get(symbol))

    def needed_by(self, *expressions: sp.Expr) -> Iterator[sp.Symbol]:
        """The symbols in some expressions, and in all that those are computed from at the same instant."""
        seen: set[sp.Symbol] = set()
        waiting = list(expressions)
        while waiting:
            for symbol in free_symbols(waiting.pop()) - seen:
                seen.add(symbol)
                yield symbol
                if (definition := self.definition(symbol)) is not None:
                    waiting.append(definition)

"""A listed law in numbers: the values of spins or of disorder and their weights, at given parameters."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.language.laws import check_probabilities
from replicatk.language.symbols import ListedSymbol, declared, parameters_of
from replicatk.semantics.parameters import Values, value_of, with_values

# Weights that are equal may differ by this share once they are normalised and merged.
_ROUNDING = 1e-14


class Law(NamedTuple):
    """The values that can occur, each with its positive weight. Both are empty for real entries."""

    values: np.ndarray
    weights: np.ndarray

    @property
    def probabilities(self) -> np.ndarray:
        """These differ from the weights only for spins without a prior, whose weights are all 1."""
        return self.weights / self.weights.sum()

    @property
    def is_uniform(self) -> bool:
        return bool((self.weights == self.weights[:1]).all())

    @property
    def mean(self) -> float:
        return float(self.probabilities @ self.values)

    @property
    def is_symmetric(self) -> bool:
        """Whether a change of sign leaves it as it is."""
        values, weights = self.merged()
        return np.array_equal(values, -values[::-1]) and np.allclose(weights, weights[::-1], rtol=_ROUNDING, atol=0)

    def merged(self) -> "Law":
        """With each value once, in rising order."""
        different, places = np.unique(self.values, return_inverse=True)
        return Law(different, np.bincount(places, self.weights))

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Without values, from a unit Gaussian."""
        if not len(self.values):
            return rng.standard_normal(size)
        return rng.choice(self.values, size, p=None if self.is_uniform else self.probabilities)


def law_of(symbol: ListedSymbol, values: Values) -> Law:
    """A value of weight 0 is left out."""
    entries = np.array([value_of(value, values, "the value") for value in symbol.values])
    weights = np.array([value_of(weight, values, "the weight") for weight in symbol.weights])
    return Law(entries[weights > 0], weights[weights > 0])


def outcomes_at(symbol: ListedSymbol, values: Values) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
    """Its `outcomes`, still in symbols, without those whose weight is 0 at these values."""
    return tuple(pair for pair in symbol.outcomes if pair[1].is_number or value_of(pair[1], values, "the weight") > 0)


def check_weights(expressions: Iterable[sp.Basic], values: Values) -> None:
    """Refuse values of the parameters at which the weights of some vector in the expressions are no probabilities."""
    for symbol, parameters in _with_symbolic_weights(tuple(expressions)):
        if given := [f"{x.name} = {values[x]:g}" for x in parameters if x in values]:
            weights = [with_values(weight, values) for weight in symbol.weights]
            check_probabilities(weights, symbol.name, f"at {' and '.join(given)}, ")


@functools.lru_cache(maxsize=128)
def _with_symbolic_weights(expressions: tuple[sp.Basic, ...]) -> list[tuple[ListedSymbol, list[sp.Symbol]]]:
    symbols = declared(ListedSymbol, *expressions)
    return [(x, sorted(parameters_of(*x.weights), key=str)) for x in symbols if parameters_of(*x.weights)]

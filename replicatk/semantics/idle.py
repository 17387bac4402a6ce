"""Parameters that a supplied array makes idle. A scan of one would label equal results with different values."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, parameters_of
from replicatk.semantics.laws import law_of
from replicatk.semantics.parameters import Values

# The scale of an N × N Gaussian matrix shows to within about 1/N, and the count of a value to within its root. This
# many times that is no chance.
_NO_CHANCE = 6


def idle_parameter(symbol: sp.Symbol, arrays: Mapping[sp.Symbol, np.ndarray]) -> InvalidInput:
    owners = ", ".join(f"`{owner}`" for owner in arrays if symbol in parameters_of(owner))
    return InvalidInput(
        f"`{symbol}` stands only in the law of {owners}, and a supplied array is used as it is, so varying `{symbol}` "
        f"changes nothing. Leave it out and supply an array for each value, or make `{symbol}` a factor in the model."
    )


def check_law_of_sweep(arrays: Mapping[sp.Symbol, np.ndarray], values: Values, swept: set[sp.Symbol]) -> None:
    """A point of a sweep may have made its own arrays. They must then follow the values of the `swept` parameters."""
    for owner, array in arrays.items():
        own = parameters_of(owner)
        for symbol in sorted(own & swept, key=str):
            if own <= set(values) and not _follows_law(owner, np.asarray(array), values):
                raise idle_parameter(symbol, arrays)


def _follows_law(owner: sp.Symbol, array: np.ndarray, values: Values) -> bool:
    if isinstance(owner, MatrixSymbol) and len(array) > 1:
        scale, found = abs(float(owner.scale.subs(values))), np.linalg.norm(array) / np.sqrt(len(array) - 1)
        return bool(abs(found - scale) <= _NO_CHANCE / len(array) * max(found, scale))
    if isinstance(owner, RandomSymbol) and owner.values:
        law, (found, counts) = law_of(owner, values).merged(), np.unique(array, return_counts=True)
        is_value = np.isclose(found[:, None], law.values)
        expected = array.size * law.probabilities
        misses = np.abs(counts @ is_value - expected) > _NO_CHANCE * np.sqrt(expected * (1 - law.probabilities) + 1)
        return bool(is_value.any(axis=1).all() and not (parameters_of(*owner.weights) and misses.any()))
    return True

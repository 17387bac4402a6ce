"""Users' tensors, as the list of their entries with i₁ < … < i_p in lexicographic order."""

import bisect
import functools
import itertools
import math

import numpy as np

from replicatk.errors import InvalidInput
from replicatk.language.symbols import TensorSymbol
from replicatk.numerics.floats import SINGLE_ROUNDING


def combinations(size: int, order: int) -> np.ndarray:
    """The sites of each entry, in lexicographic order."""
    sites = itertools.chain.from_iterable(itertools.combinations(range(size), order))
    return np.fromiter(sites, np.int32, order * math.comb(size, order)).reshape(-1, order)


class Contracted:
    """K(s), for a tensor of this `order` with these `entries`."""

    def __init__(self, entries: np.ndarray, size: int, order: int) -> None:
        self._entries, self._sites = entries, combinations(size, order).T.astype(np.intp, order="C")

    def derivative(self, spins: np.ndarray, order: int) -> np.ndarray:
        """K(s) for the order 0, its gradient for 1, and its Hessian for 2."""
        size, sites = len(spins), self._sites
        factors, result = spins[sites], np.zeros(size**order)
        for taken in itertools.combinations(range(len(sites)), order):
            others = (factor for k, factor in enumerate(factors) if k not in taken)
            weights = functools.reduce(np.multiply, others, self._entries)
            if not order:
                return weights.sum(keepdims=True)
            places = sites[taken[0]] if order == 1 else size * sites[taken[0]] + sites[taken[1]]
            result += np.bincount(places, weights, size**order)
        return result if order == 1 else result.reshape(size, size) + result.reshape(size, size).T


def packed(array: np.ndarray, symbol: TensorSymbol) -> np.ndarray:
    """From that list, or from a full array that is symmetric or holds nothing but those entries."""
    if array.ndim == 1:
        return array
    order = symbol.order
    if array.ndim != order or len(set(array.shape)) > 1:
        raise InvalidInput(
            f"the array for `{symbol}` has the shape {array.shape}. A tensor of order {order} needs {order} axes of "
            "length N, or one axis that lists the entries with increasing indices."
        )
    pairs = itertools.pairwise(np.ix_(*map(np.arange, array.shape)))
    entries = array[functools.reduce(np.logical_and, (first < second for first, second in pairs))]
    if np.count_nonzero(array) != np.count_nonzero(entries) and not _is_symmetric(array):
        raise InvalidInput(
            f"the array for `{symbol}` is not symmetric, and has entries other than those with increasing indices, "
            f"which are all that `{symbol}(s)` uses. Symmetrise it, or set the others to 0."
        )
    return entries


def _is_symmetric(array: np.ndarray) -> bool:
    """Up to single-precision rounding. It goes slice by slice, so that it needs no second array of this size."""
    allowed = SINGLE_ROUNDING * max(array.max(), -array.min())
    swaps = (array.swapaxes(0, axis) for axis in range(1, array.ndim))
    return all(np.abs(a - b).max() <= allowed for swapped in swaps for a, b in zip(array, swapped, strict=True))


def size_shown(entries: np.ndarray, symbol: TensorSymbol) -> int:
    """The smallest N that has at least this many entries."""
    sizes = range(len(entries) + symbol.order)
    return bisect.bisect_left(sizes, len(entries), key=lambda size: math.comb(size, symbol.order))


def check_length(entries: np.ndarray, symbol: TensorSymbol, size: int) -> None:
    if len(entries) != (expected := math.comb(size, symbol.order)):
        raise InvalidInput(
            f"the array for `{symbol}` has {len(entries)} entries with increasing indices, but N = {size} asks for "
            f"{expected}, as a list or in an array of the shape {(size,) * symbol.order}. Make them agree."
        )

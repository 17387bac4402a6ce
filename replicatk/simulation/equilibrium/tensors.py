"""Tensors as lists of their entries with i₁ < … < i_p."""

import itertools
import math
from typing import Any

import numpy as np

from replicatk.errors import InvalidInput
from replicatk.language.symbols import TensorSymbol
from replicatk.semantics.arrays import as_array


def combinations(size: int, order: int) -> np.ndarray:
    """The sites of each entry, in lexicographic order."""
    sites = itertools.chain.from_iterable(itertools.combinations(range(size), order))
    return np.fromiter(sites, np.int32, order * math.comb(size, order)).reshape(-1, order)


def by_site(members: np.ndarray, size: int) -> np.ndarray:
    """For each site, its places in the flattened `members`. They are in lexicographic order of the other sites."""
    return np.argsort(members.ravel(), kind="stable").reshape(size, members.size // size)


def size_shown(data: Any, symbol: TensorSymbol) -> int | None:
    """N, if the tensor is given with an axis for each index."""
    shape = as_array(data, f"the array for `{symbol}`").shape
    return shape[0] if len(shape) == symbol.order and shape[0] else None


def packed(data: Any, symbol: TensorSymbol, size: int) -> np.ndarray:
    """A user's tensor: that list, or a full array that is symmetric or holds nothing but those entries."""
    array, order = as_array(data, f"the array for `{symbol}`"), symbol.order
    if array.shape == (math.comb(size, order),):
        return array
    if array.shape != (size,) * order:
        raise InvalidInput(
            f"the array for `{symbol}` has the shape {array.shape}, but N = {size} asks for {(size,) * order}, or for "
            f"a list of the {math.comb(size, order)} entries with increasing indices. Make them agree."
        )
    members = combinations(size, order).T
    entries = array[tuple(members)]
    is_upper = np.count_nonzero(array) == np.count_nonzero(entries)
    swaps = (array.swapaxes(0, axis) for axis in range(1, order))
    if not is_upper and any(np.abs(swapped - array).max() > 1e-6 * np.abs(array).max() for swapped in swaps):
        raise InvalidInput(
            f"the array for `{symbol}` is not symmetric, and has entries other than those with increasing indices, "
            f"which are all that `{symbol}(s)` uses. Symmetrise it, or set the others to 0."
        )
    return entries

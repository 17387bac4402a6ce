"""Tensors as lists of their entries with i₁ < … < i_p."""

import itertools
import math

import numpy as np


def combinations(size: int, order: int) -> np.ndarray:
    """The sites of each entry, in lexicographic order."""
    sites = itertools.chain.from_iterable(itertools.combinations(range(size), order))
    return np.fromiter(sites, np.int32, order * math.comb(size, order)).reshape(-1, order)


def by_site(members: np.ndarray, size: int) -> np.ndarray:
    """For each site, its places in the flattened `members`. They are in lexicographic order of the other sites."""
    return np.argsort(members.ravel(), kind="stable").reshape(size, members.size // size)

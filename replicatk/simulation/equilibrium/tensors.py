"""Tensors as lists of their entries with i₁ < … < i_p."""

import numpy as np


def by_site(members: np.ndarray, size: int) -> np.ndarray:
    """For each site, its places in the flattened `members`. They are in lexicographic order of the other sites."""
    return np.argsort(members.ravel(), kind="stable").reshape(size, members.size // size)

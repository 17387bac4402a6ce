"""A large matrix, laid out for sweeps that go by blocks of sites.

Each flip adds a row of the matrix to the fields, and reading those rows takes most of a sweep. So a flip brings only
the fields of its own block of sites up to date. After the block, the rows of all its flips are added to the other
fields in one go, and all chains share each read. They are read from a copy in single precision, which has half the
bytes. The fields themselves stay doubles, and `kernels/records.py` computes them afresh before rounding can build up.
"""

import math

import numpy as np

from replicatk.simulation.equilibrium.structures import LINE, SITE_BLOCK, STRIP, Blocks, aligned_zeros

# A smaller matrix stays in the processor's cache, and flips add its rows at once.
SMALLEST_RANK = 256
# Rounding moves a field by about 1e-6 of its typical size. So while β times the typical cost of a flip is below this,
# the probability of a flip is typically right to 3e-5 of itself. Colder chains flip few spins anyway.
_LARGEST_COST = 32

NO_BLOCKS = Blocks(np.empty((1, 0)), np.empty((1, 0)), 0.0, 0.0, 0.0, False)


def in_blocks(matrix: np.ndarray, values: np.ndarray, is_whole_energy: bool) -> Blocks:
    """`values` are those of the spins that the square matrix couples."""
    rank, largest, span = len(matrix), max(matrix.max(), -matrix.min()), float(np.ptp(values))
    if not (largest and span):
        return NO_BLOCKS
    # One more cache line in each row keeps the rows from competing for the same few places in the cache.
    near, far = aligned_zeros(rank, SITE_BLOCK), aligned_zeros(rank, STRIP * math.ceil(rank / STRIP) // 2 + LINE)
    singles = far.view(np.float32)
    np.divide(matrix, largest, out=singles[:, :rank], casting="same_kind")
    typical_field = span / 2 * largest * math.sqrt(np.vecdot(singles, singles).max())
    for first in range(0, rank, SITE_BLOCK):
        own = slice(first, min(first + SITE_BLOCK, rank))
        near[own, : own.stop - first], singles[own, own] = matrix[own, own], 0
    near.flags.writeable = far.flags.writeable = False  # so they need not be fetched back from a GPU
    return Blocks(near, far, span, span * largest, _LARGEST_COST / (span * typical_field), is_whole_energy)

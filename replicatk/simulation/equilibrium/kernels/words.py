"""What the kernels use beyond `numerics/portable.py`. `launching/numba_words.py` and `words.cuh` define each."""

from collections.abc import Callable

import numpy as np

from replicatk.numerics.portable import Matrix, Vector

cos = np.cos


def uniforms(key: int, sample: int, draw: int, stream: int, out: Vector) -> None:
    """From the counter-based stream. The length of `out` is a multiple of 4."""


def normals(key: int, sample: int, draw: int, stream: int, scale: float, out: Vector) -> None:
    """From the counter-based stream."""


def vector_log(x: Vector, out: Vector) -> None:
    """The logarithm of each entry."""


def add_rows(matrix: Matrix, states: Matrix, pending: int, fields: int, skipped: int) -> None:
    """Add the pending rows of the matrix to the fields of each state, which start at the place `fields`.

    From the place `pending` on, a state has the number of those rows, and then each one's number and factor. They are
    among the `SITE_BLOCK` rows from `skipped` on, and the columns with those numbers are left out.
    """


# Calls one of the model's generated functions with a tuple of arguments. It takes each array as if it were flat.
call_at: Callable[..., float] = NotImplemented

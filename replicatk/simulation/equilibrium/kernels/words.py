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


def add_near(fields: Vector, step: float, couplings: Vector) -> None:
    """Add the step times the couplings to the first `SITE_BLOCK` fields."""


def add_far(far: Matrix, scale: float, states: Matrix, pending: int, fields: int) -> None:
    """Add the pending ones among these rows of `Blocks.far`, times the scale, to the fields of each state.

    The fields start at the place `fields`. From the place `pending` on, a state has the number of those rows, and then
    a `pending_row` for each. Their sum is taken in that order, and in single precision.
    """


# One word from the place at which a row starts among the rows of its block, and from its factor. It is no number.
pending_row: Callable[[int, float], float] = NotImplemented

# Calls one of the model's generated functions with a tuple of arguments. It takes each array as if it were flat.
call_at: Callable[..., float] = NotImplemented

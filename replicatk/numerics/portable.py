"""The small part of Python in which the integrator and the machine are written, so that one source serves all backends.

With NumPy the source runs as it stands, and this file gives its words their meaning. `codegen/printers/portable/`
prints the same source for Numba, and `codegen/printers/integrator/` that of the integrator for CUDA. These are the
rules:

- Every argument and result is annotated, with `float`, `int`, `bool`, one of the arrays below, or a `Struct`.
- A local variable is first assigned in the outermost block that uses it, and keeps its type.
- `max` and `min` take two numbers. On a GPU only `run` has members that change; in other structs only arrays' entries
  do.
- `for i in each(n)` is a loop whose turns do not depend on one another, so its body has no `if`. NumPy takes it as one
  operation on whole arrays, and a GPU deals it out to its threads.
- On a GPU all threads run everything else side by side, and wait for one another at each store into an array. A
  `@serial` function is run by one thread alone, which suits small matrices. It returns nothing, takes no `run`, and
  calls only functions of plain numbers.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

# Arrays in C order. The first three hold numbers of the run's precision, and have one, two and three axes.
Vector: TypeAlias = np.ndarray
Matrix: TypeAlias = np.ndarray
Cube: TypeAlias = np.ndarray
Doubles: TypeAlias = np.ndarray
Integers: TypeAlias = np.ndarray

# Unlike those of `math`, these raise no exception, and they work inside `each`.
sqrt, exp, log, floor, is_finite = np.sqrt, np.exp, np.log, np.floor, np.isfinite
maximum, minimum = np.fmax, np.fmin
INFINITE, NOT_A_NUMBER = np.inf, np.nan

Function = TypeVar("Function", bound=Callable[..., object])


class Struct:
    """Named numbers, arrays and other structs. The annotations of a subclass give its layout in compiled code."""

    def __init__(self, **members: object) -> None:
        vars(self).update(members)


def each(count: int) -> Iterator[Any]:
    """The subscripts below `count`."""
    yield slice(count)


def numbered(count: int) -> Iterator[Any]:
    """As `each`, for a loop that computes with its subscript."""
    yield np.arange(count)


def serial(function: Function) -> Function:
    return function


def reordered(function: Function) -> Function:
    """Its sums may be added up in any order, so that they can go in vector instructions."""
    return function


def real(number: float) -> float:
    """The number in the run's precision."""
    return number


def dot(x: Vector, y: Vector, factor: float) -> float:
    """The inner product of factor·x and factor·y."""
    return x @ y if factor == 1 else (factor * x) @ (factor * y)


def largest(x: Vector) -> float:
    """The largest entry, or 0 if none is larger. NaN does not count."""
    return np.fmax.reduce(x, initial=0)

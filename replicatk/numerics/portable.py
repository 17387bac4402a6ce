"""The small part of Python in which the integrator, the machine and the samplers are written for all backends.

With NumPy the first two run as they stand, and this file gives their words a meaning. `codegen/printers/portable/`
prints the same source for Numba and for CUDA. These are the rules:

- Every argument and result is annotated, with `float`, `int`, `bool`, one of the arrays below, or a `Struct`.
- A local variable is first assigned in the outermost block that uses it, and keeps its type.
- `max` and `min` take two numbers. On a GPU only `run` has members that change; in other structs only arrays' entries
  do.
- `for i in each(n)` is a loop whose turns do not depend on one another, so its body has no `if`. NumPy takes it as one
  operation on whole arrays, and a GPU deals it out to its threads.
- On a GPU all threads run everything else side by side, and wait for one another at each store into an array. A
  `@serial` function is run by one thread alone, which suits small matrices. It returns nothing, takes no `run`, and
  calls only functions of plain numbers.
- The turns of `warp_by_warp(n)` and `thread_by_thread(n)` do not depend on one another either, but may hold any code.
  On a GPU each turn goes to one warp or one thread, which then counts as all threads. So the first cannot stand
  inside the second.
- The body of `for i in summed(n)` only adds to numbers from outside it. A GPU shares the turns and adds up the parts.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

# Arrays in C order. The first three hold numbers of the run's precision, and have one, two and three axes.
Vector: TypeAlias = np.ndarray
Matrix: TypeAlias = np.ndarray
Cube: TypeAlias = np.ndarray
Doubles: TypeAlias = np.ndarray
Integers: TypeAlias = np.ndarray
# Whole numbers along two axes.
IntegerTable: TypeAlias = np.ndarray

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


summed = warp_by_warp = thread_by_thread = range
# A copy of a struct with some other members. It stands alone on the right of an assignment.
replaced = dataclasses.replace


def inlined(function: Function) -> Function:
    """Its code is copied into each caller. That is faster to run, and slower to compile."""
    return function


def serial(function: Function) -> Function:
    return function


def reordered(function: Function) -> Function:
    """Its sums may be added up in any order, so that they can go in vector instructions."""
    return function


def real(number: float) -> float:
    """The number in the run's precision."""
    return number


def dot(x: Vector, y: Vector, factor: float) -> float:
    """The inner product of factor·x and factor·y. The factor may lie beyond the range of single precision."""
    return x @ y if factor == 1 else np.multiply(factor, x, dtype=float) @ np.multiply(factor, y, dtype=float)


def largest(x: Vector) -> float:
    """The largest entry, or 0 if none is larger. NaN does not count."""
    return np.fmax.reduce(x, initial=0)

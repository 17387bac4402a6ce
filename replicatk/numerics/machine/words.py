"""The functions that the machine is written with, for mpmath's numbers.

`codegen/printers/portable/machine_words.py` gives them their meaning in compiled code. LAPACK and the products of
matrices exist only there, since nothing that uses them runs with many digits.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn

import mpmath
import numpy as np

context: ContextVar[mpmath.MPContext] = ContextVar("context")


def _real_valued(name: str) -> Callable[..., float]:
    """Outside its domain it gives NaN, as it does for doubles."""

    def function(*arguments: float) -> float:
        numbers = context.get()
        try:
            value = getattr(numbers, name)(*arguments)
        except (ValueError, ZeroDivisionError):
            return numbers.nan
        return numbers.nan if isinstance(value, numbers.mpc) else value

    return function


def _for_each(name: str) -> Callable[[np.ndarray, np.ndarray], None]:
    def function(x: np.ndarray, out: np.ndarray) -> None:
        out[:] = list(map(_real_valued(name), x))

    return function


sqrt, exp, expm1, log, log1p, sinh, floor = map(_real_valued, ["sqrt", "exp", "expm1", "log", "log1p", "sinh", "floor"])
erfc, gamma, power, atan2, asinh, acosh = map(_real_valued, ["erfc", "gamma", "power", "atan2", "asinh", "acosh"])
vector_exp, vector_log, vector_log1p, vector_tanh = map(_for_each, ["exp", "log", "log1p", "tanh"])
vector_sin, vector_cos, vector_erf = map(_for_each, ["sin", "cos", "erf"])
INFINITE, NOT_A_NUMBER = math.inf, math.nan


def erfcx(x: float) -> float:
    """exp(x²) erfc(x)."""
    return exp(x * x) * erfc(x) if x < INFINITE else 0 * exp(0)


def is_finite(x: float) -> bool:
    return abs(x) < INFINITE


def take(memory: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """An array from the start of the memory, and the rest of that."""
    return memory[: math.prod(shape)].reshape(shape), memory[math.prod(shape) :]


def call_at(address: object, arguments: tuple[object, ...]) -> None:
    assert callable(address)
    address(*arguments)


def _compiled_only(*arguments: object) -> NoReturn:
    raise NotImplementedError


# `call_fortran(address, arguments)` passes each by reference. `combination(rows, weights, out)` gives weights · rows,
# and `projections(rows, x, divisor, out)` gives rows · x / divisor.
call_fortran: Callable[..., None] = _compiled_only
combination: Callable[..., None] = _compiled_only
projections: Callable[..., None] = _compiled_only

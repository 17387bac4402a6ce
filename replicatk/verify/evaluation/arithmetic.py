"""Three kinds of number in which an expression can be evaluated, each as scalars and as NumPy arrays."""

import decimal
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Generic, TypeAlias, TypeVar, overload

import numpy as np
import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.balls import Ball, mp

# In `DECIMALS`, a size that stands for N = ∞, and a step over which differences are derivatives to 60 digits.
HUGE, STEP = 10**80, Decimal("1e-35")


# A number in any of the arithmetics, and the value of an expression: such a number, or an array of them.
ExplicitNumber: TypeAlias = balls.Number | Decimal | float
Evaluated: TypeAlias = ExplicitNumber | np.ndarray
Kind = TypeVar("Kind", bound=ExplicitNumber)


def _each(function: Callable[..., Kind], *arguments: Evaluated) -> Kind | np.ndarray:
    if any(isinstance(x, np.ndarray) for x in arguments):
        return np.frompyfunc(function, len(arguments), 1)(*(np.asarray(x, dtype=object) for x in arguments))
    return function(*arguments)


class Arithmetic(ABC, Generic[Kind]):
    """A kind of number, with the operations that Python's operators lack."""

    # That of its arrays.
    dtype: type = object
    undefined: Kind

    @overload
    def number(self, x: np.ndarray) -> np.ndarray: ...
    @overload
    def number(self, x: ExplicitNumber | sp.Expr) -> Kind: ...
    def number(self, x: Evaluated | sp.Expr) -> Kind | np.ndarray:
        """From a number of any kind, or an array of them."""
        return self._numbers(x)

    def _numbers(self, x: Evaluated | sp.Expr) -> Kind | np.ndarray:
        return _each(self._number, x)

    @abstractmethod
    def _number(self, x: ExplicitNumber | sp.Expr) -> Kind: ...

    @abstractmethod
    def power(self, base: Kind | np.ndarray, exponent: Kind | np.ndarray) -> Kind | np.ndarray: ...

    @abstractmethod
    def apply(self, function: sp.FunctionClass, *arguments: Kind | np.ndarray) -> Kind | np.ndarray: ...

    @abstractmethod
    def sign(self, x: Kind | np.ndarray) -> np.ndarray:
        """As floats, with NaN where it is unknown."""


class Exact(Arithmetic[balls.Number]):
    """Fractions for as long as they last, and then balls."""

    undefined = balls.UNDEFINED

    def _number(self, x: ExplicitNumber | sp.Expr) -> balls.Number:
        if isinstance(x, balls.Number):
            return x
        if isinstance(x, sp.Basic):
            return balls.from_sympy(x)
        if isinstance(x, Decimal):
            return Ball.around(mp.mpf(str(x)) if x.is_finite() else mp.mpf(float(x)))
        return Fraction(*float(x).as_integer_ratio())

    def power(self, base: balls.Number | np.ndarray, exponent: balls.Number | np.ndarray) -> balls.Number | np.ndarray:
        return _each(balls.power, base, exponent)

    def apply(self, function: sp.FunctionClass, *arguments: balls.Number | np.ndarray) -> balls.Number | np.ndarray:
        return _each(functools.partial(balls.applied, function), *arguments)

    def sign(self, x: balls.Number | np.ndarray) -> np.ndarray:
        return np.asarray(_each(balls.sign, x), dtype=float)


class Decimals(Arithmetic[Decimal]):
    """Many digits without error bounds, for differences over tiny steps and for huge N. Use within `CONTEXT`."""

    CONTEXT = decimal.Context(prec=balls.DIGITS, traps=[])
    undefined = Decimal("nan")

    def _number(self, x: ExplicitNumber | sp.Expr) -> Decimal:
        if isinstance(x, Decimal):
            return x
        exact = EXACT.number(x)
        if isinstance(exact, Ball):
            return Decimal(str(exact.middle.real)) if balls.is_real(exact) else self.undefined
        return Decimal(exact.numerator) / exact.denominator

    def power(self, base: Decimal | np.ndarray, exponent: Decimal | np.ndarray) -> Decimal | np.ndarray:
        if isinstance(exponent, np.ndarray) or exponent % 1:
            return self.number(EXACT.power(EXACT.number(base), EXACT.number(exponent)))
        return operator.pow(self.number(base), exponent) if exponent else self.number(1)

    def apply(self, function: sp.FunctionClass, *arguments: Decimal | np.ndarray) -> Decimal | np.ndarray:
        @functools.cache  # few entries of an array at N = ∞ differ from 0
        def at(*point: Decimal | int) -> Decimal:
            return self._number(balls.applied(function, *map(self._exact, point)))

        return _each(at, *arguments)

    def _exact(self, x: Decimal | int) -> balls.Number:
        return Fraction(x) if isinstance(x, int) or x.is_finite() else EXACT.number(x)

    def sign(self, x: Decimal | np.ndarray) -> np.ndarray:
        return np.sign(np.asarray(x, dtype=float))


class Floats(Arithmetic[float]):
    """Doubles, for grids of many points."""

    dtype = float
    undefined = np.nan

    def _numbers(self, x: Evaluated | sp.Expr) -> float | np.ndarray:
        if isinstance(x, np.ndarray | np.float64) and x.dtype == float:
            return x
        return np.asarray(_each(self._number, x), dtype=float)[()]

    def _number(self, x: ExplicitNumber | sp.Expr) -> float:
        if isinstance(x, Ball):
            return float(x.middle.real) if balls.is_real(x) else np.nan
        return np.nan if isinstance(x, sp.Basic) and not x.is_extended_real else float(x)

    def power(self, base: float | np.ndarray, exponent: float | np.ndarray) -> float | np.ndarray:
        return self.number(base) ** exponent

    def apply(self, function: sp.FunctionClass, *arguments: float | np.ndarray) -> float | np.ndarray:
        try:
            return _on_arrays(function, len(arguments))(*arguments)
        except (NameError, NotImplementedError) as error:
            raise UnsupportedModel(f"SciPy has no `{function}`, so it cannot stand inside an integral.") from error

    def sign(self, x: float | np.ndarray) -> np.ndarray:
        return np.sign(x)


@functools.cache
def _on_arrays(function: sp.FunctionClass, count: int) -> Callable[..., float | np.ndarray]:
    slots = sp.symbols(f"x:{count}", real=True)
    return sp.lambdify(slots, function(*slots), ["scipy", "numpy"])


EXACT, DECIMALS, FLOATS = Exact(), Decimals(), Floats()

"""Three kinds of number in which an expression can be evaluated, each as scalars and as NumPy arrays."""

import decimal
import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.balls import Ball, mp

# In `DECIMALS`, a size that stands for N = ∞, and a step over which differences are derivatives to 60 digits.
HUGE, STEP = 10**80, decimal.Decimal("1e-35")


def _each(function: Callable[..., Any], *arguments: Any) -> Any:
    if any(isinstance(x, np.ndarray) for x in arguments):
        return np.frompyfunc(function, len(arguments), 1)(*arguments)
    return function(*arguments)


class Exact:
    """Fractions for as long as they last, and then balls."""

    dtype: Any = object
    undefined: Any = balls.UNDEFINED

    def number(self, x: Any) -> Any:
        """From a number of any kind, or an array of them."""
        return _each(self._number, x)

    def _number(self, x: Any) -> Any:
        if isinstance(x, balls.Number):
            return x
        if isinstance(x, sp.Basic):
            return balls.from_sympy(x)
        if isinstance(x, decimal.Decimal):
            return Ball.around(mp.mpf(str(x)) if x.is_finite() else mp.mpf(float(x)))
        return Fraction(*float(x).as_integer_ratio())

    def power(self, base: Any, exponent: Any) -> Any:
        return _each(balls.power, base, exponent)

    def apply(self, function: Any, *arguments: Any) -> Any:
        return _each(functools.partial(balls.applied, function), *arguments)

    def sign(self, x: Any) -> np.ndarray:
        """As floats, with NaN where it is unknown."""
        return np.asarray(_each(balls.sign, x), dtype=float)


class Decimals(Exact):
    """Many digits without error bounds, for differences over tiny steps and for huge N. Use within `CONTEXT`."""

    CONTEXT = decimal.Context(prec=balls.DIGITS, traps=[])
    undefined = decimal.Decimal("nan")

    def _number(self, x: Any) -> Any:
        if isinstance(x, decimal.Decimal):
            return x
        if isinstance(x := EXACT.number(x), Ball):
            return decimal.Decimal(str(x.middle.real)) if balls.is_real(x) else self.undefined
        return decimal.Decimal(x.numerator) / x.denominator

    def power(self, base: Any, exponent: Any) -> Any:
        if isinstance(exponent, np.ndarray) or exponent % 1:
            return self.number(EXACT.power(EXACT.number(base), EXACT.number(exponent)))
        return self.number(base) ** exponent if exponent else self.number(1)

    def apply(self, function: Any, *arguments: Any) -> Any:
        # Few entries of an array at N = ∞ differ from 0.
        one = functools.cache(lambda *x: self._number(balls.applied(function, *map(self._plain, x))))
        return _each(one, *arguments)

    def _plain(self, x: Any) -> Any:
        return Fraction(x) if isinstance(x, int) or x.is_finite() else EXACT.number(x)

    def sign(self, x: Any) -> np.ndarray:
        return np.sign(np.asarray(x, dtype=float))


class Floats(Exact):
    """Doubles, for grids of many points."""

    dtype = float
    undefined = np.nan

    def number(self, x: Any) -> Any:
        if getattr(x, "dtype", None) == float:  # noqa: E721
            return x
        return np.asarray(_each(self._number, x), dtype=float)[()]

    def _number(self, x: Any) -> float:
        if isinstance(x, Ball):
            return float(x.middle.real) if balls.is_real(x) else np.nan
        return np.nan if isinstance(x, sp.Basic) and not x.is_extended_real else float(x)

    def power(self, base: Any, exponent: Any) -> Any:
        return self.number(base) ** exponent

    def apply(self, function: Any, *arguments: Any) -> Any:
        try:
            return _on_arrays(function, len(arguments))(*arguments)
        except (NameError, NotImplementedError) as error:
            raise UnsupportedModel(f"SciPy has no `{function}`, so it cannot stand inside an integral.") from error

    def sign(self, x: Any) -> np.ndarray:
        return np.sign(x)


@functools.cache
def _on_arrays(function: Any, count: int) -> Callable[..., Any]:
    slots = sp.symbols(f"x:{count}", real=True)
    return sp.lambdify(slots, function(*slots), ["scipy", "numpy"])


EXACT, DECIMALS, FLOATS = Exact(), Decimals(), Floats()

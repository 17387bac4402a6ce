"""Numbers that are exact, or know how far they may be off. Rounding can then neither hide an error nor invent one."""

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath
import sympy as sp

from replicatk.errors import UnsupportedModel

DIGITS = 140
mp = mpmath.MPContext()
mp.dps = DIGITS
_ROUNDING = mp.mpf(10) ** (3 - DIGITS)
# Beyond this many bits a fraction becomes a ball, and an argument counts as an overflow.
_BITS = 4000
_WAYS: tuple[complex, ...] = (1, -1, 1j, -1j)
# SymPy's functions that mpmath has under the same name. Any other goes through SymPy, which keeps fractions exact.
_DIRECT = {
    *("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sech", "atan", "asinh", "atanh"),
    *("erf", "erfc", "gamma", "factorial", "binomial", "besselj", "besseli"),
}


class Ball:
    """A real or complex number within `radius` of `middle`."""

    __slots__ = ("middle", "radius")

    def __init__(self, middle: Any, radius: Any = 0) -> None:
        self.middle = middle
        self.radius = mp.zero if mp.isinf(middle) else radius + abs(middle) * _ROUNDING

    def __add__(self, other: Any) -> "Ball":
        if not isinstance(other, Number):
            return NotImplemented
        other = ball(other)
        return Ball(self.middle + other.middle, self.radius + other.radius)

    def __mul__(self, other: Any) -> "Ball":
        if not isinstance(other, Number):
            return NotImplemented
        other = ball(other)
        spread = self.radius * (abs(other.middle) + other.radius) + other.radius * abs(self.middle)
        return Ball(self.middle * other.middle, spread)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Ball":
        return self * -1

    def __sub__(self, other: Any) -> "Ball":
        return self + -other

    def __rsub__(self, other: Any) -> "Ball":
        return -self + other


Number = int | Fraction | Ball
UNDEFINED = Ball(mp.nan)


def ball(x: Number) -> Ball:
    return x if isinstance(x, Ball) else Ball(mp.mpf(x.numerator) / x.denominator)


def is_defined(x: Number) -> bool:
    return not isinstance(x, Ball) or bool(mp.isfinite(x.radius) and not mp.isnan(x.middle))


def is_real(x: Number) -> bool:
    return not isinstance(x, Ball) or bool(abs(x.middle.imag) <= x.radius)


def is_nonzero(x: Number) -> bool:
    """Beyond all doubt."""
    return bool(abs(x.middle) > 2 * x.radius) if isinstance(x, Ball) else x != 0


def sign(x: Number) -> float:
    """NaN where rounding leaves it open."""
    if not isinstance(x, Ball):
        return (x > 0) - (x < 0)
    return float(mp.sign(x.middle.real)) if is_real(x) and (is_nonzero(x) or not x.radius) else float("nan")


def as_sympy(x: Number, digits: int = DIGITS) -> sp.Expr:
    if not isinstance(x, Ball):
        return sp.Rational(x.numerator, x.denominator)
    if not is_defined(x) or not is_nonzero(x):
        return sp.Float(0) if is_defined(x) else sp.nan
    return sp.Float(x.middle.real, digits) + (0 if is_real(x) else sp.I * sp.Float(x.middle.imag, digits))


def from_sympy(x: sp.Expr) -> Number:
    """A float with few digits is the decimal that was typed. A long one has been rounded, and may be off by as much."""
    if x.is_Rational:
        return Fraction(x.p, x.q)
    if x.is_Float:
        short = f"{x:.{max(mpmath.libmp.prec_to_dps(x._prec) - 3, 6)}g}"
        if sp.Float(short, precision=x._prec) == x:
            return Fraction(short)
        # What a cancellation leaves has few bits, and the error of the terms of order 1 that it came from.
        value, last_bit, slack = mp.mpf(x._mpf_), mp.ldexp(1, x._mpf_[2]), 2 ** min(7, x._prec // 7)
        return Ball(value, slack * min(last_bit, mp.ldexp(max(1, abs(value)), -x._prec)))
    return Ball(_numerical(x))


def _numerical(x: sp.Expr) -> Any:
    if x in (sp.oo, -sp.oo):
        return mp.inf * int(sp.sign(x))
    if x.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
        return mp.nan
    real, imaginary = x.evalf(DIGITS).as_real_imag()
    if not (real.is_Number and imaginary.is_Number):
        raise UnsupportedModel(f"`{x.func}` has no numerical value in SymPy, so it cannot be tested.")
    return mp.mpc(mp.mpf(real), mp.mpf(imaginary)) if imaginary else mp.mpf(real)


def _enclosed(function: Callable[..., Any], *arguments: Number) -> Ball:
    """The value in the middle, and how far it moves out to the edge of each argument."""
    balls = [ball(x) for x in arguments]
    if not all(is_defined(x) and (mp.isinf(x.middle) or mp.mag(x.middle) < _BITS) for x in balls):
        return UNDEFINED
    middles = [x.middle.real if is_real(x) else x.middle for x in balls]
    try:
        value, spread = function(*middles), mp.zero
        for k, x in enumerate(balls):
            is_whole = not isinstance(arguments[k], Ball) and mp.isint(x.middle)
            for way in () if is_whole or not x.radius else _WAYS[: 2 if is_real(x) else 4]:
                spread += abs(function(*middles[:k], middles[k] + way * x.radius, *middles[k + 1 :]) - value)
    except (ArithmeticError, ValueError, TypeError):
        return UNDEFINED
    return Ball(value, spread) if mp.isfinite(value) or any(map(mp.isinf, middles)) else UNDEFINED


def power(base: Number, exponent: Number) -> Number:
    is_whole = not isinstance(exponent, Ball) and exponent.denominator == 1
    if isinstance(base, Ball) and exponent == 2:
        return base * base
    if sign(exponent) < 0 and not is_nonzero(base):
        return UNDEFINED
    if isinstance(base, Ball) or isinstance(exponent, Ball):
        return _enclosed(mp.power, base, exponent)
    bits = base.numerator.bit_length() + base.denominator.bit_length()
    if is_whole and abs(exponent.numerator) * bits < _BITS:
        return Fraction(base) ** int(exponent)
    if base >= 0 and exponent.denominator == 2:
        (top, whole), (bottom, exact) = (sp.integer_nthroot(x, 2) for x in (base.numerator, base.denominator))
        if whole and exact:
            return power(Fraction(top, bottom), exponent.numerator)
    return _enclosed(mp.power, base, exponent)


def applied(function: Any, *arguments: Number) -> Number:
    """One of SymPy's functions."""
    if function.__name__ in _DIRECT:
        return _enclosed(getattr(mp, function.__name__), *arguments)
    if not any(isinstance(x, Ball) for x in arguments):
        try:
            return from_sympy(function(*map(as_sympy, arguments)))
        except ZeroDivisionError:
            return UNDEFINED
    return _enclosed(functools.partial(_through_sympy, function), *arguments)


def _through_sympy(function: Any, *arguments: Any) -> Any:
    exact = (sp.Integer(int(x)) if mp.isint(x) else as_sympy(Ball(x)) for x in arguments)
    return _numerical(function(*exact))

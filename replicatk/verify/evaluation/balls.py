"""Numbers that are exact, or know how far they may be off. Rounding can then neither hide an error nor invent one.

The arithmetic of the balls is FLINT's. This module lets them mix with fractions and with SymPy's functions.
"""

import operator
from collections.abc import Callable
from fractions import Fraction

import mpmath
import sympy as sp
from flint import acb, arb, ctx, fmpq

from replicatk.errors import UnsupportedModel

# A sample of N = 10⁸⁰ takes 80 of these, and 60 are left for the result.
DIGITS = 140
mp = mpmath.MPContext()
mp.dps = DIGITS
# What SymPy and mpmath may lose of those digits.
_ROUNDING = mp.mpf(10) ** (3 - DIGITS)
# Beyond this many bits a fraction becomes a ball, and an argument counts as an overflow.
MAX_BITS = 4000
# A float was typed if it is a decimal with so many digits fewer than it could hold, though this many always count.
_SPARE_DIGITS, _TYPED_DIGITS = 3, 6
# Any other may be off in its last so many bits, and in no more than one of so many.
_DOUBTFUL_BITS = 7


def _binomial(n: acb, k: acb) -> acb:
    if k.is_exact() and k.contains_integer():  # also for a negative whole n, where Γ has a pole
        return (n - k + 1).rising(k) * (k + 1).rgamma() if k.real >= 0 else acb(0)
    return (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma()


# SymPy's functions that FLINT has. Any other goes through SymPy, which keeps fractions exact.
_IN_FLINT: dict[str, Callable[..., acb]] = {
    name: getattr(acb, name)
    for name in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sech", "atan", "asinh", "erf", "erfc")
}
_IN_FLINT |= {"atanh": acb.atanh, "gamma": acb.gamma, "factorial": lambda x: (x + 1).gamma(), "binomial": _binomial}
_IN_FLINT |= {"besselj": lambda order, x: x.bessel_j(order), "besseli": lambda order, x: x.bessel_i(order)}


class Ball:
    """A real or complex number within `radius` of `middle`. It is real, unless it needs an imaginary part."""

    __slots__ = ("enclosure",)

    def __init__(self, enclosure: arb | acb) -> None:
        self.enclosure = enclosure.real if isinstance(enclosure, acb) and enclosure.imag.is_zero() else enclosure

    @classmethod
    def around(cls, middle: mpmath.mpf | mpmath.mpc, radius: mpmath.mpf | float = 0) -> "Ball":
        """From a number that has been rounded to all the digits, and may be off by `radius` besides."""
        if not mp.isfinite(middle):
            return cls(arb(float(middle.real)))
        error = arb(mp.mpf(radius) + abs(middle) * _ROUNDING)
        return cls(acb(arb(arb(middle.real), error), arb(arb(middle.imag), error) if middle.imag else 0))

    @property
    def middle(self) -> mpmath.mpf | mpmath.mpc:
        real, imaginary = _in_mpmath(self.enclosure.real), _in_mpmath(self.enclosure.imag)
        return mp.mpc(real, imaginary) if imaginary else real

    @property
    def radius(self) -> mpmath.mpf:
        return _in_mpmath(self.enclosure.rad())

    def _with(self, operation: Callable[[arb | acb, arb | acb], arb | acb], other: "Number") -> "Ball":
        if not isinstance(other, Number):
            return NotImplemented
        # FLINT has one precision for the whole program, so it is ours only for this step.
        with ctx.workdps(DIGITS):
            return Ball(operation(self.enclosure, _in_flint(other)))

    def __add__(self, other: "Number") -> "Ball":
        return self._with(operator.add, other)

    def __mul__(self, other: "Number") -> "Ball":
        return self._with(operator.mul, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Ball":
        return self * -1

    def __sub__(self, other: "Number") -> "Ball":
        return self._with(operator.sub, other)

    def __rsub__(self, other: "Number") -> "Ball":
        return -self + other

    def __reduce__(self) -> tuple[Callable[..., "Ball"], tuple[str, float]]:
        return _read, (str(self.middle), float(self.radius))


Number = int | Fraction | Ball
UNDEFINED = Ball(arb("nan"))


def _read(middle: str, radius: float) -> Ball:
    return Ball.around(mp.mpmathify(middle), radius)


def _in_flint(x: Number) -> arb | acb:
    return x.enclosure if isinstance(x, Ball) else arb(fmpq(x.numerator, x.denominator))


def _in_mpmath(x: arb) -> mpmath.mpf:
    middle = x.mid()
    return mp.mpf(middle) if middle.is_finite() else mp.mpf(float(middle))


def ball(x: Number) -> Ball:
    with ctx.workdps(DIGITS):
        return Ball(_in_flint(x))


def is_defined(x: Number) -> bool:
    """An infinity counts as defined."""
    return not isinstance(x, Ball) or x.enclosure.is_finite() or bool(mp.isinf(x.middle) and not x.radius)


def is_real(x: Number) -> bool:
    return not isinstance(x, Ball) or x.enclosure.imag.contains(0)


def is_nonzero(x: Number) -> bool:
    """Beyond all doubt. The radius of an integral is only an estimate, so it counts twice."""
    return bool(abs(x.enclosure.mid()) > 2 * x.enclosure.rad()) if isinstance(x, Ball) else x != 0


def sign(x: Number) -> float:
    """NaN where rounding leaves it open."""
    if not isinstance(x, Ball):
        return (x > 0) - (x < 0)
    if x.enclosure.is_zero():
        return 0.0
    if not (is_real(x) and is_nonzero(x)):
        return float("nan")
    return 1.0 if x.enclosure.real.mid() > 0 else -1.0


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
        short = f"{x:.{max(mpmath.libmp.prec_to_dps(x._prec) - _SPARE_DIGITS, _TYPED_DIGITS)}g}"
        if sp.Float(short, precision=x._prec) == x:
            return Fraction(short)
        # What a cancellation leaves has few bits, and the error of the terms of order 1 that it came from.
        value, last_bit = mp.mpf(x._mpf_), mp.ldexp(1, x._mpf_[2])
        slack = 2 ** min(_DOUBTFUL_BITS, x._prec // _DOUBTFUL_BITS)
        return Ball.around(value, slack * min(last_bit, mp.ldexp(max(1, abs(value)), -x._prec)))
    return Ball.around(_numerical(x))


def _numerical(x: sp.Expr) -> mpmath.mpf | mpmath.mpc:
    if x in (sp.oo, -sp.oo):
        return mp.inf * int(sp.sign(x))
    if x.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
        return mp.nan
    real, imaginary = x.evalf(DIGITS).as_real_imag()
    if not (real.is_Number and imaginary.is_Number):
        raise UnsupportedModel(f"`{x.func}` has no numerical value in SymPy, so it cannot be tested.")
    return mp.mpc(mp.mpf(real), mp.mpf(imaginary)) if imaginary else mp.mpf(real)


def _is_in_range(x: Ball) -> bool:
    return is_defined(x) and not (x.enclosure.is_finite() and abs(x.enclosure.mid()) > arb((1, MAX_BITS)))


def _by_flint(function: Callable[..., acb], *arguments: Number) -> Ball:
    """FLINT's enclosure. It has none at a singular point, and none for most functions at infinity."""
    balls = [ball(x) for x in arguments]
    if not all(map(_is_in_range, balls)):
        return UNDEFINED
    with ctx.workdps(DIGITS):
        value = function(*(acb(x.enclosure.real) if is_real(x) else x.enclosure for x in balls))
    return Ball(value) if value.is_finite() else UNDEFINED


def _by_sympy(function: Callable[..., sp.Expr], *arguments: Number) -> Ball:
    """The value in the middle, and how far it moves out to the edge of each argument."""
    balls = [ball(x) for x in arguments]
    if not all(map(_is_in_range, balls)):
        return UNDEFINED

    def value_at(*places: mpmath.mpf | mpmath.mpc) -> mpmath.mpf | mpmath.mpc:
        return _numerical(function(*(sp.Integer(int(x)) if mp.isint(x) else sp.sympify(x) for x in places)))

    middles = [x.middle.real if is_real(x) else x.middle for x in balls]
    try:
        value, spread = value_at(*middles), mp.zero
        for k, x in enumerate(balls):
            reach = x.radius + abs(x.middle) * _ROUNDING if x.radius else 0
            for step in {reach, -reach} if is_real(x) else {reach, -reach, 1j * reach, -1j * reach}:
                spread += abs(value_at(*middles[:k], middles[k] + step, *middles[k + 1 :]) - value) if step else 0
    except (ArithmeticError, ValueError, TypeError):
        return UNDEFINED
    return Ball.around(value, spread) if mp.isfinite(value) or any(map(mp.isinf, middles)) else UNDEFINED


def _is_infinite(x: Number) -> bool:
    return isinstance(x, Ball) and not x.enclosure.is_finite()


def _inexact_power(base: Number, exponent: Number) -> Ball:
    """FLINT has no general power of a ball around 0, though it has a value for a positive exponent."""
    if _is_infinite(base) or _is_infinite(exponent) or not is_nonzero(base):
        return _by_sympy(sp.Pow, base, exponent)
    return _by_flint(operator.pow, base, exponent)


def power(base: Number, exponent: Number) -> Number:
    is_whole = not isinstance(exponent, Ball) and exponent.denominator == 1
    if isinstance(base, Ball) and exponent == 2:
        return base * base
    if sign(exponent) < 0 and not is_nonzero(base):
        return UNDEFINED
    if isinstance(base, Ball) or isinstance(exponent, Ball):
        return _inexact_power(base, exponent)
    bits = base.numerator.bit_length() + base.denominator.bit_length()
    if is_whole and abs(exponent.numerator) * bits < MAX_BITS:
        return Fraction(base) ** int(exponent)
    if base >= 0 and exponent.denominator == 2:
        (top, whole), (bottom, exact) = (sp.integer_nthroot(x, 2) for x in (base.numerator, base.denominator))
        if whole and exact:
            return power(Fraction(top, bottom), exponent.numerator)
    return _inexact_power(base, exponent)


def applied(function: sp.FunctionClass, *arguments: Number) -> Number:
    """One of SymPy's functions."""
    if function.__name__ in _IN_FLINT and not any(map(_is_infinite, arguments)):
        return _by_flint(_IN_FLINT[function.__name__], *arguments)
    if any(isinstance(x, Ball) for x in arguments):
        return _by_sympy(function, *arguments)
    try:
        return from_sympy(function(*map(as_sympy, arguments)))
    except ZeroDivisionError:
        return UNDEFINED

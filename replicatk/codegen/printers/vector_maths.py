"""Elementary functions of whole arrays, in vector instructions. The text of this file is part of Numba's library.

Numba calls the C library for one number at a time, and Intel's vector library exists for x86 alone. So each function
is a formula in `_Pack`s here, whose arithmetic writes LLVM instructions on 128 bytes of numbers at once. No operation
may be reordered, whatever the flags of the caller, and none relies on a fused multiply-add for its accuracy.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from replicatk.codegen.printers.numba_spans import size_of, start_of

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


class _Precision(NamedTuple):
    kind: ir.Type
    limits: np.finfo
    # How many terms of each Taylor series leave an error below half a unit in the last place.
    exp_terms: int
    log_terms: int
    sine_terms: int
    # π/2 is cut into this many pieces of so many bits. They are enough for the nearest that an angle gets to a zero.
    angle_pieces: tuple[int, int]
    # From here on erf x rounds to 1.
    erf_end: float
    # The coefficients of R in erfc x = exp(−x R(x)): a least-squares fit of the relative error of erf x, at 120
    # Chebyshev nodes between 0 and `erf_end`.
    erf_fit: tuple[float, ...]


# fmt: off
_PRECISIONS = {
    numba.float64: _Precision(ir.DoubleType(), np.finfo(np.float64), 13, 10, 9, (4, 33), 6.0, (
        1.1283791670955126, 0.6366197723676179, 0.10277260329970155, -0.01912844695514405, -0.00020919532184554112,
        0.0016962111702599069, -0.0005901497705640095, 2.5964758940106507e-05, 6.426756606480758e-05,
        -2.9284067465407463e-05, 2.742847053853765e-06, 3.6198627271612796e-06, -2.4747253485896152e-06,
        8.824937270449286e-07, -1.8861893657271003e-07, 1.4133751518922211e-08, 5.998254581209665e-09,
        -2.727572835648217e-09, 6.045736581958069e-10, -8.546487142635824e-11, 7.821319508283171e-12,
        -4.259706297724857e-13, 1.0542461805571513e-14,
    )),
    numba.float32: _Precision(ir.FloatType(), np.finfo(np.float32), 7, 5, 5, (5, 11), 4.0, (
        1.1283791707544948, 0.6366194420977017, 0.1027771532386843, -0.019150231273223087, -0.00016606352689453518,
        0.0016730283245923688, -0.0006362699509273604, 0.000118639720283405, -9.37154725885867e-06,
    )),
}
# fmt: on

_Operand: TypeAlias = "_Pack | float"


def _instruction(for_reals: str, for_integers: str) -> Callable[["_Pack", _Operand], "_Pack"]:
    def method(self: "_Pack", other: _Operand) -> "_Pack":
        name = for_integers if isinstance(self.value.type.element, ir.IntType) else for_reals
        return self.new(getattr(self.builder, name)(self.value, self.like(other).value))

    return method


class _Pack:
    """Neighbouring numbers in registers: reals, their bits as integers, or truth values."""

    def __init__(self, builder: ir.IRBuilder, precision: _Precision, value: ir.Value) -> None:
        self.builder, self.precision, self.value = builder, precision, value
        self.limits = precision.limits

    def new(self, value: ir.Value) -> "_Pack":
        return _Pack(self.builder, self.precision, value)

    def like(self, other: _Operand) -> "_Pack":
        if isinstance(other, _Pack):
            return other
        kind = self.value.type
        return self.new(kind([other if isinstance(kind.element, ir.IntType) else float(other)] * kind.count))

    __add__ = __radd__ = _instruction("fadd", "add")
    __sub__ = _instruction("fsub", "sub")
    __mul__ = __rmul__ = _instruction("fmul", "mul")
    __truediv__ = _instruction("fdiv", "")
    __and__ = _instruction("", "and_")
    __xor__ = _instruction("", "xor")
    __lshift__ = _instruction("", "shl")
    __rshift__ = _instruction("", "ashr")

    def __lt__(self, other: _Operand) -> "_Pack":
        return self.new(self.builder.fcmp_ordered("<", self.value, self.like(other).value))

    def __gt__(self, other: _Operand) -> "_Pack":
        return self.like(other) < self

    def where(self, condition: "_Pack", chosen: _Operand) -> "_Pack":
        """`chosen` where the condition holds, and this number elsewhere."""
        return self.new(self.builder.select(condition.value, self.like(chosen).value, self.value))

    def call(self, name: str, *others: _Operand) -> "_Pack":
        kind, values = self.value.type, [self.value, *(self.like(other).value for other in others)]
        name = f"llvm.{name}.v{kind.count}f{self.limits.bits}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind] * len(values)), name
        )
        return self.new(self.builder.call(function, values))

    def times_plus(self, factor: _Operand, term: _Operand) -> "_Pack":
        return self.call("fmuladd", factor, term)

    def _as(self, element: ir.Type) -> "_Pack":
        return self.new(self.builder.bitcast(self.value, ir.VectorType(element, self.value.type.count)))

    def bits(self) -> "_Pack":
        return self._as(ir.IntType(self.limits.bits))

    def real(self) -> "_Pack":
        return self._as(self.precision.kind)

    def is_odd(self) -> "_Pack":
        return self.new(self.builder.icmp_signed("!=", (self & 1).value, self.like(0).value))

    def anywhere(self) -> ir.Value:
        flags = ir.IntType(self.value.type.count)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(self.value, flags), flags(0))


def _polynomial(x: _Pack, coefficients: Sequence[float]) -> _Pack:
    """Horner's rule for the even and the odd powers, which the processor works on side by side."""
    square, halves = x * x, []
    for *lower, highest in (coefficients[0::2], coefficients[1::2]):
        total = x.like(highest)
        for coefficient in reversed(lower):
            total = total.times_plus(square, coefficient)
        halves.append(total)
    return halves[1].times_plus(x, halves[0])


def _pieces(number: Fraction, count: int, bits: int) -> list[float]:
    """Terms that add up to the number. All but the last are so short that their small multiples are exact."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    first = number // unit * unit
    return [float(first), *_pieces(number - first, count - 1, bits)]


def _reduced(x: _Pack, period: Sequence[float]) -> tuple[_Pack, _Pack]:
    """The integer k and the rest r in x = k·period + r, with |r| at most half the period."""
    rounder = x.like(1.5 * 2.0**x.limits.nmant)  # beside it, a real has no room for a fraction
    rounded = x.times_plus(1 / sum(period), rounder)
    turns = rounded - rounder
    for piece in period:
        x = turns.times_plus(-piece, x)
    return rounded.bits() - rounder.bits(), x


def _ln2(x: _Pack) -> list[float]:
    return _pieces(_LN2, 2, x.limits.nmant - x.limits.nexp)


def _power_of_two(k: _Pack) -> _Pack:
    return ((k + (k.limits.maxexp - 1)) << k.limits.nmant).real()


def _exponential(x: _Pack) -> tuple[_Pack, _Pack]:
    """k and p in eˣ = 2ᵏ (1 + p)."""
    k, r = _reduced(x, _ln2(x))
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, x.precision.exp_terms + 1)])
    return k, series.times_plus(r * r, r)


def _exp(x: _Pack) -> _Pack:
    # Beyond these ends the result is 0 or infinite. Processors are slow to underflow, so 0 is chosen and not computed.
    vanishes = x < math.log(x.limits.smallest_subnormal) - math.log(2)
    highest = math.log(x.limits.max) + 1
    k, p = _exponential(x.where(x > highest, highest).where(vanishes, 0))
    # 2ᵏ comes in two factors, since it may itself be out of range.
    first, second = _power_of_two(k >> 1), _power_of_two(k - (k >> 1))
    return (p.times_plus(first, first) * second).where(vanishes, 0)


def _expm1(x: _Pack) -> _Pack:
    """eˣ − 1, for −80 ≤ x ≤ 0."""
    k, p = _exponential(x)
    scale = _power_of_two(k)
    return p.times_plus(scale, scale - 1)


def _clipped_size(x: _Pack, end: float) -> _Pack:
    size = x.call("fabs")
    return size.where(size > end, end)


def _tanh(x: _Pack) -> _Pack:
    less_one = _expm1(-2 * _clipped_size(x, 20))  # tanh 20 rounds to 1
    return (less_one / (less_one + 2)).call("copysign", x)


def _erf(x: _Pack) -> _Pack:
    size = _clipped_size(x, x.precision.erf_end)
    first, *others = (-coefficient for coefficient in x.precision.erf_fit)
    exponent = size.times_plus(first, size * size * _polynomial(size, others))
    return _expm1(exponent).call("copysign", x)


def _log(x: _Pack) -> _Pack:
    """x = 2ᵏ (1 + f) with 1 + f between √½ and √2, and ln(1 + f) = 2 artanh s with s = f/(2 + f)."""
    digits, is_subnormal = x.limits.nmant, x < float(x.limits.smallest_normal)
    bits = x.where(is_subnormal, x * 2.0**digits).bits()
    k = (bits - x.like(math.sqrt(0.5)).bits()) >> digits
    f = (bits - (k << digits)).real() - 1
    rounder = x.like(1.5 * 2.0**digits)
    power = (k + rounder.bits()).real() - rounder.where(is_subnormal, rounder + digits)
    s = f / (f + 2)
    square = s * s
    series = _polynomial(square, [2 / (2 * n + 1) for n in range(1, x.precision.log_terms + 1)])
    high, low = _ln2(x)
    small = s.times_plus(series.times_plus(square, -1 * f), power * low)  # 2s = f − s f
    exceptional = x.where(x < math.inf, -math.inf).where(x < 0, math.nan)
    return exceptional.where((x > 0) & (x < math.inf), power.times_plus(high, small + f))


def _log1p(x: _Pack) -> _Pack:
    """ln w with w = 1 + x, and to first order what the rounding of w has lost."""
    w = x + 1
    lost = x.like(0).where((w > 0) & (w < math.inf), (x - (w - 1)) / w)
    return (_log(w) + lost).call("copysign", x)


def _circular(x: _Pack, *names: str) -> list[_Pack]:
    """The sine, the cosine or both. An angle beyond the exact multiples of the pieces of π/2 goes to the C library."""
    builder, precision, size = x.builder, x.precision, x.call("fabs")
    quadrant, r = _reduced(size, _pieces(_HALF_PI, *precision.angle_pieces))
    square, orders = r * r, range(1, precision.sine_terms + 1)
    sine = _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in orders[:-1]]).times_plus(r * square, r)
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in orders]).times_plus(square, 1)
    is_far = size > 1.5 * 2.0 ** (x.limits.nmant + 1 - precision.angle_pieces[1])
    results = []
    for name in names:
        turned = quadrant + 1 if name == "cos" else quadrant
        sign = (turned >> 1) << (x.limits.bits - 1)
        if name == "sin":
            sign = sign ^ x.bits() ^ size.bits()
        near = (sine.where(turned.is_odd(), cosine).bits() ^ sign).real()
        result = cgutils.alloca_once_value(builder, near.value)
        with builder.if_then(is_far.anywhere(), likely=False):
            builder.store(near.where(is_far, x.call(name)).value, result)
        results.append(x.new(builder.load(result)))
    return results


def _over_arrays(formula: Callable[[_Pack], Sequence[_Pack]]) -> Callable[..., None]:
    """A function of arrays of one size: the argument, then one for each result. They may coincide."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        spans = cgutils.unpack_tuple(builder, values[0])
        source, *targets = (start_of(builder, span) for span in spans)
        precision, size = _PRECISIONS[signature.args[0][0].entry], size_of(builder, spans[0])
        pack = ir.VectorType(precision.kind, 1024 // precision.limits.bits)
        rest = builder.and_(size, size.type(pack.count - 1))
        whole = builder.sub(size, rest)

        def results(address: ir.Value) -> list[ir.Value]:
            loaded = builder.load(builder.bitcast(address, pack.as_pointer()), align=1)
            return [result.value for result in formula(_Pack(builder, precision, loaded))]

        with cgutils.for_range_slice(builder, size.type(0), whole, size.type(pack.count)) as (start, _):
            for target, result in zip(targets, results(builder.gep(source, [start])), strict=True):
                builder.store(result, builder.bitcast(builder.gep(target, [start]), pack.as_pointer()), align=1)
        with builder.if_then(cgutils.is_not_null(builder, rest)):  # the last numbers go through a padded copy
            padded, itemsize = cgutils.alloca_once_value(builder, pack([1.0] * pack.count)), precision.limits.bits // 8
            cgutils.raw_memcpy(builder, padded, builder.gep(source, [whole]), rest, itemsize)
            for target, result in zip(targets, results(padded), strict=True):
                builder.store(result, padded)
                cgutils.raw_memcpy(builder, builder.gep(target, [whole]), padded, rest, itemsize)

    apply: Any = intrinsic(lambda typing, arrays: (numba.void(arrays), emit))
    return apply


each_exp = _over_arrays(lambda x: [_exp(x)])
each_log = _over_arrays(lambda x: [_log(x)])
each_log1p = _over_arrays(lambda x: [_log1p(x)])
each_tanh = _over_arrays(lambda x: [_tanh(x)])
each_erf = _over_arrays(lambda x: [_erf(x)])
each_sin = _over_arrays(lambda x: _circular(x, "sin"))
each_cos = _over_arrays(lambda x: _circular(x, "cos"))
each_sin_cos = _over_arrays(lambda x: _circular(x, "sin", "cos"))

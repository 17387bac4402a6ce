"""Which parts of an expression can leave the range of floating-point numbers."""

import functools
import math

import sympy as sp

from replicatk.language.nodes import Component, Inner, Sitewise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import is_dynamic

EXPONENTIALS = (sp.exp, sp.cosh, sp.sinh, sp.sech, sp.csch)
# The size of each of these follows from the sizes of its arguments.
_TRANSPARENT = (sp.Add, sp.Mul, sp.Abs, sp.Max, sp.Min, PatternSum, Inner, Component, Sitewise)
# A number beyond e to this power joins the exponent. Single precision ends at e⁸⁸, so a few smaller ones do no harm.
_ORDINARY = 20

_cached = functools.lru_cache(maxsize=1 << 14)


@_cached
def mentions_exponential(expr: sp.Basic) -> bool:
    """Whether there is one anywhere, also in the argument of a function."""
    return not expr.is_number and (is_exponential(expr) or any(map(mentions_exponential, expr.args)))


@_cached
def is_exponential(expr: sp.Basic) -> bool:
    """Whether it can be exponentially large or small."""
    if expr.is_number:
        return False
    if isinstance(expr, EXPONENTIALS) or is_geometric(expr) or tails_of_tanh(expr):
        return True
    return any(map(is_exponential, _parts(expr)))


@_cached
def can_overflow(expr: sp.Basic) -> bool:
    """A sigmoid cannot. Where its exponential overflows, it comes out as 0, which is right."""
    if not is_exponential(expr) or isinstance(expr, sp.sech):
        return False
    if isinstance(expr, sp.exp):
        return not expr.exp.is_nonpositive
    if isinstance(expr, EXPONENTIALS) or is_geometric(expr):
        return True
    if expr.is_Pow and not expr.exp.is_positive:
        floors = [x for x in sp.Add.make_args(expr.base) if not is_exponential(x) and not order_of(constant_factor(x))]
        return not (expr.exp.is_negative and (isinstance(expr.base, sp.cosh) or floors))
    return any(map(can_overflow, _parts(expr)))


def _parts(expr: sp.Basic) -> tuple[sp.Basic, ...]:
    if isinstance(expr, sp.Piecewise):
        return tuple(value for value, _ in expr.args)
    if expr.is_Pow:
        return (expr.base,)
    return expr.args if isinstance(expr, _TRANSPARENT) else ()


def is_geometric(expr: sp.Basic) -> bool:
    """Whether it is an exponential to another base, such as 2ᵗ."""
    if not expr.is_Pow:
        return False
    if is_dynamic(expr.exp):
        return bool(expr.base.is_positive) or not is_dynamic(expr.base)
    return bool(expr.base.is_number and expr.base.is_positive)


def constant_factor(expr: sp.Expr) -> sp.Expr:
    return sp.Mul(*(factor for factor in sp.Mul.make_args(expr) if factor.is_number))


def order_of(number: sp.Expr) -> int:
    """About the logarithm of a number that is very large or very small, and 0 for any other."""
    size = abs(number.evalf())
    logarithm = float(sp.log(size)) if size.is_Float else 0.0
    return round(logarithm) if _ORDINARY < abs(logarithm) < math.inf else 0


@_cached
def tails_of_tanh(expr: sp.Basic) -> sp.Expr | None:
    """c(1 ± tanh u) and c(1 − tanh² u) in exponentials. As written, they lose all digits where they are small."""
    if not expr.is_Add or len(expr.args) != 2:
        return None
    number, rest = expr.as_coeff_Add()
    weight, function = rest.as_coeff_Mul()
    base, power = function.as_base_exp()
    if not isinstance(base, sp.tanh) or (abs(weight) - abs(number)).is_nonzero:
        return None
    sign, (u,) = sp.sign(weight * number), base.args
    if power == 1:
        return 2 * number / (1 + sp.exp(-2 * sign * u))
    return number / sp.cosh(u) ** 2 if power == 2 and sign == -1 else None

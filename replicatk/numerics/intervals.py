"""Bounds on SymPy expressions over many boxes at once, by interval arithmetic.

Rounding is not directed, so a bound can be off by a few units in its last place. An expression that has no value
anywhere in a box gets NaN there.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import special

# It stands for infinity. Its square is still a double, so no product of two bounds overflows or gives NaN.
_HUGE = 1e150

Numbers = np.ndarray | float


class Interval(NamedTuple):
    low: Numbers
    high: Numbers


_MONOTONIC: dict[type, Callable[[Numbers], Numbers]] = {
    sp.exp: np.exp,
    sp.sinh: np.sinh,
    sp.tanh: np.tanh,
    sp.atan: np.arctan,
    sp.asinh: np.arcsinh,
    sp.erf: special.erf,
    sp.erfc: special.erfc,
    sp.sign: np.sign,
    sp.floor: np.floor,
    sp.ceiling: np.ceil,
    sp.Heaviside: lambda x: np.heaviside(x, 0.5),
    # Variables are real.
    sp.re: np.real,
    sp.im: np.imag,
    sp.conjugate: np.real,
}
# Monotonic too, between the ends of a domain.
_CONFINED: dict[type, tuple[Callable[[Numbers], Numbers], float, float]] = {
    sp.log: (np.log, 0, np.inf),
    sp.acosh: (np.arccosh, 1, np.inf),
    sp.asin: (np.arcsin, -1, 1),
    sp.acos: (np.arccos, -1, 1),
    sp.atanh: (np.arctanh, -1, 1),
}
_RECIPROCALS = {sp.sec: sp.cos, sp.csc: sp.sin, sp.cot: sp.tan, sp.sech: sp.cosh, sp.csch: sp.sinh, sp.coth: sp.tanh}


@np.errstate(all="ignore")
def bounds(expressions: Sequence[sp.Expr], variables: Mapping[sp.Basic, Interval]) -> list[Interval]:
    """An interval that holds all values of each expression, while each variable stays in its own."""
    known = dict(variables)

    def of(expr: sp.Basic) -> Interval:
        if expr not in known:
            low, high = _of_node(expr, of)
            known[expr] = Interval(
                np.maximum(np.minimum(low, _HUGE), -_HUGE), np.minimum(np.maximum(high, -_HUGE), _HUGE)
            )
        return known[expr]

    return [of(expr) for expr in expressions]


def _of_node(expr: sp.Basic, of: Callable[[sp.Basic], Interval]) -> Interval:
    kind = type(expr)
    if not expr.args:
        return Interval(float(expr), float(expr))
    if expr.is_Add:
        terms = [of(term) for term in expr.args]
        return Interval(sum(term.low for term in terms), sum(term.high for term in terms))
    if expr.is_Mul:
        return functools.reduce(_product, map(of, expr.args))
    if expr.is_Pow:
        return _power(of(expr.base), of(expr.exp))
    if kind is sp.Piecewise:
        return _of_cases(expr, of)
    if kind in (sp.Max, sp.Min):
        extreme = np.maximum if kind is sp.Max else np.minimum
        return Interval(*(functools.reduce(extreme, ends) for ends in zip(*map(of, expr.args), strict=True)))
    if kind in _RECIPROCALS:
        return _reciprocal(of(_RECIPROCALS[kind](*expr.args)))
    return _of_function(kind, of(expr.args[0]))


def _of_function(kind: type, x: Interval) -> Interval:
    if kind in _MONOTONIC:
        return _monotonic(_MONOTONIC[kind], x)
    if kind in _CONFINED:
        function, start, end = _CONFINED[kind]
        return _monotonic(function, Interval(np.maximum(x.low, start), np.minimum(x.high, end)))
    if kind is sp.Abs:
        return _absolute(x)
    if kind is sp.cosh:
        return _monotonic(np.cosh, _absolute(x))
    if kind is sp.cos:
        return _cosine(x)
    if kind is sp.sin:
        return _cosine(Interval(x.low - np.pi / 2, x.high - np.pi / 2))
    if kind is sp.tan:
        return _product(_of_function(sp.sin, x), _reciprocal(_cosine(x)))
    return Interval(-_HUGE, _HUGE)


def _monotonic(function: Callable[[Numbers], Numbers], x: Interval) -> Interval:
    first, second = function(x.low), function(x.high)
    return Interval(np.minimum(first, second), np.maximum(first, second))


def _absolute(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.low, -x.high), 0), np.maximum(-x.low, x.high))


def _product(x: Interval, y: Interval) -> Interval:
    corners = [x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high]
    return Interval(functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners))


def _reciprocal(x: Interval) -> Interval:
    has_pole = (x.low <= 0) & (x.high >= 0)
    return Interval(np.where(has_pole, -_HUGE, np.divide(1, x.high)), np.where(has_pole, _HUGE, np.divide(1, x.low)))


def _power(base: Interval, exponent: Interval) -> Interval:
    if np.ndim(exponent.low) or exponent.low != exponent.high:
        return _monotonic(np.exp, _product(exponent, _of_function(sp.log, base)))
    power = float(exponent.low)
    if not power.is_integer():
        base = Interval(np.maximum(base.low, 0), base.high)
    elif power % 2 == 0:
        base = _absolute(base)
    raised = _monotonic(lambda x: np.power(x, abs(power)), base)
    return raised if power >= 0 else _reciprocal(raised)


def _cosine(x: Interval) -> Interval:
    def reaches(angle: float) -> np.ndarray:
        return np.floor((x.high - angle) / (2 * np.pi)) >= np.ceil((x.low - angle) / (2 * np.pi))

    at_ends = _monotonic(np.cos, x)
    return Interval(np.where(reaches(np.pi), -1, at_ends.low), np.where(reaches(0), 1, at_ends.high))


def _of_cases(expr: sp.Piecewise, of: Callable[[sp.Basic], Interval]) -> Interval:
    """All the cases that may apply."""
    low: Numbers = np.nan
    high: Numbers = np.nan
    is_open = np.array(True)
    for value, condition in expr.args:
        surely, possibly = _truth(condition, of)
        low = np.where(is_open & possibly, np.fmin(low, of(value).low), low)
        high = np.where(is_open & possibly, np.fmax(high, of(value).high), high)
        is_open = is_open & ~surely
    return Interval(low, high)


def _truth(condition: sp.Basic, of: Callable[[sp.Basic], Interval]) -> tuple[np.ndarray, np.ndarray]:
    """Whether it holds throughout a box, and whether it may hold somewhere in it."""
    if isinstance(condition, sp.And | sp.Or):
        join = np.logical_and if isinstance(condition, sp.And) else np.logical_or
        surely, possibly = zip(*(_truth(part, of) for part in condition.args), strict=True)
        return functools.reduce(join, surely), functools.reduce(join, possibly)
    if isinstance(condition, sp.Lt | sp.Le | sp.Gt | sp.Ge):
        smaller, larger = of(condition.lts), of(condition.gts)
        return np.less(smaller.high, larger.low), np.less_equal(smaller.low, larger.high)
    return np.array(condition is sp.true), np.array(True)

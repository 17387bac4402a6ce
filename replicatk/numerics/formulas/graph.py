"""A formula is one operation on other formulas. Equal formulas are one object, so nothing is computed twice."""

import functools
import itertools
import math
import operator
import threading
import weakref
from collections.abc import Hashable, Iterable
from fractions import Fraction
from numbers import Real
from typing import TypeAlias

import sympy as sp

Number: TypeAlias = float | Fraction | sp.Expr
Operand: TypeAlias = "Formula | Number"

_known: "weakref.WeakValueDictionary[Hashable, Formula]" = weakref.WeakValueDictionary()
_serials = itertools.count()
_lock = threading.Lock()

# Below this argument, so many terms of the continued fraction in `tail_ratio` give a double to within its rounding.
_FAR_TAIL, _FRACTION_TERMS, _DOUBLE_ROUNDING = -25, 10, 1e-15


class Formula:
    """`detail` is whatever else tells it from others, such as the value of a constant.

    Arithmetic builds new formulas. A comparison gives one that is 1 where it holds, and 0 elsewhere.
    """

    __slots__ = ("__weakref__", "depth", "derivatives", "detail", "operands", "operation", "serial", "variables")

    def __init__(self, operation: str, operands: tuple["Formula", ...], detail: Hashable) -> None:
        self.operation, self.operands, self.detail = operation, operands, detail
        # Operands are older than the formulas that use them.
        self.serial = next(_serials)
        # The variables of integration that are free in it, and the longest chain of averages that it waits for.
        self.variables: frozenset[Formula] = frozenset().union(*(x.variables for x in operands))
        self.depth: int = max((x.depth for x in operands), default=0)
        self.derivatives: dict[Formula, Formula] = {}

    def __add__(self, other: Operand) -> "Formula":
        return _arithmetic("add", self, as_formula(other))

    def __sub__(self, other: Operand) -> "Formula":
        return _arithmetic("subtract", self, as_formula(other))

    def __mul__(self, other: Operand) -> "Formula":
        return _arithmetic("multiply", self, as_formula(other))

    def __truediv__(self, other: Operand) -> "Formula":
        return _arithmetic("divide", self, as_formula(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> "Formula":
        return as_formula(other) - self

    def __rtruediv__(self, other: Operand) -> "Formula":
        return as_formula(other) / self

    def __neg__(self) -> "Formula":
        return self * -1

    def __abs__(self) -> "Formula":
        return self if self is ZERO else formula("absolute", self)

    def __pow__(self, power: int) -> "Formula":
        if power < 0:
            return 1 / self**-power
        if power < 2:
            return self if power else ONE
        half = self ** (power // 2)
        return half * half * self ** (power % 2)

    def __lt__(self, other: Operand) -> "Formula":
        return formula("less", self, other)

    def __gt__(self, other: Operand) -> "Formula":
        return formula("less", other, self)

    def __le__(self, other: Operand) -> "Formula":
        return (self < other) + equal(self, other)

    def __ge__(self, other: Operand) -> "Formula":
        return (self > other) + equal(self, other)


def formula(operation: str, *operands: Operand, detail: Hashable = None) -> Formula:
    parts = tuple(map(as_formula, operands))
    # A key that held the operands would keep them alive, and with them their derivatives.
    key = operation, tuple(part.serial for part in parts), detail
    with _lock:
        if (found := _known.get(key)) is None:
            found = _known[key] = Formula(operation, parts, detail)
    return found


def as_formula(value: Operand) -> Formula:
    """A constant keeps its exact value, so that it can be evaluated to any number of digits."""
    if isinstance(value, Formula):
        return value
    if isinstance(value, sp.Rational):
        value = Fraction(value.p, value.q)
    elif isinstance(value, float) and math.isfinite(value):
        value = Fraction(value)  # 0.75 and 3/4 are one formula, and arithmetic on it must not be rounded
    return formula("constant", detail=value)


ZERO, ONE = as_formula(0), as_formula(1)
INFINITE, NOT_A_NUMBER = as_formula(sp.oo), as_formula(sp.nan)

_EXACT = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def _arithmetic(operation: str, first: Formula, second: Formula) -> Formula:
    """Zeros and ones drop out, which is what keeps derivatives short."""
    if operation in ("add", "multiply") and first.serial < second.serial:
        first, second = second, first  # ZERO and ONE are the oldest formulas, so they come second
    if second is (ZERO if operation in ("add", "subtract") else ONE):
        return first
    if (operation == "multiply" and second is ZERO) or (operation == "divide" and first is ZERO):
        return ZERO
    if operation in _EXACT and all(x.operation == "constant" and isinstance(x.detail, Real) for x in (first, second)):
        return as_formula(_EXACT[operation](first.detail, second.detail))
    return formula(operation, first, second)


def argument(name: Hashable) -> Formula:
    """A number that is given with each evaluation."""
    return formula("argument", detail=name)


def marked(value: Operand, mark: Hashable = None) -> Formula:
    """The same value, as a unit: it is never multiplied out, and one can differentiate by it."""
    return formula("same", value, detail=mark)


def held(value: Operand) -> Formula:
    """The same value, which derivatives treat as a constant."""
    return formula("same", value, ONE, detail="held")


def total(terms: Iterable[Operand]) -> Formula:
    """The sum, by halves."""
    terms = list(terms)
    if len(terms) < 2:
        return as_formula(terms[0] if terms else 0)
    return total(terms[: len(terms) // 2]) + total(terms[len(terms) // 2 :])


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Formula:
    condition, chosen, otherwise = map(as_formula, (condition, chosen, otherwise))
    if condition is ONE or chosen is otherwise:
        return chosen
    return otherwise if condition is ZERO else formula("where", condition, chosen, otherwise)


def equal(first: Operand, second: Operand) -> Formula:
    first, second = as_formula(first), as_formula(second)
    return ONE if first is ZERO and second is ZERO else formula("equal", first, second)


def is_finite(x: Formula) -> Formula:
    return abs(x) < INFINITE


def maximum(*values: Operand) -> Formula:
    """NaN if one of them is."""
    return functools.reduce(functools.partial(formula, "maximum"), map(as_formula, values))


def minimum(*values: Operand) -> Formula:
    return -maximum(*(-as_formula(x) for x in values))


def sign(x: Formula) -> Formula:
    return where(equal(x, x), (x > 0) - (x < 0), x)


def sqrt(x: Operand) -> Formula:
    return formula("sqrt", x)


def exp(x: Operand) -> Formula:
    return formula("exp", x)


def log(x: Operand) -> Formula:
    return formula("log", x)


def log1p(x: Operand) -> Formula:
    return formula("log1p", x)


def log_ratio(x: Operand, y: Operand) -> Formula:
    """−ln(1 − x y)/x, which is y at x = 0."""
    return where(equal(x, 0), y, -log1p(-as_formula(x) * y) / x)


# The next functions are written so that they neither overflow nor cancel. Their derivatives have rules of their own.


def log_two_cosh(x: Formula) -> Formula:
    return formula("same", abs(x) + log1p(exp(-2 * abs(x))), x, detail="log_two_cosh")


def sech_squared(x: Formula) -> Formula:
    small = exp(-2 * abs(x))
    return formula("same", 4 * small / (1 + small) ** 2, x, detail="sech_squared")


def gap(x: Formula, y: Formula) -> Formula:
    """x − y, which is 0 where both are the same infinity."""
    return where(equal(x, y) * (1 - is_finite(x)), 0, x - y)


def log_add_exp(x: Formula, y: Formula) -> Formula:
    """ln(eˣ + eʸ)."""
    return formula("same", maximum(x, y) + log1p(exp(-abs(gap(x, y)))), x, y, detail="log_add_exp")


def logistic(x: Formula) -> Formula:
    return formula("same", 1 / (1 + exp(-x)), x, detail="logistic")


def log_normal_cdf(x: Formula) -> Formula:
    """ln Φ(x), for the standard normal distribution."""
    scaled = formula("erfcx", abs(x) / sp.sqrt(2)) / 2
    value = where(x < 0, log(scaled) - x**2 / 2, log1p(-scaled * exp(-(x**2) / 2)))
    return formula("same", value, x, detail="log_normal_cdf")


def normal_hazard(x: Formula) -> Formula:
    """The slope of ln Φ(x)."""
    scaled, density = formula("erfcx", abs(x) / sp.sqrt(2)) / 2, exp(-(x**2) / 2)
    value = where(x < 0, 1 / scaled, density / (1 - scaled * density)) / sp.sqrt(2 * sp.pi)
    return formula("same", value, x, detail="normal_hazard")


def tail_ratio(x: Formula, k: int) -> Formula:
    """⟨tᵏ⟩/⟨tᵏ⁻¹⟩, where t is how far a standard Gaussian lies below x, given that it does. k starts at 1."""
    direct = x + (normal_hazard(x) if k == 1 else (k - 1) / tail_ratio(x, k - 1).operands[0])
    # Far below 0 that cancels, and its continued fraction takes over. With more digits than a double has, the two
    # agree as far as the fraction is good, and the direct value stays.
    fraction = functools.reduce(lambda inner, j: j / (inner - x), reversed(range(k, k + _FRACTION_TERMS)), ZERO)
    agree = abs(direct - fraction) < _DOUBLE_ROUNDING * fraction
    value = where((x < _FAR_TAIL) * (1 - agree), fraction, direct)
    return formula("same", value, x, k, detail="tail_ratio")


def lowest_eigenvalue(rows: Iterable[Iterable[Operand]]) -> Formula:
    """The least real part among the eigenvalues of a square matrix. It is 1 for a matrix without entries."""
    entries = [entry for row in rows for entry in row]
    if len(entries) < 2:
        return as_formula(entries[0] if entries else 1)
    return formula("lowest_eigenvalue", *entries)

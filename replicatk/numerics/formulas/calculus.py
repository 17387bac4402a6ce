"""Derivatives of formulas, and how much rounding can change them."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import sympy as sp

from replicatk.numerics.formulas import graph
from replicatk.numerics.formulas.averages import AverageDetail, QuadratureMeasure
from replicatk.numerics.formulas.graph import ONE, ZERO, Formula, Operand, formula, total, where

_ERF_SLOPE = 2 / sp.sqrt(sp.pi)
# An average is taken to be good to this many roundings of its value.
_AVERAGE_ROUNDINGS = 4

# The slopes of an operation in each operand, from its value and its operands.
_SLOPES: dict[object, Callable[..., Sequence[Operand]]] = {
    "add": lambda value, x, y: (1, 1),
    "subtract": lambda value, x, y: (1, -1),
    "multiply": lambda value, x, y: (y, x),
    "divide": lambda value, x, y: (1 / y, -value / y),
    "absolute": lambda value, x: (graph.sign(x),),
    "sqrt": lambda value, x: (0.5 / value,),
    "exp": lambda value, x: (value,),
    "log": lambda value, x: (1 / x,),
    "log1p": lambda value, x: (1 / (1 + x),),
    "tanh": lambda value, x: (graph.sech_squared(x),),
    "sin": lambda value, x: (formula("cos", x),),
    "cos": lambda value, x: (-formula("sin", x),),
    "erf": lambda value, x: (graph.exp(-(x**2)) * _ERF_SLOPE,),
    "erfc": lambda value, x: (graph.exp(-(x**2)) * -_ERF_SLOPE,),
    "power": lambda value, x, y: (y * formula("power", x, y - 1), value * graph.log(x)),
    "atan2": lambda value, y, x: (x / (x**2 + y**2), -y / (x**2 + y**2)),
    "asinh": lambda value, x: (1 / graph.sqrt(x**2 + 1),),
    "acosh": lambda value, x: (1 / graph.sqrt((x - 1) * (x + 1)),),
    "less": lambda value, x, y: (0, 0),
    "equal": lambda value, x, y: (0, 0),
    "floor": lambda value, x: (0,),
    # The first operand of these is the way in which they are computed.
    "log_two_cosh": lambda value, _, x: (0, formula("tanh", x)),
    "sech_squared": lambda value, _, x: (0, -2 * value * formula("tanh", x)),
    "log_add_exp": lambda value, _, x, y: (0, graph.logistic(graph.gap(x, y)), graph.logistic(graph.gap(y, x))),
    "logistic": lambda value, _, x: (0, value * graph.logistic(-x)),
    "log_normal_cdf": lambda value, _, x: (0, graph.normal_hazard(x)),
    "normal_hazard": lambda value, _, x: (0, -value * graph.tail_ratio(x, 1)),
    "tail_ratio": lambda value, _, x, k: (0, value * (graph.tail_ratio(x, int(k.detail) + 1) - value), 0),
}


class NotDifferentiable(Exception):
    """Its argument names the operation."""


def derivative(value: Formula, x: Formula) -> Formula:
    """The derivative by `x`, which may be any formula. It counts as an argument wherever it stands."""
    if value is x:
        return ONE
    if value.serial < x.serial or (x.operation == "variable" and x not in value.variables):
        return ZERO
    if x not in value.derivatives:
        value.derivatives[x] = _derived(value, x)
    return value.derivatives[x]


def _derived(value: Formula, x: Formula) -> Formula:
    if isinstance(value.detail, AverageDetail):
        return _of_average(value, value.detail, x)
    if value.operation == "where":
        condition, chosen, otherwise = value.operands
        return where(condition, derivative(chosen, x), derivative(otherwise, x))
    if value.operation == "maximum":
        first, second = value.operands
        return where(first < second, derivative(second, x), derivative(first, x))
    if value.operation == "same" and len(value.operands) == 1:
        return derivative(value.operands[0], x)
    skipped = 1 if value.operation == "same" else 0
    changes = [derivative(operand, x) for operand in value.operands[skipped:]]
    if all(change is ZERO for change in changes):
        return ZERO
    terms = [change * slope for change, slope in zip(changes, _slopes(value)[skipped:], strict=True)]
    if value.operation in ("sqrt", "power") and not value.variables:
        # The slope is infinite at 0. Where the base has a minimum there, as in m √(m² + m′²), that adds nothing.
        terms[0] = where(graph.equal(changes[0], 0), 0, terms[0])
    return total(terms)


def _slopes(value: Formula) -> Sequence[Operand]:
    name = value.detail if value.operation == "same" else value.operation
    if name not in _SLOPES:
        raise NotDifferentiable(name)
    return _SLOPES[name](value, *value.operands)


def _of_average(average: Formula, entry: AverageDetail, x: Formula) -> Formula:
    """The log-mean changes by the mean change of ψ. A mean changes by that of its integrand F, and by the covariance of
    F with the change of tilt · ψ. A change of a Gaussian's variance acts as half the second derivative by its variable.
    The tilt and the other properties of a law must not depend on x.
    """
    measure, integrand = entry.measure, entry.integrand
    if measure.kind in ("zero", "root"):
        return ZERO
    if measure.kind == "nested":
        if x in _parts([average], within_averages=True):
            raise NotDifferentiable(measure.kind)
        return ZERO
    (psi, *_), (tilt, *_), z = measure.functions, measure.arguments, measure.variables[0]
    change = derivative(psi, x)
    spread = derivative(measure.arguments[1], x) * 0.5 if measure.kind == "gaussian" else ZERO
    if spread is not ZERO:
        slope = derivative(psi, z)
        change += spread * (derivative(slope, z) + tilt * slope**2)
    if integrand is None:
        return _mean_by_terms(measure, change)
    if tilt.operation == "constant" and math.isinf(tilt.detail):  # type: ignore[arg-type]
        raise NotDifferentiable("the place of a maximum")
    own = derivative(integrand, x)
    if spread is not ZERO:
        bend = derivative(derivative(integrand, z), z)
        own += spread * (bend + 2 * tilt * derivative(integrand, z) * slope)
    # A change that is the same throughout has no covariance with anything.
    score = total(c * tilt * _product(factors) for factors, c in _terms(change, measure.variables).items() if factors)
    return _mean_by_terms(measure, own + integrand * score) - average * _mean_by_terms(measure, score)


def _mean_by_terms(measure: QuadratureMeasure, integrand: Formula) -> Formula:
    """The derivatives by all unknowns consist of the same few terms, so each term is averaged on its own."""
    terms = _terms(integrand, measure.variables)
    return total(coefficient * measure.mean(_product(factors)) for factors, coefficient in terms.items())


def _product(factors: Sequence[Formula]) -> Formula:
    return math.prod(factors, start=ONE)


@functools.lru_cache(maxsize=1 << 12)
def _terms(value: Formula, variables: tuple[Formula, ...]) -> dict[tuple[Formula, ...], Formula]:
    """The value multiplied out: the factors of each term that depend on the variables, and its coefficient."""
    if value.variables.isdisjoint(variables):
        return {} if value is ZERO else {(): value}
    if value.operation not in ("add", "subtract", "multiply", "divide"):
        return {(value,): ONE}
    first, second = value.operands
    left = _terms(first, variables)
    if value.operation != "divide":
        right = _terms(second, variables)
    else:
        right = {(): 1 / second} if second.variables.isdisjoint(variables) else {(1 / second,): ONE}
    found: dict[tuple[Formula, ...], Formula] = defaultdict(lambda: ZERO)
    if value.operation in ("add", "subtract"):
        found |= left
        for factors, coefficient in right.items():
            found[factors] += coefficient if value.operation == "add" else -coefficient
    else:
        for factors, coefficient in left.items():
            for others, other in right.items():
                found[tuple(sorted(factors + others, key=lambda factor: factor.serial))] += coefficient * other
    return {factors: coefficient for factors, coefficient in found.items() if coefficient is not ZERO}


def roundings(values: Sequence[Formula]) -> list[Formula]:
    """Bounds on the errors that the operations make, to first order and in units of the precision.

    Each operation adds the size of its result, and hands on the errors of its operands, times its slopes in them.
    """
    errors: dict[Formula, Formula] = {}
    for value in _parts(values, within_averages=False):
        operands = value.operands
        if value.operation == "average":
            error = _AVERAGE_ROUNDINGS * abs(value)
        elif value.operation == "where":
            error = where(operands[0], errors[operands[1]], errors[operands[2]])
        elif value.operation == "same":
            error = errors[operands[0]]
        elif value.operation in ("maximum", "lowest_eigenvalue"):
            error = total(where(graph.is_finite(x), errors[x], 0) for x in operands)
        elif value.operation in _SLOPES:
            handed_on = (errors[x] * slope for x, slope in zip(operands, _slopes(value), strict=True))
            # An infinite slope, as of a square root at 0, meets an operand without any error.
            error = abs(value) + total(where(graph.equal(x, x), abs(x), 0) for x in handed_on)
        else:
            error = abs(value) if operands else ZERO
        errors[value] = error
    return [errors[value] for value in values]


def _parts(values: Sequence[Formula], within_averages: bool) -> list[Formula]:
    """All that the values are made of, with each operand before its use."""
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.operands if within_averages or value.operation != "average" else ()
    return sorted(found, key=lambda value: value.serial)

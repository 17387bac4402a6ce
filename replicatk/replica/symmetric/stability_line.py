"""The asymptotes of the line on which the replicon vanishes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.functions import LogRatio
from replicatk.language.measures import Discrete, Gaussian, LogMean, Mean, MeasureAverage, derivative
from replicatk.language.symbols import T, n

_DEGREE = 3


class Saddle(NamedTuple):
    """The equations for `unknowns`, among them `q`, and the replicon."""

    unknowns: Sequence[sp.Symbol]
    residuals: Sequence[sp.Expr]
    replicon: sp.Expr
    q: sp.Symbol
    q_diag: sp.Expr


def near_a_point(saddle: Saddle, point: Mapping[sp.Symbol, sp.Expr]) -> sp.Eq:
    """The leading terms of the line near a point at q = 0, in the distances from that point.

    The replicon and the other equations give the order parameters as series in those distances. What is left of
    the equation for q is the line.
    """
    base = {x: point.get(x, sp.S.Zero) for x in saddle.unknowns} | dict(point)
    steps = {x: sp.Dummy(x.name) for x in base}
    position = list(saddle.unknowns).index(saddle.q)
    series = [_taylor(expr, base, steps) for expr in (*saddle.residuals, saddle.replicon)]
    origin = dict.fromkeys(steps.values(), sp.S.Zero)
    if any(sp.simplify(polynomial.xreplace(origin)) != 0 for polynomial in series):
        raise InvalidInput(
            f"the point {dict(point)} is not a solution with q = 0 and a vanishing replicon. Give one that is, with "
            "any order parameter that is not 0 there, or `T=0`."
        )
    line, unknowns = series.pop(position), [steps[x] for x in saddle.unknowns]
    jacobian = sp.Matrix(series).jacobian(unknowns).xreplace(origin)
    if sp.simplify(jacobian.det()) == 0:
        raise UnsupportedModel(f"the equations are degenerate at {dict(point)}, so the line is no power series there.")
    small = [step for step in steps.values() if step not in unknowns]
    inverse, solution = jacobian.inv(), sp.zeros(len(unknowns), 1)
    for _ in range(_DEGREE):  # each Newton step with the Jacobian of the point gains one degree
        solution -= inverse * sp.Matrix(series).xreplace(dict(zip(unknowns, solution, strict=True)))
        solution = solution.applyfunc(lambda x: _truncated(x, small))
    terms = _terms(_truncated(line.xreplace(dict(zip(unknowns, solution, strict=True))), small), small)
    leading = {k: c for k, c in terms.items() if not any(j != k and all(map(int.__le__, j, k)) for j in terms)}
    if not leading:
        raise UnsupportedModel(f"the line has no terms up to degree {_DEGREE} near {dict(point)}. Use rk.transition().")
    distances = [x - base[x] for x, step in steps.items() if step in small]
    scale = leading[min(leading, key=lambda k: (sum(k), len(leading[k].free_symbols)))]
    return sp.Eq(sp.Add(*(sp.factor(c / scale) * sp.Mul(*map(sp.Pow, distances, k)) for k, c in leading.items())), 0)


def _terms(polynomial: sp.Expr, variables: Sequence[sp.Symbol]) -> dict[tuple[int, ...], sp.Expr]:
    terms = ((powers, sp.simplify(c)) for powers, c in sp.Poly(polynomial, *variables).terms())
    return {powers: c for powers, c in terms if c != 0}


def _truncated(polynomial: sp.Expr, variables: Sequence[sp.Symbol]) -> sp.Expr:
    terms = sp.Poly(polynomial, *variables).terms()
    return sp.Add(*(c * sp.Mul(*map(sp.Pow, variables, powers)) for powers, c in terms if sum(powers) <= _DEGREE))


def _taylor(expr: sp.Expr, base: Mapping[sp.Symbol, sp.Expr], steps: Mapping[sp.Symbol, sp.Dummy]) -> sp.Expr:
    # n comes last: by then the averages are done, and n = 0 is an ordinary point.
    variables = sorted(base, key=lambda x: x == n)
    expr = expr.replace(sp.sech, lambda x: sp.sqrt(1 - sp.tanh(x) ** 2))
    total = []
    for degree in range(_DEGREE + 1):
        for chosen in itertools.combinations_with_replacement(variables, degree):
            term = expr
            for x in (x for x in chosen if x != n):
                term = derivative(term, x)
            term = _written_out(term.xreplace({x: value for x, value in base.items() if x != n}))
            term = sp.diff(term, n, chosen.count(n)).subs(n, base.get(n, n))
            total.append(term * sp.Mul(*(steps[x] ** k / sp.factorial(k) for x in base if (k := chosen.count(x)))))
    return sp.Add(*total)


def _written_out(expr: sp.Expr) -> sp.Expr:
    """At q = 0 the Gaussian averages are gone, and those over listed values are finite sums."""

    def summed(average: MeasureAverage) -> sp.Expr:
        measure = average.measure
        if not isinstance(measure, Discrete):
            raise UnsupportedModel(f"`{average}` has no closed form at this point. Use rk.transition() for the line.")
        choices = [choice for choice, _ in measure.combinations()]
        weights = [p * sp.exp(measure.tilt * measure.psi.xreplace(choice)) for choice, p in measure.combinations()]
        if isinstance(average, LogMean):
            return sp.log(sp.Add(*weights)) / measure.tilt
        terms = (w * average.integrand.xreplace(choice) for w, choice in zip(weights, choices, strict=True))
        return sp.Add(*terms) / sp.Add(*weights)

    return expr.replace(lambda node: isinstance(node, MeasureAverage), summed)


def at_low_temperature(saddle: Saddle) -> sp.Eq:
    """T on the line to leading order as T → 0, where n/T is finite or grows slowly.

    Then q = q_diag and ln 2cosh x = |x|, and ⟨sech⁴ x⟩ is the tilted density of x at 0 times ∫sech⁴ x dx.
    """
    means = list(saddle.replicon.atoms(Mean))
    measure = means[0].measure if len(means) == 1 and list(saddle.unknowns) == [saddle.q] else None
    if not isinstance(measure, Gaussian) or not isinstance(measure.psi, sp.log) or saddle.replicon.has(LogRatio):
        raise UnsupportedModel(
            "the low-temperature asymptote is derived for two-valued spins with Gaussian couplings and fields, where "
            "q is the only unknown. Use rk.transition() for the line."
        )
    (z,), (mean,), x = measure.variables, means, measure.psi.args[0].as_coeff_Mul()[1].args[0]
    factor = (1 - saddle.replicon) / mean
    frozen = {saddle.q: saddle.q_diag}
    if (factor.xreplace(frozen) * T**2).cancel().has(T):
        raise UnsupportedModel(
            "at low temperature this replicon depends on q_diag − q. Use rk.transition() for the line."
        )
    # The local field T·x is Gaussian, and is tilted by exp(y |T·x|).
    centre = sp.cancel(T * x.xreplace({z: sp.S.Zero}))
    variance, y = sp.cancel((T * x.diff(z)) ** 2 * measure.variance.xreplace(frozen)), n / T
    sides = (
        sp.exp(side * y * centre) * sp.erfc(-(y * variance + side * centre) / sp.sqrt(2 * variance)) for side in (1, -1)
    )
    density = (
        sp.exp(-(centre**2) / (2 * variance) - y**2 * variance / 2)
        / sp.sqrt(2 * sp.pi * variance)
        / (sp.Add(*sides) / 2)
    )
    u = sp.Dummy()  # u = tanh x
    area = sp.integrate(mean.integrand.xreplace({sp.sech(x): sp.sqrt(1 - u**2)}) / (1 - u**2), (u, -1, 1))
    return sp.Eq(T, sp.cancel(factor.xreplace(frozen) * T**2) * area * density)

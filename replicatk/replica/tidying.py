"""Algebra around averages and logarithms that never looks inside them."""

from collections.abc import Callable

import sympy as sp

from replicatk.language.functions import LogRatio
from replicatk.language.measures import MeasureAverage
from replicatk.language.monomials import monomials
from replicatk.language.symbols import T
from replicatk.replica.nodes import PatternTrace, ReplicaSum, SiteTrace

_OPAQUE = (MeasureAverage, sp.Function, sp.Derivative, ReplicaSum, SiteTrace, PatternTrace)


def _opaque_parts(expr: sp.Expr) -> set[sp.Expr]:
    return {expr} if isinstance(expr, _OPAQUE) else set().union(*map(_opaque_parts, expr.args))


def by_coefficient(expr: sp.Expr, function: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """Collect `expr` by its averages, traces and functions, and apply `function` to each algebraic coefficient."""
    holes = {node: sp.Dummy(real=True) for node in _opaque_parts(expr)}
    parts = monomials(expr.xreplace(holes), holes.values()).items()
    return sp.Add(*(function(c) * x for x, c in parts)).xreplace({hole: node for node, hole in holes.items()})


def quotient(expr: sp.Expr, divisor: sp.Expr = sp.S.One) -> sp.Expr:
    """Division by a factor such as n − 1 that every term has, so that its zero is a true limit."""
    return by_coefficient(expr, lambda coefficient: sp.factor(coefficient / divisor))


def with_factored_logarithms(expr: sp.Expr) -> sp.Expr:
    logarithms = (node for node in _opaque_parts(expr) if isinstance(node, sp.log | LogRatio))
    return expr.xreplace(
        {x: x.func(*map(sp.factor, x.args)) for x in logarithms if not any(map(_opaque_parts, x.args))}
    )


def by_power_of_temperature(coefficient: sp.Expr) -> sp.Expr:
    """Polynomial terms are collected by their power of T. Quotients of sums stay as they are."""
    terms = sp.Add.make_args(coefficient)
    polynomial = [term for term in terms if not sp.denom(term).has(sp.Add)]
    collected = monomials(sp.expand(sp.Add(*polynomial)), [T]).items()
    return sp.Add(*(x * sp.factor_terms(c) for x, c in collected), *(t for t in terms if t not in polynomial))

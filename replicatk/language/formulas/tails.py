"""Gaussian averages of an exponent that is constant between some corners, such as that of a hard constraint."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from replicatk.language.functions import as_cases, corner_arguments
from replicatk.language.monomials import monomials


class FlatInterval(NamedTuple):
    """An interval on which the exponent has one finite `value`. `cases` says which conditions hold on it."""

    low: sp.Expr
    high: sp.Expr
    value: sp.Expr
    cases: dict[sp.Basic, sp.Basic]


def plateaus(exponent: sp.Expr, u: sp.Symbol) -> list[FlatInterval] | None:
    """None unless it is constant between corners whose order is known."""
    exponent = as_cases(exponent, u)
    conditions = [x for x in exponent.atoms(sp.Rel) if x.has(u)]
    corners = set()
    for argument in (x for x in corner_arguments(exponent) if x.has(u)):
        for branch in _branches(argument):
            parts = monomials(branch, [u])
            if not set(parts) <= {1, u}:
                return None
            if u in parts:
                corners.add(-parts.get(1, 0) / parts[u])
    if not corners:
        return None
    try:
        edges = sorted(corners, key=functools.cmp_to_key(_compared))
    except TypeError:  # the order depends on the parameters
        return None
    found = []
    for low, high in zip([-sp.oo, *edges], [*edges, sp.oo], strict=True):
        inside = high - 1 if low.is_infinite else low + 1 if high.is_infinite else (low + high) / 2
        cases = {x: x.xreplace({u: inside}) for x in conditions}
        value = exponent.xreplace(cases)
        if value.has(u) or not all(isinstance(x, sp.logic.boolalg.BooleanAtom) for x in cases.values()):
            return None
        if not value.has(sp.oo, -sp.oo):
            found.append(FlatInterval(low, high, value, cases))
    return found


def pin(exponent: sp.Expr, u: sp.Symbol) -> tuple[sp.Expr, sp.Expr] | None:
    """If a linear equation must hold, which means δ(u − its solution): that solution, and the exponent there."""
    for equation in exponent.atoms(sp.Eq, sp.Ne):
        parts, holds = monomials(equation.lhs - equation.rhs, [u]), sp.S(isinstance(equation, sp.Eq))
        elsewhere = sp.Add.make_args(exponent.xreplace({equation: ~holds}))
        is_required = any(term.has(sp.oo, -sp.oo) and not term.has(sp.Piecewise) for term in elsewhere)
        if is_required and u in parts and set(parts) <= {1, u}:
            place = -parts.get(1, 0) / parts[u]
            return place, exponent.xreplace({equation: holds}).xreplace({u: place})
    return None


def _compared(first: sp.Expr, second: sp.Expr) -> int:
    return 1 if first - second >= 0 else -1


def _branches(expr: sp.Expr) -> list[sp.Expr]:
    folded = sp.piecewise_fold(expr)
    return [value for value, _ in folded.args] if isinstance(folded, sp.Piecewise) else [folded]


def partial_moment(
    power: int, low: sp.Expr, high: sp.Expr, tail: Callable[[sp.Expr], sp.Expr], density: Callable[[sp.Expr], sp.Expr]
) -> sp.Expr:
    """∫ t^power Dt from `low` to `high`, by parts."""
    if power == 0:
        if low.is_infinite:
            return tail(-high)
        return tail(low) if high.is_infinite else tail(low) - tail(high)
    ends = sp.Add(*(sign * x ** (power - 1) * density(x) for sign, x in ((1, low), (-1, high)) if not x.is_infinite))
    return ends if power == 1 else ends + (power - 1) * partial_moment(power - 2, low, high, tail, density)

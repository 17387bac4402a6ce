"""Counting powers of N, with every inner product of order N and finitely many patterns."""

from collections.abc import Iterator

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.nodes import Inner, Leaf
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, with_exact_decimals


class NoPowerLaw(UnsupportedModel):
    """A function is evaluated at an argument that grows with N."""

    def __init__(self, node: sp.Basic) -> None:
        super().__init__(f"`{node}` has no limit as a power of N, because its argument grows with N.")


def with_exact_exponents(expr: sp.Expr) -> sp.Expr:
    """x**0.5 as √x. SymPy does not take the float for the fraction, so their powers of N would not match."""
    return expr.replace(lambda x: x.is_Pow and x.exp.is_Float, lambda x: x.base ** with_exact_decimals(x.exp))


def leading(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """(k, c) such that expr = c Nᵏ + o(Nᵏ), where c depends on N only through inner products divided by it."""
    if expr == 0:
        return -sp.oo, sp.S.Zero
    if expr == N or isinstance(expr, Inner):
        return sp.S.One, expr / N
    if isinstance(expr, PatternSum):
        if any(index.period.has(N) for index in expr.indices):
            raise UnsupportedModel(f"`{expr}` has of order N terms, so their fluctuations add up. Use a finite count.")
        power, coefficient = leading(expr.body)
        return power, PatternSum(coefficient, *expr.indices)
    if isinstance(expr, Leaf) or not expr.has(N, Inner):
        return sp.S.Zero, expr
    if expr.is_Mul:
        powers, factors = zip(*map(leading, expr.args), strict=True)
        return sp.Add(*powers), sp.Mul(*factors)
    if expr.is_Add:
        return _leading_of_sum(expr)
    if expr.is_Pow and expr.exp.is_number:
        power, coefficient = leading(expr.base)
        return power * expr.exp, coefficient**expr.exp
    if isinstance(expr, sp.Abs | sp.sign | sp.Heaviside):
        power, coefficient = leading(expr.args[0])
        return power if isinstance(expr, sp.Abs) else sp.S.Zero, expr.func(coefficient, *expr.args[1:])
    if isinstance(expr, sp.floor) and (grown := leading(expr.args[0]))[0] > 0:  # a size, rounded
        return grown
    if isinstance(expr, sp.Max | sp.Min):
        parts = [leading(argument) for argument in expr.args]
        top = max(power for power, _ in parts)
        return top, expr.func(*(coefficient if power == top else 0 for power, coefficient in parts))
    return sp.S.Zero, _function_at_limit(expr)


def _leading_of_sum(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    parts = [leading(term) for term in expr.args]
    top = max(power for power, _ in parts)
    coefficient = sp.Add(*(c for power, c in parts if power == top))
    if top <= 0 or coefficient.expand() != 0:
        return top, coefficient
    if (expanded := expr.expand()) == expr:
        raise NoPowerLaw(expr)
    return leading(expanded)


def _function_at_limit(node: sp.Basic) -> sp.Basic:
    arguments = []
    for argument in node.args:
        if isinstance(argument, sp.Rel):
            arguments.append(argument.func(leading(argument.lhs - argument.rhs)[1], 0))
        elif not isinstance(argument, sp.Expr):
            arguments.append(_function_at_limit(argument) if argument.has(N, Inner) else argument)
        else:
            power, coefficient = leading(argument)
            if power > 0:
                raise NoPowerLaw(node)
            arguments.append(coefficient if power == 0 else sp.S.Zero)
    return node.func(*arguments)


def critical_arguments(expr: sp.Basic) -> Iterator[sp.Expr]:
    """What is divided by, or has its sign taken. Where one vanishes at leading order, the corrections decide."""
    for node in expr.atoms(sp.Pow, sp.sign, sp.Heaviside, sp.Rel, sp.log):
        if not (node.is_Pow and (node.exp.is_positive or not node.exp.is_number)):
            yield node.lhs - node.rhs if isinstance(node, sp.Rel) else node.args[0]


def finite_limit(expr: sp.Expr) -> sp.Expr | None:
    """The limit N → ∞ at fixed overlaps, or None if there is no finite one."""
    try:
        power, coefficient = leading(expr)
    except NoPowerLaw:
        return None
    if power > 0 or coefficient.has(sp.zoo, sp.nan):
        return None
    return coefficient if power == 0 else sp.S.Zero

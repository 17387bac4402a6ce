"""Multiplying out only what depends on some variables, so that everything else keeps its numerically stable form."""

from collections.abc import Collection

import sympy as sp


def monomials(expr: sp.Expr, variables: Collection[sp.Basic]) -> dict[sp.Expr, sp.Expr]:
    """`expr` as a map from products that depend on the variables to coefficients that do not."""
    if expr.free_symbols.isdisjoint(variables):
        return {sp.S.One: expr} if expr != 0 else {}
    if expr.is_Add:
        return _gathered([item for term in expr.args for item in monomials(term, variables).items()])
    if expr.is_Mul:
        factors = list(expr.args)
    elif expr.is_Pow and expr.base.is_Add and expr.exp.is_Integer and expr.exp > 0:
        factors = [expr.base] * int(expr.exp)
    else:
        return {expr: sp.S.One}
    product = {sp.S.One: sp.S.One}
    for factor in factors:
        parts = monomials(factor, variables).items()
        product = _gathered([(x * y, c * d) for x, c in product.items() for y, d in parts])
    return product


def _gathered(pairs: list[tuple[sp.Expr, sp.Expr]]) -> dict[sp.Expr, sp.Expr]:
    found: dict[sp.Expr, list[sp.Expr]] = {}
    for monomial, coefficient in pairs:
        found.setdefault(monomial, []).append(coefficient)
    return {monomial: total for monomial, parts in found.items() if (total := sp.Add(*parts)) != 0}

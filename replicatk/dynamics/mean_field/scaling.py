"""The leading order in N of a term that belongs to one uncondensed pattern."""

import contextlib

import sympy as sp

from replicatk.language.powers import NoPowerLaw, leading
from replicatk.language.symbols import N

_SMALL = sp.Dummy("epsilon", positive=True)
_CORNERS = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.Piecewise)


def leading_order(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """(k, c) such that expr = c Nᵏ + o(Nᵏ), where all symbols but N are of order 1.

    Unlike `powers.leading` it looks beyond a function that vanishes, so tanh(u/√N) gives (−½, u).
    """
    corners: dict[sp.Dummy, sp.Expr] = {}

    def smoothed(node: sp.Basic) -> sp.Basic:
        if not node.has(N) or node == N:
            return node
        if isinstance(node, _CORNERS):
            power, coefficient = _at_corner(node)
            if coefficient == 0:
                return sp.S.Zero
            corners[symbol := sp.Dummy(real=True)] = coefficient
            return symbol * N**power
        arguments = [smoothed(argument) for argument in node.args]
        if isinstance(node, sp.Function) and any(leading_order(x)[0] > 0 for x in arguments):
            raise NoPowerLaw(node)
        return node.func(*arguments)

    power, coefficient = _of_smooth(smoothed(expr))
    return power, coefficient.xreplace(corners)


def _of_smooth(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    with contextlib.suppress(NoPowerLaw):  # counting powers gives up where terms that grow cancel
        power, coefficient = leading(expr)
        if expr == 0 or not (coefficient.expand() == 0 or coefficient.has(sp.zoo, sp.nan) or _cancels_inside(expr)):
            return power, coefficient
    if (series := expr.xreplace({N: _SMALL**-2})).expand() == 0:
        return -sp.oo, sp.S.Zero
    try:
        coefficient, exponent = series.leadterm(_SMALL)
    except (ValueError, NotImplementedError, sp.PoleError) as error:
        raise NoPowerLaw(expr) from error
    if coefficient.has(_SMALL) or not exponent.is_number:
        raise NoPowerLaw(expr)
    return -exponent / 2, coefficient


def _cancels_inside(expr: sp.Expr) -> bool:
    """Whether a part vanishes at the order that counting gives it, as tanh(u/√N) does in √N tanh(u/√N) + u."""
    parts = (part for part in expr.atoms(sp.Function, sp.Add, sp.Pow) if part.has(N))
    return any((part.is_Pow and not part.exp.is_number) or leading(part)[1].expand() == 0 for part in parts)


def _at_corner(node: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    if isinstance(node, sp.Abs | sp.sign | sp.Heaviside):
        power, coefficient = leading_order(node.args[0])
        return power if isinstance(node, sp.Abs) else sp.S.Zero, node.func(coefficient, *node.args[1:])
    is_choice = isinstance(node, sp.Piecewise)
    values = [piece.expr for piece in node.args] if is_choice else list(node.args)
    orders = [leading_order(value) for value in values]
    top = max(power for power, _ in orders)
    limits = [coefficient if power == top else sp.S.Zero for power, coefficient in orders]
    if is_choice:
        limit = sp.Piecewise(*zip(limits, (_condition(piece.cond) for piece in node.args), strict=True))
    else:
        limit = node.func(*limits)
    smaller = [value for value, (power, _) in zip(values, orders, strict=True) if power < top]
    if limit != 0 or not smaller:
        return top, limit
    # The large branches are never taken, as in Max(m, −1).
    if not is_choice:
        return leading_order(node.func(*smaller))
    return leading_order(sp.Piecewise(*((x if x in smaller else 0, condition) for x, condition in node.args)))


def _condition(condition: sp.Basic) -> sp.Basic:
    limits = {r: r.func(leading_order(r.lhs - r.rhs)[1], 0) for r in condition.atoms(sp.Rel)}
    return condition.xreplace(limits)

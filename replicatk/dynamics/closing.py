"""Finding the overlap equations: differentiate, and add each new inner product until none turns up."""

import functools
from collections.abc import Iterable

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size
from replicatk.language.nodes import Component, Inner, Pairing
from replicatk.language.symbols import Level, MatrixSymbol, StateSymbol, declared, is_dynamic
from replicatk.semantics.sources import generic_variable
from replicatk.semantics.system import System, norm_of

MAX_EQUATIONS = 1024


def variables_in(*scalars: sp.Expr) -> list[Inner]:
    """The inner products with a state, each as the general member of its family."""
    products = (product for scalar in scalars for product in algebra.outermost(scalar, Inner))
    return list(dict.fromkeys(generic_variable(product)[0] for product in products if is_dynamic(product)))


@functools.lru_cache(maxsize=256)
def longest_word(*expressions: sp.Expr) -> int:
    nodes = set().union(*(expr.atoms(Component, Pairing) for expr in expressions))
    return max((len(words.letters(node.word)) for node in nodes), default=0)


def _seeds(model: System, wanted: Iterable[sp.Expr]) -> list[Inner]:
    return variables_in(*wanted, *map(norm_of, model.states), *model.expressions)


def _in_order(rates: dict[Inner, sp.Expr]) -> tuple[tuple[Inner, sp.Expr], ...]:
    """Level by level, with the overlaps before the norms, and the symbolic level last."""

    def rank(variable: Inner) -> tuple[float, bool, str]:
        level = words.length(variable.word)
        return level if level.is_Integer else sp.oo, isinstance(variable.left, StateSymbol), str(variable)

    return tuple((variable, rates[variable]) for variable in sorted(rates, key=rank))


def exact_rates(model: System, wanted: Iterable[sp.Expr], level: Level) -> tuple[System, bool]:
    """The exact equations, and whether they are finitely many.

    Where the power of a single matrix grows without end, one equation with the symbolic power `level` stands
    for all. With several matrices there is no such equation, and only the lowest ones are returned.
    """
    matrices = declared(MatrixSymbol, *model.expressions)
    seeds = _seeds(model, wanted)
    # A longer word can only have come from going round a cycle of states, which can be repeated for ever.
    bound = longest_word(*seeds) + (2 * len(model.states) + 1) * longest_word(*model.expressions)
    rates: dict[Inner, sp.Expr] = {}
    towers = set()
    waiting = list(seeds)
    while waiting:
        variable = waiting.pop()
        pair, length = (variable.left, variable.right), words.length(variable.word)
        if not length.is_Integer or length > bound:
            if len(matrices) > 1:
                return model.rewritten(_in_order({v: model.derivative(v) for v in seeds}), sp.sympify), False
            towers.add(pair)
            waiting += [v for v in [Inner(pair[0], words.EMPTY, pair[1])] if v not in rates]
            variable = Inner(pair[0], [(matrices[0], level)], pair[1])
        elif pair in towers and length > 0:
            continue
        if variable not in rates:
            rates[variable] = model.derivative(variable)
            waiting += sorted(variables_in(rates[variable]), key=lambda v: words.length(v.word).subs(level, bound))
    kept = {v: rate for v, rate in rates.items() if (v.left, v.right) not in towers or v.has(level) or not v.word}
    return model.rewritten(_in_order(kept), sp.sympify), not towers


def truncated(expr: sp.Expr, order: int | None) -> sp.Expr:
    """Drop every inner product that holds more than `order` matrices."""
    if order is None:
        return expr
    deep = [product for product in algebra.outermost(expr, Inner) if words.length(product.word) > order]
    result = expr.xreplace(dict.fromkeys(deep, sp.S.Zero))
    if result.has(sp.zoo, sp.nan):
        raise UnsupportedModel(f"`{expr}` is singular when truncated at order {order}. Use a higher order.")
    return result


def closed_rates(model: System, wanted: Iterable[sp.Expr], order: int | None, averaged: bool) -> System:
    """The equations up to `order`, which only a hierarchy that ends by itself may leave out."""

    def reduced(expr: sp.Expr) -> sp.Expr:
        return at_large_size(truncated(expr, order)) if averaged else truncated(expr, order)

    rates: dict[Inner, sp.Expr] = {}
    waiting = [seed for seed in _seeds(model, wanted) if truncated(seed, order) != 0]
    while waiting:
        if (variable := waiting.pop()) not in rates:
            rates[variable] = reduced(model.derivative(variable))
            waiting += variables_in(rates[variable])
        if len(rates) > MAX_EQUATIONS:
            raise too_many_equations(order, len(rates))
    return model.rewritten(_in_order(rates), reduced)


def too_many_equations(order: int | None, count: float) -> TooLarge:
    return TooLarge(
        f"order {order} needs at least {count:.4g} families of equations, and the limit is {MAX_EQUATIONS}. "
        "rk.evolve(model) uses the Lanczos closure, which converges where a truncation cannot."
    )

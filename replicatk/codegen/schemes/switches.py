"""The times at which a force that depends on time switches or peaks. An adaptive step must not jump over them."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.flow import evaluate
from replicatk.errors import TooLarge
from replicatk.language import words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component
from replicatk.language.symbols import Declared, GivenSymbol, N, declared, t
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values

_CLOCK = GivenSymbol("t", 0)
_GRID = 4096
MAX_SWITCHES = 10**6


def switch_times(rates: Sequence[sp.Expr], values: Values, end: float) -> np.ndarray:
    """The last instant before each switch, found by bisection."""
    indicators = dict.fromkeys(indicator for rate in rates for indicator in _indicators(rate) if _is_of_time(indicator))
    clock = {t: Component(words.EMPTY, _CLOCK)}
    observables = [Observable(x.xreplace(clock), tuple(declared(Index, x)), is_vector=True) for x in indicators]
    if not observables or not end:
        return np.empty(0)

    def states(times: np.ndarray) -> np.ndarray:
        found = evaluate(observables, {N: 1, **values}, {_CLOCK: times}, len(times))
        return np.nan_to_num(np.concatenate([x.reshape(-1, len(times)) for x in found]), nan=0.5)

    before, after = np.linspace(0, end, _GRID + 1)[:-1], np.linspace(0, end, _GRID + 1)[1:]
    for _ in range(40):  # to a few units in the last place of `end`
        middle = (before + after) / 2
        before, after = np.concatenate([before, middle]), np.concatenate([middle, after])
        switches = (states(before) != states(after)).any(axis=0)
        before, after = before[switches], after[switches]
        if len(before) > MAX_SWITCHES:
            raise TooLarge(f"the rates switch more than {MAX_SWITCHES:,} times. Use method='euler', or a shorter run.")
        if not len(before):
            break
    return np.sort(before)


def _indicators(rate: sp.Expr) -> Iterator[sp.Expr]:
    """Functions with whole values that change where something happens, such as the sign of t − 5."""
    for node in (node for node in sp.preorder_traversal(rate) if node.has(t)):
        if isinstance(node, sp.Rel | sp.Max | sp.Min):
            yield from (sp.sign(first - second) for first, second in itertools.combinations(node.args, 2))
        elif isinstance(node, sp.floor | sp.ceiling):
            yield node
        elif isinstance(node, sp.Mod):
            yield sp.floor(node.args[0] / node.args[1])
        elif isinstance(node, sp.sign | sp.Heaviside | sp.Abs):
            yield sp.sign(node.args[0])
        elif node.is_Add:  # the centre of a smooth pulse
            yield sp.sign(node)
            if node.is_polynomial(t):
                yield sp.sign(node.diff(t))


def _is_of_time(expr: sp.Expr) -> bool:
    return expr.has(t) and all(isinstance(s, Index) or not isinstance(s, Declared) for s in expr.free_symbols)

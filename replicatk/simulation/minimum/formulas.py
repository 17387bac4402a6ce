"""A scalar formula with its first two derivatives, as functions of arrays."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.statics.on_arrays import elementwise
from replicatk.language.functions import Grouped
from replicatk.language.symbols import by_structure

SlotValues = Mapping[sp.Symbol, np.ndarray]
Function = Callable[[SlotValues], np.ndarray]


def compiled(expr: sp.Expr) -> Function:
    """It picks its arguments from the values of all slots."""
    arguments = tuple(sorted(expr.free_symbols, key=by_structure))
    function = elementwise(expr, arguments)
    return lambda values: function(*[values[slot] for slot in arguments])


def derivative(expr: sp.Expr, slot: sp.Symbol) -> sp.Expr:
    """Away from the corners. SymPy takes |x| and sign x apart unless it can prove that x is real."""
    signed = expr.replace(sp.Abs, lambda x: Grouped(x * sp.sign(x, evaluate=False)))
    steps = {node: sp.Dummy(real=True) for node in signed.atoms(sp.sign, sp.Heaviside)}
    return signed.xreplace(steps).diff(slot).xreplace({dummy: node for node, dummy in steps.items()})


class SlotFormula:
    """Derivatives are by the `moving` slots. Those that vanish are left out."""

    def __init__(self, expr: sp.Expr, moving: Sequence[sp.Symbol]) -> None:
        self.expr, self.moving = expr, tuple(moving)
        self.value = compiled(expr)

    @functools.cached_property
    def _first(self) -> dict[sp.Symbol, sp.Expr]:
        return {slot: derivative(self.expr, slot) for slot in self.moving}

    @functools.cached_property
    def _second(self) -> dict[tuple[sp.Symbol, sp.Symbol], sp.Expr]:
        pairs = itertools.combinations_with_replacement(self.moving, 2)
        return {(a, b): second for a, b in pairs if (second := derivative(self._first[a], b)) != 0}

    @functools.cached_property
    def slopes(self) -> dict[sp.Symbol, Function]:
        return {slot: compiled(first) for slot, first in self._first.items() if first != 0}

    @functools.cached_property
    def curvatures(self) -> dict[tuple[sp.Symbol, sp.Symbol], Function]:
        """Each pair of slots comes once."""
        return {pair: compiled(second) for pair, second in self._second.items()}

    @functools.cached_property
    def is_linear(self) -> bool:
        return not any(first.has(*self.moving) for first in self._first.values())

    @functools.cached_property
    def is_quadratic(self) -> bool:
        is_polynomial = self.expr.is_polynomial(*self.moving)
        return bool(is_polynomial) and not any(second.has(*self.moving) for second in self._second.values())

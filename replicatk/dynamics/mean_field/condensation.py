"""The few of αN patterns whose overlaps are of order 1. They act like a finite family."""

from collections.abc import Sequence

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, Position, unreduced
from replicatk.language.nodes import Member
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import HiddenSymbol, N, RandomSymbol, declared

SIMULATE = "rk.simulate() runs this model."


def is_extensive(index: Index | RandomSymbol) -> bool:
    return bool(index.period.has(N))


def offset(position: sp.Expr, index: Index) -> int:
    """The d in a subscript μ + d."""
    shift = unreduced(position) - index
    if not shift.is_Integer:
        raise UnsupportedModel(
            f"a subscript of αN patterns may differ from its index by a whole number, but not as in "
            f"`{unreduced(position)}`. {SIMULATE}"
        )
    return int(shift)


class Condensation:
    """For each count αN, how many patterns are followed one by one.

    None condenses unless an expression names one. A sequence gets a few more than the user asked for, as guards: while
    their overlaps vanish, nothing has passed around the short cycle that stands for the long one.
    """

    def __init__(self, expressions: Sequence[sp.Expr]) -> None:
        self.families = [family for family in declared(RandomSymbol, *expressions) if is_extensive(family)]
        self.asked: dict[sp.Expr, int] = {}
        for family in self.families:
            self.asked[family.period] = max(family.condensed, self.asked.get(family.period, 0))
        self.followed = {count: self._followed(count, expressions) for count in self.asked}

    def _followed(self, count: sp.Expr, expressions: Sequence[sp.Expr]) -> int:
        subscripts = {x for expr in expressions for x in _subscripts(expr, count)}
        named = {x.as_coeff_Add()[0] if x.has(Index) else x for x in subscripts if not declared(Index, x)}
        for position in named:
            if not (position.is_Integer and 0 <= position < self.asked[count]):
                raise InvalidInput(
                    f"the pattern {position} of {count} is named, but only the first {self.asked[count]} may "
                    "condense. Declare more with `condensed=`, and count from 0."
                )
        shifts = [0, *(int(x.as_coeff_Add()[0]) for x in subscripts if declared(Index, x))]
        return self.asked[count] + 2 * (max(shifts) - min(shifts)) if named else 0

    def index(self, index: Index) -> Index:
        return Index(index.name, self.followed[index.period], *index.details[1:])

    def has_condensed(self, index: Index) -> bool:
        return self.followed.get(index.period, 0) > 0

    def __call__(self, expr: sp.Basic) -> sp.Basic:
        """The expression for the condensed patterns. Its sums over αN patterns must have been opened."""
        if isinstance(expr, Index):
            return self.index(expr) if is_extensive(expr) else expr
        if isinstance(expr, RandomSymbol) and is_extensive(expr):
            return RandomSymbol(expr.name, self.followed[expr.period], *expr.details[1:])
        if isinstance(expr, HiddenSymbol):
            periods = sp.Tuple(*(self.followed.get(period, period) for period in expr.periods))
            return type(expr)(expr.name, periods, *expr.details[1:])
        if isinstance(expr, Position | CyclicDelta):
            return expr.func(self(expr.args[0]), self.followed.get(expr.period, expr.period))
        if isinstance(expr, PatternSum):
            body, indices = expr.opened()
            return PatternSum(self(body), *map(self, indices))
        arguments = tuple(map(self, expr.args))
        return expr if arguments == expr.args else expr.func(*arguments)


def _subscripts(expr: sp.Expr, count: sp.Expr) -> list[sp.Expr]:
    found = [unreduced(node.position) for node in expr.atoms(Member) if node.family.period == count]
    for node in expr.atoms(Neuron):
        pairs = zip(node.positions, node.symbol.periods, strict=True)
        found += [unreduced(position) for position, period in pairs if period == count]
    # A delta with one index singles out a pattern.
    deltas = (node.difference for node in expr.atoms(CyclicDelta) if node.period == count)
    return found + [abs(x.as_coeff_Add()[0]) for x in deltas if len(declared(Index, x)) == 1]

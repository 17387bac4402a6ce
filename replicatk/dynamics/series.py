"""Exact Taylor coefficients at N = ∞. The hierarchy is differentiated only as far as they need."""

import functools
from collections.abc import Iterable, Mapping

import sympy as sp

from replicatk.dynamics.closing import truncated
from replicatk.errors import UnsupportedModel
from replicatk.language.averages import at_large_size
from replicatk.language.calculus import slopes
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, Position, reindex, unreduced
from replicatk.language.nodes import Inner, Member
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MultiplierSymbol, N, is_dynamic, t
from replicatk.language.tables import Tabulated
from replicatk.semantics.sources import generic_variable
from replicatk.semantics.start import Start, at_start
from replicatk.semantics.system import System

_KINKED = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min)


class Integrated(sp.Function):
    """The integral over time, from 0 to t, of something that depends on time through the state."""

    def _sympystr(self, printer: sp.StrPrinter) -> str:
        return f"integral({printer._print(self.args[0])}, dt)"

    def _latex(self, printer: sp.StrPrinter, exp: str | None = None) -> str:
        text = rf"\left[\int_0^t {printer.parenthesize(self.args[0], 50, strict=True)} \, dt'\right]"
        return text if exp is None else f"{text}^{{{exp}}}"


class Series:
    """The coefficients of scalars of order 1, up to t**order."""

    def __init__(
        self, model: System, start: Start, hidden: Mapping[Neuron, sp.Expr], truncation: int | None, order: int
    ) -> None:
        self.model, self.start, self.hidden, self.truncation, self.order = model, start, hidden, truncation, order
        self.coefficient = functools.cache(self._coefficient)
        self._general_rate = functools.cache(lambda variable: self._averaged(model.derivative(variable)))
        self._general_start = functools.cache(lambda variable: at_large_size(at_start(variable, start)))
        self._reach: int | None = 0
        self.include([*model.expressions, *start.values(), *hidden.values()])

    def include(self, expressions: Iterable[sp.Expr]) -> None:
        """Widen the range of patterns that the start can have reached, for the shifts in these expressions."""
        offsets = [offset for expr in expressions for offset in _offsets(expr)]
        if self._reach is not None and all(offset.is_Integer for offset in offsets):
            self._reach = max(self._reach, (self.order + 2) * int(max([0, *offsets]) - min([0, *offsets])))
        else:
            self._reach = None

    def positions(self, count: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        """Patterns with their multiplicities. One stands for all that lie beyond the start's reach."""
        if self._reach is None or (count.is_Integer and count <= 2 * self._reach + 2):
            if not count.is_Integer:
                raise UnsupportedModel(f"this series depends on each of the {count} patterns. Give a numeric count.")
            return dict.fromkeys(map(sp.Integer, range(count)), sp.S.One)
        near = [*range(self._reach + 1), *range(-self._reach, 0)]
        return {Position(k, count): sp.S.One for k in near} | {Position(self._reach + 1, count): count - len(near)}

    def written_out(self, total: PatternSum) -> sp.Expr:
        body, indices = total.opened()
        for index in indices:
            body = sp.Add(*(weight * reindex(body, {index: at}) for at, weight in self.positions(index.period).items()))
        return body

    def polynomial(self, scalar: sp.Expr) -> sp.Expr:
        expr = self._averaged(scalar)
        return sp.Add(*(_factored(self.coefficient(expr, n)) * t**n for n in range(self.order + 1)))

    def _averaged(self, expr: sp.Expr) -> sp.Expr:
        return at_large_size(truncated(expr, self.truncation))

    def _coefficient(self, expr: sp.Expr, n: int) -> sp.Expr:
        if not is_dynamic(expr):
            constant = (
                expr.replace(lambda node: isinstance(node, PatternSum), self.written_out) if n == 0 else sp.S.Zero
            )
            # A symbolic count is taken to be large, so different subscripts are different patterns.
            return constant.xreplace(dict.fromkeys(constant.atoms(CyclicDelta), sp.S.Zero) | {N: sp.S.One}).expand()
        if expr == t:
            return sp.Integer(n == 1)
        if isinstance(expr, MultiplierSymbol):
            return self.coefficient(self._averaged(dict(self.model.multipliers)[expr]), n)
        if isinstance(expr, Inner):
            variable, position = generic_variable(expr)
            if n == 0:
                return self.coefficient(reindex(self._general_start(variable), position), 0)
            return self.coefficient(reindex(self._general_rate(variable), position), n - 1) / n
        if isinstance(expr, Neuron):
            general = Neuron.general(expr.symbol)
            source = self._general_rate(general) / n if n else self.hidden.get(general, sp.S.Zero)
            return self.coefficient(reindex(source, expr.selection), max(n - 1, 0))
        if isinstance(expr, PatternSum):
            return self.coefficient(self.written_out(expr), n)
        if isinstance(expr, Integrated):
            return self.coefficient(expr.args[0], n - 1) / n if n else sp.S.Zero
        if expr.is_Add:
            return sp.Add(*(self.coefficient(term, n) for term in expr.args))
        if expr.is_Mul:
            first, rest = expr.as_two_terms()
            return self._convolution((self.coefficient(first, k), rest, n - k) for k in range(n + 1))
        if isinstance(expr, Tabulated):
            raise UnsupportedModel(f"no series is derived for the table `{expr}`. Write its first line as a formula.")
        if isinstance(expr, _KINKED):
            return self.coefficient(expr.rewrite(sp.Piecewise, deep=False), n)
        return self._of_branch(expr, n) if isinstance(expr, sp.Piecewise) else self._of_function(expr, n)

    def _convolution(self, pairs: Iterable[tuple[sp.Expr, sp.Expr, int]]) -> sp.Expr:
        """Σ known · (the k-th coefficient of expr). A known factor of zero saves the other's whole recursion."""
        return sp.Add(*((known * self.coefficient(expr, k)).expand() for known, expr, k in pairs if known != 0))

    def _of_function(self, expr: sp.Expr, n: int) -> sp.Expr:
        """From d f(x)/dt = f′(x) dx/dt."""
        if n:
            moving = ((argument, slope) for argument, slope in slopes(expr) if is_dynamic(argument))
            return self._convolution(
                (self.coefficient(x, k) * k / n, slope, n - k) for x, slope in moving for k in range(1, n + 1)
            )
        if isinstance(expr, sp.Subs):
            return expr.func(expr.expr, expr.variables, [self.coefficient(x, 0) for x in expr.point])
        value = expr.func(*(self.coefficient(argument, 0) for argument in expr.args))
        if value.is_finite is False or value is sp.nan:
            raise _not_analytic(expr)
        return value

    def _of_branch(self, expr: sp.Piecewise, n: int) -> sp.Expr:
        """The branch that holds just after t = 0. Where this order cannot tell, both sides must agree."""
        found = set()
        for tie in (sp.S.One, sp.S.NegativeOne):
            truths = {}
            for relation in set().union(*(piece.cond.atoms(sp.Rel) for piece in expr.args)):
                gaps = (self.coefficient(relation.lhs - relation.rhs, k) for k in range(n + 1))
                truths[relation] = relation.func(next((_factored(gap) for gap in gaps if gap != 0), tie), 0)
            if not all(truth in (sp.true, sp.false) for truth in truths.values()):
                raise UnsupportedModel(
                    f"which branch of `{expr}` holds at the start depends on the parameters. Use numbers."
                )
            value = next((piece.expr for piece in expr.args if piece.cond.xreplace(truths)), sp.nan)
            found.add(self.coefficient(value, n))
        if len(found) > 1 or sp.nan in found:
            raise _not_analytic(expr)
        return found.pop()


def _not_analytic(expr: sp.Expr) -> UnsupportedModel:
    return UnsupportedModel(
        f"`{expr}` has no Taylor series of this order at the start. Use another start, or rk.evolve()."
    )


def _offset(position: sp.Expr, period: sp.Expr) -> sp.Expr:
    offset, rest = (unreduced(position) if position != period - 1 else sp.S.NegativeOne).as_coeff_Add()
    return offset if rest == 0 or isinstance(rest, Index) else sp.nan


def _offsets(expr: sp.Basic) -> list[sp.Expr]:
    """The constant part of each subscript, with NaN wherever an index does more than select a neighbour."""
    if isinstance(expr, Member):
        return [_offset(expr.position, expr.family.period)]
    if isinstance(expr, Neuron):
        return list(map(_offset, expr.positions, expr.symbol.periods))
    if isinstance(expr, Index | Position | CyclicDelta):
        return [sp.nan]
    return [
        offset
        for argument in (expr.args[:1] if isinstance(expr, PatternSum) else expr.args)
        for offset in _offsets(argument)
    ]


def _factored(expr: sp.Expr) -> sp.Expr:
    """SymPy takes exp(x/25) and exp(x) for powers of one variable, and such degrees take minutes to factor."""
    return sp.factor_terms(expr) if expr.has(sp.exp) else sp.factor(expr)

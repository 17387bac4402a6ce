"""Expressions evaluated on explicit arrays, from the definition of each node. No derivation uses this code."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from types import UnionType
from typing import Any, Self

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import words
from replicatk.language.averages import Moment
from replicatk.language.functions import Grouped, LogRatio
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Position
from replicatk.language.matrices import MatrixExpr
from replicatk.language.measures import MeasureAverage
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component, LabelOf, Leaf, Member, Pairing, Sitewise
from replicatk.language.precise import Precise
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import HiddenSymbol, N, StateSymbol, t
from replicatk.language.vectors import VectorExpr
from replicatk.language.words import Transposed
from replicatk.verify.evaluation import integrals
from replicatk.verify.evaluation.arithmetic import EXACT, FLOATS, Arithmetic, Evaluated
from replicatk.verify.evaluation.fock import vacuum_moment

# The longest sum, and the highest power of a matrix, that is written out.
MAX_TERMS = 3000
# In the past, the values hold the present under this key.
_PRESENT = "the present"
# A time that rounding has left this far below a whole step counts as that step.
_ROUNDING = 1e-12
_TRUE_AT = {"==": (0,), "!=": (-1, 1), "<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1)}


class Undefined(InvalidInput):
    """These values give the expression no meaning."""


@functools.lru_cache(maxsize=1 << 14)
def _free(node: sp.Basic) -> frozenset[sp.Basic]:
    return frozenset(node.free_symbols)


class Explicit:
    """`values` holds numbers, arrays and `sympy.Lambda`s, under symbols or under their names.

    Whether a value is a number or an array depends on the expression, and its kind of number on the arithmetic. Only
    the caller knows both, so the methods that evaluate any expression are typed `Any`.
    """

    def __init__(
        self, values: Mapping[sp.Basic | str, object], arithmetic: Arithmetic = EXACT, is_discrete: bool = False
    ) -> None:
        self.values: dict[sp.Basic | str, Any] = dict(values)
        self.arithmetic, self.is_discrete = arithmetic, is_discrete
        self.indices: dict[sp.Symbol, int] = {}
        # What has been computed at these values, by node and the indices in it.
        self.known: dict[Hashable, Evaluated] = {}
        self.grids: dict[Hashable, integrals.WeightedGrid] = {}

    def changed(self, values: Mapping[sp.Basic | str, object]) -> Self:
        other = copy.copy(self)
        other.values, other.known, other.grids = {**self.values, **values}, {}, {}
        return other

    def at(self, indices: Mapping[sp.Symbol, int]) -> Self:
        """With values for some indices. What does not depend on them is not computed again."""
        other = copy.copy(self)
        other.indices = {**self.indices, **indices}
        return other

    def in_floats(self) -> "Explicit":
        floats = {key: x if isinstance(x, sp.Lambda) else FLOATS.number(x) for key, x in self.values.items()}
        return Explicit(floats, FLOATS, self.is_discrete).at(self.indices)

    def __getitem__(self, symbol: sp.Symbol) -> Any:
        for table, key in ((self.indices, symbol), (self.values, symbol), (self.values, symbol.name)):
            if key in table:
                return table[key]
        raise InvalidInput(f"the example has no value for `{symbol}`.")

    def __call__(self, expr: sp.Basic | sp.MatrixBase | VectorExpr | MatrixExpr | float) -> Any:
        """A scalar, the entries of a vector, or those of a matrix."""
        with np.errstate(all="ignore"):
            if isinstance(expr, VectorExpr):
                return self.vector(expr.component, expr.size or N)
            if isinstance(expr, MatrixExpr):
                rows, columns = (self.count(size or N) for size in expr.shape)
                unit = self.arithmetic.number(np.eye(columns, dtype=int))
                zero = self.arithmetic.number(np.zeros((rows, columns), dtype=int))
                return sum((self.of(c) * self.times(word, unit) for word, c in expr.terms.items()), zero)
            if isinstance(expr, sp.MatrixBase):
                return np.array([*map(self.of, expr)], dtype=self.arithmetic.dtype).reshape(expr.shape)
            return self.of(sp.sympify(expr))

    def of(self, node: sp.Basic) -> Any:
        if isinstance(node, sp.Symbol):
            return self[node]
        own = _free(node)
        key = (node, *(item for item in self.indices.items() if item[0] in own))
        if key not in self.known:
            self.known[key] = getattr(self, _rule(node.__class__))(node)
        return self.known[key]

    def integer(self, node: sp.Expr) -> int:
        if not float(value := FLOATS.number(self.of(node))).is_integer():
            raise Undefined(f"`{node}` is {value}, which is no whole number.")
        return int(value)

    def count(self, period: sp.Expr) -> int:
        """αN is rounded to the nearest whole number."""
        return self.integer(_rounded(period))

    @property
    def sites(self) -> int:
        return int(self[N])

    def vector(self, component: sp.Expr, size: sp.Expr = N) -> np.ndarray:
        """The `size` counts only for a constant."""
        value = self.of(component)
        sites = self.sites if size == N else self.count(size)
        return value if np.ndim(value) else np.full(sites, value, dtype=self.arithmetic.dtype)

    def dot(self, first: np.ndarray, second: np.ndarray) -> Evaluated:
        return first @ second

    def times(self, word: sp.Tuple, array: np.ndarray) -> np.ndarray:
        for letter in reversed(self._letters(word)):
            matrix = self[letter.args[0]].T if isinstance(letter, Transposed) else self[letter]
            array = matrix @ array
        return array

    def _letters(self, word: sp.Tuple) -> list[sp.Basic]:
        if not all(0 <= self.integer(power) <= MAX_TERMS for _, power in word):
            raise Undefined("a matrix has a negative or a huge power.")
        return [matrix for matrix, power in word for _ in range(self.integer(power))]

    def earlier(self, lag: float) -> "Explicit":
        """The past that an example stands for: one unit of time before, each state stood one site further on."""
        present = self.values.get(_PRESENT, self)
        time = self[t] - (math.floor(lag) if self.is_discrete else lag)
        moved = (key for key in self.values if isinstance(key, StateSymbol | HiddenSymbol))
        steps = math.floor(present[t] - time + _ROUNDING)
        past = {
            x: np.roll(present[x], steps) if isinstance(x, StateSymbol) else present[x] / (1 + steps) for x in moved
        }
        return self.changed(past | {t: time, _PRESENT: present})

    def jumps(self, end: float) -> list[float]:
        """The lags at which that past changes."""
        offset = (self[t] - self.values.get(_PRESENT, self)[t]) % 1
        return [offset + k for k in range(math.ceil(end))]

    def _base(self, base: sp.Basic, size: sp.Expr = N) -> np.ndarray:
        if isinstance(base, Sitewise):
            return self.vector(base.expr, size)
        if isinstance(base, TensorGradient):
            return self._tensor_gradient(base)
        return self[base.family][self.integer(base.position)] if isinstance(base, Member) else self[base]

    def _component(self, node: Component) -> np.ndarray:
        return self.times(node.word, self._base(node.base, words.shape(node.word)[1] if node.word else N))

    def _pairing(self, node: Pairing) -> Evaluated:
        product = self.dot(self.vector(_component(node.word, node.left), node.size), self._base(node.right, node.size))
        return product if node.norm == 1 else product * self.of(1 / node.norm)

    def _label(self, node: LabelOf) -> Evaluated:
        return self[node.symbol][self.integer(node.position)]

    def _contraction(self, node: Contraction) -> Evaluated:
        groups = itertools.combinations(self[node.args[1]], node.tensor.order)
        return sum(entry * math.prod(group) for entry, group in zip(self[node.tensor], groups, strict=True))

    def _tensor_gradient(self, base: TensorGradient) -> np.ndarray:
        state = self[base.state]
        gradient = 0 * state
        groups = itertools.combinations(range(len(state)), base.tensor.order)
        for entry, group in zip(self[base.tensor], groups, strict=True):
            for site in group:
                gradient[site] += entry * math.prod(state[other] for other in group if other != site)
        return gradient

    def _pattern_sum(self, node: PatternSum) -> Evaluated:
        return sum(inner.of(body) for inner, body in self.opened(node))

    def _position(self, node: Position | CyclicDelta) -> Evaluated:
        remainder = self.integer(node.args[0]) % self.count(node.period)
        return self.arithmetic.number(remainder if isinstance(node, Position) else int(remainder == 0))

    def _neuron(self, node: Neuron) -> Evaluated:
        return np.asarray(self[node.symbol])[tuple(map(self.integer, node.positions))]

    def _moment(self, node: Moment) -> Evaluated:
        letters = self._letters(node.args[0])
        return math.prod((self.of(matrix.scale) for matrix in letters), start=vacuum_moment(letters))

    def _number(self, node: sp.Expr) -> Evaluated:
        return self.arithmetic.number(node)

    def _add(self, node: sp.Add) -> Evaluated:
        return functools.reduce(operator.add, map(self.of, node.args))

    def _mul(self, node: sp.Mul) -> Evaluated:
        return functools.reduce(operator.mul, map(self.of, node.args))

    def _pow(self, node: sp.Pow) -> Evaluated:
        return self.arithmetic.power(self.of(node.base), self.of(node.exp))

    def _function(self, node: sp.Expr) -> Evaluated:
        return self.arithmetic.apply(node.func, *map(self.of, node.args))

    def _rewritten(self, node: Grouped | LogRatio) -> Evaluated:
        if isinstance(node, Grouped):
            return self.of(node.args[0])
        x, y = node.args
        return self.of(y if np.all(self.arithmetic.sign(self.of(x)) == 0) else -sp.log(1 - x * y) / x)

    def _with(self, variables: Sequence[sp.Symbol], points: Sequence[sp.Expr]) -> "Explicit":
        return self.changed(dict(zip(variables, map(self.of, points), strict=True)))

    def _undefined_function(self, node: AppliedUndef) -> Evaluated:
        return self._with(self[node.func].variables, node.args).of(self[node.func].expr)

    def opened(self, node: sp.Basic) -> list[tuple["Explicit", sp.Basic]]:
        """The terms or the factors of a node that binds variables or stands for a formula, each with its evaluator."""
        if isinstance(node, sp.Subs):
            return [(self._with(node.variables, node.point), node.expr)]
        if isinstance(node, sp.Derivative):
            return [(self, _differentiated(node, *((f.func, self[f.func]) for f in node.atoms(AppliedUndef))))]
        if isinstance(node, Precise):
            return [(self, node.formula)]
        if isinstance(node, PatternSum):
            choices = itertools.product(*(range(self.count(index.period)) for index in node.indices))
            return [(self.at(dict(zip(node.indices, choice, strict=True))), node.body) for choice in choices]
        *inner, (index, first, last) = node.limits
        if sp.Tuple(first, last).has(sp.oo, -sp.oo):
            return [(self, _closed_form(node))]
        if not 0 <= self.integer(last + 1 - first) <= MAX_TERMS:
            raise Undefined(f"`{node}` runs backwards, or has too many terms.")
        body = node.func(node.function, *inner) if inner else node.function
        steps = range(self.integer(first), self.integer(last) + 1)
        return [(self.changed({index: self.arithmetic.number(k)}), body) for k in steps]

    def _formula(self, node: sp.Subs | sp.Derivative | Precise) -> Evaluated:
        ((inner, formula),) = self.opened(node)
        return inner.of(formula)

    def _series(self, node: sp.Sum | sp.Product) -> Evaluated:
        terms = [inner.of(body) for inner, body in self.opened(node)]
        return self.arithmetic.number(0) + (sum(terms) if isinstance(node, sp.Sum) else math.prod(terms))

    def _piecewise(self, node: sp.Piecewise) -> Evaluated:
        result = self.arithmetic.undefined
        for value, condition in reversed(node.args):
            if np.any(truth := self.of(condition)):
                chosen = np.where(truth == 1, self.of(value), self.arithmetic.undefined)
                result = np.where(truth == 0, result, chosen)[()]
        return result

    def _condition(self, node: sp.Basic) -> float | np.ndarray:
        """1, 0, or NaN where rounding leaves it open."""
        if isinstance(node, sp.Rel):
            sign = self.arithmetic.sign(self.of(node.lhs) - self.of(node.rhs))
            return np.where(np.isnan(sign), np.nan, np.isin(sign, _TRUE_AT[node.rel_op]))
        if isinstance(node, sp.And | sp.Or):
            return functools.reduce(np.minimum if isinstance(node, sp.And) else np.maximum, map(self.of, node.args))
        if isinstance(node, sp.Not):
            return 1 - self.of(node.args[0])
        if not node.args:
            return float(bool(node))
        if node.to_nnf() == node:
            raise UnsupportedModel(f"the condition `{node}` cannot be tested. Use inequalities, or assumptions.")
        return self.of(node.to_nnf())

    def _integral(self, node: MeasureAverage | sp.Integral | Delayed) -> Evaluated:
        return integrals.value(self, node)

    def other(self, node: sp.Basic) -> Evaluated:
        """A node without a rule. A subclass may know it."""
        raise UnsupportedModel(f"`{node}` has no value on explicit arrays, so it cannot be tested. Try `.doit()`.")


_RULES: list[tuple[type | UnionType, str]] = [
    (Component, "_component"),
    (Pairing, "_pairing"),
    (LabelOf, "_label"),
    (Contraction, "_contraction"),
    (PatternSum, "_pattern_sum"),
    (Position | CyclicDelta, "_position"),
    (Neuron, "_neuron"),
    (Moment, "_moment"),
    (MeasureAverage | sp.Integral | Delayed, "_integral"),
    (Precise, "_formula"),
    (Leaf, "other"),
    (sp.Add, "_add"),
    (sp.Mul, "_mul"),
    (sp.Pow, "_pow"),
    (sp.Piecewise, "_piecewise"),
    (sp.logic.boolalg.Boolean, "_condition"),
    (Grouped | LogRatio, "_rewritten"),
    (AppliedUndef, "_undefined_function"),
    (sp.Subs | sp.Derivative, "_formula"),
    (sp.Sum | sp.Product, "_series"),
    (sp.Function | sp.Max | sp.Min, "_function"),
    (sp.AtomicExpr, "_number"),
]


@functools.cache
def _rule(kind: type) -> str:
    return next((name for base, name in _RULES if issubclass(kind, base)), "other")


_component = functools.lru_cache(maxsize=1 << 12)(Component)


@functools.lru_cache(maxsize=256)
def _rounded(period: sp.Expr) -> sp.Expr:
    return period if period.is_Atom else sp.floor(period + sp.S.Half)


@functools.lru_cache(maxsize=256)
def _closed_form(series: sp.Sum | sp.Product) -> sp.Expr:
    """It has no value where SymPy does not know the series to converge."""
    closed = series.doit(deep=False)
    if isinstance(closed, sp.Piecewise) and closed.args[-1].expr.has(type(series)):
        closed = sp.Piecewise(*closed.args[:-1])
    if closed.has(type(series)):
        raise UnsupportedModel(f"SymPy finds no value for `{series}`, so it cannot be tested.")
    return closed


@functools.lru_cache(maxsize=256)
def _differentiated(node: sp.Derivative, *functions: tuple[sp.FunctionClass, sp.Lambda]) -> sp.Expr:
    inside = functools.reduce(lambda expr, pair: expr.replace(*pair), functions, node.expr)
    real = {x: sp.Dummy(real=True) for x in inside.free_symbols if x.is_real is None}
    result = inside.xreplace(real).diff(*sp.Tuple(*node.variable_count).xreplace(real))
    if isinstance(result, sp.Derivative):
        raise UnsupportedModel(f"SymPy cannot do the derivative `{node}`, so it cannot be tested.")
    return result.xreplace({dummy: x for x, dummy in real.items()})

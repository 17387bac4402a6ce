"""What an example must hold for some expressions to have a value, and which values are allowed."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import Boolean

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.averages import Moment
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.matrices import MatrixExpr
from replicatk.language.measures import MeasureAverage
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component, Leaf, Pairing
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    Declared,
    HiddenSymbol,
    Label,
    ListedSymbol,
    MatrixSymbol,
    N,
    SpinSymbol,
    TensorSymbol,
    VectorSymbol,
    by_structure,
    parameters_of,
)
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.names import check_names
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.arithmetic import FLOATS, ExplicitNumber
from replicatk.verify.evaluation.explicit import Explicit, Undefined

_ARRAYS = VectorSymbol | MatrixSymbol | TensorSymbol | HiddenSymbol
# An example has at most this many entries in a tensor or a family of patterns, and this many terms in nested sums.
MAX_ENTRIES = 2500
_UNIT = "any vector"

# A symbolic power of a matrix counts as this one, in estimates of a degree or a length.
SYMBOLIC_POWER = 4
# With fewer patterns than this, μ + 1 and μ − 1 would be the same.
_FEWEST_PATTERNS = 3

# A scalar, a vector or a matrix.
Expression: TypeAlias = sp.Basic | sp.MatrixBase | VectorExpr | MatrixExpr | ParisiMatrix
# The sizes, parameters, arrays and functions of an example. Only the name tells which of those a value is.
ExampleValues: TypeAlias = dict[str | sp.Symbol, Any]


def scalars_in(item: Expression) -> list[sp.Basic]:
    """The SymPy expressions that a scalar, a vector or a matrix is made of."""
    if isinstance(item, VectorExpr):
        return [item.component, N]
    if isinstance(item, MatrixExpr):
        return [*(Component(word, VectorSymbol(_UNIT, 0)) for word in item.terms), *item.terms.values(), N]
    if isinstance(item, ParisiMatrix):
        return [item.diagonal, item.n, *item.breaks, *(sp.Lambda(item.x, value) for value in item.values)]
    return list(item) if isinstance(item, sp.MatrixBase) else [sp.sympify(item)]


@functools.lru_cache(maxsize=1 << 12)
def keeps_assumptions(symbol: sp.Symbol, value: Fraction) -> bool:
    number = sp.Rational(value.numerator, value.denominator)
    facts = symbol.assumptions0.items()
    return all(getattr(number, f"is_{fact}") == holds for fact, holds in facts if fact != "commutative")


class Scope:
    """`where` is a condition on the examples, and `fixed` gives some parameters a value, by name.

    Values go by name, unless arrays and indices are to go `by_symbol`. Then they may share a name with a parameter.
    """

    def __init__(
        self,
        items: Iterable[Expression],
        where: Boolean = sp.true,
        fixed: Mapping[str, Fraction] | None = None,
        by_symbol: bool = False,
    ) -> None:
        items = list(items)
        self.where, self.fixed, self.by_symbol = where, dict(fixed or {}), by_symbol
        self.expressions = whole = sp.Tuple(*(part for item in items for part in scalars_in(item)), where)
        check_names(whole)
        # The ends of the pieces of each Parisi matrix, which run from n to 1.
        self.chains = [(x.n, *x.breaks, sp.S.One) for x in items if isinstance(x, ParisiMatrix)]
        self.functions = {f.name: f for f in sorted(whole.atoms(AppliedUndef), key=by_structure)}
        free = {s for s in whole.free_symbols | parameters_of(whole) if not isinstance(s, Label) and s.name != _UNIT}
        # Patterns come first, so that a state can be drawn along one.
        self.arrays = sorted(
            (s for s in free if isinstance(s, _ARRAYS)), key=lambda s: (type(s).__name__ != "RandomSymbol", s.name)
        )
        self.indices = sorted((s for s in free if isinstance(s, Index)), key=by_structure)
        self.periods = sorted(self._periods() - {0}, key=by_structure)
        scalars = free - {*self.arrays, *self.indices}
        if self.arrays:
            scalars.add(N)
        # A symbol of a theory, such as its q, is the user's own symbol of that name.
        self.scalars: dict[str, list[sp.Symbol]] = {}
        for symbol in sorted(scalars, key=lambda s: (s.name, by_structure(s))):
            self.scalars.setdefault(symbol.name, []).append(symbol)
        names = [*self.scalars, *self.functions, *(s.name for s in (*self.arrays, *self.indices))]
        repeated = [name for name in names if names.count(name) > 1]
        if repeated and not by_symbol:
            raise InvalidInput(
                f"two different things are named `{repeated[0]}`, so no example could list them. Rename one."
            )

    def _periods(self) -> set[sp.Expr]:
        nodes = self.expressions.atoms(VectorSymbol, Index, Position, CyclicDelta)
        hidden = (period for symbol in self.expressions.atoms(HiddenSymbol) for period in symbol.periods)
        return {*(node.period for node in nodes), *hidden}

    @functools.cached_property
    def constants(self) -> list[Fraction]:
        """The sizes of the numbers in the expressions. Thresholds are among them."""
        numbers = (balls.from_sympy(abs(x)) for x in self.expressions.atoms(sp.Rational, sp.Float))
        found = {x if isinstance(x, Fraction) else Fraction(float(balls.ball(x).middle)) for x in numbers}
        return sorted(x for x in found if x)

    @functools.cached_property
    def reach(self) -> int:
        """The distance between the furthest subscripts. With more patterns than this, no two shifts coincide."""
        shifts = [0, *(node.args[0].as_coeff_Add()[0] for node in self.expressions.atoms(Position, CyclicDelta))]
        return int(max(shifts) - min(shifts))

    @functools.cached_property
    def degree(self) -> int:
        """Roughly that in all the arrays. An identity that holds only below some N fails by N = degree + 1."""
        return _degree(self.expressions)

    @functools.cached_property
    def most_patterns(self) -> int:
        depth = max([1, *(index.height for node in self.expressions.atoms(PatternSum) for index in node.indices)])
        return max(int(MAX_ENTRIES ** (1 / depth) / 2), _FEWEST_PATTERNS)

    @functools.cached_property
    def exponents(self) -> set[sp.Symbol]:
        """The symbols that say how long a product or a sum is."""
        words = [node.args[-2] for node in self.expressions.atoms(Component)]
        words += [node.args[0] for node in self.expressions.atoms(Moment)]
        words += [node.word for node in self.expressions.atoms(Pairing)]
        limits = [sp.Tuple(*node.limits) for node in self.expressions.atoms(sp.Sum, sp.Product)]
        return {s for s in sp.Tuple(*words, *limits).free_symbols if not isinstance(s, MatrixSymbol)}

    @functools.cached_property
    def counts(self) -> set[sp.Symbol]:
        """The symbols that say how many patterns there are."""
        return sp.Tuple(*self.periods).free_symbols

    @functools.cached_property
    def real_parameters(self) -> list[str]:
        """The names of those that can move by a small step."""
        held = self.counts | self.exponents
        return [name for name, (s, *_) in self.scalars.items() if not (s.is_integer or s in held or name in self.fixed)]

    @functools.cached_property
    def equations(self) -> dict[str, sp.Expr]:
        """Each equation among the conditions, solved for a parameter. Chance meets them only at trivial points."""
        continuous = {*self.real_parameters, *(s.name for s in self.arrays if not getattr(s, "values", ()))}
        solved: dict[str, sp.Expr] = {}
        taken: set[sp.Symbol] = set()
        for equation in sorted((x for x in sp.And.make_args(self.where) if isinstance(x, sp.Eq)), key=by_structure):
            gap = equation.lhs - equation.rhs
            if not any(s.name in continuous for s in gap.free_symbols):
                continue
            unknowns = sorted((s for s in gap.free_symbols - taken if s.name in self.real_parameters), key=str)
            linear = [s for s in unknowns if gap.is_polynomial(s) and gap.diff(s) != 0 and not gap.diff(s).has(s)]
            if not linear:
                raise UnsupportedModel(
                    f"the condition `{equation}` is linear in no parameter of its own, so no typical example meets "
                    "it. Solve it and substitute, or use `rk.SphericalSpins` or `rk.normalize` for a length."
                )
            solved[linear[0].name] = -gap.xreplace({linear[0]: sp.S.Zero}) / gap.diff(linear[0])
            taken |= gap.free_symbols
        return solved

    @property
    def has_free_size(self) -> bool:
        return bool(self.arrays) and N.name not in self.fixed

    @functools.cached_property
    def has_integrals(self) -> bool:
        return bool(self.expressions.has(MeasureAverage, sp.Integral, Delayed))

    def key(self, symbol: sp.Symbol) -> sp.Symbol | str:
        """What the value of an array or an index goes under."""
        return symbol if self.by_symbol else symbol.name

    def explicit(self, values: Mapping[str, object]) -> Explicit:
        return Explicit({**values, **{symbol: values[symbol.name] for symbol in self.arrays if symbol.name in values}})

    def shape(self, symbol: Declared, explicit: Explicit) -> tuple[int, ...]:
        if isinstance(symbol, HiddenSymbol):
            return tuple(map(explicit.count, symbol.periods))
        if isinstance(symbol, VectorSymbol):
            return (*([explicit.count(symbol.period)] if symbol.period != 0 else []), explicit.sites)
        return (explicit.sites,) * 2 if isinstance(symbol, MatrixSymbol) else (math.comb(explicit.sites, symbol.order),)

    @functools.cached_property
    def weights(self) -> list[tuple[sp.Expr, ...]]:
        """Those of each listed law that has parameters in them."""
        return [s.weights for s in self.arrays if isinstance(s, ListedSymbol) and parameters_of(*s.weights)]

    def are_probabilities(self, weights: Sequence[sp.Expr], values: Mapping[str, object]) -> bool:
        try:
            numbers = [FLOATS.number(self.explicit(values)(weight)) for weight in weights]
        except Undefined:
            return False
        return bool(min(numbers) >= 0 and math.isclose(sum(numbers), 1))

    def allows_scalars(self, values: ExampleValues) -> bool:
        pairs = ((s, values[name]) for name, symbols in self.scalars.items() for s in symbols)
        if not all(keeps_assumptions(s, x) for s, x in pairs):
            return False
        if not all(self.are_probabilities(weights, values) for weights in self.weights):
            return False
        explicit = self.explicit(values)
        try:
            counts = [explicit.count(period) for period in self.periods]
        except Undefined:
            return False
        matrices = (symbol for symbol in self.arrays if isinstance(symbol, MatrixSymbol))
        if not all(balls.sign(explicit(1 - matrix.symmetry**2)) >= 0 for matrix in matrices):
            return False
        rises = ({balls.sign(explicit(b - a)) for a, b in itertools.pairwise(chain)} - {0} for chain in self.chains)
        return min(counts, default=1) >= 1 and all(signs in ({1}, {-1}, set()) for signs in rises)

    def allows(self, values: ExampleValues) -> bool:
        if not self.allows_scalars(values):
            return False
        explicit = self.explicit(values)
        return (
            all(values[index.name] in range(explicit.count(index.period)) for index in self.indices)
            and all(self._fits(symbol, np.asarray(values[symbol.name]), explicit) for symbol in self.arrays)
            and bool(explicit(self.where) == 1)
        )

    def allowed(self, values: ExampleValues) -> ExampleValues | None:
        """With the `equations` met, unless that takes more than fractions or breaks another condition."""
        for name, solution in self.equations.items():
            values = values | {name: self.explicit(values)(solution)}
            if isinstance(values[name], balls.Ball):
                return None
        return values if self.allows(values) else None

    def _fits(self, symbol: Declared, array: np.ndarray, explicit: Explicit) -> bool:
        if array.shape != self.shape(symbol, explicit):
            return False
        if isinstance(symbol, MatrixSymbol | TensorSymbol) and balls.sign(explicit(symbol.scale)) == 0 and array.any():
            return False
        if isinstance(symbol, MatrixSymbol):
            sign = mirror_sign(symbol, explicit)
            return bool((not sign or (array == sign * array.T).all()) and not array.diagonal().any())
        if listed := listed_values(symbol, explicit):
            return all(x in listed or isinstance(x, balls.Ball) for x in array.flat)
        return not isinstance(symbol, SpinSymbol) or array @ array == len(array)


def mirror_sign(matrix: MatrixSymbol, explicit: Explicit) -> int:
    """The sign in Mᵀ = ±M at these values, and 0 if the two triangles are free."""
    return next((sign for sign in (1, -1) if balls.sign(explicit(matrix.symmetry - sign)) == 0), 0)


def listed_law(symbol: Declared, explicit: Explicit) -> list[tuple[ExplicitNumber, ExplicitNumber]]:
    """Pairs of a value that can occur and its weight. Real entries have none."""
    pairs = [(explicit(value), explicit(weight)) for value, weight in getattr(symbol, "outcomes", ())]
    return [(value, weight) for value, weight in pairs if FLOATS.number(weight) > 0]


def listed_values(symbol: Declared, explicit: Explicit) -> list[ExplicitNumber]:
    return [value for value, _ in listed_law(symbol, explicit)]


@functools.lru_cache(maxsize=1 << 12)
def _degree(node: sp.Basic) -> int:
    if isinstance(node, Component | Pairing):
        return sum(int(k) if k.is_Integer else SYMBOLIC_POWER for _, k in node.word) + 1 + isinstance(node, Pairing)
    if isinstance(node, Leaf) and not isinstance(node, PatternSum):
        return 1
    if node.is_Pow and node.exp.is_Integer:
        return abs(int(node.exp)) * _degree(node.base)
    return (sum if node.is_Mul else max)([0, *map(_degree, node.args)])

"""A Hamiltonian as a chain of operations on arrays, each with one axis: the sites of a species, or the patterns.

A *slot* is a plain symbol that stands for such an array. A scalar is an array of length 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import Index, reindex, rounded
from replicatk.language.nodes import Component, Inner, Leaf, Sitewise, on_site
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, SpinSymbol, StateSymbol, TensorSymbol, declared, free_symbols
from replicatk.semantics.model import plain

Slot: TypeAlias = sp.Dummy


@dataclass(frozen=True)
class FixedSlot:
    """What holds no moving spin. It is computed once for each sample, with an axis for each of `indices`."""

    expr: sp.Expr
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Map:
    """A formula in other slots, entry by entry."""

    formula: sp.Expr


@dataclass(frozen=True)
class MatrixProduct:
    """A coupling matrix, or a fixed slot with patterns as its rows, applied to a vector."""

    matrix: MatrixSymbol | Slot
    is_transposed: bool
    operand: Slot


@dataclass(frozen=True)
class Total:
    """The sum of the entries."""

    operand: Slot


@dataclass(frozen=True)
class TensorContraction:
    """K(s)."""

    tensor: TensorSymbol
    operand: Slot


Operation = Map | MatrixProduct | Total | TensorContraction


@dataclass(frozen=True)
class EnergyTerm:
    """The sum of a formula over an axis. Terms with equal `axis` have equally many entries."""

    formula: sp.Expr
    axis: tuple[str, sp.Expr] | None
    # As the Hamiltonian has it, for messages.
    written: sp.Expr


class EnergyGraph:
    """The energy is the sum of the `terms`, as a function of the `variables`, which stand for the `moving` spins."""

    def __init__(self, energy: sp.Expr, moving: tuple[StateSymbol, ...]) -> None:
        self.variables = {state: Slot(real=True) for state in moving}
        self.fixed: dict[Slot, FixedSlot] = {}
        # Each comes after its operands.
        self.operations: dict[Slot, Operation] = {}
        self._slots: dict[FixedSlot | Operation, Slot] = {}
        self.terms: list[EnergyTerm] = []
        # The spins themselves. On a sphere they are the variables, normalised.
        self.spins = {state: self._spins(state) for state in moving}
        for term in sp.Add.make_args(plain(energy)):
            self._add_term(sp.S.One, term)

    def moving_in(self, formula: sp.Basic) -> list[Slot]:
        """The slots of a formula that depend on the variables, in the order in which they are computed."""
        return [slot for slot in (*self.variables.values(), *self.operations) if slot in free_symbols(formula)]

    def slot(self, formula: sp.Expr) -> Slot:
        """The slot that holds the value of a formula."""
        return formula if formula.is_Symbol else self._define(Map(formula))

    def is_scalar(self, expr: sp.Expr) -> bool:
        """Whether a formula in slots has one value, and not one for each site or pattern."""
        if expr in self.fixed:
            return not self.fixed[expr].indices and not on_site(self.fixed[expr].expr)
        if isinstance(operation := self.operations.get(expr), Map):
            return self.is_scalar(operation.formula)
        return (
            isinstance(operation, Total | TensorContraction)
            if expr.is_Symbol
            else all(map(self.is_scalar, expr.free_symbols))
        )

    def _define(self, meaning: FixedSlot | Operation) -> Slot:
        if meaning not in self._slots:
            slot = self._slots[meaning] = Slot(real=True)
            if isinstance(meaning, FixedSlot):
                self.fixed[slot] = meaning
            else:
                self.operations[slot] = meaning
        return self._slots[meaning]

    def _fix(self, expr: sp.Expr) -> Slot:
        return self._define(FixedSlot(expr, tuple(declared(Index, expr))))

    def _moves(self, expr: sp.Basic) -> bool:
        return not free_symbols(expr).isdisjoint(self.variables)

    def _spins(self, state: StateSymbol) -> Slot:
        variable = self.variables[state]
        if not is_spherical(state):
            return variable
        size, square = self._fix(rounded(state.size)), self._define(Total(self.slot(variable**2)))
        # The energy does not depend on the length of the variable. This term picks one, and is 0 at any minimum.
        self.terms.append(EnergyTerm((square - size) ** 2 / (4 * size), None, sp.S.Zero))
        return self.slot(variable * sp.sqrt(size) / sp.sqrt(square))

    def _add_term(self, factor: sp.Expr, expr: sp.Expr) -> None:
        fixed, moving = _split(expr, self._moves)
        factor *= fixed
        if moving.is_Add:
            for term in moving.args:
                self._add_term(factor, term)
        elif isinstance(moving, PatternSum) and not self._has_one_axis(moving):
            self._add_term(factor, _written_out(moving))
        elif isinstance(moving, PatternSum):
            axis = "patterns", moving.indices[0].period
            self.terms.append(EnergyTerm(self._formula(factor * _body(moving)), axis, factor * moving))
        elif isinstance(moving, Inner):
            axis = "sites", moving.size
            self.terms.append(EnergyTerm(self._formula(factor * _summand(moving)), axis, factor * moving))
        else:
            self.terms.append(EnergyTerm(self._formula(factor * moving), None, factor * moving))

    def _formula(self, expr: sp.Basic) -> sp.Basic:
        """The same in slots. Each part that does not move becomes one slot."""
        if not free_symbols(expr):
            return expr
        if isinstance(expr, sp.Expr) and not self._moves(expr) and not expr.has(sp.oo):
            return self._fix(expr)
        if isinstance(expr, Leaf):
            return self._leaf(expr)
        if expr.is_Add or expr.is_Mul:
            moving, fixed = sp.sift(expr.args, lambda part: self._moves(part) or part.has(sp.oo), binary=True)
            return expr.func(self._formula(expr.func(*fixed)), *map(self._formula, moving))
        return expr.func(*map(self._formula, expr.args))

    def _leaf(self, node: Leaf) -> sp.Expr:
        if isinstance(node, Component):
            return self._vector(node)
        if isinstance(node, Contraction):
            return self._define(TensorContraction(node.tensor, self.spins[node.args[1]]))
        if isinstance(node, Inner) and not declared(Index, node):
            return self._define(Total(self.slot(self._formula(_summand(node)))))
        if isinstance(node, Inner):
            rows, vector = _split(_summand(node), self._moves)
            if declared(Index, vector) or not on_site(vector):
                raise self._unsupported(node)
            return self._define(MatrixProduct(self._fix(rows), False, self.slot(self._formula(vector))))
        if not isinstance(node, PatternSum):
            raise self._unsupported(node)
        if not self._has_one_axis(node):
            return self._formula(_written_out(node))
        if not on_site(node):
            return self._define(Total(self.slot(self._formula(_body(node)))))
        rows, weights = _split(_body(node), self._moves)
        return self._define(MatrixProduct(self._fix(rows), True, self.slot(self._formula(weights))))

    def _vector(self, node: Component) -> sp.Expr:
        if not isinstance(node.base, Sitewise | StateSymbol) or declared(Index, node):
            raise self._unsupported(node)
        vector = self.slot(self._formula(node.base.expr)) if isinstance(node.base, Sitewise) else self.spins[node.base]
        for letter in reversed(words.letters(node.word)):
            vector = self._define(MatrixProduct(words.matrix_of(letter), isinstance(letter, words.Transposed), vector))
        return vector

    def _has_one_axis(self, total: PatternSum) -> bool:
        """Whether all that moves in a sum is a function of one pattern, and not of a site or another pattern too."""
        moving = _split(total.body, self._moves)[1]
        if len(total.indices) > 1 or declared(Index, total) or on_site(moving) or not declared(Index, moving):
            return False
        products = [x for x in algebra.outermost(moving, Inner, PatternSum) if self._moves(x) and declared(Index, x)]
        return all(isinstance(x, Inner) and not declared(Index, _split(_summand(x), self._moves)[1]) for x in products)

    def _unsupported(self, node: sp.Basic) -> UnsupportedModel:
        return UnsupportedModel(f"`rk.minimize` cannot follow `{node}`. Write it with overlaps and sums over sites.")


def is_spherical(state: StateSymbol) -> bool:
    return isinstance(state, SpinSymbol) and not state.values


def is_discrete(state: StateSymbol) -> bool:
    return isinstance(state, SpinSymbol) and bool(state.values)


def _split(product: sp.Expr, moves: Callable[[sp.Basic], bool]) -> tuple[sp.Expr, sp.Expr]:
    moving, fixed = sp.sift(sp.Mul.make_args(product), moves, binary=True)
    return sp.Mul(*fixed), sp.Mul(*moving)


def _summand(product: Inner) -> sp.Expr:
    return Component(product.word, product.left) * Component(words.EMPTY, product.right)


def _body(total: PatternSum) -> sp.Expr:
    """With one index for all sums of this length, so that they share their slots."""
    (index,) = total.indices
    return total.body.xreplace({index: Index("mu", index.period)})


def _written_out(total: PatternSum) -> sp.Expr:
    """The sum over its first index, term by term."""
    body, (index, *others) = total.opened()
    if not index.period.is_Integer:
        raise UnsupportedModel(
            f"`{total}` couples each of {index.period} patterns to another, or to each site in a way that is not "
            "linear. `rk.minimize` takes that only for a fixed number of patterns."
        )
    return sp.Add(*(PatternSum(reindex(body, {index: k}), *others) for k in range(index.period)))

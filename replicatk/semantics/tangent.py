"""The tangent dynamics: how a small difference between two trajectories moves."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.calculus import slopes
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Position
from replicatk.language.memory import Delayed, delayed
from replicatk.language.nodes import Component, Inner, Leaf, Sitewise
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import HiddenSymbol, Moving, StateSymbol, declared
from replicatk.language.text import unused_name
from replicatk.language.vectors import VectorExpr, vector_of
from replicatk.semantics.equations import Equations
from replicatk.semantics.model import MotionModel, plain
from replicatk.semantics.names import names_in


def variation(expr: sp.Expr, of_leaf: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """The change of an expression to first order, by the chain rule, from the change of each leaf that moves."""
    if not declared(Moving, expr) or isinstance(expr, Position | CyclicDelta):
        return sp.S.Zero
    if isinstance(expr, PatternSum):
        body, indices = expr.opened()
        return PatternSum(variation(body, of_leaf), *indices)
    if isinstance(expr, Leaf | sp.Symbol):
        return of_leaf(expr)
    if expr.is_Add:
        return sp.Add(*(variation(term, of_leaf) for term in expr.args))
    if expr.is_Mul:
        factors = expr.args
        changes = (variation(factor, of_leaf) for factor in factors)
        return sp.Add(*(sp.Mul(*factors[:k], change, *factors[k + 1 :]) for k, change in enumerate(changes)))
    if _jumps(expr) and _moves_its_jump(expr, of_leaf):
        raise UnsupportedModel(
            f"`{expr}` may jump, so a small difference between two trajectories does not stay small. Smooth it, or "
            "write a corner with `Max`, `Min` or `Abs`."
        )
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((variation(value, of_leaf), condition) for value, condition in expr.args))
    if _jumps(expr):
        return sp.S.Zero
    return sp.Add(*(slope * variation(argument, of_leaf) for argument, slope in slopes(expr)))


def _jumps(expr: sp.Expr) -> bool:
    return isinstance(expr, sp.sign | sp.Heaviside | sp.floor | sp.ceiling | sp.Mod | sp.Piecewise)


def _moves_its_jump(expr: sp.Expr, of_leaf: Callable[[sp.Expr], sp.Expr]) -> bool:
    if not isinstance(expr, sp.Piecewise):
        return any(variation(argument, of_leaf) != 0 for argument in expr.args)
    relations = [relation for _, condition in expr.args for relation in condition.atoms(sp.Rel)]
    moving = [relation for relation in relations if variation(relation.lhs - relation.rhs, of_leaf) != 0]
    if len(moving) == 1 and len(expr.args) == 2:  # its two branches may meet
        gap = expr.args[0].expr - expr.args[1].expr
        return bool(gap.xreplace({moving[0].lhs: moving[0].rhs}).expand() != 0)
    return bool(moving)


def difference_weights(degree: int) -> dict[int, sp.Rational]:
    """The weights w for which Σ w[k] f(k) is exactly f′(0), for any polynomial of this degree."""
    reach = (degree + 1) // 2
    points = [k for k in range(-reach, reach + 1) if k]
    return dict(zip(points, sp.finite_diff_weights(1, points, 0)[1][-1], strict=True)) if points else {}


class Tangent(MotionModel):
    """A model with `count` tangent vectors, each of which has a partner for every state and hidden variable.

    The noise is the same on both trajectories, so the partners get none. They move only where `gate` is 1.
    """

    def __init__(self, model: MotionModel, count: int = 1, gate: sp.Expr = sp.S.One) -> None:
        if model.system.update:
            raise UnsupportedModel("discrete spins have no tangent dynamics, because they cannot differ by little.")
        vectors, hidden, temperatures = model.as_written
        rates = tuple((Component(words.EMPTY, state), plain(rate)) for state, rate in vectors.items())
        self._multipliers = dict(replace(model.system, rates=rates).with_multipliers_solved().multipliers)
        self._gate, taken = gate, names_in(*model.written) | set(map(str, model.labels))

        def partner(symbol: StateSymbol | HiddenSymbol) -> StateSymbol | HiddenSymbol:
            taken.add(name := unused_name([f"delta_{symbol.name}"], taken))
            return type(symbol)(name, *symbol.details)

        moving = [*vectors, *(variable.symbol for variable in hidden)]
        # For each tangent vector, the partner of each state and of each family of hidden variables.
        self.partners = [{symbol: partner(symbol) for symbol in moving} for _ in range(count)]
        all_vectors, all_hidden = dict(vectors), dict(hidden)
        for number, partners in enumerate(self.partners):
            for state, rate in vectors.items():
                all_vectors[partners[state]] = algebra.collected(gate * self.change(rate, number))
            for variable, rate in hidden.items():
                all_hidden[variable.xreplace(partners)] = gate * self.change(rate, number)
        super().__init__(all_vectors, all_hidden, temperatures)
        self.labels = model.labels

    def _text(self, printer: Printer) -> str:
        vectors, hidden, _ = self.as_written
        rates = {vector_of(state): VectorExpr(rate) for state, rate in vectors.items()}
        return Equations([*rates.items(), *hidden.items()])._text(printer)

    def change(self, expr: sp.Expr, number: int = 0) -> sp.Expr:
        """How a scalar, or the component of a vector, changes along one of the tangent vectors."""
        return variation(plain(expr), functools.partial(self._of_leaf, self.partners[number]))

    def _of_leaf(self, partners: Mapping[sp.Symbol, sp.Symbol], leaf: sp.Expr) -> sp.Expr:
        of_leaf = functools.partial(self._of_leaf, partners)

        def of_base(base: sp.Basic) -> sp.Expr:
            if isinstance(base, Sitewise):
                return variation(base.expr, of_leaf)
            if not isinstance(base, TensorGradient):
                return Component(words.EMPTY, partners[base]) if base in partners else sp.S.Zero
            # The gradient is a polynomial, so differences give its derivative exactly.
            here, direction = Component(words.EMPTY, base.state), of_base(base.state)
            weights = difference_weights(base.tensor.order - 1).items()
            gradients = {TensorGradient(base.tensor, Sitewise(here + k * direction)): w for k, w in weights}
            return sp.Add(*(weight * Component(words.EMPTY, gradient) for gradient, weight in gradients.items()))

        if isinstance(leaf, Component):
            return algebra.apply(leaf.word, of_base(leaf.base))
        if isinstance(leaf, Inner):
            left, right = Component(leaf.word, leaf.left), Component(words.EMPTY, leaf.right)
            return algebra.dot(variation(left, of_leaf), right) + algebra.dot(left, of_base(leaf.right))
        if isinstance(leaf, Contraction):
            return algebra.dot(leaf.gradient, of_base(leaf.args[1]))
        if isinstance(leaf, Delayed):
            return delayed(self._gate * variation(leaf.signal, of_leaf), leaf.kernel)
        if isinstance(leaf, Neuron):
            return leaf.xreplace(partners)
        return variation(self._multipliers[leaf], of_leaf)

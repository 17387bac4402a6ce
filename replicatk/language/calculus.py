"""Derivatives that know about indices, inner products and maps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, overload

import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import ShapeError, UnsupportedModel
from replicatk.language import algebra, spelling, words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component, Leaf, Member, Pairing, Sitewise, on_site, size_of
from replicatk.language.primes import Prime, as_prime, slots_for
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, StateSymbol, VectorSymbol, as_scalar, declared
from replicatk.language.vectors import VectorExpr, as_state


def slopes(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each argument of a power or a function that is not a number, with the partial derivative by it."""
    if isinstance(expr, sp.Subs):
        template, slots, points = expr.expr, expr.variables, expr.point
    elif isinstance(expr, sp.Derivative):
        return slopes(as_prime(expr))
    elif isinstance(expr, sp.Pow | sp.Function | sp.Max | sp.Min) and all(isinstance(a, sp.Expr) for a in expr.args):
        # Real placeholders keep SymPy from splitting Abs or sign into real and imaginary parts.
        arguments = dict(zip(slots_for(expr.args), expr.args, strict=True))
        slots = tuple(
            s for s, argument in arguments.items() if isinstance(expr, AppliedUndef) or not argument.is_number
        )
        points = tuple(arguments[slot] for slot in slots)
        template = expr.func(*(s if s in slots else argument for s, argument in arguments.items()))
    else:
        raise UnsupportedModel(f"cannot differentiate `{expr}`. Write it with SymPy functions and `rk.Sum`.")
    return ((point, _at(_slope(template, slot), slots, points)) for slot, point in zip(slots, points, strict=True))


def _slope(template: sp.Expr, slot: sp.Dummy) -> sp.Expr:
    if template.is_Pow and template.base == slot:  # SymPy's own n·xⁿ/x is 0/0 at x = 0 for symbolic n
        return template.exp * slot ** (template.exp - 1)
    return template.diff(slot)


def _at(template: sp.Expr, slots: Sequence[sp.Symbol], points: Sequence[sp.Expr]) -> sp.Expr:
    if isinstance(template, sp.Derivative):
        return Prime(template, slots, points)
    return template.xreplace(dict(zip(slots, points, strict=True)))


class Partial(NamedTuple):
    """The term Σ_indices slope · d(leaf) of a differential."""

    leaf: sp.Expr
    slope: sp.Expr
    indices: tuple[Index, ...] = ()


def partials(expr: sp.Expr, variable: sp.Symbol) -> Iterator[Partial]:
    """The differential of an expression in those of its leaves that depend on `variable`."""
    if variable not in expr.free_symbols or isinstance(expr, Position | CyclicDelta):
        return
    if isinstance(expr, PatternSum):
        body, indices = expr.opened()
        yield from (p._replace(indices=indices + p.indices) for p in partials(body, variable))
    elif isinstance(expr, Leaf | sp.Symbol):
        yield Partial(expr, sp.S.One)
    elif isinstance(expr, sp.Piecewise):
        for branch, (value, _) in enumerate(expr.args):
            for p in partials(value, variable):
                pieces = ((p.slope if b == branch else 0, piece.cond) for b, piece in enumerate(expr.args))
                yield p._replace(slope=sp.Piecewise(*pieces))
    else:
        for argument, slope in _chain(expr):
            yield from (p._replace(slope=_product(slope, p.slope)) for p in partials(argument, variable) if slope != 0)


def _product(*factors: sp.Expr) -> sp.Expr:
    """With numbers taken out of brackets, so that the slope of u(x − N)²/4 reads u(x − N)/2."""
    parts = (part for factor in factors for part in sp.Mul.make_args(factor))
    return sp.Mul(*(piece for part in parts for piece in (part.primitive() if part.is_Add else [part])))


def _chain(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    if expr.is_Add:
        yield from ((term, sp.S.One) for term in expr.args)
    elif expr.is_Mul:
        for position, factor in enumerate(expr.args):
            rest = sp.Mul(*expr.args[:position], *expr.args[position + 1 :])
            # x·δ(x) = 0: a step whose cofactor vanishes at the jump adds nothing.
            if not (isinstance(factor, sp.sign | sp.Heaviside) and rest.subs(factor.args[0], 0) == 0):
                yield factor, rest
    else:
        yield from slopes(expr)


def gradient(scalar: sp.Expr, state: StateSymbol) -> sp.Expr:
    """The component of ∂scalar/∂state."""
    total = []
    for leaf, slope, indices in partials(scalar, state):
        if isinstance(leaf, Delayed):  # the past does not change with the present
            continue
        if isinstance(leaf, Contraction):
            total.append(PatternSum(slope * leaf.gradient, *indices))
            continue
        if not isinstance(leaf, Pairing):
            raise UnsupportedModel(f"`{leaf}` has no gradient by `{state}`. Write it with inner products and tensors.")
        sign, reverse = words.transpose(leaf.word)
        through_right = _pull_back(leaf.right, Component(leaf.word, leaf.left), state)
        through_left = _pull_back(leaf.left, sign * Component(reverse, leaf.right), state)
        total.append(PatternSum(slope * (through_right + through_left) / leaf.norm, *indices))
    return algebra.collected(sp.Add(*total))


def _pull_back(base: sp.Basic, weight: sp.Expr, state: StateSymbol) -> sp.Expr:
    """The gradient of weight·base, with the weight held fixed."""
    if isinstance(base, TensorGradient) and base.state == state:
        raise UnsupportedModel(
            f"`{base}` cannot be differentiated again, because the language has no Hessian of a tensor. "
            "Keep it outside `rk.grad`."
        )
    if not isinstance(base, Sitewise):
        return weight if base == state else sp.S.Zero
    total = []
    for leaf, slope, indices in partials(base.expr, state):
        if on_site(leaf):
            sign, reverse = words.transpose(leaf.word)
            pulled = _pull_back(leaf.base, sign * algebra.apply(reverse, slope * weight), state)
        else:
            pulled = algebra.dot(slope, weight, size_of(base)) * gradient(leaf, state)
        total.append(PatternSum(pulled, *indices))
    return sp.Add(*total)


@overload
def grad(scalar: sp.Expr | float, variable: VectorExpr) -> VectorExpr: ...
@overload
def grad(scalar: sp.Expr | float, variable: sp.Expr) -> sp.Expr: ...


def grad(scalar: sp.Expr | float, variable: VectorExpr | sp.Expr) -> VectorExpr | sp.Expr:
    """The gradient of a scalar.

    Parameters
    ----------
    scalar : sympy.Expr
        Any scalar of the language, such as an energy.
    variable : Vector or sympy.Expr
        A state vector, an overlap, a hidden variable or a symbol.

    Returns
    -------
    vector or sympy.Expr
        A vector for a state vector, and otherwise the scalar derivative.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma, J = rk.Vector("sigma"), rk.RandomMatrix("J", "symmetric")
    >>> rk.grad(sigma @ J @ sigma / 2 + sigma.map(sp.cosh).sum(), sigma)
    sinh(sigma) + (J @ sigma)
    """
    scalar = as_scalar(scalar, "what `rk.grad` differentiates")
    if isinstance(variable, VectorExpr):
        state = as_state(variable, "the variable of `rk.grad`")
        return VectorExpr(gradient(scalar, state), state.size, spelling.operation(spelling.GRADIENT, (state, scalar)))
    by_leaf = partials(scalar, _marker(variable))
    return sp.Add(*(PatternSum(p.slope * p.leaf.diff(variable), *p.indices) for p in by_leaf))


def _marker(variable: sp.Expr) -> sp.Symbol:
    """A symbol that stands in every leaf that depends on the variable."""
    if isinstance(variable, sp.Symbol):
        return variable
    if isinstance(variable, Neuron):
        return variable.symbol
    # `Pairing` matches the index of its left side only.
    if isinstance(variable, Pairing) and not isinstance(variable.right, Member):
        declarations = declared(VectorSymbol | MatrixSymbol, variable)
        if declarations:
            return declarations[0]
    raise ShapeError(
        f"`rk.grad` differentiates by a vector, one overlap, one hidden variable or a symbol, not by `{variable}`."
    )

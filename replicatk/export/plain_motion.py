"""The derived equations of a motion, as equations between SymPy's functions of time."""

import sympy as sp

from replicatk.dynamics import site_averages
from replicatk.dynamics.mean_field import notation
from replicatk.errors import UnsupportedModel
from replicatk.language import words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Bound, CyclicDelta, Position, rounded
from replicatk.language.nodes import Component, Member, Overlap, Pairing, family_of
from replicatk.language.precise import Precise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import Declared, Level, MultiplierSymbol, is_dynamic, t
from replicatk.semantics.equations import Equations, Relations, Updates


def of_motion(equations: Equations) -> list[sp.Eq]:
    """One for each quantity, and then one for each multiplier."""
    chains = {x.base for x in equations if isinstance(x, sp.Indexed)}

    def plain(expr: object) -> sp.Expr:
        return _plain(expr).replace(
            lambda x: isinstance(x, sp.Indexed) and x.base in chains, lambda x: _function(x.base.name, *x.indices, t)
        )

    def left_side(quantity: sp.Expr) -> sp.Expr:
        if isinstance(equations, Relations):
            return quantity
        return quantity.xreplace({t: t + 1}) if isinstance(equations, Updates) else sp.Derivative(quantity, t)

    rows = [(left_side(plain(x)), plain(rate)) for x, rate in equations.items()]
    rows += [(plain(x), plain(value)) for x, value in equations.definitions.items()]
    return [sp.Eq(left, right, evaluate=False) for left, right in rows]


def _function(name: str, *arguments: sp.Basic) -> sp.Expr:
    return sp.Function(name, real=True)(*map(_plain, arguments)) if arguments else sp.Symbol(name, real=True)


def _quantity(expr: sp.Expr) -> tuple[str, list[sp.Expr]]:
    """Its name and its indices."""
    if isinstance(expr, Neuron):
        return expr.symbol.name, list(expr.positions)
    if isinstance(expr, notation.OfPattern):
        return expr.args[0].name, [expr.args[1]]
    if isinstance(expr, sp.Symbol):
        return expr.name, []
    if expr.word.has(Level):
        raise UnsupportedModel("this hierarchy is open. Close it with `.truncate(order)` or `.lanczos(depth)` first.")
    sides = [expr.base] if isinstance(expr, Component) else [expr.left, expr.right]
    matrices = [words.text(expr.word, sp.StrPrinter())] if expr.word else []
    names = [str(family_of(side)) for side in sides]
    name = "_".join([expr.label.name, *matrices]) if isinstance(expr, Overlap) else "_".join([*matrices, *names])
    return name, [side.position for side in sides if isinstance(side, Member)]


def _plain(expr: object) -> sp.Basic:
    if isinstance(expr, Pairing | Component | Neuron | MultiplierSymbol | notation.OfPattern):
        name, indices = _quantity(expr)
        return _function(name, *indices, *([t] if is_dynamic(expr) else []))
    if isinstance(expr, notation.At):
        name, indices = _quantity(expr.args[0])
        return _function(name, *indices, *expr.args[1:])
    if isinstance(expr, Bound):
        return sp.Symbol(f"nu_{expr.height}", integer=True)
    if isinstance(expr, Declared):
        return sp.Symbol(expr.name, integer=True) if expr.is_integer else sp.Symbol(expr.name, real=True)
    if isinstance(expr, PatternSum):
        return sp.Sum(_plain(expr.body), *((_plain(x), 0, rounded(x.period) - 1) for x in expr.indices))
    if isinstance(expr, Position | CyclicDelta):
        place = sp.Mod(_plain(expr.args[0]), rounded(expr.period))
        return place if isinstance(expr, Position) else sp.KroneckerDelta(place, 0)
    if isinstance(expr, Precise):
        return expr.formula
    if isinstance(expr, notation.Past | notation.PastSteps):
        integrand, *limits = map(_plain, expr.args)
        return (sp.Integral if isinstance(expr, notation.Past) else sp.Sum)(integrand, tuple(limits))
    if isinstance(expr, notation.Rate):
        return sp.Derivative(_plain(expr.args[0]), t)
    if type(expr) in _OPERATORS:
        return _function(_OPERATORS[type(expr)], *expr.args)  # type: ignore[attr-defined]
    if not isinstance(expr, sp.Basic) or type(expr).__module__.startswith("replicatk"):
        raise UnsupportedModel(f"SymPy has nothing like `{expr}`. Use rk.generate() for code that computes it.")
    return expr.func(*map(_plain, expr.args)) if expr.args else expr


# These stay undefined functions.
_OPERATORS: dict[type, str] = {
    site_averages.Average: "mean",
    notation.ProcessAverage: "mean",
    notation.MeanResponse: "response",
    notation.Probability: "P",
}

"""Scalar expressions as Python source. Every number is made a `real`, so no arithmetic is done in integers."""

from collections.abc import Sequence

import sympy as sp
from sympy.codegen.cfunctions import log1p
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import BooleanAtom

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import Grouped
from replicatk.language.indices import CyclicDelta, Position
from replicatk.language.nodes import Leaf
from replicatk.language.tables import Tabulated
from replicatk.semantics.overflow.nodes import VANISHED, LogAddExp, Masked, Shift

# By their names in NumPy, and in `scipy.special`.
ELEMENTARY = {
    getattr(sp, name): name for name in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign", "floor")
}
ELEMENTARY |= {getattr(sp, "a" + name): "arc" + name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")}
ELEMENTARY |= {sp.Abs: "abs", sp.ceiling: "ceil", log1p: "log1p"}
SPECIAL = {sp.erf: "erf", sp.erfc: "erfc", sp.gamma: "gamma"}
# These are computed for a whole array at once, which Numba does in vector instructions.
VECTORISED = (sp.exp, sp.log, log1p, sp.tanh, sp.erf, sp.sin, sp.cos)

_x = sp.Dummy("x")
DERIVED = {
    sp.sec: 1 / sp.cos(_x),
    sp.csc: 1 / sp.sin(_x),
    sp.cot: 1 / sp.tan(_x),
    sp.sech: 1 / sp.cosh(_x),
    sp.csch: 1 / sp.sinh(_x),
    sp.coth: 1 / sp.tanh(_x),
    sp.sinc: sp.Piecewise((1, sp.Eq(_x, 0)), (sp.sin(_x) / _x, True)),
    # Parameters are real even where they were not declared so.
    sp.re: _x,
    sp.im: sp.S.Zero,
    sp.conjugate: _x,
}
_CONTROL = (
    sp.Piecewise,
    sp.Max,
    sp.Min,
    sp.Heaviside,
    sp.Mod,
    sp.KroneckerDelta,
    sp.Rel,
    sp.And,
    sp.Or,
    sp.Not,
    sp.ITE,
)
_STRUCTURE = (sp.Add, sp.Mul, sp.Pow, sp.Symbol, sp.Number, sp.NumberSymbol, BooleanAtom, Leaf, Position, CyclicDelta)
# A whole exponent below this fits the `int` of every backend. A larger one is printed as a real.
_INT_LIMIT = 2**31


def in_known_functions(expr: sp.Basic) -> sp.Expr:
    """One of the `DERIVED` functions, written out."""
    return DERIVED[type(expr)].xreplace({_x: expr.args[0]})


def check_supported(*expressions: sp.Basic, also: tuple[type, ...] = ()) -> None:
    """Name what cannot be evaluated, before anything is compiled."""
    functions = (*ELEMENTARY, *SPECIAL, *DERIVED, *_CONTROL)
    for node in (node for expr in expressions for node in sp.preorder_traversal(expr)):
        if isinstance(node, AppliedUndef | sp.Subs | sp.Derivative):
            raise UnsupportedModel(
                f"`{node}` is an undefined function, which has no value. Write the model with a definite one."
            )
        if isinstance(node, sp.Expr) and not isinstance(node, (*_STRUCTURE, Tabulated, *functions, *also)):
            names = ", ".join(sorted(function.__name__ for function in functions if issubclass(function, sp.Expr)))
            raise UnsupportedModel(f"no code can be generated for `{node}`. Write it with real numbers and: {names}.")


class ScalarPrinter:
    """For single numbers. A subclass says how to name a symbol, and for arrays how to call and to choose a branch."""

    def symbol(self, symbol: sp.Symbol) -> str:
        raise NotImplementedError

    def call(self, name: str, *arguments: str) -> str:
        return f"{'math' if name in SPECIAL.values() else 'np'}.{name}({', '.join(arguments)})"

    def choose(self, condition: str, chosen: str, otherwise: str) -> str:
        return f"{chosen} if {condition} else {otherwise}"

    def number(self, value: sp.Expr) -> str:
        if value is sp.nan:
            return "real(np.nan)"
        if not value.is_extended_real:
            raise UnsupportedModel(f"`{value}` is not a real number. Write the model with real numbers.")
        size = f"real({self.digits(abs(value))})" if value.is_finite else "real(np.inf)"
        return f"-{size}" if value < 0 else size

    def digits(self, value: sp.Expr) -> str:
        return repr(float(value.evalf(30))).replace("inf", "np.inf")

    def real(self, expr: sp.Basic) -> str:
        if expr.is_number:
            return self.number(expr)
        if expr.is_Symbol:
            return self.symbol(expr)
        if expr.is_Add:
            return " + ".join(map(self.real, expr.as_ordered_terms())).replace("+ -", "- ")
        if expr.is_Mul or (expr.is_Pow and expr.exp.is_negative and expr.exp.is_number):
            return self._product(expr)
        if expr.is_Pow:
            return self._power(*expr.args)
        return self._function(expr)

    def _tight(self, expr: sp.Expr) -> str:
        text = self.real(expr)
        return f"({text})" if expr.is_Add or expr.is_Mul or expr.is_Pow or text.startswith("-") else text

    def _product(self, expr: sp.Expr) -> str:
        number, rest = expr.as_coeff_Mul()
        above = [] if abs(number) == 1 else [self.number(abs(number))]
        below = []
        for factor in rest.as_ordered_factors():
            if factor.is_Pow and factor.exp.is_number and factor.exp.is_negative:
                below.append(self._tight(sp.Pow(factor.base, -factor.exp)))
            else:
                above.append(self._tight(factor))
        quotient = " / ".join([" * ".join(above) or self.number(sp.S.One), *below])
        return f"-{quotient}" if number < 0 else quotient

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent == sp.S.Half:
            return self.call("sqrt", self.real(base))
        is_whole = exponent.is_Integer and exponent < _INT_LIMIT
        return f"{self._tight(base)} ** {exponent if is_whole else self._tight(exponent)}"

    def _function(self, expr: sp.Basic) -> str:
        if isinstance(expr, Grouped):
            return f"({self.real(expr.args[0])})"
        if isinstance(expr, LogAddExp):
            return self.call("logaddexp", *map(self.real, expr.args))
        if isinstance(expr, Masked):
            factor, exponent = map(self.real, expr.args)
            return f"({self.choose(f'({factor} == 0)', self.number(VANISHED), exponent)})"
        if name := ELEMENTARY.get(type(expr)) or SPECIAL.get(type(expr)):
            return self.call(name, *map(self.real, expr.args))
        if type(expr) in DERIVED:
            return f"({self.real(in_known_functions(expr))})"
        if isinstance(expr, sp.Max | sp.Min | Shift):
            first, *others = expr.args
            name = "minimum" if isinstance(expr, sp.Min) else "maximum"
            return self.call(name, self.real(first), self.real(expr.func(*others)))
        if isinstance(expr, sp.Mod):
            return f"({self._tight(expr.args[0])} % {self._tight(expr.args[1])})"
        if isinstance(expr, sp.Heaviside):
            x, middle = expr.args
            return self._branches([(sp.S.One, x > 0), (sp.S.Zero, x < 0), (middle, sp.Eq(x, 0))])
        if isinstance(expr, sp.KroneckerDelta):
            return self._branches([(sp.S.One, sp.Eq(*expr.args[:2])), (sp.S.Zero, sp.true)])
        return self._branches(expr.args)

    def _branches(self, pieces: Sequence[tuple[sp.Expr, sp.Basic]]) -> str:
        text = self.number(sp.nan)
        for value, condition in reversed(pieces):
            chosen = self.real(value)
            text = chosen if condition == sp.true else self.choose(self._condition(condition), chosen, text)
        return f"({text})"

    def _condition(self, condition: sp.Basic) -> str:
        if isinstance(condition, BooleanAtom):
            return str(bool(condition))
        if isinstance(condition, sp.Rel):
            return f"({self.real(condition.lhs)} {condition.rel_op} {self.real(condition.rhs)})"
        if isinstance(condition, sp.And | sp.Or):
            operator = " & " if isinstance(condition, sp.And) else " | "
            return f"({operator.join(map(self._condition, condition.args))})"
        return self._condition(condition.to_nnf())

"""SymPy's expressions, with our tilted averages in them, as formulas for the machine."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import sympy as sp
from sympy.codegen.cfunctions import log1p
from sympy.logic.boolalg import BooleanAtom

from replicatk.codegen.scalars import DERIVED, check_supported, in_known_functions
from replicatk.errors import UnsupportedModel
from replicatk.language import measures
from replicatk.language.formulas.formula import bare
from replicatk.language.functions import Grouped, LogRatio, as_cases, corner_arguments
from replicatk.language.symbols import T
from replicatk.numerics.formulas import averages, graph
from replicatk.numerics.formulas.calculus import NotDifferentiable, derivative
from replicatk.numerics.formulas.graph import Formula, Operand, as_formula, formula, where
from replicatk.numerics.formulas.pieces import GaussianPieces, Piecewise
from replicatk.semantics.overflow.nodes import VANISHED, LogAddExp, Masked, Shift
from replicatk.semantics.overflow.rewriting import stable


def _cosh(x: Formula) -> Formula:
    return (graph.exp(x) + graph.exp(-x)) / 2


def _beside_one(x: Formula) -> Formula:
    return graph.sqrt((1 - x) * (1 + x))


# With more corners than this, a quadrature is no slower than the closed form.
_MOST_CORNERS = 4
_OPERATIONS = ("exp", "log", "tanh", "sin", "cos", "erf", "erfc", "gamma", "atan2", "asinh", "acosh", "floor")
_FUNCTIONS: dict[type, Callable[..., Operand]] = {
    **{getattr(sp, name): functools.partial(formula, name) for name in _OPERATIONS},
    sp.Add: lambda *terms: graph.total(terms),
    sp.Abs: abs,
    sp.sign: graph.sign,
    sp.ceiling: lambda x: -formula("floor", -x),
    sp.Mod: lambda x, y: x - y * formula("floor", x / y),
    sp.tan: lambda x: formula("sin", x) / formula("cos", x),
    sp.cosh: _cosh,
    sp.sinh: lambda x: formula("tanh", x) * _cosh(x),
    sp.sech: lambda x: 2 * graph.exp(-graph.log_two_cosh(x)),
    sp.atan: lambda x: formula("atan2", x, 1),
    sp.asin: lambda x: formula("atan2", x, _beside_one(x)),
    sp.acos: lambda x: formula("atan2", _beside_one(x), x),
    sp.atanh: lambda x: (graph.log1p(x) - graph.log1p(-x)) / 2,
    sp.Max: graph.maximum,
    sp.Min: graph.minimum,
    sp.Heaviside: lambda x, middle: where(graph.equal(x, 0), middle, (1 + graph.sign(x)) / 2),
    sp.KroneckerDelta: graph.equal,
    log1p: graph.log1p,
    Grouped: graph.marked,
    LogRatio: graph.log_ratio,
    LogAddExp: graph.log_add_exp,
    Shift: graph.maximum,
    Masked: lambda factor, exponent: where(factor, exponent, float(VANISHED)),
    sp.Eq: graph.equal,
    sp.Ne: lambda x, y: 1 - graph.equal(x, y),
    sp.Lt: Formula.__lt__,
    sp.Le: Formula.__le__,
    sp.Gt: Formula.__gt__,
    sp.Ge: Formula.__ge__,
    sp.And: graph.minimum,
    sp.Or: graph.maximum,
    sp.Not: lambda x: 1 - x,
    sp.ITE: where,
}


class Translation:
    """Gives the formula of an expression, in which each symbol stands for a `known` formula."""

    def __init__(self, known: Mapping[sp.Basic, Operand], conditions: "Translation | None" = None) -> None:
        """`conditions` chooses among the cases of a `Piecewise`, if that is to happen at another place."""
        self._given, self._conditions = known, conditions or self
        self._known = {symbol: as_formula(value) for symbol, value in known.items()}

    def extended(self, known: Mapping[sp.Basic, Operand]) -> "Translation":
        return Translation({**self._given, **known})

    def in_piece(self, places: Mapping[sp.Basic, Operand], insides: Mapping[sp.Basic, Operand]) -> "Translation":
        """With some variables at these places, in the cases of each `Piecewise` that hold at the `insides`."""
        return Translation({**self._given, **places}, self.extended(insides))

    def __call__(self, expr: sp.Basic | float) -> Formula:
        if not isinstance(expr, sp.Basic):
            return as_formula(expr)
        if expr not in self._known:
            self._known[expr] = as_formula(self._translated(bare(expr)))
        return self._known[expr]

    def each(self, expressions: Sequence[sp.Basic | float]) -> list[Formula]:
        return [self(expr) for expr in expressions]

    def _translated(self, expr: sp.Basic) -> Operand:
        if isinstance(expr, measures.Variable):
            return averages.variable(expr)
        if isinstance(expr, BooleanAtom):
            return int(bool(expr))
        if expr.is_Atom and expr.is_number:
            if expr is not sp.nan and not expr.is_extended_real:
                raise UnsupportedModel(f"`{expr}` is not a real number. Write the model with real numbers.")
            # A formula may outlive SymPy as Python shuts down, and a Float can then no longer be hashed.
            return sp.Rational(expr) if expr.is_Float else expr
        if isinstance(expr, measures.MeasureAverage) and _has_closed_form(expr):
            return self._in_closed_form(expr)
        if isinstance(expr, measures.LogMean):
            return self._measure(expr.measure).log_mean()
        if isinstance(expr, measures.Mean):
            return self._measure(expr.measure).mean(self._inside(expr.measure)(expr.integrand))
        if expr.is_Mul:
            above = [x for x in expr.args if not (x.is_Pow and x.exp.is_negative and x.exp.is_number)]
            below = [sp.Pow(x.base, -x.exp) for x in expr.args if x not in above]
            return math.prod(self.each(above), start=graph.ONE) / math.prod(self.each(below), start=graph.ONE)
        if expr.is_Pow:
            return self._power(expr.base, expr.exp)
        if isinstance(expr, sp.log):
            return self._logarithm(expr)
        if isinstance(expr, sp.Piecewise):
            found = graph.NOT_A_NUMBER
            for value, condition in reversed(expr.args):
                found = where(self._conditions(condition), self(value), found)
            return found
        if type(expr) in _FUNCTIONS:
            return _FUNCTIONS[type(expr)](*self.each(expr.args))
        check_supported(expr)
        assert type(expr) in DERIVED, f"`{expr}` has no value"
        return self(in_known_functions(expr))

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Formula:
        if isinstance(base, sp.sech) and exponent.is_Integer and exponent.is_even:
            return graph.sech_squared(self(base.args[0])) ** int(exponent / 2)
        if exponent.is_Integer:
            return self(base) ** int(exponent)
        if abs(exponent) == sp.S.Half:
            return graph.sqrt(self(base)) ** int(2 * exponent)
        return formula("power", self(base), self(exponent))

    def _logarithm(self, expr: sp.log) -> Formula:
        """That of an exponential does not overflow, and that of a Gaussian tail does not underflow."""
        factor, rest = expr.args[0].as_coeff_Mul()
        if isinstance(rest, sp.cosh):
            return graph.log_two_cosh(self(rest.args[0])) + self(sp.log(factor / 2))
        if (tail := _gaussian_tail(expr.args[0])) is not None:
            return self(sp.log(tail[0])) + graph.log_normal_cdf(self(tail[1]))
        rewritten = stable(expr)
        return graph.log(self(expr.args[0])) if rewritten == expr else self(rewritten)

    def _in_closed_form(self, average: measures.MeasureAverage) -> Formula:
        measure = average.measure
        (u,), corners = measure.variables, [self(place) for place, _ in measure.kinks]

        def in_pieces(expr: sp.Expr) -> Piecewise:
            return lambda x, inside: self.in_piece({u: x}, {u: inside})(as_cases(expr))

        pieces = GaussianPieces(in_pieces(measure.psi), self(measure.law[0]), corners)
        return pieces.mean(in_pieces(average.integrand)) if isinstance(average, measures.Mean) else pieces.log_mean()

    def _inside(self, measure: measures.Measure) -> "Translation":
        """Within an average, its variables are its own, whatever they stand for outside."""
        if self._given.keys().isdisjoint(measure.variables):
            return self
        return Translation({symbol: x for symbol, x in self._given.items() if symbol not in measure.variables})

    def _measure(self, measure: measures.Measure) -> averages.QuadratureMeasure:
        variables = [averages.variable(x) for x in measure.variables]
        psi, tilt = self._inside(measure)(measure.psi), self(measure.tilt)
        if isinstance(measure, measures.Discrete):
            laws = [[(self(value), self(probability)) for value, probability in law] for law in measure.law]
            return averages.discrete(variables, psi, tilt, laws)
        (x,), law = variables, self.each(measure.law)
        kinks = [(self(place), self(width)) for place, width in measure.kinks]
        if isinstance(measure, measures.Gaussian):
            return averages.gaussian(x, psi, tilt, law[0], law[1:], kinks)
        corners = [place for place, _ in kinks]
        if not measure.tilt.is_infinite:
            return averages.line(x, psi, law[0], law[1], corners)
        try:
            return averages.peak(x, psi, derivative(psi, x), law[0], law[1], corners)
        except NotDifferentiable as error:
            raise UnsupportedModel(
                f"T = 0 needs the slope of each potential, and that of `{error}` is not known. Use a small T."
            ) from None


def _gaussian_tail(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """c and x, if the expression is c Φ(x) with the normal distribution function Φ."""
    if len(functions := expr.atoms(sp.erf, sp.erfc)) != 1:
        return None
    (function,), erf = functions, sp.Dummy()
    line = expr.xreplace({function: erf if isinstance(function, sp.erf) else 1 - erf})
    middle, slope = line.xreplace({erf: sp.S.Zero}), line.diff(erf)
    if not (middle.is_number and slope.is_number and middle.is_positive and (middle - abs(slope)).is_zero):
        return None
    return 2 * middle, sp.sign(slope) * sp.sqrt(2) * function.args[0]


def _polynomials(expr: sp.Expr, u: sp.Symbol) -> list[sp.Expr] | None:
    """The finite cases of an expression, if each is a polynomial in u."""
    folded = sp.piecewise_fold(as_cases(expr).replace(Grouped, lambda x: x))
    cases = [value for value, _ in folded.args] if isinstance(folded, sp.Piecewise) else [folded]
    finite = [case for case in cases if not case.has(sp.oo, -sp.oo)]
    return finite if all(case.is_polynomial(u) for case in finite) else None


@functools.lru_cache(maxsize=1024)
def _has_closed_form(average: measures.MeasureAverage) -> bool:
    """Whether it is over a Gaussian, times a weight that is log-concave and Gaussian between a few known corners."""
    measure = average.measure
    if not isinstance(measure, measures.Line) or measure.tilt != 1 or not 0 < len(measure.kinks) <= _MOST_CORNERS:
        return False
    (u,) = measure.variables
    integrand = average.integrand if isinstance(average, measures.Mean) else sp.S.One
    # A corner that is no root of a straight line may be missing from the list, or may not exist.
    arguments = [x for x in corner_arguments(sp.Tuple(measure.psi, integrand)) if x.has(u)]
    for argument in arguments:
        lines = _polynomials(argument, u)
        if lines is None or argument.atoms(measures.Variable) != {u} or any(sp.degree(x, u) > 1 for x in lines):
            return False
    if (cases := _polynomials(measure.psi, u)) is None or _polynomials(integrand, u) is None:
        return False
    # The exponent is that of the Gaussian, less a potential times 1/T.
    bends = (sp.cancel(case.diff(u, 2) + 1 / measure.law[1] ** 2) for case in cases)
    return all(bend.xreplace({T: sp.Dummy(positive=True)}).is_nonpositive and not bend.has(u) for bend in bends)

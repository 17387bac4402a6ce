"""Tilted averages, which SymPy can differentiate: all the integrals of a replica calculation.

A `Measure` is a law for some variables, tilted by exp(x ψ). It gives

    LogMean = (1/x) ln E exp(x ψ),        Mean(F) = E[F exp(x ψ)] / E exp(x ψ).

x = 1 is a thermal trace, x = n is disorder under the weight Zⁿ, and x = 0, a true limit, is quenched disorder.
So is x = ±∞, which is Laplace's method: the largest or smallest ψ, and F where ψ has that value.
Measures nest, with the LogMean of one as the ψ of the next. Gaussian integrals are done as they turn up.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import Grouped, LogRatio
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Leaf
from replicatk.language.printing import Verbatim
from replicatk.language.symbols import Declared, T
from replicatk.language.text import is_latex, latex_name

# Below this argument, so many terms of the series of sin(x)/x are good to 35 digits.
_SERIES_REACH, _SERIES_TERMS = sp.Rational(1, 32), 8


class Variable(Declared):
    """What a measure integrates over."""

    def _latex(self, printer: Printer) -> str:
        """One entry of the pattern `xi[0]` is ξ⁰."""
        stem, _, position = self.name.removesuffix("]").rpartition("[")
        return f"{{{{{latex_name(stem)}}}^{{{position}}}}}" if stem and position.isdigit() else latex_name(self.name)


class Measure(sp.Basic):
    """`law` depends on the subclass. `kinks` lists pairs (position, width) at which ψ turns sharply."""

    variables = property(lambda self: self.args[0].args)
    tilt = property(lambda self: self.args[1])
    psi = property(lambda self: self.args[2])
    law = property(lambda self: self.args[3])
    kinks = property(lambda self: self.args[4])
    is_commutative = True

    @classmethod
    def of(
        cls,
        variables: Sequence[Variable],
        tilt: sp.Expr | int,
        psi: sp.Expr,
        law: Iterable[sp.Expr | tuple[sp.Expr, ...]],
        kinks: Iterable[tuple[sp.Expr, sp.Expr]] = (),
    ) -> Self:
        """Build one from Python sequences."""
        return cls(sp.Tuple(*variables), sp.sympify(tilt), psi, sp.Tuple(*law), sp.Tuple(*kinks))

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return set(_free_symbols(self))

    def log_mean(self) -> sp.Expr:
        """(1/x) ln E exp(x ψ), in closed form where the law allows."""
        constant, varying = self.psi.as_independent(*self.variables, as_Add=True)
        return constant + LogMean(self._with(varying))

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        """The mean as a sum over monomials, so that equal terms cancel."""
        return sp.Add(*(c * self.whole_mean(monomial) for monomial, c in monomials(integrand, self.variables).items()))

    def whole_mean(self, integrand: sp.Expr) -> sp.Expr:
        """The mean as one node, which keeps a numerically stable integrand as it is."""
        constant, varying = integrand.as_independent(*self.variables, as_Add=False)
        return constant * Mean(varying, self._with(self.psi.as_independent(*self.variables, as_Add=True)[1]))

    def _with(self, psi: sp.Expr) -> "Measure":
        return self.func(*self.args[:2], psi, *self.args[3:])

    def variance_change(self, symbol: sp.Symbol) -> sp.Expr:
        """The derivative of the law's variance. No other property of a law may depend on the symbol."""
        return sp.S.Zero

    def shown(self, expr: sp.Expr) -> sp.Expr:
        """An expression in the variables, as it is printed."""
        return expr

    def subscript(self, printer: Printer) -> str:
        """The variables as text."""
        names = ",".join(map(printer._print, self.variables))
        return f"{{{names}}}" if len(self.variables) > 1 else names

    def _sympystr(self, printer: Printer) -> str:
        return f"E_{self.subscript(printer)}"

    def _latex(self, printer: Printer) -> str:
        return rf"\mathbb{{E}}_{{{self.subscript(printer)}}}"

    def weight(self, printer: Printer, shown: Callable[[sp.Expr], sp.Expr] | None = None) -> str:
        """exp(x ψ) as text. Where ψ is a logarithm, that is a power."""
        whole = (shown or self.shown)(self.psi)
        if self.tilt.is_infinite:
            return f"{_extremum(self, printer)} {printer._print(Grouped(whole))}"
        factor, psi = whole.as_independent(*self.variables, as_Add=False)
        if isinstance(psi, LogMean) and psi.measure.tilt != 0 and not psi.measure.tilt.is_infinite:
            base, power = Verbatim(psi.measure.moment(printer)), factor * self.tilt / psi.measure.tilt
            return printer._print(base**power)
        if isinstance(psi, sp.log):
            return printer._print(psi.args[0] ** (factor * self.tilt))
        return printer._print(sp.exp(self.tilt * whole))

    def moment(self, printer: Printer) -> str:
        """E exp(x ψ) as text."""
        return _bracketed(printer._print(self), self.weight(printer), printer)


def _extremum(measure: Measure, printer: Printer) -> str:
    name = "max" if measure.tilt > 0 else "min"
    subscript = measure.subscript(printer)
    return rf"\{name}_{{{subscript}}}" if is_latex(printer) else f"{name}_{subscript}"


def _bracketed(operator: str, inside: str, printer: Printer) -> str:
    return rf"{{{operator}\left[{inside}\right]}}" if is_latex(printer) else f"{operator}[{inside}]"


@functools.lru_cache(maxsize=4096)
def _free_symbols(measure: Measure) -> frozenset[sp.Basic]:
    return frozenset().union(*(argument.free_symbols for argument in measure.args)) - set(measure.variables)


class Discrete(Measure):
    """Independent variables. For each, `law` lists pairs of a value and its probability."""

    def combinations(self) -> list[tuple[dict[Variable, sp.Expr], sp.Expr]]:
        """Each choice of values, with its probability."""
        return [
            (dict(zip(self.variables, (value for value, _ in pairs), strict=True)), sp.Mul(*(p for _, p in pairs)))
            for pairs in itertools.product(*self.law)
        ]

    def variance_change(self, symbol: sp.Symbol) -> sp.Expr:
        if symbol in self.law.free_symbols:
            raise UnsupportedModel(
                f"cannot differentiate by `{symbol}`, which stands in the law {self.law}. Give it a number."
            )
        return sp.S.Zero


class Gaussian(Measure):
    """One variable with mean 0. `law` is its variance, and then the values between which ψ′ is known to lie."""

    variance = property(lambda self: self.law[0])

    def _quadratic(self) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
        """(a, b, c) if ψ = a + b h + c h²/2."""
        (h,) = self.variables
        parts = monomials(self.psi, [h])
        if not set(parts) <= {1, h, h**2}:
            return None
        return parts.get(1, 0), parts.get(h, 0), 2 * parts.get(h**2, sp.S.Zero)

    def log_mean(self) -> sp.Expr:
        if (quadratic := self._quadratic()) is None:
            return super().log_mean()
        (a, b, c), x, v = quadratic, self.tilt, self.variance
        return a + LogRatio(x, sp.factor(c * v)) / 2 + b**2 * sp.factor(x * v / (1 - x * c * v)) / 2

    def whole_mean(self, integrand: sp.Expr) -> sp.Expr:
        (h,) = self.variables
        if (quadratic := self._quadratic()) is None or not integrand.is_polynomial(h):
            return super().whole_mean(integrand)
        variance = sp.factor(self.variance / (1 - self.tilt * quadratic[2] * self.variance))
        centred = monomials(integrand.xreplace({h: h + self.tilt * quadratic[1] * variance}), [h])
        degrees = {sp.degree(monomial, h): c for monomial, c in centred.items()}
        return sp.Add(*(c * sp.factorial2(k - 1) * variance ** (k // 2) for k, c in degrees.items() if k % 2 == 0))

    def variance_change(self, symbol: sp.Symbol) -> sp.Expr:
        return derivative(self.variance, symbol)

    def shown(self, expr: sp.Expr) -> sp.Expr:
        """With the variable scaled to unit variance."""
        (h,) = self.variables
        warm = sp.Dummy(positive=True)
        deviation = sp.sqrt(sp.factor_terms(self.variance.xreplace({T: warm}))).xreplace({warm: T})
        scaled = expr.xreplace({h: deviation * h})
        return scaled.replace(
            lambda x: isinstance(x, sp.cosh | sp.tanh | sp.sech), lambda x: x.func(sp.together(x.args[0]))
        )


class Line(Measure):
    """Lebesgue measure for one variable, with x = 1 or ∞. `law` is a centre and a width at which to look for mass."""

    def log_mean(self) -> sp.Expr:
        (s,) = self.variables
        if not set(parts := monomials(self.psi, [s])) <= {1, s, s**2}:
            return super().log_mean()
        precision = -2 * parts[s**2]
        width = 0 if self.tilt.is_infinite else (sp.log(2 * sp.pi) - sp.log(precision)) / 2
        return parts.get(1, 0) + parts.get(s, 0) ** 2 / (2 * precision) + width

    def _sympystr(self, printer: Printer) -> str:
        return f"Integral_{self.subscript(printer)}"

    def _latex(self, printer: Printer) -> str:
        return rf"\int d{self.subscript(printer)}\,"


class MeasureAverage(Leaf):
    """A mean or a log-mean."""

    measure = property(lambda self: self.args[-1])

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return set().union(*(argument.free_symbols for argument in self.args)) - set(self.measure.variables)

    @sp.cacheit
    def sort_key(self, order: str | None = None) -> tuple[object, ...]:
        """By structure. SymPy would print an atom to sort it, which is slow for these."""
        return sp.Basic.sort_key(self, order)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return derivative(self, symbol)

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr | None:
        return self if old in self.measure.variables else None


def _collapsed(expr: sp.Expr, measure: Measure) -> sp.Expr | None:
    """The value of an average that has nothing to average over."""
    if expr.free_symbols.isdisjoint(measure.variables):
        return expr
    if isinstance(measure, Gaussian) and measure.variance == 0:
        return expr.xreplace({measure.variables[0]: sp.S.Zero})
    return None


class LogMean(MeasureAverage):
    """(1/x) ln E exp(x ψ). `Measure.log_mean` builds it."""

    def __new__(cls, measure: Measure) -> sp.Expr:
        value = _collapsed(measure.psi, measure)
        return sp.Expr.__new__(cls, measure) if value is None else value

    def _shown(self, printer: Printer) -> str:
        measure = self.measure
        if measure.tilt == 0 or measure.tilt.is_infinite:
            operator = printer._print(measure) if measure.tilt == 0 else _extremum(measure, printer)
            return _bracketed(operator, printer._print(measure.shown(measure.psi)), printer)
        logarithm = sp.log(Verbatim(measure.moment(printer)))
        return printer._print(logarithm if measure.tilt == 1 else Grouped(logarithm / measure.tilt))

    _sympystr = _latex = _shown


class Mean(MeasureAverage):
    """E[F exp(x ψ)] / E exp(x ψ). `Measure.mean` builds it."""

    integrand = property(lambda self: self.args[0])

    def __new__(cls, integrand: sp.Expr, measure: Measure) -> sp.Expr:
        value = _collapsed(integrand, measure)
        return sp.Expr.__new__(cls, integrand, measure) if value is None else value

    def _sympystr(self, printer: Printer) -> str:
        return f"<{printer._print(self.measure.shown(self.integrand))}>_{self.measure.subscript(printer)}"

    def _latex(self, printer: Printer) -> str:
        inside = printer._print(self.measure.shown(self.integrand))
        return rf"{{\left\langle {inside} \right\rangle_{{{self.measure.subscript(printer)}}}}}"


@functools.lru_cache(maxsize=1 << 14)
def derivative(expr: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """As `expr.diff(symbol)`, but remembered: the same averages come up in every entry of a Jacobian."""
    if symbol not in expr.free_symbols:
        return sp.S.Zero
    if expr.is_Add:
        return sp.Add(*(derivative(term, symbol) for term in expr.args))
    if expr.is_Mul:
        changes = ((k, derivative(factor, symbol)) for k, factor in enumerate(expr.args))
        return sp.Add(*(sp.Mul(*expr.args[:k], change, *expr.args[k + 1 :]) for k, change in changes if change != 0))
    if expr.is_Pow and expr.exp.is_number:
        return expr.exp * expr.base ** (expr.exp - 1) * derivative(expr.base, symbol)
    if isinstance(expr, sp.log) and isinstance(cosh := expr.args[0].as_coeff_Mul()[1], sp.cosh):
        return sp.tanh(cosh.args[0]) * derivative(cosh.args[0], symbol)
    if isinstance(expr, sp.log | sp.tanh | LogRatio | Grouped):
        return sp.Add(
            *(expr.fdiff(k + 1) * derivative(x, symbol) for k, x in enumerate(expr.args) if symbol in x.free_symbols)
        )
    if isinstance(expr, MeasureAverage):
        return _of_average(expr, symbol)
    return expr.replace(sp.sinc, _sinc_with_slopes).diff(symbol).replace(sp.DiracDelta, lambda *_: 0)


def _sinc_with_slopes(x: sp.Expr) -> sp.Expr:
    """The slopes of sin(x)/x cancel near 0. There its series takes over."""
    series = sp.Add(*((-(x**2)) ** k / sp.factorial(2 * k + 1) for k in range(_SERIES_TERMS)))
    return sp.Piecewise((series, abs(x) < _SERIES_REACH), (sp.sin(x) / x, True))


def _of_average(average: MeasureAverage, symbol: sp.Symbol) -> sp.Expr:
    """LogMean changes by the mean change of ψ. Mean(F) changes by that of F, and by its covariance with that of xψ."""
    measure = average.measure
    x, psi, h = measure.tilt, measure.psi, measure.variables[0]
    # A change of a Gaussian's variance acts as half the second derivative by its variable.
    spread = measure.variance_change(symbol) / 2
    slope = derivative(psi, h) if spread != 0 else sp.S.Zero
    change = derivative(psi, symbol) + (spread * (derivative(slope, h) + x * slope**2) if spread != 0 else 0)
    if isinstance(average, LogMean):
        by_tilt = derivative(x, symbol) * (measure.mean(psi) - average) / x if symbol in x.free_symbols else 0
        return measure.mean(change) + by_tilt
    if x.is_infinite:
        raise UnsupportedModel(f"`{average}` can jump, as its maximum moves, so it has no derivative by `{symbol}`.")
    f, score = average.integrand, x * change + derivative(x, symbol) * psi
    own = derivative(f, symbol)
    if spread != 0:
        own += spread * (derivative(derivative(f, h), h) + 2 * x * derivative(f, h) * slope)
    return measure.mean(own + f * score) - average * measure.mean(score)


def nested_mean(integrand: sp.Expr, measures: Iterable[Measure]) -> sp.Expr:
    """The mean under measures that are listed from the innermost outwards, kept in one piece."""
    for measure in measures:
        integrand = measure.whole_mean(integrand)
    return integrand

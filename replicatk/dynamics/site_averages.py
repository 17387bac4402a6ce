"""Averages over the disorder at one site: sums over listed values, and one Gaussian for all that are Gaussian."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy as sp
from scipy.special import log_ndtr
from sympy.printing.printer import Printer

from replicatk.errors import OverlapsDoNotClose, TooLarge, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size
from replicatk.language.monomials import monomials
from replicatk.language.nodes import Component, Leaf, Sitewise, family_of, on_site
from replicatk.language.symbols import GivenSymbol, N, RandomSymbol, declared
from replicatk.runtime.memory import require_memory
from replicatk.semantics.laws import law_of
from replicatk.semantics.parameters import pattern_count

MAX_SITES = 2**22
# The unit Gaussian that stands for the Gaussian part of a field, and the weight of each kind of site, of mean 1.
NORMAL, WEIGHT = GivenSymbol("z", 0), GivenSymbol("weight", 0)
# The same quantile as `NORMAL` of the law whose distribution function is (1 + tanh u)/2.
LOGISTIC = GivenSymbol("logistic", 0)
_REACH = 8.5
# Its root can be divided by, and so can the cube of that, without overflow.
_LEAST_VARIANCE = 1e-200


class Average(Leaf):
    """The mean of an expression over the disorder at a site."""

    def _sympystr(self, printer: Printer) -> str:
        return f"<{printer._print(self.args[0])}>"

    def _latex(self, printer: Printer) -> str:
        return rf"\left\langle {printer._print(self.args[0])} \right\rangle"


def _average(expr: sp.Expr) -> sp.Expr:
    outside = sp.Mul(*(x for x in sp.Mul.make_args(expr) if not on_site(x)))
    inside = sp.Mul(*(x for x in sp.Mul.make_args(expr) if on_site(x)))
    return outside * (Average(inside) if inside != 1 else 1)


def over_sites(expr: sp.Expr) -> sp.Expr:
    """Each average as a weighted sum over the sites that `enumerated` lists."""
    weight = Component(words.EMPTY, WEIGHT)
    return expr.xreplace({node: algebra.dot(sp.S.One, weight * node.args[0]) / N for node in expr.atoms(Average)})


def gaussians(expr: sp.Expr) -> list[RandomSymbol]:
    """The Gaussian vectors whose entry at the site stands in an expression."""
    bases = (family_of(component.base) for component in algebra.outermost(expr, Component))
    return [base for base in dict.fromkeys(bases) if isinstance(base, RandomSymbol) and not base.values]


def _nonlinear(expr: sp.Basic) -> UnsupportedModel:
    return OverlapsDoNotClose(
        f"`{expr}` is not linear in its Gaussian entries, so it is not averaged. Give them listed `values`, or use "
        "rk.simulate()."
    )


class Field:
    """A field as its part of listed values, plus `spread` times a unit Gaussian. `variance` defines the spread."""

    def __init__(self, component: sp.Expr, spread: sp.Symbol) -> None:
        terms = list(algebra.terms(component))
        for term in terms:
            if isinstance(term.base, Sitewise) and gaussians(term.base.expr):
                raise _nonlinear(term.base)
        random = [term for term in terms if gaussians(Component(words.EMPTY, term.base))]
        self.gaussian = algebra.collected(sp.Add(*(term.component() for term in random)))
        self.listed = algebra.collected(sp.Add(*(term.component() for term in terms if term not in random)))
        self.spread, self.variance = spread, self._covariance(self.gaussian)

    def _covariance(self, vector: sp.Expr) -> sp.Expr:
        return sp.expand_mul(at_large_size(algebra.dot(vector, self.gaussian)) / N)

    def _split(self, factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """factor = a + b·z + what is independent of the field and has mean 0."""
        parts = monomials(factor, gaussians(factor))
        constant = parts.pop(sp.S.One, sp.S.Zero)
        if not all(isinstance(part, Component) for part in parts):
            raise _nonlinear(factor)
        return constant, sp.Add(*(weight * self._covariance(part) for part, weight in parts.items())) / self.spread

    def mean(self, factor: sp.Expr, response: Callable[[sp.Expr], sp.Expr] | None = None) -> sp.Expr:
        """⟨factor · response(field)⟩, for a smooth response or none."""
        constant, slope = self._split(factor)
        if response is None or self.gaussian == 0:
            return _average(constant * (response(self.listed) if response else 1))
        z = Component(words.EMPTY, NORMAL)
        value = response(self.listed + self.spread * z)
        return _average(constant * value) + _average(sp.Mul(*sp.Mul.make_args(sp.factor_terms(slope)), z, value))

    def mean_with_sign(self, factor: sp.Expr, shift: sp.Expr = sp.S.Zero) -> sp.Expr:
        """⟨factor · sign(field + shift)⟩. The Gaussian integral is done, because no quadrature resolves a step."""
        if self.gaussian == 0:
            return self.mean(factor, lambda h: sp.sign(h + shift))
        constant, slope = self._split(factor)
        ratio = (self.listed + shift) / self.spread / sp.sqrt(2)
        return _average(constant * sp.erf(ratio)) + sp.sqrt(2 / sp.pi) * _average(slope * sp.exp(-(ratio**2)))

    def mean_with_tanh(self, factor: sp.Expr, width: sp.Expr, bias: sp.Expr = sp.S.Zero) -> sp.Expr:
        """⟨factor · tanh(field/width + bias)⟩, as an integral that is smooth at any width ≥ 0.

        tanh(h/w) is the mean of sign(h + wu) over a logistic u. Below the spread, the Gaussian integral is done
        and that over u is left.
        """
        direct = self.mean(factor, lambda h: sp.tanh(h / width + bias))
        if self.gaussian == 0:
            return direct
        sharp = self.mean_with_sign(factor, width * (Component(words.EMPTY, LOGISTIC) + bias))
        return sp.Piecewise((sharp, width < self.spread), (direct, True))

    def mean_near_zero(self, factor: sp.Expr, response: Callable[[sp.Expr], sp.Expr], width: sp.Expr) -> sp.Expr:
        """⟨factor · response(field)⟩, for a response that falls as exp(−2|field|/width) or faster.

        The integral runs over field = width·u, where the logistic u has the density 1/(2 cosh²u).
        """
        constant, slope = self._split(factor)
        u = Component(words.EMPTY, LOGISTIC)
        z = (width * u - self.listed) / self.spread
        value = response(width * u) * sp.cosh(u) ** 2 * sp.exp(-(z**2) / 2)
        return sp.sqrt(2 / sp.pi) * width / self.spread * (_average(constant * value) + _average(slope * z * value))

    def guarded(self) -> dict[sp.Symbol, sp.Expr]:
        """The spread for numbers. It is divided by, and every limit at 0 is finite."""
        return {self.spread: sp.sqrt(sp.Max(self.variance, sp.Float(_LEAST_VARIANCE), evaluate=False))}


def _entries(symbol: RandomSymbol, values: Mapping[sp.Symbol, float]) -> int:
    return pattern_count(symbol.period, values) if symbol.period != 0 else 1


def site_count(expressions: Sequence[sp.Expr], values: Mapping[sp.Symbol, float]) -> int:
    """The number of combinations of listed values."""
    symbols = declared(RandomSymbol, *expressions)
    count = math.prod(len(law_of(symbol, values).merged().values) ** _entries(symbol, values) for symbol in symbols)
    if count > MAX_SITES:
        raise TooLarge(
            f"the entries of {', '.join(map(str, symbols))} at one site have 2^{math.log2(count):.0f} combinations, "
            f"and the limit for an average is 2^{math.log2(MAX_SITES):.0f}. Use fewer patterns, or rk.simulate()."
        )
    return count


def enumerated(
    expressions: Sequence[sp.Expr], values: Mapping[sp.Symbol, float], nodes: int
) -> dict[sp.Symbol, np.ndarray]:
    """One site for each combination of listed values and each of `nodes` points of the trapezoid rule in z."""
    symbols, count = declared(RandomSymbol, *expressions), site_count(expressions, values) * nodes
    numbers = count * (8 + 2 * sum(_entries(symbol, values) for symbol in symbols))
    require_memory(numbers, "the average over the patterns", "Use fewer patterns, or rk.simulate().")
    z = np.tile(np.linspace(-_REACH, _REACH, nodes), count // nodes) if nodes > 1 else np.zeros(count)
    arrays: dict[sp.Symbol, np.ndarray] = {NORMAL: z}
    if nodes > 1:
        arrays[LOGISTIC] = (log_ndtr(z) - log_ndtr(-z)) / 2
    # The sites count through the combinations like an odometer. An entry keeps its value over `run` of them.
    weight, run = np.exp(-z * z / 2), nodes
    for symbol in symbols:
        law, rows = law_of(symbol, values).merged(), np.empty((_entries(symbol, values), count))
        length = len(law.values)
        for row in rows:
            row.reshape(-1, length, run)[:] = law.values[:, None]
            if not law.is_uniform:
                weight.reshape(-1, length, run)[:] *= law.weights[:, None]
            run *= length
        arrays[symbol] = rows if symbol.period != 0 else rows[0]
    return arrays | {WEIGHT: weight / weight.mean()}

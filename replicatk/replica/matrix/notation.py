"""What the printed equations with matrix overlaps are written in."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.measures import Variable
from replicatk.language.nodes import Leaf
from replicatk.language.text import is_latex
from replicatk.semantics.channels import Entry

# Some Gaussian variables of mean 0, with their covariance.
Laws = Mapping[tuple[sp.Symbol, ...], sp.ImmutableMatrix]


def _printed(argument: sp.Basic, printer: Printer) -> str:
    if isinstance(argument, sp.MatrixBase) and not is_latex(printer):
        return "[" + ", ".join(f"[{_printed(sp.Tuple(*row), printer)}]" for row in argument.tolist()) + "]"
    return ", ".join(map(printer._print, argument if isinstance(argument, sp.Tuple) else [argument]))


class Force(Variable):
    """F = ψ′ of a pattern, which is a function of its fields."""


class Notation(Leaf):
    """Its arguments go into the two formats. Those that are tuples are printed as lists."""

    plain: ClassVar[str]
    latex: ClassVar[str]

    def _parts(self, printer: Printer) -> list[str]:
        return [_printed(argument, printer) for argument in self.args]

    def _sympystr(self, printer: Printer) -> str:
        return self.plain.format(*self._parts(printer))

    def _latex(self, printer: Printer) -> str:
        return "{" + self.latex.format(*self._parts(printer)) + "}"


class Expected(Notation):
    """The mean over the fields and the disorder of one site or pattern. At n ≠ 0 it is tilted by exp(nψ/T)."""

    plain, latex = "E[{0}]", r"\mathbb{{E}}\left[{0}\right]"

    def _parts(self, printer: Printer) -> list[str]:
        """A derivative that stands alone needs no brackets of its own."""
        (text,) = super()._parts(printer)
        if isinstance(self.args[0], Slope):
            return [text[len(r"{\left(") : -len(r"\right)}")] if is_latex(printer) else text[1:-1]]
        return [text]


class LogExpected(Notation):
    """(1/y) ln E exp(yψ), for ψ and the tilt y. Frozen disorder is averaged outside the logarithm."""

    plain, latex = "log(E[exp(({1})*{0})])/({1})", r"\frac{{1}}{{{1}}} \ln \mathbb{{E}}\, e^{{{1} {0}}}"

    def __new__(cls, psi: sp.Expr, tilt: sp.Expr) -> sp.Expr:
        return Expected(psi) if tilt == 0 else sp.Expr.__new__(cls, psi, tilt)


class Smoothed(Notation):
    """The same over one level, which adds a Gaussian of some variance to the field. Its arguments are ψ, y and that."""

    plain = "log(E_z[exp(({1})*{0}(. + sqrt({2})*z))])/({1})"
    latex = r"\frac{{1}}{{{1}}} \ln \mathbb{{E}}_z\, e^{{{1} {0}\left(\cdot + \sqrt{{{2}}}\, z\right)}}"


class ThermalMean(Notation):
    plain, latex = "<{0}>", r"\left\langle {0} \right\rangle"


class Slope(Notation):
    """A partial derivative."""

    plain, latex = "(d {0}/d {1})", r"\left(\frac{{\partial {0}}}{{\partial {1}}}\right)"


class Traced(Notation):
    """The sum or the integral of a weight over the spins of one site, with their prior."""

    plain, latex = "Tr_({1})[{0}]", r"\operatorname{{Tr}}_{{{1}}} {0}"


class Blurred(Notation):
    """The mean of a weight over Gaussian fields, for which their centres and their covariance follow."""

    plain = "E_({1} ~ Normal({2}; {3}))[{0}]"
    latex = r"\mathbb{{E}}_{{{1} \sim \mathcal{{N}}({2};\, {3})}}\, {0}"


class Prox(Notation):
    """The proximal map of a centre: the place at which an energy is lowest in some variables."""

    plain = "prox({2}) = argmin_({1})[{0}]"
    latex = r"\operatorname{{prox}}({2}) = \operatorname*{{arg\,min}}_{{{1}}} \left[{0}\right]"


class SolvedProx(Notation):
    """The same, with its value."""

    plain, latex = Prox.plain + " = {3}", Prox.latex + " = {3}"


class Optimum(Notation):
    """The value of a variable at that place."""

    plain, latex = "{0}_star", r"{{{0}}}^\star"


class Block(Notation):
    """A matrix, on one line."""

    plain = latex = "{0}"


class Inverse(Notation):
    plain, latex = "inverse({0})", "{0}^{{-1}}"


class Normal(Notation):
    plain, latex = "Normal(0; {0})", r"\mathcal{{N}}\left(0;\, {0}\right)"


def expected(expr: sp.Expr, laws: Laws) -> sp.Expr:
    """The mean without any tilt. That of a polynomial in Gaussians and in entries of the disorder is worked out."""
    covariance = {
        (first, second): matrix[k, j]
        for names, matrix in laws.items()
        for k, first in enumerate(names)
        for j, second in enumerate(names)
    }
    variables = sorted(expr.atoms(Entry) | {x for x, _ in covariance if expr.has(x)}, key=str)
    if not variables and not expr.has(Notation, Force):
        return expr
    if expr.has(Notation, Force) or not expr.is_polynomial(*variables):
        return Expected(expr)

    @functools.cache
    def wick(*factors: sp.Symbol) -> sp.Expr:
        if not factors:
            return sp.S.One
        first, *others = factors
        pairings = (covariance.get((first, x), 0) * wick(*others[:k], *others[k + 1 :]) for k, x in enumerate(others))
        return sp.Add(*pairings)

    terms = []
    for powers, coefficient in sp.Poly(expr, *variables).terms():
        pairs = list(zip(variables, powers, strict=True))
        of_entries = sp.Mul(*(x.declaration.moment(k) for x, k in pairs if isinstance(x, Entry)))
        gaussians = (x for x, k in pairs if not isinstance(x, Entry) for _ in range(k))
        terms.append(coefficient * of_entries * wick(*gaussians))
    return sp.factor(sp.Add(*terms))

"""What the printed equations with matrix overlaps are written in."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.signs import Sign
from replicatk.language.functions import Grouped
from replicatk.language.measures import Variable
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


class Notation(Sign):
    """Its arguments go into the two formats. Those that are tuples are printed as lists."""

    plain: ClassVar[str]
    latex: ClassVar[str]

    def _parts(self, printer: Printer) -> list[str]:
        return [_printed(argument, printer) for argument in self.args]

    def _shown(self, printer: Printer) -> str:
        return (self.latex if is_latex(printer) else self.plain).format(*self._parts(printer))


class Expected(Notation):
    """The mean over one site or pattern, whose ψ is the second argument. At n ≠ 0 it is tilted by exp(nψ/T)."""

    plain, latex = "E[{0}]", r"\mathbb{{E}}\left[{0}\right]"
    is_self_contained = True

    def _parts(self, printer: Printer) -> list[str]:
        """A derivative that stands alone needs no brackets of its own."""
        text = printer._print(self.args[0])
        return [text[1:-1] if isinstance(self.args[0], Slope) and not is_latex(printer) else text]


class LogExpected(Notation):
    """(1/y) ln E exp(yψ). Its arguments are ψ, the tilt y, the variables of E, and the frozen disorder outside."""

    def __new__(cls, psi: sp.Expr, tilt: sp.Expr, inside: sp.Tuple, frozen: sp.Tuple) -> sp.Expr:
        return Expected(psi, psi) if tilt == 0 else sp.Expr.__new__(cls, psi, tilt, inside, frozen)

    def spelled_out(self) -> sp.Expr:
        psi, tilt, inside, frozen = self.args
        logarithm = sp.log(MeanOver(sp.exp(tilt * psi), inside))
        return (MeanOver(logarithm, frozen) if frozen else logarithm) / tilt

    def _shown(self, printer: Printer) -> str:
        return printer._print(Grouped(self.spelled_out()))


class MeanOver(Notation):
    """The mean without any tilt, over the variables in its second argument."""

    plain, latex = "E_{{{1}}}[{0}]", r"\mathbb{{E}}_{{{1}}}\left[{0}\right]"
    is_self_contained = True


class Shifted(Notation):
    """A function of a field, at another value of that."""

    plain, latex = "{0}({1})", r"{0}\left({1}\right)"


class Slope(Notation):
    """A partial derivative."""

    plain, latex = "(d {0}/d {1})", r"\frac{{\partial {0}}}{{\partial {1}}}"

    def _parts(self, printer: Printer) -> list[str]:
        function, variable = self.args
        is_compound = function.is_Add or function.is_Mul or function.is_Pow
        return [printer._print(Grouped(function) if is_compound else function), printer._print(variable)]


class Prox(Notation):
    """The proximal map of a centre: the place at which an energy is lowest in some variables."""

    plain = "prox({2}) = argmin_({1})[{0}]"
    latex = r"\operatorname{{prox}}({2}) = \operatorname*{{arg\,min}}_{{{1}}} \left[{0}\right]"


class SolvedProx(Notation):
    """The same, with its value."""

    plain, latex = Prox.plain + " = {3}", Prox.latex + " = {3}"


class Optimum(Notation):
    """The value of a variable at that place."""

    plain, latex = "{0}_star", r"{{{{{0}}}^\star}}"
    is_self_contained = True


class InlineMatrix(Notation):
    """A matrix, on one line."""

    plain = latex = "{0}"


class Inverse(Notation):
    plain, latex = "inverse({0})", "{0}^{{-1}}"


def expected(expr: sp.Expr, laws: Laws, psi: sp.Expr = sp.S.Zero) -> sp.Expr:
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
        return Expected(expr, psi)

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

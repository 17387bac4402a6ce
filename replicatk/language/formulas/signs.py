"""The variables, averages and special functions in which formulas are written."""

from collections.abc import Sequence
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.measures import Variable
from replicatk.language.nodes import Leaf
from replicatk.language.text import is_latex, latex_name


class Scale(Variable):
    """β, or T where the user has a β of their own."""

    assumed: ClassVar[dict[str, bool]] = {"positive": True}


class Name(Variable):
    """It stands for its definition."""

    def _latex(self, printer: Printer) -> str:
        stem, star, rest = self.name.rpartition("_star")
        return rf"{{{{{latex_name(stem + rest)}}}^\star}}" if star else super()._latex(printer)


class UnitGaussian(Variable):
    """It has the mean 0 and the variance 1."""


class Listed(Variable):
    """Disorder that takes some values, each with its probability."""

    @property
    def outcomes(self) -> sp.Tuple:
        return self.details[0]


class ListedSpin(Listed):
    """A spin. Without a prior each value has the weight 1."""

    @property
    def is_traced(self) -> bool:
        return all(weight == 1 for _, weight in self.outcomes)


class RealSpin(Variable):
    """A variable with the Lebesgue measure."""


class Sign(Leaf):
    """A piece of notation whose arguments are tidied like the rest of a formula."""

    # Whether it can take an exponent, or follow ln, without brackets.
    is_self_contained: ClassVar[bool] = False

    @sp.cacheit
    def sort_key(self, order: str | None = None) -> tuple[object, ...]:
        """By structure. SymPy would print an atom to sort it, which is slow for these."""
        return sp.Basic.sort_key(self, order)

    def spelled_out(self) -> sp.Expr:
        """The same in simpler signs, for print."""
        return self

    def _shown(self, printer: Printer) -> str:
        raise NotImplementedError

    def _sympystr(self, printer: Printer) -> str:
        return self._shown(printer)

    def _latex(self, printer: Printer) -> str:
        return self._shown(printer)


class Abbreviation(Sign):
    """An expression that gets a name, like the symbol in its second argument."""

    def _shown(self, printer: Printer) -> str:
        return printer.parenthesize(self.args[0], sp.printing.precedence.PRECEDENCE["Mul"])


class Over(Sign):
    """An operation that binds the variables in its last argument."""

    body = property(lambda self: self.args[0])
    variables = property(lambda self: self.args[-1].args)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return set().union(*(argument.free_symbols for argument in self.args)) - set(self.variables)

    def subscript(self, printer: Printer) -> str:
        names = ",".join(map(printer._print, self.variables))
        return f"{{{names}}}" if is_latex(printer) or len(self.variables) > 1 or "[" in names else names

    def _applied(self, plain: str, latex: str, body: sp.Expr, printer: Printer) -> str:
        if is_latex(printer):
            return rf"{latex}_{self.subscript(printer)}\left[{printer._print(body)}\right]"
        return f"{plain}_{self.subscript(printer)}[{printer._print(body)}]"


class PlainMean(Over):
    """The mean under the variables' own laws. For spins without a prior it is a sum or an integral."""

    @classmethod
    def of(cls, integrand: sp.Expr, variables: Sequence[Variable]) -> sp.Expr:
        """With constant factors outside, and two means of disorder in one."""
        constant, body = integrand.as_independent(*variables, as_Add=False)
        if body.is_Add and all(term.could_extract_minus_sign() for term in body.args):
            constant, body = -constant, -body
        if isinstance(body, PlainMean) and not any(map(is_spin, [*variables, *body.variables])):
            return constant * cls(body.body, sp.Tuple(*variables, *body.variables))
        return constant * cls(body, sp.Tuple(*variables))

    def spelled_out(self) -> sp.Expr:
        return PlainMean.of(self.body, self.variables)

    def _shown(self, printer: Printer) -> str:
        first = self.variables[0]
        if isinstance(first, RealSpin) and is_latex(printer):
            return rf"\int d{printer._print(first)}\, \left[{printer._print(self.body)}\right]"
        if isinstance(first, RealSpin):
            return self._applied("Integral", "", self.body, printer)
        if isinstance(first, ListedSpin) and first.is_traced:
            return self._applied("Tr", r"\operatorname{Tr}", self.body, printer)
        return self._applied("E", r"\mathbb{E}", self.body, printer)


class Tilted(Over):
    """An operation under the weight exp(tilt · ψ)."""

    psi = property(lambda self: self.args[-3])
    tilt = property(lambda self: self.args[-2])


class TiltedLog(Tilted):
    """ln E exp(tilt · ψ)/tilt. It is printed as it stands only at an infinite tilt, where it is an extremum."""

    def spelled_out(self) -> sp.Expr:
        if self.tilt.is_infinite:
            return self
        return sp.log(PlainMean.of(weight(self.psi, self.tilt), self.variables)) / self.tilt

    def _shown(self, printer: Printer) -> str:
        name = "max" if self.tilt == sp.oo else "min"
        return self._applied(name, "\\" + name, self.psi, printer)


class TiltedMean(Tilted):
    """E[F exp(tilt · ψ)]/E exp(tilt · ψ). The sheet lists the weight."""

    is_self_contained = True

    def spelled_out(self) -> sp.Expr:
        factor, body = self.body.as_independent(*self.variables, as_Add=False)
        return factor * TiltedMean(body, *self.args[1:])

    def _shown(self, printer: Printer) -> str:
        if is_latex(printer):
            return rf"\left\langle {printer._print(self.body)} \right\rangle_{self.subscript(printer)}"
        return f"<{printer._print(self.body)}>_{self.subscript(printer)}"


class LowestPlace(Over):
    """The value of one real variable at which an energy is lowest."""

    def _shown(self, printer: Printer) -> str:
        return self._applied("argmin", r"\operatorname*{arg\,min}", self.body, printer)


class Special(Sign):
    """A function of its first argument. The second is the symbol that names it."""

    is_self_contained = True

    def definition(self, printer: Printer) -> str:
        raise NotImplementedError

    def _shown(self, printer: Printer) -> str:
        argument, name = map(printer._print, self.args)
        return rf"{name}\left({argument}\right)" if is_latex(printer) else f"{name}({argument})"


class Tail(Special):
    """H(x), the probability that a unit Gaussian exceeds x."""

    def definition(self, printer: Printer) -> str:
        return r"\int_x^\infty \frac{dt}{\sqrt{2\pi}}\, e^{-t^2/2}" if is_latex(printer) else "erfc(x/sqrt(2))/2"


class Density(Special):
    """G(x) = −H′(x)."""

    def definition(self, printer: Printer) -> str:
        return r"\frac{e^{-x^2/2}}{\sqrt{2\pi}}" if is_latex(printer) else "exp(-x**2/2)/sqrt(2*pi)"


def is_spin(variable: sp.Basic) -> bool:
    return isinstance(variable, ListedSpin | RealSpin)


def distributed(expr: sp.Expr) -> list[sp.Expr]:
    """The terms of a sum, with the brackets opened that hold a logarithm or an average."""
    terms = []
    for term in sp.Add.make_args(expr):
        # The norm of a Gaussian cancels only term by term.
        is_norm = any(isinstance(x, sp.log) and x.has(sp.pi) for x in sp.Mul.make_args(term))
        sums = [x for x in sp.Mul.make_args(term) if x.is_Add and (is_norm or x.has(sp.log, Over))]
        if len(sums) == 1:
            rest = sp.Mul(*(x for x in term.args if x is not sums[0]))
            terms += [rest * inner for inner in distributed(sums[0])]
        else:
            terms.append(term)
    return terms


def weight(psi: sp.Expr, tilt: sp.Expr) -> sp.Expr:
    """exp(tilt · ψ), with a power for each logarithm."""
    powers, others = [], []
    for term in distributed(psi):
        logarithms = [x for x in sp.Mul.make_args(term) if isinstance(x, sp.log)]
        if len(logarithms) == 1:
            powers.append(logarithms[0].args[0] ** (tilt * term / logarithms[0]))
        else:
            others.append(tilt * term)
    return sp.Mul(*powers, sp.exp(sp.Add(*others)))

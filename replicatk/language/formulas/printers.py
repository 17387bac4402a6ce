"""The order of terms and factors in a paper: 1 − q, αβ²r, and a short coefficient before a long average."""

import itertools
import re
from collections.abc import Iterable

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.printer import Printer

from replicatk.language.formulas.signs import Over, Scale
from replicatk.language.functions import Grouped
from replicatk.language.measures import Variable
from replicatk.language.nodes import Inner, Leaf
from replicatk.language.printing import NameSafeLatex
from replicatk.language.symbols import Declared
from replicatk.language.text import is_latex

# The places of the factors in a product.
_NUMBER, _PARAMETER, _ORDER_PARAMETER, _ROOT, _VARIABLE, _BRACKET, _FUNCTION, _AVERAGE = range(8)
_WORD = re.compile(r"(\{|\\boldsymbol)*\\mathrm")
# A whole number, or one letter with a subscript, such as m_μ.
_SUBSCRIPTED = re.compile(r"\d+|\{\\?[A-Za-z]+\}_\{[^{}^]*\}")


def _place(factor: sp.Expr) -> int:
    base = factor.base if factor.is_Pow else factor
    if factor.has(Over):
        return _AVERAGE
    if factor.has(Leaf) or any(not isinstance(x, Grouped) for x in factor.atoms(sp.Function)):
        return _FUNCTION
    if factor.is_Pow and factor.exp == sp.S.Half:
        return _ROOT
    if base.is_number:
        return _NUMBER
    if not base.is_Symbol:
        return _BRACKET
    if isinstance(base, Scale) or not isinstance(base, Declared):
        return _PARAMETER
    return _VARIABLE if isinstance(base, Variable) else _ORDER_PARAMETER


def _order(factor: sp.Expr) -> tuple[object, ...]:
    return _place(factor), getattr(factor.as_base_exp()[0], "name", "").lower(), factor.sort_key()


def _bare(expr: sp.Expr) -> sp.Expr:
    return expr.args[0] if isinstance(expr, Grouped) else expr


def with_signs(terms: Iterable[tuple[str, bool]]) -> str:
    """A sum of printed terms, each with whether it is subtracted."""
    text = "".join((" - " if is_negative else " + ") + text for text, is_negative in terms)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]


class Paper(Printer):
    """What plain text and LaTeX share."""

    def _print_Add(self, expr: sp.Add, order: str | None = None) -> str:
        """Algebra comes before functions and averages, and within each kind what is positive and short."""
        terms, is_index = [], bool(expr.is_integer)  # μ + 1, but 1 + χ
        for term in expr.args:
            is_negative = bool(term.as_coeff_Mul()[0] < 0)
            size = -term if is_negative else term
            text = self._print(Grouped(size) if size.is_Add else size)
            terms.append((max(_place(term), _BRACKET), is_negative, term.is_Number == is_index, len(text), text))
        terms.sort()
        positive = next((term for term in terms if not term[1]), terms[0])
        if len(terms) == 2 or any(term.is_Number for term in expr.args):
            terms.sort(key=lambda term: term is not positive)
        return with_signs((text, is_negative) for _, is_negative, _, _, text in terms)

    def _print_Mul(self, expr: sp.Expr) -> str:
        number, rest = expr.as_coeff_Mul()
        above, below = ([x] for x in sp.fraction(abs(number)))
        for factor in sp.Mul.make_args(rest):
            if factor.is_Pow and factor.exp.is_Rational and factor.exp < 0:
                below.append(factor.base**-factor.exp)
            else:
                above.append(factor)
        return ("-" if number < 0 else "") + self._fraction(self._arranged(above), self._arranged(below))

    def _arranged(self, factors: list[sp.Expr]) -> list[sp.Expr]:
        """In order, with the square roots under one sign."""
        roots, others = sp.sift(factors, lambda x: x.is_Pow and x.exp == sp.S.Half, binary=True)
        if len(roots) > 1:
            roots = [sp.sqrt(Grouped(sp.Mul(*(Grouped(x.base) if x.base.is_Add else x.base for x in roots))))]
        return sorted((x for x in (*roots, *others) if x != 1), key=_order)

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        if expr.exp.is_Rational and expr.exp < 0:
            return self._print_Mul(expr)
        return self._power(_bare(expr.base), expr.exp)

    def _fraction(self, above: list[sp.Expr], below: list[sp.Expr]) -> str:
        raise NotImplementedError

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        raise NotImplementedError


class PlainPaper(Paper, sp.StrPrinter):
    def _fraction(self, above: list[sp.Expr], below: list[sp.Expr]) -> str:
        top, bottom = ("*".join(self.parenthesize(x, PRECEDENCE["Add"]) for x in side) for side in (above, below))
        if not below:
            return top
        return f"{top or 1}/({bottom})" if len(below) > 1 else f"{top or 1}/{bottom}"

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent == sp.S.Half:
            return f"sqrt({self._print(base)})"
        return f"{self.parenthesize(base, PRECEDENCE['Pow'])}**{self.parenthesize(exponent, PRECEDENCE['Pow'])}"


class LatexPaper(Paper, NameSafeLatex):
    def _print(self, expr: object, **keywords: object) -> str:
        """Without the brackets in which a sum over patterns or replicas puts itself."""
        text = super()._print(expr, **keywords)
        is_sum = isinstance(expr, Leaf) and not isinstance(expr, Inner) and text.startswith(r"\left[\sum")
        return text.removeprefix(r"\left[").removesuffix(r"\right]") if is_sum else text

    def _side(self, factors: list[sp.Expr], is_alone: bool) -> str:
        if len(factors) == 1 and is_alone:
            return self._print(_bare(factors[0]))
        texts = [self._print(Grouped(x) if x.is_Add else x) for x in factors]
        # A sum would take in the factors after it, and a word would run into its neighbours.
        texts[:-1] = [rf"\left[{text}\right]" if text.startswith(r"\sum") else text for text in texts[:-1]]
        is_word = [bool(_WORD.match(text)) for text in texts]
        gaps = ["", *(r" \, " if any(pair) else " " for pair in itertools.pairwise(is_word))]
        return "".join(gap + text for gap, text in zip(gaps, texts, strict=False)) or "1"

    def _fraction(self, above: list[sp.Expr], below: list[sp.Expr]) -> str:
        if not below:
            return self._side(above, is_alone=False)
        # What is longer than all of the denominator stands behind the fraction.
        highest = max(_BRACKET, *map(_place, below))
        behind, above = sp.sift(above, lambda x: _place(x) > highest, binary=True)
        fraction = rf"\frac{{{self._side(above, is_alone=True)}}}{{{self._side(below, is_alone=True)}}}"
        return f"{fraction} {self._side(behind, is_alone=False)}" if behind else fraction

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent == sp.S.Half:
            return rf"\sqrt{{{self._print(base)}}}"
        power = self._in_line(exponent)
        if isinstance(base, sp.sin | sp.cos | sp.tan | sp.sinh | sp.cosh | sp.tanh | sp.sech) and exponent.is_Integer:
            return self._print(base, exp=power)
        text = self._print(base)
        if base.is_Symbol:
            return f"{{{text}}}^{{{power}}}" if "^" in text else f"{text}^{{{power}}}"
        is_closed = isinstance(base, sp.Abs) or getattr(base, "is_self_contained", False)
        is_closed = is_closed or (isinstance(base, Inner) and text.startswith(r"\left("))
        is_closed = is_closed or (not base.is_Add and bool(_SUBSCRIPTED.fullmatch(text)))
        return f"{text}^{{{power}}}" if is_closed else rf"\left({text}\right)^{{{power}}}"

    def _in_line(self, exponent: sp.Expr) -> str:
        """With a slash, since a fraction is too small in an exponent."""
        above, below = sp.fraction(exponent)
        if below == 1:
            return self._print(exponent)
        top = self._print(Grouped(above) if above.is_Add else above)
        return f"{top}/{self._print(Grouped(below) if below.is_Add or below.is_Mul else below)}"

    def _print_exp(self, expr: sp.exp, exp: str | None = None) -> str:
        (argument,) = expr.args
        if _place(argument) < _FUNCTION and not _bare(argument).is_Add and not argument.has(Grouped):
            return f"e^{{{self._in_line(argument)}}}"
        return rf"\exp\left({self._print(argument)}\right)"

    def _print_log(self, expr: sp.log, exp: str | None = None) -> str:
        (argument,) = expr.args
        is_closed = isinstance(argument, Over) or not argument.args or getattr(argument, "is_self_contained", False)
        return rf"\ln {self._print(argument if is_closed else Grouped(_bare(argument)))}"


def paper_printer(like: Printer) -> Printer:
    """For the same medium as another printer."""
    if isinstance(like, Paper):
        return like
    return LatexPaper() if is_latex(like) else PlainPaper()

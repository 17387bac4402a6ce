"""An expression that prints with abbreviations, and is its plain self in every calculation."""

from collections.abc import Callable

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.sheet import Sheet, Text, with_legend
from replicatk.language.functions import Grouped
from replicatk.language.measures import MeasureAverage
from replicatk.language.symbols import T
from replicatk.language.text import is_latex


def _of_the_content(name: str) -> Callable[..., object]:
    return lambda self, *arguments, **keywords: getattr(self.args[0], name)(*arguments, **keywords)


class PrintedFormula(Grouped):
    """`.subs` and `.xreplace` keep the abbreviations. Arithmetic, `.expand()` and `.doit()` drop them."""

    @classmethod
    def eval(cls, expr: sp.Expr) -> sp.Expr | None:
        has_nothing_to_shorten = isinstance(expr, PrintedFormula) or not expr.has(T, MeasureAverage)
        return expr if has_nothing_to_shorten else None

    def __eq__(self, other: object) -> bool:
        return bool(self.args[0] == bare(other))

    def __hash__(self) -> int:
        return hash(self.args[0])

    def _shown(self, printer: Printer, exp: str | None = None) -> str:
        sheet = Sheet([(sp.S.Zero, self.args[0])])
        ((_, rest),) = sheet.lines(printer)
        text, legend = rest.removeprefix("= "), sheet.legend(printer)
        if printer._print_level == 1:
            return with_legend([Text("", text)], legend, printer) if legend else text
        # Inside a matrix or an equation, the definitions follow on the same line.
        texts = [text, *(" ".join(line) for line in legend)]
        return r"\left(" + r";\ ".join(texts) + r"\right)" if is_latex(printer) else f"({'; '.join(texts)})"

    _sympystr = _latex = _shown

    def _pretty(self, printer: Printer) -> object:
        return printer._print(self.args[0])

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return self.args[0].diff(symbol)

    def _eval_factor(self, **hints: object) -> sp.Expr:
        return sp.factor(self.args[0], **hints)

    def _eval_simplify(self, **hints: object) -> sp.Expr:
        return sp.simplify(self.args[0], **hints)

    _eval_evalf = _of_the_content("_eval_evalf")
    _eval_nseries = _of_the_content("_eval_nseries")
    _eval_as_leading_term = _of_the_content("_eval_as_leading_term")
    as_coefficients_dict = _of_the_content("as_coefficients_dict")
    as_independent = _of_the_content("as_independent")
    as_numer_denom = _of_the_content("as_numer_denom")
    as_ordered_terms = _of_the_content("as_ordered_terms")
    coeff = _of_the_content("coeff")
    doit = _of_the_content("doit")
    expand = _of_the_content("expand")
    is_polynomial = _of_the_content("is_polynomial")
    series = _of_the_content("series")


def bare(expr: sp.Expr) -> sp.Expr:
    return expr.args[0] if isinstance(expr, PrintedFormula) else expr


def _unwrapped(expr: sp.Expr) -> sp.Expr:
    has_formula = (expr.is_Add or expr.is_Mul or expr.is_Pow) and any(isinstance(x, PrintedFormula) for x in expr.args)
    return expr.func(*map(bare, expr.args)) if has_formula else expr


# SymPy's hook for classes that take part in its arithmetic without subclassing it.
sp.Basic._constructor_postprocessor_mapping[PrintedFormula] = {name: [_unwrapped] for name in ("Add", "Mul", "Pow")}

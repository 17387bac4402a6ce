"""Plain text and LaTeX for the objects that are not SymPy expressions."""

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.printer import Printer

from replicatk.language.symbols import Declared
from replicatk.language.text import latex_name


class NameSafeLatex(LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        return latex_name(symbol.name)


class Verbatim(Declared):
    """Text that is already printed, standing in an expression so that SymPy sets the signs and brackets."""

    def _latex(self, printer: Printer) -> str:
        return self.name


class Printable:
    """One `_text` method serves `str`, `sympy.latex` and notebooks."""

    def _text(self, printer: Printer) -> str:
        raise NotImplementedError

    def _sympystr(self, printer: Printer) -> str:
        return self._text(printer)

    def _latex(self, printer: Printer) -> str:
        return self._text(NameSafeLatex())

    def __repr__(self) -> str:
        return self._text(sp.StrPrinter())

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self._text(NameSafeLatex())}$"

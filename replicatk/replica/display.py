"""How derived equations print: with the local field named, β for 1/T, and a legend."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.formula import Formula
from replicatk.language.formulas.sheet import Row, Sheet, Text
from replicatk.language.formulas.signs import Name
from replicatk.semantics.equations import Relations

FREE_ENERGY, REPLICON = Name("f"), Name("replicon")


class Layout(NamedTuple):
    """The printed lines of an ansatz."""

    free_energy: list[Text]
    equations: list[Text]
    stability: list[Text]
    legend: list[Text]


class Formulas(Relations):
    """Maps each quantity to what it equals. All print with one set of abbreviations."""

    def __init__(self, rows: Iterable[Row]) -> None:
        super().__init__((left, Formula(right)) for left, right in rows)

    def subs(self, *arguments: sp.Expr | float | Mapping[sp.Expr, sp.Expr | float]) -> "Formulas":
        """As in SymPy, on each right side."""
        return Formulas((left, right.subs(*arguments)) for left, right in self.items())

    def _text(self, printer: Printer) -> str:
        return Sheet(self.items()).text(printer)

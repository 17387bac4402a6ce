"""How derived equations print: with the local field named, β for 1/T, and a legend."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.language.formulas.formula import PrintedFormula
from replicatk.language.formulas.sheet import Row, Sheet, Text, with_legend
from replicatk.language.formulas.signs import Name
from replicatk.semantics.equations import Relations

if TYPE_CHECKING:
    from replicatk.replica.substitution import Ansatz

FREE_ENERGY, REPLICON = Name("f"), Name("replicon")


class AnsatzLines(NamedTuple):
    """The printed lines of an ansatz."""

    free_energy: list[Text]
    equations: list[Text]
    stability: list[Text]
    legend: list[Text]


class Formulas(Relations):
    """Maps each quantity to what it equals. All print with one set of abbreviations.

    If their signs are defined by the ansatz that they belong to, that is their `owner`.
    """

    def __init__(self, rows: Iterable[Row], owner: "Ansatz | None" = None) -> None:
        super().__init__((left, PrintedFormula(right)) for left, right in rows)
        self.owner = owner

    def subs(self, *arguments: sp.Expr | float | Mapping[sp.Expr, sp.Expr | float]) -> "Formulas":
        """As in SymPy, on each right side."""
        if self.owner is not None:
            return self.owner.subs(*arguments).equations
        return Formulas((left, right.subs(*arguments)) for left, right in self.items())

    def _text(self, printer: Printer) -> str:
        if self.owner is None:
            return Sheet(self.items()).text(printer)
        layout = self.owner.layout(printer)
        return with_legend(layout.equations, layout.legend, printer)

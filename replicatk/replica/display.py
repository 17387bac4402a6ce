"""Printed equations, with a line that explains each kind of bracket in them."""

import functools
from collections.abc import Iterator
from typing import Any

import sympy as sp

from replicatk.language.measures import Discrete, Gaussian, Mean, Measure
from replicatk.language.printing import Verbatim
from replicatk.language.text import is_latex
from replicatk.semantics.equations import aligned


def printed(ansatz: Any, printer: Any, *more: tuple[str, sp.Expr]) -> str:
    """f, the equations, any more rows, and then the weights."""
    rows = [("f", ansatz.free_energy), *((printer._print(x), value) for x, value in ansatz.equations.items()), *more]
    measures = list(dict.fromkeys(measure for _, expr in rows for measure in _averaged_over(expr)))
    return aligned([*rows, *dict.fromkeys(_weight_of(measure, measures, printer) for measure in measures)], printer)


def _averaged_over(expr: sp.Basic) -> Iterator[Measure]:
    if isinstance(expr, Mean):
        yield expr.measure
    for argument in expr.args[:1] if isinstance(expr, Mean) else expr.args:
        yield from () if isinstance(argument, Measure) else _averaged_over(argument)


def _weight_of(measure: Measure, measures: list[Measure], printer: Any) -> tuple[str, sp.Expr]:
    law = {Gaussian: "standard normal", Discrete: "listed values"}.get(type(measure), "real line")
    if isinstance(measure, Discrete) and any(len({p for _, p in pairs}) > 1 for pairs in measure.law):
        law = "listed values and weights"
    around = {m.variables: m for m in measures if not measure.psi.free_symbols.isdisjoint(m.variables)}.values()
    weight = measure.weight(printer, lambda psi: functools.reduce(lambda x, m: m.shown(x), around, psi))
    subscript, role = measure.subscript(printer), "all weight" if measure.tilt.is_infinite else "weight"
    if is_latex(printer):
        return rf"\text{{{role} in }} \langle \cdot \rangle_{{{subscript}}} \text{{ ({law})}}", Verbatim(weight)
    return f"{role} in <.>_{subscript} ({law})", Verbatim(weight)

"""A sentence of LaTeX for each declaration in a model: what it is, and which law it has."""

from collections.abc import Sequence

import sympy as sp

from replicatk.language.formulas.printers import paper_printer
from replicatk.language.nodes import Overlap, family_of
from replicatk.language.printing import NameSafeLatex
from replicatk.language.symbols import (
    Declared,
    DrawnSymbol,
    LabelsSymbol,
    ListedSymbol,
    MatrixSymbol,
    N,
    RandomSymbol,
    SpinSymbol,
    StateSymbol,
    TensorSymbol,
    declared,
)


def latex(expr: object) -> str:
    return paper_printer(NameSafeLatex())._print(expr)


def explained(expressions: Sequence[sp.Expr]) -> str:
    """The vectors, then the disorder, then the named overlaps."""
    kinds = StateSymbol, MatrixSymbol, TensorSymbol, RandomSymbol, LabelsSymbol
    sentences = [_sentence(symbol) for kind in kinds for symbol in declared(kind, *expressions)]
    overlaps = sorted(sp.Tuple(*expressions).atoms(Overlap), key=str)
    return "\n".join(dict.fromkeys([*sentences, *map(_overlap, overlaps)]))


def _sentence(x: Declared) -> str:
    name = f"${latex(x)}$"
    if isinstance(x, SpinSymbol) and x.values:
        return f"Each of the ${latex(x.size)}$ spins in {name} is {_values(x)}."
    if isinstance(x, SpinSymbol):
        return rf"The spins {name} lie on the sphere ${latex(x)} \cdot {latex(x)} = {latex(x.size)}$."
    if isinstance(x, StateSymbol):
        low, high = x.between
        within = "" if low.is_infinite and high.is_infinite else f" between ${latex(low)}$ and ${latex(high)}$"
        return f"The vector {name} has ${latex(x.size)}$ real entries{within}."
    if isinstance(x, MatrixSymbol):
        kinds = {1: "is symmetric", -1: "is antisymmetric", 0: "has independent entries"}
        kind = kinds.get(x.symmetry, f"has the correlation ${latex(x.symmetry)}$ between mirrored entries")
        diagonal = ", and its diagonal vanishes" if x.is_square else ""
        return (
            f"The Gaussian matrix {name} {kind}. Its entries have mean 0 and variance ${latex(x.scale**2 / N)}$"
            f"{diagonal}."
        )
    if isinstance(x, TensorSymbol):
        variance = x.scale**2 * sp.factorial(x.order) / (2 * N ** (x.order - 1))
        return (
            f"The tensor {name} couples each {x.order} different sites, by a Gaussian of variance ${latex(variance)}$."
        )
    assert isinstance(x, DrawnSymbol)
    law = _values(x) if x.values else "a unit Gaussian"
    frozen = ", and is frozen" if x.is_frozen else ""
    if isinstance(x, LabelsSymbol):
        return f"The label {name} of each pattern is {law}{frozen}."
    owner = name if x.period == 0 else f"the ${latex(x.period)}$ patterns {name}"
    return f"Each entry of {owner} is {law}{frozen}."


def _values(x: ListedSymbol) -> str:
    values, weights = (", ".join(f"${latex(entry)}$" for entry in column) for column in (x.values, x.weights))
    return f"one of {values}" + (f", with the weights {weights}" if x.is_weighted else "")


def _overlap(overlap: Overlap) -> str:
    left, index = family_of(overlap.left), "" if family_of(overlap.left) == overlap.left else r"\mu"
    product = rf"{{{latex(left)}}}^{{{index}}} \cdot {latex(overlap.right)}"
    size = latex(overlap.size) if overlap.size.is_Symbol else f"({latex(overlap.size)})"
    return f"We write ${{{latex(overlap.label)}}}_{{{index}}} = {product}/{size}$."

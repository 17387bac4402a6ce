"""The one rule. A product with large disorder is a centred Gaussian source z plus a memory of the operands so far.

The sources of two products whose operands have the overlap q have the covariance `covariance`. An earlier operand
enters the memory with the weight `feedback`, times the mean response of the present operand to the source that it made.
The two products with patterns remember each other's operands, and those of the same instant too.
"""

from typing import NamedTuple

import sympy as sp

from replicatk.dynamics.mean_field.derivation import load_of
from replicatk.semantics.process import Product

q = sp.Dummy("q", real=True)
WITH_DISORDER = ("matrix", "tensor", "projection", "combination")


class ProductRule(NamedTuple):
    """Both are polynomials in `q`."""

    covariance: sp.Expr
    feedback: sp.Expr


def rule_for(product: Product) -> ProductRule:
    disorder = product.by
    if product.kind == "matrix":
        return ProductRule(disorder.scale**2 * q, disorder.scale**2 * disorder.symmetry)
    if product.kind == "tensor":
        energy = disorder.scale**2 * q**disorder.order / 2  # its covariance
        return ProductRule(energy.diff(q), energy.diff(q, 2))
    weight = disorder.moment(2) * (load_of(disorder.period) if product.kind == "combination" else 1)
    return ProductRule(weight * q, weight)


def remembered_kind(product: Product) -> str:
    """The kind of the products whose operands stand in this one's memory."""
    return {"projection": "combination", "combination": "projection"}.get(product.kind, product.kind)

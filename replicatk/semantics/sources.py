"""The fixed vectors that a state is built from, and whether its overlaps with them close."""

from collections.abc import Iterable

import sympy as sp

from replicatk.errors import OverlapsDoNotClose
from replicatk.language import algebra
from replicatk.language.indices import Index, reindex
from replicatk.language.nodes import Inner, Member, Sitewise
from replicatk.language.symbols import MatrixSymbol, N, StateSymbol, TensorSymbol, VectorSymbol, declared, is_dynamic


def generic(base: sp.Basic) -> tuple[sp.Basic, dict[Index, sp.Expr]]:
    """A base as the general member of its family, and the index value that selects it."""
    if isinstance(base, Member):
        mu = Index("mu", base.family.period)
        return Member(base.family, mu), {mu: base.position}
    indices = declared(Index, base)
    if len(indices) > 1:
        raise OverlapsDoNotClose(f"`{base}` carries several pattern indices. rk.simulate() runs this model.")
    return reindex(base, {i: Index("mu", i.period) for i in indices}), {Index("mu", i.period): i for i in indices}


def generic_variable(product: Inner) -> tuple[Inner, dict[Index, sp.Expr]]:
    """The same for an inner product with a state."""
    left, position = generic(product.left)
    return Inner(left, product.word, product.right), position


def bases_in(expr: sp.Expr, is_vector: bool = False) -> list[sp.Basic]:
    """The bases of a vector's terms, and those on either side of each inner product."""
    parts = [(x.coefficient, [x.base]) for x in algebra.terms(expr)] if is_vector else [(expr, [])]
    products = [node for coefficient, _ in parts for node in algebra.outermost(coefficient, Inner)]
    sides = [base for product in products for base in (product.left, product.right)]
    return [base for _, own in parts for base in own] + sides


def refuse_tensors(*expressions: sp.Expr) -> None:
    for tensor in declared(TensorSymbol, *expressions):
        raise OverlapsDoNotClose(
            f"the overlaps do not close, because the tensor `{tensor}` acts as a noise with memory. "
            "rk.simulate() runs this model."
        )


def sources(vectors: Iterable[sp.Expr], scalars: Iterable[sp.Expr] = ()) -> list[sp.Basic]:
    """The general fixed vectors in some expressions. Raises unless the theory can follow the overlaps with them."""
    vectors, scalars = list(vectors), list(scalars)
    refuse_tensors(*vectors, *scalars)
    bases = [base for vector in vectors for base in bases_in(vector, is_vector=True)]
    bases += [base for scalar in scalars for base in bases_in(scalar)]
    for base in bases:
        if isinstance(base, Sitewise) and is_dynamic(base):
            raise OverlapsDoNotClose(
                f"the overlaps do not close, because `{base}` is a nonlinear function, site by site, of something "
                "that moves. rk.simulate() runs this model."
            )
        for family in declared(VectorSymbol, base):
            if family.period.has(N):
                raise OverlapsDoNotClose(
                    f"the overlaps do not close, because `{family}` has {family.period} patterns, which grows "
                    "with N. Use a finite count; rk.simulate() runs this model."
                )
    for matrix in declared(MatrixSymbol, *vectors, *scalars):
        matrix.require_mirrored()
    return list(dict.fromkeys(generic(base)[0] for base in bases if not isinstance(base, StateSymbol)))

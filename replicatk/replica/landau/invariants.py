"""A sum over replicas of a product of overlaps, as a SymPy scalar."""

import collections
import string

import numpy as np
import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput
from replicatk.language.nodes import Leaf
from replicatk.language.parisi.trees import edges_of, indices_of
from replicatk.language.symbols import n
from replicatk.language.text import is_latex
from replicatk.replica.landau.graphs import Edges, Graph


class Invariant(Leaf):
    """The sum of Π Q_ab over the edges of a connected graph. Every index runs over all replicas, and Q_aa = 0."""

    def __new__(cls, edges: Edges) -> "Invariant":
        return sp.Expr.__new__(cls, sp.Tuple(*(sp.Tuple(*edge) for edge in edges)))

    @property
    def edges(self) -> Edges:
        return tuple((int(a), int(b)) for a, b in self.args[0])

    @property
    def indices(self) -> str:
        """As `ParisiMatrix.invariant` takes them."""
        return ",".join(string.ascii_lowercase[a] + string.ascii_lowercase[b] for a, b in self.edges)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return {n}

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr:
        return self

    def of_array(self, matrix: np.ndarray) -> sp.Expr | float:
        return np.asarray(np.einsum(f"{self.indices}->", *[matrix] * len(self.edges), optimize="greedy")).item()

    def _shown(self, printer: Printer) -> str:
        factors = collections.Counter(self.indices.split(","))
        letters = collections.Counter(self.indices.replace(",", ""))
        if set(letters.values()) == {2}:
            return (
                rf"\left[\mathrm{{Tr}}\, Q^{{{len(letters)}}}\right]" if is_latex(printer) else f"Tr(Q**{len(letters)})"
            )
        if is_latex(printer):
            product = " ".join(f"Q_{{{pair}}}^{{{k}}}" if k > 1 else f"Q_{{{pair}}}" for pair, k in factors.items())
            return rf"\left[\sum_{{{''.join(sorted(letters))}}} {product}\right]"
        product = "*".join(f"Q[{p[0]}, {p[1]}]**{k}" if k > 1 else f"Q[{p[0]}, {p[1]}]" for p, k in factors.items())
        return f"Sum({product})"

    _sympystr = _latex = _shown


def product_of(indices: str) -> tuple[Edges, ...]:
    """The connected parts of a product such as "ab,ab,cd,cd"."""
    edges = edges_of(indices)
    if any(a == b for a, b in edges):
        raise InvalidInput(f"`{indices}` has a factor on the diagonal, where Q is 0. Use two different letters.")
    return tuple(Graph(((),) * len(indices_of(edges)), edges).components())

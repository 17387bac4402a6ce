"""Polynomials in the disorder as diagrams: sums over sites of products of entries."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from replicatk.errors import OverlapsDoNotClose, UnsupportedModel
from replicatk.language import words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Pairing, Sitewise, family_of, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, TensorSymbol, declared

_MAX_INTERPOLATED = 256
_sites = itertools.count()


class Diagram(NamedTuple):
    """coefficient · Σ_indices Σ_sites Π M_ij Π v_i. A factor is a random base or a function of the state."""

    coefficient: sp.Expr = sp.S.One
    indices: tuple[Index, ...] = ()
    sites: tuple[int, ...] = ()
    edges: tuple[tuple[MatrixSymbol, int, int], ...] = ()
    factors: tuple[tuple[sp.Basic, int], ...] = ()

    def times(self, other: "Diagram") -> "Diagram":
        """The product, for diagrams that share no summed site or index."""
        return Diagram(
            self.coefficient * other.coefficient,
            self.indices + other.indices,
            self.sites + other.sites,
            self.edges + other.edges,
            self.factors + other.factors,
        )


def is_random(expr: sp.Basic) -> bool:
    """Whether the expression holds any disorder."""
    return bool(declared(RandomSymbol | MatrixSymbol | TensorSymbol, expr))


def degrees(expr: sp.Basic) -> tuple[int, int]:
    """The polynomial degree in the matrices and in the random vectors, found without expanding."""
    if isinstance(expr, MatrixSymbol | RandomSymbol):
        return (1, 0) if isinstance(expr, MatrixSymbol) else (0, 1)
    if isinstance(expr, sp.Pow | sp.Tuple) and len(expr.args) == 2 and expr.args[1].is_Integer:
        matrices, vectors = degrees(expr.args[0])
        return matrices * abs(int(expr.args[1])), vectors * abs(int(expr.args[1]))
    combine = max if expr.is_Add else sum
    parts = [(0, 0), *map(degrees, expr.args)]
    return combine(part[0] for part in parts), combine(part[1] for part in parts)


def diagrams(expr: sp.Expr, site: int = -1) -> list[Diagram]:
    """Expand a scalar, or the component of a vector at `site`."""
    if not is_random(expr):
        return [Diagram(factors=((expr, site),)) if on_site(expr) else Diagram(expr)]
    if expr.is_Add:
        return [diagram for term in expr.args for diagram in diagrams(term, site)]
    if expr.is_Mul:
        return _product([diagrams(factor, site) for factor in expr.args])
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        if expr.base.is_Add:
            return diagrams(sp.expand_multinomial(expr, deep=False), site)
        return _product([diagrams(expr.base, site) for _ in range(expr.exp)])
    if isinstance(expr, PatternSum):
        body, indices = expr.opened()
        return [diagram.times(Diagram(indices=indices)) for diagram in diagrams(body, site)]
    if isinstance(expr, Pairing):
        site = next(_sites)
        summed = [Diagram(1 / expr.norm, sites=(site,))]
        return _product([summed, _chain(expr.word, expr.left, site), _chain(words.EMPTY, expr.right, site)])
    if isinstance(expr, Component):
        return _chain(expr.word, expr.base, site)
    return diagrams(_interpolated(expr), site)


def _product(factors: list[list[Diagram]]) -> list[Diagram]:
    result = [Diagram()]
    for choices in factors:
        result = [diagram.times(choice) for diagram in result for choice in choices]
    return result


def _chain(word: words.Word, base: sp.Basic, site: int) -> list[Diagram]:
    """(W base) at a site: a path of matrix entries that ends on the base."""
    letters = words.letters(word)
    path = [site, *(next(_sites) for _ in letters)]
    line = Diagram(sites=tuple(path[1:]), edges=tuple(zip(letters, path, path[1:], strict=False)))
    if isinstance(base, Sitewise):
        return [line.times(end) for end in diagrams(base.expr, path[-1])]
    factor = base if is_random(base) else Component(words.EMPTY, base)
    return [line.times(Diagram(factors=((factor, path[-1]),)))]


def _interpolated(function: sp.Expr) -> sp.Expr:
    """A function of entries with finitely many values is a polynomial in them."""
    entries = [entry for entry in function.atoms(Component) if is_random(entry)]
    laws = [dict.fromkeys(getattr(family_of(entry.base), "values", ())) for entry in entries]
    hidden = function.xreplace({entry: sp.Dummy() for entry in entries if not entry.word})
    if is_random(hidden) or function.has(PatternSum) or not 0 < sp.prod(map(len, laws)) <= _MAX_INTERPOLATED:
        raise OverlapsDoNotClose(
            f"cannot average `{function}`: it is no polynomial in the disorder, nor a function of a few entries "
            "with listed `values`. Sample it with rk.simulate(..., observe=...) instead."
        )
    return sp.expand_mul(sp.Add(*_lagrange_terms(function, entries, laws)))


def _lagrange_terms(function: sp.Expr, entries: list[Component], laws: list[dict[sp.Expr, None]]) -> Iterator[sp.Expr]:
    for values in itertools.product(*laws):
        selectors = (
            (entry - other) / (value - other)
            for entry, value, law in zip(entries, values, laws, strict=True)
            for other in law
            if other != value
        )
        height = function.xreplace(dict(zip(entries, values, strict=True)))
        if height.has(sp.nan, sp.zoo):
            raise UnsupportedModel(
                f"cannot average `{function}`, which is undefined where {entries} take the values {list(values)}. "
                "Give it a value there with `sympy.Piecewise`."
            )
        yield sp.Mul(height, *selectors)

"""Linear algebra on the components of vectors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy as sp

from replicatk.language import words
from replicatk.language.indices import Index, rounded
from replicatk.language.nodes import ONES, Component, Inner, Pairing, Sitewise, on_site, size_of
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, is_dynamic


class VectorTerm(NamedTuple):
    """The vector Σ_indices coefficient · word · base."""

    coefficient: sp.Expr
    word: words.Word
    base: sp.Basic
    indices: tuple[Index, ...] = ()

    def component(self) -> sp.Expr:
        """The term as an expression, with its sum closed again."""
        return PatternSum(self.coefficient * Component(self.word, self.base), *self.indices)


def coefficients(component: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """A vector as a map from what varies over the sites to its scalar coefficient."""
    found: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(component):
        varying = [factor for factor in sp.Mul.make_args(term) if on_site(factor)]
        scalar = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if not on_site(factor)))
        key = sp.Mul(*varying)
        for part, weight in (coefficients(key) if key.is_Add else {key: 1}).items():
            found[part] = found.get(part, 0) + weight * scalar
    return {part: weight for part, weight in found.items() if weight != 0}


def collected(component: sp.Expr) -> sp.Expr:
    """The same vector, with one term for each part that varies over the sites."""
    return sp.Add(*(weight * part for part, weight in coefficients(component).items()))


def terms(component: sp.Expr) -> Iterator[VectorTerm]:
    """The terms of a vector, with its sums opened."""
    for part, weight in coefficients(component).items():
        if isinstance(part, PatternSum):
            body, indices = part.opened()
            for term in terms(body):
                yield VectorTerm(weight * term.coefficient, term.word, term.base, indices + term.indices)
        else:
            yield VectorTerm(weight, *_word_and_base(part))


def _word_and_base(part: sp.Expr) -> tuple[words.Word, sp.Basic]:
    return (part.word, part.base) if isinstance(part, Component) else (words.EMPTY, Sitewise(part))


def apply(word: words.Word, component: sp.Expr) -> sp.Expr:
    """W v."""
    if not word:
        return component
    return sp.Add(*(term._replace(word=words.product(word, term.word)).component() for term in terms(component)))


def dot(first: sp.Expr, second: sp.Expr, size: sp.Expr | None = None) -> sp.Expr:
    """u·v. The `size` is needed only if both are constants, and is then N by default."""
    size = size or size_of(first) or size_of(second) or N
    right = list(terms(second))
    return sp.Add(
        *(
            PatternSum(u.coefficient * v.coefficient * _dot_of_bases(u, v, size), *u.indices, *v.indices)
            for u in terms(first)
            for v in right
        )
    )


def _dot_of_bases(u: VectorTerm, v: VectorTerm, size: sp.Expr) -> sp.Expr:
    sign, reverse = words.transpose(v.word)
    word = words.product(reverse, u.word)
    if word or not (isinstance(u.base, Sitewise) or isinstance(v.base, Sitewise)):
        return sign * Inner(u.base, word, v.base)
    return _site_sum(Component(word, u.base) * Component(word, v.base), size)


def _site_sum(product: sp.Expr, size: sp.Expr) -> sp.Expr:
    """Σᵢ of a product of components, as one inner product however the factors were grouped."""
    if not on_site(product):
        return product * rounded(size)
    factors = sp.Mul.make_args(product)
    fixed = sp.Mul(*(factor for factor in factors if not is_dynamic(factor)))
    sides = [fixed, sp.Mul(*(factor for factor in factors if is_dynamic(factor)))]
    if 1 in sides:  # all fixed or all moving: two linear factors make a pair, and anything else meets the ones
        pair = [product.base] * 2 if product.is_Pow and product.exp == 2 else list(factors)
        sides = pair if len(pair) == 2 and all(map(_is_linear, pair)) else [sp.S.One, product]
    if all(map(_is_linear, sides)):
        return dot(*sides)
    if sides[0] == 1 and _is_linear(sides[1]):
        return sp.Add(*(_total(term) for term in terms(sides[1])))
    (left_word, left), (right_word, right) = map(_word_and_base, sides)
    sign, reverse = words.transpose(right_word)
    return sign * Inner(left, words.product(reverse, left_word), right)


def _total(term: VectorTerm) -> sp.Expr:
    return PatternSum(term.coefficient * Inner(term.base, term.word, ONES), *term.indices)


def map_leaves(expr: sp.Basic, function: Callable[[sp.Expr], sp.Expr]) -> sp.Basic:
    """Replace each outermost component and inner product. The replacements may hold sums of their own."""
    if isinstance(expr, Component | Pairing):
        return function(expr)
    if isinstance(expr, PatternSum):
        body, indices = expr.opened()
        return PatternSum(map_leaves(body, function), *indices)
    if not expr.has(Component, Pairing):
        return expr
    return expr.func(*(map_leaves(argument, function) for argument in expr.args))


def outermost(expr: sp.Basic, *kinds: type) -> list[sp.Expr]:
    """The nodes of the given kinds that stand inside no other such node and inside no inner product."""
    if isinstance(expr, kinds):
        return [expr]
    if isinstance(expr, Component | Pairing):
        return []
    return list(dict.fromkeys(node for argument in expr.args for node in outermost(argument, *kinds)))


def _is_linear(component: sp.Expr) -> bool:
    return all(term.word or not isinstance(term.base, Sitewise) for term in terms(component))

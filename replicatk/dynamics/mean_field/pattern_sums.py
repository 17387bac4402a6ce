"""Sums over αN patterns, taken apart into products of the patterns with vectors."""

from collections.abc import Sequence

import sympy as sp

from replicatk.dynamics.mean_field.condensation import SIMULATE
from replicatk.dynamics.mean_field.scaling import leading_order
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index
from replicatk.language.nodes import Component, Inner, Member, Sitewise
from replicatk.language.powers import NoPowerLaw, leading
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    MatrixSymbol,
    N,
    declared,
)


def check_only_subscripts(expr: sp.Basic, indices: Sequence[Index]) -> None:
    if expr in indices:
        raise UnsupportedModel(
            f"the index of αN patterns is used as a number, so no pattern is typical of the others. {SIMULATE}"
        )
    if not isinstance(expr, Member | Neuron | CyclicDelta):
        for argument in expr.args:
            check_only_subscripts(argument, indices)


def pattern_factor(component: sp.Expr, index: Index, may_be_square: bool = False) -> tuple[sp.Expr, sp.Expr]:
    """A product as the entry of a pattern, and the rest."""
    pattern = sp.Mul(*(factor for factor in sp.Mul.make_args(component) if factor.has(index)))
    is_square = may_be_square and pattern.is_Pow and pattern.exp == 2 and not pattern.has(MatrixSymbol)
    entry = pattern.base if is_square else pattern
    if not (isinstance(entry, Component) and isinstance(entry.base, Member)):
        raise UnsupportedModel(f"`{component}` is not linear in the entries of one of αN patterns. {SIMULATE}")
    return pattern, component / pattern


def projected(product: Inner, index: Index) -> tuple[Member, sp.Expr]:
    """An inner product as ξ^μ·v, where v does not depend on μ."""
    if product.left.has(index) and product.right.has(index):
        raise UnsupportedModel(f"`{product}` holds one of αN patterns twice. Put in its limit. {SIMULATE}")
    own, other = product.right, Component(product.word, product.left)
    if product.left.has(index):
        sign, reverse = words.transpose(product.word)
        own, other = product.left, sign * Component(reverse, product.right)
    pattern, rest = pattern_factor(Component(words.EMPTY, own), index)
    sign, reverse = words.transpose(pattern.word)
    return pattern.base, sign * algebra.apply(reverse, rest * other)


def power_outside(weight: sp.Expr) -> sp.Expr:
    """The power of N that makes Σ ξ^ν weight a vector of order 1. A sum has moved that factor out of itself."""
    try:
        return leading(weight)[0]
    except NoPowerLaw:  # a function of ξ·v/√N
        products = {x: sp.sqrt(N) * sp.Dummy(real=True) for x in algebra.outermost(weight, Inner) if x.has(Index)}
        return leading_order(weight.xreplace(products))[0] + sp.S.Half


def disentangled(node: PatternSum) -> sp.Expr:
    """A sum that meets another index, where that happens in one inner product: Σ_ν c_ν ξ^ν·v = (Σ_ν c_ν ξ^ν)·v."""
    body, indices = node.opened()
    for index in indices:
        factors = [factor for factor in sp.Mul.make_args(body) if factor.has(index)]
        links = [factor for factor in factors if declared(Index, factor) != [index]]
        if len(links) != 1 or not isinstance(link := links[0], Inner):
            continue
        sign, reverse = words.transpose(link.word)
        sides = [(1, link.left, link.word, link.right), (sign, link.right, reverse, link.left)]
        for sign, own, word, other in sides:
            if declared(Index, own) == [index] and not other.has(index):
                weight = sp.Mul(*factors) / link
                size = N ** power_outside(weight)
                summed = Sitewise(PatternSum(weight / size * Component(words.EMPTY, own), index))
                rest = sign * size * body / sp.Mul(*factors) * Inner(summed, word, other)
                return PatternSum(rest, *(i for i in indices if i != index))
    raise UnsupportedModel(f"`{node}` couples αN patterns to other patterns, one by one. {SIMULATE}")

"""The kinds of term in a mean-field Hamiltonian, recognised from its canonical form.

    H = Σ Gaussian couplings + Σ_μ V(the fields ξ^μ·v/√N, the labels) + N E(site averages)

A site average is (1/N) Σᵢ g(sᵢ; ηᵢ) for any function g of the spins and the disorder of a site. Overlaps, the
magnetisation, fields and site terms are all of that kind.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language import words
from replicatk.language.indices import reindex, rounded, unreduced
from replicatk.language.nodes import Component, Inner, LabelOf, Leaf, Member
from replicatk.language.powers import NoPowerLaw, finite_limit, leading
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, N, StateSymbol, TensorSymbol, VectorSymbol, declared
from replicatk.semantics import potentials
from replicatk.semantics.channels import Entry, PatternChannel, in_entries
from replicatk.semantics.couplings import Coupling, coupling, fixed_square, of_dense_patterns
from replicatk.semantics.model import plain

# Each pattern of a finite set, and each term of a sum over them, is written out, which takes about a millisecond.
MAX_WRITTEN_OUT = 20_000


@dataclass(frozen=True)
class Terms:
    """A Hamiltonian, sorted into the three kinds of term."""

    couplings: tuple[Coupling, ...]
    patterns: tuple[PatternChannel, ...]
    # E, in terms of inner products over N.
    energy: sp.Expr


def classify(hamiltonian: sp.Expr) -> Terms:
    """Sort the terms, and refuse any that is of no known kind or not extensive."""
    strengths: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    summands, rest = [], []
    for coefficient, term in _linear_parts(for_large_sizes(hamiltonian)):
        if isinstance(term, PatternSum):
            summands.append(coefficient * potentials.summand_of(term))
        elif term == 1:
            rest.append(coefficient)
        else:
            strengths[term] += coefficient

    couplings, patterns = [coupling(term, strength) for term, strength in strengths.items()], []
    for summand in potentials.joined(summands):
        families = potentials.families_in(summand)
        for family in families:
            check_written_out(family.condensed, family)
        if finite_limit(families[0].period / N) is None:
            gaussian, energy = of_dense_patterns(summand)
            couplings += gaussian
        else:
            patterns.append(potentials.pattern_channel(summand))
            energy = N * potentials.site_energy(patterns[-1])
        rest.append(energy)
    return Terms(tuple(couplings), tuple(x for x in patterns if x.energy != 0), _energy_per_site(sp.Add(*rest)))


def for_large_sizes(expr: sp.Expr) -> sp.Expr:
    """With no size rounded, with finite sums written out, and with the value of each norm that is fixed."""
    vectors = declared(VectorSymbol, expr)
    counts = {count for vector in vectors for count in (vector.period, vector.size)}
    expr = written_out(expr).xreplace({rounded(count): count for count in counts})
    squares = {state: fixed_square(state) for state in declared(StateSymbol, expr)}
    return expr.xreplace({Inner(s, words.EMPTY, s): s.size * x for s, x in squares.items() if x is not None})


def check_written_out(count: int, what: object) -> None:
    if count > MAX_WRITTEN_OUT:
        raise TooLarge(
            f"`{what}` has {count:,} terms or patterns to write out, and the limit is {MAX_WRITTEN_OUT:,}. Many "
            "patterns are declared with `count=alpha * rk.N`, and a few of them `condensed`."
        )


def written_out(expr: sp.Expr) -> sp.Expr:
    """Sums over finitely many patterns, term by term."""

    def spelled(total: PatternSum) -> sp.Expr:
        body, indices = total.opened()
        check_written_out(math.prod(int(index.period) for index in indices if index.period.is_Integer), total)
        for index in (index for index in indices if not index.period.has(N)):
            if not index.period.is_Integer:
                raise UnsupportedModel(
                    f"`{total}` runs over {index.period} patterns, each with an order parameter of its own. "
                    "Give a number of patterns, or `alpha * rk.N`."
                )
            body = sp.Add(*(reindex(body, {index: k}) for k in range(index.period)))
        return PatternSum(body, *(index for index in indices if index.period.has(N)))

    while finite := [s for s in expr.atoms(PatternSum) if not all(i.period.has(N) for i in s.indices)]:
        expr = expr.xreplace({total: spelled(total) for total in finite})
    return expr


def _is_collective(expr: sp.Expr) -> bool:
    """Whether it holds disorder that couples different sites."""
    return expr.has(PatternSum) or bool(declared(MatrixSymbol | TensorSymbol, expr))


def _linear_parts(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Pairs of a constant and a coupling or pattern sum. Everything else comes paired with 1."""
    collective = [factor for factor in sp.Mul.make_args(expr) if _is_collective(factor)]
    if not collective:
        yield expr, sp.S.One
    elif expr.is_Add:
        yield from (part for term in expr.args for part in _linear_parts(term))
    elif isinstance(expr, Leaf):
        yield sp.S.One, expr
    else:
        constant = sp.Mul(*(factor for factor in sp.Mul.make_args(expr) if factor not in collective))
        if not expr.is_Mul or len(collective) > 1 or constant.has(Leaf):
            raise UnsupportedModel(
                f"`{expr}` is not linear in its random couplings or in its sum over αN patterns, so the disorder "
                "cannot be averaged out. Multiply those by parameters only."
            )
        yield from ((constant * coefficient, term) for coefficient, term in _linear_parts(collective[0]))


def _energy_per_site(expr: sp.Expr) -> sp.Expr:
    """Constants of lower order are dropped. Any other term must be of order N."""
    for label in expr.atoms(LabelOf):
        raise UnsupportedModel(
            f"the label `{label}` stands outside a sum over αN patterns, so the energy does not average itself. "
            "Declare the patterns with `count=alpha * rk.N`, and sum over them."
        )
    groups: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for term in sp.Add.make_args(expr):
        constant, varying = term.as_independent(Inner, as_Add=False) if term.has(Inner) else (term, sp.S.One)
        for part in sp.Add.make_args(varying):
            scale, shape = part.as_independent(Inner, as_Add=False)
            groups[shape] += constant * scale
    limits = {shape: finite_limit(coefficient * shape / N) for shape, coefficient in groups.items()}
    growing = sp.Add(*(groups[shape] * shape for shape, limit in limits.items() if limit is None))
    small = [
        groups[shape] * shape for shape, limit in limits.items() if limit == 0 and shape != 1 and groups[shape] != 0
    ]
    if (rest := finite_limit(growing / N)) is None or small:
        culprit = growing if rest is None else small[0]
        raise UnsupportedModel(
            f"`{culprit}` is not extensive: with inner products of order N it is "
            f"{_order_of(culprit)}. Scale it to order N, as in `rk.N * m[0]**2`."
        )
    return sp.Add(rest, *(limit for limit in limits.values() if limit is not None))


def _order_of(term: sp.Expr) -> str:
    try:
        return f"of order {N ** leading(term)[0]}"
    except NoPowerLaw:
        return "no power of N"


@functools.lru_cache(maxsize=256)
def as_site_mean(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """If it is an inner product over its number of sites: that number, and the function of one site."""
    share, product = for_large_sizes(plain(expr)).as_independent(Inner, as_Add=False)
    if isinstance(product, Inner) and not product.word and share * product.size == 1:
        return product.size, site_function(product)
    return None


def site_function(product: Inner) -> sp.Expr:
    """g, for the `product` Σᵢ g."""
    function = Component(words.EMPTY, product.left) * Component(words.EMPTY, product.right)
    if function.has(Inner) or (result := in_entries(function)).has(N):
        raise UnsupportedModel(
            f"in `{product}`, a function of each site depends on N or on an inner product. Move that out of `map`."
        )
    for pattern in (entry.vector for entry in result.atoms(Entry) if isinstance(entry.vector, Member)):
        family = pattern.family
        if family.period.has(N) and unreduced(pattern.position) not in range(family.condensed):
            raise UnsupportedModel(
                f"`{pattern}` is singled out, but only the first {family.condensed} of `{family}` are condensed. "
                "Raise `condensed=`."
            )
        if not family.period.has(N) and not pattern.position.is_Integer:
            raise UnsupportedModel(
                f"`{pattern}` needs a numeric subscript and count. Give `{family}` a number of patterns."
            )
    return result

"""The kinds of term in a mean-field Hamiltonian, recognised from its canonical form.

    H = Σ Gaussian couplings + Σ_μ V(ξ^μ·s/√N) + N E(site averages)

A site average is (1/N) Σᵢ g(sᵢ; ηᵢ) for any function g of a spin and of its site's disorder. Overlaps, the
magnetisation, fields and site terms are all of that kind.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import reindex, rounded, unreduced
from replicatk.language.measures import Variable
from replicatk.language.nodes import Component, Inner, Leaf, Member, family_of
from replicatk.language.powers import NoPowerLaw, finite_limit, leading
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, SpinSymbol, TensorSymbol, declared
from replicatk.semantics import potentials
from replicatk.semantics.channels import PatternChannel

# Each pattern of a finite set, and each term of a sum over them, is written out, which takes about a millisecond.
MAX_WRITTEN_OUT = 20_000


@dataclass(frozen=True)
class Coupling:
    """The term strength · s·Js or strength · K(s)."""

    disorder: MatrixSymbol | TensorSymbol
    strength: sp.Expr

    def covariance(self, q: sp.Expr) -> sp.Expr:
        """C(q): the term has the covariance N C(s·s′/N) between two configurations."""
        if isinstance(self.disorder, MatrixSymbol):  # s·Js = 2 Σ_(i<j) J s s, and that sum is a tensor of order 2
            return (2 * self.strength * self.disorder.scale) ** 2 * q**2 / 2
        return (self.strength * self.disorder.scale) ** 2 * q**self.disorder.order / 2


@dataclass(frozen=True)
class Terms:
    """A Hamiltonian, sorted into the three kinds of term."""

    couplings: tuple[Coupling, ...]
    patterns: tuple[PatternChannel, ...]
    # E, in terms of inner products over N.
    energy: sp.Expr


def classify(hamiltonian: sp.Expr, spins: SpinSymbol) -> Terms:
    """Sort the terms, and refuse any that is of no known kind or not extensive."""
    counts = [family.period for family in declared(RandomSymbol, hamiltonian)]
    expr = written_out(hamiltonian).xreplace({rounded(count): count for count in counts})
    if (square := fixed_square(spins)) is not None:
        expr = expr.xreplace({Inner(spins, words.EMPTY, spins): N * square})

    strengths: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    summands: dict[RandomSymbol, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    rest = []
    for coefficient, term in _linear_parts(expr):
        if isinstance(term, PatternSum):
            family, summand = _summand(term, spins)
            check_written_out(int(family.condensed), family)
            summands[family] += coefficient * summand
        elif term == 1:
            rest.append(coefficient)
        else:
            strengths[term] += coefficient

    patterns = [potentials.pattern_channel(family, summand) for family, summand in summands.items()]
    energy = _energy_per_site(sp.Add(*rest, *(N * potentials.site_energy(x, spins) for x in patterns)))
    couplings = tuple(_coupling(term, strength, spins) for term, strength in strengths.items())
    return Terms(couplings, tuple(x for x in patterns if x.energy != 0), energy)


def fixed_square(spins: SpinSymbol) -> sp.Expr | None:
    """s·s/N, if it is the same in every configuration."""
    squares = {value**2 for value in spins.values} or {sp.S.One}
    return squares.pop() if len(squares) == 1 else None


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


def _coupling(term: sp.Expr, strength: sp.Expr, spins: SpinSymbol) -> Coupling:
    asymmetric = any(matrix.symmetry != 1 for matrix in declared(MatrixSymbol, term))
    is_pair = isinstance(term, Inner) and (term.left, words.length(term.word), term.right) == (spins, 1, spins)
    if asymmetric or not (is_pair or isinstance(term, Contraction)):
        reason = ": it has an asymmetric matrix" if asymmetric else ""
        raise UnsupportedModel(
            f"`{term}` is not a Gaussian coupling between spins{reason}. "
            f"A matrix may appear only as `{spins} @ J @ {spins}`, with a symmetric J."
        )
    if not (limit := finite_limit(strength)):
        raise UnsupportedModel(f"`{strength * term}` is not extensive. `{term}` is of order N as it stands.")
    return Coupling(term.tensor if isinstance(term, Contraction) else term.word[0][0], limit)


def _summand(total: PatternSum, spins: SpinSymbol) -> tuple[RandomSymbol, sp.Expr]:
    """The family of a sum over αN patterns, and its summand in terms of that pattern's overlap."""
    products = algebra.outermost(total.body, Inner, Contraction, PatternSum)
    index, *others = total.indices
    own = products[0] if len(products) == 1 else None
    if isinstance(own, Inner) and isinstance(own.left, Member) and not own.word and own.right == spins and not others:
        summand = total.body.xreplace({own: N * PatternChannel.OVERLAP})
        if index not in summand.free_symbols:
            return own.left.family, summand
    raise UnsupportedModel(
        f"`{total}` is not a sum of one function of each pattern's own overlap with `{spins}`. With αN patterns, "
        "terms that couple different patterns, or a pattern to anything else, have no such replica theory."
    )


def _energy_per_site(expr: sp.Expr) -> sp.Expr:
    """Constants of lower order are dropped. Any other term must be of order N."""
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


def site_function(product: Inner, variables: Mapping[sp.Basic, Variable]) -> sp.Expr:
    """g for the site average `product`/N."""
    function = Component(words.EMPTY, product.left) * Component(words.EMPTY, product.right)
    result = function.xreplace({component: variables[component.base] for component in function.atoms(Component)})
    if function.has(Inner) or result.has(N):
        raise UnsupportedModel(
            f"in `{product}`, a function of each site depends on N or on an inner product. Move that out of `map`."
        )
    return result


def site_disorder(*products: Inner) -> list[sp.Basic]:
    """The random vectors and single patterns in some inner products."""
    sides = (Component(words.EMPTY, side) for product in products for side in (product.left, product.right))
    bases = {component.base for side in sides for component in side.atoms(Component)}
    for base in bases:
        if not isinstance(base, Member):
            continue
        family = base.family
        if family.period.has(N) and unreduced(base.position) not in range(family.condensed):
            raise UnsupportedModel(
                f"`{base}` is singled out, but only the first {family.condensed} of `{family}` are condensed. "
                "Raise `condensed=`."
            )
        if not family.period.has(N) and not base.position.is_Integer:
            raise UnsupportedModel(
                f"`{base}` needs a numeric subscript and count. Give `{family}` a number of patterns."
            )
    return sorted((base for base in bases if isinstance(family_of(base), RandomSymbol)), key=sp.default_sort_key)

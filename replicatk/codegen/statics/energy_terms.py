"""A Hamiltonian at finite N, in the pieces that the move of one spin changes cheaply. Nothing is dropped.

H = Σ strength · coupling + Σ_μ V(ξ^μ·s) + F(site sums),      site sum = Σᵢ g(sᵢ, entries at site i)
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.measures import Variable
from replicatk.language.nodes import Component, Inner, Leaf, Member
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, N, RandomSymbol, SpinSymbol, TensorSymbol, with_exact_decimals
from replicatk.semantics.couplings import fixed_square
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import plain
from replicatk.semantics.terms import written_out

SPIN, PROJECTION = Variable("spin"), Variable("projection")
_GRADES = 32


@dataclass(frozen=True)
class Walled:
    """An energy that may be infinite: its value without the infinities, and a count that is 0 where none applies."""

    finite: sp.Expr
    violations: sp.Expr


@dataclass(frozen=True)
class EnergyTerms:
    # The factor of each s·Js and K(s).
    strengths: Mapping[MatrixSymbol | TensorSymbol, sp.Expr]
    # V of each family, as a function of PROJECTION = ξ^μ·s.
    potentials: Mapping[RandomSymbol, Walled]
    # g of each site sum, as a function of SPIN and the entries.
    sums: Mapping[Variable, sp.Expr]
    # The random vector or the single pattern behind each entry.
    entries: Mapping[Variable, sp.Basic]
    # The inner product behind each site sum that stands in H.
    products: Mapping[Inner, Variable]
    # F.
    collective: Walled

    @property
    def is_hard(self) -> bool:
        return any(part.violations != 0 for part in (self.collective, *self.potentials.values()))

    @property
    def is_quadratic(self) -> bool:
        """Whether H is a sum of terms of one spin each and of products of two spins."""
        degrees = {x: 0 if not g.has(SPIN) else 1 if _degree(g, SPIN) == 1 else 2 for x, g in self.sums.items()}
        scaled = self.collective.finite.xreplace({x: x * SPIN**degree for x, degree in degrees.items()})
        orders = [
            *(getattr(symbol, "order", 2) for symbol in self.strengths),
            *(_degree(potential.finite, PROJECTION) for potential in self.potentials.values()),
            _degree(scaled, SPIN),
        ]
        return not self.is_hard and max(orders) <= 2


def _degree(expr: sp.Expr, x: sp.Symbol) -> float:
    """A bound on the degree in x. Nothing is expanded."""
    if not expr.has(x) or expr == x:
        return int(expr == x)
    if expr.is_Add or expr.is_Mul:
        degrees = [_degree(argument, x) for argument in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    return _degree(expr.base, x) * int(expr.exp) if is_power else float("inf")


def energy_terms(hamiltonian: Hamiltonian) -> EnergyTerms:
    spins, expr = hamiltonian.spins, with_exact_decimals(plain(hamiltonian.expr))
    if (square := fixed_square(spins)) is not None:
        expr = expr.xreplace({Inner(spins, words.EMPTY, spins): N * square})

    strengths: dict[MatrixSymbol | TensorSymbol, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    summands: dict[RandomSymbol, sp.Expr] = defaultdict(lambda: sp.S.Zero)

    def take_linear_terms(whole: sp.Expr) -> sp.Expr:
        rest = []
        for constant, term in _linear_parts(whole):
            if isinstance(term, Contraction):
                strengths[term.tensor] += constant
            elif isinstance(term, Inner) and (term.left, words.length(term.word), term.right) == (spins, 1, spins):
                strengths[term.word[0][0]] += constant
            elif isinstance(term, PatternSum) and (own := _own_projection(term, spins)) is not None:
                summands[own.left.family] += constant * term.body.xreplace({own: PROJECTION})
            else:
                rest.append(constant * term)
        return sp.Add(*rest)

    # A sum that is no plain potential has finitely many terms, and becomes a function of site sums.
    rest = take_linear_terms(written_out(take_linear_terms(expr)))

    sums: dict[Variable, sp.Expr] = {}
    entries: dict[sp.Basic, Variable] = {}
    products: dict[Inner, Variable] = {}
    site_violations = []
    for product in sorted(algebra.outermost(rest, Leaf), key=sp.default_sort_key):
        function = _walled(_site_function(product, spins, entries))
        products[product] = Variable(f"sum{len(sums)}")
        sums[products[product]] = function.finite
        if function.violations != 0:
            site_violations.append(Variable(f"sum{len(sums)}"))
            sums[site_violations[-1]] = function.violations
    collective = _walled(rest.xreplace(products))
    return EnergyTerms(
        dict(sorted(strengths.items(), key=lambda item: item[0].name)),
        {family: _graded(_walled(summands[family])) for family in sorted(summands, key=str)},
        sums,
        {entry: base for base, entry in entries.items()},
        products,
        Walled(collective.finite, sp.Add(collective.violations, *site_violations)),
    )


def _linear_parts(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Pairs of a constant and what it multiplies."""
    for term in sp.Add.make_args(expr):
        varying = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor.has(Leaf)))
        constant = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if not factor.has(Leaf)))
        parts = _linear_parts(varying) if varying.is_Add else [(sp.S.One, varying)]
        yield from ((constant * inner, part) for inner, part in parts)


def _own_projection(total: PatternSum, spins: SpinSymbol) -> Inner | None:
    """ξ^μ·s, if the summand depends on its index and on the spins through nothing else."""
    own, *others = algebra.outermost(total.body, Leaf) or [None]
    if others or len(total.indices) > 1 or not isinstance(own, Inner):
        return None
    is_plain = isinstance(own.left, Member) and not own.word and own.right == spins
    is_own = is_plain and own.left.position == total.indices[0]
    return own if is_own and total.indices[0] not in total.body.xreplace({own: PROJECTION}).free_symbols else None


def _site_function(product: sp.Expr, spins: SpinSymbol, entries: dict[sp.Basic, Variable]) -> sp.Expr:
    """g for one inner product. New entries are added to `entries`."""
    if isinstance(product, Inner) and not product.word:
        function = Component(words.EMPTY, product.left) * Component(words.EMPTY, product.right)
        leaves = sorted(algebra.outermost(function, Leaf), key=sp.default_sort_key)
        if all(isinstance(leaf, Component) and not leaf.word for leaf in leaves):
            for base in (leaf.base for leaf in leaves if leaf.base != spins):
                entries.setdefault(base, Variable(f"entry{len(entries)}"))
            return function.xreplace({leaf: entries.get(leaf.base, SPIN) for leaf in leaves})
    raise UnsupportedModel(
        f"no sampler can be generated for `{product}` as it stands in this Hamiltonian. Couplings and sums over αN "
        "patterns must enter linearly, and a function of each site may hold only that site's spin and disorder."
    )


def _graded(potential: Walled) -> Walled:
    """Count a violation by its depth, so that a search for allowed states has a slope to follow.

    The depth is one Newton step to the nearest boundary, in a small fraction of the projection's spread.
    """
    gaps = [relation.lhs - relation.rhs for relation in sorted(potential.violations.atoms(sp.Rel), key=str)]
    slopes = {gap: gap.diff(PROJECTION) for gap in gaps}
    depths = [
        _GRADES * sp.Abs(gap, evaluate=False) / (sp.sqrt(N) * sp.Abs(slope) + sp.Rational(1, 10**30))
        for gap, slope in slopes.items()
        if slope != 0 and not slope.has(sp.Derivative, sp.DiracDelta, sp.Subs)
    ]
    grade = sp.floor(sp.Min(*depths, 8 * _GRADES, evaluate=False), evaluate=False) if depths else 0
    return Walled(potential.finite, potential.violations * (1 + grade))


def _walled(expr: sp.Expr) -> Walled:
    """Each infinite branch of a `Piecewise` is a hard constraint."""
    infinite = (sp.oo, -sp.oo)
    if not expr.has(*infinite):
        return Walled(expr, sp.S.Zero)
    if isinstance(expr, sp.Piecewise):
        parts = [(_walled(value), condition) for value, condition in expr.args]
        return Walled(
            sp.Piecewise(*((part.finite, condition) for part, condition in parts)),
            sp.Piecewise(*((part.violations, condition) for part, condition in parts)),
        )
    if any(factor in infinite for factor in sp.Mul.make_args(expr)):
        return Walled(sp.S.Zero, sp.S.One)
    if not (expr.is_Add or expr.is_Mul):
        return Walled(expr, sp.S.Zero)
    pieces = [_walled(argument) for argument in expr.args]
    return Walled(expr.func(*(piece.finite for piece in pieces)), sp.Add(*(piece.violations for piece in pieces)))

"""A Hamiltonian at finite N, in the pieces that the move of one spin changes cheaply. Nothing is dropped.

    H = Σ strength · coupling + Σ_μ V(ξ^μ·x, ξ^μ·y, …, labels of μ) + F(site sums)

A site sum is Σᵢ g(spins and entries at site i). The *vectors* x, y, … are functions of that kind too: the spins
themselves, their maps, and teachers. A coupling is x·Wy or K(s).
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import Index, rounded
from replicatk.language.measures import Variable
from replicatk.language.nodes import Component, Inner, LabelOf, Leaf, Member, as_base
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import (
    LabelsSymbol,
    MatrixSymbol,
    N,
    RandomSymbol,
    SpinSymbol,
    StateSymbol,
    TensorSymbol,
    declared,
    with_exact_decimals,
)
from replicatk.semantics.channels import SiteVector
from replicatk.semantics.couplings import fixed_square
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import plain
from replicatk.semantics.terms import written_out

_GRADES = 32


def site_vector(state: StateSymbol) -> SiteVector:
    return SiteVector(state, state.size)


class Projection(NamedTuple):
    """ξ^μ·vector for each pattern of the family."""

    family: RandomSymbol
    vector: SiteVector


class CouplingTerm(NamedTuple):
    """rows·(W columns). For a tensor both are its state."""

    disorder: MatrixSymbol | TensorSymbol
    rows: SiteVector
    columns: SiteVector


class SiteSum(NamedTuple):
    """Σᵢ function, over the sites of the species of this size."""

    function: sp.Expr
    size: sp.Expr


@dataclass(frozen=True)
class Walled:
    """An energy that may be infinite: its value without the infinities, and a count that is 0 where none applies."""

    finite: sp.Expr
    violations: sp.Expr

    def has(self, variable: Variable) -> bool:
        return bool(self.finite.has(variable) or self.violations.has(variable))


@dataclass(frozen=True)
class EnergyTerms:
    # The size of each species.
    species: tuple[sp.Expr, ...]
    # What stands for each state in the functions of a site. They come by species, with discrete ones first.
    spins: Mapping[StateSymbol, Variable]
    # The random vector or the single pattern behind each of their other variables.
    entries: Mapping[Variable, sp.Basic]
    # The function behind each vector, by species.
    vectors: Mapping[SiteVector, sp.Expr]
    strengths: Mapping[CouplingTerm, sp.Expr]
    # V of each family, or of several with one index, under the first. Its variables are `projections` and `labels`.
    potentials: Mapping[RandomSymbol, Walled]
    projections: Mapping[Projection, Variable]
    labels: Mapping[LabelsSymbol, Variable]
    sums: Mapping[Variable, SiteSum]
    # The inner product behind each site sum that stands in H.
    products: Mapping[Inner, Variable]
    # F.
    collective: Walled
    # What results report: the vectors of the overlaps q, and the site sums with a name of their own.
    replicated: tuple[SiteVector, ...]
    averages: Mapping[str, Variable]

    @functools.cached_property
    def is_hard(self) -> bool:
        return any(part.violations != 0 for part in (self.collective, *self.potentials.values()))

    @functools.cached_property
    def has_bare_spins(self) -> bool:
        """Whether each site has one spin, and no vector is a map of it."""
        is_alone = len({state.size for state in self.spins}) == len(self.spins)
        return is_alone and all(vector.base in self.spins for vector in self.vectors if not vector.is_fixed)

    @functools.cached_property
    def is_simple(self) -> bool:
        """Whether one vector of N discrete or spherical spins is all there is: no map, teacher or label."""
        (base, size), *others = self.vectors
        return isinstance(base, SpinSymbol) and size == N and not others and not self.labels and len(self.species) == 1

    @functools.cached_property
    def is_pairwise(self) -> bool:
        """Whether H is a sum of terms of one site each and of two sites. Bare spins must meet as a plain product."""
        unit, spins = sp.Dummy(), self.spins.values()

        def degree(function: sp.Expr) -> float:
            own = degree_in(function.xreplace(dict.fromkeys(spins, unit)), unit) if self.has_bare_spins else 1
            return min(own, 2) if function.has(*spins) else 0

        scaled = {x: x * unit ** degree(total.function) for x, total in self.sums.items()}
        scaled |= {x: x * unit for (_, vector), x in self.projections.items() if not vector.is_fixed}
        parts = (self.collective, *self.potentials.values())
        orders = [getattr(coupling.disorder, "order", 2) for coupling in self.strengths]
        orders += [degree_in(part.finite.xreplace(scaled), unit) for part in parts]
        return not self.is_hard and max(orders) <= 2

    def projections_in(self, family: RandomSymbol) -> list[Projection]:
        """Those that stand in its potential."""
        return [projection for projection, x in self.projections.items() if self.potentials[family].has(x)]

    def labels_in(self, family: RandomSymbol) -> list[LabelsSymbol]:
        return [symbol for symbol, x in self.labels.items() if self.potentials[family].has(x)]

    def families_with(self, family: RandomSymbol) -> list[RandomSymbol]:
        """It and the others that share its potential."""
        others = [x.family for x in self.projections_in(family)] + [x.family for x in self.labels_in(family)]
        return list(dict.fromkeys([family, *others]))


def degree_in(expr: sp.Expr, x: sp.Symbol) -> float:
    """A bound on the degree in x. Nothing is expanded."""
    if not expr.has(x) or expr == x:
        return int(expr == x)
    if expr.is_Add or expr.is_Mul:
        degrees = [degree_in(argument, x) for argument in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    return degree_in(expr.base, x) * int(expr.exp) if is_power else float("inf")


def energy_terms(hamiltonian: Hamiltonian) -> EnergyTerms:
    states = sorted(hamiltonian.states, key=lambda s: (_by_size(s.size), not getattr(s, "values", ()), s.name))
    found = _Pieces(states)
    expr = with_exact_decimals(plain(hamiltonian.expr)).xreplace(_fixed_norms(states))
    # A sum that is no plain potential has finitely many terms, and becomes a function of site sums.
    rest = found.take_linear_terms(written_out(found.take_linear_terms(expr)))
    for family, base in hamiltonian.labels.values():
        found.projection(Projection(family, SiteVector(base, family.size)))

    sums: dict[Variable, SiteSum] = {}
    products: dict[Inner, Variable] = {}
    site_violations = []
    for product in sorted(algebra.outermost(rest, Leaf), key=sp.default_sort_key):
        if not isinstance(product, Inner) or product.word:
            raise _unsupported(product)
        function = _walled(found.site_function(_summand(product), product))
        products[product] = Variable(f"sum{len(sums)}")
        sums[products[product]] = SiteSum(function.finite, product.size)
        if function.violations != 0:
            site_violations.append(Variable(f"sum{len(sums)}"))
            sums[site_violations[-1]] = SiteSum(function.violations, product.size)
    # Results have the site averages of the theory under its names, such as the overlap with a teacher.
    named = {label.name for label in hamiltonian.labels}
    averages = [x for x in hamiltonian.averages if x.name not in named and not x.name.startswith("magnetization")]
    for product in (average.product for average in averages if average.product not in products):
        products[product] = Variable(f"sum{len(sums)}")
        sums[products[product]] = SiteSum(_walled(found.site_function(_summand(product), product)).finite, product.size)
    collective = _walled(rest.xreplace(products))

    coupled = [vector for coupling in found.strengths for vector in coupling[1:]]
    met = {*map(site_vector, states), *coupled, *(x.vector for x in found.projections), *hamiltonian.vectors}
    vectors = sorted(met, key=lambda x: (_by_size(x.size), x.name))
    functions = {x: found.site_function(Component(words.EMPTY, x.base), x.base) for x in vectors}
    sizes = {x.size for x in vectors} | {x.size for x in sums.values()}
    sizes |= {x.size for x in declared(RandomSymbol, hamiltonian.expr)}
    moving = [x for (_, vector), x in found.projections.items() if not vector.is_fixed]
    return EnergyTerms(
        species=tuple(sorted(sizes, key=_by_size)),
        spins=found.spins,
        entries={entry: base for base, entry in found.entries.items()},
        vectors=functions,
        strengths=dict(sorted(found.strengths.items(), key=lambda item: (item[0].disorder.name, str(item[0])))),
        potentials={family: _graded(_walled(summand), moving) for family, summand in found.potentials()},
        projections=found.projections,
        labels=found.labels,
        sums=sums,
        products=products,
        collective=Walled(collective.finite, sp.Add(collective.violations, *site_violations)),
        replicated=hamiltonian.vectors,
        averages={average.name: products[average.product] for average in averages},
    )


def _by_size(size: sp.Expr) -> tuple[bool, str]:
    return size != N, str(size)


def _fixed_norms(states: Iterable[StateSymbol]) -> dict[sp.Expr, sp.Expr]:
    """s·s, where it is the same in every configuration."""
    squares = {state: square for state in states if (square := fixed_square(state)) is not None}
    return {Inner(state, words.EMPTY, state): rounded(state.size) * square for state, square in squares.items()}


def _summand(product: Inner) -> sp.Expr:
    """What one site adds to an inner product without a matrix."""
    return Component(words.EMPTY, product.left) * Component(words.EMPTY, product.right)


def _unsupported(part: sp.Basic) -> UnsupportedModel:
    return UnsupportedModel(
        f"no sampler can be generated for `{part}` as it stands in this Hamiltonian. Couplings and sums over αN "
        "patterns must enter linearly, a term of such a sum may hold only the overlaps and labels of its own pattern, "
        "and a function of each site only that site's spins and disorder."
    )


class _Pieces:
    """Collects the couplings and the potentials, and names their variables."""

    def __init__(self, states: Iterable[StateSymbol]) -> None:
        self.spins = {state: Variable(f"spin{k}") for k, state in enumerate(states)}
        self.entries: dict[sp.Basic, Variable] = {}
        self.projections: dict[Projection, Variable] = {}
        self.labels: dict[LabelsSymbol, Variable] = {}
        self.strengths: dict[CouplingTerm, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        self.summands: dict[frozenset[RandomSymbol], sp.Expr] = defaultdict(lambda: sp.S.Zero)

    def projection(self, projection: Projection) -> Variable:
        return self.projections.setdefault(projection, Variable(f"projection{len(self.projections)}"))

    def potentials(self) -> list[tuple[RandomSymbol, sp.Expr]]:
        """Sums that have a family in common are joined, under the first of their families."""
        groups: dict[frozenset[RandomSymbol], sp.Expr] = {}
        for families, summand in self.summands.items():
            linked = [group for group in groups if group & families]
            groups[families.union(*linked)] = sp.Add(summand, *map(groups.pop, linked))
        return sorted(((min(group, key=str), summand) for group, summand in groups.items()), key=lambda x: str(x[0]))

    def take_linear_terms(self, whole: sp.Expr) -> sp.Expr:
        """Returns the other terms."""
        rest = []
        for constant, term in _linear_parts(whole):
            if (coupling := _coupling(term)) is not None:
                self.strengths[coupling] += constant
            elif isinstance(term, PatternSum) and (potential := self._potential(term)) is not None:
                self.summands[potential[0]] += constant * potential[1]
            else:
                rest.append(constant * term)
        return sp.Add(*rest)

    def _potential(self, total: PatternSum) -> tuple[frozenset[RandomSymbol], sp.Expr] | None:
        """The families and the summand, if that holds nothing but the projections and labels of its own patterns."""
        index, leaves = total.indices[0], sorted(algebra.outermost(total.body, Leaf), key=sp.default_sort_key)
        owners = {leaf: owner for leaf in leaves if (owner := _owner(leaf, index)) is not None}
        if len(total.indices) > 1 or not leaves or len(owners) < len(leaves):
            return None
        if index in total.body.xreplace({leaf: sp.Dummy() for leaf in leaves}).free_symbols:
            return None
        variables = {}
        for leaf, owner in owners.items():
            if isinstance(owner, Projection):
                variables[leaf] = self.projection(owner)
            else:
                variables[leaf] = self.labels.setdefault(owner, Variable(f"label{len(self.labels)}"))
        return frozenset(owner.family for owner in owners.values()), total.body.xreplace(variables)

    def site_function(self, component: sp.Expr, whole: sp.Basic) -> sp.Expr:
        """In terms of the spins and the entries at one site."""
        leaves = sorted(algebra.outermost(component, Leaf), key=sp.default_sort_key)
        if not all(isinstance(leaf, Component) and not leaf.word for leaf in leaves):
            raise _unsupported(whole)
        for base in (leaf.base for leaf in leaves if leaf.base not in self.spins):
            self.entries.setdefault(base, Variable(f"entry{len(self.entries)}"))
        variables = {**self.spins, **self.entries}
        return component.xreplace({leaf: variables[leaf.base] for leaf in leaves})


def _linear_parts(expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Pairs of a constant and what it multiplies."""
    for term in sp.Add.make_args(expr):
        varying = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor.has(Leaf)))
        constant = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if not factor.has(Leaf)))
        parts = _linear_parts(varying) if varying.is_Add else [(sp.S.One, varying)]
        yield from ((constant * inner, part) for inner, part in parts)


def _coupling(term: sp.Expr) -> CouplingTerm | None:
    if isinstance(term, Contraction):
        return CouplingTerm(term.tensor, *[site_vector(term.args[1])] * 2)
    if not isinstance(term, Inner) or words.length(term.word) != 1:
        return None
    letter = term.word[0][0]
    matrix = words.matrix_of(letter)
    rows, columns = (term.right, term.left) if letter == matrix else (term.left, term.right)
    return CouplingTerm(matrix, SiteVector(rows, matrix.shape[0]), SiteVector(columns, matrix.shape[1]))


def _owner(leaf: sp.Expr, index: Index) -> Projection | LabelsSymbol | None:
    """What a leaf is a member of, if it is ξ^μ·x or a label for μ = `index`."""
    if isinstance(leaf, LabelOf):
        return leaf.symbol if leaf.position == index else None
    if not isinstance(leaf, Inner) or leaf.word:
        return None
    own, rest = sp.sift(sp.Mul.make_args(_summand(leaf)), lambda factor: factor.has(index), binary=True)
    pattern = own[0].base if len(own) == 1 and isinstance(own[0], Component) and not own[0].word else None
    if not isinstance(pattern, Member) or pattern.position != index:
        return None
    return Projection(pattern.family, SiteVector(as_base(sp.Mul(*rest)), pattern.family.size))


def _graded(potential: Walled, projections: Iterable[Variable]) -> Walled:
    """Count a violation by its depth, so that a search for allowed states has a slope to follow.

    The depth is one Newton step to the nearest boundary, in a small fraction of the projection's spread.
    """
    gaps = [relation.lhs - relation.rhs for relation in sorted(potential.violations.atoms(sp.Rel), key=str)]
    slopes = [(gap, gap.diff(x)) for gap in gaps for x in projections]
    depths = [
        _GRADES * sp.Abs(gap, evaluate=False) / (sp.sqrt(N) * sp.Abs(slope) + sp.Rational(1, 10**30))
        for gap, slope in slopes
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

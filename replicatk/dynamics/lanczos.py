"""The Lanczos closure at N = ∞.

A state is a combination of the fixed vectors b of its model, with matrices applied: σ = Σ_b Σ_w c_w^b P_w b.
With orthonormal polynomials P_w of the matrices, each b carries one chain c^b on which the matrices act by
their three-term recurrences. Cutting the chains keeps each matrix (anti)symmetric, and with that the model's
own bounds. Cutting the powers Aᵏb, as a truncation does, keeps none.

Noise adds to each state a part that is independent of every fixed vector. Its covariance C is a function of the
matrices, and so is one more chain: Ċ = LC + CLᵀ + 2T, where L is the part of the rate that is linear in the state.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp
from sympy.printing.printer import Printer

from replicatk.dynamics import jacobi
from replicatk.errors import TooLarge
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size, site_average
from replicatk.language.indices import CyclicDelta, Index, reindex, unreduced
from replicatk.language.nodes import Component, Inner, Member, family_of
from replicatk.language.printing import Printable
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import GivenSymbol, Level, MatrixSymbol, N, StateSymbol, declared, is_dynamic
from replicatk.language.text import unused_name
from replicatk.language.vectors import VectorExpr
from replicatk.semantics.arrays import InputArray
from replicatk.semantics.equations import Equations, gathered
from replicatk.semantics.model import MotionModel
from replicatk.semantics.names import names_in, overlaps_of
from replicatk.semantics.sources import generic, sources
from replicatk.semantics.system import System

MAX_DEPTH = 1024
# For several matrices: the number of words, times the number of fixed vectors.
MAX_COORDINATES = 2**19

# The start of every chain, which stands for the fixed vector itself.
_ORIGIN = GivenSymbol("e_0", 0)


@dataclass(frozen=True, repr=False)
class LanczosClosure(Printable):
    model: MotionModel
    # The model at N = ∞, its fixed vectors, and the matrices of both and of the start and the observables.
    limit: System
    sources: tuple[sp.Basic, ...]
    matrices: tuple[MatrixSymbol, ...]
    depth: int

    def __post_init__(self) -> None:
        if self.depth > (deepest := self.deepest(len(self.sources) + len(self.covariances))):
            raise TooLarge(f"the depth {self.depth} is over the limit of {deepest} for this model. Use a smaller one.")

    @classmethod
    def of(
        cls,
        model: MotionModel,
        limit: System,
        depth: int,
        vectors: Iterable[sp.Expr] = (),
        scalars: Iterable[sp.Expr] = (),
    ) -> "LanczosClosure":
        """The closure that can also represent the given starts and observables."""
        vectors, scalars = [*limit.states.values(), *vectors], [*overlaps_of(model.labels).values(), *scalars]
        scalars += limit.scalars
        fixed = sources(vectors, scalars)
        return cls(model, limit, tuple(fixed), tuple(declared(MatrixSymbol, *vectors, *scalars)), depth)

    def deepest(self, vectors: int) -> int:
        """The limit on the depth, with this many fixed vectors."""
        if len(self.matrices) < 2:
            return MAX_DEPTH
        return max(
            d for d in range(64) if d == 0 or vectors * jacobi.basis_size(len(self.matrices), d) <= MAX_COORDINATES
        )

    @property
    def sites(self) -> int:
        return jacobi.basis_size(len(self.matrices), self.depth)

    @property
    def written(self) -> list[sp.Expr]:
        return self.model.written

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> dict[sp.Symbol, InputArray]:
        left = jacobi.operators(self.matrices, self.depth, values)
        mirrored = ((mirror, left[matrix]) for matrix, mirror in self._mirrors.items() if mirror != matrix)
        right = {mirror: jacobi.from_the_right(links, len(left), self.depth) for mirror, links in mirrored}
        return {_ORIGIN: np.eye(1, self.sites)[0], **left, **right}

    @functools.cached_property
    def _mirrors(self) -> dict[MatrixSymbol, MatrixSymbol]:
        """Each matrix as a factor from the right of a covariance. A single one commutes with it."""
        if len(self.matrices) == 1 or not self.covariances:
            return {matrix: matrix for matrix in self.matrices}
        taken = names_in(*self.matrices)
        return {m: MatrixSymbol(unused_name([f"{m.name}_right"], taken), *m.details) for m in self.matrices}

    @functools.cached_property
    def covariances(self) -> dict[tuple[StateSymbol, StateSymbol], StateSymbol]:
        """The chain of ⟨a bᵀ⟩ for the noisy parts of each two states."""
        states = list(self.limit.states) if self.limit.temperatures else []
        taken = names_in(*self.written)
        found = {}
        for first, second in itertools.product(states, states):
            taken.add(name := unused_name(["C" if len(states) == 1 else f"C_{first.name}_{second.name}"], taken))
            found[first, second] = StateSymbol(name, 0)
        return found

    def _spreading(self, first: StateSymbol, second: StateSymbol) -> sp.Expr:
        """The rate of one covariance."""
        total = [
            2 * dict(self.limit.temperatures).get(first, 0) * int(first == second) * Component(words.EMPTY, _ORIGIN)
        ]
        for is_left, state in ((True, first), (False, second)):
            for term in algebra.terms(self.limit.states[state]):
                if not isinstance(term.base, StateSymbol):
                    continue
                mirrored = [(self._mirrors[matrix], power) for matrix, power in term.word]
                part = (
                    Component(term.word, self.covariances[term.base, second])
                    if is_left
                    else words.transpose(term.word)[0] * Component(mirrored, self.covariances[first, term.base])
                )
                total.append(PatternSum(self.scalar(term.coefficient) * part, *term.indices))
        return algebra.collected(sp.Add(*total))

    @functools.cached_property
    def chains(self) -> dict[tuple[StateSymbol, sp.Basic], sp.Basic]:
        """The general chain of each state and fixed vector."""
        pairs = [(state, source) for state in self.limit.states for source in self.sources]
        taken, found = names_in(*self.written), {}
        for state, source in pairs:
            stem = f"c_{state.name}" if len(self.limit.states) > 1 else "c"
            full_name = f"{stem}_{getattr(family_of(source), 'name', 'f')}"
            name = unused_name(["c", full_name] if len(pairs) == 1 else [full_name], taken)
            taken.add(name)
            indices = declared(Index, source)
            found[state, source] = (
                Member(StateSymbol(name, indices[0].period), *indices) if indices else StateSymbol(name, 0)
            )
        return found

    @functools.cached_property
    def system(self) -> System:
        rates = self.coordinates(self.limit.states)
        rates |= {Component(words.EMPTY, chain): self._spreading(*pair) for pair, chain in self.covariances.items()}
        linked = frozenset([*self.matrices, *self._mirrors.values()])
        return self.limit.rewritten(tuple(rates.items()), self.scalar, linked=linked)

    def coordinates(self, vectors: Mapping[StateSymbol, sp.Expr]) -> dict[Component, sp.Expr]:
        """One vector for each state, such as its rate or its start, as the values of the chains."""
        return {
            Component(words.EMPTY, chain): algebra.collected(self._along(vectors[state], source, {}))
            for (state, source), chain in self.chains.items()
        }

    def _along(self, vector: sp.Expr, source: sp.Basic, member: dict[Index, Index]) -> sp.Expr:
        """The chain that a vector has on one fixed vector. `member` renames that one's index."""
        total = []
        for term in algebra.terms(vector):
            if isinstance(term.base, StateSymbol):
                part = Component(term.word, reindex(self.chains[term.base, source], member))
            else:
                general, position = generic(term.base)
                deltas = (CyclicDelta(member.get(mu, mu) - at, mu.period) for mu, at in position.items())
                part = sp.Mul(Component(term.word, _ORIGIN), *deltas) if general == source else sp.S.Zero
            if part != 0:
                total.append(PatternSum(self.scalar(term.coefficient) * part, *term.indices))
        return sp.Add(*total)

    def scalar(self, expr: sp.Expr) -> sp.Expr:
        """A scalar of order 1 in terms of the chains, whose inner products are those of the states over N."""
        return algebra.map_leaves(at_large_size(expr), self._inner_product).xreplace({N: sp.S.One})

    def _inner_product(self, product: Inner) -> sp.Expr:
        """u·v/N = Σ_(b,b′) (b·b′/N) (the chain of u on b)·(the chain of v on b′), and the trace of their covariance."""
        sides = []
        for vector in (Component(product.word, product.left), Component(words.EMPTY, product.right)):
            members = [{mu: mu.fresh() for mu in declared(Index, source)} for source in self.sources]
            chains = ((reindex(s, m), self._along(vector, s, m), m) for s, m in zip(self.sources, members, strict=True))
            sides.append([(source, chain, list(member.values())) for source, chain, member in chains if chain != 0])
        covariance = self.covariances.get((product.left, product.right))
        return sp.Add(
            0
            if covariance is None
            else algebra.dot(Component(words.EMPTY, _ORIGIN), Component(product.word, covariance)),
            *(
                PatternSum(site_average(first, second) * algebra.dot(u, v), *left, *right)
                for first, u, left in sides[0]
                for second, v, right in sides[1]
            ),
        )

    @functools.cached_property
    def equations(self) -> Equations:
        """With one matrix, for the coordinates c[mu, k] with c[mu, -1] = 0. Otherwise for whole chains."""
        rates, hidden, multipliers = (
            [(variable, self.system.recalled(value)) for variable, value in pairs]
            for pairs in (self.system.rates, self.system.hidden, self.system.multipliers)
        )
        if len(self.matrices) != 1:
            return Equations([*((VectorExpr(c), VectorExpr(rate)) for c, rate in rates), *hidden], multipliers)
        level = Level(unused_name(["k", "l", "j"], names_in(*self.written)))

        def spelled(expr: sp.Expr) -> sp.Expr:
            return algebra.map_leaves(expr, lambda leaf: self._in_coordinates(leaf, level))

        return Equations(
            ((spelled(chain), gathered(sp.expand_mul(spelled(rate)))) for chain, rate in rates + hidden),
            ((g, spelled(value)) for g, value in multipliers),
        )

    def _in_coordinates(self, leaf: Component | Inner, level: Level) -> sp.Expr:
        if isinstance(leaf, Component):
            return self._coordinate(leaf.word, leaf.base)(level)
        if is_dynamic(leaf.left):
            return leaf
        sign, reverse = words.transpose(leaf.word)
        return sign * self._coordinate(reverse, leaf.right)(sp.S.Zero)

    def _coordinate(self, word: words.Word, base: sp.Basic) -> Callable[[sp.Expr], sp.Expr]:
        """k ↦ (W base)_k."""
        if not word:
            member = [unreduced(base.position)] if isinstance(base, Member) else []
            chain = sp.IndexedBase(sp.Symbol(family_of(base).name))
            return _is_first if base == _ORIGIN else lambda k: 0 if k.is_negative else chain[*member, k]
        ((matrix, power),) = word
        inner = self._coordinate(words.product([(matrix, power - 1)]), base)
        (square,) = set(jacobi.squared_coefficients(matrix.sign, max(self.depth, 1)))  # a Gaussian matrix has one
        beta = matrix.scale * sp.sqrt(sp.Rational(square))
        return lambda k: (
            beta * inner(k - 1) * (1 if power == 1 else 1 - _is_first(k)) + matrix.sign * beta * inner(k + 1)
        )

    def _text(self, printer: Printer) -> str:
        return self.equations._text(printer)


def _is_first(level: sp.Expr) -> sp.Expr:
    offset, symbol = level.as_coeff_Add()
    return sp.KroneckerDelta(symbol, -offset)

"""Equations with pattern indices, sums and site averages as formulas, with one for each member of a family."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.dynamics.site_averages import NORMAL, Average
from replicatk.errors import TooLarge
from replicatk.language import words
from replicatk.language.hidden import Neuron
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.nodes import Component, Inner, Member, Sitewise, family_of, on_site
from replicatk.language.precise import Precise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, free_symbols
from replicatk.numerics.formulas import averages, graph
from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import Formula, Operand, as_formula
from replicatk.semantics.arrays import Links
from replicatk.semantics.parameters import Values, pattern_count, with_values
from replicatk.semantics.sources import generic_variable

# Each entry of the Jacobian is an average over all combinations of the listed values at a site.
MAX_COMBINATIONS = 2**14
# The Gaussian part of a field. Its variance is `Unrolling.variance`.
_NOISE = sp.Dummy("noise", real=True)


def with_gaussian_field(expr: sp.Expr, spread: sp.Symbol) -> sp.Expr:
    """Averages over a unit Gaussian z as averages over spread · z, which stay smooth where the spread vanishes.

    That takes Stein's lemma: ⟨z F(spread · z)⟩ = spread ⟨F′⟩.
    """
    z = Component(words.EMPTY, NORMAL)

    def rewritten(body: sp.Expr) -> sp.Expr:
        if z not in sp.Mul.make_args(body):
            return Average(body.xreplace({z: _NOISE / spread}))
        return spread * Average(sp.Derivative((body / z).xreplace({z: _NOISE / spread}), _NOISE))

    return expr.xreplace({node: rewritten(node.args[0]) for node in expr.atoms(Average) if node.has(z)})


class Unrolling(Translation):
    """`counts` are the values of the parameters that set a pattern count or a shift."""

    def __init__(self, known: Mapping[sp.Basic, Operand], counts: Values) -> None:
        super().__init__(known)
        self.counts = counts
        # The formula of each member of a family of inner products or hidden variables, by family and position.
        self.members: dict[tuple[sp.Basic, tuple[int, ...]], Formula] = {}
        # Symbols that stand for expressions, as a multiplier does.
        self.definitions: dict[sp.Basic, sp.Expr] = {}
        self.variance: sp.Expr = sp.S.Zero
        # In a Lanczos basis: the entries of each vector, and the matrices at unit scale.
        self.vectors: dict[tuple[sp.Basic, tuple[int, ...]], Sequence[Operand]] = {}
        self.matrices: dict[MatrixSymbol, Links] = {}
        self.sites = 0
        self._scope: dict[sp.Basic, int] = {}
        self._site = 0
        self._found: dict[Hashable, Formula] = {}
        self._laws: dict[Formula, RandomSymbol] = {}

    def shape(self, indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple(pattern_count(index.period, self.counts) for index in indices)

    def each_member(self, expr: sp.Expr, indices: Sequence[Index], site: int | None = None) -> list[Formula]:
        """For all values of the indices, with the last running fastest."""
        found = []
        for positions in np.ndindex(self.shape(indices)):
            with self._at(dict(zip(indices, positions, strict=True)), site):
                found.append(self(expr))
        return found

    @contextmanager
    def _at(self, indices: Mapping[sp.Basic, int], site: int | None = None) -> Iterator[None]:
        before = self._scope, self._site
        self._scope = {**self._scope, **indices}
        if site is not None:
            self._site = site
        try:
            yield
        finally:
            self._scope, self._site = before

    def __call__(self, expr: sp.Basic | float) -> Formula:
        if not isinstance(expr, sp.Basic):
            return as_formula(expr)
        if expr in self._known:
            return self._known[expr]
        free = free_symbols(expr)
        key = expr, frozenset(pair for pair in self._scope.items() if pair[0] in free), self._site * on_site(expr)
        if key not in self._found:
            self._found[key] = as_formula(self._translated(expr))
        return self._found[key]

    def _whole(self, expr: sp.Expr) -> int:
        if expr in self._scope:
            return self._scope[expr]
        if isinstance(expr, Position):
            return self._whole(expr.value) % pattern_count(expr.period, self.counts)
        if expr.is_Add or expr.is_Mul:
            return (sum if expr.is_Add else math.prod)(map(self._whole, expr.args))
        return int(with_values(expr.xreplace({x: sp.Integer(k) for x, k in self._scope.items()}), self.counts))

    def _position(self, position: sp.Expr, period: sp.Expr) -> int:
        return self._whole(position) % pattern_count(period, self.counts)

    def _translated(self, expr: sp.Basic) -> Operand:
        if isinstance(expr, Index | Position):
            return self._whole(expr)
        if isinstance(expr, CyclicDelta):
            return int(self._position(expr.difference, expr.period) == 0)
        if isinstance(expr, PatternSum):
            return graph.total(self.each_member(expr.body, expr.indices))
        if isinstance(expr, Neuron):
            return self.members[expr.symbol, tuple(map(self._position, expr.positions, expr.symbol.periods))]
        if isinstance(expr, Inner):
            return self._inner_product(expr)
        if isinstance(expr, Component):
            return self._entry(words.letters(expr.word), expr.base, self._site)
        if isinstance(expr, Average):
            return self._average(expr.args[0])
        if isinstance(expr, Precise):
            return self(expr.formula)
        if expr in self.definitions:
            return self(self.definitions[expr])
        if expr == _NOISE:
            return averages.variable(_NOISE)
        if isinstance(expr, sp.Derivative) and expr.variables == (_NOISE,):
            return derivative(self(expr.expr), self(_NOISE))
        for factor in sp.Mul.make_args(expr) if expr.is_Mul or expr.is_Pow else ():
            if factor.is_Pow and factor.exp == -1 and (exponents := self._exponents(factor.base)):
                return self(expr / factor) * graph.exp(-_log_sum_exp(exponents))
        return super()._translated(expr)

    def _exponents(self, total: sp.Expr) -> list[Formula]:
        """Those of a sum of Boltzmann factors, whose inverse would overflow in its slope. Otherwise none."""
        terms = [term.as_independent(sp.exp, as_Add=False) for term in sp.Add.make_args(total)]
        is_boltzmann = all(weight.is_positive and (rest == 1 or isinstance(rest, sp.exp)) for weight, rest in terms)
        if not (is_boltzmann and total.is_Add and total.has(sp.exp)):
            return []
        return [graph.log(self(weight)) + (0 if rest == 1 else self(rest.args[0])) for weight, rest in terms]

    def _inner_product(self, product: Inner) -> Formula:
        if self.sites:
            word, sites = words.letters(product.word), range(self.sites)
            return graph.total(self._entry(word, product.left, k) * self._entry([], product.right, k) for k in sites)
        general, position = generic_variable(product)
        return self.members[general, tuple(self._position(at, mu.period) for mu, at in position.items())]

    def _entry(self, word: Sequence[MatrixSymbol], base: sp.Basic, site: int) -> Formula:
        """(word · base) at one site."""
        if word:
            links = self.matrices[word[0]]
            pairs = zip(links.weights[:, site].tolist(), links.targets[:, site].tolist(), strict=True)
            return self(word[0].scale) * graph.total(w * self._entry(word[1:], base, k) for w, k in pairs if w)
        if isinstance(base, Sitewise):
            with self._at({}, site):
                return self(base.expr)
        position = (self._position(base.position, base.family.period),) if isinstance(base, Member) else ()
        if self.sites:
            return as_formula(self.vectors[family_of(base), position][site])
        variable = averages.variable((family_of(base), position))
        self._laws[variable] = family_of(base)
        return variable

    def _average(self, body: sp.Expr) -> Formula:
        value, noise = self(body), self(_NOISE)
        if noise in value.variables:
            # The response turns where the argument of a tanh or of an exponential vanishes.
            turns = [node.args[0] for node in sorted(body.atoms(sp.tanh, sp.exp), key=str) if node.has(_NOISE)]
            lines = [(self(x.xreplace({_NOISE: sp.S.Zero})), derivative(self(x), noise)) for x in turns]
            kinks = [(-offset / slope, 1 / abs(slope)) for offset, slope in lines]
            value = averages.gaussian(noise, 0, 0, self(self.variance), [], kinks).mean(value)
        entries = [variable for variable in self._laws if variable in value.variables]
        laws = [[(self(x), self(weight)) for x, weight in self._laws[entry].outcomes] for entry in entries]
        if math.prod(map(len, laws)) > MAX_COMBINATIONS:
            raise TooLarge(
                f"the disorder at one site has {math.prod(map(len, laws))} combinations, and the limit for attractors "
                f"is {MAX_COMBINATIONS}. Use fewer patterns, or rk.evolve()."
            )
        return averages.discrete(entries, 0, 0, laws).mean(value)


def _log_sum_exp(exponents: Sequence[Formula]) -> Formula:
    return list(itertools.accumulate(exponents, graph.log_add_exp))[-1]

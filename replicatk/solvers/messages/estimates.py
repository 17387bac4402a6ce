"""Observables on the estimate. It is the thermal mean of each vector, which may be a `map` of several spins."""

import functools

import sympy as sp

from replicatk.codegen.statics.functions import Function
from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import rounded
from replicatk.language.nodes import Component, Inner, as_base
from replicatk.language.powers import finite_limit
from replicatk.language.sizes import size_details
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, StateSymbol, T, VectorSymbol, declared
from replicatk.numerics.formulas.graph import NOT_A_NUMBER, Formula
from replicatk.semantics import potentials
from replicatk.semantics.channels import Entry, SiteVector, entries_in
from replicatk.semantics.couplings import coupling
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import plain
from replicatk.semantics.terms import site_function, written_out
from replicatk.solvers.matrix.equations import MatrixEquations, PatternTrace


def symbol_of_estimate(vector: SiteVector) -> sp.Symbol:
    """A `map` gets a symbol of its own, under its printed name."""
    return (
        vector.base if isinstance(vector.base, StateSymbol) else StateSymbol(vector.name, 0, *size_details(vector.size))
    )


@functools.lru_cache(maxsize=256)
def on_estimate(scalar: sp.Expr, hamiltonian: Hamiltonian) -> sp.Expr:
    """The mean of a product g·s is not the product of the means, so each `map` among the vectors stays whole."""
    plain_vectors = {vector.function for vector in hamiltonian.vectors}
    maps = {
        Component(words.EMPTY, vector.base): Component(words.EMPTY, symbol_of_estimate(vector))
        for vector in hamiltonian.vectors
        if not vector.is_fixed
        and not isinstance(vector.base, StateSymbol)
        # With both s and s² among the vectors, s·s is the square of the first one's estimate.
        and not (vector.function.is_polynomial() and plain_vectors >= set(entries_in(vector.function)))
    }

    def rewritten(inner: Inner) -> sp.Expr:
        left, right = (Component(words.EMPTY, side) for side in (inner.left, inner.right))
        if inner.word:
            return Inner(as_base(left.subs(maps)), inner.word, as_base(right.subs(maps)))
        new = (left * right).subs(maps)
        return inner if new == left * right else algebra.dot(sp.S.One, new)

    return plain(scalar).replace(lambda x: isinstance(x, Inner), rewritten) if maps else scalar


class Prediction:
    """The value of a `scalar` on the estimate that follows from given unknowns, at N = ∞. NaN if it is not known.

    A sum over patterns or couplings depends on two estimates in a row. It `needs_fixed_point`, where they are the same.
    """

    def __init__(self, equations: MatrixEquations, scalar: sp.Expr) -> None:
        self._equations, z = equations, equations.coordinates
        counts = {count for vector in declared(VectorSymbol, scalar) for count in (vector.period, vector.size)}
        try:
            scalar = written_out(plain(scalar)).xreplace({rounded(count): count for count in counts})
            sums = {leaf: sp.Dummy(real=True) for leaf in algebra.outermost(scalar, Inner, PatternSum, Contraction)}
            limit = finite_limit(scalar.xreplace({leaf: N * mean for leaf, mean in sums.items()}))
            means = {mean: self._over_size(leaf) for leaf, mean in sums.items()}
            value = NOT_A_NUMBER if limit is None else z.of_parameters.extended(means)(limit)
        except UnsupportedModel:
            sums, value = {}, NOT_A_NUMBER
        self.needs_fixed_point = any(not isinstance(leaf, Inner) or leaf.word for leaf in sums)
        self.function = Function(z.arguments, [value])

    def _over_size(self, leaf: sp.Expr) -> Formula:
        """The sum over N."""
        if isinstance(leaf, PatternSum):
            return self._of_patterns(leaf)
        return self._of_sites(leaf) if isinstance(leaf, Inner) and not leaf.word else self._of_couplings(leaf)

    def _of_sites(self, product: Inner) -> Formula:
        equations, h = self._equations, self._equations.theory.hamiltonian
        species = next((k for k, x in enumerate(h.species) if x.size * N == product.size), None)
        if species is None:
            raise UnsupportedModel(f"`{product}` belongs to no species.")
        channel = h.species[species]
        function = site_function(on_estimate(product, h))
        others = [x for x in entries_in(function) if not x.is_spin and x not in channel.disorder]
        trace = equations.site_trace(species, others) if others else equations.sites[species]
        estimates = {spin: trace.thermal.mean(spin) for spin in channel.variables}
        for vector, slope in zip(channel.vectors, trace.slopes, strict=True):
            estimates[Entry.of(symbol_of_estimate(vector))] = slope
        mean = trace.over_outermost(trace.formula.extended(estimates)(function))
        return mean * equations.coordinates.formula(channel.size)

    def _of_patterns(self, total: PatternSum) -> Formula:
        """The field of the estimate is the thermal mean of the field."""
        summand, fields = potentials.with_fields(potentials.summand_of(total))
        function = finite_limit(potentials.uncondensed(summand, fields))
        for channel in self._equations.theory.hamiltonian.patterns:
            own = {(x.family, x.vector): x.variable for x in channel.fields}
            if function is not None and fields and all((x.family, x.vector) in own for x in fields):
                function = function.xreplace({x.variable: own[x.family, x.vector] for x in fields})
                patterns = PatternTrace(channel, self._equations.coordinates, [function])
                trace, member = patterns.trace, patterns.member
                centres = {form: trace.thermal.mean(form) for form in member.field_forms}
                return patterns.size * trace.over_outermost(trace.formula.extended(centres)(member.reduced(function)))
        raise UnsupportedModel(f"`{total}` has a field that the Hamiltonian lacks.")

    def _of_couplings(self, term: sp.Expr) -> Formula:
        """By parts in the Gaussian couplings: minus the slope along χ of its covariance with the energy."""
        theory, own = self._equations.theory, coupling(term, sp.S.One)
        if not set(own.sides) <= set(theory.hamiltonian.vectors):
            raise UnsupportedModel(f"`{term}` has a vector that the Hamiltonian lacks.")
        covariances = (own.covariance_with(x, theory.hamiltonian.overlap) for x in theory.hamiltonian.couplings)
        return -self._equations.levels[-1](theory.across(sp.Add(*covariances)).xreplace({T: sp.S.Zero}))


prediction_of = functools.lru_cache(maxsize=256)(Prediction)

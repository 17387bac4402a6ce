"""Observables on the estimate. It is the thermal mean of each vector, which may be a `map` of several spins."""

import functools
from typing import NamedTuple

import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language import algebra, words
from replicatk.language.nodes import Component, Inner, as_base
from replicatk.language.sizes import size_details
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, StateSymbol, T
from replicatk.numerics.formulas.graph import Formula
from replicatk.semantics.channels import Entry, SiteVector, entries_in
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import plain
from replicatk.semantics.terms import site_function
from replicatk.solvers.matrix.equations import MatrixEquations, PlacedPatternTrace
from replicatk.solvers.matrix.observables import Observables
from replicatk.solvers.matrix.system import MatrixSystem


def symbol_of_estimate(vector: SiteVector) -> sp.Symbol:
    """A `map` gets a symbol of its own, under its printed name."""
    return vector.base if isinstance(vector.base, StateSymbol) else _real_vector(vector.name, vector.size)


def _real_vector(name: str, size: sp.Expr) -> StateSymbol:
    return StateSymbol(name, 0, *size_details(size))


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


def is_thermal_mean(scalar: sp.Expr, hamiltonian: Hamiltonian) -> bool:
    """Whether its value on the estimate is its thermal mean at any T. So it is if its sums are linear in the spins."""
    sums = algebra.outermost(plain(on_estimate(scalar, hamiltonian)), Inner, PatternSum, Contraction)
    if not all(isinstance(x, Inner) and not x.word for x in sums):
        return False
    functions = [site_function(product) for product in sums]
    spins = [entry for entry in entries_in(*functions) if entry.is_spin]
    return not any(function.diff(spin).has(*spins) for function in functions for spin in spins)


class _OnEstimate(Observables):
    """Where a thermal average takes the mean of a function, this takes the function of the mean."""

    def __init__(self, saddle: MatrixEquations) -> None:
        super().__init__(saddle)
        self.needs_fixed_point = False
        # The estimate of spins ±1 is shorter than they are, so its norm passes for that of a real vector.
        self._twins = {_real_vector(state.name, state.size): state for state in self._hamiltonian.states}

    def of(self, name: str, scalar: sp.Expr) -> Formula:
        norms = {Inner(s, words.EMPTY, s): Inner(twin, words.EMPTY, twin) for twin, s in self._twins.items()}
        return super().of(name, plain(scalar).xreplace(norms))

    def _over_sites(self, name: str, product: Inner | Contraction) -> Formula:
        h, sizes = self._hamiltonian, [species.size * N for species in self._hamiltonian.species]
        if isinstance(product, Contraction) or product.word or product.size not in sizes:
            return super()._over_sites(name, product)
        function, species = site_function(on_estimate(product.xreplace(self._twins), h)), sizes.index(product.size)
        trace, channel = self._saddle.site_trace(species, entries_in(function)), h.species[species]
        estimates = {spin: trace.thermal.mean(spin) for spin in channel.variables}
        for vector, slope in zip(channel.vectors, trace.slopes, strict=True):
            estimates[Entry.of(symbol_of_estimate(vector))] = slope
        return self._z.formula(channel.size) * trace.over_outermost(trace.formula.extended(estimates)(function))

    def _by_parts(self, covariance: sp.Expr) -> Formula:
        self.needs_fixed_point = True
        return -self._saddle.levels[-1](self._saddle.theory.across(covariance).xreplace({T: sp.S.Zero}))

    def _mean_on(self, patterns: PlacedPatternTrace, function: sp.Expr) -> Formula:
        self.needs_fixed_point = True
        trace, member = patterns.trace, patterns.member
        fields = {form: trace.thermal.mean(form) for form in member.field_forms}
        return trace.over_outermost(trace.formula.extended(fields)(member.reduced(function)))


class Prediction(NamedTuple):
    """An observable at N = ∞, on the estimate that a step from given unknowns leads to.

    A sum over patterns or couplings depends on two estimates in a row. It `needs_fixed_point`, where they are the same.
    """

    function: RowFunction
    needs_fixed_point: bool


@functools.lru_cache(maxsize=256)
def prediction_of(system: MatrixSystem, name: str, scalar: sp.Expr) -> Prediction:
    observables = _OnEstimate(system.saddle)
    return Prediction(system.function([observables.of(name, scalar)]), observables.needs_fixed_point)

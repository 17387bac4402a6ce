"""Thermal averages in one replica, as formulas: the site averages, the energy, and whatever the user observes."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra
from replicatk.language.functions import corner_arguments
from replicatk.language.measures import Variable
from replicatk.language.nodes import Inner, LabelOf
from replicatk.language.powers import NoPowerLaw, finite_limit, leading
from replicatk.language.spins import Contraction
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import N, with_exact_decimals
from replicatk.numerics.formulas.correlated import identity
from replicatk.numerics.formulas.graph import NOT_A_NUMBER, ZERO, Formula, argument, equal, total, where
from replicatk.replica.matrix.members import ChannelMember
from replicatk.semantics import potentials
from replicatk.semantics.channels import OrderSymbol, PatternChannel, PatternField, SiteAverage, SiteVector, entries_in
from replicatk.semantics.couplings import coupling
from replicatk.semantics.model import plain
from replicatk.semantics.terms import for_large_sizes, site_function
from replicatk.solvers.matrix.coordinates import FLOOR
from replicatk.solvers.matrix.equations import MatrixEquations, PlacedPatternTrace
from replicatk.solvers.matrix.traces import Fields, MatrixTrace

_JUMPS = (sp.sign, sp.Heaviside, sp.Piecewise, sp.KroneckerDelta)
# On the way to a recovery the spread is below this share of q, and M misses by about its root.
_CLOSE = 0.03
# A cosine that exceeds 1 by more than this is no rounding, and is left as it is.
_COSINE_ROUNDING = 1e-9


class Observables:
    def __init__(self, saddle: MatrixEquations) -> None:
        self._saddle, self._z, self._hamiltonian = saddle, saddle.coordinates, saddle.theory.hamiltonian

    @functools.cached_property
    def averages(self) -> dict[SiteAverage, Formula]:
        return {
            average: self._z.formula(average.symbol) if average.symbol in self._z.names else site.mean(average.function)
            for species, site in zip(self._hamiltonian.species, self._saddle.sites, strict=True)
            for average in species.averages
        }

    def _by_parts(self, covariance: sp.Expr) -> Formula:
        """The mean of a Gaussian term over N, from its covariance with H."""
        saddle = self._saddle
        return -(saddle.levels[-1](saddle.theory.across(covariance)) + saddle.tilted_sum(covariance))

    @functools.cached_property
    def energy(self) -> Formula:
        """⟨H⟩/N. What a hard constraint forbids has no weight."""
        with_averages = self._z.formula.extended({x.symbol: value for x, value in self.averages.items()})
        terms = [with_averages(self._hamiltonian.site_energy), self._by_parts(self._saddle.theory.covariance)]
        for patterns in self._saddle.patterns:
            finite = patterns.member.exponent.xreplace({sp.oo: sp.S.Zero, -sp.oo: sp.S.Zero})
            terms.append(-patterns.size * patterns.trace.mean(finite))
        return total(terms)

    @property
    def entropy(self) -> Formula:
        return (self.energy - self._saddle.f) / self._z.temperature

    @property
    def log_prior(self) -> Formula:
        """The mean logarithm of the weights of the spins. It is a part of the entropy."""
        terms = []
        for species, site in zip(self._hamiltonian.species, self._saddle.sites, strict=True):
            for spin in (spin for spin in species.variables if spin.values and spin.declaration.is_weighted):
                cases = [(sp.log(weight), sp.Eq(spin, value) & (weight > 0)) for value, weight in spin.outcomes]
                terms.append(self._z.formula(species.size) * site.mean(sp.Piecewise(*cases, (0, True))))
        return total(terms)

    def of(self, name: str, scalar: sp.Expr) -> Formula:
        """Each sum in it averages itself, so a function of sums is that function of their means."""
        means: dict[sp.Basic, Formula] = {}

        def symbol_for(mean: Formula) -> sp.Expr:
            means[symbol := sp.Dummy(real=True)] = mean
            return symbol

        expr = for_large_sizes(with_exact_decimals(plain(scalar)))
        for total_ in algebra.outermost(expr, PatternSum):
            summand, fields = potentials.with_fields(potentials.summand_of(total_))
            power, mean = self._over_patterns(
                name, summand, fields, potentials.families_in(potentials.summand_of(total_))[0].period
            )
            expr = expr.xreplace({total_: N**power * symbol_for(mean) + potentials.over_condensed(summand, fields)})
        products = algebra.outermost(expr, Inner, Contraction)
        expr = expr.xreplace({product: N * symbol_for(self._over_sites(name, product)) for product in products})
        if expr.has(LabelOf) or (limit := finite_limit(expr)) is None:
            raise UnsupportedModel(
                f"the observable '{name}' has no limit as N grows: `{scalar}` is not intensive. Divide its inner "
                "products and its sums by `rk.N`."
            )
        for inverse in (sp.acos, sp.asin):
            limit = limit.replace(inverse, lambda cosine, inverse=inverse: inverse(_within_one(cosine)))
        return self._z.formula.extended(means)(limit)

    def _over_sites(self, name: str, product: Inner | Contraction) -> Formula:
        """Over N."""
        h = self._hamiltonian
        if isinstance(product, Contraction) or product.word:
            own = coupling(product, sp.S.One)
            self._require_known(name, own.sides)
            return self._by_parts(sp.Add(*(own.covariance_with(other, h.overlap) for other in h.couplings)))
        sizes = [species.size * N for species in h.species]
        if product.size not in sizes:
            raise UnsupportedModel(f"the observable '{name}' sums over {product.size} sites, which hold no spins of H.")
        species, function = sizes.index(product.size), site_function(product)
        mean = self.site_mean(species, function)
        real = [x for x in h.species[species].variables if not x.values]
        if h.species[species].teachers and any(x.has(*real) for x in function.atoms(*_JUMPS)):
            mean = self._with_the_teacher(species, function, mean)
        return self._z.formula(product.size / N) * mean

    def _with_the_teacher(self, species: int, function: sp.Expr, mean: Formula) -> Formula:
        """A function that jumps may have another mean at the teacher than ever so close to it, as a count of zeros has.

        On the way to a recovery, where the floor is 0, the student is so replaced by its part along the teacher.
        """
        state, channel = self._z.species[species], self._hamiltonian.species[species]
        at_the_teacher = NOT_A_NUMBER
        if len(channel.teachers) == 1 and [x.function for x in channel.vectors] == list(channel.variables):
            share, scale = state.regression[0, 0], OrderSymbol("share of the teacher")
            is_whole = (share - 1) ** 2 < state.spread[0, 0] / (_CLOSE * state.rho[0, 0])
            fixed = function.xreplace({channel.variables[0]: scale * channel.teachers[0].function})
            member = ChannelMember(sp.S.Zero, [], observed=[fixed])
            unit, given = identity(len(member.gaussians)), self._z.formula.extended({scale: where(is_whole, 1, share)})
            at_the_teacher = MatrixTrace(member, given, Fields(unit, unit, [ZERO]), True).mean(member.reduced(fixed))
        is_close = state.spread[0, 0] < _CLOSE * state.overlaps[0][0, 0]
        return where(equal(argument(FLOOR), 0) * is_close, at_the_teacher, mean)

    def site_mean(self, species: int, function: sp.Expr) -> Formula:
        """A trace need not be told of a smooth function, and then has fewer dimensions."""
        is_told = bool(corner_arguments(function)) or self._saddle.sites[species].member.stepwise is not None
        trace = self._saddle.site_trace(species, entries_in(function), observed=[function] if is_told else [])
        return trace.mean(trace.member.reduced(function) if is_told else function)

    def _require_known(self, name: str, vectors: Sequence[SiteVector]) -> None:
        known = [x for species in self._hamiltonian.species for x in (*species.vectors, *species.teachers)]
        for vector in (vector for vector in vectors if vector not in known):
            raise UnsupportedModel(
                f"the observable '{name}' applies patterns or a matrix to `{vector.name}`, but the theory knows the "
                f"overlaps only of {', '.join(f'`{x.name}`' for x in known)}. Use one of those."
            )

    def _over_patterns(
        self, name: str, summand: sp.Expr, fields: Sequence[PatternField], count: sp.Expr
    ) -> tuple[sp.Expr, Formula]:
        """The power of N that the sum over the uncondensed patterns goes as, and its coefficient.

        Patterns that are no part of H are a test set.
        """
        self._require_known(name, [field.vector for field in fields])
        families = {field.family for field in fields} | {x.vector.family for x in entries_in(summand)}
        channels = [x for x in self._hamiltonian.patterns if not families.isdisjoint(x.families)]
        load, scaled = finite_limit(count / N), potentials.uncondensed(summand, fields)
        try:
            power, function = leading(scaled)
        except NoPowerLaw:
            power, function = sp.S.Zero, None
        if function == 0:  # its first terms cancel, as in cosh(m) − 1
            power, function = sp.S.NegativeOne, potentials.large_size_limit(N * scaled, [x.variable for x in fields])
        if load is None or function is None or len(channels) > 1:
            raise UnsupportedModel(
                f"the observable '{name}' sums `{summand}`, which must be a function of the fields "
                "`sqrt(rk.N) * m[mu]` on one set of αN patterns, times a power of N."
            )
        zero = sp.S.Zero
        channel = channels[0] if channels else PatternChannel(load, (), (), (), (), zero, zero, zero)
        known = {(x.family, x.vector): x for x in channel.fields}
        own = [
            known.get((x.family, x.vector), x._replace(variable=Variable(x.variable.name, sp.Symbol("observed"))))
            for x in fields
        ]
        function = function.xreplace({old.variable: new.variable for old, new in zip(fields, own, strict=True)})
        all_fields = tuple(dict.fromkeys([*channel.fields, *own]))
        channel = replace(
            channel, fields=all_fields, families=tuple(dict.fromkeys([*channel.families, *sorted(families, key=str)]))
        )
        is_convex = self._z.regime.convex_patterns[self._hamiltonian.patterns.index(channels[0])] if channels else True
        patterns = PlacedPatternTrace(channel, self._z, is_convex, [function])
        mean = self._mean_on(patterns, function) if function != 0 else ZERO
        return power + 1, self._z.formula(load) * mean

    def _mean_on(self, patterns: PlacedPatternTrace, function: sp.Expr) -> Formula:
        return patterns.trace.mean(patterns.member.reduced(function))


def _within_one(cosine: sp.Expr) -> sp.Expr:
    """Where a student is its teacher, rounding can take the cosine of their angle just beyond 1."""
    last = 1 - sp.Rational(1, 2**52)
    return sp.Piecewise(
        (sp.sign(cosine) * last, (abs(cosine) > last) & (abs(cosine) < 1 + _COSINE_ROUNDING)), (cosine, True)
    )

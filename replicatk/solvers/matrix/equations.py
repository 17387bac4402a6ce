"""f, the residuals and the replicon with matrix overlaps, as formulas. `replica/matrix/theory.py` has the pieces.

The patterns see the overlaps and give the conjugates. The sites see those, and give the overlaps back. Each residual is
an unknown less what comes back, so a step against the residuals is one step of state evolution.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.language.symbols import Declared, N
from replicatk.numerics.floats import TINY
from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.correlated import block_diagonal, identity, matrix, product, pseudo_inverse, zeros
from replicatk.numerics.formulas.graph import (
    INFINITE,
    NOT_A_NUMBER,
    ONE,
    ZERO,
    Formula,
    equal,
    is_finite,
    lowest_eigenvalue,
    maximum,
    minimum,
    sqrt,
    total,
    where,
)
from replicatk.replica.matrix.members import ChannelMember
from replicatk.semantics.channels import Entry, OrderSymbol, PatternChannel, entries_in
from replicatk.solvers.matrix.coordinates import MatrixCoordinates, SpeciesState, named
from replicatk.solvers.matrix.traces import Fields, MatrixTrace

Value = TypeVar("Value", Formula, np.ndarray)

# The ψ′ of a pattern is a difference over χ. Below this, in units of 1/χ, a quadrature need not resolve it.
_LEAST_SLOPE = 1e-7
# It keeps the unit of a site's thermal fluctuations above 0 where they vanish.
_LEAST_UNIT = 1e-9


class HeldValue(Declared):
    """The parameter at which an average is held. It has the name of that."""


class FixedAverage(NamedTuple):
    """The mean of `function` over the species of this `size` is held at the parameter `value`."""

    size: sp.Expr
    function: sp.Expr
    value: sp.Symbol

    @property
    def multiplier(self) -> OrderSymbol:
        return OrderSymbol(f"multiplier of {self.value.name}")


class Conjugates(NamedTuple):
    """Those of one species: q̂ at each level, χ̂, and that of each average."""

    noises: list[np.ndarray]
    stiffness: np.ndarray
    sources: dict[sp.Basic, Formula]


class PlacedPatternTrace:
    """The `trace` over one pattern, and where its fields stand among the vectors and teachers of each species."""

    def __init__(
        self, channel: PatternChannel, z: MatrixCoordinates, is_convex: bool, observed: Sequence[sp.Expr] = ()
    ) -> None:
        self.channel, self.size = channel, z.formula(channel.size)
        students, teachers = sp.sift(channel.fields, lambda field: not field.vector.is_fixed, binary=True)
        own_fields, their_fields = ([field.variable for field in fields] for fields in (students, teachers))
        self.member = ChannelMember(-channel.energy, own_fields, their_fields, (), z.regime.is_tilted, observed)
        self._coordinates, self._students, self._teachers = z, students, teachers
        # Each family of patterns has the fields of all its species' teachers, and the rest of each vector's field.
        pairs = itertools.product(channel.families, z.species)
        self.blocks = [(family, state) for family, state in pairs if state.terms.size * N == family.size]
        loadings, covariances = [], []
        for family, state in self.blocks:
            own, of_teachers = self.selection(family, state), self._teacher_selection(family, state)
            upper = np.hstack([product(own, state.regression), own])
            loadings.append(np.vstack([upper, np.hstack([of_teachers, zeros(len(teachers), own.shape[1])])]))
            covariances += [state.rho, state.spread]
        labels = len(self.member.gaussians) - len(teachers)
        of_fields = np.hstack([zeros(len(channel.fields), 0), *loadings, zeros(len(channel.fields), labels)])
        of_labels = np.hstack([zeros(labels, of_fields.shape[1] - labels), identity(labels)])
        chi = self._seen([state.chi for _, state in self.blocks])
        gaps = [self._seen([state.gaps[j] for _, state in self.blocks]) for j in range(z.steps)]
        least_slope = _LEAST_SLOPE / maximum(TINY, *chi.diagonal())
        covariance = block_diagonal(*covariances, identity(labels))
        fields = Fields(np.vstack([of_fields, of_labels]), covariance, z.tilts, gaps, chi, least_slope)
        self.trace = MatrixTrace(self.member, z.formula, fields, is_convex)

    def selection(self, family: sp.Basic, state: SpeciesState) -> np.ndarray:
        """A row for each of the channel's variables, with a 1 for its vector if it belongs to this family."""
        vectors = state.terms.channel.vectors
        rows = ([int((x.family, x.vector) == (family, v)) for v in vectors] for x in self._students)
        return matrix(rows, len(vectors))

    def pairs(self, state: SpeciesState) -> np.ndarray:
        """The same for pairs of variables, and pairs of vectors."""
        own = (self.selection(*block) for block in self.blocks if block[1] is state)
        return sum((np.kron(x, x) for x in own), zeros(len(self._students) ** 2, state.chi.size))

    def _teacher_selection(self, family: sp.Basic, state: SpeciesState) -> np.ndarray:
        teachers = state.terms.channel.teachers
        rows = ([int((x.family, x.vector) == (family, t)) for t in teachers] for x in self._teachers)
        return matrix(rows, len(teachers))

    def _seen(self, matrices: Sequence[np.ndarray]) -> np.ndarray:
        """A matrix over the vectors of each block, as one over the channel's variables."""
        found = zeros(len(self._students), len(self._students))
        for block, own in zip(self.blocks, matrices, strict=True):
            found = found + product(self.selection(*block), own, self.selection(*block).T)
        return found

    def share(self, state: SpeciesState, of_fields: np.ndarray) -> np.ndarray:
        """α/γ times a matrix over the channel's variables, as one over the vectors of a species."""
        found = zeros(*state.chi.shape)
        for selection in (self.selection(*block) for block in self.blocks if block[1] is state):
            found = found + product(selection.T, of_fields, selection)
        return found * (self.size / self._coordinates.formula(state.terms.size))

    def pull(self, state: SpeciesState) -> np.ndarray:
        """α/γ ∂Ψ/∂M at a fixed q. It is ⟨∂F/∂y⟩ by parts, so V needs no slope in a teacher's field y."""
        trace, tilts, found = self.trace, self._coordinates.tilts, zeros(*state.learnt.shape)
        overlaps = [trace.overlaps(level) for level in range(len(tilts))]
        response = sum((change * tilt for change, tilt in zip(changes(overlaps), tilts, strict=True)), trace.curvature)
        fields = np.array([trace.formula(field.variable) for field in self._teachers], object)
        for block in (block for block in self.blocks if block[1] is state):
            own, of_teachers = self.selection(*block), self._teacher_selection(*block)
            # Only the teachers whose fields V holds feel a pull.
            if present := [k for k, row in enumerate(of_teachers) if any(entry is ONE for entry in row)]:
                chosen = of_teachers[present]
                moments = trace.each(np.outer(fields[present], trace.slopes))
                moments = moments - product(chosen, state.learnt, own.T, response)
                inverse = pseudo_inverse(product(chosen, state.rho, chosen.T))
                found = found + product(chosen.T, inverse, moments, own)
        return found * (self.size / self._coordinates.formula(state.terms.size))


def changes(values: Sequence[Value]) -> list[Value]:
    """From each level to the next. Before the first, all is 0."""
    found = [values[0]]
    for before, after in itertools.pairwise(values):
        found.append(after - before)
    return found


class MatrixEquations:
    """Outside the domain of f it is NaN. If `is_bare`, the couplings and the patterns are left out."""

    def __init__(
        self, coordinates: MatrixCoordinates, fixed: Sequence[FixedAverage] = (), is_bare: bool = False
    ) -> None:
        self.coordinates = z = coordinates
        self.theory, self._fixed, self._is_bare = z.theory, fixed, is_bare
        channels = zip(z.theory.hamiltonian.patterns, z.regime.convex_patterns, strict=True)
        self.patterns = [PlacedPatternTrace(channel, z, is_convex) for channel, is_convex in channels if not is_bare]
        self._with_overlaps = [
            z.formula.extended({k: x for s in z.species for k, x in named(s.terms.q, s.overlaps[level]).items()})
            for level in range(z.steps + 1)
        ]
        self.conjugates = [self._conjugates(state) for state in z.species]
        self.levels = [self._at_level(level) for level in range(z.steps + 1)]
        self._multipliers = [self._solve_multipliers(k, {}) for k in range(len(z.species))]
        self.sites = [self.site_trace(k) for k in range(len(z.species))]

    def _conjugates(self, state: SpeciesState) -> Conjugates:
        terms, innermost = state.terms, self._with_overlaps[-1]
        noise = self.theory.noise(terms)
        if self._is_bare:
            noise = sp.ImmutableMatrix.zeros(*noise.shape)
        noises = [matrix(map(level.each, noise.tolist())) for level in self._with_overlaps]
        stiffness = matrix(map(innermost.each, (terms.stiffness - noise.applyfunc(self.theory.across)).tolist()))
        sources = {hat: innermost(terms.source(average)) for average, hat in terms.hats.items()}
        for patterns in self.patterns:
            noises = [x + patterns.share(state, patterns.trace.overlaps(level)) for level, x in enumerate(noises)]
            stiffness = stiffness - patterns.share(state, patterns.trace.curvature)
            for average, pull in zip(itertools.chain(*terms.learnt), patterns.pull(state).ravel(), strict=True):
                if pull is not ZERO:
                    sources[terms.hats[average]] += pull
        return Conjugates(noises, stiffness, sources)

    def _at_level(self, level: int) -> Translation:
        """The formulas of the theory's symbols there."""
        known: dict[sp.Basic, Formula] = {}
        for state, own in zip(self.coordinates.species, self.conjugates, strict=True):
            known |= named(state.terms.q_hat, own.noises[level]) | named(state.terms.chi_hat, own.stiffness)
            known |= own.sources
        return self._with_overlaps[level].extended(known)

    def _fixed_in(self, species: int) -> list[FixedAverage]:
        size = self.theory.species[species].channel.vectors[0].size
        return [fixed for fixed in self._fixed if fixed.size == size]

    def site_trace(
        self,
        species: int,
        others: Sequence[Entry] = (),
        observed: Sequence[sp.Expr] = (),
        multipliers: dict[sp.Basic, Formula] | None = None,
    ) -> MatrixTrace:
        """`others` are entries that an observable brings with it, and `observed` is as for a `ChannelMember`."""
        z, state, own = self.coordinates, self.coordinates.species[species], self.conjugates[species]
        terms, channel = state.terms, state.terms.channel
        exponent = terms.exponent - sp.Add(*(x.multiplier * (x.function - x.value) for x in self._fixed_in(species)))
        entries = tuple(entries_in(*channel.disorder, *others))
        member = _site_member(
            exponent, tuple(terms.fields), channel.variables, z.regime.is_tilted, tuple(observed), entries
        )
        covariance = block_diagonal(own.noises[0], identity(len(member.gaussians)))
        gaps = [np.vectorize(_not_negative, [object])(gap) for gap in changes(own.noises)[1:]]
        # Rounding leaves the root of the thermal share of q_diag.
        unit = ONE if z.regime.is_cold else sqrt(abs(state.chi[0, 0]) * z.temperature) / state.lengths[0] + _LEAST_UNIT
        fields = Fields(identity(len(covariance)), covariance, z.tilts, gaps, None, state.lengths[0] / 10, unit)
        given = self.levels[-1].extended(self._multipliers[species] if multipliers is None else multipliers)
        return MatrixTrace(member, given, fields, z.regime.is_convex)

    def _solve_multipliers(self, species: int, known: dict[sp.Basic, Formula]) -> dict[sp.Basic, Formula]:
        """Those that hold the fixed averages and then the norms of the spheres, each solved within the one before."""
        z, state, own = self.coordinates, self.coordinates.species[species], self.conjugates[species]
        fixed = [x for x in self._fixed_in(species) if x.multiplier not in known]
        spheres = [(spin, x) for spin, x in state.terms.multipliers.items() if x not in known]
        if not fixed and not spheres:
            return known
        symbol = fixed[0].multiplier if fixed else spheres[0][1]
        trial = averages.variable(symbol)
        trace = self.site_trace(species, multipliers=self._solve_multipliers(species, known | {symbol: trial}))
        # An energy that is larger than any in the exponent, so that a sphere's multiplier lies above its pole.
        noise = abs(total(own.noises[-1].diagonal()))
        scale = total(map(abs, [*own.stiffness.ravel(), *own.sources.values(), *known.values()])) + sqrt(noise)
        scale += z.temperature + noise * abs(z.tilts[-1])
        if fixed:
            misfit = (z.formula(fixed[0].value) - trace.mean(fixed[0].function)) / maximum(*state.lengths)
        else:  # 1/⟨s²⟩ rises with the multiplier, almost linearly
            misfit = 1 / trace.mean(spheres[0][0] ** 2) - 1
        root = averages.zero_of(trial, misfit, where(scale > 0, scale, 1))
        return self._solve_multipliers(species, known | {symbol: root})

    def _over_channels(self, of_sites: Sequence[Formula], of_patterns: Sequence[Formula]) -> Formula:
        """The sum of a part for each channel, times its size."""
        sizes = [*(self.coordinates.formula(x.size) for x in self.theory.species), *(x.size for x in self.patterns)]
        return total(size * part for size, part in zip(sizes, [*of_sites, *of_patterns], strict=True))

    def level_changes(self, piece: sp.Expr) -> list[Formula]:
        return changes([level(piece) for level in self.levels])

    def tilted_sum(self, piece: sp.Expr) -> Formula:
        """Σ y Δ over the levels."""
        return total(y * change for y, change in zip(self.coordinates.tilts, self.level_changes(piece), strict=True))

    @functools.cached_property
    def f(self) -> Formula:
        z = self.coordinates
        traces = self._over_channels([x.value for x in self.sites], [x.trace.value for x in self.patterns])
        value = -(self.levels[-1](self.theory.own_terms) + self.tilted_sum(self.theory.level_terms) + traces)
        variances = (x for state in z.species for own in (state.spread, state.chi, *state.gaps) for x in own.diagonal())
        exists = is_finite(total([value, *self.residuals])) * (minimum(*variances) >= 0)
        return where(exists, value, NOT_A_NUMBER)

    def by_tilt(self, level: int) -> Formula:
        """∂f/∂y at an inner level."""
        of_patterns = [x.trace.by_tilt(level) for x in self.patterns]
        traces = self._over_channels([x.by_tilt(level) for x in self.sites], of_patterns)
        return -(self.level_changes(self.theory.level_terms)[level] + traces)

    @functools.cached_property
    def residuals(self) -> list[Formula]:
        z = self.coordinates
        found: dict[sp.Basic, Formula] = {}
        for state, site in zip(z.species, self.sites, strict=True):
            for average in (x for x in state.terms.channel.averages if x.symbol in z.names):
                found[average.symbol] = z.formula(average.symbol) - site.mean(average.function)
            found |= self._of_overlaps(state, site)
        for level, (column, size) in enumerate(zip(z.tilt_columns, z.tilt_sizes, strict=True), 1):
            # −∂f/∂y, over the weight that f gives to this level.
            weight = total(
                z.formula(state.terms.size) * changes(own.noises)[level][0, 0] * state.gaps[level - 1][0, 0]
                for state, own in zip(z.species, self.conjugates, strict=True)
            )
            found[z.names[column]] = -where(weight > 0, size / weight, 0) * self.by_tilt(level)
        return [found[name] for name in z.names]

    def _of_overlaps(self, state: SpeciesState, site: MatrixTrace) -> dict[sp.Basic, Formula]:
        """The residuals of M, the spread, χ and the gaps. The first two are taken from what the teachers miss."""
        overlaps, found = [site.overlaps(level) for level in range(len(state.overlaps))], {}
        spread = overlaps[0]
        if state.terms.learnt:
            teachers = np.array([site.formula(x.function) for x in state.terms.channel.teachers], object)
            miss = site.slopes - product(state.regression, teachers)
            growth = site.each(np.outer(teachers, miss))
            spread = site.each(np.outer(miss, miss)) - product(growth.T, state.inverse_rho, growth)
            found = {
                x.symbol: -own for x, own in zip(itertools.chain(*state.terms.learnt), growth.ravel(), strict=True)
            }
        returned = [_at_least(spread, state.least_spread), _at_least(site.curvature, state.least_chi)]
        returned += changes(overlaps)[1:]
        for names, own, back in zip(
            state.names.values(), (state.spread, state.chi, *state.gaps), returned, strict=True
        ):
            found |= named(names, own - back)
        return found

    def replicon(self, level: int) -> Formula:
        """The lowest mode that would split this level: 1 − ⟨ψ″ ⊗ ψ″⟩ of the sites times that of all that they feel."""
        z = self.coordinates
        stiffness = matrix(map(self.levels[level].each, self.theory.bend.tolist()))
        for patterns in self.patterns:
            pairs = np.hstack([patterns.pairs(state) for state in z.species])
            stiffness = stiffness + product(pairs.T, patterns.trace.curvature_products(level), pairs) * patterns.size
        sizes = (z.formula(state.terms.size) for state in z.species)
        response = block_diagonal(*(x.curvature_products(level) / g for x, g in zip(self.sites, sizes, strict=True)))
        mode = lowest_eigenvalue(identity(len(response)) - product(response, stiffness))
        if level < z.steps:
            return mode
        has_jumps = total(trace.has_jumps for trace in (*self.sites, *(x.trace for x in self.patterns)))
        noise = total(x for own in self.conjugates for x in own.noises[-1].diagonal())
        return where(has_jumps * (1 - equal(noise, 0)), -INFINITE, mode)


@functools.lru_cache(maxsize=256)
def _site_member(
    exponent: sp.Expr,
    fields: tuple[sp.Symbol, ...],
    spins: tuple[Entry, ...],
    is_tilted: bool,
    observed: tuple[sp.Expr, ...],
    others: tuple[Entry, ...],
) -> ChannelMember:
    return ChannelMember(exponent, fields, spins=spins, is_tilted=is_tilted, observed=observed, others=others)


def _not_negative(variance: Formula) -> Formula:
    return where(variance < 0, 0, variance)


def _at_least(covariance: np.ndarray, least: np.ndarray) -> np.ndarray:
    found = covariance.copy()
    np.fill_diagonal(found, [maximum(*pair) for pair in zip(covariance.diagonal(), least, strict=True)])
    return found

"""f, the residuals and the observables of Parisi's ansatz with any number of steps, as formulas.

The patterns see the overlaps and give the conjugates. The sites see those, and give the overlaps back.
`replica/broken/tree.py` has the formula for f, and its pieces.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.language import measures
from replicatk.language.symbols import T
from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import (
    NOT_A_NUMBER,
    ZERO,
    Formula,
    equal,
    is_finite,
    maximum,
    sqrt,
    total,
    where,
)
from replicatk.replica.broken.tree import Family
from replicatk.solvers.saddle.coordinates import TreeCoordinates
from replicatk.solvers.saddle.traces import ChannelTrace, TraceLevel

# A quantity has one formula, or one for each level or each pattern.
Quantities = dict[str, Formula | list[Formula]]


class SaddleEquations:
    """Outside the domain of f, all that follows from the traces is NaN."""

    def __init__(self, coordinates: TreeCoordinates) -> None:
        self.coordinates = z = coordinates
        self.tree = tree = coordinates.tree
        self._given = z.formula.extended({tree.chi: z.chi})
        self._variances = _variances(z.overlaps)
        self.patterns = [self._pattern(family) for family in tree.families]
        self._levels = [self._at_level(level) for level in range(len(z.overlaps))]
        self._innermost = self._levels[-1]
        self.field_variances = _variances([level(tree.q_hat) for level in self._levels])
        self.multiplier = self._on_the_sphere() if tree.hamiltonian.sites.is_spherical else None
        self.chi_hat = self._innermost(tree.chi_hat_value) if self.multiplier is None else -self.multiplier
        self.site = self._site(self.chi_hat)

    @property
    def is_differentiable(self) -> bool:
        """With steps the averages come from tables, and at T = 0 they have kinks that move."""
        return not self.coordinates.uses_chi

    def _pattern(self, family: Family) -> ChannelTrace:
        levels = list(map(TraceLevel, self.coordinates.tilts, self._variances))
        least_slope = 1e-7 / maximum(self.coordinates.chi, 1e-300)  # ψ′ is a difference over χ
        return ChannelTrace(family.replica, self._given, [], levels, least_slope, self.tree.is_cold)

    def _at_level(self, level: int) -> Translation:
        """The formulas of the tree's pieces there."""
        known = {self.tree.hamiltonian.q: self.coordinates.overlaps[level]}
        for family, trace in zip(self.tree.families, self.patterns, strict=True):
            known[family.response] = trace.overlaps[level] / self._given(family.gain)
            known[family.curvature] = trace.curvature
        found = self._given.extended(known)
        return found.extended({self.tree.q_hat: found(self.tree.q_hat_value)})

    def _site(self, chi_hat: Formula) -> ChannelTrace:
        z, tree = self.coordinates, self.tree
        sources = {hat: self._given(value) for hat, value in tree.sources.items()}
        levels = list(map(TraceLevel, z.tilts, self.field_variances))
        given = self._given.extended({**sources, tree.chi_hat: chi_hat})
        return ChannelTrace(tree.site, given, list(sources), levels, sqrt(abs(z.q_diag)) / 10, tree.is_cold)

    def _norm(self, site: ChannelTrace) -> Formula:
        """⟨s²⟩."""
        return site.overlaps[-1] + self.coordinates.temperature * site.curvature

    def _on_the_sphere(self) -> Formula:
        """The λ at which ⟨s²⟩ = 1. 1/⟨s²⟩ rises with λ, almost linearly, from a pole below which it has no value."""
        z, multiplier = self.coordinates, averages.variable("multiplier")
        pole = self._tilted_sum(self.field_variances)
        guess = where(pole > 0, pole, 0) + 1 / maximum(z.chi, 1e-3 / z.energy)
        site = self._site(-multiplier)
        # The closed form of a Gaussian site goes on to λ < 0, where it means nothing.
        return averages.zero_of(multiplier, where(site.curvature < 0, NOT_A_NUMBER, 1 / self._norm(site) - 1), guess)

    def _tilted_sum(self, changes: Sequence[Formula]) -> Formula:
        """Σ y Δ over the first levels. At T = 0 the outermost tilt is 0, or it is infinite and its level empty."""
        terms = [tilt * change for tilt, change in zip(self.coordinates.tilts, changes, strict=False)]
        return total(terms[1:] if self.tree.is_cold else terms)

    def _changes(self, piece: sp.Expr) -> list[Formula]:
        return _changes([level(piece) for level in self._levels])

    def _over_patterns(self, parts: Iterable[Formula]) -> Formula:
        """The sum of a part for each family, times its size."""
        sizes = (self._given(family.channel.size) for family in self.tree.families)
        return total(size * part for size, part in zip(sizes, parts, strict=True))

    @functools.cached_property
    def _terms(self) -> list[Formula]:
        """Those of −f."""
        return [
            self._innermost(self.tree.own),
            -self.chi_hat * self.coordinates.q_diag / 2,
            self._tilted_sum(self._changes(self.tree.level)),
            self._over_patterns(trace.value for trace in self.patterns),
            self.site.value,
        ]

    @functools.cached_property
    def f(self) -> Formula:
        stiffnesses = [self._given(family.stiffness) for family in self.tree.families]
        if self.tree.site.is_quadratic:
            stiffnesses.append(self.site.formula(self.tree.site.coefficients[2]))
        exists = is_finite(total([*self._terms, *self.residuals]))
        for stiffness in stiffnesses:
            exists *= stiffness > 0
        return where(exists, -total(self._terms), NOT_A_NUMBER)

    @property
    def magnitude(self) -> Formula:
        """The size of the terms of f, which sets its rounding."""
        return total(map(abs, self._terms))

    @functools.cached_property
    def by_tilt(self) -> list[Formula]:
        """∂f/∂y at each level. Without steps it is not needed."""
        if not self.coordinates.steps:
            return [ZERO]
        return [
            -(change + self._over_patterns(trace.by_tilt(j) for trace in self.patterns) + self.site.by_tilt(j))
            for j, change in enumerate(self._changes(self.tree.level))
        ]

    def _average(self, source: sp.Symbol) -> Formula:
        """A site average is the slope of Ψ in its source. A Gaussian entry acts through the variance of a field."""
        site = self.site
        found = site.mean(site.by_source(site.psi, source))
        tilted, frozen = (site.formula(measures.derivative(x, source) / 2) for x in self.tree.site.added_variances)
        inside = site.curvature + self._tilted_sum(_changes(site.overlaps))
        whole = self._tilted_sum([site.square(site.slope, -1)])
        added = (tilted + frozen) * inside - frozen * whole
        if self.tree.is_cold:  # the curvature of a site without any field is infinite
            added = where(equal(abs(tilted) + abs(frozen), 0), 0, added)
        return found + added

    @functools.cached_property
    def _averages(self) -> dict[sp.Symbol, Formula]:
        return {c.order: self._average(c.hat) for c in self.tree.theory.sources.values()}

    @functools.cached_property
    def _residuals(self) -> list[Formula]:
        """Each unknown less its average. For a tilt it is −∂f/∂y, over the weight that f gives to its neighbours."""
        z, site, tree = self.coordinates, self.site, self.tree
        wanted = [self._averages[z.names[k]] for k in z.columns.averages]
        wanted += [self._norm(site) for _ in z.columns.q_diag]
        if not z.uses_chi:
            wanted += [site.overlaps[-1] for _ in z.columns.innermost]
        elif tree.is_cold and not tree.has_noise and self.multiplier is None:
            wanted.append(ZERO)  # χ has no effect, and it is infinite at a kink
        else:
            wanted.append(maximum(site.curvature, z.least_chi))
        wanted += site.overlaps[:-1]
        residuals = [unknown - value for unknown, value in zip(z.unknowns, wanted, strict=False)]
        free_levels = [level for level, is_free in enumerate(z.is_free) if is_free]
        for column, level in zip(z.columns.tilts, free_levels, strict=True):
            gain = z.sizes[column] / (self.field_variances[level] * self._variances[level])
            residuals.append(-where(is_finite(gain), gain, 0) * self.by_tilt[level])
        return residuals

    @functools.cached_property
    def _pulls(self) -> list[Formula]:
        """How each residual follows ⟨s²⟩ as λ changes."""
        if self.multiplier is None or not self.is_differentiable:
            return [ZERO] * len(self._residuals)
        slope = derivative(self._norm(self.site), self.multiplier)
        return [derivative(residual, self.multiplier) / slope for residual in self._residuals]

    @functools.cached_property
    def residuals(self) -> list[Formula]:
        """λ can lie very close to its pole. What its rounding leaves of ⟨s²⟩ − 1 is taken out of them."""
        return [x - pull * (self._norm(self.site) - 1) for x, pull in zip(self._residuals, self._pulls, strict=True)]

    @functools.cached_property
    def jacobian(self) -> list[list[Formula]]:
        """With λ following the unknowns."""
        unknowns, norm = self.coordinates.unknowns, self._norm(self.site) if self.multiplier else ZERO
        return [
            [derivative(residual, x) - pull * derivative(norm, x) for x in unknowns]
            for residual, pull in zip(self._residuals, self._pulls, strict=True)
        ]

    @functools.cached_property
    def replicons(self) -> list[Formula]:
        """For each level, the mode that would split it."""
        found = []
        for j, level in enumerate(self._levels):
            patterns = self._over_patterns(trace.curvature_square(j) for trace in self.patterns)
            stiffness = level(self.tree.bend) + patterns
            found.append(1 - where(equal(stiffness, 0), 0, stiffness * self.site.curvature_square(j)))
        return found

    def anomalous_of_averages(self) -> list[Formula]:
        """1 + E″ × (the response of each unknown average within one outermost block), row by row. Only at T > 0."""
        z, tree, site = self.coordinates, self.tree, self.site

        def growth(function: Formula) -> Formula:
            squares = [site.square(function, level) for level in range(z.steps + 1)]
            return total(tilt * change for tilt, change in zip(z.tilts[1:], _changes(squares)[1:], strict=True))

        responses = []
        for source in (c.hat for c in tree.theory.sources.values() if c.order in tree.unknown_averages):
            average = site.by_source(site.psi, source)
            as_field = site.formula(sp.Add(*tree.site.added_variances).diff(source, 2) / 2)
            own = site.mean(site.by_source(average, source)) + growth(average)
            responses.append(own + as_field * (site.curvature + growth(site.slope)))
        energy, names = tree.theory.site_energy, tree.unknown_averages
        return [
            int(x == y) + self._given(measures.derivative(measures.derivative(energy, x), y)) * response
            for x in names
            for y, response in zip(names, responses, strict=True)
        ]

    @functools.cached_property
    def order_parameters(self) -> dict[sp.Basic, Formula]:
        """The site averages, q_diag and the innermost q. Those that are no unknowns follow from the others."""
        z, h = self.coordinates, self.tree.hamiltonian
        found = {**self._averages, h.q: z.overlaps[-1] if z.columns.innermost else self.site.overlaps[-1]}
        if h.q_diag.is_Symbol:
            found[h.q_diag] = self._norm(self.site)
        return found | {name: unknown for name, unknown in zip(z.names, z.unknowns, strict=True) if name in found}

    @functools.cached_property
    def observables(self) -> Quantities:
        z, tree, h = self.coordinates, self.tree, self.tree.hamiltonian
        known = self._given.extended(self.order_parameters)
        found: Quantities = {"q": [*z.overlaps[:-1], known(h.q)]}
        found["x"] = [z.temperature * tilt for tilt in z.tilts[1:]]
        found |= {"q_diag": known(h.q_diag), "chi": z.chi, "beta_x": z.tilts[1:]}
        for name, members in itertools.groupby(h.averages, lambda average: average.name):
            family = list(members)
            formulas = [known(average.symbol) for average in family]
            found[name] = formulas[0] if family[0].position is None else formulas
        for patterns, trace in zip(tree.families, self.patterns, strict=True):
            thermal_mean = trace.field + z.chi * trace.slope  # that of u, by parts
            variance = self._given(patterns.channel.variance)
            found[patterns.name] = [variance * trace.square(thermal_mean, level) for level in range(z.steps + 1)]
        prior = {} if tree.log_prior is None else {"log_prior": self.site.mean(self.site.formula(tree.log_prior))}
        if not tree.is_cold:
            return {**found, **self._thermal(known), **prior}
        if self.multiplier is not None or any(family.thermal is None for family in tree.families):
            return found | {"energy": self.f}
        # The entropy is the slope of f in the explicit T.
        stiffness = z.chi * self._innermost(tree.bend) / 2 + self._over_patterns(x.curvature for x in self.patterns)
        entropy = self._of_the_patterns() - z.chi * stiffness / 2 + total(prior.values())
        return found | {"energy": self.f, "entropy": entropy, **prior}

    def _of_the_patterns(self) -> Formula:
        """The mean of their potential, or at T = 0 their entropy."""
        pairs = zip(self.tree.families, self.patterns, strict=True)
        return self._over_patterns(trace.mean(trace.formula(family.thermal)) for family, trace in pairs)

    def _thermal(self, known: Translation) -> dict[str, Formula]:
        """The energy is the slope of βf in the explicit β."""
        z, tree = self.coordinates, self.tree
        couplings = self._innermost(tree.across) + self._tilted_sum(self._changes(tree.theory.covariance))
        energy = known(tree.theory.site_energy) + self._of_the_patterns() - couplings
        entropy = (energy - self.f) / z.temperature
        if z.uses_chi and not (z.steps or tree.divides_by_chi or tree.hamiltonian.expr.has(T)):
            # That difference magnifies the error of χ by 1/T. The slope of f at a fixed χ does not.
            entropy = where(equal(z.tilts[0], 0), -derivative(self.f, z.temperature), entropy)
        return {"energy": energy, "entropy": entropy}

    @property
    def thermal_entropy(self) -> Formula:
        """That of the spins in a typical sample, without what its tilt costs. Only without steps, and at T > 0.

        The free energy of that sample is ∂(y f)/∂y for the tilt y = n/T, in which each Ψ becomes the mean of its ψ.
        """
        own, diagonal, level, *_ = self._terms
        traces = self._over_patterns(trace.mean(trace.psi) for trace in self.patterns) + self.site.mean(self.site.psi)
        energy = self._thermal(self._given.extended(self.order_parameters))["energy"]
        return (energy + own + diagonal + 2 * level + traces) / self.coordinates.temperature


def _changes(values: Sequence[Formula]) -> list[Formula]:
    return [after - before for before, after in itertools.pairwise([ZERO, *values])]


def _variances(values: Sequence[Formula]) -> list[Formula]:
    """The changes, where none is negative by rounding alone."""
    first, *others = _changes(values)
    return [first, *(where((x < 0) * (x > -1e-13 * size), 0, x) for x, size in zip(others, values[1:], strict=True))]

"""Ψ of one channel: ψ of one member, averaged over its Gaussian fields and its disorder, as formulas.

From the inside out the averages are: the inner levels of a broken symmetry; the Gaussian forms; and the
listed disorder. All of those feel the tilt Zⁿ. Frozen disorder comes last, if there is a tilt.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.measures import Variable
from replicatk.language.monomials import monomials
from replicatk.language.symbols import T
from replicatk.numerics.floats import TINY
from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.correlated import Independent, identity, matrix, over, product
from replicatk.numerics.formulas.graph import (
    ONE,
    ZERO,
    Formula,
    Operand,
    equal,
    exp,
    formula,
    is_finite,
    maximum,
    sqrt,
    total,
    where,
)
from replicatk.numerics.formulas.pieces import inside_of, pieces_between
from replicatk.numerics.formulas.polynomials import GaussianAverage, NestedAverages, coefficients, parabola
from replicatk.replica.entries import check_combinations
from replicatk.replica.matrix.members import ChannelMember, corners_of
from replicatk.semantics.channels import Entry
from replicatk.solvers.matrix.thermal import Kink, Thermal

# Each takes about a hundred nodes, so one more would make a solve take many minutes.
MAX_QUADRATURES = 3
# ψ′ has jumps if they add more than this share to its mean slope. Quadratures are far more accurate.
_SHARE_OF_JUMPS = 1e-7


class Fields(NamedTuple):
    """The law of a member's Gaussian variables. At the outermost level they are `loadings` times some sources."""

    loadings: np.ndarray
    covariance: np.ndarray
    # The tilt of each level, and what each inner one adds to the covariance of the fields.
    tilts: Sequence[Formula]
    gaps: Sequence[np.ndarray] = ()
    # For a pattern, the susceptibility of its fields.
    chi: np.ndarray | None = None
    # A size of ψ′ that is well above its rounding.
    least_slope: Formula = ONE
    # A quadrature takes a mean that is far below 1 to be negligible, and χ beside a recovery is not.
    unit_of_curvature: Formula = ONE


class MatrixTrace:
    """Ψ is its `value`. `given` has the formula of each symbol in the exponent."""

    # Each form and each Gaussian entry, in the independent variables.
    _linear: dict[sp.Basic, Formula]
    # For a stepwise label: the variable that tells its interval, and the values of that.
    _interval: Formula
    _cases: list[Formula]
    # What each level adds to the variance of the field.
    _inner_variances: list[Formula]

    def __init__(self, member: ChannelMember, given: Translation, fields: Fields, is_convex: bool) -> None:
        self.member, self._fields, self._tilt = member, fields, fields.tilts[0]
        self._is_cold = given(T) is ZERO
        self._may_jump = self._is_cold and not is_convex
        if fields.gaps and len(member.field_forms) != 1:
            raise UnsupportedModel(
                "replica symmetry is broken only where each site and each pattern feels one field. Use `steps=0`."
            )
        # The mean of a ψ′ with jumps is found by parts, and the weights of the intervals would spoil that.
        stepwise = None if self._may_jump and not fields.gaps else member.stepwise
        self._forms = [*(x for x in member.labels if x != stepwise), *member.field_forms, *filter(None, [stepwise])]
        values = self._make_independent(given, stepwise)
        centres = [values[form] for form in member.field_forms]

        def thermal(case: Operand) -> Thermal:
            known = {**values, stepwise: case} if stepwise else values
            return Thermal(member, given.extended(known), [x + self._inner for x in centres], fields.chi, is_convex)

        # What the inner levels add to the field: one variable for the tables, or else one for each level.
        self._inner_variables = [averages.variable(("inner level", j)) for j in range(len(fields.gaps))]
        self._inner = total(self._inner_variables[:1])
        is_parabola = bool(fields.gaps) and parabola(thermal(self._interval).psi, self._inner) is not None
        if is_parabola:
            self._inner = total(self._inner_variables)
        elif fields.gaps and (len(fields.gaps) > 1 or self._may_jump):
            self._inner_variables = []
            if not member.gaussians:  # the tables take the outermost level too
                self._variables, centres = [ZERO], [ZERO]
        self.thermal, self.formula = thermal(self._interval), given.extended(values)
        kinks = [kink for case in self._cases for kink in (thermal(case) if stepwise else self.thermal).kinks()]
        self._levels = self._inner_levels(kinks) if fields.gaps else None
        self.value = self.thermal.psi if self._levels is None else self._levels.log_mean()
        self._measures: list[averages.QuadratureMeasure | GaussianAverage] = []
        # The variables that have been averaged out so far, with their variances.
        self._done: dict[Formula, Formula] = {}
        if fields.gaps:
            in_tables = [(self._inner, total(self._inner_variances))]
            self._done |= (
                zip(self._inner_variables, self._inner_variances[1:], strict=False)
                if self._inner_variables
                else in_tables
            )
        for label, corners in member.label_corners.items():
            kinks += [Kink(self._linear[label] - corner, ZERO) for corner in given.each(corners)]
        self._average_over_gaussians(stepwise, kinks)
        self._average_over_entries(given, kinks)
        count = self.thermal.quadratures + sum(getattr(x, "needs_quadrature", False) for x in self._measures)
        if count > MAX_QUADRATURES:
            raise TooLarge(
                f"the average over one site or pattern with the exponent `{member.exponent}` is an integral in {count} "
                f"dimensions, and the limit is {MAX_QUADRATURES}. Use fewer vectors, listed disorder, or T = 0."
            )

    def _make_independent(self, given: Translation, stepwise: Variable | None) -> dict[sp.Basic, Formula]:
        """Write each form, and then each Gaussian entry, as a sum of independent variables. Returns their values."""
        member, fields = self.member, self._fields
        count = len(member.fields) + len(member.gaussians)
        forms = matrix((given.each(member.forms[form]) for form in self._forms), count)
        rows = np.concatenate([forms, identity(count)[len(member.fields) :]])
        self._parts = Independent(product(rows, fields.loadings), fields.covariance)
        self._variables = [
            ZERO if variance is ZERO else averages.variable(("outermost level", k))
            for k, variance in enumerate(self._parts.variances)
        ]
        names = [*self._forms, *member.gaussians]
        self._linear = dict(zip(names, product(self._parts.weights, np.array(self._variables, object)), strict=True))
        self._interval, self._cases = ZERO, [ZERO]
        if stepwise is None:
            return dict(self._linear)
        variables = self._variables.copy()
        variables[len(self._forms) - 1] = self._split_into_intervals(given, stepwise)
        return dict(zip(names, product(self._parts.weights, np.array(variables, object)), strict=True))

    def _split_into_intervals(self, given: Translation, label: Variable) -> Formula:
        """Given the fields, the label lies in each interval with some probability. Returns its mean surprise there.

        That is all that an average needs which is linear in the label.
        """
        k = len(self._forms) - 1
        centre = total(self._parts.weights[k, j] * x for j, x in enumerate(self._variables[:k]))
        deviation = sqrt(maximum(self._parts.variances[k], TINY))
        corners = [where(is_finite(x), x, 0) for x in given.each(self.member.label_corners[label])]
        self._interval, self._cases, self._outcomes, surprise = averages.variable(label), [], [], ZERO
        for low, high in pieces_between(corners):
            below, above = (None if end is None else (end - centre) / deviation for end in (low, high))
            probability = _probability(below, above)
            densities = [ZERO if end is None else exp(-(end**2) / 2) / sp.sqrt(2 * sp.pi) for end in (below, above)]
            self._cases.append(case := inside_of(low, high))
            self._outcomes.append((case, probability))
            mean = over(deviation * (densities[0] - densities[1]), probability)
            surprise = where(equal(self._interval, case), mean, surprise)
        return surprise

    def _inner_levels(self, kinks: Sequence[Kink]) -> averages.NestedGaussians | NestedAverages:
        fields, mixing = self._fields, self.thermal.mixing
        outermost = self._parts.variances[0] if self._variables[:1] == [ZERO] and not self.member.gaussians else ZERO
        self._inner_variances = [outermost, *(product(mixing, gap, mixing.T)[0, 0] for gap in fields.gaps)]
        if self._inner_variables:
            self._slope, self._curvature = self.thermal.slopes[0], self.thermal.curvatures[0, 0]
            inner = list(zip(self._inner_variables, fields.tilts[1:], self._inner_variances[1:], strict=True))
            return NestedAverages(self.thermal.psi, inner, _turns(kinks, self._inner_variables[-1], {}))
        # The tables tell ψ′ and ψ″ by their identity, so each must be a formula of its own in the field.
        self._slope, self._curvature = (
            formula("same", x, self._inner, detail=role)
            for x, role in ((self.thermal.slopes[0], "slope"), (self.thermal.curvatures[0, 0], "curvature"))
        )
        levels = list(zip(fields.tilts, self._inner_variances, strict=True))
        turns = _turns(kinks, self._inner, {})
        functions = [self.thermal.psi, self._slope, self._curvature]
        return averages.NestedGaussians(
            self._inner, functions, levels, turns, (ZERO, fields.least_slope), self._may_jump
        )

    def _average_over_gaussians(self, stepwise: Variable | None, kinks: Sequence[Kink]) -> None:
        for k, (x, variance) in reversed(list(enumerate(zip(self._variables, self._parts.variances, strict=True)))):
            if stepwise is not None and k == len(self._forms) - 1:
                self._add(averages.discrete([self._interval], self.value, self._tilt, [self._outcomes]))
            elif x is not ZERO:
                self._add(GaussianAverage(x, self.value, self._tilt, variance, _turns(kinks, x, self._done)))
            self._done[x] = variance

    def _average_over_entries(self, given: Translation, kinks: Sequence[Kink]) -> None:
        member = self.member
        self._average_over_listed(member.listed, given, self._tilt)
        for entry in (entry for entry in member.frozen if not entry.values):
            x, corners = given(entry), given.each(corners_of(member.exponent, entry, [*member.forms, *member.spins]))
            turns = _turns(
                [*kinks, *(Kink(x - corner, ZERO) for corner in corners)], x, self._done, *given.each(member.listed)
            )
            self._add(GaussianAverage(x, self.value, ZERO, ONE, turns))
            self._done[x] = ONE
        self._average_over_listed([entry for entry in member.frozen if entry.values], given, ZERO)

    def _average_over_listed(self, entries: Sequence[Entry], given: Translation, tilt: Formula) -> None:
        if entries:
            check_combinations(entries)
            outcomes = [[(given(value), given(weight)) for value, weight in entry.outcomes] for entry in entries]
            self._add(averages.discrete(given.each(entries), self.value, tilt, outcomes))

    def _add(self, measure: averages.QuadratureMeasure | GaussianAverage) -> None:
        self._measures.append(measure)
        self.value = measure.log_mean()

    def over_outermost(self, function: Formula) -> Formula:
        """The mean over the fields of the outermost level and over the disorder."""
        for measure in self._measures:
            function = measure.mean(function)
        return function

    def each(self, functions: np.ndarray) -> np.ndarray:
        """`over_outermost`, for each entry of an array."""
        return _for_each(self.over_outermost, functions)

    def _over_inner(self, function: Formula) -> Formula:
        return function if self._levels is None else self._levels.mean(function)

    def within_outermost(self, function: sp.Expr) -> Formula:
        """The mean of a function of the member's variables, at given fields of the outermost level."""
        terms = monomials(function, self.member.thermal) if self.member.spins else {function: sp.S.One}
        return total(self.formula(c) * self._over_inner(self.thermal.mean(term)) for term, c in terms.items())

    def mean(self, function: sp.Expr) -> Formula:
        return self.over_outermost(self.within_outermost(function))

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        """ψ′ in each of the channel's own fields, at given fields of the outermost level."""
        slopes = self.thermal.slopes if self._levels is None else [self._levels.mean(self._slope)]
        return product(np.array(slopes, object), self.thermal.mixing)

    def _of_own_fields(self, of_forms: np.ndarray) -> np.ndarray:
        return product(self.thermal.mixing.T, of_forms, self.thermal.mixing)

    def overlaps(self, level: int) -> np.ndarray:
        """ψ′ is averaged within a block of this level. Then its square is averaged over the rest."""
        if self._levels is None:
            return self.each(np.outer(self.slopes, self.slopes))
        return self.each(self._of_own_fields(matrix([[self._levels.square(self._slope, level)]])))

    @functools.cached_property
    def curvature(self) -> np.ndarray:
        """The mean of ψ″."""
        if self._levels is not None:
            return self.each(self._of_own_fields(matrix([[self._levels.mean(self._curvature)]])))
        curvatures = self._of_own_fields(self._by_parts() if self._may_jump else self.thermal.curvatures)
        return self.each(curvatures / self._fields.unit_of_curvature) * self._fields.unit_of_curvature

    def _by_parts(self) -> np.ndarray:
        """What has the mean of ψ″ even where ψ′ jumps: for a Gaussian x, ⟨∂F/∂x⟩ = ⟨x F⟩/⟨x²⟩."""
        first, slopes = len(self._forms) - len(self.thermal.fields), np.array(self.thermal.slopes, object)
        weights, smooth = self._parts.weights[first:, first:], self.thermal.curvatures
        found = smooth.copy()
        for k in reversed(range(len(slopes))):
            x, variance = self._variables[first + k], self._parts.variances[first + k]
            by_x = slopes * (x / variance) - product(weights[k + 1 : len(slopes), k], found[k + 1 :])
            found[k] = [where(variance > 0, a, b) for a, b in zip(by_x, smooth[k], strict=True)]
        return (found + found.T) / 2

    def curvature_products(self, level: int) -> np.ndarray:
        """The mean of ψ″ ⊗ ψ″, for this level's own ψ″."""
        if self._levels is None:
            curvature = self._of_own_fields(self.thermal.curvatures)
            return self.each(np.kron(curvature, curvature))
        unit = self._of_own_fields(identity(1))
        return self.each(np.kron(unit, unit) * self._levels.squared_curvature(self._slope, self._curvature, level))

    @functools.cached_property
    def has_jumps(self) -> Formula:
        """Not 0 if ψ′ jumps, so that the innermost mean of ψ″² is infinite."""
        if not self._may_jump:
            return ZERO
        if any(spin.values for spin in self.member.spins):
            return ONE
        if self._levels is not None:
            is_smooth = isinstance(self._levels, NestedAverages)
            return ZERO if is_smooth else self.over_outermost(self._levels.has_jumps())  # type: ignore[union-attr]
        whole, smooth = np.trace(self.curvature), np.trace(self.each(self._of_own_fields(self.thermal.curvatures)))
        return abs(whole - smooth) > _SHARE_OF_JUMPS * (abs(whole) + abs(smooth))

    def by_tilt(self, level: int) -> Formula:
        """∂Ψ/∂y at an inner level."""
        assert self._levels is not None
        return self.over_outermost(self._levels.by_tilt(level))


def _for_each(function: Callable[[Formula], Formula], entries: np.ndarray) -> np.ndarray:
    return np.array([function(entry) for entry in entries.ravel()], object).reshape(entries.shape)


def _probability(low: Formula | None, high: Formula | None) -> Formula:
    """That of a unit Gaussian between two ends. It is taken on the side of 0 where it does not cancel."""

    def above(end: Formula) -> Formula:
        return formula("erfc", end / sp.sqrt(2)) / 2

    if low is None:
        return ONE if high is None else above(-high)
    if high is None:
        return above(low)
    return where(low + high > 0, above(low) - above(high), above(-high) - above(-low))


def _turns(kinks: Sequence[Kink], x: Formula, inner: dict[Formula, Formula], *hidden: Formula) -> averages.Kinks:
    """The x at which each kink is reached, and the width to which the `inner` Gaussians have smoothed it."""
    found = []
    for function, width in kinks:
        square, line = width**2, [function]
        for variable, variance in [*inner.items(), (x, ZERO)]:
            line = coefficients(line[0], variable) or []
            if len(line) not in (1, 2):
                break
            square += total(slope**2 * variance for slope in line[1:])
        if len(line) == 2:
            turn = -line[0] / line[1], sqrt(square) / line[1]
            if all(part.variables.isdisjoint([x, *inner, *hidden]) for part in turn):
                found.append(turn)
    return list(dict.fromkeys(found))

"""The trace over one member of a channel, as formulas: a Gaussian field for each level, within the member's disorder.

The levels are done in one of three ways, which give the same averages: in closed form if ψ is quadratic, by one
quadrature inside the other without steps at T > 0, and otherwise by the recursion on tables.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.language import measures
from replicatk.numerics.formulas import averages
from replicatk.numerics.formulas.calculus import derivative
from replicatk.numerics.formulas.graph import (
    INFINITE,
    NOT_A_NUMBER,
    ONE,
    ZERO,
    Formula,
    Operand,
    equal,
    log1p,
    log_ratio,
    marked,
    maximum,
    sqrt,
    total,
    where,
)
from replicatk.replica.broken.quadratic import QuadraticLevels
from replicatk.replica.entries import Kinks, check_combinations, corners
from replicatk.replica.traces import OneReplica, for_each_value
from replicatk.semantics.channels import Entry


class TraceLevel(NamedTuple):
    tilt: Formula
    variance: Formula


class _Levels:
    """The averages over the fields of all levels, of functions of the innermost `field`."""

    value: Formula

    def __init__(self, replica: OneReplica, given: Translation, field: Formula) -> None:
        self.field, self.formula = field, given.extended({replica.field: field})
        self.psi = self.formula(replica.psi)
        self.slope = derivative(self.psi, field)
        self.kinks = [(given(place), given(width)) for place, width in replica.kinks]

    @property
    def curvature(self) -> Formula:
        return derivative(self.slope, self.field)

    def mean(self, function: Formula) -> Formula:
        raise NotImplementedError

    def square(self, function: Formula, level: int) -> Formula:
        """The function is averaged within a block of this level, and then squared and averaged over the rest."""
        raise NotImplementedError

    def mean_curvature(self) -> Formula:
        return self.mean(self.curvature)

    def curvature_square(self, level: int) -> Formula:
        """The mean square of this level's own ψ″."""
        raise NotImplementedError

    def by_tilt(self, level: int) -> Formula:
        raise NotImplementedError

    def has_jumps(self) -> Formula:
        """1 if ψ′ jumps, so that the innermost mean of ψ″² is infinite."""
        return ZERO


class _Closed(_Levels):
    """The innermost field is then Gaussian. Other functions are at most quadratic, and linear if they are squared."""

    def __init__(
        self, replica: OneReplica, given: Translation, levels: Sequence[TraceLevel], plain: Translation
    ) -> None:
        constant, linear, half = replica.coefficients
        self._bend = plain(2 * half)
        tilts, variances = zip(*levels, strict=True)
        self._levels = quadratic = QuadraticLevels(plain(linear), self._bend, 1, tilts, variances)
        super().__init__(replica, given, marked(quadratic.centre, replica.field))
        conditions = [*(x > 0 for x in quadratic.eigenvalues[:-1]), *(x >= 0 for x in variances)]
        self._exists = where(math.prod(conditions, start=ONE), 0, NOT_A_NUMBER)
        self.value = plain(constant) + quadratic.value(log_ratio) + self._exists

    def mean(self, function: Formula) -> Formula:
        bend = derivative(derivative(function, self.field), self.field)
        return function + self._levels.spread(len(self._levels.tilts) - 1) * bend / 2 + self._exists

    def square(self, function: Formula, level: int) -> Formula:
        if function is self.slope:  # this form does not cancel
            return self._levels.square(level)
        return function**2 + self._levels.spread(level) * derivative(function, self.field) ** 2

    def curvature_square(self, level: int) -> Formula:
        return (self._bend / self._levels.eigenvalues[level + 1]) ** 2

    def by_tilt(self, level: int) -> Formula:
        return self._levels.by_tilt(level, _log_ratio_slope)


def _log_ratio_slope(y: Formula, u: Formula) -> Formula:
    """The slope in y of −ln(1 − y u)/y. Where that would cancel, 14 terms of its series give all digits."""
    t = y * u
    series = functools.reduce(lambda value, j: value * t + (j + 1) / (j + 2), reversed(range(14)), ZERO)
    return u**2 * where(abs(t) < 0.07, series, (t / (1 - t) + log1p(-t)) / t**2)


class _Quadratures(_Levels):
    """Their cost is exponential in the number of levels, but they have derivatives, and take any number of digits."""

    def __init__(self, replica: OneReplica, given: Translation, levels: Sequence[TraceLevel]) -> None:
        fields = {j: averages.variable((replica.field, j)) for j, x in enumerate(levels) if x.variance is not ZERO}
        super().__init__(replica, given, marked(total(fields.values()), replica.field))
        self.value, self._measures = self.psi, dict[int, averages.QuadratureMeasure]()
        for j in reversed(fields):
            outside = total(field for level, field in fields.items() if level < j)
            kinks = [(place - outside, width) for place, width in self.kinks]
            self._measures[j] = averages.gaussian(fields[j], self.value, *levels[j], given.each(replica.slopes), kinks)
            self.value = self._measures[j].log_mean()

    def mean(self, function: Formula) -> Formula:
        for measure in self._measures.values():
            function = measure.mean(function)
        return function

    def square(self, function: Formula, level: int) -> Formula:
        for measure in (measure for j, measure in self._measures.items() if j > level):
            function = measure.mean(function)
        return self.mean(function**2)

    def curvature_square(self, level: int) -> Formula:
        return self.square(self.curvature, level)


class _Tabulated(_Levels):
    def __init__(
        self, replica: OneReplica, given: Translation, levels: Sequence[TraceLevel], least_slope: Formula, is_cold: bool
    ) -> None:
        super().__init__(replica, given, averages.variable(replica.field))
        # At T = 0 the recursion finds ψ″ from ψ′, and this only stands for it.
        self._curvature = marked(self.field, "curvature") if is_cold else self.curvature
        slopes = maximum(0, *(abs(given(slope)) for slope in replica.slopes)), least_slope
        functions = [self.psi, self.slope, self._curvature]
        self._nested = averages.NestedGaussians(self.field, functions, levels, self.kinks, slopes, is_cold)
        self.value = self._nested.log_mean()
        self._jumps = self._nested.has_jumps() if is_cold else ZERO
        if is_cold and replica.slopes:  # a kink that lies beyond the tables still has some weight
            self._jumps = total(level.variance for level in levels) > 0

    def mean(self, function: Formula) -> Formula:
        return self._nested.mean(function)

    def square(self, function: Formula, level: int) -> Formula:
        return self._nested.square(function, level)

    def mean_curvature(self) -> Formula:
        return self.mean(self._curvature)

    def curvature_square(self, level: int) -> Formula:
        return self.square(self._curvature, level)

    def by_tilt(self, level: int) -> Formula:
        return self._nested.by_tilt(level)

    def has_jumps(self) -> Formula:
        return self._jumps


class ChannelTrace:
    """Ψ of a channel as its `value`, and averages of functions of one replica, which `formula` gives.

    `given` has the formula of each symbol in ψ. Ψ has a slope in each of the `sources`, which are marked there.
    `least_slope` is a size of ψ′ that is well above its rounding.
    """

    def __init__(
        self,
        replica: OneReplica,
        given: Translation,
        sources: Sequence[sp.Symbol],
        levels: Sequence[TraceLevel],
        least_slope: Formula,
        is_cold: bool,
    ) -> None:
        self._count, outermost_tilt = len(levels), levels[0].tilt
        plain, given = given, given.extended({source: marked(given(source), source) for source in sources})
        # Gaussian entries that only multiply the spin add to its fields. Frozen ones make a level outside all tilts.
        tilted, frozen = plain.each(replica.added_variances)
        self._first = 1 if replica.in_frozen else 0
        levels = [TraceLevel(outermost_tilt, levels[0].variance + tilted), *levels[1:]]
        if is_cold:  # an infinite tilt belongs to an empty level
            levels = [TraceLevel(where(equal(variance, 0), 0, tilt), variance) for tilt, variance in levels]
        levels = [TraceLevel(ZERO, frozen), *levels] if replica.in_frozen else levels

        self._levels: _Levels
        if replica.is_quadratic:
            self._levels = _Closed(replica, given, levels, plain)
        elif self._count == 1 and not is_cold:
            self._levels = _Quadratures(replica, given, levels)
        else:
            self._levels = _Tabulated(replica, given, levels, least_slope, is_cold)
        self.formula, self.field, self.slope = self._levels.formula, self._levels.field, self._levels.slope

        self.value, self._measures = self._levels.value, list[averages.QuadratureMeasure]()
        # The innermost levels smooth each kink, unless a tilt makes it sharp again.
        smoothing = ZERO if self._count == 1 else where(equal(outermost_tilt, 0), levels[self._first].variance, 0)
        inner: list[Entry] = []
        for entries, tilt in ((replica.tilted, outermost_tilt), (replica.frozen, ZERO)):
            for entry in (entry for entry in entries if not entry.values):
                kinks = _turns(replica, entry, inner, plain, smoothing)
                self._average_over(averages.gaussian(averages.variable(entry), self.value, tilt, 1, [], kinks))
                inner.append(entry)
            if listed := [entry for entry in entries if entry.values]:
                check_combinations(listed)
                laws = [[(plain(value), plain(weight)) for value, weight in entry.outcomes] for entry in listed]
                self._average_over(averages.discrete(plain.each(listed), self.value, tilt, laws))
                inner += listed

    def _average_over(self, measure: averages.QuadratureMeasure) -> None:
        self._measures.append(measure)
        self.value = measure.log_mean()

    def _over_disorder(self, function: Formula) -> Formula:
        for measure in self._measures:
            function = measure.mean(function)
        return function

    def by_source(self, function: Formula, source: sp.Symbol) -> Formula:
        """The slope of a function of one replica, at a fixed field."""
        return derivative(function, self.formula(source))

    @property
    def psi(self) -> Formula:
        return self._levels.psi

    def mean(self, function: Formula) -> Formula:
        return self._over_disorder(self._levels.mean(function))

    def square(self, function: Formula, level: int) -> Formula:
        """Level −1 is that of all tilted fields together."""
        if level + self._first < 0:
            return ZERO
        return self._over_disorder(self._levels.square(function, level + self._first))

    @functools.cached_property
    def overlaps(self) -> list[Formula]:
        """The mean square of ψ′ at each level."""
        return [self.square(self.slope, level) for level in range(self._count)]

    @functools.cached_property
    def curvature(self) -> Formula:
        return self._over_disorder(self._levels.mean_curvature())

    def curvature_square(self, level: int) -> Formula:
        found = self._over_disorder(self._levels.curvature_square(level + self._first))
        jumps = self._over_disorder(self._levels.has_jumps()) if level == self._count - 1 else ZERO
        return where(jumps, INFINITE, found)

    def by_tilt(self, level: int) -> Formula:
        """∂Ψ/∂y at this level."""
        return self._over_disorder(self._levels.by_tilt(level + self._first))


def _turns(
    replica: OneReplica, entry: Entry, inner: Sequence[Entry], formula: Translation, smoothing: Formula
) -> list[tuple[Operand, Operand]]:
    """The values of a Gaussian entry at which ψ has a corner, or at which a kink passes the field 0."""
    found: list[tuple[Operand, Operand]] = [(formula(place), 0) for place, _ in corners(replica.psi, entry)]
    kinks: Kinks = for_each_value(replica.kinks, inner)
    for place, width in kinks:
        speed = measures.derivative(place, entry)
        if speed != 0 and not speed.has(entry):
            smoothed = formula(width) ** 2 + 4 * smoothing
            found.append((formula(-place.xreplace({entry: sp.S.Zero}) / speed), sqrt(smoothed) / formula(speed)))
    return found

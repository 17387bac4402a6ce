"""The trace over a site or a pattern with a field for each level of Parisi's ansatz, as expressions."""

from collections.abc import Sequence

import sympy as sp

from replicatk.language.functions import LogRatio
from replicatk.language.measures import Gaussian, Measure, derivative, nested_mean
from replicatk.replica.broken.quadratic import QuadraticLevels
from replicatk.replica.entries import averages_over
from replicatk.replica.traces import OneReplica


class Nested:
    """One average inside the other. Functions are written in the replica's one `field`."""

    def __init__(self, replica: OneReplica, tilts: Sequence[sp.Expr], variances: Sequence[sp.Expr]) -> None:
        self.replica, self._count = replica, len(tilts)
        self._trace = replica.averaged(tilts, variances)
        self._tilts, self._variance = tilts, variances[-1] + (replica.added_variances[0] if len(tilts) == 1 else 0)

    @property
    def value(self) -> sp.Expr:
        return self._trace.value

    def mean(self, function: sp.Expr) -> sp.Expr:
        return nested_mean(self._placed(function), self._trace.measures)

    def _placed(self, function: sp.Expr) -> sp.Expr:
        return function.xreplace({self.replica.field: self._trace.total})

    def square(self, level: int) -> sp.Expr:
        """ψ′ is averaged within a block of this level, and then squared. Level −1 holds all the tilted disorder."""
        measures = self._trace.measures
        depth = self._count - 1 - level if level >= 0 else sum(m.tilt != 0 for m in measures)
        slope = derivative(self._trace.psi, self._trace.field)
        return nested_mean(nested_mean(slope, measures[:depth]) ** 2, measures[depth:])

    def curvature(self, is_cold: bool) -> sp.Expr:
        """The mean of ψ″. At T = 0 that has δ peaks, and is integrated by parts."""
        z, measures = self._trace.field, self._trace.measures
        slope = derivative(self._trace.psi, z)
        if not is_cold:
            return nested_mean(derivative(slope, z), measures)
        return nested_mean(z * slope, measures) / self._variance - self._tilts[-1] * self.square(self._count - 1)

    def squared_curvature(self) -> sp.Expr:
        """The mean of ψ″², at T > 0."""
        z = self._trace.field
        return nested_mean(derivative(derivative(self._trace.psi, z), z) ** 2, self._trace.measures)

    def by_tilt(self, level: int) -> sp.Expr:
        """∂Ψ/∂y at this level."""
        measure, *outer = self._trace.measures[self._count - 1 - level :]
        constant, varying = measure.psi.as_independent(*measure.variables, as_Add=True)
        whole = measure.log_mean() - constant
        return (nested_mean(varying, [measure, *outer]) - nested_mean(whole, outer)) / self._tilts[level]


class Closed:
    """The same for a quadratic ψ."""

    def __init__(self, replica: OneReplica, tilts: Sequence[sp.Expr], variances: Sequence[sp.Expr]) -> None:
        self.replica = replica
        a, b, half = replica.coefficients
        self._c, (tilted, frozen) = sp.factor(2 * half), replica.added_variances
        p, d = self._c.as_numer_denom()
        p, d = (-p, -d) if d.as_coeff_Add()[0] < 0 or d.is_Symbol else (p, d)  # only for the eye: 1 − χ, and λ
        variances = [frozen, variances[0] + tilted, *variances[1:]]
        finite = [y if v != 0 else sp.S.Zero for y, v in zip([sp.S.Zero, *tilts], variances, strict=True)]
        self._levels = QuadraticLevels(sp.factor(b), p, d, finite, variances)
        self._measures: list[Measure] = []
        self.value = sp.expand_mul(a) + self._levels.value(LogRatio)
        for entries, tilt in ((replica.tilted, tilts[0]), (replica.frozen, 0)):
            self._measures += averages_over(entries, self.value, tilt)
            self.value = self._measures[-1].log_mean() if self._measures else self.value

    def mean(self, function: sp.Expr) -> sp.Expr:
        z, levels = self.replica.field, self._levels
        field = Gaussian.of([z], 0, sp.S.Zero, [levels.spread(len(levels.tilts) - 1)])
        return nested_mean(field.mean(function.xreplace({z: z + levels.centre})), self._measures)

    def square(self, level: int) -> sp.Expr:
        return nested_mean(self._levels.square(level + 1), self._measures)

    def curvature(self, is_cold: bool) -> sp.Expr:
        return nested_mean(self._c, self._measures)

    def squared_curvature(self) -> sp.Expr:
        return nested_mean(self._c**2, self._measures)

    def by_tilt(self, level: int) -> sp.Expr:
        slope = self._levels.by_tilt(level + 1, lambda y, u: (u / (1 - y * u) - LogRatio(y, u)) / y)
        return nested_mean(slope, self._measures)


def levels(replica: OneReplica, tilts: Sequence[sp.Expr], variances: Sequence[sp.Expr]) -> Nested | Closed:
    return (Closed if replica.is_quadratic else Nested)(replica, tilts, variances)

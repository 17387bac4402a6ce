"""Averages under a tilted law, as formulas. All that are taken under one measure share one pass over its nodes.

A measure is the law of some variables, tilted by exp(tilt · ψ). The tilts 0 and ±∞ are true limits.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from replicatk.numerics.formulas.graph import Formula, Operand, as_formula, formula

# The place and the width of each sharp turn of ψ. They only tell the quadrature where to look.
Kinks = Sequence[tuple[Operand, Operand]]


def variable(name: Hashable) -> Formula:
    """What a measure integrates over."""
    found = formula("variable", detail=name)
    found.variables = frozenset([found])
    return found


class QuadratureMeasure(NamedTuple):
    """`kind` names a routine of the machine, which reads the `arguments` and always needs the `functions`."""

    kind: str
    variables: tuple[Formula, ...]
    # ψ comes first.
    functions: tuple[Formula, ...]
    # The tilt comes first, where there is one.
    arguments: tuple[Formula, ...]

    def log_mean(self) -> Formula:
        """(1/tilt) ln E exp(tilt · ψ)."""
        return self.result(None, 0)

    def mean(self, integrand: Operand) -> Formula:
        """E[integrand · exp(tilt · ψ)] / E exp(tilt · ψ)."""
        integrand = as_formula(integrand)
        return integrand if integrand.variables.isdisjoint(self.variables) else self.result(integrand, 0)

    def result(self, integrand: Formula | None, row: int) -> Formula:
        """An entry of the routine's table, which has a first column for ψ and a further one for each integrand."""
        operands = [*self.functions, *self.arguments, *([] if integrand is None else [integrand])]
        found = formula("average", *operands, detail=AverageDetail(self, integrand, row))
        found.variables = found.variables.difference(self.variables)
        found.depth = 1 + max(x.depth for x in operands)
        return found


class AverageDetail(NamedTuple):
    """The detail of an average."""

    measure: QuadratureMeasure
    integrand: Formula | None
    row: int


def _measure(
    kind: str, variables: Sequence[Formula], functions: Sequence[Operand], *arguments: Operand
) -> QuadratureMeasure:
    return QuadratureMeasure(
        kind, tuple(variables), tuple(map(as_formula, functions)), tuple(map(as_formula, arguments))
    )


def _flat(pairs: Sequence[tuple[Operand, Operand]]) -> list[Operand]:
    return [x for pair in pairs for x in pair]


def discrete(
    variables: Sequence[Formula], psi: Operand, tilt: Operand, laws: Sequence[Sequence[tuple[Operand, Operand]]]
) -> QuadratureMeasure:
    """Independent variables. The law of each lists its values, each with its probability."""
    return _measure("discrete", variables, [psi], tilt, *(x for law in laws for x in (len(law), *_flat(law))))


def gaussian(
    x: Formula, psi: Operand, tilt: Operand, variance: Operand, slopes: Sequence[Operand], kinks: Kinks
) -> QuadratureMeasure:
    """With the mean 0. ψ′ lies between the `slopes`, if there are any, and so the tilt has its peaks there."""
    return _measure("gaussian", [x], [psi], tilt, variance, len(slopes), *slopes, *_flat(kinks))


def line(x: Formula, psi: Operand, centre: Operand, width: Operand, corners: Sequence[Operand]) -> QuadratureMeasure:
    """The Lebesgue measure with the tilt 1. The weight is sought around the centre first."""
    return _measure("line", [x], [psi], 1, centre, width, *corners)


def peak(
    x: Formula, psi: Operand, slope: Operand, centre: Operand, width: Operand, corners: Sequence[Operand]
) -> QuadratureMeasure:
    """The real line with an infinite tilt. The log-mean is the largest ψ, and a mean is the value there."""
    return _measure("peak", [x], [psi, slope], float("inf"), centre, width, *corners)


def zero_of(x: Formula, function: Operand, guess: Operand) -> Formula:
    """Where a function rises through 0. Far enough below that place it may have no value.

    Derivatives treat the result as an argument.
    """
    return _measure("zero", [x], [function], guess).log_mean()


def root_of(x: Formula, function: Operand, slope: Operand, low: Operand, high: Operand, guess: Operand) -> Formula:
    """The same between two bounds, to 12 digits, for a function with a known slope. It is faster within an average."""
    return _measure("root", [x], [function, slope], low, high, guess).log_mean()


class NestedGaussians:
    """A field that is a sum of Gaussians, one for each level. From the innermost level out, each gives a new ψ:

        ψ_(j−1)(h) = (1/y_j) ln E exp(y_j ψ_j(h + z_j)),

    for the tilts y. The cost is linear in the number of levels. `functions` are ψ, ψ′ and ψ″ at the innermost level.
    `slopes` is a bound on |ψ′|, or else 0, and then a size of ψ′ that is well above its rounding. If ψ′ `may_jump`,
    ψ″ is found from the values of ψ′, with its δ peaks.
    """

    def __init__(
        self,
        field: Formula,
        functions: Sequence[Operand],
        levels: Sequence[tuple[Operand, Operand]],
        kinks: Kinks,
        slopes: tuple[Operand, Operand],
        may_jump: bool,
    ) -> None:
        """`levels` has the tilt and the variance of each, from the outermost in."""
        arguments = [len(levels), *slopes, int(may_jump), *_flat(levels), *_flat(kinks)]
        self._measure, self._count = _measure("nested", [field], functions, *arguments), len(levels)

    def log_mean(self) -> Formula:
        return self._measure.log_mean()

    def mean(self, function: Formula) -> Formula:
        return self._measure.mean(function)

    def square(self, function: Formula, level: int) -> Formula:
        """The function is averaged over the levels inside this one, squared, and averaged over the rest.

        For ψ″ it is ψ″ of this level that is squared.
        """
        return self._measure.result(function, 1 + level) if function.variables else function**2

    def squared_curvature(self, slope: Formula, curvature: Formula, level: int) -> Formula:
        """The tables know ψ′ already."""
        return self.square(curvature, level)

    def by_tilt(self, level: int) -> Formula:
        """The slope of the log-mean in the tilt of this level."""
        return self._measure.result(None, 1 + level)

    def has_jumps(self) -> Formula:
        return self._measure.result(None, 1 + self._count)

"""The traces over a site and over a pattern.

A Gaussian field z with the variance of the off-diagonal element decouples the replicas. The trace over n of them
is then the n-th power of the trace over one, whatever n is. Each step of Parisi's ansatz adds one more such field,
which is shared by a block of x replicas.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from replicatk.language.functions import Grouped
from replicatk.language.measures import Gaussian, Line, Measure, Variable, derivative, nested_mean
from replicatk.language.monomials import monomials
from replicatk.language.symbols import n
from replicatk.language.text import unused_name
from replicatk.replica.entries import Kinks, averages_over, corners, under_the_prior
from replicatk.replica.nodes import PatternTrace, SiteTrace, symmetric
from replicatk.semantics.channels import Entry
from replicatk.semantics.names import names_in


class Trace(NamedTuple):
    """A trace over n: ψ for one replica in the innermost `field`, and the averages around it from the inside out."""

    psi: sp.Expr
    field: Variable
    measures: list[Measure]
    # Each Gaussian entry that went into a field, with that field and the entry's strength in it.
    merged: Mapping[Variable, tuple[Variable, sp.Expr]] = {}
    # ψ with one more term in the exponent of the spin.
    with_source: Callable[[sp.Expr], sp.Expr] = sp.sympify
    # The sum of all the fields.
    total: sp.Expr = sp.S.Zero

    @property
    def value(self) -> sp.Expr:
        return self.measures[-1].log_mean()

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        entries = integrand.free_symbols
        for measure in self.measures:
            for entry, (field, strength) in self.merged.items():
                if field in measure.variables and entry in entries:
                    integrand = _by_parts(integrand, entry, strength, measure)
            integrand = measure.mean(integrand)
        return integrand

    def response(self, order: int) -> sp.Expr:
        """⟨(the derivative of ψ of this order by the field)²⟩."""
        slope = self.psi
        for _ in range(order):
            slope = derivative(slope, self.field)
        slope = sp.factor_terms(slope).replace(
            lambda x: x.is_Add and (1 - x).is_Pow and isinstance((1 - x).base, sp.tanh), _sech
        )
        return nested_mean(slope**2, self.measures)


@dataclass(frozen=True, eq=False)
class OneReplica:
    """The trace over one replica in a field, and the disorder that all replicas share."""

    # ψ for a field, and one more term in the exponent of the spin.
    at: Callable[[sp.Expr, sp.Expr], sp.Expr]
    field: Variable
    kinks: Kinks
    # The values between which ψ′ lies, if it is bounded.
    slopes: Sequence[sp.Expr] = ()
    tilted: Sequence[Entry] = ()
    frozen: Sequence[Entry] = ()
    # The Gaussian entries that are just more fields, with their strengths.
    in_tilted: Mapping[Variable, sp.Expr] = dataclasses.field(default_factory=dict)
    in_frozen: Mapping[Variable, sp.Expr] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def psi(self) -> sp.Expr:
        return self.at(self.field, sp.S.Zero)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        return set(monomials(self.psi, [self.field])) <= {1, self.field, self.field**2}

    @functools.cached_property
    def coefficients(self) -> list[sp.Expr]:
        """Those of 1, of the field and of its square, where ψ is quadratic."""
        parts = monomials(self.psi, [self.field])
        return [parts.get(power, sp.S.Zero) for power in (1, self.field, self.field**2)]

    @property
    def added_variances(self) -> tuple[sp.Expr, sp.Expr]:
        """Those of the tilted and of the frozen entries that are fields."""
        tilted, frozen = (sp.Add(*(x**2 for x in part.values())) for part in (self.in_tilted, self.in_frozen))
        return tilted, frozen

    def in_energy_units(self, unit: sp.Expr, field_unit: sp.Expr) -> "OneReplica":
        """With ψ multiplied by `unit`, and the field by `field_unit`."""
        return dataclasses.replace(
            self,
            at=lambda field, source: unit * self.at(field / field_unit, source / unit),
            kinks=[(sp.expand_mul(position * field_unit), width * field_unit) for position, width in self.kinks],
            in_tilted={entry: x * field_unit for entry, x in self.in_tilted.items()},
            in_frozen={entry: x * field_unit for entry, x in self.in_frozen.items()},
        )

    def averaged(self, tilts: Sequence[sp.Expr], variances: Sequence[sp.Expr]) -> Trace:
        """The averages over a field for each level of blocks, which are listed from the largest down."""
        fields = [Variable(f"{self.field.name}{j}") for j in range(len(tilts))] if len(tilts) > 1 else [self.field]
        y, (tilted_variance, frozen_variance) = _fresh(["y"], self.psi), self.added_variances
        outer = [y] if self.in_frozen else []
        with_source = functools.partial(self.at, sp.Add(*fields, *outer))
        psi, measures = with_source(sp.S.Zero), list[Measure]()
        for j in reversed(range(len(fields))):
            law = [variances[j] + tilted_variance * int(j == 0), *self.slopes]
            kinks = [(position - sp.Add(*outer, *fields[:j]), width) for position, width in self.kinks]
            inner = measures[-1].log_mean() if measures else psi
            measures.append(Gaussian.of([fields[j]], tilts[j] if law[0] != 0 else 0, inner, law, kinks))
        measures += averages_over(self.tilted, measures[-1].log_mean(), tilts[0])
        if outer:
            kinks = for_each_value(self.kinks, self.tilted)
            measures.append(Gaussian.of([y], 0, measures[-1].log_mean(), [frozen_variance], kinks))
        measures += averages_over(self.frozen, measures[-1].log_mean(), 0)
        parts = ((fields[0], self.in_tilted), (y, self.in_frozen))
        merged = {entry: (field, x) for field, part in parts for entry, x in part.items()}
        return Trace(psi, fields[-1], measures, merged, with_source, sp.Add(*fields, *outer))


def _by_parts(integrand: sp.Expr, entry: Variable, strength: sp.Expr, measure: Measure) -> sp.Expr:
    """Eliminate a Gaussian entry that is part of the field: ⟨η F⟩ = ⟨∂F/∂η⟩ + strength ⟨F′ + x ψ′ F⟩."""
    (field,), total = measure.variables, []
    for power, factor in monomials(integrand, [entry]).items():
        if power == 1:
            total.append(factor)
            continue
        moved = derivative(factor, field) + measure.tilt * derivative(measure.psi, field) * factor
        lower = power / entry
        total.append(_by_parts(derivative(lower, entry) * factor + strength * lower * moved, entry, strength, measure))
    return sp.Add(*total)


def _sech(difference: sp.Expr) -> sp.Expr:
    """1 − tanh² without the cancellation."""
    return sp.sech((1 - difference).base.args[0]) ** 2


def _fresh(choices: Sequence[str], *expressions: sp.Basic) -> Variable:
    return Variable(
        unused_name(choices, names_in(*expressions) | {v.name for e in expressions for v in e.atoms(Variable)})
    )


def symmetric_site(trace: SiteTrace) -> Trace:
    """Under replica symmetry."""
    variance = symmetric(trace.pair)
    return one_site(trace, symmetric(trace.single) - variance * trace.spin**2 / 2).averaged([n], [variance])


def one_site(trace: SiteTrace, exponent: sp.Expr, tilt: sp.Expr = sp.S.One, is_flat: bool = False) -> OneReplica:
    """A spin with this exponent. If `is_flat`, no frozen field lies outside an average over tilted entries."""
    s = trace.spin
    exponent, tilted, in_tilted = _merged(exponent, trace.tilted, s)
    exponent, frozen, in_frozen = (
        (exponent, list(trace.frozen), {}) if is_flat and tilted else _merged(exponent, trace.frozen, s)
    )
    return OneReplica(
        at=lambda field, source: _one_spin(exponent + field * s + source, s, tilt),
        field=_fresh(["z"], trace),
        kinks=[(position, width / tilt) for position, width in _crossings(exponent, s, s.values)],
        slopes=s.values,
        tilted=tilted,
        frozen=frozen,
        in_tilted=in_tilted,
        in_frozen=in_frozen,
    )


def _merged(
    exponent: sp.Expr, entries: Sequence[Entry], s: Entry
) -> tuple[sp.Expr, list[Entry], dict[Variable, sp.Expr]]:
    """A Gaussian entry that only multiplies the spin is one more Gaussian field: the variances add.

    Returns the exponent without such entries, the other entries, and the strength of each merged one.
    """
    others, strengths = [], {}
    for entry in entries:
        strength = derivative(derivative(exponent, entry), s)
        rest = exponent.xreplace({entry: sp.S.Zero})
        if entry.values or strength.has(Variable) or monomials(exponent - rest - strength * entry * s, [entry, s]):
            others.append(entry)
        else:
            exponent, strengths[entry] = rest, strength
    return exponent, others, strengths


def _one_spin(exponent: sp.Expr, s: Entry, tilt: sp.Expr) -> sp.Expr:
    """ψ = ln Tr exp(exponent), or the largest exponent for an infinite tilt."""
    values, is_weighted = s.values, s.declaration.is_weighted
    if not values:
        line = Line.of([s], tilt, exponent, [0, 1], corners(exponent, s))
        return line.log_mean() - (sp.log(2 * sp.pi) + 1) / (2 * tilt)
    if len(values) > 2 or is_weighted or tilt.is_infinite:
        parts = monomials(exponent, [s]).items()
        listed = under_the_prior(s, tilt, sp.Add(*(x * c for x, c in parts)))
        return listed.log_mean() + (0 if is_weighted else sp.log(len(values)) / tilt)
    low, high = ([c * x.xreplace({s: value}) for x, c in monomials(exponent, [s]).items()] for value in values)
    even, odd = (sp.Add(*((x + sign * y) / 2 for x, y in zip(high, low, strict=True))) for sign in (1, -1))
    return even + sp.log(2 * sp.cosh(odd, evaluate=False), evaluate=False)


def _crossings(exponent: sp.Expr, s: Variable, values: Sequence[sp.Expr]) -> Kinks:
    """The fields at which one value of the spin takes over from another."""
    ordered = sorted(values, key=float) if all(value.is_number for value in values) else list(values)
    pairs = list(itertools.combinations(ordered, 2))
    # The largest of a parabola passes from each value to the next, or from one end to the other.
    if len(values) > 3 and all(x.is_number for x in values) and set(monomials(exponent, [s])) <= {1, s, s**2}:
        pairs = [*itertools.pairwise(ordered), (ordered[0], ordered[-1])]
    return [((exponent.xreplace({s: u}) - exponent.xreplace({s: v})) / (v - u), 2 / abs(v - u)) for u, v in pairs]


def for_each_value(kinks: Kinks, entries: Sequence[Entry]) -> Kinks:
    for entry in entries:
        values = entry.values or [sp.S.Zero]
        kinks = list(dict.fromkeys((x.xreplace({entry: v}), width) for x, width in kinks for v in values))
    return kinks


def symmetric_pattern(trace: PatternTrace) -> Trace:
    """Under replica symmetry."""
    return one_pattern(trace.exponent, trace.field, trace.q_diag - trace.q).averaged([n], [trace.q])


def one_pattern(exponent: sp.Expr, u: Variable, spread: sp.Expr, tilt: sp.Expr = sp.S.One) -> OneReplica:
    """u = field + (a thermal part with the variance `spread`)."""
    edges = corners(exponent, u)

    def at(z: sp.Expr, source: sp.Expr) -> sp.Expr:
        if set(parts := monomials(exponent, [u])) <= {u, u**2}:
            psi, width = (
                Gaussian.of([u], 1, x, [spread]).log_mean()
                for x in (exponent.xreplace({u: z + u}), parts.get(u**2, 0) * u**2)
            )
            return psi - width if tilt.is_infinite else psi
        # The density is written out, so that no derivative ever falls on the potential.
        line = Line.of([u], tilt, exponent - Grouped(u - z) ** 2 / (2 * spread), [z, sp.sqrt(spread)], edges)
        return line.log_mean() - sp.log(2 * sp.pi * spread) / (2 * tilt)

    field = _fresh(["v", "y"], exponent, u, spread)
    return OneReplica(at, field, [(x, 2 * sp.sqrt(spread) / tilt) for x, _ in edges])

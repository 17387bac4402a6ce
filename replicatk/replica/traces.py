"""The traces over a site and over a pattern under replica symmetry.

A Gaussian field z with the variance of the off-diagonal element decouples the replicas. The trace over n of them
is then the n-th power of the trace over one, whatever n is.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.measures import (
    Discrete,
    Gaussian,
    Grouped,
    Line,
    Measure,
    Variable,
    corner_arguments,
    derivative,
    nested_mean,
)
from replicatk.language.monomials import monomials
from replicatk.language.nodes import family_of
from replicatk.language.symbols import n
from replicatk.language.text import unused_name
from replicatk.replica.nodes import PatternTrace, SiteTrace, symmetric
from replicatk.semantics.names import names_in

MAX_COMBINATIONS = 4096

Kinks = list[tuple[sp.Expr, sp.Expr]]


class Channel(NamedTuple):
    """A trace over n: ψ for one replica in the decoupling `field`, and the averages around it from the inside out."""

    psi: sp.Expr
    field: Variable
    measures: list[Measure]
    # Each Gaussian entry that went into a field, with that field and the entry's strength in it.
    merged: Mapping[Variable, tuple[Variable, sp.Expr]] = {}
    # ψ with one more term in the exponent of the spin.
    with_source: Callable[[sp.Expr], sp.Expr] = sp.sympify

    @property
    def value(self) -> sp.Expr:
        return self.measures[-1].log_mean()

    def mean(self, integrand: sp.Expr) -> sp.Expr:
        for measure in self.measures:
            for entry, (field, strength) in self.merged.items():
                integrand = _by_parts(integrand, entry, strength, measure) if field in measure.variables else integrand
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


def site_channel(trace: SiteTrace) -> Channel:
    s, variance = trace.spin, symmetric(trace.pair)
    exponent = symmetric(trace.single) - variance * s**2 / 2
    z, y = _fresh(["z"], trace), _fresh(["y"], trace)
    exponent, tilted, in_tilted = _merged(exponent, trace.tilted, s)
    exponent, frozen, in_frozen = _merged(exponent, trace.frozen, s)
    tilted_variance, frozen_variance = (sp.Add(*(x**2 for x in part.values())) for part in (in_tilted, in_frozen))
    outer_field = y if in_frozen else 0
    with_source = functools.partial(_one_spin, exponent + (z + outer_field) * s, s, trace.values)
    psi = with_source(sp.S.Zero)

    kinks = _crossings(exponent, s, trace.values)
    shifted = [(position - outer_field, width) for position, width in kinks]
    measures: list[Measure] = [Gaussian.of([z], n, psi, [variance + tilted_variance, *trace.values], shifted)]
    _wrap(measures, tilted, n)
    if frozen_variance != 0:
        measures.append(Gaussian.of([y], 0, measures[-1].log_mean(), [frozen_variance], _for_each_value(kinks, tilted)))
    _wrap(measures, frozen, 0)
    merged = {entry: (field, x) for field, part in ((z, in_tilted), (y, in_frozen)) for entry, x in part.items()}
    return Channel(psi, z, measures, merged, with_source)


def _law(entry: Variable) -> tuple[sp.Expr, ...]:
    return family_of(entry.details[0]).values


def _merged(
    exponent: sp.Expr, entries: Sequence[Variable], s: Variable
) -> tuple[sp.Expr, list[Variable], dict[Variable, sp.Expr]]:
    """A Gaussian entry that only multiplies the spin is one more Gaussian field: the variances add.

    Returns the exponent without such entries, the other entries, and the strength of each merged one.
    """
    others, strengths = [], {}
    for entry in entries:
        strength = derivative(derivative(exponent, entry), s)
        rest = exponent.xreplace({entry: sp.S.Zero})
        if _law(entry) or strength.has(Variable) or monomials(exponent - rest - strength * entry * s, [entry, s]):
            others.append(entry)
        else:
            exponent, strengths[entry] = rest, strength
    return exponent, others, strengths


def _wrap(measures: list[Measure], entries: Sequence[Variable], tilt: sp.Expr) -> None:
    """Add the averages over some entries of the disorder."""
    for entry in (entry for entry in entries if not _law(entry)):
        psi = measures[-1].log_mean()
        measures.append(Gaussian.of([entry], tilt, psi, [1], _corners(psi, entry)))
    if listed := [entry for entry in entries if _law(entry)]:
        if (count := sp.prod(len(_law(entry)) for entry in listed)) > MAX_COMBINATIONS:
            raise TooLarge(
                f"the disorder at one site takes {count} combinations of values, and the limit is {MAX_COMBINATIONS}. "
                "Use fewer condensed patterns, or Gaussian ones."
            )
        measures.append(Discrete.of(listed, tilt, measures[-1].log_mean(), map(_law, listed)))


def _one_spin(exponent: sp.Expr, s: Variable, values: Sequence[sp.Expr], source: sp.Expr) -> sp.Expr:
    """ψ = ln Tr exp(exponent + source)."""
    exponent += source
    if not values:
        line = Line.of([s], 1, exponent, [0, 1], _corners(exponent, s))
        return line.log_mean() - (sp.log(2 * sp.pi) + 1) / 2
    if len(values) > 2:
        parts = monomials(exponent, [s]).items()
        return Discrete.of([s], 1, sp.Add(*(x * c for x, c in parts)), [values]).log_mean() + sp.log(len(values))
    low, high = ([c * x.xreplace({s: value}) for x, c in monomials(exponent, [s]).items()] for value in values)
    even, odd = (sp.Add(*((x + sign * y) / 2 for x, y in zip(high, low, strict=True))) for sign in (1, -1))
    return even + sp.log(2 * sp.cosh(odd, evaluate=False), evaluate=False)


def _crossings(exponent: sp.Expr, s: Variable, values: Sequence[sp.Expr]) -> Kinks:
    """The fields at which one value of the spin takes over from another."""
    ordered = sorted(values, key=float) if all(value.is_number for value in values) else list(values)
    pairs = (
        itertools.combinations(ordered, 2)
        if len(values) < 6
        else [*itertools.pairwise(ordered), (ordered[0], ordered[-1])]
    )
    return [((exponent.xreplace({s: u}) - exponent.xreplace({s: v})) / (v - u), 2 / abs(v - u)) for u, v in pairs]


def _for_each_value(kinks: Kinks, entries: Sequence[Variable]) -> Kinks:
    for entry in entries:
        kinks = list({(x.xreplace({entry: v}), w): None for x, w in kinks for v in _law(entry) or [sp.S.Zero]})[:8]
    return kinks


def _corners(function: sp.Expr, x: Variable) -> Kinks:
    """Where a function of x is not analytic."""
    corners = set()
    for argument in (argument for argument in corner_arguments(function) if x in argument.free_symbols):
        try:
            corners |= {root for root in sp.solve(argument, x) if not root.has(Variable, sp.I)}
        except NotImplementedError as error:
            raise UnsupportedModel(
                f"cannot locate the corner `{argument} = 0`. State it in terms of `{x}` itself."
            ) from error
    return [(corner, sp.S.Zero) for corner in sorted(corners, key=sp.default_sort_key)]


def pattern_channel(trace: PatternTrace) -> Channel:
    """u = z + (a thermal part of variance q_diag − q)."""
    u, exponent, spread = trace.field, trace.exponent, trace.q_diag - trace.q
    z = _fresh(["v", "y"], trace)
    corners = _corners(exponent, u)
    if set(monomials(exponent, [u])) <= {u, u**2}:
        psi = Gaussian.of([u], 1, exponent.xreplace({u: z + u}), [spread]).log_mean()
    else:  # the density is written out, so that no derivative ever falls on the potential
        density = -(Grouped(u - z) ** 2) / (2 * spread)
        psi = (
            Line.of([u], 1, exponent + density, [z, sp.sqrt(spread)], corners).log_mean()
            - sp.log(2 * sp.pi * spread) / 2
        )
    return Channel(psi, z, [Gaussian.of([z], n, psi, [trace.q], [(x, 2 * sp.sqrt(spread)) for x, _ in corners])])

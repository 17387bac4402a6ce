"""The slopes of ψ for all sites or all patterns of a sample at once, from the formulas that the theory averages."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.codegen.statics.translation import Translation
from replicatk.language.symbols import T
from replicatk.numerics.formulas.correlated import matrix, product
from replicatk.numerics.formulas.graph import ZERO, argument, total
from replicatk.replica.matrix.members import ChannelMember
from replicatk.replica.matrix.theory import MatrixTheory, SpeciesTerms
from replicatk.semantics.channels import Entry, OrderSymbol, PatternChannel, entries_in
from replicatk.solvers.matrix.coordinates import Regime
from replicatk.solvers.matrix.thermal import Thermal

# A bracket that has doubled so often has left all sizes that a multiplier can have.
_MOST_DOUBLINGS = 100
# It keeps 1/⟨s²⟩ finite where the spins vanish, as the search for its zero needs.
_LARGEST_INVERSE = 1e100
# A multiplier is found to within the rounding of its bracket.
_TOLERANCE = 1e-15


class Denoised(NamedTuple):
    """ψ′ has a row for each member. ψ″ is summed over them. `means` has a column for each further thermal mean."""

    slopes: np.ndarray
    curvature: np.ndarray
    means: np.ndarray


class Denoiser:
    """A function of the member's fields, of the `entries` of disorder, and of `shared` numbers, in that order."""

    def __init__(
        self,
        member: ChannelMember,
        entries: Sequence[sp.Symbol],
        shared: Sequence[sp.Symbol],
        is_cold: bool,
        is_convex: bool,
        chi: sp.MatrixBase | None = None,
        means: Sequence[sp.Expr] = (),
    ) -> None:
        symbols, self._count = [*member.fields, *entries, *shared], len(member.fields)
        arguments = [argument(k) for k in range(len(symbols))]
        given = Translation(dict(zip(symbols, arguments, strict=True)) | ({T: ZERO} if is_cold else {}))
        variables = given.each([*member.fields, *member.gaussians])
        forms = {
            form: total(weight * x for weight, x in zip(given.each(row), variables, strict=True))
            for form, row in member.forms.items()
        }
        thermal = Thermal(
            member,
            given.extended(forms),
            [forms[form] for form in member.field_forms],
            None if chi is None else matrix(map(given.each, chi.tolist())),
            is_convex,
        )
        slopes = product(np.array(thermal.slopes, object), thermal.mixing)
        curvatures = product(thermal.mixing.T, thermal.curvatures, thermal.mixing)
        self._function = RowFunction(arguments, [*slopes, *curvatures.ravel(), *map(thermal.mean, means)])

    def __call__(self, fields: np.ndarray, entries: np.ndarray, shared: np.ndarray) -> Denoised:
        found = self._function(np.hstack([fields, entries, np.broadcast_to(shared, (len(fields), len(shared)))]))
        first, last = self._count, self._count * (1 + self._count)
        return Denoised(found[:, :first], found[:, first:last].sum(axis=0).reshape(first, first), found[:, last:])


class PatternDenoiser:
    """From the centres ω of a pattern's fields to the forces F = ψ′ on them."""

    def __init__(
        self, channel: PatternChannel, parameters: Sequence[sp.Symbol], is_cold: bool, is_convex: bool
    ) -> None:
        self.channel = channel
        self.teachers, self.students = sp.sift(channel.fields, lambda field: field.vector.is_fixed, binary=True)
        teachers, count = [field.variable for field in self.teachers], len(self.students)
        member = ChannelMember(-channel.energy, channel.variables, teachers)
        chi = sp.Matrix(count, count, lambda k, j: OrderSymbol(f"chi[{k},{j}]"))
        self._denoiser = Denoiser(member, [*teachers, *channel.disorder], [*parameters, *chi], is_cold, is_convex, chi)

    def __call__(self, centres: np.ndarray, labels: np.ndarray, chi: np.ndarray, parameters: np.ndarray) -> Denoised:
        """`labels` has the fields of the teachers first."""
        return self._denoiser(centres, labels, np.append(parameters, chi))


class SiteDenoiser:
    """From the fields on a site to the estimate ψ′ of its vectors.

    The further means are those of the `averages` that feed back, and of the `spins` that are none of the vectors.
    """

    def __init__(self, theory: MatrixTheory, terms: SpeciesTerms, parameters: Sequence[sp.Symbol], regime: Regime):
        self.terms, channel = terms, terms.channel
        # The pull of the examples towards a teacher arises from the patterns, so the sites never see that teacher.
        self.sources = {hat: terms.source(average) for average, hat in terms.hats.items()}
        exponent = terms.exponent.xreplace({hat: sp.S.Zero for hat, x in self.sources.items() if x == 0})
        feeding = sp.Tuple(*(x for s in theory.species for x in (*map(s.source, s.hats), *s.stiffness)))
        self.averages = [average for average in channel.averages if feeding.has(average.symbol)]
        self.spins = [spin for spin in channel.variables if all(spin != x.function for x in channel.vectors)]
        means = [*(average.function for average in self.averages), *self.spins, *(x**2 for x in terms.multipliers)]
        self.entries: list[Entry] = [entry for entry in entries_in(exponent, *means) if not entry.is_spin]
        shared = [*parameters, *dict.fromkeys(terms.chi_hat), *self.sources, *terms.multipliers.values()]
        member = ChannelMember(exponent, terms.fields, spins=channel.variables)
        self._denoiser = Denoiser(member, self.entries, shared, regime.is_cold, regime.is_convex, means=means)

    def __call__(
        self,
        fields: np.ndarray,
        entries: np.ndarray,
        stiffness: np.ndarray,
        sources: np.ndarray,
        parameters: np.ndarray,
    ) -> Denoised:
        conjugates = np.append(stiffness[np.triu_indices(len(stiffness))], sources)
        spheres = len(self.terms.multipliers)

        def on_spheres(multipliers: list[float]) -> Denoised:
            """With the remaining multipliers such that each of their vectors has its norm."""
            if len(multipliers) == spheres:
                return self._denoiser(fields, entries, np.concatenate([parameters, conjugates, multipliers]))

            def misfit(multiplier: float) -> float:
                """1/⟨s²⟩ rises from 0 at a pole, below which the sum over the spins has no value."""
                square = on_spheres([*multipliers, multiplier]).means[:, len(multipliers) - spheres].mean()
                return min(1 / square, _LARGEST_INVERSE) - 1 if square >= 0 else -1

            size = abs(conjugates).sum() + abs(fields).max() + parameters[0]
            return on_spheres([*multipliers, _rising_zero(misfit, size or 1)])

        return on_spheres([])


def _rising_zero(function: Callable[[float], float], size: float) -> float:
    """NaN if there is none."""
    for _ in range(_MOST_DOUBLINGS):
        if function(-size) < 0 < function(size):
            return scipy.optimize.brentq(function, -size, size, xtol=_TOLERANCE * size, disp=False)
        size *= 2
    return math.nan

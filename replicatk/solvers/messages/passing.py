"""Message passing in one sample. With the estimate ŝ, the susceptibility χ and the forces F on the patterns, a step is

    ω = ξ·ŝ/√N − χ F,     F = ψ_V′(ω),     h = Σ F ξ/√N + χ̂ ŝ − ∂(couplings)/∂ŝ − C″χ ŝ_before,     ŝ = ψ_s′(h).

Here χ is the mean of ψ_s″, and the patterns' part of χ̂ is minus the sum of ψ_V″ over N. The terms with χ and χ̂ take
out each member's reaction on itself, which leaves Gaussian fields.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.errors import UnsupportedModel
from replicatk.language import words
from replicatk.language.nodes import Component
from replicatk.language.symbols import T, TensorSymbol, declared
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.semantics.channels import PatternField, SiteVector
from replicatk.semantics.parameters import Values, site_count, value_of
from replicatk.semantics.tensors import Contracted
from replicatk.solvers.matrix.coordinates import Regime
from replicatk.solvers.messages.denoisers import PatternDenoiser, SiteDenoiser
from replicatk.solvers.messages.estimates import symbol_of_estimate
from replicatk.solvers.messages.evolution import PriorEstimate, next_chi

# For a shape, the unit Gaussians of a start.
Nudge = Callable[[tuple[int, ...]], np.ndarray]
# The share of the last fields that damped ones keep. It tames a mode that a step multiplies by as little as −5/3, and
# slows the slowest one by a quarter.
_DAMPING = 0.25


class Algorithm:
    """All of message passing that holds no number. The `parameters` start with T."""

    def __init__(self, theory: MatrixTheory, regime: Regime) -> None:
        h, parameters = theory.hamiltonian, theory.parameters()
        self.theory, self.parameters = theory, parameters
        for coupling in (x for x in h.couplings if x.disorder not in declared(type(x.disorder), h.expr)):
            raise UnsupportedModel(
                f"`rk.amp` takes no more than `alpha * rk.N` patterns, but `{coupling.disorder}` has many more. Use "
                "rk.monte_carlo() or rk.minimize()."
            )
        self.sites = [SiteDenoiser(theory, terms, parameters, regime) for terms in theory.species]
        self.patterns = [
            PatternDenoiser(channel, parameters, regime.is_cold, is_convex)
            for channel, is_convex in zip(h.patterns, regime.convex_patterns, strict=True)
            if channel.variables
        ]
        self.averages = [average.symbol for site in self.sites for average in site.averages]
        # What each column of an estimate belongs to. A fixed vector needs none.
        self.estimated = [
            [*(None if x.is_fixed else symbol_of_estimate(x) for x in species.vectors), *(x.vector for x in site.spins)]
            for species, site in zip(h.species, self.sites, strict=True)
        ]
        # The species of each vector, and its column there.
        self.places = {v: (k, j) for k, x in enumerate(h.species) for j, v in enumerate(x.vectors)}

        q, chi = ([x for terms in theory.species for x in getattr(terms, name)] for name in ("q", "chi"))
        # Each matrix is passed whole, and the first of two mirrored entries then goes unused.
        symbols = [*parameters, *self.averages, *q, *chi]
        q_diag = [x for terms in theory.species for x in terms.channel.self_overlaps]
        diagonal = {x: a + T * b for x, a, b in zip(q_diag, q, chi, strict=True) if x.is_Symbol}
        self.conjugates, self.reactions = [], []
        for site in self.sites:
            across = theory.noise(site.terms).applyfunc(theory.across)
            conjugates = sp.Tuple(*(site.terms.stiffness - across), *site.sources.values())
            self.conjugates.append(RowFunction.of(symbols, conjugates.xreplace(diagonal)))
            self.reactions.append(RowFunction.of(symbols, list(across.xreplace({T: sp.S.Zero}))))


algorithm_of = functools.lru_cache(maxsize=64)(Algorithm)


class Estimate(NamedTuple):
    """For each species, a column for each of its vectors and then for its other spins."""

    columns: list[np.ndarray]
    # How far the last step moved the vectors, as a share of their length. It is infinite while χ is still held back.
    change: float


class _Examples:
    """The patterns of one channel in one sample. The condensed ones act through their overlaps, and are left out."""

    def __init__(self, algorithm: Algorithm, denoiser: PatternDenoiser, arrays: Arrays, values: Values) -> None:
        channel, self._denoiser = denoiser.channel, denoiser
        first = max(family.condensed for family in channel.families)

        def rows_and_unit(field: PatternField) -> tuple[np.ndarray, float]:
            rows = arrays[field.family][first:]
            return rows, 1 / math.sqrt(value_of(field.family.moment(2), values) * rows.shape[1])

        self._students = [(*rows_and_unit(x), *algorithm.places[x.vector]) for x in denoiser.students]
        self._forces = np.zeros((len(self._students[0][0]), len(self._students)))
        labels = []
        for teacher in denoiser.teachers:
            rows, unit = rows_and_unit(teacher)
            labels.append(rows @ _entries(teacher.vector.base, rows.shape[1], arrays, values) * unit)
        labels += [arrays[label.vector][first:] for label in channel.disorder]
        self._labels = _columns(labels, len(self._forces))
        # Two fields are correlated only if they belong to one family of patterns.
        self._pairs = [
            (a, b, *algorithm.places[x.vector], algorithm.places[y.vector][1])
            for a, x in enumerate(denoiser.students)
            for b, y in enumerate(denoiser.students)
            if x.family == y.family
        ]

    def _seen(self, chis: Sequence[np.ndarray]) -> np.ndarray:
        found = np.zeros((len(self._students),) * 2)
        for a, b, species, k, j in self._pairs:
            found[a, b] = chis[species][k, j]
        return found

    def add_messages(self, sample: "MessagePassing", fields: list[np.ndarray], stiffness: list[np.ndarray]) -> None:
        estimates = sample.estimates
        centres = [rows @ (estimates[species][:, k] * unit) for rows, unit, species, k in self._students]
        centres = np.stack(centres, axis=1) - self._forces @ self._seen(sample.responses)
        self._forces, curvature, _ = self._denoiser(centres, self._labels, self._seen(sample.chis), sample.parameters)
        for (rows, unit, species, k), force in zip(self._students, self._forces.T, strict=True):
            fields[species][:, k] += (force * unit) @ rows
        for a, b, species, k, j in self._pairs:
            own = -curvature[a, b] / len(estimates[species])
            stiffness[species][k, j] += own
            fields[species][:, k] += own * estimates[species][:, j]


class MessagePassing:
    """`responses` are the mean ψ″ of each species, and `chis` what `next_chi` has made of them."""

    def __init__(
        self, algorithm: Algorithm, arrays: Arrays, values: Values, prior: PriorEstimate, nudge: Nudge
    ) -> None:
        self._algorithm, self._arrays, h = algorithm, arrays, algorithm.theory.hamiltonian
        self.parameters = np.array([values[symbol] for symbol in algorithm.parameters])
        sizes = [site_count(species.vectors[0].size, values) for species in h.species]
        self._entries = [
            _columns([_entries(entry.vector, size, arrays, values) for entry in site.entries], size)
            for site, size in zip(algorithm.sites, sizes, strict=True)
        ]
        self._examples = [_Examples(algorithm, denoiser, arrays, values) for denoiser in algorithm.patterns]
        self._strengths = [value_of(coupling.strength, values) for coupling in h.couplings]
        self._tensors = {
            x.disorder: Contracted(arrays[x.disorder], site_count(x.sides[0].size, values), len(x.sides))
            for x in h.couplings
            if isinstance(x.disorder, TensorSymbol)
        }
        self._before = [np.zeros((size, len(x.vectors))) for x, size in zip(h.species, sizes, strict=True)]
        self._start(prior, nudge)

    def _start(self, prior: PriorEstimate, nudge: Nudge) -> None:
        """At the mean of the prior, and a nudge. Without one the estimate could never break a symmetry.

        The nudge has the length 1 in all, so that its square is as large as its overlap with a teacher: 1/N.
        """
        self.estimates, self._averages = self._before, np.zeros(len(self._algorithm.averages))
        self.responses = self.chis = [0 * chi for chi in prior.chis]
        if prior.has_mean:
            self._denoise(self._before, *self._of_site_energy())
        self.responses = self.chis = list(prior.chis)
        self.estimates = [
            mean + lengths * nudge(mean.shape) / math.sqrt(len(mean))
            for mean, lengths in zip(self.estimates, prior.lengths, strict=True)
        ]
        nudges = np.concatenate(prior.lengths).max() * nudge(self._averages.shape)
        self._averages = np.array([prior.averages[x] for x in self._algorithm.averages])
        self._averages += nudges / len(self.estimates[0])

    def _overlaps(self, others: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [own.T @ other / len(own) for own, other in zip(self.estimates, others, strict=True)]

    def _arguments(self, others: Sequence[np.ndarray], chis: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([self.parameters, self._averages, *self._overlaps(others), *chis], axis=None)

    def _of_site_energy(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each species, χ̂ without the patterns' part, and the conjugates of its averages."""
        arguments, stiffness, sources = self._arguments(self.estimates, self.chis), [], []
        for function, chi in zip(self._algorithm.conjugates, self.chis, strict=True):
            found = function.at(arguments)
            stiffness.append(found[: chi.size].reshape(chi.shape))
            sources.append(found[chi.size :])
        return stiffness, sources

    def _of_couplings(self) -> list[np.ndarray]:
        """The fields, less the reaction. That of a tensor depends on the overlap of two estimates in a row."""
        algorithm, couplings = self._algorithm, self._algorithm.theory.hamiltonian.couplings
        if not couplings:
            return [np.zeros(estimate.shape) for estimate in self.estimates]
        arguments = self._arguments(self._before, self.responses)
        fields = [
            -before @ reaction.at(arguments).reshape(before.shape[1], -1).T
            for before, reaction in zip(self._before, algorithm.reactions, strict=True)
        ]

        def column(arrays: Sequence[np.ndarray], vector: SiteVector) -> np.ndarray:
            species, k = algorithm.places[vector]
            return arrays[species][:, k]

        for coupling, strength in zip(couplings, self._strengths, strict=True):
            left, right = (column(self.estimates, side) for side in (coupling.sides[0], coupling.sides[-1]))
            on_left, on_right = (column(fields, side) for side in (coupling.sides[0], coupling.sides[-1]))
            if coupling.disorder in self._tensors:
                on_left -= strength * self._tensors[coupling.disorder].derivative(left, 1)
            elif coupling.sides[0] == coupling.sides[1] and coupling.disorder.symmetry == 1:
                on_left -= self._arrays[coupling.disorder] @ (2 * strength * left)
            else:
                on_left -= self._arrays[coupling.disorder] @ (strength * right)
                on_right -= (strength * left) @ self._arrays[coupling.disorder]
        return fields

    def _denoise(
        self, fields: Sequence[np.ndarray], stiffness: Sequence[np.ndarray], sources: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Returns the means of the spins that are none of the vectors."""
        sites = self._algorithm.sites
        given = zip(sites, fields, self._entries, stiffness, sources, strict=True)
        found = [site(h, entries, chi_hat, hats, self.parameters) for site, h, entries, chi_hat, hats in given]
        self.estimates = [x.slopes for x in found]
        self.responses = [x.curvature / len(x.slopes) for x in found]
        averages, spins = [], []
        for site, x in zip(sites, found, strict=True):
            averages.append(x.means[:, : len(site.averages)].mean(axis=0))
            spins.append(x.means[:, len(site.averages) : len(site.averages) + len(site.spins)])
        self._averages = np.concatenate(averages)
        return spins

    def steps(self, undamped: int) -> Iterator[Estimate]:
        """Without end. Damping keeps the fixed point, but state evolution describes only the `undamped` steps."""
        temperature, longest = self.parameters[0], [0.0] * len(self.estimates)
        messages: list[list[np.ndarray]] = []
        for count in itertools.count():
            stop_if_cancelled()
            fields, (stiffness, sources) = self._of_couplings(), self._of_site_energy()
            for examples in self._examples:
                examples.add_messages(self, fields, stiffness)
            if messages and count >= undamped:
                for new, old in zip([*fields, *stiffness, *sources], itertools.chain(*messages), strict=True):
                    new += _DAMPING * (old - new)
            self._before, chis, messages = self.estimates, self.chis, [fields, stiffness, sources]
            spins = self._denoise(*messages)
            given = zip(self.responses, chis, self._overlaps(self.estimates), strict=True)
            self.chis = [next_chi(*arguments, temperature) for arguments in given]

            changes = [0.0]
            for k, (new, old) in enumerate(zip(self.estimates, self._before, strict=True)):
                longest[k] = max(longest[k], float(np.linalg.norm(new)))
                changes.append(np.linalg.norm(new - old) / (longest[k] or 1))
                # At T = 0 all spins can rest on corners for some steps, until a smaller χ frees them.
                if not temperature and (self.chis[k].diagonal() < chis[k].diagonal() / 2).any():
                    changes.append(math.inf)
            yield Estimate([np.hstack(pair) for pair in zip(self.estimates, spins, strict=True)], np.max(changes))


def _entries(base: sp.Basic, size: int, arrays: Arrays, values: Values) -> np.ndarray:
    return np.broadcast_to(evaluate(Component(words.EMPTY, base), arrays, values), size)


def _columns(arrays: Sequence[np.ndarray], length: int) -> np.ndarray:
    return np.reshape(arrays, (len(arrays), length)).T

"""Whether Z is finite. Real spins are scaled up along a few directions, on a small sample of sites and patterns."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.symbols import N, T, n
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.semantics.channels import Entry, PatternChannel, entries_in
from replicatk.solvers.matrix.convexity import drawn, with_numbered_values

_SAMPLES = 64
# Between these two sizes of the spins, the highest power in the energy outweighs all others.
_RADII = (1e3, 1e6)
# The sample gives each term only roughly. So the energy falls only if its gains are this many times its losses.
_CLEARLY = 2
# A change below this share of the energy is its rounding.
_ROUNDING = 1e-9
# At T = 0 no entropy drives the spins out, so the gain must be this many times the energy at the smaller radius.
_GROWING = 10
# A gain that only matches the cost of a Gaussian label, to within this share, does not make it run away.
_MARGINAL = 1e-5
# Between the linear and the quadratic, so that only a potential that falls as fast as a Gaussian law passes it.
_QUADRATIC_FALL = -(_RADII[1] ** 1.5)


class Trials(NamedTuple):
    """Configurations that lie far out. Each direction scales one group of spins to both radii in turn."""

    groups: list[list[Entry]]
    # The sites of all configurations, one below the other; the patterns; and the labels of each channel.
    sites: np.ndarray
    patterns: np.ndarray
    labels: list[np.ndarray]


class Confinement:
    def __init__(self, theory: MatrixTheory, parameters: Sequence[sp.Symbol]) -> None:
        self._hamiltonian = h = theory.hamiltonian
        self._parameters = parameters
        self._spins = [spin for species in h.species for spin in species.variables]
        self._free = [
            x
            for x in self._spins
            if not x.values and not x.is_spherical and x.vector.between[0].is_infinite | x.vector.between[1].is_infinite
        ]
        self._disorder = entries_in(*(entry for species in h.species for entry in species.disorder))
        self._vectors = list(dict.fromkeys([*h.vectors, *(x.vector for p in h.patterns for x in p.fields)]))

        # Each order parameter is the mean of a function, with q = q_diag for a configuration and itself.
        functions = {average.symbol: average.function for average in h.averages}
        for species in h.species:
            column = sp.Matrix([vector.function for vector in species.vectors])
            for matrix in (species.overlaps, species.self_overlaps):
                functions |= {x: own for x, own in zip(matrix, column * column.T, strict=True) if x.is_Symbol}
        of_sites = with_numbered_values(sp.Tuple(*(vector.function for vector in self._vectors), *functions.values()))
        self._of_sites = RowFunction.of([*self._spins, *self._disorder, *parameters], of_sites)

        written = {average.symbol: average.written for average in h.averages}
        for species in h.species:
            pairs = zip(species.self_overlaps, itertools.product(species.vectors, repeat=2), strict=True)
            written |= {x: a.written @ b.written / a.size for x, (a, b) in pairs if x.is_Symbol}
        terms = {f"`{N * term.xreplace(written)}`": term for term in sp.Add.make_args(sp.expand(h.site_energy))}
        if h.couplings:  # the best configuration gains more than one standard deviation, and Zⁿ rewards the variance
            names = " and ".join(dict.fromkeys(f"`{x.disorder}`" for x in h.couplings))
            tilted = sp.Piecewise((n * theory.covariance / (2 * T), n > 0), (0, True))
            terms[f"the term with {names}"] = -sp.sqrt(theory.covariance) - tilted
        self._names = [*terms, *(f"the potential `{x.energy}`" for x in h.patterns)]
        self._terms = RowFunction.of([*functions, *parameters], list(terms.values()))
        self._potentials = [_potential(channel, parameters) for channel in h.patterns]

    @functools.cached_property
    def _trials(self) -> Trials:
        rng = np.random.default_rng(0)
        sites, patterns = drawn([*self._spins, *self._disorder], rng, _SAMPLES), rng.normal(size=(_SAMPLES, _SAMPLES))
        for k, spin in enumerate(self._spins):
            if not spin.values and not spin.is_spherical and spin not in self._free:
                sites[:, k] = np.mean([float(end) if end.is_number else 0.0 for end in spin.vector.between])
        shapes = [np.ones(_SAMPLES), rng.normal(size=_SAMPLES), *sites[:, len(self._spins) :].T]
        groups = [self._free, *([spin] for spin in self._free if len(self._free) > 1)]
        directions = list(itertools.product(groups, shapes, (1, -1)))
        scaled = [self._scaled(sites, group, sign * x * shape) for group, shape, sign in directions for x in _RADII]
        labels = [np.tile(drawn(x.disorder, rng, _SAMPLES), (len(scaled), 1)) for x in self._hamiltonian.patterns]
        return Trials([group for group, _, _ in directions], np.vstack(scaled), patterns / _SAMPLES**0.5, labels)

    @np.errstate(invalid="ignore")
    def reason(self, p: np.ndarray) -> str | None:
        """Why Z is infinite at this row of parameters, if it can be seen to be."""
        if not self._free:
            return None
        energies = self._energies(p)
        near, far = energies[::2], energies[1::2]
        gain, loss = -(far - near).clip(max=0).sum(axis=1), (far - near).clip(min=0).sum(axis=1)
        entropy = p[0] * np.log(_RADII[1] / _RADII[0]) / 100
        falls = gain + entropy > _CLEARLY * loss + _ROUNDING * np.abs(far).sum(axis=1)
        for k in np.flatnonzero(falls & ((p[0] > 0) | (gain > _GROWING * np.abs(near).sum(axis=1)))):
            names, cause = " and ".join(f"`{spin}`" for spin in self._trials.groups[k]), "the energy levels off"
            if gain[k] > entropy:
                cause = f"{self._names[(far - near)[k].argmin()]} lowers the energy without end"
            return (
                f"nothing confines {names}: as the spins grow, {cause}, so Z is infinite. Add a penalty that grows "
                "faster, such as a multiple of the squared norm, or declare them with `between=`."
            )
        return None

    def _scaled(self, sites: np.ndarray, group: Sequence[Entry], values: np.ndarray) -> np.ndarray:
        sites = sites.copy()
        for spin in self._free:
            low, high = spin.vector.between
            column = values if spin in group else sites[:, self._spins.index(spin)]
            sites[:, self._spins.index(spin)] = (
                column if low.is_infinite and high.is_infinite else np.abs(column) * (1 if high.is_infinite else -1)
            )
        return sites

    def _energies(self, p: np.ndarray) -> np.ndarray:
        """A row for each configuration, with each term's part of H/N."""
        trials = self._trials
        rows = np.tile(p, (len(trials.sites), 1))
        of_sites = self._of_sites(np.hstack([trials.sites, rows])).reshape(len(rows) // _SAMPLES, _SAMPLES, -1)
        vectors, functions = np.split(of_sites, [len(self._vectors)], axis=2)
        found = [self._terms(np.hstack([functions.mean(axis=1), rows[::_SAMPLES]]))]
        fields = (trials.patterns @ vectors).reshape(len(rows), -1)
        for channel, potential, labels in zip(self._hamiltonian.patterns, self._potentials, trials.labels, strict=True):
            own = fields[:, [self._vectors.index(x.vector) for x in channel.fields]]
            found.append(potential(np.hstack([own, labels, rows])).reshape(-1, _SAMPLES).mean(axis=1))
        return np.column_stack(found)

    def condensing(self, p: np.ndarray) -> str | None:
        """At n > 0 the tilt draws a pattern towards a potential that falls as fast as its Gaussian law does."""
        rng = np.random.default_rng(0)
        for channel, potential in zip(self._hamiltonian.patterns, self._potentials, strict=True):
            fields = _RADII[1] * rng.normal(size=(_SAMPLES, len(channel.fields)))
            rows = np.hstack([fields, drawn(channel.disorder, rng, _SAMPLES), np.tile(p, (_SAMPLES, 1))])
            if p[1] > 0 and (potential(rows) < _QUADRATIC_FALL).any():
                return (
                    f"the potential `{channel.energy}` falls without end, so at n > 0 any of the αN patterns may "
                    "condense. That is computed only for one vector of spins without a teacher. Use n ≤ 0."
                )
            if p[1] < 0 and (label := self._runaway_label(channel, potential, p)):
                return (
                    f"at n = {p[1]:g} a large `{label}` gains more through `{channel.energy}` than it costs, so "
                    "⟨⟨Zⁿ⟩⟩ is infinite. Use a higher n or T, or declare the labels with `frozen=True`."
                )
        return None

    def _runaway_label(self, channel: PatternChannel, potential: RowFunction, p: np.ndarray) -> Entry | None:
        """At n < 0 the tilt favours a large Gaussian label on a pattern so short that its fields cannot answer it."""
        load = RowFunction.of(self._parameters, [channel.size]).at(p)[0]
        for k, label in enumerate(channel.disorder):
            if load > 0 and not label.values and not label.is_frozen:
                labels = drawn(channel.disorder, np.random.default_rng(0), _SAMPLES)
                labels[:, k] = _RADII[1] * np.sign(labels[:, k])
                rows = np.hstack([np.zeros((_SAMPLES, len(channel.fields))), labels, np.tile(p, (_SAMPLES, 1))])
                if (-p[1] / p[0] * potential(rows) / load > _RADII[1] ** 2 / 2 * (1 + _MARGINAL)).any():
                    return label
        return None


def _potential(channel: PatternChannel, parameters: Sequence[sp.Symbol]) -> RowFunction:
    """αV."""
    variables = [*(field.variable for field in channel.fields), *channel.disorder, *parameters]
    return RowFunction.of(variables, [channel.size * with_numbered_values(channel.energy)])

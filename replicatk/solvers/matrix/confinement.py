"""Whether Z is finite. Real spins are scaled up along a few directions, on a small sample of sites and patterns."""

import itertools
from collections.abc import Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import Function
from replicatk.language.symbols import T, n
from replicatk.replica.matrix.theory import MatrixTheory
from replicatk.semantics.channels import Entry, PatternChannel, entries_in
from replicatk.solvers.matrix.convexity import drawn, with_numbered_values

_SAMPLES = 64
# Between these two sizes of the spins, the highest power in the energy outweighs all others.
_RADII = (1e3, 1e6)
# The sample gives each term only roughly. So the energy falls only if its gains are this many times its losses.
_CLEARLY = 2


class Confinement:
    def __init__(self, theory: MatrixTheory, parameters: Sequence[sp.Symbol]) -> None:
        self._hamiltonian = h = theory.hamiltonian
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
        self._of_sites = Function.of([*self._spins, *self._disorder, *parameters], of_sites)

        written = {average.symbol: average.written for average in h.averages}
        terms = {f"`{term.xreplace(written)}`": term for term in sp.Add.make_args(sp.expand(h.site_energy))}
        if h.couplings:  # the best configuration gains more than one standard deviation, and Zⁿ rewards the variance
            names = " and ".join(dict.fromkeys(f"`{x.disorder}`" for x in h.couplings))
            tilted = sp.Piecewise((n * theory.covariance / (2 * T), n > 0), (0, True))
            terms[f"the term with {names}"] = -sp.sqrt(theory.covariance) - tilted
        self._names = [*terms, *(f"the potential `{x.energy}`" for x in h.patterns)]
        self._terms = Function.of([*functions, *parameters], list(terms.values()))
        self._potentials = [_potential(channel, parameters) for channel in h.patterns]

    def reason(self, p: np.ndarray) -> str | None:
        """Why Z is infinite at this row of parameters, if it can be seen to be."""
        if not self._free:
            return None
        rng = np.random.default_rng(0)
        sites, patterns = drawn([*self._spins, *self._disorder], rng, _SAMPLES), rng.normal(size=(_SAMPLES, _SAMPLES))
        for k, spin in enumerate(self._spins):
            if not spin.values and not spin.is_spherical and spin not in self._free:
                sites[:, k] = np.mean([float(end) if end.is_number else 0.0 for end in spin.vector.between])
        shapes = [np.ones(_SAMPLES), rng.normal(size=_SAMPLES), *sites[:, len(self._spins) :].T]
        groups = [self._free, *([spin] for spin in self._free if len(self._free) > 1)]
        for group, shape, sign in itertools.product(groups, shapes, (1, -1)):
            near, far = (self._energies(self._scaled(sites, group, sign * x * shape), patterns, p) for x in _RADII)
            with np.errstate(invalid="ignore"):
                changes = far - near
            gain, loss = -changes.clip(max=0).sum(), changes.clip(min=0).sum()
            entropy = p[0] * np.log(_RADII[1] / _RADII[0]) * min(len(group), 1) / 100
            if gain + entropy > _CLEARLY * loss + 1e-9 * np.abs(far).sum() and (p[0] or gain > 10 * np.abs(near).sum()):
                names = " and ".join(f"`{spin}`" for spin in group)
                cause = (
                    f"{self._names[changes.argmin()]} lowers the energy without end"
                    if gain > entropy
                    else "the energy levels off"
                )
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

    def _energies(self, sites: np.ndarray, patterns: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Each term's part of H/N, for one configuration."""
        rows = np.tile(p, (_SAMPLES, 1))
        vectors, functions = np.split(self._of_sites(np.hstack([sites, rows])), [len(self._vectors)], axis=1)
        found, fields = list(self._terms.at(np.append(functions.mean(axis=0), p))), patterns @ vectors / _SAMPLES**0.5
        for channel, potential in zip(self._hamiltonian.patterns, self._potentials, strict=True):
            own = fields[:, [self._vectors.index(x.vector) for x in channel.fields]]
            labels = drawn(channel.disorder, np.random.default_rng(1), _SAMPLES)
            found.append(potential(np.hstack([own, labels, rows])).mean())
        return np.array(found)

    def condensing(self, p: np.ndarray) -> str | None:
        """At n > 0 the tilt draws a pattern towards a potential that falls as fast as its Gaussian law does."""
        rng = np.random.default_rng(0)
        for channel, potential in zip(self._hamiltonian.patterns, self._potentials, strict=True):
            fields = _RADII[1] * rng.normal(size=(_SAMPLES, len(channel.fields)))
            rows = np.hstack([fields, drawn(channel.disorder, rng, _SAMPLES), np.tile(p, (_SAMPLES, 1))])
            if p[1] > 0 and (potential(rows) < -(_RADII[1] ** 1.5)).any():
                return (
                    f"the potential `{channel.energy}` falls without end, so at n > 0 any of the αN patterns may "
                    "condense. That is computed only for one vector of spins without a teacher. Use n ≤ 0."
                )
        return None


def _potential(channel: PatternChannel, parameters: Sequence[sp.Symbol]) -> Function:
    """αV."""
    variables = [*(field.variable for field in channel.fields), *channel.disorder, *parameters]
    return Function.of(variables, [channel.size * with_numbered_values(channel.energy)])

"""Independent sites in fields on the order parameters: their entropy, and configurations at a given point.

With the fields λ, a site with the entries η gives its spin σ the weight exp(λ·g(σ, η)), where g is what the site adds
to each order parameter. The sum of those weights is its trace. Entries that are tilted have the law P(η) traceⁿ.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize

from replicatk.semantics.laws import Law
from replicatk.simulation.equilibrium.order_parameters import OrderParameters

# The most combinations of tilted entries that a site chooses from. With a grid, each takes many values of the spins.
_OPTIONS, _OPTIONS_ON_GRID = 256, 49
# Gaussian entries lie on a grid out to here, where their weight is e⁻⁴⁰.
_GAUSSIAN_REACH, _GAUSSIAN_POINTS = 9, 31
# A point at the edge of what the spins can reach needs infinite fields. This price of λ² stops a tenth of a flip short.
_RIDGE = 0.01
# The sites that are looked at for each step towards a point.
_TRIED = 64


def _normalised(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ln Σ exp along the first axis, and the shares in that sum."""
    peak = np.maximum(logs.max(axis=0), -1e300)
    weights = np.exp(logs - peak)
    total = np.maximum(weights.sum(axis=0), 1e-300)
    return peak + np.log(total), weights / total


def law_on_grid(law: Law, points: int = _GAUSSIAN_POINTS) -> tuple[np.ndarray, np.ndarray]:
    """The different values of an entry and the logarithms of their probabilities. A Gaussian one gets a grid."""
    if len(law.values):
        return law.merged().values, np.log(law.merged().probabilities)
    grid = np.linspace(-1, 1, points) * min(_GAUSSIAN_REACH, 0.65 * (points - 1))
    return grid, -(grid**2) / 2 - _normalised(-(grid**2) / 2)[0]


def _options(laws: Sequence[Law], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Combinations of the tilted entries at one site, and ln P of each: all of them, or a fair choice of too many."""
    gaussians = sum(not len(law.values) for law in laws)
    points = int(np.clip(most ** (1 / max(gaussians, 1)), 5, _GAUSSIAN_POINTS))
    grids = [law_on_grid(law, points) for law in laws]
    shape = [len(values) for values, _ in grids]
    if math.prod(shape) > most:
        # Each is drawn from its own law, so all count alike. Sparse entries would else leave all weight on a few.
        rng = np.random.default_rng(0)
        drawn = [rng.choice(values, most, p=np.exp(log_prior)) for values, log_prior in grids]
        return np.transpose(drawn), np.full(most, -np.log(most))
    places = np.indices(shape).reshape(len(shape), math.prod(shape))
    entries, logs = np.empty((places.shape[1], len(laws))), np.zeros(places.shape[1])
    for k, (values, log_prior) in enumerate(grids):
        entries[:, k] = values[places[k]]
        logs += log_prior[places[k]]
    return entries, logs - _normalised(logs)[0]


@dataclass(frozen=True)
class Sites:
    """Arrays run over the joint values of a site's spins, the *options* for the tilted entries, and the sites."""

    order: OrderParameters
    n: float
    # g, with a last axis over the order parameters.
    terms: np.ndarray
    # ln of the weight of each value without fields, and of a factor that keeps real spins at their typical size.
    log_spin: np.ndarray
    log_typical: np.ndarray
    # The tilted columns, their entries in each option, and ln P of it.
    columns: list[int]
    entries: np.ndarray
    log_prior: np.ndarray
    # For how many sites each one stands.
    counts: np.ndarray

    @classmethod
    def of(cls, order: OrderParameters, rows: np.ndarray, tilted: Mapping[int, Law], n: float) -> Self:
        """`rows` has the entries at each site. Those in the `tilted` columns are replaced, and have the given laws."""
        system = order.system
        used = {*map(system.column, system.terms.entries.values()), *order.columns}
        columns = [column for column in tilted if column in used]
        most = _OPTIONS if system.is_discrete else _OPTIONS_ON_GRID
        entries, log_prior = _options([tilted[column] for column in columns], most)
        terms = np.empty((len(order.values.log_prior), len(entries), len(rows), len(order.variables)))
        rows = rows.copy()
        for option, chosen in enumerate(entries):
            rows[:, columns] = chosen
            terms[:, option] = order.site_terms(rows).transpose(1, 0, 2)
        is_allowed = np.isfinite(terms).all(axis=-1) & ~terms[..., order.counts_violations].any(axis=-1)
        log_spin = np.where(is_allowed, order.values.log_prior[:, None], -np.inf)
        terms[~is_allowed] = 0
        logs = log_spin, np.broadcast_to(order.values.log_typical()[:, None], log_spin.shape)
        return cls(order, n if columns else 1.0, terms, *logs, columns, entries, log_prior, np.ones(len(rows)))

    def thinned(self, most: int) -> Self:
        """Sites that are alike count once. Of more than `most` kinds, evenly spaced ones stand in for the rest."""
        by_site = np.moveaxis(np.concatenate([self.terms, self.log_spin[..., None]], axis=-1), 2, 0)
        _, first, kinds = np.unique(by_site.reshape(len(by_site), -1), axis=0, return_index=True, return_inverse=True)
        counts = np.bincount(kinds.ravel(), self.counts)
        if len(first) > most:
            first = first[np.searchsorted(counts.cumsum(), (np.arange(most) + 0.5) * counts.sum() / most)]
            counts = np.full(most, counts.sum() / most)
        terms, log_spin, log_typical = (x[:, :, first] for x in (self.terms, self.log_spin, self.log_typical))
        return replace(self, terms=terms, log_spin=log_spin, log_typical=log_typical, counts=counts)

    def held(self, law: np.ndarray) -> Self:
        """With the tilted entries fixed in these shares, by option and site."""
        values = len(self.terms)
        terms = self.terms.reshape(values, 1, law.size, -1)
        log_spin, log_typical = (x.reshape(values, 1, law.size) for x in (self.log_spin, self.log_typical))
        counts = (law * self.counts).ravel()
        return type(self)(self.order, 1.0, terms, log_spin, log_typical, [], np.empty((1, 0)), np.zeros(1), counts)

    @property
    def size(self) -> float:
        return float(self.counts.sum())

    @property
    def _flat(self) -> np.ndarray:
        return self.terms.reshape(self.log_spin.size, self.terms.shape[-1])

    def laws(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(1/n) ln⟨traceⁿ⟩ by site, the law of the options, and that of the spin. A last axis runs over `fields`."""
        exponents = (self._flat @ fields.T).reshape(*self.log_spin.shape, len(fields))
        traces, spins = _normalised(exponents + self.log_spin[..., None])
        if len(traces) == 1:
            return traces[0], np.ones_like(traces), spins
        moments, options = _normalised(self.log_prior[:, None, None] + self.n * traces)
        return moments / self.n, options, spins

    def means(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of fields: ln Z of all sites, or (1/n) ln⟨Zⁿ⟩, and the mean point."""
        logs, options, spins = self.laws(fields)
        spins *= options * self.counts[:, None]
        return self.counts @ logs, spins.reshape(self.log_spin.size, len(fields)).T @ self._flat

    def spreads(self) -> np.ndarray:
        """How far one site moves each order parameter without fields. It is 0 for one that nothing can move."""
        typical = replace(self, log_spin=self.log_spin + self.log_typical)
        _, options, spins = typical.laws(np.zeros((1, self.terms.shape[-1])))
        weights = options * spins
        deviations = self.terms - (weights * self.terms).sum(axis=(0, 1))
        spreads = np.sqrt(self.counts @ (weights * deviations**2).sum(axis=(0, 1)) / self.size)
        return np.where(spreads > 1e-12 * np.abs(self.terms).max(axis=(0, 1, 2)), spreads, 0)

    def reaches(self) -> np.ndarray:
        """The field that shifts each order parameter by its spread."""
        spreads = self.spreads()
        return np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)

    def overlap(self, fields: np.ndarray) -> float:
        """q of two replicas in these fields, for a single vector of spins."""
        _, options, spins = self.laws(fields[None])
        means = np.tensordot(self.order.values.spins[0, :, 0], spins[..., 0], 1)
        return float(self.counts @ (options[..., 0] * means**2).sum(axis=0) / self.size)

    def fields_at(
        self, point: np.ndarray, given: np.ndarray | float = 0.0, is_free: np.ndarray | bool = True
    ) -> np.ndarray:
        """Those that make it the mean. At n > 0, ln Z − λ·point is convex, and least there.

        The search starts from the `given` fields, and changes only those that are free.
        """
        reaches = self.reaches() * is_free

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            (log_z,), (mean,) = self.means(given + x[None] * reaches)
            return log_z - x * reaches @ point + _RIDGE * x @ x, (mean - point) * reaches + 2 * _RIDGE * x

        x = np.zeros(len(point))
        if reaches.any():
            x = minimize(objective, x, jac=True, method="L-BFGS-B", options={"gtol": 0.01}).x
        return given + x * reaches

    def draw(self, law: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A value and an option for each site, from their joint law."""
        cumulative = law.reshape(-1, law.shape[-1]).cumsum(axis=0)
        chosen = (cumulative < rng.random(law.shape[-1]) * cumulative[-1]).sum(axis=0)
        return np.divmod(chosen, law.shape[1])

    def steered(self, fields: np.ndarray, point: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Spins and tilted entries that are drawn in the fields, and changed one by one to come close to the point.

        Chance alone would miss it by √N, which is too much for a narrow well.
        """
        _, options, spins = self.laws(fields[None])
        law, sites, reaches = (options * spins)[..., 0], np.arange(len(self.counts)), self.reaches()
        value, option = self.draw(law, rng)
        miss = self.terms[value, option, sites].sum(axis=0) - point
        # Far-fetched entries of a Gaussian vector would reach the point quickly, but make no typical sample.
        is_barred = np.isneginf(self.log_spin) | (options[..., 0] < 1e-3 / law.shape[1])
        for _ in sites:
            tried = rng.permutation(sites)[:_TRIED]
            misses = miss + self.terms[:, :, tried] - self.terms[value[tried], option[tried], tried]
            distances = np.where(is_barred[:, :, tried], np.inf, ((misses * reaches) ** 2).sum(axis=-1))
            best = np.unravel_index(distances.argmin(), distances.shape)
            if not distances[best] < ((miss * reaches) ** 2).sum() - 1e-6:
                break
            value[tried[best[2]]], option[tried[best[2]]], miss = best[0], best[1], misses[best]
        return self.order.values.configuration(value), self.entries[option]

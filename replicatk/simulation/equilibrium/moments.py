"""The thermal averages of an enumeration, from the moments that its sum over the states gives."""

import functools
from collections.abc import Iterator

import numpy as np

from replicatk.codegen.statics.energy_terms import degree_in
from replicatk.semantics.channels import SiteVector
from replicatk.simulation.equilibrium import observables, traces
from replicatk.simulation.equilibrium.listing import Listing
from replicatk.simulation.equilibrium.system import Arrays


class _Moments:
    """⟨xᵢ⟩ and ⟨xᵢyⱼ⟩ of the vectors in a batch of samples, from those of the listing's features."""

    def __init__(self, listing: Listing, found: traces.Traces, sites: np.ndarray) -> None:
        self.listing, self.found, self.layout, self.sites = listing, found, listing.system.layout, sites
        self.are_bare = listing.system.terms.has_bare_spins
        self.products = functools.cache(self._products)

    @functools.cached_property
    def _site_terms(self) -> list[np.ndarray]:
        """What each site adds to the site sums, and the vectors. Both are by sample, site and digit."""
        rows = self.sites[:, : self.layout.site_count]
        terms = self.listing.values.terms(rows.reshape(len(rows) * rows.shape[1], -1))
        return [part.reshape(*rows.shape[:2], *part.shape[1:]) for part in terms]

    def _of(self, vector: SiteVector) -> np.ndarray:
        return self._site_terms[1][:, self.layout.sites[vector.size], :, list(self.layout.terms.vectors).index(vector)]

    def _applied(self, vector: SiteVector, moments: np.ndarray) -> np.ndarray:
        """Turns the second axis from the features into the components of a vector that moves."""
        own = moments[:, self.listing.moments.within(self.layout.sites[vector.size])]
        if self.are_bare:
            return own
        own = own.reshape(len(own), self.layout.sizes[vector.size], -1, *own.shape[2:])
        return np.einsum("siv,siv...->si...", self._of(vector)[..., : own.shape[2]], own)

    def means(self, vector: SiteVector) -> np.ndarray:
        return self._applied(vector, self.found.means) if not vector.is_fixed else self._of(vector)[..., 0]

    def _products(self, first: SiteVector, second: SiteVector) -> np.ndarray:
        if first.is_fixed or second.is_fixed:
            return self.means(first)[:, :, None] * self.means(second)[:, None]
        return self._applied(first, self._applied(second, self.found.pairs).mT)

    def magnetization(self, spins: SiteVector) -> tuple[np.ndarray, np.ndarray]:
        size = self.layout.sizes[spins.size]
        return np.einsum("si->s", self.means(spins)) / size, np.einsum("sij->s", self.products(spins, spins)) / size**2

    def averages(self) -> Iterator[tuple[str, np.ndarray]]:
        """The named site averages. Of bare spins the means give only those that are linear, such as overlaps."""
        system, terms, features = self.listing.system, self.layout.terms, self.listing.moments
        for name, total in terms.averages.items():
            function, size = terms.sums[total]
            is_known = not self.are_bare or all(degree_in(function, spin) <= 1 for spin in terms.spins.values())
            if terms.is_simple or not is_known or name in system.problem.observed:
                continue
            values = self._site_terms[0][:, self.layout.sites[size], :, list(terms.sums).index(total)]
            own = features.within(self.layout.sites[size])
            if self.are_bare:  # along the line through the first two values
                first, second = features.table[own, 0], features.table[own, min(1, features.table.shape[1] - 1)]
                share = (self.found.means[:, own] - first) / np.where(second != first, second - first, 1)
                yield (
                    name,
                    (values[..., 0] + share * (values[..., min(1, values.shape[2] - 1)] - values[..., 0])).mean(axis=1),
                )
            else:
                shares = self.found.means[:, own].reshape(*values.shape[:2], -1)
                yield name, (values[..., : shares.shape[2]] * shares).sum(axis=2).mean(axis=1)

    def overlaps(self, vector: SiteVector) -> observables.Overlaps:
        rows, size = self.sites[:, self.layout.sites[vector.size]], self.layout.sizes[vector.size]
        means = np.einsum("si,sik->sk", self.means(vector), rows) / size
        return means, np.einsum("sik,sik->sk", self.products(vector, vector) @ rows, rows) / size**2, means**2


def measured(listing: Listing, arrays: Arrays, count: int) -> dict[str, np.ndarray]:
    """ln Z and the thermal averages of a batch of samples."""
    system, sizes = listing.system, listing.system.layout.sizes
    parts = system.laid_out(arrays, count)
    sums = traces.traces(listing, arrays, parts)
    moments = _Moments(listing, sums, parts[2])
    means, products = moments.means, moments.products
    of_pairs = {
        "q": lambda x, y: np.einsum("si,si->s", means(x), means(y)) / sizes[x.size],
        "q2": lambda x, y: np.einsum("sij,sij->s", products(x, x), products(y, y)) / sizes[x.size] ** 2,
        "q_diag": lambda x, y: np.einsum("sii->s", products(x, y)) / sizes[x.size],
    }
    found = [("log_z", sums.log_z), ("energy", sums.energy / system.size)]
    found += [(name, observables.by_pairs(system, value)) for name, value in of_pairs.items()]
    found += [*observables.magnetizations(system, moments.magnetization), *moments.averages()]
    found += observables.pattern_observables(system, {x: moments.overlaps(x) for x in system.layout.projections})
    found += [*observables.loops(system, arrays), *zip(system.problem.observed, sums.observed.T, strict=True)]
    observables.by_name([*found, ("f", None)])
    return dict(found)

"""The states of discrete spins as strings of digits, with one digit for the joint value at each site."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from replicatk.simulation.equilibrium.site_values import SiteValues, gray_code
from replicatk.simulation.equilibrium.system import SampledSystem

# The most states in one walk along the Gray code.
_WALK = 2**10


class Features(NamedTuple):
    """Numbers that each depend on the digit of one site. They are in the order of their sites."""

    sites: np.ndarray
    # By feature and digit.
    table: np.ndarray

    def within(self, group: slice) -> slice:
        """Those of a range of sites."""
        return slice(*np.searchsorted(self.sites, [group.start, group.stop]))

    def at(self, digits: np.ndarray, group: slice) -> np.ndarray:
        """For each row of the digits of those sites."""
        own = np.arange(len(self.sites))[self.within(group)]
        return self.table[own, digits[:, self.sites[own] - group.start]]


class StateWalk(NamedTuple):
    """Steps that each move one spin. The first entry stands for the start, and is no step."""

    # The vector of spins and its site.
    moved: np.ndarray
    arrivals: np.ndarray


class Probes(NamedTuple):
    """A walk from which a pairwise energy is read. Each reading is the change from one of its states to a later one."""

    walk: StateWalk
    # The site, its digit, and the two states, with all other digits at 0.
    singles: np.ndarray
    # A feature of the basis that is 1, the site and digit of a second one, that feature, and the two states.
    pairs: np.ndarray


class Listing:
    def __init__(self, system: SampledSystem) -> None:
        self.system, self.values = system, SiteValues(system, most=math.inf)
        self.bases = tuple(self.values.counts[system.layout.species_of_sites].tolist())
        self.count = math.prod(self.bases)
        # The prior acts as the energy −T ln(weight), by site and digit.
        log_prior = self.values.log_prior.T
        self.penalties = -system.problem.temperature * np.where(np.isfinite(log_prior), log_prior, 0)

        # The `moments` are the features whose means and products a sum over states gives. A pairwise energy is
        # bilinear in the `basis`, whose features of one site are 0 for the digit 0 and each 1 for a later digit.
        if system.terms.has_bare_spins:
            sites = np.flatnonzero(np.isin(system.layout.species_of_sites, self._species_with_spins()))
            spins = self.values.at_sites().sum(axis=-1).T[sites]
            self.moments, free = Features(sites, spins), np.array(self.bases)[sites] > 1
            steps = spins[free] - spins[free, :1]
            self.basis = Features(sites[free], steps / steps[:, 1:2] if free.any() else steps)
        else:
            sites = np.repeat(np.arange(len(self.bases)), self.bases)
            digits = np.concatenate([np.arange(base) for base in self.bases])
            indicators = np.eye(max(self.bases))[digits]
            self.moments, self.basis = Features(sites, indicators), Features(sites[digits > 0], indicators[digits > 0])

    def _species_with_spins(self) -> list[int]:
        return [self.system.terms.species.index(state.size) for state in self.system.terms.spins]

    def digits(self, numbers: np.ndarray, group: slice) -> np.ndarray:
        """Of the states with these numbers, at a range of sites."""
        bases = np.array(self.bases[group], dtype=int)
        return numbers[:, None] // (bases.cumprod() // bases) % bases

    def penalty(self, digits: np.ndarray, group: slice) -> np.ndarray:
        return self.penalties[group][np.arange(digits.shape[1]), digits].sum(axis=1)

    def spins(self, digits: np.ndarray, group: slice) -> np.ndarray:
        """The configurations with these digits at a range of sites, and the digit 0 elsewhere."""
        return self.values.configuration(np.pad(digits, ((0, 0), (group.start, len(self.bases) - group.stop))))

    def _walk(self, path: np.ndarray) -> StateWalk:
        """Along configurations of which each differs from the last in one spin."""
        changed = np.append(0, (np.diff(path, axis=0) != 0).argmax(axis=1))
        sizes = [prior.size for prior in self.system.layout.priors.values()]
        names = np.array([(which, site) for which, size in enumerate(sizes) for site in range(size)], dtype=np.int64)
        return StateWalk(names[changed], path[np.arange(len(path)), changed])

    @functools.cached_property
    def gray(self) -> tuple[slice, np.ndarray, StateWalk]:
        """The first sites, all their digits in the order of a Gray code, and the walk along it."""
        count = max(k for k in range(1, len(self.bases) + 1) if k == 1 or math.prod(self.bases[:k]) <= _WALK)
        inner, code = slice(0, count), gray_code(self.bases[:count])
        return inner, code, self._walk(self.spins(code, inner))

    @functools.cached_property
    def probes(self) -> Probes:
        digits, path, singles, pairs = [0] * len(self.bases), [[0] * len(self.bases)], [], []
        # The feature of the basis that is 1 at each digit of each site, if there is one.
        features = {(site, int(np.argmax(row == 1))): k for k, (site, row) in enumerate(zip(*self.basis, strict=True))}
        highest = dict(sorted(features))

        def go(site: int, digit: int) -> int:
            """Returns the number of the state that is reached."""
            while digits[site] != digit:
                digits[site] += 1 if digit > digits[site] else -1
                path.append(list(digits))
            return len(path) - 1

        for site, base in enumerate(self.bases):
            for digit in range(1, base):
                singles.append((site, digit, go(site, 0), go(site, digit)))
                for other in (x for x in highest if x < site and (site, digit) in features):
                    before = len(path) - 1
                    for second in range(1, highest[other] + 1):
                        pairs.append(
                            (features[site, digit], other, second, features[other, second], before, go(other, second))
                        )
                    go(other, 0)
            go(site, 0)
        walk = self._walk(self.spins(np.array(path), slice(0, len(digits))))
        return Probes(walk, np.array(singles).T, np.array(pairs, dtype=int).reshape(-1, 6).T)

    @functools.cached_property
    def thirds(self) -> list[tuple[slice, np.ndarray]]:
        """Three ranges of sites with about as many states each, and all the digits of each."""
        logs = np.append(0, np.cumsum(np.log(self.bases)))
        cuts = [0, *(int(np.abs(logs - share * logs[-1]).argmin()) for share in (1 / 3, 2 / 3)), len(self.bases)]
        groups = [slice(*ends) for ends in itertools.pairwise(cuts)]
        return [(group, self.digits(np.arange(math.prod(self.bases[group])), group)) for group in groups]

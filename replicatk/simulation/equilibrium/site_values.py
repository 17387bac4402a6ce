"""The values that the spins of one site can take together. Continuous spins get a grid."""

import math

import numpy as np

from replicatk.language.symbols import StateSymbol
from replicatk.simulation.equilibrium.system import SampledSystem

# The grid of a spin on the sphere resolves its spread up to q = 0.995. That of a real spin covers a wider range.
_POINTS_ON_SPHERE, _POINTS_ON_LINE, _SPHERE = 65, 129, 4
# The grid of a real spin reaches this many times its typical size, in steps that grow in proportion beyond a third.
_REACH, _FINEST = 30, 1 / 3
# The most joint values that a search takes, and the fewest points of a grid.
MOST, _FEWEST_POINTS = 1024, 5


def gray_code(bases: tuple[int, ...]) -> np.ndarray:
    """All strings of digits with these bases, in an order in which one digit changes at a time, and by 1."""
    numbers, strides = np.arange(math.prod(bases))[:, None], np.cumprod([1, *bases])
    digits, is_reflected = numbers // strides[:-1] % np.array(bases, dtype=int), numbers // strides[1:] % 2 == 1
    return np.where(is_reflected, np.array(bases, dtype=int) - 1 - digits, digits)


class SiteValues:
    """The joint values of each species, in the order of a Gray code. Of more than `most`, a fair choice is taken."""

    def __init__(self, system: SampledSystem, most: float = MOST) -> None:
        self.system, layout = system, system.layout
        # Whether sums over them are those over the spins, up to the error of a fine grid on a sphere.
        self.are_faithful = not system.has_real_spins
        tables = [self._joint([state for state in layout.spins if state.size == size], most) for size in layout.sizes]
        self.counts = np.array([len(logs) for _, logs in tables])
        # By species, joint value and state. Species with fewer values repeat their first, without any weight.
        self.spins = np.array([spins[:1].repeat(self.counts.max(), axis=0) for spins, _ in tables])
        log_prior = np.full(self.spins.shape[:2], -np.inf)
        for species, (spins, logs) in enumerate(tables):
            self.spins[species, : len(logs)], log_prior[species, : len(logs)] = spins, logs
        # By joint value and site.
        self.log_prior = log_prior[layout.species_of_sites].T

    def _joint(self, states: list[StateSymbol], most: float) -> tuple[np.ndarray, np.ndarray]:
        priors = self.system.layout.priors
        listed = [len(priors[state].law.values) for state in states if priors[state].is_discrete]
        continuous = len(states) - len(listed)
        room = max(_FEWEST_POINTS, (most / math.prod(listed)) ** (1 / continuous)) if continuous else 0
        grids = [self._grid(state, room) for state in states]
        bases = tuple(len(values) for values, _ in grids)
        if math.prod(bases) > most:
            digits = np.random.default_rng(0).integers(bases, size=(int(most), len(bases)))
        else:
            digits = gray_code(bases)
        self.are_faithful &= math.prod(bases) <= most and not 0 < room < _POINTS_ON_SPHERE
        spins, logs = np.zeros((len(digits), len(priors))), np.zeros(len(digits))
        for state, (values, log_weights), own in zip(states, grids, digits.T, strict=True):
            spins[:, list(priors).index(state)] = values[own]
            logs += log_weights[own]
        return spins, logs

    def _grid(self, state: StateSymbol, room: float) -> tuple[np.ndarray, np.ndarray]:
        """The values of one spin, and the logarithms of their weights. On the sphere those are Gaussian."""
        prior, unit = self.system.problem.priors[state], self.system.units[state]
        if prior.is_discrete:
            return prior.law.values, np.log(prior.law.weights)
        if prior.is_spherical:
            values = np.linspace(-_SPHERE, _SPHERE, int(min(room, _POINTS_ON_SPHERE)))
            return values, -(values**2) / 2
        edges = np.linspace(-1, 1, int(min(room, _POINTS_ON_LINE)) + 1)
        if prior.is_unbounded:
            ends = np.clip([prior.low - prior.middle, prior.high - prior.middle], -_REACH * unit, _REACH * unit)
            low, high = np.arcsinh(ends / (_FINEST * unit))
            edges = prior.middle + _FINEST * unit * np.sinh(low + (high - low) * (edges + 1) / 2)
        else:
            edges = prior.middle + edges * (prior.high - prior.low) / 2
        return (edges[1:] + edges[:-1]) / 2, np.log(np.diff(edges))

    def at_sites(self) -> np.ndarray:
        """The spins by joint value, site and state."""
        return self.spins[self.system.layout.species_of_sites].transpose(1, 0, 2)

    def lengths(self) -> np.ndarray:
        """The sum of the squares of the spins, by joint value and site."""
        return (self.at_sites() ** 2).sum(axis=-1)

    def log_typical(self) -> np.ndarray:
        """By joint value and site: ln of a Gaussian weight that keeps spins without bounds at their typical size."""
        logs = np.zeros(self.spins.shape[:2])
        for k, (state, prior) in enumerate(self.system.layout.priors.items()):
            if prior.is_unbounded:
                species = self.system.terms.species.index(state.size)
                logs[species] -= ((self.spins[species, :, k] - prior.middle) / self.system.units[state]) ** 2 / 2
        return logs[self.system.layout.species_of_sites].T

    def terms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`SampledSystem.site_terms` for the rows of one sample, or of several end to end."""
        species = self.system.layout.species_of_sites
        return self.system.site_terms(rows, np.tile(species, len(rows) // len(species)), self.spins)

    def configuration(self, chosen: np.ndarray) -> np.ndarray:
        """The spins, from the number of each site's joint value along a last axis."""
        layout = self.system.layout
        spins = self.spins[layout.species_of_sites, chosen]
        return np.concatenate([spins[..., layout.sites[x.size], k] for k, x in enumerate(layout.spins)], axis=-1)

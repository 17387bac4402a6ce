"""The weight Zⁿ in samples that are too rare to be drawn, by importance sampling where H points to them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.couplings import UnitCouplings
from replicatk.simulation.equilibrium.landscape import OrderLandscape
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.planting import can_plant, planted, with_rows
from replicatk.simulation.equilibrium.sites import Sites
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem
from replicatk.simulation.equilibrium.weights import TiltedSamples

# Sets this stream apart from those of the disorder and of the chains.
_STREAM = 2**31 + 1
# Each law is tried on a few samples. It gets more if one of them comes within e to this power of mattering.
_FIRST, _MOST, _PROMISING = 2, 32, -12
# At small N the samples of the greatest Zⁿ can count although they form no well. This multiple of n leads to them.
_EXTREME = 16
# In a draw, one of these shares of the sites keeps its own law, so that the way to an extreme sample is covered too.
_UNTILTED = np.array([0.02, 0.15, 0.4])


class Missed(NamedTuple):
    # ln of the missed weight, as a multiple of the weight that was drawn.
    log_share: float
    # The thermal averages in the missed samples.
    averages: dict[str, np.ndarray]


class _Draw(NamedTuple):
    arrays: Arrays
    # The sample counts as exp(log_ratio) Z^power.
    log_ratio: float
    power: float


class RareSamples:
    """The laws that may carry the weight: those of the wells of the order parameters, and one of planted samples."""

    def __init__(self, system: SampledSystem, tilted: TiltedSamples) -> None:
        self.system, self.tilted, self.order = system, tilted, OrderParameters(system)
        self.symbols = [x for x in system.disorder if x in system.ensembles and not getattr(x, "is_frozen", False)]
        self.columns = system.laws(self.symbols)
        self.rng = np.random.default_rng(np.random.SeedSequence(system.problem.seed, spawn_key=(_STREAM,)))

    def laws(self) -> list[Callable[[Arrays], _Draw]]:
        system, n = self.system, self.system.problem.n
        rows = system.rows(self._base(0))
        laws: list[Callable[[Arrays], _Draw]] = []
        landscape = OrderLandscape.of(self.order, rows, self.columns)
        if landscape.sites.columns:
            extreme = OrderLandscape(replace(landscape.sites, n=_EXTREME * n), landscape.beta)
            laws += [functools.partial(self._tilted, well.fields, n) for well in landscape.tilts()]
            laws += [functools.partial(self._tilted, well.fields, _EXTREME * n) for well in extreme.tilts()[:2]]
        if can_plant(system, self.symbols):
            # One configuration with n times its energy is one replica at the temperature T/n.
            frozen = OrderLandscape(Sites.of(self.order, rows, self.columns, 1.0), n * landscape.beta)
            laws += [functools.partial(self._planted, well.fields) for well in frozen.wells()[:2]]
        return laws

    def _base(self, group: int) -> Arrays:
        """A sample with the frozen disorder of this group."""
        first = int(self.rng.integers(len(self.tilted.groups)))
        return {symbol: batch[0] for symbol, batch in self.system.draw(first, first + 1, np.array([group])).items()}

    def _tilted(self, fields: np.ndarray, power: float, arrays: Arrays) -> _Draw:
        """The entries at each site get the weight of its trace in these fields, to this power."""
        rows = self.system.rows(arrays)
        sites = Sites.of(self.order, rows, self.columns, power)
        law, prior = sites.laws(fields[None])[1][..., 0], np.exp(sites.log_prior)[:, None]
        mixtures = law + _UNTILTED[:, None, None] * (prior - law)
        _, option = sites.draw(self.rng.choice(mixtures)[None], self.rng)
        rows[:, sites.columns] = sites.entries[option]
        log_law = logsumexp(np.log(mixtures[:, option, np.arange(len(rows))]).sum(axis=1)) - np.log(len(mixtures))
        log_ratio = sites.log_prior[option].sum() - log_law
        return _Draw(with_rows(self.system, arrays, rows), log_ratio, self.system.problem.n)

    def _planted(self, fields: np.ndarray, arrays: Arrays) -> _Draw:
        """Zⁿ = Σ_s Zⁿ⁻¹ exp(−H(s)/T), and one configuration s is drawn together with the sample."""
        system, problem, rows = self.system, self.system.problem, self.system.rows(arrays)
        sites, values = Sites.of(self.order, rows, self.columns, 1.0), self.order.values
        exponents = sites.terms @ fields + sites.log_spin + sites.log_prior[:, None]
        exponents += self._reward_of_length * values.lengths()[:, None]
        logs = log_softmax(np.maximum(exponents, -1e100), axis=(0, 1))
        value, option = sites.draw(np.exp(logs), self.rng)
        rows[:, sites.columns], spins = sites.entries[option], values.configuration(value)
        arrays, log_ratio = planted(self.order, with_rows(system, arrays, rows), self.symbols, spins, self.rng)
        each = np.arange(len(rows))
        log_ratio += (sites.log_prior[option] + values.log_prior[value, each] - logs[value, option, each]).sum()
        (state,) = system.states(system.model_of(arrays), spins[None])
        energy = np.inf if state[at.VIOLATIONS] else state[at.COUPLING] + state[at.REST]
        return _Draw(arrays, log_ratio - energy / problem.temperature, problem.n - 1)

    @functools.cached_property
    def _reward_of_length(self) -> float:
        """Long spins let planted couplings gain more: (n/T)² Var H/2, per unit of s·s, at the longest spins."""
        system, problem, lengths = self.system, self.system.problem, self.order.values.lengths()
        spins = self.order.values.configuration(lengths.argmax(axis=0))
        (state,) = system.states(system.model_of(system.sample(0)), spins[None])
        variance = (UnitCouplings(system, self.symbols).slopes(state[system.layout.parts.vectors :]) ** 2).sum()
        return (problem.n / problem.temperature) ** 2 * variance / (2 * (spins @ spins))

    def missed(self, measure: Callable[[Sequence[Arrays]], dict[str, np.ndarray]]) -> Missed:
        """The greatest estimate, over the laws, of the mean excess of Zⁿ over the largest that was drawn."""
        tilted, worst = self.tilted, Missed(-np.inf, {})
        log_means = tilted.peaks + np.log(tilted.mean_weights)

        def weighed(law: Callable[[Arrays], _Draw], count: int) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
            groups = self.rng.integers(len(log_means), size=count)
            draws = [law(self._base(group)) for group in groups]
            found = measure([draw.arrays for draw in draws])
            log_z = np.maximum(found.pop("log_z"), -1e100)
            logs = np.array([draw.log_ratio for draw in draws]) + draws[0].power * log_z - log_means[groups]
            excess = -np.expm1(np.minimum(tilted.peaks[groups] - tilted.n * log_z, 0))
            return logs, excess, found

        # Together the laws add a fraction to the work.
        count = int(np.clip(len(tilted.groups) // 8, _FIRST, _MOST))
        for law in self.laws():
            logs, excess, found = weighed(law, _FIRST)
            if logs.max() > _PROMISING and count > _FIRST:
                logs, excess, found = weighed(law, count)
            if not (excess > 0).any():
                continue
            logs = np.where(excess > 0, logs + np.log(np.maximum(excess, 1e-300)), -np.inf)
            if (log_share := logsumexp(logs) - np.log(len(logs))) > worst.log_share:
                weights = np.exp(log_softmax(logs))
                worst = Missed(log_share, {name: np.tensordot(weights, x, 1) for name, x in found.items()})
        return worst

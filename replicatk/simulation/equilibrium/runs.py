"""Independent runs of two or more replicas on one sample, and what their records mean."""

import copy
import functools
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from replicatk.codegen.printers.cuda.launch import WARP
from replicatk.codegen.statics.energy_terms import site_vector
from replicatk.semantics.channels import SiteVector
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.configurations import given_spins, ordered_spins, random_spins
from replicatk.simulation.equilibrium.confinement import check_rays
from replicatk.simulation.equilibrium.launching.calls import Task
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.structures import Chains, Ladder, Model, Watch
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# Sets the streams of the chains apart from those of the disorder.
_CHAINS = 2**31
# The key of a stream is below this, so that a double holds it.
_KEYS = 2**53
# A sample with more numbers than this is drawn again whenever it is needed, so that memory does not grow with them.
MOST_KEPT = 2**15
# The sweeps in which the steps of real spins adapt: to a new ladder, and before each later stretch.
_FIRST_TUNING, _TUNING = 32, 4
# The configurations of each replica in a stretch on which observables are evaluated, and the most numbers in them.
_SNAPSHOTS, _SNAPSHOT_NUMBERS = 512, 2**20


class Stage(NamedTuple):
    """The means over a stretch of time, with a first axis over the runs."""

    records: np.ndarray
    # The share of each bin of q, for each vector.
    shares: np.ndarray
    # What the kernels do not record: the frustration loops, and the user's observables.
    extras: dict[str, np.ndarray]
    # The lowest cosine to the start, over replicas and shorter stretches.
    lowest: np.ndarray

    def _recorded(self, system: SampledSystem, place: int, first: SiteVector, second: SiteVector) -> np.ndarray:
        return self.records[:, place + at.BLOCK * system.layout.blocks[first, second]]

    def quantities(self, system: SampledSystem) -> dict[str, np.ndarray]:
        terms, layout = system.terms, system.layout
        found = [("energy", self.records[:, at.ENERGY])]
        for name, place in (("q", at.Q), ("q2", at.Q2), ("q_abs", at.Q_ABS), ("q_diag", at.Q_DIAG)):
            found.append((name, observables.by_pairs(system, functools.partial(self._recorded, system, place))))
        places = at.MAGNETIZATION, at.MAGNETIZATION2
        found += observables.magnetizations(system, lambda x: [self._recorded(system, k, x, x) for k in places])

        sums = self.records[:, layout.first_sum :]
        means, squares, products = np.split(sums[:, len(terms.sums) :], 3, axis=1)
        overlaps = {}
        for vector, own in layout.projections.items():
            ratio = system.size / layout.sizes[vector.size]
            overlaps[vector] = ratio * means[:, own], ratio**2 * squares[:, own], ratio**2 * products[:, own]
        found += observables.pattern_observables(system, overlaps)
        for name, total in terms.averages.items():
            if name not in system.problem.observed:
                ratio = system.size / layout.sizes[terms.sums[total].size]
                found.append((name, ratio * sums[:, list(terms.sums).index(total)]))
        return observables.by_name(found + list(self.extras.items()))

    def hidden_norms(self, system: SampledSystem) -> dict[str, np.ndarray]:
        """Of the spins that enter q only through a map, or not at all. They must not drift either."""
        hidden = [x for x in map(site_vector, system.terms.spins) if x not in system.terms.replicated]
        return {f"{x.name} @ {x.name}": self._recorded(system, at.Q_DIAG, x, x) for x in hidden}


def stacked(stages: list[Stage]) -> Stage:
    """The stages of single runs, side by side."""
    extras = {name: np.array([stage.extras[name] for stage in stages]) for name in stages[0].extras}
    records, shares, lowest = (np.array([getattr(s, name) for s in stages]) for name in ("records", "shares", "lowest"))
    return Stage(records, shares, extras, lowest)


def joined(first: Stage, second: Stage) -> Stage:
    """Two stretches of the same length as one."""
    extras = {name: (values + second.extras[name]) / 2 for name, values in first.extras.items()}
    records, shares = (first.records + second.records) / 2, (first.shares + second.shares) / 2
    return Stage(records, shares, extras, np.minimum(first.lowest, second.lowest))


class SamplerRun:
    """Its random stream is its own, and depends on the seed and on `number` alone. `arrays` replace its sample."""

    def __init__(self, system: SampledSystem, number: int, sample: int, arrays: Arrays | None = None) -> None:
        self.system, self.sample = system, sample
        self.rng = np.random.default_rng(np.random.SeedSequence(system.problem.seed, spawn_key=(_CHAINS, number)))
        self._model = None if arrays is None else system.model_of(arrays)
        # The ladder to which the steps of real spins were last tuned.
        self.tuned: Ladder | None = None
        arrays = self.arrays() if arrays is None else arrays
        model = self.model(arrays)
        # The replicas start far apart, so that they can agree only by having moved.
        spins = random_spins(system, self.rng)
        if system.problem.start is None:
            self.start_from(np.array([spins, ordered_spins(system, model, spins)]))
        else:
            self.start_from(np.array([given_spins(system, arrays, spins)] * 2))

    def start_from(self, starts: np.ndarray) -> None:
        self.starts = starts
        # By replica, rung and spin.
        self.spins = self.starts[:, None].copy()

    def arrays(self) -> Arrays:
        return self.system.sample(self.sample)

    def model(self, arrays: Arrays | None = None) -> Model:
        model = self._model or self.system.model_of(arrays or self.arrays())
        if self.system.footprint <= MOST_KEPT:
            self._model = model
        return model

    def branch(self) -> Self:
        """A run that goes its own way from here, and leaves this one as it is."""
        other = copy.copy(self)
        other.spins, (other.rng,) = self.spins.copy(), self.rng.spawn(1)
        return other

    def states(self, model: Model, ladder: Ladder, replicas: int = 2) -> np.ndarray:
        """New rungs start from the measured one, and new replicas from the others."""
        spins = self.spins[np.arange(replicas) % len(self.spins)]
        if spins.shape[1] != len(ladder.betas):
            spins = spins[:, :1].repeat(len(ladder.betas), axis=1)
        return self.system.states(model, spins)

    def chains(self, states: np.ndarray) -> Chains:
        """These states, by replica and rung, with new random streams."""
        flat = states.reshape(-1, states.shape[-1])
        streams = at.aligned_zeros(len(flat) + 1, at.STREAM_WIDTH)
        streams[:, at.KEY], streams[:, at.CHAIN] = self.rng.integers(_KEYS), np.arange(len(streams))
        return Chains(flat, streams[:-1], streams[-1])

    def measuring(
        self, model: Model, ladder: Ladder, states: np.ndarray, watch: Watch, count: int, sweeps: int
    ) -> Task[np.ndarray]:
        """Move the states on. Gives the mean record of each of `count` stretches of `sweeps` sweeps."""
        rows, chains = self.blank_records(count), self.chains(states)
        arguments = model, ladder, chains, watch, rows, sweeps
        yield from self.system.calling("measure", *arguments, turns=count * sweeps, threads=WARP * len(chains.states))
        return rows / sweeps

    def with_widths(self, model: Model, ladder: Ladder, states: np.ndarray) -> Ladder:
        """Let the steps of real spins adapt while the states move on. They then stay fixed, which keeps the balance."""
        if not self.system.has_real_spins:
            return ladder
        if self.tuned is not None and np.array_equal(self.tuned.betas, ladder.betas):
            widths, sweeps = self.tuned.widths.copy(), _TUNING
        else:
            widths, sweeps = np.tile(self.system.widths, (len(ladder.betas), 1)), _FIRST_TUNING
        self.tuned = replace(ladder, widths=widths)
        finished(self.measuring(model, replace(self.tuned, is_tuning=True), states, self.watch(states), 1, sweeps))
        return self.tuned

    def watch(self, states: np.ndarray, snapshots: int = 0) -> Watch:
        """From these states on."""
        system, layout = self.system, self.system.layout
        basin = np.zeros((3, layout.spin_count if system.problem.start else 0))
        for state in system.problem.start or ():
            own, middle = layout.spins[state], layout.priors[state].middle
            basin[0, own], basin[1, own], basin[2, own] = self.starts[1, own] - middle, 1, middle
        basin[0] /= np.linalg.norm(basin[0]) or 1
        past, (number, lowest, width) = states[:2, 0, layout.parts.vectors :].copy(), system.bins
        counts = np.zeros((len(system.terms.replicated), number))
        snapshots = min(snapshots, _SNAPSHOTS, 1 + _SNAPSHOT_NUMBERS // (layout.spin_count + layout.width))
        room = np.empty((snapshots if system.problem.observed else 0, 2, layout.spin_count))
        return Watch(layout.pairs, past, basin, counts, float(lowest), float(width), float(system.size), room)

    def blank_records(self, count: int) -> np.ndarray:
        return np.zeros((count, self.system.layout.record_width))

    def records(self, ladder: Ladder, count: int, sweeps: int) -> tuple[np.ndarray, Watch]:
        """At fixed disorder and on the CPU: the mean record of each of `count` stretches of `sweeps` sweeps."""
        return finished(self._recording(ladder, count, sweeps, snapshots=0))

    def _recording(self, ladder: Ladder, count: int, sweeps: int, snapshots: int) -> Task[tuple[np.ndarray, Watch]]:
        model = self.model()
        states = self.states(model, ladder)
        ladder = self.with_widths(model, ladder, states)
        watch = self.watch(states, snapshots)
        rows = yield from self.measuring(model, ladder, states, watch, count, sweeps)
        self.finish(model, ladder, states)
        return rows, watch

    def finish(self, model: Model, ladder: Ladder, states: np.ndarray) -> None:
        self.spins = self.system.spins_in(states)
        check_rays(self.system, model, self.spins[0, 0], ladder.betas[0])

    def observe(self, arrays: Arrays, watch: Watch) -> dict[str, np.ndarray]:
        """The mean of each of the user's observables over the snapshots."""
        spins = watch.snapshots.reshape(-1, self.system.layout.spin_count)
        return {name: values.mean() for name, values in observables.asked(self.system, arrays, spins).items()}

    def stage(self, ladder: Ladder, sweeps: int) -> Task[Stage]:
        count = max(part for part in (1, 2, 4, 8, 16) if sweeps % part == 0)
        rows, watch = yield from self._recording(ladder, count, sweeps // count, snapshots=sweeps)
        mean = rows.mean(axis=0)
        memories = slice(at.MEMORY, self.system.layout.first_sum, at.BLOCK)
        mean[memories] = rows[count // 2 :, memories].mean(axis=0)
        extras = self.observe(self.arrays(), watch) if self.system.problem.observed else {}
        return Stage(mean, watch.counts / sweeps, extras, rows[:, [at.BASIN, at.BASIN2]].min())

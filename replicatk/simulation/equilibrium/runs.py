"""Independent runs of two or more replicas on one sample, their starts, and what their records mean."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np

from replicatk.codegen.flow import evaluate
from replicatk.errors import InvalidInput
from replicatk.language.symbols import GivenSymbol, declared
from replicatk.semantics.laws import outcomes_at
from replicatk.semantics.observables import Observable
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.structures import Histogram, Ladder, Model
from replicatk.simulation.equilibrium.system import Arrays, System

# Sets the streams of the chains apart from those of the disorder.
_CHAINS = 2**31
# A sample with more numbers than this is drawn again whenever it is needed, so that memory does not grow with them.
MOST_KEPT = 2**15
_MAX_BINS = 401


class Stage(NamedTuple):
    """The means over a stretch of time, with a first axis over the runs."""

    records: np.ndarray
    # The share of each bin of q.
    shares: np.ndarray
    # The frustration loops.
    loops: dict[str, np.ndarray]
    # The lowest cosine to the start, over replicas and shorter stretches.
    lowest: np.ndarray

    def quantities(self, system: System) -> dict[str, np.ndarray]:
        names = ("energy", "q", "q2", "q_abs", "q_diag", "magnetization", "magnetization_squared")
        places = (at.ENERGY, at.Q, at.Q2, at.Q_ABS, at.Q_DIAG, at.MAGNETIZATION, at.MAGNETIZATION2)
        found = [(name, self.records[:, place]) for name, place in zip(names, places, strict=True)]
        sums, terms = self.records[:, at.RECORD_SUMS :], system.terms
        found += observables.pattern_observables(system, *np.split(sums[:, len(terms.sums) :], 3, axis=1))
        named = {"magnetization", *observables.overlap_names(system)}
        for average in system.problem.hamiltonian.averages:
            if average.name not in named and average.product in terms.products:
                found.append((average.name, sums[:, list(terms.sums).index(terms.products[average.product])]))
        return observables.by_name(found + list(self.loops.items()))


def stacked(stages: list[Stage]) -> Stage:
    """The stages of single runs, side by side."""
    loops = {name: np.array([stage.loops[name] for stage in stages]) for name in stages[0].loops}
    records, shares, lowest = (np.array([getattr(s, name) for s in stages]) for name in ("records", "shares", "lowest"))
    return Stage(records, shares, loops, lowest)


def joined(first: Stage, second: Stage) -> Stage:
    """Two stretches of the same length as one."""
    loops = {name: (values + second.loops[name]) / 2 for name, values in first.loops.items()}
    records, shares = (first.records + second.records) / 2, (first.shares + second.shares) / 2
    return Stage(records, shares, loops, np.minimum(first.lowest, second.lowest))


def empty_histogram(system: System) -> Histogram:
    """Where q lies on a lattice, each bin holds the same number of its points: one, unless N is large."""
    products = np.unique(np.outer(system.values, system.values)) if len(system.values) else np.array([-1.0, 1.0])
    lowest, span = products[0], products[-1] - products[0]
    if not span:  # the weights leave one value
        return Histogram(np.zeros(1), lowest - 0.5, 1.0)
    fractions = np.outer(np.arange(1, 65), (products - lowest) / span)
    divisions = np.flatnonzero(np.abs(fractions - fractions.round()).max(axis=1) < 1e-9) + 1
    if not len(system.values) or not len(divisions):
        return Histogram(np.zeros(100), lowest, span / 100)
    points = system.size * divisions[0] + 1
    shared, spacing = math.ceil(points / _MAX_BINS), span / (points - 1)
    return Histogram(np.zeros(math.ceil(points / shared)), lowest - spacing / 2, shared * spacing)


class Run:
    """Its random stream is its own, and depends on the seed and on `number` alone. `arrays` replace its sample."""

    def __init__(self, system: System, number: int, sample: int, arrays: Arrays | None = None) -> None:
        self.system, self.sample = system, sample
        self.rng = np.random.default_rng(np.random.SeedSequence(system.problem.seed, spawn_key=(_CHAINS, number)))
        self._model = None if arrays is None else system.model_of(arrays)
        self.histogram = empty_histogram(system)
        arrays = self.arrays() if arrays is None else arrays
        model = self.model(arrays)
        # The replicas start far apart, so that they can agree only by having moved.
        if system.problem.start is None:
            self.start_from(np.array([self.random_spins(), _ordered(system, model)]))
        else:
            self.start_from(np.array([_given_start(system, arrays)] * 2))

    def start_from(self, starts: np.ndarray) -> None:
        self.starts = starts
        # By replica, rung and site.
        self.spins = self.starts[:, None].copy()

    def arrays(self) -> Arrays:
        return {symbol: batch[0] for symbol, batch in self.system.draw(self.sample, self.sample + 1).items()}

    def model(self, arrays: Arrays | None = None) -> Model:
        model = self._model or self.system.model_of(arrays or self.arrays())
        if self.system.footprint <= MOST_KEPT:
            self._model = model
        return model

    def random_spins(self) -> np.ndarray:
        return nearest(self.system, self.system.problem.prior.draw(self.rng, self.system.size))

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

    def marks(self) -> np.ndarray:
        ones, middle = np.ones(self.system.size), self.system.problem.prior.mean
        start = self.starts[1] - middle
        return np.array([*self.spins[:2, 0], start / (np.linalg.norm(start) or 1), ones, middle * ones])

    def blank_records(self, count: int) -> np.ndarray:
        return np.zeros((count, at.RECORD_SUMS + len(self.system.terms.sums) + 3 * self.system.vectors))

    def records(self, ladder: Ladder, count: int, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """At fixed disorder: the mean record of each of `count` stretches of `sweeps` sweeps, and P(q) over all."""
        model, rows = self.model(), self.blank_records(count)
        states, marks = self.states(model, ladder), self.marks()
        histogram = self.histogram._replace(counts=np.zeros_like(self.histogram.counts))
        self.system.call("chains", "measure", model, ladder, states, marks, rows, sweeps, histogram, self.rng)
        self.spins = states[..., -self.system.size :].copy()
        return rows / sweeps, histogram.counts / (count * sweeps)

    def stage(self, ladder: Ladder, sweeps: int) -> Stage:
        count = max(part for part in (1, 2, 4, 8, 16) if sweeps % part == 0)
        rows, shares = self.records(ladder, count, sweeps // count)
        mean = rows.mean(axis=0)
        mean[at.MEMORY] = rows[count // 2 :, at.MEMORY].mean()
        return Stage(mean, shares, {}, rows[:, [at.BASIN, at.BASIN2]].min())


def nearest(system: System, vectors: np.ndarray) -> np.ndarray:
    """The closest configurations that the spins can take."""
    if len(system.values):
        return system.values[np.abs(vectors[..., None] - system.values).argmin(axis=-1)]
    return vectors * np.sqrt(system.size) / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _ordered(system: System, model: Model) -> np.ndarray:
    """The lowest in energy of the uniform states and of those along a random vector or the first few patterns."""
    columns = [column for own in system.columns.values() for column in own[:4]]
    directions = np.array([np.ones(system.size), *(v for v in model.sites.T[columns] if v.any())])
    reach = 1e6 * np.abs(system.values).max(initial=0) or 1
    candidates = [
        *nearest(system, reach * np.vstack([directions, -directions])),
        *np.outer(system.values, directions[0]),
    ]
    states: Any = system.states(model, np.array(candidates))
    return candidates[np.lexsort([states[:, at.COUPLING] + states[:, at.REST], states[:, at.VIOLATIONS]])[0]]


def _given_start(system: System, arrays: Arrays) -> np.ndarray:
    """An expression is moved to the closest configuration. An array must be one, up to its length on the sphere."""
    start, spins = system.problem.start, system.problem.hamiltonian.spins
    used = {symbol: array.copy() for symbol, array in arrays.items() if start.has(symbol)}  # type: ignore[union-attr]
    (vector,) = evaluate([Observable(start, is_vector=True)], system.problem.values, used)
    if not np.isfinite(vector).all() or (vector == system.problem.prior.mean).all():
        raise InvalidInput(f"the start of `{spins}` is NaN, infinite or neutral, so it marks no basin. Choose another.")
    closest = nearest(system, vector)
    if declared(GivenSymbol, start) and len(system.values) and not np.allclose(closest, vector, rtol=1e-6):
        raise InvalidInput(
            f"the start of `{spins}` has the entry {vector[np.abs(closest - vector).argmax()]:g}, but each spin is one "
            f"of {tuple(value for value, _ in outcomes_at(spins, system.problem.values))}. Use those."
        )
    return closest

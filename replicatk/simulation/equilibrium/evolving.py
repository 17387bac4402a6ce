"""A run whose disorder moves: which of it does, its layout for the kernels, and the way back to arrays."""

import collections
import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import sympy as sp

from replicatk.codegen.printers.cuda.launch import THREADS, WARP
from replicatk.errors import InvalidInput, NoSolution, UnsupportedModel
from replicatk.language.indices import Index
from replicatk.language.nodes import Member, family_of
from replicatk.language.symbols import DrawnSymbol, RandomSymbol, declared
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.plan import disorder_of
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.couplings import UnitCouplings
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.launching.calls import Task
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.runs import SamplerRun, Stage
from replicatk.simulation.equilibrium.structures import (
    CASE_SUMS,
    Couplings,
    Entries,
    Evolution,
    Ladder,
    Pace,
    Pool,
    Watch,
)
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# By this factor a vector is stretched, to see how the energy grows with it.
_FAR = 1e6
# The configurations in one measurement on which observables are evaluated.
_SNAPSHOTS = 16


class _Column(NamedTuple):
    """One random vector, or the label of one pattern, in `Model.sites`."""

    species: int
    rows: slice
    column: int
    law: Law
    is_strong: bool


class Moving:
    """All disorder of the Hamiltonian moves, unless it is frozen or the start is made of it."""

    def __init__(self, system: SampledSystem) -> None:
        self.system, layout = system, system.layout
        self.drivers = int(np.clip(np.ceil(system.problem.n), 2, 8))
        # Set by the search for phases, if the couplings may freeze the spins. See `_gauge` in kernels/slow.py.
        self.is_gauged = False
        held = _held_columns(system)
        vectors = [symbol for symbol, own in layout.columns.items() if not symbol.is_frozen and set(own) - held]
        labels = [symbol for symbol in layout.labels if not symbol.is_frozen]
        # The law of the entries in each column of a random vector that moves.
        self.laws = {column: law for column, law in system.laws(vectors).items() if column not in held}
        _check_maps(system, self.laws.keys())
        for symbol in (*vectors, *labels):
            _check_supplied(system, symbol)

        in_sums, self.columns = {system.column(base) for base in system.terms.entries.values()}, []
        for symbol in vectors:
            species, rows = system.terms.species.index(symbol.size), layout.sites[symbol.size]
            own = (column for column in layout.columns[symbol] if column in self.laws)
            self.columns += [_Column(species, rows, column, self.laws[column], column in in_sums) for column in own]
        for symbol in labels:
            row, law = layout.labels[symbol], law_of(symbol, system.problem.values)
            species = len(layout.sizes) + row - layout.site_count
            self.columns += [_Column(species, slice(row, row + 1), k, law, True) for k in layout.columns[symbol.family]]
        self.entries = _laid_out(self.columns)

        self.unit = UnitCouplings(system, system.disorder)
        self.symbols = [symbol for symbol in system.disorder if symbol in (*self.unit.symbols, *vectors, *labels)]
        # Whether the runs differ in disorder that was drawn and then stays.
        measured = disorder_of([system.problem.hamiltonian.expr, *system.problem.observed.values()])
        drawn = [symbol for symbol in measured if symbol in system.ensembles]
        self.has_fixed = any(x not in self.symbols or held & set(layout.columns.get(x, ())) for x in drawn)

    @functools.cached_property
    def is_gaussian(self) -> np.ndarray:
        """Marks the entries of the Gaussian vectors that move."""
        layout = self.system.layout
        marks = np.zeros((layout.site_count + len(layout.labels), layout.width), dtype=bool)
        for own in self.columns:
            marks[own.rows, own.column] = not len(own.law.values) and own.species < len(layout.sizes)
        return marks


def _laid_out(columns: Sequence[_Column]) -> Entries:
    """Half of the proposals ignore the weights, because the tilt may make a rare value common."""
    merged = [own.law.merged() for own in columns]
    lengths = np.array([len(law.values) for law in merged], dtype=np.int64)
    values, cumulative, log_odds = np.zeros((3, len(columns), lengths.max(initial=0)))
    for k, law in enumerate(merged):
        own, proposal = slice(lengths[k]), (law.probabilities + 1 / max(lengths[k], 1)) / 2
        values[k, own], cumulative[k, own] = law.values, proposal.cumsum()
        log_odds[k, own] = np.log(law.probabilities / proposal)
    species, places = (np.array([getattr(x, name) for x in columns], dtype=np.int64) for name in ("species", "column"))
    is_strong = np.array([own.is_strong for own in columns], dtype=np.int64)
    return Entries(species, places, values, cumulative, log_odds, lengths, is_strong)


def _check_maps(system: SampledSystem, columns: Collection[int]) -> None:
    """The flip of an entry may change the site sums and its own pattern, but no vector."""
    for vector, function in system.terms.vectors.items():
        for base in (base for entry, base in system.terms.entries.items() if function.has(entry)):
            if system.column(base) in columns:
                raise UnsupportedModel(
                    f"at n ≠ 0 Monte Carlo cannot let `{base}` evolve, because `{vector.name}` meets a matrix or "
                    "patterns. Declare it with `frozen=True`, as a teacher is, or use rk.enumerate_states()."
                )


def _check_supplied(system: SampledSystem, symbol: DrawnSymbol) -> None:
    if symbol.values and symbol in system.problem.arrays:
        allowed = law_of(symbol, system.problem.values).merged().values
        if not np.isclose(system.problem.arrays[symbol][..., None], allowed, rtol=1e-6).any(axis=-1).all():
            raise InvalidInput(
                f"at n ≠ 0 the array for `{symbol}` is where its entries start to evolve among {allowed.tolist()}, "
                "but it holds other values. Declare those, or hold it fixed with `frozen=True` or n = 0."
            )


def _held_columns(system: SampledSystem) -> set[int]:
    """The random vectors and the patterns that the start is made of."""
    start = sp.Tuple(*(system.problem.start or {}).values())
    bases = start.atoms(Member) | {symbol for symbol in declared(RandomSymbol, start) if symbol.period == 0}
    held: set[int] = set()
    for base in (base for base in bases if family_of(base) in system.layout.columns):
        held |= set(system.layout.columns[family_of(base)]) if declared(Index, base) else {system.column(base)}
    return held


def case_count(system: SampledSystem) -> int:
    """The most values over which a flip sums."""
    return max(1, *(len(prior.law.values) for prior in system.problem.priors.values()))


class EvolvingRun(SamplerRun):
    def __init__(self, moving: Moving, number: int, sample: int, arrays: Arrays | None = None) -> None:
        super().__init__(moving.system, number, sample, arrays)
        self.moving, arrays = moving, self.arrays() if arrays is None else arrays
        model, x = self.model(arrays), moving.unit.whitened(arrays)
        storage = np.concatenate([model.matrix.ravel(), model.table.ravel()])
        self._hold(storage, model.sites, x, self.rng.standard_normal(len(x)))

    def _hold(self, storage: np.ndarray, sites: np.ndarray, x: np.ndarray, noise: np.ndarray) -> None:
        system, unit, rank = self.system, self.moving.unit, self.system.layout.rank
        matrix, table = np.split(storage, [(rank + 1) * rank])
        self._model = system.model(matrix.reshape(rank + 1, -1), table.reshape(system.size, -1), sites)
        terms = unit.firsts, unit.amplitudes, unit.members
        self.couplings = Couplings(x, noise, np.zeros(len(x)), *terms, storage, *unit.by_slot, self.moving.is_gauged)

    def branch(self) -> Self:
        other, own = super().branch(), self.couplings
        other._hold(own.storage.copy(), self.model().sites.copy(), own.x.copy(), own.noise.copy())
        return other

    def evolved(self) -> dict[sp.Symbol, np.ndarray]:
        found = {symbol: batch[0] for symbol, batch in self.moving.unit.arrays(self.couplings.x[None]).items()}
        found |= self.system.arrays_in(self.model().sites)
        return {symbol: found[symbol] for symbol in self.moving.symbols}

    def largest_gaussian(self) -> float:
        """The largest root mean square of a Gaussian vector that evolves. It is 1 without a tilt."""
        marks = self.moving.is_gaussian
        squares = (marks * self.model().sites ** 2).sum(axis=0) / np.maximum(marks.sum(axis=0), 1)
        return float(np.sqrt(squares).max(initial=0))

    def gains_without_bound(self) -> bool:
        """Whether the weight of the present state outgrows the Gaussian law, far out along the present vectors."""
        problem, model, gaussian = self.system.problem, self.model(), self.moving.is_gaussian
        sites = model.sites.copy()
        sites[gaussian] *= _FAR
        try:
            states = self.system.states(self.system.model(model.matrix, model.table, sites), self.spins[:, 0])
        except InvalidInput:  # the energy overflows
            return True
        gain = -problem.n * states[:, at.REST].min() / problem.temperature
        return bool(gain > (sites[gaussian] ** 2).sum() / 2)

    def _evolution(self, pace: Pace) -> Evolution:
        system, layout = self.system, self.system.layout
        cases = pace.pool, case_count(system), CASE_SUMS + len(system.terms.sums) + len(system.terms.vectors)
        pool = Pool(
            states=np.zeros((pace.pool, layout.state_width)),
            weights=np.ones(pace.pool),
            ratios=np.ones(pace.pool),
            cases=np.zeros(cases),
            tried=np.zeros(cases),
            terms=np.zeros((case_count(system), len(system.terms.sums))),
            components=np.zeros((layout.component_count + 1, pace.pool)),
            weighted=np.zeros((layout.component_count + 1, pace.pool)),
            signs=np.ones(layout.component_count + 1),
            tally=np.zeros(at.SWING + 1),
        )
        return Evolution(self.couplings, self.moving.entries, pool, system.problem.n, 1 / pace.steps, pace.gap)

    def _epochs(
        self,
        ladder: Ladder,
        states: np.ndarray,
        evolution: Evolution,
        steps: int,
        watch: Watch,
        count: int,
        window: int,
    ) -> Task[tuple[np.ndarray, np.ndarray]]:
        """So many times, take `steps` steps and measure. Gives the summed records and the couplings of each time."""
        rows, copies = self.blank_records(count), np.empty((count, len(evolution.couplings.x)))
        chains, turns = self.chains(states), count * (steps + window // 2 + window)
        # The couplings all step at once, which can keep a whole block busy.
        threads = max(WARP * len(chains.states), min(len(evolution.couplings.x), THREADS))
        arguments = self.model(), ladder, chains, evolution, steps, watch, rows, window, copies
        yield from self.system.calling("anneal", *arguments, turns=turns, threads=threads)
        return rows, copies

    def annealing(self, ladder: Ladder, pace: Pace, duration: float, window: int) -> Task[tuple[Stage, np.ndarray]]:
        """Twice in each relaxation time, hold the disorder and measure for `window` sweeps.

        Also returns the kernels' tally, for one step of the disorder.
        """
        system, moving, model = self.system, self.moving, self.model()
        states, evolution = self.states(model, ladder, moving.drivers), self._evolution(pace)
        ladder = self.with_widths(model, ladder, states)
        watch, epochs = self.watch(states, min(window, _SNAPSHOTS)), max(1, round(2 * duration))
        # The copies of the couplings must stay small, and observables need all the disorder of each measurement.
        calls = epochs if system.problem.observed else math.ceil(epochs * (system.footprint + 50) / 2**18)
        fixed = self.arrays() if system.problem.observed else {}
        has_loops = bool(observables.symmetric_matrices(system))
        mean, lowest = self.blank_records(1)[0], np.inf
        extras: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(()))
        for count in map(len, np.array_split(np.arange(epochs), min(epochs, calls))):
            rows, copies = yield from self._epochs(ladder, states, evolution, pace.steps // 2, watch, count, window)
            mean += rows.sum(axis=0) / (epochs * window)
            lowest = min(lowest, rows[:, [at.BASIN, at.BASIN2]].min() / window)
            found = observables.loops(system, moving.unit.arrays(copies)) if has_loops else []
            if system.problem.observed:
                found += self.observe({**fixed, **self.evolved()}, watch).items()
            for name, values in found:
                extras[name] += values.sum() / epochs
        self.finish(model, ladder, states)
        stage = Stage(mean, watch.counts / (epochs * window), dict(extras), np.array(lowest))
        return stage, evolution.pool.tally / (epochs * (pace.steps // 2))

    def adapt_patterns_to_start(self) -> None:
        """Let the other patterns settle with the spins pinned. Without that the spins may leave before they have."""
        system, model, entries = self.system, self.model(), self.moving.entries
        patterns = Entries(**{name: part[entries.is_strong == 0] for name, part in vars(entries).items()})
        still = replace(self.couplings, x=np.empty(0))
        evolution = replace(self._evolution(Pace(steps=4, pool=2, gap=0)), couplings=still, entries=patterns)
        states = system.states(model, self.starts[:, None])
        finished(self._epochs(ladder_at(system, [1.0]), states, evolution, 32, self.watch(states), count=1, window=0))

    def meet_constraints(self, ladder: Ladder) -> None:
        """Zⁿ gives no weight to a sample without states, so redraw patterns until one configuration is allowed."""
        system, model, columns = self.system, self.model(), self.moving.columns
        self.records(ladder, 1, 128)
        counts = system.states(model, self.spins[:, 0])[:, at.VIOLATIONS]
        spins, violations = self.spins[counts.argmin(), 0].copy(), counts.min()
        for attempt in range(2000 * len(columns)):
            if not violations:
                break
            own = columns[attempt % len(columns)]
            column = model.sites[own.rows, own.column]
            old = column.copy()
            column[:] = own.law.draw(self.rng, len(column))
            if (count := system.states(model, spins[None])[0, at.VIOLATIONS]) < violations:
                violations = count
            else:
                column[:] = old
        if violations:
            raise NoSolution(
                f"no sample was found with a state that meets the hard constraints of `{system.problem.hamiltonian}`. "
                "Loosen them, or pass such a sample as `disorder=` and its state as `initial=`."
            )
        self.spins[:, 0] = spins

"""A run whose disorder moves: which of it does, its layout for the kernels, and the way back to arrays."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, NoSolution
from replicatk.language.indices import Index
from replicatk.language.nodes import Member, family_of
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, declared
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.tensors import combinations
from replicatk.simulation.disorder import deviation, from_upper
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.runs import Run, Stage
from replicatk.simulation.equilibrium.structures import CASE_SUMS, Couplings, Entries, Ladder, Pace, Scratch
from replicatk.simulation.equilibrium.system import Arrays, System

# By this factor a vector is stretched, to see how the energy grows with it.
_FAR = 1e6


class Moving:
    """All disorder of the Hamiltonian moves, unless it is frozen or the start is made of it."""

    def __init__(self, system: System) -> None:
        self.system, values, size = system, system.problem.values, system.size
        self.drivers = int(np.clip(np.ceil(system.problem.n), 2, 8))
        # Set by the search for phases, if the couplings may freeze the spins. See `slow.gauge`.
        self.is_gauged = False
        held = _held_columns(system)
        vectors = [symbol for symbol, own in system.columns.items() if not symbol.is_frozen and set(own) - held]
        # The law of the entries in each column that moves.
        self.laws = {column: law for column, law in system.laws(vectors).items() if column not in held}
        self.entries = _laid_out(system, self.laws)
        self.gaussian = self.entries.columns[self.entries.lengths == 0]
        for symbol in vectors:
            _check_supplied(system, symbol)
        # Whether the runs differ in disorder that was drawn and then stays.
        self.has_fixed = any(
            c not in self.laws for s, own in system.columns.items() if s in system.ensembles for c in own
        )

        self.widths = {symbol: width for symbol in system.strengths if (width := deviation(symbol, values))}
        order = max([2, *(getattr(symbol, "order", 2) for symbol in self.widths)])
        self.ranges: dict[sp.Symbol, slice] = {}
        amplitudes, members, slots = [np.empty(0)], [np.empty((0, order), np.int32)], [np.empty((0, order), np.int64)]
        for symbol, width in self.widths.items():
            sites, places = self._layout(symbol)
            first, padding = sum(map(len, amplitudes)), ((0, 0), (0, order - sites.shape[1]))
            self.ranges[symbol] = slice(first, first + len(sites))
            factor = 2 if isinstance(symbol, MatrixSymbol) else 1
            amplitudes.append(np.full(len(sites), factor * system.strengths[symbol] * width))
            members.append(np.pad(sites, padding, constant_values=size))
            slots.append(np.pad(places, padding, constant_values=-1))
        self.amplitudes, self.members, self.slots = map(np.concatenate, (amplitudes, members, slots))
        self.symbols = [symbol for symbol in system.disorder if symbol in self.widths or symbol in vectors]

    def _layout(self, symbol: Any) -> tuple[np.ndarray, np.ndarray]:
        """The sites of each coupling, and its places in the matrix and the table, laid end to end."""
        system, size = self.system, self.system.size
        if isinstance(symbol, MatrixSymbol):
            pairs = combinations(size, 2)
            return pairs, pairs.astype(np.int64) * size + pairs[:, ::-1]
        tensors = list(system.places)
        before = sum(system.places[other].shape[1] for other in tensors[: tensors.index(symbol)])
        rows, columns = np.indices(system.places[symbol].shape)
        places = np.empty(system.members[symbol].size, np.int64)
        places[system.places[symbol]] = (size + 1) * system.fields + rows * system.table_width + before + columns
        return system.members[symbol], places.reshape(system.members[symbol].shape)

    def whitened(self, arrays: Arrays) -> np.ndarray:
        upper = ~np.tri(self.system.size, dtype=bool)
        parts = [(arrays[s][upper] if isinstance(s, MatrixSymbol) else arrays[s]) / w for s, w in self.widths.items()]
        return np.concatenate([np.empty(0), *parts])

    def couplings(self, x: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
        """For a batch of whitened couplings. A supplied matrix keeps its diagonal."""
        size, found = self.system.size, {s: self.widths[s] * x[:, own] for s, own in self.ranges.items()}
        for symbol in self.system.matrices:
            matrices = from_upper(found.get(symbol, np.zeros((len(x), math.comb(size, 2)))), size, 1)
            found[symbol] = matrices + np.diag(np.diag(self.system.problem.arrays.get(symbol, matrices[0])))
        return found


def _laid_out(system: System, laws: Mapping[int, Law]) -> Entries:
    """Half of the proposals ignore the weights, because the tilt may make a rare value common."""
    merged = [law.merged() for law in laws.values()]
    lengths = np.array([len(law.values) for law in merged], dtype=np.int64)
    values, cumulative, log_odds = np.zeros((3, len(laws), lengths.max(initial=0)))
    for k, law in enumerate(merged):
        own, proposal = slice(lengths[k]), (law.probabilities + 1 / max(lengths[k], 1)) / 2
        values[k, own], cumulative[k, own] = law.values, proposal.cumsum()
        log_odds[k, own] = np.log(law.probabilities / proposal)
    in_sums = np.isin(list(laws), [system.column(base) for base in system.terms.entries.values()])
    return Entries(np.array(list(laws), dtype=np.int64), values, cumulative, log_odds, lengths, in_sums)


def _check_supplied(system: System, symbol: RandomSymbol) -> None:
    if symbol.values and symbol in system.problem.arrays:
        allowed = law_of(symbol, system.problem.values).merged().values
        if not np.isclose(system.problem.arrays[symbol][..., None], allowed, rtol=1e-6).any(axis=-1).all():
            raise InvalidInput(
                f"at n ≠ 0 the array for `{symbol}` is where its entries start to evolve among {allowed.tolist()}, "
                "but it holds other values. Declare those, or hold it fixed with `frozen=True` or n = 0."
            )


def _held_columns(system: System) -> set[int]:
    """The random vectors and the patterns that the start is made of."""
    start = sp.S.Zero if system.problem.start is None else system.problem.start
    bases = start.atoms(Member) | {symbol for symbol in declared(RandomSymbol, start) if symbol.period == 0}
    held: set[int] = set()
    for base in (base for base in bases if family_of(base) in system.columns):
        held |= set(system.columns[family_of(base)]) if declared(Index, base) else {system.column(base)}
    return held


class EvolvingRun(Run):
    def __init__(self, moving: Moving, number: int, sample: int, arrays: Arrays | None = None) -> None:
        super().__init__(moving.system, number, sample, arrays)
        self.moving, arrays = moving, self.arrays() if arrays is None else arrays
        model, x = self.model(arrays), moving.whitened(arrays)
        storage = np.concatenate([model.matrix.ravel(), model.table.ravel()])
        self._hold(storage, model.sites, x, self.rng.standard_normal(len(x)))

    def _hold(self, storage: np.ndarray, sites: np.ndarray, x: np.ndarray, noise: np.ndarray) -> None:
        system, moving = self.system, self.moving
        matrix, table = np.split(storage, [(system.size + 1) * system.fields])
        self._model = system.model(matrix.reshape(system.size + 1, -1), table.reshape(system.size, -1), sites)
        self.couplings = Couplings(x, moving.amplitudes, moving.members, moving.slots, storage, noise, moving.is_gauged)

    def branch(self) -> Self:
        other, own = super().branch(), self.couplings
        other._hold(own.storage.copy(), self.model().sites.copy(), own.x.copy(), own.noise.copy())
        return other

    def evolved(self) -> dict[sp.Symbol, np.ndarray]:
        found = {symbol: batch[0] for symbol, batch in self.moving.couplings(self.couplings.x[None]).items()}
        for symbol in self.system.columns:
            found[symbol] = observables.of_family(self.system, symbol, self.model().sites).T
        return {symbol: found[symbol] for symbol in self.moving.symbols}

    def largest_gaussian(self) -> float:
        """The largest root mean square of a Gaussian vector that evolves. It is 1 without a tilt."""
        return float(np.sqrt((self.model().sites[:, self.moving.gaussian] ** 2).mean(axis=0)).max(initial=0))

    def gains_without_bound(self) -> bool:
        """Whether the weight of the present state outgrows the Gaussian law, far out along the present vectors."""
        problem, model, gaussian = self.system.problem, self.model(), self.moving.gaussian
        sites = model.sites.copy()
        sites[:, gaussian] *= _FAR
        try:
            states = self.system.states(self.system.model(model.matrix, model.table, sites), self.spins[:, 0])
        except InvalidInput:  # the energy overflows
            return True
        gain = -problem.n * states[:, at.REST].min() / problem.temperature
        return bool(gain > (sites[:, gaussian] ** 2).sum() / 2)

    def _scratch(self, pool: int, cases: int) -> Scratch:
        size, sums = self.system.size, len(self.system.terms.sums)
        return Scratch(
            np.zeros((pool, self.system.state_width)),
            np.ones((2, pool)),
            np.zeros((2, pool, cases, CASE_SUMS + sums)),
            np.ones((2, size + 1, pool)),
            np.zeros((cases + 1, sums + 1)),
            np.zeros(at.SWING + 1),
        )

    def anneal(self, ladder: Ladder, pace: Pace, duration: float, window: int) -> tuple[Stage, np.ndarray]:
        """Twice in each relaxation time, hold the disorder and measure for `window` sweeps.

        Also returns the kernels' tally, for one step of the disorder.
        """
        system, moving, model = self.system, self.moving, self.model()
        states, marks = self.states(model, ladder, moving.drivers), self.marks()
        scratch = self._scratch(pace.pool, max(1, len(system.values)))
        histogram = self.histogram._replace(counts=np.zeros_like(self.histogram.counts))
        epochs = max(1, round(2 * duration))
        calls = math.ceil(epochs * (system.footprint + 50) / 2**18)  # so that the snapshots stay small
        mean, lowest = self.blank_records(1)[0], np.inf
        loops: dict[str, Any] = {}
        for count in map(len, np.array_split(np.arange(epochs), min(epochs, calls))):
            rows, snapshots = self.blank_records(count), np.empty((count, len(self.couplings.x)))
            motion = self.couplings, moving.entries, scratch, pace, system.problem.n, pace.steps // 2
            measurement = marks, rows, window, histogram, snapshots
            system.call("slow", "anneal", model, ladder, states, *motion, *measurement, self.rng)
            mean += rows.sum(axis=0) / (epochs * window)
            lowest = min(lowest, rows[:, [at.BASIN, at.BASIN2]].min() / window)
            for name, values in observables.loops(system, moving.couplings(snapshots)) if system.matrices else []:
                loops[name] = loops.get(name, 0) + values.sum() / epochs
        self.spins = states[..., -system.size :].copy()
        return Stage(mean, histogram.counts / (epochs * window), loops, np.array(lowest)), scratch.tally / (
            epochs * (pace.steps // 2)
        )

    def adapt_patterns_to_start(self) -> None:
        """Let the other patterns settle with the spins pinned. Without that the spins may leave before they have."""
        system, model, entries = self.system, self.model(), self.moving.entries
        patterns = Entries(*(part[~entries.in_sums] for part in entries))
        ladder, still = ladder_at(system, [1.0]), self.couplings._replace(x=np.empty(0))
        motion = still, patterns, self._scratch(2, 1), Pace(4, 2, 0), system.problem.n, 32
        measurement = self.marks(), self.blank_records(1), 0, self.histogram, np.empty((1, 0))
        states = system.states(model, self.starts[:, None])
        system.call("slow", "anneal", model, ladder, states, *motion, *measurement, self.rng)

    def meet_constraints(self, ladder: Ladder) -> None:
        """Zⁿ gives no weight to a sample without states, so redraw patterns until one configuration is allowed."""
        system, model, entries = self.system, self.model(), self.moving.entries
        self.records(ladder, 1, 128)
        counts = system.states(model, self.spins[:, 0])[:, at.VIOLATIONS]
        spins, violations = self.spins[counts.argmin(), 0].copy(), counts.min()
        for attempt in range(2000 * len(entries.columns)):
            if not violations:
                break
            k = attempt % len(entries.columns)
            column, law = model.sites[:, entries.columns[k]], self.moving.laws[entries.columns[k]]
            old = column.copy()
            column[:] = law.draw(self.rng, system.size)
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

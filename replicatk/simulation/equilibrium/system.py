"""A Hamiltonian at one size and point: its generated code, and its samples in the layout of the kernels."""

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
import sympy as sp

from replicatk.codegen.backends import Backend, backend_named
from replicatk.codegen.cache import load
from replicatk.codegen.scalars import DERIVED, ELEMENTARY, SPECIAL
from replicatk.codegen.statics.energy_source import FUNCTIONS, EnergySource, Place, Where, energy_source
from replicatk.codegen.statics.energy_terms import EnergyTerms, energy_terms
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.indices import unreduced
from replicatk.language.nodes import Member, family_of
from replicatk.language.symbols import RandomSymbol
from replicatk.runtime.interrupts import cancellation, stop_if_cancelled
from replicatk.runtime.memory import require_memory
from replicatk.runtime.workers import Workers
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.parameters import exact
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.tensors import combinations
from replicatk.simulation.disorder import Ensemble
from replicatk.simulation.equilibrium.blocks import NO_BLOCKS, in_blocks
from replicatk.simulation.equilibrium.launching import on_cpu, on_gpu
from replicatk.simulation.equilibrium.launching.calls import Argument, KernelCall, Result, Task
from replicatk.simulation.equilibrium.layout import SampleLayout
from replicatk.simulation.equilibrium.problem import SamplingProblem
from replicatk.simulation.equilibrium.structures import Bins, Blocks, Model, aligned_zeros
from replicatk.simulation.equilibrium.tensors import by_site

Arrays = Mapping[sp.Symbol, np.ndarray]
# The functions that take several times as long as a sum or a comparison.
_COSTLY = (*(set(ELEMENTARY) - {sp.Abs, sp.sign, sp.floor, sp.ceiling}), *SPECIAL, *DERIVED)


@functools.lru_cache(maxsize=64)
def _lowered(hamiltonian: Hamiltonian) -> tuple[EnergyTerms, EnergySource]:
    terms = energy_terms(hamiltonian)
    return terms, energy_source(terms)


class SampledSystem:
    def __init__(self, problem: SamplingProblem, threads: int = 1, backend: Backend | None = None) -> None:
        self.problem, self.size, self.backend = problem, problem.size, backend or backend_named("numba")
        self.terms, self.source = _lowered(problem.hamiltonian)
        self._exact = exact(problem.values)
        self.disorder = disorder_of([problem.hamiltonian.expr])
        self.ensembles = {
            symbol: Ensemble(symbol, position, problem.values, problem.seed)
            for position, symbol in enumerate(problem.disorder)
            if symbol not in problem.arrays
        }
        self._link()
        self._check_equalities()
        layout = self.layout
        self.strengths = {coupling: self.number(strength) for coupling, strength in self.terms.strengths.items()}
        # How many numbers the disorder of one sample takes.
        self.footprint = layout.rank**2 * (1 + len({coupling.disorder for coupling in layout.matrices}))
        self.footprint += self.size * layout.table_width + 2 * layout.site_count * layout.width
        if layout.swept_by_blocks is not None:
            self.footprint += layout.rank**2 // 2
        require_memory(
            (3 + 2 * threads) * self.footprint,
            f"the disorder at N = {self.size:,}, on {threads} threads,",
            "Use a smaller N, or fewer `threads`.",
        )
        # The sites of each entry of a tensor, and the places in that array of each site.
        self.members = {x.disorder: combinations(self.size, x.disorder.order) for x in layout.tensors}
        self.mentions = {tensor: by_site(members, self.size) for tensor, members in self.members.items()}
        # Set by the search for wells, if one is narrower than the flip of a spin.
        self.moves_pairs = False
        # The typical size of each real spin and of its step, and the bins of q. `calibration.py` sets them.
        self.units = {state: min(1, (prior.high - prior.low) / 3) for state, prior in layout.priors.items()}
        self.widths = np.array(list(self.units.values()), dtype=float)
        self.bins = Bins(1, 0.0, 1.0)

    def _link(self) -> None:
        self.layout = SampleLayout(self.problem, self.terms, [x for x in self.disorder if isinstance(x, RandomSymbol)])
        self.constants = np.array([self.number(constant) for constant in self.source.constants])
        self._places = np.array([self._place(place) for place in self.source.places], dtype=np.int64)
        collective = sp.Tuple(self.terms.collective.finite, self.terms.collective.violations)
        has_other_terms = any(x != 0 for x in collective.xreplace(exact(self.problem.values))) or self.terms.potentials
        self._has_matrices_only = not (has_other_terms or self.layout.tensors)
        # A model with the couplings that the user supplied. All runs share one copy of those.
        self._supplied: Model | None = None
        module = load(self.source.text)
        self._addresses = np.array([getattr(module, name).address for name in FUNCTIONS], dtype=np.int64)

    def _place(self, place: Place) -> int:
        layout, of = self.layout, place.of
        return {
            Where.COLUMN: lambda: self.column(of),
            Where.END: lambda: layout.columns[of].stop,
            Where.WIDTH: lambda: layout.width,
            Where.SPECIES: lambda: layout.sites[of].start * layout.width,
            Where.LABELS: lambda: layout.labels[of] * layout.width,
            Where.VECTOR: lambda: layout.parts.vectors + layout.components[of].start,
            Where.PROJECTIONS: lambda: layout.parts.projections + layout.projections[of].start,
            Where.FIELDS: lambda: layout.parts.fields + layout.rows[of].start,
            Where.RANK: lambda: layout.rank,
            Where.ROW: lambda: layout.rows[of].start,
            Where.DIAGONAL: lambda: layout.rank**2 + layout.rows[of].start,
            Where.SIZE: lambda: self.size,
            Where.TENSOR: lambda: layout.tensors[of].start,
        }[place.where]()

    def _check_equalities(self) -> None:
        """Only sums of whole numbers come out the same in any order."""
        for family, potential in self.terms.potentials.items():
            if not potential.violations.has(sp.Eq, sp.Ne):
                continue
            functions = sp.Tuple(*(self.terms.vectors[x.vector] for x in self.terms.projections_in(family)))
            symbols = self.terms.families_with(family)
            symbols += [family_of(base) for entry, base in self.terms.entries.items() if functions.has(entry)]
            laws = [law_of(symbol, self.problem.values) for symbol in symbols if symbol not in self.problem.arrays]
            laws += [self.problem.priors[state].law for state, spin in self.terms.spins.items() if functions.has(spin)]
            numbers = [law.values for law in laws] + [x for s, x in self.problem.arrays.items() if s in symbols]
            if not all(x.size and (x * 2**10 % 1 == 0).all() for x in numbers):
                raise UnsupportedModel(
                    f"the constraints on `{family}` are equalities between real numbers, which no sampler can hit. "
                    "Allow a tolerance, as in `sp.Abs(u - y) < 0.01`, or use a steep loss such as (u - y)**2 / 1e-4."
                )

    def with_terms(self, terms: EnergyTerms, knobs: Sequence[sp.Symbol]) -> tuple[Self, list[int]]:
        """The same disorder under another energy, and where its `knobs` lie in `constants`. They start at 0."""
        other = copy.copy(self)
        other.terms, other.source = terms, energy_source(terms)
        other._exact = {**self._exact, **dict.fromkeys(knobs, sp.S.Zero)}
        other._link()
        return other, [other.source.constants.index(knob) for knob in knobs]

    def with_vector(self, symbol: RandomSymbol, terms: EnergyTerms) -> Self:
        """Under terms with one more random vector, which samples must then supply."""
        other = copy.copy(self)
        other.disorder = (*self.disorder, symbol)
        return other.with_terms(terms, [])[0]

    def at_point(self, expr: sp.Expr | int) -> sp.Expr:
        """With numbers for N, T and the parameters."""
        return sp.sympify(sp.sympify(expr).xreplace(self._exact)).evalf(20)

    def number(self, expr: sp.Expr | int) -> float:
        value = self.at_point(expr)
        if not value.is_real:
            raise InvalidInput(f"`{expr}` in the Hamiltonian comes out as {value}. Check the parameters.")
        return float(value)

    def column(self, base: sp.Basic) -> int:
        """Of a random vector or of one pattern. For a family, the first."""
        columns = self.layout.columns[family_of(base)]
        return columns[int(self.number(unreduced(base.position))) % len(columns) if isinstance(base, Member) else 0]

    def laws(self, symbols: Collection[sp.Symbol]) -> dict[int, Law]:
        """The law of the entries in each column of these random vectors."""
        own = {symbol: law_of(symbol, self.problem.values) for symbol in self.layout.columns if symbol in symbols}
        return {column: law for symbol, law in own.items() for column in self.layout.columns[symbol]}

    def is_frozen(self, symbol: sp.Symbol) -> bool:
        """Whether it stays outside the tilt by its declaration."""
        return bool(getattr(symbol, "is_frozen", False))

    def draw(self, first: int, last: int, frozen: np.ndarray | None = None) -> dict[sp.Symbol, np.ndarray]:
        """A range of samples, along a first axis. `frozen` says which sample of the frozen disorder each one gets."""
        arrays = {s: np.broadcast_to(array, (last - first, *array.shape)) for s, array in self.problem.arrays.items()}
        for symbol, ensemble in self.ensembles.items():
            if frozen is not None and self.is_frozen(symbol):
                arrays[symbol] = ensemble.samples(frozen[0], frozen[-1] + 1)[frozen - frozen[0]]
            else:
                arrays[symbol] = ensemble.samples(first, last)
        return arrays

    def sample(self, number: int) -> dict[sp.Symbol, np.ndarray]:
        return {symbol: batch[0] for symbol, batch in self.draw(number, number + 1).items()}

    def laid_out(self, arrays: Arrays, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix, the table and the sites of `Model`, for each of `count` samples."""
        layout = self.layout
        matrix = aligned_zeros(count, layout.rank + 1, layout.rank)
        for coupling in layout.matrices:
            rows, columns, strength = (
                layout.rows[coupling.rows],
                layout.rows[coupling.columns],
                self.strengths[coupling],
            )
            if rows == columns and coupling.disorder.symmetry == 1:
                matrix[:, rows, columns] += 2 * strength * arrays[coupling.disorder]
            else:
                matrix[:, rows, columns] += strength * arrays[coupling.disorder]
                matrix[:, columns, rows] += strength * arrays[coupling.disorder].mT
        matrix[:, -1] = matrix.diagonal(axis1=1, axis2=2)
        table = np.empty((count, self.size, layout.table_width))
        for coupling, own in layout.tensors.items():
            tensor = coupling.disorder
            table[..., own] = self.strengths[coupling] * arrays[tensor][:, self.mentions[tensor] // tensor.order]
        return matrix, table, self._sites(arrays, count)

    def _sites(self, arrays: Arrays, count: int) -> np.ndarray:
        layout = self.layout
        sites = np.zeros((count, layout.site_count + len(layout.labels), layout.width))
        for symbol, columns in layout.columns.items():
            entries = arrays[symbol].reshape(count, len(columns), -1).mT
            sites[:, layout.sites[symbol.size], columns.start : columns.stop] = entries
        for symbol, row in layout.labels.items():
            sites[:, row, layout.columns[symbol.family]] = arrays[symbol]
        return sites

    def rows(self, arrays: Arrays) -> np.ndarray:
        """The entries of all random vectors at each site of one sample."""
        return self._sites(arrays, 1)[0, : self.layout.site_count]

    def arrays_in(self, rows: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
        """The random vectors in these rows, and the labels if their rows follow."""
        layout, arrays = self.layout, {}
        for symbol, columns in layout.columns.items():
            entries = rows[layout.sites[symbol.size], columns.start : columns.stop].T
            arrays[symbol] = entries if symbol.period != 0 else entries[0]
        labels = {x: rows[row, layout.columns[x.family]] for x, row in layout.labels.items() if row < len(rows)}
        return arrays | labels

    @property
    def has_couplings(self) -> bool:
        """Whether H has terms that are no function of the site sums: matrices, tensors or sums over patterns."""
        return bool(self.strengths or self.terms.potentials)

    @property
    def is_discrete(self) -> bool:
        return all(prior.is_discrete for prior in self.problem.priors.values())

    @property
    def has_discrete_spins(self) -> bool:
        return any(prior.is_discrete for prior in self.problem.priors.values())

    @property
    def has_real_spins(self) -> bool:
        return any(prior.is_real for prior in self.problem.priors.values())

    def model(self, matrix: np.ndarray, table: np.ndarray, sites: np.ndarray, blocks: Blocks = NO_BLOCKS) -> Model:
        code = self._places, self.constants, self._addresses, self.layout.parts, blocks
        return Model(matrix, table, sites, *self.layout.tables, *code, np.zeros(1, np.int64), cancellation.get())

    def model_without_disorder(self) -> Model:
        nothing = np.empty((0, 0))
        return self.model(nothing, nothing, nothing)

    def model_of(self, arrays: Arrays) -> Model:
        """For one sample."""
        batch, supplied = {symbol: array[None] for symbol, array in arrays.items()}, self.problem.arrays
        symbols = [coupling.disorder for coupling in self.strengths]
        are_supplied = all(x in supplied and np.may_share_memory(arrays[x], supplied[x]) for x in symbols)
        if are_supplied and (known := self._supplied):
            return self.model(known.matrix, known.table, self._sites(batch, 1)[0], known.blocks)
        matrix, table, sites = (part[0] for part in self.laid_out(batch, 1))
        matrix.flags.writeable = table.flags.writeable = False  # so they need not be fetched back from a GPU
        blocks = NO_BLOCKS
        if (state := self.layout.swept_by_blocks) is not None:
            blocks = in_blocks(matrix[:-1], self.layout.priors[state].law.values, self._has_matrices_only)
        model = self.model(matrix, table, sites, blocks)
        if are_supplied:
            self._supplied = model
        return model

    def states(self, model: Model, spins: np.ndarray) -> np.ndarray:
        """The state for each configuration along the last axis of `spins`."""
        states = aligned_zeros(*spins.shape[:-1], self.layout.state_width)
        states[..., self.layout.parts.spins :] = spins
        self.call("refresh", model, states.reshape(-1, self.layout.state_width))
        return states

    def spins_in(self, states: np.ndarray) -> np.ndarray:
        return states[..., self.layout.parts.spins :].copy()

    def site_terms(self, rows: np.ndarray, species: np.ndarray, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a site adds to each site sum, and its component of each vector, which is 0 for other species.

        Both are by row of entries and by joint value. `spins` lists those by species, with a last axis over the states.
        """
        sums, images = (np.zeros((len(rows), spins.shape[1], len(x))) for x in (self.terms.sums, self.terms.vectors))
        model = self.model_without_disorder()
        self.call("site_terms_at", model, *map(np.ascontiguousarray, (species, rows, spins)), sums, images)
        return sums, images

    @property
    def is_on_gpu(self) -> bool:
        return self.backend.name == "cupy"

    def calling(self, name: str, model: Model, *arguments: Argument, turns: int = 1, threads: int = 1) -> Task[None]:
        """The call of a kernel, as a task that either backend can finish."""
        yield KernelCall(name, (model, *arguments), turns, threads, self.source.text)
        stop_if_cancelled()
        self.check(not model.faults[0])

    def call(self, name: str, model: Model, *arguments: Argument) -> None:
        """Call a kernel on the CPU."""
        on_cpu.finished(self.calling(name, model, *arguments))

    def finish(self, tasks: Sequence[Task[Result]], workers: Workers, description: str) -> list[Result]:
        """The results of tasks that make the same kind of calls, from the chosen backend."""
        if self.is_on_gpu:
            return on_gpu.finished_together(tasks, workers, description)
        return workers.map(on_cpu.finished, tasks, description)

    def check(self, is_finite: bool | np.bool_) -> None:
        if not is_finite:
            raise InvalidInput(
                f"the energy `{self.problem.hamiltonian}` is NaN or infinite in some state at N = {self.size}. Make it "
                "finite for all states, and write a hard constraint as `sp.Piecewise((0, condition), (sp.oo, True))`."
            )

    def check_tilt(self) -> None:
        if self.problem.n < 0 and self.terms.is_hard:
            raise UnsupportedModel("hard constraints need n ≥ 0: at n < 0 a sample without states has infinite weight.")

    @functools.cached_property
    def move_cost(self) -> float:
        """A rough figure in nanoseconds. Default lengths follow from it, so that no result depends on a clock."""
        layout, parts = self.layout, self.terms.potentials.values()
        functions = sum(len(part.finite.atoms(*_COSTLY)) for part in parts)
        per_pattern = 0.3 * max(1, len(layout.projections)) + 8 * functions
        order = max([1, *(tensor.order for tensor in self.members)])
        tensors = 0.12 * layout.table_width + 1.5 * layout.table_width / self.size * order
        return 20 + 2 * len(self.terms.sums) + 0.03 * layout.rank + per_pattern * layout.width + tensors

    @property
    def sweep_cost(self) -> float:
        moves = 0
        for prior in self.problem.priors.values():
            moves += prior.size * (3 if self.moves_pairs and prior.is_discrete else 2 if prior.is_spherical else 1)
        return 60 + moves * self.move_cost

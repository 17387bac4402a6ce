"""A Hamiltonian at one size and point: its generated code, and its samples in the layout of the kernels."""

import copy
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import sympy as sp

from replicatk.codegen.cache import load
from replicatk.codegen.statics.energy_source import FUNCTIONS, Column, EnergySource, energy_source
from replicatk.codegen.statics.energy_terms import EnergyTerms, energy_terms
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.indices import unreduced
from replicatk.language.nodes import Member, family_of
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, TensorSymbol
from replicatk.runtime.interrupts import cancellation, stop_if_cancelled
from replicatk.runtime.memory import require_memory
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import Law, law_of
from replicatk.semantics.parameters import exact
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.tensors import combinations
from replicatk.simulation.disorder import Ensemble, vector_count
from replicatk.simulation.equilibrium import kernels
from replicatk.simulation.equilibrium.problem import Problem
from replicatk.simulation.equilibrium.structures import LINE, SUMS, Model
from replicatk.simulation.equilibrium.tensors import by_site

Arrays = Mapping[sp.Symbol, np.ndarray]


@functools.lru_cache(maxsize=64)
def _lowered(hamiltonian: Hamiltonian) -> tuple[EnergyTerms, EnergySource]:
    terms = energy_terms(hamiltonian)
    return terms, energy_source(terms, moves_pairs=not hamiltonian.spins.values)


def aligned_zeros(*shape: int) -> np.ndarray:
    buffer = np.zeros(math.prod(shape) + LINE)
    first = -buffer.ctypes.data // 8 % LINE
    return buffer[first : first + math.prod(shape)].reshape(shape)


class System:
    def __init__(self, problem: Problem, threads: int = 1) -> None:
        self.problem, self.size, self.values = problem, problem.size, problem.prior.values
        self.log_prior = np.log(problem.prior.weights)
        self.terms, self.source = _lowered(problem.hamiltonian)
        self._exact = exact(problem.values)
        self.disorder = disorder_of([problem.hamiltonian.expr])
        self.ensembles = {
            symbol: Ensemble(symbol, position, problem.values, problem.seed)
            for position, symbol in enumerate(problem.disorder)
            if symbol not in problem.arrays
        }
        # Where each random vector or family lies in a row of `Model.sites`.
        self.columns: dict[RandomSymbol, range] = {}
        self.vectors = 0
        for symbol in (symbol for symbol in self.disorder if isinstance(symbol, RandomSymbol)):
            count = vector_count(symbol, problem.values)
            self.columns[symbol], self.vectors = range(self.vectors, self.vectors + count), self.vectors + count
        self.strengths = {symbol: self.number(strength) for symbol, strength in self.terms.strengths.items()}
        self.matrices = [symbol for symbol in self.strengths if isinstance(symbol, MatrixSymbol)]
        tensors = [symbol for symbol in self.strengths if isinstance(symbol, TensorSymbol)]
        self.fields = self.size * bool(self.matrices)
        self.table_width = sum(math.comb(self.size - 1, tensor.order - 1) for tensor in tensors)
        # How many numbers the disorder of one sample takes.
        self.footprint = self.size * (self.fields * (1 + len(self.matrices)) + self.table_width + 2 * self.vectors)
        require_memory(
            (3 + 2 * threads) * self.footprint,
            f"the disorder at N = {self.size:,}, on {threads} threads,",
            "Use a smaller N, or fewer `threads`.",
        )
        self.members = {tensor: combinations(self.size, tensor.order) for tensor in tensors}
        self.places = {tensor: by_site(members, self.size) for tensor, members in self.members.items()}
        # Set by the search for wells, if one is narrower than the flip of a spin.
        self.moves_pairs = False
        self._link()

    def _link(self) -> None:
        self.constants = np.array([self._constant(constant) for constant in self.source.constants])
        module = load(self.source.text)
        self.addresses = np.array([getattr(module, name).address for name in FUNCTIONS], dtype=np.int64)

    def with_terms(self, terms: EnergyTerms, knobs: Sequence[sp.Symbol]) -> tuple[Self, list[int]]:
        """The same disorder under another energy, and where its `knobs` lie in `constants`. They start at 0."""
        other = copy.copy(self)
        other.terms, other.source = terms, energy_source(terms, moves_pairs=not len(self.values))
        other._exact = {**self._exact, **dict.fromkeys(knobs, sp.S.Zero)}
        other._link()
        return other, [other.source.constants.index(knob) for knob in knobs]

    def with_vector(self, symbol: RandomSymbol) -> Self:
        """With a column for one more random vector, which samples must then supply."""
        other = copy.copy(self)
        other.columns = {**self.columns, symbol: range(self.vectors, self.vectors + 1)}
        other.disorder, other.vectors = (*self.disorder, symbol), self.vectors + 1
        return other

    def at_point(self, expr: sp.Expr | int) -> sp.Expr:
        """With numbers for N, T and the parameters."""
        return sp.sympify(sp.sympify(expr).xreplace(self._exact)).evalf(20)

    def number(self, expr: sp.Expr | int) -> float:
        value = self.at_point(expr)
        if not value.is_real:
            raise InvalidInput(f"`{expr}` in the Hamiltonian comes out as {value}. Check the parameters.")
        return float(value)

    def column(self, base: sp.Basic) -> int:
        """Of a random vector or of one pattern."""
        columns = self.columns[family_of(base)]
        return columns[int(self.number(unreduced(base.position))) % len(columns) if isinstance(base, Member) else 0]

    def laws(self, symbols: Collection[sp.Symbol]) -> dict[int, Law]:
        """The law of the entries in each column of these random vectors."""
        own = {symbol: law_of(symbol, self.problem.values) for symbol in self.columns if symbol in symbols}
        return {column: law for symbol, law in own.items() for column in self.columns[symbol]}

    def _constant(self, constant: sp.Expr | Column) -> float:
        if not isinstance(constant, Column):
            return self.number(constant)
        return self.columns[constant.base].stop if constant.is_end else self.column(constant.base)

    def draw(self, first: int, last: int, frozen: np.ndarray | None = None) -> dict[sp.Symbol, np.ndarray]:
        """A range of samples, along a first axis. `frozen` says which sample of the frozen disorder each one gets."""
        arrays = {s: np.broadcast_to(array, (last - first, *array.shape)) for s, array in self.problem.arrays.items()}
        for symbol, ensemble in self.ensembles.items():
            if frozen is not None and getattr(symbol, "is_frozen", False):
                arrays[symbol] = ensemble.samples(frozen[0], frozen[-1] + 1)[frozen - frozen[0]]
            else:
                arrays[symbol] = ensemble.samples(first, last)
        return arrays

    def laid_out(self, arrays: Arrays, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix, the table and the sites of `Model`, for each of `count` samples."""
        matrix = aligned_zeros(count, self.size + 1, self.fields)
        for symbol in self.matrices:
            matrix[:, :-1] += 2 * self.strengths[symbol] * arrays[symbol]
        matrix[:, -1] = matrix.diagonal(axis1=1, axis2=2)
        tables = [self.strengths[s] * arrays[s][:, places // s.order] for s, places in self.places.items()]
        table = np.concatenate([np.empty((count, self.size, 0)), *tables], axis=2)
        return matrix, np.ascontiguousarray(table), self._sites(arrays, count)

    def _sites(self, arrays: Arrays, count: int) -> np.ndarray:
        sites = np.empty((count, self.size, self.vectors))
        for symbol, columns in self.columns.items():
            sites[:, :, columns.start : columns.stop] = arrays[symbol].reshape(count, -1, self.size).mT
        return sites

    def rows(self, arrays: Arrays) -> np.ndarray:
        """The entries of all random vectors at each site of one sample."""
        return self._sites(arrays, 1)[0]

    @property
    def has_couplings(self) -> bool:
        """Whether H has terms that are no function of the site sums: matrices, tensors or sums over patterns."""
        return bool(self.strengths or self.terms.potentials)

    def model(self, matrix: np.ndarray, table: np.ndarray, sites: np.ndarray) -> Model:
        scratch = np.zeros(2 + len(self.terms.sums)), np.zeros(self.size), np.zeros(1, np.int64)
        spins = self.values, np.empty(0) if self.problem.prior.is_uniform else self.log_prior
        return Model(matrix, table, sites, *spins, self.constants, self.addresses, *scratch, cancellation.get())

    def model_of(self, arrays: Arrays) -> Model:
        """For one sample."""
        return self.model(*(part[0] for part in self.laid_out({s: a[None] for s, a in arrays.items()}, 1)))

    @property
    def state_width(self) -> int:
        parts = SUMS + len(self.terms.sums) + self.vectors, self.fields + self.size
        return LINE * sum(math.ceil(part / LINE) for part in parts)

    def states(self, model: Model, spins: np.ndarray) -> np.ndarray:
        """The state for each configuration along the last axis of `spins`."""
        states = aligned_zeros(*spins.shape[:-1], self.state_width)
        states[..., -self.size :] = spins
        self.call("moves", "refresh", model, states.reshape(-1, self.state_width))
        return states

    def call(self, module: str, name: str, model: Model, *arguments: Any) -> Any:
        result = kernels.compiled(module, name)(model, *arguments)
        stop_if_cancelled()
        self.check(not model.faults[0])
        return result

    def check(self, is_finite: Any) -> None:
        if not is_finite:
            raise InvalidInput(
                f"the energy `{self.problem.hamiltonian}` is NaN or infinite in some state at N = {self.size}. Make it "
                "finite for all states, and write a hard constraint as `sp.Piecewise((0, condition), (sp.oo, True))`."
            )

    def check_tilt(self) -> None:
        if self.problem.n < 0 and self.terms.is_hard:
            raise UnsupportedModel("hard constraints need n ≥ 0: at n < 0 a sample without states has infinite weight.")

    @property
    def sweep_cost(self) -> float:
        """A rough figure in nanoseconds. Default lengths follow from it, so that no result depends on a clock."""
        parts = self.terms.potentials.values()
        functions = sum(len(part.finite.atoms(sp.Function) - part.finite.atoms(sp.Piecewise)) for part in parts)
        per_site = 20 + 2 * len(self.terms.sums) + 0.03 * self.fields + (0.3 + 8 * functions) * self.vectors
        tensors = 0.12 * self.table_width + 1.5 * self.table_width / self.size * max(
            [1, *(s.order for s in self.places)]
        )
        moves = 3 if self.moves_pairs else 1 if len(self.values) else 2
        return 60 + self.size * (per_site + tensors) * moves

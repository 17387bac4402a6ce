"""Where each part of a Hamiltonian lies in the arrays of the kernels."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import sympy as sp

from replicatk.codegen.statics.energy_terms import CouplingTerm, EnergyTerms, site_vector
from replicatk.language.symbols import LabelsSymbol, MatrixSymbol, RandomSymbol, StateSymbol, TensorSymbol
from replicatk.semantics.channels import SiteVector
from replicatk.semantics.parameters import pattern_count, site_count
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.blocks import SMALLEST_RANK
from replicatk.simulation.equilibrium.problem import SamplingProblem
from replicatk.simulation.equilibrium.structures import LINE, SITE_BLOCK, STRIP, SUMS, Parts

Key = TypeVar("Key", bound=Hashable)


def _end_to_end(lengths: Iterable[tuple[Key, int]]) -> tuple[dict[Key, slice], int]:
    """The range of each, and the total length."""
    ranges, end = {}, 0
    for key, length in lengths:
        ranges[key], end = slice(end, end + length), end + length
    return ranges, end


def _whole_lines(length: int) -> int:
    return LINE * math.ceil(length / LINE)


class SampleLayout:
    """`random` lists the random vectors and families that get columns."""

    def __init__(self, problem: SamplingProblem, terms: EnergyTerms, random: Sequence[RandomSymbol]) -> None:
        self.terms, values = terms, problem.values
        self.priors = {state: problem.priors[state] for state in terms.spins}
        self.sizes = {size: site_count(size, values) for size in terms.species}

        # In `Model.sites`: the rows of each species, those of the labels, and the columns of each random vector.
        self.sites, self.site_count = _end_to_end(self.sizes.items())
        self.labels: dict[LabelsSymbol, int] = {x: self.site_count + k for k, x in enumerate(terms.labels)}
        counts = ((x, pattern_count(x.period, values) if x.period != 0 else 1) for x in random)
        columns, self.width = _end_to_end(counts)
        self.columns = {symbol: range(own.start, own.stop) for symbol, own in columns.items()}

        # Among the vectors of a state, and among its spins.
        states = [site_vector(state) for state in terms.spins]
        maps = [vector for vector in terms.vectors if vector not in states]
        self.components, self.component_count = _end_to_end((x, self.sizes[x.size]) for x in (*maps, *states))
        self.spins, self.spin_count = _end_to_end((x, self.sizes[x.size]) for x in terms.spins)

        # In the matrix, and in a row of the table.
        self.matrices = [coupling for coupling in terms.strengths if isinstance(coupling.disorder, MatrixSymbol)]
        coupled = [x for x in terms.vectors if any(x in coupling[1:] for coupling in self.matrices)]
        self.rows, self.rank = _end_to_end((x, self.sizes[x.size]) for x in coupled)
        tensors = [coupling for coupling in terms.strengths if isinstance(coupling.disorder, TensorSymbol)]
        self.tensors: dict[CouplingTerm, slice]
        self.tensors, self.table_width = _end_to_end(
            (x, math.comb(problem.size - 1, x.disorder.order - 1)) for x in tensors
        )

        # Among the projections, and in a state.
        projected = dict.fromkeys(projection.vector for projection in terms.projections)
        self.projections, self.projection_count = _end_to_end((x, self.width) for x in projected)
        first = SUMS + len(terms.sums)
        trial = first + self.projection_count
        images = trial + 2 + len(terms.sums)
        others = images + 2 * len(terms.vectors)
        pending = others + max(len(terms.spins), problem.size if tensors else 0)
        self.swept_by_blocks = next(filter(self._suits_blocks, self.priors), None)
        pending_count, field_count = 0, self.rank
        if self.swept_by_blocks is not None:
            pending_count, field_count = 1 + SITE_BLOCK, STRIP * math.ceil(self.rank / STRIP)
        fields = _whole_lines(pending + pending_count)
        self.state_width = fields + _whole_lines(field_count + self.component_count)
        vectors, spins = (self.state_width - count for count in (self.component_count, self.spin_count))
        self.parts = Parts(first, trial, images, others, pending, fields, vectors, spins)

        # In a record. The first block is that of all spins, which serves a single vector of them too.
        pairs = [(x, y) for x, y in itertools.combinations_with_replacement(terms.replicated, 2) if x.size == y.size]
        pairs += [(x, x) for x in states if x not in terms.replicated]
        self.blocks = {(states[0], states[0]): 0} if len(states) == 1 else {}
        self.blocks |= {pair: k for k, pair in enumerate((pair for pair in pairs if pair not in self.blocks), 1)}
        self.block_count = max(self.blocks.values()) + 1
        self.first_sum = at.Q + at.BLOCK * self.block_count
        self.record_width = self.first_sum + len(terms.sums) + 3 * self.projection_count

        self.species_of_sites = np.repeat(np.arange(len(self.sizes)), list(self.sizes.values()))
        self.tables = self._species(), self._spins(), self._vectors(), *self._values()
        self.pairs = self._pairs()

    def _suits_blocks(self, state: StateSymbol) -> bool:
        """These spins alone must meet the matrix. Their listed values bound each step, and so its rounding."""
        return list(self.rows) == [site_vector(state)] and self.rank >= SMALLEST_RANK and self.priors[state].is_discrete

    def _species(self) -> np.ndarray:
        def among(members: Iterable[StateSymbol | SiteVector], size: sp.Expr) -> tuple[int, int]:
            own = [k for k, member in enumerate(members) if member.size == size]
            return (own[0], own[-1] + 1) if own else (0, 0)

        rows = [
            (count, self.sites[size].start, *among(self.terms.spins, size), *among(self.terms.vectors, size))
            for size, count in self.sizes.items()
        ]
        return np.array([*rows, *((1, row, 0, 0, 0, 0) for row in self.labels.values())], dtype=np.int64)

    def _spins(self) -> np.ndarray:
        species, rows = dict(zip(self.sizes, self._species(), strict=False)), []
        for state, prior in self.priors.items():
            has_tensor = any(coupling.rows.base == state for coupling in self.tensors)
            own = self.parts.spins + self.spins[state].start, len(prior.law.values)
            flags = prior.is_spherical, has_tensor, prior.is_symmetric, state == self.swept_by_blocks
            rows.append((*species[state.size], *own, *flags))
        return np.array(rows, dtype=np.int64)

    def _vectors(self) -> np.ndarray:
        table = np.zeros((len(self.terms.vectors), at.HIGH + 1), dtype=np.int64)
        for row, vector in zip(table, self.terms.vectors, strict=True):
            row[at.START] = self.parts.vectors + self.components[vector].start
            if vector in self.projections:
                row[at.PROJECTIONS] = self.parts.projections + self.projections[vector].start
            if vector in self.rows:
                partners = [self.rows[c.rows] for c in self.matrices if c.columns == vector]
                partners += [self.rows[c.columns] for c in self.matrices if c.rows == vector]
                row[at.FIELDS], row[at.FIRST_ROW] = self.parts.fields + self.rows[vector].start, self.rows[vector].start
                row[at.LOW], row[at.HIGH] = min(own.start for own in partners), max(own.stop for own in partners)
        return table

    def _values(self) -> tuple[np.ndarray, np.ndarray]:
        laws = [prior.law for prior in self.priors.values()]
        values, log_prior = np.zeros((2, len(laws), max(2, *(len(law.values) for law in laws))))
        for k, (prior, law) in enumerate(zip(self.priors.values(), laws, strict=True)):
            values[k, :2] = prior.low, prior.high
            values[k, : len(law.values)], log_prior[k, : len(law.values)] = law.values, np.log(law.weights)
        return values, np.empty((len(laws), 0)) if all(law.is_uniform for law in laws) else log_prior

    def _pairs(self) -> np.ndarray:
        first_spin = self.component_count - self.spin_count
        table = np.tile(np.array([first_spin, first_spin, self.spin_count, -1], dtype=np.int64), (self.block_count, 1))
        for (x, y), block in self.blocks.items():
            histogram = self.terms.replicated.index(x) if x == y and x in self.terms.replicated else -1
            table[block] = self.components[x].start, self.components[y].start, self.sizes[x.size], histogram
        return table

    def own_blocks(self, records: np.ndarray, place: int) -> np.ndarray:
        """One number of the first block, such as `MEMORY`, for each vector with itself, along a last axis."""
        return records[..., place + at.BLOCK * np.flatnonzero(self.pairs[:, 0] == self.pairs[:, 1])]

    def by_state(self, spins: np.ndarray) -> Mapping[StateSymbol, np.ndarray]:
        """The last axis of configurations, cut into one part for each vector of spins."""
        return {state: spins[..., own] for state, own in self.spins.items()}

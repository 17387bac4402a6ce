"""Gaussian matrices and tensors as lists of independent unit variables, which can evolve or be planted."""

import functools
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import sympy as sp

from replicatk.codegen.statics.energy_terms import CouplingTerm
from replicatk.language.symbols import MatrixSymbol, TensorSymbol
from replicatk.semantics.parameters import value_of
from replicatk.semantics.tensors import combinations
from replicatk.simulation.disorder import deviation, from_upper
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem


class _Part(NamedTuple):
    """Some of the variables. Each gives `width` times itself to one entry, and `mirror` times that to its mirror image.

    A square matrix has a symmetric and an antisymmetric part. A rectangle or a tensor has one, without a mirror image.
    """

    symbol: MatrixSymbol | TensorSymbol
    width: float
    mirror: int
    # The sites of each entry.
    sites: np.ndarray


class _Term(NamedTuple):
    """What each variable of a part adds to the energy through one coupling, as in `structures.Couplings`.

    The `slots` are its places in the storage there.
    """

    amplitude: float
    members: np.ndarray
    slots: np.ndarray


class UnitCouplings:
    """Of the matrices and tensors among `symbols`. The arrays are those of `structures.Couplings`."""

    def __init__(self, system: SampledSystem, symbols: Collection[sp.Symbol]) -> None:
        self.system = system
        present = dict.fromkeys(coupling.disorder for coupling in system.strengths if coupling.disorder in symbols)
        self.parts = [part for symbol in present for part in self._parts(symbol) if part.width]
        self.symbols = list(dict.fromkeys(part.symbol for part in self.parts))
        ends = np.cumsum([0, *(len(part.sites) for part in self.parts)])
        self.ranges = [slice(*pair) for pair in itertools.pairwise(ends)]

        order = max([2, *(part.sites.shape[1] for part in self.parts)])
        counts, amplitudes = [np.zeros(1, np.int64)], [np.empty(0)]
        members, slots = [np.empty((0, order), np.int64)], [np.empty((0, order), np.int64)]
        for part in self.parts:
            terms = [term for x in system.strengths if x.disorder == part.symbol for term in self._terms(part, x)]
            shape, width = (len(part.sites), len(terms), order), part.sites.shape[1]
            own_members, own_slots = np.full(shape, system.layout.component_count), np.full(shape, -1)
            for k, term in enumerate(terms):
                own_members[:, k, :width], own_slots[:, k, :width] = term.members, term.slots
            counts.append(np.full(len(part.sites), len(terms)))
            amplitudes.append(np.tile([term.amplitude for term in terms], len(part.sites)))
            members.append(own_members.reshape(-1, order))
            slots.append(own_slots.reshape(-1, order))
        self.firsts = np.concatenate(counts).cumsum()
        self.amplitudes, self.members, self.slots = map(np.concatenate, (amplitudes, members, slots))

    @functools.cached_property
    def by_slot(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `starts`, `sources` and `shares` of `structures.Couplings`."""
        layout, count = self.system.layout, len(self.firsts) - 1
        length = (layout.rank + 1) * layout.rank + self.system.size * layout.table_width
        terms, positions = np.nonzero(self.slots >= 0)
        places = self.slots[terms, positions], np.repeat(np.arange(count), np.diff(self.firsts))[terms]
        matrix = scipy.sparse.csr_array((self.amplitudes[terms], places), shape=(length, count))
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data

    def _parts(self, symbol: MatrixSymbol | TensorSymbol) -> list[_Part]:
        system, width = self.system, deviation(symbol, self.system.problem.values)
        if isinstance(symbol, TensorSymbol):
            return [_Part(symbol, width, 0, system.members[symbol])]
        shape = [system.layout.sizes[size] for size in symbol.shape]
        if not symbol.is_square:
            return [_Part(symbol, width, 0, np.indices(shape, np.int32).reshape(2, -1).T)]
        eta, pairs = value_of(symbol.symmetry, system.problem.values), combinations(shape[0], 2)
        return [_Part(symbol, width * np.sqrt((1 + sign * eta) / 2), sign, pairs) for sign in (1, -1)]

    def _terms(self, part: _Part, coupling: CouplingTerm) -> Iterator[_Term]:
        layout, amplitude = self.system.layout, self.system.strengths[coupling] * part.width
        if isinstance(part.symbol, TensorSymbol):
            mentions, slots = self.system.mentions[part.symbol], np.empty(part.sites.size, np.int64)
            rows, columns = np.indices(mentions.shape)
            first = (layout.rank + 1) * layout.rank + layout.tensors[coupling].start
            slots[mentions] = first + rows * layout.table_width + columns
            yield _Term(amplitude, part.sites + layout.components[coupling.rows].start, slots.reshape(part.sites.shape))
            return
        entries = [(1, part.sites), (part.mirror, part.sites[:, ::-1])]
        if coupling.rows == coupling.columns:  # an entry and its mirror image then multiply the same two spins
            entries = [(1 + part.mirror, part.sites)]
        for factor, sites in (entry for entry in entries if entry[0]):
            places = sites.astype(np.int64) + [layout.rows[vector].start for vector in coupling[1:]]
            members = sites + [layout.components[vector].start for vector in coupling[1:]]
            yield _Term(factor * amplitude, members, places * layout.rank + places[:, ::-1])

    def whitened(self, arrays: Arrays) -> np.ndarray:
        """The variables of one sample."""
        found = [np.empty(0)]
        for part in self.parts:
            array = arrays[part.symbol]
            if part.mirror:
                array = ((array + part.mirror * array.T) / 2)[tuple(part.sites.T)]
            found.append(array.ravel() / part.width)
        return np.concatenate(found)

    def arrays(self, x: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
        """From a batch of variables. A supplied matrix keeps its diagonal."""
        found: dict[sp.Symbol, np.ndarray] = {}
        for part, own in zip(self.parts, self.ranges, strict=True):
            symbol, entries = part.symbol, part.width * x[:, own]
            if isinstance(symbol, MatrixSymbol):
                rows, columns = (self.system.layout.sizes[size] for size in symbol.shape)
                entries = from_upper(entries, rows, part.mirror) if part.mirror else entries.reshape(-1, rows, columns)
            supplied = self.system.problem.arrays.get(symbol)
            diagonal = np.diag(np.diag(supplied)) if supplied is not None and part.mirror else 0
            found[symbol] = found.get(symbol, diagonal) + entries
        return found

    def slopes(self, components: np.ndarray) -> np.ndarray:
        """∂H/∂x for each variable, where the vectors have these components."""
        terms = self.amplitudes * np.append(components, 1)[self.members].prod(axis=1)
        count = len(self.firsts) - 1
        return np.bincount(np.repeat(np.arange(count), np.diff(self.firsts)), terms, count)

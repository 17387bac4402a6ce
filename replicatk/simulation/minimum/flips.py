"""Discrete spins: change one at a time, in random order, for as long as that lowers the energy."""

import functools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import sympy as sp

from replicatk.language.symbols import StateSymbol
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.simulation.minimum.corners import violations
from replicatk.simulation.minimum.energy import BySlot, SampleArrays
from replicatk.simulation.minimum.formulas import compiled
from replicatk.simulation.minimum.graph import EnergyGraph, Map, MatrixProduct, Slot, TensorContraction, Total

# The most changes that are tried at once. Those after the first that is taken are wasted, so often it is fewer.
_TRIALS = 32
# A change is taken if it gains more than this share of the terms that it touches. Less may be rounding.
_ROUNDING = 1e-12
# The number of broken constraints has wide plateaus. The spins wander over one for this many sweeps.
_PATIENCE = 50


class FlipProgram:
    """The graph in the discrete spins. Each axis has the energy of its entries, and their broken constraints."""

    def __init__(self, energy: sp.Expr, moving: tuple[StateSymbol, ...]) -> None:
        self.graph = graph = EnergyGraph(energy, moving)
        by_axis: dict[object, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for term in graph.terms:
            by_axis[term.axis] += term.formula
        moving_terms = [formula for formula in by_axis.values() if graph.moving_in(formula)]
        self.energies = [graph.slot(formula.xreplace({sp.oo: 0})) for formula in moving_terms]
        self.violations = [graph.slot(violations(formula)) for formula in moving_terms if formula.has(sp.oo)]
        maps = {slot: node.formula for slot, node in graph.operations.items() if isinstance(node, Map)}
        self.maps = {slot: (compiled(formula), formula.free_symbols) for slot, formula in maps.items()}


@functools.lru_cache(maxsize=32)
def flip_program_for(energy: sp.Expr, moving: tuple[StateSymbol, ...]) -> FlipProgram:
    return FlipProgram(energy, moving)


class Flips:
    """A trial changes a slot either at its own site, which is one number, or in all of its entries, which is a row."""

    def __init__(self, program: FlipProgram, sample: SampleArrays, spins: Mapping[StateSymbol, np.ndarray]) -> None:
        self.program, self.sample = program, sample
        self.spins = {state: spins[state].copy() for state in program.graph.variables}
        self.values: BySlot = {}
        self._fields: BySlot = {}
        products = {slot: node for slot, node in program.graph.operations.items() if isinstance(node, MatrixProduct)}
        self._columns = {slot: np.ascontiguousarray(sample.matrix(node).T) for slot, node in products.items()}

    def descend(self, choices: Mapping[StateSymbol, np.ndarray], rng: np.random.Generator) -> bool:
        """Until no spin can take another of its `choices` with a gain. Returns whether there was any gain."""

        def sweep(wanders: bool) -> int:
            taken = sum(self._sweep(state, values, rng, wanders) for state, values in choices.items())
            self._refresh()
            return taken

        self._refresh()
        at_first, patience = self._broken(), _PATIENCE
        while (before := self._broken()) and patience and sweep(wanders=True):
            patience = _PATIENCE if self._broken() < before else patience - 1
        has_gained = self._broken() < at_first
        while sweep(wanders=False):
            has_gained = True
        return has_gained

    def _broken(self) -> float:
        return float(sum(self.values[slot].sum() for slot in self.program.violations))

    def _refresh(self) -> None:
        """All values from scratch, so that no rounding adds up."""
        graph = self.program.graph
        self.values = values = self.sample.fixed | {slot: self.spins[s] for s, slot in graph.variables.items()}
        self._fields.clear()
        for slot, node in graph.operations.items():
            if isinstance(node, Map):
                values[slot] = np.array(self.program.maps[slot][0](values), ndmin=1)
            else:
                values[slot] = self.sample.applied(node, values[node.operand])

    def _sweep(self, state: StateSymbol, choices: np.ndarray, rng: np.random.Generator, wanders: bool) -> int:
        """The number of changes. One that `wanders` takes any that breaks no more constraints."""
        spins, taken, count = self.spins[state], 0, 1
        waiting = rng.permutation(len(spins))
        while len(waiting):
            stop_if_cancelled()
            batch = waiting[: max(1, min(count, _TRIALS // (len(choices) - 1)))]
            rows, columns = np.nonzero(choices != spins[batch, None])
            sites = batch[rows]
            trial = self._tried(self.program.graph.variables[state], sites, choices[columns])
            broken = self._change(self.program.violations, trial, sites)[0]
            gain = self._change(self.program.energies, trial, sites)
            is_better = (broken < 0) | ((broken == 0) & (wanders | (gain[0] < -_ROUNDING * gain[1])))
            if not is_better.any():
                waiting, count = waiting[len(batch) :], 2 * len(batch)
                continue
            first = rows[is_better.argmax()]
            best = min(np.flatnonzero(is_better & (rows == first)), key=lambda k: (broken[k], gain[0][k]))
            for slot, new in trial.items():
                self.values[slot][sites[best] if new.ndim == 1 else slice(None)] = new[best]
            self._fields.clear()
            waiting, taken, count = waiting[first + 1 :], taken + 1, 2 * first + 4
        return taken

    def _tried(self, variable: Slot, sites: np.ndarray, new: np.ndarray) -> BySlot:
        """The new values of the slots that change, with a first axis over the trials."""
        values, trial = self.values, {variable: new}
        for slot, node in self.program.graph.operations.items():
            if isinstance(node, Map):
                function, operands = self.program.maps[slot]
                changed = [trial[x] for x in operands if x in trial]
                if changed and all(array.ndim == 1 for array in changed):
                    at_sites = {x: values[x] if values[x].size == 1 else values[x][sites] for x in operands}
                    trial[slot] = function(at_sites | trial)
                elif changed:
                    trial[slot] = function(values | {x: self._rows(x, trial[x], sites) for x in operands if x in trial})
            elif node.operand in trial:
                trial[slot] = self._after(slot, node, trial[node.operand], sites)
        return trial

    def _rows(self, slot: Slot, new: np.ndarray, sites: np.ndarray) -> np.ndarray:
        if new.ndim == 2:
            return new
        rows = np.tile(self.values[slot], (len(sites), 1))
        rows[np.arange(len(sites)), sites] = new
        return rows

    def _after(
        self, slot: Slot, node: MatrixProduct | Total | TensorContraction, new: np.ndarray, sites: np.ndarray
    ) -> np.ndarray:
        if new.ndim == 2:
            return (
                new @ self.sample.matrix(node).T if isinstance(node, MatrixProduct) else new.sum(axis=1, keepdims=True)
            )
        spins = self.values[node.operand]
        change = (new - spins[sites])[:, None]
        if isinstance(node, MatrixProduct):
            return self.values[slot] + change * self._columns[slot][sites]
        if isinstance(node, Total):
            return self.values[slot] + change
        if slot not in self._fields:  # a tensor is linear in each single spin
            self._fields[slot] = self.sample.tensor_derivative(node, spins, 1)
        return self.values[slot] + change * self._fields[slot][sites, None]

    def _change(self, slots: list[Slot], trial: BySlot, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the sum of some slots, and the size of the entries that it is a difference of."""
        change, size = np.zeros(len(sites)), np.zeros(len(sites))
        for slot in (slot for slot in slots if slot in trial):
            old = self.values[slot]
            if trial[slot].ndim == 1:
                change, size = change + trial[slot] - old[sites], size + abs(old[sites])
            else:
                change, size = change + (trial[slot] - old).sum(axis=1), size + abs(old).sum()
        return change, size

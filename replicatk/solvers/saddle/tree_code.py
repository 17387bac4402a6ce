"""The functions that evaluate the equations of one tree. Each is generated when it is first needed, and then kept."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from replicatk.codegen.statics.functions import RowFunction
from replicatk.numerics.formulas.graph import Formula
from replicatk.replica.broken.tree import Tree
from replicatk.replica.theory import Theory
from replicatk.solvers.saddle.coordinates import Breaks, TreeCoordinates
from replicatk.solvers.saddle.equations import Quantities, SaddleEquations


class Named:
    """Where each of some quantities stands in a row of outputs, from the column `first` on."""

    def __init__(self, quantities: Quantities, first: int = 0) -> None:
        self.formulas: list[Formula] = []
        self.places: dict[str, int | slice] = {}
        for name, value in quantities.items():
            start = first + len(self.formulas)
            self.places[name] = slice(start, start + len(value)) if isinstance(value, list) else start
            self.formulas += value if isinstance(value, list) else [value]

    def of(self, row: np.ndarray) -> dict[str, np.ndarray]:
        return {name: row[place] for name, place in self.places.items()}


class Evaluation(NamedTuple):
    """What the equations say at one point, or at several along a first axis."""

    f: np.ndarray
    # The size of the terms of f, which sets its rounding.
    magnitude: np.ndarray
    residuals: np.ndarray
    # For each level, ∂f/∂y and the mode that would split it.
    by_tilt: np.ndarray
    replicons: np.ndarray


class TreeUnits(NamedTuple):
    """The largest s², a typical energy, and the least χ that can be resolved."""

    square: float
    energy: float
    least_chi: float


class TreeCode:
    """Each function takes rows of the unknowns and then the parameters."""

    def __init__(self, tree: Tree, breaks: Breaks, uses_chi: bool) -> None:
        self.tree, self.coordinates = tree, TreeCoordinates(tree, breaks, uses_chi)
        self.columns = self.coordinates.columns

    @functools.cached_property
    def equations(self) -> SaddleEquations:
        return SaddleEquations(self.coordinates)

    def function(self, outputs: list[Formula]) -> RowFunction:
        return RowFunction(self.coordinates.arguments, outputs)

    @functools.cached_property
    def _evaluation(self) -> tuple[Named, RowFunction]:
        named = Named({name: getattr(self.equations, name) for name in Evaluation._fields})
        return named, self.function(named.formulas)

    def evaluate(self, rows: np.ndarray) -> Evaluation:
        """For one row, or for several."""
        named, function = self._evaluation
        found = function(rows).T if rows.ndim == 2 else function.at(rows)
        return Evaluation(*(value.T for value in named.of(found).values()))

    @functools.cached_property
    def _observables(self) -> tuple[Named, RowFunction]:
        named = Named(self.equations.observables)
        return named, self.function(named.formulas)

    def observe(self, row: np.ndarray) -> Mapping[str, np.ndarray]:
        named, function = self._observables
        return named.of(function.at(row))

    @functools.cached_property
    def sizes(self) -> RowFunction:
        """That of each unknown, and last that of χ alone."""
        return self.function([*self.coordinates.sizes, self.coordinates.chi_size])

    @functools.cached_property
    def thermal_entropy(self) -> RowFunction:
        return self.function([self.equations.thermal_entropy])

    @functools.cached_property
    def gap(self) -> RowFunction:
        """q_diag less the innermost overlap."""
        return self.function([self.coordinates.q_diag - self.coordinates.overlaps[-1]])

    @functools.cached_property
    def levels(self) -> RowFunction:
        """The overlaps, and then n/T, the breaks over T, and 1/T."""
        z = self.coordinates
        return self.function([*z.overlaps, *z.tilts, 1 / z.temperature])

    @functools.cached_property
    def _units(self) -> RowFunction:
        z = self.coordinates
        return RowFunction(z.arguments[len(z.unknowns) :], [z.square, z.energy, z.least_chi])

    def units(self, p: np.ndarray) -> TreeUnits:
        """For one row of parameters, or for several."""
        return TreeUnits(*(self._units(p).T if p.ndim == 2 else self._units.at(p).tolist()))


tree_for = functools.lru_cache(maxsize=128)(Tree)


@functools.lru_cache(maxsize=1024)
def code_for(theory: Theory, is_cold: bool, breaks: Breaks, uses_chi: bool = True) -> TreeCode:
    return TreeCode(tree_for(theory, is_cold), breaks, uses_chi)

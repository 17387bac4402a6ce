"""The graph of an energy in its real spins, with its terms sorted into smooth ones and those with corners."""

import functools
from collections import defaultdict

import sympy as sp

from replicatk.language.functions import Grouped
from replicatk.language.symbols import StateSymbol, by_structure
from replicatk.language.vectors import vector_of
from replicatk.simulation.minimum import corners
from replicatk.simulation.minimum.corners import WIDTH, CorneredTerm
from replicatk.simulation.minimum.formulas import SlotFormula
from replicatk.simulation.minimum.graph import EnergyGraph, EnergyTerm, Map, Slot, TensorContraction


class DescentProgram:
    """All that is derived once for a model. It holds no number."""

    def __init__(self, energy: sp.Expr, moving: tuple[StateSymbol, ...]) -> None:
        self.graph = graph = EnergyGraph(energy + sp.Add(*map(_bounds, moving)), moving)
        smooth: dict[object, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        cornered: dict[Slot, list[EnergyTerm]] = defaultdict(list)
        z = Slot(real=True)
        for term in graph.terms:
            for formula in corners.separate_walls(term.formula):
                slots = graph.moving_in(formula)
                found = corners.in_one_argument(formula, slots, z) if corners.has_corners(formula, slots) else None
                if found is None:
                    smooth[term.axis] += corners.rounded_off(formula, slots, term.written)
                else:
                    argument = graph.slot(_for_each_entry(graph, found[0], formula))
                    cornered[argument].append(EnergyTerm(found[1].xreplace({z: argument}), term.axis, term.written))

        self.smooth = [SlotFormula(formula, graph.moving_in(formula)) for formula in smooth.values()]
        self.cornered = [
            CorneredTerm(
                sp.Add(*(x.formula for x in terms)), argument, sp.Add(*dict.fromkeys(x.written for x in terms))
            )
            for argument, terms in cornered.items()
        ]
        self.maps: dict[Slot, SlotFormula] = {}
        for slot, operation in graph.operations.items():
            if isinstance(operation, Map):
                slots = graph.moving_in(operation.formula)
                self.maps[slot] = SlotFormula(corners.rounded_off(operation.formula, slots, energy), slots)
        self.is_rounded_off = any(formula.expr.has(WIDTH) for formula in [*self.smooth, *self.maps.values()])

    @functools.cached_property
    def has_linear_arguments(self) -> bool:
        """Whether each term is a function of linear functions of the spins."""
        has_tensor = any(isinstance(operation, TensorContraction) for operation in self.graph.operations.values())
        return not has_tensor and all(formula.is_linear for formula in self.maps.values())

    @functools.cached_property
    def is_quadratic(self) -> bool:
        """Whether the energy is, apart from its terms with corners."""
        return self.has_linear_arguments and all(formula.is_quadratic for formula in self.smooth)


@functools.lru_cache(maxsize=32)
def program_for(energy: sp.Expr, moving: tuple[StateSymbol, ...]) -> DescentProgram:
    return DescentProgram(energy, moving)


def _for_each_entry(graph: EnergyGraph, argument: sp.Expr, formula: sp.Expr) -> sp.Expr:
    """A scalar that each pattern or site meets at a corner of its own is repeated, by adding an array of zeros."""
    arrays = sorted((slot for slot in formula.free_symbols if not graph.is_scalar(slot)), key=by_structure)
    return argument + Grouped(Grouped(arrays[0]) - arrays[0]) if arrays and graph.is_scalar(argument) else argument


def _bounds(state: StateSymbol) -> sp.Expr:
    """`between=` as a hard constraint."""
    low, high = state.between
    return vector_of(state).map(lambda x: sp.Piecewise((0, (x >= low) & (x <= high)), (sp.oo, True))).sum()

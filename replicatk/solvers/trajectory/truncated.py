"""A closed hierarchy as a problem to integrate, watched for leaving its physical bounds."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Flow, evaluate
from replicatk.codegen.kernel import adaptive_kernel
from replicatk.codegen.start import starting_scalars, starting_vectors
from replicatk.dynamics.closing import truncated
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.errors import InvalidInput, TruncationError
from replicatk.language import words
from replicatk.language.averages import at_large_size
from replicatk.language.indices import Index, reindex
from replicatk.language.nodes import Inner
from replicatk.language.symbols import N, StateSymbol, declared, is_dynamic
from replicatk.semantics.observables import Observable
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.start import at_start, given_start
from replicatk.semantics.system import Pairs, System, norm_of
from replicatk.solvers.trajectory.infinite import taken_to_infinity
from replicatk.solvers.trajectory.problem import Instance, TrajectoryProblem

ADVICE = "rk.evolve(model) uses the Lanczos closure, which stays within the bounds and converges at any scale."
# The share by which a bound may be passed. A start along a pattern sits exactly on it.
_SLACK = 0.02
# Fixed vectors are dependent if an eigenvalue of their overlaps is below this share. A norm below it is 0.
_NEGLIGIBLE = 1e-9

Constants = Callable[[Sequence[Observable]], list[np.ndarray]]


class _Bessel(NamedTuple):
    """What enters Bessel's inequality for one state."""

    state: StateSymbol
    # Its norm, and then its overlaps with the fixed vectors.
    quantities: list[Observable]
    # The inner products of those vectors, with a row and a column of blocks for each overlap.
    gram: list[list[Observable]]


@functools.lru_cache(maxsize=16)
def _derived(
    hierarchy: Hierarchy, model: System, start: Pairs, observables: tuple[Observable, ...]
) -> tuple[System, tuple[Observable, ...], dict[Inner, Observable], list[_Bessel]]:
    """The closed equations, their observables, the start of each variable, and the bounds on a truncation."""

    def averaged(quantity: Observable) -> Observable:
        return quantity.rewritten(at_large_size(quantity.expr)) if hierarchy.averaged else quantity

    def bessel(state: StateSymbol) -> _Bessel:
        overlaps = [v for v in variables if v.right == state and not v.word and not is_dynamic(v.left)]
        gram = [[averaged(_gram_block(first.left, second.left)) for second in overlaps] for first in overlaps]
        return _Bessel(state, [_over_size(product) for product in (norm_of(state), *overlaps)], gram)

    system = hierarchy.system_for(model, [observable.expr for observable in observables])
    variables = [variable for variable, _ in system.rates]
    starts = {v: averaged(_over_size(v).rewritten(at_start(v, dict(start)) / N)) for v in variables}
    bounds = [bessel(state) for state in model.states if hierarchy.order is not None]
    return system, tuple(map(averaged, observables)), starts, bounds


def hierarchy_problem(run: PreparedRun, hierarchy: Hierarchy, backend: str) -> TrajectoryProblem:
    arrays = dict(run.arrays)
    watch, hidden = None, run.hidden_start
    if arrays and hierarchy.averaged:
        raise InvalidInput(
            "these equations are averaged over the disorder. For one sample, leave out `.thermodynamic_limit()`."
        )
    if arrays:
        model, start, observables, values = (run.system, run.start, list(run.observables.values()), run.values)
        for state, vector in starting_vectors(run, arrays).items():
            start = {**start, state: given_start(state)}
            arrays[start[state].base] = vector
    else:
        model, start, hidden, observables, values, watch = taken_to_infinity(run)
        hierarchy = replace(hierarchy, averaged=True)
    for name, observable in run.observables.items():
        if truncated(observable.expr, hierarchy.order) != observable.expr:
            raise InvalidInput(f"'{name}' holds more matrices than the order {hierarchy.order}. Use a higher order.")

    def constants(quantities: Sequence[Observable]) -> list[np.ndarray]:
        return evaluate(quantities, values, arrays)

    system, observed, starts, inequalities = _derived(hierarchy, model, tuple(start.items()), tuple(observables))
    bounds = [_Bound(inequality, constants) for inequality in inequalities]
    watched = [quantity for bound in bounds for quantity in bound.quantities]
    flow = Flow(adaptive_kernel(system, (*observed, *watched), backend), values, arrays)
    products = [starts[variable] for variable in flow.program.variables if variable in starts]
    y = flow.pack([*constants(products), *starting_scalars(system, hidden, values, arrays)])

    confinement = watch(flow, y) if watch else None

    def check(time: float, observed: list[np.ndarray]) -> None:
        if confinement:
            confinement(time, observed)
        seen = iter(observed[len(observables) :])
        for bound in bounds:
            if not bound.holds([next(seen) for _ in bound.quantities]):
                raise TruncationError(
                    f"the truncation at order {hierarchy.order} leaves its physical bounds by t = {time:.4g}: no "
                    f"vector as short as `{bound.state}` has such overlaps. A higher order may only postpone "
                    f"this. {ADVICE}",
                    time,
                )

    method = "exact hierarchy" if hierarchy.order is None else f"hierarchy truncated at order {hierarchy.order}"
    return TrajectoryProblem(method, [hierarchy.order or 0], lambda _: Instance(flow, y.copy(), check))


def _over_size(product: Inner) -> Observable:
    return Observable(product / N, tuple(declared(Index, product)))


class _Bound:
    """Bessel's inequality: the part of a state along the fixed vectors is no longer than the whole state."""

    def __init__(self, inequality: _Bessel, constants: Constants) -> None:
        self.state, self.quantities, gram = inequality
        rows = []
        for overlap, row in zip(self.quantities[1:], gram, strict=True):
            rows.append([block.reshape(len(block) if overlap.indices else 1, -1) for block in constants(row)])
        self._inverse = np.linalg.pinv(np.block(rows), rtol=_NEGLIGIBLE, hermitian=True) if rows else np.empty((0, 0))

    def holds(self, values: Sequence[np.ndarray]) -> bool:
        flat = np.column_stack([value.reshape(len(value), math.prod(value.shape[1:])) for value in values])
        return bool(
            (np.vecdot(flat[:, 1:] @ self._inverse, flat[:, 1:]) <= (1 + _SLACK) * flat[:, 0] + _NEGLIGIBLE).all()
        )


def _gram_block(first: sp.Basic, second: sp.Basic) -> Observable:
    rows, columns = declared(Index, first), {index: index.fresh() for index in declared(Index, second)}
    return Observable(Inner(first, words.EMPTY, reindex(second, columns)) / N, (*rows, *columns.values()))

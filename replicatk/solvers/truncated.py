"""A closed hierarchy as a problem to integrate, watched for leaving its physical bounds."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from replicatk.codegen.kernel import Flow, evaluate, kernel_for
from replicatk.codegen.start import starting_vectors
from replicatk.dynamics.closing import truncated
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.errors import InvalidInput, TruncationError
from replicatk.language import words
from replicatk.language.averages import at_large_size
from replicatk.language.indices import Index
from replicatk.language.nodes import Component, Inner
from replicatk.language.symbols import GivenSymbol, N, declared
from replicatk.semantics.names import named
from replicatk.semantics.run import Observable, Run
from replicatk.semantics.sources import at_start
from replicatk.semantics.system import System, norm_of
from replicatk.solvers.infinite import taken_to_infinity
from replicatk.solvers.problem import Instance, Problem

ADVICE = (
    "rk.evolve(model) uses the Lanczos closure, which stays within the bounds and converges at any scale."
)
# The share by which a bound may be passed. A start along a pattern sits exactly on it.
_SLACK = 0.01


def hierarchy_problem(run: Run, hierarchy: Hierarchy, backend: str) -> Problem:
    arrays: dict[sp.Symbol, Any] = dict(run.arrays)
    if arrays and hierarchy.averaged:
        raise InvalidInput(
            "these equations are averaged over the disorder. For one sample, leave out `.thermodynamic_limit()`."
        )
    if arrays:
        model, observables, values = run.model.system, list(run.observables.values()), dict(run.values)
        vectors = {
            GivenSymbol(f"{state.name}(0)", 0): vector
            for state, vector in starting_vectors(run, arrays).items()
        }
        start = {
            state: Component(words.EMPTY, given) for state, given in zip(run.start, vectors, strict=True)
        }
        arrays |= vectors
    else:
        model, start, observables, values = taken_to_infinity(run)  # type: ignore[assignment]
        hierarchy = replace(hierarchy, averaged=True)
    for name, observable in run.observables.items():
        if truncated(observable.expr, hierarchy.order) != observable.expr:
            raise InvalidInput(
                f"'{name}' holds more matrices than the order {hierarchy.order}. Truncate at a higher order."
            )

    def prepared(expr: sp.Expr, like: sp.Expr) -> Observable:
        return Observable(at_large_size(expr) if hierarchy.averaged else expr, tuple(declared(Index, like)))

    system = hierarchy.system_for(model, [observable.expr for observable in observables])
    observed = [o.rewritten(prepared(o.expr, o.expr).expr) for o in observables]
    bounds = {} if hierarchy.order is None else _bounds(system, run)
    watched = [prepared(excess, excess) for excess in bounds.values()]
    flow = Flow(kernel_for(system, (*observed, *watched), backend, "float64"), values, arrays)
    starts = [prepared(at_start(variable, start) / N, variable) for variable in flow.program.variables]
    y = flow.pack(evaluate(starts, values, arrays))

    def check(time: float, y: Any, q: Any) -> None:
        for statement, excess in zip(bounds, flow.observe(time, y, q)[len(observed) :], strict=True):
            if np.any(excess > 0):
                raise TruncationError(
                    f"the truncation at order {hierarchy.order} leaves its physical bounds by t = {time:.4g}: "
                    f"{statement}. A higher order may only postpone this. {ADVICE}",
                    time,
                )

    method = (
        "exact hierarchy" if hierarchy.order is None else f"hierarchy truncated at order {hierarchy.order}"
    )
    return Problem(method, [hierarchy.order or 0], lambda _: Instance(flow, y.copy(), check))


def _bounds(system: System, run: Run) -> dict[str, sp.Expr]:
    """What is positive only if no vector σ has these overlaps, by the Cauchy-Schwarz inequality."""
    bounds = {}
    for variable, _ in system.rates:
        if variable.left == variable.right and not variable.word:
            bounds[f"`{variable}` is negative"] = -variable / N - 1e-9
        elif not variable.word:
            lengths = Inner(variable.left, words.EMPTY, variable.left) * norm_of(variable.right)
            statement = f"`{named(variable / N, run.model.labels)}` is larger than the length of `{variable.right}` allows"
            bounds[statement] = (variable**2 - (1 + _SLACK) ** 2 * lengths) / N**2 - 1e-9
    return bounds

"""The Lanczos closure at N = ∞, as a problem to integrate."""

from dataclasses import replace
from typing import NamedTuple

from replicatk.codegen.kernel import Flow, evaluate, kernel_for
from replicatk.dynamics.closing import longest_word
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.errors import InvalidInput
from replicatk.language.indices import Index
from replicatk.language.symbols import N, declared
from replicatk.semantics.limit import at_infinite_size
from replicatk.semantics.parameters import Values, exact, pattern_count
from replicatk.semantics.run import Observable, Run, Start
from replicatk.semantics.system import System
from replicatk.solvers.problem import Instance, Problem, growing


class InfiniteRun(NamedTuple):
    system: System
    start: Start
    observables: list[Observable]
    # Every expression is now of order 1 and the same at any N, so the code may take N = 1.
    values: Values


def taken_to_infinity(run: Run) -> InfiniteRun:
    limit = at_infinite_size(run.model.system, [symbol for symbol, value in run.values.items() if value == 0])
    observables = [o.rewritten(limit.scalar(o.expr)) for o in run.observables.values()]
    return InfiniteRun(
        limit.system,
        limit.start(run.start, exact(run.values), (o.expr for o in run.observables.values())),
        observables,
        {**run.values, N: 1},
    )


def lanczos_problem(run: Run, depth: int | None, backend: str) -> Problem:
    """At the user's `depth`, or at all depths up to the limit."""
    system, start, observables, values = taken_to_infinity(run)
    scalars = [observable.expr for observable in observables]
    closure = LanczosClosure.of(run.model, system, depth or 0, start.values(), scalars)
    if not closure.sources:
        raise InvalidInput("the start is zero and nothing drives the state, so it stays there. Give another start.")
    observed = tuple(o.rewritten(closure.scalar(o.expr)) for o in observables)
    kernel = kernel_for(closure.system, observed, backend, "float64")
    chains = [
        Observable(x, tuple(declared(Index, chain)), is_vector=True) for chain, x in closure.coordinates(start).items()
    ]

    def at_depth(level: int) -> Instance:
        cut = replace(closure, depth=level)
        arrays = cut.own_arrays(values)
        flow = Flow(kernel, values, arrays, cut.sites)
        return Instance(flow, flow.pack(evaluate(chains, values, arrays, cut.sites)))

    vectors = sum(
        pattern_count(mu.period, values) for s in closure.sources for mu in declared(Index, s) or [Index("mu", 1)]
    )
    deepest = closure.deepest(vectors * len(system.states))
    longest = longest_word(*system.expressions, *start.values(), *scalars)
    if depth is not None or not closure.matrices:
        depths = [depth or 0]
    elif len(closure.matrices) == 1:
        depths = growing(12 + longest, deepest)
    else:
        depths = list(range(deepest, min(longest + 2, deepest - 3), -2))[::-1]
    return Problem("Lanczos closure at N = ∞", depths, at_depth)

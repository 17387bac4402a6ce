"""The Lanczos closure at N = ∞, as a problem to integrate."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.kernel import Flow, evaluate
from replicatk.codegen.schemes.gpu.pilot_source import controlled_kernel
from replicatk.codegen.schemes.trajectory import Check
from replicatk.codegen.start import starting_scalars
from replicatk.dynamics.closing import longest_word
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.errors import IntegrationError, InvalidInput
from replicatk.language.averages import at_large_size
from replicatk.language.indices import Index
from replicatk.language.symbols import MultiplierSymbol, N, declared, is_dynamic
from replicatk.semantics.limit import Limit, at_infinite_size
from replicatk.semantics.model import Model
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values, exact, pattern_count
from replicatk.semantics.run import Run
from replicatk.semantics.start import HiddenStart, Start, selector
from replicatk.semantics.system import Pairs, System, norm_of
from replicatk.solvers.trajectory.problem import Instance, Problem, growing


class InfiniteRun(NamedTuple):
    system: System
    start: Start
    hidden_start: HiddenStart
    # The run's own, and then one for each stiff multiplier, which `watch` reads.
    observables: list[Observable]
    # Every expression is now of order 1 and the same at any N, so the code may take N = 1.
    values: Values
    watch: Callable[[Flow, Any], Check | None]


# Many parameter values share what these derive.
@functools.lru_cache(maxsize=16)
def _limit(
    system: System, vanishing: frozenset[sp.Symbol], observables: tuple[Observable, ...]
) -> tuple[Limit, list[Observable], dict[MultiplierSymbol, sp.Expr]]:
    limit = at_infinite_size(system, vanishing)
    limits = [o.rewritten(limit.scalar(o.expr)) for o in observables]
    # The norm is constant, so only a push that depends on something else can change its sign.
    return limit, limits, {g: x for g, x in limit.pushes.items() if is_dynamic(x.xreplace({norm_of(g.state): N}))}


@functools.lru_cache(maxsize=16)
def _closed(
    model: Model, system: System, depth: int, start: Pairs, observables: tuple[Observable, ...]
) -> tuple[LanczosClosure, tuple[Observable, ...], list[Observable]]:
    """The closure, and the observables and the start in its coordinates."""
    closure = LanczosClosure.of(model, system, depth, dict(start).values(), [o.expr for o in observables])
    if not closure.system.expressions:
        raise InvalidInput("the start is zero and nothing drives the state, so it stays there. Give another start.")
    observed = tuple(o.rewritten(closure.scalar(o.expr)) for o in observables)
    coordinates = closure.coordinates(dict(start))
    chains = [Observable(x, tuple(declared(Index, chain)), is_vector=True) for chain, x in coordinates.items()]
    return closure, observed, chains + [Observable(sp.S.Zero, is_vector=True)] * len(closure.covariances)


def taken_to_infinity(run: Run) -> InfiniteRun:
    vanishing = frozenset(symbol for symbol, value in run.values.items() if value == 0)
    limit, observables, pushes = _limit(run.system, vanishing, tuple(run.observables.values()))
    hidden = {x: at_large_size(limit.scalar(v)) if isinstance(v, sp.Expr) else v for x, v in run.hidden_start.items()}
    start = limit.start(run.start, exact(run.values), (o.expr for o in run.observables.values()), selector(hidden))

    def watch(flow: Flow, y: Any) -> Check | None:
        first = flow.observe(0.0, y, flow.collect(0.0, y))[len(observables) :] if pushes else []

        def check(time: float, observed: list[np.ndarray]) -> None:
            pairs = zip(observed[len(observables) :], first, strict=False)
            for g in itertools.compress(pushes, [(np.sign(now) != np.sign(then)).any() for now, then in pairs]):
                raise IntegrationError(
                    f"by t = {time:.4g} the coefficient `{limit.stiff[g]}` has turned from confining `{g.state}` to "
                    "repelling it, so the state leaves its sphere at once. Check the signs of its factors.",
                    time,
                )

        return check if pushes else None

    return InfiniteRun(
        limit.system, start, hidden, [*observables, *map(Observable, pushes.values())], {**run.values, N: 1}, watch
    )


def lanczos_problem(run: Run, depth: int | None, backend: str) -> Problem:
    """At the user's `depth`, or at all depths up to the limit."""
    system, start, hidden, observables, values, watch = taken_to_infinity(run)
    scalars = [observable.expr for observable in observables]
    closure, observed, chains = _closed(run.model, system, depth or 0, tuple(start.items()), tuple(observables))
    kernel = controlled_kernel(closure.system, observed, backend, None)
    scalar_parts = starting_scalars(system, hidden, values, {})

    def at_depth(level: int) -> Instance:
        cut = replace(closure, depth=level)
        arrays = cut.own_arrays(values)
        flow = Flow(kernel, values, arrays, cut.sites)
        y = flow.pack([*evaluate(chains, values, arrays, cut.sites), *scalar_parts])
        return Instance(flow, y, watch(flow, y))

    vectors = sum(
        pattern_count(mu.period, values) for s in closure.sources for mu in declared(Index, s) or [Index("mu", 1)]
    )
    deepest = closure.deepest(vectors * len(system.states) + len(closure.covariances))
    longest = longest_word(*system.expressions, *start.values(), *scalars)
    if depth is not None or not closure.matrices:
        depths = [depth or 0]
    elif len(closure.matrices) == 1:
        depths = growing(12 + longest, deepest)
    else:
        depths = list(range(deepest, min(longest + 2, deepest - 3), -2))[::-1]
    return Problem("Lanczos closure at N = ∞", depths, at_depth)

"""The Lanczos closure at N = ∞, as a problem to integrate."""

import functools
import math
from dataclasses import replace

import sympy as sp

from replicatk.codegen.flow import Flow, evaluate
from replicatk.codegen.kernel import adaptive_kernel
from replicatk.codegen.start import starting_scalars
from replicatk.dynamics.closing import longest_word
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.errors import InvalidInput
from replicatk.language.indices import Index
from replicatk.language.symbols import declared
from replicatk.semantics.model import MotionModel
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import pattern_count
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.system import Pairs, System
from replicatk.solvers.trajectory.infinite import taken_to_infinity
from replicatk.solvers.trajectory.problem import AT_REST, Instance, TrajectoryProblem, growing


# Many parameter values share it.
@functools.lru_cache(maxsize=16)
def _closed(
    model: MotionModel, system: System, depth: int, start: Pairs, observables: tuple[Observable, ...]
) -> tuple[LanczosClosure, tuple[Observable, ...], list[Observable]]:
    """The closure, and the observables and the start in its coordinates."""
    closure = LanczosClosure.of(model, system, depth, dict(start).values(), [o.expr for o in observables])
    if not closure.system.expressions:
        raise InvalidInput(AT_REST)
    observed = tuple(o.rewritten(closure.scalar(o.expr)) for o in observables)
    coordinates = closure.coordinates(dict(start))
    chains = [Observable(x, tuple(declared(Index, chain)), is_vector=True) for chain, x in coordinates.items()]
    return closure, observed, chains + [Observable(sp.S.Zero, is_vector=True)] * len(closure.covariances)


@functools.lru_cache(maxsize=128)
def _cut(closure: LanczosClosure, depth: int) -> LanczosClosure:
    return replace(closure, depth=depth)


def lanczos_problem(run: PreparedRun, depth: int | None, backend: str) -> TrajectoryProblem:
    """At the user's `depth`, or at all depths up to the limit."""
    system, start, hidden, observables, values, watch = taken_to_infinity(run)
    scalars = [observable.expr for observable in observables]
    closure, observed, chains = _closed(run.model, system, depth or 0, tuple(start.items()), tuple(observables))
    kernel = adaptive_kernel(closure.system, observed, backend)
    scalar_parts = starting_scalars(system, hidden, values, {})

    def at_depth(level: int) -> Instance:
        cut = _cut(closure, level)
        arrays = cut.own_arrays(values)
        flow = Flow(kernel, values, arrays, cut.sites)
        y = flow.pack([*evaluate(chains, values, arrays, cut.sites), *scalar_parts])
        return Instance(flow, y, watch(flow, y))

    vectors = sum(math.prod(pattern_count(mu.period, values) for mu in declared(Index, s)) for s in closure.sources)
    deepest = closure.deepest(vectors * len(system.states) + len(closure.covariances))
    longest = longest_word(*system.expressions, *start.values(), *scalars)
    if depth is not None or not closure.matrices:
        depths = [depth or 0]
    elif len(closure.matrices) == 1:
        depths = growing(12 + longest, deepest)
    else:
        depths = list(range(deepest, min(longest + 2, deepest - 3), -2))[::-1]
    return TrajectoryProblem("Lanczos closure at N = ∞", depths, at_depth)

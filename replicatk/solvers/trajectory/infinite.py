"""A run taken to N = ∞, where a stiff confinement becomes a multiplier whose sign must be watched."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.trajectory import Check
from replicatk.errors import IntegrationError
from replicatk.language.averages import at_large_size
from replicatk.language.symbols import MultiplierSymbol, N, is_dynamic
from replicatk.semantics.limit import Limit, at_infinite_size
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values, exact
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.start import HiddenStart, Start, selector
from replicatk.semantics.system import System, norm_of


class InfiniteRun(NamedTuple):
    system: System
    start: Start
    hidden_start: HiddenStart
    # The run's own, and then one for each stiff multiplier, which `watch` reads.
    observables: list[Observable]
    # Every expression is now of order 1 and the same at any N, so the code may take N = 1.
    values: Values
    watch: Callable[[Flow, BackendArray], Check | None]


# Many parameter values share it.
@functools.lru_cache(maxsize=16)
def _limit(
    system: System, vanishing: frozenset[sp.Symbol], observables: tuple[Observable, ...]
) -> tuple[Limit, list[Observable], dict[MultiplierSymbol, sp.Expr]]:
    limit = at_infinite_size(system, vanishing)
    limits = [o.rewritten(limit.scalar(o.expr)) for o in observables]
    # The norm is constant, so only a push that depends on something else can change its sign.
    return limit, limits, {g: x for g, x in limit.pushes.items() if is_dynamic(x.xreplace({norm_of(g.state): N}))}


@functools.lru_cache(maxsize=64)
def _fixed_scalar(limit: Limit, scalar: sp.Expr) -> sp.Expr:
    return at_large_size(limit.scalar(scalar))


def taken_to_infinity(run: PreparedRun) -> InfiniteRun:
    vanishing = frozenset(symbol for symbol, value in run.values.items() if value == 0)
    limit, observables, pushes = _limit(run.system, vanishing, tuple(run.observables.values()))
    hidden = {x: _fixed_scalar(limit, v) if isinstance(v, sp.Expr) else v for x, v in run.hidden_start.items()}
    start = limit.start(run.start, exact(run.values), (o.expr for o in run.observables.values()), selector(hidden))

    def watch(flow: Flow, y: BackendArray) -> Check | None:
        first = flow.observe(0.0, y)[len(observables) :] if pushes else []

        def check(time: float, observed: list[np.ndarray]) -> None:
            pairs = zip(observed[len(observables) :], first, strict=False)
            for g in itertools.compress(pushes, [(now != then).any() for now, then in pairs]):
                raise IntegrationError(
                    f"by t = {time:.4g} the coefficient `{limit.stiff[g]}` has turned from confining `{g.state}` to "
                    "repelling it, so the state leaves its sphere at once. Check the signs of its factors.",
                    time,
                )

        return check if pushes else None

    signs = [Observable(sp.sign(push, evaluate=False), is_watched=True) for push in pushes.values()]
    return InfiniteRun(limit.system, start, hidden, [*observables, *signs], {**run.values, N: 1}, watch)

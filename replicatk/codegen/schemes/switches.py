"""Times that resolve the functions of time in some expressions, for what the integrator does not step itself.

They are the steps that the integrator takes through those functions while nothing else moves. So each switch is one
of them, and between two of them no function turns.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from replicatk.codegen.flow import Flow
from replicatk.codegen.kernel import adaptive_kernel
from replicatk.codegen.schemes.launching import IntegrationJob, Task, finished
from replicatk.codegen.schemes.runs import new_run
from replicatk.errors import TooLarge
from replicatk.language.hidden import Neuron
from replicatk.language.indices import Index
from replicatk.language.symbols import Declared, HiddenSymbol, N, declared, t
from replicatk.numerics.integrator.run import FINISHED
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values
from replicatk.semantics.system import System

MAX_TIMES = 10**7
_AT_REST = System((), hidden=((Neuron.general(HiddenSymbol("rest", sp.Tuple(), 1)), sp.S.Zero),))
# The state is at rest and only the drives limit the steps, so the tolerance can be loose.
_TOLERANCE = 1e-3
# A step below this share of the time only hops across a switch, whose last instant is there already.
_HOP = 1e-13


def resolving_times(expressions: Sequence[sp.Expr], values: Values, end: float, backend: str = "numpy") -> np.ndarray:
    """In increasing order. A switch is there as the last instant before it."""
    drives = _drives(tuple(expressions))
    if not drives or not end or not (kernel := adaptive_kernel(_AT_REST, drives, backend)).program.watched:
        return np.empty(0)
    flow = Flow(kernel, {N: 1, **values}, {})
    run = new_run(flow, np.zeros(1), np.array([end]), has_trail=True, tolerance=_TOLERANCE, reach=1.0)
    found: list[float] = []

    def attend() -> None:
        found.extend(run.trail_times[: run.trail_count].tolist())
        run.trail_count = 0
        if len(found) > MAX_TIMES:
            run.status = FINISHED

    def task() -> Task[None]:
        yield IntegrationJob(flow, run, attend)

    finished(task(), None)
    if run.t < end:
        raise TooLarge(f"the functions of time turn more than {MAX_TIMES:,} times. Shorten the run.")
    times = np.array(found[:-1])
    is_hop = np.diff(times, prepend=0) < _HOP * times
    return times[~is_hop]


@functools.lru_cache(maxsize=64)
def _drives(expressions: tuple[sp.Expr, ...]) -> tuple[Observable, ...]:
    drives = dict.fromkeys(drive for expr in expressions for drive in _of_time_alone(expr))
    return tuple(Observable(drive, tuple(declared(Index, drive)), is_watched=True) for drive in drives)


def _of_time_alone(expr: sp.Basic) -> Iterator[sp.Expr]:
    """The largest parts that hold only time, parameters and indices."""
    if not expr.has(t):
        return
    if all(isinstance(symbol, Index) or not isinstance(symbol, Declared) for symbol in expr.free_symbols):
        if isinstance(expr, sp.Rel):
            yield sp.sign(expr.lhs - expr.rhs)
            return
        if isinstance(expr, sp.Expr):
            yield expr
            return
    for argument in expr.opened()[:1] if hasattr(expr, "opened") else expr.args:
        yield from _of_time_alone(argument)

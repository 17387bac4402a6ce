"""What `evolve` integrates: a closed system that is ready to run, at each of a series of depths."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.fixed import FixedStep
from replicatk.codegen.schemes.trajectory import Check
from replicatk.language.symbols import is_dynamic

AT_REST = "the start is zero and nothing drives the state, so it stays there. Give another start."


class Instance(NamedTuple):
    flow: Flow
    y: BackendArray
    check: Check | None = None


class TrajectoryProblem(NamedTuple):
    method: str
    # Increasing. There is only one if the equations are exact, or if the user chose the closure.
    depths: Sequence[int]
    at_depth: Callable[[int], Instance]
    # How far successive runs move the variables to either side of a jump, if the problem knows.
    nudge: float | None = None
    # For a map: its scheme, from the flow, the start, the end, the nudge and the side.
    iteration: Callable[[Flow, BackendArray, float, float, int], FixedStep] | None = None
    # Whether the last of several depths leaves nothing out.
    is_last_exact: bool = False


def growing(first: int, last: int) -> list[int]:
    """Depths that grow by half, so that two agree only if the first is already accurate."""
    depths = [last]
    while depths[-1] * 2 // 3 >= max(1, min(first, last // 2)):
        depths.append(depths[-1] * 2 // 3)
    return depths[::-1]


@functools.lru_cache(maxsize=1024)
def has_jump(expr: sp.Expr) -> bool:
    """Whether the expression may be discontinuous or infinitely steep."""
    roots = (
        p for p in expr.atoms(sp.Pow) if p.exp.is_positive and (p.exp - 1).is_negative and not p.base.is_nonnegative
    )
    steps = expr.atoms(sp.sign, sp.Heaviside, sp.Piecewise, sp.floor, sp.ceiling)
    return any(map(is_dynamic, [*roots, *steps]))

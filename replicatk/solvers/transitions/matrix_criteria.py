"""Transitions at which a solution with matrix overlaps gains or loses steps: zeros of one number along a line."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.replica.matrix.ansatz import check_breakable
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL
from replicatk.solvers.matrix.choice import candidates
from replicatk.solvers.matrix.freezing import entropy_of_states, entropy_of_the_tilt, may_freeze
from replicatk.solvers.matrix.glass import at_unit_break, is_symmetric, solution_of, unit_tilt
from replicatk.solvers.matrix.phase import symmetric_solution
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.solve import by_system, solutions
from replicatk.solvers.matrix.steps import LevelUnknowns
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.criteria import MARGINAL_REPLICON, Criterion

# The shares of q_diag − q at which a new level at x = 1 is tried.
_SHARES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95, 0.99)


def _symmetric(request: Request, values: Values, measure: Callable[[Request, LevelUnknowns], Criterion]) -> Criterion:
    """The replicon of the symmetric solution, or what `measure` finds for a new level if that is lower."""
    check_breakable(request.setting.theory)
    request = replace(request, breaks=())
    p = request.setting.rows([values])
    ((system, _),) = by_system(request, p)
    if reason := obstacle(system, p[0]):
        raise UnsupportedModel(reason)
    (roots,) = candidates(request, system, p)
    if not len(roots) or not system.admits(roots)[0]:
        return Criterion(np.nan)
    solution = symmetric_solution(request, system, roots.at([0]))
    own = Criterion(max(solution.replicon, -1) - MARGINAL_REPLICON, lambda: solution)
    if own.value <= 0 or not values[T] or values[n] >= 1 or is_symmetric(system, solution):
        return own
    if measure is _gain and may_freeze(system, p[0]):
        return own._replace(
            value=min(own.value, entropy_of_states(solution, entropy_of_the_tilt(system, roots.at([0]))))
        )
    found = measure(replace(request, breaks=(None,)), LevelUnknowns.of(system, roots.at([0])))
    return found if found.value < own.value else own


def _gain(request: Request, symmetric: LevelUnknowns) -> Criterion:
    """Static: the level at x = 1 starts to raise f as its break falls. This is its complexity."""
    if (glass := at_unit_break(symmetric)) is None:
        return Criterion(np.inf)
    return Criterion(float(glass.by_tilt[0] * glass.tilts[1] ** 2), lambda: solution_of(request, glass))


def _fold(request: Request, symmetric: LevelUnknowns) -> Criterion:
    """Dynamic: the equation of a level at x = 1 gains a root. This is the lowest of its residuals, at a held gap."""

    @functools.cache
    def probed(share: float) -> LevelUnknowns | None:
        start = symmetric.split(0, unit_tilt(symmetric), share)
        held = [start.system.diagonal("gap1")[0], *start.system.coordinates.tilt_columns]
        root, _ = start.system.equations.roots(start.z[None], start.p[None], held=held)
        return start.moved(root.x[0]) if len(root) else None

    def residual(share: float) -> float:
        if (point := probed(share)) is None:
            return np.inf
        column = point.system.diagonal("gap1")[0]
        return float(point.values.residuals[column] / point.z[column])

    # The residual starts from the replicon at no gap. Only a dip after that leads to a jump.
    scan = [residual(share) for share in _SHARES]
    dips = [k for k in range(1, len(scan) - 1) if scan[k] <= min(scan[k - 1], scan[k + 1]) < np.inf]
    if not dips:
        return Criterion(min(scan) if min(scan) < 0 else np.inf)
    k = min(dips, key=scan.__getitem__)
    share = minimize_scalar(residual, bracket=_SHARES[k - 1 : k + 2], tol=1e-7).x
    point = probed(share)
    return Criterion(residual(share), None if point is None else lambda: solution_of(request, point))


def _stepped(request: Request, values: Values, quantity: str) -> Criterion:
    """The innermost replicon, or the entropy, of the solution with the steps of the ansatz or else with one."""
    check_breakable(request.setting.theory)
    (found,) = solutions(replace(request, breaks=request.breaks or (None,)), [values], LIMIT_TOL)
    if isinstance(found, UnsupportedModel):
        raise found
    if not isinstance(found, Solution):
        return Criterion(np.nan)
    value = float(found.values.get(quantity, np.nan))
    if quantity == "replicon" and np.array_equal(found.q[-1], found.q[-2]):  # the steps have merged
        return Criterion(1.0 if value > 0 else max(value, -1))
    return Criterion(max(value, -1), lambda: found)


MATRIX_CRITERIA: dict[str, Callable[[Request, Values], Criterion]] = {
    "static": functools.partial(_symmetric, measure=_gain),
    "dynamic": functools.partial(_symmetric, measure=_fold),
    "gardner": functools.partial(_stepped, quantity="replicon"),
    "replicon": functools.partial(_stepped, quantity="replicon"),
    "zero_entropy": functools.partial(_stepped, quantity="entropy"),
}

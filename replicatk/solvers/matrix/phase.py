"""Roots with matrix overlaps as solutions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replicatk.errors import NoSolution
from replicatk.solvers.matrix.report import Measurement, report_of
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.system import Saddles, named
from replicatk.solvers.solution import SYMMETRIC, Solution

# Tilts that agree to this share are one break. A break at x = 1 is held a little below it.
_SAME_TILT = 1e-8


def symmetric_solutions(request: Request, system: MatrixSystem, roots: Saddles) -> list[Solution | NoSolution]:
    return stepped_solutions(request, system, roots, ())


def symmetric_solution(request: Request, system: MatrixSystem, root: Saddles) -> Solution:
    (found,) = symmetric_solutions(request, system, root)
    if not isinstance(found, Solution):
        raise found
    return found


def limit_solution(request: Request, system: MatrixSystem, rungs: Saddles, column: int, p: np.ndarray) -> Solution:
    """The limit, at the parameters `p`, of some roots on which the variance in this column goes to 0."""
    found = report_of(system, request.observed, ()).limit(rungs, column)
    if not isinstance(found, Measurement):
        raise found
    return Solution(request.ansatz(0), named(system.parameters[:-1], p[:-1]), *found, SYMMETRIC)


def stepped_solutions(
    request: Request, system: MatrixSystem, roots: Saddles, fixed: Sequence[int]
) -> list[Solution | NoSolution]:
    """`fixed` has the levels whose breaks cannot move."""
    if not len(roots):
        return []
    ansatz = request.ansatz(len(request.breaks) if request.breaks else system.steps)
    kind = {0: SYMMETRIC, 1: "one-step"}.get(system.steps, f"{system.steps}-step")
    measurements = report_of(system, request.observed, tuple(fixed))(roots)
    return [
        Solution(ansatz, named(system.parameters[:-1], p[:-1]), *x, kind) if isinstance(x, Measurement) else x
        for x, p in zip(measurements, roots.p, strict=True)
    ]


def with_empty_steps(solution: Solution, tilts: np.ndarray, fixed: np.ndarray, template: np.ndarray) -> Solution:
    """With the steps of the template, where those that the solution lacks have no height.

    `tilts` are those of the solution, from n/T to 1/T. The template has NaN for a free break.
    """
    own, is_fixed = tilts[1:-1], fixed[1:-1]
    lacking = [y for y in template[~np.isnan(template)] if not np.isclose(own[is_fixed], y, rtol=_SAME_TILT).any()]
    innermost = max([tilts[0], *own, *lacking])
    spare = innermost + (min(tilts[-1], 2 * abs(innermost) + 1) - innermost) * np.linspace(0, 1, len(template) + 2)[1:]
    breaks = np.concatenate([own, lacking, spare])[: len(template)]
    order = np.argsort(breaks, kind="stable")
    if (np.abs(breaks[order] - template) > _SAME_TILT * np.abs(template)).any() and len(own) > is_fixed.sum():
        raise NoSolution("a free break of the ansatz lies on the other side of a fixed one. Change their order.")
    if len(own) == len(template):
        return solution
    if len(own) == is_fixed.sum():  # free breaks without a height may lie anywhere between the fixed ones
        known = np.array([tilts[0], *template, spare[-1]])
        places = np.flatnonzero(~np.isnan(known))
        breaks = np.interp(np.arange(1, len(template) + 1), places, known[places])
        levels = np.searchsorted(own, np.append(tilts[0], breaks) * (1 + _SAME_TILT), side="right")
    else:
        breaks, levels = breaks[order], np.append(0, np.cumsum(order < len(own)))
    values, errors, temperature = dict(solution.values), dict(solution.errors), solution.parameters["T"]
    for part, own_breaks in ((values, breaks), (errors, np.zeros(len(breaks)))):
        for name, without_steps in (("q", "q"), ("replicons", "replicon")):
            part[name] = (part[name] if len(own) else np.array([part[without_steps]]))[levels]
        part |= {"x": temperature * own_breaks, "beta_x": own_breaks}
        if len(template) == 1 and not np.isnan(template[0]):  # f does not depend on a break without a height
            part |= {"state_f": part["f"], "complexity": 0.0}
        elif "state_f" in part:
            del part["state_f"], part["complexity"]
    return replace(solution, values=values, errors=errors)

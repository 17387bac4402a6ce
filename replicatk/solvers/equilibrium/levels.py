"""`near={"q[0]": 0}`: the solution with a given number of steps whose overlaps are closest to those that are named.

It need not be the maximum of f over the overlaps, so it is sought from starts at those values, and not step by step.
"""

import itertools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from replicatk.errors import InvalidInput
from replicatk.semantics.parameters import real_number
from replicatk.solvers.equilibrium.phase import Climb, Phase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.parisi.ladder import Ladder
from replicatk.solvers.parisi.point import Point
from replicatk.solvers.parisi.relaxation import relaxed

# Starts for the innermost overlap as shares of q_diag, and for the first free break as shares of its room.
_INNERMOST, _BREAKS = (0.97, 0.85, 0.5), (0.3, 0.7)
# An overlap below this share of q_diag counts as 0.
_ZERO = 1e-9


def split_levels(problem: Problem, near: object) -> tuple[dict[int, float], object]:
    """The value that `near` gives to each level, and all else that it says."""
    if not isinstance(near, Mapping):
        return {}, near
    levels, rest, steps = {}, {}, len(problem.breaks or ())
    for key, value in near.items():
        name = getattr(key, "name", str(key))
        if match := re.fullmatch(r"q'?\[(\d+)\]", name):
            levels[int(match[1])] = real_number(value, f"the value of `{name}` in `near`")
        elif name == "q" and steps and np.size(value) > 1:
            levels |= {j: real_number(x, "a value of `q` in `near`") for j, x in enumerate(value)}
        else:
            rest[key] = value
    if not levels:
        return {}, near
    if not steps:
        raise InvalidInput("`near` names a level of q, which needs a number of steps. Solve `.ansatz(steps=k)`.")
    if max(levels) > steps:
        raise InvalidInput(f"`near` names q[{max(levels)}], but the levels are q[0] to q[{steps}]. Use one of those.")
    if "q" in rest:  # the innermost
        levels.setdefault(steps, real_number(rest.pop("q"), "the value of `q` in `near`"))
    return levels, rest or None


def closest_in_levels(phases: Phases, levels: Mapping[int, float]) -> Phase | None:
    """Of those that are equally close, the one with the most steps, and then with the highest f."""
    best = phases.best()
    if not isinstance(best, Climb):
        return best
    top, found = best.ladder.top, [best]
    for start in _starts(top, phases.template, levels):
        # A symmetry can make 0 a solution for the outermost level, whether or not it is a stable one.
        is_empty = start.overlaps[0] == 0 and abs(start.values.residual[0, start.landscape.chi + 1]) < _ZERO
        point = relaxed(start.holding(start.landscape.chi + 1, is_empty), best.ladder.signs)
        if point is not None and point.steps == len(phases.template):
            phase = Climb(Ladder(point, phases.template), best.ansatz, best.tol)
            found += [phase] if np.isfinite(phases.distance(phase)) else []

    def rank(phase: Climb) -> tuple[float, int, float]:
        point = phase.ladder.top
        overlaps = point.overlaps if point.steps == len(phases.template) else np.ravel(phases.solution(phase).q)
        distance = np.linalg.norm([overlaps[j] - target for j, target in levels.items()])
        return round(float(distance), 6), -point.steps, -point.f

    return min(found, key=rank)


def _starts(top: Point, template: np.ndarray, levels: Mapping[int, float]) -> Iterator[Point]:
    """With the site averages of `top`. Levels and breaks that are not given lie evenly between those that are."""
    steps, temperature, q_diag = len(template), top.p[0], float(top.values.q_diag[0])
    lowest = max(top.tilts[0], 0)
    highest = min(top.tilts[-1], 3 / top.energy_unit + 2 * np.nanmax([lowest, *template]))
    inner_shares = _INNERMOST if steps not in levels or not temperature else [min(levels[steps] / q_diag, 0.999)]
    for inner, share in itertools.product(inner_shares, _BREAKS if np.isnan(template).any() else [1]):
        known = {0: min(top.overlaps[0], min([*levels.values(), inner * q_diag]) / 2), **levels}
        known[steps] = inner * q_diag if temperature else q_diag
        overlaps = np.interp(np.arange(steps + 1), *zip(*sorted(known.items()), strict=True))
        ends = np.array([lowest, *template, highest])
        is_known = ~np.isnan(ends)
        tilts = np.interp(np.arange(steps) + share + 0.5, np.flatnonzero(is_known), ends[is_known])
        chi = (q_diag - overlaps[-1]) / temperature if temperature else 4 * (1 - inner) * q_diag / top.energy_unit
        is_fixed = is_known[1:-1]
        start = top.with_levels(overlaps, np.where(is_fixed, template, tilts), is_fixed, chi)
        if (start.gaps > 0).all() and np.isfinite(start.f):
            yield start

"""`near={"q[0]": 0}`: the solution with a given number of steps whose overlaps are closest to those that are named.

It need not be the maximum of f over the overlaps, so it is sought from starts at those values, and not step by step.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from replicatk.solvers.equilibrium.phase import Phase, SteppedPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.relaxation import relaxed
from replicatk.solvers.parisi.sequence import StepSequence

# Starts for the innermost overlap as shares of q_diag, and for the first free break as shares of its room.
_INNERMOST, _BREAKS = (0.97, 0.85, 0.5), (0.3, 0.7)
# An overlap below this share of q_diag counts as 0.
_ZERO = 1e-9


def closest_in_levels(phases: Phases) -> Phase | None:
    """Of those that are equally close, the one with the most steps, and then with the highest f."""
    assert phases.problem.target is not None
    levels, best = phases.problem.target.levels, phases.best()
    if not isinstance(best, SteppedPhase):
        return best
    last, found = best.sequence.last, [best]
    for start in _starts(last, phases.template, levels):
        # A symmetry can make 0 a solution for the outermost level, whether or not it is a stable one.
        is_empty = start.overlaps[0] == 0 and abs(start.values.residuals[start.outermost_column]) < _ZERO
        point = relaxed(start.holding(start.outermost_column, is_empty), best.sequence.signs)
        if point is not None and point.steps == len(phases.template):
            phase = SteppedPhase(StepSequence(point, phases.template), best.ansatz, best.tol)
            found += [phase] if np.isfinite(phases.distance(phase)) else []

    def rank(phase: SteppedPhase) -> tuple[float, int, float]:
        point = phase.sequence.last
        overlaps = point.overlaps if point.steps == len(phases.template) else np.ravel(phases.solution(phase).q)
        distance = np.linalg.norm([overlaps[j] - target for j, target in levels.items()])
        return round(float(distance), 6), -point.steps, -point.f

    return min(found, key=rank)


def _starts(last: StepPoint, template: np.ndarray, levels: Mapping[int, float]) -> Iterator[StepPoint]:
    """With the site averages of `last`. Levels and breaks that are not given lie evenly between those that are."""
    steps, temperature, q_diag = len(template), last.landscape.temperature, last.q_diag
    lowest = max(last.tilts[0], 0)
    highest = min(last.tilts[-1], 3 / last.landscape.units.energy + 2 * np.nanmax([lowest, *template]))
    inner_shares = _INNERMOST if steps not in levels or not temperature else [min(levels[steps] / q_diag, 0.999)]
    for inner, share in itertools.product(inner_shares, _BREAKS if np.isnan(template).any() else [1]):
        known = {0: min(last.overlaps[0], min([*levels.values(), inner * q_diag]) / 2), **levels}
        known[steps] = inner * q_diag if temperature else q_diag
        overlaps = np.interp(np.arange(steps + 1), *zip(*sorted(known.items()), strict=True))
        ends = np.array([lowest, *template, highest])
        is_known = ~np.isnan(ends)
        tilts = np.interp(np.arange(steps) + share + 0.5, np.flatnonzero(is_known), ends[is_known])
        chi = (
            (q_diag - overlaps[-1]) / temperature
            if temperature
            else 4 * (1 - inner) * q_diag / last.landscape.units.energy
        )
        is_fixed = is_known[1:-1]
        start = last.with_levels(overlaps, np.where(is_fixed, template, tilts), is_fixed, chi)
        if (start.gaps > 0).all() and np.isfinite(start.f):
            yield start

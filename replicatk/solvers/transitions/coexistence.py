"""The points at which two different stable branches have the same free energy."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from replicatk.numerics.brackets import bracketed
from replicatk.numerics.continuation import BranchSteps, Continuation
from replicatk.numerics.equations import largest
from replicatk.solvers.saddle.system import Saddles, SaddleSystem

# In natural units, roots that are closer than this are one. Curves are only interpolated, and need a wider margin.
_SAME_ROOT, _SAME_CURVE = 1e-5, 1e-4
# As shares of f: what rounding leaves of a difference, and what the roots' own errors leave.
_ROUNDING, _SOLVED = 1e-14, 1e-10
# The share of its change across a bracket that a difference keeps once the bracket is closed. More than that is a
# jump from one root to another.
_LOCATED = 1e-8
# Curves that share less of s than this only touch. Of a longer stretch, this share is left out at either end.
_TOUCHING, _AT_THE_END = 1e-10, 1e-4
# Unknowns below this are compared as if they had this size.
_SMALL = 1e-3


def equal_free_energies(
    system: SaddleSystem, path: Continuation[Saddles], batches: Sequence[BranchSteps[Saddles]], p: np.ndarray
) -> tuple[np.ndarray, Saddles, Saddles]:
    """The line of each such point, and the two solutions. `p` has the parameters of each line."""
    curves = defaultdict(list)
    for line, curve in (item for steps in batches for item in _curves(path, steps)):
        curves[line].append(curve)
    candidates = [
        (line, bracket)
        for line, own in curves.items()
        for pair in itertools.combinations(own, 2)
        for bracket in _brackets(*pair)
    ]
    lines = np.array([line for line, _ in candidates], dtype=int)
    # The axes are (branch, end of the bracket, candidate, x and then s).
    ends = (
        np.array([bracket for _, bracket in candidates])
        .reshape(-1, 2, 2, len(system.unknowns) + 1)
        .transpose(1, 2, 0, 3)
    )
    phases = [system.points(branch[0, :, :-1].copy(), p[lines]) for branch in ends]

    def difference(fraction: np.ndarray, rows: np.ndarray) -> np.ndarray:
        for (low, high), phase in zip(ends, phases, strict=True):
            guess = low[rows] + fraction[:, None] * (high - low)[rows]
            roots, origins = system.roots(guess[:, :-1], path.axis.placed(p[lines[rows]], guess[:, -1]))
            phase.f[rows] = np.nan
            phase.store(rows[origins], roots)
        are_different = largest((phases[0].x - phases[1].x) / phases[0].scales) > _SAME_ROOT
        coexist = are_different & phases[0].is_stable & phases[1].is_stable
        return np.where(coexist, phases[0].f - phases[1].f, np.nan)[rows]

    before, after = (difference(np.full(len(lines), end), np.arange(len(lines))) for end in (0.0, 1.0))
    size = np.abs(phases[0].f) + np.abs(phases[0].p[:, 0])
    rows = np.flatnonzero((before * after < 0) & (np.abs(before - after) > _ROUNDING * size))
    rows = rows[bracketed(lambda fraction, active: difference(fraction, rows[active]), before[rows], after[rows])]
    is_located = np.abs(phases[0].f - phases[1].f) < _SOLVED * size + _LOCATED * np.abs(before - after)
    rows = rows[is_located[rows]]
    return lines[rows], phases[0].at(rows), phases[1].at(rows)


def _curves(path: Continuation[Saddles], steps: BranchSteps[Saddles]) -> Iterator[tuple[int, np.ndarray]]:
    """Each branch as its line and an array of rows (x, s, f), up to its very end."""
    limits, rows = path.zeros(steps, lambda points: points.longitudinal)
    ends = steps.end.at(np.arange(len(steps.line)))
    ends.store(rows, limits)
    table = np.concatenate([np.column_stack([p.x, path.axis.coordinate(p), p.f]) for p in (steps.start, ends)])
    branch, line = np.tile(steps.branch, 2), np.tile(steps.line, 2)
    order = np.lexsort([table[:, -2], branch])
    firsts = np.flatnonzero(np.diff(branch[order], prepend=-1))
    return zip(line[order[firsts]], np.split(table[order], firsts[1:]), strict=False)


def _brackets(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Stretches on which the f of two curves may cross."""
    low, high = max(first[0, -2], second[0, -2]), min(first[-1, -2], second[-1, -2])
    if high - low < _TOUCHING:
        return []
    # A little short of the ends, where one of the two is about to vanish.
    margin = _AT_THE_END * (high - low)
    s = np.unique(np.clip(np.union1d(first[:, -2], second[:, -2]), low + margin, high - margin))
    one, other = (
        np.column_stack([np.interp(s, curve[:, -2], column) for column in curve.T]) for curve in (first, second)
    )
    apart = np.flatnonzero(largest(one[:, :-2] - other[:, :-2]) > _SAME_CURVE * np.abs(one[:, :-2]).max(initial=_SMALL))
    if len(apart) < 2:
        return []
    # Interpolation can misplace a crossing by a step, or miss one where the two barely differ.
    changes = apart[:-1][np.diff(np.sign(one[apart, -1] - other[apart, -1])) != 0]
    brackets = {(apart[0], apart[-1]), *((max(k - 1, apart[0]), min(k + 2, apart[-1])) for k in changes)}
    return [np.stack([one[list(rows), :-1], other[list(rows), :-1]]) for rows in brackets]

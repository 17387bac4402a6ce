"""Deepen the closure and shorten the steps together, until two runs agree."""

import itertools
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.trajectory import Trajectory, adaptive, follow, progress_bar
from replicatk.errors import ConvergenceError
from replicatk.language.symbols import is_dynamic
from replicatk.solvers.problem import Problem

# Runs are also compared on this grid, so that a few output times cannot agree by chance.
_CHECKPOINTS = 200
_TIGHTEST = 1e-13


class Refined(NamedTuple):
    trajectory: Trajectory
    depth: int
    error: float


def refine(problem: Problem, times: np.ndarray, tol: float, nudge: bool, progress: bool | None) -> Refined:
    """The last run, cut off where it fails or where it still differs from the one before by more than `tol`.

    With `nudge`, successive runs move the start's zeros ever so slightly to opposite sides, as the fluctuations
    of a large system do. They then disagree if a jump in a rate makes the limit N → ∞ depend on those.
    """
    grid = np.union1d(times, np.linspace(0, times[-1], _CHECKPOINTS + 1))
    previous, horizon = None, -1
    for attempt in itertools.count():
        depth = problem.depths[min(attempt, len(problem.depths) - 1)]
        step_tolerance = max(tol * 0.3 ** (attempt + 1), _TIGHTEST * (3 if attempt == 0 else 1))
        flow, y, check = problem.at_depth(depth)
        if nudge:
            y += flow.xp.asarray(np.random.default_rng(0).choice([-1e-100, 1e-100], flow.size) * (-1) ** attempt)
        with progress_bar(1, f"evolve, depth {depth}", progress) as bar:
            current = follow(adaptive(flow, y, grid, step_tolerance), grid, bar, check)
        if previous is not None:
            errors = _differences(previous, current)
            agreed = int(np.argmin(np.append(errors <= tol, False)))
            is_last = attempt + 1 >= len(problem.depths) and (len(problem.depths) > 1 or step_tolerance == _TIGHTEST)
            is_stuck = agreed <= horizon and step_tolerance <= max(_TIGHTEST, tol * 1e-3)
            if agreed == len(current.records[0]) == len(previous.records[0]):
                break
            if is_last or is_stuck:
                current = current._replace(
                    failure=current.failure
                    if agreed == len(current.records[0])
                    else _unconverged(grid[max(agreed - 1, 0)], tol, depth, is_stuck)
                )
                break
            horizon = agreed
        previous = current
    rows = np.searchsorted(grid, times)
    rows = rows[rows < agreed]
    return Refined(
        current._replace(records=[record[rows] for record in current.records]),
        depth,
        float(errors[:agreed].max(initial=0)),
    )


def _differences(first: Trajectory, second: Trajectory) -> np.ndarray:
    """The largest difference at each time that both runs reached. It is relative for values above 1."""
    count = min(len(first.records[0]), len(second.records[0]))
    errors = np.zeros(count)
    for one, other in zip(first.records, second.records, strict=True):
        one, other = one[:count], other[:count]
        same = (one == other) | (np.isnan(one) & np.isnan(other))
        relative = np.where(same, 0, np.abs(one - other) / np.maximum(1, np.abs(other)))
        errors = np.maximum(errors, relative.max(axis=tuple(range(1, relative.ndim))))
    return errors


def _unconverged(time: float, tol: float, depth: int, is_stuck: bool) -> ConvergenceError:
    cause = (
        "refining no longer helps: the trajectory is chaotic, or a jump in a rate lets fluctuations decide it"
        if is_stuck
        else f"the closure is at its size limit, depth {depth}"
    )
    return ConvergenceError(
        f"tol = {tol:g} holds only up to t = {time:.4g}, and {cause}. Shorten the run, raise `tol`, or simulate.",
        time,
    )


def has_jumps(*rates: sp.Expr) -> bool:
    """Whether a rate may be discontinuous or infinitely steep."""
    roots = any(
        p.exp.is_positive and (p.exp - 1).is_negative for rate in rates for p in rate.atoms(sp.Pow) if is_dynamic(p)
    )
    return roots or any(rate.has(sp.sign, sp.Heaviside, sp.Piecewise, sp.floor, sp.ceiling) for rate in rates)

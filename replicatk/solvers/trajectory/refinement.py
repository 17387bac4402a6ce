"""Deepen the closure and shorten the steps together, until two runs agree."""

import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from replicatk.codegen.schemes.switches import switch_times
from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.errors import ConvergenceError
from replicatk.semantics.run import Run
from replicatk.solvers.trajectory.attempts import Attempt, Attempts
from replicatk.solvers.trajectory.problem import Problem, has_jump

# Runs are also compared on this grid, so that a few output times cannot agree by chance.
CHECKPOINTS = 200
_TIGHTEST = 1e-13
_MAX_ATTEMPTS = 13
_NUDGE = 1e-100


class Refined(NamedTuple):
    """The trajectory has the run's own observables, without those that its problem watches."""

    trajectory: Trajectory
    method: str
    depth: int
    error: float


def refine(problems: Sequence[tuple[Problem, Run]], tol: float, backend: str, progress: bool | None) -> list[Refined]:
    """Each problem is refined as far as it needs. They go in rounds, so that a GPU can take their runs together."""
    refinements = [_refinement(problem, run, tol) for problem, run in problems]
    pending, done = dict(enumerate(map(next, refinements))), {}
    while pending:
        for number, trajectory in Attempts(pending).run(backend, progress).items():
            try:
                pending[number] = refinements[number].send(trajectory)
            except StopIteration as end:
                done[number] = end.value
                del pending[number]
    return [done[number] for number in range(len(problems))]


def _refinement(problem: Problem, run: Run, tol: float) -> Generator[Attempt, Trajectory, Refined]:
    """The last run, cut off where it fails or where it still differs from the one before by more than `tol`.

    If the model has a jump, successive runs at N = ∞ move the start's zeros ever so slightly to opposite sides, as
    the fluctuations of a large system do. They then disagree if the limit depends on those.
    """
    checkpoints = np.linspace(0, run.times[-1], CHECKPOINTS + 1)[1:]
    grid = np.union1d(run.times, np.floor(checkpoints) if problem.iteration else checkpoints)
    stops = switch_times(run.system.expressions, run.values, grid[-1])
    nudge = _NUDGE * (not run.arrays and any(map(has_jump, run.expressions)))
    nudge, trace = (nudge, nudge**0.6) if problem.nudge is None else (problem.nudge, 10 * problem.nudge)
    previous, horizon, longest = None, -1, np.inf
    history: list[np.ndarray] = []
    for attempt in itertools.count():
        depth = problem.depths[min(attempt, len(problem.depths) - 1)]
        tolerance = max(tol * 0.3 ** (attempt + 1), _TIGHTEST)
        current = yield Attempt(problem, depth, grid, stops, tolerance, longest, nudge, (-1) ** attempt)
        # A tighter tolerance alone would not change the steps over which a tiny component grows.
        longest = current.longest * (0.6 if attempt < 2 or len(problem.depths) == 1 else 1) or np.inf
        if previous is not None:
            errors = _differences(previous, current)
            agreed = int(np.argmin(np.append(errors <= tol, False)))
            is_complete = agreed == len(current.records[0])
            is_deepest = attempt + 1 == len(problem.depths)
            is_stalled = agreed <= horizon and not _is_falling(errors, history[-3:], agreed)
            history.append(errors)
            if is_complete and agreed == len(previous.records[0]):
                break
            if is_deepest or attempt == _MAX_ATTEMPTS or (attempt > 4 and is_stalled):
                if not is_complete:
                    time = grid[agreed - 1] if agreed else 0.0
                    current = current._replace(failure=_unconverged(time, tol, depth if is_deepest else None))
                break
            horizon = agreed
        previous = current
    rows = np.searchsorted(grid, run.times)
    records = [record[rows[rows < agreed]] for record in current.records[: len(run.observables)]]
    cleared = [np.where(np.abs(record) < trace, 0.0, record) for record in records]
    return Refined(current._replace(records=cleared), problem.method, depth, float(errors[:agreed].max(initial=0)))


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


def _is_falling(errors: np.ndarray, earlier: list[np.ndarray], row: int) -> bool:
    """Whether refining still helps at one time, as it does for a quadrature that is not yet fine enough."""
    return row < len(errors) and any(row < len(old) and errors[row] < old[row] / 2 for old in earlier)


def _unconverged(time: float, tol: float, depth: int | None) -> ConvergenceError:
    cause = f"the closure is at its size limit, depth {depth}"
    if depth is None:
        cause = "refining no longer helps: the trajectory is chaotic, or a jump lets fluctuations decide it"
    return ConvergenceError(
        f"tol = {tol:g} holds only up to t = {time:.4g}, and {cause}. Shorten the run, raise `tol`, or simulate.", time
    )

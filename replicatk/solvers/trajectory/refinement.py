"""Deepen the closure and shorten the steps together, until two runs agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replicatk.codegen.backends import backend_named
from replicatk.codegen.printers.integrator.numba_entry import compiled_integrator
from replicatk.codegen.schemes.batches import in_batches
from replicatk.codegen.schemes.integration import Effort, without_noise
from replicatk.codegen.schemes.launching import Task, finished, finished_together
from replicatk.codegen.schemes.refinement import refined, with_checkpoints
from replicatk.codegen.schemes.trajectory import Trajectory, recorded
from replicatk.errors import ConvergenceError
from replicatk.runtime.progress import Share, progress_bar
from replicatk.runtime.workers import blas_threads
from replicatk.semantics.records import record_size
from replicatk.semantics.run import PreparedRun
from replicatk.solvers.trajectory.problem import TrajectoryProblem, has_jump

_NUDGE = 1e-100
# A record below this is what is left of the nudge, even after some growth or a square root, and counts as 0.
_TRACE_OF_NUDGE = _NUDGE**0.6
# A problem's own nudge is far larger, so only records below this many times it count as 0.
_TRACE_FACTOR = 10
# A map moves its variables by a share that stands for rounding, so its runs differ by at least this.
_MAP_ROUNDING = 1e-14


class SolvedTrajectory(NamedTuple):
    """The trajectory has the run's own observables, without those that its problem watches."""

    trajectory: Trajectory
    method: str
    depth: int
    error: float


def solve_all(
    problems: Sequence[tuple[TrajectoryProblem, PreparedRun]], tol: float, backend: str, progress: bool | None
) -> list[SolvedTrajectory]:
    """Each problem is refined as far as it needs. A GPU takes their runs together."""

    def together(numbers: range, share: Share) -> list[SolvedTrajectory]:
        return finished_together([_solved(*problems[number], tol) for number in numbers], share)

    if backend == "numba":
        compiled_integrator("float64", progress)
    with progress_bar(len(problems), "evolve", progress) as bar, blas_threads(backend_named(backend).blas_threads):
        if backend == "cupy":
            # How deep a closure must be shows only as it runs. Its output is known.
            output = max(8 * len(run.times) * record_size(run) for _, run in problems)
            return list(
                in_batches(together, len(problems), bar, output, "Ask for fewer times, or use backend='numba'.")
            )
        return [finished(_solved(problem, run, tol), Share(bar)) for problem, run in problems]


def _solved(problem: TrajectoryProblem, run: PreparedRun, tol: float) -> Task[SolvedTrajectory]:
    """The last run, cut off where it fails or where it still differs from the one before by more than `tol`.

    If the model has a jump, successive runs at N = ∞ move the start's zeros ever so slightly to opposite sides, as
    the fluctuations of a large system do. They then disagree if the limit depends on those.
    """
    grid = with_checkpoints(run.times, record_size(run), are_whole=problem.iteration is not None)
    if problem.nudge is not None:
        nudge, trace = problem.nudge, _TRACE_FACTOR * problem.nudge
    elif not run.arrays and any(map(has_jump, run.expressions)):
        nudge, trace = _NUDGE, _TRACE_OF_NUDGE
    else:
        nudge, trace = 0.0, 0.0

    def depth_at(level: int) -> int:
        return problem.depths[min(level, len(problem.depths) - 1)]

    def attempt(level: int, effort: Effort, times: np.ndarray) -> Task[Trajectory]:
        (flow, y, check), side = problem.at_depth(depth_at(level)), (-1) ** level
        if problem.iteration:
            return recorded(problem.iteration(flow, y, times[-1], nudge, side), times)
        if nudge:
            y += flow.xp.asarray(side * np.random.default_rng(0).uniform(-nudge, nudge, flow.size))
        return (yield from without_noise(flow, y, times, effort, check))

    least = _MAP_ROUNDING if problem.iteration else 0.0
    trajectory, level, rows, error, horizon = yield from refined(
        attempt, grid, run.times, tol, len(problem.depths), problem.is_last_exact, max(trace, least)
    )
    if rows < len(trajectory.records[0]):
        is_deepest = level + 1 == len(problem.depths) and not problem.is_last_exact
        trajectory = trajectory._replace(failure=_unconverged(horizon, tol, depth_at(level) if is_deepest else None))
    records = [record[:rows] for record in trajectory.records[: len(run.observables)]]
    if trace:
        records = [np.where(np.abs(record) < trace, 0.0, record) for record in records]
    return SolvedTrajectory(trajectory._replace(records=records), problem.method, depth_at(level), error)


def _unconverged(time: float, tol: float, depth: int | None) -> ConvergenceError:
    cause = f"the closure is at its size limit, depth {depth}"
    if depth is None:
        cause = "refining no longer helps: the trajectory is chaotic, or a jump lets fluctuations decide it"
    return ConvergenceError(
        f"tol = {tol:g} holds only up to t = {time:.4g}, and {cause}. Shorten the run, raise `tol`, or simulate.", time
    )

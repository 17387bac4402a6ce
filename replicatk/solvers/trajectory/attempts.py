"""One round of runs for `rk.evolve`: one after another on the CPU, and together on a GPU."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.gpu.batches import in_batches
from replicatk.codegen.schemes.gpu.pilot import piloted
from replicatk.codegen.schemes.trajectory import Check, Scheme, Trajectory, adaptive, recorded, step_limit
from replicatk.runtime.progress import Share, progress_bar
from replicatk.runtime.workers import blas_threads
from replicatk.solvers.trajectory.problem import Problem


class Attempt(NamedTuple):
    problem: Problem
    depth: int
    times: np.ndarray
    switches: np.ndarray
    tolerance: float
    longest: float
    # How far the variables are moved off a jump, and to which side.
    nudge: float
    side: int


class Attempts:
    """They all have the same output times."""

    def __init__(self, attempts: Mapping[int, Attempt]) -> None:
        self._attempts = attempts
        self._checks: dict[int, Check | None] = {}

    def run(self, backend: str, progress: bool | None) -> dict[int, Trajectory]:
        depth = max(attempt.depth for attempt in self._attempts.values())
        found: dict[int, Trajectory] = {}
        with progress_bar(len(self._attempts), f"evolve, depth {depth}", progress) as bar:
            if backend != "cupy":
                return {number: self.alone(*self.start(number), number, Share(bar)) for number in self._attempts}
            groups = defaultdict(list)
            for number, attempt in self._attempts.items():
                groups[attempt.switches.tobytes()].append(number)
            for numbers in groups.values():
                found.update(zip(numbers, in_batches(self, numbers, True, bar), strict=True))
        return found

    def start(self, number: int) -> tuple[Flow, Any]:
        attempt = self._attempts[number]
        flow, y, self._checks[number] = attempt.problem.at_depth(attempt.depth)
        if attempt.nudge and not attempt.problem.iteration:
            y += flow.xp.asarray(
                np.random.default_rng(0).uniform(-attempt.nudge, attempt.nudge, flow.size) * attempt.side
            )
        return flow, y

    def alone(self, flow: Flow, y: Any, number: int, share: Share) -> Trajectory:
        problem, _, times, switches, tolerance, longest, nudge, side = self._attempts[number]
        scheme: Scheme
        if problem.iteration:
            scheme = problem.iteration(flow, y, times[-1], nudge, side)
        else:
            scheme = adaptive(flow, y, times, tolerance, switches, longest)
        with blas_threads(flow.backend.blas_threads):
            return recorded(scheme, times, share, self._checks[number])

    def together(self, flow: Flow, y: Any, numbers: list[int], share: Share) -> Sequence[Trajectory | None]:
        if "pilot" not in flow.signatures:
            return [None] * len(numbers)
        attempts, checks = [self._attempts[k] for k in numbers], [self._checks[k] for k in numbers]
        times, tolerances = attempts[0].times, [attempt.tolerance for attempt in attempts]
        limits = np.minimum(step_limit(flow, times), [attempt.longest for attempt in attempts])
        return piloted(flow, y, times, attempts[0].switches, share, checks, tolerance=tolerances, limit=limits)

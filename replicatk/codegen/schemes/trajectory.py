"""Running a scheme through the output times."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.collocation import Collocation
from replicatk.codegen.schemes.fixed import FixedStep
from replicatk.codegen.schemes.volterra import Volterra
from replicatk.errors import Interrupted
from replicatk.runtime.progress import Share

# Sees the time and some rows of each observable, and raises `Interrupted` if the state has become meaningless.
Check = Callable[[float, list[np.ndarray]], None]


class Scheme(Protocol):
    flow: Flow
    t: float
    steps: int

    def advance(self, target: float) -> None: ...

    def at(self, t: float) -> tuple[Any, Any]: ...


class Trajectory(NamedTuple):
    """One array for each observable. After a `failure` they end at the last output time before it."""

    records: list[np.ndarray]
    steps: int
    failure: Interrupted | None = None
    # The longest step of collocation, and the time that has passed under each step that was chosen under noise.
    longest: float = 0.0
    durations: Mapping[float, float] = {}


def stacked(trajectories: Sequence[Trajectory]) -> list[np.ndarray]:
    """The records side by side. One that ended before the others is filled up with NaN."""
    found = []
    for records in zip(*(trajectory.records for trajectory in trajectories), strict=True):
        found.append(np.full((len(records), *max(record.shape for record in records)), np.nan))
        for number, record in enumerate(records):
            found[-1][number, : len(record)] = record
    return found


def adaptive(
    flow: Flow, y: Any, times: np.ndarray, tolerance: float, switches: np.ndarray, longest: float = np.inf
) -> Collocation:
    scheme = Volterra if flow.memory_sizes else Collocation
    return scheme(flow, y, np.append(switches, times[-1]), tolerance, min(step_limit(flow, times), longest))


def step_limit(flow: Flow, times: np.ndarray) -> float:
    """A quiet state gives no warning of a force to come, so with explicit time the steps resolve the output times."""
    spacing = np.inf if flow.program.is_autonomous else np.median(np.diff(times, prepend=-times[-1]))
    return min(times[-1] / 10, spacing)


def recorded(scheme: Scheme, times: np.ndarray, share: Share, check: Check | None = None) -> Trajectory:
    """Record the observables at each time. `check` sees them there, and after each step."""
    records, row, failure = scheme.flow.records(len(times)), 0, None

    def observed(time: float) -> list[np.ndarray]:
        rows = [value[None] for value in scheme.flow.observe(time, *scheme.at(time))]
        if check:
            check(time, rows)
        return rows

    def next_rows() -> list[np.ndarray]:
        """Some rows of each observable, or none after a move towards them."""
        if check is None and isinstance(scheme, FixedStep) and (rows := scheme.record(times[row:])):
            return rows
        if scheme.t >= times[row]:
            return observed(times[row])
        scheme.advance(times[row])
        if check and scheme.t < times[row]:
            observed(scheme.t)
        return []

    try:
        while row < len(times):
            if rows := next_rows():
                for record, values in zip(records, rows, strict=True):
                    record[row : row + len(values)] = values
                row += len(rows[0])
            share.reach(scheme.t / (times[-1] or 1))
    except Interrupted as error:
        failure = error
    longest = scheme.longest if isinstance(scheme, Collocation) else 0.0
    return Trajectory([record[:row] for record in records], scheme.steps, failure, longest)

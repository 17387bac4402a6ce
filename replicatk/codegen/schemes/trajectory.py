"""What a scheme gives back, and running a scheme of discrete updates through the output times."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from replicatk.codegen.schemes.fixed import FixedStep
from replicatk.errors import Interrupted
from replicatk.runtime.progress import Share

# Sees the time and some rows of each observable, and raises `Interrupted` if the state has become meaningless.
Check = Callable[[float, list[np.ndarray]], None]


class Trajectory(NamedTuple):
    """One array for each observable. After a `failure` they end at the last output time before it."""

    records: list[np.ndarray]
    steps: int
    failure: Interrupted | None = None
    # The time that has passed under each step that was chosen under noise.
    durations: Mapping[float, float] = {}
    # At a fixed step, the last state.
    final: np.ndarray | None = None
    # For `refinement.py`: how large each part of the state has grown, what rounding does to each observable, and
    # whether the failure is one that more care would only repeat.
    peaks: np.ndarray | None = None
    blurs: Sequence[np.ndarray] = ()
    is_hopeless: bool = False
    # The time up to which the tolerance holds, if that is before the end.
    horizon: float = np.inf


def stacked(trajectories: Sequence[Trajectory]) -> list[np.ndarray]:
    """The records side by side. One that ended before the others is filled up with NaN."""
    if len(trajectories) == 1:
        return [np.asarray(record, dtype=float)[None] for record in trajectories[0].records]
    found = []
    for records in zip(*(trajectory.records for trajectory in trajectories), strict=True):
        found.append(np.full((len(records), *max(record.shape for record in records)), np.nan))
        for number, record in enumerate(records):
            found[-1][number, : len(record)] = record
    return found


def recorded(scheme: FixedStep, times: np.ndarray, share: Share | None = None) -> Trajectory:
    """Record the observables at each time."""
    records, row, failure = scheme.flow.records(len(times)), 0, None

    def next_rows() -> list[np.ndarray]:
        """Some rows of each observable, or none after a move towards them."""
        if rows := scheme.record(times[row:]):
            return rows
        if scheme.t >= times[row]:
            return [value[None] for value in scheme.flow.observe(times[row], scheme.y)]
        scheme.advance(times[row])
        return []

    try:
        while row < len(times):
            if rows := next_rows():
                for record, values in zip(records, rows, strict=True):
                    record[row : row + len(values)] = values
                row += len(rows[0])
            if share:
                share.reach(scheme.t / (times[-1] or 1))
    except Interrupted as error:
        failure = error
    return Trajectory([record[:row] for record in records], scheme.index, failure)

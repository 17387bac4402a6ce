"""Driving the pilot: the kernel of `pilot_source.py` that chooses the steps for each sample of a batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.printers.time_loops import WORK
from replicatk.codegen.schemes.fixed import Stream
from replicatk.codegen.schemes.gpu.pilot_source import CONTROL, LEVELS, REPORT, notes_size, work_rows
from replicatk.codegen.schemes.pace import probes
from replicatk.codegen.schemes.trajectory import Check, Trajectory
from replicatk.errors import Interrupted
from replicatk.runtime.interrupts import Allowance
from replicatk.runtime.progress import Share

# A step of collocation evaluates the rates about this often.
_EVALUATIONS = 40
# The most steps in one launch, if a check must see each of them.
_TRAIL = 256


def piloted(
    flow: Flow,
    y: Any,
    times: np.ndarray,
    switches: np.ndarray,
    share: Share,
    checks: Sequence[Check | None] = (),
    stream: Stream = Stream(),  # noqa: B008
    **settings: Any,
) -> list[Trajectory | None]:
    """The trajectory of each sample, or None where the kernel gives up. Python then finds the cause, or a way on.

    `settings` are the first entries of `REPORT`, for all samples or for each.
    """
    xp, (count,), to_host = flow.xp, flow.batch, flow.backend.to_host
    control = np.zeros((count, CONTROL))
    report = dict(zip(REPORT, control.T, strict=False))
    for name, value in settings.items():
        report[name][:] = value
    buffers = _buffers(flow, y, times, switches, _TRAIL * any(checks)) | {"control": xp.asarray(control)}
    allowance = Allowance(flow.backend.chunk // (flow.work * count * (1 if flow.program.noisy else _EVALUATIONS)))
    refused = np.zeros(count, bool)
    while (is_running := (report["row"] < len(times)) & (report["has_failed"] == 0) & ~refused).any():
        steps = min(allowance.steps, _TRAIL) if any(checks) else allowance.steps
        with allowance.timing(steps):
            flow.run("pilot", buffers, steps=steps, **stream._asdict())
            control[:] = to_host(buffers["control"])
        if any(checks):
            trail = flow.observables(buffers["trail"][:, :steps])
            for k in np.flatnonzero(is_running).tolist():
                refused[k] |= _refuses(checks[k], [part[k, : int(report["watched"][k])] for part in trail])
        share.reach(report["t"].mean() / (times[-1] or 1))

    records, durations = flow.observables(buffers["records"]), to_host(buffers["notes"][:, -LEVELS:])

    def trajectory(k: int) -> Trajectory | None:
        own = [part[k] for part in records]
        if report["has_failed"][k] or refused[k] or (checks and _refuses(checks[k], own)):
            return None
        passed = {report["limit"][k] / 2.0**level: durations[k, level] for level in np.flatnonzero(durations[k])}
        return Trajectory(own, int(report["steps"][k]), None, report["longest"][k], passed)

    return [trajectory(k) for k in range(count)]


def _buffers(flow: Flow, y: Any, times: np.ndarray, switches: np.ndarray, trail: int) -> dict[str, Any]:
    xp, work = flow.xp, flow.zeros(work_rows(flow.program), flow.size)
    if flow.program.noisy:
        for row, vector in enumerate([*map(xp.asarray, probes(flow)), y], len(WORK)):
            work[:, row] = vector
    return {
        "times": xp.asarray(times),
        "switches": xp.asarray(np.append(switches, times[-1])),
        "parts": xp.asarray(np.cumsum([0, *map(math.prod, flow.shapes)]), dtype=np.int64),
        "y": y.copy(),
        "work": work,
        "notes": flow.zeros(notes_size(flow.program)),
        "records": flow.zeros(len(times), flow.observed_size),
        "trail": flow.zeros(trail, flow.observed_size),
    }


def _refuses(check: Check | None, observed: list[np.ndarray]) -> bool:
    try:
        if check:
            check(math.nan, observed)
    except Interrupted:
        return True
    return False

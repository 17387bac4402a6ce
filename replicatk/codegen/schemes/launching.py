"""Running the integrator on each backend, in calls that are short enough for Ctrl-C to be seen."""

import types
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.printers.integrator import reading
from replicatk.codegen.printers.integrator.numba_entry import compiled_integrator
from replicatk.numerics.integrator import adaptive, langevin
from replicatk.numerics.integrator.run import NEEDS_ROOM, RUNNING, Run
from replicatk.runtime.interrupts import Allowance, stop_if_cancelled
from replicatk.runtime.progress import Share

Result = TypeVar("Result")


class IntegrationJob(NamedTuple):
    flow: Flow
    run: Run
    # Is called after each launch. It gives the run more room if that is needed, and may end it.
    attend: Callable[[], None] | None = None


# A computation that hands out its jobs one by one, and goes on once each has been run.
Task = Generator[IntegrationJob, None, Result]
# Takes some turns, and times them. Handing over thousands of runs takes long, and must not count as their time.
Launch = Callable[[int, AbstractContextManager], None]


def finished(task: Task[Result], share: Share | None) -> Result:
    return finished_together([task], share)[0]


def finished_together(tasks: Sequence[Task[Result]], share: Share | None) -> list[Result]:
    """The tasks go in rounds, so that a GPU can take their jobs in one launch."""
    results: dict[int, Result] = {}

    def one_round() -> None:
        """Its jobs are let go as it returns, so that two rounds never take memory at once."""
        groups = defaultdict(list)
        for number, task in enumerate(tasks):
            if number not in results:
                try:
                    job = next(task)
                    groups[job.flow.kind].append(job)
                except StopIteration as end:
                    results[number] = end.value
        for jobs in groups.values():
            _run_to_end(jobs, share)

    while len(results) < len(tasks):
        one_round()
    return [results[number] for number in range(len(tasks))]


def _run_to_end(jobs: Sequence[IntegrationJob], share: Share | None) -> None:
    flow = jobs[0].flow
    launch = _LAUNCHERS[flow.backend.name](jobs)
    allowance = Allowance(flow.backend.chunk // (flow.work * len(jobs)))
    while True:
        stop_if_cancelled()
        turns = allowance.steps
        launch(turns, allowance.timing(turns))
        if all(map(_has_stopped, jobs)):  # such a call does not show how many turns would fit
            allowance.steps = min(allowance.steps, turns)
        for job in jobs:
            if job.attend:
                job.attend()
        if not any(job.run.status in (RUNNING, NEEDS_ROOM) for job in jobs):
            break
        if share:
            share.reach(min(job.run.t for job in jobs) / (float(jobs[0].run.times[-1]) or 1))
    if share:
        share.reach(1)


def _has_stopped(job: IntegrationJob) -> bool:
    return job.run.status != RUNNING or 0 < job.run.trail_count == len(job.run.trail)


def _with_numpy(jobs: Sequence[IntegrationJob]) -> Launch:
    ((flow, run, _),) = jobs

    def bound(function: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: function(*arguments, *flow.data)

    functions = {name: bound(flow.code[name]) for name in reading.MODEL_FUNCTIONS if name in flow.code}
    run.model = types.SimpleNamespace(**functions)
    entry = adaptive.integrate if flow.program.loop is None else langevin.integrate_in_steps

    def launch(turns: int, timing: AbstractContextManager) -> None:
        # NumPy's own numbers overflow and divide by zero as those of compiled code do.
        for name, kind in reading.STRUCTS["Run"].items():
            if kind == "float":
                setattr(run, name, np.float64(getattr(run, name)))
        with timing, np.errstate(all="ignore"):
            entry(run, turns)

    return launch


def _with_numba(jobs: Sequence[IntegrationJob]) -> Launch:
    ((flow, run, _),) = jobs
    (run.model,) = flow.data
    entry = compiled_integrator(flow.dtype.name)
    words = np.empty(reading.words_needed(run), np.int64)
    base = flow.backend.address(words)

    def launch(turns: int, timing: AbstractContextManager) -> None:
        words[:] = reading.packed(run, base, flow.backend.address)
        with timing:
            entry(base, turns)
        reading.unpack(words, run)

    return launch


def _with_cupy(jobs: Sequence[IntegrationJob]) -> Launch:
    flow = Flow.together([job.flow for job in jobs])
    size, address = reading.words_needed(jobs[0].run), flow.backend.address
    rows = np.zeros((len(jobs), size), np.int64)
    words = flow.xp.asarray(rows)
    # The runs that have new arrays since the last launch. Of the others only the numbers are written again.
    renewed = set(range(len(jobs)))

    def launch(turns: int, timing: AbstractContextManager) -> None:
        for k, job in enumerate(jobs):
            if k in renewed:
                rows[k] = reading.packed(job.run, address(words) + 8 * size * k, address)
            else:
                reading.repack(rows[k], job.run)
        words[...] = flow.xp.asarray(rows)
        with timing:
            flow.code["integrate"](turns, words, *flow.data)
            rows[...] = flow.backend.to_host(words)  # which waits for the kernel
        renewed.clear()
        for k, job in enumerate(jobs):
            reading.unpack(rows[k], job.run)
            if job.run.status == NEEDS_ROOM:
                renewed.add(k)

    return launch


_LAUNCHERS = {"numpy": _with_numpy, "numba": _with_numba, "cupy": _with_cupy}

"""The tasks of a sweep on an executor, with another try for those that a dying worker has taken with it."""

from collections.abc import Collection, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from dataclasses import replace

from replicatk.analysis.sweeps.task import PointOutcome, PointTask
from replicatk.errors import InvalidInput

Ended = tuple[int, PointOutcome]


def outcomes(executor: Executor, tasks: Mapping[int, PointTask]) -> Generator[Ended, None, None]:
    """Each with its place, as they end.

    When a worker dies, Dask blames every task that was waiting for it. So the suspects run again: together as long as
    that clears some of them, and then one at a time.
    """
    while True:
        suspects = yield from _round(executor, tasks)
        if len(suspects) <= 1 or len(suspects) == len(tasks):
            break
        tasks = {place: _again(tasks[place]) for place in suspects}
    # Each try of the culprit costs Dask several workers. So it is spared one if all the others turn out to be innocent.
    is_found = False
    for place in sorted(suspects, reverse=True):
        errors = {place: suspects.pop(place)}
        if suspects or is_found:
            errors = yield from _round(executor, {place: _again(tasks[place])})
        if errors:
            is_found = True
            yield place, tasks[place].lost(errors[place])


def _again(task: PointTask) -> PointTask:
    return replace(task, attempt=task.attempt + 1)


def _round(executor: Executor, tasks: Mapping[int, PointTask]) -> Generator[Ended, None, dict[int, Exception]]:
    """Returns the errors of the suspects. If it ends early, what has not begun is cancelled."""
    futures, suspects = {}, {}
    try:
        for place, task in tasks.items():
            futures[executor.submit(task)] = place
        for future in _ended(futures):
            place = futures.pop(future)
            try:
                outcome = future.result()
            except InvalidInput:  # which concerns the whole sweep
                raise
            except (BrokenExecutor, CancelledError) as error:  # its own process has died, or the executor has ended
                outcome = tasks[place].lost(error)
            except Exception as error:
                suspects[place] = error
                continue
            yield place, outcome
    finally:
        for future in reversed(futures):
            future.cancel()
    return suspects


def _ended(futures: Collection[Future[PointOutcome]]) -> Iterator[Future[PointOutcome]]:
    """The caller removes each. A cluster that closes cancels some, and Dask may leave others open for ever."""
    for future in as_completed(futures):
        yield future
        if future.cancelled():
            break
    for future in list(futures):
        future.cancel()
        yield future

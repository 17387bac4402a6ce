"""One point of a sweep, as a worker runs it."""

import contextlib
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xarray as xr

from replicatk.analysis.sweeps.grid import AxisLabel
from replicatk.analysis.sweeps.parcel import Parcel
from replicatk.analysis.sweeps.places import GeneratorRace, LocalFunction, WorkerFunction, worker_copy
from replicatk.analysis.sweeps.uses import Use, UseRecord, changed_uses, files_among, write_uses
from replicatk.errors import InvalidInput
from replicatk.results import netcdf
from replicatk.results.conversion import as_dataset
from replicatk.results.provenance import versions
from replicatk.runtime.point import SweepPoint, current_point

# What a sweep reports of each point beside its result. The dataset of a point has them as attributes, with a prefix.
FAILURE, TRACEBACK, WARNING = REPORTS = ("failure", "traceback", "warning")
_PREFIX = "point_"
# One death may be an accident, such as another process taking the memory.
_MOST_DEATHS = 2
# How long a worker may spend on running points a second time, as a check.
_SECONDS_TO_SPARE = 10


def with_reports(data: xr.Dataset, **reports: str) -> xr.Dataset:
    """netCDF takes no NUL in text, and only what UTF-8 can encode."""
    texts = {name: text.replace("\0", r"\0").encode(errors="backslashreplace") for name, text in reports.items()}
    return data.assign_attrs({_PREFIX + name: text.decode() for name, text in texts.items() if text})


def report(data: xr.Dataset, name: str) -> str:
    return data.attrs.get(_PREFIX + name, "")


def without_reports(data: xr.Dataset) -> xr.Dataset:
    data = data.copy()
    data.attrs = {name: x for name, x in data.attrs.items() if name not in {_PREFIX + one for one in REPORTS}}
    return data


def failed(error: BaseException) -> xr.Dataset:
    whole = "".join(traceback.format_exception(error))
    return with_reports(xr.Dataset(), failure=f"{type(error).__name__}: {error}", traceback=whole)


def stored(file: Path) -> xr.Dataset | None:
    """A file that is missing or damaged only means that the point is still to do."""
    with contextlib.suppress(InvalidInput):
        return netcdf.read(file)
    return None


@dataclass(frozen=True)
class PointOutcome:
    data: xr.Dataset
    uses: Mapping[Use, str] = field(default_factory=dict)
    is_stored: bool = False

    def agrees_with(self, other: "PointOutcome") -> bool:
        return self.data.equals(other.data) and report(self.data, FAILURE) == report(other.data, FAILURE)


@dataclass(frozen=True)
class PointTask:
    source: LocalFunction | Parcel
    # The label on each axis.
    point: Mapping[str, AxisLabel]
    seed: int
    # Those of the parameters `rng` and `seed` that the function leaves to the sweep.
    seeded: tuple[str, ...]
    file: Path | None
    # Whether one copy of the function gets all points in their order, which is a plain loop.
    is_in_order: bool
    # Of this run of the sweep. Without these, Dask would take a task for an earlier one, and hand back its failure.
    token: uuid.UUID
    attempt: int = 1
    # On a worker, the pickles of those values that are more than their labels.
    pickles: Mapping[str, bytes] = field(default_factory=dict)
    # What Dask calls it in its messages.
    __name__ = "point"

    def __dask_tokenize__(self) -> str:
        """Otherwise Dask pickles each task several times to name it."""
        return f"{self.token} {self.point} {self.attempt}"

    def __getstate__(self) -> dict[str, object]:
        if isinstance(self.source, Parcel):
            return vars(self)
        parcel, values = self.source.packed
        pickles = {axis: values[axis][label] for axis, label in self.point.items() if label in values[axis]}
        return vars(self) | {"source": parcel, "pickles": pickles}

    def __call__(self) -> PointOutcome:
        """The worker stores the point if it can, so that it is safe at once."""
        if earlier := self._earlier():
            return earlier
        if isinstance(self.source, LocalFunction):
            outcome = self._in_this_process(self.source)
        else:
            outcome = self._on_a_worker(self.source)
        with contextlib.suppress(OSError, InvalidInput):
            return self._stored(outcome)
        return outcome

    def collected(self, outcome: PointOutcome) -> xr.Dataset:
        """The point as it comes back, now stored in any case."""
        if self.file and not (outcome.is_stored and self.file.exists()):  # the worker's folder may be one of its own
            try:
                self._stored(outcome)
            except InvalidInput as error:
                return self._stored(PointOutcome(failed(error))).data
        return outcome.data

    def lost(self, error: BaseException) -> PointOutcome:
        """The worker died, perhaps after it had stored the point."""
        return self._earlier() or PointOutcome(failed(error))

    def _earlier(self) -> PointOutcome | None:
        """What was stored since the sweep began, perhaps by another job."""
        if self.file is None or (data := stored(self.file)) is None or report(data, FAILURE):
            return None
        return None if changed_uses(self.file.parent.parent, self.token) else PointOutcome(data, is_stored=True)

    def _stored(self, outcome: PointOutcome) -> PointOutcome:
        if self.file is None:
            return outcome
        write_uses(self.file.parent.parent, outcome.uses)  # first, so that no point is ever without them
        netcdf.write(outcome.data, self.file)
        return replace(outcome, is_stored=True)

    def _in_this_process(self, local: LocalFunction) -> PointOutcome:
        try:
            outcome = self._run(local)
        except GeneratorRace:
            outcome = self._run(local)  # now alone
        if report(outcome.data, FAILURE) and outcome.uses:
            local.clear_caches()
            # What a failure has read may be mended, unless the function can have kept it for other points.
            return PointOutcome(outcome.data, files_among(outcome.uses) if local.inventory.assigns else {})
        return outcome

    def _on_a_worker(self, parcel: Parcel) -> PointOutcome:
        with worker_copy(parcel) as copy, self._counted_try() as deaths:
            if deaths >= _MOST_DEATHS:
                return PointOutcome(failed(BrokenExecutor(f"its worker has died {deaths} times while it ran")))
            # Hashing all that the function holds takes time, so only the points 1, 2, 4, 8, … of a worker are checked.
            copy.points += 1
            is_checked = not self.is_in_order and copy.points.bit_count() == 1
            outcome = self._checked_run(copy) if is_checked else self._run(copy)
            if report(outcome.data, FAILURE) and outcome.uses:
                copy.start_over()  # or later points might use what this one has read, and not say so
                return PointOutcome(outcome.data)
        return outcome

    @contextlib.contextmanager
    def _counted_try(self) -> Iterator[int]:
        """How often this point has killed a worker on this machine. Each try leaves a mark, which only its end removes.

        Dask would go on until it blames the tasks that wait too, and a cluster may drop a worker that keeps dying.
        """
        if "distributed" not in sys.modules:
            yield 0
            return
        marks, deaths = Path(tempfile.gettempdir(), f"replicatk-{self.token}-{self.seed}"), 0
        with contextlib.suppress(OSError), marks.open("ab") as file:
            deaths = file.tell()
            file.write(b".")
        try:
            yield deaths
        finally:
            with contextlib.suppress(OSError):
                marks.unlink()

    def _checked_run(self, copy: WorkerFunction) -> PointOutcome:
        """Refuse a function that hands something on from point to point, such as a count or its last solution.

        A cache is handed on too, and does no harm. The two are told apart by running the point with another history.
        """
        before, begun = copy.changes(self.point, self.pickles), time.monotonic()
        outcome = self._run(copy)
        copy.slowest = max(copy.slowest, time.monotonic() - begun)
        if not (changes := before or copy.changes(self.point, self.pickles)):
            return outcome
        if copy.slowest * (copy.repeats + 1) > _SECONDS_TO_SPARE:
            doubt = "" if copy.repeats else f"It changed {changes}, which only later points on its worker will see."
            return replace(
                outcome, data=with_reports(outcome.data, warning=f"{report(outcome.data, WARNING)} {doubt}".strip())
            )
        copy.repeats += 1
        other = self._run(WorkerFunction(copy.parcel) if before else copy)
        fresh = other if before else outcome
        # A result may also differ because it holds the time of day, or numbers drawn without a seed.
        if not other.agrees_with(outcome) and self._run(WorkerFunction(copy.parcel)).agrees_with(fresh):
            raise InvalidInput(
                f"the function changes {changes}, and its result depends on that, so it would depend on which points "
                "share a worker. Work on a copy, or let the function loop over the axis along which it hands things "
                "on. `executor=ThreadPoolExecutor(1)` runs all points in their order."
            )
        return outcome

    def _run(self, place: LocalFunction | WorkerFunction) -> PointOutcome:
        # The function may seed a generator of its own with `seed`, so this one is another.
        point = SweepPoint(np.random.default_rng([self.seed, 1]), axes=tuple(self.point))
        seeds = {name: point.rng if name == "rng" else self.seed for name in self.seeded}
        record = UseRecord(self.token)

        def call(function: Callable[..., object], values: dict[str, object]) -> xr.Dataset:
            before = current_point.set(point)
            try:
                return record.result(function, values | seeds) if self.file else as_dataset(function(**values, **seeds))
            finally:
                current_point.reset(before)

        try:
            if isinstance(place, LocalFunction):
                data = place.run(call, self.point, self.seed)
            else:
                data = place.run(call, self.point, self.pickles, self.seed)
        except GeneratorRace:
            raise
        except (Exception, SystemExit) as error:
            return PointOutcome(failed(error), record.uses)
        warning = " ".join(dict.fromkeys(point.warnings))
        return PointOutcome(with_reports(data.assign_attrs(versions()), warning=warning), record.uses)

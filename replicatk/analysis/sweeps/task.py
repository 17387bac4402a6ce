"""One point of a sweep, as a worker runs it."""

import contextlib
import pickle
import random
import traceback
import uuid
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from replicatk.analysis.sweeps.user_code import Parcel
from replicatk.errors import InvalidInput
from replicatk.results import netcdf
from replicatk.results.conversion import as_dataset
from replicatk.results.provenance import versions
from replicatk.runtime.point import Point, current_point

# What a sweep reports of each point beside its result. The dataset of a point has them as attributes, with a prefix.
FAILURE, TRACEBACK, WARNING = REPORTS = ("failure", "traceback", "warning")
_PREFIX = "point_"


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


def shared_generator(which: str) -> InvalidInput:
    return InvalidInput(
        f"the function draws from the one generator {which}, so its points would share random numbers or depend on "
        "their order. Give it a parameter `rng` instead, and each point gets its own."
    )


@dataclass(frozen=True)
class Task:
    function: Parcel
    arguments: Mapping[str, Any]
    seed: int
    # Those of the parameters `rng` and `seed` that the function leaves to the sweep.
    seeded: tuple[str, ...]
    file: Path | None
    # Dask would take equal tasks for one, and hand back an earlier failure.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def __call__(self) -> tuple[xr.Dataset, bool]:
        """The point, and whether it is stored. The worker does that if it can, so that the point is safe at once."""
        if self.file and (earlier := stored(self.file)) is not None and not report(earlier, FAILURE):
            return earlier, True
        data = self._run()
        if self.file:
            with contextlib.suppress(OSError, InvalidInput):
                netcdf.write(data, self.file)
                return data, True
        return data, False

    def collected(self, future: Future[tuple[xr.Dataset, bool]]) -> xr.Dataset:
        """The point as it comes back, now stored in any case."""
        try:
            data, is_stored = future.result()
        except Exception as error:  # the worker died, perhaps after it had stored the point
            earlier = stored(self.file) if self.file else None
            data, is_stored = failed(error) if earlier is None or report(earlier, FAILURE) else earlier, False
        if self.file and not (is_stored and self.file.exists()):  # the worker's folder may be one of its own
            try:
                netcdf.write(data, self.file)
            except InvalidInput as error:
                netcdf.write(data := failed(error), self.file)
        return data

    def _run(self) -> xr.Dataset:
        # The function may seed a generator of its own with `seed`, so this one is another.
        point = Point(np.random.default_rng([self.seed, 1]), axes=tuple(self.arguments))
        seeds = {"rng": point.rng, "seed": self.seed}
        before = current_point.set(point)
        try:
            function, generators = self.function.opened()
            arguments = {name: x.opened()[0] if isinstance(x, Parcel) else x for name, x in self.arguments.items()}
            if self.function.is_copy:  # forked workers would all start from one state
                np.random.seed(np.random.SeedSequence([self.seed, 2]).generate_state(4))
                random.seed(f"point {self.seed}")
            states = pickle.dumps(generators)
            data = as_dataset(function(**arguments, **{name: seeds[name] for name in self.seeded}))
            if pickle.dumps(generators) != states:
                raise shared_generator("that it brings with it")
        except (Exception, SystemExit) as error:
            return failed(error)
        finally:
            current_point.reset(before)
        return with_reports(data.assign_attrs(versions()), warning=" ".join(dict.fromkeys(point.warnings)))

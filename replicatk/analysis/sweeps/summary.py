"""The points of a sweep as its one dataset, and that dataset as its points again."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from replicatk.analysis.sweeps.grid import Grid
from replicatk.analysis.sweeps.task import FAILURE, REPORTS, report, without_reports
from replicatk.results.gathering import gathered, scattered

RESERVED = ("failed", *REPORTS)
_UNFINISHED = "not finished"


def summary(points: Sequence[xr.Dataset | None], grid: Grid, attributes: Mapping[str, object]) -> xr.Dataset:
    """None stands for a point that has not been run."""
    good = [None if data is None or report(data, FAILURE) else without_reports(data) for data in points]
    result = gathered(good, grid.coordinates, RESERVED)
    shape = [len(labels) for labels in grid.labels.values()]
    result["failed"] = list(grid.labels), np.reshape([data is None for data in good], shape)
    for name in REPORTS:
        missing = _UNFINISHED if name == FAILURE else ""
        texts = [missing if data is None else report(data, name) for data in points]
        if any(texts):
            result[name] = list(grid.labels), np.array(texts, dtype=object).reshape(shape)
    result = result.isel(dict.fromkeys(grid.fixed, 0))
    return result.assign_attrs(attributes, grid=json.dumps(list(grid.labels)))


def is_sweep(data: object) -> bool:
    return isinstance(data, xr.Dataset) and "grid" in data.attrs and "failed" in data


def finished_points(data: xr.Dataset) -> list[xr.Dataset]:
    """Those of a sweep, or of any selection from one."""
    points = scattered(data, json.loads(data.attrs["grid"]))
    return [point.drop_vars(RESERVED, errors="ignore") for point in points if not point["failed"]]

"""`rk.cycle`: whether a trajectory recalls its patterns in a cycle, in which order, and how fast."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from replicatk.analysis.laps import HIGHEST_CHANCE, final_mixture, longest_repetition, obstacle, swings_of
from replicatk.analysis.names import Name
from replicatk.analysis.sweeps.summary import finished_points, is_sweep
from replicatk.analysis.visits import Visit, visits
from replicatk.errors import InvalidInput
from replicatk.results.gathering import gathered, scattered
from replicatk.results.netcdf import Result
from replicatk.results.parts import joined, part
from replicatk.results.provenance import inherited
from replicatk.semantics.arguments import Numeric
from replicatk.semantics.arrays import as_array
from replicatk.semantics.probes import chance_overlap

MEASURES = ("time_per_pattern", "period", "peak", "sharpness")
GivenTrajectory = xr.Dataset | xr.DataArray | Numeric
# A run is undersampled if a new visit starts at this share of its output times, of which it takes a few to tell.
_EVERY_TIME, _FEWEST_TIMES = 0.85, 8
# Visits that are less sharp than this are the flicker of a mixture, which no finer record would resolve.
_FLICKER = 0.3


@dataclass(frozen=True, repr=False)
class Cycle(Result):
    """True if the trajectory cycles. If not, `reason` says why, and the measures are NaN."""

    cycles: bool
    reason: str = ""
    # One lap from its lowest pattern on, and the sign with which each is recalled. Without a cycle, all visits.
    order: tuple[int, ...] = ()
    signs: tuple[int, ...] = ()
    time_per_pattern: float = math.nan
    period: float = math.nan
    peak: float = math.nan
    # 1 minus the previous pattern's overlap when the next peaks, as a share of that peak.
    sharpness: float = math.nan
    # Of `time_per_pattern`: the standard error over samples or laps, or for a theory the change in the last lap.
    error: float = math.nan
    visits: tuple[Visit, ...] = ()
    # The same for each sample of a simulation.
    samples: tuple["Cycle", ...] = ()
    attrs: Mapping[str, object] = field(default_factory=dict, compare=False)

    tag = "cycle"

    def _dataset(self) -> xr.Dataset:
        variables = {name: getattr(self, name) for name in ("cycles", "reason", *MEASURES, "error")}
        variables |= {name: ("lap", np.array(getattr(self, name), dtype=int)) for name in ("order", "signs")}
        variables |= {f"visit_{name}": ("visit", [getattr(x, name) for x in self.visits]) for name in Visit._fields}
        parts = {"": xr.Dataset(variables, attrs=self.attrs)}
        if self.samples:
            parts["samples"] = gathered([x._dataset() for x in self.samples], {"sample": np.arange(len(self.samples))})
        return joined(parts)

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Cycle":
        rows = zip(*(data[f"visit_{name}"].values.tolist() for name in Visit._fields), strict=True)
        samples = scattered(part(data, "samples"), ["sample"]) if "sample" in data.dims else ()
        return cls(
            cycles=bool(data["cycles"]),
            reason=str(data["reason"].item()),
            order=tuple(map(int, data["order"].dropna("lap").values)),
            signs=tuple(map(int, data["signs"].dropna("lap").values)),
            time_per_pattern=float(data["time_per_pattern"]),
            period=float(data["period"]),
            peak=float(data["peak"]),
            sharpness=float(data["sharpness"]),
            error=float(data["error"]),
            visits=tuple(Visit(int(k), int(sign), *rest) for k, sign, *rest in rows if not math.isnan(k)),
            samples=tuple(map(cls.from_dataset, samples)),
            attrs=data.attrs,
        )

    def __bool__(self) -> bool:
        return self.cycles

    def __repr__(self) -> str:
        if not self.cycles:
            return f"Does not cycle: {self.reason}."
        lap = [f"-{k}" if sign < 0 else str(k) for k, sign in zip(self.order, self.signs, strict=True)]
        bar = f" ± {self.error:.1g}" if math.isfinite(self.error) else ""
        samples = f" in all {len(self.samples)} samples" if len(self.samples) > 1 else ""
        return (
            f"Cycles through {' → '.join(lap)}{samples}.\n"
            f"  time per pattern {self.time_per_pattern:.6g}{bar}, period {self.period:.6g}\n"
            f"  peak overlap {self.peak:.4g}, sharpness {self.sharpness:.3g}"
        )


def cycle(result: GivenTrajectory, name: Name | None = None, *, t: Numeric | None = None) -> Cycle:
    """Find whether a trajectory recalls its patterns in a cycle, in which order, and how fast.

    A theory is measured on its last lap. Each sample of a simulation is measured on all its laps but the first, and
    the result cycles only if all samples do so in the same order.

    Parameters
    ----------
    result : xarray.Dataset, xarray.DataArray or array_like
        A result of `rk.evolve` or `rk.simulate`, one of its overlaps, or an array with the axes (t, pattern).
    name : str or overlap, optional
        The overlap to follow, if there are several.
    t : array_like, optional
        The times of a bare array.

    Returns
    -------
    Cycle
        True if it cycles, with `.order`, `.period`, `.time_per_pattern`, `.peak` and `.sharpness`. Otherwise `.reason`
        says why not.

    Examples
    --------
    >>> import replicatk as rk
    >>> times = np.linspace(0, 30, 301)
    >>> found = rk.cycle(np.stack([np.cos(times), np.sin(times)], axis=1), t=times)
    >>> found.order, found.signs, round(found.period, 6)
    ((0, 1, 0, 1), (1, 1, -1, -1), 6.283185)
    >>> rk.cycle(np.stack([1 + 0 * times, np.exp(-times)], axis=1), t=times)
    Does not cycle: it stays at pattern 0.
    """
    if isinstance(result, xr.Dataset) and is_sweep(result):
        if len(points := finished_points(result)) != 1:
            raise InvalidInput(
                "`rk.cycle` takes one point of a sweep. Select it, or draw them all with `rk.plot_cycles`."
            )
        (result,) = points
    attributes = getattr(result, "attrs", {})
    size = float(attributes.get("N", math.inf))
    result, coarse = _overlap_to_follow(result, None if name is None else str(name))
    times, overlaps, is_sampled = _read(result, t)
    _check_spacing(times, coarse)
    found = [_cycle_of_sample(times, sample, chance_overlap(size), is_sampled) for sample in overlaps]
    if method := attributes.get("method"):
        _check_resolved(method, times, found)
    return replace(_cycle_of_all_samples(found, is_sampled), attrs=inherited(attributes, "cycle of a trajectory"))


def _cycle_of_all_samples(found: list[Cycle], is_sampled: bool) -> Cycle:
    if len(found) == 1:
        return replace(found[0], samples=tuple(found) if is_sampled else ())
    cycling = [one for one in found if one]
    orders = {(one.order, tuple(sign * one.signs[0] for sign in one.signs)) for one in cycling}
    if len(cycling) < len(found):
        number, first = next((k, one) for k, one in enumerate(found) if not one)
        reason = f"{len(cycling)} of {len(found)} samples cycle (see `.samples`). In sample {number}, {first.reason}"
        return Cycle(False, reason, samples=tuple(found))
    if len(orders) > 1:
        return Cycle(
            False, f"the samples cycle in {len(orders)} different orders (see `.samples`)", samples=tuple(found)
        )
    return replace(
        found[0],
        time_per_pattern=float(np.mean([one.time_per_pattern for one in found])),
        period=float(np.mean([one.period for one in found])),
        peak=float(np.mean([one.peak for one in found])),
        sharpness=float(np.mean([one.sharpness for one in found])),
        error=_standard_error([one.time_per_pattern for one in found]),
        visits=(),
        samples=tuple(found),
    )


def _check_spacing(times: np.ndarray, coarse: float) -> None:
    """Outputs about a period apart look smooth. Only what the run saw between them shows it."""
    spacing = np.median(np.diff(times)[(len(times) - 1) // 2 :])
    if spacing >= coarse:
        raise InvalidInput(
            "between two output times the overlaps stray far from where they are at both, so patterns or whole laps "
            f"are missed. Record `t` more finely than every {coarse or spacing:.4g}."
        )


def _check_resolved(method: str, times: np.ndarray, found: list[Cycle]) -> None:
    """A run that is at another pattern at each output time may pass any number between them, unless it is a map."""
    if len(times) < _FEWEST_TIMES or (("map" in method or "parallel" in method) and np.diff(times).max() <= 1):
        return
    for one in found:
        is_hurried = len(one.visits) > _EVERY_TIME * len(times)
        if is_hurried and np.median([visit.sharpness for visit in one.visits[1:]]) > _FLICKER:
            raise InvalidInput(
                f"the pattern changes at almost every output time, so some may be missed. Record `t` more finely "
                f"than every {np.median(np.diff(times)):.4g}."
            )


def _standard_error(values: Sequence[float] | np.ndarray) -> float:
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.nan


def _overlap_to_follow(result: GivenTrajectory, name: str | None) -> tuple[xr.DataArray | Numeric, float]:
    """The overlap to follow, and the spacing of output times that is known to be too coarse for it."""
    if isinstance(result, xr.Dataset):
        timed = [str(key) for key, x in result.items() if "t" in x.dims and "site" not in x.dims]
        families = [key for key in timed if len(set(result[key].dims) - {"t", "sample"}) == 1]
        if name is None and ("m" in timed or len(families or timed) == 1):
            name = "m" if "m" in timed else (families or timed)[0]
        if name not in timed:
            raise InvalidInput(f"say which overlap `rk.cycle` is to follow, with `name=` one of {timed}.")
        return result[name], json.loads(result.attrs.get("coarse_spacings", "{}")).get(name, math.inf)
    return result, getattr(result, "attrs", {}).get("coarse_spacing", math.inf)


def _read(result: GivenTrajectory, t: Numeric | xr.DataArray | None) -> tuple[np.ndarray, np.ndarray, bool]:
    """The times, the overlaps as (sample, t, pattern), and whether they are samples."""
    if isinstance(result, xr.DataArray) and "t" in result.coords:
        t, is_sampled = result["t"] if t is None else t, "sample" in result.coords or "sample" in result.dims
        result = (result if "sample" in result.dims else result.expand_dims("sample")).transpose("sample", "t", ...)
        overlaps = as_array(result.values, "the overlap")
        overlaps = overlaps[..., None] if overlaps.ndim == 2 else overlaps
    elif t is None:
        raise InvalidInput(
            "`rk.cycle` takes a result of rk.evolve() or rk.simulate(), or an array with its times `t=`."
        )
    else:
        overlaps, is_sampled = as_array(result, "the overlap"), True
        overlaps = overlaps.reshape(1, len(overlaps), -1) if overlaps.ndim in (1, 2) else overlaps
    times = as_array(t, "`t`")
    if overlaps.ndim != 3 or times.shape != overlaps.shape[1:2] or len(times) < 2 or (np.diff(times) <= 0).any():
        raise InvalidInput(
            f"`rk.cycle` needs overlaps as (t, pattern) at two or more increasing times, but got the shape "
            f"{overlaps.shape[1:]} and {times.size} times."
        )
    return times, overlaps, is_sampled


def _lap_times(starts: np.ndarray, length: int) -> np.ndarray:
    """The latest first. If no whole lap was timed, the mean time of a visit gives one."""
    if len(starts) > length:
        return -np.diff(starts[::-length])
    return length * np.diff(starts).mean(keepdims=True)


def _cycle_of_sample(times: np.ndarray, overlaps: np.ndarray, chance: float, is_sampled: bool) -> Cycle:
    seen = visits(times, overlaps, min(chance, HIGHEST_CHANCE))
    none = Cycle(False, "", tuple(v.pattern for v in seen), tuple(v.sign for v in seen), visits=tuple(seen))
    length, first, last = longest_repetition([visit[:2] for visit in seen])
    swings = swings_of(times, overlaps, seen, length)
    if reason := obstacle(times, seen, swings, (length, first, last), chance, is_sampled):
        return replace(none, reason=final_mixture(overlaps, chance) or reason)
    stretch = seen[first : last + 1]
    starts = np.array([visit.start for visit in seen[max(first, 1) : last + 1]])
    laps = _lap_times(starts, length)
    if is_sampled:  # the first lap is a transient
        used = laps[: max(1, len(laps) - 1)]
        error = _standard_error(used)
    else:
        used = laps[:1]
        error = abs(laps[0] - laps[1]) if len(laps) > 1 else math.nan
    # The last visit may not have reached its peak.
    whole = [visit for visit in stretch[:-1][-length * len(used) :] if math.isfinite(visit.sharpness)]
    rotations = (stretch[k:length] + stretch[:k] for k in range(length))
    lap = min(rotations, key=lambda rotation: [(visit.pattern, -visit.sign) for visit in rotation])
    return Cycle(
        True,
        order=tuple(visit.pattern for visit in lap),
        signs=tuple(visit.sign for visit in lap),
        time_per_pattern=float(used.mean() / length),
        period=float(used.mean()),
        peak=float(np.mean([visit.peak for visit in whole])),
        sharpness=float(np.mean([visit.sharpness for visit in whole])),
        error=float(error / length),
        visits=tuple(seen),
    )

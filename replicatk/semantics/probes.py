"""A few observations between the output times, which show whether those resolve the motion.

Outputs about one period apart look like a slow and smooth motion, and nothing in them betrays it. A probe between two
of them then lies far outside the range of the two.
"""

import functools
import math

import numpy as np

# Even if only two patterns take turns, all these probes miss the other one in few runs, and never at a steady pace.
_PROBES = 8
# Fewer output times show no cycle, true or false.
_FEWEST_TIMES = 4
# Multiples of this share of an interval spread evenly over any period that divides it.
_SHARES = np.arange(1, _PROBES + 1) * (5**0.5 - 1) / 2 % 1
# A peak that falls between two outputs rises less than this share above them, while each pattern has an output.
_STRAY = 0.35
# Below this share of its greatest height an overlap has died out, and may go on turning unseen.
_FADED = 1e-3
# Each spacing that is tried is this many times the last.
_COARSER = 1.25


def chance_overlap(size: float) -> float:
    """An overlap below this may be chance, in a system of this size."""
    return 4 / math.sqrt(size)


def _probed_rows(count: int) -> np.ndarray:
    """The ends of the probed intervals, which lie in the later half."""
    return count // 2 + np.arange(_PROBES) * (count - count // 2) // _PROBES


def with_probes(times: np.ndarray, is_discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """The times with probes between some of them, and the rows of those probes."""
    if not is_probed(len(times)):
        return times, np.empty(0, int)
    after = _probed_rows(len(times))
    earlier, later = times[after - 1], times[after]
    probes = earlier + (later - earlier) * _SHARES
    if is_discrete:
        earlier, later, probes = earlier.round(), later.round(), np.floor(probes)
    probes = np.unique(probes[(earlier < probes) & (probes < later)])
    places = np.searchsorted(times, probes)
    return np.insert(times, places, probes), places + np.arange(len(probes))


def coarse_spacing(record: np.ndarray, times: np.ndarray, probes: np.ndarray, size: float, is_sampled: bool) -> float:
    """The least spacing of output times that misses peaks or laps. It is 0 if these do already, and may be infinite.

    The record is (member, time, component), with the probes. For a spacing of several outputs, others serve as probes.
    """
    rows = _rows_around_probes(len(times), tuple(probes.tolist()))
    spacings = (times[rows[2]] - times[rows[0]]).mean(axis=1)
    if probes.size:
        spacings[0] = 0.0

    start, between, end = (record[:, chosen] for chosen in rows)
    strays = np.maximum(np.minimum(start, end) - between, between - np.maximum(start, end)).max(axis=(2, 3))
    faded = _FADED * max(record.max(), -record.min())
    floor = max(min(chance_overlap(size), 0.5), faded)
    is_missed = strays > np.maximum(_STRAY * np.abs(between).max(axis=(1, 2, 3)), floor)[:, None]
    # Noise makes one of many samples stray.
    is_coarse = is_missed.mean(axis=0) >= 0.5 if is_sampled else is_missed.any(axis=0)
    return float(spacings[is_coarse].min(initial=np.inf))


@functools.lru_cache(maxsize=16)
def _rows_around_probes(count: int, probes: tuple[int, ...]) -> np.ndarray:
    """For each spacing and probe, the rows before it, at it and after it. The true probes come first."""
    outputs = np.delete(np.arange(count), np.array(probes, int))
    levels = np.arange(int(math.log(len(outputs) // 2, _COARSER)) + 1)
    strides, ends = np.unique(np.maximum(_COARSER**levels, 2).astype(int))[:, None], _probed_rows(len(outputs))
    inner = np.maximum((strides * _SHARES).astype(int), 1)
    rows = outputs[np.stack([ends - strides, ends - inner, ends + 0 * strides])]
    if not probes:
        return rows
    own = np.resize(probes, _PROBES)
    following = np.searchsorted(outputs, own)
    return np.concatenate([np.stack([outputs[following - 1], own, outputs[following]])[:, None], rows], axis=1)


def is_probed(count: int) -> bool:
    """Whether a run with so many output times gets probes."""
    return count >= _FEWEST_TIMES


def without_probes(record: np.ndarray, probes: np.ndarray, axis: int) -> np.ndarray:
    """The other rows, moved up in place. A record that a failure has cut short may lack some of the probes."""
    by_time, length = record.swapaxes(0, axis), record.shape[axis]
    rows = probes[probes < length].tolist()
    for count, (row, end) in enumerate(zip(rows, [*rows[1:], length], strict=False), start=1):
        by_time[row + 1 - count : end - count] = by_time[row + 1 : end]
    return by_time[: length - len(rows)].swapaxes(0, axis)

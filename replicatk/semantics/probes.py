"""A few observations between the output times, which show whether those resolve the motion.

Outputs about one period apart look like a slow and smooth motion, and nothing in them betrays it. A probe between two
of them then lies far outside the range of the two. The largest such distance is an observable's *detour*.
"""

import numpy as np

# Even if only two patterns take turns, all these probes miss the other one in few runs, and never at a steady pace.
_PROBES = 8
# Fewer output times show no cycle, true or false.
_FEWEST_TIMES = 4
# Multiples of this share of an interval spread evenly over any period that divides it.
_GOLDEN = (5**0.5 - 1) / 2


def with_probes(times: np.ndarray, is_discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """The times with probes in the later half of their intervals, and the rows of those probes."""
    if len(times) < _FEWEST_TIMES:
        return times, np.empty(0, int)
    first, numbers = len(times) // 2, np.arange(_PROBES)
    after = first + numbers * (len(times) - first) // _PROBES
    earlier, later = times[after - 1], times[after]
    probes = earlier + (later - earlier) * ((numbers + 1) * _GOLDEN % 1)
    if is_discrete:
        earlier, later, probes = earlier.round(), later.round(), np.floor(probes)
    probes = np.unique(probes[(earlier < probes) & (probes < later)])
    places = np.searchsorted(times, probes)
    return np.insert(times, places, probes), places + np.arange(len(probes))


def detour(record: np.ndarray, probes: np.ndarray, axis: int, is_sampled: bool) -> float:
    """How far a record, with time along `axis`, strays at a probe from the range of the outputs on either side."""
    rows = set(probes.tolist())
    before = [max(set(range(row - _PROBES, row)) - rows) for row in probes.tolist()]
    after = [min(set(range(row + 1, row + _PROBES + 1)) - rows) for row in probes.tolist()]
    start, between, end = (record.take(chosen, axis) for chosen in (before, probes, after))
    outside = np.maximum(np.minimum(start, end) - between, between - np.maximum(start, end))
    if is_sampled:  # noise makes one of many samples stray
        return float(np.sort(outside.reshape(len(record), -1).max(axis=1, initial=0))[len(record) // 2])
    return float(outside.max(initial=0))


def without_probes(record: np.ndarray, probes: np.ndarray, axis: int) -> np.ndarray:
    """The other rows, moved up in place. A record that a failure has cut short may lack some of the probes."""
    by_time, length = record.swapaxes(0, axis), record.shape[axis]
    rows = probes[probes < length].tolist()
    for count, (row, end) in enumerate(zip(rows, [*rows[1:], length], strict=False), start=1):
        by_time[row + 1 - count : end - count] = by_time[row + 1 : end]
    return by_time[: length - len(rows)].swapaxes(0, axis)

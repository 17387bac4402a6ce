"""Whether the visits of one trajectory repeat in laps, and if not, why."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from replicatk.analysis.visits import Visit

TOO_SHORT = "the run ends before the order repeats"
# A small system is recalled by any overlap that is near 1, so chance counts as no more than this.
HIGHEST_CHANCE = 0.5
# Overlaps within this share of the highest one, whose scatter is as small, stand still together: a mixture.
_ALIKE = 0.2
# Swings are noise below so many chance overlaps, unless they are still that fraction of the highest peak.
_NOISE = 3
# The recall has stopped if the last visit lasts so many times as long as any other. A slow sample stays below that.
_STUCK = 2.5
# The share of the late moves that must belong to the lap. The rest allows for a sample that slips.
_IN_ORDER = 0.8
# The mean change of the logarithm of a dwell time from lap to lap, beyond which there is no period.
_IRREGULAR = 0.5
# A swing that falls by less than this share is constant within the sampling of its peak.
_STEADY = 1e-3
# Swings die out if their trend ends below this share of the last one. On a cycle it ends near the last one.
_FADED = 0.3
# A mixture is looked for in the last of this many parts of the run, which leaves the rest for a transient.
_PARTS_OF_A_RUN = 5
# Two patterns alternate in any flicker, so their cycle needs this many transitions: two whole laps.
_FEWEST_ALTERNATIONS = 4
# The first of this many parts of the dwell times is left out, as a transient.
_PARTS_OF_THE_DWELLS = 3


def longest_repetition(states: Sequence[Hashable]) -> tuple[int, int, int]:
    """The lap length with the longest run of visits that repeat the one a lap earlier, and the ends of that stretch."""
    numbers = {state: k for k, state in enumerate(states)}
    codes, best = np.array([numbers[state] for state in states]), (0, 0, 0, 0)
    for length in range(2, len(states)):
        if len(states) - length <= best[0]:
            break
        repeats = np.concatenate([[0], codes[length:] == codes[:-length], [0]])
        ends = np.flatnonzero(np.diff(repeats)).reshape(-1, 2)
        for low, high in ends[np.argsort(ends[:, 1] - ends[:, 0], kind="stable")[-1:]]:
            best = max(best, (int(high - low), length, int(low), int(high + length - 1)), key=lambda run: run[0])
    return best[1:]


def swings_of(times: np.ndarray, overlaps: np.ndarray, seen: list[Visit], length: int) -> np.ndarray:
    """How far each peak rises above 0, or above the least that its overlap keeps through a lap, as in a mixture."""
    rows = np.append(np.searchsorted(times, [visit.start for visit in seen]), len(times))
    swings = []
    for k, visit in enumerate(seen):
        low = max(k - length, 0)
        lap = overlaps[rows[low] : rows[min(low + length + 1, len(seen))] + 1, visit.pattern]
        floor = max((visit.sign * lap).min(), 0) if length else 0
        swings.append(visit.peak - floor)
    return np.array(swings)


def final_mixture(overlaps: np.ndarray, chance: float) -> str:
    late = np.abs(overlaps[-max(2, len(overlaps) // _PARTS_OF_A_RUN) :])
    heights = late.mean(axis=0)
    shared = np.flatnonzero(heights > max((1 - _ALIKE) * heights.max(), min(chance, HIGHEST_CHANCE)))
    is_steady = (late[:, shared].std(axis=0) < _ALIKE * heights[shared]).all()
    return f"it ends in a mixture of the patterns {shared.tolist()}" if len(shared) > 1 and is_steady else ""


def obstacle(
    times: np.ndarray,
    seen: list[Visit],
    swings: np.ndarray,
    repetition: tuple[int, int, int],
    chance: float,
    is_sampled: bool,
) -> str:
    """Why the visits are no cycle, or nothing if they are one."""
    length, first, last = repetition
    if not seen:
        return "no overlap rises above chance"
    if len(seen) == 1:
        return f"it stays at pattern {seen[0].pattern}"
    starts, highest = np.array([visit.start for visit in seen]), max(visit.peak for visit in seen)
    is_drowned = swings[len(seen) // 2 :].mean() < min(_NOISE * chance, highest / _NOISE)
    if is_drowned or (length and _fades(swings[first:last][::-length], chance)):
        return "the overlaps turn, but die out"
    if times[-1] - starts[-1] > _STUCK * np.diff(starts)[min(first, len(seen) - 2) :].max():
        return f"it moves on for the last time at t = {starts[-1]:.4g}, to pattern {seen[-1].pattern}"
    if not length or (last - first < _FEWEST_ALTERNATIONS and length == 2):
        return (
            f"{TOO_SHORT}, after {len(seen) - 1} transitions at intervals of "
            f"{np.diff(starts).mean():.4g}. A longer one may cycle"
        )
    moves = list(itertools.pairwise(visit[:2] for visit in seen))
    late = moves[min(first, len(moves) // 2) :]
    # A lap that visits a pattern twice can match by chance, so it must be seen to repeat in full.
    is_unproven = len({visit[:2] for visit in seen[first : first + length]}) < length and last - first + 1 < 2 * length
    lap = set(moves[first : first + length])
    if is_unproven or np.mean([move in lap for move in late]) < _IN_ORDER:
        return "the patterns come in no fixed order"
    # A sample may slip and recover. A theory that leaves its order has not settled.
    if not (lap.intersection(moves[-length:]) if is_sampled else moves[-1] in lap):
        return f"it leaves its order at t = {starts[last + 1]:.4g}"
    dwells = np.maximum(np.diff(starts[first + 1 : last + 1]), np.diff(times).min())
    dwells = dwells[len(dwells) // _PARTS_OF_THE_DWELLS :]
    if len(dwells) > length and np.abs(np.log(dwells[length:] / dwells[:-length])).mean() > _IRREGULAR:
        return "the times between transitions are irregular, or keep growing"
    return ""


def _fades(swings: np.ndarray, chance: float) -> bool:
    """From the swings of one pattern, the latest first: whether their geometric trend ends near 0."""
    if len(swings) < 3:  # too few for a trend, so they must have halved, beyond the noise
        return bool(swings[0] < swings[-1] / 2 - chance / 2)
    newest, middle, oldest = swings[:: max(1, len(swings) // 3)][:3]
    drop, earlier = middle - newest, oldest - middle
    if min(drop, earlier) <= max(_STEADY * newest, chance / 2):
        return False
    return bool(drop >= earlier or newest - drop**2 / (earlier - drop) < _FADED * newest)

"""Whether the visits of one trajectory repeat in laps, and if not, why."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from replicatk.analysis.visits import Visit


def longest_repetition(states: Sequence[Any]) -> tuple[int, int, int]:
    """The lap length with the longest run of visits that repeat the one a lap earlier, and the ends of that stretch."""
    numbers = {state: k for k, state in enumerate(states)}
    codes, best = np.array([numbers[state] for state in states]), (0, 0, 0, 0)
    for length in range(2, len(states)):
        if len(states) - length <= best[0]:
            break
        ends = np.flatnonzero(np.diff(np.concatenate([[0], codes[length:] == codes[:-length], [0]]))).reshape(-1, 2)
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
        trough = max((visit.sign * lap).min(), 0) if length else 0
        swings.append(visit.peak - trough)
    return np.array(swings)


def final_mixture(overlaps: np.ndarray, chance: float) -> str:
    late = np.abs(overlaps[-max(2, len(overlaps) // 5) :])
    heights = late.mean(axis=0)
    shared = np.flatnonzero(heights > max(0.8 * heights.max(), min(chance, 0.5)))
    is_steady = (late[:, shared].std(axis=0) < 0.2 * heights[shared]).all()
    return f"it ends in a mixture of the patterns {shared.tolist()}" if len(shared) > 1 and is_steady else ""


def obstacle(
    times: np.ndarray,
    seen: list[Visit],
    swings: np.ndarray,
    repetition: tuple[int, int, int],
    chance: float,
    is_sampled: bool,
) -> str:
    length, first, last = repetition
    if not seen:
        return "no overlap rises above chance"
    if len(seen) == 1:
        return f"it stays at pattern {seen[0].pattern}"
    starts, highest = np.array([visit.start for visit in seen]), max(visit.peak for visit in seen)
    is_drowned = swings[len(seen) // 2 :].mean() < min(3 * chance, highest / 3)
    if is_drowned or (length and _fades(swings[first:last][::-length], chance)):
        return "the overlaps turn, but die out"
    if times[-1] - starts[-1] > 2.5 * np.diff(starts)[min(first, len(seen) - 2) :].max():
        return f"it moves on for the last time at t = {starts[-1]:.4g}, to pattern {seen[-1].pattern}"
    if not length or (last - first < 4 and length == 2):
        return (
            f"the run ends before the order repeats, after {len(seen) - 1} transitions at intervals of "
            f"{np.diff(starts).mean():.4g}. A longer one may cycle"
        )
    moves = list(itertools.pairwise(visit[:2] for visit in seen))
    late = moves[min(first, len(moves) // 2) :]
    # A lap that visits a pattern twice can match by chance, so it must be seen to repeat in full.
    is_unproven = len({visit[:2] for visit in seen[first : first + length]}) < length and last - first + 1 < 2 * length
    lap = set(moves[first : first + length])
    if is_unproven or np.mean([move in lap for move in late]) < 0.8:
        return "the patterns come in no fixed order"
    # A sample may slip and recover. A theory that leaves its order has not settled.
    if not (lap.intersection(moves[-length:]) if is_sampled else moves[-1] in lap):
        return f"it leaves its order at t = {starts[last + 1]:.4g}"
    dwells = np.maximum(np.diff(starts[first + 1 : last + 1]), np.diff(times).min())
    dwells = dwells[len(dwells) // 3 :]
    if len(dwells) > length and np.abs(np.log(dwells[length:] / dwells[:-length])).mean() > 0.5:
        return "the times between transitions are irregular, or keep growing"
    return ""


def _fades(swings: np.ndarray, chance: float) -> bool:
    """From the swings of one pattern, the latest first: whether their geometric trend ends near 0."""
    if len(swings) < 3:
        return bool(swings[0] < swings[-1] / 2 - chance / 2)
    newest, middle, oldest = swings[:: max(1, len(swings) // 3)][:3]
    drop, earlier = middle - newest, oldest - middle
    if min(drop, earlier) <= max(1e-3 * newest, chance / 2):
        return False
    return bool(drop >= earlier or newest - drop**2 / (earlier - drop) < 0.3 * newest)

"""From the crossings on a grid of lines to curves. Further lines go where a curve bends or ends."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from replicatk.errors import ReplicatkError

# For each height, which is a value of the parameter in `along`, the varied parameter at its crossings.
CrossingsByHeight = Mapping[float, Sequence[float]]

# A curve is traced to this share of the window, which is about the width of its line in print.
_RESOLUTION = 1 / 400
# The eye finds the corners of a polygon that strays from the curve by far less than that.
_SAG = _RESOLUTION / 5
# Each round quarters the gap in which a curve ends, so these leave a thousandth of the grid's step.
_ROUNDS = 5
# Near a turning point the two arms are √gap apart. Ends at one height are such arms if they lie within this share of
# the window, and within so many of their last steps.
_ARMS, _LAST_STEPS = 0.1, 8


def joined(crossings: CrossingsByHeight) -> list[np.ndarray]:
    """Join the crossings of neighbouring heights into curves of rows (varied, height).

    The least sum of squared steps keeps their order, so the two sides of a narrow, slanted region do not cross.
    """
    finished: list[list[tuple[float, float]]] = []
    growing: list[list[tuple[float, float]]] = []
    for height in sorted(crossings):
        values = crossings[height]
        old, new = linear_sum_assignment(np.subtract.outer([piece[-1][0] for piece in growing], values) ** 2)
        finished += [piece for k, piece in enumerate(growing) if k not in old]
        before = {k: growing[piece] for piece, k in zip(old, new, strict=True)}
        growing = [[*before.get(k, []), (value, height)] for k, value in enumerate(values)]
    return [np.array(piece) for piece in finished + growing]


def traced(
    crossings: CrossingsByHeight, search: Callable[[list[float]], CrossingsByHeight], width: float
) -> list[np.ndarray]:
    """`width` is the range of the varied parameter. A height that the search refuses is left out."""
    found, sizes = dict(crossings), np.array([width, max(crossings) - min(crossings)])
    if len(found) == 1:
        return joined(found)
    asked: set[float] = set()
    for _ in range(_ROUNDS):
        heights = np.array(sorted(found))
        wanted = {height for curve in joined(found) for height in _wanted(curve / sizes, heights / sizes[1])}
        wanted = {float(height * sizes[1]) for height in wanted} - asked
        asked |= wanted
        if not (further := _searched(search, sorted(wanted))):
            break
        found |= further
    return _with_turns(joined(found), (min(found), max(found)), width)


def _searched(search: Callable[[list[float]], CrossingsByHeight], heights: list[float]) -> CrossingsByHeight:
    """One height can spoil a search, as where it hits a critical point. Then each half is searched alone."""
    try:
        return search(heights) if heights else {}
    except ReplicatkError:
        half = len(heights) // 2
        return {**_searched(search, heights[:half]), **_searched(search, heights[half:])} if half else {}


def _wanted(curve: np.ndarray, heights: np.ndarray) -> list[float]:
    """The heights that would improve one curve. All is in shares of the window."""
    steps = np.diff(curve, axis=0)
    lengths, turns = np.hypot(*steps.T), np.abs(np.diff(np.arctan2(steps[:, 1], steps[:, 0])))
    # An arc that turns by the angle θ strays from its chord by θ/8 of the length.
    turns = np.maximum(np.append(turns, 0), np.append(0, turns)) if len(steps) > 1 else np.ones(len(steps))
    wanted = list((curve[:-1, 1] + steps[:, 1] / 2)[lengths * turns / 8 > _SAG])
    for end, beyond in ((0, heights[heights < curve[0, 1]][-1:]), (-1, heights[heights > curve[-1, 1]][:1])):
        length_by_height = lengths[end] / steps[end, 1] if len(steps) else np.inf
        if beyond.size and abs(beyond[0] - curve[end, 1]) * length_by_height > _RESOLUTION:
            wanted += list(np.linspace(min(curve[end, 1], beyond[0]), max(curve[end, 1], beyond[0]), 5)[1:-1])
    return wanted


def _with_turns(curves: list[np.ndarray], edges: tuple[float, float], width: float) -> list[np.ndarray]:
    """Close the last gap between two arms of a curve that turns back inside the window."""

    def are_arms(first: np.ndarray, second: np.ndarray) -> bool:
        """Each is an end and the point before it."""
        reach = min(_ARMS * width, _LAST_STEPS * (np.ptp(first[:, 0]) + np.ptp(second[:, 0])))
        return first[0, 1] == second[0, 1] and first[0, 1] not in edges and abs(first[0, 0] - second[0, 0]) < reach

    for k, curve in enumerate(curves):
        for other in curves[k + 1 :]:
            if are_arms(curve[:2], other[:2]):
                curves[k] = np.vstack([other[0], curves[k]])
            if are_arms(curve[::-1][:2], other[::-1][:2]):
                curves[k] = np.vstack([curves[k], other[-1]])
    return curves

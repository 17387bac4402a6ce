"""Periodic orbits as boundary-value problems: of a flow by Radau collocation, and of a map point by point.

Newton's method uses the structure of the problem. The inner unknowns of each interval are eliminated, which leaves the
matrix that carries a small change across it. The product of those is the monodromy matrix.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.polynomial import legendre, polynomial

from replicatk.numerics.floats import TINY

# The orbit is a polynomial of this degree on each interval, and its error at their ends is of order 2·DEGREE − 1.
# Radau's nodes damp stiff modes, which Gauss' nodes would turn into multipliers of size 1.
DEGREE = 6
NODES = (np.sort(legendre.legroots([0] * (DEGREE - 1) + [-1, 1])) + 1) / 2
# From the values at 0 and at the nodes to the polynomial's coefficients; and from the rates at the nodes to the values.
_TO_COEFFICIENTS = np.linalg.inv(polynomial.polyvander(np.append(0, NODES), DEGREE))
_INTEGRALS = (NODES[:, None] ** np.arange(1, DEGREE + 1) / np.arange(1, DEGREE + 1)) @ np.linalg.inv(
    polynomial.polyvander(NODES, DEGREE - 1)
)
# A mode that grows by e to this power within an interval is carried across it with an error of about 1e-9.
_MOST_GROWTH = 1.5
# Of Newton's method: all steps, those that are longer than the one before, and the longest in the variables' sizes.
_MOST_STEPS, _MOST_SETBACKS, _LONGEST_STEP = 16, 3, 0.5
# A step below the first length is the last. So is one below the second that no longer shrinks, which is rounding.
_CONVERGED, _STALLED = 1e-10, 1e-7
# A lap that drifts along a symmetry by more than this share of the variables' sizes does not close.
_LARGEST_DRIFT = 1e-9
# A symmetry that moves a state across the orbit by less than this share of the swing only shifts its phase.
_ALONG_THE_ORBIT = 1e-4
# An edge beyond this share of a lap is dropped, since it would leave a sliver.
_LAST_EDGE = 0.999

# The rates, or the next values, and their Jacobian for each row of x.
Linearised = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Orbit:
    """`states` has the axes interval, node and variable. The last node is the end of its interval.

    For a map each interval is one step, with one node.
    """

    durations: np.ndarray
    states: np.ndarray

    @property
    def is_map(self) -> bool:
        return self.states.shape[1] == 1

    @property
    def period(self) -> float:
        return float(self.durations.sum())

    @property
    def points(self) -> np.ndarray:
        return self.states.reshape(-1, self.states.shape[2])

    @property
    def starts(self) -> np.ndarray:
        return np.concatenate([self.states[-1:, -1], self.states[:-1, -1]])

    @property
    def edges(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.durations))

    def _coefficients(self) -> np.ndarray:
        return _TO_COEFFICIENTS @ np.concatenate([self.starts[:, None], self.states], axis=1)

    def at(self, times: np.ndarray) -> np.ndarray:
        """The state at times within one lap."""
        if self.is_map:
            return self.starts[np.round(times).astype(int) % len(self.states)]
        edges = self.edges
        interval = np.clip(np.searchsorted(edges, times) - 1, 0, len(self.durations) - 1)
        powers = ((times - edges[interval]) / self.durations[interval])[..., None] ** np.arange(DEGREE + 1)
        return (powers[..., None, :] @ self._coefficients()[interval])[..., 0, :]

    def remeshed(self, sizes: np.ndarray, tolerance: float, growth: np.ndarray, least: int) -> "Orbit":
        """With intervals on which the highest coefficient is about `tolerance` times the `sizes` of the variables.

        `growth` is the rate of the fastest growing mode on each interval. Beside a saddle it is far too small to show
        in the orbit, but decides when that leaves.
        """
        needed = (np.abs(self._coefficients()[:, -1] / sizes).max(axis=1) / tolerance) ** (1 / DEGREE)
        # A coefficient may vanish by chance. No interval more than doubles at once.
        needed = np.maximum((np.roll(needed, 1) + 2 * needed + np.roll(needed, -1)) / 4, 0.5)
        total = np.append(0, np.cumsum(np.maximum(needed, growth * self.durations / _MOST_GROWTH)))
        edges = np.interp(np.linspace(0, total[-1], max(math.ceil(total[-1]), least) + 1), total, self.edges)
        return Orbit(np.diff(edges), self.at(node_times(edges)))

    def starting_at(self, interval: int) -> "Orbit":
        return Orbit(np.roll(self.durations, -interval), np.roll(self.states, -interval, axis=0))


def node_times(edges: np.ndarray) -> np.ndarray:
    return edges[:-1, None] + np.diff(edges)[:, None] * NODES


class CollocatedOrbit(NamedTuple):
    orbit: Orbit
    # For each interval, the matrix that carries a small change across it.
    transfers: np.ndarray


def solved(orbit: Orbit, linearised: Linearised, sizes: np.ndarray, symmetries: np.ndarray) -> CollocatedOrbit | None:
    """The periodic orbit beside a guess, on the same number of intervals, or None if Newton's method finds none.

    The start of a flow moves at right angles to the orbit, and any start at right angles to the `symmetries`.
    """
    size, before, setbacks = orbit.states.shape[2], np.inf, 0
    for _ in range(_MOST_STEPS):
        rates, jacobians = linearised(orbit.points)
        if not np.isfinite(jacobians).all():
            return None
        try:
            changes, stretches = _responses(orbit, rates, jacobians)
            moves, drift = _closing_moves(orbit, changes[:, -size:], rates[-1], symmetries)
        except (np.linalg.LinAlgError, RuntimeError):  # a singular matrix
            return None
        step, stretches = (changes @ moves[:, :, None]).reshape(orbit.states.shape), stretches * moves[0, size]
        length = max(np.abs(step / sizes).max(), np.abs(stretches).max())
        setbacks += not length < before
        if setbacks > _MOST_SETBACKS or not np.isfinite(length):
            return None
        share = _LONGEST_STEP / max(length, _LONGEST_STEP)
        orbit = Orbit(orbit.durations * np.exp(share * stretches), orbit.states + share * step)
        # The transfers are those before this step. Close to a bifurcation, rounding ends the progress early.
        if length < _CONVERGED or before / 2 < length < _STALLED:
            return CollocatedOrbit(orbit, changes[:, -size:, :size]) if drift < _LARGEST_DRIFT * sizes.max() else None
        before = length
    return None


def _responses(orbit: Orbit, rates: np.ndarray, jacobians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How the states of each interval change, as a matrix on (the move of its start, the stretch of time, 1).

    Also each interval's share in that stretch. The slowest take most, since that is where a period grows.
    """
    count, nodes, size = orbit.states.shape
    rates = rates.reshape(count, nodes, size)
    if orbit.is_map:
        defects = np.roll(rates, 1, axis=0) - orbit.states
        columns = [np.roll(jacobians, 1, axis=0), np.zeros((count, size, 1)), defects.swapaxes(1, 2)]
        return np.concatenate(columns, axis=2), np.zeros(count)
    speeds = np.abs(rates).max(axis=(1, 2)) + TINY
    shares, weights = speeds.min() / speeds, orbit.durations[:, None, None] * _INTEGRALS
    gains = weights @ rates
    blocks = weights[:, :, None, :, None] * jacobians.reshape(count, 1, nodes, size, size).swapaxes(2, 3)
    sources = np.empty((count, nodes, size, size + 2))
    sources[..., :size], sources[..., size] = np.eye(size), shares[:, None, None] * gains
    sources[..., size + 1] = orbit.starts[:, None] + gains - orbit.states
    matrices = np.eye(nodes * size) - blocks.reshape(count, nodes * size, nodes * size)
    return np.linalg.solve(matrices, sources.reshape(count, nodes * size, size + 2)), shares


def _closing_moves(
    orbit: Orbit, transfers: np.ndarray, heading: np.ndarray, symmetries: np.ndarray
) -> tuple[np.ndarray, float]:
    """(The move of its start, the stretch, 1) for each interval, such that the lap closes.

    It may close only up to a drift along the symmetries, whose size is returned too. All starts are solved for at once,
    since a product of the transfers would lose the digits by which a change grows on the way.
    """
    count, _, size = orbit.states.shape
    headings = np.empty((0, size)) if orbit.is_map else heading[None] / np.linalg.norm(heading)
    moves = symmetries[:, :, :-1] @ orbit.states[-1, -1] + symmetries[:, :, -1]
    if len(moves):
        _, lengths, directions = np.linalg.svd(moves - moves @ headings.T @ headings, full_matrices=False)
        moves = directions[lengths > _ALONG_THE_ORBIT * np.ptp(orbit.points, axis=0).max()]
    # The unknowns are the starts, the stretch of a flow, and the drifts. Each of the latter has a condition.
    own, held = np.arange(count * size).reshape(count, size), np.vstack([headings, moves])
    extra = count * size + np.arange(len(held))
    blocks = [
        (own[:, :, None], own[:, None, :], transfers[:, :, :size]),
        (own, np.roll(own, -1, axis=0), -np.ones(1)),
        (own[:, :, None], extra[: len(headings)], transfers[:, :, size : size + len(headings)]),
        (own[-1], extra[len(headings) :, None], moves),
        (extra[:, None], own[0], held),
    ]
    entries = ([x.ravel() for x in np.broadcast_arrays(*block)] for block in blocks)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    defects = np.append(-transfers[:, :, -1], np.zeros(len(held)))
    found = scipy.sparse.linalg.splu(scipy.sparse.csc_array((values, (rows, columns)))).solve(defects)
    stretch = found[extra[: len(headings)]].sum()
    drift = np.abs(found[extra[len(headings) :]]).max(initial=0)
    return np.column_stack([found[own], np.full(count, stretch), np.ones(count)]), float(drift)


def monodromy(transfers: np.ndarray, headings: np.ndarray | None) -> np.ndarray:
    """Their product. For a flow, what a change gains along the orbit is dropped after each, since it can be vast."""
    if headings is not None:
        ahead = np.roll(headings / np.linalg.norm(headings, axis=1, keepdims=True), -1, axis=0)
        transfers = transfers - ahead[:, :, None] * (ahead[:, None, :] @ transfers)
    return functools.reduce(np.matmul, transfers[::-1])


def first_lap(orbit: Orbit, laps: int) -> Orbit:
    """Of an orbit that goes round `laps` times."""
    if orbit.is_map:
        count = len(orbit.states) // laps
        return replace(orbit, durations=orbit.durations[:count], states=orbit.states[:count])
    edges = np.append(orbit.edges[orbit.edges < _LAST_EDGE * orbit.period / laps], orbit.period / laps)
    return Orbit(np.diff(edges), orbit.at(node_times(edges)))

"""State evolution: the order parameters of the estimate at N = ∞, one step of the theory's equations at a time."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import sympy as sp

from replicatk.numerics.formulas.graph import total
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.solvers.matrix.coordinates import LOWEST_FLOOR
from replicatk.solvers.matrix.system import MatrixSystem

# A sample has few patterns within a narrow width of a corner, and none may be left to hold the spins if that width
# collapses. So once the variance Tχ is below the share `_NARROW` of q, χ falls by no more than `_FALL` in a step.
_NARROW, _FALL = 0.01, 4
# An unknown below this share of the largest is taken to be that large, so that its rounding counts as no change.
_ROUNDING = 1e-6


def next_chi(found: np.ndarray, before: np.ndarray, q: np.ndarray, temperature: float) -> np.ndarray:
    """The χ with which the next step denoises. It is the one that was `found`, unless that has collapsed."""
    least = before.diagonal() / _FALL
    if temperature:
        least = np.minimum(least, _NARROW * q.diagonal() / temperature)
    least = np.maximum(least, (q.diagonal() + LOWEST_FLOOR) * LOWEST_FLOOR / (temperature or 1))
    return found + np.diag(np.maximum(least - found.diagonal(), 0))


class PriorEstimate(NamedTuple):
    """What is known before any coupling or pattern is seen. If the sites alone have no mean, their estimate is 0."""

    has_mean: bool
    x: np.ndarray
    averages: Mapping[sp.Symbol, float]
    # For each species: χ, and the size of each vector's entries.
    chis: Sequence[np.ndarray]
    lengths: Sequence[np.ndarray]


class EvolutionStep(NamedTuple):
    """The unknowns before a step, how far it moves them in their natural sizes, and whether a denoiser has jumps."""

    x: np.ndarray
    change: float
    has_jumps: bool


class Course(NamedTuple):
    steps: Sequence[EvolutionStep]
    # Whether it rests on a symmetric point unless it is nudged.
    breaks_symmetry: bool


class Moved(Protocol):
    @property
    def change(self) -> float: ...


Kind = TypeVar("Kind", bound=Moved)


def until_still(steps: Iterator[Kind], accuracy: float, most: int) -> Iterator[Kind]:
    """Or until the change is NaN."""
    for step in itertools.islice(steps, most):
        yield step
        if not step.change > accuracy:
            return


class StateEvolution:
    def __init__(self, system: MatrixSystem) -> None:
        self.system, z, saddle = system, system.coordinates, system.saddle
        jumps = total(trace.has_jumps for trace in (*saddle.sites, *(x.trace for x in saddle.patterns)))
        self._residuals = system.function([*saddle.residuals, jumps])
        self._overlaps = [system.function(list(state.overlaps[0].ravel())) for state in z.species]
        self._spreads, self._chis = z.columns("spread"), z.columns("chi")
        self._averages = [average.symbol for average in z.theory.unknown_averages]

    def _q(self, x: np.ndarray, p: np.ndarray) -> list[np.ndarray]:
        return [q.at(np.append(x, p)).reshape(chi.shape) for q, chi in zip(self._overlaps, self._chis, strict=True)]

    def prior(self, p: np.ndarray) -> PriorEstimate:
        """Where the sites alone have no χ that is finite and positive, it starts at 1."""
        x = np.zeros(len(self.system.unknowns))
        bare = -self.system.bare_residuals.at(np.append(x, p))
        has_mean = bool(np.isfinite(bare).all())
        if has_mean:
            x = bare
        lengths = []
        for columns, q in zip(self._chis, self._q(x, p), strict=True):
            diagonal = columns.diagonal()
            is_stuck = x[diagonal] <= 2 * (q.diagonal() + LOWEST_FLOOR) * LOWEST_FLOOR / (p[0] or 1)
            x[diagonal[is_stuck]] = 1
            squares = q.diagonal() + p[0] * x[diagonal]
            lengths.append(np.sqrt(np.where(squares > 0, squares, 1)))
        averages = dict(zip(self._averages, x, strict=False))
        return PriorEstimate(has_mean, x, averages, [x[columns] for columns in self._chis], lengths)

    def _nudged(self, prior: PriorEstimate, size: int) -> np.ndarray:
        """The start of a typical sample of this size. Its nudge gives each overlap another small value."""
        x, count = prior.x.copy(), len(self._averages)
        x[:count] += np.concatenate(prior.lengths).max() / size / np.arange(1, count + 1)
        for columns, lengths in zip(self._spreads, prior.lengths, strict=True):
            x[columns.diagonal()] += lengths**2 / size
        return x

    @np.errstate(all="ignore")
    def course(self, prior: PriorEstimate, p: np.ndarray, size: int, accuracy: float, most: int) -> Course:
        """The nudge of the samples counts only if it grows. Otherwise it changes the end by a share of order 1/N."""
        plain, nudged = (
            list(until_still(self._steps(start, p), accuracy, most)) for start in (prior.x, self._nudged(prior, size))
        )
        scale = max(abs(nudged[-1].x).max(), abs(prior.x).max())
        if abs(plain[-1].x - nudged[-1].x).max() <= scale / math.sqrt(size):
            return Course(plain, False)
        return Course(nudged, plain[-1].change <= accuracy)

    def _steps(self, x: np.ndarray, p: np.ndarray) -> Iterator[EvolutionStep]:
        """Without end. The estimate that a step gives follows from the unknowns before it."""
        largest = np.zeros(len(x))
        while True:
            stop_if_cancelled()
            *residuals, has_jumps = self._residuals.at(np.append(x, p))
            new = x - residuals
            for columns, q in zip(self._chis, self._q(new, p), strict=True):
                new[columns] = next_chi(new[columns], x[columns], q, p[0])
            largest = np.maximum(largest, abs(new))
            # Each unknown is measured against itself, so that the growth of a small nudge is seen.
            sizes = np.maximum(largest, _ROUNDING * abs(new).max())
            yield EvolutionStep(x, (abs(new - x) / np.where(sizes > 0, sizes, 1)).max(), has_jumps > 0)
            x = new


state_evolution = functools.lru_cache(maxsize=64)(StateEvolution)

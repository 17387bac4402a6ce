"""One point in the unknowns of Parisi's ansatz, and the changes that can be made to its levels."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from replicatk.replica.theory import Theory
from replicatk.solvers.saddle.coordinates import DIFFERENCE
from replicatk.solvers.saddle.system import described, named
from replicatk.solvers.saddle.tree_code import Evaluation, TreeCode, code_for

# What rounding leaves of an overlap that is 0, as a share of the spins' square, and of f, as a share of its terms.
_OVERLAP_ROUNDING, _F_ROUNDING = 1e-15, 2e-14
# In natural units, an unknown or a step below this is 0.
_NEGLIGIBLE = 1e-12
# χ must stay positive, so one step divides it by at most this.
MOST_CHI_FALL = 1e3


def length_of_growths(least: float, most: float) -> float:
    """From the relative changes of some positive unknowns. It is 1 if one triples, or is cut to a quarter."""
    return max(most / 2, -least / (3 / 4))


class StepLandscape:
    """f over the unknowns of any number of steps, at one row `p` of the theory's parameters.

    A point is a row z: the site averages, q_diag if that is free, χ, the k outer overlaps, and the k tilts y = x/T.
    """

    def __init__(self, theory: Theory, p: np.ndarray) -> None:
        self.theory, self.p, self.temperature, self.n = theory, p, float(p[0]), float(p[1])
        without_steps = self.code(0)
        self.tree, self.parameters = without_steps.tree, without_steps.coordinates.parameters
        # The names of the columns up to χ.
        self.leading = without_steps.coordinates.names
        self.average_count, self.chi_column = len(without_steps.columns.averages), len(self.leading) - 1
        self.units = without_steps.units(p)
        # n/T and 1/T, between which the breaks lie.
        beta = 1 / self.temperature if self.temperature else np.inf
        lowest = 0.0
        if self.n:
            lowest = self.n / self.temperature if self.temperature else self.n * beta
        self.end_tilts = lowest, beta

    def code(self, steps: int) -> TreeCode:
        return code_for(self.theory, self.temperature == 0, (None,) * steps)

    def steps(self, z: np.ndarray) -> int:
        return (z.shape[-1] - len(self.leading)) // 2

    def evaluate(self, z: np.ndarray) -> Evaluation:
        """For one row, or for several."""
        rows = np.empty((*z.shape[:-1], z.shape[-1] + len(self.p)))
        rows[..., : z.shape[-1]], rows[..., z.shape[-1] :] = z, self.p
        return self.code(self.steps(z)).evaluate(rows)

    @property
    def described(self) -> str:
        return described(named(self.parameters, self.p))


@dataclass(frozen=True, eq=False)
class StepPoint:
    """The unknowns that are `held` have no equation."""

    landscape: StepLandscape
    z: np.ndarray
    held: np.ndarray

    @classmethod
    def at(cls, landscape: StepLandscape, z: np.ndarray) -> "StepPoint":
        """With nothing held."""
        return cls(landscape, z, np.zeros(len(z), dtype=bool))

    @property
    def steps(self) -> int:
        return self.landscape.steps(self.z)

    @property
    def averages(self) -> np.ndarray:
        """The site averages that are unknowns."""
        return self.z[: self.landscape.average_count]

    @property
    def q_diag(self) -> float:
        is_free = self.landscape.chi_column > self.landscape.average_count
        return float(self.z[self.landscape.average_count]) if is_free else self.landscape.units.square

    @property
    def chi(self) -> float:
        return float(self.z[self.landscape.chi_column])

    @property
    def outermost_column(self) -> int:
        """That of q[0], if there are steps."""
        return self.landscape.chi_column + 1

    @property
    def tilt_columns(self) -> slice:
        return slice(len(self.z) - self.steps, len(self.z))

    @functools.cached_property
    def overlaps(self) -> np.ndarray:
        innermost = self.q_diag - self.landscape.temperature * self.chi
        if abs(innermost) < _OVERLAP_ROUNDING * self.landscape.units.square:
            innermost = 0.0
        return np.array([*self.z[self.outermost_column : self.tilt_columns.start].tolist(), innermost])

    @functools.cached_property
    def tilts(self) -> np.ndarray:
        """n/T, the breaks over T, and 1/T."""
        outermost, innermost = self.landscape.end_tilts
        return np.array([outermost, *self.z[self.tilt_columns].tolist(), innermost])

    @functools.cached_property
    def fixed(self) -> np.ndarray:
        """Which of the `tilts` cannot move."""
        return np.array([True, *self.held[self.tilt_columns].tolist(), True])

    @functools.cached_property
    def values(self) -> Evaluation:
        return self.landscape.evaluate(self.z)

    @functools.cached_property
    def observables(self) -> Mapping[str, np.ndarray]:
        return self.landscape.code(self.steps).observe(np.concatenate([self.z, self.landscape.p]))

    @property
    def f(self) -> float:
        return float(self.values.f)

    @property
    def rounding(self) -> float:
        """That of f."""
        return _F_ROUNDING * float(self.values.magnitude)

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        return self.landscape.code(self.steps).sizes.at(np.concatenate([self.z, self.landscape.p]))

    @property
    def scales(self) -> np.ndarray:
        """The distance over which the residuals change with each unknown."""
        return self._sizes[:-1]

    @property
    def chi_size(self) -> float:
        """That of χ, however close the next level is."""
        return float(self._sizes[-1])

    @property
    def is_pinned(self) -> bool:
        """Whether the outermost overlap is held at 0."""
        return self.steps > 0 and bool(self.held[self.outermost_column])

    def holding(self, columns: int | Sequence[int] | slice, held: bool, value: ArrayLike | None = None) -> "StepPoint":
        z, mask = self.z.copy(), self.held.copy()
        if value is not None:
            z[columns] = value
        mask[columns] = held
        return StepPoint(self.landscape, z, mask)

    def moved(self, z: np.ndarray) -> "StepPoint":
        return StepPoint(self.landscape, z, self.held)

    def with_levels(
        self, overlaps: np.ndarray, breaks: np.ndarray, fixed: np.ndarray, chi: float | None = None
    ) -> "StepPoint":
        """Other levels. χ follows from the innermost overlap, unless that is unchanged or χ is given."""
        column, temperature = self.landscape.chi_column, self.landscape.temperature
        if chi is None:
            chi = self.chi + ((self.overlaps[-1] - overlaps[-1]) / temperature if temperature else 0)
        is_empty = (self.is_pinned and overlaps[0] == 0) & (np.arange(len(breaks)) == 0)
        held = np.concatenate([self.held[: column + 1], is_empty, fixed]).astype(bool)
        return StepPoint(self.landscape, np.concatenate([self.z[:column], [chi], overlaps[:-1], breaks]), held)

    def without(self, level: int, break_: int) -> "StepPoint":
        """With a level and one of its two breaks removed."""
        breaks, fixed = (np.delete(x[1:-1], break_) for x in (self.tilts, self.fixed))
        return self.with_levels(np.delete(self.overlaps, level), breaks, fixed)

    @functools.cached_property
    def gaps(self) -> np.ndarray:
        """Between the overlaps, and then between the tilts."""
        overlaps, tilts = self.overlaps, self.tilts
        widths = np.where(self.fixed[:-1] & self.fixed[1:], np.inf, tilts[1:] - tilts[:-1])
        return np.concatenate([overlaps[1:] - overlaps[:-1], widths])

    def jacobian(self, free: np.ndarray) -> np.ndarray:
        """Of these residuals by these unknowns, each in its `scales`."""
        scales = self.scales[free]
        z = np.repeat(self.z[None], len(scales), axis=0)
        z[:, free] += np.diag(DIFFERENCE * scales)
        beside = self.landscape.evaluate(z)
        changes = (beside.residuals - self.values.residuals)[:, free] / scales
        # Where f ends right beside the point, as for a Gaussian entry under an infinite tilt, it holds the unknown.
        return np.where(np.isfinite(changes).all(axis=1), changes.T / DIFFERENCE, np.eye(len(scales)))

    def length(self, step: np.ndarray) -> float:
        """1 for a step that triples a gap or cuts it to a quarter, or moves a site average by a sixth of its range."""
        landscape, tilts = self.landscape, self.tilt_columns
        gaps = (self.moved(self.z + step).gaps / self.gaps - 1).tolist()
        growths = [growth for growth in gaps if not math.isnan(growth)]
        growths.append(step[landscape.chi_column] / self.chi_size)
        growths += (step[tilts] / (np.abs(self.z[tilts]) + 1 / landscape.units.energy)).tolist()
        sizes = [*self.scales[: landscape.average_count], landscape.units.square]
        moves = [abs(step[column] / sizes[column]) for column in range(landscape.chi_column)]
        return max(length_of_growths(min(growths), max(growths)), 6 * max(moves, default=0))

    def slack(self, step: np.ndarray) -> float:
        """How far f may fall in a step of the relaxation.

        It rises while nothing moves in which it is a minimum, unless patterns tie the levels together.
        """
        is_resting = (np.abs(step) <= _NEGLIGIBLE * self.scales)[: self.landscape.chi_column].all()
        return self.rounding if is_resting and not self.landscape.tree.families else np.inf

    def stepped(self, step: np.ndarray) -> "StepPoint":
        """χ and the outermost overlap stop at 0, which the overlap takes exactly."""
        z, column = self.z + step, self.landscape.chi_column
        z[column] = max(z[column], self.z[column] / MOST_CHI_FALL)
        if self.steps and z[column + 1] < _NEGLIGIBLE * self.scales[column + 1]:
            z[column + 1] = 0
        return self.moved(z)

    def merged(self, gap: int) -> "StepPoint":
        """With one of the `gaps` closed."""
        k = self.steps
        if gap < k:  # the innermost of the two stays, and with it χ
            return self.without(gap, gap)
        level = gap - k
        return self.without(level, level - 1 if level == k or (level > 0 and not self.fixed[level]) else level)

"""Parisi's steps for species with one overlap each: a point with levels, and the starts that have one more."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from replicatk.codegen.statics.functions import RowFunction
from replicatk.numerics.floats import TINY
from replicatk.numerics.formulas.graph import sqrt, total
from replicatk.solvers.matrix.coordinates import LOWEST_FLOOR, STRETCH
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.parisi.point import MOST_CHI_FALL, length_of_growths
from replicatk.solvers.saddle.coordinates import DIFFERENCE
from replicatk.solvers.saddle.report import TABLE_ROUNDING
from replicatk.solvers.saddle.system import Saddles

# Where a new break is tried: this share of the way between its neighbours, but at most this many inverse energies.
_PLACES = ((0.35, 0.7), (0.1, 0.2), (0.7, 2.5))
# The length of a step that moves an average by its own scale. The longest step, of length 1, thus stays within that.
_PER_SCALE = 1.5


class Values(NamedTuple):
    residuals: np.ndarray
    f: float


@functools.lru_cache(maxsize=256)
def _functions(system: MatrixSystem) -> tuple[RowFunction, RowFunction]:
    """The natural sizes; and the energy of a spin in its field, with the replicon and ∂f/∂y of each level."""
    z, saddle, levels = system.coordinates, system.saddle, range(system.steps + 1)
    pairs = zip(z.species, saddle.conjugates, strict=True)
    energy = sqrt(total(own.noises[-1][0, 0] * state.q_diag[0, 0] for state, own in pairs))
    of_levels = [*map(saddle.replicon, levels), *map(saddle.by_tilt, levels[1:])]
    return system.function([size / STRETCH for size in z.sizes]), system.function([energy, *of_levels])


@dataclass(frozen=True, eq=False)
class LevelUnknowns:
    """The unknowns z of a system at one row of parameters, as `parisi.relaxation` needs them. Some breaks are held."""

    system: MatrixSystem
    z: np.ndarray
    p: np.ndarray
    held: np.ndarray

    @classmethod
    def of(cls, system: MatrixSystem, root: Saddles) -> "LevelUnknowns":
        return cls(system, root.x[0], root.p[0], np.zeros(root.size, dtype=bool))

    def moved(self, z: np.ndarray) -> "LevelUnknowns":
        return LevelUnknowns(self.system, z, self.p, self.held)

    @property
    def root(self) -> Saddles:
        return self.system.points(self.z[None], self.p[None])

    @property
    def steps(self) -> int:
        return self.system.steps

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        """A row for the spread, for the gap of each step and for χ, with a column for each species."""
        kinds = ["spread", *(f"gap{level}" for level in range(1, self.steps + 1)), "chi"]
        return np.array([self.system.diagonal(kind) for kind in kinds])

    @property
    def variances(self) -> np.ndarray:
        return self.z[self._columns]

    @functools.cached_property
    def tilts(self) -> np.ndarray:
        """n/T, the breaks over T, and 1/T."""
        temperature, n = self.p[:2]
        inner = self.z[self.system.coordinates.tilt_columns]
        return np.array([n / temperature, *inner, 1 / temperature] if temperature else [0, *inner, np.inf])

    @property
    def fixed(self) -> np.ndarray:
        """Which of the `tilts` cannot move."""
        return np.array([True, *self.held[self.system.coordinates.tilt_columns], True])

    @functools.cached_property
    def values(self) -> Values:
        *residuals, f = self.system.residuals.at(np.append(self.z, self.p))
        return Values(np.array(residuals), f)

    @property
    def f(self) -> float:
        return self.values.f

    @property
    def rounding(self) -> float:
        """That of f, whose terms are a few times its size."""
        return 5 * TABLE_ROUNDING * (abs(self.f) + self.p[0])

    @functools.cached_property
    def scales(self) -> np.ndarray:
        return _functions(self.system)[0].at(np.append(self.z, self.p))

    @functools.cached_property
    def _of_levels(self) -> np.ndarray:
        return _functions(self.system)[1].at(np.append(self.z, self.p))

    @property
    def energy(self) -> float:
        return max(self._of_levels[0], self.p[0])

    @property
    def replicons(self) -> np.ndarray:
        return self._of_levels[1 : self.steps + 2]

    @property
    def by_tilt(self) -> np.ndarray:
        """For each break."""
        return self._of_levels[self.steps + 2 :]

    @property
    def has_field(self) -> bool:
        """Without one, the outermost level can do without any spread."""
        z = self.z.copy()
        z[self._columns[0]] = 0
        z[self._columns[1]] += self.variances[0]
        residuals = self.moved(z).values.residuals[self._columns[0]]
        return not (np.abs(residuals) <= TABLE_ROUNDING * self.scales[self._columns[0]]).all()

    @functools.cached_property
    def gaps(self) -> np.ndarray:
        """Between the overlaps of all species together, and then between the tilts."""
        widths = np.where(self.fixed[:-1] & self.fixed[1:], np.inf, np.diff(self.tilts))
        return np.concatenate([self.variances[1:-1].sum(axis=1), widths])

    def jacobian(self, free: np.ndarray) -> np.ndarray:
        """Of these residuals by these unknowns, each in its `scales`."""
        scales = self.scales[free]
        z = np.repeat(self.z[None], len(scales), axis=0)
        z[:, free] += np.diag(DIFFERENCE * scales)
        beside = self.system.residuals(np.hstack([z, np.tile(self.p, (len(z), 1))]))[:, :-1]
        return np.nan_to_num(((beside - self.values.residuals)[:, free] / scales).T / DIFFERENCE)

    def length(self, step: np.ndarray) -> float:
        """1 for a step that triples a gap or χ or cuts it to a quarter, or moves an average by a sixth of its range."""
        tilts, chi = self.system.coordinates.tilt_columns, self._columns[-1]
        of_gaps = np.nan_to_num(self.moved(self.z + step).gaps / self.gaps - 1)
        growths = np.concatenate([of_gaps, step[chi] / self.scales[chi], step[tilts] / np.abs(self.z[tilts])])
        others = [*self.system.average_columns, *self._columns[0]]
        return max(
            length_of_growths(growths.min(), growths.max()), _PER_SCALE * np.abs(step / self.scales)[others].max()
        )

    def stepped(self, step: np.ndarray) -> "LevelUnknowns":
        """The spread and the gap of a single species can stop at 0."""
        z = self.z + step
        z[self._columns] = z[self._columns].clip(min=0)
        z[self._columns[-1]] = np.maximum(z[self._columns[-1]], self.variances[-1] / MOST_CHI_FALL).clip(
            min=LOWEST_FLOOR**2
        )
        return self.moved(z)

    def slack(self, step: np.ndarray) -> float:
        """f is a saddle in the unknowns, so it may fall in any step."""
        return np.inf

    def rebuilt(self, variances: np.ndarray, breaks: np.ndarray, fixed: np.ndarray) -> "LevelUnknowns":
        """With other levels."""
        system = self.system.with_steps(len(breaks))
        found = LevelUnknowns(
            system, np.zeros(len(system.unknowns)), self.p, np.zeros(len(system.unknowns), dtype=bool)
        )
        found.z[system.average_columns], found.z[found._columns] = self.z[system.average_columns], variances
        found.z[system.coordinates.tilt_columns], found.held[system.coordinates.tilt_columns] = breaks, fixed
        return found

    def released(self, level: int, tilt: float) -> "LevelUnknowns":
        """With the break of this level free, and starting at this tilt."""
        breaks, fixed = self.tilts.copy(), self.fixed
        breaks[level], fixed[level] = tilt, False
        return self.rebuilt(self.variances, breaks[1:-1], fixed[1:-1])

    def merged(self, gap: int) -> "LevelUnknowns":
        """Without the step that goes with one of the `gaps`. Its variance joins that of a neighbour."""
        k, variances, width = self.steps, self.variances, gap - self.steps
        if gap < k:
            step, heir = gap + 1, gap
        else:
            step, heir = (width, width + 1) if width == k or (width and not self.fixed[width]) else (width + 1, width)
        variances[heir] += variances[step] / (self.p[0] if heir > k else 1)
        breaks, fixed = (np.delete(x, step)[1:-1] for x in (self.tilts, self.fixed))
        return self.rebuilt(np.delete(variances, step, axis=0), breaks, fixed)

    def split(self, level: int, tilt: float, share: float | np.ndarray) -> "LevelUnknowns":
        """With a break at this tilt within one level, and held there.

        The inner part of the level rises by this share of the way to the next. The outer part falls so that the area
        under x(q), a stiff mode, stays. It stops at the same share.
        """
        variances, tilts, temperature = self.variances, self.tilts, self.p[0]
        taken, is_last = share * variances[level + 1], level == self.steps
        rise = temperature * taken if is_last else taken
        area = taken * (1 - temperature * tilt if is_last else tilts[level + 1] - tilt)
        fall = np.minimum(area / max(tilt - tilts[level], TINY), share * variances[level])
        variances[level] -= fall
        variances[level + 1] -= taken
        breaks, fixed = np.insert(tilts, level + 1, tilt)[1:-1], np.insert(self.fixed, level + 1, True)[1:-1]
        return self.rebuilt(np.insert(variances, level + 1, rise + fall, axis=0), breaks, fixed)

    def tilts_within(self, level: int) -> Iterator[float]:
        """Some for a new break."""
        low, high = self.tilts[level : level + 2]
        low = max(low, 0) if high > 0 else low
        return (low + min(share * (high - low), reach * (low + 1 / self.energy)) for share, reach in _PLACES)

    def resampled(self) -> "LevelUnknowns":
        """With one more free break, by interpolation along a q(x) that rises smoothly. It needs two steps."""
        k, variances = self.steps, self.variances
        places = np.linspace(0, k, k + 2)
        overlaps = PchipInterpolator(np.arange(k + 1), np.cumsum(variances[:-1], axis=0))(places)
        inner = self.tilts[1:-1]
        offset = 0 if inner[0] > 0 else inner[1] - 2 * inner[0]
        heights = PchipInterpolator(np.arange(k) + 0.5, np.log(inner + offset))((places[:-1] + places[1:]) / 2)
        breaks = np.minimum(np.exp(heights) - offset, (inner[-1] + self.tilts[-1]) / 2)
        variances = np.vstack([overlaps[:1], np.diff(overlaps, axis=0), variances[-1:]])
        return self.rebuilt(variances, breaks, np.zeros(k + 1, dtype=bool))

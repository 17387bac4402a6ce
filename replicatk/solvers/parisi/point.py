"""One point of the landscape, and the changes that can be made to its levels."""

import functools
from dataclasses import dataclass

import numpy as np

from replicatk.solvers.parisi.landscape import Evaluation, Landscape
from replicatk.solvers.saddle.system import described, named

# In units of `scales`. A longer difference than usual, because the softest modes fall as a high power of the steps.
DIFFERENCE = 2e-5


@dataclass(frozen=True, eq=False)
class Point:
    """A point of the landscape for one row of parameters. The unknowns in `held` have no equation."""

    landscape: Landscape
    z: np.ndarray
    p: np.ndarray
    held: np.ndarray

    @classmethod
    def at(cls, landscape: Landscape, z: np.ndarray, p: np.ndarray) -> "Point":
        """With nothing held."""
        return cls(landscape, z, p, np.zeros(len(z), dtype=bool))

    @property
    def steps(self) -> int:
        return self.landscape.steps(self.z)

    @property
    def described(self) -> str:
        return described(named(self.landscape.parameters, self.p))

    @property
    def energy_unit(self) -> float:
        return float(self.landscape.units(self.p[None]).energy[0])

    @property
    def averages(self) -> np.ndarray:
        """The site averages that are unknowns."""
        return self.z[: len(self.landscape.averages)]

    @functools.cached_property
    def values(self) -> Evaluation:
        return self.landscape.evaluate(self.z[None], self.p)

    @property
    def f(self) -> float:
        return float(self.values.f[0])

    @property
    def rounding(self) -> float:
        """That of f."""
        return 2e-14 * float(self.values.magnitude[0])

    @functools.cached_property
    def overlaps(self) -> np.ndarray:
        return self.landscape.overlaps(self.z[None], self.p[None])[0]

    @functools.cached_property
    def tilts(self) -> np.ndarray:
        """n/T, the breaks over T, and 1/T."""
        return self.landscape.tilts(self.z[None], self.p[None])[0]

    @property
    def fixed(self) -> np.ndarray:
        """Which of the `tilts` cannot move."""
        return np.concatenate([[True], self.held[len(self.z) - self.steps :], [True]])

    @functools.cached_property
    def scales(self) -> np.ndarray:
        return self.landscape.scales(self.z[None], self.p[None])[0]

    @property
    def is_pinned(self) -> bool:
        """Whether the outermost overlap is held at 0."""
        return self.steps > 0 and bool(self.held[self.landscape.chi + 1])

    def holding(self, columns: int | list[int] | slice, held: bool, value: float | np.ndarray | None = None) -> "Point":
        z, mask = self.z.copy(), self.held.copy()
        z[columns], mask[columns] = z[columns] if value is None else value, held
        return Point(self.landscape, z, self.p, mask)

    def moved(self, z: np.ndarray) -> "Point":
        return Point(self.landscape, z, self.p, self.held)

    def with_levels(
        self, overlaps: np.ndarray, breaks: np.ndarray, fixed: np.ndarray, chi: float | None = None
    ) -> "Point":
        """Other levels. χ follows from the innermost overlap, unless that is unchanged or χ is given."""
        column, temperature = self.landscape.chi, self.p[0]
        if chi is None:
            chi = self.z[column] + ((self.overlaps[-1] - overlaps[-1]) / temperature if temperature else 0)
        is_empty = (self.is_pinned and overlaps[0] == 0) & (np.arange(len(breaks)) == 0)
        held = np.concatenate([self.held[: column + 1], is_empty, fixed]).astype(bool)
        return Point(self.landscape, np.concatenate([self.z[:column], [chi], overlaps[:-1], breaks]), self.p, held)

    def without(self, level: int, break_: int) -> "Point":
        """With a level and one of its two breaks removed."""
        breaks, fixed = (np.delete(x[1:-1], break_) for x in (self.tilts, self.fixed))
        return self.with_levels(np.delete(self.overlaps, level), breaks, fixed)

    @property
    def gaps(self) -> np.ndarray:
        """Between the overlaps, and then between the tilts."""
        widths = np.where(self.fixed[:-1] & self.fixed[1:], np.inf, np.diff(self.tilts))
        return np.concatenate([np.diff(self.overlaps), widths])

    def jacobian(self, free: np.ndarray) -> np.ndarray:
        """Of these residuals by these unknowns, each in its `scales`."""
        scales = self.scales[free]
        z = np.repeat(self.z[None], len(scales), axis=0)
        z[:, free] += np.diag(DIFFERENCE * scales)
        changes = (self.landscape.evaluate(z, self.p).residual - self.values.residual)[:, free] / scales
        # Where f ends right beside the point, as for a Gaussian entry under an infinite tilt, it holds the unknown.
        return np.where(np.isfinite(changes).all(axis=1), changes.T / DIFFERENCE, np.eye(len(scales)))

"""Parisi's ansatz with a given number of steps, as a system for the search and the continuation."""

import functools

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.errors import InvalidInput
from replicatk.language.symbols import T
from replicatk.replica.broken.ansatz import Broken
from replicatk.solvers.parisi.landscape import Evaluation, landscape_for
from replicatk.solvers.parisi.point import DIFFERENCE, Point
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.system import STANDARD, DifferencedSystem, Points, evaluated, linearised


class ParisiSystem(DifferencedSystem):
    """The unknowns are those of the landscape, without the fixed breaks."""

    ansatz: Broken

    def __init__(self, ansatz: Broken, is_cold: bool) -> None:
        super().__init__(ansatz)
        self.landscape = landscape = landscape_for(ansatz.theory, is_cold)
        self._own = [self.parameters.index(x) for x in landscape.parameters]
        self._free = np.array([True] * (len(landscape.leading) + ansatz.steps) + [x is None for x in ansatz.breaks])
        free_breaks = [x for x, fixed in zip(ansatz.x, ansatz.breaks, strict=True) if fixed is None]
        self.unknowns = [*landscape.leading, *ansatz.q[:-1], *free_breaks]
        self.averages = list(range(len(landscape.averages)))
        self.q_diag = list(range(len(landscape.averages), landscape.chi))
        self.q = [] if ansatz.steps else [landscape.chi]
        self.rounding = 1e-12 if ansatz.steps else 1e-14
        self._breaks = Integrands(self.parameters, [sp.nan if x is None else sp.cancel(x / T) for x in ansatz.breaks])

    def template(self, p: np.ndarray) -> np.ndarray:
        """The tilts of the fixed breaks for one row of parameters, with NaN for the free ones."""
        tilts, (temperature, n) = evaluated(self._breaks, p[None])[0], p[:2]
        ends = self.landscape.tilts(np.zeros((1, len(self.landscape.leading))), p[None])[0]
        for end in ends[np.isfinite(ends)]:
            tilts[np.abs(tilts - end) <= 1e-14 * abs(end)] = end
        fixed, side = tilts[~self._free[len(self._free) - len(tilts) :]], 1 if n <= 1 else -1
        is_inside = np.isfinite(fixed) & (fixed >= ends.min()) & (fixed <= ends.max())
        if not (is_inside.all() and (side * np.diff(fixed) > 0).all()):
            raise InvalidInput(
                f"the breaks {list(self.ansatz.breaks)} must run from n to 1 in order, but do not at "
                f"{self.described(p)}." + " At T = 0 a break is 0, or a multiple of `rk.T`." * (not temperature)
            )
        return tilts

    def point(self, x: np.ndarray, p: np.ndarray) -> Point:
        point = Point(self.landscape, self._whole(x[None], p[None])[0], p[self._own], ~self._free)
        return point.holding(self.landscape.chi + 1, True) if self._are_pinned(x[None], p[None])[0] else point

    @np.errstate(invalid="ignore")
    def admits(self, roots: Points) -> np.ndarray:
        """Those whose overlaps and breaks are in order and have not merged, and whose χ has not run off to infinity."""
        z, p = self._whole(roots.x, roots.p), roots.p[:, self._own]
        overlaps, tilts = self.landscape.overlaps(z, p), self.landscape.tilts(z, p)
        is_free = np.array([False, *(x is None for x in self.ansatz.breaks), False])
        least = 1e-4 * np.minimum(np.abs(tilts[:, 1:]), np.abs(tilts[:, :-1]))
        are_apart = (np.diff(tilts) > least)[:, is_free[1:] | is_free[:-1]].all(axis=1)
        # As all levels close up, the modes within the ansatz sink into the rounding.
        is_wide = np.ptp(overlaps, axis=1) >= 5e-3 * p[:, 0] * z[:, self.landscape.chi] * bool(self.ansatz.steps)
        square, energy = self.landscape.units(p)
        is_finite = z[:, self.landscape.chi] < 1e7 * square / energy
        return roots.is_valid & is_finite & are_apart & is_wide & (np.diff(overlaps) > 1e-7).all(axis=1)

    def unknowns_of(self, point: Point) -> np.ndarray:
        return point.z[self._free]

    def _whole(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        z = np.column_stack([np.empty((len(x), len(self._free) - self.ansatz.steps)), evaluated(self._breaks, p)])
        z[:, self._free] = x
        return z

    def _evaluated(self, x: np.ndarray, p: np.ndarray) -> Evaluation:
        return self.landscape.evaluate(self._whole(x, p), p[:, self._own])

    def values(self, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not len(x):
            return np.empty(0), np.empty(0), x
        found = self._evaluated(x, p)
        residual = np.where(np.isfinite(found.f)[:, None], found.residual[:, self._free], np.nan)
        return found.f, np.maximum(found.replicons[:, -1], -1e9), residual

    def _are_pinned(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        if not self.ansatz.steps:
            return np.zeros(len(x), dtype=bool)
        return (p[:, 1] < 0) & (x[:, self.landscape.chi + 1] == 0)

    def points(self, x: np.ndarray, p: np.ndarray, quadrature: Quadrature = STANDARD) -> Points:
        points, column = super().points(x, p), self.landscape.chi + 1
        if not (rows := np.flatnonzero(self._are_pinned(x, p))).size:
            return points
        points.jacobian[rows, :, column] = points.jacobian[rows, column] = np.eye(x.shape[1])[column]
        return linearised(*points[:-1])

    @functools.cached_property
    def names(self) -> list[tuple[str, int | None]]:
        """Of q and r, only the innermost values."""
        averages = [(x.name, x.position) for x in self.ansatz.hamiltonian.averages]
        others = ["q", "q_diag", *(family.name for family in self.landscape.tree.families), "energy", "entropy"]
        return [*averages, *((name, None) for name in others)]

    def observe(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.columns(self._evaluated(x, p)) if len(x) else np.empty((0, len(self.names)))

    def columns(self, found: Evaluation) -> np.ndarray:
        columns = (found.observables.get(name, np.nan * found.f) for name, _ in self.names)
        places = (-1 if position is None else position for _, position in self.names)
        return np.column_stack([x[:, k] if x.ndim > 1 else x for x, k in zip(columns, places, strict=True)])

    def _natural(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.landscape.scales(self._whole(x, p), p[:, self._own])[:, self._free]

    def differences(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return (DIFFERENCE if self.ansatz.steps else 3e-6) * self._natural(x, p)

    def scales(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Steps are a small share of these, and χ or a gap may change by more than that."""
        scales = self._natural(x, p)
        scales[:, self.landscape.chi :] *= 4
        return scales

    def clipped(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        x, column, own = x.copy(), self.landscape.chi, p[:, self._own]
        x[:, self.q_diag] = np.clip(x[:, self.q_diag], 0, self.largest_square(p)[:, None])
        x[:, column] = np.maximum(x[:, column], self.landscape.least_chi(own))
        overlaps = slice(column + 1, column + 1 + self.ansatz.steps)
        x[:, overlaps] = np.maximum(x[:, overlaps], 0)
        return x

    def overlap(self, share: float, q_diag: np.ndarray, p: np.ndarray) -> np.ndarray:
        energy = self.landscape.units(p[:, self._own]).energy[:, None]
        return self.landscape.has_noise * q_diag * (2.2 * (1 - share) if share >= 0 else -share) / (2 * energy)

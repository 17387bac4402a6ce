"""The wells of the free energy over the site averages m, by a search that cannot miss one.

Independent sites in the fields λ have a convex Ψ(λ), whose slopes are the averages. The free energy is

    φ(m) = E(m) + max over λ of [λ·m − Ψ(λ)],

and it is stationary where m = ∇Ψ(λ) with λ = −∇E(m). Over a box of m, interval arithmetic bounds λ. The box is ruled
out if the convexity of Ψ then forbids a stationary point, or if φ lies above the lowest value so far. Both tests
need Ψ at single points only.
"""

from typing import NamedTuple

import numpy as np

from replicatk.numerics.boxes import Boxes, roots_in, subdivided
from replicatk.solvers.saddle.site_energy import SiteEnergy
from replicatk.solvers.saddle.sites import ListedSites, SiteResponse

# By the number of curved averages: the least number of boxes along each. With more averages there would be too many.
_CELLS = {1: 128, 2: 32, 3: 16, 4: 8}
# The boxes times the entries of the table that a search may go through, which takes about a second.
_WORK = 2e7
# What the bounds of E cost for one box, in entries of the table.
_OVERHEAD = 24
# The shortest side, as a share of the range, and the least change of φ that matters, as a share of a typical energy.
_SHORTEST = _NEGLIGIBLE = 1e-11
# Where the search gives up: the random starts of a plain descent, and the steps that each takes.
_DESCENTS, _STEPS = 96, 40
# Once the fields are this close to −∇E, as a share of a typical energy, rounding hides any further fall of φ.
_ARRIVED = 1e-8


class Wells(NamedTuple):
    """A row for each stationary point, from the lowest φ up."""

    label: np.ndarray
    averages: np.ndarray
    overlap: np.ndarray
    fields: np.ndarray
    free_energy: np.ndarray
    is_minimum: np.ndarray

    def at(self, rows: np.ndarray | list[int]) -> "Wells":
        return Wells(*(part[rows] for part in self))


class WellSearch:
    """For each ensemble of `sites`, the stationary points up to `margin` above the lowest.

    If there are too many averages or boxes for that, it descends from random starts, and is not `is_exhaustive`.
    """

    def __init__(self, energy: SiteEnergy, sites: ListedSites, margin: float) -> None:
        self.energy, self.sites, self.curved = energy, sites, energy.curved
        self.margin = margin + _NEGLIGIBLE * energy.scale
        # In radii of a box. With a noise of a guessed strength the wells are only starts.
        self._tolerance = 0.1 if sites.noise.any() else 1e-7
        low, high = (end[self.curved] for end in sites.ranges())
        self.middle, self.reach = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)
        # For each ensemble, the lowest φ so far and the fields that gave it.
        self._lowest = np.full(len(sites.laws), np.inf)
        self._best_fields = np.zeros((len(sites.laws), energy.size))
        with np.errstate(all="ignore"):
            found = self._by_subdivision()
            self.is_exhaustive = found is not None
            self.wells = self._distinct(self._by_descent() if found is None else found)

    def _free_energy(self, fields: np.ndarray, response: SiteResponse) -> np.ndarray:
        """φ at the averages that these fields produce."""
        x = response.averages[:, self.curved]
        found = self.energy.at_curved(x)[0] + (fields[:, self.curved] * x).sum(axis=1) - response.psi
        return np.where(np.isfinite(found), found, np.inf)

    def _measured(self, label: np.ndarray, fields: np.ndarray) -> Wells:
        response = self.sites.respond(label, fields)
        free_energy = self._free_energy(fields, response)
        return Wells(label, response.averages, response.overlap, fields, free_energy, np.ones(len(label), dtype=bool))

    def _by_subdivision(self) -> Wells | None:
        if len(self.curved) not in _CELLS:
            return None
        labels = np.arange(len(self._lowest))
        whole = Boxes(labels, np.tile(self.middle, (len(labels), 1)), np.tile(self.reach, (len(labels), 1)))
        if (boxes := subdivided(whole, self._examine, int(_WORK / (self.sites.size + _OVERHEAD)))) is None:
            return None
        roots, jacobians = roots_in(boxes, self._residual, self._tolerance)
        found = self._measured(roots.label, self.energy.at_curved(roots.centre)[1])
        found.averages[:, self.curved] = roots.centre
        found.is_minimum[:] = np.linalg.eigvals(jacobians).real.min(axis=1) > -1e-3  # their differences are rough
        # Newton's method can miss a minimum that is all but flat. The lowest point so far then stands for it.
        rooted = np.full(len(labels), np.inf)
        np.minimum.at(rooted, found.label, found.free_energy)
        missed = labels[self._lowest < rooted - _NEGLIGIBLE * self.energy.scale]
        if not len(missed):
            return found
        return Wells(*map(np.concatenate, zip(found, self._measured(missed, self._best_fields[missed]), strict=True)))

    def _residual(self, label: np.ndarray, x: np.ndarray) -> np.ndarray:
        return x - self.sites.respond(label, self.energy.at_curved(x)[1]).averages[:, self.curved]

    def _examine(self, boxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
        label, centre, radius = boxes
        energy, fields = self.energy.at_curved(centre)
        own, response = fields[:, self.curved], self.sites.respond(label, fields)
        self._remember(label, fields, self._free_energy(fields, response))

        field_bounds, hessian = self.energy.bounds(centre - radius, centre + radius)
        curvature = np.abs(hessian).max(axis=0)
        # How far each field can be from its value at the centre.
        spread = np.fmin(np.abs(field_bounds - own).max(axis=0), (curvature @ radius[:, :, None])[:, :, 0])
        slack = (spread * radius).sum(axis=1)
        floor = energy + (own * centre).sum(axis=1) - response.psi - slack
        is_out = floor > self._lowest[label] + self.margin
        is_out |= np.isnan(field_bounds).any(axis=(0, 2))  # E has no value in it
        is_out |= self._has_no_root(boxes, fields, centre - response.averages[:, self.curved], spread)
        return ~is_out, self._excess(boxes, hessian, slack)

    def _remember(self, label: np.ndarray, fields: np.ndarray, free_energy: np.ndarray) -> None:
        np.minimum.at(self._lowest, label, free_energy)
        is_best = free_energy == self._lowest[label]
        self._best_fields[label[is_best]] = fields[is_best]

    def _has_no_root(self, boxes: Boxes, fields: np.ndarray, residual: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """As Ψ is convex, a root has (m − m′)·(λ − λ′) ≥ 0 for any other fields λ′ and their averages m′.

        Those are taken along the residual, and twice as far from the centre as any fields of the box.
        """
        direction = residual / self.reach
        length = 2 * np.linalg.norm(spread * self.reach, axis=1) + _NEGLIGIBLE * self.energy.scale
        step = direction / self.reach * (length / np.linalg.norm(direction, axis=1))[:, None]
        other = fields.copy()
        other[:, self.curved] += step
        gap = boxes.centre - self.sites.respond(boxes.label, other).averages[:, self.curved]
        radius = boxes.radius + _SHORTEST * self.reach  # a root may lie on a side
        return (radius * np.abs(step) + (np.abs(gap) + radius) * spread - gap * step).sum(axis=1) < 0

    def _excess(self, boxes: Boxes, hessian: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """In a small box the residual is close to linear: the fields change by less than T, and E″ by little."""
        shares, temperature = boxes.radius / self.reach, self.sites.temperatures[boxes.label, None]
        lowest, highest = hessian * np.outer(self.reach, self.reach)
        by_fields = 2 * shares * np.maximum(-lowest, highest).sum(axis=1) / temperature
        change = (highest - lowest).sum(axis=1)
        least = np.maximum(np.maximum(lowest, -highest), 0).max(axis=(1, 2))[:, None]
        is_cause = shares * change >= (shares * change).max(axis=1, keepdims=True)
        matters = slack[:, None] > _NEGLIGIBLE * self.energy.scale
        by_curvature = np.where(is_cause & matters, 2 * change.max(axis=1, keepdims=True) / (temperature + least), 0)
        excess = np.maximum(shares * _CELLS[len(self.curved)], np.maximum(by_fields, by_curvature))
        # Bounds that are far too wide say nothing of which side is to blame, so the longest is cut.
        excess = np.fmin(excess, shares / _SHORTEST)
        return excess * (1 - 1e-9)

    def _by_descent(self) -> Wells:
        """The fields move towards −∇E, by a share of the way that lowers φ."""
        rng, size, ensembles = np.random.default_rng(0), len(self.curved), len(self._lowest)
        count = max(8, min(_DESCENTS, int(_WORK / (_STEPS * self.sites.size * ensembles))))
        scattered = rng.normal(size=(count, size)) * rng.uniform(size=(count, size)) ** 2
        directions = np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size), scattered])
        label = np.repeat(np.arange(ensembles), len(directions))
        fields = np.repeat(self.energy.at_curved(self.middle[None])[1], len(label), axis=0)
        fields[:, self.curved] = np.tile(4 * self.energy.scale * directions / self.reach, (ensembles, 1))
        current, share = self._measured(label, fields), np.ones((len(label), 1))
        for _ in range(_STEPS):
            way = self.energy(current.averages)[1] - current.fields
            has_arrived = np.abs(way[:, self.curved] * self.reach).max(axis=1, initial=0) < _ARRIVED * self.energy.scale
            moving = np.flatnonzero(~has_arrived)
            if not len(moving):
                break
            trial = self._measured(label[moving], (current.fields + share * way)[moving])
            is_lower = trial.free_energy <= current.free_energy[moving]
            for part, new in zip(current, trial, strict=True):
                part[moving[is_lower]] = new[is_lower]
            share[moving] = np.where(is_lower[:, None], np.minimum(2 * share[moving], 1), share[moving] / 4)
        return current

    def _distinct(self, wells: Wells) -> Wells:
        np.minimum.at(self._lowest, wells.label, wells.free_energy)
        wells = wells.at(
            np.isfinite(wells.free_energy) & (wells.free_energy <= self._lowest[wells.label] + self.margin)
        )
        wells = wells.at(np.argsort(wells.free_energy))
        # A descent ends less exactly at its well than Newton's method does, and that stops early with a noise.
        digits = 2 if not self.is_exhaustive else 4 if self.sites.noise.any() else 6
        places = np.round(wells.averages[:, self.curved] / self.reach, digits) + 0.0
        firsts: dict[tuple[float, ...], int] = {}
        for row, place in enumerate(np.column_stack([wells.label, places]).tolist()):
            firsts.setdefault(tuple(place), row)
        return wells.at(list(firsts.values()))

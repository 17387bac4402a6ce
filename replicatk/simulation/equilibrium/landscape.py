"""The wells of the order parameters, from their energy and the entropy of independent sites.

That leaves out the couplings and the uncondensed patterns. So it only says where to look: samplers go there, and weigh
what they find with the whole Hamiltonian.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from replicatk.semantics.laws import Law
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.sites import Sites

# Takes rows of fields, and returns what is to be greatest.
Objective = Callable[[np.ndarray], np.ndarray]

# A search starts from a cloud of fields. Its climbers try a few steps in each round.
_CLOUD, _CLIMBERS, _STEPS, _ROUNDS = 2048, 32, 4, 40
# The weights that one evaluation may take, and the fewest kinds of sites that it keeps.
_WEIGHTS, _FEWEST_KINDS = 256, 8
# In the search, s·s/N on the sphere may be this far from 1.
_SHELL = 0.1
# Couplings may favour order, so with them the wells at this multiple of β are tried too.
_COLDER = 4
# A dip of the weight by less than the factor e separates no wells.
_BARRIER = 1.0
# Independent sites do not fluctuate by this many standard deviations.
_FAR = 5
# The weights here err by prefactors such as √N. A law that is lighter than the best by e to this power cannot matter.
_NEGLIGIBLE = 12
_MOST_LAWS = 7


class Well(NamedTuple):
    fields: np.ndarray
    point: np.ndarray
    # ln Z of the well, or (1/n) ln⟨Zⁿ⟩.
    log_z: float


class OrderLandscape:
    def __init__(self, sites: Sites, beta: float) -> None:
        self.order, self.beta = sites.order, beta
        self.sites = sites.thinned(max(_FEWEST_KINDS, _WEIGHTS // sites.log_spin[:, :, 0].size))
        self.reaches = self.sites.reaches()
        # An order parameter that enters linearly brings its own field. The others are searched.
        is_searched = self.order.is_nonlinear.copy()
        is_searched[self.order.norm] = True
        self.searched = np.flatnonzero(is_searched & (self.reaches > 0))
        self.rng = np.random.default_rng(0)

    @classmethod
    def of(cls, order: OrderParameters, rows: np.ndarray, tilted: Mapping[int, Law]) -> "OrderLandscape":
        problem = order.system.problem
        return cls(Sites.of(order, rows, tilted, problem.n), 1 / problem.temperature)

    def _on_shell(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Off the sphere, all that counts is the way back to it."""
        distance = np.abs(points[:, self.order.norm] / self.order.norms - 1).sum(axis=1)
        return np.where(distance > _SHELL, -1e100 * distance, values)

    def _log_z(self, fields: np.ndarray, sign: int = 1) -> np.ndarray:
        logs, points = self.sites.means(fields)
        energies = self.order.energies(points)
        values = logs - (fields * points).sum(axis=1) - self.beta * energies
        return self._on_shell(np.where(np.isfinite(energies), sign * values, -np.inf), points)

    def _balance(self, fields: np.ndarray) -> np.ndarray:
        """Greatest, and 0, where the fields are the forces that the energy exerts at their mean point."""
        points, misfit = self.sites.means(fields)[1], np.zeros(len(fields))
        for k in np.flatnonzero(self.order.is_nonlinear & (self.reaches > 0)):
            step = 1e-3 * np.eye(len(self.reaches))[k] / self.reaches[k]
            slopes = (self.order.energies(points + step) - self.order.energies(points - step)) / (2 * step[k])
            misfit += ((fields[:, k] + self.beta * slopes) / self.reaches[k]) ** 2
        return self._on_shell(np.nan_to_num(-misfit, nan=-np.inf), points)

    def _shifts(self, scales: np.ndarray) -> np.ndarray:
        """Random changes of the searched fields, whose sizes spread over two decades about `scales`."""
        shifts = np.zeros((len(scales), len(self.reaches)))
        sizes = scales * self.rng.lognormal(size=len(scales))
        shifts[:, self.searched] = sizes[:, None] * self.rng.standard_normal((len(scales), len(self.searched)))
        return shifts * self.reaches

    def _climbed(self, objective: Objective, fields: np.ndarray) -> np.ndarray:
        """Each row climbs by random steps, which need no gradient and shrink when they fail."""
        heights, scales, rows = objective(fields), np.full(len(fields), 0.2), np.arange(len(fields))
        for _ in range(_ROUNDS):
            trials = fields.repeat(_STEPS, axis=0) + self._shifts(scales.repeat(_STEPS))
            values = objective(trials)
            best = rows * _STEPS + values.reshape(-1, _STEPS).argmax(axis=1)
            # A gain within rounding would let the fields wander off where the spins are saturated.
            is_better = values[best] > heights + 1e-9
            fields, heights = (
                np.where(is_better[:, None], trials[best], fields),
                np.where(is_better, values[best], heights),
            )
            scales = np.minimum(scales * np.where(is_better, 1.4, 0.5), 2)
        return fields

    def _summits(self, objective: Objective) -> np.ndarray:
        """Fields at its local maxima. Climbers start at random, at the best of the cloud, and in narrow features."""
        centre = -self.beta * self.order.slopes * ~self.order.is_nonlinear
        if not len(self.searched):
            return centre[None]
        cloud = centre + self._shifts(np.ones(_CLOUD))

        def best_of(function: Objective, count: int) -> np.ndarray:
            return cloud[np.arange(count) * (_CLOUD // count) + function(cloud).reshape(count, -1).argmax(axis=1)]

        starts = [centre[None], cloud[: _CLIMBERS // 2], best_of(objective, _CLIMBERS // 2)]
        for squares in self.order.arguments:

            def closeness(fields: np.ndarray, squares: Objective = squares) -> np.ndarray:
                points = self.sites.means(fields)[1]
                return self._on_shell(-np.log(squares(points) + 1e-300), points)

            starts.append(self._climbed(closeness, best_of(closeness, _CLIMBERS // 8)))
        return self._climbed(objective, np.concatenate(starts))

    def _at(self, fields: np.ndarray) -> list[Well]:
        """From the heaviest down, without those that are forbidden."""
        wells = map(Well, fields, self.sites.means(fields)[1], self._log_z(fields))
        return sorted((well for well in wells if well.log_z > -1e50), key=lambda well: -well.log_z)

    def are_apart(self, first: Well, second: Well) -> bool:
        """Whether a barrier lies on the straight line between them, or they are too far apart to tell."""
        distance = np.abs((first.point - second.point) * self.reaches)[self.order.is_nonlinear].max(initial=0)
        if not 0.5 < distance < _FAR * np.sqrt(self.sites.size):
            return bool(distance > 0.5)
        fields, points = np.linspace(first.fields, second.fields, 17), np.linspace(first.point, second.point, 129)
        entropies = (self.sites.means(fields)[0] - points @ fields.T).min(axis=1)
        heights = entropies - self.beta * self.order.energies(points)
        return bool(heights.min() < heights[[0, -1]].min() - _BARRIER / max(1, self.sites.n))

    @np.errstate(invalid="ignore", over="ignore")
    def wells(self) -> list[Well]:
        """The local maxima of the weight, from the heaviest down."""
        found = self._at(self._summits(self._log_z))
        if self.order.system.has_couplings and self.order.is_nonlinear.any():
            colder = OrderLandscape(self.sites, _COLDER * self.beta)
            found += self._at(colder._summits(colder._log_z))
        wells: list[Well] = []
        for well in found:
            if all(self.are_apart(well, other) for other in wells):
                wells.append(well)
        return wells

    def is_narrow(self, well: Well) -> bool:
        """Whether the walls of the well stop most single flips."""
        steps = 2 * np.diag(self.sites.spreads())
        centre, *sides = self.order.energies(np.vstack([well.point, well.point + steps, well.point - steps]))
        rises = np.reshape(sides, (2, -1)).sum(axis=0) - 2 * centre if np.isfinite(centre) else np.zeros(1)
        return bool((self.beta * rises > 4).any()) and self.order.system.has_discrete_spins

    @functools.cached_property
    @np.errstate(invalid="ignore", over="ignore")
    def _weighed_laws(self) -> list[tuple[float, Well]]:
        """Wells with different laws of the tilted entries, each after the logarithm of its weight, heaviest first.

        At n < 0 the entries seek a low Z, and the spins a high one. So the candidates are saddles, and each law is
        weighed with the best well that the spins have under it.
        """
        n, counts, log_prior = self.sites.n, self.sites.counts, self.sites.log_prior[:, None]
        if n > 0:
            candidates = self.wells()
        else:
            roots = self._summits(self._balance)
            lows = self._summits(lambda fields: self._log_z(fields, sign=-1))
            candidates = self._at(roots[self._balance(roots) > -0.01]) + self._at(lows)[::-1][: _CLIMBERS // 4]
        laws: list[np.ndarray] = []
        weighed = []
        for well in candidates:
            law = self.sites.laws(well.fields[None])[1][..., 0]
            # By Hellinger's distance, N sites tell two laws apart or not.
            if any(counts @ ((np.sqrt(law) - np.sqrt(other)) ** 2).sum(axis=0) < 0.25 for other in laws):
                continue
            laws.append(law)
            weight = n * well.log_z
            if n < 0:
                held = OrderLandscape(self.sites.held(law), self.beta)
                best = held._log_z(np.vstack([well.fields, held._summits(held._log_z)])).max()
                weight = n * best - counts @ (xlogy(law, law) - law * log_prior).sum(axis=0)
            weighed.append((weight, well))
        return sorted(weighed, key=lambda pair: -pair[0])

    def _may_count(self, weight: float) -> bool:
        margin = _NEGLIGIBLE * max(1, abs(self.sites.n))
        return self.order.system.has_couplings or weight > self._weighed_laws[0][0] - margin

    def tilts(self) -> list[Well]:
        """The wells whose laws of the tilted entries may carry ⟨⟨Zⁿ⟩⟩, from the heaviest down."""
        return [well for weight, well in self._weighed_laws[:_MOST_LAWS] if self._may_count(weight)]

    def needs_untilted_start(self) -> bool:
        """At n < 0 the disorder may end where two wells of the spins tie, which is no well of its own.

        Such a tie weighs no more than the saddle of either well. So the way from the untilted law matters only if the
        saddle next to the spins' best well under that law does.
        """
        if self.sites.n > 0 or not self._weighed_laws:
            return True
        prior = np.exp(self.sites.log_prior)[:, None] * np.ones_like(self.sites.counts)
        wells = OrderLandscape(self.sites.held(prior), self.beta).wells()
        if not wells:
            return True
        saddles = [well for _, well in self._weighed_laws]
        nearest = min(saddles, key=lambda well: np.linalg.norm((well.point - wells[0].point) * self.reaches))
        return self._may_count(self.sites.n * nearest.log_z)

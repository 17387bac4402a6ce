"""ln Z of one phase in one sample, by thermodynamic integration from independent sites that resemble it.

The weight exp(−tβH + (1 − t)λ·point) keeps a well of the order parameters in its place from t = 0 to 1, so no barrier
is crossed. The slope of ln Z rises with t, so the sums over the left and the right ends of the intervals bound it.

A phase with planted couplings is held by no order parameter, and would melt on the way. The fields of couplings that
evolve grow as t², so *pins* with the factor 1 − t² stand in for them: fields on Σs, on s·s and on ζ·s. The vector ζ of
signs evolves too. Like the couplings it ties the replicas together, and prefers no configuration. A weak field on it
does so only in second order, so its factor is 1 − t⁴.
"""

import copy
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import Moving
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.order_parameters import SIGNS, OrderParameters
from replicatk.simulation.equilibrium.placing import STRETCHES, observed, trial_run
from replicatk.simulation.equilibrium.runs import Stage
from replicatk.simulation.equilibrium.sites import Sites
from replicatk.simulation.equilibrium.structures import Ladder
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# The integration along t starts here, since a field of 1/t must be finite.
_FIRST_NODE = 1e-7
# The price of a violation at t = 1, for each site. No entropy makes up for it.
_WALL = 100
# Planted couplings must relax from their strength at t = 1, to e⁻⁶ of the difference.
_PINNED_STRETCHES = 12
# The pins have lost a phase if its q moves by this share of q_diag.
_LOST = 0.4
# The strongest field of ζ, in units of a spin, and the kinds of site with which it is chosen.
_STRONGEST, _KINDS = 4, 64


class IntegrationPath:
    """`with_fields` is that of `order`, and the `spins` of two replicas lie in the phase."""

    def __init__(
        self,
        order: OrderParameters,
        with_fields: tuple[SampledSystem, list[int]],
        evolves: bool,
        arrays: Arrays,
        spins: np.ndarray,
        number: int,
    ) -> None:
        self.system, self.places = copy.copy(with_fields[0]), with_fields[1]
        self.system.constants = self.system.constants.copy()
        self.order, self.beta, size = order, 1 / self.system.problem.temperature, self.system.size
        self.is_field = np.ones(len(order.variables), dtype=bool)
        self.is_field[order.norm] = False
        self.powers = np.where(order.is_sign_pin, 4, np.where(order.is_pin, 2, 1))[self.is_field]
        self.is_pinned = bool(order.is_pin.any())
        self.stretches = _PINNED_STRETCHES if self.is_pinned else STRETCHES
        if self.is_pinned:
            arrays = {**arrays, SIGNS: np.ones(size)}
        moving = Moving(self.system) if evolves else None
        self.run = trial_run(self.system, moving, number, arrays)
        self.run.start_from(spins)
        self.records = records = observed(
            self.run, replace(ladder_at(self.system, [1.0]), reflects=False), self.stretches
        )
        self.quantities = Stage(records, np.empty(0), {}, np.empty(0)).quantities(self.system)
        self.is_allowed, self.is_lost = not records[:, at.ANY_VIOLATIONS].any(), False

        self.point = np.empty(len(order.variables))
        self.point[order.norm] = order.norms
        self.point[self.is_field] = self._sums(records).mean(axis=0)
        sites = Sites.of(order, self.system.rows(arrays), moving.laws if moving else {}, self.system.problem.n)
        self.fields = self._pinning(sites) if self.is_pinned else sites.fields_at(self.point)
        self.start = sites.means(self.fields[None])[0][0] - order.norms @ self.fields[order.norm]
        # In each stretch at each node.
        self.slopes = {1.0: self._slopes(1.0, records, np.zeros(len(self.places)))}
        # With pins the slope may fall too, so that its ends alone say too little.
        for t in (_FIRST_NODE, 0.3, 0.55, 0.75, 0.87, 0.95) if self.is_pinned else (_FIRST_NODE,):
            self._add_node(t)

    def _pinning(self, sites: Sites) -> np.ndarray:
        """The fields at t = 0. Linear terms of H keep their own, and ζ supplies the q that the rest does not."""
        order, spins = self.order, self.run.spins[0, 0]
        self.run.model().sites[:, self.system.column(SIGNS)] = np.where(spins > spins.mean(), 1, -1)
        own = -self.beta * order.slopes * ~order.is_nonlinear
        is_free = (order.is_nonlinear | order.is_pin | ~self.is_field) & ~order.is_sign_pin
        kinds, unit = sites.thinned(_KINDS), np.abs(order.values.spins).max() if self.system.is_discrete else 1

        def fields(strength: float) -> np.ndarray:
            return kinds.fields_at(self.point, own + strength / unit * order.is_sign_pin, is_free)

        def excess(strength: float) -> float:
            return kinds.overlap(fields(strength)) - self.records[:, at.Q].mean()

        if excess(0) >= -(unit**2) / np.sqrt(sites.size):  # no more than two free replicas share by chance
            return fields(0)
        return fields(_STRONGEST if excess(_STRONGEST) <= 0 else brentq(excess, 0, _STRONGEST, xtol=0.05))

    def _sums(self, records: np.ndarray) -> np.ndarray:
        return self.system.size * records[:, self.system.layout.first_sum :][:, : len(self.places)]

    def _add_node(self, t: float) -> None:
        self.system.constants[self.places] = added = (
            -(1 - t**self.powers) * self.fields[self.is_field] / (t * self.beta)
        )
        wall = t * _WALL * self.system.size
        ladder = Ladder(np.array([t * self.beta]), np.array([wall]), False, self.system.moves_pairs)
        records = observed(self.run.branch(), ladder, self.stretches)
        self.slopes[t] = self._slopes(t, records, added)
        shift = np.abs(records[:, at.Q_ABS].mean() - self.records[:, at.Q_ABS].mean())
        self.is_lost |= self.is_pinned and shift > _LOST * max(x[:, at.Q_DIAG].mean() for x in (records, self.records))

    def _slopes(self, t: float, records: np.ndarray, added: np.ndarray) -> np.ndarray:
        """d ln Z/dt in each stretch. The energy in the records holds the `added` fields."""
        size, sums = self.system.size, self._sums(records)
        energies = size * records[:, at.ENERGY] - sums @ added
        releases = self.powers * t ** (self.powers - 1) * self.fields[self.is_field]
        if t == 1:  # ζ is free, so ζ·s is only noise
            releases[self.order.is_sign_pin[self.is_field]] = 0
        return -self.beta * energies - _WALL * size * records[:, at.ANY_VIOLATIONS] / 2 - sums @ releases

    def _intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes, and the area between each two with its error."""
        nodes = np.array(sorted(self.slopes))
        slopes = np.array([self.slopes[t].mean() for t in nodes])
        widths, rises = np.diff(nodes), np.diff(slopes)
        errors = np.abs(widths * rises) / 2
        if self.is_pinned:  # nothing bounds the area, so take twice the error of a trapezoid at the sharper of its ends
            bends = np.pad(np.abs(np.diff(rises / widths)) / (widths[1:] + widths[:-1]), 1)
            errors = np.maximum(bends[1:], bends[:-1]) * widths**3 / 3
        return nodes, widths * (slopes[1:] + slopes[:-1]) / 2, errors

    def log_z(self) -> tuple[float, float]:
        """With its error."""
        nodes, areas, errors = self._intervals()
        if not self.is_pinned:
            return self.start + areas.sum(), errors.sum()
        # Two stretches make one relaxation time, and two of those one independent sample.
        noises = np.array([self.slopes[t].std(ddof=1) for t in nodes]) * np.sqrt(4 / self.stretches)
        noise = np.linalg.norm(noises * np.gradient(nodes))
        # Where s → −s is a symmetry, the pins leave each replica only one of its two signs.
        return self.start + areas.sum(), errors.sum() + noise + np.log(2)

    def refine(self) -> None:
        """Split the worst interval. A narrow well takes hold at a small t, which quarters reach sooner than halves."""
        nodes, _, errors = self._intervals()
        low, high = nodes[errors.argmax()], nodes[errors.argmax() + 1]
        self._add_node(high / 4 if low < high / 8 and not self.is_pinned else (low + high) / 2)

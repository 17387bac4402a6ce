"""The phases that a Monte Carlo run could miss: which wells hold a chain, and what each of them weighs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import Moving
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.landscape import OrderLandscape, Well
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.placing import STRETCHES, Start, observed, place, planted_starts, trial_run
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem
from replicatk.simulation.equilibrium.weighing import IntegrationPath

# A phase that is lighter than another by e to this power changes no result by more than its error.
_NEGLIGIBLE = 6.0
# The most nodes that are added to an integration. Those with pins take longer, and start with more.
_MOST_NODES, _MOST_PINNED_NODES = 32, 8
# Two runs whose q or energy differ by this many times their fluctuations are in different phases.
_APART = 4
# The error of ln Z where the integration has lost its phase.
_UNKNOWN = 1e12
# Above this q/q_diag, planted couplings may hold a spin for longer than a run.
_RIGID = 0.8
_UNWEIGHED = "there are several wells, which cannot be weighed for these spins, so choose one with `initial=`"


class _Phase(NamedTuple):
    """Where a trial run has ended."""

    # Its mirror images follow, where they cost little.
    wells: list[Well]
    records: np.ndarray
    # What leads here.
    start: Start


def _separation(first: np.ndarray, second: np.ndarray) -> float:
    """Of two sets of records, in q or in the energy, as a multiple of the fluctuations."""
    one, other = (records[:, [at.Q_ABS, at.ENERGY]] for records in (first, second))
    noise = np.hypot(one.std(axis=0), other.std(axis=0)) + 0.01 * np.abs([*one, *other]).max(axis=0) + 1e-300
    return float((np.abs(one.mean(axis=0) - other.mean(axis=0)) / noise).max())


def _mirror_images(system: SampledSystem, spins: np.ndarray) -> np.ndarray:
    """The spins, and what the reflections of a chain can make of them in one move."""
    symmetric = [system.layout.spins[state] for state, prior in system.layout.priors.items() if prior.is_symmetric]
    choices = [[], *([own] for own in symmetric)] + ([symmetric] if len(symmetric) > 1 else [])
    images = np.tile(spins, (len(choices), 1))
    for image, chosen in zip(images, choices, strict=True):
        for own in chosen:
            image[own] *= -1
    return images


def _pool_repeats(logs: np.ndarray, errors: np.ndarray, energies: np.ndarray, is_known: np.ndarray) -> None:
    """Where all disorder evolves, the samples repeat one measurement. Each gets the mean of the good ones."""
    for k in np.flatnonzero(is_known.any(axis=1)):
        good = is_known[k]
        logs[k], energies[k] = logs[k, good].mean(), energies[k, good].mean()
        errors[k] = errors[k, good].mean() / np.sqrt(good.sum())


@dataclass(frozen=True)
class _Weights:
    """By phase and sample. Where a well holds no chain its log weight is −∞."""

    logs: np.ndarray
    errors: np.ndarray
    energies: np.ndarray
    # The thermal noise in those.
    noise: float
    # The thermal averages in each phase.
    quantities: dict[str, np.ndarray]

    def matter(self) -> np.ndarray:
        """For each phase: whether it may count, in these samples or in others that differ as they do."""
        found = np.isfinite(self.logs).any(axis=1)
        for k in np.flatnonzero(found):
            for other, errors in zip(self.logs, self.errors, strict=True):
                held = np.isfinite(self.logs[k])
                if np.isfinite(other[held]).all():
                    lead = self.logs[k, held] - other[held]
                    bound = lead + self.errors[k, held] + errors[held]
                    found[k] &= max(bound.max(), bound.mean() + 2.5 * lead.std()) > -_NEGLIGIBLE
        return found

    def energy_range(self) -> tuple[float, float]:
        """Of the mixture of the phases, as each in turn gets the benefit of the errors."""
        signs = 2 * np.eye(len(self.logs))[:, :, None] - 1
        shares = softmax(np.maximum(self.logs + signs * (self.errors + 1), -1e100), axis=1)
        mixtures = (shares * self.energies).sum(axis=1)
        return mixtures.min(axis=0).mean(), mixtures.max(axis=0).mean()


class PhaseSurvey:
    """The phases in a few samples. Their disorder may be `moving` at n > 0, if there is no hard constraint."""

    def __init__(
        self, order: OrderParameters, samples: Sequence[Arrays], moving: Moving | None, workers: Workers
    ) -> None:
        self.order, self.samples, self.moving, system = order, samples, moving, order.system
        self.landscape = OrderLandscape.of(order, system.rows(samples[0]), moving.laws if moving else {})
        self.wells = self.landscape.wells()
        system.moves_pairs = any(map(self.landscape.is_narrow, self.wells))
        self.planted = planted_starts(order, samples[0], moving)
        starts: list[Start | int] = [*map(Start, self.wells), 0, 1, *self.planted]
        ends = workers.map(lambda k: self._settled(k, starts[k]), range(len(starts)), "wells")
        self.phases: list[_Phase] = []
        reached = [None if end is None else self._phase_of(end) for end in ends]
        # Whether some phase exists only through planted couplings or patterns.
        self.is_pinned = any(phase.start.is_planted for phase in self.phases)
        self.weights = self._weighed(workers) if len(self.phases) > 1 and order.values.are_faithful else None
        matter = [True] * len(self.phases) if self.weights is None else self.weights.matter()
        counting = set(np.flatnonzero(matter))
        # A start in each phase that may count.
        self.competing = [self.phases[k].start for k in sorted(counting)]
        # Whether the random and the ordered start end in just those.
        self.are_reached = set(reached[len(self.wells) :][:2]) == counting
        # The other planted starts that lead there. They test what a short run cannot tell apart.
        pairs = zip(self.planted, reached[len(self.wells) + 2 :], strict=True)
        self.planted = [x for x, k in pairs if k is not None and k in counting and x is not self.phases[k].start]
        for k in counting:
            records = np.vstack([end.records for end, own in zip(ends, reached, strict=True) if end and own == k])
            if moving is not None and records[:, at.Q_ABS].mean() > _RIGID * records[:, at.Q_DIAG].mean():
                moving.is_gauged = True
        system.moves_pairs = any(self.landscape.is_narrow(start.well) for start in self.competing)

    def _placed(self, start: Start, sample: int, number: int) -> tuple[Arrays, np.ndarray]:
        rng = np.random.default_rng([self.order.system.problem.seed, number])
        return place(self.order, self.samples[sample], self.moving, start, rng)

    def _settled(self, number: int, start: Start | int) -> _Phase | None:
        """Where a chain ends from a start, or from the usual start of a replica, unless that state is forbidden."""
        system, ladder = self.order.system, ladder_at(self.order.system, [1.0])
        if isinstance(start, Start):
            arrays, spins = self._placed(start, 0, number)
            run = trial_run(system, self.moving, number, arrays)
        else:
            run = trial_run(system, self.moving, number, self.samples[0])
            spins = run.starts[[start, start]]
        run.start_from(spins)
        observed(run, ladder)
        records = observed(run, ladder, 2 * STRETCHES if self.planted else STRETCHES)
        states = system.states(run.model(), _mirror_images(system, run.spins[0, 0]))
        energies = (states[:, at.COUPLING] + states[:, at.REST]) * self.landscape.beta
        if states[0, at.VIOLATIONS]:
            return None
        points = map(
            self.order.of_state, states[(energies < energies[0] + _NEGLIGIBLE) & ~(states[:, at.VIOLATIONS] > 0)]
        )
        wells = [Well(self.landscape.sites.fields_at(point), point, np.nan) for point in points]
        return _Phase(wells, records, start if isinstance(start, Start) and start.is_planted else Start(wells[0]))

    def _phase_of(self, end: _Phase) -> int:
        """A new one is added to the list. Planted couplings show in no order parameter, but in q and the energy."""
        for k, phase in enumerate(self.phases):
            if end.start.is_planted and _separation(end.records, phase.records) > _APART:
                continue
            if not all(self.landscape.are_apart(one, other) for one in end.wells for other in phase.wells):
                return k
        self.phases.append(end)
        return len(self.phases) - 1

    def _holds(self, k: int, path: IntegrationPath) -> bool:
        """In another sample the well may be gone, and the chain has then moved on to another phase."""
        point = path.point[~path.order.is_pin]
        scale = self.landscape.reaches * self.order.is_nonlinear / np.sqrt(self.order.system.size)
        distances = np.array([min(np.linalg.norm((point - x.point) * scale) for x in own.wells) for own in self.phases])
        if self.is_pinned:
            distances += [_separation(path.records, phase.records) for phase in self.phases]
        return bool(path.is_allowed and np.argmin(distances) == k)

    def _weighed(self, workers: Workers) -> _Weights:
        """The integrals are refined until they decide which phases count."""
        order = self.order.with_pins() if self.is_pinned else self.order
        with_fields, shape = order.with_fields(), (len(self.phases), len(self.samples))
        power = self.order.system.problem.n if self.moving else 1
        cells = list(np.ndindex(shape))

        def path_of(cell: tuple[int, ...]) -> IntegrationPath:
            arrays, spins = self._placed(self.phases[cell[0]].start, cell[1], cell[1])
            return IntegrationPath(order, with_fields, self.moving is not None, arrays, spins, cell[1])

        paths = workers.map(path_of, cells, "weigh")
        holds = np.reshape([self._holds(k, path) for (k, _), path in zip(cells, paths, strict=True)], shape)
        energies = np.reshape([path.records[:, at.ENERGY].mean() for path in paths], shape)
        noise = max(path.records[:, at.ENERGY].std() for path in paths)
        means = {name: np.array([path.quantities[name].mean(axis=0) for path in paths]) for name in paths[0].quantities}
        quantities = {name: x.reshape(*shape, *x.shape[1:]).mean(axis=1) for name, x in means.items()}
        for _ in range(_MOST_PINNED_NODES if self.is_pinned else _MOST_NODES):
            logs, errors = power * np.array([path.log_z() for path in paths]).T.reshape(2, *shape)
            is_known = holds & ~np.reshape([path.is_lost for path in paths], shape)
            logs, errors = np.where(holds, logs, -np.inf), np.where(is_known | ~holds, errors, _UNKNOWN)
            if self.is_pinned and self.moving and not self.moving.has_fixed:
                _pool_repeats(logs, errors, energies, is_known)
            weights = _Weights(logs, errors, energies, noise, quantities)
            matter = weights.matter()
            is_open = (matter[:, None] & is_known & (errors > 0.5)).ravel()
            if matter.sum() < 2 or not is_open.any():
                break
            workers.map(IntegrationPath.refine, [paths[k] for k in np.flatnonzero(is_open)], "weigh")
        return weights

    def biases(self) -> dict[str, np.ndarray]:
        """What the phases that were left out would add to each quantity."""
        if self.weights is None or not np.isfinite(self.weights.logs).any():
            return {}
        # Replicas that evolving disorder does not tie together enter a phase one by one, at 1/n of the cost.
        power = max(1, self.order.system.problem.n) if self.moving else 1
        shares = softmax(np.maximum(self.weights.logs / power, -1e100), axis=0).mean(axis=1)
        left_out = shares * ~self.weights.matter()
        return {
            name: np.tensordot(left_out, np.abs(values - values[shares.argmax()]), 1)
            for name, values in self.weights.quantities.items()
        }

    def doubts(self, energies: np.ndarray, is_tempered: bool) -> list[str]:
        """Runs with these mean energies must mix the phases in their right shares.

        Tempering alone does not ensure that: it hands the measured rung to the phase of the lowest energy.
        """
        if self.weights is None and len(self.phases) > 1 and is_tempered:
            return [_UNWEIGHED]
        if self.weights is None or not np.isfinite(self.weights.logs).any():
            return []
        known, (low, high) = self.weights.energies[np.isfinite(self.weights.logs)], self.weights.energy_range()
        # Beyond all phases, a lower energy shows only that a glass goes on settling after the short trial runs.
        energy = np.clip(energies.mean(), known.min(), known.max())
        slack = 0.1 * np.ptp(known) + 2 * self.weights.noise + 3 * energies.std() / np.sqrt(len(self.samples))
        if low - slack <= energy <= high + slack:
            return []
        return [f"the weights of the phases call for an energy near {np.clip(energy, low, high):.4g}, not {energy:.4g}"]

    def stranded(self, energies: np.ndarray) -> list[str]:
        """One chain in each sample has this energy. It must not be that of a phase which is negligible there."""
        if self.weights is None:
            return [_UNWEIGHED] if len(self.phases) > 1 else []
        logs, errors = self.weights.logs, self.weights.errors
        misses = np.where(np.isfinite(logs), np.abs(self.weights.energies - energies), np.inf)
        is_heavy = logs + errors > (logs - errors).max(axis=0) - _NEGLIGIBLE
        to_heavy, to_light = (np.where(which, misses, np.inf).min(axis=0) for which in (is_heavy, ~is_heavy))
        if (np.isfinite(to_heavy) & (to_heavy > 2 * (to_light + self.weights.noise))).any():
            return ["in the last disorder of a run, its spins stay in a well that another outweighs"]
        return []

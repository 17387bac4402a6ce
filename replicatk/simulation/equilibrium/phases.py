"""The phases that a Monte Carlo run could miss: which wells hold a chain, and what each of them weighs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.landscape import Landscape, Well
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.planting import with_rows
from replicatk.simulation.equilibrium.runs import Run, Stage, nearest
from replicatk.simulation.equilibrium.sites import Sites
from replicatk.simulation.equilibrium.structures import Ladder, Pace
from replicatk.simulation.equilibrium.system import Arrays, System

# The number of the first trial run. Their random streams are apart from those of the measured runs.
_TRIALS = 2**30
# A trial run is recorded in this many stretches: of some sweeps, or of half a relaxation time of the disorder.
_STRETCHES, _SWEEPS = 4, 8
# A phase that is lighter than another by e to this power changes no result by more than its error.
_NEGLIGIBLE = 6.0
# The integration along t starts here, since a field of 1/t must be finite. It ends at so many nodes.
_FIRST_NODE, _MOST_NODES = 1e-7, 32
# The price of a violation at t = 1, for each site. No entropy makes up for it.
_WALL = 100


def place(
    order: OrderParameters, arrays: Arrays, moving: Moving | None, well: Well, rng: np.random.Generator
) -> tuple[Arrays, np.ndarray]:
    """The sample with its evolving entries in the well, and the spins of two replicas there."""
    system, rows = order.system, order.system.rows(arrays)
    if moving is not None:
        sites = Sites.of(order, rows, moving.laws, system.problem.n)
        rows[:, sites.columns] = sites.steered(well.fields, well.point, rng)[1]
    sites = Sites.of(order, rows, {}, 1.0)
    spins = np.array([sites.steered(well.fields, well.point, rng)[0] for _ in range(2)])
    return with_rows(system, arrays, rows), nearest(system, spins)


def _trial_run(system: System, moving: Moving | None, number: int, arrays: Arrays) -> Run:
    return (
        Run(system, _TRIALS + number, 0, arrays) if moving is None else EvolvingRun(moving, _TRIALS + number, 0, arrays)
    )


def _observed(run: Run, ladder: Ladder) -> np.ndarray:
    """The records of a short run, after as long a time to settle."""
    if not isinstance(run, EvolvingRun):
        return run.records(ladder, 2 * _STRETCHES, _SWEEPS)[0][_STRETCHES:]
    pace = Pace(16, 8 * run.moving.drivers, 1)
    run.anneal(ladder, pace, _STRETCHES / 2, _SWEEPS)
    return np.array([run.anneal(ladder, pace, 0.5, _SWEEPS)[0].records for _ in range(_STRETCHES)])


class _Path:
    """ln Z of one well in one sample, by thermodynamic integration from independent sites with the same mean point.

    The weight exp(−tβH + (1 − t)λ·point) keeps the well in its place from t = 0 to 1, so no barrier is crossed. The
    slope of ln Z rises with t. The sums over the left and the right ends of the intervals therefore bound it.
    """

    def __init__(self, survey: "Survey", with_fields: tuple[System, list[int]], well: Well, number: int) -> None:
        order, arrays = survey.order, survey.samples[number]
        self.system, self.places = copy.copy(with_fields[0]), with_fields[1]
        self.system.constants = self.system.constants.copy()
        self.beta, self.is_field = survey.landscape.beta, np.ones(len(order.variables), dtype=bool)
        self.is_field[order.norm] = False
        moving = survey.moving and Moving(self.system)
        arrays, spins = place(
            order, arrays, survey.moving, well, np.random.default_rng([self.system.problem.seed, number])
        )
        self.run = _trial_run(self.system, moving, number, arrays)
        self.run.start_from(spins)
        records = _observed(self.run, ladder_at(self.system, [1.0])._replace(reflects=False))
        self.energy, self.noise = records[:, at.ENERGY].mean(), records[:, at.ENERGY].std()
        self.quantities = Stage(records, np.empty(0), {}, np.empty(0)).quantities(self.system)

        size = self.system.size
        self.point = np.full(len(order.variables), float(size))
        self.point[self.is_field] = self._sums(records)
        sites = Sites.of(order, self.system.rows(arrays), moving.laws if moving else {}, self.system.problem.n)
        self.fields = sites.fields_at(self.point)
        self.start = sites.means(self.fields[None])[0][0] - size * self.fields[order.norm].sum()
        self.slopes = {1.0: -self.beta * size * self.energy - self.fields[self.is_field] @ self._sums(records)}
        self.slopes[_FIRST_NODE] = self._slope(_FIRST_NODE)
        self.is_allowed = not records[:, at.ANY_VIOLATIONS].any()

    def _sums(self, records: np.ndarray) -> np.ndarray:
        return self.system.size * records[:, at.RECORD_SUMS : at.RECORD_SUMS + len(self.places)].mean(axis=0)

    def _slope(self, t: float) -> float:
        size, fields = self.system.size, self.fields[self.is_field]
        self.system.constants[self.places] = added = -(1 - t) * fields / (t * self.beta)
        ladder = Ladder(np.array([t * self.beta]), np.array([t * _WALL * size]), False, self.system.moves_pairs)
        records = _observed(self.run.branch(), ladder)
        energy = size * records[:, at.ENERGY].mean() - added @ self._sums(records)
        violations = records[:, at.ANY_VIOLATIONS].mean() / 2
        return -self.beta * energy - _WALL * size * violations - fields @ self._sums(records)

    def _intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes, and the area between each two with its error."""
        nodes, slopes = np.array(sorted(self.slopes.items())).T
        return nodes, np.diff(nodes) * (slopes[1:] + slopes[:-1]) / 2, np.abs(np.diff(nodes) * np.diff(slopes)) / 2

    def log_z(self) -> tuple[float, float]:
        """With its error."""
        _, areas, errors = self._intervals()
        return self.start + areas.sum(), errors.sum()

    def refine(self) -> None:
        """Split the worst interval. A narrow well takes hold at a small t, which quarters reach sooner than halves."""
        nodes, _, errors = self._intervals()
        low, high = nodes[errors.argmax()], nodes[errors.argmax() + 1]
        t = high / 4 if low < high / 8 else (low + high) / 2
        self.slopes[t] = self._slope(t)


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


class Survey:
    """The phases in a few samples. Their disorder may be `moving` at n > 0, if there is no hard constraint."""

    def __init__(
        self, order: OrderParameters, samples: Sequence[Arrays], moving: Moving | None, workers: Workers
    ) -> None:
        self.order, self.samples, self.moving, system = order, samples, moving, order.system
        self.landscape = Landscape.of(order, system.rows(samples[0]), moving.laws if moving else {})
        self.wells = self.landscape.wells()
        system.moves_pairs = any(map(self.landscape.is_narrow, self.wells))
        starts = [*self.wells, 0, 1]
        ends = workers.map(lambda k: self._settled(k, starts[k]), range(len(starts)), "wells")
        self.phases: list[list[Well]] = []
        reached = [self._phase_of(end) if end else None for end in ends]
        self.weights = self._weighed(workers) if len(self.phases) > 1 else None
        matter = [True] * len(self.phases) if self.weights is None else self.weights.matter()
        # A point in each phase that may count.
        self.competing = [phase[0] for phase, counts in zip(self.phases, matter, strict=True) if counts]
        # Whether the random and the ordered start end in just those.
        self.are_reached = set(reached[-2:]) == set(np.flatnonzero(matter))
        system.moves_pairs = any(map(self.landscape.is_narrow, self.competing))

    def _settled(self, number: int, start: Well | int) -> list[Well]:
        """Where a chain ends from a well, or from the usual start of a replica. If s → −s is cheap, the image too."""
        system, arrays = self.order.system, self.samples[0]
        if isinstance(start, Well):
            arrays, spins = place(
                self.order, arrays, self.moving, start, np.random.default_rng([system.problem.seed, number])
            )
        run, ladder = _trial_run(system, self.moving, number, arrays), ladder_at(system, [1.0])
        run.start_from(spins if isinstance(start, Well) else run.starts[[start, start]])
        for _ in range(2):
            _observed(run, ladder)
        states = system.states(run.model(), np.array([run.spins[0, 0], -run.spins[0, 0]][: 1 + ladder.reflects]))
        energies = (states[:, at.COUPLING] + states[:, at.REST]) * self.landscape.beta
        if states[0, at.VIOLATIONS]:
            return []
        points = map(
            self.order.of_state, states[(energies < energies[0] + _NEGLIGIBLE) & ~(states[:, at.VIOLATIONS] > 0)]
        )
        return [Well(self.landscape.sites.fields_at(point), point, np.nan) for point in points]

    def _phase_of(self, end: list[Well]) -> int:
        """A new one is added to the list."""
        for k, phase in enumerate(self.phases):
            if not all(self.landscape.are_apart(one, other) for one in end for other in phase):
                return k
        self.phases.append(end)
        return len(self.phases) - 1

    def _holds(self, k: int, path: _Path) -> bool:
        """In another sample the well may be gone, and the chain has then moved on to another phase."""
        scale = self.landscape.reaches * self.order.is_nonlinear
        distances = [min(np.linalg.norm((path.point - x.point) * scale) for x in phase) for phase in self.phases]
        return path.is_allowed and np.argmin(distances) == k

    def _weighed(self, workers: Workers) -> _Weights:
        """The integrals are refined until they decide which phases count."""
        with_fields, shape = self.order.with_fields(), (len(self.phases), len(self.samples))
        power = self.order.system.problem.n if self.moving else 1
        cells = list(np.ndindex(shape))
        paths = workers.map(lambda cell: _Path(self, with_fields, self.phases[cell[0]][0], cell[1]), cells, "weigh")
        holds = np.reshape([self._holds(k, path) for (k, _), path in zip(cells, paths, strict=True)], shape)
        energies, noise = np.reshape([path.energy for path in paths], shape), max(path.noise for path in paths)
        means = {name: np.array([path.quantities[name].mean(axis=0) for path in paths]) for name in paths[0].quantities}
        quantities = {name: x.reshape(*shape, *x.shape[1:]).mean(axis=1) for name, x in means.items()}
        for _ in range(_MOST_NODES):
            logs, errors = power * np.array([path.log_z() for path in paths]).T.reshape(2, *shape)
            weights = _Weights(np.where(holds, logs, -np.inf), errors, energies, noise, quantities)
            matter = weights.matter()
            is_open = (matter[:, None] & holds & (errors > 0.5)).ravel()
            if matter.sum() < 2 or not is_open.any():
                break
            workers.map(_Path.refine, [paths[k] for k in np.flatnonzero(is_open)], "weigh")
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

    def doubts(self, energies: np.ndarray) -> list[str]:
        """Runs with these mean energies must mix the phases in their right shares.

        Tempering alone does not ensure that: it hands the measured rung to the phase of the lowest energy.
        """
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
            return []
        logs, errors = self.weights.logs, self.weights.errors
        misses = np.where(np.isfinite(logs), np.abs(self.weights.energies - energies), np.inf)
        is_heavy = logs + errors > (logs - errors).max(axis=0) - _NEGLIGIBLE
        to_heavy, to_light = (np.where(which, misses, np.inf).min(axis=0) for which in (is_heavy, ~is_heavy))
        if (np.isfinite(to_heavy) & (to_heavy > 2 * (to_light + self.weights.noise))).any():
            return ["in the last disorder of a run, its spins stay in a well that another outweighs"]
        return []

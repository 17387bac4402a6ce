"""Where the runs start: in every phase that may count, so that they can agree only by having crossed between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.landscape import Landscape, Well
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.phases import Survey, place
from replicatk.simulation.equilibrium.planting import can_plant, planted
from replicatk.simulation.equilibrium.runs import Run
from replicatk.simulation.equilibrium.system import Arrays, System
from replicatk.simulation.equilibrium.verdicts import Outcome

# The samples in which the phases are weighed.
_SURVEYED = 4
# Sets these streams apart from those of the disorder and of the chains.
_STREAM = 2**31 + 2
# The sweeps that measure the energy in the last disorder of a run.
_SWEEPS = 256


class Starts:
    """With `initial` the user has chosen the basin, and nothing is searched."""

    def __init__(self, system: System, moving: Moving | None, samples: int | None, workers: Workers) -> None:
        self.system, self.moving, self.workers = system, moving, workers
        self.survey: Survey | None = None
        # For evolving disorder: the well in which it starts, if any, and whether it is planted. Runs take turns.
        self.kinds: list[tuple[Well | None, bool]] = [(None, False)]
        # For the spins: the wells in which the replicas start, unless the usual starts will do.
        self.spin_wells: list[Well] = []
        if system.problem.start is not None:
            return
        self.order = order = OrderParameters(system)
        has_wells = order.is_nonlinear.any()
        if moving is None and not has_wells:
            return
        arrays = [self._sample(k % (samples or _SURVEYED)) for k in range(_SURVEYED)]
        wells: Sequence[Well | None] = [None]
        if moving is not None and has_wells and system.problem.n > 0 and not system.terms.is_hard:
            self.survey = Survey(order, arrays, moving, workers)
            is_plain = len(self.survey.phases) < 2 or not self.survey.competing
            wells = [None, *self.survey.wells[:1]] if is_plain else self.survey.competing
        else:
            if moving is not None:
                landscape = Landscape.of(order, system.rows(arrays[0]), moving.laws)
                tilts = landscape.tilts() if landscape.sites.columns else []
                wells = [None, *tilts] if not tilts or landscape.needs_untilted_start() else tilts
                if tilts:
                    arrays = [place(order, one, moving, tilts[0], self._rng(k))[0] for k, one in enumerate(arrays)]
            if has_wells:
                survey = Survey(order, arrays, None, workers)
                self.spin_wells = [] if survey.are_reached else survey.competing
                self.survey = survey if moving is None else None
        if moving is not None:
            plantings = (False, True) if can_plant(system, moving.symbols) else (False,)
            self.kinds = [(well, is_planted) for well in wells for is_planted in plantings]

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.system.problem.seed, spawn_key=(_STREAM, number)))

    def _sample(self, sample: int) -> Arrays:
        return {symbol: batch[0] for symbol, batch in self.system.draw(sample, sample + 1).items()}

    def run(self, number: int, sample: int) -> Run:
        well, is_planted = self.kinds[number % len(self.kinds)]
        rng, arrays, spins = self._rng(number), None, None
        if self.moving is not None and (well is not None or is_planted):
            arrays = self._sample(sample)
            if well is not None:
                arrays, spins = place(self.order, arrays, self.moving, well, rng)
            if is_planted:
                spins = np.array([self._longest(rng) if spins is None else spins[0]] * 2)
                arrays, _ = planted(self.order, arrays, self.moving.symbols, spins[0], rng)
        run = (
            Run(self.system, number, sample)
            if self.moving is None
            else EvolvingRun(self.moving, number, sample, arrays)
        )
        if self.spin_wells and not is_planted:
            own = [self.spin_wells[(number + replica) % len(self.spin_wells)] for replica in range(2)]
            arrays = arrays or self._sample(sample)
            spins = np.array([place(self.order, arrays, None, one, rng)[1][0] for one in own])
        if spins is not None:
            # Patterns that were not followed have the same wells, and only a replica from outside can show those.
            if not self.order.has_all_patterns and self.moving is None:
                spins[0] = run.starts[0]
            run.start_from(spins)
        return run

    def _longest(self, rng: np.random.Generator) -> np.ndarray:
        """A random configuration of the greatest length, around which planted couplings gain most."""
        values = self.system.values if len(self.system.values) else np.array([-1.0, 1.0])
        return rng.choice(values[np.abs(values) == np.abs(values).max()], self.system.size)

    def labels(self, count: int) -> np.ndarray:
        """The kind of start of each run."""
        return np.arange(count) % len(self.kinds)

    def checked(self, runs: Sequence[Run], outcome: Outcome) -> Outcome:
        """With what is known of the phases that the runs may have missed."""
        biases = dict(outcome.biases)
        for name, bias in (self.survey.biases() if self.survey else {}).items():
            biases[name] = np.hypot(biases.get(name, 0), bias)
        return replace(outcome, doubts=outcome.doubts or self._doubts(runs, outcome), biases=biases)

    def _doubts(self, runs: Sequence[Run], outcome: Outcome) -> list[str]:
        """Whether finished runs have missed a phase. Disorder that has evolved may have opened a new one."""
        if self.survey is not None:
            return self.survey.doubts(outcome.stage.records[:, at.ENERGY])
        if self.system.problem.start is not None or not self.order.is_nonlinear.any():
            return []
        # A run that is alone in a well shows in its energy.
        ranked = np.argsort(outcome.stage.records[:, at.ENERGY])
        extremes = [runs[k] for k in (*ranked[: _SURVEYED // 2], *ranked[-_SURVEYED // 2 :])]
        last = [run.branch() for run in extremes if isinstance(run, EvolvingRun)]
        energies = self.workers.map(lambda run: run.records(outcome.ladder, 1, _SWEEPS)[0][0, at.ENERGY], last, "check")
        samples = [{**run.arrays(), **run.evolved()} for run in last]
        return Survey(self.order, samples, None, self.workers).stranded(np.array(energies))

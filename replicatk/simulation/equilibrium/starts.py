"""Where the runs start: in every phase that may count, so that they can agree only by having crossed between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from replicatk.runtime.workers import Workers
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.landscape import OrderLandscape
from replicatk.simulation.equilibrium.order_parameters import OrderParameters
from replicatk.simulation.equilibrium.phases import PhaseSurvey
from replicatk.simulation.equilibrium.placing import Start, place, planted_starts
from replicatk.simulation.equilibrium.planting import can_plant
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem
from replicatk.simulation.equilibrium.verdicts import SamplingOutcome

# The samples in which the phases are weighed.
_SURVEYED = 4
# Sets these streams apart from those of the disorder and of the chains.
_STREAM = 2**31 + 2
# The sweeps that measure the energy in the last disorder of a run.
_SWEEPS = 256


def _can_weigh_disorder(system: SampledSystem) -> bool:
    return system.problem.n > 0 and system.terms.is_simple and not system.terms.is_hard


class SamplerStarts:
    """With `initial` the user has chosen the basin, and nothing is searched."""

    def __init__(self, system: SampledSystem, moving: Moving | None, samples: int | None, workers: Workers) -> None:
        self.system, self.moving, self.workers = system, moving, workers
        self.survey: PhaseSurvey | None = None
        # For evolving disorder: where it starts, or None if as it is drawn. Runs take turns.
        self.kinds: list[Start | None] = [None]
        # For the spins: the wells in which the replicas start, unless the usual starts will do.
        self.spin_wells: list[Start] = []
        if system.problem.start is not None:
            return
        self.order = OrderParameters(system)
        self.has_wells = self.order.is_nonlinear.any()
        if moving is None and not self.has_wells:
            return
        arrays = [system.sample(k % (samples or _SURVEYED)) for k in range(_SURVEYED)]
        if moving is None:
            self.survey = self._survey_of_spins(arrays)
        elif _can_weigh_disorder(system) and (self.has_wells or can_plant(system, moving.symbols)):
            self._weigh_with_disorder(arrays, moving)
        else:
            self._take_turns(arrays, moving)

    def _survey_of_spins(self, samples: Sequence[Arrays]) -> PhaseSurvey:
        survey = PhaseSurvey(self.order, samples, None, self.workers)
        self.spin_wells = [] if survey.are_reached else survey.competing
        return survey

    def _weigh_with_disorder(self, samples: Sequence[Arrays], moving: Moving) -> None:
        self.survey = survey = PhaseSurvey(self.order, samples, moving, self.workers)
        if len(survey.phases) > 1 and survey.competing:
            self.kinds = list(survey.competing)
        elif self.has_wells or survey.landscape.sites.columns:
            self.kinds += map(Start, survey.wells[:1])
        self.kinds += survey.planted

    def _take_turns(self, samples: Sequence[Arrays], moving: Moving) -> None:
        """Where the laws of the disorder cannot be weighed, runs start in each that may count."""
        landscape = OrderLandscape.of(self.order, self.system.rows(samples[0]), moving.laws)
        tilts = [Start(well) for well in landscape.tilts()] if landscape.sites.columns else []
        self.kinds = [None, *tilts] if not tilts or landscape.needs_untilted_start() else [*tilts]
        self.kinds += planted_starts(self.order, samples[0], moving)
        if self.has_wells:
            if tilts:
                samples = [place(self.order, x, moving, tilts[0], self._rng(k))[0] for k, x in enumerate(samples)]
            self._survey_of_spins(samples)

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.system.problem.seed, spawn_key=(_STREAM, number)))

    def run(self, number: int, sample: int) -> SamplerRun:
        start, rng, arrays, spins = self.kinds[number % len(self.kinds)], self._rng(number), None, None
        if start is not None:
            arrays, spins = place(self.order, self.system.sample(sample), self.moving, start, rng)
        run = (
            SamplerRun(self.system, number, sample)
            if self.moving is None
            else EvolvingRun(self.moving, number, sample, arrays)
        )
        if self.spin_wells and not (start and start.is_planted):
            own = [self.spin_wells[(number + replica) % len(self.spin_wells)] for replica in range(2)]
            arrays = arrays or self.system.sample(sample)
            spins = np.array([place(self.order, arrays, None, one, rng)[1][0] for one in own])
        if spins is not None:
            # Patterns that were not followed have the same wells, and only a replica from outside can show those.
            if not self.order.has_all_patterns and self.moving is None:
                spins[0] = run.starts[0]
            run.start_from(spins)
        return run

    def labels(self, count: int) -> np.ndarray:
        """The kind of start of each run."""
        return np.arange(count) % len(self.kinds)

    def checked(self, runs: Sequence[SamplerRun], outcome: SamplingOutcome) -> SamplingOutcome:
        """With what is known of the phases that the runs may have missed."""
        biases = dict(outcome.biases)
        for name, bias in (self.survey.biases() if self.survey else {}).items():
            biases[name] = np.hypot(biases.get(name, 0), bias)
        return replace(outcome, doubts=outcome.doubts or self._doubts(runs, outcome), biases=biases)

    def _doubts(self, runs: Sequence[SamplerRun], outcome: SamplingOutcome) -> list[str]:
        """Whether finished runs have missed a phase. Disorder that has evolved may have opened a new one."""
        if self.survey is not None:
            return self.survey.doubts(outcome.stage.records[:, at.ENERGY], len(outcome.ladder.betas) > 1)
        if self.system.problem.start is not None or not self.has_wells:
            return []
        # A run that is alone in a well shows in its energy.
        ranked = np.argsort(outcome.stage.records[:, at.ENERGY])
        extremes = [runs[k] for k in (*ranked[: _SURVEYED // 2], *ranked[-_SURVEYED // 2 :])]
        last = [run.branch() for run in extremes if isinstance(run, EvolvingRun)]
        energies = self.workers.map(lambda run: run.records(outcome.ladder, 1, _SWEEPS)[0][0, at.ENERGY], last, "check")
        samples = [{**run.arrays(), **run.evolved()} for run in last]
        return PhaseSurvey(self.order, samples, None, self.workers).stranded(np.array(energies))

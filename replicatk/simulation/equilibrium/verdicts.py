"""Error bars from independent runs, and the tests of whether those runs can be trusted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import fdtri, stdtrit

from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import spreads
from replicatk.simulation.equilibrium.observables import watched
from replicatk.simulation.equilibrium.runs import Stage, joined
from replicatk.simulation.equilibrium.structures import Ladder
from replicatk.simulation.equilibrium.system import SampledSystem
from replicatk.simulation.equilibrium.weights import standard_error

# How often one test fails by chance.
_FALSE_ALARM = 1e-4
# A change by less than this share of a quantity calls for no more work.
_NEGLIGIBLE = 3e-4
# The lag of the pool alone leaves an imbalance of up to 1%, which the runs at a smaller separation account for.
_IMBALANCE = 0.02
# In standard errors, a change that calls for a longer warm-up. It is low, since a false alarm only costs time.
_HINT = 2.5
# The change within a stretch, as a share of that since the stretch before. A decay at the untilted rate gives an
# eighth, and a much slower one two thirds.
_SLOW_DECAY = 0.25
# In errors of the result: a drift that matters, and a difference to the hasty runs of which a third matters.
_MATTERS, _HASTE_MATTERS = 0.5, 1.5
# The share of the spread of q² beyond which a memory counts at two standard errors already.
_LARGE_MEMORY = 0.05
# Runs may differ by this many times the least change that matters.
_NEGLIGIBLE_SPREAD = 10
# With fewer runs, the noise of a difference is unknown.
_FEWEST_COMPARED = 4


@dataclass
class SamplingOutcome:
    stage: Stage
    ladder: Ladder
    # Why it has not equilibrated, if it has not.
    doubts: list[str]
    settings: dict[str, float]
    # What the finite separation of timescales, and the phases that were left out, may add to each quantity.
    biases: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Judge:
    system: SampledSystem
    # Run k is on the sample k mod `groups` of the disorder that stays fixed. With none of that, each run is its own.
    groups: int
    # The cosine to the start below which a run has left its basin.
    basin: float
    # The kind of start that the disorder of each run had.
    labels: np.ndarray

    def error(self, values: np.ndarray) -> np.ndarray:
        """Runs are independent, so their spread holds the autocorrelation as well as the spread of the samples."""
        by_group = values.reshape(len(values) // self.groups, self.groups, *values.shape[1:])
        if len(by_group) == 1 or self.groups == 1:
            return standard_error(values)
        thermal = np.sqrt(by_group.var(axis=0, ddof=1).mean(axis=0) / len(values))
        return np.maximum(standard_error(by_group.mean(axis=0)), thermal)

    def _floor(self, name: str, values: np.ndarray) -> np.ndarray:
        """The least change in a quantity that matters."""
        unit = self.system.problem.temperature if name == "energy" else 1
        return _NEGLIGIBLE * np.abs(values).mean(axis=0) + 1e-13 * unit

    def has_left(self, stage: Stage) -> np.ndarray:
        return (stage.lowest < self.basin) & (self.system.problem.start is not None)

    def _pairs(self, first: Stage, second: Stage) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        before, after = (x.quantities(self.system) | x.hidden_norms(self.system) for x in (first, second))
        for name in after:
            yield name, watched(self.system, name, before[name]), watched(self.system, name, after[name])

    def drifts(self, early: Stage, late: Stage) -> list[str]:
        found = []
        for name, before, after in self._pairs(early, late):
            change = (after - before).mean(axis=0)
            matters = np.abs(change) > np.maximum(_MATTERS * self.error(after), self._floor(name, after))
            if (is_drifting := matters & _is_significant(after - before)).any():
                found.append(f"`{name}` still drifts, by {change[is_drifting][0]:+.2g}")
        return found[:1]

    def may_still_relax(self, earlier: Stage, first: Stage, second: Stage) -> bool:
        """Whether a quantity has moved since the `earlier` stretch, and the next two halves do not show it at rest.

        A slow relaxation changes little between two short halves, however far it has yet to go.
        """
        pairs = zip(self._pairs(earlier, joined(first, second)), self._pairs(first, second), strict=True)
        for (name, before, after), (_, early, late) in pairs:
            change = (after - before).mean(axis=0)
            has_moved = np.abs(change) > np.maximum(_HINT * standard_error(after - before), self._floor(name, after))
            onwards = np.sign(change) * (late - early).mean(axis=0) + standard_error(late - early)
            if (has_moved & (onwards > _SLOW_DECAY * np.abs(change))).any():
                return True
        return bool(self.drifts(first, second))

    def memory(self, stage: Stage, tolerated: float = 0.0) -> list[str]:
        """In equilibrium a replica is no closer to its own past than to that of the other."""
        memories, squares = (self.system.layout.own_blocks(stage.records, place).T for place in (at.MEMORY, at.Q2))
        for memory, square, scale in zip(memories, squares, spreads(self.system, stage.records), strict=True):
            excess, error = memory.mean(), standard_error(memory)
            is_sure = _is_significant(memory) or (excess > _LARGE_MEMORY * scale and excess > 2 * error)
            if is_sure and excess > max(_MATTERS * self.error(square), (tolerated + _NEGLIGIBLE) * scale):
                return [f"a replica's q² with its own past is {excess:.2g} above that with the other"]
        return []

    def disagreements(self, first: Stage, second: Stage) -> list[str]:
        """Runs that sample the same law must differ no more from each other than each does between two stretches."""
        for name, before, after in self._pairs(first, second):
            between, within = (before + after).var(axis=0, ddof=1), ((before - after) ** 2).mean(axis=0)
            limit = fdtri(len(after) - 1, len(after), 1 - _FALSE_ALARM)
            if ((between > limit * within) & (np.sqrt(between) > _NEGLIGIBLE_SPREAD * self._floor(name, after))).any():
                return [f"independent runs keep different values of `{name}`"]
        return []

    def marks_of_starts(self, stage: Stage) -> list[str]:
        """Runs whose disorder started in different phases must differ no more than those that started alike."""
        kinds = np.unique(self.labels)
        if not 1 < len(kinds) <= len(self.labels) // 2:
            return []
        spare = len(self.labels) - len(kinds)
        limit = fdtri(len(kinds) - 1, spare, 1 - _FALSE_ALARM)
        for name, values, _ in self._pairs(stage, stage):
            means = np.array([values[self.labels == kind].mean(axis=0) for kind in kinds])[self.labels]
            between = ((means - values.mean(axis=0)) ** 2).sum(axis=0) / (len(kinds) - 1)
            within = ((values - means) ** 2).sum(axis=0) / spare
            if (
                (between > limit * within) & (np.ptp(means, axis=0) > _NEGLIGIBLE_SPREAD * self._floor(name, values))
            ).any():
                return [f"runs whose disorder started in different phases keep different values of `{name}`"]
        return []

    def biases(self, hasty: Stage, slow: Stage) -> tuple[dict[str, np.ndarray], list[str]]:
        """From the same runs at an eighth of the separation, where each kind of bias is at least 4 times as large."""
        kept = ~self.has_left(hasty) & ~self.has_left(slow)
        if kept.sum() < _FEWEST_COMPARED:
            return {}, ["runs with faster disorder leave the basin, so the separation of timescales is unchecked"]
        before, after = hasty.quantities(self.system), slow.quantities(self.system)
        biases, found = {}, []
        for name, values in after.items():
            differences = (values - before[name])[kept]
            change, noise = np.abs(differences.mean(axis=0)), standard_error(differences)
            # No test looks for a change below the floor, such as that from a flip too rare to have happened.
            biases[name] = np.sqrt(np.maximum(change**2 - noise**2, 0) + self._floor(name, values) ** 2) / 3
            limit = np.maximum(_HASTE_MATTERS * self.error(values), 3 * self._floor(name, values)) + _HINT * noise
            if watched(self.system, name, (change > limit)[None]).any():
                found.append(f"`{name}` depends on the separation of timescales, by {np.max(change) / 3:.2g}")
        return biases, found[:1]


class Imbalance:
    """Whether the pool misjudges the flips of entries at n < 0, from the tally of each run.

    Z′/Z is a mean over states of the old disorder. Where the new one favours states that the pool lacks, it comes out
    too small, for a flip and for its reverse alike. Each flip then seems to lower Z, although Z ends where it began.
    No run at another separation shows this, because it may take a pool of any size. At n > 0 the cap on each term of
    that mean keeps the balance exact.
    """

    def __init__(self, tallies: np.ndarray) -> None:
        # The tilt is weakened by about this share of itself.
        shares = tallies[:, at.GAIN] / (tallies[:, at.SWING].mean() or 1)
        self.share = shares.mean()
        self.is_sure = bool(self.share > _IMBALANCE and _is_significant(shares))
        # Longer runs would decide.
        self.is_open = bool(self.share > max(_IMBALANCE, 2 * standard_error(shares)) and not self.is_sure)

    def doubts(self) -> list[str]:
        if not self.is_sure:
            return []
        return [f"flips of the disorder depend on states too rare to be seen, which loses {self.share:.0%} of the tilt"]


def _is_significant(values: np.ndarray) -> np.ndarray:
    """Whether the mean along the first axis differs from 0."""
    count = len(values)
    limit = stdtrit(count - 1, 1 - _FALSE_ALARM / 2)
    return np.abs(values.mean(axis=0)) > limit * values.std(axis=0, ddof=1) / np.sqrt(count)

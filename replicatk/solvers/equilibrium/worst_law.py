"""The law of the site disorder that a negative n picks, where there are no couplings.

By Sanov's theorem, f is the maximum over the law P of

    J(P) = min over m of φ(m, P) − (T/|n|) KL(P ‖ P₀).

The tilt chooses first, and the spins answer with their lowest well. The maximum lies where one well is stationary
under its own tilt, or at a kink where several tie. If E is concave, so is J, and one ascent finds it. Otherwise J is
sampled, and climbed from each well that comes close to the top.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import rel_entr

from replicatk.solvers.equilibrium.mixtures import Basins, Mixture, MixtureEquations
from replicatk.solvers.saddle.sites import ListedSites
from replicatk.solvers.saddle.survey import warn_of_missed_phases
from replicatk.solvers.saddle.system import positive_first
from replicatk.solvers.saddle.wells import Wells, WellSearch

# In typical energies: a difference that counts as a tie, and how far above the lowest a well can soon take over.
TIE, _CLOSE = 1e-9, 0.04
_SAMPLES, _MAX_STEPS = 160, 60
# Wells that are less than this share of the range apart lead up to the same maximum.
_SAME_WELL = 0.04
# The spread of the second round of samples, as a share of the tilt.
_STRETCH = 0.12
# Where J has several maxima, a step moves at most this much probability, so that it does not leap to another one.
_LONGEST_STEP = 0.03
# In typical energies, wells that differ by less are mirror images. And the least share with which a well ties.
_MIRRORED, _LEAST_SHARE = 1e-7, 1e-8


class _Law(NamedTuple):
    """ln P of the tilted disorder for each value of the frozen one, J there, and the wells that are low under it."""

    logs: np.ndarray
    value: float
    wells: Wells


class WorstLaw:
    def __init__(self, equations: MixtureEquations) -> None:
        self.equations, self.energy, self.table = equations, equations.energy, equations.table
        self._cost = equations.temperature / -equations.n
        self._prior = np.log(np.broadcast_to(self.table.tilted, self.table.law.shape))
        self._sites = self._ensembles(self.table.law[None])
        # Whatever its law, an average stays within the values of its function.
        functions = self.table.functions[:, self.energy.curved]
        self._low, self._high = functions.min(axis=(0, 2)), functions.max(axis=(0, 2))
        self.is_concave = self.energy.is_concave(self._low, self._high)
        # The highest J so far, which is a lower bound on f.
        self._highest = -np.inf

    def maximum(self) -> Mixture | None:
        """None if no ascent ends as high as J is known to reach."""
        best = max(self.local_maxima(), key=lambda found: found.f, default=None)
        return best if best is not None and best.f >= self._highest - TIE * self.energy.scale else None

    def local_maxima(self, margin: float = 0.0) -> list[Mixture]:
        """Those close to the top, or within this energy of it."""
        found: list[Mixture] = []
        for logs in [self._prior] if self.is_concave else self._promising(margin):
            top = self._ascent(logs, found)
            if top is not None and not any(top is other for other in found):
                found.append(top)
        return found

    def cost(self, law: np.ndarray) -> float:
        """(T/|n|) KL(P ‖ P₀)."""
        return self._cost * rel_entr(law, self.table.law).sum()

    def _ensembles(self, laws: np.ndarray) -> ListedSites:
        return ListedSites(self.table, laws, np.zeros(len(laws)), self.equations.temperature)

    def _wells(self, laws: np.ndarray, margin: float) -> Wells:
        search = WellSearch(self.energy, self._ensembles(laws), margin * self.energy.scale)
        if not search.is_exhaustive:
            warn_of_missed_phases(self.energy)
        return search.wells.at(search.wells.is_minimum)

    def _measured(self, logs: np.ndarray, margin: float) -> list[_Law]:
        laws = self.table.frozen[:, None] * np.exp(logs)
        wells, found = self._wells(laws, margin), []
        for label, cost in enumerate(map(self.cost, laws)):
            own = wells.at(wells.label == label)
            found.append(_Law(logs[label], own.free_energy[0] - cost if len(own.label) else -np.inf, own))
        self._highest = max(self._highest, *(law.value for law in found))
        return found

    def _traces(self, fields: np.ndarray) -> np.ndarray:
        """ψ for each row of fields, as an array like the law."""
        psi, _ = self._sites.traces(np.zeros(len(fields), dtype=int), fields)
        return psi.reshape(len(fields), *self._prior.shape)

    @np.errstate(all="ignore")
    def _promising(self, margin: float) -> list[np.ndarray]:
        """Of many tilts by two random wells, the best for each well that is the lowest under one of the best."""
        rng, energy, size = np.random.default_rng(0), self.energy, len(self._low)
        count = max(_SAMPLES // 3 ** (size - 1) // (1 + self._sites.size // 100), 16)
        fields = np.nan_to_num(energy.at_curved(rng.uniform(self._low, self._high, (2 * count, size)))[1])
        # E can be flat over most of the range, so every other well gets fields that do not come from it.
        fields[::2, energy.curved] = rng.normal(size=(count, size)) * 2 * energy.scale / (self._high - self._low)
        first, second = self._traces(fields).reshape(2, count, *self._prior.shape)
        share = rng.uniform(-0.5, 1.5, (count, 1, 1)).clip(0, 1)
        tilts = -(share * first + (1 - share) * second) / self._cost
        # At low T nearly all of these laws would be concentrated on one value, so most are weakened.
        mean = (tilts * self.table.tilted).sum(axis=2, keepdims=True)
        strength = np.sqrt(((tilts - mean) ** 2 * self.table.law).sum(axis=(1, 2)))
        tilts *= np.fmin(1, 1.2 * rng.exponential(size=count) / strength)[:, None, None]
        tilts[0] = 0
        samples = sorted(self._measured(_normalised(self._prior + tilts), 0), key=lambda law: -law.value)
        # J has sharp peaks, so the gaps around the best laws are sampled again, by tilting a little more or less.
        best = np.array([law.logs for law in samples[: count // 8]]).repeat(4, axis=0) - self._prior
        stretched = best * rng.normal(1, _STRETCH, (len(best), 1, 1))
        samples = sorted(samples + self._measured(_normalised(self._prior + stretched), 0), key=lambda law: -law.value)
        starts: list[_Law] = []
        for law in (law for law in samples if law.value > samples[0].value - _CLOSE * energy.scale / 2 - margin):
            apart = (np.abs(law.wells.averages[0] - x.wells.averages[0])[energy.curved] for x in starts)
            if all((distance > _SAME_WELL * (self._high - self._low)).any() for distance in apart):
                starts.append(law)
        return [law.logs for law in starts]

    def _ascent(self, logs: np.ndarray, known: list[Mixture]) -> Mixture | None:
        """Each step names the wells that tie. The ascent ends once their equations have a solution that holds."""
        (law,), tie = self._measured(logs[None], _CLOSE), TIE * self.energy.scale
        share = min(1, 4 * self._cost / self.energy.scale)
        for _ in range(_MAX_STEPS if len(law.wells.label) else 0):
            basins, logs = self._step(law, share)
            found = self.equations.solved(basins)
            if found is not None and found.f >= law.value - tie:
                for other in (other for other in known if abs(other.f - found.f) < tie):
                    return other
                if self._wells(found.law[None], 0).free_energy.min(initial=np.inf) >= found.free_energies[0] - tie:
                    return found
            while not self.is_concave and np.abs(np.exp(logs) - np.exp(law.logs)).sum(axis=1).max() > 2 * _LONGEST_STEP:
                share /= 2
                logs = self._step(law, share)[1]
            (trial,) = self._measured(logs[None], _CLOSE)
            if trial.value > law.value:
                law, share = trial, min(1, 2 * share)
            elif (share := share / 4) < TIE * min(1, self._cost / self.energy.scale):
                break
        return None

    def _step(self, law: _Law, share: float) -> tuple[Basins, np.ndarray]:
        """The best law if φ of each well is linear in it, and the wells that tie there. `share` < 1 holds it back.

        The least of several wells is the least over mixtures of them, and for a given mixture the law is explicit.
        """
        wells = law.wells.at(np.lexsort(positive_first(law.wells.averages)))
        traces, frozen = self._traces(wells.fields), self.table.frozen
        current = frozen[:, None] * np.exp(law.logs)
        # Wells that a symmetry relates have the same Z in every sample, and count as one.
        slopes = traces - (traces * self.table.tilted).sum(axis=2, keepdims=True)
        keys = np.column_stack([wells.free_energy, slopes.reshape(len(traces), -1)]) / self.energy.scale
        rows = [k for k, key in enumerate(keys) if not (np.abs(keys[:k] - key).max(axis=1) < _MIRRORED).any()]
        wells, traces = wells.at(rows), traces[rows]
        constants = wells.free_energy + (traces * current).sum(axis=(1, 2))
        centre, cost = (1 - share) * law.logs + share * self._prior, self._cost / share

        def tilted(weights: np.ndarray) -> np.ndarray:
            return centre - np.tensordot(weights, traces, 1) / cost

        def highest(weights: np.ndarray) -> tuple[float, np.ndarray]:
            norm = np.logaddexp.reduce(logs := tilted(weights), axis=1)
            slope = constants - (traces * frozen[:, None] * np.exp(logs - norm[:, None])).sum(axis=(1, 2))
            return (weights @ constants + cost * frozen @ norm) / self.energy.scale, slope / self.energy.scale

        weights = np.full(len(rows), 1 / len(rows))
        if len(rows) > 1:
            total = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
            limits = {"bounds": [(0, 1)] * len(rows), "constraints": total}
            weights = minimize(highest, weights, jac=True, method="SLSQP", tol=1e-15, **limits).x
        tied = np.flatnonzero(weights > _LEAST_SHARE)
        basins = Basins(wells.averages[tied], np.diag(wells.overlap[tied]), weights[tied] / weights[tied].sum())
        return basins, _normalised(tilted(weights))


def _normalised(logs: np.ndarray) -> np.ndarray:
    return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)

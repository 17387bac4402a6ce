"""The basins that are the lowest under their own tilt at n < 0, where Gaussian couplings are tilted too.

The rule without couplings carries over: a solution counts if no other basin is lower on the disorder that it has
tilted, and of those that count the highest f wins. A test replica in each other well measures that. If one is lower,
it gets a share of the replicas, until the two basins tie.
"""

import numpy as np

from replicatk.solvers.equilibrium.mixtures import Basins, Mixture, MixtureEquations
from replicatk.solvers.saddle.survey import noisy_wells

# In typical energies. A test replica that is lower by less than this ties, to the accuracy of the quadrature.
_TIE = 1e-7
# A test replica whose low estimate is higher than this is no rival.
_CLOSE = 0.03
# Wells that are less than this share of the range apart lead a test replica to the same basin. The wells
# of a polynomial are wider.
_SAME_WELL, _SAME_WIDE_WELL = 0.02, 0.08
# The shares with which a rival starts in a mixture, and how often one rival may replace another.
_SHARES, _EXCHANGES = (0.3, 0.6, 0.05), 3


class CompetingBasins:
    """`seeds` are single basins at which a test replica starts, besides the wells of the site averages."""

    def __init__(self, equations: MixtureEquations, seeds: list[Basins]) -> None:
        self.equations, self.energy, self.seeds = equations, equations.energy, seeds
        self._sizes = np.abs(equations.table.functions).max(axis=(0, 2)) + 1e-300
        self._tried: list[float] = []

    def settled(self, start: Basins, above: float, may_mix: bool) -> Mixture | None:
        """One basin or two that no other undercuts and whose f is `above` some value, found from a start."""
        return self._settled(self._solved(start), above, _EXCHANGES if may_mix else 0)

    def _solved(self, start: Basins) -> Mixture | None:
        found = self.equations.solved(start)
        return None if found is None or (len(start.weights) == 2 and self._are_same(*found.basins.averages)) else found

    def _settled(self, found: Mixture | None, above: float, exchanges: int) -> Mixture | None:
        if found is None or any(abs(found.f - f) < _TIE * self.energy.scale for f in self._tried):
            return None
        self._tried.append(found.f)
        if found.f <= above and not exchanges:
            return None
        if (tested := self.lower_rival(found)) is None:
            return found if found.f > above and found.replicon >= 0 else None
        count = len(found.basins.weights)
        for own in range(count if exchanges else 0):
            starts = (tested.at([own, count])._replace(weights=np.array([1 - share, share])) for share in _SHARES)
            pair = next(filter(None, map(self._solved, starts)), None)
            # If the two do not tie, the rival may hold alone.
            pair = pair or self._solved(tested.at([count])._replace(weights=np.ones(1)))
            if (settled := self._settled(pair, above, exchanges - 1)) is not None:
                return settled
        return None

    def lower_rival(self, found: Mixture) -> Basins | None:
        """The basins with a test replica after them that is lower than they are, if there is one."""
        estimates = sorted((self._placed(found.basins, seed) for seed in self._starts(found)), key=lambda x: x[0])
        for gap, start in estimates:
            test = self.equations.solved(start, is_test=True) if gap < _CLOSE * self.energy.scale else None
            if test is not None and test.free_energies[-1] < test.free_energies[0] - _TIE * self.energy.scale:
                return test.basins
        return None

    def _are_same(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool((np.abs(first - second) < _SAME_WELL * self._sizes).all())

    def _starts(self, found: Mixture) -> list[Basins]:
        seeds = list(self.seeds)
        if self.energy.curved:
            wells = noisy_wells(self.energy, self.equations.table, found.law).wells
            wells = wells.at(wells.is_minimum)
            if len(wells.label) > len(set(wells.label)) or len(seeds) > 1:  # else no noise makes a second well
                seeds += [Basins(x[None], np.array([[q]]), np.ones(1)) for x, q in zip(*wells[1:3], strict=True)]
        known, starts = list(found.basins.averages), []
        columns = [*self.energy.curved, -1]
        width = _SAME_WIDE_WELL if self.energy.code.is_polynomial else _SAME_WELL
        for seed in seeds:
            apart = np.abs(np.array(known) - seed.averages)[:, columns] >= width * self._sizes[columns]
            if apart.any(axis=1).all():
                known.append(seed.averages[0])
                starts.append(seed)
        return starts

    def _placed(self, basins: Basins, seed: Basins) -> tuple[float, Basins]:
        """A test replica at a seed: a low estimate of how far it will end above the basins, and its start."""
        overlaps = np.pad(basins.overlaps, (0, 1))
        # q = 0 can solve its equation without being the maximum of f, so the overlap comes from above.
        overlaps[-1, -1] = (seed.overlaps[0, 0] + seed.averages[0, -1]) / 2
        start = Basins(np.vstack([basins.averages, seed.averages]), overlaps, np.append(basins.weights, 0))
        for _ in range(4):
            found = self.equations(start)
            overlaps[-1] = overlaps[:, -1] = found.basins.overlaps[-1]
        # φ is stationary, so it changes by the square of the way that the averages still have to go.
        misfit = ((found.basins.averages - start.averages)[-1] / self._sizes)[[*self.energy.curved, -1]]
        return found.free_energies[-1] - found.free_energies[0] - 4 * self.energy.scale * misfit @ misfit, start

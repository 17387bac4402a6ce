"""The basins that are the lowest under their own tilt at n < 0, where Gaussian couplings are tilted too.

The rule without couplings carries over: a solution counts if no other basin is lower on the disorder that it has
tilted, and of those that count the highest f wins. A test replica in each other well measures that. If one is lower,
it gets a share of the replicas until the basins tie, and a basin whose share turns negative drops out.
"""

from collections.abc import Iterator

import numpy as np

from replicatk.solvers.equilibrium.mixtures import ROUGH, Basins, Mixture, MixtureEquations
from replicatk.solvers.saddle.survey import noisy_wells

# In typical energies. A test replica that is lower by less than this ties, to the accuracy of the quadrature.
TIE = 1e-7
# A test replica is no rival if its low estimate is higher than the first, or its rough value than the second.
_CLOSE, _ROUGH_TIE = 0.03, 1e-3
# Wells that are less than this share of the range apart lead a test replica to the same basin. The wells of a
# polynomial are wider, and so are those of q_diag where it stands in the couplings only.
_SAME_WELL, _SAME_WIDE_WELL, _SAME_DIAGONAL = 0.02, 0.08, 0.2
# The shares with which a rival starts in a mixture, and how many rivals may come in one after the other.
_SHARES, _MAX_RIVALS = (0.05, 0.4), 6
# As n is lowered from 0: the first step as a share of n, and the shortest.
_FIRST_STEP, _SHORTEST_STEP = 1 / 16, 1 / 64


class CompetingBasins:
    """`seeds` are single basins at which a test replica starts, besides the wells of the site averages."""

    def __init__(self, equations: MixtureEquations, seeds: list[Basins]) -> None:
        self.equations, self.energy, self.seeds = equations, equations.energy, seeds
        self._rough = equations.changed(rule=ROUGH)
        self._sizes = np.abs(equations.table.functions).max(axis=(0, 2)) + 1e-300
        # The f of each solution that has been tested, and where it led.
        self._outcomes: list[tuple[float, Mixture | None]] = []

    def settled(self, start: Basins) -> Mixture | None:
        """Basins that tie and that no other undercuts, found from a start."""
        found, passed = self._solved(start), list[float]()
        while found is not None and len(passed) <= _MAX_RIVALS:
            known = [outcome for f, outcome in self._outcomes if self._ties(f, found.f)]
            if known or any(self._ties(f, found.f) for f in passed):
                found = known[0] if known else None
                break
            passed.append(found.f)
            if (tested := self.lower_rival(found)) is None:
                break
            found = self._admitted(tested, found.f)
        else:
            found = None
        self._outcomes += [(f, found) for f in passed]
        return found

    def holding(self, basin: Basins) -> Mixture | None:
        """A single basin, if it is the lowest under its own tilt."""
        found = self.equations.solved(basin)
        return found if found is not None and self.lower_rival(found) is None else None

    def followed_from_zero(self, quenched: Basins) -> Mixture | None:
        """From the lowest basin at n = 0. In small steps of n the rivals arrive one by one, and barely lower."""
        share, step, basins, found = 0.0, _FIRST_STEP, quenched, None
        while share < 1:
            equations = self.equations.changed(n=min(share + step, 1) * self.equations.n)
            if (found := CompetingBasins(equations, self.seeds).settled(basins)) is not None:
                share, step, basins = share + step, 2 * step, found.basins
            elif (step := min(step, 1 - share) / 2) < _SHORTEST_STEP:
                break
        return found

    def _ties(self, first: float, second: float) -> bool:
        return abs(first - second) < TIE * self.energy.scale

    def _solved(self, start: Basins) -> Mixture | None:
        """Without the basins whose share turns negative, and without those that merge."""
        while (found := self.equations.tied(start)) is not None:
            weights = found.basins.weights
            kept = [k for k in range(len(weights)) if k not in self.equations.repeated(found.basins)]
            if len(kept) == len(weights):
                if weights.min() > 0:
                    return found
                kept.remove(int(weights.argmin()))
            # A negative share moves the others, so they start again from where they were.
            start = start.at(kept).with_shares(start.weights[kept])
        return None

    def _admitted(self, tested: Basins, before: float) -> Mixture | None:
        """A new solution in which the test replica has a share."""
        solutions = filter(None, map(self._solved, _with_the_rival(tested)))
        return next((found for found in solutions if not self._ties(found.f, before)), None)

    def lower_rival(self, found: Mixture) -> Basins | None:
        """The basins with a test replica after them that is lower than they are, if there is one."""
        placed = sorted((self._placed(found.basins, seed) for seed in self._starts(found)), key=lambda x: x[0])
        for start in (start for _, low_estimate, start in placed if low_estimate < _CLOSE):
            test = self._rough.tested(start)
            if (
                test is None
                or self._gap(test) > _ROUGH_TIE
                or len(found.basins.weights) in self.equations.repeated(test.basins)
            ):
                continue
            if self._gap(test) > -_ROUGH_TIE:
                test = self.equations.tested(_with_last(found.basins, test.basins)) or test
            if self._gap(test) < -TIE:
                return _with_last(found.basins, test.basins)
        return None

    def _gap(self, test: Mixture) -> float:
        """How far the test replica lies above the basins, in typical energies."""
        return (test.free_energies[-1] - test.free_energies[0]) / self.energy.scale

    def _starts(self, found: Mixture) -> Iterator[Basins]:
        widths = np.full(self.energy.size, np.inf)
        widths[-1] = _SAME_DIAGONAL
        widths[self.energy.curved] = _SAME_WIDE_WELL if self.energy.code.is_polynomial else _SAME_WELL
        known = list(found.basins.averages)
        for seed in (*self.seeds, *self._wells(found), *self._beside(found.basins, 1.25 * widths * self._sizes)):
            if (np.abs(np.array(known) - seed.averages) >= widths * self._sizes).any(axis=1).all():
                known.append(seed.averages[0])
                yield seed

    def _wells(self, found: Mixture) -> list[Basins]:
        if not self.energy.curved:
            return []
        wells = noisy_wells(self.energy, self.equations.table, found.law).wells
        wells = wells.at(wells.is_minimum)
        return [
            Basins(x[None], np.array([[q]]), np.ones(1)) for x, q in zip(wells.averages, wells.overlap, strict=True)
        ]

    def _beside(self, basins: Basins, distances: np.ndarray) -> Iterator[Basins]:
        """The tilt can hold a single basin on the top between two wells, however close those are."""
        for column in self.energy.curved if len(basins.weights) == 1 else []:
            for side in (-1, 1):
                yield basins._replace(
                    averages=basins.averages + side * distances[column] * np.eye(len(distances))[column]
                )

    def _placed(self, basins: Basins, seed: Basins) -> tuple[float, float, Basins]:
        """A test replica at a seed: its gap, a low estimate of the gap with which it will end, and its start."""
        overlaps = np.pad(basins.overlaps, (0, 1))
        # q = 0 can solve its equation without being the maximum of f, so the overlap comes from above.
        overlaps[-1, -1] = (seed.overlaps[0, 0] + seed.averages[0, -1]) / 2
        start = Basins(np.vstack([basins.averages, seed.averages]), overlaps, np.append(basins.weights, 0))
        for _ in range(4):
            found = self._rough(start)
            overlaps[-1] = overlaps[:, -1] = found.basins.overlaps[-1]
        # φ is stationary, so it changes by the square of the way that the averages still have to go.
        misfit = ((found.basins.averages - start.averages)[-1] / self._sizes)[[*self.energy.curved, -1]]
        return self._gap(found), self._gap(found) - 4 * misfit @ misfit, start


def _with_the_rival(tested: Basins) -> Iterator[Basins]:
    """Starts with the test replica beside the basins, and then in the place of each of them."""
    rows = list(range(len(tested.weights)))
    for group in (tested, *(tested.at(rows[:k] + rows[k + 1 :]) for k in np.argsort(tested.weights[:-1]))):
        others = group.weights[:-1]
        for share in _SHARES if len(others) else [1]:
            yield group.with_shares([*(1 - share) * others / others.sum(), share])
    # A single basin can also split into two, one towards the rival and one away from it.
    for reach in (1, 2) if len(rows) == 2 else ():
        parts = np.array([[1 - reach, reach], [1 + reach, -reach]])
        yield Basins(parts @ tested.averages, parts @ tested.overlaps @ parts.T, np.full(2, 0.5))


def _with_last(basins: Basins, test: Basins) -> Basins:
    """These basins, and after them the test replica."""
    averages, overlaps = test.averages.copy(), test.overlaps.copy()
    averages[:-1], overlaps[:-1, :-1] = basins.averages, basins.overlaps
    return Basins(averages, overlaps, test.weights)

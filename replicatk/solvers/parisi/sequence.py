"""The solutions of one phase with more and more steps, each started from the one before."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.relaxation import relaxed
from replicatk.solvers.parisi.splitting import NO_FIELD, Cut, gains, least_gain, resampled, split, with_break

# The tilt of each break that is wanted, with NaN for a free one.
Template = np.ndarray

# What rounding leaves of a site average that a symmetry makes 0, and of a replicon that is marginal.
_ZERO = 1e-9
# A step moves the site averages of its own phase by much less than this share of their range.
_OTHER_PHASE = 0.05
# A new step is tried at this many cuts, from the largest gain down. Each costs a whole relaxation.
_CUTS_TRIED = 3
# At T = 0 the tilts have no upper end. No break that matters lies beyond this, in units of a typical energy.
_LARGEST_TILT = 1e4
# Steps can merge again, so a search could cycle. It gets so many attempts for each step, and so many more.
_ATTEMPTS_PER_STEP, _SPARE_ATTEMPTS = 3, 5
# Without a further step a solution must raise f by this many roundings, or it is the last one found again.
_CLEAR_GAIN = 10


def matched(point: StepPoint, template: Template) -> list[int] | None:
    """The place in the template of each break of the point, if they fit in that order."""
    places, remaining = [], iter(enumerate(template))
    for tilt, is_fixed in zip(point.tilts[1:-1], point.fixed[1:-1], strict=True):
        for place, wanted in remaining:
            if wanted == tilt if is_fixed else np.isnan(wanted) and not (template[place:] < tilt).any():
                places.append(place)
                break
            if wanted > tilt:
                return None
    return places if len(places) == point.steps else None


def settled(start: StepPoint, signs: ArrayLike = ()) -> StepPoint | None:
    """Relax a start. At n < 0 the outermost overlap is held at 0 for as long as that solves its equation.

    Without a field, the limit of many steps has q = 0 on all of [n, 0]. A few steps could gain a little by lifting
    that plateau, but would then have a different overlap for a finite share of all pairs.
    """
    column = start.outermost_column
    if start.steps and start.landscape.n < 0:
        pinned = start if start.is_pinned else start.holding(column, True, 0.0)
        if _is_empty(pinned) and (found := _in_turn(pinned, signs)) is not None:
            if not found.is_pinned or _is_empty(found):
                return found
            start = found
        start = start.holding(column, False)
    return _in_turn(start, signs) if np.isfinite(start.tilts[0]) else None


def _in_turn(start: StepPoint, signs: ArrayLike) -> StepPoint | None:
    """The site averages wait for the overlaps, whose first steps could throw them over a nearby barrier."""
    waiting = np.flatnonzero(~start.held[: len(start.averages)] & (np.abs(start.averages) > _ZERO)).tolist()
    found = relaxed(start.holding(waiting, True), signs, roughly=True) if waiting else start
    return found and relaxed(found.holding(waiting, False), signs)


def _is_empty(point: StepPoint) -> bool:
    return bool(abs(point.values.residuals[point.outermost_column]) < NO_FIELD * point.overlaps[-1])


class StepSequence:
    """It ends when it has the steps of the template, or when no further step raises f."""

    def __init__(self, first: StepPoint, template: Template, signs: ArrayLike = ()) -> None:
        self.first, self.points, self.template, self.signs = first, [first], template, signs
        # What a step that could not be resolved may still add to f. It is infinite if the search broke down.
        self.unresolved: float | None = None
        self._attempts = 0

    @property
    def last(self) -> StepPoint:
        return self.points[-1]

    @property
    def is_finished(self) -> bool:
        return self.unresolved is not None or self.last.steps == len(self.template)

    @property
    def splits(self) -> bool:
        """Whether a level of the last point is unstable, so that it would go on to split into more and more."""
        return bool(self.last.values.replicons.min() < -_ZERO)

    def cuts(self) -> list[Cut] | None:
        return gains(self.last)

    def add_step(self) -> None:
        """Add a step, or find a better solution with no more steps, or finish."""
        last, self._attempts = self.last, self._attempts + 1
        found = None
        for tilt in sorted({y for y in self.template if not np.isnan(y)} - set(last.tilts[1:-1][last.fixed[1:-1]])):
            found = found or max(self._better(with_break(last, tilt)), key=lambda x: x.f, default=None)
        is_open = np.count_nonzero(~last.fixed) < np.isnan(self.template).sum()
        found = found or (self._stepped() if is_open else None)
        if found is None or self._attempts > _ATTEMPTS_PER_STEP * len(self.template) + _SPARE_ATTEMPTS:
            if is_open and self.cuts() and not last.fixed.all():
                self._polish()
            self.unresolved = self._remainder() if is_open else 0.0
        else:
            below = [
                point for point in self.points if point.steps < found.steps and point.f <= found.f + found.rounding
            ]
            self.points = [*below, found]

    def _stepped(self) -> StepPoint | None:
        """With one more free break. The phase is left only if no start stays in it."""
        cuts, left = self.cuts() or [], None
        starts = itertools.chain(
            filter(None, [resampled(self.last, cuts)]), (split(self.last, cut) for cut in cuts[:_CUTS_TRIED])
        )
        for found in self._better(starts):
            if not self._has_left(found):
                return found
            left = left or found
        return left

    def _has_left(self, found: StepPoint) -> bool:
        change = np.abs(found.averages - self.last.averages)
        return bool((change > _OTHER_PHASE * self.last.scales[: len(change)]).any())

    def _better(self, starts: Iterator[StepPoint]) -> Iterator[StepPoint]:
        """f cannot fall as a step is added, unless the site averages run off to another phase."""
        last = self.last
        for found in filter(None, (settled(start, self.signs) for start in starts)):
            is_better = found.f > last.f + (-1 if found.steps > last.steps else _CLEAR_GAIN) * last.rounding
            if (is_better or self._has_left(found)) and matched(found, self.template) is not None:
                yield found

    def _polish(self) -> None:
        """Newton's method leaves f a small slope in each free break, which a cut would count as its own gain."""
        polished = relaxed(self.last, self.signs)
        if (
            polished is not None
            and polished.steps == self.last.steps
            and polished.f >= self.last.f - self.last.rounding
        ):
            self.points[-1] = polished

    def _remainder(self) -> float:
        last, cuts = self.last, self.cuts()
        if cuts is None:
            return np.inf
        if not cuts and not self.splits:
            return 0.0
        # By concavity f gains at most its slope times the range of the tilt, which weak breaking does not exceed.
        slope = cuts[0].gain if cuts else least_gain(last)
        return slope * min(last.tilts[-1] - max(last.tilts[0], 0), _LARGEST_TILT / last.landscape.units.energy)

"""Where a solution with matrix overlaps becomes the teacher, and where hard constraints leave it no room."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from replicatk.errors import NoSolution
from replicatk.numerics.axis import Axis
from replicatk.numerics.continuation import Continuation, CrossingLost
from replicatk.solvers.matrix.choice import candidates
from replicatk.solvers.matrix.floor import free_energies, ladder
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.search import reached
from replicatk.solvers.matrix.system import MatrixSystem
from replicatk.solvers.saddle.existence import obstructed
from replicatk.solvers.saddle.system import Saddles
from replicatk.solvers.transitions.thresholds import Threshold, threshold

# As a share of the range, how closely a recovery is bracketed before its cause is looked for. State evolution is slow
# beside a fold and may end on the wrong side of it, so the cause may lie as far outside the bracket.
_BRACKET = 4e-3
# The descent to a threshold starts at the top of a ladder that stands this far above the floor.
_FIRST_RUNG = 1e5


class Recovery(NamedTuple):
    """`kind` is that of the transition which it also is, if any."""

    kind: str | None
    # The last imperfect solution before a jump, or else the limit in which the error vanishes.
    point: Saddles | Threshold
    # The teacher, where the solution jumps to it.
    teacher: Saddles | None = None


class RecoveryLine:
    """One row `p` of parameters, along which `axis` varies. The search starts at the `places`."""

    def __init__(self, request: Request, system: MatrixSystem, axis: Axis, p: np.ndarray, places: np.ndarray) -> None:
        self._request, self._system, self._axis, self._p = request, system, axis, p[None]
        self._places = places

    def _asked(self, places: np.ndarray) -> list[tuple[float, Saddles]]:
        """The root that the request asks for at each place. It is empty where there is none."""
        p = self._axis.placed(self._p.repeat(len(places), axis=0), places)
        exists = ~obstructed(self._system, p)
        found = candidates(self._request, self._system, p[exists]) if exists.any() else []
        return [
            (place, roots.at(np.arange(len(roots))[:1]))
            for place, roots in zip(places[exists].tolist(), found, strict=True)
        ]

    @functools.cached_property
    def _samples(self) -> list[tuple[float, Saddles]]:
        return self._asked(self._places)

    def _is_recovered(self, root: Saddles) -> bool:
        return bool(self._system.is_recovered(root).any())

    def recoveries(self) -> Iterator[Recovery]:
        solved = [sample for sample in self._samples if len(sample[1])]
        for pair in itertools.pairwise(solved):
            (outside, imperfect), (inside, teacher) = sorted(pair, key=lambda sample: self._is_recovered(sample[1]))
            if self._is_recovered(imperfect) or not self._is_recovered(teacher):
                continue
            while abs(inside - outside) > _BRACKET:
                middles = self._asked(np.array([(inside + outside) / 2]))
                if not middles or not len(middles[0][1]):
                    break
                if self._is_recovered(middles[0][1]):
                    inside, teacher = middles[0]
                else:
                    outside, imperfect = middles[0]
            yield self._cause(imperfect, teacher)

    @np.errstate(all="ignore")
    def _cause(self, imperfect: Saddles, teacher: Saddles) -> Recovery:
        """The teacher gains the lower f; or the imperfect branch ends; or the teacher becomes a stable solution."""
        system, axis, start = self._system, self._axis, self._request.start
        outside, inside = (float(axis.coordinate(root)[0]) for root in (imperfect, teacher))
        beyond = inside + np.sign(inside - outside) * _BRACKET
        if not system.regime.is_convex and start != "informed" and len(self._teacher(imperfect.p)):
            path = Continuation(system, axis)
            steps = path.followed(imperfect, np.zeros(1, dtype=int), np.clip([beyond], 0, 1)).steps
            measures = {"first_order": self._excess} if start is None else {}
            for kind, measure in (measures | {"spinodal": lambda points: points.longitudinal}).items():
                try:
                    points, _ = path.zeros(steps, measure)
                except CrossingLost:
                    continue
                if len(points := points.at(system.admits(points))):
                    return Recovery(kind, points.at([0]), self._teacher(points.p[:1]))
        columns = np.flatnonzero(system.on_floor(teacher)[0]).tolist()
        rungs = ladder(system, teacher, columns, _FIRST_RUNG)
        limit = threshold(system, axis, teacher if rungs is None else rungs.at([-1]), columns[0])
        if abs(float(axis.place_of(np.array(limit.value))) - inside) > abs(inside - outside) + _BRACKET:
            raise NoSolution(
                f"the solution becomes the teacher between {system.described(imperfect.p[0])} and "
                f"{system.described(teacher.p[0])}, but that point cannot be located more closely."
            )
        # A branch that runs into the teacher has its rungs where that is not yet stable.
        is_continuous = (limit.rungs.longitudinal > 0).all()
        return Recovery("continuous" if is_continuous else None, limit)

    def _teacher(self, p: np.ndarray) -> Saddles:
        """It is empty where the teacher is no stable solution."""
        roots, _ = reached(self._system, p, "informed")
        return roots.at(self._system.is_recovered(roots))

    def _excess(self, points: Saddles) -> np.ndarray:
        """The f of each point, less that of the teacher."""
        teachers = (self._teacher(p[None]) for p in points.p)
        return points.f - [free_energies(self._system, root)[0] if len(root) else np.nan for root in teachers]

    def jammings(self) -> Iterator[Threshold]:
        """χ vanishes as the last room is taken."""
        chi = self._system.diagonal("chi")
        for pair in itertools.pairwise(root for _, root in self._samples):
            jammed, free = sorted(pair, key=len)
            if len(free) and not len(jammed) and not self._is_recovered(free):
                yield threshold(self._system, self._axis, free, chi[int(free.x[0, chi].argmin())])

"""The bifurcations of a motion along lines in parameter space, for `rk.transition` and `rk.phase_diagram`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, NoSolution, SearchWarning
from replicatk.language.symbols import ListedSymbol, declared, parameters_of
from replicatk.numerics.axis import Axis
from replicatk.numerics.equations import Points
from replicatk.runtime.point import warn
from replicatk.semantics import parameters
from replicatk.semantics.arguments import Initial, Params
from replicatk.semantics.parameters import Values
from replicatk.solvers.attractors.branches import Bifurcation, FixedPointBranches
from replicatk.solvers.attractors.cycle_branch import CycleBranch, CycleStep, End
from replicatk.solvers.attractors.cycles import as_limit_cycle, cycle_from_start
from replicatk.solvers.attractors.fixed_points import fixed_point_at
from replicatk.solvers.attractors.problem import AttractorProblem, Near, Question
from replicatk.solvers.attractors.results import FixedPoint, LimitCycle
from replicatk.solvers.coefficients import FIRST_PLACES, coefficients_in, spread_places, straightened
from replicatk.solvers.trajectory.evolve import Theory

KINDS = ("fold", "hopf", "continuous", "flip", "cycle")
# The places at which the start is run to find a cycle, as shares of the range.
_TRIED = (0.0, 1.0, 0.52, 0.26, 0.77, 0.13, 0.39, 0.64, 0.89)
# Copies of a point under a symmetry have their bifurcations this close in s, and make one transition.
_SAME_TRANSITION = 1e-7
# A multiplier this close to the unit circle may lie on it, given the mesh on which a cycle is first found.
_NEUTRAL = 1e-6
# In s, how far branches are followed beyond the range, so that a bifurcation at either end is crossed.
_OVERSHOOT = 1e-3
# A bifurcation is located to about this share of the parameter, so one that far outside the range lies on its end.
_ON_AN_END = 1e-9
# Symmetries are looked for at these places in s. None is a round number, at which the model may have more of them.
_GENERIC_PLACES = np.array([0.31, 0.87, 0.55])


class BifurcationPoint(NamedTuple):
    line: int
    value: float
    result: Callable[[], FixedPoint | LimitCycle]


class MotionLines:
    """Lines along which `symbol` runs between two values. With `along`, each has its own value of a second one."""

    def __init__(
        self,
        question: Question,
        vary: sp.Symbol | str,
        between: Sequence[float],
        along: Mapping[sp.Symbol, Sequence[float]],
        near: Near | None,
        keywords: Mapping[str, float],
        params: Params,
    ) -> None:
        self.symbol, self.low, self.high = parameters.varied(question.parameters, vary, between)
        varied = [self.symbol, *along]
        self.values = question.read(keywords, params, varied)
        self.lines: list[Values] = [{**self.values, x: value} for x, grid in along.items() for value in grid]
        self.lines = self.lines or [self.values]
        corners = [{**values, self.symbol: end} for values in self.lines for end in (self.low, self.high)]
        self.problem = AttractorProblem(question, corners, varied)
        self.equations = equations = self.problem.equations
        equations.require_smooth("a bifurcation")
        if self.symbol not in equations.parameters:
            raise InvalidInput(f"`{self.symbol}` stands only in the start, so the attractors do not depend on it.")
        self.p = np.array([equations.row(values) for values in corners[::2]])
        self.near = None if near is None else self.problem.place(near)
        self.asked = Axis(equations.parameters.index(self.symbol), self.low, self.high)
        weights = [x for entry in declared(ListedSymbol, *question.model.written) for x in entry.weights]
        self.axis = self.asked
        if self.symbol not in parameters_of(*weights):
            low, high = (float(self.asked.value(s)) for s in (-_OVERSHOOT, 1 + _OVERSHOOT))
            low = max(low, self.low / 2) if self.low >= 0 else low
            self.axis = replace(self.asked, low=low, high=min(high, self.high / 2) if self.high <= 0 else high)

    def default_kinds(self) -> list[str]:
        kinds = [kind for kind in KINDS[:-1] if kind != "flip" or self.equations.is_map]
        return kinds if self.problem.question.initial is None else [*kinds, "cycle"]

    def check_kind(self, kind: str) -> None:
        if kind not in KINDS:
            raise InvalidInput(f"a motion has no transition of the kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
        if kind == "flip" and not self.equations.is_map:
            raise InvalidInput("only a map has flips. Where the cycle of a flow doubles its period, use 'cycle'.")
        if kind == "cycle" and self.problem.question.initial is None:
            raise InvalidInput("the kind 'cycle' needs a start that reaches the cycle, such as `initial={s: xi[0]}`.")

    def is_asked(self, value: float) -> bool:
        slack = _ON_AN_END * max(abs(self.low), abs(self.high))
        return bool(self.low - slack <= value <= self.high + slack)

    @functools.cached_property
    def _branches(self) -> FixedPointBranches:
        return self.branches()

    def _abrupt_places(self, values: Values, axis: Axis) -> np.ndarray:
        """Those that it takes, beyond the first ones, not to pass over a bump. A power of the parameter has none."""
        parts = coefficients_in(sp.Tuple(*self.problem.question.model.written), self.symbol)
        known = [x for x in dict.fromkeys(parts) if x.free_symbols <= {self.symbol, *values}]  # no pattern's index
        coefficients = tuple(x for x in known if x.as_coeff_exponent(self.symbol)[0].has(self.symbol))
        if not coefficients:
            return np.empty(0)
        others = tuple((x, value) for x, value in values.items() if x != self.symbol and sp.Tuple(*coefficients).has(x))
        return np.setdiff1d(straightened(coefficients, self.symbol, axis, others, reach=1), FIRST_PLACES)

    def branches(self, count: int = len(FIRST_PLACES), keeps_copies: bool = False) -> FixedPointBranches:
        """From at least so many stations. Warns if any may be missing."""
        abrupt = [self._abrupt_places(values, self.axis) for values in self.lines]
        stations = np.unique(np.concatenate([spread_places(count), *abrupt]))
        found = FixedPointBranches(self.equations, self.axis, self.p, self.near, stations, keeps_copies)
        doubts = sorted(found.doubts)
        for line, point in found.lost:
            if self.low < point.p[0, self.axis.column] < self.high:
                where = ", ".join(f"{x} = {y:.6g}" for x, y in self.problem.named(self.lines[line], point.p[0]).items())
                doubts.append(f"a stable branch could not be followed beyond {where}")
                break
        if doubts:
            warn(f"Bifurcations may be missing: {'; '.join(doubts)}. `near=` follows one branch.", 5, SearchWarning)
        return found

    def crossings(self, kind: str) -> list[BifurcationPoint]:
        """In the order of the lines, and along each in the order of the parameter."""
        self.check_kind(kind)
        if kind == "cycle":
            ends = [(line, end) for line in range(len(self.p)) for branch in self.cycles(line) for end in branch.ends]
            found = [
                BifurcationPoint(line, float(self.asked.value(end.place)), functools.partial(self._at_end, line, end))
                for line, end in ends
            ]
            return sorted(found, key=lambda crossing: crossing[:2])
        own = [
            x for x in self._branches.bifurcations if x.kind == kind and self.is_asked(x.point.p[0, self.axis.column])
        ]
        wanted, kept = [x for x in own if x.ends_stability], list[Bifurcation]()
        for each in wanted if wanted or self.near is None else own:
            if not (kept and kept[-1].line == each.line and each.place - kept[-1].place < _SAME_TRANSITION):
                kept.append(each)
        return [
            BifurcationPoint(
                x.line, x.point.p[0, self.axis.column], functools.partial(self._at_point, x.line, x.point, kind)
            )
            for x in kept
        ]

    def elsewhere(self, kind: str) -> str:
        """What else there is on the line, for the error that it has no transition of this kind."""
        if kind == "cycle":
            return "The cycle lasts throughout." if self.cycles(0) else "This start reaches no stable cycle there."
        others = [
            f"'{x.kind}' at {value:.8g}" + ("" if x.ends_stability else ", on an unstable branch that `near=` follows")
            for x in self._branches.bifurcations
            if self.is_asked(value := x.point.p[0, self.axis.column])
        ]
        others += [
            f"a stable branch that breaks off at {value:.8g}, as it does at a corner of the rates"
            for _, point in self._branches.lost[:1]
            if self.is_asked(value := point.p[0, self.axis.column])
        ]
        return f"There is: {'; '.join(dict.fromkeys(others))}." if others else "Widen `between`."

    def _at_point(self, line: int, point: Points, kind: str) -> FixedPoint:
        return fixed_point_at(self.problem, self.lines[line], point, kind)[0]

    def _at_end(self, line: int, end: End) -> FixedPoint | LimitCycle:
        if isinstance(end.last, Points):
            return self._at_point(line, end.last, end.cause)
        p = self.asked.placed(self.p[[line]], end.place)[0]
        return as_limit_cycle(self.problem, self.lines[line], p, end.last, end.cause)

    @functools.cached_property
    def cycles(self) -> Callable[[int], list[CycleBranch]]:
        return functools.cache(self._cycles)

    @np.errstate(all="ignore")
    def _cycles(self, line: int) -> list[CycleBranch]:
        """The first stable cycle that the start reaches at some places on a line, followed to both sides."""
        equations, p = self.equations, self.p[line]
        symmetries = equations.symmetries(self.asked.placed(self.p[[line] * len(_GENERIC_PLACES)], _GENERIC_PLACES))
        for place in (*_TRIED, *self._abrupt_places(self.lines[line], self.asked).tolist()):
            values = {**self.lines[line], self.symbol: float(np.clip(self.asked.value(place), self.low, self.high))}
            try:
                _, cycle = cycle_from_start(self.problem, values, symmetries)
            except NoSolution:
                continue
            if cycle.largest_multiplier < 1 - _NEUTRAL:
                return [CycleBranch(equations, self.asked, p, symmetries, CycleStep(place, cycle))]
        return []


def motion_transition(
    model: Theory,
    kind: str,
    vary: sp.Symbol | str,
    between: Sequence[float],
    near: Near | None,
    initial: Initial | None,
    keywords: Mapping[str, float],
    params: Params,
) -> FixedPoint | LimitCycle:
    lines = MotionLines(Question(model, "`rk.transition`", initial), vary, between, {}, near, keywords, params)
    found = lines.crossings(kind)
    what = "end of a cycle" if kind == "cycle" else f"{kind} point"
    where = f"{lines.symbol} between {lines.low:.10g} and {lines.high:.10g}"
    if not found:
        raise NoSolution(f"there is no {what} for {where}. {lines.elsewhere(kind)}")
    if len(found) > 1:
        places = ", ".join(f"{crossing.value:.8g}" for crossing in found)
        raise NoSolution(f"there is more than one {what} for {where}, at {places}. Narrow `between`.")
    return found[0].result()

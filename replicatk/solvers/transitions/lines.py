"""The transitions of one kind along some lines in parameter space, each by the method that suits the problem."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, NoSolution, SearchWarning, UnsupportedModel
from replicatk.language.symbols import ListedSymbol, T, declared, n, parameters_of
from replicatk.numerics.axis import Axis
from replicatk.semantics import parameters
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.laws import check_weights
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import accurate
from replicatk.solvers.equilibrium.athermal import at_zero_temperature, is_athermal
from replicatk.solvers.equilibrium.phase import SteppedPhase, SymmetricPhase
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import EquilibriumProblem, Params
from replicatk.solvers.equilibrium.ranking import ranked_root
from replicatk.solvers.equilibrium.units import EnergyUnit
from replicatk.solvers.parisi.splitting import gains
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.saddle.search import physical, roots_in_all_wells
from replicatk.solvers.saddle.system import LaplaceSystem, Saddles, SaddleSystem, TreeSystem, described
from replicatk.solvers.saddle.target import Target
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.branches import ON_BRANCHES, SaddleBranches
from replicatk.solvers.transitions.criteria import CRITERIA, criterion_of, needs_steps, zeros
from replicatk.solvers.transitions.phase_changes import changes_of_phase
from replicatk.solvers.transitions.places import Places, places_for
from replicatk.solvers.transitions.tilted import TiltedLine, tilted_line

# A row of all the parameters for each line.
Rows = tuple[tuple[float, ...], ...]
# From the parameters at any place, and the places to start at: the place of each transition, and its solution.
LineSearch = Callable[[Callable[[float], Values], np.ndarray], Iterable[tuple[float, Callable[[], Solution]]]]

KINDS = (*(ON_BRANCHES | CRITERIA), "recovery")
# As a share of the range: crossings that two methods find this close together are one.
_SAME_PLACE = 1e-6
# On a line where the symmetry just breaks, rounding leaves this much of the replicon, and of the gain from a step.
_MARGINAL, _LEAST_GAIN = 1e-7, 1e-9
# As shares of the range or of its larger end: how far outside it the search goes, and a crossing may lie.
_MARGIN, _SLACK = 1e-3, 1e-9
# As a share of the range, how well a criterion locates a bifurcation.
_NEAR_BIFURCATION = 1e-5


def read_kind(kind: str) -> str:
    if kind not in KINDS:
        raise InvalidInput(f"there is no transition of the kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    return kind


class Crossing(NamedTuple):
    line: int
    value: float
    solution: Callable[[], Solution]
    # Its root, if it was found on a branch; and that of the other phase at a first-order transition.
    root: SymmetricPhase | None = None
    other: SymmetricPhase | None = None


class Lines:
    """Lines along which `symbol` runs between two values. Each has its own values of the other parameters."""

    def __init__(self, problem: EquilibriumProblem, vary: sp.Symbol | str, between: Sequence[float]) -> None:
        self.problem = problem
        self.symbol, self.low, self.high = parameters.varied(problem.parameters, vary, between)
        if self.symbol == T and self.low == 0:
            raise InvalidInput("T = 0 is a limit of its own, and no end of a range. Start `between` at a small T.")
        self._followed = functools.cache(self._follow)
        self._tilted = functools.cache(self._tilted_line)

    def read(
        self, keywords: Mapping[str, float], params: Params, kinds: Sequence[str], *varied: sp.Symbol
    ) -> dict[sp.Symbol, float]:
        """The values of the other parameters. The capacity of hard constraints needs no temperature."""
        is_cold = set(kinds) == {"capacity"} and self.problem.hamiltonian.constraints is not None
        return self.problem.read(keywords, params, (self.symbol, *varied), {T: 0.0} if is_cold else {})

    def _axis(self, column: int = 0) -> Axis:
        """A little more than the range, so that a transition at either end is crossed and differences stay accurate."""
        asked, symbol, h = Axis(column, self.low, self.high), self.symbol, self.problem.hamiltonian
        margin = _MARGIN * max(1, max(abs(self.low), abs(self.high)) / (self.high - self.low))
        low, high = float(asked.value(-margin)), float(asked.value(1 + margin))
        stays = symbol.is_nonnegative or any(channel.size.has(symbol) for channel in h.channels)
        low = max(low, self.low / 2) if stays else low
        high = min(high, self.high / 2) if symbol.is_nonpositive else high
        if symbol in parameters_of(*(x for listed in declared(ListedSymbol, h.expr) for x in listed.weights)):
            low, high = self.low, self.high  # beyond them a weight may be negative
        return Axis(column, low, high)

    def _places(self, problem: EquilibriumProblem, axis: Axis, values: Values) -> np.ndarray:
        return places_for(problem.hamiltonian, self.symbol, axis, values)

    def _places_of_rows(self, problem: EquilibriumProblem, axis: Axis, symbols: Sequence[sp.Symbol], p: Rows) -> Places:
        return Places.of([self._places(problem, axis, dict(zip(symbols, row, strict=True))) for row in p])

    def finder(self, lines: Sequence[Values]) -> Callable[[str], list[Crossing]]:
        """A function that gives the crossings of a kind. They are looked for in a unit of energy that suits them."""
        largest = {x: max((values[x] for values in lines), key=abs) for x in lines[0]}
        unit = EnergyUnit.of(self.problem, largest | {self.symbol: max(self.low, self.high, key=abs)})
        scaled = Lines(unit.scaled, self.symbol, [unit.inside(self.symbol, end) for end in (self.low, self.high)])

        def restored(crossing: Crossing) -> Crossing:
            value = unit.outside(self.symbol, crossing.value)
            return Crossing(crossing.line, value, lambda: unit.restored(accurate(crossing.solution())))

        def crossings(kind: str) -> list[Crossing]:
            with unit.named_in_errors():
                return [restored(x) for x in scaled.crossings(kind, [unit.values(values) for values in lines])]

        return crossings

    def crossings(self, kind: str, lines: Sequence[Values]) -> list[Crossing]:
        """In the order of the lines, and along each in the order of the parameter."""
        for values in lines:
            for end in (self.low, self.high):
                check_weights([self.problem.hamiltonian.expr], {**values, self.symbol: end})
        problem, kind = self._capacity(lines) if kind == "capacity" else (self.problem, kind)
        warmed = [k for k, values in enumerate(lines) if kind != "capacity" and is_athermal(problem, values)]
        lines = [{**values, T: 1.0} if k in warmed else values for k, values in enumerate(lines)]
        found, slack = list(self._found(problem, kind, lines)), _SLACK * max(abs(self.low), abs(self.high))
        if kind not in ("spinodal", "capacity", "jamming") and any(values.get(n, self.low) < 0 for values in lines):
            found = [x for k, values in enumerate(lines) for x in self._ranked(problem, kind, k, values, found)]
        return [
            x._replace(solution=functools.partial(_at_zero_temperature, x.solution)) if x.line in warmed else x
            for x in sorted(found, key=lambda x: x[:2])
            if self.low - slack <= x.value <= self.high + slack
        ]

    def _tilted_line(
        self, problem: EquilibriumProblem, values: tuple[tuple[sp.Symbol, float], ...]
    ) -> TiltedLine | None:
        axis = Axis(0, self.low, self.high)
        places = self._places(problem, axis, dict(values))
        return tilted_line(problem, lambda x: {**dict(values), self.symbol: float(axis.value(x))}, axis, places)

    def _ranked(
        self, problem: EquilibriumProblem, kind: str, line: int, values: Values, found: list[Crossing]
    ) -> list[Crossing]:
        """At n < 0: those of a line that concern the equilibrium, and those that only its ranking shows."""
        own, axis = [x for x in found if x.line == line], Axis(0, self.low, self.high)
        if (tilted := self._tilted(problem, tuple(values.items()))) is None:
            return own
        kept = {}
        for crossing, place in zip(own, axis.place_of(np.array([x.value for x in own])).tolist(), strict=True):
            if not 0 <= place <= 1 or tilted.at(place)[n] >= 0 or tilted.confirms(place, crossing.solution()):
                kept[place] = crossing
        for change in tilted.changes:
            if change.kind == kind and all(abs(change.place - place) > _SAME_PLACE for place in kept):
                kept[change.place] = Crossing(line, float(axis.value(change.place)), change.solution)
        if doubts := tilted.doubts(kind, list(kept)):
            message = (
                f"at {described(tilted.at(min(doubts)))} the equilibrium may be a mixture of basins whose {kind} "
                "transitions cannot be computed. Narrow `between`, or pass `near=` for those of one basin."
            )
            if problem.breaks is None:
                raise NoSolution(message)
            warnings.warn(f"{message} That part of the line is left out.", SearchWarning, stacklevel=2)
        return list(kept.values())

    def _capacity(self, lines: Sequence[Values]) -> tuple[EquilibriumProblem, str]:
        """Hard constraints run out of states, whatever else H holds. A memory's capacity is where retrieval ends."""
        if (constraints := self._constraints(lines)) is None:
            return self.problem, "spinodal"
        kind = "capacity" if constraints.sites.is_spherical else "zero_entropy"
        return replace(self.problem, hamiltonian=constraints), kind

    def _constraints(self, lines: Sequence[Values]) -> Hamiltonian | None:
        """The hard constraints whose capacity is asked for, if H has any."""
        if (constraints := self.problem.hamiltonian.constraints) is None:
            return None
        if self.symbol in (T, n) or any(values[n] for values in lines):
            raise UnsupportedModel("the capacity of hard constraints needs n = 0, and has no T. Vary their count.")
        if any(x.values and x.declaration.is_weighted for species in constraints.species for x in species.variables):
            raise UnsupportedModel("the capacity of hard constraints does not depend on a prior. Leave `weights=` out.")
        return constraints

    def _found(self, problem: EquilibriumProblem, kind: str, lines: Sequence[Values]) -> Iterator[Crossing]:
        if kind in CRITERIA and (problem.breaks or kind not in ON_BRANCHES):
            is_onset, criterion = kind in ("static", "dynamic"), functools.partial(criterion_of, problem, kind)
            unstable = self._replicon_crossings(problem, lines) if is_onset else []
            found = self._sampled(problem, functools.partial(zeros, criterion), lines, unstable)
            yield from (self._sharpened(crossing, unstable) for crossing in found)
            return
        if problem.breaks == ():
            yield from self._on_branches(problem, kind, lines)
            return
        if kind == "first_order":
            yield from self._first_order(problem, lines)
            return
        if problem.breaks:
            yield from self._on_branches(problem, kind, lines)
        yield from self._without_steps(problem, kind, lines)

    def _first_order(self, problem: EquilibriumProblem, lines: Sequence[Values]) -> list[Crossing]:
        """Following the symmetric branches finds even a small jump, and comparing samples finds those of a glass."""
        try:
            followed = list(self._without_steps(problem, "first_order", lines))
        except (NoSolution, UnsupportedModel):
            if any(values.get(n, self.high) >= 1 for values in lines):
                raise
            followed = []  # where the symmetric branches cannot be followed, steps may still have a solution
        reach = _SAME_PLACE * (self.high - self.low)
        return followed + [
            crossing
            for crossing in self._sampled(problem, functools.partial(changes_of_phase, problem, self._axis()), lines)
            if not any(x.line == crossing.line and abs(x.value - crossing.value) < reach for x in followed)
        ]

    def _without_steps(self, problem: EquilibriumProblem, kind: str, lines: Sequence[Values]) -> Iterator[Crossing]:
        """Where the steps merge, a transition is that of the symmetric solution."""
        symmetric = replace(problem, breaks=())
        has_limit = not problem.hamiltonian.couplings or all(x.get(T) != 0 or not x.get(n) for x in lines)
        if not (has_limit and self.symbol in symmetric.parameters):
            return
        for crossing in self._on_branches(symmetric, kind, lines):
            values = {**lines[crossing.line], self.symbol: crossing.value}
            yield from self._if_symmetric(problem, kind, values, crossing)

    def _replicon_crossings(self, problem: EquilibriumProblem, lines: Sequence[Values]) -> list[Crossing]:
        """Those of the symmetric solution, as far as they can be had. They only guide another search."""
        try:
            return list(self._on_branches(replace(problem, breaks=()), "replicon", lines))
        except (NoSolution, UnsupportedModel):
            return []

    def _sharpened(self, crossing: Crossing, unstable: Sequence[Crossing]) -> Crossing:
        """A continuous glass transition can be a bifurcation, which only the continuation of a branch locates well."""
        found = unstable if unstable and not crossing.solution().steps else []
        reach = _NEAR_BIFURCATION * (self.high - self.low)
        return next((x for x in found if x.line == crossing.line and abs(x.value - crossing.value) < reach), crossing)

    def _if_symmetric(
        self, problem: EquilibriumProblem, kind: str, values: Values, crossing: Crossing
    ) -> Iterator[Crossing]:
        root = crossing.root
        for each in filter(None, (root, crossing.other)):
            if values[n] >= 1 or isinstance(each.system, LaplaceSystem):
                break
            point = Phases(replace(problem, breaks=None, target=None), values).point(each)
            least_gain = _LEAST_GAIN * point.landscape.units.energy**2
            if each.points.replicon[0] < -_MARGINAL or any(cut.gain > least_gain for cut in gains(point) or []):
                if problem.breaks is None and kind not in ("replicon", "zero_entropy", "first_order"):
                    raise needs_steps(kind, point.landscape.described)
                return
        if root is not None and problem.breaks:
            phases, other = Phases(problem.for_any_phase, values), crossing.other
            crossing = crossing._replace(
                solution=lambda: replace(phases.solution(root), coexisting=phases.solution(other) if other else None)
            )
        yield crossing

    def _sampled(
        self, problem: EquilibriumProblem, search: LineSearch, lines: Sequence[Values], known: Sequence[Crossing] = ()
    ) -> Iterator[Crossing]:
        """Each stretch between two `known` crossings is sampled too, however short it is."""
        axis = self._axis()
        for line, values in enumerate(lines):

            def at(place: float, values: Values = values) -> Values:
                return {**values, self.symbol: float(axis.value(place))}

            marks = np.sort(axis.place_of(np.array([x.value for x in known if x.line == line])))
            places = np.union1d(self._places(problem, axis, values), (marks[1:] + marks[:-1]) / 2)
            for place, solution in search(at, places):
                yield Crossing(line, float(axis.value(place)), solution)

    def _on_branches(self, problem: EquilibriumProblem, kind: str, lines: Sequence[Values]) -> Iterator[Crossing]:
        """Lines with the same equations are followed together. A load of 0 on only some of them changes nothing."""
        shared = {x: value for x, value in lines[0].items() if all(values[x] == value for values in lines)}
        systems = [problem.system(values if values.get(T) == 0 else shared) for values in lines]
        for system in dict.fromkeys(systems):
            rows = [line for line, own in enumerate(systems) if own is system]
            p = tuple(tuple(lines[line].get(x, self.low) for x in system.parameters) for line in rows)
            followed = self._followed(problem, system, p)
            found = followed.crossings(kind)
            found = found.at(system.admits(found.points))
            self._require_followed(followed, found.line)
            for k, line in enumerate(found.line):
                root = SymmetricPhase(system, found.points.at([k]))
                other = SymmetricPhase(system, found.others.at([k])) if kind == "first_order" else None
                value = root.points.p[0, system.parameters.index(self.symbol)]
                yield Crossing(rows[line], value, functools.partial(_solution, root, other), root, other)

    def _require_followed(self, followed: SaddleBranches, with_crossings: np.ndarray) -> None:
        """A line is said to have no transition only if each of its stable branches was followed to its end."""
        for line, p in followed.lost:
            is_asked = self.low < p[followed.axis.column] < self.high and obstacle(followed.system, p) is None
            if is_asked and line not in with_crossings:
                raise NoSolution(
                    f"a stable branch was lost at {followed.system.described(p)}, where it may end in a jump. Let "
                    "`between` end before that, or use a higher T."
                )

    def _follow(self, problem: EquilibriumProblem, system: SaddleSystem, p: Rows) -> SaddleBranches:
        def search(p: np.ndarray, target: Target | None) -> tuple[Saddles, np.ndarray]:
            if isinstance(system, TreeSystem) and problem.breaks:
                return _with_all_steps(replace(problem, target=target), system, p)
            return roots_in_all_wells(system, p, target)

        def solved(roots: Saddles) -> Saddles:
            values = dict(zip(system.parameters, roots.p[0].tolist(), strict=True))
            root = None if problem.breaks else ranked_root(problem, values)
            return root.points if root and root.system is system else roots.at([physical(system, roots)])

        axis = self._axis(system.parameters.index(self.symbol))
        places = self._places_of_rows(problem, axis, system.parameters, p)
        return SaddleBranches(system, axis, np.array(p), places, problem.target, search, solved)


def _solution(root: SymmetricPhase, other: SymmetricPhase | None) -> Solution:
    return replace(root.solution(), coexisting=None if other is None else accurate(other.solution()))


def _at_zero_temperature(solution: Callable[[], Solution]) -> Solution:
    return at_zero_temperature(solution())


def _with_all_steps(problem: EquilibriumProblem, system: TreeSystem, p: np.ndarray) -> tuple[Saddles, np.ndarray]:
    """For some rows of parameters, the phases whose steps do not merge, and the row of each."""
    is_free, x, rows = system.code.coordinates.is_free[1:], [], []
    for row, values in enumerate(p.tolist()):
        for phase in Phases(problem, dict(zip(system.parameters, values, strict=True))).all():
            if isinstance(phase, SteppedPhase) and (point := phase.sequence.last).steps == system.ansatz.steps:
                x.append([*point.z[: point.tilt_columns.start], *point.z[point.tilt_columns][is_free]])
                rows.append(row)
    return system.points(np.reshape(x, (len(x), len(system.unknowns))), p[rows]), np.array(rows, dtype=int)

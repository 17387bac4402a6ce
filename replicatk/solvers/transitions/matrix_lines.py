"""The transitions of a problem with matrix overlaps, or of the solution that state evolution reaches from a start."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.numerics.equations import largest
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import accurate
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.matrix.choice import candidates, check_single_basin, no_solution, ranked
from replicatk.solvers.matrix.coordinates import Regime
from replicatk.solvers.matrix.glass import is_symmetric
from replicatk.solvers.matrix.phase import limit_solution, symmetric_solution
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.search import find_roots, reached
from replicatk.solvers.matrix.system import MatrixSystem, matrix_system
from replicatk.solvers.saddle.existence import obstacle
from replicatk.solvers.saddle.system import Saddles, described
from replicatk.solvers.saddle.target import Target
from replicatk.solvers.solution import Solution
from replicatk.solvers.transitions.branches import ON_BRANCHES, SaddleBranches
from replicatk.solvers.transitions.criteria import needs_steps, zeros
from replicatk.solvers.transitions.lines import Crossing, Lines, Rows
from replicatk.solvers.transitions.matrix_criteria import MATRIX_CRITERIA
from replicatk.solvers.transitions.recovery import Recovery, RecoveryLine
from replicatk.solvers.transitions.thresholds import Threshold

# How far to either side of a transition, as a share of the range, state evolution is run. Closer by it is too slow.
_BESIDE = 1e-3
# In natural units, how far a branch may move over that distance. Beside a fold that is its square root.
_SAME_BRANCH = 0.15
# On a line where the symmetry just breaks, rounding leaves this much of the replicon.
_MARGINAL = 1e-7


class MatrixLines(Lines):
    """The equations keep their digits in any unit of energy, so they are solved in that of the user."""

    problem: Request

    def __init__(self, problem: Request, vary: sp.Symbol | str, between: Sequence[float]) -> None:
        super().__init__(problem, vary, between)
        self._branches = functools.cache(self._matrix_branches)
        self._recoveries = functools.cache(lambda *line: list(self._recovery_line(*line).recoveries()))

    def finder(self, lines: Sequence[Values]) -> Callable[[str], list[Crossing]]:
        return functools.partial(self.crossings, lines=lines)

    def _ranked(
        self, problem: EquilibriumProblem, kind: str, line: int, values: Values, found: list[Crossing]
    ) -> list[Crossing]:
        """At n < 0 there must be no basins to rank."""
        assert isinstance(problem, Request)
        ((system, _, rows),) = self._by_system(problem, [values])
        axis = self._axis(self._column(system))
        places = self._places(problem, axis, values)
        p = axis.placed(np.array(rows * len(places)), places)
        for roots in filter(len, candidates(problem, system, p)):
            check_single_basin(problem, system, roots)
        return [x for x in found if x.line == line]

    def _capacity(self, lines: Sequence[Values]) -> tuple[EquilibriumProblem, str]:
        """Listed spins run out of states, and continuous ones out of room. Real spins keep what confines them."""
        h = self.problem.hamiltonian
        if (constraints := self._constraints(lines)) is None:
            return self.problem, "spinodal"
        spins = [spin for species in h.species for spin in species.variables]
        if len({bool(spin.values) for spin in spins}) > 1:
            raise UnsupportedModel(
                "the capacity of hard constraints needs spins that are all listed, or all continuous."
            )
        is_bounded = all(spin.values or spin.is_spherical for spin in spins)
        return replace(self.problem, hamiltonian=constraints if is_bounded else h, start=None), "jamming"

    def _found(self, problem: EquilibriumProblem, kind: str, lines: Sequence[Values]) -> Iterator[Crossing]:
        assert isinstance(problem, Request)
        if kind in MATRIX_CRITERIA and (problem.breaks or kind not in ON_BRANCHES):
            criterion = functools.partial(MATRIX_CRITERIA[kind], problem)
            yield from self._sampled(problem, functools.partial(zeros, criterion), lines)
            return
        if problem.breaks:
            raise UnsupportedModel(
                "with several vectors, real spins or teachers, an ansatz with steps has the transitions "
                f"{', '.join(MATRIX_CRITERIA)}. Use `steps=0`, or follow the solution with `rk.solve(..., along=)`."
            )
        if kind == "recovery" and not any(species.teachers for species in problem.hamiltonian.species):
            raise UnsupportedModel(
                "a recovery needs a teacher, and this Hamiltonian has none. A teacher is an "
                "`rk.RandomVector(..., frozen=True)` whose overlap with the spins it holds."
            )
        for system, numbers, rows in self._by_system(problem, lines):
            if not (found := list(self._of_system(problem, system, kind, rows))):
                self._require_solutions(problem, system, rows)
            for crossing in found:
                if problem.breaks is None and kind not in ("replicon", "zero_entropy"):
                    _require_symmetry(system, "capacity" if kind == "jamming" else kind, crossing.solution())
                yield crossing._replace(line=numbers[crossing.line])

    def _require_solutions(self, request: Request, system: MatrixSystem, rows: Rows) -> None:
        """Lines are said to have no transition only if they have solutions."""
        for row, place in itertools.product(rows, (0.5, 0.0, 1.0)):
            p = self._axis(self._column(system)).placed(np.array([row]), place)
            if obstacle(system, p[0]) is None and len(candidates(replace(request, target=None), system, p)[0]):
                return
        raise no_solution(request, system, p[0])

    def _column(self, system: MatrixSystem) -> int:
        return system.parameters.index(self.symbol)

    def _by_system(self, request: Request, lines: Sequence[Values]) -> Iterator[tuple[MatrixSystem, list[int], Rows]]:
        """The equations that hold on all of a line, each with the numbers of its lines and their parameters."""
        setting, found = request.setting, dict[Regime, dict[int, tuple[float, ...]]]()
        for number, values in enumerate(lines):
            if values.get(T) == 0 and values.get(n, 1) != 0:
                raise UnsupportedModel(
                    "with several vectors, real spins or teachers, T = 0 needs n = 0. Use a small T."
                )
            varied = np.asarray(self._axis().value(self._places(request, self._axis(), values)))
            p = setting.rows([{**values, self.symbol: x} for x in varied.tolist()])
            is_cold, is_tilted, is_convex, of_patterns = (np.array(x) for x in zip(*setting.regimes(p), strict=True))
            convex_patterns = tuple(bool(column.all()) for column in of_patterns.T)
            regime = Regime(bool(is_cold.all()), bool(is_tilted.any()), bool(is_convex.all()), convex_patterns)
            found.setdefault(regime, {})[number] = tuple(p[0].tolist())
        return ((matrix_system(setting, regime, 0), list(own), tuple(own.values())) for regime, own in found.items())

    def _of_system(self, request: Request, system: MatrixSystem, kind: str, rows: Rows) -> Iterator[Crossing]:
        if kind == "jamming":
            yield from self._jammings(request, system, rows)
            return
        if kind in ("recovery", "first_order", "continuous") and any(x.teachers for x in system.hamiltonian.species):
            for line, row in enumerate(rows):
                found = self._recoveries(request, system, row)
                yield from (self._of_recovery(request, system, line, x) for x in found if kind in ("recovery", x.kind))
        # A convex energy has one root, which only a symmetry could hold back.
        if kind != "recovery" and (kind == "zero_entropy" or not system.regime.is_convex or system.regime.is_tilted):
            yield from self._on_matrix_branches(request, system, kind, rows)

    def _recovery_line(self, request: Request, system: MatrixSystem, row: tuple[float, ...]) -> RecoveryLine:
        axis = self._axis(self._column(system))
        places = self._places_of_rows(request, axis, system.parameters, (row,))
        return RecoveryLine(request, system, axis, np.array(row), places.s)

    def _of_recovery(self, request: Request, system: MatrixSystem, line: int, recovery: Recovery) -> Crossing:
        if isinstance(recovery.point, Threshold):
            return self._at_threshold(request, system, line, recovery.point)
        return self._at_root(request, system, line, recovery.point, recovery.teacher)

    def _at_threshold(self, request: Request, system: MatrixSystem, line: int, limit: Threshold) -> Crossing:
        p = limit.rungs.p[0].copy()
        p[self._column(system)] = limit.value
        solution = functools.partial(limit_solution, request, system, limit.rungs, limit.column, p)
        return Crossing(line, limit.value, functools.cache(solution))

    def _at_root(
        self, request: Request, system: MatrixSystem, line: int, root: Saddles, other: Saddles | None = None
    ) -> Crossing:
        def solution() -> Solution:
            coexisting = accurate(symmetric_solution(request, system, other)) if other else None
            return replace(symmetric_solution(request, system, root), coexisting=coexisting)

        return Crossing(line, float(root.p[0, self._column(system)]), functools.cache(solution))

    def _jammings(self, request: Request, system: MatrixSystem, rows: Rows) -> Iterator[Crossing]:
        """A teacher that meets all constraints leaves them no capacity, although the entropy of the rest vanishes."""
        if not system.hamiltonian.species[0].variables[0].values:
            for line, row in enumerate(rows):
                limits = self._recovery_line(request, system, row).jammings()
                yield from (self._at_threshold(request, system, line, limit) for limit in limits)
            return
        for crossing in self._on_matrix_branches(request, system, "zero_entropy", rows):
            p = np.array([rows[crossing.line]])
            p[0, self._column(system)] = crossing.value
            if not system.is_recovered(reached(system, p, "informed")[0]).any():
                yield crossing

    def _on_matrix_branches(self, request: Request, system: MatrixSystem, kind: str, rows: Rows) -> Iterator[Crossing]:
        """Two phases are weighed against each other whatever the start. That only says which of them is returned."""
        followed = self._branches(replace(request, start=None) if kind == "first_order" else request, system, rows)
        found = followed.crossings(kind)
        found = found.at(system.admits(found.points))
        self._require_followed(followed, found.line)
        for k, line in enumerate(found.line.tolist()):
            phases = [found.points.at([k]), found.others.at([k])][: 2 if kind == "first_order" else 1]
            if request.start is not None and kind in ("spinodal", "first_order"):
                phases.sort(key=lambda root: not self._is_reached(request, system, root))
                if not self._is_reached(request, system, phases[0]):
                    continue
            yield self._at_root(request, system, line, *phases)

    def _is_reached(self, request: Request, system: MatrixSystem, root: Saddles) -> bool:
        """Whether the start leads to the branch of this root, on either side of it."""
        axis = self._axis(self._column(system))
        beside = axis.placed(root.p.repeat(2, axis=0), axis.coordinate(root) + np.array([-_BESIDE, _BESIDE]))
        found = [own.at([0]) for own in candidates(request, system, beside) if len(own)]
        return any(largest(system.unsigned(own) - system.unsigned(root))[0] < _SAME_BRANCH for own in found)

    def _matrix_branches(self, request: Request, system: MatrixSystem, rows: Rows) -> SaddleBranches:
        def search(p: np.ndarray, target: Target | None) -> tuple[Saddles, np.ndarray]:
            roots, owners = reached(system, p, request.start) if request.start else find_roots(system, p, target)
            return roots.at(system.admits(roots)), owners[system.admits(roots)]

        def physical(roots: Saddles) -> Saddles:
            """The entropy of an imperfect branch changes sign where the teacher takes over, so it is not left."""
            return ranked(replace(request, target=None), system, roots).at([0])

        axis = self._axis(self._column(system))
        places = self._places_of_rows(request, axis, system.parameters, rows)
        return SaddleBranches(system, axis, np.array(rows), places, request.target, search, physical)


def _require_symmetry(system: MatrixSystem, kind: str, solution: Solution) -> None:
    if solution.replicon < -_MARGINAL - solution.errors["replicon"] and not is_symmetric(system, solution):
        raise needs_steps(kind, described(solution.parameters))

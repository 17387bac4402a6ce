"""The phases of a Hamiltonian at one point, each with as many steps as it needs or is given, and the best of them.

A phase starts from a replica-symmetric root. For n < 1 its f only rises as steps are added, so the phase with the
lowest f so far is the only one that needs another step.
"""

from dataclasses import dataclass, replace

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.replica.broken import MAX_STEPS
from replicatk.solvers.parisi.ladder import Ladder, settled
from replicatk.solvers.parisi.relaxation import Point
from replicatk.solvers.parisi.reports import by_laplace, continuous, many_steps, measured, padded
from replicatk.solvers.parisi.systems import LaplaceSystem, ParisiSystem
from replicatk.solvers.problem import Problem, Values, row
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.newton import converge
from replicatk.solvers.saddle.search import chosen, enough_roots, phases
from replicatk.solvers.saddle.solution import Solution, named, solution_at
from replicatk.solvers.saddle.starts import average_ranges, starts, wanted_averages
from replicatk.solvers.saddle.system import Points, SaddleSystem, System, evaluated


def root_solution(system: System, root: Points, digits: int | None = None) -> Solution:
    if isinstance(system, SaddleSystem):
        return solution_at(system, root, digits)
    if digits is not None:
        raise UnsupportedModel("`digits` needs a replica-symmetric solution at T > 0. Leave it out.")
    if isinstance(system, LaplaceSystem):
        return by_laplace(system, root)
    assert isinstance(system, ParisiSystem)
    solution = measured(system.point(root.x[0], root.p[0]), system.ansatz)
    return replace(solution, parameters=named(system.parameters, root.p[0]))


@dataclass(eq=False)
class Phase:
    # None for a root that takes no steps.
    ladder: Ladder | None
    # The replica-symmetric root that it started from, with its equations.
    origin: tuple[System, Points] | None = None

    @property
    def f(self) -> float:
        return self.ladder.top.f if self.ladder else float(self.origin[1].f[0])  # type: ignore[index]


class Phases:
    def __init__(self, problem: Problem, values: Values, near: object, tol: float = 1e-8) -> None:
        self.problem, self.values, self.near, self.tol = problem, values, near, tol
        self.system = problem.stepped(values, problem.breaks or ())
        self.template = self.system.template(row(self.system, values)) if problem.breaks else np.full(MAX_STEPS, np.nan)
        self.p = np.array([values[symbol] for symbol in self.system.landscape.parameters])
        self.target = read_near(self.system, near)
        self.wanted = (
            np.full(len(self.system.averages), np.nan) if near is None else wanted_averages(self.system, self.target)
        )  # type: ignore[arg-type]

    def roots(self, values: Values) -> list[tuple[System, Points]]:
        system = self.problem.symmetric(values)
        target = read_near(system, self.near)
        roots = enough_roots(system, row(system, values), target)
        roots = roots.at(roots.is_stable)
        rows = phases(system, roots) if target is None and values[n] < 1 else [chosen(system, roots, target)]
        return [(system, roots.at([k])) for k in rows if k is not None]

    def point(self, system: System, root: Points) -> Point:
        """A replica-symmetric root as a point of the landscape. What `near` wants to vanish is held at 0."""
        landscape = self.system.landscape
        known = dict(zip(system.unknowns, root.x[0], strict=True))
        if isinstance(system, SaddleSystem):
            h, seen = system.ansatz.hamiltonian, dict(zip(system.names, system.observe(root.x, root.p)[0], strict=True))
            known = {x.symbol: seen[x.name, x.position] for x in h.averages} | {h.q_diag: seen["q_diag", None]} | known
            known[landscape.tree.chi] = (seen["q_diag", None] - seen["q", None]) / self.p[0]
        z = np.array([known[x] for x in landscape.leading])
        z[: len(self.wanted)][np.abs(z[: len(self.wanted)]) < 1e-13] = 0
        point = Point(landscape, z, self.p, np.zeros(len(z), dtype=bool))
        return point.holding(np.flatnonzero(self.wanted == 0).tolist(), True)

    def _ladder(self, first: Point) -> Ladder:
        ladder = Ladder(first, self.template, np.where(self.wanted < 0, -1, 1))
        if self.values[n] >= 1 or not first.landscape.has_noise:  # f is then lowest, or flat, without any step
            ladder.unresolved = 0.0
        return ladder

    def _symmetric(self) -> list[Phase]:
        is_glass = self.problem.hamiltonian.terms.couplings or (len(self.wanted) and (self.wanted == 0).all())
        if self.values[T] == 0 and self.values[n] < 0 and self.system.landscape.has_noise and is_glass:
            return []
        return [
            Phase(None if isinstance(root[0], LaplaceSystem) else self._ladder(self.point(*root)), root)
            for root in self.roots(self.values)
        ]

    def _is_new(self, averages: np.ndarray, found: list[Phase]) -> bool:
        others = (x.ladder.top for x in found if x.ladder)
        return not any(
            (np.abs(x.z[: len(averages)] - averages) < 0.3 * x.scales[: len(averages)]).all() for x in others
        )

    def _quenched(self, found: list[Phase]) -> list[Phase]:
        """At n < 0 a phase may have no symmetric root. It starts from that at n = 0, with q = 0 on [n, 0]."""
        added = []
        for root in (
            self.roots({**self.values, n: 0.0}) if self.values[n] < 0 and self.system.landscape.has_noise else []
        ):
            point, first = self.point(*root), self.template[0]
            if self._is_new(point.z[: len(self.wanted)], found):
                start = point.with_levels(np.append(0, point.overlaps), np.nan_to_num([first]), ~np.isnan([first]))
                added += [Phase(self._ladder(x)) for x in filter(None, [settled(start)])]
        return added

    def _ordered(self, found: list[Phase]) -> list[Phase]:
        """An ordered phase may exist only with a step. It gets that step with its site averages held."""
        if self.values[n] >= 1 or not self.system.landscape.has_noise or (self.values[T] == 0 and self.values[n]):
            return []
        system = self.problem.symmetric(self.values)
        p = row(system, self.values)[None]
        ranges, added, seen = evaluated(average_ranges(system), p)[0], [], set()
        aims = (
            [x for size in np.diag(ranges) for x in (size, -size)]
            if self.near is None
            else [np.nan_to_num(self.wanted)]
        )
        for aim in (aim for aim in aims if aim.any()):
            x = starts(system, p, False, None)[0]
            x[:, system.averages] = aim
            x = np.unique(x, axis=0)
            held, _ = converge(system, x, np.repeat(p, len(x), axis=0), held=system.averages)
            if not len(held.x) or (key := round(held.f.max(), 9)) in seen:
                continue
            seen.add(key)
            if not self._is_new(aim, found):
                continue
            point = self.point(system, held.at([held.f.argmax()]))
            ladder = self._ladder(point.holding(slice(len(aim)), True))
            if not ladder.is_finished:
                ladder.climb()
            free = np.flatnonzero(self.wanted != 0).tolist()
            if ladder.top.steps and (released := settled(ladder.top.holding(free, False), ladder.signs)):
                added += [Phase(self._ladder(released))] * self._is_new(released.z[: len(aim)], found + added)
        return added

    def _is_done(self, phase: Phase) -> bool:
        ladder = phase.ladder
        if ladder is None or ladder.is_finished:
            return True
        if self.problem.breaks or not ladder.splits:
            return False
        return many_steps(ladder)[1]["f"] < 0.9 * self.tol * max(1, abs(phase.f))

    def _is_continuous(self, phase: Phase) -> bool:
        ladder = phase.ladder
        return ladder is not None and not self.problem.breaks and ladder.unresolved != 0 and ladder.splits

    def _rank(self, phase: Phase) -> float:
        return many_steps(phase.ladder)[0]["f"] if self._is_continuous(phase) and self._is_done(phase) else phase.f  # type: ignore[arg-type]

    def _is_asked(self, phase: Phase) -> bool:
        if self.target is None or phase.ladder is None:
            return True
        return bool(np.isfinite(self.target.apart(self.system.columns(phase.ladder.top.values))[0]))

    def best(self) -> Phase | None:
        found = self._symmetric()
        found += self._quenched(found) if self.near is None or not found else []
        has_looked = False
        while True:
            phase = min(found, key=self._rank, default=None)
            is_broken = phase is not None and phase.ladder is not None and phase.ladder.top.steps > 0
            if not has_looked and (phase is None or (is_broken and self.near is None)):
                found, has_looked = found + self._ordered(found), True
            elif phase is None or self._is_done(phase):
                return phase if phase is not None and self._is_asked(phase) else None
            else:
                phase.ladder.climb()  # type: ignore[union-attr]
                twins = [x for x in found if x is not phase and abs(x.f - phase.f) < 1e-13 * abs(phase.f)]
                found = [x for x in found if x not in twins]

    def all(self) -> list[Phase]:
        """Every phase, with all the steps of the ansatz."""
        found = self._symmetric()
        found += self._quenched(found)
        found += self._ordered(found)
        for phase in found:
            while not self._is_done(phase):
                phase.ladder.climb()  # type: ignore[union-attr]
        return list({round(phase.f, 12): phase for phase in found if self._is_asked(phase)}.values())

    def solution(self, phase: Phase, digits: int | None = None) -> Solution:
        ladder, ansatz = phase.ladder, self.system.ansatz
        is_root = phase.origin is not None and (ladder is None or ladder.top is ladder.first)
        where = self.system.described(row(self.system, self.values))
        if ladder is not None and (ladder.unresolved or 0) > self.tol * max(1, abs(phase.f)):
            raise NoSolution(
                f"at {where} the solution with {ladder.top.steps} steps is not the best one, but the search for a "
                "better one did not converge. Move away from this point, or fix the breaks with `breaks=`."
            )
        is_continuous = self._is_continuous(phase)
        if is_root and not is_continuous:
            solution = root_solution(*phase.origin, digits)  # type: ignore[misc]
        elif digits is not None:
            raise UnsupportedModel(
                f"`digits` needs a replica-symmetric solution, but that at {where} is not. Leave it out."
            )
        else:
            solution = continuous(ladder, ansatz) if is_continuous else measured(ladder.top, ansatz)  # type: ignore[arg-type, union-attr]
        if ladder is not None and ladder.unresolved and not is_continuous:
            solution = replace(solution, errors={**solution.errors, "f": solution.error + ladder.unresolved})
        if self.problem.breaks:
            empty = Point(
                self.system.landscape, np.zeros(len(self.system.landscape.leading)), self.p, np.zeros(1, dtype=bool)
            )
            solution = replace(padded(solution, ladder.top if ladder else empty, self.template), ansatz=ansatz)
        return replace(solution, parameters=named(self.system.parameters, row(self.system, self.values)))

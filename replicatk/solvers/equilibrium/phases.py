"""The phases of a Hamiltonian at one point, each with as many steps as it needs or is given, and the best of them.

A phase starts from a replica-symmetric root. For n < 1 its f only rises as steps are added, so the phase with the
lowest f so far is the only one that needs another step.
"""

import functools
from dataclasses import replace

import numpy as np

from replicatk.errors import NoSolution
from replicatk.language.symbols import T, n
from replicatk.runtime.progress import progress_bar
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL
from replicatk.solvers.equilibrium.freezing import frozen, is_frozen
from replicatk.solvers.equilibrium.phase import Climb, Phase, Root
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.parisi.ladder import Ladder, settled
from replicatk.solvers.parisi.point import Point
from replicatk.solvers.parisi.reports import padded
from replicatk.solvers.parisi.system import ParisiSystem
from replicatk.solvers.saddle.near import read_near
from replicatk.solvers.saddle.newton import converge
from replicatk.solvers.saddle.search import candidates, chosen, enough_roots
from replicatk.solvers.saddle.starts import average_ranges, starts, wanted_averages
from replicatk.solvers.saddle.system import MARGINAL, Points, System, evaluated, named
from replicatk.solvers.solution import Solution

# For the equilibrium. The limit is extrapolated long before, unless `tol` is close to the rounding.
_MOST_STEPS = 24
_SHARES = (1, 0.985, 0.97, 0.94, 0.9, 0.8, 0.65, 0.5, 0.3, 0.1)


class Phases:
    def __init__(self, problem: Problem, values: Values, near: object, tol: float = LIMIT_TOL) -> None:
        self.problem, self.values, self.near, self.tol = problem, values, near, tol
        self.system = system = problem.stepped(values, problem.breaks or ())
        self.landscape, self.p = system.landscape, np.array([values[x] for x in system.landscape.parameters])
        self.template = system.template(system.row(values)) if problem.breaks else np.full(_MOST_STEPS, np.nan)
        self.target = target = read_near(system, near)
        self.wanted = np.full(len(system.averages), np.nan) if target is None else wanted_averages(system, target)
        # For n ≥ 1, f is lowest without any step, or flat.
        self._can_break = values[n] < 1 and self.landscape.has_noise
        self._roots: dict[tuple[tuple[object, float], ...], list[Root]] = {}

    def quenched(self, tol: float) -> "Phases":
        """The phases at n = 0. Roots that either has found are not sought again."""
        other = Phases(self.problem, {**self.values, n: 0.0}, self.near, tol)
        other._roots = self._roots
        return other

    def roots(self, values: Values) -> list[Root]:
        key = tuple(values.items())
        if key not in self._roots:
            self._roots[key] = self._found_roots(values)
        return self._roots[key]

    def _found_roots(self, values: Values) -> list[Root]:
        system = self.problem.symmetric(values)
        target = read_near(system, self.near)
        roots = enough_roots(system, system.row(values), target)
        roots = roots.at(self._are_stable(system, roots))
        if target is not None and chosen(system, roots, target) is None:  # q may be 0 until the symmetry breaks
            target = target.on_averages(system)
        rows = candidates(system, roots) if target is None and values[n] < 1 else [chosen(system, roots, target)]
        return [Root(system, roots.at([k])) for k in rows if k is not None]

    def _are_stable(self, system: System, roots: Points) -> np.ndarray:
        """What `near` wants to vanish may be unstable."""
        zero = [k for k, x in zip(system.averages, self.wanted, strict=True) if x == 0]
        vanishes = (np.abs(roots.x[:, zero]) < 1e-9).all(axis=1)
        if not (zero and vanishes.any()):
            return roots.is_stable
        others = np.delete(np.arange(roots.x.shape[1]), zero)
        modes = np.linalg.eigvals(roots.jacobian[:, others][:, :, others]).real
        return vanishes & (modes >= -MARGINAL).all(axis=1)

    def point(self, root: Root) -> Point:
        """A replica-symmetric root as a point of the landscape. What `near` wants to vanish is held at 0."""
        system, x, h = root.system, root.points.x, self.problem.hamiltonian
        known = dict(zip(system.unknowns, x[0], strict=True))
        if not isinstance(system, ParisiSystem):
            seen = dict(zip(system.names, system.observe(x, root.points.p)[0], strict=True))
            q, q_diag = seen["q", None], seen["q_diag", None]
            known = {x.symbol: seen[x.name, x.position] for x in h.averages} | {h.q_diag: q_diag} | known
            known[self.landscape.tree.chi] = max(q_diag - q, 0) / (self.p[0] or 1)
        z = np.array([known[x] for x in self.landscape.leading])
        z[: len(self.wanted)][np.abs(z[: len(self.wanted)]) < 1e-9 * (self.wanted == 0) + 1e-13] = 0
        point = Point.at(self.landscape, z, self.p)
        return point.holding(np.flatnonzero((self.wanted == 0) & (z[: len(self.wanted)] == 0)).tolist(), True)

    def _climb(self, first: Point, origin: Root | None = None) -> Climb:
        ladder = Ladder(first, self.template, signs=np.where(self.wanted < 0, -1, 1))
        return Climb(ladder, self.system.ansatz, self.tol, origin)

    def symmetric(self) -> list[Phase]:
        """A phase for each replica-symmetric root, before any step."""
        is_glass = self.problem.hamiltonian.terms.couplings or (len(self.wanted) and (self.wanted == 0).all())
        is_laplace = self.values[T] == 0 and self.values[n] < 0
        if is_laplace and self._can_break and is_glass:
            return []
        roots = self.roots(self.values)
        return [self._climb(self.point(x), x) if self._can_break and not is_laplace else x for x in roots]

    def finished(self, root: Root) -> Phase:
        """The phase of one root, with as many steps as it takes."""
        phase = self._climb(self.point(root), root)
        while not phase.is_done:
            phase.ladder.climb()
        return phase

    def _is_new(self, point: Point, found: list[Phase]) -> bool:
        others, size = (x.ladder.top for x in found if isinstance(x, Climb)), len(point.averages)
        return not any((np.abs(x.averages - point.averages) < 0.3 * x.scales[:size]).all() for x in others)

    def _quenched(self, found: list[Phase]) -> list[Phase]:
        """At n < 0 a phase may have no symmetric root. It starts from that at n = 0, with q = 0 on [n, 0]."""
        added: list[Phase] = []
        for root in self.roots({**self.values, n: 0.0}) if self.values[n] < 0 and self._can_break else []:
            point, first = self.point(root), self.template[:1]
            if self._is_new(point, found):
                start = point.with_levels(np.append(0, point.overlaps), np.nan_to_num(first), ~np.isnan(first))
                if (relaxed := settled(start)) is not None:
                    added.append(self._climb(relaxed))
        return added

    def _ordered(self, found: list[Phase]) -> list[Phase]:
        """An ordered phase may exist only with a step, and so have no symmetric root."""
        added: list[Phase] = []
        for root in self._held_roots() if self._can_break and not (self.values[T] == 0 and self.values[n]) else []:
            start = self.point(root)
            released = self._released(start) if self._is_new(start, found) else None
            if released is not None and self._is_new(released, found + added):
                added.append(self._climb(released))
        return added

    def _released(self, start: Point) -> Point | None:
        """The site averages are held, and lowered until the symmetry breaks. With that step they are let go."""
        averages = slice(len(self.wanted))
        point = start.holding(averages, True)
        for share in _SHARES:
            point = settled(point.holding(averages, True, share * start.z[averages])) or point
            ladder = self._climb(point).ladder
            ladder.climb()
            if ladder.top.steps:
                return settled(ladder.top.holding(np.flatnonzero(self.wanted != 0).tolist(), False), ladder.signs)
        return None

    def _held_roots(self) -> list[Root]:
        """With the site averages where `near` puts them, or else with each alone at its full size."""
        system, roots = self.problem.symmetric(self.values), dict[float, Root]()
        p = system.row(self.values)[None]
        alone = [aim for size in np.diag(evaluated(average_ranges(system), p)[0]) for aim in (size, -size)]
        for aim in filter(np.any, alone if self.near is None else [np.nan_to_num(self.wanted)]):
            x = starts(system, p, False, None)[0]
            x[:, system.averages] = aim
            x = np.unique(x, axis=0)
            held, _ = converge(system, x, np.repeat(p, len(x), axis=0), held=system.averages)
            if len(held.x):
                roots.setdefault(round(held.f.max(), 9), Root(system, held.at([held.f.argmax()])))
        return list(roots.values())

    def distance(self, phase: Phase) -> float:
        """From what `near` asks for. It is infinite for a phase that does not qualify."""
        if self.target is None:
            return 0.0
        if isinstance(phase, Climb):
            return float(self.target.apart(self.system.columns(phase.ladder.top.values))[0])
        target = read_near(phase.system, self.near)
        return float(target.distances(phase.system, phase.points)[0]) if target else 0.0

    def _is_asked(self, phase: Phase) -> bool:
        return bool(np.isfinite(self.distance(phase)))

    def mark(self, phase: Phase) -> np.ndarray:
        """The order parameters that tell phases apart, without the signs and the order that a symmetry changes."""
        point = phase.ladder.top if isinstance(phase, Climb) else self.point(phase)
        square, size = self.landscape.units(self.p[None]).square, len(self.wanted)
        return np.append(np.sort(np.abs(point.z[:size])) / square**0.5, point.z[size : self.landscape.chi] / square)

    def _are_one(self, first: Phase, second: Phase) -> bool:
        return abs(first.f - second.f) <= 1e-12 * abs(first.f) and np.allclose(
            self.mark(first), self.mark(second), atol=1e-5
        )

    def _climbed(self, phase: Climb, found: list[Phase]) -> list[Phase]:
        """The phases after one more step of this one. At n < 0 a symmetric root can be too far off to start from."""
        phase.ladder.climb()
        others = [other for other in found if other is not phase and not self._are_one(phase, other)]
        is_stuck = phase.has_failed and phase.origin is not None and phase.ladder.top is phase.ladder.first
        restarted = self._quenched(others) if is_stuck else []
        return others + (restarted or [phase])

    def best(self) -> Phase | None:
        found, has_looked = self.symmetric(), False
        found += self._quenched(found) if self.near is None or not found else []
        with progress_bar(len(self.template), "steps", None) as bar:
            while True:
                phase = min(found, key=lambda phase: phase.f, default=None)
                is_broken = isinstance(phase, Climb) and phase.ladder.top.steps > 0
                if not has_looked and (phase is None or (is_broken and self.near is None)):
                    found, has_looked = found + self._ordered(found), True
                elif isinstance(phase, Climb) and not phase.is_done:
                    found = self._climbed(phase, found)
                    bar.update(phase.ladder.top.steps - bar.n)
                else:
                    return phase if phase is not None and self._is_asked(phase) else None

    def all(self) -> list[Phase]:
        found = self.symmetric()
        found += self._quenched(found)
        found += self._ordered(found)
        while phase := next((x for x in found if isinstance(x, Climb) and not x.is_done), None):
            found = self._climbed(phase, found)
        return list(filter(self._is_asked, found))

    def _warmed(self, phase: Climb, temperature: float) -> Solution:
        """The symmetric solution at another temperature, from the outer level of a phase."""
        system, top = self.problem.symmetric(values := {**self.values, T: temperature}), phase.ladder.top
        known = dict(zip(self.landscape.leading, top.z, strict=False)) | {self.problem.hamiltonian.q: top.overlaps[0]}
        roots, _ = converge(system, np.array([[known[x] for x in system.unknowns]]), system.row(values)[None])
        if not len(roots.x):
            raise NoSolution(f"the solution at {top.described} freezes, but its limit was not found. Raise `tol`.")
        return Root(system, roots).solution()

    def solution(self, phase: Phase, digits: int | None = None) -> Solution:
        solution = phase.solution(digits)
        if isinstance(phase, Climb) and is_frozen(phase.ladder.top):
            solution = frozen(solution, functools.cache(functools.partial(self._warmed, phase)))
        if self.problem.breaks:
            bare = Point.at(self.landscape, np.zeros(len(self.landscape.leading)), self.p)
            top = phase.ladder.top if isinstance(phase, Climb) else bare
            solution = replace(padded(solution, top, self.template), ansatz=self.system.ansatz)
        return replace(solution, parameters=named(self.system.parameters, self.system.row(self.values)))

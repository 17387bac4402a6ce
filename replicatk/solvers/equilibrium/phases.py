"""The phases of a Hamiltonian at one point, each with as many steps as it needs or is given, and the best of them.

A phase starts from a replica-symmetric root. For n < 1 its f only rises as steps are added, so the phase with the
lowest f so far is the only one that needs another step.
"""

from dataclasses import replace

import numpy as np

from replicatk.language.symbols import T, n
from replicatk.runtime.progress import progress_bar
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium import freezing
from replicatk.solvers.equilibrium.accuracy import LIMIT_TOL
from replicatk.solvers.equilibrium.phase import Phase, SteppedPhase, SymmetricPhase
from replicatk.solvers.equilibrium.problem import EquilibriumProblem
from replicatk.solvers.parisi.point import StepPoint
from replicatk.solvers.parisi.reports import padded
from replicatk.solvers.parisi.sequence import StepSequence, settled
from replicatk.solvers.saddle.search import FLAT_IN_Q, candidates, chosen, enough_roots
from replicatk.solvers.saddle.starts import average_ranges, starts, wanted_averages
from replicatk.solvers.saddle.system import MARGINAL, Saddles, SaddleSystem, innermost, named
from replicatk.solvers.solution import Solution

# For the equilibrium. The limit is extrapolated long before, unless `tol` is close to the rounding.
_MOST_STEPS = 24
# The shares of their full size to which held site averages are lowered in turn, until the symmetry breaks.
_SHARES = (1, 0.985, 0.97, 0.94, 0.9, 0.8, 0.65, 0.5, 0.3, 0.1)
# A start whose site averages are within this share of their range of a known phase would only lead to it again.
_KNOWN = 0.3
# What a search leaves of an average that `near` wants to vanish, and what rounding leaves of any that does.
_VANISHED, _ROUNDING = 1e-9, 1e-13
# Two phases are one if f agrees to this share, and their order parameters to this much.
_SAME_F, _SAME_MARK = 1e-12, 1e-5


class Phases:
    def __init__(self, problem: EquilibriumProblem, values: Values, tol: float = LIMIT_TOL) -> None:
        self.problem, self.values, self.tol = problem, values, tol
        self.system = system = problem.stepped(values, problem.breaks or ())
        self.landscape = problem.landscape(values)
        self.template = system.fixed_tilts(system.row(values)) if problem.breaks else np.full(_MOST_STEPS, np.nan)
        # What it says of the levels plays no part here.
        self.target = problem.target if problem.target and problem.target.values else None
        self.wanted = wanted_averages(system, self.target)
        # For n ≥ 1, f is lowest without any step, or flat.
        self._can_break = values[n] < 1 and self.landscape.tree.has_noise
        self._roots: dict[tuple[tuple[object, float], ...], list[SymmetricPhase]] = {}

    def quenched(self, tol: float) -> "Phases":
        """The phases at n = 0. Roots that either has found are not sought again."""
        other = Phases(self.problem, {**self.values, n: 0.0}, tol)
        other._roots = self._roots
        return other

    def roots(self, values: Values) -> list[SymmetricPhase]:
        key = tuple(values.items())
        if key not in self._roots:
            self._roots[key] = self._found_roots(values)
        return self._roots[key]

    def _found_roots(self, values: Values) -> list[SymmetricPhase]:
        system, target = self.problem.symmetric(values), self.target
        roots = enough_roots(system, system.row(values), target)
        roots = roots.at(self._are_stable(system, roots))
        if target is not None and chosen(system, roots, target) is None:  # q may be 0 until the symmetry breaks
            target = target.on_averages(self.problem.hamiltonian)
        compete = target is None and 1 - values[n] >= FLAT_IN_Q
        rows = candidates(system, roots) if compete else [chosen(system, roots, target)]
        return [SymmetricPhase(system, roots.at([k])) for k in rows if k is not None]

    def _are_stable(self, system: SaddleSystem, roots: Saddles) -> np.ndarray:
        """What `near` wants to vanish may be unstable."""
        zero = [k for k, x in zip(system.columns.averages, self.wanted, strict=True) if x == 0]
        vanishes = (np.abs(roots.x[:, zero]) < _VANISHED).all(axis=1)
        if not (zero and vanishes.any()):
            return roots.is_stable
        others = np.delete(np.arange(roots.x.shape[1]), zero)
        modes = np.linalg.eigvals(roots.jacobian[:, others][:, :, others]).real
        return vanishes & (modes >= -MARGINAL).all(axis=1)

    def point(self, root: SymmetricPhase) -> StepPoint:
        """A replica-symmetric root as a point of the landscape. What `near` wants to vanish is held at 0."""
        system, x, h = root.system, root.points.x, self.problem.hamiltonian
        known = dict(zip(system.unknowns, x[0], strict=True))
        if self.landscape.tree.chi not in known:
            seen = {key: value for key, (value,) in system.observe(root.points).items()}
            q, q_diag = seen["q", None], seen["q_diag", None]
            known = {x.symbol: seen[x.key] for x in h.averages} | {h.q_diag: q_diag} | known
            known[self.landscape.tree.chi] = max(q_diag - q, 0) / (self.values[T] or 1)
        z = np.array([known[x] for x in self.landscape.leading])
        z[: len(self.wanted)][np.abs(z[: len(self.wanted)]) < _VANISHED * (self.wanted == 0) + _ROUNDING] = 0
        point = StepPoint.at(self.landscape, z)
        return point.holding(np.flatnonzero((self.wanted == 0) & (z[: len(self.wanted)] == 0)).tolist(), True)

    def _stepped_from(self, first: StepPoint, origin: SymmetricPhase | None = None) -> SteppedPhase:
        sequence = StepSequence(first, self.template, signs=np.where(self.wanted < 0, -1, 1))
        return SteppedPhase(sequence, self.system.ansatz, self.tol, origin)

    def symmetric(self) -> list[Phase]:
        """A phase for each replica-symmetric root, before any step."""
        is_glass = self.problem.hamiltonian.couplings or (len(self.wanted) and (self.wanted == 0).all())
        is_laplace = self.values[T] == 0 and self.values[n] < 0
        if is_laplace and self._can_break and is_glass:
            return []
        roots = self.roots(self.values)
        return [self._stepped_from(self.point(x), x) if self._can_break and not is_laplace else x for x in roots]

    def stepped(self, root: SymmetricPhase) -> SteppedPhase:
        """The phase of one root, before any step."""
        return self._stepped_from(self.point(root), root)

    def finished(self, root: SymmetricPhase) -> Phase:
        """The phase of one root, with as many steps as it takes."""
        phase = self.stepped(root)
        while not phase.is_done:
            phase.sequence.add_step()
        return phase

    def _is_new(self, point: StepPoint, found: list[Phase]) -> bool:
        others, size = (x.sequence.last for x in found if isinstance(x, SteppedPhase)), len(point.averages)
        return not any((np.abs(x.averages - point.averages) < _KNOWN * x.scales[:size]).all() for x in others)

    def _quenched(self, found: list[Phase]) -> list[Phase]:
        """At n < 0 a phase may have no symmetric root. It starts from that at n = 0, with q = 0 on [n, 0]."""
        added: list[Phase] = []
        for root in self.roots({**self.values, n: 0.0}) if self.values[n] < 0 and self._can_break else []:
            point, first = self.point(root), self.template[:1]
            if self._is_new(point, found):
                start = point.with_levels(np.append(0, point.overlaps), np.nan_to_num(first), ~np.isnan(first))
                if (relaxed := settled(start)) is not None:
                    added.append(self._stepped_from(relaxed))
        return added

    def _ordered(self, found: list[Phase]) -> list[Phase]:
        """An ordered phase may exist only with a step, and so have no symmetric root."""
        added: list[Phase] = []
        for root in self._held_roots() if self._can_break and not (self.values[T] == 0 and self.values[n]) else []:
            start = self.point(root)
            released = self._released(start) if self._is_new(start, found) else None
            if released is not None and self._is_new(released, found + added):
                added.append(self._stepped_from(released))
        return added

    def _released(self, start: StepPoint) -> StepPoint | None:
        """The site averages are held, and lowered until the symmetry breaks. With that step they are let go."""
        averages = slice(len(self.wanted))
        point = start.holding(averages, True)
        for share in _SHARES:
            point = settled(point.holding(averages, True, share * start.z[averages])) or point
            sequence = self._stepped_from(point).sequence
            sequence.add_step()
            if sequence.last.steps:
                return settled(sequence.last.holding(np.flatnonzero(self.wanted != 0).tolist(), False), sequence.signs)
        return None

    def _held_roots(self) -> list[SymmetricPhase]:
        """With the site averages where `near` puts them, or else with each alone at its full size."""
        system, roots = self.problem.symmetric(self.values), dict[float, SymmetricPhase]()
        p = system.row(self.values)[None]
        alone = [aim for size in np.diag(average_ranges(system)(p)[0]) for aim in (size, -size)]
        for aim in filter(np.any, alone if self.target is None else [np.nan_to_num(self.wanted)]):
            x = starts(system, p, False, None)[0]
            x[:, system.columns.averages] = aim
            x = np.unique(x, axis=0)
            held, _ = system.roots(x, np.repeat(p, len(x), axis=0), held=system.columns.averages)
            if len(held.x):
                roots.setdefault(round(held.f.max(), 9), SymmetricPhase(system, held.at([held.f.argmax()])))
        return list(roots.values())

    def distance(self, phase: Phase) -> float:
        """From what `near` asks for. It is infinite for a phase that does not qualify."""
        if self.target is None:
            return 0.0
        if isinstance(phase, SteppedPhase):
            found = {name: value.tolist() for name, value in phase.sequence.last.observables.items()}
            keys = self.problem.hamiltonian.keys
            return float(self.target.distances({key: innermost(found, key) for key in keys if key[0] in found}))
        return float(self.target.distances(phase.system.observe(phase.points))[0])

    def _is_asked(self, phase: Phase) -> bool:
        return bool(np.isfinite(self.distance(phase)))

    def mark(self, phase: Phase, signed: bool = False) -> np.ndarray:
        """The order parameters that tell phases apart. Only `signed` ones keep what a symmetry may change."""
        point = phase.sequence.last if isinstance(phase, SteppedPhase) else self.point(phase)
        square, size = self.landscape.units.square, len(self.wanted)
        averages = point.z[:size] if signed else np.sort(np.abs(point.z[:size]))
        return np.append(averages / square**0.5, point.z[size : self.landscape.chi_column] / square)

    def _are_one(self, first: Phase, second: Phase) -> bool:
        return abs(first.f - second.f) <= _SAME_F * abs(first.f) and np.allclose(
            self.mark(first), self.mark(second), atol=_SAME_MARK
        )

    def _with_another_step(self, phase: SteppedPhase, found: list[Phase]) -> list[Phase]:
        """The phases after one more step of this one. At n < 0 a symmetric root can be too far off to start from."""
        phase.sequence.add_step()
        others = [other for other in found if other is not phase and not self._are_one(phase, other)]
        is_stuck = phase.has_failed and phase.origin is not None and phase.sequence.last is phase.sequence.first
        restarted = self._quenched(others) if is_stuck else []
        return others + (restarted or [phase])

    def best(self) -> Phase | None:
        lowest = self._lowest()
        if not (np.isnan(self.template).all() and freezing.can_freeze(self.landscape)):
            return lowest
        if isinstance(lowest, SteppedPhase) and lowest.has_failed and freezing.is_at_rest(lowest.sequence):
            lowest = self._at_rest(lowest.sequence.last)
        frozen = self._frozen_in_blocks(lowest) or self._frozen_as_one(lowest)
        return frozen if frozen is not None and self._is_asked(frozen) else lowest

    def _at_rest(self, point: StepPoint) -> SteppedPhase:
        phase = self._stepped_from(point)
        phase.sequence.unresolved = 0.0
        return phase

    def _frozen_in_blocks(self, lowest: Phase | None) -> SteppedPhase | None:
        """Just after the spins have lost their entropy, the step gains less than the recursion can resolve."""
        if not isinstance(lowest, SteppedPhase) or lowest.sequence.last.steps or lowest.sequence.splits:
            return None
        warm = freezing.ReplicaBlocks(lowest.sequence.last).without_entropy(self.values[T])
        return None if warm is None else self._at_rest(freezing.as_one_step(warm, self.landscape))

    def _frozen_as_one(self, lowest: Phase | None) -> SteppedPhase | None:
        """All n replicas in one configuration. Their f is an upper bound for n > 1, and else a lower one."""
        warm = freezing.annealed(self.landscape) if self.values[n] > 0 and self.target is None else None
        if warm is None:
            return None
        if self.values[n] > 1:
            is_better = lowest is None or warm.f < lowest.f
        else:  # smaller blocks would do better if their spins had any entropy left
            others = self.roots({**self.values, T: self.values[T] / self.values[n], n: 1.0})
            is_better = all(freezing.thermal_entropy(root) <= 0 for root in others)
        return self._at_rest(freezing.in_one_block(warm, self.landscape)) if is_better else None

    def _lowest(self) -> Phase | None:
        found, has_looked = self.symmetric(), False
        found += self._quenched(found) if self.target is None or not found else []
        with progress_bar(len(self.template), "steps", None) as bar:
            while True:
                phase = min(found, key=lambda phase: phase.f, default=None)
                is_broken = isinstance(phase, SteppedPhase) and phase.sequence.last.steps > 0
                if not has_looked and (phase is None or (is_broken and self.target is None)):
                    found, has_looked = found + self._ordered(found), True
                elif isinstance(phase, SteppedPhase) and not phase.is_done:
                    found = self._with_another_step(phase, found)
                    bar.update(phase.sequence.last.steps - bar.n)
                else:
                    return phase if phase is not None and self._is_asked(phase) else None

    def all(self) -> list[Phase]:
        found = self.symmetric()
        found += self._quenched(found)
        found += self._ordered(found)
        while phase := next((x for x in found if isinstance(x, SteppedPhase) and not x.is_done), None):
            found = self._with_another_step(phase, found)
        return list(filter(self._is_asked, found))

    def solution(self, phase: Phase, digits: int | None = None) -> Solution:
        solution = phase.solution(digits)
        if isinstance(phase, SteppedPhase) and freezing.is_frozen(phase.sequence.last):
            solution = freezing.frozen(solution, phase.sequence.last)
        if self.problem.breaks:
            bare = StepPoint.at(self.landscape, np.zeros(len(self.landscape.leading)))
            last = phase.sequence.last if isinstance(phase, SteppedPhase) else bare
            solution = replace(padded(solution, last, self.template), ansatz=self.system.ansatz)
        return replace(solution, parameters=named(self.system.parameters, self.system.row(self.values)))

"""One phase at one point: a root without steps, or a sequence of solutions with more and more of them."""

from dataclasses import dataclass, replace

import numpy as np

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.solvers.equilibrium.problem import warm_system
from replicatk.solvers.parisi.reports import continuous_solution, many_steps, point_solution
from replicatk.solvers.parisi.sequence import StepSequence
from replicatk.solvers.saddle.report import laplace_solution, tree_solution
from replicatk.solvers.saddle.system import (
    LaplaceSystem,
    Saddles,
    SaddleSystem,
    TreeAnsatz,
    TreeSystem,
    at_low_temperature,
)
from replicatk.solvers.solution import Solution


@dataclass(eq=False)
class SymmetricPhase:
    """A phase that takes no steps."""

    system: SaddleSystem
    points: Saddles
    is_done = True

    @property
    def f(self) -> float:
        return float(self.points.f[0])

    def solution(self, digits: int | None = None) -> Solution:
        system, points = self.system, self.points
        if digits is not None and (system.ansatz.steps or points.p[0, 0] == 0):
            raise UnsupportedModel("`digits` needs a replica-symmetric solution at T > 0. Leave it out.")
        if isinstance(system, LaplaceSystem):
            return laplace_solution(system, points)
        assert isinstance(system, TreeSystem)
        (x,), (p,), held = points.x, points.p, np.zeros(points.size, dtype=bool)
        if digits is not None and system.code.coordinates.uses_chi:
            return self._with_q().solution(digits)
        if not system.code.coordinates.uses_chi:
            x = np.where(np.abs(x) < 1e-14 * points.scales[0], 0.0, x)  # what rounding leaves of a symmetry's 0
            return tree_solution(system.code, system.ansatz, x, p, jacobian=points.jacobian[0], digits=digits)
        for column in system.columns.overlaps[:1]:
            held[column] = p[1] < 0 and x[column] == 0
        return tree_solution(system.code, system.ansatz, x, p, held)

    def _with_q(self) -> "SymmetricPhase":
        """The same root with q in the place of χ. Only those equations have an exact Jacobian."""
        warm, x = warm_system(self.system.ansatz.theory), self.points.x.copy()
        x[:, warm.columns.innermost] = self.system.observe(self.points)["q", None]
        return SymmetricPhase(warm, warm.points(x, self.points.p))


@dataclass(eq=False)
class SteppedPhase:
    """A phase that takes the steps of an ansatz, or else as many as f needs to converge to `tol`."""

    sequence: StepSequence
    ansatz: TreeAnsatz
    tol: float
    origin: SymmetricPhase | None = None

    @property
    def _is_continuous(self) -> bool:
        return not self.ansatz.steps and self.sequence.unresolved != 0 and self.sequence.splits

    @property
    def _allowed(self) -> float:
        return self.tol * max(1, abs(self.sequence.last.f))

    @property
    def has_failed(self) -> bool:
        return (self.sequence.unresolved or 0) > self._allowed

    @property
    def is_done(self) -> bool:
        return self.sequence.is_finished or (
            self._is_continuous and float(many_steps(self.sequence)[1]["f"]) < 0.9 * self._allowed
        )

    @property
    def f(self) -> float:
        """A lower bound until it is done."""
        return (
            float(many_steps(self.sequence)[0]["f"]) if self._is_continuous and self.is_done else self.sequence.last.f
        )

    def solution(self, digits: int | None = None) -> Solution:
        sequence, remainder = self.sequence, self.sequence.unresolved or 0.0
        where = sequence.last.landscape.described
        if self.has_failed:
            hint = " The constraints may also be beyond their capacity." if self.ansatz.hamiltonian.constraints else ""
            hint += at_low_temperature(sequence.last.landscape.temperature)
            raise NoSolution(
                f"at {where} the solution with {sequence.last.steps} steps is not the best one, but the search for a "
                f"better one did not converge. Move away from this point, or fix the breaks with `breaks=`.{hint}"
            )
        if self.origin is not None and sequence.last is sequence.first and not self._is_continuous:
            solution = self.origin.solution(digits)
            if "replicon" in solution.instabilities and not self.ansatz.steps:  # by less than a step can resolve
                return continuous_solution(sequence, self.ansatz)
        elif digits is not None:
            raise UnsupportedModel(f"`digits` needs replica symmetry, which is broken at {where}. Leave it out.")
        elif self._is_continuous:
            return continuous_solution(sequence, self.ansatz)
        else:
            solution = point_solution(sequence.last, self.ansatz)
        return replace(solution, errors={**solution.errors, "f": solution.error + remainder})


Phase = SymmetricPhase | SteppedPhase

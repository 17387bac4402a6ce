"""One phase at one point: a root without steps, or a ladder of solutions with more and more of them."""

from dataclasses import dataclass, replace

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.replica.broken.ansatz import Broken
from replicatk.solvers.parisi.ladder import Ladder
from replicatk.solvers.parisi.reports import continuous_solution, many_steps, point_solution
from replicatk.solvers.parisi.system import ParisiSystem
from replicatk.solvers.saddle.laplace import LaplaceSystem
from replicatk.solvers.saddle.measurement import laplace_solution, symmetric_solution
from replicatk.solvers.saddle.symmetric import SaddleSystem
from replicatk.solvers.saddle.system import Points, System, named
from replicatk.solvers.solution import Solution


@dataclass(eq=False)
class Root:
    """A phase that takes no steps."""

    system: System
    points: Points
    is_done = True

    @property
    def f(self) -> float:
        return float(self.points.f[0])

    def solution(self, digits: int | None = None) -> Solution:
        system, points = self.system, self.points
        if isinstance(system, SaddleSystem):
            return symmetric_solution(system, points, digits)
        if digits is not None:
            raise UnsupportedModel("`digits` needs a replica-symmetric solution at T > 0. Leave it out.")
        if isinstance(system, LaplaceSystem):
            return laplace_solution(system, points)
        assert isinstance(system, ParisiSystem)
        solution = point_solution(system.point(points.x[0], points.p[0]), system.ansatz)
        return replace(solution, parameters=named(system.parameters, points.p[0]))


@dataclass(eq=False)
class Climb:
    """A phase that takes the steps of an ansatz, or else as many as f needs to converge to `tol`."""

    ladder: Ladder
    ansatz: Broken
    tol: float
    origin: Root | None = None

    @property
    def _is_continuous(self) -> bool:
        return not self.ansatz.steps and self.ladder.unresolved != 0 and self.ladder.splits

    @property
    def _allowed(self) -> float:
        return self.tol * max(1, abs(self.ladder.top.f))

    @property
    def has_failed(self) -> bool:
        return (self.ladder.unresolved or 0) > self._allowed

    @property
    def is_done(self) -> bool:
        return self.ladder.is_finished or (
            self._is_continuous and many_steps(self.ladder)[1]["f"] < 0.9 * self._allowed
        )

    @property
    def f(self) -> float:
        """A lower bound until it is done."""
        return many_steps(self.ladder)[0]["f"] if self._is_continuous and self.is_done else self.ladder.top.f

    def solution(self, digits: int | None = None) -> Solution:
        ladder, remainder = self.ladder, self.ladder.unresolved or 0.0
        where = ladder.top.described
        if self.has_failed:
            hint = " The constraints may also be beyond their capacity." if self.ansatz.hamiltonian.constraints else ""
            raise NoSolution(
                f"at {where} the solution with {ladder.top.steps} steps is not the best one, but the search for a "
                f"better one did not converge. Move away from this point, or fix the breaks with `breaks=`.{hint}"
            )
        if self.origin is not None and ladder.top is ladder.first and not self._is_continuous:
            solution = self.origin.solution(digits)
            if "replicon" in solution.instabilities and not self.ansatz.steps:  # by less than a step can resolve
                return continuous_solution(ladder, self.ansatz)
        elif digits is not None:
            raise UnsupportedModel(f"`digits` needs replica symmetry, which is broken at {where}. Leave it out.")
        elif self._is_continuous:
            return continuous_solution(ladder, self.ansatz)
        else:
            solution = point_solution(ladder.top, self.ansatz)
        return replace(solution, errors={**solution.errors, "f": solution.error + remainder})


Phase = Root | Climb

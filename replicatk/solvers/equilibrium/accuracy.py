"""How good f must be for a solution to be returned."""

from replicatk.codegen.statics.machine import MAX_DIGITS
from replicatk.errors import NoSolution, TooLarge
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import CONTINUOUS, WEAK, Solution

# The default tolerances: at a root, and for the limit of many steps.
_TOL, LIMIT_TOL = 1e-9, 1e-8


def read_accuracy(tol: float | None, digits: int | None) -> tuple[float | None, int | None]:
    if digits is not None and (digits := whole_number(digits, "`digits`")) > MAX_DIGITS:
        raise TooLarge(f"{digits} digits are over the limit of {MAX_DIGITS}. Ask for fewer.")
    if tol is not None:
        return positive_number(tol, "`tol`"), digits
    return None if digits is None else 10.0**-digits, digits


def accurate(solution: Solution, tol: float | None = None) -> Solution:
    tol = tol or (LIMIT_TOL if solution.kind in (CONTINUOUS, WEAK) else _TOL)
    if not solution.error <= tol * max(1, abs(solution.f)):
        where = described(solution.parameters)
        raise NoSolution(
            f"f is good only to {solution.error:.1e} at {where}, which misses tol = {tol:g}. Raise `tol`"
            + (", or ask for more `digits`." if not solution.steps and solution.parameters["T"] else ".")
        )
    return solution

"""How good f must be for a solution to be returned."""

import numpy as np

from replicatk.codegen.statics.machine import MAX_DIGITS
from replicatk.errors import NoSolution, TooLarge
from replicatk.semantics.parameters import positive_number, whole_number
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import CONTINUOUS, WEAK, Solution

# The default tolerances: at a root, and for the limit of many steps.
_TOL, LIMIT_TOL = 1e-9, 1e-8
# With a larger error, a root may be no true one.
_USELESS = 1e-2
# Where a student all but equals its teacher, f is a difference of terms of the size q_diag/χ. The default then allows
# this share of those for rounding, up to the second figure.
_ROUNDING, _BESIDE_RECOVERY = 1e-13, 1e-5


def read_accuracy(tol: float | None, digits: int | None) -> tuple[float | None, int | None]:
    if digits is not None and (digits := whole_number(digits, "`digits`")) > MAX_DIGITS:
        raise TooLarge(f"{digits} digits are over the limit of {MAX_DIGITS}. Ask for fewer.")
    if tol is not None:
        return positive_number(tol, "`tol`"), digits
    return None if digits is None else 10.0**-digits, digits


def accurate(solution: Solution, tol: float | None = None) -> Solution:
    if tol is None and solution.error <= _TOL:
        return solution
    tol = tol or _default_tol(solution)
    if not solution.error <= tol * max(1, abs(solution.f)):
        where = described(solution.parameters)
        if not solution.error < _USELESS * max(1, abs(solution.f)):
            raise NoSolution(f"the root at {where} cannot be resolved, for its f is uncertain by {solution.error:.1e}.")
        cure = "Raise `tol`"
        if not solution.steps and solution.parameters["T"] and solution.ansatz.hamiltonian.is_plain:
            cure += ", or ask for more `digits`"
        raise NoSolution(f"f is good only to {solution.error:.1e} at {where}, which misses tol = {tol:g}. {cure}.")
    return solution


def _default_tol(solution: Solution) -> float:
    if solution.kind in (CONTINUOUS, WEAK):
        return LIMIT_TOL
    if solution.steps or solution.ansatz.hamiltonian.is_plain:
        return _TOL
    with np.errstate(divide="ignore", invalid="ignore"):
        conjugates = np.nan_to_num(np.diag(np.atleast_2d(solution.q_diag)) / np.diag(np.atleast_2d(solution.chi)))
    return float(np.clip(_ROUNDING * conjugates.max(), _TOL, _BESIDE_RECOVERY))

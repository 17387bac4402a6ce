"""The code that solves a Hamiltonian, against its printed equations and against brute force."""

import contextlib

import numpy as np

from replicatk.language.symbols import T, n
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.equilibrium.problem import warm_system
from replicatk.solvers.saddle.tree_code import code_for
from replicatk.verify.statics.ansatz_checks import levels_for
from replicatk.verify.statics.case import STIFFNESS, Case
from replicatk.verify.subject import ATTEMPTS, NotApplicable, NoValue, Subject

# They take 32 replicas. The recursion treats every further level as it does the third and the fourth.
_MOST_STEPS = 4


def solver_code(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    ansatz, system = case.action.symmetric, warm_system(case.action.theory)
    for size in (-0.7, 0, 2):
        printed = case.printed(ansatz, {n: size})
        x, p = (
            np.array([[printed[s] for s in symbols]], dtype=float) for symbols in (system.unknowns, ansatz.parameters)
        )
        point = system.points(x, p)
        if system.code.equations.multiplier is not None:  # the solver finds λ itself, in units of an energy
            multiplier = system.code.function([system.code.equations.multiplier]).at(point.arguments[0])[0]
            printed = printed.changed({ansatz.theory.multiplier: multiplier / printed[T]})
        if not point.is_valid[0]:
            raise NoValue
        found = {"f": (point.f[0], ansatz.free_energy), "the replicon": (point.replicon[0], ansatz.replicon)}
        for unknown, residual in zip(ansatz.unknowns, ansatz.residuals, strict=True):
            if unknown in system.unknowns:
                found[f"the residual of {unknown}"] = point.residual[0, system.unknowns.index(unknown)], residual
        for name, (value, expr) in found.items():
            case.agree(
                f"{name} at n = {size}, as the solver evaluates it,", value, printed(expr.xreplace(ansatz.responses))
            )
    return case.summary("the solver's code and quadrature against the printed equations")


def recursion(subject: Subject[Hamiltonian]) -> str:
    done = 0
    for steps in range(1, _MOST_STEPS + 1):
        try:
            case = _warm_enough(subject, steps)
        except (NotApplicable, NoValue):
            if not done:
                raise
            break
        done = steps
    return case.summary(f"f and the overlaps from the solver, with up to {done} steps, against explicit matrices")


def _warm_enough(subject: Subject[Hamiltonian], steps: int) -> Case:
    """Each step doubles the number of replicas, whose sum may then converge only at a higher temperature."""
    for attempt in range(subject.attempt, ATTEMPTS):
        subject.attempt = attempt
        with contextlib.suppress(NoValue):
            _compare_with_steps(case := Case(subject), steps)
            return case
    raise NoValue


def _compare_with_steps(case: Case, steps: int) -> None:
    levels, size, code = levels_for(case, steps), 2 ** (steps + 1), code_for(case.action.theory, False, (None,) * steps)
    names, columns, temperature = code.coordinates.names, code.columns, case.temperature
    known = {n: size, code.tree.chi: (case.square - case.high) / temperature}
    known |= {names[column]: overlap for column, overlap in zip(columns.overlaps, levels, strict=False)}
    known |= {names[column]: 2 ** (steps - j) / temperature for j, column in enumerate(columns.tilts)}
    values = case.values.changed(known)
    row = np.array([values[x] for x in (*names, *code.coordinates.parameters)], dtype=float)
    # On the sphere the solver finds λ itself, in units of an energy.
    multiplier = code.equations.multiplier
    stiffness = STIFFNESS if multiplier is None else code.function([multiplier]).at(row)[0] / temperature
    if not np.isfinite(stiffness):
        raise NoValue
    expected, found = case.in_steps(levels, stiffness), code.evaluate(row)
    where = f"from the recursion with {steps} steps at n = {size}"
    case.agree(f"f {where}", found.f, expected.f)
    # Replica 2^k is the first outside the block of 2^k.
    diagonal, innermost, *outer = expected.site.moments[0, [0, *2 ** np.arange(steps + 1)]]
    averages = (row[: len(names)] - found.residuals)[columns.innermost + columns.overlaps]
    case.agree(f"χ and the overlaps {where}", averages, np.array([(diagonal - innermost) / temperature, *outer[::-1]]))

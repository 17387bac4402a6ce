"""The code that solves or samples a Hamiltonian, against its printed equations and against brute force."""

import itertools

import numpy as np
from scipy.special import logsumexp

from replicatk.language.symbols import MatrixSymbol, RandomSymbol, T, TensorSymbol, declared, n
from replicatk.simulation.equilibrium.enumeration import enumerate_states
from replicatk.solvers.equilibrium.problem import warm_system
from replicatk.solvers.saddle.tree_code import code_for
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.statics.ansatz_checks import levels_for
from replicatk.verify.statics.case import Case
from replicatk.verify.subject import NotApplicable, NoValue, Subject


def solver_code(subject: Subject) -> str:
    case = Case(subject)
    ansatz, system = case.action.ansatz(), warm_system(case.action.theory)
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
    return case.said("the solver's code and quadrature against the printed equations")


def recursion(subject: Subject) -> str:
    case = Case(subject)
    if case.replicas.is_spherical or not case.is_coupled:
        raise NotApplicable("it needs discrete spins with couplings or αN patterns")
    sizes: list[str] = []
    for steps in (1,) if case.h.patterns else (1, 2):
        levels, size = levels_for(case, steps), 2 ** (steps + 1)
        try:
            expected = case.in_steps(levels).f
        except NotApplicable:
            if sizes:
                break
            raise
        code = code_for(case.action.theory, False, (None,) * steps)
        names, columns = code.coordinates.names, code.columns
        known = {n: size, code.tree.chi: (case.square - case.high) / case.temperature}
        known |= {names[column]: overlap for column, overlap in zip(columns.overlaps, levels, strict=False)}
        known |= {names[column]: 2 ** (steps - j) / case.temperature for j, column in enumerate(columns.tilts)}
        values = case.values.changed(known)
        found = code.evaluate(np.array([values[x] for x in (*names, *code.coordinates.parameters)], dtype=float))
        case.agree(f"f from the recursion with {steps} steps at n = {size}", found.f, expected)
        sizes.append(str(size))
    return case.said(f"f from the solver for broken symmetry against explicit matrices at n = {' and '.join(sizes)}")


def enumeration(subject: Subject) -> str:
    h = subject.model
    if not h.spins.values:
        raise NotApplicable("spherical spins have no states to list")
    size = max([int(np.log(250) / np.log(len(h.spins.values))), 2, *(x.order for x in declared(TensorSymbol, h.expr))])
    if len(h.spins.values) ** size > 5000:
        raise NotApplicable(f"N = {size} has over 5000 states")
    sample = subject.example(size, 2, FLOATS)
    sample = sample.changed({T.name: sample[T] or 1.0})
    states, weights = np.moveaxis(np.array([*itertools.product(listed_law(h.spins, sample), repeat=size)]), -1, 0)
    energies = np.array([sample.changed({h.spins: state})(h.expr) for state in states])
    if not np.isfinite(log_z := logsumexp(np.log(weights).sum(axis=1) - energies / sample[T])):
        raise NoValue
    disorder = subject.disorder(sample, declared(RandomSymbol | MatrixSymbol | TensorSymbol, h.expr))
    result = enumerate_states(
        h, N=size, disorder=disorder or None, params=subject.parameters(h.expr) | {T: sample[T]}, progress=False
    )
    subject.agree("ln Z", result["log_z"].item(), log_z, 1e-10)
    return f"ln Z from the samplers' code against H at each state of N = {size}"

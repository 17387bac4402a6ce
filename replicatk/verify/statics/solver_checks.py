"""The code that solves or samples a Hamiltonian, against its printed equations and against brute force."""

import itertools

import numpy as np
from scipy.special import logsumexp

from replicatk.language.symbols import MatrixSymbol, RandomSymbol, T, TensorSymbol, declared, n
from replicatk.simulation.equilibrium.enumeration import enumerate_states
from replicatk.solvers.parisi.landscape import landscape_for
from replicatk.solvers.saddle.symmetric import system_for
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.statics.ansatz_checks import levels_for
from replicatk.verify.statics.case import Case
from replicatk.verify.subject import NotApplicable, NoValue, Subject


def solver_code(subject: Subject) -> str:
    case = Case(subject)
    system, ansatz = system_for(case.h, {}), case.action.ansatz()
    outputs = {"f": ansatz.free_energy, "the replicon": ansatz.replicon}
    outputs |= {f"the residual of {x}": value for x, value in zip(ansatz.unknowns, ansatz.residuals, strict=True)}
    code = system.compiled(list(outputs.values()))
    for size in (-0.7, 0, 2):
        printed = case.printed(ansatz, {n: size})
        x, p = (
            np.array([[printed[s] for s in symbols]], dtype=float) for symbols in (ansatz.unknowns, ansatz.parameters)
        )
        for (name, expr), value in zip(outputs.items(), system.run(code, x, p)[0], strict=True):
            case.agree(f"{name} at n = {size}, as the solver evaluates it,", value, printed(expr))
    return case.said("the solver's code and quadrature against the printed equations")


def recursion(subject: Subject) -> str:
    case = Case(subject)
    if case.replicas.is_spherical or not case.is_coupled:
        raise NotApplicable("it needs discrete spins with couplings or αN patterns")
    landscape = landscape_for(case.action.theory, False)
    sizes: list[str] = []
    for steps in (1,) if case.h.terms.potentials else (1, 2):
        levels, size = levels_for(case, steps), 2 ** (steps + 1)
        try:
            expected = case.in_steps(levels).f
        except NotApplicable:
            if sizes:
                break
            raise
        known = case.values.changed({n: size, landscape.tree.chi: (case.square - case.high) / case.temperature})
        leading, parameters = ([known[x] for x in symbols] for symbols in (landscape.leading, landscape.parameters))
        tilts = [2**k / case.temperature for k in range(steps, 0, -1)]
        found = landscape.evaluate(np.array([[*leading, *levels[:-1], *tilts]]), np.array([parameters], dtype=float))
        case.agree(f"f from the recursion with {steps} steps at n = {size}", found.f[0], expected)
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

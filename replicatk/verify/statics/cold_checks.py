"""The equations at T = 0, against the limit of those at T > 0, which the other checks hold to brute force."""

from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.symbols import T, n
from replicatk.replica.laplace.limit import Laplace
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.saddle.system import LaplaceSystem
from replicatk.solvers.saddle.tree_code import TreeCode, code_for
from replicatk.verify.evaluation.grids import ORDER
from replicatk.verify.statics.case import SAFETY, Case
from replicatk.verify.subject import NotApplicable, NoValue, Subject

# As shares of the temperature at which the sums over replicas converge, which is a typical energy.
_TEMPERATURES = 10.0 ** -np.arange(3.0, 6.5)
# The rounding of a residual grows as T falls, and leaves this much. With a larger error a limit shows nothing.
_LEAST_ERROR, _USELESS = 1e-8, 1e-3
# The nodes of a panel in two quadratures of the printed equations, whose integrands have corners.
_NODES = (14, 23)
# Below this margin, q does not reach q_diag at the temperatures from which the limit is taken.
_LEAST_MARGIN = 0.01
# What Laplace's limit leaves out falls as exp(−margin/T), so that limit is taken from this share of the temperatures.
_COLDER = 0.1


def _limit(function: Callable[[float], np.ndarray], energy: float) -> tuple[np.ndarray, float]:
    """The value at T = 0 and its error. The first corrections go as T and as T ln T."""
    values = np.array([function(share * energy) for share in _TEMPERATURES])
    terms = np.column_stack([np.ones(len(values)), _TEMPERATURES, _TEMPERATURES * np.log(_TEMPERATURES)])
    if not np.isfinite(values).all():
        raise NoValue
    warmer, colder = (np.linalg.solve(terms[rows], values[rows])[0] for rows in (slice(3), slice(1, 4)))
    if (error := np.abs(warmer - colder).max() + _LEAST_ERROR) > _USELESS:
        raise NoValue
    return colder, error


def _evaluated(case: Case, code: TreeCode, values: Mapping[sp.Symbol, float]) -> np.ndarray:
    """f, a residual for each unknown and then, on the sphere, λ. For a break it is the slope of f."""
    known, z, equations = case.values.changed(values), code.coordinates, code.equations
    outputs = [equations.f, *equations.residuals[: len(z.names) - z.steps], *equations.by_tilt[1:]]
    if equations.multiplier is not None:
        outputs.append(equations.multiplier)
    return code.function(outputs).at(np.array([known[x] for x in (*z.names, *z.parameters)], dtype=float))


def zero_temperature(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    if not case.is_coupled and case.h.spins.values and all(entry.values for entry in case.h.sites.disorder):
        raise NotApplicable("the sites are independent and take listed values, which Laplace's limit covers")
    # Couplings that are linear in the spins put the same field on all replicas, so no step has a height.
    most = 2 if case.h.patterns or case.h.covariance.diff(case.h.q, 2) != 0 else 0
    errors = [_with_steps(case, steps) for steps in range(most + 1)]
    return f"f and its equations at n = 0, with up to {most} steps, against the limit from T > 0, to {max(errors):.0e}"


def _with_steps(case: Case, steps: int) -> float:
    """The solver's code, and with at most one step the printed equations too. Returns the tolerance."""
    cold, warm = (code_for(case.action.theory, is_cold, (None,) * steps) for is_cold in (True, False))
    names, columns, energy = cold.coordinates.names, cold.columns, case.temperature
    values = {n: 0.0, cold.tree.chi: 0.7 * case.square / energy}
    values |= {names[k]: case.square * (0.55 + 0.23 * j) for j, k in enumerate(columns.overlaps)}
    values |= {names[k]: (0.6 + 0.7 * j) / energy for j, k in enumerate(columns.tilts)}
    expected, error = _limit(lambda temperature: _evaluated(case, warm, values | {T: temperature}), energy)
    found, at = _evaluated(case, cold, values | {T: 0.0}), f"at T = 0 with {steps} steps"
    for k, name in enumerate(["f", *(f"the residual of {x}" for x in names)]):
        case.subject.agree(f"{name} {at}, as the solver evaluates it,", found[k], expected[k], error)
    if steps > 1 or not case.is_coupled:
        return error

    ansatz, multiplier = case.action.ansatz(steps=steps).zero_temperature(), case.action.theory.multiplier
    wanted = {"f": (ansatz.free_energy, expected[0])}
    # A Gaussian entry is integrated by parts, after which the equation of an average holds only with the others.
    has_gaussian = any(not entry.values for entry in case.h.sites.disorder)
    for k in columns.innermost + columns.overlaps + ([] if has_gaussian else columns.averages):
        wanted[f"the residual of {names[k]}"] = names[k] - ansatz.equations[names[k]], expected[1 + k]
    if multiplier is not None:
        values[multiplier] = expected[-1]
    try:
        rough, fine = (case.printed(ansatz, values | {ORDER: case.subject.nodes(nodes)}) for nodes in _NODES)
        pairs = np.array([(rough(expr), fine(expr)) for expr, _ in wanted.values()])
    except TooLarge:  # a step, and a maximum over each pattern's field inside it
        return error
    error += SAFETY * np.abs(np.diff(pairs)).max()
    if not error < SAFETY * _USELESS:
        raise NoValue
    for (name, (_, limit)), (_, printed) in zip(wanted.items(), pairs, strict=True):
        case.subject.agree(f"{name} {at}, as it is printed,", printed, limit, error)
    return error


def laplace(subject: Subject[Hamiltonian]) -> str:
    case, signs, refusals = Case(subject), list[str](), list[str]()
    for size in (-0.7, 0.0, 1.3):
        try:
            if size or not case.is_coupled:
                _at_infinite_tilt(case, Laplace(case.action.theory, sp.Integer(int(np.sign(size)))), size)
                signs.append(f"{size:g}")
        except (UnsupportedModel, NotApplicable) as refusal:
            refusals.append(str(refusal))
    if not signs:
        raise NotApplicable(refusals[0])
    return f"f and its equations at T = 0 and n = {', '.join(signs)}, against the limit from T > 0"


def _at_infinite_tilt(case: Case, ansatz: Laplace, size: float) -> None:
    """Where the margin is positive, q differs from q_diag by less than any power of T."""
    system, warm = LaplaceSystem(ansatz), code_for(case.action.theory, False, (), False)
    unknowns = [x for x in ansatz.unknowns if x != case.h.q_diag]
    # The averages of the sample, and then larger ones, which hold the spins more firmly.
    for growth in (0, 1, 4):
        values = {x: case.values[x] + growth * (1 + k / 7) for k, x in enumerate(unknowns)} | {n: size, T: 0.0}
        known = case.values.changed(values)
        row, p = (np.array([[known[x] for x in symbols]]) for symbols in (system.unknowns, system.parameters))
        point = system.points(row, p)
        if point.is_valid[0] and point.margin[0] > _LEAST_MARGIN:
            break
    else:
        raise NotApplicable("the patterns turn the spins at the parameters tried, so there is no such limit")
    names, values = warm.coordinates.names, values | {case.h.q: case.square}
    shared = [0, *(1 + names.index(x) for x in ansatz.unknowns if x in names)]
    expected, error = _limit(lambda x: _evaluated(case, warm, values | {T: x})[shared], _COLDER * case.temperature)
    rows = [k for k, x in enumerate(ansatz.unknowns) if x in names]
    at = f"f and the residuals at T = 0 and n = {size:g}"
    case.subject.agree(f"{at}, as the solver has them,", np.append(point.f, point.residual[0, rows]), expected, error)
    printed = [ansatz.free_energy, *(x - ansatz.equations[x] for x in ansatz.unknowns if x in names)]
    case.subject.agree(f"{at}, as they are printed,", np.array([known(x) for x in printed]), expected, error)

"""The printed f and equations of an ansatz, against explicit matrices and against gradients."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp

from replicatk.errors import TooLarge
from replicatk.language.symbols import T, n
from replicatk.replica.broken.ansatz import Broken
from replicatk.replica.nodes import symmetric
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.solvers.saddle.system import TreeAnsatz
from replicatk.verify.evaluation import grids
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.statics.case import PRINTED_NODES, STIFFNESS, Case
from replicatk.verify.statics.replicas import ReplicaPoint
from replicatk.verify.subject import ATTEMPTS, NotApplicable, NoValue, Subject

# The nodes of a panel with steps, and those of each Gaussian where there are several. Each level multiplies them.
_NODES, _HERMITE_NODES = 10, 26
# The steps of the differences in a break and in an order parameter, times the number of nodes. So they shrink too when
# a check is repeated.
_BREAK_STEP, _GRADIENT_STEP = 0.005, 0.014
# The tolerance is wider by these factors where brute force takes a difference of fourth order or between two matrices,
# and where it takes one of second order.
_FOR_A_DIFFERENCE, _FOR_A_BREAK = 10, 1000
# Where the levels differ by less than this, f does not depend on the break between them.
_NO_CHANGE = 1e-12


def _overlaps(
    case: Case, ansatz: TreeAnsatz, printed: Explicit, point: ReplicaPoint, levels: Mapping[sp.Expr, int], at: str
) -> None:
    """f and the equations of the overlaps. `levels` gives the replica with which the first one has each of them."""
    case.agree(f"f at {at}", printed(ansatz.free_energy), point.f)
    row = point.site.moments[0]
    means = printed.changed({q: row[replica] for q, replica in {**levels, case.h.q_diag: 0}.items() if q.is_Symbol})
    for left, right in sp.sympify(list(ansatz.equations.items())):
        if left.free_symbols <= {*levels, case.h.q_diag}:
            # On the sphere, the 1 on the left stands for ⟨s²⟩.
            extra = row[0] - 1 if case.replicas.is_spherical and not left.is_Symbol else 0
            case.agree(f"the equation of {left} at {at}", printed(right), means(left) + extra)


def symmetric_ansatz(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    ansatz, h, norm = case.action.symmetric, case.h, case.replicas.norm

    def is_linear(x: sp.Expr) -> bool:
        return bool(x.is_Symbol) and x not in ansatz.unknowns

    linear = [x.product for x in h.averages if is_linear(x.symbol)] + ([norm] if is_linear(h.q_diag) else [])
    for size in (2, 3):
        point, printed = case.alike(*[case.high] * (size - 1)), case.printed(ansatz, {n: size})
        _overlaps(case, ansatz, printed, point, {h.q: 1}, f"n = {size}")
        for x in (x for x in h.averages if x.symbol in ansatz.equations):
            right = printed(ansatz.equations[x.symbol])
            case.agree(f"the equation of {x.symbol} at n = {size}", right, point.means(x.product)[0])
        if set(case.replicas.energy.averages) <= {norm, *(x.product for x in h.averages)}:
            expected = point.energy(linear, [is_linear(h.q_diag)] + [is_linear(h.q)] * (size - 1))
            case.agree(f"the energy at n = {size}", printed(ansatz.energy), expected)
    return case.summary("f, its equations and the energy against explicit matrices at n = 2 and 3")


def levels_for(case: Case, steps: int) -> list[float]:
    """The overlaps from the outermost level in, unevenly spaced. k steps take 2^(k + 1) replicas."""
    if not case.is_coupled:
        raise NotApplicable("without couplings or αN patterns, nothing couples the replicas")
    return [case.low + (case.high - case.low) * (level / steps) ** 1.2 for level in range(steps + 1)]


def broken_ansatz(steps: int, subject: Subject[Hamiltonian]) -> str:
    try:
        return _broken(subject, steps)
    except TooLarge:
        # At a low temperature, integrals inside each other need too many panels. The next attempt is warmer.
        if subject.attempt < ATTEMPTS - 1:
            raise NoValue from None
        raise


def _broken(subject: Subject[Hamiltonian], steps: int) -> str:
    case = Case(subject)
    levels, ansatz = levels_for(case, steps), case.broken(steps)
    # Replica 2^k is the first outside the block of 2^k.
    size, *blocks = (2**k for k in range(steps + 1, -1, -1))
    at = f"n = {size} with blocks of {', '.join(map(str, blocks[:-1]))}"
    values = {n: size, case.action.theory.multiplier: STIFFNESS * case.temperature}
    values |= dict(zip(ansatz.x, blocks, strict=False)) | {grids.ORDER: subject.nodes(_NODES)}
    if steps > 1:  # panels inside each other would take too many points
        values[grids.HERMITE] = subject.nodes(_HERMITE_NODES)

    def both(overlaps: list[float]) -> tuple[ReplicaPoint, Explicit]:
        return case.in_steps(overlaps), case.printed(ansatz, values | dict(zip(ansatz.q, overlaps, strict=True)))

    point, printed = both(levels)
    _overlaps(case, ansatz, printed, point, dict(zip(ansatz.q, blocks, strict=True)), at)
    averages = [x for x in case.h.averages if x.symbol in ansatz.equations]
    is_gaussian = any(not entry.values for entry in case.h.sites.disorder)
    other, there = both([levels[0] / 9, *levels[1:]]) if averages and is_gaussian else (point, printed)
    for x in averages:
        right, expected = ansatz.equations[x.symbol], point.means(x.product)[0]
        if is_gaussian:
            # A Gaussian entry is integrated by parts, and Σ_b ⟨s_a s_b⟩ is then written as Σ_b Q_ab. So the equation
            # may be off by a multiple of their difference, which a second matrix measures.
            gaps = [(p.Q - p.site.moments)[0].sum() for p in (point, other)]
            expected += (there(right) - other.means(x.product)[0]) * gaps[0] / gaps[1]
        case.agree(f"the equation of {x.symbol} at {at}", printed(right), expected, _FOR_A_DIFFERENCE)
    for x, outer, inner in zip(ansatz.x, blocks, blocks[1:], strict=False):
        _break(case, ansatz, printed, x, _level(case, point, inner) - _level(case, point, outer))
    return case.summary(f"f and its equations against an explicit matrix at {at}")


def _level(case: Case, point: ReplicaPoint, replica: int) -> float:
    """Outside the traces, φ holds each break times the change of this from the outer level to the inner one."""
    q = point.Q[0, replica]
    return float(case.replicas.energy.covariance(q) / case.temperature**2 - point.hats[0, replica] * q) / 2


def _break(case: Case, ansatz: Broken, printed: Explicit, x: sp.Symbol, change: float) -> None:
    if abs(change) > _NO_CHANGE:
        step = _BREAK_STEP / case.subject.nodes(_NODES)
        above, below = (printed.changed({x: printed[x] + way * step})(ansatz.free_energy) for way in (1, -1))
        expected = printed[x] * (1 + (above - below) / (2 * step * case.temperature * change))
        case.agree(f"the equation of {x}", printed(ansatz.equations[x]), expected, _FOR_A_BREAK)


def _slope(function: Callable[[float], np.ndarray], x: float, step: float) -> np.ndarray:
    """With an error of order step⁴."""
    far, near = (function(x + k * step) - function(x - k * step) for k in (2, 1))
    return (8 * near - far) / (12 * step)


def gradients(subject: Subject[Hamiltonian]) -> str:
    """∂f/∂x = T Σ weight · ∂(conjugate)/∂x · residual, so f is stationary where the equations hold."""
    case = Case(subject)
    ansatz, theory, h = case.action.symmetric, case.action.theory, case.h
    unknowns = ansatz.unknowns
    if not unknowns:
        raise NotApplicable("the sites are independent, so there is no equation")
    conjugates = [*theory.sources.values(), theory.pair, *filter(None, [theory.diagonal])]
    hats = {c.order: symmetric(c.value) for c in conjugates}
    if theory.multiplier is not None:
        hats[theory.multiplier] = hats[h.q] - theory.multiplier
    weights = {h.q: (n - 1) / 2, h.q_diag: sp.S.Half, theory.multiplier: sp.S.Half}
    outputs = sp.Matrix([ansatz.free_energy, *ansatz.residuals, *(T * weights.get(x, 1) * hats[x] for x in unknowns)])

    def moved(size: float, x: sp.Symbol, value: float) -> np.ndarray:
        return case.printed(ansatz, {n: size, x: value})(outputs)[:, 0]

    for size in (-0.7, 0):
        here = case.printed(ansatz, {n: size})
        residuals = here(sp.Matrix(ansatz.residuals))[:, 0]
        # The unknowns of a family are alike, so its first and last ones stand for it.
        for x in dict.fromkeys(unknowns[:2] + unknowns[-3:]):
            slopes = _slope(functools.partial(moved, size, x), here[x], _GRADIENT_STEP / subject.nodes(PRINTED_NODES))
            (f,), of_residuals, of_conjugates = np.split(slopes, [1, 1 + len(residuals)])
            case.agree(f"∂f/∂{x} at n = {size}, from the equations,", of_conjugates @ residuals, f, _FOR_A_DIFFERENCE)
            column = here(ansatz.longitudinal[:, unknowns.index(x)])[:, 0]
            case.agree(f"the column of {x} in the longitudinal matrix", column, of_residuals, _FOR_A_DIFFERENCE)
    return case.summary(
        "the equations and their Jacobian against differences of f at n = −0.7 and 0", _FOR_A_DIFFERENCE
    )

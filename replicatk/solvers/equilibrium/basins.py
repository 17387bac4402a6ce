"""Whether the best solution within Parisi's ansatz is the equilibrium.

At n < 0 the tilt picks the disorder that is worst for one basin. Another basin may then be lower on that very
disorder, and the true Z lies with both. Parisi's ansatz, in which all replicas share a basin, cannot describe that.
"""

import numpy as np
import sympy as sp

from replicatk.errors import NoSolution
from replicatk.language.symbols import N, n
from replicatk.semantics.parameters import Values
from replicatk.solvers.equilibrium.phases import Phases
from replicatk.solvers.equilibrium.problem import Problem
from replicatk.solvers.saddle.system import described
from replicatk.solvers.solution import Solution


def check_equilibrium(problem: Problem, values: Values, near: object, solution: Solution) -> None:
    if not solution.stable:
        raise NoSolution(
            f"the best solution{f' near {near}' * (near is not None)} within Parisi's ansatz is not an equilibrium:\n"
            f"{solution}\nSolve an ansatz, such as `rk.replicate(H).ansatz(steps=0)`, to study it all the same."
        )
    is_counted = values[n] == 0 and problem.hamiltonian.spins.values and "entropy" in solution.values
    if is_counted and solution.entropy < -solution.errors["entropy"] - 1e-9:
        raise NoSolution(
            f"at {described(values)} the best solution that was found has a negative entropy, so the "
            "equilibrium is frozen. Move further from the point where that sets in."
        )
    is_tilted = near is None and values[n] < 0
    if is_tilted and (_mirror_is_lower(problem, values, solution) or _hides_order(problem, values, solution)):
        raise NoSolution(
            f"at {described(values)} the tilted disorder of the sites is set against one basin, and "
            "leaves another one lower. The equilibrium mixes them, and lies outside Parisi's ansatz. Pass `near=` for "
            "the solution in one basin, or declare that disorder `frozen=True`."
        )


def _hides_order(problem: Problem, values: Values, solution: Solution) -> bool:
    """Whether it lacks order that the quenched model has, which tilted fields can undo only in one direction."""
    h = problem.hamiltonian
    tilted = [entry for entry, family in h.entries.items() if not family.is_frozen and not family.period.has(N)]
    if not any(x.function.has(*tilted) and h.site_energy.has(x.symbol) for x in h.averages if tilted):
        return False
    quenched = Phases(problem, {**values, n: 0.0}, None, tol=1e-3)
    if not (averages := quenched.landscape.averages) or (phase := quenched.best()) is None:
        return False
    size, order = quenched.landscape.units(quenched.p[None]).square ** 0.5, quenched.mark(phase)[: len(averages)]
    own = np.sort([abs(solution[average]) for average in averages]) / size
    return bool(((order > 0.3) & (own < order / 4)).any())


def _mirror_is_lower(problem: Problem, values: Values, solution: Solution) -> bool:
    """Whether s → −s lowers the energy, where it changes only the signs of some site averages."""
    h = problem.hamiltonian
    pieces = [(x.covariance(h.q), h.q) for x in h.terms.couplings]
    pieces += [(x.potential, x.field) for x in h.terms.potentials]
    parities = [_parity(average.function, h.spin) for average in h.averages]
    if set(h.spins.values) != {-x for x in h.spins.values} or 0 in parities or any(_parity(*x) != 1 for x in pieces):
        return False
    energy, numbers = h.site_energy.xreplace({h.q_diag: solution.q_diag} if h.q_diag.is_Symbol else {}), dict(values)
    own, mirrored = (
        energy.subs(numbers | {x.symbol: sign * solution[x.symbol] for x, sign in zip(h.averages, signs, strict=True)})
        for signs in ([1] * len(parities), parities)
    )
    return bool(own - mirrored > 1e-6 * max(abs(own), abs(solution.f)))


def _parity(function: sp.Expr, x: sp.Symbol) -> int:
    return next((sign for sign in (1, -1) if (function.xreplace({x: -x}) - sign * function).expand() == 0), 0)

"""Which of the replica-symmetric roots a request asks for, and why there may be none."""

import numpy as np

from replicatk.errors import NoSolution, ReplicatkError, UnsupportedModel
from replicatk.numerics.equations import largest
from replicatk.solvers.matrix.evolution import evolved
from replicatk.solvers.matrix.floor import free_energies
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.search import find_roots, reached
from replicatk.solvers.matrix.starts import starts_of
from replicatk.solvers.matrix.system import MatrixSystem, confinement, matrix_system
from replicatk.solvers.saddle.search import by_row
from replicatk.solvers.saddle.system import Saddles, positive_first

# In the units of `unsigned`, roots that a symmetry relates.
_EQUIVALENT = 1e-5
# An unknown that state evolution takes this far beyond its start has no finite value.
_RUNAWAY, _LONG_RUN = 1e3, 25
# Distances from a target, or shares of f, that differ by less than this are tied within the accuracy of a root.
_TIE = 1e-9


def candidates(request: Request, system: MatrixSystem, p: np.ndarray) -> list[Saddles]:
    """For each row of parameters, the roots that may be the answer, from the lowest f up."""
    if request.start is not None and request.target is None:
        found = reached(system, p, request.start)
    else:
        found = find_roots(system, p, request.target)
    roots, rows = found
    is_open = ~system.is_jammed(roots)
    return [ranked(request, system, own) for own in by_row(roots.at(is_open), rows[is_open], len(p))]


def ranked(request: Request, system: MatrixSystem, roots: Saddles) -> Saddles:
    """Of the roots at one point, those that may be the answer, from the lowest f up."""
    if request.target is not None:
        distances = request.target.distances(system.observe(roots))
        roots = roots.at(np.isfinite(distances) & (distances <= distances.min(initial=np.inf) + _TIE))
    if len(roots) < 2:
        return roots
    roots = roots.at(roots.is_stable) if roots.is_stable.any() else roots
    return in_order(system, roots.at(~_is_below_its_maximum(system, roots)))


def in_order(system: MatrixSystem, roots: Saddles) -> Saddles:
    """From the lowest f up. Of those that a symmetry relates, that with positive overlaps comes first."""
    f = free_energies(system, roots)
    size = np.abs(f[np.isfinite(f)]).max(initial=0) or 1
    return roots.at(
        np.lexsort([*positive_first(roots.x / roots.scales.max(axis=0, initial=0)), np.round(f / size, 10)])
    )


def _is_below_its_maximum(system: MatrixSystem, roots: Saddles) -> np.ndarray:
    """At n < 1, f is largest in q at fixed site averages and q_diag."""
    shapes = system.unsigned(roots)
    others = np.delete(shapes, len(system.average_columns) + np.arange(len(system.hamiltonian.vectors)), axis=1)
    are_alike = np.abs(others[:, None] - others).max(axis=2) < _EQUIVALENT
    return (are_alike & (roots.f > roots.f[:, None] + _TIE * np.abs(roots.f))).any(axis=1) & (roots.p[:, 1] < 1)


def without_mirrors(system: MatrixSystem, roots: Saddles) -> Saddles:
    """The first of each set of roots that a symmetry relates."""
    shapes, kept = np.column_stack([system.unsigned(roots), roots.f / (1 + np.abs(roots.f))]), list[int]()
    for row in range(len(roots)):
        if (largest(shapes[kept] - shapes[row]) > _EQUIVALENT).all():
            kept.append(row)
    return roots.at(kept)


def check_single_basin(request: Request, system: MatrixSystem, roots: Saddles) -> None:
    """At n < 0 the tilt is set against the lowest basin and can leave another one lower, so there must be no other.

    Two mirror images are as one, as long as the tilt cannot tell them apart. It can through the disorder of a site.
    """
    if roots.p[0, 1] >= 0 or request.start is not None or request.target is not None or system.regime.is_convex:
        return
    p = roots.p[:1].copy()
    p[:, 1] = 0
    untilted = matrix_system(system.setting, system.regime._replace(is_tilted=False), 0)
    (quenched,) = candidates(request, untilted, p)
    has_tilted_sites = any(not x.is_frozen for species in system.hamiltonian.species for x in species.disorder)
    count = len(without_mirrors(system, roots)) + len(without_mirrors(untilted, quenched))
    if count > 2 or len(quenched) > len(roots) or (len(roots) > 1 and has_tilted_sites):
        raise NoSolution(
            f"at {system.described(roots.p[0])} several basins compete, and at n < 0 the equilibrium may mix them. "
            "That is computed only for one vector of spins. Pass `near=` for the solution in one basin."
        )


def no_solution(request: Request, system: MatrixSystem, p: np.ndarray) -> ReplicatkError:
    """For one row of parameters. State evolution shows what goes wrong."""
    if reason := confinement(system.setting).reason(p):
        return UnsupportedModel(reason)
    where = system.described(p)
    x = start = starts_of(system).generic(p[None])
    for _ in range(_LONG_RUN):
        x = evolved(system, x, p[None], 20)
    chi, spread = (largest(x[:, own]) / largest(start[:, own]) for own in map(system.diagonal, ("chi", "spread")))
    if max(chi, spread) > _RUNAWAY ** (1 / 3) and system.regime.is_convex and not request.fixed:
        what = "the susceptibility χ is infinite" if chi >= spread**0.25 else "the norm of the spins is infinite"
        return UnsupportedModel(
            f"at {where} {what}: the energy is flat in some directions, or has no lowest point. Add a penalty, such as "
            "a small multiple of the squared norm, or use more patterns."
        )
    message = f"there is no solution{request.near_what} at {where}."
    if system.hamiltonian.constraints is not None:
        message += " The constraints may be beyond their capacity."
    if request.fixed:
        message += " The value in `fix` may be out of reach."
    spins = [x for own in system.hamiltonian.species for x in own.variables if not x.values]
    if spins and system.regime.is_cold:
        message += " At T = 0 there is none where many states share the lowest energy. A small T then has one."
    if not system.regime.is_convex and any(not x.is_spherical for x in spins):
        message += " Real spins have none where their susceptibility is infinite, and then need a stronger penalty."
    return NoSolution(f"{message} rk.branches() lists those that exist, and rk.transition() finds where one ends.")

"""`rk.fixed_points`, and the stability of each point."""

import numpy as np
import scipy.linalg

from replicatk.errors import NoSolution, SearchWarning
from replicatk.numerics.equations import Points
from replicatk.runtime.point import warn
from replicatk.semantics.arguments import Params
from replicatk.semantics.parameters import Values
from replicatk.solvers.attractors.equations import RateEquations
from replicatk.solvers.attractors.problem import AttractorProblem, Near, Question
from replicatk.solvers.attractors.results import FixedPoint, FixedPoints
from replicatk.solvers.attractors.search import FixedPointSearch, distances, is_degenerate, roots_near
from replicatk.solvers.trajectory.evolve import Theory

# In natural units, how far along a zero mode the rate is looked at. A fifth power of this is well above the rounding.
_ALONG_ZERO_MODE = 1e-2
# In roundings of the rates, what counts as no growth and as no rate. An eigenvalue loses more digits than a residual.
_NO_GROWTH, _NO_RATE = 1e4, 1e3
# A mode below this share of the largest is 0. Rounding moves a root with such a mode by about its square root.
_ZERO_MODE = 1e-6


def fixed_point_at(problem: AttractorProblem, values: Values, roots: Points, bifurcation: str = "") -> list[FixedPoint]:
    """The roots, which share their parameters, as results."""
    if not len(roots):
        return []
    equations, p = problem.equations, roots.p[0]
    quantities, parameters, found = equations.quantities(roots.x, p), problem.named(values, p), []
    jacobians = equations.linearised(roots.x, p)[1]
    if equations.formulas.constraints:
        bases = np.array([equations.allowed_directions(x, p) for x in roots.x])
        jacobians = bases.swapaxes(1, 2) @ jacobians @ bases
    spectra = np.linalg.eigvals(jacobians).astype(complex)
    growth = equations.growth(spectra)
    least = _least_growth(equations, spectra, roots, bool(bifurcation))
    is_stable, neutral = np.asarray((growth <= least).all(axis=1)), (np.abs(growth) <= least).sum(axis=1)
    if not bifurcation:
        for row in np.flatnonzero(is_stable & (neutral == 1)):
            is_stable[row] = not _escapes(equations, roots.at([row]))
    spectra = np.take_along_axis(spectra, np.lexsort([-spectra.imag, -growth]), axis=1)
    for k, spectrum in enumerate(spectra):
        own = {name: value[k] if value.ndim > 1 else float(value[k]) for name, value in quantities.items()}
        found.append(
            FixedPoint(own, spectrum, bool(is_stable[k]), int(neutral[k]), parameters, problem.attributes, bifurcation)
        )
    return found


def _least_growth(equations: RateEquations, spectra: np.ndarray, roots: Points, is_critical: bool) -> np.ndarray:
    """Growth below this is rounding. At a bifurcation the mode that is closest to neutral is taken to be so."""
    least = _NO_GROWTH * equations.formulas.rounding * np.abs(spectra).max(axis=1, keepdims=True)
    if is_critical:
        return least + 2 * np.abs(equations.growth(equations.eigenvalues(roots))).min(axis=1, keepdims=True)
    return least


def _escapes(equations: RateEquations, root: Points) -> bool:
    """Whether the motion leaves along a single zero mode, to either side, while the other modes follow it."""
    (x,), (p,), (scales,) = root.x, root.p, root.scales
    solver = equations.solver(np.empty(0))
    modes, left, right = scipy.linalg.eig(solver.points(root.x, p).jacobian[0], left=True)
    zero = np.abs(modes).argmin()
    if abs(modes[zero]) > _ZERO_MODE * np.abs(modes).max():  # the neutral mode is a flip
        return False
    # The variable that takes most part in the mode is held, and its residual is what is left of the rate.
    shares = (left[:, zero] * right[:, zero]).real
    held, sides = int(np.abs(shares).argmax()), np.array([-1.0, 1.0])
    beside = np.tile(x, (2, 1))
    beside[:, held] += sides * _ALONG_ZERO_MODE * scales[held]
    followed, rows = solver.roots(beside, p, seeks_stable=False, held=[held])
    outwards = -sides[rows] * followed.residual[:, held] * np.sign(shares[held] * shares.sum())
    noise = _NO_RATE * equations.formulas.rounding * scales[held] * max(np.abs(modes).max(), 1)
    return bool((equations.is_physical(followed) & (outwards > noise)).any())


def fixed_points(
    model: Theory, *, near: Near | None = None, params: Params = None, **parameters: float
) -> list[FixedPoint]:
    """Find the fixed points of the theory at N = ∞, and their stability.

    Newton's method runs from random starts, whose number is doubled until that finds nothing new. An `rk.SearchWarning`
    says if points may be missing.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or closed system
        A model whose overlaps obey finitely many equations, or such equations from `rk.hierarchy`.
    near : dict or FixedPoint, optional
        A guess such as `{"m": 1}`, for overlaps and hidden variables. Only the point that Newton's method finds from
        there is then returned.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float
        The value of each parameter of the model, by name.

    Returns
    -------
    list of FixedPoint
        The stable ones come first. Each has its values by name, as `point["m"]`, the `.eigenvalues` of the Jacobian,
        and `.stable`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, xi = rk.Spins("s"), rk.RandomVector("xi", values=(-1, 1))
    >>> model = rk.SpinDynamics(s, xi * rk.overlap("m", xi, s), temperature=rk.T)
    >>> [(round(point["m"], 4), point.stable) for point in rk.fixed_points(model, T=0.5)]
    [(0.9575, True), (-0.9575, True), (0.0, False)]
    """
    question = Question(model, "`rk.fixed_points`")
    values = question.read(parameters, params)
    problem = AttractorProblem(question, [values])
    equations, p = problem.equations, problem.equations.row(values)
    with np.errstate(all="ignore"):
        if near is not None:
            return FixedPoints(fixed_point_at(problem, values, _nearest(problem, near, p)), "Searched from `near`.")
        search = FixedPointSearch(equations, p)
    roots = search.roots
    points = fixed_point_at(problem, values, roots)
    order = np.lexsort([*-roots.x.round(6).T[::-1], [not point.stable for point in points]])
    note = f"Searched from {search.count} starts, of which the last half found nothing new."
    if search.doubts:
        note = f"The list of fixed points may be incomplete: {'; '.join(search.doubts)}. `near=` looks in one place."
        warn(note, stacklevel=2, category=SearchWarning)
    return FixedPoints([points[k] for k in order], note)


def _nearest(problem: AttractorProblem, near: Near, p: np.ndarray) -> Points:
    equations, place = problem.equations, problem.place(near)
    roots, _ = roots_near(equations, equations.solver(np.empty(0)), place, p[None])
    # Symmetries take longer to find than the root, and matter only if that has a zero mode.
    if (not len(roots) or is_degenerate(roots).any()) and len(symmetries := equations.symmetries(p)):
        roots, _ = roots_near(equations, equations.solver(symmetries), place, p[None])
    if not len(roots) or equations.is_on_a_jump(roots.x, p).any():
        roots = FixedPointSearch(equations, p).roots
    if not len(roots):
        raise NoSolution(f"no fixed point was found, near {near} or elsewhere. rk.limit_cycle() looks for a cycle.")
    return roots if len(roots) == 1 else roots.at([distances(roots, place).argmin()])

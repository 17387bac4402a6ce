"""`rk.fixed_points`: Newton's method from many starts, until more starts find nothing new."""

from collections.abc import Mapping

import numpy as np

from replicatk.codegen.statics.functions import CompiledEquations
from replicatk.errors import NoSolution, SearchWarning
from replicatk.numerics.equations import Points, concatenated, largest
from replicatk.runtime.point import warn
from replicatk.semantics.parameters import Values
from replicatk.solvers.attractors.equations import RateEquations, Role
from replicatk.solvers.attractors.problem import Near, Params, Problem, Question
from replicatk.solvers.attractors.results import FixedPoint, FixedPoints
from replicatk.solvers.trajectory.evolve import Theory

# A mode is neutral if it grows or decays this much more slowly than the fastest one. Newton's method finds a root
# with a zero mode only to about the square root of the rounding.
NEUTRAL = 1e-7
# In natural units: roots this close are one, and starts that come this close to each other's path count as one.
_SAME, _MERGING = 1e-6, 0.01
# A root this far out, in natural units, is a rate that fades at infinity.
FAR = 1e6
# Of roots with a zero mode only this many are kept, since they may fill a line.
_MOST_DEGENERATE = 8
# A search ends once its starts, times the square of the number of variables, are more than this: a few seconds.
_MOST_WORK = 2**18


def first_count(equations: RateEquations) -> int:
    """The number of starts with which a search begins. Each overlap may be negative, 0 or positive."""
    overlaps = int((equations.roles == Role.OVERLAP).sum()) or equations.size
    return min(8 * 3 ** min(overlaps, 4), max(most_starts(equations) // 4, 4))


def most_starts(equations: RateEquations) -> int:
    return min(_MOST_WORK // equations.size**2, 2**13)


def starts(equations: RateEquations, p: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each row of p. Many lie where a symmetry can hold a root: with some entries 0, or all of one size."""
    count, size, roles = len(p), equations.size, equations.roles
    is_overlap = roles == Role.OVERLAP
    x, shares = rng.uniform(-1, 1, (count, size)), rng.random((5, count, 1))
    x = np.where((shares[0] < 0.3) & is_overlap, np.sign(x), x)
    x *= rng.random((count, size)) < 2 * shares[1] + 0.1
    length = np.linalg.norm(x[:, is_overlap], axis=1, keepdims=True)
    radius = 1.1 * shares[2] ** 0.7
    x = np.where(is_overlap, x * radius / (length + 1e-300), 2 * x * radius)
    # What nothing bounds may have any size. A third of the starts try four decades.
    is_free = (roles != Role.OVERLAP) | (not equations.formulas.is_bounded)
    x *= np.where(is_free & (shares[3] < 1 / 3), 10 ** (12 * shares[3] - 2), 1)
    squares = (x[:, is_overlap] ** 2).sum(axis=1, keepdims=True)
    x = np.where(roles == Role.NORM, squares + np.abs(x) * shares[4] + 1e-3, x)
    return x * equations.units(equations.arguments(x, p))


def roots_from(
    equations: RateEquations, solver: CompiledEquations[Points], x: np.ndarray, p: np.ndarray, groups: np.ndarray
) -> tuple[Points, np.ndarray]:
    """The physical roots that some starts lead to, and the group of each. A group has one row of parameters."""
    roots, rows = solver.roots(x, p, seeks_stable=False, groups=groups, merging_width=_MERGING)
    is_kept = equations.is_physical(roots) & (largest(roots.x / equations.units(roots.arguments)) < FAR)
    return roots.at(is_kept), groups[rows[is_kept]]


def roots_near(
    equations: RateEquations, solver: CompiledEquations[Points], place: Mapping[int, float], p: np.ndarray
) -> tuple[Points, np.ndarray]:
    """The root that Newton's method finds from `place` for each row of p, if any, and that row."""
    x = np.zeros((len(p), equations.size))
    x[:, list(place)] = list(place.values())
    if len(place) < equations.size:  # the other variables first settle beside those that are given
        is_open = (equations.roles == Role.NORM) & ~np.isin(np.arange(equations.size), list(place))
        x[:, is_open] = (x[:, equations.roles == Role.OVERLAP] ** 2).sum(axis=1, keepdims=True) + 0.1
        settled, rows = solver.roots(x, p, seeks_stable=False, held=list(place))
        x[rows] = settled.x
    return roots_from(equations, solver, x, p, np.arange(len(p)))


def distances(points: Points, place: Mapping[int, float]) -> np.ndarray:
    return np.linalg.norm(points.x[:, list(place)] - list(place.values()), axis=1)


def is_degenerate(points: Points) -> np.ndarray:
    """Whether the Jacobian has a zero mode that no symmetry explains."""
    sizes = np.abs(points.modes)
    return sizes.min(axis=1) <= NEUTRAL * sizes.max(axis=1)


def fixed_point_at(problem: Problem, values: Values, roots: Points, bifurcation: str = "") -> list[FixedPoint]:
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
    spectra = np.take_along_axis(spectra, np.lexsort([-spectra.imag, -growth]), axis=1)
    for k, spectrum in enumerate(spectra):
        own = {name: value[k] if value.ndim > 1 else float(value[k]) for name, value in quantities.items()}
        found.append(
            FixedPoint(own, spectrum, bool(is_stable[k]), int(neutral[k]), parameters, problem.attributes, bifurcation)
        )
    return found


def _least_growth(equations: RateEquations, spectra: np.ndarray, roots: Points, is_critical: bool) -> np.ndarray:
    """Growth below this is rounding. At a bifurcation the mode that is closest to neutral is taken to be so."""
    least = 1e4 * equations.formulas.rounding * np.abs(spectra).max(axis=1, keepdims=True)
    if is_critical:
        return least + 2 * np.abs(equations.growth(equations.eigenvalues(roots))).min(axis=1, keepdims=True)
    return least


class Search:
    """The different roots at one row of parameters. Of a continuous family it keeps one member."""

    def __init__(self, equations: RateEquations, p: np.ndarray) -> None:
        self.equations, self.p, self.symmetries = equations, p, equations.symmetries(p)
        self.solver, self.count = equations.solver(self.symmetries), 0
        self.roots = self.solver.points(np.empty((0, equations.size)), p)
        self.doubts: list[str] = []
        rng, count = np.random.default_rng(0), first_count(equations)
        self._add(starts(equations, np.tile(p, (count, 1)), rng))
        while self._add(starts(equations, np.tile(p, (self.count, 1)), rng)) or self._lacks_degree():
            if self.count >= most_starts(equations):
                cause = "their indices do not add up to 1" if self._lacks_degree() else "the last half found new ones"
                self.doubts.append(f"after {self.count} starts, {cause}")
                break
        if equations.formulas.jump is not None:
            self.roots = self.roots.at(~equations.is_on_a_jump(self.roots.x, p))
            self.doubts.append(f"those that lie on the jump of `{equations.formulas.jump}` are left out")
        if is_degenerate(self.roots).any():
            self.doubts.append("one has a zero mode, so it may be at a bifurcation or on a line of fixed points")

    def _add(self, x: np.ndarray) -> bool:
        """Whether these starts lead to any new root."""
        if not self.count:  # the most symmetric state, whose basin may be tiny
            x[0] = np.where(self.equations.roles == Role.NORM, x[0], 0)
            if not self.equations.formulas.constraints and not self.solver.points(x[:1], self.p).is_valid[0]:
                self.doubts.append("the rates have no value or no slope where all overlaps vanish")
        found, _ = roots_from(self.equations, self.solver, x, self.p, np.zeros(len(x)))
        known, self.count = len(self.roots), self.count + len(x)
        both = concatenated([self.roots, found])
        marks, widths = self._marks(both)
        kept, is_flat = list(range(known)), is_degenerate(both)
        is_known = (np.abs(marks[known:, None] - marks[:known]) <= widths[:known]).all(axis=2).any(axis=1)
        for row in (known + np.flatnonzero(~is_known)).tolist():
            if is_flat[row] and is_flat[kept].sum() >= _MOST_DEGENERATE:
                continue
            if not (np.abs(marks[kept] - marks[row]) <= np.maximum(widths[kept], widths[row])).all(axis=1).any():
                kept.append(row)
        self.roots = both.at(kept)
        return len(kept) > known

    def _marks(self, roots: Points) -> tuple[np.ndarray, np.ndarray]:
        """Numbers that tell roots apart, and by how much each may differ between copies of one root."""
        # A root with a zero mode is as flat as x³, so the rounding of the rates moves it far.
        widths = np.where(is_degenerate(roots)[:, None], 1e-3, _SAME) * roots.scales
        if not len(self.symmetries):
            return roots.x, widths
        # The members of a family share their length, their spectrum and the variables that the symmetry leaves alone.
        is_moved = self.symmetries.any(axis=(0, 2))
        is_member = (largest_move(self.symmetries, roots.x) > _SAME)[:, None]
        spectra = np.linalg.eigvals(self.equations.linearised(roots.x, self.p)[1])
        is_shifted = (np.abs(self.symmetries[:, :, :-1]).sum(axis=2) < np.abs(self.symmetries[:, :, -1])).any(axis=0)
        shared = np.column_stack([np.linalg.norm(roots.x[:, ~is_shifted], axis=1), np.sort(spectra.real)])
        marks = np.column_stack([np.where(is_member & is_moved, 0.0, roots.x), is_member, shared * is_member])
        return marks, np.column_stack([widths, np.zeros(len(roots)), 1e-4 * (1 + np.abs(shared))])

    def _lacks_degree(self) -> bool:
        """Overlaps of spins map a box into itself. The signs of det(1 − Jacobian) then add up to 1, by Brouwer."""
        equations = self.equations
        applies = (
            equations.formulas.is_bounded and not equations.formulas.margins and not equations.formulas.constraints
        )
        if not applies or (equations.roles != Role.OVERLAP).any() or equations.formulas.jump is not None:
            return False
        if len(self.symmetries) or is_degenerate(self.roots).any():
            return False
        return bool(np.sign(np.linalg.det(self.roots.jacobian)).sum() != 1)


def largest_move(symmetries: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How fast the symmetries move each row of x."""
    return np.abs(symmetries[:, :, :-1] @ x.T + symmetries[:, :, -1:]).max(axis=(0, 1), initial=0)


def fixed_points(
    model: Theory, *, near: Near | None = None, params: Params = None, **parameters: float
) -> list[FixedPoint]:
    """The fixed points of the theory at N = ∞, the stable ones first, each with its `.eigenvalues` and `.stable`.

    With `near={"m": ...}` the list has only the one that Newton's method finds from there. Otherwise the number of
    starts is doubled until that finds nothing new, and an `rk.SearchWarning` says if points may be missing.

    >>> import replicatk as rk
    >>> s, xi = rk.Spins("s"), rk.RandomVector("xi", values=(-1, 1))
    >>> model = rk.SpinDynamics(s, xi * rk.overlap("m", xi, s), temperature=rk.T)
    >>> [(round(point["m"], 4), point.stable) for point in fixed_points(model, T=0.5)]
    [(0.9575, True), (-0.9575, True), (0.0, False)]
    """
    question = Question(model, "`rk.fixed_points`")
    values = question.read(parameters, params)
    problem = Problem(question, [values])
    equations, p = problem.equations, problem.equations.row(values)
    with np.errstate(all="ignore"):
        if near is not None:
            return FixedPoints(fixed_point_at(problem, values, _nearest(problem, near, p)), "Searched from `near`.")
        search = Search(equations, p)
    roots = search.roots
    points = fixed_point_at(problem, values, roots)
    order = np.lexsort([*-roots.x.round(6).T[::-1], [not point.stable for point in points]])
    note = f"Searched from {search.count} starts, of which the last half found nothing new."
    if search.doubts:
        note = f"The list of fixed points may be incomplete: {'; '.join(search.doubts)}. `near=` looks in one place."
        warn(note, stacklevel=2, category=SearchWarning)
    return FixedPoints([points[k] for k in order], note)


def _nearest(problem: Problem, near: Near, p: np.ndarray) -> Points:
    equations, place = problem.equations, problem.place(near)
    roots, _ = roots_near(equations, equations.solver(np.empty(0)), place, p[None])
    # Symmetries take longer to find than the root, and matter only if that has a zero mode.
    if (not len(roots) or is_degenerate(roots).any()) and len(symmetries := equations.symmetries(p)):
        roots, _ = roots_near(equations, equations.solver(symmetries), place, p[None])
    if not len(roots) or equations.is_on_a_jump(roots.x, p).any():
        roots = Search(equations, p).roots
    if not len(roots):
        raise NoSolution(f"no fixed point was found, near {near} or elsewhere. rk.limit_cycle() looks for a cycle.")
    return roots.at([distances(roots, place).argmin()])

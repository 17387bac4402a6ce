"""The search for fixed points: Newton's method from many starts, until more starts find nothing new."""

import functools
from collections.abc import Mapping

import numpy as np

from replicatk.codegen.statics.functions import CompiledEquations
from replicatk.numerics.equations import Points, concatenated, largest
from replicatk.numerics.floats import TINY
from replicatk.numerics.symmetries import moves, representatives
from replicatk.solvers.attractors.equations import RateEquations, Role

# A mode is neutral if it grows or decays this much more slowly than the fastest one. Newton's method finds a root
# with a zero mode only to about the square root of the rounding.
NEUTRAL = 1e-7
# In natural units: roots this close are one, and starts that come this close to each other's path count as one.
_SAME, _MERGING = 1e-6, 0.01
# A root this far out, in natural units, is a rate that fades at infinity.
_FAR = 1e10
# Of roots with a zero mode only this many are kept, since they may fill a line.
_MOST_DEGENERATE = 8
# A search ends once its starts, times the square of the number of variables, are more than this: a few seconds.
_MOST_WORK = 2**18
# A variable that nothing bounds may have any size, so its starts spread over this many decades to each side.
_DECADES = 5
# The first starts are so many for each pattern of signs of at most so many overlaps, and more if they span decades.
_STARTS_PER_SIGNS, _MOST_SIGNED, _UNBOUNDED_STARTS = 8, 4, 512
# The share of starts whose overlaps all have one size, and the least chance that an entry of a start is not 0.
_LEVEL_SHARE, _LEAST_FILLED = 0.3, 0.1
# The overlaps of a start reach a little beyond their bound. This power of a uniform radius favours the longer ones.
_LARGEST_RADIUS, _RADIUS_POWER = 1.1, 0.7
# A norm starts above the squares of the overlaps, which bound it: by the first in a search, by the second with `near`.
_NORM_MARGIN, _OPEN_NORM_MARGIN = 1e-3, 0.1
# A root with a zero mode is as flat as x³, so the rounding of the rates moves it this far.
_SAME_IF_FLAT = 1e-3
# The copies of a root under a continuous symmetry have the same eigenvalues to within this.
_SAME_SPECTRUM = 1e-4
# At this many times the size of the largest root, the highest powers decide whether the motion points inwards.
_FAR_OUT = 1e3


def first_count(equations: RateEquations) -> int:
    """The number of starts with which a search begins. Each overlap may be negative, 0 or positive."""
    overlaps = int((equations.roles == Role.OVERLAP).sum()) or equations.size
    count = _STARTS_PER_SIGNS * 3 ** min(overlaps, _MOST_SIGNED)
    if equations.is_unbounded.any():  # and each decade needs starts of its own
        count = max(count, _UNBOUNDED_STARTS)
    return min(count, max(most_starts(equations) // 4, 4))


def most_starts(equations: RateEquations) -> int:
    return min(_MOST_WORK // equations.size**2, 2**13)


def starts(equations: RateEquations, count: int, rng: np.random.Generator) -> np.ndarray:
    """In natural units. Many lie where a symmetry can hold a root: with some entries 0, or all of one size."""
    shape, is_overlap = (count, equations.size), equations.roles == Role.OVERLAP
    is_level, filled, radius, is_spread, excess = rng.random((5, count, 1))
    x = rng.uniform(-1, 1, shape)
    x = np.where((is_level < _LEVEL_SHARE) & is_overlap, np.sign(x), x)
    x *= rng.random(shape) < 2 * filled + _LEAST_FILLED
    length, radius = np.linalg.norm(x[:, is_overlap], axis=1, keepdims=True), _LARGEST_RADIUS * radius**_RADIUS_POWER
    x = np.where(is_overlap, x * radius / (length + TINY), 2 * x * radius)
    # Three quarters of the starts try other sizes, and in a third of those each variable has a size of its own.
    decades = rng.uniform(-_DECADES, _DECADES, (count, 1)) + np.where(is_spread < 1 / 4, rng.normal(size=shape), 0)
    x *= np.where(equations.is_unbounded & (is_spread < 3 / 4), 10**decades, 1)
    squares = (x[:, is_overlap] ** 2).sum(axis=1, keepdims=True)
    return np.where(equations.roles == Role.NORM, squares + np.abs(x) * excess + _NORM_MARGIN, x)


def most_symmetric(equations: RateEquations, x: np.ndarray) -> np.ndarray:
    """These starts with all but their norms at 0. The basin of a root there may be tiny."""
    return np.where(equations.roles == Role.NORM, x, 0.0)


@functools.lru_cache(maxsize=64)
def _first_starts(equations: RateEquations) -> np.ndarray:
    """They are the same at any parameters."""
    x = starts(equations, 2 * first_count(equations), np.random.default_rng(0))
    x[0] = most_symmetric(equations, x[0])
    return x


def _starts_among(roots: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Known roots show the scales of the model. Others tend to lie between them, close by, or about as far out."""
    first, second = roots[rng.integers(len(roots), size=(2, count))]
    in_line = first + rng.uniform(-1, 2, (count, 1)) * (second - first)
    close = in_line * (1 + 10 ** rng.uniform(-3, 0, (count, 1)) * rng.normal(size=in_line.shape))
    as_far = largest(first)[:, None] * 10 ** rng.uniform(0, 1, (count, 1)) * rng.uniform(-1, 1, in_line.shape)
    return np.where(rng.random((count, 1)) < 0.5, close, as_far)


def is_admitted(equations: RateEquations, roots: Points) -> np.ndarray:
    return equations.is_physical(roots) & (largest(roots.x / equations.units(roots.arguments)) < _FAR)


def roots_from(
    equations: RateEquations,
    solver: CompiledEquations[Points],
    x: np.ndarray,
    p: np.ndarray,
    groups: np.ndarray,
    seeks_stable: bool = False,
) -> tuple[Points, np.ndarray]:
    """The physical roots that some starts lead to, and the row of each one's start. A group has one row of p."""
    roots, rows = solver.roots(x, p, seeks_stable=seeks_stable, groups=groups, merging_width=_MERGING)
    is_kept = is_admitted(equations, roots)
    return roots.at(is_kept), rows[is_kept]


def explored(
    equations: RateEquations, solver: CompiledEquations[Points], x: np.ndarray, p: np.ndarray, groups: np.ndarray
) -> tuple[Points, np.ndarray]:
    """The same. Where a root may be far from all starts, every eighth start also drifts along with the motion."""
    roots, rows = roots_from(equations, solver, x, p, groups)
    if not equations.is_unbounded.any():
        return roots, rows
    some = np.arange(1, len(x), 8)
    stable, own = roots_from(equations, solver, x[some], p[some] if p.ndim > 1 else p, groups[some], seeks_stable=True)
    return concatenated([roots, stable]), np.append(rows, some[own])


def roots_near(
    equations: RateEquations, solver: CompiledEquations[Points], place: Mapping[int, float], p: np.ndarray
) -> tuple[Points, np.ndarray]:
    """The root that Newton's method finds from `place` for each row of p, if any, and that row."""
    x = np.zeros((len(p), equations.size))
    x[:, list(place)] = list(place.values())
    if len(place) < equations.size:  # the other variables first settle beside those that are given
        is_open = (equations.roles == Role.NORM) & ~np.isin(np.arange(equations.size), list(place))
        x[:, is_open] = (x[:, equations.roles == Role.OVERLAP] ** 2).sum(axis=1, keepdims=True) + _OPEN_NORM_MARGIN
        settled, rows = solver.roots(x, p, seeks_stable=False, held=list(place))
        x[rows] = settled.x
    return roots_from(equations, solver, x, p, np.arange(len(p)))


def distances(points: Points, place: Mapping[int, float]) -> np.ndarray:
    return np.linalg.norm(points.x[:, list(place)] - list(place.values()), axis=1)


def is_degenerate(points: Points, pace: float = 0.0) -> np.ndarray:
    """Whether the Jacobian has a zero mode that no symmetry explains, beside its fastest one or this `pace`."""
    sizes = np.abs(points.modes)
    return sizes.min(axis=1) <= NEUTRAL * sizes.max(axis=1, initial=pace)


def invariants(symmetries: np.ndarray, x: np.ndarray) -> np.ndarray:
    """What the members of a continuous family share: the variables that it leaves alone, and their length."""
    if not len(symmetries):
        return x
    is_shifted = (np.abs(symmetries[:, :, :-1]).sum(axis=2) < np.abs(symmetries[:, :, -1])).any(axis=0)
    is_member = np.abs(moves(symmetries, x)).max(axis=(1, 2), initial=0) > _SAME
    own = np.where(is_member[:, None] & symmetries.any(axis=(0, 2)), 0.0, x)
    return np.column_stack([own, np.linalg.norm(x[:, ~is_shifted], axis=1)])


class FixedPointSearch:
    """The different roots at one row of parameters. Of a continuous family it keeps one member."""

    def __init__(self, equations: RateEquations, p: np.ndarray) -> None:
        self.equations, self.p, self.symmetries = equations, p, equations.symmetries(p)
        self.solver = equations.solver(self.symmetries)
        self._units = equations.units(equations.arguments(np.zeros((1, equations.size)), p))
        x = _first_starts(equations) * self._units
        probes = self.solver.points(np.vstack([x[:1], equations.generic_points[:3] * self._units]), p)
        self.roots, self.count, self.doubts = probes.at([]), len(x), list[str]()
        # A single mode has no other beside it to be slow against, but it has the pace of the motion elsewhere.
        self._pace = np.abs(probes.jacobian[1:]).max(axis=(1, 2)).min()
        if not probes.is_valid[0] and not equations.formulas.constraints:
            self.doubts.append("the rates have no value or no slope where all overlaps vanish")
        is_open = self._add(x).max(initial=0) >= len(x) // 2
        self._go_on(is_open or equations.is_unbounded.any())
        if equations.formulas.jump is not None:
            self.roots = self.roots.at(~equations.is_on_a_jump(self.roots.x, p))
            self.doubts.append(f"those that lie on the jump of `{equations.formulas.jump}` are left out")
        if is_degenerate(self.roots, self._pace).any():
            self.doubts.append("one has a zero mode, so it may be at a bifurcation or on a line of fixed points")
        self.roots.x[:] = representatives(self.symmetries, self.roots.x)

    def _go_on(self, is_open: bool) -> None:
        """Double the starts until they find nothing new, and the degree is right."""
        equations = self.equations
        while is_open or self._lacks_degree():
            if self.count >= most_starts(equations):
                cause = "their indices do not add up to 1" if self._lacks_degree() else "the last half found new ones"
                self.doubts.append(f"after {self.count} starts, {cause}")
                return
            rng = np.random.default_rng(self.count)
            x = starts(equations, self.count, rng) * self._units
            if len(self.roots):
                x[::2] = _starts_among(self.roots.x, len(x[::2]), rng)
            is_open, self.count = len(self._add(x)) > 0, 2 * self.count

    def _add(self, x: np.ndarray) -> np.ndarray:
        """Returns the first start that led to each new root."""
        found, origins = explored(self.equations, self.solver, x, self.p, np.zeros(len(x)))
        known, order = len(self.roots), np.argsort(origins)
        both = concatenated([self.roots, found.at(order)])
        is_flat = is_degenerate(both)
        marks, widths = self._marks(both, is_flat)
        is_left = ~(np.abs(marks[:, None] - marks[:known]) <= widths[:known]).all(axis=2).any(axis=1)
        is_left[:known], kept = False, list(range(known))
        while is_left.any():
            row = int(is_left.argmax())
            if is_flat[row] and is_flat[kept].sum() >= _MOST_DEGENERATE:
                is_left &= ~is_flat
                continue
            kept.append(row)
            is_left &= (np.abs(marks - marks[row]) > np.maximum(widths, widths[row])).any(axis=1)
        self.roots = both.at(kept)
        return origins[order][np.array(kept[known:], dtype=int) - known]

    def _marks(self, roots: Points, is_flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Numbers that tell roots apart, and by how much each may differ between copies of one root."""
        widths = np.where(is_flat[:, None], _SAME_IF_FLAT, _SAME) * roots.scales
        if not len(self.symmetries):
            # Neighbours have opposite indices, however close they are in units that may not be the model's own.
            index, is_unsure = np.sign(np.linalg.det(roots.jacobian)), is_degenerate(roots, self._pace)
            return np.column_stack([roots.x, index]), np.column_stack([widths, 2 * is_unsure])
        spectra = np.sort(np.linalg.eigvals(self.equations.linearised(roots.x, self.p)[1]).real)
        marks = np.column_stack([invariants(self.symmetries, roots.x), spectra])
        return marks, np.column_stack([widths, _SAME_SPECTRUM * (1 + np.abs(marks[:, roots.size :]))])

    def _lacks_degree(self) -> bool:
        """If the motion points inwards far out, the signs of the Jacobians' determinants add up to 1, by Brouwer."""
        formulas = self.equations.formulas
        if formulas.margins or formulas.constraints or formulas.jump is not None or len(self.symmetries):
            return False
        if np.sign(np.linalg.det(self.roots.jacobian)).sum() == 1 or is_degenerate(self.roots).any():
            return False
        directions = _first_starts(self.equations)[1:] * self._units
        directions = directions[directions.any(axis=1)]
        far = _FAR_OUT * self.roots.scales.max(initial=1) * directions / largest(directions)[:, None]
        return bool((np.vecdot(far, self.solver.points(far, self.p).residual) > 0).all())

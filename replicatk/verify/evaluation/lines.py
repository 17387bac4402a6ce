"""SymPy's integrals over a line, in doubles. A single one gets panels wherever it needs them."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language.functions import corner_arguments
from replicatk.verify.evaluation.grids import DEPTH, NODES, ORDER, across, inside, legendre, panels
from replicatk.verify.evaluation.peaks import Gaps

if TYPE_CHECKING:
    from replicatk.verify.evaluation.explicit import Explicit

# An infinite range is measured in u = asinh x, in which the spacing of the nodes stays a fixed share of x. These are
# the edges of its panels, up to x = 1e14. A single integral goes on to 1e60.
_EDGES = np.array([*np.arange(0, 3, 0.375), *np.arange(3, 9), *np.arange(9, 34, 3)])
_FURTHER = np.arange(36, 140, 3)
# The widths of the first panels at a finite end, as shares of the range. A singularity there then costs no passes.
_GRADED = 4.0 ** -np.arange(1, 51)
# A panel is cut into this many, down to this share of its position, which leaves its nodes a few doubles apart.
_PIECES, _SHORTEST = 4, 1e-12
_MAX_PANELS = 20_000
# A formula that cancels is noisy however short the panel. More inaccurate panels than this are taken for that.
_NOISY_PANELS = 1000
# What a panel or a tail may leave out, as a share of the integral of the integrand's size.
_TOLERANCE = 1e-13
# Beyond this, a Gaussian's 0 meets the overflow of what it multiplies.
_FAR = 30
# The rounding of the nodes and the weight of a tail are only estimated, so they get this factor of room.
_SAFETY = 10
# A tail that falls as slowly as x^(−1.01) holds this many times its last value.
_TAIL = 100


@functools.lru_cache(maxsize=256)
def corners_of(function: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Where a function has a corner or a jump, as far as SymPy can solve for that."""
    found, real = [], sp.Dummy(real=True)
    for argument in (argument for argument in corner_arguments(function) if x in argument.free_symbols):
        with contextlib.suppress(NotImplementedError):
            found += sp.solve(argument.xreplace({x: real}), real)
    return found


class IntegrationRange:
    """That of the outermost variable of an integral, with a coordinate u that rises from `first` to `last`."""

    def __init__(self, explicit: Explicit, limits: sp.Tuple) -> None:
        if len(limits) != 3:
            raise UnsupportedModel(f"the integral over `{limits[0]}` has no limits, so it has no value. Give it both.")
        self.variable, low, high = limits
        self.sign = -1 if low == sp.oo or high == -sp.oo else 1
        low, high = (high, low) if self.sign < 0 else (low, high)
        self.is_infinite = low == -sp.oo or high == sp.oo
        if self.is_infinite:
            self._origin = next((explicit.of(end) for end in (low, high) if not end.is_infinite), 0.0)
            self.first, self.last = -np.inf if low.is_infinite else 0.0, np.inf if high.is_infinite else 0.0
        else:
            low, high = explicit.of(low), explicit.of(high)
            self.sign, self.first, self.last = np.sign(high - low), np.minimum(low, high), np.maximum(low, high)

    def place_of(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh(x - self._origin) if self.is_infinite else x

    def points(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """x, and dx/du."""
        return (self._origin + np.sinh(u), np.cosh(u)) if self.is_infinite else (u, 1.0)

    def edges(self, far: np.ndarray = _EDGES) -> list[np.ndarray | float]:
        """Some may lie outside the range."""
        if self.is_infinite:
            return [*-far, *far]
        return [*(self.first + share * (self.last - self.first) for share in (0, 0.25, 0.5, 0.75)), self.last]


def _without_overflow(line: IntegrationRange, x: np.ndarray, integrand: np.ndarray) -> np.ndarray:
    return np.where(line.is_infinite & (np.abs(x) > _FAR) & np.isnan(integrand), 0, integrand)


def on_fixed_panels(explicit: Explicit, node: sp.Integral) -> np.ndarray:
    """For integrals inside each other. It is NaN if the nodes may have missed something."""
    *inner, limits = node.limits
    line, body = IntegrationRange(explicit, limits), sp.Integral(node.function, *inner) if inner else node.function
    bound = {x for integral in body.atoms(sp.Integral) for x in integral.variables}
    corners = [x for x in corners_of(body, line.variable) if not x.free_symbols & bound]
    marks = [line.place_of(explicit.of(corner)) for corner in corners]
    # A panel without any width puts nodes on each corner and each end, which is where a peak may sit.
    marks += [np.asarray(end) for end in (line.first, line.last) if np.isfinite(end).all()]
    edges = np.clip(np.nan_to_num(across(explicit, [*line.edges(), *marks, *marks])), line.first, line.last)
    edges = np.sort(edges, axis=0)
    is_repeated = (edges[2:] == edges[:-2]).reshape(len(edges) - 2, -1).all(axis=1)
    u, weights = panels(np.delete(edges, 2 + np.flatnonzero(is_repeated), axis=0), explicit.values.get(ORDER, NODES))
    x, stretch = line.points(u)
    grid = inside(explicit, node, {line.variable: x}, weights)
    integrand = _without_overflow(line, x, grid.of(body) * stretch + 0 * weights)
    terms = np.where(weights == 0, 0, weights * integrand)
    tails = np.abs(integrand[[0, -1]][np.isinf([line.first, line.last])]).sum(axis=0) if line.is_infinite else 0
    is_cut_off = tails > _SAFETY * _TOLERANCE * (1 + np.abs(terms).sum(axis=0))
    axes = (axis for axis, length in enumerate(terms.shape) if length > 1)
    if any(Gaps(grid, terms.shape, axis).doubtful(body).any() for axis in axes):
        return np.nan * terms.sum(axis=0)
    return line.sign * np.where(is_cut_off, np.nan, terms.sum(axis=0))


class _Panels(NamedTuple):
    """A row for each panel: x and the integrand in u at its nodes, and whether it may hide a peak, or a corner."""

    x: np.ndarray
    integrand: np.ndarray
    hides_peak: np.ndarray
    hides_corner: np.ndarray


def _sampled(explicit: Explicit, body: sp.Expr, line: IntegrationRange, edges: np.ndarray) -> _Panels:
    """The edges are watched as well as the nodes."""
    shares = np.append(0, legendre(NODES)[0])
    x, stretch = line.points(np.append(edges[:-1, None] + np.diff(edges)[:, None] * shares, edges[-1]))
    grid = explicit.changed({line.variable: x, DEPTH: 1})
    integrand = _without_overflow(line, x, grid.of(body) * stretch + 0 * x)
    peaks, corners = (Gaps(grid, x.shape, seeks_corners=seeks).doubtful(body) for seeks in (False, True))
    x, integrand = (values[:-1].reshape(-1, len(shares))[:, 1:] for values in (x, integrand))
    peaks, corners = (np.asarray(gaps.reshape(-1, len(shares)).any(axis=1)) for gaps in (peaks, corners))
    return _Panels(x, integrand, peaks, corners)


def _refined(
    explicit: Explicit, body: sp.Expr, line: IntegrationRange, edges: np.ndarray, for_accuracy: bool
) -> tuple[np.ndarray, _Panels] | None:
    """Panels are cut as far as doubles allow. None if there are too many peaks, or one is narrower than that."""
    least = _GRADED[-1] * min(edges[-1] - edges[0], 1)
    while len(edges) < _MAX_PANELS:
        sample, widths = _sampled(explicit, body, line, edges), np.diff(edges)
        is_long = (widths > _PIECES * least) & (np.ptp(sample.x, axis=1) > _SHORTEST * np.abs(sample.x).max(axis=1))
        is_rough = sample.hides_peak | (_is_inaccurate(widths, sample) if for_accuracy else False)
        if not len(rows := np.flatnonzero(is_long & is_rough)):
            return None if sample.hides_peak.any() else (edges, sample)
        edges = np.union1d(edges, edges[rows, None] + widths[rows, None] * np.arange(1, _PIECES) / _PIECES)
    return None


@functools.cache
def _highest_modes() -> np.ndarray:
    """The columns that give the two highest Legendre coefficients from the values at the nodes."""
    shares, weights = legendre(NODES)
    return (np.polynomial.legendre.legvander(2 * shares - 1, NODES - 1) * weights[:, None])[:, -2:] * 2 * NODES


def _doubts(widths: np.ndarray, sample: _Panels) -> tuple[np.ndarray, np.ndarray]:
    """What each panel may be off by: for want of nodes, and as its nodes are rounded to doubles."""
    variation = np.abs(np.diff(sample.integrand, axis=1)).sum(axis=1) * widths / np.ptp(sample.x, axis=1)
    rounding = np.nan_to_num(variation, posinf=0) * np.spacing(np.abs(sample.x).max(axis=1))
    return np.abs(sample.integrand @ _highest_modes()).sum(axis=1) * widths, rounding


def _is_inaccurate(widths: np.ndarray, sample: _Panels) -> np.ndarray:
    missed, rounding = _doubts(widths, sample)
    size = np.abs(sample.integrand).mean(axis=1) @ widths
    is_inaccurate = missed > _TOLERANCE * (1 + size) + _SAFETY * rounding
    # What is left of a noisy formula goes into the error.
    return sample.hides_corner | (is_inaccurate & (is_inaccurate.sum() < _NOISY_PANELS))


def single(explicit: Explicit, node: sp.Integral) -> tuple[float, float]:
    """An integral that holds no other, and its error."""
    (limits,) = node.limits
    line, edges = IntegrationRange(explicit, limits), list[np.ndarray]()
    if not line.first < line.last:
        return (0.0, 0.0) if line.first == line.last else (np.nan, np.nan)
    length = 1 if line.is_infinite else line.last - line.first
    for end, way in ((line.first, 1), (line.last, -1)):
        position, _ = line.points(np.asarray(end))
        distances = length * _GRADED
        edges += [*(end + way * distances[distances > _SHORTEST * np.abs(position)])]
    edges += map(np.asarray, line.edges(np.append(_EDGES, _FURTHER)))
    found = _refined(explicit, node.function, line, np.unique(np.clip(edges, line.first, line.last)), True)
    if found is None:
        return np.nan, np.nan
    widths, sample = np.diff(found[0]), found[1]
    missed, rounding = _doubts(widths, sample)
    tails = _TAIL * np.abs(sample.integrand[[0, -1], [0, -1]])[np.isinf([line.first, line.last])].sum()
    return line.sign * widths @ sample.integrand @ legendre(NODES)[1], (missed + _SAFETY * rounding).sum() + tails


def around_peaks(explicit: Explicit, function: sp.Expr, x: sp.Symbol, first: float, last: float) -> np.ndarray | None:
    """Edges from first to last, between which a function hides no peak. None if there are none such."""
    line = IntegrationRange(explicit, sp.Tuple(x, first, last))
    found = _refined(explicit, function, line, np.array([first, last], float), False)
    return None if found is None else found[0]

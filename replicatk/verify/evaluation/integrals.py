"""Gaussian averages, SymPy's integrals and memories, by quadrature in doubles."""

from __future__ import annotations

import itertools
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy as sp
from scipy import integrate
from scipy.special import logsumexp

from replicatk.errors import UnsupportedModel
from replicatk.language.measures import Discrete, Gaussian, Line, LogMean, Measure, MeasureAverage
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component
from replicatk.language.symbols import t
from replicatk.verify.evaluation.arithmetic import FLOATS, Evaluated
from replicatk.verify.evaluation.balls import UNDEFINED, Ball, mp
from replicatk.verify.evaluation.grids import DEPTH, FEWER, HERMITE, NODES, ORDER, across, hermite, inside, panels
from replicatk.verify.evaluation.lines import around_peaks, corners_of, on_fixed_panels, single
from replicatk.verify.evaluation.peaks import Gaps

if TYPE_CHECKING:
    from replicatk.verify.evaluation.explicit import Explicit

# The ends of the panels for a unit Gaussian.
_PANELS = np.array([-14, -9, -6, -4, -2, 0, 2, 4, 6, 9, 14.0])
# A grid with more points than this is not kept.
_KEPT = 3 * 10**5
# Set while a claim is tested, whose averages may hold any function. A model's checks guard themselves.
_WATCHES_PEAKS = "whether peaks are watched for"
# An extremum is closed in on by this factor, this many times. That leaves 1e-12 of the first bracket.
_ZOOM, _ZOOMS = 4, 20
# The difference between two rules only estimates the error, so it counts this many times.
_SAFETY = 10
# What the rounding of a sum over a grid may leave, as a share of 1 + |integral|.
_ROUNDING = 1e-11
# Weights of a unit Gaussian. Below the first a node is far out, and below the second it adds nothing to a double.
_FAR_WEIGHT, _NO_WEIGHT = 1e-13, 1e-17
# A tilt that moves the weight by more widths than this gets panels around the new peak.
_MOVED = 3
# A sharp corner has a panel of this many widths on each side. Those of a rounded one begin at its own width, and grow
# by these factors while they are narrower than the usual ones.
_BESIDE_A_CORNER, _GRADING, _USUAL_WIDTH = 0.5, 2.5 ** np.arange(5), 2
# A memory takes one quadrature for each unit of time, and is not followed further than this.
_LONGEST_PAST = 20


class WeightedGrid(NamedTuple):
    """The evaluator on the grid of a measure, the tilted weights, and their log-mean."""

    inner: Explicit
    weights: np.ndarray
    log_mean: np.ndarray
    # NaN where they cannot be trusted, and 0 elsewhere.
    lost: np.ndarray | float


def value(explicit: Explicit, node: MeasureAverage | sp.Integral | Delayed) -> Evaluated:
    """In exact arithmetic the result is a ball, as wide as its error may be."""
    if explicit.arithmetic is FLOATS:
        return _by_rule(explicit, node)
    floats = explicit.in_floats().changed({_WATCHES_PEAKS: True})
    if _is_single(floats, node):
        fine, error = single(floats, node)
    else:
        fine, rough = (floats.changed({ORDER: nodes}).of(node) for nodes in (NODES, FEWER))
        error = _SAFETY * abs(fine - rough)
    if np.ndim(fine):
        raise UnsupportedModel(f"the integral `{node}` differs from site to site, so it cannot be tested.")
    error += _ROUNDING * (1 + abs(fine))
    return explicit.arithmetic.number(Ball.around(mp.mpf(fine), error) if np.isfinite(error) else UNDEFINED)


def _is_single(explicit: Explicit, node: sp.Basic) -> bool:
    """Whether it is one of SymPy's integrals over one variable, within no other and with none inside."""
    if not isinstance(node, sp.Integral) or explicit.values.get(DEPTH):
        return False
    return len(node.limits) == 1 and not node.function.has(sp.Integral, MeasureAverage, Component)


def _by_rule(explicit: Explicit, node: MeasureAverage | sp.Integral | Delayed) -> float | np.ndarray:
    if isinstance(node, Delayed):
        return _memory(explicit, node)
    if isinstance(node, sp.Integral):
        return single(explicit, node)[0] if _is_single(explicit, node) else on_fixed_panels(explicit, node)
    # Many averages share a measure. A large grid is not kept, with all that was evaluated on it.
    key = (node.measure, *explicit.indices.items())
    grid = explicit.grids.get(key) or _weighed(explicit, node.measure)
    inner, weights, log_mean, lost = grid
    if weights.size < _KEPT:
        explicit.grids[key] = grid
    if explicit.values.get(_WATCHES_PEAKS) and not isinstance(node.measure, Discrete) and len(weights) > 1:
        watched = sp.Tuple(node.measure.psi, 0 if isinstance(node, LogMean) else node.integrand)
        shape = np.broadcast_shapes(weights.shape, *(np.shape(inner.of(part)) for part in watched))
        lost = lost + (np.nan if Gaps(inner, shape).doubtful(watched).any() else 0)
    if isinstance(node, LogMean):
        return log_mean + lost
    return np.where(weights > 0, weights * inner.of(node.integrand), 0 * weights).sum(axis=0) + lost


def _weighed(explicit: Explicit, measure: Measure) -> WeightedGrid:
    points, logs = _law(explicit, measure)
    weights = np.exp(logs)
    inner = inside(explicit, measure, dict(zip(measure.variables, points, strict=True)), weights)
    tilt, psi = explicit.of(measure.tilt), inner.of(measure.psi) + 0 * weights
    if isinstance(measure, Line) and np.ndim(tilt) == 0 and tilt == np.inf:
        return _at_the_peak(explicit, measure, points[0] + 0 * np.isnan(psi), psi)
    if np.ndim(tilt) or (np.isinf(tilt) and not isinstance(measure, Discrete)):
        raise UnsupportedModel(f"an extremum over `{measure.variables[0]}` is not searched for. Test it at T > 0.")
    # Far out, ψ may overflow or leave the range of an inner integral. That does no harm if the weight stays inside.
    is_far = weights < _FAR_WEIGHT
    is_dropped = (weights < _NO_WEIGHT) & ~np.isfinite(psi) & isinstance(measure, Gaussian)
    weights, psi = np.where(is_dropped, 0, weights), np.where(is_dropped, 0, psi)
    if np.isinf(tilt):
        best = np.sign(tilt) * (np.sign(tilt) * psi).max(axis=0)
        weights = np.where(psi == best, weights, 0)
        log_mean, weights = best, weights / weights.sum(axis=0)
    elif tilt:
        exponent = np.where(is_dropped, -np.inf, tilt * psi + logs)
        total = logsumexp(exponent, axis=0)
        log_mean, weights = total / tilt, np.exp(exponent - total)
    else:
        log_mean = (weights * psi).sum(axis=0)
    # Weight at the end of the range means that the integral goes on beyond it, or diverges.
    # Dropped nodes are taken to weigh as much beside the far ones as they do without a tilt.
    dropped = _NO_WEIGHT / _FAR_WEIGHT * np.where(is_far & is_dropped.any(axis=0), weights, 0).sum(axis=0)
    edge = weights[0] + weights[-1] + dropped
    lost = 0 if isinstance(measure, Discrete) else np.where(edge < _FAR_WEIGHT, 0, np.nan)
    return WeightedGrid(inner, weights, log_mean, lost)


def _at_the_peak(explicit: Explicit, measure: Line, points: np.ndarray, psi: np.ndarray) -> WeightedGrid:
    """The limit in which all weight lies at the largest ψ, from its values at some points."""
    (variable,), last = measure.variables, len(points) - 1
    lost = np.where(np.isin(psi.argmax(axis=0), (0, last)), np.nan, 0)
    for _ in range(_ZOOMS):
        best = psi.argmax(axis=0)[None]
        rows = np.clip(np.concatenate([best - 1, best, best + 1]), 0, len(points) - 1)
        low, middle, high = np.take_along_axis(points, rows, 0)
        # The best point stays among them, since it may be the only one that a constraint allows.
        points = np.concatenate([np.linspace(low, middle, _ZOOM + 1)[:-1], np.linspace(middle, high, _ZOOM + 1)])
        psi = inside(explicit, measure, {variable: points}, points).of(measure.psi) + 0 * points
    peak = np.take_along_axis(points, psi.argmax(axis=0)[None], 0)
    return WeightedGrid(inside(explicit, measure, {variable: peak}, peak), np.ones_like(peak), psi.max(axis=0), lost)


def _law(explicit: Explicit, measure: Measure) -> tuple[list[np.ndarray], np.ndarray]:
    """The values of each variable, and the logarithms of their weights."""
    if isinstance(measure, Discrete):
        rows = [(choice, weight) for choice, p in measure.combinations() if np.any(weight := explicit.of(p))]
        points = [across(explicit, [explicit.of(choice[x]) for choice, _ in rows]) for x in measure.variables]
        return points, across(explicit, [np.log(weight) for _, weight in rows])
    if isinstance(measure, Gaussian):
        centre, width = 0, np.sqrt(explicit.of(measure.variance))
    else:
        centre, width = map(explicit.of, measure.law)
    ends: list[float | np.ndarray] = [*_PANELS]
    # The tilt moves the weight by as much as tilt · ψ′ · width.
    for slope in measure.law[1:] if isinstance(measure, Gaussian) else ():
        peak = explicit.of(measure.tilt) * explicit.of(slope) * width
        if np.max(np.abs(peak)) > _MOVED:
            ends += [peak + end for end in _PANELS]
    limits = np.min([*map(np.min, ends)]), np.max([*map(np.max, ends)])
    if np.any(np.isinf(explicit.of(measure.tilt))):  # a maximum may lie on a corner, however far off
        limits = -np.inf, np.inf
    smooth_count = len(ends)
    for position, spread in measure.kinks:
        corner, sharpness = (explicit.of(position) - centre) / width, np.min(explicit.of(spread) / width)
        steps = []
        if sharpness == 0:
            steps = [_BESIDE_A_CORNER]
        elif sharpness < 1:  # a corner that is as wide as the law needs no panels of its own
            steps = [x for x in sharpness * _GRADING if x < _USUAL_WIDTH]
        if steps:
            ends += [*(corner + way * step for step in steps for way in (-1, 1)), corner]
    if isinstance(measure, Gaussian) and HERMITE in explicit.values and len(ends) == smooth_count:
        z, weights = (across(explicit, row) for row in hermite(explicit.values[HERMITE]))
        return [width * z], np.log(weights)
    edges = np.sort(np.clip(np.nan_to_num(across(explicit, ends)), *limits), axis=0)
    z, weights = panels(edges, explicit.values.get(ORDER, NODES))
    density = -(z**2 + np.log(2 * np.pi)) / 2 if isinstance(measure, Gaussian) else np.log(width)
    return [centre + width * z], np.log(weights) + density


def _memory(explicit: Explicit, node: Delayed) -> float:
    """Under parallel updates, the present step is remembered too."""
    end, total = explicit[t] + explicit.is_discrete, 0.0
    if end < 0 or end > _LONGEST_PAST:
        return np.nan
    off = dict.fromkeys(node.kernel.atoms(sp.DiracDelta), sp.S.Zero)
    kernel = node.kernel.xreplace(off)
    for pulse in off:
        slope = pulse.args[0].diff(t)
        lag = explicit.of(-pulse.args[0].xreplace({t: sp.S.Zero}) / slope)
        weight = explicit.changed({t: lag}).of((node.kernel.xreplace(off | {pulse: sp.S.One}) - kernel) / abs(slope))
        if 0 <= lag < end:
            total += weight * explicit.earlier(lag).of(node.signal)
    corners = [*explicit.jumps(end), *map(explicit.of, corners_of(kernel, t))]
    edges = around_peaks(explicit, kernel, t, 0, end) if end else np.empty(0)
    if edges is None:
        return np.nan
    for first, last in itertools.pairwise(sorted({0, end, *(x for x in (*corners, *edges) if 0 < x < end)})):
        # A signal without t is constant between whole lags.
        held = None if node.signal.has(t, Delayed) else explicit.earlier((first + last) / 2).of(node.signal)

        def integrand(lag: float, held: float | None = held) -> float:
            signal = explicit.earlier(lag).of(node.signal) if held is None else held
            return float(explicit.changed({t: lag}).of(kernel) * signal)

        with warnings.catch_warnings(action="ignore"):
            part, error = integrate.quad(integrand, first, last, epsabs=_ROUNDING / _SAFETY, epsrel=_ROUNDING / _SAFETY)
        total += part if error < _ROUNDING * (1 + abs(part)) else np.nan
    return total

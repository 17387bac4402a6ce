"""Gaussian averages, SymPy's integrals and memories, by quadrature in doubles."""

import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
import sympy as sp
from scipy import integrate
from scipy.special import logsumexp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.measures import Average, Discrete, Gaussian, LogMean, Measure, corner_arguments
from replicatk.language.memory import Delayed
from replicatk.language.symbols import t
from replicatk.verify.arithmetic import FLOATS
from replicatk.verify.balls import UNDEFINED, Ball, mp

# The ends of the panels for a unit Gaussian, and the nodes in each: in the rule that is used, and in the one beside it.
_PANELS = np.array([-14, -9, -6, -4, -2, 0, 2, 4, 6, 9, 14.0])
_NODES, _FEWER = 14, 11
MAX_POINTS = 2 * 10**7
# The number of nodes and the shape of the grid around the present integrand travel among the values.
ORDER, _SHAPE = "nodes of a panel", "shape of the grid"


def value(explicit: Any, node: Average | sp.Integral | Delayed) -> Any:
    """In exact arithmetic the result is a ball, as wide as two different rules disagree."""
    if explicit.arithmetic is FLOATS:
        return _by_rule(explicit, node)
    floats = explicit.in_floats()
    fine, rough = (floats.changed({ORDER: nodes}).of(node) for nodes in (_NODES, _FEWER))
    if np.ndim(fine):
        raise UnsupportedModel(f"the integral `{node}` differs from site to site, so it cannot be tested.")
    error = 10 * abs(fine - rough) + 1e-11 * (1 + abs(fine))
    return explicit.arithmetic.number(Ball(mp.mpf(fine), error) if np.isfinite(error) else UNDEFINED)


@functools.cache
def _legendre(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return (points + 1) / 2, weights / 2


def panels(ends: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre points and weights between successive `ends`, all along the first axis."""
    points, weights = (x.reshape(1, -1, *[1] * (ends.ndim - 1)) for x in _legendre(nodes))
    widths = np.diff(ends, axis=0)[:, None]
    flat = (-1, *ends.shape[1:])
    return (ends[:-1, None] + widths * points).reshape(flat), (widths * weights).reshape(flat)


def _by_rule(explicit: Any, node: Average | sp.Integral | Delayed) -> Any:
    if isinstance(node, Delayed):
        return _memory(explicit, node)
    if isinstance(node, sp.Integral):
        return _plain(explicit, node)
    measure = node.measure
    points, weights = _law(explicit, measure)
    inner = _inside(explicit, dict(zip(measure.variables, points, strict=True)), weights)
    tilt, psi = explicit.of(measure.tilt), inner.of(measure.psi) + 0 * weights
    if np.ndim(tilt) or (np.isinf(tilt) and not isinstance(measure, Discrete)):
        raise UnsupportedModel(f"`{node}` is an extremum over a line, which is not searched for. Test it at T > 0.")
    # Far out, ψ may overflow or leave the range of an inner integral. That does no harm if the weight stays inside.
    is_far, is_dropped = weights < 1e-13, (weights < 1e-17) & ~np.isfinite(psi) & isinstance(measure, Gaussian)
    weights, psi = np.where(is_dropped, 0, weights), np.where(is_dropped, 0, psi)
    if np.isinf(tilt):
        best = np.sign(tilt) * (np.sign(tilt) * psi).max(axis=0)
        log_mean, weights = best, (psi == best) / (psi == best).sum(axis=0)
    elif tilt:
        exponent = tilt * psi + np.log(weights)
        total = logsumexp(exponent, axis=0)
        log_mean, weights = total / tilt, np.exp(exponent - total)
    else:
        log_mean = (weights * psi).sum(axis=0)
    # Weight at the end of the range means that the integral goes on beyond it, or diverges.
    edge = weights[0] + weights[-1] + 1e-4 * (weights * is_far).sum(axis=0) * is_dropped.any(axis=0)
    lost = 0 if isinstance(measure, Discrete) else np.where(edge < 1e-13, 0, np.nan)
    if isinstance(node, LogMean):
        return log_mean + lost
    return np.where(weights > 0, weights * inner.of(node.integrand), 0 * weights).sum(axis=0) + lost


def _inside(explicit: Any, variables: dict[Any, np.ndarray], weights: np.ndarray) -> Any:
    shape = (len(weights), *explicit.values.get(_SHAPE, ()))
    if math.prod(shape) > MAX_POINTS:
        raise TooLarge(f"{len(shape)} integrals inside each other need over {MAX_POINTS} points, which is the limit.")
    return explicit.changed({**variables, _SHAPE: shape})


def _across(explicit: Any, rows: Any) -> np.ndarray:
    """Numbers or arrays, stacked along a new axis in front of those of the grid."""
    depth = len(explicit.values.get(_SHAPE, ()))
    return np.stack(np.broadcast_arrays(*rows, np.zeros([1] * depth))[:-1])


def _law(explicit: Any, measure: Measure) -> tuple[list[np.ndarray], np.ndarray]:
    if isinstance(measure, Discrete):
        rows = list(itertools.product(*([explicit.of(x) for x in values] for values in measure.law)))
        points = [_across(explicit, column) for column in zip(*rows, strict=True)]
        return points, _across(explicit, [1 / len(rows)] * len(rows))
    if isinstance(measure, Gaussian):
        centre, width = 0, np.sqrt(explicit.of(measure.variance))
    else:
        centre, width = map(explicit.of, measure.law)
    corners = [(explicit.of(x) - centre) / width for x, spread in measure.kinks if spread == 0]
    corners = [corner + step for corner in corners for step in (-0.5, 0, 0.5)]
    ends = np.sort(np.clip(np.nan_to_num(_across(explicit, [*_PANELS, *corners])), *_PANELS[[0, -1]]), axis=0)
    z, weights = panels(ends, explicit.values.get(ORDER, _NODES))
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) if isinstance(measure, Gaussian) else width
    return [centre + width * z], weights * density


@functools.lru_cache(maxsize=256)
def corners_of(function: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Where a function has a corner or a jump, as far as that is a linear condition."""
    slopes = ((argument, argument.diff(x)) for argument in corner_arguments(function))
    return [-argument.xreplace({x: sp.S.Zero}) / slope for argument, slope in slopes if slope != 0 and not slope.has(x)]


def _plain(explicit: Any, node: sp.Integral) -> Any:
    *inner, limits = node.limits
    if len(limits) != 3:
        raise UnsupportedModel(f"`{node}` has no limits, so it has no value. Give it both.")
    (x, low, high), body = limits, sp.Integral(node.function, *inner) if inner else node.function
    corners = [] if inner else [explicit.of(corner) for corner in corners_of(body, x)]
    # x = tan(u) brings an infinite range to a finite one.
    is_infinite = limits.has(sp.oo, -sp.oo)
    first, last, *corners = (np.arctan(y) if is_infinite else y for y in (*map(explicit.of, (low, high)), *corners))
    ends = [*np.linspace(0, 1, 25 if is_infinite else 5), *((y - first) / (last - first) for y in corners)]
    shares, weights = panels(
        np.sort(np.clip(np.nan_to_num(_across(explicit, ends)), 0, 1), axis=0), explicit.values.get(ORDER, _NODES)
    )
    points, weights = first + (last - first) * shares, (last - first) * weights
    if is_infinite:
        points, weights = np.tan(points), weights / np.cos(points) ** 2
    integrand = _inside(explicit, {x: points}, weights).of(body) + 0 * weights
    # Far out, a Gaussian's 0 meets the overflow of what it multiplies.
    overflown = is_infinite & (np.abs(points) > 30) & np.isnan(integrand)
    return np.where(overflown, 0, weights * integrand).sum(axis=0)


def _memory(explicit: Any, node: Delayed) -> float:
    """Under parallel updates, the present step is remembered too."""
    end, total = explicit[t] + explicit.is_discrete, 0.0
    if end < 0 or end > 20:
        return np.nan
    off = dict.fromkeys(node.kernel.atoms(sp.DiracDelta), sp.S.Zero)
    kernel = node.kernel.xreplace(off)
    for pulse in off:
        slope = pulse.args[0].diff(t)
        lag = explicit.of(-pulse.args[0].xreplace({t: sp.S.Zero}) / slope)
        weight = explicit.changed({t: lag}).of((node.kernel.xreplace(off | {pulse: sp.S.One}) - kernel) / abs(slope))
        total += weight * explicit.earlier(lag).of(node.signal) if 0 <= lag < end else 0
    corners = [*range(math.ceil(end)), *map(explicit.of, corners_of(kernel, t))]
    for first, last in itertools.pairwise(sorted({0, end, *(x for x in corners if 0 < x < end)})):
        # A signal without t is constant between whole lags.
        held = None if node.signal.has(t, Delayed) else explicit.earlier((first + last) / 2).of(node.signal)

        def integrand(lag: float, held: float | None = held) -> float:
            signal = explicit.earlier(lag).of(node.signal) if held is None else held
            return float(explicit.changed({t: lag}).of(kernel) * signal)

        with warnings.catch_warnings(action="ignore"):
            part, error = integrate.quad(integrand, first, last, epsabs=1e-13, epsrel=1e-13)
        total += part if error < 1e-11 * (1 + abs(part)) else np.nan
    return total

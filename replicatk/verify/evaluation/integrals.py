"""Gaussian averages, SymPy's integrals and memories, by quadrature in doubles."""

import contextlib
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
from replicatk.language.functions import corner_arguments
from replicatk.language.measures import Average, Discrete, Gaussian, LogMean, Measure
from replicatk.language.memory import Delayed
from replicatk.language.symbols import MatrixSymbol, VectorSymbol, t
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.balls import UNDEFINED, Ball, mp

# The ends of the panels for a unit Gaussian, and the nodes in each: in the rule that is used, and in the one beside it.
_PANELS = np.array([-14, -9, -6, -4, -2, 0, 2, 4, 6, 9, 14.0])
_NODES, _FEWER = 14, 11
# The widths of panels near a point that needs care, as shares of the range. They end where doubles do.
_STEPS = 3.0 ** -np.arange(1, 27)
MAX_POINTS, _KEPT = 2 * 10**7, 3 * 10**5
# The number of nodes and the axes of the grid around the present integrand travel among the values.
ORDER, _DEPTH = "nodes of a panel", "axes of the grid"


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


def hermite(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite points and weights for a unit Gaussian."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    return points, weights / weights.sum()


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
    # Many averages share a measure. A large grid is not kept, with all that was evaluated on it.
    key = (node.measure, *explicit.indices.items())
    inner, weights, log_mean, lost = explicit.known.get(key) or _weighed(explicit, node.measure)
    if weights.size < _KEPT:
        explicit.known[key] = inner, weights, log_mean, lost
    if isinstance(node, LogMean):
        return log_mean + lost
    return np.where(weights > 0, weights * inner.of(node.integrand), 0 * weights).sum(axis=0) + lost


def _weighed(explicit: Any, measure: Measure) -> tuple[Any, np.ndarray, Any, Any]:
    """The evaluator on the grid, the tilted weights, their log-mean, and NaN where they cannot be trusted."""
    points, logs = _law(explicit, measure)
    weights = np.exp(logs)
    inner = _inside(explicit, measure, dict(zip(measure.variables, points, strict=True)), weights)
    tilt, psi = explicit.of(measure.tilt), inner.of(measure.psi) + 0 * weights
    if np.ndim(tilt) or (np.isinf(tilt) and not isinstance(measure, Discrete)):
        raise UnsupportedModel(f"an extremum over `{measure.variables[0]}` is not searched for. Test it at T > 0.")
    # Far out, ψ may overflow or leave the range of an inner integral. That does no harm if the weight stays inside.
    is_far, is_dropped = weights < 1e-13, (weights < 1e-17) & ~np.isfinite(psi) & isinstance(measure, Gaussian)
    weights, psi = np.where(is_dropped, 0, weights), np.where(is_dropped, 0, psi)
    if np.isinf(tilt):
        best = np.sign(tilt) * (np.sign(tilt) * psi).max(axis=0)
        log_mean, weights = best, (psi == best) * weights / ((psi == best) * weights).sum(axis=0)
    elif tilt:
        exponent = np.where(is_dropped, -np.inf, tilt * psi + logs)
        total = logsumexp(exponent, axis=0)
        log_mean, weights = total / tilt, np.exp(exponent - total)
    else:
        log_mean = (weights * psi).sum(axis=0)
    # Weight at the end of the range means that the integral goes on beyond it, or diverges.
    edge = weights[0] + weights[-1] + 1e-4 * (weights * is_far).sum(axis=0) * is_dropped.any(axis=0)
    lost = 0 if isinstance(measure, Discrete) else np.where(edge < 1e-13, 0, np.nan)
    return inner, weights, log_mean, lost


def _inside(explicit: Any, node: sp.Basic, variables: dict[Any, np.ndarray], weights: np.ndarray) -> Any:
    """The evaluator on a grid with one more axis, of which `node` uses only those that it depends on."""
    shapes = (
        np.shape(explicit.values.get(symbol, 0))
        for symbol in node.free_symbols
        if not isinstance(symbol, VectorSymbol | MatrixSymbol)
    )
    if len(weights) * math.prod(np.broadcast_shapes(*shapes)) > MAX_POINTS:
        raise TooLarge(f"integrals inside each other need over {MAX_POINTS} points here, which is the limit.")
    return explicit.changed({**variables, _DEPTH: explicit.values.get(_DEPTH, 0) + 1})


def _across(explicit: Any, rows: Any) -> np.ndarray:
    """Numbers or arrays, stacked along a new axis in front of those of the grid."""
    depth = explicit.values.get(_DEPTH, 0)
    return np.stack(np.broadcast_arrays(*rows, np.zeros([1] * depth))[:-1])


def _law(explicit: Any, measure: Measure) -> tuple[list[np.ndarray], np.ndarray]:
    """The values of each variable, and the logarithms of their weights."""
    if isinstance(measure, Discrete):
        rows = [(choice, weight) for choice, p in measure.combinations() if np.any(weight := explicit.of(p))]
        points = [_across(explicit, [explicit.of(choice[x]) for choice, _ in rows]) for x in measure.variables]
        return points, _across(explicit, [np.log(weight) for _, weight in rows])
    if isinstance(measure, Gaussian):
        centre, width = 0, np.sqrt(explicit.of(measure.variance))
    else:
        centre, width = map(explicit.of, measure.law)
    ends: Any = [*_PANELS]
    # The tilt moves the weight by as much as tilt · ψ′ · width.
    for slope in measure.law[1:] if isinstance(measure, Gaussian) else ():
        peak = explicit.of(measure.tilt) * explicit.of(slope) * width
        ends += [peak + end for end in _PANELS] if np.max(np.abs(peak)) > 3 else []
    limits = np.min([*map(np.min, ends)]), np.max([*map(np.max, ends)])
    for position, spread in measure.kinks:
        corner, sharpness = (explicit.of(position) - centre) / width, np.min(explicit.of(spread) / width)
        steps = [0.5] if sharpness == 0 else [x for x in sharpness * 2.5 ** np.arange(5) if sharpness < 1 and x < 2]
        ends += [corner + way * step for step in steps for way in (-1, 1)] + [corner] * bool(steps)
    ends = np.sort(np.clip(np.nan_to_num(_across(explicit, ends)), *limits), axis=0)
    z, weights = panels(ends, explicit.values.get(ORDER, _NODES))
    density = -(z**2 + np.log(2 * np.pi)) / 2 if isinstance(measure, Gaussian) else np.log(width)
    return [centre + width * z], np.log(weights) + density


@functools.lru_cache(maxsize=256)
def corners_of(function: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Where a function has a corner or a jump, as far as SymPy can solve for that."""
    found, real = [], sp.Dummy(real=True)
    for argument in (argument for argument in corner_arguments(function) if x in argument.free_symbols):
        with contextlib.suppress(NotImplementedError):
            found += sp.solve(argument.xreplace({x: real}), real)
    return found


def _plain(explicit: Any, node: sp.Integral) -> Any:
    *inner, limits = node.limits
    if len(limits) != 3:
        raise UnsupportedModel(f"`{node}` has no limits, so it has no value. Give it both.")
    (x, low, high), body = limits, sp.Integral(node.function, *inner) if inner else node.function
    is_outermost = not explicit.values.get(_DEPTH) and not body.has(sp.Integral, Average)
    marks = [] if inner else [explicit.of(corner) for corner in corners_of(body, x)]
    marks += _peaks(explicit, body, x) if is_outermost else []
    # x = tan(u) brings an infinite range to a finite one.
    is_infinite = limits.has(sp.oo, -sp.oo)
    first, last, *marks = (np.arctan(y) if is_infinite else y for y in (explicit.of(low), explicit.of(high), *marks))
    shares = [(y - first) / (last - first) for y in marks]
    ends = [*np.linspace(0, 1, 25 if is_infinite else 5), *shares]
    if is_outermost:  # a single integral can afford panels that shrink towards each end, corner and peak
        ends += [share + way * step for share in (0, 1, *shares) for step in _STEPS for way in (-1, 1)]
        ends += [*_STEPS * _STEPS[-1]] if np.all(first == 0) else []
    ordered = np.sort(np.clip(np.nan_to_num(_across(explicit, ends)), 0, 1), axis=0)
    points, weights = panels(ordered, explicit.values.get(ORDER, _NODES))
    points, weights = first + (last - first) * points, (last - first) * weights
    if is_infinite:
        points, weights = np.tan(points), weights / np.cos(points) ** 2
    grid = _inside(explicit, node, {x: points}, weights)
    if is_outermost and any(_hides_a_peak(grid.of(f.args[0]), weights) for f in body.atoms(sp.exp)):
        return np.nan
    integrand = grid.of(body) + 0 * weights
    # Far out, a Gaussian's 0 meets the overflow of what it multiplies.
    overflown = is_infinite & (np.abs(points) > 30) & np.isnan(integrand)
    return np.where(overflown | (weights == 0), 0, weights * integrand).sum(axis=0)


def _hides_a_peak(exponent: Any, weights: np.ndarray) -> bool:
    """Whether an exponent rises steeply to one point and falls again. Its top then lies between the points."""
    if np.shape(exponent) != weights.shape:
        return False
    steps = np.diff(exponent[weights != 0])
    steps = steps[steps != 0]  # points may coincide in doubles
    rise, fall = steps[:-1], -steps[1:]
    return bool(((rise > 0) & (fall > 0) & (rise + fall > 10)).any())


def _peaks(explicit: Any, body: sp.Expr, x: sp.Symbol) -> list[float]:
    """Where a polynomial inside a function, or its slope, comes closest to 0. No rule finds a narrow peak alone."""
    found = []
    for coefficients in _polynomials(body, x):
        numbers = [explicit.of(c) for c in coefficients]
        if all(np.ndim(c) == 0 and np.isfinite(c) for c in numbers):
            found += [*np.roots(numbers).real, *np.roots(np.polyder(numbers)).real]
    return sorted(set(found))


@functools.lru_cache(maxsize=256)
def _polynomials(body: sp.Expr, x: sp.Symbol) -> list[list[sp.Expr]]:
    """The coefficients of the polynomial part of each argument and each base."""
    arguments = {y for f in body.atoms(sp.Function) for y in f.args if isinstance(y, sp.Expr)}
    arguments |= {power.base for power in body.atoms(sp.Pow)}
    parts = (sp.Add(*(term for term in sp.Add.make_args(y) if term.is_polynomial(x))) for y in arguments)
    return [sp.Poly(part, x, domain=sp.EX).all_coeffs() for part in parts if part.has(x)]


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
    corners = [*explicit.jumps(end), *map(explicit.of, corners_of(kernel, t))]
    for first, last in itertools.pairwise(sorted({0, end, *(x for x in corners if 0 < x < end)})):
        # A signal without t is constant between whole lags.
        held = None if node.signal.has(t, Delayed) else explicit.earlier((first + last) / 2).of(node.signal)

        def integrand(lag: float, held: float | None = held) -> float:
            signal = explicit.earlier(lag).of(node.signal) if held is None else held
            return float(explicit.changed({t: lag}).of(kernel) * signal)

        with warnings.catch_warnings(action="ignore"):
            part, error = integrate.quad(integrand, first, last, epsabs=1e-12, epsrel=1e-12)
        total += part if error < 1e-11 * (1 + abs(part)) else np.nan
    return total

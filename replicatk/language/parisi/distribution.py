"""P(q), the distribution of the entries of a Parisi matrix off its diagonal."""

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.errors import InvalidInput
from replicatk.language.parisi.pieces import Pieces

# A continuous piece counts as monotonic between neighbours among this many points.
_SAMPLES = 513
# So many halvings narrow a cell between those points to the rounding of x.
_BISECTIONS = 45
# The right branch of an inverse gives x back to within this, even if the piece is written with floats.
_SAME_POINT = 1e-9


def peaks(pieces: Pieces) -> dict[sp.Expr, sp.Expr]:
    """The weight in P(q) of each plateau."""
    size = pieces.ends[0]
    found: dict[sp.Expr, sp.Expr] = {}
    if (1 - size).is_zero:
        raise InvalidInput("one replica has no overlap with another. Keep n symbolic, and take the limit n → 1.")
    for j, (value, start, end) in enumerate(pieces.intervals):
        if not pieces.varies(j) and not (end - start).is_zero:
            found[value] = found.get(value, 0) + (end - start) / (1 - size)
    return found


def distribution(pieces: Pieces, q: sp.Symbol) -> sp.Expr:
    """P(q) = ∫dx δ(q − q(x))/(1 − n)."""
    total = [weight * sp.DiracDelta(q - value) for value, weight in peaks(pieces).items()]
    for j, (value, start, end) in enumerate(pieces.intervals):
        if not pieces.varies(j):
            continue
        if (inverse := _inverse(value, pieces.x, q, start, end)) is None:
            total.append(sp.Integral(sp.DiracDelta(q - value), (pieces.x, start, end)) / (1 - pieces.ends[0]))
        else:  # where q(x) falls, the difference of the steps and dx/dq are both negative
            window = sp.Heaviside(q - pieces.at(j, start)) - sp.Heaviside(q - pieces.at(j, end))
            height = inverse.diff(q) / (1 - pieces.ends[0])
            if q in height.free_symbols:
                low, high = sorted([pieces.at(j, start), pieces.at(j, end)])
                sign = 1 if pieces.at(j, start) == low else -1
                total.append(sp.Piecewise((sign * height, (low < q) & (q < high)), (0, True)))
            else:
                total.append(height * window)
    return sp.Add(*total)


def density(pieces: Pieces, q: np.ndarray) -> np.ndarray:
    """P(q) without its peaks, in floats: the sum of |dx/dq|/|1 − n| over the points at which q(x) = q."""
    slopes, flat, total = pieces.mapped(lambda value: value.diff(pieces.x)), q.ravel(), np.zeros(q.size)
    for j in filter(pieces.varies, range(len(pieces.values))):
        grid = np.linspace(float(pieces.ends[j]), float(pieces.ends[j + 1]), _SAMPLES)
        above = pieces.floats(j, grid) > flat[:, None]
        which, cell = np.nonzero(above[:, 1:] != above[:, :-1])
        start, end = grid[cell], grid[cell + 1]
        for _ in range(_BISECTIONS):  # for all the crossings at once
            middle = (start + end) / 2
            is_before = (pieces.floats(j, middle) > flat[which]) == above[which, cell]
            start, end = np.where(is_before, middle, start), np.where(is_before, end, middle)
        with np.errstate(divide="ignore"):
            np.add.at(total, which, 1 / np.abs(slopes.floats(j, end) * float(1 - pieces.ends[0])))
    return total.reshape(q.shape)[()]


def _inverse(value: sp.Expr, x: sp.Symbol, q: sp.Symbol, start: sp.Expr, end: sp.Expr) -> sp.Expr | None:
    """x(q), if the piece is monotonic and SymPy can solve for x."""
    slope = value.diff(x)
    if x not in slope.free_symbols:
        return (q - value.subs(x, 0)) / slope
    middle = (start + end) / 2
    if value.free_symbols != {x} or not (start.is_number and end.is_number) or value.has(AppliedUndef, sp.Integral):
        return None
    if value.is_polynomial(x) and sp.degree(value, x) > 2 and len(sp.Poly(value, x).terms()) > 2:
        return None
    if sp.solveset(slope, x, sp.Interval.open(*sorted([start, end]))) != sp.EmptySet:
        return None
    try:
        roots = sp.solve(value - q, x)
    except NotImplementedError:
        return None
    return next((r for r in roots if abs(complex(r.subs(q, value.subs(x, middle)) - middle)) < _SAME_POINT), None)

"""Finding the breaks of a q(x) that is written as one expression, with `Min`, `Abs` or `Piecewise`."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.parisi.pieces import Pieces, entry, sign_of

CORNERS = (sp.Min, sp.Max, sp.Abs, sp.sign, sp.Heaviside)
_STAIRS = (sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.DiracDelta)


def split(pieces: Pieces) -> Pieces:
    """With a break wherever a value has a corner or a jump in x."""
    x, direction = pieces.x, pieces.direction
    values: list[sp.Expr] = []
    ends, conditions = [pieces.ends[0]], list(pieces.conditions)
    for whole, start, end in pieces.intervals:
        # An integral is continuous in its limits, and the x inside it may be its own.
        holes = {node: sp.Dummy() for node in whole.atoms(sp.Integral)}
        value, filled = whole.xreplace(holes), {hole: node for node, hole in holes.items()}
        if any(x in node.free_symbols for node in value.atoms(*_STAIRS)):
            raise InvalidInput(
                f"cannot locate the jumps of `{value}`. List them: `ParisiMatrix(diagonal, [q0, q1], [x1], n=...)`."
            )
        value = value.replace(lambda node: isinstance(node, CORNERS) and x in node.free_symbols, _as_cases)
        nodes = (node for node in sp.preorder_traversal(value) if isinstance(node, sp.Rel) and x in node.free_symbols)
        crossings = {condition: _crossings(condition, x, start, end) for condition in nodes}
        for condition in crossings:
            if any(filled[hole].has(x) for hole in condition.free_symbols & set(filled)):
                raise InvalidInput(
                    f"cannot locate where `{condition.xreplace(filled)}` begins to hold. List the breaks."
                )
        points = _ascending(crossings, x)
        if points:
            direction = direction or next(filter(None, (sign_of(1 - point) for point in points)), 1)
        way = direction or 1
        points = points[::way]
        passed = sum(sign_of(way * (point - start)) in (0, -1) for point in points)
        inside = [point for point in points[passed:] if sign_of(way * (end - point)) not in (0, -1)]
        for k, (first, last) in enumerate(zip([start, *inside], [*inside, end], strict=True)):
            behind = points[: passed + k]
            truths = {c: _holds(c, x, roots, behind, way, (first + last) / 2) for c, roots in crossings.items()}
            values.append(entry(value.xreplace(truths).xreplace(filled), f"the value from x = {first} to {last}"))
            ends.append(last.xreplace(filled))
            if inside and sign_of(last - first) is None:
                conditions.append(sp.Le(*ends[-2:][::way]))
        if points and not inside and sign_of(1 - pieces.ends[0]) is None:
            conditions.append(sp.Le(*(pieces.ends[0], sp.S.One)[::way]))
    assumed = tuple(condition for condition in dict.fromkeys(conditions) if condition is not sp.true)
    return Pieces(tuple(values), tuple(ends), x, direction, assumed).checked()


def confined(pieces: Pieces) -> tuple[Pieces, sp.Basic]:
    """With each break that has left [n, 1] moved to that end, and the condition under which this is the same q(x).

    That holds for q(x) as the user wrote it. The values of a product or a power contain the breaks themselves.
    """
    way, breaks = pieces.direction or 1, pieces.ends[1:-1]
    low, high = (pieces.ends[0], sp.S.One)[::way]
    ends = (pieces.ends[0], *(sp.Min(sp.Max(end, low), high) for end in breaks), sp.S.One)
    in_order = (sp.Le(*pair[::way]) for pair in itertools.pairwise(breaks))
    return replace(pieces, ends=ends), sp.And(low <= high, *in_order)


def _as_cases(node: sp.Expr) -> sp.Expr:
    if isinstance(node, sp.Min | sp.Max):
        return node.rewrite(sp.Piecewise, deep=False)
    argument = node.args[0]
    below, above = {sp.Abs: (-argument, argument), sp.sign: (-1, 1), sp.Heaviside: (0, 1)}[type(node)]
    return sp.Piecewise((below, argument < 0), (above, True))


def _slope(condition: sp.Rel, x: sp.Symbol) -> int | None:
    """For a condition that is linear in x, 1 if it holds below its crossing and −1 if above."""
    slope = (condition.lts - condition.gts).diff(x)
    return None if x in slope.free_symbols else sign_of(slope)


def _crossings(condition: sp.Rel, x: sp.Symbol, start: sp.Expr, end: sp.Expr) -> list[sp.Expr]:
    if isinstance(condition, sp.Eq | sp.Ne):  # one point has no weight
        return []
    difference = condition.lts - condition.gts
    if _slope(condition, x):
        return [-difference.subs(x, 0) / difference.diff(x)]
    if difference.free_symbols == {x} and start.is_number and end.is_number:
        roots = sp.solveset(difference, x, sp.Interval.open(min(start, end), max(start, end)))
        if roots.is_finite_set:
            return list(roots)
    raise InvalidInput(
        f"cannot locate where `{condition}` begins to hold. Write it as `{x} < ...`, or list the breaks."
    )


def _ascending(crossings: Mapping[sp.Rel, list[sp.Expr]], x: sp.Symbol) -> list[sp.Expr]:
    """Symbolic points are in the order that gives every case of a chain `x < a`, `x < b` an interval."""
    points = list(dict.fromkeys(point for roots in crossings.values() for point in roots))
    slopes = {_slope(condition, x) for condition, roots in crossings.items() if roots}
    written = next(iter(slopes)) if len(slopes) == 1 else None

    def compare(first: sp.Expr, second: sp.Expr) -> int:
        if (sign := sign_of(first - second)) is not None:
            return sign
        if written is None:
            raise InvalidInput(
                f"cannot tell which of `{first}` and `{second}` is the lower break. Write the cases from left to "
                f"right, as `Piecewise((q0, {x} < x0), (q1, {x} < x1), (q2, True))`."
            )
        return written * (points.index(first) - points.index(second))

    return sorted(points, key=functools.cmp_to_key(compare))


def _holds(
    condition: sp.Rel, x: sp.Symbol, roots: list[sp.Expr], behind: list[sp.Expr], way: int, middle: sp.Expr
) -> sp.Basic:
    if isinstance(condition, sp.Eq | sp.Ne):
        return sp.sympify(isinstance(condition, sp.Ne))
    if slope := _slope(condition, x):
        return sp.sympify((roots[0] in behind) == (slope * way < 0))
    return condition.subs(x, middle)

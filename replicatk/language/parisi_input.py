"""Reading q(x) as users write it: lists, arrays, functions and expressions with corners."""

import functools
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.parisi_pieces import VARIABLES, Pieces, fresh_symbol, sign_of
from replicatk.language.symbols import as_scalar, n

USAGE = (
    "Write `ParisiMatrix(diagonal, [q0, q1], [x1], n=...)` for steps, or `ParisiMatrix(diagonal, q(x), n=...)` for a "
    "function of the symbol x."
)
CORNERS = (sp.Min, sp.Max, sp.Abs, sp.sign, sp.Heaviside)
_STAIRS = (sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.DiracDelta)


def entry(value: Any, role: str) -> sp.Expr:
    """A finite scalar. Floats of any width become doubles."""
    scalar = as_scalar(value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value, role)
    if scalar.has(sp.nan, sp.zoo) or scalar.is_infinite:
        raise InvalidInput(f"{role} must be finite, not {scalar}.")
    return scalar


def _listed(given: Any, role: str) -> list[Any]:
    if isinstance(given, sp.MatrixBase) and 1 in given.shape:
        return list(given)
    if isinstance(given, str | Mapping | Set | sp.MatrixBase) or getattr(given, "ndim", 0) > 1:
        raise ShapeError(f"{role} must be a scalar or a flat list, not a {type(given).__name__} like this one. {USAGE}")
    if getattr(given, "ndim", None) is not None:
        return list(np.atleast_1d(np.asarray(given)))
    return list(given) if isinstance(given, Iterable) else [given]


def read(diagonal: sp.Expr, values: Any, breaks: Any, size: Any, x: Any) -> Pieces:
    ends = [entry(size, "`n`"), *(entry(b, "a break") for b in _listed(() if breaks is None else breaks, "`breaks`"))]
    if any(end.is_real is False for end in ends):
        raise InvalidInput(f"n and the breaks must be real, not {ends}.")
    given = _listed(values, "`values`")
    if len(given) != len(ends):
        raise ShapeError(f"{len(ends) - 1} breaks need {len(ends)} values, not {len(given)}. {USAGE}")
    x = _variable(x, [entry(v, "a value") for v in given if not _is_function(v)], [diagonal, *ends])
    expressions = [_applied(v, x) if _is_function(v) else entry(v, "a value") for v in given]
    sizes = {s for e in (diagonal, *ends, *expressions) for s in e.free_symbols if s.name == n.name}
    if len(sizes) > 1:
        raise InvalidInput("two different symbols are called `n`. Use `rk.n` throughout, or pass your own as `n=`.")
    return split(Pieces(tuple(expressions), (*ends, sp.S.One), x).checked())


def _is_function(value: Any) -> bool:
    """A symbol is callable too, but stands for itself."""
    return callable(value) and (isinstance(value, sp.Lambda) or not isinstance(value, sp.Expr))


def _applied(function: Any, x: sp.Symbol) -> sp.Expr:
    try:
        return entry(function(x), "a value")
    except (TypeError, AttributeError) as error:
        raise ShapeError(
            f"`{function}` cannot be called on the symbol {x}. Write it with SymPy's functions, and with "
            "`sympy.Piecewise` in place of `if`."
        ) from error


def _variable(chosen: Any, values: Sequence[sp.Expr], constants: Sequence[sp.Expr]) -> sp.Symbol:
    """The plain symbol called x, unless the diagonal or a break shows that it is a parameter."""
    fixed = set().union(*(constant.free_symbols for constant in constants))
    if chosen is not None:
        if not isinstance(chosen, sp.Symbol) or chosen in fixed:
            raise InvalidInput(f"`x=` takes a symbol that is not in the diagonal, n or the breaks; got {chosen!r}.")
        return chosen
    named = {s for value in values for s in value.free_symbols if type(s) is sp.Symbol and s.name == "x"} - fixed
    if len(named) > 1:
        raise InvalidInput("two symbols with different assumptions are called `x`. Use one of them throughout.")
    return named.pop() if named else fresh_symbol(VARIABLES, sp.Tuple(*values, *constants).free_symbols)


def replacements(args: tuple[Any, ...], x: sp.Symbol) -> tuple[list[tuple[Any, sp.Lambda]], list[tuple[Any, Any]]]:
    """The arguments of `subs`, sorted into undefined functions and the rest. SymPy's `subs` misses q(y) for q(x)."""
    if len(args) not in (1, 2) or not (len(args) == 2 or isinstance(args[0], Iterable)):
        raise InvalidInput("write `.subs(old, new)` or `.subs({old: new, ...})`.")
    pairs = [args] if len(args) == 2 else args[0].items() if isinstance(args[0], Mapping) else args[0]
    functions, others = [], []
    for old, new in pairs:
        if isinstance(old, AppliedUndef) and len(old.args) == 1 and getattr(old.args[0], "name", None) == x.name:
            functions.append((old.func, sp.Lambda(old.args, entry(new, f"the value of `{old}`"))))
        elif isinstance(old, UndefinedFunction):
            body = _applied(new, x) if _is_function(new) else entry(new, f"the value of `{old}`")
            variable = next((symbol for symbol in body.free_symbols if symbol.name == x.name), x)
            functions.append((old, sp.Lambda(variable, body)))
        else:
            others.append((old, new))
    return functions, others


def split(pieces: Pieces) -> Pieces:
    """With a break wherever a value has a corner or a jump in x."""
    x, direction = pieces.x, pieces.direction
    values: list[sp.Expr] = []
    ends = [pieces.ends[0]]
    for whole, start, end in pieces.intervals:
        # An integral is continuous in its limits, and the x inside it may be its own.
        holes = {node: sp.Dummy() for node in whole.atoms(sp.Integral)}
        value, filled = whole.xreplace(holes), {hole: node for node, hole in holes.items()}
        if any(x in node.free_symbols for node in value.atoms(*_STAIRS)):
            raise InvalidInput(f"cannot locate the jumps of `{value}`. List its values and breaks. {USAGE}")
        value = value.replace(lambda node: isinstance(node, CORNERS) and x in node.free_symbols, _as_cases)
        nodes = (node for node in sp.preorder_traversal(value) if isinstance(node, sp.Rel) and x in node.free_symbols)
        crossings = {condition: _crossings(condition, x, start, end) for condition in nodes}
        for condition in (c for c in crossings if any(filled[h].has(x) for h in c.free_symbols & set(filled))):
            raise InvalidInput(f"cannot locate where `{condition.xreplace(filled)}` begins to hold. List the breaks.")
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
    return Pieces(tuple(values), tuple(ends), x, direction).checked()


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
) -> Any:
    if isinstance(condition, sp.Eq | sp.Ne):
        return sp.sympify(isinstance(condition, sp.Ne))
    if slope := _slope(condition, x):
        return sp.sympify((roots[0] in behind) == (slope * way < 0))
    return condition.subs(x, middle)

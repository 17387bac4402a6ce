"""Reading q(x) as users write it: lists, arrays, functions and expressions."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TypeGuard

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.given import check_bare_numbers
from replicatk.language.parisi.corners import split
from replicatk.language.parisi.pieces import VARIABLES, Pieces, entry, fresh_symbol
from replicatk.language.symbols import Substitution, n, substituted_pairs

_USAGE = (
    "Write `ParisiMatrix(diagonal, [q0, q1], [x1], n=...)` for steps, or `ParisiMatrix(diagonal, q(x), n=...)` for a "
    "function of the symbol x."
)


def _listed(given: object, role: str) -> list[object]:
    check_bare_numbers(given, role)
    if isinstance(given, sp.MatrixBase) and 1 in given.shape:
        return list(given)
    if isinstance(given, str | Mapping | Set | sp.MatrixBase) or getattr(given, "ndim", 0) > 1:
        raise ShapeError(
            f"{role} must be a scalar or a flat list, not a {type(given).__name__} like this one. {_USAGE}"
        )
    if getattr(given, "ndim", None) is not None:
        return list(np.atleast_1d(np.asarray(given)))
    return list(given) if isinstance(given, Iterable) else [given]


def read(diagonal: sp.Expr, values: object, breaks: object, size: object, x: sp.Symbol | None) -> Pieces:
    """The arguments of `ParisiMatrix` as pieces that are smooth and in order."""
    ends = [entry(size, "`n`"), *(entry(b, "a break") for b in _listed(() if breaks is None else breaks, "`breaks`"))]
    if any(end.is_real is False for end in ends):
        raise InvalidInput(f"n and the breaks must be real, not {ends}.")
    given = _listed(values, "`values`")
    if len(given) != len(ends):
        raise ShapeError(f"{len(ends) - 1} breaks need {len(ends)} values, not {len(given)}. {_USAGE}")
    x = _variable(x, [entry(v, "a value") for v in given if not _is_function(v)], [diagonal, *ends])
    expressions = [_applied(v, x) if _is_function(v) else entry(v, "a value") for v in given]
    sizes = {s for e in (diagonal, *ends, *expressions) for s in e.free_symbols if s.name == n.name}
    if len(sizes) > 1:
        raise InvalidInput("two different symbols are called `n`. Use `rk.n` throughout, or pass your own as `n=`.")
    return split(Pieces(tuple(expressions), (*ends, sp.S.One), x).checked())


def _is_function(value: object) -> TypeGuard[Callable[[sp.Symbol], object]]:
    """A symbol is callable too, but stands for itself."""
    return callable(value) and (isinstance(value, sp.Lambda) or not isinstance(value, sp.Expr))


def _applied(function: Callable[[sp.Symbol], object], x: sp.Symbol) -> sp.Expr:
    try:
        return entry(function(x), "a value")
    except (TypeError, AttributeError) as error:
        raise ShapeError(
            f"`{function}` cannot be called on the symbol {x}. Write it with SymPy's functions, and with "
            "`sympy.Piecewise` in place of `if`."
        ) from error


def _variable(chosen: object, values: Sequence[sp.Expr], constants: Sequence[sp.Expr]) -> sp.Symbol:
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


def replacements(
    args: tuple[Substitution, ...], x: sp.Symbol
) -> tuple[list[tuple[UndefinedFunction, sp.Lambda]], list[tuple[object, object]]]:
    """The arguments of `subs`, sorted into undefined functions and the rest. SymPy's `subs` misses q(y) for q(x)."""
    functions, others = [], []
    for old, new in substituted_pairs(args):
        if isinstance(old, AppliedUndef) and len(old.args) == 1 and getattr(old.args[0], "name", None) == x.name:
            functions.append((old.func, sp.Lambda(old.args, entry(new, f"the value of `{old}`"))))
        elif isinstance(old, UndefinedFunction):
            body = _applied(new, x) if _is_function(new) else entry(new, f"the value of `{old}`")
            variable = next((symbol for symbol in body.free_symbols if symbol.name == x.name), x)
            functions.append((old, sp.Lambda(variable, body)))
        else:
            others.append((old, new))
    return functions, others

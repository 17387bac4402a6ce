"""The arguments `size=` and `between=`, and the check that two operands belong to one species."""

from collections.abc import Sequence

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError, UnsupportedModel
from replicatk.language.symbols import (
    Between,
    Declared,
    LabelsSymbol,
    N,
    Size,
    as_scalar,
    declared,
    n,
    parameters_of,
    t,
    with_exact_decimals,
)


def _holds_only_parameters(expr: sp.Expr) -> bool:
    return bool(expr.free_symbols == parameters_of(expr) and not expr.has(N, n, t, sp.nan))


def read_size(size: sp.Expr, name: str) -> sp.Expr:
    """γN, in one spelling, so that equal sizes are equal as expressions."""
    ratio = sp.cancel(with_exact_decimals(as_scalar(size, f"the size of `{name}`")) / N)
    if not _holds_only_parameters(ratio) or ratio.is_positive is False:
        raise InvalidInput(
            f"the size of `{name}` must be a positive multiple of `rk.N`, such as `gamma * rk.N`, not `{size}`."
        )
    return ratio * N


def size_details(*sizes: sp.Expr) -> tuple[Size, ...]:
    """What a declaration holds of its sizes. That is nothing for the default."""
    return () if all(size == N for size in sizes) else (Size(*sizes),)


def between_details(between: Sequence[sp.Expr | float | None] | None, name: str) -> tuple[Between, ...]:
    """What a declaration holds of its range. None stands for no bound."""
    if between is None:
        return ()
    ends = list(between) if sp.utilities.iterables.iterable(between) else []
    if len(ends) == 2:
        low, high = (
            infinite if end is None else with_exact_decimals(as_scalar(end, f"each bound of `{name}`"))
            for end, infinite in zip(ends, (-sp.oo, sp.oo), strict=True)
        )
        are_real = all(_holds_only_parameters(end) and end.is_extended_real is not False for end in (low, high))
        if are_real and low != high and (high - low).is_extended_positive is not False:
            return () if (low, high) == (-sp.oo, sp.oo) else (Between(low, high),)
    raise InvalidInput(
        f"`between` of `{name}` must be a lower and a higher bound, each a number or a parameter, such as (0, 1) or "
        f"(0, sympy.oo). Got {between!r}."
    )


def common_size(first: sp.Expr | None, second: sp.Expr | None, operation: str, *operands: object) -> sp.Expr | None:
    """The size that two operands share. None fits any. `operation` has a {} for each of the `operands`."""
    if first is not None and second is not None and first != second:
        raise ShapeError(
            f"the sizes {first} and {second} do not match in `{operation.format(*operands)}`. Declare both with one "
            f"`size=`, or join the two species by `rk.RandomMatrix('W', symmetry=0, size=({first}, {second}))`."
        )
    return second if first is None else first


def require_one_plain_species(expressions: Sequence[sp.Basic], verb: str) -> None:
    """Refuse what only the statics understand: other sizes than N, bounds and labels."""
    for symbol in declared(Declared, *expressions):
        kinds = {type(detail) for detail in symbol.details}
        if isinstance(symbol, LabelsSymbol):
            cause, cure = "is `rk.Labels`", "Use it in an `rk.Hamiltonian`"
        elif Size in kinds:
            cause, cure = "was declared with `size=`", "Leave that out, or use it in an `rk.Hamiltonian`"
        elif Between in kinds:
            cause, cure = "was declared with `between=`", "Confine it by a term instead, or use an `rk.Hamiltonian`"
        else:
            continue
        raise UnsupportedModel(f"`{symbol}` {cause}, which {verb} does not take. {cure}.")

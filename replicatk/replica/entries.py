"""The disorder at one site: the values of its entries, and the averages over them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.functions import corner_arguments
from replicatk.language.measures import Discrete, Gaussian, Measure, Variable
from replicatk.language.nodes import family_of

MAX_COMBINATIONS = 4096

# The place and the width of each sharp turn of a function.
Kinks = list[tuple[sp.Expr, sp.Expr]]


def listed_values(entry: Variable) -> tuple[sp.Expr, ...]:
    """A Gaussian entry has none."""
    return family_of(entry.details[0]).values


def by_kind(entries: Iterable[Variable]) -> tuple[list[Variable], list[Variable]]:
    """The tilted entries, and the frozen ones."""
    is_frozen = {entry: family_of(entry.details[0]).is_frozen for entry in entries}
    return [x for x in is_frozen if not is_frozen[x]], [x for x in is_frozen if is_frozen[x]]


def choices(entries: Sequence[Variable]) -> list[dict[Variable, sp.Expr]]:
    """Each combination of their listed values."""
    return [dict(zip(entries, values, strict=True)) for values in itertools.product(*map(listed_values, entries))]


def averages_over(entries: Sequence[Variable], psi: sp.Expr, tilt: Any) -> list[Measure]:
    """The averages of ψ over some entries, from the inside out."""
    measures: list[Measure] = []
    for entry in (entry for entry in entries if not listed_values(entry)):
        measures.append(Gaussian.of([entry], tilt, psi, [1], corners(psi, entry)))
        psi = measures[-1].log_mean()
    if listed := [entry for entry in entries if listed_values(entry)]:
        if (count := sp.prod(len(listed_values(entry)) for entry in listed)) > MAX_COMBINATIONS:
            raise TooLarge(
                f"the disorder at one site takes {count} combinations of values, and the limit is {MAX_COMBINATIONS}. "
                "Use fewer condensed patterns, or Gaussian ones."
            )
        measures.append(Discrete.of(listed, tilt, psi, map(listed_values, listed)))
    return measures


def corners(function: sp.Expr, x: Variable) -> Kinks:
    """Where a function of x is not analytic."""
    found = set()
    for argument in (argument for argument in corner_arguments(function) if x in argument.free_symbols):
        try:
            found |= {root for root in sp.solve(argument, x) if not root.has(Variable, sp.I)}
        except NotImplementedError as error:
            raise UnsupportedModel(
                f"cannot locate the corner `{argument} = 0`. State it in terms of `{x}` itself."
            ) from error
    return [(corner, sp.S.Zero) for corner in sorted(found, key=sp.default_sort_key)]

"""The disorder at one site: the values of its entries, and the averages over them."""

import itertools
from collections.abc import Iterable, Sequence

import sympy as sp

from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language.functions import corner_arguments
from replicatk.language.measures import Discrete, Gaussian, Measure, Variable
from replicatk.semantics.channels import Entry

MAX_COMBINATIONS = 4096

# The place and the width of each sharp turn of a function.
Kinks = list[tuple[sp.Expr, sp.Expr]]


def by_kind(entries: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The tilted entries, and the frozen ones."""
    entries = list(entries)
    return [x for x in entries if not x.is_frozen], [x for x in entries if x.is_frozen]


def choices(entries: Sequence[Entry]) -> list[dict[Entry, sp.Expr]]:
    """Each combination of their listed values."""
    return [dict(zip(entries, values, strict=True)) for values in itertools.product(*(x.values for x in entries))]


def averages_over(entries: Sequence[Entry], psi: sp.Expr, tilt: sp.Expr | int) -> list[Measure]:
    """The averages of ψ over some entries, from the inside out."""
    measures: list[Measure] = []
    for entry in (entry for entry in entries if not entry.values):
        measures.append(Gaussian.of([entry], tilt, psi, [1], corners(psi, entry)))
        psi = measures[-1].log_mean()
    if listed := [entry for entry in entries if entry.values]:
        check_combinations(listed)
        measures.append(Discrete.of(listed, tilt, psi, (entry.outcomes for entry in listed)))
    return measures


def check_combinations(listed: Sequence[Entry]) -> None:
    if (count := sp.prod(len(entry.values) for entry in listed)) > MAX_COMBINATIONS:
        raise TooLarge(
            f"the disorder at one site takes {count} combinations of values, and the limit is {MAX_COMBINATIONS}. "
            "Use fewer condensed patterns, or Gaussian ones."
        )


def under_the_prior(spin: Entry, tilt: sp.Expr, psi: sp.Expr) -> Discrete:
    """The measure of a listed spin. Its weights are made probabilities."""
    total = sp.S.One if spin.declaration.is_weighted else sp.Add(*spin.weights)
    return Discrete.of([spin], tilt, psi, [tuple((value, weight / total) for value, weight in spin.outcomes)])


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

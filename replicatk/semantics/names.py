"""Checks that every name means one thing, and the names of overlaps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language import words
from replicatk.language.indices import Index
from replicatk.language.nodes import Inner, Member, Overlap, family_of
from replicatk.language.symbols import (
    HiddenSymbol,
    Label,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    StateSymbol,
    T,
    TensorSymbol,
    VectorSymbol,
    declared,
    free_symbols,
    parameters_of,
    t,
)
from replicatk.language.text import unused_name

# The patterns and the state that each name refers to.
Labels = Mapping[Label, tuple[RandomSymbol, StateSymbol]]


def check_names(*expressions: sp.Basic) -> None:
    """Refuse two different things under one name, which keywords and results could not tell apart."""
    parameters = parameters_of(*expressions)
    for reserved in (N, T, t):
        if any(symbol.name == reserved.name and symbol != reserved for symbol in parameters):
            raise InvalidInput(
                f"your own Symbol('{reserved}') is not `rk.{reserved}`, and the two would be confused. "
                f"Use `rk.{reserved}`, or give your symbol another name."
            )
    if name := _repeated(parameters):
        raise InvalidInput(
            f"two different symbols are named `{name}`; their assumptions differ. Create the symbol once and reuse it."
        )
    if name := _repeated(declared(VectorSymbol | MatrixSymbol | TensorSymbol, *expressions)):
        raise InvalidInput(
            f"two different vectors, patterns or matrices are named `{name}`. Rename one, or reuse the first."
        )
    others = declared(MultiplierSymbol | Label | StateSymbol, *expressions)
    hidden = declared(HiddenSymbol, *expressions)
    for symbol in hidden:
        if any(other != symbol and other.name == symbol.name for other in [*hidden, *others]):
            raise InvalidInput(f"two different quantities are named `{symbol}`. Rename the hidden variable.")


def _repeated(symbols: Iterable[sp.Symbol]) -> str | None:
    names = sorted(symbol.name for symbol in symbols)
    return next((name for name in names if names.count(name) > 1), None)


def names_in(*expressions: sp.Basic) -> set[str]:
    """The names that a new symbol must avoid."""
    return {symbol.name for e in expressions for symbol in free_symbols(e) | parameters_of(e)}


def overlap_labels(*expressions: sp.Basic, known: Labels | None = None) -> Labels:
    """The user's names for overlaps, and `m` or `m_xi_sigma` for the patterns that were given none."""
    meanings = defaultdict(set, {label: {pair} for label, pair in (known or {}).items()})
    for node in set().union(*(e.atoms(Overlap) for e in expressions)):
        meanings[node.label].add((family_of(node.left), node.right))
    taken = [g.name for g in declared(MultiplierSymbol | HiddenSymbol, *expressions)]
    for label, pairs in meanings.items():
        if len(pairs) > 1 or label.name in taken:
            raise InvalidInput(f"two different quantities are named `{label}`. Give each overlap a name of its own.")
    labels = {label: meanings[label].pop() for label in sorted(meanings, key=str)}

    families = [family for family in declared(RandomSymbol, *expressions) if family.period != 0]
    pairs_present = [(family, state) for family in families for state in declared(StateSymbol, *expressions)]
    for family, state in pairs_present:
        if (family, state) not in labels.values():
            spelled = f"m_{family.name}_{state.name}"
            choices = ["m", spelled] if len(pairs_present) == 1 else [spelled]
            labels[Label(unused_name(choices, [*taken, *(label.name for label in labels)]))] = (family, state)
    return labels


def overlaps_of(labels: Labels) -> dict[str, sp.Expr]:
    """What each name stands for, with the free index `mu` if it is a family."""
    members = {label: f if f.period == 0 else Member(f, Index("mu", f.period)) for label, (f, _) in labels.items()}
    return {label.name: Inner(members[label], words.EMPTY, state) / N for label, (_, state) in labels.items()}


def named(expr: sp.Expr, labels: Labels) -> sp.Expr:
    """Write inner products as named overlaps wherever there is a name."""
    by_pair = {pair: label for label, pair in reversed(list(labels.items()))}
    pairs = {node: (family_of(node.left), node.right) for node in expr.atoms(Inner)}
    return expr.xreplace(
        {node: N * Overlap(node.left, node.word, node.right, by_pair[p]) for node, p in pairs.items() if p in by_pair}
    )

"""Checks that every name means one thing, and the names of overlaps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language import words
from replicatk.language.indices import Index, rounded
from replicatk.language.nodes import Inner, Member, Overlap, family_of
from replicatk.language.symbols import (
    HiddenSymbol,
    Label,
    LabelsSymbol,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    StateSymbol,
    T,
    TensorSymbol,
    VectorSymbol,
    by_structure,
    declared,
    free_symbols,
    parameters_of,
    t,
)
from replicatk.language.text import unused_name

# The patterns and the vector that each name refers to. The vector is a base: a state, a teacher or a `Sitewise` map.
Labels = Mapping[Label, tuple[RandomSymbol, sp.Basic]]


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
    if name := _repeated(declared(VectorSymbol | MatrixSymbol | TensorSymbol | LabelsSymbol, *expressions)):
        raise InvalidInput(
            f"two different vectors, patterns, labels or matrices are named `{name}`. Rename one, or reuse the first."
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


def with_distinct_labels(expr: sp.Expr) -> sp.Expr:
    """Where one name serves the overlaps of the same patterns with several vectors, `u` becomes `u_a` and `u_b`."""
    vectors = defaultdict(set)
    for node in expr.atoms(Overlap):
        vectors[node.label].add((family_of(node.left), node.right))
    taken, renamed = names_in(expr), {}
    for label in sorted(vectors, key=str):
        if len(vectors[label]) > 1 and len({family for family, _ in vectors[label]}) == 1:
            bases = sorted((base for _, base in vectors[label]), key=lambda base: (str(base), by_structure(base)))
            for number, base in enumerate(bases, 1):
                name = unused_name([f"{label.name}_{base.name if isinstance(base, VectorSymbol) else number}"], taken)
                taken.add(name)
                renamed[label, base] = Label(name)
    shared = (node for node in expr.atoms(Overlap) if (node.label, node.right) in renamed)
    return expr.xreplace({x: Overlap(x.left, x.word, x.right, renamed[x.label, x.right]) for x in shared})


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
    states = declared(StateSymbol, *expressions)
    pairs_present = [(family, state) for family in families for state in states if family.size == state.size]
    for family, state in pairs_present:
        if (family, state) not in labels.values():
            spelled = f"m_{family.name}_{state.name}"
            choices = ["m", spelled] if len(pairs_present) == 1 else [spelled]
            labels[Label(unused_name(choices, [*taken, *(label.name for label in labels)]))] = (family, state)
    return labels


def overlaps_of(labels: Labels) -> dict[str, sp.Expr]:
    """What each name stands for, with the free index `mu` if it is a family."""
    members = {label: f if f.period == 0 else Member(f, Index("mu", f.period)) for label, (f, _) in labels.items()}
    return {label.name: Overlap(members[label], words.EMPTY, base, label).doit() for label, (_, base) in labels.items()}


def named(expr: sp.Expr, labels: Labels) -> sp.Expr:
    """Write inner products as named overlaps wherever there is a name."""
    by_pair = {pair: label for label, pair in reversed(list(labels.items()))}
    pairs = {node: (family_of(node.left), node.right) for node in expr.atoms(Inner)}
    return expr.xreplace(
        {
            node: rounded(node.size) * Overlap(node.left, node.word, node.right, by_pair[p])
            for node, p in pairs.items()
            if p in by_pair
        }
    )

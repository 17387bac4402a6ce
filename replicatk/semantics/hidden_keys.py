"""Dicts whose keys are hidden variables, read as one expression for each family."""

from collections.abc import Iterable

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.hidden import Neuron, as_neuron
from replicatk.language.indices import CyclicDelta, Index, reindex, unreduced, with_cyclic_deltas
from replicatk.language.sums import zero_of
from replicatk.language.symbols import as_scalar, declared


def by_family(entries: Iterable[tuple[object, object]], role: str) -> dict[Neuron, sp.Expr]:
    """Rates or starts under keys such as `x`, `x[nu + 1]` or `x[0]`, as one expression for each general member.

    Members that are given one by one must be complete, except in a start, where the others are 0.
    """
    found: dict[Neuron, sp.Expr] = {}
    members: dict[Neuron, set[Neuron]] = {}
    for key, value in entries:
        neuron, expr = as_neuron(key), with_cyclic_deltas(as_scalar(value, f"the {role} of `{key}`"))
        assert neuron is not None
        general, free = Neuron.general(neuron.symbol), declared(Index, expr)
        # A whole layer as the key takes whichever index the value has.
        if key is not neuron and len(free) == 1 and free[0].period == neuron.symbol.periods[0]:
            neuron = Neuron(neuron.symbol, free[0])
        renamed, selected = _read_key(neuron)
        for index in free:
            if index not in renamed:
                raise ShapeError(f"the {role} of `{key}` has the free index `{index}`. Sum over it, or use the key's.")
        is_whole = len(renamed) == len(neuron.positions)
        if general in found and (is_whole or general not in members or neuron in members[general]):
            raise InvalidInput(f"`{key}` is given more than one {role}. Keep one.")
        if not is_whole:
            members.setdefault(general, set()).add(neuron)
        found[general] = found.get(general, sp.S.Zero) + selected * reindex(expr, renamed)
    for general, given in members.items():
        if role == "rate" and len(given) != sp.Mul(*general.symbol.periods):
            raise InvalidInput(f"only some members of `{general.symbol}` have a rate. Use the key `{general}`.")
    return found


def _read_key(key: Neuron) -> tuple[dict[Index, sp.Expr], sp.Expr]:
    """The key's own indices in terms of the general member's, and the deltas that select its fixed positions."""
    renamed, selected = {}, sp.S.One
    for mu, position in key.selection.items():
        indices = declared(Index, position)
        if not indices:
            selected *= CyclicDelta(mu - position, mu.period)
            continue
        target = mu.fresh()  # the key may use `mu` itself
        solution = zero_of(unreduced(position) - target, indices[0])
        if len(indices) > 1 or solution is None:
            raise ShapeError(f"the key `{key}` needs a plain or shifted index, as in `{Neuron.general(key.symbol)}`.")
        renamed[indices[0]] = solution.xreplace({target: mu})
    return renamed, selected

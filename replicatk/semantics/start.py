"""The start of a run, as the user gives it."""

import functools
import numbers
from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language import algebra, words
from replicatk.language.hidden import HiddenLayer, Neuron, as_neuron
from replicatk.language.indices import Index, reindex
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component, Inner, Sitewise
from replicatk.language.patterns import Overlaps
from replicatk.language.spins import Contraction, TensorGradient
from replicatk.language.symbols import (
    GivenSymbol,
    Moving,
    StateSymbol,
    as_scalar,
    declared,
    is_dynamic,
    t,
)
from replicatk.language.vectors import NonScalar, as_vector
from replicatk.semantics.arguments import Initial
from replicatk.semantics.arrays import as_array, symbol_of
from replicatk.semantics.hidden_keys import by_family
from replicatk.semantics.model import MotionModel
from replicatk.semantics.system import Pairs

Start = Mapping[StateSymbol, sp.Expr]
# The start of the general member of each family that has one. The others start at 0.
HiddenStart = Mapping[Neuron, sp.Expr | np.ndarray]


def _hidden_key(model: MotionModel, key: object) -> Neuron | None:
    if not (own := model.own_hidden):
        return None
    neuron = own.get(key) if isinstance(key, str) else as_neuron(key)
    return neuron if neuron is not None and Neuron.general(neuron.symbol) in own.values() else None


def read_start(model: MotionModel, initial: Initial | None) -> tuple[Start, dict[sp.Symbol, np.ndarray]]:
    """The start of each vector as an expression, and the arrays that stand behind those."""
    states = list(model.system.states)
    entries = initial.items() if isinstance(initial, Mapping) else []
    given = {symbol_of(key, states): value for key, value in entries if _hidden_key(model, key) is None}
    if not isinstance(initial, Mapping) or set(given) != set(states):
        example = ", ".join(f"{state}: ..." for state in states)
        optional = "".join(f" `{name}` may have one too, and otherwise starts at 0." for name in model.own_hidden)
        raise InvalidInput(
            f"`initial` must be a dict with one start for each state and nothing else: {{{example}}}.{optional}"
        )
    start, arrays = {}, {}
    for state in states:
        role = f"the start of `{state.name}`"
        if isinstance(given[state], NonScalar | sp.Expr | int | float):
            start[state] = as_vector(given[state], role).component
        else:
            start[state] = given_start(state)
            arrays[start[state].base] = as_array(given[state], role)
        if is_dynamic(start[state]) or declared(Index, start[state]):
            raise InvalidInput(
                f"{role}, `{given[state]}`, may hold only disorder and parameters: no state, time or free index."
            )
    return start, arrays


@functools.lru_cache(maxsize=64)
def given_start(state: StateSymbol) -> Component:
    """What stands in expressions for a start that is an array."""
    return Component(words.EMPTY, GivenSymbol(f"{state.name}(0)", 0))


def read_hidden_start(model: MotionModel, initial: Initial) -> tuple[Pairs, dict[Neuron, np.ndarray]]:
    """The families that start from an expression, and from an array. Overlaps stand for their values at the start."""
    written, arrays = [], {}
    for key, value in initial.items():
        if (neuron := _hidden_key(model, key)) is None:
            continue
        value = value[value.index()] if isinstance(value, Overlaps) else value
        if isinstance(value, sp.Expr | numbers.Real | NonScalar):
            written.append((key if isinstance(key, HiddenLayer) else neuron, as_scalar(value, f"the start of `{key}`")))
        elif not (array := as_array(value, f"the start of `{key}`")).ndim:
            written.append((neuron, sp.Float(float(array))))
        elif neuron in arrays or not all(isinstance(position, Index) for position in neuron.positions):
            raise InvalidInput(f"an array starts a whole family, once. Give it under the key `{neuron.symbol}`.")
        else:
            arrays[Neuron.general(neuron.symbol)] = array
    return _hidden_expressions(model, tuple(written), tuple(arrays)), arrays


@functools.lru_cache(maxsize=64)
def _hidden_expressions(model: MotionModel, written: Pairs, from_arrays: tuple[Neuron, ...]) -> Pairs:
    expressions = by_family(written, "start")
    for variable, expr in expressions.items():
        foreign = set(declared(Moving, expr)) - set(model.system.states)
        if variable in from_arrays or foreign or expr.has(t, Delayed, Contraction, TensorGradient):
            raise InvalidInput(
                f"`{variable}` needs a single start, which may hold parameters, disorder and overlaps, but no "
                f"tensor. Got `{expr}`."
            )
    return tuple(expressions.items())


def selector(start: HiddenStart) -> Callable[[Neuron], sp.Expr]:
    """The start of any one hidden variable, as an expression."""

    def value(neuron: Neuron) -> sp.Expr:
        found = start.get(general := Neuron.general(neuron.symbol), sp.S.Zero)
        if isinstance(found, np.ndarray):
            found = by_family(((Neuron(neuron.symbol, *k), x) for k, x in np.ndenumerate(found)), "start")[general]
        return reindex(found, neuron.selection)

    return value


def at_start(scalar: sp.Expr, start: Start) -> sp.Expr:
    """A scalar at t = 0, in terms of the disorder."""

    def vector(base: sp.Basic) -> sp.Expr:
        if isinstance(base, Sitewise) and is_dynamic(base):
            return algebra.map_leaves(base.expr, substituted)
        return start.get(base, Component(words.EMPTY, base))

    def substituted(leaf: Component | Inner) -> sp.Expr:
        if isinstance(leaf, Component):
            return algebra.apply(leaf.word, vector(leaf.base))
        return algebra.dot(algebra.apply(leaf.word, vector(leaf.left)), vector(leaf.right))

    return algebra.map_leaves(scalar, substituted).xreplace({t: sp.S.Zero})

"""The arguments that `evolve` and `simulate` share, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language import words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component
from replicatk.language.symbols import (
    GivenSymbol,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    StateSymbol,
    as_scalar,
    declared,
    is_dynamic,
    parameters_of,
    t,
)
from replicatk.language.vectors import NonScalar, Overlaps, VectorExpr, as_vector
from replicatk.semantics import parameters
from replicatk.semantics.arrays import as_array, check_shapes, inferred_size, supplied_disorder, symbol_of
from replicatk.semantics.model import Dynamics, plain
from replicatk.semantics.names import check_names, overlap_labels, overlaps_of
from replicatk.semantics.system import norm_of

Start = Mapping[StateSymbol, sp.Expr]


@dataclass(frozen=True)
class Observable:
    """A scalar or a whole vector to record, with an axis for each of `indices`."""

    expr: sp.Expr
    indices: tuple[Index, ...] = ()
    is_vector: bool = False

    def rewritten(self, expr: sp.Expr) -> "Observable":
        """The same axes, even if the new expression no longer depends on them."""
        return replace(self, expr=expr)


@dataclass(frozen=True)
class Run:
    model: Dynamics
    times: np.ndarray
    start: Start
    observables: Mapping[str, Observable]
    # All disorder of the run: first the model's, so that a start or an observable never changes its draw.
    disorder: tuple[RandomSymbol | MatrixSymbol, ...]
    # What the user supplied, starts included.
    arrays: Mapping[sp.Symbol, np.ndarray]
    # Holds N, unless that is infinite.
    values: parameters.Values

    @property
    def expressions(self) -> list[sp.Expr]:
        return [*self.model.system.expressions, *self.start.values(), *(o.expr for o in self.observables.values())]


def prepare(
    model: Dynamics, *, times: Any, initial: Any, observe: Any, disorder: Any, size: Any, keywords: Any, params: Any
) -> Run:
    start, start_arrays = read_start(model, initial)
    asked = _read_observables(model, observe)
    stages = [model.written, list(start.values()), [o.expr for o in asked.values()]]
    written = [expr for stage in stages for expr in stage]
    check_names(*written)
    random = disorder_of(*stages)
    arrays = supplied_disorder(disorder, random) | start_arrays
    return Run(
        model,
        _read_times(times),
        {state: plain(component) for state, component in start.items()},
        _all_observables(model, written, asked),
        random,
        arrays,
        read_values(written, arrays, size, keywords, params),
    )


def disorder_of(*stages: Sequence[sp.Basic]) -> tuple[RandomSymbol | MatrixSymbol, ...]:
    return tuple(dict.fromkeys(s for stage in stages for s in declared(RandomSymbol | MatrixSymbol, *stage)))


def read_values(
    expressions: Sequence[sp.Basic],
    arrays: Mapping[sp.Symbol, np.ndarray],
    size: Any,
    keywords: Any,
    params: Any,
    needed: Sequence[sp.Basic] | None = None,
) -> dict[sp.Symbol, float]:
    """Values for the parameters, and for N if it is given or an array shows it. Only `needed` must be complete."""
    known = parameters_of(*expressions) - {N, t}
    given = parameters.match(known, keywords, params)
    values = {symbol: parameters.checked(symbol, value) for symbol, value in given.items()}
    if (size := inferred_size(arrays) if size is None else size) is not None:
        values[N] = parameters.whole_number(size, "`N`")
    for symbol, array in arrays.items():
        if getattr(symbol, "period", None) in known and array.ndim == 2:
            values.setdefault(symbol.period, len(array))
    # A supplied array is the disorder itself, so the scale or the values of its law play no part.
    lawless = {s: GivenSymbol(s.name, getattr(s, "period", 0)) for s in arrays}
    used = {
        lawless.get(symbol, symbol)
        for expr in (expressions if needed is None else needed)
        for symbol in expr.free_symbols
    }
    parameters.require(parameters_of(*used) - {N, t}, values, known)
    if arrays:
        check_shapes(arrays, values)
    return values


def _read_times(times: Any) -> np.ndarray:
    array = np.atleast_1d(as_array(times, "`t`")).copy()
    if array.ndim != 1 or not array.size or array[0] < 0 or (np.diff(array) <= 0).any():
        raise InvalidInput(
            "`t` must list output times in increasing order, none before the start at 0, "
            "such as np.linspace(0, 20, 201)."
        )
    return array


def read_start(model: Dynamics, initial: Any) -> tuple[Start, dict[sp.Symbol, np.ndarray]]:
    """The start of each state as an expression, and the arrays that stand behind those."""
    states = list(model.system.states)
    given = {symbol_of(key, states): value for key, value in initial.items()} if isinstance(initial, Mapping) else {}
    if set(given) != set(states):
        example = ", ".join(f"{state}: ..." for state in states)
        raise InvalidInput(f"`initial` must be a dict with one start for each state and nothing else: {{{example}}}.")
    start, arrays = {}, {}
    for state in states:
        role = f"the start of `{state}`"
        if isinstance(given[state], NonScalar | sp.Expr | int | float):
            start[state] = as_vector(given[state], role).component
        else:
            symbol = GivenSymbol(f"{state.name}(0)", 0)
            start[state], arrays[symbol] = Component(words.EMPTY, symbol), as_array(given[state], role)
        if is_dynamic(start[state]) or declared(Index, start[state]):
            raise InvalidInput(
                f"{role}, `{given[state]}`, may hold only disorder and parameters: no state, time or free index."
            )
    return start, arrays


def _read_observables(model: Dynamics, observe: Any) -> dict[str, Observable]:
    if not isinstance(observe, Mapping | None) or not all(isinstance(name, str) for name in observe or {}):
        raise InvalidInput(
            "`observe` must be a dict from names to expressions, such as {'norm': sigma @ sigma / rk.N}."
        )
    observables = {}
    for name, quantity in (observe or {}).items():
        if isinstance(quantity, Overlaps):
            quantity = quantity[quantity.index()]
        is_vector = isinstance(quantity, VectorExpr)
        expr = quantity.component if is_vector else as_scalar(quantity, f"the observable '{name}'")
        check_observable(model, expr)
        observables[name] = Observable(expr, tuple(declared(Index, expr)), is_vector)
    return observables


def check_observable(model: Dynamics, expr: sp.Expr) -> None:
    for symbol in declared(StateSymbol | MultiplierSymbol, expr):
        if symbol not in model.system.states and symbol not in dict(model.system.multipliers):
            raise ShapeError(f"`{expr}` refers to `{symbol}`, which is no part of this model. Use the model's own.")


def _all_observables(
    model: Dynamics, written: Sequence[sp.Expr], asked: Mapping[str, Observable]
) -> dict[str, Observable]:
    """Every overlap and multiplier, then what was asked for. If that is nothing, the norms."""
    overlaps = overlaps_of(overlap_labels(*written, known=model.labels))
    found = {name: Observable(m, tuple(declared(Index, m))) for name, m in overlaps.items()}
    found |= {g.name: Observable(g) for g, _ in model.system.multipliers}
    for name, observable in asked.items():
        spelled = observable.rewritten(plain(observable.expr))
        if name in found and _with_standard_index(spelled) != found[name].expr:
            raise InvalidInput(f"'{name}' already names an overlap or a multiplier. Give the observable another name.")
        found[name] = spelled
    return found or {f"{state.name}_norm": Observable(norm_of(state) / N) for state in model.system.states}


def _with_standard_index(observable: Observable) -> sp.Expr:
    return observable.expr.xreplace({index: Index("mu", index.period) for index in observable.indices})

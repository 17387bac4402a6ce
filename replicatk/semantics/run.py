"""The arguments that `evolve` and `simulate` share, checked once."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, ShapeError
from replicatk.language.hidden import HiddenLayer
from replicatk.language.indices import Index
from replicatk.language.symbols import (
    GivenSymbol,
    HiddenSymbol,
    MatrixSymbol,
    MultiplierSymbol,
    N,
    RandomSymbol,
    StateSymbol,
    as_scalar,
    declared,
    parameters_of,
    t,
)
from replicatk.language.vectors import Overlaps, VectorExpr, vector_of
from replicatk.semantics import parameters
from replicatk.semantics.arrays import add_implied_counts, as_array, check_shapes, inferred_size, supplied_disorder
from replicatk.semantics.model import Model, plain
from replicatk.semantics.names import check_names, overlap_labels, overlaps_of
from replicatk.semantics.start import HiddenStart, Start, at_start, read_hidden_start, read_start
from replicatk.semantics.system import System, norm_of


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
    model: Model
    # The model's system with the memory of the observables, and without noise where the temperature is 0.
    system: System
    times: np.ndarray
    start: Start
    # In terms of the disorder.
    hidden_start: HiddenStart
    observables: Mapping[str, Observable]
    # All disorder of the run: first the model's, so that a start or an observable never changes its draw.
    disorder: tuple[RandomSymbol | MatrixSymbol, ...]
    # What the user supplied, starts included.
    arrays: Mapping[sp.Symbol, np.ndarray]
    # Holds N, unless that is infinite.
    values: parameters.Values

    @property
    def expressions(self) -> list[sp.Expr]:
        starts = [*self.start.values(), *self.hidden_expressions]
        return [*self.system.expressions, *starts, *(o.expr for o in self.observables.values())]

    @property
    def hidden_expressions(self) -> list[sp.Expr]:
        return _symbolic(self.hidden_start)


def _symbolic(start: HiddenStart) -> list[sp.Expr]:
    return [value for value in start.values() if isinstance(value, sp.Expr)]


def prepare(
    model: Model, *, times: Any, initial: Any, observe: Any, disorder: Any, size: Any, keywords: Any, params: Any
) -> Run:
    points = [(keywords, params)]
    return prepare_all(model, points, times=times, initial=initial, observe=observe, disorder=disorder, size=size)[0]


def prepare_all(
    model: Model, points: Sequence[tuple[Any, Any]], *, times: Any, initial: Any, observe: Any, disorder: Any, size: Any
) -> list[Run]:
    """A run for each pair of keywords and `params`. They share their arrays."""
    start, start_arrays = read_start(model, initial)
    hidden, asked = read_hidden_start(model, initial), _read_observables(model, observe)
    stages = [model.written, [*start.values(), *_symbolic(hidden)], [o.expr for o in asked.values()]]
    written = [expr for stage in stages for expr in stage]
    check_names(*written)
    random = disorder_of(*stages)
    arrays = supplied_disorder(disorder, random) | start_arrays
    times, observables = _read_times(times, model.system), _all_observables(model, written, asked)
    start = {state: plain(component) for state, component in start.items()}
    hidden = {x: at_start(plain(value), start) if isinstance(value, sp.Expr) else value for x, value in hidden.items()}

    @functools.cache
    def realised(*cold: sp.Expr) -> tuple[System, dict[str, Observable]]:
        system, seen = model.realised([o.expr for o in observables.values()], cold)
        return system, {name: o.rewritten(expr) for (name, o), expr in zip(observables.items(), seen, strict=True)}

    runs = []
    for keywords, params in points:
        values = read_values(written, arrays, size, keywords, params)
        system, seen = realised(*(state for state, x in model.system.temperatures if _is_cold(x, values, times)))
        runs.append(Run(model, system, times, start, hidden, seen, random, arrays, values))
    return runs


def _is_cold(temperature: sp.Expr, values: parameters.Values, times: np.ndarray) -> bool:
    """Whether a temperature is 0 throughout. Raises if it is negative."""
    schedule = temperature.xreplace(parameters.exact(values)).xreplace({N: sp.S.One})
    grid = np.union1d(times, np.linspace(0, times[-1], 4097))
    found = parameters.function_of_time(schedule, "the temperature")(grid)
    for time, value in zip(grid[~(found >= -1e-15)], found[~(found >= -1e-15)], strict=True):
        raise InvalidInput(f"the temperature `{temperature}` is {value:g} at t = {time:g}. It must be at least 0.")
    return bool(schedule.is_zero)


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
    if (shown := inferred_size(arrays) if size is None else size) is not None:
        values[N] = parameters.whole_number(shown, "`N`")
    add_implied_counts(arrays, values, is_size_given=size is not None)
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


def _read_times(times: Any, system: System) -> np.ndarray:
    array = np.atleast_1d(as_array([] if times is None else times, "`t`")).copy()
    if array.ndim != 1 or not array.size or array[0] < 0 or (np.diff(array) <= 0).any():
        raise InvalidInput(
            "`t` must list output times in increasing order, none before the start at 0, "
            "such as np.linspace(0, 20, 201)."
        )
    if system.update == "parallel" and (np.abs(array - np.round(array)) > 1e-9).any():
        raise InvalidInput("parallel updates happen at whole times, so `t` must list those, such as np.arange(101).")
    return array


def _read_observables(model: Model, observe: Any) -> dict[str, Observable]:
    if not isinstance(observe, Mapping | None) or not all(isinstance(name, str) for name in observe or {}):
        raise InvalidInput(
            "`observe` must be a dict from names to expressions, such as {'norm': sigma @ sigma / rk.N}."
        )
    observables = {}
    for name, quantity in (observe or {}).items():
        if isinstance(quantity, Overlaps | HiddenLayer):
            quantity = quantity[quantity.index()]
        is_vector = isinstance(quantity, VectorExpr)
        expr = quantity.component if is_vector else as_scalar(quantity, f"the observable '{name}'")
        check_observable(model, expr)
        observables[name] = Observable(expr, tuple(declared(Index, expr)), is_vector)
    return observables


def check_observable(model: Model, expr: sp.Expr) -> None:
    for symbol in declared(StateSymbol | MultiplierSymbol | HiddenSymbol, expr):
        if symbol not in declared(StateSymbol | MultiplierSymbol | HiddenSymbol, *model.system.expressions):
            raise ShapeError(f"`{expr}` refers to `{symbol}`, which is no part of this model. Use the model's own.")


def _all_observables(
    model: Model, written: Sequence[sp.Expr], asked: Mapping[str, Observable]
) -> dict[str, Observable]:
    """Every overlap, multiplier and hidden variable, then what was asked for.

    If that is nothing, the norms, or the magnetization of spins.
    """
    overlaps = overlaps_of(overlap_labels(*written, known=model.labels))
    found = {name: Observable(m, tuple(declared(Index, m))) for name, m in overlaps.items()}
    found |= {g.name: Observable(g) for g, _ in model.system.multipliers}
    found |= {x.symbol.name: Observable(x, x.positions) for x, _ in model.system.hidden if not x.symbol.is_automatic}
    for name, observable in asked.items():
        spelled = observable.rewritten(plain(observable.expr))
        if name in found and _with_standard_index(spelled) != found[name].expr:
            raise InvalidInput(
                f"'{name}' already names an overlap, a multiplier or a hidden variable. Give the observable another."
            )
        found[name] = spelled
    if not found and model.system.update:
        (spins,) = model.system.states
        return {"magnetization": Observable(vector_of(spins).sum() / N)}
    return found or {f"{state.name}_norm": Observable(norm_of(state) / N) for state in model.system.states}


def _with_standard_index(observable: Observable) -> sp.Expr:
    return observable.expr.xreplace({index: Index("mu", index.period) for index in observable.indices})

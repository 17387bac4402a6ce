"""The arguments that `evolve` and `simulate` share, checked once."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.symbols import (
    GivenSymbol,
    MatrixSymbol,
    N,
    RandomSymbol,
    declared,
    parameters_of,
    t,
)
from replicatk.semantics import parameters
from replicatk.semantics.arrays import add_implied_counts, as_array, check_shapes, inferred_size, supplied_disorder
from replicatk.semantics.model import Model, plain
from replicatk.semantics.names import check_names
from replicatk.semantics.observables import Observable, all_observables, read_observables
from replicatk.semantics.start import HiddenStart, Start, at_start, read_hidden_start, read_start
from replicatk.semantics.system import System


@dataclass(frozen=True)
class Run:
    """A model with all that one trajectory of it needs."""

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
    """The run for one set of parameter values."""
    points = [(keywords, params)]
    return prepare_all(model, points, times=times, initial=initial, observe=observe, disorder=disorder, size=size)[0]


def prepare_all(
    model: Model, points: Sequence[tuple[Any, Any]], *, times: Any, initial: Any, observe: Any, disorder: Any, size: Any
) -> list[Run]:
    """A run for each pair of keywords and `params`. They share their arrays."""
    start, start_arrays = read_start(model, initial)
    hidden, asked = read_hidden_start(model, initial), read_observables(model, observe)
    stages = [model.written, [*start.values(), *_symbolic(hidden)], [o.expr for o in asked.values()]]
    written = [expr for stage in stages for expr in stage]
    check_names(*written)
    random = disorder_of(*stages)
    arrays = supplied_disorder(disorder, random) | start_arrays
    times, observables = _read_times(times, model.system), all_observables(model, written, asked)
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
    is_valid = found >= -1e-15  # false for NaN too
    if not is_valid.all():
        time, value = grid[is_valid.argmin()], found[is_valid.argmin()]
        raise InvalidInput(f"the temperature `{temperature}` is {value:g} at t = {time:g}. It must be at least 0.")
    return bool(schedule.is_zero)


def disorder_of(*stages: Sequence[sp.Basic]) -> tuple[RandomSymbol | MatrixSymbol, ...]:
    """The disorder in order of drawing: stage by stage, and by name within a stage."""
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
    needed = expressions if needed is None else needed
    used = {lawless.get(symbol, symbol) for expr in needed for symbol in expr.free_symbols}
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

"""The arguments that `evolve` and `simulate` share, checked once."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.symbols import Disorder, GivenSymbol, N, parameters_of, t
from replicatk.language.tables import knot_times
from replicatk.runtime.memory import require_memory
from replicatk.runtime.point import current_point
from replicatk.semantics import parameters
from replicatk.semantics.arguments import Initial, Numeric, SuppliedDisorder
from replicatk.semantics.arrays import (
    add_implied_counts,
    as_array,
    axes_of,
    check_shapes,
    inferred_size,
    supplied_disorder,
)
from replicatk.semantics.idle import check_law_of_sweep, idle_parameter
from replicatk.semantics.laws import check_weights
from replicatk.semantics.model import MotionModel
from replicatk.semantics.observables import Observable, Observed, read_observables
from replicatk.semantics.parameters import GivenParams, GivenValues, Keywords
from replicatk.semantics.plan import Plan, plan_for, without_noise_on
from replicatk.semantics.probes import with_probes
from replicatk.semantics.start import HiddenStart, Start, read_hidden_start, read_start
from replicatk.semantics.system import System

# A temperature that depends on time is checked at so many even times, beside the output times and its knots.
_CHECKED_TIMES = 4097
# What rounding leaves of a temperature that is 0, and of the difference between an output time and a whole number.
_TEMPERATURE_ROUNDING, _TIME_ROUNDING = 1e-15, 1e-9


@dataclass(frozen=True)
class PreparedRun:
    """A model with all that one trajectory of it needs: the `plan`, which is symbolic, and the numbers."""

    plan: Plan
    # The output times, and between them a few more, in the rows `probes`, which the result leaves out.
    times: np.ndarray
    probes: np.ndarray
    # Expressions in terms of the disorder, and arrays.
    hidden_start: HiddenStart
    # What the user supplied, starts included.
    arrays: Mapping[sp.Symbol, np.ndarray]
    # Holds N, unless that is infinite.
    values: parameters.Values

    @property
    def model(self) -> MotionModel:
        return self.plan.model

    @property
    def system(self) -> System:
        return self.plan.system

    @property
    def start(self) -> Start:
        return self.plan.start

    @property
    def observables(self) -> Mapping[str, Observable]:
        return self.plan.observables

    @property
    def disorder(self) -> tuple[Disorder, ...]:
        return self.plan.disorder

    @property
    def expressions(self) -> Sequence[sp.Expr]:
        return self.plan.expressions


def prepare(
    model: MotionModel,
    *,
    times: Numeric | None,
    initial: Initial | None,
    observe: Observed,
    disorder: SuppliedDisorder | None,
    size: int | None,
    keywords: Keywords,
    params: GivenParams,
) -> PreparedRun:
    """The run for one set of parameter values."""
    points = [(keywords, params)]
    return prepare_all(model, points, times=times, initial=initial, observe=observe, disorder=disorder, size=size)[0]


def prepare_all(
    model: MotionModel,
    points: Sequence[GivenValues],
    *,
    times: Numeric | None,
    initial: Initial | None,
    observe: Observed,
    disorder: SuppliedDisorder | None,
    size: int | None,
) -> list[PreparedRun]:
    """A run for each pair of keywords and `params`. They share their arrays."""
    start, start_arrays = read_start(model, initial)
    hidden, hidden_arrays = read_hidden_start(model, initial or {})
    plan = plan_for(model, tuple(start.items()), hidden, tuple(read_observables(model, observe).items()))
    arrays = supplied_disorder(disorder, plan.disorder) | start_arrays
    times, hidden_start = _read_times(times, model.system), {**plan.hidden_start, **hidden_arrays}
    times, probes = with_probes(times, model.system.update == "parallel")
    runs = []
    for keywords, params in points:
        values = read_values(plan.written, arrays, size, keywords, params)
        cold = tuple(state for state, x in model.system.temperatures if _is_cold(x, values, times))
        runs.append(PreparedRun(without_noise_on(plan, cold), times, probes, hidden_start, arrays, values))
    check_not_idle([run.values for run in runs], plan.written, arrays)
    return runs


def _is_cold(temperature: sp.Expr, values: parameters.Values, times: np.ndarray) -> bool:
    """Whether a temperature is 0 throughout. Raises if it is negative."""
    schedule = parameters.with_values(temperature, {N: 1, **values})
    if schedule.is_Rational and schedule.p >= 0:
        return schedule.p == 0
    grid = np.zeros(1)
    if schedule.has(t):
        probes = np.append(np.linspace(0, times[-1], _CHECKED_TIMES), np.clip(knot_times(schedule), 0, times[-1]))
        grid = np.union1d(times, probes)
    found = parameters.function_of_time(schedule, "the temperature")(grid)
    is_valid = found >= -_TEMPERATURE_ROUNDING  # false for NaN too
    if not is_valid.all():
        time, value = grid[is_valid.argmin()], found[is_valid.argmin()]
        raise InvalidInput(f"the temperature `{temperature}` is {value:g} at t = {time:g}. It must be at least 0.")
    return bool(schedule.is_zero)


def read_values(
    expressions: Sequence[sp.Basic],
    arrays: Mapping[sp.Symbol, np.ndarray],
    size: int | None,
    keywords: Keywords,
    params: GivenParams,
    needed: Sequence[sp.Basic] | None = None,
) -> dict[sp.Symbol, float]:
    """Values for the parameters, and for N if it is given or an array shows it. Only `needed` must be complete."""
    known, required = _parameters(tuple(expressions), tuple(expressions if needed is None else needed), tuple(arrays))
    given = parameters.match(known, keywords, params)
    values = {symbol: parameters.checked(symbol, value) for symbol, value in given.items()}
    if (shown := inferred_size(arrays) if size is None else size) is not None:
        values[N] = parameters.whole_number(shown, "`N`")
    add_implied_counts(arrays, values, is_size_given=size is not None)
    parameters.require(required, values, known)
    check_weights(expressions, values)
    if arrays:
        check_shapes(arrays, values)
        if point := current_point.get():
            check_law_of_sweep(arrays, values, {symbol for symbol in known - required if symbol.name in point.axes})
    return values


def check_not_idle(
    points: Sequence[parameters.Values], expressions: Sequence[sp.Basic], arrays: Mapping[sp.Symbol, np.ndarray]
) -> None:
    """Refuse several values of a parameter that stands only in the law of supplied arrays. One value does no harm."""
    if len(points) == 1 or not arrays:
        return
    known, required = _parameters(tuple(expressions), tuple(expressions), tuple(arrays))
    for symbol in sorted(known - required, key=str):
        if len({values.get(symbol) for values in points}) > 1:
            raise idle_parameter(symbol, arrays)


@functools.lru_cache(maxsize=128)
def _parameters(
    expressions: tuple[sp.Basic, ...], needed: tuple[sp.Basic, ...], supplied: tuple[sp.Symbol, ...]
) -> tuple[frozenset[sp.Symbol], frozenset[sp.Symbol]]:
    """The parameters that may have a value, and those that must."""
    # A supplied array is the disorder itself, so the scale or the values of its law play no part.
    lawless = {s: GivenSymbol(s.name, sp.Tuple(*axes_of(s))) for s in supplied}
    used = {lawless.get(symbol, symbol) for expr in needed for symbol in expr.free_symbols}
    return frozenset(parameters_of(*expressions) - {N, t}), frozenset(parameters_of(*used) - {N, t})


def _read_times(times: Numeric | None, system: System) -> np.ndarray:
    array = np.atleast_1d(as_array([] if times is None else times, "`t`"))
    require_memory(6 * array.size, "keeping the output times", "Ask for fewer.")
    array = array.copy()
    if array.ndim != 1 or not array.size or array[0] < 0 or (array[1:] <= array[:-1]).any():
        raise InvalidInput(
            "`t` must list output times in increasing order, none before the start at 0, "
            "such as np.linspace(0, 20, 201)."
        )
    if system.update == "parallel" and (np.abs(array - np.round(array)) > _TIME_ROUNDING).any():
        raise InvalidInput("parallel updates happen at whole times, so `t` must list those, such as np.arange(101).")
    return array

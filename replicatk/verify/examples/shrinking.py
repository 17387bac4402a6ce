"""Making a counterexample simple: fewer sites and patterns, and then rounder numbers."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np

from replicatk.language.symbols import Declared, HiddenSymbol, MatrixSymbol, N, SpinSymbol, TensorSymbol
from replicatk.verify.evaluation.arithmetic import ExplicitNumber
from replicatk.verify.examples.drawing import nearest_allowed
from replicatk.verify.examples.scope import ExampleValues, Scope, listed_values

# One simplification can open the way for an earlier one, so the steps are gone through up to so many times.
_PASSES = 4
# Only the first so many entries of an array are rounded one by one, and the first so many sites removed one by one.
_MOST_ENTRIES, _MOST_SITES = 200, 12
# Above this N, half or an eighth of the sites are first removed at once.
_FEW_SITES = 3


def shrunk(scope: Scope, values: ExampleValues, fails: Callable[[ExampleValues], bool], budget: int) -> ExampleValues:
    """Each step keeps the failure, and they end when none does or `budget` examples have been tried."""
    trials = iter(range(budget))
    for _ in range(_PASSES):
        before = values
        for step in _steps(scope, values):
            while True:
                candidates = (scope.allowed(x) for x, _ in zip(step(values), trials, strict=False))
                if (simpler := next(filter(fails, filter(None, candidates)), None)) is None:
                    break
                values = simpler
        if values is before:
            break
    return values


def _steps(scope: Scope, start: ExampleValues) -> Iterator[Callable[[ExampleValues], Iterator[ExampleValues]]]:
    if scope.has_free_size:
        yield functools.partial(_fewer_sites, scope)
    for name in [*scope.scalars, *(index.name for index in scope.indices)]:
        if name not in scope.fixed | scope.equations and not (name == N.name and scope.arrays):
            yield functools.partial(_rounder_scalar, scope, name=name)
    for symbol in scope.arrays:
        yield functools.partial(_rounder_array, symbol=symbol)
    for symbol in scope.arrays:
        for place in itertools.islice(np.ndindex(np.shape(start[symbol.name])), _MOST_ENTRIES):
            yield functools.partial(_rounder_entry, scope, symbol=symbol, place=place)


def _cost(x: ExplicitNumber) -> tuple[float, ...]:
    """Simpler numbers sort first."""
    return (x.denominator, abs(x.numerator), x < 0) if isinstance(x, int | Fraction) else (np.inf,)


def _rounder(x: ExplicitNumber) -> list[Fraction]:
    if not isinstance(x, int | Fraction):
        return []
    rounded = [Fraction(round(x * 10**k), 10**k) for k in (0, 1, 2, 3, 4, 6, 9, 12)]
    rounded += [Fraction(f"{Decimal(x.numerator) / x.denominator:.{digits}g}") for digits in (1, 2, 4)]
    options: list[int | Fraction] = [0, 1, -1, 2, 3, Fraction(1, 2), max(x, -x), *rounded]
    options += [int(x / 2), int(x), int(x) - (x > 0), int(x) + 1]
    return sorted({Fraction(y) for y in options if _cost(y) < _cost(x)}, key=_cost)


def with_entries(
    scope: Scope, values: ExampleValues, *changes: tuple[Declared, tuple[int, ...], ExplicitNumber]
) -> ExampleValues:
    """With some entries changed. A matrix keeps its symmetry, and spherical spins their length."""
    arrays = {symbol: np.array(values[symbol.name], dtype=object) for symbol, *_ in changes}
    for symbol, place, x in changes:
        arrays[symbol][place] = x
        if isinstance(symbol, MatrixSymbol) and symbol.is_mirrored:
            arrays[symbol][place[::-1]] = symbol.sign * x
    return values | {symbol.name: _on_sphere(scope, values, symbol, array) for symbol, array in arrays.items()}


def _on_sphere(scope: Scope, values: ExampleValues, symbol: Declared, array: np.ndarray) -> np.ndarray:
    is_off = isinstance(symbol, SpinSymbol) and not symbol.values and array @ array != len(array)
    return nearest_allowed(symbol, array, scope.explicit(values)) if is_off else array


def _fewer_sites(scope: Scope, values: ExampleValues) -> Iterator[ExampleValues]:
    size = int(values[N.name])
    choices: list[Sequence[int]] = []
    if size > _FEW_SITES:
        choices += [range(size // 2), range(size // 2, size), range(size * 7 // 8)]
    if size > 1:
        choices += [[i for i in range(size) if i != gone] for gone in range(min(size, _MOST_SITES))]
    for kept in choices:
        arrays = {}
        for symbol in (s for s in scope.arrays if not isinstance(s, HiddenSymbol)):
            array = values[symbol.name]
            if isinstance(symbol, TensorSymbol):
                groups = itertools.combinations(range(size), symbol.order)
                arrays[symbol.name] = array[np.array([set(group) <= set(kept) for group in groups], dtype=bool)]
            else:
                array = array[np.ix_(kept, kept)] if isinstance(symbol, MatrixSymbol) else array[..., kept]
                arrays[symbol.name] = _on_sphere(scope, values, symbol, array)
        yield from _refitted(scope, values | arrays | {N.name: Fraction(len(kept))})


def _refitted(scope: Scope, values: ExampleValues) -> Iterator[ExampleValues]:
    """With the first or the last patterns, if there are fewer now."""
    if not scope.allows_scalars(values):
        return
    explicit = scope.explicit(values)
    indices = {index.name: values[index.name] % explicit.count(index.period) for index in scope.indices}
    shapes = {s.name: scope.shape(s, explicit) for s in scope.arrays}
    cut = {name: shape for name, shape in shapes.items() if shape != np.shape(values[name])}
    yield values | indices | {name: values[name][tuple(map(slice, shape))] for name, shape in cut.items()}
    if cut:
        yield values | indices | {name: values[name][tuple(slice(-k, None) for k in cut[name])] for name in cut}


def _rounder_scalar(scope: Scope, values: ExampleValues, name: str) -> Iterator[ExampleValues]:
    for x in _rounder(values[name]):
        yield from _refitted(scope, values | {name: x})


def _rounder_array(values: ExampleValues, symbol: Declared) -> Iterator[ExampleValues]:
    array = np.asarray(values[symbol.name])
    if array.ndim and all(isinstance(x, int | Fraction) for x in array.flat):
        for function in (lambda x: 0, lambda x: 1, lambda x: (x > 0) - (x < 0), round):
            rounder = np.frompyfunc(function, 1, 1)(array) * Fraction(1)
            if sorted(map(_cost, rounder.flat), reverse=True) < sorted(map(_cost, array.flat), reverse=True):
                yield values | {symbol.name: rounder}


def _rounder_entry(
    scope: Scope, values: ExampleValues, symbol: Declared, place: tuple[int, ...]
) -> Iterator[ExampleValues]:
    array = np.asarray(values[symbol.name])
    is_mirrored = isinstance(symbol, MatrixSymbol) and symbol.is_mirrored and place[0] >= place[1]
    if is_mirrored or any(k >= length for k, length in zip(place, array.shape, strict=True)):
        return
    listed = listed_values(symbol, scope.explicit(values))
    if listed or not isinstance(symbol, SpinSymbol):
        options = [x for x in listed if _cost(x) < _cost(array[place])] if listed else _rounder(array[place])
        yield from (with_entries(scope, values, (symbol, place, x)) for x in options)

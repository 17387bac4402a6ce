"""From a few choices and a seed to the values of an example. Typical ones are mixed with those in a corner."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Protocol, TypeVar

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from replicatk.language.symbols import Declared, HiddenSymbol, MatrixSymbol, N, SpinSymbol, TensorSymbol, parameters_of
from replicatk.verify.evaluation import balls
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.scope import (
    MAX_ENTRIES,
    ExampleValues,
    Scope,
    keeps_assumptions,
    listed_values,
    mirror_sign,
)

Option = TypeVar("Option")
# The lowest so many bits of an example's seed are one of its choices.
SEED_BITS = 10

_SCALARS = ("typical", "typical", "below 1", "simple", "typical", "below 1", "threshold", "extreme")
_ARRAYS = ("typical", "typical", "simple", "aligned", "sparse", "uniform", "aligned", "extreme")
# Enough to bring a dozen typical weights to a sum below 1.
_HALVINGS = 6
_SIMPLE = [Fraction(x) for x in ("0", "1", "-1", "2", "1/2", "3", "-2", "-1/2", "4")]
_AMPLITUDES = [sp.Rational(x) for x in ("1", "-1", "1", "-1", "1", "-1", "1e-6", "-1e6", "1e12", "-1e12")]


# An example is drawn so many times before the scope is taken to allow none. The first few keep the chosen counts.
_ATTEMPTS, _ATTEMPTS_AS_CHOSEN = 40, 3
# The same for one parameter, which then falls back on simple values.
_PARAMETER_ATTEMPTS, _PARAMETER_ATTEMPTS_AS_CHOSEN = 30, 5
# Counts up to this are drawn anyway, so a constant in the claim matters as a count only above it.
_SMALL_COUNT = 4
# The length of a word or a sum stays below this, since each step of it is written out.
_LONGEST = 24
# Up to this N an array may have any number of entries. For a tensor it is its order.
_FEW_SITES = 5
# A sparse array has so many entries other than 0, on average.
_SPARSE_ENTRIES = 1.5
# Typical entries and the mirror of a sphere are rounded to these denominators, which keeps the fractions short.
_ENTRY_DENOMINATOR, _MIRROR_DENOMINATOR = 64, 256


class Choose(Protocol):
    def __call__(self, options: Sequence[Option]) -> Option: ...


def draw_values(scope: Scope, sizes: Sequence[int], choose: Choose, seed: int) -> ExampleValues | None:
    size = choose(sizes)
    scalar_kinds = {name: choose(_SCALARS) for name in scope.scalars}
    array_kinds = {symbol: choose(_ARRAYS) for symbol in scope.arrays}
    counts = {period: choose(_counts(scope)) for period in scope.periods if not period.is_number}
    return _values(scope, size, scalar_kinds, array_kinds, counts, seed)


def corners(scope: Scope, size: int, seed: int) -> Iterator[ExampleValues]:
    """All arrays in the same corner, such as all vectors aligned, which independent choices seldom give."""
    periods = [period for period in scope.periods if not period.is_number]
    choices = [("aligned", 3), ("uniform", 3)]
    if size == 1 and periods:
        choices += itertools.product(("equal", "alternating"), sorted(set(_counts(scope))))
    for array_kind, count in choices:
        scalar_kinds, array_kinds = dict.fromkeys(scope.scalars, "below 1"), dict.fromkeys(scope.arrays, array_kind)
        if values := _values(scope, size, scalar_kinds, array_kinds, dict.fromkeys(periods, count), seed):
            yield values


def _values(
    scope: Scope,
    size: int,
    scalar_kinds: dict[str, str],
    array_kinds: dict[sp.Symbol, str],
    counts: dict[sp.Expr, int],
    seed: int,
) -> ExampleValues | None:
    """An allowed example with these choices, or with other parameters and counts if need be."""
    sites = scope.fixed.get(N.name) or Fraction(size)
    rng = random.Random(repr([seed, sites, *scalar_kinds.values(), *array_kinds.values(), *counts.values()]))
    for attempt in range(_ATTEMPTS):
        values: ExampleValues = {
            name: _function(f, rng, rng.choice(_AMPLITUDES)) for name, f in scope.functions.items()
        }
        values |= {name: _parameter(scope, symbols, scalar_kinds[name], rng) for name, symbols in scope.scalars.items()}
        if scope.arrays:
            values[N.name] = sites
        values |= scope.fixed
        for period, count in counts.items():
            _set_count(scope, values, period, count if attempt < _ATTEMPTS_AS_CHOSEN else rng.choice(_counts(scope)))
        _order_breaks(scope, values, rng)
        _make_probabilities(scope, values)
        is_filled = scope.allows_scalars(values) and _fill(scope, values, array_kinds, rng)
        if is_filled and (allowed := scope.allowed(values)) is not None:
            return allowed
        scalar_kinds = {name: rng.choice(_SCALARS) for name in scalar_kinds}
    return None


def _parameter(scope: Scope, symbols: Sequence[sp.Symbol], kind: str, rng: random.Random) -> Fraction:
    for attempt in range(_PARAMETER_ATTEMPTS):
        value = _scalar(scope, symbols, kind if attempt < _PARAMETER_ATTEMPTS_AS_CHOSEN else "simple", rng)
        if all(keeps_assumptions(symbol, value) for symbol in symbols):
            return value
    return Fraction(1)


def completed(scope: Scope, values: ExampleValues, count: int, rng: random.Random) -> bool:
    """Add typical arrays and functions to the parameters of a model, under their symbols. False if there are none."""
    for period in scope.periods:
        _set_count(scope, values, period, count)
    _make_probabilities(scope, values)
    if not scope.allows_scalars(values):
        return False
    arrays = dict(values)
    is_filled = _fill(scope, arrays, dict.fromkeys(scope.arrays, "typical"), rng)
    values |= {symbol: arrays.get(symbol) for symbol in scope.arrays}
    values |= {name: _function(f, rng) for name, f in scope.functions.items()}
    return is_filled


def _counts(scope: Scope) -> list[int]:
    wide = [min(x, scope.most_patterns) for x in (2 * scope.reach + 3, 11, scope.degree + 2)]
    thresholds = [int(x) + k for x in scope.constants[-2:] if _SMALL_COUNT < x < scope.most_patterns for k in (0, 1)]
    return [1, 2, 3, 2, 1, 4, 5, 3, 6, 7, *wide, max(scope.reach, 1), scope.reach + 1, *thresholds]


def _scalar(scope: Scope, symbols: Sequence[sp.Symbol], kind: str, rng: random.Random) -> Fraction:
    is_whole = any(s.is_integer or s in scope.exponents for s in symbols)
    is_length = not scope.exponents.isdisjoint(symbols)
    sign = rng.choice([1, 1, -1])
    if kind == "simple":
        return Fraction(rng.randint(-2, 4)) if is_whole else rng.choice(_SIMPLE)
    if kind == "threshold":
        pair = [rng.choice(scope.constants or [Fraction(1)]) for _ in range(2)]
        x = rng.choice([pair[0], pair[0], (pair[0] + pair[1]) / 2, pair[0] / pair[1], 2 * pair[0]])
        x = Fraction(round(x) + rng.randint(-1, 1)) if is_whole else x * (1 + Fraction(rng.randint(-1, 1), 1000))
        return sign * (x % _LONGEST if is_length else x)
    if is_whole:
        largest = 9
        if kind == "extreme":
            largest = 16 if is_length else 10 ** rng.randint(2, 4)
        return Fraction(sign * rng.randint(0, largest))
    if kind == "extreme" and not scope.has_integrals:
        return sign * Fraction(rng.randint(1, 9)) * Fraction(10) ** rng.choice([-12, -6, -3, -2, 1, 2, 3, 6, 12])
    # With a prime denominator, a typical value is unlike the round numbers in a claim.
    if kind == "below 1":
        return Fraction(rng.randint(1, 96), 97)
    return sign * Fraction(rng.randint(1, 300), 101)


def _set_count(scope: Scope, values: ExampleValues, period: sp.Expr, count: int) -> None:
    """Give the count this value, through a symbol in which it is linear."""
    for symbol in sorted((s for s in period.free_symbols - {N} if s.name not in scope.fixed), key=str)[:1]:
        at_0, at_1 = (Explicit(values | {symbol.name: Fraction(x)})(period) for x in (0, 1))
        if isinstance(at_1 - at_0, int | Fraction) and at_1 != at_0:
            values[symbol.name] = Fraction(count - at_0) / (at_1 - at_0)


def _make_probabilities(scope: Scope, values: ExampleValues) -> None:
    """Chance seldom gives weights that are positive and sum to 1. Halve their parameters, and solve for one of them."""
    for weights in scope.weights:
        free = sorted((s for s in parameters_of(*weights) if s.name not in scope.fixed), key=str)
        total = sp.expand(sp.Add(*weights))
        linear = [s for s in free if total.diff(s).is_Rational and total.diff(s) != 0]
        for _ in range(_HALVINGS):
            for symbol in linear[:1]:
                rest = Explicit(values)(sp.expand(symbol + (1 - total) / total.diff(symbol)))
                values[symbol.name] = rest if isinstance(rest, int | Fraction) else values[symbol.name]
            if scope.are_probabilities(weights, values):
                break
            values |= {symbol.name: abs(Fraction(values[symbol.name])) / 2 for symbol in free}


def _order_breaks(scope: Scope, values: ExampleValues, rng: random.Random) -> None:
    for first, *breaks, _ in scope.chains:
        start = Explicit(values)(first)
        shares = sorted(Fraction(rng.randint(0, 24), 24) for _ in breaks)
        for point, share in zip(breaks, shares, strict=True):
            if point.is_Symbol and point.name not in scope.fixed and isinstance(start, int | Fraction):
                values[point.name] = start + (1 - start) * share


def _function(call: AppliedUndef, rng: random.Random, amplitude: sp.Expr = sp.S.One) -> sp.Lambda:
    """No derivative of it vanishes, and it has no symmetry."""
    slots = sp.symbols(f"x:{len(call.args)}", real=True)
    first, second = (sum(rng.randint(1, 3) * x for x in slots) + sp.Rational(rng.choice([-1, 1]), k) for k in (2, 3))
    body = rng.choice([-1, 1]) * first**3 / 16 + rng.randint(1, 3) / (1 + second**2)
    if call.is_nonnegative or call.is_nonpositive:
        body, amplitude = 1 + body**2, abs(amplitude) * (1 if call.is_nonnegative else -1)
    return sp.Lambda(slots, amplitude * body)


def _fill(scope: Scope, values: ExampleValues, array_kinds: dict[sp.Symbol, str], rng: random.Random) -> bool:
    """Add the indices and the arrays, unless they would be too large."""
    explicit, key = Explicit(values), scope.key
    if any(explicit.count(x) > max(scope.most_patterns, 2 * scope.reach) for x in scope.periods if not x.is_number):
        return False
    for index in scope.indices:
        count = explicit.count(index.period)
        values[key(index)] = Fraction(rng.choice([0, count - 1, rng.randrange(count), rng.randrange(count)]))
    rows: list[np.ndarray] = []
    for symbol, array_kind in array_kinds.items():
        shape = scope.shape(symbol, explicit)
        has_few_sites = explicit.sites <= getattr(symbol, "order", _FEW_SITES)
        if math.prod(shape) > MAX_ENTRIES and not has_few_sites and not scope.by_symbol:
            return False
        if isinstance(symbol, MatrixSymbol | TensorSymbol | HiddenSymbol):
            array = _entries(scope, math.prod(shape), array_kind, [], rng).reshape(shape)
            if isinstance(symbol, MatrixSymbol):
                sign = mirror_sign(symbol, explicit)
                array = np.triu(array, 1) + np.tril(sign * array.T if sign else array, -1)
            is_absent = balls.sign(explicit(getattr(symbol, "scale", 1))) == 0
            values[key(symbol)] = 0 * array if is_absent else array
            continue
        for _ in range(math.prod(shape[:-1])):
            rows.append(nearest_allowed(symbol, _entries(scope, shape[-1], array_kind, rows, rng), explicit))
        values[key(symbol)] = np.array(rows[-math.prod(shape[:-1]) :]).reshape(shape)
    return True


def _entries(
    scope: Scope, length: int, array_kind: str, others: Sequence[np.ndarray], rng: random.Random
) -> np.ndarray:
    if array_kind == "aligned" and others:
        return rng.choice(others) * rng.choice([1, 1, 1, -1, 2, Fraction(1, 2)])
    level = rng.choice([1, 1, -1, 2])

    def sparse() -> int:
        value = rng.choice([-1, 1, 3])
        return value if rng.random() < _SPARSE_ENTRIES / length else 0

    draws: dict[str, Callable[[], int | Fraction]] = {
        "simple": lambda: rng.randint(-1, 2),
        "sparse": sparse,
        "uniform": lambda: level,
        "equal": lambda: 1,
        "alternating": lambda: (-1) ** len(others),
    }
    entry = draws.get(array_kind, lambda: Fraction(round(rng.gauss(0, _ENTRY_DENOMINATOR)), _ENTRY_DENOMINATOR))
    scale = _scalar(scope, [], rng.choice(["extreme", "threshold"]), rng) if array_kind == "extreme" else Fraction(1)
    return np.array([scale * entry() for _ in range(length)], dtype=object)


def nearest_allowed(symbol: Declared, row: np.ndarray, explicit: Explicit) -> np.ndarray:
    """Entries among the listed values, or a rational point on the sphere."""
    if listed := listed_values(symbol, explicit):
        numbers, floats = FLOATS.number(np.array(listed)), FLOATS.number(row)
        # Each value takes an equal share of a unit Gaussian, but keeps itself.
        order, shares = np.argsort(numbers), np.array([(1 + math.erf(x / 2**0.5)) / 2 for x in floats])
        chosen = order[np.minimum((shares * len(listed)).astype(int), len(listed) - 1)]
        kept = floats[:, None] == numbers
        return np.array(listed, dtype=object)[np.where(kept.any(axis=1), kept.argmax(axis=1), chosen)]
    if not isinstance(symbol, SpinSymbol):
        return row
    floats = FLOATS.number(row)
    target = floats * np.sqrt(len(row) / (floats @ floats)) if floats.any() else np.ones(len(row))
    # The mirror that takes (1, …, 1) to the target is rounded. It stays a mirror, so the length is exact.
    numerators = [round(_MIRROR_DENOMINATOR * (1 - x)) for x in target]
    normal = np.array([Fraction(k, _MIRROR_DENOMINATOR) for k in numerators], dtype=object)
    return 1 - (2 * normal.sum() / (normal @ normal) if normal.any() else 0) * normal

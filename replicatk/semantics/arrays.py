"""Users' arrays: disorder and starts, checked and brought into one layout."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.given import check_bare_numbers
from replicatk.language.symbols import LabelsSymbol, MatrixSymbol, N, TensorSymbol, VectorSymbol
from replicatk.language.vectors import VectorExpr, base_of
from replicatk.numerics.floats import SINGLE_ROUNDING
from replicatk.results.values import on_host
from replicatk.runtime.memory import require_memory
from replicatk.semantics import tensors
from replicatk.semantics.parameters import Values, pattern_count, site_count, with_values

# Three squares with this side stay in the processor's cache while one of them is read by columns.
_TILE = 128


class Links(NamedTuple):
    """A matrix with two entries to a row: (Mv)ᵢ = Σₖ weights[k, i] v[targets[k, i]]."""

    weights: np.ndarray
    targets: np.ndarray


# What generated code reads for a vector, a matrix or a tensor.
InputArray: TypeAlias = np.ndarray | Links


def as_array(data: object, role: str) -> np.ndarray:
    """Finite float64 values in C order, whatever container, type or layout they came in."""
    return _finite(np.require(_as_floats(data, role), requirements="C"), role)


def _as_floats(data: object, role: str) -> np.ndarray:
    check_bare_numbers(data, role)
    data = on_host(data)
    if (count := _new_numbers(data)) > 0:
        require_memory(count, f"{role}, as a dense array of doubles,", "Use a smaller one.")
    try:
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
        if array.dtype.kind in "cUS":
            raise TypeError(f"its type is {array.dtype}")
        return np.require(array, np.float64, ["WRITEABLE", "ALIGNED"])
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"{role} must be a rectangular array of real numbers ({error}).") from error


def _new_numbers(data: object) -> int:
    """The room that the conversion takes, where a small object can stand for a large array."""
    if isinstance(data, range):  # it goes through a list of Python's integers
        return 7 * max(0, (data.stop - data.start) // data.step)
    if isinstance(data, np.ndarray) and data.dtype == np.float64 and data.flags.forc and data.flags.writeable:
        return 0
    return math.prod(getattr(data, "shape", (0,)))


def _finite(array: np.ndarray, role: str) -> np.ndarray:
    if not np.isfinite(array).all():
        raise InvalidInput(
            f"{role} has a NaN or an infinity at {np.argwhere(~np.isfinite(array))[0].tolist()}. Replace it."
        )
    return array


def axes_of(symbol: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The lengths of the axes of its array, in symbols. A tensor is a flat list, and has none."""
    if isinstance(symbol, MatrixSymbol):
        return symbol.shape
    if isinstance(symbol, LabelsSymbol):
        return (symbol.period,)
    if isinstance(symbol, VectorSymbol):
        return (symbol.size,) if symbol.period == 0 else (symbol.period, symbol.size)
    return ()


def array_shape(symbol: sp.Symbol, values: Values) -> tuple[int, ...]:
    """Those lengths at these values."""
    axes = axes_of(symbol)
    if _is_family(symbol):
        return pattern_count(axes[0], values), *(site_count(size, values) for size in axes[1:])
    return tuple(site_count(size, values) for size in axes)


def _is_family(symbol: sp.Symbol) -> bool:
    return getattr(symbol, "period", 0) != 0


def supplied_disorder(disorder: object, symbols: Collection[sp.Symbol]) -> dict[sp.Symbol, np.ndarray]:
    """Pair the entries of `disorder=` with their declarations."""
    if not isinstance(disorder, Mapping | None):
        raise InvalidInput("`disorder` must be a dict such as {xi: patterns, A: matrix}.")
    arrays = {}
    for key, data in (disorder or {}).items():
        symbol = symbol_of(key, symbols)
        if symbol is None or symbol not in symbols:
            raise InvalidInput(
                f"`disorder` has an entry for `{key}`, which this run does not use. "
                f"It uses: {', '.join(map(str, symbols)) or 'no disorder'}."
            )
        role = f"the array for `{symbol.name}`"
        array = _as_matrix(data, symbol, role) if isinstance(symbol, MatrixSymbol) else as_array(data, role)
        if isinstance(symbol, TensorSymbol):
            array = tensors.packed(array, symbol)
        elif isinstance(symbol, LabelsSymbol):
            array = array[:, 0] if array.shape[1:] == (1,) else np.atleast_1d(array)
        elif getattr(symbol, "period", 0) == 1 and array.ndim == 1:
            array = array[None]
        _check_coding(array, symbol)
        arrays[symbol] = array
    return arrays


def _check_coding(array: np.ndarray, symbol: sp.Symbol) -> None:
    """Bits in the place of signs would run, as another model."""
    values = getattr(symbol, "values", ())
    if values and 0 not in values and not array.all() and array.any() and ((array == 0) | (array == 1)).all():
        raise InvalidInput(
            f"the array for `{symbol}` holds only 0 and 1, but its declared values are {values}. Convert it, as "
            "2 * array - 1 does for signs, or declare `values=(0, 1)`."
        )


def symbol_of(key: object, symbols: Collection[sp.Symbol]) -> sp.Basic | None:
    """The declaration that a dict key stands for: a vector, patterns, a matrix, or the name of one."""
    if isinstance(key, str):
        return next((symbol for symbol in symbols if symbol.name == key), None)
    return base_of(key) if isinstance(key, VectorExpr) else getattr(key, "symbol", None)


def _as_matrix(data: object, symbol: MatrixSymbol, role: str) -> np.ndarray:
    """The user's own array if it has its symmetry exactly, and otherwise a copy that is freed of rounding."""
    array = _as_floats(data, role)
    if array.ndim != 2 or (symbol.is_square and len(array) != len(array.T)) or not array.size:
        raise InvalidInput(f"{role} has the shape {array.shape}, but must be {symbol.shape[0]} × {symbol.shape[1]}.")
    if not symbol.is_mirrored:
        return as_array(array, role)
    if (defect := _asymmetry(array, symbol.sign)) == 0:
        # A symmetric array that is stored by columns, as M + M.T may be, is its own transpose and needs no copy.
        return np.ascontiguousarray(array.T if symbol.sign > 0 and np.isfortran(array) else array)
    require_memory(array.size, f"{role}, made exactly symmetric,", "Use a smaller N.")
    _finite(array, role)
    if defect > SINGLE_ROUNDING * max(array.max(), -array.min()):
        kind, operation = ("symmetric", "+") if symbol.sign > 0 else ("antisymmetric", "-")
        if ((array != 0) & (array.T != 0) & ~np.eye(len(array), dtype=bool)).any():
            cure = f"Pass (M {operation} M.T) / 2 for its {kind} part"
        else:
            diagonal = " - np.diag(np.diag(M))" if symbol.sign > 0 and array.diagonal().any() else ""
            cure = f"It lists each pair only once. To keep those couplings, pass M {operation} M.T{diagonal}"
        raise InvalidInput(
            f"the array for `{symbol}` is not {kind}: mirrored entries are off by {defect:.3g}. {cure}. "
            "A motion also takes any array for a matrix that is declared with `symmetry=0`."
        )
    mean = (np.add if symbol.sign > 0 else np.subtract)(array, array.T, order="C")
    mean /= 2
    return mean


def _asymmetry(matrix: np.ndarray, sign: int) -> float:
    """The largest entry of |M − sign·Mᵀ|, in one pass. It is NaN or infinite if an entry of M is."""
    difference = np.subtract if sign > 0 else np.add
    tiles = [slice(first, first + _TILE) for first in range(0, len(matrix), _TILE)]
    largest = []
    with np.errstate(all="ignore"):
        for rows, columns in itertools.combinations_with_replacement(tiles, 2):
            gaps = difference(matrix[rows, columns], matrix[columns, rows].T)
            largest.append(np.abs(gaps, out=gaps).max())
    return float(np.max(largest))


def add_implied_counts(
    arrays: Mapping[sp.Symbol, np.ndarray], values: dict[sp.Symbol, float], is_size_given: bool
) -> None:
    """Each axis of a supplied array gives a value to the one unknown in its length, such as p or the α of αN."""
    fitting = {symbol: x for symbol, x in arrays.items() if x.ndim == len(axes_of(symbol))}
    patterns = {symbol for symbol, x in fitting.items() if _is_family(symbol) and x.ndim == 2}
    for symbol, array in fitting.items():
        for axis, length in zip(axes_of(symbol), array.shape, strict=True):
            count = with_values(axis, values)
            if len(count.free_symbols) != 1 or (count / (unknown := min(count.free_symbols))).has(unknown):
                continue
            if unknown == N:
                continue
            if symbol in patterns and symbol.size == N:
                _check_rows(array, symbol, values, is_certain=is_size_given or len(patterns) < len(arrays))
            number = length * unknown / count
            values[unknown] = int(number) if number.is_Integer else float(number)


def _check_rows(array: np.ndarray, family: VectorSymbol, values: Values, is_certain: bool) -> None:
    """Patterns whose count is read from their array must not have come as its columns."""
    if family.period.has(N) and len(array) > len(array.T) and not is_certain:
        raise InvalidInput(
            f"the array for `{family}` has the shape {array.shape}, which is more patterns than sites. Patterns "
            "are rows, so transpose it, or confirm it with `N=`."
        )
    if array.shape[1] != values[N]:
        raise InvalidInput(
            f"the array for `{family}` has the shape {array.shape}, but N = {values[N]}. Patterns are rows, of N "
            "entries each."
        )


def check_shapes(arrays: Mapping[sp.Symbol, np.ndarray], values: Values) -> None:
    """Refuse an array that does not fit N and its pattern count."""
    if N not in values:
        raise InvalidInput("none of the supplied arrays has an axis of length N. Pass `N=`.")
    size = int(values[N])
    for symbol, array in arrays.items():
        if isinstance(symbol, TensorSymbol):
            tensors.check_length(array, symbol, size)
            continue
        if array.shape != (expected := array_shape(symbol, values)):
            is_transposed = array.shape == expected[::-1]
            hint = "Transpose it." if is_transposed else "Make them agree."
            if isinstance(symbol, VectorSymbol) and _is_family(symbol):
                hint = "Patterns are rows, so transpose it." if is_transposed else f"{hint} Patterns are rows."
            raise InvalidInput(
                f"the array for `{symbol}` has the shape {array.shape}, but N = {size} asks for {expected}. {hint}"
            )


def inferred_size(arrays: Mapping[sp.Symbol, np.ndarray]) -> int | None:
    """N, from the array that can least be misread."""
    for symbol, array in sorted(arrays.items(), key=lambda item: _is_family(item[0])):
        if isinstance(symbol, TensorSymbol):
            if array.size:  # below N = order there are no entries
                return tensors.size_shown(array, symbol)
            continue
        if isinstance(symbol, LabelsSymbol) or N not in axes_of(symbol)[_is_family(symbol) :]:
            continue
        if not array.ndim or not array.size:
            raise InvalidInput(f"the array for `{symbol}` has the shape {array.shape}. It needs N entries.")
        if isinstance(symbol, MatrixSymbol):
            return array.shape[symbol.shape.index(N)]
        transposed = array.ndim == 2 and array.shape[1] == symbol.period
        return array.shape[0 if transposed else -1]
    return None

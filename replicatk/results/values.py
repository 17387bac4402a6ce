"""Arrays in which no value changes. Where no type of NumPy's holds them all, they hold Python's own objects."""

import functools
import math
import numbers
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import SupportsComplex, TypeAlias, TypeVar, cast

import numpy as np
import sympy as sp

from replicatk.language.given import check_no_unit
from replicatk.runtime.memory import require_memory

# A double has this many binary digits, so it holds every integer up to 2⁵³.
_DOUBLE_BITS = 53
# The integers of NumPy and of netCDF are smaller than this.
INTEGER_LIMIT = 2**63

# What an array without axes holds. Other numbers are those of `fractions`, `decimal`, mpmath and SymPy.
Scalar: TypeAlias = complex | str | bytes | np.generic | numbers.Number | sp.Expr
# Those of a dataset or of a variable.
Attributes: TypeAlias = dict[Hashable, object]
Given = TypeVar("Given")


def on_host(value: Given) -> Given | np.ndarray:
    """CuPy's arrays do not convert to NumPy's by themselves."""
    return value.get() if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get") else value


def exact_array(value: object) -> np.ndarray:
    """A new array of a number, a text, an array or nested lists of those. A masked entry is `missing`.

    Raises a TypeError or a ValueError for anything else.
    """
    check_no_unit(value, "it")
    if isinstance(value, list | tuple):
        return _of_entries(value)
    require_memory(getattr(value, "nbytes", 0) / 8, "a copy of this array", "Keep less of it.")
    given = cast(np.ndarray, on_host(value))  # NumPy takes any object for an array without axes
    array = np.array(np.ma.getdata(given), subok=False)
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] in ("ps", "fs", "as"):
        raise TypeError("xarray rounds times to nanoseconds")
    if np.ma.is_masked(given):
        mask = np.ma.getmaskarray(given)
        kind = common_type([array[~mask]], has_gaps=True)
        gap, array = missing([array], kind), converted(array, kind)
        array[mask] = gap
    if array.dtype != object:
        return array
    if array.ndim:
        return _of_entries(list(array.flat)).reshape(array.shape)
    return np.array(_number(array.item()))


def _of_entries(entries: Sequence[object]) -> np.ndarray:
    kinds = set(map(type, entries))
    if kinds in (set(), {float}, {bool}, {np.float64}):
        return np.array(entries)
    if kinds == {int} and max(map(abs, cast(Sequence[int], entries))) < INTEGER_LIMIT:
        return np.array(entries)
    parts = list(map(exact_array, entries))
    kind = common_type(parts)
    return np.stack([converted(part, kind) for part in parts])


def _number(value: object) -> Scalar:
    """An integer stays one. Another number becomes a double, unless it is a longer float or out of range."""
    if isinstance(value, str | bytes | np.generic | float | complex | bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Number | sp.Expr):
        raise TypeError("it holds other things than numbers")
    try:
        double = complex(cast(SupportsComplex, value))
    except OverflowError:
        return value
    is_float = isinstance(value, Decimal) or hasattr(value, "_mpf_") or hasattr(value, "_mpc_")
    is_in_range = np.isfinite(double) and double != 0
    if not math.isnan(double.real) and (is_float or not is_in_range) and not _equals(value, double):
        return value
    return double if double.imag else double.real


def _equals(value: numbers.Number | sp.Expr, double: complex) -> bool:
    if isinstance(value, sp.Expr):  # SymPy's `==` tells 0 from 0.0, and floats of different lengths apart
        return bool(value.is_infinite or (value - sp.sympify(double if double.imag else double.real)).is_zero)
    return bool(value == double)


def common_type(arrays: Sequence[np.ndarray], has_gaps: bool = False) -> np.dtype:
    """The type that holds every entry as it is, and `missing` too if there are gaps."""
    types = {array.dtype for array in arrays}
    families = {"number" if dtype.kind in "biufc" else dtype.kind for dtype in types}
    if len(families) > 1 or (has_gaps and families <= set("OUSTV")):
        return np.dtype(object)
    kind = functools.reduce(np.promote_types, types)
    if has_gaps and kind.kind in "biu":
        kind = np.dtype(float)
    return kind if all(array.dtype == kind or _fits(array, kind) for array in arrays) else np.dtype(object)


def _fits(array: np.ndarray, kind: np.dtype) -> bool:
    """Promotion rounds large integers, and lets times overflow in a finer unit."""
    if array.dtype.kind in "iu" and kind.kind in "fc":
        return max(int(array.max(initial=0)), -int(array.min(initial=0))) <= 2**_DOUBLE_BITS
    if array.dtype.kind in "mM":
        try:
            return np.array_equal(array.astype(kind).astype(array.dtype), array, equal_nan=True)
        except OverflowError:
            return False
    return True


def converted(array: np.ndarray, kind: np.dtype) -> np.ndarray:
    """As `astype`, which would turn nanoseconds into plain integers on their way to objects."""
    if kind.kind == "O" and array.dtype.kind in "mM":
        return np.fromiter(array.flat, object).reshape(array.shape)
    return array.astype(kind, copy=False)


def missing(arrays: Sequence[np.ndarray], kind: np.dtype) -> float | str | np.generic:
    """What fills a gap among these arrays, in their common type: empty text beside text, and otherwise NaN or NaT."""
    if kind.kind in "mM":
        return np.array(["NaT"], kind)[0]
    return "" if kind.kind == "O" and all(map(is_text, arrays)) else np.nan


def is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "UT" or (array.dtype == object and all(isinstance(x, str) for x in array.flat))


def only_entry(array: np.ndarray) -> Scalar:
    """As `item`, which would turn nanoseconds into a plain integer."""
    return array[()] if array.dtype.kind in "mM" else array.item()

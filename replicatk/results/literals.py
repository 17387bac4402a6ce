"""Python's values as JSON that keeps their type and every digit. Reading it evaluates no text.

What JSON has stands for itself, and anything else is {kind: content}. The kinds are part of the file format.
"""

import datetime
import json
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from replicatk.results import trees
from replicatk.results.trees import Json

# Python refuses to write an integer of over 4300 decimal digits, which is about this many bits.
_MOST_BITS = 14_000


def as_json(value: object) -> str:
    """An object that is no plain value, such as a model or a function, is written as its text."""
    return json.dumps(_tree(value))


def from_json(text: str) -> Any:
    """As with `json.loads`, only the caller knows what kind of value the text holds."""
    return json.loads(text, object_hook=_value)


def _tree(value: object) -> Json:
    match value:
        case np.ndarray():
            return {"array": [value.dtype.str, value.shape, _entries(value)]}
        case np.generic():
            return {"scalar": _tree(np.asarray(value))}
        case int() if value.bit_length() > _MOST_BITS:
            return {"hexadecimal": hex(value)}
        case None | int() | float() | str():
            return value
        case list():
            return list(map(_tree, value))
        case tuple():
            return {"tuple": list(map(_tree, value))}
        case set() | frozenset():
            return {"set" if isinstance(value, set) else "frozenset": sorted(map(_tree, value), key=repr)}
        case Mapping():
            return {"dict": [[_tree(key), _tree(item)] for key, item in value.items()]}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case complex():
            return {"complex": [value.real, value.imag]}
        case bytes():
            return {"bytes": value.hex()}
        case Fraction():
            return {"fraction": [_tree(value.numerator), _tree(value.denominator)]}
        case Decimal():
            return {"decimal": str(value)}
        case Path():
            return {"path": str(value)}
        case datetime.datetime():
            return {"datetime": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case sp.Basic() if (text := trees.exact_json(value)) is not None:
            return {"expression": text}
        case _ if hasattr(value, "_mpf_") and not isinstance(value, sp.Basic):  # each mpmath context has its classes
            return {"mpf": [_tree(int(part)) for part in value._mpf_]}
        case _ if hasattr(value, "_mpc_") and hasattr(value, "real") and hasattr(value, "imag"):
            return {"mpc": [_tree(value.real), _tree(value.imag)]}
    return str(value)


def _entries(array: np.ndarray) -> Sequence[Json]:
    """In a row. `tolist` would turn some times into counts and others into dates, and has no long floats."""
    row = np.ascontiguousarray(array).ravel()
    if row.dtype.kind in "mM":
        return row.astype(np.int64).tolist()
    if row.dtype.char in "gG":
        return list(map(str, row.view(np.longdouble)))
    return list(map(_tree, row.tolist()))


def _array(kind: str, shape: list[int], entries: list[object]) -> np.ndarray:
    dtype = np.dtype(kind)
    if dtype.char in "gG":
        return np.array(entries, np.longdouble).view(dtype).reshape(shape)
    return (np.fromiter(entries, object) if dtype.kind == "O" else np.array(entries, dtype)).reshape(shape)


def _mpf(sign: int, mantissa: int, exponent: int, bits: int) -> mpmath.mpf:
    """`mpmath.mpf` would round it to the working precision."""
    return mpmath.mp.make_mpf((sign, mpmath.libmp.MPZ(mantissa), exponent, bits))


_READERS: dict[str, Callable[..., object]] = {
    "array": lambda content: _array(*content),
    "scalar": lambda array: array[()],
    "hexadecimal": lambda text: int(text, 16),
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "range": lambda content: range(*content),
    "complex": lambda parts: complex(*parts),
    "bytes": bytes.fromhex,
    "fraction": lambda parts: Fraction(*parts),
    "decimal": Decimal,
    "path": Path,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "expression": trees.from_json,
    "mpf": lambda parts: _mpf(*parts),
    "mpc": lambda parts: mpmath.mp.make_mpc(tuple(part._mpf_ for part in parts)),
}


def _value(node: dict[str, object]) -> object:
    ((kind, content),) = node.items()
    return _READERS[kind](content)

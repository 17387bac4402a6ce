"""The grid of a sweep, and the seed of each point."""

import hashlib
import itertools
import json
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, TooLarge, quoted
from replicatk.language.vectors import NonScalar
from replicatk.results.values import INTEGER_LIMIT, on_host

# Each point is a task and a dataset of its own, and more of those than this would take hours to handle.
MAX_POINTS = 10**6
# A longer text than this does not serve as a label, and the values are counted instead.
_LONGEST_LABEL = 80
_FEWER = "Let the function loop over an axis and return an array."
AxisLabel = bool | int | float | str


@dataclass(frozen=True)
class Grid:
    """The coordinates along each axis. A `fixed` one was given as a single value, and is no dimension."""

    labels: Mapping[str, list[AxisLabel]]
    fixed: list[str]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.labels.values()))

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        return {name: np.array(labels) for name, labels in self.labels.items()}

    def __iter__(self) -> Iterator[dict[str, AxisLabel]]:
        return (dict(zip(self.labels, point, strict=True)) for point in itertools.product(*self.labels.values()))


def point_hash(salt: object, point: Mapping[str, AxisLabel]) -> int:
    """63 bits that depend on the values at a point, and not on its place in the grid or on 1 against 1.0."""
    values = {name: int(x) if isinstance(x, float) and x.is_integer() else x for name, x in point.items()}
    return int.from_bytes(hashlib.sha256(json.dumps([salt, values], sort_keys=True).encode()).digest()[:8]) >> 1


def described(point: Mapping[str, AxisLabel]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in point.items())


def merged_labels(name: str, old: list[AxisLabel], new: list[AxisLabel]) -> list[AxisLabel]:
    """Those of an axis that is extended. Each must keep a coordinate of its own."""
    both = {*old, *new}
    distinct = {(label, isinstance(label, bool)) for label in [*old, *new]}
    if len(set(np.array(list(both)).tolist())) < len(distinct):
        raise InvalidInput(
            f"the axis `{name}` would have values that its coordinate cannot tell apart, such as 1, '1' and True. Give "
            "them in the type that the store has, or use another `store`."
        )
    return new if len(both) == len(new) else sorted(both, key=lambda label: (isinstance(label, str), label))


def read_grid(grid: object) -> tuple[Grid, dict[str, dict[AxisLabel, object]]]:
    """The grid, and the value that the function gets for each label."""
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(key, str | sp.Symbol) for key in grid):
        raise InvalidInput(f"the grid must be a dict such as {{'T': [0.5, 1], 'h': [0, 0.1]}}, not {quoted(grid)}.")
    given = {str(key): on_host(values) for key, values in grid.items()}
    if len(given) < len(grid):
        raise InvalidInput("the grid has the same name twice. Give each axis once.")
    values = {name: _axis(name, x if _is_axis(x) else [x]) for name, x in given.items()}
    fixed = [name for name, x in given.items() if not _is_axis(x)]
    found = Grid({name: list(axis) for name, axis in values.items()}, fixed)
    if found.size > MAX_POINTS:
        raise TooLarge(f"the grid has {found.size:,} points, and the limit is {MAX_POINTS:,}. {_FEWER}")
    return found, values


def _is_axis(values: object) -> TypeGuard[Iterable[object]]:
    """Anything else is a single value."""
    return not isinstance(values, str | bytes | NonScalar) and np.iterable(values)


def _axis(name: str, given: Iterable[object]) -> dict[AxisLabel, object]:
    if isinstance(given, Set):
        given = sorted(given, key=lambda x: (0, x, "") if isinstance(x, numbers.Real) else (1, 0, str(x)))
    entries = [_plain(x) for x in itertools.islice(given, MAX_POINTS + 1)]
    if not entries:
        raise InvalidInput(f"the axis `{name}` has no values. Give it at least one.")
    if len(entries) > MAX_POINTS:
        raise TooLarge(f"the axis `{name}` has over {MAX_POINTS:,} values. {_FEWER}")
    if any(np.ma.is_masked(x) and getattr(x, "ndim", None) == 0 for x in entries):
        raise InvalidInput(f"the axis `{name}` has a masked entry. Leave it out, as `.compressed()` does.")
    labels = _labels(entries)
    if any(label != label for label in labels):
        raise InvalidInput(f"the axis `{name}` holds a NaN. Replace it.")
    axis = dict(zip(labels, given.values() if isinstance(given, Mapping) else entries, strict=True))
    if len(axis) < len(labels):
        raise InvalidInput(
            f"the axis `{name}` lists a value twice. To repeat a point with other seeds, add an axis such as "
            "`'repeat': range(10)`."
        )
    return axis


def _plain(value: object) -> object:
    """NumPy's scalars as Python's. A mask would be lost that way, and so would the unit of a time."""
    if getattr(value, "ndim", None) != 0 or np.ma.is_masked(value) or not hasattr(value, "item"):
        return value
    is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
    return np.asarray(value)[()] if is_time and isinstance(value.item(), int) else value.item()


def _labels(entries: list[object]) -> list[AxisLabel]:
    """Numbers stand for themselves, and other things for their text. Where that tells nothing, they are counted."""
    whole = [x for x in entries if isinstance(x, int)]
    if len(whole) == len(entries):
        if max(map(abs, whole)) >= INTEGER_LIMIT:
            return list(map(str, whole))
        return [x if isinstance(x, bool) else int(x) for x in whole]
    real = [x for x in entries if _fits_a_float(x)]
    if len(real) == len(entries):
        return [x if type(x) in (bool, int) else float(x) for x in real]
    words = [x for x in entries if isinstance(x, str)]
    if len(words) == len(entries):
        return ["" + x for x in words]  # plain text, also for a member of an enumeration
    texts = [str(getattr(x, "__name__", x)) for x in entries]
    is_obscure = any(" at 0x" in text or len(text) > _LONGEST_LABEL for text in texts)
    if is_obscure or len(set(texts)) < len(texts):
        return list(range(len(entries)))
    return list(texts)


def _fits_a_float(value: object) -> TypeGuard[float]:
    if isinstance(value, np.timedelta64):  # which NumPy counts among the integers
        return False
    if isinstance(value, int):
        return abs(value) < INTEGER_LIMIT and float(value) == value
    return isinstance(value, numbers.Real) or (isinstance(value, sp.Expr) and value.is_number and value.is_real)

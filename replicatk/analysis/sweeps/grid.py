"""The grid of a sweep, and the seed of each point."""

import hashlib
import itertools
import json
import math
import numbers
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, TooLarge
from replicatk.language.vectors import NonScalar
from replicatk.results.conversion import on_host

MAX_POINTS = 10**6
_FEWER = "Let the function loop over an axis and return an array."
Label = bool | int | float | str


@dataclass(frozen=True)
class Grid:
    """The coordinates along each axis. A `fixed` one was given as a single value, and is no dimension."""

    labels: Mapping[str, list[Label]]
    fixed: list[str]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.labels.values()))

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        return {name: np.array(labels) for name, labels in self.labels.items()}

    def __iter__(self) -> Iterator[dict[str, Label]]:
        return (dict(zip(self.labels, point, strict=True)) for point in itertools.product(*self.labels.values()))


def point_hash(salt: Any, point: Mapping[str, Label]) -> int:
    """63 bits that depend on the values at a point, and not on its place in the grid or on 1 against 1.0."""
    values = {name: int(x) if isinstance(x, float) and x.is_integer() else x for name, x in point.items()}
    return int.from_bytes(hashlib.sha256(json.dumps([salt, values], sort_keys=True).encode()).digest()[:8]) >> 1


def described(point: Mapping[str, Label]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in point.items())


def merged_labels(name: str, old: list[Label], new: list[Label]) -> list[Label]:
    """Those of an axis that is extended. Each must keep a coordinate of its own."""
    both = {*old, *new}
    distinct = {(label, isinstance(label, bool)) for label in [*old, *new]}
    if len(set(np.array(list(both)).tolist())) < len(distinct):
        raise InvalidInput(
            f"the axis `{name}` would have values that its coordinate cannot tell apart, such as 1, '1' and True. Give "
            "them in the type that the store has, or use another `store`."
        )
    return new if len(both) == len(new) else sorted(both, key=lambda label: (isinstance(label, str), label))


def read_grid(grid: Any) -> tuple[Grid, dict[str, dict[Label, Any]]]:
    """The grid, and the value that the function gets for each label."""
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(key, str | sp.Symbol) for key in grid):
        raise InvalidInput(f"the grid must be a dict such as {{'T': [0.5, 1], 'h': [0, 0.1]}}, not {repr(grid)[:200]}.")
    given = {str(key): on_host(values) for key, values in grid.items()}
    if len(given) < len(grid):
        raise InvalidInput("the grid has the same name twice. Give each axis once.")
    values = {name: _axis(name, [x] if _is_single(x) else x) for name, x in given.items()}
    found = Grid({name: list(axis) for name, axis in values.items()}, [x for x in given if _is_single(given[x])])
    if found.size > MAX_POINTS:
        raise TooLarge(f"the grid has {found.size:,} points, and the limit is {MAX_POINTS:,}. {_FEWER}")
    return found, values


def _is_single(values: Any) -> bool:
    return isinstance(values, str | bytes | NonScalar) or not np.iterable(values)


def _axis(name: str, given: Any) -> dict[Label, Any]:
    if isinstance(given, Set):
        given = sorted(given, key=lambda x: (0, x, "") if isinstance(x, numbers.Real) else (1, 0, str(x)))
    entries = [_plain(x) for x in itertools.islice(given, MAX_POINTS + 1)]
    if not 0 < len(entries) <= MAX_POINTS:
        kind, cure = (TooLarge, _FEWER) if entries else (InvalidInput, "Give it at least one.")
        raise kind(f"the axis `{name}` has {f'over {MAX_POINTS:,}' if entries else 'no'} values. {cure}")
    if any(np.ma.is_masked(x) and np.ndim(x) == 0 for x in entries):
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


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's. A mask would be lost that way, and so would the unit of a time."""
    if getattr(value, "ndim", None) != 0 or np.ma.is_masked(value):
        return value
    is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
    return np.asarray(value)[()] if is_time and isinstance(value.item(), int) else value.item()


def _labels(entries: list[Any]) -> list[Label]:
    """Numbers stand for themselves, and other things for their text. Where that tells nothing, they are counted."""
    if all(isinstance(x, int) for x in entries):
        whole: list[Label] = [x if isinstance(x, bool) else int(x) for x in entries]
        return whole if max(map(abs, entries)) < 2**63 else list(map(str, entries))
    if all(map(_fits_a_float, entries)):
        return [x if type(x) in (bool, int) else float(x) for x in entries]
    if all(isinstance(x, str) for x in entries):
        return ["" + x for x in entries]  # plain text, also for a member of an enumeration
    texts = [str(getattr(x, "__name__", x)) for x in entries]
    is_telling = len(set(texts)) == len(texts) and not any(" at 0x" in text or len(text) > 80 for text in texts)
    return list(texts) if is_telling else list(range(len(entries)))


def _fits_a_float(value: Any) -> bool:
    if isinstance(value, np.timedelta64):  # which NumPy counts among the integers
        return False
    if isinstance(value, int):
        return abs(value) < 2**63 and float(value) == value
    return isinstance(value, numbers.Real) or (isinstance(value, sp.Expr) and value.is_number and value.is_real)

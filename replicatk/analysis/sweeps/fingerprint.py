"""A hash of a function with all that it uses, which is the same in every process.

A pickle would not do. It changes with line numbers, with the order of sets and with what an object has cached.
"""

import copyreg
import functools
import hashlib
import pickle
import sys
from collections import defaultdict
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from enum import Enum
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import mpmath
import numpy as np
import sympy as sp
import xarray as xr

from replicatk.analysis.sweeps.user_code import is_own, nested_code, own_imports, surroundings
from replicatk.results.trees import as_json

CODE = "its code"
# SciPy's distributions hold it, and it starts anew in every process.
_GLOBAL_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]


def fingerprints(function: Any) -> dict[str, str]:
    """One for its code, and one for each value that it brings with it."""
    bare = function
    while isinstance(bare, functools.partial):
        bare = bare.func
    found = {CODE: fingerprint(_code_of(bare) if isinstance(bare, FunctionType) else bare)}
    return found | {f"`{name}`": fingerprint(value) for name, value in _used(function, bare).items()}


def fingerprint(value: Any) -> str:
    # Each object is kept with its hash, so that no other takes its id.
    seen: dict[int, tuple[Any, str]] = {}

    def hashed(value: Any) -> str:
        if isinstance(value, str | int | float | complex | PurePath | None) and not isinstance(value, Enum):
            return repr(value)
        if id(value) not in seen:
            seen[id(value)] = value, "itself"
            parts = _parts(value)
            if isinstance(parts, list):
                members = list(map(hashed, parts))
                parts = repr(sorted(members) if isinstance(value, set | frozenset) else members).encode()
            seen[id(value)] = value, f"{type(value).__name__} {hashlib.sha256(parts).hexdigest()}"
        return seen[id(value)][1]

    return hashlib.sha256(hashed(value).encode()).hexdigest()[:32]


def _code_of(function: FunctionType) -> Any:
    return function.__code__ if is_own(function.__code__.co_filename) else (function.__module__, function.__qualname__)


def _used(function: Any, bare: Any) -> dict[str, Any]:
    """With those members of the user's own modules that the code names."""
    found, names = surroundings(function), set[str]()
    if isinstance(bare, FunctionType):
        names = {name for code in nested_code(bare.__code__) for name in code.co_names}
        for name, module in own_imports(bare).items():
            # A worker imports the file as it is now, which may be newer than what this process has loaded.
            file = getattr(module, "__file__", None)
            found |= {name: module, f"import {name}": file and Path(file).read_bytes()}
    modules, done = [(name, x) for name, x in found.items() if isinstance(x, ModuleType)], set()
    for path, module in modules:
        if module not in done and is_own(vars(module).get("__file__")):
            done.add(module)
            members = {f"{path}.{name}": vars(module)[name] for name in sorted(names & vars(module).keys())}
            modules += [(name, x) for name, x in members.items() if isinstance(x, ModuleType)]
            found |= members
    return found


def _parts(value: Any) -> Any:
    """What decides a value: bytes, or a list of other values."""
    match value:
        case bytes() | bytearray():
            return value
        case np.ndarray() if value.dtype != object:
            return [str(value.dtype), value.shape, value.tobytes()]
        case xr.Dataset() | xr.DataArray():
            return [value.to_dict(data="array")]
        case sp.Basic():
            return [as_json(value), {type(x) for x in value.atoms(sp.Function)}]
        case set() | frozenset():
            return list(value)
        case list() | tuple() | KeysView() | ValuesView() | ItemsView():
            return [type(value), *value]
        case Mapping():
            return [type(value), isinstance(value, defaultdict) and value.default_factory, *value.items()]
        case ModuleType():
            return [value.__name__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        case FunctionType():
            return [_code_of(value), _used(value, value), vars(value) if is_own(value.__code__.co_filename) else None]
        case property() | functools.cached_property():
            return [getattr(value, "fget", None), getattr(value, "func", None)]
        case type():
            return _class_parts(value)
        case mpmath.MPContext():
            return [value.prec]
        case _ if value is _GLOBAL_GENERATOR:
            return []
        case _ if "__wrapped__" in dir(value) and not _is_own_class(type(value)):  # compiled, cached or static
            return [value.__wrapped__]
    return _state(value)


def _is_own_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or is_own(vars(sys.modules.get(kind.__module__, sys)).get("__file__"))


def _class_parts(kind: type) -> list[Any]:
    if not _is_own_class(kind):
        return [kind.__module__, kind.__qualname__]
    members = {name: x for name, x in vars(kind).items() if callable(x) or not name.startswith(("__", "_abc"))}
    if issubclass(kind, sp.Basic):  # SymPy adds tables to a class, in any order
        members = {name: x for name, x in members.items() if isinstance(x, FunctionType | classmethod | staticmethod)}
    return [kind.__name__, kind.__bases__, members]


def _state(value: Any) -> list[Any]:
    """What a pickle would hold, without cached properties. Of a lock or a file there is only the type."""
    try:
        reduced = copyreg.dispatch_table.get(type(value), lambda x: x.__reduce_ex__(4))(value)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return []
    if isinstance(reduced, str):
        return [reduced]
    maker, arguments, state, members, items = (*reduced, None, None, None)[:5]
    if isinstance(state, dict):
        cached = functools.cached_property
        state = {name: x for name, x in state.items() if not isinstance(getattr(type(value), str(name), None), cached)}
    return [maker, arguments, state, list(members or ()), list(items or ())]

"""The fingerprints that release 0.3.0 wrote into its stores. They are computed once more to take such a store over.

What is hashed here is part of that format, and must not change. It covers less than an `Inventory`, and `unrecorded`
names the rest.
"""

import contextlib
import copyreg
import decimal
import functools
import hashlib
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from enum import Enum
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType

import mpmath
import numpy as np
import sympy as sp
import xarray as xr

from replicatk.analysis.sweeps.fingerprint import CODE, Inventory
from replicatk.analysis.sweeps.format_1_models import as_released
from replicatk.analysis.sweeps.user_code import global_names, imported_names, is_own, is_own_module, names_in
from replicatk.results.trees import as_json

# Nobody watched the points of such a store, so the names in the code have to tell what they may have read.
_READING = re.compile(
    r"load(txt|mat|_data.*)?|read(lines?|_.*)?|open_(data|mf|zarr).*|genfromtxt|fromfile|memmap|File|imread|listdir"
    r"|iterdir|r?glob|exists|is_?file|environ|getenv|argv|parse_(known_)?args|subprocess|system"
)


# That release's protocol for pickling, the digits of its fingerprints, and the precision that mpmath has by default.
_PROTOCOL, _DIGITS, _USUAL_DPS = 4, 32, 15


class Format1:
    def __init__(self, found: Inventory) -> None:
        self._found, self._seen = found, dict[int, tuple[object, str]]()
        self._objects: set[int] = set()
        self._variables: set[tuple[int, str]] = set()
        self._skipped: list[str] = []
        bare = found.bare
        self.fingerprints = {CODE: self._fingerprint(_code_of(bare) if isinstance(bare, FunctionType) else bare)}
        self.fingerprints |= {f"`{name}`": self._fingerprint(x) for name, x in self._used(found.function, bare).items()}
        self.values = {
            axis: {
                str(k): self._fingerprint(x)
                for k, x in values.items()
                if not (isinstance(x, int | float | str) and x == k)
            }
            for axis, values in found.values.items()
        }
        self._objects.add(id(bare))

    def unrecorded(self) -> list[str]:
        found, missed = self._found, list(self._skipped)
        for variable in found.variables:
            is_library = variable.namespace.module and not is_own_module(variable.namespace.module)
            is_seen = (id(variable.namespace.variables), variable.name) in self._variables
            if not (is_seen or is_library or id(variable.value) in self._objects):
                missed.append(found.title(variable))
        missed += [f"the function `{f.__name__}`" for f in found.walk.functions if id(f) not in self._objects]
        missed += [f"what `{name}` gives" for name in sorted(found.walk.names) if _READING.fullmatch(name)]
        if "open" in found.walk.names and not found.walk.strings & {"a", "w", "ab", "wb"}:
            missed.append("what `open` gives")
        if mpmath.mp.dps != _USUAL_DPS:
            missed.append("the precision of mpmath")
        if "decimal" in found.walk.packages and decimal.getcontext().prec != decimal.DefaultContext.prec:
            missed.append("the precision of decimal")
        has_more_than_one_copy = any(map(is_own_module, found.walk.modules)) or any(self.values.values())
        if found.assigns and has_more_than_one_copy:
            missed.append("variables that the function sets")
        return list(dict.fromkeys(missed))

    def _fingerprint(self, value: object) -> str:
        self._seen = {}
        return hashlib.sha256(self._hash(value).encode()).hexdigest()[:_DIGITS]

    def _hash(self, value: object) -> str:
        is_plain = isinstance(value, str | int | float | list | tuple | dict | functools.partial | np.ndarray)
        if is_plain and not isinstance(value, Enum) and getattr(value, "__dict__", None):
            self._skipped.append(f"the attributes of a {type(value).__name__}")
        if isinstance(value, str | int | float | complex | PurePath | None) and not isinstance(value, Enum):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._objects.add(id(value))
            parts = self._parts(released := as_released(value))
            if isinstance(parts, list):
                members = list(map(self._hash, parts))
                parts = repr(sorted(members) if isinstance(value, set | frozenset) else members).encode()
            self._seen[id(value)] = value, f"{type(released).__name__} {hashlib.sha256(parts).hexdigest()}"
        return self._seen[id(value)][1]

    def _parts(self, value: object) -> list[object] | bytes | bytearray:
        match value:
            case bytes() | bytearray():
                return value
            case np.ndarray() if value.dtype != object:
                return [str(value.dtype), value.shape, value.tobytes()]
            case xr.Dataset() | xr.DataArray():
                return [value.to_dict(data="array")]
            case sp.Basic():
                text = as_json(value).replace('["state",', '["StateSymbol",')  # that release's name for this node
                return [text, {type(x) for x in value.atoms(sp.Function)}]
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
                return [_code_of(value), self._used(value, value), vars(value) if _has_own_code(value) else None]
            case property() | functools.cached_property():
                return [getattr(value, "fget", None), getattr(value, "func", None)]
            case type():
                return _class_parts(value)
            case mpmath.MPContext():
                return [value.prec]
            case _ if value is np.random.random.__self__:  # type: ignore[attr-defined]
                return []
            case _ if "__wrapped__" in dir(value) and hasattr(value, "__wrapped__") and not _is_own_class(type(value)):
                return [value.__wrapped__]
        try:
            reduced = copyreg.dispatch_table.get(type(value), lambda x: x.__reduce_ex__(_PROTOCOL))(value)
        except Exception:
            if not type(value).__name__.lower().endswith("lock"):
                self._skipped.append(f"the contents of a {type(value).__name__}")
            return []
        if isinstance(reduced, str):
            return [reduced]
        maker, arguments, state, members, items = (*reduced, None, None, None)[:5]
        if isinstance(state, dict):
            cached = functools.cached_property
            state = {k: x for k, x in state.items() if not isinstance(getattr(type(value), str(k), None), cached)}
        return [maker, arguments, state, list(members or ()), list(items or ())]

    def _used(self, function: object, bare: object) -> dict[str, object]:
        """What the function brings with it, and the members of the user's modules that its code names."""
        found, names = self._surroundings(function), set[str]()
        if isinstance(bare, FunctionType):
            names = names_in(bare.__code__)
            for relative in imported_names(bare.__code__) if _has_own_code(bare) else ():
                name = importlib.util.resolve_name(relative, bare.__globals__.get("__package__"))
                if is_own_module(module := sys.modules.get(name)):
                    file = getattr(module, "__file__", None)
                    found |= {name: module, f"import {name}": file and Path(file).read_bytes()}
        modules, done = [(name, x) for name, x in found.items() if isinstance(x, ModuleType)], set()
        for path, module in modules:
            if module not in done and is_own_module(module) and vars(module).get("__file__"):
                done.add(module)
                members = {f"{path}.{name}": vars(module)[name] for name in sorted(names & vars(module).keys())}
                self._variables.update((id(vars(module)), name) for name in names)
                modules += [(name, x) for name, x in members.items() if isinstance(x, ModuleType)]
                found |= members
        return found

    def _surroundings(self, function: object) -> dict[str, object]:
        if isinstance(function, functools.partial):
            positional = {f"argument {position + 1}": value for position, value in enumerate(function.args)}
            return self._surroundings(function.func) | positional | function.keywords
        if not isinstance(function, FunctionType):
            return {}
        code, found = function.__code__, {}
        if _has_own_code(function):
            found = {name: function.__globals__[name] for name in global_names(code) if name in function.__globals__}
            self._variables.update((id(function.__globals__), name) for name in found)
            found |= zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
            found |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                found[name] = cell.cell_contents
        return found


def _has_own_code(function: FunctionType) -> bool:
    return is_own(function.__code__.co_filename)


def _code_of(function: FunctionType) -> CodeType | tuple[str, str]:
    return function.__code__ if _has_own_code(function) else (function.__module__, function.__qualname__)


def _is_own_class(kind: type) -> bool:
    return is_own_module(sys.modules.get(kind.__module__))


def _class_parts(kind: type) -> list[object]:
    if not _is_own_class(kind):
        return [kind.__module__, kind.__qualname__]
    members = {name: x for name, x in vars(kind).items() if callable(x) or not name.startswith(("__", "_abc"))}
    if issubclass(kind, sp.Basic):
        members = {name: x for name, x in members.items() if isinstance(x, FunctionType | classmethod | staticmethod)}
    return [kind.__name__, kind.__bases__, members]

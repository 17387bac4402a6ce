"""Hashes of objects that are the same in every process, and notes of what was met on the way.

An object counts with all the parts from which a worker would rebuild it. Only what is known not to matter is left out.
So an unforeseen kind of object may be refused without need, but is never missed.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import io
import pickle
import pkgutil
import random
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal, Protocol, TypeGuard, TypeVar

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.analysis.sweeps.grid import AxisLabel
from replicatk.analysis.sweeps.reduction import ModuleVariable, Namespace, Reducer
from replicatk.analysis.sweeps.user_code import (
    imported_names,
    is_own_function,
    is_own_module,
    names_in,
)

Depth = Literal["objects", "arrays", "files"]
RandomGenerator = np.random.Generator | np.random.RandomState | np.random.SeedSequence | random.Random
# Where one descent begins: None for the function and any variable, or the axis and the label of a value.
Root = tuple[str, AxisLabel] | None
# The hexadecimal digits of a hash. With these 128 bits, no two objects share one by accident.
DIGEST_LENGTH = 32

# Words, line numbers, and tables that SymPy derives for a class in any order.
_OF_NO_EFFECT = {"__doc__", "__module__", "__qualname__", "__firstlineno__", "__slotnames__"}
_OF_NO_EFFECT |= {"default_assumptions", "_prop_handler", "_explicit_class_assumptions"}
_NUMBERS = {np.bool_, np.int8, np.int32, np.int64, np.float32, np.float64, np.complex128}
_BUFFERS = {bytes, bytearray, pickle.PickleBuffer}
_LOCKS = type(threading.Lock()), type(threading.RLock())


class Cache(Protocol):
    """Such as a function under `functools.cache`."""

    def cache_clear(self) -> None: ...


def _is_cache(value: object) -> TypeGuard[Cache]:
    return hasattr(type(value), "cache_clear")


class ObjectWalk:
    def __init__(self, depth: Depth) -> None:
        """The hashes cover the "objects", also the numbers in their "arrays", or also data that waits in "files"."""
        self.depth, self.reduce = depth, Reducer()
        # The user's functions, the names in their code, and the variables that they need and that are still to hash.
        self.functions: list[FunctionType] = []
        self.names = {"__getattr__"}
        self.pending: list[ModuleVariable] = []
        # All modules, in the order in which they were met, and those which are not just the value of a variable.
        self.modules: dict[ModuleType, None] = {}
        self.modules_in_objects: set[ModuleType] = set()
        self.packages: set[str] = set()
        self.strings: set[str] = set()
        self.generators: list[RandomGenerator] = []
        self.has_global_generator = False
        self.caches: list[Cache] = []
        self.arrays: list[np.ndarray] = []
        # What two roots have in common, by id.
        self.shared: dict[int, object] = {}
        # Each object, which must keep its id, with its hash and the root from which it was first reached.
        self._seen: dict[int, tuple[object, str, Root]] = {}
        self._dummies: dict[sp.Dummy, int] = {}
        self._root: Root = None

    def hash(self, value: object, root: Root = None) -> str:
        self._root = root
        if root and isinstance(value, ModuleType):
            self.modules_in_objects.add(value)
        try:
            return self._hash(value)
        except RecursionError:
            return _unaccountable()

    def only_root(self, value: object) -> Root:
        """The one value of an axis that holds this object, if nothing else does."""
        return None if id(value) in self.shared else self._seen[id(value)][2]

    def reach_module(self, name: str) -> None:
        self.names.update(name.split("."))
        while name:
            if module := sys.modules.get(name):
                self._hash(module)
                self.modules_in_objects.add(module)
            name = name.rpartition(".")[0]

    def _hash(self, value: object) -> str:
        if type(value) is str:
            self.strings.add(value)
        if value is None or type(value) in (str, int, float, complex, bool):
            return hex(value) if type(value) is int else repr(value)
        if isinstance(value, np.generic) and type(value) in _NUMBERS:  # lists hold millions
            return f"{type(value).__name__} {value.item()!r}"
        if type(value) is ModuleVariable and value.namespace.name:  # it has a hash of its own
            self.pending.append(value)
            return value.name
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle to {type(value).__name__}", self._root
            self._note(value)
            parts = self._essential_parts(value)
            if isinstance(parts, list):
                members = list(map(self._hash, parts))
                self.modules_in_objects.update(x for x in parts if type(x) is ModuleType)
                parts = repr(sorted(members) if type(value) in (set, frozenset) else members).encode()
            self._seen[id(value)] = value, f"{type(value).__name__} {digest(parts)}", self._root
        elif self._seen[id(value)][2] != self._root:
            self.shared[id(value)] = value
        return self._seen[id(value)][1]

    def _note(self, value: object) -> None:
        home = getattr(value if callable(value) else type(value), "__module__", None)
        if isinstance(value, ModuleType):
            self.modules[value], home = None, value.__name__
        if type(value) is np.ndarray and not self._root:
            self.arrays.append(value)
        if isinstance(home, str) and home in sys.modules:
            is_extension = not is_own_module(sys.modules[home]) and is_own_module(sys.modules.get(home.split(".")[0]))
            self.packages.add(home if is_extension else home.partition(".")[0])
            if isinstance(value, type) and is_own_module(sys.modules[home]):
                variable = ModuleVariable(self.reduce.namespace(vars(sys.modules[home])), value.__name__)
                if variable.namespace.variables.get(variable.name) is value:  # where `pickle` looks for a class
                    self.pending.append(variable)
        if type(value) is Namespace and (package := sys.modules.get(value.name.rpartition(".")[0])):
            self._hash(self.reduce.namespace(vars(package)))  # or a worker would import it from its file
        if isinstance(value, FunctionType) and is_own_function(value):
            self.functions.append(value)
            self.names |= names_in(value.__code__)
            for name in imported_names(value.__code__):
                # The name may be that of a member that is no module. Any other error comes again at the points.
                with contextlib.suppress(Exception):
                    self._import(importlib.util.resolve_name(name, value.__globals__.get("__package__")))

    def _import(self, name: str) -> None:
        """The user's modules are loaded here, as in a plain loop, so that all workers get them in one state."""
        package = name.partition(".")[0]
        if package not in sys.modules:
            spec = importlib.util.find_spec(package)
            if spec is None or not is_own_module(importlib.util.module_from_spec(spec) if _is_python(spec) else None):
                self.packages.add(package)
                return
        if package not in sys.modules or is_own_module(sys.modules[package]):
            importlib.import_module(name)
        self.reach_module(name)

    def _essential_parts(self, value: object) -> list[object] | bytes | memoryview:
        """Bytes, or a list of other values."""
        if type(value) is list or type(value) is tuple or type(value) is set or type(value) is frozenset:
            return list(value)
        if type(value) is dict:
            return [x for item in value.items() for x in item]
        match value:
            case bytes() | bytearray() | pickle.PickleBuffer() if type(value) in _BUFFERS:
                return pickle.PickleBuffer(value).raw() if self.depth != "objects" else b""
            case np.ndarray() if self.depth == "objects" and not value.dtype.hasobject:
                return b""
            case ModuleType():
                return [value.__name__]
            case Namespace():
                return []
            case ModuleVariable():
                return [value.name, value.value]
            case TypeVar():  # cloudpickle gives it a number that is new in each process
                return [value.__name__]
            case CodeType():
                return _instructions(value)
            case sp.Dummy():  # its number is drawn anew in each process
                return [self._dummies.setdefault(value, len(self._dummies)), sorted(value.assumptions0.items())]
            case xr.Dataset() | xr.DataArray() if self.depth == "files":  # it may be lazy, and has caches
                return [value.to_dict(data="array")]
            case io.IOBase() if not value.closed and not value.readable():
                return []
            case _ if isinstance(value, _LOCKS):
                return []
        try:
            reduced = self.reduce(value)
        except Exception:  # each library has its own way to refuse
            return [_unaccountable()]
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        return self._essential_reduction(value, *reduced)

    def _essential_reduction(
        self,
        value: object,
        make: Callable[..., object],
        arguments: Sequence[object],
        state: Any = None,
        *rest: Iterable[object] | None,
    ) -> list[object]:
        if make is pkgutil.resolve_name:
            self.has_global_generator |= isinstance(value, RandomGenerator)
            return list(arguments)
        if isinstance(value, RandomGenerator):
            self.generators.append(value)
        if _is_cache(value):
            self.caches.append(value)
        if isinstance(value, type) and state:
            arguments = [x for x in arguments if not (isinstance(x, dict) and "__module__" in x)]
        if isinstance(value, FunctionType | type) and state:
            names = [name for name in state[0] if name not in _OF_NO_EFFECT]
            if isinstance(value, type) and issubclass(value, sp.Basic):  # SymPy adds derived members in any order
                names.sort()
            state = {name: state[0][name] for name in names}, state[1]
        elif isinstance(state, dict):
            state = {name: x for name, x in state.items() if not _is_cached(value, name) and name != "__doc__"}
        members, items = (*rest, None, None)[:2]
        return [make, arguments, state, list(members or ()), list(items or ())]


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def _unaccountable() -> str:
    """What cannot be looked into counts as changed."""
    return uuid.uuid4().hex


def _instructions(code: CodeType) -> list[object]:
    """Without line numbers, the docstring, and the names of local variables other than the parameters."""
    count = code.co_argcount + code.co_kwonlyargcount
    kind = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    header = code.co_varnames[:count], code.co_argcount, kind, code.co_names, code.co_exceptiontable
    parts: list[object] = [repr(header)]
    for step in dis.get_instructions(code):
        parts += [step.opcode, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg]
    return parts


def _is_python(spec: ModuleSpec) -> bool:
    """Making the module of any other spec would run it."""
    return not spec.has_location or str(spec.origin).endswith(".py")


def _is_cached(value: object, name: object) -> bool:
    """What one of the user's classes has cached counts, since it may come from a file or from an earlier setting."""
    member = getattr(type(value), str(name), None)
    return isinstance(member, functools.cached_property) and not is_own_function(member.func)

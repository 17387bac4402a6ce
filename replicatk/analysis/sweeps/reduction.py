"""How a value is taken apart, to be sent or to be recognised.

Every object does that itself, by Python's protocol for pickling, and cloudpickle does it for classes. Here is only what
those get wrong for a sweep. Above all, they give each function a private copy of the variables that it shares with its
module or with another function.
"""

import functools
import io
import marshal
import pickle
import pkgutil
import random
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypedDict

import cloudpickle
import numpy as np
from numpy.lib.array_utils import byte_bounds

from replicatk.analysis.sweeps.user_code import global_names, is_own_module

# The first protocol in which an array hands over its memory without a copy.
PROTOCOL = 5
# A function that makes the object, its arguments, and up to four more entries. See `object.__reduce__`.
Reduction = tuple[Any, ...]

# A worker has its own, which are seeded for each point.
_GLOBAL_GENERATORS = {
    id(np.random.random.__self__): "numpy.random:random.__self__",  # type: ignore[attr-defined]
    id(random.seed.__self__): "random:seed.__self__",  # type: ignore[attr-defined]
}
_CACHED_FUNCTION = type(functools.cache(abs))
_FUNCTION_ATTRIBUTES = "__defaults__", "__kwdefaults__", "__annotations__", "__dict__"
_FUNCTION_LABELS = "__module__", "__qualname__", "__doc__"
# Which modules cloudpickle sends whole is a setting of the process.
_registering = threading.Lock()


@dataclass(frozen=True, eq=False)
class Namespace:
    """The globals of some functions. On a worker it is a module, empty until its variables arrive."""

    variables: dict[str, object]

    @property
    def name(self) -> str:
        """Generated functions, such as those of `sympy.lambdify`, have none."""
        return str(self.variables.get("__name__") or "")

    @property
    def module(self) -> ModuleType | None:
        """That which an import of its name gives, if these are its variables."""
        module = sys.modules.get(self.name)
        return module if getattr(module, "__dict__", None) is self.variables else None


@dataclass(frozen=True)
class ModuleVariable:
    namespace: Namespace
    name: str

    @property
    def value(self) -> object:
        return self.namespace.variables[self.name]


class Reducer:
    def __init__(self) -> None:
        self.namespaces: dict[int, Namespace] = {}
        self._cloudpickle = cloudpickle.Pickler(io.BytesIO(), PROTOCOL)

    def namespace(self, variables: dict[str, object]) -> Namespace:
        return self.namespaces.setdefault(id(variables), Namespace(variables))

    def __call__(self, value: Any) -> Reduction | str:
        """A string is the name under which a library has the value."""
        if isinstance(value, FunctionType | _CACHED_FUNCTION) and _is_importable(value):
            return value.__qualname__
        if name := _name_in_a_library(value):
            return pkgutil.resolve_name, (name,)
        match value:
            case FunctionType():
                return self._function(value)
            case CellType():
                return _cell, (), _contents(value), None, None, _fill
            case CodeType():  # with the name of its file, for tracebacks
                return marshal.loads, (marshal.dumps(value),)
            case functools.cached_property():
                return type(value), (value.func,), {"attrname": value.attrname}
            case np.vectorize():  # without the functions that it has compiled
                return object.__new__, (type(value),), vars(value) | {"_ufunc": {}}
            case weakref.WeakKeyDictionary():
                return type(value), (dict(value),)
            case _ if type(value) is _CACHED_FUNCTION:
                added = {name: x for name, x in vars(value).items() if not name.startswith(("__", "cache_"))}
                return _cached, (value.__wrapped__, value.cache_parameters()), added
            case _ if type(value).__qualname__ == "_CustomPickled":
                # Numba would pickle its function apart from all else, with a number that is new in each process.
                states = value.states | {"uuid": _NewNumber()} if "uuid" in value.states else value.states
                return type(value), (value.ctor, states)
        if reduce := self._cloudpickle.dispatch_table.get(type(value)):
            reduced = reduce(value)
        elif isinstance(value, type):
            return self._class(value)
        else:
            reduced = value.__reduce_ex__(PROTOCOL)
        home = isinstance(reduced, str) and pickle.whichmodule(value, reduced)  # type: ignore[attr-defined]
        if home and is_own_module(sys.modules.get(home)):
            raise pickle.PicklingError(f"{reduced} pickles as a name that no library has")
        return reduced

    def _function(self, function: FunctionType) -> Reduction:
        namespace = self.namespace(function.__globals__)
        module: ModuleType | Namespace
        variables: list[ModuleVariable]
        if namespace.module and not is_own_module(namespace.module):  # a library's wrapper around something
            module, variables = namespace.module, []
        else:
            names = [name for name in global_names(function.__code__) if name in function.__globals__]
            module, variables = namespace, [ModuleVariable(namespace, name) for name in names]
        arguments = function.__code__, module, function.__name__, function.__closure__
        attributes = {name: getattr(function, name) for name in (*_FUNCTION_ATTRIBUTES, *_FUNCTION_LABELS)}
        return _function, arguments, (attributes, variables), None, None, _complete

    def _class(self, kind: type) -> Reduction | str:
        module = sys.modules.get(kind.__module__)
        with _registering:
            is_new = is_own_module(module) and kind.__module__ not in cloudpickle.list_registry_pickle_by_value()
            if is_new:
                cloudpickle.register_pickle_by_value(module)
            try:
                reduced = self._cloudpickle.reducer_override(kind)
            finally:
                if is_new:
                    cloudpickle.unregister_pickle_by_value(module)
        if reduced is NotImplemented:
            return kind.__qualname__
        if len(reduced) == 2:  # a built-in type that has no public name
            return reduced
        # By its tracking number cloudpickle would overwrite the class that a worker has from another sweep.
        make, (*arguments, _, extra), *state = reduced
        return make, (*arguments, None, extra), *state


def as_views(arrays: Iterable[np.ndarray]) -> dict[int, Reduction]:
    """By id, for arrays that share their numbers, as `J` and `J.T` do. Pickling would give each its own copy."""
    families: dict[int, list[np.ndarray]] = {}
    for array in arrays:
        if array.flags.writeable and array.size and not array.dtype.hasobject:
            families.setdefault(id(array if array.base is None else array.base), []).append(array)
    reductions = {}
    for family in families.values():
        largest = max(family, key=np.size)
        owner = largest if largest.base is None else largest.base
        views = [x for x in family if x is largest or np.shares_memory(x, largest)]
        if len(views) > 1 and isinstance(owner, np.ndarray) and owner.flags.forc:
            # Only the stretch that they cover is sent.
            first, last = min(byte_bounds(x)[0] for x in views), max(byte_bounds(x)[1] for x in views)
            memory = owner.ravel("K").view(np.uint8)[first - owner.ctypes.data : last - owner.ctypes.data]
            for x in views:
                reductions[id(x)] = np.ndarray, (x.shape, x.dtype, memory, x.ctypes.data - first, x.strides)
    return reductions


def _is_importable(function: Callable[..., object]) -> bool:
    """Whether a worker finds it in a library, under the name that it gives itself."""
    module, source = sys.modules.get(function.__module__), getattr(function, "__globals__", {}).get("__name__", "")
    if module is None or is_own_module(module) or is_own_module(sys.modules.get(source)):
        return False
    found: object = module
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _name_in_a_library(value: object) -> str | None:
    """What a library holds under a name is not sent. So `mpmath.mp` or `os.environ` is the one of the worker."""
    if id(value) in _GLOBAL_GENERATORS:
        return _GLOBAL_GENERATORS[id(value)]
    home = value.__globals__.get("__name__") if isinstance(value, FunctionType) else type(value).__module__
    if isinstance(value, type) or home == "builtins" or home not in sys.modules or is_own_module(sys.modules[home]):
        return None
    for module in (home.partition(".")[0], home):
        name = _names_by_id(module).get(id(value))
        # A private variable may be unset on the worker. An object that holds nothing is a marker, and always there.
        is_lasting = name and (not name.startswith("_") or getattr(value, "__dict__", None) == {})
        if name and is_lasting and vars(sys.modules[module]).get(name) is value:
            return f"{module}:{name}"
    return None


@functools.cache
def _names_by_id(module: str) -> dict[int, str]:
    variables = dict(getattr(sys.modules.get(module), "__dict__", {}))
    return {id(value): name for name, value in sorted(variables.items(), key=lambda x: not x[0].startswith("_"))}


class _NewNumber:
    def __reduce__(self) -> Reduction:
        return uuid.uuid4, ()


def _function(code: CodeType, module: ModuleType, name: str, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), name, None, closure)


def _complete(function: FunctionType, state: tuple[dict[str, object], list[None]]) -> None:
    """The variables, which come second in the state, have put themselves into the module."""
    for name, value in state[0].items():
        setattr(function, name, value)


def _cell() -> CellType:
    return CellType()


def _contents(cell: CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:  # not yet assigned
        return []


def _fill(cell: CellType, contents: list[object]) -> None:
    for value in contents:
        cell.cell_contents = value


class _CacheParameters(TypedDict):
    maxsize: int | None
    typed: bool


def _cached(function: FunctionType, parameters: _CacheParameters) -> Callable[..., object]:
    return functools.lru_cache(**parameters)(function)

"""All that a function and the values of its axes can reach, with a hash of each that is the same in every process.

One walk decides what is sent to the workers and what a store compares, so a worker has nothing of the user's that the
store does not know. An object counts with all the parts from which it would be rebuilt. `_essential_parts` only leaves
out what is known not to matter. So an unforeseen kind of object may be refused without need, but is never missed.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import io
import math
import pickle
import random
import re
import sys
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.analysis.sweeps import settings
from replicatk.analysis.sweeps.grid import Label
from replicatk.analysis.sweeps.reduction import Namespace, Reducer, Variable
from replicatk.analysis.sweeps.user_code import (
    assigns_outside,
    global_names,
    handed_on,
    imported_names,
    is_own,
    is_own_module,
    nested_code,
    overwritten_names,
)

CODE, NAMES, COMMAND_LINE = "its code", "the variables that it uses", "the command line"
Depth = Literal["objects", "arrays", "files"]
GENERATORS = np.random.Generator, np.random.RandomState, np.random.SeedSequence, random.Random

# Code with one of these can find what it does not name: in a module, among its own globals, or among all modules.
_FINDS_MEMBERS = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}
_FINDS_GLOBALS = {"globals", "eval", "exec"}
_FINDS_MODULES = {"import_module", "__import__", "modules"}
_READS_COMMAND_LINE = {"argv", "orig_argv", "parse_args", "parse_known_args", "parse_intermixed_args"}
# Words, line numbers, and tables that SymPy derives for a class in any order.
_OF_NO_EFFECT = {"__doc__", "__module__", "__qualname__", "__firstlineno__", "__slotnames__"}
_OF_NO_EFFECT |= {"default_assumptions", "_prop_handler", "_explicit_class_assumptions"}
_OF_SCIENCE = "numpy", "scipy", "sympy", "mpmath", "pandas", "xarray", "numba", "replicatk"
_LOCKS = type(threading.Lock()), type(threading.RLock())


class Inventory:
    def __init__(self, function: Any, values: Mapping[str, Mapping[Label, Any]], depth: Depth = "files") -> None:
        """The hashes cover the "objects", also the numbers in their "arrays", or also data that waits in "files"."""
        self.function, self.values, self.reduce = function, values, Reducer()
        self.variables: dict[Variable, str] = {}
        # Those which only a computed name could reach. They stay at home if they cannot be sent.
        self.optional: set[Variable] = set()
        self.modules: dict[ModuleType, None] = {}
        self.functions: list[FunctionType] = []
        self.names, self.strings, self.packages = {"__getattr__"}, set[str](), set[str]()
        self.generators: list[Any] = []
        self.caches: list[Any] = []
        # What two values have in common, or a value and the function, by id.
        self.shared: dict[int, Any] = {}
        self.depth, self._dummies = depth, dict[sp.Dummy, int]()
        # Each object, which must keep its id, with its hash and the root from which it was first reached.
        self._seen: dict[int, tuple[Any, str, Any]] = {}
        self._pending: list[Variable] = []
        self._modules_in_objects: set[ModuleType] = set()
        self._root: Any = None

        bare = function
        while isinstance(bare, functools.partial):
            bare = bare.func
        self.strings.update(label for labelled in values.values() for label in labelled if isinstance(label, str))
        self._bare, self._code = bare, self._hash_of_root(function)
        self._follow_names()
        self._names_of_function = sorted(self.title(x) for x in self.variables if not _is_library_number(x))
        self.value_hashes = {
            axis: {label: self._hash_of_root(x, (axis, label)) for label, x in labelled.items() if x is not label}
            for axis, labelled in values.items()
        }
        self._follow_names()

    def fingerprints(self) -> dict[str, str]:
        """Under the names by which a message tells the user what has changed."""
        found: dict[str, list[str]] = {CODE: [self._code], NAMES: self._names_of_function}
        for name, value in self.arguments().items():
            found[f"`{name}`"] = [self._hash_of_root(value)]
        for variable, digest in self.variables.items():
            found.setdefault(self.title(variable), []).append(digest)
        for package in self.packages - {"replicatk", *sys.stdlib_module_names}:
            if not is_own_module(sys.modules.get(package)):
                found[f"the library {package}"] = [_library(package)]
        if self.names & _READS_COMMAND_LINE:
            found[COMMAND_LINE] = sys.argv[1:]
        found |= {name: [repr(value)] for name, value in settings.of_the_numbers().items()}
        return {
            name: _digest(repr(sorted(set(x)) if name != COMMAND_LINE else x).encode()) for name, x in found.items()
        }

    def arguments(self) -> dict[str, Any]:
        """The defaults and the enclosed variables of the function. They are part of its hash, but have names too."""
        found = {}
        with contextlib.suppress(ValueError, TypeError):  # it has no signature, or a variable has no value yet
            parameters = inspect.signature(self.function).parameters
            found = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
            found |= inspect.getclosurevars(self._bare).nonlocals
        return found

    def globals_of_function(self) -> dict[str, Any]:
        if not _is_own_function(self._bare):
            return {}
        variables = self._bare.__globals__
        return {name: variables[name] for name in global_names(self._bare.__code__) if name in variables}

    def lasting_state(self) -> dict[str, str]:
        """The hashes of all that one call can hand on to the next. That is no variable which is set before use."""
        overwritten = {name for function in self.functions for name in overwritten_names(function.__code__)}
        state = {self.title(x): digest for x, digest in self.variables.items() if x.name not in overwritten}
        state |= {
            f"the value {k} of `{axis}`": x for axis, hashes in self.value_hashes.items() for k, x in hashes.items()
        }
        return state | {"what it encloses": self._code}

    def title(self, variable: Variable) -> str:
        is_near = variable.namespace.variables is getattr(self._bare, "__globals__", None)
        if is_near or variable.namespace.name in ("__main__", "__mp_main__"):
            return f"`{variable.name}`"
        return f"`{variable.namespace.name}.{variable.name}`"

    def shared_generators(self) -> list[Any]:
        """Those that more than one point may draw from."""

        def has_one_point(generator: Any) -> bool:
            root = self._seen[id(generator)][2]
            return root is not None and root[0] == self.only_axis and id(generator) not in self.shared

        return [generator for generator in self.generators if not has_one_point(generator)]

    @functools.cached_property
    def only_axis(self) -> str | None:
        """That which has a value of its own for each point, if there is one."""
        size = math.prod(map(len, self.values.values()))
        return next((axis for axis, labelled in self.values.items() if len(labelled) == size), None)

    @functools.cached_property
    def assigns(self) -> bool:
        """Whether any of the code sets a variable that outlasts the call."""
        return any(assigns_outside(function.__code__) for function in self.functions)

    @functools.cached_property
    def draws_in_numba(self) -> bool:
        return "numba" in self.packages and any("random" in name for name in self.names)

    def _follow_names(self) -> None:
        """Add the variables that the code found so far names, which may bring more code, until nothing is new."""
        while self._add(self._named_variables()):
            pass
        required = set(self.variables)
        while self._add([*self._named_variables(), *self._unnamed_variables()]):
            self.optional |= self.variables.keys() - required

    def _add(self, variables: list[Variable]) -> bool:
        new, self._pending = [x for x in dict.fromkeys([*self._pending, *variables]) if x not in self.variables], []
        for variable in new:
            self.variables[variable] = self._hash_of_root(variable.value)
        return bool(new)

    def _named_variables(self) -> list[Variable]:
        """Any name in any code may be that of a variable in any module, since modules are passed around."""
        found, modules = [], list(self.modules)
        for module in modules:
            namespace, is_library = self.reduce.namespace(vars(module)), not is_own_module(module)
            for name in sorted(self.names & vars(module).keys()):
                variable = Variable(namespace, name)
                if is_library and isinstance(variable.value, ModuleType):
                    if variable.value not in self.modules:
                        self._hash_of_root(variable.value)
                        modules.append(variable.value)
                elif not is_library or _is_library_number(variable) or _is_own_function(variable.value):
                    found.append(variable)
        return found

    def _unnamed_variables(self) -> list[Variable]:
        if self.names & _FINDS_MODULES:
            beginnings = tuple(text.lstrip(".") for text in self.strings if text.lstrip("."))
            for name, module in list(sys.modules.items()):
                if (name.startswith(beginnings) or name.rpartition(".")[2] in beginnings) and is_own_module(module):
                    self._reach_with_parents(name)
            # A module that only a worker imports may need any part of those that it finds there.
            for namespace in list(self.reduce.namespaces.values()):
                if is_own_module(namespace.module) and namespace.name != "__main__":
                    self._hash(namespace.module)
        spaces = [f.__globals__ for f in self.functions if _FINDS_GLOBALS.intersection(global_names(f.__code__))]
        whole = set[ModuleType]()
        if spaces or self.names & _FINDS_MODULES:
            whole = set(self.modules)
        elif self.names & _FINDS_MEMBERS:
            names = {name for function in self.functions for name in handed_on(function.__code__)}
            held = [x.value for x in self.variables if x.name in names or x in self.optional]
            whole = self._modules_in_objects | {x for x in held if isinstance(x, ModuleType)}
        spaces += [vars(module) for module in self.modules if module in whole and is_own_module(module)]
        words = {word for text in self.strings for word in re.findall(r"\w+", text)} if spaces else set()
        return [
            Variable(namespace, name)
            for namespace in map(self.reduce.namespace, spaces)
            for name, value in list(namespace.variables.items())
            if not name.startswith("__") and (namespace.name != "__main__" or name in words or _is_input(name, value))
        ]

    def _reach_with_parents(self, name: str) -> None:
        self.names.update(name.split("."))
        while name:
            if module := sys.modules.get(name):
                self._hash(module)
                self._modules_in_objects.add(module)
            name = name.rpartition(".")[0]

    def _hash_of_root(self, value: Any, root: Any = None) -> str:
        self._root = root
        if root and isinstance(value, ModuleType):
            self._modules_in_objects.add(value)
        try:
            return self._hash(value)
        except RecursionError:
            return _unaccountable()

    def _hash(self, value: Any) -> str:
        if type(value) is str:
            self.strings.add(value)
        if value is None or type(value) in (str, int, float, complex, bool):
            return hex(value) if type(value) is int else repr(value)
        if type(value) is Variable and value.namespace.name:  # it has a hash of its own
            self._pending.append(value)
            return value.name
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle to {type(value).__name__}", self._root
            self._note(value)
            parts = self._essential_parts(value)
            if isinstance(parts, list):
                members = list(map(self._hash, parts))
                self._modules_in_objects.update(x for x in parts if type(x) is ModuleType)
                parts = repr(sorted(members) if type(value) in (set, frozenset) else members).encode()
            self._seen[id(value)] = value, f"{type(value).__name__} {_digest(parts)}", self._root
        elif self._seen[id(value)][2] != self._root:
            self.shared[id(value)] = value
        return self._seen[id(value)][1]

    def _note(self, value: Any) -> None:
        home = getattr(value if callable(value) else type(value), "__module__", None)
        if isinstance(value, ModuleType):
            self.modules[value], home = None, value.__name__
        if isinstance(home, str) and home in sys.modules:
            is_extension = not is_own_module(sys.modules[home]) and is_own_module(sys.modules.get(home.split(".")[0]))
            self.packages.add(home if is_extension else home.partition(".")[0])
            if isinstance(value, type) and is_own_module(sys.modules[home]):
                variable = Variable(self.reduce.namespace(vars(sys.modules[home])), value.__name__)
                if variable.namespace.variables.get(variable.name) is value:  # where `pickle` looks for a class
                    self._pending.append(variable)
        if type(value) is Namespace and (package := sys.modules.get(value.name.rpartition(".")[0])):
            self._hash(self.reduce.namespace(vars(package)))  # or a worker would import it from its file
        if isinstance(value, FunctionType) and _is_own_function(value):
            self.functions.append(value)
            self.names |= _names(value.__code__)
            for name in imported_names(value.__code__):
                with contextlib.suppress(
                    Exception
                ):  # a member that is no module. Other errors come again at the points
                    name = importlib.util.resolve_name(name, value.__globals__.get("__package__"))
                    self._import(name)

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
        self._reach_with_parents(name)

    def _essential_parts(self, value: Any) -> list[Any] | bytes | memoryview:
        """Bytes, or a list of other values."""
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) is dict:
            return [x for item in value.items() for x in item]
        match value:
            case _ if type(value) in (bytes, bytearray, pickle.PickleBuffer):
                return pickle.PickleBuffer(value).raw() if self.depth != "objects" else b""
            case np.ndarray() if self.depth == "objects" and not value.dtype.hasobject:
                return b""
            case ModuleType():
                return [value.__name__]
            case Namespace():
                return []
            case Variable():
                return [value.name, value.value]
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

    def _essential_reduction(self, value: Any, make: Any, arguments: Any, state: Any = None, *rest: Any) -> list[Any]:
        if make.__class__ is FunctionType and make.__name__ == "resolve_name":
            return list(arguments)
        if isinstance(value, GENERATORS):
            self.generators.append(value)
        if hasattr(type(value), "cache_clear"):
            self.caches.append(value)
        if isinstance(value, type) and state:
            arguments = [x for x in arguments if not (isinstance(x, dict) and "__module__" in x)]
        if isinstance(value, FunctionType | type) and state:
            state = {name: x for name, x in state[0].items() if name not in _OF_NO_EFFECT}, state[1]
        elif isinstance(state, dict):
            state = {name: x for name, x in state.items() if not _is_cached(value, name) and name != "__doc__"}
        members, items = (*rest, None, None)[:2]
        return [make, arguments, state, list(members or ()), list(items or ())]


def fingerprints(function: Any) -> dict[str, str]:
    return Inventory(function, {}).fingerprints()


def fingerprint(value: Any) -> str:
    return _digest(repr(sorted(fingerprints(value).items())).encode())


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _unaccountable() -> str:
    """What cannot be looked into counts as changed."""
    return uuid.uuid4().hex


def _names(code: CodeType) -> set[str]:
    return {name for inner in nested_code(code) for name in inner.co_names}


def _instructions(code: CodeType) -> list[Any]:
    """Without line numbers, the docstring, and the names of local variables other than the parameters."""
    count = code.co_argcount + code.co_kwonlyargcount
    kind = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    parts = [code.co_varnames[:count], code.co_argcount, kind, code.co_names, code.co_exceptiontable.hex()]
    for step in dis.get_instructions(code):
        parts += [step.opcode, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg]
    return parts


def _is_input(name: str, value: Any) -> bool:
    """A script or a notebook also holds figures, connections and its own history, which no point computes with."""
    if name.startswith("_") or name in ("In", "Out", "get_ipython"):
        return False
    home = type(value).__module__
    is_known = home.partition(".")[0] in ("builtins", "functools", "types", "pathlib", "fractions", *_OF_SCIENCE)
    return is_known or isinstance(value, type) or is_own_module(sys.modules.get(home))


def _is_python(spec: Any) -> bool:
    """Making the module of any other spec would run it."""
    return not spec.has_location or spec.origin.endswith(".py")


def _is_cached(value: Any, name: Any) -> bool:
    """What one of the user's classes has cached counts, since it may come from a file or from an earlier setting."""
    member = getattr(type(value), str(name), None)
    return isinstance(member, functools.cached_property) and not _is_own_function(member.func)


def _is_own_function(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    module = Namespace(value.__globals__).module
    return is_own_module(module) if module else is_own(value.__code__.co_filename)


def _is_library_number(variable: Variable) -> bool:
    """The user may have set it."""
    module = variable.namespace.module
    is_standard = variable.namespace.name.partition(".")[0] in sys.stdlib_module_names
    is_number = type(variable.value) in (bool, int, float)
    return is_number and module is not None and not is_standard and not is_own_module(module)


def _library(package: str) -> str:
    """The hashes of its Python files as they were installed, which also tell two builds of one version apart."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        installed = importlib.metadata.distribution(package)
        return repr([installed.version, [x for x in (installed.read_text("RECORD") or "").split() if ".py," in x]])
    variables = getattr(sys.modules.get(package), "__dict__", {})
    file = variables.get("__file__")
    return _digest(Path(file).read_bytes()) if file and is_own(file) else str(variables.get("__version__"))

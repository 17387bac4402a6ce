"""All that a function and the values of its axes can reach, with a fingerprint of each part.

This one inventory decides what is sent to the workers and what a store compares. So a worker has nothing of the user's
that the store does not know.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import inspect
import math
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

from replicatk.analysis.sweeps import settings
from replicatk.analysis.sweeps.grid import AxisLabel
from replicatk.analysis.sweeps.hashing import Depth, ObjectWalk, RandomGenerator, digest
from replicatk.analysis.sweeps.reduction import ModuleVariable, Reduction, as_views
from replicatk.analysis.sweeps.user_code import (
    assigns_outside,
    global_names,
    handed_on,
    is_own,
    is_own_function,
    is_own_module,
    may_be_spelt,
    overwritten_names,
)

CODE, NAMES, COMMAND_LINE = "its code", "the variables that it uses", "the command line"

# Code with one of these can find what it does not name: in a module, among its own globals, or among all modules.
_FINDS_MEMBERS = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}
_FINDS_GLOBALS = {"globals", "eval", "exec"}
_FINDS_MODULES = {"import_module", "__import__", "modules"}
_READS_COMMAND_LINE = {"argv", "orig_argv", "parse_args", "parse_known_args", "parse_intermixed_args"}
_OF_SCIENCE = "numpy", "scipy", "sympy", "mpmath", "pandas", "xarray", "numba", "replicatk"


class Inventory:
    def __init__(
        self, function: Callable[..., object], values: Mapping[str, Mapping[AxisLabel, object]], depth: Depth = "files"
    ) -> None:
        self.function, self.values, self.walk = function, values, ObjectWalk(depth)
        self.variables: dict[ModuleVariable, str] = {}
        # Those which only a computed name could reach. They are left behind if they cannot be sent.
        self.optional: set[ModuleVariable] = set()
        self.walk.strings.update(label for labelled in values.values() for label in labelled if isinstance(label, str))

        self.bare = function
        while isinstance(self.bare, functools.partial):
            self.bare = self.bare.func
        self._code = self.walk.hash(function)
        self._follow_names()
        self._names_of_function = sorted(self.title(x) for x in self.variables if not _is_library_number(x))
        self.value_hashes = {
            axis: {label: self.walk.hash(x, (axis, label)) for label, x in labelled.items() if x is not label}
            for axis, labelled in values.items()
        }
        self._follow_names()

    def fingerprints(self) -> dict[str, str]:
        """Under the names by which a message tells the user what has changed."""
        found: dict[str, list[str]] = {CODE: [self._code], NAMES: self._names_of_function}
        for name, value in self.arguments().items():
            found[f"`{name}`"] = [self.walk.hash(value)]
        for variable, x in self.variables.items():
            found.setdefault(self.title(variable), []).append(x)
        for package in self.walk.packages - {"replicatk", *sys.stdlib_module_names}:
            if not is_own_module(sys.modules.get(package)):
                found[f"the library {package}"] = [_library(package)]
        if self.walk.names & _READS_COMMAND_LINE:
            found[COMMAND_LINE] = [repr(sys.argv[1:])]
        found |= {name: [repr(value)] for name, value in settings.of_the_numbers().items()}
        return {name: digest(repr(sorted(set(hashes))).encode()) for name, hashes in found.items()}

    def arguments(self) -> dict[str, object]:
        """The defaults and the enclosed variables of the function. They are part of its hash, but have names too."""
        found = {}
        with contextlib.suppress(ValueError, TypeError):  # it has no signature, or a variable has no value yet
            parameters = inspect.signature(self.function).parameters
            found = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
            found |= inspect.getclosurevars(self.bare).nonlocals
        return found

    def globals_of_function(self) -> dict[str, object]:
        if not is_own_function(self.bare):
            return {}
        variables = self.bare.__globals__
        return {name: variables[name] for name in global_names(self.bare.__code__) if name in variables}

    def lasting_state(self) -> dict[str, str]:
        """The hashes of all that one call can hand on to the next. That is no variable which is set before use."""
        overwritten = overwritten_names(self.walk.functions, self.bare)
        state = {self.title(k): x for k, x in self.variables.items() if k.name not in overwritten}
        state |= {
            f"the value {k} of `{axis}`": x for axis, hashes in self.value_hashes.items() for k, x in hashes.items()
        }
        return state | {"what it encloses": self._code}

    def title(self, variable: ModuleVariable) -> str:
        is_near = variable.namespace.variables is getattr(self.bare, "__globals__", None)
        if is_near or variable.namespace.name in ("__main__", "__mp_main__"):
            return f"`{variable.name}`"
        return f"`{variable.namespace.name}.{variable.name}`"

    def shared_generators(self) -> list[RandomGenerator]:
        """Those that more than one point may draw from."""
        roots = [(generator, self.walk.only_root(generator)) for generator in self.walk.generators]
        return [generator for generator, root in roots if root is None or root[0] != self.only_axis]

    @functools.cached_property
    def views(self) -> dict[int, Reduction]:
        return as_views(self.walk.arrays)

    @functools.cached_property
    def only_axis(self) -> str | None:
        """That which has a value of its own for each point, if there is one."""
        size = math.prod(map(len, self.values.values()))
        return next((axis for axis, labelled in self.values.items() if len(labelled) == size), None)

    @functools.cached_property
    def assigns(self) -> bool:
        """Whether any of the code sets a variable that outlasts the call."""
        return any(assigns_outside(function.__code__) for function in self.walk.functions)

    @functools.cached_property
    def draws_in_numba(self) -> bool:
        may_draw = self.walk.has_global_generator or any("random" in name for name in self.walk.names)
        return "numba" in self.walk.packages and may_draw

    def _follow_names(self) -> None:
        """Add the variables that the code found so far names, which may bring more code, until nothing is new."""
        while self._add(self._named_variables()):
            pass
        required = set(self.variables)
        while self._add([*self._named_variables(), *self._unnamed_variables()]):
            self.optional |= self.variables.keys() - required

    def _add(self, variables: list[ModuleVariable]) -> bool:
        new = [x for x in dict.fromkeys([*self.walk.pending, *variables]) if x not in self.variables]
        self.walk.pending = []
        for variable in new:
            self.variables[variable] = self.walk.hash(variable.value)
        return bool(new)

    def _named_variables(self) -> list[ModuleVariable]:
        """Any name in any code may be that of a variable in any module, since modules are passed around."""
        found, modules = [], list(self.walk.modules)
        for module in modules:
            namespace, is_library = self.walk.reduce.namespace(vars(module)), not is_own_module(module)
            for name in sorted(self.walk.names & vars(module).keys() | _settable_numbers(module)):
                variable = ModuleVariable(namespace, name)
                if is_library and isinstance(variable.value, ModuleType):
                    if variable.value not in self.walk.modules:
                        self.walk.hash(variable.value)
                        modules.append(variable.value)
                elif not is_library or _is_library_number(variable) or is_own_function(variable.value):
                    found.append(variable)
        return found

    def _unnamed_variables(self) -> list[ModuleVariable]:
        """All of those in which the code can look up a name that it computes."""
        if self.walk.names & _FINDS_MODULES:
            for name, module in list(sys.modules.items()):
                if may_be_spelt(name, self.walk.strings) and is_own_module(module):
                    self.walk.reach_module(name)
            # A module that only a worker imports may need any part of those that it finds there.
            for namespace in list(self.walk.reduce.namespaces.values()):
                if is_own_module(namespace.module) and namespace.name != "__main__":
                    self.walk.hash(namespace.module)
        spaces = [f.__globals__ for f in self.walk.functions if _FINDS_GLOBALS.intersection(global_names(f.__code__))]
        whole = set[ModuleType]()
        if spaces or self.walk.names & _FINDS_MODULES:
            whole = set(self.walk.modules)
        elif self.walk.names & _FINDS_MEMBERS:
            names = {name for function in self.walk.functions for name in handed_on(function.__code__)}
            held = [x.value for x in self.variables if x.name in names or x in self.optional]
            whole = self.walk.modules_in_objects | {x for x in held if isinstance(x, ModuleType)}
        spaces += [vars(module) for module in self.walk.modules if module in whole and is_own_module(module)]
        words = {word for text in self.walk.strings for word in re.findall(r"\w+", text)} if spaces else set()
        return [
            ModuleVariable(namespace, name)
            for namespace in map(self.walk.reduce.namespace, spaces)
            for name, value in list(namespace.variables.items())
            if not name.startswith("__") and (namespace.name != "__main__" or name in words or _is_input(name, value))
        ]


def fingerprints(function: Callable[..., object]) -> dict[str, str]:
    return Inventory(function, {}).fingerprints()


def fingerprint(value: Callable[..., object]) -> str:
    return digest(repr(sorted(fingerprints(value).items())).encode())


def _is_input(name: str, value: object) -> bool:
    """A script or a notebook also holds figures, connections and its own history, which no point computes with."""
    if name.startswith("_") or name in ("In", "Out", "get_ipython"):
        return False
    home = type(value).__module__
    is_known = home.partition(".")[0] in ("builtins", "functools", "types", "pathlib", "fractions", *_OF_SCIENCE)
    return is_known or isinstance(value, type) or is_own_module(sys.modules.get(home))


def _settable_numbers(module: ModuleType) -> set[str]:
    """An installed package may be the user's own model, whose functions read numbers that the script has set."""
    if is_own_module(module) or module.__name__.partition(".")[0] in (*sys.stdlib_module_names, *_OF_SCIENCE):
        return set()
    return {name for name, x in vars(module).items() if type(x) in (bool, int, float) and not name.startswith("_")}


def _is_library_number(variable: ModuleVariable) -> bool:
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
    return digest(Path(file).read_bytes()) if file and is_own(file) else str(variables.get("__version__"))

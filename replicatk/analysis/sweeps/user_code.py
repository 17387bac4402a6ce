"""The user's own code, as opposed to libraries: what a function takes from its surroundings, and how it travels."""

import contextlib
import dis
import functools
import glob
import importlib.util
import io
import pickle
import random
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from replicatk import errors

GENERATORS = np.random.Generator, np.random.RandomState, np.random.SeedSequence, random.Random
_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(errors.__file__).parent
# What cloudpickle sends whole is a setting of the process.
_pickling = threading.Lock()


@functools.cache
def is_own(filename: str | None) -> bool:
    """Whether source with this file name is the user's. That of a notebook cell may not exist."""
    if filename is None or filename.startswith("<frozen") or filename.endswith((".so", ".pyd")):
        return False
    path = Path(filename)
    if {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _LIBRARIES)):
        return False
    return not any(map(_is_installed, path.parents))


@functools.cache
def _is_installed(package: Path) -> bool:
    """As by `pip install --target`, which is common on clusters."""
    return any(package.parent.glob(f"{glob.escape(package.name)}-*.dist-info"))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for inner in nested_code(code) for step in dis.get_instructions(inner)]


def own_imports(function: FunctionType) -> dict[str, ModuleType]:
    """The user's modules that the function imports in its body."""
    steps, found = _steps(function.__code__) if is_own(function.__code__.co_filename) else [], {}
    constants, names = [], []
    for step in steps:
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(step.argval)
        if step.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            name = importlib.util.resolve_name("." * level + step.argval, function.__globals__.get("__package__"))
            names += [name, *(f"{name}.{member}" for member in members or ())]
    for name in names:
        with contextlib.suppress(ImportError, ValueError):  # a member that is no module, or one that only workers have
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and is_own(
                spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
            ):
                found[name] = importlib.import_module(name)
    return found


def surroundings(function: Any) -> dict[str, Any]:
    """What a function brings with it, by name: defaults, enclosed variables and the globals that it reads."""
    if isinstance(function, functools.partial):
        positional = {f"argument {position + 1}": value for position, value in enumerate(function.args)}
        return surroundings(function.func) | positional | function.keywords
    if not isinstance(function, FunctionType):
        return {}
    code, found = function.__code__, {}
    if is_own(code.co_filename):
        names = (step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        found = {name: function.__globals__[name] for name in names if name in function.__globals__}
        found |= zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        found |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


class Parcel:
    """A value for the workers. It is pickled once, and only if it has to leave this process.

    The user's own modules go whole, as a notebook's functions do. So a worker needs none of their files, and runs
    the code that this process has loaded.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @functools.cached_property
    def packed(self) -> bytes:
        with _pickling, contextlib.ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                is_new = getattr(module, "__name__", None) == name not in cloudpickle.list_registry_pickle_by_value()
                if is_new and is_own(getattr(module, "__dict__", {}).get("__file__")):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            pickler = _Pickler(file := io.BytesIO())
            try:
                pickler.dump((self.value, pickler.generators))  # the value fills the list before that is written
            except (TypeError, pickle.PicklingError) as error:
                raise errors.InvalidInput(
                    f"`{getattr(self.value, '__name__', self.value)}` cannot be sent to another process ({error}). "
                    "Create that object inside the function, or pass a `ThreadPoolExecutor`."
                ) from error
            return file.getvalue()

    def __getstate__(self) -> dict[str, bytes]:
        return {"packed": self.packed}

    @property
    def was_packed(self) -> bool:
        return "packed" in vars(self)

    @property
    def is_copy(self) -> bool:
        return "value" not in vars(self)

    def opened(self) -> tuple[Any, list[Any]]:
        """The value, and the copies of random generators in it, each in the state in which it was sent."""
        if not self.is_copy:
            return self.value, []
        value, generators, states = _kept(self.packed)
        return (value, generators) if pickle.dumps(generators) == states else _unpacked(self.packed)[:2]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.generators: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, GENERATORS):
            self.generators.append(value)
        return super().reducer_override(value)


def _unpacked(packed: bytes) -> tuple[Any, list[Any], bytes]:
    value, generators = pickle.loads(packed)
    return value, generators, pickle.dumps(generators)


# A worker keeps its models from point to point, and with them what it has derived and compiled.
_kept = functools.lru_cache(maxsize=16)(_unpacked)

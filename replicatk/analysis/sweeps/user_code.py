"""The user's own code, as opposed to libraries: what a function takes from its surroundings, and how it travels."""

import contextlib
import dis
import functools
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from replicatk import errors

_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(errors.__file__).parent
# What cloudpickle sends whole is a setting of the process.
_pickling = threading.Lock()


@functools.cache
def is_own(filename: str | None) -> bool:
    """Whether source with this file name is the user's. That of a notebook cell may not exist."""
    if filename is None or filename.startswith("<frozen") or filename.endswith((".so", ".pyd")):
        return False
    path = Path(filename)
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, _LIBRARIES))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def surroundings(function: Any) -> dict[str, Any]:
    """What a function brings with it, by name: defaults, enclosed variables and the globals that it reads."""
    if isinstance(function, functools.partial):
        positional = {f"argument {position + 1}": value for position, value in enumerate(function.args)}
        return surroundings(function.func) | positional | function.keywords
    if not isinstance(function, FunctionType):
        return {}
    code, found = function.__code__, {}
    if is_own(code.co_filename):
        steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
        names = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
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
            try:
                return cloudpickle.dumps(self.value)
            except (TypeError, pickle.PicklingError) as error:
                raise errors.InvalidInput(
                    f"`{getattr(self.value, '__name__', self.value)}` cannot be sent to another process ({error}). "
                    "Create that object inside the function, or pass a `ThreadPoolExecutor`."
                ) from error

    def __getstate__(self) -> dict[str, bytes]:
        return {"packed": self.packed}

    def opened(self) -> Any:
        return self.value if "value" in vars(self) else _unpacked(self.packed)


# A worker keeps its models from point to point, and with them what it has derived and compiled.
_unpacked = functools.lru_cache(maxsize=16)(pickle.loads)

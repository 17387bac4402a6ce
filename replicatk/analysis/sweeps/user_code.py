"""The user's own code, as opposed to libraries: how it is told from them, and which names it uses."""

import dis
import functools
import glob
import itertools
import sys
import sysconfig
from collections.abc import Collection, Container, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import TypeGuard

from replicatk import errors

_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(errors.__file__).parent


@functools.lru_cache(maxsize=2**14)
def is_own(filename: str) -> bool:
    """Whether a file with this name is the user's. That of a notebook cell may not exist."""
    path = Path(filename)
    if filename.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(map(path.is_relative_to, _LIBRARIES)) and not any(map(_is_installed, path.parents))


@functools.cache
def _is_installed(package: Path) -> bool:
    """As by `pip install --target`, which is common on clusters."""
    return any(package.parent.glob(f"{glob.escape(package.name)}-*.dist-info"))


def is_own_module(module: object) -> bool:
    """Whether it is the script, the notebook or a module that the user has written in Python."""
    if not isinstance(module, ModuleType):
        return False
    variables = vars(module)
    name = variables.get("__name__", "")
    if name in ("__main__", "__mp_main__"):
        return True
    # A folder without an __init__.py has a path and no file.
    if place := variables.get("__file__") or next(iter(variables.get("__path__", ())), None):
        is_generated = name.startswith("replicatk_")
        return is_own(place) and not is_generated and not place.endswith(tuple(EXTENSION_SUFFIXES))
    return variables.get("__spec__") is None and "." not in name  # made by hand


def own_modules_after(count: int) -> list[str]:
    """Those of the user's modules that were imported since there were `count` modules."""
    if len(sys.modules) == count:
        return []
    return [name for name, module in list(sys.modules.items())[count:] if is_own_module(module)]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=2**12)
def steps(code: CodeType) -> list[dis.Instruction]:
    """The instructions of this code and of the code within it."""
    return [
        step for inner in nested_code(code) for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"
    ]


def global_names(code: CodeType) -> list[str]:
    operations = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"
    return list(dict.fromkeys(step.argval for step in steps(code) if step.opname in operations))


def handed_on(code: CodeType) -> set[str]:
    """The globals and attributes that the code uses whole, and not only to name a member, as `config` in `config.h`."""
    found = set()
    for step, following in itertools.pairwise(steps(code)):
        names_a_member = following.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
        if step.opcode in dis.hasname and not (names_a_member and following.argval != "__dict__"):
            found.add(step.argval)
    return found


def imported_names(code: CodeType) -> Iterator[str]:
    """Of the modules that the code imports, and of the members that it takes from them, which may be modules too."""
    constants = []
    for step in steps(code):
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            constants.append(step.argval)
        if step.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            yield (name := "." * level + step.argval)
            yield from (f"{name}.{member}" if step.argval else name + member for member in members or ())


def assigns_outside(code: CodeType) -> bool:
    """Whether it assigns to a variable from outside, or to a part of one, as in `settings["T"] = T`."""

    def is_outside(step: dis.Instruction) -> bool:
        return step.opname.endswith("_GLOBAL") or (step.opname.endswith("_DEREF") and step.argval in code.co_freevars)

    # Where each variable from outside begins in the source. The target of an assignment begins with its variable.
    places = [(step, step.positions and step.positions[::2]) for step in steps(code)]
    outside = {place for step, place in places if is_outside(step)}
    stores = "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"
    return any(step.opname in stores and place in outside for step, place in places)


def overwritten_names(functions: Collection[FunctionType], swept: object) -> set[str]:
    """The globals and attributes that each function which sets them sets in any case, and before they can be read.

    Only the `swept` function can be sure of that, since a helper may be called after the reading.
    """
    overwritten, kept, helpers = set[str](), set[str](), {function.__name__ for function in functions}
    outermost = getattr(swept, "__code__", None)
    for code in (inner for function in functions for inner in nested_code(function.__code__)):
        read, skipped_until = set(), 0
        for before, step in itertools.pairwise(dis.get_instructions(code)):
            if step.opcode in dis.hasjrel:
                skipped_until = max(skipped_until, step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
                read.add(step.argval)
            # `self.m = ...` says nothing about a global `m`.
            elif step.opname == "STORE_GLOBAL" or (step.opname == "STORE_ATTR" and "FAST" not in before.opname):
                is_sure = step.argval not in read and not read & helpers and step.offset >= skipped_until
                (overwritten if is_sure and code is outermost else kept).add(step.argval)
    return overwritten - kept


def names_in(code: CodeType) -> set[str]:
    return {name for inner in nested_code(code) for name in inner.co_names}


def is_own_function(value: object) -> TypeGuard[FunctionType]:
    if type(value) is not FunctionType:
        return False
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    is_in_module = getattr(module, "__dict__", None) is value.__globals__
    return is_own_module(module) if is_in_module else is_own(value.__code__.co_filename)


def may_be_spelt(name: str, strings: Container[str]) -> bool:
    """Whether code with these strings could put the name together, as f"FIELD_{k}" or f"models.{kind}" do."""
    package, dot, last = name.rpartition(".")
    stems = name, name.rstrip("0123456789"), name[: name.rfind("_") + 1], package + dot, dot + last, last
    return any(stem in strings for stem in stems if stem)

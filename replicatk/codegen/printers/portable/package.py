"""The functions of a portable package as syntax trees, and its structs as rows of 64-bit words."""

import ast
import functools
import importlib
import inspect
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from replicatk.numerics.portable import Struct

# The entries and the rank of each kind of array. It is stored as its address and its lengths, the last axis first.
ARRAYS = {"Vector": ("real", 1), "Matrix": ("real", 2), "Cube": ("real", 3)}
ARRAYS |= {"Doubles": ("float64", 1), "Integers": ("int64", 1), "ModelFunctions": ("int64", 1)}
ARRAYS |= {"IntegerTable": ("int64", 2), "list[MemoryIntegral]": ("MemoryIntegral", 1)}


class Source(NamedTuple):
    constants: dict[str, float]
    functions: dict[str, ast.FunctionDef]


class StructLayout(NamedTuple):
    # The first word of each member, and the number of words.
    places: dict[str, int]
    size: int
    # The plain numbers, which stand together at the front, and the other members with their kinds.
    numbers: tuple[str, ...]
    codec: struct.Struct
    others: dict[str, str]


def decorators(function: ast.FunctionDef) -> list[str]:
    return [ast.unparse(decorator) for decorator in function.decorator_list]


class Package:
    """Some `modules` of the package of this name, which are printed as one. A struct comes after those it holds."""

    def __init__(self, name: str, modules: str, structs: Sequence[type[Struct]]) -> None:
        self._modules = [f"{name}.{module}" for module in modules.split()]
        self.structs = {
            kind.__name__: {member: str(annotation) for member, annotation in inspect.get_annotations(kind).items()}
            for kind in structs
        }
        self.layout_of = functools.cache(self._layout_of)

    def texts(self) -> list[str]:
        return [inspect.getsource(importlib.import_module(module)) for module in self._modules]

    def read(self, *entries: str) -> Source:
        """The functions that these need, each after all that it calls."""
        constants: dict[str, float] = {}
        defined: dict[str, ast.FunctionDef] = {}
        for module, text in zip(self._modules, self.texts(), strict=True):
            names = vars(importlib.import_module(module))
            numbers = {
                key: x for key, x in names.items() if key.isupper() and isinstance(x, int | float) and np.isfinite(x)
            }
            functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
            assert not functions.keys() & defined.keys()
            assert all(constants.get(key, value) == value for key, value in numbers.items()), module
            constants |= numbers
            defined |= functions

        needed: dict[str, ast.FunctionDef] = {}

        def visit(name: str, *callers: str) -> None:
            assert name not in callers, f"`{name}` is recursive, so a GPU could not size its stack"
            for node in ast.walk(defined[name]):
                called = getattr(node.func, "id", None) if isinstance(node, ast.Call) else None
                if called in defined and called not in needed:
                    visit(called, name, *callers)
            needed[name] = defined[name]

        for entry in entries:
            visit(entry)
        return Source(constants, needed)

    def _layout_of(self, name: str) -> StructLayout:
        codes = {"float": "d", "int": "q", "bool": "q"}
        numbers = {member: codes[kind] for member, kind in self.structs[name].items() if kind in codes}
        others = {member: kind for member, kind in self.structs[name].items() if kind not in codes}
        places = {member: place for place, member in enumerate(numbers)}
        size = len(places)
        for member, kind in others.items():
            places[member] = size
            size += 1 + ARRAYS[kind][1] if kind in ARRAYS else 1
        return StructLayout(places, size, tuple(numbers), struct.Struct("".join(numbers.values())), others)

    def packed(self, outermost: Struct, name: str, base: int, address: Callable[[np.ndarray], int]) -> list[int]:
        """The words of a struct that is to lie at the address `base`, and of those that it points to.

        A member that it lacks is empty. A struct with a `room` has the `places` of some of its arrays in that.
        """
        words: list[int] = []

        def place(value: Struct, struct_name: str) -> int:
            layout, start, members = self.layout_of(struct_name), len(words), vars(value)
            carved, room = members.get("places", {}), members.get("room")
            origin, itemsize = (0, 0) if room is None else (address(room), room.dtype.itemsize)
            numbers = layout.codec.pack(*[getattr(value, member) for member in layout.numbers])
            words.extend(memoryview(numbers).cast("q"))
            words.extend([0] * (layout.size - len(layout.numbers)))
            for member_name, kind in layout.others.items():
                first = start + layout.places[member_name]
                if member_name in carved:
                    offset, shape = carved[member_name]
                    words[first : first + 1 + len(shape)] = origin + itemsize * offset, *shape[::-1]
                elif (member := members.get(member_name)) is None:
                    continue
                elif kind in self.structs:
                    words[first] = place(member, kind)  # noqa: F821
                elif isinstance(member, list):
                    pointers = [place(item, ARRAYS[kind][0]) for item in member]  # noqa: F821
                    words[first : first + 2] = base + 8 * len(words), len(pointers)
                    words.extend(pointers)
                else:
                    words[first : first + 1 + member.ndim] = address(member), *member.shape[::-1]
            return base + 8 * start

        place(outermost, name)
        del place  # it refers to itself, and would keep what `address` holds until the next garbage collection
        return words

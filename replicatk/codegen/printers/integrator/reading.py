"""The integrator as syntax trees, and its structs as rows of 64-bit words."""

import ast
import functools
import importlib
import inspect
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replicatk.codegen.lowering.program import Program
from replicatk.numerics.integrator.run import Drives, Equations, Memory, Run, Tableau
from replicatk.numerics.portable import Struct

MODULES = (
    "run vectors elimination scales explicit jacobian krylov growth history collocation stiffness arguments "
    "crossings drives output adaptive held pace remembering langevin"
)
# The controllers without and with a step of the model's own.
ENTRIES = ("integrate", "integrate_in_steps")
# Each comes after those that it holds.
STRUCTS = {
    kind.__name__: {name: str(annotation) for name, annotation in inspect.get_annotations(kind).items()}
    for kind in (Tableau, Drives, Memory, Run)
}
# The entries and the rank of each kind of array. It is stored as its address and its lengths, the last axis first.
ARRAYS = {"Vector": ("real", 1), "Matrix": ("real", 2), "Cube": ("real", 3)}
ARRAYS |= {"Doubles": ("float64", 1), "Integers": ("int64", 1), "Equations": ("int64", 1)}
ARRAYS |= {"list[Memory]": ("Memory", 1)}
MODEL_FUNCTIONS = tuple(name for name in vars(Equations) if not name.startswith("_"))


class Source(NamedTuple):
    constants: dict[str, float]
    functions: dict[str, ast.FunctionDef]


def entry_for(program: Program) -> str:
    return ENTRIES[program.loop is not None]


def module_texts() -> list[str]:
    return [inspect.getsource(importlib.import_module(f"replicatk.numerics.integrator.{x}")) for x in MODULES.split()]


def read(*entries: str) -> Source:
    """The functions that these need, each after all that it calls."""
    constants: dict[str, float] = {}
    defined: dict[str, ast.FunctionDef] = {}
    for name, text in zip(MODULES.split(), module_texts(), strict=True):
        names = vars(importlib.import_module(f"replicatk.numerics.integrator.{name}"))
        numbers = {
            key: x for key, x in names.items() if key.isupper() and isinstance(x, int | float) and np.isfinite(x)
        }
        functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
        # The modules are printed as one.
        assert not functions.keys() & defined.keys()
        assert all(constants.get(key, value) == value for key, value in numbers.items())
        constants |= numbers
        defined |= functions

    needed: dict[str, ast.FunctionDef] = {}

    def visit(name: str, *callers: str) -> None:
        assert name not in callers, f"`{name}` is recursive, so a GPU could not size its stack"
        for node in ast.walk(defined[name]):
            if isinstance(node, ast.Call) and (called := getattr(node.func, "id", None)) in defined.keys() - needed:
                visit(str(called), name, *callers)
        needed[name] = defined[name]

    for entry in entries:
        visit(entry)
    return Source(constants, needed)


def model_function(call: ast.Call) -> str | None:
    """The name in a call of `run.model.name(...)`."""
    match call.func:
        case ast.Attribute(ast.Attribute(ast.Name("run"), "model"), name):
            return name
    return None


class Layout(NamedTuple):
    # The first word of each member, and the number of words.
    places: dict[str, int]
    size: int
    # The plain numbers, which stand together at the front, and the other members with their kinds.
    numbers: tuple[str, ...]
    codec: struct.Struct
    others: dict[str, str]


@functools.cache
def layout_of(name: str) -> Layout:
    codes = {"float": "d", "int": "q", "bool": "q"}
    numbers = {member: codes[kind] for member, kind in STRUCTS[name].items() if kind in codes}
    others = {member: kind for member, kind in STRUCTS[name].items() if kind not in codes}
    places = {member: place for place, member in enumerate(numbers)}
    size = len(places)
    for member, kind in others.items():
        places[member] = size
        size += 1 + ARRAYS[kind][1] if kind in ARRAYS else 1
    return Layout(places, size, tuple(numbers), struct.Struct("".join(numbers.values())), others)


def words_needed(run: Run) -> int:
    """For the run, and for all structs that it points to."""
    pointed = (layout_of(kind).size for kind in STRUCTS["Run"].values() if kind in STRUCTS)
    return layout_of("Run").size + sum(pointed) + len(run.memories) * (1 + layout_of("Memory").size)


def packed(run: Run, base: int, address: Callable[[np.ndarray], int]) -> list[int]:
    """The words of a run that is to lie at the address `base`. A member that the run lacks is empty.

    A struct with a `room` has the `places` of some of its arrays in that.
    """
    words: list[int] = []

    def place(value: Struct, struct_name: str) -> int:
        layout, start, members = layout_of(struct_name), len(words), vars(value)
        carved, room = members.get("places", {}), members.get("room")
        origin, itemsize = (0, 0) if room is None else (address(room), room.dtype.itemsize)
        numbers = layout.codec.pack(*[getattr(value, name) for name in layout.numbers])
        words.extend(memoryview(numbers).cast("q"))
        words.extend([0] * (layout.size - len(layout.numbers)))
        for name, kind in layout.others.items():
            first = start + layout.places[name]
            if name in carved:
                offset, shape = carved[name]
                words[first : first + 1 + len(shape)] = origin + itemsize * offset, *shape[::-1]
            elif (member := members.get(name)) is None:
                continue
            elif kind in STRUCTS:
                words[first] = place(member, kind)
            elif isinstance(member, list):
                pointers = [place(item, "Memory") for item in member]
                words[first : first + 2] = base + 8 * len(words), len(pointers)
                words.extend(pointers)
            else:
                words[first : first + 1 + member.ndim] = address(member), *member.shape[::-1]
        return base + 8 * start

    place(run, "Run")
    return words + [0] * (words_needed(run) - len(words))


def repack(words: np.ndarray, run: Run) -> None:
    """Write the numbers into words that hold all the rest already."""
    layout = layout_of("Run")
    layout.codec.pack_into(words.data, 0, *[getattr(run, name) for name in layout.numbers])


def unpack(words: np.ndarray, run: Run) -> None:
    """Take over the numbers that compiled code has changed."""
    layout = layout_of("Run")
    vars(run).update(zip(layout.numbers, layout.codec.unpack_from(words.data), strict=True))

"""The integrator as syntax trees, and its structs as rows of 64-bit words."""

import ast
from collections.abc import Callable

import numpy as np

from replicatk.codegen.lowering.program import Program
from replicatk.codegen.printers.portable.package import Package
from replicatk.numerics.integrator.run import Drives, MemoryIntegral, ModelFunctions, Run, Tableau

MODULES = (
    "run vectors elimination scales explicit jacobian krylov growth history collocation stiffness arguments "
    "crossings drives output adaptive held pace remembering langevin"
)
INTEGRATOR = Package("replicatk.numerics.integrator", MODULES, (Tableau, Drives, MemoryIntegral, Run))
STRUCTS, layout_of, read = INTEGRATOR.structs, INTEGRATOR.layout_of, INTEGRATOR.read
# The controllers without and with a step of the model's own.
ENTRIES = ("integrate", "integrate_in_steps")
MODEL_FUNCTIONS = tuple(name for name in vars(ModelFunctions) if not name.startswith("_"))


def entry_for(program: Program) -> str:
    return ENTRIES[program.loop is not None]


def model_function(call: ast.Call) -> str | None:
    """The name in a call of `run.model.name(...)`."""
    match call.func:
        case ast.Attribute(ast.Attribute(ast.Name("run"), "model"), name):
            return name
    return None


def words_needed(run: Run) -> int:
    """For the run, and for all structs that it points to."""
    pointed = (layout_of(kind).size for kind in STRUCTS["Run"].values() if kind in STRUCTS)
    return layout_of("Run").size + sum(pointed) + len(run.memories) * (1 + layout_of("MemoryIntegral").size)


def packed(run: Run, base: int, address: Callable[[np.ndarray], int]) -> list[int]:
    """The words of a run that is to lie at the address `base`."""
    words = INTEGRATOR.packed(run, "Run", base, address)
    return words + [0] * (words_needed(run) - len(words))


def repack(words: np.ndarray, run: Run) -> None:
    """Write the numbers into words that hold all the rest already."""
    layout = layout_of("Run")
    layout.codec.pack_into(words.data, 0, *[getattr(run, name) for name in layout.numbers])


def unpack(words: np.ndarray, run: Run) -> None:
    """Take over the numbers that compiled code has changed."""
    layout = layout_of("Run")
    vars(run).update(zip(layout.numbers, layout.codec.unpack_from(words.data), strict=True))

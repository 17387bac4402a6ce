"""The kernels as a portable package, and a call of one as a row of words."""

import ast
import functools
import re
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from replicatk.codegen.printers.portable.package import Package
from replicatk.numerics.portable import Struct
from replicatk.simulation.equilibrium import structures as at

Argument: TypeAlias = Struct | np.ndarray | float
Result = TypeVar("Result")

# The kernels that Python calls. One that ends with these two arguments takes only that range of its turns.
ENTRIES = ("refresh", "site_terms_at", "energies_at", "walk", "measure", "anneal")
_TURNS = ("first", "last")
_MODULES = (
    "structures kernels.streams kernels.moves kernels.terms kernels.gray kernels.chains kernels.records "
    "kernels.flips kernels.slow"
)
_STRUCTS = (
    at.Parts,
    at.Blocks,
    at.Model,
    at.Ladder,
    at.Chains,
    at.Watch,
    at.Couplings,
    at.Entries,
    at.Pool,
    at.Evolution,
)


class KernelCall(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    # The steps after each of which it can be interrupted, and taken up again.
    turns: int
    # How many threads of a GPU it can keep busy.
    threads: int
    # The text of the model's generated functions.
    model_source: str


# Work that yields each call that it needs, and goes on once that is done. So a GPU can gather the calls of many runs.
Task: TypeAlias = Generator[KernelCall, None, Result]


class _Kernels(Package):
    """The arguments of each entry are a struct, which has the entry's name in capitals."""

    def __init__(self) -> None:
        super().__init__("replicatk.simulation.equilibrium", _MODULES, _STRUCTS)
        # The names of the arguments of each entry, with those of its turns.
        self.parameters: dict[str, list[str]] = {}
        for name, function in self.read(*ENTRIES).functions.items():
            if name in ENTRIES:
                kinds = {x.arg: ast.unparse(x.annotation) for x in function.args.args if x.annotation}
                self.parameters[name] = list(kinds)
                self.structs[name.upper()] = {key: kind for key, kind in kinds.items() if key not in _TURNS}
        # No call holds a struct twice, so none takes more words than this.
        self.most_words = sum(self.layout_of(name).size for name in self.structs)

    def texts(self) -> list[str]:
        """The constants of `structures` lose their prefix, since all modules are printed as one."""
        return [re.sub(r"\bat\.(?=[A-Z])", "", text) for text in super().texts()]

    def invocation(self, name: str, member: str) -> str:
        """The entry's arguments as text. `member` has a {} for the name of one in the struct."""
        return ", ".join(x if x in _TURNS else member.format(x) for x in self.parameters[name])


@functools.cache
def kernels() -> _Kernels:
    return _Kernels()


def packed(call: KernelCall, base: int, address: Callable[[np.ndarray], int]) -> list[int]:
    """The words of a call that is to lie at the address `base`."""

    def checked_address(array: np.ndarray) -> int:
        assert array.flags.c_contiguous and array.dtype.itemsize == 8  # a kernel sees only an address and a shape
        return address(array)

    name = call.name.upper()
    arguments = Struct(**dict(zip(kernels().structs[name], call.arguments, strict=True)))
    return kernels().packed(arguments, name, base, checked_address)

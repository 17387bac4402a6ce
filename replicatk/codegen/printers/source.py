"""What all backends share beyond scalars: subscripts, signatures and views."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import sympy as sp

from replicatk.codegen.lowering.program import SPOT, Array, Function, Held, Load, Program, Statement, TableRow, operands
from replicatk.codegen.scalars import ScalarPrinter
from replicatk.errors import UnsupportedModel
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.symbols import t

# The type and the rank of everything that a generated function takes before the program's data.
ARGUMENTS = {
    **dict.fromkeys(("first", "index", "draw", "steps", "block", "length", "key", "sample"), ("int64", 0)),
    **dict.fromkeys(("stops", "words"), ("int64", 1)),
    **dict.fromkeys(("start", "dt"), ("float64", 0)),
    **dict.fromkeys(("chances", "times"), ("float64", 1)),
    "t": ("real", 0),
    **dict.fromkeys(("y", "q", "out", "kick"), ("real", 1)),
    **dict.fromkeys(("work", "history", "records"), ("real", 2)),
    "weights": ("real", 3),
    # Of Glauber updates.
    "stride": ("int64", 0),
    "breaks": ("float64", 1),
    "substep": ("float64", 1),
    "tally": ("real", 2),
    "matrices": ("real", 3),
}


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines]


class SourcePrinter(ScalarPrinter):
    # The arguments that every function takes before the program's own data.
    context: tuple[str, ...] = ()
    # The source of what a function or a time loop calls by each name, unless the backend's library has it.
    routines: ClassVar[Mapping[str, list[str]]] = {}

    def __init__(self, program: Program) -> None:
        self.program = program

    def load(self, element: Load) -> str:
        raise NotImplementedError

    def index(self, index: Index) -> str:
        raise NotImplementedError

    def to_real(self, integer: str) -> str:
        raise NotImplementedError

    def to_integer(self, whole: str) -> str:
        return f"int({whole})"

    def place(self, table: Array, x: str) -> str:
        return f"place({table.name}, {x})"

    def cyclic(self, integer: str, count: str) -> str:
        """Python's `%` never gives a negative subscript."""
        return f"({integer}) % {count}"

    def integer(self, expr: sp.Expr) -> str:
        if isinstance(expr, Position):
            return self.cyclic(self.integer(expr.value), self.program.extents[expr.period])
        if isinstance(expr, Index):
            return self.index(expr)
        if isinstance(expr, Load):
            return self.load(expr) if expr.is_integer else self.to_integer(self.load(expr))
        if expr.is_Integer or expr == SPOT:
            return str(expr)
        if expr.is_Add:
            return " + ".join(map(self.integer, expr.as_ordered_terms())).replace("+ -", "- ")
        if expr.is_Mul and all(factor.is_integer for factor in expr.args):
            return " * ".join(f"({self.integer(factor)})" for factor in expr.args)
        if expr.has(Index):
            raise UnsupportedModel(f"the subscript `{expr}` is not linear in its indices. Use sums of shifted indices.")
        return f"int({self.real(expr)})"

    def symbol(self, symbol: sp.Symbol) -> str:
        return "t" if symbol == t else self.program.parameters[symbol]

    def real(self, expr: sp.Basic) -> str:
        if isinstance(expr, Load):
            return self.load(expr)
        if isinstance(expr, TableRow):
            return self.place(expr.args[1], self.real(expr.args[0]))
        if isinstance(expr, Index | Position):
            return self.to_real(self.integer(expr))
        if isinstance(expr, Held):
            held, free = map(self.real, expr.args)
            return f"({self.choose(f'{held} == {held}', held, f'({free})')})"
        if isinstance(expr, CyclicDelta):
            return self.to_real(f"({self.integer(expr.difference)}) % {self.program.extents[expr.period]} == 0")
        return super().real(expr)

    def body(self, statements: Sequence[Statement], existing: Iterable[Array] = ()) -> list[str]:
        """The lines of some statements. The `existing` arrays are views, which must be written in place."""
        raise NotImplementedError

    def module(self, dtype: str, loops: list[list[str]]) -> str:
        """The whole source, with the time loops that `Loops` has written."""
        raise NotImplementedError

    def library(self, dtype: str) -> str:
        """Source that stands before the module, and is the same for every program."""
        return ""

    def kept(self, array: Array) -> str:
        """An array of the set-up, as the functions take it."""
        return f"xp.ascontiguousarray({array.name})" if array.extents else array.name

    def returned(self, data: list[str]) -> list[str]:
        """The end of the set-up."""
        return [f"return {', '.join(data)}"]

    def decorator(self, arguments: Sequence[str]) -> list[str]:
        return []

    def each(self, assignment: str, count: str) -> list[str]:
        """An assignment between the elements `[i]` of flat buffers, for the first `count` of them."""
        raise NotImplementedError

    @property
    def data(self) -> list[str]:
        program = self.program
        return [*self.context, *program.parameters.values(), *program.extents.values(), *(a.name for a in program.data)]

    def lengths(self, array: Array) -> list[str]:
        return [self.program.extents.get(extent) or str(extent) for extent in array.extents]

    def shape(self, array: Array) -> str:
        return f"({', '.join(self.lengths(array))}{',' if len(array.extents) == 1 else ''})"

    def function(self, function: Function) -> list[str]:
        body = self.body(function.body, function.views["out"])
        return [
            *self.decorator(["t", "y", "q", "out"]),
            f"def {function.name}(t, y, q, out, {', '.join(self.data)}):",
            *indented([f'"""{function.purpose}"""', *self.views(function), *body]),
        ]

    def inlined(self, function: Function) -> tuple[list[str], list[str]]:
        """The lines of a function that can stand before a loop, and those that stand in it."""
        viewed = [array for arrays in function.views.values() for array in arrays]
        return list(self.views(function)), self.body(function.body, viewed)

    def spans(self, arrays: Sequence[Array]) -> list[tuple[str, str]]:
        """Where each array starts and ends in a flat buffer."""
        sizes = [" * ".join(self.lengths(array)) for array in arrays]
        return [(" + ".join(sizes[:k]), " + ".join(sizes[: k + 1])) for k in range(len(sizes))]

    def views(self, function: Function) -> Iterable[str]:
        used = set().union(*(expr.atoms(Array) for s in function.body for expr in (s.target, *operands(s))))
        for buffer, arrays in function.views.items():
            for array, (start, end) in zip(arrays, self.spans(arrays), strict=True):
                if array in used:
                    reshape = f".reshape({self.shape(array)})" if len(array.extents) > 1 else ""
                    yield f"{array.name} = {buffer}[{start}:{end}]{reshape}"

    def functions(self, loops: list[list[str]]) -> list[list[str]]:
        """All functions of the module, with the routines that they call."""
        own = list(map(self.function, self.program.functions.values()))
        text = "\n".join(line for function in [*own, *loops] for line in function)
        called = (source for name, sources in self.routines.items() if f"{name}(" in text for source in sources)
        routines = [[source] for source in dict.fromkeys(called)]
        return [*own, *routines, *loops]


def joined(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n\n".join("\n".join(block) for block in blocks) + "\n"

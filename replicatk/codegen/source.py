"""What the Python backends share beyond scalars: subscripts, signatures, views and the Euler loop."""

from collections.abc import Iterable, Sequence

import sympy as sp

from replicatk.codegen.program import ONE, Array, Function, Load, Program, Statement, operands
from replicatk.codegen.scalars import ScalarPrinter
from replicatk.errors import UnsupportedModel
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.symbols import t


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines]


class SourcePrinter(ScalarPrinter):
    # The arguments that every function takes before the program's own data.
    context: tuple[str, ...] = ()

    def __init__(self, program: Program) -> None:
        self.program = program

    def load(self, element: Load) -> str:
        raise NotImplementedError

    def index(self, index: Index) -> str:
        raise NotImplementedError

    def to_real(self, integer: str) -> str:
        raise NotImplementedError

    def integer(self, expr: sp.Expr) -> str:
        """A subscript. Python's `%` never gives a negative one."""
        if isinstance(expr, Position):
            return f"({self.integer(expr.value)}) % {self.program.extents[expr.period]}"
        if isinstance(expr, Index):
            return self.index(expr)
        if isinstance(expr, Load):
            return self.load(expr)
        if expr.is_Integer:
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
        if isinstance(expr, Index | Position):
            return self.to_real(self.integer(expr))
        if isinstance(expr, CyclicDelta):
            return self.to_real(f"({self.integer(expr.difference)}) % {self.program.extents[expr.period]} == 0")
        return super().real(expr)

    def statement(self, statement: Statement, is_new: bool) -> list[str]:
        raise NotImplementedError

    def decorator(self, leading_types: str) -> list[str]:
        return []

    def euler_update(self) -> list[str]:
        raise NotImplementedError

    @property
    def data(self) -> list[str]:
        program = self.program
        return [*self.context, *program.parameters.values(), *program.extents.values(), *(a.name for a in program.data)]

    def lengths(self, array: Array) -> list[str]:
        return ["1" if extent == ONE else self.program.extents[extent] for extent in array.extents]

    def shape(self, array: Array) -> str:
        return f"({', '.join(self.lengths(array))}{',' * (len(array.extents) == 1)})"

    def body(self, statements: Sequence[Statement], existing: Iterable[Array] = ()) -> list[str]:
        return [line for s in statements for line in self.statement(s, s.target.array not in existing)]

    def function(self, function: Function) -> list[str]:
        used = {
            array
            for s in function.body
            for array in s.target.atoms(Array).union(*(o.atoms(Array) for o in operands(s)))
        }
        views = [line for buffer, arrays in function.views.items() for line in self._views(buffer, arrays, used)]
        return [
            *self.decorator("scalar, vector, vector, vector"),
            f"def {function.name}(t, y, q, out, {', '.join(self.data)}):",
            *indented([f'"""{function.purpose}"""', *views, *self.body(function.body, function.views["out"])]),
        ]

    def _views(self, buffer: str, arrays: Sequence[Array], used: set[Array]) -> Iterable[str]:
        ends: list[str] = []
        for array in arrays:
            start = " + ".join(ends)
            ends.append(" * ".join(self.lengths(array)))
            if array in used:
                reshape = f".reshape({self.shape(array)})" if len(array.extents) > 1 else ""
                yield f"{array.name} = {buffer}[{start}:{' + '.join(ends)}]{reshape}"

    def euler(self) -> list[str]:
        data = ", ".join(self.data)
        step = [
            "t = real(start + step * dt)",
            f"collect(t, y, q, q, {data})",
            f"rates(t, y, q, out, {data})",
            *self.euler_update(),
            *[f"project(t, y, q, y, {data})"] * ("project" in self.program.functions),
        ]
        return [
            *self.decorator("numba.float64, numba.float64, numba.int64, vector, vector, vector"),
            f"def euler(start, dt, steps, y, q, out, {data}):",
            *indented(['"""Advance y in place by Euler steps."""', "for step in range(steps):", *indented(step)]),
        ]

    def functions(self) -> list[list[str]]:
        return [*map(self.function, self.program.functions.values()), self.euler()]


def joined(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n\n".join("\n".join(block) for block in blocks) + "\n"

"""The program as whole-array code. It takes its array library as the argument `xp`: NumPy or CuPy."""

import string
from collections.abc import Iterable, Sequence

import sympy as sp

from replicatk.codegen.lowering.program import (
    SITE,
    Apply,
    Array,
    Assign,
    Contract,
    Gradient,
    IntegerArray,
    Largest,
    Load,
    Stack,
    Statement,
    TableRow,
    axes_of,
    operands,
)
from replicatk.codegen.printers import glauber, tables, tensors
from replicatk.codegen.printers.routines import ARRAY
from replicatk.codegen.printers.source import SourcePrinter, indented, joined
from replicatk.codegen.scalars import SPECIAL
from replicatk.language.indices import Index
from replicatk.language.precise import PRECISELY, Precise


class ArrayPrinter(SourcePrinter):
    context = ("xp", "special")
    routines = ARRAY | tables.ARRAY | tensors.ARRAY | glauber.ARRAY
    # The axes of the statement in hand. Every operand is printed so that it broadcasts against them.
    axes: tuple[Index, ...] = ()

    def call(self, name: str, *arguments: str) -> str:
        return f"{'special' if name in SPECIAL.values() else 'xp'}.{name}({', '.join(arguments)})"

    def choose(self, condition: str, chosen: str, otherwise: str) -> str:
        return f"xp.where(xp.asarray({condition}), {chosen}, {otherwise})"

    def to_real(self, integer: str) -> str:
        return f"xp.asarray({integer}, dtype=real)"

    def to_integer(self, whole: str) -> str:
        return f"xp.asarray({whole}, dtype=np.int64)"

    def place(self, table: Array, x: str) -> str:
        return f"place(xp, {table.name}, {x})"

    def index(self, index: Index) -> str:
        later = len(self.axes) - 1 - self.axes.index(index)
        return f"xp.arange({self.program.extents[index.period]})" + (f"[:{', None' * later}]" if later else "")

    def load(self, element: Load) -> str:
        varying = [subscript for subscript in element.subscripts if axes_of(subscript)]
        if varying != [axis for axis in self.axes if axis in varying]:
            return self._gathered(element)
        items = []
        remaining = list(self.axes[self.axes.index(varying[0]) :]) if varying else []
        for subscript in element.subscripts:
            while subscript in varying and remaining.pop(0) != subscript:
                items.append("None")
            items.append(":" if subscript in varying else self.integer(subscript))
        return _subscripted(element, items + ["None"] * len(remaining))

    def _gathered(self, element: Load) -> str:
        """Shifted or permuted axes need integer arrays. A last axis that is in place stays a slice."""
        *leading, last = element.subscripts
        if last != self.axes[-1] or last in axes_of(*leading):
            return _subscripted(element, [self.integer(subscript) for subscript in element.subscripts])
        axes, self.axes = self.axes, self.axes[:-1]
        items = [self.integer(subscript) for subscript in leading]
        self.axes = axes
        return _subscripted(element, items)

    def body(self, statements: Sequence[Statement], existing: Iterable[Array] = ()) -> list[str]:
        return [line for s in statements for line in self._statement(s, s.target.array not in existing)]

    def _statement(self, statement: Statement, is_new: bool) -> list[str]:
        array = statement.target.array
        self.axes = axes_of(statement.target)
        kind = "np.int64" if isinstance(array, IntegerArray) else "real"
        allocation = f"{array.name} = xp.empty({self.shape(array)}, dtype={kind})"
        match statement:
            case Assign(value=Precise() as value):
                return [f"{array.name} = real({value.source(self.program.parameters)})"]
            case Assign(value=value) if is_new and set(axes_of(value)) == set(self.axes):
                return [f"{array.name} = {self.real(value)}"]
            case Assign(value=value):
                filling = f"{array.name}[...] = {self.real(value)}"
                return [allocation, filling] if is_new else [filling]
            case Largest(factors=(factor,)):
                operand = _subscripted(factor, [":" if axes_of(s) else self.integer(s) for s in factor.subscripts])
                return [f"{array.name} = xp.max({operand}, axis={axes_of(factor).index(statement.summed)})"]
            case Contract():
                return [f"{array.name} = {self._contraction(statement)}{' / N' if statement.summed == SITE else ''}"]
            case Apply(matrix=(matrix,), source=source):
                from_the_right = matrix.name if statement.is_transposed else f"{matrix.name}.T"
                return [f"{array.name} = {source.array.name} @ {from_the_right}"]
            case Apply(matrix=(weights, targets), source=source):
                terms = (f"{weights.name}[{k}] * {source.array.name}[..., {targets.name}[{k}]]" for k in (0, 1))
                return [f"{array.name} = {' + '.join(terms)}"]
            case Gradient(tensor=tensor, order=order, source=source, site=site):
                component = "" if site is None else f"[{self.integer(site)}]"
                return [f"{array.name} = tensor_gradient(xp, {tensor.name}, {order}, {source.array.name}){component}"]
        assert isinstance(statement, Stack)
        self.axes = self.axes[1:]
        values = ", ".join(map(self.integer if isinstance(array, IntegerArray) else self.real, statement.values))
        return [allocation, f"for row, value in enumerate([{values}]):", f"    {array.name}[row] = value"]

    def _contraction(self, statement: Contract) -> str:
        letters = dict(zip(axes_of(*statement.factors), string.ascii_lowercase, strict=False))
        names, labels = [], []
        for factor in statement.factors:
            names.append(_subscripted(factor, [":" if s in letters else self.integer(s) for s in factor.subscripts]))
            labels.append("".join(letters[s] for s in factor.subscripts if s in letters))
        result, summed = "".join(letters[axis] for axis in self.axes), letters[statement.summed]
        if len(names) == 2 and max(map(len, labels)) <= 2:  # a matrix product, which BLAS does fastest
            left, right = (label.replace(summed, "") for label in labels)
            if left + right == result:
                first = names[0] if labels[0][-1] == summed else f"{names[0]}.T"
                second = names[1] if labels[1][0] == summed else f"{names[1]}.T"
                return f"{first} @ {second}"
        return f'xp.einsum("{",".join(labels)}->{result}", {", ".join(names)})'

    def setup(self, backend: SourcePrinter) -> list[str]:
        """The set-up runs once for a sample, so every backend has it as array code."""
        program = self.program
        lengths = [name for extent, name in program.extents.items() if extent not in program.rows]
        inputs = [array.name for arrays in program.inputs.values() for array in arrays]
        kept = map(backend.kept, program.data)
        # The module around it may be another backend's, whose routine of this name takes no arrays.
        has_place = any(operand.has(TableRow) for statement in program.setup for operand in operands(statement))
        routines = tables.ARRAY_PLACE.splitlines() if has_place else []
        body = [
            '"""The arguments that the other functions take after `out`."""',
            *routines,
            *(f"{name} = real({name})" for name in program.parameters.values()),
            *(f"{rows.name} = {number}" for rows, number in program.rows.items()),
            *self.body(program.setup),
            *backend.returned([*backend.context, *program.parameters.values(), *program.extents.values(), *kept]),
        ]
        arguments = ", ".join([*self.context, *program.parameters.values(), *lengths, *inputs])
        is_precise = any(x.has(Precise) for statement in program.setup for x in operands(statement))
        helpers = [PRECISELY] if is_precise else []
        return [*helpers, f"def setup({arguments}):", *indented(body)]

    def each(self, assignment: str, count: str) -> list[str]:
        return [assignment.replace("[i]", f"[:{count}]")]

    def module(self, dtype: str, loops: list[list[str]]) -> str:
        return joined([["import numpy as np", "", f"real = np.{dtype}"], *self.functions(loops)])


def _subscripted(element: sp.Expr, items: list[str]) -> str:
    while items and items[-1] == ":":
        items = items[:-1]
    return element.array.name + (f"[{', '.join(items)}]" if items else "")

"""The program as Numba loops, with the site axis innermost. Products with many rows go to `numba_library`."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeGuard

import sympy as sp

from replicatk.codegen.lowering.program import (
    SITE,
    Apply,
    Array,
    Assign,
    Contract,
    Extent,
    Gradient,
    IntegerArray,
    Largest,
    Load,
    Statement,
    axes_of,
)
from replicatk.codegen.printers.integrator.reading import MODEL_FUNCTIONS
from replicatk.codegen.printers.loop_source import LoopPrinter, subscripted
from replicatk.codegen.printers.numba_library import entry_of, library
from replicatk.codegen.printers.source import ARGUMENTS, indented, joined
from replicatk.codegen.printers.tensors import one_component
from replicatk.codegen.scalars import VECTORISED
from replicatk.language.indices import Index

_SETTING_UP = '''\
import ctypes


def aligned(array):
    """A copy that starts on a cache line. A large array gains nothing from that, and stays where it is."""
    if array.nbytes > 2**22:
        return np.ascontiguousarray(array)
    room = np.empty(array.size + 16, array.dtype)
    copy = room[-room.ctypes.data % 64 // array.itemsize :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def packed(numbers, integers, arrays):
    """All data of a sample as one array of words, which keeps the other arrays alive.

    The first words are the addresses of the compiled functions, through which the integrator calls them.
    """
    bits = np.array(numbers, np.float64).view(np.int64).tolist()
    words = [*ADDRESSES, *bits, *map(int, integers), *(array.ctypes.data for array in arrays)]
    memory = (ctypes.c_int64 * len(words))(*words)
    memory.arrays = arrays
    return (np.frombuffer(memory, np.int64),)'''

_TYPES = {("int64", 0): "integer", ("int64", 1): "Integers", ("float64", 0): "double", ("float64", 1): "Doubles"}
_TYPES |= {("real", rank): name for rank, name in enumerate(["scalar", "Vector", "Matrix", "Cube"])}
# What Python calls, unless the integrator runs the model.
_FOR_PYTHON = ("collect", "rates", "observe", "advance", "record")
_SCRATCH = Array("scratch", Extent("room"))


class NumbaPrinter(LoopPrinter):
    def library(self, dtype: str) -> str:
        return library(dtype)

    def to_integer(self, whole: str) -> str:
        return f"np.int64({whole})"

    def kept(self, array: Array) -> str:
        return f"aligned({array.name})" if array.extents else array.name

    @property
    def data(self) -> list[str]:
        return ["data"]

    def _members(self) -> tuple[list[str], list[str], list[Array]]:
        """The numbers, the integers and the arrays that `data` holds, in order."""
        program, scalars = self.program, [array for array in self.program.data if not array.extents]
        numbers = [*program.parameters.values(), *(x.name for x in scalars if not isinstance(x, IntegerArray))]
        integers = [*program.extents.values(), *(x.name for x in scalars if isinstance(x, IntegerArray)), "room"]
        return numbers, integers, [*(array for array in program.data if array.extents), _SCRATCH]

    def returned(self, data: list[str]) -> list[str]:
        numbers, integers, arrays = self._members()
        groups = (f"[{', '.join(group)}]" for group in (numbers, integers, map(self.kept, arrays)))
        return [f"room = {self.scratch_size}", "scratch = np.empty(room, real)", f"return packed({', '.join(groups)})"]

    def _unpacking(self, function: list[str]) -> list[str]:
        """The function, with lines after its docstring that take what it uses out of `data`."""
        numbers, integers, arrays = self._members()
        names = [*numbers, *integers, *(array.name for array in arrays)]
        words = {name: f"data[{place}]" for place, name in enumerate(names, len(MODEL_FUNCTIONS))}
        used = set(re.findall(r"\w+", "\n".join(function)))
        lines = [f"{name} = number_in({words[name]})" for name in numbers if name in used]
        arrays = [array for array in arrays if array.name in used]
        used.update(*map(self.lengths, arrays))
        lines += [f"{name} = {words[name]}" for name in integers if name in used]
        for array in arrays:
            kind = "np.int64" if isinstance(array, IntegerArray) else "real"
            lines.append(f"{array.name} = array_at({words[array.name]}, {self.shape(array)}, {kind})")
        return [*function[:3], *indented(lines), *function[3:]]

    def body(self, statements: Sequence[Statement], existing: Iterable[Array] = ()) -> list[str]:
        lines, remaining = [], list(statements)
        while remaining:
            statement = remaining.pop(0)
            if not _is_function_of_array(statement):
                lines += self._statement(statement)
                continue
            together = [statement, *(later for later in remaining if _shares_angle(later, statement))]
            remaining = [later for later in remaining if later not in together]
            lines += self._vectorised(together)
        return lines

    def _vectorised(self, statements: Sequence[Assign]) -> list[str]:
        """Functions of one argument, by `vector_maths.py`. Unless it is a whole array, it is first put in a target."""
        statements = sorted(statements, key=lambda statement: isinstance(statement.value, sp.cos))
        source, argument, lines = statements[0].target, statements[0].value.args[0], []
        if isinstance(argument, Load) and argument.subscripts == source.subscripts:
            source = argument
        else:
            lines = self._statement(Assign(source, argument))
        name = "_".join(statement.value.func.__name__ for statement in statements)
        if any(source.array in function.views.get("chances", ()) for function in self.program.inlined.values()):
            name += "_of_doubles"
        arrays = [source.array, *(statement.target.array for statement in statements)]
        flat = (array.name if len(array.extents) == 1 else f"{array.name}.ravel()" for array in arrays)
        return [*lines, f"vector_{name}({', '.join(flat)})"]

    def _statement(self, statement: Statement) -> list[str]:
        self.name_counters(statement)
        axes, target = axes_of(statement.target), self.load(statement.target)
        match statement:
            case Assign():
                innermost = self.loops(axes[-1:], [f"{target} = {self.real(statement.value)}"])
                return self.loops(axes[:-1], [*innermost, "not_unrolled()"]) if axes else innermost
            case Largest(factors=(factor,)):
                return self._largest(axes, target, self.load(factor), statement.summed)
            case Contract():
                return self._by_rows(statement) or self._contraction(statement, axes, target)
            case Gradient(tensor=tensor, order=order, source=source, site=site) if site is not None:
                return one_component(target, tensor.name, order, source.array.name, self.integer(site))
            case Gradient():
                return [f"tensor_gradient({self.gradient_arguments(statement)})"]
        assert isinstance(statement, Apply)
        return self.loops(axes[:-1], [self._matrix_product(statement)])

    def _matrix_product(self, statement: Apply) -> str:
        source, target = self._leading(statement.source, 1), self._leading(statement.target, 1)
        matrix = ", ".join(part.name for part in statement.matrix)
        if len(statement.matrix) > 1:
            return f"linked({matrix}, {source}, {target})"
        if statement.sign:
            return f"dense({matrix}, real({statement.sign}), {source}, {target})"
        if statement.is_transposed:
            return f"transposed({matrix}, {source}, {target})"
        return f"projections({matrix}, {source}, real(1), {target})"

    def _by_rows(self, statement: Contract) -> list[str]:
        """A family of vectors that is projected on or combined, for each value of the other axes."""
        axes, summed = statement.target.subscripts, statement.summed
        if len(statement.factors) != 2 or not axes or axes != axes_of(statement.target):
            return []
        if SITE not in (summed, axes[-1]):
            return []
        member = axes[-1] if summed == SITE else summed
        for rows, other in (statement.factors, statement.factors[::-1]):
            if rows.subscripts[-2:] == (member, SITE) and other.subscripts[-1] == summed and not other.has(axes[-1]):
                parts = [self._leading(rows, 2), self._leading(other, 1)]
                if summed == SITE:
                    parts.append("N")
                name = "projections" if summed == SITE else "combination"
                return self.loops(axes[:-1], [f"{name}({', '.join(parts)}, {self._leading(statement.target, 1)})"])
        return []

    def _leading(self, element: Load, left_out: int) -> str:
        return subscripted(element.array, [self.integer(subscript) for subscript in element.subscripts[:-left_out]])

    def _largest(self, axes: Sequence[Index], target: str, element: str, over: Index) -> list[str]:
        if SITE in axes:
            cleared = self.loops([SITE], [f"{target} = -np.inf"])
            return self.loops(axes[:-1], cleared + self.loops([over, SITE], [f"{target} = max({target}, {element})"]))
        top = ["top = real(-np.inf)", *self.loops([over], [f"top = max(top, {element})"])]
        return self.loops(axes, [*top, f"{target} = top"])

    def _contraction(self, statement: Contract, axes: Sequence[Index], target: str) -> list[str]:
        product = " * ".join(map(self.load, statement.factors))
        if SITE in axes:
            cleared = self.loops([SITE], [f"{target} = 0"])
            return self.loops(axes[:-1], cleared + self.loops([statement.summed, SITE], [f"{target} += {product}"]))
        total = ["total = real(0)", *self.loops([statement.summed], [f"total += {product}"])]
        return self.loops(axes, [*total, f"{target} = total{' / N' if statement.summed == SITE else ''}"])

    def decorator(self, arguments: Sequence[str]) -> list[str]:
        leading_types = ", ".join(_TYPES[ARGUMENTS[name]] for name in arguments)
        return [f"@compiled(None, {leading_types}, Integers)"]

    def each(self, assignment: str, count: str) -> list[str]:
        return [f"for i in range({count}):", *indented([assignment])]

    def module(self, dtype: str, loops: list[list[str]]) -> str:
        functions = self.functions(loops)
        names = [function[1].split()[1].partition("(")[0] for function in functions]
        for_python = ["observe"] if self.program.control else [name for name in names if name in _FOR_PYTHON]
        reached = [name for name in names if name in (*MODEL_FUNCTIONS, *for_python)]
        addresses = (f"{name}.address" if name in names else "0" for name in MODEL_FUNCTIONS)
        ending = [f"ADDRESSES = [{', '.join(addresses)}]", f"open_to_python({', '.join(for_python)})"]
        return joined([[_SETTING_UP], *map(self._unpacking, functions), [*entry_of(reached), *ending]])


def _is_function_of_array(statement: Statement) -> TypeGuard[Assign]:
    """Whether it fills a whole array with the values of a function that has vector instructions."""
    if not isinstance(statement, Assign) or not isinstance(statement.value, VECTORISED):
        return False
    return bool(statement.target.subscripts) and statement.target.subscripts == axes_of(statement.target)


def _shares_angle(second: Statement, first: Assign) -> TypeGuard[Assign]:
    """A sine and its cosine together cost little more than one of them."""
    if not _is_function_of_array(second) or {first.value.func, second.value.func} != {sp.sin, sp.cos}:
        return False
    return (first.value.args, first.target.subscripts) == (second.value.args, second.target.subscripts)

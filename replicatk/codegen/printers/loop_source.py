"""What the backends that write loops share: elements, counters, and temporaries that lie in one scratch buffer."""

from collections.abc import Iterable, Sequence

from replicatk.codegen.lowering.program import SITE, Array, Contract, Function, Gradient, Load, Statement, axes_of
from replicatk.codegen.printers.source import SourcePrinter, indented
from replicatk.language.indices import Index


class LoopPrinter(SourcePrinter):
    # The loop variable of each axis of the statement in hand.
    counters: dict[Index, str]

    @property
    def data(self) -> list[str]:
        return [*super().data, "scratch"]

    def to_real(self, integer: str) -> str:
        return f"real({integer})"

    def cyclic(self, integer: str, count: str) -> str:
        return f"wrapped({integer}, {count})"

    def index(self, index: Index) -> str:
        return self.counters[index]

    def load(self, element: Load) -> str:
        return subscripted(element.array, [self.integer(subscript) for subscript in element.subscripts])

    def name_counters(self, statement: Statement) -> None:
        """The target's axes come first, so statements over the same axes have the same counters."""
        every = [*axes_of(statement.target), *([statement.summed] if isinstance(statement, Contract) else [])]
        self.counters = {axis: "i" if axis == SITE else f"k{k}" for k, axis in enumerate(every)}

    def length(self, axis: Index) -> str:
        return self.program.extents[axis.period]

    def loops(self, axes: Sequence[Index], body: list[str]) -> list[str]:
        for axis in reversed(axes):
            body = [f"for {self.counters[axis]} in range({self.length(axis)}):", *indented(body)]
        return body

    def is_stored(self, statement: Statement) -> bool:
        """Whether the result needs memory, and not just a variable."""
        return bool(axes_of(statement.target))

    def temporaries(self, function: Function) -> list[Array]:
        viewed = {array for arrays in function.views.values() for array in arrays}
        results = [s.target.array for s in function.body if self.is_stored(s) and s.target.array not in viewed]
        rooms = [s.room.array for s in function.body if isinstance(s, Gradient) and s.site is None]
        return list(dict.fromkeys(results + rooms))

    def gradient_arguments(self, statement: Gradient) -> str:
        arrays = (statement.source, statement.room, statement.target)
        return ", ".join([statement.tensor.name, str(statement.order), *(element.array.name for element in arrays)])

    def _size(self, array: Array) -> str:
        return " * ".join(self.lengths(array)) or "1"

    def carved(self, arrays: Iterable[Array]) -> list[str]:
        """Each temporary starts on a cache line of its own."""
        return [f"{array.name}, scratch = take(scratch, {self.shape(array)})" for array in arrays]

    def views(self, function: Function) -> list[str]:
        return [*super().views(function), *self.carved(self.temporaries(function))]

    @property
    def scratch_size(self) -> str:
        """The functions never call one another, but those that stand in one loop live side by side."""
        groups = [*([function] for function in self.program.functions.values()), self.program.inlined.values()]
        sizes = ([self._size(array) for function in group for array in self.temporaries(function)] for group in groups)
        return f"max({', '.join(dict.fromkeys(['0', '8', *(' + '.join([*x, str(8 * len(x))]) for x in sizes)]))})"


def subscripted(array: Array, subscripts: Sequence[str]) -> str:
    return array.name + (f"[{', '.join(subscripts)}]" if subscripts else "")

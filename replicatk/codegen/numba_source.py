"""The program as Numba loops. Each statement is one fused loop nest, with the site axis innermost."""

from collections.abc import Sequence

from replicatk.codegen import helpers
from replicatk.codegen.program import (
    SITE,
    Apply,
    Array,
    Assign,
    Contract,
    Function,
    IntegerArray,
    Load,
    Statement,
    axes_of,
)
from replicatk.codegen.scalars import SPECIAL
from replicatk.codegen.source import SourcePrinter, indented, joined
from replicatk.language.indices import Index

_HEADER = """\
import math

import numba
import numpy as np

real = np.{dtype}
scalar = numba.{dtype}
vector = scalar[::1]
data = ({data})
# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
options = dict(cache=True, nogil=True, error_model="numpy", fastmath={{"reassoc", "contract"}})"""

_LINKED = '''\
@numba.njit(**options)
def linked(weights, targets, x, out):
    """out = M x, for a matrix with two entries to a row."""
    for i in range(x.size):
        out[i] = weights[0, i] * x[np.uint64(targets[0, i])] + weights[1, i] * x[np.uint64(targets[1, i])]'''

# Reading one triangle halves the memory traffic, but pays only if several rows share each load of x and out.
_ROWS = range(8)
_DENSE = f'''\
@numba.njit(**options)
def dense(matrix, sign, x, out):
    """out = M x, from the upper triangle of M = sign·Mᵀ and the blocks on its diagonal."""
    for i in range(x.size):
        out[i] = 0
    for first in range(0, x.size, {len(_ROWS)}):
        last = min(first + {len(_ROWS)}, x.size)
        for i in range(np.uint64(first), np.uint64(last)):
            for j in range(np.uint64(first), np.uint64(last)):
                out[i] += matrix[i, j] * x[j]
        if last == x.size:
            break
        {"; ".join(f"row{r} = matrix[first + {r}]" for r in _ROWS)}
        {"; ".join(f"x{r} = sign * x[first + {r}]" for r in _ROWS)}
        {" = ".join(f"sum{r}" for r in _ROWS)} = real(0)
        for j in range(np.uint64(last), np.uint64(x.size)):
            {"; ".join(f"m{r} = row{r}[j]" for r in _ROWS)}
            {"; ".join(f"sum{r} += m{r} * x[j]" for r in _ROWS)}
            out[j] += {" + ".join(f"m{r} * x{r}" for r in _ROWS)}
        {"; ".join(f"out[first + {r}] += sum{r}" for r in _ROWS)}'''


class NumbaPrinter(SourcePrinter):
    helpers = helpers.NUMBA
    # The loop variable of each axis of the statement in hand.
    counters: dict[Index, str]

    def call(self, name: str, *arguments: str) -> str:
        return f"{'math' if name in SPECIAL.values() else 'np'}.{name}({', '.join(arguments)})"

    def choose(self, condition: str, chosen: str, otherwise: str) -> str:
        return f"{chosen} if {condition} else {otherwise}"

    def to_real(self, integer: str) -> str:
        return f"real({integer})"

    def index(self, index: Index) -> str:
        return self.counters[index]

    def load(self, element: Load) -> str:
        return _element(element.array, [self.integer(subscript) for subscript in element.subscripts])

    def statement(self, statement: Statement, is_new: bool) -> list[str]:
        axes = axes_of(statement.target)
        every = axes_of(*statement.factors) if isinstance(statement, Contract) else axes
        self.counters = {axis: "i" if axis == SITE else f"k{k}" for k, axis in enumerate(every)}
        array, target = statement.target.array, self.load(statement.target)
        allocation = [f"{array.name} = np.empty({self.shape(array)}, real)"] * (is_new and bool(axes))
        match statement:
            case Assign():
                return allocation + self._loops(axes, [f"{target} = {self.real(statement.value)}"])
            case Contract():
                return allocation + self._contraction(statement, axes, target)
        assert isinstance(statement, Apply)
        member = [self.counters[axis] for axis in axes[:-1]]
        vectors = f"{_element(statement.source.array, member)}, {_element(array, member)}"
        matrix = ", ".join(part.name for part in statement.matrix)
        call = f"dense({matrix}, real({statement.sign})" if len(statement.matrix) == 1 else f"linked({matrix}"
        return allocation + self._loops(axes[:-1], [f"{call}, {vectors})"])

    def _contraction(self, statement: Contract, axes: Sequence[Index], target: str) -> list[str]:
        product = " * ".join(map(self.load, statement.factors))
        if SITE in axes:
            cleared = self._loops([SITE], [f"{target} = 0"])
            return self._loops(axes[:-1], cleared + self._loops([statement.summed, SITE], [f"{target} += {product}"]))
        total = ["total = real(0)", *self._loops([statement.summed], [f"total += {product}"])]
        return self._loops(axes, [*total, f"{target} = total{' / N' * (statement.summed == SITE)}"])

    def _loops(self, axes: Sequence[Index], body: list[str]) -> list[str]:
        for axis in reversed(axes):
            body = [f"for {self.counters[axis]} in range({self.program.extents[axis.period]}):", *indented(body)]
        return body

    def decorator(self, leading_types: str) -> list[str]:
        return [f"@numba.njit(({leading_types}, *data), **options)"]

    def each(self, assignment: str, count: str) -> list[str]:
        return [f"for i in range({count}):", *indented([assignment])]

    def inlined(self, function: Function) -> tuple[list[str], list[str]]:
        views, body = super().inlined(function)
        allocations = [line for line in body if " = np.empty(" in line]
        return views + allocations, [line for line in body if line not in allocations]

    def module(self, dtype: str, loops: list[list[str]]) -> str:
        program = self.program
        types = ["scalar"] * len(program.parameters) + ["numba.int64"] * len(program.extents)
        header = _HEADER.format(dtype=dtype, data=", ".join([*types, *map(_type, program.data)]))
        statements = [statement for function in program.functions.values() for statement in function.body]
        parts = {len(statement.matrix) for statement in statements if isinstance(statement, Apply)}
        products = [[text] for count, text in ((1, _DENSE), (2, _LINKED)) if count in parts]
        return joined([[header], *products, *self.functions(loops)])


def _element(array: Array, subscripts: list[str]) -> str:
    return array.name + (f"[{', '.join(subscripts)}]" if subscripts else "")


def _type(array: Array) -> str:
    element = "numba.int64" if isinstance(array, IntegerArray) else "scalar"
    return element + (f"[{':, ' * (len(array.extents) - 1)}::1]" if array.extents else "")

"""A kernel bound to the numbers of one sample, which is what the schemes step."""

import copy
import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.kernel import Kernel, kernel_for
from replicatk.codegen.lowering.program import ONE, SITES, Array, IntegerArray, Program
from replicatk.language.symbols import N
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.semantics.arrays import InputArray, Links
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values, pattern_count
from replicatk.semantics.system import System


class Sizes:
    """The sizes of a program's arrays at some values, which are known before any of them is made."""

    def __init__(self, program: Program, values: Values, sites: int | None = None) -> None:
        self.program = program
        self.lengths = {SITES: int(values[N]) if sites is None else sites, **program.rows}
        self.lengths |= {program.inputs[key][0].extents[0]: len(x) for key, x in program.tables.items()}
        self.lengths |= {c: pattern_count(c, values) for c in program.extents if c not in self.lengths}
        self.shapes = self._shapes(program.state)
        self.size = sum(map(math.prod, self.shapes))
        self.scalar_count = program.scalar_count
        self._observed = self._shapes(program.functions["observe"].views["out"])
        self.observed_size = sum(map(math.prod, self._observed))
        self.memory_sizes = [math.prod(shape) for shape in self.shapes[len(self.shapes) - len(program.memories) :]]
        watched = self._shapes(program.functions["rates"].views["out"][len(self.shapes) :])
        self.watched_sizes = list(map(math.prod, watched))

    def _shapes(self, arrays: Sequence[Array]) -> list[tuple[int, ...]]:
        return [tuple(self.lengths[extent] for extent in array.extents if extent != ONE) for array in arrays]

    def numbers_in(self, arrays: Iterable[Array]) -> int:
        """An extent that has no length here is a number itself."""
        return sum(math.prod(int(self.lengths.get(x, x)) for x in array.extents if x != ONE) for array in arrays)


class Flow(Sizes):
    """A kernel with its data. `y` is the flat state."""

    # On a GPU a flow may hold many samples. All its arrays then have this leading shape.
    batch: tuple[int, ...] = ()

    def __init__(
        self, kernel: Kernel, values: Values, arrays: Mapping[sp.Symbol, InputArray], sites: int | None = None
    ) -> None:
        super().__init__(kernel.program, values, sites)
        self.backend, self.dtype, self.signatures = kernel.backend, kernel.dtype, kernel.signatures
        self.xp, self.values = self.backend.xp, values
        arrays = {**arrays, **self.program.tables}
        inputs = []
        for symbol, names in self.program.inputs.items():
            given = arrays[symbol]
            parts = list(given) if isinstance(given, Links) else [given]
            for name, part in zip(names, parts, strict=True):
                inputs.append(self.xp.asarray(part, dtype=np.int64 if isinstance(name, IntegerArray) else self.dtype))
        lengths = [self.lengths[extent] for extent in self.program.extents if extent not in self.program.rows]
        self.code = kernel.namespace
        with np.errstate(all="ignore"):
            self.data = self.code["setup"](
                self.xp, self.backend.special, *(values[s] for s in self.program.parameters), *lengths, *inputs
            )
        # About how many numbers one evaluation of the rates reads.
        self.work = 10 * self.size + sum(part.size for part in inputs)

    @staticmethod
    def together(flows: Sequence["Flow"]) -> "Flow":
        """The flows of one CUDA kernel as a batch, which every call launches at once."""
        joint = copy.copy(flows[0])
        joint.batch = (len(flows),)
        joint.data = joint.code["together"]([flow.data for flow in flows])
        return joint

    @property
    def kind(self) -> tuple[int, ...]:
        """Flows of one kind can go together."""
        return id(self.program), *self.lengths.values()

    @property
    def sum_count(self) -> int:
        """How many sums over the sites the Glauber loop keeps."""
        return sum(map(math.prod, self._shapes(self.program.inlined["enter"].views["q"])))

    def empty(self, *shape: int) -> BackendArray:
        return self.xp.empty((*self.batch, *shape), dtype=self.dtype)

    def zeros(self, *shape: int) -> BackendArray:
        """A buffer that loops run over, so it starts on a cache line where that counts."""
        zeros = self.xp.zeros((*self.batch, *shape), dtype=self.dtype)
        return self.code["aligned"](zeros) if "aligned" in self.code else zeros

    def pack(self, parts: Sequence[ArrayLike]) -> BackendArray:
        """The flat state from the values of `program.variables`."""
        return self.xp.concatenate([self.xp.asarray(part, dtype=self.dtype).ravel() for part in parts])

    @functools.cached_property
    def free(self) -> BackendArray:
        """The value of `q` that holds no scalar."""
        return self.xp.asarray(np.full(self.scalar_count, np.nan), dtype=self.dtype)

    def rates(self, t: float, y: BackendArray) -> BackendArray:
        out = self.empty(self.size)
        self.code["rates"](self.dtype.type(t), y, self.free, out, *self.data)
        return out

    def run(self, name: str, buffers: Mapping[str, object], **others: object) -> None:
        """Call a function of the time loop, which picks its arguments by name."""
        stop_if_cancelled()
        given = {**buffers, **others}
        self.code[name](*(given[argument] for argument in self.signatures[name]), *self.data)

    def observe(self, t: float, y: BackendArray) -> list[np.ndarray]:
        """The observables, on the host."""
        out = self.empty(self.observed_size)
        self.code["observe"](self.dtype.type(t), y, self.free, out, *self.data)
        return self.observables(out)

    def observables(self, flat: BackendArray) -> list[np.ndarray]:
        return cut(self.backend.to_host(flat), self._observed)

    def records(self, count: int) -> list[np.ndarray]:
        """Room for `count` observations."""
        return [np.full((count, *self.batch, *shape), np.nan) for shape in self._observed]


def cut(flat: BackendArray, shapes: Sequence[tuple[int, ...]]) -> list[BackendArray]:
    """The last axis of an array, cut into one part for each shape."""
    parts, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(flat[..., start:end].reshape((*flat.shape[:-1], *shape)))
        start = end
    return parts


def evaluate(
    constants: Sequence[Observable], values: Values, arrays: Mapping[sp.Symbol, InputArray], sites: int | None = None
) -> list[np.ndarray]:
    """Expressions without a state, such as a start, as arrays on the host."""
    linked = frozenset(symbol for symbol, array in arrays.items() if isinstance(array, Links))
    flow = Flow(kernel_for(System((), linked=linked), tuple(constants), "numpy", "float64"), values, arrays, sites)
    with np.errstate(all="ignore"):
        return flow.observe(0.0, flow.empty(0))

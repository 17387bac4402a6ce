"""The array program: the one form that every backend prints.

A statement is an equation in index notation. Its axes are pattern indices, the rows of a stack of equations,
and last of all the site. Right-hand sides are SymPy expressions in parameters, indices and `Load`s.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import sympy as sp

from replicatk.language.indices import Index
from replicatk.language.nodes import Leaf
from replicatk.language.symbols import Declared, N
from replicatk.language.tables import Tabulated
from replicatk.semantics.system import Memory


class Extent(Declared):
    """The length of an axis that is not a pattern count."""


# The length of a vector. It is N in a simulation, and the size of the basis in a closure.
SITES = Extent("sites")
SITE = Index("i", SITES)
# A scalar in a buffer is an array of this length, so that it can be written through a view.
ONE = Extent("1")


class Counter(Declared):
    """An integer variable of a time loop."""

    assumed: ClassVar[dict[str, bool]] = {"integer": True}


# The one site that a Glauber update is at.
SPOT = Counter("site")


class Array(Declared):
    """An array of the program, by its identifier and its extents. Without extents it is a scalar."""

    @property
    def extents(self) -> tuple[sp.Expr, ...]:
        return self.details

    def __call__(self, *subscripts: sp.Expr | int) -> "Load":
        return Load(self, *map(sp.sympify, subscripts))


class IntegerArray(Array):
    """An array of subscripts."""


class Load(Leaf):
    """One element of an array."""

    @property
    def array(self) -> Array:
        return self.args[0]

    @property
    def subscripts(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    def _eval_is_integer(self) -> bool | None:
        return isinstance(self.array, IntegerArray) or None


class TableRow(sp.Function):
    """`TableRow(x, table)` is the fractional row number of x in a table: continuous, and increasing with x.

    Its floor is the row that holds x, so it passes a whole number at each knot.
    """

    is_real = True


class Held(sp.Function):
    """`Held(q, value)` is q, unless that is NaN. So a scheme can hold a collective scalar, or leave it free."""

    is_real = True


def output(number: int, axes: Sequence[Index]) -> Load:
    """The general element of a function's output."""
    return Array(f"out{number}", *(axis.period for axis in axes))(*axes) if axes else Array(f"out{number}", ONE)(0)


def axes_of(*expressions: sp.Basic) -> tuple[Index, ...]:
    """The indices in the order of their first appearance, but with the site last."""
    nodes = (node for expr in expressions for node in sp.preorder_traversal(expr))
    return tuple(sorted(dict.fromkeys(n for n in nodes if isinstance(n, Index)), key=lambda index: index == SITE))


@dataclass(frozen=True)
class Assign:
    """target = value, over the axes of the target."""

    target: Load
    value: sp.Expr


@dataclass(frozen=True)
class Contract:
    """target = Σ Π factors, over the one index that the target lacks. Each subscript is an axis or a constant.

    A sum over the sites is divided by N. It is then of order 1, so high powers of it do not overflow.
    """

    target: Load
    factors: tuple[Load, ...]
    summed: Index


class Largest(Contract):
    """target = the maximum of one factor, over the one index that the target lacks. It only ever shifts exponents."""


@dataclass(frozen=True)
class Apply:
    """target = matrix · source, along the site axis. The matrix is one dense array, or its `Links`."""

    target: Load
    matrix: tuple[Array, ...]
    # 1 for a symmetric matrix, −1 for an antisymmetric one, and 0 for any other.
    sign: int
    source: Load
    # Whether the transpose of the array acts. Only at sign 0.
    is_transposed: bool = False


@dataclass(frozen=True)
class Gradient:
    """target = ∂K(source)/∂source, for a tensor that is listed by its entries with i₁ < … < i_order.

    `room` is the general element of a temporary that only this statement uses. With a `site`, the target is only that
    one component.
    """

    target: Load
    tensor: Array
    order: int
    source: Load
    room: Load
    site: sp.Expr | None = None


@dataclass(frozen=True)
class Stack:
    """target[k] = values[k], over the target's remaining axes. Only the set-up has these."""

    target: Load
    values: tuple[sp.Expr, ...]


@dataclass(frozen=True)
class Call:
    """target = the product with this number, of its operands. Only a `Process` has these."""

    target: Load
    number: int
    values: tuple[Load, ...]


Statement = Assign | Contract | Apply | Gradient | Stack | Call


@dataclass(frozen=True)
class Function:
    """A function of (t, y, q, out, *data). `y` and `out` are flat buffers, cut into the arrays of `views`."""

    name: str
    purpose: str
    views: dict[str, tuple[Array, ...]]
    body: tuple[Statement, ...]


class ArgumentWatch(NamedTuple):
    """How the integrator watches one array of arguments. See `lowering/watch.py`."""

    kind: int
    depth: int
    room: tuple[float, float, float, float]
    # Whether it depends on the state, whether it has the site axis, and whether it depends on the state at that site.
    has_state: bool
    is_by_site: bool
    has_own_site: bool


@dataclass(frozen=True)
class Program:
    """`setup` runs once for a sample. It turns the inputs into the `data` that the functions read."""

    # The identifier of each parameter, and of the length of each axis.
    parameters: dict[sp.Symbol, str]
    extents: dict[sp.Expr, str]
    # The lengths that the equations themselves fix.
    rows: dict[Extent, int]
    # The arrays of each piece of disorder, and of each table. A table goes by its value at `t`.
    inputs: dict[sp.Expr, tuple[Array, ...]]
    setup: tuple[Statement, ...]
    data: tuple[Array, ...]
    functions: dict[str, Function]
    # The quantities that `y` holds, in order.
    variables: tuple[sp.Expr, ...]
    is_autonomous: bool
    # The step to print: "euler", "heun", "map", "parallel", "glauber" or none.
    loop: str | None
    # "fixed" or "adaptive" if the integrator takes the steps. Otherwise the program has a time loop of its own.
    control: str | None
    # `rates` gives these arguments after the rates.
    watched: tuple[ArgumentWatch, ...]
    # The statements that stand inside the Glauber loop.
    inlined: dict[str, Function]
    # The numbers of the arrays of the state that get noise. Each is also the number of its random stream.
    noisy: tuple[int, ...]
    # The last arrays of the state. In their place `rates` gives the signals.
    memories: tuple[Memory, ...]

    @property
    def state(self) -> tuple[Array, ...]:
        return self.functions["rates"].views["y"]

    @property
    def tables(self) -> dict[Tabulated, np.ndarray]:
        """The inputs that come with the model itself."""
        return {key: key.rows for key in self.inputs if isinstance(key, Tabulated)}

    @property
    def is_free_of_size(self) -> bool:
        """Whether N is neither the length of an array nor a part of any formula."""
        statements = [*self.setup, *(s for function in self.functions.values() for s in function.body)]
        parts = [*self.extents, *(part for s in statements for part in (s.target, *operands(s)))]
        return not any(part.has(N, SITE) for part in parts)

    @property
    def scalar_count(self) -> int:
        """The length of `q`."""
        return len(self.functions["collect"].views["out"])


def operands(statement: Statement) -> list[sp.Basic]:
    """What a statement reads."""
    match statement:
        case Assign():
            return [statement.value]
        case Contract():
            return list(statement.factors)
        case Apply():
            return [*statement.matrix, statement.source]
        case Gradient():
            sites = [] if statement.site is None else [statement.site]
            return [statement.tensor, statement.source, statement.room, *sites]
    return list(statement.values)

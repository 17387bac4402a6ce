"""The way into `numerics/machine`: compiled once on a computer for doubles, and run as Python for more digits."""

import functools
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre

from replicatk.codegen import cache
from replicatk.codegen.printers.numba_library import entry_of, library, text_of
from replicatk.codegen.printers.portable.numba_source import compiling, numba_parts
from replicatk.codegen.printers.portable.package import Package
from replicatk.numerics.machine.layout import Machine, Rule
from replicatk.numerics.machine.newton import Programs, Search
from replicatk.numerics.machine.panels import Integral
from replicatk.numerics.machine.recursion import Recursion
from replicatk.numerics.machine.tables import Tables
from replicatk.numerics.portable import Struct

MAX_DIGITS = 100

_PACKAGE = Package(
    "replicatk.numerics.machine",
    "layout matrices sums panels extrema tables recursion evaluation newton",
    (Rule, Machine, Integral, Tables, Recursion, Programs, Search),
)
_ENTRIES = ("evaluate", "linearise_all", "slopes_of_all", "converge_all")
# More words than a `Programs` has, with all the structs that it points to.
_MOST_WORDS = 128

_OPEN_TO_PYTHON = """\
for function in FUNCTIONS[1:]:
    kinds = (types.int64 if isinstance(kind, Pointer) else kind for kind in function.signature.args)
    function.from_python = functools.partial(caller(tuple(kinds)), function.address)"""
# With `digits=`, a panel has this many nodes for each digit. Its error is about the square of what the tolerance is
# compared with, so that needs only this share of the digits.
_NODES_PER_DIGIT, _TESTED_DIGITS = 1.1, 0.45


class CompiledMachine(NamedTuple):
    """The machine's entries. Each takes the address of a `Packed` struct in the place of that struct."""

    evaluate: Callable[..., None]
    linearise_all: Callable[..., None]
    slopes_of_all: Callable[..., None]
    converge_all: Callable[..., None]
    # The members of a `Machine` that are addresses.
    addresses: dict[str, int]


@functools.cache
def compiled_machine() -> CompiledMachine:
    from numba.extending import get_cython_function_address

    parts = numba_parts(_PACKAGE, _PACKAGE.read(*_ENTRIES), text_of("portable/machine_words.py"))
    source = "\n\n".join([*parts, "\n".join(entry_of(["run", *_ENTRIES])), _OPEN_TO_PYTHON]) + "\n"
    with compiling(_PACKAGE, "float64", None):
        module = cache.load(source, library("float64"))
    lapack = {name: get_cython_function_address("scipy.linalg.cython_lapack", name) for name in ("dgeev", "dgesvd")}
    entries = (getattr(module, name).from_python for name in _ENTRIES)
    return CompiledMachine(*entries, {"run": module.run.address, **lapack})  # type: ignore[call-arg]


class Packed:
    """A struct as compiled code reads it. The arrays that it points to live as long as this does."""

    def __init__(self, struct: Struct) -> None:
        self._struct, self._words = struct, np.zeros(_MOST_WORDS, np.int64)
        self.address = self._words.ctypes.data
        words = _PACKAGE.packed(struct, type(struct).__name__, self.address, lambda array: array.ctypes.data)
        self._words[: len(words)] = words


_thread = threading.local()


def memory_of_thread(size: int) -> np.ndarray:
    """Work space of at least this many numbers. It is kept, since the system would clear each page of a new one."""
    memory = getattr(_thread, "memory", None)
    if memory is None or len(memory) < size:
        memory = _thread.memory = np.empty(size)
    return memory


class Precision:
    """Panels have `nodes` points, and aim at `digits`. The `numbers` are the other members of a `Rule`."""

    def __init__(self, nodes: int, digits: float, **numbers: float) -> None:
        self._nodes, self._digits = nodes, digits
        self._numbers = numbers

    @functools.cached_property
    def rule(self) -> Rule:
        count, (nodes, weights) = self._nodes, _legendre_rule(self._nodes, Digits(20).context)
        nodes, weights = nodes.astype(float), weights.astype(float)
        to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, count - 1)).T
        places, masses = hermite_e.hermegauss(count)
        matrices = {
            "tails": _tails(nodes),
            "hermite": [places, np.log(masses) + places**2 / 2],
            "to_coefficients": to_coefficients,
            "to_ends": to_coefficients @ chebyshev.chebvander([-1.0, 1.0], count - 1).T,
            "to_slopes": to_coefficients @ chebyshev.chebval(nodes, chebyshev.chebder(np.eye(count))),
        }
        return Rule(
            epsilon=2.0**-52,
            cutoff=_cutoff(self._digits),
            log_root_two_pi=math.log(2 * math.pi) / 2,
            nodes=nodes,
            weights=weights,
            log_weights=np.log(weights),
            **self._numbers,
            **{name: np.array(matrix, order="C") for name, matrix in matrices.items()},
        )


# To get near a root; for all results; and for the second value from which their error follows.
ROUGH = Precision(16, 6.5, lattice=6, tolerance=1e-3, table_tolerance=1e-3, table_cutoff=20)
STANDARD = Precision(16, 16, lattice=3, tolerance=6e-8, table_tolerance=1e-7, table_cutoff=34)
STRICT = Precision(24, 18, lattice=3, tolerance=2.5e-10, table_tolerance=1e-9, table_cutoff=40)


class Digits:
    """Arithmetic in mpmath's numbers with this many digits, in a `context` of its own."""

    def __init__(self, digits: int) -> None:
        self.digits, self.context = digits, mpmath.mp.clone()
        self.context.dps = digits
        # The class of these numbers belongs to this context alone, and they must divide by 0 as doubles do.
        kind, infinite = self.context.mpf, self.context.inf
        divide, divide_into = kind.__truediv__, kind.__rtruediv__
        kind.__truediv__ = lambda x, y: divide(x, y) if y != 0 else x * infinite
        kind.__rtruediv__ = lambda y, x: divide_into(y, x) if y != 0 else x * infinite

    def array(self, numbers: object) -> np.ndarray:
        return np.asarray(np.frompyfunc(self.context.mpf, 1, 1)(np.asarray(numbers, dtype=object)), dtype=object)

    @functools.cached_property
    def rule(self) -> Rule:
        nodes, weights = _legendre_rule(math.ceil(_NODES_PER_DIGIT * self.digits), self.context)
        return Rule(
            epsilon=self.context.eps * 1,
            cutoff=_cutoff(self.digits),
            lattice=3,
            tolerance=10 ** (-_TESTED_DIGITS * self.digits),
            log_root_two_pi=self.context.log(2 * self.context.pi) / 2,
            nodes=nodes,
            weights=weights,
            tails=_tails(nodes),
        )


def _cutoff(digits: float) -> float:
    return digits * math.log(10) + 3


def _tails(nodes: np.ndarray) -> np.ndarray:
    return legendre.legvander(nodes, len(nodes) - 1)[:, -2:].T * len(nodes)


def _legendre_rule(count: int, context: mpmath.MPContext) -> tuple[np.ndarray, np.ndarray]:
    """NumPy's nodes, improved by Newton's method on the Legendre polynomial; and their weights."""
    x = np.array([context.mpf(node) for node in legendre.leggauss(count)[0]])
    for _ in range(math.ceil(math.log2(context.dps / 8)) + 1):
        lower, value = np.ones_like(x), x
        for k in range(2, count + 1):
            lower, value = value, ((2 * k - 1) * x * value - (k - 1) * lower) / k
        slope = count * (x * value - lower) / (x * x - 1)
        x = x - value / slope
    return x, 2 / ((1 - x * x) * slope * slope)

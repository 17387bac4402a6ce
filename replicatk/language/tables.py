"""Functions that are given by a table. SymPy sees the name of a function, and none of the numbers."""

import functools
import gc
import hashlib
import sys
import weakref
from typing import ClassVar, SupportsIndex

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.printing.printer import Printer

from replicatk.language.symbols import exact_decimal, t

# The columns of `Tabulated.rows`.
START, VALUE, SLOPE = range(3)

# Equal tables are one function, also after they were pickled.
_FUNCTIONS: weakref.WeakValueDictionary[str, type["Tabulated"]] = weakref.WeakValueDictionary()
# Clearing the caches costs a few tenths of a second, about as long as it takes to make so many bytes of tables.
_ROOM, _made = 2**28, 0
_CACHE = type(functools.lru_cache(abs))


class Tabulated(sp.Function):
    """A function that is linear between its knots, and constant beyond them. Each table is a subclass of its own.

    Row k of `rows` holds the line value + slope·(x − start) that applies where k knots lie at or below x. So the
    knots are the starts of all rows but the first.
    """

    nargs = 1
    rows: ClassVar[np.ndarray]
    # Whether it is the derivative of another table, and so jumps at its knots.
    has_jumps: ClassVar[bool]

    @classmethod
    def knots(cls) -> np.ndarray:
        return cls.rows[1:, START]

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        """At a number, the value that the decimals of the table give exactly."""
        if not (x.is_number and x.is_extended_real):
            return None
        row = int(np.searchsorted(cls.knots(), float(x), side="right"))
        start, value = map(exact_decimal, cls.rows[row, [START, VALUE]])
        if not cls.rows[row, SLOPE]:
            return value
        end, following = map(exact_decimal, cls.rows[row + 1, [START, VALUE]])
        return value + (following - value) * (x - start) / (end - start)

    @classmethod
    def _imp_(cls, x: ArrayLike) -> np.ndarray:
        """For `sympy.lambdify`."""
        x = np.asarray(x, dtype=float)
        lines = cls.rows[np.searchsorted(cls.knots(), x, side="right")]
        return lines[..., VALUE] + lines[..., SLOPE] * (x - lines[..., START])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if self.has_jumps:
            return super().fdiff(argindex)
        slopes = np.column_stack([self.rows[:, START], self.rows[:, SLOPE], np.zeros(len(self.rows))])
        return tabulated(slopes, self.args[0], has_jumps=True)

    def _eval_is_real(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return tabulated, (self.rows, self.args[0], self.has_jumps)

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        stem, digest = type(self).__name__.split("_")
        text = rf"\operatorname{{{stem}}}_{{\mathtt{{{digest}}}}}{{\left({printer._print(self.args[0])}\right)}}"
        return text if exp is None else f"{text}^{{{exp}}}"


def tabulated(rows: np.ndarray, argument: sp.Expr, has_jumps: bool = False) -> sp.Expr:
    """The function with these rows, which it keeps, at `argument`. Its name ends in a hash of the numbers."""
    rows = np.require(rows, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
    name = f"{'slope' if has_jumps else 'table'}_{hashlib.sha256(rows.data).hexdigest()}"
    if (function := _FUNCTIONS.get(name)) is None:
        _make_room(rows.nbytes)
        members = {"rows": rows, "has_jumps": has_jumps, "__module__": __name__}
        # Twelve digits keep the tables of a model, or of a sweep's store, apart.
        function = _FUNCTIONS[name] = type(name[: name.index("_") + 13], (Tabulated,), members)
    return function(argument)


def _make_room(size: int) -> None:
    """Drop the tables that only caches still hold, whenever another `_ROOM` bytes of them have been made.

    SymPy's caches of expressions, and ours, are bounded by the number of their entries, and one entry may hold a table
    of a million rows. A loop over recordings would otherwise keep hundreds.
    """
    global _made
    _made += size
    if _made < _ROOM:
        return
    _made = 0
    sp.core.cache.clear_cache()
    for comparison in (sp.core.relational._eval_is_ge, sp.core.relational._eval_is_eq):
        comparison._cache.clear()  # it lists each pair of classes that was compared
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("replicatk.")]
    for member in [member for module in modules for member in vars(module).values()]:
        if isinstance(member, _CACHE) and member.cache_info().maxsize is not None:
            member.cache_clear()
    gc.collect()  # a class refers to itself


def tables_in(*expressions: sp.Basic) -> list[type[Tabulated]]:
    """In the order of their names."""
    return sorted({type(node) for expr in expressions for node in expr.atoms(Tabulated)}, key=lambda f: f.__name__)


def knot_times(expr: sp.Expr) -> np.ndarray:
    """The times at which the tables of an expression bend, for those whose argument is a·t + b with numbers a, b."""
    found = [np.empty(0)]
    for node in expr.atoms(Tabulated):
        (argument,) = node.args
        speed, offset = argument.diff(t), argument.xreplace({t: sp.S.Zero})
        if argument.is_polynomial(t) and speed.is_number and offset.is_number and speed != 0:
            found.append((node.knots() - float(offset)) / float(speed))
    return np.unique(np.concatenate(found))

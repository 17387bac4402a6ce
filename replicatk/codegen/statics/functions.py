"""Formulas as functions of rows of numbers, and as equations whose roots the machine finds."""

import functools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.codegen.statics.machine import (
    MAX_DIGITS,
    ROUGH,
    STANDARD,
    Digits,
    Packed,
    Precision,
    compiled_machine,
    memory_of_thread,
)
from replicatk.codegen.statics.translation import Translation
from replicatk.numerics.equations import Points
from replicatk.numerics.formulas.graph import Formula, Operand, argument, as_formula
from replicatk.numerics.formulas.program import FormulaProgram
from replicatk.numerics.machine import evaluation, newton, words
from replicatk.numerics.machine.layout import ROOM_PER_ENTRY, Machine
from replicatk.runtime.interrupts import Allowance, stop_if_cancelled

# An iteration that has not converged after this many steps never will.
_MAX_ITERATIONS = 200
# What rounding leaves of a residual of the order of 1, and its square root, which is the best step for a difference.
_ROUNDING, _DIFFERENCE = 1e-15, 3e-8
# Newton's method squares the error, so after a step this short only rounding is left.
_TOLERANCE = 1e-9

Kind = TypeVar("Kind", bound=Points)


class RowFunction:
    """It gives a row of `outputs` for each row of `arguments`."""

    def __init__(self, arguments: Sequence[Formula], outputs: Sequence[Operand]) -> None:
        self.size, self._count = len(outputs), len(arguments)
        self._program = FormulaProgram(arguments, [as_formula(output) for output in outputs])
        self.memory = self._program.registers * evaluation.ROWS_AT_ONCE + self._program.inner_memory
        self._packed = functools.cache(lambda precision: Packed(self.machine(precision)))

    @classmethod
    def of(cls, symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Expr | float]) -> "RowFunction":
        """From SymPy's expressions."""
        arguments = [argument(k) for k in range(len(symbols))]
        return cls(arguments, Translation(dict(zip(symbols, arguments, strict=True))).each(expressions))

    def machine(self, precision: Precision) -> Machine:
        code, constants = np.array(self._program.code, np.int64), np.array(self._program.constants, float)
        return Machine(
            main=self._program.main, code=code, constants=constants, rule=precision.rule, **compiled_machine().addresses
        )

    def __call__(self, arguments: ArrayLike, precision: Precision = STANDARD) -> np.ndarray:
        rows = np.array(arguments, dtype=float, order="C")
        assert rows.shape[1] == self._count
        outputs = np.empty((len(rows), self.size))
        packed = self._packed(precision)  # another thread may replace the cached one while this is being read
        compiled_machine().evaluate(packed.address, rows, outputs, memory_of_thread(self.memory))
        return outputs

    def at(self, arguments: np.ndarray, precision: Precision = STANDARD) -> np.ndarray:
        """For one row."""
        return self(arguments[None], precision)[0]

    def in_digits(self, arguments: np.ndarray, digits: Digits) -> np.ndarray:
        """For one row of mpmath's numbers."""
        constants = digits.array([str(sp.N(x, MAX_DIGITS + 30)).replace("oo", "inf") for x in self._program.constants])
        program, outputs = self._program, np.empty((1, self.size), dtype=object)
        machine = Machine(main=program.main, code=program.code, constants=constants, rule=digits.rule, run=_run_exactly)
        previous = words.context.set(digits.context)
        try:
            evaluation.evaluate(machine, arguments[None], outputs, np.empty(self.memory, dtype=object))
        finally:
            words.context.reset(previous)
        return digits.array(outputs[0])


def _run_exactly(machine: Machine, body: int, registers: np.ndarray, memory: np.ndarray) -> None:
    """The machine's own constants are doubles, and arithmetic among those would be rounded."""
    registers[0] = list(map(words.context.get().mpf, registers[0]))
    evaluation.run(machine, body, registers, memory)


class CompiledEquations(Generic[Kind]):
    """Equations for the `unknowns` x, with the parameters p. They are `numerics.equations.BranchEquations`.

    `bounds` are the nearest x that is allowed, the natural size of each unknown, and the step of its differences.
    `values` are the residuals, the further values that a point of this `kind` has, and the Jacobian if that is known.
    `rounding` is what that leaves of a residual, and `difference` the step for its slope in a parameter, in natural
    units.
    """

    def __init__(
        self,
        kind: type[Kind],
        unknowns: Sequence[Formula],
        parameters: Sequence[Formula],
        bounds: Sequence[Operand],
        values: Sequence[Operand],
        rounding: float = _ROUNDING,
        difference: float = _DIFFERENCE,
    ) -> None:
        self.kind, self.size, self.rounding = kind, len(unknowns), rounding
        self.bounds, self.values = (RowFunction([*unknowns, *parameters], outputs) for outputs in (bounds, values))
        self.has_jacobian = len(values) == self.size + kind.FURTHER + self.size**2
        self._given, self._difference = self.size + len(parameters), difference
        own = ROOM_PER_ENTRY * (self._given + 1) ** 2 + newton.MOST_VISITED * self.size
        self._memory = max(self.bounds.memory, self.values.memory) + own
        self._allowance = Allowance(1)

    @functools.cached_property
    def _packed(self) -> Packed:
        programs = newton.Programs(
            size=self.size,
            parameters=self._given - self.size,
            further=self.kind.FURTHER,
            has_jacobian=self.has_jacobian,
            rounding=self.rounding,
            difference=self._difference,
            bounds=self.bounds.machine(STANDARD),
            values=self.values.machine(STANDARD),
            rough_values=self.values.machine(ROUGH),
        )
        return Packed(programs)

    def _blank(self, x: np.ndarray, p: np.ndarray) -> Kind:
        table = np.empty((len(x), self._given + self.kind.FURTHER + self.size * (4 + self.size)))
        table[:, : self.size], table[:, self.size : self._given] = x, p
        return self.kind(table, self.size)

    def _call(self, entry: Callable[..., None], *arguments: object) -> None:
        packed = self._packed
        entry(packed.address, *arguments, memory_of_thread(self._memory))

    def points(self, x: np.ndarray, p: np.ndarray, clipped: bool = False) -> Kind:
        points = self._blank(x, p)
        self._call(compiled_machine().linearise_all, points.table, int(clipped))
        return points

    def slopes(self, roots: Points, varied: int, spans: np.ndarray) -> np.ndarray:
        found = np.empty((len(roots), self.size))
        self._call(compiled_machine().slopes_of_all, roots.table, varied, np.array(spans, float), found)
        return found

    def roots(
        self,
        x: np.ndarray,
        p: np.ndarray,
        seeks_stable: np.ndarray | bool = True,
        groups: np.ndarray | None = None,
        merging_width: np.ndarray | float = 0.0,
        held: Sequence[int] = (),
        tolerance: float = _TOLERANCE,
        rough_until: np.ndarray | float = np.inf,
    ) -> tuple[Kind, np.ndarray]:
        """The roots that the starts lead to, and the row of the start that led to each.

        Where `seeks_stable` is set, the iteration runs away from unstable roots. Starts with the same entry in `groups`
        stand together, and count as one once they come within the `merging_width`. The unknowns in the columns `held`
        keep their values, and their equations are left out. A step shorter than `tolerance` is the last. Steps longer
        than `rough_until` are taken on a rough quadrature.
        """
        points, has_converged = self.iterated(x, p, seeks_stable, groups, merging_width, held, tolerance, rough_until)
        (rows,) = has_converged.nonzero()
        return points.at(rows), rows

    def iterated(
        self,
        x: np.ndarray,
        p: np.ndarray,
        seeks_stable: np.ndarray | bool = True,
        groups: np.ndarray | None = None,
        merging_width: np.ndarray | float = 0.0,
        held: Sequence[int] = (),
        tolerance: float = _TOLERANCE,
        rough_until: np.ndarray | float = np.inf,
        iterations: int = _MAX_ITERATIONS,
    ) -> tuple[Kind, np.ndarray]:
        """The same iteration. Returns where each start ends, and whether that is a root."""
        options = np.zeros((len(x), newton.NORMAL))
        options[:, newton.SEEKS_STABLE], options[:, newton.MERGING_WIDTH] = seeks_stable, merging_width
        options[:, newton.GROUP] = np.arange(len(x)) if groups is None else groups
        options[:, newton.ROUGH_UNTIL] = rough_until
        free = np.array([k for k in range(self.size) if k not in held], np.int64)
        points = self._converged(x, p, options, free, 0, iterations, tolerance)
        return points, options[:, newton.HAS_CONVERGED] != 0

    def corrected(
        self, x: np.ndarray, p: np.ndarray, varied: int, spans: np.ndarray, normals: np.ndarray, iterations: int
    ) -> tuple[Kind, np.ndarray]:
        options = np.zeros((len(x), newton.NORMAL + self.size))
        options[:, newton.GROUP], options[:, newton.SPAN] = np.arange(len(x)), spans
        options[:, newton.ROUGH_UNTIL], options[:, newton.NORMAL :] = np.inf, normals
        points = self._converged(x, p, options, np.arange(self.size), varied, iterations, 0.0)
        return points, options[:, newton.HAS_CONVERGED] != 0

    def _converged(self, x: np.ndarray, p: np.ndarray, options: np.ndarray, *settings: object) -> Kind:
        """In calls that are short enough for Ctrl-C to be seen. The thread's memory carries a group across two."""
        points, groups, first = self._blank(x, p), options[:, newton.GROUP], 0
        while first < len(x):
            stop_if_cancelled()
            last = min(first + self._allowance.steps, len(x))
            goes_on = first > 0 and groups[first] == groups[first - 1]
            visited_count = int(options[first - 1, newton.VISITED_COUNT]) if goes_on else 0
            with self._allowance.timing(last - first):
                rows = points.table[first:last], options[first:last]
                self._call(compiled_machine().converge_all, *rows, visited_count, *settings)
            first = last
        return points

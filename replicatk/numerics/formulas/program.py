"""Formulas as the instructions of the machine. `machine/layout.py` describes those.

Whatever does not depend on the variables of a measure is computed outside its integrand.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from replicatk.numerics.formulas.averages import AverageDetail, QuadratureMeasure
from replicatk.numerics.formulas.graph import Formula
from replicatk.numerics.machine import layout


class _Body(NamedTuple):
    """Its place in the code, the values that it takes from outside, its registers, and the memory of its averages."""

    place: int
    captured: list[Formula]
    registers: int
    inner_memory: int


class _Pass(NamedTuple):
    """The averages that one pass over a measure gives, each with its place in the table of results."""

    measure: QuadratureMeasure
    body: _Body
    results: dict[Formula, int]
    table_size: int


def _plain(value: Formula) -> Formula:
    while value.operation == "same":
        value = value.operands[0]
    return value


def _entry(average: Formula) -> AverageDetail:
    assert isinstance(average.detail, AverageDetail)
    return average.detail


class FormulaProgram:
    """The outermost body takes the `arguments`, and after them the `constants`."""

    def __init__(self, arguments: Sequence[Formula], outputs: Sequence[Formula]) -> None:
        self.code: list[int] = []
        body = self._body(arguments, outputs, is_outermost=True)
        self.main, self.registers, self.inner_memory = body.place, body.registers, body.inner_memory
        assert all(value.operation == "constant" for value in body.captured), "an argument is missing"
        self.constants = [value.detail for value in body.captured]

    def _listed(self, numbers: Iterable[int]) -> int:
        place, numbers = len(self.code), list(numbers)
        self.code += [len(numbers), *numbers]
        return place

    def _body(self, given: Sequence[Formula], outputs: Sequence[Formula], is_outermost: bool = False) -> _Body:
        """`given` are its arguments, or the variables of its measure."""
        outputs = [_plain(value) for value in outputs]
        own = None if is_outermost else frozenset(given)
        steps, captured = self._steps(set(given), outputs, own)

        # A register is used again once its value is no longer needed, so that a body stays within the cache.
        registers = {value: k for k, value in enumerate([*given, *captured])}
        count, kept, free = len(given) + len(captured), {*registers, *outputs}, list[int]()
        last_use = {operand: k for k, step in enumerate(steps) for operand in _operands(step)}
        instructions: list[int] = []
        for k, step in enumerate(steps):
            for value in step.results if isinstance(step, _Pass) else [step]:
                if not free:
                    free.append(count)
                    count += 1
                registers[value] = free.pop()
            instructions += self._instruction(step, registers)
            free += [registers[x] for x in dict.fromkeys(_operands(step)) if last_use[x] == k and x not in kept]

        lists = self._listed(instructions), self._listed(registers[value] for value in outputs)
        place = len(self.code)
        self.code += [count, len(given), *lists]
        return _Body(place, captured, count, max(map(_memory, steps), default=0))

    def _steps(
        self, given: set[Formula], outputs: Sequence[Formula], own: frozenset[Formula] | None
    ) -> tuple[list[Formula | _Pass], list[Formula]]:
        """What a body computes, in order, and what it takes from outside. `own` are the variables of its measure."""
        seen, pending = set(given), list(outputs)
        plain, captured, passes = [], [], []
        waiting: dict[int, dict[QuadratureMeasure, list[Formula]]] = defaultdict(lambda: defaultdict(list))
        while pending or waiting:
            if not pending:
                # No average that is still to be found waits for as long a chain as these do, so their passes are whole.
                for measure, averages in waiting.pop(max(waiting)).items():
                    passes.append(self._pass(measure, averages))
                    pending += _operands(passes[-1])
            elif (value := pending.pop()) not in seen:
                seen.add(value)
                if not value.operands or (own is not None and own.isdisjoint(value.variables)):
                    captured.append(value)
                elif value.operation == "average":
                    waiting[value.depth][_entry(value).measure].append(value)
                else:
                    plain.append(value)
                    pending += _operands(value)
        return sorted([*plain, *passes], key=_order), captured

    def _pass(self, measure: QuadratureMeasure, averages: Sequence[Formula]) -> _Pass:
        entries = [_entry(average) for average in averages]
        columns = {function: k for k, function in enumerate(measure.functions) if k}
        functions = list(measure.functions)
        for entry in entries:
            if entry.integrand is not None and entry.integrand not in columns:
                columns[entry.integrand] = len(functions)
                functions.append(entry.integrand)
        results = {
            average: entry.row * len(functions) + (0 if entry.integrand is None else columns[entry.integrand])
            for average, entry in zip(averages, entries, strict=True)
        }
        rows = 2 + int(measure.arguments[0].detail) if measure.kind == "nested" else 1  # type: ignore[call-overload]
        return _Pass(measure, self._body(measure.variables, functions), results, rows * len(functions))

    def _instruction(self, step: Formula | _Pass, registers: dict[Formula, int]) -> list[int]:
        if isinstance(step, _Pass):
            arguments = self._listed(registers[_plain(x)] for x in step.measure.arguments)
            captured = self._listed(registers[x] for x in step.body.captured)
            places = (number for average, place in step.results.items() for number in (place, registers[average]))
            results = self._listed([step.table_size, *places])
            return [getattr(layout, step.measure.kind.upper()), step.body.place, arguments, captured, results]
        operands = [registers[x] for x in _operands(step)]
        if step.operation == "lowest_eigenvalue":
            operands = [self._listed(operands)]
        return [getattr(layout, step.operation.upper()), registers[step], *operands, 0, 0][: layout.INSTRUCTION]


def _operands(step: Formula | _Pass) -> list[Formula]:
    if isinstance(step, _Pass):
        return [*map(_plain, step.measure.arguments), *step.body.captured]
    return [_plain(x) for x in step.operands]


def _order(step: Formula | _Pass) -> tuple[int, int]:
    """The averages of one depth come before all that is made of them."""
    return (next(iter(step.results)).depth, -1) if isinstance(step, _Pass) else (step.depth, step.serial)


def _memory(step: Formula | _Pass) -> int:
    """An upper bound on the numbers that a step keeps while it runs."""
    if not isinstance(step, _Pass):
        return layout.ROOM_PER_ENTRY * len(step.operands) if step.operation == "lowest_eigenvalue" else 0
    measure, body = step.measure, step.body
    lanes = layout.MOST_LANES + 3 * len(measure.arguments)
    own = layout.ROOM_PER_ENTRY * (len(measure.arguments) + len(body.captured) + step.table_size)
    if measure.kind == "discrete":
        lanes = max(_combinations(measure.arguments), layout.MOST_SLOTS)
    elif measure.kind == "root":
        lanes = layout.MOST_SLOTS
    elif measure.kind in ("gaussian", "line"):
        own += (layout.MOST_PANELS + layout.ROOM_PER_ENTRY * len(measure.arguments)) * (12 + 2 * step.table_size)
    elif measure.kind == "nested":
        own += layout.ROOM_FOR_TABLES
    return own + (body.registers + layout.ROOM_PER_ENTRY) * lanes + body.inner_memory


def _combinations(arguments: Sequence[Formula]) -> int:
    counts, place = [], 1
    while place < len(arguments):
        counts.append(int(arguments[place].detail))  # type: ignore[call-overload]
        place += 1 + 2 * counts[-1]
    return math.prod(counts)

"""Running a program. Each instruction works on all lanes at once, so the time to read it is shared among them."""

from replicatk.numerics.machine.extrema import peak, roots, zero
from replicatk.numerics.machine.layout import (
    ABSOLUTE,
    ACOSH,
    ADD,
    ASINH,
    ATAN2,
    COS,
    DISCRETE,
    DIVIDE,
    EQUAL,
    ERF,
    ERFC,
    ERFCX,
    EXP,
    GAMMA,
    GAUSSIAN,
    INSTRUCTION,
    INSTRUCTIONS,
    LESS,
    LINE,
    LOG,
    LOG1P,
    LOWEST_EIGENVALUE,
    MAXIMUM,
    MULTIPLY,
    PEAK,
    POWER,
    ROOT,
    SIN,
    SQRT,
    SUBTRACT,
    TANH,
    VARIABLES,
    WHERE,
    ZERO,
    Machine,
    listed,
    outputs_of,
    registers_for,
)
from replicatk.numerics.machine.matrices import lowest_eigenvalue
from replicatk.numerics.machine.panels import gaussian, line
from replicatk.numerics.machine.recursion import nested_gaussians
from replicatk.numerics.machine.sums import discrete
from replicatk.numerics.machine.words import (
    acosh,
    asinh,
    atan2,
    erfc,
    erfcx,
    floor,
    gamma,
    power,
    sqrt,
    take,
    vector_cos,
    vector_erf,
    vector_exp,
    vector_log,
    vector_log1p,
    vector_sin,
    vector_tanh,
)
from replicatk.numerics.portable import Integers, Matrix, Vector

# The rows of arguments that are evaluated side by side.
ROWS_AT_ONCE = 32


def evaluate(machine: Machine, arguments: Matrix, outputs: Matrix, memory: Vector) -> None:
    """A row of outputs for each row of arguments."""
    results = outputs_of(machine, machine.main)
    for first in range(0, len(arguments), ROWS_AT_ONCE):
        lanes = min(ROWS_AT_ONCE, len(arguments) - first)
        registers = registers_for(machine, machine.main, machine.constants, lanes, memory)
        for lane in range(lanes):
            for k in range(machine.code[machine.main + VARIABLES]):
                registers[k, lane] = arguments[first + lane, k]
        run(machine, machine.main, registers, memory[registers.size :])
        for lane in range(lanes):
            for k in range(len(results)):
                outputs[first + lane, k] = registers[results[k], lane]


def run(machine: Machine, body: int, registers: Matrix, memory: Vector) -> None:
    instructions = listed(machine, machine.code[body + INSTRUCTIONS])
    lanes = len(registers[0]) if len(instructions) else 0
    for place in range(0, len(instructions), INSTRUCTION):
        operation = instructions[place]
        if operation == DISCRETE:
            discrete(machine, instructions[place : place + INSTRUCTION], registers, memory)
            continue
        if operation == ROOT:
            roots(machine, instructions[place : place + INSTRUCTION], registers, memory)
            continue
        if operation >= LOWEST_EIGENVALUE:
            for lane in range(lanes):
                run_in_one_lane(machine, instructions[place : place + INSTRUCTION], registers, lane, memory)
            continue
        out = registers[instructions[place + 1]]
        x = registers[instructions[place + 2]]
        y = registers[instructions[place + 3]]
        if operation == MULTIPLY:
            for i in range(lanes):
                out[i] = x[i] * y[i]
        elif operation == ADD:
            for i in range(lanes):
                out[i] = x[i] + y[i]
        elif operation == SUBTRACT:
            for i in range(lanes):
                out[i] = x[i] - y[i]
        elif operation == DIVIDE:
            for i in range(lanes):
                out[i] = x[i] / y[i]
        elif operation <= ABSOLUTE:
            choose(operation, x, y, registers[instructions[place + 4]], out)
        else:
            apply_function(operation, x, y, out)


def choose(operation: int, x: Vector, y: Vector, z: Vector, out: Vector) -> None:
    if operation == WHERE:
        for i in range(len(out)):
            out[i] = y[i] if x[i] != 0 else z[i]
    elif operation == LESS:
        for i in range(len(out)):
            out[i] = 1.0 if x[i] < y[i] else 0.0
    elif operation == EQUAL:
        for i in range(len(out)):
            out[i] = 1.0 if x[i] == y[i] else 0.0
    elif operation == MAXIMUM:
        for i in range(len(out)):
            out[i] = max(x[i], y[i]) if y[i] == y[i] else y[i]
    else:
        for i in range(len(out)):
            out[i] = abs(x[i])


def apply_function(operation: int, x: Vector, y: Vector, out: Vector) -> None:
    if operation == EXP:
        vector_exp(x, out)
    elif operation == LOG:
        vector_log(x, out)
    elif operation == LOG1P:
        vector_log1p(x, out)
    elif operation == TANH:
        vector_tanh(x, out)
    elif operation == SIN:
        vector_sin(x, out)
    elif operation == COS:
        vector_cos(x, out)
    elif operation == ERF:
        vector_erf(x, out)
    elif operation == SQRT:
        for i in range(len(out)):
            out[i] = sqrt(x[i])
    else:
        for i in range(len(out)):
            out[i] = rare_function(operation, x[i], y[i])


def rare_function(operation: int, x: float, y: float) -> float:
    if operation == ERFC:
        return erfc(x)
    if operation == ERFCX:
        return erfcx(x)
    if operation == GAMMA:
        return gamma(x)
    if operation == POWER:
        return power(x, y)
    if operation == ATAN2:
        return atan2(x, y)
    if operation == ASINH:
        return asinh(x)
    if operation == ACOSH:
        return acosh(x)
    return floor(x)


def run_in_one_lane(machine: Machine, instruction: Integers, registers: Matrix, lane: int, memory: Vector) -> None:
    """An average or an eigenvalue. Each lane has a quadrature of its own."""
    kind = instruction[0]
    arguments = gathered(listed(machine, instruction[2]), registers, lane, memory)
    memory = memory[len(arguments) :]
    if kind == LOWEST_EIGENVALUE:
        size = int(sqrt(len(arguments) + 0.5))
        registers[instruction[1], lane] = lowest_eigenvalue(machine, arguments.reshape((size, size)), memory)
        return
    body = instruction[1]
    captured = gathered(listed(machine, instruction[3]), registers, lane, memory)
    places = listed(machine, instruction[4])
    results, memory = take(memory[len(captured) :], (places[0],))
    if kind == GAUSSIAN:
        gaussian(machine, body, arguments, captured, results, memory)
    elif kind == LINE:
        line(machine, body, arguments, captured, results, memory)
    elif kind == PEAK:
        peak(machine, body, arguments, captured, results, memory)
    elif kind == ZERO:
        results[0] = zero(machine, body, arguments[0], captured, memory)
    else:
        nested_gaussians(machine, body, arguments, captured, results, memory)
    for k in range(1, len(places), 2):
        registers[places[k + 1], lane] = results[places[k]]


def gathered(rows: Integers, registers: Matrix, lane: int, memory: Vector) -> Vector:
    """The values of some registers in one lane, at the start of the memory."""
    for k in range(len(rows)):
        memory[k] = registers[rows[k], lane]
    return memory[: len(rows)]

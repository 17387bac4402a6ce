"""The zero of a rising function of one variable, and with it the highest point of a function on the real line."""

from replicatk.numerics.machine.layout import (
    MOST_SLOTS,
    REGISTERS,
    Machine,
    copy,
    fill,
    listed,
    outputs_of,
    registers_for,
    with_edge,
)
from replicatk.numerics.machine.words import INFINITE, NOT_A_NUMBER, call_at, is_finite, power, sinh, take
from replicatk.numerics.portable import Integers, Matrix, Vector

# Enough to close any bracket by bisection alone, even with many digits.
MOST_TRIALS = 800
# A peak is sought at sinh(k/4)/4 widths from the centre, up to this k. That reaches a thousand widths.
PLACES = 36
# A function that is further from 0 than this where its bracket closes has jumped.
JUMP = 1e-4
# After a Newton step of this relative length the error is its square. The formula then takes one more step.
LAST_STEP = 1e-6
# A function that has not changed its sign this far out never does.
FARTHEST = 1e100


def zero(machine: Machine, body: int, guess: float, captured: Vector, memory: Vector) -> float:
    """NaN if there is none. The function is of the order of 1, and NaN counts as negative."""
    if not is_finite(guess):
        return NOT_A_NUMBER
    registers = registers_for(machine, body, captured, 1, memory)
    found = crossing(machine, body, registers, 0, 1.0, -INFINITE, guess, INFINITE, memory[registers.size :])
    return found if abs(registers[outputs_of(machine, body)[0], 0]) < JUMP else NOT_A_NUMBER


def crossing(
    machine: Machine,
    body: int,
    registers: Matrix,
    output: int,
    factor: float,
    low: float,
    x: float,
    high: float,
    memory: Vector,
) -> float:
    """Where factor · output rises through 0 between `low` and `high`, by secants from x. Either end may be infinite."""
    epsilon, row = machine.rule.epsilon, outputs_of(machine, body)[output]
    # From a value this small, the next secant is good to all digits.
    small = power(epsilon, 0.75)
    size = abs(x) if high - low == INFINITE else high - low
    stride, before, value_before = size / 20, NOT_A_NUMBER, NOT_A_NUMBER
    for trial in range(MOST_TRIALS):
        registers[0, 0] = x
        call_at(machine.run, (machine, body, registers, memory))
        value = factor * registers[row, 0]
        if value > 0:
            high = x
        else:
            low = x
        if abs(value) < 4 * epsilon or high - low <= 2 * epsilon * max(abs(x), 1e-3 * size):
            return x
        secant = x - value * (x - before) / (value - value_before)
        if is_finite(value):
            before, value_before = x, value
        if abs(value) < small and low <= secant <= high:
            return secant
        # Secants that go on for long are slow, and then take turns with bisection.
        if low < secant < high and (trial < 12 or trial % 2 == 0):
            x = secant
        elif high - low < INFINITE:
            x = (low + high) / 2
        elif stride < 1e13 * size:
            x, stride = x - stride if value > 0 else x + stride, 3 * stride
        else:
            break
    return NOT_A_NUMBER


def roots(machine: Machine, instruction: Integers, outer: Matrix, memory: Vector) -> None:
    """The zero of a rising function in each lane. The arguments are a bracket, which may be infinite, and a guess.

    The outputs are the function and its slope. All lanes take their steps side by side.
    """
    for first in range(0, len(outer[0]), MOST_SLOTS):
        roots_of_group(machine, instruction, outer, first, min(MOST_SLOTS, len(outer[0]) - first), memory)


def roots_of_group(
    machine: Machine, instruction: Integers, outer: Matrix, first: int, lanes: int, memory: Vector
) -> None:
    body, arguments, captured = instruction[1], listed(machine, instruction[2]), listed(machine, instruction[3])
    rows, memory = take(memory, (3, lanes))
    registers, memory = take(memory, (machine.code[body + REGISTERS], lanes))
    for k in range(len(captured)):
        copy(outer[captured[k]][first : first + lanes], registers[1 + k])
    x, lows, highs, moves = registers[0], rows[0], rows[1], rows[2]
    for i in range(lanes):
        lows[i], highs[i], moves[i] = outer[arguments[0], first + i], outer[arguments[1], first + i], INFINITE
        x[i] = min(max(outer[arguments[2], first + i], lows[i]), highs[i])
    values, slopes = registers[outputs_of(machine, body)[0]], registers[outputs_of(machine, body)[1]]
    for _ in range(MOST_TRIALS):
        call_at(machine.run, (machine, body, registers, memory))
        open_lanes = 0
        for i in range(lanes):
            if moves[i] != 0:
                if values[i] > 0:
                    highs[i] = x[i]
                else:
                    lows[i] = x[i]
                moved = safe_step(x[i], values[i], slopes[i], lows[i], highs[i], moves[i])
                moves[i] = abs(moved - x[i]) if abs(moved - x[i]) > LAST_STEP * abs(moved) else 0.0
                x[i] = moved
                open_lanes += 1 if moves[i] != 0 else 0
        if open_lanes == 0:
            break
    out = outer[listed(machine, instruction[4])[2]][first : first + lanes]
    for i in range(lanes):
        out[i] = x[i] if moves[i] == 0 else NOT_A_NUMBER


def safe_step(x: float, value: float, slope: float, low: float, high: float, last_move: float) -> float:
    """Newton's, unless that leaves the bracket or is slower than bisection."""
    if value == 0 or low == high:
        return x
    if value != value or abs(x) > FARTHEST:
        return NOT_A_NUMBER
    moved = x - value / slope
    if high - low < INFINITE:
        return moved if low <= moved <= high and abs(moved - x) < 0.7 * last_move else (low + high) / 2
    if low <= moved <= high and is_finite(moved):
        return moved
    return x - (1 + 3 * abs(x)) if value > 0 else x + (1 + 3 * abs(x))


def peak(machine: Machine, body: int, arguments: Vector, captured: Vector, results: Vector, memory: Vector) -> None:
    """The arguments are the tilt, a centre and a width, and the corners. The outputs start with ψ and its slope.

    The results are NaN if ψ rises without end.
    """
    fill(results, NOT_A_NUMBER)
    if not is_finite(arguments[1] + arguments[2]):
        return
    places, memory = take(memory, (2 * PLACES + 1 + 3 * len(arguments),))
    count = places_to_search(arguments, machine.rule.epsilon, places)
    grid = registers_for(machine, body, captured, count, memory)
    point = registers_for(machine, body, captured, 1, memory[grid.size :])
    memory = memory[grid.size + point.size :]
    for i in range(count):
        grid[0, i] = places[i]
    call_at(machine.run, (machine, body, grid, memory))

    outputs = outputs_of(machine, body)
    heights, slopes = grid[outputs[0]], grid[outputs[1]]
    best, top = 0, -INFINITE
    for i in range(count):
        if heights[i] > top:
            best, top = i, heights[i]
    if not is_finite(top) or heights[0] >= top or heights[count - 1] >= top:
        return
    for k in range(len(results)):
        results[k] = grid[outputs[k], best]
    for i in range(count - 1):
        if slopes[i] > 0 >= slopes[i + 1] and is_finite(heights[i] + heights[i + 1]):
            fall = slopes[i] - slopes[i + 1]
            guess = places[i] + (places[i + 1] - places[i]) * slopes[i] / fall
            point[0, 0] = crossing(machine, body, point, 1, -1 / fall, places[i], guess, places[i + 1], memory)
            call_at(machine.run, (machine, body, point, memory))
            if point[outputs[0], 0] >= results[0] - 5 * machine.rule.epsilon * abs(results[0]):
                for k in range(len(results)):
                    results[k] = point[outputs[k], 0]


def places_to_search(arguments: Vector, epsilon: float, places: Vector) -> int:
    """Dense near the centre and sparse far from it, with each corner and the numbers on either side of that."""
    count = 0
    for k in range(-PLACES, PLACES + 1):
        count = with_edge(places, count, arguments[1] + arguments[2] * sinh(k / 4) / 4)
    for k in range(3, len(arguments)):
        for side in range(-1, 2):
            if is_finite(arguments[k]):
                count = with_edge(places, count, arguments[k] + side * 2 * epsilon * max(abs(arguments[k]), 1e-3))
    return count

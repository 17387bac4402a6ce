"""The zero of a rising function of one variable, and with it the highest point of a function on the real line."""

from replicatk.numerics.machine.layout import Machine, fill, outputs_of, registers_for, with_edge
from replicatk.numerics.machine.words import INFINITE, NOT_A_NUMBER, call_at, is_finite, power, sinh, take
from replicatk.numerics.portable import Matrix, Vector

# Enough to close any bracket by bisection alone, even with many digits.
MOST_TRIALS = 800
# A peak is sought at sinh(k/4)/4 widths from the centre, up to this k. That reaches a thousand widths.
PLACES = 36
# A function that is further from 0 than this where its bracket closes has jumped.
JUMP = 1e-4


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

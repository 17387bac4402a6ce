"""Tilted means over a set of nodes, in log space; and with them the averages over listed values."""

from replicatk.numerics.machine.layout import VARIABLES, Machine, fill, outputs_of, registers_for
from replicatk.numerics.machine.words import (
    INFINITE,
    NOT_A_NUMBER,
    call_at,
    expm1,
    log,
    log1p,
    take,
    vector_exp,
)
from replicatk.numerics.portable import Matrix, Vector, reordered

# Below this tilt, ln E exp(tilt · ψ)/tilt loses too many digits, and a form that does not is computed beside it.
WEAK_TILT = 0.01
# The log-weight of a set of nodes that are all forbidden. It can be subtracted from itself.
NO_WEIGHT = -1e300
# Under an infinite tilt, values of ψ within this many roundings tie.
TIE = 20


def weigh(psi: Vector, tilt: float, logs: Vector, weights: Vector, softened: Vector) -> float:
    """Add tilt · ψ to the log-weights, and return their largest value. The weights are relative to that.

    `softened` becomes (1 − exp(−tilt · ψ))/tilt for a weak tilt, and ψ otherwise.
    """
    for i in range(len(logs)):
        logs[i] += tilt * psi[i]
        softened[i] = psi[i]
    if 0 < abs(tilt) < WEAK_TILT:
        for i in range(len(logs)):
            softened[i] = -expm1(min(-tilt * psi[i], 300.0)) / tilt
    top = NO_WEIGHT
    for i in range(len(logs)):
        top = max(top, logs[i])
    for i in range(len(logs)):
        weights[i] = logs[i] - top
    vector_exp(weights, weights)
    return top


@reordered
def weighted_sum(weights: Vector, x: Vector) -> float:
    """Where the weight is 0, x may be anything."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * x[i] if weights[i] != 0 else 0.0
    return total


def as_means(machine: Machine, tilt: float, top: float, norm: float, results: Vector) -> None:
    """Turn the sums of `softened` and of the integrands into the log-mean and the means. `norm` is that of 1."""
    for k in range(len(results)):
        results[k] = results[k] / norm
    if tilt == 0:
        return
    direct = (top + log(norm)) / tilt
    if abs(tilt) < WEAK_TILT:
        # E exp(tilt · ψ) = 1/⟨exp(−tilt · ψ)⟩ does not cancel. It holds unless the tilt has left some weight behind.
        weak = -log1p(-tilt * results[0]) / tilt
        if abs(tilt * (weak - direct)) < 1000 * machine.rule.epsilon and abs(tilt * direct) < 0.1:
            direct = weak
    results[0] = direct


def discrete(machine: Machine, body: int, arguments: Vector, captured: Vector, results: Vector, memory: Vector) -> None:
    """The arguments are the tilt, and for each variable its number of values and each value with its probability."""
    tilt = arguments[0]
    count, place = 1, 1
    for _ in range(machine.code[body + VARIABLES]):
        count *= int(arguments[place])
        place += 1 + 2 * int(arguments[place])
    rows, memory = take(memory, (4, count))
    probabilities, logs, weights, softened = rows[0], rows[1], rows[2], rows[3]
    registers = registers_for(machine, body, captured, count, memory)
    list_combinations(arguments[1:], registers[: machine.code[body + VARIABLES]], probabilities)
    call_at(machine.run, (machine, body, registers, memory[registers.size :]))

    outputs = outputs_of(machine, body)
    psi = registers[outputs[0]]
    if abs(tilt) == INFINITE:
        top = find_ties(psi, 1.0 if tilt > 0 else -1.0, TIE * machine.rule.epsilon, probabilities, weights)
    else:
        for i in range(count):
            logs[i] = 0.0 if probabilities[i] != 0 else -INFINITE
        top = weigh(psi, tilt, logs, weights, softened)
    norm = 0.0
    for i in range(count):
        weights[i] *= probabilities[i]
        norm += weights[i]
    for k in range(1, len(outputs)):
        results[k] = weighted_sum(weights, registers[outputs[k]])
    if abs(tilt) == INFINITE:
        as_means(machine, 0.0, top, norm, results[1:])
        results[0] = top
    else:
        results[0] = weighted_sum(weights, softened)
        as_means(machine, tilt, top, norm, results)


def list_combinations(laws: Vector, values: Matrix, probabilities: Vector) -> None:
    """A column of `values` for each combination. The first variable changes fastest."""
    fill(probabilities, 1.0)
    place, run_length = 0, 1
    for variable in range(len(values)):
        count = int(laws[place])
        for first in range(0, len(probabilities), count * run_length):
            for k in range(count):
                for i in range(first + k * run_length, first + (k + 1) * run_length):
                    values[variable, i] = laws[place + 1 + 2 * k]
                    probabilities[i] *= laws[place + 2 + 2 * k]
        place += 1 + 2 * count
        run_length *= count


def find_ties(psi: Vector, side: float, tolerance: float, probabilities: Vector, weights: Vector) -> float:
    """The largest ψ that can occur, or the smallest if `side` is −1. The values that tie for it get the weight 1."""
    top = -INFINITE
    for i in range(len(psi)):
        if probabilities[i] != 0:
            top = max(top, side * psi[i]) if psi[i] == psi[i] else NOT_A_NUMBER
    for i in range(len(psi)):
        is_tied = side * psi[i] == top or side * psi[i] >= top - tolerance * abs(top)
        weights[i] = 1.0 if is_tied else 0.0
    return side * top

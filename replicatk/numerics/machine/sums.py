"""Tilted means over a set of nodes, in log space; and with them the averages over listed values."""

from replicatk.numerics.machine.layout import MOST_SLOTS, REGISTERS, VARIABLES, Machine, fill, listed, outputs_of
from replicatk.numerics.machine.words import INFINITE, NOT_A_NUMBER, call_at, expm1, log, log1p, take, vector_exp
from replicatk.numerics.portable import Integers, Matrix, Vector, reordered

# Below this tilt, ln E exp(tilt · ψ)/tilt loses too many digits, and a form that does not is computed beside it.
WEAK_TILT = 0.01
# The log-weight of a set of nodes that are all forbidden. It can be subtracted from itself.
NO_WEIGHT = -1e300
# Under an infinite tilt, values of ψ within this many roundings tie.
TIE = 20


def softened(psi: float, tilt: float) -> float:
    """(1 − exp(−tilt · ψ))/tilt, for a weak tilt."""
    return -expm1(min(-tilt * psi, 300.0)) / tilt


def log_mean(machine: Machine, tilt: float, log_norm: float, mean: float) -> float:
    """From ln E exp(tilt · ψ), and the tilted mean of ψ, which is `softened` if the tilt is weak."""
    if tilt == 0:
        return mean
    direct = log_norm / tilt
    if abs(tilt) >= WEAK_TILT:
        return direct
    # E exp(tilt · ψ) = 1/⟨exp(−tilt · ψ)⟩ does not cancel. It holds unless the tilt has left some weight behind.
    weak = -log1p(-tilt * mean) / tilt
    return weak if abs(tilt * (weak - direct)) < 1000 * machine.rule.epsilon and abs(log_norm) < 0.1 else direct


def discrete(machine: Machine, instruction: Integers, outer: Matrix, memory: Vector) -> None:
    """The arguments are the tilt, and for each variable its number of values and each value with its probability.

    Its body takes several lanes of the body around it at once, with a slot for each lane and combination of values.
    """
    arguments, lanes = listed(machine, instruction[2]), len(outer[0])
    combinations, place = 1, 1
    while place < len(arguments):
        count = int(outer[arguments[place], 0])
        combinations, place = combinations * count, place + 1 + 2 * count
    group = max(MOST_SLOTS // combinations, 1)
    for first in range(0, lanes, group):
        sum_over_values(machine, instruction, outer, first, combinations, min(group, lanes - first), memory)


def sum_over_values(
    machine: Machine, instruction: Integers, outer: Matrix, first: int, combinations: int, lanes: int, memory: Vector
) -> None:
    """For the lanes from `first` on. Each matrix here has a row for each combination, and a column for each lane."""
    body, arguments, captured = instruction[1], listed(machine, instruction[2]), listed(machine, instruction[3])
    shape, variables, places = (combinations, lanes), machine.code[body + VARIABLES], listed(machine, instruction[4])
    probabilities, memory = take(memory, shape)
    weights, memory = take(memory, shape)
    ones, memory = take(memory, shape)
    rows, memory = take(memory, (3, lanes))
    registers, memory = take(memory, (machine.code[body + REGISTERS], combinations * lanes))
    for k in range(len(captured)):
        repeat(outer[captured[k]][first : first + lanes], registers[variables + k].reshape(shape))
    list_combinations(arguments[1:], outer, first, registers[:variables], probabilities)
    call_at(machine.run, (machine, body, registers, memory))

    outputs, tilts = outputs_of(machine, body), outer[arguments[0]][first : first + lanes]
    psi, tops, norms, means = registers[outputs[0]].reshape(shape), rows[0], rows[1], rows[2]
    weigh_values(psi, tilts, probabilities, TIE * machine.rule.epsilon, tops, weights)
    fill(ones.ravel(), 1.0)
    add_columns(weights, ones, norms)
    for k in range(1, len(places), 2):
        out = outer[places[k + 1]][first : first + lanes]
        add_columns(weights, registers[outputs[places[k]]].reshape(shape), out)
        for lane in range(lanes):
            out[lane] = out[lane] / norms[lane]
        if places[k] != 0:
            continue
        for lane in range(lanes):
            tilt = tilts[lane]
            if 0 < abs(tilt) < WEAK_TILT:
                means[lane] = 0.0
                for row in range(combinations):
                    if weights[row, lane] != 0:
                        means[lane] += weights[row, lane] * softened(psi[row, lane], tilt)
                out[lane] = means[lane] / norms[lane]
            if abs(tilt) == INFINITE:
                out[lane] = (tops[lane] if tilt > 0 else -tops[lane]) if norms[lane] > 0 else NOT_A_NUMBER
            else:
                out[lane] = log_mean(machine, tilt, tops[lane] + log(norms[lane]), out[lane])


def repeat(row: Vector, out: Matrix) -> None:
    for k in range(len(out)):
        for lane in range(len(row)):
            out[k, lane] = row[lane]


def list_combinations(laws: Integers, outer: Matrix, first: int, values: Matrix, probabilities: Matrix) -> None:
    """A row of `values` for each variable. The first one changes fastest."""
    lanes, place, run_length = len(probabilities[0]), 0, 1
    fill(probabilities.ravel(), 1.0)
    for variable in range(len(values)):
        count, own = int(outer[laws[place], 0]), values[variable].reshape((len(probabilities), lanes))
        for start in range(0, len(probabilities), count * run_length):
            for k in range(count):
                value, probability = outer[laws[place + 1 + 2 * k]][first:], outer[laws[place + 2 + 2 * k]][first:]
                for row in range(start + k * run_length, start + (k + 1) * run_length):
                    for lane in range(lanes):
                        own[row, lane] = value[lane]
                        probabilities[row, lane] *= probability[lane]
        place, run_length = place + 1 + 2 * count, run_length * count


def weigh_values(psi: Matrix, tilts: Vector, probabilities: Matrix, tie: float, tops: Vector, weights: Matrix) -> None:
    """`tops` becomes the largest tilt · ψ that can occur, and the weights are relative to that.

    An infinite tilt counts as ±1 there, and leaves a weight only to the values that tie for the largest.
    """
    fill(tops, NO_WEIGHT)
    for row in range(len(psi)):
        for lane in range(len(tilts)):
            factor = min(max(tilts[lane], -1.0), 1.0) if abs(tilts[lane]) == INFINITE else tilts[lane]
            weights[row, lane] = factor * psi[row, lane] if probabilities[row, lane] != 0 else -INFINITE
            tops[lane] = max(tops[lane], weights[row, lane])
    for row in range(len(psi)):
        for lane in range(len(tilts)):
            gap = weights[row, lane] - tops[lane]
            is_tied = weights[row, lane] == tops[lane] or gap >= -tie * abs(tops[lane])
            if_infinite = 0.0 if is_tied else -INFINITE if gap < 0 else NOT_A_NUMBER
            weights[row, lane] = if_infinite if abs(tilts[lane]) == INFINITE else gap
    flat = weights.ravel()
    vector_exp(flat, flat)
    for i in range(len(flat)):
        flat[i] *= probabilities.ravel()[i]


@reordered
def add_columns(weights: Matrix, x: Matrix, out: Vector) -> None:
    """The weighted sum of each column. Where the weight is 0, x may be anything."""
    if len(out) == 1:
        total = 0.0
        for row in range(len(weights)):
            term = weights.ravel()[row] * x.ravel()[row]
            total += term if weights.ravel()[row] != 0 else 0.0
        out[0] = total
        return
    fill(out, 0.0)
    for row in range(len(weights)):
        for lane in range(len(out)):
            term = weights[row, lane] * x[row, lane]
            out[lane] += term if weights[row, lane] != 0 else 0.0

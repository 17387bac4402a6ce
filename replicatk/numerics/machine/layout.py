"""The machine's instructions, and all that it is given.

The code is a row of integers. A list in it is its length and then its entries. A body is the program of an integrand,
or the outermost one, and works on a matrix of registers: a row for each value, and a lane for each point. The first
rows hold its variables, and the next ones the values that it has captured from the body around it.

An instruction is an operation, the register of its result, and up to three of its operands. For an average it is the
kind, the body, and three lists: the registers of the arguments; those of the captured values; and the size of the table
of results, followed by pairs of a place in that table and a register.
"""

from __future__ import annotations

from replicatk.numerics.machine.words import take
from replicatk.numerics.portable import Integers, Matrix, Struct, Vector

ADD, SUBTRACT, MULTIPLY, DIVIDE, WHERE, LESS, EQUAL, MAXIMUM, ABSOLUTE = range(9)
SQRT, EXP, LOG, LOG1P, TANH, SIN, COS, ERF = range(9, 17)
ERFC, ERFCX, GAMMA, POWER, ATAN2, ASINH, ACOSH, FLOOR = range(17, 25)
LOWEST_EIGENVALUE, DISCRETE, GAUSSIAN, LINE, PEAK, ZERO, NESTED, ROOT = range(25, 33)
INSTRUCTION = 5
# The words of a body: how many registers and variables it has, and the places of two lists.
REGISTERS, VARIABLES, INSTRUCTIONS, OUTPUTS = range(4)

# More than the nodes of a panel at the most digits, and than the places at which a peak is sought.
MOST_LANES = 160
# The values of a listed variable times the lanes that are taken at once, unless one lane has more.
MOST_SLOTS = 256
# An integral that needs more panels counts as divergent.
MOST_PANELS = 2000
# Memory, in numbers: what a routine may take for each of its arguments, and what the nested Gaussians take in all.
# Pages that are never touched cost nothing.
ROOM_PER_ENTRY = 100
ROOM_FOR_TABLES = 1 << 24


class Rule(Struct):
    """A precision. A panel has the nodes of a Gauss-Legendre rule on [−1, 1]."""

    epsilon: float
    # Weights below exp(−cutoff) do not count.
    cutoff: float
    # The share of an integral that the highest Legendre coefficients on a panel may have. Its error is their square.
    tolerance: float
    log_root_two_pi: float
    # In standard deviations, the panel on which a Gaussian is resolved. Panels at a kink grow by this factor too.
    lattice: float
    nodes: Vector
    weights: Vector
    # Its two rows take the values at the nodes to those coefficients.
    tails: Matrix
    # The next are for tables of Chebyshev polynomials.
    table_cutoff: float
    table_tolerance: float
    log_weights: Vector
    # The nodes of the Gauss-Hermite rule, and the logarithms of its weights for the Lebesgue measure.
    hermite: Matrix
    # Each takes the values at the nodes, as a row, to: the coefficients; the two ends; the slopes at the nodes.
    to_coefficients: Matrix
    to_ends: Matrix
    to_slopes: Matrix


class Machine(Struct):
    """One program at one precision."""

    # The place of the outermost body.
    main: int
    # The addresses of `evaluation.run`, and of LAPACK's routines for eigenvalues and for singular values.
    run: int
    dgeev: int
    dgesvd: int
    code: Integers
    constants: Vector
    rule: Rule


def listed(machine: Machine, place: int) -> Integers:
    return machine.code[place + 1 : place + 1 + machine.code[place]]


def outputs_of(machine: Machine, body: int) -> Integers:
    return listed(machine, machine.code[body + OUTPUTS])


def fill(numbers: Vector, value: float) -> None:
    for i in range(len(numbers)):
        numbers[i] = value


def copy(source: Vector, target: Vector) -> None:
    for i in range(len(source)):
        target[i] = source[i]


def registers_for(machine: Machine, body: int, captured: Vector, lanes: int, memory: Vector) -> Matrix:
    """At the start of the memory, and with the captured values in every lane."""
    registers, _ = take(memory, (machine.code[body + REGISTERS], lanes))
    first = machine.code[body + VARIABLES]
    for k in range(len(captured)):
        for lane in range(lanes):
            registers[first + k, lane] = captured[k]
    return registers


def with_edge(edges: Vector, count: int, edge: float) -> int:
    """Put an edge among the `count` sorted ones, unless it is there. Returns how many there are then."""
    place = count
    while place > 0 and edges[place - 1] > edge:
        place -= 1
    if place > 0 and edges[place - 1] == edge:
        return count
    for k in range(count, place, -1):
        edges[k] = edges[k - 1]
    edges[place] = edge
    return count + 1
